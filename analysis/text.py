"""Plain-text formatting for results and messages."""

from collections.abc import Collection, Iterable, Sequence


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format a count with its noun, as in `1 trial` or `1,200 trials`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_table(
    rows: Iterable[Sequence[object]],
    header: Sequence[str] | None = None,
    *,
    right_aligned: Collection[int] = (),
    max_rows: int | None = None,
) -> str:
    """Format rows as aligned columns of plain text.

    Parameters
    ----------
    rows
        The cells, which are converted with `str`.
    header
        The column titles.
    right_aligned
        The indices of the columns to align to the right.
    max_rows
        The number of rows to print. A last line counts the others.
    """
    from rich.cells import cell_len

    all_rows = list(rows)
    lines = [[str(cell) for cell in row] for row in ([header] if header else []) + all_rows[:max_rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index in right_aligned else cell + padding

    text = ["  ".join(pad_cell(*item) for item in enumerate(line)).rstrip() for line in lines]
    if max_rows is not None and len(all_rows) > max_rows:
        text.append(format_omission_note(len(all_rows) - max_rows))
    return "\n".join(text)


def format_omission_note(omitted_count: int) -> str:
    """Return the last line of a truncated table."""
    return f"... and {omitted_count:,} more; the JSON output lists all"
