"""Bootstrap intervals over whole trials, and the weighted statistics that the studies resample.

A resample is a row of weights, one for each trial, so a statistic evaluates a batch of resamples at once.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from analysis.intervals import Z_95, Estimate

RESAMPLE_COUNT = 400
MAX_BATCH_WEIGHTS = 2_000_000
# A statistic that is undefined in a larger share of the resamples depends on one or two trials.
MAX_UNDEFINED_SHARE = 0.1

type Statistic[Key] = Callable[[np.ndarray], Mapping[Key, np.ndarray]]


def evaluate_statistic[Key](statistic: Statistic[Key], trial_count: int) -> dict[Key, float]:
    """Return the values of `statistic` on the sample itself. An undefined value is NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return {key: float(values[0]) for key, values in statistic(np.ones((1, trial_count))).items()}


def bootstrap[Key](
    statistic: Statistic[Key], trial_count: int, rng: np.random.Generator
) -> dict[Key, Estimate]:
    """Return each value of `statistic` with its bias-corrected percentile interval.

    Parameters
    ----------
    statistic
        Maps weights of shape (resamples, `trial_count`) to named arrays of shape (resamples,).
    trial_count
        The size of the sample.
    rng
        The source of the resamples.
    """
    batch_size = max(1, MAX_BATCH_WEIGHTS // trial_count)
    batches = []
    for start in range(0, RESAMPLE_COUNT, batch_size):
        indices = rng.integers(trial_count, size=(min(batch_size, RESAMPLE_COUNT - start), trial_count))
        weights = np.array([np.bincount(row, minlength=trial_count) for row in indices], dtype=float)
        with np.errstate(divide="ignore", invalid="ignore"):
            batches.append(statistic(weights))
    return {
        key: _estimate_interval(value, np.concatenate([batch[key] for batch in batches]))
        for key, value in evaluate_statistic(statistic, trial_count).items()
    }


def _estimate_interval(value: float, draws: np.ndarray) -> Estimate:
    """Correct for bias, because resampling shifts statistics such as a minimum or a mean distance."""
    finite = draws[np.isfinite(draws)]
    # Identical resamples, as of 0 successes in 9 trials, indicate too little data rather than certainty.
    if math.isnan(value) or len(finite) < (1 - MAX_UNDEFINED_SHARE) * len(draws) or np.ptp(finite) < 1e-12:
        return Estimate(value, math.nan, math.nan)
    normal = NormalDist()
    bias = normal.inv_cdf(((finite < value).sum() + (finite == value).sum() / 2 + 0.5) / (len(finite) + 1))
    low, high = np.quantile(finite, [normal.cdf(2 * bias + z) for z in (-Z_95, Z_95)]).tolist()
    return Estimate(value, min(low, value), max(high, value))


def compute_covariances(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the covariance matrix of the columns of `values` under each row of `weights`."""
    row_count, width = values.shape
    centred = values - values.sum(axis=0) / row_count
    shares = weights / weights.sum(axis=1, keepdims=True)
    means = shares @ centred
    products = shares @ (centred[:, :, None] * centred[:, None, :]).reshape(row_count, width**2)
    covariances = products.reshape(-1, width, width) - means[:, :, None] * means[:, None, :]
    # Rounding leaves a residue in a column that is constant in a resample.
    varies = np.diagonal(covariances, axis1=1, axis2=2) > 1e-12 * (shares @ centred**2)
    return np.where(varies[:, :, None] & varies[:, None, :], covariances, 0)


def compute_correlations(covariances: np.ndarray) -> np.ndarray:
    """Convert a stack of covariance matrices to correlations. Those of a constant column are NaN."""
    sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    return covariances / (sds[:, :, None] * sds[:, None, :])


class PathFits(NamedTuple):
    """One path model fitted to a stack of covariance matrices. A matrix is indexed [fit, cause, effect]."""

    standardized: np.ndarray
    total_effects: np.ndarray
    implied_correlations: np.ndarray
    r2: np.ndarray


def fit_path_models(
    covariances: np.ndarray,
    names: Sequence[str],
    paths: Iterable[tuple[str, str]],
    correlated_pairs: Iterable[tuple[str, str]] = (),
) -> PathFits:
    """Fit a recursive path model by least squares to each covariance matrix.

    Parameters
    ----------
    covariances
        The matrices, of shape (fits, variables, variables). The paths of a constant variable are NaN.
    names
        The names of the variables.
    paths
        The (cause, effect) pairs.
    correlated_pairs
        The pairs whose residuals may covary. All other residuals are uncorrelated.
    """
    identity = np.eye(len(names))
    is_path, is_free = np.zeros_like(identity, bool), identity.astype(bool)
    for mask, pairs in ((is_path, paths), (is_free, correlated_pairs)):
        for first, second in pairs:
            mask[names.index(first), names.index(second)] = True
    correlations = np.nan_to_num(compute_correlations(covariances))
    coefficients = np.zeros_like(correlations)
    for effect in np.flatnonzero(is_path.any(axis=0)):
        causes = np.flatnonzero(is_path[:, effect])
        inverse = np.linalg.pinv(correlations[:, causes[:, None], causes], rtol=1e-10, hermitian=True)
        coefficients[:, causes, effect] = np.matvec(inverse, correlations[:, causes, effect])
    to_residuals = identity - coefficients
    residuals = (to_residuals.mT @ correlations @ to_residuals) * (is_free | is_free.T)
    totals = np.linalg.pinv(to_residuals)
    implied = totals.mT @ residuals @ totals
    sample_sds, implied_sds = (
        np.sqrt(np.diagonal(each, axis1=1, axis2=2)) for each in (covariances, implied)
    )
    sample_sds, implied_sds = (np.where(sample_sds > 0, sds, np.nan) for sds in (sample_sds, implied_sds))
    return PathFits(
        standardized=coefficients * implied_sds[:, :, None] / implied_sds[:, None, :],
        total_effects=totals * sample_sds[:, None, :] / sample_sds[:, :, None],
        implied_correlations=compute_correlations(implied),
        r2=1 - np.diagonal(residuals, axis1=1, axis2=2) / implied_sds**2,
    )
