"""The examples of the OpenAPI document. A test sends every one of them."""

from typing import Any

DATASET_ID = "DATASET_ID"
_SOIL_EFFECT = {"clay": 0, "loam": 4, "sand": -3}


def _generate_row(index: int) -> dict[str, Any]:
    """Return synthetic row number `index`, with the columns of examples/harvest.csv."""
    temperature, rainfall = 10 + index * 7 % 23, 380 + index * 53 % 290
    soil = list(_SOIL_EFFECT)[index % 3]
    weather = 42 - 0.16 * (temperature - 22) ** 2 + 0.02 * rainfall
    return {
        "temperature": temperature,
        "rainfall": rainfall,
        "soil": soil,
        "harvest": round(weather + _SOIL_EFFECT[soil] + (index * 37 % 11 - 5) / 2, 1),
        "forecast": round(weather, 1),
    }


_ROWS = [_generate_row(number) for number in range(40)]
TABLE_AS_JSON = {"name": "harvest", "rows": _ROWS}
TABLE_AS_CSV = "".join(",".join(map(str, line)) + "\n" for line in (_ROWS[0], *map(dict.values, _ROWS)))

_DATA = {"dataset_id": DATASET_ID, "target": "harvest"}
_FEATURES = {**_DATA, "exclude": ["forecast"]}
_QUADRATIC_MODEL = {"learner": "linear", "params": {"degree": 2}}
_NEW_ROW = {"temperature": 21, "rainfall": 540, "soil": "loam"}

_SPECS: dict[str, dict[str, Any]] = {
    "model_selection": {**_FEATURES, "models": [{"learner": "linear", "grid": {"degree": [1, 2, 3]}}]},
    "cross_validation": {**_FEATURES, "model": _QUADRATIC_MODEL, "resampling": {"method": "kfold", "k": 5}},
    "fit": {**_FEATURES, "model": _QUADRATIC_MODEL},
    "bootstrap": {**_FEATURES, "model": _QUADRATIC_MODEL, "resamples": 500, "predict_at": [_NEW_ROW]},
    "compare": {
        **_FEATURES,
        "models": [{"name": "curve", **_QUADRATIC_MODEL}, {"name": "line", "learner": "linear"}],
    },
    "learning_curve": {**_FEATURES, "model": {"learner": "ridge", "params": {"degree": 2}}},
    "permutation_test": {**_FEATURES, "model": _QUADRATIC_MODEL, "permutations": 199},
    "score": {**_DATA, "predictions": ["forecast"]},
}
JOBS = {kind: {"kind": kind, **spec} for kind, spec in _SPECS.items()}

SPLITS = {
    "external": {"kind": "cross_validation", **_FEATURES, "model": {"learner": "external", "name": "mine"}}
}

LABELS = {"rename": {"name": "Harvest, with a curve", "tags": ["spring"]}}

PREDICT: dict[str, dict[str, Any]] = {
    "rows": {"rows": [_NEW_ROW]},
    "dataset": {"dataset_id": DATASET_ID, "format": "csv", "keep": ["soil"]},
}

FORECAST: dict[str, dict[str, Any]] = {
    "next_steps": {},
    "intervals": {"interval": 0.9, "horizon": 3, "format": "csv"},
    "history": {"history": [{"month": "2025-01-01", "sales": 131}]},
}

PARAMETERS: dict[str, dict[str, Any]] = {
    "create_job": {"wait": 30},
    "get_job": {"wait": 30},
    "get_pac_bound": {"epsilon": 0.1, "delta": 0.05},
    "delete_dataset": {"cascade": False},
}

PREDICTIONS = "row,split,actual,predicted\n0,3,24.1,25.3\n"
EVENTS = 'event: progress\ndata: {"id":"...","status":"running","progress":{"done":31,"total":10000},"leaders":[]}\n\n'
