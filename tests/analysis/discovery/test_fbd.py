"""Each of FBD's four tests, on rows whose correlations are known exactly."""

import numpy as np
import pandas as pd
import pytest

from analysis import discover
from analysis.graph import find_cycle


def draw_noise(count, rows=1000):
    """Return columns that are exactly uncorrelated, with variance 1."""
    draws = np.random.default_rng(0).standard_normal((rows, count))
    return np.linalg.qr(draws - draws.mean(axis=0))[0].T * np.sqrt(rows)


def find_predictors(table, **options):
    return {a for a, b in discover(table, "fbd", dependent="y", **options).graph.pairs() if b == "y"}


def test_fbd_recurses_from_dependent_variable_without_cycles():
    a, b, c, y, unrelated = draw_noise(5)
    table = pd.DataFrame({"a": a, "b": a + b, "c": a + b + c, "y": a + b + c + y, "unrelated": unrelated})
    graph = discover(table, "fbd", dependent="y").graph
    assert graph.pairs() == [("a", "b"), ("b", "c"), ("c", "y")]
    assert [edge.weight for edge in graph.edges] == pytest.approx(np.sqrt([1 / 2, 2 / 3, 3 / 4]))
    assert find_cycle(graph) is None


def test_predictor_is_dropped_above_omega_threshold():
    # Of x's total effect of 4, three parts pass through m, so ω is 3/4. For m it is 1/7.
    x, m, y = draw_noise(3)
    table = pd.DataFrame({"x": x, "m": x + m, "y": x + 3 * (x + m) + y})
    assert find_predictors(table, omega_threshold=0.76) == {"x", "m"}
    assert find_predictors(table, omega_threshold=0.74) == {"m"}
    assert find_predictors(table, omega_threshold=0.14) == set()


def test_predictor_is_dropped_below_beta_threshold():
    strong, weak, y = draw_noise(3)
    table = pd.DataFrame({"strong": strong, "weak": weak, "y": 0.8 * strong - 0.2 * weak + 0.32**0.5 * y})
    assert find_predictors(table, beta_threshold=0.19) == {"strong", "weak"}
    assert find_predictors(table, beta_threshold=0.21) == {"strong"}


def test_stronger_of_two_redundant_predictors_is_kept():
    first, difference, other, y = draw_noise(4, rows=100)
    second = first + 0.1 * difference
    table = pd.DataFrame({"first": first, "second": second, "other": other})
    table["y"] = 0.6 * first + 0.4 * second + other + y
    assert find_predictors(table) == {"first", "other"}


def test_subset_test_scales_to_dozens_of_irrelevant_predictors():
    *columns, y = draw_noise(61, rows=200)
    table = pd.DataFrame({f"x{number}": column for number, column in enumerate(columns)})
    table["y"] = y + table["x0"] + table.to_numpy() @ np.linspace(0.01, 0.05, 60)
    assert find_predictors(table, beta_threshold=0) == {"x0"}
