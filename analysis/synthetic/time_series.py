"""Vector autoregressions with known lagged graphs and impulse responses, runnable as keyed trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, permutations
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import InputError, format_unknown_name
from analysis.graph import Edge, Graph, find_consistent_dag, to_graph
from analysis.synthetic.structural_models import (
    KINDS,
    LINKS,
    MAX_CELLS,
    NOISE_PREFIX,
    NONLINEAR_LINKS,
    draw_distributions,
    draw_noise,
    draw_weight,
    sort_topologically,
    validate_weight_bounds,
)
from analysis.validation import validate_choice, validate_integer, validate_number, validate_seed

# The slope of each link far from 0, which bounds the growth of a series.
ASYMPTOTIC_SLOPES = {"linear": 1, "saturating": 0, "wavy": 0.3, "valley": 1.66, "hinge": 1.7}
MAX_SERIES = 100
MAX_LAG = 20
MAX_DRAWN_RADIUS = 0.9
MAX_GIVEN_RADIUS = 0.999
MAX_SHRINK_COUNT = 50
MAX_HORIZON = 1000
KEY_HORIZON = 10
TWIN_COUNT = 4000
INDEX_COLUMNS = ("trial", "step")

type Paths = dict[str, list[Any]]


@dataclass(frozen=True)
class SeriesTrial:
    """One trial of an autoregression.

    `values` holds each series by step, and `natural_values` what its equation gave before any intervention.
    """

    values: Paths
    natural_values: Paths

    @cached_property
    def series(self) -> pd.DataFrame:
        """One row for each step: the column `step`, then the series."""
        return pd.DataFrame(self.values).rename_axis("step").reset_index()

    @cached_property
    def measures(self) -> dict[str, float]:
        """Each value by `NAME@STEP`. As `do`, it reproduces the trial."""
        return _flatten_paths(self.values)

    @cached_property
    def natural(self) -> dict[str, float]:
        """Each natural value by `NAME@STEP`."""
        return _flatten_paths(self.natural_values)


@dataclass(frozen=True)
class Autoregression:
    """A stationary process `target[t] = Σ weight · link(source[t - lag]) + noise[t]`, with unit noise.

    Parameters
    ----------
    graph
        The exact lagged graph, whose weights are the coefficients.
    links
        The name of each edge's link function, in the order of `graph.edges`.
    mechanisms
        The noise distribution of each series.
    step_count
        The length of a trial.
    """

    graph: Graph
    links: Sequence[str]
    mechanisms: Mapping[str, str]
    step_count: int

    @property
    def columns(self) -> tuple[str, ...]:
        """The series, in the order of a sample's columns."""
        return self.graph.nodes

    @cached_property
    def order(self) -> tuple[str, ...]:
        """The series in the order in which each step computes them."""
        return tuple(sort_topologically(self.graph))

    @cached_property
    def max_lag(self) -> int:
        """The longest lag of any edge."""
        return max((edge.lag or 0 for edge in self.graph.edges), default=0)

    @cached_property
    def spectral_radius(self) -> float:
        """That of the companion matrix. With nonlinear links, that of a linear bound on the growth."""
        size, lag_count = len(self.columns), max(self.max_lag, 1)
        blocks = np.zeros((lag_count + 1, size, size))
        for edge, link in zip(self.graph.edges, self.links, strict=True):
            slope = edge.weight if self._is_linear else abs(edge.weight or 0) * ASYMPTOTIC_SLOPES[link]
            blocks[edge.lag or 0, self.columns.index(edge.target), self.columns.index(edge.source)] = slope
        companion = np.eye(size * lag_count, k=-size)
        companion[:size] = np.linalg.solve(np.eye(size) - blocks[0], np.hstack(list(blocks[1:])))
        return float(np.abs(np.linalg.eigvals(companion)).max())

    @cached_property
    def sd(self) -> dict[str, float]:
        """Each series' stationary standard deviation: computed if linear, and otherwise simulated."""
        if self._is_linear:
            responses = self._simulate_responses(2 * self._burn_in, np.ones(len(self.columns)))
            return dict(
                zip(self.columns, np.sqrt(np.square(responses).sum(axis=(0, 1))).tolist(), strict=True)
            )
        values = self._run_steps(0, {}, 5, TWIN_COUNT).values
        return {name: float(np.std(values[name])) for name in self.columns}

    def run(self, seed: int, do: Mapping[str, Any] | None = None) -> SeriesTrial:
        """Run one trial of `step_count` steps, which starts from the stationary distribution.

        Parameters
        ----------
        seed
            The seed of the noise.
        do
            `{"x@40": 1.0}` forces the series `x` at step 40, and `{"x": 1.0}` at all other steps.
            `"noise.x": SEED` redraws its noise.
        """
        return self._run_steps(seed, do or {}, self.step_count, None)

    def sample(
        self, rows: int, seed: int = 0, do: Mapping[str, Any] | None = None, *, trial_count: int = 1
    ) -> pd.DataFrame:
        """Draw one long series or a panel, with the columns `trial`, `step` and one for each series.

        Parameters
        ----------
        rows
            The number of steps in each trial.
        seed, do
            As in `run`.
        trial_count
            The number of independent trials.
        """
        max_rows = MAX_CELLS // 10 // len(self.columns)
        validate_integer("rows", rows, 1, max_rows)
        validate_integer("trial_count", trial_count, 1, max(10 * max_rows // (rows + self._burn_in), 1))
        values = self._run_steps(seed, do or {}, rows, None if trial_count == 1 else trial_count).values
        indices = dict(zip(INDEX_COLUMNS, np.divmod(np.arange(trial_count * rows), rows), strict=True))
        return pd.DataFrame(indices | {name: np.transpose(values[name]).ravel() for name in self.columns})

    def compute_impulse_responses(self, horizon: int = KEY_HORIZON) -> pd.DataFrame:
        """Compute the total effect of raising one series for one step, with all else free.

        Linear responses are exact. A nonlinear response is the mean over 4,000 counterfactual twins of an
        increase by one standard deviation.

        Parameters
        ----------
        horizon
            The last step after the impulse.

        Returns
        -------
        pandas.DataFrame
            The columns from, to, horizon, `effect` (per unit of the impulse) and `standardised`.
        """
        sd = np.array([self.sd[name] for name in self.columns])
        effects = self._simulate_responses(validate_integer("horizon", horizon, 0, MAX_HORIZON), sd)
        axes = [range(horizon + 1), self.columns, self.columns]
        index = pd.MultiIndex.from_product(axes, names=["horizon", "from", "to"])
        columns = {"effect": effects.ravel(), "standardised": (effects * sd[:, None] / sd).ravel()}
        return pd.DataFrame(columns, index).reorder_levels(["from", "to", "horizon"]).reset_index()

    def to_key_dict(self) -> dict[str, Any]:
        """Return the exact answer key in the layout of a key file."""
        edges = [
            (edge if link == "linear" else edge.unweighted).to_dict()
            for edge, link in zip(self.graph.edges, self.links, strict=True)
        ]
        responses = self.compute_impulse_responses().to_dict("records")
        return {"nodes": list(self.columns), "edges": edges, "impulse_responses": responses, "sd": self.sd}

    @property
    def _is_linear(self) -> bool:
        return set(self.links) <= {"linear"}

    @cached_property
    def _burn_in(self) -> int:
        """The number of steps after which the initial state has decayed by a factor of 1,000 or more."""
        decay_steps = math.log(1e-3) / math.log(max(self.spectral_radius, 0.85))
        return math.ceil(decay_steps) + self.max_lag * len(self.columns)

    def _advance_paths(self, paths: Paths, noise: Mapping[str, Any], forced: Mapping[Any, Any]) -> Paths:
        """Append a step to `paths` for each row of `noise`, and return the natural values of those steps.

        A value is a number, or an array with one element for each of several trials.
        """
        terms: dict[str, list[Any]] = {name: [] for name in self.order}
        for edge, link in zip(self.graph.edges, self.links, strict=True):
            terms[edge.target].append((paths[edge.source], edge.lag, edge.weight, LINKS[link]))
        natural: Paths = {name: [] for name in self.columns}
        start = len(paths[self.order[0]])
        for step in range(len(noise[self.order[0]])):
            for name, own_terms in terms.items():
                value = noise[name][step]
                for path, lag, weight, link_function in own_terms:
                    value = value + weight * link_function(path[start + step - lag])
                natural[name].append(value)
                paths[name].append(forced.get((name, step), value))
        return natural

    def _run_steps(
        self, seed: int, do: Mapping[str, Any], step_count: int, trial_count: int | None
    ) -> SeriesTrial:
        length = self._burn_in + step_count
        noise = draw_noise(self.mechanisms, seed, do, (length, trial_count) if trial_count else length)
        forced = {
            (name, self._burn_in + step): np.full(trial_count, value) if trial_count else value
            for (name, step), value in self._parse_interventions(do, step_count).items()
        }
        paths = {name: [0.0] * self.max_lag for name in self.columns}
        rows = noise if trial_count else {name: draws.tolist() for name, draws in noise.items()}
        natural = self._advance_paths(paths, rows, forced)
        return SeriesTrial(
            *({name: path[-step_count:] for name, path in p.items()} for p in (paths, natural))
        )

    def _parse_interventions(self, do: Mapping[str, Any], step_count: int) -> dict[tuple[str, int], float]:
        forced: dict[tuple[str, int], float] = {}
        for setting, value in do.items():
            name, _, step = setting.rpartition("@")
            if setting in self.mechanisms:
                number = validate_number(setting, value, -math.inf)
                forced = {(setting, index): number for index in range(step_count)} | forced
            elif name in self.mechanisms:
                index = validate_integer(
                    f"the step in {setting!r}", int(step) if step.isdecimal() else step, 0, step_count - 1
                )
                forced[name, index] = validate_number(setting, value, -math.inf)
            elif setting.removeprefix(NOISE_PREFIX) not in self.mechanisms:
                raise InputError(format_unknown_name("series", name or setting, self.columns))
        return forced

    def _simulate_responses(self, horizon: int, impulses: np.ndarray) -> np.ndarray:
        """Return the mean response per unit of `impulses`, indexed by `[horizon, cause, effect]`."""
        # In a linear process the difference between twins does not depend on the noise.
        twin_count = 1 if self._is_linear else TWIN_COUNT
        burn_in = 0 if self._is_linear else self._burn_in
        noise = draw_noise(self.mechanisms, 0, {}, (burn_in + horizon + 1, twin_count))
        noise = {name: draws * (not self._is_linear) for name, draws in noise.items()}
        history = {name: [0.0] * self.max_lag for name in self.columns}
        self._advance_paths(history, {name: draws[:burn_in] for name, draws in noise.items()}, {})

        def compute_mean_paths(cause: str | None, impulse: float) -> np.ndarray:
            rows = {name: draws[burn_in:].copy() for name, draws in noise.items()}
            if cause is not None:
                rows[cause][0] += impulse
            values = self._advance_paths({name: list(path) for name, path in history.items()}, rows, {})
            return np.transpose([np.mean(values[name], axis=1) for name in self.columns])

        factual = compute_mean_paths(None, 0)
        responses = [
            (compute_mean_paths(name, impulse) - factual) / impulse
            for name, impulse in zip(self.columns, impulses, strict=True)
        ]
        return np.stack(responses, axis=1)

    def _repr_svg_(self) -> str | None:
        return self.graph._repr_svg_()


def build_autoregression(
    graph: Any,
    kind: str = "linear",
    seed: int = 0,
    *,
    weights: tuple[float, float] = (0.3, 0.6),
    step_count: int = 100,
) -> Autoregression:
    """Build a vector autoregression with a given lagged graph.

    Parameters
    ----------
    graph
        Directed edges with lags, in any form that `to_graph` accepts. Those of lag 0 must be acyclic. Given
        weights are kept, and must make the process stationary.
    kind
        `linear`, `non_gaussian` or `nonlinear`, as in `random_model`. The edge from a series to itself is
        always linear.
    seed
        The seed of the weights, links and noise distributions.
    weights
        The range of the absolute value of a missing weight. That of a self-lag is positive. Drawn weights
        are shrunk until the process is stationary.
    step_count
        The length of a trial.
    """
    kind, weights = validate_choice("kind", kind, KINDS), validate_weight_bounds(weights)
    dag = find_consistent_dag(to_graph(graph))
    validate_integer("the number of series", len(dag.nodes), 1, MAX_SERIES)
    validate_integer("step_count", step_count, 1, MAX_CELLS // 10 // len(dag.nodes))
    if reserved := set(INDEX_COLUMNS).intersection(dag.nodes):
        raise InputError(f"a series cannot be named trial or step, got {min(reserved)!r}")
    rng = np.random.default_rng(validate_seed(seed))
    edges, links = [], []
    for edge in dag.edges:
        if edge.kind != "directed" or edge.lag is None or edge.lag > MAX_LAG:
            raise InputError(f"each edge must be directed and have a lag from 0 to {MAX_LAG}, got {edge}")
        is_self_lag, weight = edge.source == edge.target, draw_weight(weights, rng)
        edges.append(replace(edge, weight=edge.weight or (abs(weight) if is_self_lag else weight)))
        links.append(
            str(rng.choice(NONLINEAR_LINKS)) if kind == "nonlinear" and not is_self_lag else "linear"
        )
    model = Autoregression(
        Graph(dag.nodes, edges), links, draw_distributions(dag.nodes, kind, rng), step_count
    )
    # Given weights alone can exceed the usual radius, and shrinking the drawn ones would not help then.
    has_given_weights = any(edge.weight for edge in dag.edges)
    for _ in range(MAX_SHRINK_COUNT):
        if model.spectral_radius <= (MAX_GIVEN_RADIUS if has_given_weights else MAX_DRAWN_RADIUS):
            break
        factor = min(0.95, MAX_DRAWN_RADIUS / model.spectral_radius)
        edges = [
            edge if given.weight else replace(edge, weight=factor * (edge.weight or 0))
            for given, edge in zip(dag.edges, edges, strict=True)
        ]
        model = replace(model, graph=Graph(dag.nodes, edges))
    if model.spectral_radius > MAX_GIVEN_RADIUS:
        raise InputError(
            f"the spectral radius must be at most {MAX_GIVEN_RADIUS} for a stationary process, "
            f"got {model.spectral_radius:.4g}. Use smaller weights"
        )
    return model


def random_autoregression(
    variables: int,
    kind: str = "linear",
    seed: int = 0,
    *,
    max_lag: int = 2,
    edges: int | None = None,
    contemporaneous: int = 0,
    weights: tuple[float, float] = (0.3, 0.6),
    step_count: int = 100,
) -> Autoregression:
    """Draw a vector autoregression of `x1`, `x2`, ... in which each series depends on its previous value.

    Parameters
    ----------
    variables
        The number of series, from 2 to 100.
    max_lag
        The longest lag.
    edges
        The number of lagged edges between different series. The default is one for each series.
    contemporaneous
        The number of edges of lag 0.
    kind, seed, weights, step_count
        As in `build_autoregression`.
    """
    names = [f"x{index + 1}" for index in range(validate_integer("variables", variables, 2, MAX_SERIES))]
    validate_integer("max_lag", max_lag, 1, MAX_LAG)
    rng = np.random.default_rng([validate_seed(seed), 1])
    ordered_pairs, forward_pairs = (
        list(permutations(names, 2)),
        list(combinations(rng.permutation(names).tolist(), 2)),
    )
    edge_count = validate_integer("edges", variables if edges is None else edges, 0, len(ordered_pairs))
    validate_integer("contemporaneous", contemporaneous, 0, len(forward_pairs))
    chosen = [Edge(name, name, lag=1) for name in names]
    for index in rng.choice(len(ordered_pairs), edge_count, replace=False):
        source, target = ordered_pairs[index]
        chosen.append(Edge(source, target, lag=int(rng.integers(1, max_lag + 1))))
    for index in rng.choice(len(forward_pairs), contemporaneous, replace=False):
        source, target = forward_pairs[index]
        chosen.append(Edge(source, target, lag=0))
    return build_autoregression(Graph(names, chosen), kind, seed, weights=weights, step_count=step_count)


def _flatten_paths(paths: Paths) -> dict[str, float]:
    return {f"{name}@{step}": float(value) for name, path in paths.items() for step, value in enumerate(path)}
