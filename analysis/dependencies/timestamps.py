"""Recognition and parsing of a log's time columns: numbers, durations, clock times and dates."""

import re
import warnings
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from analysis.dependencies.encoding import find_run_bounds, validate_complete
from analysis.errors import InputError
from analysis.tables import normalize_name

PROBE_ROW_COUNT = 5
MICROSECONDS_PER_DAY = 86_400 * 10**6

# The text before a time's first colon, and the text after it.
HEAD_FIELDS = r"(?s)^(?P<before>.*?)(?P<hour>\d+)$"
TAIL_FIELDS = (
    r"(?is)^(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<meridiem>[ap])\.?m\b\.?)?(?P<after>.*)$"
)
ZONE = r"00:00:00 ?(?:Z|UTC|GMT|[+-]\d\d?(?::?\d\d)?)$"
# The clock time is parsed apart from the date, in which this takes its position.
MIDNIGHT = "00:00:00"
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
YEAR_LAST_DATE = rf"^(?:{MIDNIGHT},? )?(?:[A-Za-z]+\.?,? )?(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{{2,4}})(?:\D|$)"
POSSIBLE_TIME = re.compile(
    r"\d:\d\d|\d[./-] ?\d+[./-] ?\d|\d{8}T\d|\d\W+[A-Za-z]{3}|[A-Za-z]{3}\W+\d\d?,? \d"
)
# The values of a numeric column cannot show that it is a time, so its name has to.
TIME_NAMES = ("time", "timestamp", "time:timestamp", "datetime", "date")


class ParsedTimes(NamedTuple):
    """A column as sortable numbers. `readings` has two arrays if the day and the month could be swapped.

    The kind "cyclic" is a time without a date, or a date without a year.
    """

    names: tuple[str, ...]
    kind: Literal["number", "datetime", "date", "cyclic"]
    readings: list[np.ndarray]


def parse_times(column: pd.Series, day_first: bool | None = None) -> ParsedTimes:
    """Convert a column of numbers, durations, clock times or dates to sortable numbers."""
    validate_complete(column)
    names = (str(column.name),)
    if pd.api.types.is_numeric_dtype(column):
        return ParsedTimes(names, "number", [column.to_numpy()])
    if column.dtype.kind == "m":
        return ParsedTimes(names, "cyclic", [column.dt.as_unit("us").astype("int64").to_numpy()])
    if column.dtype.kind == "M":
        ticks = column.astype("int64").to_numpy()
        is_date = column.iloc[0] == column.iloc[0].normalize() and (column == column.dt.normalize()).all()
        return ParsedTimes(names, "date" if is_date else "datetime", [ticks])
    texts = column.astype("str")
    if iso := re.fullmatch(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+(Z|[+-][\d:]+)?)?", texts.iloc[0]):
        # A cast reads ISO 8601 several times faster than `to_datetime`, and refuses anything else.
        with suppress(pa.ArrowInvalid):
            ticks = np.asarray(pa.array(texts).cast(pa.timestamp("us", iso[1] and "UTC")).cast(pa.int64()))
            return ParsedTimes(names, _classify_dates(ticks), [ticks])
    return _parse_texts(texts.str.strip(), day_first)


def _classify_dates(microseconds: np.ndarray) -> Literal["datetime", "date"]:
    has_clock = any((part % MICROSECONDS_PER_DAY).any() for part in (microseconds[:1000], microseconds))
    return "datetime" if has_clock else "date"


class _ClockTimes(NamedTuple):
    """Each row's clock time, and its date as a code. In a date, MIDNIGHT replaces the clock time."""

    microseconds: np.ndarray
    has_seconds: np.ndarray
    date_codes: np.ndarray
    dates: pd.Series
    first_rows: np.ndarray  # the first row with each date


def _match_distinct(texts: pa.Array, pattern: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Return a code for each text, and the groups of `pattern` for each code. No match gives nulls."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    groups = pa.Table.from_struct_array(pc.extract_regex(encoded.dictionary, pattern))
    return np.asarray(encoded.indices), groups.to_pandas(use_threads=False)


def _split_clock_times(texts: pd.Series) -> _ClockTimes:
    """Cut each text at its first colon. Either part has few distinct values, and only those are parsed."""
    parts = pc.split_pattern(pa.chunked_array(pa.array(texts)).combine_chunks(), ":", max_splits=1)
    head_codes, heads = _match_distinct(pc.list_element(parts, 0), HEAD_FIELDS)
    tail_texts = pc.list_slice(parts, 1, 2, return_fixed_size_list=True).values
    tail_codes, tails = _match_distinct(tail_texts, TAIL_FIELDS)
    has_clock = heads["hour"].notna().to_numpy()[head_codes] & tails["minute"].notna().to_numpy()[tail_codes]

    def parse_field(field: pd.Series) -> np.ndarray:
        return np.asarray(pa.array("0" + field.fillna("").str.replace(",", ".")).cast(pa.float64()))

    meridiem = tails["meridiem"].fillna("").str.lower()
    hour = parse_field(heads["hour"])[head_codes]
    is_twelve_hour = (meridiem != "").to_numpy()[tail_codes] & (hour <= 12)
    hour += 12 * is_twelve_hour * ((meridiem == "p").to_numpy(np.int8)[tail_codes] - (hour == 12))
    seconds = 3600 * hour + (60 * parse_field(tails["minute"]) + parse_field(tails["second"]))[tail_codes]

    # A text without a clock time is a date as a whole.
    before, after = pd.factorize(heads["before"])[0], pd.factorize(tails["after"])[0]
    keys = np.where(
        has_clock,
        before[head_codes] * len(tails) + after[tail_codes],
        -1 - head_codes * np.int64(len(tails)) - tail_codes,
    )
    date_codes = pd.factorize(keys)[0]
    first_rows = find_run_bounds(np.maximum.accumulate(date_codes))[:-1]
    start, end, whole = (
        column.iloc[rows].reset_index(drop=True)
        for column, rows in (
            (heads["before"], head_codes[first_rows]),
            (tails["after"], tail_codes[first_rows]),
            (texts, first_rows),
        )
    )
    return _ClockTimes(
        np.rint(seconds * has_clock * 1e6).astype(np.int64),
        (tails["second"].fillna("") != "").to_numpy()[tail_codes],
        date_codes,
        (start + MIDNIGHT + end).fillna(whole),
        first_rows,
    )


def _parse_texts(texts: pd.Series, day_first: bool | None) -> ParsedTimes:
    """Parse each clock time by arithmetic, so that pandas parses only the few distinct dates."""
    names, originals = (str(texts.name),), texts
    if re.fullmatch(NUMBER, texts.iloc[0]) and texts.str.fullmatch(NUMBER).all():
        return ParsedTimes(names, "number", [pd.to_numeric(texts).to_numpy()])
    if re.search(r"/\d{4}:", texts.iloc[0]):
        # Web servers put a colon after the year.
        texts = texts.str.replace(r"(/\d{4}):", r"\1 ", regex=True)
    clock, has_seconds, codes, dates, first_rows = _split_clock_times(texts)
    # pandas would take GMT+2 for two hours behind.
    dates = dates.str.replace(r"(?:GMT|UTC)([+-]\d)", r"\1", regex=True)
    examples = originals.iloc[first_rows].reset_index(drop=True)
    is_duration = clock >= 25 * MICROSECONDS_PER_DAY // 24

    _validate_uniform(examples, examples.str.fullmatch(NUMBER), "plain numbers with other values")
    _validate_uniform(examples, dates.str.contains(ZONE), "times with and without a zone")
    is_undated = dates.str.fullmatch(f"{MIDNIGHT}|{ZONE}")
    _validate_uniform(examples, is_undated, "times with and without a date")
    if is_undated.all():
        if is_duration.any():
            _validate_uniform(originals, has_seconds, "two-part and three-part durations")
        dates = "2000-01-01 " + dates
    elif is_duration.any():
        raise _build_parse_error(originals[is_duration])
    readings = [
        _parse_dates(dates, examples, order)[codes] + clock
        for order in _find_day_orders(dates, examples, day_first)
    ]
    has_year = dates.str.contains(r"\d{4}|\d+\W+\w+[./-] ?\d\d|\d+ [A-Za-z]+ \d\d(?: |$)").all()
    kind = _classify_dates(clock) if has_year and not is_undated.all() else "cyclic"
    return ParsedTimes(names, kind, readings)


def _find_day_orders(dates: pd.Series, examples: pd.Series, day_first: bool | None) -> list[bool]:
    """Return the possible values of `day_first`. pandas would silently swap a month above 12 with its day."""
    parts = dates.str.extract(YEAR_LAST_DATE).astype(float)
    if parts[0].isna().all():
        return [False]
    if day_first is None and parts[2].max() < 32 and parts[2].nunique() > max(parts[0].nunique(), 2) * 2:
        raise InputError(
            f"column {examples.name!r}: dates such as {examples.iloc[0]!r} may start or end with the year. "
            "Write it with four digits or, if it comes last, pass --day-first or --month-first"
        )
    is_impossible = {True: parts[1] > 12, False: parts[0] > 12}
    candidates = [True, False] if day_first is None else [day_first]
    if orders := [order for order in candidates if not is_impossible[order].any()]:
        return orders
    causes = (
        f"{examples[is_impossible[order]].iloc[0]!r} cannot have the {'day' if order else 'month'} first"
        for order in candidates
    )
    raise InputError(f"column {examples.name!r}: {', and '.join(causes)}")


def _parse_dates(dates: pd.Series, examples: pd.Series, day_first: bool) -> np.ndarray:
    """Return each date in microseconds."""
    # pandas would also apply `dayfirst` to 2024/1/2, and would take "now" and "today" for the present.
    is_swapped = dates.str.extract(YEAR_LAST_DATE)[0].notna() & day_first
    dates = dates.where(dates.str.replace(MIDNIGHT, "").str.contains(r"\d"))
    with warnings.catch_warnings(action="ignore"):
        parts = [
            pd.to_datetime(
                dates[is_swapped == flag], format="mixed", dayfirst=flag, errors="coerce", utc=True
            )
            for flag in (True, False)
        ]
    times = pd.concat([part.dt.as_unit("us") for part in parts]).sort_index()
    if times.hasnans:
        raise _build_parse_error(examples[times.isna()])
    return times.astype("int64").to_numpy()


def _build_parse_error(texts: pd.Series) -> InputError:
    return InputError(
        f"column {texts.name!r}: {texts.iloc[0]!r} is not a number, a date or a time; "
        "write it like 2024-03-01 14:30:00+01:00, or choose another column with --time"
    )


def _validate_uniform(texts: pd.Series, has_form: pd.Series | np.ndarray, description: str) -> None:
    if has_form.any() and not has_form.all():
        first, second = texts[has_form].iloc[0], texts[~has_form].iloc[0]
        raise InputError(f"column {texts.name!r} mixes {description}, such as {first!r} and {second!r}")


def is_time_column(column: pd.Series) -> bool:
    """Return whether `column` starts with dates or clock times, or is named as a time."""
    if normalize_name(column.name) in TIME_NAMES or column.dtype.kind == "M":
        return True
    if column.dtype.kind != "O":
        return False
    probe = column.iloc[:1000].dropna().iloc[:PROBE_ROW_COUNT].astype("str")
    if not len(probe) or not all(map(POSSIBLE_TIME.search, probe)):
        return False
    for day_first in (True, False):
        with suppress(InputError):
            return parse_times(probe, day_first).kind != "number"
    return False
