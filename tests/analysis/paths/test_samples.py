import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from analysis import InputError, fit
from analysis.tables import read_table
from tests.analysis.paths.fixtures import simulate_mediation


@pytest.fixture
def table():
    table = simulate_mediation(90).assign(region=["west", "north", "south east"] * 30, plan=[3, 1, 2] * 30)
    return table.assign(y=table.y + (table.region == "west"))


def test_dummy_coefficients_are_differences_of_means_with_a_joint_test(table):
    result, means = fit("y ~ region", table), table.groupby("region").y.mean()
    assert result.paths["from"].tolist() == ["region_south east", "region_west"]
    assert result.paths.estimate.tolist() == pytest.approx((means - means["north"]).tolist()[1:])
    within = (table.y - table.region.map(means)).var(ddof=0)
    (test,) = result.joint_tests.to_dict("records")
    assert (test["from"], test["df"]) == ("region", 2)
    assert test["chisq"] == pytest.approx(90 * (table.y.var(ddof=0) - within) / within)


def test_numeric_codes_are_dummy_coded_on_request(table):
    result = fit("y ~ plan", table, categorical=["plan"])
    assert result.paths["from"].tolist() == ["plan_2", "plan_3"]
    assert result.r2 == pytest.approx(fit("y ~ region", table).r2)


def test_exported_dummy_names_refit_and_can_be_labelled(table):
    result = fit("y ~ region + m; m ~ x", table)
    assert "`" not in result.to_lavaan()
    assert fit(result.to_lavaan(), table).chisq == pytest.approx(result.chisq)
    assert fit("y ~ a*region_west + a*`region_south east`", table).df == 1


def test_level_that_listwise_deletion_removes_gets_no_dummy(table):
    table.loc[table.region == "north", "y"] = np.nan
    assert fit("y ~ region", table).paths["from"].tolist() == ["region_west"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("region ~ x", "can only be a predictor"),
        ("y ~ a*region", "one coefficient for each of 'region_south east', 'region_west'"),
        ("y ~ region_east", "dummy variables are 'region_north'"),
        ("y ~ name", "from 2 to 50 levels, but column 'name' has 90"),
        ("y ~ damaged", "the text 'oops' among its numbers"),
    ],
)
def test_invalid_categorical_terms_are_named(table, model, message):
    table = table.assign(name=[f"n{index}" for index in range(90)], damaged=[*map(str, range(89)), "oops"])
    with pytest.raises(InputError, match=message):
        fit(model, table)


@given(st.integers(0, 10_000))
def test_fiml_matches_the_factored_likelihood_of_monotone_missingness(seed):
    table = simulate_mediation(60, seed)
    table.loc[table.x > 0.5, "m"] = np.nan
    result, complete = fit("m ~ x", table, missing="fiml"), table.dropna()
    slope, intercept = np.polyfit(complete.x, complete.m, 1)
    residuals = complete.m - slope * complete.x - intercept
    expected_logl = sum(
        multivariate_normal(values.mean(), values.var(ddof=0)).logpdf(values).sum()
        for values in (residuals, table.x)
    )
    assert (result.n, result.paths.estimate[0]) == (60, pytest.approx(slope))
    assert result.intercepts.estimate.tolist() == pytest.approx([table.x.mean(), intercept])
    assert (result.logl, result.chisq) == pytest.approx((expected_logl, 0), abs=1e-6)


def test_fiml_drops_only_empty_rows(table):
    table.loc[:9, "x"] = table.loc[5:14, "y"] = np.nan
    result = fit("y ~ x", table, missing="fiml")
    assert (result.n, result.rows_dropped, result.warnings) == (85, 5, [])
    with pytest.raises(InputError, match="no values of 'x'"):
        fit("y ~ x", table.assign(x=np.nan), missing="fiml")
    with pytest.raises(InputError, match="'x' is constant"):
        fit("y ~ x", table.assign(x=table.x * 0 + 3.1), missing="fiml")


def test_groups_of_an_spss_file_are_named_by_label_or_by_integer(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    table = simulate_mediation().assign(sex=[2.0, 1.0] * 100, wave=[1.0] * 100 + [2.0] * 100)
    pyreadstat.write_sav(table, tmp_path / "t.sav", variable_value_labels={"sex": {1: "m", 2: "f"}})
    result = fit("y ~ x", tmp_path / "t.sav", group="sex")
    assert list(result.groups) == ["f", "m"]
    assert result.groups["f"].r2 == pytest.approx(fit("y ~ x", table[table.sex == 2]).r2)
    assert "== wave = 1: " in str(fit("y ~ x", tmp_path / "t.sav", group="wave"))
    recoded = read_table(tmp_path / "t.sav")
    recoded["sex"] -= 1
    assert list(fit("y ~ x", recoded, group="sex").groups) == [1, 0]


@pytest.mark.parametrize(("model", "group"), [("y ~ arm", None), ("y ~ x", "arm")])
def test_levels_that_differ_only_in_letter_case_are_named(model, group):
    with pytest.warns(UserWarning, match="'Control', 'control'"):
        fit(model, simulate_mediation().assign(arm=["Control", "control", "cbt", "cbt"] * 50), group=group)
