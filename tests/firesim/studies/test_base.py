import math

import pytest

from analysis.intervals import Estimate
from firesim.studies.base import MET, MISSED, TOO_FEW_TRIALS, WITHIN_ERROR, Scorecard, Target

TARGET = Target.from_margin("A half", 0.5, 0.1)


@pytest.mark.parametrize(
    ("estimate", "small_run_verdict", "large_run_verdict"),
    [
        (Estimate(0.55, 0.3, 0.8), MET, MET),
        (Estimate(0.65, 0.58, 0.7), WITHIN_ERROR, MISSED),
        (Estimate(0.35, 0.3, 0.42), WITHIN_ERROR, MISSED),
        (Estimate(0.7, 0.62, 0.8), MISSED, MISSED),
        (Estimate(0.3, 0.2, 0.38), MISSED, MISSED),
        (Estimate(0.0, math.nan, math.nan), TOO_FEW_TRIALS, MISSED),
        (Estimate(math.nan, math.nan, math.nan), TOO_FEW_TRIALS, TOO_FEW_TRIALS),
    ],
)
def test_verdict_allows_for_sampling_error_only_in_a_small_run(
    estimate, small_run_verdict, large_run_verdict
):
    assert TARGET.get_verdict(estimate, 4999) == small_run_verdict
    assert TARGET.get_verdict(estimate, 5000) == large_run_verdict


def test_scorecard_counts_the_verdicts():
    figures = {"near": Estimate(0.65, 0.58, 0.7), "far": Estimate(0.7, 0.62, 0.8)}
    assert str(Scorecard.from_figures(dict.fromkeys(figures, TARGET), figures, 343)) == (
        "Of 2 calibration targets, none is met, 1 is within sampling error of the margin and 1 is missed."
    )
