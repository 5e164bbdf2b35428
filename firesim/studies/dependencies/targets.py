"""Paper 2's published figures, and the calibration targets derived from them."""

from functools import partial

import numpy as np
import pandas as pd

from analysis.intervals import Estimate
from firesim.experiments import Dataset
from firesim.fireboss.failures import FAILURES
from firesim.fireboss.recoveries import RECOVERIES
from firesim.studies.base import Target
from firesim.studies.dependencies.samples import REPLAN, SHORTAGE, Sample, select_replans, select_steps
from firesim.studies.resampling import (
    bootstrap,
    compute_correlations,
    compute_covariances,
    evaluate_statistic,
)

PAPER_TRACE_COUNT, PAPER_SNAPSHOT_TRIAL_COUNT = 102, 60
# The rows are after `rm` and after other recoveries; the columns are `ner` and other failures.
PAPER_TABLE = ((18, 62), (20, 314))
PAPER_DEPENDENCY_COUNTS = {"failure and recovery": 3, "failure": 7, "recovery": 13}
PUBLISHED = {
    "traces": PAPER_TRACE_COUNT,
    "snapshot_trials": PAPER_SNAPSHOT_TRIAL_COUNT,
    "counts": PAPER_DEPENDENCY_COUNTS,
}
# At this rate a sample of 500 traces holds about ten events of each type.
MIN_EVENTS_PER_TRACE = 0.02
TARGETS = {
    "failures": Target("Failures in a trace", None, 3, 12),
    "rm share": Target.from_margin("Share of steps that follow rm", 80 / 414, 0.1),
    "ner after rm": Target("Probability that ner follows rm", 18 / 80, 0.15, 0.45),
    "ner after others": Target.from_margin("Probability that ner follows another recovery", 20 / 334, 0.05),
    "fires and interval": Target("r(fires, interval) at a replan", None, high=0),
    "rarest failure": Target("Rarest failure, per trace", None, MIN_EVENTS_PER_TRACE),
    "rarest recovery": Target("Rarest recovery, per trace", None, MIN_EVENTS_PER_TRACE),
}


def measure_figures(sample: Dataset | Sample) -> dict[str, float]:
    """Return the value of every key of TARGETS for the trials of `sample`."""
    return evaluate_statistic(partial(_compute_figures, sample), len(sample.trials))


def estimate_figures(sample: Sample, rng: np.random.Generator) -> dict[str, Estimate]:
    """Return the figures of `measure_figures` with their bootstrap intervals."""
    return bootstrap(partial(_compute_figures, sample), len(sample.trials), rng)


def _compute_figures(sample: Dataset | Sample, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the figures under each row of `weights`."""
    trials, replans, steps = sample.trials, select_replans(sample.snapshots), select_steps(sample.events)
    get_trial_indices = pd.Index(trials["trial"]).get_indexer
    next_failures = steps["event"].where(steps["kind"] == "failure").groupby(steps["trial"]).bfill()
    is_counted = (steps["kind"] == "recovery") & next_failures.notna()
    cell_indices = (
        4 * get_trial_indices(steps["trial"]) + 2 * (steps["event"] != REPLAN) + (next_failures != SHORTAGE)
    )
    tables = np.bincount(cell_indices[is_counted], minlength=4 * len(trials)).reshape(-1, 4)
    a, b, c, d = (weights @ tables).T

    def compute_means(columns: list[str]) -> np.ndarray:
        return weights @ trials.filter(columns).to_numpy(float) / len(trials)

    covariances = compute_covariances(
        replans[["fires", "interval"]].to_numpy(float), weights[:, get_trial_indices(replans["trial"])]
    )
    return {
        "failures": compute_means(["failures"])[:, 0],
        "rm share": (a + b) / (a + b + c + d),
        "ner after rm": a / (a + b),
        "ner after others": c / (c + d),
        "fires and interval": compute_correlations(covariances)[:, 0, 1],
        "rarest failure": compute_means([f"failures_{name}" for name in FAILURES]).min(axis=1),
        "rarest recovery": compute_means([f"recoveries_{name}" for name in RECOVERIES]).min(axis=1),
    }
