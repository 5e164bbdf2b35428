"""Tables that several test modules share."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
THREE_FACTORS = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"


def simulate_mediation(row_count=200, seed=0):
    x, z, m, y = np.random.default_rng(seed).standard_normal((4, row_count))
    m += 0.6 * x + 0.5 * z
    return pd.DataFrame({"x": x, "z": z, "m": m, "y": y + 0.5 * m + 0.2 * x})


@cache
def load_reference_table(name, incomplete=False):
    """Load a table of data/sem. With `incomplete`, a fixed rule blanks about a tenth of the numbers."""
    table = pd.read_csv(DATA_DIRECTORY / "sem" / name / "data.csv")
    if name == "holzinger_cfa":
        table = table.join(pd.read_csv(DATA_DIRECTORY / "sem" / "holzinger_pupils.csv"))
    if incomplete:
        rows = np.arange(len(table))
        for index, column in enumerate(table.select_dtypes("number")):
            table[column] = table[column].mask((rows * (index + 2) + index**2) % 31 < 3)
    return table
