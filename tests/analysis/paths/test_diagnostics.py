import numpy as np
import pytest

from analysis import InputError, fit
from analysis.paths import compare_invariance, compare_models
from tests.analysis.paths.fixtures import THREE_FACTORS, load_reference_table, simulate_mediation


@pytest.mark.parametrize(("missing_count", "has_warning"), [(20, False), (21, True)])
def test_dropping_more_than_a_tenth_of_the_rows_heads_the_summary(missing_count, has_warning):
    table = simulate_mediation()
    table.loc[: missing_count - 1, "x"] = np.nan
    assert ("--missing fiml" in str(fit("y ~ x", table)).splitlines()[0]) == has_warning


def test_html_table_counts_the_rows_that_it_omits():
    result = fit(THREE_FACTORS, load_reference_table("holzinger_cfa"), modification_indices=True)
    expected = f"and {len(result.modification_indices) - 10} more"
    assert expected in str(result)
    assert expected in result._repr_html_()


def test_censored_times_are_counted_among_the_used_rows():
    table = simulate_mediation().assign(success=lambda rows: rows.y < 1)
    table = table.assign(shutdown_time=table.y.clip(upper=1), x=table.x.mask(table.index < 15))
    result, expected = fit("shutdown_time ~ x", table), int((~table.success[15:]).sum())
    assert result.to_dict()["censored"] == {"shutdown_time": expected}
    assert f"censored at the time limit in {expected} of 185 trials" in str(result)
    assert fit("shutdown_time ~ x", table, view="successes").warnings == []


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (f"{THREE_FACTORS}; visual =~ x9; x7 ~~ x8", "negative variance (a Heywood case): 'x8 ~~ x8'"),
        ("f =~ x1 + x2 + x7; g =~ x4 + x9; h =~ x5 + x6", "'f', 'g', 'h' is not positive definite"),
        ("x1 ~ 2*x4 + x2; x4 ~ 2*x1 + x5", "loop among 'x1', 'x4' is unstable"),
    ],
)
def test_improper_solution_is_named(model, message):
    assert message in str(fit(model, load_reference_table("holzinger_cfa"))).splitlines()[0]


def test_pair_that_is_never_observed_together_is_named():
    table = simulate_mediation()
    table.loc[:99, "x"] = table.loc[100:, "y"] = np.nan
    (warning,) = fit("m ~ x; y ~ m", table, missing="fiml", estimator="mlr").warnings
    assert "no row has both 'x and y'" in warning


def test_residual_correlation_of_a_chain_has_its_closed_form():
    table = simulate_mediation()
    r = table.corr()
    residual = fit("m ~ x; y ~ m", table).residual_correlation
    assert residual.loc["x", "y"] == pytest.approx(r.x.y - r.x.m * r.m.y)


def test_predictor_of_one_model_enters_the_other_at_zero():
    table = simulate_mediation()
    table.loc[:9, "m"] = np.nan
    comparison, complete = compare_models(["y ~ x", "y ~ x + m"], table), table.dropna()
    small, large = (1 - fit(model, complete).r2["y"] for model in ("y ~ x", "y ~ x + m"))
    (test,) = comparison.tests
    assert (test["restricted"], test["df"], test["chisq"]) == (
        1,
        1,
        pytest.approx(190 * np.log(small / large)),
    )
    assert "y ~ 0*m" in str(comparison)


@pytest.mark.parametrize(("estimator", "expected"), [("ml", 32.6407), ("mlr", 24.2876)])
def test_likelihood_ratio_test_matches_lavaan(estimator, expected):
    models = [f"{THREE_FACTORS}; visual ~~ 0*speed; textual ~~ 0*speed", THREE_FACTORS]
    (test,) = compare_models(models, load_reference_table("holzinger_cfa"), estimator=estimator).tests
    assert (test["df"], test["chisq"]) == (2, pytest.approx(expected, abs=1e-3))


@pytest.mark.parametrize(
    ("models", "outcome"),
    [
        (["y ~ m + z; m ~ x", "y ~ x; m ~ x + 0*z"], "not nested"),
        (["y ~ m; m ~ x", "x ~ m; m ~ y"], "equivalent models"),
    ],
)
def test_models_that_are_not_strictly_nested_get_no_test(models, outcome):
    comparison = compare_models(models, simulate_mediation())
    assert comparison.tests[0]["pvalue"] is None
    assert outcome in str(comparison)


def test_constrained_intercepts_are_nested_in_free_ones():
    (test,) = compare_models(["y ~ x + 0*1", "y ~ x"], simulate_mediation()).tests
    assert (test["nested"], test["df"]) == (True, 1)


def test_models_of_different_outcomes_are_refused():
    with pytest.raises(InputError, match=r"model 1: .*same observed variables.*'m'"):
        compare_models(["y ~ x", "m ~ x"], simulate_mediation())


@pytest.mark.parametrize(
    ("partial", "differences", "worst", "score"),
    [
        ("", [8.1922, 40.0593, 17.4085], "x3", 19.1925),
        ("x3 ~ c(a, b)*1", [8.1922, 20.5355, 17.5458], "x7", 15.0234),
    ],
)
def test_invariance_matches_lavaan(partial, differences, worst, score):
    # lavaan 0.6-14: lavTestLRT and lavTestScore, without and with group.partial = "x3~1".
    table = load_reference_table("holzinger_cfa")
    comparison = compare_invariance(f"{THREE_FACTORS}; {partial}", table, group="school")
    assert [test["chisq"] for test in comparison.tests] == pytest.approx(differences, abs=1e-3)
    scores = comparison.fits[2].equality_tests
    assert len(scores) == 15 - bool(partial)
    assert scores.loc[0, ["lhs", "op", "chisq"]].tolist() == [worst, "~1", pytest.approx(score, abs=1e-3)]


@pytest.mark.parametrize(
    ("missing", "expected"),
    [
        ("listwise", [0.85439, 0.81278, 0.10209, 0.85939, 0.81922, 0.10193]),
        ("fiml", [0.85024, 0.80745, 0.10194, None, None, None]),
    ],
)
def test_scaled_and_robust_indices_match_lavaan(missing, expected):
    # lavaan 0.6-14: fitMeasures. With missing values its robust indices use another correction.
    table = load_reference_table("holzinger_cfa").copy()
    if missing == "fiml":
        table["x1"], table["ageyr"] = (
            table.x1.mask(table.index % 7 == 0),
            table.ageyr.mask(table.index % 11 == 1),
        )
    result = fit(f"{THREE_FACTORS}; speed ~ ageyr + sex", table, estimator="mlr", missing=missing)
    names = [f"{index}_{kind}" for kind in ("scaled", "robust") for index in ("cfi", "tli", "rmsea")]
    assert [result.indices[name] for name in names] == pytest.approx(expected, abs=1e-4)


def test_summary_names_the_covariance_that_lavaan_would_add():
    table = simulate_mediation()
    assert "sem() would add: m ~~ y" in str(fit("m + y ~ x", table))
    assert "sem()" not in str(fit("m + y ~ x; y ~~ m", table))


def test_smallest_bootstrap_pvalue_is_shown_as_a_bound():
    assert "< 0.020" in str(fit("m ~ x", simulate_mediation(), bootstrap=100))


def test_names_stay_text_in_the_html_tables():
    table = simulate_mediation().rename(columns={"x": "<b>x</b>"})
    page = fit("m + y ~ `<b>x</b>`", table)._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt; -&gt; m</td>" in page
    assert "<b>" not in page


def test_invariance_of_one_group_is_refused():
    with pytest.raises(InputError, match="at least 2 groups"):
        compare_invariance(THREE_FACTORS, load_reference_table("holzinger_cfa").assign(wave=1), group="wave")


def test_misspelled_factor_is_reported_with_the_factors():
    with pytest.raises(InputError, match=r"no column 'visul'.*The factors are 'visual'"):
        fit(f"{THREE_FACTORS}; speed ~ visul", load_reference_table("holzinger_cfa"))
