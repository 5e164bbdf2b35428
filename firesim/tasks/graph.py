"""The tasks whose answer is a graph: from observational, interventional, incomplete or selected data."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import pandas as pd

from analysis.errors import InputError
from analysis.graph import Graph, to_graph
from analysis.scoring import BASELINES, AnswerKey, Score, build_oracle_answer, score
from firesim import suite
from firesim.tasks.base import Method, Metric, Task, list_parameters
from firesim.tasks.source import TaskSource

RANKS_SUFFIX = "+ranks"
TARGET_COLUMN = "target"
UNFORCED = "none"
VARIABLES_PER_HIDDEN_CAUSE = 8
GRAPH_METRICS = {
    "shd_equivalence": Metric("SHD between equivalence classes", decimals=1),
    "shd": Metric("SHD", decimals=1),
    "adjacency_precision": Metric("Adjacency precision", maximum=1, is_printed=True),
    "adjacency_recall": Metric("Adjacency recall", maximum=1, is_printed=True),
    "direction_precision": Metric("Direction precision", maximum=1),
    "direction_recall": Metric("Direction recall", maximum=1),
    "adjustment_distance": Metric("Adjustment distance", maximum=1),
    "effect_error": Metric("Effect error", decimals=3),
    "ancestor_precision": Metric("Ancestor precision", maximum=1),
    "ancestor_recall": Metric("Ancestor recall", maximum=1),
}


@dataclass(kw_only=True, repr=False, eq=False)
class GraphTask(Task):
    """A task whose `truth` is an answer key, projected onto the variables of `data`."""

    metrics = GRAPH_METRICS
    data_kind: ClassVar[str] = "observational"
    # Whether `data` holds independent rows of the variables, from which sortability can be computed.
    has_static_rows: ClassVar[bool] = True

    truth: AnswerKey

    @classmethod
    def build(
        cls, source: TaskSource, row_count: int, seed: int, *, hide: Iterable[str] = ()
    ) -> dict[str, Any]:
        """Draw the rows, and project the answer key onto them. `hide` names variables to leave out."""
        hidden, key = source.resolve_names(hide), source.key
        return cls.hide_variables(source.draw_rows(row_count, seed, cls.data_kind), key, hidden)

    @classmethod
    def hide_variables(cls, rows: pd.DataFrame, key: AnswerKey, hidden: list[str]) -> dict[str, Any]:
        """Return the fields `data` and `truth` without the `hidden` variables."""
        data = rows.drop(columns=hidden, errors="ignore")
        variables = [name for name in data if name not in cls.label_columns]
        if len(variables) < 2:
            raise InputError(f"a task needs at least two variables that vary, and {len(variables)} remain")
        return {"data": data, "truth": key.project(variables)}

    @classmethod
    def list_suite_scenarios(cls) -> list[str]:
        """Return every static scenario of the suite."""
        return [entry.name for entry in suite.list_suite_entries() if entry.kind == "static"]

    @classmethod
    def list_methods(cls) -> dict[str, Method]:
        """Return every discovery algorithm, each also on ranks, then the baselines and the oracle."""
        from analysis.discovery import ALGORITHMS

        methods = {}
        for name, algorithm in ALGORITHMS.items():
            for suffix in () if algorithm.needs_lags else ("", RANKS_SUFFIX):
                methods[name + suffix] = Method(
                    "built-in",
                    partial(_run_discovery, algorithm=name, ranks=bool(suffix)),
                    is_default=algorithm.installed and (not suffix or name == "exact"),
                    max_variables=algorithm.max_variables,
                    validate_request=partial(validate_discovery_request, name),
                    told_outcome=algorithm.needs_dependent,
                    warm_up=partial(warm_up_discovery, name),
                )
        methods |= {name: Method("baseline", partial(_run_baseline, name)) for name in BASELINES}
        return methods | {"oracle": Method("oracle", lambda task: build_oracle_answer(task.truth))}

    def read_answer(self, answer: Any) -> Graph:
        """Convert an answer to a graph over the task's variables."""
        return to_graph(answer, self.variables)

    def score(self, answer: Any) -> Score:
        """Score anything that `analysis.score` accepts. A variable that it omits counts as having no edge."""
        return score(self.read_answer(answer), self.truth, self.get_unforced_rows(), variables=self.variables)

    def get_unforced_rows(self) -> pd.DataFrame:
        """Return the rows from which the effects that a graph implies are estimated."""
        return self.data

    def prepare_for_benchmark(self) -> Self:
        """Keep the complete rows and the variables that vary in them, which every algorithm can take."""
        data = self.data.dropna().reset_index(drop=True)
        constant = [name for name in self.variables if data[name].nunique() < 2]
        if len(self.variables) - len(constant) < 2:
            raise InputError(
                f"{self.scenario}: {len(data)} of {len(self.data)} rows are complete, and fewer than two "
                "variables vary in them. Ask for more rows, or hide the variables with missing values"
            )
        return replace(self, **self.hide_variables(data, self.truth, constant))


class ObservationalTask(GraphTask):
    """Recover the graph from unforced trials."""

    name = "observational"
    description = "Recover the causal graph from unforced trials."


class SelectionTask(GraphTask):
    """Recover the graph of all trials from the successful ones."""

    name = "selection"
    description = "Recover the causal graph of all trials from the successful trials alone."
    data_kind = "successes"


class LatentTask(GraphTask):
    """Recover the projected graph when some common causes are not observed."""

    name = "latent"
    description = "Recover the causal graph, as a MAG or PAG, when some common causes are not observed."

    @classmethod
    def build(
        cls, source: TaskSource, row_count: int, seed: int, *, hide: Iterable[str] = ()
    ) -> dict[str, Any]:
        """Hide the variables in `hide`, or by default one common cause for every eight variables."""
        hidden, key = source.resolve_names(hide), source.key
        rows = source.draw_rows(row_count, seed)
        return cls.hide_variables(rows, key, hidden or _choose_hidden_causes(source, list(rows)))


class InterventionalTask(GraphTask):
    """Recover the graph from unforced rows and rows with one known variable forced."""

    name = "interventional"
    description = "Recover the causal graph from unforced trials and trials with one known variable forced."
    # Interventions identify directions, so the literal distance ranks.
    metrics = {"shd": GRAPH_METRICS["shd"]} | GRAPH_METRICS
    label_columns = (TARGET_COLUMN,)

    @classmethod
    def build(
        cls,
        source: TaskSource,
        row_count: int,
        seed: int,
        *,
        hide: Iterable[str] = (),
        targets: Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """Force each of `targets`, by default every observed variable, in an equal share of the rows."""
        hidden, key = source.resolve_names(hide), source.key
        if targets is None and hidden:
            targets = [name for name in key.forceable if name not in hidden]
        rows = source.draw_rows(row_count, seed, "interventional", targets)
        # A trial's seed would let an algorithm run its twins.
        variables = [name for name in rows if name not in ("seed", TARGET_COLUMN)]
        return cls.hide_variables(rows[[*variables, TARGET_COLUMN]], key, hidden)

    def get_algorithm_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Pass the variables as the table, and the forced variable of each row as `targets`."""
        keywords = {"seed": self.algorithm_seed, "targets": self.data[TARGET_COLUMN].copy()}
        return (self.data[self.variables],), keywords

    def get_unforced_rows(self) -> pd.DataFrame:
        """Return the rows in which nothing was forced."""
        return self.data.loc[self.data[TARGET_COLUMN] == UNFORCED, self.variables]

    def rename_truth(self, aliases: Mapping[str, str]) -> Self:
        """Rename the targets along with the answer key."""
        task = super().rename_truth(aliases)
        return replace(task, data=task.data.assign(target=task.data[TARGET_COLUMN].replace(dict(aliases))))


def _choose_hidden_causes(source: TaskSource, variables: list[str]) -> list[str]:
    """Choose from the answer key alone, so that every seed and size of a scenario has the same truth."""
    key = source.key.project(variables)
    child_counts = Counter(cause for cause, _ in key.graph.pairs())
    # Hiding a hub would join most of the graph, so causes with few children come first.
    candidates = sorted(
        (name for name, count in child_counts.items() if count > 1),
        key=lambda name: (child_counts[name], name),
    )
    hidden: list[str] = []
    confounded_count = len(key.graph.pairs("bidirected"))
    for name in candidates:
        projected = key.project([other for other in variables if other not in (*hidden, name)])
        if (count := len(projected.graph.pairs("bidirected"))) > confounded_count:
            hidden.append(name)
            confounded_count = count
        if len(hidden) == math.ceil(len(variables) / VARIABLES_PER_HIDDEN_CAUSE):
            break
    if not hidden:
        raise InputError(f"{source.name} has no common cause to hide. Name the variables with `hide`")
    return hidden


def _run_discovery(task: GraphTask, algorithm: str, ranks: bool, **options: Any) -> Any:
    from analysis.discovery import ALGORITHMS, discover

    entry = ALGORITHMS[algorithm]
    table = task.data[task.variables]
    if entry.needs_dependent:
        options["dependent"] = task.truth.order[-1]
    if entry.supports_targets and TARGET_COLUMN in task.label_columns:
        table, options["target_column"] = task.data, TARGET_COLUMN
    return discover(table, algorithm, ranks=ranks, seed=task.algorithm_seed, **options)


def validate_discovery_request(algorithm: str, options: Mapping[str, Any]) -> None:
    """Raise InputError unless `algorithm` is installed, and `discover` accepts `options` for it."""
    from analysis.discovery import ALGORITHMS, discover

    ALGORITHMS[algorithm].validate_installed()
    keywords = {parameter.name for parameter in list_parameters(discover)}
    ALGORITHMS[algorithm].resolve_options(
        {name: value for name, value in options.items() if name not in keywords}
    )


def warm_up_discovery(algorithm: str = "auto") -> None:
    """Run `algorithm` on small tables, which imports and compiles what it needs."""
    from analysis.discovery import ALGORITHMS, discover
    from analysis.synthetic import random_model

    # These two choose their search by size, so one small and one large problem compile all that they need.
    for variable_count in (3, 24) if algorithm in ("auto", "pag") else (3,):
        table = random_model(variable_count, "nonlinear").sample(200)
        discover(table, algorithm, dependent="x1" if ALGORITHMS[algorithm].needs_dependent else None)


def _run_baseline(name: str, task: GraphTask) -> Graph:
    return BASELINES[name](task.data[task.variables], task.algorithm_seed)
