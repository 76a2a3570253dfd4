"""Permutations from SplitMix64. Stored jobs hold only seeds, so this stream must never change."""

import numpy as np

from engine.resampling.draws import mix_bits
from engine.runtime.arrays import Ints
from engine.runtime.compiled import kernel


@kernel
def _shuffle_ranges(seeds: Ints, starts: Ints, orders: Ints) -> None:
    """Fill `orders` by the inside-out Fisher-Yates shuffle, which needs no initial permutation."""
    for seed_index in range(len(seeds)):
        order, state = orders[seed_index], mix_bits(np.uint64(seeds[seed_index]))
        for range_index in range(len(starts) - 1):
            first = np.uint64(starts[range_index])
            for step in range(starts[range_index + 1] - starts[range_index]):
                state += np.uint64(0x9E3779B97F4A7C15)
                other = first + (((mix_bits(state) >> np.uint64(32)) * np.uint64(step + 1)) >> np.uint64(32))
                position = first + np.uint64(step)
                order[position] = order[other]
                order[other] = position


def generate_permutations(seeds: Ints, starts: Ints) -> Ints:
    """Return a permutation for each of `seeds` that keeps positions within their range between two `starts`."""
    orders = np.empty((len(seeds), starts[-1]), dtype=np.intp)
    _shuffle_ranges(np.array(seeds, dtype=np.int64), np.array(starts, dtype=np.int64), orders)
    return orders
