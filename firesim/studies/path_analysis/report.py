"""The findings of paper 1's study, as sentences derived from its numbers, and its page."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from analysis.plots import path_diagram
from analysis.text import format_count
from firesim.report.charts import Point, plot_correlations, plot_intervals
from firesim.report.rendering import format_estimate, format_number, format_percent
from firesim.studies.base import format_fraction, format_list, write_study_page
from firesim.studies.path_analysis.experiment import (
    FACTORS,
    FIRELINE,
    FIRST_PLAN,
    KNOB,
    PLAN_COUNT,
    PRINTED_PATHS,
    TARGETS,
    TIME,
    VARIABLES,
    WIND,
    WIND_PLAN_CORRELATION,
    WIND_PLAN_KEY,
    PaResult,
    PathAnalysisResult,
    PathModel,
    format_path,
)

WIND_ON_TIME = format_path(WIND, TIME)
UNIT_CHANGES = {
    WIND: "1 km/h more wind",
    KNOB: "a knob that is 1 higher",
    FIRST_PLAN: "a first plan one step wider",
}
# Each outcome's unit in the table of effects, the conversion factor to that unit, and the decimals.
OUTCOME_FORMATS = {TIME: ("h", 1, 1), FIRELINE: ("km", 0.001, 2), PLAN_COUNT: ("plans", 1, 2)}
CHARTED_ESTIMATORS = {
    "true": "true effect",
    "regression, all": "all trials",
    "regression, successes": "successes only",
}
TABULATED_ESTIMATORS = (*CHARTED_ESTIMATORS, "figure 2, all", "figure 2, successes")
SHORT_NAMES = dict(zip(VARIABLES, ("wind", "knob", "first plan", "plans", "fireline", "time"), strict=True))
UNICODE_ARROWS = {"->": "→", "<-": "←", "<->": "↔"}


def describe_findings(result: PathAnalysisResult) -> dict[str, str]:
    """Return the findings by name. An effect is called clear only if its interval excludes zero."""
    return {
        "headline": _describe_headline(result),
        "experiment": _describe_experiment(result),
        "correlation": _describe_correlation(result),
        "old_fires": _describe_old_fires(result),
        "figure_1": _describe_figure_1(result),
        "regression": _describe_regression(result),
        "figure_2": _describe_figure_2(result),
        "tracing": _describe_tracing(result),
        "pa": describe_pa(result.pa),
        "pa_by_wind": _describe_pa_by_wind(result.pa),
        "truth": _describe_true_effect(result),
    }


def write_report(path: Path, result: PathAnalysisResult, **context: Any) -> None:
    """Write the page of `result`. `context` holds the template's variables `run` and `findings`."""
    figures, model, pa = result.figures, result.figure_2, result.pa
    write_study_page(
        path,
        "path_study.html",
        result,
        result.example["seed"],
        correlations=plot_correlations(result.correlations),
        old_fires=_plot_old_fires(result),
        figure_1=_draw_diagrams(result.figure_1, {}, {}),
        regression=plot_intervals(
            [Point(name, figures[f"flat: {name}"]) for name in VARIABLES[:-1]],
            axis_label="Standardized coefficient on shutdown_time",
            reference=0,
        ),
        figure_2=_draw_diagrams(
            model, {name: TARGETS[f"r2 {name}"].published for name in model.r2}, model.r2
        ),
        coefficients=_plot_coefficients(result),
        traced_paths=_tabulate_traced_paths(result),
        pairs=[
            [", ".join(pair), implied, observed, observed - implied]
            for pair, observed, implied in model.pairs
        ],
        desired=path_diagram(pa.desired),
        searches=[
            (search, search.graph and path_diagram(search.graph, layout_of=pa.desired))
            for search in pa.searches
        ],
        effects=[_plot_effect(result, cause) for cause in FACTORS],
        total_effects=[
            [f"{format_path(cause, outcome)} ({unit})"]
            + [
                format_estimate(
                    figures[f"{estimator}: {format_path(cause, outcome)}"].scale(factor), decimals
                )
                for estimator in TABULATED_ESTIMATORS
            ]
            for outcome, (unit, factor, decimals) in OUTCOME_FORMATS.items()
            for cause in FACTORS
        ],
        **context,
    )


def _describe_headline(result: PathAnalysisResult) -> str:
    true, selected = (result.figures[f"{name}: {WIND_ON_TIME}"] for name in ("true", "regression, successes"))
    hours = format_estimate(true, 1, "hours")
    answer = {
        1: f"Yes: counting a failure as 120 hours, each km/h of wind adds {hours}.",
        0: f"The twin trials cannot tell: they put the effect of each km/h at {hours}.",
        -1: f"No: each km/h of wind saves {format_estimate(true.scale(-1), 1, 'hours')}.",
    }[true.compare_to()]
    return (
        f"{answer} The successful trials alone, which are all that the paper timed, put its effect at "
        f"{format_estimate(selected, 1, 'hours')}."
    )


def _describe_experiment(result: PathAnalysisResult) -> str:
    success_count, trial_count = result.published["successes"], result.published["trials"]
    return (
        f"Of {result.trials:,} trials, {result.successes:,} succeeded: "
        f"{format_estimate(result.figures['success'].scale(100), 0, '%')}. The paper had {success_count} of "
        f"{trial_count}, or {format_percent(success_count / trial_count)}."
    )


def _describe_correlation(result: PathAnalysisResult) -> str:
    r = result.figures["r wind shutdown"]
    conclusion = {
        1: "so stronger wind does go with longer trials",
        0: "which cannot be distinguished from zero",
        -1: "so stronger wind even goes with shorter trials",
    }[r.compare_to()]
    return f"Among the successes, wind and shutdown time correlate at {format_estimate(r, 2)}, {conclusion}."


def _describe_old_fires(result: PathAnalysisResult) -> str:
    shares = [f"{row.contained:,} of {row.trials:,} at {row.wind}\u00a0km/h" for row in result.old_fires]
    decrease = result.figures["old fire fall"]
    if math.isnan(decrease.value):
        conclusion = "Not every wind speed had such a fire, so the probabilities cannot be compared"
    elif decrease.value <= 0:
        conclusion = "In this sample the probability does not fall at every step"
    else:
        caveat = "" if decrease.compare_to() > 0 else ", though not clearly at both"
        conclusion = f"The probability falls at each step{caveat}"
    subject = f"Fires still burning at {result.old_fire_h} hours"
    return f"{subject}, and contained in the end: {format_list(shares)}. {conclusion}."


def _describe_figure_1(result: PathAnalysisResult) -> str:
    paths = (WIND, FIRELINE), (FIRELINE, TIME), (WIND, TIME)
    first, second, direct = (result.figures[f"1: {format_path(*path)}"] for path in paths)
    indirect = first.value * second.value
    signs = "opposite signs" if indirect * direct.value < 0 else "the same sign"
    return (
        "The path through the fireline gives "
        f"{format_number(first.value, 2)} × {format_number(second.value, 2)} = "
        f"{format_number(indirect, 2)}, and the direct arrow {format_estimate(direct, 2)}. "
        f"They have {signs}, and sum to {format_number(indirect + direct.value, 2)}."
    )


def _describe_regression(result: PathAnalysisResult) -> str:
    betas = {name: result.figures[f"flat: {name}"] for name in VARIABLES[:-1]}
    largest = max(betas, key=lambda name: abs(betas[name].value))
    wind = "" if largest == WIND else f" Wind's is {format_estimate(betas[WIND], 2)}."
    return (
        f"The regression accounts for {format_estimate(result.figures['flat r2'].scale(100), 0, '%')} of the "
        f"variance. Its largest coefficient is that of `{largest}`, "
        f"{format_estimate(betas[largest], 2)}.{wind}"
    )


def _describe_figure_2(result: PathAnalysisResult) -> str:
    ours = {path: result.figures[f"2: {format_path(*path)}"].value for path in PRINTED_PATHS}
    same_sign_count = sum(ours[path] * size > 0 for path, size in PRINTED_PATHS.items())
    furthest = max(ours, key=lambda path: abs(ours[path] - PRINTED_PATHS[path]))
    return (
        "Our signs match the paper's on "
        f"{format_fraction(same_sign_count, len(ours))} arrows that it prints. "
        f"The one furthest from the paper is `{format_path(*furthest)}`: {format_number(ours[furthest], 2)} "
        f"against {format_number(PRINTED_PATHS[furthest], 2)}. Wind and the first plan correlate at "
        f"{format_estimate(result.figures[WIND_PLAN_KEY], 2)}, against "
        f"{format_number(WIND_PLAN_CORRELATION, 2)}; "
        "they are drawn independently, so that comes from sampling error or selection."
    )


def _describe_tracing(result: PathAnalysisResult) -> str:
    wind = next(row for row in result.figure_2.pairs if row.pair == (WIND, TIME))
    worst = max(result.figure_2.pairs, key=lambda row: abs(row.observed - row.implied))
    conclusion = "As in the paper, that is the model's largest residual."
    if worst is not wind:
        residual = format_number(abs(worst.observed - worst.implied), 2)
        conclusion = f"The model's largest residual, {residual}, is between `{'` and `'.join(worst.pair)}`."
    return (
        f"For wind and shutdown time the paths sum to {format_number(wind.implied, 2)}, and the observed "
        f"correlation is {format_number(wind.observed, 2)}. {conclusion}"
    )


def describe_pa(pa: PaResult) -> str:
    """Compare PA's model of all successes with the desired model, edge by edge."""
    search = pa.searches[0]
    if (graph := search.graph) is None:
        return f"PA could not run: {search.obstacle}."
    desired = pa.desired.pairs()
    absent = [pair for pair in desired if pair not in graph.pairs()]
    reversed_pairs = [pair for pair in absent if pair[::-1] in graph.pairs()]
    correlated = [pair for pair in absent if set(pair) in map(set, graph.pairs("bidirected"))]
    missed = [pair for pair in absent if pair not in reversed_pairs + correlated]
    errors = {
        "It reverses": reversed_pairs,
        "It has a correlation instead of": correlated,
        "It lacks": missed,
    }
    sentences = [
        f"PA examined {format_count(search.models_examined, 'model')}.",
        f"Its best has {format_fraction(len(desired) - len(absent), len(desired))} desired arrows.",
        *(f"{prefix} {_format_paths(pairs)}." for prefix, pairs in errors.items() if pairs),
    ]
    if added_count := len(graph.edges) - len(desired) + len(missed):
        sentences.append(f"It adds {format_count(added_count, 'edge')}.")
    return " ".join(sentences)


def _describe_pa_by_wind(pa: PaResult) -> str:
    if failed := [str(search.wind) for search in pa.searches[1:] if not search.graph]:
        return f"At {format_list(failed)} km/h the successes are too few, or vary too little, for PA to run."
    models = [search.graph.pairs() for search in pa.searches[1:] if search.graph]
    union = list(dict.fromkeys(pair for pairs in models for pair in pairs))
    if not (common := [pair for pair in union if all(pair in pairs for pairs in models)]):
        return "No arrow is in all three models."
    share = format_fraction(len(common), len(union))
    return f"All three models have {_format_paths(common)}: {share} arrows that any has."


def _describe_true_effect(result: PathAnalysisResult) -> str:
    true, unselected, selected = (
        format_estimate(result.figures[f"{estimator}: {WIND_ON_TIME}"], 1, "hours")
        for estimator in CHARTED_ESTIMATORS
    )
    bias = result.figures["selection bias"]
    conclusion = {
        -1: f"lowers the estimate by {format_estimate(bias.scale(-1), 1)}, as the paper argued.",
        0: f"changes the estimate by {format_estimate(bias, 1)}, which is within sampling error.",
        1: f"raises the estimate by {format_estimate(bias, 1)}, against the paper's argument.",
    }[bias.compare_to()]
    return (
        f"The true effect of 1 km/h of wind on shutdown time is {true}. All the trials estimate it at "
        f"{unselected}, and the successes alone at {selected}. Excluding the failures {conclusion}"
    )


def _format_paths(pairs: Iterable[tuple[str, str]]) -> str:
    return format_list(f"`{format_path(*pair)}`" for pair in pairs)


def _plot_old_fires(result: PathAnalysisResult) -> Figure:
    keys = {f"{row.wind} km/h": f"old fire {row.wind}" for row in result.old_fires}
    return plot_intervals(
        [Point(label, result.figures[key].scale(100), "this run") for label, key in keys.items()],
        published={label: 100 * (TARGETS[key].published or 0) for label, key in keys.items()},
        axis_label=f"% contained, of fires still burning at {result.old_fire_h} h",
        reference=0,
    )


def _plot_coefficients(result: PathAnalysisResult) -> Figure:
    points, published = [], {}
    for edge in result.figure_2.published.edges:
        path = format_path(edge.source, edge.target)
        label = f"{SHORT_NAMES[edge.source]} {'↔' if edge.symmetric else '→'} {SHORT_NAMES[edge.target]}"
        label += " (inferred)" if path in result.figure_2.inferred else ""
        points.append(
            Point(label, result.figures[WIND_PLAN_KEY if edge.symmetric else f"2: {path}"], "this run")
        )
        published[label] = edge.weight or 0
    return plot_intervals(points, published=published, axis_label="Standardized coefficient", reference=0)


def _plot_effect(result: PathAnalysisResult, cause: str) -> Figure:
    path = format_path(cause, TIME)
    points = [Point(label, result.figures[f"{name}: {path}"]) for name, label in CHARTED_ESTIMATORS.items()]
    return plot_intervals(points, axis_label=f"Hours added by {UNIT_CHANGES[cause]}", reference=0)


def _draw_diagrams(
    model: PathModel, published_r2: Mapping[str, Any], fitted_r2: Mapping[str, float]
) -> list[str]:
    """Draw the published and the fitted diagram with the same layout."""
    return [
        path_diagram(
            graph,
            node_notes={name: f"R² {value:.2f}" for name, value in r2.items()},
            layout_of=model.published,
        )
        for graph, r2 in ((model.published, published_r2), (model.ours, fitted_r2))
    ]


def _tabulate_traced_paths(result: PathAnalysisResult) -> list[list[Any]]:
    published, ours = (tracing.to_dict() for tracing in result.figure_2.traced.values())
    products = {row["path"]: row["product"] for row in ours["paths"]}
    rows = [
        [
            " ".join(UNICODE_ARROWS.get(token, token) for token in row["path"].split()),
            row["product"],
            products[row["path"]],
        ]
        for row in published["paths"]
    ]
    return [
        *rows,
        ["Sum: the implied correlation", published["correlation"], ours["correlation"]],
        [
            "The observed correlation",
            TARGETS["r wind shutdown"].published,
            result.figures["r wind shutdown"].value,
        ],
    ]
