import re

import pytest
from pydantic import BaseModel

import firesim
from firesim.scenario.builtin import get_builtin_path, list_builtin_scenarios
from firesim.scenario.schema import Scenario


@pytest.mark.parametrize("name", list_builtin_scenarios())
def test_a_printed_scenario_is_the_shipped_one(name, cli, tmp_path):
    path = tmp_path / f"{name}.toml"
    path.write_text("\ufeff" + cli("scenarios", name).out, newline="\r\n", encoding="utf-8")
    shipped = firesim.load_scenario(name)
    assert firesim.load_scenario(path) == shipped
    assert Scenario.model_validate(shipped.model_dump(mode="json")) == shipped


def test_phoenix_shows_every_key():
    text = get_builtin_path("phoenix").read_text(encoding="utf-8")

    def iterate_keys(section):
        for key, value in section:
            if isinstance(value, BaseModel):
                yield from () if key in ("landscape", "sweep", "factors") else iterate_keys(value)
            elif key not in ("name", "fires", "stages", "dispatch", "series", "season"):
                yield key

    assert [
        key
        for key in iterate_keys(firesim.load_scenario("phoenix"))
        if not re.search(rf"^{key} =", text, re.M)
    ] == []


def test_a_short_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "three-fires"\n[factors]\nwind_speed = 4\n')
    mine = firesim.load_scenario(tmp_path / "mine.toml")
    expected = firesim.load_scenario(
        "three-fires", {"factors.wind_speed": 4, "name": "mine", "description": ""}
    )
    assert mine == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            "[factors]\nwind_sped = 3",
            "factors.wind_sped: there is no setting 'wind_sped'. Did you mean 'wind_speed'?",
        ),
        ("[factors]\nwind_speed = [3, -1]", "factors.wind_speed: must be a number from 0 to 100, got -1"),
        ("[factors]\nwind_speed = nan", "factors.wind_speed: must be a number"),
        ("[factors]\nwind_speed = []", "factors.wind_speed: needs at least one level"),
        ("[factors]\nbulldozers = 2.5", "factors.bulldozers: must be an integer"),
        ("[factors]\nmoisture = {low = 9, high = 5}", "factors.moisture: low (9) is above high (5)"),
        ("[factors]\nfirst_plan = 'Shell'", "Did you mean 'shell'?"),
        ("[factors]\nbase_distance = 300", "the base (base_distance = 300"),
        ("[Wind]\nkind = 'constant'", "Did you mean 'wind'?"),
        ("[wind]\nkind = 'schedule'", "a schedule with entries"),
        (
            "[bulldozers]\ndig_m_per_h = 0",
            "bulldozers.dig_m_per_h: should be greater than or equal to 1, got 0",
        ),
        ("[fireboss]\nfaults = ['keep_crew']", "Did you mean 'keeps_crew'?"),
        ("[fireboss]\nrecoveries = 'rm'", "fireboss.recoveries: should be a list"),
        ("[[fires]]\neast_km = 99\nnorth_km = 5", "fires.0: 99 km east, 5 km north is off the map"),
        ("[[fires]]\neast = 9\nnorth_km = 5", "Did you mean 'east_km'?"),
        ("[fires]\neast_km = 9\nnorth_km = 5", "headed [[fires]]"),
        ("time_limit_h = true", "time_limit_h: must be a number, got True"),
        ("[wind]\nfrom_deg = '90'", "wind.from_deg: must be a number, got '90'"),
        ("[landscape]\ncell_m = 1", "grid limit"),
        ("factors = 3", "factors: should be a table"),
        ("extends = 'os.system'", "there is no shipped scenario"),
        ("time_limit_h = \n", "line 1"),
        ("description = “Mine”", "Replace the typographic quotes"),
        ("time_limit_h = 10,5", "decimal point"),
        ('[landscape]\nfuel_file = "C:\\Users\\fuel.tif"', "forward slashes"),
        ("", "empty"),
        pytest.param("a = " + "[" * 5000, "nesting", id="deep list"),
        pytest.param("[" + "a." * 50_000 + "a]", "nesting", id="deep key"),
        pytest.param('x = {b = "#", a' + ".a" * 5000 + " = 1}", "nesting", id="deep key after a hash"),
        pytest.param("a" + "\t.a" * 5000 + " = 1", "nesting", id="deep key with tabs"),
        pytest.param("a" + '."\\""' * 5000 + " = 1", "nesting", id="deep key with escapes"),
    ],
)
def test_an_invalid_file_is_refused_by_name(text, expected_message, cli, tmp_path):
    (tmp_path / "bad.toml").write_text(text, encoding="utf-8")
    result = cli("run", tmp_path / "bad.toml", "--set", "fuel.patchiness=0")
    assert (result.status, result.out) == (2, "")
    assert "bad.toml" in result.err
    assert expected_message in result.err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["pheonix"], "Did you mean 'phoenix'?"),
        (["phoenix", "--set", "wind.from=3"], "wind.from: there is no setting"),
        (["phoenix", "--set", "fires.3.hour=3"], "fires is a list of 1"),
        (["phoenix", "--set", "wind"], "KEY=VALUE"),
        (["phoenix", "--do", "windspeed=3"], "Did you mean 'wind_speed'?"),
        (["phoenix", "--do", "success=true"], "success is an outcome"),
        (["phoenix", "--do", "dig_rate=fast"], "dig_rate must be a number"),
        (["phoenix", "--do", "noise.luck=1"], "no noise mechanism 'luck'"),
        (["phoenix", "--do", "recovery.0=rm"], "numbered from 1"),
        (["phoenix", "--do", "recovery.1=aab"], "no recovery in this scenario named 'aab'"),
        (["phoenix", "--seed", "-1"], "seed must be an integer"),
    ],
)
def test_invalid_options_are_refused_by_name(arguments, expected_message, cli):
    result = cli("run", *arguments)
    assert (result.status, result.out) == (2, "")
    assert expected_message in result.err


def test_options_reach_the_trial(cli):
    measures = cli(
        "run", "phoenix", "--set", "factors.bulldozers=7", "--do", "first_plan=model", "--json"
    ).json
    assert (measures["bulldozers"], measures["first_plan"]) == (7, "model")
