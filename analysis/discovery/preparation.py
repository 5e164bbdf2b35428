"""From a `Sample` to a `Problem`: missing values, a canonical column order, and numbers for categories."""

import math
from functools import cache
from typing import Any

import numpy as np

from analysis.discovery.problem import RIDGE, Knowledge, Problem, Sample, standardize
from analysis.errors import InputError
from analysis.tables import Moments, NumericTable, format_names

# Up to this share of the rows, incomplete ones are dropped. Beyond it, missing cells are imputed.
MAX_DROPPED_SHARE = 0.05
IMPUTATION_SWEEPS = 5
IMPUTATION_DEGREE = 7
DONOR_COUNT = 5
MAX_PREDICTORS = 25
# The rarer levels of a categorical column share one indicator.
MAX_INDICATORS = 15
MIN_UNFORCED_ROWS = 3


def drop_incomplete_rows(sample: Sample, missing: str) -> Sample:
    """Drop the incomplete rows if they are few or `missing` is `drop`, and otherwise only empty rows."""
    if not np.isnan(sample.values.min()):
        return sample
    is_missing = np.isnan(sample.values)
    is_incomplete = is_missing.any(axis=1)
    if missing == "drop" or (missing == "auto" and is_incomplete.mean() <= MAX_DROPPED_SHARE):
        if (complete_count := int((~is_incomplete).sum())) <= is_missing.shape[1]:
            raise InputError(
                f"{is_missing.shape[1]} variables need at least {is_missing.shape[1] + 1} complete rows, got "
                f"{complete_count}. Keep the incomplete rows with --missing impute (missing= in Python)"
            )
        return sample.select_rows(~is_incomplete)
    return sample.select_rows(~is_missing.all(axis=1))


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return the mid-ranks of a vector without NaN, scaled to lie strictly between 0 and 1."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - (counts - 1) / 2) / (len(values) + 1))[inverse]


def build_basis(values: np.ndarray, degree: int) -> np.ndarray:
    """Return smooth [row, function] of a vector: its normal scores, itself, and polynomials of its ranks."""
    ranks = compute_ranks(values)
    # Tukey's lambda quantile function at 0.14 is close to the normal one, and needs no import of SciPy.
    normal_scores = ranks**0.14 - (1 - ranks) ** 0.14
    polynomials = np.polynomial.legendre.legvander(2 * ranks - 1, degree)[:, 1:]
    return standardize(np.column_stack([normal_scores, values, polynomials]))


def convert_to_normal_scores(sample: Sample) -> Sample:
    """Replace each numeric column by the normal quantiles of its ranks."""
    from scipy.special import ndtri

    values = sample.values.copy(order="F")
    for index in np.flatnonzero(sample.level_counts == 0):
        is_present = ~np.isnan(values[:, index])
        values[is_present, index] = ndtri(compute_ranks(values[is_present, index]))
    return sample._replace(values=values)


def build_indicators(codes: np.ndarray) -> np.ndarray:
    """Return [row, level] for all levels but the most frequent, which is the reference."""
    levels, counts = np.unique(codes, return_counts=True)
    levels = levels[np.argsort(-counts, kind="stable")]
    indicators = codes[:, None] == levels[1 : MAX_INDICATORS + 1]
    if len(levels) > MAX_INDICATORS + 1:
        indicators[:, -1] = np.isin(codes, levels[MAX_INDICATORS:])
    return indicators.astype(float)


def orthonormalize(columns: np.ndarray) -> np.ndarray:
    """Return uncorrelated, standardized columns with the same span, apart from the constant."""
    centered = columns - columns.mean(axis=0)
    variances, directions = np.linalg.eigh(centered.T @ centered / len(centered))
    is_kept = variances > 1e-9 * variances.max(initial=0)
    return centered @ (directions[:, is_kept] / np.sqrt(variances[is_kept]))


def build_problem(data: Sample | Moments, knowledge: Knowledge, **fields: Any) -> Problem:
    """Order the variables by their values alone, so that no name, position or unit breaks a tie.

    `fields` are further fields of the `Problem`.
    """
    if isinstance(data, Moments):
        order = _order_variables(data.names, data.correlation, knowledge, None)
        names, correlation = [data.names[index] for index in order], data.correlation[order][:, order]
        level_counts = np.zeros(len(names), dtype=np.int64)
        return Problem(
            names,
            np.argsort(order).tolist(),
            data.n,
            np.ascontiguousarray(correlation),
            None,
            level_counts,
            knowledge,
            **fields,
        )

    count = len(data.names)
    _validate_rows(data)
    is_missing = np.isnan(data.values) if np.isnan(data.values.min()) else None
    values = (
        data.values if is_missing is None else np.where(is_missing, np.nanmean(data.values, 0), data.values)
    )
    correlation = _compute_correlation(values)
    order = _order_variables(data.names, correlation[:count, :count], knowledge, values)
    columns = (order + np.arange(0, values.shape[1], count)[:, None]).ravel()
    level_counts = data.level_counts[columns]

    @cache
    def load_values() -> np.ndarray:
        ordered = data.values.T.take(columns, axis=0).T
        return ordered if is_missing is None else _impute(ordered, level_counts, fields.get("seed", 0))

    level_scores = {}
    if is_missing is None and not level_counts.any():
        correlation = correlation[columns][:, columns]
    else:
        level_scores = _scale_levels(load_values(), level_counts)
        numbers = load_values().copy(order="F")
        for column, scores in level_scores.items():
            numbers[:, column] = scores[numbers[:, column].astype(int)]
        correlation = _compute_correlation(numbers)
    return Problem(
        [data.names[index] for index in order],
        np.argsort(order).tolist(),
        len(values),
        np.ascontiguousarray(correlation),
        load_values,
        level_counts,
        knowledge,
        is_forced=None if data.is_forced is None else data.is_forced[:, order],
        is_imputed=None if is_missing is None else is_missing[:, columns],
        level_scores=level_scores,
        **fields,
    )


def _validate_rows(sample: Sample) -> None:
    row_count, column_count = sample.values.shape
    if row_count <= column_count:
        raise InputError(
            f"{column_count} variables ({format_names(sample.names)}) need at least {column_count + 1} "
            f"rows, got {row_count}"
        )
    # Few columns are constant in their first rows, so the others need no full pass.
    for column in np.flatnonzero(~(np.ptp(sample.values[:32], axis=0) > 0)):
        if not np.fmax.reduce(sample.values[:, column]) > np.fmin.reduce(sample.values[:, column]):
            name = sample.names[column % len(sample.names)]
            raise InputError(
                f"column {name!r} is constant in the {row_count:,} rows that remain to be searched. "
                "Leave it out of --columns (columns= in Python)"
            )
    if sample.is_forced is not None:
        for variable in np.flatnonzero((~sample.is_forced).sum(axis=0) < MIN_UNFORCED_ROWS):
            raise InputError(
                f"column {sample.names[variable]!r} must be unforced in at least {MIN_UNFORCED_ROWS} rows. "
                "If it was always set from outside, write 'none' as its target and declare it independent"
            )


def _compute_correlation(values: np.ndarray) -> np.ndarray:
    return NumericTable([], values, 0).moments(allow_collinear=True).correlation


def _order_variables(
    names: list[str], correlation: np.ndarray, knowledge: Knowledge, values: np.ndarray | None
) -> np.ndarray:
    strengths = np.square(correlation).sum(axis=0).round(9).tolist()
    shapes = [0.0] * len(names)
    if values is not None and len(set(strengths)) < len(names):
        shapes = np.abs(standardize(values[:, : len(names)])).mean(axis=0).round(9).tolist()
    keys = [(strengths[v], shapes[v], name == knowledge.dependent, name) for v, name in enumerate(names)]
    return np.array(sorted(range(len(names)), key=keys.__getitem__))


def _scale_levels(values: np.ndarray, level_counts: np.ndarray) -> dict[int, np.ndarray]:
    """Give each level the number that maximizes its column's squared correlations with all others."""
    if not level_counts.any():
        return {}
    blocks = [
        orthonormalize(build_indicators(column)) if level_count else standardize(column[:, None])
        for column, level_count in zip(values.T, level_counts, strict=True)
    ]
    owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    features, level_scores = np.hstack(blocks), {}
    for index in np.flatnonzero(level_counts).tolist():
        products = (blocks[index].T @ features)[:, owners != index]
        numbers = blocks[index] @ np.linalg.eigh(products @ products.T)[1][:, -1]
        scores = np.zeros(level_counts[index])
        scores[values[:, index].astype(int)] = numbers
        level_scores[index] = scores if scores[0] <= 0 else -scores
    return level_scores


def _impute(values: np.ndarray, level_counts: np.ndarray, seed: int) -> np.ndarray:
    """Fill each NaN with an observed value, by chained equations and predictive mean matching."""
    from scipy.spatial import KDTree

    rng = np.random.default_rng(seed)
    is_missing = np.isnan(values)
    # [column][row]: the row whose value stands in for each cell.
    donors, blocks, is_discrete = [], [], []
    for column, missing, level_count in zip(values.T, is_missing.T, level_counts, strict=True):
        observed_rows = np.flatnonzero(~missing)
        is_discrete.append(level_count > 0 or len(np.unique(column[observed_rows])) <= IMPUTATION_DEGREE)
        block = _build_imputation_features(column[observed_rows], is_discrete[-1])
        donors.append(np.arange(len(values)))
        donors[-1][missing] = rng.choice(observed_rows, missing.sum())
        blocks.append(block[np.searchsorted(observed_rows, donors[-1])])
    owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    features = np.asfortranarray(np.hstack([*blocks, np.ones((len(values), 1))]))
    gram = features.T @ features

    for index in np.tile(np.flatnonzero(is_missing.any(axis=0)), IMPUTATION_SWEEPS):
        missing, own = is_missing[:, index], np.flatnonzero(owners == index)
        observed_rows, missing_features = np.flatnonzero(~missing), features[missing]
        # A numeric column with many values is predicted through its first feature alone.
        responses = own if is_discrete[index] else own[:1]
        predictors = _select_predictors(gram, missing_features, responses, own)
        columns = [*predictors, *responses]
        products = (
            gram[np.ix_(predictors, columns)]
            - missing_features[:, predictors].T @ missing_features[:, columns]
        )
        coefficients = np.linalg.solve(*np.hsplit(products, [len(predictors)]))
        # The jitter makes the choice among equal predictions random.
        predictions = features[:, predictors] @ coefficients
        predictions += 1e-6 * rng.standard_normal(predictions.shape)
        donor_count = min(DONOR_COUNT, len(observed_rows))
        _, nearest = KDTree(predictions[observed_rows]).query(predictions[missing], range(1, donor_count + 1))
        rows = observed_rows[nearest[np.arange(len(nearest)), rng.integers(donor_count, size=len(nearest))]]
        donors[index][missing] = rows
        gram[own] -= missing_features[:, own].T @ missing_features
        missing_features[:, own] = features[np.ix_(missing, own)] = features[np.ix_(rows, own)]
        gram[own] += missing_features[:, own].T @ missing_features
        gram[:, own] = gram[own].T
    return np.array([column[rows] for column, rows in zip(values.T, donors, strict=True)]).T


def _build_imputation_features(values: np.ndarray, is_discrete: bool) -> np.ndarray:
    """Return standardized [row, feature], unchanged by the unit or sign of `values`."""
    standardized = standardize(values)
    standardized *= np.sign(np.mean(standardized**3).round(9) or standardized[np.abs(standardized).argmax()])
    if is_discrete:
        return standardize(build_indicators(standardized))
    return build_basis(standardized, IMPUTATION_DEGREE)


def _select_predictors(
    gram: np.ndarray, omitted_rows: np.ndarray, responses: np.ndarray, own: np.ndarray
) -> list[int]:
    """Choose features by forward selection, starting from the last, which is the intercept.

    `gram` is of all rows, and the products of `omitted_rows` are subtracted from it.
    """
    row_count = gram[-1, -1] - len(omitted_rows)
    predictors, factor_rows = [len(gram) - 1], np.zeros((0, len(gram)))
    variances = gram.diagonal() - np.einsum("ij,ij->j", omitted_rows, omitted_rows)
    covariances = gram[responses] - omitted_rows[:, responses].T @ omitted_rows
    threshold = len(responses) + math.log(len(gram))
    while True:
        last = predictors[-1]
        row = gram[last] - omitted_rows[:, last] @ omitted_rows - factor_rows[:, last] @ factor_rows
        row /= math.sqrt(variances[last])
        factor_rows = np.vstack([factor_rows, row])
        variances -= row**2
        covariances -= np.outer(row[responses], row)
        floored = np.maximum(variances, RIDGE * row_count)
        statistics = row_count * (covariances**2 / floored[responses, None]).sum(axis=0) / floored
        statistics[own] = statistics[variances < floored] = 0
        if statistics.max() < threshold or len(predictors) > min(MAX_PREDICTORS, row_count / 10):
            return predictors
        predictors.append(int(statistics.round(6).argmax()))
