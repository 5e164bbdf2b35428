import numpy as np
import pytest

from analysis.errors import InputError
from analysis.scoring import estimate_impulse_responses, score_impulse_responses, to_answer_key
from analysis.synthetic import random_autoregression

MODEL = random_autoregression(3, seed=2, contemporaneous=2)
KEY = to_answer_key(MODEL)


@pytest.mark.parametrize("method", ["var", "local_projection"])
def test_an_estimator_recovers_the_responses_from_a_shuffled_panel_with_gaps(method):
    panel = MODEL.sample(12, trial_count=3000).sample(frac=0.95, random_state=0)
    panel.iloc[::50, 3] = np.nan
    responses = estimate_impulse_responses(panel, MODEL.order, method, max_lag=2, horizon=4)
    assert score_impulse_responses(responses, KEY) < 0.02
    assert score_impulse_responses(responses.assign(effect=0), KEY) > 0.1


def test_a_local_projection_is_the_coefficient_of_one_regression():
    table = MODEL.sample(200)
    first, second, third = MODEL.order
    lags = table[list(MODEL.order)].shift(1).add_suffix("_lag")
    rows = lags.assign(
        first=table[first], second=table[second], constant=1, future=table[third].shift(-2)
    ).dropna()
    expected = np.linalg.lstsq(rows.drop(columns="future"), rows["future"])[0][4]
    responses = estimate_impulse_responses(table, MODEL.order, "local_projection", max_lag=1, horizon=2)
    assert responses.set_index(["from", "to", "horizon"]).loc[(second, third, 2), "effect"] == pytest.approx(
        expected
    )


def test_too_few_consecutive_steps_are_refused():
    with pytest.raises(InputError, match="runs of 4 consecutive steps, got 0"):
        estimate_impulse_responses(MODEL.sample(3, trial_count=50), MODEL.order)
