"""Path analysis and structural equation models: fitting, comparison and Wright's path tracing."""

from analysis.paths.api import Correlations, compare_invariance, compare_models, correlations, fit, regress
from analysis.paths.comparison import ModelComparison
from analysis.paths.result import Fit
from analysis.paths.tracing import Tracing, implied_correlations, trace_paths

__all__ = [
    "Correlations",
    "Fit",
    "ModelComparison",
    "Tracing",
    "compare_invariance",
    "compare_models",
    "correlations",
    "fit",
    "implied_correlations",
    "regress",
    "trace_paths",
]
