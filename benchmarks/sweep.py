"""How a sweep scales: a second worker, its own overhead, its memory, and a chunk's cost.

Run it on an idle machine: `python -m benchmarks.sweep [--trials 1000]`. Start-up dominates less with
`--trials 20000`, which takes many minutes.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import firesim
from benchmarks.timing import print_table
from firesim.experiments.chunks import MAX_CHUNK_DURATION_S, ChunkPlanner, ChunkRunner
from firesim.experiments.conditions import plan_design
from firesim.experiments.manifest import build_manifest
from firesim.experiments.storage import open_writer

STORED_CHUNK_COUNT = 20


def run_command(trial_count: int, workers: int, measure_memory: bool = False) -> tuple[float, float]:
    """Return the wall time of `firesim sweep` and, for tiny trials, the peak megabytes of its processes."""
    with TemporaryDirectory() as directory:
        options = ["--out", directory, "--trials", str(trial_count), "--workers", str(workers)]
        options += ["--set", "time_limit_h=0.1"] if measure_memory else []
        start_s, peak_bytes = time.perf_counter(), 0
        command = [sys.executable, "-m", "firesim", "sweep", "phoenix", *options]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            # Polling memory takes time from the workers, so the timed runs omit it.
            if measure_memory:
                with suppress(psutil.NoSuchProcess):
                    used_bytes = sum(each.memory_info().rss for each in (process, *process.children()))
                    peak_bytes = max(peak_bytes, used_bytes)
            time.sleep(0.02)
        if process.returncode:
            sys.exit(f"the sweep ended with status {process.returncode}")
        return time.perf_counter() - start_s, peak_bytes / 1e6


def time_bare_trial(trial_count: int) -> float:
    """Return the mean time of the sweep's own trials, in a plain loop that stores nothing."""
    scenario = firesim.load_scenario("phoenix")
    design, _ = plan_design(scenario, 0, {"trials": trial_count})
    start_s = time.perf_counter()
    for index in range(trial_count):
        firesim.run_trial(scenario, design.get_seed(index))
    return (time.perf_counter() - start_s) / trial_count


def time_chunk(size: int) -> tuple[float, float, int]:
    """Return the time to encode a chunk, the time to plan and store it, and its size in bytes."""
    scenario = firesim.load_scenario("phoenix")
    design, scenarios = plan_design(scenario, 0, {"trials": size})
    manifest = build_manifest(scenario, design, scenarios)
    runner = ChunkRunner(scenario, manifest, manifest)
    start_s = time.perf_counter()
    (specs,) = ChunkPlanner(design, [range(size)], size)
    plan_s = time.perf_counter() - start_s
    runner(specs[:1])
    start_s = time.perf_counter()
    result = runner(specs)
    encode_s = time.perf_counter() - start_s - result.duration_s
    with TemporaryDirectory() as directory, open_writer(Path(directory), manifest, print) as writer:
        start_s = time.perf_counter()
        for index in range(STORED_CHUNK_COUNT):
            writer.add_chunk(range(index * size, (index + 1) * size), result.files)
        store_s = (time.perf_counter() - start_s) / STORED_CHUNK_COUNT
    return encode_s, plan_s + store_s, sum(map(len, result.files.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    count = parser.parse_args().trials
    trial_s = time_bare_trial(count)
    one_s, two_s = (run_command(count, workers)[0] for workers in (1, 2))
    base_mb, tenfold_mb = (run_command(size, 2, measure_memory=True)[1] for size in (count, 10 * count))
    size = min(count, round(MAX_CHUNK_DURATION_S / trial_s))
    encode_s, writer_s, size_bytes = time_chunk(size)
    print_table(
        [f"Sweeps of `phoenix`, on {os.cpu_count()} cores", "Measured", "Target at 20,000 trials"],
        [
            ("One trial", f"{1000 * trial_s:.1f} ms", ""),
            (f"The command, {count:,} trials, one worker and two", f"{one_s:.1f} s and {two_s:.1f} s", ""),
            ("Two workers against one", f"{one_s / two_s:.2f}x", "1.8x or more"),
            ("Start-up and storage, over a bare loop", f"{one_s / count / trial_s - 1:+.1%}", "under 10%"),
            (
                f"Peak memory of two workers, {count:,} and {10 * count:,} tiny trials",
                f"{base_mb:.0f} MB and {tenfold_mb:.0f} MB ({tenfold_mb / base_mb - 1:+.1%})",
                "within 20%",
            ),
            (f"A chunk of {size} trials: its size", f"{size_bytes / 1000:.0f} kB", ""),
            ("A chunk: encoding, on its worker", f"{1000 * encode_s:.1f} ms", ""),
            ("A chunk: planning and storing, in the one writer", f"{1000 * writer_s:.1f} ms", ""),
            ("Workers that one writer could serve (an estimate)", f"{size * trial_s / writer_s:,.0f}", ""),
        ],
    )


if __name__ == "__main__":
    main()
