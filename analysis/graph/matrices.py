"""Adjacency matrices and endpoint marks, in the conventions of causal-learn, pcalg, gadjid and tigramite."""

import math
import re
from collections.abc import Sequence
from typing import Any

from analysis.errors import InputError
from analysis.graph.core import Edge, Graph

TAIL, ARROWHEAD, CIRCLE = "-", ">", "o"
KIND_BY_MARKS = {
    (TAIL, ARROWHEAD): "directed",
    (TAIL, TAIL): "undirected",
    (ARROWHEAD, ARROWHEAD): "bidirected",
    (CIRCLE, ARROWHEAD): "partly_directed",
    (CIRCLE, CIRCLE): "unoriented",
    # Without selection bias, the other end of a tail is an arrowhead.
    (TAIL, CIRCLE): "directed",
}
# The codes 4 and 5 add a bidirected edge to a tail and to an arrowhead.
CAUSAL_LEARN_MARKS = {-1: TAIL, 1: ARROWHEAD, 2: CIRCLE, 4: TAIL, 5: ARROWHEAD}
PCALG_TO_CAUSAL_LEARN = {0: 0, 1: 2, 2: 1, 3: -1}
ARROW_PATTERN = r"<?-{1,3}>?|[<o]-[-o>]|--o"


def parse_matrix(matrix: Any, nodes: Sequence[str] | None) -> Graph:
    """Parse a square matrix given as nested lists, in the convention that its values identify.

    A matrix in which every nonzero cell faces another holds causal-learn's or pcalg's endpoint marks if its
    values say so. Otherwise rows are causes, and a 2 among 0s and 1s is undirected, as in gadjid. A third
    axis is the lag, as in tigramite.
    """
    if nodes is None:
        raise InputError("a matrix without variable names needs them in order: pass the columns or the data")
    size = len(nodes)
    rows = matrix if isinstance(matrix, list) else [matrix]
    lengths = {len(row) if isinstance(row, list) else 1 for row in rows}
    if len(rows) != size or lengths != {size} or not isinstance(rows[0], list):
        shape = f"{len(rows)} × {' or '.join(map(str, sorted(lengths))) or 0}"
        raise InputError(f"the matrix must be {size} × {size}, one row and column a variable, got {shape}")
    if isinstance(matrix[0][0], list):
        return _parse_lagged_array(matrix, nodes)
    cells = {(i, j): value for i, row in enumerate(matrix) for j, value in enumerate(row) if value != 0}
    for (row, column), value in cells.items():
        _validate_cell(value, nodes[row], nodes[column])
    values = set(cells.values())
    if all(row != column and (column, row) in cells for row, column in cells):
        is_asymmetric = any(value != matrix[column][row] for (row, column), value in cells.items())
        if values <= CAUSAL_LEARN_MARKS.keys() and (is_asymmetric or -1 in values):
            return from_endpoint_matrix(matrix, nodes)
        if values <= PCALG_TO_CAUSAL_LEARN.keys() and is_asymmetric:
            marks = [
                [PCALG_TO_CAUSAL_LEARN[value] for value in column] for column in zip(*matrix, strict=True)
            ]
            return from_endpoint_matrix(marks, nodes)
    is_coded = values <= {1, 2}
    edges = (
        Edge(nodes[row], nodes[column], "undirected" if value == 2 else "directed")
        if is_coded
        else Edge(nodes[row], nodes[column], weight=value)
        for (row, column), value in cells.items()
    )
    return Graph.from_edges(edges, nodes)


def from_endpoint_matrix(marks: Any, nodes: Sequence[str]) -> Graph:
    """Convert causal-learn's matrix of endpoint marks to a graph.

    Parameters
    ----------
    marks
        `marks[i][j]` is the mark at node `i` of its edge with node `j`: -1 for a tail, 1 for an arrowhead,
        2 for a circle, and 0 for no edge.
    nodes
        The names of the rows.
    """
    edges = []
    for row, source in enumerate(nodes):
        for column in range(row + 1, len(nodes)):
            codes = marks[row][column], marks[column][row]
            if any(codes):
                if not CAUSAL_LEARN_MARKS.keys() >= set(codes):
                    raise InputError(f"{source} and {nodes[column]} have the invalid endpoint marks {codes}")
                edges.append(build_edge(source, nodes[column], [CAUSAL_LEARN_MARKS[c] for c in codes]))
                if min(codes) >= 4:
                    edges.append(Edge(source, nodes[column], "bidirected"))
    return Graph.from_edges(edges, nodes)


def build_edge(source: str, target: str, marks: Sequence[str], lag: int | None = None) -> Edge:
    """Build the edge that has the two `marks` at `source` and at `target`."""
    if (marks[0], marks[1]) in KIND_BY_MARKS:
        return Edge(source, target, KIND_BY_MARKS[marks[0], marks[1]], lag=lag)
    if lag:
        raise InputError(f"the edge between {source} at lag {lag} and {target} points backward in time")
    return Edge(target, source, KIND_BY_MARKS[marks[1], marks[0]], lag=lag)


def parse_arrow(source: str, arrow: str, target: str, lag: int | None = None) -> Edge:
    """Parse an edge whose `arrow` matches ARROW_PATTERN."""
    # tigramite marks a conflict between orientations with x.
    marks = {"<": ARROWHEAD, ">": ARROWHEAD, "o": CIRCLE, "x": CIRCLE}
    return build_edge(source, target, [marks.get(arrow[0], TAIL), marks.get(arrow[-1], TAIL)], lag)


def _parse_lagged_array(array: Sequence[Sequence[Any]], nodes: Sequence[str]) -> Graph:
    edges = []
    for source, row in zip(nodes, array, strict=True):
        for target, cell in zip(nodes, row, strict=True):
            for lag, value in enumerate(cell):
                if isinstance(value, str) and re.fullmatch(f"{ARROW_PATTERN}|x-x", value):
                    edges.append(parse_arrow(source, value, target, lag))
                elif value not in ("", 0):
                    _validate_cell(value, source, target)
                    edges.append(Edge(source, target, weight=None if value == 1 else value, lag=lag))
    return Graph.from_edges(edges, nodes)


def _validate_cell(value: Any, source: str, target: str) -> None:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise InputError(
            f"the matrix must hold finite numbers, with 0 for no edge, got {value!r:.40} "
            f"in row {source!r}, column {target!r}"
        )
