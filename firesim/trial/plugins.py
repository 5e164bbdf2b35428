"""Registers users' plug-ins. They come from Python code, never from a scenario."""

import inspect
import re
import sys
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, wraps
from importlib.metadata import entry_points
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from analysis.errors import InputError, format_unknown_name
from analysis.files import PathLike
from analysis.validation import validate_choice, validate_number
from firesim.fireboss.failures import FAILURES, Check, Checkpoint, Failure
from firesim.fireboss.planner import (
    PLAN_POLICIES,
    PLANNERS,
    RECOVERY_POLICIES,
    Fireboss,
    PlanPolicy,
    RecoveryPolicy,
)
from firesim.fireboss.plans import PLANS, PlanType, Situation
from firesim.fireboss.recoveries import RECOVERIES, Method, Recovery
from firesim.scenario.planner_settings import FirebossSection, PlanSection
from firesim.scenario.schema import Scenario
from firesim.trial.final_state import CUSTOM_MEASURES, FinalState, Measure
from firesim.trial.variables import get_trial_columns

ENTRY_POINT_GROUP = "firesim.plugins"

_REGISTRIES: dict[str, dict[str, Any]] = {
    "plan": PLANS,
    "recovery": RECOVERIES,
    "failure": FAILURES,
    "plan policy": PLAN_POLICIES,
    "recovery policy": RECOVERY_POLICIES,
    "planner": PLANNERS,
    "measure": CUSTOM_MEASURES,
}
_RESERVED_NAMES = {kind: set(registry) for kind, registry in _REGISTRIES.items()}
_RESERVED_NAMES["measure"] |= {"trial", "first_plan_order", *(column.name for column in get_trial_columns())}
_PLANNER_SETTING_KINDS = {
    "plans": "plan",
    "recoveries": "recovery",
    "extra_failures": "failure",
    "planner": "planner",
    "recovery_order": "recovery policy",
    "plan_choice": "plan policy",
    "replan_choice": "plan policy",
}
_DTYPE_NAMES = {float: "float", int: "int", bool: "bool", str: "str"}
_FRAME_PATTERN = re.compile(r'File "(.+)", line (\d+)(?:, in (.+))?')

_loaded_paths: list[str] = []

type Plugins = Mapping[str, Mapping[str, Any]]


def register_plan(name: str, terms: Callable[[Scenario, Situation], PlanSection], *, caution: float) -> None:
    """Add a plan, which a scenario can then name in `factors.first_plan` and `fireboss.plans`.

    Parameters
    ----------
    name
        Registering a name again replaces the plan.
    terms
        `terms(scenario, situation)` returns the plan's assumptions, like `scenario.plans.mbia`.
    caution
        Orders the plan among the others: `shell` is 0, `mbia` 1 and `model` 2.
    """
    _validate_signature(f"plan {name!r}", terms, "scenario", "situation")
    terms = _add_result_check(
        f"plan {name!r}", terms, lambda result: hasattr(result, "margin_h"), "terms like scenario.plans.mbia"
    )
    _register_entry("plan", name, PlanType(name, validate_number("caution", caution, -1e9), terms))


def register_recovery(
    name: str, apply: Method, *, failures: Iterable[str], cost: float = 1, meaning: str = ""
) -> None:
    """Add a recovery, which a scenario can then name in `fireboss.recoveries`.

    Parameters
    ----------
    name
        Every trial gains the column `recoveries_NAME`. Registering a name again replaces the recovery.
    apply
        `apply(operation, failure)` modifies the operation. It may be a generator of SimPy events.
    failures
        The failures that it applies to.
    cost
        The thinking before each attempt, in units of `fireboss.thinking.recover_min`.
    meaning
        A verb phrase for reports, such as "extend the envelope".
    """
    failures = _validate_names(f"recovery {name!r}", "failure", failures)
    cost = validate_number(f"the cost of recovery {name!r}", cost, 0, exclusive=True)
    _validate_signature(f"recovery {name!r}", apply, "operation", "failure")
    apply = _add_result_check(
        f"recovery {name!r}",
        apply,
        lambda result: not result or isinstance(result, Iterable),
        "nothing, or yield SimPy events",
    )
    _register_entry("recovery", name, Recovery(name, meaning or name, failures, cost, apply))


def register_failure(
    name: str, check: Check, *, checkpoint: str = "review", recoveries: Iterable[str] = (), meaning: str = ""
) -> None:
    """Add a failure check, which runs in the scenarios that name it in `fireboss.extra_failures`.

    Parameters
    ----------
    name
        Every trial gains the column `failures_NAME`. Registering a name again replaces the failure.
    check
        `check(operation)` returns False if all is well, and otherwise True or a dict of the numbers compared.
    checkpoint
        When it runs: `before_planning`, `after_planning`, `before_assignment` or `review`.
    recoveries
        The existing recoveries that apply to it.
    meaning
        A clause for reports, such as "the wind has turned since the plan was made".
    """
    step = Checkpoint(validate_choice("checkpoint", checkpoint, list(Checkpoint)))
    recoveries = _validate_names(f"failure {name!r}", "recovery", recoveries)
    _validate_signature(f"failure {name!r}", check, "operation")
    check = _add_result_check(f"failure {name!r}", check, _is_check_result, "a bool or a dict of numbers")
    _register_entry("failure", name, Failure(name, meaning or name, step, check, True, recoveries))


def register_recovery_policy(name: str, order: RecoveryPolicy) -> None:
    """Add a policy that orders recoveries, which a scenario can then name in `fireboss.recovery_order`.

    Parameters
    ----------
    name
        Registering a name again replaces the policy.
    order
        `order(operation, failure, recoveries)` gets the applicable recoveries in random order, and returns
        those to try, in order.
    """
    _validate_signature(f"recovery policy {name!r}", order, "operation", "failure", "recoveries")
    order = _add_result_check(
        f"recovery policy {name!r}",
        order,
        lambda result: isinstance(result, Iterable) and not isinstance(result, str),
        "a list of recovery names",
    )
    _register_entry("recovery policy", name, order)


def register_plan_policy(name: str, choose: PlanPolicy) -> None:
    """Add a policy that chooses plans, for `fireboss.plan_choice` and `fireboss.replan_choice`.

    Parameters
    ----------
    name
        Registering a name again replaces the policy.
    choose
        `choose(operation, plans)` gets the applicable plans from aggressive to conservative, possibly none,
        and returns one of them or None.
    """
    _validate_signature(f"plan policy {name!r}", choose, "operation", "plans")
    _register_entry("plan policy", name, choose)


def register_planner(name: str, planner_class: type[Fireboss]) -> None:
    """Add a planner, which a scenario can then name in `fireboss.planner`.

    Parameters
    ----------
    name
        Registering a name again replaces the planner.
    planner_class
        A subclass of `Fireboss`. Each trial creates one instance.
    """
    if not (isinstance(planner_class, type) and issubclass(planner_class, Fireboss)):
        raise InputError(
            f"planner {name!r} must be a subclass of firesim.Fireboss, got {planner_class!r:.80}"
        )
    _register_entry("planner", name, planner_class)


def register_measure(
    name: str, read: Callable[[FinalState], Any], *, unit: str = "", meaning: str = "", dtype: type = float
) -> None:
    """Add an outcome column to every trial.

    Parameters
    ----------
    name
        The column. Registering a name again replaces the measure.
    read
        `read(end)` returns the value, given the trial's final state.
    unit, meaning
        Describe the column in data sets and reports.
    dtype
        float, int, bool or str.
    """
    if dtype not in _DTYPE_NAMES:
        raise InputError(f"measure {name!r}: dtype must be float, int, bool or str, got {dtype!r}")
    _validate_signature(f"measure {name!r}", read, "end")
    _register_entry("measure", name, Measure(_DTYPE_NAMES[dtype], unit, meaning or name, read))


def load_plugin(path: PathLike) -> None:
    """Run a Python file that registers plug-ins, as `firesim --plugin` does.

    Parameters
    ----------
    path
        The file, which may import the .py files beside it. Workers receive the functions and classes of
        both by value, so they do not need the files.
    """
    import cloudpickle

    file = Path(path).expanduser()
    if file.suffix.lower() != ".py" or not file.is_file():
        raise InputError(f"a plug-in must be an existing .py file, got {str(path)!r}")
    module = ModuleType(f"firesim_plugin_{file.stem.replace('.', '_')}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)
    if str(file) not in _loaded_paths:
        _loaded_paths.append(str(file))
    # Last, so that a file such as random.py beside the plug-in shadows no library.
    directory = file.resolve().parent
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    earlier_names = set(sys.modules)
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except Exception as error:
        raise InputError(describe_plugin_error(error) or f"{path}: {error}") from error
    for name in sys.modules.keys() - earlier_names:
        if getattr(sys.modules[name], "__file__", None) == str(directory / f"{name}.py"):
            cloudpickle.register_pickle_by_value(sys.modules[name])


def list_plugin_paths() -> list[str]:
    """List the files that `load_plugin` has run."""
    return list(_loaded_paths)


def describe_plugin_error(error: BaseException) -> str | None:
    """Name the line of a loaded plug-in file that led to `error`, or return None if no such line did."""
    # The text includes the original of SimPy's copy of the exception, and a worker's traceback as a note.
    frames = _FRAME_PATTERN.findall("".join(traceback.format_exception(error)))
    for path, line, function in reversed(frames):
        if path in _loaded_paths:
            scope = f", in {function}" if function not in ("", "<module>") else ""
            label = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            return (
                f"{path}, line {line}{scope}: {label}{error.msg if isinstance(error, SyntaxError) else error}"
            )
    return None


def validate_planner_names(section: FirebossSection) -> None:
    """Raise InputError if `section` names a plan, recovery, failure, policy or planner that is unknown."""
    for setting, kind in _PLANNER_SETTING_KINDS.items():
        try:
            _validate_names(f"fireboss.{setting}", kind, getattr(section, setting))
        except InputError as error:
            raise InputError(f"{error} If a plug-in registers it, load that with --plugin FILE.py") from None


def get_registered_plugins() -> Plugins:
    """Return all that users have registered, in the form that `install_plugins` takes in a worker."""
    load_entry_points()
    return {
        kind: {name: entry for name, entry in registry.items() if name not in _RESERVED_NAMES[kind]}
        for kind, registry in _REGISTRIES.items()
    }


def install_plugins(plugins: Plugins) -> None:
    """Replace the plug-ins of this process by `plugins`."""
    _loaded_paths.clear()
    for kind, installed in get_registered_plugins().items():
        for name in installed.keys() - plugins[kind].keys():
            del _REGISTRIES[kind][name]
        _REGISTRIES[kind].update(plugins[kind])


@cache
def load_entry_points() -> None:
    """Import the plug-in modules that installed packages declare. Each registers its own plug-ins."""
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()


def _validate_names(context: str, kind: str, names: str | Iterable[str]) -> tuple[str, ...]:
    names = (names,) if isinstance(names, str) else tuple(names)
    for name in names:
        if name not in _REGISTRIES[kind]:
            raise InputError(f"{context}: {format_unknown_name(kind, name, _REGISTRIES[kind])}")
    return names


def _validate_signature(label: str, function: Any, *parameters: str) -> None:
    """Raise InputError unless `function` can be called with the positional `parameters`."""
    try:
        # A built-in function may have no signature.
        with suppress(ValueError):
            inspect.signature(function, annotation_format=Format.STRING).bind(*parameters)
    except TypeError as error:
        raise InputError(f"the {label} must be a function of ({', '.join(parameters)}): {error}") from None


def _add_result_check(
    label: str, function: Callable[..., Any], is_valid: Callable[[Any], bool], expected: str
) -> Callable[..., Any]:
    """Wrap `function`, since an invalid result would raise deep in the planner, without naming its source."""

    @wraps(function)
    def call_checked(*arguments: Any) -> Any:
        result = function(*arguments)
        if not is_valid(result):
            raise InputError(f"the {label} must return {expected}, got {result!r:.80}")
        return result

    return call_checked


def _is_check_result(result: Any) -> bool:
    return not isinstance(result, Mapping) or all(
        isinstance(value, Real | np.bool_) for value in result.values()
    )


def _register_entry(kind: str, name: str, entry: Any) -> None:
    if not isinstance(name, str) or not name:
        raise InputError(f"the name of a {kind} must be a non-empty string, got {name!r:.80}")
    if name in _RESERVED_NAMES[kind]:
        raise InputError(f"{name!r} is taken by firesim itself; give your {kind} another name")
    _REGISTRIES[kind][name] = entry
