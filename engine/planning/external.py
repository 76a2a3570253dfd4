"""Models that are fitted elsewhere, on the job's own splits, and known here only by their predictions."""

from dataclasses import dataclass

from pydantic import Field

from engine.data.predictions import OutOfFold, Predictions
from engine.learners.description import Description
from engine.schema import Finding, Request

EXTERNAL = "external"
"""The value of a model's `learner`."""
JOB_TYPES_WITH_EXTERNAL_MODELS = ("cross_validation", "compare")


class ExternalParams(Request):
    predictions_id: str | None = Field(default=None, max_length=200)
    """The id of the dataset that holds its predictions for the splits of `POST /v1/splits`."""
    description: str | None = Field(default=None, max_length=2000)
    """What the model is, for the report."""
    tuned: bool = False
    """Whether each fit chose its own settings, which widens the intervals."""
    fits_closely: bool = True
    """Whether it is meant to interpolate its training rows, as a forest is. Then that alone is not overfitting."""


@dataclass(frozen=True, eq=False)
class ExternalFit:
    """The parameters and predictions of an external model."""

    params: ExternalParams
    n_features: int
    out_of_fold: OutOfFold
    train: Predictions
    """For all the rows, from the fit on all of them."""
    threshold: float | None
    """Set if the job's threshold, and not the model, determined the labels."""
    findings: tuple[Finding, ...] = ()

    def describe(self) -> Description:
        return Description(learner=EXTERNAL, params=self.params.model_dump(), threshold=self.threshold)
