"""Failure Recovery Analysis of the running planner, with each explanation tested on counterfactual twins.

A twin replays a traced trial with one application of a recovery undone, wholly or in one group of attributes.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from analysis.dependencies import Dependency, RecoveryAnalysis, analyse_recovery
from analysis.dependencies.recovery_analysis import TwinTest
from analysis.files import PathLike
from analysis.validation import validate_integer, validate_seed
from firesim.experiments import Dataset, open_dataset
from firesim.parallel.dispatch import map_trials, reuse_workers
from firesim.report.estimates import UNKNOWN, estimate_rate_difference
from firesim.scenario.schema import Scenario
from firesim.studies.planner_tracing import PlannerTrace, Twin, run_twin, trace_trial
from firesim.trial import apply_settings, load_scenario
from firesim.truth.runner import create_random_stream, draw_seeds

DEFAULT_TRIAL_COUNT = 200
MAX_TRIAL_COUNT = 100_000
MIN_TWINS = 10
# If more twins than this share raise an error, the undone state is inconsistent and is not tested.
MAX_ERROR_SHARE = 0.2


def explain_dependencies(
    dependencies: Iterable[Dependency],
    source: Scenario | Dataset | PathLike,
    *,
    trials: int = DEFAULT_TRIAL_COUNT,
    seed: int = 0,
    workers: int | None = None,
) -> list[RecoveryAnalysis]:
    """Explain each dependency by the planner state that its ends share, and test that on twins.

    Parameters
    ----------
    dependencies
        Results of `find_dependencies`.
    source
        The scenario whose planner is traced, or a data set or its directory, which supplies its scenario.
    trials
        The number of fresh trials to trace. Each gives at most one twin for each test.
    seed
        The seed of those trials.
    workers
        The number of processes. The default is one for each core.
    """
    dependencies = list(dependencies)
    validate_integer("trials", trials, MIN_TWINS, MAX_TRIAL_COUNT)
    if not dependencies:
        return []
    scenario = _to_scenario(source)
    seeds = draw_seeds(create_random_stream(validate_seed(seed), "recovery analysis"), trials)
    with reuse_workers():
        return explain_from_trace(dependencies, scenario, trace_planner(scenario, seeds, workers), workers)


def explain_from_trace(
    dependencies: Sequence[Dependency], scenario: Scenario, trace: PlannerTrace, workers: int | None
) -> list[RecoveryAnalysis]:
    """Like `explain_dependencies`, given the `trace` of trials of `scenario` that have already run."""
    structure = trace.to_structure()
    analyses = [analyse_recovery(dependency, structure) for dependency in dependencies]
    designs = [
        _design_twins(trace, dependency, analysis.shared)
        for dependency, analysis in zip(dependencies, analyses, strict=True)
    ]
    twins = list(dict.fromkeys(twin for design in designs for group in design.values() for twin in group))
    outcomes = dict(zip(twins, map_trials(partial(run_twin, scenario), twins, workers), strict=True))
    return [
        replace(
            analysis,
            tests=tuple(_test_twins(dependency, undone, group, outcomes) for undone, group in design.items()),
        )
        for dependency, analysis, design in zip(dependencies, analyses, designs, strict=True)
    ]


def trace_planner(scenario: Scenario, seeds: Sequence[int], workers: int | None = None) -> PlannerTrace:
    """Run a trial of `scenario` for each seed, recording what checks read and recoveries write."""
    return PlannerTrace.from_traces(map_trials(lambda seed: trace_trial(scenario, seed)[1], seeds, workers))


def _to_scenario(source: Scenario | Dataset | PathLike) -> Scenario:
    if isinstance(source, Scenario):
        return source
    if not isinstance(source, Dataset) and not (Path(source) / "manifest.json").is_file():
        return load_scenario(str(source))
    dataset = source if isinstance(source, Dataset) else open_dataset(str(source))
    return apply_settings(Scenario.model_validate(dataset.manifest["scenario"]), {})


def _design_twins(
    trace: PlannerTrace, dependency: Dependency, shared: Sequence[str]
) -> dict[tuple[str, ...], list[Twin]]:
    """Return the twins that undo the recovery wholly, and those that undo each group with `shared` state.

    Attributes that always change together form a group, because restoring one alone would leave the planner
    in a state that it can never reach.
    """
    if dependency.kinds[-1] != "recovery":
        return {}
    *earlier, recovery = dependency.precursor
    own = [each for each in trace.applications if each.recovery == recovery and each.has_worked]
    matching = [each for each in own if earlier[-1:] in ([], [each.failure])]
    # One twin for each trial, so that the twins are independent.
    firsts = list({each.seed: each for each in reversed(matching)}.values())
    groups: dict[tuple[bool, ...], list[str]] = defaultdict(list)
    for state in sorted(set().union(*(each.written for each in own))):
        groups[tuple(state in each.written for each in own)].append(state)
    tested = (
        [tuple(group) for group in groups.values() if set(group) & set(shared)] if len(groups) > 1 else []
    )
    return {undone: [Twin(each, undone) for each in firsts] for undone in [(), *tested]}


def _test_twins(
    dependency: Dependency,
    undone: tuple[str, ...],
    twins: Sequence[Twin],
    outcomes: dict[Twin, str | bool | None],
) -> TwinTest:
    completed = [twin for twin in twins if outcomes[twin] is not False]
    if len(completed) < max(MIN_TWINS, (1 - MAX_ERROR_SHARE) * len(twins)):
        verdict = "too few twins" if len(twins) < MIN_TWINS else "cannot be undone alone"
        return TwinTest(undone, len(completed), UNKNOWN, verdict)
    is_target = (
        np.array([(twin.application.next_failure, outcomes[twin]) for twin in completed]) == dependency.target
    )
    effect = estimate_rate_difference(is_target[:, 0].astype(float) - is_target[:, 1], [])
    sign = effect.compare_to() * (1 if dependency.more_likely else -1)
    return TwinTest(
        undone, len(completed), effect, {1: "confirmed", 0: "no clear effect", -1: "opposite effect"}[sign]
    )
