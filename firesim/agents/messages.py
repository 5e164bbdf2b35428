"""The radio messages, which are the fireboss's only information about the state of the world."""

from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firesim.world.wind import Wind


class FireReport(NamedTuple):
    fire: int
    # The fire that the observer was sent to, which differs from `fire` once the two have merged.
    requested_fire: int
    observed_min: float
    origin_cell: int
    size_ha: float
    burned_cells: NDArray[np.int32]
    edge_cells: NDArray[np.int32]


class FireHandover(NamedTuple):
    """Another agency has taken over the fire, so the fireboss's operation ends."""

    fire: int


@dataclass(eq=False, slots=True)
class Segment:
    """One side of a plan's polygon. The fireboss shares this object, and so sees its progress."""

    # Each cell that is still to be dug, with the length of line that it represents.
    steps: deque[tuple[int, float]]
    remaining_m: float
    deadline_min: float

    def list_cells(self) -> list[int]:
        return [cell for cell, _ in self.steps]


class Status(Enum):
    DONE = auto()
    DRIVEN_OFF = auto()
    NO_ROUTE = auto()
    LOW_ON_FUEL = auto()
    OUT_OF_FUEL = auto()
    REFUELLED = auto()
    DESTROYED = auto()


class CrewReport(NamedTuple):
    bulldozer: int
    status: Status
    segment: Segment | None


type Message = FireReport | FireHandover | CrewReport | Wind
