"""The answer key: a causal structure, the strength of its edges, and its file format."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from analysis.base import GraphResult
from analysis.errors import InputError
from analysis.files import PathLike
from analysis.graph import Edge, Graph, compute_reachability, to_graph
from analysis.graph.conversion import match_names, merge_opposite_edges
from analysis.graph.core import validate_acyclic
from analysis.graph.io import parse_document, read_document
from analysis.plots.diagram import MAX_EDGES
from analysis.scoring.entries import Entry, parse_entries, to_edges
from analysis.scoring.projection import Projection
from analysis.validation import validate_integer

FORMAT_VERSION = 2
PAIR_LISTS = ("absent", "negligible", "undetermined", "weak_common_causes", "feedback")
EFFECT_LISTS = ("total_effects", "impulse_responses")
DERIVED_FIELDS = ("structure", "summary_graph")
# The fields that describe a graph without revealing what its variables measure.
ANONYMOUS_FIELDS = {"kind", "verdict", "lag", "horizon", "shift", "standardised", "mediated"}
MAX_VARIABLES = 1000


@dataclass(frozen=True)
class AnswerKey(GraphResult):
    """The ground truth against which answers are scored.

    Each list holds entries with `from`, `to` and, in a time series key, `lag`. An ordered pair that is in no
    list is absent. docs/scores.md describes the format.

    Parameters
    ----------
    order
        The variables.
    forceable
        The variables that interventions can set. The others are outcomes.
    edges
        The strong edges, which are scored.
    absent, negligible, undetermined
        The pairs with no direct effect, with a weak one, and without a verdict.
    weak_common_causes
        The weak bidirected edges.
    total_effects, impulse_responses
        The effects with all other variables free.
    notes
        The rest of the file, such as the scenario and the dependencies between events.
    feedback
        The pairs that affect each other.
    """

    order: Sequence[str]
    forceable: Sequence[str]
    edges: Sequence[Entry]
    absent: Sequence[Entry] = ()
    negligible: Sequence[Entry] = ()
    undetermined: Sequence[Entry] = ()
    weak_common_causes: Sequence[Entry] = ()
    total_effects: Sequence[Entry] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)
    feedback: Sequence[Entry] = ()
    impulse_responses: Sequence[Entry] = ()

    is_replaceable = False

    @cached_property
    def graph(self) -> Graph:
        """The strong edges, which are scored."""
        return Graph.from_dict({"nodes": list(self.order), "edges": list(self.edges)})

    @cached_property
    def structure(self) -> Graph:
        """Every edge that an intervention revealed: strong, weak or feedback. It is Markov for the data."""
        edges = [
            *self.graph.edges,
            *to_edges(self.negligible),
            *to_edges(self.weak_common_causes, "bidirected"),
            *to_edges(self.feedback),
            *(Edge(edge.target, edge.source, lag=edge.lag) for edge in to_edges(self.feedback)),
        ]
        return Graph.from_edges(edges, self.order) if len(edges) > len(self.graph.edges) else self.graph

    @property
    def outcomes(self) -> list[str]:
        """The variables that interventions cannot set."""
        forceable = set(self.forceable)
        return [name for name in self.order if name not in forceable]

    @property
    def is_lagged(self) -> bool:
        """Whether this is the key of a time series."""
        return "max_lag" in self.notes or self.structure.is_lagged

    @classmethod
    def from_graph(cls, graph: Graph) -> AnswerKey:
        """Build the key of an exact graph. If all directed edges have weights, they give total effects."""
        graph = merge_opposite_edges(Graph.from_edges(graph.edges, graph.nodes))
        order = _compute_causal_order(graph)
        weights = graph.to_matrix(nodes=order, weighted=True)
        total_effects = []
        if not (graph.is_lagged or graph.pairs("undirected") or np.isnan(weights).any()):
            totals = compute_total_effects(weights)
            total_effects = [
                {"from": order[cause], "to": order[effect], "standardised": float(totals[cause, effect])}
                for cause, effect in np.argwhere(compute_reachability(weights != 0)).tolist()
            ]
        edges = [edge.to_dict() | {"verdict": "present"} for edge in graph.edges]
        key = cls(order, order, edges, total_effects=total_effects)
        # Fill the cached property, which would otherwise parse the entries again.
        vars(key)["graph"] = Graph(order, graph.edges)
        return key

    @classmethod
    def from_dict(cls, document: Any) -> AnswerKey:
        """Parse the content of a key file. The JSON of a plain graph is taken as exact."""
        if not isinstance(document, Mapping) or "multigraph" in document:
            return cls.from_graph(parse_document(document))
        version = validate_integer("format_version", document.get("format_version", 1), 1)
        if version > FORMAT_VERSION:
            raise InputError(
                f"format_version must be at most {FORMAT_VERSION}, got {version}. Upgrade firesim to read it"
            )
        graph = Graph.from_dict(document)
        key = cls.from_graph(graph)
        order, forceable = (_parse_names(document, name, key.order) for name in ("order", "forceable"))
        indices = {name: index for index, name in enumerate(order)}
        if sorted(order) != sorted(graph.nodes):
            raise InputError('"order" must list each node exactly once')
        if (
            version == 1
            and not graph.is_lagged
            and any(indices[a] > indices[b] for a, b in key.graph.pairs())
        ):
            raise InputError('"order" must list every cause before its effects')
        list_names = [name for name in (*PAIR_LISTS, *EFFECT_LISTS) if name in document]
        lists: dict[str, Any] = {name: parse_entries(document, name, indices) for name in list_names}
        parsed_names = {
            "format_version",
            "nodes",
            "edges",
            "order",
            "forceable",
            *DERIVED_FIELDS,
            *list_names,
        }
        notes = {name: value for name, value in document.items() if name not in parsed_names}
        if "max_lag" in notes:
            validate_integer("max_lag", notes["max_lag"], 0)
        evidence = {Edge.from_dict(entry).key: entry for entry in document["edges"]}
        edges = [evidence.get(edge.key, {}) | edge.to_dict() for edge in key.graph.edges]
        return replace(key, order=order, forceable=forceable, edges=edges, notes=notes, **lists)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the key file. The DERIVED_FIELDS are not read back."""
        strong = {edge.key for edge in self.graph.edges}
        return {
            "format_version": FORMAT_VERSION,
            "nodes": list(self.order),
            "order": list(self.order),
            "forceable": list(self.forceable),
            "structure": [edge.to_dict() | {"scored": edge.key in strong} for edge in self.structure.edges],
            **{name: list(getattr(self, name)) for name in ("edges", *PAIR_LISTS, "total_effects")},
            **(self._describe_series() if self.is_lagged else {}),
            **self.notes,
        }

    def _describe_series(self) -> dict[str, Any]:
        summary = self.graph.summarize().to_dict()["edges"]
        return {"summary_graph": summary, "impulse_responses": list(self.impulse_responses)}

    def get_diagram_options(self) -> Mapping[str, Any]:
        """Return the keywords that draw the unscored edges of `structure` as weak, if they fit a diagram."""
        # A time series has weak edges at nearly every lag, which would hide the strong ones.
        if self.is_lagged or len(self.structure.edges) > MAX_EDGES:
            return {}
        strong = {edge.key for edge in self.graph.edges}
        return {"edge_styles": {edge.key: "weak" for edge in self.structure.edges if edge.key not in strong}}

    def resolve_names(self, names: Iterable[str]) -> list[str]:
        """Return the key's spelling of each name, or raise InputError for an unknown one."""
        return list(match_names(names, self.order).values())

    def rename(self, mapping: Mapping[str, str]) -> AnswerKey:
        """Return an anonymous key: with new names, sorted by them, and without evidence or provenance.

        Parameters
        ----------
        mapping
            A distinct new name for each variable.
        """
        new_names = {mapping[name] for name in self.order if name in mapping}
        if len(new_names) != len(self.order):
            raise InputError(
                f"mapping must give the {len(self.order)} variables distinct names, got {len(new_names)}"
            )
        order = sorted(new_names, key=lambda name: re.sub(r"\d+", lambda match: match[0].zfill(20), name))

        def rename_entries(entries: Iterable[Entry], is_symmetric: bool = False) -> list[Entry]:
            renamed = []
            for entry in entries:
                ends = [mapping[entry["from"]], mapping[entry["to"]]]
                # The direction in which a symmetric relation is listed would reveal the original order.
                if (is_symmetric or entry.get("kind", "directed") != "directed") and not entry.get("lag"):
                    ends.sort()
                fields = {name: value for name, value in entry.items() if name in ANONYMOUS_FIELDS}
                renamed.append({"from": ends[0], "to": ends[1], **fields})
            return sorted(renamed, key=lambda entry: (entry["from"], entry["to"]))

        lists: dict[str, Any] = {
            name: rename_entries(getattr(self, name), name in ("absent", "weak_common_causes"))
            for name in ("edges", *PAIR_LISTS, *EFFECT_LISTS)
        }
        # Once sorted, an absent pair could coincide with an edge in the other direction.
        adjacent = {frozenset((mapping[e.source], mapping[e.target])) for e in self.structure.edges}
        lists["absent"] = [entry for entry in lists["absent"] if {entry["from"], entry["to"]} not in adjacent]
        notes = {name: self.notes[name] for name in ("max_lag",) if name in self.notes}
        if constant := sorted(mapping[name] for name in self.notes.get("constant", ()) if name in self.order):
            notes["constant"] = constant
        forceable = {mapping[name] for name in self.forceable}
        return AnswerKey(order, [name for name in order if name in forceable], notes=notes, **lists)

    def project(self, names: Iterable[str], step: int = 1) -> AnswerKey:
        """Return the latent projection of the key onto some of its variables.

        A path through hidden variables becomes a directed edge, and a hidden common ancestor a bidirected
        one. Each has the verdict of its weakest link.

        Parameters
        ----------
        names
            The observed variables.
        step
            For a time series of which only every `step`-th row is observed. The lags of the result count
            observed rows.
        """
        observed = set(self.resolve_names(names))
        validate_integer("step", step, 1, None if self.is_lagged else 1)
        if len(observed) == len(self.order) and step == 1:
            return self
        return Projection(self, observed, step).build_key()

    def __str__(self) -> str:
        lines = [
            str(Edge.from_dict(entry))
            + (f"  (shift {entry['shift']:+.2f} sd)" if isinstance(entry.get("shift"), Real) else "")
            for entry in self.edges
        ]
        counts = [f"{len(self.graph.pairs())} present", f"{len(self.graph.pairs('bidirected'))} bidirected"]
        counts += [f"{len(getattr(self, name))} {name}" for name in ("absent", "negligible", "undetermined")]
        counts += [f"{len(self.feedback)} feedback"] if self.feedback else []
        return "\n".join([*lines, "", f"{len(self.order)} variables: {', '.join(counts)}"])


def read_key(path: PathLike) -> AnswerKey:
    """Read an answer key.

    Parameters
    ----------
    path
        A key file, or a graph that is known to be exact, in any format of `read_graph`.
    """
    document = read_document(path)
    try:
        return AnswerKey.from_dict(document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def to_answer_key(truth: Any) -> AnswerKey:
    """Convert `truth` to an answer key.

    Parameters
    ----------
    truth
        A key, its file or the file's content; a synthetic model; or an exact graph in any form that
        `to_graph` accepts.
    """
    if isinstance(truth, AnswerKey):
        return truth
    if isinstance(truth, str | os.PathLike):
        return read_key(truth)
    if hasattr(truth, "to_key_dict"):
        return AnswerKey.from_dict(truth.to_key_dict())
    if isinstance(truth, dict) and "edges" in truth:
        return AnswerKey.from_dict(truth)
    return AnswerKey.from_graph(to_graph(truth))


def compute_total_effects(weights: np.ndarray) -> np.ndarray:
    """Return the total effects of a linear model: the sum over paths of the product of their weights."""
    identity = np.eye(len(weights))
    return np.linalg.inv(identity - weights) - identity


def _compute_causal_order(graph: Graph) -> list[str]:
    """Sort the nodes topologically. Ties go by name, so that the order of the input does not matter."""
    if len(graph.nodes) > MAX_VARIABLES:
        raise InputError(f"an answer key has at most {MAX_VARIABLES:,} variables, got {len(graph.nodes):,}")
    if graph.pairs("partly_directed") or graph.pairs("unoriented"):
        raise InputError("the edges of an answer key must be directed, undirected or bidirected, got a PAG")
    names = sorted(graph.nodes)
    contemporaneous = Graph(names, (edge for edge in graph.edges if not edge.lag))
    is_ancestor = compute_reachability(contemporaneous.to_matrix())
    if is_ancestor.trace():
        validate_acyclic(graph)
    return [names[index] for index in np.argsort(is_ancestor.sum(axis=0), kind="stable")]


def _parse_names(document: Mapping[str, Any], field_name: str, nodes: Sequence[str]) -> list[str]:
    names = document.get(field_name, nodes)
    if not isinstance(names, list | tuple) or not all(name in nodes for name in names):
        raise InputError(f'"{field_name}" must be a list of names from "nodes", got {names!r:.80}')
    return list(names)
