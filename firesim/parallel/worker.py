"""One local worker process on loky, which never outlives its parent.

Each worker has an executor of its own, because a loky executor fails every pending call when any of its
workers dies, and cannot stop a single call. To start quickly, this module imports no simulator code.
"""

import io
import os
import pickle
import signal
import sys
import traceback
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.process import BaseProcess
from threading import Lock, Thread
from typing import Any

import cloudpickle
from loky import BrokenProcessPool, ProcessPoolExecutor
from loky.process_executor import ShutdownExecutorError

from analysis.errors import InputError

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_SPAWN_ENVIRONMENT = {
    # Otherwise a file such as random.py in the working directory shadows the standard library.
    "PYTHONSAFEPATH": "1",
    # After a kill, loky's resource tracker removes the semaphores and would report each on standard error.
    "PYTHONWARNINGS": "ignore:resource_tracker",
    # loky would replace a worker that has grown by 300 MB, and with it the function that it has loaded.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}
_spawn_lock = Lock()


class WorkerDiedError(ChildProcessError):
    """A worker process ended during a call. The message gives its signal or exit status."""


class WorkerTimeoutError(ChildProcessError):
    """A call exceeded its timeout."""


class Worker:
    """A process that runs one call at a time. It starts at the first call, and any thread may stop it.

    Parameters
    ----------
    thread_count
        The limit on the threads of its numerical libraries, or None to leave it unset.
    """

    def __init__(self, thread_count: int | None = 1) -> None:
        self._environment = dict.fromkeys(_THREAD_COUNT_VARIABLES if thread_count else (), str(thread_count))
        self._executor: Any = None
        self._processes: list[BaseProcess] = []
        self._lock = Lock()
        self.is_stopped = False

    def call(self, function: Callable[..., Any], *arguments: Any, timeout_s: float | None = None) -> Any:
        """Return `function(*arguments)` as computed in the worker. See `wait_for_result`."""
        return self.wait_for_result(self.submit(function, *arguments), timeout_s)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[bytes]:
        """Queue `function(*arguments)`. Calls run in the order in which they were submitted."""
        request = serialize((function, arguments))
        with self._lock, suppress(BrokenProcessPool):
            if not self.is_stopped:
                self._executor = self._executor or self._start_executor()
                return self._executor.submit(_execute_request, request)
        raise self._stop_after_death()

    def wait_for_result(self, future: Future[bytes], timeout_s: float | None = None) -> Any:
        """Return the result of a submitted call, or raise the exception that it raised.

        Raises
        ------
        WorkerDiedError
            If the process ended, or was stopped, before it answered.
        WorkerTimeoutError
            If it did not answer within `timeout_s`. It is then stopped.
        """
        try:
            response = future.result(timeout_s)
        except TimeoutError:
            self.stop()
            raise WorkerTimeoutError(f"no result within {timeout_s:g} s") from None
        except BrokenProcessPool, ShutdownExecutorError:
            raise self._stop_after_death() from None
        result, error = pickle.loads(response)
        if error is not None:
            raise error
        return result

    def stop(self) -> None:
        """Kill the process and its descendants, and wait until it has ended."""
        with self._lock:
            if self._executor and not self.is_stopped:
                self._executor.shutdown(kill_workers=True)
                self._liveness_writer.close()
            self.is_stopped = True

    def _start_executor(self) -> ProcessPoolExecutor:
        liveness_reader, self._liveness_writer = Pipe(duplex=False)
        import_path = [os.path.abspath(entry) for entry in sys.path]
        with liveness_reader, _prepare_spawn() as original_environment:
            executor = ProcessPoolExecutor(
                max_workers=1,
                initializer=_initialize_worker,
                initargs=(liveness_reader, import_path, original_environment),
                env=self._environment,
            )
            # loky starts the process at the first call.
            executor.submit(int)
        self._processes = list(executor._processes.values())
        # While the parent holds this end too, a worker that is killed halfway through sending a large
        # result leaves loky waiting for the rest forever. loky has no public way to close it.
        executor._result_queue._writer.close()
        return executor

    def _stop_after_death(self) -> WorkerDiedError:
        self.stop()
        status = self._processes[0].exitcode if self._processes else None
        with suppress(ValueError):
            return WorkerDiedError(f"signal {signal.Signals(-(status or 0)).name}")
        return WorkerDiedError(f"exit status {'unknown' if status is None else status}")


class _Pickler(cloudpickle.Pickler):
    """Also pickles a function whose annotations name a type that is imported only under TYPE_CHECKING."""

    def reducer_override(self, value: Any) -> Any:
        try:
            return super().reducer_override(value)
        except NameError:
            # cloudpickle evaluates the annotations of a function that it pickles by value.
            value.__annotations__ = get_annotations(value, format=Format.STRING)
            return super().reducer_override(value)


def serialize(value: Any) -> bytes:
    """Pickle `value` for another process. Closures and code from a notebook are pickled by value."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"a plug-in or function cannot be sent to a worker process ({error}). Move it to an importable "
            "module, or run trials with workers=1"
        ) from None
    return buffer.getvalue()


@contextmanager
def _prepare_spawn() -> Iterator[dict[str, str | None]]:
    """Set the environment and signal mask that loky's processes inherit. Yield the replaced variables."""
    with _spawn_lock:
        original_environment = {name: os.environ.get(name) for name in _SPAWN_ENVIRONMENT}
        _update_environment(_SPAWN_ENVIRONMENT)
        if user_filters := original_environment["PYTHONWARNINGS"]:
            os.environ["PYTHONWARNINGS"] = f"{user_filters},{os.environ['PYTHONWARNINGS']}"
        # A terminal sends SIGINT to the whole process group, and a starting worker would print a traceback.
        if sys.platform != "win32":
            original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            yield original_environment
        finally:
            _update_environment(original_environment)
            if sys.platform != "win32":
                signal.pthread_sigmask(signal.SIG_SETMASK, original_mask)


def _update_environment(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _initialize_worker(
    liveness_reader: Connection, import_path: list[str], environment: Mapping[str, str | None]
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _update_environment(environment)
    sys.path[:] = import_path
    # Whatever user code prints must stay out of the command's own output. pythonw.exe has neither stream.
    with suppress(OSError):
        os.dup2(2, 1)
    if sys.platform != "win32":
        os.setpgid(0, 0)
    if sys.platform == "linux":
        import fcntl

        # The kernel then kills the process group when the pipe closes, even while native code holds the GIL.
        fcntl.fcntl(liveness_reader, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(liveness_reader, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(liveness_reader, fcntl.F_SETFL, os.O_ASYNC)
    Thread(target=_exit_with_parent, args=(liveness_reader,), daemon=True).start()


def _exit_with_parent(liveness_reader: Connection) -> None:
    """Wait for the end of a pipe that only the parent can write to, which closes however the parent ends."""
    # Not a blocking read: on Windows that would stall the loading of extension modules such as NumPy's.
    wait([liveness_reader])
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _execute_request(request: bytes) -> bytes:
    """Unpickle and pickle here, since loky takes a failure to do so for the death of the worker."""
    try:
        function, arguments = pickle.loads(request)
        return cloudpickle.dumps((function(*arguments), None))
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return cloudpickle.dumps((None, error))
    finally:
        # A worker is ended by a kill, which would discard what is still buffered.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
