"""The preprocessing parameters that every learner accepts."""

from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from engine.features.levels import MAX_LEVELS
from engine.runtime.arrays import Bools
from engine.schema import Request

Encoding = Literal["one_hot", "contrasts", "codes"]
"""`contrasts` is for unpenalized fits: it drops each feature's first level, and centers polynomial terms.
`codes` is ordinal encoding: one column of level codes from 0, with -1 for a level unseen in training."""

LearnerView = Literal["ordered", "smooth", "linear", "sparse"]
"""The class of learner, which determines the encoders' output. `ordered` only compares values, as trees do.
`smooth` fits distances or curves, and cannot extrapolate a trend beyond its training rows. `linear` can.
`sparse` is linear, and also accepts sparse columns."""

SplineCount = Annotated[int, Field(ge=0, le=24)] | Literal["auto"]


class Params(Request):
    """Base of every learner's parameters."""

    model_config = ConfigDict(frozen=True)

    first_features: int | None = Field(default=None, ge=1)
    """Keep only this many features, in the order of `features`."""
    impute: Literal["median", "mean"] = "median"
    """The statistic that replaces a missing numeric value. A missing category is a level of its own."""
    top_features: int | None = Field(default=None, ge=1)
    """Keep this many encoded columns: those with the highest univariate F score."""
    forward_features: int | None = Field(default=None, ge=1)
    """Keep this many encoded columns, by forward selection on the least-squares error."""
    clip_margin: float | None = Field(default=None, ge=0, le=100)
    """Clip each numeric feature to its training range, widened at each end by this fraction of that range."""
    degree: int = Field(default=1, ge=1, le=30)
    """Add the products and powers of the numeric columns, up to this degree."""
    scale: bool = False
    """Standardise the numeric columns."""
    max_levels: int = Field(default=MAX_LEVELS, ge=1, le=MAX_LEVELS)
    """Target-encode a category with more levels than this: each level's shrunken mean target and its count."""
    calendar: bool = True
    """Add the hour, weekday and season of each date, where they vary."""
    gap_indicators: bool = False
    """For each numeric feature with missing values, add a column that indicates them."""
    ranks: bool = False
    """Replace each numeric feature by the normal score of its rank in the training rows, which limits outliers."""
    splines: SplineCount | None = None
    """Replace each numeric feature by a linear term and this many splines of its rank. `auto` adapts to their count."""
    target_transform: Literal["log"] | None = None
    """For regression: fit on the logarithm of the target. Predictions are means in the target's own units."""
    clip_predictions: bool = False
    """For regression: limit predictions to the target's valid range, as learned from the training rows."""
    calibrate: Literal["sigmoid", "isotonic"] | None = None
    """For classification: calibrate the probabilities with a curve fitted on inner out-of-fold predictions."""

    @model_validator(mode="after")
    def _validate_exclusive_options(self) -> Self:
        if self.top_features and self.forward_features:
            raise ValueError("give top_features or forward_features, not both")
        if self.ranks + (self.splines is not None) + (self.degree > 1) > 1:
            raise ValueError(
                "give only one of ranks, splines and a degree above 1 (set splines to null to turn it off)"
            )
        return self


class ScaledParams(Params):
    """Base for learners whose predictions depend on the scale of the columns."""

    scale: bool = True
    """Standardise the numeric columns."""


class PreprocessingConfig(NamedTuple):
    """Candidates with equal configs get the same design matrix."""

    first_features: int | None
    impute: str
    encoding: Encoding
    top_features: int | None
    forward_features: int | None
    degree: int
    scale: bool
    view: LearnerView = "linear"
    max_levels: int = MAX_LEVELS
    calendar: bool = True
    gap_indicators: bool = False
    ranks: bool = False
    splines: int | str | None = None
    clip_margin: float | None = None
    columns: tuple[int, ...] | None = None
    """The indices of the features that may be used, or None for all."""

    @classmethod
    def from_params(cls, params: Params, encoding: Encoding, view: LearnerView = "linear") -> Self:
        # Feature selection ranks only dense columns.
        has_selection = params.top_features or params.forward_features
        return cls(
            first_features=params.first_features,
            impute=params.impute,
            encoding=encoding,
            top_features=params.top_features,
            forward_features=params.forward_features,
            degree=params.degree,
            scale=params.scale,
            view="linear" if has_selection and view == "sparse" else view,
            max_levels=params.max_levels,
            calendar=params.calendar,
            gap_indicators=params.gap_indicators,
            ranks=params.ranks,
            splines=params.splines,
            clip_margin=params.clip_margin,
        )

    def get_feature_mask(self, n_features: int) -> Bools:
        """Return a mask of the features, out of `n_features`, that this config reads."""
        features = np.arange(n_features)
        if self.columns is not None:
            return np.isin(features, self.columns[: self.first_features])
        return features < (n_features if self.first_features is None else self.first_features)

    @property
    def has_selection(self) -> bool:
        return bool(self.top_features or self.forward_features)
