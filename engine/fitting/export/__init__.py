"""A fitted model in forms that work without Foldwise."""

from typing import Literal

from engine.errors import InputError
from engine.fitting.artifacts import AnyModel
from engine.fitting.export.json_export import export_json
from engine.fitting.model import FinalModel
from engine.table import Table

ModelFormat = Literal["json", "onnx"]


def export_model(model: AnyModel, format: ModelFormat, table: Table | None = None) -> bytes:
    """Return `model` in `format`, or raise `InputError` if the format cannot hold it.

    ONNX matches levels against a fixed list of spellings, which includes those in the training `table`.
    """
    if not isinstance(model, FinalModel):
        raise InputError(
            f"format: a model that forecasts from history cannot be exported as {format}, since it needs each "
            "series' past values. Use the forecast route, or run the job again with `use_history` false."
        )
    if format == "json":
        return export_json(model)
    from engine.fitting.export.onnx_export import export_onnx  # The onnx package is slow to import.

    columns = (
        [table.column(feature.name) for feature in model.features if feature.is_categorical]
        if table is not None
        else []
    )
    return export_onnx(model, {column.name: column.spellings.texts for column in columns if column.spellings})
