"""Delimited text: detection of the dialect, and parsing into cells.

`parse_rows` splits short texts, such as a file's first lines or an edge list, and imports no heavy library.
`DelimitedFile` has pandas parse the body of a table, and adds the check of row lengths that pandas lacks.
"""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from analysis.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

BLOCK_BYTES = 1 << 18
SAMPLE_LINE_COUNT = 200
# In order of precedence: a file with semicolons often has decimal commas too, and any file may have spaces.
DELIMITERS = "\t;|, "
DELIMITER_NAMES = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# A Markdown code fence, or Excel's declaration of the delimiter.
DIRECTIVE_PREFIXES = ("```", "sep=", '"sep=')
COMMENT_PREFIX = "#"
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class Dialect(NamedTuple):
    """The syntax of a delimited file. The delimiter " " stands for any run of spaces and tabs."""

    delimiter: str
    quote: str = '"'
    escape: str | None = None


def detect_dialect(text: str, delimiter: str | None = None) -> Dialect:
    """Detect the dialect of a file that starts with `text`. A `delimiter` that is given is not detected."""
    lines = [line for line in islice(iterate_lines(text), SAMPLE_LINE_COUNT) if line.strip()]
    lines = [line for line in lines if not line.startswith((COMMENT_PREFIX, *DIRECTIVE_PREFIXES))] or lines
    sample = "".join(lines)
    if delimiter is not None:
        delimiter = DELIMITER_NAMES.get(delimiter.lower(), delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
            raise InputError(f"delimiter must be one ASCII character, 'tab' or 'space', got {delimiter!r}")
    elif declaration := re.match(r'"?sep=([\t -~])', text):
        delimiter = declaration[1]
    else:
        scores = {option: _score_delimiter(sample, option) for option in DELIMITERS if option in sample}
        delimiter = max(scores, key=scores.__getitem__) if any(scores.values()) else ","
    return _detect_quoting(sample, delimiter)


def parse_rows(text: str, dialect: Dialect | None = None) -> list[list[str]]:
    """Split `text` into rows of cells, in `dialect` or else in the detected one. A blank line gives `[]`."""
    return list(iterate_rows(iterate_lines(text), dialect or detect_dialect(text)))


def iterate_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` with their line ends, without copying the rest of it."""
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def iterate_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    """Yield the cells of each row. A blank line or a directive gives `[]`."""
    if dialect.delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(
        ("\n" if line.startswith(DIRECTIVE_PREFIXES) else line for line in lines),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        escapechar=dialect.escape,
        skipinitialspace=True,
    )
    try:
        for row in reader:
            yield row if len(row) != 1 or row[0].strip(" \t") else []
    except csv.Error as error:
        raise InputError(f"a quotation mark is unbalanced, or a cell is too long ({error})") from error


def open_binary(path: Path) -> BinaryIO:
    """Open a file for reading, and decompress it if its suffix names a compression."""
    import pyarrow as pa

    return pa.input_stream(path, COMPRESSIONS.get(path.suffix))


@dataclass
class DelimitedFile:
    """The body of a delimited file. Rows are numbered from 1 at the file's start, as in a spreadsheet.

    Parameters
    ----------
    path, encoding, dialect
        The file and its syntax.
    head
        The decoded start of the file.
    names
        The column names. Unnamed columns at the end are optional in each row.
    header_row_count
        The number of rows above the body.
    skip_rows
        The numbers of the rows to leave out.
    """

    path: Path
    encoding: str
    dialect: Dialect
    head: str
    names: Sequence[str]
    header_row_count: int
    skip_rows: Collection[int]
    _normalized: tuple[bytes, list[int]] | None = None

    def parse_columns(
        self, text_indices: Collection[int], na_values: Mapping[int, list[str]]
    ) -> pd.DataFrame:
        """Parse every column. Those not in `text_indices` get the type that pandas infers.

        The rows are checked and rewritten one by one, which is slow, only if some row may be irregular.
        """
        import pandas as pd

        options: dict[str, Any] = {"text_indices": text_indices, "na_values": na_values}
        # pandas miscounts the rows to skip if the lines end in a bare carriage return.
        if not self.skip_rows and not ("\r" in self.head and re.search("\r[^\n]", self.head)):
            with suppress(pd.errors.ParserError, pd.errors.ParserWarning):
                cells = self._read_csv(**options)
                if self._has_only_full_rows(cells):
                    return cells
        self._normalized = self._normalize_rows()
        return self._read_csv(**options)

    def parse_text_columns(self, indices: Sequence[int]) -> pd.DataFrame:
        """Parse some columns again, as text."""
        return self._read_csv(range(len(self.names)), na_values=[""])[indices]

    def find_row_numbers(self, positions: Sequence[int]) -> list[int]:
        """Return the row number of each position in the parsed columns."""
        numbers = self._normalized[1] if self._normalized else [number for number, _ in self._iterate_body()]
        return [numbers[position] for position in positions]

    def _read_csv(self, text_indices: Collection[int], **options: Any) -> pd.DataFrame:
        import pandas as pd
        import pyarrow as pa

        # With the dtype "str", pandas would create a Python object for each cell.
        options["dtype"] = dict.fromkeys(text_indices, pd.ArrowDtype(pa.large_string()))
        source: Any = self.path
        if self._normalized:
            source = io.BytesIO(self._normalized[0])
        else:
            options |= {
                "sep": r"\s+" if self.dialect.delimiter == " " else self.dialect.delimiter,
                "quotechar": self.dialect.quote,
                "escapechar": self.dialect.escape,
                "encoding": self.encoding,
                "compression": COMPRESSIONS.get(self.path.suffix),
                "skiprows": self.header_row_count,
                # This option slows pandas by half, and only a quote after the spaces needs it.
                "skipinitialspace": self.dialect.quote in self.head and f" {self.dialect.quote}" in self.head,
            }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            names = range(len(self.names))
            cells = pd.read_csv(
                source, header=None, names=names, index_col=False, keep_default_na=False, **options
            )
        for index in text_indices:
            cells[index] = pd.array(pa.array(cells[index]), "str")
        return cells

    def _iterate_body(self) -> Iterator[tuple[int, list[str]]]:
        with io.TextIOWrapper(open_binary(self.path), self.encoding, newline="") as lines:
            rows = enumerate(iterate_rows(lines, self.dialect), 1)
            for number, row in islice(rows, self.header_row_count, None):
                if row and number not in self.skip_rows:
                    yield number, row

    def _has_only_full_rows(self, cells: pd.DataFrame) -> bool:
        """Return whether no row is short. pandas pads such a row, so its last cell would be missing."""
        import numpy as np

        last_column = cells.iloc[:, -1]
        if cells.shape[1] == 1:
            return not len(cells) or not str(last_column.iloc[-1]).startswith(DIRECTIVE_PREFIXES)
        if not last_column.hasnans:
            return True
        delimiter = self.dialect.delimiter
        if delimiter == " " or self.encoding not in ("utf-8", "utf-8-sig", "cp1252"):
            return False
        header_lines = self.head.split("\n", self.header_row_count)[:-1]
        excess_count = -sum(line.count(delimiter) for line in header_lines) - len(cells) * (
            len(self.names) - 1
        )
        has_quotes = False
        with open_binary(self.path) as stream:
            while block := stream.read(BLOCK_BYTES):
                excess_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(delimiter)))
                has_quotes = has_quotes or self.dialect.quote.encode() in block
        if has_quotes and excess_count:
            texts = (column for _, column in cells.items() if column.dtype == "str")
            excess_count -= sum(column.str.count(re.escape(delimiter)).sum() for column in texts)
        return excess_count == 0

    def _normalize_rows(self) -> tuple[bytes, list[int]]:
        """Rewrite the body as CSV with rows of one length and no comments, and list their row numbers.

        A row is refused if the column of any of its cells would be a guess.
        """
        width, named_count = len(self.names), max(index + 1 for index, name in enumerate(self.names) if name)
        text, numbers = io.StringIO(), []
        writer = csv.writer(text)
        for number, row in self._iterate_body():
            if len(row) != width:
                if row[0].startswith(COMMENT_PREFIX + " " * (len(row) > 1)) or not any(map(str.strip, row)):
                    continue
                # The rows of a triangular matrix are short, and start with a column's name.
                if (len(row) < named_count and row[0] not in self.names) or any(map(str.strip, row[width:])):
                    raise self._build_length_error(number, row, named_count)
            writer.writerow(row[:width] + [""] * (width - len(row)))
            numbers.append(number)
        if not numbers:
            raise InputError("the table has no rows below its header")
        return text.getvalue().encode(), numbers

    def _build_length_error(self, number: int, row: list[str], expected_count: int) -> InputError:
        text = self.dialect.delimiter.join(row)
        if "\n" in text or "\r" in text:
            return InputError(f"a quotation mark in row {number} is unbalanced: {text[:80]!r}")
        return InputError(
            f"row {number} has {len(row)} cells, but the header has {expected_count}: {text[:80]!r}. Correct "
            f"it or pass --skip-rows {number}. If the delimiter is not {self.dialect.delimiter!r} or the "
            "header is in another row, pass --delimiter or --header-row"
        )


def _score_delimiter(sample: str, delimiter: str) -> int:
    """Count the consecutive rows that `delimiter` splits, from the first that has their commonest length."""
    rows = [row for row in parse_rows(sample, Dialect(delimiter)) if row]
    if not rows or (delimiter == " " and not _is_space_separated(rows, sample)):
        return 0
    runs = [list(run) for is_split, run in groupby(map(len, rows), lambda length: length > 1) if is_split]
    lengths = max(reversed(runs), key=len, default=[])
    if not lengths or (2 * len(lengths) < len(rows) and len(rows[-1]) == 1):
        return 0
    return len(lengths) - lengths.index(Counter(lengths).most_common(1)[0][0])


def _is_space_separated(rows: list[list[str]], sample: str) -> bool:
    """Rule out a single column of phrases, and the spaces within the cells of another delimiter."""
    unquoted_lines = re.sub(r'"[^"]*"', "", sample).splitlines()
    cells = " ".join(unquoted_lines[len(unquoted_lines) // 2 :]).split()
    is_numeric = all(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", cell) for cell in rows[-1])
    has_title = is_numeric and len(rows) > 2 and not re.match(r"[-+]?\d", rows[1][0])
    return (len(rows[0]) > 1 or has_title) and all(
        re.fullmatch(r"[^,;|]*|[-+]?[\d.]+,\d+([eE][-+]?\d+)?", cell) for cell in cells
    )


def _detect_quoting(sample: str, delimiter: str) -> Dialect:
    """Use double quotes unless the sample has cells in single quotes, or quotes escaped by a backslash."""
    boundary = re.escape(delimiter)
    single_quoted = rf"(?m)(^|{boundary})'[^'=+@\r\n-][^'\r\n]*'({boundary}|\r?$)"
    has_single_quotes = '"' not in sample and len(re.findall(single_quoted, sample)) > sample.count("\n") / 2
    if not has_single_quotes and not re.search(rf'\\"[^"{boundary}\r\n]', sample):
        return Dialect(delimiter)
    try:
        import clevercsv
    except ImportError:
        raise InputError(
            "the file has single quotes or backslash escapes. Detecting those needs the package clevercsv, "
            "which has no build for Python 3.15. Save the file with double quotes, or use Python 3.14"
        ) from None
    detected = clevercsv.Detector().detect(sample[:20_000], delimiters=[delimiter])
    if detected is None:
        return Dialect(delimiter)
    return Dialect(delimiter, detected.quotechar or '"', detected.escapechar or None)
