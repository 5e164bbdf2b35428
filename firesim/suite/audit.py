"""The audit of the suite: whether its answer keys are correct, and its scenarios make a fair benchmark."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.discovery import discover
from analysis.errors import InputError
from analysis.files import PathLike, get_cache_directory
from analysis.scoring import BASELINES, AnswerKey, compute_sortability, score
from analysis.text import format_table
from analysis.validation import validate_integer
from firesim.parallel.dispatch import reuse_workers
from firesim.suite.catalog import (
    DATA_DIRECTORY,
    SUITE_VERSION,
    get_suite_entry,
    list_suite_entries,
    load_suite_key,
    load_suite_rows,
)
from firesim.suite.independence import compute_p_values, list_edge_queries, list_implied_independences
from firesim.truth import TrialRunner, draw_data, to_process
from firesim.truth.answer_key import iterate_witnesses
from firesim.truth.runner import Job, create_random_stream, draw_seeds, run_factual_sample
from firesim.truth.structure import ROUNDING_TOLERANCE, Structure

type Measurements = Collection[Mapping[str, Any]]

DEFAULT_ROW_COUNT = 10_000
DEFAULT_FRESH_TWINS = 20
ALGORITHMS = ("auto", "order")
SORT_STATISTICS = ("r2", "kurtosis", "skewness")

MIN_GRAPH_DISTANCE = 0.25
# The family-wise error rate over all independences of all scenarios.
MARKOV_LEVEL = 0.05
DETECTION_LEVEL = 0.01
MIN_DETECTED_FRACTION = 0.9
SORTABILITY_RANGE = (0.35, 0.65)
MIN_ERROR_RATIO = 1.5


class Check(NamedTuple):
    """One requirement of the audit, and what was measured."""

    name: str
    requirement: str
    measurement: str
    is_met: bool


@dataclass(frozen=True)
class Audit:
    """The checks of the whole suite, and the measurements behind them by scenario."""

    checks: Sequence[Check]
    scenarios: Mapping[str, Mapping[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as JSON values."""
        checks = [check._asdict() for check in self.checks]
        return {"suite_version": SUITE_VERSION, "checks": checks, "scenarios": self.scenarios}

    def __str__(self) -> str:
        rows = [(*check[:3], "met" if check.is_met else "NOT MET") for check in self.checks]
        return format_table(rows, ["Check", "Requirement", "Measured", "Result"])


def audit_suite(
    names: Iterable[str] | None = None,
    directory: PathLike = DATA_DIRECTORY,
    *,
    row_count: int = DEFAULT_ROW_COUNT,
    fresh_twins: int = DEFAULT_FRESH_TWINS,
    algorithms: Sequence[str] = ALGORITHMS,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Audit:
    """Audit the static scenarios of the suite.

    Parameters
    ----------
    names
        The scenarios to audit. By default all.
    directory
        The directory of the suite's files.
    row_count
        The number of observational rows for the tests of independence. Rows beyond those that are shipped are
        simulated and cached.
    fresh_twins
        The number of new twins per cause against which the `absent` verdicts are checked. With 0, neither
        they nor the witnesses are checked.
    algorithms
        The discovery algorithms to compare with the baselines, on the shipped rows.
    workers, scheduler
        The number of local processes, or the address of a Dask scheduler.
    """
    directory = Path(directory)
    validate_integer("row_count", row_count, 100)
    validate_integer("fresh_twins", fresh_twins, 0)
    if names is None:
        names = [entry.name for entry in list_suite_entries(directory) if entry.kind == "static"]
    keys = {get_suite_entry(name, directory).name: load_suite_key(name, directory) for name in names}
    if not keys:
        raise InputError(f"{directory} holds no suite scenario to audit")
    execution: dict[str, Any] = {"workers": workers, "scheduler": scheduler}
    scenarios = {}
    with reuse_workers():
        for name, key in keys.items():
            table = shipped_rows = load_suite_rows(name, directory)[list(key.order)]
            if row_count > len(table):
                table = draw_data(name, row_count, cache_directory=get_cache_directory(), **execution)
            scenarios[name] = {
                **measure_independences(key, table.head(row_count)),
                "sortability": compute_sortability(shipped_rows, key.graph),
                "errors": count_errors(key, shipped_rows, algorithms),
            }
            if fresh_twins:
                runner = TrialRunner(to_process(name, key.outcomes), **execution)
                scenarios[name] |= replay_witnesses(runner, key) | retest_absent_pairs(
                    runner, key, fresh_twins
                )
    checks = [
        *([check_distinctness(keys)] if len(keys) > 1 else []),
        _check_markov_property(scenarios.values(), row_count),
        _check_detectability(scenarios.values(), row_count),
        _check_sortability(scenarios.values()),
        _check_informativeness(scenarios.values(), algorithms),
        *(_check_replays(scenarios.values()) if fresh_twins else []),
    ]
    return Audit(checks, scenarios)


def measure_independences(key: AnswerKey, table: pd.DataFrame) -> dict[str, Any]:
    """Test on `table` the independences that the key's structure implies, and its scored edges."""
    table = table[list(key.order)]
    queries = list_implied_independences(key)
    p_values = compute_p_values(table, queries)
    edge_p_values = compute_p_values(table, list_edge_queries(key))
    return {
        "independence_count": len(queries),
        # Those that a Bonferroni correction within the scenario rejects. The suite's is stricter.
        "suspect_independences": [
            {"pair": [key.order[query.first], key.order[query.second]], "p": p}
            for query, p in zip(queries, p_values.tolist(), strict=True)
            if p * len(queries) < MARKOV_LEVEL
        ],
        "edge_count": len(key.edges),
        "undetected_edges": [
            [edge["from"], edge["to"]]
            for edge, p in zip(key.edges, edge_p_values, strict=True)
            if p > DETECTION_LEVEL
        ],
    }


def count_errors(key: AnswerKey, table: pd.DataFrame, algorithms: Sequence[str]) -> dict[str, int]:
    """Return the `shd_equivalence` of the baselines and `algorithms`, on shuffled standardised columns."""
    table = table.dropna().sample(frac=1, axis="columns", random_state=0)
    table = (table - table.mean()) / table.std()
    answers = {name: build_answer(table, 0) for name, build_answer in BASELINES.items()}
    answers |= {name: discover(table, name).graph for name in algorithms}
    return {name: score(answer, key, variables=key.order).shd_equivalence for name, answer in answers.items()}


def replay_witnesses(runner: TrialRunner, key: AnswerKey, stride: int = 1) -> dict[str, Any]:
    """Replay every `stride`-th witness of `key`, and list the pairs whose values are not reproduced."""
    process, witnesses = runner.process, list(iterate_witnesses(key))[::stride]
    jobs = [
        Job(witness["seed"], do, [effect] if effect in process.forceable else None)
        for _, effect, witness in witnesses
        for do in witness["do"]
    ]
    twins = runner.run_table(jobs).reshape(len(witnesses), 2, len(process.order))
    failures = []
    for (cause, effect, witness), values in zip(witnesses, twins, strict=True):
        expected = [process.encode({effect: value}) for value in witness["values"]]
        index = process.order.index(effect)
        if not np.allclose(values[:, index], np.array(expected)[:, index], rtol=ROUNDING_TOLERANCE, atol=0):
            failures.append([cause, effect])
    return {"witness_count": len(witnesses), "failed_witnesses": failures}


def retest_absent_pairs(runner: TrialRunner, key: AnswerKey, twin_count: int) -> dict[str, Any]:
    """Redraw each cause alone in `twin_count` new trials, and list the `absent` pairs that respond."""
    process = runner.process
    rng = create_random_stream(0, "audit")
    factual = run_factual_sample(runner, draw_seeds(rng, max(twin_count, 2)))
    effects_by_cause: dict[int, list[int]] = {}
    for entry in key.absent:
        effects_by_cause.setdefault(process.order.index(entry["from"]), []).append(
            process.order.index(entry["to"])
        )
    requests = [
        (row, {process.order[cause]: value}, effects)
        for cause, effects in effects_by_cause.items()
        if factual.is_varying[cause]
        for row, value in enumerate(factual.draw_values(cause, twin_count, rng))
    ]
    structure, refuted_pairs = Structure(runner, factual), set()
    for (row, changes, effects), twin in zip(requests, structure.run_twins(requests), strict=True):
        is_changed = structure.find_changes(factual.values[row], twin.values)
        refuted_pairs |= {(*changes, process.order[effect]) for effect in effects if is_changed[effect]}
    return {"absent_count": len(key.absent), "refuted_absent_pairs": sorted(map(list, refuted_pairs))}


def check_distinctness(keys: Mapping[str, AnswerKey]) -> Check:
    """Check the smallest Jaccard distance between the sets of scored edges of two of `keys`."""
    edges = {name: {edge.key for edge in key.graph.edges} for name, key in keys.items()}
    distance, first, second = min(
        (len(edges[first] ^ edges[second]) / max(len(edges[first] | edges[second]), 1), first, second)
        for first, second in combinations(edges, 2)
    )
    return Check(
        "Distinct",
        f"any two scored graphs differ in {MIN_GRAPH_DISTANCE:.0%} of their edges",
        f"at least {distance:.0%} ({first}, {second})",
        distance >= MIN_GRAPH_DISTANCE,
    )


def _sum_field(scenarios: Measurements, name: str) -> int:
    """Add up a count, or the lengths of a list."""
    return sum(len(row[name]) if isinstance(row[name], list) else row[name] for row in scenarios)


def _check_markov_property(scenarios: Measurements, row_count: int) -> Check:
    test_count = _sum_field(scenarios, "independence_count")
    suspects = (suspect for row in scenarios for suspect in row["suspect_independences"])
    rejected_count = sum(suspect["p"] * test_count < MARKOV_LEVEL for suspect in suspects)
    measurement = f"{rejected_count:,} of {test_count:,} rejected in {row_count:,} rows"
    return Check("Markov", "no implied independence is rejected", measurement, rejected_count == 0)


def _check_detectability(scenarios: Measurements, row_count: int) -> Check:
    edge_count = _sum_field(scenarios, "edge_count")
    fraction = 1 - _sum_field(scenarios, "undetected_edges") / edge_count
    return Check(
        "Detectable",
        f"{MIN_DETECTED_FRACTION:.0%} of scored edges show in {DEFAULT_ROW_COUNT:,} rows",
        f"{fraction:.1%} of {edge_count:,} in {row_count:,} rows",
        fraction >= MIN_DETECTED_FRACTION,
    )


def _check_sortability(scenarios: Measurements) -> Check:
    means = pd.DataFrame(
        [row["sortability"] for row in scenarios], columns=SORT_STATISTICS, dtype=float
    ).mean()
    return Check(
        "No shortcut",
        "mean sortabilities are {} to {}".format(*SORTABILITY_RANGE),
        ", ".join(f"{name} {mean:.2f}" for name, mean in means.items()),
        bool(means.between(*SORTABILITY_RANGE).all()),
    )


def _check_informativeness(scenarios: Measurements, algorithms: Sequence[str]) -> Check:
    means = pd.DataFrame([row["errors"] for row in scenarios]).mean()
    baseline, algorithm = means[list(BASELINES)].idxmin(), means[list(algorithms)].idxmin()
    return Check(
        "Informative",
        f"the best baseline makes {MIN_ERROR_RATIO} times the errors of the best algorithm",
        f"{baseline} {means[baseline]:.1f}, {algorithm} {means[algorithm]:.1f}",
        bool(means[baseline] >= MIN_ERROR_RATIO * means[algorithm]),
    )


def _check_replays(scenarios: Measurements) -> list[Check]:
    checks = []
    for name, requirement, failures_field, total_field in (
        ("Witnesses", "every witness replays", "failed_witnesses", "witness_count"),
        ("Absent", "no absent pair responds in new twins", "refuted_absent_pairs", "absent_count"),
    ):
        failure_count = _sum_field(scenarios, failures_field)
        measurement = f"{failure_count:,} of {_sum_field(scenarios, total_field):,} fail"
        checks.append(Check(name, requirement, measurement, failure_count == 0))
    return checks
