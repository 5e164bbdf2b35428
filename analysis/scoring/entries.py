"""The entries of an answer key's lists: their conversion to edges, and their validation on reading."""

from collections.abc import Iterable, Mapping
from typing import Any

from analysis.errors import InputError
from analysis.graph import Edge
from analysis.validation import validate_integer

type Entry = dict[str, Any]


def to_edges(entries: Iterable[Entry], kind: str = "directed") -> list[Edge]:
    """Convert the entries of one of a key's lists to edges of one `kind`."""
    return [Edge(entry["from"], entry["to"], kind, lag=entry.get("lag")) for entry in entries]


def parse_entries(document: Mapping[str, Any], list_name: str, nodes: Mapping[str, int]) -> list[Entry]:
    entries = document[list_name]
    if not isinstance(entries, list | tuple):
        raise InputError(f'"{list_name}" must be a list, got {entries!r:.80}')
    for number, entry in enumerate(entries, 1):
        ends = (entry.get("from"), entry.get("to")) if isinstance(entry, dict) else (None,)
        try:
            if not all(isinstance(end, str) and end in nodes for end in ends):
                raise InputError(f'"from" and "to" must be among the nodes, got {entry!r:.80}')
            if not isinstance(entry.get("standardised") or 0, int | float):
                raise InputError(f'"standardised" must be a number, got {entry["standardised"]!r:.80}')
            if "lag" in entry:
                validate_integer("lag", entry["lag"], 0)
            if list_name == "impulse_responses":
                validate_integer("horizon", entry.get("horizon"), 0)
        except InputError as error:
            raise InputError(f'entry {number} of "{list_name}": {error}') from None
    return list(entries)
