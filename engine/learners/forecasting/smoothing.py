"""Exponential smoothing, averaged over a grid of parameters by their likelihood.

Each grid point is an innovations state space model with a level, a damped trend and a season (Hyndman and
Athanasopoulos, Forecasting: Principles and Practice, chapter 8). Its initial state is random, so a Kalman filter gives
the likelihood with nothing to optimize. The gains do not depend on the data and serve every series, and one pass over
a series gives its state at every origin. A series that has been positive is also filtered as logarithms, which makes
the trend and the season multiplicative.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from engine.learners.forecasting.panel import Panel
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import map_slices
from engine.runtime.compiled import kernel, reordering_kernel

MAX_SEASON = 100
"""A step costs time in proportion to the season's length, so a longer season is not modeled."""
_LONG_SEASON = 30
_DIFFUSE_VARIANCE = 1e7
_MIN_GAIN_STEPS, _MIN_GAIN_SEASONS = 150, 6
"""The gains are computed for this many steps and seasons. The last season's are then repeated."""
_TEMPERATURE = 2.0
"""Divides the log likelihood. One-step errors are overconfident evidence about forecasts of many steps."""
_MAX_LOG_RATIO = 30.0
_MAX_LOG_GROWTH = 5.0


class Trend(NamedTuple):
    beta: float
    """The slope's smoothing parameter, as a fraction of the level's."""
    damping: float
    initial_variance: float
    """Of the slope, in units of the error's variance. With `beta`, zero leaves the trend out."""


class SmoothingFamily(NamedTuple):
    trends: tuple[Trend, ...]
    forgetting: float
    """The factor by which each step discounts the earlier steps' log likelihood."""


EXPONENTIAL_SMOOTHING = SmoothingFamily(
    (
        Trend(0, 1, 0),
        Trend(0, 1, 0.05),
        Trend(0, 1, 1000),
        Trend(0, 0.98, 0.5),
        Trend(0.05, 0.95, 0.1),
        Trend(0.15, 0.9, 0.3),
        Trend(0.4, 0.8, 0.5),
    ),
    forgetting=0.985,
)
THETA = SmoothingFamily((Trend(0, 1, 0.02),), forgetting=0.995)
"""The Theta method is simple exponential smoothing with a drift of half the fitted slope. Here a prior shrinks it."""

_ALPHAS = 0.03, 0.12, 0.25, 0.4, 0.6, 0.8, 1.0
# Pairs of gamma, as a fraction of 1 - alpha, and the initial variance of a seasonal effect. The first has no season.
_SEASONALITIES = (0, 0), (0, 0.5), (0.2, 3), (0.05, 5), (0.3, 30), (0.6, 30), (0, 1000)


class _Filters(NamedTuple):
    """The last axis of each array runs over the grid."""

    gains: Floats
    """(steps, 2 + season, grid): for the level, the slope and each seasonal effect."""
    precisions: Floats
    """(steps, grid): the error's variance over that of the one-step forecast."""
    log_variances: Floats
    alphas: Floats
    betas: Floats
    dampings: Floats
    trend_indices: Ints


class _States(NamedTuple):
    """Posterior means over the grid. The first axis of each array runs over the origins."""

    levels: Floats
    slopes: Floats
    """(origins, trends): each trend's slope times its posterior probability."""
    seasonal_effects: Floats
    """(origins, season): for steps 1 to `season`."""
    variances: Floats
    alphas: Floats
    betas: Floats
    log_likelihoods: Floats


@kernel
def _compute_gains(parameters: Floats, season: int, gains: Floats, variances: Floats) -> None:
    size = 2 + season
    for model in range(len(parameters)):
        alpha, beta, damping, slope_variance, gamma, seasonal_variance = parameters[model]
        covariance, loadings = np.zeros((size, size)), np.zeros(size)
        covariance[0, 0], covariance[1, 1] = _DIFFUSE_VARIANCE, slope_variance
        for i in range(season):
            for j in range(season):
                covariance[2 + i, 2 + j] = seasonal_variance * ((i == j) - 1 / season)
        for step in range(len(gains)):
            phase = 2 + step % season
            for i in range(size):
                covariance[1, i] *= damping
                covariance[0, i] += covariance[1, i]
            for i in range(size):
                covariance[i, 1] *= damping
                covariance[i, 0] += covariance[i, 1]
                loadings[i] = 0
            loadings[0], loadings[1], loadings[phase] = alpha, alpha * beta, gamma * (1 - alpha)
            variance = 1 + covariance[0, 0] + 2 * covariance[0, phase] + covariance[phase, phase]
            gain = gains[step, :, model]
            for i in range(size):
                gain[i] = (covariance[0, i] + covariance[phase, i] + loadings[i]) / variance
            for i in range(size):
                for j in range(size):
                    covariance[i, j] += loadings[i] * loadings[j] - gain[i] * gain[j] * variance
            variances[step, model] = variance


@lru_cache(maxsize=4)
def _build_filters(trends: tuple[Trend, ...], season: int) -> _Filters:
    seasonalities = _SEASONALITIES[: 1 if season == 1 else 3 if season > _LONG_SEASON else None]
    grid = list(product(range(len(trends)), _ALPHAS, seasonalities))
    parameters = np.array(
        [(alpha, *trends[index], *seasonality) for index, alpha, seasonality in grid], float
    )
    step_count = season * max(_MIN_GAIN_SEASONS, -(-_MIN_GAIN_STEPS // season))
    gains, variances = np.empty((step_count, 2 + season, len(grid))), np.empty((step_count, len(grid)))
    _compute_gains(parameters, season, gains, variances)
    alphas, betas, dampings = np.ascontiguousarray(parameters.T[:3])
    trend_indices = np.array([index for index, _, _ in grid])
    return _Filters(gains, 1 / variances, np.log(variances), alphas, alphas * betas, dampings, trend_indices)


@reordering_kernel
def _run_filters(
    values: Floats,
    starts: Ints,
    origins: Ints,
    is_log: bool,
    forgetting: float,
    filters: _Filters,
    states: _States,
) -> None:
    """Fill `states` for the ascending `origins`, whose series begin at `starts`."""
    gains, precisions, log_variances, alphas, betas, dampings, trend_indices = filters
    step_count, size, model_count = gains.shape
    season = size - 2
    state, errors, weights = np.zeros((size, model_count)), np.zeros(model_count), np.zeros(model_count)
    squares, log_determinants = np.zeros(model_count), np.zeros(model_count)
    position, count, log_jacobian, first_value = 0, 0.0, 0.0, 0.0
    for index in range(len(origins)):
        start = starts[index]
        if index == 0 or start != starts[index - 1]:
            state[:], squares[:], log_determinants[:] = 0, 0, 0
            position, count, log_jacobian, first_value = start, 0.0, 0.0, values[start]
        while position <= origins[index]:
            age, value = position - start, values[position] - first_value
            phase, step = 2 + age % season, age if age < step_count else step_count - season + age % season
            for model in range(model_count):
                state[1, model] *= dampings[model]
                state[0, model] += state[1, model]
                errors[model] = value - state[0, model] - state[phase, model]
            if age and not np.isnan(value):
                count = forgetting * count + 1
                log_jacobian = forgetting * log_jacobian + is_log * values[position]
                for i in range(size):
                    for model in range(model_count):
                        state[i, model] += gains[step, i, model] * errors[model]
                for model in range(model_count):
                    squares[model] = (
                        forgetting * squares[model] + errors[model] ** 2 * precisions[step, model]
                    )
                    log_determinants[model] = (
                        forgetting * log_determinants[model] + log_variances[step, model]
                    )
            position += 1
        best, total = -np.inf, 0.0
        for model in range(model_count):
            deviance = count * np.log(squares[model] + 1e-300) + log_determinants[model]
            weights[model] = -deviance / (2 * _TEMPERATURE)
            best = max(best, weights[model])
        for model in range(model_count):
            weights[model] = np.exp(weights[model] - best) if weights[model] > best - _MAX_LOG_RATIO else 0.0
            total += weights[model]
        level = variance = alpha = beta = 0.0
        for model in range(model_count):
            weight = weights[model] = weights[model] / total
            level, variance = level + weight * state[0, model], variance + weight * squares[model]
            alpha, beta = alpha + weight * alphas[model], beta + weight * betas[model]
            states.slopes[index, trend_indices[model]] += weight * state[1, model]
        for ahead in range(season):
            phase, effect = 2 + (position - start + ahead) % season, 0.0
            for model in range(model_count):
                effect += weights[model] * state[phase, model]
            states.seasonal_effects[index, ahead] = effect
        states.levels[index], states.variances[index] = first_value + level, variance / max(count, 1.0)
        states.alphas[index], states.betas[index] = alpha, beta
        states.log_likelihoods[index] = best + np.log(total) - log_jacobian / _TEMPERATURE


@dataclass(frozen=True, eq=False)
class SmoothedOrigins:
    """The filtered states at some origins. `indices` select among these origins, and broadcast with `steps`."""

    dampings: Floats
    additive: _States
    multiplicative: _States
    multiplicative_probabilities: Floats

    def forecast(self, indices: Ints, steps: Ints) -> Floats:
        """Return the posterior mean of the models' forecasts, `steps` after the origins at `indices`."""
        additive, logs = (
            self._project(states, indices, steps) for states in (self.additive, self.multiplicative)
        )
        multiplicative = np.exp(np.minimum(logs, self.multiplicative.levels[indices] + _MAX_LOG_GROWTH))
        probabilities = self.multiplicative_probabilities[indices]
        return np.asarray(additive + probabilities * (multiplicative - additive))

    def estimate_deviations(self, indices: Ints, steps: Ints) -> Floats:
        """Return the standard deviations of `forecast`, as for ETS(A,A,N) with the posterior mean parameters."""
        deviations = []
        for states in self.additive, self.multiplicative:
            alphas, betas = states.alphas[indices], states.betas[indices]
            growth = alphas**2 + alphas * betas * steps + betas**2 * steps * (2 * steps - 1) / 6
            deviations.append(np.sqrt(states.variances[indices] * (1 + (steps - 1) * growth)))
        additive, relative = deviations
        multiplicative = relative * np.abs(self.forecast(indices, steps))
        return np.asarray(additive + self.multiplicative_probabilities[indices] * (multiplicative - additive))

    def _project(self, states: _States, indices: Ints, steps: Ints) -> Floats:
        phases = (steps - 1) % states.seasonal_effects.shape[1]
        projected = states.levels[indices] + states.seasonal_effects[indices, phases]
        for slopes, damping in zip(states.slopes.T, self.dampings.tolist(), strict=True):
            projected += slopes[indices] * (
                steps if damping == 1 else damping * (1 - damping**steps) / (1 - damping)
            )
        return np.asarray(projected)


def smooth_panel(panel: Panel, origins: Ints, family: SmoothingFamily) -> SmoothedOrigins:
    """Return the states of `family` at the ascending `origins` of `panel`."""
    season = next((length for length in panel.seasons if length <= MAX_SEASON), 1)
    filters, starts = _build_filters(family.trends, season), panel.offsets[panel.series[origins]]
    non_positive_counts = np.concatenate([[0], np.cumsum(panel.values <= 0)])
    is_positive = non_positive_counts[origins + 1] == non_positive_counts[starts]

    def filter_origins(values: Floats, is_log: bool, last_origins: Ints) -> _States:
        count = len(origins)
        levels, variances, alphas, betas, log_likelihoods = np.zeros((5, count))
        slopes, effects = np.zeros((count, len(family.trends))), np.zeros((count, season))
        states = _States(levels, slopes, effects, variances, alphas, betas, log_likelihoods)

        def filter_part(part: slice) -> None:
            part_states = _States(*(array[part] for array in states))
            _run_filters(
                values, starts[part], last_origins[part], is_log, family.forgetting, filters, part_states
            )

        map_slices(filter_part, count, len(values) * filters.gains[0].size)
        return states

    additive = filter_origins(panel.values, False, origins)
    # The filter need not pass a value without a logarithm: from there on the multiplicative models have no weight.
    logs = np.log(np.where(panel.values <= 0, 1, panel.values))
    multiplicative = filter_origins(logs, True, np.where(is_positive, origins, starts))
    log_odds = np.clip(
        multiplicative.log_likelihoods - additive.log_likelihoods, -_MAX_LOG_RATIO, _MAX_LOG_RATIO
    )
    probabilities = (is_positive & (additive.variances > 0)) / (1 + np.exp(-log_odds))
    dampings = np.array([trend.damping for trend in family.trends], float)
    return SmoothedOrigins(dampings, additive, multiplicative, probabilities)
