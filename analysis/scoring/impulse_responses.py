"""Impulse responses: their two standard estimators, and their score against a time series key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from analysis.errors import InputError
from analysis.graph.conversion import match_names
from analysis.scoring.answer_key import to_answer_key
from analysis.scoring.effects import encode_columns, standardize_columns
from analysis.validation import validate_choice, validate_integer

if TYPE_CHECKING:
    import pandas

METHODS = ("var", "local_projection")
RESPONSE_COLUMNS = ["from", "to", "horizon", "effect"]
MAX_HORIZON = 1000
MAX_LAG = 100
# In standardized units, a series with a smaller innovation variance is a function of the others.
MIN_INNOVATION_VARIANCE = 1e-8


def estimate_impulse_responses(
    table: pandas.DataFrame,
    order: Sequence[str],
    method: str = "var",
    *,
    max_lag: int = 3,
    horizon: int = 8,
    time: str = "step",
    trace: str | None = "trial",
) -> pandas.DataFrame:
    """Estimate linear impulse responses, identified by a recursive order within each step.

    Parameters
    ----------
    table
        One row for each step of a series or a panel.
    order
        The series. Within a step, each can affect only those after it.
    method
        `var` iterates a vector autoregression. `local_projection` fits one regression for each horizon
        (Jordà 2005).
    max_lag, horizon
        The number of lags to adjust for, and the last step of a response.
    time, trace
        The column of integer steps, and the one that separates the series of a panel, or None. No regression
        uses steps across a gap, a missing value or the end of a trace.

    Returns
    -------
    pandas.DataFrame
        The columns from, to, horizon and `effect`: the change in `to` per unit of an impulse in `from`.
    """
    from analysis.tables import match_columns

    method = validate_choice("method", method, METHODS)
    validate_integer("max_lag", max_lag, 1, MAX_LAG)
    validate_integer("horizon", horizon, 0, MAX_HORIZON)
    names, keys = match_columns(table, order), match_columns(table, [trace, time] if trace else [time])
    if table[keys[-1]].dtype.kind not in "iu" or table.duplicated(keys).any():
        raise InputError(f"the column {time!r} must hold integer steps, each once in a trace")
    table = table.sort_values(keys)
    raw_values = encode_columns(table[names])
    values, sd = standardize_columns(raw_values)
    is_complete, size = ~np.isnan(raw_values).any(axis=1), len(names)
    is_start = table[keys[-1]].diff().ne(1) | (table[keys[0]].ne(table[keys[0]].shift()) & bool(trace))
    segments = np.cumsum(is_start.to_numpy() | ~is_complete | ~np.roll(is_complete, 1))

    def regress_on_lags(lead: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the lag coefficients of steps t and t + lead, and the covariance of their residuals."""
        rows = np.arange(max_lag, len(values) - lead)
        rows = rows[segments[rows - max_lag] == segments[rows + lead]]
        if len(rows) <= (max_lag + 1) * size + 1:
            raise InputError(
                f"{size} series need over {(max_lag + 1) * size + 1} runs of {max_lag + lead + 1} "
                f"consecutive steps, got {len(rows)}. Lower max_lag or horizon, or use longer series"
            )
        lags = np.hstack([*(values[rows - lag] for lag in range(1, max_lag + 1)), np.ones((len(rows), 1))])
        targets = np.hstack([values[rows], values[rows + lead]])
        coefficients = np.linalg.lstsq(lags, targets)[0]
        residuals = targets - lags @ coefficients
        return coefficients[:-1, :size], residuals[:, :size].T @ residuals / len(rows)

    coefficients, covariance = regress_on_lags(0)
    responses = [_regress_on_shocks(covariance)]
    for lead in range(1, horizon + 1):
        if method == "var":
            blocks = coefficients.reshape(max_lag, size, size)
            terms = [past @ block for past, block in zip(responses[::-1], blocks, strict=False)]
            responses.append(np.sum(terms, axis=0))
        else:
            responses.append(_regress_on_shocks(regress_on_lags(lead)[1]))
    effects = np.array(responses) * sd / np.where(sd > 0, sd, np.inf)[:, None]
    return _to_frame(effects, names)


def _regress_on_shocks(covariance: np.ndarray) -> np.ndarray:
    """Given the covariances of innovations with themselves and with later values, return `[cause, effect]`.

    A series' shock is its innovation less what the earlier series of the same step explain.
    """
    size, rows = len(covariance), covariance.copy()
    for index in range(size):
        variance = rows[index, index]
        rows[index] = rows[index] / variance if variance > MIN_INNOVATION_VARIANCE else 0
        rows[index + 1 :] -= np.outer(rows[index + 1 :, index], rows[index])
    return rows[:, size:]


def _to_frame(effects: np.ndarray, names: Sequence[str]) -> pandas.DataFrame:
    import pandas

    index = pandas.MultiIndex.from_product(
        [range(len(effects)), names, names], names=["horizon", "from", "to"]
    )
    return pandas.DataFrame({"effect": effects.ravel()}, index).reorder_levels([1, 2, 0]).reset_index()


def score_impulse_responses(
    responses: Any, truth: Any, *, variables: Sequence[str] | None = None, horizon: int | None = None
) -> float:
    """Return the root mean squared error of impulse responses, in standard deviations.

    The mean runs over the key's responses up to `horizon`, except that of a series to itself at horizon 0.
    A response that the answer omits counts as 0.

    Parameters
    ----------
    responses
        The change in one series per unit of a one-step change in another, in the units of the data: a
        DataFrame with the columns from, to, horizon and effect, or an array `[horizon, cause, effect]`.
    truth
        A time series key or model.
    variables
        The series in the order of an array's axes.
    horizon
        The last step to score. The default is the answer's longest horizon.
    """
    key = to_answer_key(truth)
    if not key.impulse_responses:
        raise InputError("the answer key has no impulse_responses. Use the key of a time series")
    frame = parse_responses(responses, variables)
    names = match_names({*frame["from"], *frame["to"]}, key.order)
    found = {
        (names[source], names[target], step): effect
        for source, target, step, effect in frame.itertuples(index=False)
    }
    sd = key.notes.get("sd", {})
    max_horizon = frame["horizon"].max() if horizon is None else validate_integer("horizon", horizon, 0)
    errors = [
        found.get((source, target, step), 0) * sd.get(source, 1) / (sd.get(target) or 1) - expected
        for source, target, step, expected in (
            (entry["from"], entry["to"], entry["horizon"], entry.get("standardised"))
            for entry in key.impulse_responses
        )
        if expected is not None and step <= max_horizon and (step or source != target)
    ]
    if not errors:
        raise InputError(f"the answer key has no impulse response up to horizon {max_horizon:g}")
    return float(np.sqrt(np.mean(np.square(errors))))


def parse_responses(responses: Any, variables: Sequence[str] | None) -> pandas.DataFrame:
    """Validate the `responses` of `score_impulse_responses`, and return them with the RESPONSE_COLUMNS."""
    import pandas

    if not isinstance(responses, pandas.DataFrame):
        array, size = np.asarray(responses, object), len(variables or ())
        if array.shape[1:] != (size, size) or variables is None:
            raise InputError(
                "responses must be a DataFrame, or an array [horizon, cause, effect] over the series in "
                f"variables, got shape {array.shape} and {size} variables"
            )
        responses = _to_frame(array, variables)
    if not set(RESPONSE_COLUMNS) <= set(responses.columns) or responses.empty:
        raise InputError(
            "responses must have rows and the columns from, to, horizon and effect, "
            f"got {len(responses)} rows and {list(responses.columns)}"
        )
    numbers = responses[["horizon", "effect"]].apply(pandas.to_numeric, errors="coerce").astype(float)
    if not (is_finite := np.isfinite(numbers).all(axis=1)).all():
        raise InputError(f"horizon and effect must be finite, got {responses[~is_finite].iloc[0].to_dict()}")
    return pandas.concat([responses[["from", "to"]].map(str), numbers], axis=1)
