import numpy as np
import pytest
from scipy import stats

from analysis.errors import InputError
from analysis.graph import find_cycle
from analysis.scoring import score
from analysis.synthetic import KINDS, build_model, paper_model, random_model


def regress_on_parents(model, table, name):
    parents = [source for source, target in model.graph.pairs() if target == name]
    weights = np.linalg.lstsq(table[parents], table[name])[0]
    return dict(zip(parents, weights, strict=True)), table[name] - table[parents] @ weights


@pytest.mark.parametrize("kind", KINDS)
def test_neither_scale_nor_position_reveals_the_order(kind):
    model = random_model(12, kind, seed=3, hidden=2)
    table = model.sample(40_000)
    assert table.std().to_numpy() == pytest.approx(1, abs=0.05)
    assert tuple(table.columns) != model.order
    assert find_cycle(model.graph) is None
    assert (len(model.graph.pairs()), len(model.graph.pairs("bidirected"))) == (18, 2)


@pytest.mark.parametrize("kind", ["linear", "non_gaussian"])
def test_regression_returns_the_weights_and_the_stated_noise(kind):
    model = random_model(6, kind, seed=1)
    table = model.sample(40_000)
    for name in model.order:
        weights, noise = regress_on_parents(model, table, name)
        assert weights == pytest.approx(
            {e.source: e.weight for e in model.graph.edges if e.target == name}, abs=0.02
        )
        assert (abs(stats.kurtosis(noise)) > 0.5) == (kind == "non_gaussian")


def test_linear_regression_cannot_fit_a_nonlinear_model():
    model = random_model(2, "nonlinear", seed=0)
    table = model.sample(20_000)
    cause, effect = model.order
    noise = regress_on_parents(model, table, effect)[1]
    assert noise.groupby(table[cause].round()).mean()[[-2.0, -1.0, 0.0, 1.0, 2.0]].abs().max() > 0.15


def test_the_papers_model_has_the_papers_correlations():
    wind = paper_model(correlated=True).sample(200_000).corr()["wind_speed"]
    assert wind[["first_plan", "fireline_built", "shutdown_time"]].tolist() == pytest.approx(
        [-0.172, 0.363, 0.152], abs=0.01
    )
    assert abs(paper_model().sample(200_000).corr()["wind_speed"]["first_plan"]) < 0.01


def test_an_intervention_changes_only_descendants():
    model = paper_model()
    free, forced = model.run(5), model.run(5, {"fireline_built": 3.0})
    assert [name for name in model.order if free.measures[name] != forced.measures[name]] == [
        "fireline_built",
        "shutdown_time",
    ]
    assert forced.natural["fireline_built"] == free.measures["fireline_built"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random_model(5, "cubic"), "cubic"),
        (lambda: random_model(10**6), "from 2 to 1,000"),
        (lambda: random_model(3, edges=4), "edges"),
        (lambda: build_model([("a", "b"), ("b", "c"), ("c", "a")]), "cycle"),
        (lambda: build_model([("a", "b", {"lag": 1})]), "build_autoregression"),
        (lambda: paper_model().sample(10**9), "rows"),
        (lambda: paper_model().run(0, {"wind": 1}), "wind"),
    ],
)
def test_an_invalid_argument_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_a_given_graph_has_that_graph_and_unit_variances(kind):
    edges = [("soil", "crop"), ("rain", "soil"), ("sun", "crop"), ("rain", "sun", "<->")]
    model = build_model(edges, kind)
    assert score(edges, model).shd == 0
    table = model.sample(20_000)
    assert table.std().to_numpy() == pytest.approx(1, abs=0.05)
    assert abs(table["rain"].corr(table["sun"])) > 0.3


def test_given_weights_are_the_coefficients():
    hidden_cause = {"kind": "bidirected", "weight": -0.5}
    model = build_model([("a", "b", 2), ("b", "c", -0.5), ("a", "d", hidden_cause)])
    table = model.sample(40_000)
    assert regress_on_parents(model, table, "b")[0] == pytest.approx({"a": 2}, abs=0.02)
    assert table["a"].cov(table["d"]) == pytest.approx(-0.5, abs=0.03)
    assert score(model.graph, model, table).effect_error < 0.01
