"""A seed gives the same trial in every release, on every Python, and whatever the rounding.

`python -m tests.firesim.trial.test_reproducibility NAME...` records the measures of a new scenario.
Those of `phoenix` and `benchmark` must never be recorded again.
FIRESIM_REPLAY_ALL=1 replays every stored seed.
"""

import builtins
import math
import operator
import os
import sys
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import firesim
from firesim.scenario.builtin import list_builtin_scenarios

DATA_DIRECTORY = Path(__file__).parents[2] / "data" / "trial_measures"
# The numbers of seeds that are stored, and that are replayed by default.
SEED_COUNTS = {
    "phoenix": (400, 200),
    "benchmark": (400, 200),
    "initial-attack": (300, 100),
    "season": (200, 20),
    "three-fires": (200, 20),
    "three-fires-sound": (200, 10),
    "yellowstone": (100, 6),
}


def load_recorded_scenario(name):
    return firesim.load_scenario(name, {"time_limit_h": 48} if name == "season" else {})


def approximate_floats(row):
    return {
        key: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
        for key, value in row.items()
    }


def record_measures(name):
    scenario = load_recorded_scenario(name)
    rows = [firesim.run_trial(scenario, seed).measures for seed in range(SEED_COUNTS[name][0])]
    DATA_DIRECTORY.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), DATA_DIRECTORY / f"{name}.parquet", compression="zstd")


@pytest.mark.parametrize("name", list_builtin_scenarios())
def test_trials_reproduce_the_recorded_measures(name):
    scenario, rows = (
        load_recorded_scenario(name),
        pq.read_table(DATA_DIRECTORY / f"{name}.parquet").to_pylist(),
    )
    assert len(rows) == SEED_COUNTS[name][0]
    for expected in rows if os.environ.get("FIRESIM_REPLAY_ALL") else rows[: SEED_COUNTS[name][1]]:
        measures = firesim.run_trial(scenario, expected["seed"]).measures
        assert {column: measures[column] for column in expected} == approximate_floats(expected)


@pytest.mark.parametrize(("name", "seed_count"), [("phoenix", 60), ("benchmark", 30), ("three-fires", 6)])
def test_rounding_decides_nothing(name, seed_count, monkeypatch):
    """The twin adds from left to right, and has every real-valued variable changed in its last bit."""
    scenario = firesim.load_scenario(name)
    for seed in range(seed_count):
        factual = firesim.run_trial(scenario, seed)
        values = {variable: factual.measures[variable] for variable in factual.order}
        direction = (0, math.inf)[seed % 2]
        do = {
            key: math.nextafter(value, direction) for key, value in values.items() if isinstance(value, float)
        }
        with monkeypatch.context() as patch:
            patch.setattr(builtins, "sum", lambda items, start=0: reduce(operator.add, items, start))
            twin = firesim.run_trial(scenario, seed, do)
        assert twin.measures == approximate_floats(factual.measures)


if __name__ == "__main__":
    for scenario_name in sys.argv[1:]:
        record_measures(scenario_name)
