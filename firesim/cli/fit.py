"""`firesim fit`: fit a path model or a structural equation model to a data set or any table."""

from typing import Annotated, Any

import typer

from analysis.errors import InputError
from analysis.files import validate_output_paths
from firesim.cli.options import (
    DataArgument,
    MatrixRowsOption,
    OutOption,
    ReadOptions,
    SeedOption,
    TableOption,
    View,
    ViewOption,
    add_read_options,
)
from firesim.cli.output import ForceFlag, JsonFlag, print_result
from firesim.progress import show_progress


@add_read_options
def fit(
    data: DataArgument,
    read_options: ReadOptions,
    model: Annotated[
        list[str],
        typer.Option(
            metavar="FILE_OR_TEXT",
            help="lavaan syntax such as 'y ~ m + x; m ~ x', or a graph's file. Repeat it to compare models.",
        ),
    ],
    missing: Annotated[
        str,
        typer.Option(
            metavar="listwise|fiml",
            help="Drop incomplete rows, or use them by full-information maximum likelihood.",
        ),
    ] = "listwise",
    estimator: Annotated[
        str, typer.Option(metavar="ml|mlr", help="mlr gives robust standard errors and a scaled chi-square.")
    ] = "ml",
    bootstrap: Annotated[
        int, typer.Option(metavar="N", help="Take standard errors, p and intervals from N resamples.")
    ] = 0,
    seed: SeedOption = 0,
    level: Annotated[float, typer.Option(help="The confidence level of the intervals.")] = 0.95,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Fit one group for each value of this column.")
    ] = None,
    group_equal: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="Hold these equal across groups: loadings, intercepts, means, regressions, residuals, "
            "residual.covariances, lv.variances or lv.covariances.",
        ),
    ] = None,
    invariance: Annotated[
        bool,
        typer.Option(
            "--invariance",
            help="Compare the configural model with those that add the classes of --group-equal one by one. "
            "Default classes: loadings, intercepts, residuals.",
        ),
    ] = False,
    categorical: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Numeric or ordered predictors to code as dummy variables."),
    ] = None,
    std_lv: Annotated[
        bool, typer.Option("--std-lv", help="Fix each factor's variance at 1, and free its first loading.")
    ] = False,
    meanstructure: Annotated[
        bool | None,
        typer.Option(
            help="Count the intercepts in AIC, BIC and SRMR. Default: yes, except in the SRMR of a plain "
            "recursive path model."
        ),
    ] = None,
    modification_indices: Annotated[
        bool,
        typer.Option(
            "--modification-indices",
            help="List the parameters and released equalities that would improve the fit.",
        ),
    ] = False,
    wright: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="List the paths between two variables.")
    ] = None,
    n: MatrixRowsOption = None,
    view: ViewOption = View.ALL,
    table: TableOption = "trials",
    model_encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The text encoding of a model file. Default: detected.")
    ] = None,
    out: OutOption = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Fit a path model or a structural equation model, or compare several."""
    from analysis import paths
    from analysis.base import RESULT_SUFFIXES
    from analysis.paths.parser import load_model_text
    from analysis.tables import read_table

    if invariance and len(model) > 1:
        raise InputError(f"--invariance takes one --model, got {len(model)}")
    is_comparison = invariance or len(model) > 1
    # A comparison has no single syntax to save.
    suffixes = [suffix for suffix in RESULT_SUFFIXES if suffix != ".lav" or not is_comparison]
    validate_output_paths(*out or [], suffixes=suffixes, inputs=[data, *model], force=force)
    texts = [load_model_text(source, model_encoding) for source in model]
    with show_progress("Fitting") as update_progress:
        rows = read_table(data, table=table, **read_options)

        def split_values(values: list[str] | None) -> list[str]:
            parts = [[value] if value in rows.columns else value.split(",") for value in values or []]
            return [name.strip() for names in parts for name in names]

        options: dict[str, Any] = {
            "seed": seed,
            "group": group,
            "n": n,
            "level": level,
            "missing": missing,
            "estimator": estimator,
            "categorical": split_values(categorical),
            "group_equal": split_values(group_equal),
            "std_lv": std_lv,
            "meanstructure": meanstructure,
            "modification_indices": modification_indices,
            "wright": wright,
            "view": view,
            "progress": update_progress,
        }
        result: paths.Fit | paths.ModelComparison
        if len(texts) > 1:
            result = paths.compare_models(texts, rows, bootstrap, **options)
        else:
            result = (paths.compare_invariance if invariance else paths.fit)(
                texts[0], rows, bootstrap, **options
            )
        document = result.to_dict()
    for path in out or []:
        result.save(path, force)
    print_result(document, result.__str__, as_json)
