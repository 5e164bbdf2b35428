"""Conversion of a table to the moments that the likelihood needs: groups, patterns and dummy variables."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.paths.parser import Formulas, Term
from analysis.tables import (
    Moments,
    format_names,
    get_value_labels,
    is_categorical,
    match_columns,
    normalize_name,
    numeric_table,
    to_float_array,
)

MAX_GROUP_COUNT = 100
MAX_LEVEL_COUNT = 50
MAX_PATTERN_CELL_COUNT = 30_000_000
# The resampling weights of this many rows stay in the processor's cache.
BLOCK_ROW_COUNT = 256


class Sample(NamedTuple):
    """Second moments by draw, group and pattern of missing values. One fit has one draw.

    Attributes
    ----------
    moments
        draws × groups × patterns × variables × variables, with zeros for the missing variables.
    weights
        draws × groups × patterns: the share of all rows.
    masks
        groups × patterns × variables: whether a variable is observed. None if all rows are complete.
    """

    moments: np.ndarray
    weights: np.ndarray
    masks: np.ndarray | None = None

    @classmethod
    def from_sums(cls, sums: np.ndarray, masks: np.ndarray | None) -> Sample:
        """Normalize sums of products, whose last variable is the constant."""
        counts = sums[..., -1, -1]
        moments = sums / np.maximum(counts, 1)[..., None, None]
        return cls(moments, counts / counts.sum(axis=(1, 2), keepdims=True), masks)

    def select_draws(self, draws: slice | np.ndarray) -> Sample:
        return Sample(self.moments[draws], self.weights[draws], self.masks)

    def select_patterns(self, patterns: slice) -> Sample:
        masks = None if self.masks is None else self.masks[:, patterns]
        return Sample(self.moments[:, :, patterns], self.weights[:, :, patterns], masks)

    def select_variables(self, variables: np.ndarray) -> Sample:
        masks = None if self.masks is None else self.masks.take(variables, -1)
        return Sample(self.moments.take(variables, -1).take(variables, -2), self.weights, masks)


class GroupData:
    """The rows of one group, sorted by pattern of missing values, and their moments.

    `rows` is None for a published matrix. `masks` has one row for each pattern, or is None if no value is
    missing, and `bounds` delimits the patterns' rows.
    """

    def __init__(self, moments: Moments, rows: np.ndarray | None = None) -> None:
        self.n, self.sd, self.correlation = moments.n, moments.sd, moments.correlation
        self.rows, self.bounds = rows, [0, self.n]
        self.masks: np.ndarray | None = None

    @classmethod
    def from_table(cls, table: pd.DataFrame, columns: list[Any], is_fiml: bool) -> GroupData:
        """Validate `columns`. With FIML a row needs one value, and otherwise all of them."""
        rows = np.column_stack([to_float_array(table[name]) for name in columns]) if is_fiml else None
        if rows is None or not np.isnan(rows).any():
            complete = numeric_table(table, columns)
            return cls(complete.moments(), complete.values)
        is_observed = ~np.isnan(rows)
        counts = is_observed.sum(axis=0)
        if not counts.all():
            empty = [name for name, count in zip(columns, counts, strict=True) if not count]
            raise InputError(f"there are no values of {format_names(empty)}. Remove it from the model")
        # Filling in the means serves only to validate the columns and to give start values.
        means = np.where(np.isfinite(rows), rows, 0).sum(axis=0) / counts
        filled = np.where(is_observed, rows, means.clip(np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)))
        moments = numeric_table(pd.DataFrame(filled, columns=columns, copy=False)).moments()
        is_used = is_observed.any(axis=1)
        rows, is_observed, sd = rows[is_used], is_observed[is_used], moments.sd * np.sqrt(len(rows) / counts)
        keys = np.packbits(is_observed, axis=1)
        order = np.lexsort(keys.T)
        starts = np.flatnonzero(np.r_[True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)])
        group = cls(moments._replace(n=len(rows), sd=sd), rows[order])
        group.masks, group.bounds = is_observed[order[starts]], [*starts.tolist(), len(rows)]
        return group

    def reorder_variables(self, order: list[int]) -> GroupData:
        """Return the same rows with the variables in this order."""
        assert self.rows is not None
        moments = Moments([], self.n, self.correlation[np.ix_(order, order)], self.sd[order], 0)
        group = GroupData(moments, self.rows[:, order])
        group.masks, group.bounds = None if self.masks is None else self.masks[:, order], self.bounds
        return group

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean of the available values, in standard deviations."""
        if self.rows is None:
            return np.zeros(len(self.sd))
        return (np.mean if self.masks is None else np.nanmean)(self.rows, axis=0) / self.sd

    def iterate_blocks(self, is_centred: bool) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (pattern, variables × rows) in standard deviations, with zeros for NaN and a row of ones."""
        assert self.rows is not None
        for pattern, (first, last) in enumerate(pairwise(self.bounds)):
            for start in range(first, last, BLOCK_ROW_COUNT):
                rows = self.rows[start : min(start + BLOCK_ROW_COUNT, last)]
                block = np.ones((len(self.sd) + 1, len(rows)))
                block[:-1] = (rows / self.sd - self.mean * is_centred).T
                if self.masks is not None:
                    block[:-1][~self.masks[pattern]] = 0
                yield pattern, block


def build_sample(groups: Sequence[GroupData], has_constant: bool, is_centred: bool) -> Sample:
    """Compute the moments of `groups`: correlations or, with `has_constant`, products that include it."""
    if not has_constant:
        n = sum(group.n for group in groups)
        correlations = np.array([[[group.correlation] for group in groups]])
        return Sample(correlations, np.array([[[group.n / n] for group in groups]]))
    pattern_count, width = max(len(group.bounds) - 1 for group in groups), len(groups[0].sd) + 1
    if (limit := MAX_PATTERN_CELL_COUNT // (len(groups) * width**2)) < pattern_count:
        raise InputError(
            f"the rows have {pattern_count:,} patterns of missing values. This model allows {limit:,}"
        )
    sums = np.zeros((1, len(groups), pattern_count, width, width))
    masks = np.ones((len(groups), pattern_count, width), bool)
    for index, group in enumerate(groups):
        for pattern, block in group.iterate_blocks(is_centred):
            sums[0, index, pattern] += block @ block.T
        if group.masks is not None:
            masks[index, : len(group.masks), :-1] = group.masks
    return Sample.from_sums(sums, None if masks.all() else masks)


def split_moments(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariances and the means of second moments whose last variable is the constant."""
    means = moments[..., -1, :-1]
    return moments[..., :-1, :-1] - means[..., None] * means[..., None, :], means


def join_moments(covariance: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Invert `split_moments`."""
    extended = np.concatenate([means, np.ones((*means.shape[:-1], 1))], axis=-1)
    moments = extended[..., None] * extended[..., None, :]
    moments[..., :-1, :-1] += covariance
    return moments


def split_groups(table: pd.DataFrame, group: str, columns: list[Any]) -> dict[Any, pd.DataFrame]:
    """Return the rows of each value of the column `group`, in order of first occurrence as in lavaan.

    The keys are the value labels of a Stata or SPSS file, if each value has a distinct one.
    """
    (label,) = match_columns(table, [group])
    if label in columns:
        raise InputError(f"{group!r} defines the groups, so it cannot also be a variable of the model")
    codes, values = pd.factorize(table[label])
    if not 0 < len(values) <= MAX_GROUP_COUNT:
        raise InputError(
            f"column {group!r} has {len(values):,} values. A fit takes from 1 to {MAX_GROUP_COUNT} groups"
        )
    selected, keys = table[columns], list(map(_restore_integer, values.tolist()))
    _warn_of_respelled_levels(label, keys)
    value_labels = get_value_labels(table, label)
    # A value without a label suggests that the column was recoded, which leaves the other labels stale.
    if len({value_labels[key] for key in keys if key in value_labels}) == len(keys):
        keys = [value_labels[key] for key in keys]
    return {key: selected[codes == code] for code, key in enumerate(keys)}


class BoundModel(NamedTuple):
    """Formulas whose observed variables are all numeric columns of `table`.

    `columns` maps each observed variable to its column, and `dummies` each categorical column to the names of
    its dummy variables.
    """

    formulas: Formulas
    table: pd.DataFrame
    columns: dict[str, Any]
    dummies: dict[str, list[str]]


def bind_columns(
    formulas: Formulas, table: pd.DataFrame, categorical: Collection[str], is_fiml: bool, group: str | None
) -> BoundModel:
    """Match the observed variables to columns, and replace each categorical predictor by dummy variables."""
    factors = formulas.factors
    names = [name for name in formulas.names if name not in factors]
    declared = match_columns(table, categorical) if categorical else []
    dummy_columns = _find_dummy_columns(table, names, declared)
    names = [name for name in names if name not in dummy_columns]
    try:
        matches = dict(zip(names, match_columns(table, names), strict=True))
    except InputError as error:
        hint = f". The factors are {format_names(factors)}" if factors else ""
        raise InputError(f"{error}{hint}") from None
    # Names that match one column are one variable, which keeps its first spelling.
    spellings: dict[Any, str] = {}
    renaming = {name: spellings.setdefault(column, name) for name, column in matches.items()}
    terms = formulas.terms
    if len(spellings) < len(names):
        terms = [
            Term(renaming.get(left, left), operator, renaming.get(right, right), modifiers)
            for left, operator, right, modifiers in terms
        ]
    columns = {name: column for column, name in spellings.items()}
    # Reading a column's type takes long beside a small fit, so a table of numbers skips that.
    is_numeric = [dtype.kind != "O" for dtype in table.dtypes.values]
    candidates = () if all(is_numeric) else table.columns[np.logical_not(is_numeric)].tolist()
    coded = {
        name: column
        for name, column in columns.items()
        if column in declared or (column in candidates and is_categorical(table[column]))
    }
    if not coded and not dummy_columns:
        return BoundModel(Formulas(terms, formulas.definitions), table, columns, {})

    used = [*columns.values(), *dummy_columns.values()]
    group_columns = match_columns(table, [group]) if group else []
    if set(group_columns) & set(used):
        raise InputError(f"{group!r} defines the groups, so it cannot also be a variable of the model")
    table = table[list(dict.fromkeys(used + group_columns))]
    is_used = table[group_columns if is_fiml else table.columns].notna().all(axis=1).to_numpy()
    dummies, added = {}, {}
    for prefix, column in ({str(column): column for column in dummy_columns.values()} | coded).items():
        indicators = _encode_levels(table[column], is_used)
        names_by_level = {f"{column}_{_restore_integer(level)}": level for level in indicators}
        if prefix in coded:
            dummies[prefix] = list(names_by_level)[1:]
            terms = [new for term in terms for new in _expand_term(term, prefix, dummies[prefix])]
            del columns[prefix]
        else:
            dummies[prefix] = [name for name, source in dummy_columns.items() if source == column]
        for name in dummies[prefix]:
            if name in columns or name in factors or name in added:
                raise InputError(f"the dummy variable {name!r} has the name of another variable. Rename one")
            if name not in names_by_level:
                raise InputError(
                    f"there is no column {name!r}. The dummy variables are {format_names(names_by_level)}"
                )
            added[name] = indicators[names_by_level[name]]
    columns |= {name: name for name in added}
    return BoundModel(Formulas(terms, formulas.definitions), table.assign(**added), columns, dummies)


def _find_dummy_columns(table: pd.DataFrame, names: list[str], declared: list[Any]) -> dict[str, Any]:
    """Map each name of the form COLUMN_LEVEL that is not itself a column to its categorical column."""
    absent = [name for name in names if "_" in name and name not in table.columns]
    keys = set(map(normalize_name, table.columns)) if absent else set()
    return {
        name: column
        for name in absent
        if normalize_name(name) not in keys
        for column in table.columns
        if name.startswith(f"{column}_") and (column in declared or is_categorical(table[column]))
    }


def _encode_levels(column: pd.Series, is_used: np.ndarray) -> dict[Any, np.ndarray]:
    """Return an indicator for each level in the used rows, in sorted order. A missing level gives NaN."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        column = column.astype(object)
    codes, levels = pd.factorize(column, sort=True)
    present = np.unique(codes[is_used & (codes >= 0)]).tolist()
    if not 2 <= len(present) <= MAX_LEVEL_COUNT:
        raise InputError(
            f"a categorical predictor needs from 2 to {MAX_LEVEL_COUNT} levels, but column {column.name!r} "
            f"has {len(present):,} in the rows used"
        )
    _warn_of_respelled_levels(column.name, levels[present].tolist())
    return {levels[code]: np.where(codes < 0, np.nan, codes == code) for code in present}


def _restore_integer(level: Any) -> Any:
    # SPSS stores integers as floats, and so does pandas if a value is missing.
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _warn_of_respelled_levels(column: object, levels: list[Any]) -> None:
    """Warn of levels such as `male` and `Male`. Merging them would join the genotypes `aa` and `AA`."""
    counts = Counter(map(normalize_name, levels))
    if similar := [level for level in levels if counts[normalize_name(level)] > 1]:
        warnings.warn(
            f"column {column!r} has the separate levels {format_names(similar)}, which differ only in letter "
            "case or spacing",
            stacklevel=2,
        )


def _expand_term(term: Term, name: str, dummies: list[str]) -> list[Term]:
    if name not in (term.left, term.right):
        return [term]
    if term.operator != "~" or term.left == name:
        raise InputError(
            f"{name!r} is an unordered category, so it can only be a predictor, got '{term}'. Code it as "
            "numbers or as an ordered category"
        )
    if len(dummies) > 1 and any(modifier not in (0, "NA") for modifier in term.modifiers):
        raise InputError(
            f"'{term}' has one coefficient for each of {format_names(dummies)}. Write these names to label "
            "or fix them"
        )
    return [term._replace(right=dummy) for dummy in dummies]
