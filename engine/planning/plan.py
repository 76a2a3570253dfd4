"""A planned job: its resolved spec, data, splits, searches and estimated resources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation.checks.data import check_data, check_independence
from engine.evaluation.checks.duplicate_rows import check_duplicate_rows
from engine.evaluation.checks.lagged_target import check_lagged_target
from engine.evaluation.checks.reference_model import ReferenceModel
from engine.evaluation.checks.target_leakage import FeatureStrengths
from engine.evaluation.spec import PerformanceSpec
from engine.fitting.search import Search
from engine.metrics.base import Metric
from engine.metrics.registry import METRICS
from engine.planning.base_specs import Spec
from engine.planning.external import ExternalFit
from engine.planning.models import PlannedModel
from engine.planning.outer import OuterSplits
from engine.planning.parsing_findings import get_parsing_findings
from engine.planning.resource_estimate import ResourceEstimate
from engine.resampling.schemes import RepeatedSplits, Resampler
from engine.runtime.arrays import Ints
from engine.runtime.timing import estimate_seconds, measure_slowdown
from engine.schema import Finding
from engine.table import Table

_MAX_LINEAR_FLEXIBILITY = 20


@dataclass(frozen=True, eq=False)
class Procedure:
    """One search over the candidates of one or more models. The outer splits evaluate it as a whole."""

    search: Search
    models: Sequence[PlannedModel]
    inner: Resampler | None
    """Set wherever there is tuning, or the spec names inner splits."""
    inner_split_count: int
    """The number of inner splits in one training set."""

    @property
    def name(self) -> str:
        return self.models[0].name


@dataclass(frozen=True, eq=False)
class Plan[S_co: Spec]:
    """Building a plan validates the spec against the table, and fits nothing."""

    spec: S_co
    table: Table
    data: TaskData
    resource_estimate: ResourceEstimate
    findings: Sequence[Finding] = ()
    reserved: Sequence[str] = ()
    """Columns with a dedicated use, such as predictions or predefined folds."""
    outer: OuterSplits | None = None
    procedures: Sequence[Procedure] = ()
    external: Mapping[str, ExternalFit] = field(default_factory=dict)
    """The models that were fitted elsewhere, by name."""
    original_rows: Ints | None = None
    """Where the job has duplicate rows: for each row, the index of the first that is equal to it."""

    @property
    def seconds(self) -> float:
        """The estimated CPU time on this machine."""
        element_count = self.data.n_rows * len(self.data.inputs.features)
        overhead = estimate_seconds("job", calls=1, checked_elements=element_count)
        return measure_slowdown() * (overhead + self.resource_estimate.seconds)

    @property
    def memory_bytes(self) -> int:
        return self.resource_estimate.memory_bytes

    @property
    def metrics(self) -> list[Metric]:
        return [METRICS[name] for name in self.spec.metrics or ()]

    def with_spec_fields(self, fields: Mapping[str, Any]) -> Self:
        """Return this plan with `fields` set in its spec."""
        return replace(self, spec=self.spec.model_copy(update=fields))

    def require_metrics(self) -> None:
        if not self.spec.metrics:
            raise InputError("metrics: name at least one, or leave the field out for the default set.")

    @cached_property
    def scheme(self) -> RepeatedSplits:
        """Every repeat of the outer splits."""
        assert self.outer is not None
        return self.outer.build_scheme(self.data, self.spec.seed)

    @cached_property
    def strengths(self) -> FeatureStrengths:
        return FeatureStrengths(self.data, self.original_rows)

    @property
    def used_column_names(self) -> list[str]:
        slices: list[str] = self.spec.slice_columns if isinstance(self.spec, PerformanceSpec) else []
        features = [feature.name for feature in self.data.inputs.features]
        return [*self.data.role_names.values(), *features, *self.reserved, *slices]

    @cached_property
    def data_findings(self) -> list[Finding]:
        """The findings of parsing and planning, and then those of the checks that need no model."""
        findings = [
            *get_parsing_findings(self.table, self.used_column_names),
            *self.findings,
            *check_data(self.data, self.strengths),
        ]
        partition = None if self.outer is None else self.outer.first_repeat.partition
        if self.original_rows is not None:
            findings += check_duplicate_rows(self.data, self.original_rows, partition)
        findings += check_lagged_target(self.data, self._count_steps_ahead())
        if self.outer is not None:
            findings += self.outer.check_time_order(self.data)
            model = self._build_reference_model(self.outer)
            findings += check_independence(self.data, self.table, self.strengths, model, self.reserved)
        return findings

    def _count_steps_ahead(self) -> int:
        """Return the most distinct times from a split's origin to a row that it tests, or else the spec's horizon."""
        if (times := self.data.times) is None:
            return 0
        if self.outer is None or (forward := self.outer.find_forward_splits(times)) is None:
            return self.spec.horizon or 0
        return int((times - forward.last_times[forward.split_of_row]).max())

    def _build_reference_model(self, outer: OuterSplits) -> ReferenceModel | None:
        """Return None if no model is trained on `outer`, as in a `score` job."""
        if not self.procedures and not self.external:
            return None
        is_linear = not self.external and all(
            candidate.learner.complexity_rank <= _MAX_LINEAR_FLEXIBILITY and candidate.params.degree == 1
            for procedure in self.procedures
            for candidate in procedure.search.candidates
        )
        return ReferenceModel(self.data, outer.first_repeat.partition, self.strengths.explained, is_linear)
