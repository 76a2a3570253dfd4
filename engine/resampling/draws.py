"""Bootstrap resamples from SplitMix64. Stored jobs hold only seeds, so this stream must never change."""

import numpy as np

from engine.runtime.arrays import Array, Ints
from engine.runtime.compiled import kernel


@kernel
def mix_bits(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def add_draw_counts(seed: int, n_drawn: int, counts: Array) -> None:
    """Add to `counts` the result of `n_drawn` uniform draws, two from each 64 random bits."""
    size = np.uint64(len(counts))
    state = mix_bits(np.uint64(seed))
    for drawn in range(0, n_drawn, 2):
        state += np.uint64(0x9E3779B97F4A7C15)
        bits = mix_bits(state)
        counts[((bits >> np.uint64(32)) * size) >> np.uint64(32)] += 1
        if drawn + 1 < n_drawn:
            counts[((bits & np.uint64(0xFFFFFFFF)) * size) >> np.uint64(32)] += 1


@kernel
def _fill_draw_counts(seeds: Ints, n_drawn: int, counts: Array) -> None:
    for index in range(len(seeds)):
        add_draw_counts(seeds[index], n_drawn, counts[index])


def compute_draw_counts(seeds: Ints, n_units: int, n_drawn: int) -> Array:
    """Return the (seeds, units) multiplicity of each unit in a resample of `n_drawn` units."""
    counts = np.zeros((len(seeds), n_units), dtype=np.uint16)
    _fill_draw_counts(np.array(seeds, dtype=np.int64), n_drawn, counts)
    return counts
