from types import SimpleNamespace

import numpy as np
import pytest

from firesim import run_trial
from firesim.event_log import Event
from firesim.truth import Process, TrialRunner, to_process
from firesim.truth.recoveries import measure_dependencies, read_history
from firesim.truth.runner import create_random_stream


def run_planner_trial(seed, do):
    """Ten episodes: a failure, methods tried in a random order, and a second failure that needs no recovery.

    `fragile` works only in calm weather, which also decides between the failures `mild` and `storm`.
    It causes nothing. `rare` applies too seldom to be tested. After `other`, `harmful` causes `breakdown`.
    """
    rng = np.random.default_rng(seed)
    steps, choices = [], []
    for failure_id in range(1, 11):
        is_calm, is_first, is_rare, is_susceptible = rng.random(4) < (0.5, 0.6, 0.01, 0.4)
        applicable = ["fragile", "robust", *["rare"] * int(is_rare)] if is_first else ["harmful", "harmless"]
        choices.append(SimpleNamespace(failure_id=failure_id, applicable=applicable))
        forced_method = do.get(f"recovery.{failure_id}")
        methods = sorted(rng.permutation(applicable).tolist(), key=lambda name: name != forced_method)
        steps.append(("failure", "first" if is_first else "other", failure_id))
        if methods[0] == "fragile" and not is_calm:
            steps.append(("attempt", methods.pop(0), failure_id))
        steps.append(("recovery", methods[0], failure_id))
        breaks_down = methods[0] == "harmful" and is_susceptible
        steps.append(("failure", "breakdown" if breaks_down else "mild" if is_calm else "storm", 0))
    events = [Event(time, *step[:2], "fireboss", 0, step[2], None) for time, step in enumerate(steps)]
    return SimpleNamespace(measures={}, event_rows=events, choices=choices)


def measure_process_dependencies(process, trace_count, max_twins):
    runner, seeds = TrialRunner(process, workers=1), list(range(trace_count))
    histories = runner.run([(seed, {}) for seed in seeds], read_history)
    return measure_dependencies(runner, seeds, histories, max_twins, create_random_stream(0, "test"))


def get_claims(entries):
    return {(entry["precursor"][-1], entry["target"]) for entry in entries}


@pytest.fixture(scope="module")
def dependencies():
    return measure_process_dependencies(Process(run_planner_trial, []), 200, 1500)


def test_planted_effect_is_causal_with_its_true_size(dependencies):
    (entry,) = [
        e for e in dependencies["causal"] if (e["precursor"], e["target"]) == (["harmful"], "breakdown")
    ]
    assert entry["more_likely"]
    assert entry["interval"][0] < 0.4 < entry["interval"][1]
    twins = [run_planner_trial(entry["witness"]["seed"], do) for do in entry["witness"]["do"]]
    without, with_method = (sum(row.event == "breakdown" for row in twin.event_rows) for twin in twins)
    assert with_method == without + 1


def test_twins_in_which_the_forced_method_fails_are_kept(dependencies):
    (entry,) = [e for e in dependencies["absent"] if (e["precursor"], e["target"]) == (["fragile"], "storm")]
    # Among the twins in which `fragile` worked, a storm never follows.
    assert entry["chance_with"] == pytest.approx(0.5, abs=0.06)
    assert ("fragile", "mild") in get_claims(dependencies["merely_associated"])


def test_low_power_is_undetermined_and_not_absent(dependencies):
    assert ("rare", "storm") in get_claims(dependencies["undetermined"])
    assert "rare" not in {method for method, _ in get_claims(dependencies["absent"])}


def test_forced_recovery_is_tried_first_in_the_simulator():
    process = to_process("three-fires")
    trial = run_trial(process.scenario, 0)
    decisions = read_history(process, trial)["decisions"]
    index, (first_method, applicable, _) = next(item for item in enumerate(decisions) if len(item[1][1]) > 1)
    method = next(name for name in applicable if name != first_method)
    twin = read_history(process, run_trial(process.scenario, 0, {f"recovery.{index + 1}": method}))
    assert twin["decisions"][index][0] == method
    result = measure_process_dependencies(process, 5, 15)
    assert (result["twins"], result["absent"]) == (15, [])
    assert result["undetermined"]
