"""Causal discovery: from a table to a graph, by any of several algorithms behind one signature."""

from analysis.discovery.api import discover
from analysis.discovery.problem import AlgorithmLimitError
from analysis.discovery.registry import ALGORITHMS, Algorithm, FunctionNotFoundError, load_function
from analysis.discovery.result import Discovery

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "AlgorithmLimitError",
    "Discovery",
    "FunctionNotFoundError",
    "discover",
    "load_function",
]
