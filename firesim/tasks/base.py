"""What every task provides to `load_task`, `firesim task` and `benchmark`."""

import inspect
import math
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.files import PathLike, format_json, validate_output_paths, write_text
from analysis.scoring import AnswerKey
from analysis.text import format_count
from firesim.tasks.source import TaskSource


class Metric(NamedTuple):
    """How a leaderboard shows one score. Its interval is clipped to the range from 0 to `maximum`.

    The page shows every metric. The terminal shows the one that ranks, and those with `is_printed`.
    """

    label: str
    decimals: int = 2
    maximum: float = math.inf
    is_printed: bool = False


class Method(NamedTuple):
    """A built-in way to answer a task.

    Attributes
    ----------
    role
        `baseline` and `oracle` methods join every benchmark. A `built-in` one joins when it is named, or
        when none is named and `is_default` is true, which it is only if the method is installed.
    run
        Called as `run(task, **options)`. Only an oracle may read `task.truth`.
    validate_request
        Called with the options. It raises InputError for an invalid one, or for a missing library.
    told_outcome
        Whether the method is told which column is the outcome.
    warm_up
        Imports and compiles what `run` needs, so that neither counts as its time.
    """

    role: str
    run: Callable[..., Any]
    is_default: bool = True
    max_variables: float = math.inf
    validate_request: Callable[[Mapping[str, Any]], object] = lambda options: None
    told_outcome: bool = False
    warm_up: Callable[[], object] | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class Task(ABC):
    """One data set with its ground truth.

    Attributes
    ----------
    scenario
        The name of the scenario or model that the data came from.
    suite_version
        The version of the suite, or None for a source outside it.
    data
        What an algorithm is given.
    truth
        What its answer is scored against.
    real_names
        For an anonymized task, the real name of each column.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    # The metrics that a leaderboard shows, by name. The first one ranks.
    metrics: ClassVar[Mapping[str, Metric]]
    higher_is_better: ClassVar[bool] = False
    # Columns of `data` that are not variables, and keep their names and values when it is anonymized.
    label_columns: ClassVar[tuple[str, ...]] = ()

    scenario: str
    suite_version: str | None
    row_count: int
    seed: int
    options: dict[str, Any] = field(default_factory=dict)
    data: pd.DataFrame
    truth: Any
    real_names: dict[str, str] = field(default_factory=dict)

    @classmethod
    @abstractmethod
    def build(cls, source: TaskSource, row_count: int, seed: int) -> dict[str, Any]:
        """Return the fields `data` and `truth`, and a subclass's own. Options are keyword-only parameters."""

    @classmethod
    @abstractmethod
    def list_methods(cls) -> dict[str, Method]:
        """Return the built-in methods, the baselines and the oracle by name."""

    @classmethod
    @abstractmethod
    def list_suite_scenarios(cls) -> list[str]:
        """Return the names of the suite's scenarios that offer this task."""

    @classmethod
    def validate_source(cls, source: TaskSource) -> None:
        """Raise InputError if `source` is a scenario of the suite that does not offer this task."""
        if source.suite_name and source.suite_name not in cls.list_suite_scenarios():
            raise InputError(f"{source.suite_name} does not offer the task {cls.name}. See `firesim suite`")

    @classmethod
    def get_ranking_metric(cls) -> tuple[str, Metric]:
        """Return the name and the description of the metric by which a leaderboard ranks."""
        return next(iter(cls.metrics.items()))

    @abstractmethod
    def score(self, answer: Any) -> Any:
        """Score an answer. The result has `to_dict()`, and `get_metrics()` for its numbers alone."""

    def read_answer(self, answer: Any) -> Any:
        """Convert an algorithm's result, without `truth`, to a picklable value that `score` accepts."""
        return answer

    @property
    def variables(self) -> list[str]:
        """The columns of `data` that are variables."""
        return [name for name in self.data.columns if name not in self.label_columns]

    def call_algorithm(self, function: Callable[..., Any], **options: Any) -> Any:
        """Call a user's algorithm as `benchmark` does, and return its answer."""
        arguments, optional_arguments = self.get_algorithm_arguments()
        parameters = [parameter.name for parameter in list_parameters(function)[len(arguments) :]]
        requested = {name: value for name, value in optional_arguments.items() if name in parameters}
        return function(*arguments, **requested | options)

    def get_algorithm_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return an algorithm's positional arguments, and the keywords that it gets if it declares them."""
        return (self.data.copy(),), {"seed": self.algorithm_seed}

    @property
    def algorithm_seed(self) -> int:
        """A seed for randomized algorithms, from which the data's seed cannot be recovered."""
        return int.from_bytes(sha256(f"algorithm {self.seed}".encode()).digest()[:4]) >> 1

    def prepare_for_benchmark(self) -> Self:
        """Return the task in a form that every algorithm can take."""
        return self

    def anonymize(self) -> Self:
        """Return a copy whose variables are shuffled, standardized and named `v1`, `v2`, ..."""
        order = np.random.default_rng([self.seed, self.row_count]).permutation(len(self.variables))
        aliases = {self.variables[index]: f"v{number}" for number, index in enumerate(order, 1)}
        values = self.data[list(aliases)].astype(float)
        values = (values - values.mean()) / values.std().replace(0, 1)
        labels = self.data.drop(columns=list(aliases))
        task = replace(self, data=pd.concat([values.rename(columns=aliases), labels], axis=1))
        task.real_names = {alias: name for name, alias in aliases.items()}
        return task.rename_truth(aliases)

    def rename_truth(self, aliases: Mapping[str, str]) -> Self:
        """Return a copy in which everything but the variables of `data` uses the names in `aliases`."""
        return replace(self, truth=self.truth.rename(aliases)) if isinstance(self.truth, AnswerKey) else self

    def get_files(self) -> dict[str, Any]:
        """Return the contents of the files that `save` writes, by name: DataFrames and JSON documents."""
        if isinstance(self.truth, AnswerKey):
            return {"data.csv": self.data, "key.json": self.truth.to_dict() | {"task": self.to_dict()}}
        return {"data.csv": self.data, "key.csv": pd.DataFrame(self.truth)}

    def list_documents(self) -> dict[str, Any]:
        """Return `get_files`, with the task's description and the real names of anonymized columns."""
        names = {"names.json": self.real_names} if self.real_names else {}
        return self.get_files() | {"task.json": self.to_dict()} | names

    def save(self, out: PathLike, *, force: bool = False) -> list[Path]:
        """Write the data and the answer key to separate files in the directory `out`.

        Parameters
        ----------
        out
            The output directory. It receives `data.csv`, `key.json` or `key.csv`, `task.json` with the
            task's description, and for an anonymized task `names.json` with the real names.
        force
            Replace an answer key, or a file that firesim did not write.

        Returns
        -------
        list of Path
            The files written.
        """
        from firesim.experiments.exporters import write_table

        paths = {Path(out, name): content for name, content in self.list_documents().items()}
        validate_output_paths(*paths, force=force)
        for path, content in paths.items():
            if isinstance(content, pd.DataFrame):
                write_table(content, path, replaceable=path.stem != "key")
            else:
                write_text(path, f"{format_json(content)}\n", replaceable=path.stem != "key")
        return list(paths)

    def compute_fingerprint(self) -> str:
        """Return a digest of all that a method's score depends on, apart from code."""
        digest = sha256(format_json(self.to_dict()).encode())
        for content in self.get_files().values():
            if isinstance(content, pd.DataFrame):
                digest.update(repr(list(content.columns)).encode())
                digest.update(pd.util.hash_pandas_object(content).to_numpy().tobytes())
            else:
                digest.update(repr(content).encode())
        return digest.hexdigest()

    def to_dict(self) -> dict[str, Any]:
        """Describe the task, without its data or ground truth."""
        return {
            "task": self.name,
            "scenario": self.scenario,
            "suite_version": self.suite_version,
            "row_count": self.row_count,
            "variable_count": len(self.variables),
            "seed": self.seed,
            "options": self.options,
        }

    def __repr__(self) -> str:
        version = f" (suite version {self.suite_version})" if self.suite_version else ""
        size = f"{format_count(len(self.data), 'row')} of {format_count(len(self.variables), 'variable')}"
        return f"Task {self.name} on {self.scenario}{version}: {size}, seed {self.seed}"

    def _repr_html_(self) -> str:
        # The classes keep a notebook from typesetting the text between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(repr(self))}</b><br>'
            f"{escape(self.description)}</p>{self.data.head().to_html(max_cols=12)}</div>"
        )


def list_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters of `function`, or none for a compiled function without a signature."""
    try:
        return list(inspect.signature(function, annotation_format=Format.STRING).parameters.values())
    except ValueError:
        return []
