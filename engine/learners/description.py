"""What a result says about a fitted model. Each learner fills the fields that apply to it."""

from typing import Any

from pydantic import Field

from engine.features.uses import FeatureUse
from engine.schema import Label, Response, optional


class Gaussian(Response):
    mean: float
    sd: float


class Edge(Response):
    """In a Bayesian network, `child` depends on `parent` as well as on the class."""

    parent: str
    child: str
    information: float
    """Their mutual information given the class, in nats."""


class Span(Response):
    """A rectangle's extent along one column, in the user's units. An end that nothing bounds is null."""

    low: float | None
    high: float | None


class Rectangle(Response):
    """The version space of one class against the rest. The three rectangles are null where none was found."""

    label: Label
    specific: dict[str, Span] | None
    """S: the tightest rectangle around the class's rows, ends included."""
    general: dict[str, Span] | None
    """G: a rectangle that cannot grow without taking in another class's row, ends excluded."""
    max_margin: dict[str, Span] | None
    """Halfway between S and G on every side, ends included."""
    margin: float | None
    """The least distance from a side of S to the same side of `max_margin`, in SDs if `scale` is on."""
    consistent: bool
    """Whether some rectangle makes no error on the training rows."""
    training_error: float
    """The weighted fraction of training rows on the wrong side of S."""
    proven_least: bool
    """Whether it is certain that no rectangle has a lower training error."""


class Rule(Response):
    """One path through a tree. Each row meets the conditions of exactly one rule."""

    text: str = Field(examples=["if sex = male and age > 6.5 then died"])
    conditions: list[str]
    prediction: Label
    probabilities: dict[str, float] | None = optional()
    """The fraction of each class that has rows here."""
    n_rows: int
    is_leaf: bool
    """False where the tree has too many leaves to list, and this rule sums up several."""


class OutOfBag(Response):
    """A forest's score when each row is predicted by the trees that did not draw it."""

    metric: str | None = optional()
    """`accuracy` or `r2`."""
    score: float | None = None
    n_rows: int | None = optional()
    """The number of rows that are out of bag for at least one tree."""
    reason: str | None = optional()
    """Why there is no score."""


class BlendMember(Response):
    """One of the models whose weighted mean a blend predicts."""

    learner: str
    params: dict[str, Any]
    weight: float


class ForecastDescription(Response):
    """What a model that forecasts from history assumes."""

    frequency: str
    seasons: list[int]
    """The lengths of the seasons, in periods."""
    horizon: int
    n_series: int
    known_features: list[str]
    """The columns whose future values a forecast needs."""
    past_features: list[str]


class LogTarget(Response):
    """The learner predicts z for log(target + shift), and the model gives factor * exp(z) - shift."""

    shift: float
    factor: float
    ceiling: float
    """Predictions are clipped to the range from zero to this."""


class CalibrationSigmoid(Response):
    """With p from the learner, the model's log odds are intercept + slope * log((p + padding) / (1 - p + padding))."""

    intercept: float
    slope: float
    padding: float


class Description(Response):
    """A fitted model."""

    learner: str
    params: dict[str, Any]
    members: list[BlendMember] | None = optional()
    """Where `learner` is `blend`: its members, heaviest first. Their weights add up to one."""
    forecast: ForecastDescription | None = optional()
    intercept: float | dict[str, float] | None = optional()
    """Beyond two classes, one for each. With two, a linear model gives the log odds of `positive_label`."""
    coefficients: dict[str, float] | dict[str, dict[str, float]] | None = optional()
    """By column, in the user's units. Beyond two classes, by class and then by column."""
    rate_ratios: dict[str, float] | None = optional()
    """For `glm`, whose coefficients give the log of the mean: the factor for one unit of each column."""
    exposure: str | None = optional()
    """The column that multiplies the model's rate. The other fields describe the rate."""
    fills: dict[str, float] | None = optional()
    """With `coefficients`: the imputed value of each numeric column. A date's is in days since 1970."""
    limits: dict[str, tuple[float, float]] | None = optional()
    """With `coefficients` and `clip_margin`: the minimum and maximum to which each numeric column is clipped."""
    not_other: dict[str, list[str]] | None = optional()
    """By category, the levels without a coefficient that add nothing. All others without one count as `(other)`."""
    calibration_sigmoid: CalibrationSigmoid | None = optional()
    """With two classes and `"calibrate": "sigmoid"`. It refers to `positive_label`."""
    log_target: LogTarget | None = optional()
    """With `target_transform`. The intercept and the coefficients then give z."""
    valid_range: tuple[float | None, float | None] | None = optional()
    """With `clip_predictions`, where a bound was found: the lowest and highest prediction. An open end is null."""
    sparse_coefficients: dict[str, float] | dict[str, dict[str, float]] | None = optional()
    """As `coefficients`, for the 30 largest among the words of texts and the levels of many-level categories."""
    feature_uses: list[FeatureUse] | None = optional()
    """How each feature became columns."""
    selected_features: list[str] | None = optional()
    """The columns that `first_features`, `top_features` or `forward_features` selected."""
    threshold: float | None = optional()
    """The probability of `positive_label` from which a row is called positive."""
    class_shares: dict[str, float] | None = optional()
    vc_dimension: int | None = optional()
    depth: int | None = optional()
    """A tree's depth."""
    n_leaves: int | None = optional()
    rules: list[Rule] | None = optional()
    """A tree's paths, at most 64."""
    out_of_bag: OutOfBag | None = optional()
    solver: str | None = optional()
    """The library that fitted a boosted model."""
    class_priors: dict[str, float] | None = optional()
    gaussians: dict[str, dict[str, Gaussian]] | None = optional()
    """Naive Bayes: by numeric column and then by class. Constant columns are omitted."""
    level_probabilities: dict[str, dict[str, dict[str, float]]] | None = optional()
    """Naive Bayes: by category, class and level."""
    edges: list[Edge] | None = optional()
    """A Bayesian network's edges between columns, strongest first. The class is a parent of every column."""
    bin_cuts: dict[str, list[float]] | None = optional()
    """The bin edges of each numeric column in a Bayesian network."""
    bandwidth: float | None = optional()
    """The width of a locally weighted fit's kernel, in SDs if `scale` is on."""
    rectangles: list[Rectangle] | None = optional()
    """One for `positive_label`; beyond two classes, one for each."""
