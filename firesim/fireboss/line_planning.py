"""Computes a plan's line: projects the fire to when the crew could enclose it, and lays the ring there."""

from collections.abc import Sequence

from firesim.agents.clock import quantize
from firesim.agents.messages import Segment
from firesim.fireboss.faults import MINUTES_FOR_HOURS
from firesim.fireboss.fireline import Envelope, Line, find_ring, split_ring
from firesim.fireboss.forecast import PROJECTION_STEP_MIN, Forecast, Projection
from firesim.fireboss.planner import Operation

# A forced `planned_line` may need a longer projection than `longest_plan_h`, up to this multiple of it.
MAX_FORCED_HORIZON_RATIO = 4


def plan_line(
    operation: Operation,
    thinking_min: float,
    kept_segments: Sequence[Segment] = (),
    variable: str | None = None,
) -> Line | None:
    """Return the line that the present beliefs call for, or None if the fire cannot be projected.

    The plan allows `thinking_min` for its own computation, whatever the realtime knob is, and counts
    `kept_segments` as dug. `variable` is the stage variable for its length, if it has one.
    """
    boss, now_min, crew_size = operation.boss, operation.now_min, max(len(operation.crew), 1)
    section, origin = boss.section, operation.report.origin_cell
    wind_kph, from_deg, rate_factor = operation.compute_forecast()
    forecast = Forecast(wind_kph, from_deg, rate_factor * operation.terms.assumed_spread)
    kept_cells = [cell for segment in kept_segments for cell in segment.list_cells()]
    projection = Projection(boss.beliefs, operation.fire, forecast, kept_cells)
    if variable is not None:
        # A forced length may belong to any time, so the front is measured from the start.
        projection.compute_front_length_m(projection.start_min)
    travel_min = sum(operation.estimate_travel_min(index, origin) for index in operation.crew) / crew_size
    start_min = now_min + thinking_min + section.thinking.assign_min + travel_min
    crew_m_per_min = crew_size * operation.assumed_m_per_min
    kept_m = sum(segment.remaining_m for segment in kept_segments)

    closing_min = _find_closing_min(
        operation, projection, start_min + kept_m / crew_m_per_min, crew_m_per_min
    )
    if closing_min is None:
        return None
    lookahead_min = (closing_min - now_min) * boss.random.draw_lognormal(
        section.judgement_scatter, "judgement", operation.fire, operation.plan_count, variable
    )
    if MINUTES_FOR_HOURS in section.faults:
        boss.log_fault(MINUTES_FOR_HOURS)
        lookahead_min /= 60
    horizon_min = now_min + lookahead_min
    if variable is not None:
        planned_m = boss.interventions.apply_intervention(
            variable, projection.compute_monotone_length_m(horizon_min)
        )
        latest_min = now_min + MAX_FORCED_HORIZON_RATIO * section.longest_plan_h * 60
        horizon_min = projection.find_minute_of_length(planned_m, latest_min)

    ring = find_ring(boss.beliefs.landscape, projection, horizon_min, section.boundary_reach_m)
    if ring is None:
        return None
    length_m = ring.length_m + kept_m
    envelope = Envelope(start_min, start_min + length_m / crew_m_per_min, length_m)
    return Line(ring, horizon_min, envelope, split_ring(ring, projection, horizon_min, section))


def recompute_deadlines(operation: Operation, segments: Sequence[Segment]) -> None:
    """Project the fire again, and set each segment's deadline to the fire's earliest arrival at it."""
    assert operation.line is not None
    wildfire = Projection(operation.boss.beliefs, operation.fire, operation.compute_forecast()).wildfire
    until_min = max(operation.line.horizon_min, operation.now_min) + operation.boss.section.target_h * 60
    wildfire.advance(until_min)
    for segment in segments:
        segment.deadline_min = quantize(
            float(wildfire.arrival_min[segment.list_cells()].min(initial=until_min))
        )


def _find_closing_min(
    operation: Operation, projection: Projection, start_min: float, m_per_min: float
) -> float | None:
    """Return the first time by which the crew could have dug the front's length, plus the plan's margin."""
    section = operation.boss.section
    latest_min = operation.now_min + quantize(section.longest_plan_h * 60)
    earliest_min = quantize(start_min + operation.terms.margin_h * 60)
    minute, previous_deficit_min = min(earliest_min, latest_min), 0.0
    while True:
        front_m = projection.compute_front_length_m(minute)
        if front_m > section.longest_line_km * 1000:
            return None
        deficit_min = earliest_min + front_m / m_per_min - minute
        if deficit_min <= 0:
            if not previous_deficit_min:
                return minute
            return minute + PROJECTION_STEP_MIN * deficit_min / (previous_deficit_min - deficit_min)
        if minute >= latest_min:
            return latest_min
        minute, previous_deficit_min = minute + PROJECTION_STEP_MIN, deficit_min
