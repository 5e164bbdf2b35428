"""The simulation clock, which advances in discrete ticks so that rounding never decides an ordering."""

from collections.abc import Generator
from heapq import heappop, heappush
from inspect import isgenerator
from typing import Any

import simpy
from simpy.events import NORMAL, EventPriority

from analysis.errors import InputError

type SimulationProcess = Generator[simpy.Event, Any]

# Adding and subtracting this constant rounds a float to a multiple of 2**-24.
_ROUNDING_CONSTANT = 1.5 * 2**28
_allocate_object = object.__new__


def quantize(value: float) -> float:
    """Round `value` to a multiple of 2**-24, which for minutes is 3.6 microseconds.

    Sums of such multiples are exact in any order, and values that differ in their last bits become equal.
    """
    return value + _ROUNDING_CONSTANT - _ROUNDING_CONSTANT


class Clock(simpy.Environment):
    """A SimPy environment in minutes whose delays are quantized. Simultaneous events run in FIFO order.

    `quantize` and SimPy's constructor of timeouts are inlined, because they run for every event.
    """

    # SimPy's `now` is a property that reads `_now`. A trial reads it three times for each event.
    __slots__ = ("now",)
    now: float
    _now = property(lambda self: self.now, lambda self, value: setattr(self, "now", float(value)))

    def schedule(self, event: simpy.Event, priority: EventPriority = NORMAL, delay: float = 0) -> None:
        time_min = self.now + (delay + _ROUNDING_CONSTANT - _ROUNDING_CONSTANT)
        heappush(self._queue, (time_min, priority, next(self._eid), event))

    def timeout(self, delay: float = 0, value: Any = None) -> simpy.Timeout:
        if delay < 0:
            raise ValueError(f"delay must not be negative, got {delay}")
        event = _allocate_object(simpy.Timeout)
        # Assigning more than three values at once would build a tuple.
        event.env, event.callbacks = self, []
        event._value, event._delay, event._ok = value, delay, True
        time_min = self.now + (delay + _ROUNDING_CONSTANT - _ROUNDING_CONSTANT)
        heappush(self._queue, (time_min, NORMAL, next(self._eid), event))
        return event

    def clear_events(self) -> None:
        """Drop the events that are still scheduled, which refer back to this clock."""
        self._queue.clear()

    def run_until(self, stop_event: simpy.Event) -> None:
        """Process events until `stop_event` has been. An exception in a process is raised here."""
        queue = self._queue
        while stop_event.callbacks is not None:
            self.now, _, _, event = heappop(queue)
            callbacks, event.callbacks = event.callbacks, None  # type: ignore[assignment]
            try:
                for callback in callbacks:
                    callback(event)
            except RuntimeError:
                self._raise_invalid_yield()
                raise
            if not event._ok and not event.defused:
                raise event._value

    def _raise_invalid_yield(self) -> None:
        """Name the line that yielded a non-event. SimPy names only the outermost generator, which is ours."""
        if self.active_process is not None:
            generator: Any = self.active_process._generator
            while isgenerator(generator.gi_yieldfrom):
                generator = generator.gi_yieldfrom
            raise InputError(
                f"{generator.gi_code.co_filename}, line {generator.gi_frame.f_lineno}: a process must yield "
                "SimPy events. To wait, yield operation.boss.env.timeout(minutes)"
            )


class InterruptibleTimer:
    """Suspends a process until a timeout or a call of `wake`, at a fraction of the cost of `any_of`."""

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._pending: simpy.Event | None = None

    def sleep(self, timeout_min: float | None = None) -> simpy.Event:
        """Return the event to yield. Without `timeout_min`, only `wake` resumes the process."""
        env = self._env
        self._pending = simpy.Event(env) if timeout_min is None else env.timeout(timeout_min)
        return self._pending

    def wake(self) -> None:
        """Resume the process now, if it is suspended in `sleep`."""
        pending = self._pending
        if pending is not None and pending.callbacks:
            wakeup = simpy.Event(self._env)
            wakeup.callbacks, pending.callbacks = pending.callbacks, []
            wakeup.succeed()
