"""Delivery of KeyboardInterrupt and MemoryError, which Python and Numba can discard or disguise."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

REDELIVERY_DELAY_S = 0.02
MAX_CAUSE_DEPTH = 100
_LLVM_LOADER_MODULE = "llvmlite.binding.executionengine"


@contextmanager
def redeliver_lost_interrupts() -> Iterator[None]:
    """Raise SIGINT again where Python would discard it: in a finalizer, or in a callback from C."""
    original_hook = sys.unraisablehook

    def handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            _schedule_interrupt()
        else:
            original_hook(unraisable)

    can_set_handler = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    sys.unraisablehook = handle_unraisable
    if can_set_handler:
        signal.signal(signal.SIGINT, _handle_interrupt)
    try:
        yield
    finally:
        sys.unraisablehook = original_hook
        if can_set_handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def reraise_fatal_cause(error: BaseException) -> None:
    """Raise any KeyboardInterrupt or MemoryError that caused `error`. Numba wraps them in a SystemError."""
    # The chain of causes can be cyclic.
    for _ in range(MAX_CAUSE_DEPTH):
        if isinstance(error, KeyboardInterrupt | MemoryError):
            raise error from None
        error = error.__cause__ or error.__context__ or error


def _handle_interrupt(_: int, frame: FrameType | None) -> None:
    """Defer SIGINT during LLVM's loader callback, since a partly loaded kernel crashes when called."""
    if not any(outer.f_globals.get("__name__") == _LLVM_LOADER_MODULE for outer, _ in walk_stack(frame)):
        raise KeyboardInterrupt
    _schedule_interrupt()


def _schedule_interrupt() -> None:
    threading.Timer(REDELIVERY_DELAY_S, signal.raise_signal, [signal.SIGINT]).start()
