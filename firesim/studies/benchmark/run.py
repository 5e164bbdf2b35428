"""The record of one algorithm on one data set."""

from dataclasses import dataclass, field
from typing import Any

OK = "ok"
SKIPPED = "skipped"
TIMED_OUT = "timed_out"
INVALID = "invalid"
TOO_LARGE = "too_large"


@dataclass(frozen=True)
class Run:
    """One algorithm on one data set.

    `status` is `ok`, `crashed`, `timed_out`, `invalid` (the answer could not be scored), `skipped` (it timed
    out on a data set that was no larger) or `too_large` (the algorithm takes fewer variables). `graph` is the
    answer under the variables' real names, for a task whose answer is a graph.
    """

    task: str
    scenario: str
    rows: int
    repeat: int
    algorithm: str
    role: str
    told_outcome: bool
    status: str
    message: str = ""
    seconds: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    graph: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the run as one flat record, without its graph."""
        names = ("algorithm", "role", "task", "scenario", "rows", "repeat", "status", "seconds")
        return {name: getattr(self, name) for name in names} | self.metrics | {"message": self.message}
