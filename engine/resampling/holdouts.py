"""Folds inside one training set, for a fit that needs its own held-out errors."""

from collections.abc import Iterator
from contextlib import suppress

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.resampling.schemes import Resampler
from engine.resampling.spec import Resampling
from engine.runtime.arrays import Ints

HOLDOUT_COUNT = 5


def iter_holdouts(data: TaskData, rows: Ints, seed: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the training and held-out rows of each fold of `rows`, or nothing if they cannot be split.

    No group is divided. With times, each fold trains on earlier rows, and the latest is first because its training set
    is closest to `rows`.
    """
    if data.times is None:
        has_strata = data.target.get_strata(data.y) is not None
        spec = Resampling(method="kfold", k=HOLDOUT_COUNT, shuffle=True, stratify=has_strata)
    else:
        spec = Resampling(method="time_series", k=HOLDOUT_COUNT)
    with suppress(InputError):
        scheme = Resampler(spec, "holdouts").build_splits(data, seed, rows)
        for train, held_out in map(scheme.get_split_rows, reversed(range(len(scheme)))):
            if len(train) and len(held_out):
                yield train, held_out
