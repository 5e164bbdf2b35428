import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.graph import find_cycle
from analysis.scoring import BASELINES, compute_sortability, score
from analysis.synthetic import random_model


def test_sorting_by_variance_is_accurate_only_where_scale_reveals_the_order():
    model = random_model(8, seed=4)
    table = model.sample(5000)
    table = table / table.std()
    scaled = table * {name: 2.0**index for index, name in enumerate(model.order)}
    assert compute_sortability(table, model.graph)["variance"] == 0.5
    assert compute_sortability(scaled, model.graph)["variance"] == 1
    assert score(BASELINES["sort_variance"](scaled, 0), model).shd <= 1
    assert score(BASELINES["sort_variance"](table, 0), model).shd > 5


@pytest.mark.parametrize("statistic", ["kurtosis", "skewness"])
def test_sorting_by_shape_recovers_a_chain_whose_tails_grow(statistic):
    rng = np.random.default_rng(0)
    first = rng.uniform(-1, 1, 5000)
    second = first + rng.standard_exponential(5000) / 2
    table = pd.DataFrame({"c": second + rng.standard_exponential(5000) ** 2, "a": first, "b": second})
    shapes = {"kurtosis": stats.kurtosis, "skewness": stats.skew}[statistic](table[["a", "b", "c"]])
    assert (np.diff(shapes) > 0).all()
    graph = BASELINES[f"sort_{statistic}"](table, 0)
    assert graph.pairs() == [("a", "b"), ("b", "c")]
    assert compute_sortability(table, graph)[statistic] == 1


def test_the_regressors_are_those_of_backward_elimination_by_bic():
    table = random_model(7, seed=5).sample(200)
    table = (table - table.mean()) * np.arange(1, 8) / table.std()

    def compute_bic(effect, causes):
        residuals = table[effect] - table[causes] @ np.linalg.lstsq(table[causes], table[effect])[0]
        return 200 * np.log(np.square(residuals).sum()) + len(causes) * np.log(200)

    expected = set()
    for index, effect in enumerate(table.columns):
        causes = list(table.columns[:index])
        while True:
            candidates = [causes, *([name for name in causes if name != dropped] for dropped in causes)]
            best = candidates[np.argmin([compute_bic(effect, names) for names in candidates])]
            if best == causes:
                break
            causes = best
        expected |= {(cause, effect) for cause in causes}
    assert set(BASELINES["sort_variance"](table, 0).pairs()) == expected


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_accepts_categories_missing_cells_and_degenerate_columns(name):
    table = random_model(5, seed=1).sample(300)
    table = table.assign(copy=table["x1"], constant=0.1, flag=table["x2"] > 0, blank=np.nan)
    table["x3"] = np.where(table["x3"] > 0, "high", "low")
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
    graph = BASELINES[name](table, 0)
    assert graph.nodes == tuple(table.columns)
    assert find_cycle(graph) is None
    if name.startswith("sort"):
        assert {"x1", "copy"} in map(set, graph.pairs())
        assert not any({"constant", "blank"} & set(pair) for pair in graph.pairs())
