"""What both studies share: their options, their results' base class, the scorecard and the page."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from analysis.intervals import Estimate
from analysis.text import format_count
from firesim.experiments import Dataset, sweep
from firesim.progress import Progress
from firesim.report.rendering import write_page
from firesim.report.trial_map import draw_trial_map
from firesim.trial.runner import simulate
from firesim.truth.runner import create_random_stream

PROGRESS_STEPS = 1000
# The margins of the targets assume a run of at least this many trials.
CALIBRATION_TRIAL_COUNT = 5000
MET, WITHIN_ERROR, MISSED, TOO_FEW_TRIALS = "met", "within sampling error", "missed", "too few trials"


class StudyOptions(NamedTuple):
    """The validated arguments of `run_study`."""

    trial_count: int
    twin_count: int
    seed: int
    workers: int | None = None
    progress: Progress | None = None

    def get_stage_progress(self, start: float, end: float) -> Progress | None:
        """Return a callback that maps a stage's progress to the fractions `start` to `end` of the study."""
        if (report := self.progress) is None:
            return None
        return lambda done, total: report(
            round(PROGRESS_STEPS * (start + (end - start) * done / total)), PROGRESS_STEPS
        )

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Return the random stream of one `purpose`, which is independent of the others."""
        return create_random_stream(self.seed, f"study {purpose}")

    def run_sweep(
        self, scenario: str, trial_count: int, stage: tuple[float, float], **options: Any
    ) -> Dataset:
        """Run a sweep in memory as the given `stage` of the progress. `options` go to `sweep`."""
        defaults: dict[str, Any] = {
            "seed": self.seed,
            "workers": self.workers,
            "progress": self.get_stage_progress(*stage),
        }
        return sweep(scenario, trial_count, **defaults | options)


class Target(NamedTuple):
    """A calibration target. `published` is None for a figure that the paper implies but does not print."""

    label: str
    published: float | None
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def from_margin(cls, label: str, published: float, margin: float) -> Self:
        """Require a value within `margin` of the `published` one."""
        return cls(label, published, published - margin, published + margin)

    @classmethod
    def from_sign(cls, label: str, published: float) -> Self:
        """Require a value with the sign of the `published` one."""
        return cls(label, published, low=0) if published > 0 else cls(label, published, high=0)

    def is_met(self, value: float) -> bool:
        """Return whether `value` is within the bounds."""
        return self.low <= value <= self.high

    def get_verdict(self, estimate: Estimate, trial_count: int) -> str:
        """Judge `estimate`, allowing for sampling error in a run below CALIBRATION_TRIAL_COUNT trials."""
        if math.isnan(estimate.value):
            return TOO_FEW_TRIALS
        if self.is_met(estimate.value):
            return MET
        if trial_count >= CALIBRATION_TRIAL_COUNT or estimate.low > self.high or estimate.high < self.low:
            return MISSED
        return TOO_FEW_TRIALS if math.isnan(estimate.low) else WITHIN_ERROR

    def format_bounds(self) -> str:
        """Format the accepted range, as in `0.4 to 0.6` or `at least 0`."""
        if self.low == -math.inf:
            return f"at most {self.high:.3g}"
        return f"at least {self.low:.3g}" if self.high == math.inf else f"{self.low:.3g} to {self.high:.3g}"


class ScorecardRow(NamedTuple):
    """A calibration target, with this run's estimate and verdict."""

    key: str
    label: str
    published: float | None
    margin: str
    value: float
    low: float
    high: float
    verdict: str
    # Always None. The key is part of the JSON output.
    cause: None = None


class Scorecard(NamedTuple):
    """Every calibration target of a study."""

    rows: list[ScorecardRow]
    margins_are_for_trials: int = CALIBRATION_TRIAL_COUNT

    @classmethod
    def from_figures(
        cls, targets: Mapping[str, Target], figures: Mapping[str, Estimate], trial_count: int
    ) -> Self:
        """Judge each of the `targets` by the figure with the same key."""
        return cls(
            [
                ScorecardRow(
                    key, target.label, target.published, target.format_bounds(), *figures[key], verdict
                )
                for key, target in targets.items()
                for verdict in [target.get_verdict(figures[key], trial_count)]
            ]
        )

    def __str__(self) -> str:
        counts = Counter(row.verdict for row in self.rows)

        def format_clause(verdict: str, predicate: str) -> str:
            return f"{counts[verdict] or 'none'} {'are' if counts[verdict] > 1 else 'is'} {predicate}"

        clauses = [format_clause(MET, MET)]
        if counts[WITHIN_ERROR]:
            clauses.append(format_clause(WITHIN_ERROR, "within sampling error of the margin"))
        if counts[TOO_FEW_TRIALS]:
            clauses.append(f"{counts[TOO_FEW_TRIALS]} cannot be judged on so few trials")
        clauses.append(format_clause(MISSED, MISSED))
        return f"Of {format_count(len(self.rows), 'calibration target')}, {format_list(clauses)}."


@dataclass(frozen=True)
class StudyResult:
    """The fields of every study's result. Field names, here and in the nested records, are the JSON keys."""

    scenario: str
    trials: int
    # What the paper reports besides the calibration targets.
    published: Mapping[str, Any]
    figures: dict[str, Estimate]
    scorecard: Scorecard


def write_study_page(
    path: Path, template: str, result: StudyResult, example_seed: int, **context: Any
) -> None:
    """Write a page that extends `study.html`, with the map of the trial that has `example_seed`."""
    write_page(
        path, template, result=result, map=draw_trial_map(simulate(result.scenario, example_seed)), **context
    )


def format_list(items: Iterable[str]) -> str:
    """Join `items` as in `a, b and c`."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last


def format_fraction(count: int, total_count: int) -> str:
    """Format a part of a whole, as in `3 of the 7`, `none of the 7` or `all 7`."""
    return f"all {total_count}" if count == total_count else f"{count or 'none'} of the {total_count}"
