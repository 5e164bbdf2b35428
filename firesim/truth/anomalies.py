"""The search for interventions that move a normal trial's outcome into its tail."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress
from statistics import NormalDist
from typing import Any

import numpy as np

from analysis.errors import InputError
from firesim.truth import TrialRunner
from firesim.truth.runner import FactualSample, Job, Record, create_random_stream, draw_seeds

type Witness = dict[str, Any]

# `shutdown_time` is censored at the time limit, and so has no upper tail.
DEFAULT_ANOMALY_OUTCOME = "area_burned"
# The unforced trials that define the tail and each variable's distribution, whatever the number of rows.
REFERENCE_TRIALS = 1000
MIN_PRESENT_SHARE = 0.9
MAX_ANOMALIES = 10_000
DEFAULT_ANOMALY_COUNT = 100
# An anomaly's outcome lies beyond the first quantile, and that of its unforced twin within the second.
TAIL_QUANTILE = 0.95
NORMAL_QUANTILE = 0.8
# The size of an intervention, in normal scores of the variable's marginal distribution.
MIN_SHIFT, MAX_SHIFT = 1.5, 3.5
SEEDS_PER_BATCH = 100
INTERVENTIONS_PER_SEED = 5
# No cause takes more than this share of the anomalies, unless others yield too few within their budget.
MAX_CAUSE_SHARE = 0.2
# The same holds, within twice that budget, for anomalies whose cause is their most extreme value.
MAX_EXTREME_SHARE = 0.5
BALANCED_TRIALS_PER_ANOMALY = 150
MAX_TRIALS_PER_ANOMALY = 500
# A request for fewer anomalies gets the budget of this many.
MIN_BUDGETED_ANOMALIES = 20
_NORMAL = NormalDist()


def draw_normal_seeds(seed: int, row_count: int = REFERENCE_TRIALS) -> list[int]:
    """Draw the seeds of the unforced trials. The first REFERENCE_TRIALS of them are the reference sample."""
    return draw_seeds(create_random_stream(seed, "data"), row_count)


def list_candidate_causes(reference: FactualSample, outcome: str) -> list[str]:
    """Return the variables other than `outcome` that vary, and that nearly every trial reaches."""
    is_usable = reference.is_varying & (np.isnan(reference.values).mean(axis=0) <= 1 - MIN_PRESENT_SHARE)
    names = list(compress(reference.process.order, is_usable))
    if outcome not in names or len(names) < 2:
        raise InputError(f"{outcome} and at least one other variable must vary, but only these do: {names}")
    return [name for name in names if name != outcome]


def find_anomalies(
    runner: TrialRunner, reference: FactualSample, outcome: str, tail: str, count: int, seed: int
) -> list[Witness]:
    """Return the `seed`, `do`, `outcome` and `twin_outcome` of `count` anomalies, each with its own seed.

    `tail` is `upper` or `lower`, and `reference` defines it.
    """
    process, causes = runner.process, list_candidate_causes(reference, outcome)
    sign, outcome_index = 1 if tail == "upper" else -1, process.order.index(outcome)
    signed_outcomes = sign * reference.values[:, outcome_index]
    normal_limit, tail_limit = np.nanquantile(signed_outcomes, [NORMAL_QUANTILE, TAIL_QUANTILE])
    if tail_limit == np.nanmax(signed_outcomes):
        raise InputError(
            f"{outcome} has no {tail} tail: over 5 % of trials reach its limit. Choose another outcome"
        )

    def get_signed_outcome(record: Record) -> float:
        return sign * process.encode(record)[outcome_index]

    marginals = {name: _Marginal(reference, process.order.index(name)) for name in causes}
    quotas = _Quotas(reference, causes, count)
    rng, first_trial = create_random_stream(seed, "anomalies"), runner.trial_count
    witnesses: dict[int, Witness] = {}
    while len(witnesses) < count:
        trial_count = runner.trial_count - first_trial
        trials_per_anomaly = trial_count / max(count, MIN_BUDGETED_ANOMALIES)
        if trials_per_anomaly > MAX_TRIALS_PER_ANOMALY:
            raise InputError(
                f"only {len(witnesses)} of {trial_count:,} trials moved {outcome} into its tail, "
                f"and {count} are needed. Lower anomaly_count, or choose another outcome"
            )
        quotas.relax_limits(trials_per_anomaly)
        open_marginals = {name: marginals[name] for name in causes if quotas.is_open(name)}
        seeds = draw_seeds(rng, SEEDS_PER_BATCH)
        twins = dict(zip(seeds, runner.run([Job(trial_seed, {}) for trial_seed in seeds]), strict=True))
        jobs = [
            Job(trial_seed, do)
            for trial_seed in seeds
            if get_signed_outcome(twins[trial_seed]) <= normal_limit
            for do in _propose_interventions(twins[trial_seed], open_marginals, rng)
        ]
        for job, record in zip(jobs, runner.run(jobs), strict=True):
            is_complete = all(record[name] is not None for name in causes)
            is_needed = job.seed not in witnesses and len(witnesses) < count
            is_anomaly = is_complete and get_signed_outcome(record) > tail_limit
            if is_anomaly and is_needed and quotas.admit_anomaly(next(iter(job.do)), record):
                outcomes = {"outcome": record[outcome], "twin_outcome": twins[job.seed][outcome]}
                witnesses[job.seed] = {"seed": job.seed, "do": job.do, **outcomes}
    # Frequent causes fill their quotas first, so the order of discovery would reveal them.
    ordered = list(witnesses.values())
    return [ordered[index] for index in rng.permutation(count)]


class _Quotas:
    """The limits on anomalies with one cause, and on those whose cause has the largest z-score."""

    def __init__(self, reference: FactualSample, causes: list[str], count: int) -> None:
        self._process, self._causes, self._count = reference.process, causes, count
        self._indices = [reference.process.order.index(name) for name in causes]
        self._means = np.nanmean(reference.values[:, self._indices], axis=0)
        self._sd = reference.sd[self._indices]
        self._cause_counts: Counter[str] = Counter()
        self._cause_limit = math.ceil(count * max(MAX_CAUSE_SHARE, 1 / len(causes)))
        self._extreme_count, self._extreme_limit = 0, math.ceil(count * MAX_EXTREME_SHARE)

    def relax_limits(self, trials_per_anomaly: float) -> None:
        """Remove each limit whose budget has been spent."""
        if trials_per_anomaly > BALANCED_TRIALS_PER_ANOMALY:
            self._cause_limit = self._count
        if trials_per_anomaly > 2 * BALANCED_TRIALS_PER_ANOMALY:
            self._extreme_limit = self._count

    def is_open(self, cause: str) -> bool:
        """Return whether `cause` is below its limit."""
        return self._cause_counts[cause] < self._cause_limit

    def admit_anomaly(self, cause: str, record: Record) -> bool:
        """Count the anomaly and return True, unless that would exceed a limit."""
        z_scores = (np.take(self._process.encode(record), self._indices) - self._means) / self._sd
        is_extreme = self._causes[np.argmax(np.abs(z_scores))] == cause
        if not self.is_open(cause) or (is_extreme and self._extreme_count >= self._extreme_limit):
            return False
        self._cause_counts[cause] += 1
        self._extreme_count += is_extreme
        return True


class _Marginal:
    """A variable's distribution in the reference trials. Each of its values is one that `do` accepts."""

    def __init__(self, reference: FactualSample, index: int) -> None:
        self.process, self.index = reference.process, index
        rows = reference.find_reached_rows(index)
        rows = rows[np.argsort(reference.values[rows, index], kind="stable")]
        self.numbers = reference.values[rows, index]
        self.values = [reference.get_value(row, index) for row in rows]

    def shift_value(self, record: Mapping[str, Any], shift: float) -> Any:
        """Move the record's value by `shift` normal scores. Return None if that leaves the range."""
        number = self.process.encode(record)[self.index]
        if math.isnan(number):
            return None
        score = self._compute_score(number)
        position = min(int(_NORMAL.cdf(score + shift) * len(self.numbers)), len(self.numbers) - 1)
        return (
            self.values[position]
            if abs(self._compute_score(self.numbers[position]) - score) >= MIN_SHIFT
            else None
        )

    def _compute_score(self, number: float) -> float:
        mid_rank = (
            self.numbers.searchsorted(number, "left") + self.numbers.searchsorted(number, "right") + 1
        ) / 2
        return _NORMAL.inv_cdf(mid_rank / (len(self.numbers) + 1))


def _propose_interventions(
    twin: Mapping[str, Any], marginals: Mapping[str, _Marginal], rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    names = list(marginals)
    for index in rng.permutation(len(names))[:INTERVENTIONS_PER_SEED]:
        shift = rng.uniform(MIN_SHIFT, MAX_SHIFT) * (1 if rng.random() < 0.5 else -1)
        if (value := marginals[names[index]].shift_value(twin, shift)) is not None:
            yield {names[index]: value}
