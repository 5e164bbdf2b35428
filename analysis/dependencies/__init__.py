"""Dependencies between the events of a log (paper 2), and their links to path models."""

from analysis.dependencies.api import LogAnalysis, analyse_log
from analysis.dependencies.comparison import UNCLEAR, UNTESTED, Change, Comparison, compare_dependencies
from analysis.dependencies.detection import find_dependencies
from analysis.dependencies.event_log import read_events
from analysis.dependencies.inference import GTest, g_test
from analysis.dependencies.interval_model import (
    IntervalModel,
    Orientation,
    model_interval,
    orient_edge,
    select_snapshots,
)
from analysis.dependencies.recovery_analysis import RecoveryAnalysis, analyse_recovery, read_structure
from analysis.dependencies.result import Dependencies, Dependency, format_contingency_table, format_dependency

__all__ = [
    "UNCLEAR",
    "UNTESTED",
    "Change",
    "Comparison",
    "Dependencies",
    "Dependency",
    "GTest",
    "IntervalModel",
    "LogAnalysis",
    "Orientation",
    "RecoveryAnalysis",
    "analyse_log",
    "analyse_recovery",
    "compare_dependencies",
    "find_dependencies",
    "format_contingency_table",
    "format_dependency",
    "g_test",
    "model_interval",
    "orient_edge",
    "read_events",
    "read_structure",
    "select_snapshots",
]
