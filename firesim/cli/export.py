"""`firesim export`: one table of a data set as one file."""

from pathlib import Path
from typing import Annotated

import typer

from analysis.text import format_count
from firesim.cli.output import ForceFlag, JsonFlag, print_result
from firesim.progress import show_progress


def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A data set's directory.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A name that ends in .csv, .tsv, .xlsx or .parquet.")
    ],
    table: Annotated[str, typer.Option(help="trials, events, snapshots, series or errors.")] = "trials",
    view: Annotated[str, typer.Option(help="all, or successes for the trials that succeeded.")] = "all",
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write one table of a data set as CSV, Excel or Parquet."""
    from analysis.tables.dataset import open_dataset
    from firesim.experiments import exporters

    data = open_dataset(directory)
    with show_progress("Exporting") as update:
        row_count = exporters.export(data, out, table, view, update, force=force)
    document = {"path": str(out), "table": table, "view": view, "rows": row_count, "finished": data.finished}
    print_result(document, f"Wrote {format_count(row_count, 'row')} of {table} to {out}", as_json)
