"""Each local score against its definition on the raw rows, and both searches against brute force with it."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2

from analysis import discover
from analysis.discovery.preparation import build_problem
from analysis.discovery.problem import Knowledge
from analysis.discovery.scores import SCORES
from analysis.discovery.selection import build_sample, parse_targets
from analysis.synthetic import random_model

ROW_COUNT = 300
NAMES = ["x1", "x2", "x3", "x4"]


def sample_table(seed, score):
    """Return four variables, of which those that `score` models as categories are text, and targets."""
    table = random_model(4, "nonlinear", seed).sample(ROW_COUNT, seed)[NAMES]
    text_count = {"linear": 0, "categorical": 4}.get(score, 2)
    for name, level_count in zip(NAMES[:text_count], (3, 2, 4, 2), strict=False):
        table[name] = pd.qcut(table[name], level_count, labels=False).map("level {}".format)
    return table.assign(target=np.random.default_rng(seed).choice(["none", "x1", "x3", "x3, x4"], ROW_COUNT))


def build_score(table, name, penalty=2.0):
    """Return the score, and a function that evaluates it on variable names."""
    labels = [label for label in table if label != "target"]
    sample = build_sample(table, labels, [])
    if "target" in table:
        sample = sample._replace(is_forced=parse_targets(table, "target", labels))
    score = SCORES[name](build_problem(sample, Knowledge()), penalty)
    names = score.problem.names
    return score, lambda child, parents: score.evaluate(names.index(child), np.isin(names, list(parents)))


def list_parent_sets(candidates):
    return [parents for size in range(len(candidates) + 1) for parents in combinations(candidates, size)]


def list_families():
    return [
        (child, parents) for child in NAMES for parents in list_parent_sets([n for n in NAMES if n != child])
    ]


@pytest.mark.parametrize("name", ["linear", "mixed"])
def test_gaussian_gain_is_the_likelihood_ratio_on_unforced_rows(name):
    table = sample_table(0, name)
    _, evaluate = build_score(table, name)
    alpha = chi2.sf(2 * np.log(ROW_COUNT), 1)
    for child, parents in list_families():
        rows = table[~table["target"].str.contains(child)]
        response, *blocks = (
            pd.get_dummies(rows[[n]], drop_first=True).to_numpy(float) for n in (child, *parents)
        )
        design = np.column_stack([np.ones(len(rows)), *blocks])
        residuals, centered = (
            response - design @ np.linalg.lstsq(design, response)[0],
            response - response.mean(0),
        )
        log_ratio = (
            np.linalg.slogdet(centered.T @ centered)[1] - np.linalg.slogdet(residuals.T @ residuals)[1]
        )
        penalty = sum(chi2.isf(alpha, response.shape[1] * block.shape[1]) for block in blocks)
        charged_penalty = len(rows) * log_ratio - (evaluate(child, ()) - evaluate(child, parents))
        # The penalty approximates the quantile for several degrees of freedom.
        assert charged_penalty == pytest.approx(penalty, rel=0.03 * (name == "mixed"), abs=1e-3)


def test_categorical_score_is_the_dirichlet_marginal_likelihood():
    table = sample_table(1, "categorical")
    _, evaluate = build_score(table, "categorical")
    for child, parents in list_families():
        rows = table[~table["target"].str.contains(child)]
        prior = np.full(table[child].nunique(), 1 / table[[child, *parents]].nunique().prod())
        # The chain rule: each row is predicted from the earlier rows with the same parents.
        cell_counts, totals = (
            rows.assign(all=0).groupby(["all", *n]).cumcount() for n in ([*parents, child], parents)
        )
        log_likelihood = np.log((cell_counts + prior[0]) / (totals + prior.sum())).sum()
        assert evaluate(child, parents) == pytest.approx(
            -2 * log_likelihood + len(parents) * np.log(ROW_COUNT)
        )


@pytest.mark.parametrize("name", ["linear", "mixed", "copula", "categorical"])
def test_screening_marks_exactly_the_changes_that_lower_the_score(name):
    score, _ = build_score(sample_table(2, name), name)
    for child, parents in list_families():
        index, mask = score.problem.names.index(child), np.isin(score.problem.names, parents)
        for column in set(range(4)) - {index}:
            assert score.screen_changes(index, mask)[column] == (
                score.compute_improvement(index, mask, column) > 0
            )


@pytest.mark.parametrize(
    ("draw_noise", "entropy"),
    [
        (lambda rng, size: rng.normal(0, 0.3, size), np.log(0.3 * np.sqrt(2 * np.pi * np.e))),
        (lambda rng, size: rng.laplace(0, 0.2, size), np.log(0.4 * np.e)),
        (lambda rng, size: rng.uniform(-0.5, 0.5, size), 0.0),
    ],
)
def test_nonlinear_score_estimates_the_entropy_of_the_noise(draw_noise, entropy):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 8000)
    table = pd.DataFrame({"x": x, "y": np.sin(2 * x) + draw_noise(rng, len(x))})
    _, evaluate = build_score(table, "nonlinear", penalty=1e-9)
    # The score is 2n times the entropy of the standardized child, less that of a standard normal.
    estimate = evaluate("y", ["x"]) / 2 / len(x) + np.log(table["y"].std() * np.sqrt(2 * np.pi * np.e))
    assert estimate == pytest.approx(entropy, abs=0.06)


def test_copula_score_recovers_the_logarithm_of_a_product():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1, 10, (2, 2000))
    table = pd.DataFrame({"a": a, "b": b, "y": a * b * rng.lognormal(0, 0.1, 2000)})

    def compute_gain(rows, name):
        _, evaluate = build_score(rows, name)
        return evaluate("y", ()) - evaluate("y", ["a", "b"])

    assert compute_gain(table, "copula") == pytest.approx(compute_gain(np.log(table), "linear"), rel=0.03)
    assert compute_gain(table, "linear") < 0.6 * compute_gain(table, "copula")


@pytest.mark.parametrize("name", SCORES)
@settings(max_examples=4)
@given(seed=st.integers(0, 10_000))
def test_both_searches_reach_the_brute_force_optimum(name, seed):
    table = sample_table(seed, name)
    _, evaluate = build_score(table, name)
    scores = {(child, frozenset(parents)): evaluate(child, parents) for child, parents in list_families()}
    expected = min(
        sum(
            min(scores[child, frozenset(parents)] for parents in list_parent_sets(order[:index]))
            for index, child in enumerate(order)
        )
        for order in permutations(NAMES)
    )
    assert discover(table, "exact", score=name).details["bic"] == pytest.approx(expected)
    # The order search changes one parent at a time, so it can miss parents that gain only together.
    assert expected - 1e-6 <= discover(table, "order", score=name).details["bic"] <= expected + 10
