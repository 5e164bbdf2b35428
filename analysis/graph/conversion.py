"""Conversion of any algorithm's answer to a Graph. Other libraries' objects are recognized by attributes."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any

from analysis.errors import InputError
from analysis.graph.core import Edge, Graph
from analysis.graph.io import find_edge_columns, parse_document, parse_edge_entry, parse_network, read_graph
from analysis.graph.matrices import from_endpoint_matrix, parse_matrix


def to_graph(answer: Any, columns: Iterable[str] | None = None) -> Graph:
    """Convert an algorithm's answer, in any supported form, to a Graph.

    An edge of weight 0 is dropped. Except in our own graphs and results, an edge given in both directions is
    one undirected edge, as in bnlearn, pcalg and NetworkX.

    Parameters
    ----------
    answer
        A Graph, or a result, model or answer key that has one; its JSON as a dict; `(cause, effect)` pairs;
        an edge list or adjacency matrix as a DataFrame; a square array with causes in rows; a NetworkX
        graph; a result or endpoint matrix of causal-learn; a result of andrey; a lagged array of
        tigramite; or a file's path.
    columns
        The variables that the algorithm received, in order. They name the rows of an array and numbered
        nodes, and become the nodes of the result.
    """
    if columns is None:
        return parse_answer(answer)
    names = [str(name) for name in columns]
    graph = parse_answer(answer, names)
    return Graph(names, graph.rename(match_names(graph.nodes, names)).edges)


def parse_answer(answer: Any, columns: list[str] | None = None) -> Graph:
    """Convert `answer` as `to_graph` does, but use `columns` only to name rows and numbered nodes."""
    graph = answer if isinstance(answer, Graph) else getattr(answer, "graph", None)
    if not isinstance(graph, Graph):
        return merge_opposite_edges(_convert_answer(answer, columns))
    if all(edge.weight != 0 for edge in graph.edges):
        return graph
    return Graph(graph.nodes, (edge for edge in graph.edges if edge.weight != 0), graph.has_explicit_nodes)


def match_names(names: Iterable[str], variables: Sequence[str]) -> dict[str, str]:
    """Map each of `names` to its spelling in `variables`, ignoring letter case and spacing if necessary."""
    names, exact = list(names), set(variables)
    if exact.issuperset(names):
        return {name: name for name in names}

    from analysis.tables import format_names, normalize_name

    normalized = {normalize_name(name): name for name in variables}
    if len(normalized) < len(exact):
        normalized = {}
    matches = {name: name if name in exact else normalized.get(normalize_name(name), name) for name in names}
    if unknown := [name for name in matches.values() if name not in exact]:
        raise InputError(
            f"got the unknown variable{'s' * (len(unknown) > 1)} {format_names(unknown)}. "
            f"Expected names among {format_names(variables)}"
        )
    return matches


def merge_opposite_edges(graph: Graph) -> Graph:
    """Replace each pair of opposite directed edges without a lag by one undirected edge."""
    arcs = {(e.source, e.target) for e in graph.edges if e.kind == "directed" and not e.lag}
    if arcs.isdisjoint((target, source) for source, target in arcs):
        return graph
    edges = (
        Edge(edge.source, edge.target, "undirected", lag=edge.lag)
        if edge.kind == "directed"
        and not edge.lag
        and edge.source != edge.target
        and (edge.target, edge.source) in arcs
        else edge
        for edge in graph.edges
    )
    return Graph(graph.nodes, Graph.from_edges(edges).edges, graph.has_explicit_nodes)


def _convert_answer(answer: Any, columns: list[str] | None) -> Graph:
    if isinstance(answer, str | os.PathLike):
        return read_graph(answer, columns)
    if hasattr(answer, "iloc") and answer.ndim == 2:
        return _convert_frame(answer, columns)
    if hasattr(answer, "is_directed") and hasattr(answer, "adj"):
        arcs = list(answer.edges(data=True))
        return _name_indices(
            parse_network(list(answer), arcs, answer.is_directed(), answer.graph), answer, columns
        )
    if (graph := _convert_causal_learn(answer, columns)) is not None:
        return graph
    if hasattr(structure := getattr(answer, "structure", answer), "to_pcalg"):
        return _convert_andrey(structure, columns)
    if hasattr(answer, "adjacency_matrix_"):
        # LiNGAM estimators put effects in rows.
        return parse_matrix(answer.adjacency_matrix_.T.tolist(), columns)
    # The `edges` of a NetworkX graph are both a mapping and a set of pairs.
    if isinstance(answer, Mapping) and not isinstance(answer, Set):
        is_tigramite_result = hasattr(answer.get("graph"), "shape")
        return _convert_answer(answer["graph"], columns) if is_tigramite_result else parse_document(answer)
    if hasattr(answer, "toarray"):
        answer = answer.toarray()
    if isinstance(answer, bytes) or not isinstance(answer, Iterable) or getattr(answer, "ndim", 1) == 0:
        raise InputError(
            f"expected (cause, effect) pairs, an adjacency matrix, a graph or a file, got {answer!r:.60}"
        )
    items = [item.tolist() if hasattr(item, "tolist") else item for item in answer]
    if _is_matrix(items, columns, is_array=hasattr(answer, "shape")):
        return parse_matrix([list(row) for row in items], columns)
    entries = [parse_edge_entry(item) for item in items]
    graph = Graph.from_dict({"edges": entries})
    return _name_indices(graph, [entry[end] for entry in entries for end in ("from", "to")], columns)


def _is_matrix(items: list[Any], columns: list[str] | None, is_array: bool) -> bool:
    """Distinguish the rows of a matrix from edges, which may be pairs of column indices."""
    if not items or not all(isinstance(row, list | tuple) and row for row in items):
        return False
    if isinstance(items[0][0], list):
        return True
    if not isinstance(items[0][0], Real | None):
        return False
    is_index_pairs = all(len(row) == 2 and all(isinstance(cell, Integral) for cell in row) for row in items)
    is_square = len(items) == 2 and (is_array if columns is None else len(columns) == 2)
    return not is_index_pairs or is_square or any(row[0] == row[1] for row in items)


def _name_indices(graph: Graph, nodes: Iterable[Any], columns: list[str] | None) -> Graph:
    """Replace integer nodes by the names in `columns` that they index."""
    if columns is None or set(graph.nodes) <= set(columns) or not all(isinstance(n, Integral) for n in nodes):
        return graph
    return graph.rename({str(index): name for index, name in enumerate(columns)})


def _convert_causal_learn(answer: Any, columns: list[str] | None) -> Graph | None:
    """Convert a GeneralGraph, or the result of `pc`, `ges` or `fci`. Return None for other objects."""
    if isinstance(answer, tuple) and answer:
        answer = answer[0]
    general_graph = answer.get("G") if isinstance(answer, dict) else getattr(answer, "G", answer)
    if general_graph is None or not hasattr(general_graph, "get_node_names"):
        return None
    names = [str(name) for name in general_graph.get_node_names()]
    default_names = [[f"{prefix}{index + 1}" for index in range(len(names))] for prefix in "Xx"]
    if columns is not None and names in default_names and not set(names) <= set(columns):
        if len(columns) != len(names):
            raise InputError(f"expected a graph of {len(columns)} variables, got X1 to X{len(names)}")
        names = columns
    return from_endpoint_matrix(general_graph.graph.tolist(), names)


def _convert_andrey(structure: Any, columns: list[str] | None) -> Graph:
    """Convert a GraphStructure, whose marks are 1 for a tail, 2 for an arrowhead and 3 for a circle."""
    names = structure.labels or columns or [str(index) for index in range(structure.n_nodes)]
    if len(names) != structure.n_nodes:
        raise InputError(f"expected a graph of {len(names)} variables, got {structure.n_nodes}")
    return from_endpoint_matrix(structure.to_numpy().choose([0, -1, 1, 2]).tolist(), names)


def _convert_frame(frame: Any, columns: list[str] | None) -> Graph:
    names = [str(name) for name in frame.columns]
    if len(names) == len(frame) + 1 and set(map(str, frame.iloc[:, 0])) == set(names[1:]):
        frame, names = frame.set_index(frame.columns[0]), names[1:]
    row_names = [str(name) for name in frame.index]
    if sorted(row_names) == sorted(names):
        frame = frame.iloc[[row_names.index(name) for name in names]]
    elif indices := find_edge_columns(names):
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        entries = [{field: row[index] for field, index in indices.items()} for row in rows]
        return _convert_answer(entries, columns)
    elif len(frame) != len(names) or not all(isinstance(name, Integral) for name in frame.index):
        raise InputError(
            "a DataFrame must have the columns from and to, or be square with the same names on both axes, "
            f"got {len(frame)} rows and the columns {names!r:.200}"
        )
    is_numbered = list(frame.columns) == list(range(len(names)))
    return parse_matrix(frame.to_numpy().tolist(), columns if is_numbered and columns else names)
