"""Paired comparison of two sets of trials with common seeds: mean differences and changed dependencies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError, format_unknown_name
from analysis.files import PathLike, to_json_value
from analysis.intervals import Estimate
from analysis.text import format_count, format_table
from firesim.experiments import Dataset, open_dataset
from firesim.report.estimates import UNKNOWN, estimate_clustered_mean, estimate_rate_difference
from firesim.report.rendering import format_estimate, format_p_value, to_document

if TYPE_CHECKING:
    from analysis.dependencies import Change

DEFAULT_OUTCOMES = ("success", "shutdown_time", "area_burned", "fireline_built", "bulldozers_lost")
EVENT_COUNT_PREFIXES = ("failures_", "recoveries_")
MAX_DEPENDENCY_TRACES = 20_000


@dataclass(frozen=True)
class Variable:
    """A column of the table `trials`, as the data set's dictionary describes it."""

    name: str
    unit: str
    meaning: str
    dtype: str

    @property
    def scale(self) -> int:
        """The factor that converts the values to the unit of `title`."""
        return 100 if self.dtype == "bool" else 1

    @property
    def title(self) -> str:
        """The name with its unit."""
        unit = "%" if self.dtype == "bool" else self.unit
        return f"{self.name} ({unit})" if unit else self.name

    def format_estimate(self, estimate: Estimate) -> str:
        """Format an estimate in the unit of `title`."""
        return format_estimate(estimate.scale(self.scale), 1 if self.dtype == "bool" else None)


@dataclass(frozen=True)
class PairedDifference(Variable):
    """The means on both sides and the second less the first, over the `pairs` that have both values."""

    first: float
    second: float
    difference: Estimate
    pairs: int
    differing_pairs: int

    def format_row(self) -> list[str]:
        """Format the title, the two means, the difference and the number of pairs that differ."""
        means = [self.format_estimate(UNKNOWN._replace(value=mean)) for mean in (self.first, self.second)]
        return [
            self.title,
            *means,
            self.format_estimate(self.difference),
            f"{self.differing_pairs:,} of {self.pairs:,}",
        ]


@dataclass(frozen=True, repr=False)
class PairedComparison:
    """The differences between two conditions that ran on the same seeds.

    Attributes
    ----------
    first, second
        The names of the two conditions. Every difference is the second less the first.
    pairs
        The number of pairs.
    unpaired_trials
        The number of trials that have no counterpart on the other side, and are left out.
    outcomes, event_counts
        The difference of each outcome, and of the count of each failure and recovery that occurred.
    dependencies
        The dependencies found on either side, each with its test for a change. None if a side has no failure.
    settings
        For two data sets, the scenario's settings that differ, each with its two values.
    """

    first: str
    second: str
    pairs: int
    unpaired_trials: int
    outcomes: list[PairedDifference]
    event_counts: list[PairedDifference]
    dependencies: list[Change] | None
    settings: Mapping[str, tuple[Any, Any]]

    @property
    def changed_dependencies(self) -> list[Change]:
        """The dependencies whose change is significant. Those whose target one side lacks come last."""
        from analysis.dependencies import UNCLEAR, UNTESTED

        changed = [entry for entry in self.dependencies or () if entry.change not in (UNCLEAR, UNTESTED)]
        return sorted(changed, key=lambda entry: None in entry.ratios)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        return to_document(vars(self), value_key="estimate")

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each outcome and event count: first, second, difference, low and high."""
        entries = self.outcomes + self.event_counts
        return pd.DataFrame(
            [(entry.first, entry.second, *entry.difference) for entry in entries],
            pd.Index([entry.name for entry in entries], name="outcome"),
            ["first", "second", "difference", "low", "high"],
        )

    def tabulate_changes(self) -> list[list[str]]:
        """Format each changed dependency: name, both sides' probabilities, adjusted p and change."""
        return [
            [
                f"[{', '.join((*entry.precursor, entry.target))}]",
                str(entry.first),
                str(entry.second),
                format_p_value(entry.p_adjusted or 0),
                entry.change,
            ]
            for entry in self.changed_dependencies
        ]

    def describe_dependencies(self) -> str:
        """Say how many dependencies changed."""
        if self.dependencies is None:
            return "Dependencies are not compared, because a side has no failures."
        if not self.dependencies:
            return "No dependency between failures and recoveries is significant on either side."
        found = format_count(len(self.dependencies), "dependency", "dependencies")
        return f"Of {found} found on either side, {len(self.changed_dependencies) or 'none'} changed."

    def __str__(self) -> str:
        unpaired = f" ({self.unpaired_trials:,} unpaired trials left out)" if self.unpaired_trials else ""
        header = ["outcome", "first", "second", "second - first (95 % interval)", "pairs that differ"]
        changed_counts = [entry for entry in self.event_counts if entry.difference.compare_to()]
        rows = [entry.format_row() for entry in self.outcomes + changed_counts]
        parts = [
            f"First: {self.first}\nSecond: {self.second}\n{format_count(self.pairs, 'pair')}{unpaired}",
            format_table(
                [(name, *values) for name, values in self.settings.items()], ["setting", "first", "second"]
            )
            if self.settings
            else "",
            format_table(rows, header, right_aligned=range(1, 5)),
            self.describe_dependencies(),
        ]
        if changes := self.tabulate_changes():
            parts[-1] += "\n" + format_table(
                changes, ["dependency", "first", "second", "adjusted p", "change"]
            )
        codes = {code for entry in self.changed_dependencies for code in (*entry.precursor, entry.target)}
        legend = [
            (entry.name, entry.meaning)
            for entry in self.event_counts
            if entry in changed_counts or entry.name.partition("_")[2] in codes
        ]
        return "\n\n".join(filter(None, [*parts, format_table(legend)]))

    __repr__ = __str__


class Side(NamedTuple):
    """One side of a comparison: its name, its rows of the table `trials`, and a table of their events."""

    name: str
    trials: pd.DataFrame
    events: pd.DataFrame


def compare_datasets(
    first: Dataset | PathLike, second: Dataset | PathLike, outcomes: Sequence[str] = ()
) -> PairedComparison:
    """Compare two sweeps that ran on the same seeds, pair by pair.

    Two trials are a pair if they have the same seed and the same value of everything that both sweeps vary.

    Parameters
    ----------
    first, second
        Data sets, or their directories. Every difference is the second less the first.
    outcomes
        The numeric outcomes to compare. The default is success, times, losses and registered measures.
    """
    datasets = [to_dataset(source) for source in (first, second)]
    second_outcomes = {variable.name for variable in get_outcomes(datasets[1], outcomes)}
    variables = [
        variable for variable in get_outcomes(datasets[0], outcomes) if variable.name in second_outcomes
    ]
    event_counts = get_event_counts(*datasets)
    sides = []
    for dataset in datasets:
        names = ["trial", "seed", *dataset.varied, *(variable.name for variable in variables + event_counts)]
        # A plug-in's failure or recovery has a column only in the data set that registered it.
        stored = get_variables(dataset)
        trials = dataset.table("trials", columns=[name for name in dict.fromkeys(names) if name in stored])
        trials = trials.assign(**{name: 0 for name in names if name not in stored})
        name = str(dataset.path or dataset.manifest["scenario"]["name"])
        sides.append(Side(name, trials, read_traces(dataset)))
    shared = [name for name in datasets[0].varied if name in datasets[1].varied]
    keys = [name for name in shared if all(side.trials[name].nunique() > 1 for side in sides)]
    if (comparison := compare_sides(sides[0], sides[1], keys, variables, event_counts)) is None:
        conditions = f" and the same {', '.join(keys)}" if keys else ""
        seeds = " and ".join(str(dataset.manifest["seed"]) for dataset in datasets)
        raise InputError(
            f"no trial of {sides[0].name} has the same seed{conditions} as a "
            f"trial of {sides[1].name}, so none can "
            f"be paired. Run both sweeps with the same --seed (got {seeds}) and the same design"
        )
    before, after = (dict(_flatten_settings(_get_settings(dataset))) for dataset in datasets)
    # A manifest omits the optional settings that are at their defaults.
    defaults = {key: _get_default_setting(key) for key in before.keys() ^ after.keys()}
    values = {key: ((defaults | before)[key], (defaults | after)[key]) for key in before | after}
    return replace(comparison, settings={key: pair for key, pair in values.items() if pair[0] != pair[1]})


def compare_sides(
    first: Side,
    second: Side,
    keys: Sequence[str],
    outcomes: Sequence[Variable],
    event_counts: Sequence[Variable],
) -> PairedComparison | None:
    """Pair trials by seed and `keys`, averaging a side's duplicates. Return None if there is no pair."""
    names = list(dict.fromkeys(variable.name for variable in (*outcomes, *event_counts)))
    both = pd.concat([first.trials, second.trials], ignore_index=True)
    pair_ids = both.groupby(["seed", *keys], dropna=False, observed=True).ngroup().to_numpy()
    is_second = np.arange(len(both)) >= len(first.trials)
    is_paired = np.isin(pair_ids, np.intersect1d(pair_ids[~is_second], pair_ids[is_second]))
    if not is_paired.any():
        return None
    selections = is_paired & ~is_second, is_paired & is_second
    before, after = (both[names][rows].astype(float).groupby(pair_ids[rows]).mean() for rows in selections)
    first_rows, second_rows = (
        both[["trial", "seed"]][rows].groupby(pair_ids[rows]).first() for rows in selections
    )
    seed_indices = pd.factorize(first_rows["seed"])[0]

    def estimate_difference(variable: Variable) -> PairedDifference:
        values = np.array([before[variable.name], after[variable.name]])
        is_complete = np.isfinite(values).all(axis=0)
        values = values[:, is_complete]
        differences = values[1] - values[0]
        estimator = estimate_rate_difference if variable.dtype == "bool" else estimate_clustered_mean
        estimate = estimator(differences, [seed_indices[is_complete]])
        means = values.mean(axis=1).tolist() if is_complete.any() else [math.nan] * 2
        return PairedDifference(
            **vars(variable),
            first=means[0],
            second=means[1],
            difference=estimate,
            pairs=len(differences),
            differing_pairs=int(np.count_nonzero(differences)),
        )

    # Detection assumes independent traces, so each seed contributes one pair.
    chosen = first_rows.sample(frac=1, random_state=0).drop_duplicates("seed").index[:MAX_DEPENDENCY_TRACES]
    logs = [
        side.events[side.events["trial"].isin(rows["trial"][chosen])]
        for side, rows in ((first, first_rows), (second, second_rows))
    ]
    return PairedComparison(
        first=first.name,
        second=second.name,
        pairs=len(before),
        unpaired_trials=int((~is_paired).sum()),
        outcomes=list(map(estimate_difference, outcomes)),
        event_counts=[
            entry for entry in map(estimate_difference, event_counts) if entry.first or entry.second
        ],
        dependencies=_compare_logs(logs),
        settings={},
    )


def _compare_logs(logs: Sequence[pd.DataFrame]) -> list[Change] | None:
    from analysis.dependencies import compare_dependencies, find_dependencies

    if not all((log["kind"] == "failure").any() for log in logs):
        return None
    first, second = (find_dependencies(log, prune=False) for log in logs)
    return list(compare_dependencies(first, second))


def to_dataset(source: Dataset | PathLike) -> Dataset:
    """Open `source` if it is a directory."""
    return source if isinstance(source, Dataset) else open_dataset(str(source))


def read_traces(dataset: Dataset) -> pd.DataFrame:
    """Read the columns of `events` that dependency detection needs."""
    return dataset.table("events", columns=["trial", "kind", "event", "failure_id"])


def get_variables(dataset: Dataset, kind: str | None = None) -> dict[str, Variable]:
    """Return the columns of the table `trials` by name: all, or those of one `kind`."""
    return {
        column["name"]: Variable(column["name"], column["unit"], column["meaning"], column["dtype"])
        for column in dataset.manifest["dictionary"]["trials"]
        if kind in (None, column["kind"])
    }


def get_outcomes(dataset: Dataset, names: Sequence[str]) -> list[Variable]:
    """Return the numeric outcomes with these `names`, or the default ones if there are none."""
    numeric = {
        name: column for name, column in get_variables(dataset, "outcome").items() if column.dtype != "str"
    }
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if unknown := [name for name in names if name not in numeric]:
        raise InputError(format_unknown_name("numeric outcome", unknown[0], numeric))
    registered = [name for name in numeric if f"measure:{name}" in dataset.manifest.get("plugins", ())]
    return [numeric[name] for name in names or (*DEFAULT_OUTCOMES, *registered) if name in numeric]


def get_event_counts(*datasets: Dataset) -> list[Variable]:
    """Return the columns that count each failure and recovery. Their meanings explain the codes."""
    columns = {
        name: column for dataset in datasets for name, column in get_variables(dataset, "outcome").items()
    }
    return [
        column
        for name, column in columns.items()
        if name.startswith(EVENT_COUNT_PREFIXES) and column.dtype == "int"
    ]


def _get_settings(dataset: Dataset) -> dict[str, Any]:
    manifest = dataset.manifest
    scenario = {
        key: value
        for key, value in manifest["scenario"].items()
        if key not in ("name", "description", "sweep")
    }
    return scenario | {
        "varied": manifest["design"]["vary"] or dataset.varied or {},
        "simulator": manifest["versions"]["simulator"],
    }


def _get_default_setting(key: str) -> Any:
    """Return the default of a dotted setting that is optional, and None for any other."""
    from firesim.scenario.schema import Scenario

    *sections, name = key.split(".")
    fields = Scenario.model_fields
    for section in sections:
        fields = getattr(fields[section].annotation, "model_fields", {}) if section in fields else {}
    return to_json_value(fields[name].default) if name in fields and fields[name].exclude_if else None


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
