"""The entry points of path analysis: correlations, regression, and the fit and comparison of models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.graph.syntax import format_lavaan_name
from analysis.paths.bootstrap import MAX_DRAW_COUNT, run_bootstrap
from analysis.paths.comparison import ModelComparison
from analysis.paths.estimation import Solution
from analysis.paths.inference import Inference
from analysis.paths.model import GROUP_EQUAL_CHOICES, Model, ModelOptions, get_endpoints
from analysis.paths.parser import Formulas, ModelSource, load_model_text, parse_model
from analysis.paths.result import BootstrapSummary, Fit, FitContext
from analysis.paths.samples import BoundModel, GroupData, bind_columns, split_groups
from analysis.paths.summary import format_sample_size
from analysis.progress import Progress
from analysis.tables import (
    get_sample_size,
    match_columns,
    normalize_name,
    numeric_table,
    parse_matrix_moments,
    select_successes,
)
from analysis.tables.sources import TableSource, load_table
from analysis.validation import to_list, validate_choice, validate_integer, validate_number, validate_seed

# The scaled χ² inverts the information matrix of all variances and covariances.
MAX_ROBUST_VARIABLE_COUNT = 70
INVARIANCE_CLASSES = ("loadings", "intercepts", "residuals")
# In a table of trials, these columns hold the time limit where `success` is false.
CENSORED_COLUMNS = ("shutdown_time", "containment_time")


def fit(
    model: ModelSource,
    table: TableSource,
    bootstrap: int = 0,
    *,
    seed: int = 0,
    group: str | None = None,
    n: int | None = None,
    level: float = 0.95,
    missing: str = "listwise",
    estimator: str = "ml",
    categorical: Iterable[str] = (),
    group_equal: Iterable[str] = (),
    std_lv: bool = False,
    meanstructure: bool | None = None,
    modification_indices: bool = False,
    wright: Sequence[str] | None = None,
    view: str = "all",
    progress: Progress | None = None,
) -> Fit:
    """Fit a path model or a structural equation model by maximum likelihood.

    Parameters
    ----------
    model
        Text in lavaan's syntax, a file of it, a graph, or a file of a graph.
    table
        A DataFrame, a data set, or a path that `read_table` accepts.
    bootstrap
        The number of resamples. If positive, standard errors, p-values and intervals come from them.
    seed
        The seed of the resampling.
    group
        A column whose values define groups. Each has its own estimates, except where a label joins them.
    n
        The sample size, if `table` is a correlation or covariance matrix.
    level
        The confidence level of the intervals.
    missing
        "listwise" drops incomplete rows. "fiml" uses them, by full-information maximum likelihood.
    estimator
        "ml", or "mlr" for robust standard errors and the scaled χ².
    categorical
        Numeric or ordered columns to code as dummy variables. Columns of unordered labels always are.
    group_equal
        The classes of parameters to hold equal across groups, as in lavaan's `group.equal`.
    std_lv
        Identify each factor by a residual variance of 1, and not by a first loading of 1.
    meanstructure
        False leaves the intercepts out of the results, AIC, BIC and SRMR, and True includes them. By default
        they are included, except in the SRMR of a plain recursive path model.
    modification_indices
        Include the modification indices and the score tests of equality constraints in the text and the JSON.
    wright
        Two variables between which to list the paths, in the text and the JSON.
    view
        "all", or "successes" for the rows where the column `success` is true.
    progress
        Called with the numbers of finished and of all resamples.

    Returns
    -------
    Fit
        The estimates and the fit measures. Its `warnings` name negative variances and other improper values.

    Raises
    ------
    InputError
        If the input is invalid, the model is not identified, or the fit does not converge.
    """
    if bootstrap != 0:
        validate_integer("bootstrap", bootstrap, 2, MAX_DRAW_COUNT)
    seed, level = validate_seed(seed), validate_number("level", level, 0, 1, exclusive=True)
    is_fiml = validate_choice("missing", missing, ("listwise", "fiml", "ml")) != "listwise"
    is_robust = validate_choice("estimator", estimator, ("ml", "mlr")) == "mlr"
    equal = {validate_choice("group_equal", name, GROUP_EQUAL_CHOICES) for name in to_list(group_equal)}
    if equal and group is None:
        raise InputError("group_equal needs a group column. Pass --group (group= in Python)")
    if is_fiml and meanstructure is False:
        raise InputError("missing='fiml' estimates the means, so meanstructure cannot be turned off")
    if wright is not None and (isinstance(wright, str) or len(wright) != 2):
        raise InputError(f"wright must be the names of two variables, got {wright!r:.80}")
    text = load_model_text(model)
    formulas, rows = parse_model(text), load_table(table)
    if validate_choice("view", view, ("all", "successes")) == "successes":
        rows = select_successes(rows)
    n = get_sample_size(rows) if n is None else n
    if n is not None:
        uses_rows = {
            "resample": bootstrap,
            "group": group,
            "use with FIML": is_fiml,
            "use with MLR": is_robust,
        }
        if purposes := [purpose for purpose, is_requested in uses_rows.items() if is_requested]:
            raise InputError(f"a matrix has no rows to {purposes[0]}")

    bound = bind_columns(formulas, rows, to_list(categorical), is_fiml, group)
    parts = (
        {None: bound.table} if group is None else split_groups(bound.table, group, [*bound.columns.values()])
    )
    options = ModelOptions(is_fiml, is_robust, n is None and meanstructure is not False, std_lv, equal)
    specification = Model(bound.formulas, len(parts), options)
    if is_robust and len(specification.observed) > MAX_ROBUST_VARIABLE_COUNT:
        raise InputError(
            f"estimator 'mlr' takes at most {MAX_ROBUST_VARIABLE_COUNT} observed variables, got "
            f"{len(specification.observed)}. The bootstrap also gives robust standard errors"
        )
    columns, groups = [bound.columns[name] for name in specification.observed], []
    for value, part in parts.items():
        try:
            groups.append(
                GroupData(parse_matrix_moments(part, n, columns))
                if n is not None
                else GroupData.from_table(part, columns, is_fiml)
            )
        except InputError as error:
            if group is None:
                raise
            raise InputError(f"where {group} is {value!r}: {error}") from error
    solution = Solution(specification, groups)

    draws = run_bootstrap(solution, bootstrap, seed, progress) if bootstrap else None
    # lavaan's default for such a model has no mean structure.
    is_plain = not (
        specification.factors or specification.has_constant or bound.dummies or specification.depth is None
    )
    context = FitContext(
        text,
        len(rows) - solution.n if n is None else 0,
        None if draws is None else BootstrapSummary(int(bootstrap), int(bootstrap) - len(draws.theta), seed),
        group,
        list(parts),
        bound.dummies,
        _count_censored(rows, bound, group, is_fiml) if n is None else {},
        options.has_means and (bool(meanstructure) or not is_plain),
        modification_indices,
        wright,
    )
    return Fit(Inference(solution, draws, level), context)


def compare_models(
    models: Iterable[ModelSource], table: TableSource, bootstrap: int = 0, **options: Any
) -> ModelComparison:
    """Fit several models to the same rows, and test each against the next more general one.

    A predictor that only some models name enters the others with a coefficient fixed at 0.

    Parameters
    ----------
    models
        Two or more models, each as for `fit`.
    table, bootstrap, **options
        As for `fit`.

    Returns
    -------
    ModelComparison
        The fits, and a likelihood-ratio test for each nested pair.
    """
    texts = [load_model_text(model) for model in to_list(models)]
    if len(texts) < 2:
        raise InputError(f"models must hold at least 2 models, got {len(texts)}")
    parsed, rows = [parse_model(text) for text in texts], load_table(table)
    fits, notes = [], []
    for number, (text, formulas) in enumerate(zip(texts, parsed, strict=True), 1):
        try:
            additions = _list_zero_paths(formulas, parsed)
            fits.append(fit("\n".join([text, *additions]), rows, bootstrap, **options))
        except InputError as error:
            raise InputError(f"model {number}: {error}") from error
        notes += [
            f"Model {number} includes {line}, so that all models have the same variables"
            for line in additions
        ]
    return ModelComparison(fits, notes)


def compare_invariance(
    model: ModelSource,
    table: TableSource,
    bootstrap: int = 0,
    *,
    group: str,
    group_equal: Iterable[str] = (),
    **options: Any,
) -> ModelComparison:
    """Test invariance across groups: fit the configural model, then add one class of equalities at a time.

    Parameters
    ----------
    model, table, bootstrap, group, **options
        As for `fit`. A parameter with a label for each group, as in `y ~ c(a, b)*1`, always stays free.
    group_equal
        The classes to add, in order. By default loadings, intercepts and residuals, which give metric,
        scalar and strict invariance.

    Returns
    -------
    ModelComparison
        The fits, and the test of each against the one before it.
    """
    if group is None:
        raise InputError("a test of invariance needs a group column. Pass --group (group= in Python)")
    text, rows = load_model_text(model), load_table(table)
    classes = [validate_choice("group_equal", name, GROUP_EQUAL_CHOICES) for name in to_list(group_equal)]
    if not classes and not parse_model(text).factors:
        raise InputError(
            "the model has no factor, so a test of invariance needs the classes to hold equal, as in "
            "--group-equal regressions (group_equal= in Python)"
        )
    classes = classes or list(INVARIANCE_CLASSES)
    names, fits = ["configural", *(f"+ equal {name}" for name in classes)], []
    for count, name in enumerate(names):
        try:
            fits.append(fit(text, rows, bootstrap, group=group, group_equal=classes[:count], **options))
        except InputError as error:
            raise InputError(f"model {count + 1} ({name}): {error}") from error
        if len(fits[0].groups) < 2:
            raise InputError(
                f"a test of invariance needs at least 2 groups, but column {group!r} has 1 value"
            )
    return ModelComparison(fits, [format_sample_size(fits[0].n, fits[0].rows_dropped)], names)


def regress(
    table: TableSource, dependent: str, predictors: Iterable[str] | None = None, **options: Any
) -> Fit:
    """Fit a multiple regression. The column `std` of its paths holds the beta coefficients.

    Parameters
    ----------
    table
        A DataFrame, a data set, or a path that `read_table` accepts.
    dependent
        The outcome's column.
    predictors
        The predictors' columns. By default all others.
    **options
        The options of `fit`.
    """
    rows = load_table(table)
    if predictors is None:
        excluded = match_columns(rows, [dependent, *filter(None, [options.get("group")])])
        predictors = [column for column in rows.columns if column not in excluded]
    terms = [format_lavaan_name(str(name)) for name in to_list(predictors)]
    if not terms:
        raise InputError(f"a regression of {dependent!r} needs at least one predictor")
    return fit(f"{format_lavaan_name(str(dependent))} ~ {' + '.join(terms)}", rows, **options)


@dataclass(frozen=True, eq=False, repr=False)
class Correlations:
    """A correlation matrix, and the numbers of rows used and dropped."""

    matrix: pd.DataFrame
    n: int
    rows_dropped: int

    def to_frame(self) -> pd.DataFrame:
        return self.matrix.copy()

    def to_dict(self) -> dict[str, Any]:
        return {"n": self.n, "rows_dropped": self.rows_dropped, "correlation": self.matrix.to_dict()}

    def __repr__(self) -> str:
        matrix = self.matrix.to_string(float_format="{:.3f}".format)
        return f"{format_sample_size(self.n, self.rows_dropped)}\n{matrix}"


def correlations(table: TableSource, columns: Iterable[str] | None = None) -> Correlations:
    """Compute Pearson correlations over the complete rows.

    Parameters
    ----------
    table
        A DataFrame, a data set, or a path that `read_table` accepts.
    columns
        The columns to correlate. By default all.
    """
    moments = numeric_table(load_table(table), columns).moments(allow_collinear=True)
    matrix = pd.DataFrame(moments.correlation, moments.names, moments.names)
    return Correlations(matrix, moments.n, moments.rows_dropped)


def _count_censored(
    table: pd.DataFrame, bound: BoundModel, group: str | None, is_fiml: bool
) -> dict[str, int]:
    """Count, for each time in the model, the used rows in which it is the time limit of a failed trial."""
    names = [column for column in bound.columns.values() if column in CENSORED_COLUMNS]
    if not names or "success" not in table.columns:
        return {}
    required = match_columns(table, [group]) if group else []
    required += [] if is_fiml else bound.columns.values()
    is_censored = table["success"].isin([0, False]).to_numpy()
    is_censored = is_censored & bound.table[required].notna().all(axis=1).to_numpy()
    return {name: int(np.count_nonzero(is_censored & table[name].notna().to_numpy())) for name in names}


def _list_zero_paths(formulas: Formulas, all_formulas: list[Formulas]) -> list[str]:
    """Return a path fixed at 0 for each predictor that another model has and `formulas` lacks."""
    known = set(map(normalize_name, formulas.names))
    lines: dict[str, str] = {}
    outcomes = [get_endpoints(term)[1] for term in formulas.terms if term.operator in ("~", "=~")]
    for other in all_formulas:
        for term in other.terms:
            for name in dict.fromkeys((term.left, term.right)):
                if not name or name in other.factors or normalize_name(name) in known:
                    continue
                if term.operator != "~" or name == term.left or not outcomes:
                    raise InputError(
                        f"models can be compared only on the same observed variables, but this one lacks "
                        f"{name!r}. Add it with its paths fixed at 0, as in {name} ~ 0*x"
                    )
                outcome = term.left if term.left in outcomes else outcomes[0]
                lines.setdefault(
                    normalize_name(name), f"{format_lavaan_name(outcome)} ~ 0*{format_lavaan_name(name)}"
                )
    return list(lines.values())
