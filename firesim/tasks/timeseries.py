"""The tasks on regularly sampled series: recover the lagged graph, or estimate the impulse responses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd

from analysis.errors import InputError
from analysis.graph import Graph
from analysis.scoring import (
    LAGGED_BASELINES,
    AnswerKey,
    build_oracle_answer,
    estimate_impulse_responses,
    score,
    score_impulse_responses,
)
from analysis.scoring.impulse_responses import METHODS, RESPONSE_COLUMNS, parse_responses
from analysis.validation import validate_integer
from firesim import suite
from firesim.tasks.base import Method, Metric
from firesim.tasks.graph import GRAPH_METRICS, RANKS_SUFFIX, GraphTask, validate_discovery_request
from firesim.tasks.source import TaskSource
from firesim.truth.data_generation import MAX_ROWS
from firesim.truth.system import resolve_variable_names
from firesim.truth.timeseries import draw_series, to_series_process
from firesim.truth.timeseries_key import load_matching_series_key, load_or_measure_series_key

MAX_SUBSAMPLE = 20


class ResponseScore(NamedTuple):
    """The root mean squared error of impulse responses, in standard deviations."""

    response_error: float

    def get_metrics(self) -> dict[str, float]:
        """Return the error by name."""
        return self._asdict()

    def to_dict(self) -> dict[str, float]:
        """Return the error by name."""
        return self._asdict()


@dataclass(kw_only=True, repr=False, eq=False)
class TimeSeriesTask(GraphTask):
    """Recover the lagged graph from one long series or a panel.

    Attributes
    ----------
    max_lag, horizon
        The longest lag and the last step of a response that the answer key covers.
    """

    name = "timeseries"
    description = "Recover the lagged causal graph from regularly sampled series."
    metrics: ClassVar = {
        "shd": Metric("SHD of the lagged graph", decimals=1),
        "summary_shd": Metric("SHD of the summary graph", decimals=1, is_printed=True),
        **{name: GRAPH_METRICS[name] for name in ("adjacency_precision", "adjacency_recall")},
        **{name: GRAPH_METRICS[name] for name in ("ancestor_precision", "ancestor_recall")},
    }
    label_columns = ("trial", "step")
    has_static_rows = False

    max_lag: int
    horizon: int

    @classmethod
    def build(
        cls,
        source: TaskSource,
        row_count: int,
        seed: int,
        *,
        hide: Iterable[str] = (),
        length: int | None = None,
        subsample: int = 1,
    ) -> dict[str, Any]:
        """Draw one long series, or a panel of `length` rows each. Keep every `subsample`-th step."""
        subsample = validate_integer("subsample", subsample, 1, MAX_SUBSAMPLE)
        validate_integer("row_count × subsample", row_count * subsample, 1, MAX_ROWS)
        step_count = None if length is None else validate_integer("length", length, 2) * subsample
        key = _load_key(source)
        hidden = resolve_variable_names(hide, key.order, "series")
        rows = _draw_rows(source, row_count * subsample, step_count, seed)
        rows = rows[rows["step"] % subsample == 0].head(row_count).reset_index(drop=True)
        variables = [name for name in key.order if name not in (*hidden, *key.notes.get("constant", ()))]
        if len(variables) < 2:
            raise InputError(f"a task needs at least two series that vary, and {len(variables)} remain")
        truth = key.project(variables, subsample)
        variables = [name for name in rows if name in variables]
        return {
            "data": rows[[*cls.label_columns, *variables]].assign(step=rows["step"] // subsample),
            "truth": truth,
            "max_lag": truth.notes.get("max_lag")
            or max((edge.lag or 1 for edge in truth.graph.edges), default=1),
            "horizon": max((entry["horizon"] for entry in truth.impulse_responses), default=0),
        }

    @classmethod
    def list_suite_scenarios(cls) -> list[str]:
        """Return every time series scenario of the suite."""
        return [entry.name for entry in suite.list_suite_entries() if entry.kind == "timeseries"]

    @classmethod
    def list_methods(cls) -> dict[str, Method]:
        """Return the algorithms that support lags, each also on ranks, the baselines and the oracle."""
        from analysis.discovery import ALGORITHMS

        methods = {
            name + suffix: Method(
                "built-in",
                partial(_run_discovery, algorithm=name, ranks=bool(suffix)),
                is_default=algorithm.installed and not suffix and name != "exact",
                validate_request=partial(validate_discovery_request, name),
                warm_up=partial(_warm_up_discovery, name),
            )
            for name, algorithm in ALGORITHMS.items()
            if algorithm.supports_lags
            for suffix in ("", RANKS_SUFFIX)
        }
        methods["empty"] = Method("baseline", lambda task: Graph(task.variables))
        methods |= {name: Method("baseline", partial(_run_baseline, name)) for name in LAGGED_BASELINES}
        return methods | {"oracle": Method("oracle", lambda task: build_oracle_answer(task.truth))}

    def get_algorithm_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Pass the table with `trial` and `step`, and offer `max_lag` and `horizon`."""
        arguments, keywords = super().get_algorithm_arguments()
        return arguments, keywords | {"max_lag": self.max_lag, "horizon": self.horizon}

    def score(self, answer: Any) -> Any:
        """Score a graph whose edges have lags, or a DataFrame of impulse responses."""
        if isinstance(answer, pd.DataFrame) and "horizon" in answer.columns:
            return self.score_responses(answer)
        return score(self.read_answer(answer), self.truth)

    def score_responses(self, answer: Any) -> ResponseScore:
        """Score impulse responses up to `horizon`, so that all answers are scored on the same steps."""
        error = score_impulse_responses(answer, self.truth, variables=self.variables, horizon=self.horizon)
        return ResponseScore(error)

    def to_dict(self) -> dict[str, Any]:
        """Describe the task, with the lags and the horizon that it covers."""
        return super().to_dict() | {"max_lag": self.max_lag, "horizon": self.horizon}


@dataclass(kw_only=True, repr=False, eq=False)
class ImpulseResponseTask(TimeSeriesTask):
    """Estimate the impulse responses, given the order in which the series are settled within a step.

    Attributes
    ----------
    order
        That order, which a recursive identification needs.
    """

    name = "impulse_response"
    description = "Estimate how a one-step change in each series propagates, given the order within a step."
    metrics: ClassVar = {"response_error": Metric("Impulse response error", decimals=3)}

    order: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.order = self.order or list(self.truth.order)

    def prepare_for_benchmark(self) -> Self:
        """Drop from `order` the series that are left out of the data."""
        task = super().prepare_for_benchmark()
        return replace(task, order=[name for name in self.order if name in task.variables])

    @classmethod
    def list_methods(cls) -> dict[str, Method]:
        """Return the two estimators, the baseline of no response, and the oracle."""
        methods = {name: Method("built-in", partial(_run_estimator, method=name)) for name in METHODS}
        return methods | {
            "no_response": Method("baseline", lambda task: _list_true_responses(task).assign(effect=0.0)),
            "oracle": Method("oracle", _list_true_responses),
        }

    def get_algorithm_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Offer `order` too."""
        arguments, keywords = super().get_algorithm_arguments()
        return arguments, keywords | {"order": list(self.order)}

    def read_answer(self, answer: Any) -> Any:
        """Convert an answer to a DataFrame of responses."""
        return parse_responses(answer, self.variables)

    def score(self, answer: Any) -> Any:
        """Score a DataFrame of responses, or an array `[horizon, cause, effect]` over `variables`."""
        return self.score_responses(answer)

    def rename_truth(self, aliases: Mapping[str, str]) -> Self:
        """Rename the order along with the answer key."""
        order = [aliases[name] for name in self.order]
        return replace(self, truth=self.truth.rename(aliases), order=order)

    def to_dict(self) -> dict[str, Any]:
        """Describe the task, with the order within a step."""
        return super().to_dict() | {"order": self.order}


def _load_key(source: TaskSource) -> AnswerKey:
    if source.suite_name and source.truth is None:
        return suite.load_suite_key(source.suite_name)

    process = to_series_process(source.source, source.settings)
    if source.truth is not None:
        return load_matching_series_key(process, source.truth)
    options = source.get_execution_options()
    return load_or_measure_series_key(process, trials=source.key_trials, seed=source.key_seed, **options)


def _draw_rows(source: TaskSource, row_count: int, length: int | None, seed: int) -> pd.DataFrame:
    if source.suite_name and (length, seed) == (None, 0):
        rows = suite.load_suite_rows(source.suite_name)
        if row_count <= len(rows):
            return rows.head(row_count)

    process = to_series_process(source.source, source.settings)
    return draw_series(process, row_count, length=length, seed=seed, **source.get_execution_options())


def _run_discovery(task: TimeSeriesTask, algorithm: str, ranks: bool, **options: Any) -> Any:
    from analysis.discovery import discover

    options = {"max_lag": task.max_lag, "seed": task.algorithm_seed} | options
    return discover(task.data, algorithm, task.variables, time="step", trace="trial", ranks=ranks, **options)


def _warm_up_discovery(algorithm: str) -> None:
    from analysis.discovery import discover
    from analysis.synthetic import random_autoregression

    # `auto` chooses its search by size, so one small and one large problem compile all that it needs.
    for series_count in (2, 12) if algorithm == "auto" else (2,):
        table = random_autoregression(series_count, "nonlinear").sample(200)
        discover(table, algorithm, max_lag=2, time="step", trace="trial")


def _run_baseline(name: str, task: TimeSeriesTask) -> Graph:
    return LAGGED_BASELINES[name](task.data, task.algorithm_seed)


def _run_estimator(task: ImpulseResponseTask, method: str, **options: Any) -> pd.DataFrame:
    options = {"max_lag": task.max_lag, "horizon": task.horizon} | options
    return estimate_impulse_responses(task.data, task.order, method, **options)


def _list_true_responses(task: TimeSeriesTask) -> pd.DataFrame:
    # An anonymized key has only standardized responses, as its data has only standardized series.
    rows = [{"effect": entry["standardised"]} | entry for entry in task.truth.impulse_responses]
    return pd.DataFrame(rows, columns=RESPONSE_COLUMNS)
