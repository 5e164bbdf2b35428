"""The sources that an analysis accepts as its table."""

import os
from typing import TYPE_CHECKING

import pandas as pd

from analysis.errors import InputError
from analysis.files import PathLike

if TYPE_CHECKING:
    from analysis.tables.dataset import Dataset

type TableSource = pd.DataFrame | Dataset | PathLike


def load_table(table: TableSource) -> pd.DataFrame:
    """Return a DataFrame itself, the table at a path, or the trials of a data set."""
    # The imports are deferred, so that a caller with a DataFrame loads no reader.
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | os.PathLike):
        from analysis.tables.readers import read_table

        return read_table(os.fspath(table))
    from analysis.tables.dataset import Dataset

    if not isinstance(table, Dataset):
        raise InputError(f"table must be a DataFrame, a data set or a path, got {type(table).__name__}")
    return table.trials
