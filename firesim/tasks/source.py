"""Where a task's rows and answer key come from: the shipped suite, or trials run on demand and cached."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.errors import InputError
from analysis.files import get_cache_directory
from analysis.scoring import AnswerKey
from firesim import suite
from firesim.progress import Progress
from firesim.truth import Process, draw_data, to_process
from firesim.truth.answer_key import DEFAULT_TRIALS, load_matching_key, load_or_measure_key
from firesim.truth.system import resolve_variable_names


@dataclass
class TaskSource:
    """A scenario, synthetic model or `Process`, with the means to run its trials.

    The simulator is imported only when a trial has to run, so that shipped data loads quickly.

    Attributes
    ----------
    source
        Anything that `firesim.truth.to_process` accepts.
    settings
        Changes to a scenario, by dotted name. A suite scenario with changes is no longer part of the suite.
    outcomes
        The outcomes to include. By default a table has one.
    truth
        An answer key measured earlier. Otherwise it is measured in `key_trials` trials from `key_seed`.
    """

    source: Any
    settings: Mapping[str, Any] | None = None
    outcomes: Iterable[str] | None = None
    truth: Any = None
    key_trials: int = DEFAULT_TRIALS
    key_seed: int = 0
    workers: int | None = None
    scheduler: str | None = None
    progress: Progress | None = None
    cache_directory: Path = field(default_factory=get_cache_directory)

    @cached_property
    def suite_name(self) -> str | None:
        """The name in the suite, if the source is one of its scenarios, unchanged."""
        is_unchanged = isinstance(self.source, str) and not self.settings and self.outcomes is None
        names = [entry.name for entry in suite.list_suite_entries()]
        return self.source if is_unchanged and self.source in names else None

    @property
    def suite_version(self) -> str | None:
        """The suite's version, if the source belongs to it."""
        return suite.SUITE_VERSION if self.suite_name else None

    @property
    def name(self) -> str:
        """The name under which results are reported."""
        return self.suite_name or self.process.name

    @cached_property
    def process(self) -> Process:
        """The source as a function of a seed and interventions."""

        return to_process(self.source, self.outcomes, self.settings)

    @cached_property
    def key(self) -> AnswerKey:
        """The answer key: the one given, the shipped one, or one measured now and cached."""
        if self.suite_name and self.truth is None:
            return suite.load_suite_key(self.suite_name)

        if self.truth is not None:
            return load_matching_key(self.process, self.truth)
        return load_or_measure_key(
            self.process, trials=self.key_trials, seed=self.key_seed, **self.get_execution_options()
        )

    def count_variables(self) -> int:
        """Return an upper bound on the number of variables, without running a trial."""
        entries = {entry.name: entry for entry in suite.list_suite_entries()}
        return entries[self.suite_name].variable_count if self.suite_name else len(self.process.order)

    def resolve_names(self, names: Iterable[str]) -> list[str]:
        """Return the source's spelling of the variables in `names`, without running a trial."""
        return resolve_variable_names(
            names, self.key.order if self.suite_name else self.process.order, "variable"
        )

    def resolve_outcome(self, outcome: str | None, scenario_default: str) -> tuple[Process, str]:
        """Return the source as a process that records no other outcome, and the name of the outcome."""

        process = self.process
        if process.scenario:
            name = outcome or (process.outcomes[0] if self.outcomes else scenario_default)
            process = to_process(process.scenario, [name])
            return process, process.outcomes[0]
        default = process.outcomes[0] if process.outcomes else process.forceable[-1]
        (name,) = resolve_variable_names([outcome or default], process.order, "outcome")
        return to_process(process, [name] if name in process.outcomes else []), name

    def get_execution_options(self) -> dict[str, Any]:
        """Return the keywords that say where trials run and where their results are kept."""
        return {
            "workers": self.workers,
            "scheduler": self.scheduler,
            "progress": self.progress,
            "cache_directory": self.cache_directory,
        }

    def draw_rows(
        self, row_count: int, seed: int, kind: str = "observational", targets: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Return `row_count` rows of a `kind` that `draw_data` knows. Fewer rows are a prefix of more."""
        if self.suite_name and (kind, seed) == ("observational", 0):
            rows = suite.load_suite_rows(self.suite_name)
            if row_count <= len(rows):
                return rows.head(row_count).copy()

        rows = draw_data(
            self.process,
            row_count,
            kind,
            seed=seed,
            outcomes=None if self.outcomes is None else self.process.outcomes,
            targets=targets,
            **self.get_execution_options(),
        )
        if not len(rows.columns):
            raise InputError(f"no variable of {self.name} varies between trials")
        return rows
