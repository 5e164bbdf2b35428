"""The result of dependency detection, and its text, JSON and diagram."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from analysis.base import GraphResult
from analysis.dependencies.counting import Family, Table, compute_direction
from analysis.dependencies.event_log import EventLog
from analysis.errors import InputError
from analysis.files import to_json_value
from analysis.graph import Edge, Graph
from analysis.plots import path_diagram
from analysis.tables import format_names
from analysis.text import format_count, format_table
from analysis.validation import to_list

MIN_CELL_COUNT = 5
MAX_DRAWN_COUNT = 15
MAX_PRINTED_COUNT = 100
CORRECTED_NOTE = (
    "Corrected for multiple tests (false discovery rate {:g}) and for differences between traces."
)
PUBLISHED_NOTE = (
    "Published method: the paper's form of G, with no correction for multiple tests or for differences\n"
    "between traces. It finds dependencies in most logs of pure noise."
)


@dataclass(frozen=True)
class Dependency:
    """A precursor that changes the probability of a target."""

    precursor: tuple[str, ...]
    target: str
    table: Table  # rows: after this precursor, after the others; columns: this target, the others
    g: float
    p: float  # of the G-test
    p_shuffle: float | None  # against shuffling within traces
    p_adjusted: float
    expected: float | None  # the first cell's mean under that shuffling
    ratio: float  # of the target's probabilities in the two rows
    interval: tuple[float, float]  # 95 %, for the ratio
    cost: float | None  # of recovering from the target, on average
    kinds: tuple[str, ...]  # of the precursor's events: failure, recovery or event

    @property
    def name(self) -> str:
        return format_dependency(self.precursor, self.target)

    @property
    def more_likely(self) -> bool:
        return compute_direction(self.table) > 0

    @property
    def sparse(self) -> bool:
        return min(map(min, self.table)) < MIN_CELL_COUNT

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        return to_json_value(vars(self) | {"more_likely": self.more_likely, "sparse": self.sparse})


@dataclass(frozen=True, eq=False)
class Dependencies(GraphResult):
    """The dependencies of one log, in rank order. It supports iteration, indexing and `len`."""

    dependencies: tuple[Dependency, ...]
    pruned: tuple[tuple[tuple[str, ...], str, tuple[str, ...]], ...]  # precursor, target, its replacement
    published: bool
    alpha: float
    tests: int
    min_count: int
    log: EventLog
    families: list[Family]

    def __iter__(self) -> Iterator[Dependency]:
        return iter(self.dependencies)

    def __len__(self) -> int:
        return len(self.dependencies)

    def __getitem__(self, index: int) -> Dependency:
        return self.dependencies[index]

    def get(self, precursor: str | Sequence[str], target: str) -> Dependency | None:
        """Return the dependency of `target` on `precursor`, or None if it was not reported."""
        return find_entry(self, precursor, target)

    @property
    def graph(self) -> Graph:
        """Edges from the precursors, in brackets, to their targets, weighted by the log of the ratio."""
        return build_graph((item.precursor, item.target, item.ratio) for item in self)

    def to_svg(self) -> str:
        """Draw the first `MAX_DRAWN_COUNT` dependencies, labelled with their ratios."""
        if not self:
            return path_diagram(Graph([f"No dependency in {format_count(self.tests, 'test')}"]))
        drawn = self.dependencies[:MAX_DRAWN_COUNT]
        labels = {(format_dependency(item.precursor), item.target): f"{item.ratio:.3g}×" for item in drawn}
        return path_diagram(
            build_graph((item.precursor, item.target, item.ratio) for item in drawn), edge_labels=labels
        )

    def to_lavaan(self) -> str:
        """Raise InputError, since dependencies have no lavaan syntax."""
        raise InputError("dependencies between events are not a path model; write .svg, .html, .dot or .json")

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each dependency."""
        columns = [*Dependency.__annotations__, "more_likely", "sparse"]
        return pd.DataFrame([item.to_dict() for item in self], columns=columns)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        keys = ("precursor", "target", "in_favour_of")
        return {
            "dependencies": [item.to_dict() for item in self],
            "pruned": to_json_value([dict(zip(keys, entry, strict=True)) for entry in self.pruned]),
            "method": "published" if self.published else "corrected",
            "alpha": self.alpha,
            "tests": self.tests,
            "min_count": self.min_count,
            "traces": self.log.trace_count,
            "events": len(self.log.symbol),
            "skipped": self.log.skipped,
            "names_alike": self.log.similar_names,
            "unpaired_recoveries": self.log.unpaired_count,
            "time_columns": list(self.log.time_columns),
            "tied_events": self.log.tied_count,
        }

    def format_summary(self) -> str:
        """Describe the tests, the data that they used, and what was left out."""
        log = self.log
        count = format_count(len(self), "dependency", "dependencies") if self else "No dependency"
        order = (
            f"ordered by {' and '.join(map(repr, log.time_columns))}" if log.time_columns else "in file order"
        )
        lines = [
            f"{count} in {format_count(self.tests, 'test')} on {format_count(len(log.symbol), 'event')} "
            f"in {format_count(log.trace_count, 'trace')}, {order}.",
            PUBLISHED_NOTE if self.published else CORRECTED_NOTE.format(self.alpha),
        ]
        if log.tied_count:
            lines.append(
                f"Events left out because their times are tied: {log.tied_count:,}. If tied rows are in "
                "order, pass --trust-file-order."
            )
        if log.skipped:
            counts = ", ".join(f"{row_count:,} {kind}" for kind, row_count in sorted(log.skipped.items()))
            lines.append(f"Rows skipped: {counts}.")
        if log.unpaired_count:
            lines.append(f"Recoveries with no failure of their own: {log.unpaired_count:,}.")
        if log.similar_names:
            names = format_names(log.similar_names)
            lines.append(
                f"Counted separately, though they differ only in punctuation or letter case: {names}."
            )
        if self.pruned:
            lines.append(f"Overlapping precursors pruned: {len(self.pruned):,}.")
        if not self:
            lines.append(
                "A weak dependency may need more traces to be detected."
                if self.tests
                else f"A test needs two targets and two precursors, one seen {self.min_count} times."
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        if not self:
            return self.format_summary()
        header = [
            "precursor",
            "target",
            "table",
            "ratio (95 %)",
            "G",
            "p" if self.published else "adjusted p",
        ]
        rows = [
            [
                format_dependency(item.precursor),
                item.target,
                format_contingency_table(item.table) + "*" * item.sparse,
                "{:.2f} ({:.2f} to {:.2f})".format(item.ratio, *item.interval),
                f"{item.g:.1f}",
                f"{item.p_adjusted:.2g}",
                *(["" if item.cost is None else f"{item.cost:.3g}"] if self.log.costs else []),
            ]
            for item in self
        ]
        table = format_table(rows, header + ["cost"] * bool(self.log.costs), max_rows=MAX_PRINTED_COUNT)
        note = f"\n* a cell is under {MIN_CELL_COUNT}" * any(item.sparse for item in self)
        return f"{self.format_summary()}\n\n{table}{note}"


def format_dependency(precursor: Sequence[str], *target: str) -> str:
    """Format in the notation of paper 2: `[rm]` for a precursor, and `[rm, ner]` with its target."""
    return f"[{', '.join([*precursor, *target])}]"


def format_contingency_table(table: Sequence[Sequence[int]]) -> str:
    """Format a table on one line, as in `18, 62 / 20, 314`."""
    return " / ".join(", ".join(map(str, row)) for row in table)


def find_entry(entries: Iterable[Any], precursor: str | Sequence[str], target: str) -> Any:
    """Return the entry with this precursor and target, or None."""
    key = tuple(to_list(precursor)), target
    return next((entry for entry in entries if (entry.precursor, entry.target) == key), None)


def build_graph(ratios: Iterable[tuple[Sequence[str], str, float]]) -> Graph:
    """Build a graph from (precursor, target, ratio) triples."""
    edges = {
        (source := format_dependency(precursor), target): Edge(source, target, weight=math.log(ratio))
        for precursor, target, ratio in ratios
    }
    return Graph(dict.fromkeys(node for pair in edges for node in pair), edges.values())
