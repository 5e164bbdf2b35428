"""Sweeps whose processes are killed or interrupted, or run out of disk space."""

import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import firesim
from firesim.experiments.chunks import ChunkPlanner, ChunkRunner
from firesim.experiments.conditions import plan_design
from firesim.experiments.manifest import build_manifest

KILL_COUNT = 12
# Forks a warm interpreter for each attempt, so that the kills occur in the sweep and not in its imports.
# With one trial in a chunk, much of the time is spent writing. The progress reports set the delay, so that
# the kills are spread over a chunk at any machine speed. The first three occur as the directory is created.
KILL_SCRIPT = f"""
import glob, os, random, signal, sys, time, firesim
scenario = firesim.load_scenario("phoenix", {{"time_limit_h": 20}})
firesim.sweep(scenario, trials=1, out=sys.argv[1] + "-warm-up").get_summary()
assert "pandas" not in sys.modules, "importing pandas would slow the start of every sweep"
random.seed(0)
for attempt in range({KILL_COUNT}):
    reader, writer = os.pipe()
    if not (child_id := os.fork()):
        report_progress = lambda done, _: os.write(writer, b"%d\\n" % done)
        firesim.sweep(scenario, 10**6, 0, 1, sys.argv[1], chunk_trials=1, progress=report_progress)
        os._exit(0)
    os.close(writer)
    with open(reader) as reports:
        done_count, chunk_s = 0, 0.01
        for _ in range(3 if attempt > 2 else 0):
            start_s = time.monotonic()
            done_count = int(next(reports))
            chunk_s = time.monotonic() - start_s
        time.sleep(random.uniform(0, 2 * chunk_s))
        os.kill(child_id, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1]) == -signal.SIGKILL
        done_count = max([done_count, *map(int, reports)])
    assert len(glob.glob("trials/*.parquet", root_dir=sys.argv[1])) >= done_count, "finished trials were lost"
"""

# Has neither a file nor a `__main__` guard, like a notebook.
NOTEBOOK_SCRIPT = """
import firesim, firesim.cli.app, sys
def read_end_hour(end):
    return end.end_min / 60
firesim.register_measure("end_h", read_end_hour)
options = "--set time_limit_h=20 --trials 1000000 --workers 2 --chunk-trials 5".split()
firesim.cli.app.main(["sweep", "phoenix", "--out", sys.argv[1], *options])
"""


def list_trial_files(directory):
    return sorted((directory / "trials").glob("*.parquet"))


def wait_until(predicate, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not predicate():
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.01)


@pytest.mark.posix
def test_repeated_kills_lose_and_change_nothing(short_scenario, tmp_path, assert_datasets_equal):
    directory = tmp_path / "data"
    subprocess.run([sys.executable, "-c", KILL_SCRIPT, directory], check=True)
    modification_times = {path: path.stat().st_mtime_ns for path in list_trial_files(directory)}
    assert len(modification_times) >= 2 * (KILL_COUNT - 3)
    trial_count = len(modification_times) + 3
    resumed = firesim.sweep(short_scenario, trial_count, workers=1, out=directory)
    assert_datasets_equal(resumed, firesim.sweep(short_scenario, trial_count, workers=1))
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    pd.testing.assert_frame_equal(pd.read_parquet(directory / "events"), resumed.events)
    assert not list(directory.glob("*/*.tmp"))


@pytest.mark.posix
def test_ctrl_c_stops_a_sweep_whose_worker_runs_notebook_code(short_scenario, tmp_path):
    command = [sys.executable, "-c", NOTEBOOK_SCRIPT, tmp_path]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as sweep:
        try:
            # The sweep's own process takes the first chunk, and its worker the second.
            wait_until((tmp_path / "trials" / "000000005-000000010.parquet").exists)
            os.killpg(sweep.pid, signal.SIGINT)
            # This returns only once every descendant has closed its standard error.
            message = sweep.communicate(timeout=20)[1]
        finally:
            if sweep.poll() is None:
                sweep.kill()
    assert sweep.returncode == 130
    assert "Traceback" not in message
    assert "Run the same command again to resume" in message
    with pytest.warns(UserWarning, match="unfinished"):
        trials = firesim.open_dataset(tmp_path).trials.head(10)
    assert trials["end_h"].between(1, 20).all()
    expected = firesim.sweep(short_scenario, 10, workers=1).trials
    pd.testing.assert_frame_equal(trials.drop(columns="end_h"), expected, check_dtype=False)


def test_a_full_disk_stops_the_sweep_and_loses_nothing(short_scenario, tmp_path, assert_datasets_equal):
    resource = pytest.importorskip("resource")
    firesim.sweep(short_scenario, 4, workers=1, out=tmp_path)
    stored_files = list_trial_files(tmp_path)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size(done, total):
        # Enough for a chunk's smaller files, but not for its trials.
        resource.setrlimit(resource.RLIMIT_FSIZE, (stored_files[0].stat().st_size // 2, original_limits[1]))

    try:
        with pytest.raises(OSError, match=r"File too large: .*000000004-000000008.parquet"):
            firesim.sweep(short_scenario, 8, workers=1, out=tmp_path, progress=limit_file_size)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert list_trial_files(tmp_path) == stored_files
    with pytest.warns(UserWarning, match="unfinished"):
        firesim.open_dataset(tmp_path)
    resumed = firesim.sweep(short_scenario, 8, workers=1, out=tmp_path, chunk_trials=3)
    assert_datasets_equal(resumed, firesim.sweep(short_scenario, 8, workers=1))
    assert len(pd.read_parquet(tmp_path / "events")) == len(resumed.events)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.posix
def test_ctrl_c_inside_a_kernel_is_never_recorded_as_a_trial_error(short_scenario):
    """About one interrupt in ten occurs in Numba's dispatcher, and is raised as another exception."""
    design, scenarios = plan_design(short_scenario, 0, {"trials": 30})
    manifest = build_manifest(short_scenario, design, scenarios)
    runner = ChunkRunner(short_scenario, manifest, manifest)
    (chunk,) = ChunkPlanner(design, [range(30)], 30)
    runner(chunk[:5])
    original_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    interrupt_count = 0
    try:
        for attempt in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002 + attempt / 10_000)
                # Python discards an interrupt that occurs in a finalizer, and then the chunk ends normally.
                assert "errors" not in runner(chunk).files
            except KeyboardInterrupt:
                interrupt_count += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, original_handler)
    assert interrupt_count > 80
