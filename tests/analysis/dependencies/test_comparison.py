import numpy as np
import pytest

from analysis import InputError, find_dependencies
from analysis.dependencies import compare_dependencies
from analysis.synthetic import planted_log


def detect_planted(probability, seed, traces=300, **options):
    return find_dependencies(
        planted_log([(["e0"], "e1", probability)], traces=traces, seed=seed, **options).events
    )


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (0.4, 0.125, "vanishes"),
        (0.125, 0.4, "appears"),
        (0.5, 0.25, "weakens"),
        (0.25, 0.5, "strengthens"),
        (0.3, 0.03, "reverses"),
        (0.01, 0.07, "weakens"),
        (0.3, 0.3, "no clear change"),
    ],
)
def test_each_kind_of_change_is_named(before, after, change):
    assert (
        compare_dependencies(detect_planted(before, 1), detect_planted(after, 2)).get("e0", "e1").change
        == change
    )


def test_sampling_error_is_rarely_reported_as_a_change():
    weak_key = [([f"e{number}"], f"e{number + 1}", 0.25) for number in (0, 2, 4, 6)]
    lists_differ, changed = [], []
    for seed in range(100):
        first, second = (
            find_dependencies(planted_log(weak_key, traces=30, seed=2 * seed + side).events)
            for side in (0, 1)
        )
        lists_differ.append(len(first) != len(second))
        changed.append(any(item.change != "no clear change" for item in compare_dependencies(first, second)))
    assert np.mean(lists_differ) > 0.3
    assert np.mean(changed) <= 0.08


def test_a_target_that_never_occurs_vanishes_and_a_missing_precursor_is_not_tested():
    events = planted_log([(["e0"], "e1", 0.4)]).events
    first = find_dependencies(events)
    for removed, change in (("e1", "vanishes"), ("e0", "too rare to compare")):
        comparison = compare_dependencies(first, find_dependencies(events[events.event != removed]))
        assert comparison.get("e0", "e1").change == change
        assert change in str(comparison)


def test_a_change_on_either_scale_counts():
    def detect_two_rules(after_e0, after_e1, seed):
        key = [(["e0"], "e1", after_e0), (["e1"], "e1", after_e1)]
        return find_dependencies(planted_log(key, symbols=2, traces=400, seed=seed).events, max_length=1)

    same_ratio = compare_dependencies(detect_two_rules(0.5, 0.1, 1), detect_two_rules(0.2, 0.04, 2)).get(
        "e0", "e1"
    )
    same_difference = compare_dependencies(
        detect_two_rules(0.35, 0.05, 1), detect_two_rules(0.7, 0.4, 2)
    ).get("e0", "e1")
    assert (same_ratio.change, same_ratio.scale) == ("weakens", "difference")
    assert (same_difference.change, same_difference.scale) == ("weakens", "ratio")


def test_logs_read_in_different_ways_are_refused():
    with pytest.raises(InputError, match="same way"):
        compare_dependencies(detect_planted(0.3, 0), detect_planted(0.3, 0, with_kind=True))


def test_logs_in_place_of_results_are_rejected():
    events = planted_log().events
    with pytest.raises(InputError, match="first must be a result of find_dependencies, got DataFrame"):
        compare_dependencies(events, events)
