"""The result of `discover` as text, JSON and a table, and the stability of its edges under resampling."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from analysis.base import GraphResult
from analysis.discovery.problem import Knowledge, RankedModel
from analysis.discovery.registry import ALGORITHMS
from analysis.errors import InputError
from analysis.files import to_json_value
from analysis.graph import ARROWS, Edge, Graph
from analysis.progress import Progress
from analysis.text import format_count, format_table

EDGE_LEGEND = {
    "undirected": "the data do not identify the direction",
    "bidirected": "correlated, with no arrow either way",
    "partly_directed": "the second does not cause the first",
    "unoriented": "either causes the other, or a hidden variable causes both",
}
# A pair that the graph omits is reported if it is adjacent in this share of the resamples.
MIN_REPORTED_SHARE = 0.5


def _get_adjacency_key(edge: Edge) -> Edge:
    """Return the same key for every edge on one pair of variables at one lag."""
    return Edge(edge.source, edge.target, "undirected", lag=edge.lag).unweighted


@dataclass(frozen=True)
class Stability:
    """Edge counts over bootstrap resamples. A resample has `failed` if a column was constant or collinear."""

    resamples: int
    failed: int
    counts: Counter[Edge]

    def get_share(self, edge: Edge) -> float:
        """Return the share of the successful resamples that found `edge` with the same marks."""
        return self.counts[edge.unweighted] / (self.resamples - self.failed)

    def compute_adjacency_shares(self) -> dict[Edge, float]:
        """Return, for each pair as an undirected edge, the share that joined it by an edge of any kind."""
        counts: Counter[Edge] = Counter()
        for edge, count in self.counts.items():
            counts[_get_adjacency_key(edge)] += count
        return {pair: count / (self.resamples - self.failed) for pair, count in counts.items()}

    def to_dict(self) -> dict[str, Any]:
        edges = sorted(self.counts, key=lambda edge: (-self.counts[edge], edge.key))
        entries = [edge.to_dict() | {"share": self.get_share(edge)} for edge in edges]
        return {"resamples": self.resamples, "failed": self.failed, "edges": entries}


def estimate_stability(
    search_rows: Callable[[np.ndarray], Graph],
    row_count: int,
    resamples: int,
    seed: int,
    progress: Progress | None,
) -> Stability:
    """Call `search_rows` on `resamples` bootstrap samples of the row indices, and count the edges."""
    rng = np.random.default_rng(seed)
    counts: Counter[Edge] = Counter()
    errors = []
    for index in range(resamples):
        if progress:
            progress(index, resamples)
        try:
            counts.update(
                edge.unweighted for edge in search_rows(rng.integers(row_count, size=row_count)).edges
            )
        except InputError as error:
            errors.append(str(error))
    if len(errors) == resamples:
        raise InputError(f"every resample of these {row_count:,} rows failed, the first because {errors[0]}")
    return Stability(resamples, len(errors), counts)


@dataclass(frozen=True)
class Discovery(GraphResult):
    """A discovered graph, and how it was found.

    Attributes
    ----------
    graph
        The graph. Its weights are standardized path coefficients.
    algorithm, settings
        The algorithm's name and options. An option that is None was chosen from the data.
    n, rows_dropped, cells_imputed
        The rows searched, the incomplete rows dropped, and the missing cells imputed.
    ranks, knowledge, target_column, max_lag
        The arguments of `discover`.
    categorical, left_out
        The columns treated as unordered categories, and by reason those that were not searched.
    details, notes
        The algorithm's own results, such as `score` and `bic`, and remarks for the reader.
    models
        PA's best models.
    stability
        The edge counts over bootstrap resamples, if any were requested.
    """

    graph: Graph
    algorithm: str
    settings: Mapping[str, Any]
    n: int
    rows_dropped: int = 0
    cells_imputed: int = 0
    ranks: bool = False
    knowledge: Knowledge = field(default_factory=Knowledge)
    target_column: str | None = None
    max_lag: int = 0
    categorical: tuple[str, ...] = ()
    left_out: Mapping[str, list[str]] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    models: tuple[RankedModel, ...] = ()
    stability: Stability | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        document = self.graph.to_dict()
        if self.stability:
            for entry, shares in zip(document["edges"], self._compute_shares(), strict=True):
                entry.update(shares)
        names = ("algorithm", "n", "rows_dropped", "cells_imputed", "ranks", "target_column", "max_lag")
        document |= {name: getattr(self, name) for name in (*names, "categorical", "left_out", "settings")}
        document |= {"knowledge": self.knowledge.to_dict(), **self.details, "notes": self.notes}
        if self.models:
            document["models"] = [
                {key: value for key, value in model._asdict().items() if key != "graph"}
                | model.graph.to_dict()
                for model in self.models
            ]
        if self.stability:
            document["stability"] = self.stability.to_dict()
        return to_json_value(document)

    def to_frame(self) -> pd.DataFrame:
        """Return the edge list. After resampling it also has the columns `adjacency` and `stability`."""
        frame = self.graph.to_frame().astype({"weight": float})
        if self.stability:
            return frame.join(pd.DataFrame(self._compute_shares(), columns=["adjacency", "stability"]))
        return frame

    def __str__(self) -> str:
        sections = [
            self._format_heading(),
            self._format_edges(),
            self._format_ranking(),
            self._format_remarks(),
        ]
        return "\n\n".join(filter(None, sections))

    def _compute_shares(self) -> list[dict[str, float]]:
        assert self.stability
        adjacency = self.stability.compute_adjacency_shares()
        return [
            {
                "adjacency": adjacency.get(_get_adjacency_key(edge), 0.0),
                "stability": self.stability.get_share(edge),
            }
            for edge in self.graph.edges
        ]

    def _format_heading(self) -> str:
        summary = ALGORITHMS[self.algorithm].summary if self.algorithm in ALGORITHMS else "your function"
        facts = [
            format_count(len(self.graph.nodes), "variable"),
            format_count(self.n, "row"),
            self.rows_dropped and f"{self.rows_dropped:,} dropped for missing values",
            self.cells_imputed and f"{format_count(self.cells_imputed, 'missing cell')} imputed",
            self.ranks and "ranked",
            self.max_lag and f"lags up to {self.max_lag}",
            self.target_column and f"intervention targets in {self.target_column!r}",
        ]
        knowledge = {
            "dependent": self.knowledge.dependent,
            "independent": ", ".join(self.knowledge.independent),
            "tiers": " < ".join(", ".join(tier) for tier in self.knowledge.tiers),
            "required": ", ".join(" -> ".join(pair) for pair in self.knowledge.required),
            "forbidden": ", ".join(" -> ".join(pair) for pair in self.knowledge.forbidden),
        }
        lines = {
            "Algorithm": f"{self.algorithm} ({summary})",
            "Data": ", ".join(str(fact) for fact in facts if fact),
            "Categorical": ", ".join(self.categorical),
            "Settings": ", ".join(
                f"{name} {value}" for name, value in self.settings.items() if value is not None
            ),
            "Knowledge": "; ".join(f"{kind} {text}" for kind, text in knowledge.items() if text),
        }
        return "\n".join(f"{title}: {text}" for title, text in lines.items() if text)

    def _format_edges(self) -> str:
        edges = self.graph.edges
        if not edges:
            return "No edges were found."
        sources = [f"{edge.source}[t-{edge.lag}]" if edge.lag else edge.source for edge in edges]
        arrows = format_table(
            (source, ARROWS[e.kind], e.target) for source, e in zip(sources, edges, strict=True)
        )
        columns = {
            "Edge": arrows.split("\n") if arrows.count("\n") < len(edges) else list(map(str, edges)),
            "Weight": ["" if edge.weight is None else f"{edge.weight:.3f}" for edge in edges],
        }
        if self.stability:
            shares = self._compute_shares()
            columns |= {key.title(): [f"{share[key]:.0%}" for share in shares] for key in shares[0]}
        columns = {title: cells for title, cells in columns.items() if any(cells)}
        return format_table(zip(*columns.values(), strict=True), list(columns), right_aligned=(1, 2, 3))

    def _format_ranking(self) -> str:
        """List each of PA's models as its difference from the best."""
        if not self.models:
            return ""
        best_edges = [edge.unweighted for edge in self.graph.edges]
        rows = []
        for rank, model in enumerate(self.models, 1):
            edges = [edge.unweighted for edge in model.graph.edges]
            pairs = set(map(_get_adjacency_key, edges))
            changes = [f"with {edge}" for edge in edges if edge not in best_edges]
            changes += [f"without {edge}" for edge in best_edges if _get_adjacency_key(edge) not in pairs]
            first_change, *other_changes = changes or [""]
            rows.append([rank, *(f"{value:.3f}" for value in model[1:]), first_change])
            rows += [["", "", "", "", change] for change in other_changes]
        return format_table(
            rows, ["Rank", "Score", "R²", "Error", "Against the best"], right_aligned=range(4)
        )

    def _format_remarks(self) -> str:
        edges = self.graph.edges
        kinds = {edge.kind for edge in edges}
        legend = EDGE_LEGEND if self.models else EDGE_LEGEND | {"bidirected": "a hidden variable causes both"}
        lines = [f"{ARROWS[kind]}  {meaning}" for kind, meaning in legend.items() if kind in kinds]
        connected = {name for edge in edges for name in (edge.source, edge.target)}
        if edges and (isolated := [name for name in self.graph.nodes if name not in connected]):
            lines.append(f"No edges: {', '.join(isolated)}")
        if self.stability:
            failed = f" ({self.stability.failed} failed)" if self.stability.failed else ""
            lines.append(
                f"In {self.stability.resamples:,} resamples{failed}: adjacency is the share that joined the "
                "pair, and stability the share that found the same edge."
            )
            pairs = set(map(_get_adjacency_key, edges))
            omitted = [
                f"{pair} ({share:.0%})"
                for pair, share in self.stability.compute_adjacency_shares().items()
                if share >= MIN_REPORTED_SHARE and pair not in pairs
            ]
            if omitted:
                lines.append(
                    f"Often adjacent in resamples, but not in this graph: {'; '.join(sorted(omitted))}"
                )
        return "\n".join([*lines, *self.notes])
