"""The graph type that every fit, search and answer key shares, and its exports.

NumPy, pandas and NetworkX are imported on use, so that reading or drawing a graph does not load them.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import analysis
from analysis.errors import InputError
from analysis.graph.syntax import export_lavaan_names, format_dot, format_lavaan_name
from analysis.validation import validate_integer

if TYPE_CHECKING:
    import networkx
    import numpy
    import pandas

ARROWS = {
    "directed": "->",
    "undirected": "--",
    "bidirected": "<->",
    "partly_directed": "o->",
    "unoriented": "o-o",
}
KIND_BY_ARROW = {arrow: kind for kind, arrow in ARROWS.items()} | {"-->": "directed", "---": "undirected"}
KIND_WITHOUT_CIRCLES = {"partly_directed": "directed", "unoriented": "undirected"}
MAX_NODES = 10_000
MAX_EDGES = 200_000
MAX_LAG = 10_000


@dataclass(frozen=True)
class Edge:
    """An edge between two named nodes.

    Parameters
    ----------
    source, target
        The names of the two nodes.
    kind
        `directed`, `undirected`, `bidirected`, or a PAG's `partly_directed` (o->) or `unoriented` (o-o).
    weight
        A coefficient. NaN and infinity are stored as None.
    lag
        In a time series graph, the edge joins `source` at step `t - lag` to `target` at step `t`.
    """

    source: str
    target: str
    kind: str = "directed"
    weight: float | None = None
    lag: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind not in ARROWS:
            raise InputError(f"kind must be one of {', '.join(ARROWS)}, got {self.kind!r:.60}")
        if self.weight is not None:
            object.__setattr__(self, "weight", float(self.weight) if math.isfinite(self.weight) else None)
        if self.lag is not None:
            object.__setattr__(self, "lag", validate_integer("lag", self.lag, 0, MAX_LAG))

    @property
    def symmetric(self) -> bool:
        """Whether swapping `source` and `target` gives the same edge."""
        return self.kind not in ("directed", "partly_directed") and not self.lag

    @property
    def key(self) -> tuple[Any, ...]:
        """`(source, target, kind)`, then `lag` if there is one. A symmetric edge's names are sorted."""
        is_swapped = self.symmetric and self.target < self.source
        key = (self.target, self.source, self.kind) if is_swapped else (self.source, self.target, self.kind)
        return key if self.lag is None else (*key, self.lag)

    @property
    def unweighted(self) -> Edge:
        """The edge without its weight, and with the names in the order of `key`."""
        source, target = self.key[:2]
        is_unchanged = self.weight is None and source == self.source
        return self if is_unchanged else Edge(source, target, self.kind, lag=self.lag)

    @classmethod
    def from_dict(cls, entry: Any) -> Edge:
        """Parse `{"from", "to"}` and the optional fields `kind`, `weight` and `lag`."""
        if not isinstance(entry, Mapping) or "from" not in entry or "to" not in entry:
            raise InputError(f'an edge must be an object with "from" and "to", got {entry!r:.80}')
        weight, lag = entry.get("weight"), entry.get("lag")
        if weight is not None and not (isinstance(weight, Real) and abs(entry["weight"]) < 1e300):
            raise InputError(f"weight must be a finite number, got {weight!r:.60}")
        kind = "_".join(str(entry.get("kind") or "directed").casefold().split())
        return cls(
            _parse_node_name(entry["from"]),
            _parse_node_name(entry["to"]),
            KIND_BY_ARROW.get(kind, kind),
            None if weight is None else float(weight),
            int(lag) if isinstance(lag, float) and lag.is_integer() else lag,
        )

    def to_dict(self) -> dict[str, Any]:
        entry = {"from": self.source, "to": self.target, "kind": self.kind}
        optional = {"lag": self.lag, "weight": self.weight}
        return entry | {name: value for name, value in optional.items() if value is not None}

    def __str__(self) -> str:
        source = f"{self.source}[t-{self.lag}]" if self.lag else self.source
        weight = "" if self.weight is None else f"  ({self.weight:.3g})"
        return f"{source} {ARROWS[self.kind]} {self.target}{weight}"


@dataclass(frozen=True, init=False)
class Graph:
    """Named nodes and the edges between them. Cycles, loops and several edges on one pair are allowed.

    Parameters
    ----------
    nodes
        The distinct node names.
    edges
        Edges between these nodes. If any has a `lag`, those without one get lag 0.
    has_explicit_nodes
        False if `nodes` was only collected from an edge list, which cannot name a variable without edges.
    """

    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]
    has_explicit_nodes: bool = field(compare=False, repr=False)

    def __init__(
        self, nodes: Iterable[str], edges: Iterable[Edge] = (), has_explicit_nodes: bool = True
    ) -> None:
        object.__setattr__(self, "nodes", tuple(nodes))
        object.__setattr__(self, "edges", tuple(edges))
        object.__setattr__(self, "has_explicit_nodes", has_explicit_nodes)
        counts = Counter(self.nodes)
        if duplicates := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"the node {duplicates[0]!r} is listed more than once")
        for edge in self.edges:
            if not isinstance(edge, Edge):
                raise InputError(f"edges must be Edge objects, got {edge!r:.60}. to_graph converts pairs")
            for name in (edge.source, edge.target):
                if name not in counts:
                    raise InputError(f"the edge {edge} names {name!r}, which is not among the nodes")
        if self.is_lagged:
            lagged = tuple(replace(edge, lag=0) if edge.lag is None else edge for edge in self.edges)
            object.__setattr__(self, "edges", lagged)

    @classmethod
    def from_edges(cls, edges: Iterable[Edge], nodes: Iterable[str] | None = None) -> Graph:
        """Build a graph without duplicate edges or edges of weight 0. By default the edges name the nodes."""
        all_edges = list(edges)
        unique: dict[tuple[Any, ...], Edge] = {}
        for edge in all_edges:
            if edge.weight != 0:
                unique.setdefault(edge.key, edge)
        endpoints = dict.fromkeys(name for edge in all_edges for name in (edge.source, edge.target))
        names = list(endpoints if nodes is None else nodes)
        for noun, count, limit in (("nodes", len(names), MAX_NODES), ("edges", len(unique), MAX_EDGES)):
            if count > limit:
                raise InputError(f"the graph has {count:,} {noun}. The limit is {limit:,}")
        return cls(names, unique.values(), has_explicit_nodes=nodes is not None)

    @classmethod
    def from_dict(cls, document: Any) -> Graph:
        """Parse the layout of `to_dict`, ignoring other fields. `nodes` is optional."""
        if not isinstance(document, Mapping) or not isinstance(document.get("edges"), list | tuple):
            raise InputError('a graph must be an object with a list "edges", and optionally a list "nodes"')
        if len(document["edges"]) > MAX_EDGES:
            raise InputError(f"the graph has {len(document['edges']):,} edges. The limit is {MAX_EDGES:,}")
        edges = []
        for number, entry in enumerate(document["edges"], 1):
            try:
                edges.append(Edge.from_dict(entry))
            except InputError as error:
                raise InputError(f"edge {number}: {error}") from None
        nodes = document.get("nodes")
        if not isinstance(nodes, list | tuple | None):
            raise InputError(f'"nodes" must be a list of names, got {nodes!r:.60}')
        return cls.from_edges(edges, None if nodes is None else map(_parse_node_name, nodes))

    @cached_property
    def is_lagged(self) -> bool:
        """Whether the edges have lags."""
        return any(edge.lag is not None for edge in self.edges)

    def pairs(self, kind: str = "directed") -> list[tuple[str, str]]:
        """Return the `(source, target)` of each edge of one `kind`."""
        return [(edge.source, edge.target) for edge in self.edges if edge.kind == kind]

    def rename(self, mapping: Mapping[str, str]) -> Graph:
        """Return the graph with each node that `mapping` lists under its new name. Equal names merge."""
        names = {name: mapping.get(name, name) for name in self.nodes}
        if tuple(names.values()) == self.nodes:
            return self
        edges = (replace(edge, source=names[edge.source], target=names[edge.target]) for edge in self.edges)
        return Graph(dict.fromkeys(names.values()), edges, self.has_explicit_nodes)

    def summarize(self) -> Graph:
        """Return the summary graph of a lagged graph: its edges without lags or weights, each once."""
        edges = dict.fromkeys(Edge(edge.source, edge.target, edge.kind).unweighted for edge in self.edges)
        return Graph(self.nodes, edges, self.has_explicit_nodes)

    def replace_circles(self) -> Graph:
        """Return the graph with a tail for each circle mark of a PAG."""
        edges = (
            replace(edge, kind=KIND_WITHOUT_CIRCLES[edge.kind]) if edge.kind in KIND_WITHOUT_CIRCLES else edge
            for edge in self.edges
        )
        return Graph(self.nodes, edges, self.has_explicit_nodes)

    def to_matrix(
        self, *kinds: str, nodes: Sequence[str] | None = None, weighted: bool = False
    ) -> numpy.ndarray:
        """Return the adjacency matrix, with sources in rows. A symmetric edge fills both of its cells.

        Parameters
        ----------
        *kinds
            The kinds of edge to include. The default is `directed`.
        nodes
            The order of the rows and columns. The default is the graph's.
        weighted
            Return the weights, with NaN where an edge has none, instead of booleans.
        """
        import numpy

        indices = {name: index for index, name in enumerate(self.nodes if nodes is None else nodes)}
        matrix = numpy.zeros((len(indices), len(indices)), float if weighted else bool)
        for edge in self.edges:
            if edge.kind in (kinds or ("directed",)):
                row, column = indices[edge.source], indices[edge.target]
                matrix[row, column] = (math.nan if edge.weight is None else edge.weight) if weighted else True
                if edge.symmetric:
                    matrix[column, row] = matrix[row, column]
        return matrix

    def to_dict(self) -> dict[str, Any]:
        """Return `{"nodes", "edges"}`. `nodes` is omitted unless the node list is explicit."""
        edges = {"edges": [edge.to_dict() for edge in self.edges]}
        return {"nodes": list(self.nodes), **edges} if self.has_explicit_nodes else edges

    def to_json(self) -> str:
        """Serialize `to_dict` as JSON."""
        return json.dumps(self.to_dict(), indent=2, ensure_ascii=False)

    def to_frame(self) -> pandas.DataFrame:
        """Return the edge list, with the columns from, to, kind, weight and, in a lagged graph, lag."""
        import pandas

        columns = ["from", "to", "kind", "weight", *["lag"] * self.is_lagged]
        return pandas.DataFrame(self.to_dict()["edges"], columns=columns)

    def to_networkx(self) -> networkx.DiGraph:
        """Return a DiGraph, or a MultiDiGraph if edges share an arc. A symmetric edge becomes two arcs."""
        import networkx

        arcs = []
        for edge in self.edges:
            attributes = edge.to_dict()
            arcs.append((attributes.pop("from"), attributes.pop("to"), attributes))
            if edge.symmetric and edge.source != edge.target:
                arcs.append((edge.target, edge.source, attributes))
        has_parallel_arcs = len({arc[:2] for arc in arcs}) < len(arcs)
        network = networkx.MultiDiGraph() if has_parallel_arcs else networkx.DiGraph()
        network.graph["has_explicit_nodes"] = self.has_explicit_nodes
        network.add_nodes_from(self.nodes)
        network.add_edges_from(arcs)
        return network

    def to_dot(self) -> str:
        """Return the graph in Graphviz's DOT language, with every name escaped."""
        return format_dot(self.nodes, self.to_dict()["edges"])

    def to_lavaan(self) -> str:
        """Return a path model in lavaan's syntax, directing undirected edges as one equivalent DAG does.

        lavaan has no quoting, so a name that R does not accept is written as R's `read.csv` would rename
        it, and a comment records the original. A lagged source is named `NAME_lagN`. Covariances that the
        model does not list are zero: in R, pass `auto.cov.y = FALSE` to `sem()`.
        """
        edges = [
            Edge(f"{edge.source}_lag{edge.lag}" if edge.lag else edge.source, edge.target, edge.kind)
            for edge in self.replace_circles().edges
        ]
        model = Graph(dict.fromkeys([*self.nodes, *(edge.source for edge in edges)]), edges)
        lines = []
        if model.pairs("undirected"):
            try:
                model = find_consistent_dag(model)
                lines.append(
                    "# Some directions are not determined. This is one of several equivalent models."
                )
            except InputError:
                lines.append("# No DAG has this pattern, so the undirected edges are covariances here.")
        terms: dict[str, list[str]] = {name: [] for name in model.nodes}
        for source, target in model.pairs():
            terms[target].append(format_lavaan_name(source))
        lines += [f"{format_lavaan_name(name)} ~ {' + '.join(rhs)}" for name, rhs in terms.items() if rhs]
        for pair in model.pairs("bidirected") + model.pairs("undirected"):
            lines.append(" ~~ ".join(map(format_lavaan_name, pair)))
        return export_lavaan_names("\n".join(lines))

    def _repr_svg_(self) -> str | None:
        # `analysis.plots` depends on this module, so the renderer is resolved only when a notebook asks.
        try:
            return analysis.path_diagram(self)
        except InputError:
            return None

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))

    def __str__(self) -> str:
        connected = {name for edge in self.edges for name in (edge.source, edge.target)}
        lines = [str(edge) for edge in self.edges]
        if isolated := [name for name in self.nodes if name not in connected]:
            lines.append(f"No edges: {', '.join(isolated)}")
        return "\n".join(lines)


def find_cycle(graph: Graph) -> list[str] | None:
    """Return one directed cycle, with its first node repeated last, or None. A lagged edge is on no cycle."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for edge in graph.edges:
        if edge.kind == "directed" and not edge.lag:
            sorter.add(edge.target, edge.source)
    try:
        sorter.prepare()
    except CycleError as error:
        return list(error.args[1])
    return None


def validate_acyclic(graph: Graph) -> None:
    """Raise InputError if `graph` has a directed cycle."""
    if cycle := find_cycle(graph):
        raise InputError(f"the graph must be acyclic, but has the cycle {' -> '.join(cycle)}")


def find_consistent_dag(cpdag: Graph) -> Graph:
    """Direct the undirected edges without creating a cycle or a v-structure (Dor and Tarsi 1992).

    Parameters
    ----------
    cpdag
        A partially directed graph. Where there is a choice, later nodes become effects. Edges of other
        kinds are returned unchanged.

    Raises
    ------
    InputError
        If no such DAG exists.
    """
    validate_acyclic(cpdag)
    adjacent: dict[str, set[Any]] = {name: set() for name in cpdag.nodes}
    undirected: dict[str, set[str]] = {name: set() for name in cpdag.nodes}
    children: dict[str, set[str]] = {name: set() for name in cpdag.nodes}
    for edge in cpdag.edges:
        if edge.lag:
            adjacent[edge.target].add((edge.source, edge.lag))
        elif edge.kind in ("directed", "undirected"):
            adjacent[edge.source].add(edge.target)
            adjacent[edge.target].add(edge.source)
            (children if edge.kind == "directed" else undirected)[edge.source].add(edge.target)
            if edge.kind == "undirected":
                undirected[edge.target].add(edge.source)

    def is_potential_sink(name: str) -> bool:
        return not children[name] and all(
            adjacent[name] - {other} <= adjacent[other] for other in undirected[name]
        )

    remaining = dict.fromkeys(cpdag.nodes)
    ranks: dict[str, int] = {}
    while remaining:
        sink = next(filter(is_potential_sink, reversed(remaining)), None)
        if sink is None:
            names = ", ".join(name for name in remaining if undirected[name])
            raise InputError(
                f"no DAG has this pattern: the edges among {names} need a cycle or a v-structure"
            )
        del remaining[sink]
        ranks[sink] = len(remaining)
        for other in adjacent[sink] & remaining.keys():
            for neighbors in (adjacent, undirected, children):
                neighbors[other].discard(sink)

    def direct_edge(edge: Edge) -> Edge:
        if edge.kind != "undirected" or edge.lag:
            return edge
        source, target = sorted((edge.source, edge.target), key=ranks.__getitem__)
        return replace(edge, source=source, target=target, kind="directed")

    return Graph(cpdag.nodes, map(direct_edge, cpdag.edges))


def _parse_node_name(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Integral) or value == "":
        raise InputError(f"a node name must be non-empty text or an integer, got {value!r:.60}")
    return str(value)
