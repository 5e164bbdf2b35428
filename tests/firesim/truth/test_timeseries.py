import random
from types import SimpleNamespace

import numpy as np
import pytest

from analysis.errors import InputError
from analysis.graph import Edge
from analysis.scoring import score, score_impulse_responses
from analysis.synthetic import KINDS, build_autoregression, random_autoregression
from firesim import load_scenario, run_trial
from firesim.experiments.identity import find_scenario_differences
from firesim.suite import list_suite_entries, load_suite_key, load_suite_rows
from firesim.truth import Process
from firesim.truth.timeseries import build_job, draw_series, parse_step, to_series_process
from firesim.truth.timeseries_key import (
    iterate_series_witnesses,
    load_matching_series_key,
    measure_series_key,
)


def replay_cell(process, seed, do, cell):
    """Return the natural value of `cell`, such as `wind_speed@40`, in one trial of a series process."""
    return process.run(*build_job(process, seed, do, parse_step(cell))).measures.get(cell)


def run_reservoir(seed, do):
    """Rain fills a hidden store that leaks. `depth` is read from the store, and `alarm` from `depth`."""
    noise = np.random.default_rng(seed).normal(size=(20, 3))
    measures, natural, store = {}, {}, 0.0
    for step in range(12 + seed % 8):
        for name, value in zip(("rain", "sun", "placebo"), noise[step], strict=True):
            cell = f"{name}@{step}"
            natural[cell], measures[cell] = value, do.get(cell, value)
        store = 0.5 * store + measures[f"rain@{step}"]
        outcomes = {"depth": store, "alarm": store**3, "glare": measures[f"sun@{step}"]}
        measures |= {f"{name}@{step}": value for name, value in outcomes.items()}
    return SimpleNamespace(measures=measures, natural=natural)


RESERVOIR = Process(run_reservoir, ["rain", "sun", "placebo"], ["depth", "alarm", "glare"])


@pytest.fixture(scope="module", params=KINDS)
def model_and_key(request):
    model = random_autoregression(4, request.param, seed=3, max_lag=3, contemporaneous=2, step_count=14)
    return model, measure_series_key(model, trials=500, horizon=4)


def test_the_key_of_an_autoregression_is_its_exact_lagged_graph(model_and_key):
    model, key = model_and_key
    assert set(key.graph.edges) == {edge.unweighted for edge in model.graph.edges}
    assert len(key.absent) == 4 * (4 * 4 - 1) - len(model.graph.edges)
    assert score(model, key).shd == 0


def test_linear_impulse_responses_are_measured_exactly(model_and_key):
    model, key = model_and_key
    error = score_impulse_responses(model.compute_impulse_responses(4), key)
    assert error < (1e-12 if set(model.links) == {"linear"} else 0.15)


def test_every_witness_replays(model_and_key):
    model, key = model_and_key
    witnesses = list(iterate_series_witnesses(key))
    assert len(witnesses) > len(key.edges)
    for entry, witness in witnesses:
        cell = f"{entry['to']}@{witness['step']}"
        values = [model.run(witness["seed"], do).measures[cell] for do in witness["do"]]
        assert values == witness["values"]
        assert values[0] != values[1]


def test_a_small_coefficient_is_a_weak_edge_and_a_nonlinear_effect_without_a_trend_is_strong():
    edges = [Edge("a", "b", weight=0.02, lag=1), Edge("a", "c", weight=0.8, lag=2)]
    model = build_autoregression(edges, step_count=12)
    model = type(model)(model.graph, ["linear", "valley"], model.mechanisms, 12)
    key = measure_series_key(model, trials=300, horizon=2)
    assert key.graph.edges == (Edge("a", "c", lag=2),)
    assert [(entry["to"], entry["lag"]) for entry in key.negligible] == [("b", 1)]


def test_outcomes_that_may_mediate_each_other_are_scored_by_ancestry_and_a_placebo_has_no_edge():
    key = measure_series_key(RESERVOIR, trials=600, max_lag=2, horizon=2, steps=(2, 12), workers=1)
    mediated = {(entry["from"], entry["to"], entry["lag"]): "mediated" in entry for entry in key.edges}
    expected = {("rain", name, lag): True for name in ("depth", "alarm") for lag in range(3)}
    assert mediated == expected | {("sun", "glare", 0): False}
    assert not key.negligible
    assert score([Edge("sun", "glare", lag=0), Edge("rain", "depth", lag=0)], key).shd == 0
    responses = [
        entry for entry in key.impulse_responses if (entry["from"], entry["to"]) == ("rain", "depth")
    ]
    assert [entry["effect"] for entry in responses] == pytest.approx([1, 0.5, 0.25])


def test_trials_of_different_lengths_fill_a_table_without_gaps():
    table = draw_series(RESERVOIR, 100, workers=1)
    assert len(table) == 100
    assert table.notna().all(axis=None)
    assert table["step"].tolist() == table.groupby("trial").cumcount().tolist()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (RESERVOIR, {"trials": 10}, "trials must be an integer from 240"),
        (RESERVOIR, {"max_lag": 30}, "must be below the 12 steps"),
        ("synthetic:paper", {}, "synthetic:KIND"),
        ("benchmark", {}, "records no series"),
        (Process(lambda seed, do: SimpleNamespace(measures={"a": 1}), ["a"]), {}, "keyed by NAME@STEP"),
    ],
)
def test_an_invalid_request_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        measure_series_key(source, **options)


def test_a_scenario_that_ends_with_its_fire_has_a_key_whose_witnesses_replay():
    scenario = load_scenario("benchmark", {"series.step_h": 2})
    key = measure_series_key(scenario, trials=240, max_lag=1, horizon=1, steps=(1, 2), workers=1)
    entry = next(
        e for e in (*key.edges, *key.negligible) if (e["from"], e["to"]) == ("wind_speed", "area_growth")
    )
    witness = entry["witness"]
    twins = [run_trial(scenario, witness["seed"], do).series for do in witness["do"]]
    assert [twin["area_growth"][witness["step"]] for twin in twins] == witness["values"]
    with pytest.raises(InputError, match="another scenario"):
        load_matching_series_key(to_series_process("benchmark", {"series.step_h": 3}), key)


SUITE_NAMES = [entry.name for entry in list_suite_entries() if entry.kind == "timeseries"]


@pytest.mark.parametrize("name", SUITE_NAMES)
def test_a_shipped_key_and_its_rows_are_those_of_the_present_simulator(name):
    key, process = load_suite_key(name), to_series_process(name)
    assert not find_scenario_differences(key.notes, process.scenario)
    for entry, witness in random.Random(0).sample(list(iterate_series_witnesses(key)), 5):
        cell = f"{entry['to']}@{witness['step']}"
        values = [replay_cell(process, witness["seed"], do, cell) for do in witness["do"]]
        assert values == pytest.approx(witness["values"], rel=1e-9)
    assert draw_series(process, 20, workers=1).to_numpy() == pytest.approx(
        load_suite_rows(name)[:20].to_numpy()
    )
    assert not [edge for edge in key.structure.edges if "placebo" in (edge.source, edge.target)]


def test_the_key_of_season_has_a_loop_through_the_fireboss_and_the_fire():
    key = load_suite_key("suite/season")
    scored = [entry for entry in key.edges if entry["from"] != entry["to"] and not entry.get("mediated")]
    assert len(SUITE_NAMES) >= 6
    assert len(key.order) >= 12
    assert len(scored) >= 20
    assert len({entry["lag"] for entry in scored}) >= 3
    assert {("reported_perimeter", "crew_size"), ("crew_size", "reported_perimeter")} <= set(
        key.graph.pairs()
    )
