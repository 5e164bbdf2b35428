"""`auto` chooses the model that generated the data, and orients only what that model identifies."""

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis import discover
from analysis.discovery import order
from analysis.discovery.scores import SCORES
from analysis.synthetic import random_autoregression, random_model

DIRECTED_CHAIN = {"a -> b", "b -> c"}
UNDIRECTED_CHAIN = {"a -- b", "b -- c"}


def get_edges(found):
    return {str(edge.unweighted) for edge in found.graph.edges}


def sample_chain(link, row_count=1000, distribution="normal", seed=0):
    rng = np.random.default_rng(seed)
    shape = (3, row_count)
    a, b_noise, c_noise = (
        rng.standard_normal(shape) if distribution == "normal" else rng.uniform(-2, 2, shape)
    )
    b = link(a) + 0.6 * b_noise
    return pd.DataFrame({"a": a, "b": b, "c": link(b) + 0.6 * c_noise})


def sample_network(row_count, seed=0):
    """Return a -> c <- b and c -> d, where the order of each variable's integer codes is meaningless."""
    rng = np.random.default_rng(seed)
    a, b = rng.integers(3, size=(2, row_count))
    c = np.where(
        rng.random(row_count) < 0.8,
        np.array([[1, 0, 1], [2, 2, 0], [1, 3, 3]])[a, b],
        rng.integers(4, size=row_count),
    )
    d = np.where(rng.random(row_count) < 0.8, np.array([0, 1, 1, 0])[c], rng.integers(2, size=row_count))
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": d})


@pytest.mark.parametrize(
    ("table", "expected_score", "expected_edges"),
    [
        (sample_chain(lambda x: x), "linear", UNDIRECTED_CHAIN),
        (np.exp(sample_chain(lambda x: x)), "copula", UNDIRECTED_CHAIN),
        (sample_chain(lambda x: 2 * np.abs(x) - 1.6), "nonlinear", DIRECTED_CHAIN),
        (sample_chain(lambda x: 0.6 * x, 2000, "uniform"), "nonlinear", DIRECTED_CHAIN),
        (sample_chain(lambda x: 0.6 * x, 300).round().clip(-2, 2), "copula", UNDIRECTED_CHAIN),
        (sample_network(2000), "categorical", {"a -> c", "b -> c", "c -> d"}),
        (sample_network(2000).map("level {}".format), "categorical", {"a -> c", "b -> c", "c -> d"}),
    ],
)
def test_auto_chooses_the_generating_model(table, expected_score, expected_edges):
    found = discover(table)
    assert (found.details["score"], get_edges(found)) == (expected_score, expected_edges)
    assert f"Chose the {expected_score} score, because {found.details['score_reason']}." in str(found)


@pytest.mark.parametrize("seed", range(5))
def test_nonlinear_score_does_not_orient_a_linear_gaussian_chain(seed):
    assert get_edges(discover(sample_chain(lambda x: x, seed=seed), score="nonlinear")) == UNDIRECTED_CHAIN


def test_one_non_monotone_effect_is_added_to_a_copula_model():
    model = random_model(10, seed=1, weights=(1.0, 2.0))
    table = model.sample(1000, 0)
    table["y"] = 0.7 * np.abs(table["x1"]) + np.random.default_rng(1).standard_normal(1000)
    found = discover(np.exp(table / 2))
    assert found.details["score"] == "copula"
    assert [edge for edge in get_edges(found) if "y" in edge] in (["x1 -> y"], ["x1 -- y"])


def test_auto_recovers_nonlinear_models_that_the_linear_score_cannot():
    models = [random_model(8, "nonlinear", seed) for seed in range(3)]
    errors = {
        algorithm: sum(
            analysis.score(discover(model.sample(500, 0), algorithm), model).shd_equivalence
            for model in models
        )
        for algorithm in ("auto", "exact")
    }
    assert errors["auto"] <= 1.5 * len(models) < errors["exact"]


def test_independent_columns_rarely_give_an_edge():
    def sample_columns(rng):
        columns = [
            rng.lognormal(0, 1.5, 200),
            rng.poisson(1, 200),
            rng.random(200) < 0.1,
            rng.choice([*"abc"], 200),
        ]
        return pd.DataFrame(dict(enumerate([*columns, rng.standard_normal(200)])))

    assert (
        sum(bool(discover(sample_columns(np.random.default_rng(seed))).graph.edges) for seed in range(30))
        <= 3
    )


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("algorithm", ["exact", "order"])
@pytest.mark.parametrize(("target", "expected_edges"), [("a", DIRECTED_CHAIN), ("c", {"a -- b", "b -> c"})])
def test_intervention_gives_the_interventional_equivalence_class(algorithm, score, target, expected_edges):
    table = sample_chain(lambda x: 0.6 * x, 2000)
    is_forced = table.index % 2 == 1
    if score == "categorical":
        flips = np.random.default_rng(0).choice([1, -1], (2000, 3), p=[0.8, 0.2])
        table = pd.DataFrame(flips.cumprod(axis=1), columns=table.columns)
    if target == "c":
        table.loc[is_forced, "c"] = table["c"].to_numpy()[::2]
    found = discover(
        table.assign(forced=np.where(is_forced, target, "none")),
        algorithm,
        score=score,
        target_column="forced",
    )
    assert get_edges(found) == expected_edges


@pytest.mark.parametrize("score", SCORES)
def test_knowledge_lags_and_resampling_work_with_every_score(score):
    rng = np.random.default_rng(0)
    x, noise, other = rng.integers(3, size=(3, 600))
    table = pd.DataFrame({"x": x, "y": np.roll(x, 2) + noise // 2, "z": other})
    found = discover(table, score=score, max_lag=2, required=[("z", "x")], resamples=3)
    assert get_edges(found) == {"x[t-2] -> y", "z -> x"}
    assert found.to_frame()["stability"].tolist() == [1, 1]


def test_lagged_search_recovers_an_autoregression():
    model = random_autoregression(6, seed=0, max_lag=3, contemporaneous=2)
    table = model.sample(250, 0, trial_count=8)
    found = discover(table, max_lag=3, time="step", trace="trial")
    assert (found.n, analysis.score(found, model).shd_equivalence) == (8 * 247, 0)
    few = table[["trial", "step", "x1", "x2", "x3"]]
    exact, local = (discover(few, name, max_lag=3, time="step", trace="trial") for name in ("exact", "order"))
    assert (exact.details["bic"], get_edges(exact)) == (pytest.approx(local.details["bic"]), get_edges(local))


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("missing_share", [0, 0.1])
def test_renaming_reordering_and_rescaling_change_no_score(score, missing_share):
    rng = np.random.default_rng(0)
    table = random_model(6, "nonlinear", 0).sample(200, 0)
    table = table.round() if score == "categorical" else table
    table = table.mask(rng.random(table.shape) < missing_share).assign(
        kind=np.where(table["x1"] + rng.standard_normal(200) > 0, "high", "low")
    )
    transformed = (table.drop(columns="kind") * [1e6, -1, 3, -1e-6, 1, -7] + 3).assign(
        kind=table["kind"].str.upper().str[::-1]
    )
    new_names = dict(zip(table.columns, "gfedcba", strict=True))
    expected = discover(table, score=score)
    found = discover(transformed.iloc[:, ::-1].rename(columns=new_names), score=score)
    assert found.details["bic"] == pytest.approx(expected.details["bic"], rel=1e-5)
    assert {edge.key for edge in found.graph.edges} == {
        edge.key for edge in expected.graph.rename(new_names).edges
    }


def test_exhausted_work_limit_is_reported(monkeypatch):
    monkeypatch.setattr(order, "MAX_RESTART_OPERATIONS", 1)
    table = random_model(12, seed=0).sample(200, 0)
    assert "The limit on work ended the search after 0 restarts" in str(discover(table, "order"))
    assert discover(table, "order", restarts=7).details["restart_count"] == 7
