"""A model's spec, and its expansion into candidates."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError, WithJsonSchema, field_validator

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.features.config import Params
from engine.fitting.candidates import Candidate
from engine.learners.base import Learner
from engine.learners.registry import ALL_LEARNERS
from engine.limits import Limits
from engine.planning.auto import AUTO, AutoParams
from engine.planning.external import EXTERNAL, ExternalParams
from engine.planning.ranges import DEFAULT_DRAWS, ParameterRange
from engine.schema import Request, optional
from engine.table import Table


def _merge_parameter_schemas() -> dict[str, Any]:
    """Return the JSON schemas of all learners' parameters in one object, which generated clients handle best."""
    schemas: dict[str, dict[str, Any]] = {}
    owners: dict[str, type[BaseModel]] = {name: learner.params for name, learner in ALL_LEARNERS.items()}
    owners |= {AUTO: AutoParams, EXTERNAL: ExternalParams}
    for owner, params in owners.items():
        for name, schema in params.model_json_schema()["properties"].items():
            merged = schemas.setdefault(name, {"anyOf": [], "uses": {}})
            merged["uses"].setdefault(schema.get("description", ""), []).append(owner)
            for form in schema.get("anyOf", [schema]):
                form = {key: form[key] for key in ("type", "items") if key in form}
                merged["anyOf"] += [form] if form not in merged["anyOf"] else []
    for name, merged in schemas.items():
        uses = merged.pop("uses").items()
        lines = [
            text if name in Params.model_fields else f"{', '.join(users)}: {text}" for text, users in uses
        ]
        merged["description"] = "\n\n".join(lines)
        if len(merged["anyOf"]) == 1:
            merged |= merged.pop("anyOf")[0]
    return schemas


def _describe_parameters(schema: dict[str, Any]) -> None:
    schema |= {"properties": _merge_parameter_schemas(), "additionalProperties": False}


class ModelSpec(Request):
    """A learner with its parameters. With a grid, it tunes itself inside each training set."""

    learner: Annotated[str, WithJsonSchema({"type": "string", "enum": [*ALL_LEARNERS, AUTO, EXTERNAL]})]
    """`auto` is the default search as one model, in any kind but `model_selection` and `bootstrap`. `external` is a
    model of your own, in `cross_validation` and `compare`. See `POST /v1/splits`."""
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Default: the learner's, followed by what distinguishes it from other models of that learner."""
    params: dict[str, Any] = Field(default={}, json_schema_extra=_describe_parameters)
    """See `/v1/learners` for each learner's own."""
    grid: dict[str, list[Any] | ParameterRange] | Literal["auto"] | None = None
    """A list of values or a range for each parameter; or `auto` for the learner's default. Every combination of
    the lists is tried with each draw from the ranges."""
    draws: Annotated[int, Field(ge=1)] | None = optional()
    """How many settings to draw from the grid's ranges, by the job's seed. Default: 20."""
    features: list[str] | None = optional()
    """In `compare` and `model_selection`: this model's own features. Default: the job's."""
    exclude: list[str] | None = optional()
    """In `compare` and `model_selection`: features that this model does not use."""

    @property
    def is_external(self) -> bool:
        return self.learner == EXTERNAL

    @property
    def is_auto(self) -> bool:
        return self.learner == AUTO

    @property
    def may_vary(self) -> bool:
        """Whether it may expand to more than one candidate."""
        if not isinstance(self.grid, dict):
            return self.grid == "auto"
        return any(not isinstance(values, list) or len(values) > 1 for values in self.grid.values())

    @field_validator("learner")
    @classmethod
    def _validate_learner(cls, name: str) -> str:
        if name not in ALL_LEARNERS and name not in (AUTO, EXTERNAL):
            raise ValueError(f"{name!r} is not a learner. Use one of {', '.join(ALL_LEARNERS)}, or {AUTO}")
        return name

    @field_validator("grid", mode="before")
    @classmethod
    def _validate_grid(cls, grid: Any) -> Any:
        if not isinstance(grid, dict) and grid not in ("auto", None):
            raise ValueError('expected lists of values, such as {"alpha": [0.1, 1]}, or "auto"')
        for name, values in grid.items() if isinstance(grid, dict) else ():
            if isinstance(values, dict | ParameterRange):
                try:
                    ParameterRange.model_validate(values)
                except ValidationError as error:
                    problem = error.errors()[0]
                    cause = ": ".join(
                        [*map(str, problem["loc"][:1]), problem["msg"].removeprefix("Value error, ")]
                    )
                    raise ValueError(
                        f"{name!r} is not a range of low, high and optionally log. {cause}"
                    ) from None
            elif not isinstance(values, list) or not values:
                raise ValueError(
                    f"{name!r} must be a list of one or more values, or a range; a fixed value goes in params"
                )
        return grid


@dataclass(frozen=True, eq=False)
class PlannedModel:
    spec: ModelSpec
    """With its name, default parameters and grid resolved."""
    candidates: list[Candidate]

    @property
    def name(self) -> str:
        return self.spec.name or self.spec.learner


def _validate_learner_params(learner: Learner[Any], values: dict[str, Any], field: str) -> Params:
    return _validate_params(learner.params, learner.name, values, field)  # type: ignore[no-any-return]


def validate_external_params(spec: ModelSpec, field: str) -> ExternalParams:
    if spec.grid or spec.draws:
        raise InputError(
            f"{field}.grid: an external model is tuned where it is fitted. Remove `grid` and `draws`."
        )
    return _validate_params(ExternalParams, EXTERNAL, spec.params, f"{field}.params")


def validate_auto_params(spec: ModelSpec, field: str) -> AutoParams:
    """Return the parameters of the `auto` model `spec`. Errors name `field`."""
    if spec.grid not in (None, "auto") or spec.draws:
        raise InputError(
            f"{field}.grid: auto has its own grids. Remove `grid` and `draws`, and set `params.effort`."
        )
    return _validate_params(AutoParams, AUTO, spec.params, f"{field}.params")


def _validate_params[P: BaseModel](params: type[P], learner: str, values: dict[str, Any], field: str) -> P:
    known = params.model_fields
    for name, value in values.items():
        if name not in known:
            raise InputError(f"{field}.{name}: {learner} has no such parameter. It takes {', '.join(known)}.")
        if isinstance(value, bool) and not isinstance(known[name].default, bool):
            raise InputError(f"{field}.{name}: true and false are not values of this parameter.")
    try:
        return params.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
        name = str(problems[0]["loc"][0]) if problems[0]["loc"] else ""
        allowed = dict.fromkeys(
            p["msg"].removeprefix("Value error, ") for p in problems if p["loc"][:1] == problems[0]["loc"][:1]
        )
        where = f"{field}.{name}: {str(values.get(name))[:50]} is not allowed." if name else f"{field}:"
        raise InputError(f"{where} {'; or '.join(allowed)}.") from None


def _draw_settings(
    learner: Learner[Any], ranges: dict[str, ParameterRange], n_draws: int, seed: int, field: str
) -> list[dict[str, float]]:
    """Return `n_draws` settings from `ranges`. Each parameter has its own random stream, so order is irrelevant."""
    samples = {}
    for name, parameter_range in ranges.items():
        bounds = [
            getattr(_validate_learner_params(learner, {name: bound}, field), name)
            for bound in (parameter_range.low, parameter_range.high)
        ]
        is_integer = not any(isinstance(bound, float) for bound in bounds)
        samples[name] = parameter_range.draw_values(
            n_draws, is_integer, np.random.default_rng([seed, *name.encode()])
        )
    return [{name: values[index] for name, values in samples.items()} for index in range(n_draws)]


def expand_model(
    spec: ModelSpec,
    field: str,
    index: int,
    data: TaskData,
    n_rows: int,
    limits: Limits,
    seed: int = 0,
    columns: tuple[int, ...] | None = None,
) -> PlannedModel:
    """Return the model of `spec`, with one validated candidate for each distinct setting in its grid.

    `n_rows` is the size of the smallest training set, and `seed` determines the draws from ranges. `columns` holds
    the indices of the model's features, if it does not use all of the job's.
    """
    learner = ALL_LEARNERS[spec.learner]
    base = Candidate(
        learner, _validate_learner_params(learner, spec.params, f"{field}.params"), index, columns
    )
    grid = spec.grid or {}
    if grid == "auto":
        defaults = learner.get_default_grid(base.get_problem_size(data, n_rows))
        grid = {name: values for name, values in defaults.items() if name not in spec.params}
    assert isinstance(grid, dict)
    for name in grid.keys() & spec.params.keys():
        raise InputError(f"{field}: {name} is in both params and grid. Remove it from one.")
    lists = {name: values for name, values in grid.items() if isinstance(values, list)}
    ranges = {name: values for name, values in grid.items() if isinstance(values, ParameterRange)}
    if spec.draws and not ranges:
        raise InputError(
            f'{field}.draws: the grid has no range to draw from, such as {{"low": 1, "high": 9}}.'
        )
    draws = spec.draws or DEFAULT_DRAWS if ranges else None
    if (size := (draws or 1) * math.prod(map(len, lists.values()))) > limits.max_candidates:
        raise InputError(
            f"{field}.grid has {size:,} combinations, over the limit of {limits.max_candidates:,} "
            f"(max_candidates). Try fewer values{' or draws' if ranges else ''}."
        )
    settings = (
        spec.params | sample | dict(zip(lists, values, strict=True))
        for sample in _draw_settings(learner, ranges, draws or 1, seed, f"{field}.grid")
        for values in product(*lists.values())
    )
    all_params = (
        [_validate_learner_params(learner, setting, f"{field}.grid") for setting in settings]
        if grid
        else [base.params]
    )
    distinct = {params.model_dump_json(): params for params in all_params}.values()
    candidates = [replace(base, params=params) for params in distinct]
    for candidate in candidates:
        _validate_candidate(candidate, field, data, n_rows, limits)
    if all(candidate.find_magnitude_error(data) for candidate in candidates):
        raise InputError(f"{field}: {candidates[0].find_magnitude_error(data)}")
    params = base.params.model_dump(mode="json", exclude=set(grid))
    resolved = spec.model_copy(
        update={"name": spec.name or spec.learner, "params": params, "grid": grid or None, "draws": draws}
    )
    return PlannedModel(resolved, candidates)


def _validate_candidate(
    candidate: Candidate, field: str, data: TaskData, n_rows: int, limits: Limits
) -> None:
    if validation_error := candidate.find_validation_error(data):
        raise InputError(f"{field}.params.{validation_error}")
    problem_size, params = candidate.get_problem_size(data, n_rows), candidate.params
    if (params.first_features or 0) > (n_features := len(candidate.feature_indices or data.inputs.features)):
        raise InputError(f"{field}: first_features is {params.first_features}; it may be 1 to {n_features}.")
    if problem_size.n_columns > limits.max_expanded_columns:
        raise InputError(
            f"{field}: with degree {params.degree} the features expand to {problem_size.n_columns:,} columns, over the "
            f"limit of {limits.max_expanded_columns:,} (max_expanded_columns). Lower degree, or use fewer features."
        )
    try:
        candidate.learner.validate_size(params, problem_size)
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def resolve_model_features(
    spec: ModelSpec, field: str, default: Sequence[str], table: Table, target: str
) -> list[str]:
    """Return the names of the features of `spec`, as `table` spells them. `default` holds the job's."""
    named = (
        default
        if spec.features is None
        else [table.column(name, f"{field}.features").name for name in spec.features]
    )
    if target in named:
        raise InputError(f"{field}.features: {target!r} is the target, so it cannot be a feature too.")
    excluded = {table.column(name, f"{field}.exclude").name for name in spec.exclude or ()}
    for name in sorted(excluded.difference(named)):
        raise InputError(
            f"{field}.exclude: {name!r} is not one of the features, so excluding it has no effect."
        )
    features = [name for name in dict.fromkeys(named) if name not in excluded]
    if not features and (spec.learner not in ALL_LEARNERS or ALL_LEARNERS[spec.learner].needs_features):
        where = "features" if spec.features is None and not excluded else f"{field}.features"
        raise InputError(f"{where}: no column is left to learn from. Name the columns to use in `features`.")
    return features


def _format_name_part(name: str, value: Any) -> str:
    """Return the part of a model name for the parameter `name`, which is empty if `value` is None."""
    if isinstance(value, bool):
        return f"{'with' if value else 'without'}_{name}"
    return "" if value is None else f"{name}_{value}"


def _get_name_parts(spec: ModelSpec) -> dict[str, str]:
    """Return the name parts that could distinguish `spec` from another model of its learner."""
    if spec.is_external:
        return {}
    params_type = AutoParams if spec.is_auto else ALL_LEARNERS[spec.learner].params
    defaults = params_type().model_dump(mode="json")
    values = dict.fromkeys(spec.grid, "tuned") if isinstance(spec.grid, dict) else {}
    parts = {
        name: _format_name_part(name, value) for name, value in (defaults | spec.params | values).items()
    }
    parts |= {f"+{name}": f"with_{name}" for name in spec.features or ()}
    parts |= {f"-{name}": f"without_{name}" for name in spec.exclude or ()}
    return parts | {"grid": "tuned" if spec.grid == "auto" and not spec.is_auto else ""}


def _build_default_name(spec: ModelSpec, specs: list[ModelSpec]) -> str:
    other_parts = [
        _get_name_parts(other) for other in specs if other.learner == spec.learner and other.name is None
    ]
    parts = [
        part
        for key, part in _get_name_parts(spec).items()
        if part and any(part != other.get(key) for other in other_parts)
    ]
    return re.sub(r"[^\w.+-]+", "_", "_".join([spec.learner, *parts[:3]])).strip("_")[:100]


def assign_model_names(specs: list[ModelSpec], field: str = "models") -> dict[str, ModelSpec]:
    """Return `specs` with unique names, keyed by their paths in the job's spec."""
    names = [spec.name for spec in specs if spec.name is not None]
    if len(set(names)) < len(names):
        raise InputError(
            f"{field}: duplicate name {max(names, key=names.count)!r}. Each `name` must be unique."
        )
    named = {}
    for index, spec in enumerate(specs):
        stem = spec.name or _build_default_name(spec, specs)
        options = (stem if n == 1 else f"{stem}_{n}" for n in range(1, len(specs) + 2))
        names.append(spec.name or next(name for name in options if name not in names))
        named[f"{field}[{index}]"] = spec.model_copy(update={"name": names[-1]})
    return named
