"""The files of a benchmark: the leaderboard page, CSV and LaTeX tables, curves, and the recovered graphs."""

import json
import math
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from analysis.files import format_json, to_json_value, validate_output_paths, write_text
from analysis.intervals import Estimate
from analysis.plots.figures import save_figure
from analysis.scoring import AnswerKey, score
from firesim.experiments.exporters import write_table
from firesim.report.charts import Point, plot_curves, plot_intervals
from firesim.report.rendering import format_estimate, format_number, format_p_value, render_page, write_page
from firesim.studies.benchmark.algorithms import USER_ROLE
from firesim.studies.benchmark.ranking import Row
from firesim.studies.benchmark.result import (
    CURVE_SUFFIXES,
    PAGE_NAME,
    Benchmark,
    describe_failure,
    list_output_paths,
)
from firesim.studies.benchmark.run import OK, Run

# A diagram adds about 30 kB and 50 ms to the page.
MAX_DIAGRAMS = 80
MAX_DIAGRAM_VARIABLES = 40


def write_outputs(result: Benchmark, out: Path, force: bool) -> Path:
    """Write the files of `list_output_paths`, and return the page's path."""
    validate_output_paths(*list_output_paths(out, result.task_classes), force=force)
    write_table(result.to_frame(), out / "runs.csv")
    write_table(result.to_leaderboard_frame(), out / "leaderboard.csv")
    write_table(result.to_comparison_frame(), out / "comparisons.csv")
    write_text(out / "leaderboard.tex", result.to_latex())
    write_text(out / "provenance.json", f"{format_json(result.provenance)}\n")
    write_text(out / "graphs.json", json.dumps(to_json_value(_collect_graphs(result))))
    curves = {task: _plot_curves(result, task) for task in result.task_classes}
    for task, figure in curves.items():
        for suffix in CURVE_SUFFIXES:
            save_figure(figure, out / f"curves-{task}{suffix}", force=force)
    return write_page(
        out / PAGE_NAME,
        "leaderboard.html",
        settings=result.settings,
        provenance=result.provenance,
        tasks=[_describe_task(result, task, figure) for task, figure in curves.items()],
        told_outcome=list(dict.fromkeys(run.algorithm for run in result.runs if run.told_outcome)),
        diagrams=_draw_answers(result),
        sortability=_summarize_sortability(result),
    )


def render_notebook(result: Benchmark) -> str:
    """Return the ranked tables as an HTML fragment."""
    boards = [_describe_ranking(result, task, size) for task, size in result.boards]
    return render_page("leaderboard_notebook.html", boards=boards)


def _get_estimate(row: Row, metric: str) -> Estimate:
    value = row.get(metric)
    return Estimate(
        math.nan if value is None else value, *(row.get(f"{metric}_interval") or (math.nan, math.nan))
    )


def _select_plotted_rows(rows: list[Row]) -> list[Row]:
    """Keep the ranked algorithms and the best baseline, since the worst baselines would set the scale."""
    ranked = [row for row in rows if row["rank"]]
    best_baseline = next((row for row in ranked if row["role"] == "baseline"), None)
    return [row for row in ranked if row["role"] != "baseline" or row is best_baseline]


def _plot_curves(result: Benchmark, task: str) -> Figure:
    metric, (label, *_) = result.task_classes[task].get_ranking_metric()
    boards = {size: result.boards[task, size].rows for size in result.settings["sizes"]}
    names = [row["algorithm"] for row in _select_plotted_rows(boards[max(boards)])]
    names += [
        row["algorithm"]
        for row in boards[min(boards)]
        if row["role"] != "baseline" and row["algorithm"] not in names
    ]
    rows = [
        row for name in names for size in sorted(boards) for row in boards[size] if row["algorithm"] == name
    ]
    return plot_curves(
        [Point(row["rows"], _get_estimate(row, metric), row["algorithm"]) for row in rows if row["rank"]],
        x_label=f"Sample size; {task}, {result.format_source(task)}",
        y_label=label,
        y_range=(0, 0),
        log_x=True,
        dashed_series={row["algorithm"] for row in rows if row["role"] == "baseline"},
        size=(460, 280),
    )


def _describe_task(result: Benchmark, task: str, curves: Figure) -> dict[str, Any]:
    task_class, sizes = result.task_classes[task], result.settings["sizes"]
    name, metric = task_class.get_ranking_metric()
    rows = _select_plotted_rows(result.boards[task, sizes[-1]].rows)
    points = [Point(row["algorithm"], _get_estimate(row, name), row["role"]) for row in rows]
    return {
        "name": task,
        "description": task_class.description,
        "label": metric.label,
        "higher_is_better": task_class.higher_is_better,
        "curves": curves if len(sizes) > 1 else None,
        "chart": plot_intervals(points, axis_label=metric.label, reference=0),
        "boards": [
            _describe_ranking(result, task, size) | _describe_details(result, task, size)
            for size in reversed(sizes)
        ],
    }


def _describe_ranking(result: Benchmark, task: str, size: int) -> dict[str, Any]:
    rows = result.boards[task, size].rows
    name, metric = result.task_classes[task].get_ranking_metric()
    has_tests = any(row["p_value"] is not None for row in rows)
    return {
        "title": result.format_title(task, size),
        "ranking": [
            {
                "Rank": row["rank"],
                "Algorithm": row["algorithm"] + ("" if row["status"] == OK else " *"),
                "Kind": row["role"],
                metric.label: format_estimate(_get_estimate(row, name), metric.decimals),
                "Difference from best": format_estimate(_get_estimate(row, "difference"), metric.decimals),
                **(_format_p_values(row) if has_tests else {}),
                "Median seconds": row["seconds"],
            }
            for row in rows
        ],
        "failures": [(row["algorithm"], describe_failure(row)) for row in rows if row["status"] != OK],
    }


def _format_p_values(row: Row) -> dict[str, str | None]:
    fields = {"p": row["p_value"], "Holm's p": row["p_holm"]}
    return {title: None if value is None else format_p_value(value) for title, value in fields.items()}


def _describe_details(result: Benchmark, task: str, size: int) -> dict[str, Any]:
    """Tabulate the other metrics, each scenario, and each rival against the user's best algorithm."""
    board, task_class = result.boards[task, size], result.task_classes[task]
    ranking_name, ranking_metric = task_class.get_ranking_metric()
    other_metrics = {
        name: metric
        for name, metric in task_class.metrics.items()
        if name != ranking_name and any(row[name] is not None for row in board.rows)
    }
    values: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for run in result.runs:
        if (run.task, run.rows) == (task, size):
            values[run.scenario][run.algorithm].append(run.metrics.get(ranking_name))
    names = [row["algorithm"] for row in board.rows]
    reference = next(
        (row["algorithm"] for row in board.rows if row["role"] == USER_ROLE and row["rank"]), None
    )
    return {
        "size": size,
        "details_header": ["Algorithm", *(metric.label for metric in other_metrics.values())],
        "details": [
            [
                row["algorithm"],
                *(
                    format_estimate(_get_estimate(row, name), metric.decimals)
                    for name, metric in other_metrics.items()
                ),
            ]
            for row in board.rows
        ],
        "scenarios_header": ["Scenario", *names],
        "scenarios": [
            [
                scenario,
                *(None if None in by_name[name] else statistics.fmean(by_name[name]) for name in names),
            ]
            for scenario, by_name in values.items()
        ],
        "reference": reference,
        "comparisons": [
            {
                "Rival": item["algorithm"],
                "Rival minus yours": format_estimate(
                    _get_estimate(item, "difference"), ranking_metric.decimals
                ),
                "Yours is better": item["worse"],
                "Tied": item["tied"],
                "Yours is worse": item["better"],
                **_format_p_values(item),
            }
            for item in (board.compare_with(reference) if reference else ())
        ],
        "decimals": ranking_metric.decimals,
    }


def _collect_graphs(result: Benchmark) -> dict[str, Any]:
    keys = [
        {"task": task.name, "scenario": task.scenario, "key": task.truth.to_dict()}
        for task in result.tasks.values()
        if isinstance(task.truth, AnswerKey)
    ]
    graphs = [
        {name: getattr(run, name) for name in ("algorithm", "task", "scenario", "rows", "repeat")} | run.graph
        for run in result.runs
        if run.graph
    ]
    truth = {"key": keys[0]["key"]} if len(keys) == 1 else {"keys": keys}
    return {"suite_version": result.settings["suite_version"], **truth, "graphs": graphs}


def _draw_answers(result: Benchmark) -> list[dict[str, Any]]:
    """Draw answers against the key at the largest size: users' algorithms first, then by rank."""
    answered = {(run.task, run.scenario) for run in result.runs if run.graph}
    tasks = {
        label: task
        for label, task in result.tasks.items()
        if label in answered and len(task.variables) <= MAX_DIAGRAM_VARIABLES
    }
    sections = []
    for (name, scenario), task in list(tasks.items())[: MAX_DIAGRAMS // 2]:
        order = [row["algorithm"] for row in result.boards[name, task.row_count].rows]
        runs: list[Run] = [
            run
            for run in result.runs
            if (run.task, run.scenario, run.rows, run.repeat) == (name, scenario, task.row_count, 1)
            and run.graph
            and run.role in (USER_ROLE, "built-in")
        ]
        runs.sort(key=lambda run: (run.role != USER_ROLE, order.index(run.algorithm)))
        metric, (label, *_) = task.get_ranking_metric()
        answers = [
            (
                f"{run.algorithm} on {run.rows:,} rows. {label}: {format_number(run.metrics[metric])}",
                score(run.graph, task.truth, variables=task.variables).to_svg(),
            )
            for run in runs[: max(1, MAX_DIAGRAMS // len(tasks) - 1)]
        ]
        sections.append({"title": f"{scenario}, {name}", "key": task.truth.to_svg(), "answers": answers})
    return sections


def _summarize_sortability(result: Benchmark) -> list[dict[str, Any]]:
    largest_size = result.settings["sizes"][-1]
    return [
        {
            "Task": item["task"],
            "Scenario": item["scenario"],
            "Variables": item["variable_count"],
            "Complete rows": item["complete_rows"],
        }
        | {
            f"By {name.removesuffix('_sortability')}": item[name]
            for name in item
            if name.endswith("_sortability")
        }
        for item in result.data
        if (item["rows"], item["repeat"]) == (largest_size, 1) and "variance_sortability" in item
    ]
