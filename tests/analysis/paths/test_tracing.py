from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis import InputError, fit
from analysis.paths import implied_correlations, trace_paths
from tests.analysis.paths.fixtures import THREE_FACTORS, load_reference_table

FIGURE_2 = """
wind ~~ -.172*first_plan
plans ~ -.183*wind + -.432*first_plan
fireline ~ .491*wind + .219*first_plan + .843*plans
shutdown ~ .287*plans + .506*fireline
"""


def test_figure_2_gives_the_six_paths_of_the_paper():
    traced = trace_paths(FIGURE_2, "wind", "shutdown")
    assert {path.coefficients for path in traced.paths} == {
        (-0.183, 0.287),
        (-0.183, 0.843, 0.506),
        (0.491, 0.506),
        (-0.172, 0.219, 0.506),
        (-0.172, -0.432, 0.287),
        (-0.172, -0.432, 0.843, 0.506),
    }
    assert round(traced.correlation, 3) == 0.152
    assert implied_correlations(FIGURE_2).loc["wind", "shutdown"] == pytest.approx(traced.correlation)
    assert "wind <-> first_plan -> plans -> shutdown" in str(traced)


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_tracing_equals_the_matrix_formula(seed):
    generator = np.random.default_rng(seed)
    paths = np.tril(generator.normal(size=(6, 6)) * (generator.random((6, 6)) < 0.6), -1)
    arcs = np.tril(generator.uniform(-0.2, 0.2, (6, 6)) * (generator.random((6, 6)) < 0.3), -1)
    totals = np.linalg.inv(np.eye(6) - paths)
    covariance = totals @ (np.eye(6) + arcs + arcs.T) @ totals.T
    sd = np.sqrt(covariance.diagonal())
    model = "\n".join(
        f"v{b} ~ {paths[b, a] * sd[a] / sd[b]}*v{a}; v{b} ~~ {arcs[b, a] / sd[a] / sd[b]}*v{a}"
        for a, b in combinations(range(6), 2)
    )
    implied = implied_correlations(model)
    for a, b in combinations(range(6), 2):
        expected = pytest.approx(covariance[a, b] / sd[a] / sd[b], abs=1e-12)
        assert trace_paths(model, f"v{a}", f"v{b}").correlation == expected
        assert trace_paths(model, f"v{b}", f"v{a}").correlation == expected
        assert implied.loc[f"v{a}", f"v{b}"] == expected


def test_tracing_a_fit_gives_its_implied_correlations():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(80, 5)) @ generator.normal(size=(5, 5)), columns=[*"abcde"])
    result = fit("c ~ a; d ~ b; e ~ c + d; c ~~ d", table)
    for first, second in combinations("abcde", 2):
        assert trace_paths(result, first, second).correlation == pytest.approx(
            result.implied_correlation.loc[first, second]
        )


def test_tracing_covers_factors():
    result = fit(THREE_FACTORS, load_reference_table("holzinger_cfa"))
    traced = trace_paths(result, "x2", "x5")
    assert [str(path) for path in traced.paths] == ["x2 <- visual <-> textual -> x5"]
    assert traced.correlation == pytest.approx(result.implied_correlation.loc["x2", "x5"])
    assert trace_paths("f =~ .8*a + .5*b", "a", "b").correlation == pytest.approx(0.4)


def test_a_feedback_loop_has_implied_correlations_but_no_tracing():
    result = fit("x4 ~ x1 + x5; x1 ~ x4 + x3", load_reference_table("holzinger_cfa"))
    pd.testing.assert_frame_equal(implied_correlations(result), result.implied_correlation)
    with pytest.raises(InputError, match="feedback loop x4 -> x1 -> x4"):
        trace_paths(result, "x3", "x4")


def test_invalid_tracing_input_is_refused(monkeypatch):
    monkeypatch.setattr("analysis.paths.tracing.MAX_STEP_COUNT", 1000)
    with pytest.raises(InputError, match="'y ~ z': no coefficient"):
        trace_paths("y ~ .5*x + z", "x", "y")
    with pytest.raises(InputError, match="more than all the variance of 'y'"):
        implied_correlations("y ~ .9*x + .9*z")
    dense = "\n".join(f"v{b} ~ .01*v{a}" for a, b in combinations(range(30), 2))
    with pytest.raises(InputError, match="too many paths"):
        trace_paths(dense, "v28", "v29")
