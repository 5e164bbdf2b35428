"""The compiled local scores.

A family is a variable, the child, with a set of parents. `evaluate_family` returns its score and, for every
other variable, a negative gain if adding or removing that parent would lower the score. `scores.py` builds
the arrays that the kernels read.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from analysis.kernels import compile_kernel

# These kernels allocate nothing, and reference counting of their arguments would outweigh their work.
OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
kernel: Callable[..., Any] = partial(compile_kernel, **OPTIONS)
private_kernel = partial(kernel, no_cpython_wrapper=True)
inline_kernel = partial(private_kernel, forceinline=True)

MIN_VARIANCE = 1e-14


class Regression(NamedTuple):
    """A score that regresses the child's response columns on the feature columns of its parents.

    Feature `f` of variable `v` is column `f * variable_count + v`, so that inner loops run over variables.
    """

    # [group, column, column]. Children that are scored on the same rows share a group.
    grams: np.ndarray
    # [group, feature, feature, variable]: each variable's own block of the Gram matrix.
    diagonal_blocks: np.ndarray
    groups: np.ndarray
    feature_counts: np.ndarray
    # [child, response, column] and [child, response, response].
    cross_covariances: np.ndarray
    response_covariances: np.ndarray
    response_counts: np.ndarray
    # Whether a child's responses form one vector. Otherwise they are alternatives, of which the best counts.
    is_joint: np.ndarray
    # [child, response]: multiplies a residual variance, and accounts for the Jacobian of the response.
    response_scales: np.ndarray
    row_counts: np.ndarray
    # [child, parent]: the penalty of an edge, and exp(penalty / row count).
    edge_costs: np.ndarray
    cost_factors: np.ndarray
    # Each child keeps the Cholesky factorization of its last family, whose leading rows the next one reuses.
    factored_parents: np.ndarray
    factored_counts: np.ndarray
    factored_columns: np.ndarray
    factor_rows: np.ndarray
    inverse_factors: np.ndarray
    # Scratch: [feature or response, feature or response, variable], and [response, response].
    blocks: np.ndarray
    residual: np.ndarray


class ResidualDensity(NamedTuple):
    """The rows behind a `Regression`, from which the entropy of a family's residuals is estimated."""

    is_estimated: np.ndarray
    # [column, row], [child, response, row] and [child, row].
    features: np.ndarray
    responses: np.ndarray
    row_weights: np.ndarray
    log_bin_widths: np.ndarray
    # Scratch.
    residuals: np.ndarray
    histogram: np.ndarray


class RegressionArrays(NamedTuple):
    regression: Regression
    density: ResidualDensity


class MultinomialArrays(NamedTuple):
    """The BDeu score of categorical variables."""

    # [variable, row], and [row, level of any variable] with the first level of each variable at its offset.
    codes: np.ndarray
    indicators: np.ndarray
    level_counts: np.ndarray
    level_offsets: np.ndarray
    # [child, row]: False where an intervention forced the child.
    is_scored: np.ndarray
    prior_size: float
    edge_cost: float
    # Scratch: each row's cell, and [cell, level of any variable].
    cells: np.ndarray
    counts: np.ndarray
    cell_counts: np.ndarray
    merged_counts: np.ndarray


@inline_kernel
def _subtract_multiple(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for index in range(len(target)):
        target[index] -= factor * source[index]


@private_kernel
def _update_factorization(score: Regression, child: int, parents: np.ndarray, pending: np.ndarray) -> int:
    """Factor the parents' columns, and return their number. `pending` is scratch."""
    variable_count, column_count = len(parents), score.grams.shape[1]
    members, columns = score.factored_parents[child], score.factored_columns[child]
    rows, inverse = score.factor_rows[child], score.inverse_factors[child]
    for variable in range(variable_count):
        pending[variable] = parents[variable]
    member_count = reused_count = depth = 0
    for index in range(score.factored_counts[child]):
        if parents[members[index]]:
            if index == member_count:
                reused_count += 1
                depth += score.feature_counts[members[index]]
            pending[members[index]] = 0
            members[member_count] = members[index]
            member_count += 1
    for variable in range(variable_count):
        if pending[variable]:
            members[member_count] = variable
            member_count += 1
    score.factored_counts[child] = member_count

    for index in range(reused_count, member_count):
        for feature in range(score.feature_counts[members[index]]):
            column = columns[depth] = feature * variable_count + members[index]
            row, source = rows[depth], score.grams[score.groups[child], column]
            for other in range(column_count):
                row[other] = source[other]
            for response in range(len(row) - column_count):
                row[column_count + response] = score.cross_covariances[child, response, column]
            for earlier in range(depth):
                inverse[depth, earlier] = 0.0
                _subtract_multiple(row, rows[earlier, column], rows[earlier])
                for other in range(earlier + 1):
                    inverse[depth, other] -= rows[earlier, column] * inverse[earlier, other]
            scale = inverse[depth, depth] = 1 / math.sqrt(max(row[column], MIN_VARIANCE))
            for other in range(len(row)):
                row[other] *= scale
            for earlier in range(depth):
                inverse[depth, earlier] *= scale
            depth += 1
    return depth


@private_kernel
def _fill_blocks(score: Regression, child: int, depth: int) -> None:
    """Fill the lower triangle of each variable's block: its features, then the child's responses.

    A non-parent gets partial covariances given the parents. A parent gets its part of the inverse Gram
    matrix, and its coefficients. Either way, eliminating the features gives the change of the residual.
    """
    blocks, rows, inverse = score.blocks, score.factor_rows[child], score.inverse_factors[child]
    _, feature_count, _, variable_count = score.diagonal_blocks.shape
    column_count = feature_count * variable_count
    for first in range(feature_count + score.response_counts[child]):
        response = first - feature_count
        for second in range(min(first + 1, feature_count)):
            target, start = blocks[first, second], second * variable_count
            if response < 0:
                source = score.diagonal_blocks[score.groups[child], first, second]
            else:
                source = score.cross_covariances[child, response, start : start + variable_count]
            for variable in range(variable_count):
                target[variable] = source[variable]
            for level in range(depth):
                right = rows[level, start : start + variable_count]
                if response < 0:
                    left = rows[level, first * variable_count : (first + 1) * variable_count]
                    for variable in range(variable_count):
                        target[variable] -= left[variable] * right[variable]
                else:
                    _subtract_multiple(target, rows[level, column_count + response], right)
            offset = 0
            for index in range(score.factored_counts[child]):
                parent = score.factored_parents[child, index]
                size = score.feature_counts[parent]
                if second < size and (response >= 0 or first < size):
                    total = 0.0
                    for level in range(offset + (first if response < 0 else second), depth):
                        other = (
                            inverse[level, offset + first]
                            if response < 0
                            else rows[level, column_count + response]
                        )
                        total += inverse[level, offset + second] * other
                    target[parent] = total
                offset += size


@private_kernel
def _eliminate(blocks: np.ndarray, start: int, stop: int, size: int, is_joint: bool) -> None:
    """Eliminate pivots `start` to `stop` in every variable's block of `size` rows."""
    for pivot in range(start, stop):
        for first in range(pivot + 1, size):
            for second in range(pivot + 1, first + 1):
                if is_joint or second < stop or second == first:
                    target, left, right = blocks[first, second], blocks[first, pivot], blocks[second, pivot]
                    divisor = blocks[pivot, pivot]
                    for variable in range(len(target)):
                        target[variable] -= left[variable] * right[variable] / divisor[variable]


@private_kernel
def _estimate_negentropy(
    score: Regression, density: ResidualDensity, child: int, response: int, depth: int
) -> float:
    """Return the entropy of a normal distribution, less that of the family's standardized residuals."""
    residuals, weights, histogram = density.residuals, density.row_weights[child], density.histogram
    source = density.responses[child, response]
    for row in range(len(residuals)):
        residuals[row] = source[row]
    for index in range(depth):
        coefficient = 0.0
        for level in range(index, depth):
            projection = score.factor_rows[child, level, score.grams.shape[1] + response]
            coefficient += score.inverse_factors[child, level, index] * projection
        feature = density.features[score.factored_columns[child, index]]
        _subtract_multiple(residuals, coefficient, feature)
    mean = 0.0
    for row in range(len(residuals)):
        mean += residuals[row] * weights[row]
    mean /= score.row_counts[child]

    # The bins are uniform in u / (|u| + 2), so that every residual falls into one. See `log_bin_widths`.
    half_range = (len(histogram) - 3) / 2
    spread = 2 * math.sqrt(score.residual[response, response])
    for row in range(len(residuals)):
        deviation = residuals[row] - mean
        residuals[row] = 1 + half_range * (1 + deviation / (abs(deviation) + spread))
    for index in range(len(histogram)):
        histogram[index] = 0.0
    for row in range(len(residuals)):
        index = int(residuals[row])
        upper_share = (residuals[row] - index) * weights[row]
        histogram[index] += weights[row] - upper_share
        histogram[index + 1] += upper_share
    entropy = 0.0
    for index in range(1, len(histogram) - 1):
        if histogram[index] > 0:
            smoothed = (histogram[index - 1] + 2 * histogram[index] + histogram[index + 1]) / 4
            log_density = math.log(smoothed / score.row_counts[child]) - density.log_bin_widths[index]
            entropy -= histogram[index] * log_density
    return math.log(2 * math.pi * math.e) / 2 - entropy / score.row_counts[child]


def _evaluate_regression(arrays: Any, child: int, parents: np.ndarray, gains: np.ndarray) -> float:
    score, density = arrays
    blocks, residual, variable_count = score.blocks, score.residual, len(parents)
    max_depth = min(score.factor_rows.shape[1], int(score.row_counts[child]) - 2)
    depth, cost = 0, 0.0
    for variable in range(variable_count):
        if parents[variable]:
            depth += score.feature_counts[variable]
            cost += score.edge_costs[child, variable]
    if depth > max_depth:
        for variable in range(variable_count):
            gains[variable] = -1.0 if parents[variable] else math.inf
        return math.inf
    _update_factorization(score, child, parents, gains)
    _fill_blocks(score, child, depth)

    feature_count, response_count = score.diagonal_blocks.shape[1], score.response_counts[child]
    size, is_joint = feature_count + response_count, score.is_joint[child]
    projections = score.factor_rows[child, :, score.grams.shape[1] :]
    for first in range(response_count):
        for second in range(0 if is_joint else first, first + 1):
            total = score.response_covariances[child, first, second]
            for level in range(depth):
                total -= projections[level, first] * projections[level, second]
            residual[first, second] = total
            target = blocks[feature_count + first, feature_count + second]
            for variable in range(variable_count):
                target[variable] = 0.0
    _eliminate(blocks, np.int64(0), feature_count, size, is_joint)
    for first in range(response_count):
        for second in range(0 if is_joint else first, first + 1):
            target, total = blocks[feature_count + first, feature_count + second], residual[first, second]
            for variable in range(variable_count):
                target[variable] = total + (-target[variable] if parents[variable] else target[variable])
            # The child's own entry is unused, so it carries the family itself through the last steps.
            target[child] = total
    if is_joint:
        _eliminate(blocks, feature_count, size, size, is_joint)

    best_response = 0
    for response in range(response_count):
        variances, scale = (
            blocks[feature_count + response, feature_count + response],
            score.response_scales[child, response],
        )
        if response and variances[child] * scale < gains[child]:
            best_response = response
        for variable in range(variable_count):
            variance = max(variances[variable], MIN_VARIANCE) * scale
            if response:
                variance = gains[variable] * variance if is_joint else min(gains[variable], variance)
            gains[variable] = variance
    variance, factors = gains[child], score.cost_factors[child]
    for variable in range(variable_count):
        factor = 1 / factors[variable] if parents[variable] else factors[variable]
        gains[variable] = gains[variable] * factor / variance - 1
    deviance = math.log(variance)
    if density.is_estimated[child]:
        deviance -= 2 * _estimate_negentropy(score, density, child, best_response, depth)
    return score.row_counts[child] * deviance + cost


@private_kernel
def _compute_bdeu_deviance(counts: np.ndarray, level_count: int, prior_size: float) -> float:
    """Return -2 ln(marginal likelihood) of `counts`, in which the child's level varies fastest."""
    cell_prior = prior_size / len(counts)
    log_gamma_cell, log_gamma_configuration = math.lgamma(cell_prior), math.lgamma(cell_prior * level_count)
    log_likelihood = 0.0
    for start in range(0, len(counts), level_count):
        total = 0
        for cell in range(start, start + level_count):
            if counts[cell]:
                total += counts[cell]
                log_likelihood += math.lgamma(counts[cell] + cell_prior) - log_gamma_cell
        if total:
            log_likelihood -= math.lgamma(total + cell_prior * level_count) - log_gamma_configuration
    return -2 * log_likelihood


def _evaluate_multinomial(score: Any, child: int, parents: np.ndarray, gains: np.ndarray) -> float:
    level_count, cells, counts = score.level_counts[child], score.cells, score.counts
    for row in range(len(cells)):
        cells[row] = score.codes[child, row]
    cell_count, cost = level_count, 0.0
    for variable in range(len(parents)):
        gains[variable] = -1.0 if parents[variable] else math.inf
        if parents[variable] and cell_count <= len(counts):
            codes = score.codes[variable]
            for row in range(len(cells)):
                cells[row] += cell_count * codes[row]
            cell_count *= score.level_counts[variable]
            cost += score.edge_cost
    if cell_count > len(counts):
        return math.inf

    # One pass over the rows counts the family's table against every other variable.
    for cell in range(cell_count):
        for level in range(counts.shape[1]):
            counts[cell, level] = 0
    for row in range(len(cells)):
        if score.is_scored[child, row]:
            target, indicators = counts[cells[row]], score.indicators[row]
            for level in range(len(target)):
                target[level] += indicators[level]
    for cell in range(cell_count):
        score.cell_counts[cell] = counts[cell, score.level_offsets[child] + cell % level_count]
    deviance = _compute_bdeu_deviance(score.cell_counts[:cell_count], level_count, score.prior_size)

    stride = level_count
    for variable in range(len(parents)):
        size, merged = score.level_counts[variable], score.merged_counts
        if parents[variable]:
            merged_count = cell_count // size
            for cell in range(merged_count):
                merged[cell] = 0
            for cell in range(cell_count):
                merged[cell % stride + cell // (stride * size) * stride] += score.cell_counts[cell]
            stride *= size
        elif variable != child and cell_count * size <= len(counts):
            merged_count = cell_count * size
            for level in range(size):
                for cell in range(cell_count):
                    merged[level * cell_count + cell] = counts[cell, score.level_offsets[variable] + level]
        else:
            continue
        changed_deviance = _compute_bdeu_deviance(merged[:merged_count], level_count, score.prior_size)
        gains[variable] = changed_deviance - deviance + (-1 if parents[variable] else 1) * score.edge_cost
    return deviance + cost


def _dispatch_score(arrays: Any, child: int, parents: np.ndarray, gains: np.ndarray) -> float:
    """Stand in compiled code for the evaluation that suits the type of `arrays`."""
    raise NotImplementedError


@overload(_dispatch_score, jit_options=OPTIONS, strict=False)
def _select_evaluation(arrays: Any, child: Any, parents: Any, gains: Any) -> Callable[..., float]:
    return _evaluate_multinomial if arrays.instance_class is MultinomialArrays else _evaluate_regression


@kernel
def evaluate_family(arrays: Any, child: int, parents: np.ndarray, gains: np.ndarray) -> float:
    """Return the score of `child` with the boolean mask `parents`, and fill `gains`."""
    return _dispatch_score(arrays, child, parents, gains)
