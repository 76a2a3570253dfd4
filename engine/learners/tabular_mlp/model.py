"""A fitted tabular network, and its training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import get_weights_or_ones
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.output_head import OutputHead
from engine.learners.tabular_mlp import kernels
from engine.learners.tabular_mlp.params import TabularMlpParams
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, MAX_RETAINED_ELEMENT_COUNT, split_rows
from engine.runtime.stored_keys import Key, dump_fields, load_fields

_QUANTILE_SAMPLE_SIZE = 4096
_MAX_SEGMENT_COUNT = 400
_CLIP_SD_COUNT = 6


@dataclass(frozen=True, eq=False)
class PiecewiseLinearEncoding:
    """The network's inputs. Each is a column clipped to [low, high], minus `center`, times `gain`."""

    source_columns: Annotated[Ints, Key("sources")]
    low: Annotated[Floats, Key("low")]
    high: Annotated[Floats, Key("high")]
    center: Annotated[Floats, Key("centre")]
    gain: Annotated[Floats, Key("gain")]

    @classmethod
    def fit(cls, x: Floats, max_segment_count: int) -> Self:
        """Return an encoding with each non-constant column of `x`, outliers clipped, plus segments of numeric ones."""
        sample = x[:: len(x) // _QUANTILE_SAMPLE_SIZE + 1]
        sorted_values = np.sort(sample.T, axis=1)
        is_numeric = np.count_nonzero(np.diff(sorted_values), axis=1) > 1
        mean, clip_radius = (
            sample.mean(axis=0),
            np.where(is_numeric, _CLIP_SD_COUNT * sample.std(axis=0), np.inf),
        )
        low, high = (
            np.maximum(x.min(axis=0), mean - clip_radius),
            np.minimum(x.max(axis=0), mean + clip_radius),
        )
        segment_count = min(max_segment_count, _MAX_SEGMENT_COUNT // max(int(is_numeric.sum()), 1))
        segmented_columns = np.flatnonzero(is_numeric & (segment_count > 1))
        knots = sorted_values[segmented_columns][
            :, (np.linspace(0.02, 0.98, segment_count + 1) * len(sample)).astype(np.intp)
        ]
        source_columns = np.append(np.arange(x.shape[1]), segmented_columns.repeat(segment_count))
        low, high = np.append(low, knots[:, :-1]), np.append(high, knots[:, 1:])
        is_used = (high > low) | (np.arange(len(low)) == 0)
        # An unsegmented numeric column keeps its scale. Indicators and segments have a range of 1.
        keeps_scale = np.append(is_numeric, np.zeros(knots[:, 1:].size, bool)) | (high <= low)
        gain = 1 / np.where(keeps_scale, 1, high - low)
        source_columns, low, high, gain = source_columns[is_used], low[is_used], high[is_used], gain[is_used]
        return cls(source_columns, low, high, sample[:, source_columns].clip(low, high).mean(axis=0), gain)

    def apply(self, x: Floats) -> Floats:
        inputs = x.take(self.source_columns, axis=1)
        np.minimum(np.maximum(inputs, self.low, out=inputs), self.high, out=inputs)
        inputs -= self.center
        inputs *= self.gain
        return inputs


class NetworkWeights(NamedTuple):
    """The last row of each matrix holds the biases."""

    first: Annotated[Floats, Key("first")]
    second: Annotated[Floats, Key("second")]
    last: Annotated[Floats, Key("last")]

    def compute_scores(self, encoding: PiecewiseLinearEncoding, x: Floats) -> Floats:
        """Return the scores of `x`, in row chunks, since the encoding has many times as many columns."""
        chunks = split_rows(max(len(x), 1), len(encoding.source_columns), min_row_count=256)
        return np.concatenate([self._forward(encoding.apply(x[chunk])) for chunk in chunks])

    def _forward(self, inputs: Floats) -> Floats:
        for layer in (self.first, self.second):
            inputs = kernels.activate_in_place(inputs @ layer[:-1], layer[-1])
        return np.asarray(inputs @ self.last[:-1] + self.last[-1])


@dataclass(frozen=True, eq=False)
class TabularNetworks(FittedCandidates):
    head: OutputHead
    encoding: PiecewiseLinearEncoding
    networks: Sequence[NetworkWeights]

    def predict(self, x: Floats) -> Predictions:
        return Predictions.combine(
            [self.head.predict(network.compute_scores(self.encoding, x)) for network in self.networks],
            np.stack,
        )

    def to_state(self, index: int) -> State:
        return self.head.to_state() | dump_fields(self.encoding) | dump_fields(self.networks[index])

    @classmethod
    def from_state(cls, state: State) -> Self:
        encoding = PiecewiseLinearEncoding(**load_fields(PiecewiseLinearEncoding, state))
        return cls(
            OutputHead.restore(state), encoding, [NetworkWeights(**load_fields(NetworkWeights, state))]
        )


class NetworkTrainer:
    """One training run. Its first steps do not depend on how many follow."""

    def __init__(self, train: TrainingSet, params: TabularMlpParams) -> None:
        self._rng, self._batch_size, self._completed_steps = (
            np.random.default_rng(train.seed),
            params.batch_size,
            0,
        )
        self.head, targets = OutputHead.learn(train)
        self.encoding = PiecewiseLinearEncoding.fit(train.x, params.n_ramps)
        n_inputs, weights = (
            len(self.encoding.source_columns),
            get_weights_or_ones(train.weights, len(targets)),
        )
        rows = self._rng.permutation(len(targets))[: 2 * MAX_RETAINED_ELEMENT_COUNT // n_inputs]
        inputs = np.ones((len(rows), n_inputs + 1), np.float32)
        for chunk in split_rows(*inputs.shape):
            inputs[chunk, :-1] = self.encoding.apply(train.x[rows[chunk]])
        link = (kernels.IDENTITY, kernels.SOFTMAX, kernels.LOGISTIC, kernels.SOFTMAX)[
            min(self.head.present_class_count, 3)
        ]
        float32_arrays = targets[rows].astype(np.float32), weights[rows].astype(np.float32)
        self._rows = kernels.NetworkRows(inputs, *float32_arrays, self.encoding.source_columns, link)
        hidden_size = params.width
        self._shapes = (
            (n_inputs + 1, hidden_size),
            (hidden_size + 1, hidden_size),
            (hidden_size + 1, targets.shape[1]),
            (train.x.shape[1],),
        )
        vectors = np.zeros((5, sum(int(np.prod(shape)) for shape in self._shapes)), np.float32)
        self._adam = kernels.AdamState._make(
            [*vectors, float(params.learning_rate), float(params.weight_decay)]
        )
        layers = self._split_layers(self._adam.weights)
        for matrix, init_scale in zip(layers[:3], (1, 1, 0.3), strict=True):
            matrix[:-1] = self._rng.normal(0, init_scale / np.sqrt(len(matrix)), matrix[:-1].shape)
        layers.gains[:] = 1
        layers.last[-1] = self.head.loss.fit_intercept(targets.T, weights)

    def _split_layers(self, vector: Array) -> kernels.Layers:
        parts = np.split(vector, np.cumsum([np.prod(shape) for shape in self._shapes[:-1]]))
        return kernels.Layers(*(part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)))

    def train_stages(self, step_counts: Sequence[int]) -> Iterator[NetworkWeights]:
        """Yield the network after each of the ascending `step_counts`."""
        layers, gradients = self._split_layers(self._adam.weights), self._split_layers(self._adam.gradient)
        for count in step_counts:
            while self._completed_steps < count:
                shape = (
                    min(count - self._completed_steps, BATCH_ELEMENT_COUNT // self._batch_size),
                    self._batch_size,
                )
                batches = (self._rng.random(shape) * len(self._rows.inputs)).astype(np.intp)
                kernels.run_training_steps(
                    self._rows, layers, gradients, self._adam, batches, self._completed_steps
                )
                self._completed_steps += len(batches)
            first, second, last, gains = self._split_layers(self._adam.average.astype(np.float64))
            first[:-1] *= gains[self.encoding.source_columns, None]
            yield NetworkWeights(first, second, last)
