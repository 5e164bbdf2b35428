import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.errors import InputError
from analysis.graph import Edge, Graph, compute_cpdag
from analysis.scoring import LAGGED_BASELINES, AnswerKey, score, score_impulse_responses, to_answer_key
from analysis.synthetic import build_autoregression, random_autoregression

EDGES = [Edge("x", "x", lag=1), Edge("x", "y", lag=2), Edge("y", "x", lag=1), Edge("y", "z", lag=0)]
MODEL = build_autoregression(EDGES)
KEY = to_answer_key(MODEL)


def get_distances(edges, key=KEY):
    result = score(edges, key)
    return result.shd, result.shd_equivalence, result.summary_shd


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_the_lagged_graph_and_its_cpdag_score_zero(seed):
    graph = random_autoregression(5, seed=seed, contemporaneous=4).graph
    cpdag = compute_cpdag(graph)
    assert get_distances(graph, graph) == (0, 0, 0)
    assert get_distances(cpdag, graph)[:2] == (len(cpdag.pairs("undirected")), 0)


def test_a_wrong_lag_is_two_errors_in_the_lagged_graph_and_none_in_its_summary():
    answer = [EDGES[0], Edge("x", "y", lag=1), *EDGES[2:]]
    assert get_distances(answer) == (2, 2, 0)
    result = score(answer, KEY)
    assert (result.adjacency_precision, result.adjacency_recall) == (0.75, 0.75)
    assert result.to_dict()["missed"] == [{"from": "x", "to": "y", "kind": "directed", "lag": 2}]
    assert get_distances([*EDGES[:3], Edge("z", "y", lag=0)]) == (1, 1, 2)


def test_the_self_lag_baseline_misses_every_edge_between_series():
    result = score(LAGGED_BASELINES["self_lags"](MODEL.sample(5), 0), KEY)
    assert (result.correct, len(result.missed), len(result.added), result.summary_shd) == (
        [EDGES[0]],
        3,
        2,
        3,
    )


def test_a_measured_key_scores_only_what_interventions_tested():
    mediated = Edge("x", "burn", lag=2)
    key = AnswerKey.from_dict(
        {
            "edges": [
                *(edge.to_dict() for edge in (*EDGES[:3], Edge("x", "area", lag=0))),
                mediated.to_dict() | {"mediated": True},
            ],
            "forceable": ["x", "y"],
            "negligible": [{"from": "y", "to": "y", "lag": 1}],
            "max_lag": 2,
        }
    )
    answer = [*EDGES[:3], Edge("x", "area", lag=0)]
    unscored = [Edge("y", "y", lag=1), Edge("area", "burn", lag=2), Edge("y", "area", lag=3)]
    assert get_distances(answer + unscored, key) == (0, 0, 0)
    assert (score(answer, key).ancestor_recall, score(answer + unscored, key).ancestor_recall) == (0.5, 1)
    assert get_distances([*answer, Edge("y", "area", lag=1)], key)[::2] == (1, 1)


def test_hiding_a_series_adds_lags_and_subsampling_divides_them():
    edges = [Edge("h", "b", lag=1), Edge("a", "h", lag=1), Edge("h", "c", lag=2)]
    key = AnswerKey.from_dict({"edges": [edge.to_dict() for edge in edges], "max_lag": 3})
    assert sorted(map(str, key.project("abc").graph.edges)) == ["a[t-2] -> b", "a[t-3] -> c", "b[t-1] <-> c"]
    subsampled = key.project("abch", step=2)
    assert sorted(map(str, subsampled.graph.edges)) == ["a[t-1] -> b", "h[t-1] -> c"]
    assert get_distances(key.project("abc").graph, key) == (0, 0, 0)


def test_a_lagged_key_is_read_back_unchanged_and_drawn():
    assert AnswerKey.from_dict(json.loads(KEY.to_json())).to_dict() == KEY.to_dict()
    assert "x[t-2] -&gt; y" in score(EDGES[1:], KEY).to_svg()


def test_lags_must_be_on_both_sides_or_on_neither():
    with pytest.raises(InputError, match="each edge needs a lag"):
        score([("x", "y")], KEY)
    with pytest.raises(InputError, match="no edge may have one"):
        score(EDGES, Graph("xyz"))


def test_the_impulse_response_error_is_in_standard_deviations():
    responses = MODEL.compute_impulse_responses(4)
    assert score_impulse_responses(responses, KEY) == pytest.approx(0, abs=1e-12)
    array = responses["effect"].to_numpy().reshape(5, 3, 3).copy()
    array[2, 0, 1] += 1
    expected = MODEL.sd["x"] / MODEL.sd["y"] / (5 * 9 - 3) ** 0.5
    assert score_impulse_responses(array, KEY, variables=MODEL.columns) == pytest.approx(expected)
    with pytest.raises(InputError, match="must be finite"):
        score_impulse_responses(responses.assign(effect=np.nan), KEY)
