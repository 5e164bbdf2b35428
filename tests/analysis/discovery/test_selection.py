"""Identifier columns, intervention targets, and the time steps from which lags are built."""

import numpy as np
import pandas as pd
import pytest

from analysis import InputError, discover
from analysis.discovery.selection import add_lags, build_sample


@pytest.fixture
def table():
    return pd.DataFrame(np.random.default_rng(0).standard_normal((60, 2)), columns=["x", "y"])


@pytest.mark.parametrize(
    ("column", "is_identifier"),
    [
        (np.arange(60), True),
        (np.arange(160.0, 100, -1), True),
        (np.delete(np.arange(70), range(0, 70, 7)), True),
        (np.random.default_rng(0).permutation(60) + 1, True),
        ([f"car {index}" for index in range(60)], True),
        (np.arange(60) // 2, False),
        (np.random.default_rng(0).choice(10_000, 60, replace=False), False),
        (np.arange(60) + 0.5, False),
    ],
)
def test_identifier_is_recognized_by_its_values(table, column, is_identifier):
    found = discover(table.assign(z=column), "exact")
    assert found.left_out == ({"row identifiers": ["z"]} if is_identifier else {})
    assert ("z" in found.graph.nodes) != is_identifier


def test_ranked_variables_and_named_identifiers_are_searched(table):
    assert discover(table.rank(), "exact").graph.nodes == ("x", "y")
    numbered = table.assign(year=table.index)
    assert "year" in discover(numbered, "exact", independent="year").graph.nodes
    assert "year" in discover(numbered, "exact", columns=["x", "year"]).graph.nodes


def test_interventional_table_of_truth_needs_no_option(table):
    labelled = table.assign(seed=table.index * 7919 % 10_007, target=["none", "x", "y"] * 20)
    found = discover(labelled, "exact")
    assert (found.graph.nodes, found.target_column) == (("x", "y"), "target")
    with pytest.raises(InputError, match=r"ic does not support intervention targets.*auto"):
        discover(labelled, "ic")


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["none", "z"], "must be 'none' or name the forced columns.*'z'"),
        (["x", "x;y"], "'x' must be unforced"),
    ],
)
def test_invalid_targets_are_rejected(table, targets, message):
    with pytest.raises(InputError, match=message):
        discover(table.assign(target=targets * 30), target_column="target")


def list_windows(times, traces=None):
    """Return the indices (row at t, row at t - 1) that are paired in a shuffled table, and the notes."""
    table = pd.DataFrame({"row": range(len(times)), "time": times, "trace": traces}).sample(
        frac=1, random_state=0
    )
    sample, notes = add_lags(build_sample(table, ["row"], []), table, 1, "time", traces and "trace")
    return sample.values.astype(int).tolist(), notes


@pytest.mark.parametrize(
    "times",
    [
        np.arange(6) * 0.1,
        pd.date_range("2024-03-29", periods=6, tz="Europe/Berlin"),
        pd.date_range("2024-01-31", periods=6, freq="ME"),
        pd.date_range("2024-01-01", periods=6, freq="QS").strftime("%Y-%m-%d"),
        pd.timedelta_range(0, periods=6, freq="90s"),
    ],
)
def test_regular_times_give_consecutive_steps(times):
    assert list_windows(times) == ([[step + 1, step] for step in range(5)], [])


def test_no_lag_crosses_a_gap_or_the_end_of_a_trace():
    windows, notes = list_windows([0, 1, 2, 5, 6, 7, 8, 9], [*"aaaaabbb"])
    assert windows == [[1, 0], [2, 1], [4, 3], [6, 5], [7, 6]]
    assert notes == ["Time column 'time' has 1 gap, the first from 2 to 5. No lag crosses a gap."]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 1, 2, 3.4, 4.4, 5.4], r"irregular: the interval from 2\.0 to 3\.4 is 1\.4 times"),
        ([0, 1, 2, 0, 1, 2], "repeats a value.*--trace"),
        ([0, 1, 2, None, 4, 5], "'time' is empty in data row"),
        (["1/2/2024", "2/2/2024", "3/2/2024", "4/2/2024", "5/2/2024"], "ISO 8601"),
        ([0, 1, 2], "need over 2 rows"),
    ],
)
def test_unusable_times_are_rejected_with_the_cause(times, message):
    with pytest.raises(InputError, match=message):
        list_windows(times)


def test_panel_without_its_trace_column_is_rejected(table):
    with pytest.raises(InputError, match=r"'step' counts steps and restarts.*--trace"):
        discover(table.assign(step=table.index % 20), max_lag=1)


def test_constant_and_deterministic_series_are_accepted(table):
    found = discover(table.assign(trial=0, cycle=np.sin(table.index / 2)), "exact", max_lag=2)
    assert found.left_out == {"constant": ["trial"]}
    assert {str(edge.unweighted) for edge in found.graph.edges if edge.target == "cycle"} == {
        "cycle[t-1] -> cycle",
        "cycle[t-2] -> cycle",
    }
