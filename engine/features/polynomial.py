"""Polynomial expansion of numeric columns."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement, product

import numpy as np

from engine.runtime.arrays import Floats

Term = tuple[int, ...]


def count_terms(n_columns: int, degree: int) -> int:
    return math.comb(n_columns + degree, degree) - 1


@lru_cache(maxsize=64)
def list_terms(n_columns: int, degree: int) -> list[Term]:
    """Return each term's factors. Lower degrees come first, so they are a prefix of any higher degree's terms."""
    powers = range(1, degree + 1)
    return [term for power in powers for term in combinations_with_replacement(range(n_columns), power)]


def format_term_names(names: Sequence[str], degree: int) -> list[str]:
    if degree == 1:
        return list(names)
    return [
        "*".join(
            names[column] + (f"^{power}" if power > 1 else "") for column, power in Counter(term).items()
        )
        for term in list_terms(len(names), degree)
    ]


def expand_columns(x: Floats, degree: int) -> Floats:
    """Return the polynomial columns of `x` up to `degree`, in the order of `list_terms`."""
    if degree == 1:
        return x
    column_count = x.shape[1]
    expanded = np.empty((count_terms(column_count, degree), len(x)))
    expanded[:column_count] = x.T
    # The previous degree's terms whose first factor is column j or later run from starts[j] to `end`.
    starts, end = list(range(column_count)), column_count
    for _ in range(degree - 1):
        offset = end
        for column, start in enumerate(starts):
            starts[column] = offset
            np.multiply(expanded[start:end], expanded[column], out=expanded[offset : offset + end - start])
            offset += end - start
        end = offset
    return expanded.T


def compute_centering(x: Floats) -> tuple[Floats, Floats]:
    """Return a center and a half-width per column of `x`, with few significant bits so centering rarely rounds."""
    low, high = x.min(axis=0), x.max(axis=0)
    half_width = np.exp2(np.ceil(np.log2(np.where(high > low, high - low, 2.0) / 2)))
    step = half_width / 64
    return np.where(high > low, np.round((low + high) / 2 / step) * step, low), half_width


def uncenter_coefficients(coefficients: Floats, center: Floats, half_width: Floats, degree: int) -> Floats:
    """Return `coefficients` (..., 1 + terms) of centered columns converted to those of the original columns."""
    all_terms = [(), *list_terms(len(center), degree)]
    index_by_term = {term: index for index, term in enumerate(all_terms)}
    shift, scale = -center.astype(np.longdouble), half_width.astype(np.longdouble)
    uncentered = np.zeros(coefficients.shape, dtype=np.longdouble)
    for index, term in enumerate(all_terms):
        powers = Counter(term)
        for lower_powers in product(*(range(power + 1) for power in powers.values())):
            factor, lower_term = np.longdouble(1), list[int]()
            for (column, power), k in zip(powers.items(), lower_powers, strict=True):
                factor *= math.comb(power, k) * shift[column] ** (power - k) / scale[column] ** power
                lower_term += [column] * k
            uncentered[..., index_by_term[tuple(lower_term)]] += factor * coefficients[..., index]
    return uncentered
