"""The `svm` learner."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from engine.data.targets import ClassificationTarget, RegressionTarget, count_kernel_classes
from engine.data.task_data import get_weights_or_ones
from engine.errors import InputError
from engine.features.config import ScaledParams
from engine.features.moments import compute_column_means, compute_mean_and_sd
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.classes import find_observed_classes
from engine.learners.svm import limits
from engine.learners.svm.fitted import KernelFit, SvmFit
from engine.learners.svm.machines import KernelMachines, LinearMachines, SvmKernel, restore_machine
from engine.learners.svm.training import DistinctRows, MachineSetting, train_machines
from engine.runtime.arrays import Floats, Ints
from engine.runtime.timing import estimate_seconds

_KERNELS = ("linear", "poly", "rbf")
_MIN_C, _MAX_C = 1e-60, 1e60


class SvmParams(ScaledParams):
    kernel: Literal["linear", "rbf", "poly"] = "rbf"
    """`linear` is x·z, `rbf` is exp(-gamma |x - z|²), and `poly` is (gamma x·z + coef0)^kernel_degree."""
    C: float = Field(default=1.0, ge=_MIN_C, le=_MAX_C)
    """The penalty for each unit by which a row violates the margin. Smaller is simpler."""
    gamma: Annotated[float, Field(gt=0, le=1e12)] | Literal["scale", "auto"] = "scale"
    """Larger is more flexible. `scale` is 1 / (columns x the variance of all values); `auto` is 1 / columns."""
    kernel_degree: int = Field(default=3, ge=1, le=10)
    """The power of the `poly` kernel. (`degree` adds polynomial columns, as for every learner.)"""
    coef0: float = Field(default=0.0, ge=0, le=1e6)
    """The constant in the `poly` kernel. Above zero, it adds the lower powers."""
    epsilon: float = Field(default=0.1, ge=0)
    """For regression: errors up to this size, in the target's units, have no loss."""
    max_iter: int | None = Field(default=None, ge=1, le=2**31 - 1)
    """The maximum number of libsvm iterations. By default 100 per row, and at least a million."""

    def build_kernel(self, gamma: float) -> SvmKernel:
        if self.kernel == "poly":
            return SvmKernel("poly", gamma, self.kernel_degree, self.coef0)
        return SvmKernel("rbf", gamma) if self.kernel == "rbf" else SvmKernel("linear")

    @property
    def setting(self) -> MachineSetting:
        return MachineSetting(self.epsilon, self.max_iter or 0, self.C)


class Svm(Learner[SvmParams]):
    name = "svm"
    params = SvmParams
    use_cases = (
        "Smooth boundaries or curves in up to some ten thousand rows; with the linear kernel, any number."
    )
    capacity = "Linear: VC dimension columns + 1. RBF: unbounded, regularised by a smaller C and gamma."
    scaling = f"Kernels: rows² to rows³, for at most {limits.MAX_KERNEL_ROWS:,} rows. Linear: rows x columns."
    complexity_rank = 65

    def fit(self, train: TrainingSet, candidates: Sequence[SvmParams]) -> FittedCandidates:
        sample, rows, observed_classes = _merge_duplicate_rows(train)
        if len(observed_classes) == 1:
            return _fit_single_class(train, candidates, observed_classes)
        folds = None
        if sample.n_classes and train.needs_probabilities:
            from engine.learners.svm.calibration import build_calibration_folds

            folds = build_calibration_folds(train, rows, sample.y)
        gammas = {
            gamma: _resolve_gamma(gamma, train)
            for gamma in {c.gamma for c in candidates if c.kernel != "linear"}
        }
        kernels = [params.build_kernel(gammas.get(params.gamma, 1.0)) for params in candidates]
        fits: list[KernelFit] = []
        machine_indices: dict[tuple[SvmKernel, MachineSetting], tuple[int, int]] = {}
        for kernel in dict.fromkeys(kernels):
            settings = sorted(
                {
                    c.setting
                    for c, candidate_kernel in zip(candidates, kernels, strict=True)
                    if candidate_kernel == kernel
                }
            )
            machine_indices |= {
                (kernel, setting): (len(fits), index) for index, setting in enumerate(settings)
            }
            fits.append(_fit_kernel(sample, kernel, settings, folds))
        candidate_indices = [
            machine_indices[kernel, c.setting] for c, kernel in zip(candidates, kernels, strict=True)
        ]
        return SvmFit(fits, candidate_indices, observed_classes, count_kernel_classes(train.target))

    def restore(self, params: SvmParams, state: State) -> FittedCandidates:
        sigmoids = state["sigmoids"][None] if "sigmoids" in state else None
        machine = restore_machine(params.build_kernel(1.0), state)
        fit = KernelFit(machine, state["centre"], sigmoids, np.ones(1, dtype=bool))
        return SvmFit([fit], [(0, 0)], state["seen"], int(state["n_classes"]))

    def stores_training_rows(self, params: SvmParams) -> bool:
        return params.kernel != "linear"

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        match size.target:
            case RegressionTarget():
                unit, epsilon_grid = size.target_scale, {"epsilon": [size.target_scale / 50]}
            case ClassificationTarget():
                unit, epsilon_grid = 1.0, {}
        costs = [0.1, 1, 10, 100] if size.n_rows <= 5000 else [0.1, 1, 10]
        grid: dict[str, list[Any]] = {"C": [min(max(unit * cost, _MIN_C), _MAX_C) for cost in costs]}
        if size.n_rows <= limits.MAX_KERNEL_ROWS:
            grid["gamma"] = [float(f"{factor / size.n_columns:.2g}") for factor in (0.1, 0.5, 2.5)]
        return grid | epsilon_grid

    def validate_size(self, params: SvmParams, size: ProblemSize) -> None:
        if size.n_rows > limits.MAX_KERNEL_ROWS and not limits.should_solve_primal(
            params.kernel, size.n_rows, size.n_columns
        ):
            advice = (
                "Use fewer columns" if params.kernel == "linear" else 'Use "kernel": "linear", or boosting'
            )
            raise InputError(
                f"svm with the {params.kernel} kernel trains on at most {limits.MAX_KERNEL_ROWS:,} rows. "
                f"The kernel matrix of {size.n_rows:,} rows would need {8e-9 * size.n_rows**2:,.0f} GB of "
                f"memory, and a fit without it takes hours. {advice}."
            )

    def estimate_fit(self, candidates: Sequence[SvmParams], size: ProblemSize) -> FitEstimate:
        n_classes = count_kernel_classes(size.target)
        rows, columns, other_class_count = size.n_rows, size.n_columns, max(n_classes - 1, 1)
        # Whether probabilities will be needed is not known here, so part of their cost is always counted.
        fits = 2.0 if n_classes else 1.0
        seconds, memory = 0.0, 0.0
        for params in candidates:
            if limits.should_solve_primal(params.kernel, rows, columns):
                seconds += other_class_count * estimate_seconds(
                    "svm_primal", calls=1, rows=rows, elements=rows * columns, gram_products=rows * columns**2
                )
                memory = max(memory, 8 * (2 * rows * columns + 20 * rows + 3 * columns**2))
                continue
            is_precomputed = limits.should_precompute_kernel(rows, columns)
            recomputed = 0 if is_precomputed else rows**2
            seconds += estimate_seconds(
                "svm",
                calls=1,
                solver_updates=rows**2 * max(params.C, 1) ** 0.3,
                recomputed_entries=recomputed,
                recomputed_products=recomputed * columns,
            )
            memory = max(
                memory, 16 * rows * columns + (17 * rows**2 if is_precomputed else limits.CACHE_BYTES)
            )
        matrices = len(
            {self.get_shared_fit_key(params) for params in candidates}
        ) * limits.should_precompute_kernel(rows, columns)
        seconds += matrices * rows**2 * estimate_seconds("svm", kernel_entries=1, kernel_products=columns)
        sigmoids = (
            len(candidates)
            * n_classes
            * other_class_count
            / 2
            * estimate_seconds("svm", sigmoids=1, sigmoid_rows=rows)
        )
        return FitEstimate(
            fits * seconds + sigmoids,
            memory + 8 * len(candidates) * rows * other_class_count * (2 + other_class_count / 2),
        )

    def get_complexity_key(self, params: SvmParams) -> tuple[float, ...]:
        kernel = params.build_kernel(0.0 if isinstance(params.gamma, str) else params.gamma)
        return _KERNELS.index(kernel.name), kernel.degree, kernel.gamma, params.C, -params.epsilon

    def get_vc_dimension(self, params: SvmParams, n_columns: int) -> int | None:
        return n_columns + 1 if params.kernel == "linear" else None

    def get_shared_fit_key(self, params: SvmParams) -> Hashable:
        return params.build_kernel(1.0), None if params.kernel == "linear" else params.gamma


def _merge_duplicate_rows(training: TrainingSet) -> tuple[DistinctRows, Ints, Ints]:
    """Return the distinct rows, with duplicates merged into weights; their indices; and the observed classes."""
    x, y, rows = training.x, training.y, training.rows
    weights = get_weights_or_ones(training.weights, len(y))
    first_indices = np.diff(rows, prepend=-1).nonzero()[0]
    if len(first_indices) < len(rows):
        x, y, rows, weights = (
            x[first_indices],
            y[first_indices],
            rows[first_indices],
            np.add.reduceat(weights, first_indices),
        )
    match training.target:
        case RegressionTarget():
            observed_classes = np.empty(0, dtype=np.intp)
        case ClassificationTarget(class_count=class_count):
            observed_classes, y = find_observed_classes(y, class_count)
    return DistinctRows(x, y, weights, len(observed_classes)), rows, observed_classes


def _resolve_gamma(gamma: float | str, training: TrainingSet) -> float:
    if gamma != "scale":
        return 1 / training.x.shape[1] if gamma == "auto" else float(gamma)
    means, sds = compute_mean_and_sd(training.x, None)
    variance = float(np.mean(sds**2) + means.var())
    return 1 / (training.x.shape[1] * variance) if variance else 1.0


def _fit_kernel(
    sample: DistinctRows,
    kernel: SvmKernel,
    settings: Sequence[MachineSetting],
    folds: Sequence[tuple[Ints, Ints]] | None,
) -> KernelFit:
    center = _choose_center(sample.x, kernel)
    if len(center):
        sample = DistinctRows(sample.x - center, sample.y, sample.weights, sample.n_classes)
    sample = sample.with_kernel_matrix(kernel)
    machines, converged = train_machines(sample, kernel, settings)
    if folds is None:
        return KernelFit(machines, center, None, converged)
    from engine.learners.svm.calibration import fit_sigmoids

    return KernelFit(machines, center, fit_sigmoids(sample, kernel, settings, machines, folds), converged)


def _choose_center(x: Floats, kernel: SvmKernel) -> Floats:
    """Return the center to subtract from `x`, if any. A large mean costs precision, and only `poly` depends on it."""
    means = compute_column_means(x, None)
    return means if kernel.name != "poly" and np.abs(means).max() > 2 else np.empty(0)


def _fit_single_class(
    training: TrainingSet, candidates: Sequence[SvmParams], observed_classes: Ints
) -> SvmFit:
    """Return machines with no support vectors, for a training set of one class."""
    column_count, zero = training.x.shape[1], np.zeros((1, 1))
    linear_machine = LinearMachines(np.zeros((1, 1, column_count)), zero)
    kernel_machine = KernelMachines(
        SvmKernel("rbf"), np.empty((0, column_count)), np.zeros(2, dtype=np.intp), np.empty((1, 1, 0)), zero
    )
    fits = [
        KernelFit(machine, np.empty(0), None, np.ones(1, dtype=bool))
        for machine in (linear_machine, kernel_machine)
    ]
    return SvmFit(
        fits,
        [(int(c.kernel != "linear"), 0) for c in candidates],
        observed_classes,
        count_kernel_classes(training.target),
    )
