"""Event logs with planted dependencies, and with none.

Events are named `e0`, `e1`, ... In a log with a `kind` column they are the failures, and each is followed by
one of the recoveries `r0`, `r1`, ...
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.validation import validate_choice, validate_integer, validate_number, validate_seed

NULL_LOGS = ("equal", "different_rates", "short_rare")
NULL_TRACE_LENGTH = 30
MAX_EVENTS = 10**8


class PlantedDependency(NamedTuple):
    """After `precursor`, the next event (or failure) is `target` with the probability `chance`."""

    precursor: tuple[str, ...]
    target: str
    chance: float


class PlantedLog(NamedTuple):
    """An event log, and the dependencies that were planted in it."""

    events: pd.DataFrame
    key: tuple[PlantedDependency, ...]

    def to_key_dict(self) -> dict[str, Any]:
        """Return the answer key in the layout that `score_dependencies` reads."""
        return {"dependencies": [rule._asdict() | {"precursor": list(rule.precursor)} for rule in self.key]}


DEFAULT_DEPENDENCIES = (PlantedDependency(("e0",), "e1", 0.25),)


def planted_log(
    key: Sequence[tuple[Sequence[str], str, float]] = DEFAULT_DEPENDENCIES,
    *,
    traces: int = 100,
    length: int = 30,
    symbols: int = 8,
    with_kind: bool = False,
    seed: int = 0,
) -> PlantedLog:
    """Draw a log whose events are equally likely, except after each planted precursor.

    Parameters
    ----------
    key
        The `(precursor, target, chance)` of each dependency. The other events share the remaining
        probability. Where two precursors match, the later entry applies.
    traces
        The number of traces.
    length
        The number of events (or failures) in a trace.
    symbols
        The number of event types.
    with_kind
        Alternate failures and recoveries, and add the column `kind`.
    seed
        The seed of the log.
    """
    validate_integer("length", length, 1, MAX_EVENTS // validate_integer("traces", traces, 1, MAX_EVENTS))
    validate_integer("symbols", symbols, 2)
    rules = tuple(PlantedDependency(tuple(precursor), target, chance) for precursor, target, chance in key)
    encoded_rules = [_encode_dependency(rule, symbols, with_kind) for rule in rules]
    rng = np.random.default_rng(validate_seed(seed))
    codes = _insert_recoveries(rng, rng.integers(symbols, size=(traces, length)), symbols, with_kind)
    stride = 1 + with_kind
    for position in range(stride, codes.shape[1], stride):
        for precursor, target, probability in encoded_rules:
            # A precursor of one failure is matched across the recovery that follows it.
            end = position - (with_kind and precursor[-1] < symbols)
            if end >= len(precursor):
                matches = np.flatnonzero((codes[:, end - len(precursor) : end] == precursor).all(axis=1))
                other = (target + rng.integers(1, symbols, size=len(matches))) % symbols
                codes[matches, position] = np.where(rng.random(len(matches)) < probability, target, other)
    return PlantedLog(_build_event_table(codes, np.full(traces, length), symbols, with_kind), rules)


def null_log(
    shape: str = "equal", *, traces: int = 100, symbols: int = 8, with_kind: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Draw a log in which no event depends on the earlier ones of its trace.

    Parameters
    ----------
    shape
        `equal`: 30 equally likely events in a trace. `different_rates`: each trace draws its own rates.
        `short_rare`: 2 to 8 events in a trace, each type half as likely as the one before.
    traces, symbols, with_kind, seed
        As in `planted_log`.
    """
    shape = validate_choice("shape", shape, NULL_LOGS)
    validate_integer("traces", traces, 1, MAX_EVENTS // NULL_TRACE_LENGTH)
    validate_integer("symbols", symbols, 1)
    rng = np.random.default_rng(validate_seed(seed))
    lengths, rates = np.full(traces, NULL_TRACE_LENGTH), np.ones((traces, symbols))
    if shape == "different_rates":
        rates = rng.dirichlet(np.ones(symbols), size=traces)
    elif shape == "short_rare":
        lengths, rates = rng.integers(2, 9, size=traces), rates * 0.5 ** np.arange(symbols)
    cumulative = rates.cumsum(axis=1) / rates.sum(axis=1, keepdims=True)
    draws = rng.random((traces, lengths.max()))
    events = (draws[:, :, None] > cumulative[:, None, :-1]).sum(axis=2)
    codes = _insert_recoveries(rng, events, symbols, with_kind)
    if with_kind:
        # As in a real planner, each failure has a usual recovery, which must not appear as a dependency.
        codes[:, 1::2] = np.where(rng.random(events.shape) < 0.5, events + symbols, codes[:, 1::2])
    return _build_event_table(codes, lengths, symbols, with_kind)


def _list_event_names(symbol_count: int, with_kind: bool) -> list[str]:
    return [f"{prefix}{number}" for prefix in "er"[: 1 + with_kind] for number in range(symbol_count)]


def _encode_dependency(
    rule: PlantedDependency, symbol_count: int, with_kind: bool
) -> tuple[list[int], int, float]:
    names = _list_event_names(symbol_count, with_kind)
    if not rule.precursor or not set(rule.precursor) <= set(names) or rule.target not in names[:symbol_count]:
        raise InputError(
            f"a dependency needs a precursor from {names} and a target from {names[:symbol_count]}, "
            f"got {rule}"
        )
    prefixes = "".join(name[0] for name in rule.precursor)
    if with_kind and prefixes != "e" and not ("er" * len(prefixes)).endswith(prefixes):
        raise InputError(
            "a precursor must be one failure, or alternate with failures and end in a recovery, "
            f"got {list(rule.precursor)}"
        )
    probability = validate_number("chance", rule.chance, 0, 1)
    return [names.index(name) for name in rule.precursor], names.index(rule.target), probability


def _insert_recoveries(
    rng: np.random.Generator, events: np.ndarray, symbol_count: int, with_kind: bool
) -> np.ndarray:
    if not with_kind:
        return events
    recoveries = symbol_count + rng.integers(symbol_count, size=events.shape)
    return np.stack([events, recoveries], axis=2).reshape(len(events), -1)


def _build_event_table(
    codes: np.ndarray, lengths: np.ndarray, symbol_count: int, with_kind: bool
) -> pd.DataFrame:
    trial, time = np.nonzero(np.arange(codes.shape[1]) < lengths[:, None] * (1 + with_kind))
    kinds = {"kind": pd.array(["failure", "recovery"], dtype="str").take(time % 2)} if with_kind else {}
    event = pd.array(_list_event_names(symbol_count, with_kind), dtype="str").take(codes[trial, time])
    return pd.DataFrame({"trial": trial, "time": time, **kinds, "event": event})
