import math

import numpy as np
import pandas as pd
import pytest

import analysis
from firesim.studies import resampling
from firesim.studies.resampling import bootstrap, compute_covariances, fit_path_models


def test_interval_of_a_mean_matches_the_normal_approximation(monkeypatch):
    monkeypatch.setattr(resampling, "MAX_BATCH_WEIGHTS", 75_000)
    sample = np.random.default_rng(0).normal(size=500)
    mean = bootstrap(lambda weights: {"mean": weights @ sample / 500}, 500, np.random.default_rng(1))["mean"]
    half_width = 1.96 * sample.std() / 500**0.5
    assert mean.value == pytest.approx(sample.mean())
    assert mean[1:] == pytest.approx(sample.mean() + np.array([-half_width, half_width]), abs=half_width / 4)


def test_too_little_data_gives_no_interval_rather_than_a_narrow_one():
    def compute_statistics(weights):
        return {"constant": np.zeros(len(weights)), "needs trial 0": weights[:, 1] / weights[:, 0]}

    for estimate in bootstrap(compute_statistics, 30, np.random.default_rng(0)).values():
        assert math.isfinite(estimate.value)
        assert math.isnan(estimate.low)


def test_weighted_fit_matches_the_path_estimator_on_the_repeated_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 4)) @ rng.normal(size=(4, 4)), columns=list("abmy"))
    weights = rng.poisson(1, (1, 60))
    paths = [("a", "m"), ("m", "y"), ("b", "y")]
    fits = fit_path_models(compute_covariances(table.to_numpy(), weights), "abmy", paths, [("a", "b")])
    expected = analysis.fit("m ~ a; y ~ m + b", table.loc[table.index.repeat(weights[0])])
    for path in expected.to_dict()["paths"]:
        assert fits.standardized[0, "abmy".index(path["from"]), "abmy".index(path["to"])] == pytest.approx(
            path["std"]
        )
    total = expected.effects.set_index(["from", "to", "kind"])["estimate"]["a", "y", "total"]
    assert fits.total_effects[0, 0, 3] == pytest.approx(total)
    assert fits.r2[0, 3] == pytest.approx(expected.r2["y"])
    assert fits.implied_correlations[0] == pytest.approx(
        expected.implied_correlation.loc[list("abmy"), list("abmy")].to_numpy()
    )


def test_a_predictor_that_is_constant_in_a_resample_is_left_out():
    values = np.array([[0.1, 1, 1], [0.1, 2, 3], [0.1, 3, 2], [0.7, 9, 0]])
    with np.errstate(invalid="ignore"):
        covariances = compute_covariances(values, np.array([[1.0, 1, 1, 0]]))
        fits = fit_path_models(covariances, "aby", [("a", "y"), ("b", "y")], [("a", "b")])
    assert fits.standardized[0, :2, 2] == pytest.approx([math.nan, 0.5], nan_ok=True)
