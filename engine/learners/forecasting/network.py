"""A global neural network that maps a window of scaled lags to every step at once."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.learners.base import State
from engine.learners.forecasting.lag_features import compute_seasonal_changes, describe_scales
from engine.learners.forecasting.training import TrainingWindows, compute_local_forecasts
from engine.learners.forecasting.windows import ForecastRows, Windows
from engine.runtime.arrays import Floats
from engine.runtime.compiled import kernel
from engine.runtime.stored_keys import Key, dump_fields, load_fields

_WIDTH, _BATCH_SIZE = 96, 256
_LEARNING_RATE, _WARM_UP_STEPS = 3e-3, 50
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 100, 3000
_VALUES_PER_STEP = 700
"""Training takes one step for this many observed residuals."""
_TOTAL_DECAY = 1000
"""The weight decay times the number of steps."""
_HUBER_DELTAS = 0.1, 8.0
"""In typical residuals: for the absolute error, and for the squared error."""


@kernel
def _update_adamw(
    parameters: Floats, gradients: Floats, moments: Floats, rate: float, decay: float, step: int
) -> None:
    step_size, retained = np.float32(rate), np.float32(1 - rate * decay)
    correction, floor = np.float32(1 / (1 - 0.99**step)), np.float32(1e-16)
    for index in range(len(parameters)):
        # The floor keeps an unused input's moments from becoming subnormal, which is very slow.
        gradient = gradients[index]
        moments[0, index] += np.float32(0.1) * (gradient + floor - moments[0, index])
        moments[1, index] += np.float32(0.01) * (gradient * gradient + floor - moments[1, index])
        change = moments[0, index] / np.sqrt(correction * moments[1, index])
        parameters[index] = retained * parameters[index] - step_size * change


def _split_layers(vector: Floats, input_count: int) -> list[Floats]:
    """Return views of `vector`: the matrices of the first, the residual and the last layer. Last rows are biases."""
    first, second, last = np.split(vector, [(input_count + 1) * _WIDTH, (input_count + _WIDTH + 2) * _WIDTH])
    return [first.reshape(-1, _WIDTH), second.reshape(-1, _WIDTH), last.reshape(_WIDTH + 1, -1)]


def _propagate(layers: list[Floats], x: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the first layer's activations, the residual layer's, and the outputs."""
    first, second, last = layers
    hidden = np.maximum(x @ first[:-1] + first[-1], 0)
    residual = np.maximum(hidden @ second[:-1] + second[-1], 0)
    return hidden, residual, (hidden + residual) @ last[:-1] + last[-1]


def _build_inputs(windows: Windows, local_forecasts: Floats, base_weights: Floats) -> Floats:
    """Return one row for each window. An inverse hyperbolic sine bounds the influence of outliers."""
    panel, lags = windows.panel, windows.scaled_lags
    indices, steps = np.arange(len(lags))[:, None], np.arange(1, local_forecasts.shape[1] + 1)
    base, lag = local_forecasts @ base_weights, min(panel.naive_lag, lags.shape[1] - 1)
    differences = [base - windows.levels[:, None], *(local_forecasts[..., index] - base for index in (0, 2))]
    differences += [compute_seasonal_changes(windows, indices, steps, season) for season in panel.seasons[1:]]
    blocks = [lags, (lags[:, :-lag] - lags[:, lag:])[:, : max(2 * lag, 12)]]
    blocks += [windows.scale(indices, difference) for difference in differences]
    return np.column_stack(
        [2 * np.arcsinh(np.hstack(blocks, dtype=np.float32) / 2), *describe_scales(windows)]
    )


@dataclass(frozen=True, eq=False)
class NetworkForecaster:
    base_weights: Annotated[Floats, Key("base_weights")]
    step_scales: Annotated[Floats, Key("step_scales")]
    input_means: Annotated[Floats, Key("input_means")]
    input_scales: Annotated[Floats, Key("input_scales")]
    parameters: Annotated[Floats, Key("parameters")]

    @classmethod
    def fit(cls, training: TrainingWindows) -> Self:
        """Return the network that AdamW finds for the Huber loss of the residuals of `training`."""
        inputs = _build_inputs(training.windows, training.local_forecasts, training.base_weights)
        input_count, step_scales = inputs.shape[1], training.compute_step_scales()
        random, size = np.random.default_rng(training.seed), _WIDTH * (input_count + _WIDTH + 2)
        parameters = np.zeros(size + (_WIDTH + 1) * training.horizon, np.float32)
        if not len(inputs):
            return cls(
                training.base_weights, step_scales, np.zeros(input_count), np.ones(input_count), parameters
            )
        means, scales = inputs.mean(axis=0), inputs.std(axis=0) + 0.3
        x, y = (
            ((inputs - means) / scales).astype(np.float32),
            (training.residuals / step_scales).astype(np.float32),
        )
        gradients, moments = np.zeros_like(parameters), np.zeros((2, len(parameters)), np.float32)
        layers, layer_gradients = (
            _split_layers(parameters, input_count),
            _split_layers(gradients, input_count),
        )
        for layer in layers[:2]:
            layer[:-1] = random.normal(0, len(layer) ** -0.5, layer[:-1].shape)
        step_count = int(
            np.clip(training.is_observed.sum() // _VALUES_PER_STEP, _MIN_STEP_COUNT, _MAX_STEP_COUNT)
        )
        probabilities = training.sampling_weights / training.sampling_weights.sum()
        delta = _HUBER_DELTAS[training.is_squared]
        for step, batch in enumerate(random.choice(len(x), (step_count, _BATCH_SIZE), p=probabilities), 1):
            hidden, residual, outputs = _propagate(layers, batch_x := x[batch])
            output_errors = np.clip(outputs - y[batch], -delta, delta) * training.is_observed[batch]
            sum_errors = output_errors @ layers[2][:-1].T
            residual_errors = sum_errors * (residual > 0)
            hidden_errors = (sum_errors + residual_errors @ layers[1][:-1].T) * (hidden > 0)
            pairs = (batch_x, hidden_errors), (hidden, residual_errors), (hidden + residual, output_errors)
            for gradient, (layer_inputs, errors) in zip(layer_gradients, pairs, strict=True):
                gradient[:-1], gradient[-1] = layer_inputs.T @ errors, errors.sum(axis=0)
            rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1) * (1 - (step - 1) / step_count)
            _update_adamw(parameters, gradients, moments, rate, _TOTAL_DECAY / step_count, step)
        return cls(training.base_weights, step_scales, means, scales, parameters)

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(**load_fields(cls, state))

    def dump_state(self) -> State:
        return dump_fields(self)

    def forecast(self, rows: ForecastRows) -> Floats:
        """Return the base forecast of `rows` plus the predicted residual, which is constant past the horizon."""
        windows, horizon = rows.windows, len(self.step_scales)
        local_forecasts = compute_local_forecasts(
            windows, np.arange(len(windows.origins))[:, None], np.arange(1, horizon + 1)
        )
        x = (
            _build_inputs(windows, local_forecasts, self.base_weights) - self.input_means
        ) / self.input_scales
        residuals = _propagate(_split_layers(self.parameters, x.shape[1]), x)[2] * self.step_scales
        base = compute_local_forecasts(windows, rows.indices, rows.steps) @ self.base_weights
        return np.asarray(
            base + windows.scales[rows.indices] * residuals[rows.indices, np.minimum(rows.steps, horizon) - 1]
        )
