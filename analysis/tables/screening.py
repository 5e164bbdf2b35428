"""Detection of numbers that are not observations: summary rows, and codes for a missing value."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.tables.layout import format_row_numbers
from analysis.tables.type_inference import SAMPLE_ROW_COUNT

BLOCK_ROW_COUNT = 1 << 15
MAX_SUMMARY_ROW_COUNT = 8
MAX_SCREENED_COLUMN_COUNT = 50
# Bounds on the probability that an observation matches a sum or a mean by coincidence. Below the first the
# row is skipped, and below the second the user is asked.
SKIP_PROBABILITY = 1e-6
REFUSE_PROBABILITY = 5e-4
# A label never decides alone. It supports the arithmetic in a table that is too small for that to be certain.
SUMMARY_LABEL = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average)\s*:?")
CONVENTIONAL_CODE = re.compile(
    r"-?(9+[789]|88+|77+)(\.9+|\.25)?|-[1789]|9|-32768|32767|65535|-?[\d.]+e[23]\d"
)


class _Match(NamedTuple):
    """The comparison of one row with a statistic of other rows."""

    column_count: int
    is_majority: bool
    probability: float


def find_summary_rows(table: pd.DataFrame, find_row_numbers: Callable[[list[int]], list[int]]) -> list[int]:
    """Return the positions of the first or last rows that summarize the others, such as a total or a mean.

    `find_row_numbers` maps positions to the row numbers that messages show.

    Raises
    ------
    InputError
        If a row matches too well for a coincidence but is not certain to be a summary, or is a subtotal.
    """
    arrays = list(_get_numeric_columns(table).values())[:MAX_SCREENED_COLUMN_COUNT]
    if not arrays or len(table) < 3:
        return []
    sums, counts = np.array([_sum_present(array) for array in arrays]).T
    text_columns = [column for _, column in table.items() if column.dtype == "str"]
    if table.index.dtype == "str":
        text_columns.insert(0, table.index.to_series())

    for step in (1, -1):
        # The rows are ordered so that the end under examination comes last.
        positions, oriented = range(len(table))[::step], [array[::step] for array in arrays]
        labels = _find_summary_labels(text_columns, step)
        with np.errstate(all="ignore"):
            sample = np.column_stack([array[:SAMPLE_ROW_COUNT] for array in oriented]).astype(float)
            subtotals = _find_subtotals(sample, sums if len(sample) == len(table) else None)
            size, is_certain = (
                (0, False) if subtotals else _find_summary_block(oriented, sums, counts, labels)
            )
            size = size or int(_ends_with_exact_total(sample))
        found = sorted(positions[index] for index in subtotals or range(-size, 0))
        numbers = format_row_numbers(find_row_numbers(found)) if found else ""
        if found and is_certain:
            warnings.warn(
                f"skipped row {numbers}: totals or other statistics of the other rows. "
                "To read every row as data, pass --trust-values",
                stacklevel=2,
            )
            return found
        if found:
            raise InputError(
                f"row {numbers} holds the sum or the mean of other rows. Pass --skip-rows "
                f"{numbers} to leave it out, or --trust-values if it is data"
            )
        for offset, label in labels.items():
            warnings.warn(
                f"the row labelled {label!r} is read as data, since it matches no column's sum or mean. "
                f"If it is not data, pass --skip-rows {find_row_numbers([positions[offset]])[0]}",
                stacklevel=2,
            )
    return []


def validate_no_missing_codes(table: pd.DataFrame) -> None:
    """Refuse a conventional code for a missing value, such as -999, far outside its column's other values."""
    columns = _get_numeric_columns(table)
    codes = {name: found for name, array in columns.items() if (found := _find_missing_codes(array))}
    if not codes:
        return
    distinct = sorted({code for found in codes.values() for code in found})
    option = ",".join(map(_format_code, distinct))
    if any(np.isin(array, distinct).any() for name, array in columns.items() if name not in codes):
        option = ",".join(f"{name}={_format_code(code)}" for name, found in codes.items() for code in found)
    name, (code, *_) = next(iter(codes.items()))
    raise InputError(
        f"column {name!r} holds {_format_code(code)} in {np.sum(columns[name] == code):,} of {len(table):,} "
        "rows, far from its other values, so it may be a code for a missing value. Pass "
        f"--na-values={f'"{option}"' if ' ' in option else option} if so, or --trust-values if it is data"
    )


def _get_numeric_columns(table: pd.DataFrame) -> dict[str, np.ndarray]:
    return {
        str(name): column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float)
        for name, column in table.items()
        if column.dtype.kind in "iuf"
    }


def _sum_present(array: np.ndarray) -> tuple[float, int]:
    """Return the sum and the count of the values that are not NaN."""
    total, count = 0.0, len(array)
    with np.errstate(all="ignore"):
        for start in range(0, len(array), BLOCK_ROW_COUNT):
            block = array[start : start + BLOCK_ROW_COUNT]
            if block.dtype.kind == "f" and len(missing := np.flatnonzero(np.isnan(block))):
                block, count = block.copy(), count - len(missing)
                block[missing] = 0
            total += np.einsum("i->", block, dtype=float)
    return total, count


def _find_summary_labels(text_columns: list[pd.Series], step: int) -> dict[int, str]:
    """Find labels such as Total in the last rows, by negative index. A label that recurs is a category."""
    size = min(MAX_SUMMARY_ROW_COUNT, len(text_columns[0]) - 2) if text_columns else 0
    return {
        offset: label
        for column in text_columns[:2]
        for offset, label in enumerate(
            column.array[-size:] if step == 1 else column.array[:size][::-1], -size
        )
        if isinstance(label, str) and SUMMARY_LABEL.fullmatch(label) and (column == label).sum() == 1
    }


def _compute_resolution(values: np.ndarray) -> np.ndarray:
    """Return the unit of each value's last decimal, from 1 down to 1e-9."""
    scales = 10.0 ** np.arange(9)
    expanded = values[..., None]
    return 0.1 ** np.sum(np.rint(expanded * scales) / scales != expanded, axis=-1)


class _RowMatcher:
    """Compares rows with statistics, allowing for the rounding seen in a `sample` of the table's rows."""

    def __init__(self, sample: np.ndarray) -> None:
        self.sample = sample
        self.resolution = _compute_resolution(np.nan_to_num(sample[:: 1 + len(sample) // 50])).min(axis=0)
        ordered, counts = np.sort(sample, axis=0), np.sum(~np.isnan(sample), axis=0)
        lower, self.median, upper = (
            ordered[(counts * quantile).astype(int), np.arange(len(counts))] for quantile in (0.15, 0.5, 0.85)
        )
        self.spread = upper - lower
        self.is_monotonic = np.all(sample == ordered, axis=0) | np.all(sample[::-1] == ordered, axis=0)

    def is_sum(self, rows: np.ndarray, sums: np.ndarray, term_counts: np.ndarray) -> np.ndarray:
        """Test each cell against a sum, whose terms may have been rounded after it was computed."""
        rounding = np.minimum(self.resolution * (0.5 + np.sqrt(term_counts)), 0.005 * np.abs(sums))
        return (np.abs(rows - sums) <= rounding + 1e-9 * np.abs(sums)) & (term_counts >= 2)

    def is_rounded(self, rows: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        """Test each cell against a statistic, which it may show to fewer decimals."""
        tolerance = np.minimum(_compute_resolution(rows), np.maximum(self.resolution, 0.1 * np.abs(rows)))
        return np.abs(rows - statistics) <= 0.51 * tolerance + 1e-9 * np.abs(statistics)

    def match_row(self, row: np.ndarray, sums: np.ndarray, term_counts: np.ndarray) -> _Match:
        """Compare `row` with the sums and means of other rows, and estimate the chance of a coincidence."""
        is_sum, is_mean = self.is_sum(row, sums, term_counts), self.is_rounded(row, sums / term_counts)
        is_match, filled_count = is_sum | is_mean, np.sum(~np.isnan(row))
        error = np.abs(row - np.where(is_sum, sums, sums / term_counts))
        scale = np.maximum(self.spread, np.abs(row - self.median))
        precision = np.maximum(2 * error, np.minimum(self.resolution, _compute_resolution(row)))
        chances = np.minimum(precision / scale, 1) / np.where(is_sum, term_counts, 1)
        # A total of positive values dwarfs all of them, as an observation seldom does.
        is_dominant = is_sum & (np.sum(2 * np.abs(self.sample) > np.abs(row), axis=0) <= 1)
        chances[is_dominant] /= 10
        # A value that other rows have too, such as a zero count or a central rating, is no evidence. Nor is a
        # mean in only some columns, which the centre point of a designed experiment has.
        is_evidence = (is_sum | (is_mean & (is_match.sum() == filled_count))) & (term_counts >= 3)
        is_evidence &= (np.sum(self.sample == row, axis=0) <= 1) & (row != 0) & (scale > 0)
        # In a column that only grows, such as 0, 5, 10, 15, a value often equals the sum of a few before it.
        is_evidence &= ~self.is_monotonic | is_dominant | (is_sum & (term_counts > MAX_SUMMARY_ROW_COUNT))
        # Duplicated columns are one piece of evidence.
        _, distinct = np.unique(row[is_evidence], return_index=True)
        # The matches could have been in any of the columns.
        probability = math.comb(filled_count, len(distinct)) * float(chances[is_evidence][distinct].prod())
        return _Match(int(is_match.sum()), 2 * is_match.sum() >= max(filled_count, 1), probability)


def _find_summary_block(
    arrays: list[np.ndarray], sums: np.ndarray, counts: np.ndarray, labels: Mapping[int, str]
) -> tuple[int, bool]:
    """Return how many of the last rows are statistics of the earlier rows, and whether that is certain."""
    sample = np.column_stack([array[-SAMPLE_ROW_COUNT:] for array in arrays]).astype(float)
    matcher = _RowMatcher(sample)
    for size in range(min(MAX_SUMMARY_ROW_COUNT, len(sample) - 2), 0, -1):
        block = sample[-size:]
        totals = sums - np.nansum(block, axis=0), counts - np.sum(~np.isnan(block), axis=0)
        is_close = matcher.is_sum(block, *totals) | matcher.is_rounded(block, totals[0] / totals[1])
        matches = {
            int(index): matcher.match_row(block[index], *totals)
            for index in np.flatnonzero(is_close.any(axis=1))
        }
        is_labelled = any(index - size in labels for index in matches)
        # A total in a minority of the columns counts too, since the others may not be additive.
        probabilities = [match.probability * (1 if match.is_majority else 100) for match in matches.values()]
        if not is_labelled and min(probabilities, default=1) > REFUSE_PROBABILITY:
            continue
        for statistics in _iterate_statistics([array[:-size] for array in arrays]):
            is_close |= matcher.is_rounded(block, statistics)
        is_statistic = 2 * is_close.sum(axis=1) > np.sum(~np.isnan(block), axis=1)
        for index, match in matches.items():
            is_statistic[index] |= index - size in labels or match.probability <= REFUSE_PROBABILITY
        if not is_statistic[0]:
            continue
        # An observation can equal a minimum or a median, so only a sum or a mean starts a certain block.
        starts_clearly = 0 in matches and (-size in labels or matches[0].probability <= SKIP_PROBABILITY)
        is_distinctive = len(arrays) > 2 and (is_labelled or min(probabilities) <= SKIP_PROBABILITY)
        if starts_clearly or not (is_labelled and len(arrays) <= 2 and _may_be_observation(block[0], arrays)):
            is_complete = np.all(is_statistic | np.isnan(block).all(axis=1))
            return size, bool(is_complete and (starts_clearly or is_distinctive))
    return 0, False


def _ends_with_exact_total(sample: np.ndarray) -> bool:
    """Return whether the last row of a table too short for `match_row` is the sum in each of its columns."""
    if len(sample) > MAX_SUMMARY_ROW_COUNT or len(np.unique(sample[-1])) < 2:
        return False
    others, last = sample[:-1], sample[-1]
    # The sequences 1, 2, 3 and 0, 5, 10, 15 also end with their sums.
    is_sequence = np.isclose(np.diff(sample, 2, axis=0), 0).all(axis=0)
    return bool(
        np.all(np.isclose(others.sum(axis=0), last, 1e-9, 0) & (last > others.max(axis=0)) & ~is_sequence)
    )


def _may_be_observation(row: np.ndarray, arrays: list[np.ndarray]) -> bool:
    """Return whether each value of `row` also occurs in another row."""
    return all(np.sum(array == value) > 1 for array, value in zip(arrays, row, strict=True))


def _iterate_statistics(arrays: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the statistics, besides sum and mean, that a summary row may hold."""
    columns = pd.DataFrame(dict(enumerate(arrays)), copy=False)
    yield from columns.agg(["min", "max", "median", "count", "std", "var", "sem"]).to_numpy(float)
    yield columns.std(ddof=0).to_numpy()


def _find_subtotals(sample: np.ndarray, sums: np.ndarray | None) -> list[int]:
    """Find inner rows that sum the rows since the previous subtotal or, given `sums`, all other rows."""
    matcher, start = _RowMatcher(sample), 0
    found: list[int] = []
    filled_counts = np.maximum(np.sum(~np.isnan(sample), axis=1), 1)

    def find_first_match(first: int, totals: np.ndarray, counts: np.ndarray, threshold: float) -> int | None:
        is_close = 2 * matcher.is_sum(sample[first:], totals, counts).sum(axis=1) > filled_counts[first:]
        for index in np.flatnonzero(is_close)[:MAX_SUMMARY_ROW_COUNT].tolist():
            if (
                matcher.match_row(sample[first + index], totals[index], counts[index]).probability
                <= threshold
            ):
                return first + index
        return None

    values, is_present = np.nan_to_num(sample), ~np.isnan(sample)
    while start < len(sample):
        totals, counts = (np.cumsum(part[start:], axis=0) - part[start:] for part in (values, is_present))
        index = find_first_match(start, totals, counts, 1 if found else SKIP_PROBABILITY * 10)
        if index is None:
            break
        found.append(index)
        start = index + 1
    if len(found) > 1:
        grand_total = matcher.match_row(sample[-1], values[found].sum(axis=0), is_present[found].sum(axis=0))
        return found + [len(sample) - 1] * bool(start < len(sample) and grand_total.is_majority)
    if not found and sums is not None:
        index = find_first_match(0, sums - values, is_present.sum(axis=0) - is_present, SKIP_PROBABILITY)
        found = [] if index is None else [index]
    if not found and sums is not None and np.array_equal(values[0], values[-1]):
        # The total may stand both above and below the data.
        match = _RowMatcher(sample[1:]).match_row(sample[0], sums - 2 * values[0], is_present.sum(axis=0) - 2)
        return [0, len(sample) - 1] if match.probability <= SKIP_PROBABILITY else []
    # A single total near either end belongs to a summary block.
    return [index for index in found if 0 < index < len(sample) - MAX_SUMMARY_ROW_COUNT]


def _format_code(value: float) -> str:
    return f"{value:.15g}".replace("e+", "e")


def _find_missing_codes(array: np.ndarray) -> list[float]:
    """Return the conventional codes in a column that are isolated from its other values."""

    def is_code(value: float) -> bool:
        return bool(CONVENTIONAL_CODE.fullmatch(_format_code(value)))

    if not len(array) or not (is_code(np.fmin.reduce(array)) or is_code(np.fmax.reduce(array))):
        return []
    values, counts = np.unique(array[np.isfinite(array)].astype(float), return_counts=True)
    start, stop = 0, len(values)
    while start < stop and values[start] < 0 and is_code(values[start]):
        start += 1
    while start < stop and values[stop - 1] > 0 and is_code(values[stop - 1]):
        stop -= 1
    if start == stop:
        return []
    others, other_count = values[start:stop], int(counts[start:stop].sum())
    span = float(others[-1] - others[0])
    is_continuous = bool(np.mean(others != np.round(others)) > 0.5) and len(others) >= 20

    def is_isolated(code: float, count: int) -> bool:
        gap = float(max(others[0] - code, code - others[-1]))
        if abs(code) >= 1e20:
            return other_count >= 3 and gap > 1e9 * span
        is_only_negative = code < 0 <= float(others[0])
        if abs(code) > 100 or code <= -77:
            return other_count >= 3 and (is_only_negative or gap > span * (0.5 if count > 1 else 2))
        if code == 9:
            # A rating scale starts at 0 or 1 and ends abruptly, whereas the tail of a count thins out.
            is_scale = others[0] in (0, 1) and len(others) > 1 and bool(np.all(np.diff(others) == 1))
            return is_scale and gap >= 2 and count >= 3 and int(counts[stop - 1]) >= 5
        # Short codes are also ordinary values, so they need more evidence.
        if other_count < 8 or len(others) < 2:
            return False
        if is_only_negative and count > 1:
            return is_continuous or gap > max(2, span / 4)
        return gap > span * (2 if count > 1 or is_only_negative else 5) or (
            is_continuous and count > 2 and gap > span / 2
        )

    indices = [*range(start), *range(stop, len(values))]
    return [float(values[index]) for index in indices if is_isolated(values[index], counts[index])]
