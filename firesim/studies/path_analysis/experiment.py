"""Paper 1's experiment: its calibration targets, its three models, PA's search, and the true effects."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import analysis
from analysis.errors import InputError
from analysis.graph import Edge, Graph
from analysis.intervals import Estimate
from analysis.paths import Tracing, correlations, trace_paths
from firesim.studies.base import Scorecard, StudyOptions, StudyResult, Target
from firesim.studies.resampling import (
    bootstrap,
    compute_correlations,
    compute_covariances,
    evaluate_statistic,
    fit_path_models,
)
from firesim.truth import total_effects

type Paths = Mapping[tuple[str, str], float]

SCENARIO = "phoenix"
WIND, KNOB, FIRST_PLAN = FACTORS = ("wind_speed", "realtime_knob", "first_plan")
PLAN_COUNT, FIRELINE, TIME = OUTCOMES = ("number_of_plans", "fireline_built", "shutdown_time")
VARIABLES = (*FACTORS, *OUTCOMES)
WIND_SPEEDS_KPH = (3, 6, 9)
OLD_FIRE_H = 60

FIGURE_1_PATHS = {(WIND, FIRELINE): 0.363, (FIRELINE, TIME): 0.892, (WIND, TIME): -0.377}
PRINTED_PATHS = {
    (WIND, PLAN_COUNT): -0.183,
    (FIRST_PLAN, PLAN_COUNT): -0.432,
    (WIND, FIRELINE): 0.491,
    (FIRST_PLAN, FIRELINE): 0.219,
    (PLAN_COUNT, FIRELINE): 0.843,
    (PLAN_COUNT, TIME): 0.287,
    (FIRELINE, TIME): 0.506,
}
# These are inferred from the paper's R² values, so they are excluded from the mean difference.
INFERRED_PATHS = {(KNOB, PLAN_COUNT): -0.34, (KNOB, TIME): -0.25}
FIGURE_2_PATHS = PRINTED_PATHS | INFERRED_PATHS
WIND_PLAN_CORRELATION = -0.172
WIND_PLAN_KEY = f"2: {WIND} ↔ {FIRST_PLAN}"
# Only a coefficient of at least this size must have the published sign.
MIN_SIGNED_COEFFICIENT = 0.25
PUBLISHED = {
    "trials": 343,
    "successes": 215,
    "implied_as_printed": 0.089,
    "pa_models_examined": 311,
    "pa_trials": {"3": 85, "6": 67, "9": 63},
}


def format_path(cause: str, effect: str) -> str:
    """Format a path as the keys of the figures do."""
    return f"{cause} → {effect}"


TARGETS = {
    "success": Target.from_margin("Success, all trials", 215 / 343, 0.05),
    **{
        f"success {wind}": Target.from_margin(f"Success at {wind} km/h", share, 0.08)
        for wind, share in {3: 0.71, 6: 0.57, 9: 0.59}.items()
    },
    **{
        f"old fire {wind}": Target.from_margin(
            f"Contained if still burning at {OLD_FIRE_H} h, at {wind} km/h", share, 0.12
        )
        for wind, share in {3: 0.375, 6: 0.20, 9: 0.13}.items()
    },
    "old fire fall": Target("Smallest decrease of that probability between wind speeds", 0.07, low=0),
    **{
        f"fireline {wind}": Target.from_margin(
            f"Fireline (km) when model is the first plan, at {wind} km/h", km, km / 4
        )
        for wind, km in {3: 11, 6: 17, 9: 27}.items()
    },
    "r wind shutdown": Target.from_margin("r(wind, shutdown time), successes only", -0.053, 0.2),
    # Wind is randomized, so its correlation over all trials is its true standardized effect.
    "wind effect": Target("Wind's effect on shutdown time, all trials", None, low=0),
    **{
        f"{number}: {format_path(*path)}": Target.from_sign(
            f"Figure {number}: {format_path(*path)}{note}", size
        )
        for number, paths, note in (
            (1, FIGURE_1_PATHS, ""),
            (2, PRINTED_PATHS, ""),
            (2, INFERRED_PATHS, " (inferred)"),
        )
        for path, size in paths.items()
        if abs(size) >= MIN_SIGNED_COEFFICIENT
    },
    "2: mean difference": Target("Figure 2: mean difference of the coefficients", None, high=0.15),
    **{
        f"r2 {name}": Target.from_margin(f"R² of {name}", share, 0.15)
        for name, share in {TIME: 0.73, FIRELINE: 0.69, PLAN_COUNT: 0.31}.items()
    },
}


class OldFires(NamedTuple):
    """The trials at one wind speed whose fire still burned at OLD_FIRE_H, and those contained later."""

    wind: int
    trials: int
    contained: int


class PairCorrelation(NamedTuple):
    """The correlation of two variables in the data, and the one that the model implies."""

    pair: tuple[str, str]
    observed: float
    implied: float


@dataclass(frozen=True)
class PathModel:
    """One of the paper's diagrams, as published and as fitted to this run."""

    published: Graph
    ours: Graph
    r2: dict[str, float]


@dataclass(frozen=True)
class TracedPathModel(PathModel):
    """Figure 2, with the paths from wind to shutdown time in both diagrams and all implied correlations."""

    traced: dict[str, Tracing]
    pairs: list[PairCorrelation]
    inferred: list[str]


class PaSearch(NamedTuple):
    """PA's best model of the successes at one wind speed, or of all. `obstacle` says why there is none."""

    wind: int | None
    trials: int
    graph: Graph | None = None
    models_examined: int = 0
    obstacle: str | None = None


class PaResult(NamedTuple):
    """The model that the authors expected, and PA's searches: of all successes, then by wind speed."""

    desired: Graph
    searches: list[PaSearch]


@dataclass(frozen=True)
class PathAnalysisResult(StudyResult):
    """The result of the study `path-analysis`."""

    successes: int
    example: dict[str, Any]
    correlations: pd.DataFrame
    old_fires: list[OldFires]
    figure_1: PathModel
    figure_2: TracedPathModel
    pa: PaResult
    factors: tuple[str, ...] = FACTORS
    outcomes: tuple[str, ...] = OUTCOMES
    old_fire_h: int = OLD_FIRE_H


def run_experiment(options: StudyOptions) -> PathAnalysisResult:
    """Run the trials, fit the paper's models to the successes, and measure the true effects on twins."""
    trials = options.run_sweep(SCENARIO, options.trial_count, (0, 0.13)).trials
    successes = trials[trials["success"]]
    try:
        figure_1, figure_2 = _fit_diagram(successes, FIGURE_1_PATHS), _fit_figure_2(successes)
    except InputError as error:
        raise InputError(
            f"the paper's models cannot be fitted to the {len(successes)} successes among these "
            f"{len(trials)} trials ({error}). Run more trials"
        ) from None
    figures = bootstrap(partial(_compute_figures, trials), len(trials), options.create_rng("resamples"))
    true_effects = total_effects(
        SCENARIO,
        FACTORS,
        OUTCOMES,
        twins=options.twin_count,
        seed=options.seed,
        workers=options.workers,
        progress=options.get_stage_progress(0.13, 1),
    )
    for effect in true_effects:
        key = f"true: {format_path(effect['from'], effect['to'])}"
        figures[key] = Estimate(effect["slope"], *effect["slope_interval"])
    old = trials[trials["containment_time"] > OLD_FIRE_H]
    return PathAnalysisResult(
        scenario=SCENARIO,
        trials=len(trials),
        published=PUBLISHED,
        figures=figures,
        scorecard=Scorecard.from_figures(TARGETS, figures, len(trials)),
        successes=len(successes),
        example=_choose_example(successes),
        correlations=correlations(successes, [*FACTORS, "utilization", *OUTCOMES]).matrix,
        old_fires=[
            OldFires(wind, len(is_contained), int(is_contained.sum()))
            for wind in WIND_SPEEDS_KPH
            for is_contained in [old["success"][old[WIND] == wind]]
        ],
        figure_1=figure_1,
        figure_2=figure_2,
        pa=_run_pa(successes),
    )


def measure_figures(trials: pd.DataFrame) -> dict[str, float]:
    """Return the value of every key of TARGETS, and the study's other figures, for a table of `trials`."""
    return evaluate_statistic(partial(_compute_figures, trials), len(trials))


def _compute_figures(trials: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the figures under each row of `weights`."""
    is_success = trials["success"].to_numpy(bool)
    is_old = trials["containment_time"].to_numpy() > OLD_FIRE_H

    def compute_mean(values: np.ndarray, is_included: np.ndarray) -> np.ndarray:
        return weights @ (values * is_included) / (weights @ is_included)

    figures = {"success": compute_mean(is_success, np.ones(len(trials)))}
    for wind in WIND_SPEEDS_KPH:
        has_wind = trials[WIND].to_numpy() == wind
        is_conservative = is_success & has_wind & (trials[FIRST_PLAN] == "model").to_numpy()
        figures[f"success {wind}"] = compute_mean(is_success, has_wind)
        figures[f"old fire {wind}"] = compute_mean(is_success, has_wind & is_old)
        figures[f"fireline {wind}"] = compute_mean(trials[FIRELINE].to_numpy() / 1000, is_conservative)
    old_fire_shares = [figures[f"old fire {wind}"] for wind in WIND_SPEEDS_KPH]
    figures["old fire fall"] = -np.diff(old_fire_shares, axis=0).max(axis=0)

    coded = trials[list(VARIABLES)].assign(**{FIRST_PLAN: trials[FIRST_PLAN].cat.codes.replace(-1, np.nan)})
    values = coded.to_numpy(float)
    is_complete = np.isfinite(values).all(axis=1)
    covariances = {
        view: compute_covariances(values[rows], weights[:, rows])
        for view, rows in (("all", is_complete), ("successes", is_complete & is_success))
    }
    return figures | _compute_model_figures(covariances)


def _compute_model_figures(covariances: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Compute the correlations, the coefficients, and each estimate of a total effect in its own units."""

    def get_entry(matrices: np.ndarray, cause: str, effect: str) -> np.ndarray:
        return matrices[:, VARIABLES.index(cause), VARIABLES.index(effect)]

    observed = compute_correlations(covariances["successes"])
    figures = {
        "r wind shutdown": get_entry(observed, WIND, TIME),
        "wind effect": get_entry(compute_correlations(covariances["all"]), WIND, TIME),
        WIND_PLAN_KEY: get_entry(observed, WIND, FIRST_PLAN),
    }
    factor_pairs = list(combinations(FACTORS, 2))
    for number, paths in ((1, FIGURE_1_PATHS), (2, FIGURE_2_PATHS)):
        fits = fit_path_models(covariances["successes"], VARIABLES, paths, factor_pairs)
        figures |= {f"{number}: {format_path(*path)}": get_entry(fits.standardized, *path) for path in paths}
    figures |= {f"r2 {name}": fits.r2[:, VARIABLES.index(name)] for name in OUTCOMES}
    differences = [figures[f"2: {format_path(*path)}"] - size for path, size in PRINTED_PATHS.items()]
    differences.append(figures[WIND_PLAN_KEY] - WIND_PLAN_CORRELATION)
    figures["2: mean difference"] = np.abs(differences).mean(axis=0)

    predictors = VARIABLES[:-1]
    flat = fit_path_models(
        covariances["successes"], VARIABLES, product(predictors, [TIME]), combinations(predictors, 2)
    )
    figures |= {f"flat: {name}": get_entry(flat.standardized, name, TIME) for name in predictors}
    figures["flat r2"] = flat.r2[:, -1]

    # The factors are randomized, so a regression on them alone estimates their total effects.
    factor_paths = list(product(FACTORS, OUTCOMES))
    for view, (model, model_paths) in product(
        covariances, {"regression": factor_paths, "figure 2": list(FIGURE_2_PATHS)}.items()
    ):
        totals = fit_path_models(covariances[view], VARIABLES, model_paths, factor_pairs).total_effects
        figures |= {
            f"{model}, {view}: {format_path(*path)}": get_entry(totals, *path) for path in factor_paths
        }
    selected, unselected = (
        figures[f"regression, {view}: {format_path(WIND, TIME)}"] for view in ("successes", "all")
    )
    return figures | {"selection bias": selected - unselected}


def _choose_example(successes: pd.DataFrame) -> dict[str, Any]:
    """Choose the trial of median length, among those with one replan if there are any."""
    replanned = successes[successes[PLAN_COUNT] == 2]
    ranked = (replanned if len(replanned) else successes).sort_values(TIME)
    return ranked[["seed", *VARIABLES]].iloc[[len(ranked) // 2]].to_dict("records")[0]


def _fit_diagram(successes: pd.DataFrame, paths: Paths, *covariances: Edge) -> PathModel:
    """Return the published diagram, and the fitted one restricted to the same edges."""
    names = [name for name in VARIABLES if any(name in path for path in paths)]
    published = Graph(names, [*(Edge(*path, weight=size) for path, size in paths.items()), *covariances])
    fit = analysis.fit("\n".join(f"{effect} ~ {cause}" for cause, effect in paths), successes)
    keys = {edge.key for edge in published.edges}
    return PathModel(published, Graph(names, [edge for edge in fit.graph.edges if edge.key in keys]), fit.r2)


def _fit_figure_2(successes: pd.DataFrame) -> TracedPathModel:
    model = _fit_diagram(
        successes, FIGURE_2_PATHS, Edge(WIND, FIRST_PLAN, "bidirected", WIND_PLAN_CORRELATION)
    )
    observed = correlations(successes, VARIABLES).matrix
    return TracedPathModel(
        **vars(model),
        # As in the paper, tracing uses the diagram, in which the knob is uncorrelated with the other factors.
        traced={name: trace_paths(getattr(model, name), WIND, TIME) for name in ("published", "ours")},
        pairs=[
            PairCorrelation(pair, observed.loc[pair], trace_paths(model.ours, *pair).correlation)
            for pair in combinations(VARIABLES, 2)
            if pair[1] in OUTCOMES
        ],
        inferred=[format_path(*path) for path in INFERRED_PATHS],
    )


def _run_pa(successes: pd.DataFrame) -> PaResult:
    """Run PA as the paper did: without wind, on all successes and then on those at each wind speed."""
    desired = Graph(VARIABLES[1:], [Edge(*path) for path in FIGURE_2_PATHS if WIND not in path])
    samples = {None: successes} | {wind: successes[successes[WIND] == wind] for wind in WIND_SPEEDS_KPH}
    searches = []
    for wind, rows in samples.items():
        try:
            search = analysis.discover(rows, "pa", desired.nodes, TIME, FACTORS[1:])
            searches.append(PaSearch(wind, len(rows), search.graph, search.details["models_examined"]))
        except InputError as error:
            searches.append(PaSearch(wind, len(rows), obstacle=str(error)))
    return PaResult(desired, searches)
