"""Answer keys, and the scores of a recovered graph, impulse response or list of dependencies."""

from analysis.scoring.answer_key import AnswerKey, read_key, to_answer_key
from analysis.scoring.baselines import BASELINES, LAGGED_BASELINES, build_oracle_answer, compute_sortability
from analysis.scoring.dependencies import DependencyScore, score_dependencies
from analysis.scoring.impulse_responses import estimate_impulse_responses, score_impulse_responses
from analysis.scoring.metrics import Score, score, score_files

__all__ = [
    "BASELINES",
    "LAGGED_BASELINES",
    "AnswerKey",
    "DependencyScore",
    "Score",
    "build_oracle_answer",
    "compute_sortability",
    "estimate_impulse_responses",
    "read_key",
    "score",
    "score_dependencies",
    "score_files",
    "score_impulse_responses",
    "to_answer_key",
]
