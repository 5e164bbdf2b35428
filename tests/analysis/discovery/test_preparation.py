"""Missing values, and categories for the algorithms that take only numbers."""

import numpy as np
import pandas as pd
import pytest

from analysis import InputError, discover

ROW_COUNT = 3000


@pytest.fixture
def chain():
    return pd.DataFrame(
        np.random.default_rng(0).standard_normal((ROW_COUNT, 6)).cumsum(axis=1), columns=[*"abcdef"]
    )


def get_pairs(found):
    return {"".join(sorted((edge.source, edge.target))) for edge in found.graph.edges}


@pytest.mark.parametrize("transform", [np.positive, np.exp])
def test_rows_that_each_lack_a_different_cell_are_all_used(chain, transform):
    table = transform(chain).mask(np.arange(ROW_COUNT)[:, None] % 6 == np.arange(6))
    found = discover(table)
    assert (found.n, found.rows_dropped, found.cells_imputed) == (ROW_COUNT, 0, ROW_COUNT)
    assert get_pairs(found) == {"ab", "bc", "cd", "de", "ef"}
    assert "3,000 missing cells imputed" in str(found)
    with pytest.raises(InputError, match=r"complete rows, got 0.*--missing impute"):
        discover(table, missing="drop")


def test_values_missing_at_random_bias_no_coefficient(chain):
    # Dropping these rows would select on the effect, which attenuates the coefficient.
    table = chain[["a", "b"]].assign(a=chain["a"].mask((chain["b"] > 0) & (chain.index % 4 > 0)))
    imputed, dropped = (discover(table, "exact", independent="a", missing=mode) for mode in ("auto", "drop"))
    assert imputed.graph.edges[0].weight == pytest.approx(0.5**0.5, abs=0.03)
    assert (dropped.n, dropped.cells_imputed) == (table["a"].count(), 0)


def test_imputation_adds_no_spurious_edge_around_a_mostly_missing_mediator():
    a, noise, c = np.random.default_rng(0).standard_normal((3, ROW_COUNT))
    b = np.sin(3 * a) + 0.2 * noise
    table = pd.DataFrame({"a": a, "b": np.where(np.arange(ROW_COUNT) % 3, np.nan, b), "c": b + 0.3 * c})
    assert get_pairs(discover(table)) == {"ab", "bc"}


def test_numeric_algorithm_orders_levels_by_their_effect(chain):
    level = np.digitize(chain["a"], [-0.5, 0.5])
    table = pd.DataFrame({"kind": np.array(["b", "c", "a"])[level], "y": level + chain["b"] - chain["a"]})
    found = discover(table, "pa", dependent="y")
    assert found.models[0].r_squared == pytest.approx(np.corrcoef(level, table["y"])[0, 1] ** 2, abs=0.005)
    assert "one number" in str(found)
