"""Causal tasks: data, ground truth and a score, for a suite scenario or any other source."""

from firesim.tasks.base import Method, Metric, Task
from firesim.tasks.loader import TASKS, list_suite, load_task

__all__ = ["TASKS", "Method", "Metric", "Task", "list_suite", "load_task"]
