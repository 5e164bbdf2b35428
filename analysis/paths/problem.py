"""A model joined to its data: the free parameters, their units and their start values.

All arrays are in the standard deviations of each group's sample, so that the columns' units cannot harm the
conditioning. Labels and fixed values refer to the columns' units, and are converted here.
"""

import math
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from analysis.errors import InputError
from analysis.paths.likelihood import Discrepancy, Structure
from analysis.paths.model import Model
from analysis.paths.samples import GroupData, build_sample
from analysis.tables import format_names

MAX_START_LOADING = 0.95


class EstimationProblem:
    """A model and the groups to fit it to. Arrays of cells and matrices have the group as first axis.

    Attributes
    ----------
    parameter_indices
        The free parameter of each cell, or -1.
    scales, units
        The size, in the columns' units, of a value of 1 of each variable and of each cell.
    coupled_blocks
        If `is_separable`, the sets of equations that least squares does not solve.
    """

    def __init__(self, model: Model, groups: Sequence[GroupData]) -> None:
        self.model, self.groups = model, groups
        self.n = sum(group.n for group in groups)
        self.is_centred = not model.has_constrained_means
        self.sample = build_sample(groups, model.has_constant, self.is_centred)
        self._indicators = _collect_indicators(model)
        self.structure = self._build_structure()
        self.discrepancy = Discrepancy(self.structure)
        width = len(self.structure.is_conditioned)
        moment_count = math.comb(width + 1, 2) - math.comb(len(model.conditioned) + 1, 2)
        self.df = len(groups) * moment_count - self.structure.design.shape[2]
        # Only with every variable observed does F separate by equation, so that least squares applies.
        self.is_separable = not (model.factors or model.has_constant)
        self.coupled_blocks = self._find_coupled_blocks() if self.is_separable else []

    def iterate_start_values(self) -> Iterator[np.ndarray]:
        """Yield the start values and, for factors, neutral ones of either sign to try if those diverge."""
        start, model = self._compute_start_values(), self.model
        yield start
        for sign in (1, -1) if model.factors and self.df >= 0 else ():
            theta = np.append(start, 0)
            indices = {name: self.parameter_indices[:, section] for name, section in model.sections.items()}
            theta[indices["loadings"]] = sign * np.sign(theta[indices["loadings"]])
            theta[indices["paths"]] = theta[indices["covariances"]] = 0
            theta[indices["variances"]] = 0.5
            theta[indices["variances"][:, -len(model.factors) :]] = 0.05
            yield theta[None, :-1]

    def _compute_start_values(self) -> np.ndarray:
        model, structure, width = self.model, self.structure, len(self.model.observed)
        if self.is_separable:
            return self.solve_least_squares(self.sample.moments[:, :, 0])
        covariance = np.zeros((len(self.groups), len(model.variables), len(model.variables)))
        covariance[:, :width, :width] = [group.correlation for group in self.groups]
        for factor, cells in self._indicators.items():
            self._approximate_factor(covariance, factor, cells)
        theta = self.solve_least_squares(covariance[None])
        if model.has_constrained_means:
            # Given the paths, the implied means are linear in the intercepts.
            section = model.sections["intercepts"]
            free = np.unique(self.parameter_indices[:, section][self.parameter_indices[:, section] >= 0])
            totals, psi = self.discrepancy.build_matrices(theta, self.sample)
            implied = np.matvec(totals[0, :, :width], psi[0, :, width])
            residuals = np.array([group.mean for group in self.groups]) - implied
            jacobian = (
                totals[0, :, :width][:, :, model.rows[section]] @ structure.design[:, section][..., free]
            )
            if len(free) and np.isfinite(jacobian).all():
                theta[0, free] += np.linalg.lstsq(jacobian.reshape(-1, len(free)), residuals.ravel())[0]
        return theta

    def _approximate_factor(self, covariances: np.ndarray, factor: int, cells: list[int]) -> None:
        """Fill in the covariances of `factor` from the principal axis of its indicators.

        The factor is its regression on the indicators plus noise, so the matrix stays positive definite.
        """
        indicators, scale = self.model.rows[cells], None
        variance_cell = len(self.model.cells) - self.structure.variable_count + factor
        for covariance, fixed in zip(covariances, self.structure.fixed, strict=True):
            sd = np.sqrt(covariance.diagonal()[indicators])
            rows = covariance[indicators] / sd[:, None]
            correlation = rows[:, indicators] / sd
            reduced = correlation - np.eye(len(cells))
            reduced += np.diag(np.abs(reduced).max(axis=1) if len(cells) > 1 else [MAX_START_LOADING])
            eigenvalues, vectors = np.linalg.eigh(reduced)
            loadings = vectors[:, -1] * math.copysign(math.sqrt(eigenvalues[-1]), vectors[0, -1])
            weights = np.linalg.solve(correlation, loadings)
            shrinkage = min(MAX_START_LOADING / math.sqrt(weights @ loadings + 1e-12), 1)
            # The scale follows the fixed loadings, or else the fixed variance, or else the previous group.
            if (markers := fixed[cells] / sd).any():
                slope = loadings @ markers * shrinkage
                scale = math.copysign(max(abs(slope), 0.1 * np.abs(markers).max()), slope) / (
                    markers @ markers
                )
            elif fixed[variance_cell] > 0:
                scale = math.sqrt(fixed[variance_cell])
            scale = scale or 1.0
            covariance[factor] = covariance[:, factor] = scale * shrinkage * weights @ rows
            covariance[factor, factor] = scale**2

    def solve_least_squares(self, covariance: np.ndarray) -> np.ndarray:
        """Regress each equation, for covariances of all variables by draw and group. Intercepts are zero."""
        model, structure = self.model, self.structure
        identity, rows = np.eye(structure.variable_count), model.rows.tolist()
        values = structure.fixed[None].repeat(len(covariance), axis=0)
        has_fixed_values = np.count_nonzero(structure.fixed)
        remainder = (
            (identity - structure.build_paths(values)) @ covariance if has_fixed_values else covariance
        )
        for group, indices in enumerate(self.parameter_indices[:, : model.edge_count].tolist()):
            equations: dict[int, list[int]] = {}
            for cell, index in enumerate(indices):
                if index >= 0:
                    equations.setdefault(rows[cell], []).append(cell)
            # Equations with the same number of predictors are solved in one call.
            for size in set(map(len, equations.values())):
                cells = np.array([cells for cells in equations.values() if len(cells) == size])
                predictors = model.columns[cells][..., None]
                gram = covariance[:, group][:, predictors, predictors.mT]
                products = remainder[:, group][:, model.rows[cells][..., None], predictors]
                values[:, group][:, cells] = np.linalg.solve(gram, products)[..., 0]
        flat_design = structure.design.reshape(structure.fixed.size, structure.design.shape[2])
        projection = flat_design / np.vecdot(flat_design.T, flat_design.T)
        if np.count_nonzero(self.parameter_indices >= 0) > projection.shape[1]:
            # Paths that share a label move to a common value before the residuals are computed.
            values = structure.compute_values(values.reshape(len(values), -1) @ projection)
        system, first = identity - structure.build_paths(values), model.sections["covariances"].start
        values[..., first:] = (system @ covariance @ system.mT)[
            ..., model.rows[first:], model.columns[first:]
        ]
        return values.reshape(len(values), -1) @ projection

    def _build_structure(self) -> Structure:
        model, width = self.model, len(self.model.observed) + self.model.has_constant
        self.scales = np.ones((len(self.groups), len(model.variables)))
        self.scales[:, : len(model.observed)] = [group.sd for group in self.groups]
        for factor, cells in self._indicators.items():
            self.scales[:, factor] = self.scales[:, model.rows[cells[0]]]
        self.units = model.compute_units(self.scales)

        numbers: dict[object, int] = {}
        self.parameter_indices = np.array(
            [
                [
                    numbers.setdefault(label or (group, cell), len(numbers)) if value is None else -1
                    for cell, (label, value) in enumerate(zip(labels, values, strict=True))
                ]
                for group, (labels, values) in enumerate(zip(model.labels, model.fixed_values, strict=True))
            ]
        )
        fixed = np.array([[value or 0.0 for value in values] for values in model.fixed_values]) / self.units
        # Cells that share a label are equal in the columns' units. Each parameter's largest weight is 1.
        design = (self.parameter_indices[..., None] == np.arange(len(numbers))) / self.units[..., None]
        design /= design.max(axis=(0, 1))
        return Structure(
            len(model.variables),
            np.array([name in model.conditioned for name in model.variables[:width]]),
            model.rows,
            model.columns,
            np.arange(len(model.cells)) < model.sections["covariances"].start,
            fixed,
            design,
            None if model.depth is None else model.depth + model.has_constant,
        )

    def _find_coupled_blocks(self) -> list[list[int]]:
        """Return the sets of equations that a loop, a non-zero covariance or a shared parameter joins."""
        model = self.model
        rows, columns = model.rows.tolist(), model.columns.tolist()
        links = []
        if model.depth is None:
            edges = zip(rows[: model.edge_count], columns, strict=False)
            links = [{row, column} for row, column in edges if model.reachability[column, row]]
        covariances = range(len(rows))[model.sections["covariances"]]
        first_rows: dict[str, int] = {}
        for labels, values in zip(model.labels, model.fixed_values, strict=True):
            links += [{rows[cell], columns[cell]} for cell in covariances if values[cell] != 0]
            for row, label in zip(rows, labels, strict=True):
                if label in first_rows:
                    links.append({row, first_rows[label]})
                elif label:
                    first_rows[label] = row
        blocks: list[set[int]] = []
        for link in links:
            merged = link.union(*filter(link.intersection, blocks))
            blocks = [*(block for block in blocks if not block & link), merged]
        return [sorted(block) for block in blocks]


def _collect_indicators(model: Model) -> dict[int, list[int]]:
    """Map each factor's index to the cells of its loadings. A factor follows those that indicate it."""
    if not model.factors:
        return {}
    cells: dict[int, list[int]] = {}
    for cell, factor in enumerate(model.columns[model.sections["loadings"]].tolist()):
        cells.setdefault(factor, []).append(cell)
    sorter = TopologicalSorter({factor: model.rows[indices].tolist() for factor, indices in cells.items()})
    try:
        return {factor: cells[factor] for factor in sorter.static_order() if factor in cells}
    except CycleError as error:
        names = format_names(model.variables[index] for index in error.args[1][1:])
        raise InputError(f"the factors {names} are indicators of one another") from None
