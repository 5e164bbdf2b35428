"""The statistics of a dependency: G-tests, the test against shuffling within traces, and effect sizes.

Traces that differ in their rates associate events that are independent within each trace. Shuffling the
failures of each trace, each with its recovery, preserves those differences, so only a count that is unusual
under shuffling is evidence about order. No shuffle is carried out: a target is modelled as a draw from those
failures of its trace that are not in the precursor. That gives the mean exactly, and the variance and skew of
sampling without replacement.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from analysis.dependencies.counting import Cell, Occurrences, Table, TraceBatch, group_by_precursor
from analysis.dependencies.encoding import find_run_bounds
from analysis.errors import InputError
from analysis.intervals import Z_95, Estimate
from analysis.progress import Progress
from analysis.validation import validate_choice

# The weights of the first three moments.
type MomentWeights = tuple[np.ndarray, np.ndarray, np.ndarray]


class GTest(NamedTuple):
    """The result of a G-test."""

    g: float
    p: float
    degrees_of_freedom: int


class Excess(NamedTuple):
    """A count minus its mean under shuffling, with the second and third moments of that difference."""

    value: float
    variance: float
    third_moment: float

    def compute_p(self, direction: int) -> float:
        """Return the two-sided, continuity-corrected p-value, or 1 if `direction` has the other sign."""
        distance = direction * self.value - 0.5
        if distance <= 0 or self.variance <= 0:
            return 1.0
        p = compute_chi_square_p(distance**2 / self.variance)
        scale = direction * self.third_moment / (2 * self.variance)
        if scale <= 1e-6:
            return p
        from scipy.special import gammaincc

        # Counts of rare events have a long tail, which a gamma with the same skew follows (Pearson type III).
        shape = self.variance / scale**2
        return min(max(p, 2 * float(gammaincc(shape, shape + distance / scale))), 1.0)


class Contrast(NamedTuple):
    """An approximately normal comparison of two probabilities."""

    value: float
    variance: float

    @property
    def estimate(self) -> Estimate:
        margin = Z_95 * math.sqrt(self.variance)
        return Estimate(self.value, self.value - margin, self.value + margin)


class Effect(NamedTuple):
    """The probability of the target after the precursor, compared with that after the other precursors."""

    log_ratio: Contrast
    difference: Contrast

    @property
    def ratio(self) -> float:
        return math.exp(self.log_ratio.value)

    @property
    def interval(self) -> tuple[float, float]:
        _, low, high = self.log_ratio.estimate
        return math.exp(low), math.exp(high)


class _Draws(NamedTuple):
    """A precursor's steps, merged where they draw their targets from the same failures."""

    traces: np.ndarray
    own_failures: list[int]  # the failures in the precursor, which cannot be drawn
    implicit_failures: np.ndarray | None  # one more, if the precursor starts with a recovery
    unit_probability: np.ndarray  # of drawing any one of the other failures
    weights: MomentWeights


def g_test(table: ArrayLike, method: str = "standard") -> GTest:
    """Test a contingency table for independence.

    Parameters
    ----------
    table
        Rows of counts.
    method
        "standard" takes a table of any size, and ignores its empty rows and columns. "published" takes a
        2 × 2 table and tests the first row against the second row's proportion as though that were known, so
        it rejects a true null hypothesis too often.

    Returns
    -------
    GTest
        The statistic `g`, its `p`-value and its `degrees_of_freedom`.
    """
    from scipy.special import chdtrc

    is_published = validate_choice("method", method, ("standard", "published")) == "published"
    counts = _validate_counts(table, is_published)
    if is_published:
        (a, b), (c, d) = counts
        g, degrees = float(compute_g(a, b, c, d, published=True)), 1
    else:
        counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        g = max(2 * float(_compute_divergence(counts, expected).sum()), 0.0)
        degrees = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return GTest(g, float(chdtrc(degrees, g)) if degrees else 1.0, degrees)


def compute_g(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, published: bool = False
) -> np.ndarray:
    """Compute G for many tables [[a, b], [c, d]] at once. No row may be empty."""
    proportion = c / (c + d) if published else (a + c) / (a + b + c + d)
    terms = (
        _compute_divergence(hits, (hits + misses) * proportion)
        + _compute_divergence(misses, (hits + misses) * (1 - proportion))
        for hits, misses in ([(a, b)] if published else [(a, b), (c, d)])
    )
    return np.maximum(2 * sum(terms), 0)


def compute_chi_square_p(statistic: float) -> float:
    """Return the p-value of a chi-square statistic with one degree of freedom, such as G or a squared z."""
    return math.erfc(math.sqrt(statistic / 2))


def apply_benjamini_hochberg(p: np.ndarray, test_count: int) -> np.ndarray:
    """Adjust the smallest p-values of `test_count` tests. Those that are not listed count as 1."""
    order = np.argsort(p)
    scaled = p[order] * test_count / np.arange(1, len(p) + 1)
    adjusted = np.empty(len(p))
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return np.minimum(adjusted, 1)


def compute_excesses(
    cells: Sequence[Cell], batches: Sequence[TraceBatch], progress: Progress | None = None
) -> dict[Cell, Excess]:
    """Compare each cell's count with its distribution under shuffling within traces."""
    groups = group_by_precursor(cells)
    moments = {cell: np.zeros(3) for cell in cells}
    for batch in batches:
        for (family, row), group in groups.items():
            if occurrences := batch.find_occurrences(family, row):
                draws = _describe_draws(batch, family.sequences[row].tolist(), occurrences)
                for cell in group:
                    available = batch.count_symbol(cell.target)[draws.traces] - draws.own_failures.count(
                        cell.target
                    )
                    if draws.implicit_failures is not None:
                        available -= draws.implicit_failures == cell.target
                    moments[cell] += compute_count_moments(available * draws.unit_probability, draws.weights)
        if progress:
            progress(batch.span.stop, len(batch.log.symbol))
    return {
        cell: Excess(cell.table[0][0] - float(mean), float(second), float(third))
        for cell, (mean, second, third) in moments.items()
    }


def compute_count_moments(probability: np.ndarray, weights: MomentWeights) -> tuple[float, float, float]:
    """Return the mean, variance and third moment of the number of targets drawn, summed over the traces."""
    variance = probability - probability * probability
    first, second, third = weights
    third_moment = _sum_products(third, variance) - 2 * _sum_products(third, variance * probability)
    return _sum_products(first, probability), _sum_products(second, variance), third_moment


def compute_moment_weights(
    pool_size: np.ndarray, count: np.ndarray, squares: np.ndarray, cubes: np.ndarray
) -> MomentWeights:
    """Return the weights for sampling without replacement.

    `count`, `squares` and `cubes` sum the first three powers of the number of times that each draw counts.
    """
    fraction = count / pool_size
    second = (squares - count * fraction) * pool_size / np.maximum(pool_size - 1, 1)
    third = (cubes - fraction * (3 * squares - 2 * count * fraction)) * pool_size**2
    return count, second, third / np.maximum((pool_size - 1) * (pool_size - 2), 1)


def estimate_effects(cells: Sequence[Cell], batches: Sequence[TraceBatch]) -> dict[Cell, Effect]:
    """Estimate effect sizes. Each variance is the binomial one or, if larger, the one clustered by trace."""
    products = {cell: np.zeros((2, 2)) for cell in cells}
    for batch in batches:
        for cell, batch_products in _iterate_residual_products(batch, cells):
            products[cell] += batch_products
    return {cell: _estimate_effect(cell.table, product) for cell, product in products.items()}


def _sum_products(first: np.ndarray, second: np.ndarray) -> float:
    # `@` would start BLAS threads, which then spin for far longer than these sums take.
    return float(np.einsum("i,i", first, second))


def _compute_divergence(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(observed > 0, observed * np.log(observed / expected), 0)


def _validate_counts(table: ArrayLike, is_published: bool) -> np.ndarray:
    try:
        counts = np.array(table, dtype=float)
    except TypeError, ValueError:
        raise InputError("a G-test takes rows of counts, all of one length") from None
    if counts.ndim != 2 or min(counts.shape) < 2:
        raise InputError(f"a G-test takes at least two rows and two columns of counts, got {counts.shape}")
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
        raise InputError("a G-test takes finite, non-negative counts that are not all zero")
    if is_published and not (counts.shape == (2, 2) and counts.any(axis=1).all()):
        raise InputError("the published G-test takes a 2 × 2 table with counts in both rows")
    return counts


def _describe_draws(batch: TraceBatch, sequence: list[int], occurrences: Occurrences) -> _Draws:
    target_count = batch.log.target_count
    ends, bounds, traces, step_counts = occurrences
    own_failures = [symbol for symbol in sequence if symbol < target_count]
    failure_counts = batch.failure_counts[traces].astype(float)
    # If the precursor is a single failure, the count is exactly hypergeometric over the other failures.
    pool_size = failure_counts - (len(own_failures) == 1 and sequence[0] < target_count)
    count = squares = cubes = step_counts.astype(float)
    if sequence[-1] >= target_count and batch.target_ids is not None:
        # Recoveries of overlapping failures may have the same next failure, which then counts several times.
        run_lengths = np.diff(find_run_bounds(batch.target_ids[ends]))
        multiplicities = np.repeat(run_lengths, run_lengths)
        squares, cubes = (np.add.reduceat(multiplicities**power, bounds[:-1]) for power in (1, 2))
    count, second, third = compute_moment_weights(pool_size, count, squares, cubes)
    other_counts = failure_counts - len(own_failures)
    if sequence[0] < target_count:
        return _Draws(traces, own_failures, None, 1 / other_counts, (count, second, third))

    implicit_failures = batch.find_earlier_symbols(ends, len(sequence))
    indices = np.repeat(np.arange(len(step_counts)), step_counts)
    weights = np.ones(len(indices)), (second / count)[indices], (third / count)[indices]
    unit_probability = 1 / (other_counts[indices] - (implicit_failures < target_count))
    return _Draws(traces[indices], own_failures, implicit_failures, unit_probability, weights)


def _estimate_effect(table: Table, residual_products: np.ndarray) -> Effect:
    (a, b), (c, d) = table

    def compute_variance(pseudocount: float, on_log_scale: bool) -> float:
        hits, misses = np.add(table, pseudocount).T
        slopes = [1, -1] / (hits if on_log_scale else hits + misses)
        return float(max(slopes**2 @ (hits * misses / (hits + misses)), slopes @ residual_products @ slopes))

    # Half a count in each cell keeps the ratio finite where a row has no target, and its variance positive.
    half = 0 if a and c else 0.5
    log_ratio = math.log((a + half) / (a + b + 2 * half) * (c + d + 2 * half) / (c + half))
    # Agresti and Caffo's one count in each cell keeps the coverage of the difference near 0 and 1.
    return Effect(
        Contrast(log_ratio, compute_variance(0 if a and b and c and d else 0.5, on_log_scale=True)),
        Contrast(a / (a + b) - c / (c + d), compute_variance(1, on_log_scale=False)),
    )


def _iterate_residual_products(batch: TraceBatch, cells: Sequence[Cell]) -> Iterator[tuple[Cell, np.ndarray]]:
    """Yield each cell with the 2 × 2 products of its rows' residuals, summed over the traces.

    A residual is a trace's count of the target minus its expectation. A trace without the precursor has only
    the second row, whose sum follows from totals that the cells of one family and target share.
    """
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.family, cell.target].append(cell)
    occurrences = {key: batch.find_occurrences(*key) for key in group_by_precursor(cells)}
    step_masks = {family: batch.get_step_mask(family) for family in {key[0] for key in groups}}
    step_counts = {family: batch.count_by_trace(mask).astype(float) for family, mask in step_masks.items()}
    for (family, target), group in groups.items():
        steps, positions = step_counts[family], np.flatnonzero(step_masks[family] & (batch.target == target))
        hit_traces, hit_rows = batch.trace.take(positions), family.step_rows[batch.span].take(positions)
        hits = np.bincount(hit_traces, minlength=len(steps)).astype(float)
        totals = _sum_products(hits, hits), _sum_products(hits, steps), _sum_products(steps, steps)
        for cell in group:
            (a, b), (c, d) = cell.table
            own_rate, other_rate = a / (a + b), c / (c + d)
            products = np.zeros((2, 2))
            products[1, 1] = totals[0] - other_rate * (2 * totals[1] - other_rate * totals[2])
            if own := occurrences[family, cell.row]:
                # On a scattered mask, `compress` is several times faster than indexing.
                own_hit_traces = hit_traces.compress(hit_rows == cell.row)
                own_hits = np.bincount(own_hit_traces, minlength=len(steps)).take(own.traces)
                pooled = hits.take(own.traces) - other_rate * steps.take(own.traces)
                first = own_hits - own_rate * own.step_counts
                second = pooled - own_hits + other_rate * own.step_counts
                products[0, 0] = _sum_products(first, first)
                products[0, 1] = products[1, 0] = _sum_products(first, second)
                products[1, 1] += _sum_products(second, second) - _sum_products(pooled, pooled)
            yield cell, products
