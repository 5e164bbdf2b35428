"""The tables of trials that paper 2's analyses take, and selections from them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from firesim.experiments import Dataset
from firesim.trial import Trial
from firesim.trial.variables import EVENT_COLUMNS, SNAPSHOT_COLUMNS, Column

SCENARIO = "three-fires"
REPLAN, SHORTAGE = FOCUS = ("rm", "ner")


class Sample(NamedTuple):
    """The three tables of some trials, each sorted by its column `trial`."""

    trials: pd.DataFrame
    events: pd.DataFrame
    snapshots: pd.DataFrame


def build_sample(trials: Sequence[Trial]) -> Sample:
    """Tabulate `trials`, adding the number of plans that `rm` chose and of those that the fault changed."""

    def build_table(rows: Iterable[Sequence[Any]], columns: Sequence[Column]) -> pd.DataFrame:
        numbered = [(index, *row) for index, trial_rows in enumerate(rows) for row in trial_rows]
        return pd.DataFrame(numbered, columns=["trial", *(column.name for column in columns)])

    measures = [
        trial.measures
        | {
            "trial": index,
            "choices": len(trial.replans),
            "changed_choices": sum(a != b for a, b in trial.replans),
        }
        for index, trial in enumerate(trials)
    ]
    return Sample(
        pd.DataFrame(measures),
        build_table((trial.event_rows for trial in trials), EVENT_COLUMNS).astype({"failure_id": "Int64"}),
        build_table((trial.snapshot_rows for trial in trials), SNAPSHOT_COLUMNS).astype({"censored": bool}),
    )


def select_trials(source: Dataset | Sample, trial_ids: np.ndarray) -> Sample:
    """Return the rows of the trials with `trial_ids`, renumbered from 0 in that order."""

    def select_rows(table: pd.DataFrame) -> pd.DataFrame:
        starts, stops = (np.searchsorted(table["trial"], trial_ids, side) for side in ("left", "right"))
        sizes = stops - starts
        rows = np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)
        return (
            table.iloc[rows].assign(trial=np.repeat(np.arange(len(trial_ids)), sizes)).reset_index(drop=True)
        )

    return Sample(*map(select_rows, (source.trials, source.events, source.snapshots)))


def pool_samples(first: Dataset | Sample, second: Dataset | Sample) -> Sample:
    """Concatenate two samples. The trial numbers of the second start after the last of the first."""
    offset = first.trials["trial"].max() + 1
    pairs = ((getattr(first, name), getattr(second, name)) for name in Sample._fields)
    return Sample(*(pd.concat([a, b.assign(trial=b["trial"] + offset)], ignore_index=True) for a, b in pairs))


def select_steps(events: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the failures and of the recoveries that worked."""
    return events[events["kind"].isin(["failure", "recovery"])]


def select_replans(snapshots: pd.DataFrame) -> pd.DataFrame:
    """Return the snapshots at replans whose interval is not censored."""
    return snapshots[(snapshots["event"] == REPLAN) & ~snapshots["censored"]]
