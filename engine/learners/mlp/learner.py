"""The `mlp` learner."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget, count_kernel_classes
from engine.features.moments import compute_mean_and_sd
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.classes import compute_probabilities, expand_to_all_classes, find_observed_classes
from engine.learners.mlp.params import MlpParams
from engine.learners.mlp.training import Perceptron, train_perceptron
from engine.runtime.arrays import Floats, Ints
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding

_NOT_CONVERGED = Finding(
    code="not_converged",
    message="The network's training loss was still falling when it stopped. The scores are those of the "
    "network as it stood. Raise max_iter to train it further.",
)


@dataclass(frozen=True, eq=False)
class MlpFit(FittedCandidates):
    networks: Sequence[Perceptron]
    observed_classes: Ints
    n_classes: int
    """As stored with the model: zero for regression."""

    def predict(self, x: Floats) -> Predictions:
        outputs = np.array([network.compute_outputs(x) for network in self.networks])
        if not self.n_classes:
            return Predictions.from_predicted_values(outputs[:, 0])
        probabilities = compute_probabilities(outputs, len(self.observed_classes))
        return Predictions.from_probabilities(
            expand_to_all_classes(probabilities, self.observed_classes, self.n_classes)
        )

    def to_state(self, index: int) -> State:
        layers = {f"layer_{depth}": layer for depth, layer in enumerate(self.networks[index].layers)}
        return layers | {"seen": self.observed_classes, "n_classes": np.array(self.n_classes)}

    def get_findings(self, index: int) -> list[Finding]:
        return [] if self.networks[index].converged else [_NOT_CONVERGED]


def _fit_regression(train: TrainingSet, candidates: Sequence[MlpParams]) -> MlpFit:
    # The solvers' step sizes and tolerances assume a target of about unit scale.
    (mean,), (sd,) = compute_mean_and_sd(train.y[:, None], train.weights)
    networks = [train_perceptron(train, (train.y - mean) / (sd or 1), 0, params) for params in candidates]
    for network in networks:
        network.layers[-1][...] *= sd
        network.layers[-1][0] += mean
    return MlpFit(networks, np.empty(0, dtype=np.intp), 0)


class Mlp(Learner[MlpParams]):
    name = "mlp"
    params = MlpParams
    use_cases = "Smooth relations with interactions, given thousands of rows."
    capacity = "Grows with the number of weights: enough hidden units approximate any continuous function."
    scaling = "rows x weights x epochs, for each candidate and fold."
    complexity_rank = 90
    releases_gil = False
    warm_up_params = ({"max_iter": 1},)

    def fit(self, train: TrainingSet, candidates: Sequence[MlpParams]) -> FittedCandidates:
        match train.target:
            case RegressionTarget():
                return _fit_regression(train, candidates)
            case ClassificationTarget(class_count=class_count):
                observed_classes, y = find_observed_classes(train.y, class_count)
                networks = [
                    train_perceptron(train, y, len(observed_classes), params) for params in candidates
                ]
                return MlpFit(networks, observed_classes, class_count)

    def restore(self, params: MlpParams, state: State) -> FittedCandidates:
        layers = [state[f"layer_{depth}"] for depth in range(len(params.hidden_layer_sizes) + 1)]
        return MlpFit([Perceptron(layers, params.activation)], state["seen"], int(state["n_classes"]))

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {"alpha": [1e-4, 0.01, 0.1, 1.0, 10.0] if size.n_rows <= 5000 else [1e-4, 0.01, 0.3]}

    def estimate_fit(self, candidates: Sequence[MlpParams], size: ProblemSize) -> FitEstimate:
        seconds, memory = 0.0, 0.0
        for params in candidates:
            layer_sizes = [size.n_columns, *params.hidden_layer_sizes, size.target.output_count]
            n_weights = sum((1 + inputs) * outputs for inputs, outputs in pairwise(layer_sizes))
            batch_size = min(params.batch_size if params.solver == "adam" else size.n_rows, size.n_rows)
            seconds_per_batch = estimate_seconds(
                "mlp",
                layers=len(layer_sizes),
                weight_updates=n_weights,
                products=n_weights * batch_size,
                activations=batch_size * sum(layer_sizes),
            )
            seconds += params.max_iter * -(-size.n_rows // batch_size) * seconds_per_batch
            memory = max(
                memory,
                8 * n_weights * (30 if params.solver == "lbfgs" else 5) + 24 * batch_size * sum(layer_sizes),
            )
        return FitEstimate(
            seconds,
            memory + size.n_rows * (4 * size.n_columns + 16 * count_kernel_classes(size.target) + 32),
        )

    def get_complexity_key(self, params: MlpParams) -> tuple[float, ...]:
        return sum(params.hidden_layer_sizes), len(params.hidden_layer_sizes), -params.alpha, params.max_iter

    def get_shared_fit_key(self, params: MlpParams) -> Hashable:
        return params
