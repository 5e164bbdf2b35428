import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor

from firesim.report import map_view
from firesim.report.map_view import FRAME, FUEL_GROUPS, HEIGHT, WATER_STYLE, WIDTH, Viewport, draw_terrain
from firesim.report.rendering import get_environment
from firesim.report.trial_map import PNG_ZOOM, Scene, draw_trial_map, rasterize_svg, render_trial_png
from firesim.trial import load_scenario
from firesim.trial.runner import simulate
from firesim.world.fuel_models import FUEL_MODELS
from firesim.world.landscape import WATER, Landscape
from tests.browser import find_page_faults


@pytest.fixture(scope="module")
def end():
    return simulate(load_scenario("phoenix", {"time_limit_h": 30}), 1, {"wind_speed": 6, "realtime_knob": 2})


def build_flat_landscape(rows, columns):
    return Landscape.from_fuel_models(np.full((rows, columns), 10), 100)


def render_pixels(markup):
    return np.asarray(rasterize_svg(markup, FRAME))


def get_pixels_at(pixels, points):
    x, y = np.asarray(points).astype(int).T
    return pixels[y, x]


@given(st.integers(1, 3000), st.integers(1, 300), st.lists(st.floats(0, 0.999), min_size=2, max_size=6))
def test_the_focus_cells_are_always_in_view(rows, columns, shares):
    base, *focus_cells = (int(share * rows * columns) for share in shares)
    points = Viewport(build_flat_landscape(rows, columns), np.array(focus_cells), base).project_cells(
        focus_cells
    )
    assert ((points > 0) & (points < (WIDTH, HEIGHT))).all()


def test_north_is_up_and_distances_match_the_scale_bar():
    landscape = build_flat_landscape(80, 90)
    cells = [landscape.find_cell(*position) for position in ((3.05, 3.05), (3.05, 5.05), (4.05, 3.05))]
    view = Viewport(landscape, np.array(cells), cells[0])
    origin, north, east = view.project_cells(cells)
    assert north - origin == pytest.approx([0, -2 * view.km_px])
    assert east - origin == pytest.approx([view.km_px, 0])


def test_a_river_one_cell_wide_is_unbroken_and_slopes_that_face_north_west_are_lit():
    rows, columns = np.indices((150, 150))
    river, hill = rows == columns, -40.0 * np.hypot(rows - 75, columns - 75)
    landscape = Landscape(np.where(river, 0, 10), river * np.uint8(WATER), 100, hill)
    view = Viewport(landscape, np.array([0, 150 * 150 - 1]), 0)
    relief, water = map(render_pixels, draw_terrain(view))
    river_points = np.linspace(*view.project_cells([151 * 5, 151 * 145]), 400)
    assert (get_pixels_at(water, river_points)[:, 3] == 255).all()
    assert np.median(get_pixels_at(water, river_points)[:, :3], axis=0) == pytest.approx(
        ImageColor.getrgb(WATER_STYLE["fill"]), abs=25
    )
    lit, shaded = get_pixels_at(relief, view.project_cells([30 * 150 + 40, 120 * 150 + 110]))[:, :3].mean(
        axis=1
    )
    assert lit > shaded + 30


@pytest.mark.parametrize("share", [0.3, 1])
def test_the_drawn_fire_has_the_burned_area(end, share):
    scene, minute = Scene(end), share * end.end_min
    covered_px = render_pixels(scene.draw_layers(minute)[0])[..., 3].sum() / 255
    burned = (end.world.wildfire.arrival_min <= minute).sum()
    assert covered_px / scene.view.cell_px**2 == pytest.approx(burned, rel=0.06)


def test_the_png_colours_each_cell_as_the_legend_colours_its_hour(end):
    scene, cells = Scene(end), end.world.wildfire.get_burned_cells()
    pixels = np.asarray(Image.open(io.BytesIO(render_trial_png(end))))
    palette = np.array([ImageColor.getrgb(colour) for colour in scene.colours])
    bands = (end.world.wildfire.arrival_min[cells] / 60 // scene.band_h).astype(int)
    actual = get_pixels_at(pixels, PNG_ZOOM * scene.view.project_cells(cells))
    # Lines, plans and the rounding of outlines cover the rest.
    assert (actual == palette[bands]).all(axis=1).mean() > 0.7


def test_line_appears_when_it_is_dug_and_not_before(end):
    scene, world = Scene(end), end.world
    minute = np.median(world.line_minutes)
    core = re.search(r'stroke="(#\w+)"', map_view.draw_fireline("M0 0"))[1]
    pixels = render_pixels(
        map_view.round_strokes("".join(layer for layer in scene.draw_layers(minute) if core in layer))
    )
    is_drawn = get_pixels_at(pixels, scene.view.project_cells(world.line_cells))[:, 3] > 128
    assert is_drawn.tolist() == [dug_min <= minute for dug_min in world.line_minutes]


def test_the_wind_arrow_points_downwind():
    def count_dark_pixels(from_deg):
        is_dark = render_pixels(map_view.draw_wind("", 5, from_deg))[14:34, 483:503, 0] < 100
        return is_dark[:, 12:].sum(), is_dark[:, :8].sum()

    (east, west), (east_in_easterly, west_in_easterly) = count_dark_pixels(270), count_dark_pixels(90)
    assert east > west
    assert east_in_easterly < west_in_easterly


def test_a_lost_bulldozer_is_marked_where_and_when_it_was_lost():
    end = simulate(load_scenario("phoenix", {"time_limit_h": 6}), 1)
    bulldozer = end.field_agents.bulldozers[0]
    assert map_view.LOSS_SYMBOL not in draw_trial_map(end)
    bulldozer.alive, bulldozer.cell = False, end.world.ignition_cells[0]
    end.world.event_log.log_world_event(200, "bulldozer_death", bulldozer.name, 0)
    scene = Scene(end)
    cross = map_view.translate_markup(map_view.LOSS_SYMBOL, *scene.view.project_cells(bulldozer.cell))
    assert cross in scene.draw_layers(201)
    assert cross not in scene.draw_layers(199)
    assert "bulldozer lost" in draw_trial_map(end)


def test_maps_have_no_layout_faults_at_any_width(end, tmp_path):
    ends = [end, simulate("yellowstone", 1), simulate(load_scenario("phoenix", {"time_limit_h": 0.01}))]
    template = """{% extends "page.html" %}
    {% block content %}{% for map in maps %}{{ figure(map) }}{% endfor %}{% endblock %}"""
    page = tmp_path / "maps.html"
    page.write_text(
        get_environment().from_string(template).render(title="Maps", maps=map(draw_trial_map, ends))
    )
    assert find_page_faults(page) == []


def test_every_fuel_model_belongs_to_exactly_one_legend_group():
    assert sorted(code for _, codes in FUEL_GROUPS.values() for code in codes) == [0, *FUEL_MODELS]


def test_scott_and_burgan_fuels_are_drawn_in_the_colour_of_their_legend_entry():
    fuel = np.tile(np.repeat([102, 165], 50), (100, 1))
    view = Viewport(Landscape.from_fuel_models(fuel, 30), np.array([2020, 8080]), 2020)
    assert [label for _, label in map_view.list_terrain_legend(view)] == ["grass", "timber"]
    actual = get_pixels_at(render_pixels(draw_terrain(view)[0]), view.project_cells([5025, 5075]))[:, :3]
    expected = [ImageColor.getrgb(FUEL_GROUPS[label][0]) for label in ("grass", "timber")]
    np.testing.assert_allclose(actual, expected, atol=3)
