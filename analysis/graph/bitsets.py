"""Sets of nodes as Python integers, in which bit `i` stands for node `i`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy


def iterate_bits(bitset: int) -> Iterator[int]:
    while bitset:
        lowest = bitset & -bitset
        yield lowest.bit_length() - 1
        bitset ^= lowest


def to_bitsets(matrix: numpy.ndarray) -> list[int]:
    """Convert each column of a boolean matrix to a set of row indices."""
    import numpy

    data, width = numpy.packbits(matrix.T, 1, bitorder="little").tobytes(), (len(matrix) + 7) // 8
    return [
        int.from_bytes(data[index * width : (index + 1) * width], "little") for index in range(len(matrix))
    ]


def to_matrix(bitsets: list[int]) -> numpy.ndarray:
    """Invert `to_bitsets`."""
    import numpy

    size, width = len(bitsets), (len(bitsets) + 7) // 8
    data = numpy.frombuffer(b"".join(bitset.to_bytes(width, "little") for bitset in bitsets), numpy.uint8)
    return numpy.unpackbits(data.reshape(size, width), 1, size, bitorder="little").T.astype(bool)
