"""Run a function over chunks of work: in this process, with local workers, or on a Dask cluster."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from itertools import batched, chain, islice
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any

from analysis.errors import InputError
from analysis.validation import validate_integer
from firesim.progress import Progress

if TYPE_CHECKING:
    from firesim.parallel.worker import Worker

type IndexedChunk = tuple[int, Any]

MAX_WORKERS = 1024
MAX_CONSECUTIVE_DEATHS = 3
TRIALS_PER_CHUNK = 8
# A job that ends sooner than this would not see a worker become ready.
WORKER_START_DELAY_S = 0.1
# The threads that feed the workers wait this long for the GIL while this process computes.
SWITCH_INTERVAL_S = 0.0005

_idle_workers: ContextVar[list[Worker] | None] = ContextVar("idle_workers", default=None)
# In a worker process, the function of the current job.
_worker_function: Callable[[Any], Any]


def map_chunks[Chunk, Result](
    function: Callable[[Chunk], Result],
    chunks: Iterable[Chunk],
    workers: int | None = None,
    scheduler: str | None = None,
) -> Generator[tuple[int, Result]]:
    """Yield `(index, function(chunk))` in the order in which the chunks finish.

    A chunk whose worker dies runs again. An exception from `function` is raised here. Closing the generator
    stops the workers.

    Parameters
    ----------
    function
        May be a closure or come from a notebook. The registered plug-ins are sent with it.
    chunks
        Consumed only as workers become free.
    workers
        The number of processes, this one included, each of which runs at least one chunk. By default every
        usable core is offered chunks, and a short job ends without waiting for workers to start.
    scheduler
        The address of a Dask scheduler to run on instead.
    """
    validate_workers(workers, scheduler)
    indexed_chunks = enumerate(chunks)
    if scheduler is not None:
        from firesim.parallel.cluster import map_on_cluster

        yield from map_on_cluster(function, indexed_chunks, scheduler)
        return
    first_chunks = list(islice(indexed_chunks, workers or count_usable_cores()))
    all_chunks = chain(first_chunks, indexed_chunks)
    if len(first_chunks) > 1:
        yield from _LocalJob(function, all_chunks).run(len(first_chunks), reserve_chunks=workers is not None)
    else:
        yield from ((index, function(chunk)) for index, chunk in all_chunks)


def map_trials[Job, Result](
    run: Callable[[Job], Result], jobs: Sequence[Job], workers: int | None, progress: Progress | None = None
) -> list[Result]:
    """Return `run(job)` for each of `jobs`, in order. Each job should take about as long as a trial."""
    chunks = batched(jobs, TRIALS_PER_CHUNK, strict=False)
    results, done_count = {}, 0
    with closing(map_chunks(lambda chunk: list(map(run, chunk)), chunks, workers)) as finished_chunks:
        for index, chunk_results in finished_chunks:
            results[index] = chunk_results
            done_count += len(chunk_results)
            if progress:
                progress(done_count, len(jobs))
    return [result for index in sorted(results) for result in results[index]]


@contextmanager
def reuse_workers() -> Iterator[None]:
    """Keep local workers alive between the calls of `map_chunks` in this block, to start each only once.

    They are not kept by default, since a worker would not see a module that the user has since reloaded.
    """
    if _idle_workers.get() is not None:
        yield
        return
    workers: list[Worker] = []
    token = _idle_workers.set(workers)
    try:
        yield
    finally:
        _idle_workers.reset(token)
        for worker in workers:
            worker.stop()


def start_workers(process_count: int, module: str) -> None:
    """Start the workers of a `reuse_workers` block early, so that they load while this process does.

    Call this before importing the simulator, when the block is certain to run a long job.

    Parameters
    ----------
    process_count
        The number of processes that the job will use, this one included.
    module
        The name of a module that the job's functions need. Each worker imports it.
    """
    from firesim.parallel.worker import Worker, WorkerDiedError

    workers = _idle_workers.get()
    assert workers is not None, "start_workers needs a reuse_workers block"
    workers += [Worker() for _ in range(process_count - 1 - len(workers))]
    # `map_chunks` replaces a worker that has died, and reports one that keeps dying.
    with suppress(WorkerDiedError):
        for worker in workers:
            worker.submit(_import_module, module)
        _load_kernels()
        for worker in workers:
            worker.submit(_load_kernels)


def validate_workers(workers: int | None, scheduler: str | None) -> None:
    """Raise `InputError` unless at most one of `workers` and `scheduler` is given, and it is valid."""
    if workers is not None and scheduler is not None:
        raise InputError("give workers or a scheduler, not both: a cluster has its own workers")
    if workers is not None:
        validate_integer("workers", workers, 1, MAX_WORKERS)


def count_usable_cores() -> int:
    """Count the cores within the process's affinity mask and its container's CPU quota."""
    from loky import cpu_count

    return min(cpu_count(), MAX_WORKERS)


class _LocalJob:
    """One call of `map_chunks`. The calling thread runs chunks too, and a thread feeds each worker."""

    def __init__(self, function: Callable[[Any], Any], chunks: Iterator[IndexedChunk]) -> None:
        from firesim.parallel.payload import serialize_function

        self._function = function
        self._payload = serialize_function(function)
        self._chunks = chunks
        self._taken_count = 0
        self._results: SimpleQueue[IndexedChunk | BaseException] = SimpleQueue()
        self._idle_workers = _idle_workers.get()
        self._workers: list[Worker] = []
        self._kernels_compiled = Event()
        self._ended = Event()
        self._lock = Lock()

    def run(self, process_count: int, reserve_chunks: bool) -> Iterator[IndexedChunk]:
        own_chunk = self._take_chunk()
        feeders = [
            Thread(
                target=self._feed_worker, args=[self._take_chunk() if reserve_chunks else None], daemon=True
            )
            for _ in range(process_count - 1)
        ]
        original_interval_s = sys.getswitchinterval()
        is_complete = False
        try:
            sys.setswitchinterval(SWITCH_INTERVAL_S)
            for feeder in feeders:
                feeder.start()
            # Workers wait for this, and then load from the cache what each would otherwise compile.
            _load_kernels()
            self._kernels_compiled.set()
            done_count = 0
            while own_chunk or done_count < self._taken_count:
                if own_chunk:
                    self._results.put((own_chunk[0], self._function(own_chunk[1])))
                while not self._results.empty() or (not own_chunk and done_count < self._taken_count):
                    result = self._results.get()
                    if isinstance(result, BaseException):
                        raise result
                    done_count += 1
                    yield result
                own_chunk = self._take_chunk()
            is_complete = True
        finally:
            sys.setswitchinterval(original_interval_s)
            with self._lock:
                self._ended.set()
            self._kernels_compiled.set()
            if is_complete and self._idle_workers is not None:
                self._idle_workers += self._workers
            else:
                for worker in self._workers:
                    worker.stop()
                for feeder in filter(Thread.is_alive, feeders):
                    feeder.join()

    def _take_chunk(self) -> IndexedChunk | None:
        with self._lock:
            chunk = None if self._ended.is_set() else next(self._chunks, None)
            self._taken_count += chunk is not None
            return chunk

    def _acquire_worker(self) -> Worker | None:
        from firesim.parallel.worker import Worker

        with self._lock:
            if self._ended.is_set():
                return None
            self._workers = [worker for worker in self._workers if not worker.is_stopped]
            self._workers.append(self._idle_workers.pop() if self._idle_workers else Worker())
            return self._workers[-1]

    def _feed_worker(self, chunk: IndexedChunk | None) -> None:
        """Keep one worker busy, and replace it if it dies."""
        from firesim.parallel.worker import WorkerDiedError

        if chunk is None and not self._idle_workers:
            self._ended.wait(WORKER_START_DELAY_S)
        death_count = 0
        try:
            while worker := self._acquire_worker():
                try:
                    worker.call(_import_module, "firesim.parallel.payload")
                    self._kernels_compiled.wait()
                    # A feeder of an ended job must not replace the function of the worker's next job.
                    with self._lock:
                        if self._ended.is_set():
                            return
                        loading = worker.submit(_load_worker_function, self._payload)
                    worker.wait_for_result(loading)
                    while chunk := chunk or self._take_chunk():
                        self._results.put((chunk[0], worker.call(_run_chunk, chunk[1])))
                        chunk, death_count = None, 0
                    return
                except WorkerDiedError as error:
                    death_count += 1
                    if death_count == MAX_CONSECUTIVE_DEATHS:
                        raise ChildProcessError(
                            f"a worker died {death_count} times in a row, last with {error}. "
                            "If memory ran out, use fewer workers"
                        ) from None
        except BaseException as error:
            self._results.put(error)


def _import_module(name: str) -> None:
    """Unlike `import_module`, return nothing, since a worker pickles its result."""
    import_module(name)


def _load_kernels() -> None:
    from firesim.parallel.payload import load_kernels

    load_kernels()


def _load_worker_function(payload: bytes) -> None:
    from firesim.parallel.payload import load_function

    global _worker_function
    _worker_function = load_function(payload)


def _run_chunk(chunk: Any) -> Any:
    return _worker_function(chunk)
