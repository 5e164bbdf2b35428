"""Node positions and edge splines from Graphviz.

Graphviz receives only indices and sizes. It therefore never interprets a user's text as an escape sequence or
an HTML label, and the layout does not depend on the fonts that are installed.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from math import copysign
from operator import add
from typing import Any, NamedTuple

from analysis.errors import InputError
from analysis.graph import Edge, Graph, find_consistent_dag
from analysis.plots.labels import BoxIndex, Size
from analysis.plots.svg import POINTS_PER_INCH, Box

MARK_LENGTH = 9
NODE_GAP = 18
# The space to the right of an isolated node, where Graphviz draws its self-loop.
SELF_LOOP_GAP = 50
PORT_SPACING = 10
# Parallel copies of a routed edge span this width, which fits within its clearance from the nodes.
PARALLEL_SPREAD = 12
# Above this edge count, the optimization passes of `dot` are capped so that its time stays within seconds.
MAX_OPTIMIZED_EDGES = 200
# Routing around fixed nodes costs edges × nodes². Above this (about 2 s) such edges are straight lines.
MAX_ROUTING_COST = 5_000_000


class Spline(NamedTuple):
    """An edge's path: cubic Bézier control points, between two tips that leave room for the end marks."""

    tail: complex
    points: Sequence[complex]
    head: complex

    def reverse(self) -> Spline:
        """Return the same path from head to tail."""
        return Spline(self.head, self.points[::-1], self.tail)

    def shift_sideways(self, distance: float, tail_box: Box, head_box: Box) -> Spline:
        """Return a parallel path. Each end slides along the side of its node, so that it stays outside."""
        offset = 1j * distance * (self.head - self.tail) / (abs(self.head - self.tail) or 1)

        def compute_end_offset(tip: complex, box: Box) -> complex:
            if abs(tip.real - box.x) - box.width / 2 > abs(tip.imag - box.y) - box.height / 2:
                return 1j * copysign(distance, offset.imag)
            return copysign(distance, offset.real)

        first, last = compute_end_offset(self.tail, tail_box), compute_end_offset(self.head, head_box)
        offsets = [first, first, *[offset] * (len(self.points) - 4), last, last]
        return Spline(self.tail + first, list(map(add, self.points, offsets, strict=True)), self.head + last)

    def sample_points(self, spacing: float = 5) -> list[complex]:
        """Return points of the curve that are about `spacing` apart."""
        samples = [self.points[0]]
        for start in range(0, len(self.points) - 1, 3):
            a, b, c, d = self.points[start : start + 4]
            step_count = 1 + int((abs(b - a) + abs(c - b) + abs(d - c)) / spacing)
            for t in (step / step_count for step in range(1, step_count + 1)):
                samples.append((1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d)
        return samples


def compute_layout(
    template: Graph, edges: Sequence[Edge], sizes: Mapping[str, Size], ellipses: Collection[str], gap: Size
) -> tuple[dict[str, Box], list[Spline]]:
    """Position the nodes of `template` from left to right, and route `edges` between them.

    Parameters
    ----------
    template
        The graph that alone determines the node positions.
    edges
        The edges to route. Those that `template` lacks are routed around the nodes.
    sizes
        Each node's minimum width and height.
    ellipses
        The nodes that are ellipses.
    gap
        The horizontal space between ranks, and the vertical space between nodes.
    """
    arcs, covariances = _split_edges(template)
    out_degrees, in_degrees = (Counter(arc[end] for arc in arcs if arc[0] != arc[1]) for end in (0, 1))
    ids = {name: f"n{index}" for index, name in enumerate(template.nodes)}
    sizes = {
        name: (width, max(height, PORT_SPACING * min(max(in_degrees[name], out_degrees[name]), 10)))
        for name, (width, height) in sizes.items()
    }

    indicator_groups = _group_indicators(arcs, covariances, ellipses)
    for group in indicator_groups:
        widths, heights = zip(*(sizes[name] for name in group), strict=True)
        sizes |= dict.fromkeys(group, (max(widths), max(heights)))

    def declare_node(name: str, position: str = "") -> str:
        width, height = (length / POINTS_PER_INCH for length in sizes[name])
        shape = "ellipse" if name in ellipses else "box"
        return f"{ids[name]} [shape={shape} width={width:.4f} height={height:.4f} {position}]"

    # Correlated roots share the first rank. Any other covariance draws its ends together, even into one rank.
    root_pairs = [pair for pair in covariances if not any(in_degrees[name] for name in pair)]
    depths = _compute_depths(template.nodes, arcs)
    links = [(*arc, "") for arc in arcs] + [
        (
            *sorted(pair, key=lambda name: (depths.get(name, 0), name)),
            "minlen=0" if depths else "constraint=false",
        )
        for pair in covariances
        if pair not in root_pairs
    ]
    connected = {name for pair in [*arcs, *covariances] for name in pair}
    ranked_names = [name for name in ids if name in connected]
    # In a large graph edges climb far between two ranks, and would run together in a narrow gap.
    rank_gap = gap[0] + min(max(len(links) - 25, 0) / 2, 80)
    centres, splines = _run_graphviz(
        "dot",
        f"rankdir=LR ranksep={rank_gap / POINTS_PER_INCH:.3f} nodesep={gap[1] / POINTS_PER_INCH:.3f}",
        "" if len(links) <= MAX_OPTIMIZED_EDGES else "nslimit=0.2 nslimit1=1 mclimit=0.2",
        # `dot` stacks unconnected parts from the bottom up.
        *map(declare_node, reversed(ranked_names)),
        *(f"{ids[a]} -> {ids[b]} [id={index} {option}]" for index, (a, b, option) in enumerate(links)),
        f"{{rank=min {' '.join(ids[name] for pair in root_pairs for name in pair)}}}",
    )
    # A factor's indicators are interchangeable, so they take their positions in the order of its edges.
    for group in indicator_groups:
        renamed = dict(zip(sorted(group, key=lambda name: centres[ids[name]].imag), group, strict=True))
        centres |= {ids[new]: centres[ids[old]] for old, new in renamed.items()}
        links = [(a, renamed.get(b, b), option) for a, b, option in links]
    ranked_boxes = {
        name: Box.from_centre(centre.real, centre.imag, *sizes[name])
        for name in ranked_names
        for centre in [centres[ids[name]]]
    }
    isolated_sizes = {name: sizes[name] for name in ids if name not in connected}
    boxes = ranked_boxes | _arrange_isolated_nodes(isolated_sizes, ranked_boxes.values())

    # Each pair of nodes is sorted by name, and its splines run in that direction.
    pair_splines: dict[tuple[str, str], list[Spline]] = defaultdict(list)
    interiors = BoxIndex(box.expand(-0.4) for name, box in boxes.items() if name not in ellipses)
    for index, spline in sorted(splines.items()):
        a, b, _ = links[index]
        # `dot` occasionally leads a spline through a node. Such an edge is routed again below.
        if not any(map(interiors.contains, spline.sample_points())):
            pair_splines[min(a, b), max(a, b)].append(spline if a <= b else spline.reverse())
    pairs = [(min(edge.source, edge.target), max(edge.source, edge.target)) for edge in edges]
    edge_counts, unrouted = Counter(pairs), []
    for (a, b), edge_count in edge_counts.items():
        if a != b and {a, b} <= connected and _share_rank(boxes[a], boxes[b]):
            side = 1 if out_degrees[a] + out_degrees[b] < in_degrees[a] + in_degrees[b] else -1
            pair_splines[a, b] = [
                _route_within_rank((a, b), ranked_boxes, ellipses, rank_gap, side, index)
                for index in range(edge_count)
            ]
        elif len(pair_splines[a, b]) < edge_count:
            pair_splines[a, b] = []
            unrouted += [(a, b)] * (edge_count if a == b else 1)
    if unrouted:
        # `nop` keeps the given node positions and only routes edges.
        _, splines = _run_graphviz(
            "nop",
            f"splines={'true' if len(unrouted) * len(boxes) ** 2 <= MAX_ROUTING_COST else 'line'}",
            'notranslate=true esep="+8" sep="+8.5" nodesep=0.3',
            *(declare_node(name, f'pos="{box.x:.2f},{-box.y:.2f}"') for name, box in boxes.items()),
            *(f"{ids[a]} -> {ids[b]} [id={index}]" for index, (a, b) in enumerate(unrouted)),
        )
        for index, pair in enumerate(unrouted):
            pair_splines[pair].append(splines[index])
    for pair, edge_count in edge_counts.items():
        if len(pair_splines[pair]) < edge_count:
            offsets = (PARALLEL_SPREAD * (index / (edge_count - 1) - 0.5) for index in range(edge_count))
            route, ends = pair_splines[pair][0], [boxes[name] for name in pair]
            pair_splines[pair] = [route.shift_sideways(offset, *ends) for offset in offsets]
    routes = (pair_splines[pair].pop(0) for pair in pairs)
    return boxes, [
        spline if edge.source <= edge.target else spline.reverse()
        for edge, spline in zip(edges, routes, strict=True)
    ]


def count_ranks(graph: Graph) -> int:
    """Return the number of nodes on the longest directed path, or of all nodes if there is a cycle."""
    depths = _compute_depths(graph.nodes, _split_edges(graph)[0])
    return max(depths.values(), default=len(graph.nodes))


def _compute_depths(names: Iterable[str], arcs: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Return the number of nodes on the longest path into each node, or {} if there is a cycle."""
    parents: dict[str, set[str]] = {name: set() for name in names}
    for source, target in arcs:
        parents[target] |= {source} - {target}
    depths: dict[str, int] = {}
    with suppress(CycleError):
        for name in TopologicalSorter(parents).static_order():
            depths[name] = 1 + max((depths[parent] for parent in parents[name]), default=0)
    return depths


def _split_edges(graph: Graph) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return the arcs that determine the ranks, and the covariances, which do not."""
    edges = [edge for edge in graph.edges if edge.kind != "bidirected"]
    if any(edge.kind == "undirected" for edge in edges):
        with suppress(InputError):
            oriented = set(find_consistent_dag(Graph(graph.nodes, edges)).pairs())
            edges = [
                replace(edge, source=edge.target, target=edge.source)
                if edge.symmetric and (edge.target, edge.source) in oriented
                else edge
                for edge in edges
            ]
    arcs = [(edge.source, edge.target) for edge in edges]
    covariances = [(edge.source, edge.target) for edge in graph.edges if edge.kind == "bidirected"]
    return arcs, covariances


def _group_indicators(
    arcs: Sequence[tuple[str, str]], covariances: Sequence[tuple[str, str]], factors: Collection[str]
) -> list[list[str]]:
    """Return, for each factor, the observed nodes whose only edge comes from it."""
    degrees = Counter(name for pair in (*arcs, *covariances) for name in pair)
    groups = defaultdict(list)
    for source, target in arcs:
        if source in factors and target not in factors and degrees[target] == 1:
            groups[source].append(target)
    return list(groups.values())


def _run_graphviz(program: str, *statements: str) -> tuple[dict[str, complex], dict[int, Spline]]:
    """Return the node centres by name and the splines by edge `id`, with y pointing down."""
    import pygraphviz

    def parse_point(text: str) -> complex:
        x, y = text.split(",")[-2:]
        return complex(float(x), -float(y))

    defaults = f'node [fixedsize=true label=""] edge [dir=both arrowsize={MARK_LENGTH / 11:.2f}]'
    graph: Any = pygraphviz.AGraph(string="\n".join(["digraph {", defaults, *statements, "}"]))
    graph.layout(program)
    splines = {}
    for edge in graph.edges_iter():
        if position := edge.attr["pos"]:
            tail, head, *points = map(parse_point, position.split(";")[0].split())
            splines[int(edge.attr["id"])] = Spline(tail, points, head)
    centres = {str(node): parse_point(node.attr["pos"]) for node in graph.nodes_iter()}
    graph.close()
    return centres, splines


def _arrange_isolated_nodes(sizes: Mapping[str, Size], others: Collection[Box]) -> dict[str, Box]:
    """Fill rows beneath the `others`. Graphviz would stack these nodes in its first rank."""
    extent = Box.from_boxes(others or [Box(0, 0, 0, 0)])
    right = extent.left + max(extent.width, 420, 90 * len(sizes) ** 0.5)
    left, top = extent.left, extent.bottom + 2 * NODE_GAP
    boxes, bottom = {}, top
    for name, (width, height) in sizes.items():
        if left > extent.left and left + width > right:
            left, top = extent.left, bottom + NODE_GAP
        boxes[name] = Box(left, top, left + width, top + height)
        left, bottom = left + width + SELF_LOOP_GAP, max(bottom, top + height)
    return boxes


def _share_rank(a: Box, b: Box) -> bool:
    return abs(a.x - b.x) < 1


def _route_within_rank(
    pair: tuple[str, str],
    boxes: Mapping[str, Box],
    ellipses: Collection[str],
    rank_gap: float,
    side: int,
    parallel_index: int,
) -> Spline:
    """Return an arc to the left (`side` -1) or right (1) of the rank, as path diagrams draw a covariance."""
    source, target = (boxes[name] for name in pair)
    is_outermost = all(side * (box.x - source.x) < 1 for box in boxes.values())
    distance = abs(source.y - target.y)
    bulge = 24 + 0.25 * distance + 24 * parallel_index
    rank_width = max(box.width for box in boxes.values() if _share_rank(box, source))
    apex_x = source.x + side * (rank_width / 2 + (bulge if is_outermost else min(bulge, rank_gap / 2)))
    apex = complex(apex_x, (source.y + target.y) / 2)

    def route_half(name: str) -> tuple[complex, list[complex]]:
        box = boxes[name]
        # Short arcs attach nearer to the corner, so that the arcs of one node nest without crossing.
        offset = (1 if apex.imag > box.y else -1) * 0.7 * 60 / (60 + distance)
        reach = (1 - offset**2) ** 0.5 if name in ellipses else 1
        tip = complex(box.x + side * reach * box.width / 2, box.y + offset * box.height / 2)
        start = tip + side * MARK_LENGTH
        return tip, [start, complex(apex_x, start.imag), complex(apex_x, (start.imag + apex.imag) / 2)]

    (tail, first_half), (head, second_half) = map(route_half, pair)
    return Spline(tail, [*first_half, apex, *second_half[::-1]], head)
