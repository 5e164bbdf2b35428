"""A trial's time line: the fireboss's tasks, each fire's failures and recoveries, and world events."""

from collections import defaultdict
from typing import NamedTuple

from analysis.plots import svg
from firesim.event_log import Event
from firesim.fireboss.failures import FAILURES
from firesim.fireboss.recoveries import RECOVERIES
from firesim.fireboss.scheduler import Task
from firesim.report.map_view import (
    FRONT_RED,
    LOSS_SYMBOL,
    PLAN_BLUE,
    choose_hour_step,
    draw_stroke,
    translate_markup,
)
from firesim.report.rendering import format_number
from firesim.trial.final_state import FinalState

AXIS_HEIGHT = 17
# A failure that fits in none of this many lanes keeps its tick and its tooltip, but has no label.
MAX_LANE_COUNT = 6
# With more fires than this, several share a row.
MAX_FIRE_ROWS = 12
_LEFT, _RIGHT, _WIDTH = 76, 760, 780
_FONT_SIZE, _LANE_HEIGHT = 11, 14
_TASK_ROWS = {
    Task.PLAN: ("boss plans", svg.BLUE),
    Task.ASSIGN: ("assigns", svg.GREEN),
    Task.REVIEW: ("reviews", svg.MUTED),
    Task.RECOVER: ("recovers", svg.VERMILION),
}
_CIRCLE, _BAR = "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "M-1.5-5h3v10h-3z"
_PLAN_SYMBOL = svg.build_element("path", d=_BAR, fill=PLAN_BLUE)
_DEFAULT_SYMBOL = svg.build_element("path", d=_CIRCLE, fill=svg.MUTED)
# The symbol and the label of each world event.
_WORLD_EVENTS = {
    "fire_set": (svg.build_element("path", d="M0-5l5 9h-10z", fill=FRONT_RED), "fire set"),
    "fire_sighted": (
        svg.build_element("path", d=_CIRCLE, fill="#fff", stroke=svg.INK, stroke_width=1.4),
        "sighted",
    ),
    "fires_merged": (svg.build_element("path", d="M0-5l5 5l-5 5l-5-5z", fill=svg.PURPLE), "merged"),
    "fire_contained": (svg.build_element("path", d=_CIRCLE, fill=svg.GREEN), "contained"),
    "fire_handed_over": (svg.build_element("path", d="M-4-5l9 5l-9 5z", fill=svg.MUTED), "handed over"),
    "bulldozer_dry": (svg.build_element("path", d="M0 5l5-9h-10z", fill=svg.OCHRE), "out of fuel"),
    "refuelled": (svg.build_element("path", d=_BAR, fill="#00b3a4"), "refuelled"),
    "bulldozer_death": (svg.build_element("g", LOSS_SYMBOL, transform="scale(.8)"), "bulldozer lost"),
}


class LogEntry(NamedTuple):
    minute: float
    fire: int | None
    text: str


def list_log_entries(end: FinalState) -> list[LogEntry]:
    """Describe the trial's events and plans, in chronological order."""
    entries = [LogEntry(60 * event.time, event.fire, _describe_event(end, event)) for event in end.events]
    for line in end.boss.journal.lines:
        verb = "drawn" if line.whole else "redrawn in part"
        text = f"{line.plan} plan {verb}: {line.ring.dig_m.sum() / 1000:.1f} km to dig"
        entries.append(LogEntry(line.minute, line.fire, text))
    return sorted(entries, key=lambda entry: entry.minute)


class Timeline:
    """The time line of one trial. `Timeline(end).build_svg()` gives its markup.

    Parameters
    ----------
    end
        The finished trial.
    axis_end_min
        The end of the time axis, by default that of the trial. Two time lines can share one scale this way.
    """

    def __init__(self, end: FinalState, axis_end_min: float | None = None) -> None:
        self._end, self._axis_end_min = end, end.end_min if axis_end_min is None else axis_end_min
        self.parts: list[str] = []
        self.bottom = 20.0
        self._add_task_rows()
        fires = sorted(end.world.ignition_min)
        row_count = min(len(fires), MAX_FIRE_ROWS)
        for row in range(row_count):
            self._add_fire_row(fires[row::row_count])
        if crew_events := [event for event in end.events if event.kind == "world" and _is_crew_event(event)]:
            symbols = "".join(self._draw_world_event(event, self.bottom + 11) for event in crew_events)
            self._add_row("crews", symbols, 22)
        self._add_axis()
        legend, box = svg.draw_legend(self._list_legend_entries(), _LEFT - 8, self.bottom + 6, _WIDTH - _LEFT)
        self.parts.append(legend)
        self.extent = svg.Box(0, 0, _WIDTH, box.bottom)

    def build_svg(self, overlay: str = "") -> str:
        """Build the SVG document, with the markup `overlay` on top."""
        return svg.build_document([*self.parts, overlay], self.extent, "Time line of the trial")

    def compute_x(self, minute: float) -> float:
        """Compute the pixel coordinate of `minute`, clipped to the end of the trial and of the axis."""
        share = min(minute, self._end.end_min) / (self._axis_end_min or 1)
        return _LEFT + (_RIGHT - _LEFT) * min(share, 1)

    def _add_row(self, label: str, markup: str, height: float, has_rule: bool = True) -> None:
        if has_rule:
            self.parts.append(svg.draw_line(0, self.bottom, _RIGHT, self.bottom, svg.RULE))
        self.parts += [svg.draw_text(label, _LEFT - 10, self.bottom + min(height / 2, 11), 12, "end"), markup]
        self.bottom += height

    def _add_task_rows(self) -> None:
        for task, (label, colour) in _TASK_ROWS.items():
            spans = (
                (self.compute_x(start_min), self.compute_x(end_min))
                for start_min, end_min, logged_task, _ in self._end.boss.scheduler.task_log
                if logged_task is task
            )
            bars = "".join(
                f"M{left:.1f} {self.bottom + 8:g}h{max(right - left, 0.8):.1f}" for left, right in spans
            )
            self._add_row(label, draw_stroke(bars, colour, 10), 16, has_rule=task is Task.PLAN)

    def _add_fire_row(self, fires: list[int]) -> None:
        end, y = self._end, self.bottom + 11
        events = [event for event in end.events if event.fire in fires]
        markup = ""
        for fire in fires:
            start_x = self.compute_x(end.world.ignition_min[fire])
            end_x = self.compute_x(end.world.contained_min.get(fire, end.end_min))
            markup += svg.draw_line(start_x, y, end_x, y, "#fcd9ac", 8)
        for line in end.boss.journal.lines:
            if line.fire in fires:
                markup += translate_markup(_PLAN_SYMBOL, self.compute_x(line.minute), y)
        failures, lane_count = self._draw_failures([event for event in events if event.kind != "world"], y)
        markup += failures
        for event in events:
            if event.kind == "world" and not _is_crew_event(event):
                markup += self._draw_world_event(event, y)
        label = f"fire {fires[0]}" if len(fires) == 1 else f"{len(fires)} fires"
        self._add_row(label, markup, 22 + lane_count * _LANE_HEIGHT)

    def _draw_failures(self, events: list[Event], y: float) -> tuple[str, int]:
        """Draw each failure's tick, and its label in the first free lane. Returns the lane count too."""
        events_by_failure = defaultdict(list)
        for event in events:
            events_by_failure[event.failure_id].append(event)
        ticks, labels, lane_ends = "", "", list[float]()
        for failure_events in events_by_failure.values():
            failure, last = failure_events[0], failure_events[-1]
            is_recovered = last.kind == "recovery"
            text = f"{failure.event}→{last.event}" if is_recovered else failure.event
            text = svg.wrap_text(text, _FONT_SIZE, 110, 1, 1)[0]
            x, width = self.compute_x(60 * failure.time), svg.measure_text(text, _FONT_SIZE)
            left = min(x - 1, _WIDTH - width)
            lane = next((lane for lane, right in enumerate(lane_ends) if right + 5 < left), len(lane_ends))
            tooltip = _format_tooltip(self._end, failure_events)
            ticks += svg.add_tooltip(svg.draw_line(x, y - 5, x, y + 5, svg.VERMILION, 1.6), tooltip)
            if lane < MAX_LANE_COUNT:
                lane_ends[lane : lane + 1] = [left + width]
                label_y = y + 14 + lane * _LANE_HEIGHT
                ticks += svg.draw_line(x, y, x, label_y - 5, svg.VERMILION, 0.5)
                background = svg.draw_rectangle(
                    svg.Box(left, label_y - 5, left + width, label_y + 6), fill="#fff"
                )
                colour = svg.INK if is_recovered else svg.VERMILION
                label = svg.draw_text(text, left, label_y, _FONT_SIZE, "start", colour)
                labels += svg.add_tooltip(background + label, tooltip)
        return ticks + labels, len(lane_ends)

    def _draw_world_event(self, event: Event, y: float) -> str:
        symbol = translate_markup(_get_world_entry(event)[0], self.compute_x(60 * event.time), y)
        return svg.add_tooltip(symbol, _format_tooltip(self._end, [event]))

    def _add_axis(self) -> None:
        hours = self._axis_end_min / 60
        step_h = choose_hour_step(hours, 12)
        grid = [svg.draw_text("hour", _LEFT - 10, 9, _FONT_SIZE, "end", svg.MUTED)]
        for tick in range(int(hours / step_h + 1e-9) + 1):
            x = _LEFT + (_RIGHT - _LEFT) * step_h * tick / (hours or 1)
            grid += [
                svg.draw_line(x, AXIS_HEIGHT, x, self.bottom, svg.RULE),
                svg.draw_text(f"{step_h * tick:g}", x, 9, _FONT_SIZE, fill=svg.MUTED),
            ]
        self.parts = [*grid, *self.parts, svg.draw_line(0, self.bottom, _RIGHT, self.bottom, svg.RULE)]

    def _list_legend_entries(self) -> list[tuple[str, str]]:
        entries = [entry for name, entry in _WORLD_EVENTS.items() if self._end.counts["world", name]]
        if self._end.boss.journal.lines:
            entries.append((_PLAN_SYMBOL, "plan drawn"))
        if self._end.count_events("failure"):
            tick = svg.draw_line(0, -5, 0, 5, svg.VERMILION, 1.6)
            entries.append((tick, "failure→recovery (orange text: none worked)"))
        return [(translate_markup(symbol, 22, 0), label) for symbol, label in entries]


def _get_world_entry(event: Event) -> tuple[str, str]:
    """Return the symbol and the label of a world event, with defaults for an unknown one."""
    return _WORLD_EVENTS.get(event.event, (_DEFAULT_SYMBOL, event.event.replace("_", " ")))


def _describe_event(end: FinalState, event: Event) -> str:
    if event.kind == "world":
        label = _get_world_entry(event)[1]
        return f"{label} ({event.agent.replace('_', ' ')})" if event.agent else label
    declaration = FAILURES.get(event.event) if event.kind == "failure" else RECOVERIES.get(event.event)
    kind = "failed attempt" if event.kind == "attempt" else event.kind
    text = f"{kind} {event.event}" + (f": {declaration.meaning}" if declaration else "")
    if event.kind == "failure" and event.failure_id:
        compared = end.boss.journal.choices[event.failure_id - 1].compared
        numbers = ", ".join(f"{name} = {format_number(value)}" for name, value in compared.items())
        text += f" ({numbers})" if numbers else ""
    return text


def _format_tooltip(end: FinalState, events: list[Event]) -> str:
    heading = f"hour {events[0].time:.1f}" + ("" if events[0].fire is None else f", fire {events[0].fire}")
    return "\n".join([heading, *(_describe_event(end, event) for event in events)])


def _is_crew_event(event: Event) -> bool:
    return event.fire is None or (event.agent or "").startswith("bulldozer")
