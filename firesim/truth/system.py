"""The system under study: a scenario, a synthetic model or a user's simulator, behind one interface."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from analysis.errors import InputError, format_unknown_name
from analysis.synthetic import KINDS, Autoregression, Model, paper_model, random_model
from analysis.tables.names import normalize_name
from analysis.validation import to_list

if TYPE_CHECKING:
    from firesim.scenario.schema import Scenario

SYNTHETIC_PREFIX = "synthetic:"
PAPER_MODEL_NAME = "synthetic:paper"
DEFAULT_VARIABLE_COUNT = 10


@dataclass(frozen=True)
class Process:
    """A deterministic simulator whose variables can be forced.

    Parameters
    ----------
    run
        The pure function `run(seed, do)`. Its result has two mappings by variable: `measures`, the value that
        held, and `natural`, the value that the variable's mechanism produced before `do` replaced it. A
        variable that the trial never reached is None.
    forceable
        The variables that `do` accepts, in the order in which they are usually settled.
    outcomes
        The variables that are measured but cannot be forced.
    mechanisms
        The sources of noise. `do={"noise.NAME": seed}` redraws one of them.
    levels
        For each categorical variable, its values in order.
    identity
        JSON fields that identify the process in its answer key.
    name
        The name under which results are reported.
    can_stop_early
        Whether `run(seed, do, until=names)` is supported, which may stop once `names` are settled.
    has_recoveries
        Whether its trials record failures and recoveries, as a scenario's do.
    is_time_series
        Whether it only has series, and so no static answer key or table.
    scenario, model
        The scenario or the synthetic model that `to_process` wrapped, if any.
    """

    run: Callable[..., Any]
    forceable: Sequence[str]
    outcomes: Sequence[str] = ()
    mechanisms: Sequence[str] = ()
    levels: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    identity: Mapping[str, Any] = field(default_factory=dict, repr=False)
    name: str = "process"
    can_stop_early: bool = False
    has_recoveries: bool = False
    is_time_series: bool = False
    scenario: Scenario | None = field(default=None, repr=False)
    model: Model | None = field(default=None, repr=False)

    @cached_property
    def order(self) -> list[str]:
        """The forceable variables, and then the outcomes."""
        return [*self.forceable, *self.outcomes]

    def encode(self, values: Mapping[str, Any]) -> list[float]:
        """Convert `values` to numbers in `order`: a category to its index, and a missing value to NaN."""
        row = []
        for name in self.order:
            value = values.get(name)
            try:
                if value is not None and name in self.levels:
                    value = self.levels[name].index(value)
                row.append(math.nan if value is None else float(value))
            except TypeError, ValueError:
                raise InputError(
                    f"{name} must be a number or one of the values in levels[{name!r}], got {value!r:.80}"
                ) from None
        return row

    def decode(self, name: str, number: float) -> Any:
        """Invert `encode` for one value of the variable `name`."""
        return self.levels[name][int(number)] if name in self.levels else float(number)


def to_process(
    source: Any, outcomes: Iterable[str] | None = None, settings: Mapping[str, Any] | None = None
) -> Process:
    """Convert `source` to a `Process`.

    Parameters
    ----------
    source
        A scenario, its name or its file; a synthetic model, `synthetic:paper` or
        `synthetic:KIND[:VARIABLES[:SEED]]`; or a `Process`.
    outcomes
        The outcomes to include. By default these are a scenario's main outcomes, or all those of a `Process`.
    settings
        Changes to a scenario, by dotted key.
    """
    if isinstance(source, str) and source.startswith(SYNTHETIC_PREFIX):
        model = (
            paper_model()
            if source == PAPER_MODEL_NAME
            else random_model(*parse_synthetic_name(source, DEFAULT_VARIABLE_COUNT))
        )
        source = replace(_wrap_model(model), identity={"synthetic": source}, name=source)
    elif isinstance(source, Model):
        source = _wrap_model(source)
    elif isinstance(source, Autoregression):
        source = Process(source.run, source.order, name="synthetic autoregression", is_time_series=True)
    if not isinstance(source, Process):
        return _wrap_scenario(source, outcomes, settings)
    if settings:
        raise InputError(f"settings apply only to a scenario, not to {source.name}")
    if outcomes is None:
        return source
    return replace(source, outcomes=resolve_variable_names(outcomes, source.outcomes, "outcome"))


def validate_static(process: Process) -> None:
    """Raise InputError if `process` is a time series."""
    if process.is_time_series:
        raise InputError(
            f"{process.name} is a time series. Use `truth --timeseries` (measure_series_key in Python), "
            "or the task timeseries"
        )


def resolve_variable_names(names: Iterable[str], valid_names: Sequence[str], kind: str) -> list[str]:
    """Return `names` in the spelling and order of `valid_names`. `kind` describes them in an error."""
    spellings = {normalize_name(name): name for name in valid_names} | {name: name for name in valid_names}
    resolved_names = set()
    for name in map(str, to_list(names)):
        resolved_name = spellings.get(name) or spellings.get(normalize_name(name))
        if resolved_name is None:
            raise InputError(format_unknown_name(kind, name, valid_names or ["none"]))
        resolved_names.add(resolved_name)
    return [name for name in valid_names if name in resolved_names]


def parse_synthetic_name(name: str, default_variable_count: int) -> tuple[int, str, int]:
    """Return the variable count, the kind and the seed in `synthetic:KIND[:VARIABLES[:SEED]]`."""
    match = re.fullmatch(r"(\w+)(?::(\d{1,9}))?(?::(\d{1,15}))?", name.removeprefix(SYNTHETIC_PREFIX))
    if not match or match[1] not in KINDS:
        raise InputError(
            f"a synthetic model must be synthetic:KIND[:VARIABLES[:SEED]], where KIND is one of "
            f"{', '.join(KINDS)}, or for static data {PAPER_MODEL_NAME}, got {name!r}"
        )
    return int(match[2] or default_variable_count), match[1], int(match[3] or 0)


def _wrap_model(model: Model) -> Process:
    mechanisms = list(model.mechanisms)
    return Process(model.run, model.order, mechanisms=mechanisms, name="synthetic model", model=model)


def _wrap_scenario(
    source: Any, outcomes: Iterable[str] | None, settings: Mapping[str, Any] | None
) -> Process:
    # Imported here so that synthetic models and a user's Process do not load Numba and SimPy.
    from firesim.experiments.identity import build_identity
    from firesim.scenario.schema import Scenario
    from firesim.trial import apply_settings, load_scenario, run_trial
    from firesim.trial.variables import (
        MAIN_OUTCOMES,
        get_forceable_variables,
        get_mechanisms,
        get_trial_columns,
    )

    if isinstance(source, str | os.PathLike):
        scenario = load_scenario(os.fspath(source), settings)
    elif isinstance(source, Scenario):
        scenario = apply_settings(source, settings) if settings else source
    else:
        raise InputError(
            f"source must be a scenario, its name or file, a synthetic model or a Process, got {source!r:.80}"
        )
    columns = get_trial_columns(scenario)
    forceable = get_forceable_variables(scenario)
    numeric_outcomes = [c.name for c in columns if c.kind == "outcome" and c.dtype != "str"]
    outcomes = resolve_variable_names(
        MAIN_OUTCOMES if outcomes is None else outcomes, numeric_outcomes, "outcome"
    )
    return Process(
        run=partial(run_trial, scenario),
        forceable=forceable,
        outcomes=outcomes,
        mechanisms=get_mechanisms(scenario),
        levels={c.name: list(c.levels) for c in columns if c.levels and c.name in {*forceable, *outcomes}},
        identity=build_identity(scenario),
        name=scenario.name,
        can_stop_early=True,
        has_recoveries=bool(scenario.fireboss.recoveries),
        is_time_series=scenario.season is not None,
        scenario=scenario,
    )
