"""Node names and edges in the syntax of DOT and of lavaan."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

DOT_ATTRIBUTES = {
    "directed": [],
    "undirected": ["dir=none"],
    "bidirected": ["dir=both", "style=dashed"],
    "partly_directed": ["dir=both", "arrowtail=odot"],
    "unoriented": ["dir=both", "arrowtail=odot", "arrowhead=odot"],
}
R_RESERVED_WORD = re.compile(
    "if|else|repeat|while|function|for|next|break|in|TRUE|FALSE|NULL|Inf|NaN"
    "|NA(_(integer|real|character|complex)_)?"
)


def format_dot(nodes: Iterable[str], edges: Iterable[Mapping[str, Any]]) -> str:
    """Format a graph in Graphviz's DOT language. `edges` have the layout of `Edge.to_dict`."""
    lines = ["digraph {", "  rankdir=LR;", r'  node [shape=box, style=rounded, label="\N"];']
    for name in nodes:
        # Graphviz expands HTML entities even in a plain label.
        label = f" [label={_quote_name(name.replace('&', '&amp;'))}]" if "&" in name else ""
        lines.append(f"  {_quote_name(name)}{label};")
    for edge in edges:
        attributes = list(DOT_ATTRIBUTES[edge["kind"]])
        attributes += [f'label="{edge["weight"]:.3g}"'] if "weight" in edge else []
        attributes += [f"lag={edge['lag']}", f'xlabel="lag {edge["lag"]}"'] if "lag" in edge else []
        suffix = f" [{', '.join(attributes)}]" if attributes else ""
        lines.append(f"  {_quote_name(edge['from'])} -> {_quote_name(edge['to'])}{suffix};")
    return "\n".join([*lines, "}", ""])


def format_lavaan_name(name: str) -> str:
    """Format a name for our model parser: in backticks unless it is a plain identifier."""
    return name if re.fullmatch(r"[^\W\d_][\w.]*", name) and name != "NA" else _quote_name(name, "`")


def export_lavaan_names(syntax: str) -> str:
    """Replace each name in backticks, which lavaan rejects, by the result of R's `make.names`.

    A comment `# ALIAS is the column "NAME"` records each replacement for `restore_lavaan_names`.
    """
    token_pattern = re.compile(r"#.*|`((?:[^`\\]|\\.)*)`|[^\W\d_][\w.]*")
    used_names = {match[0] for match in token_pattern.finditer(syntax)}
    aliases: dict[str, str] = {}

    def replace_token(match: re.Match[str]) -> str:
        if match[1] is None and (match[0] == "NA" or not R_RESERVED_WORD.fullmatch(match[0])):
            return match[0]
        name = match[0] if match[1] is None else unescape_name(match[1])
        if name not in aliases:
            stem = re.sub(r"[^\w.]", ".", name if re.match(r"[^\W\d_]|\.(?!\d)", name) else f"X{name}")
            alias = stem = f"{stem}." if R_RESERVED_WORD.fullmatch(stem) else stem
            suffix = 0
            while alias in used_names:
                alias = f"{stem}.{(suffix := suffix + 1)}"
            used_names.add(alias)
            aliases[name] = alias
        return aliases[name]

    body = token_pattern.sub(replace_token, syntax)
    return "\n".join(
        [*(f"# {alias} is the column {json.dumps(name)}" for name, alias in aliases.items()), body]
    )


def restore_lavaan_names(syntax: str) -> str:
    """Invert `export_lavaan_names`, keeping the line numbers. Other syntax is returned unchanged."""
    comments = re.findall(
        r'^# ([\w.]+) is the column ("(?:[^"\\\n]|\\["\\bfnrt]|\\u[\da-f]{4})*")', syntax, re.M
    )
    names = {alias: format_lavaan_name(json.loads(name, strict=False)) for alias, name in comments}
    return re.sub(r"#.*|`(?:[^`\\]|\\.)*`|[\w.]+", lambda match: names.get(match[0], match[0]), syntax)


def unescape_name(text: str) -> str:
    """Remove the backslash escapes of a quoted name."""
    return re.sub(r'\\([\\`"n])', lambda match: "\n" if match[1] == "n" else match[1], text)


def _quote_name(name: str, quote: str = '"') -> str:
    return quote + name.replace("\\", "\\\\").replace(quote, f"\\{quote}").replace("\n", r"\n") + quote
