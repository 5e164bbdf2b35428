import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import relative_risk

from analysis import InputError, find_dependencies
from analysis.synthetic import NULL_LOGS, null_log, planted_log


def get_names(result):
    return {item.name for item in result}


@pytest.mark.parametrize("with_kind", [False, True])
@pytest.mark.parametrize("shape", NULL_LOGS)
def test_false_discovery_rate_is_controlled_on_null_logs(shape, with_kind):
    logs = (null_log(shape, with_kind=with_kind, seed=seed) for seed in range(100))
    assert np.mean([bool(find_dependencies(log)) for log in logs]) <= 0.08


@pytest.mark.parametrize("with_kind", [False, True])
def test_doubled_probability_is_detected(with_kind):
    logs = (planted_log(with_kind=with_kind, seed=seed).events for seed in range(100))
    assert np.mean(["[e0, e1]" in get_names(find_dependencies(log)) for log in logs]) >= 0.9


def test_the_published_method_reports_false_positives_with_a_warning():
    results = [find_dependencies(null_log(seed=seed), published=True, max_length=1) for seed in range(30)]
    assert sum(map(bool, results)) >= 25
    assert "pure noise" in str(results[0])
    assert results[0].to_dict()["method"] == "published"


def test_empty_result_reports_the_test_count():
    assert "No dependency in 576 tests on 3,000 events in 100 traces" in str(find_dependencies(null_log()))


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize(
    ("precursor", "probability", "with_kind"),
    [
        (("e2", "e0"), 0.7, False),
        (("e0",), 0.4, False),
        (("e2", "r0"), 0.7, True),
        (("r0",), 0.4, True),
        (("e0",), 0.4, True),
    ],
)
def test_pruning_leaves_the_planted_precursor(precursor, probability, with_kind, published):
    exact = 0
    for seed in range(10):
        events = planted_log(
            [(precursor, "e1", probability)], traces=300, with_kind=with_kind, seed=seed
        ).events
        result = find_dependencies(events, published=published, alpha=1e-4 if published else 0.05)
        exact += {item.precursor for item in result if item.target == "e1" and item.more_likely} == {
            precursor
        }
    assert exact >= 9


def test_without_pruning_overlapping_precursors_are_reported():
    events = planted_log([(["e0"], "e1", 0.5)], traces=300).events
    assert {"[e0, e1]", "[e3, e0, e1]"} <= get_names(find_dependencies(events, prune=False))
    assert (("e3", "e0"), "e1", ("e0",)) in find_dependencies(events).pruned


def test_a_short_and_a_long_precursor_both_stay_when_both_are_real():
    events = planted_log([(["e0"], "e1", 0.3), (["e2", "e0"], "e1", 0.8)], traces=400).events
    result = find_dependencies(events)
    assert {item.precursor for item in result if item.target == "e1" and item.more_likely} == {
        ("e0",),
        ("e2", "e0"),
    }


def test_failure_mediated_by_its_recovery_is_pruned():
    random = np.random.default_rng(0)
    rows = []
    for trial in range(300):
        recovery = None
        for _ in range(20):
            failure = "d" if recovery == "x" and random.random() < 0.4 else random.choice(list("abcd"))
            recovery = (
                "x" if random.random() < (0.7 if failure == "a" else 0.1) else random.choice(list("yz"))
            )
            rows += [(trial, "failure", failure), (trial, "recovery", recovery)]
    events = pd.DataFrame(rows, columns=["trial", "kind", "event"])
    assert find_dependencies(events, prune=False).get("a", "d")
    assert {item.name for item in find_dependencies(events) if item.target == "d" and item.more_likely} == {
        "[x, d]"
    }


def test_longer_precursors_and_rarer_targets_are_found():
    key = [(["e0", "e1", "e2"], "e3", 0.9), (["e3"], "e0", 0.05)]
    result = find_dependencies(planted_log(key, symbols=4, traces=200).events, max_length=3)
    assert result.get(["e0", "e1", "e2"], "e3").more_likely
    assert not result.get("e3", "e0").more_likely


def test_dependency_statistics_agree_with_scipy():
    item = find_dependencies(planted_log().events).get("e0", "e1")
    peer = chi2_contingency(item.table, correction=False, lambda_="log-likelihood")
    (a, b), (c, d) = item.table
    risk = relative_risk(a, a + b, c, c + d)
    assert (item.g, item.p, item.ratio) == pytest.approx(
        (peer.statistic, peer.pvalue, risk.relative_risk), abs=0, rel=1e-6
    )
    assert item.interval == pytest.approx(tuple(risk.confidence_interval()), rel=0.05)
    assert item.p_adjusted >= max(item.p, item.p_shuffle)


def test_copying_events_within_their_traces_does_not_narrow_the_interval():
    events = planted_log([(["e0"], "e1", 0.4)]).events
    once, nine_times = (
        find_dependencies(pd.concat([events] * copies), time=None).get("e0", "e1").interval
        for copies in (1, 9)
    )
    assert np.diff(np.log(nine_times)) == pytest.approx(np.diff(np.log(once)), rel=0.2)


def test_ranking_prefers_non_sparse_tables_then_significance_and_cost():
    key = [(["r0"], "e0", 0.5), (["r1"], "e1", 0.42), (["r2"], "e2", 0.35), (["r3"], "e3", 1)]
    events = planted_log(key, with_kind=True, traces=200).events

    def list_ranked_targets(log):
        result = find_dependencies(log, max_length=1)
        planted = {(tuple(precursor), target) for precursor, target, _ in key}
        return [item.target for item in result if (item.precursor, item.target) in planted]

    assert list_ranked_targets(events) == ["e0", "e1", "e2", "e3"]
    costly = events.assign(cost_min=np.where(events.event.shift() == "e2", 50, 1))
    assert list_ranked_targets(costly)[0] == "e2"


def test_the_cost_of_a_failure_includes_its_attempts():
    rows = [
        ("failure", "a", 1, None),
        ("failure", "b", 2, None),
        ("attempt", "x", 1, 2),
        ("recovery", "y", 2, 10),
        ("recovery", "y", 1, 4),
        ("failure", "a", 3, None),
    ]
    events = pd.DataFrame(rows, columns=["kind", "event", "failure_id", "cost_min"])
    assert find_dependencies(events).log.costs == {"a": 3, "b": 10}


def test_markup_in_event_names_is_escaped():
    markup = {"e0": '<b>a"b</b>', "e1": "größe $x_1"}
    result = find_dependencies(planted_log().events.replace(markup))
    assert json.loads(result.to_json())["dependencies"][0]["precursor"] == [markup["e0"]]
    assert "<b>" not in result._repr_html_()
    assert "größe $x_1" in result.to_svg()


def test_sizes_past_the_limits_are_refused_by_name():
    with pytest.raises(InputError, match="max_length must be an integer from 1 to 8"):
        find_dependencies(null_log(), max_length=9)
    with pytest.raises(InputError, match=r"10,000 different events.*30,000,000 tests"):
        find_dependencies(pd.DataFrame({"event": np.arange(60_000) % 10_000}))


@pytest.mark.parametrize("with_kind", [False, True])
def test_tied_times_keep_the_false_discovery_rate_and_the_power(with_kind):
    def coarsen_times(events):
        increments = np.random.default_rng(0).random(len(events)) > 0.2
        return events.assign(time=increments.cumsum()).sort_values(["trial", "time", "event"])

    logs = (null_log("different_rates", with_kind=with_kind, seed=seed) for seed in range(50))
    assert np.mean([bool(find_dependencies(coarsen_times(log))) for log in logs]) <= 0.08
    planted = planted_log([(["e0"], "e1", 0.5)], traces=300, with_kind=with_kind).events
    assert find_dependencies(coarsen_times(planted)).get("e0", "e1").more_likely
