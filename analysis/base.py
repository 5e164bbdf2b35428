"""The base class of results that hold a graph, and their output formats."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.errors import InputError
from analysis.files import PathLike, format_json, open_atomic, validate_output_paths
from analysis.plots.diagram import path_diagram
from analysis.plots.svg import escape

if TYPE_CHECKING:
    import networkx
    import pandas


def format_csv(frame: pandas.DataFrame) -> str:
    """Format a table as CSV. Text that a spreadsheet would read as a formula gets a leading apostrophe."""

    def escape_formula(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    escaped = frame.astype(object).map(escape_formula).rename(columns=escape_formula)
    return escaped.to_csv(index=False, lineterminator="\n")


def _render_diagram(result: GraphResult, file_format: str) -> bytes:
    from analysis.plots.figures import convert_to_figure, render_figure

    return render_figure(convert_to_figure(result.to_svg()), file_format)


SERIALIZERS: dict[str, Callable[[GraphResult], str | bytes]] = {
    ".json": lambda result: result.to_json(),
    ".csv": lambda result: format_csv(result.to_frame()),
    ".svg": lambda result: result.to_svg(),
    ".png": lambda result: _render_diagram(result, "png"),
    ".pdf": lambda result: _render_diagram(result, "pdf"),
    ".dot": lambda result: result.to_dot(),
    ".gv": lambda result: result.to_dot(),
    ".lav": lambda result: result.to_lavaan(),
    ".txt": str,
    ".html": lambda result: f'<!doctype html>\n<meta charset="utf-8">\n{result._repr_html_()}',
}
RESULT_SUFFIXES = tuple(SERIALIZERS)
# JupyterLab sets `pre` in HTML output in a proportional font, which misaligns the columns of a table.
TEXT_STYLE = "font-family:monospace;font-size:13px;line-height:1.35;white-space:pre-wrap;word-break:normal"


class GraphResult:
    """A result with a `graph`, as a field or a property. Its `repr` is its `str`."""

    # Whether a later job may replace the saved JSON without `force`. An answer key sets it to False.
    is_replaceable = True

    if TYPE_CHECKING:
        # The type is Any so that both a field and a read-only property can override it.
        graph: Any

    def __init_subclass__(cls) -> None:
        # `dataclass` would otherwise generate a `__repr__` that lists every field on one line.
        cls.__repr__ = GraphResult.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return str(self.graph)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        return self.graph.to_dict()

    def to_json(self) -> str:
        """Return `to_dict` as JSON text."""
        return format_json(self.to_dict())

    def to_frame(self) -> pandas.DataFrame:
        """Return the table of the CSV output, by default the edge list."""
        return self.graph.to_frame()

    def to_networkx(self) -> networkx.DiGraph:
        """Return the graph as a NetworkX graph."""
        return self.graph.to_networkx()

    def to_dot(self) -> str:
        """Return the graph in Graphviz's DOT language."""
        return self.graph.to_dot()

    def to_lavaan(self) -> str:
        """Return the graph as a model in lavaan syntax."""
        return self.graph.to_lavaan()

    def get_diagram_options(self) -> Mapping[str, Any]:
        """Return the keywords for `path_diagram`, such as `node_notes` or `edge_styles`."""
        return {}

    def to_svg(self) -> str:
        """Return the path diagram as SVG."""
        return path_diagram(self.graph, **self.get_diagram_options())

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the result atomically.

        Parameters
        ----------
        path
            The file, whose suffix selects the format: .json, .csv, .svg, .png, .pdf, .dot, .gv, .lav, .txt
            or .html.
        force
            Replace an existing file even if it is an answer key, or firesim did not write it.
        """
        validate_output_paths(path, suffixes=RESULT_SUFFIXES, force=force)
        suffix = Path(path).suffix.lower()
        content = SERIALIZERS[suffix](self)
        with open_atomic(path, replaceable=self.is_replaceable or suffix != ".json") as file:
            file.write(content if isinstance(content, bytes) else f"{content.rstrip('\n')}\n".encode())

    def format_html_summary(self) -> str:
        """Return the HTML that follows the diagram in a notebook or a page."""
        return f'<pre style="{TEXT_STYLE}">{escape(str(self))}</pre>'

    def _repr_html_(self) -> str:
        try:
            diagram = self.to_svg()
        except InputError as size_error:
            diagram = f"<p>{escape(str(size_error))}</p>"
        # These classes stop a notebook from typesetting the text between two dollar signs.
        start_tag = '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        return f"{start_tag}{diagram}{self.format_html_summary()}</div>"
