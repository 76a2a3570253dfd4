"""Simulated data with a known distribution, so that a fitted model's true risk can be computed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

from engine.data.raw_features import Feature, RawFeatures
from engine.data.targets import ClassificationTarget
from engine.data.task_data import GroundTruth
from engine.fitting.model import FinalModel
from engine.metrics.registry import METRICS
from engine.table import Table

Signal = Callable[[np.ndarray], np.ndarray]
RiskFunction = Callable[[FinalModel, list[str]], dict[str, float]]
"""Returns a model's true values of the named metrics."""


def make_linear_signal(*coefficients: float) -> Signal:
    return lambda x: x[:, : len(coefficients)] @ np.array(coefficients)


def make_nonlinear_signal(amplitude: float) -> Signal:
    return lambda x: amplitude * (np.sin(2 * x[:, 0]) + np.abs(x[:, 1]) - 0.8)


def compute_cubic_signal(x: np.ndarray) -> np.ndarray:
    return x[:, 0] + 0.5 * x[:, 0] ** 2 - 0.3 * x[:, 0] ** 3


# Each has mean zero and variance one.
NOISE_SAMPLERS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "t4": lambda rng, size: rng.standard_t(4, size) / np.sqrt(2),
    "t5": lambda rng, size: rng.standard_t(5, size) / np.sqrt(5 / 3),
    "pareto": lambda rng, size: (rng.pareto(3, size) - 0.5) / np.sqrt(0.75),
    "lognormal": lambda rng, size: (
        (rng.lognormal(0, 0.6, size) - np.exp(0.18)) / np.sqrt(np.exp(0.72) - np.exp(0.36))
    ),
}


@dataclass(frozen=True)
class Simulation:
    """The target is the signal plus noise or, with `class_thresholds`, the index of the bin that contains that sum."""

    n: int
    p: int
    signal: Signal
    class_thresholds: tuple[float, ...] = ()
    noise: str = "normal"
    has_uniform_features: bool = False
    """Whether the features are uniform with unit variance, instead of standard normal."""
    group_size: int = 0
    """If positive, half the variance of the features and of the noise is shared within each group."""
    autocorrelation: float = 0.0
    """The lag-1 autocorrelation of the features and of the noise."""
    is_weighted: bool = False
    test_row_count: int = 0
    """The number of test points for computing risks. Default: twenty per training row, and at least 4,000."""

    def _draw_normal_columns(self, rng: np.random.Generator, column_count: int) -> np.ndarray:
        values = rng.normal(size=(self.n, column_count))
        if self.group_size:
            group_effects = rng.normal(size=(self.n // self.group_size, column_count))
            return (values + group_effects.repeat(self.group_size, axis=0)) / np.sqrt(2)
        if self.autocorrelation:
            values[1:] *= np.sqrt(1 - self.autocorrelation**2)
            return lfilter([1], [1, -self.autocorrelation], values, axis=0)
        return values

    def _transform_marginals(self, x: np.ndarray) -> np.ndarray:
        return np.sqrt(12) * (ndtr(x) - 0.5) if self.has_uniform_features else x

    @property
    def is_classification(self) -> bool:
        return bool(self.class_thresholds)

    @property
    def roles(self) -> dict[str, object]:
        columns = {"group": self.group_size, "time": self.autocorrelation, "weight": self.is_weighted}
        task = "classification" if self.is_classification else "regression"
        roles: dict[str, object] = {name: name for name, used in columns.items() if used}
        return roles | {"target": "y", "task": task, "exclude": ["time"] if self.autocorrelation else []}

    def draw_sample(self, rng: np.random.Generator) -> tuple[Table, RiskFunction]:
        x = self._transform_marginals(self._draw_normal_columns(rng, self.p))
        noise = (
            self._draw_normal_columns(rng, 1)[:, 0]
            if self.noise == "normal"
            else NOISE_SAMPLERS[self.noise](rng, self.n)
        )
        y = self.signal(x) + noise
        columns = {f"x{j}": x[:, j] for j in range(self.p)} | {
            "y": np.digitize(y, self.class_thresholds) if self.class_thresholds else y
        }
        if self.group_size:
            columns["group"] = np.arange(self.n) // self.group_size
        if self.autocorrelation:
            columns["time"] = np.arange(self.n)
        if self.is_weighted:
            columns["weight"] = rng.lognormal(0, 0.8, self.n)
        return Table.of(columns), self._compute_risks

    @cached_property
    def _test_points(self) -> tuple[RawFeatures, np.ndarray]:
        size = self.test_row_count or max(20 * self.n, 4000)
        x = self._transform_marginals(np.random.default_rng(0).normal(size=(size, self.p)))
        features = [Feature(f"x{j}", "number") for j in range(self.p)]
        return RawFeatures(features, list(np.ascontiguousarray(x.T)), size), self.signal(x)

    @cached_property
    def _absolute_error_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of shifts, and the mean of |shift - noise| at each."""
        noise = np.sort(NOISE_SAMPLERS[self.noise](np.random.default_rng(0), 2_000_000))
        cumulative_sums = np.append(0, noise.cumsum())
        shifts = np.concatenate([[-1e6], np.linspace(-10, 10, 2001), [1e6]])
        counts_below = noise.searchsorted(shifts)
        return shifts, (
            shifts * (2 * counts_below - len(noise)) + cumulative_sums[-1] - 2 * cumulative_sums[counts_below]
        ) / len(noise)

    def _compute_risks(self, model: FinalModel, names: list[str]) -> dict[str, float]:
        """Return the metrics `names` of `model` on new rows. The noise is integrated out; only features are sampled."""
        inputs, signal = self._test_points
        predictions = model.predict_features(inputs)
        if not self.class_thresholds:
            shifts = predictions.predicted_values - signal
            mse = 1 + shifts @ shifts / len(shifts)
            mae = np.interp(shifts, *self._absolute_error_curve).mean()
            risks = {"mse": mse, "rmse": np.sqrt(mse), "mae": mae, "r2": 1 - mse / (1 + signal.var())}
            return {name: float(risks[name]) for name in names}
        tiled_predictions = predictions.map(lambda array: np.tile(array, (len(self.class_thresholds) + 1, 1)))
        return {
            name: float(METRICS[name].score(self._weighted_ground_truth, tiled_predictions)) for name in names
        }

    @cached_property
    def _weighted_ground_truth(self) -> GroundTruth:
        """Every test point once per class, weighted by its probability of that class."""
        signal, n_classes = self._test_points[1], len(self.class_thresholds) + 1
        probabilities = np.diff(
            ndtr(np.array([-np.inf, *self.class_thresholds, np.inf])[:, None] - signal), axis=0
        )
        y = np.arange(n_classes).repeat(len(signal))
        target = ClassificationTarget(range(n_classes), positive_index=1 if n_classes == 2 else None)
        return GroundTruth(target, y, probabilities.ravel())
