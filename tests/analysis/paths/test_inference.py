import numpy as np
import pandas as pd
import pytest

from analysis import InputError, fit
from tests.analysis.paths.fixtures import DATA_DIRECTORY, load_reference_table


def simulate_heteroscedastic(row_count, seed=0):
    """The noise grows with |x|, so normal-theory errors are too small."""
    x, z, first, second = np.random.default_rng(seed).standard_normal((4, row_count))
    m = x + x * first
    return pd.DataFrame({"x": x, "z": z, "m": m, "y": 0.5 * m + z + second + 0.5 * x * first})


def test_errors_match_the_sandwich_formula_where_normal_theory_fails():
    table = simulate_heteroscedastic(1500)
    path = fit("m ~ x", table, 2000).paths.iloc[0]
    x = table.x - table.x.mean()
    residual = table.m - table.m.mean() - path.estimate * x
    sandwich = np.sqrt((x**2 * residual**2).sum()) / (x**2).sum()
    assert path.bootstrap_se == pytest.approx(sandwich, rel=0.05)
    assert path.high - path.low == pytest.approx(2 * 1.96 * sandwich, rel=0.08)
    assert path.se == path.bootstrap_se
    assert fit("m ~ x", table).paths.se[0] < 0.7 * sandwich
    assert fit("m ~ x", table, estimator="mlr").paths.se[0] == pytest.approx(sandwich)


def test_bootstrap_matches_refits_of_resampled_frames():
    table, model = simulate_heteroscedastic(150), "m ~ a*x; y ~ b*m + z; y ~~ m; ab := a*b"
    refits = [fit(model, table.sample(frac=1, replace=True, random_state=seed)) for seed in range(250)]
    products = [refit.defined.estimate[0] for refit in refits]
    result = fit(model, table, 4000, level=0.5)
    defined = result.defined.iloc[0]
    assert defined.bootstrap_se == pytest.approx(np.std(products), rel=0.15)
    assert [defined.low, defined.high] == pytest.approx(
        np.quantile(products, [0.25, 0.75]), abs=0.2 * np.std(products)
    )
    indirect = result.effects.query("`from` == 'x' and to == 'y' and kind == 'indirect'").iloc[0]
    assert (indirect.low, indirect.high) == pytest.approx((defined.low, defined.high))


def test_seed_determines_the_draws():
    first, repeated, other = (
        fit("y ~ x", simulate_heteroscedastic(50), 100, seed=seed).to_dict() for seed in (1, 1, 2)
    )
    assert first == repeated
    assert first["paths"][0]["low"] != other["paths"][0]["low"]


def test_draws_that_miss_a_rare_value_are_counted_as_failed():
    table = simulate_heteroscedastic(40).assign(rare=[True] * 2 + [False] * 38)
    reports = []
    result = fit("y ~ rare", table, 4000, progress=lambda done, total: reports.append((done, total)))
    assert result.bootstrap.failed / 4000 == pytest.approx((38 / 40) ** 40, abs=0.02)
    assert f"{result.bootstrap.failed} failed" in str(result)
    assert reports[-1] == (4000, 4000)


def test_bootstrap_is_refused_when_most_draws_fail():
    with pytest.raises(InputError, match="of the 200 bootstrap draws could not be fitted"):
        fit("y ~ x + z + m", simulate_heteroscedastic(5), 200)


def test_groups_are_resampled_separately():
    table = pd.concat(
        [
            simulate_heteroscedastic(400).assign(site="large"),
            simulate_heteroscedastic(60, seed=1).assign(site="small"),
        ]
    )
    grouped = fit("m ~ x", table, 2000, group="site")
    for site, rows in table.groupby("site"):
        separate_se = fit("m ~ x", rows, 2000).paths.bootstrap_se[0]
        assert grouped.groups[site].paths.bootstrap_se[0] == pytest.approx(separate_se, rel=0.08)


def test_bootstrap_pvalues_agree_with_the_intervals():
    table = pd.read_csv(DATA_DIRECTORY / "cases" / "paths" / "mediation.csv")
    model = "m ~ a*x; y ~ b*m + x; ab := a*b"
    result = fit(model, table, 1000)
    assert fit(model, table).defined.pvalue[0] > 0.1
    assert result.defined.pvalue[0] < 0.05
    rows = pd.concat([result.to_frame(), result.effects]).dropna(subset="pvalue")
    assert ((rows.pvalue < 0.05) == (rows.low * rows.high > 0)).all()


@pytest.mark.parametrize("options", [{}, {"missing": "fiml"}])
def test_latent_bootstrap_matches_the_sandwich_errors(options):
    table = load_reference_table("holzinger_cfa", incomplete=bool(options))
    model = "textual =~ x4 + x5 + x6; textual ~ ageyr; x1 ~ textual"
    result = fit(model, table, 1500, **options)
    assert result.bootstrap.failed == 0
    expected = fit(model, table, estimator="mlr", **options).to_frame().se
    assert result.to_frame().se.tolist() == pytest.approx(expected.tolist(), rel=0.1)


@pytest.mark.parametrize(
    ("model", "source", "target"),
    [
        ("x4 ~ a*x1 + x5; x1 ~ b*x4 + c*x3; total := a*c / (1 - a*b)", "x3", "x4"),
        ("f =~ x4 + a*x5 + x6; f ~ b*x1; total := a*b", "x1", "x5"),
    ],
)
def test_total_effects_cover_loops_and_loadings(model, source, target):
    result = fit(model, load_reference_table("holzinger_cfa"))
    effects = result.effects.set_index(["from", "to", "kind"]).loc[source].loc[target]
    expected = result.defined.loc[0, ["estimate", "se", "std"]].tolist()
    for kind in ("indirect", "total"):
        assert effects.loc[kind, ["estimate", "se", "std"]].tolist() == pytest.approx(expected)


def test_indirect_effect_within_a_loop_excludes_the_direct_path():
    model = "x4 ~ a*x1 + x5; x1 ~ b*x4 + x3; indirect := a / (1 - a*b) - a"
    result = fit(model, load_reference_table("holzinger_cfa"))
    effect = result.effects.query("`from` == 'x1' and to == 'x4' and kind == 'indirect'").iloc[0]
    assert [effect.estimate, effect.se] == pytest.approx(result.defined.loc[0, ["estimate", "se"]].tolist())
