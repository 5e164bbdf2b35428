"""The result of a fit, and its forms as tables, JSON, syntax and a diagram."""

import copy
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from analysis.errors import InputError
from analysis.graph import Edge, Graph
from analysis.paths import diagnostics
from analysis.paths.inference import Inference, Record
from analysis.paths.model import SECTIONS, get_endpoints
from analysis.paths.summary import Block, SummarizedResult, summarize_fit
from analysis.paths.tracing import Tracing, trace_paths
from analysis.plots.diagram import format_weight
from analysis.tables import format_names

OPERATORS = {"loadings": "=~", "paths": "~", "covariances": "~~", "variances": "~~", "intercepts": "~1"}
MAX_DROPPED_SHARE = 0.1


class BootstrapSummary(NamedTuple):
    draws: int
    failed: int
    seed: int


class FitContext(NamedTuple):
    """What a result reports besides the estimates. `group_values` is [None] without groups."""

    model: str
    rows_dropped: int
    bootstrap: BootstrapSummary | None
    group_column: str | None
    group_values: list[Any]
    dummies: dict[str, list[str]]
    censored: dict[str, int]
    srmr_has_means: bool
    has_modification_indices: bool
    wright: Sequence[str] | None


def _declare_index(name: str) -> Any:
    return property(lambda fit: fit.indices[name])


def _declare_table(name: str) -> Any:
    return property(lambda fit: fit._build_frame(name))


class Fit(SummarizedResult):
    """A fitted model.

    With groups, each DataFrame gains a column `group`, and `groups[value]` holds one group's estimates, R²
    and graph, with the test and the indices of the whole model.

    Attributes
    ----------
    loadings, paths, covariances, variances, intercepts : DataFrame
        The parameters, with `estimate`, `se`, `std`, `z`, `pvalue`, `low` and `high`.
    effects : DataFrame
        The direct, indirect and total effect for each pair of variables that a directed path joins.
    n, rows_dropped, chisq, df, pvalue, cfi, tli, rmsea, srmr, logl, aic, bic, chisq_scaled
        The sample size and the main fit measures. `indices` holds all of them.
    """

    chisq, df, pvalue, chisq_scaled = map(_declare_index, ("chisq", "df", "pvalue", "chisq_scaled"))
    cfi, tli, rmsea, srmr = map(_declare_index, ("cfi", "tli", "rmsea", "srmr"))
    logl, aic, bic = map(_declare_index, ("logl", "aic", "bic"))
    loadings, paths, intercepts, covariances, variances, effects = map(_declare_table, (*SECTIONS, "effects"))

    def __init__(self, inference: Inference, context: FitContext) -> None:
        self._inference, self._context, self.solution = inference, context, inference.solution
        self.model, self.rows_dropped, self.bootstrap, self.group_column = context[:4]
        self.n, self.level, self.censored = self.solution.n, inference.level, context.censored
        # The index of the group that this object describes, or None for all groups.
        self._group: int | None = 0 if context.group_column is None else None
        self._whole: Fit | None = None

    @cached_property
    def groups(self) -> dict[Any, Fit]:
        """The fit of each group, by the value of the group column."""
        views = {}
        for index, value in enumerate(self._context.group_values if self._group is None else []):
            views[value] = view = Fit(self._inference, self._context)
            view._group, view._whole, view.n = index, self, self.solution.groups[index].n
        return views

    @cached_property
    def indices(self) -> dict[str, Any]:
        """All fit measures, by their names in the JSON output."""
        if self._whole is not None:
            return self._whole.indices
        return diagnostics.compute_fit_indices(self.solution, self._context.srmr_has_means)

    @cached_property
    def warnings(self) -> list[str]:
        """The caveats that the summary prints first: dropped rows, censored times and improper estimates."""
        context, messages = self._context, []
        row_count = self.solution.n + self.rows_dropped
        if self.rows_dropped > MAX_DROPPED_SHARE * row_count and not self.solution.model.options.is_fiml:
            messages.append(
                f"listwise deletion dropped {self.rows_dropped:,} of {row_count:,} rows "
                f"({self.rows_dropped / row_count:.0%}). To use the incomplete rows, pass --missing fiml "
                '(missing="fiml" in Python)'
            )
        messages += [
            f"{name} is censored at the time limit in {count:,} of {self.solution.n:,} trials, and the fit "
            "treats these lower bounds as exact. --view successes leaves them out, but selects on the outcome"
            for name, count in context.censored.items()
            if count
        ]
        phrases = [
            f" where {self.group_column} is {value!r}" * bool(self.group_column)
            for value in context.group_values
        ]
        return messages + diagnostics.find_solution_warnings(self.solution, phrases)

    @property
    def defined(self) -> pd.DataFrame:
        """The quantities that `:=` defines. `std` reads a label that groups share in the first group."""
        return self._inference.get_table("defined", self._group or 0).to_frame()

    @property
    def joint_tests(self) -> pd.DataFrame:
        """A Wald test of each categorical predictor in each equation."""
        tests = [
            self._label_group(group) | test
            for group in self._get_group_indices()
            for test in self._inference.compute_joint_tests(self._context.dummies, group)
        ]
        return pd.DataFrame(tests, columns=[*self._label_group(0), "from", "to", "chisq", "df", "pvalue"])

    @property
    def modification_indices(self) -> pd.DataFrame:
        """The score test `mi` and the expected change `epc` of each fixed or absent parameter."""
        columns = [*self._label_group(0), "lhs", "op", "rhs", "mi", "epc"]
        return pd.DataFrame(self._modification_records, columns=columns)

    @property
    def equality_tests(self) -> pd.DataFrame:
        """The score test, on 1 df, of releasing each parameter from its equality constraint."""
        columns = [*self._label_group(0), "lhs", "op", "rhs", "chisq", "pvalue"]
        return pd.DataFrame(self._equality_records, columns=columns)

    @property
    def r2(self) -> dict[str, float]:
        """The explained share of the variance of each dependent variable and indicator."""
        model, section = self.solution.model, self.solution.model.sections["variances"]
        shares = self.solution.standardized_values[self._require_group(), section].tolist()
        pairs = zip(model.cells[section], shares, strict=True)
        return {cell.left: 1 - share for cell, share in pairs if cell.left in model.dependent}

    @property
    def implied_correlation(self) -> pd.DataFrame:
        """The correlations that the model implies among the observed variables and the factors."""
        return _to_matrix_frame(*self._correlations["implied_correlation"])

    @property
    def observed_correlation(self) -> pd.DataFrame:
        """The sample correlations, which FIML estimates by the EM algorithm."""
        return _to_matrix_frame(*self._correlations["observed_correlation"])

    @property
    def residual_correlation(self) -> pd.DataFrame:
        """The observed minus the implied correlations."""
        return _to_matrix_frame(*self._correlations["residual_correlation"])

    @cached_property
    def tracing(self) -> Tracing | None:
        """The paths between the two variables of the option `wright`."""
        return None if self._context.wright is None else trace_paths(self, *self._context.wright)

    @cached_property
    def graph(self) -> Graph:
        """The path diagram, with the standardized weights that Wright's rules multiply.

        With several groups the graph has no weights.
        """
        solution, model, group = self.solution, self.solution.model, self._group
        weights = [None] * len(model.cells) if group is None else solution.standardized_values[group].tolist()
        edges = [
            Edge(*get_endpoints(cell), "bidirected" if cell.operator == "~~" else "directed", weights[index])
            for index, cell in enumerate(model.cells)
            if cell.operator != "~1"
            and cell.left != cell.right
            and any(values[index] != 0 for values in model.fixed_values)
        ]
        for first, second in combinations(filter(None, model.conditioned), 2):
            position = model.indices[first], model.indices[second]
            weight = None if group is None else solution.groups[group].correlation[position]
            edges.append(Edge(first, second, "bidirected", weight))
        return Graph(model.observed + model.factors, edges)

    def get_diagram_options(self) -> dict[str, Any]:
        if self._group is None:
            return merge_diagram_options({str(value): fit for value, fit in self.groups.items()})
        notes = {name: f"R² {value:.2f}" for name, value in self.r2.items()}
        return {"node_notes": notes, "latent_nodes": self.solution.model.factors}

    def to_lavaan(self) -> str:
        """Return syntax for lavaan's `sem()`, after a comment with the call that gives the same fit."""
        options, arguments = self.solution.model.options, ["model", "data"]
        arguments += ["meanstructure = TRUE"] * options.has_means
        arguments += ['missing = "ml"', "fixed.x = FALSE"] * options.is_fiml
        arguments += ['estimator = "MLR"'] * options.is_robust
        arguments += [f"group = {self.group_column!r}"] * (self.group_column is not None)
        lines = [f"# In R: sem({', '.join(arguments)})"]
        lines += [
            f"# R needs 0/1 columns for {format_names(names)}" for names in self._context.dummies.values()
        ]
        return "\n".join([*lines, self.solution.model.to_lavaan()])

    def to_frame(self) -> pd.DataFrame:
        """Return every parameter in the layout of lavaan's table: lhs, op, rhs and the statistics."""
        parts = []
        for name, operator in OPERATORS.items():
            sides = ("from", "to") if name == "loadings" else ("to", "from")
            renaming = dict(zip((*sides, "a", "b", "variable"), ("lhs", "rhs") * 3, strict=False))
            frame = self._build_frame(name).rename(columns=renaming).assign(op=operator)
            parts.append(frame.assign(rhs=frame["lhs"]) if name == "variances" else frame)
        parts.append(self.defined.rename(columns={"name": "lhs"}).assign(op=":="))
        frame = pd.concat([part for part in parts if len(part)], ignore_index=True)
        return frame[list(dict.fromkeys(["lhs", "op", "rhs", *frame.columns]))]

    def to_dict(self) -> dict[str, Any]:
        model, context = self.solution.model, self._context
        document = {"warnings": list(self.warnings), "n": self.n, "rows_dropped": self.rows_dropped}
        if self._group is None:
            statistics = diagnostics.compute_group_chisq(self.solution).tolist()
            document["group_column"], document["groups"] = (
                self.group_column,
                [
                    {"group": _to_json_scalar(value), **fit._build_group_dict(), "chisq": chisq}
                    for (value, fit), chisq in zip(self.groups.items(), statistics, strict=True)
                ],
            )
        else:
            document |= self._build_group_dict()
        constraints = [
            {"label": label, "parameters": [self._describe_term(cell, group, True) for group, cell in cells]}
            for label, cells in model.find_equality_constraints().items()
        ]
        document |= self.indices | {
            "defined": self._inference.get_table("defined", self._group or 0).to_records(),
            "equality_constraints": constraints,
            "omitted_covariances": [[term.left, term.right] for term in model.find_omitted_covariances()],
            "censored": dict(context.censored),
            "estimator": "mlr" if model.options.is_robust else "ml",
            "missing": "fiml" if model.options.is_fiml else "listwise",
            "intervals": "bootstrap percentile"
            if self.bootstrap
            else "robust"
            if model.options.is_robust
            else "normal theory",
            "level": self.level,
            "bootstrap": self.bootstrap._asdict() if self.bootstrap else None,
        }
        if context.has_modification_indices:
            document["modification_indices"] = copy.deepcopy(self._modification_records)
            document["equality_tests"] = copy.deepcopy(self._equality_records)
        return document

    def build_summary(self) -> list[Block]:
        return summarize_fit(self.to_dict(), [fit.tracing for fit in self.groups.values() or [self]])

    @cached_property
    def _modification_records(self) -> list[Record]:
        return [
            self._describe_term(term, group, self._group is None) | {"mi": statistic, "epc": change}
            for term, group, statistic, change in diagnostics.compute_modification_indices(self.solution)
            if self._group in (None, group)
        ]

    @cached_property
    def _equality_records(self) -> list[Record]:
        return [
            self._describe_term(term, group, self._group is None)
            | {"chisq": statistic, "pvalue": float(chdtrc(1, statistic))}
            for term, group, statistic, _ in diagnostics.compute_equality_tests(self.solution)
            if self._group in (None, group)
        ]

    @cached_property
    def _correlations(self) -> dict[str, tuple[np.ndarray, list[str]]]:
        solution, model, group = self.solution, self.solution.model, self._require_group()
        names, width = model.observed + model.factors, len(model.observed)
        kept, sd = [model.indices[name] for name in names], solution.implied_sd[group]
        implied = (solution.implied_covariance[group] / sd / sd[:, None]).take(kept, 0).take(kept, 1)
        covariance = diagnostics.get_observed_moments(solution)[0][group]
        sd = np.sqrt(covariance.diagonal())
        observed = covariance / sd / sd[:, None]
        return {
            "implied_correlation": (implied, names),
            "observed_correlation": (observed, model.observed),
            "residual_correlation": (observed - implied[:width, :width], model.observed),
        }

    def _require_group(self) -> int:
        if self._group is None:
            values = format_names(self._context.group_values)
            raise InputError(f"this attribute differs by group. Read it from groups[value], for {values}")
        return self._group

    def _get_group_indices(self) -> Sequence[int]:
        return range(len(self.solution.groups)) if self._group is None else [self._group]

    def _label_group(self, group: int) -> Record:
        return {"group": self._context.group_values[group]} if self._group is None else {}

    def _describe_term(self, term: Any, group: int, with_group: bool) -> Record:
        value = _to_json_scalar(self._context.group_values[group])
        record = {"lhs": term.left, "op": term.operator, "rhs": term.right}
        return {"group": value} | record if with_group and self.group_column else record

    def _build_frame(self, name: str) -> pd.DataFrame:
        frames = [self._inference.get_table(name, group).to_frame() for group in self._get_group_indices()]
        if self._group is not None:
            return frames[0]
        frame = pd.concat(frames, ignore_index=True).infer_objects()
        frame.insert(
            0, "group", [value for value in self._context.group_values for _ in range(len(frames[0]))]
        )
        return frame

    def _build_group_dict(self) -> dict[str, Any]:
        group, document = self._require_group(), dict[str, Any](n=self.n)
        for name in (*SECTIONS, "effects", "defined"):
            document[name] = self._inference.get_table(name, group).to_records()
        document["joint_tests"] = self._inference.compute_joint_tests(self._context.dummies, group)
        document["r2"] = self.r2
        for key in ("implied_correlation", "residual_correlation"):
            matrix, names = self._correlations[key]
            rows = [dict(zip(names, row, strict=True)) for row in matrix.tolist()]
            document[key] = dict(zip(names, rows, strict=True))
        return document | ({"tracing": self.tracing.to_dict()} if self.tracing else {})


def merge_diagram_options(fits: dict[str, Fit]) -> dict[str, Any]:
    """Return the `path_diagram` keywords that label each edge with the coefficient of each named fit."""
    labels: dict[Any, list[str]] = {}
    notes: dict[str, list[str]] = {}
    for name, fit in fits.items():
        for edge in fit.graph.edges:
            weight = "undefined" if edge.weight is None else format_weight(edge.weight)
            labels.setdefault(edge.key, []).append(f"{name}: {weight}")
        for variable, value in fit.r2.items():
            notes.setdefault(variable, []).append(f"{value:.2f}")
    return {
        "edge_labels": {key: "\n".join(lines) for key, lines in labels.items()},
        "node_notes": {
            name: f"R² {' / '.join(r2)}" for name, r2 in notes.items() if len(r2) == len(fits) <= 4
        },
        "latent_nodes": {name for fit in fits.values() for name in fit.solution.model.factors},
    }


def _to_matrix_frame(matrix: np.ndarray, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(matrix, names, names, copy=True)


def _to_json_scalar(value: Any) -> str | float:
    return value if isinstance(value, str | int | float) else str(value)
