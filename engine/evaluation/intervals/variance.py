"""The sampling variance of an estimate, with its skewness and degrees of freedom."""

import math
from dataclasses import dataclass

import numpy as np

from engine.evaluation.intervals.design import Clustering, SamplingDesign
from engine.runtime.arrays import Floats


def compute_t_quantile(confidence: float, degrees_of_freedom: float) -> float:
    """Return the t quantile of a two-sided interval. Infinite `degrees_of_freedom` give the normal quantile."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def compute_t_p_value(statistic: float, degrees_of_freedom: float) -> float:
    """Return the two-sided p-value of the t `statistic`."""
    from scipy.special import stdtr

    return float(2 * stdtr(degrees_of_freedom, -abs(statistic)))


@dataclass(frozen=True)
class SamplingVariance:
    """The sampling distribution that an estimate would have if the fitted models were fixed."""

    variance: float
    skewness: float
    """Of the estimate, not of one unit."""
    degrees_of_freedom: float
    """The degrees of freedom, lowered where a few units carry most of the variance."""
    units: Clustering

    @classmethod
    def from_clustering(cls, units: Clustering, influence: Floats) -> SamplingVariance:
        totals, count = units.sum_by_cluster(influence), units.count
        squares = np.square(totals)
        sum_of_squares = float(squares.sum())
        if count < 2 or not math.isfinite(sum_of_squares):
            return cls(math.nan, 0.0, 0.0, units)
        if sum_of_squares == 0:
            return cls(0.0, 0.0, count - 1, units)
        squares *= 1 / sum_of_squares
        clusters_per_unit = max(len(totals) / count, 1.0)
        kurtosis = float(squares @ squares) * count * clusters_per_unit
        skewness = float(squares @ totals) * math.sqrt(clusters_per_unit / sum_of_squares)
        degrees_of_freedom = min(count - 1, 2 * count / max(kurtosis - 1, 1e-9))
        return cls(
            sum_of_squares * units.reuse_factor * count / (count - 1), skewness, degrees_of_freedom, units
        )

    @classmethod
    def from_design(cls, design: SamplingDesign, influence: Floats) -> SamplingVariance:
        """Return the largest variance of `influence` among the clusterings of `design`.

        A few windows estimate theirs so roughly that a backtest takes the one with the widest 95% interval.
        """

        def get_width(candidate: SamplingVariance) -> float:
            if not candidate.variance >= 0:
                return -1
            quantile = compute_t_quantile(0.95, candidate.units.count - 1) if design.window_clustering else 1
            return quantile**2 * candidate.variance

        return max((cls.from_clustering(units, influence) for units in design.clusterings), key=get_width)
