"""The exception for input that the user can correct, and the messages that several modules share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid input. The message names the file or parameter, the value received and the values accepted."""

    def _render_traceback_(self) -> list[str]:
        """Make IPython show the message without the stack frames."""
        return [f"{type(self).__name__}: {self}"]


def build_missing_extra_error(feature: str, extra: str) -> InputError:
    """Build the error for a `feature` whose optional dependencies, the pip `extra`, are not installed."""
    return InputError(
        f'{feature} needs the extra {extra!r}. Install it from a clone with: pip install ".[{extra}]"'
    )


def format_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Report that `name` is not a valid `kind`, with the closest match or else all of `valid_names`."""
    names = list(valid_names)
    matches = get_close_matches(name[:100].lower(), names, n=1, cutoff=0.7)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(names)}."
    return f"there is no {kind} {name!r}. {hint}"
