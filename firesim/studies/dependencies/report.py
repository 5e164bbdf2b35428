"""The findings of paper 2's study, as sentences derived from its numbers, and its page."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from analysis.dependencies import UNCLEAR, UNTESTED, format_contingency_table, format_dependency
from analysis.graph import Graph
from analysis.intervals import Estimate
from analysis.plots import path_diagram
from analysis.text import format_count
from firesim.report.charts import Point, plot_intervals
from firesim.report.rendering import MISSING, format_estimate, format_number, format_p_value, format_percent
from firesim.studies.base import format_fraction, format_list, write_study_page
from firesim.studies.dependencies.detection import (
    CheckedDependency,
    ContingencyTable,
    DependencyCounts,
    Detection,
    Focus,
)
from firesim.studies.dependencies.experiment import DependenciesResult, Direction, IntervalResult
from firesim.studies.dependencies.fbd_versus_ic import AlgorithmComparison
from firesim.studies.dependencies.repairs import Repairs
from firesim.studies.dependencies.targets import PAPER_DEPENDENCY_COUNTS

# Each measure's label, the conversion factor to its unit, and its decimals.
MEASURE_FORMATS = {
    "ner": ("ner failures per trial", 1, 2),
    "replans_ending_in_ner": ("Replans that end in ner (%)", 100, 1),
    "interval": ("Interval after a replan (h)", 1, 1),
    "failures": ("All failures per trial", 1, 2),
    "success": ("Success (%)", 100, 1),
    "shutdown_time": ("Shutdown time (h)", 1, 1),
    "area_burned": ("Area burned (ha)", 1, 0),
}
SECONDARY_MEASURES = {
    "interval": "the interval after a replan",
    "failures": "the number of failures",
    "success": "the success rate",
    "shutdown_time": "the shutdown time",
    "area_burned": "the burned area",
}
CHARTED_MEASURES = ("ner", "interval", "success", "shutdown_time")
ALGORITHM_LABELS = {"fbd": "FBD", "ic": "IC", "true": "The true graph", "difference": "FBD less IC"}
MAX_EXAMPLE_STEPS = 16


def describe_findings(result: DependenciesResult) -> dict[str, str]:
    """Return the findings by name. An effect is called clear only if its interval excludes zero."""
    return {
        "headline": _describe_headline(result.repairs),
        "experiment": _describe_experiment(result),
        "published_method": _describe_published_method(result.detection),
        "default_method": _describe_default_method(result.detection, result.trials),
        "focus": _describe_focus(result.detection),
        "interval": _describe_interval(result.interval),
        "fbd_versus_ic": _describe_algorithms(result.fbd_versus_ic),
        "direction": _describe_direction(result.direction),
        "repair_paper": describe_repair(result.repairs),
    }


def write_report(path: Path, result: DependenciesResult, **context: Any) -> None:
    """Write the page of `result`. `context` holds the template's variables `run` and `findings`."""
    detection, interval, orientation = result.detection, result.interval, result.direction.orientation
    edges = interval.graph.edges if interval.graph else ()
    nodes = interval.graph.nodes if interval.graph else ()
    connected = [name for name in nodes if any(name in (edge.source, edge.target) for edge in edges)]
    influences = [Point(name, estimate) for name, estimate in interval.influences.items()]
    write_study_page(
        path,
        "dependency_study.html",
        result,
        result.example.seed,
        max_steps=MAX_EXAMPLE_STEPS,
        counts=_tabulate_counts(detection),
        dependency_rows={
            name: list(map(_format_dependency_row, getattr(detection, name).dependencies))
            for name in ("published", "default")
        },
        focus=_tabulate_focus(detection.focus),
        interval_diagram=connected and path_diagram(Graph(connected, edges)),
        isolated_nodes=[name for name in nodes if name not in connected],
        influences=plot_intervals(influences, axis_label="Standardized coefficient on interval", reference=0),
        algorithms=_tabulate_algorithms(result.fbd_versus_ic),
        evidence=[
            [
                format_dependency([test.precursor], test.target),
                *_format_rates(test.table),
                format_p_value(test.p),
            ]
            for test in (orientation.evidence if orientation else ())
        ],
        changes=[_plot_change(result.repairs, measure) for measure in CHARTED_MEASURES],
        repairs=_tabulate_repairs(result.repairs),
        **context,
    )


def _describe_headline(repairs: Repairs) -> str:
    before, after = (format_number(planner.level["ner"].value, 2) for planner in repairs.planners.values())
    sign = repairs.planners["paper"].change["ner"].compare_to()
    outcome = ("falls to", "shows no clear change:", "rises to")[sign + 1]
    return (
        f"The planner runs short of bulldozers {before} times per trial. "
        f"With the paper's repair, that {outcome} "
        f"{after}, a change of {format_estimate(repairs.relative_change.scale(100), 0, '%')}."
    )


def _describe_experiment(result: DependenciesResult) -> str:
    failures, recoveries = (
        format_fraction(sum(entry.count > 0 for entry in entries), len(entries))
        for entries in result.vocabulary.values()
    )
    return (
        f"The average trace holds {format_estimate(result.figures['failures'], 1, 'failures')}. "
        f"The {result.trials:,} traces show {failures} types of failure, and {recoveries} recoveries."
    )


def _describe_published_method(detection: Detection) -> str:
    method = detection.published
    paper_count = sum(PAPER_DEPENDENCY_COUNTS.values())
    text = (
        "The published method reports "
        f"{_format_dependency_count(method)}, where the paper had {paper_count}. "
    )
    if method.total:
        confirmed_count = sum(entry.confirmed for entry in method.dependencies)
        text += (
            f"A stricter test on {detection.fresh_traces:,} fresh traces "
            f"confirms {confirmed_count or 'none'}. "
        )
    null_mean = format_number(fmean(log.total for log in method.shuffled), 1)
    return (
        f"{text}When each trace is shuffled, so that no dependency is "
        f"real, it reports {null_mean} on average."
    )


def _describe_default_method(detection: Detection, trace_count: int) -> str:
    method = detection.default
    false_alarm_count = sum(log.total > 0 for log in method.shuffled)
    return (
        f"The default method reports {_format_dependency_count(method)} in these {trace_count:,} traces, and "
        f"{method.in_fresh.total or 'none'} in the {detection.fresh_traces:,} fresh ones. "
        f"It reports a dependency in {false_alarm_count or 'none'} of the {len(method.shuffled)} shuffles."
    )


def _describe_focus(detection: Detection) -> str:
    if not (ours := detection.focus.ours) or not ours.ratio:
        return "There is nothing to test: `rm` or `ner` is too rare here, or the two probabilities are equal."
    (a, b), (c, d) = ours.table
    text = (
        f"`ner` is the next failure after `rm` {a:,} of {format_count(a + b, 'time')}, and after other "
        f"recoveries {c:,} of {c + d:,}: a ratio of {format_estimate(ours.ratio, 1)}. The published method "
        f"{_format_rank(detection.published)}, and the default method {_format_rank(detection.default)}."
    )
    if not (repeats := detection.published.repeats):
        return text
    reported_count = sum(bool(log.focus_rank) for log in repeats)
    pruned_count = sum(log.focus_pruned for log in repeats)
    pruned = f", and prunes it for an overlapping precursor in {pruned_count}" if pruned_count else ""
    samples = format_count(len(repeats), "further sample")
    return f"{text} The published method reports it in {reported_count} of {samples} of this size{pruned}."


def _describe_interval(model: IntervalResult) -> str:
    if not model.graph:
        return f"The {model.trials:,} further trials give too few replans to model: {model.obstacle}."
    edges = sorted(
        (e for e in model.graph.edges if e.target == "interval"), key=lambda e: -abs(e.weight or 0)
    )
    causes = "no direct influence on `interval`"
    if edges:
        names = format_list(f"`{edge.source}` ({format_number(edge.weight, 2)})" for edge in edges)
        causes = f"{format_count(len(edges), 'direct influence')} on `interval`: {names}"
    text = (
        f"From {format_count(model.complete, 'replan')} in "
        f"{model.trials:,} further trials, FBD finds {causes}."
    )
    fires = model.influences["fires"]
    if math.isnan(fires.value):
        return f"{text} The number of fires never varied."
    conclusion = {
        -1: "more fires shorten the interval, as in the paper",
        0: "the number of fires has no clear influence",
        1: "more fires lengthen the interval, unlike in the paper",
    }[fires.compare_to()]
    return f"{text} In a regression on every candidate, {conclusion}: {format_estimate(fires, 2)}."


def _describe_algorithms(comparison: AlgorithmComparison) -> str:
    def format_difference(measure: str) -> str:
        difference = comparison.synthetic["difference"][measure]
        if not (sign := difference.compare_to()):
            return f"does not clearly differ from IC's, at {format_estimate(difference, 3)}"
        return (
            f"is {'higher' if sign > 0 else 'lower'} than IC's by "
            f"{format_estimate(difference.scale(sign), 3)}"
        )

    text = (
        f"On {comparison.models} random linear models, FBD's R² {format_difference('r2')}. "
        f"Its correlation error {format_difference('correlation_error')}."
    )
    if not comparison.snapshots:
        return text
    fbd, ic = comparison.snapshots.values()
    return (
        f"{text} On the snapshots, FBD has an R² of {format_number(fbd.r2, 2)} and a correlation error of "
        f"{format_number(fbd.correlation_error, 3)}; IC has {format_number(ic.r2, 2)} and "
        f"{format_number(ic.correlation_error, 3)}."
    )


def _describe_direction(direction: Direction) -> str:
    deaths = format_count(direction.deaths, "bulldozer") if direction.deaths else "no bulldozer"
    losses = f"The faulty planner's {direction.trials:,} trials lost {deaths}"
    if not direction.orientation:
        return f"{losses}, so the events cannot give a direction."
    if not (edge := direction.orientation.edge):
        is_mutual = all(test.p <= 0.05 for test in direction.orientation.evidence)
        subject = "Each event makes" if is_mutual else "Neither event clearly makes"
        return f"{losses}. {subject} the other more likely soon after it, so the events give no direction."
    if edge.source == "fires":
        evidence, remark = "A loss is more likely soon after a fire is set", "as the paper believed"
    else:
        evidence, remark = "A new fire is more likely soon after a loss", "although fires start on a schedule"
    return (
        f"{losses}. {evidence}, and not the reverse. So the events point "
        f"`{edge.source} → {edge.target}`, {remark}."
    )


def describe_repair(repairs: Repairs) -> str:
    """Describe the changes that the repair makes to `ner`, to [rm, ner] and to the other measures."""
    planner = repairs.planners["paper"]
    ner = planner.change["ner"]
    effect = {
        -1: f"lowers `ner` failures by {format_estimate(ner.scale(-1), 2)}",
        0: f"does not clearly change `ner` failures: {format_estimate(ner, 2)}",
        1: f"raises `ner` failures by {format_estimate(ner, 2)}",
    }[ner.compare_to()]
    text = (
        f"The repair changes {format_estimate(repairs.changed_choices.scale(100), 0, '%')} of "
        f"the plans that `rm` chooses. It {effect} per trial."
    )
    if planner.dependency:
        change = planner.dependency.change
        predicate = {UNCLEAR: "shows no clear change", UNTESTED: "is too rare to compare"}.get(change, change)
        text += f" The dependency `[rm, ner]` {predicate}."
    clear_effects = [
        f"{'raises' if sign > 0 else 'lowers'} {label}"
        for measure, label in SECONDARY_MEASURES.items()
        if (sign := planner.change[measure].compare_to())
    ]
    others = f"the repair {format_list(clear_effects)}" if clear_effects else "no measure clearly changes"
    return f"{text} Beyond `ner`, {others}."


def _format_dependency_count(log: DependencyCounts) -> str:
    return format_count(log.total, "dependency", "dependencies") if log.total else "no dependency"


def _format_rank(log: DependencyCounts) -> str:
    if log.focus_rank:
        return f"ranks it number {log.focus_rank} of {log.total}" if log.total > 1 else "reports it alone"
    return "prunes it for an overlapping precursor" if log.focus_pruned else "does not report it"


def _format_rates(table: ContingencyTable) -> list[str]:
    return [f"{a:,} of {a + b:,}, {format_percent(a / (a + b))}" if a + b else MISSING for a, b in table]


def _format_dependency_row(entry: CheckedDependency) -> list[Any]:
    dependency = entry.dependency
    return [
        dependency.name,
        format_contingency_table(dependency.table) + (" *" if dependency.sparse else ""),
        format_estimate(Estimate(dependency.ratio, *dependency.interval), 1),
        format_p_value(dependency.p_adjusted),
        format_number(dependency.cost, 0),
        entry.confirmed,
    ]


def _tabulate_counts(detection: Detection) -> list[list[Any]]:
    def format_row(label: str, logs: Sequence[DependencyCounts]) -> list[Any]:
        if len(logs) == 1:
            return [label, logs[0].total, *logs[0].counts.values()]
        columns = zip(*([log.total, *log.counts.values()] for log in logs), strict=True)
        return [
            label,
            *(f"{fmean(counts):.1f} ({min(counts)}\u00a0to\u00a0{max(counts)})" for counts in columns),
        ]

    rows: list[list[Any]] = [
        ["The paper", sum(PAPER_DEPENDENCY_COUNTS.values()), *PAPER_DEPENDENCY_COUNTS.values()]
    ]
    for label, method in (("Published method", detection.published), ("Default method", detection.default)):
        rows.append(format_row(f"{label}, this run", [method]))
        if method.repeats:
            rows.append(format_row(f"{label}, further samples ({len(method.repeats)})", method.repeats))
        rows.append(format_row(f"{label}, shuffles ({len(method.shuffled)})", method.shuffled))
    return rows


def _tabulate_focus(focus: Focus) -> list[tuple[str, ...]]:
    labels = ["ner after rm", "ner after another recovery", "G as the paper computes it", "The standard G"]
    columns = [
        _format_rates(test.table)
        + [f"{format_number(g.g, 1)}, p {format_p_value(g.p)}" for g in (test.published, test.standard)]
        for test in filter(None, (focus.published, focus.ours))
    ]
    return list(zip(labels, *columns, strict=True))


def _tabulate_algorithms(comparison: AlgorithmComparison) -> list[list[Any]]:
    snapshot_rows = [
        ["Snapshots", ALGORITHM_LABELS[name], *fit] for name, fit in comparison.snapshots.items()
    ]
    return snapshot_rows + [
        [
            "Random models",
            ALGORITHM_LABELS[name],
            *map(format_estimate, means.values(), (3, 3, 1), strict=True),
        ]
        for name, means in comparison.synthetic.items()
    ]


def _tabulate_repairs(repairs: Repairs) -> list[list[str]]:
    return [
        [
            label,
            *(
                format_number(factor * planner.level[measure].value, decimals)
                for planner in repairs.planners.values()
            ),
            format_estimate(repairs.planners["paper"].change[measure].scale(factor), decimals),
        ]
        for measure, (label, factor, decimals) in MEASURE_FORMATS.items()
    ]


def _plot_change(repairs: Repairs, measure: str) -> Figure:
    label, factor, _ = MEASURE_FORMATS[measure]
    point = Point("The paper's repair", repairs.planners["paper"].change[measure].scale(factor))
    return plot_intervals([point], axis_label=f"Change in {label[0].lower()}{label[1:]}", reference=0)
