"""The algorithms by name, their options, and the loading of a user's function.

To add an algorithm, write `search(problem, *, options) -> SearchResult` and list it in ALGORITHMS.
"""

import inspect
import os
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from analysis.discovery.problem import AlgorithmLimitError, Knowledge, SearchResult
from analysis.discovery.scores import SCORES
from analysis.errors import InputError, build_missing_extra_error, format_unknown_name
from analysis.validation import validate_choice, validate_integer, validate_number

ORDER_KNOWLEDGE = ("dependent", "independent", "tiers")
ALL_KNOWLEDGE = tuple(kind.name for kind in fields(Knowledge))
OPTION_VALIDATORS: dict[str, Callable[[str, Any], Any]] = {
    "alpha": partial(validate_number, minimum=1e-15, maximum=0.5),
    "beta_threshold": partial(validate_number, minimum=0),
    "budget": partial(validate_integer, minimum=1, maximum=2_000_000),
    "max_branching": partial(validate_integer, minimum=0, maximum=1000),
    "max_correlations": partial(validate_integer, minimum=0, maximum=1000),
    "max_edges": partial(validate_integer, minimum=0, maximum=1000),
    "mediators": partial(validate_choice, choices=("any", "predictors", "possible", "path")),
    "models": partial(validate_integer, minimum=1, maximum=1000),
    "omega_threshold": partial(validate_number, minimum=1e-9, maximum=1e9),
    "partial_threshold": partial(validate_number, minimum=0, maximum=1),
    "penalty": partial(validate_number, minimum=1e-9, maximum=1e9),
    "restarts": partial(validate_integer, minimum=0, maximum=1_000_000),
    "score": partial(validate_choice, choices=tuple(SCORES)),
}


class FunctionNotFoundError(InputError):
    """A `MODULE:FUNCTION` reference names no function, as opposed to naming one that fails."""


@dataclass(frozen=True)
class Algorithm:
    """A built-in algorithm and what it accepts.

    Attributes
    ----------
    name, summary
        The value of `algorithm` that selects it, and a one-line description.
    reference
        Its search function, as `MODULE:FUNCTION` within this package.
    max_variables
        The largest number of variables, counting each lag of a series.
    supported_knowledge
        The fields of the background knowledge that it obeys. It rejects the others.
    needs_dependent, needs_lags
        Whether `dependent` or `max_lag` must be given.
    supports_targets, supports_lags
        Whether `target_column` or `max_lag` may be given.
    supports_categorical
        Whether it models unordered categories. Otherwise it receives one number for each level.
    returns_pag
        Whether it allows hidden common causes, and returns a PAG.
    history_factor
        It needs the series at lags up to `history_factor * max_lag`.
    library
        The import name of the external library that implements it.
    """

    name: str
    summary: str
    reference: str
    max_variables: int
    supported_knowledge: tuple[str, ...] = ()
    needs_dependent: bool = False
    needs_lags: bool = False
    supports_targets: bool = False
    supports_lags: bool = False
    supports_categorical: bool = False
    returns_pag: bool = False
    history_factor: int = 1
    library: str | None = None

    @property
    def installed(self) -> bool:
        return self.library is None or find_spec(self.library) is not None

    @cached_property
    def search(self) -> Callable[..., SearchResult]:
        """The search function, which is imported on first use."""
        return pkgutil.resolve_name(f"analysis.discovery.{self.reference}")

    @cached_property
    def default_options(self) -> dict[str, Any]:
        _, *parameters = inspect.signature(self.search).parameters.values()
        return {parameter.name: parameter.default for parameter in parameters}

    def validate_installed(self) -> None:
        """Raise an InputError that says how to install the algorithm's library, if it is missing."""
        if self.installed:
            return
        if self.library == "flopsearch" and sys.version_info >= (3, 15):
            raise InputError(
                "flop needs the library flopsearch, which has no build for Python 3.15 or later. "
                "Use Python 3.14, or the built-in algorithm order, which searches the same space"
            )
        raise build_missing_extra_error(self.name, "algorithms")

    def validate_request(
        self, variable_count: int, knowledge: Knowledge, has_targets: bool, max_lag: int
    ) -> None:
        """Reject a request that the algorithm cannot fulfill, and name the algorithms that can."""
        self.validate_installed()
        column_count = variable_count * (max_lag + 1)
        if column_count > self.max_variables:
            unit = "variables, counting each lag" if max_lag else "variables"
            raise AlgorithmLimitError(
                f"{self.name} takes at most {self.max_variables} {unit}, got {column_count}. "
                + _format_remedy("Choose fewer columns", lambda other: other.max_variables >= column_count)
            )
        kinds = knowledge.to_dict().keys()
        if unsupported := [kind for kind in kinds if kind not in self.supported_knowledge]:
            raise InputError(
                f"{self.name} does not support this knowledge: {', '.join(unsupported)}. "
                + _format_remedy("Leave it out", lambda other: kinds <= set(other.supported_knowledge))
            )
        if has_targets and not self.supports_targets:
            raise InputError(
                f"{self.name} does not support intervention targets (target_column). "
                + _format_remedy("Keep only the unforced rows", lambda other: other.supports_targets)
            )
        if max_lag and not self.supports_lags:
            raise InputError(
                f"{self.name} does not support max_lag. "
                + _format_remedy("Leave it out", lambda other: other.supports_lags)
            )
        if self.needs_lags and not max_lag:
            raise InputError(f"{self.name} searches time series, and needs --max-lag (max_lag= in Python)")
        if self.needs_dependent and knowledge.dependent is None:
            raise InputError(f"{self.name} needs a dependent variable: --dependent (dependent= in Python)")

    def resolve_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Validate `options`, and return every option of the algorithm. None stands for the default."""
        resolved = dict(self.default_options)
        for option, value in options.items():
            if value is None:
                continue
            if option not in resolved:
                hint = f"Its options are {', '.join(resolved)}" if resolved else "It has none"
                raise InputError(f"{self.name} has no option {option!r}. {hint}")
            resolved[option] = OPTION_VALIDATORS[option](option, value)
        return resolved


def _format_remedy(remedy: str, is_suitable: Callable[[Algorithm], bool]) -> str:
    names = [name for name, algorithm in ALGORITHMS.items() if is_suitable(algorithm)]
    return f"{remedy}, or use {', '.join(names)}" if names else remedy


_score_based = partial(
    Algorithm,
    supported_knowledge=ALL_KNOWLEDGE,
    supports_targets=True,
    supports_lags=True,
    supports_categorical=True,
)
_from_papers = partial(Algorithm, supported_knowledge=ALL_KNOWLEDGE, needs_dependent=True)
_time_series = partial(Algorithm, needs_lags=True, supports_lags=True)
_causal_learn = partial(Algorithm, max_variables=100, library="causallearn")
_andrey = partial(Algorithm, max_variables=500, library="andrey")

ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        _score_based("auto", "score and search chosen from the data", "score_search:search_auto", 500),
        _score_based("exact", "the graph with the best score", "score_search:search_exact", 20),
        _score_based("order", "local search over causal orders", "score_search:search_order", 500),
        Algorithm(
            "pag",
            "auto, refined to allow hidden causes",
            "independence:search_pag",
            500,
            supports_categorical=True,
            returns_pag=True,
        ),
        _from_papers("pa", "best-first search of path models", "pa:search_pa", 20),
        _from_papers("fbd", "regressions back from the dependent variable", "fbd:search_fbd", 200),
        Algorithm("ic", "independence tests on every subset", "independence:search_ic", 16, ALL_KNOWLEDGE),
        _time_series("granger", "F tests in a vector autoregression", "independence:search_granger", 2000),
        _causal_learn(
            "pc",
            "PC, from causal-learn",
            "adapters:search_pc",
            supported_knowledge=(*ORDER_KNOWLEDGE, "forbidden"),
        ),
        _causal_learn("fci", "FCI, from causal-learn", "adapters:search_fci", returns_pag=True),
        _causal_learn("ges", "GES, from causal-learn", "adapters:search_ges"),
        _causal_learn("boss", "BOSS, from causal-learn", "adapters:search_boss"),
        _causal_learn(
            "lingam",
            "DirectLiNGAM, from causal-learn",
            "adapters:search_lingam",
            supported_knowledge=ORDER_KNOWLEDGE,
        ),
        Algorithm("flop", "FLOP, from flopsearch", "adapters:search_flop", 500, library="flopsearch"),
        _andrey("gies", "GIES, from andrey-core", "adapters:search_gies", supports_targets=True),
        _andrey(
            "gfci",
            "GFCI, from andrey-core",
            "adapters:search_gfci",
            supports_categorical=True,
            returns_pag=True,
        ),
        _andrey(
            "boss_mixed",
            "BOSS for mixed types, from andrey-core",
            "adapters:search_boss_mixed",
            supports_categorical=True,
        ),
        _time_series(
            "pcmci",
            "PCMCI+, from andrey-core",
            "adapters:search_pcmci",
            500,
            history_factor=2,
            library="andrey",
        ),
    )
}


def get_algorithm(name: str) -> Algorithm:
    """Return the built-in algorithm called `name`, ignoring letter case."""
    if (algorithm := ALGORITHMS.get(name.strip().lower())) is None:
        message = format_unknown_name("algorithm", name, ALGORITHMS)
        raise InputError(f"{message} A function of your own is named as MODULE:FUNCTION")
    return algorithm


def load_function(reference: str) -> Callable[..., Any]:
    """Import a user's function.

    Parameters
    ----------
    reference
        `MODULE:FUNCTION`, for a module that is installed or in the working directory, or `FILE.py:FUNCTION`.

    Raises
    ------
    FunctionNotFoundError
        If there is no such file, module or function. An exception in the user's code propagates unchanged.
    """
    location, _, attribute = reference.strip().rpartition(":")
    is_file = location.endswith(".py")
    if is_file and not Path(location).is_file():
        raise FunctionNotFoundError(f"{reference}: there is no file {location}")
    if not is_file and not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", location):
        raise FunctionNotFoundError(
            f"a function must be named as MODULE:FUNCTION or FILE.py:FUNCTION, got {reference!r}"
        )
    directory = str(Path(location).resolve().parent) if is_file else os.getcwd()
    if directory not in sys.path:
        sys.path.insert(0, directory)
    try:
        namespace = (
            runpy.run_path(location, run_name=Path(location).stem)
            if is_file
            else vars(pkgutil.resolve_name(f"{location}:"))
        )
    except ModuleNotFoundError as error:
        if is_file or not f"{location}.".startswith(f"{error.name}."):
            raise
        raise FunctionNotFoundError(
            f"{reference}: there is no module {location}, here or installed"
        ) from None
    if not callable(namespace.get(attribute)):
        raise FunctionNotFoundError(f"{reference}: {location} has no function {attribute!r}")
    return namespace[attribute]
