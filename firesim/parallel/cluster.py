"""Workers on a Dask cluster. All data passes through the scheduler, so they need no shared file system."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from itertools import islice
from threading import Lock
from time import monotonic
from typing import Any

from analysis.errors import InputError, build_missing_extra_error
from firesim.parallel.payload import load_function, serialize_function

CONNECT_TIMEOUT_S = 10
WORKER_POLL_INTERVAL_S = 2
CHUNKS_PER_WORKER = 2

# A trial holds the GIL anyway, and a worker's threads would share its plug-ins.
_worker_lock = Lock()


def map_on_cluster(
    function: Callable[[Any], Any], chunks: Iterator[tuple[int, Any]], address: str
) -> Iterator[tuple[int, Any]]:
    """Yield `(index, function(chunk))` for `chunks`, as the cluster at `address` finishes them."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise build_missing_extra_error("A scheduler", "cluster") from None

    # Given no address, Dask would start a cluster of its own.
    if not address.strip():
        raise InputError("scheduler must be an address such as tcp://HOST:8786, got an empty string")
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        if not client.nthreads():
            warnings.warn(f"the scheduler at {address} has no workers yet. Waiting for one", stacklevel=2)
        # As a task's result the payload reaches each worker once, and is recomputed if they all die.
        payload = client.submit(bytes, serialize_function(function))
        pending = as_completed(loop=client.loop)
        next_poll_s = 0.0
        try:
            while True:
                if monotonic() > next_poll_s:
                    max_pending = CHUNKS_PER_WORKER * max(1, len(client.nthreads()))
                    next_poll_s = monotonic() + WORKER_POLL_INTERVAL_S
                for index, chunk in islice(chunks, max(0, max_pending - pending.count())):
                    pending.add(client.submit(_run_chunk, payload, index, _OpaqueArgument(chunk), pure=False))
                if pending.is_empty():
                    return
                yield next(pending).result()
        except (CancelledError, KilledWorker) as error:
            raise ConnectionError(f"the cluster at {address} lost a chunk: {error}") from None


class _OpaqueArgument:
    """Dask searches lists and tuples among a task's arguments for other tasks, and would change them."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run_chunk(payload: bytes, index: int, chunk: _OpaqueArgument) -> tuple[int, Any]:
    with _worker_lock:
        return index, load_function(payload)(chunk.value)
