"""Validation of scalar parameters. Each message names the parameter, the accepted values and the value."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from analysis.errors import InputError

# A spreadsheet keeps 15 significant digits, so a larger seed would not survive an export.
SEED_LIMIT = 10**15


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int, if it is an integer from `minimum` to `maximum` inclusive."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        integer = int(value)
        if integer >= minimum and (maximum is None or integer <= maximum):
            return integer
    accepted = f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
    raise InputError(f"{name} must be an integer {accepted}, got {value!r:.80}")


def validate_number(
    name: str, value: object, minimum: float, maximum: float = math.inf, *, exclusive: bool = False
) -> float:
    """Return `value` as a float, if it is finite and within the bounds, which `exclusive` excludes."""
    if isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            number = float(value)
            on_bound = number in (minimum, maximum) and math.isfinite(number)
            if minimum < number < maximum or (on_bound and not exclusive):
                return number
    lower, upper = ("above", "below") if exclusive else ("at least", "at most")
    accepted = f"{lower} {minimum:g}" + (f" and {upper} {maximum:g}" if maximum < math.inf else "")
    raise InputError(f"{name} must be a number that is {accepted}, got {value!r:.80}")


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the member of `choices` that equals `value`, ignoring letter case."""
    for choice in choices:
        if isinstance(value, str) and value.casefold() == choice.casefold():
            return choice
    raise InputError(f"{name} must be one of {', '.join(choices)}, got {value!r:.80}")


def validate_seed(seed: object, name: str = "seed") -> int:
    """Return `seed` as an int, if it is a non-negative integer below SEED_LIMIT."""
    return validate_integer(name, seed, 0, SEED_LIMIT - 1)


def to_list(value: Any) -> list[Any]:
    """Convert an iterable to a list, None to an empty list, and a string or other scalar to one item."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
