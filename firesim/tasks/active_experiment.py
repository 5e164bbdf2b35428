"""The interface through which an algorithm of the task `active` runs trials and reports graphs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import InputError, format_unknown_name
from analysis.graph import Graph, to_graph
from analysis.validation import validate_integer
from firesim.tasks.graph import TARGET_COLUMN, UNFORCED
from firesim.truth import Process, TrialRunner
from firesim.truth.runner import create_random_stream, draw_seeds

TARGET_SEPARATOR = ","
type Report = tuple[int, Graph]


@dataclass(frozen=True)
class TrialSampler:
    """Runs trials, and translates between an algorithm's names and units and those of the process."""

    process: Process
    seed: int
    reference: pd.DataFrame
    workers: int | None
    scheduler: str | None
    # For an anonymized task, the real name of each variable.
    real_names: Mapping[str, str] | None = None

    def run_trials(self, do: Mapping[str, Any], first_trial: int, row_count: int) -> pd.DataFrame:
        """Run the trials numbered from `first_trial`. The number alone determines a trial's seed."""

        real_names = self.real_names or {name: name for name in self.reference}
        seeds = draw_seeds(create_random_stream(self.seed, "active"), first_trial + row_count)[first_trial:]
        rng = create_random_stream(self.seed, f"active values {first_trial}")
        forced = {
            real_names[name]: self._list_values(name, value, row_count, rng) for name, value in do.items()
        }
        jobs = [
            (seed, {name: values[row] for name, values in forced.items()}) for row, seed in enumerate(seeds)
        ]
        values = TrialRunner(self.process, row_count, self.workers, self.scheduler).run_table(jobs)
        rows = pd.DataFrame(values, columns=self.process.order)[list(self.reference)]
        if self.real_names:
            rows = (rows - self.reference.mean()) / self.reference.std()
        return rows[list(real_names.values())].set_axis(list(real_names), axis=1)

    def _list_values(self, name: str, value: Any, row_count: int, rng: np.random.Generator) -> list[Any]:
        """Convert one entry of `do` to a value for each trial, in the form that the process accepts."""
        real_name = self.real_names[name] if self.real_names else name
        observed = self.reference[real_name].dropna().to_numpy()
        levels = self.process.levels.get(real_name)
        if levels and not self.real_names and isinstance(value, str) and value in levels:
            return [value] * row_count
        try:
            numbers = (
                rng.choice(observed, row_count)
                if value is None
                else np.broadcast_to(np.asarray(value, float), row_count)
            )
        except TypeError, ValueError:
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all():
            raise InputError(
                f"do[{name!r}] must be None, a finite number or {row_count:,} of them, got {value!r:.80}"
            )
        is_discrete = bool((observed % 1 == 0).all())
        if self.real_names and value is not None:
            # Without the unit an algorithm cannot know the valid values, so the nearest is taken.
            numbers = np.clip(
                observed.mean() + numbers * observed.std(ddof=1), observed.min(), observed.max()
            )
            numbers = np.rint(numbers) if is_discrete else numbers
        if levels:
            if not np.isin(numbers, range(len(levels))).all():
                raise InputError(
                    f"do[{name!r}] must be one of {list(levels)} or its index, got {value!r:.80}"
                )
            return [levels[int(number)] for number in numbers]
        return [int(number) if is_discrete and number % 1 == 0 else number for number in numbers.tolist()]


class Experiment:
    """All that an algorithm may use: it runs trials within a budget, and records the graphs reported.

    Attributes
    ----------
    variables, forceable
        The names of all variables, and of those that `do` accepts.
    budget
        The total number of trials.
    """

    def __init__(
        self, variables: list[str], forceable: list[str], budget: int, sampler: TrialSampler
    ) -> None:
        self.variables, self.forceable, self.budget = variables, forceable, budget
        self._sampler = sampler
        self._spent_count = 0
        self._batches: list[pd.DataFrame] = []
        self._reports: list[Report] = []

    @property
    def remaining_trials(self) -> int:
        """The part of the budget that has not been spent."""
        return self.budget - self._spent_count

    @property
    def history(self) -> pd.DataFrame:
        """All rows so far. The column `target` names the forced variables, or holds `none`."""
        if not self._batches:
            return pd.DataFrame(columns=[*self.variables, TARGET_COLUMN])
        return pd.concat(self._batches, ignore_index=True)

    def sample(self, do: Mapping[str, Any] | Iterable[str] | None, row_count: int) -> pd.DataFrame:
        """Run new trials, and return one row of the variables for each.

        Parameters
        ----------
        do
            The forced value of each variable: a number, one number for each row, or None to draw each row's
            value from the variable's unforced distribution. A name or a list of names is short for None.
            An empty `do` observes.
        row_count
            The number of trials.

        Raises
        ------
        InputError
            If `row_count` exceeds `remaining_trials`, or `do` is invalid. Nothing is spent then.
        """
        row_count = validate_integer("row_count", row_count, 1)
        if row_count > self.remaining_trials:
            raise InputError(
                f"row_count must be at most the {self.remaining_trials:,} trials that remain of the "
                f"budget of {self.budget:,}, got {row_count:,}"
            )
        if not isinstance(do, Mapping | Iterable | None):
            raise InputError(f"do must be a dict of variables and values, got {do!r:.80}")
        if not isinstance(do, Mapping):
            do = dict.fromkeys([do] if isinstance(do, str) else () if do is None else do)
        for name in do:
            if name not in self.forceable:
                raise InputError(format_unknown_name("forceable variable", str(name), self.forceable))
        rows = self._sampler.run_trials(do, self._spent_count, row_count)
        self._spent_count += row_count
        self._batches.append(rows.assign(**{TARGET_COLUMN: TARGET_SEPARATOR.join(do) or UNFORCED}))
        return rows

    def report(self, graph: Any) -> None:
        """Record the current estimate, in any form that `analysis.score` accepts, for the curve."""
        self._reports.append((self._spent_count, to_graph(graph, self.variables)))
