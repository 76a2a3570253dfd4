"""The learner interface: fit a list of candidates on one training set."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from engine.data.predictions import Predictions
from engine.data.targets import Target, Task
from engine.data.task_data import TaskData
from engine.features.config import Encoding, LearnerView, Params
from engine.features.mixed_matrix import Matrix
from engine.features.transform import Transform
from engine.learners.fast_path import CrossValidationFastPath
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.memo import Memo
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding

type State = Mapping[str, Array]
"""A fitted model as plain arrays. Users store these, so later releases must keep reading them."""


@dataclass(frozen=True)
class ProblemSize:
    """The size of a training set, as far as it is known before any fit."""

    target: Target
    n_rows: int
    n_columns: int
    """After encoding and expansion."""
    target_scale: float = 1.0
    """The target's standard deviation, rounded up to a power of ten."""
    n_sparse: int = 0
    """Sparse columns, which are not among `n_columns`."""
    sparse_values_per_row: float = 0.0
    """The approximate number of nonzero sparse values in a row: words, interactions and levels."""
    supports_fast_path: bool = True
    """False where encoders make columns that no fast path supports."""


@dataclass(frozen=True)
class FitEstimate:
    """The nominal time on one core, and the memory, to fit candidates once and predict a tenth as many rows."""

    seconds: float
    memory_bytes: float = 0.0
    """The peak memory, beyond the training matrix itself."""
    prediction_seconds: float = 0.0
    """The part of `seconds` that goes to predicting, where it is large."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Preprocessed training rows. A learner must not write to these arrays."""

    x: Matrix
    """(rows, columns), C order, finite, with at least one column. With sparse columns it is a `MixedMatrix`."""
    y: Array
    """Numeric targets, or class indices. Any class may be absent, even all but one."""
    weights: Floats | None
    """Each is above zero, and their mean is one."""
    transform: Transform
    """The fitted preprocessing, which describes the columns of `x`."""
    data: TaskData
    """All the job's rows, for sharing work across splits. Only `rows` may influence the model."""
    rows: Ints
    """The training rows' indices in `data`, ascending. A bootstrap draw repeats rows."""
    job_seed: int
    memo: Memo
    needs_probabilities: bool = True
    is_final: bool = True
    """If False, the fit only predicts one split's test rows, and its state is never requested."""
    x_test: Floats | None = None
    """The test rows, given to a learner that `uses_test_rows`. No other matrix will be predicted."""

    @property
    def target(self) -> Target:
        return self.data.target

    @cached_property
    def seed(self) -> int:
        """A 32-bit seed that depends on the job's seed and on these rows, and never on scheduling."""
        return zlib.crc32(self.rows.astype("<i8").tobytes(), zlib.crc32(str(self.job_seed).encode()))


class FittedCandidates(ABC):
    """Candidates fitted on one training set."""

    @abstractmethod
    def predict(self, x: Floats) -> Predictions:
        """Return predictions shaped (candidates, rows, outputs), with an output for every class of the job."""

    @abstractmethod
    def to_state(self, index: int) -> State:
        """Return one candidate as plain arrays, from which `Learner.restore` rebuilds it."""

    def get_coefficients(self, index: int) -> Floats | None:
        """Return a linear model's (outputs, 1 + columns), intercept first. Two classes have one output: class 1."""
        return None

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        """Return further fields of `Description` for one candidate, in the user's names and units."""
        return {}

    def get_findings(self, index: int) -> list[Finding]:
        """Return the diagnostics of candidate `index`, such as non-convergence. This is called after `predict`."""
        return []

    def annotate(self, x: Floats) -> dict[str, Array]:
        """Return further boolean columns for the rows that a restored model predicts."""
        return {}


class Learner[P: Params](ABC):
    """A family of models. Its module must import quickly: solvers are imported where they are called."""

    name: ClassVar[str]
    params: type[P]
    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")
    use_cases: ClassVar[str]
    capacity: ClassVar[str]
    scaling: ClassVar[str]
    """How time and memory grow with rows and columns."""
    complexity_rank: ClassVar[int]
    """Orders the families, from 0 (constant) to 100, when a tie must go to the simpler."""
    needs_features: ClassVar[bool] = True
    uses_history: ClassVar[bool] = False
    """Whether it is a `Forecaster`, which needs a job with regular series."""
    is_scale_invariant: ClassVar[bool] = False
    """Whether it uses only the order of a column's values, so that large magnitudes cannot cause overflow."""
    uses_test_rows: ClassVar[bool] = False
    """Whether it can skip work if it is given the test rows. They must not change its predictions."""
    releases_gil: ClassVar[bool] = True
    """Whether threads can fit in parallel. If not, long jobs use processes."""
    warm_up_params: ClassVar[Sequence[Mapping[str, Any]]] = ({},)
    """Fast parameter sets that together reach all its solvers and kernels."""

    @abstractmethod
    def fit(self, train: TrainingSet, candidates: Sequence[P]) -> FittedCandidates:
        """Fit `candidates`, which share their preprocessing. Each result must equal that of a separate fit."""

    @abstractmethod
    def restore(self, params: P, state: State) -> FittedCandidates:
        """Rebuild one fitted candidate from `to_state`. It must predict without the library that fitted it."""

    @abstractmethod
    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]: ...

    @abstractmethod
    def estimate_fit(self, candidates: Sequence[P], size: ProblemSize) -> FitEstimate: ...

    def estimate_cv_seconds(self, n_splits: int, candidates: Sequence[P], size: ProblemSize) -> float:
        """Return the nominal seconds for `n_splits` splits. A learner with a fast path overrides this."""
        return self.estimate_refit_seconds(n_splits, candidates, size)

    def estimate_refit_seconds(self, n_splits: int, candidates: Sequence[P], size: ProblemSize) -> float:
        """Return the nominal seconds to preprocess and fit `n_splits` splits from scratch."""
        preprocessing_seconds = estimate_seconds(
            "preprocessing",
            calls=1,
            dense_elements=size.n_rows * size.n_columns,
            sparse_elements=size.n_rows * size.sparse_values_per_row,
        )
        estimate = self.estimate_fit(candidates, size)
        # Fewer than ten splits still predict about every row between them, and so does a final fit.
        extra_prediction_seconds = max(10 - n_splits, 0) * estimate.prediction_seconds if n_splits else 0.0
        return n_splits * (preprocessing_seconds + estimate.seconds) + extra_prediction_seconds

    def stores_training_rows(self, params: P) -> bool:
        """Return whether the stored state, and so every export, holds training rows under `params`."""
        return False

    def get_complexity_key(self, params: P) -> tuple[float, ...]:
        """Return a key that sorts simpler candidates first. Preprocessing is ordered elsewhere."""
        return ()

    def get_encoding(self, params: P) -> Encoding:
        return "one_hot"

    def get_feature_view(self, params: P) -> LearnerView:
        return "ordered" if self.is_scale_invariant or self.get_encoding(params) == "codes" else "smooth"

    def validate_size(self, params: P, size: ProblemSize) -> None:
        """Raise `InputError`, naming the allowed values, if `params` are invalid for the smallest training set."""
        return

    def find_params_error(self, params: P, data: TaskData) -> str | None:
        """Return why `params` are invalid for the target of `data`, starting with the parameter's name, or None."""
        return None

    def get_vc_dimension(self, params: P, n_columns: int) -> int | None:
        """Return the VC dimension for two classes, where it is known."""
        return None

    def interpolates_training_rows(self, params: P) -> bool:
        """Return whether a training error far below the test error is by design, and so no sign of overfitting."""
        return False

    def is_sparse(self, params: P) -> bool:
        """Return whether the penalty of `params` sets coefficients to exactly zero."""
        return False

    def get_shared_fit_key(self, params: P) -> Hashable:
        """Return a key that is equal for candidates that gain from one `fit` call. Others run as separate tasks."""
        return None

    def build_fast_path(self, data: TaskData, candidates: Sequence[P]) -> CrossValidationFastPath | None:
        """Return an object that shares work across splits, or None if there is none for `data` and `candidates`."""
        return None
