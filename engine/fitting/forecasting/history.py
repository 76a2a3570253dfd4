"""The observed rows that a model forecasts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.data.timeline import ForecastSetup
from engine.runtime.arrays import Floats, Ints
from engine.runtime.stored_keys import Key

_MAX_COVARIATE_LEVELS = 64


@dataclass(frozen=True, eq=False)
class History:
    """Rows in any order. Of two with the same series and period, the later one counts."""

    series: Annotated[Ints, Key("series")]
    periods: Annotated[Ints, Key("periods")]
    y: Annotated[Floats, Key("y")]
    known_covariates: Annotated[Floats, Key("known_covariates")]
    past_covariates: Annotated[Floats, Key("past_covariates")]
    regression_residuals: Annotated[Floats, Key("regression_residuals")]
    """(rows, regression members): `y` less each such member's prediction from the row's own features."""

    def append(self, newer: History) -> Self:
        """Return these rows followed by those of `newer`."""
        return type(self)(
            np.concatenate([self.series, newer.series]),
            np.concatenate([self.periods, newer.periods]),
            np.concatenate([self.y, newer.y]),
            np.concatenate([self.known_covariates, newer.known_covariates]),
            np.concatenate([self.past_covariates, newer.past_covariates]),
            np.concatenate([self.regression_residuals, newer.regression_residuals]),
        )

    @cached_property
    def last_rows(self) -> Ints:
        """The latest row of each series that has one, in order of series."""
        order = np.lexsort((self.periods, self.series))
        return np.asarray(order[np.append(np.diff(self.series[order]) != 0, True)])


def build_known_covariates(inputs: RawFeatures, setup: ForecastSetup) -> Floats:
    """Return the features of `inputs` that are known in advance and that a global model reads, as numbers."""
    return build_covariates(
        inputs.select_features(
            [index for index, feature in enumerate(inputs.features) if feature.name in setup.known_names]
        )
    )


def build_covariates(inputs: RawFeatures) -> Floats:
    """Return the numbers and level codes of `inputs` as a matrix, without texts and high-cardinality categories."""
    columns = [
        np.where(column < 0, np.nan, column) if feature.is_categorical else column
        for feature, column in zip(inputs.features, inputs.columns, strict=True)
        if not feature.is_text and len(feature.levels) <= _MAX_COVARIATE_LEVELS
    ]
    return np.column_stack(columns) if columns else np.empty((inputs.n_rows, 0))
