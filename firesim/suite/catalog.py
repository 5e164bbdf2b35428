"""Reading the suite's shipped files. Nothing here imports the simulator, so that loading is fast."""

from __future__ import annotations

import gzip
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from analysis.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    import pandas

    from analysis.scoring import AnswerKey

# Increase it whenever a scenario, an answer key or a row changes: results of two versions are not comparable.
SUITE_VERSION = "1"
SUITE_PREFIX = "suite/"
DATA_DIRECTORY = Path(__file__).parent / "data"
CATALOG_FILE_NAME = "catalog.json"
KEY_SUFFIX = ".key.json.gz"
ROWS_SUFFIX = ".rows.parquet"
ANOMALIES_SUFFIX = ".anomalies.json.gz"
# In these scenarios, long chains of variables lead to the burned area.
ROOT_CAUSE_SCENARIOS = (
    "suite/after-rain",
    "suite/busy-district",
    "suite/danger-rating",
    "suite/dry-spell",
    "suite/fire-weather",
    "suite/heat-wave",
    "suite/high-wind",
    "suite/old-growth",
)


class SuiteEntry(NamedTuple):
    """One scenario of the suite. `edge_count` counts scored edges, and `kind` is `static` or `timeseries`."""

    name: str
    kind: str
    description: str
    variable_count: int
    edge_count: int


def list_suite_entries(directory: Path = DATA_DIRECTORY) -> list[SuiteEntry]:
    """List the scenarios whose files are in `directory`, in ascending order of size."""
    path = directory / CATALOG_FILE_NAME
    entries = json.loads(path.read_bytes())["scenarios"] if path.exists() else []
    return [SuiteEntry(**entry) for entry in entries]


def get_suite_entry(name: str, directory: Path = DATA_DIRECTORY) -> SuiteEntry:
    """Return the entry of the scenario `name`, with or without the prefix `suite/`."""
    entries = {entry.name: entry for entry in list_suite_entries(directory)}
    full_name = SUITE_PREFIX + name.removeprefix(SUITE_PREFIX)
    if full_name not in entries:
        raise InputError(format_unknown_name("suite scenario", full_name, entries))
    return entries[full_name]


def get_data_path(name: str, suffix: str, directory: Path) -> Path:
    """Return the path in `directory` of a scenario's file with this `suffix`, such as KEY_SUFFIX."""
    return directory / (name.removeprefix(SUITE_PREFIX) + suffix)


def load_suite_key(name: str, directory: Path = DATA_DIRECTORY) -> AnswerKey:
    """Load the answer key of a suite scenario. Its variables are the columns of `load_suite_rows(name)`.

    Parameters
    ----------
    name
        The scenario, with or without the prefix `suite/`.
    directory
        The directory of the suite's files. By default those that are shipped.
    """
    from analysis.scoring import AnswerKey

    path = get_data_path(get_suite_entry(name, directory).name, KEY_SUFFIX, directory)
    return AnswerKey.from_dict(json.loads(gzip.decompress(path.read_bytes())))


def load_suite_rows(name: str, directory: Path = DATA_DIRECTORY) -> pandas.DataFrame:
    """Load the observational rows of a suite scenario, which equal `draw_data(name, 1000, seed=0)`.

    The parameters are those of `load_suite_key`.
    """
    from pyarrow.parquet import ParquetFile

    with ParquetFile(get_data_path(get_suite_entry(name, directory).name, ROWS_SUFFIX, directory)) as file:
        return file.read().to_pandas()


def load_suite_anomalies(name: str, directory: Path = DATA_DIRECTORY) -> list[dict[str, Any]]:
    """Load the witnesses of the task `root_cause` for seed 0, in one of the ROOT_CAUSE_SCENARIOS."""
    return json.loads(gzip.decompress(get_data_path(name, ANOMALIES_SUFFIX, directory).read_bytes()))
