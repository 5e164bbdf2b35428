"""Graphs of named variables: the type, its file formats and conversions, and equivalence classes."""

from analysis.graph.algorithms import compute_cpdag, compute_mag, compute_pag, compute_reachability
from analysis.graph.conversion import to_graph
from analysis.graph.core import ARROWS, Edge, Graph, find_consistent_dag, find_cycle
from analysis.graph.io import read_graph
from analysis.graph.matrices import from_endpoint_matrix
from analysis.graph.orientation import orient_pag

__all__ = [
    "ARROWS",
    "Edge",
    "Graph",
    "compute_cpdag",
    "compute_mag",
    "compute_pag",
    "compute_reachability",
    "find_consistent_dag",
    "find_cycle",
    "from_endpoint_matrix",
    "orient_pag",
    "read_graph",
    "to_graph",
]
