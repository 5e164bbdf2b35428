"""Conversion of a column of text to numbers, booleans or labels."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

PROBE_ROW_COUNT = 20
SAMPLE_ROW_COUNT = 2000

MISSING_MARKERS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "NULL"]
# These could be labels, so they mark a missing value only among numbers.
MISSING_NUMBER_MARKERS = [*MISSING_MARKERS, "nan", "null", "*", "?", ".", "-"]
MISSING_NUMBER = r"(?i)^(na|n/a|n\.a\.|nan|null|none|<na>|[-–—.?*]|#[a-z/0]+[!?]?)$"
BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
# A spreadsheet would evaluate text that starts with one of these, so writers put an apostrophe before it.
FORMULA_ESCAPE = r"^'([=+@\t\r-])"

_GROUPED_DIGITS = r"[1-9]\d{{0,2}}([{0} '’]\d{{3}})+"
_NUMBER = rf"(?i)^[-+]?((({_GROUPED_DIGITS}|\d+)([{{1}}]\d*)?|[{{1}}]\d+)(e[-+]?\d+)?|inf|infinity)$"
NUMBER_PATTERNS = {".": _NUMBER.format(",", "."), ",": _NUMBER.format(".", ",")}
PLAIN_NUMBER = re.compile(r"-?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
# The mark in 1.234 or 1,234 could separate either decimals or thousands.
AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# Beside such an integer, as in 942 and 1.056, the mark is more likely to separate thousands.
THREE_DIGIT_INTEGER = r"^[-+]?[1-9]\d\d$"


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return any(re.match(pattern, cell) for pattern in NUMBER_PATTERNS.values())


def infer_plain_dtype(cells: Iterable[str]) -> str | None:
    """Return the dtype of unformatted numbers or booleans, and None for other cells.

    The result is "ambiguous" if every point could also separate thousands.
    """
    present = set(map(str.strip, cells)).difference(MISSING_NUMBER_MARKERS)
    if present and all(cell.lower() in ("true", "false") for cell in present):
        return "bool"
    if not present or not all(map(PLAIN_NUMBER.fullmatch, present)):
        return None
    if all(cell.lstrip("-").isdigit() for cell in present):
        # A missing cell would turn the column into floats, which hold only 15 digits.
        return "int64" if max(map(len, present)) <= 15 else None
    is_clear = any("." in cell and not re.match(AMBIGUOUS_NUMBER, cell) for cell in present)
    if not is_clear and any(re.match(THREE_DIGIT_INTEGER, cell) for cell in present):
        return None
    return "float64" if is_clear else "ambiguous"


def to_arrow_text(column: pd.Series) -> pa.ChunkedArray:
    """Return a pandas column of text as an Arrow one."""
    return pa.chunked_array(pa.array(column))


def find_byte_range(column: pa.ChunkedArray) -> tuple[int, int]:
    """Return the lowest and highest byte in a text column. This is far faster than a search of each cell."""
    buffers = [np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks]
    lowest = min((int(buffer.min(initial=255)) for buffer in buffers), default=255)
    return lowest, max((int(buffer.max(initial=0)) for buffer in buffers), default=0)


def clean_name(cell: str) -> str:
    """Normalize the whitespace and accents of a column name, and remove its formula escape."""
    return " ".join(unicodedata.normalize("NFC", re.sub(FORMULA_ESCAPE, r"\1", cell)).split())


def clean_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip whitespace and formula escapes from a text column, and normalize accents. Blanks become null."""
    lowest, highest = find_byte_range(column)
    if lowest <= ord(" ") or highest > 127:
        column = (pc.utf8_trim_whitespace if highest > 127 else pc.ascii_trim_whitespace)(column)
        column = set_null(column, pc.equal(column, ""))
    if lowest <= ord("'") and pc.any(pc.starts_with(column, "'")).as_py():
        column = pc.replace_substring_regex(column, FORMULA_ESCAPE, r"\1")
    return _map_non_ascii(column, partial(unicodedata.normalize, "NFC")) if highest > 127 else column


def set_null(column: pa.ChunkedArray, mask: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace the cells of `column` by null where `mask` is true."""
    return pc.if_else(mask, pa.scalar(None, column.type), column) if pc.any(mask).as_py() else column


class TypeConverter:
    """Converts the columns of one file, which share a decimal mark.

    Parameters
    ----------
    columns
        The text columns that may hold numbers, by name.
    has_floats
        Whether other columns were already parsed with a decimal point.
    delimiter
        The file's delimiter, or None for a workbook.
    decimal
        The decimal mark, if the user stated it.
    """

    def __init__(
        self,
        columns: Mapping[str, pa.ChunkedArray],
        has_floats: bool,
        delimiter: str | None,
        decimal: str | None,
    ):
        self.columns, self.has_floats, self.delimiter, self.decimal = columns, has_floats, delimiter, decimal

    def convert_column(self, name: str) -> pa.ChunkedArray:
        """Return numbers or booleans if every cell is one. Otherwise return text, so that no cell is lost."""
        column = self.columns[name]
        if column.null_count == len(column):
            return column.cast(pa.float64())
        if (numbers := _cast_to_numbers(column)) is not None:
            dtype = infer_plain_dtype(column[:SAMPLE_ROW_COUNT].drop_null().to_pylist())
            if numbers.type == pa.int64() or (self.decimal != "," and dtype == "float64"):
                return numbers
        # The probe spares a long column of labels the regular expressions.
        may_be_numeric = _find_possible_marks(_strip_symbols(column[:PROBE_ROW_COUNT]))
        if may_be_numeric and (numbers := self._parse_localized_numbers(name)) is not None:
            return numbers
        # Each marker has a byte up to N, so a column of lower-case labels needs no search.
        if find_byte_range(column)[0] <= ord("N"):
            column = set_null(column, pc.is_in(column, pa.array(MISSING_MARKERS)))
        if all(cell.lower() in BOOLEANS for cell in column[:PROBE_ROW_COUNT].drop_null().to_pylist()):
            indices = pc.index_in(pc.utf8_lower(column), pa.array(BOOLEANS.keys()))
            if indices.null_count == column.null_count:
                return pc.take(pa.array(BOOLEANS.values()), indices)
        return column

    @cached_property
    def _evident_marks(self) -> set[str]:
        """The decimal marks that the first rows of some column show unambiguously."""
        marks = {"."} if self.has_floats else set()
        for column in self.columns.values():
            possible = _find_possible_marks(_strip_symbols(column[:SAMPLE_ROW_COUNT]))
            marks.update(possible if len(possible) == 1 else ())
        return marks

    def _parse_localized_numbers(self, name: str) -> pa.ChunkedArray | None:
        """Parse numbers such as `1.234,5`, `1 234`, `$12` and `40 %`. Return None if any is in doubt."""
        column = self.columns[name]
        cells = _strip_symbols(column)
        marks = [mark for mark in _find_possible_marks(cells) if self.decimal in (None, mark)]
        if len(marks) == 2 and _has_match(cells, "[.,]"):
            marks = self._resolve_ambiguous_mark(name, cells)
        if not marks:
            return None
        for separator in (" ", "'", "’", "+", "," if marks[0] == "." else "."):
            cells = pc.replace_substring(cells, separator, "")
        numbers = _cast_to_numbers(pc.replace_substring(cells, ",", "."))
        if numbers is not None and pc.any(pc.ends_with(column, "%")).as_py():
            return pc.divide(numbers.cast(pa.float64()), 100)
        return numbers

    def _resolve_ambiguous_mark(self, name: str, cells: pa.ChunkedArray) -> list[str]:
        """Choose the decimal mark of a column in which every mark precedes three digits. `[]` if in doubt."""
        used_mark = "," if _has_match(cells, ",") else "."
        if self._evident_marks:
            is_contradicted = used_mark in self._evident_marks and _has_match(cells, THREE_DIGIT_INTEGER)
            return [] if is_contradicted or len(self._evident_marks) > 1 else list(self._evident_marks)
        # Semicolons are customary where the comma is the decimal mark, and commas where the point is.
        if self.delimiter in (None, ";") or used_mark == ",":
            return []
        if _has_match(cells, THREE_DIGIT_INTEGER if self.delimiter == "," else r"^[-+]?[1-9]\d*$"):
            return []
        if self.delimiter != ",":
            warnings.warn(
                f"the point in column {name!r} is read as a decimal mark. If it separates thousands, pass "
                "--decimal ,",
                stacklevel=2,
            )
        return ["."]


def _strip_symbols(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the markers of missing numbers, and a currency or percent sign that every cell has."""
    column = pc.replace_substring(_map_non_ascii(column, _normalize_digits), "−", "-")
    column = set_null(column, pc.match_substring_regex(column, MISSING_NUMBER))
    first_cell = next(iter(column.drop_null()[:1].to_pylist()), "")
    match = re.search(r"^-?([$€£¥])|([$€£¥%])$", first_cell)
    if match and pc.all(pc.match_substring(column, symbol := match[1] or match[2])).as_py():
        return pc.replace_substring_regex(column, rf" ?[{symbol}] ?", "", max_replacements=1)
    return column


def _find_possible_marks(column: pa.ChunkedArray) -> list[str]:
    """Return the decimal marks under which every cell is a number."""
    return [
        mark
        for mark, pattern in NUMBER_PATTERNS.items()
        if all(
            pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py()
            for cells in (column[:PROBE_ROW_COUNT], column)
        )
    ]


def _has_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _cast_to_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for data_type in (pa.int64(), pa.float64()):
        try:
            # A cast that fails still visits every cell, so a few are probed first.
            column[:PROBE_ROW_COUNT].cast(data_type)
            return column.cast(data_type)
        except pa.ArrowInvalid:
            continue
    return None


def _normalize_digits(cell: str) -> str:
    """Convert full-width digits and narrow spaces to ASCII. Superscripts stay, or `10²` would become 102."""
    has_superscript = any(character.isdigit() and not character.isdecimal() for character in cell)
    return cell if has_superscript else unicodedata.normalize("NFKC", cell)


def _map_non_ascii(column: pa.ChunkedArray, transform: Callable[[str], str]) -> pa.ChunkedArray:
    """Apply `transform` once to each distinct cell, unless the whole column is ASCII."""
    if pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        return column
    distinct = pc.unique(column).drop_null()
    transformed = pa.array([transform(cell) for cell in distinct.to_pylist()], column.type)
    return pc.take(transformed, pc.index_in(column, distinct))
