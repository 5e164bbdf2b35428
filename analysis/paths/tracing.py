"""The correlations that standardized coefficients imply: by Wright's tracing rules, or in matrix form."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.base import GraphResult
from analysis.errors import InputError
from analysis.graph import Edge, Graph, find_cycle
from analysis.paths.model import MAX_VARIABLE_COUNT, collect_modifiers, get_endpoints, resolve_modifiers
from analysis.paths.parser import ModelSource, Term, load_model_text, parse_model
from analysis.paths.summary import Table
from analysis.tables import format_names, match_columns

MAX_STEP_COUNT = 300_000


class TracedPath(NamedTuple):
    """A path on which `arrows[k]`, one of `<-`, `<->` and `->`, joins `nodes[k]` and `nodes[k + 1]`."""

    nodes: tuple[str, ...]
    arrows: tuple[str, ...]
    coefficients: tuple[float, ...]

    @property
    def product(self) -> float:
        return math.prod(self.coefficients)

    def __str__(self) -> str:
        return " ".join([self.nodes[0], *map("{} {}".format, self.arrows, self.nodes[1:], strict=False)])


@dataclass(frozen=True, repr=False)
class Tracing:
    """The legal paths between two variables, by descending absolute product."""

    start: str
    end: str
    paths: list[TracedPath]

    @property
    def correlation(self) -> float:
        """The implied correlation, which is the sum of the paths' products."""
        return math.fsum(path.product for path in self.paths)

    def to_dict(self) -> dict[str, Any]:
        paths = [{"path": str(path), **path._asdict(), "product": path.product} for path in self.paths]
        return {"start": self.start, "end": self.end, "correlation": self.correlation, "paths": paths}

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.to_dict()["paths"], columns=["path", "coefficients", "product"])

    def to_table(self) -> Table:
        rows = [
            [str(path), " * ".join(f"{value:.3f}" for value in path.coefficients), f"{path.product:.3f}"]
            for path in self.paths
        ]
        rows.append(["Implied correlation", "", f"{self.correlation:.3f}"])
        return Table([f"Paths between {self.start} and {self.end}", "coefficients", "product"], rows)

    def __repr__(self) -> str:
        return str(self.to_table())


def trace_paths(model: ModelSource, start: str, end: str) -> Tracing:
    """List the paths that Wright's rules sum to the correlation of two variables.

    A legal path visits no variable twice, never goes backward after going forward, and crosses at most one
    two-headed arc.

    Parameters
    ----------
    model
        A fit, a graph with standardized weights, or syntax that gives each term a value.
    start, end
        The two variables, observed or latent. No feedback loop may lead to either.
    """
    graph = _build_weighted_graph(model)
    start, end = match_columns(graph.nodes, [start, end])
    parents: dict[str, list[str]] = {name: [] for name in graph.nodes}
    for source, target in graph.pairs():
        parents[target].append(source)
    end_ancestors = _find_ancestors(parents, end)
    ancestors = end_ancestors | _find_ancestors(parents, start)
    if cycle := find_cycle(Graph(graph.nodes, [edge for edge in graph.edges if edge.target in ancestors])):
        raise InputError(
            f"Wright's rules do not apply to the feedback loop {' -> '.join(cycle)}. The implied "
            "correlations and the effects of a fit include it"
        )
    moves: dict[str, list[tuple[str, str, float]]] = {name: [] for name in graph.nodes}
    for edge in graph.edges:
        backward, forward = ("<-", "->") if edge.kind == "directed" else ("<->", "<->")
        for node, arrow, other in ((edge.target, backward, edge.source), (edge.source, forward, edge.target)):
            # After any step but a backward one, a path can only follow the arrows.
            if arrow == "<-" or other in end_ancestors:
                moves[node].append((arrow, other, edge.weight or 0.0))
    step_counter = count()

    def extend_path(path: TracedPath) -> Iterator[TracedPath]:
        if next(step_counter) > MAX_STEP_COUNT:
            raise InputError(
                f"too many paths join {start!r} and {end!r} to list (the limit is {MAX_STEP_COUNT:,} steps). "
                "The implied correlations still give their sum"
            )
        is_forward = bool(path.arrows) and path.arrows[-1] != "<-"
        for arrow, other, value in moves[path.nodes[-1]]:
            if (arrow == "->" or not is_forward) and other not in path.nodes:
                yield TracedPath((*path.nodes, other), (*path.arrows, arrow), (*path.coefficients, value))

    complete, pending = [], [TracedPath((start,), (), ())]
    while pending:
        path = pending.pop()
        if path.nodes[-1] == end:
            complete.append(path)
        else:
            pending += extend_path(path)
    return Tracing(start, end, sorted(complete, key=lambda path: -abs(path.product)))


def implied_correlations(model: ModelSource) -> pd.DataFrame:
    """Compute (I - B)⁻¹ Ψ (I - B)⁻ᵀ, with the residual variances that give each variable variance 1.

    Parameters
    ----------
    model
        A fit, a graph with standardized weights, or syntax that gives each term a value.
    """
    graph = _build_weighted_graph(model)
    names, psi = list(graph.nodes), graph.to_matrix("bidirected", weighted=True)
    try:
        totals = np.linalg.inv(np.eye(len(names)) - graph.to_matrix(weighted=True).T)
        residual = np.linalg.solve(totals**2, 1 - (totals @ psi @ totals.T).diagonal())
    except np.linalg.LinAlgError:
        raise InputError(
            "the coefficients of a feedback loop multiply to 1 or -1, so they imply no correlations"
        ) from None
    if overexplained := [name for name, share in zip(names, residual, strict=True) if share < -1e-9]:
        raise InputError(
            f"the coefficients explain more than all the variance of {format_names(overexplained)}. "
            "They must be standardized"
        )
    psi += np.diag(residual)
    if np.linalg.eigvalsh(psi)[0] < -1e-9:
        arcs = format_names(map(" ~~ ".join, graph.pairs("bidirected")))
        raise InputError(f"the covariances {arcs} are not positive definite")
    return pd.DataFrame(totals @ psi @ totals.T, names, names)


def _find_ancestors(parents: dict[str, list[str]], name: str) -> set[str]:
    ancestors, frontier = set(), {name}
    while frontier:
        ancestors |= frontier
        frontier = {parent for child in frontier for parent in parents[child]} - ancestors
    return ancestors


def _build_weighted_graph(source: ModelSource) -> Graph:
    """Return the model's directed and bidirected edges, each with its coefficient."""
    graph = source.graph if isinstance(source, GraphResult) else source
    if not isinstance(graph, Graph):
        formulas, edges = parse_model(load_model_text(source)), []
        for term, stated in collect_modifiers(formulas.terms).items():
            if term.operator != "~1" and (term.operator != "~~" or term.left != term.right):
                _, value = resolve_modifiers(term, stated, 0, 1, None)
                edges.append(
                    Edge(*get_endpoints(term), "bidirected" if term.operator == "~~" else "directed", value)
                )
        graph = Graph(formulas.names, edges)
    if len(graph.nodes) > MAX_VARIABLE_COUNT:
        raise InputError(f"the model has {len(graph.nodes):,} variables. The limit is {MAX_VARIABLE_COUNT}")
    if undirected := [
        edge for edge in graph.edges if edge.kind not in ("directed", "bidirected") or edge.lag
    ]:
        raise InputError(
            f"{format_names(undirected)}: tracing needs a direction and no lag. Fit the graph first"
        )
    if unweighted := [edge for edge in graph.edges if edge.weight is None]:
        terms = (Term(edge.target, "~~" if edge.symmetric else "~", edge.source) for edge in unweighted)
        raise InputError(
            f"{format_names(terms)}: no coefficient. State it, as in y ~ 0.5*x, or use the fit of one group"
        )
    return graph
