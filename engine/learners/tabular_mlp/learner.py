"""The `tabular_mlp` learner: a two-layer network whose candidates are checkpoints of one training run."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from engine.data.predictions import Predictions
from engine.data.targets import count_kernel_classes
from engine.learners.base import FitEstimate, FittedCandidates, ProblemSize, State, TrainingSet
from engine.learners.staged import StagedLearner, fit_each_path, list_step_counts
from engine.learners.tabular_mlp.params import TabularMlpParams
from engine.runtime.arrays import Floats
from engine.runtime.chunks import MAX_RETAINED_ELEMENT_COUNT
from engine.runtime.timing import estimate_seconds


class TabularMlp(StagedLearner[TabularMlpParams]):
    name = "tabular_mlp"
    params = TabularMlpParams
    use_cases = (
        "Smooth interactions and many classes. Its errors differ from trees', so it adds much to a blend."
    )
    capacity = "Two hidden layers. It grows with the steps and the width."
    scaling = "Time: steps x batch size x width x (columns + width), once for all step counts. Memory: rows x columns."
    complexity_rank = 85
    warm_up_params = ({"n_steps": 2},)

    def fit(self, train: TrainingSet, candidates: Sequence[TabularMlpParams]) -> FittedCandidates:
        from engine.learners.tabular_mlp.model import NetworkTrainer, TabularNetworks

        def fit_path(path: Sequence[TabularMlpParams]) -> FittedCandidates:
            trainer, step_counts = NetworkTrainer(train, path[0]), sorted({params.n_steps for params in path})
            networks = dict(zip(step_counts, trainer.train_stages(step_counts), strict=True))
            return TabularNetworks(
                trainer.head, trainer.encoding, [networks[params.n_steps] for params in path]
            )

        return fit_each_path(self, candidates, fit_path)

    def predict_stages(
        self, train: TrainingSet, candidates: Sequence[TabularMlpParams], x: Floats
    ) -> Iterator[Predictions]:
        from engine.learners.tabular_mlp.model import NetworkTrainer

        trainer = NetworkTrainer(train, candidates[0])
        networks = trainer.train_stages([params.n_steps for params in candidates])
        return (trainer.head.predict(network.compute_scores(trainer.encoding, x)) for network in networks)

    def restore(self, params: TabularMlpParams, state: State) -> FittedCandidates:
        from engine.learners.tabular_mlp.model import TabularNetworks

        return TabularNetworks.from_state(state)

    def interpolates_training_rows(self, params: TabularMlpParams) -> bool:
        return True

    def get_shared_fit_key(self, params: TabularMlpParams) -> Hashable:
        return tuple(value for name, value in params if name != "n_steps")

    def get_complexity_key(self, params: TabularMlpParams) -> tuple[float, ...]:
        return params.width, params.n_steps * params.learning_rate, -params.weight_decay

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {"n_steps": list_step_counts(16, 256 if size.n_rows < 500 else 1024)}

    def estimate_fit(self, candidates: Sequence[TabularMlpParams], size: ProblemSize) -> FitEstimate:
        n_classes = count_kernel_classes(size.target)
        seconds, memory = 0.0, 0.0
        by_step_count = sorted(candidates, key=lambda params: params.n_steps)
        longest_by_fit = {self.get_shared_fit_key(params): params for params in by_step_count}
        for params in longest_by_fit.values():
            n_inputs = size.n_columns + min(params.n_ramps * size.n_columns // 2, 400)
            n_weights = params.width * (n_inputs + params.width + n_classes)
            seconds_per_row = estimate_seconds(
                "tabular_mlp", products=n_weights, activations=params.width, probabilities=n_classes
            )
            element_count = min(size.n_rows * n_inputs, 2 * MAX_RETAINED_ELEMENT_COUNT)
            seconds += estimate_seconds(
                "tabular_mlp",
                calls=1,
                encoded_elements=element_count,
                weight_updates=params.n_steps * n_weights,
            )
            # Every training batch, and each candidate's predictions for a tenth as many rows.
            seconds += seconds_per_row * (
                params.n_steps * params.batch_size + len(candidates) * size.n_rows / 10
            )
            memory += 4 * element_count + n_weights * (20 + 8 * len(candidates))
        return FitEstimate(seconds, memory)
