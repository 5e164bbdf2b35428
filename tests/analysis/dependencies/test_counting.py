"""The vectorised counts and moments, against loops and real shuffles."""

from collections import Counter
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.dependencies import counting, find_dependencies
from analysis.dependencies.counting import Cell, locate_precursor
from analysis.dependencies.inference import compute_excesses
from analysis.synthetic import planted_log

KINDS = ["failure", "failure", "recovery", "recovery", "attempt", "world"]
ROWS = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from(KINDS), st.sampled_from("abc"), st.integers(0, 2)),
    max_size=60,
)


def collect_counts(result):
    return {
        (family.ends_in_recovery, precursor, result.log.names[target]): family.counts[row, target]
        for family in result.families
        for precursor, row in family.rows_by_precursor.items()
        for target in np.flatnonzero(family.counts[row])
    }


def build_log(traces):
    return pd.DataFrame(
        [(n, event) for n, trace in enumerate(traces) for event in trace], columns=["trial", "event"]
    )


@given(st.lists(st.text("abc", min_size=1, max_size=12), min_size=1, max_size=6), st.integers(1, 3))
def test_plain_counts_match_a_loop_and_never_cross_a_trace(traces, min_count):
    steps = [
        (tuple(trace[end - length : end]), trace[end])
        for trace in traces
        for length in (1, 2, 3)
        for end in range(length, len(trace))
    ]
    totals = Counter(sequence for sequence, _ in steps)
    expected = Counter(
        (False, sequence, target) for sequence, target in steps if totals[sequence] >= min_count
    )
    assert collect_counts(find_dependencies(build_log(traces), max_length=3, min_count=min_count)) == expected


@settings(max_examples=60)
@given(ROWS, st.booleans())
def test_counts_with_overlapping_failures_match_a_loop(rows, with_cost):
    rows = [(0, "failure", "a", 0), (0, "recovery", "a", 0), *rows]
    expected = Counter()
    for trial in range(3):
        trace = [row[1:] for row in rows if row[0] == trial and row[1] in ("failure", "recovery")]
        for index, (kind, name, link) in enumerate(trace):
            target = next((row[1] for row in trace[index + 1 :] if row[0] == "failure"), None)
            own = [
                earlier
                for earlier in range(index)
                if trace[earlier][0] == "failure" and trace[earlier][2] == link
            ]
            sequences = [(name,)]
            if kind == "recovery" and own:
                sequences.append((trace[own[-1]][1], name))
                sequences += [(trace[own[-1] - 1][1], *sequences[-1])] * (own[-1] > 0)
            expected.update((kind == "recovery", sequence, target) for sequence in sequences if target)
    events = pd.DataFrame(rows, columns=["trial", "kind", "event", "failure_id"])
    result = find_dependencies(events.assign(cost_min=1) if with_cost else events, max_length=3, min_count=1)
    actual = Counter()
    for family in result.families:
        for row, target in zip(*np.nonzero(family.counts[:-1]), strict=True):
            key = family.ends_in_recovery, Cell(family, row, target).precursor, result.log.names[target]
            actual[key] += family.counts[row, target]
    assert actual == expected


def compute_excess(events, precursor, target, ends_in_recovery=False):
    result = find_dependencies(events, min_count=1, alpha=1e-9)
    cell = Cell(
        *locate_precursor(result.families, precursor, ends_in_recovery), result.log.names.index(target)
    )
    return compute_excesses([cell], counting.split_into_batches(cell.family.log))[cell]


@pytest.mark.parametrize(("precursor", "target"), [("a", "b"), ("a", "a"), ("ab", "a"), ("aa", "c")])
def test_the_moments_match_every_permutation_of_a_trace(precursor, target):
    orders = sorted(set(map("".join, permutations("aaabbccd"))))
    overall = compute_excess(build_log(orders), tuple(precursor), target)
    probability = ("aaabbccd".count(target) - precursor.count(target)) / (8 - len(precursor))
    by_order = np.array(
        [
            sum(
                (order[end] == target) - probability for end in range(1, 8) if order[:end].endswith(precursor)
            )
            for order in orders
        ]
    )
    assert overall.value == pytest.approx(0, abs=1e-8)
    if len(precursor) == 1:
        assert overall[1:] == pytest.approx(((by_order**2).sum(), (by_order**3).sum()), abs=1e-6)
    else:
        assert overall.variance == pytest.approx((by_order**2).sum(), rel=0.15)


@pytest.mark.parametrize("overlapping", [False, True])
def test_recovery_excess_has_the_variance_of_simulated_shuffles(overlapping):
    random = np.random.default_rng(0)
    rows, by_order = [], []
    for trial in range(3000):
        failures, recoveries = random.permutation(list("aaabbbbccccc")), random.choice(list("xy"), 12)
        batch, excess = 3 if overlapping else 1, 0
        for start in range(0, 12, batch):
            rows += [(trial, "failure", failures[n], n) for n in range(start, start + batch)]
            for n in range(start, start + batch):
                rows.append((trial, "recovery", recoveries[n], n))
                if recoveries[n] == "x" and start + batch < 12:
                    excess += (failures[start + batch] == "a") - (3 - (failures[n] == "a")) / 11
        by_order.append(excess)
    events = pd.DataFrame(rows, columns=["trial", "kind", "event", "failure_id"])
    overall = compute_excess(events, ("x",), "a", ends_in_recovery=True)
    assert overall.value == pytest.approx(sum(by_order))
    assert overall.variance == pytest.approx(np.square(by_order).sum(), rel=0.1)


def test_batch_size_does_not_affect_the_result(monkeypatch):
    events = planted_log([(["r1"], "e1", 0.4), (["e2", "r2"], "e3", 0.8)], with_kind=True).events
    overall = find_dependencies(events)
    monkeypatch.setattr(counting, "BATCH_EVENT_COUNT", 500)
    assert len(overall) >= 2
    for item, other in zip(overall, find_dependencies(events), strict=True):
        assert (item.expected, *item.interval) == pytest.approx((other.expected, *other.interval))
        assert item.p_shuffle == pytest.approx(other.p_shuffle, rel=1e-6, abs=0)
