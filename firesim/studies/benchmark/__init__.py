"""Algorithms by scenarios by tasks by sample sizes, scored against the ground truth and ranked."""

from firesim.studies.benchmark.experiment import benchmark
from firesim.studies.benchmark.result import Benchmark

__all__ = ["Benchmark", "benchmark"]
