"""Charts as Matplotlib figures. A page inlines them, and `save_figure` writes them as SVG, PDF or PNG.

Sizes are in points, which are CSS pixels in a page. Margins are computed from the labels, because a layout
engine would draw each figure twice. Values that are not finite are omitted.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from analysis.intervals import Estimate
from analysis.plots import svg
from analysis.plots.figures import get_font_width_ratio, set_tooltip, use_style
from analysis.plots.svg import POINTS_PER_INCH
from firesim.report.rendering import format_estimate, format_number

LABEL_FONT_SIZE, TICK_FONT_SIZE = 12, 11
# With its labels, a chart of this width fits a phone without scrolling.
AXES_WIDTH = 290
SERIES_SPACING = 15
LEGEND_ROW_HEIGHT, LEGEND_HANDLE_WIDTH = 19, 50
SERIES_COLOURS = (svg.BLUE, svg.VERMILION, svg.GREEN, svg.PURPLE, svg.OCHRE, svg.MUTED, "#3fa0dc")
# Series differ in marker as well as in colour. The two cycles have coprime lengths.
SERIES_MARKERS = "os^Dv"


class Point(NamedTuple):
    """An estimate in a chart. `label` is its row, or its position on the x axis."""

    label: str | float
    estimate: Estimate
    series: str = ""


@use_style()
def plot_intervals(
    points: Iterable[Point],
    *,
    axis_label: str = "",
    reference: float | None = None,
    published: Mapping[Any, float] | None = None,
) -> Figure:
    """Draw a forest plot: a row for each label, with a marker and an interval for each series.

    Parameters
    ----------
    points
        The estimates, in the order of their rows.
    axis_label
        The title of the value axis.
    reference
        The value at which to draw a dashed line.
    published
        A published value for some of the labels, drawn as a bar.
    """
    points, published = list(points), published or {}
    styles = _assign_styles(points)
    rows: dict[Any, list[Point]] = {label: [] for label in [*(point.label for point in points), *published]}
    for point in points:
        rows[point.label].append(point)
    ticks, decimals = _choose_ticks([*_get_values(points), *published.values(), reference])
    row_labels = [svg.wrap_text(_format_level(label), LABEL_FONT_SIZE, 130, 3) for label in rows]
    heights = [
        SERIES_SPACING * max(len(a), len(b)) + 12 for a, b in zip(row_labels, rows.values(), strict=True)
    ]
    readings = [_format_tick(point.estimate.value, decimals + 1) for point in points]
    handles = [Line2D([], [], label=name, **style) for name, style in styles.items() if name]
    bar_style: Any = {
        "color": svg.INK,
        "marker": "|",
        "markersize": 17,
        "markeredgewidth": 2,
        "linestyle": "",
    }
    handles += [Line2D([], [], label="published", **bar_style)] if published else []
    left = 12 + _measure_width((line for lines in row_labels for line in lines), LABEL_FONT_SIZE)
    margins = max(left, 24), 0, max(14 + _measure_width(readings), 24), 22
    axes = _create_axes(AXES_WIDTH, sum(heights) or 27, margins, axis_label, handles)
    axes.set(xlim=(ticks[0], ticks[-1]), ylim=(sum(heights) or 27, 0))
    labelled_ticks = _thin_ticks({tick: _format_tick(tick, decimals) for tick in ticks}, AXES_WIDTH)
    axes.set_xticks(list(labelled_ticks), labelled_ticks.values())
    axes.grid(axis="x")
    tops = np.cumsum([0, *heights])[:-1]
    axes.hlines(tops, ticks[0], ticks[-1], svg.RULE, linewidth=0.5, zorder=0)
    if reference is not None:
        axes.axvline(reference, color=svg.MUTED, linewidth=1, dashes=(3, 3), clip_on=False)

    beside_axes = axes.get_yaxis_transform()
    for (label, row), lines, top, height in zip(rows.items(), row_labels, tops, heights, strict=True):
        middle = top + height / 2
        for line, y in zip(lines, _spread_around(middle, len(lines), SERIES_SPACING), strict=True):
            axes.text(-10 / AXES_WIDTH, y + 4, line, ha="right", transform=beside_axes)
        if label in published:
            bar = axes.add_line(Line2D([published[label]], [middle], clip_on=False, **bar_style))
            set_tooltip(bar, f"published: {format_number(published[label])}")
        for point, y in zip(row, _spread_around(middle, len(row), SERIES_SPACING), strict=True):
            _add_estimate(axes, point, styles[point.series], y, is_vertical=False)
            reading = _format_tick(point.estimate.value, decimals + 1)
            axes.text(
                1 + 12 / AXES_WIDTH, y + 4, reading, size=TICK_FONT_SIZE, c=svg.MUTED, transform=beside_axes
            )
    axes.figure.set_label(axis_label or "Estimates with intervals")
    return axes.figure


@use_style()
def plot_curves(
    points: Iterable[Point],
    *,
    x_label: str = "",
    y_label: str = "",
    y_range: tuple[float, float] | None = None,
    log_x: bool = False,
    bands: bool = False,
    dashed_series: Collection[str] = (),
    size: tuple[float, float] = (AXES_WIDTH, 170),
) -> Figure:
    """Draw estimates with their intervals against x, with a curve for each series.

    Parameters
    ----------
    points
        The estimates. Numeric labels are drawn to scale and joined; text labels are evenly spaced.
    x_label, y_label
        The titles of the axes.
    y_range
        Values that the y axis must include, so that several charts can share a scale.
    log_x
        Use a logarithmic x axis, as for sample sizes.
    bands
        Draw the intervals as shaded bands without markers, which suits long curves.
    dashed_series
        The series to draw dashed, such as baselines.
    size
        The width and height of the plot area.
    """
    points = list(points)
    styles = _assign_styles(points)
    levels = list(dict.fromkeys(point.label for point in points))
    is_numeric = all(not isinstance(level, str | bool) for level in levels)
    width, height = size
    if is_numeric:
        positions = {level: float(level) for level in levels}
        x_ticks = {x: _format_level(x) for x in sorted(positions.values())}
    else:
        width = max(width, (min(_measure_width(map(_format_level, levels)), 90) + 12) * len(levels))
        positions = {level: float(index) for index, level in enumerate(levels)}
        x_ticks = {
            x: "\n".join(svg.wrap_text(_format_level(level), TICK_FONT_SIZE, width / len(levels) - 8, 4, 1))
            for level, x in positions.items()
        }
    y_ticks, decimals = _choose_ticks([*_get_values(points), *(y_range or ())])
    y_tick_labels = [_format_tick(tick, decimals) for tick in y_ticks]
    title = svg.wrap_text(y_label, LABEL_FONT_SIZE, width / get_font_width_ratio(), 2, 1) if y_label else []
    tick_line_count = max((text.count("\n") + 1 for text in x_ticks.values()), default=1)
    margins = 8 + _measure_width(y_tick_labels), 12 + 15 * len(title), 8, 8 + 14 * tick_line_count
    dashes: dict[str, Any] = {name: (0, (4, 3)) if name in dashed_series else "-" for name in styles}
    no_marker: Any = {"marker": ""} if bands else {}
    handles = [
        Line2D([], [], label=name, linestyle=dashes[name], **style | no_marker)
        for name, style in styles.items()
        if name
    ]
    axes = _create_axes(width, height, margins, x_label, handles)
    axes.text(
        1 / width - margins[0] / width,
        1 + 13 / height,
        "\n".join(title),
        va="bottom",
        transform=axes.transAxes,
    )
    axes.set_yticks(y_ticks, y_tick_labels)
    axes.set_ylim(y_ticks[0], y_ticks[-1])
    axes.grid(axis="y")
    if is_numeric:
        _set_numeric_x_axis(axes, x_ticks, width, log_x)
    else:
        axes.set_xlim(-0.5, len(levels) - 0.5)
        axes.set_xticks(list(x_ticks), x_ticks.values())

    # Offsetting the series by a few points keeps their intervals from hiding one another.
    offsets = _spread_around(0, len(styles), 0 if bands else min(7, 36 / max(len(styles), 1)) / width)
    to_axes_fraction = axes.transScale + axes.transLimits
    for (name, style), offset in zip(styles.items(), offsets, strict=True):
        curve = sorted((point for point in points if point.series == name), key=lambda p: positions[p.label])
        fractions = to_axes_fraction.transform([(positions[point.label], 0) for point in curve])
        xs = to_axes_fraction.inverted().transform(fractions + np.array([offset, 0]))[:, 0]
        values, lows, highs = np.array([point.estimate for point in curve], dtype=float).T
        if is_numeric:
            finite = np.isfinite(values)
            line_style: Any = {"color": style["color"], "linestyle": dashes[name], "clip_on": False}
            axes.add_line(Line2D(xs[finite], values[finite], linewidth=1.8 if bands else 1.2, **line_style))
        if bands:
            axes.fill_between(xs, lows, highs, color=style["color"], alpha=0.15, linewidth=0)
        else:
            for point, x in zip(curve, xs, strict=True):
                _add_estimate(axes, point, style, x, is_vertical=True)
    axes.figure.set_label(f"{y_label} by {x_label}")
    return axes.figure


@use_style()
def plot_correlations(matrix: pd.DataFrame) -> Figure:
    """Draw the lower triangle of a correlation `matrix` as a heat map."""
    names = [svg.wrap_text(str(name), TICK_FONT_SIZE, 150, 2) for name in matrix.columns]
    cell_width, cell_height, count = 42, 30, len(names)
    widths = [_measure_width(lines) for lines in names]
    width = max(
        (index * cell_width + 5 + max(cell_width, w) for index, w in enumerate(widths[:-1])), default=1
    )
    axes = _create_axes(width, cell_height * count, (10 + max(widths[1:], default=0), 0, 0, 0), "", [])
    axes.set(xlim=(0, width / cell_width), ylim=(count, 0))
    axes.set_axis_off()
    for row, lines in enumerate(names):
        for line, y in zip(lines, _spread_around(row + 0.63, len(lines), 14 / cell_height), strict=True):
            if row > 0:
                axes.text(-0.2, y, line, size=TICK_FONT_SIZE, ha="right")
            # The name on the diagonal heads the column below it, so no text is rotated.
            if row < count - 1:
                axes.text(row + 0.1, y, line, size=TICK_FONT_SIZE)
        for column, value in enumerate(matrix.to_numpy(dtype=float)[row, :row]):
            strength = min(abs(value), 1) if math.isfinite(value) else 0
            colour = to_rgba(svg.VERMILION if value < 0 else svg.BLUE, 0.04 + 0.96 * strength)
            cell = axes.add_artist(
                Rectangle((column + 0.025, row + 0.03), 0.95, 0.94, fc=colour, clip_on=False)
            )
            set_tooltip(cell, f"{matrix.columns[row]}, {matrix.columns[column]}: {format_number(value, 3)}")
            text_style: Any = {"size": TICK_FONT_SIZE, "color": "#fff" if strength > 0.78 else "#000"}
            axes.text(column + 0.5, row + 0.63, format_number(value, 2), ha="center", **text_style)
    axes.figure.set_label(f"Correlations of {count} variables")
    return axes.figure


def _create_axes(
    width: float, height: float, margins: Sequence[float], x_label: str, handles: Sequence[Line2D]
) -> Any:
    """Create a figure with one plot area. `margins` (left, top, right, bottom) hold the tick labels."""
    left, top, right, bottom = (margin + 8 for margin in margins)
    title = svg.wrap_text(x_label, LABEL_FONT_SIZE, width / get_font_width_ratio(), 2, 1) if x_label else []
    labels = [
        svg.wrap_text(str(handle.get_label()), LABEL_FONT_SIZE, width - 30, 1, 1)[0] for handle in handles
    ]
    column_count = max(
        1, int((width + right) // (LEGEND_HANDLE_WIDTH + _measure_width(labels, LABEL_FONT_SIZE)))
    )
    legend_height = LEGEND_ROW_HEIGHT * math.ceil(len(handles) / column_count)
    below = bottom + 15 * len(title) + legend_height + 4
    total_width, total_height = math.ceil(left + width + right), math.ceil(top + height + below)
    figure = Figure((total_width / POINTS_PER_INCH, total_height / POINTS_PER_INCH))
    axes = figure.add_axes(
        (left / total_width, below / total_height, width / total_width, height / total_height)
    )
    axes.set_autoscale_on(False)
    axes.set_yticks([])
    # Fixed label and title positions spare Matplotlib from measuring every tick label.
    axes.set_title("", y=1)
    axes.yaxis.set_label_coords(0, 0.5)
    axes.set_xlabel("\n".join(title))
    axes.xaxis.set_label_coords(0.5, (3 - bottom) / height)
    if handles:
        anchor = left / total_width, (legend_height + 2) / total_height
        figure.add_artist(
            Legend(figure, handles, labels, loc="upper left", bbox_to_anchor=anchor, ncols=column_count)
        )
    return axes


def _set_numeric_x_axis(axes: Axes, level_ticks: dict[float, str], width: float, log_x: bool) -> None:
    """Put the ticks at the levels if their labels fit, and otherwise at round numbers."""
    low, high = min(level_ticks, default=1), max(level_ticks, default=1)
    if log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
        padding = (high / low) ** 0.1 if high > low else 2
        axes.set_xlim(low / padding, high * padding)
    else:
        padding = (high - low) / 10 or abs(low) / 10 or 1
        axes.set_xlim(low - padding, high + padding)
    scale = math.log if log_x else float
    ticks = _thin_ticks(level_ticks, width / 1.2, scale)
    if len(ticks) < len(level_ticks) and not log_x:
        round_ticks, decimals = _choose_ticks([low, high])
        visible = [tick for tick in round_ticks if low - padding / 2 <= tick <= high + padding / 2]
        ticks = _thin_ticks({tick: _format_tick(tick, decimals) for tick in visible}, width / 2)
    axes.set_xticks(list(ticks), ticks.values())


def _choose_ticks(values: Iterable[float | None]) -> tuple[list[float], int]:
    """Return round ticks that enclose the finite `values`, and the decimals that their labels need."""
    finite = [value for value in values if value is not None and math.isfinite(value)]
    low, high = min(finite, default=0.0), max(finite, default=1.0)
    if math.isclose(low, high, abs_tol=1e-12):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    ticks = list(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
    return ticks, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-6)


def _thin_ticks(ticks: dict[float, str], length: float, scale: Any = float) -> dict[float, str]:
    """Keep every n-th tick, so that the labels do not overlap on an axis of this `length`."""
    kept = list(ticks)
    span = scale(kept[-1]) - scale(kept[0]) if kept else 0
    min_gap = (_measure_width(ticks.values()) + 6) / length * span
    while len(kept) > 1 and np.diff([scale(tick) for tick in kept]).min() < min_gap:
        kept = kept[::2]
    return {tick: ticks[tick] for tick in kept}


def _add_estimate(
    axes: Axes, point: Point, style: dict[str, Any], position: float, is_vertical: bool
) -> None:
    value, low, high = point.estimate
    if math.isfinite(value):
        values = [value, low, high] if math.isfinite(low) and math.isfinite(high) else [value]
        coordinates = [values, [position] * len(values)][:: -1 if is_vertical else 1]
        line = axes.add_line(Line2D(*coordinates, markevery=[0], clip_on=False, zorder=3, **style))
        name = ", ".join(filter(None, (_format_level(point.label), point.series)))
        set_tooltip(line, f"{name}: {format_estimate(point.estimate)}")


def _assign_styles(points: Iterable[Point]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "color": SERIES_COLOURS[index % len(SERIES_COLOURS)],
            "marker": (marker := SERIES_MARKERS[index % len(SERIES_MARKERS)]),
            "markersize": 8.5 if marker in "o^v" else 7,
            "markeredgewidth": 0,
            "linewidth": 2,
        }
        for index, name in enumerate(dict.fromkeys(point.series for point in points))
    }


def _get_values(points: Iterable[Point]) -> list[float]:
    return [value for point in points for value in point.estimate]


def _spread_around(centre: float, count: int, spacing: float) -> list[float]:
    return [centre + spacing * (index - (count - 1) / 2) for index in range(count)]


def _measure_width(lines: Iterable[str], font_size: float = TICK_FONT_SIZE) -> float:
    return get_font_width_ratio() * svg.measure_lines(list(lines), font_size)[0]


def _format_tick(value: float, decimals: int) -> str:
    if math.isfinite(value) and (decimals > 7 or abs(value) >= 1e9):
        return f"{value:z.6g}".replace("-", "−")
    return format_number(value, max(decimals, 0))


def _format_level(level: Any) -> str:
    return f"{level:,.10g}".replace("-", "−") if isinstance(level, float) else format_number(level)
