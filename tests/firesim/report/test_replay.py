import html
import re

import numpy as np
import pytest
from PIL import Image

from analysis.errors import InputError
from firesim.report import replay, replay_timeline
from firesim.report.replay import Track, save_replay
from firesim.report.replay_timeline import Timeline, list_log_entries
from firesim.report.trial_map import Scene
from firesim.trial import load_scenario, run_trial
from firesim.trial.runner import simulate
from tests.browser import find_page_faults, run_in_browser

HOSTILE = '</script><b>x</b> a"b $x_1 größe'


@pytest.fixture(scope="module")
def end():
    trials = (simulate("three-fires", seed) for seed in range(30))
    return next(end for end in trials if end.count_events("recovery") >= 3)


@pytest.fixture(scope="module")
def short_end():
    end = simulate(load_scenario("phoenix", {"time_limit_h": 10, "description": HOSTILE}), 1)
    end.scenario = end.scenario.model_copy(update={"name": HOSTILE})
    return end


@pytest.fixture(scope="module")
def player_path(end, tmp_path_factory):
    return save_replay(end, tmp_path_factory.mktemp("replay") / "trial.html")


def test_a_vehicle_is_half_way_along_a_move_at_half_time(end):
    view = Scene(end).view
    vehicles = [vehicle for vehicle in end.field_agents.vehicles if vehicle.moves]
    assert vehicles
    for vehicle in vehicles:
        track = Track(vehicle, view)
        assert track.draw_symbol(vehicle.moves[0][0] - 1) == ""
        for start_min, end_min, _, cells in vehicle.moves:
            midpoint = view.project_cells([cells[len(cells) // 2], cells[(len(cells) - 1) // 2]]).mean(axis=0)
            if end_min > start_min:
                assert track.interpolate_point((start_min + end_min) / 2) == pytest.approx(midpoint)


def test_the_time_line_names_each_failure_with_its_own_recovery_at_its_hour(end, monkeypatch):
    monkeypatch.setattr(replay_timeline, "MAX_LANE_COUNT", 1000)
    timeline = Timeline(end)
    labels = re.findall(r'<text x="([\d.]+)"[^>]*>(\w+)→(\w+)<', "".join(timeline.parts))
    hours = {event.failure_id: event.time for event in end.events if event.kind == "failure"}
    recoveries = sorted(end.boss.journal.snapshots, key=lambda row: (row.fire, row.failure_id))
    assert [names for _, *names in labels] == [[row.failure, row.event] for row in recoveries]
    for (x, *_), row in zip(labels, recoveries, strict=True):
        # A label at the right-hand edge is moved in.
        assert (
            float(x) == pytest.approx(timeline.compute_x(60 * hours[row.failure_id]), abs=1.1)
            or float(x) > 700
        )


def test_the_player_has_no_faults_at_any_width(player_path):
    assert find_page_faults(player_path) == []


def test_the_player_responds_to_the_button_the_slider_the_keys_and_the_time_line(end, player_path):
    expect = pytest.importorskip("playwright.sync_api").expect

    def check_controls(page):
        page.goto(player_path.as_uri())
        hours = end.end_min / 60

        def get_hour():
            return float(re.search(r"hour ([\d.]+)", page.text_content("#stage"))[1])

        assert get_hour() == pytest.approx(hours, abs=0.06)
        page.keyboard.press("Home")
        assert get_hour() == 0
        page.keyboard.press("Shift+ArrowRight")
        page.keyboard.press("ArrowRight")
        page.keyboard.press("ArrowRight")
        assert get_hour() == pytest.approx(hours * 12 / 240, abs=0.06)
        page.fill("#scrub", "120")
        assert get_hour() == pytest.approx(hours / 2, abs=0.06)
        page.click("#timeline text:text-is('12')")
        assert get_hour() == pytest.approx(12, abs=hours / 240)

        page.click("#play")
        expect(page.locator("#scrub")).not_to_have_value(page.input_value("#scrub"))
        page.keyboard.press("Space")
        paused_hour = get_hour()
        page.wait_for_timeout(300)
        assert get_hour() == paused_hour > 12 - hours / 240
        assert page.text_content("#play") == "Play"

    def open_page(browser):
        with browser.new_page(offline=True, reduced_motion="reduce") as page:
            check_controls(page)

    run_in_browser(open_page)


def test_scenario_text_is_escaped(short_end, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "PAGE_FRAME_COUNT", 3)
    page = save_replay(short_end, tmp_path / "trial.HTML").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert html.unescape(page).count(HOSTILE) == 3
    assert Image.open(save_replay(short_end, tmp_path / "map.png")).format == "PNG"


def test_the_gif_shows_the_fire_grow_and_reports_its_progress(short_end, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "GIF_FRAME_COUNT", 4)
    reports, burned_px = [], []
    gif = Image.open(save_replay(short_end, tmp_path / "trial.gif", lambda *report: reports.append(report)))
    for frame in range(gif.n_frames):
        gif.seek(frame)
        red, green, _ = np.asarray(gif.convert("RGB"), int)[:440, :520].T
        burned_px.append((red > green + 20).sum())
    assert len(burned_px) == 4
    assert (np.diff(burned_px) > 0).all()
    assert reports == [(1, 4), (2, 4), (3, 4), (4, 4)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.mp4", "must end in"),
        ("a", "must end in"),
        ("b.png", "is a directory"),
        ("a.png", "run_trial or simulate"),
    ],
)
def test_invalid_arguments_raise_input_error(tmp_path, name, cause):
    (tmp_path / "b.png").mkdir()
    with pytest.raises(InputError, match=cause):
        save_replay(None, tmp_path / name)


def test_only_force_replaces_a_file_that_firesim_did_not_write(short_end, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "PAGE_FRAME_COUNT", 3)
    path = tmp_path / "trial.html"
    path.write_text("earlier")
    with pytest.raises(InputError, match="force"):
        save_replay(short_end, path)
    assert path.read_text() == "earlier"
    assert save_replay(short_end, path, force=True).read_bytes().lstrip().startswith(b"<!doctype")
    assert save_replay(short_end, path) == path


def test_a_trial_gives_the_replay_of_its_final_state_with_its_seed_and_interventions(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "PAGE_FRAME_COUNT", 3)
    arguments = load_scenario("phoenix", {"time_limit_h": 10}), 4321, {"wind_speed": 7.5}
    page = save_replay(run_trial(*arguments), tmp_path / "a.html").read_text(encoding="utf-8")
    assert page == save_replay(simulate(*arguments), tmp_path / "b.html").read_text(encoding="utf-8")
    assert "seed 4321</h1>" in page
    assert "wind_speed=7.5" in page


def test_two_time_lines_can_share_a_scale(end, short_end):
    timelines = [Timeline(each, axis_end_min=end.end_min) for each in (end, short_end)]
    assert timelines[0].compute_x(300) == timelines[1].compute_x(300) < Timeline(short_end).compute_x(300)
    assert timelines[1].build_svg().startswith("<svg")


def test_fires_share_rows_of_the_time_line_without_losing_events(end, monkeypatch):
    expected = sorted(re.findall("<title>(.*?)</title>", Timeline(end).build_svg(), re.DOTALL))
    monkeypatch.setattr(replay_timeline, "MAX_FIRE_ROWS", 1)
    markup = Timeline(end).build_svg()
    assert ">3 fires<" in markup
    assert set(re.findall("<title>(.*?)</title>", markup, re.DOTALL)) == set(expected)


def test_an_interruption_leaves_the_earlier_file_intact(short_end, tmp_path):
    def raise_interrupt(done, total):
        raise KeyboardInterrupt

    (tmp_path / "trial.html").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        save_replay(short_end, tmp_path / "trial.html", raise_interrupt, force=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_the_command_replays_a_trial_that_ended_before_anything_was_seen(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "PAGE_FRAME_COUNT", 3)
    result = cli(
        "run", "three-fires", "--set", "time_limit_h=0.01", "--animate", tmp_path / "a.html", "--json"
    )
    assert result.json["success"] is False
    assert "A trial of three-fires" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_failure_shows_the_numbers_that_its_check_compared(end):
    choice = next(choice for choice in end.boss.journal.choices if choice.compared)
    entries = [entry.text for entry in list_log_entries(end) if entry.text.startswith("failure ")]
    text = entries[choice.failure_id - 1]
    shown = {
        name: float(value.replace(",", "").replace("−", "-"))
        for name, value in re.findall(r"(\w+) = (\S+?)(?:, |\)$)", text)
    }
    assert shown == pytest.approx(dict(choice.compared), rel=0.01)
    assert text in html.unescape(Timeline(end).build_svg())
