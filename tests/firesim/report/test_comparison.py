import html
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import firesim
from firesim.report.comparison import Side, Variable, compare_datasets, compare_sides
from firesim.trial import plugins
from tests.browser import find_page_faults

pytestmark = pytest.mark.xdist_group("comparison")

NO_EVENTS = pd.DataFrame(columns=["trial", "kind", "event", "failure_id"])


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """Two sweeps with the same seeds. The second has fewer bulldozers, and two more trials."""
    root = tmp_path_factory.mktemp("comparison")
    for name, bulldozer_count, trial_count in (("a", 4, 14), ("b", 2, 16)):
        scenario = firesim.load_scenario("phoenix", {"bulldozers": bulldozer_count})
        firesim.sweep(scenario, trial_count, workers=1, out=root / name)
    return root / "a", root / "b"


def build_side(name, events=NO_EVENTS, **columns):
    trials = pd.DataFrame(columns)
    return Side(name, trials.assign(trial=trials.index, seed=trials.index), events)


def build_events(rng, repeat_probability, trace_count=150):
    """Return traces in which failure `b` follows recovery `r` with `repeat_probability`, or else 0.2."""
    rows = []
    for trial in range(trace_count):
        recovery = None
        for failure_id in range(8):
            failure = "b" if rng.random() < (repeat_probability if recovery == "r" else 0.2) else "a"
            recovery = "rst"[rng.integers(3)]
            rows += [(trial, "failure", failure, failure_id), (trial, "recovery", recovery, failure_id)]
    return pd.DataFrame(rows, columns=NO_EVENTS.columns)


def test_differences_match_the_paired_t_test(directories):
    comparison = compare_datasets(*directories)
    first, second = (firesim.open_dataset(path).trials["shutdown_time"][:14] for path in directories)
    expected = (
        first.mean(),
        second.mean(),
        (second - first).mean(),
        *stats.ttest_rel(second, first).confidence_interval(),
    )
    assert comparison.to_frame().loc["shutdown_time"].tolist() == pytest.approx(expected)
    assert (comparison.pairs, comparison.unpaired_trials) == (14, 2)
    assert comparison.settings == {"factors.bulldozers": (4, 2)}


def test_interval_of_a_rate_difference_has_nominal_coverage_when_few_pairs_differ():
    rng = np.random.default_rng(0)
    success = Variable("success", "", "", "bool")
    is_covered = []
    for _ in range(60):
        first, second = (
            build_side("a", success=[False] * 100),
            build_side("b", success=rng.random(100) < 0.02),
        )
        (entry,) = compare_sides(first, second, [], [success], []).outcomes
        is_covered.append(entry.difference.compare_to(0.02) == 0)
    assert np.mean(is_covered) >= 0.95


def test_pairs_with_a_missing_value_are_left_out_of_both_means():
    first, second = build_side("a", y=[1, 2, np.nan, 100]), build_side("b", y=[2, 4, 50, np.nan])
    (entry,) = compare_sides(first, second, [], [Variable("y", "", "", "float")], []).outcomes
    assert (entry.first, entry.second, entry.difference.value, entry.pairs) == (1.5, 3, 1.5, 2)


@pytest.mark.parametrize(("second_probability", "expected"), [(0.2, ["vanishes"]), (0.7, [])])
def test_only_a_dependency_that_changed_is_listed(second_probability, expected):
    rng = np.random.default_rng(0)
    first, second = (
        build_side(name, build_events(rng, probability), y=np.zeros(150))
        for name, probability in (("a", 0.7), ("b", second_probability))
    )
    comparison = compare_sides(first, second, [], [], [])
    assert [row[-1] for row in comparison.tabulate_changes() if row[0] == "[r, b]"] == expected


def test_command_writes_a_page_that_explains_the_codes(cli, directories):
    document = cli("report", *directories, "--outcome", "shutdown_time", "--json").json
    page_path = directories[1] / "comparison.html"
    assert document == compare_datasets(*directories, ["shutdown_time"]).to_dict() | {
        "report": str(page_path)
    }
    assert "progress is behind the envelope" in html.unescape(page_path.read_text(encoding="utf-8"))
    assert find_page_faults(page_path) == []


def test_command_replaces_a_foreign_file_only_with_force(cli, directories, tmp_path):
    (tmp_path / "mine.html").write_text("notes")
    arguments = "report", *directories, "--outcome", "success", "--out", tmp_path / "mine.html"
    assert "--force" in cli(*arguments).err
    assert (tmp_path / "mine.html").read_text() == "notes"
    assert "14 pairs (2 unpaired trials left out)" in cli(*arguments, "--force").out
    assert cli(*arguments).status == 0


def test_sweeps_without_common_seeds_are_rejected(directories):
    with pytest.raises(firesim.InputError, match=r"same --seed \(got 0 and 5\)"):
        compare_datasets(directories[0], firesim.sweep("phoenix", 2, seed=5, workers=1))


def test_registered_measures_and_the_defaults_of_optional_settings_are_shown(request):
    request.addfinalizer(partial(plugins.install_plugins, plugins.get_registered_plugins()))
    plugins.register_measure("end_minute", lambda end: end.end_min)
    first, second = (
        firesim.sweep(firesim.load_scenario("phoenix", settings), 2, workers=1)
        for settings in ({}, {"bulldozers.turnout_min": 30})
    )
    comparison = compare_datasets(first, second)
    assert comparison.settings == {"bulldozers.turnout_min": (0, 30)}
    assert comparison.outcomes[-1].name == "end_minute"
