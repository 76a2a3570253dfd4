"""The server's answers as typed objects. Do not edit: scripts/make_client_types.py writes this file."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from foldwise.records import Number, Record


class AgainstChance(Record):
    observed: float | None
    chance: float | None
    p_value: float | None
    n_permutations: int
    histogram: Histogram
    reason: str | None = None


class AtSize(Record):
    intercept: Estimate | dict[str, Estimate] | None = None
    coefficients: dict[str, Estimate] | dict[str, dict[str, Estimate]] | None = None
    predictions: list[Estimate | dict[str, Estimate]] = Field(default=[])
    n_rows: int


class BestSingle(Record):
    name: str
    learner: str
    params: dict[str, Any]
    metric: str
    estimate: float | None
    interval: tuple[float | None, float | None] | None
    reason: str | None = None


class BlendGain(Record):
    metric: str
    estimate: float | None
    interval: tuple[float | None, float | None] | None
    reason: str | None = None


class BlendMember(Record):
    learner: str
    params: dict[str, Any]
    weight: Number


class BootstrapMetric(Record):
    estimate: float | None
    train: float | None
    out_of_bag: float | None
    optimism_corrected: float | None
    no_information: float | None
    strongest_baseline: StrongestBaseline | None = None
    reason: str | None = None


class BootstrapResult(Record):
    kind: Literal["bootstrap"] = "bootstrap"
    task: str
    n_rows: int
    classes: list[bool | int | float | str] | None = None
    positive_label: bool | int | float | str | None = None
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    intercept: Estimate | dict[str, Estimate] | None = None
    coefficients: dict[str, Estimate] | dict[str, dict[str, Estimate]] | None = None
    predictions: list[Estimate | dict[str, Estimate]] = Field(default=[])
    slices: list[Slice] | None = None
    slice_gaps: list[SliceGap] | None = None
    importance: list[Importance] | None = None
    requirements: list[Judgement] | None = None
    verdict: str | None = None
    sample: Sample | None = None
    fitted_curve: FittedCurve | None = None
    model: Description
    n_resamples: int
    resampled: str
    interval_method: str
    metrics: dict[str, BootstrapMetric]
    sizes: list[AtSize]


class Calibration(Record):
    predicted: list[Number]
    observed: list[Number]
    share: list[Number]
    slope: float | None
    intercept: float | None
    reason: str | None = None


class CalibrationSigmoid(Record):
    intercept: Number
    slope: Number
    padding: Number


class CandidateScore(Record):
    name: str
    learner: str
    params: dict[str, Any]
    train: float | None
    validation: float | None
    std_error: float | None
    selected: bool
    reason: str | None = None


class ChoiceShare(Record):
    name: str
    learner: str
    params: dict[str, Any]
    share: Number


class ClassCurves(Record):
    roc: Roc | None
    precision_recall: PrecisionRecall | None
    calibration: Calibration | None
    lift: Lift | None
    decision: DecisionCurve | None = None
    reason: str | None = None
    label: bool | int | float | str


class ClassScores(Record):
    label: bool | int | float | str
    support: int | float
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None
    reason: str | None = None


class ColumnRule(Record):
    unit: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    date_format: str | None = None
    last_year: int | None = None
    time_zone: str | None = None
    utc_offsets: list[str] | None = None
    labels: list[str] | None = None
    missing: list[str] | None = None
    value_labels: dict[str, str] | None = None


class ColumnSummary(Record):
    name: str
    type: str
    n_missing: int
    n_distinct: int


class CompareResult(Record):
    kind: Literal["compare"] = "compare"
    task: str
    n_rows: int
    classes: list[bool | int | float | str] | None = None
    positive_label: bool | int | float | str | None = None
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    n_splits: int
    models: list[ComparedModel]
    pairs: list[Pair]
    requirements: list[Judgement] | None = None
    verdict: str | None = None


class ComparedModel(Record):
    slices: list[Slice] | None = None
    slice_gaps: list[SliceGap] | None = None
    importance: list[Importance] | None = None
    requirements: list[Judgement] | None = None
    verdict: str | None = None
    metrics: dict[str, MetricSummary]
    confusion_matrix: ConfusionMatrix | None = None
    per_class: list[ClassScores] | None = None
    curves: Curves | None = None
    residuals: Residuals | None = None
    name: str
    model: Description


class ConfusionMatrix(Record):
    labels: list[bool | int | float | str]
    counts: list[list[int | float]]


class CrossValidationResult(Record):
    kind: Literal["cross_validation"] = "cross_validation"
    task: str
    n_rows: int
    classes: list[bool | int | float | str] | None = None
    positive_label: bool | int | float | str | None = None
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    slices: list[Slice] | None = None
    slice_gaps: list[SliceGap] | None = None
    importance: list[Importance] | None = None
    requirements: list[Judgement] | None = None
    verdict: str | None = None
    metrics: dict[str, MetricSummary]
    confusion_matrix: ConfusionMatrix | None = None
    per_class: list[ClassScores] | None = None
    curves: Curves | None = None
    residuals: Residuals | None = None
    sample: Sample | None = None
    fitted_curve: FittedCurve | None = None
    n_splits: int
    model: Description


class Curves(Record):
    roc: Roc | None
    precision_recall: PrecisionRecall | None
    calibration: Calibration | None
    lift: Lift | None
    decision: DecisionCurve | None = None
    reason: str | None = None
    per_class: list[ClassCurves] | None = None


class Dataset(Record):
    id: str
    name: str | None
    n_rows: int
    n_columns: int
    sha256: str
    created_at: datetime
    columns: list[ColumnSummary]
    read_as: ReadAs
    findings: list[Finding]


class DecisionCurve(Record):
    thresholds: list[Number]
    net_benefit: list[Number]
    treat_all: list[Number]


class Description(Record):
    learner: str
    params: dict[str, Any]
    members: list[BlendMember] | None = None
    intercept: float | dict[str, Number] | None = None
    coefficients: dict[str, Number] | dict[str, dict[str, Number]] | None = None
    fills: dict[str, Number] | None = None
    limits: dict[str, tuple[Number, Number]] | None = None
    not_other: dict[str, list[str]] | None = None
    calibration_sigmoid: CalibrationSigmoid | None = None
    log_target: LogTarget | None = None
    valid_range: tuple[float | None, float | None] | None = None
    sparse_coefficients: dict[str, Number] | dict[str, dict[str, Number]] | None = None
    feature_uses: list[FeatureUse] | None = None
    selected_features: list[str] | None = None
    threshold: float | None = None
    class_shares: dict[str, Number] | None = None
    vc_dimension: int | None = None
    depth: int | None = None
    n_leaves: int | None = None
    rules: list[Rule] | None = None
    out_of_bag: OutOfBag | None = None
    solver: str | None = None
    class_priors: dict[str, Number] | None = None
    gaussians: dict[str, dict[str, Gaussian]] | None = None
    level_probabilities: dict[str, dict[str, dict[str, Number]]] | None = None
    edges: list[Edge] | None = None
    bin_cuts: dict[str, list[Number]] | None = None
    bandwidth: float | None = None
    rectangles: list[Rectangle] | None = None


class Edge(Record):
    parent: str
    child: str
    information: Number


class Errors(Record):
    train: float | None
    validation: float | None
    interval: tuple[float | None, float | None] | None
    reason: str | None = None


class Estimate(Record):
    estimate: float | None
    std_error: float | None
    interval: tuple[Number, Number] | None
    histogram: Histogram | None = None
    kept: float | None = None
    n_resamples: int | None = None
    reason: str | None = None


class Family(Record):
    name: str
    learner: str
    score: float | None
    finished: Number
    weight: Number


class FeatureUse(Record):
    feature: str
    used_as: list[str]
    n_columns: int
    calendar_parts: list[str] | None = None


class Finding(Record):
    code: str
    message: str
    undermines_answer: bool = False
    accepted: bool = False


class FitResult(Record):
    kind: Literal["fit"] = "fit"
    task: str
    n_rows: int
    classes: list[bool | int | float | str] | None = None
    positive_label: bool | int | float | str | None = None
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    sample: Sample | None = None
    fitted_curve: FittedCurve | None = None
    model: Description
    training_metrics: dict[str, float | None]
    reasons: dict[str, str] = Field(default={})


class FittedCurve(Record):
    feature: str
    x: list[Number]
    predicted: list[float | None]
    lower: list[float | None] | None = None
    upper: list[float | None] | None = None


class Gaussian(Record):
    mean: Number
    sd: Number


class Headline(Record):
    metric: str
    estimate: float | None
    interval: tuple[float | None, float | None] | None
    model: str
    verdict: str | None
    undermined: bool
    positive_label: bool | int | float | str | None = None


class Histogram(Record):
    edges: list[Number]
    counts: list[int]


class Importance(Record):
    feature: str
    estimate: float | None
    interval: tuple[float | None, float | None] | None
    reason: str | None = None


class JobDocument(Record):
    id: str
    kind: str
    dataset_id: str
    status: str
    progress: ProgressDocument
    estimated_seconds: float | None
    leaders: list[Leader]
    spec: dict[str, Any]
    result: (
        Annotated[
            FitResult
            | CrossValidationResult
            | ModelSelectionResult
            | BootstrapResult
            | CompareResult
            | LearningCurveResult
            | PermutationTestResult
            | ScoreResult,
            Field(discriminator="kind"),
        ]
        | None
    ) = None
    headline: Headline | None
    error: JobError | None
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    versions: dict[str, str]


class JobError(Record):
    code: str
    detail: str


class Judgement(Record):
    metric: str
    model: str
    over: str | None = None
    in_each: str | None = None
    gap_across: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    estimate: float | None
    interval: tuple[float | None, float | None] | None
    verdict: str
    reason: str | None = None
    slices: list[SliceJudgement] | None = None


class Leader(Record):
    name: str
    learner: str
    metric: str
    score: float | None


class LearningCurveResult(Record):
    kind: Literal["learning_curve"] = "learning_curve"
    task: str
    n_rows: int
    classes: list[bool | int | float | str] | None = None
    positive_label: bool | int | float | str | None = None
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    slices: list[Slice] | None = None
    slice_gaps: list[SliceGap] | None = None
    importance: list[Importance] | None = None
    requirements: list[Judgement] | None = None
    verdict: str | None = None
    metric: str
    n_splits: int
    points: list[Point]
    strongest_baseline: StrongestBaseline | None = None
    model: Description


class LearningGain(Record):
    estimate: Number
    interval: tuple[float | None, float | None]


class Lift(Record):
    top: list[Number]
    lift: list[Number]
    captured: list[Number]


class LogTarget(Record):
    shift: Number
    factor: Number
    ceiling: Number


class MetricSummary(Record):
    estimate: float | None
    interval: tuple[float | None, float | None] | None
    interval_method: str
    train: float | None
    baseline: float | None
    last_value: float | None = None
    seasonal: float | None = None
    strongest_baseline: StrongestBaseline | None = None
    split_mean: float | None
    per_split: list[float | None]
    reason: str | None = None


class ModelSelectionResult(Record):
    kind: Literal["model_selection"] = "model_selection"
    task: str
    n_rows: int
    classes: list[bool | int | float | str] | None = None
    positive_label: bool | int | float | str | None = None
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    slices: list[Slice] | None = None
    slice_gaps: list[SliceGap] | None = None
    importance: list[Importance] | None = None
    requirements: list[Judgement] | None = None
    verdict: str | None = None
    metrics: dict[str, MetricSummary]
    confusion_matrix: ConfusionMatrix | None = None
    per_class: list[ClassScores] | None = None
    curves: Curves | None = None
    residuals: Residuals | None = None
    sample: Sample | None = None
    fitted_curve: FittedCurve | None = None
    n_splits: int
    model: Description
    candidates: list[CandidateScore]
    outer_splits: list[OuterSplit]
    optimism: float | None
    stability: Stability
    path: Path | None = None
    families: list[Family] | None = None
    best_single: BestSingle | None = None
    blend_gain: BlendGain | None = None
    left_out: list[str] | None = None


class OutOfBag(Record):
    metric: str | None = None
    score: float | None = None
    n_rows: int | None = None
    reason: str | None = None


class OuterSplit(Record):
    name: str
    learner: str
    params: dict[str, Any]
    members: list[ChoiceShare] | None = None
    score: float | None
    threshold: float | None = None
    reason: str | None = None


class OwnEstimate(Record):
    estimate: float | None
    interval: tuple[float | None, float | None] | None


class Pair(Record):
    a: str
    b: str
    metric: str
    difference: float | None
    interval: tuple[float | None, float | None] | None
    p_value: float | None
    unadjusted_p_value: float | None
    better: str | None = None
    reason: str | None = None


class Path(Record):
    parameter: str
    values: list[Number]
    coefficients: dict[str, list[float | None]]


class PermutationTestResult(Record):
    kind: Literal["permutation_test"] = "permutation_test"
    task: str
    n_rows: int
    classes: list[bool | int | float | str] | None = None
    positive_label: bool | int | float | str | None = None
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    observed: float | None
    chance: float | None
    p_value: float | None
    n_permutations: int
    histogram: Histogram
    reason: str | None = None
    metric: str
    permuted: str
    n_splits: int
    model: Description
    other_metrics: dict[str, AgainstChance] | None = None


class Point(Record):
    train: float | None
    validation: float | None
    interval: tuple[float | None, float | None] | None
    reason: str | None = None
    n_rows: int
    gain: LearningGain | None = None
    other_metrics: dict[str, Errors] | None = None


class PrecisionRecall(Record):
    recall: list[Number]
    precision: list[Number]
    thresholds: list[Number] | None = None
    baseline: Number


class ProgressDocument(Record):
    done: int
    total: int


class ReadAs(Record):
    format: str
    compression: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    header: bool | None = None
    header_rows: int | None = None
    skip_rows: int | None = None
    units_row: bool | None = None
    skip_footer: int | None = None
    missing: list[str] = Field(default=[])
    placeholders: list[str] = Field(default=[])
    usual_missing: bool = True
    columns: list[str] | None = None
    stated: list[str] | None = None
    binary_columns: list[str] | None = None
    column_rules: dict[str, ColumnRule] | None = None


class Rectangle(Record):
    label: bool | int | float | str
    specific: dict[str, Span] | None
    general: dict[str, Span] | None
    max_margin: dict[str, Span] | None
    margin: float | None
    consistent: bool
    training_error: Number
    proven_least: bool


class ReportSummary(Record):
    warnings: list[str]
    answer: str
    remarks: str | None
    meaning: str | None
    tables: list[SummaryTable]
    strongest: str | None
    notes: list[str]
    verdicts: list[SummaryVerdict]


class Residuals(Record):
    rows: list[int]
    actual: list[Number]
    predicted: list[float | None]


class Roc(Record):
    false_positive_rate: list[Number]
    true_positive_rate: list[Number]
    thresholds: list[Number] | None = None


class Rule(Record):
    text: str
    conditions: list[str]
    prediction: bool | int | float | str
    probabilities: dict[str, Number] | None = None
    n_rows: int
    is_leaf: bool


class Sample(Record):
    features: dict[str, list[Number]]
    actual: list[bool | int | float | str]


class ScoreResult(Record):
    kind: Literal["score"] = "score"
    task: str
    n_rows: int
    classes: list[bool | int | float | str] | None = None
    positive_label: bool | int | float | str | None = None
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    n_resamples: int
    resampled: str
    models: list[ScoredModel]
    pairs: list[Pair]
    requirements: list[Judgement] | None = None
    verdict: str | None = None


class ScoredModel(Record):
    slices: list[Slice] | None = None
    slice_gaps: list[SliceGap] | None = None
    importance: list[Importance] | None = None
    requirements: list[Judgement] | None = None
    verdict: str | None = None
    metrics: dict[str, MetricSummary]
    confusion_matrix: ConfusionMatrix | None = None
    per_class: list[ClassScores] | None = None
    curves: Curves | None = None
    residuals: Residuals | None = None
    name: str
    threshold: float | None = None
    source: Source | None = None


class ShiftedColumn(Record):
    feature: str
    distance: Number
    description: str


class Slice(Record):
    column: str
    value: bool | int | float | str | None
    n_rows: int
    metrics: dict[str, SliceMetric]


class SliceDifference(Record):
    minus: bool | int | float | str | None
    estimate: Number
    interval: tuple[float | None, float | None]
    reason: str | None = None


class SliceGap(Record):
    column: str
    metric: str
    highest: bool | int | float | str | None
    lowest: bool | int | float | str | None
    estimate: Number
    interval: tuple[float | None, float | None]
    reason: str | None = None


class SliceJudgement(Record):
    value: bool | int | float | str | None
    n_rows: int
    estimate: float | None
    interval: tuple[float | None, float | None] | None
    verdict: str
    reason: str | None = None


class SliceMetric(Record):
    estimate: float | None
    interval: tuple[float | None, float | None] | None
    baseline: float | None
    difference: SliceDifference | None = None
    reason: str | None = None


class Source(Record):
    job_id: str
    model: str
    metrics: dict[str, OwnEstimate]
    shifted_columns: list[ShiftedColumn]
    n_rows_seen: int


class Span(Record):
    low: float | None
    high: float | None


class Stability(Record):
    same_candidate: Number
    same_model: Number
    choices: list[ChoiceShare]


class StrongFeature(Record):
    feature: str
    explained: Number
    roc_auc: float | None = None


class StrongestBaseline(Record):
    name: str
    estimate: Number
    description: str
    n_rows: int | None = None
    model_estimate: float | None = None


class SummaryTable(Record):
    title: str
    header: list[str]
    rows: list[list[str]]
    marked: int | None
    omitted: int
    is_prose: bool


class SummaryVerdict(Record):
    tone: str
    text: str
