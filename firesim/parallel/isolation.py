"""Calls of users' code in worker processes, where a crash or a timeout fails that call alone."""

import faulthandler
import re
import sysconfig
import time
import traceback
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, Literal, NamedTuple, Self

from analysis.errors import InputError
from analysis.validation import validate_integer
from firesim.parallel.dispatch import MAX_WORKERS, count_usable_cores
from firesim.parallel.worker import Worker, WorkerDiedError, WorkerTimeoutError

MIN_LOAD_TIMEOUT_S = 120
MAX_MESSAGE_LENGTH = 300
# On Windows, Python 3.14 delivers Ctrl-C only when a wait has ended.
WAIT_INTERVAL_S = 0.2

_FAULT_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
# In a worker process, the loaded functions by key.
_loaded_functions: dict[Hashable, Callable[..., Any]] = {}


class Call(NamedTuple):
    """`load()(*arguments)`. A worker calls `load` once for each `key`, outside the timeout and the timing."""

    key: Hashable
    load: Callable[[], Callable[..., Any]]
    arguments: tuple[Any, ...] = ()


class Frame(NamedTuple):
    """One frame of a traceback."""

    path: str
    line: int
    function: str


class CallResult(NamedTuple):
    """The outcome of a call. `crashed` covers an exception, `sys.exit` and the death of the process.

    `frames` is the traceback of a crash, outermost first. `seconds` is the wall time of a successful call.
    """

    status: Literal["ok", "crashed", "timed_out"]
    value: Any = None
    message: str = ""
    frames: tuple[Frame, ...] = ()
    seconds: float | None = None

    def find_user_frame(self) -> Frame | None:
        """Return the innermost frame outside firesim and the installed libraries, or else the innermost."""
        root = Path(__file__).parents[2]
        libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
        excluded = [*map(Path, libraries), root / "firesim", root / "analysis"]
        for frame in reversed(self.frames):
            is_excluded = any(Path(frame.path).is_relative_to(directory) for directory in excluded)
            if not (is_excluded or frame.path.startswith("<frozen")):
                return frame
        return self.frames[-1] if self.frames else None


class IsolatedRunner:
    """A context manager that runs calls in worker processes, and replaces a worker that dies or times out.

    Parameters
    ----------
    timeout_s
        The limit on each call's wall time.
    workers
        The number of concurrent calls. Above 1, each worker's libraries get an equal share of the cores.
    """

    def __init__(self, timeout_s: float, workers: int = 1) -> None:
        self._timeout_s = timeout_s
        self._worker_count = validate_integer("workers", workers, 1, MAX_WORKERS)
        self._thread_count = None if workers == 1 else max(1, count_usable_cores() // workers)
        self._threads = ThreadPoolExecutor(workers)
        self._fault_directory = TemporaryDirectory(prefix="firesim-", ignore_cleanup_errors=True)
        self._workers: list[Worker] = []
        self._idle_workers: list[Worker] = []
        self._load_failures: dict[Hashable, CallResult] = {}
        self._lock = Lock()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
        for worker in self._workers:
            worker.stop()
        self._threads.shutdown(cancel_futures=True)
        self._fault_directory.cleanup()

    def load_function(self, call: Call) -> CallResult:
        """Only load the function of `call`. An `InputError` from `call.load` is raised here."""
        return _wait_for_result(self._threads.submit(self._execute_call, call, load_only=True))

    def run_call(self, call: Call) -> CallResult:
        """Run one call and wait for its result."""
        return _wait_for_result(self._threads.submit(self._execute_call, call))

    def run_calls[Tag](self, calls: Iterable[tuple[Tag, Call]]) -> Generator[tuple[Tag, CallResult]]:
        """Yield `(tag, result)` for each `(tag, call)`, in the order in which the calls finish.

        The next call is drawn only after a result has been consumed, so a generator of calls can skip those
        that earlier results have made pointless.
        """
        pending: dict[Future[CallResult], Tag] = {}
        iterator = iter(calls)
        while True:
            while len(pending) < self._worker_count and (item := next(iterator, None)):
                pending[self._threads.submit(self._execute_call, item[1])] = item[0]
            if not pending:
                return
            for future in wait(pending, WAIT_INTERVAL_S, return_when=FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()

    def _execute_call(self, call: Call, load_only: bool = False) -> CallResult:
        if call.key in self._load_failures:
            return self._load_failures[call.key]
        with self._lock:
            if self._is_closed:
                return CallResult("crashed", message="the runner is closed")
            if not self._idle_workers:
                self._workers.append(Worker(self._thread_count))
                self._idle_workers.append(self._workers[-1])
            worker = self._idle_workers.pop()
        try:
            load_timeout_s = max(MIN_LOAD_TIMEOUT_S, self._timeout_s)
            result = self._call_worker(worker, load_timeout_s, _load_function, call.key, call.load)
            if result.status != "ok":
                self._load_failures[call.key] = result._replace(message=f"on loading: {result.message}")
                return self._load_failures[call.key]
            if load_only:
                return result
            return self._call_worker(worker, self._timeout_s, _call_function, call.key, call.arguments)
        finally:
            with self._lock:
                if not worker.is_stopped:
                    self._idle_workers.append(worker)

    def _call_worker(
        self, worker: Worker, timeout_s: float, function: Callable[..., CallResult], *arguments: Any
    ) -> CallResult:
        fault_path = Path(self._fault_directory.name, f"{id(worker)}.txt")
        try:
            return worker.call(_record_faults, fault_path, function, *arguments, timeout_s=timeout_s)
        except WorkerTimeoutError as error:
            return CallResult("timed_out", message=str(error))
        except WorkerDiedError as error:
            message = f"its process died with {error}"
            return CallResult("crashed", message=message, frames=_read_fault_frames(fault_path))
        except InputError:
            raise
        except Exception as error:
            # The function or its result could not be transferred.
            return CallResult("crashed", message=_format_error(error))


def _wait_for_result(future: Future[CallResult]) -> CallResult:
    while not future.done():
        wait([future], WAIT_INTERVAL_S)
    return future.result()


def _record_faults(fault_path: Path, function: Callable[..., CallResult], *arguments: Any) -> CallResult:
    """Call `function` so that a fatal signal, such as SIGSEGV, leaves its traceback in `fault_path`."""
    with fault_path.open("wb") as file:
        faulthandler.enable(file, all_threads=False)
        try:
            return function(*arguments)
        finally:
            faulthandler.disable()


def _read_fault_frames(fault_path: Path) -> tuple[Frame, ...]:
    text = fault_path.read_text(encoding="ascii", errors="replace") if fault_path.exists() else ""
    return tuple(Frame(path, int(line), name) for path, line, name in reversed(_FAULT_FRAME.findall(text)))


def _load_function(key: Hashable, load: Callable[[], Callable[..., Any]]) -> CallResult:
    try:
        if key not in _loaded_functions:
            _loaded_functions[key] = load()
    except InputError:
        raise
    except BaseException as error:
        return _build_crash_result(error)
    return CallResult("ok")


def _call_function(key: Hashable, arguments: tuple[Any, ...]) -> CallResult:
    start_s = time.perf_counter()
    try:
        value = _loaded_functions[key](*arguments)
    except BaseException as error:
        return _build_crash_result(error)
    return CallResult("ok", value, seconds=time.perf_counter() - start_s)


def _build_crash_result(error: BaseException) -> CallResult:
    _, *frames = (
        Frame(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    )
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        frames.append(Frame(error.filename, error.lineno, "<module>"))
    return CallResult("crashed", message=_format_error(error), frames=tuple(frames))


def _format_error(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:MAX_MESSAGE_LENGTH]
