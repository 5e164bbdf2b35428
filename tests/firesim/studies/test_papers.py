"""Both studies at their minimum sizes, where many figures cannot be estimated."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup

import analysis
import firesim
from analysis.errors import InputError
from analysis.graph import Graph, to_graph
from analysis.intervals import Estimate
from firesim.studies.base import StudyOptions
from firesim.studies.dependencies import detection, fbd_versus_ic, repairs, samples, targets
from firesim.studies.dependencies import experiment as paper2
from firesim.studies.dependencies import report as paper2_report
from firesim.studies.papers import STUDIES, run_study
from firesim.studies.path_analysis import experiment as paper1
from firesim.studies.path_analysis import report as paper1_report
from tests.browser import find_page_faults

pytestmark = pytest.mark.xdist_group("papers")


class StudyRun(NamedTuple):
    document: dict
    result: object


def run_small_study(name, experiment, output_directory):
    """Run a study, and keep the typed result that its experiment returns."""
    results, run_experiment = [], experiment.run_experiment
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detection, "SHUFFLE_COUNT", 3)
        patch.setattr(fbd_versus_ic, "MODEL_COUNT", 4)
        patch.setattr(
            experiment,
            "run_experiment",
            lambda options: results.append(run_experiment(options)) or results[0],
        )
        trial_count = STUDIES[name].min_trial_count
        document = run_study(name, output_directory, trials=trial_count, twins=20, seed=1, workers=1)
    return StudyRun(document, *results)


@pytest.fixture(scope="module")
def path_run(tmp_path_factory):
    return run_small_study("path-analysis", paper1, tmp_path_factory.mktemp("path-analysis"))


@pytest.fixture(scope="module")
def dependency_run(tmp_path_factory):
    return run_small_study("dependencies", paper2, tmp_path_factory.mktemp("dependencies"))


@pytest.fixture(scope="module")
def twins():
    """The first half of the unrepaired trials are traced."""
    return repairs.run_twins(StudyOptions(trial_count=8, twin_count=16, seed=0, workers=1), (0, 1))[0]


def get_page_text(path):
    return Markup(Path(path).read_text(encoding="utf-8").split("</style>")[1]).striptags()


@pytest.mark.parametrize("fixture_name", ["path_run", "dependency_run"])
def test_page_holds_every_finding_and_has_no_faults(request, fixture_name):
    document = request.getfixturevalue(fixture_name).document
    text = get_page_text(document["page"])
    for finding in document["findings"].values():
        assert " ".join(finding.replace("`", "").split()) in text
    assert not re.search(r"\b(nan|None(?!\.)|inf)\b|[{}]", text)
    assert find_page_faults(document["page"]) == []


def test_estimates_match_least_squares_on_the_sweep_with_that_seed(path_run):
    trials = firesim.sweep("phoenix", trials=50, seed=1, workers=1).trials
    figures = path_run.document["figures"]
    for view, rows in (("all", trials), ("successes", trials[trials["success"]])):
        design = np.column_stack(
            [rows["wind_speed"], rows["realtime_knob"], rows["first_plan"].cat.codes, np.ones(len(rows))]
        )
        slope = np.linalg.lstsq(design, rows["shutdown_time"])[0][0]
        assert figures[f"regression, {view}: wind_speed → shutdown_time"]["value"] == pytest.approx(slope)
    assert figures["success 9"]["value"] == pytest.approx(trials.query("wind_speed == 9")["success"].mean())
    for edge in path_run.document["figure_2"]["ours"]["edges"]:
        if edge["kind"] == "directed":
            assert figures[f"2: {edge['from']} → {edge['to']}"]["value"] == pytest.approx(edge["weight"])


def test_published_values_reproduce_the_papers_sums(path_run, dependency_run):
    traced = path_run.document["figure_2"]["traced"]["published"]
    assert (len(traced["paths"]), traced["correlation"]) == (6, pytest.approx(0.152, abs=0.001))
    focus = dependency_run.document["detection"]["focus"]
    assert focus["published"]["published"]["g"] == pytest.approx(23.7, abs=0.05)


@pytest.mark.parametrize(
    ("value", "expected_headline", "expected_repair"),
    [(3, "Yes:", "raises `ner`"), (0.5, "cannot tell", "not clearly"), (-3, "No:", "lowers `ner`")],
)
def test_finding_follows_its_interval(path_run, value, expected_headline, expected_repair):
    estimate = Estimate(value, value - 1, value + 1)
    figures = path_run.result.figures | {"true: wind_speed → shutdown_time": estimate}
    assert (
        expected_headline
        in paper1_report.describe_findings(replace(path_run.result, figures=figures))["headline"]
    )
    changes = dict.fromkeys(repairs.MEASURE_RATIOS, Estimate(0, -1, 1)) | {"ner": estimate}
    finding = paper2_report.describe_repair(
        repairs.Repairs(20, {"paper": repairs.PlannerResult((), {}, changes, None)}, estimate, estimate)
    )
    assert expected_repair in finding
    assert "no measure clearly changes" in finding


def test_pa_is_compared_with_the_desired_model_edge_by_edge():
    def parse_graph(*edges):
        return Graph.from_dict(
            {"edges": [dict(zip(("from", "kind", "to"), edge.split(), strict=True)) for edge in edges]}
        )

    search = paper1.PaSearch(None, 100, parse_graph("a -> b", "c -> b", "a <-> c", "b -> d"), 1)
    result = paper1.PaResult(parse_graph("a -> b", "b -> c", "a -> c", "c -> d"), [search])
    assert paper1_report.describe_pa(result) == (
        "PA examined 1 model. Its best has 1 of the 4 desired arrows. It reverses `b → c`. "
        "It has a correlation instead of `a → c`. It lacks `c → d`. It adds 1 edge."
    )


def test_page_names_the_analyses_that_lack_data(monkeypatch, twins, tmp_path):
    def raise_input_error(*_, **__):
        raise InputError("too few rows")

    monkeypatch.setattr(StudyOptions, "run_sweep", lambda *_: twins["none"])
    monkeypatch.setattr(paper2, "run_twins", lambda *_: (twins, None))
    monkeypatch.setattr(paper2, "model_interval", raise_input_error)
    monkeypatch.setattr(paper2, "orient_edge", raise_input_error)
    monkeypatch.setattr(detection, "FOCUS", ("rm", "unknown"))
    monkeypatch.setattr(fbd_versus_ic, "MODEL_COUNT", 2)
    text = get_page_text(run_study("dependencies", tmp_path, trials=20)["page"])
    for expected in ("too few replans", "cannot give a direction", "nothing to test"):
        assert expected in text


def test_each_twin_is_the_same_seed_without_the_fault(twins):
    """This includes the twins that were not run, because the fault changed no decision in their trial."""
    trials = twins["none"].trials
    assert 0 < (trials["changed_choices"] > 0).sum() < len(trials)
    expected = [firesim.run_trial("three-fires-sound", seed) for seed in trials["seed"]]
    assert twins["paper"].trials["area_burned"].tolist() == [
        trial.measures["area_burned"] for trial in expected
    ]
    assert twins["paper"].events.groupby("trial").size().tolist() == [len(trial.events) for trial in expected]


def test_pairing_removes_the_variance_that_twins_share(twins):
    sample = twins["none"]
    delayed = sample._replace(
        trials=sample.trials.assign(shutdown_time=sample.trials["shutdown_time"] + np.linspace(0.9, 1.1, 16))
    )
    result = repairs.measure_repairs({"none": sample, "paper": delayed}, np.random.default_rng(0))
    change = result.planners["paper"].change["shutdown_time"]
    assert 0.9 < change.low < change.value == pytest.approx(1)
    assert change.high < 1.1


def test_calibration_figures_use_the_table_of_dependency_detection(twins):
    dependencies = analysis.find_dependencies(
        twins["none"].events, published=True, alpha=1 - 1e-6, prune=False
    )
    (a, b), (c, d) = dependencies.get("rm", "ner").table
    figures = targets.measure_figures(twins["none"])
    actual = [figures[key] for key in ("ner after rm", "ner after others", "rm share")]
    assert actual == pytest.approx([a / (a + b), c / (c + d), (a + b) / (a + b + c + d)])


def test_select_trials_renumbers_every_table(twins):
    selected = samples.select_trials(twins["none"], np.array([5, 2, 5]))
    for table, actual in zip(twins["none"], selected, strict=True):
        parts = [table[table["trial"] == old].assign(trial=new) for new, old in enumerate((5, 2, 5))]
        pd.testing.assert_frame_equal(actual, pd.concat(parts, ignore_index=True))


def test_shuffle_keeps_each_failure_in_its_trace_and_with_its_recovery(twins):
    steps = samples.select_steps(twins["none"].events)
    shuffled = detection.shuffle_traces(steps, np.random.default_rng(0))
    assert sorted(shuffled.index) == list(steps.index) != list(shuffled.index)
    assert shuffled["trial"].is_monotonic_increasing
    previous = shuffled.shift()[shuffled["kind"] == "recovery"]
    assert (previous["kind"] == "failure").all()
    assert previous["failure_id"].tolist() == shuffled["failure_id"][previous.index].tolist()


def test_graph_fit_matches_the_closed_form_of_a_chain():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)).cumsum(axis=1), columns=list("abc"))
    r = table.corr()
    fit = fbd_versus_ic.measure_graph_fit(to_graph([("a", "b"), ("b", "c")]), table, "c")
    assert fit == pytest.approx((r.b.c**2, abs(r.a.c - r.a.b * r.b.c) / 3, 2))
    empty_fit = fbd_versus_ic.measure_graph_fit(Graph("abc"), table, "c")
    assert empty_fit == pytest.approx((0, (r.a.b + r.a.c + r.b.c) / 3, 0))


def test_command_prints_the_document_and_replaces_only_its_own_page(cli, path_run, monkeypatch, tmp_path):
    monkeypatch.setattr(paper1, "run_experiment", lambda options: path_run.result)
    page_path = tmp_path / "report.html"
    page_path.write_text("notes")
    arguments = "study", "path-analysis", "--out", tmp_path, "--trials", 50, "--twins", 20, "--seed", 1
    assert "--force" in cli(*arguments).err
    assert page_path.read_text() == "notes"
    assert cli(*arguments, "--force", "--json").json == path_run.document | {"page": str(page_path)}
    assert f"Report: {page_path}" in cli(*arguments).out
    assert page_path.read_bytes() == Path(path_run.document["page"]).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["path_analysis"], "Did you mean 'path-analysis'?"),
        (["path-analysis", "--trials", 10], "trials must be an integer from 50 to 100,000"),
        (["dependencies", "--trials", 10**9], "trials must be an integer from 20 to 100,000"),
        (["dependencies", "--twins", 0], "twins must be an integer from 20 to 100,000, got 0"),
        (["dependencies", "--seed", -1], "seed"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_output(cli, tmp_path, arguments, expected):
    outcome = cli("study", *arguments, "--out", tmp_path / "new")
    assert outcome.status == 2
    assert expected in outcome.err
    assert not (tmp_path / "new").exists()


def test_a_file_named_as_the_output_directory_is_rejected_and_kept(cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    outcome = cli("study", "dependencies", "--out", tmp_path / "notes")
    assert outcome.status == 2
    assert "notes is not a writable directory" in outcome.err
    assert (tmp_path / "notes").read_text() == "mine"
