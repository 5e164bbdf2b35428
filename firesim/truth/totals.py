"""Total effects: twins that differ in one variable, with every other variable left free."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from analysis.files import PathLike
from analysis.intervals import Z_95
from analysis.validation import to_list, validate_integer
from firesim.parallel.dispatch import reuse_workers
from firesim.progress import Progress, show_progress
from firesim.truth.runner import (
    FactualSample,
    Job,
    TrialRunner,
    create_random_stream,
    draw_seeds,
    run_factual_sample,
)
from firesim.truth.system import resolve_variable_names, to_process

MIN_TWINS_PER_ENTRY = 5
MIN_TWINS = 20
MAX_TWINS = 1_000_000
MAX_LEVERAGE = 0.99


def total_effects(
    source: Any,
    causes: Iterable[str] | None = None,
    outcomes: Iterable[str] | None = None,
    *,
    twins: int = 500,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    cache_directory: PathLike | None = None,
) -> list[dict[str, Any]]:
    """Measure the total effect of each cause on each later variable, by counterfactual twins.

    Parameters
    ----------
    source
        A scenario, a synthetic model or a `Process`, as for `to_process`.
    causes
        The forceable variables to intervene on. By default all of them.
    outcomes
        The variables to report, forceable or not. By default all forceable variables and the main outcomes.
    twins
        The number of unforced trials. Each gets one twin per cause, in which the cause is redrawn from its
        marginal distribution.
    seed
        Determines every trial.
    workers, scheduler, progress, cache_directory
        As for `TrialRunner`.

    Returns
    -------
    list of dict
        One entry per pair, with `from`, `to` and three estimates. Each has a 95 % interval, such as
        `effect_interval`. `effect` is the mean difference between the twin with the higher cause and the
        other, and `step` the mean difference in the cause. `slope` is the least-squares slope of those
        differences. `standardised` is the slope in standard deviations of unforced trials, comparable with
        a path model's standardised total effect. Categories are numbered from 0. `twins` counts the twins
        behind the estimates, which excludes a redraw that gave the factual value again, and `left_out` those
        that never reached one of the two variables.
    """
    twins = validate_integer("twins", twins, MIN_TWINS, MAX_TWINS)
    process = to_process(source)
    reported_names = process.order
    if outcomes is not None:
        names = to_list(outcomes)
        process = to_process(source, [name for name in names if name not in process.forceable])
        reported_names = resolve_variable_names(names, process.order, "variable")
    causes = resolve_variable_names(
        process.forceable if causes is None else causes, process.forceable, "forceable variable"
    )
    with show_progress("Trials", progress) as update, reuse_workers():
        runner = TrialRunner(process, twins * (1 + len(causes)), workers, scheduler, update, cache_directory)
        rng = create_random_stream(seed, "total effects")
        factual = run_factual_sample(runner, draw_seeds(rng, twins))
        entries = measure_total_effects(runner, factual, causes, twins, rng)
    return [entry for entry in entries if entry["to"] in reported_names]


def measure_total_effects(
    runner: TrialRunner,
    factual: FactualSample,
    causes: Sequence[str],
    max_twins: int,
    rng: np.random.Generator,
) -> list[dict[str, Any]]:
    """Run at most `max_twins` twins of `factual` per cause, and return the entries of `total_effects`."""
    order = runner.process.order
    redraws_by_cause = {}
    for cause in map(order.index, causes):
        if factual.is_varying[cause]:
            rows = factual.find_reached_rows(cause).tolist()
            redraws = zip(rows, factual.draw_values(cause, len(rows), rng), strict=True)
            # A twin that drew its factual value again carries no information about a slope.
            distinct_redraws = [
                (row, value) for row, value in redraws if value != factual.get_value(row, cause)
            ]
            redraws_by_cause[cause] = distinct_redraws[:max_twins]
    table = runner.run_table(
        [
            Job(factual.seeds[row], {order[cause]: value})
            for cause, redraws in redraws_by_cause.items()
            for row, value in redraws
        ]
    )

    entries, start = [], 0
    for cause, cause_redraws in redraws_by_cause.items():
        rows = [row for row, _ in cause_redraws]
        changes = table[start : start + len(rows)] - factual.values[rows]
        start += len(rows)
        for effect in range(len(order)):
            pair = [cause, effect]
            steps, responses = _drop_incomplete_rows(changes[:, pair]).T
            # An earlier variable responds only if the order of settlement varies between trials.
            if len(steps) >= MIN_TWINS_PER_ENTRY and (effect > cause or (effect < cause and responses.any())):
                estimates = _estimate_effect(steps, responses, _drop_incomplete_rows(factual.values[:, pair]))
                counts = {"twins": len(steps), "left_out": len(rows) - len(steps)}
                entries.append({"from": order[cause], "to": order[effect], **estimates, **counts})
    return entries


def _drop_incomplete_rows(table: np.ndarray) -> np.ndarray:
    return table[~np.isnan(table).any(axis=1)]


def _estimate_effect(steps: np.ndarray, responses: np.ndarray, factual_pairs: np.ndarray) -> dict[str, Any]:
    """Estimate the effect from the twins' differences in the cause (`steps`) and effect (`responses`)."""
    signed_responses = np.sign(steps) * responses
    sum_of_squares = steps @ steps
    slope = steps @ responses / sum_of_squares
    # The responses are heteroscedastic, so the slope has a sandwich error, corrected for leverage (HC3).
    leverage = np.minimum(steps**2 / sum_of_squares, MAX_LEVERAGE)
    slope_error = np.linalg.norm(steps * (responses - slope * steps) / (1 - leverage)) / sum_of_squares
    estimates = {
        "effect": (signed_responses.mean(), signed_responses.std(ddof=1) / math.sqrt(len(steps))),
        "slope": (slope, slope_error),
    }
    sd = factual_pairs.std(axis=0)
    if np.ptp(factual_pairs, axis=0).all():
        # The ratio of the two standard deviations is an estimate too.
        squares = ((factual_pairs - factual_pairs.mean(axis=0)) / sd) ** 2
        relative_ratio_error = np.std(squares[:, 0] - squares[:, 1]) / 2 / math.sqrt(len(factual_pairs))
        ratio = sd[0] / sd[1]
        estimates["standardised"] = slope * ratio, np.hypot(slope_error, slope * relative_ratio_error) * ratio
    fields: dict[str, Any] = {"step": float(np.abs(steps).mean())}
    for name, (value, error) in estimates.items():
        fields[name] = float(value)
        fields[f"{name}_interval"] = [float(value - Z_95 * error), float(value + Z_95 * error)]
    return fields
