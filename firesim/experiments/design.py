"""A design: the pure mapping from a trial's index to its seed and its condition."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np

from analysis.errors import InputError
from analysis.validation import SEED_LIMIT, validate_seed
from firesim.scenario.schema import MAX_TRIALS, SweepSection

DEFAULT_TRIALS = 343
MAX_CONDITIONS = 1_000_000
MAX_HYPERCUBE_VALUES = 20_000_000
SAMPLED_KINDS = ("random", "latin_hypercube")

# The value of each varied variable or setting in one trial.
type Condition = dict[str, Any]


class ConditionTableError(InputError):
    """A table of conditions is invalid. The caller prefixes the name of its file."""


@dataclass(frozen=True)
class Design:
    """A factorial design or a table cycles through its conditions. A sampled one repeats each in turn.

    `replicates` applies to sampled designs only. `integer_names` are the ranges that are sampled as integers.
    `seeds` holds a seed for each row of a table that replays trials.
    """

    kind: str
    seed: int
    trial_count: int
    common_seeds: bool
    vary: dict[str, Any] = field(default_factory=dict)
    table: tuple[Condition, ...] = ()
    replicates: int = 1
    integer_names: frozenset[str] = frozenset()
    seeds: tuple[int, ...] = ()

    @cached_property
    def names(self) -> list[str]:
        return sorted({name for row in self.table or [self.vary] for name in row})

    @cached_property
    def condition_count(self) -> int:
        if self.kind in SAMPLED_KINDS:
            return math.ceil(self.trial_count / self.replicates)
        return len(self.table) or math.prod(len(levels) for levels in self.vary.values())

    @cached_property
    def first_seed(self) -> int:
        """Seeds count up from here, so that none repeats. A trial hashes its seed for every draw."""
        if self.seeds:
            return self.seeds[0]
        return _hash_text(f"sweep/{self.seed}") % (SEED_LIMIT - MAX_TRIALS)

    def locate_trial(self, trial_index: int) -> tuple[int, int]:
        """Return the indices of a trial's condition and replicate."""
        if self.kind in SAMPLED_KINDS:
            return divmod(trial_index, self.replicates)
        return trial_index % self.condition_count, trial_index // self.condition_count

    def get_seed(self, trial_index: int) -> int:
        """Return the seed of a trial."""
        if self.seeds:
            return self.seeds[trial_index]
        return self.first_seed + (self.locate_trial(trial_index)[1] if self.common_seeds else trial_index)

    def get_condition(self, condition_index: int) -> Condition:
        """Return the value of each varied name in a condition."""
        if self.table:
            return self.table[condition_index]
        if self.kind in SAMPLED_KINDS:
            return {name: self._sample_value(name, condition_index) for name in self.vary}
        # Every factor advances with each trial, so that a last, partial cycle is balanced too. A factor is
        # offset by one more level whenever it would start to repeat its pairings with the preceding ones.
        condition, preceding_count = {}, 1
        for name, levels in self.vary.items():
            period = preceding_count * len(levels)
            offset = condition_index % period // math.lcm(preceding_count, len(levels))
            condition[name] = levels[(condition_index + offset) % len(levels)]
            preceding_count = period
        return condition

    def get_values(self, name: str) -> list[Any]:
        """Return the distinct levels of `name`, or the two bounds of its range."""
        values = [row[name] for row in self.table if name in row] if self.table else self.vary[name]
        if isinstance(values, dict):
            return [(int if name in self.integer_names else float)(values[end]) for end in ("low", "high")]
        return remove_duplicates(values)

    def to_dict(self) -> dict[str, Any]:
        """Return all that decides a trial's seed and condition. Only a Latin hypercube's size does."""
        return {
            "kind": self.kind,
            "vary": self.vary,
            "table": list(self.table),
            "common_seeds": self.common_seeds,
            "replicates": self.replicates if self.kind in SAMPLED_KINDS else None,
            "points": self.condition_count if self.kind == "latin_hypercube" else None,
            "seeds": list(self.seeds) or None,
        }

    @cached_property
    def _strata(self) -> dict[str, np.ndarray]:
        # NumPy guarantees that a bit generator's raw stream never changes, but not its shuffles.
        generators = {name: np.random.PCG64(_hash_text(f"{self.seed}/{name}")) for name in self.vary}
        return {
            name: generator.random_raw(self.condition_count).argsort(kind="stable")
            for name, generator in generators.items()
        }

    def _sample_value(self, name: str, condition_index: int) -> Any:
        quantile = (_hash_text(f"{self.seed}/{name}/{condition_index}") >> 12) / 2**52
        if self.kind == "latin_hypercube":
            quantile = (int(self._strata[name][condition_index]) + quantile) / self.condition_count
        if isinstance(levels := self.vary[name], list):
            return levels[int(quantile * len(levels))]
        low, high = self.get_values(name)
        if name in self.integer_names:
            return low + int(quantile * (high - low + 1))
        return low + quantile * (high - low)


def build_design(section: SweepSection, seed: int, integer_names: frozenset[str] = frozenset()) -> Design:
    """Compute the size of the design that `section` describes, and refuse one that cannot be run."""
    seed = validate_seed(seed)
    if any("seed" in row for row in section.table):
        return _build_replay_design(section, seed)
    kind = section.design or ("table" if section.table else "factorial")
    if kind in SAMPLED_KINDS:
        replicates = section.replicates or 1
        trial_count = _count_sampled_trials(section, kind, replicates)
    else:
        replicates, trial_count = 1, _count_crossed_trials(section)
    if trial_count > MAX_TRIALS:
        raise InputError(f"the design size is {trial_count:,} trials, but the limit is {MAX_TRIALS:,}")
    vary = dict(sorted(section.vary.items()))
    return Design(
        kind, seed, trial_count, section.common_seeds, vary, section.table, replicates, integer_names
    )


def remove_duplicates(values: Iterable[Any]) -> list[Any]:
    """Return the distinct `values` in order of first appearance. They need not be hashable."""
    return list({format_value(value): value for value in values}.values())


def format_value(value: Any) -> str:
    """Format a value or a condition as canonical JSON."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _build_replay_design(section: SweepSection, seed: int) -> Design:
    """Build the design of a table with a `seed` column, which has one trial for each row."""
    row_count = len(section.table)
    if section.common_seeds or (section.replicates or 1) > 1 or (section.trials or row_count) != row_count:
        raise ConditionTableError(
            f"a table with a seed column runs each of its {row_count:,} rows once. Omit trials, replicates "
            "and common_seeds, or delete that column"
        )
    seeds = tuple(_parse_row_seed(row.get("seed"), number) for number, row in enumerate(section.table, 1))
    table = tuple(
        {name: value for name, value in row.items() if name != "seed" and value is not None}
        for row in section.table
    )
    return Design("table", seed, row_count, False, table=table, seeds=seeds)


def _parse_row_seed(value: Any, row_number: int) -> int:
    try:
        seed = validate_seed(int(value) if isinstance(value, float) and value.is_integer() else value)
    except InputError as error:
        raise ConditionTableError(f"row {row_number}: {error}") from None
    # Excel saves a CSV cell of 12 digits or more with six significant digits.
    if seed >= 10**11 and len(str(seed).rstrip("0")) <= 6:
        raise ConditionTableError(
            f"row {row_number}: the seed {seed:.5E} has been rounded by a spreadsheet, and would replay "
            "another trial. Export the table again as .xlsx, which keeps every digit"
        )
    return seed


def _count_crossed_trials(section: SweepSection) -> int:
    condition_count = len(section.table) or 1
    for name, levels in section.vary.items():
        if not isinstance(levels, list):
            raise InputError(f"{name} is a range, which needs the design random or latin_hypercube")
        condition_count *= len(levels)
    if condition_count > MAX_CONDITIONS:
        raise InputError(
            f"the design size is {condition_count:,} conditions, but the limit is {MAX_CONDITIONS:,}. "
            "Use fewer levels, or the design random or latin_hypercube"
        )
    replicates = section.replicates or math.ceil(DEFAULT_TRIALS / condition_count)
    trial_count = section.trials or condition_count * replicates
    if section.replicates and trial_count != replicates * condition_count:
        raise InputError(
            f"{replicates:,} replicates of {condition_count:,} conditions are not {trial_count:,} trials. "
            "Give either trials or replicates"
        )
    if trial_count < condition_count:
        raise InputError(
            f"{trial_count:,} trials cannot cover the {condition_count:,} conditions of this design. "
            "Increase trials, or use the design random or latin_hypercube"
        )
    return trial_count


def _count_sampled_trials(section: SweepSection, kind: str, replicates: int) -> int:
    if not section.vary:
        raise InputError(f"the design {kind} needs at least one name in vary")
    if section.common_seeds and replicates == 1:
        raise InputError(f"common_seeds would give a {kind} design a single seed. Set replicates above 1")
    trial_count = section.trials or replicates * math.ceil(DEFAULT_TRIALS / replicates)
    if trial_count % replicates:
        raise InputError(f"trials must be a multiple of replicates ({replicates:,}), got {trial_count:,}")
    value_count = trial_count // replicates * len(section.vary)
    if kind == "latin_hypercube" and value_count > MAX_HYPERCUBE_VALUES:
        raise InputError(
            f"the design size is {value_count:,} values (points times names), but a Latin hypercube's limit "
            f"is {MAX_HYPERCUBE_VALUES:,}. Use the design random"
        )
    return trial_count


def _hash_text(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())
