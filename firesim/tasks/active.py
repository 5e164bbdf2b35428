"""The task `active`: choose interventions within a budget of trials, and report graphs along the way."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.graph import Graph, to_graph
from analysis.scoring import AnswerKey, Score, build_oracle_answer, score
from analysis.text import format_table
from firesim.tasks.active_experiment import Experiment, Report, TrialSampler
from firesim.tasks.active_strategies import (
    TargetChooser,
    choose_greedy_target,
    choose_random_target,
    run_strategy,
)
from firesim.tasks.base import Method, Metric, Task
from firesim.tasks.graph import GRAPH_METRICS, GraphTask, warm_up_discovery
from firesim.tasks.source import TaskSource

# The unforced rows that define each variable's distribution. They are free, and no algorithm sees them.
REFERENCE_ROW_COUNT = 1000
CURVE_PERCENTAGES = (25, 50, 75)
CURVE_METRICS = {
    "mean_shd": Metric("SHD averaged over the budget", decimals=1, is_printed=True),
    **{
        f"shd_at_{percentage}": Metric(f"SHD at {percentage} % of the budget", decimals=1)
        for percentage in CURVE_PERCENTAGES
    },
}


class ActiveAnswer(NamedTuple):
    """A final graph, and each graph reported up to it with the number of trials spent by then."""

    graph: Graph
    reports: list[Report]


@dataclass(frozen=True)
class ActiveScore:
    """The score of the `final` graph, and the `curve` of `shd` and `shd_equivalence` against `trials`."""

    final: Score
    curve: pd.DataFrame
    budget: int

    @property
    def shd(self) -> int:
        """The structural Hamming distance of the final graph."""
        return self.final.shd

    @property
    def shd_equivalence(self) -> int:
        """The distance between the equivalence classes of the final graph and the true one."""
        return self.final.shd_equivalence

    def get_metrics(self) -> dict[str, Any]:
        """Return the final graph's metrics and those of the curve. A graph counts until the next report."""
        trials, errors = self.curve["trials"].to_numpy(), self.curve["shd"].to_numpy()
        metrics = {"mean_shd": float(errors @ np.diff(trials, append=self.budget) / self.budget)}
        for percentage in CURVE_PERCENTAGES:
            index = np.searchsorted(trials, self.budget * percentage / 100, "right") - 1
            metrics[f"shd_at_{percentage}"] = int(errors[index])
        return self.final.get_metrics() | metrics

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics, the final graph's lists of edges, and the curve."""
        return self.final.to_dict() | self.get_metrics() | {"curve": self.curve.to_dict("records")}

    def __str__(self) -> str:
        curve = format_table(self.curve.to_numpy().tolist(), list(self.curve), right_aligned={0, 1, 2})
        return f"{self.final}\n\n{curve}"


@dataclass(kw_only=True, repr=False, eq=False)
class ActiveTask(Task):
    """An `experiment` with a budget of `row_count` trials. `data` has the variables' names and no rows."""

    name = "active"
    description = "Recover the causal graph by choosing interventions within a budget of trials."
    metrics = (
        {"shd": GRAPH_METRICS["shd"]}
        | CURVE_METRICS
        | {name: metric for name, metric in GRAPH_METRICS.items() if name != "effect_error"}
    )

    truth: AnswerKey
    experiment: Experiment

    @classmethod
    def build(
        cls, source: TaskSource, row_count: int, seed: int, *, hide: Iterable[str] = ()
    ) -> dict[str, Any]:
        """Set up the experiment. `hide` names variables that can be neither observed nor forced."""
        fields = GraphTask.build(source, REFERENCE_ROW_COUNT, 0, hide=hide)
        reference, process = fields["data"], source.process
        sampler = TrialSampler(process, seed, reference, source.workers, source.scheduler)
        forceable = [name for name in reference if name in process.forceable]
        experiment = Experiment(list(reference), forceable, row_count, sampler)
        return fields | {"data": reference.head(0).copy(), "experiment": experiment}

    @classmethod
    def list_suite_scenarios(cls) -> list[str]:
        """Return every static scenario of the suite."""
        return GraphTask.list_suite_scenarios()

    @classmethod
    def list_methods(cls) -> dict[str, Method]:
        """Return three strategies, which share one search, and the oracle."""
        strategies = {
            "greedy": ("built-in", choose_greedy_target),
            "random": ("baseline", choose_random_target),
            "observation_only": ("baseline", None),
        }
        methods = {
            name: Method(role, partial(_run_built_in, choose_target=choose_target), warm_up=warm_up_discovery)
            for name, (role, choose_target) in strategies.items()
        }
        return methods | {"oracle": Method("oracle", lambda task: build_oracle_answer(task.truth))}

    @property
    def remaining_trials(self) -> int:
        """The part of the budget that has not been spent."""
        return self.experiment.remaining_trials

    def sample(self, do: Mapping[str, Any] | Iterable[str] | None, row_count: int) -> pd.DataFrame:
        """Run `row_count` new trials with the interventions `do`, as `Experiment.sample` describes."""
        return self.experiment.sample(do, row_count)

    def report(self, graph: Any) -> None:
        """Record the current estimate for the curve."""
        self.experiment.report(graph)

    def reset(self) -> None:
        """Restore the whole budget and discard the reports. The same requests then give the same rows."""
        self.experiment = self._create_experiment()

    def get_algorithm_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Pass the experiment, and on request a `seed` for the algorithm's own choices."""
        return (self.experiment,), {"seed": self.algorithm_seed}

    def call_algorithm(self, function: Callable[..., Any], **options: Any) -> ActiveAnswer:
        """Run an algorithm on a new budget. If it is a generator, each graph that it yields is reported."""
        self.reset()
        result = super().call_algorithm(function, **options)
        if inspect.isgenerator(result):
            for graph in result:
                self.report(graph)
            result = None
        return self.read_answer(result)

    def read_answer(self, answer: Any) -> ActiveAnswer:
        """Join the final graph to those reported earlier. None stands for the last one reported."""
        if isinstance(answer, ActiveAnswer):
            return answer
        reports = list(self.experiment._reports)
        if answer is None and not reports:
            raise InputError("the answer must be a graph, got None, and no graph was reported earlier")
        if answer is not None:
            reports.append((self.row_count - self.remaining_trials, to_graph(answer, self.variables)))
        return ActiveAnswer(reports[-1][1], reports)

    def score(self, answer: Any) -> ActiveScore:
        """Score the final graph and each one reported. Before the first report the graph has no edges."""
        _, reports = self.read_answer(answer)
        graphs = {0: Graph(self.variables)} | dict(reports)
        scores = {
            trials: score(graph, self.truth, variables=self.variables) for trials, graph in graphs.items()
        }
        curve = pd.DataFrame(
            [(trials, item.shd, item.shd_equivalence) for trials, item in scores.items()],
            columns=["trials", "shd", "shd_equivalence"],
        )
        return ActiveScore(scores[max(scores)], curve, self.row_count)

    def prepare_for_benchmark(self) -> Self:
        """Run the trials in the algorithm's own process, since the benchmark runs algorithms in parallel."""
        # One trial compiles the simulator's kernels now, and not within the first algorithm's timeout.
        self.experiment._sampler.process.run(0, {})
        return replace(self, experiment=self._create_experiment(workers=1, scheduler=None))

    def anonymize(self) -> Self:
        """Rename the variables. The experiment then takes and returns standardized values."""
        task = super().anonymize()
        forceable = [alias for alias, name in task.real_names.items() if name in self.experiment.forceable]
        sampler = replace(self.experiment._sampler, real_names=task.real_names)
        return replace(task, experiment=Experiment(task.variables, forceable, self.row_count, sampler))

    def _create_experiment(self, **changes: Any) -> Experiment:
        old = self.experiment
        return Experiment(
            self.variables, list(old.forceable), self.row_count, replace(old._sampler, **changes)
        )


def _run_built_in(task: ActiveTask, choose_target: TargetChooser | None, **options: Any) -> ActiveAnswer:
    return task.call_algorithm(run_strategy, choose_target=choose_target, **options)
