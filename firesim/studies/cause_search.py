"""The search for the single interventions that would probably have made a failed trial succeed.

Each intervention takes effect at a branch point. Its probability of success is estimated over redraws of the
noise after that point, with the earlier noise held, and is compared with no change under the same redraws.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, count, islice
from statistics import fmean
from typing import Any, NamedTuple

from analysis.errors import InputError
from analysis.intervals import Estimate, estimate_proportion
from analysis.validation import SEED_LIMIT
from firesim.fireboss.faults import FAULTS
from firesim.fireboss.recoveries import RECOVERIES
from firesim.parallel.dispatch import map_trials
from firesim.progress import Progress
from firesim.trial.final_state import MEASURES
from firesim.trial.runner import Trial, run_trial, simulate
from firesim.trial.validation import validate_interventions
from firesim.trial.variables import get_variable_set

SIGNIFICANCE_LEVEL = 0.05
# The number of changes that are confirmed, besides the faults.
_FINALIST_COUNT = 5
# With fewer redraws, the sign test could hardly ever be significant.
_MIN_REDRAW_COUNT = 10
_SCREENING_SHARE = 0.45
# Alternative values are these quantiles of a variable's distribution, or this ratio to a constant.
_TAIL_PROBABILITY, _CONSTANT_RATIO = 0.05, 1.5
_FACTOR_SAMPLE_SIZE, _STAGE_SAMPLE_SIZE = 100, 20
# The offset in minutes that puts a branch point just before or after an event.
_EPSILON_MIN = 1e-3

type Do = dict[str, Any]


class Change(NamedTuple):
    """One intervention, whose branch point lies after the first `draw_count` random draws of the trial."""

    # factor, stage, recovery or fault
    kind: str
    variable: str
    actual: Any
    value: Any
    description: str
    draw_count: int


@dataclass(frozen=True)
class Cause:
    """A change, and its effect on redraws that took no part in selecting it.

    Attributes
    ----------
    do
        The interventions of the explained trial, with the change added.
    probability, baseline
        The probability of success with and without the change, over `redraw_count` redraws.
    p_value
        Of the one-sided sign test that the change helps, on the paired redraws.
    twin_succeeds
        Whether the change gives a success with all the trial's own noise.
    example_do, command
        The interventions and the command that replay a success, with a redraw if `twin_succeeds` is false.
    """

    change: Change
    do: Do
    probability: Estimate
    baseline: Estimate
    redraw_count: int
    p_value: float
    twin_succeeds: bool
    example_do: Do
    command: str

    @property
    def is_significant(self) -> bool:
        return self.p_value < SIGNIFICANCE_LEVEL

    def to_dict(self) -> dict[str, Any]:
        """Return the cause's entry in the JSON output."""
        change = self.change
        return {
            "variable": change.variable,
            "do": self.do,
            "probability": self.probability.value,
            "interval": self.probability[1:],
            "baseline": self.baseline.value,
            "baseline_interval": self.baseline[1:],
            "p_value": self.p_value,
            "redraw_count": self.redraw_count,
            "later_from": change.draw_count,
            "twin_succeeds": self.twin_succeeds,
            "kind": change.kind,
            "actual": change.actual,
            "value": change.value,
            "description": change.description,
            "example_do": self.example_do,
            "command": self.command,
        }


class CauseSearch:
    """Screens the changes by successive halving, then estimates the best on fresh redraws."""

    def __init__(self, trial: Trial, budget: int, workers: int | None, progress: Progress) -> None:
        self._trial, self._budget, self._workers, self._progress = trial, budget, workers, progress
        self._trial_count = 1
        # Offset by the trial's seed, which a redraw must not repeat.
        self._redraw_seeds = ((trial.seed + offset) % SEED_LIMIT for offset in count(1))

    def run(self, format_command: Callable[[Do], str]) -> tuple[list[Cause], list[Cause], int, int]:
        """Return the causes, the inconclusive changes, and the numbers of changes and of trials."""
        faults = list(self._generate_fault_changes())
        variables = list(self._generate_variable_changes())
        # Where the budget cannot screen every recovery choice, the latest are left out.
        recovery_count = max(self._budget // 8 - len(variables), self._budget // 30)
        changes = [*faults, *variables, *islice(self._generate_recovery_changes(), recovery_count)]
        twins = dict(zip(changes, self._run_trials(map(self._add_change, changes)), strict=True))
        twin_successes = {change: twin.success for change, twin in twins.items()}
        # A change that leaves the trial as it was, such as one of the placebo, caused nothing in it.
        factual = _summarize_trial(self._trial)
        effective = [change for change in changes if twins[change] != factual]
        finalists = [change for change in effective if change in faults]
        finalists += self._screen_changes(
            [change for change in effective if change not in faults], twin_successes
        )

        arm_count = len(finalists) + len({change.draw_count for change in finalists})
        redraw_count = max(self._budget - self._trial_count, self._budget // 3) // max(arm_count, 1)
        causes, inconclusive = list[Cause](), list[Cause]()
        for change, redraws in self._run_redraws(finalists, max(redraw_count, _MIN_REDRAW_COUNT)).items():
            successful_dos = [redraw.do for redraw in redraws if redraw.success]
            do = self._add_change(change)
            example_do = do if twin_successes[change] or not successful_dos else successful_dos[0]
            cause = Cause(
                change=change,
                do=do,
                probability=estimate_proportion(len(successful_dos), len(redraws)),
                baseline=estimate_proportion(
                    sum(redraw.baseline_success for redraw in redraws), len(redraws)
                ),
                redraw_count=len(redraws),
                p_value=_compute_sign_test([redraw.gain for redraw in redraws]),
                twin_succeeds=twin_successes[change],
                example_do=example_do,
                command=format_command(example_do),
            )
            is_cause = cause.is_significant or (change.kind == "fault" and cause.twin_succeeds)
            (causes if is_cause else inconclusive).append(cause)
        for group in (causes, inconclusive):
            group.sort(key=lambda cause: (-cause.probability.value, cause.baseline.value))
        self._progress(self._trial_count, self._trial_count)
        return causes, inconclusive, len(changes), self._trial_count

    def _screen_changes(self, changes: list[Change], twin_successes: dict[Change, bool]) -> list[Change]:
        """Select the changes with the largest mean gain in success, at most one for each variable."""
        gains = {change: [int(twin_successes[change])] for change in changes}
        round_count = max(math.ceil(math.log2(max(len(changes), 1) / _FINALIST_COUNT)), 1)
        for remaining_rounds in range(round_count, 0, -1):
            round_budget = (_SCREENING_SHARE * self._budget - self._trial_count) / remaining_rounds
            arm_count = len(changes) + len({change.draw_count for change in changes})
            for change, redraws in self._run_redraws(
                changes, max(round(round_budget / (arm_count or 1)), 1)
            ).items():
                gains[change] += [redraw.gain for redraw in redraws]
            ranked = sorted(changes, key=lambda change: -fmean(gains[change]))
            best_by_variable: dict[str, Change] = {}
            for change in ranked:
                best_by_variable.setdefault(change.variable, change)
            changes = ranked if remaining_rounds > 2 else list(best_by_variable.values())
            changes = changes[: _FINALIST_COUNT * 2 ** (remaining_rounds - 1)]
        return changes

    def _run_redraws(self, changes: Sequence[Change], redraw_count: int) -> dict[Change, list[_Redraw]]:
        """Run each change, and no change at each branch point, on the same new redraws."""
        seeds = list(islice(self._redraw_seeds, redraw_count))
        draw_counts = list(dict.fromkeys(change.draw_count for change in changes))
        arms = [(dict(self._trial.do), draw_count) for draw_count in draw_counts]
        arms += [(self._add_change(change), change.draw_count) for change in changes]
        dos = [_add_redraw(do, draw_count, seed) for do, draw_count in arms for seed in seeds]
        results = list(batched(zip(dos, self._run_trials(dos), strict=True), redraw_count, strict=True))
        baselines = dict(zip(draw_counts, results, strict=False))
        return {
            change: [
                _Redraw(do, outcome.success, baseline.success)
                for (do, outcome), (_, baseline) in zip(arm, baselines[change.draw_count], strict=True)
            ]
            for change, arm in zip(changes, results[len(draw_counts) :], strict=True)
        }

    def _run_trials(self, dos: Iterable[Do]) -> list[_Outcome]:
        scenario, seed = self._trial.scenario, self._trial.seed
        earlier_count = self._trial_count

        def report_progress(done_count: int, _: int) -> None:
            self._trial_count = earlier_count + done_count
            self._progress(self._trial_count, max(self._budget, self._trial_count))

        return map_trials(
            lambda do: _summarize_trial(run_trial(scenario, seed, do)),
            list(dos),
            self._workers,
            report_progress,
        )

    def _add_change(self, change: Change) -> Do:
        return {**self._trial.do, change.variable: change.value}

    def _count_draws_until(self, minute: float) -> int:
        trial = self._trial
        scenario = trial.scenario.model_copy(update={"time_limit_h": max(minute, _EPSILON_MIN) / 60})
        return run_trial(scenario, trial.seed, trial.do).draw_count

    def _generate_variable_changes(self) -> Iterator[Change]:
        """Yield a low and a high value for each factor and for each stage variable that was reached."""
        trial, scenario = self._trial, self._trial.scenario
        variables = get_variable_set(scenario)
        factors = [name for name in trial.order if variables.columns[name].kind == "factor"]
        stages = [name for name in trial.order if name not in factors]
        factor_draw_count = run_trial(scenario, trial.seed, trial.do, until=factors).draw_count
        factor_sample = [run_trial(scenario, seed, until=factors) for seed in range(_FACTOR_SAMPLE_SIZE)]
        # Stage variables are sampled given this trial's factors.
        stage_sample = [
            run_trial(scenario, trial.seed, _add_redraw(trial.do, factor_draw_count, seed), until=stages)
            for seed in islice(self._redraw_seeds, _STAGE_SAMPLE_SIZE if stages else 0)
        ]
        for name in trial.order:
            column, actual = variables.columns[name], trial.measures[name]
            sample, draw_count = factor_sample, factor_draw_count
            if name in stages:
                sample, draw_count = (
                    stage_sample,
                    run_trial(scenario, trial.seed, trial.do, until=name).draw_count,
                )
            values = [each.natural[name] for each in sample if each.natural[name] is not None]
            if isinstance(actual, str):
                alternatives = sorted({*values, *scenario.fireboss.plans})
            else:
                alternatives = _choose_alternatives(values or [actual])
            description = column.meaning + (f" ({column.unit})" if column.unit else "")
            for value in alternatives:
                # A value may be out of bounds, or put the base off the map.
                with suppress(InputError):
                    if validate_interventions(scenario, {name: value})[name] != round_value(actual):
                        yield Change(column.kind, name, actual, value, description, draw_count)

    def _generate_recovery_changes(self) -> Iterator[Change]:
        """Yield, for each failure, each applicable recovery that was not the first to be tried."""
        for choice in self._trial.choices:
            failure, *attempts = (
                row for row in self._trial.event_rows if row.failure_id == choice.failure_id
            )
            if len(choice.applicable) < 2 or not attempts:
                continue
            draw_count, actual = self._count_draws_until(60 * failure.time + _EPSILON_MIN), attempts[0].event
            for name in choice.applicable:
                if name != actual:
                    description = (
                        f"At hour {failure.time:.1f}, on the failure {failure.event} of fire {failure.fire}, "
                        f"first try to {RECOVERIES[name].meaning}"
                    )
                    yield Change(
                        "recovery", f"recovery.{choice.failure_id}", actual, name, description, draw_count
                    )

    def _generate_fault_changes(self) -> Iterator[Change]:
        """Yield a change for each active fault that altered a decision."""
        trial = self._trial
        for fault, minute in simulate(
            trial.scenario, trial.seed, trial.do
        ).boss.journal.fault_minutes.items():
            description = f"Remove the fault that first acted at hour {minute / 60:.1f}: {FAULTS[fault]}"
            yield Change(
                "fault", f"fault.{fault}", 1, 0, description, self._count_draws_until(minute - _EPSILON_MIN)
            )


class _Outcome(NamedTuple):
    success: bool
    # The outcomes, to recognize a twin that equals the trial.
    details: tuple[Any, ...]


class _Redraw(NamedTuple):
    do: Do
    success: bool
    baseline_success: bool

    @property
    def gain(self) -> int:
        return self.success - self.baseline_success


def _summarize_trial(trial: Trial) -> _Outcome:
    return _Outcome(trial.measures["success"], tuple(trial.measures[name] for name in MEASURES))


def _add_redraw(do: Mapping[str, Any], draw_count: int, seed: int) -> Do:
    return {**do, "noise.later": seed, "noise.later_from": draw_count}


def _choose_alternatives(values: list[Any]) -> list[Any]:
    """Choose a low and a high value, from the tails of the sample `values` or else around their constant."""
    ordered, index = sorted(values), int(_TAIL_PROBABILITY * len(values))
    low, high = ordered[index], ordered[-1 - index]
    if low == high:
        low, high = low / _CONSTANT_RATIO, high * _CONSTANT_RATIO
        if isinstance(ordered[0], int):
            low, high = math.floor(low), max(math.ceil(high), 1)
    return list(dict.fromkeys(map(round_value, (low, high))))


def round_value(value: Any) -> Any:
    """Round a float to three significant digits, and drop a fraction of zero."""
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.3g}")
    return int(rounded) if rounded.is_integer() else rounded


def _compute_sign_test(gains: list[int]) -> float:
    """Compute the one-sided p-value of the exact sign test, which is McNemar's test for paired successes."""
    wins, losses = gains.count(1), gains.count(-1)
    return sum(math.comb(wins + losses, k) for k in range(losses + 1)) / 2 ** (wins + losses)
