"""Pair-by-pair comparison of an answer with a key: literally, and up to Markov equivalence.

All matrices are boolean and indexed by the nodes of a `Comparison`. `arrowheads[i, j]` means that the edge
between `i` and `j` has an arrowhead at `j`. docs/scores.md states the rules that this module implements.
"""

from collections.abc import Iterable, Iterator, Set
from functools import cached_property
from typing import Any

import numpy as np

from analysis.graph import ARROWS, Edge, Graph, compute_reachability
from analysis.graph.algorithms import find_inseparable_pairs
from analysis.graph.orientation import find_invariant_arrowheads
from analysis.scoring.answer_key import AnswerKey
from analysis.scoring.entries import to_edges

VERDICTS = ("correct", "unrevealed", "missed", "added", "reversed", "mismarked", "not_scored")


def compute_precision_recall(found: Set[Any], expected: Set[Any]) -> tuple[float, float]:
    """Return the precision and recall of `found`. A ratio of 0 to 0 is 1 only if both sets are empty."""
    hit_count, default = len(found & expected), float(not found and not expected)
    return hit_count / len(found) if found else default, hit_count / len(expected) if expected else default


class Comparison:
    """An answer and a key over the same variables, as matrices.

    A node is a variable at a lag, so that a time series is compared as its graph unrolled into one step.
    """

    def __init__(self, answer: Graph, key: AnswerKey) -> None:
        self.answer, self.key = answer, key
        undetermined = to_edges(key.undetermined)
        all_edges = [*answer.edges, *key.structure.edges, *undetermined]
        # Sorting makes every result independent of the order in which the inputs list their variables.
        nodes = sorted({(0, name) for name in key.order} | {(e.lag or 0, e.source) for e in all_edges})
        self.indices = {node: index for index, node in enumerate(nodes)}
        lags = np.array([lag for lag, _ in nodes])
        self.is_later = lags[:, None] > lags

        self.given, self.strong, structure = map(
            self._to_matrices, (answer.edges, key.graph.edges, key.structure.edges)
        )
        self.answer_adjacent, self.strong_adjacent = (
            _symmetrize(np.any(list(matrices.values()), axis=0)) for matrices in (self.given, self.strong)
        )
        self.confounded = structure["bidirected"]
        self.feedback = structure["directed"] & structure["directed"].T
        self.one_way = structure["directed"] & ~self.feedback
        self.listed_feedback = self._to_matrices(to_edges(key.feedback))["directed"]
        self.undetermined = self._to_matrices(undetermined)["directed"]
        self.possible = structure["directed"] | self.undetermined

        outcomes = set(key.outcomes)
        is_outcome = np.array([name in outcomes for _, name in nodes])
        self.into_outcome = np.outer(~is_outcome, is_outcome) & (not key.is_lagged)
        if key.is_lagged:
            # No intervention sets an outcome series or reaches beyond `max_lag`.
            is_untested = is_outcome | (lags > key.notes.get("max_lag", np.inf))
            untested = np.outer(is_untested, lags == 0)
            mediated = to_edges(entry for entry in key.edges if entry.get("mediated"))
            by_ancestry = _symmetrize(self._to_matrices(mediated)["directed"])
        else:
            untested = np.outer(is_outcome, is_outcome)
            by_ancestry = (is_outcome[:, None] | is_outcome) & (len(key.outcomes) > 1)
        conceivable = self.possible | untested
        self.is_exempt = self.feedback | by_ancestry | (_symmetrize(untested) & ~self.strong_adjacent)
        self.is_required = self.strong_adjacent & ~self.is_exempt
        self.is_scored = self.is_required | ~(self.is_exempt | _symmetrize(self.possible) | self.confounded)
        self.has_free_direction = self.feedback | (conceivable & conceivable.T & ~self.is_required)

        reachable = compute_reachability(conceivable)
        precedes = (self.possible & ~conceivable.T) | (reachable & ~reachable.T) | self.into_outcome
        self.arrows = self.given["directed"] | self.given["partly_directed"]
        self.wrong_arrows = self.arrows & precedes.T & ~conceivable & ~self.is_required

    def _to_matrices(self, edges: Iterable[Edge]) -> dict[str, np.ndarray]:
        groups: dict[str, list[tuple[int, int]]] = {kind: [] for kind in ARROWS}
        for edge in edges:
            groups[edge.kind].append(self.get_indices(edge))
        matrices = {kind: np.zeros((len(self.indices),) * 2, bool) for kind in ARROWS}
        for kind, pairs in groups.items():
            for source, target in pairs:
                matrices[kind][source, target] = True
            if pairs and kind not in ("directed", "partly_directed"):
                matrices[kind] = _symmetrize(matrices[kind])
        return matrices

    def get_indices(self, edge: Edge) -> tuple[int, int]:
        """Return the row and column of `edge`."""
        return self.indices[edge.lag or 0, edge.source], self.indices[0, edge.target]

    def classify_pairs(self) -> Iterator[tuple[str, bool, list[Edge]]]:
        """Yield each pair's verdict, whether it is an equivalence error, and its edges."""
        expected_edges, found_edges = map(self._group_by_pair, (self.key.graph, self.answer))
        errors = self._find_equivalence_errors()
        for pair in sorted(expected_edges.keys() | found_edges.keys()):
            expected, found = expected_edges.get(pair, []), found_edges.get(pair, [])
            if self.is_scored[pair]:
                verdict = self._classify_scored_pair(expected, found, bool(errors[pair]))
            elif self.wrong_arrows[pair] or self.wrong_arrows[pair[::-1]]:
                verdict = "reversed"
            elif found:
                verdict = "not_scored"
            else:
                continue
            yield verdict, bool(errors[pair]), found or expected
            errors[pair] = False
        # What remains are the pairs that only an inducing path joins.
        nodes = list(self.indices)
        for first, second in np.argwhere(np.triu(errors)).tolist():
            lag, source = nodes[second]
            yield (
                "",
                True,
                [Edge(source, nodes[first][1], "undirected", lag=lag if self.key.is_lagged else None)],
            )

    def _group_by_pair(self, graph: Graph) -> dict[tuple[int, int], list[Edge]]:
        groups: dict[tuple[int, int], list[Edge]] = {}
        for edge in graph.edges:
            indices = self.get_indices(edge)
            groups.setdefault((min(indices), max(indices)), []).append(edge)
        return groups

    def _classify_scored_pair(
        self, expected: list[Edge], found: list[Edge], is_equivalence_error: bool
    ) -> str:
        if not expected or not found:
            return "missed" if expected else "added"
        found_kinds = {edge.kind for edge in found}
        expected_arrows = [self.get_indices(edge) for edge in expected if edge.kind == "directed"]

        def is_true(edge: Edge) -> bool:
            indices = self.get_indices(edge)
            if edge.kind in ("undirected", "unoriented"):
                return bool(self.strong["undirected"][indices])
            return bool((self.confounded if edge.kind == "bidirected" else self.possible)[indices])

        if all(self.arrows[indices] for indices in expected_arrows) and all(map(is_true, found)):
            return "correct"
        if any(self.arrows[pair] and self.one_way[pair[::-1]] for pair in map(self.get_indices, found)):
            return "reversed"
        is_open = found_kinds.isdisjoint({"directed", "bidirected"})
        return "unrevealed" if is_open and not is_equivalence_error else "mismarked"

    def _find_equivalence_errors(self) -> np.ndarray:
        """Return the pairs on which the answer's class differs from every class that the key admits.

        A class is a skeleton with its invariant arrowheads. The key's skeleton is that of its strong edges,
        plus those of the answer's edges that the full structure cannot separate.
        """
        adjacent, arrowheads = self._compute_answer_marks()
        answer_class = find_invariant_arrowheads(adjacent, arrowheads, self.is_later & adjacent)
        required = self._strong_skeleton & (self.is_required | ~self.is_exempt)
        is_tolerated = self._full_skeleton | self.is_exempt
        skeleton = required | (adjacent & is_tolerated)
        mismatches = np.ones_like(adjacent)
        for key_class in self._iterate_key_classes(skeleton, self.has_free_direction, answer_class):
            is_against = self.wrong_arrows & ((answer_class & ~key_class) | key_class.T)
            mismatches &= _symmetrize(((answer_class != key_class) & required) | (is_against & ~required))
        errors = mismatches | (adjacent != skeleton)
        # An answer's unscored edges can shield a collider, which must not excuse the reversal of its arrows.
        against = self.wrong_arrows | (self.arrows & self.one_way.T & self.is_required)
        if (against & ~errors).any():
            full, strong = (
                np.all(list(self._iterate_key_classes(pairs, self.feedback, answer_class)), axis=0)
                for pairs in (self._measured_skeleton, self._strong_skeleton)
            )
            is_fixed = full & (strong | ~self._strong_skeleton)
            errors |= _symmetrize(against & is_fixed.T)
        return errors

    @cached_property
    def _strong_skeleton(self) -> np.ndarray:
        return (
            find_inseparable_pairs(self.strong["directed"], self.strong["bidirected"]) | self.strong_adjacent
        )

    @cached_property
    def _measured_skeleton(self) -> np.ndarray:
        directed = self.one_way | self.listed_feedback
        return find_inseparable_pairs(directed, self.confounded) | self.strong_adjacent

    @cached_property
    def _full_skeleton(self) -> np.ndarray:
        """The pairs that may be inseparable. A cycle acts as one node (Forré and Mooij 2017)."""
        reachable = compute_reachability(self.possible)
        in_cycle = reachable & reachable.T
        directed, confounded = self.possible, self.confounded
        if in_cycle.any():
            same_node = (in_cycle | np.eye(len(in_cycle), dtype=bool)).astype(float)
            directed = (directed @ same_node > 0) & ~in_cycle
            confounded = (same_node @ confounded @ same_node > 0) | in_cycle
            np.fill_diagonal(confounded, False)
        return find_inseparable_pairs(directed, confounded) | self.strong_adjacent

    def _compute_answer_marks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the answer's skeleton and arrowheads, with its directed and bidirected edges as a MAG."""
        directed, bidirected = self.given["directed"], self.given["bidirected"]
        undirected = self.given["undirected"]
        if bidirected.any() and undirected.any():
            # Such an answer is the CPDAG of its directed part alone, so its undirected edges make no claim
            # about colliders with the bidirected ones. Where that CPDAG is right, they take the key's arrows.
            dag = (self.one_way | self.listed_feedback | self.undetermined) & _symmetrize(
                directed | undirected
            )
            dag &= ~dag.T
            directed = directed | (dag & undirected & ~find_invariant_arrowheads(_symmetrize(dag), dag))
        adjacent = find_inseparable_pairs(directed, bidirected)
        by_ancestry = adjacent & ~_symmetrize(directed | undirected | self.given["unoriented"] | self.arrows)
        arrowheads = directed | self.arrows | (by_ancestry & ~compute_reachability(directed).T)
        adjacent |= self.answer_adjacent
        return adjacent, arrowheads | (adjacent & self.is_later)

    def _iterate_key_classes(
        self, skeleton: np.ndarray, is_free: np.ndarray, answer_class: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the key's invariant arrowheads on `skeleton`, once for each reading of its unscored edges.

        The marks of a confounded pair depend on whether one end is an ancestor of the other, and so on
        whether the weak, undetermined and feedback edges count as paths. The pairs in `is_free`, whose
        direction the key does not know, take the marks of `answer_class`.
        """
        strong = self.strong["directed"]
        with_weak = strong | ((self.one_way | (self.into_outcome & ~self._full_skeleton)) & skeleton)
        with_feedback = with_weak | (self.listed_feedback & skeleton)
        with_all = with_feedback | (
            self.undetermined & ~self.has_free_direction & skeleton & ~with_feedback.T
        )

        def compute_arrowheads(directed: np.ndarray) -> np.ndarray:
            return directed | ~(compute_reachability(directed).T | self.strong["undirected"])

        readings = list(map(compute_arrowheads, _drop_duplicates([with_weak, with_feedback, with_all])))
        readings.append(np.where(self._strong_skeleton, compute_arrowheads(strong), readings[0]))
        for reading in _drop_duplicates(skeleton & reading for reading in readings):
            arrowheads = skeleton & (np.where(is_free, answer_class, reading) | self.is_later)
            yield find_invariant_arrowheads(skeleton, arrowheads, self.is_later & skeleton)


def _drop_duplicates(matrices: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
    return {matrix.tobytes(): matrix for matrix in matrices}.values()


def _symmetrize(matrix: np.ndarray) -> np.ndarray:
    return matrix | matrix.T
