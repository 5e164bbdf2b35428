"""The runs of a benchmark, and the leaderboard that summarizes them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.files import PathLike
from analysis.text import format_count, format_table
from firesim.studies.benchmark.ranking import Board, Row
from firesim.studies.benchmark.run import OK, Run
from firesim.tasks import Task

PAGE_NAME = "leaderboard.html"
CURVE_SUFFIXES = (".pdf", ".svg")
COMPARISON_COLUMNS = [
    *("task", "rows", "metric", "reference", "algorithm", "better", "tied", "worse"),
    *("difference", "low", "high", "p_value", "p_holm"),
]


@dataclass(frozen=True, repr=False)
class Benchmark:
    """The result of `benchmark`.

    Attributes
    ----------
    runs
        Every algorithm on every data set.
    tasks
        The largest data set of the first repeat, by task name and scenario.
    data
        A description of each data set.
    settings
        What was asked for, with the versions of firesim and of the suite.
    provenance
        The `arguments` that repeat the benchmark, and the versions of Python and of all installed packages.
    """

    runs: list[Run]
    tasks: dict[tuple[str, str], Task]
    data: list[dict[str, Any]]
    settings: dict[str, Any]
    provenance: dict[str, Any]

    @cached_property
    def task_classes(self) -> dict[str, type[Task]]:
        """The class of each task, by name."""
        return {task.name: type(task) for task in self.tasks.values()}

    @cached_property
    def boards(self) -> dict[tuple[str, int], Board]:
        """The ranking for each task and sample size, the largest size first."""
        groups: dict[tuple[str, int], list[Run]] = defaultdict(list)
        for run in self.runs:
            groups[run.task, run.rows].append(run)
        return {
            (task, size): Board(task_class, groups[task, size])
            for task, task_class in self.task_classes.items()
            for size in reversed(self.settings["sizes"])
        }

    @property
    def leaderboard(self) -> list[Row]:
        """A row for each task, size and algorithm: the largest size and the best algorithm first.

        Each metric is a mean with a 95 % interval. With several scenarios these are taken across the
        scenarios' means, and otherwise across the repeats. An algorithm that failed on some data set has no
        rank, since its mean leaves those data sets out. `difference` and `p_value` compare each algorithm
        with the best one, in pairs, on the scenarios that it completed. `p_holm` corrects that p-value for
        the number of ranked algorithms. `seconds` is the median time of the runs that returned.
        """
        return [row for board in self.boards.values() for row in board.rows]

    def to_frame(self) -> pd.DataFrame:
        """Return one row for every run."""
        frame = pd.DataFrame([run.to_dict() for run in self.runs]).convert_dtypes()
        return frame.assign(suite_version=self.settings["suite_version"])

    def to_leaderboard_frame(self) -> pd.DataFrame:
        """Return the leaderboard in tidy form: one row for each task, size, algorithm and metric."""
        labels = ("task", "rows", "algorithm", "role", "rank", "status", "scenario_count")
        records = [
            {name: row[name] for name in labels}
            | {"metric": metric, "mean": row[metric], "low": low, "high": high}
            | {name: row[name] if metric == "difference" else None for name in ("p_value", "p_holm")}
            for row in self.leaderboard
            for metric in (*self.task_classes[row["task"]].metrics, "difference", "seconds")
            if row.get(metric) is not None
            for low, high in [row.get(f"{metric}_interval") or (None, None)]
        ]
        return pd.DataFrame(records).convert_dtypes().assign(suite_version=self.settings["suite_version"])

    def to_comparison_frame(self) -> pd.DataFrame:
        """Return a paired comparison for each task, size and ordered pair of ranked algorithms.

        `difference` is the ranking metric of `algorithm` minus that of `reference`. `better`, `tied` and
        `worse` count the scenarios, or for one scenario the repeats, from the side of `algorithm`. `p_holm`
        corrects `p_value` for all comparisons with one `reference`.
        """
        records = [
            {"task": task, "rows": size, "metric": self.task_classes[task].get_ranking_metric()[0], **item}
            | dict(zip(("low", "high"), item["difference_interval"] or (), strict=False))
            for (task, size), board in self.boards.items()
            for row in board.rows
            if row["rank"]
            for item in board.compare_with(row["algorithm"])
        ]
        frame = pd.DataFrame(records, columns=COMPARISON_COLUMNS).convert_dtypes()
        return frame.assign(suite_version=self.settings["suite_version"])

    def to_dict(self) -> dict[str, Any]:
        """Return the settings, the leaderboard, the runs and the descriptions of the data sets."""
        runs = [run.to_dict() for run in self.runs]
        return self.settings | {"leaderboard": self.leaderboard, "runs": runs, "data": self.data}

    def to_latex(self) -> str:
        """Return a `booktabs` table for each task."""
        from firesim.studies.benchmark.latex import format_latex

        return format_latex(self)

    def save(self, out: PathLike, *, force: bool = False) -> Path:
        """Write the page, the tables, the curves, the graphs and the provenance to `out`. Return the page."""
        from firesim.studies.benchmark.report import write_outputs

        return write_outputs(self, Path(out), force)

    def format_source(self, task: str) -> str:
        """Describe where a task's data came from, as in `24 scenarios (suite version 1)`."""
        scenarios = [scenario for name, scenario in self.tasks if name == task]
        source = scenarios[0] if len(scenarios) == 1 else format_count(len(scenarios), "scenario")
        version = self.settings["suite_version"]
        return f"{source} (suite version {version})" if version else source

    def format_title(self, task: str, size: int) -> str:
        """Describe one board by its task, its row count and its source."""
        return f"{task}, {format_count(size, 'row')}, {self.format_source(task)}"

    def __str__(self) -> str:
        return "\n\n".join(self._format_board(task, size) for task, size in self.boards)

    def _format_board(self, task: str, size: int) -> str:
        rows, metrics = self.boards[task, size].rows, self.task_classes[task].metrics
        ranking_name, *other_names = metrics
        has_intervals = any(row[f"{ranking_name}_interval"] for row in rows)
        specifications = {name: f".{metric.decimals}f" for name, metric in metrics.items()}
        columns = [(name, name, specifications[name]) for name in other_names if metrics[name].is_printed]
        columns += [("p vs best", "p_value", ".2g")] * has_intervals
        columns += [("median seconds", "seconds", ".3f")]
        cells = [
            [
                row["rank"] or "-",
                row["algorithm"] + ("" if row["status"] == OK else " *"),
                _format_mean(row, ranking_name, specifications[ranking_name]),
                *(_format_optional(row[name], specification) for _, name, specification in columns),
            ]
            for row in rows
        ]
        header = [
            "",
            "algorithm",
            ranking_name + " (95 %)" * has_intervals,
            *(title for title, *_ in columns),
        ]
        table = format_table(cells, header, right_aligned={0, *range(3, len(header))})
        failures = [f"* {row['algorithm']}: {describe_failure(row)}" for row in rows if row["status"] != OK]
        return "\n".join([self.format_title(task, size), table, *failures])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from firesim.studies.benchmark.report import render_notebook

        return render_notebook(self)


def list_output_paths(out: Path, task_names: Iterable[str]) -> list[Path]:
    """Return every file that a benchmark of these tasks writes to `out`."""
    names = [PAGE_NAME, "runs.csv", "leaderboard.csv", "comparisons.csv", "leaderboard.tex"]
    names += ["graphs.json", "provenance.json"]
    names += [f"curves-{task}{suffix}" for task in task_names for suffix in CURVE_SUFFIXES]
    return [out / name for name in names]


def describe_failure(row: Row) -> str:
    """Say in how many runs an algorithm of the leaderboard failed, and why."""
    return f"{row['status'].replace('_', ' ')} in {row['failed']} of {row['runs']} runs: {row['message']}"


def _format_optional(value: float | None, specification: str) -> str:
    return "" if value is None else format(value, specification)


def _format_mean(row: Row, metric: str, specification: str) -> str:
    bounds = [format(bound, specification) for bound in row[f"{metric}_interval"] or ()]
    return _format_optional(row[metric], specification) + (f" ({' to '.join(bounds)})" if bounds else "")
