"""The statistics of a leaderboard: means with intervals, ranks, and paired tests."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from analysis.intervals import Estimate, estimate_mean
from firesim.studies.benchmark.run import OK, SKIPPED, TOO_LARGE, Run
from firesim.tasks import Task

type Row = dict[str, Any]

# Scores that agree to this many decimals differ by floating-point error alone, and are tied.
TIE_DECIMALS = 9
COMPARISON_FIELDS = ("difference", "difference_interval", "p_value", "p_holm")


class Board:
    """The algorithms of one task at one sample size.

    The independent unit is the scenario or, if there is only one, the repeat.

    Attributes
    ----------
    rows
        One for each algorithm, the best first. `Benchmark.leaderboard` describes them.
    """

    def __init__(self, task_class: type[Task], runs: Sequence[Run]) -> None:
        self._task_class = task_class
        self._sign = -1 if task_class.higher_is_better else 1
        self._is_across_scenarios = len({run.scenario for run in runs}) > 1
        groups = defaultdict(list)
        for run in runs:
            groups[run.algorithm].append(run)
        metric, _ = task_class.get_ranking_metric()
        self._scores = {name: self._collect_values(group, metric) for name, group in groups.items()}
        self.rows = [self._summarize_runs(group) for group in groups.values()]
        losses = {
            row["algorithm"]: round(self._sign * row[metric], TIE_DECIMALS)
            for row in self.rows
            if row["status"] == OK and row["role"] != "oracle" and row.get(metric) is not None
        }
        for row in self.rows:
            if row["algorithm"] in losses:
                row["rank"] = 1 + sum(loss < losses[row["algorithm"]] for loss in losses.values())
        self.rows.sort(key=lambda row: (row["role"] == "oracle", row["rank"] or math.inf, row["algorithm"]))
        if losses:
            best = self.rows[0]["algorithm"]
            comparisons = {item["algorithm"]: item for item in self.compare_with(best)}
            for row in self.rows[1:]:
                if row["role"] != "oracle":
                    comparison = comparisons.get(row["algorithm"]) or self._compare_pair(
                        row["algorithm"], best
                    )
                    row |= {name: comparison[name] for name in COMPARISON_FIELDS}

    def compare_with(self, reference: str) -> list[Row]:
        """Compare every other ranked algorithm with `reference`. These tests are one family for `p_holm`."""
        names = [row["algorithm"] for row in self.rows if row["rank"] and row["algorithm"] != reference]
        comparisons = [self._compare_pair(name, reference) for name in names]
        tested = [item for item in comparisons if item["p_value"] is not None]
        adjusted_p = 0.0
        for index, item in enumerate(sorted(tested, key=lambda item: item["p_value"])):
            adjusted_p = item["p_holm"] = min(1.0, max(adjusted_p, (len(tested) - index) * item["p_value"]))
        return comparisons

    def _compare_pair(self, algorithm: str, reference: str) -> Row:
        scores = self._scores[algorithm]
        differences = np.array([value - self._scores[reference][unit] for unit, value in scores.items()])
        losses = (self._sign * differences).round(TIE_DECIMALS)
        return {
            "reference": reference,
            "algorithm": algorithm,
            "better": int((losses < 0).sum()),
            "tied": int((losses == 0).sum()),
            "worse": int((losses > 0).sum()),
            **_to_fields("difference", estimate_mean(differences), -math.inf, math.inf),
            "p_value": compute_signed_rank_p_value(losses) if len(losses) > 1 else None,
            "p_holm": None,
        }

    def _collect_values(self, runs: Sequence[Run], metric: str) -> Mapping[Any, float]:
        """Return the mean of a metric in each unit whose runs all have it."""
        units: dict[Any, list[Any]] = defaultdict(list)
        for run in runs:
            units[run.scenario if self._is_across_scenarios else run.repeat].append(run.metrics.get(metric))
        return {unit: statistics.fmean(values) for unit, values in units.items() if None not in values}

    def _summarize_runs(self, runs: Sequence[Run]) -> Row:
        first, failures = runs[0], [run for run in runs if run.status != OK]
        times = [run.seconds for run in runs if run.seconds is not None]
        # A skipped run only refers to another, so that one is reported.
        failure = min(failures, key=lambda run: run.status in (SKIPPED, TOO_LARGE), default=None)
        row: Row = {
            "task": first.task,
            "rows": first.rows,
            "rank": None,
            "algorithm": first.algorithm,
            "role": first.role,
            "told_outcome": first.told_outcome,
            "status": failure.status if failure else OK,
            "message": failure.message if failure else "",
            "runs": len(runs),
            "failed": len(failures),
            "scenario_count": len({run.scenario for run in runs} - {run.scenario for run in failures}),
            "seconds": statistics.median(times) if times else None,
            **dict.fromkeys(COMPARISON_FIELDS),
        }
        for name, metric in self._task_class.metrics.items():
            values = list(self._collect_values(runs, name).values())
            row |= _to_fields(name, estimate_mean(values), 0.0, float(metric.maximum))
        return row


def compute_signed_rank_p_value(differences: ArrayLike) -> float:
    """Return the exact two-sided p-value of Wilcoxon's signed-rank test. Zeros are dropped.

    Counts of errors tie often. With ties, SciPy enumerates all signs up to 13 pairs and approximates beyond.
    """
    values = np.asarray(differences, float)
    values = values[values != 0]
    _, groups, counts = np.unique(np.abs(values), return_inverse=True, return_counts=True)
    # Doubled mid-ranks are integers.
    ranks = (2 * np.cumsum(counts) - counts + 1)[groups]
    # The null probability of each rank sum, up to the smaller of the two that were observed.
    probabilities = np.zeros(min(ranks[values > 0].sum(), ranks[values < 0].sum()) + 1)
    probabilities[0] = 1
    for rank in ranks:
        probabilities[rank:] += probabilities[:-rank]
        probabilities /= 2
    return min(1.0, 2 * float(probabilities.sum()))


def _to_fields(name: str, estimate: Estimate, minimum: float, maximum: float) -> Row:
    bounds = None if math.isnan(estimate.low) else [max(estimate.low, minimum), min(estimate.high, maximum)]
    return {name: None if math.isnan(estimate.value) else estimate.value, f"{name}_interval": bounds}
