"""The latent projection of an answer key onto some of its variables, or onto every n-th time step."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.errors import InputError
from analysis.graph import Edge, Graph, compute_reachability
from analysis.graph.algorithms import project_latents
from analysis.scoring.entries import Entry, to_edges

if TYPE_CHECKING:
    from analysis.scoring.answer_key import AnswerKey

MAX_UNROLLED_NODES = 4000


class Projection:
    """A key unrolled over a window of time steps, which is one step for a static key.

    Node `lag * len(key.order) + index` is the variable `key.order[index]` at step `t - lag`.
    """

    def __init__(self, key: AnswerKey, observed: set[str], step: int) -> None:
        self.key, self.observed, self.step = key, observed, step
        self.indices = {name: index for index, name in enumerate(key.order)}
        self.size = len(key.order)
        longest_lag = max((edge.lag or 0 for edge in key.structure.edges), default=0)
        self.max_lag = key.notes.get("max_lag", longest_lag)
        # A common cause can lie any number of steps back, so the window extends well beyond the listed lags.
        self.step_count = self.max_lag * step + longest_lag * (min(self.size - len(observed), 4) + 1) + 1
        if self.step_count * self.size > MAX_UNROLLED_NODES:
            raise InputError(
                f"a projection can unroll at most {MAX_UNROLLED_NODES:,} nodes, "
                f"got {self.size} series of {self.step_count} steps"
            )
        is_observed = np.outer(np.arange(self.step_count) % step == 0, [n in observed for n in key.order])
        # A constant confounds nothing, and edges were measured with the outcomes free.
        is_active = ~np.isin(key.order, [*key.outcomes, *key.notes.get("constant", ())])
        self.latent = np.flatnonzero(~is_observed & is_active).tolist()
        is_observed[self.max_lag * step + 1 :] = False
        self.is_listed = np.outer(is_observed.ravel(), is_observed[0])

    def unroll_edges(self, edges: Iterable[Edge], kind: str = "directed") -> np.ndarray:
        """Return the adjacency matrix of the edges of one `kind`, repeated at every step of the window."""
        by_lag: dict[int, list[Edge]] = {}
        for edge in edges:
            by_lag.setdefault(edge.lag or 0, []).append(edge)
        matrix = np.zeros((self.step_count * self.size,) * 2, bool)
        for lag, group in by_lag.items():
            block = Graph(self.key.order, group).to_matrix(kind)
            matrix |= np.kron(np.eye(self.step_count, k=-lag, dtype=bool), block)
        return matrix

    def list_entries(self, matrix: np.ndarray, measured: Iterable[Entry], **fields: Any) -> list[Entry]:
        """List the edges of `matrix` into step `t`, reusing the `measured` entries and their evidence."""
        evidence = {(entry["from"], entry["to"], entry.get("lag") or 0): entry for entry in measured}
        entries, is_lagged = [], self.key.is_lagged
        for row, column in np.argwhere(matrix[:, : self.size] & self.is_listed).tolist():
            lag, index = divmod(row, self.size)
            source, target = self.key.order[index], self.key.order[column]
            entry = evidence.get((source, target, lag), {"from": source, "to": target, **fields})
            entries.append(entry | {"lag": lag // self.step} if is_lagged else entry)
        return entries

    def build_key(self) -> AnswerKey:
        """Return the key of the observed nodes."""
        key = self.key
        undirected = [edge for edge in key.graph.edges if edge.kind == "undirected"]
        is_kept = {edge.key: {edge.source, edge.target} <= self.observed for edge in undirected}
        uncertain = self.unroll_edges(to_edges(key.undetermined)) | self.unroll_edges(
            undirected, "undirected"
        )
        (strong, strong_confounded), (weak, _), (possible, possibly_confounded) = (
            project_latents(
                self.unroll_edges(graph.edges) | extra,
                self.unroll_edges(graph.edges, "bidirected"),
                self.latent,
            )
            for graph, extra in ((key.graph, False), (key.structure, False), (key.structure, uncertain))
        )
        is_forward = ~np.eye(len(strong), dtype=bool)
        is_forward[: self.size, : self.size] = np.triu(is_forward[: self.size, : self.size])
        listed_feedback = self.unroll_edges(to_edges(key.feedback))
        two_way = weak & weak.T
        one_way = ~two_way & ~self.unroll_edges((e for e in undirected if is_kept[e.key]), "undirected")

        def list_edges(matrix: np.ndarray, kind: str) -> list[Entry]:
            measured = [entry for entry in key.edges if entry.get("kind", "directed") == kind]
            return self.list_entries(
                matrix, measured, kind=kind, verdict="present", effect=None, through_hidden=True
            )

        def is_observed(entry: Entry) -> bool:
            return {entry["from"], entry["to"]} <= self.observed

        directed_entries = list_edges(strong & one_way, "directed")
        if self.observed.isdisjoint(key.outcomes):
            # With every possible mediator hidden, each edge is direct.
            directed_entries = [
                {n: v for n, v in entry.items() if n != "mediated"} for entry in directed_entries
            ]
        elif any(entry.get("mediated") for entry in key.edges):
            unmediated = Graph.from_dict(
                {"edges": [entry for entry in key.edges if not entry.get("mediated")]}
            )
            is_direct = compute_reachability(self.unroll_edges(unmediated.edges), self.latent)
            directed_entries = list_edges(strong & one_way & is_direct, "directed") + [
                entry | {"mediated": True} for entry in list_edges(strong & one_way & ~is_direct, "directed")
            ]
        hidden = [*key.notes.get("hidden", ()), *(name for name in key.order if name not in self.observed)]
        return type(key)(
            order=[name for name in key.order if name in self.observed],
            forceable=[name for name in key.forceable if name in self.observed],
            edges=directed_entries
            + list_edges(strong_confounded & is_forward, "bidirected")
            + [entry for entry in key.edges if entry.get("kind") == "undirected" and is_observed(entry)],
            absent=self.list_entries(is_forward & ~possible, key.absent),
            negligible=self.list_entries(weak & ~strong & one_way, key.negligible),
            undetermined=self.list_entries(possible & ~weak & one_way, key.undetermined),
            weak_common_causes=self.list_entries(
                possibly_confounded & ~strong_confounded & is_forward, key.weak_common_causes
            ),
            feedback=self.list_entries(
                two_way & (listed_feedback | is_forward & ~listed_feedback.T), key.feedback
            ),
            total_effects=list(filter(is_observed, key.total_effects)),
            impulse_responses=[
                entry | {"horizon": entry["horizon"] // self.step}
                for entry in key.impulse_responses
                if is_observed(entry) and entry["horizon"] % self.step == 0
            ],
            notes={**key.notes, "hidden": hidden, **({"max_lag": self.max_lag} if key.is_lagged else {})},
        )
