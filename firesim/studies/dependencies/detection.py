"""Paper 2's dependency detection beside the default method, on real, fresh and shuffled traces."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.dependencies import (
    Dependencies,
    Dependency,
    GTest,
    RecoveryAnalysis,
    find_dependencies,
    g_test,
)
from analysis.intervals import Estimate
from firesim.studies.base import StudyOptions
from firesim.studies.dependencies.samples import FOCUS, SCENARIO, Sample, select_steps
from firesim.studies.dependencies.targets import PAPER_DEPENDENCY_COUNTS, PAPER_TABLE
from firesim.studies.planner_tracing import PlannerTrace
from firesim.studies.recovery_analysis import explain_from_trace
from firesim.trial import load_scenario

type ContingencyTable = Sequence[Sequence[int]]

SHUFFLE_COUNT = 20


@dataclass(frozen=True)
class DependencyCounts:
    """The dependencies of one log by kind of precursor, and whether [rm, ner] is ranked or was pruned."""

    total: int
    counts: dict[str, int]
    focus_rank: int | None
    focus_pruned: bool


class CheckedDependency(NamedTuple):
    """A dependency, and whether the default method finds it, in the same direction, in fresh traces."""

    dependency: Dependency
    confirmed: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the dependency's fields and `confirmed`."""
        return self.dependency.to_dict() | {"confirmed": self.confirmed}


@dataclass(frozen=True)
class MethodResult(DependencyCounts):
    """A detection method's output for the traces, all fresh traces, samples of those, and shuffles."""

    tests: int
    dependencies: list[CheckedDependency]
    in_fresh: DependencyCounts
    repeats: list[DependencyCounts]
    shuffled: list[DependencyCounts]


class FocusTest(NamedTuple):
    """A contingency table of [rm, ner], both forms of its G-test, and its risk ratio."""

    table: ContingencyTable
    published: GTest
    standard: GTest
    ratio: Estimate | None = None


class Focus(NamedTuple):
    """[rm, ner] in the paper and in this run, where it may be too rare to test."""

    published: FocusTest
    ours: FocusTest | None = None
    analysis: RecoveryAnalysis | None = None


class Detection(NamedTuple):
    """The output of the paper's detection method and of the default one."""

    fresh_traces: int
    published: MethodResult
    default: MethodResult
    focus: Focus


def detect_dependencies(
    sample: Sample, fresh: Sample, trace: PlannerTrace, options: StudyOptions
) -> Detection:
    """Run both methods on the traces, on shuffles of them, and on fresh samples of the same size."""
    trace_count = len(sample.trials)
    sample_indices = fresh.events["trial"] // trace_count
    repeats = [fresh.events[sample_indices == index] for index in range(len(fresh.trials) // trace_count)]
    rng = options.create_rng("shuffles")
    shuffles = [shuffle_traces(sample.events, rng) for _ in range(SHUFFLE_COUNT)]
    reference = find_dependencies(fresh.events, prune=False)

    def is_confirmed(dependency: Dependency) -> bool:
        match = reference.get(dependency.precursor, dependency.target)
        return match is not None and match.more_likely == dependency.more_likely

    def run_method(published: bool) -> MethodResult:
        detect = partial(find_dependencies, published=published)
        dependencies = detect(sample.events)
        return MethodResult(
            **vars(_count_dependencies(dependencies)),
            tests=dependencies.tests,
            dependencies=[CheckedDependency(each, is_confirmed(each)) for each in dependencies],
            in_fresh=_count_dependencies(detect(fresh.events)),
            repeats=[_count_dependencies(detect(events)) for events in repeats],
            shuffled=[_count_dependencies(detect(events)) for events in shuffles],
        )

    return Detection(
        len(fresh.trials),
        run_method(True),
        run_method(False),
        _test_focus(sample.events, trace, options.workers),
    )


def shuffle_traces(events: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Permute each trace's failures, keeping each recovery after its own failure."""
    steps = select_steps(events)
    failure_indices = steps.groupby(["trial", "failure_id"]).ngroup().to_numpy()
    order = np.lexsort((rng.random(len(steps))[failure_indices], steps["trial"]))
    return steps.iloc[order].drop(columns="time")


def _count_dependencies(dependencies: Dependencies) -> DependencyCounts:
    kind_counts = Counter(" and ".join(dependency.kinds) for dependency in dependencies)
    focus = dependencies.get(*FOCUS)
    return DependencyCounts(
        total=len(dependencies),
        counts={kind: kind_counts[kind] for kind in PAPER_DEPENDENCY_COUNTS},
        focus_rank=list(dependencies).index(focus) + 1 if focus else None,
        focus_pruned=any((*precursor, target) == FOCUS for precursor, target, _ in dependencies.pruned),
    )


def _test_focus(events: pd.DataFrame, trace: PlannerTrace, workers: int | None) -> Focus:
    """Test [rm, ner] in the paper's table and in ours, whether or not ours is significant."""

    def test_table(table: Any, ratio: Estimate | None = None) -> FocusTest:
        return FocusTest(table, g_test(table, "published"), g_test(table, "standard"), ratio)

    ours = find_dependencies(events, published=True, alpha=1 - 1e-6, prune=False).get(*FOCUS)
    if ours is None:
        return Focus(test_table(PAPER_TABLE))
    (explanation,) = explain_from_trace([ours], load_scenario(SCENARIO), trace, workers)
    return Focus(
        test_table(PAPER_TABLE), test_table(ours.table, Estimate(ours.ratio, *ours.interval)), explanation
    )
