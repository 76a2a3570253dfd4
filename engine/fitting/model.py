"""A model fitted for use on new rows, in three stages: preprocessing, learners and a decision rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from engine.data.exposure import read_exposures
from engine.data.new_rows import LevelIndex, read_table_features
from engine.data.predictions import Predictions
from engine.data.profile import TrainingProfile
from engine.data.raw_features import Feature, RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.data.task_data import TaskData
from engine.data.valid_range import ValidRange
from engine.errors import InputError
from engine.features.preprocessor import Preprocessor
from engine.features.transform import Transform, format_level
from engine.features.uses import describe_feature_uses
from engine.fitting.calibration import SigmoidCalibrator
from engine.fitting.candidates import Candidate, estimate_group_seconds
from engine.fitting.clipping import ClippedFit
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.equation import describe_equation
from engine.fitting.postprocessing import PostprocessedFit, Postprocessor
from engine.fitting.prediction_intervals import HeldOutErrors, PredictionIntervals
from engine.fitting.refit import FailedFit, fit, get_unscaled_coefficients
from engine.fitting.selected_models import SelectedModel
from engine.learners.base import FittedCandidates
from engine.learners.description import BlendMember, CalibrationSigmoid, Description
from engine.runtime import parallel
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT
from engine.schema import Finding, Label
from engine.table import Column, ColumnType, Table


@dataclass(frozen=True, eq=False)
class PredictionResult:
    table: Table
    """`predicted`, then `p_LABEL` for each class, any annotations of the learner, and any `low` and `high`."""
    labels: Sequence[Label]
    findings: list[Finding]


def build_finite_column(name: str, values: Floats) -> Column:
    return Column.from_numbers(name, np.where(np.isfinite(values), values, np.nan))


def get_class_labels(target: Target) -> list[Label]:
    """Return the classes of `target` as artifacts and responses list them: none for a regression."""
    match target:
        case RegressionTarget():
            return []
        case ClassificationTarget():
            return list(target.classes)


def build_prediction_columns(predictions: Predictions, target: Target) -> list[Column]:
    """Return `predictions` as the column `predicted`, and `p_LABEL` for each class if there are probabilities."""
    match target:
        case RegressionTarget():
            return [build_finite_column("predicted", predictions.predicted_values)]
        case ClassificationTarget():
            columns = [Column.from_codes("predicted", predictions.labels, target.classes)]
            if predictions.probabilities is not None:
                columns += [
                    Column.from_numbers(f"p_{format_level(label)}", p)
                    for label, p in zip(target.classes, predictions.probabilities.T, strict=True)
                ]
            return columns


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted learner of a model, with the preprocessing that was learned for it."""

    candidate: Candidate
    transform: Transform
    fitted: FittedCandidates
    weight: float = 1.0

    @classmethod
    def fit(
        cls, data: TaskData, rows: Ints, candidate: Candidate, weight: float, seed: int
    ) -> tuple[Self, Predictions]:
        """Return `candidate` fitted on `rows`, and its predictions for them."""
        train, fitted = fit(data, rows, Preprocessor(data, rows, for_new_rows=True), [candidate], seed)
        predictions = fitted.predict(train.x).take_candidates(0)
        if isinstance(fitted, FailedFit) or not np.isfinite(predictions.values).all():
            raise InputError(
                f"{candidate.learner.name} could not be fitted on these rows: its columns overflow, or its "
                "solver failed. Lower `degree`, or rescale very large columns."
            )
        return cls(candidate, train.transform, fitted, weight), predictions

    @property
    def valid_range(self) -> ValidRange:
        return self.fitted.valid_range if isinstance(self.fitted, ClippedFit) else ValidRange()

    @property
    def _unclipped_fit(self) -> FittedCandidates:
        return self.fitted.unclipped if isinstance(self.fitted, ClippedFit) else self.fitted

    @property
    def base_fit(self) -> FittedCandidates:
        """The learner's fit, without postprocessing or clipping."""
        fitted = self._unclipped_fit
        return fitted.base_fit if isinstance(fitted, PostprocessedFit) else fitted

    @property
    def postprocessor(self) -> Postprocessor | None:
        fitted = self._unclipped_fit
        return fitted.postprocessors[0] if isinstance(fitted, PostprocessedFit) else None

    def iterate_matrices(self, inputs: RawFeatures) -> Iterator[Floats]:
        """Yield the design matrix of `inputs` in chunks of rows, which bounds its memory."""
        chunk_row_count = max(BATCH_ELEMENT_COUNT // max(self.transform.n_columns, 1), 1)
        for start in range(0, max(inputs.n_rows, 1), chunk_row_count):
            rows = (
                None
                if inputs.n_rows <= chunk_row_count
                else np.arange(start, min(start + chunk_row_count, inputs.n_rows))
            )
            yield self.transform.apply(inputs, rows)

    def predict(self, inputs: RawFeatures) -> Predictions:
        return Predictions.concatenate(
            [self.fitted.predict(x).take_candidates(0) for x in self.iterate_matrices(inputs)]
        )


@dataclass(frozen=True, eq=False)
class FinalModel:
    members: Sequence[Member]
    """One, or those of a blend in descending order of weight."""
    decision_rule: DecisionRule
    target: Target
    profile: TrainingProfile | None = None
    """Of the training columns. Models of the first release have none."""
    exposure: str | None = None
    """The column by which the members' predictions, which are then rates, are multiplied."""

    @classmethod
    def fit(
        cls, data: TaskData, selected: SelectedModel, seed: int, rows: Ints | None = None
    ) -> tuple[Self, Predictions]:
        """Return `selected` fitted on `rows`, or on all rows, and its predictions for them."""
        rows = np.arange(data.n_rows) if rows is None else rows
        data, selected = _drop_unused_features(data, selected)

        def fit_member(_: None, weighted_candidate: tuple[Candidate, float]) -> tuple[Member, Predictions]:
            return Member.fit(data, rows, *weighted_candidate, seed)

        problem_sizes = [
            (candidate, candidate.get_problem_size(data, len(rows))) for candidate in selected.candidates
        ]
        fits = parallel.run_tasks(
            fit_member,
            None,
            list(zip(selected.candidates, selected.weights, strict=True)),
            seconds=sum(
                estimate_group_seconds([candidate], 1, problem_size, requires_refit=True)
                for candidate, problem_size in problem_sizes
            ),
            bytes_per_task=max(
                candidate.estimate_fit_bytes(problem_size) for candidate, problem_size in problem_sizes
            ),
            portable=False,
        )
        members, predictions = zip(*fits, strict=True)
        blended = Predictions.blend(predictions, selected.weights)
        profile = TrainingProfile.from_features(
            data.inputs if len(rows) == data.n_rows else data.inputs.take(rows), data.role_names.get("time")
        )
        model = cls(members, selected.decision_rule, data.target, profile, data.role_names.get("exposure"))
        return model, selected.decision_rule.apply(blended)

    @property
    def is_blend(self) -> bool:
        return len(self.members) > 1

    @property
    def candidate(self) -> Candidate:
        """The candidate of the member with the largest weight."""
        return self.members[0].candidate

    @property
    def transform(self) -> Transform:
        """The preprocessing of the member with the largest weight."""
        return self.members[0].transform

    @property
    def features(self) -> Sequence[Feature]:
        return self.transform.features

    @property
    def valid_range(self) -> ValidRange:
        """The narrowest range that contains every member's, and so every prediction."""
        lowers, uppers = zip(*(member.valid_range for member in self.members), strict=True)
        return ValidRange(min(lowers), max(uppers))

    @property
    def findings(self) -> list[Finding]:
        """The findings of the members' fits, one for each code."""
        return list(
            {
                finding.code: finding for member in self.members for finding in member.fitted.get_findings(0)
            }.values()
        )

    @cached_property
    def inputs(self) -> list[tuple[str, ColumnType]]:
        """The columns that `predict` needs."""
        columns = {feature.name: feature.type for feature in self.required_features}
        if self.exposure is not None:
            columns[self.exposure] = "number"
        return list(columns.items())

    @property
    def required_features(self) -> Sequence[Feature]:
        is_needed = any(member.candidate.learner.needs_features for member in self.members)
        return self.features if is_needed else []

    @cached_property
    def _levels(self) -> LevelIndex:
        return LevelIndex(self.required_features)

    def predict_features(self, inputs: RawFeatures) -> Predictions:
        """Return the predictions for `inputs`, which are rates if the model has an `exposure`."""
        member_predictions = [member.predict(inputs) for member in self.members]
        return self.decision_rule.apply(
            Predictions.blend(member_predictions, [member.weight for member in self.members])
        )

    def read_features(self, table: Table) -> tuple[RawFeatures, list[Finding]]:
        """Return the features of the new rows in `table`, and findings on how they differ from the training rows."""
        inputs, findings = read_table_features(table, self._levels)
        if self.exposure is not None:
            inputs.exposures = read_exposures(table.column(self.exposure, "rows"), np.arange(table.n_rows))
        return inputs, findings + (self.profile.check_features(inputs) if self.profile else [])

    def predict_table(self, inputs: RawFeatures, intervals: PredictionIntervals | None = None) -> Table:
        """Return the columns of `PredictionResult.table`. Each output row depends only on its row of `inputs`."""
        with np.errstate(all="ignore"):
            predictions = self.predict_features(inputs)
            totals = predictions
            if self.exposure is not None:
                totals = Predictions.from_predicted_values(inputs.to_totals(predictions.predicted_values))
            columns = [
                *build_prediction_columns(totals, self.target),
                *self._build_annotation_columns(inputs),
            ]
            if intervals is not None:
                bounds = intervals.predict_bounds(
                    predictions.predicted_values,
                    inputs,
                    lambda rows: self.predict_features(rows).predicted_values,
                )
                columns += map(build_finite_column, ("low", "high"), inputs.to_totals(bounds), strict=True)
        return Table(columns, inputs.n_rows)

    def predict(self, table: Table, intervals: PredictionIntervals | None = None) -> PredictionResult:
        inputs, findings = self.read_features(table)
        return PredictionResult(
            self.predict_table(inputs, intervals), get_class_labels(self.target), findings
        )

    def learn_intervals(self, errors: HeldOutErrors, level: float) -> PredictionIntervals:
        """Return intervals that cover the fraction `level` of outcomes, from this model's out-of-fold `errors`."""
        is_clipped = all(isinstance(member.fitted, ClippedFit) for member in self.members)
        return PredictionIntervals.learn(errors, level, self.valid_range if is_clipped else None)

    def _build_annotation_columns(self, inputs: RawFeatures) -> list[Column]:
        """Return the boolean columns that a single learner adds, such as `in_doubt`."""
        member = self.members[0]
        if self.is_blend or type(member.base_fit).annotate is FittedCandidates.annotate:
            return []
        annotations = [member.base_fit.annotate(x) for x in member.iterate_matrices(inputs)]
        return [
            Column.from_codes(
                name, np.concatenate([chunk[name] for chunk in annotations]), (False, True), "boolean"
            )
            for name in annotations[0]
        ]

    @cached_property
    def coefficients(self) -> Floats | None:
        """(outputs, 1 + columns) in the features' original units, or None unless this is one linear learner."""
        if self.is_blend:
            return None
        return get_unscaled_coefficients(
            self.members[0].fitted, 0, self.transform, self.decision_rule.positive_index
        )

    def describe(self) -> Description:
        threshold = None if self.decision_rule.positive_index is None else self.decision_rule.threshold
        uses = (
            describe_feature_uses([member.transform for member in self.members])
            if self.required_features
            else None
        )
        bounds = None if self.valid_range == ValidRange() else self.valid_range.to_optional_bounds()
        shared: dict[str, Any] = {
            "feature_uses": uses,
            "threshold": threshold,
            "valid_range": bounds,
            "exposure": self.exposure,
        }
        if not self.is_blend:
            return Description(**self._describe_member(self.members[0]), **shared)
        members = [
            BlendMember(**member.candidate.dump_setting(), weight=member.weight) for member in self.members
        ]
        return Description(learner="blend", params={}, members=members, **shared)

    def _describe_member(self, member: Member) -> dict[str, Any]:
        candidate, transform = member.candidate, member.transform
        learner, params = candidate.learner, candidate.params
        classes = get_class_labels(self.target)
        fields = candidate.dump_setting() | member.fitted.describe(0, transform, self.target)
        coefficients = get_unscaled_coefficients(
            member.fitted, 0, transform, self.decision_rule.positive_index
        )
        if coefficients is not None:
            named_coefficients = [
                dict(zip(transform.names, output[1:].tolist(), strict=True)) for output in coefficients
            ]
            fields["intercept"] = key_by_class(coefficients[:, 0].tolist(), classes)
            fields["coefficients"] = key_by_class(named_coefficients, classes)
            fields |= describe_equation(transform)
        if (
            isinstance(curve := member.postprocessor, SigmoidCalibrator)
            and self.decision_rule.positive_index is not None
        ):
            intercept = curve.intercepts[0] if self.decision_rule.positive_index else -curve.intercepts[0]
            fields["calibration_sigmoid"] = CalibrationSigmoid(
                intercept=intercept, slope=curve.slopes[0], padding=curve.paddings[0]
            )
        if (
            transform.sparse_encoders.encoders
            and (raw_coefficients := member.fitted.get_coefficients(0)) is not None
        ):
            signed = -raw_coefficients if self.decision_rule.positive_index == 0 else raw_coefficients
            fields["sparse_coefficients"] = key_by_class(
                list(map(transform.get_top_sparse_coefficients, signed)), classes
            )
        if learner.needs_features and (candidate.preprocessing.has_selection or params.first_features):
            fields["selected_features"] = replace(transform, degree=1).names
        # Target-encoded columns have a capacity that the column count does not reflect.
        if self.target.output_count <= 2 and not any(
            encoder.uses_target for encoder in transform.dense_encoders.encoders
        ):
            n_columns = transform.n_columns + len(transform.sparse_encoders.selected_columns)
            fields.setdefault("vc_dimension", learner.get_vc_dimension(params, n_columns))
        return fields


def _drop_unused_features(data: TaskData, selected: SelectedModel) -> tuple[TaskData, SelectedModel]:
    """Return `data` and `selected` restricted to the features that it uses, so new rows need only those."""
    feature_indices = [
        candidate.feature_indices
        for candidate in selected.candidates
        if candidate.feature_indices is not None
    ]
    if len(feature_indices) < len(selected.candidates):
        return data, selected
    used = tuple(dict.fromkeys(index for columns in feature_indices for index in columns))
    candidates = [
        replace(candidate, feature_indices=None if columns == used else tuple(map(used.index, columns)))
        for candidate, columns in zip(selected.candidates, feature_indices, strict=True)
    ]
    return data.with_features(used), replace(selected, candidates=candidates)


def key_by_class(outputs: Sequence[Any], classes: Sequence[Label]) -> Any:
    """Return the only element of `outputs`, or a dictionary of them keyed by the names of `classes`."""
    return outputs[0] if len(outputs) == 1 else dict(zip(map(format_level, classes), outputs, strict=True))
