"""`analyse_log`: everything that the command `firesim dependencies` does."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeIs

import pandas as pd

from analysis.base import RESULT_SUFFIXES, GraphResult
from analysis.dependencies.comparison import Comparison, compare_dependencies
from analysis.dependencies.detection import find_dependencies
from analysis.dependencies.event_log import Source, load_events
from analysis.dependencies.interval_model import IntervalModel, Orientation, model_interval, orient_edge
from analysis.dependencies.recovery_analysis import (
    RecoveryAnalysis,
    Structure,
    analyse_recovery,
    read_structure,
)
from analysis.dependencies.result import Dependencies
from analysis.errors import InputError
from analysis.files import PathLike, validate_output_paths
from analysis.graph import Graph
from analysis.tables import read_table
from analysis.tables.dataset import Dataset, read_manifest
from analysis.text import format_table

MAX_PRINTED_EXPLANATIONS = 10
DEPENDENCY_SUFFIXES = tuple(suffix for suffix in RESULT_SUFFIXES if suffix != ".lav")
ORIENTATION_OPTIONS = ("trace", "event", "time", "kind", "day_first", "trust_file_order", "alpha")
SNAPSHOT_READ_OPTIONS = ("encoding", "delimiter", "decimal", "trust_values", "na_values")
LEGEND_LABELS = {"failures": "failure", "recoveries": "recovery"}


@dataclass(frozen=True)
class LogAnalysis(GraphResult):
    """The dependencies of a log, and each further result that was requested."""

    dependencies: Dependencies
    comparison: Comparison | None
    orientation: Orientation | None
    interval: IntervalModel | None
    recovery_analysis: tuple[RecoveryAnalysis, ...] | None
    legend: Mapping[str, str]  # the meaning of each reported code, if the log is a data set

    @property
    def graph(self) -> Graph:
        return self._get_main_result().graph

    def to_svg(self) -> str:
        """Draw the comparison if there is one, and otherwise the dependencies."""
        return self._get_main_result().to_svg()

    def to_frame(self) -> pd.DataFrame:
        """Return the dependencies as a table, joined with the comparison if there is one."""
        frame = self.dependencies.to_frame()
        if self.comparison is None:
            return frame
        changes = self.comparison.to_frame().rename(
            columns={"p": "change_p", "p_adjusted": "change_p_adjusted"}
        )
        left, right = (part.assign(precursor=part["precursor"].map(tuple)) for part in (frame, changes))
        joined = right.merge(left, "left", on=["precursor", "target"])
        return joined.assign(precursor=joined["precursor"].map(list))

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        document = self.dependencies.to_dict()
        document |= {name: result.to_dict() for name, result in self._get_further_results().items()}
        if self.recovery_analysis is not None:
            document["recovery_analysis"] = [item.to_dict() for item in self.recovery_analysis]
        return document

    def __str__(self) -> str:
        legend = [format_table(self.legend.items())] if self.legend else []
        explanations = (self.recovery_analysis or ())[:MAX_PRINTED_EXPLANATIONS]
        return "\n\n".join(
            map(str, [self.dependencies, *legend, *self._get_further_results().values(), *explanations])
        )

    def _get_main_result(self) -> Dependencies | Comparison:
        return self.comparison if self.comparison and self.comparison.changes else self.dependencies

    def _get_further_results(self) -> dict[str, Any]:
        results = {"comparison": self.comparison, "orientation": self.orientation, "interval": self.interval}
        return {name: result for name, result in results.items() if result is not None}


def analyse_log(
    data: Source,
    *,
    compare: Source | None = None,
    structure: Structure | PathLike | Callable[[Dependencies], Sequence[RecoveryAnalysis]] | None = None,
    interval: str | Sequence[str] | None = None,
    snapshots: Source | None = None,
    algorithm: str = "fbd",
    columns: Sequence[str] | None = None,
    orient: Mapping[str, str] | None = None,
    within: int = 3,
    out: PathLike | Sequence[PathLike] = (),
    model_out: PathLike | Sequence[PathLike] = (),
    force: bool = False,
    read_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> LogAnalysis:
    """Find the dependencies of a log and, on request, compare, explain, model and save them.

    Parameters
    ----------
    data
        The log: a DataFrame, the data set of a sweep, or the path of either.
    compare
        A second log, to test which dependencies differ in it.
    structure
        The planner's structure for `analyse_recovery`, or its TOML or JSON file; or a function that
        explains the dependencies, such as a partial of `firesim.explain_dependencies`.
    interval
        The precursor, such as "rm" or ["ip", "rm"], whose interval `model_interval` is to model.
    snapshots
        The snapshots for that model. By default those of the data set `data`.
    algorithm, columns
        The search for that model, and its candidate variables.
    orient, within
        The events of two variables, and the window, for `orient_edge`.
    out, model_out
        The files in which to save the result and the interval's model. Each suffix selects a format.
    force
        Replace an output file that firesim did not write.
    read_options
        Keywords of `read_table`, for the files `data` and `compare`.
    **options
        Keywords of `find_dependencies`.

    Returns
    -------
    LogAnalysis
        The `dependencies`, and the `comparison`, `orientation`, `interval` and `recovery_analysis` or None.
    """
    out, model_out = ([paths] if _is_path(paths) else list(paths) for paths in (out, model_out))
    read_options = read_options or {}
    if not interval and (snapshots is not None or columns or model_out):
        raise InputError("--snapshots, --columns and --model-out need --interval PRECURSOR")
    if interval and snapshots is None and not _is_dataset(data):
        raise InputError("the log is not a data set, so --interval needs --snapshots FILE")
    inputs: list[Any] = [source for source in (data, compare, snapshots, structure) if _is_path(source)]
    validate_output_paths(*out, *model_out, suffixes=RESULT_SUFFIXES, inputs=inputs, force=force)
    validate_output_paths(*out, suffixes=DEPENDENCY_SUFFIXES, force=True)
    if isinstance(structure, str | os.PathLike):
        structure = read_structure(structure)

    def detect_dependencies(source: Source) -> tuple[pd.DataFrame, Dependencies]:
        events = load_events(source, *map(options.get, ("trace", "event", "kind", "pair")), **read_options)
        with _prefix_errors(source):
            return events, find_dependencies(events, **options)

    events, dependencies = detect_dependencies(data)
    comparison = orientation = model = explanations = None
    if compare is not None:
        comparison = compare_dependencies(dependencies, detect_dependencies(compare)[1], dependencies.alpha)
    if orient:
        with _prefix_errors(data):
            shared_options = {name: options[name] for name in ORIENTATION_OPTIONS if name in options}
            orientation = orient_edge(events, orient, within=within, **shared_options)
    if interval:
        source = table = data if snapshots is None else snapshots
        if isinstance(source, Dataset):
            table = source.snapshots
        elif _is_path(source):
            # The sheet and the row numbers describe the log's file, not this one.
            shared_options = {
                name: value for name, value in read_options.items() if name in SNAPSHOT_READ_OPTIONS
            }
            table = read_table(
                Path(source), table="snapshots", text_columns=["event", "failure"], **shared_options
            )
        with _prefix_errors(source):
            model = model_interval(table, interval, algorithm, columns)
        model = model.apply_orientation(orientation) if orientation else model
    if callable(structure):
        explanations = tuple(structure(dependencies))
    elif structure is not None:
        explanations = tuple(analyse_recovery(dependency, structure) for dependency in dependencies)

    result = LogAnalysis(
        dependencies, comparison, orientation, model, explanations, _build_legend(data, dependencies)
    )
    for path in out:
        result.save(path, force)
    if model is not None:
        for path in model_out:
            model.save(path, force)
    return result


def _build_legend(data: Source, dependencies: Dependencies) -> dict[str, str]:
    """Look up the reported failures and recoveries in the data set's dictionary."""
    if not _is_dataset(data):
        return {}
    manifest = data.manifest if isinstance(data, Dataset) else read_manifest(Path(data))
    reported = {name for item in dependencies for name in (*item.precursor, item.target)}
    legend = {}
    for column in manifest["dictionary"]["trials"]:
        prefix, _, code = column["name"].partition("_")
        if prefix in LEGEND_LABELS and code in reported:
            meaning = re.sub("^Times (that|it worked to) ", "", column["meaning"])
            legend[code] = f"{LEGEND_LABELS[prefix]}: {meaning}"
    return legend


def _is_path(source: object) -> TypeIs[PathLike]:
    return isinstance(source, str | os.PathLike)


def _is_dataset(source: Source) -> bool:
    return isinstance(source, Dataset) or (_is_path(source) and Path(source).is_dir())


@contextmanager
def _prefix_errors(source: Source) -> Iterator[None]:
    """Prefix the message of an InputError with the path `source`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}" if _is_path(source) else str(error)) from None
