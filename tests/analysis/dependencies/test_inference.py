import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import chi2_contingency, false_discovery_control

from analysis import InputError, g_test
from analysis.dependencies.inference import apply_benjamini_hochberg


def test_the_published_form_gives_the_papers_figures():
    first, second = (g_test(table, "published") for table in ([[15, 10], [30, 50]], [[18, 62], [20, 314]]))
    assert (round(first.g, 3), round(first.p, 3)) == (5.174, 0.023)
    assert round(second.g, 1) == 23.7
    assert second.p < 0.0001


@given(arrays(int, st.tuples(st.integers(2, 5), st.integers(2, 4)), elements=st.integers(0, 10**6)))
def test_the_standard_form_agrees_with_scipy(table):
    table[0] += 1
    table[:, 0] += 1
    peer = chi2_contingency(table, correction=False, lambda_="log-likelihood")
    assert g_test(table) == pytest.approx((peer.statistic, peer.pvalue, peer.dof), abs=1e-4)


def test_empty_rows_and_columns_are_ignored():
    assert g_test([[0, 5], [0, 9]]) == (0, 1, 0)
    assert g_test([[15, 10], [0, 0], [30, 50]]) == g_test([[15, 10], [30, 50]])


@pytest.mark.parametrize(
    "table", [[1, 2], [[1, 2], [3]], [[1, -2], [3, 4]], [[0, 0], [0, 0]], [[1, np.nan]] * 2]
)
def test_invalid_contingency_table_is_refused(table):
    with pytest.raises(InputError, match="G-test takes"):
        g_test(table)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20), st.integers(0, 50))
def test_the_adjustment_agrees_with_scipy(p, unlisted):
    expected = false_discovery_control(p + [1] * unlisted)[: len(p)]
    assert apply_benjamini_hochberg(np.array(p), len(p) + unlisted) == pytest.approx(expected)
