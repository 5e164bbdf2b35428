"""Answer keys measured by intervention on any `run(seed, do)` function, and data to score against them."""

from firesim.truth.answer_key import load_matching_key, load_or_measure_key, measure_key, write_answer_key
from firesim.truth.data_generation import draw_data
from firesim.truth.runner import TrialRunner
from firesim.truth.system import Process, to_process
from firesim.truth.totals import total_effects

__all__ = [
    "Process",
    "TrialRunner",
    "draw_data",
    "load_matching_key",
    "load_or_measure_key",
    "measure_key",
    "to_process",
    "total_effects",
    "write_answer_key",
]
