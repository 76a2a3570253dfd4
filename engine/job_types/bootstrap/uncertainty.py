"""Confidence intervals for a model's coefficients and predictions, from its replicates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from engine.data.raw_features import RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import get_weights_or_ones
from engine.data.valid_range import ValidRange
from engine.evaluation.intervals.estimates import (
    Estimate,
    Histogram,
    IntervalKind,
    estimate_from_draws,
    estimate_from_folds,
)
from engine.fitting.model import FinalModel, get_class_labels, key_by_class
from engine.job_types.bootstrap.replicates import Replicates
from engine.job_types.charts import get_reported_outputs
from engine.runtime.arrays import Floats
from engine.schema import Response, optional

_MAX_HISTOGRAM_COUNT = 200
_NO_INTERVAL_AFTER_SELECTION = (
    "This model sets some coefficients to zero, and a bootstrap interval then does not hold its level. Read `kept`, "
    "or fit the model without an L1 penalty or a selection of features."
)

PerOutput = Estimate | dict[str, Estimate]


class Uncertainty(Response):
    """Beyond two classes, each entry is split by class. A prediction of two is `positive_label`'s probability."""

    intercept: PerOutput | None = optional()
    coefficients: dict[str, Estimate] | dict[str, dict[str, Estimate]] | None = optional()
    predictions: list[PerOutput] = Field(default=[])
    """One for each row of `predict_at`."""


@dataclass(frozen=True, eq=False)
class ReplicateSummarizer:
    model: FinalModel
    probes: RawFeatures | None
    """The rows of `predict_at`, and then the points of the fitted curve."""
    predict_at_count: int
    interval: IntervalKind | None
    """None if the replicates are jackknife replicates of folds."""
    confidence: float
    jackknife: Replicates | None

    def summarize(self, replicates: Replicates) -> tuple[dict[str, Any], list[Estimate]]:
        """Return the fields of `Uncertainty`, and the estimates along the fitted curve."""
        model, jackknife = self.model, self.jackknife
        classes = get_class_labels(model.target)
        fields: dict[str, Any] = {}
        if model.coefficients is not None and replicates.coefficients is not None:
            jackknife_values = jackknife.coefficients if jackknife else None
            outputs = self._build_estimates(model.coefficients, replicates.coefficients, jackknife_values)
            # NaN, the coefficient of an absent level, counts as zero.
            nonzero_fractions = np.mean(np.abs(replicates.coefficients) > 0, axis=0)
            for a, b in np.ndindex(len(nonzero_fractions), nonzero_fractions.shape[1] - 1):
                coefficient = outputs[a][b + 1]
                coefficient.kept = float(nonzero_fractions[a, b + 1])
                if model.candidate.preprocessing.has_selection or model.candidate.learner.is_sparse(
                    model.candidate.params
                ):
                    coefficient.interval, coefficient.reason = None, _NO_INTERVAL_AFTER_SELECTION
            fields["intercept"] = key_by_class([output[0] for output in outputs], classes)
            fields["coefficients"] = key_by_class(
                [dict(zip(model.transform.names, output[1:], strict=True)) for output in outputs], classes
            )
        if self.probes is None or replicates.probe_predictions is None:
            return fields, []
        reported_outputs = (
            slice(None)
            if model.decision_rule.positive_index is None
            else [model.decision_rule.positive_index]
        )
        exposures = get_weights_or_ones(self.probes.exposures, self.probes.n_rows)[:, None]
        jackknife_values = (
            None
            if jackknife is None or jackknife.probe_predictions is None
            else exposures * jackknife.probe_predictions[..., reported_outputs]
        )
        predicted = get_reported_outputs(
            model.predict_features(self.probes), model.decision_rule.positive_index
        )
        rows = self._build_estimates(
            exposures * predicted,
            exposures * replicates.probe_predictions[..., reported_outputs],
            jackknife_values,
        )
        # Basic and jackknife intervals are not quantiles of predictions, so they can leave the predictions' range.
        match model.target:
            case RegressionTarget():
                valid_range = model.valid_range
            case ClassificationTarget():
                valid_range = ValidRange(0.0, 1.0)
        for row, [exposure] in zip(rows, exposures, strict=True):
            row_range = ValidRange(exposure * valid_range.lower, exposure * valid_range.upper)
            for estimate in row:
                if estimate.interval is not None:
                    low, high = row_range.clip(np.array(estimate.interval, dtype=float)).tolist()
                    estimate.interval = low, high
        fields["predictions"] = [key_by_class(row, classes) for row in rows[: self.predict_at_count]]
        return fields, [row[0] for row in rows[self.predict_at_count :]]

    def _build_estimates(
        self, estimates: Floats, replicates: Floats, jackknife: Floats | None
    ) -> list[list[Estimate]]:
        """Return an `Estimate` for each of the (a, b) `estimates`, from their (resamples, a, b) `replicates`."""

        def build_estimate(a: int, b: int) -> Estimate:
            values = np.ascontiguousarray(replicates[:, a, b])
            if self.interval is None:
                summary = estimate_from_folds(float(estimates[a, b]), values, self.confidence)
            else:
                jackknife_values = None if jackknife is None else jackknife[:, a, b]
                summary = estimate_from_draws(
                    float(estimates[a, b]), values, self.interval, self.confidence, jackknife_values
                )
            summary.histogram = (
                Histogram.from_values(values)
                if b <= _MAX_HISTOGRAM_COUNT and np.isfinite(values).any()
                else None
            )
            return summary

        return [[build_estimate(a, b) for b in range(estimates.shape[1])] for a in range(len(estimates))]
