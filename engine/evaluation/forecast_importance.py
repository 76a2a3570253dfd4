"""A backtest's forecasts with each known feature shuffled, for permutation importance."""

from collections.abc import Sequence

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.data.task_data import TaskData
from engine.fitting.forecasting.backtest import forecast_inputs
from engine.fitting.forecasting.members import ForecastMembers
from engine.fitting.forecasting.search import is_squared_metric
from engine.fitting.selected_models import SelectedModel
from engine.metrics.base import Metric
from engine.runtime.arrays import Floats, Ints


def compute_forecast_shifts(
    data: TaskData,
    model: SelectedModel,
    metric: Metric,
    seed: int,
    split_rows: tuple[Ints, Ints],
    donor_rows: Ints,
    features: Sequence[int],
) -> Floats:
    """Return (1 + all features, shuffles, test rows): how far each forecast moves when one of `features` is shuffled.

    `model` is fitted on the first of `split_rows`, and its history stays intact. Each of the second, the test rows,
    takes that feature's value from `donor_rows` (shuffles, test rows). The other entries are zero.
    """
    assert data.timeline is not None
    training_rows, rows = split_rows[0], np.tile(split_rows[1], len(donor_rows))
    members = ForecastMembers.fit(data, training_rows, model.candidates, is_squared_metric(metric), seed)
    periods = data.timeline.periods[rows]
    origins = members.panel.find_origins(data.series_or_zeros[rows], periods)

    def forecast(inputs: RawFeatures) -> Floats:
        return np.asarray(forecast_inputs(members, inputs, origins, periods, rows).values @ model.weights)

    inputs, donors = data.inputs.take(rows), data.inputs.take(donor_rows.ravel())
    unshuffled, shifts = forecast(inputs), np.zeros((1 + len(inputs.features), len(rows)))
    for feature in features:
        columns = [inputs.texts.get(index, column) for index, column in enumerate(inputs.columns)]
        columns[feature] = donors.texts.get(feature, donors.columns[feature])
        shifts[1 + feature] = forecast(RawFeatures(inputs.features, columns, len(rows))) - unshuffled
    return shifts.reshape(-1, *donor_rows.shape)
