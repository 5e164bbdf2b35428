"""The map of a trial at any minute: where and when the fire burned, what was planned, and what was dug."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import distribution
from itertools import batched, pairwise
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from analysis.plots import svg
from firesim.report import map_view
from firesim.report.map_view import FRAME, Viewport, format_path, translate_markup
from firesim.trial.final_state import MEASURES, FinalState

PNG_ZOOM = 2
# With more fires than this, their labels would hide the map.
MAX_LABELLED_FIRES = 12
# From the oldest burn to the newest. Lightness rises monotonically, so the order holds in greyscale.
_FIRE_RGB = np.array(
    [(74, 22, 72), (140, 36, 84), (204, 66, 62), (242, 126, 44), (252, 186, 76), (255, 228, 148)]
)
_MAX_BAND_COUNT = 10
_LEGEND_WIDTH = 236
# A replay stores each distinct layer once, so the growing fireline is split into chunks that repeat.
_CELLS_PER_CHUNK = 32

type Legend = tuple[list[str], svg.Box]


def draw_trial_map(end: FinalState) -> str:
    """Draw the map of a finished trial, as markup for a page's `figure`."""
    scene = Scene(end)
    return scene.build_html(_draw_whole_trial(scene), scene.draw_legend())


def render_trial_png(end: FinalState) -> bytes:
    """Render the map of a finished trial, with its summary and its legend, as a PNG file."""
    scene, buffer = Scene(end), io.BytesIO()
    image = rasterize_svg(*scene.draw_sheet(scene.draw_legend()), PNG_ZOOM)
    image.alpha_composite(rasterize_svg(scene.background + _draw_whole_trial(scene), FRAME, PNG_ZOOM))
    image.convert("RGB").save(buffer, "PNG")
    return buffer.getvalue()


def summarize_trial(end: FinalState) -> dict[str, str]:
    """Format the seed and the main outcomes of a trial, by label."""
    world, dug_m = end.world, sum(bulldozer.dug_m for bulldozer in end.field_agents.bulldozers)
    return {
        "Seed": str(end.seed),
        "Fires contained": f"{MEASURES['fires_contained'].read(end)} of {len(world.ignition_cells)}",
        "Ended at": f"hour {end.end_min / 60:.1f}",
        "Burned": f"{world.wildfire.get_area_ha():,.0f} ha",
        "Line dug": f"{dug_m / 1000:,.1f} km",
        "Failures": f"{end.count_events('failure'):,}",
    }


def rasterize_svg(markup: str, extent: svg.Box, zoom: float = 1) -> Image.Image:
    """Render the part of `markup` within `extent` on a transparent background, alike on every machine."""
    import resvg_py

    markup = re.sub(
        r'(?<= font-size=")[\d.]+',
        lambda size: f"{float(size[0]) / svg.DEJAVU_TO_ARIAL_WIDTH_RATIO:.2f}",
        markup,
    )
    document = svg.build_element(
        "svg",
        markup,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"{extent.left} {extent.top} {extent.width} {extent.height}",
        width=round(extent.width * zoom),
        height=round(extent.height * zoom),
        font_family="DejaVu Sans",
    )
    png = resvg_py.svg_to_bytes(document, skip_system_fonts=True, font_files=[_find_font_path()])
    return Image.open(io.BytesIO(png)).convert("RGBA")


@cache
def _find_font_path() -> str:
    # Importing Matplotlib would take longer than the drawing.
    return str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"))


class Scene:
    """The SVG layers of one trial's map, which the still map, the player and the GIF share."""

    def __init__(self, end: FinalState) -> None:
        self.end, world = end, end.world
        burned_cells, lines = world.wildfire.get_burned_cells(), end.boss.journal.lines
        ignition_cells = [world.ignition_cells[fire] for fire in world.ignition_min or [0]]
        ring_cells = [line.ring.cells for line in lines]
        focus_cells: list[Any] = [burned_cells, world.line_cells, ignition_cells, *ring_cells]
        self.view = view = Viewport(world.landscape, np.concatenate(focus_cells).astype(int), world.base)
        self.background, self._water_and_roads = map_view.draw_terrain(view)

        arrival_min = world.wildfire.arrival_min.reshape(world.landscape.shape)
        self._arrival_min = view.sample_grid(arrival_min, np.inf)
        # The edge of a burn is active until the last cell beside it has ignited.
        finite_min = np.where(np.isfinite(arrival_min), arrival_min, -1).astype(np.float32)
        self._active_until_min = view.sample_grid(ndimage.maximum_filter(finite_min, 3), -1)
        last_h = arrival_min.flat[burned_cells].max(initial=1) / 60
        self.band_h = map_view.choose_hour_step(last_h, _MAX_BAND_COUNT)
        self.colours = _compute_band_colours(math.ceil(last_h / self.band_h))
        self._bands = [
            self._draw_burn(60 * self.band_h * (band + 1), band)[0] for band in range(len(self.colours))
        ]

        self._ring_paths = [
            format_path([view.project_cells(np.append(line.ring.cells, line.ring.cells[0]))])
            for line in lines
        ]
        self._fireline_paths = list(_generate_fireline_paths(view, world.line_cells))
        self.lost_min = {
            event.agent: 60 * event.time for event in end.events if event.event == "bulldozer_death"
        }
        self._losses = [
            (self.lost_min[each.name], translate_markup(map_view.LOSS_SYMBOL, *view.project_cells(each.cell)))
            for each in end.field_agents.bulldozers
            if not each.alive
        ]
        self._scale_bar, scale_box = map_view.draw_scale_bar(view)
        self._occupied_boxes = [
            scale_box,
            svg.Box(0, 0, 110, 42),
            svg.Box(FRAME.right - 200, 0, FRAME.right, 42),
        ]
        self._buildings = self._draw_buildings()
        self._fire_labels = {
            fire: self._draw_label(f"fire {fire}", *view.project_cells(world.ignition_cells[fire]))
            for fire in (world.ignition_min if 1 < len(world.ignition_cells) <= MAX_LABELLED_FIRES else ())
        }

    def draw_layers(self, minute: float) -> list[str]:
        """Draw all that lies over the background at `minute`, from the bottom up."""
        world = self.end.world
        band = min(int(minute / 60 / self.band_h), len(self.colours) - 1)
        burn, outlines = self._draw_burn(minute, band)
        dug_paths = self._fireline_paths[: np.searchsorted(world.line_minutes, minute, "right")]
        chunks = ["".join(chunk) for chunk in batched(dug_paths, _CELLS_PER_CHUNK, strict=False)]
        lines = [line for line in self.end.boss.journal.lines if line.minute <= minute]
        latest_indices = {line.fire: index for index, line in enumerate(lines)}
        current = {index for fire, index in latest_indices.items() if not self._is_superseded(fire, minute)}
        plan_order = sorted(range(len(lines)), key=current.__contains__)
        front = [part for outline in outlines for part in self._find_active_parts(outline, minute)]
        return [
            burn,
            *self._bands[:band][::-1],
            self._water_and_roads,
            *(map_view.draw_plan(self._ring_paths[index], index in current) for index in plan_order),
            map_view.draw_front(format_path(front)),
            *(map_view.draw_stroke(chunk, "#fff", 4.2) for chunk in chunks),
            *map(map_view.draw_fireline, chunks),
            self._buildings,
            *(label for fire, label in self._fire_labels.items() if world.ignition_min[fire] <= minute),
            *(symbol for lost_min, symbol in self._losses if lost_min <= minute),
            self._scale_bar,
        ]

    def draw_legend(self, extra_symbols: Sequence[tuple[str, str]] = ()) -> Legend:
        """Draw the legend, and return its parts and bounds. `extra_symbols` are (symbol, label) pairs."""
        band_count = len(self.colours)
        step = _LEGEND_WIDTH / band_count
        parts = [svg.draw_text("When the ground burned (hour)", 0, 8, 12, "start")]
        for band, colour in enumerate(self.colours):
            parts.append(
                svg.draw_rectangle(svg.Box(band * step, 20, (band + 1) * step + 0.4, 34), fill=colour)
            )
        for band in range(0, band_count + 1, 1 if band_count < 7 else 2):
            parts.append(svg.draw_text(f"{band * self.band_h:g}", band * step, 44, 11, fill=svg.MUTED))
        dash = "M2 0h22"
        symbols = [(map_view.BASE_SYMBOL, "base"), (map_view.TOWER_SYMBOL, "watchtower"), *extra_symbols]
        symbols += [(map_view.LOSS_SYMBOL, "bulldozer lost")] if self._losses else []
        trial_entries = [
            (map_view.draw_front(dash), "fire's front"),
            (map_view.draw_fireline(dash), "line dug"),
            (map_view.draw_plan(dash, is_current=True), "latest plan"),
            (map_view.draw_plan(dash, is_current=False), "earlier plan"),
            *((translate_markup(symbol, 13, 0), label) for symbol, label in symbols),
        ]
        top = 58.0
        for entries in (trial_entries, map_view.list_terrain_legend(self.view)):
            for index, entry in enumerate(entries):
                parts.append(svg.draw_legend([entry], index % 2 * 122, top + index // 2 * 23, 122)[0])
            top += math.ceil(len(entries) / 2) * 23 + 8
        return parts, svg.Box(-4, 0, _LEGEND_WIDTH + 8, top - 8)

    def build_html(self, foreground: str, legend: Legend) -> str:
        """Build the map's HTML. The legend stands beside the map, or below it on a narrow screen."""
        summary = "; ".join(f"{label.lower()}: {value}" for label, value in summarize_trial(self.end).items())
        map_svg = svg.build_element(
            "svg",
            self.background + foreground,
            viewBox=f"0 0 {FRAME.width} {FRAME.height}",
            role="img",
            aria_label=f"Map of the trial, north up. {summary.capitalize()}.",
            font_family="Arial, Helvetica, 'Liberation Sans', sans-serif",
            style="flex:1 1 400px;min-width:0;max-width:620px;border-radius:6px",
        )
        style = "display:flex;flex-wrap:wrap;gap:12px 20px;align-items:flex-start"
        return svg.build_element(
            "div", map_svg + svg.build_document(*legend, "Legend of the map"), style=style
        )

    def draw_sheet(self, legend: Legend) -> tuple[str, svg.Box]:
        """Draw a white sheet with space for the map, and beside it the summary and the legend."""
        parts, legend_box = legend
        left, summary = FRAME.right + 22, summarize_trial(self.end)
        title = svg.wrap_text(self.end.scenario.name, 18, legend_box.width - 12, 1, overflow_ratio=1)
        column = svg.draw_text(title, 0, 22, 18, "start")
        for row, (label, value) in enumerate(summary.items()):
            column += svg.draw_text(label, 0, 48 + 17 * row, 12, "start", svg.MUTED)
            column += svg.draw_text(value, 122, 48 + 17 * row, 12, "start")
        top = 50 + 17 * len(summary)
        extent = svg.Box(0, 0, left + legend_box.right + 10, max(FRAME.bottom, top + legend_box.bottom + 4))
        column += translate_markup("".join(parts), 0, top)
        return svg.draw_rectangle(extent, fill="#fff") + translate_markup(column, left, 0), extent

    def _is_superseded(self, fire: int, minute: float) -> bool:
        """Test whether `fire` has merged into another fire whose plan is newer than its own last one."""
        group, lines = self.end.world.wildfire.get_merged_id(fire), self.end.boss.journal.lines
        if group == fire:
            return False
        own_min = max(line.minute for line in lines if line.fire == fire)
        return any(line.fire == group and own_min < line.minute <= minute for line in lines)

    def _draw_burn(self, minute: float, band: int) -> tuple[str, list[np.ndarray]]:
        """Draw the area burned by `minute` in the colour of `band`, and return its outlines too."""
        outlines = self.view.trace_outlines(self._arrival_min <= min(minute, self.end.end_min))
        path = format_path(outlines)
        markup = svg.build_element("path", d=path, fill=self.colours[band], fill_rule="evenodd")
        return path and markup, outlines

    def _find_active_parts(self, outline: np.ndarray, minute: float) -> list[np.ndarray]:
        is_active = self.view.get_samples_at(self._active_until_min, outline) > minute
        bounds = np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2)
        return [outline[start:stop] for start, stop in bounds if stop - start > 1]

    def _draw_buildings(self) -> str:
        """Draw the towers and the base. A base outside the frame is drawn at its edge, with the distance."""
        world, view = self.end.world, self.view
        base_point, centre = view.project_cells(world.base), np.array([FRAME.x, FRAME.y])
        overshoot = (abs(base_point - centre) / (centre - 24)).max()
        x, y = centre + (base_point - centre) / max(overshoot, 1)
        markup = translate_markup(map_view.BASE_SYMBOL, x, y)
        self._occupied_boxes.append(svg.Box.from_centre(x, y, 22, 22).expand(3 if overshoot > 1 else 0))
        if overshoot > 1:
            km = world.landscape.compute_distance_m(world.base, world.ignition_cells[0]) / 1000
            markup = (
                self._draw_label(f"{km:.0f} km", x, y) + map_view.draw_pointer(x, y, *base_point) + markup
            )
        for cell in self.end.field_agents.towers.cells:
            x, y = view.project_cells(cell)
            x += 16 if cell == world.base else 0
            markup = translate_markup(map_view.TOWER_SYMBOL, x, y) + markup
            self._occupied_boxes.append(svg.Box.from_centre(x, y, 16, 22))
        return markup

    def _draw_label(self, text: str, x: float, y: float) -> str:
        """Label (x, y) at the nearest free position that covers no fire, or else at the nearest free one."""
        directions = [(0, -1), (0, 1), (-1.6, 0), (1.6, 0), (-1, -1), (1, -1), (-1, 1), (1, 1)]
        labels = (
            map_view.draw_label(text, x + dx * distance, y + dy * distance)
            for distance in range(26, 110, 12)
            for dx, dy in directions
        )
        candidates = [
            (markup, box)
            for markup, box in labels
            if svg.Box.from_boxes([FRAME, box.expand(3)]) == FRAME
            and not any(map(box.overlaps, self._occupied_boxes))
        ]
        if not candidates:
            return ""
        markup, box = min(candidates, key=lambda candidate: self._covers_fire(candidate[1].expand(3)))
        self._occupied_boxes.append(box)
        end_x, end_y = np.clip(x, box.left, box.right), np.clip(y, box.top, box.bottom)
        return map_view.draw_stroke(f"M{x:.1f} {y:.1f}L{end_x:.1f} {end_y:.1f}", "#fff", 1.2) + markup

    def _covers_fire(self, box: svg.Box) -> bool:
        points = np.array([(x, y) for x in (box.left, box.x, box.right) for y in (box.top, box.bottom)])
        return bool(np.isfinite(self.view.get_samples_at(self._arrival_min, points)).any())


def _draw_whole_trial(scene: Scene) -> str:
    """Draw the final layers, with the mean wind speed and the prevailing direction."""
    end, winds = scene.end, scene.end.world.winds
    since_min, speed_kph, from_deg = np.array(winds).T
    wind_runs = speed_kph * np.diff(since_min, append=end.end_min)
    prevailing_deg = math.degrees(np.angle((wind_runs * np.exp(1j * np.radians(from_deg))).sum()))
    wind = map_view.draw_wind("mean wind" if len(winds) > 1 else "wind", end.mean_wind_kph, prevailing_deg)
    return map_view.round_strokes("".join(scene.draw_layers(end.end_min)) + wind)


def _compute_band_colours(band_count: int) -> list[str]:
    positions = np.linspace(0, len(_FIRE_RGB) - 1, band_count) if band_count > 1 else [2.0]
    channels = [np.interp(positions, range(len(_FIRE_RGB)), channel).astype(int) for channel in _FIRE_RGB.T]
    return [f"#{red:02x}{green:02x}{blue:02x}" for red, green, blue in zip(*channels, strict=True)]


def _generate_fireline_paths(view: Viewport, cells: Sequence[int]) -> Iterator[str]:
    """Yield, for each of `cells` in turn, the path that joins it to the neighbours dug before it."""
    dug_points: dict[tuple[int, int], np.ndarray] = {}
    for cell, point in zip(cells, view.project_cells(cells), strict=True):
        row, column = divmod(cell, view.landscape.shape[1])
        sides = [(row - 1, column), (row, column + 1), (row + 1, column), (row, column - 1)]
        neighbours = [side for side in sides if side in dug_points]
        for side, next_side in pairwise([*sides, sides[0]]):
            corner = (side[0] + next_side[0] - row, side[1] + next_side[1] - column)
            if corner in dug_points and side not in dug_points and next_side not in dug_points:
                neighbours.append(corner)
        dug_points[row, column] = point
        yield format_path([np.array([point, dug_points[other]]) for other in neighbours] or [point[None]])
