"""The type of a progress callback."""

from collections.abc import Callable

# Called with the number of finished steps and their total.
type Progress = Callable[[int, int], None]
