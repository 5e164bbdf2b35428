"""Parsers for graph files, and for the JSON documents and edge lists that they hold."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from analysis.errors import InputError
from analysis.files import PathLike
from analysis.graph.core import MAX_EDGES, Edge, Graph
from analysis.graph.matrices import (
    ARROW_PATTERN,
    ARROWHEAD,
    CIRCLE,
    TAIL,
    build_edge,
    parse_arrow,
    parse_matrix,
)
from analysis.graph.syntax import unescape_name
from analysis.tables import parse_rows, read_text

MAX_BYTES = 32_000_000
MAX_PREAMBLE_ROWS = 50
COLUMN_ALIASES = {
    "from": ("from", "source", "cause", "parent"),
    "to": ("to", "target", "effect", "child"),
    "kind": ("kind", "type"),
    "weight": ("weight",),
    "lag": ("lag",),
}


def read_graph(path: PathLike, columns: Sequence[str] | None = None) -> Graph:
    """Read a graph from a file.

    Parameters
    ----------
    path
        JSON (ours, an answer key or NetworkX's node-link format), a delimited edge list or adjacency matrix,
        Tetrad text, DOT, dagitty, BIF, a bnlearn model string, GraphML, GML or a NumPy `.npy` matrix.
    columns
        The variable names of a matrix that has none.
    """
    document = read_document(path, columns)
    try:
        return parse_document(document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_document(path: PathLike, columns: Sequence[str] | None = None) -> Any:
    """Return the whole content of a JSON file, or the `Graph.to_dict` of a graph file in another format."""
    suffix = Path(path).suffix.lower()
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"the file is larger than the limit of {MAX_BYTES / 1e6:g} MB")
        if suffix == ".npy":
            import numpy

            return parse_matrix(numpy.load(path, allow_pickle=False).tolist(), columns).to_dict()
        text = read_text(Path(path), MAX_BYTES)
        if suffix in (".graphml", ".gml"):
            return _parse_with_networkx(text, suffix).to_dict()
        if suffix == ".json" or re.match(r'\s*(\{|\[\s*([][{"]|$))', text):
            return _parse_json(text)
        return _parse_text("\n".join(text.splitlines()), columns).to_dict()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: {error}") from None


def parse_document(document: Any) -> Graph:
    """Parse decoded JSON: our layout, NetworkX's node-link layout, or a list of edges."""
    if isinstance(document, list):
        document = {"edges": [parse_edge_entry(item) for item in document]}
    elif isinstance(document, Mapping) and "multigraph" in document and "nodes" in document:
        try:
            nodes = [node["id"] for node in document["nodes"]]
            links = document["edges" if "edges" in document else "links"]
            arcs = [(link["source"], link["target"], link) for link in links]
            return parse_network(
                nodes, arcs, document.get("directed", False), dict(document.get("graph", {}))
            )
        except KeyError, TypeError:
            raise InputError(
                'node-link JSON needs nodes with "id" and edges with "source", "target"'
            ) from None
    return Graph.from_dict(document)


def parse_edge_entry(item: Any) -> Any:
    """Convert an Edge, `(from, to)` or `(from, to, kind or weight or attributes)` to a JSON edge entry."""
    if isinstance(item, Edge):
        return item.to_dict()
    if isinstance(item, list | tuple) and len(item) in (2, 3):
        extra = item[2] if len(item) == 3 else {}
        fields = (
            extra if isinstance(extra, Mapping) else {"kind" if isinstance(extra, str) else "weight": extra}
        )
        return {**fields, "from": item[0], "to": item[1]}
    return item


def parse_network(nodes: Sequence[Any], arcs: Sequence[Any], is_directed: bool, attributes: Any) -> Graph:
    """Parse the nodes, the `(source, target, attributes)` and the graph attributes of a NetworkX graph."""
    default = {"kind": "directed" if is_directed else "undirected"}
    graph = Graph.from_dict({"nodes": nodes, "edges": [default | parse_edge_entry(arc) for arc in arcs]})
    # NetworkX adds the endpoints of each edge itself, so only an isolated node shows a deliberate list.
    has_isolated_node = len({name for arc in arcs for name in arc[:2]}) < len(nodes)
    return Graph(graph.nodes, graph.edges, bool(attributes.get("has_explicit_nodes", has_isolated_node)))


def find_edge_columns(header: Sequence[Any]) -> dict[str, int] | None:
    """Map each field of an edge to its index in `header`, or return None if this is no edge list."""
    names = [str(cell).strip().casefold() for cell in header]
    indices = {
        field: next(names.index(alias) for alias in aliases if alias in names)
        for field, aliases in COLUMN_ALIASES.items()
        if not set(aliases).isdisjoint(names)
    }
    return indices if {"from", "to"} <= indices.keys() else None


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno}: invalid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None


def _parse_with_networkx(text: str, suffix: str) -> Graph:
    import networkx

    try:
        network = networkx.parse_gml(text) if suffix == ".gml" else networkx.parse_graphml(text)
    except (networkx.NetworkXError, SyntaxError, KeyError) as error:
        raise InputError(f"invalid {suffix[1:].upper()}: {error}") from None
    return parse_network(list(network), list(network.edges(data=True)), network.is_directed(), network.graph)


def _parse_text(text: str, columns: Sequence[str] | None) -> Graph:
    if re.search(r"^Graph Nodes:", text, re.MULTILINE):
        return _parse_tetrad(text)
    if re.search(r"^[ \t]*(strict\s+)?(di)?graph\b[^\n{,;]*\s*\{", text, re.MULTILINE | re.IGNORECASE):
        return _parse_dot(text)
    if match := re.fullmatch(r"(?:dag|pdag|mag|pag)\s*\{(.*)\}", text.strip(), re.DOTALL):
        return _parse_dagitty(match[1])
    if families := re.findall(r"^[ \t]*probability\s*\(([^()]*)\)", text, re.MULTILINE):
        return _parse_families([re.findall(r'[^\s,|"]+', family) for family in families])
    if re.fullmatch(r"(\[[^][]+\]\s*)+", text.strip()):
        return _parse_families([re.split(r"[|:]", family) for family in re.findall(r"\[([^][]+)\]", text)])
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines and re.fullmatch(rf"[^,;\t]+ ({ARROW_PATTERN}) [^,;\t]+", lines[0]):
        return _parse_arrow_lines(lines)
    # A matrix has many cells but few distinct ones.
    clean_cell = cache(_clean_cell)
    rows = [list(map(clean_cell, row)) for row in parse_rows(text)]
    if (graph := _parse_matrix_rows([row for row in rows if any(row)], columns)) is not None:
        return graph
    numbered_rows = enumerate(rows, 1)
    for _, header in islice(numbered_rows, MAX_PREAMBLE_ROWS):
        if indices := find_edge_columns(header):
            return _parse_edge_rows(numbered_rows, indices, header)
    raise InputError(
        "no header names the columns from and to, and the file is not a square adjacency matrix, JSON, "
        "Tetrad text, DOT, dagitty or BIF"
    )


def _parse_families(families: list[list[str]]) -> Graph:
    """Parse one `[child, *parents]` for each node."""
    edges = [{"from": parent, "to": family[0]} for family in families for parent in family[1:]]
    return Graph.from_dict({"nodes": [name for family in families for name in family[:1]], "edges": edges})


def _parse_tetrad(text: str) -> Graph:
    match = re.search(r"Graph Nodes:(.*?)Graph Edges:(.*?)(?=^Graph |^\w[\w ]*:|\Z)", text, re.DOTALL | re.M)
    if not match:
        raise InputError('Tetrad text needs a section "Graph Edges:" after "Graph Nodes:"')
    # Parentheses mark a latent variable.
    names = [re.sub(r"^\((.*)\)$", r"\1", name.strip()) for name in re.split(r"[;,\n]", match[1])]
    nodes, edges = dict.fromkeys(filter(None, names)), []
    for line in filter(str.strip, match[2].splitlines()):
        parts = re.fullmatch(rf"(?:\d+\.\s+)?(.+?)\s+({ARROW_PATTERN})\s+(.+)", line.strip())
        if not parts:
            raise InputError(f"an edge must have the form '1. a --> b', got {line!r:.80}")
        # Edge properties and bootstrap frequencies may follow the target.
        target = parts[3] if parts[3] in nodes else re.sub(r"(\s+(dd|pd|nl|pl|\[.*))+$", "", parts[3])
        edges.append(parse_arrow(parts[1], parts[2], target))
    return Graph.from_edges(edges, nodes)


def _parse_arrow_lines(lines: list[str]) -> Graph:
    edges: list[Edge] = []
    for line in lines:
        parts = re.split(rf"\s+({ARROW_PATTERN})\s+", line)
        if len(parts) < 3:
            raise InputError(f"each line must have the form 'a -> b', got {line!r:.80}")
        edges += map(parse_arrow, parts[:-1:2], parts[1::2], parts[2::2], strict=True)
    return Graph.from_edges(edges)


def _parse_dagitty(body: str) -> Graph:
    body = re.sub(r'\[[^][]*\]|\w+\s*=\s*"[^"]*"', " ", body).replace("@-", "o-").replace("-@", "-o")
    tokens = re.findall(r'"[^"]*"|<-o|o-[o>]|--o|<?-{1,2}>?|[\w.]+|[^\s;]', body)
    is_arrow = [bool(re.fullmatch(ARROW_PATTERN, token)) for token in tokens]
    if any(token in "{}" for token in tokens) or any(is_arrow[:1] + is_arrow[-1:]):
        raise InputError("each dagitty edge must join two names, without groups in braces")
    names = [token.strip('"') for token in tokens]
    edges = [parse_arrow(names[i - 1], names[i], names[i + 1]) for i, flag in enumerate(is_arrow) if flag]
    nodes = dict.fromkeys(name for name, flag in zip(names, is_arrow, strict=True) if not flag)
    return Graph.from_edges(edges, nodes)


def _parse_dot(text: str) -> Graph:
    import pygraphviz

    try:
        dot = pygraphviz.AGraph(string=text)
    except ValueError as error:
        raise InputError(f"invalid DOT: {error}") from None
    edges = []
    for arc in dot.edges():
        attributes = {name: value for name, value in arc.attr.items() if value}
        direction = attributes.get("dir", "forward" if dot.is_directed() else "none")
        marks = [
            {"odot": CIRCLE, "none": TAIL}.get(attributes.get(end, ""), ARROWHEAD) if is_drawn else TAIL
            for end, is_drawn in (
                ("arrowtail", direction in ("back", "both")),
                ("arrowhead", direction in ("forward", "both")),
            )
        ]
        lag = int(attributes["lag"]) if "lag" in attributes else None
        edge = build_edge(unescape_name(arc[0]), unescape_name(arc[1]), marks, lag)
        label = attributes.get("label", "")
        weight = float(label) if re.fullmatch(r"-?\d*\.?\d+(e[-+]?\d+)?", label) else None
        edges.append(Edge(edge.source, edge.target, edge.kind, weight, lag))
    # pydot, and so causal-learn, numbers the nodes and puts their names in labels.
    names = {unescape_name(node): node.attr.get("label") for node in dot.nodes()}
    graph = Graph.from_edges(edges, names)
    statements = re.findall(r'^[ \t]*("(?:[^"\\]|\\.)*"|\w+)[ \t]*(?:\[|;|$)', text, re.MULTILINE)
    declared = {unescape_name(name[1:-1]) if name.startswith('"') else name for name in statements}
    graph = Graph(graph.nodes, graph.edges, has_explicit_nodes=declared >= names.keys())
    is_numbered = all(name.isdigit() and label not in (None, "", r"\N") for name, label in names.items())
    return graph.rename(names) if is_numbered else graph


def _clean_cell(cell: str) -> str:
    # Spreadsheets prefix an apostrophe to text that looks like a formula.
    return re.sub(r"^'(?=[=+@-])", "", cell.replace("\xa0", " ").strip())


def _parse_matrix_rows(rows: list[list[str]], columns: Sequence[str] | None) -> Graph | None:
    """Parse an adjacency matrix with or without row and column names. Return None for other content."""
    # Spreadsheets add empty columns at the end, and people add titles above the header.
    width = max((index + 1 for row in rows for index, cell in enumerate(row) if cell), default=0)
    rows = [row[:width] for row in rows]
    if 2 < width < len(rows) and not any(map(find_edge_columns, rows[:MAX_PREAMBLE_ROWS])):
        rows = [row for row in rows[:-width] if all(row[1:]) and len(row) == width] + rows[-width:]
    if len(rows) < 2:
        return None
    header, *body = rows
    size = len(body)
    nodes, cells = header[-size:], {row[0]: row[1:] for row in body if len(row) == size + 1}
    if len(cells) == size > 1 and cells.keys() == set(nodes):
        return parse_matrix(_parse_cells([cells[name] for name in nodes]), nodes)
    if all(len(row) == len(rows) for row in rows) and all(map(_is_number, header + body[0])):
        return parse_matrix(_parse_cells(rows), columns)
    has_row_numbers = [row[0] for row in body] in ([str(i + first) for i in range(size)] for first in (0, 1))
    if has_row_numbers and not header[0] and not find_edge_columns(header):
        header, body = header[1:], [row[1:] for row in body]
    is_square = all(len(row) == size for row in (header, *body))
    if size > 1 and is_square and not find_edge_columns(header) and all(map(_is_number, body[0])):
        return parse_matrix(_parse_cells(body), header)
    if len(cells) == size > 1 and not find_edge_columns(header) and all(map(_is_number, body[0][1:])):
        raise InputError(
            "the rows and columns of a matrix must have the same names, but only one axis has "
            f"{sorted(cells.keys() ^ set(nodes))!r:.200}"
        )
    return None


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|true|false", cell, re.IGNORECASE))


def _parse_cells(rows: list[list[str]]) -> list[list[Any]]:
    parse_cell = cache(lambda cell: _parse_number(cell) if _is_number(cell) else cell)
    return [list(map(parse_cell, row)) for row in rows]


def _parse_number(cell: str) -> float:
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell):
        raise InputError(f"the comma in {cell} may mark decimals or thousands. Use a point")
    booleans = {"true": "1", "false": "0"}
    return float(booleans.get(cell.casefold(), cell).replace(",", ".").replace("−", "-"))


def _parse_edge_rows(
    rows: Iterator[tuple[int, list[str]]], indices: dict[str, int], header: list[str]
) -> Graph:
    names = [cell.casefold() for cell in header]
    edges = []
    for number, row in rows:
        cells = row + [""] * (len(header) - len(row))
        if [cell.casefold() for cell in cells] == names or not any(cells):
            continue
        try:
            if any(cells[len(header) :]):
                raise InputError(f"it has {len(cells)} cells, but the header has {len(header)}")
            entry: dict[str, Any] = {field: cells[index] for field, index in indices.items()}
            for field in entry.keys() & {"weight", "lag"}:
                cell = entry[field]
                is_missing = cell.casefold() in ("", "na", "n/a", "nan", "null")
                entry[field] = None if is_missing else _parse_number(cell) if _is_number(cell) else cell
            edges.append(Edge.from_dict(entry))
        except InputError as error:
            raise InputError(f"row {number}: {error}") from None
        if len(edges) > MAX_EDGES:
            raise InputError(f"the graph has more edges than the limit of {MAX_EDGES:,}")
    return Graph.from_edges(edges)
