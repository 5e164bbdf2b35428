"""The positions of edge labels along their curves, and the spatial index that keeps them apart."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, filterfalse, product

from analysis.plots.svg import Box

type Size = tuple[float, float]

GRID_CELL_SIZE = 24
MAX_LABEL_CANDIDATES = 40


class BoxIndex:
    """Boxes by grid cell, so that a query examines only the nearby ones."""

    def __init__(self, boxes: Iterable[Box]) -> None:
        self._cells: dict[tuple[int, int], list[Box]] = defaultdict(list)
        for box in boxes:
            self.add(box)

    def add(self, box: Box) -> None:
        for cell in _get_grid_cells(box):
            self._cells[cell].append(box)

    def overlaps(self, box: Box) -> bool:
        return any(box.overlaps(other) for cell in _get_grid_cells(box) for other in self._cells[cell])

    def contains(self, point: complex) -> bool:
        x, y = point.real, point.imag
        nearby = self._cells[_get_grid_cell(point)]
        return any(left < x < right and top < y < bottom for left, top, right, bottom in nearby)


def position_labels(
    sizes: Mapping[int, Size], curves: Sequence[Sequence[complex]], nodes: Iterable[Box]
) -> dict[int, tuple[Box, complex]]:
    """Return each label's box and its anchor on the curve of the same index.

    A label lies on its own curve, overlaps no node or label, and covers as few other curves as possible.
    Graphviz's edge labels would move the nodes, which diagrams that share a layout cannot allow.
    """
    if not sizes:
        return {}
    obstacles = BoxIndex(node.expand(2) for node in nodes)
    curve_points: dict[tuple[int, int], list[tuple[float, float, int]]] = defaultdict(list)

    def count_curves(box: Box) -> int:
        left, top, right, bottom = box
        nearby = (point for cell in _get_grid_cells(box) for point in curve_points[cell])
        return len({index for x, y, index in nearby if left < x < right and top < y < bottom})

    for index, curve in enumerate(curves):
        for point in curve:
            curve_points[_get_grid_cell(point)].append((point.real, point.imag, index))
        for end in (curve[0], curve[-1]):
            obstacles.add(Box.from_centre(end.real, end.imag, 6, 6))

    labels = {}
    # Short curves have the fewest candidate positions, so they choose first.
    for index in sorted(sizes, key=lambda index: len(curves[index])):
        curve, size = curves[index], sizes[index]
        order = sorted(range(len(curve)), key=lambda position: abs(position - len(curve) // 2))
        candidates = []
        for point in (curve[position] for position in order[:: 1 + len(order) // MAX_LABEL_CANDIDATES]):
            if not obstacles.overlaps(box := Box.from_centre(point.real, point.imag, *size)):
                candidates.append((count_curves(box.expand(2)), box, point))
                if candidates[-1][0] <= 1:
                    break
        if candidates:
            _, box, point = min(candidates, key=lambda candidate: candidate[0])
        else:
            point = curve[order[0]]
            box = next(filterfalse(obstacles.overlaps, _iterate_offset_boxes(point, size)))
        labels[index] = box, point
        obstacles.add(box.expand(1))
    return labels


def _iterate_offset_boxes(point: complex, size: Size) -> Iterator[Box]:
    for radius in count(8, 8):
        for direction in (-1j, 1j, -1 - 1j, 1 + 1j, 1 - 1j, -1 + 1j, -1, 1):
            centre = point + direction * radius
            yield Box.from_centre(centre.real, centre.imag, *size)


def _get_grid_cell(point: complex) -> tuple[int, int]:
    return int(point.real // GRID_CELL_SIZE), int(point.imag // GRID_CELL_SIZE)


def _get_grid_cells(box: Box) -> Iterator[tuple[int, int]]:
    left, top, right, bottom = (int(coordinate // GRID_CELL_SIZE) for coordinate in box)
    return product(range(left, right + 1), range(top, bottom + 1))
