"""Minimization of the discrepancy: Newton's method for a model, and EM for the unrestricted moments."""

import numpy as np

from analysis.paths.likelihood import Discrepancy, compute_log_determinants, get_identity, invert_patterns
from analysis.paths.samples import Sample

MIN_STEP_LENGTH = 1e-10
# Rounding in F can hide a decrease of this size from the line search.
ROUNDING_DECREMENT = 1e-8
# The ridge lets an unidentified model converge, so that the parameters concerned can be named afterwards.
RIDGE = 1e-12
MAX_EM_ITERATIONS = 5000
EM_TOLERANCE = 1e-14


def minimize_discrepancy(
    discrepancy: Discrepancy,
    sample: Sample,
    start: np.ndarray,
    tolerance: float,
    max_iterations: int,
    scoring_iterations: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize F for each draw by Newton's method with step halving.

    Parameters
    ----------
    start
        draws × parameters.
    tolerance
        The last step is the first whose squared Newton decrement is below this value.
    scoring_iterations
        The number of first steps that use Fisher scoring, which is more reliable far from the optimum.

    Returns
    -------
    tuple
        The last parameters of each draw, and whether it converged.
    """
    if discrepancy.has_observed_residuals(sample):
        # Least squares already starts near the optimum, and the two evaluations of F differ by a constant.
        scoring_iterations = 0
    final, has_converged = start.copy(), np.zeros(len(start), bool)
    draws, theta = np.arange(len(start)), start
    best, step, decrement = _compute_step(discrepancy, sample, theta, scoring_iterations < 1, np.inf)
    length = np.where(np.isnan(best), 0.0, 1.0)
    for iteration in range(1, max_iterations):
        is_done = (decrement < tolerance) | (length < MIN_STEP_LENGTH)
        if done_count := np.count_nonzero(is_done):
            is_optimal = is_done & (decrement < max(tolerance, ROUNDING_DECREMENT))
            final[draws] = theta + step * is_optimal[:, None]
            has_converged[draws] = is_optimal
            if done_count == len(draws):
                return final, has_converged
            state = draws, theta, best, step, decrement, length
            draws, theta, best, step, decrement, length = (array[~is_done] for array in state)
            sample = sample.select_draws(~is_done)
        trial = theta + length[:, None] * step
        result = _compute_step(discrepancy, sample, trial, iteration >= scoring_iterations, best)
        is_better = result[0] < best
        length = np.where(is_better, 1.0, length / 2)
        if np.count_nonzero(is_better) == len(draws):
            theta, (best, step, decrement) = trial, result
        else:
            theta = np.where(is_better[:, None], trial, theta)
            for current, new in zip((best, step, decrement), result, strict=True):
                current[is_better] = new[is_better]
    final[draws] = theta
    return final, has_converged


def _compute_step(
    discrepancy: Discrepancy, sample: Sample, theta: np.ndarray, is_observed: bool, bound: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return F, the step and the squared Newton decrement, which is infinite unless F is below `bound`."""
    group_values, gradient, hessian = discrepancy.evaluate(theta, sample, is_observed)
    value, identity = np.add.reduce(group_values, 1), get_identity(theta.shape[1])
    if np.count_nonzero(is_rejected := ~(value < bound)):
        hessian[is_rejected], gradient[is_rejected] = identity, 0
    diagonal = np.einsum("dii->di", hessian)
    if is_observed:
        diagonal *= 1 - RIDGE
        if np.count_nonzero(is_indefinite := np.isnan(compute_log_determinants(hessian))):
            subset = sample.select_draws(is_indefinite)
            hessian[is_indefinite] = discrepancy.evaluate(theta[is_indefinite], subset, False).hessian
    diagonal *= 1 + 2 * RIDGE
    diagonal[diagonal == 0] = 1
    try:
        step = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
    except np.linalg.LinAlgError:
        step = -np.matvec(np.linalg.pinv(np.nan_to_num(hessian), hermitian=True), gradient)
    return value, step, np.where(is_rejected, np.inf, np.abs(np.vecdot(step, gradient)))


def fit_saturated(sample: Sample, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the unrestricted moments and their F by group, and whether the EM algorithm converged.

    `start` is used only if values are missing.
    """
    weights = sample.weights[0]
    if sample.masks is None:
        moments = sample.moments[0, :, 0]
        return moments, weights[:, 0] * (np.linalg.slogdet(moments)[1] + moments.shape[-1]), True
    moments, value, change = start, np.full(len(start), np.nan), np.inf
    shares = (weights / weights.sum(axis=1, keepdims=True))[..., None, None]
    for _ in range(MAX_EM_ITERATIONS):
        (precision,), (log_determinants,) = invert_patterns(moments[None], sample.masks)
        if np.isnan(log_determinants).any():
            break
        whitened = precision @ sample.moments[0]
        value = np.vecdot(log_determinants + whitened.trace(0, 2, 3), weights)
        # The expected complete-data moments are Σ - Σ G Σ, where G is the gradient of F by Σ.
        slope = (shares * (precision - whitened @ precision)).sum(axis=1) @ moments
        update = moments @ slope
        moments = moments - (update + update.mT) / 2
        if (change := np.vecdot(slope, slope.mT).sum()) < EM_TOLERANCE:
            break
    return moments, value, bool(change < ROUNDING_DECREMENT)
