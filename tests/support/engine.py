"""Run a job in this process, as the service does: plan, pass the spec as JSON, run, and read the artifacts."""

import json
from dataclasses import dataclass
from functools import cached_property
from unittest import mock

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from engine import jobs
from engine.fitting import artifacts, refit
from engine.limits import Limits
from engine.table import Table

SPECS = TypeAdapter(jobs.JobSpec)


def to_table(columns):
    if isinstance(columns, Table):
        return columns
    if isinstance(columns, pd.DataFrame):
        columns = {
            name: column.to_numpy()
            if column.dtype.kind in "iufM"
            else column.astype(object).where(column.notna(), None).to_numpy()
            for name, column in columns.items()
        }
    return Table.of(columns)


def to_frame(table):
    def get_values(column):
        return (
            np.array([*column.levels, None], dtype=object)[column.values].tolist()
            if column.is_categorical
            else column.values
        )

    frame = pd.DataFrame({column.name: get_values(column) for column in table.columns})
    return frame.astype({name: int for name in ("row", "split") if name in frame})


@dataclass
class CompletedJob:
    spec: dict
    result: dict
    artifacts: dict
    refit_count: int
    """The number of fits on splits that took no fast path. The final fit on all rows is not counted."""

    def _get_artifact(self, kind, model):
        return self.artifacts[
            f"{kind}/{model}" if model else next(key for key in self.artifacts if key.startswith(kind))
        ]

    @cached_property
    def splits(self):
        stored = artifacts.load_splits(self.artifacts["splits"])
        return [stored.get_rows(index) for index in range(len(stored))]

    @property
    def finding_codes(self):
        return [finding["code"] for finding in self.result["findings"]]

    def predictions(self, model=None):
        return to_frame(artifacts.load_predictions(self._get_artifact("predictions", model)))

    def model(self, model=None):
        return artifacts.load_model(self._get_artifact("model", model))

    def predict(self, columns, model=None):
        return to_frame(self.model(model).predict(to_table(columns)).table)


def plan_job(columns, limits=None, **spec):
    submitted = SPECS.validate_python(
        {"dataset_id": "test", "target": "y", "kind": "cross_validation"} | spec
    )
    return jobs.plan(submitted, to_table(columns), limits or Limits())


def run_job(columns, **spec):
    """`target` defaults to y, and `kind` to cross_validation."""
    table = to_table(columns)
    resolved = plan_job(table, **spec).spec.model_dump_json()
    calls = []
    original_fit = refit.fit

    def fit_and_count(*arguments, **options):
        calls.append(None)
        return original_fit(*arguments, **options)

    with mock.patch.object(refit, "fit", fit_and_count):
        outcome = jobs.run(SPECS.validate_json(resolved), table)
    return CompletedJob(
        json.loads(resolved), json.loads(outcome.result.model_dump_json()), outcome.artifacts, len(calls)
    )
