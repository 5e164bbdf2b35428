"""The repair that paper 2 proposes, tested on counterfactual twins."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.dependencies import (
    Change,
    compare_dependencies,
    find_dependencies,
)
from analysis.intervals import Estimate
from firesim.fireboss.faults import BLIND_REPLAN
from firesim.parallel.dispatch import map_trials
from firesim.studies.base import StudyOptions
from firesim.studies.dependencies.samples import (
    FOCUS,
    SCENARIO,
    SHORTAGE,
    Sample,
    build_sample,
    select_replans,
)
from firesim.studies.planner_tracing import PlannerTrace, trace_trial
from firesim.studies.resampling import (
    bootstrap,
)
from firesim.trial import Trial, apply_settings, load_scenario, run_trial
from firesim.truth.runner import draw_seeds

MAX_TRACED_TRIALS = 1000
# The faults that each planner variant has removed.
REPAIRS = {"none": (), "paper": (BLIND_REPLAN,)}
# Each measure of a planner is a ratio of two sums over its trials.
MEASURE_RATIOS = {
    "ner": ("failures_ner", "trials"),
    "replans_ending_in_ner": ("ended_in_ner", "replans"),
    "interval": ("interval", "replans"),
    "failures": ("failures", "trials"),
    "success": ("success", "trials"),
    "shutdown_time": ("shutdown_time", "trials"),
    "area_burned": ("area_burned", "trials"),
}


class PlannerResult(NamedTuple):
    """A planner variant's measures, and their paired changes from the faulty planner's."""

    removes: tuple[str, ...]
    level: dict[str, Estimate]
    change: dict[str, Estimate]
    dependency: Change | None


class Repairs(NamedTuple):
    """The planner without and with the paper's repair, each run on the same `twins` seeds."""

    twins: int
    planners: dict[str, PlannerResult]
    # The share of the unrepaired planner's choices in `rm` that the repair would change.
    changed_choices: Estimate
    # The change in `ner` failures, as a share of their unrepaired rate.
    relative_change: Estimate


def run_twins(options: StudyOptions, stage: tuple[float, float]) -> tuple[dict[str, Sample], PlannerTrace]:
    """Run the planner with and without the paper's repair on fresh seeds. Equal trial numbers are twins.

    The first trials of the unrepaired planner are also traced, for Failure Recovery Analysis.
    """
    faulty = load_scenario(SCENARIO)
    repaired = apply_settings(
        faulty, {"fireboss.faults": [f for f in faulty.fireboss.faults if f != BLIND_REPLAN]}
    )

    traced_count = min(options.trial_count, MAX_TRACED_TRIALS)

    def run_pair(job: tuple[int, int]) -> tuple[Trial, Trial, PlannerTrace]:
        index, seed = job
        is_traced = index < traced_count
        trial, trace = trace_trial(faulty, seed) if is_traced else (run_trial(faulty, seed), PlannerTrace())
        # A trial in which the fault changed no decision is its own twin.
        return trial, run_trial(repaired, seed) if BLIND_REPLAN in trial.fault_minutes else trial, trace

    jobs = list(enumerate(draw_seeds(options.create_rng("twins"), options.twin_count)))
    results = map_trials(run_pair, jobs, options.workers, options.get_stage_progress(*stage))
    *variants, traces = zip(*results, strict=True)
    return dict(zip(REPAIRS, map(build_sample, variants), strict=True)), PlannerTrace.from_traces(traces)


def measure_repairs(twins: dict[str, Sample], rng: np.random.Generator) -> Repairs:
    """Estimate each variant's measures and their changes, resampling a seed's twins together."""
    totals = {name: _tabulate_totals(sample) for name, sample in twins.items()}
    choice_counts = twins["none"].trials[["changed_choices", "choices"]].to_numpy(float)

    def compute_measures(weights: np.ndarray) -> dict[tuple[str, ...], np.ndarray]:
        figures: dict[tuple[str, ...], np.ndarray] = {}
        for (name, table), (measure, ratio) in product(totals.items(), MEASURE_RATIOS.items()):
            figures["level", name, measure] = level = np.divide(*(weights @ table[list(ratio)].to_numpy()).T)
            figures["change", name, measure] = level - figures["level", "none", measure]
        figures["changed choices",] = np.divide(*(weights @ choice_counts).T)
        figures["relative change",] = figures["change", "paper", "ner"] / figures["level", "none", "ner"]
        return figures

    twin_count = len(totals["none"])
    estimates = bootstrap(compute_measures, twin_count, rng)
    dependencies = {name: find_dependencies(sample.events, prune=False) for name, sample in twins.items()}
    planners = {
        name: PlannerResult(
            removes=REPAIRS[name],
            level={measure: estimates["level", name, measure] for measure in MEASURE_RATIOS},
            change={measure: estimates["change", name, measure] for measure in MEASURE_RATIOS},
            dependency=compare_dependencies(dependencies["none"], dependencies[name]).get(*FOCUS),
        )
        for name in twins
    }
    return Repairs(twin_count, planners, estimates["changed choices",], estimates["relative change",])


def _tabulate_totals(sample: Sample) -> pd.DataFrame:
    """Return each trial's contribution to the sums of MEASURE_RATIOS."""
    replans = select_replans(sample.snapshots)
    counts = replans[["trial", "interval"]].assign(replans=1, ended_in_ner=replans["ended_by"] == SHORTAGE)
    table = sample.trials.assign(trials=1).join(counts.groupby("trial").sum(), on="trial")
    return (
        table[sorted({name for ratio in MEASURE_RATIOS.values() for name in ratio})].astype(float).fillna(0)
    )
