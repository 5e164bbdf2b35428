import itertools
import os
import sys

import psutil
import pytest

import firesim
from firesim.parallel import worker
from firesim.parallel.dispatch import map_chunks, reuse_workers, start_workers


def test_a_lost_chunk_runs_again_and_workers_are_reused_only_inside_the_block(tmp_path):
    parent_id = os.getpid()

    def kill_worker_once(number):
        if os.getpid() != parent_id and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            psutil.Process().kill()
        return number**2, os.getpid()

    with reuse_workers():
        first = dict(map_chunks(kill_worker_once, range(5), workers=2))
        second = dict(map_chunks(lambda number: (-number, os.getpid()), range(2), workers=2))
        worker_id = first[1][1]
        assert (tmp_path / "died").exists()
        assert [first[index][0] for index in range(5)] == [0, 1, 4, 9, 16]
        assert second == {0: (0, parent_id), 1: (-1, worker_id)}
        assert worker_id != parent_id

        # An exception ends the job and its workers, and the endless input is never exhausted.
        with pytest.raises(ZeroDivisionError):
            list(map_chunks(lambda number: 1 / (number - 1), itertools.count(), workers=2))
        assert not psutil.pid_exists(worker_id)


def test_a_worker_started_early_has_imported_the_module_and_runs_the_next_job():
    with reuse_workers():
        start_workers(2, "colorsys")
        results = dict(map_chunks(lambda _: (os.getpid(), "colorsys" in sys.modules), range(2), workers=2))
    worker_id, is_imported = results[1]
    assert worker_id != os.getpid()
    assert is_imported
    assert not psutil.pid_exists(worker_id)


def test_a_short_job_starts_no_worker(monkeypatch):
    monkeypatch.setattr("firesim.parallel.dispatch.WORKER_START_DELAY_S", 600)
    monkeypatch.setattr("firesim.parallel.dispatch.count_usable_cores", lambda: 4)
    monkeypatch.delattr(worker.Worker, "submit")
    assert dict(map_chunks(abs, [-1, -2, -3])) == {0: 1, 1: 2, 2: 3}


@pytest.mark.posix
def test_a_worker_that_cannot_start_ends_the_job_with_a_message(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/false")
    with pytest.raises(ChildProcessError, match="died 3 times in a row, last with exit status"):
        list(map_chunks(abs, [1, 2], workers=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"workers": 0}, "workers must be an integer from 1"), ({"workers": 2, "scheduler": "x"}, "not both")],
)
def test_invalid_worker_options_are_refused(options, message):
    with pytest.raises(firesim.InputError, match=message):
        list(map_chunks(abs, [1], **options))
