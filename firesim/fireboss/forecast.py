"""The fireboss's beliefs, and the projections of a fire that it computes from them."""

import cmath
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from firesim.agents.messages import FireReport
from firesim.agents.observation import compute_disc_radius_m
from firesim.world.landscape import Landscape
from firesim.world.rothermel import compute_head_rate_m_per_min
from firesim.world.spread_state import Moisture
from firesim.world.wildfire import Wildfire
from firesim.world.wind import Wind

PROJECTION_STEP_MIN = 120.0
MEAN_WIND_WINDOW_MIN = 12 * 60
# Two noisy sizes that are close in time can imply any rate, so the estimate is clipped to this interval.
RATE_FACTOR_BOUNDS = (0.5, 2.0)


@dataclass
class Beliefs:
    """The map, and the content of all radio messages so far."""

    landscape: Landscape
    moisture_pct: Moisture
    winds: list[Wind]
    # The line that the drivers have reported.
    line_cells: Sequence[int]
    first_reports: dict[int, FireReport] = field(default_factory=dict)
    reports: dict[int, FireReport] = field(default_factory=dict)
    # The grids that all projections share.
    projected_fire: Wildfire | None = None

    def add_report(self, report: FireReport) -> None:
        self.first_reports.setdefault(report.fire, report)
        if report.observed_min >= self.reports.get(report.fire, report).observed_min:
            self.reports[report.fire] = report
        if report.requested_fire != report.fire:
            self.reports.pop(report.requested_fire, None)

    def get_wind_at(self, minute: float) -> Wind:
        for wind in reversed(self.winds):
            if wind.since_min <= minute:
                return wind
        return self.winds[0]

    def compute_head_rate_m_per_min(self, fire: int, wind_kph: float) -> float:
        """Return the rate that the fuel map gives at the origin of `fire`."""
        fuel_model = self.landscape.fuel_model.item(self.reports[fire].origin_cell)
        return compute_head_rate_m_per_min(fuel_model, self.moisture_pct, wind_kph)


class Forecast(NamedTuple):
    """The constant conditions under which a fire is projected."""

    wind_kph: float
    from_deg: float
    # Multiplies the spread rate that the fuel map gives.
    rate_factor: float = 1.0


def forecast_present_wind(beliefs: Beliefs, fire: int, now_min: float) -> Forecast:
    """Assume that the wind stays as it is."""
    return Forecast(*beliefs.get_wind_at(now_min)[1:])


def forecast_mean_wind(beliefs: Beliefs, fire: int, now_min: float) -> Forecast:
    """Assume the vector mean of the hourly winds of the last twelve hours."""
    winds = [beliefs.get_wind_at(now_min - age_min) for age_min in range(0, MEAN_WIND_WINDOW_MIN, 60)]
    mean = sum(cmath.rect(wind.speed_kph, math.radians(wind.from_deg)) for wind in winds) / len(winds)
    return Forecast(abs(mean), math.degrees(cmath.phase(mean)) % 360)


def forecast_observed_growth(beliefs: Beliefs, fire: int, now_min: float) -> Forecast:
    """Assume that the fire grows as fast as it has since its first report."""
    forecast = forecast_present_wind(beliefs, fire, now_min)
    first, last = beliefs.first_reports[fire], beliefs.reports[fire]
    # A fire's diameter grows at about the rate of its head.
    radial_m_per_min = beliefs.compute_head_rate_m_per_min(fire, forecast.wind_kph) / 2
    expected_m = radial_m_per_min * (last.observed_min - first.observed_min)
    if expected_m <= 0:
        return forecast
    low, high = RATE_FACTOR_BOUNDS
    observed_m = compute_disc_radius_m(last.size_ha) - compute_disc_radius_m(first.size_ha)
    return forecast._replace(rate_factor=min(max(observed_m / expected_m, low), high))


FORECAST_METHODS: tuple[Callable[[Beliefs, int, float], Forecast], ...] = (
    forecast_present_wind,
    forecast_mean_wind,
    forecast_observed_growth,
)


class Projection:
    """The spread kernel, run on a reported fire. It is valid until the next one, since they share grids.

    `assumed_line_cells` count as dug, in addition to the reported line.
    """

    def __init__(
        self, beliefs: Beliefs, fire: int, forecast: Forecast, assumed_line_cells: Sequence[int] = ()
    ) -> None:
        report = beliefs.reports[fire]
        self.start_min = report.observed_min
        if beliefs.projected_fire is None:
            beliefs.projected_fire = Wildfire(
                beliefs.landscape, beliefs.moisture_pct, *forecast, self.start_min
            )
        else:
            beliefs.projected_fire.reset(beliefs.moisture_pct, *forecast, self.start_min)
        self.wildfire = wildfire = beliefs.projected_fire
        for line_cells in filter(len, (beliefs.line_cells, assumed_line_cells)):
            wildfire.mark_cut(line_cells)
        wildfire.ignite(self.start_min, report.edge_cells)
        if report.burned_cells is not report.edge_cells:
            wildfire.mark_burned(report.burned_cells)
        # The cells that other fires have burned do not burn again.
        if others := [other.burned_cells for other in beliefs.reports.values() if other is not report]:
            wildfire.mark_cut(np.concatenate(others))
        # The steps that have been measured: all from the first one that was asked for.
        self._first_step = 0
        self._minutes: list[float] = []
        self._front_lengths_m: list[float] = []
        # Strictly increasing even where a barrier shortens the front, so that it has an inverse.
        self._monotone_lengths_m: list[float] = []

    def compute_front_length_m(self, minute: float) -> float:
        """Return the length of the front that can spread at `minute`: the line that would stop it.

        The first call sets the earliest `minute` that any method may be asked about.
        """
        position = max(minute - self.start_min, 0) / PROJECTION_STEP_MIN
        step, lengths_m = int(position), self._front_lengths_m
        if not lengths_m:
            self._first_step = step
        index = step - self._first_step
        while len(lengths_m) < index + 2:
            self._advance_step()
        return lengths_m[index] + (position - step) * (lengths_m[index + 1] - lengths_m[index])

    def compute_monotone_length_m(self, minute: float) -> float:
        """Return the running maximum of `compute_front_length_m`."""
        self.compute_front_length_m(minute)
        return float(np.interp(minute, self._minutes, self._monotone_lengths_m))

    def find_minute_of_length(self, length_m: float, latest_min: float) -> float:
        """Invert `compute_monotone_length_m`, projecting no further than `latest_min`."""
        while (
            bisect_left(self._monotone_lengths_m, length_m) == len(self._minutes)
            and self._minutes[-1] < latest_min
        ):
            self._advance_step()
        return float(np.interp(length_m, self._monotone_lengths_m, self._minutes))

    def _advance_step(self) -> None:
        minutes, monotone_m = self._minutes, self._monotone_lengths_m
        minutes.append(self.start_min + (self._first_step + len(minutes)) * PROJECTION_STEP_MIN)
        self.wildfire.advance(minutes[-1])
        length_m = self.wildfire.compute_front_length_m()
        self._front_lengths_m.append(length_m)
        monotone_m.append(max(length_m, monotone_m[-1] + 1) if monotone_m else length_m)
