"""Structural causal models that can be sampled in bulk, or run one keyed trial at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.errors import InputError, format_unknown_name
from analysis.graph import Edge, Graph, find_consistent_dag, to_graph
from analysis.validation import validate_choice, validate_integer, validate_number, validate_seed

KINDS = ("linear", "non_gaussian", "nonlinear")
# Each nonlinear link misleads a linear method, and has about unit variance on a standard normal input.
LINKS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda x: x,
    "saturating": lambda x: 1.25 * np.tanh(2 * x),
    "wavy": lambda x: 1.2 * np.sin(2 * x) + 0.3 * x,
    "valley": lambda x: 1.66 * (np.abs(x) - 0.8),
    "hinge": lambda x: 1.7 * (np.maximum(x, 0) - 0.4),
}
NONLINEAR_LINKS = [name for name in LINKS if name != "linear"]
# Each distribution has mean 0 and variance 1.
NOISE_SAMPLERS: dict[str, Callable[[np.random.Generator, Any], Any]] = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "uniform": lambda rng, size: rng.uniform(-(3**0.5), 3**0.5, size),
    "laplace": lambda rng, size: rng.laplace(0, 0.5**0.5, size),
    "exponential": lambda rng, size: rng.standard_exponential(size) - 1,
}
NOISE_PREFIX = "noise."
MAX_CELLS = 10**8
MAX_VARIABLES = 1000
PILOT_ROW_COUNT = 4000

# Figure 2 of Cohen, Hart, St. Amant, Ballesteros and Carlson (UMass technical report 94-33). The two paths
# from `realtime_knob` are not printed there, and are inferred from the paper's R² values.
PAPER_PATHS: dict[str, dict[str, float]] = {
    "wind_speed": {},
    "realtime_knob": {},
    "first_plan": {},
    "number_of_plans": {"wind_speed": -0.183, "first_plan": -0.432, "realtime_knob": -0.34},
    "fireline_built": {"wind_speed": 0.491, "first_plan": 0.219, "number_of_plans": 0.843},
    "shutdown_time": {"number_of_plans": 0.287, "fireline_built": 0.506, "realtime_knob": -0.25},
}
PAPER_WIND_PLAN_CORRELATION = -0.172


@dataclass(frozen=True)
class Equation:
    """`name = Σ weights[parent] · links[parent](parent) + Σ loadings[mechanism] · noise[mechanism]`."""

    name: str
    weights: Mapping[str, float]
    loadings: Mapping[str, float]
    links: Mapping[str, str] = field(default_factory=dict)

    def evaluate(self, values: Mapping[str, Any], noise: Mapping[str, Any]) -> Any:
        """Compute the variable from its parents' `values` and the mechanisms' `noise`."""
        return sum(
            weight * LINKS[self.links.get(parent, "linear")](values[parent])
            for parent, weight in self.weights.items()
        ) + sum(loading * noise[mechanism] for mechanism, loading in self.loadings.items())


class Trial(NamedTuple):
    """Each variable's value, and the `natural` value that its equation gave before any intervention on it."""

    measures: dict[str, Any]
    natural: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """A structural causal model with additive noise.

    Parameters
    ----------
    equations
        One for each variable, in causal order.
    mechanisms
        The distribution of each noise term. One that two equations load on is a hidden common cause.
    columns
        The column order of a sample, which need not reveal the causal order.
    sd
        The standard deviation of each variable for which it is not 1.
    """

    equations: tuple[Equation, ...]
    mechanisms: Mapping[str, str]
    columns: tuple[str, ...]
    sd: Mapping[str, float] = field(default_factory=dict)

    @property
    def order(self) -> tuple[str, ...]:
        """The variables in causal order."""
        return tuple(equation.name for equation in self.equations)

    @cached_property
    def graph(self) -> Graph:
        """The exact graph. The weight of a linear edge is its standardized coefficient."""
        edges = []
        for index, equation in enumerate(self.equations):
            for parent, weight in equation.weights.items():
                standardized = weight * self.sd.get(parent, 1) / self.sd.get(equation.name, 1)
                edges.append(
                    Edge(parent, equation.name, weight=None if parent in equation.links else standardized)
                )
            edges += [
                Edge(earlier.name, equation.name, "bidirected")
                for earlier in self.equations[:index]
                if not earlier.loadings.keys().isdisjoint(equation.loadings)
            ]
        return Graph(self.columns, edges)

    def sample(self, rows: int, seed: int = 0, do: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Draw independent rows. Two samples of one size and seed are counterfactual twins, row by row.

        Parameters
        ----------
        rows
            The number of rows.
        seed
            The seed of the noise.
        do
            As in `run`. A forced value may be an array with one element for each row.
        """
        validate_integer("rows", rows, 1, MAX_CELLS // len(self.columns))
        measures = self._solve_equations(seed, do or {}, rows).measures
        return pd.DataFrame({name: np.broadcast_to(measures[name], rows) for name in self.columns})

    def run(self, seed: int, do: Mapping[str, Any] | None = None) -> Trial:
        """Run one trial.

        Parameters
        ----------
        seed
            The seed of the noise.
        do
            The value of each forced variable. `"noise.MECHANISM": SEED` redraws one mechanism.
        """
        return self._solve_equations(seed, do or {}, None)

    def _solve_equations(self, seed: int, do: Mapping[str, Any], row_count: int | None) -> Trial:
        valid_names = [*self.columns, *(NOISE_PREFIX + name for name in self.mechanisms)]
        if unknown := sorted(do.keys() - valid_names):
            raise InputError(format_unknown_name("variable or mechanism", unknown[0], valid_names))
        noise = draw_noise(self.mechanisms, seed, do, row_count)
        trial = Trial({}, {})
        for equation in self.equations:
            trial.natural[equation.name] = equation.evaluate(trial.measures, noise)
            trial.measures[equation.name] = do.get(equation.name, trial.natural[equation.name])
        return trial

    def _repr_svg_(self) -> str | None:
        return self.graph._repr_svg_()


def draw_noise(mechanisms: Mapping[str, str], seed: int, do: Mapping[str, Any], size: Any) -> dict[str, Any]:
    """Draw each mechanism's noise. Redrawing one through `do` leaves the others unchanged."""
    rng = np.random.default_rng(validate_integer("seed", seed, 0))
    noise = {name: NOISE_SAMPLERS[distribution](rng, size) for name, distribution in mechanisms.items()}
    for name, distribution in mechanisms.items():
        if (setting := NOISE_PREFIX + name) in do:
            redraw_rng = np.random.default_rng([seed, validate_integer(setting, do[setting], 0), 1])
            noise[name] = NOISE_SAMPLERS[distribution](redraw_rng, size)
    return noise


def draw_distributions(mechanisms: Iterable[str], kind: str, rng: np.random.Generator) -> dict[str, str]:
    """Choose each mechanism's noise distribution for a model of one `kind`."""
    choices = [name for name in NOISE_SAMPLERS if (name != "normal") == (kind == "non_gaussian")]
    return {mechanism: str(rng.choice(choices)) for mechanism in mechanisms}


def draw_weight(bounds: tuple[float, float], rng: np.random.Generator) -> float:
    """Draw a weight with a random sign and an absolute value within `bounds`."""
    return float(rng.uniform(*bounds) * rng.choice((-1, 1)))


def validate_weight_bounds(bounds: Any) -> tuple[float, float]:
    """Return `bounds` as the smallest and the largest absolute weight."""
    if not isinstance(bounds, Sequence) or len(bounds) != 2:
        raise InputError(f"weights must be a pair (minimum, maximum), got {bounds!r:.60}")
    minimum = validate_number("weights[0]", bounds[0], 0)
    return minimum, validate_number("weights[1]", bounds[1], minimum)


def sort_topologically(dag: Graph) -> list[str]:
    """Return the nodes with each cause before its contemporaneous effects."""
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(dag.nodes, ()))
    for edge in dag.edges:
        if edge.kind == "directed" and not edge.lag:
            sorter.add(edge.target, edge.source)
    return list(sorter.static_order())


def random_model(
    variables: int,
    kind: str = "linear",
    seed: int = 0,
    *,
    edges: int | None = None,
    hidden: int = 0,
    weights: tuple[float, float] = (0.5, 1.5),
) -> Model:
    """Draw a model of `x1`, `x2`, ... whose names, columns and unit variances do not reveal its order.

    Parameters
    ----------
    variables
        The number of variables, from 2 to 1,000.
    kind
        `linear` (with normal noise), `non_gaussian` (linear) or `nonlinear` (with normal noise).
    seed
        The seed of the graph and its weights.
    edges
        The number of directed edges. The default is 1.5 for each variable.
    hidden
        The number of pairs that share a hidden cause.
    weights
        The range of the absolute weights, relative to noise of variance 1, before standardization.
    """
    kind, weights = validate_choice("kind", kind, KINDS), validate_weight_bounds(weights)
    pairs = np.transpose(np.triu_indices(validate_integer("variables", variables, 2, MAX_VARIABLES), 1))
    edges = min(3 * variables // 2, 2 * len(pairs) // 3 or 1) if edges is None else edges
    validate_integer("edges", edges, 0, len(pairs))
    validate_integer("hidden", hidden, 0, len(pairs))

    rng = np.random.default_rng(validate_seed(seed))
    columns = tuple(f"x{index + 1}" for index in range(variables))
    order = [columns[index] for index in rng.permutation(variables)]
    parents: dict[str, dict[str, float]] = {name: {} for name in order}
    for cause, effect in rng.choice(pairs, edges, replace=False):
        parents[order[effect]][order[cause]] = draw_weight(weights, rng)
    loadings = {name: {name: 1.0} for name in order}
    for number, pair in enumerate(rng.choice(pairs, hidden, replace=False), 1):
        for index in pair:
            loadings[order[index]][f"hidden{number}"] = draw_weight(weights, rng)
    return _assemble_model(columns, parents, loadings, kind, rng, standardize=True)


def build_model(
    graph: Any, kind: str = "linear", seed: int = 0, *, weights: tuple[float, float] = (0.5, 1.5)
) -> Model:
    """Build a model with a given graph.

    If no edge has a weight, the weights are random and every variable has unit variance. Otherwise the given
    weights are the coefficients, and each variable's own noise has variance 1.

    Parameters
    ----------
    graph
        An acyclic graph in any form that `to_graph` accepts. Undirected edges are directed as in one DAG of
        the class. A bidirected edge is a hidden common cause, and its weight is the covariance that it adds.
    kind, seed, weights
        As in `random_model`.
    """
    kind, weights = validate_choice("kind", kind, KINDS), validate_weight_bounds(weights)
    dag = find_consistent_dag(to_graph(graph))
    validate_integer("the number of nodes", len(dag.nodes), 1, MAX_VARIABLES)
    if dag.is_lagged:
        raise InputError("graph must have no lags. Use build_autoregression for a lagged graph")
    rng = np.random.default_rng(validate_seed(seed))
    parents: dict[str, dict[str, float]] = {name: {} for name in sort_topologically(dag)}
    loadings = {name: {name: 1.0} for name in parents}
    for edge in dag.edges:
        weight = draw_weight(weights, rng) if edge.weight is None else edge.weight
        if edge.kind == "directed":
            parents[edge.target][edge.source] = weight
        elif edge.kind == "bidirected" and edge.source != edge.target:
            mechanism, loading = str(edge.unweighted), abs(weight) ** 0.5
            loadings[edge.source][mechanism], loadings[edge.target][mechanism] = loading, weight / loading
        else:
            raise InputError(f"graph must have only directed, undirected and bidirected edges, got {edge}")
    has_weights = any(edge.weight is not None for edge in dag.edges)
    return _assemble_model(dag.nodes, parents, loadings, kind, rng, standardize=not has_weights)


def paper_model(correlated: bool = False) -> Model:
    """Return the path model of the Phoenix paper: linear, with normal noise and unit variances.

    Parameters
    ----------
    correlated
        Give `wind_speed` and `first_plan`, which are independent by design, the correlation of the paper's
        sample, through a hidden cause.
    """
    loading = abs(PAPER_WIND_PLAN_CORRELATION) ** 0.5
    shared = {"wind_speed": {"sample": loading}, "first_plan": {"sample": -loading}} if correlated else {}
    mechanisms = [*PAPER_PATHS, "sample"] if correlated else list(PAPER_PATHS)
    noise = dict(zip(mechanisms, np.eye(len(mechanisms)), strict=True))
    values: dict[str, np.ndarray] = {}
    equations = []
    for name, weights in PAPER_PATHS.items():
        explained = Equation(name, weights, shared.get(name, {})).evaluate(values, noise)
        residual_sd = float(np.sqrt(1 - np.sum(np.square(explained))))
        equations.append(Equation(name, weights, {name: residual_sd, **shared.get(name, {})}))
        values[name] = explained + residual_sd * noise[name]
    return Model(tuple(equations), dict.fromkeys(mechanisms, "normal"), tuple(PAPER_PATHS))


def _assemble_model(
    columns: tuple[str, ...],
    parents: Mapping[str, Mapping[str, float]],
    loadings: Mapping[str, Mapping[str, float]],
    kind: str,
    rng: np.random.Generator,
    standardize: bool,
) -> Model:
    """Draw the noise distributions and links for `parents`, which is in causal order, and measure scales."""
    mechanisms = draw_distributions(
        (mechanism for name in parents for mechanism in loadings[name]), kind, rng
    )
    links = {
        name: {parent: str(rng.choice(NONLINEAR_LINKS)) for parent in parents[name] if kind == "nonlinear"}
        for name in parents
    }
    # On unit vectors a linear equation yields its loadings, whose norm is its exact standard deviation.
    is_linear = not any(links.values())
    basis = np.eye(len(mechanisms)) if is_linear else rng.standard_normal((len(mechanisms), PILOT_ROW_COUNT))
    noise = dict(zip(mechanisms, basis, strict=True))
    values: dict[str, np.ndarray] = {}
    equations, sd_by_name = [], {}
    for name, weights in parents.items():
        equation = Equation(name, weights, loadings[name], links[name])
        values[name] = equation.evaluate(values, noise)
        sd = float(np.linalg.norm(values[name]) if is_linear else values[name].std())
        if standardize:
            values[name] /= sd
            equation = replace(
                equation,
                weights={parent: weight / sd for parent, weight in weights.items()},
                loadings={mechanism: loading / sd for mechanism, loading in loadings[name].items()},
            )
        else:
            sd_by_name[name] = sd
        equations.append(equation)
    return Model(tuple(equations), mechanisms, columns, sd_by_name)
