"""The scores of a recovered graph against an answer key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.base import RESULT_SUFFIXES, GraphResult
from analysis.errors import InputError
from analysis.files import PathLike, format_json, validate_output_paths, write_text
from analysis.graph import ARROWS, Edge, Graph, compute_reachability
from analysis.graph.conversion import match_names, merge_opposite_edges, parse_answer
from analysis.graph.io import read_document
from analysis.scoring.answer_key import AnswerKey, read_key, to_answer_key
from analysis.scoring.comparison import VERDICTS, Comparison, compute_precision_recall
from analysis.scoring.dependencies import DependencyScore, score_dependencies
from analysis.scoring.effects import compute_adjustment_distance, compute_effect_error
from analysis.scoring.entries import to_edges
from analysis.text import format_table

if TYPE_CHECKING:
    import pandas

METRICS = (
    "shd",
    "shd_equivalence",
    "adjacency_precision",
    "adjacency_recall",
    "direction_precision",
    "direction_recall",
    "adjustment_distance",
    "effect_error",
    "ancestor_precision",
    "ancestor_recall",
)
EDGE_LIST_TITLES = {
    "correct": "Correct",
    "unrevealed": "Unoriented, as in the equivalence class",
    "missed": "Missed",
    "added": "Added",
    "reversed": "Reversed",
    "mismarked": "Wrong kind of edge",
    "not_scored": "Not scored as edges",
    "equivalence_errors": "Counted in shd_equivalence",
    "ancestors_missed": "Ancestors of an outcome, missed",
    "ancestors_added": "Ancestors wrongly claimed",
}
STYLE_BY_VERDICT = {name: name for name in VERDICTS} | {"unrevealed": "unoriented", "not_scored": "weak"}


@dataclass(frozen=True)
class Score(GraphResult):
    """The metrics of one answer, and the edges behind them. docs/scores.md defines each.

    A metric is None where it does not apply. A list holds the answer's edges, or the key's for a pair that
    the answer does not join. `graph` is the unweighted answer, and `key_graph` the key's scored edges.
    """

    shd: int
    shd_equivalence: int
    adjacency_precision: float
    adjacency_recall: float
    direction_precision: float
    direction_recall: float
    adjustment_distance: float | None
    effect_error: float | None
    ancestor_precision: float | None
    ancestor_recall: float | None
    summary_shd: int | None
    variables: list[str]
    hidden: list[str]
    correct: list[Edge]
    unrevealed: list[Edge]
    missed: list[Edge]
    added: list[Edge]
    reversed: list[Edge]
    mismarked: list[Edge]
    not_scored: list[Edge]
    equivalence_errors: list[Edge]
    ancestors_missed: list[Edge]
    ancestors_added: list[Edge]
    graph: Graph = field(compare=False, repr=False)
    key_graph: Graph = field(compare=False, repr=False)

    def get_metrics(self) -> dict[str, Any]:
        """Return each metric by name. `summary_shd` is included only for a time series."""
        names = METRICS if self.summary_shd is None else (*METRICS, "summary_shd")
        return {name: getattr(self, name) for name in names}

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics, the variables and the lists of edges."""
        lists = {name: [edge.to_dict() for edge in getattr(self, name)] for name in EDGE_LIST_TITLES}
        return self.get_metrics() | {"variables": self.variables, "hidden": self.hidden} | lists

    def to_frame(self) -> pandas.DataFrame:
        """Return the answer's edges and the missed ones, each with its `verdict`."""
        verdicts = {edge: name for name in VERDICTS for edge in getattr(self, name)}
        frame = Graph(self.variables, verdicts).to_frame().drop(columns="weight")
        return frame.assign(verdict=list(verdicts.values()))

    def get_diagram_options(self) -> Mapping[str, Any]:
        """Return the keywords that draw each edge in the style of its verdict, on the key's layout."""
        styles = {edge.key: style for name, style in STYLE_BY_VERDICT.items() for edge in getattr(self, name)}
        return {"edge_styles": styles, "layout_of": self.key_graph}

    def __str__(self) -> str:
        rows = [(name, round(value, 3)) for name, value in self.get_metrics().items() if value is not None]
        lines = [format_table(rows)]
        if self.hidden:
            lines += ["", f"Not among the answer's variables, so treated as hidden: {', '.join(self.hidden)}"]
        for name, title in EDGE_LIST_TITLES.items():
            if (edges := getattr(self, name)) and name != "correct":
                lines += ["", f"{title} ({len(edges)})", *(f"  {edge}" for edge in edges)]
        return "\n".join(lines)


def score(
    graph: Any, truth: Any, table: pandas.DataFrame | None = None, *, variables: Iterable[str] | None = None
) -> Score:
    """Score a recovered graph against an answer key.

    An edge list is scored on all of the key's variables. If the answer has an explicit node list, or
    `variables` is given, the key is projected onto those variables and the others count as hidden.

    Parameters
    ----------
    graph
        The answer, in any form that `to_graph` accepts.
    truth
        An answer key, its file, a synthetic model, or a graph that is known to be exact.
    table
        The data from which the answer was learned. `effect_error` is estimated from it, or else from the
        answer's weights.
    variables
        The variables that the algorithm received. These, or else the columns of `table`, also name the rows
        of a matrix.
    """
    full_key = to_answer_key(truth)
    answer = _prepare_answer(graph, full_key, table, variables)
    key = full_key.project(answer.nodes)
    comparison = Comparison(answer, key)

    lists: dict[str, list[Edge]] = {name: [] for name in EDGE_LIST_TITLES}
    shd = shd_equivalence = 0
    for verdict, is_equivalence_error, edges in comparison.classify_pairs():
        if verdict:
            lists[verdict] += edges
            shd += verdict not in ("correct", "not_scored")
        if is_equivalence_error:
            lists["equivalence_errors"] += edges
            shd_equivalence += 1

    def to_pairs(matrix: np.ndarray) -> set[int]:
        return set(np.flatnonzero(matrix).tolist())

    found_pairs, expected_pairs = (
        to_pairs(np.triu(matrix & comparison.is_scored))
        for matrix in (comparison.answer_adjacent, comparison.is_required)
    )
    adjacency = compute_precision_recall(found_pairs, expected_pairs)
    expected_arrows = comparison.strong["directed"] & comparison.is_required
    is_counted = (comparison.is_scored & (expected_arrows | ~comparison.possible)) | comparison.wrong_arrows
    direction = compute_precision_recall(to_pairs(comparison.arrows & is_counted), to_pairs(expected_arrows))
    without_circles = answer.replace_circles()
    ancestry: tuple[float | None, float | None] = (None, None)
    if len(key.outcomes) > 1 or any(entry.get("mediated") for entry in key.edges):
        ancestry, lists["ancestors_missed"], lists["ancestors_added"] = _score_ancestry(without_circles, key)
    return Score(
        shd=shd,
        shd_equivalence=shd_equivalence,
        adjacency_precision=adjacency[0],
        adjacency_recall=adjacency[1],
        direction_precision=direction[0],
        direction_recall=direction[1],
        adjustment_distance=None if key.is_lagged else compute_adjustment_distance(comparison),
        effect_error=None if key.is_lagged else compute_effect_error(without_circles, key, table),
        ancestor_precision=ancestry[0],
        ancestor_recall=ancestry[1],
        summary_shd=_count_summary_errors(comparison) if key.is_lagged else None,
        variables=list(key.order),
        hidden=[name for name in full_key.order if name not in answer.nodes],
        graph=Graph(answer.nodes, (edge.unweighted for edge in answer.edges)),
        key_graph=key.graph,
        **{name: sorted((edge.unweighted for edge in edges), key=str) for name, edges in lists.items()},
    )


def score_files(
    answer_path: PathLike,
    truth_path: PathLike,
    data_path: PathLike | None = None,
    *,
    variables: Iterable[str] | None = None,
    out: Sequence[PathLike] = (),
    force: bool = False,
    read_options: Mapping[str, Any] | None = None,
) -> Score | DependencyScore:
    """Score the graph or the dependencies between events in a file, as `firesim score` does.

    Parameters
    ----------
    answer_path, truth_path, data_path
        The files of the answer, the answer key and, optionally, the data.
    variables
        As in `score`.
    out
        Files to save the result in. The suffix selects the format.
    force
        Replace output files that firesim did not write.
    read_options
        Keywords for `read_table`.
    """
    inputs = (answer_path, truth_path, data_path)
    validate_output_paths(*out, suffixes=RESULT_SUFFIXES, inputs=inputs, force=force)
    document = None
    # A matrix without names needs the variables. `score` reports every other fault of the file.
    with suppress(InputError):
        document = read_document(answer_path)
    if isinstance(document, dict) and "dependencies" in document and "edges" not in document:
        validate_output_paths(*out, suffixes=(".json", ".txt"), force=force)
        dependency_score = score_dependencies(document, read_document(truth_path))
        for path in out:
            is_text = Path(path).suffix.lower() == ".txt"
            write_text(path, f"{dependency_score if is_text else format_json(dependency_score.to_dict())}\n")
        return dependency_score

    table = None
    if data_path:
        from analysis.tables import read_table

        table = read_table(Path(data_path), **(read_options or {}))
    result = score(answer_path, read_key(truth_path), table, variables=variables)
    for path in out:
        result.save(path, force=force)
    return result


def _prepare_answer(
    answer: Any, key: AnswerKey, table: pandas.DataFrame | None, variables: Iterable[str] | None
) -> Graph:
    """Convert `answer` to a graph of the variables to score, in the key's spelling."""
    if table is not None and not hasattr(table, "columns"):
        raise InputError(f"table must be a DataFrame, got {type(table).__name__}")
    columns = None if table is None else [str(name) for name in table.columns]
    names = None if variables is None else key.resolve_names(variables)
    if columns and names and set(names) <= set(columns):
        columns = [name for name in columns if name in names]
        if columns != names and set(parse_answer(answer, names).edges) != set(
            parse_answer(answer, columns).edges
        ):
            raise InputError(
                "the answer has no variable names, and variables and the table list them in different "
                "orders. Give both in the order of the answer's rows"
            )
    graph = parse_answer(answer, names or columns)
    try:
        graph = merge_opposite_edges(graph.rename(match_names(graph.nodes, key.order)))
    except InputError as error:
        raise InputError(f"the answer does not match the answer key: {error}") from None
    if graph.edges and graph.is_lagged != key.is_lagged:
        expected = (
            "has lags, so each edge needs a lag" if key.is_lagged else "has no lags, so no edge may have one"
        )
        raise InputError(f"the answer key {expected}, got {graph.edges[0].to_dict()}")
    if loops := [edge for edge in graph.edges if edge.source == edge.target and not edge.lag]:
        raise InputError(f"an edge must join two different variables, got {loops[0]}")
    nodes = {*graph.nodes, *(names or ())} if names or graph.has_explicit_nodes else set(key.order)
    if len(nodes) < 2 - key.is_lagged:
        raise InputError(f"the answer must have at least two variables, got {len(nodes)}")
    # Time orients a lagged edge, whatever mark the algorithm left at its earlier end.
    edges = (replace(e, kind="directed") if e.lag and e.kind != "bidirected" else e for e in graph.edges)
    return Graph.from_edges(edges, sorted(nodes))


def _score_ancestry(answer: Graph, key: AnswerKey) -> tuple[tuple[float, float], list[Edge], list[Edge]]:
    """Score the ancestry between forceable variables and outcomes, of which any may mediate another."""
    names = key.order
    is_outcome = np.isin(names, key.outcomes)
    is_scored = np.outer(~is_outcome, is_outcome) if key.is_lagged else is_outcome[:, None] != is_outcome
    is_scored |= Graph(names, to_edges(entry for entry in key.edges if entry.get("mediated"))).to_matrix()
    expected = compute_reachability(key.graph.to_matrix()) & is_scored
    undetermined = Graph(names, to_edges(key.undetermined)).to_matrix()
    possible = compute_reachability(key.structure.to_matrix() | undetermined)
    claimed = compute_reachability(answer.to_matrix(nodes=names)) & is_scored & (expected | ~possible)
    recovered = compute_reachability(answer.to_matrix("directed", "undirected", nodes=names)) & expected
    expected_edges, claimed_edges, recovered_edges = (
        {Edge(names[row], names[column]) for row, column in np.argwhere(matrix).tolist()}
        for matrix in (expected, claimed, recovered)
    )
    precision = compute_precision_recall(claimed_edges, expected_edges)[0]
    recall = compute_precision_recall(recovered_edges, expected_edges)[1]
    return (precision, recall), list(expected_edges - recovered_edges), list(claimed_edges - expected_edges)


def _count_summary_errors(comparison: Comparison) -> int:
    """Count the ordered pairs of different series on which the two summary graphs disagree."""
    key = comparison.key
    kinds = [kind for kind in ARROWS if kind != "bidirected"]
    claimed = comparison.answer.to_matrix(*kinds, nodes=key.order)
    expected = Graph(
        key.order,
        to_edges(
            entry
            for entry in key.edges
            if entry.get("kind", "directed") == "directed" and not entry.get("mediated")
        ),
    ).to_matrix()
    possible = key.structure.to_matrix() | Graph(key.order, to_edges(key.undetermined)).to_matrix()
    possible[np.isin(key.order, key.outcomes)] = True
    max_lag = key.notes.get("max_lag", np.inf)
    tested = Graph(key.order, (edge for edge in comparison.answer.edges if (edge.lag or 0) <= max_lag))
    errors = (expected & ~claimed) | (tested.to_matrix(*kinds) & ~possible)
    return int(errors.sum() - errors.trace())
