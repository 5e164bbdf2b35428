"""The nonparametric bootstrap, which refits batches of resamples at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from analysis.errors import InputError
from analysis.paths.estimation import Solution
from analysis.paths.likelihood import Discrepancy, compute_log_determinants, get_triangle
from analysis.paths.optimization import minimize_discrepancy
from analysis.paths.samples import GroupData, Sample, split_moments
from analysis.progress import Progress
from analysis.tables import format_names
from analysis.tables.validation import COLLINEARITY_TOLERANCE

MAX_DRAW_COUNT = 100_000
MAX_DRAWN_VALUE_COUNT = 60_000_000
# Over n, this is the decrement of a step of 0.25 standard errors. Newton's method squares that error.
BOOTSTRAP_DECREMENT_TOLERANCE = 0.125
MAX_BOOTSTRAP_ITERATIONS = 200
BATCH_DRAW_COUNT = 500
BATCH_CELL_COUNT = 2_000_000


class Draws(NamedTuple):
    """The bootstrap's parameters (draws × parameters) and sample means (draws × groups × variables)."""

    theta: np.ndarray
    means: np.ndarray


def run_bootstrap(solution: Solution, draw_count: int, seed: int, progress: Progress | None) -> Draws:
    """Fit the model to `draw_count` resamples. `progress` receives the numbers of finished and all draws."""
    model = solution.model
    value_count = solution.values.size + 3 * len(model.connected_pairs[0]) + len(model.definitions)
    if draw_count > (limit := MAX_DRAWN_VALUE_COUNT // value_count):
        raise InputError(f"with {value_count:,} estimates and effects, bootstrap must be at most {limit:,}")
    draws = _refit_resamples(solution, draw_count, seed, progress)
    if len(draws.theta) < max(draw_count / 2, 2):
        raise InputError(
            f"{draw_count - len(draws.theta)} of the {draw_count} bootstrap draws could not be fitted. There "
            f"are too few rows, or one of {format_names(model.observed)} is nearly constant"
        )
    return draws


def _refit_resamples(solution: Solution, draw_count: int, seed: int, progress: Progress | None) -> Draws:
    """Refit resamples of each group's rows. A draw that is collinear or does not converge is omitted."""
    generator, width = np.random.default_rng(seed), len(solution.model.observed)
    blocks = [solution.structure.select_equations(equations) for equations in solution.coupled_blocks]
    parts = [(Discrepancy(block), variables, free) for block, variables, free in blocks if len(free)]
    hessian_size = (
        sum(len(part[2]) ** 2 for part in parts) if solution.is_separable else solution.covariance.size
    )
    batch_size = min(BATCH_CELL_COUNT // (solution.sample.moments.size + hessian_size) + 1, BATCH_DRAW_COUNT)
    limits = BOOTSTRAP_DECREMENT_TOLERANCE / solution.n, MAX_BOOTSTRAP_ITERATIONS
    results = []
    for start in range(0, draw_count, batch_size):
        size = min(batch_size, draw_count - start)
        sums = _resample_sums(solution.groups, solution.is_centred, size, generator)
        pooled = sums.sum(axis=2)
        covariance, means = split_moments(pooled / pooled[..., -1:, -1:])
        # A resample can make a rare category constant, or two columns equal.
        shifted = (covariance - COLLINEARITY_TOLERANCE * np.eye(width)).reshape(-1, width, width)
        is_valid = ~np.isnan(compute_log_determinants(shifted)).reshape(size, -1).any(axis=1)
        if solution.model.has_constant:
            sample = Sample.from_sums(sums[is_valid], solution.sample.masks)
        else:
            sample = Sample(covariance[is_valid, :, None], solution.sample.weights.repeat(size, 0)[is_valid])
        theta, has_converged = solution.theta[None].repeat(is_valid.sum(), 0), is_valid[is_valid]
        with np.errstate(all="ignore"):
            if len(theta) and solution.is_separable:
                # A draw's optimum differs from its least squares by about as much as the sample's does.
                theta += solution.solve_least_squares(sample.moments[:, :, 0]) - solution.start
                for discrepancy, variables, parameters in parts:
                    subset = sample.select_variables(variables)
                    result = minimize_discrepancy(discrepancy, subset, theta[:, parameters], *limits)
                    theta[:, parameters], has_converged = result[0], has_converged & result[1]
            elif theta.size:
                theta, has_converged = minimize_discrepancy(solution.discrepancy, sample, theta, *limits, 1)
        results.append((theta[has_converged], means[is_valid][has_converged]))
        if progress:
            progress(start + size, draw_count)
    return Draws(*map(np.concatenate, zip(*results, strict=True)))


def _resample_sums(
    groups: Sequence[GroupData], is_centred: bool, draw_count: int, generator: np.random.Generator
) -> np.ndarray:
    """Return the sums of products of bootstrap samples, laid out as `Sample.moments`.

    A resample is a vector of row counts, so a batch of them needs one matrix product for each block of rows.
    """
    pattern_count, width = max(len(group.bounds) - 1 for group in groups), len(groups[0].sd) + 1
    left, right, unpacking = get_triangle(width)
    packed = np.zeros((len(groups), pattern_count, draw_count, len(left)))
    for index, group in enumerate(groups):
        remaining_rows, remaining_picks = group.n, np.full(draw_count, group.n)
        for pattern, block in group.iterate_blocks(is_centred):
            size = block.shape[1]
            picks = generator.binomial(remaining_picks, size / remaining_rows)
            remaining_picks -= picks
            remaining_rows -= size
            cells = np.repeat(np.arange(draw_count) * size, picks)
            cells += generator.integers(size, size=len(cells), dtype=np.uint16)
            weights = np.bincount(cells, minlength=draw_count * size).reshape(draw_count, size).astype(float)
            packed[index, pattern] += weights @ (block[left] * block[right]).T
    return packed.transpose(2, 0, 1, 3).take(unpacking, axis=3)
