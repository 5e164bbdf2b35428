"""Which algorithms take part in a benchmark, and with which options."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from itertools import chain, product
from typing import Any

from analysis.errors import InputError, format_unknown_name
from analysis.validation import validate_integer
from firesim.tasks import Method, Task
from firesim.tasks.base import list_parameters

USER_ROLE = "own"
MAX_VARIANTS = 200


@dataclass(frozen=True)
class AlgorithmSpec:
    """One row of a leaderboard.

    `reference` is a built-in method's name, `module:function`, or a user's function. `method` is None for a
    user's algorithm.
    """

    name: str
    reference: str | Callable[..., Any]
    method: Method | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def role(self) -> str:
        """`own`, `built-in`, `baseline` or `oracle`."""
        return self.method.role if self.method else USER_ROLE


def select_algorithms(
    requested: Mapping[str, Any],
    options: Mapping[str, Mapping[str, Any]],
    task_classes: Sequence[type[Task]],
) -> dict[str, list[AlgorithmSpec]]:
    """Return, for each task, the requested algorithms that apply to it, its baselines and its oracle.

    `requested` comes from `name_algorithms`. Without a built-in method in it, every default one takes part.
    """
    methods = {task_class.name: task_class.list_methods() for task_class in task_classes}
    valid_names = list(dict.fromkeys(name for table in methods.values() for name in table))
    built_in = [reference for reference in requested.values() if not _is_user_algorithm(reference)]
    for reference in built_in:
        if reference not in valid_names:
            message = format_unknown_name("algorithm", reference, valid_names)
            raise InputError(f"{message} Name your own as MODULE:FUNCTION or FILE.py:FUNCTION")

    selected = {}
    for task_name, table in methods.items():
        specs = [
            AlgorithmSpec(name, reference, None if _is_user_algorithm(reference) else table[reference])
            for name, reference in requested.items()
            if _is_user_algorithm(reference) or reference in table
        ]
        for name, method in table.items():
            is_default = not built_in and method.is_default
            if (is_default or method.role != "built-in") and requested.get(name) != name:
                if name in requested:
                    raise InputError(f"{name!r} is a built-in name. Give your algorithm another label")
                specs.append(AlgorithmSpec(name, name, method))
        selected[task_name] = specs

    names = list(dict.fromkeys(spec.name for specs in selected.values() for spec in specs))
    for name in options:
        if name not in names:
            raise InputError(f"options: {format_unknown_name('algorithm in this benchmark', name, names)}")
    variants = {
        task_name: [
            variant for spec in specs for variant in _expand_options(spec, options.get(spec.name, {}))
        ]
        for task_name, specs in selected.items()
    }
    for spec in chain.from_iterable(variants.values()):
        if spec.method:
            validate_option_names(spec, spec.method.run)
            spec.method.validate_request(spec.options)
    return variants


def validate_option_names(spec: AlgorithmSpec, function: Callable[..., Any]) -> None:
    """Raise InputError if `function` has no parameter for one of the options of `spec`."""
    if parameters := list_parameters(function):
        names = [parameter.name for parameter in parameters[1:]]
        for name in spec.options:
            if name not in names and parameters[-1].kind is not Parameter.VAR_KEYWORD:
                raise InputError(f"{spec.name}: {format_unknown_name('option', name, names or ['none'])}")


def _is_user_algorithm(reference: Any) -> bool:
    return callable(reference) or ":" in reference


def name_algorithms(algorithms: Iterable[Any] | Mapping[str, Any]) -> dict[str, Any]:
    """Return each built-in name, `module:function` reference or function by its label."""

    def normalize_reference(reference: Any) -> Any:
        if callable(reference):
            return reference
        return str(reference).strip() if ":" in str(reference) else str(reference).strip().lower()

    if isinstance(algorithms, Mapping):
        return {str(name): normalize_reference(reference) for name, reference in algorithms.items()}
    named: dict[str, Any] = {}
    for item in [algorithms] if isinstance(algorithms, str) or callable(algorithms) else algorithms:
        reference = normalize_reference(item)
        name = getattr(item, "__name__", type(item).__name__) if callable(item) else reference
        if named.setdefault(name, reference) != reference:
            raise InputError(f"two algorithms are named {name!r}. Pass a dict of distinct names to functions")
    return named


def to_option_grid(options: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the list of each option's values. Only a list holds several: a tuple is one value."""
    return {name: value if isinstance(value, list) else [value] for name, value in options.items()}


def _expand_options(spec: AlgorithmSpec, options: Mapping[str, Any]) -> list[AlgorithmSpec]:
    """Return one variant for each combination of the options' values."""
    grid = to_option_grid(options)
    validate_integer(
        f"the number of combinations of the options of {spec.name}",
        math.prod(map(len, grid.values())),
        1,
        MAX_VARIANTS,
    )
    variants = []
    for values in product(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        suffix = ", ".join(f"{name}={value}" for name, value in chosen.items())
        variants.append(
            replace(spec, name=f"{spec.name} [{suffix}]" if suffix else spec.name, options=chosen)
        )
    return variants
