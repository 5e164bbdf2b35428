"""The orientation rules of FCI, which find the edge marks that an equivalence class shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from analysis.graph.bitsets import iterate_bits, to_bitsets, to_matrix
from analysis.graph.core import Edge, Graph

if TYPE_CHECKING:
    import numpy


def orient_pag(
    nodes: Sequence[str],
    adjacent_pairs: Iterable[tuple[str, str]],
    is_in_separating_set: Callable[[str, str, str], bool],
) -> Graph:
    """Orient a skeleton by FCI's rules R0 to R4 and R8 to R10, complete without selection bias (Zhang 2008).

    A mark that is set is never changed, so conflicting independence tests still give a graph.

    Parameters
    ----------
    nodes
        The node names.
    adjacent_pairs
        The skeleton.
    is_in_separating_set
        `is_in_separating_set(node, first, second)` tells whether `node` is in the set that separates two
        non-adjacent nodes.
    """
    skeleton = Graph(nodes, (Edge(*pair, "unoriented") for pair in adjacent_pairs))
    marks = _PagMarks(
        to_bitsets(skeleton.to_matrix("unoriented")),
        lambda node, first, second: is_in_separating_set(nodes[node], nodes[first], nodes[second]),
    )
    marks.orient_colliders()
    while marks.apply_arrowhead_rules() or marks.apply_tail_rules():
        pass
    edges = []
    for source, neighbors in enumerate(marks.adjacent):
        for target in iterate_bits(neighbors):
            at_source, at_target = (
                marks.arrowheads[source] >> target & 1,
                marks.arrowheads[target] >> source & 1,
            )
            if at_target and not at_source:
                kind = "partly_directed" if marks.circles[source] >> target & 1 else "directed"
                edges.append(Edge(nodes[source], nodes[target], kind))
            elif at_source == at_target and source < target:
                edges.append(Edge(nodes[source], nodes[target], "bidirected" if at_source else "unoriented"))
    return Graph(nodes, edges)


def find_invariant_arrowheads(
    adjacent: numpy.ndarray, arrowheads: numpy.ndarray, known: numpy.ndarray | None = None
) -> numpy.ndarray:
    """Return the arrowheads of a graph that its whole equivalence class shares.

    With the skeleton they identify the class. For a DAG they are the arrows of its CPDAG, and for a MAG the
    arrowheads of its PAG. Any other graph keeps those that follow from its unshielded colliders.

    Parameters
    ----------
    adjacent
        The skeleton, as a symmetric boolean matrix.
    arrowheads
        `arrowheads[i, j]` is True if the edge between `i` and `j` has an arrowhead at `j`.
    known
        The arrowheads that background knowledge fixes.
    """
    marks = _GraphMarks(to_bitsets(adjacent), to_bitsets(arrowheads))
    if known is not None:
        for source, target in zip(*(indices.tolist() for indices in known.nonzero()), strict=True):
            marks.set_arrowhead(target, source)
            marks.set_directed(source, target)
    marks.orient_colliders()
    while marks.apply_arrowhead_rules():
        pass
    return to_matrix(marks.arrowheads)


class _PagMarks:
    """`circles[node]` and `arrowheads[node]` hold the neighbors whose edge has that mark at `node`."""

    def __init__(self, adjacent: list[int], is_in_separating_set: Callable[[int, int, int], bool]) -> None:
        self.adjacent = adjacent
        self.non_adjacent = [~(neighbors | 1 << node) for node, neighbors in enumerate(adjacent)]
        self.is_in_separating_set = is_in_separating_set
        self.circles = list(adjacent)
        self.arrowheads = [0] * len(adjacent)
        self.parents = [0] * len(adjacent)

    def set_arrowhead(self, node: int, neighbor: int) -> None:
        self.arrowheads[node] |= self.circles[node] & 1 << neighbor
        self.circles[node] &= ~(1 << neighbor)

    def set_directed(self, source: int, target: int) -> None:
        self.circles[source] &= ~(1 << target)
        self.set_arrowhead(target, source)
        self.parents[target] |= 1 << source

    def iterate_circles(self) -> Iterator[tuple[int, int]]:
        """Yield `(node, neighbor)` for each circle mark at `node` that remains when its turn comes."""
        for node in range(len(self.circles)):
            for neighbor in iterate_bits(self.circles[node]):
                if self.circles[node] >> neighbor & 1:
                    yield node, neighbor

    def orient_colliders(self) -> None:
        for node, neighbors in enumerate(self.adjacent):
            for first in iterate_bits(neighbors):
                for second in iterate_bits(neighbors & self.non_adjacent[first] & ((1 << first) - 1)):
                    if not self.is_in_separating_set(node, first, second):
                        self.set_arrowhead(node, first)
                        self.set_arrowhead(node, second)

    def apply_arrowhead_rules(self) -> bool:
        """Apply R1 to R4 once to each circle, and return whether any mark changed."""
        previous = list(self.circles)
        for node, neighbor in self.iterate_circles():
            if not self.arrowheads[node] and not self.parents[neighbor]:
                continue
            if self.arrowheads[node] & self.non_adjacent[neighbor]:
                self.set_directed(node, neighbor)
            elif self._matches_rule_2(node, neighbor) or self._matches_rule_3(node, neighbor):
                self.set_arrowhead(node, neighbor)
            elif path := self._find_discriminating_path(node, neighbor):
                start, last_collider = path
                if self.is_in_separating_set(node, start, neighbor):
                    self.set_directed(node, neighbor)
                else:
                    self.set_arrowhead(node, last_collider)
                    self.set_arrowhead(node, neighbor)
                    self.set_arrowhead(neighbor, node)
        return self.circles != previous

    def apply_tail_rules(self) -> bool:
        """Apply R8 to R10 once to each edge `node o-> target`, and return whether any mark changed."""
        previous = list(self.circles)
        find_reachable = cache(self._find_possible_descendants)
        for node, target in self.iterate_circles():
            if not self.arrowheads[target] >> node & 1:
                continue
            if any(self.parents[parent] >> node & 1 for parent in iterate_bits(self.parents[target])):
                self.set_directed(node, target)
                continue
            # R9 and R10 both need two non-adjacent first steps that each lead to `target` or a parent of it.
            destinations = self.parents[target] | 1 << target
            first_steps = sum(
                1 << step
                for step in iterate_bits(self.adjacent[node] & ~self.arrowheads[node])
                if find_reachable(node, step) & destinations
            )
            if any(first_steps & self.non_adjacent[step] for step in iterate_bits(first_steps)):
                self.set_directed(node, target)
        return self.circles != previous

    def _matches_rule_2(self, node: int, neighbor: int) -> bool:
        return any(
            (self.arrowheads[middle] if self.parents[node] >> middle & 1 else self.parents[middle])
            >> neighbor
            & 1
            for middle in iterate_bits(self.arrowheads[node] & self.adjacent[neighbor])
        )

    def _matches_rule_3(self, node: int, neighbor: int) -> bool:
        candidates = self.arrowheads[node] & self.circles[neighbor]
        return any(candidates & self.non_adjacent[other] for other in iterate_bits(candidates))

    def _find_discriminating_path(self, node: int, end: int) -> tuple[int, int] | None:
        """Return the first node and the last collider of a discriminating path `..., node, end`, if any."""
        visited = 1 << node | 1 << end
        queue = []
        for collider in iterate_bits(self.parents[end] & self.adjacent[node]):
            if self.arrowheads[collider] >> node & 1:
                queue.append((collider, collider))
                visited |= 1 << collider
        for collider, last_collider in queue:
            for other in iterate_bits(self.arrowheads[collider] & ~visited):
                if self.non_adjacent[end] >> other & 1:
                    return other, last_collider
                if self.parents[end] >> other & 1 and self.arrowheads[other] >> collider & 1:
                    queue.append((other, last_collider))
                    visited |= 1 << other
        return None

    def _find_possible_descendants(self, start: int, first_step: int) -> int:
        """Return the nodes on uncovered, potentially directed walks that begin `start, first_step`.

        The rules stay sound for walks, which take polynomial time to search where paths do not.
        """
        reached = 1 << first_step
        traversed = [0] * len(self.adjacent)
        stack = [(start, first_step)]
        while stack:
            previous, node = stack.pop()
            steps = (
                self.adjacent[node] & ~self.arrowheads[node] & self.non_adjacent[previous] & ~traversed[node]
            )
            traversed[node] |= steps
            reached |= steps
            stack += [(node, step) for step in iterate_bits(steps)]
        return reached


class _GraphMarks(_PagMarks):
    """Marks that are derived from a given graph, and never contradict its `given_arrowheads`."""

    def __init__(self, adjacent: list[int], given_arrowheads: list[int]) -> None:
        super().__init__(adjacent, lambda node, _, end: not given_arrowheads[node] >> end & 1)
        self.given_arrowheads = given_arrowheads

    def set_arrowhead(self, node: int, neighbor: int) -> None:
        if self.given_arrowheads[node] >> neighbor & 1:
            super().set_arrowhead(node, neighbor)

    def set_directed(self, source: int, target: int) -> None:
        if self.given_arrowheads[target] >> source & 1 and not self.given_arrowheads[source] >> target & 1:
            super().set_directed(source, target)

    def orient_colliders(self) -> None:
        for node, neighbors in enumerate(self.given_arrowheads):
            for neighbor in iterate_bits(neighbors):
                if neighbors & self.non_adjacent[neighbor]:
                    self.set_arrowhead(node, neighbor)
