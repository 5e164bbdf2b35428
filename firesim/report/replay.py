"""A trial as a page that plays it, as an animated GIF, or as a still map."""

import base64
import hashlib
import io
from bisect import bisect_right
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from analysis.errors import InputError
from analysis.files import PathLike, open_atomic, validate_output_paths
from analysis.plots import svg
from analysis.progress import Progress
from firesim.agents.vehicles import Vehicle
from firesim.report import map_view
from firesim.report.map_view import FRAME, VEHICLE_SYMBOLS, Viewport, round_strokes, translate_markup
from firesim.report.notebook import DisplayablePath
from firesim.report.rendering import render_page
from firesim.report.replay_timeline import AXIS_HEIGHT, MAX_LANE_COUNT, Timeline, list_log_entries
from firesim.report.trial_map import Scene, rasterize_svg, render_trial_png, summarize_trial
from firesim.trial.final_state import FinalState
from firesim.trial.runner import Trial, simulate

PAGE_FRAME_COUNT, GIF_FRAME_COUNT = 241, 97
_FRAME_MS, _LAST_FRAME_MS = 120, 3000
_TRAIL_COLOURS = {"bulldozer": "#7a6200", "fuel_truck": "#00786e", "helicopter": "#fff"}


def save_replay(
    end: Trial | FinalState, path: PathLike, progress: Progress | None = None, *, force: bool = False
) -> Path:
    """Save a trial as a replay or as a map. An earlier file stays intact until the new one is complete.

    Parameters
    ----------
    end
        The result of `run_trial` or of `simulate`.
    path
        The output file. Its suffix selects a page with a player (.html), an animation (.gif) or a map (.png).
    progress
        Called after each frame, with the number of finished frames and their total.
    force
        Replace an existing file that firesim did not write.

    Returns
    -------
    pathlib.Path
        The file that was written. A notebook displays its content.
    """
    output_path = validate_replay_path(path, force=force)
    if isinstance(end, Trial):
        # A Trial keeps only its results, and its arguments determine its world.
        end = simulate(end.scenario, end.seed, end.do)
    if not isinstance(end, FinalState):
        raise InputError(f"end must be the result of run_trial or simulate, got {type(end).__name__}")
    match output_path.suffix.lower():
        case ".html":
            content = _render_player(end, progress).encode()
        case ".gif":
            content = _render_gif(end, progress)
        case _:
            content = render_trial_png(end)
    with open_atomic(output_path) as file:
        file.write(content)
    return DisplayablePath(output_path)


def validate_replay_path(path: PathLike, *, force: bool = False) -> Path:
    """Check that `save_replay` may write `path`, and return it with `~` expanded."""
    output_path = Path(path).expanduser()
    validate_output_paths(output_path, suffixes=(".html", ".gif", ".png"), force=force)
    return output_path


class Track:
    """The position of a vehicle over time: at a constant speed along each move, and at rest between them."""

    def __init__(self, vehicle: Vehicle, view: Viewport, lost_min: float = np.inf) -> None:
        self._kind, self._lost_min = vehicle.kind, lost_min
        minutes, cells = [0.0], [vehicle.world.base]
        for start_min, end_min, _, move_cells in vehicle.moves:
            minutes += [start_min, *np.linspace(start_min, end_min, len(move_cells))]
            cells += [cells[-1], *move_cells]
        self._minutes, self._points = np.maximum.accumulate(minutes), view.project_cells(cells)

    def interpolate_point(self, minute: float) -> np.ndarray:
        return np.array([np.interp(minute, self._minutes, axis) for axis in self._points.T])

    def draw_symbol(self, minute: float) -> str:
        """Draw the vehicle, unless it is lost or would hide the symbol of the base that it is parked in."""
        point = self.interpolate_point(minute)
        if minute >= self._lost_min or (point == self._points[0]).all():
            return ""
        return translate_markup(VEHICLE_SYMBOLS[self._kind], *point)

    def draw_trail(self, since_min: float, minute: float) -> str:
        """Draw the path between two times, since a whole flight can fit between two frames."""
        passed = self._points[slice(*self._minutes.searchsorted([since_min, minute]))]
        points = np.vstack([self.interpolate_point(since_min), passed, self.interpolate_point(minute)])
        if np.ptp(points, axis=0).max() < 10:
            return ""
        return map_view.draw_stroke(
            map_view.format_path([points]), _TRAIL_COLOURS[self._kind], 1.5, opacity=0.7
        )


def _generate_frames(
    scene: Scene, frame_count: int, progress: Progress | None
) -> Iterator[tuple[float, list[str]]]:
    """Yield evenly spaced minutes from the start to the end, each with the layers over the background."""
    end, winds = scene.end, scene.end.world.winds
    tracks = [
        Track(vehicle, scene.view, scene.lost_min.get(vehicle.name, np.inf))
        for vehicle in end.field_agents.vehicles
    ]
    minutes, step_min = np.linspace(0, end.end_min, frame_count, retstep=True)
    for finished_count, minute in enumerate(minutes.tolist(), start=1):
        wind = winds[bisect_right(winds, minute, key=lambda wind: wind.since_min) - 1]
        layers = [
            *scene.draw_layers(minute),
            *(track.draw_trail(max(minute - step_min, 0), minute) for track in tracks),
            *(track.draw_symbol(minute) for track in tracks),
            map_view.draw_wind("wind", wind.speed_kph, wind.from_deg),
            map_view.draw_clock(minute),
        ]
        yield minute, [layer for layer in layers if layer]
        if progress:
            progress(finished_count, frame_count)


def _list_vehicle_symbols(end: FinalState) -> list[tuple[str, str]]:
    kinds = dict.fromkeys(vehicle.kind for vehicle in end.field_agents.vehicles)
    return [(VEHICLE_SYMBOLS[kind], kind.replace("_", " ")) for kind in kinds]


def _render_player(end: FinalState, progress: Progress | None) -> str:
    """Render a self-contained page, whose script only switches between frames that are drawn here."""
    scene, timeline = Scene(end), Timeline(end)
    layer_indices: dict[str, int] = {}
    frames = [
        {
            "minute": minute,
            "layerIndices": [layer_indices.setdefault(each, len(layer_indices)) for each in layers],
        }
        for minute, layers in _generate_frames(scene, PAGE_FRAME_COUNT, progress)
    ]
    # Where scripts are disabled, the page shows the map of the trial's end.
    stage = round_strokes(svg.build_element("g", "".join(scene.draw_layers(end.end_min)), id="stage"))
    cursor = svg.build_element(
        "g", svg.draw_line(0, AXIS_HEIGHT, 0, timeline.bottom, svg.INK, 1.5), id="cursor"
    )
    script = (files("firesim.report") / "templates" / "replay.js").read_text(encoding="utf-8")
    return render_page(
        "replay.html",
        scenario=end.scenario,
        seed=end.seed,
        do=end.do,
        summary=summarize_trial(end),
        map=scene.build_html(stage, scene.draw_legend(_list_vehicle_symbols(end))),
        timeline=timeline.build_svg(cursor),
        log_entries=list_log_entries(end),
        max_lane_count=MAX_LANE_COUNT,
        replay={
            "frames": frames,
            "layers": list(layer_indices),
            "startX": timeline.compute_x(0),
            "endX": timeline.compute_x(end.end_min),
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _render_gif(end: FinalState, progress: Progress | None) -> bytes:
    """Render an animation of the map, with its legend and a time line with a cursor."""
    scene, timeline = Scene(end), Timeline(end)
    sheet, extent = scene.draw_sheet(scene.draw_legend(_list_vehicle_symbols(end)))
    top = extent.bottom + 10
    extent = extent._replace(bottom=top + timeline.extent.bottom + 6)
    markup = (
        svg.draw_rectangle(extent, fill="#fff") + sheet + translate_markup("".join(timeline.parts), 0, top)
    )
    background = rasterize_svg(markup, extent)
    background.alpha_composite(rasterize_svg(scene.background, FRAME))

    def render_frame(layers: list[str]) -> Image.Image:
        image = background.copy()
        image.alpha_composite(rasterize_svg(round_strokes("".join(layers)), FRAME))
        return image.convert("RGB")

    # With one palette for all frames, unchanged pixels are not stored again. The last frame and the legend
    # hold every colour between them, and one index is kept free for transparency.
    palette = render_frame(scene.draw_layers(end.end_min)).quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=0)
    images = []
    for minute, layers in _generate_frames(scene, GIF_FRAME_COUNT, progress):
        image, x = render_frame(layers), round(timeline.compute_x(minute))
        ImageDraw.Draw(image).line([(x, top + AXIS_HEIGHT), (x, top + timeline.bottom)], svg.INK, 2)
        images.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
    buffer = io.BytesIO()
    durations_ms = [_FRAME_MS] * (GIF_FRAME_COUNT - 1) + [_LAST_FRAME_MS]
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=durations_ms, loop=0)
    return buffer.getvalue()
