"""Record the peers' test losses and CPU times in `peers.json`.

    python -m benchmarks.real_tables.peers catboost|autogluon [TABLE ...]

It needs `catboost` and `autogluon.tabular[lightgbm,catboost,xgboost]`, which pin other versions of our libraries, so
give them an environment of their own.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.real_tables.tables import HELD_OUT, RealTable, load_development_tables

MEASUREMENTS_PATH = Path(__file__).with_name("peers.json")
AUTOGLUON_TIME_LIMIT_SECONDS = 600


def run_catboost(table: RealTable, train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, float]:
    """Return the test loss and the fit's CPU seconds of default CatBoost, with text columns as categories."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    x, x_test = train.drop(columns=table.target), test.drop(columns=table.target)
    text_columns = [name for name in x if not pd.api.types.is_numeric_dtype(x[name])]
    for frame in (x, x_test):
        frame[text_columns] = frame[text_columns].astype(object).fillna("(missing)").astype(str)
    estimator_class = CatBoostRegressor if table.task == "regression" else CatBoostClassifier
    model = estimator_class(cat_features=text_columns, verbose=False, allow_writing_files=False)
    start_time = time.process_time()
    model.fit(x, train[table.target])
    seconds = time.process_time() - start_time
    if table.task == "regression":
        return table.compute_loss(test, model.predict(x_test)), seconds
    return table.compute_loss(test, model.predict_proba(x_test), list(model.classes_)), seconds


def run_autogluon(table: RealTable, train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, float]:
    """Return the test loss and the fit's CPU seconds of AutoGluon's default preset without its two PyTorch networks."""
    from autogluon.tabular import TabularPredictor

    is_regression = table.task == "regression"
    with tempfile.TemporaryDirectory() as directory:
        predictor = TabularPredictor(
            table.target,
            problem_type="regression" if is_regression else None,
            eval_metric="mean_squared_error" if is_regression else "log_loss",
            path=directory,
            verbosity=0,
        )
        start_time = time.process_time()
        predictor.fit(
            train, excluded_model_types=["NN_TORCH", "FASTAI"], time_limit=AUTOGLUON_TIME_LIMIT_SECONDS
        )
        seconds = time.process_time() - start_time
        if is_regression:
            return table.compute_loss(test, predictor.predict(test).to_numpy()), seconds
        probabilities = predictor.predict_proba(test)
        return table.compute_loss(test, probabilities.to_numpy(), list(probabilities.columns)), seconds


def load_measurements() -> dict[str, dict[str, dict[str, float]]]:
    """Return the recorded measurements, keyed by table and then by peer."""
    return json.loads(MEASUREMENTS_PATH.read_text()) if MEASUREMENTS_PATH.exists() else {}


def main(peer: str, *names: str) -> None:
    tables = load_development_tables() | HELD_OUT
    for name in names or tables:
        loss, seconds = {"catboost": run_catboost, "autogluon": run_autogluon}[peer](
            tables[name], *tables[name].load()
        )
        record = load_measurements()
        record.setdefault(name, {})[peer] = {"loss": float(f"{loss:.6g}"), "cpu_seconds": round(seconds, 2)}
        MEASUREMENTS_PATH.write_text(json.dumps(record, indent=1) + "\n")
        print(name, record[name][peer], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
