"""The CPU time of a trial, side by side with release 0.1.0; and whether the cell size decides its result.

    python -m benchmarks.trials [--baseline CHECKOUT] [--cell-trials 3000]

Without `--baseline`, the release is extracted from the Git history.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import firesim
from benchmarks.calibration import PHOENIX_SETTINGS
from benchmarks.timing import ROOT, compare_timings, open_baseline, print_table

ROUND_COUNT = 7
TRIALS_PER_ROUND = {"phoenix": 63, "benchmark": 100, "three-fires": 10}

# Times a round of trials for each line of input. It runs in either checkout.
WORKER_SOURCE = """
import json, sys, time, firesim
for line in sys.stdin:
    name, settings, seeds = json.loads(line)
    scenario = firesim.load_scenario(name, settings)
    firesim.run_trial(scenario, 0)
    start = time.process_time()
    for seed in seeds:
        firesim.run_trial(scenario, seed)
    print((time.process_time() - start) / len(seeds), flush=True)
"""


def start_worker(checkout: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", WORKER_SOURCE]
    return subprocess.Popen(command, cwd=checkout, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def time_round(worker: Any, name: str, settings: dict[str, Any], first_seeds: list[int]) -> float:
    """Return the mean seconds of a trial in the next round, whose first seed is popped from `first_seeds`."""
    first_seed = first_seeds.pop()
    seeds = list(range(first_seed, first_seed + TRIALS_PER_ROUND[name]))
    print(json.dumps([name, settings, seeds]), file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def get_calibrated_settings(name: str) -> dict[str, Any]:
    """Return the present values of the settings that were recalibrated after the release."""
    tables, settings = firesim.load_scenario(name).model_dump(mode="json"), {}
    for key in PHOENIX_SETTINGS:
        value = tables
        for part in key.split("."):
            value = value[part]
        settings[key] = value
    return settings


def compare_checkouts(baseline: Path) -> None:
    rows = []
    with start_worker(ROOT) as own, start_worker(baseline) as peer:
        for name, trial_count in TRIALS_PER_ROUND.items():
            variants = {"its own": {}} | (
                {} if name == "three-fires" else {"ours": get_calibrated_settings(name)}
            )
            for label, settings in variants.items():
                first_seeds = range(0, ROUND_COUNT * trial_count, trial_count)
                own_s, peer_s, ratio = compare_timings(
                    partial(time_round, own, name, {}, list(first_seeds)),
                    partial(time_round, peer, name, settings, list(first_seeds)),
                    ROUND_COUNT,
                )
                rows.append((name, label, f"{own_s * 1000:.1f}", f"{peer_s * 1000:.1f}", ratio))
    print_table(("Scenario", "Settings of 0.1.0", "CPU ms", "CPU ms in 0.1.0", "Speed-up"), rows)


def compare_cell_sizes(trial_count: int) -> None:
    rows = []
    for cell_m in (150, 75):
        trials = firesim.sweep(
            firesim.load_scenario("phoenix", {"landscape.cell_m": cell_m}), trial_count
        ).trials
        rows.append((cell_m, f"{trials['success'].mean():.1%}"))
    print()
    print_table(("Cell of phoenix (m)", f"Success in {trial_count:,} trials"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--baseline", type=Path, help="a checkout of release 0.1.0")
    parser.add_argument("--cell-trials", type=int, default=0, help="trials at each cell size; 0 skips this")
    options = parser.parse_args()
    with open_baseline(options.baseline) as baseline:
        compare_checkouts(baseline)
    if options.cell_trials:
        compare_cell_sizes(options.cell_trials)


if __name__ == "__main__":
    main()
