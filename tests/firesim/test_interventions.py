import numpy as np
import pytest
from scipy import stats

from firesim.interventions import KeyedRandom


def test_draws_are_uniform_and_unrelated_across_seeds_and_addresses():
    addresses = [("haze", 0, 0), ("haze", 0, 1), ("haze", 1, 0), ("ground", 0, 0)]
    draws = np.array(
        [[KeyedRandom(seed, {}).draw_uniform(*address) for address in addresses] for seed in range(4000)]
    )
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
    neighbours = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T)
    assert np.abs(neighbours - np.eye(8)).max() < 0.06


def test_draw_lognormal_has_the_requested_scatter():
    logs = np.log([KeyedRandom(1, {}).draw_lognormal(0.3, "haze", 0, n) for n in range(4000)])
    assert (logs.mean(), logs.std()) == pytest.approx((0, 0.3), abs=0.015)


def test_redrawing_one_mechanism_leaves_the_others():
    baseline, redrawn = KeyedRandom(1, {}), KeyedRandom(1, {"haze": 2})
    assert (
        redrawn.draw_uniform("haze")
        == KeyedRandom(2, {}).draw_uniform("haze")
        != baseline.draw_uniform("haze")
    )
    assert redrawn.draw_uniform("ground") == baseline.draw_uniform("ground")


def test_redrawing_later_noise_keeps_the_first_draws():
    baseline, redrawn = KeyedRandom(1, {}), KeyedRandom(1, {"later": 2, "later_from": 2})
    unchanged = [
        redrawn.draw_uniform("haze", 0, n) == baseline.draw_uniform("haze", 0, n) for n in (0, 1, 2, 0)
    ]
    assert unchanged == [True, True, False, True]
