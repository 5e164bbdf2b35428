"""The input and output of every algorithm: background knowledge, the prepared data, and a search result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from analysis.errors import InputError
from analysis.graph import Edge, Graph, compute_cpdag, find_cycle
from analysis.progress import Progress
from analysis.tables import match_columns
from analysis.tables.validation import check_independent
from analysis.validation import to_list

type Pair = tuple[str, str]

# Added to the diagonal of a Gram matrix whose columns may legitimately be collinear.
RIDGE = 1e-7


class AlgorithmLimitError(InputError):
    """The table exceeds the number of variables that the algorithm or its score accepts."""


@dataclass(frozen=True)
class Knowledge:
    """`dependent` causes nothing, nothing causes an `independent`, and no tier causes an earlier one."""

    dependent: str | None = None
    independent: tuple[str, ...] = ()
    tiers: tuple[tuple[str, ...], ...] = ()
    required: tuple[Pair, ...] = ()
    forbidden: tuple[Pair, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the non-empty fields."""
        return {kind: value for kind, value in vars(self).items() if value}

    def get_names(self) -> list[str]:
        """Return every variable that the knowledge mentions, once each."""
        groups = [self.independent, *self.tiers, *self.required, *self.forbidden]
        names = [self.dependent, *(name for group in groups for name in group)]
        return [name for name in dict.fromkeys(names) if name is not None]


def parse_knowledge(
    columns: Sequence[str],
    dependent: str | None,
    independent: Iterable[str],
    tiers: Iterable[Iterable[str]],
    required: Iterable[Sequence[str]],
    forbidden: Iterable[Sequence[str]],
) -> Knowledge:
    """Match the knowledge arguments of `discover` to `columns`, and reject contradictions."""

    def match_names(kind: str, names: Any) -> tuple[str, ...]:
        try:
            return tuple(dict.fromkeys(match_columns(columns, to_list(names)))) if to_list(names) else ()
        except InputError as error:
            raise InputError(f"{kind}: among the columns searched, {error}") from None

    def match_pair(kind: str, pair: Any) -> Pair:
        if len(to_list(pair)) != 2 or len(names := match_names(kind, pair)) != 2:
            raise InputError(f"{kind} must hold (cause, effect) pairs of two different columns, got {pair!r}")
        return names[0], names[1]

    knowledge = Knowledge(
        None if dependent is None else match_names("dependent", [dependent])[0],
        match_names("independent", to_list(independent)),
        tuple(match_names("tiers", to_list(tier)) for tier in to_list(tiers)),
        tuple(dict.fromkeys(match_pair("required", pair) for pair in to_list(required))),
        tuple(dict.fromkeys(match_pair("forbidden", pair) for pair in to_list(forbidden))),
    )
    _validate_consistency(knowledge)
    return knowledge


def _validate_consistency(knowledge: Knowledge) -> None:
    if knowledge.dependent in knowledge.independent:
        raise InputError(f"{knowledge.dependent!r} cannot be both dependent and independent")
    tier_indices: dict[str, int] = {}
    for index, tier in enumerate(knowledge.tiers):
        for name in tier:
            if tier_indices.setdefault(name, index) != index:
                raise InputError(f"{name!r} is in two tiers")
    for source, target in knowledge.required:
        conflicts = {
            "it is also forbidden": (source, target) in knowledge.forbidden,
            f"{source!r} is the dependent variable": source == knowledge.dependent,
            f"{target!r} is independent": target in knowledge.independent,
            f"{source!r} is in a later tier": tier_indices.get(source, -1) > tier_indices.get(target, np.inf),
        }
        for reason, applies in conflicts.items():
            if applies:
                raise InputError(f"the edge {source} -> {target} cannot be required: {reason}")
    edges = [Edge(*pair) for pair in knowledge.required]
    if edges and (cycle := find_cycle(Graph(knowledge.get_names(), edges))):
        raise InputError(f"the required edges form a cycle: {' -> '.join(cycle)}")


class Sample(NamedTuple):
    """The rows to search. With lags, variable `v` at lag `k` is column `k * len(names) + v`."""

    names: list[str]
    # [row, column]. A categorical column holds level codes from 0, and NaN marks a missing value.
    values: np.ndarray
    # For each column, its number of levels, or 0 if it is numeric.
    level_counts: np.ndarray
    # [row, variable]: whether an intervention set the value. None for observational data.
    is_forced: np.ndarray | None = None

    def select_rows(self, rows: np.ndarray) -> Sample:
        """Return the rows that an index array or boolean mask selects."""
        is_forced = None if self.is_forced is None else self.is_forced[rows]
        return self._replace(values=np.asfortranarray(self.values[rows]), is_forced=is_forced)


@dataclass(frozen=True)
class Problem:
    """What an algorithm searches. Edge matrices are [source column, target column].

    The first `len(names)` columns are the variables, and any others are their lagged copies. In the graphs
    that `build_graph` returns, the nodes are `names`.
    """

    names: list[str]
    # The variables' indices, in the order of the user's columns.
    input_order: list[int]
    row_count: int
    # Of `numeric_values`. Read it through `correlation`, which rejects collinear columns.
    unchecked_correlation: np.ndarray
    # Returns the complete rows. It is None if the input was a covariance matrix.
    load_values: Callable[[], np.ndarray] | None
    level_counts: np.ndarray
    knowledge: Knowledge = Knowledge()
    max_lag: int = 0
    is_forced: np.ndarray | None = None
    # [row, column]: the cells that were imputed, if any.
    is_imputed: np.ndarray | None = None
    # For each categorical column, the number that stands for each level in `numeric_values`.
    level_scores: Mapping[int, np.ndarray] = field(default_factory=dict)
    seed: int = 0
    progress: Progress | None = None

    @property
    def variable_count(self) -> int:
        return len(self.names)

    @property
    def column_count(self) -> int:
        return len(self.level_counts)

    @property
    def dependent_index(self) -> int:
        return self.names.index(str(self.knowledge.dependent))

    @cached_property
    def correlation(self) -> np.ndarray:
        """The positive definite correlation matrix of all columns."""
        self.validate_full_rank()
        if not self.max_lag:
            return self.unchecked_correlation
        # A deterministic series, such as a daily cycle, is collinear with its own past.
        return (self.unchecked_correlation + RIDGE * np.eye(self.column_count)) / (1 + RIDGE)

    def validate_full_rank(self, *, numeric_only: bool = False) -> None:
        """Reject collinear variables. With `numeric_only`, categorical ones may determine one another."""
        variables = [v for v in self.input_order if not (numeric_only and self.level_counts[v])]
        correlation = self.unchecked_correlation[variables][:, variables]
        check_independent([self.names[v] for v in variables], correlation)

    @cached_property
    def values(self) -> np.ndarray:
        """[row, column], in the original units and with level codes."""
        if self.load_values is None:
            raise InputError(
                "this algorithm or score needs the rows, but the table is a covariance matrix. "
                "exact, order, pag, ic, pa, fbd and ges can search a matrix, with the linear score"
            )
        return self.load_values()

    @cached_property
    def numeric_values(self) -> np.ndarray:
        """[row, column], standardized, with each categorical column as one number."""
        values = self.values.copy(order="F")
        for column, scores in self.level_scores.items():
            values[:, column] = scores[values[:, column].astype(int)]
        return standardize(values)

    @cached_property
    def is_required(self) -> np.ndarray:
        return self.build_pair_matrix(self.knowledge.required)

    @cached_property
    def is_allowed(self) -> np.ndarray:
        """Whether the knowledge allows each edge. Tiers constrain only edges within one time step."""
        knowledge, count = self.knowledge, self.variable_count
        if not knowledge.to_dict():
            return ~np.eye(self.column_count, count, dtype=bool)
        is_other = ~np.eye(count, dtype=bool)
        allowed = ~self.build_pair_matrix(knowledge.forbidden)[:count]
        allowed[[name == knowledge.dependent for name in self.names]] = False
        allowed[:, [name in knowledge.independent for name in self.names]] = False
        allowed = np.tile(allowed | ~is_other, (self.column_count // count, 1))
        allowed[:count] &= is_other
        if knowledge.tiers:
            tier_indices = {name: index for index, tier in enumerate(knowledge.tiers) for name in tier}
            tiers = np.array([tier_indices.get(name, np.nan) for name in self.names])
            allowed[:count] &= ~(tiers[:, None] > tiers)
        return allowed

    def report_progress(self, done: int, total: int) -> None:
        if self.progress:
            self.progress(done, total)

    def build_pair_matrix(self, pairs: Iterable[Pair]) -> np.ndarray:
        """Return the boolean matrix [column, variable] that marks `pairs` at lag 0."""
        matrix = np.zeros((self.column_count, self.variable_count), dtype=bool)
        for source, target in pairs:
            matrix[self.names.index(source), self.names.index(target)] = True
        return matrix

    def get_scored_rows(self, variable: int) -> np.ndarray | slice:
        """Return the index of the rows in which no intervention forced `variable`."""
        if self.is_forced is None or not self.is_forced[:, variable].any():
            return slice(None)
        return ~self.is_forced[:, variable]

    def compute_coefficients(self, sources: Sequence[int] | np.ndarray, target: int) -> np.ndarray:
        """Regress `target` on `sources` where it was not forced, and return standardized coefficients."""
        columns, rows = [*sources, target], self.get_scored_rows(target)
        if isinstance(rows, slice):
            covariance = self.unchecked_correlation[columns][:, columns]
        else:
            covariance = np.atleast_2d(np.cov(self.numeric_values[:, columns][rows], rowvar=False))
        try:
            return np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
        except np.linalg.LinAlgError:
            return np.full(len(sources), np.nan)

    def build_graph(self, **matrices: np.ndarray) -> Graph:
        """Build a graph from one boolean matrix [column, variable] for each kind of edge."""
        names, count = self.names, self.variable_count
        edges = (
            Edge(names[source % count], names[target], kind, lag=source // count if self.max_lag else None)
            for kind, matrix in matrices.items()
            for source, target in np.argwhere(matrix).tolist()
        )
        return Graph(names, edges)

    def build_equivalence_class(self, dag: np.ndarray, identified: Iterable[Pair] = ()) -> Graph:
        """Return the class of `dag` given the knowledge, the interventions and the `identified` edges."""
        names, count = self.names, self.variable_count
        fixed = [*self.knowledge.required, *identified]
        if self.knowledge.to_dict():
            fixed += [(names[a], names[b]) for a, b in np.argwhere(dag[:count] & ~self.is_allowed[:count].T)]
        targets = []
        if self.is_forced is not None:
            packed = np.packbits(self.is_forced, axis=1)
            first_rows = {row.tobytes(): index for index, row in enumerate(packed)}.values()
            targets = [[names[index] for index in np.flatnonzero(self.is_forced[row])] for row in first_rows]
        return compute_cpdag(self.build_graph(directed=dag), fixed, targets=targets)


def standardize(values: np.ndarray) -> np.ndarray:
    """Return the columns of `values` with mean 0 and variance 1. A constant column becomes 0."""
    # The first division keeps the squares of very large or small units within the range of a float.
    scaled = values / np.maximum(np.maximum(values.max(axis=0), -values.min(axis=0)), np.finfo(float).tiny)
    scaled -= scaled.mean(axis=0)
    deviations = np.sqrt(np.einsum("i...,i...->...", scaled, scaled) / len(scaled))
    scaled /= np.where(deviations > 1e-15, deviations, np.inf)
    return scaled


class RankedModel(NamedTuple):
    """One of PA's models. `score` is `r_squared` minus `correlation_error`, the sum of |r - estimated r|."""

    graph: Graph
    score: float
    r_squared: float
    correlation_error: float


@dataclass(frozen=True)
class SearchResult:
    """The output of an algorithm. `details` become JSON fields, and `notes` are printed after the edges."""

    graph: Graph
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    models: tuple[RankedModel, ...] = ()
