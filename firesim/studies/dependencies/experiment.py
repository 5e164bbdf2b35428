"""Paper 2's experiment: its trials, the model of `interval`, and the direction of one edge."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.dependencies import (
    Orientation,
    model_interval,
    orient_edge,
)
from analysis.errors import InputError
from analysis.graph import Graph
from analysis.intervals import Estimate
from firesim.fireboss.failures import FAILURES
from firesim.fireboss.recoveries import RECOVERIES
from firesim.studies.base import Scorecard, StudyOptions, StudyResult
from firesim.studies.dependencies.detection import Detection, detect_dependencies
from firesim.studies.dependencies.fbd_versus_ic import AlgorithmComparison, compare_algorithms
from firesim.studies.dependencies.repairs import Repairs, measure_repairs, run_twins
from firesim.studies.dependencies.samples import (
    REPLAN,
    SCENARIO,
    SHORTAGE,
    Sample,
    pool_samples,
    select_steps,
    select_trials,
)
from firesim.studies.dependencies.targets import (
    PAPER_SNAPSHOT_TRIAL_COUNT,
    PAPER_TRACE_COUNT,
    PUBLISHED,
    TARGETS,
    estimate_figures,
)
from firesim.studies.resampling import (
    bootstrap,
    compute_covariances,
    fit_path_models,
)

INFLUENCES = (
    "fires",
    "wind_speed",
    "fire_size",
    "bulldozers",
    "fire_distance",
    "wind_speed_change",
    "wind_direction_change",
)
EVENT_BY_VARIABLE = {"fires": "fire_set", "bulldozers": "bulldozer_death"}


class EventType(NamedTuple):
    """A failure or recovery code, and its count in the traces."""

    name: str
    meaning: str
    count: int  # type: ignore[assignment]


class ExampleTrace(NamedTuple):
    """One trial's seed, and the `kind` and `event` of each step of its trace."""

    seed: int
    steps: list[dict[str, str]]


@dataclass(frozen=True)
class IntervalResult:
    """FBD's model of `interval` and the regression on all candidates, or the `obstacle` to fitting them."""

    trials: int
    graph: Graph | None = None
    complete: int = 0
    censored: int = 0
    constant: tuple[str, ...] = ()
    influences: dict[str, Estimate] = field(default_factory=dict)
    obstacle: str | None = None


class Direction(NamedTuple):
    """The direction between fires and bulldozer losses. `orientation` is None if there is no loss to test."""

    trials: int
    deaths: int
    orientation: Orientation | None

    def to_dict(self) -> dict[str, Any]:
        """Return the counts and the orientation's fields."""
        fields = self.orientation.to_dict() if self.orientation else {"edge": None, "evidence": []}
        return {"trials": self.trials, "deaths": self.deaths} | fields


@dataclass(frozen=True)
class DependenciesResult(StudyResult):
    """The result of the study `dependencies`."""

    example: ExampleTrace
    vocabulary: dict[str, list[EventType]]
    detection: Detection
    interval: IntervalResult
    fbd_versus_ic: AlgorithmComparison
    direction: Direction
    repairs: Repairs


def run_experiment(options: StudyOptions) -> DependenciesResult:
    """Run the traces, the further trials for snapshots and the twins, and repeat the paper's analyses."""
    snapshot_trial_count = round(options.trial_count * PAPER_SNAPSHOT_TRIAL_COUNT / PAPER_TRACE_COUNT)
    dataset = options.run_sweep(SCENARIO, options.trial_count + snapshot_trial_count, (0, 0.2))
    parts = np.split(dataset.trials["trial"].to_numpy(), [options.trial_count])
    sample, snapshot_sample = (select_trials(dataset, trial_ids) for trial_ids in parts)
    twins, trace = run_twins(options, (0.2, 0.8))
    trial_count = len(sample.trials)
    figures = estimate_figures(sample, options.create_rng("resamples"))
    interval, snapshot_table = _model_interval(snapshot_sample, options.create_rng("snapshots"))
    event_counts = Counter(select_steps(sample.events)["event"])
    return DependenciesResult(
        scenario=SCENARIO,
        trials=trial_count,
        published=PUBLISHED,
        figures=figures,
        scorecard=Scorecard.from_figures(TARGETS, figures, trial_count),
        example=_choose_example(sample),
        vocabulary={
            kind: [EventType(name, entry.meaning, event_counts[name]) for name, entry in registry.items()]
            for kind, registry in (("failures", FAILURES), ("recoveries", RECOVERIES))
        },
        detection=detect_dependencies(sample, twins["none"], trace, options),
        interval=interval,
        fbd_versus_ic=compare_algorithms(snapshot_table, "interval", options.create_rng("algorithms")),
        # Losses of bulldozers are rare, so this test takes every trial of the faulty planner.
        direction=_test_direction(pool_samples(dataset, twins["none"]).events),
        repairs=measure_repairs(twins, options.create_rng("repairs")),
    )


def _choose_example(sample: Sample) -> ExampleTrace:
    """Choose the trial with the median number of failures, preferring successes that contain [rm, ner]."""
    steps, trials = select_steps(sample.events), sample.trials
    is_focus = (steps["event"] == REPLAN) & (steps.groupby("trial")["event"].shift(-1) == SHORTAGE)
    priority = 2 * trials["trial"].isin(steps["trial"][is_focus]) + trials["success"]
    ranked = trials[priority == priority.max()].sort_values("failures", kind="stable")
    trial_id, seed = ranked[["trial", "seed"]].iloc[len(ranked) // 2]
    return ExampleTrace(int(seed), steps[steps["trial"] == trial_id][["kind", "event"]].to_dict("records"))


def _model_interval(sample: Sample, rng: np.random.Generator) -> tuple[IntervalResult, pd.DataFrame | None]:
    """Return FBD's model with the regression on all candidates, and the table that both were fitted to."""
    try:
        model = model_interval(sample.snapshots, REPLAN, "fbd", INFLUENCES)
    except InputError as error:
        return IntervalResult(len(sample.trials), obstacle=str(error)), None
    table = model.complete.dropna()
    names, trial_indices = list(table), sample.snapshots["trial"][table.index].to_numpy()
    predictors = names[:-1]

    def compute_coefficients(weights: np.ndarray) -> dict[str, np.ndarray]:
        covariances = compute_covariances(table.to_numpy(float), weights[:, trial_indices])
        fits = fit_path_models(
            covariances, names, product(predictors, ["interval"]), combinations(predictors, 2)
        )
        return {name: fits.standardized[:, index, -1] for index, name in enumerate(predictors)}

    influences = dict.fromkeys(INFLUENCES, Estimate(math.nan, math.nan, math.nan))
    influences |= bootstrap(compute_coefficients, len(sample.trials), rng)
    return IntervalResult(
        len(sample.trials), model.graph, len(table), model.censored, model.constant, influences
    ), table


def _test_direction(events: pd.DataFrame) -> Direction:
    try:
        orientation = orient_edge(events, EVENT_BY_VARIABLE)
    except InputError:
        orientation = None
    return Direction(
        events["trial"].nunique(), int((events["event"] == "bulldozer_death").sum()), orientation
    )
