import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from analysis.errors import InputError
from firesim.parallel.worker import Worker, WorkerDiedError

# The worker starts a child of its own, and then holds the GIL in native code.
PARENT_SCRIPT = """
import subprocess, sys
from firesim.parallel.worker import Worker

def block_in_native_code():
    subprocess.Popen(["sleep", "60"])
    print("ready", file=sys.stderr, flush=True)
    import ctypes
    ctypes.PyDLL(None).sleep(60)

worker = Worker()
try:
    worker.call(block_in_native_code)
except KeyboardInterrupt:
    worker.stop()
"""


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.stop()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker needs the GIL to exit")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_descendant_outlives_the_parent(signal_name):
    command = [sys.executable, "-c", PARENT_SCRIPT]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as parent:
        assert parent.stderr.readline() == "ready\n"
        descendants = parent.children(recursive=True)
        assert "sleep" in [process.name() for process in descendants]
        # A terminal sends SIGINT to the whole process group.
        (os.killpg if signal_name == "SIGINT" else os.kill)(parent.pid, signal.Signals[signal_name])
        assert parent.communicate(timeout=20)[1] == ""
    deadline_s = time.monotonic() + 10
    while any(map(is_running, descendants)):
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


@pytest.mark.posix
def test_a_worker_that_dies_while_sending_its_result_is_reported(worker):
    def kill_while_sending():
        from multiprocessing.connection import Connection

        def send_half_and_kill(connection, data):
            os.write(connection.fileno(), data[: len(data) // 2])
            os.kill(os.getpid(), signal.SIGKILL)

        Connection._send = send_half_and_kill
        return bytes(1000)

    with pytest.raises(WorkerDiedError, match="signal SIGKILL"):
        worker.call(kill_while_sending, timeout_s=60)


def test_a_worker_ignores_its_working_directory_and_is_reusable_after_errors(
    worker, tmp_path, monkeypatch, capfd
):
    (tmp_path / "pickle.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if os.path.isabs(entry)])
    process_id = worker.call(os.getpid)
    assert worker.call(os.getenv, "PYTHONSAFEPATH") == os.getenv("PYTHONSAFEPATH")
    worker.call(print, "from the worker")
    assert capfd.readouterr() == ("", "from the worker\n")
    with pytest.raises(ZeroDivisionError, match="In a worker process"):
        worker.call(lambda: 1 / 0)
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        worker.call(print, threading.Lock())
    assert worker.call(os.getpid) == process_id != os.getpid()
    worker.stop()
    assert not psutil.pid_exists(process_id)
