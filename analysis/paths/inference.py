"""Estimates in the columns' units, with standard errors, tests and intervals.

Without a bootstrap they come from the solution's sampling covariance, through the delta method for a derived
quantity. With one, they all come from the draws.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks
from scipy.special import chdtrc, ndtr, ndtri

from analysis.paths.bootstrap import Draws
from analysis.paths.estimation import Solution

type Record = dict[str, Any]

STATISTICS = ("estimate", "se", "std", "z", "pvalue", "low", "high", "bootstrap_se")
EFFECT_KINDS = ("direct", "indirect", "total")
# The names of each section's columns for the left and the right side of a term.
KEY_NAMES = {
    "loadings": {"from": 0, "to": 2},
    "paths": {"from": 2, "to": 0},
    "intercepts": {"variable": 0},
    "covariances": {"a": 0, "b": 2},
    "variances": {"variable": 0},
}
TEXT_DTYPE = pd.StringDtype("pyarrow", np.nan)
PAIR_CHUNK_SIZE = 500
MATRIX_CHUNK_CELL_COUNT = 1_000_000
COMPLEX_STEP = 1e-30


class EstimateTable(NamedTuple):
    """Estimates as columns: `keys` identify them, and `statistics` has a row for each of STATISTICS.

    Only the model's parameters have `labels` and `is_fixed`.
    """

    keys: dict[str, list[str]]
    statistics: np.ndarray
    labels: Sequence[str | None] | None = None
    is_fixed: Sequence[bool] = ()

    def to_records(self) -> list[Record]:
        if not self.statistics.size:
            return []
        numbers = self.statistics.astype(object)
        numbers[np.isnan(self.statistics)] = None
        columns: dict[str, Any] = self.keys | dict(zip(STATISTICS, numbers.tolist(), strict=False))
        if self.labels is not None:
            columns |= {"label": self.labels, "fixed": self.is_fixed}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def to_frame(self) -> pd.DataFrame:
        # Inferring the columns' types would take pandas longer than a small model takes to fit.
        names = [*self.keys, *STATISTICS[: len(self.statistics)]]
        first, last = len(self.keys), len(names)
        blocks = [
            (_to_text_array(cells), np.array([index])) for index, cells in enumerate(self.keys.values())
        ]
        blocks.append((self.statistics.copy(), np.arange(first, last)))
        if self.labels is not None:
            names += ["label", "fixed"]
            labels = _to_text_array(self.labels) if any(self.labels) else np.array([self.labels], object)
            blocks += [(labels, np.array([last])), (np.array([self.is_fixed], bool), np.array([last + 1]))]
        index = pd.RangeIndex.from_range(range(self.statistics.shape[1]))
        return create_dataframe_from_blocks(blocks, index, _get_header(*names).view())


@cache
def _get_header(*names: str) -> pd.Index:
    """Return a shared, read-only header. Each frame takes a view, which has its own `name`."""
    return pd.Index(_to_text_array(names), copy=False)


def _to_text_array(cells: Sequence[str | None]) -> Any:
    return pd.arrays.ArrowStringArray(pa.array(cells, pa.large_string(), from_pandas=False), dtype=TEXT_DTYPE)


class Inference:
    """The estimate tables of a solution, each computed on first use."""

    def __init__(self, solution: Solution, draws: Draws | None, level: float) -> None:
        self.solution, self.model, self.draws, self.level = solution, solution.model, draws, level
        self._tables: dict[tuple[str, int], EstimateTable] = {}
        self._cell_statistics: dict[int, np.ndarray] = {}

    def get_table(self, name: str, group: int) -> EstimateTable:
        """Return one group's `effects`, `defined` or a section of the model's cells."""
        if (name, group) not in self._tables:
            if name == "effects":
                table = self._build_effects(group)
            elif name == "defined":
                table = self._build_defined(group)
            elif name == "intercepts" and self.model.options.has_means and self.solution.is_centred:
                table = self._build_free_intercepts(group)
            else:
                table = self._build_section(name, group)
            self._tables[name, group] = table
        return self._tables[name, group]

    @cached_property
    def std_all(self) -> np.ndarray:
        """lavaan's `std.all`, in which a covariance becomes the correlation of the two residuals."""
        model, std = self.model, self.solution.standardized_values.copy()
        pairs, variances = model.sections["covariances"], model.sections["variances"]
        if pairs.stop > pairs.start:
            residual_sd = np.ones(self.solution.implied_sd.shape)
            shares = std[:, variances]
            residual_sd[:, model.rows[variances]] = np.sqrt(np.where(shares != 0, np.abs(shares), np.nan))
            std[:, pairs] /= residual_sd.take(model.rows[pairs], 1) * residual_sd.take(
                model.columns[pairs], 1
            )
        return std

    def compute_joint_tests(self, dummies: dict[str, list[str]], group: int) -> list[Record]:
        """Wald-test, in each equation, that all free coefficients of a categorical predictor are zero."""
        solution, section = self.solution, self.model.sections["paths"]
        predictors = {dummy: name for name, names in dummies.items() for dummy in names}
        members: dict[tuple[str, str], set[int]] = {}
        indices = solution.parameter_indices[group, section].tolist()
        for cell, index in zip(self.model.cells[section], indices, strict=True):
            if cell.right in predictors and index >= 0:
                members.setdefault((predictors[cell.right], cell.left), set()).add(index)
        tests = []
        for (predictor, outcome), parameters in members.items():
            free = sorted(parameters)
            covariance = solution.covariance[np.ix_(free, free)]
            if self.draws is not None:
                covariance = np.atleast_2d(np.cov(self.draws.theta[:, free].T))
            chisq = float(solution.theta[free] @ np.linalg.pinv(covariance) @ solution.theta[free])
            pvalue = float(chdtrc(len(free), chisq))
            tests.append(
                {"from": predictor, "to": outcome, "chisq": chisq, "df": len(free), "pvalue": pvalue}
            )
        return tests

    @cached_property
    def _drawn_values(self) -> np.ndarray | None:
        return None if self.draws is None else self.solution.structure.compute_values(self.draws.theta)

    def _build_section(self, name: str, group: int) -> EstimateTable:
        solution, section = self.solution, self.model.sections[name]
        if group not in self._cell_statistics:
            units = solution.units[group]
            se = solution.structure.design[group] @ np.sqrt(solution.covariance.diagonal())
            drawn = None if self._drawn_values is None else self._drawn_values[:, group] * units
            arguments = solution.values[group] * units, se * units, self.std_all[group], drawn
            self._cell_statistics[group] = self._compute_statistics(*arguments)
        cells = self.model.cells[section]
        return EstimateTable(
            {key: [cell[side] for cell in cells] for key, side in KEY_NAMES[name].items()},  # type: ignore[misc]
            self._cell_statistics[group][:, section],
            self.model.labels[group][section],
            [value is not None for value in self.model.fixed_values[group][section]],
        )

    def _build_free_intercepts(self, group: int) -> EstimateTable:
        """Convert the intercepts of the centred data to those of the columns, with zero factor intercepts."""
        solution, model, structure = self.solution, self.model, self.solution.structure
        width, data, totals = len(model.observed), solution.groups[group], solution.totals[group]
        kept = np.flatnonzero(~structure.is_conditioned[:width])
        edges, section = slice(model.edge_count), model.sections["intercepts"]

        # The observed means are T times the intercepts, so centring subtracts T⁻¹ times the means.
        inverse = np.linalg.inv(totals[:width, :width])
        offsets = inverse @ data.mean
        transfer, means = inverse[kept] @ totals[:width], totals[:, :width] @ offsets
        jacobian = (
            -(transfer[:, model.rows[edges]] * means[model.columns[edges]]) @ structure.design[group, edges]
        )
        estimate, variance = offsets[kept], 0.0
        if model.has_constant:
            estimate = estimate + solution.values[group, section]
            jacobian += structure.design[group, section]
        else:
            # Without the constant, the sample means are independent of the other estimates.
            variance = np.vecdot(transfer @ solution.psi[group], transfer) / data.n
        variance += np.vecdot(jacobian @ solution.covariance, jacobian)

        sd, drawn = data.sd[kept], None
        if self.draws is not None and self._drawn_values is not None:
            values, parts = self._drawn_values[:, group], []
            drawn_means = data.mean + self.draws.means[:, group] * (not model.has_constant)
            for chunk in self._split_draws(len(values)):
                block = structure.compute_totals(structure.build_paths(values[chunk]))[:, :width, :width]
                parts.append(np.linalg.solve(block, drawn_means[chunk, :, None])[:, kept, 0])
            drawn = (np.concatenate(parts) + (values[:, section] if model.has_constant else 0)) * sd
        std = estimate / solution.implied_sd[group, kept]
        statistics = self._compute_statistics(estimate * sd, np.sqrt(variance) * sd, std, drawn)
        names = [model.variables[index] for index in kept]
        return EstimateTable({"variable": names}, statistics, [None] * len(kept), [False] * len(kept))

    def _build_effects(self, group: int) -> EstimateTable:
        solution, model = self.solution, self.model
        effects, causes = model.connected_pairs
        rows, columns = model.rows[: model.edge_count], model.columns[: model.edge_count]
        design = solution.structure.design[group, : model.edge_count]
        covariance = design @ solution.covariance @ design.T
        # The mask clears rounding errors, so that an effect that cannot exist has no standard error.
        totals = solution.totals[group] * model.reachability
        variances = np.zeros((3, len(effects)))
        for start in range(0, len(effects), PAIR_CHUNK_SIZE):
            chunk = slice(start, start + PAIR_CHUNK_SIZE)
            target, source = effects[chunk, None], causes[chunk, None]
            jacobian = totals[target, rows] * totals[columns, source]
            pairs, direct = np.nonzero((target == rows) & (source == columns))
            product = jacobian @ covariance
            variances[0, start + pairs] = covariance[direct, direct]
            variances[2, chunk] = np.vecdot(product, jacobian)
            product[pairs] -= covariance[direct]
            jacobian[pairs, direct] -= 1
            variances[1, chunk] = np.vecdot(product, jacobian)

        scales, implied_sd = solution.scales[group], solution.implied_sd[group]
        units = (scales[effects] / scales[causes]).repeat(3)
        estimate = self._decompose_effects(solution.values[None, group])[0]
        drawn = None if self._drawn_values is None else self._decompose_effects(self._drawn_values[:, group])
        statistics = self._compute_statistics(
            estimate * units,
            np.sqrt(variances.T.ravel().clip(0)) * units,
            estimate * (implied_sd[causes] / implied_sd[effects]).repeat(3),
            None if drawn is None else drawn * units,
        )
        keys = {
            "from": [model.variables[cause] for cause in causes.repeat(3).tolist()],
            "to": [model.variables[effect] for effect in effects.repeat(3).tolist()],
            "kind": list(EFFECT_KINDS) * len(effects),
        }
        return EstimateTable(keys, statistics)

    def _decompose_effects(self, values: np.ndarray) -> np.ndarray:
        """Map draws × cells to draws × effects, with the three EFFECT_KINDS for each connected pair."""
        structure, (effects, causes) = self.solution.structure, self.model.connected_pairs
        parts = []
        for chunk in self._split_draws(len(values)):
            paths = structure.build_paths(values[chunk])
            # B²T is exactly zero where no indirect path exists. A difference would leave rounding errors.
            indirect = paths @ paths @ (structure.compute_totals(paths) * self.model.reachability)
            direct, indirect = paths[:, effects, causes], indirect[:, effects, causes]
            parts.append(np.stack([direct, indirect, direct + indirect], axis=2).reshape(len(paths), -1))
        return np.concatenate(parts)

    def _split_draws(self, draw_count: int) -> list[slice]:
        size = MATRIX_CHUNK_CELL_COUNT // len(self.model.variables) ** 2 + 1
        return [slice(start, start + size) for start in range(0, draw_count, size)]

    def _build_defined(self, group: int) -> EstimateTable:
        """Evaluate the `:=` definitions. As in lavaan, `std` is the expression of standardized parameters."""
        solution = self.solution
        if not self.model.definitions:
            return EstimateTable({"name": []}, np.empty((len(STATISTICS) - (self.draws is None), 0)))

        def evaluate_at(theta: np.ndarray) -> np.ndarray:
            return self._evaluate_definitions(
                solution.structure.compute_values(theta) * solution.units, group
            )

        steps = 1j * COMPLEX_STEP * np.eye(len(solution.theta))
        jacobian = evaluate_at(solution.theta + steps).imag / COMPLEX_STEP
        estimate = evaluate_at(solution.theta[None])[0]
        jacobian[:, ~np.isfinite(estimate)] = np.nan
        se = np.sqrt((jacobian * (solution.covariance @ jacobian)).sum(axis=0).clip(0))
        std = self._evaluate_definitions(self.std_all[None], group)[0]
        drawn = None if self.draws is None else evaluate_at(self.draws.theta)
        statistics = self._compute_statistics(estimate, se, std, drawn)
        return EstimateTable({"name": list(self.model.definitions)}, statistics)

    def _evaluate_definitions(self, cells: np.ndarray, preferred_group: int) -> np.ndarray:
        """Map draws × groups × cells to draws × definitions, reading a shared label in `preferred_group`."""
        values: dict[str, np.ndarray] = {}
        for group in (preferred_group, *range(self.model.group_count)):
            for index, label in enumerate(self.model.labels[group]):
                if label:
                    values.setdefault(label, cells[:, group, index])
        with np.errstate(all="ignore"):
            for name, expression in self.model.definitions.items():
                values[name] = np.broadcast_to(expression.evaluate(values), len(cells))
        return np.column_stack([values[name] for name in self.model.definitions])

    def _compute_statistics(
        self, estimate: np.ndarray, se: np.ndarray, std: np.ndarray, drawn: np.ndarray | None
    ) -> np.ndarray:
        """Return a row for each of STATISTICS, with NaN where there is no finite value."""
        tail = (1 - self.level) / 2
        with np.errstate(all="ignore"):
            if drawn is None:
                z, margin = estimate / se, ndtri(tail) * se
                pvalue, remainder = 2 * ndtr(-np.abs(z)), [estimate + margin, estimate - margin]
            else:
                # The p-value inverts the percentile interval: both place the k-th of R draws at k / (R + 1).
                ordered, count = np.sort(drawn.T), len(drawn)
                se = np.where(ordered[:, 0] == ordered[:, -1], 0, ordered.std(axis=1, ddof=1))
                tail_count = np.minimum((ordered <= 0).sum(axis=1), (ordered >= 0).sum(axis=1))
                z, pvalue = estimate / se, np.minimum(2 * (tail_count + 1) / (count + 1), 1)
                positions = np.clip(np.array([tail, 1 - tail]) * (count + 1) - 1, 0, count - 1)
                lower = np.minimum(positions.astype(int), count - 2)
                limits = ordered[:, lower] + (positions - lower) * (ordered[:, lower + 1] - ordered[:, lower])
                remainder = [*np.where(np.isnan(se), np.nan, limits.T), se]
            statistics = np.array([estimate, se, std, z, np.where(se > 0, pvalue, np.nan), *remainder]) + 0.0
        statistics[np.isinf(statistics)] = np.nan
        return statistics
