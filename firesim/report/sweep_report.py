"""The report of a sweep (outcomes by factor, factors ranked, paired differences), or of two sweeps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from analysis.errors import InputError
from analysis.files import PathLike, validate_output_paths
from analysis.intervals import Estimate
from analysis.text import format_table
from firesim.experiments import Dataset
from firesim.report.charts import Point, plot_curves, plot_intervals
from firesim.report.comparison import (
    PairedComparison,
    Side,
    Variable,
    compare_datasets,
    compare_sides,
    get_event_counts,
    get_outcomes,
    get_variables,
    read_traces,
    to_dataset,
)
from firesim.report.estimates import (
    UNKNOWN,
    compute_clustered_variance,
    estimate_clustered_mean,
    estimate_clustered_rate,
)
from firesim.report.notebook import DisplayablePath
from firesim.report.rendering import format_percent, to_document, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A numeric factor with more levels is cut into BAND_COUNT bands. Only unbanded factors are compared in pairs.
MAX_LEVELS = 12
BAND_COUNT = 5
MAX_CHARTED_LEVELS = 30


class Levels(NamedTuple):
    """A factor's level labels, and each trial's index into them, which is -1 for a missing value."""

    labels: list[str]
    indices: np.ndarray


class FactorEffect(NamedTuple):
    """The share of an outcome's variance that a factor explains, and the outcome's mean at each level."""

    share: Estimate
    means: list[Estimate]


@dataclass(frozen=True)
class OutcomeSummary(Variable):
    """An outcome's mean over all trials."""

    mean: Estimate
    varies: bool


@dataclass(frozen=True)
class FactorSummary(Variable):
    """A factor's levels, the number of `trials` at each, and its effect on each outcome."""

    designed: bool
    levels: list[str]
    trials: list[int]
    effects: dict[str, FactorEffect]


@dataclass(frozen=True, repr=False)
class SweepSummary:
    """The numbers of a sweep's report.

    Attributes
    ----------
    sweep
        The data set's `get_summary()`, and `trials_planned`.
    outcomes
        The mean of each outcome.
    factors
        The factors that vary, in descending order of the share of the first outcome that each explains.
    comparisons
        With common seeds, each level of a varied factor, or row of a table, compared with the first.
    """

    sweep: dict[str, Any]
    outcomes: list[OutcomeSummary]
    factors: list[FactorSummary]
    comparisons: list[PairedComparison]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        fields = to_document(vars(self), value_key="estimate")
        return fields.pop("sweep") | fields

    def __str__(self) -> str:
        names = [outcome.name for outcome in self.outcomes if outcome.varies]
        if not (names and self.factors):
            return "There is nothing to rank: no factor varies, or no outcome does."
        rows = [
            [factor.name, *(format_percent(factor.effects[name].share.value, 1) for name in names)]
            for factor in self.factors
        ]
        table = format_table(rows, ["factor", *names], right_aligned=range(1, len(names) + 1))
        ranking = f"Share of each outcome's variance that a factor explains:\n{table}"
        return "\n\n".join([ranking, *map(str, self.comparisons)])

    __repr__ = __str__


@dataclass(frozen=True, repr=False)
class Report:
    """The path of a report's page, and its numbers. A notebook displays the page."""

    path: Path
    result: SweepSummary | PairedComparison

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        return self.result.to_dict() | {"report": str(self.path)}

    def __str__(self) -> str:
        return f"{self.result}\n\nWrote {self.path}"

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        return DisplayablePath(self.path)._repr_html_()


def write_report(
    first: Dataset | PathLike,
    second: Dataset | PathLike | None = None,
    *,
    out: PathLike | None = None,
    outcomes: Sequence[str] = (),
    force: bool = False,
) -> Report:
    """Write the page of one sweep, or of the paired comparison of two, as `firesim report` does.

    Parameters
    ----------
    first, second
        Data sets, or their directories. Every difference is the second less the first.
    out
        The HTML file. The default is `report.html` in the directory of a single data set, or
        `comparison.html` in that of the second.
    outcomes
        The numeric outcomes to show. The default is success, times, losses and registered measures.
    force
        Replace an existing file that firesim did not write, or that was edited since.
    """
    validate_output_paths(out, suffixes=(".html", ".htm"), force=force)
    dataset = to_dataset(first if second is None else second)
    if out is None:
        if dataset.path is None:
            raise InputError("out must name an .html file, because the data set has no directory")
        out = dataset.path / ("report.html" if second is None else "comparison.html")
        validate_output_paths(out, force=force)
    if second is not None:
        comparison = compare_datasets(first, dataset, outcomes)
        charts = _plot_differences([comparison], ["second − first"])
        return Report(write_page(out, "comparison.html", comparison=comparison, charts=charts), comparison)
    summary = summarize_sweep(dataset, outcomes)
    charted = [outcome for outcome in summary.outcomes if outcome.varies]
    baselines = {
        entry.first: [each for each in summary.comparisons if each.first == entry.first]
        for entry in summary.comparisons
    }
    path = write_page(
        out,
        "sweep.html",
        summary=summary,
        manifest=dataset.manifest,
        charted=charted,
        rankings=[_plot_ranking(summary.factors, outcome) for outcome in charted if summary.factors],
        charts={
            factor.name: [_plot_means(factor, outcome, summary.factors) for outcome in charted]
            for factor in summary.factors
            if len(factor.levels) <= MAX_CHARTED_LEVELS
        },
        paired=[
            (group, _plot_differences(group, [entry.second for entry in group]))
            for group in baselines.values()
        ],
    )
    return Report(path, summary)


def summarize_sweep(source: Dataset | PathLike, outcomes: Sequence[str] = ()) -> SweepSummary:
    """Estimate each outcome's mean by factor level, rank the factors, and compare levels on common seeds.

    Parameters
    ----------
    source
        A data set, or its directory.
    outcomes
        The numeric outcomes to summarize. The default is success, times, losses and registered measures.
    """
    dataset = to_dataset(source)
    design, variables, drawn = (
        dataset.manifest["design"],
        get_variables(dataset),
        get_variables(dataset, "factor"),
    )
    measures = get_outcomes(dataset, outcomes)
    factors = [variable for name, variable in variables.items() if name in drawn or name in dataset.varied]
    event_counts = get_event_counts(dataset) if design["common_seeds"] else []
    names = dict.fromkeys(
        ["trial", "seed", *(variable.name for variable in factors + measures + event_counts)]
    )
    trials = dataset.table("trials", columns=list(names))
    if trials.empty:
        raise InputError(f"{dataset.path or 'the data set'} has no finished trials to report on")

    # Trials with one seed share their noise, and the replicates of a sampled point share its settings.
    clusters = [pd.factorize(trials["seed"])[0]] if trials["seed"].duplicated().any() else []
    if (design["replicates"] or 1) > 1:
        clusters.append(pd.factorize(trials["trial"] // design["replicates"])[0])

    def summarize_outcome(outcome: Variable) -> OutcomeSummary:
        (mean,) = estimate_effect(
            Levels([""], np.zeros(len(trials), int)), trials[outcome.name], clusters
        ).means
        return OutcomeSummary(**vars(outcome), mean=mean, varies=bool(trials[outcome.name].nunique() > 1))

    def summarize_factor(factor: Variable) -> FactorSummary:
        levels = assign_levels(trials[factor.name])
        return FactorSummary(
            **vars(factor),
            designed=factor.name in dataset.varied,
            levels=levels.labels,
            trials=np.bincount(levels.indices[levels.indices >= 0]).tolist(),
            effects={each.name: estimate_effect(levels, trials[each.name], clusters) for each in measures},
        )

    summaries = [summarize_factor(factor) for factor in factors if trials[factor.name].nunique() > 1]
    summaries.sort(key=lambda factor: [-np.nan_to_num(each.share.value) for each in factor.effects.values()])
    return SweepSummary(
        sweep=dataset.get_summary() | {"trials_planned": dataset.manifest["trials"]},
        outcomes=list(map(summarize_outcome, measures)),
        factors=summaries,
        comparisons=_compare_levels(dataset, trials, measures, event_counts)
        if design["common_seeds"]
        else [],
    )


def _compare_levels(
    dataset: Dataset, trials: pd.DataFrame, outcomes: list[Variable], event_counts: list[Variable]
) -> list[PairedComparison]:
    """Compare each level of a varied factor with its first, holding the seed and the other factors fixed."""
    varied, events, comparisons = dataset.varied, read_traces(dataset), []
    # The columns of a table need not be crossed, so its whole rows are the levels.
    for names in [varied] if dataset.manifest["design"]["table"] else [[name] for name in varied]:
        groups = trials.groupby(names, sort=False, dropna=False, observed=True)
        if groups.ngroups > MAX_LEVELS:
            continue
        baseline, *others = (
            Side(
                ", ".join(
                    f"{name} = {_format_level(value, 10)}" for name, value in zip(names, key, strict=True)
                ),
                rows,
                events,
            )
            for key, rows in groups
        )
        keys = [name for name in varied if name not in names]
        comparisons += [compare_sides(baseline, other, keys, outcomes, event_counts) for other in others]
    return list(filter(None, comparisons))


def assign_levels(factor: pd.Series) -> Levels:
    """Return a factor's own levels, or bands of equal size for a number with more than MAX_LEVELS values."""
    if pd.api.types.is_numeric_dtype(factor) and factor.nunique() > MAX_LEVELS:
        indices, bands = pd.factorize(
            pd.qcut(factor.rank(method="dense"), BAND_COUNT, labels=False), sort=True
        )
        bounds = [
            (factor[indices == index].min(), factor[indices == index].max()) for index in range(len(bands))
        ]
        return Levels(
            [" to ".join(dict.fromkeys(_format_level(end, 3) for end in pair)) for pair in bounds], indices
        )
    indices, values = pd.factorize(factor, sort=True)
    return Levels([_format_level(value, 10) for value in values], indices)


def estimate_effect(levels: Levels, outcome: pd.Series, clusters: Sequence[np.ndarray] = ()) -> FactorEffect:
    """Estimate a factor's effect on `outcome`. Each array of `clusters` holds every trial's cluster index."""
    is_rate = pd.api.types.infer_dtype(outcome) == "boolean"
    values = outcome.to_numpy(dtype=float, na_value=np.nan)
    is_usable = np.isfinite(values) & (levels.indices >= 0)
    lower_bound = -math.inf if (values < 0).any() else 0.0
    estimate = estimate_clustered_rate if is_rate else estimate_clustered_mean
    means = []
    for index in range(len(levels.labels)):
        rows = is_usable & (levels.indices == index)
        mean = estimate(values[rows], [cluster[rows] for cluster in clusters])
        means.append(mean._replace(low=lower_bound) if mean.low < lower_bound else mean)
    share = _estimate_share(
        values[is_usable], levels.indices[is_usable], [each[is_usable] for each in clusters]
    )
    return FactorEffect(share, means)


def _estimate_share(values: np.ndarray, level_indices: np.ndarray, clusters: list[np.ndarray]) -> Estimate:
    """Estimate ε², the explained share of variance corrected for chance, with a delta-method interval."""
    levels, indices = np.unique(level_indices, return_inverse=True)
    residual_df = len(values) - len(levels)
    if residual_df <= 0 or np.ptp(values) == 0:
        return UNKNOWN
    total = (values - values.mean()) ** 2
    within = (values - (np.bincount(indices, values) / np.bincount(indices))[indices]) ** 2
    unexplained = within.sum() / total.sum()
    share = 1 - unexplained * (len(values) - 1) / residual_df
    variance, unit_count = compute_clustered_variance((unexplained * total - within) / total.mean(), clusters)
    # The first-order variance vanishes with the effect, so the second-order term is added.
    variance += 2 * (len(levels) - 1) * (unexplained / residual_df) ** 2
    half_width = stdtrit(unit_count - 1, 0.975) * np.sqrt(variance)
    return Estimate(*np.clip([share, share - half_width, share + half_width], 0, 1).tolist())


def _format_level(value: object, digits: int) -> str:
    if isinstance(value, float):
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return str(value)


def _plot_ranking(factors: list[FactorSummary], outcome: Variable) -> Figure:
    points = [Point(factor.name, factor.effects[outcome.name].share.scale(100)) for factor in factors]
    points.sort(key=lambda point: -np.nan_to_num(point.estimate.value))
    return plot_intervals(points, axis_label=f"% of the variance of {outcome.name}", reference=0)


def _plot_means(factor: FactorSummary, outcome: Variable, factors: list[FactorSummary]) -> Figure:
    """All charts of one outcome share a scale, so that effect sizes can be compared across factors."""
    values = np.concatenate([each.effects[outcome.name].means for each in factors]) * outcome.scale
    finite = values[np.isfinite(values)].tolist()
    means = zip(factor.levels, factor.effects[outcome.name].means, strict=True)
    return plot_curves(
        [Point(level, mean.scale(outcome.scale)) for level, mean in means],
        x_label=factor.title,
        y_label=outcome.title,
        y_range=(min(finite, default=0), max(finite, default=1)),
    )


def _plot_differences(comparisons: list[PairedComparison], labels: list[str]) -> list[Figure]:
    """Draw a chart for each outcome that differs in any pair, with a row for each comparison."""
    return [
        plot_intervals(
            [
                Point(label, entry.difference.scale(entry.scale))
                for label, entry in zip(labels, entries, strict=True)
            ],
            axis_label=f"Change in {entries[0].title}",
            reference=0,
        )
        for entries in zip(*(comparison.outcomes for comparison in comparisons), strict=True)
        if any(entry.differing_pairs for entry in entries)
    ]
