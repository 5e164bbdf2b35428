"""The parts of a trial's map that know nothing of trials: the viewport, the terrain and the symbols."""

import base64
import io
import math

import numpy as np
from contourpy import contour_generator
from numpy.typing import ArrayLike
from PIL import Image, ImageColor
from scipy import ndimage

from analysis.plots import svg
from firesim.world.landscape import OFF_MAP, ROAD, WATER, Landscape

WIDTH, HEIGHT = 520, 440
FRAME = svg.Box(0, 0, WIDTH, HEIGHT)
# Space around the fires for the clock, the wind and the scale bar.
_MARGIN = 46
_MIN_VISIBLE_ROWS = 24
# The base is left outside the frame if including it would shrink the fires by more than this factor.
_MAX_ZOOM_OUT = 2.0
# Outlines are traced on a grid of this many samples across, and the corners of cells are rounded off.
_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 200, 2 * WIDTH
_BLUR_CELLS = 0.5

# The colour and the fuel codes of each group. All are pale, so that the fire and the lines stand out.
FUEL_GROUPS = {
    "bare ground": ("#dcd8d2", [0]),
    "grass": ("#e9e6bd", [*range(1, 4), *range(101, 110)]),
    "grass, brush": ("#dedfb0", [*range(121, 125)]),
    "brush": ("#d3d6a4", [*range(4, 8), *range(141, 150)]),
    "light timber": ("#c3d6ae", [8, 9, *range(181, 190)]),
    "timber": ("#a9c4a2", [10, *range(161, 166)]),
    "slash": ("#cdbba0", [*range(11, 14), *range(201, 205)]),
}
WATER_STYLE = {"fill": "#8fc3e6", "stroke": "#5f9fcc"}
_ROAD_STYLE = {"fill": "#fffaf0", "stroke": "#857a68"}
_OFF_MAP_STYLE = {"fill": "#eef0f3", "stroke": svg.MUTED}
_SHADE_PER_SLOPE = 2.25
PLAN_BLUE, FRONT_RED = "#0a4fc4", "#e0141e"


class Viewport:
    """A north-up window that holds the cells `focus_cells`, and the cell `base` if it is near them."""

    def __init__(self, landscape: Landscape, focus_cells: np.ndarray, base: int) -> None:
        self.landscape = landscape
        narrow, wide = self._fit_cells(focus_cells), self._fit_cells(np.append(focus_cells, base))
        self.cell_px, centre = wide if narrow[0] <= _MAX_ZOOM_OUT * wide[0] else narrow
        self.km_px = self.cell_px * 1000 / landscape.cell_m
        size, extent = np.array([WIDTH, HEIGHT]) / self.cell_px, np.array(landscape.shape[::-1])
        # Clamp the window to the landscape, or centre a landscape that is smaller than the window.
        margin = _MARGIN / self.cell_px
        clamped = np.clip(centre - size / 2, -margin, extent - size + margin)
        self._corner = np.where(size < extent, clamped, (extent - size) / 2)

        self.sample_px = WIDTH / np.clip(1.5 * size[0], _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT)
        self._x, self._y = (
            np.arange(-1, side / self.sample_px + 2) * self.sample_px for side in (WIDTH, HEIGHT)
        )
        self._columns, self._rows = (
            np.floor(corner + px / self.cell_px).astype(int)
            for corner, px in zip(self._corner, (self._x, self._y), strict=True)
        )

    def project_cells(self, cells: ArrayLike) -> np.ndarray:
        """Return the pixel coordinates (x, y) of each cell's centre."""
        return (self._get_cell_centres(cells) - self._corner) * self.cell_px

    def sample_grid(self, grid: np.ndarray, fill_value: float | None = None) -> np.ndarray:
        """Sample `grid` over the window. Off the map a sample is `fill_value`, or else the nearest cell."""
        row_count, column_count = self.landscape.shape
        rows, columns = self._rows.clip(0, row_count - 1), self._columns.clip(0, column_count - 1)
        samples = grid.reshape(row_count, column_count)[np.ix_(rows, columns)]
        if fill_value is not None:
            samples[rows != self._rows] = samples[:, columns != self._columns] = fill_value
        return samples

    def get_samples_at(self, samples: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the sample that is nearest to each of the pixel coordinates `points`."""
        columns, rows = np.rint(points / self.sample_px + 1).astype(int).T
        return samples[rows, columns]

    def blur_samples(self, samples: np.ndarray, sigma_cells: float = _BLUR_CELLS) -> np.ndarray:
        sigma = sigma_cells * self.cell_px / self.sample_px
        return ndimage.gaussian_filter(samples.astype(np.float32), sigma, truncate=3, axes=(0, 1))

    def trace_outlines(self, is_inside: np.ndarray, level: float = 0.45) -> list[np.ndarray]:
        """Trace the closed curves around the true samples. A lower `level` draws them wider."""
        height = self.blur_samples(is_inside)
        height[[0, -1]] = height[:, [0, -1]] = 0
        curves = map(np.asarray, contour_generator(self._x, self._y, height).lines(level))
        return [np.vstack([curve[: -1 : 2 if len(curve) > 16 else 1], curve[:1]]) for curve in curves]

    def _get_cell_centres(self, cells: ArrayLike) -> np.ndarray:
        return np.stack(np.divmod(np.asarray(cells, int), self.landscape.shape[1])[::-1], axis=-1) + 0.5

    def _fit_cells(self, cells: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the pixels per cell and the centre of the smallest window that holds `cells`."""
        centres = self._get_cell_centres(cells)
        low, high = centres.min(axis=0), centres.max(axis=0)
        cell_px = ((np.array([WIDTH, HEIGHT]) - 2 * _MARGIN) / (high - low + 1)).min()
        return min(cell_px, HEIGHT / _MIN_VISIBLE_ROWS), (low + high) / 2


def format_path(curves: list[np.ndarray]) -> str:
    """Format `curves` as SVG path data. Relative coordinates take half the bytes of absolute ones."""
    parts = []
    for curve in curves:
        tenths = np.rint(curve * 10)
        x, y, *steps = (f"{value:g}" for value in (np.diff(tenths, axis=0, prepend=0) / 10).ravel().tolist())
        parts.append(f"M{x} {y}l{' '.join(steps) or '0 0'}")
    return "".join(parts).replace(" -", "-")


def round_up_step(minimum: float) -> float:
    """Return the smallest of 1, 2 and 5 times a power of ten that is at least `minimum`."""
    power = 10.0 ** math.floor(math.log10(minimum))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= minimum)


def choose_hour_step(hours: float, max_step_count: int) -> float:
    """Choose a round number of hours that covers `hours` in at most `max_step_count` steps."""
    minimum = hours / max_step_count
    if minimum > 24:
        return 24 * round_up_step(minimum / 24)
    return next(step for step in (0.25, 0.5, 1, 2, 3, 4, 6, 12, 24) if step >= minimum)


def draw_terrain(view: Viewport) -> tuple[str, str]:
    """Draw the layer under the fire and the one over it. A thin river must show between burned banks."""
    cover = view.sample_grid(view.landscape.cover, OFF_MAP)

    def draw_cover(kind: int, level: float, style: dict[str, str]) -> str:
        path = format_path(view.trace_outlines(cover == kind, level))
        return path and svg.build_element("path", d=path, fill_rule="evenodd", stroke_width=0.6, **style)

    height, width = np.multiply(cover.shape, view.sample_px)
    corner = -1.5 * view.sample_px
    relief = svg.build_element(
        "image",
        href=_render_relief(view),
        preserveAspectRatio="none",
        x=corner,
        y=corner,
        width=width,
        height=height,
    )
    overlay = draw_cover(WATER, 0.28, WATER_STYLE) + draw_cover(ROAD, 0.28, _ROAD_STYLE)
    return relief + draw_cover(OFF_MAP, 0.5, _OFF_MAP_STYLE), overlay


def list_terrain_legend(view: Viewport) -> list[tuple[str, str]]:
    """List a swatch and a label for each kind of terrain in view."""
    # The outermost samples lie beyond the frame.
    cover = view.sample_grid(view.landscape.cover, OFF_MAP)[3:-3, 3:-3]
    fuel_model = view.sample_grid(view.landscape.fuel_model)[3:-3, 3:-3]
    visible_codes = set(np.unique(fuel_model[~np.isin(cover, (WATER, ROAD, OFF_MAP))]))
    block, strip = svg.Box(2, -6, 24, 6), svg.Box(2, -2, 24, 2)
    fuel_entries = [
        (svg.draw_rectangle(block, rx=2, fill=colour), label)
        for label, (colour, codes) in FUEL_GROUPS.items()
        if visible_codes.intersection(codes)
    ]
    cover_entries = {
        WATER: (svg.draw_rectangle(block, rx=2, **WATER_STYLE), "water"),
        ROAD: (svg.draw_rectangle(strip, **_ROAD_STYLE), "road"),
        OFF_MAP: (svg.draw_rectangle(block, rx=2, **_OFF_MAP_STYLE), "off the map"),
    }
    return fuel_entries + [entry for kind, entry in cover_entries.items() if (cover == kind).any()]


def _render_relief(view: Viewport) -> str:
    """Render the fuels in shaded relief, as a data URL."""
    landscape, palette = view.landscape, np.zeros((256, 3), int)
    for colour, codes in FUEL_GROUPS.values():
        palette[codes] = ImageColor.getrgb(colour)
    colours = palette[view.sample_grid(landscape.fuel_model)]
    # Water and roads are drawn over this, and would otherwise get a halo of bare ground.
    is_land = ~np.isin(view.sample_grid(landscape.cover), (WATER, ROAD))[..., None]
    colours = (view.blur_samples(colours * is_land) + 1e-3 * palette[10]) / (
        view.blur_samples(is_land) + 1e-3
    )
    if landscape.elevation_m is not None:
        elevation_m = view.blur_samples(view.sample_grid(landscape.elevation_m), 0.8)
        southward, eastward = np.gradient(elevation_m, 1000 * view.sample_px / view.km_px)
        # Light from the north-west is the cartographic convention.
        light = np.tanh(_SHADE_PER_SLOPE * (southward + eastward))[..., None]
        colours += np.where(light > 0, 0.55 * (255 - colours), colours * (0.34, 0.3, 0.22)) * light
    buffer = io.BytesIO()
    image = Image.fromarray(colours.round().clip(0, 255).astype(np.uint8))
    image.save(buffer, "JPEG", quality=90, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _draw_symbol(path: str, fill: str, stroke: str = "#fff") -> str:
    return svg.build_element(
        "path", d=path, fill=fill, stroke=stroke, stroke_width=1.3, stroke_linejoin="round"
    )


# Each symbol is centred on (0, 0), so that the map and its legend use the same markup.
BASE_SYMBOL = _draw_symbol("M0-10l10 9h-3v9h-14v-9h-3z", svg.INK)
TOWER_SYMBOL = _draw_symbol("M0-11l6 4v5h-3l4 11h-4l-3-7l-3 7h-4l4-11h-3v-5z", "#5a4632")
LOSS_SYMBOL = _draw_symbol("M-7-4l3-3l4 4l4-4l3 3l-4 4l4 4l-3 3l-4-4l-4 4l-3-3l4-4z", "#000")
VEHICLE_SYMBOLS = {
    "bulldozer": _draw_symbol("M-4-4h8v8h-8z", "#ffe01a", svg.INK),
    "fuel_truck": _draw_symbol("M0-6l6 6l-6 6l-6-6z", "#00b3a4", svg.INK),
    "helicopter": _draw_symbol("M0-8l2 6l6 2l-6 2l-2 6l-2-6l-6-2l6-2z", "#fff", svg.INK),
}


def translate_markup(markup: str, x: float, y: float) -> str:
    return svg.build_element("g", markup, transform=f"translate({x:.1f} {y:.1f})")


def round_strokes(markup: str) -> str:
    return svg.build_element("g", markup, stroke_linecap="round", stroke_linejoin="round")


def draw_stroke(path: str, colour: str, width: float, **style: str | float) -> str:
    return path and svg.build_element(
        "path", "", d=path, fill="none", stroke=colour, stroke_width=width, **style
    )


def draw_plan(path: str, is_current: bool) -> str:
    if is_current:
        halo = draw_stroke(path, "#fff", 3.4, opacity=0.7)
        return halo + draw_stroke(path, PLAN_BLUE, 1.7, stroke_dasharray="5 4")
    halo = draw_stroke(path, "#fff", 2, opacity=0.3)
    return halo + draw_stroke(path, PLAN_BLUE, 0.9, opacity=0.6, stroke_dasharray="2 3")


def draw_fireline(path: str) -> str:
    return draw_stroke(path, "#15191f", 2.4)


def draw_front(path: str) -> str:
    return draw_stroke(path, FRONT_RED, 2.2)


def draw_label(text: str, x: float, y: float) -> tuple[str, svg.Box]:
    """Draw `text` on a background, centred on (x, y), and return its bounds too."""
    box = svg.Box.from_centre(x, y, svg.measure_text(text, 13) + 10, 19)
    return _draw_background(box) + svg.draw_text(text, x, y, 13), box


def draw_wind(label: str, speed_kph: float, from_deg: float) -> str:
    """Draw the wind in the top right corner: an arrow that points downwind, or a circle if it is calm."""
    text, right = f"{label} {speed_kph:.1f} km/h", WIDTH - 8
    symbol = svg.build_element("circle", r=5, fill="none", stroke=svg.INK, stroke_width=2)
    if speed_kph:
        arrow = "M0 13l-7-10h5v-15h4v15h5z"
        symbol = svg.build_element("path", d=arrow, fill=svg.INK, transform=f"rotate({from_deg:.0f})")
    background = _draw_background(svg.Box(right - 46 - svg.measure_text(text, 14), 8, right, 40))
    return (
        background + svg.draw_text(text, right - 38, 24, 14, "end") + translate_markup(symbol, right - 19, 24)
    )


def draw_clock(minute: float) -> str:
    text = f"hour {minute / 60:.1f}"
    right = max(102, 25 + svg.measure_text(text, 16))
    return _draw_background(svg.Box(8, 8, right, 40)) + svg.draw_text(text, 17, 24, 16, "start")


def draw_scale_bar(view: Viewport) -> tuple[str, svg.Box]:
    """Draw a scale bar in the bottom left corner, and return its bounds too."""
    km = round_up_step(50 / view.km_px)
    text, length = f"{km:g} km" if km >= 1 else f"{1000 * km:g} m", km * view.km_px
    box = svg.Box(8, HEIGHT - 32, 31 + length + svg.measure_text(text, 14), HEIGHT - 8)
    bar = draw_stroke(f"M16 {box.y - 3:g}v6h{length:.1f}v-6", svg.INK, 1.8)
    return _draw_background(box) + bar + svg.draw_text(text, 23 + length, box.y, 14, "start"), box


def draw_pointer(x: float, y: float, target_x: float, target_y: float) -> str:
    """Draw an arrowhead beside the symbol at (x, y), towards a target outside the frame."""
    angle_deg = math.degrees(math.atan2(target_y - y, target_x - x))
    arrowhead = _draw_symbol("M20 0l-8 5v-10z", svg.INK)
    return translate_markup(svg.build_element("g", arrowhead, transform=f"rotate({angle_deg:.0f})"), x, y)


def _draw_background(box: svg.Box) -> str:
    return svg.draw_rectangle(box, rx=5, fill="#fff", fill_opacity=0.9)
