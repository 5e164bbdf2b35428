"""Guards the calibration of `three-fires` to paper 2, on seeds that no fit has used."""

import numpy as np
import pytest

import analysis
import firesim
from firesim.fireboss.failures import FAILURES
from firesim.fireboss.recoveries import RECOVERIES
from firesim.studies.base import StudyOptions
from firesim.studies.dependencies import repairs, samples, targets

pytestmark = pytest.mark.xdist_group("three_fires")


@pytest.fixture(scope="module")
def twins():
    return repairs.run_twins(StudyOptions(trial_count=0, twin_count=204, seed=1994, workers=1), (0, 1))[0]


def test_the_only_fault_is_the_one_that_the_paper_describes():
    assert firesim.load_scenario("three-fires").fireboss.faults == ("blind_replan",)


def test_no_target_is_missed_by_more_than_sampling_error(twins):
    sample = twins["none"]
    figures = targets.estimate_figures(sample, np.random.default_rng(0))
    for key, target in targets.TARGETS.items():
        assert target.get_verdict(figures[key], len(sample.trials)) in ("met", "within sampling error"), key
    assert set(samples.select_steps(sample.events)["event"]) == {*FAILURES, *RECOVERIES}


def test_ner_follows_rm_and_the_repair_changes_a_fifth_of_its_choices(twins):
    dependencies = analysis.find_dependencies(twins["none"].events, published=True, prune=False)
    assert dependencies.get("rm", "ner").more_likely
    changed_choices = repairs.measure_repairs(twins, np.random.default_rng(0)).changed_choices
    assert changed_choices.low > 0.1
    assert changed_choices.high > 0.2


def test_explain_traces_the_planner_of_a_data_set(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(firesim.explain_dependencies.__kwdefaults__, "trials", 10)
    monkeypatch.setitem(firesim.explain_dependencies.__kwdefaults__, "workers", 1)
    settings = {"fireboss.faults": ["keeps_crew"], "fireboss.recoveries": ["sa", "rm"], "time_limit_h": 30}
    firesim.sweep(firesim.load_scenario("three-fires", settings), 20, workers=1, out=tmp_path)
    document = cli("dependencies", tmp_path, "--published", "--max-length", 1, "--explain", "--json").json
    (entry,) = [
        each
        for each in document["recovery_analysis"]
        if (each["precursor"], each["target"]) == (["rm"], "ner")
    ]
    # With keeps_crew, rm drops the crew but leaves the reservations alone.
    assert "operation.crew" in entry["shared"]
    assert "roster.reservations" not in entry["shared"]
    assert entry["tests"][0]["undone"] == []
