"""Timing and table output for all benchmarks."""

import io
import operator
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

BASELINE_COMMIT = "020f6eb"
ROOT = Path(__file__).parents[1]
MB_PER_RSS_UNIT = (1 if sys.platform == "darwin" else 1024) / 1e6


class ProcessCost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float


def measure_median_s(
    job: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.process_time
) -> float:
    """Return the median time of a job, after one run that warms caches and kernels."""
    job()
    times = []
    for _ in range(repeats):
        start = clock()
        job()
        times.append(clock() - start)
    return statistics.median(times)


def compare_timings(
    own_seconds: Callable[[], float], peer_seconds: Callable[[], float], rounds: int
) -> tuple[float, float, str]:
    """Return the median time of each side, and the median ratio with its quartiles.

    A shared machine's speed drifts within seconds, so only times from the same round are divided.
    """
    own, peer = zip(*((own_seconds(), peer_seconds()) for _ in range(rounds)), strict=True)
    low, middle, high = statistics.quantiles(
        map(operator.truediv, peer, own, strict=False), method="inclusive"
    )
    return statistics.median(own), statistics.median(peer), f"{middle:.1f}x ({low:.1f} to {high:.1f})"


def measure_process(*arguments: object) -> ProcessCost:
    """Measure one Python process with these arguments, including the children that it waits for."""
    # A child starts with its parent's peak, so a small process stands between this one and the job.
    relay = (
        "import resource, subprocess, sys, time\n"
        "start = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)\n"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN)\n"
        "print(used.ru_utime + used.ru_stime, time.perf_counter() - start, used.ru_maxrss)"
    )
    command = [sys.executable, "-c", relay, sys.executable, *map(str, arguments)]
    cpu_s, wall_s, peak = map(float, subprocess.check_output(command).split())
    return ProcessCost(cpu_s, wall_s, peak * MB_PER_RSS_UNIT)


@contextmanager
def open_baseline(checkout: Path | None) -> Iterator[Path]:
    """Yield `checkout`, or else a temporary directory with release 0.1.0 from the Git history."""
    with tempfile.TemporaryDirectory() as directory:
        if checkout is None:
            command = ["git", "archive", BASELINE_COMMIT, "firesim", "analysis"]
            archive = subprocess.check_output(command, cwd=ROOT)
            tarfile.TarFile(fileobj=io.BytesIO(archive)).extractall(directory)
        yield checkout or Path(directory)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table for docs/figures.md."""
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for cells in rows:
        print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
