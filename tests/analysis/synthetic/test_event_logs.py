import pandas as pd
import pytest
from scipy.stats import chi2_contingency

from analysis import InputError
from analysis.synthetic import null_log, planted_log


@pytest.mark.parametrize(
    ("precursor", "with_kind", "gap"),
    [
        (["e0"], False, 1),
        (["e2", "e0"], False, 1),
        (["r0"], True, 1),
        (["e2", "r0"], True, 1),
        (["e0"], True, 2),
    ],
)
def test_the_planted_probability_applies_only_after_its_precursor(precursor, with_kind, gap):
    events = planted_log([(precursor, "e1", 0.5)], traces=2000, symbols=4, with_kind=with_kind).events
    before = events.groupby("trial").event.shift
    after = pd.concat(
        [before(gap + offset) == name for offset, name in enumerate(reversed(precursor))], axis=1
    ).all(axis=1)
    is_target = events.event.str.startswith("e")
    assert (events.event[after] == "e1").mean() == pytest.approx(0.5, abs=0.025)
    assert (events.event[is_target & ~after] == "e1").mean() == pytest.approx(0.25, abs=0.01)


def test_the_null_logs_have_their_shapes():
    def compute_homogeneity_p(log):
        return chi2_contingency(pd.crosstab(log.trial, log.event)).pvalue

    assert compute_homogeneity_p(null_log("equal")) > 0.01
    assert compute_homogeneity_p(null_log("different_rates")) < 1e-20
    short = null_log("short_rare", traces=1000)
    assert short.groupby("trial").size().agg(["min", "max"]).tolist() == [2, 8]
    assert (short.event == "e7").mean() < 0.01


def test_a_precursor_that_cannot_be_planted_is_refused():
    with pytest.raises(InputError, match="needs a precursor from"):
        planted_log([(["r0"], "e1", 0.5)])
    with pytest.raises(InputError, match="alternate"):
        planted_log([(["e0", "e1"], "e1", 0.5)], with_kind=True)
