"""Least squares on many splits at once, from the cross products of each block."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import TaskData
from engine.features import polynomial
from engine.features.calendars import SharedCalendars, uses_calendar
from engine.features.config import PreprocessingConfig
from engine.learners.fast_path import (
    CrossValidationFastPath,
    FitOutput,
    FitOutputRequest,
    ModelInspection,
    RefitRequired,
    SquaredErrors,
    TestSetPredictions,
    route_failed_fits,
)
from engine.learners.linear import leverage, solvers
from engine.learners.linear.basis import Basis, BasisMapping
from engine.learners.linear.equations import NormalEquations, compute_cross_products
from engine.learners.linear.reweighted import compute_training_products
from engine.resampling.block_sums import BlockSums, uses_subtraction
from engine.resampling.splits import BootstrapSplits, LeaveOutSplits, Partition, SplitEntries, Splits
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, MAX_RETAINED_ELEMENT_COUNT, split_rows
from engine.runtime.memo import Memo

MAX_COLUMNS = 1200
_MAX_CANCELLATION = 1e6


class _BlockProducts:
    """The basis's cross products over blocks. Only one triangle of each is summed."""

    def __init__(self, basis: Basis, partition: Partition) -> None:
        upper = np.triu_indices(basis.column_count)
        self._packed_indices = np.zeros((basis.column_count, basis.column_count), dtype=np.intp)
        self._packed_indices[upper] = self._packed_indices.T[upper] = np.arange(len(upper[0]))
        weights = basis.data.weights

        def compute_row_products(rows: Ints) -> Floats:
            z = basis.encode_rows(rows)
            return np.asarray(
                (z if weights is None else z * weights[rows, None])[:, upper[0]] * z[:, upper[1]]
            )

        def sum_row_products(rows: Ints) -> Floats:
            products = np.zeros((basis.column_count, basis.column_count))
            for chunk in split_rows(len(rows), basis.column_count, min_row_count=512):
                chunk_rows = rows[chunk]
                products += compute_cross_products(
                    basis.encode_rows(chunk_rows), None if weights is None else weights[chunk_rows]
                )
            return products[upper]

        self._sums = BlockSums(partition, len(upper[0]), compute_row_products, sum_row_products)
        self._sizes = BlockSums(partition, 1, lambda rows: np.ones((len(rows), 1)))

    def sum_training_sets(self, splits: Splits) -> tuple[Floats, Floats, Floats]:
        """Return each training set's products, row count, and the sums of squares that set their rounding errors."""
        sums, diagonal = self._sums.compute_training_sums(splits), np.diagonal(self._packed_indices)
        magnitudes = self._sums.grand_total[None] if uses_subtraction(splits) else sums
        magnitudes = np.broadcast_to(magnitudes[:, diagonal], (len(splits), len(diagonal)))
        return (
            sums.take(self._packed_indices, axis=1),
            self._sizes.compute_training_sums(splits)[:, 0],
            magnitudes,
        )

    def get_block_products(self, blocks: Ints) -> Floats:
        return self._sums.get_block_sums(blocks).take(self._packed_indices, axis=1)


@dataclass(frozen=True, eq=False)
class _Solution:
    """The coefficients of the candidates that share one preprocessing config, on a batch of splits."""

    basis: Basis
    mapping: BasisMapping
    coefficients: Floats
    """(splits, candidates, 1 + x + y): about the basis's centre, and with zero for the target."""

    @property
    def basis_coefficients(self) -> Floats:
        return self.mapping.to_basis(self.coefficients, self.basis.column_count)


class CrossProductFastPath(CrossValidationFastPath):
    def __init__(
        self,
        data: TaskData,
        configs: Sequence[PreprocessingConfig],
        penalties: Sequence[float | None],
        solve: Callable[[NormalEquations, Ints], Floats],
    ) -> None:
        self._data, self._configs, self._penalties, self._solve = data, configs, penalties, solve
        self._memo = Memo()
        self._has_leverage = {
            pair: leverage.supports_leverage_formula(data, *pair)
            for pair in set(zip(configs, penalties, strict=True))
        }
        self._supported_configs = set(filter(self._supports_config, set(configs)))

    def _supports_config(self, config: PreprocessingConfig) -> bool:
        count = config.first_features or len(self._data.inputs.features)
        numeric_count = int(np.count_nonzero(self._data.inputs.numeric_features < count))
        return not config.has_selection and polynomial.count_terms(numeric_count, config.degree) < min(
            MAX_COLUMNS, self._data.n_rows
        )

    def _get_basis(self, config: PreprocessingConfig) -> Basis:
        """Return the basis for `config`. One serves all lower degrees of a feature list, or all shorter linear lists.

        Calendar columns differ between configs, so with them each config has its own basis.
        """
        is_polynomial = config.degree > 1
        is_centered = is_polynomial and config.encoding == "contrasts"

        has_calendar = uses_calendar(self._data, config)

        def build_basis() -> Basis:
            calendars = SharedCalendars(self._data, config)
            if has_calendar:
                return Basis(self._data, config.degree, is_centered, config.first_features, calendars)
            served_configs = [r for r in self._supported_configs if (r.degree > 1) == is_polynomial]
            if is_polynomial:
                degree = max(r.degree for r in served_configs if r.first_features == config.first_features)
                return Basis(self._data, degree, is_centered, config.first_features, calendars)
            return Basis(
                self._data,
                1,
                False,
                max(r.first_features or len(self._data.inputs.features) for r in served_configs),
                calendars,
            )

        return self._memo.get(
            config if has_calendar else (is_polynomial, is_centered, is_polynomial and config.first_features),
            build_basis,
        )

    def _get_block_products(self, basis: Basis, splits: Splits) -> _BlockProducts:
        return splits.partition.get_memo(self).get(basis, lambda: _BlockProducts(basis, splits.partition))

    def _uses_leverage(self, splits: Splits, request: FitOutputRequest, candidate: int) -> bool:
        holds_out_single_rows = (
            isinstance(splits, LeaveOutSplits)
            and splits.partition.is_single_rows
            and not request.needs_inspection
        )
        return (
            holds_out_single_rows and self._has_leverage[self._configs[candidate], self._penalties[candidate]]
        )

    def _get_bases(self, splits: Splits, request: FitOutputRequest) -> set[Basis]:
        pairs = {
            (config, self._uses_leverage(splits, request, index))
            for index, config in enumerate(self._configs)
        }
        bases = {
            self._get_basis(config)
            for config, by_leverage in pairs
            if not by_leverage and config in self._supported_configs
        }
        return {basis for basis in bases if basis.column_count <= MAX_COLUMNS}

    def supports_request(self, splits: Splits, request: FitOutputRequest) -> bool:
        if (
            request.probes is not None
            and (request.probes.has_missing_values & ~self._data.inputs.has_missing_values).any()
        ):
            return False
        return bool(self._supported_configs)

    def prepare_batches(self, splits: Splits, request: FitOutputRequest) -> int:
        bases = self._get_bases(splits, request)
        for basis in bases:
            self._get_block_products(basis, splits)
        if not bases:
            return BATCH_ELEMENT_COUNT // 32
        element_count = 4 * max(basis.column_count for basis in bases) ** 2 + int(
            self._data.inputs.level_starts[-1]
        )
        # The matrix product that merges draws is efficient only for many draws at once.
        if isinstance(splits, BootstrapSplits):
            return max(
                min(
                    MAX_RETAINED_ELEMENT_COUNT // element_count,
                    4 * MAX_RETAINED_ELEMENT_COUNT // splits.partition.n_blocks,
                    128,
                ),
                1,
            )
        return max(
            BATCH_ELEMENT_COUNT // (element_count + 1000 * bool(self._data.inputs.has_missing_values.any())),
            1,
        )

    def compute_outputs(
        self, splits: Splits, candidates: Ints, request: FitOutputRequest
    ) -> Iterator[FitOutput | RefitRequired]:
        by_config: dict[PreprocessingConfig, list[int]] = {}
        by_leverage: list[int] = []
        for candidate in candidates.tolist():
            config = self._configs[candidate]
            uses_leverage = config in self._supported_configs and self._uses_leverage(
                splits, request, candidate
            )
            (by_leverage if uses_leverage else by_config.setdefault(config, [])).append(candidate)
        if by_leverage:
            assert isinstance(splits, LeaveOutSplits)
            yield from self._predict_by_leverage(splits, np.array(by_leverage))
        training = Memo()
        for config, members in by_config.items():
            candidate_indices = np.array(members)
            if (
                config not in self._supported_configs
                or (basis := self._get_basis(config)).column_count > MAX_COLUMNS
            ):
                yield RefitRequired(candidate_indices, np.arange(len(splits)))
                continue
            products = training.get(
                basis, partial(self._get_block_products(basis, splits).sum_training_sets, splits)
            )
            solution = self._fit_candidates(basis, products, splits, config, candidate_indices)
            failed = np.isnan(solution.coefficients[..., 0])
            yield from route_failed_fits(
                failed,
                candidate_indices,
                partial(self._build_outputs, solution, splits, candidate_indices, request),
            )

    def _predict_by_leverage(
        self, splits: LeaveOutSplits, candidates: Ints
    ) -> Iterator[FitOutput | RefitRequired]:
        predicted_values = np.empty((len(candidates), *splits.held_out_blocks.shape))
        for candidate, out in zip(candidates, predicted_values, strict=True):
            config, penalty = self._configs[candidate], self._penalties[candidate] or 0.0
            fit = splits.partition.get_memo(self).get(
                config, partial(leverage.Leverages, self._data, splits.partition, config)
            )
            fit.predict(splits.held_out_blocks, penalty, out)

        def build_outputs(split_indices: Ints, candidate_indices: Ints) -> list[FitOutput]:
            values = (
                predicted_values
                if len(candidate_indices) == len(candidates)
                else predicted_values[candidate_indices]
            )
            values = values if len(split_indices) == len(splits) else values.take(split_indices, axis=1)
            predictions = Predictions.from_predicted_values(values.reshape(len(candidate_indices), -1))
            return [
                TestSetPredictions(
                    candidates[candidate_indices], splits.get_test_entries(split_indices), predictions
                )
            ]

        return route_failed_fits(np.isnan(predicted_values[..., 0]).T, candidates, build_outputs)

    def _build_equations(
        self,
        basis: Basis,
        training: tuple[Floats, Floats, Floats],
        splits: Splits,
        config: PreprocessingConfig,
    ) -> tuple[BasisMapping, NormalEquations, Floats]:
        """Return the mapping, the equations as a refit would form them, and each column's scale factor."""
        products, n_rows, magnitudes = training
        mapping = basis.build_mapping(splits, config)
        center = basis.center[mapping.columns[1:]]
        equations = NormalEquations.from_products(
            mapping.map_products(products), n_rows, center, mapping.unused, mapping.map_magnitudes(magnitudes)
        )
        is_exact = mapping.is_exact & (equations.cancellation <= _MAX_CANCELLATION)
        if config.encoding == "contrasts":
            # A constant column makes the fit singular, which the refit reports.
            is_exact &= ((np.einsum("bii->bi", equations.gram) > 0) | mapping.unused).all(axis=1)
        if not is_exact.all():
            equations.gram[~is_exact], equations.moment[~is_exact] = 0, 0
        equations = replace(equations, column_categories=mapping.column_categories)
        factor = np.ones_like(equations.moment)
        if config.scale:
            equations, factor = equations.standardize_columns(mapping.numeric_count)
        factor[~is_exact] = np.nan
        return mapping, equations, factor

    def _fit_candidates(
        self,
        basis: Basis,
        training: tuple[Floats, Floats, Floats],
        splits: Splits,
        config: PreprocessingConfig,
        candidate_indices: Ints,
    ) -> _Solution:
        mapping, equations, factor = self._build_equations(basis, training, splits, config)
        coefficients = np.zeros((len(splits), len(candidate_indices), len(mapping.columns)))
        slopes = coefficients[..., 1:-1]
        np.multiply(self._solve(equations, candidate_indices), factor[:, None, :], out=slopes)
        coefficients[..., 0] = equations.compute_intercepts(slopes)
        return _Solution(basis, mapping, coefficients)

    def _build_outputs(
        self,
        solution: _Solution,
        splits: Splits,
        candidates: Ints,
        request: FitOutputRequest,
        split_indices: Ints,
        candidate_indices: Ints,
    ) -> Iterator[FitOutput]:
        basis, candidates = solution.basis, candidates[candidate_indices]
        basis_coefficients = solution.basis_coefficients[split_indices[:, None], candidate_indices]
        if request.needs_inspection:
            probe_predictions = coefficients = None
            if request.probes is not None:
                z = basis.encode_features(request.probes, np.arange(request.probes.n_rows))
                probe_predictions = (basis_coefficients @ z.T + basis.center[-1]).transpose(1, 0, 2)[
                    ..., None
                ]
            if request.coefficient_names is not None:
                user_coefficients = basis.to_user_coefficients(
                    solution.mapping, solution.coefficients, request.coefficient_names
                )
                coefficients = user_coefficients[split_indices[:, None], candidate_indices].transpose(
                    1, 0, 2
                )[:, :, None, :]
            yield ModelInspection(candidates, split_indices, probe_predictions, coefficients)
        if not request.needs_test_predictions:
            return
        if request.accepts_squared_errors and (
            errors := self._sum_squared_errors(basis, splits, split_indices, basis_coefficients)
        ):
            yield SquaredErrors(candidates, *errors)
            return
        entries = splits.get_test_entries(split_indices)
        predicted_values = _predict_entries(
            basis, entries, np.searchsorted(split_indices, entries.splits), basis_coefficients
        )
        yield TestSetPredictions(candidates, entries, Predictions.from_predicted_values(predicted_values))

    def _sum_squared_errors(
        self, basis: Basis, splits: Splits, split_indices: Ints, coefficients: Floats
    ) -> tuple[Ints, Ints, Floats] | None:
        """Return split indices, blocks and their sums of squared errors, or None if rounding errors would dominate."""
        if len(splits.partition.rows) < 4 * splits.partition.n_blocks + basis.column_count or isinstance(
            splits, BootstrapSplits
        ):
            return None
        indices, blocks = splits.take(split_indices).get_test_blocks()
        products = self._get_block_products(basis, splits).get_block_products(blocks)
        residual = coefficients[indices]
        residual[..., -1] = -1
        sums = np.einsum("bcz,bcz->bc", residual @ products, residual)
        magnitudes = np.einsum("bcz,bz->bc", np.abs(residual), np.sqrt(np.einsum("bii->bi", products))) ** 2
        return (
            (split_indices[indices], blocks, sums.T)
            if (sums * _MAX_CANCELLATION >= magnitudes).all()
            else None
        )

    def predict_targets(self, splits: Splits, targets: Floats, weights: Floats | None) -> Floats | None:
        config, penalty, data = self._configs[0], self._penalties[0], self._data
        if (
            penalty is None
            or config not in self._supported_configs
            or uses_subtraction(splits)
            or isinstance(splits, BootstrapSplits)
        ):
            return None
        basis, partition = self._get_basis(config), splits.partition
        if basis.column_count > MAX_COLUMNS:
            return None
        z = [basis.encode_rows(partition.get_block_rows(block)) for block in range(partition.n_blocks)]
        if weights is None:
            fits = self._fit_targets(basis, z, splits, targets)
        elif data.inputs.has_missing_values.any():  # The imputed values would differ with the weights.
            return None
        else:
            chunks = split_rows(
                len(targets),
                8 * max(len(z), len(splits)) * basis.column_count**2,
                min_row_count=1,
                element_count=BATCH_ELEMENT_COUNT,
            )
            fits = np.hstack(
                [self._fit_reweighted(basis, z, splits, targets[chunk], weights[chunk]) for chunk in chunks]
            )
        if np.isnan(fits).any():
            return None
        return np.hstack(
            [fits[split] @ z[block].T for split, block in zip(*splits.get_test_blocks(), strict=True)]
        )

    def _invert_equations(
        self, basis: Basis, training: tuple[Floats, Floats, Floats], splits: Splits
    ) -> tuple[BasisMapping, NormalEquations, Floats, Floats]:
        """Return `_build_equations` for the first candidate, and its penalized inverses, with NaN where inexact."""
        mapping, equations, factor = self._build_equations(basis, training, splits, self._configs[0])
        inverse = solvers.invert_gram(
            solvers.regularize_gram(equations), self._penalties[0] or 0.0, equations.cancellation
        )
        return mapping, equations, factor * (np.einsum("bii->bi", equations.gram) > 0), inverse

    def _fit_reweighted(
        self, basis: Basis, z: list[Floats], splits: Splits, targets: Floats, weights: Floats
    ) -> Floats:
        """Return (splits, targets, basis) coefficients. Each pair of a split and a target has separate equations."""
        products = compute_training_products(z, splits, targets - basis.center[-1], weights)
        repeated_splits = splits.take(np.arange(len(splits)).repeat(len(targets)))
        n_rows = repeated_splits.sum_over_training(splits.partition.sizes[:, None])[:, 0].astype(float)
        mapping, equations, factor, inverse = self._invert_equations(
            basis, (products, n_rows, np.einsum("bii->bi", products)), repeated_splits
        )
        coefficients = np.zeros((len(repeated_splits), 1, len(mapping.columns)))
        slopes = coefficients[..., 1:-1] = equations.moment[:, None] @ inverse * factor[:, None]
        coefficients[..., 0] = basis.center[-1] + equations.compute_intercepts(slopes)
        return mapping.to_basis(coefficients, basis.column_count).reshape(len(splits), len(targets), -1)

    def _fit_targets(self, basis: Basis, z: list[Floats], splits: Splits, targets: Floats) -> Floats:
        """Return (splits, targets, basis) coefficients. A split's targets share one inverse."""
        data, partition = self._data, splits.partition
        mapping, equations, factor, inverse = self._invert_equations(
            basis, self._get_block_products(basis, splits).sum_training_sets(splits), splits
        )
        inverse *= factor[:, :, None] * factor[:, None, :]
        moments, block_weights = np.empty((len(z), len(targets), basis.column_count)), np.empty(len(z))
        for block, block_z in enumerate(z):
            rows = partition.get_block_rows(block)
            weighted = block_z if data.weights is None else block_z * data.weights[rows, None]
            moments[block] = (targets.take(rows, axis=1) - basis.center[-1]) @ weighted
            block_weights[block] = weighted[:, 0].sum()
        sums = splits.sum_over_training(moments.reshape(len(z), -1)).reshape(len(splits), len(targets), -1)
        sums = sums[..., mapping.columns] if mapping.matrix is None else sums @ mapping.matrix
        sums /= splits.sum_over_training(block_weights[:, None])[:, :, None]
        means = equations.means[:, None, :-1]
        coefficients = np.zeros_like(sums)
        coefficients[..., 1:-1] = (
            (sums[..., 1:-1] - sums[..., :1] * means) @ inverse * equations.n_rows[:, None, None]
        )
        coefficients[..., 0] = (
            basis.center[-1] + sums[..., 0] - (coefficients[..., 1:-1] * means).sum(axis=-1)
        )
        return mapping.to_basis(coefficients, basis.column_count)


def _predict_entries(basis: Basis, entries: SplitEntries, fit_indices: Ints, coefficients: Floats) -> Floats:
    """Return the (candidates, entries) predictions of the (fits, candidates, basis) `coefficients`."""
    n_fits, n_candidates, column_count = coefficients.shape
    predicted_values = np.empty((n_candidates, len(entries.rows)))
    bounds = np.searchsorted(fit_indices, np.arange(n_fits + 1))
    if len(entries.rows) < 16 * n_fits:
        for chunk in split_rows(len(entries.rows), n_candidates * column_count):
            predicted_values[:, chunk] = np.einsum(
                "ecz,ez->ce", coefficients[fit_indices[chunk]], basis.encode_rows(entries.rows[chunk])
            )
    elif len(entries.rows) > 2 * basis.data.n_rows:  # Fits share their rows, so each is built once.
        all_predictions = np.empty((n_fits * n_candidates, basis.data.n_rows))
        for chunk in split_rows(basis.data.n_rows, column_count, min_row_count=512):
            all_predictions[:, chunk] = (
                coefficients.reshape(-1, column_count)
                @ basis.encode_rows(np.arange(basis.data.n_rows)[chunk]).T
            )
        for fit, fit_predictions in enumerate(all_predictions.reshape(n_fits, n_candidates, -1)):
            entry_range = slice(bounds[fit], bounds[fit + 1])
            predicted_values[:, entry_range] = fit_predictions.take(entries.rows[entry_range], axis=1)
    else:
        for fit in range(n_fits):
            entry_range = slice(bounds[fit], bounds[fit + 1])
            rows, out = entries.rows[entry_range], predicted_values[:, entry_range]
            for chunk in split_rows(len(rows), column_count, min_row_count=512):
                out[:, chunk] = coefficients[fit] @ basis.encode_rows(rows[chunk]).T
    predicted_values += basis.center[-1]
    return predicted_values
