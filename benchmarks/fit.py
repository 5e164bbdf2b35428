"""`fit` and its bootstrap beside semopy, the memory of a million rows, and the command's start-up.

Run with `python -m benchmarks.fit`. `--large` adds the tables of a million rows.
"""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.csv
import semopy
from threadpoolctl import threadpool_limits

import analysis
from benchmarks.timing import compare_timings, measure_median_s, measure_process, print_table

DATA_DIRECTORY = Path(__file__).parents[1] / "tests" / "data"
ROUND_COUNT = 15
DRAW_COUNT = 1000
# semopy refits this many resamples, and its time is scaled up to DRAW_COUNT.
PEER_DRAW_COUNT = 10
# The numbers of variables, rows and residual covariances.
SHAPES = [(3, 100, 0), (6, 343, 0), (6, 343, 2), (12, 1000, 3), (20, 3430, 0), (20, 3430, 4)]


class Case(NamedTuple):
    name: str
    model: str
    table: pd.DataFrame
    missing: str = "listwise"


def simulate_chain(variable_count: int, row_count: int, covariance_count: int) -> tuple[str, pd.DataFrame]:
    """Return a slightly misspecified model and its data. Each variable depends on the two before it."""
    generator = np.random.default_rng(variable_count + covariance_count)
    values = generator.standard_normal((variable_count, row_count)) + 0.3 * generator.standard_normal(
        row_count
    )
    lines = []
    for effect in range(1, variable_count):
        causes = range(max(effect - 2, 0), effect)
        values[effect] += generator.uniform(0.2, 0.5, len(causes)) @ values[causes]
        lines.append(f"v{effect} ~ " + " + ".join(f"v{cause}" for cause in causes))
    lines += [f"v{first} ~~ v{first + 3}" for first in range(1, covariance_count + 1)]
    return "\n".join(lines), pd.DataFrame(values.T).add_prefix("v")


def load_case(directory: Path) -> Case:
    return Case(directory.name, (directory / "model.txt").read_text(), pd.read_csv(directory / "data.csv"))


def iterate_cases() -> Iterator[Case]:
    for path in sorted(DATA_DIRECTORY.glob("lavaan/*/model.txt")):
        case = load_case(path.parent)
        yield case._replace(table=case.table.dropna())
    for shape in SHAPES:
        yield Case("{} variables, {:,} rows, {} `~~`".format(*shape), *simulate_chain(*shape))
    yield (factors := load_case(DATA_DIRECTORY / "sem" / "holzinger_cfa"))
    yield load_case(DATA_DIRECTORY / "sem" / "democracy_sem")
    yield load_case(DATA_DIRECTORY / "sem" / "airquality_fiml")._replace(missing="fiml")
    is_missing = np.zeros(factors.table.shape, bool)
    is_missing[:, ::4] = np.random.default_rng(0).random((len(is_missing), 3)) < 0.2
    yield Case("holzinger_cfa, FIML, 8 patterns", factors.model, factors.table.mask(is_missing), "fiml")


# BLAS threads spin long after a call, and their CPU time would be charged to whichever side ran next.
@threadpool_limits.wrap(1)
def compare_with_semopy(case: Case) -> list[str]:
    name, model, table, missing = case
    objective, round_count = ("FIML", 3) if missing == "fiml" else ("MLW", ROUND_COUNT)
    peer, seeds = semopy.Model(model), itertools.count()

    def fit_own(draw_count: int = 0) -> pd.DataFrame:
        result = analysis.fit(model, table, draw_count, missing=missing)
        return result.loadings if "=~" in model else result.paths

    def fit_peer() -> pd.DataFrame:
        fresh = semopy.Model(model)
        fresh.fit(table, obj=objective)
        return fresh.inspect()

    def bootstrap_peer() -> None:
        # The peer keeps its parsed model and its last estimates, and computes no standard errors.
        for _ in range(PEER_DRAW_COUNT):
            peer.fit(table.sample(frac=1, replace=True, random_state=next(seeds)), obj=objective)

    own_s, peer_s, ratio = compare_timings(
        lambda: measure_median_s(fit_own, 15), lambda: measure_median_s(fit_peer, 3), round_count
    )
    own_bootstrap_s, peer_bootstrap_s, bootstrap_ratio = compare_timings(
        lambda: measure_median_s(lambda: fit_own(DRAW_COUNT), 1),
        lambda: measure_median_s(bootstrap_peer, 1) * DRAW_COUNT / PEER_DRAW_COUNT,
        2,
    )
    return [
        name,
        *(f"{own_s * 1e3:.2f} ms", f"{peer_s * 1e3:.1f} ms", ratio),
        *(f"{own_bootstrap_s * 1e3:.0f} ms", f"{peer_bootstrap_s:.1f} s", bootstrap_ratio),
    ]


def measure_commands(directory: Path, has_large_tables: bool) -> list[list[str]]:
    small_model, small = simulate_chain(6, 343, 2)
    small.to_csv(directory / "small.csv", index=False)
    command = ("-m", "firesim", "fit")
    jobs: dict[str, tuple[object, ...]] = {
        "`import pandas, scipy.stats`": ("-c", "import pandas, scipy.stats"),
        "`firesim fit`, 343 rows of CSV": (*command, directory / "small.csv", "--model", small_model),
    }
    if has_large_tables:
        model, large = simulate_chain(20, 1_000_000, 4)
        large.iloc[::1000, 3] = np.nan
        large.to_parquet(directory / "large.parquet")
        pyarrow.csv.write_csv(pyarrow.table(large), directory / "large.csv")
        mixed = large.round(4)
        mixed[large.columns[9:17]] = (large.iloc[:, 9:17] * 100).astype(int)
        mixed[large.columns[17:]] = np.where(large.iloc[:, 17:] > 0, "shell", "model")
        pyarrow.csv.write_csv(pyarrow.table(mixed), directory / "mixed.csv")
        for kind in ("Parquet", "CSV"):
            path = directory / f"large.{kind.lower()}"
            jobs[f"`firesim fit`, a million rows of 20, {kind}"] = (*command, path, "--model", model)
        for file, kind in (("large", "decimals"), ("mixed", "decimals, integers and labels")):
            for package, reader in (("analysis", "read_table"), ("pandas", "read_csv")):
                code = f"import {package}; {package}.{reader}(r'{directory / file}.csv')"
                jobs[f"`{package}.{reader}`, a million rows of {kind}"] = ("-c", code)
    costs = {name: min(measure_process(*job) for _ in range(2)) for name, job in jobs.items()}
    return [[name, f"{cost.cpu_s:.2f} s", f"{cost.peak_mb:.0f} MB"] for name, cost in costs.items()]


def main() -> None:
    header = ["Model", "Fit with errors", "semopy", "Ratio", f"{DRAW_COUNT:,} draws", "semopy", "Ratio"]
    print_table(header, map(compare_with_semopy, iterate_cases()))
    print()
    with tempfile.TemporaryDirectory() as directory:
        rows = measure_commands(Path(directory), "--large" in sys.argv)
    print_table(["Process", "CPU time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
