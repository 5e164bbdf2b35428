"""Maximum likelihood estimation: the optimum, its identification and its sampling covariance."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NoReturn

import numpy as np

from analysis.errors import InputError
from analysis.paths.likelihood import Discrepancy
from analysis.paths.model import Model
from analysis.paths.optimization import fit_saturated, minimize_discrepancy
from analysis.paths.problem import EstimationProblem
from analysis.paths.samples import GroupData, join_moments
from analysis.tables import format_names
from analysis.tables.validation import eigenvalues_exceed

# The smallest eigenvalue of an identified model's information matrix, scaled to a unit diagonal.
IDENTIFICATION_THRESHOLD = 1e-11
# Bounds on the squared Newton decrement: before the last step, which about squares it, and after that step.
FIRST_DECREMENT_TOLERANCE, DECREMENT_TOLERANCE = 1e-7, 1e-10
RESIDUAL_DECREMENT = 1e-12
# A weak instrument makes a long, curved valley, which only a small model can afford to follow.
MIN_ITERATION_LIMIT, MAX_ITERATION_LIMIT = 200, 5000
MAX_START_REPAIRS = 60
# Up to this many cells, iterating on all equations costs less than separating the coupled ones.
SMALL_MODEL_CELL_COUNT = 40


class Solution(EstimationProblem):
    """A model fitted to one or more groups.

    Attributes
    ----------
    start, theta, values
        The free parameters at the start and at the optimum, and the cell values at the optimum.
    totals, psi
        The matrices T = (I - B)⁻¹ and Ψ.
    covariance
        The sampling covariance of `theta`.
    """

    def __init__(self, model: Model, groups: Sequence[GroupData]) -> None:
        super().__init__(model, groups)
        with np.errstate(all="ignore"):
            errors = []
            for start in self.iterate_start_values():
                try:
                    self._solve_from(start)
                    break
                except InputError as error:
                    errors.append(error)
            else:
                raise errors[0]

    @cached_property
    def implied_covariance(self) -> np.ndarray:
        """The implied covariances of all variables. The constant's variance is set to 1."""
        moments = self.totals @ self.psi @ self.totals.mT
        if self.model.has_constant:
            constant = len(self.model.observed)
            moments -= moments[:, :, constant, None] * moments[:, None, constant]
            moments[:, constant, constant] = 1
        return moments

    @cached_property
    def implied_sd(self) -> np.ndarray:
        """The implied standard deviations, with NaN for a variance that is not positive."""
        variances = self.implied_covariance.diagonal(0, 1, 2)
        return np.sqrt(np.where(variances > 0, variances, np.nan))

    @cached_property
    def standardized_values(self) -> np.ndarray:
        """The cell values for variables of implied variance 1, which Wright's rules multiply."""
        return self.values / self.model.compute_units(self.implied_sd)

    @property
    def implied_means(self) -> np.ndarray:
        """The implied means of the observed variables."""
        means, constant = np.array([group.mean for group in self.groups]), len(self.model.observed)
        if not self.model.has_constant:
            return means
        return np.matvec(self.totals[:, :constant], self.psi[:, constant]) + means * self.is_centred

    @cached_property
    def saturated(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """The result of `fit_saturated` for all observed variables."""
        return self.fit_marginal(np.arange(len(self.structure.is_conditioned)))

    def fit_marginal(self, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return the result of `fit_saturated` for the observed variables with these indices."""
        start = np.array([group.correlation for group in self.groups])
        if self.model.has_constant:
            start = join_moments(
                start, np.array([group.mean for group in self.groups]) * (not self.is_centred)
            )
        return fit_saturated(self.sample.select_variables(variables), start[:, variables[:, None], variables])

    def _solve_from(self, start: np.ndarray) -> None:
        self.start = theta = start
        # The evaluation for the standard errors also confirms the optimum, which can save an iteration.
        for tolerance in (FIRST_DECREMENT_TOLERANCE, DECREMENT_TOLERANCE):
            theta = self._optimize(theta, tolerance)
            matrices = self.discrepancy.build_matrices(theta, self.sample)
            value, gradient, information = self.discrepancy.evaluate(theta, self.sample, False, matrices)
            if math.isnan(value.sum()):
                self._raise_not_converged(theta)
            inverse = self._invert_information(information[0])
            if gradient[0] @ inverse @ gradient[0] < RESIDUAL_DECREMENT:
                break
        self.theta, self.values = theta[0], self.structure.compute_values(theta)[0]
        self.group_discrepancy, self.totals, self.psi = value[0], matrices[0][0], matrices[1][0]
        self._estimate_covariance(inverse)

    def _optimize(self, theta: np.ndarray, tolerance: float) -> np.ndarray:
        scoring_iterations = 2 if theta is self.start and not self.is_separable else 0
        theta = theta.copy()
        if not theta.size or (self.is_separable and not self.coupled_blocks):
            return theta
        discrepancy, sample, parameters = self.discrepancy, self.sample, np.arange(theta.size)
        if self.is_separable and self.parameter_indices.size > SMALL_MODEL_CELL_COUNT:
            equations = [equation for block in self.coupled_blocks for equation in block]
            structure, variables, parameters = self.structure.select_equations(equations)
            discrepancy, sample = Discrepancy(structure), sample.select_variables(variables)
        iteration_limit = MIN_ITERATION_LIMIT
        if not self.model.factors:
            iteration_limit += 10**6 // (len(parameters) ** 2 * sample.weights.size + 1)
        limits = tolerance, 1 if self.df < 0 else min(iteration_limit, MAX_ITERATION_LIMIT)
        for _ in range(MAX_START_REPAIRS):
            start = theta[:, parameters]
            theta[:, parameters], (has_converged,) = minimize_discrepancy(
                discrepancy, sample, start, *limits, scoring_iterations
            )
            if has_converged or not np.isnan(discrepancy.evaluate(start, sample, False).value).any():
                break
            # Larger variances and smaller covariances make Σ positive definite.
            multipliers = np.ones(theta.size + 1)
            multipliers[self.parameter_indices[:, self.model.sections["covariances"]]] = 0.5
            multipliers[self.parameter_indices[:, self.model.sections["variances"]]] = 1.5
            theta[:, parameters] *= multipliers[parameters]
            self.start = theta.copy()
        if not has_converged:
            self._raise_not_converged(theta)
        return theta

    def _invert_information(self, information: np.ndarray) -> np.ndarray:
        scale = information.diagonal() ** -0.5
        scale, inverse = scale[:, None] * scale, None
        with suppress(np.linalg.LinAlgError):
            inverse = np.linalg.inv(information * scale)
        # The trace of the inverse bounds the smallest eigenvalue, so the full check is seldom needed.
        if inverse is None or not np.abs(inverse.diagonal()).sum() * IDENTIFICATION_THRESHOLD < 1:
            self._check_identification(information)
        return inverse * scale

    def _estimate_covariance(self, inverse: np.ndarray) -> None:
        """Derive `covariance` from the inverse expected information or, as in lavaan, the observed one."""
        options = self.model.options
        if options.is_fiml or options.is_robust:
            hessian = self.discrepancy.evaluate(self.theta[None], self.sample, True).hessian[0]
            self._check_identification(hessian)
            inverse = self._invert_information(hessian)
        # The log-likelihood is -nF/2.
        self.covariance = inverse * (2 / self.n)
        if options.is_robust:
            arguments = self.theta[None], self.sample, self.groups, self.is_centred
            products = self.discrepancy.compute_score_products(*arguments)
            self.covariance = inverse @ products @ inverse / self.n
            self.score_trace = float(np.vdot(inverse, products)) / 2

    def _format_parameters(self, is_selected: np.ndarray) -> str:
        cells = self.structure.design[..., is_selected].any(axis=(0, 2))
        return format_names(cell for cell, flag in zip(self.model.cells, cells, strict=True) if flag)

    def _check_identification(self, information: np.ndarray) -> None:
        diagonal = information.diagonal()
        scale = np.where(diagonal > 0, diagonal, 1) ** -0.5
        scaled = information * scale[:, None] * scale
        if eigenvalues_exceed(scaled, IDENTIFICATION_THRESHOLD):
            return
        eigenvalues, vectors = np.linalg.eigh(scaled)
        null_space = vectors[:, eigenvalues <= max(IDENTIFICATION_THRESHOLD, eigenvalues[0])]
        names = self._format_parameters(np.abs(null_space).max(axis=1) > 1e-3)
        counts = f"it has {len(scale)} parameters for {len(scale) + self.df} moments, and " * (self.df < 0)
        raise InputError(
            f"the model is not identified: {counts}the data do not determine {names}. "
            "Remove or fix one of them"
        )

    def _raise_not_converged(self, theta: np.ndarray) -> NoReturn:
        value, _, information = self.discrepancy.evaluate(self.start, self.sample, False)
        if np.isnan(value).any():
            is_fixed = self.parameter_indices.min(axis=0) < 0
            names = format_names(cell for cell, flag in zip(self.model.cells, is_fixed, strict=True) if flag)
            raise InputError(
                "the fit did not converge: no start values give a positive definite covariance matrix. "
                f"Check the fixed values of {names}"
            )
        self._check_identification(information[0])
        distance = np.nan_to_num(np.abs(theta - self.start)[0] * np.sqrt(information[0].diagonal()))
        names = self._format_parameters(distance >= 0.1 * distance.max())
        raise InputError(
            f"the fit did not converge: the estimates of {names} diverge. The data may barely identify them, "
            "or contradict a fixed value"
        )
