"""Failure Recovery Analysis of a plug-in planner whose causal structure is known by construction."""

from types import SimpleNamespace

import pytest

import firesim
from firesim.fireboss.failures import FAILURES
from firesim.studies.recovery_analysis import explain_dependencies, trace_planner
from firesim.trial import plugins
from tests.firesim.fixtures import build_noiseless_scenario


class CountingFireboss(firesim.Fireboss):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.is_started = False
        self.debt = self.notes = 0


def borrow(operation, failure):
    """Resolve the failure, and cause `overdrawn` in 80 % of trials. The notes have no effect."""
    boss = operation.boss
    boss.debt += boss.random.draw_uniform("debt", 0, 0) < 0.8
    boss.notes += boss.random.draw_uniform("notes", 0, 0) < 0.5
    boss.is_started = True


@pytest.fixture(scope="module")
def scenario():
    before = plugins.get_registered_plugins()
    firesim.register_planner("counting", CountingFireboss)
    firesim.register_failure("unstarted", lambda operation: not operation.boss.is_started)
    firesim.register_failure(
        "overdrawn", lambda operation: operation.boss.debt + 0 * operation.boss.notes > 0
    )
    firesim.register_recovery("borrow", borrow, failures="unstarted")
    settings = {"planner": "counting", "extra_failures": ["unstarted", "overdrawn"], "recoveries": ["borrow"]}
    yield build_noiseless_scenario(
        {f"fireboss.{key}": value for key, value in settings.items()}, {"time_limit_h": 9}
    )
    plugins.install_plugins(before)


def build_dependency(precursor, kind, target):
    return SimpleNamespace(precursor=(precursor,), kinds=(kind,), target=target, more_likely=True)


def test_trace_finds_what_a_plugin_reads_and_writes_and_leaves_the_planner_unwrapped(scenario):
    original_checks = dict(FAILURES)
    structure = trace_planner(scenario, range(10), workers=1).to_structure()
    assert structure["recoveries"]["borrow"]["changes"] == ["boss.debt", "boss.is_started", "boss.notes"]
    assert structure["failures"]["overdrawn"]["checks"] == ["boss.debt", "boss.notes"]
    assert structure["recoveries"]["borrow"]["examine"].startswith(
        "borrow in test_recovery_analysis.py, line"
    )
    assert original_checks == FAILURES


def test_twins_confirm_only_the_shared_state_that_causes_the_failure(scenario):
    dependencies = [
        build_dependency("borrow", "recovery", "overdrawn"),
        build_dependency("borrow", "recovery", "ip"),
        build_dependency("unstarted", "failure", "overdrawn"),
    ]
    causal, spurious, untestable = explain_dependencies(dependencies, scenario, trials=30, workers=1)
    assert causal.shared == ("boss.debt", "boss.notes")
    verdicts = {test.undone: test.verdict for test in causal.tests}
    assert verdicts == {(): "confirmed", ("boss.debt",): "confirmed", ("boss.notes",): "no clear effect"}
    assert causal.tests[0].effect.compare_to(0.8) == 0
    assert (spurious.shared, [test.verdict for test in spurious.tests]) == ((), ["no clear effect"])
    assert untestable.tests == ()


def test_keeping_the_crew_shows_in_the_trace_of_rm():
    def get_changes(faults):
        settings = {
            "fireboss.recoveries": ["rm"],
            "fireboss.faults": faults,
            "plans.mbia.envelope_slack": 0.01,
        }
        scenario = build_noiseless_scenario(settings, {"time_limit_h": 15, "bulldozers.crew_pace": 0.3})
        return trace_planner(scenario, range(4), workers=1).to_structure()["recoveries"]["rm"]["changes"]

    assert set(get_changes([])) - set(get_changes(["keeps_crew"])) == {"roster.reservations"}
