"""What a job stores beside its result: splits, predictions and models.

Each is the length of a JSON header, that header, and the raw bytes of the arrays that it lists, all padded to 16
bytes. NumPy's `.npz` would take a tenth of a small job's time. Users keep these, so a change of layout needs a new
`FORMAT` and a step in `upgrades.py`.
"""

import json
import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.data.predictions import OutOfFold, Predictions
from engine.data.profile import TrainingProfile, sample_rows_evenly
from engine.data.raw_features import Feature, RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.data.task_data import TaskData, get_weights_or_ones
from engine.features.encoder_union import select_by_prefix
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.member_storage import dump_feature, dump_member, load_member, with_prefix
from engine.fitting.model import FinalModel, build_prediction_columns, get_class_labels
from engine.fitting.prediction_intervals import HeldOutErrors
from engine.fitting.upgrades import FORMAT, upgrade_model
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import BootstrapSplits, ExplicitSplits, LeaveOutSplits, Partition, Splits
from engine.runtime.arrays import Array, Ints
from engine.runtime.stored_keys import dump_fields, load_fields
from engine.table import Column, Table

if TYPE_CHECKING:
    from engine.fitting.forecasting.model import ForecastModel

type AnyModel = FinalModel | ForecastModel

_ALIGNMENT = 16
_MODEL_HEADER_KEYS = {"format", "arrays", "members", "features", "classes", "positive", "threshold"}


class StoredFormatError(Exception):
    """An artifact has a later format, or keys that differ from those of its format."""


def _pack_artifact(meta: dict[str, Any], arrays: Mapping[str, Array]) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    assert not any(array.dtype.hasobject for array in contiguous.values())
    layout = {name: [array.dtype.str, array.shape] for name, array in contiguous.items()}
    header = json.dumps({"format": FORMAT, "arrays": layout, **meta}).encode()
    parts = [len(header).to_bytes(_ALIGNMENT, "little"), header, bytes(-len(header) % _ALIGNMENT)]
    for array in contiguous.values():
        parts += [array.reshape(-1).view(np.uint8).data, bytes(-array.nbytes % _ALIGNMENT)]  # type: ignore[list-item]
    return b"".join(parts)


def _unpack_artifact(blob: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    end = _ALIGNMENT + int.from_bytes(blob[:_ALIGNMENT], "little")
    meta, arrays = json.loads(blob[_ALIGNMENT:end]), {}
    if meta["format"] > FORMAT:
        raise StoredFormatError(
            f"The artifact has format {meta['format']}, and this release reads up to {FORMAT}."
        )
    writable = bytearray(blob)  # Kernels would be compiled a second time for read-only arrays.
    for name, (dtype, shape) in meta["arrays"].items():
        start = end + -end % _ALIGNMENT
        arrays[name] = np.frombuffer(writable, dtype, math.prod(shape), start).reshape(shape)
        end = start + arrays[name].nbytes
    return meta, arrays


def _downcast_integers(values: Ints) -> Ints:
    """Return the non-negative `values` in the smallest integer type that holds them."""
    return values.astype(np.min_scalar_type(int(values.max(initial=0))))


def list_model_names(artifacts: Iterable[str]) -> list[str]:
    """Return the model names in `artifacts`. An external model has predictions and no fitted model."""
    return list(dict.fromkeys(name.partition("/")[2] for name in artifacts if "/" in name))


@dataclass(frozen=True, eq=False)
class StoredSplits:
    _scheme: RepeatedSplits
    _dataset_rows: Ints

    def __len__(self) -> int:
        return len(self._scheme)

    @property
    def n_rows(self) -> int:
        return len(self._dataset_rows)

    def get_rows(self, index: int) -> tuple[Ints, Ints]:
        """Return the dataset row indices of the training set and of the test set of the split `index`."""
        train, test = self._scheme.get_split_rows(index)
        return self._dataset_rows[train], self._dataset_rows[test]


def _get_split_arrays(batch: Splits) -> dict[str, Array]:
    """Return the arrays that define the splits of `batch`, by stored key."""
    match batch:
        case LeaveOutSplits():
            return {"left_out": batch.held_out_blocks}
        case ExplicitSplits():
            return {"train": batch.train, "test": batch.test}
        case BootstrapSplits():
            return {"seeds": batch.seeds}
        case _:
            raise TypeError(f"{type(batch).__name__} has no stored form.")


def dump_splits(scheme: RepeatedSplits, data: TaskData) -> bytes:
    """Return `scheme` as bytes. Its batches must have one type and size, and each must partition all rows."""
    batches = scheme.batches
    is_used = np.zeros(int(data.rows[-1]) + 1, dtype=bool)
    is_used[data.rows] = True
    arrays = {
        "used": np.packbits(is_used),
        "blocks": np.array([_downcast_integers(batch.partition.block_indices) for batch in batches]),
    }
    split_arrays = [_get_split_arrays(batch) for batch in batches]
    arrays |= {key: np.array([batch_arrays[key] for batch_arrays in split_arrays]) for key in split_arrays[0]}
    meta = [{"n_drawn": batch.n_drawn} for batch in batches if isinstance(batch, BootstrapSplits)]
    return _pack_artifact({"draws": meta}, arrays)


def load_splits(blob: bytes) -> StoredSplits:
    meta, arrays = _unpack_artifact(blob)
    batches: list[Splits] = []
    rows = np.arange(arrays["blocks"].shape[1])
    for index, blocks in enumerate(arrays["blocks"]):
        partition = Partition.from_block_indices(blocks, rows)
        if "left_out" in arrays:
            batches.append(LeaveOutSplits(partition, arrays["left_out"][index]))
        elif "seeds" in arrays:
            batches.append(
                BootstrapSplits(partition, arrays["seeds"][index], meta["draws"][index]["n_drawn"])
            )
        else:
            batches.append(ExplicitSplits(partition, arrays["train"][index], arrays["test"][index]))
    return StoredSplits(RepeatedSplits(batches), np.flatnonzero(np.unpackbits(arrays["used"])))


def dump_predictions(out_of_fold: OutOfFold, data: TaskData) -> bytes:
    """Return the first repeat of `out_of_fold` as bytes."""
    first_repeat = next(repeat for repeat in out_of_fold.repeats if repeat.stop > repeat.start)
    rows, predictions = out_of_fold.rows[first_repeat], out_of_fold.predictions.take(first_repeat)
    arrays = {
        "rows": _downcast_integers(data.rows[rows]),
        "splits": _downcast_integers(out_of_fold.splits[first_repeat]),
    }
    match data.target:
        case RegressionTarget():
            arrays |= {
                "actual": data.observed_y[rows],
                "predicted": data.to_totals(predictions.predicted_values, rows),
            }
            if data.has_duplicate_groups:
                assert data.groups is not None
                keys = np.column_stack(
                    [data.groups[rows], data.y[rows], predictions.predicted_values.astype(np.float32)]
                )
                arrays["is_duplicate"] = np.ones(len(rows), dtype=bool)
                arrays["is_duplicate"][np.unique(keys, axis=0, return_index=True)[1]] = False
        case ClassificationTarget():
            arrays |= {
                "actual": _downcast_integers(data.y[rows]),
                "predicted": _downcast_integers(predictions.labels),
            }
            arrays |= (
                {} if predictions.probabilities is None else {"probabilities": predictions.probabilities}
            )
    return _pack_artifact({"classes": get_class_labels(data.target)}, arrays)


def load_predictions(blob: bytes) -> Table:
    """Return the columns `row`, `split`, `actual`, `predicted` and each `p_LABEL` of `blob`, in dataset order."""
    meta, stored = _unpack_artifact(blob)
    order = np.argsort(stored["rows"], kind="stable")
    arrays, target = {name: array[order] for name, array in stored.items()}, _load_target(meta)
    columns = [Column.from_numbers("row", arrays["rows"]), Column.from_numbers("split", arrays["splits"])]
    match target:
        case RegressionTarget():
            columns.append(Column.from_numbers("actual", arrays["actual"]))
            predictions = Predictions.from_predicted_values(arrays["predicted"])
        case ClassificationTarget():
            columns.append(Column.from_codes("actual", arrays["actual"], target.classes))
            predictions = Predictions(arrays["predicted"], arrays.get("probabilities"), arrays["predicted"])
    return Table([*columns, *build_prediction_columns(predictions, target)], len(order))


def load_errors(blob: bytes, model: FinalModel, table: Table, weight: str | None) -> HeldOutErrors:
    """Return a sample of the regression predictions in `blob`, with their features from the job's `table`."""
    _, stored = _unpack_artifact(blob)
    columns = [table.column(feature.name) for feature in model.required_features]
    # A duplicate row repeats its original's error, so it is no further evidence.
    usable = np.flatnonzero(np.isfinite(stored["predicted"]) & ~stored.get("is_duplicate", np.False_))
    sampled = usable[sample_rows_evenly(len(usable), HeldOutErrors.get_max_row_count(len(columns)))]
    rows = stored["rows"][sampled].astype(np.intp)
    weights = get_weights_or_ones(None if weight is None else table.column(weight).values[rows], len(rows))
    inputs = RawFeatures.from_columns(columns, table.n_rows, rows, model.required_features)
    if model.exposure is not None:
        inputs.exposures = table.column(model.exposure).values[rows]
    predicted, actual = (inputs.to_rates(stored[key][sampled]) for key in ("predicted", "actual"))
    return HeldOutErrors(inputs, predicted, actual, weights, stored["splits"][sampled])


def dump_model(model: AnyModel) -> bytes:
    if not isinstance(model, FinalModel):
        from engine.fitting.forecasting.storage import dump_forecast_model  # It imports kernels.

        return _pack_artifact(*dump_forecast_model(model))
    meta = {
        "members": [member.candidate.dump_setting() | {"weight": member.weight} for member in model.members],
        "features": list(map(dump_feature, model.features)),
        "classes": get_class_labels(model.target),
        "positive": model.decision_rule.positive_index,
        "threshold": model.decision_rule.threshold,
    }
    if model.exposure is not None:
        meta["exposure"] = model.exposure
    return _pack_artifact(meta, _get_model_arrays(model))


def _get_model_arrays(model: FinalModel) -> dict[str, Array]:
    arrays = with_prefix("profile.", dump_fields(model.profile)) if model.profile else {}
    for index, member in enumerate(model.members):
        arrays |= with_prefix(f"{index}.", dump_member(member))
    return arrays


def load_model(blob: bytes) -> AnyModel:
    """Return the model in `blob`. Raise `StoredFormatError` for a missing or unknown key."""
    try:
        meta, arrays = upgrade_model(*_unpack_artifact(blob))
        if "forecast" in meta:
            return _load_forecast_model(meta, arrays)
        _check_keys(meta.keys() - {"exposure"}, _MODEL_HEADER_KEYS)
        features = [Feature(*feature) for feature in meta["features"]]
        members = [
            load_member(member, features, select_by_prefix(f"{index}.", arrays))
            for index, member in enumerate(meta["members"])
        ]
        has_profile = meta["format"] > 1
        profile = (
            TrainingProfile(**load_fields(TrainingProfile, select_by_prefix("profile.", arrays)))
            if has_profile
            else None
        )
    except KeyError as error:
        raise StoredFormatError(f"The stored model lacks the key {error}.") from error
    model = FinalModel(
        members,
        DecisionRule(meta["positive"], meta["threshold"]),
        _load_target(meta),
        profile,
        meta.get("exposure"),
    )
    _check_keys(arrays.keys(), _get_model_arrays(model).keys())
    return model


def _load_forecast_model(meta: dict[str, Any], arrays: Mapping[str, Array]) -> ForecastModel:
    from engine.fitting.forecasting.storage import dump_forecast_model, load_forecast_model

    model = load_forecast_model(meta, arrays)
    expected_header, expected_arrays = dump_forecast_model(model)
    _check_keys(meta.keys() - {"format", "arrays"}, expected_header.keys())
    _check_keys(arrays.keys(), expected_arrays.keys())
    return model


def _load_target(meta: dict[str, Any]) -> Target:
    """Return the target of the artifact with the header `meta`. A regression is stored with no classes."""
    return (
        ClassificationTarget(meta["classes"], meta.get("positive")) if meta["classes"] else RegressionTarget()
    )


def _check_keys(stored: Set[str], expected: Set[str]) -> None:
    if stored != expected:
        raise StoredFormatError(
            f"The stored model has missing keys {sorted(expected - stored)} "
            f"and unknown keys {sorted(stored - expected)}."
        )
