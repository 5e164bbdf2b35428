"""The cache of trials."""

import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from firesim.experiments import identity
from firesim.truth import TrialRunner, measure_key, runner, to_process
from tests.firesim.truth.processes import TOY_PROCESS, run_toy_trial

JOBS = [(seed, {"a": np.float64(0.5)}) for seed in range(110)]


def build_counting_process(seeds_run, run=run_toy_trial, settings=None):
    """Build a fast process with a scenario's identity, which is what makes it cacheable."""

    def run_and_count(seed, do):
        seeds_run.append(seed)
        return run(seed, do)

    original = to_process("benchmark", settings=settings)
    return replace(TOY_PROCESS, run=run_and_count, scenario=original.scenario, identity=original.identity)


def run_jobs(process, cache_directory, jobs=JOBS):
    return TrialRunner(process, workers=1, cache_directory=cache_directory).run(jobs)


def test_cached_trials_are_reused_by_a_longer_job_but_not_by_other_settings(tmp_path):
    seeds_run = []
    run_jobs(build_counting_process(seeds_run), tmp_path, JOBS[:50])
    assert run_jobs(build_counting_process(seeds_run), tmp_path) == run_jobs(TOY_PROCESS, None)
    assert seeds_run == list(range(110))
    run_jobs(build_counting_process(seeds_run, settings={"time_limit_h": 50}), tmp_path)
    assert len(seeds_run) == 220


def test_damaged_or_unwritable_cache_gives_the_same_result(tmp_path):
    process = build_counting_process([])
    expected = run_jobs(process, tmp_path)
    path = next(tmp_path.rglob("*.json.gz"))
    path.write_bytes(path.read_bytes()[:40])
    assert run_jobs(process, tmp_path) == expected
    assert run_jobs(process, cache_directory=path) == expected


def test_least_recently_used_blocks_are_evicted_beyond_the_size_limit(tmp_path, monkeypatch):
    seeds_run = []
    process = build_counting_process(seeds_run)
    run_jobs(process, tmp_path, JOBS[:100])
    paths = list(tmp_path.rglob("*.json.gz"))
    for path in paths:
        os.utime(path, (0, 0))
    run_jobs(process, tmp_path, JOBS[:50])
    monkeypatch.setattr(runner, "MAX_CACHE_BYTES", 2.5 * max(path.stat().st_size for path in paths))
    runner.evict_old_blocks.cache_clear()
    run_jobs(process, tmp_path, JOBS[100:])
    seeds_run.clear()
    run_jobs(process, tmp_path)
    assert seeds_run == list(range(50, 100))


def test_eviction_keeps_files_that_are_not_blocks(tmp_path, monkeypatch):
    path = tmp_path / "trials" / "pilot" / "results.json.gz"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"the user's data")
    monkeypatch.setattr(runner, "MAX_CACHE_BYTES", 0)
    run_jobs(build_counting_process([]), tmp_path)
    assert path.read_bytes() == b"the user's data"


def test_cache_is_invalidated_by_a_change_of_behaviour_but_not_of_source(tmp_path, monkeypatch):
    expected = run_jobs(build_counting_process([]), tmp_path)
    monkeypatch.setattr(identity, "get_simulator_version", lambda: "edited")
    seeds_run = []
    assert run_jobs(build_counting_process(seeds_run), tmp_path) == expected
    assert len(seeds_run) == identity.REPLAY_SAMPLE_SIZE

    def run_changed_trial(seed, do):
        return SimpleNamespace(measures=run_toy_trial(seed, do).measures | {"z": 7})

    with pytest.warns(UserWarning, match=r"trial with seed \d+, z is"):
        records = run_jobs(build_counting_process([], run_changed_trial), tmp_path)
    assert {record["z"] for record in records} == {7}


def test_interrupted_measurement_resumes_and_gives_the_same_key(tmp_path):
    def raise_interrupt(trial_count, total):
        if trial_count > 600:
            raise KeyboardInterrupt

    seeds_run = []
    process = build_counting_process(seeds_run)
    with pytest.raises(KeyboardInterrupt):
        measure_key(process, trials=1000, workers=1, progress=raise_interrupt, cache_directory=tmp_path)
    resumed_key = measure_key(process, trials=1000, workers=1, cache_directory=tmp_path)
    assert 600 < len(seeds_run) <= resumed_key.notes["trials"]
    assert resumed_key.to_json() == measure_key(process, trials=1000, workers=1).to_json()
