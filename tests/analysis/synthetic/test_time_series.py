import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

from analysis.errors import InputError
from analysis.graph import Edge
from analysis.synthetic import KINDS, build_autoregression, random_autoregression

COEFFICIENTS = np.array([[0.5, -0.3], [0.4, 0.2]])
LINEAR = build_autoregression(
    [
        Edge("xy"[column], "xy"[row], weight=COEFFICIENTS[row, column], lag=1)
        for row, column in np.ndindex(2, 2)
    ]
)


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return random_autoregression(4, request.param, seed=1, max_lag=3, contemporaneous=2, step_count=30)


def test_an_intervention_changes_nothing_before_its_step(model):
    factual, forced = model.run(3), model.run(3, {"x2@20": 5.0})
    assert forced.series[:20].equals(factual.series[:20])
    assert (forced.measures["x2@20"], forced.natural["x2@20"]) == (5, factual.measures["x2@20"])
    assert forced.measures["x2@21"] != factual.measures["x2@21"]
    assert model.run(3, factual.measures).natural == factual.measures


def test_intervening_with_all_else_held_reveals_exactly_the_lagged_graph(model):
    found = set()
    for seed in range(4):
        factual = model.run(seed).measures
        for name in model.columns:
            natural = model.run(seed, factual | {f"{name}@10": factual[f"{name}@10"] + 3}).natural
            changed = [setting.split("@") for setting in factual if natural[setting] != factual[setting]]
            found |= {Edge(name, target, lag=int(step) - 10) for target, step in changed}
    assert found == {edge.unweighted for edge in model.graph.edges}


def test_impulse_responses_are_the_mean_difference_between_forced_twins(model):
    factual = model.sample(4, seed=5, trial_count=3000)
    start = factual[factual["step"] == 0]
    assert start[list(model.columns)].std().to_dict() == pytest.approx(model.sd, rel=0.06)
    differences = []
    for seed in range(1 if set(model.links) == {"linear"} else 60):
        trial = model.run(seed)
        twin = model.run(seed, {"x1@0": trial.measures["x1@0"] + model.sd["x1"]})
        differences.append([np.subtract(twin.values[name], trial.values[name])[:4] for name in model.columns])
    responses = model.compute_impulse_responses(3).query("`from` == 'x1'")["effect"].to_numpy().reshape(4, 4)
    errors = np.abs(responses.T * model.sd["x1"] - np.mean(differences, axis=0))
    assert (errors <= 4 * np.std(differences, axis=0) / len(differences) ** 0.5 + 1e-9).all()


def test_a_linear_process_has_the_closed_form_responses_and_variances():
    expected = [np.linalg.matrix_power(COEFFICIENTS, horizon).T for horizon in range(6)]
    assert LINEAR.compute_impulse_responses(5)["effect"].to_numpy() == pytest.approx(np.ravel(expected))
    variances = solve_discrete_lyapunov(COEFFICIENTS, np.eye(2)).diagonal()
    assert np.square(list(LINEAR.sd.values())) == pytest.approx(variances)


def test_regression_on_a_panel_returns_the_coefficients():
    panel = LINEAR.sample(20, trial_count=500)
    previous = panel.groupby("trial")[["x", "y"]].shift().dropna()
    estimates = np.linalg.lstsq(previous, panel.loc[previous.index, ["x", "y"]])[0].T
    assert estimates == pytest.approx(COEFFICIENTS, abs=0.03)
    assert LINEAR.sample(100, seed=2).drop(columns="trial").equals(LINEAR.run(2).series)


def test_a_dense_nonlinear_process_stays_bounded():
    series = random_autoregression(6, "nonlinear", edges=24).sample(1000).drop(columns=["trial", "step"])
    assert series.abs().max().max() < 30


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LINEAR.run(0, {"x@100": 1}), "step in 'x@100' must be an integer from 0 to 99"),
        (lambda: LINEAR.run(0, {"z@1": 1}), "no series 'z'"),
        (lambda: LINEAR.run(0, {"x@1": "high"}), "x@1 must be a number"),
        (lambda: build_autoregression([Edge("x", "x", weight=1.1, lag=1)]), "spectral radius .* got 1.1"),
        (lambda: build_autoregression([("x", "y")]), "have a lag"),
    ],
)
def test_an_invalid_argument_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
