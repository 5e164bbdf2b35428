"""Structural models and time series whose graphs are exact, and event logs with planted dependencies."""

from analysis.synthetic.event_logs import NULL_LOGS, PlantedDependency, PlantedLog, null_log, planted_log
from analysis.synthetic.structural_models import (
    KINDS,
    Equation,
    Model,
    build_model,
    paper_model,
    random_model,
)
from analysis.synthetic.time_series import Autoregression, build_autoregression, random_autoregression

__all__ = [
    "KINDS",
    "NULL_LOGS",
    "Autoregression",
    "Equation",
    "Model",
    "PlantedDependency",
    "PlantedLog",
    "build_autoregression",
    "build_model",
    "null_log",
    "paper_model",
    "planted_log",
    "random_autoregression",
    "random_model",
]
