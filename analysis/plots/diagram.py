"""Path diagrams as SVG."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from analysis.errors import InputError
from analysis.graph import Edge, Graph, to_graph
from analysis.plots import svg
from analysis.plots.labels import Size, position_labels
from analysis.plots.layout import NODE_GAP, Spline, compute_layout, count_ranks
from analysis.plots.svg import Box
from analysis.validation import validate_choice

MAX_NODES, MAX_EDGES = 200, 1000
NAME_FONT_SIZE, NOTE_FONT_SIZE, LABEL_FONT_SIZE = 13, 11, 11
MAX_LABEL_LINES = 12
# Every rank gap has room for a weight, so that the layout is the same with and without weights.
WEIGHT_LABEL_SIZE = 34, 14
RANK_GAP = 46
# A deeper graph wraps its names sooner, so that it fits the width of a page.
MAX_WIDE_NAME_RANKS = 5


class Stroke(NamedTuple):
    """The colour, width and dash pattern of a line."""

    colour: str
    width: float
    dashes: str | None = None


# The styles also differ in dash pattern or width, so that they can be told apart without colour.
STYLES = {
    "correct": Stroke(svg.BLUE, 1.5),
    "missed": Stroke("#7c8694", 1.3, "5 4"),
    "added": Stroke(svg.VERMILION, 2.2, "2 2.5"),
    "reversed": Stroke(svg.PURPLE, 2.8),
    "unoriented": Stroke(svg.OCHRE, 1.8, "9 3 2 3"),
    "mismarked": Stroke(svg.GREEN, 2.0, "12 3"),
    "weak": Stroke("#9aa3af", 0.9, "1.5 2.5"),
}
END_MARKS = {
    "directed": (None, "arrow"),
    "undirected": (None, None),
    "bidirected": ("arrow", "arrow"),
    "partly_directed": ("circle", "arrow"),
    "unoriented": ("circle", "circle"),
}


class Diagram(str):
    """The text of an SVG document, which a notebook displays as an image."""

    def _repr_svg_(self) -> str:
        return str(self)


def path_diagram(
    graph: Any,
    *,
    node_notes: Mapping[str, str] | None = None,
    edge_styles: Mapping[Any, str] | None = None,
    edge_labels: Mapping[Any, str] | None = None,
    layout_of: Any = None,
    latent_nodes: Collection[str] = (),
) -> str:
    """Draw a graph from left to right, as SVG. An edge's weight sets its label, width and colour.

    Parameters
    ----------
    graph
        A graph, a result, an answer key, or anything else that `analysis.graph.to_graph` accepts. An edge
        with a lag is labelled with it. A result supplies the defaults of the other parameters.
    node_notes
        Text to draw under a node's name, such as its R².
    edge_styles
        An edge's style: correct, missed, added, reversed, unoriented, mismarked or weak. A legend lists those
        in use. A missed or weak edge need not be in `graph`. The keys are (source, target), or the
        `Edge.key` where a pair has several edges.
    edge_labels
        Text that replaces an edge's weight, with the same keys. A newline starts a line, and "" hides the
        label.
    layout_of
        The graph that determines the node positions. Diagrams with the same `layout_of`, nodes and notes
        have identical node positions.
    latent_nodes
        The nodes to draw as ellipses.

    Returns
    -------
    str
        An SVG document, which can also be inlined in HTML. A notebook displays it as an image.
    """
    defaults = graph.get_diagram_options() if hasattr(graph, "get_diagram_options") else {}
    layout_of = defaults.get("layout_of") if layout_of is None else layout_of
    latent_nodes = latent_nodes or defaults.get("latent_nodes", ())
    notes, styles, label_texts = (
        defaults.get(name) or {} if given is None else given
        for name, given in (
            ("node_notes", node_notes),
            ("edge_styles", edge_styles),
            ("edge_labels", edge_labels),
        )
    )
    graph = to_graph(graph)
    reference = None if layout_of is None else to_graph(layout_of)
    styles = {key: validate_choice("edge style", style, STYLES) for key, style in styles.items()}
    names = dict.fromkeys((*(reference.nodes if reference else ()), *graph.nodes))
    edges = Graph(names, [*graph.edges, *_get_absent_edges(graph, styles, reference)]).edges
    # Weak edges are routed afterwards, so that they do not spread the strong ones apart.
    strong_edges = [edge for edge in edges if _get_entry(styles, edge) != "weak"]
    template = Graph(names, reference.edges if reference else strong_edges)
    if len(names) > MAX_NODES or (edge_count := max(len(edges), len(template.edges))) > MAX_EDGES:
        size = f"{len(names):,} nodes" if len(names) > MAX_NODES else f"{edge_count:,} edges"
        raise InputError(
            f"a diagram holds at most {MAX_NODES} nodes and {MAX_EDGES:,} edges, got {size}. "
            "Save a larger graph as .dot"
        )

    name_width = 130 if count_ranks(template) <= MAX_WIDE_NAME_RANKS else 72
    nodes = {name: _Node(name, notes.get(name, ""), name_width, name in latent_nodes) for name in names}
    labels = {index: lines for index, edge in enumerate(edges) if (lines := _format_label(edge, label_texts))}
    label_sizes = {index: _measure_label(lines) for index, lines in labels.items()}
    label_width, label_height = map(
        max, zip(WEIGHT_LABEL_SIZE, *(() if reference else label_sizes.values()), strict=True)
    )
    extra_height = label_height - WEIGHT_LABEL_SIZE[1]
    boxes, splines = compute_layout(
        template,
        edges,
        {name: node.size for name, node in nodes.items()},
        latent_nodes,
        (RANK_GAP + label_width + 2 * extra_height, NODE_GAP + 1.5 * extra_height),
    )
    curves = [spline.sample_points() for spline in splines]
    label_positions = position_labels(label_sizes, curves, boxes.values())

    max_weight = max([1.0, *(abs(edge.weight or 0) for edge in edges)])
    used_styles = [_get_entry(styles, edge) for edge in edges]
    parts, label_parts = [], []
    # Weak edges are drawn first, so that they cover no other edge's arrowhead.
    for index in sorted(range(len(edges)), key=lambda index: used_styles[index] != "weak"):
        edge, style = edges[index], used_styles[index]
        stroke = STYLES[style] if style else _get_weighted_stroke(edge, max_weight)
        tooltip = f"{edge}: {style}" if style else str(edge)
        parts.append(svg.add_tooltip(_draw_edge(splines[index], edge.kind, stroke), tooltip))
        if index in labels:
            box, anchor = label_positions[index]
            parts.append(_draw_leader_line(box, anchor, stroke.colour))
            colour = svg.MUTED if style == "weak" else stroke.colour
            label_parts.append(svg.draw_rectangle(box, rx=4, fill="#fff"))
            label_parts.append(svg.draw_text(labels[index], box.x, box.y, LABEL_FONT_SIZE, fill=colour))
    parts += [*(nodes[name].draw(box) for name, box in boxes.items()), *label_parts]

    bounds = [*boxes.values(), *(box for box, _ in label_positions.values()), *map(_get_bounds, curves)]
    extent = Box.from_boxes(bounds or [Box(0, 0, 0, 0)])
    if entries := [
        (svg.draw_line(0, 0, 26, 0, *STYLES[name]), name) for name in STYLES if name in used_styles
    ]:
        legend, box = svg.draw_legend(entries, extent.left, extent.bottom + 14, max(extent.width, 300))
        parts.append(legend)
        extent = Box.from_boxes([extent, box])
    description = f"Diagram of {len(names)} variables and {len(edges)} edges"
    return Diagram(svg.build_document(parts, extent, description))


class _Node:
    """A node's wrapped name and note, and the size that they need."""

    def __init__(self, name: str, note: str, wrap_width: float, is_latent: bool) -> None:
        self.name, self.is_latent = name, is_latent
        name_wrap_width = max(wrap_width, min(svg.measure_text(name, NAME_FONT_SIZE) / 3, 150))
        self.name_lines = svg.wrap_text(name, NAME_FONT_SIZE, name_wrap_width)
        self.note_lines = svg.wrap_text(note, NOTE_FONT_SIZE, max(wrap_width, 110), 3) if note else []
        name_width, self.name_height = svg.measure_lines(self.name_lines, NAME_FONT_SIZE)
        note_width, self.note_height = svg.measure_lines(self.note_lines, NOTE_FONT_SIZE)
        # An ellipse circumscribes a rectangle if its axes are √2 times the sides.
        scale = 2**0.5 if is_latent else 1
        width, height = max(name_width, note_width, 24), self.name_height + self.note_height
        self.size = scale * width + 18, scale * height + 16

    def draw(self, box: Box) -> str:
        paint = {"fill": "#f4f6f9", "stroke": "#8793a2"}
        outline = (
            svg.build_element("ellipse", "", cx=box.x, cy=box.y, rx=box.width / 2, ry=box.height / 2, **paint)
            if self.is_latent
            else svg.draw_rectangle(box, rx=6, **paint)
        )
        name = svg.draw_text(self.name_lines, box.x, box.y - self.note_height / 2, NAME_FONT_SIZE)
        note_y = box.y + self.name_height / 2
        note = svg.draw_text(self.note_lines, box.x, note_y, NOTE_FONT_SIZE, fill=svg.MUTED)
        return svg.add_tooltip(outline + name + note, self.name)


def _get_lookup_keys(edge: Edge) -> list[tuple[Any, ...]]:
    """Return the keys of `edge_styles` and `edge_labels` that match `edge`, the most specific first."""
    pairs = [(edge.source, edge.target), (edge.target, edge.source)][: 1 + edge.symmetric]
    return [(*pair, *edge.key[2:length]) for length in (4, 3, 2) for pair in pairs]


def _get_entry(entries: Mapping[Any, str], edge: Edge) -> str | None:
    return next((entries[key] for key in _get_lookup_keys(edge) if key in entries), None)


def _get_absent_edges(graph: Graph, styles: Mapping[Any, str], reference: Graph | None) -> list[Edge]:
    """Return the missed and weak edges that `graph` lacks, with the kind that they have in `reference`."""
    present = {key for edge in graph.edges for key in _get_lookup_keys(edge)}
    expected = sorted(reference.edges if reference else (), key=lambda edge: not edge.symmetric)
    expected_keys = {key: edge.key for edge in expected for key in _get_lookup_keys(edge)}
    absent = [key for key, style in styles.items() if style in ("missed", "weak") and key not in present]
    keys = dict.fromkeys(expected_keys.get(key, key) for key in absent)
    return [Edge(**dict(zip(("source", "target", "kind", "lag"), key, strict=False))) for key in keys]


def format_weight(weight: float) -> str:
    """Format a coefficient as a diagram labels it, with two or three significant digits."""
    size = abs(weight)
    if 0 < size < 0.005 or size >= 1e6:
        text = f"{weight:.2g}"
    else:
        text = f"{weight:,.{2 if size < 10 else 1 if size < 100 else 0}f}"
    return text.replace("-", "−")


def _format_label(edge: Edge, label_texts: Mapping[Any, str]) -> list[str]:
    text = _get_entry(label_texts, edge)
    if text is None:
        weight = "" if edge.weight is None else format_weight(edge.weight)
        text = f"{weight}, lag {edge.lag}".lstrip(", ") if edge.lag else weight
    lines = [
        part for line in text.splitlines() if line for part in svg.wrap_text(line, LABEL_FONT_SIZE, 90, 3)
    ]
    return lines if len(lines) <= MAX_LABEL_LINES else [*lines[: MAX_LABEL_LINES - 1], "…"]


def _measure_label(lines: Sequence[str]) -> Size:
    width, height = svg.measure_lines(lines, LABEL_FONT_SIZE)
    return width + 5, height


def _get_weighted_stroke(edge: Edge, max_weight: float) -> Stroke:
    if edge.weight is None:
        return Stroke(svg.MUTED, 1.4)
    return Stroke(svg.VERMILION if edge.weight < 0 else svg.BLUE, 0.9 + 3.1 * abs(edge.weight) / max_weight)


def _draw_edge(spline: Spline, kind: str, stroke: Stroke) -> str:
    """Draw the curve and its end marks. An end without a mark is extended to its node."""
    tail_mark, head_mark = END_MARKS[kind]
    first, *controls = map(_format_point, spline.points)
    start = f"M{first}" if tail_mark else f"M{_format_point(spline.tail)}L{first}"
    end = "" if head_mark else f"L{_format_point(spline.head)}"
    curve = svg.build_element(
        "path",
        d=f"{start}C{' '.join(controls)}{end}",
        fill="none",
        stroke=stroke.colour,
        stroke_width=stroke.width,
        stroke_dasharray=stroke.dashes,
    )
    ends = (tail_mark, spline.tail, spline.points[0]), (head_mark, spline.head, spline.points[-1])
    return curve + "".join(_draw_end_mark(mark, tip, base, stroke) for mark, tip, base in ends if mark)


def _draw_end_mark(mark: str, tip: complex, base: complex, stroke: Stroke) -> str:
    if mark == "circle":
        x, y = (tip + base).real / 2, (tip + base).imag / 2
        return svg.build_element(
            "circle", cx=x, cy=y, r=3.8, fill="#fff", stroke=stroke.colour, stroke_width=1.4
        )
    backward = (base - tip) / (abs(base - tip) or 1)
    root, half_width = base + backward, backward * 1j * (2.8 + 0.6 * stroke.width)
    corners = map(_format_point, (tip, root + half_width, root - half_width))
    return svg.build_element("polygon", points=" ".join(corners), fill=stroke.colour)


def _draw_leader_line(label: Box, anchor: complex, colour: str) -> str:
    """Connect a label to its curve, if there was no room for it on the curve."""
    if abs(complex(label.x, label.y) - anchor) < 1:
        return ""
    dot = svg.build_element("circle", cx=anchor.real, cy=anchor.imag, r=2, fill=colour)
    return dot + svg.draw_line(anchor.real, anchor.imag, label.x, label.y, colour, 0.6)


def _format_point(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _get_bounds(curve: Sequence[complex]) -> Box:
    xs, ys = [point.real for point in curve], [point.imag for point in curve]
    return Box(min(xs), min(ys), max(xs), max(ys))
