"""The fireboss's attention: a resource that runs one task at a time while the fire keeps spreading."""

import heapq
from enum import IntEnum
from itertools import count
from typing import NamedTuple

import simpy

from firesim.agents.clock import SimulationProcess, quantize


class Task(IntEnum):
    """The kinds of task. A lower value has priority, but a running task is never preempted."""

    RECOVER = 0
    ASSIGN = 1
    PLAN = 2
    REVIEW = 3


class TaskRecord(NamedTuple):
    start_min: float
    end_min: float
    task: Task
    fire: int | None


class TaskScheduler:
    def __init__(self, env: simpy.Environment, realtime_knob: float) -> None:
        self.env, self.realtime_knob = env, realtime_knob
        self.task_log: list[TaskRecord] = []
        # The total duration of the tasks that have started.
        self.busy_min = 0.0
        self._is_busy = False
        # A `simpy.PriorityResource` does the same at five times the cost.
        self._queue: list[tuple[Task, int, simpy.Event]] = []
        self._sequence = count()

    @property
    def backlog(self) -> int:
        """The number of tasks that are running or queued."""
        return self._is_busy + len(self._queue)

    def run_task(self, task: Task, cost_min: float, fire: int | None) -> SimulationProcess:
        """Occupy the fireboss for `cost_min / realtime_knob` minutes."""
        return self.run_task_for(task, cost_min / self.realtime_knob, fire)

    def run_task_for(self, task: Task, duration_min: float, fire: int | None) -> SimulationProcess:
        """Wait until the fireboss is free, and occupy it for `duration_min` minutes of simulated time."""
        env, duration_min = self.env, quantize(duration_min)
        if self._is_busy:
            granted = env.event()
            heapq.heappush(self._queue, (task, next(self._sequence), granted))
            yield granted
        self._is_busy, now = True, env.now
        self.task_log.append(TaskRecord(now, now + duration_min, task, fire))
        self.busy_min += duration_min
        yield env.timeout(duration_min)
        if self._queue:
            heapq.heappop(self._queue)[2].succeed()
        else:
            self._is_busy = False
