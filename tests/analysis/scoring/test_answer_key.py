import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.errors import InputError
from analysis.scoring import AnswerKey, read_key, score, to_answer_key
from analysis.synthetic import random_model
from tests.analysis.scoring.fixtures import MEASURED_KEY, draw_key, parse_graph, parse_key


def test_hiding_turns_paths_into_edges_and_forks_into_hidden_causes():
    truth = parse_key("a -> h, h -> b, h -> c, h <-> d", "ahbcde", negligible="he")
    projected = truth.project("abcde")
    assert sorted(map(str, projected.graph.edges)) == ["a -> b", "a -> c", "b <-> c", "b <-> d", "c <-> d"]
    assert projected.negligible == [{"from": "a", "to": "e"}]
    assert score(projected.graph, truth).shd == 0


@given(st.integers(0, 10**6))
def test_a_projection_joins_exactly_the_pairs_that_a_linear_model_connects(seed):
    model = random_model(8, seed=seed)
    projected = to_answer_key(model).project(model.columns[3:])
    held = {name: model.run(0).measures[name] for name in projected.order}

    def list_changed_variables(do):
        return [
            n
            for n in projected.order
            if abs(model.run(0, held | do).natural[n] - model.run(0, held).natural[n]) > 1e-9
        ]

    assert set(projected.graph.pairs()) == {
        (a, b) for a in projected.order for b in list_changed_variables({a: 5.0})
    }
    shared = [list_changed_variables({f"noise.{name}": 1}) for name in model.mechanisms]
    assert set(map(frozenset, projected.graph.pairs("bidirected"))) == {
        frozenset((a, b)) for names in shared for a in names for b in names if a != b
    }


def test_a_hidden_cycle_becomes_feedback_and_a_hidden_undirected_path_is_undetermined():
    projected = parse_key("a -> h", "ahb", negligible="hb ba").project("ab")
    assert (projected.feedback, projected.negligible) == ([{"from": "a", "to": "b"}], [])
    projected = to_answer_key(parse_graph("a -- h, h -- b")).project("ab")
    assert [(entry["from"], entry["to"]) for entry in projected.undetermined] == [("a", "b"), ("b", "a")]


def test_the_structure_is_published_and_drawn_apart_from_the_scored_edges():
    key = parse_key(
        "a -> b", "abcd", negligible="ac", weak_common_causes="bc", feedback="cd", undetermined="ad"
    )
    assert list(map(str, key.graph.edges)) == ["a -> b"]
    assert list(map(str, key.structure.edges)) == ["a -> b", "a -> c", "b <-> c", "c -> d", "d -> c"]
    assert [entry["scored"] for entry in key.to_dict()["structure"]] == [True, False, False, False, False]
    assert key.to_svg().count(": weak</title>") == 4


@given(st.randoms(use_true_random=True))
def test_a_key_is_read_back_unchanged(random):
    key = AnswerKey.from_dict(draw_key(random).to_dict())
    assert AnswerKey.from_dict(json.loads(key.to_json())).to_dict() == key.to_dict()


def test_a_key_without_a_format_version_opens_and_a_future_one_is_refused(tmp_path):
    assert (len(MEASURED_KEY.edges), len(MEASURED_KEY.absent), len(MEASURED_KEY.negligible)) == (52, 84, 61)
    (tmp_path / "key.json").write_text(json.dumps(MEASURED_KEY.to_dict() | {"format_version": 3}))
    with pytest.raises(InputError, match=r"key\.json: format_version must be at most 2, got 3"):
        read_key(tmp_path / "key.json")


def test_a_saved_key_is_not_replaced_without_force(tmp_path):
    MEASURED_KEY.save(tmp_path / "key.json")
    with pytest.raises(InputError, match="--force"):
        MEASURED_KEY.save(tmp_path / "key.json")


def test_a_renamed_key_scores_alike_and_keeps_no_name_or_order():
    key = MEASURED_KEY.project([*MEASURED_KEY.forceable[1:], "shutdown_time"])
    mapping = {name: f"v{(index * 7) % len(key.order) + 1}" for index, name in enumerate(key.order)}
    renamed = key.rename(mapping)
    assert renamed.order == [f"v{number}" for number in range(1, 16)]
    assert not any(name in renamed.to_json() for name in MEASURED_KEY.order)
    assert (
        renamed.to_dict()
        == replace(key, order=key.order[::-1], absent=key.absent[::-1]).rename(mapping).to_dict()
    )
    answer = [pair[::-1] for pair in key.graph.pairs()[:5]] + key.structure.pairs()[8:]
    renamed_answer = [(mapping[source], mapping[target]) for source, target in answer]
    assert score(renamed_answer, renamed).get_metrics() == score(answer, key).get_metrics()
