"""One trial: a pure function of a scenario, a seed and what is forced."""

from firesim.trial.runner import Trial, compile_kernels, run_trial
from firesim.trial.validation import apply_settings, load_scenario, validate_interventions

__all__ = [
    "Trial",
    "apply_settings",
    "compile_kernels",
    "load_scenario",
    "run_trial",
    "validate_interventions",
]
