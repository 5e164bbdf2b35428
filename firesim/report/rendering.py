"""Self-contained HTML pages from templates that extend `page.html`, and their number formats.

Every value is escaped. The macros of `macros.html` are available in every template without an import.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from analysis.files import PathLike, to_json_value, write_text
from analysis.intervals import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MISSING = "–"
MIN_PRINTED_P = 0.0001
NUMERIC_TEXT = re.compile(r"[-+−<>≤≥±\d\s.,%()\[\]–]*\d(?:[-+−±\d\s.,%()\[\]–e]|to|of)*")


def render_page(template: str, /, **context: Any) -> str:
    """Render the file `template` of `firesim/report/templates` with the variables in `context`."""
    return get_environment().get_template(template).render(context)


def write_page(path: PathLike, template: str, /, **context: Any) -> Path:
    """Render a page and write it atomically. The caller validates `path` before its job runs."""
    write_text(path, render_page(template, **context))
    return Path(path)


@cache
def get_environment() -> Environment:
    """Return the Jinja environment, with the filters and macros that all templates share."""
    environment = Environment(
        loader=PackageLoader("firesim.report"),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=format_number,
        percent=format_percent,
        estimate=format_estimate,
        p_value=format_p_value,
        inline_code=_format_inline_code,
        inline_svg=_format_inline_svg,
        outline=_build_outline,
        table_cells=_format_table_cells,
    )
    macros = vars(environment.get_template("macros.html").module)
    environment.globals.update({name: macro for name, macro in macros.items() if not name.startswith("_")})
    return environment


def format_number(value: Any, decimals: int | None = None) -> str:
    """Format a table cell. Without `decimals`, a number keeps at least three significant digits."""
    if isinstance(value, str):
        return value
    if value is None or str(value) in ("nan", "<NA>", "NaT"):
        return MISSING
    if str(value) in ("True", "False"):
        return "yes" if value else "no"
    if not isinstance(value, Real):
        return str(value)
    size = abs(float(value))
    if decimals is not None:
        spec = f"z,.{decimals}f"
    elif isinstance(value, Integral) or size == 0 or 100 <= size < 1e12:
        spec = "z,.0f"
    elif 0.001 <= size < 100:
        spec = f".{2 - math.floor(math.log10(float(f'{size:.3g}')))}f"
    else:
        spec = ".2g"
    return format(value, spec).replace("-", "−").replace("inf", "∞")


def format_percent(share: float | None, decimals: int = 0) -> str:
    """Format a proportion as a percentage."""
    if share is None or format_number(share) == MISSING:
        return MISSING
    return f"{format_number(100 * share, decimals)}\u202f%"


def format_estimate(estimate: Sequence[float | None], decimals: int | None = None, unit: str = "") -> str:
    """Format an `Estimate` as in `2.1 h (1.8 to 2.4)`. An unknown interval is omitted."""
    value, low, high = (format_number(number, decimals) for number in estimate)
    if unit and value != MISSING:
        value += f"\u00a0{unit}"
    return value if MISSING in (low, high) else f"{value} ({low}\u00a0to\u00a0{high})"


def format_p_value(p: float) -> str:
    """Format a p-value to two significant digits, or as a bound if it is very small."""
    return f"< {MIN_PRINTED_P}" if p < MIN_PRINTED_P else f"{p:.2g}"


def to_document(value: Any, value_key: str = "value") -> Any:
    """Convert a typed result to JSON values. `value_key` is the key of an `Estimate`'s value.

    A record becomes its `to_dict()`, or else a dict of its fields.
    """
    if isinstance(value, Estimate):
        value = {value_key: value.value, "low": value.low, "high": value.high}
    elif hasattr(value, "to_dict"):
        value = value.to_dict()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: to_document(item, value_key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_document(item, value_key) for item in value]
    return to_json_value(value)


def _format_inline_code(text: str) -> Markup:
    """Escape `text`, and set what stands in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _format_inline_svg(graphic: str | Figure) -> Markup:
    if isinstance(graphic, str):
        return Markup(graphic)
    from analysis.plots.figures import render_figure

    return Markup(render_figure(graphic, "svg").decode())


class _TableCells(NamedTuple):
    header: list[Any]
    rows: list[list[str]]
    is_numeric: list[bool]


def _format_table_cells(rows: Any, header: list[Any] | None, decimals: int | None) -> _TableCells:
    """Format the cells of a DataFrame, a list of dicts or a list of rows."""
    rows = rows.to_dict("records") if hasattr(rows, "columns") else list(rows)
    if rows and isinstance(rows[0], Mapping):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        header, rows = header or keys, [[row.get(key) for key in keys] for row in rows]
    cells = [
        [format_number(cell, None if isinstance(cell, Integral) else decimals) for cell in row]
        for row in rows
    ]
    numeric = [
        all(cell in ("", MISSING) or NUMERIC_TEXT.fullmatch(cell[:60]) for cell in column)
        for column in zip(*cells, strict=True)
    ]
    return _TableCells(header or [], cells, numeric)


def _build_outline(body: Markup) -> tuple[Markup, list[tuple[str, str]]]:
    """Give each `h2` element an id, and return the body and the (id, text) pairs of its contents."""
    headings: list[tuple[str, str]] = []

    def add_anchor(match: re.Match[str]) -> str:
        attributes, heading = match.groups()
        existing_id = re.search(r' id="([^"]*)"', attributes)
        anchor = existing_id[1] if existing_id else f"section-{len(headings) + 1}"
        headings.append((anchor, Markup(heading).striptags()))
        return match[0] if existing_id else f'<h2 id="{anchor}"{attributes}>{heading}</h2>'

    return Markup(re.sub(r"<h2([^>]*)>(.*?)</h2>", add_anchor, body, flags=re.DOTALL)), headings
