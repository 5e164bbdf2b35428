"""The causal effect of each recovery on the next failure, beside the associations between events."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.dependencies import find_dependencies
from analysis.dependencies.inference import apply_benjamini_hochberg
from analysis.intervals import Z_95
from firesim.event_log import Event
from firesim.truth.runner import Job, Record, TrialRunner, read_measures
from firesim.truth.system import Process

# An answer key must be more certain than the methods that it scores.
FALSE_DISCOVERY_RATE = 0.01
MIN_TWINS = 50
# An effect is absent if its interval excludes a change in probability of this size, or of this fraction of
# the failure's probability, whichever is larger.
ABSOLUTE_MARGIN = 0.01
RELATIVE_MARGIN = 0.25


class Decision(NamedTuple):
    """The response to one failure: the method tried first, those that applied, and the next failure."""

    first_method: str | None
    applicable_methods: Sequence[str]
    next_failure: str | None


class _Comparison(NamedTuple):
    """The next failure in two twins, of which one tried a method first and the other did not."""

    failure_with: str | None
    failure_without: str | None
    witness: dict[str, Any]


def read_history(process: Process, trial: Any) -> Record:
    """Return a trial's measures, with its failures and recoveries as `events` and its `decisions`."""
    events = [Event._make(row) for row in trial.event_rows]
    next_failures: dict[int | None, str | None] = {}
    first_methods, next_failure = {}, None
    for event in reversed(events):
        if event.kind in ("failure", "attempt", "recovery"):
            next_failures.setdefault(event.failure_id, next_failure)
        if event.kind == "failure":
            next_failure = event.event
        elif event.kind in ("attempt", "recovery"):
            first_methods[event.failure_id] = event.event
    return read_measures(process, trial) | {
        "events": [list(event) for event in events if event.kind in ("failure", "recovery")],
        "decisions": [
            [first_methods.get(choice.failure_id), list(choice.applicable), next_failures[choice.failure_id]]
            for choice in trial.choices
        ],
    }


def measure_dependencies(
    runner: TrialRunner,
    seeds: Sequence[int],
    histories: Sequence[Record],
    max_twins: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Run at most `max_twins` twins that try another recovery first, and return the key's `dependencies`.

    The analysis is by intention to treat: a twin counts whether or not its forced method worked, because
    success depends on the state that also causes the next failure. `histories` come from `read_history`.
    """
    candidates = [
        (seed, index, decision, method)
        for seed, history in zip(seeds, histories, strict=True)
        for index, decision in enumerate(map(Decision._make, history["decisions"]))
        for method in decision.applicable_methods
        if decision.first_method not in (None, method)
    ]
    candidates = [candidates[index] for index in rng.permutation(len(candidates))[:max_twins]]
    jobs = [Job(seed, {f"recovery.{index + 1}": method}) for seed, index, _, method in candidates]
    comparisons = defaultdict(list)
    twins = runner.run(jobs, read_history)
    for (seed, index, factual, method), job, twin in zip(candidates, jobs, twins, strict=True):
        forced, dos = Decision._make(twin["decisions"][index]), [{}, job.do]
        # One pair of twins is evidence on both of its methods.
        comparisons[method].append(
            _Comparison(forced.next_failure, factual.next_failure, {"seed": seed, "do": dos})
        )
        comparisons[str(factual.first_method)].append(
            _Comparison(factual.next_failure, forced.next_failure, {"seed": seed, "do": dos[::-1]})
        )

    events = pd.DataFrame(
        [(trial, *event) for trial, history in enumerate(histories) for event in history["events"]],
        columns=["trial", *Event._fields],
    )
    failures = {decision[2] for history in twins for decision in history["decisions"]} - {None}
    failures |= set(events.loc[events["kind"] == "failure", "event"])
    verdicts = _judge_recoveries(comparisons, sorted(failures))
    associated = _find_associations(events)
    refuted_claims = {(e["precursor"][0], e["target"], not e["more_likely"]) for e in verdicts["causal"]}
    refuted_claims |= {
        (entry["precursor"][0], entry["target"], more_likely)
        for entry in verdicts["absent"]
        for more_likely in (False, True)
    }
    return {
        **verdicts,
        "associated": associated,
        "merely_associated": [
            entry
            for entry in associated
            if (entry["precursor"][-1], entry["target"], entry["more_likely"]) in refuted_claims
        ],
        "forced": {
            name: len(pairs) for name, pairs in sorted(comparisons.items()) if len(pairs) >= MIN_TWINS
        },
        "traces": len(histories),
        "twins": len(jobs),
        "left_out": 0,
    }


def _judge_recoveries(
    comparisons: dict[str, list[_Comparison]], failures: Sequence[str]
) -> dict[str, list[dict[str, Any]]]:
    """Sort every pair of a method and a failure into `causal`, `absent` and `undetermined`."""
    entries = [
        {"precursor": [method], "target": failure, **_compare_twins(pairs, failure)}
        for method, pairs in sorted(comparisons.items())
        for failure in failures
    ]
    entries.sort(key=lambda entry: entry["p"])
    verdicts: dict[str, list[dict[str, Any]]] = {"causal": [], "absent": [], "undetermined": []}
    adjusted_p_values = apply_benjamini_hochberg(np.array([entry["p"] for entry in entries]), len(entries))
    for entry, adjusted_p in zip(entries, adjusted_p_values, strict=True):
        if adjusted_p <= FALSE_DISCOVERY_RATE:
            verdicts["causal"].append(entry)
            continue
        del entry["witness"], entry["more_likely"]
        low, high = entry["interval"]
        margin = max(ABSOLUTE_MARGIN, RELATIVE_MARGIN * entry["chance_without"])
        is_absent = entry["twins"] >= MIN_TWINS and -margin < low <= 0 <= high < margin
        verdicts["absent" if is_absent else "undetermined"].append(entry)
    return verdicts


def _compare_twins(pairs: list[_Comparison], failure: str) -> dict[str, Any]:
    """Apply McNemar's exact test to whether `failure` comes next, with Agresti and Min's interval."""
    from scipy.special import bdtr

    follows = np.array([[pair.failure_with == failure, pair.failure_without == failure] for pair in pairs])
    changes = follows[:, 0].astype(int) - follows[:, 1]
    increase_count, decrease_count = int((changes > 0).sum()), int((changes < 0).sum())
    discordant_count, adjusted_count = increase_count + decrease_count, len(pairs) + 2
    # Half a pair is added to each cell, so that a sample without a discordant pair still has an interval.
    centre = (increase_count - decrease_count) / adjusted_count
    error = math.sqrt(discordant_count + 1 - adjusted_count * centre**2) / adjusted_count
    return {
        "more_likely": increase_count > decrease_count,
        "chance_with": float(follows[:, 0].mean()),
        "chance_without": float(follows[:, 1].mean()),
        "effect": float(changes.mean()),
        "interval": [centre - Z_95 * error, centre + Z_95 * error],
        "p": min(1.0, 2 * float(bdtr(min(increase_count, decrease_count), discordant_count, 0.5))),
        "twins": len(pairs),
        "witness": pairs[int((changes * centre).argmax())].witness,
    }


def _find_associations(events: pd.DataFrame) -> list[dict[str, Any]]:
    if events.empty:
        return []
    # Which of two overlapping precursors survives pruning depends on the sample size, so both are listed.
    result = find_dependencies(events, alpha=FALSE_DISCOVERY_RATE, prune=False)
    fields = ("precursor", "target", "more_likely", "table", "ratio", "p", "kinds")
    return [{name: entry[name] for name in fields} for entry in result.to_dict()["dependencies"]]
