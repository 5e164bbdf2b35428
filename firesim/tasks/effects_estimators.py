"""The built-in estimators of the task `effects`. Each takes the task's `data`."""

import importlib
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from analysis.errors import InputError, build_missing_extra_error
from analysis.graph import Graph
from analysis.intervals import Z_95
from firesim.tasks.base import Method
from firesim.tasks.graph import warm_up_discovery

TREATMENT, OUTCOME, INSTRUMENT = "treatment", "outcome", "instrument"
# Estimated propensities are kept this far from 0 and 1.
PROPENSITY_LIMIT = 0.01
MAX_NEWTON_STEPS = 50


class EffectEstimate(NamedTuple):
    """An estimated ATE, with its 95 % interval and an effect for each row if the method gives them."""

    ate: float
    interval: tuple[float, float] | None = None
    effects: Any = None


def list_estimators() -> dict[str, Method]:
    """Return the estimators and the baseline by name."""

    def wrap_library(estimate: Callable[..., EffectEstimate], module: str) -> Method:
        package = module.partition(".")[0]
        return Method(
            "built-in",
            lambda task, **options: estimate(task.data, task.algorithm_seed, **options),
            is_default=find_spec(package) is not None,
            validate_request=lambda options: validate_installed(package),
            warm_up=partial(importlib.import_module, module),
        )

    return {
        "regression": Method("built-in", lambda task: estimate_by_regression(task.data)),
        "ipw": Method("built-in", lambda task: estimate_by_weighting(task.data)),
        "dml": wrap_library(estimate_by_double_ml, "doubleml"),
        "causal_forest": wrap_library(estimate_by_causal_forest, "econml.dml"),
        "recovered_graph": Method(
            "built-in",
            lambda task, **options: estimate_by_discovery(task.data, task.algorithm_seed, **options),
            warm_up=warm_up_discovery,
        ),
        "iv": Method("built-in", lambda task: estimate_by_instrument(task.data), is_default=False),
        "difference_in_means": Method("baseline", lambda task: estimate_by_regression(task.data, [])),
    }


def validate_installed(package: str) -> None:
    """Raise InputError if `package`, which is part of the extra `effects`, is not installed."""
    if find_spec(package) is not None:
        return
    if package == "econml" and sys.version_info >= (3, 15):
        raise InputError("causal_forest needs EconML, which has no build for Python 3.15. Use Python 3.14")
    raise build_missing_extra_error(f"this estimator, from {package},", "effects")


def add_intercept(covariates: pd.DataFrame) -> np.ndarray:
    """Return a design matrix of an intercept and the standardized covariates."""
    values = covariates.to_numpy(float)
    sd = values.std(axis=0)
    return np.column_stack([np.ones(len(values)), (values - values.mean(axis=0)) / np.where(sd > 0, sd, 1)])


def estimate_by_regression(data: pd.DataFrame, covariates: Sequence[str] | None = None) -> EffectEstimate:
    """Fit least squares in each arm, and subtract the predictions. The interval is heteroscedasticity-robust.

    With no `covariates` this is the difference in means. By default all are used.
    """
    design = add_intercept(_get_covariates(data) if covariates is None else data[list(covariates)])
    outcome, predictions, variance = data[OUTCOME].to_numpy(), [], 0.0
    for arm in (0, 1):
        is_in_arm = (data[TREATMENT] == arm).to_numpy()
        inverse = np.linalg.pinv(design[is_in_arm])
        predictions.append(design @ (inverse @ outcome[is_in_arm]))
        residuals = (outcome - predictions[-1])[is_in_arm]
        correction = len(residuals) / max(len(residuals) - design.shape[1], 1)
        variance += correction * np.sum((design.mean(axis=0) @ inverse * residuals) ** 2)
    effects = predictions[1] - predictions[0]
    return _build_estimate(effects.mean(), math.sqrt(variance), effects)


def estimate_by_weighting(data: pd.DataFrame, propensity: ArrayLike | None = None) -> EffectEstimate:
    """Weight by the inverse of `propensity`, by default a logistic regression's, with normalized weights.

    The interval treats the propensity as known, which is conservative if it was estimated.
    """
    treatment, outcome = data[TREATMENT].to_numpy(), data[OUTCOME].to_numpy()
    if propensity is None:
        propensity = _fit_propensity(add_intercept(_get_covariates(data)), treatment)
    weights = 1 / np.where(treatment == 1, propensity, 1 - np.asarray(propensity))
    means, variance = [], 0.0
    for arm in (0, 1):
        shares = weights[treatment == arm] / weights[treatment == arm].sum()
        means.append(shares @ outcome[treatment == arm])
        variance += np.sum((shares * (outcome[treatment == arm] - means[-1])) ** 2)
    return _build_estimate(means[1] - means[0], math.sqrt(variance))


def estimate_by_instrument(data: pd.DataFrame) -> EffectEstimate:
    """Run two-stage least squares, which estimates the effect on the rows that the instrument moves."""
    if INSTRUMENT not in data:
        raise InputError("iv needs the task option instrument=true")
    design, columns = (
        add_intercept(_get_covariates(data)),
        data[[INSTRUMENT, TREATMENT, OUTCOME]].to_numpy(float),
    )
    instrument, treatment, outcome = (columns - design @ np.linalg.lstsq(design, columns)[0]).T
    effect = instrument @ outcome / (instrument @ treatment)
    return _build_estimate(
        effect, np.linalg.norm(instrument * (outcome - effect * treatment)) / abs(instrument @ treatment)
    )


def estimate_from_graph(data: pd.DataFrame, graph: Graph) -> EffectEstimate:
    """Adjust for each covariate that `graph` joins to the treatment, unless as its child."""
    neighbors = {
        edge.source if edge.target == TREATMENT else edge.target
        for edge in graph.edges
        if edge.target == TREATMENT or (edge.source == TREATMENT and edge.kind != "directed")
    }
    return estimate_by_regression(data, [name for name in _get_covariates(data) if name in neighbors])


def estimate_by_discovery(data: pd.DataFrame, seed: int = 0, **options: Any) -> EffectEstimate:
    """Recover a graph with `analysis.discover(**options)`, with no knowledge, and adjust for it."""
    from analysis.discovery import discover

    return estimate_from_graph(data, discover(data, columns=list(data.columns), seed=seed, **options).graph)


def estimate_by_double_ml(data: pd.DataFrame, seed: int = 0) -> EffectEstimate:
    """Run DoubleML's interactive regression model: cross-fitted, doubly robust, on random forests."""
    validate_installed("doubleml")
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.model_selection import StratifiedKFold

    covariates = _get_covariates(data).to_numpy(float)
    treatment, outcome = data[TREATMENT].to_numpy(), data[OUTCOME].to_numpy()
    regressor, classifier = _create_nuisance_models(seed)
    model = DoubleMLIRM(
        DoubleMLData.from_arrays(covariates, outcome, treatment),
        regressor,
        classifier,
        draw_sample_splitting=False,
    )
    model.set_sample_splitting(
        list(StratifiedKFold(3, shuffle=True, random_state=seed).split(covariates, treatment))
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit()
    return _build_estimate(model.coef[0], model.se[0])


def estimate_by_causal_forest(data: pd.DataFrame, seed: int = 0, tree_count: int = 200) -> EffectEstimate:
    """Run EconML's causal forest on cross-fitted residuals. The ATE is its doubly robust one."""
    validate_installed("econml")
    from econml.dml import CausalForestDML

    covariates = _get_covariates(data).to_numpy(float)
    regressor, classifier = _create_nuisance_models(seed)
    model = CausalForestDML(
        model_y=regressor,
        model_t=classifier,
        discrete_treatment=True,
        cv=3,
        n_estimators=tree_count,
        n_jobs=1,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(data[OUTCOME].to_numpy(), data[TREATMENT].to_numpy(), X=covariates)
    return _build_estimate(model.ate_.item(), model.ate_stderr_.item(), model.effect(covariates))


def _create_nuisance_models(seed: int) -> tuple[Any, Any]:
    """Create the models of the outcome and of the treatment."""
    from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier

    return (
        ExtraTreesRegressor(100, min_samples_leaf=2, random_state=seed),
        RandomForestClassifier(100, min_samples_leaf=10, max_features=0.5, random_state=seed),
    )


def _get_covariates(data: pd.DataFrame) -> pd.DataFrame:
    # Adjusting for an instrument would only add variance, and amplify hidden confounding.
    return data.drop(columns=[TREATMENT, OUTCOME, INSTRUMENT], errors="ignore")


def _fit_propensity(design: np.ndarray, treatment: np.ndarray) -> np.ndarray:
    """Fit a logistic regression by Newton's method. A slight ridge penalty keeps separated arms finite."""
    coefficients, penalty = np.zeros(design.shape[1]), 0.1 * np.eye(design.shape[1])
    for _ in range(MAX_NEWTON_STEPS):
        probability = (1 + np.tanh(design @ coefficients / 2)) / 2
        hessian = design.T * (probability * (1 - probability)) @ design + penalty
        step = np.linalg.solve(hessian, design.T @ (treatment - probability) - penalty @ coefficients)
        coefficients += step
        if np.abs(step).max() < 1e-8:
            break
    return np.clip(probability, PROPENSITY_LIMIT, 1 - PROPENSITY_LIMIT)


def _build_estimate(ate: float, standard_error: float, effects: np.ndarray | None = None) -> EffectEstimate:
    margin = Z_95 * float(standard_error)
    return EffectEstimate(float(ate), (float(ate) - margin, float(ate) + margin), effects)
