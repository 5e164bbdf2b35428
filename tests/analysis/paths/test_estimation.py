import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from analysis import InputError, fit
from analysis.paths import correlations, regress
from tests.analysis.paths.fixtures import THREE_FACTORS, load_reference_table, simulate_mediation

MEDIATION = "m ~ a*x\ny ~ b*m + c*x\nindirect := a*b\ntotal := indirect + c"


def test_effects_are_products_of_paths_with_sobel_errors():
    result = fit(MEDIATION, simulate_mediation())
    a, b, c = result.paths.itertuples()
    effects = result.effects.set_index(["from", "to", "kind"]).loc["x"].loc["y"]
    assert effects["estimate"].tolist() == pytest.approx(
        [c.estimate, a.estimate * b.estimate, c.estimate + a.estimate * b.estimate]
    )
    assert effects.loc["indirect", "se"] == pytest.approx(np.hypot(a.estimate * b.se, b.estimate * a.se))
    simple = fit("y ~ x", simulate_mediation()).paths.iloc[0]
    for field in ("estimate", "se", "std"):
        assert effects.loc["total", field] == pytest.approx(simple[field])
        assert result.defined[field].tolist() == pytest.approx(effects[field].tolist()[1:])


def test_absolute_value_preserves_the_standard_error():
    result = fit("y ~ b*x; size := abs(-b)", simulate_mediation())
    assert result.defined.loc[0, ["estimate", "se"]].tolist() == pytest.approx(
        result.paths.loc[0, ["estimate", "se"]].tolist()
    )


def test_regression_gives_the_betas_of_least_squares_on_z_scores():
    table = simulate_mediation()
    scores = (table - table.mean()) / table.std()
    betas, residual, *_ = np.linalg.lstsq(scores[["x", "z", "m"]], scores["y"])
    result = regress(table, "y")
    assert result.paths["std"].tolist() == pytest.approx(betas)
    assert result.r2 == pytest.approx({"y": 1 - residual[0] / (len(table) - 1)})


def test_correlations_count_the_rows_dropped_and_allow_duplicates():
    table = simulate_mediation().assign(twice=lambda table: 2 * table.x)
    table.loc[:4, "m"] = np.nan
    result = correlations(table)
    assert (result.n, result.rows_dropped) == (195, 5)
    assert result.matrix.to_numpy() == pytest.approx(table.dropna().corr().to_numpy())


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_scipy_cannot_improve_the_optimum_of_a_misspecified_model(seed):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        generator.standard_normal((40, 4)) @ generator.standard_normal((4, 4)), columns=[*"wxyz"]
    )
    # A very weak instrument leaves the residual correlation indistinguishable from 1.
    assume(abs(table.w.corr(table.x)) > 0.1)
    sample = table.cov(ddof=0).to_numpy()

    def compute_discrepancy(theta):
        paths, psi = np.zeros((4, 4)), np.diag([sample[0, 0], *theta[3:6]])
        paths[1, 0], paths[2, 1], paths[3, 2] = theta[:3]
        psi[1, 3] = psi[3, 1] = theta[6]
        if np.linalg.eigvalsh(psi)[0] <= 0:
            return 1e9
        totals = np.linalg.inv(np.eye(4) - paths)
        ratio = np.linalg.solve(totals @ psi @ totals.T, sample)
        return np.trace(ratio) - np.linalg.slogdet(ratio)[1] - 4

    result = fit("x ~ w; y ~ x; z ~ y; x ~~ z", table)
    theta = np.concatenate(
        [part["estimate"] for part in (result.paths, result.variances, result.covariances)]
    )
    assert result.chisq == pytest.approx(40 * compute_discrepancy(theta))
    assert 40 * minimize(compute_discrepancy, theta).fun > result.chisq - 1e-6


@given(
    st.permutations(["m ~ x", "m ~ z", "y ~ m", "y ~~ m"]), st.permutations(range(4)), st.integers(-100, 100)
)
def test_standardized_estimates_are_invariant_to_order_and_units(lines, order, exponent):
    table = simulate_mediation()
    plain = fit("m ~ x + z; y ~ m; m ~~ y", table)
    changed = fit("\n".join(lines), table.assign(m=(table.m + 1e5) * 10.0**exponent).iloc[::-1, order])
    assert changed.chisq == pytest.approx(plain.chisq)
    assert sorted(changed.paths["std"]) == pytest.approx(sorted(plain.paths["std"]))


def test_free_groups_are_separate_fits():
    table = simulate_mediation().assign(site=["b", "a", "b", None] * 50)
    result = fit("m ~ x; y ~ m", table, group="site")
    separate = {site: fit("m ~ x; y ~ m", rows) for site, rows in table.groupby("site")}
    assert (result.n, result.rows_dropped, list(result.groups)) == (150, 50, ["b", "a"])
    assert result.chisq == pytest.approx(sum(part.chisq for part in separate.values()))
    for site, part in separate.items():
        pd.testing.assert_frame_equal(result.groups[site].effects, part.effects)
    assert [group["n"] for group in json.loads(result.to_json())["groups"]] == [100, 50]


def test_a_fit_refits_from_its_own_syntax_and_from_its_graph():
    table = simulate_mediation().rename(columns={"x": 'a"b `c` <b>', "m": "=1+1", "y": "größe"})
    result = fit('`=1+1` ~ `a"b \\`c\\` <b>`\ngröße ~ `=1+1`', table)
    assert fit(result.to_lavaan(), table).chisq == fit(result.graph, table).chisq == result.chisq
    assert "<b>" not in result._repr_html_()
    assert set(result.to_networkx()) == set(table.columns) - {"z"}


def test_model_without_free_parameters_is_tested():
    table = simulate_mediation()
    result = fit("m ~ 0.5*x; m ~~ 1*m", table)
    misfit = (table.m - 0.5 * table.x).var(ddof=0) - np.log(
        table.m.var(ddof=0) * (1 - table.m.corr(table.x) ** 2)
    )
    assert (result.df, result.chisq) == (2, pytest.approx(200 * (misfit - 1)))
    assert "fixed" in str(result)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ x; x ~ y", {}, "not identified: it has 4 parameters for 3 moments.*'y ~ x', 'x ~ y'"),
        ("y ~ y", {}, "its own cause"),
        ("f =~ y + m", {}, "not identified.*'f =~ m'.*'f ~~ f'"),
        ("f =~ NA*y + m + x + z", {}, "not identified.*'f =~ y'.*'f ~~ f'"),
        ("f =~ y + m + x + z; f ~ 1", {}, "not identified.*'f ~ 1'"),
        ("f =~ y + m + x; y ~ f", {}, "both =~ and ~"),
        ("f =~ y + g; g =~ m + f", {}, "indicators of one another"),
        ("y ~ 1*m + x; m ~ 1*y + z", {}, "did not converge.*fixed values of 'y ~ m', 'm ~ y'"),
        ("y ~ x", {"missing": "pairwise"}, "missing must be one of listwise, fiml"),
        ("y ~ x", {"estimator": "wls"}, "estimator must be one of ml, mlr"),
        ("y ~ x", {"group_equal": "loadings"}, "needs a group column"),
        ("y ~ x + 0*1", {"meanstructure": False}, "meanstructure"),
        ("y ~ x", {"n": 50, "missing": "fiml"}, "no rows to use with FIML"),
        ("y ~ mm", {}, "no column 'mm' .did you mean 'm'"),
        ("y ~ x; y ~~ x", {}, "not identified.*'y ~ x', 'y ~~ x'"),
        ("m ~ x; y ~ m + x; z ~ x; y ~~ m", {}, "not identified.*'y ~ m'"),
        ("y ~ x; y ~~ 0*y", {}, "variance y ~~ y must be above 0"),
        ("y ~ x; m ~ x; y ~~ 1*y + 5*m; m ~~ 1*m", {}, "did not converge"),
        ("y ~ c(a, b)*x", {}, "2 entries, but the number of groups is 1"),
        ("y ~ 1*x + 2*x", {}, "stated twice"),
        ("y ~ x", {"group": "z"}, "'z' has 200 values"),
        ("y ~ x", {"group": "x"}, "cannot also be a variable"),
        ("y ~ x", {"n": 50}, "square matrix"),
        ("y ~ x", {"n": 50, "bootstrap": 10}, "no rows to resample"),
        ("y ~ x", {"bootstrap": 10**9}, "from 2 to 100,000"),
        ("y ~ x", {"level": 95}, "level"),
    ],
)
def test_invalid_model_or_option_is_named(model, options, message):
    with pytest.raises(InputError, match=message):
        fit(model, simulate_mediation(), **options)


@settings(max_examples=10)
@given(st.integers(-12, 12), st.sampled_from([{}, {"std_lv": True}, {"missing": "fiml"}]))
def test_latent_fit_is_invariant_to_units(exponent, options):
    table = load_reference_table("holzinger_cfa", incomplete="missing" in options)
    model = "visual =~ x1 + x2 + x3; x4 ~ visual"
    expected = fit(model, table, **options).loadings["std"].tolist()
    scaled = table.assign(x1=(table.x1 + 1e5) * 10.0**exponent)
    assert fit(model, scaled, **options).loadings["std"].tolist() == pytest.approx(expected, rel=1e-5)


def test_one_factor_with_three_indicators_has_the_closed_form_solution():
    table = load_reference_table("holzinger_cfa")[["x1", "x2", "x3"]].assign(x1=lambda rows: -rows.x1)
    (_, s12, s13), (_, _, s23), _ = table.cov(ddof=0).to_numpy()
    result = fit("f =~ x1 + x2 + x3", table)
    assert result.loadings.estimate.tolist() == pytest.approx([1, s23 / s13, s23 / s12])
    assert result.variances.estimate.iloc[-1] == pytest.approx(s12 * s13 / s23)


def test_divergent_estimates_are_named():
    # The product of the three correlations is 0, which a factor reaches only in the limit.
    matrix = pd.DataFrame([[1, 0.4, 0.4], [0.4, 1, 0], [0.4, 0, 1]], [*"abc"], [*"abc"])
    with pytest.raises(InputError, match=r"(did not converge|not identified).*'f ~~ f'"):
        fit("f =~ a + b + c", matrix, n=100)


def test_chunked_evaluation_equals_one_pass(monkeypatch):
    table = load_reference_table("holzinger_cfa", incomplete=True)
    expected = fit(THREE_FACTORS, table, missing="fiml").to_frame()
    monkeypatch.setattr("analysis.paths.likelihood.GATHERED_CELL_COUNT", 20_000)
    pd.testing.assert_frame_equal(fit(THREE_FACTORS, table, missing="fiml").to_frame(), expected)


def test_group_with_too_few_rows_is_named():
    with pytest.raises(InputError, match=r"where site is 'b'.*'x', 'y'.*at least 3"):
        fit("y ~ x", simulate_mediation(10).assign(site=["a"] * 8 + ["b"] * 2), group="site")


def test_fit_imports_no_slow_library(tmp_path):
    simulate_mediation().to_csv(tmp_path / "t.csv", index=False)
    code = "import sys, analysis; print(analysis.fit('y ~ x', sys.argv[1], 10), *sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "t.csv"]).decode().split()
    assert not {"numba", "matplotlib", "networkx", "scipy.stats", "firesim"} & set(loaded)


@pytest.mark.parametrize("model", ["y ~ m + x; m ~ 0.5*x", "y ~ b*m; m ~ x"])
def test_frame_equals_the_records_and_is_a_copy(model):
    result = fit(model, pd.DataFrame(np.random.default_rng(0).standard_normal((30, 3)), columns=[*"xmy"]))
    expected = pd.DataFrame(result.to_dict()["paths"])
    changed = result.paths
    changed.loc[0, ["from", "estimate"]] = "other", 99.0
    pd.testing.assert_frame_equal(result.paths, expected)


def test_editing_a_header_does_not_affect_later_frames():
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((20, 2)), columns=["x", "y"])
    header = fit("y ~ x", table).paths.columns
    header.name = "mine"
    with pytest.raises(ValueError, match="read-only"):
        header.array[0] = "cause"
    later = fit("y ~ x", table).paths.columns
    assert (later.name, later[0]) == (None, "from")
