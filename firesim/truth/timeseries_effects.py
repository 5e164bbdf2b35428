"""Lagged direct effects and impulse responses, estimated from twins that are forced at one step."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from analysis.errors import InputError
from analysis.intervals import Z_95
from analysis.scoring.entries import Entry
from firesim.truth.direct_effects import LEVEL_QUANTILES, SHIFT_THRESHOLD
from firesim.truth.runner import FactualSample, Job, Record, TrialRunner
from firesim.truth.structure import ROUNDING_TOLERANCE
from firesim.truth.timeseries import build_job, list_rows

MIN_TWINS = 5
# The fraction of the budget for direct edges that all causes share equally.
FIRST_ROUND_FRACTION = 0.35
LATER_ROUND_COUNT = 4


class _Start(NamedTuple):
    """A factual trial, and the step at which its twins are forced."""

    trial: int
    step: int


class FactualPaths:
    """Unforced trials up to the last step that a twin needs, and the distribution of each series."""

    def __init__(self, runner: TrialRunner, seeds: list[int], steps: range, max_offset: int) -> None:
        self.process, self.seeds = runner.process, seeds
        self.records = runner.run(
            [build_job(self.process, seed, {}, steps[-1] + max_offset) for seed in seeds]
        )
        # The steps of each trial from which it lasts for `max_offset` more steps.
        lengths = [len(record) // len(self.process.order) for record in self.records]
        self.start_steps = {
            trial: range(steps.start, length - max_offset)
            for trial, length in enumerate(lengths)
            if length - max_offset > steps.start
        }
        if not self.start_steps:
            raise InputError(
                f"no trial of {self.process.name} lasts beyond step {steps.start + max_offset}. "
                "Use a shorter step, or a smaller max_lag and horizon"
            )
        rows = [
            row
            for trial, usable_steps in self.start_steps.items()
            for row in list_rows(self.process, self.records[trial], usable_steps)
        ]
        self.sample = FactualSample(self.process, [], rows)
        self.causes = [index for index in range(len(self.process.forceable)) if self.sample.is_varying[index]]

    def draw_starts(self, count: int, rng: np.random.Generator) -> list[_Start]:
        """Draw `count` starts, from as many different trials as possible."""
        trials = np.resize(rng.permutation(list(self.start_steps)), count).tolist()
        return [_Start(trial, int(rng.choice(self.start_steps[trial]))) for trial in trials]

    def to_array(self, record: Record, start: _Start, max_offset: int) -> np.ndarray:
        """Return a window's values, indexed by `[steps after the start, series]`."""
        rows = list_rows(self.process, record, range(start.step, start.step + max_offset + 1))
        return np.array(list(map(self.process.encode, rows)))

    def find_changes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return where two arrays of values differ by more than rounding."""
        return np.abs(second - first) > ROUNDING_TOLERANCE * np.maximum(np.abs(first), self.sample.sd)


class _DirectEffects:
    """The twins of one cause: it is set to each level at one step, with every other forceable value held.

    Arrays of evidence are indexed by `[contrast of two levels, twin, lag, effect]`.
    """

    def __init__(self, factual: FactualPaths, cause: int, max_lag: int) -> None:
        self.factual, self.process, self.cause, self.max_lag = factual, factual.process, cause, max_lag
        sample = factual.sample
        self.levels = sample.find_quantile_values(cause, LEVEL_QUANTILES)
        if len(self.levels) == 1:
            # A series that is nearly always at one value is contrasted with its extremes.
            self.levels = sample.find_quantile_values(cause, (0, 0.5, 1))
        self.contrasts = list(combinations(range(len(self.levels)), 2))
        self.starts: list[_Start] = []
        self.values = np.empty((0, len(self.levels), max_lag + 1, len(self.process.order)))

    def build_jobs(self, starts: list[_Start]) -> list[Job]:
        """Build one trial for each start and level."""
        return [
            build_job(
                self.process,
                self.factual.seeds[start.trial],
                self._build_do(start, level),
                start.step + self.max_lag,
            )
            for start in starts
            for level in self.levels
        ]

    def add_twins(self, starts: list[_Start], records: Iterator[Record]) -> None:
        """Consume the records of `build_jobs(starts)`, and update the estimates."""
        values = [
            [self.factual.to_array(next(records), start, self.max_lag) for _ in self.levels]
            for start in starts
        ]
        self.starts += starts
        self.values = np.concatenate([self.values, values])
        flat_ranks = self.factual.sample.to_ranks(self.values.reshape(-1, self.values.shape[-1]))
        ranks = flat_ranks.reshape(self.values.shape)
        self.is_changed = np.array(
            [
                self.factual.find_changes(self.values[:, low], self.values[:, high])
                for low, high in self.contrasts
            ]
        )
        differences = np.array([ranks[:, high] - ranks[:, low] for low, high in self.contrasts])
        self.shifts, self.errors, self.twin_counts = _estimate_means(differences, axis=1)

    def count_uncertain_effects(self) -> int:
        """Count the effects whose interval includes the threshold between weak and strong."""
        is_uncertain = np.abs(np.abs(self.shifts) - SHIFT_THRESHOLD) < Z_95 * self.errors
        is_certainly_strong = np.abs(self.shifts) - Z_95 * self.errors >= SHIFT_THRESHOLD
        return int((is_uncertain.any(axis=0) & ~is_certainly_strong.any(axis=0)).sum())

    def iterate_verdicts(self) -> Iterator[tuple[str, Entry]]:
        """Yield the name of a key's list and an entry, for each lag and effect."""
        names = self.process.order
        for lag, effect in np.ndindex(self.values.shape[2:]):
            if lag == 0 and effect == self.cause:
                continue
            entry: Entry = {"from": names[self.cause], "to": names[effect], "lag": lag}
            twin_count = int(self.twin_counts[:, lag, effect].max())
            is_changed = self.is_changed[:, :, lag, effect].any(axis=1)
            if twin_count < MIN_TWINS:
                yield "undetermined", entry | {"reason": "too few twins reach the effect's step"}
            elif not is_changed.any():
                yield "absent", entry | {"twins": twin_count}
            else:
                sizes = np.abs(self.shifts[:, lag, effect])
                lower_bounds = sizes - Z_95 * self.errors[:, lag, effect]
                is_strong = (sizes > SHIFT_THRESHOLD) & (lower_bounds > 0)
                contrast = int(np.lexsort((lower_bounds, is_changed, is_strong))[-1])
                entry |= self._describe_contrast(contrast, lag, effect)
                if not is_strong[contrast]:
                    yield "negligible", entry
                    continue
                mediated = {"mediated": True} if self._may_be_mediated(lag, effect) else {}
                yield "edges", entry | {"kind": "directed", "verdict": "present"} | mediated

    def _build_do(self, start: _Start, level: Any) -> dict[str, Any]:
        record = self.factual.records[start.trial]
        steps = range(start.step, start.step + self.max_lag + 1)
        cells = [f"{name}@{step}" for step in steps for name in self.process.forceable]
        return {cell: record[cell] for cell in cells} | {
            f"{self.process.order[self.cause]}@{start.step}": level
        }

    def _may_be_mediated(self, lag: int, effect: int) -> bool:
        """Whether the effect changed only in twins in which an outcome that could affect it changed too."""
        first_outcome = len(self.process.forceable)
        # Outcomes are recorded together, after the forceable series of their step.
        is_outcome = effect >= first_outcome
        outcome_change_counts = self.is_changed[:, :, : lag + is_outcome, first_outcome:].sum(axis=(2, 3))
        return not (self.is_changed[:, :, lag, effect] & (outcome_change_counts == is_outcome)).any()

    def _describe_contrast(self, contrast: int, lag: int, effect: int) -> Entry:
        levels, shift = self.contrasts[contrast], float(self.shifts[contrast, lag, effect])
        differences = np.diff(self.values[:, levels, lag, effect], axis=1)[:, 0]
        mean, error, twin_count = _estimate_means(differences, axis=0)
        # The witness is the twin whose change is nearest to the mean, among those that changed.
        twin = int(
            np.where(self.is_changed[contrast, :, lag, effect], np.abs(differences - mean), np.inf).argmin()
        )
        start = self.starts[twin]
        return {
            "effect": float(mean),
            "interval": [float(mean - Z_95 * error), float(mean + Z_95 * error)],
            "shift": shift,
            "levels": [self.levels[level] for level in levels],
            "twins": int(twin_count),
            "witness": {
                "seed": self.factual.seeds[start.trial],
                "do": [self._build_witness_do(twin, level, lag, effect) for level in levels],
                "step": start.step + lag,
                "values": self.values[twin, levels, lag, effect].tolist(),
            },
        }

    def _build_witness_do(self, twin: int, level: int, lag: int, effect: int) -> dict[str, Any]:
        """Keep the settings that replace a natural value before the effect, which is left free."""
        start = self.starts[twin]
        do = self._build_do(start, self.levels[level])
        settings = {}
        for offset, index in np.ndindex(lag + 1, len(self.process.forceable)):
            name = self.process.order[index]
            cell = f"{name}@{start.step + offset}"
            is_replaced = (
                self.process.encode({name: do[cell]})[index] != self.values[twin, level, offset, index]
            )
            if (offset, index) == (0, self.cause) or (is_replaced and (offset, index) != (lag, effect)):
                settings[cell] = do[cell]
        return settings


def measure_lagged_effects(
    runner: TrialRunner, factual: FactualPaths, max_lag: int, rng: np.random.Generator
) -> dict[str, list[Entry]]:
    """Spend at most the runner's remaining budget, and return the answer key's lists of pairs by name.

    Every cause gets the same first round. The later ones go to the causes with uncertain verdicts.
    """
    causes = [_DirectEffects(factual, index, max_lag) for index in factual.causes]
    weights = np.ones(len(causes))
    round_budget = FIRST_ROUND_FRACTION * runner.remaining_trials
    for remaining_rounds in range(LATER_ROUND_COUNT, -1, -1):
        counts = (round_budget * weights / weights.sum() / len(LEVEL_QUANTILES)).astype(int)
        batches = [
            (cause, factual.draw_starts(count, rng))
            for cause, count in zip(causes, counts, strict=True)
            if count
        ]
        records = iter(runner.run([job for cause, starts in batches for job in cause.build_jobs(starts)]))
        for cause, starts in batches:
            cause.add_twins(starts, records)
        weights = np.sqrt([cause.count_uncertain_effects() for cause in causes])
        if not weights.any():
            break
        round_budget = runner.remaining_trials / max(remaining_rounds, 1)
    lists: dict[str, list[Entry]] = {"edges": [], "absent": [], "negligible": [], "undetermined": []}
    for cause in causes:
        for list_name, entry in cause.iterate_verdicts():
            lists[list_name].append(entry)
    return lists


def measure_impulse_responses(
    runner: TrialRunner, factual: FactualPaths, horizon: int, twin_count: int, rng: np.random.Generator
) -> list[Entry]:
    """Redraw each cause at one step from its own distribution, and regress the changes on that change."""
    process, sd = factual.process, factual.sample.sd
    entries = []
    for cause in factual.causes:
        starts = factual.draw_starts(twin_count, rng)
        jobs = [
            build_job(
                process, factual.seeds[trial], {f"{process.order[cause]}@{step}": value}, step + horizon
            )
            for (trial, step), value in zip(
                starts, factual.sample.draw_values(cause, twin_count, rng), strict=True
            )
        ]
        before = np.array(
            [factual.to_array(factual.records[start.trial], start, horizon) for start in starts]
        )
        after = np.array(
            [
                factual.to_array(record | dict(job.do), start, horizon)
                for start, job, record in zip(starts, jobs, runner.run(jobs), strict=True)
            ]
        )
        is_changed, is_reached = factual.find_changes(before, after), ~np.isnan(after - before)
        changes = np.where(is_changed, after - before, 0)
        impulses = changes[:, :1, cause : cause + 1] * is_reached
        sums_of_squares = np.square(impulses).sum(axis=0)
        denominators = np.where(sums_of_squares > 0, sums_of_squares, np.nan)
        slopes = (impulses * changes).sum(axis=0) / denominators
        residuals = changes - slopes * impulses
        # This standard error allows the variance of a change to depend on the impulse.
        errors = np.sqrt(np.square(impulses * residuals).sum(axis=0)) / denominators
        for step, effect in np.argwhere(np.isfinite(slopes)).tolist():
            slope, margin = float(slopes[step, effect]), float(Z_95 * errors[step, effect])
            entry = {
                "from": process.order[cause],
                "to": process.order[effect],
                "horizon": step,
                "effect": slope,
                "interval": [slope - margin, slope + margin],
                "standardised": slope * float(sd[cause] / (sd[effect] or 1)),
                "twins": int(is_reached[:, step, effect].sum()),
            }
            if is_changed[:, step, effect].any() and (step, effect) != (0, cause):
                twin = int(
                    np.where(is_changed[:, step, effect], np.abs(residuals[:, step, effect]), np.inf).argmin()
                )
                entry["witness"] = {
                    "seed": jobs[twin].seed,
                    "do": [{}, jobs[twin].do],
                    "step": starts[twin].step + step,
                    "values": [float(values[twin, step, effect]) for values in (before, after)],
                }
            entries.append(entry)
    return entries


def _estimate_means(samples: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, its standard error and the count of the samples that are not NaN."""
    counts = (~np.isnan(samples)).sum(axis=axis)
    means = np.nansum(samples, axis=axis) / np.maximum(counts, 1)
    squares = np.nansum(np.square(samples - np.expand_dims(means, axis)), axis=axis)
    return means, np.sqrt(squares / np.maximum(counts * (counts - 1), 1)), counts
