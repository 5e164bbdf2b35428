"""Model criticism: fit indices, the scaled χ², score tests, improper solutions and nesting."""

import math
from itertools import batched, combinations_with_replacement
from typing import Any

import numpy as np
from scipy.special import chdtrc, chndtr, chndtrinc

from analysis.paths.estimation import DECREMENT_TOLERANCE, MIN_ITERATION_LIMIT, Solution
from analysis.paths.likelihood import Discrepancy, get_triangle, invert_patterns
from analysis.paths.model import Model, get_endpoints
from analysis.paths.optimization import minimize_discrepancy
from analysis.paths.parser import Formulas, Term
from analysis.paths.samples import Sample, join_moments, split_moments
from analysis.tables import format_names

RMSEA_LEVEL = 0.90
CLOSE_FIT_RMSEA = 0.05
# A smaller discrepancy is rounding error.
ZERO_DISCREPANCY = 1e-13
# A model that reproduces another's implied moments to this discrepancy contains that model.
NESTING_TOLERANCE = 1e-8
# A candidate parameter is not identified if the free ones leave less than this share of its information.
MIN_INFORMATION_SHARE = 1e-7
CANDIDATE_CHUNK_SIZE = 200
# A block of a rare pattern has few rows, so several share one matrix product.
SCORE_BLOCK_COUNT = 16
SCALED_INDICES = (
    *("chisq_scaled", "pvalue_scaled", "scaling_factor"),
    *("cfi_scaled", "tli_scaled", "rmsea_scaled", "cfi_robust", "tli_robust", "rmsea_robust"),
)

# A term, its group, the score statistic and the expected change.
type ScoreTest = tuple[Term, int, float, float]


def compute_group_chisq(solution: Solution) -> np.ndarray:
    """Return each group's likelihood-ratio statistic against the saturated model."""
    discrepancy = solution.group_discrepancy - solution.saturated[1]
    return solution.n * np.where(discrepancy < ZERO_DISCREPANCY, 0, discrepancy)


def get_observed_moments(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's covariances and means. With missing values they are the saturated estimates."""
    moments, means = solution.saturated[0], np.array([group.mean for group in solution.groups])
    if not solution.model.has_constant:
        return moments, means
    covariance, offsets = split_moments(moments)
    return covariance, offsets + means * solution.is_centred


def compute_fit_indices(solution: Solution, srmr_has_means: bool) -> dict[str, Any]:
    """Return the test against the saturated model and lavaan's fit measures."""
    model, n, df, group_count = solution.model, solution.n, solution.df, len(solution.groups)
    width, exogenous = len(model.observed), [model.indices[name] for name in model.exogenous]
    chisq = float(compute_group_chisq(solution).sum())
    weights, masks = solution.sample.weights[0], solution.sample.masks
    shares = weights.sum(axis=1)
    coverage = shares[:, None].repeat(width, 1) if masks is None else np.vecmat(weights, masks[..., :width])

    # The baseline keeps the exogenous covariances. Any other variable has variance 1, and so F = 1 a value.
    block = np.array(exogenous + [width] * model.has_constant, int)
    block_discrepancy = solution.fit_marginal(block)[1].sum()
    baseline = block_discrepancy + coverage.sum() - coverage[:, exogenous].sum()
    baseline_chisq = max(n * float(baseline - solution.saturated[1].sum()), 0)
    baseline_df = group_count * (math.comb(width, 2) - math.comb(len(exogenous), 2))
    cfi, tli = _compute_incremental_indices(chisq - df, df, baseline_chisq - baseline_df, baseline_df)

    # The log-likelihood is conditional on the conditioned variables.
    is_modelled = ~solution.structure.is_conditioned[:width]
    constants = coverage * (math.log(2 * math.pi) + 2 * np.log(solution.scales[:, :width]))
    conditioned_discrepancy = 1 if model.options.is_fiml else block_discrepancy
    logl = (
        -n
        / 2
        * float(solution.group_discrepancy.sum() - conditioned_discrepancy + constants[:, is_modelled].sum())
    )
    npar = len(solution.theta)
    if model.options.has_means and not model.has_constant:
        npar += group_count * int(is_modelled.sum())

    covariance, means = get_observed_moments(solution)
    variances = covariance.diagonal(0, 1, 2)
    squares = (covariance - solution.implied_covariance[:, :width, :width]) ** 2
    squares /= variances[:, None] * variances[..., None]
    square_sums, cell_count = (squares.sum(axis=(1, 2)) + squares.trace(0, 1, 2)) / 2, math.comb(width + 1, 2)
    srmr = srmr_nomean = float(np.sqrt(square_sums / cell_count) @ shares)
    if srmr_has_means:
        square_sums += ((means - solution.implied_means) ** 2 / variances).sum(axis=1)
        srmr = float(np.sqrt(square_sums / (cell_count + width)) @ shares)

    def compute_rmsea_limit(probability: float) -> float:
        is_zero = not df or not 1 - chdtrc(df, chisq) > probability
        return 0.0 if is_zero else _convert_to_rmsea(solution, chndtrinc(chisq, df, probability))

    close_noncentrality = n * df * CLOSE_FIT_RMSEA**2 / group_count
    indices = {
        "chisq": chisq,
        "df": df,
        "pvalue": float(chdtrc(df, chisq)) if df else None,
        "baseline_chisq": baseline_chisq,
        "baseline_df": baseline_df,
        "cfi": cfi,
        "tli": tli,
        "rmsea": _convert_to_rmsea(solution, max(chisq - df, 0)),
        "rmsea_low": compute_rmsea_limit((1 + RMSEA_LEVEL) / 2),
        "rmsea_high": compute_rmsea_limit((1 - RMSEA_LEVEL) / 2),
        "rmsea_pvalue": 1 - float(chndtr(chisq, df, close_noncentrality)) if df else None,
        "srmr": srmr,
        "srmr_nomean": srmr_nomean,
        "logl": logl,
        "npar": npar,
        "aic": 2 * npar - 2 * logl,
        "bic": math.log(n) * npar - 2 * logl,
    } | dict.fromkeys(SCALED_INDICES)
    if model.options.is_robust:
        indices |= _compute_scaled_indices(solution, indices)
    return indices


def _compute_scaled_indices(solution: Solution, indices: dict[str, Any]) -> dict[str, float]:
    """Return the Yuan-Bentler statistic, and lavaan's `.scaled` and `.robust` CFI, TLI and RMSEA.

    The robust indices (Brosseau-Liard and Savalei 2014) are not valid with missing values.
    """
    chisq, df, baseline_df = indices["chisq"], indices["df"], indices["baseline_df"]
    if not df:
        return {"chisq_scaled": chisq}
    saturated_trace = _compute_saturated_trace(solution)
    if not (factor := (saturated_trace - solution.score_trace) / df) > 0:
        return {}
    scaled = chisq / factor
    result = {"chisq_scaled": scaled, "pvalue_scaled": float(chdtrc(df, scaled)), "scaling_factor": factor}
    if not baseline_df:
        return result
    baseline_factor = (saturated_trace - _fit_baseline(solution).score_trace) / baseline_df
    if not baseline_factor > 0:
        return result
    baseline_scaled = indices["baseline_chisq"] / baseline_factor
    rmsea = _convert_to_rmsea(solution, max(scaled - df, 0))
    cfi, tli = _compute_incremental_indices(scaled - df, df, baseline_scaled - baseline_df, baseline_df)
    result |= {"cfi_scaled": cfi, "tli_scaled": tli, "rmsea_scaled": rmsea}
    if solution.sample.masks is None:
        excess, baseline_excess = factor * (scaled - df), baseline_factor * (baseline_scaled - baseline_df)
        cfi, tli = _compute_incremental_indices(excess, df, baseline_excess, baseline_df)
        result |= {"cfi_robust": cfi, "tli_robust": tli, "rmsea_robust": rmsea * math.sqrt(factor)}
    return result


def _compute_incremental_indices(
    excess: float, df: int, baseline_excess: float, baseline_df: int
) -> tuple[float, float]:
    """Return CFI and TLI. An excess is a χ² minus its expectation."""
    cfi = 1 - excess / max(excess, baseline_excess) if excess > 0 else 1.0
    return cfi, 1 - excess * baseline_df / (baseline_excess * df) if df and baseline_excess else 1.0


def _convert_to_rmsea(solution: Solution, noncentrality: float) -> float:
    return (
        math.sqrt(noncentrality * len(solution.groups) / (solution.n * solution.df)) if solution.df else 0.0
    )


def _fit_baseline(solution: Solution) -> Solution:
    """Fit the model in which only the exogenous variables covary."""
    model = solution.model
    endogenous = [name for name in model.observed if name not in model.exogenous]
    terms = [Term(name, "~~", name) for name in endogenous]
    terms += [Term(endogenous[0], "~", name, (0.0,)) for name in model.exogenous]
    baseline = Model(Formulas(terms, {}), model.group_count, model.options._replace(group_equal=()))
    order = [model.indices[name] for name in baseline.observed]
    return Solution(baseline, [group.reorder_variables(order) for group in solution.groups])


def _compute_saturated_trace(solution: Solution) -> float:
    """Return the saturated model's counterpart of `Solution.score_trace`.

    Its parameters are the entries of Σ. With K = Σ⁻¹ and M = 2KSK - K, each second derivative of F is a sum
    of four products of an entry of K and one of M, so one matrix product sums them over all patterns.
    """
    is_conditioned, (moments, weights, masks) = solution.structure.is_conditioned, solution.sample
    first, second, unpacking = get_triangle(len(is_conditioned))
    (precisions,), _ = invert_patterns(solution.saturated[0][None], masks)
    trace = 0.0
    for group, precision, sample, shares in zip(
        solution.groups, precisions, moments[0], weights[0], strict=True
    ):
        # A pair of variables that no row has together leaves its covariance without information.
        is_informed = (precision.diagonal(0, 1, 2)[shares > 0] != 0).astype(float)
        is_free = (is_informed.T @ is_informed > 0) & ~(is_conditioned[:, None] & is_conditioned)
        rows, columns = np.nonzero(np.tril(is_free))
        curvature = (2 * precision @ sample @ precision - precision)[:, first, second]
        sums = precision[:, first, second].T @ (curvature * (shares / shares.sum())[:, None])
        sums += sums.T
        hessian = sums[unpacking[np.ix_(rows, rows)], unpacking[np.ix_(columns, columns)]]
        hessian += sums[unpacking[np.ix_(rows, columns)], unpacking[np.ix_(columns, rows)]]
        products = np.zeros_like(hessian)
        for blocks in batched(group.iterate_blocks(solution.is_centred), SCORE_BLOCK_COUNT, strict=False):
            patterns = np.concatenate([np.full(block.shape[1], pattern) for pattern, block in blocks])
            rotated = np.hstack([precision[pattern] @ block for pattern, block in blocks]).T
            scores = precision[patterns[:, None], rows, columns] - rotated[:, rows] * rotated[:, columns]
            products += scores.T @ scores
        # A row's score is twice `scores`, and the log-likelihood is -F/2.
        trace += 2 * float(np.linalg.solve(hessian, products).trace()) / group.n
    return trace


def compute_modification_indices(solution: Solution) -> list[ScoreTest]:
    """Test each fixed or absent parameter. The largest statistic comes first."""
    free = {
        (solution.model.cells[cell], group)
        for group, cell in np.argwhere(solution.parameter_indices >= 0).tolist()
    }
    return [
        test for test in _compute_score_tests(solution, _list_candidates(solution)) if test[:2] not in free
    ]


def compute_equality_tests(solution: Solution) -> list[ScoreTest]:
    """Test the release of each parameter from its equality constraint. The largest statistic comes first."""
    # Releasing either member of a pair gives the same model.
    released = {
        (term, group): None
        for members in solution.model.find_equality_constraints().values()
        for group, term in members[len(members) == 2 :]
    }
    terms = list(dict.fromkeys(term for term, _ in released))
    return [test for test in _compute_score_tests(solution, terms) if test[:2] in released]


def _compute_score_tests(solution: Solution, candidates: list[Term]) -> list[ScoreTest]:
    """Test one further parameter for each candidate in each group, where that parameter is identified."""
    model, structure, free_count = solution.model, solution.structure, len(solution.theta)
    group_count, cell_indices = len(solution.groups), {cell: index for index, cell in enumerate(model.cells)}
    results = []
    chunk_size = CANDIDATE_CHUNK_SIZE // group_count + 1
    for start in range(0, len(candidates), chunk_size):
        terms = candidates[start : start + chunk_size]
        columns, rows = np.array([[model.indices[name] for name in get_endpoints(term)] for term in terms]).T
        is_path = np.array([term.operator != "~~" for term in terms])
        # A candidate is one more cell, at its current value, with a parameter of its own in each group.
        padded = np.column_stack([solution.values, np.zeros(group_count)])
        current = padded[:, [cell_indices.get(term, -1) for term in terms]]
        design = np.zeros((group_count, len(model.cells) + len(terms), free_count + current.size))
        design[:, : len(model.cells), :free_count] = structure.design
        design[:, len(model.cells) :, free_count:] = np.eye(current.size).reshape(*current.shape, -1)
        extended = structure._replace(
            rows=np.r_[structure.rows, rows],
            columns=np.r_[structure.columns, columns],
            is_path=np.r_[structure.is_path, is_path],
            fixed=np.column_stack([structure.fixed, current]),
            design=design,
        )
        theta = np.r_[solution.theta, np.zeros(current.size)][None]
        _, (gradient,), (information,) = Discrepancy(extended).evaluate(theta, solution.sample, False)
        cross, own = information[:free_count, free_count:], information.diagonal()[free_count:]
        partial = own - (cross * np.linalg.solve(information[:free_count, :free_count], cross)).sum(axis=0)
        units = solution.scales[:, rows] * solution.scales[:, columns] ** np.where(is_path, -1, 1)
        for index in np.flatnonzero(partial > MIN_INFORMATION_SHARE * own).tolist():
            group, term = index // len(terms), terms[index % len(terms)]
            change = -gradient[free_count + index] / partial[index]
            statistic = solution.n / 2 * change**2 * partial[index]
            results.append((term, group, float(statistic), float(change * units.flat[index])))
    return sorted(results, key=lambda result: -result[2])


def _list_candidates(solution: Solution) -> list[Term]:
    """List the fixed cells, and the absent parameters that lavaan's `modindices` considers.

    A path into a conditioned variable is left out: the likelihood does not model such a variable.
    """
    model = solution.model
    regressed = {name for cell in model.cells[model.sections["paths"]] for name in get_endpoints(cell)}
    indicators = {cell.right for cell in model.cells[model.sections["loadings"]]}
    endogenous = [name for name in model.observed if name not in model.exogenous]
    structural = [name for name in model.variables if name in regressed]
    correlated = [name for name in endogenous if name in regressed or name in indicators]
    terms = [
        Term(factor, "=~", name) for factor in model.factors for name in endogenous if name not in regressed
    ]
    terms += [
        Term(left, "~~", right)
        for block in (correlated, model.factors)
        for left, right in combinations_with_replacement(block, 2)
    ]
    terms += [
        Term(left, "~", right)
        for left in structural
        if left not in model.conditioned
        for right in structural
        if left != right and not (left in model.observed and left in indicators and right in model.factors)
    ]

    def get_position(term: Term) -> Any:
        return frozenset(get_endpoints(term)) if term.operator == "~~" else get_endpoints(term)

    occupied = set(map(get_position, model.cells))
    is_fixed = solution.parameter_indices.min(axis=0) < 0
    fixed = [cell for cell, flag in zip(model.cells, is_fixed, strict=True) if flag]
    return fixed + [term for term in terms if get_position(term) not in occupied]


def find_solution_warnings(solution: Solution, group_names: list[str]) -> list[str]:
    """Describe each way in which the solution is improper. `group_names` are the phrases for the groups."""
    model, warnings = solution.model, []
    for group, where in enumerate(group_names):
        psi, section = solution.psi[group], model.sections["variances"]
        variances = zip(model.cells[section], solution.values[group, section].tolist(), strict=True)
        if negative := [cell for cell, value in variances if value < 0]:
            warnings.append(
                f"negative variance (a Heywood case){where}: {format_names(negative)}. The model may be "
                "misspecified, or the sample too small"
            )
        elif model.factors:
            sd = np.sqrt(np.where(psi.diagonal() > 0, psi.diagonal(), 1))
            eigenvalues, vectors = np.linalg.eigh(psi / sd / sd[:, None])
            if eigenvalues[0] < -1e-8:
                names = format_names(
                    model.variables[index] for index in np.flatnonzero(abs(vectors[:, 0]) > 0.01)
                )
                warnings.append(
                    f"the covariance matrix of {names} is not positive definite{where}, so it implies a "
                    "correlation or partial correlation beyond 1"
                )
        if model.depth is None:
            eigenvalues = np.linalg.eigvals(solution.structure.build_paths(solution.values[group]))
            if (radius := np.abs(eigenvalues).max()) >= 1:
                on_loop = (model.reachability & model.reachability.T).sum(axis=1) > 1
                names = format_names(model.variables[index] for index in np.flatnonzero(on_loop))
                warnings.append(
                    f"the feedback loop among {names} is unstable{where}: the spectral radius of its paths "
                    f"is {radius:.3g}, so the indirect and total effects do not describe an equilibrium"
                )
        if (masks := solution.groups[group].masks) is not None:
            pairs = np.argwhere(np.triu(~(masks.T @ masks)))
            if len(pairs):
                names = format_names(" and ".join(model.variables[index] for index in pair) for pair in pairs)
                warnings.append(f"no row{where} has both {names}, so df overstates what the data can test")
    if solution.sample.masks is not None and not solution.saturated[2]:
        warnings.append("the saturated model did not converge, so chisq and the fit indices are unreliable")
    return warnings


def is_nested(restricted: Solution, general: Solution) -> bool:
    """Return whether `general` reproduces the implied moments of `restricted` (Bentler and Satorra 2010)."""
    order = np.array([restricted.model.indices[name] for name in general.model.observed])
    moments = restricted.implied_covariance[:, order[:, None], order]
    if general.model.has_constant:
        centres = np.array([group.mean for group in general.groups]) * general.is_centred
        moments = join_moments(moments, restricted.implied_means[:, order] - centres)
    weights = general.sample.weights.sum(axis=2, keepdims=True)
    sample, theta = Sample(moments[None, :, None], weights), general.theta[None]
    with np.errstate(all="ignore"):
        limits = DECREMENT_TOLERANCE, MIN_ITERATION_LIMIT
        theta, _ = minimize_discrepancy(general.discrepancy, sample, theta, *limits, MIN_ITERATION_LIMIT)
        value = general.discrepancy.evaluate(theta, sample, False).value.sum()
    return bool(
        value - weights.ravel() @ (np.linalg.slogdet(moments)[1] + moments.shape[-1]) < NESTING_TOLERANCE
    )
