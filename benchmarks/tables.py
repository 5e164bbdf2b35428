"""The CPU time of `read_table` on million-row CSV files, beside `pandas.read_csv`.

Run as `python -m benchmarks.tables`.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from analysis import read_table
from benchmarks.timing import compare_timings, measure_median_s, print_table

ROW_COUNT = 1_000_000
ROUND_COUNT = 3


def build_tables() -> dict[str, pd.DataFrame]:
    """Build tables of several shapes, by description."""
    random = np.random.default_rng(0)
    floats = pd.DataFrame(random.normal(size=(ROW_COUNT, 8))).add_prefix("x")
    counts = pd.DataFrame(random.poisson(20, (ROW_COUNT, 8))).add_prefix("n")
    labels = {"site": random.choice(["north", "south", "east"], ROW_COUNT), "held": floats["x0"] > 0}
    return {
        "8 floats, full precision": floats,
        "8 floats, 3 decimals, 5 % missing": floats.round(3).mask(random.random(floats.shape) < 0.05),
        "8 integers": counts,
        "floats, integers, labels, booleans": floats.iloc[:, :3].round(4).join(counts["n0"]).assign(**labels),
    }


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for description, table in build_tables().items():
            pyarrow.csv.write_csv(pa.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none"))
            own_s, peer_s, ratio = compare_timings(
                partial(measure_median_s, partial(read_table, path), 1),
                partial(measure_median_s, partial(pd.read_csv, path), 1),
                ROUND_COUNT,
            )
            rows.append([description, f"{own_s:.2f} s", f"{peer_s:.2f} s", ratio])
    print_table(["A million rows", "read_table", "pandas.read_csv", "Speed-up"], rows)


if __name__ == "__main__":
    main()
