"""The data of the task `effects`: a treatment, its confounded assignment, and both potential outcomes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.files import to_json_value
from analysis.validation import validate_number
from firesim.tasks import effects_estimators as estimators
from firesim.tasks.effects_estimators import INSTRUMENT, OUTCOME, TREATMENT
from firesim.tasks.source import TaskSource
from firesim.truth import Process, TrialRunner, to_process
from firesim.truth.data_generation import DEFAULT_OUTCOME
from firesim.truth.runner import create_random_stream, draw_seeds, run_factual_sample
from firesim.truth.system import resolve_variable_names

# Each scenario's outcome is one on which its decision has a confounded effect that varies predictably.
SUITE_OUTCOMES = {
    "suite/busy-district": "shutdown_time",
    "suite/command": "area_burned",
    "suite/danger-rating": "shutdown_time",
    "suite/hidden-causes": "shutdown_time",
    "suite/high-wind": "area_burned",
    "suite/staffing": "shutdown_time",
}
DISPATCHER_INSTRUMENT = "dispatcher_bias"
PROPENSITY = "propensity"
PILOT_TRIALS = 400
HIDDEN_BIAS_SHARE = 0.5
# These describe the dispatcher that the task supplies to a source that has none.
CUE_COUNT = 3
LOG_ODDS_SD = 1.5
INSTRUMENT_LIMIT = 1.5
DEFAULT_OVERLAP = 0.02
EXTRA_BULLDOZERS = 2


class Design(NamedTuple):
    """The two arms of a treatment, and who assigns it."""

    process: Process
    treatment: str
    values: tuple[Any, Any]
    outcome: str
    has_own_assignment: bool
    settings: dict[str, Any]
    has_instrument: bool
    # These two apply to the dispatcher that the task supplies.
    confounding: float = 1.0
    overlap: float = DEFAULT_OVERLAP


class _Arms(NamedTuple):
    """The same trials with the treatment forced to each value. `records` are the untreated ones."""

    untreated: pd.DataFrame
    treated: pd.DataFrame
    records: list[dict[str, Any]]


def plan_design(
    source: TaskSource,
    treatment: str | None,
    values: Sequence[Any] | None,
    outcome: str | None,
    confounding: float,
    overlap: float | None,
    instrument: bool,
) -> Design:
    """Choose the treatment and its two values, and apply the options to a scenario's own dispatcher."""

    default_outcome = SUITE_OUTCOMES.get(source.source) if isinstance(source.source, str) else None
    process, outcome = source.resolve_outcome(outcome, default_outcome or DEFAULT_OUTCOME)
    candidates = process.order[: min(process.order.index(outcome), len(process.forceable))]
    if treatment is not None:
        (treatment,) = resolve_variable_names([treatment], candidates, "treatment")
    if values is not None and (isinstance(values, str) or np.shape(values) != (2,) or values[0] == values[1]):
        raise InputError(f"values must be two different values, untreated and treated, got {values!r:.80}")

    if scenario := process.scenario:
        from firesim.trial.variables import get_variable_set

        decisions = get_variable_set(scenario).decisions
        treatment = treatment or next(iter(decisions), "bulldozers")
        if treatment in decisions and values is None:
            prefix, settings = f"dispatch.{treatment}", dict[str, Any]()
            if confounding != 1:
                settings[f"{prefix}.confounding"] = (
                    confounding * getattr(scenario.dispatch, treatment).confounding
                )
            if overlap is not None:
                settings[f"{prefix}.minimum_propensity"] = overlap
            if instrument and DISPATCHER_INSTRUMENT not in process.mechanisms:
                settings[f"factors.{DISPATCHER_INSTRUMENT}"] = {
                    "low": -INSTRUMENT_LIMIT,
                    "high": INSTRUMENT_LIMIT,
                }
            process = to_process(scenario, [outcome], settings) if settings else process
            return Design(process, treatment, (0, 1), outcome, True, settings, instrument)

    runner = TrialRunner(process, PILOT_TRIALS, **source.get_execution_options())
    sample = run_factual_sample(runner, _draw_pilot_seeds())
    table = pd.DataFrame(sample.values, columns=process.order)
    if treatment is None:
        # The first variable has no covariate before it. A binary one is preferred.
        varying = [name for name in candidates[1:] if table[name].nunique() > 1]
        if not varying:
            raise InputError(
                f"{process.name} needs a covariate and then a treatment that vary, before {outcome}"
            )
        ranks = table.rank()
        treatment = max(
            varying, key=lambda name: (table[name].nunique() == 2, abs(ranks[name].corr(ranks[outcome])))
        )
    has_own_assignment = False
    if values is None:
        index, is_binary = process.order.index(treatment), table[treatment].nunique() == 2
        values = sample.find_quantile_values(index, (0, 1) if is_binary else (0.25, 0.75))
        if len(values) == 1 and process.scenario and treatment == "bulldozers":
            values.append(values[0] + EXTRA_BULLDOZERS)
        if len(values) == 1:
            raise InputError(
                f"{treatment} hardly varies. Give the untreated and the treated value as `values`"
            )
        is_default = confounding == 1 and overlap is None and not instrument
        has_own_assignment = is_binary and is_default and PROPENSITY in sample.records[0]
    overlap = DEFAULT_OVERLAP if overlap is None else overlap
    arms = values[0], values[1]
    return Design(process, treatment, arms, outcome, has_own_assignment, {}, instrument, confounding, overlap)


def simulate_study(
    source: TaskSource,
    design: Design,
    row_count: int,
    seed: int,
    hidden_confounder: bool | str | Sequence[str],
    redraw_count: int,
) -> dict[str, Any]:
    """Return the fields `data`, `truth` and `design` of an `EffectsTask`."""
    process = design.process
    runner = TrialRunner(process, 2 * row_count * (1 + redraw_count), **source.get_execution_options())

    # Choices are made on a pilot sample, so that they are the same for every seed and size.
    pilot = None
    if hidden_confounder or not design.has_own_assignment:
        runner.budget += 2 * PILOT_TRIALS
        pilot = _run_arms(runner, design, _draw_pilot_seeds())
    seeds = draw_seeds(create_random_stream(seed, "effects"), row_count)
    arms = _run_arms(runner, design, seeds)
    names = _select_covariates(design, pilot or arms)
    covariates = arms.untreated[names]

    if design.has_own_assignment:
        propensity, is_treated = _read_assignment(design, arms)
        instruments = arms.untreated.get(DISPATCHER_INSTRUMENT)
        pilot_propensity = _read_assignment(design, pilot)[0] if pilot else None
    else:
        assert pilot is not None
        uniforms = create_random_stream(seed, "assignment").random((row_count, 2))
        instruments = INSTRUMENT_LIMIT * (2 * uniforms[:, 0] - 1) if design.has_instrument else 0.0

        propensity, pilot_propensity = (
            _to_probability(
                design.confounding * _compute_log_odds(rows, pilot.untreated, names, design) + offset,
                design.overlap,
            )
            for rows, offset in ((covariates, instruments), (pilot.untreated, 0))
        )
        is_treated = uniforms[:, 1] < propensity
    if is_treated.all() or not is_treated.any():
        raise InputError(
            f"all {row_count:,} rows are in one arm of {design.treatment}. Increase overlap or row_count"
        )

    hidden = _choose_hidden_confounders(hidden_confounder, names, pilot, pilot_propensity, design.outcome)
    y0, y1 = (rows[design.outcome].to_numpy() for rows in (arms.untreated, arms.treated))
    mu0, mu1 = _compute_conditional_means(runner, design, arms.records, names, seed, redraw_count)
    labels = {INSTRUMENT: instruments} if design.has_instrument else {}
    labels |= {TREATMENT: is_treated.astype(int), OUTCOME: np.where(is_treated, y1, y0)}
    if clashes := [name for name in names if name in (INSTRUMENT, TREATMENT, OUTCOME)]:
        raise InputError(f"the task reserves the column name {clashes[0]!r}. Rename that variable")
    return {
        "data": covariates.drop(columns=hidden).assign(**labels),
        "truth": pd.DataFrame(
            {"y0": y0, "y1": y1, "mu0": mu0, "mu1": mu1, PROPENSITY: propensity, "seed": seeds}
        ),
        "design": {
            "treatment": design.treatment,
            "outcome": design.outcome,
            "do": to_json_value([{design.treatment: value} for value in design.values]),
            "settings": design.settings,
            "hidden_confounders": hidden,
        },
    }


def read_arm(process: Process, trial: Any) -> dict[str, Any]:
    """Return the variables' values, any `propensity` that the process reports, and the natural values."""
    values = {name: trial.measures.get(name) for name in (*process.order, PROPENSITY)}
    return to_json_value(values | {"natural": dict(trial.natural)})


def read_outcome(process: Process, trial: Any) -> dict[str, Any]:
    """Return the outcome alone or, if that is itself a forceable variable, all of them."""
    return to_json_value({name: trial.measures.get(name) for name in process.outcomes or process.forceable})


def _draw_pilot_seeds() -> list[int]:
    return draw_seeds(create_random_stream(0, "effects pilot"), PILOT_TRIALS)


def _run_arms(runner: TrialRunner, design: Design, seeds: list[int]) -> _Arms:
    process = design.process
    records = runner.run(
        [(seed, {design.treatment: value}) for seed in seeds for value in design.values], read_arm
    )
    table = pd.DataFrame(list(map(process.encode, records)), columns=process.order)
    _validate_outcomes(table[design.outcome].to_numpy(), design.outcome)
    return _Arms(table[::2].reset_index(drop=True), table[1::2].reset_index(drop=True), records[::2])


def _validate_outcomes(outcomes: np.ndarray, name: str) -> None:
    if missing_count := np.sum(~np.isfinite(outcomes)):
        raise InputError(f"outcome {name} has no value in {missing_count:,} of {outcomes.size:,} trials")


def _select_covariates(design: Design, arms: _Arms) -> list[str]:
    """Return the varying variables that are settled before the treatment acts, and that it never changes."""
    process = design.process
    names = list(process.forceable[: process.order.index(design.treatment)])
    if process.scenario:
        from firesim.trial.variables import get_trial_columns

        names += [column.name for column in get_trial_columns(process.scenario) if column.kind == "factor"]
    covariates = [
        name
        for name in dict.fromkeys(names)
        if name not in (design.treatment, DISPATCHER_INSTRUMENT)
        and (arms.untreated[name] == arms.treated[name]).all()
        and arms.untreated[name].nunique() > 1
    ]
    if not covariates:
        raise InputError(
            f"no variable of {process.name} varies before {design.treatment}, so there is no covariate"
        )
    return covariates


def _read_assignment(design: Design, arms: _Arms) -> tuple[np.ndarray, np.ndarray]:
    """Return the propensity, and the treatment that each trial would have chosen unforced."""
    if scenario := design.process.scenario:
        from firesim.trial.variables import compute_propensity

        propensity = [compute_propensity(scenario, design.treatment, record) for record in arms.records]
    else:
        propensity = [validate_number(PROPENSITY, record[PROPENSITY], 0, 1) for record in arms.records]
    is_treated = [record["natural"][design.treatment] == design.values[1] for record in arms.records]
    return np.array(propensity), np.array(is_treated)


def _compute_log_odds(
    rows: pd.DataFrame, pilot: pd.DataFrame, names: list[str], design: Design
) -> np.ndarray:
    """Weigh the covariates that best predict the untreated outcome, as a dispatcher who foresees it would."""
    ranks = pilot.rank()
    correlations = ranks[names].corrwith(ranks[design.outcome]).fillna(1)
    cues = correlations.abs().nlargest(CUE_COUNT).index

    def sum_cues(table: pd.DataFrame) -> np.ndarray:
        columns = [np.interp(table[name], np.sort(pilot[name]), np.sort(ranks[name])) for name in cues]
        return correlations[cues].to_numpy() @ columns

    reference = sum_cues(pilot)
    return LOG_ODDS_SD * (sum_cues(rows) - reference.mean()) / (reference.std() or 1)


def _to_probability(log_odds: np.ndarray, limit: float) -> np.ndarray:
    return np.clip((1 + np.tanh(log_odds / 2)) / 2, limit, 1 - limit)


def _choose_hidden_confounders(
    request: bool | str | Sequence[str], names: list[str], pilot: _Arms | None, propensity: Any, outcome: str
) -> list[str]:
    """Return the covariates named or, for True, a few whose omission restores half of the confounding.

    One is often too few, since its causes and effects among the covariates are proxies for it.
    """

    if not request or pilot is None:
        return []
    if request is not True:
        return resolve_variable_names(request, names, "covariate")

    def compute_expected_estimate(hidden: list[str]) -> float:
        """Fit each arm's regression on all pilot rows, weighted by their probability of being in that arm."""
        design = estimators.add_intercept(pilot.untreated[names].drop(columns=hidden))
        means = []
        for rows, probability in ((pilot.untreated, 1 - propensity), (pilot.treated, propensity)):
            weights = np.sqrt(probability)
            coefficients = np.linalg.lstsq(design * weights[:, None], rows[outcome].to_numpy() * weights)[0]
            means.append(design.mean(axis=0) @ coefficients)
        return means[1] - means[0]

    adjusted = compute_expected_estimate([])
    total_bias = compute_expected_estimate(names) - adjusted or 1.0
    hidden: list[str] = []
    while True:
        shares = {
            name: (compute_expected_estimate([*hidden, name]) - adjusted) / total_bias
            for name in names
            if name not in hidden
        }
        hidden.append(max(shares, key=shares.__getitem__))
        if shares[hidden[-1]] >= HIDDEN_BIAS_SHARE or len(hidden) >= len(names) - 1:
            return hidden


def _compute_conditional_means(
    runner: TrialRunner,
    design: Design,
    records: list[dict[str, Any]],
    covariates: list[str],
    seed: int,
    redraw_count: int,
) -> np.ndarray:
    """Average each arm over new seeds, with the covariates held. Both arms share the seeds."""

    seeds = iter(draw_seeds(create_random_stream(seed, "redraws"), len(records) * redraw_count))
    jobs = []
    for record in records:
        held = {name: record[name] for name in covariates if record[name] is not None}
        arms = [held | {design.treatment: value} for value in design.values]
        jobs += [
            (redraw_seed, do) for _ in range(redraw_count) for redraw_seed in [next(seeds)] for do in arms
        ]
    outcomes = runner.run_table(jobs, read_outcome)[:, design.process.order.index(design.outcome)]
    _validate_outcomes(outcomes, design.outcome)
    return outcomes.reshape(len(records), redraw_count, 2).mean(axis=1).T
