"""The task `effects`: estimate the effect of a confounded binary treatment whose twins give both outcomes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.graph import Graph, to_graph
from analysis.text import format_table
from analysis.validation import validate_integer, validate_number
from firesim import suite
from firesim.tasks import effects_estimators as estimators
from firesim.tasks.base import Method, Metric, Task
from firesim.tasks.effects_estimators import INSTRUMENT, OUTCOME, TREATMENT, EffectEstimate
from firesim.tasks.effects_simulation import PROPENSITY, SUITE_OUTCOMES, plan_design, simulate_study
from firesim.tasks.source import TaskSource
from firesim.truth.answer_key import MAX_TRIALS

ANSWER_KEYS = ("effects", "ate", "interval")
MAX_REDRAWS = 1000
METRICS = {
    "standardized_ate_error": Metric("ATE error in outcome SDs", decimals=3),
    "standardized_pehe": Metric("PEHE in outcome SDs", decimals=3, is_printed=True),
    "ate_error": Metric("ATE error"),
    "pehe": Metric("PEHE"),
    "policy_regret": Metric("Policy regret"),
    "coverage": Metric("Interval coverage", maximum=1, is_printed=True),
    "interval_width": Metric("Interval width"),
}


@dataclass(frozen=True)
class EffectScore:
    """The errors of one estimate. docs/effects.md defines each."""

    standardized_ate_error: float
    standardized_pehe: float
    ate_error: float
    pehe: float
    policy_regret: float
    coverage: float | None
    interval_width: float | None
    estimated_ate: float
    true_ate: float

    def get_metrics(self) -> dict[str, float | None]:
        """Return each metric by name. Those of the interval are None for an answer without one."""
        return {name: getattr(self, name) for name in METRICS}

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics, and the estimated and the true ATE."""
        return asdict(self)

    def __str__(self) -> str:
        return format_table(
            (name, f"{value:.4g}") for name, value in asdict(self).items() if value is not None
        )


@dataclass(kw_only=True, repr=False, eq=False)
class EffectsTask(Task):
    """Covariates, `treatment` and `outcome`. `truth` has `y0`, `y1`, `mu0`, `mu1`, `propensity` and `seed`.

    Attributes
    ----------
    design
        What replays a row: the real names of the treatment and the outcome, the `do` of each arm, the
        settings that the options changed, and the hidden confounders.
    """

    name = "effects"
    description = "Estimate the average and the conditional effect of a confounded binary treatment."
    metrics = METRICS
    label_columns = (INSTRUMENT, TREATMENT, OUTCOME)

    truth: pd.DataFrame
    design: dict[str, Any]

    @classmethod
    def build(
        cls,
        source: TaskSource,
        row_count: int,
        seed: int,
        *,
        treatment: str | None = None,
        values: Sequence[Any] | None = None,
        outcome: str | None = None,
        confounding: float = 1.0,
        overlap: float | None = None,
        hidden_confounder: bool | str | Sequence[str] = False,
        instrument: bool = False,
        redraw_count: int = 10,
    ) -> dict[str, Any]:
        """Run both arms of each row, and again for each redraw. docs/effects.md describes the options."""

        confounding = validate_number("confounding", confounding, 0, 20)
        overlap = None if overlap is None else validate_number("overlap", overlap, 0, 0.5)
        redraw_count = validate_integer("redraw_count", redraw_count, 1, MAX_REDRAWS)
        if (trial_count := 2 * row_count * (1 + redraw_count)) > MAX_TRIALS:
            raise InputError(
                f"2 × row_count × (1 + redraw_count) must be at most {MAX_TRIALS:,}, got {trial_count:,}"
            )
        if not isinstance(instrument, bool):
            raise InputError(f"instrument must be true or false, got {instrument!r:.80}")
        if not isinstance(hidden_confounder, bool | None):
            hidden_confounder = source.resolve_names(hidden_confounder)
        design = plan_design(source, treatment, values, outcome, confounding, overlap, instrument)
        return simulate_study(source, design, row_count, seed, hidden_confounder, redraw_count)

    @classmethod
    def list_suite_scenarios(cls) -> list[str]:
        """Return the scenarios whose dispatcher takes a decision that is confounded and has an effect."""
        return [entry.name for entry in suite.list_suite_entries() if entry.name in SUITE_OUTCOMES]

    @classmethod
    def list_methods(cls) -> dict[str, Method]:
        """Return the estimators, the unadjusted baseline, and two oracles."""
        return estimators.list_estimators() | {
            "true_propensity": Method(
                "oracle", lambda task: estimators.estimate_by_weighting(task.data, task.truth[PROPENSITY])
            ),
            "oracle": Method("oracle", lambda task: task.true_effects),
        }

    @property
    def true_effects(self) -> np.ndarray:
        """Each row's conditional average treatment effect, `mu1 - mu0`."""
        return (self.truth["mu1"] - self.truth["mu0"]).to_numpy()

    def estimate_from_graph(self, graph: Any) -> EffectEstimate:
        """Estimate the effect by regression on the treatment's possible parents in `graph`.

        Parameters
        ----------
        graph
            Anything that `analysis.score` accepts, over the columns of `data`.
        """
        return estimators.estimate_from_graph(self.data, to_graph(graph, list(self.data.columns)))

    def read_answer(self, answer: Any) -> EffectEstimate:
        """Convert a number, one number for each row, a graph, or a dict that adds an `interval`."""
        if isinstance(getattr(answer, "graph", answer), Graph):
            return self.estimate_from_graph(answer)
        fields = {"effects": answer}
        if isinstance(answer, EffectEstimate):
            fields = answer._asdict()
        elif isinstance(answer, Mapping):
            fields = dict(answer)
            if not set(fields) <= set(ANSWER_KEYS) or not fields.keys() & {"ate", "effects"}:
                raise InputError(
                    f"the answer's keys must be ate or effects, and interval, got {list(fields)!r:.200}"
                )
        effects, ate, interval = (fields.get(key) for key in ANSWER_KEYS)
        if isinstance(effects, pd.Series) and effects.index.sort_values().equals(self.data.index):
            effects = effects.sort_index()
        row_count = len(self.data)
        expectation = f"one number, or one for each of the {row_count:,} rows"
        effects = _to_finite_array(
            "the answer", ate if effects is None else effects, (1, row_count), expectation
        )
        if ate is not None:
            (ate,) = _to_finite_array("ate", ate, (1,), "one number")
        if interval is not None:
            low, high = interval = _to_finite_array("interval", interval, (2,), "two numbers").tolist()
            if low > high:
                raise InputError(f"interval must be (low, high), got {interval}")
        return EffectEstimate(
            float(effects.mean() if ate is None else ate), interval and tuple(interval), effects
        )

    def score(self, answer: Any) -> EffectScore:
        """Score an ATE, or an effect for each row, against the conditional means `mu1 - mu0`."""
        ate, interval, effects = self.read_answer(answer)
        expected = self.true_effects
        true_ate = float(expected.mean())
        # Acting on an estimate of the wrong sign forgoes the whole effect, and an estimate of 0 half of it.
        regret = np.abs(expected) * (1 - np.sign(expected) * np.sign(effects)) / 2
        ate_error, pehe = abs(ate - true_ate), math.sqrt(np.mean((effects - expected) ** 2))
        outcome_sd = float(self.truth[["y0", "y1"]].to_numpy().std()) or 1.0
        return EffectScore(
            standardized_ate_error=ate_error / outcome_sd,
            standardized_pehe=pehe / outcome_sd,
            ate_error=ate_error,
            pehe=pehe,
            policy_regret=float(regret.mean()),
            coverage=interval and float(interval[0] <= true_ate <= interval[1]),
            interval_width=interval and interval[1] - interval[0],
            estimated_ate=ate,
            true_ate=true_ate,
        )

    def get_files(self) -> dict[str, Any]:
        """Return the data, the potential outcomes, and the design that replays them."""
        return super().get_files() | {"design.json": self.design}


def _to_finite_array(name: str, value: Any, sizes: Sequence[int], expectation: str) -> np.ndarray:
    try:
        array = np.asarray(value, dtype=float).squeeze()
    except TypeError, ValueError:
        array = None
    if array is None or value is None:
        raise InputError(f"{name} must be {expectation}, got {value!r:.80}")
    if array.ndim > 1 or array.size not in sizes:
        received = f"an array of shape {array.shape}" if array.ndim > 1 else f"{array.size:,} numbers"
        raise InputError(f"{name} must be {expectation}, got {received}")
    array = array.reshape(-1)
    if len(invalid := np.flatnonzero(~np.isfinite(array))):
        raise InputError(
            f"{name} must be finite, got {len(invalid):,} NaN or infinite values, from index {invalid[0]}"
        )
    return array
