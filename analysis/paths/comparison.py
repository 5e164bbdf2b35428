"""The comparison of models that were fitted to the same rows."""

import copy
import math
from functools import cached_property
from itertools import pairwise
from typing import Any

import pandas as pd
from scipy.special import chdtrc

from analysis.errors import InputError
from analysis.graph import Graph
from analysis.paths import diagnostics
from analysis.paths.inference import Record
from analysis.paths.result import Fit, merge_diagram_options
from analysis.paths.summary import Block, SummarizedResult, summarize_comparison, summarize_score_tests


class ModelComparison(SummarizedResult):
    """Models fitted to the same rows and variables, and likelihood-ratio tests between them.

    Attributes
    ----------
    fits : list of Fit
        The fits, in the order of the models. Model numbers count from 1.
    names : list of str or None
        The name of each level in a test of invariance.
    tests : list of dict
        For each two neighbours in order of `df`: the numbers of the `general` and the `restricted` model,
        whether they are `nested`, and if so the difference `chisq` on `df`, with its `pvalue`.
    """

    def __init__(self, fits: list[Fit], notes: list[str], names: list[str] | None = None) -> None:
        self.fits, self._notes, self.names = fits, notes, names
        numbers = sorted(range(1, len(fits) + 1), key=lambda number: fits[number - 1].df)
        self.tests = [self._test_difference(*pair) for pair in pairwise(numbers)]

    @cached_property
    def graph(self) -> Graph:
        """The union of the models' graphs, without weights."""
        nodes = dict.fromkeys(name for fit in self.fits for name in fit.graph.nodes)
        return Graph(nodes, dict.fromkeys(edge.unweighted for fit in self.fits for edge in fit.graph.edges))

    def get_diagram_options(self) -> dict[str, Any]:
        if self.names:
            # The levels of invariance share one graph, and the configural fit shows how the groups differ.
            return self.fits[0].get_diagram_options()
        fits = {
            f"model {number}" if value is None else f"{number}, {value}": part
            for number, fit in enumerate(self.fits, 1)
            for value, part in (fit.groups or {None: fit}).items()
        }
        return merge_diagram_options(fits)

    def to_lavaan(self) -> str:
        raise InputError(
            "a comparison has several models, so it has no single lavaan syntax. Save one of `fits`"
        )

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each model, with its fit measures and its test against the next more general."""
        return pd.DataFrame(self._build_rows())

    def to_dict(self) -> dict[str, Any]:
        fits = [fit.to_dict() for fit in self.fits]
        return {
            "notes": list(self._notes),
            "comparison": self._build_rows(),
            "tests": copy.deepcopy(self.tests),
            "fits": fits,
        }

    def build_summary(self) -> list[Block]:
        warnings = dict.fromkeys(f"Warning: {message}." for fit in self.fits for message in fit.warnings)
        blocks = [*warnings, *summarize_comparison(self._build_rows(), self.tests), "\n".join(self._notes)]
        for number, fit in enumerate(self.fits, 1):
            if not self.names:
                blocks += [f"==== Model {number}", *fit.build_summary()]
            # The levels of invariance repeat one model, so only their score tests are listed.
            elif tests := summarize_score_tests(fit.to_dict()):
                blocks += [f"==== Model {number}: {self.names[number - 1]}", *tests]
        return blocks

    def _test_difference(self, general_number: int, restricted_number: int) -> Record:
        general, restricted = self.fits[general_number - 1], self.fits[restricted_number - 1]
        df, nested = (
            restricted.df - general.df,
            diagnostics.is_nested(restricted.solution, general.solution),
        )
        test = {"general": general_number, "restricted": restricted_number, "nested": nested}
        if not (nested and df):
            return test | {"chisq": None, "df": df, "pvalue": None, "scaled": False}
        chisq, is_scaled = max(restricted.chisq - general.chisq, 0), general.solution.model.options.is_robust
        if is_scaled:
            # The scaled difference of Satorra and Bentler (2001) is undefined if its factor is negative.
            first, second = (fit.df * (fit.indices["scaling_factor"] or 0) for fit in (restricted, general))
            chisq = chisq * df / (first - second) if first > second else None
        pvalue = None if chisq is None else float(chdtrc(df, chisq))
        return test | {"chisq": chisq, "df": df, "pvalue": pvalue, "scaled": is_scaled}

    def _build_rows(self) -> list[Record]:
        tests = {test["restricted"]: test for test in self.tests}
        scaled_names = diagnostics.SCALED_INDICES * self.fits[0].solution.model.options.is_robust
        rows = [
            {"model": number}
            | ({"name": self.names[number - 1]} if self.names else {})
            | {
                name: fit.indices[name]
                for name in (
                    "chisq",
                    "df",
                    "cfi",
                    "tli",
                    "rmsea",
                    "srmr",
                    "logl",
                    "aic",
                    "bic",
                    *scaled_names,
                )
            }
            | {f"{name}_difference": tests.get(number, {}).get(name) for name in ("chisq", "df", "pvalue")}
            for number, fit in enumerate(self.fits, 1)
        ]
        # `aic` conditions on a model's exogenous variables. These differences hold even if those differ.
        for name, penalty in (("delta_aic", 2), ("delta_bic", math.log(self.fits[0].n))):
            criteria = [fit.chisq - penalty * fit.df for fit in self.fits]
            for row, criterion in zip(rows, criteria, strict=True):
                row[name] = criterion - min(criteria)
        return rows
