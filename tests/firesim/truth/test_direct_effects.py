"""The measurement of structure and strength, on processes whose answer is known by construction."""

import itertools
import math
from dataclasses import replace

import pytest

from analysis.errors import InputError
from analysis.scoring import AnswerKey
from analysis.synthetic import KINDS, random_model
from firesim.truth import Process, measure_key
from firesim.truth.answer_key import iterate_witnesses
from tests.firesim.truth.processes import TOY_PROCESS, RecordingTrial, build_process, get_pairs


def assert_witnesses_replay(process, key):
    witnesses = list(iterate_witnesses(key))
    assert witnesses
    for cause, effect, witness in witnesses:
        first, second = witness["do"]
        assert [name for name in first | second if first.get(name) != second.get(name)] == [cause]
        twins = [process.run(witness["seed"], do).measures for do in witness["do"]]
        assert [twin[effect] for twin in twins] == witness["values"]
        assert witness["values"][0] != witness["values"][1]
        differing_names = {name for name in process.forceable if twins[0].get(name) != twins[1].get(name)}
        if effect in process.outcomes:
            assert differing_names == {cause}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [0, 1])
def test_key_of_synthetic_model_is_its_graph(kind, seed):
    model = random_model(9, kind, seed, hidden=2)
    key = measure_key(model, trials=3000, seed=seed)
    assert {edge.key for edge in key.graph.edges} == {edge.key for edge in model.graph.edges}
    assert len(key.absent) == 36 - len(model.graph.pairs())
    assert key.notes["trials"] <= 3000


def test_reseeding_rounding_constants_and_missing_values_get_their_verdicts():
    key = measure_key(TOY_PROCESS, trials=6000, workers=1)
    assert get_pairs(key.edges) == {("a", "y")}
    assert get_pairs(key.negligible) == {("b", "y"), ("b", "z")}
    assert {("a", "rounded"), ("a", "z")} <= get_pairs(key.absent)
    assert get_pairs(key.undetermined) == {
        ("y", "z"),
        *(("fixed", later) for later in ("rounded", "late", "y", "z")),
    }
    assert sum(entry["left_out"] for entry in key.absent if entry["to"] == "late") > 0
    assert AnswerKey.from_dict(key.to_dict()).to_dict() == key.to_dict()


def test_uncertain_verdicts_receive_more_twins():
    key = measure_key(TOY_PROCESS, trials=6000, outcomes=["y"], workers=1)
    assert min(entry["twins"] for entry in key.negligible) > 1.5 * key.edges[0]["twins"]


def test_strength_is_invariant_under_monotone_transformation_of_effect():
    def compute_variables(trial):
        x, noise = trial.draw_noise("all", 2)
        y = 0.3 * trial.record_variable("x", x) + noise
        trial.measures |= {"y": y, "heavy_tailed_y": math.exp(6 * y)}

    process = build_process(compute_variables, "x", ["y", "heavy_tailed_y"])
    light, heavy = measure_key(process, trials=3000, workers=1).edges
    assert heavy["shift"] == pytest.approx(light["shift"], rel=0.02)
    # The closed form for normal variables: sqrt(12) * (2 * Phi(0.3 * 1.2816 / sqrt(2.09)) - 1).
    assert light["shift"] == pytest.approx(0.727, abs=0.15)


def test_group_tests_find_rare_effects_that_screening_misses():
    roots = [f"x{index}" for index in range(20)]

    def compute_variables(trial):
        values = [
            trial.record_variable(*item) for item in zip(roots, trial.draw_noise("roots", 20), strict=True)
        ]
        switch, noise = trial.draw_noise("own", 2)
        # x7 matters in 3 % of trials. x3 and x12 matter only if both are high.
        interaction = min(values[3], values[12]) > 1
        trial.measures["y"] = noise + values[0] + values[7] * (switch > 1.88) + interaction

    process = build_process(compute_variables, roots, ["y"])
    key = measure_key(process, trials=2000, workers=1)
    assert get_pairs([*key.edges, *key.negligible]) == {("x0", "y"), ("x3", "y"), ("x7", "y"), ("x12", "y")}
    assert min(entry["twins"] for entry in key.absent) > 100
    assert_witnesses_replay(process, key)


def test_pair_that_acts_both_ways_is_feedback_and_a_backward_edge_is_scored():
    def compute_variables(trial):
        coin, first_noise, second_noise, early_noise, late_noise = trial.draw_noise("all", 5)
        first, second = "ab" if coin > 0 else "ba"
        trial.record_variable(second, trial.record_variable(first, first_noise) + second_noise)
        trial.record_variable("listed_first", trial.record_variable("listed_last", early_noise) + late_noise)

    process = build_process(compute_variables, ["listed_first", "a", "b", "listed_last"])
    key = measure_key(process, trials=1000, workers=1)
    assert get_pairs(key.feedback) == {("a", "b")}
    assert min(key.feedback[0]["shift"], key.feedback[0]["reverse"]["shift"]) > 0.2
    assert get_pairs(key.edges) == {("listed_last", "listed_first")}
    assert ("listed_last", "listed_first") in get_pairs(key.total_effects)
    assert_witnesses_replay(process, key)


def test_cycle_of_three_strong_edges_is_feedback():
    def compute_variables(trial):
        start, value = trial.seed % 3, 0
        for name, noise in zip("abcab"[start : start + 3], trial.draw_noise("all", 3), strict=True):
            value = trial.record_variable(name, value + noise)

    key = measure_key(build_process(compute_variables, "abc"), trials=1500, workers=1)
    assert get_pairs(key.feedback) == {("a", "b"), ("b", "c"), ("c", "a")}
    assert not key.edges


def test_categorical_variable_is_measured_as_cause_and_as_effect():
    levels = ["low", "middle", "high"]

    def compute_variables(trial):
        x, grade_noise, y_noise = trial.draw_noise("all", 3)
        score = trial.record_variable("x", x) + grade_noise
        grade = trial.record_variable("grade", levels[int(score > -0.6) + int(score > 0.6)])
        trial.measures["y"] = (grade == "middle") + y_noise

    process = build_process(compute_variables, ["x", "grade"], ["y"], levels={"grade": levels})
    key = measure_key(process, trials=1000, workers=1)
    assert get_pairs(key.edges) == {("x", "grade"), ("grade", "y")}
    assert "middle" in key.edges[1]["levels"]
    assert get_pairs(key.absent) == {("x", "y")}
    assert_witnesses_replay(process, key)


def test_shared_mechanism_is_a_scored_common_cause_only_if_its_draws_are_shared():
    def compute_variables(trial):
        shared = trial.draw_noise("shared")
        first, second = trial.draw_noise("per_entity", 2)
        for name, value in zip("abcd", (shared, -shared, first, second), strict=True):
            trial.record_variable(name, value + trial.draw_noise(name))

    process = build_process(compute_variables, "abcd", mechanisms=["shared", "per_entity", *"abcd"])
    key = measure_key(process, trials=8000, workers=1)
    assert [str(edge) for edge in key.graph.edges] == ["a <-> b"]
    assert key.edges[0]["effect"] == pytest.approx(-0.48, abs=0.2)
    assert get_pairs(key.weak_common_causes) == {("c", "d")}


def test_twins_that_stop_early_give_the_same_key_for_less_work():
    settled_counts = []

    def run_chain(seed, do, until=None):
        trial, value = RecordingTrial(seed, do), 0
        for name, noise in zip("abcdef", trial.draw_noise("all", 6), strict=True):
            value = trial.record_variable(name, value + noise)
            if until and trial.measures.keys() >= set(until):
                break
        settled_counts.append(len(trial.measures))
        return trial

    process = Process(run_chain, list("abcdef"))
    complete_key = measure_key(process, trials=1500, workers=1)
    complete_work = sum(settled_counts)
    stopped_key = measure_key(replace(process, can_stop_early=True), trials=1500, workers=1)
    assert get_pairs(stopped_key.edges) == set(itertools.pairwise("abcdef"))
    assert stopped_key.edges == complete_key.edges
    assert get_pairs(stopped_key.absent) == get_pairs(complete_key.absent)
    assert sum(settled_counts) - complete_work < complete_work


def test_process_that_is_not_pure_is_refused():
    counter = itertools.count()

    def compute_variables(trial):
        trial.record_variable("a", trial.draw_noise("a"))
        trial.record_variable("b", trial.draw_noise("b"))
        trial.measures["y"] = next(counter)

    with pytest.raises(InputError, match=r"not reproducible.* changed y"):
        measure_key(build_process(compute_variables, "ab", ["y"]), trials=500, workers=1)


@pytest.mark.parametrize(
    ("source", "options", "expected_message"),
    [
        (TOY_PROCESS, {"trials": 10}, "trials must be an integer from 200 to"),
        (TOY_PROCESS, {"seed": -1}, "seed"),
        ("synthetic:cubic", {}, "linear"),
        (42, {}, "source must be a scenario"),
        (
            build_process(lambda trial: trial.record_variable("a", "text"), "ab"),
            {"workers": 1},
            "a must be a number",
        ),
    ],
)
def test_invalid_arguments_are_named(source, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        measure_key(source, **options)
