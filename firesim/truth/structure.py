"""The causal structure: which variables and noise mechanisms change each variable, all others being held.

A twin that changes one input (a forceable variable or a noise mechanism) tests it against every variable.
That finds the frequent effects. Rare ones are found by group testing: a twin changes, all at once, the inputs
that are believed not to affect some variables, and any change in those is traced to its cause by bisection.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from analysis.errors import InputError
from analysis.synthetic.structural_models import NOISE_PREFIX
from analysis.validation import SEED_LIMIT
from firesim.truth.runner import FactualSample, Job, TrialRunner, read_natural_values

# A difference below this fraction of the value, or of the variable's median magnitude, is rounding error.
ROUNDING_TOLERANCE = 1e-9
# Group testing ends when every pair without a change has had this many twins, times its effect's weight.
MAX_GROUP_TESTS = 500
# An effect with known rare causes probably has unknown ones. Each adds 1 to its weight, up to MAX_WEIGHT.
RARE_CHANGE_FRACTION = 0.25
MAX_WEIGHT = 12
GROUP_TEST_ROUNDS = 4
PURITY_CHECK_TRIALS = 4
# One twin tests several effects as long as at most this fraction of the inputs must be held for them.
MAX_HELD_FRACTION = 0.5


class Twin(NamedTuple):
    """The factual trial `row` with `changes` forced, and every other forceable variable held.

    `values` has each variable's natural value, and NaN where the twin stopped before it.
    """

    row: int
    changes: dict[str, Any]
    values: np.ndarray


@dataclass
class _Violation:
    """A twin of a group test that changed `effect`."""

    twin: Twin
    effect: int
    # The bounds of the bisection: the longest known prefix of `twin.changes` that leaves the effect as it
    # was, and the shortest that does not.
    bounds: list[Twin] = field(default_factory=list)


class Structure:
    """The evidence on which inputs change which variables. Each matrix is indexed by input and effect.

    Attributes
    ----------
    input_names
        The forceable variables, and then `noise.NAME` for each mechanism.
    has_changed
        Whether changing the input alone changed the effect.
    is_unresolved
        Whether the input is among several whose joint change changed the effect, for an unidentified reason.
    twin_counts, change_counts, left_out_counts
        The twins that tested the pair, those of them in which the input alone changed the effect, and those
        that could not test it because the effect was not reached.
    examples
        For each pair that has changed, two twins that differ in the input alone and show the change.
    """

    def __init__(self, runner: TrialRunner, factual: FactualSample) -> None:
        self.runner = runner
        self.factual = factual
        self.process = process = factual.process
        self.forceable_count = len(process.forceable)
        self.input_names = [*process.forceable, *(NOISE_PREFIX + name for name in process.mechanisms)]
        self.input_indices = {name: index for index, name in enumerate(self.input_names)}
        shape = len(self.input_names), len(process.order)
        self.has_changed, self.is_unresolved = np.zeros(shape, bool), np.zeros(shape, bool)
        self.twin_counts, self.change_counts, self.left_out_counts = np.zeros((3, *shape), int)
        self._magnitudes = np.ma.median(np.ma.masked_invalid(np.abs(factual.values)), axis=0).filled(0)
        self.examples: dict[tuple[int, int], tuple[Twin, Twin]] = {}

    def validate_purity(self) -> None:
        """Raise `InputError` unless holding every variable at its own value reproduces the factual trials."""
        for twin in self.run_twins([(row, {}, None) for row in range(PURITY_CHECK_TRIALS)]):
            if changed := np.flatnonzero(
                self.find_changes(self.factual.values[twin.row], twin.values)
            ).tolist():
                raise self._build_impurity_error(twin.row, changed[0])

    def run_twins(self, requests: Sequence[tuple[int, dict[str, Any], Sequence[int] | None]]) -> list[Twin]:
        """Run a twin for each `(row, changes, effects)`. It stops after `effects`, unless that is None."""
        jobs = []
        for row, changes, effects in requests:
            can_stop = effects is not None and max(effects) < self.forceable_count
            until = [self.process.order[effect] for effect in effects or ()] if can_stop else None
            jobs.append(Job(self.factual.seeds[row], self.factual.get_held_values(row) | changes, until))
        table = self.runner.run_table(jobs, read_natural_values)
        # A variable that the factual trial never reached cannot be held, so it may mediate later changes.
        is_unheld = np.isnan(self.factual.values[[request[0] for request in requests]]) & ~np.isnan(table)
        is_unheld[:, self.forceable_count :] = False
        table[np.logical_or.accumulate(is_unheld, axis=1)] = np.nan
        return [Twin(row, changes, values) for (row, changes, _), values in zip(requests, table, strict=True)]

    def find_changes(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return where two arrays of values differ by more than rounding error. NaN differs from nothing."""
        return np.abs(second - first) > ROUNDING_TOLERANCE * np.maximum(np.abs(first), self._magnitudes)

    def record_twin(self, twin: Twin, is_requested: np.ndarray) -> None:
        """Add the evidence of a twin that changed one input and was run for the effects in `is_requested`."""
        ((name, value),) = twin.changes.items()
        index, factual_twin = self.input_indices[name], self._get_factual_twin(twin.row)
        is_changed = self.find_changes(factual_twin.values, twin.values)
        if index < self.forceable_count:
            if self.factual.get_value(twin.row, index) in (None, value):
                return
            is_changed[index] = False
        is_reached = ~np.isnan(twin.values - factual_twin.values)
        self.twin_counts[index] += is_reached
        self.change_counts[index] += is_changed
        self.left_out_counts[index] += is_requested & ~is_reached
        for effect in np.flatnonzero(is_changed & ~self.has_changed[index]).tolist():
            self._record_change(index, effect, (factual_twin, twin))

    def build_witness(self, cause: int, effect: int, twins: tuple[Twin, Twin]) -> dict[str, Any]:
        """Describe two twins, which differ only in `cause`, so that `effect` shows in a replay's measures.

        Forcing a variable to its natural value has no effect, so only those that would deviate are listed.
        """
        order, row = self.process.order, twins[0].row
        dos = [self.factual.get_held_values(row) | twin.changes for twin in twins]
        names = {order[cause]}
        for do, twin in zip(dos, twins, strict=True):
            is_deviating = np.abs(twin.values - self.process.encode(do)) > 0
            names |= {order[index] for index in np.flatnonzero(is_deviating) if index != effect}
        return {
            "seed": self.factual.seeds[row],
            "do": [
                {name: value for name, value in do.items() if name in names or name.startswith(NOISE_PREFIX)}
                for do in dos
            ],
            "values": [self.process.decode(order[effect], twin.values[effect]) for twin in twins],
        }

    def run_group_tests(self, budget: int, rng: np.random.Generator) -> None:
        """Test the pairs without a change in at most `budget` twins, and find the cause of each change."""
        planned_counts = self.twin_counts.astype(float)
        is_constant = ~self.factual.is_varying[: self.forceable_count]
        planned_counts[: self.forceable_count][is_constant] = np.inf
        np.fill_diagonal(planned_counts[: self.forceable_count], np.inf)
        for remaining_rounds in range(GROUP_TEST_ROUNDS, 0, -1):
            planned_counts[self.has_changed] = np.inf
            is_rare = self.has_changed & (self.change_counts <= RARE_CHANGE_FRACTION * self.twin_counts)
            weights = np.minimum(1 + is_rare.sum(axis=0), MAX_WEIGHT)
            requests = []
            for _ in range(min(budget, self.runner.remaining_trials) // remaining_rounds):
                if (planned_counts / weights).min() >= MAX_GROUP_TESTS:
                    break
                requests.append(self._plan_group_test(planned_counts, weights, rng))
            budget -= len(requests)
            violations = []
            for (_, _, effects), twin in zip(requests, self.run_twins(requests), strict=True):
                violations += self._record_group_test(twin, effects)
            self._resolve_violations(violations)

    def _build_impurity_error(self, row: int, effect: int) -> InputError:
        return InputError(
            f"{self.process.name} is not reproducible: holding the variables at their own values changed "
            f"{self.process.order[effect]} in the trial with seed {self.factual.seeds[row]}. "
            "run(seed, do) must be a pure function"
        )

    def _get_factual_twin(self, row: int) -> Twin:
        return Twin(row, {}, self.factual.values[row])

    def _record_change(self, input_index: int, effect: int, twins: tuple[Twin, Twin]) -> None:
        self.has_changed[input_index, effect] = True
        self.examples[input_index, effect] = twins

    def _plan_group_test(
        self, planned_counts: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> tuple[int, dict[str, Any], list[int]]:
        """Plan a twin for the least tested pair, and for as many other effects as it can serve."""
        priorities = (planned_counts + rng.random(planned_counts.shape)) / weights
        effect_priorities = priorities.min(axis=0)
        first_effect, *other_effects = np.argsort(effect_priorities).tolist()
        required_input = priorities[:, first_effect].argmin()
        effects, is_held = [first_effect], self.has_changed[:, first_effect]
        max_held_count = max(MAX_HELD_FRACTION * len(is_held), is_held.sum())
        for effect in other_effects:
            # An effect that is far ahead would only restrict the inputs that this twin can test.
            if effect_priorities[effect] >= min(MAX_GROUP_TESTS, 2 * effect_priorities[first_effect] + 1):
                break
            would_hold = is_held | self.has_changed[:, effect]
            if not would_hold[required_input] and np.count_nonzero(would_hold) <= max_held_count:
                effects.append(effect)
                is_held = would_hold
        planned_counts[np.ix_(~is_held, effects)] += 1

        row = int(rng.integers(len(self.factual)))
        is_different = np.abs(self.factual.values - self.factual.values[row]) > 0
        # For each variable, a random trial among those in which its value is another.
        donor_rows = (is_different * rng.random(is_different.shape, np.float32)).argmax(axis=0)
        noise_seed = int(rng.integers(SEED_LIMIT))
        changes = {}
        for index in np.flatnonzero(~is_held).tolist():
            if index >= self.forceable_count:
                changes[self.input_names[index]] = noise_seed
            elif is_different[donor_rows[index], index]:
                changes[self.input_names[index]] = self.factual.get_value(donor_rows[index], index)
        return row, changes, sorted(effects)

    def _record_group_test(self, twin: Twin, effects: Sequence[int]) -> list[_Violation]:
        factual_values = self.factual.values[twin.row]
        is_changed = self.find_changes(factual_values, twin.values)[effects]
        is_left_out = np.isnan(twin.values - factual_values)[effects]
        pairs = np.ix_([self.input_indices[name] for name in twin.changes], effects)
        self.twin_counts[pairs] += ~is_changed & ~is_left_out
        self.left_out_counts[pairs] += is_left_out
        return [_Violation(twin, effects[position]) for position in np.flatnonzero(is_changed).tolist()]

    def _resolve_violations(self, violations: list[_Violation]) -> None:
        """Attribute each violation to single inputs, until it disappears when those are held."""
        max_bisection_steps = len(self.input_names).bit_length()
        while violations:
            # The violations of one effect usually share their cause, so one of them is bisected at a time.
            selected = list({violation.effect: violation for violation in violations}.values())
            if len(selected) * max_bisection_steps + len(violations) > self.runner.remaining_trials:
                break
            self._bisect_violations(selected)
            requests = []
            for violation in violations:
                changes = violation.twin.changes
                excluded_names = {
                    self.input_names[i] for i in np.flatnonzero(self.has_changed[:, violation.effect])
                }
                excluded_names.update(list(violation.bounds[1].changes)[-1:] if violation.bounds else ())
                remaining_changes = {name: changes[name] for name in changes if name not in excluded_names}
                requests.append((violation.twin.row, remaining_changes, [violation.effect]))
            violations = [
                violation
                for (_, _, effects), twin in zip(requests, self.run_twins(requests), strict=True)
                for violation in self._record_group_test(twin, effects)
            ]
        for violation in violations:
            input_indices = [self.input_indices[name] for name in violation.twin.changes]
            self.is_unresolved[input_indices, violation.effect] = True

    def _bisect_violations(self, violations: list[_Violation]) -> None:
        def count_candidates(violation: _Violation) -> int:
            return len(violation.bounds[1].changes) - len(violation.bounds[0].changes)

        for violation in violations:
            if not violation.twin.changes:
                raise self._build_impurity_error(violation.twin.row, violation.effect)
            violation.bounds = [self._get_factual_twin(violation.twin.row), violation.twin]
        while active := [violation for violation in violations if count_candidates(violation) > 1]:
            requests = []
            for violation in active:
                length = len(violation.bounds[0].changes) + count_candidates(violation) // 2
                changes = dict(list(violation.twin.changes.items())[:length])
                requests.append((violation.twin.row, changes, [violation.effect]))
            for violation, twin in zip(active, self.run_twins(requests), strict=True):
                is_different = self.find_changes(self.factual.values[twin.row], twin.values)
                is_different |= np.isnan(twin.values)
                violation.bounds[int(is_different[violation.effect])] = twin
        for violation in violations:
            lower, upper = violation.bounds
            input_index = self.input_indices[list(upper.changes)[-1]]
            # An input that only decides whether the effect is reached has not changed its value.
            is_own_value = input_index == violation.effect < self.forceable_count
            if not (np.isnan(upper.values[violation.effect]) or is_own_value):
                self._record_change(input_index, violation.effect, (lower, upper))
