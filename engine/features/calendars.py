"""The calendar columns chosen on all of a job's rows, and which training sets would choose the same columns."""

from collections.abc import Hashable

import numpy as np

from engine.data.task_data import TaskData
from engine.features.config import PreprocessingConfig
from engine.features.encoder_union import EncoderUnion
from engine.features.encoders.base import EncoderStep
from engine.features.encoders.calendar import MIN_ROWS_FOR_ALL_TERMS, CalendarEncoder
from engine.features.training import TrainingRows
from engine.resampling.splits import Partition, Splits
from engine.runtime.arrays import Bools, Ints

# A split that holds out two blocks retains all of at least one of three samples.
_N_SAMPLES = 3


class SharedCalendars:
    def __init__(self, data: TaskData, config: PreprocessingConfig) -> None:
        self._data, self._config = data, config
        self.is_in_use = uses_calendar(data, config)
        steps = self._plan_steps(np.arange(data.n_rows)) if self.is_in_use else {}
        self._keys = list(steps)
        self.encoders = EncoderUnion.from_encoders([step.fit()[0] for step in steps.values()])

    def is_valid_for(self, splits: Splits) -> Bools:
        """Return, for each of `splits`, whether its training rows choose these columns."""
        if not self.is_in_use:
            return np.ones(len(splits), dtype=bool)
        partition, is_valid = splits.partition, np.zeros(len(splits), dtype=bool)
        # If a sample and the full data choose the same columns, so does every superset of the sample.
        for blocks in partition.get_memo(self).get("samples", lambda: self._find_agreeing_samples(partition)):
            is_valid |= splits.get_training_counts(blocks).all(axis=1)
        for split in np.flatnonzero(~is_valid).tolist():
            is_valid[split] = list(self._plan_steps(splits.get_training_rows(split))) == self._keys
        return is_valid

    def _find_agreeing_samples(self, partition: Partition) -> list[Ints]:
        """Return the blocks of each of a few random row samples that choose these columns."""
        shuffled = np.random.default_rng(0).permutation(len(partition.rows))[
            : 2 * _N_SAMPLES * MIN_ROWS_FOR_ALL_TERMS
        ]
        return [
            np.unique(partition.block_indices[sample])
            for sample in np.array_split(shuffled, _N_SAMPLES)
            if len(sample) >= MIN_ROWS_FOR_ALL_TERMS
            and list(self._plan_steps(partition.rows[sample])) == self._keys
        ]

    def _plan_steps(self, rows: Ints) -> dict[Hashable, EncoderStep]:
        is_available = self._config.get_feature_mask(len(self._data.inputs.features))
        return {
            step.key: step
            for step in CalendarEncoder.plan_steps(TrainingRows(self._data, rows), self._config, is_available)
        }


def uses_calendar(data: TaskData, config: PreprocessingConfig) -> bool:
    """Return whether any training set of `data` may get calendar columns under `config`."""
    temporal = data.inputs.temporal_features
    return (
        config.calendar
        and len(temporal) > 0
        and bool(config.get_feature_mask(len(data.inputs.features))[temporal].any())
    )
