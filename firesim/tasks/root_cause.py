"""The task `root_cause`: name the variable whose intervention moved each trial's outcome into its tail."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.files import format_json
from analysis.graph import Graph
from analysis.tables import format_names
from analysis.text import format_table
from analysis.validation import validate_choice, validate_integer
from firesim import suite
from firesim.tasks.base import Method, Metric, Task
from firesim.tasks.graph import warm_up_discovery
from firesim.tasks.source import TaskSource
from firesim.truth import TrialRunner
from firesim.truth.anomalies import (
    BALANCED_TRIALS_PER_ANOMALY,
    DEFAULT_ANOMALY_COUNT,
    DEFAULT_ANOMALY_OUTCOME,
    MAX_ANOMALIES,
    REFERENCE_TRIALS,
    draw_normal_seeds,
    find_anomalies,
    list_candidate_causes,
)
from firesim.truth.runner import FactualSample, Job

METRICS = {
    "top1": Metric("Top-1 accuracy", maximum=1),
    "top3": Metric("Top-3 accuracy", maximum=1, is_printed=True),
    "reciprocal_rank": Metric("Mean reciprocal rank", maximum=1, is_printed=True),
}


@dataclass(frozen=True)
class RootCauseScore:
    """The accuracy of rankings. `ranks` has each true cause's position from 1, or None if unlisted."""

    top1: float
    top3: float
    reciprocal_rank: float
    ranks: list[int | None]

    def get_metrics(self) -> dict[str, float]:
        """Return each metric by name."""
        return {name: getattr(self, name) for name in METRICS}

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics and the ranks."""
        return asdict(self)

    def __str__(self) -> str:
        return format_table((name, f"{value:.3f}") for name, value in self.get_metrics().items())


@dataclass(kw_only=True, repr=False, eq=False)
class RootCauseTask(Task):
    """Normal rows in `data`, and anomalous ones in `anomalies`. `truth` names the cause of each.

    Attributes
    ----------
    outcome
        The column whose value makes a row anomalous.
    graph
        The true graph over the other columns, with its weak edges.
    witnesses
        For each anomaly, the `seed` and the `do` that replay it, its `outcome`, and the `twin_outcome` of
        that seed without the intervention.
    """

    name = "root_cause"
    description = "Rank the variables by how likely each is to have caused an anomalous outcome."
    metrics = METRICS
    higher_is_better = True

    truth: pd.Series
    anomalies: pd.DataFrame
    outcome: str
    graph: Graph
    witnesses: pd.DataFrame

    @classmethod
    def build(
        cls,
        source: TaskSource,
        row_count: int,
        seed: int,
        *,
        outcome: str | None = None,
        tail: str = "upper",
        anomaly_count: int = DEFAULT_ANOMALY_COUNT,
    ) -> dict[str, Any]:
        """Run the normal trials, then search for `anomaly_count` interventions that reach the `tail`."""
        tail = validate_choice("tail", tail, ("upper", "lower"))
        anomaly_count = validate_integer("anomaly_count", anomaly_count, 1, MAX_ANOMALIES)
        process, outcome = source.resolve_outcome(outcome, DEFAULT_ANOMALY_OUTCOME)
        key = source.key
        seeds = draw_normal_seeds(seed, max(row_count, REFERENCE_TRIALS))
        runner = TrialRunner(process, len(seeds) + anomaly_count, **source.get_execution_options())
        shipped_request = (DEFAULT_ANOMALY_OUTCOME, "upper", DEFAULT_ANOMALY_COUNT, 0)
        request = (outcome, tail, anomaly_count, seed)
        is_shipped = source.suite_name and request == shipped_request
        if not is_shipped:
            runner.budget += anomaly_count * BALANCED_TRIALS_PER_ANOMALY
        records = runner.run([Job(trial_seed, {}) for trial_seed in seeds])
        reference = FactualSample(process, seeds[:REFERENCE_TRIALS], records[:REFERENCE_TRIALS])
        causes = list_candidate_causes(reference, outcome)
        witnesses = (
            suite.load_suite_anomalies(source.name)
            if is_shipped
            else find_anomalies(runner, reference, *request)
        )
        # A synthetic model lists its columns in an order that does not reveal the causal one.
        names = process.model.columns if process.model else process.order
        columns = [name for name in names if name in (outcome, *causes)]

        def build_table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
            return pd.DataFrame(list(map(process.encode, rows)), columns=process.order)[columns]

        return {
            "data": build_table(records[:row_count]),
            "truth": pd.Series([next(iter(witness["do"])) for witness in witnesses], name="cause"),
            "anomalies": build_table(
                runner.run([Job(witness["seed"], witness["do"]) for witness in witnesses])
            ),
            "outcome": outcome,
            "graph": key.project([name for name in causes if name in key.order]).structure,
            "witnesses": pd.DataFrame(witnesses),
        }

    @classmethod
    def list_suite_scenarios(cls) -> list[str]:
        """Return the scenarios whose anomalies are shipped."""
        return [
            entry.name for entry in suite.list_suite_entries() if entry.name in suite.ROOT_CAUSE_SCENARIOS
        ]

    @classmethod
    def list_methods(cls) -> dict[str, Method]:
        """Return the residual on a recovered graph, two baselines, and the residual on the true graph."""
        return {
            "residual": Method("built-in", _rank_on_recovered_graph, warm_up=warm_up_discovery),
            "z_score": Method(
                "baseline", lambda task: compute_z_scores(task.data[task.candidates], task.anomalies)
            ),
            "random": Method("baseline", _rank_randomly),
            "true_graph": Method(
                "oracle",
                lambda task: compute_residuals(task.data[task.candidates], task.anomalies, task.graph),
            ),
        }

    @property
    def candidates(self) -> list[str]:
        """The variables that can be a root cause: all but the outcome."""
        return [name for name in self.variables if name != self.outcome]

    def get_algorithm_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Pass the normal and the anomalous rows, and on request the `seed` and the `outcome`."""
        return (self.data.copy(), self.anomalies.copy()), {
            "seed": self.algorithm_seed,
            "outcome": self.outcome,
        }

    def read_answer(self, answer: Any) -> list[list[str]]:
        """Convert a list of names for each anomaly, or a DataFrame of scores with the highest first."""
        expectation = f"a list of variable names for each of the {len(self.anomalies):,} anomalies"
        if isinstance(answer, pd.DataFrame):
            answer = (
                _rank_scores(answer)
                if all(dtype.kind in "iuf" for dtype in answer.dtypes)
                else answer.to_numpy()
            )
        if isinstance(answer, str | Mapping) or not isinstance(answer, Iterable):
            raise InputError(f"the answer must be {expectation}, got {answer!r:.80}")
        rankings = [
            list(item) if isinstance(item, Iterable) and not isinstance(item, str) else [item]
            for item in answer
        ]
        if len(rankings) != len(self.anomalies):
            raise InputError(f"the answer must be {expectation}, got {len(rankings):,} entries")
        valid_names = set(self.variables)
        for index, ranking in enumerate(rankings):
            for name in ranking:
                if not isinstance(name, str) or name not in valid_names:
                    raise InputError(
                        f"anomaly {index}: each name must be one of {format_names(self.variables)}, "
                        f"got {name!r:.80}"
                    )
        return [list(dict.fromkeys(map(str, ranking))) for ranking in rankings]

    def score(self, answer: Any) -> RootCauseScore:
        """Score one ranking for each anomaly, the most likely cause first. A ranking may be incomplete."""
        pairs = zip(self.read_answer(answer), self.truth, strict=True)
        ranks = [ranking.index(cause) + 1 if cause in ranking else None for ranking, cause in pairs]
        positions = np.array([rank or math.inf for rank in ranks])
        top1, top3 = (float(np.mean(positions <= limit)) for limit in (1, 3))
        return RootCauseScore(top1, top3, float(np.mean(1 / positions)), ranks)

    def prepare_for_benchmark(self) -> Self:
        """Keep the complete normal rows. Every anomaly is complete already."""
        return replace(self, data=self.data.dropna().reset_index(drop=True))

    def anonymize(self) -> Self:
        """Rename and standardize the anomalies in the same way as the normal rows."""
        task = super().anonymize()
        scaled = (self.anomalies - self.data.mean()) / self.data.std().replace(0, 1)
        return replace(
            task, anomalies=scaled[list(task.real_names.values())].set_axis(list(task.real_names), axis=1)
        )

    def rename_truth(self, aliases: Mapping[str, str]) -> Self:
        """Rename the causes, the outcome and the graph."""
        truth = self.truth.map(aliases.__getitem__)
        return replace(self, truth=truth, outcome=aliases[self.outcome], graph=self.graph.rename(aliases))

    def get_files(self) -> dict[str, Any]:
        """Return the two tables, the causes with their witnesses, and the true graph."""
        key = self.truth.to_frame()
        if not self.real_names:
            key = key.join(
                self.witnesses.assign(do=[" ".join(format_json(do).split()) for do in self.witnesses["do"]])
            )
        return {
            "data.csv": self.data,
            "anomalies.csv": self.anomalies,
            "key.csv": key,
            "graph.json": self.graph.to_dict(),
        }

    def to_dict(self) -> dict[str, Any]:
        """Describe the task, with its outcome and its number of anomalies."""
        return super().to_dict() | {"outcome": self.outcome, "anomaly_count": len(self.anomalies)}


def compute_z_scores(normal: pd.DataFrame, anomalies: pd.DataFrame) -> pd.DataFrame:
    """Return how many standard deviations each anomalous value lies from the mean of the `normal` rows."""
    return ((anomalies[normal.columns] - normal.mean()) / normal.std().replace(0, 1)).abs()


def compute_residuals(normal: pd.DataFrame, anomalies: pd.DataFrame, graph: Graph) -> pd.DataFrame:
    """Return the absolute standardized residual of each anomalous value, given its parents in `graph`.

    Each variable is regressed linearly on its parents in the `normal` rows, after conversion to normal
    scores. A neighbour across an edge with no direction counts as a parent.
    """
    normal = normal.dropna()
    reference, observed = (_to_normal_scores(table[normal.columns], normal) for table in (normal, anomalies))
    pairs = graph.pairs() + [pair for a, b in graph.pairs("undirected") for pair in ((a, b), (b, a))]
    residuals = {}
    for name in normal:
        parents = [source for source, target in pairs if target == name and source in normal]
        design, new_design = (
            np.column_stack([np.ones(len(table)), table[parents]]) for table in (reference, observed)
        )
        coefficients = np.linalg.lstsq(design, reference[name])[0]
        sd = max(np.std(reference[name] - design @ coefficients), 1e-9)
        residuals[name] = np.abs(observed[name] - new_design @ coefficients) / sd
    return pd.DataFrame(residuals)


def _to_normal_scores(table: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    from scipy.special import ndtri

    scores = {}
    for name, column in table.items():
        values, counts = np.unique(reference[name], return_counts=True)
        scores[name] = np.interp(column, values, ndtri((np.cumsum(counts) - counts / 2) / counts.sum()))
    return pd.DataFrame(scores, table.index)


def _rank_scores(scores: pd.DataFrame) -> list[list[str]]:
    values = scores.to_numpy(float)
    if len(missing := np.argwhere(np.isnan(values))):
        row, column = missing[0]
        raise InputError(f"scores must be numbers, got NaN for {scores.columns[column]!r} in anomaly {row}")
    return [list(scores.columns[np.argsort(-row, kind="stable")]) for row in values]


def _rank_randomly(task: RootCauseTask) -> list[list[str]]:
    rng = np.random.default_rng(task.algorithm_seed)
    return [rng.permutation(task.candidates).tolist() for _ in range(len(task.anomalies))]


def _rank_on_recovered_graph(task: RootCauseTask, **options: Any) -> pd.DataFrame:
    from analysis.discovery import discover

    normal = task.data[task.candidates]
    columns = [name for name in normal if normal[name].nunique() > 1]
    graph = discover(normal, columns=columns, seed=task.algorithm_seed, **options).graph
    return compute_residuals(normal, task.anomalies, graph)
