"""Links to path models: a model of the interval after a precursor, and edges oriented by event order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.base import GraphResult
from analysis.dependencies.counting import Table, compute_direction
from analysis.dependencies.event_log import (
    AUTO,
    NO_POSITION,
    ColumnNames,
    EventLog,
    Source,
    build_event_log,
    load_events,
    select_columns,
)
from analysis.dependencies.inference import Excess, compute_count_moments, compute_moment_weights, g_test
from analysis.dependencies.result import Dependency, format_contingency_table, format_dependency
from analysis.errors import InputError
from analysis.files import to_json_value
from analysis.graph import Edge, Graph, find_cycle
from analysis.tables import compute_moments, format_names, match_columns, normalize_name
from analysis.text import format_count
from analysis.validation import to_list, validate_integer, validate_number

if TYPE_CHECKING:
    from analysis.discovery import Discovery

# The columns of a snapshot that are not candidate causes of its interval.
ID_COLUMNS = {
    "trial",
    "trace",
    "seed",
    "time",
    "fire",
    "failure_id",
    "failure",
    "event",
    "censored",
    "ended_by",
}
BOOLEANS = dict.fromkeys(["true", "yes", "1", "1.0"], True) | dict.fromkeys(
    ["false", "no", "0", "0.0"], False
)


class Evidence(NamedTuple):
    """The test of whether `target` is more likely shortly after `precursor`."""

    precursor: str
    target: str
    table: Table  # rows: events in the precursor's window, and the rest; columns: the target, and the others
    p: float  # one-sided, and adjusted for testing both directions


@dataclass(frozen=True)
class Orientation:
    """The direction that the order of two events suggests for the edge between two variables."""

    variables: tuple[str, str]
    within: int
    evidence: tuple[Evidence, Evidence]  # for the first variable causing the second, and for the reverse
    edge: Edge | None  # None unless exactly one direction is significant

    def is_same_pair(self, edge: Edge) -> bool:
        """Return whether `edge` connects the two variables, in either direction."""
        return {edge.source, edge.target} == set(self.variables)

    def rename_variables(self, first: str, second: str) -> Orientation:
        """Return a copy with these names for the two variables."""
        new_names = dict(zip(self.variables, (first, second), strict=True))
        edge = self.edge and Edge(new_names[self.edge.source], new_names[self.edge.target])
        return replace(self, variables=(first, second), edge=edge)

    def apply(self, graph: Graph) -> Graph:
        """Return `graph` with the edge oriented. Reversing it clears the weights into both its ends."""
        between = [edge.key for edge in graph.edges if self.is_same_pair(edge)]
        if not between:
            raise InputError(f"the model has no edge between {self.variables[0]!r} and {self.variables[1]!r}")
        if self.edge is None or between == [self.edge.key]:
            return graph
        others = (
            replace(edge, weight=None) if edge.target in self.variables else edge
            for edge in graph.edges
            if not self.is_same_pair(edge)
        )
        oriented_graph = Graph(graph.nodes, [*others, self.edge])
        if cycle := find_cycle(oriented_graph):
            raise InputError(f"the edge {self.edge} would close a cycle through {format_names(cycle)}")
        return oriented_graph

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        edge = self.edge and {"from": self.edge.source, "to": self.edge.target, "kind": self.edge.kind}
        return to_json_value(
            {"edge": edge, "within": self.within, "evidence": [item._asdict() for item in self.evidence]}
        )

    def __str__(self) -> str:
        verdict = f"suggest {self.edge}" if self.edge else "do not orient {} -- {}".format(*self.variables)
        lines = [
            f"  {format_dependency([item.precursor], item.target)}: {format_contingency_table(item.table)}, "
            f"adjusted p {item.p:.2g}"
            for item in self.evidence
        ]
        return "\n".join(
            [f"The events {verdict}, looking {format_count(self.within, 'event')} ahead.", *lines]
        )

    __repr__ = __str__


@dataclass(frozen=True)
class IntervalModel(GraphResult):
    """A causal model of the time from a precursor until its plan next fails or is completed."""

    precursor: tuple[str, ...]
    discovery: Discovery
    complete: pd.DataFrame  # the rows and columns that were modelled
    censored: int
    constant: tuple[str, ...]  # columns left out because they never vary here

    @property
    def graph(self) -> Graph:
        return self.discovery.graph

    def apply_orientation(self, orientation: Orientation) -> IntervalModel:
        """Return the model with one edge oriented, and the weights into its two ends refitted."""
        first, second = match_columns([*self.graph.nodes, *self.constant], orientation.variables)
        orientation = orientation.rename_variables(first, second)
        try:
            graph = orientation.apply(self.graph)
        except InputError as error:
            return self._replace_graph(self.graph, f"Not oriented by events: {error}.")
        if graph is self.graph:
            return self
        moments = compute_moments(self.complete)
        correlation = pd.DataFrame(moments.correlation, moments.names, moments.names)
        weights: dict[tuple[str, str, str], float] = {}
        for end in orientation.variables:
            parents = [source for source, target in graph.pairs() if target == end]
            betas = np.linalg.solve(correlation.loc[parents, parents], correlation.loc[parents, end])
            weights |= {(parent, end, "directed"): beta for parent, beta in zip(parents, betas, strict=True)}
        edges = [replace(edge, weight=weights.get(edge.key, edge.weight)) for edge in graph.edges]
        return self._replace_graph(Graph(graph.nodes, edges), f"Oriented by events: {orientation.edge}.")

    def _replace_graph(self, graph: Graph, note: str) -> IntervalModel:
        notes = (*self.discovery.notes, note)
        return replace(self, discovery=replace(self.discovery, graph=graph, notes=notes))

    def get_diagram_options(self) -> Mapping[str, Any]:
        """Return the diagram options of the search's result."""
        return self.discovery.get_diagram_options()

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        return self.discovery.to_dict() | {
            "precursor": list(self.precursor),
            "snapshots": len(self.complete) + self.censored,
            "complete": len(self.complete),
            "censored": self.censored,
            "constant": list(self.constant),
        }

    def __str__(self) -> str:
        lines = [
            f"Interval after {format_dependency(self.precursor)}: "
            f"{format_count(len(self.complete) + self.censored, 'snapshot')}, "
            f"{len(self.complete):,} complete and {self.censored:,} censored."
        ]
        if self.censored:
            lines.append("The censored ones are left out, so long intervals are under-represented.")
        if self.constant:
            lines.append(f"Left out because they never vary: {format_names(self.constant)}.")
        return "\n".join([*lines, "", str(self.discovery)])


def select_snapshots(snapshots: pd.DataFrame, precursor: Dependency | str | Sequence[str]) -> pd.DataFrame:
    """Select the snapshots of a precursor [R], [F] or [F, R]. The column `event` holds R, and `failure` F."""
    events = _get_precursor_events(precursor)
    if not 1 <= len(events) <= 2:
        raise InputError(f"precursor must be a failure, a recovery or both, got {format_dependency(events)}")
    recoveries = _get_labels(snapshots, "event")
    if len(events) == 2:
        is_selected = (_get_labels(snapshots, "failure") == events[0]) & (recoveries == events[1])
    else:
        is_selected = recoveries == events[0]
        is_failure = (
            precursor.kinds == ("failure",) if isinstance(precursor, Dependency) else not is_selected.any()
        )
        if is_failure and "failure" in map(normalize_name, snapshots.columns):
            is_selected = _get_labels(snapshots, "failure") == events[0]
    if not is_selected.any():
        raise InputError(
            f"no snapshot was taken at {format_dependency(events)}; "
            f"their events are {format_names(recoveries.unique())}"
        )
    return snapshots[is_selected]


def model_interval(
    snapshots: pd.DataFrame,
    precursor: Dependency | str | Sequence[str],
    algorithm: str = "fbd",
    columns: Sequence[str] | None = None,
    **options: Any,
) -> IntervalModel:
    """Model `interval` on the snapshots at a precursor. Censored intervals are counted and left out.

    Parameters
    ----------
    snapshots
        A table with the columns `event`, `interval` and `censored`, and `failure` if the precursor has one.
    precursor
        A dependency, a failure, a recovery, or a failure and its recovery.
    algorithm
        The search algorithm. The default is the paper's.
    columns
        The candidate causes. By default every numeric column that is not an id or the time.
    **options
        Further keywords of `discover`.
    """
    from analysis.discovery import discover

    events, rows = _get_precursor_events(precursor), select_snapshots(snapshots, precursor)
    (interval,) = match_columns(rows, ["interval"])
    censored = _get_labels(rows, "censored").str.casefold().map(BOOLEANS)
    if censored.hasnans:
        raise InputError("column 'censored' must be true or false in every snapshot")
    complete = rows[~censored.astype(bool)]
    if complete[interval].nunique() < 2:
        raise InputError(
            f"of {format_count(len(rows), 'snapshot')} at {format_dependency(events)}, "
            f"{len(rows) - len(complete):,} are censored, which leaves no two different intervals"
        )
    if columns is None:
        numeric = complete.select_dtypes(["number", "bool"]).columns
        columns = [name for name in numeric if normalize_name(name) not in ID_COLUMNS]
    names = list(dict.fromkeys([*match_columns(rows, columns), interval]))
    constant = tuple(name for name in names if complete[name].nunique() < 2)
    complete = complete[[name for name in names if name not in constant]]
    discovery = discover(complete, algorithm=algorithm, dependent=interval, **options)
    return IntervalModel(events, discovery, complete, len(rows) - len(complete), constant)


def _get_precursor_events(precursor: Dependency | str | Sequence[str]) -> tuple[str, ...]:
    return precursor.precursor if isinstance(precursor, Dependency) else tuple(to_list(precursor))


def _get_labels(snapshots: pd.DataFrame, name: str) -> pd.Series:
    return snapshots[match_columns(snapshots, [name])[0]].astype("str").str.strip()


def orient_edge(
    events: Source,
    event_of: Mapping[str, str],
    *,
    within: int = 3,
    alpha: float = 0.05,
    trace: ColumnNames = AUTO,
    event: str = AUTO,
    time: ColumnNames = AUTO,
    kind: str | None = AUTO,
    day_first: bool | None = None,
    trust_file_order: bool = False,
) -> Orientation:
    """Test in both directions whether one variable's event makes the other's more likely shortly afterwards.

    Parameters
    ----------
    events
        The log. The sequence tested holds all rows of the two events' kinds.
    event_of
        Two variables, each mapped to its event.
    within
        The length of the window after an event, in events.
    alpha
        The significance level.
    trace, event, time, kind, day_first, trust_file_order
        As for `find_dependencies`.
    """
    if len(event_of) != 2 or len(set(event_of.values())) != 2:
        raise InputError("orienting an edge takes two variables, each with an event of its own")
    within = validate_integer("within", within, 1)
    alpha = validate_number("alpha", alpha, 0, 1, exclusive=True)
    (first, first_event), (second, second_event) = event_of.items()
    events = load_events(events, trace, event, kind)
    columns = select_columns(events, trace, time, event=event, kind=kind, pair=None, cost=None)
    names = events[columns.event].astype("str").str.strip()
    if missing := {first_event, second_event} - set(names.unique()):
        raise InputError(
            f"the log has no event {format_names(sorted(missing))}, "
            f"only {format_names(names.dropna().unique())}"
        )
    kinds = (
        events[columns.kind][names.isin([first_event, second_event])].dropna().astype("str")
        if columns.kind
        else None
    )
    log = build_event_log(
        events, columns, None if kinds is None else kinds.unique().tolist(), day_first, trust_file_order
    )
    if len(log.names) == 2:
        raise InputError(
            f"a sequence of only {first_event!r} and {second_event!r} has no other event to compare with. "
            "To read the rows of every kind, pass --plain (kind=None in Python)"
        )
    forward, backward = (
        _test_succession(log, first_event, second_event, within),
        _test_succession(log, second_event, first_event, within),
    )
    edge = None
    if (forward.p <= alpha) != (backward.p <= alpha):
        edge = Edge(first, second) if forward.p <= alpha else Edge(second, first)
    return Orientation((first, second), within, (forward, backward), edge)


def _test_succession(log: EventLog, precursor: str, target: str, within: int) -> Evidence:
    """Test with the precursors held in position, so that a shuffle permutes only the other events."""
    is_precursor = log.symbol == log.names.index(precursor)
    # A window ends with its trace, and at events whose order is unknown.
    segment = np.cumsum(log.previous == NO_POSITION)
    position = np.arange(len(is_precursor))
    latest = np.maximum.accumulate(np.where(is_precursor, position, NO_POSITION))
    is_in_window = (latest != NO_POSITION) & (position - latest <= within) & (segment[latest] == segment)
    cell = 2 * ~is_in_window + (log.symbol != log.names.index(target))
    by_trace = np.bincount((4 * log.trace + cell)[~is_precursor], minlength=4 * log.trace_count).reshape(
        -1, 4
    )
    a, b, c, d = by_trace.sum(axis=0).tolist()
    table = (a, b), (c, d)
    if compute_direction(table) <= 0:
        return Evidence(precursor, target, table, 1.0)
    pool_sizes = np.maximum(by_trace.sum(axis=1), 1)
    draw_counts, probability = by_trace[:, :2].sum(axis=1), by_trace[:, ::2].sum(axis=1) / pool_sizes
    mean, second, third = compute_count_moments(
        probability, compute_moment_weights(pool_sizes, draw_counts, draw_counts, draw_counts)
    )
    # Halving a two-sided p for its one side, and doubling it for the two tests, leaves it as it is.
    return Evidence(
        precursor, target, table, max(g_test(table).p, Excess(a - mean, second, third).compute_p(1))
    )
