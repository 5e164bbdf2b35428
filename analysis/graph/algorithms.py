"""Equivalence classes and latent projections: CPDAG, MAG and PAG."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from analysis.errors import InputError
from analysis.graph.bitsets import iterate_bits, to_bitsets
from analysis.graph.core import Edge, Graph, validate_acyclic
from analysis.graph.orientation import orient_pag

if TYPE_CHECKING:
    import numpy

# The latent projection multiplies dense matrices, so its time is cubic.
MAX_MAG_NODE_COUNT = 2000


def compute_reachability(matrix: numpy.ndarray, through: list[int] | None = None) -> numpy.ndarray:
    """Return the transitive closure of a boolean adjacency matrix.

    Parameters
    ----------
    matrix
        Row `i` marks the children of node `i`. Cycles are allowed.
    through
        The indices of the nodes that a path may pass through. The default is all.
    """
    inner = slice(None) if through is None else through
    reachable, previous_count = matrix.copy(), 0
    # Each product doubles the length of the paths found. It is in floats because BLAS has no booleans.
    while (count := reachable.sum()) > previous_count:
        numbers, previous_count = reachable.astype("f"), count
        reachable |= numbers[:, inner] @ numbers[inner] > 0
    return reachable


def compute_cpdag(
    dag: Graph,
    required: Iterable[tuple[str, str]] = (),
    forbidden: Iterable[tuple[str, str]] = (),
    targets: Iterable[str | Collection[str]] = (),
) -> Graph:
    """Keep an edge directed only if all equivalent DAGs direct it so (Meek 1995; Hauser and Bühlmann 2012).

    An edge that loses its direction also loses its weight. Lagged edges, which time orients, and edges of
    other kinds are returned unchanged.

    Parameters
    ----------
    dag
        A graph without directed cycles.
    required, forbidden
        Background knowledge as `(source, target)` pairs, assumed to be true of `dag`.
    targets
        For each intervention, the name or names of the variables that it forces.
    """
    validate_acyclic(dag)
    indices = {(name, 0): index for index, name in enumerate(dag.nodes)}
    known = {(source, target) for source, target in required} | {(b, a) for a, b in forbidden}
    target_sets = [{names} if isinstance(names, str) else set(names) for names in targets]
    arcs = {
        edge: (indices.setdefault((edge.source, edge.lag or 0), len(indices)), indices[edge.target, 0])
        for edge in dag.edges
        if edge.kind == "directed"
    }
    adjacent, parents, fixed_parents, fixed_children = ([0] * len(indices) for _ in range(4))
    outgoing: list[list[Edge]] = [[] for _ in indices]
    for edge, (source, target) in arcs.items():
        outgoing[source].append(edge)
        adjacent[source] |= 1 << target
        adjacent[target] |= 1 << source
        parents[target] |= 1 << source

    def is_compelled(source: int, target: int) -> bool:
        """Apply Meek's four rules. They are sound, so only the direction in `dag` needs a test."""
        if fixed_parents[source] & ~adjacent[target] or fixed_children[source] & fixed_parents[target]:
            return True
        undirected = adjacent[source] & ~fixed_parents[source] & ~fixed_children[source]
        candidates = fixed_parents[target] & undirected
        return any(candidates & ~adjacent[node] & ~(1 << node) for node in iterate_bits(candidates)) or any(
            fixed_parents[node] & undirected & ~adjacent[target]
            for node in iterate_bits(fixed_parents[target] & adjacent[source])
        )

    def is_fixed_initially(edge: Edge) -> bool:
        source, target = arcs[edge]
        return bool(
            edge.lag
            or parents[target] & ~adjacent[source] & ~(1 << source)
            or (edge.source, edge.target) in known
            or any((edge.source in names) != (edge.target in names) for names in target_sets)
        )

    reversible = dict(arcs)
    newly_fixed = list(filter(is_fixed_initially, arcs))
    while newly_fixed:
        affected = 0
        for source, target in map(reversible.pop, newly_fixed):
            fixed_parents[target] |= 1 << source
            fixed_children[source] |= 1 << target
            # Each rule that this arrow can complete directs an edge out of its head, or a neighbor of that.
            affected |= adjacent[target] | 1 << target
        candidates = (edge for node in iterate_bits(affected) for edge in outgoing[node])
        newly_fixed = [edge for edge in candidates if edge in reversible and is_compelled(*arcs[edge])]
    edges = (
        Edge(edge.source, edge.target, "undirected", lag=edge.lag).unweighted if edge in reversible else edge
        for edge in dag.edges
    )
    return Graph(dag.nodes, edges)


def project_latents(
    directed: numpy.ndarray, bidirected: numpy.ndarray, latent: list[int]
) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Return the directed and bidirected matrices of a latent projection (Verma 1993).

    A directed path through latent nodes becomes a directed edge, and a latent common cause a bidirected one.

    Parameters
    ----------
    directed, bidirected
        Boolean adjacency matrices. Cycles are allowed.
    latent
        The indices of the latent nodes. Their rows and columns in the result are meaningless.
    """
    import numpy

    paths = compute_reachability(directed, latent)
    sources = numpy.eye(len(paths))
    sources[latent] += paths[latent]
    shares_noise = bidirected | bidirected.T
    shares_noise[latent, latent] = True
    is_distinct = ~numpy.eye(len(paths), dtype=bool)
    return paths & is_distinct, (sources.T @ shares_noise @ sources > 0) & is_distinct


def find_inseparable_pairs(directed: numpy.ndarray, bidirected: numpy.ndarray) -> numpy.ndarray:
    """Return the skeleton of the MAG: the pairs that an edge or an inducing path joins.

    Parameters
    ----------
    directed, bidirected
        Boolean adjacency matrices, the second symmetric.
    """
    inseparable = directed | directed.T | bidirected
    if not bidirected.any():
        return inseparable
    reachable, districts = compute_reachability(directed), compute_reachability(bidirected)
    parents, siblings, ancestors = map(to_bitsets, (directed, bidirected, reachable))

    def has_inducing_path(start: int, end: int) -> bool:
        """Search for a path from an arrowhead at `start` whose inner nodes are ancestral colliders."""
        unvisited, frontier = ancestors[start] | ancestors[end], 1 << start
        while frontier:
            successors = 0
            for node in iterate_bits(frontier):
                if (parents[node] | siblings[node]) >> end & 1:
                    return True
                successors |= siblings[node]
            frontier = successors & unvisited
            unvisited &= ~frontier
        return False

    # In an acyclic graph an inducing path has an arrowhead at one end at least, so it starts in a district.
    candidates = (districts | (districts.astype("f") @ directed.T > 0)) & ~inseparable
    for start, end in zip(*(indices.tolist() for indices in candidates.nonzero()), strict=True):
        if start != end and has_inducing_path(start, end):
            inseparable[start, end] = inseparable[end, start] = True
    return inseparable


def compute_mag(graph: Graph, observed: Iterable[str] | None = None) -> Graph:
    """Return the maximal ancestral graph (Richardson and Spirtes 2002) of an acyclic graph.

    Parameters
    ----------
    graph
        Directed edges, and bidirected edges for hidden common causes.
    observed
        The nodes to keep. The default is all.
    """
    if len(graph.nodes) > MAX_MAG_NODE_COUNT:
        raise InputError(f"a MAG or PAG takes at most {MAX_MAG_NODE_COUNT:,} nodes, got {len(graph.nodes):,}")
    validate_acyclic(graph)
    for edge in graph.edges:
        if edge.kind not in ("directed", "bidirected") or edge.lag is not None:
            raise InputError(f"graph must have only directed and bidirected edges without lags, got {edge}")
    names = set(graph.nodes if observed is None else observed)
    if unknown := sorted(names.difference(graph.nodes)):
        raise InputError(f"observed must list nodes of the graph, got {', '.join(unknown)}")
    kept = [index for index, name in enumerate(graph.nodes) if name in names]
    latent = [index for index, name in enumerate(graph.nodes) if name not in names]
    projection = project_latents(graph.to_matrix(), graph.to_matrix("bidirected"), latent)
    directed, bidirected = (matrix[kept][:, kept] for matrix in projection)
    nodes, is_ancestor = [graph.nodes[index] for index in kept], compute_reachability(directed)
    edges = [
        Edge(nodes[source], nodes[target], "directed" if is_ancestor[source, target] else "bidirected")
        for source, target in zip(*find_inseparable_pairs(directed, bidirected).nonzero(), strict=True)
        if is_ancestor[source, target] or (source < target and not is_ancestor[target, source])
    ]
    return Graph(nodes, edges)


def compute_pag(graph: Graph, observed: Iterable[str] | None = None) -> Graph:
    """Return the partial ancestral graph: the marks that all MAGs equivalent to that of `graph` share.

    Parameters
    ----------
    graph
        A MAG, or any graph that `compute_mag` accepts.
    observed
        The nodes to keep. The default is all.
    """
    mag = compute_mag(graph, observed)
    indices = {name: index for index, name in enumerate(mag.nodes)}
    ancestors = to_bitsets(compute_reachability(mag.to_matrix()))

    def is_ancestor(node: str, first: str, second: str) -> bool:
        return bool((ancestors[indices[first]] | ancestors[indices[second]]) >> indices[node] & 1)

    return orient_pag(mag.nodes, ((edge.source, edge.target) for edge in mag.edges), is_ancestor)
