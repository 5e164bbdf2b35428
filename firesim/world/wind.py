"""The wind over time: constant, a random walk, or a schedule."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from firesim.scenario.schema import WindSection


class Wind(NamedTuple):
    since_min: float
    speed_kph: float
    from_deg: float


def generate_wind_changes(
    section: WindSection, initial_wind: Wind, draw_gust: Callable[[str, int], float]
) -> Iterator[Wind]:
    """Yield every wind after `initial_wind`. `draw_gust(quantity, step)` is a keyed draw from -1 to 1."""
    for change in section.schedule:
        yield Wind(change.hour * 60, change.speed_kph, change.from_deg)
    if section.kind != "random_walk":
        return
    _, speed_kph, from_deg = initial_wind
    max_kph = max(section.strongest_kph, speed_kph)
    for step in count(1):
        # Reflecting at both ends, unlike clipping, puts no point mass at zero.
        speed_kph = (speed_kph + section.speed_step_kph * draw_gust("speed", step)) % (2 * max_kph)
        speed_kph = min(speed_kph, 2 * max_kph - speed_kph)
        from_deg = (from_deg + section.direction_step_deg * draw_gust("direction", step)) % 360
        yield Wind(step * section.step_min, speed_kph, from_deg)


def compute_turn_deg(from_deg: float, to_deg: float) -> float:
    """Compute the smaller angle between two directions."""
    return abs((to_deg - from_deg + 180) % 360 - 180)
