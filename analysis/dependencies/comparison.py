"""Tests of which dependencies differ between two logs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.base import GraphResult
from analysis.dependencies.counting import Cell, Table, locate_precursor, split_into_batches
from analysis.dependencies.inference import (
    Contrast,
    Effect,
    apply_benjamini_hochberg,
    compute_chi_square_p,
    estimate_effects,
)
from analysis.dependencies.result import (
    MAX_DRAWN_COUNT,
    MAX_PRINTED_COUNT,
    Dependencies,
    Dependency,
    build_graph,
    find_entry,
    format_dependency,
)
from analysis.errors import InputError
from analysis.files import to_json_value
from analysis.graph import Graph
from analysis.plots import path_diagram
from analysis.text import format_count, format_table
from analysis.validation import validate_number

UNCLEAR, UNTESTED = "no clear change", "too rare to compare"

_NORMAL = NormalDist()


class LogCounts(NamedTuple):
    """A dependency's counts in one log. `effect` is None if the target never occurs as one."""

    table: Table
    effect: Effect | None

    @property
    def contrasts(self) -> dict[str, Contrast]:
        if self.effect is None:
            return {"difference": Contrast(0, 0)}
        return {"ratio": self.effect.log_ratio, "difference": self.effect.difference}

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        ratio, interval = (self.effect.ratio, self.effect.interval) if self.effect else (None, None)
        difference = self.contrasts["difference"].value
        return {"table": self.table, "ratio": ratio, "interval": interval, "difference": difference}

    def __str__(self) -> str:
        if self.effect is None:
            return "target never occurs"
        probabilities = " vs ".join(f"{row[0] / sum(row):.1%}" for row in self.table)
        return f"{probabilities} ({self.effect.ratio:.2f}x)"


@dataclass(frozen=True)
class Change:
    """The test of one dependency for a difference between two logs."""

    precursor: tuple[str, ...]
    target: str
    first: LogCounts | None  # None where the precursor is too rare
    second: LogCounts | None
    change: str = UNTESTED  # or UNCLEAR, appears, vanishes, strengthens, weakens, reverses
    scale: str | None = None  # the ratio or the difference of the two probabilities, whichever changed more
    p: float | None = None  # adjusted for testing both scales, and for selection by either log
    p_adjusted: float | None = None

    @property
    def ratios(self) -> list[float | None]:
        """The ratio in each log, or None where it is undefined."""
        return [side.effect.ratio if side and side.effect else None for side in (self.first, self.second)]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        sides = {
            "first": self.first and self.first.to_dict(),
            "second": self.second and self.second.to_dict(),
        }
        return to_json_value(vars(self) | sides)


@dataclass(frozen=True)
class Comparison(GraphResult):
    """The changes between two logs, the most significant first."""

    changes: tuple[Change, ...]

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def get(self, precursor: str | Sequence[str], target: str) -> Change | None:
        """Return the change of one dependency, or None if neither log reported it."""
        return find_entry(self, precursor, target)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        return {"changes": [item.to_dict() for item in self]}

    @property
    def graph(self) -> Graph:
        """Edges from the precursors to their targets, weighted by the log of the stronger ratio."""
        return _build_change_graph(self.changes)

    def to_svg(self) -> str:
        """Draw the first `MAX_DRAWN_COUNT` dependencies, labelled with both ratios and the change."""
        drawn = self.changes[:MAX_DRAWN_COUNT]
        labels = {
            (format_dependency(item.precursor), item.target): " to ".join(
                "none" if ratio is None else f"{ratio:.3g}×" for ratio in item.ratios
            )
            + f"\n{item.change}"
            for item in drawn
        }
        return path_diagram(_build_change_graph(drawn), edge_labels=labels)

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each dependency of either log."""
        fields = ["change", "scale", "p", "p_adjusted"]
        rows = [
            (list(item.precursor), item.target, *item.ratios, *(getattr(item, name) for name in fields))
            for item in self
        ]
        return pd.DataFrame(rows, columns=["precursor", "target", "first_ratio", "second_ratio", *fields])

    def __str__(self) -> str:
        if not self.changes:
            return "Neither log has a dependency to compare."
        rows = [
            [
                format_dependency(item.precursor),
                item.target,
                str(item.first or "too rare"),
                str(item.second or "too rare"),
                "" if item.p_adjusted is None else f"{item.p_adjusted:.2g}",
                item.change if item.change in (UNCLEAR, UNTESTED) else f"{item.change} ({item.scale})",
            ]
            for item in self
        ]
        changed = sum(item.change not in (UNCLEAR, UNTESTED) for item in self)
        header = ["precursor", "target", "first log", "second log", "adjusted p", "change"]
        found = format_count(len(rows), "dependency", "dependencies")
        return (
            f"Of {found} found in either log, {changed:,} changed.\n"
            "Each log shows the target's probability after the precursor and after the others.\n\n"
            + format_table(rows, header, max_rows=MAX_PRINTED_COUNT)
        )


def compare_dependencies(first: Dependencies, second: Dependencies, alpha: float = 0.05) -> Comparison:
    """Test each dependency that either log reports for a change in strength.

    A report for only one log is no evidence of a change: sampling error or a smaller log can cause it.

    Parameters
    ----------
    first, second
        The results of `find_dependencies` for the two logs.
    alpha
        The false discovery rate among the changes.

    Returns
    -------
    Comparison
        One `Change` for each dependency.
    """
    for name, result in (("first", first), ("second", second)):
        if not isinstance(result, Dependencies):
            raise InputError(f"{name} must be a result of find_dependencies, got {type(result).__name__}")
    alpha = validate_number("alpha", alpha, 0, 1, exclusive=True)
    if first.log.has_recoveries != second.log.has_recoveries:
        raise InputError("one log has failures and recoveries and the other does not; read both the same way")
    candidates = list(
        {(item.precursor, item.target, item.kinds): item for item in (*first, *second)}.values()
    )
    critical_values = _compute_critical_z(first), _compute_critical_z(second)
    sides = (_count_candidates(result, candidates) for result in (first, second))
    changes = [
        _test_change(candidate, before, after, critical_values)
        for candidate, before, after in zip(candidates, *sides, strict=True)
    ]
    tested = sorted((item for item in changes if item.p is not None), key=lambda item: item.p or 0)
    adjusted = apply_benjamini_hochberg(np.array([item.p for item in tested]), len(tested)).tolist()
    classified = [
        replace(item, p_adjusted=p, change=item.change if p <= alpha else UNCLEAR)
        for item, p in zip(tested, adjusted, strict=True)
    ]
    return Comparison((*classified, *(item for item in changes if item.p is None)))


def _build_change_graph(changes: Sequence[Change]) -> Graph:
    return build_graph(
        (item.precursor, item.target, max(filter(None, item.ratios), key=lambda ratio: abs(math.log(ratio))))
        for item in changes
    )


def _count_candidates(result: Dependencies, candidates: list[Dependency]) -> list[LogCounts | None]:
    targets = {name: code for code, name in enumerate(result.log.names[: result.log.target_count])}
    sides: list[LogCounts | None] = [None] * len(candidates)
    cells = {}
    for index, item in enumerate(candidates):
        if located := locate_precursor(result.families, item.precursor, item.kinds[-1] == "recovery"):
            family, row = located
            if item.target in targets and family.target_totals[targets[item.target]]:
                cells[index] = Cell(family, row, targets[item.target])
            else:
                total = int(family.row_totals[row])
                sides[index] = LogCounts(((0, total), (0, family.step_count - total)), None)
    effects = estimate_effects(list(cells.values()), split_into_batches(result.log))
    for index, cell in cells.items():
        sides[index] = LogCounts(cell.table, effects[cell])
    return sides


def _compute_critical_z(result: Dependencies) -> float:
    """Return the z-score that one more dependency would need in order to be reported."""
    share = 1 if result.published else (len(result) + 1) / (result.tests + 1)
    return -_NORMAL.inv_cdf(result.alpha * share / 2)


def _test_change(
    dependency: Dependency,
    first: LogCounts | None,
    second: LogCounts | None,
    critical_values: tuple[float, float],
) -> Change:
    """Test the change on both scales, and classify the more significant one as if it were real."""
    if first is None or second is None:
        return Change(dependency.precursor, dependency.target, first, second)
    before, after = first.contrasts, second.contrasts
    p, scale = min((_test_difference(before[name], after[name]), name) for name in before if name in after)
    verdict = _classify_change(before[scale], after[scale])
    # A chance finding in one log looks like a change, so p is conditioned on the dependency being reported.
    probability = _compute_selection_probability(before[scale], after[scale], critical_values)
    p = 2 * p / probability if 2 * p < probability else 1.0
    return Change(dependency.precursor, dependency.target, first, second, verdict, scale, p)


def _compute_selection_probability(
    before: Contrast, after: Contrast, critical_values: tuple[float, float]
) -> float:
    """Return the probability that either log reports an unchanged dependency, given its pooled strength.

    That strength is independent of the difference, to which each log contributes by its variance.
    """
    if not (variance := before.variance + after.variance):
        return 1.0
    pooled = abs(before.value * after.variance + after.value * before.variance) / variance
    probability = sum(
        _NORMAL.cdf((pooled - critical_z * math.sqrt(side.variance)) * math.sqrt(variance) / side.variance)
        for side, critical_z in zip((before, after), critical_values, strict=True)
        if side.variance
    )
    return min(probability, 1.0)


def _test_difference(before: Contrast, after: Contrast) -> float:
    variance = before.variance + after.variance
    return compute_chi_square_p((after.value - before.value) ** 2 / variance) if variance else 1.0


def _classify_change(before: Contrast, after: Contrast) -> str:
    old_sign, new_sign = before.estimate.compare_to(), after.estimate.compare_to()
    if old_sign * new_sign < 0:
        return "reverses"
    # Strength is measured in the direction in which the dependency is clear.
    if (old_sign or new_sign or before.value + after.value) * (after.value - before.value) > 0:
        return "strengthens" if old_sign else "appears"
    return "weakens" if new_sign else "vanishes"
