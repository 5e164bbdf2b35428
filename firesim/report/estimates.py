"""Means and rates with 95 % intervals, for trials that are correlated within clusters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from analysis.intervals import Estimate, estimate_proportion

UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def estimate_clustered_mean(
    values: np.ndarray, clusters: Sequence[np.ndarray], extra_variance: float = 0
) -> Estimate:
    """Estimate a mean with Student's interval and a cluster-robust variance, plus `extra_variance`."""
    if not len(values):
        return UNKNOWN
    mean = float(values.mean())
    variance, unit_count = compute_clustered_variance(values - mean, clusters)
    # Identical values give no information about the spread.
    if not (np.ptp(values) or extra_variance):
        return UNKNOWN._replace(value=mean)
    half_width = float(stdtrit(unit_count - 1, 0.975)) * math.sqrt(variance + extra_variance)
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_rate_difference(differences: np.ndarray, clusters: Sequence[np.ndarray]) -> Estimate:
    """Estimate the mean of paired differences of a binary outcome.

    The variance of one more discordant pair in each direction (after Bonett and Price 2012) keeps the
    interval's coverage when few pairs differ.
    """
    unit_count = min((len(np.unique(indices)) for indices in clusters), default=len(differences))
    return estimate_clustered_mean(differences, clusters, 2 / max(unit_count, 1) ** 2)


def estimate_clustered_rate(values: np.ndarray, clusters: Sequence[np.ndarray]) -> Estimate:
    """Estimate a proportion with Wilson's interval at the effective sample size."""
    if not len(values):
        return UNKNOWN
    rate = float(values.mean())
    variance, unit_count = compute_clustered_variance(values - rate, clusters)
    size: Any = (
        max(unit_count, min(len(values), rate * (1 - rate) / variance)) if variance > 0 else unit_count
    )
    return estimate_proportion(rate * size, size)._replace(value=rate)


def compute_clustered_variance(deviations: np.ndarray, clusters: Sequence[np.ndarray]) -> tuple[float, int]:
    """Return the variance of a mean, and the number of independent units.

    Each array of `clusters` holds a cluster index for every trial. The variances of several clusterings add,
    less the unclustered variance that they share (Cameron, Gelbach and Miller 2011).
    """
    count = len(deviations)

    def compute_one_way(indices: np.ndarray) -> tuple[float, int]:
        unit_count = int(np.count_nonzero(np.bincount(indices)))
        squares = (np.bincount(indices, deviations) ** 2).sum()
        return squares / count**2 * unit_count / (unit_count - 1) if unit_count > 1 else math.nan, unit_count

    unclustered = compute_one_way(np.arange(count))
    variances, unit_counts = zip(
        *(map(compute_one_way, clusters) if clusters else [unclustered]), strict=True
    )
    return np.max([*variances, sum(variances) - (len(variances) - 1) * unclustered[0]]), min(unit_counts)
