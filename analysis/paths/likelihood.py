"""The normal-theory discrepancy function and its derivatives, for a stack of samples.

For each pattern of missing values the discrepancy is F = ln|Σ| + tr(Σ⁻¹S), over the observed variables. Σ is
the observed block of C = TΨTᵀ, where T = (I - B)⁻¹. Means enter as second moments with the constant.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np

from analysis.paths.samples import GroupData, Sample

# The number of values that one pass gathers for the Hessian. It bounds memory and suits the cache.
GATHERED_CELL_COUNT = 400_000

# The factors of each product in the Hessian. A factor is (matrix, index pair); see `Discrepancy`.
P, Q, W, E = range(4)
UU, UV, VU, VV = range(4)
INFORMATION_TERMS = np.array([[(P, UU), (P, VV)], [(P, UV), (P, VU)]]).T
HESSIAN_TERMS = np.array(
    [[(P, UU), (Q, VV)], [(P, UV), (P, VU)], [(W, UU), (E, VV)], [(W, UV), (E, VU)], [(E, UV), (W, VU)]]
).T


type Matrices = tuple[np.ndarray, np.ndarray]


class Structure(NamedTuple):
    """A linear map from the free parameters to B and Ψ. The observed variables come first.

    Attributes
    ----------
    is_conditioned
        For each observed variable, whether Ψ takes its moments from the sample.
    rows, columns, is_path
        The position of each cell, and whether it lies in B.
    fixed, design
        By group, the cell values are `fixed + design @ theta`.
    depth
        A bound on the length of a directed path. None if there is a cycle, or if a cell of Ψ involves a
        conditioned variable.
    """

    variable_count: int
    is_conditioned: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    is_path: np.ndarray
    fixed: np.ndarray
    design: np.ndarray
    depth: int | None

    def compute_values(self, theta: np.ndarray) -> np.ndarray:
        """Map draws × parameters to draws × groups × cells."""
        flat_design = self.design.reshape(self.fixed.size, theta.shape[1])
        return self.fixed + (theta @ flat_design.T).reshape(len(theta), *self.fixed.shape)

    def build_paths(self, values: np.ndarray) -> np.ndarray:
        """Return B for any stack of cell values."""
        paths = np.zeros((*values.shape[:-1], self.variable_count, self.variable_count))
        paths[..., self.rows[self.is_path], self.columns[self.is_path]] = values.compress(self.is_path, -1)
        return paths

    def compute_totals(self, paths: np.ndarray) -> np.ndarray:
        """Return T = (I - B)⁻¹, or NaN if it does not exist."""
        identity = get_identity(self.variable_count)
        if self.depth is None:
            system = identity - paths
            is_singular = ~(np.abs(np.linalg.det(system)) > 0)
            system[is_singular] = identity
            totals = np.linalg.inv(system)
            totals[is_singular] = np.nan
            return totals
        # B is nilpotent, so T = (I + B)(I + B²)(I + B⁴)... This keeps zeros exact, and is faster in a stack.
        totals = identity + paths
        for _ in range(self.depth.bit_length() - 1):
            paths = paths @ paths
            totals += totals @ paths
        return totals

    def select_equations(self, equations: Sequence[int]) -> tuple[Structure, np.ndarray, np.ndarray]:
        """Return the model of `equations` given their predictors, its variables and its free parameters.

        F is a sum over such models if no loop, covariance or parameter joins them, and nothing is unobserved.
        """
        is_selected = np.zeros(self.variable_count, bool)
        is_selected[equations] = True
        cells = (is_selected[self.rows] & (self.is_path | is_selected[self.columns])).nonzero()[0]
        is_used = is_selected.copy()
        is_used[self.columns[cells]] = True
        variables, new_indices = is_used.nonzero()[0], is_used.cumsum() - 1
        design = self.design.take(cells, 1)
        parameters = design.any(axis=(0, 1)).nonzero()[0]
        structure = Structure(
            len(variables),
            ~is_selected[variables],
            new_indices[self.rows[cells]],
            new_indices[self.columns[cells]],
            self.is_path[cells],
            self.fixed.take(cells, 1),
            design.take(parameters, 2),
            self.depth and min(self.depth, len(equations)),
        )
        return structure, variables, parameters


class Evaluation(NamedTuple):
    """F by draw and group, weighted by the rows, and the derivatives of its sum over the groups.

    F is NaN where Σ is not positive definite.
    """

    value: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray


class Discrepancy:
    """The discrepancy function of one structure.

    The derivative of Σ by a cell is uvᵀ + vuᵀ, where u is the cell's row variable's column of T, and v is its
    column variable's column of C for a path, or of T for a covariance. Let U hold all these vectors, and
    K = Σ⁻¹. The gradient and the Hessian then consist of entries of P = UᵀKU, Q = UᵀKSKU, W = P - Q and
    E = D - P, where D holds the entries of T and C that occur in the second derivatives of Σ.
    """

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        size, self._observed_count = structure.variable_count, len(structure.is_conditioned)
        rows, columns, is_path = structure.rows, structure.columns, structure.is_path
        self._cell_indices = np.where(is_path, rows, rows + size) * size + columns
        self._mirror_indices = np.where(is_path, self._cell_indices, (columns + size) * size + rows)
        self._conditioned_pairs = structure.is_conditioned[:, None] & structure.is_conditioned

        design = structure.design
        if len(free := design.any(axis=(0, 2)).nonzero()[0]) < len(rows):
            rows, columns, is_path, design = rows[free], columns[free], is_path[free], design[:, free]
        # For a variance, uvᵀ + vuᵀ is twice the derivative.
        self._design = design * np.where(rows == columns, 0.5, 1.0)[:, None]
        self._double_design = 2 * self._design.reshape(len(design) * len(rows), design.shape[2])
        is_source = np.zeros(size, bool)
        is_source[columns[is_path]] = True
        self._sources = is_source.nonzero()[0]
        self._width = size + len(self._sources)
        self._vectors = np.array([rows, np.where(is_path, is_source.cumsum()[columns] + (size - 1), columns)])
        self._gradient_indices = (self._vectors[0] + W * self._width) * self._width + self._vectors[1]
        first, second, self._unpacking = get_triangle(len(rows))
        pairs = (self._vectors.take(first, 1) * self._width)[:, None] + self._vectors.take(second, 1)
        self._pair_indices = pairs.reshape(4, -1)
        self._term_indices: dict[bool, np.ndarray] = {}
        self._is_recursive = structure.depth is not None and size == self._observed_count
        self._chunk_size = GATHERED_CELL_COUNT // (len(design) * (10 * len(first) + self._width**2)) + 1

    def has_observed_residuals(self, sample: Sample) -> bool:
        """Return whether nothing is latent or missing and there is no loop."""
        return self._is_recursive and sample.masks is None

    def build_matrices(self, theta: np.ndarray, sample: Sample) -> Matrices:
        """Return T and Ψ, by draw and group."""
        values, size = self.structure.compute_values(theta), self.structure.variable_count
        matrices = np.zeros((*values.shape[:2], 2 * size * size))
        matrices[..., self._cell_indices] = matrices[..., self._mirror_indices] = values
        matrices = matrices.reshape(*values.shape[:2], 2, size, size)
        psi, observed = matrices[:, :, 1], slice(self._observed_count)
        if sample.masks is None:
            psi[..., observed, observed] += sample.moments[:, :, 0] * self._conditioned_pairs
        else:
            # With missing values only the constant is conditioned.
            psi[..., observed, observed] += self._conditioned_pairs
        return self.structure.compute_totals(matrices[:, :, 0]), psi

    def evaluate(
        self, theta: np.ndarray, sample: Sample, is_observed: bool, matrices: Matrices | None = None
    ) -> Evaluation:
        """Evaluate F at each draw's `theta`. The Hessian is exact if `is_observed`, else its expectation.

        `matrices` is the result of `build_matrices`, if the caller already has it.
        """
        draw_step = max(self._chunk_size // sample.weights.shape[2], 1)
        if len(theta) > draw_step:
            chunks = (slice(start, start + draw_step) for start in range(0, len(theta), draw_step))
            results = [
                self.evaluate(theta[draws], sample.select_draws(draws), is_observed) for draws in chunks
            ]
            return Evaluation(*map(np.concatenate, zip(*results, strict=True)))
        if is_observed and self.has_observed_residuals(sample):
            return self._evaluate_residuals(theta, sample)
        directions = self._compute_directions(*matrices or self.build_matrices(theta, sample))
        parts = (
            self._sum_patterns(
                sample.select_patterns(slice(first, first + self._chunk_size)), is_observed, *directions
            )
            for first in range(0, sample.weights.shape[2], self._chunk_size)
        )
        value, slopes, curvature = reduce(
            lambda total, part: Evaluation(*map(np.add, total, part, strict=True)), parts
        )
        # Mapping cells to parameters costs more than a pattern does, so it follows the sum.
        curvature = curvature.T.take(self._unpacking, 2) @ self._design
        hessian = self._double_design.T @ curvature.reshape(len(theta), *self._double_design.shape)
        return Evaluation(value, slopes.T.reshape(len(theta), -1) @ self._double_design, hessian)

    def compute_score_products(
        self, theta: np.ndarray, sample: Sample, groups: Sequence[GroupData], is_centred: bool
    ) -> np.ndarray:
        """Return the mean over all rows of ssᵀ, where s is the gradient of one row's F."""
        directions, implied, _ = self._compute_directions(*self.build_matrices(theta, sample))
        projected = invert_patterns(implied, sample.masks)[0] @ directions[:, :, None]
        products = np.zeros((theta.shape[1], theta.shape[1]))
        u, v = self._vectors
        for index, group in enumerate(groups):
            expected = (directions[0, index][:, u] * projected[0, index][:, :, v]).sum(axis=1)
            cell_products = np.zeros((len(u), len(u)))
            for pattern, block in group.iterate_blocks(is_centred):
                rotated = projected[0, index, pattern].T @ block[: self._observed_count]
                scores = 2 * (expected[pattern][:, None] - rotated[u] * rotated[v])
                cell_products += scores @ scores.T
            products += self._design[index].T @ cell_products @ self._design[index]
        return products / sum(group.n for group in groups)

    def _compute_directions(self, totals: np.ndarray, psi: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return U, Σ, and the rows of D that belong to the sources of paths."""
        spread = psi @ totals.mT
        extended = np.concatenate([totals, totals @ spread.take(self._sources, -1)], axis=-1)
        observed = slice(self._observed_count)
        implied = totals[..., observed, :] @ spread[..., observed]
        return extended[..., observed, :], implied, extended.take(self._sources, -2)

    @cached_property
    def _residual_layout(self) -> tuple[np.ndarray, ...]:
        """Index the modelled variables' rows of B and Ψ, side by side. A covariance fills two entries."""
        structure, size = self.structure, self.structure.variable_count
        is_modelled = ~structure.is_conditioned
        identity, ranks = get_identity(size)[is_modelled], is_modelled.cumsum() - 1
        mirrored = (~structure.is_path & (structure.rows != structure.columns)).nonzero()[0]
        cells = np.concatenate([np.arange(len(structure.rows)), mirrored])
        rows = ranks[np.concatenate([structure.rows, structure.columns[mirrored]])]
        columns = np.concatenate([structure.columns, structure.rows[mirrored]])
        columns = np.where(structure.is_path[cells], columns, size + ranks[columns])
        height, width = len(identity), size + len(identity)
        pairs = rows[:, None] * height + rows, columns[:, None] * width + columns
        return identity, structure.fixed[:, cells], structure.design[:, cells], rows * width + columns, *pairs

    def _evaluate_residuals(self, theta: np.ndarray, sample: Sample) -> Evaluation:
        """Evaluate F, without the conditioned variables' constant term, if `has_observed_residuals`.

        T cancels: with A = I - B, F = ln|Ψ| + tr(Ψ⁻¹ASAᵀ), and with L = [I; Ψ⁻¹A] each second derivative
        is an entry of Ψ⁻¹ times an entry of LSLᵀ. This halves the cost of a path model's iteration.
        """
        identity, fixed, design, entries, row_pairs, column_pairs = self._residual_layout
        (height, size), shape = identity.shape, sample.weights.shape[:2]
        matrices = np.zeros((*shape, height * (size + height)))
        matrices[..., entries] = fixed + np.inner(theta, design)
        matrices = matrices.reshape(*shape, height, size + height)
        system = identity - matrices[..., :size]
        precision, value = (array[:, :, 0] for array in invert_patterns(matrices[..., size:], None))
        lift = np.empty((*shape, size + height, size))
        lift[:, :, :size], lift[:, :, size:] = get_identity(size), precision @ system
        lifted = lift @ sample.moments[:, :, 0] @ lift.mT
        value += np.einsum("dgij,dgij->dg", lifted[:, :, size:, :size], system)
        slopes, corner = -2 * lifted[:, :, size:], lifted[:, :, size:, size:]
        slopes[..., size:] = precision - corner
        corner -= precision / 2

        weights = sample.weights[..., 0]
        gradient = slopes.reshape(*shape, -1).take(entries, 2) * sample.weights
        curvature = (precision.reshape(*shape, -1) * (2 * sample.weights)).take(row_pairs, 2)
        curvature *= lifted.reshape(*shape, -1).take(column_pairs, 2)
        flat_design = design.reshape(fixed.size, -1)
        hessian = flat_design.T @ (curvature @ design).reshape(len(theta), *flat_design.shape)
        return Evaluation(value * weights, gradient.reshape(len(theta), -1) @ flat_design, hessian)

    def _sum_patterns(
        self,
        sample: Sample,
        is_observed: bool,
        directions: np.ndarray,
        implied: np.ndarray,
        source_rows: np.ndarray,
    ) -> Evaluation:
        """Sum F and its derivatives by cell over the patterns. The Hessian is packed, and draws come last."""
        precision, value = invert_patterns(implied, sample.masks)
        value += np.vecdot(precision.reshape(*value.shape, -1), sample.moments.reshape(*value.shape, -1))
        projected = precision @ directions[:, :, None]

        # The draws move to the last axis, so that a gather copies contiguous runs.
        root_weights, size = np.sqrt(sample.weights).T, self.structure.variable_count
        stack = np.empty((4, self._width, self._width, *root_weights.shape))
        np.multiply((projected.mT @ directions[:, :, None]).T, root_weights, out=stack[P])
        np.multiply((projected.mT @ (sample.moments @ projected)).T, root_weights, out=stack[Q])
        np.subtract(stack[P], stack[Q], out=stack[W])
        if is_observed:
            np.negative(stack[P], out=stack[E])
            stack[E, :, size:] += source_rows.T[:, :, None] * root_weights
            stack[E, size:, :size] = stack[E, :size, size:].swapaxes(0, 1)
        stack = stack.reshape(-1, *root_weights.shape)

        slopes = stack.take(self._gradient_indices, 0) * root_weights
        if is_observed not in self._term_indices:
            matrices, pairs = HESSIAN_TERMS if is_observed else INFORMATION_TERMS
            self._term_indices[is_observed] = self._pair_indices[pairs] + matrices[..., None] * self._width**2
        left, right = stack.take(self._term_indices[is_observed], 0)
        curvature = np.einsum("tekgd,tekgd->egd", left, right)
        return Evaluation(np.vecdot(value, sample.weights), np.add.reduce(slopes, 1), curvature)


def invert_patterns(implied: np.ndarray, masks: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the zero-padded inverse and the log-determinant of each pattern's block of `implied`."""
    blocks, identity = implied[:, :, None], get_identity(implied.shape[-1])
    if masks is not None:
        pairs = masks[..., None] & masks[..., None, :]
        blocks = np.where(pairs, blocks, identity)
    log_determinants = compute_log_determinants(blocks.reshape(-1, *identity.shape)).reshape(blocks.shape[:3])
    if np.count_nonzero(is_invalid := np.isnan(log_determinants)):
        blocks = np.where(is_invalid[..., None, None], identity, blocks)
    try:
        precision = np.linalg.inv(blocks)
    except np.linalg.LinAlgError:
        # Rounding can let a singular matrix pass the Cholesky factorization.
        log_determinants[is_singular := np.linalg.slogdet(blocks).sign == 0] = np.nan
        precision = np.linalg.inv(np.where(is_singular[..., None, None], identity, blocks))
    return precision if masks is None else precision * pairs, log_determinants


def compute_log_determinants(stack: np.ndarray) -> np.ndarray:
    """Return the log-determinant of each matrix, or NaN if it is not positive definite.

    NumPy rejects a whole stack for one such matrix. They are rare, so subdivision finds them quickly.
    """
    try:
        return 2 * np.add.reduce(np.log(np.linalg.cholesky(stack).diagonal(0, 1, 2)), 1)
    except np.linalg.LinAlgError:
        if len(stack) == 1:
            return np.array([np.nan])
        step = len(stack) // 8 + 1
        parts = [
            compute_log_determinants(stack[start : start + step]) for start in range(0, len(stack), step)
        ]
        return np.concatenate(parts)


@lru_cache(maxsize=256)
def get_identity(size: int) -> np.ndarray:
    """Return a shared, read-only identity matrix."""
    identity = np.eye(size)
    identity.flags.writeable = False
    return identity


@lru_cache(maxsize=16)
def get_triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows and columns of a matrix's upper triangle, and each entry's index in that list."""
    rows, columns = np.triu_indices(size)
    unpacking = np.empty((size, size), int)
    unpacking[rows, columns] = unpacking[columns, rows] = np.arange(len(rows))
    return rows, columns, unpacking
