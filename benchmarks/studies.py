"""The wall time of both studies, side by side with the default studies of release 0.1.0.

    python -m benchmarks.studies [--baseline CHECKOUT] [--baseline-python PYTHON] [--rounds 3]

Without `--baseline`, the release is extracted from the Git history. Run this on an idle machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.timing import ROOT, compare_timings, open_baseline, print_table

STUDIES = ("path-analysis", "dependencies")
# The release gave each of 204 seeds three repairs. Our default gives 408 seeds one, in as many trials.
DEPENDENCY_OPTIONS = {"The same twins": ["--twins", "204"], "Our default": []}


def time_study(python: str, checkout: Path, name: str, options: list[str]) -> float:
    """Return the wall time in seconds of one `firesim study`, from the start of its process to the end."""
    with tempfile.TemporaryDirectory() as directory:
        command = [python, "-m", "firesim", "study", name, "--out", directory, *options]
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        start_s = time.perf_counter()
        subprocess.run(command, cwd=checkout, env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start_s


def time_studies(python: str, checkout: Path, dependency_options: list[str]) -> float:
    """Return the wall time in seconds of both studies."""
    return sum(map(partial(time_study, python, checkout), STUDIES, ([], dependency_options), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--baseline", type=Path, help="a checkout of release 0.1.0")
    parser.add_argument("--baseline-python", default=sys.executable, help="a Python with its dependencies")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each side, at least 2")
    options = parser.parse_args()
    with open_baseline(options.baseline) as baseline:
        own, peer, rows = (sys.executable, ROOT), (options.baseline_python, baseline), []
        for side, name in product((own, peer), STUDIES):
            # Small runs compile the kernels and the bytecode.
            time_study(*side, name, ["--trials", "60"])
        for label, arguments in DEPENDENCY_OPTIONS.items():
            own_s, peer_s, ratio = compare_timings(
                partial(time_studies, *own, arguments), partial(time_studies, *peer, []), options.rounds
            )
            rows.append((label, f"{own_s:.1f}", f"{peer_s:.1f}", ratio))
    print_table(("Size", "Both studies (s)", "In 0.1.0 (s)", "Speed-up"), rows)


if __name__ == "__main__":
    main()
