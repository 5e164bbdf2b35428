"""The parameter table of a model: the parameters that its formulas state, and those that lavaan adds."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from itertools import accumulate, combinations, count
from typing import NamedTuple

import numpy as np

from analysis.errors import InputError
from analysis.graph.syntax import export_lavaan_names, format_lavaan_name
from analysis.paths.parser import CONSTANT, FREE, Formulas, Modifier, Term

MAX_VARIABLE_COUNT = 200
MAX_CELL_COUNT = 2500
GROUP_EQUAL_CHOICES = (
    "loadings",
    "intercepts",
    "means",
    "regressions",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
)
SECTIONS = ("loadings", "paths", "intercepts", "covariances", "variances")


class ModelOptions(NamedTuple):
    """The options of `fit` that determine the parameters and their standard errors."""

    is_fiml: bool = False
    is_robust: bool = False
    has_means: bool = True
    std_lv: bool = False
    group_equal: Collection[str] = ()


class Model:
    """The model x = Bx + e, where Ψ is the covariance of e and x includes the latent variables.

    A cell is an entry of B or Ψ that the model states or estimates. All other entries are zero, except
    that Ψ holds the sample moments among the conditioned variables.

    Attributes
    ----------
    variables
        The observed variables, then CONSTANT if the means enter the likelihood, then the factors.
    exogenous
        The observed variables that occur only as predictors in regressions.
    conditioned
        CONSTANT and, except with FIML, the exogenous variables (lavaan's `fixed.x`).
    cells, sections
        The cells, and the slice that each of SECTIONS occupies.
    labels, fixed_values
        The label and the fixed value of each cell, or None, by group.
    has_constrained_means
        Whether the mean structure differs from the default of free intercepts and zero factor intercepts.
    """

    def __init__(self, formulas: Formulas, group_count: int, options: ModelOptions) -> None:
        self.definitions, self.group_count, self.options = formulas.definitions, group_count, options
        self._modifiers = collect_modifiers(formulas.terms)
        stated: dict[str, list[Term]] = {"=~": [], "~": [], "~1": [], "~~": []}
        for term in self._modifiers:
            stated[term.operator].append(term)
        loadings, paths = stated["=~"], stated["~"]
        self.factors = formulas.factors
        names, self.depth = _sort_variables(formulas.names, loadings + paths)
        self.observed = [name for name in names if name not in self.factors]

        self.dependent = {term.right for term in loadings} | {term.left for term in paths}
        modelled = self.dependent | {term.left for term in stated["~1"] + stated["~~"]}
        modelled |= {term.right for term in stated["~~"]}
        self.exogenous = [name for name in self.observed if name not in modelled]
        self.conditioned = [] if options.is_fiml else list(self.exogenous)
        estimated = [name for name in self.observed if name not in self.conditioned]

        covariances = [term for term in stated["~~"] if term.left != term.right]
        independent_factors = [name for name in self.factors if name not in self.dependent]
        for block in (independent_factors, self.exogenous if options.is_fiml else []):
            covariances += [
                Term(left, "~~", right)
                for left, right in combinations(block, 2)
                if Term(left, "~~", right) not in self._modifiers
                and Term(right, "~~", left) not in self._modifiers
            ]
        variances = [Term(name, "~~", name) for name in estimated + self.factors]

        self.has_constrained_means = "intercepts" in options.group_equal or any(
            self._modifiers[term] or term.left in self.factors for term in stated["~1"]
        )
        if self.has_constrained_means and not options.has_means:
            raise InputError(
                "a model with intercepts (~ 1) needs rows of data, not a matrix, and meanstructure left on"
            )
        # With complete rows and free intercepts, the means fit exactly and need no iteration.
        self.has_constant = options.has_means and (
            self.has_constrained_means or options.is_fiml or options.is_robust
        )
        with_intercept = estimated * self.has_constant + self.factors * self.has_constrained_means
        intercepts = [Term(name, "~1", CONSTANT) for name in with_intercept]
        self.conditioned += [CONSTANT] * self.has_constant
        self.variables = self.observed + [CONSTANT] * self.has_constant + self.factors
        self.indices = {name: index for index, name in enumerate(self.variables)}

        parts = [loadings, paths, intercepts, covariances, variances]
        self.cells = [cell for part in parts for cell in part]
        ends = list(accumulate(map(len, parts)))
        self.sections = dict(zip(SECTIONS, map(slice, [0, *ends], ends, strict=False), strict=True))
        self.edge_count = len(loadings) + len(paths)
        if (size := len(self.cells) * group_count) > MAX_CELL_COUNT:
            raise InputError(
                f"the model has {size:,} parameters over all groups. The limit is {MAX_CELL_COUNT:,}"
            )
        endpoints = [self.indices[name] for cell in self.cells for name in get_endpoints(cell)]
        self.columns, self.rows = np.array([endpoints[::2], endpoints[1::2]])
        self._resolve_modifiers()

    @cached_property
    def reachability(self) -> np.ndarray:
        """A boolean matrix [effect, cause]: whether the two are equal or a directed path joins them."""
        closure = np.eye(len(self.variables))
        closure[self.rows[: self.edge_count], self.columns[: self.edge_count]] = 1
        for _ in range((self.depth or len(closure)).bit_length()):
            closure = np.sign(closure @ closure)
        return closure > 0

    @cached_property
    def connected_pairs(self) -> tuple[np.ndarray, ...]:
        """The indices (effects, causes) of the distinct variables that a directed path joins."""
        return np.nonzero(self.reachability & ~np.eye(len(self.variables), dtype=bool))

    def compute_units(self, sd: np.ndarray) -> np.ndarray:
        """Return, by group and cell, the value that standardises to 1 for the standard deviations `sd`."""
        column_sd = sd.take(self.columns, 1)
        column_sd[:, : self.sections["covariances"].start] **= -1
        return sd.take(self.rows, 1) * column_sd

    def find_equality_constraints(self) -> dict[str, list[tuple[int, Term]]]:
        """Return the (group, cell) pairs of each label that two or more free cells share."""
        members: dict[str, list[tuple[int, Term]]] = {}
        for group, (labels, values) in enumerate(zip(self.labels, self.fixed_values, strict=True)):
            for cell, label, value in zip(self.cells, labels, values, strict=True):
                if label and value is None:
                    members.setdefault(label, []).append((group, cell))
        return {label: cells for label, cells in members.items() if len(cells) > 1}

    def find_omitted_covariances(self) -> list[Term]:
        """Return the unstated covariances of final outcomes, which lavaan's `sem()` adds by default."""
        paths, stated = self.cells[self.sections["paths"]], set(self.cells[self.sections["covariances"]])
        excluded = {cell.right for cell in self.cells[: self.edge_count]}
        outcomes = {cell.left: None for cell in paths if cell.left not in excluded}
        return [
            Term(left, "~~", right)
            for left, right in combinations(outcomes, 2)
            if stated.isdisjoint([Term(left, "~~", right), Term(right, "~~", left)])
        ]

    def to_lavaan(self) -> str:
        """Return syntax that gives this model in lavaan's `sem()`, with every constraint explicit."""
        right_sides: dict[tuple[str, str], list[str]] = {}

        def add_term(term: Term, modifiers: list[str]) -> None:
            name = "1" if term.operator == "~1" else format_lavaan_name(term.right)
            terms = right_sides.setdefault((term.left, term.operator), [])
            terms += [f"{modifier}*{name}" for modifier in modifiers] or [name]

        defaults = self._get_default_values(std_lv=False)
        for index, cell in enumerate(self.cells):
            modifiers = self._format_modifiers(index, defaults.get(cell))
            if modifiers or cell in self._modifiers:
                add_term(cell, modifiers)
        cells = set(self.cells)
        for term in self._modifiers:
            if term not in cells:
                add_term(term, [])
        for term in self.find_omitted_covariances():
            add_term(term, ["0"])

        lines = [
            f"{format_lavaan_name(left)} {operator.removesuffix('1')} {' + '.join(terms)}"
            for (left, operator), terms in right_sides.items()
        ]
        lines += [f"{format_lavaan_name(name)} := {value.text}" for name, value in self.definitions.items()]
        return export_lavaan_names("\n".join(lines))

    def _format_modifiers(self, index: int, default: float | None) -> list[str]:
        values = [row[index] for row in self.fixed_values]
        labels = [row[index] for row in self.labels]
        vectors = []
        if any(value != default for value in values):
            vectors.append([FREE if value is None else repr(value).removesuffix(".0") for value in values])
        if any(labels):
            # lavaan needs a label for every group or for none.
            vectors.append(
                [format_lavaan_name(label or f"p{index}.g{group}") for group, label in enumerate(labels, 1)]
            )
        return [f"c({', '.join(vector)})" if len(vector) > 1 else vector[0] for vector in vectors]

    def _get_default_values(self, std_lv: bool) -> dict[Term, float]:
        """Return the cells that lavaan fixes to identify the factors."""
        if not self.factors:
            return {}
        loadings = self.cells[self.sections["loadings"]]
        intercepts = (Term(name, "~1", CONSTANT) for name in self.factors)
        defaults = {cell: 0.0 for cell in intercepts if cell not in self._modifiers}
        if std_lv:
            defaults |= {Term(name, "~~", name): 1.0 for name in self.factors}
        else:
            defaults |= dict.fromkeys({cell.left: cell for cell in reversed(loadings)}.values(), 1.0)
        indicator_counts = Counter(cell.left for cell in loadings)
        factor_counts = Counter(cell.right for cell in loadings)
        for factor, _, indicator, _ in loadings:
            variance = Term(indicator, "~~", indicator)
            if indicator_counts[factor] == factor_counts[indicator] == 1 and variance not in self._modifiers:
                defaults[variance] = 0.0
        return defaults

    def _get_constraint_class(self, cell: Term) -> str | None:
        """Return the member of GROUP_EQUAL_CHOICES that covers `cell`."""
        is_latent = cell.left in self.factors
        if cell.operator in ("=~", "~"):
            return "loadings" if cell.operator == "=~" else "regressions"
        if cell.left in self.exogenous:
            return None
        if cell.operator == "~1":
            return "means" if is_latent else "intercepts"
        if cell.left == cell.right:
            return "lv.variances" if is_latent else "residuals"
        return "lv.covariances" if is_latent else "residual.covariances"

    def _resolve_modifiers(self) -> None:
        groups, equal = range(self.group_count), self.options.group_equal
        self.labels: list[list[str | None]] = [[None] * len(self.cells) for _ in groups]
        self.fixed_values: list[list[float | None]] = [[None] * len(self.cells) for _ in groups]
        defaults = self._get_default_values(self.options.std_lv)
        if not (defaults or equal or any(self._modifiers.values())):
            return
        # Equal intercepts identify the factor means of later groups, and equal loadings their variances.
        identified = {"means"} if "intercepts" in equal else set()
        identified |= {"lv.variances"} if "loadings" in equal and self.options.std_lv else set()
        used_names = {item for lists in self._modifiers.values() for items in lists for item in items}
        used_names |= {*self.variables, *self.definitions}
        new_labels = (label for number in count(1) if (label := f"eq{number}") not in used_names)

        label_values: dict[str, float] = {}
        for index, cell in enumerate(self.cells):
            stated, default = self._modifiers.get(cell, []), defaults.get(cell)
            kind = self._get_constraint_class(cell) if equal else None
            if not stated and default is None and kind not in equal:
                continue
            is_identified = kind in identified and kind not in equal and cell not in self._modifiers
            settings = [
                resolve_modifiers(
                    cell, stated, group, len(groups), None if group and is_identified else default
                )
                for group in groups
            ]
            labels, values = zip(*settings, strict=True)
            if kind in equal and not any(labels) and None in values:
                labels = (next(new_labels),) * len(groups)
            for group, (label, value) in enumerate(zip(labels, values, strict=True)):
                self.labels[group][index], self.fixed_values[group][index] = label, value
                if label and value is not None and label_values.setdefault(label, value) != value:
                    raise InputError(
                        f"the label {label!r} is fixed at both {label_values[label]} and {value}"
                    )
        for row_labels, row_values in zip(self.labels, self.fixed_values, strict=True):
            for index, name in enumerate(row_labels):
                if name and name in label_values:
                    row_values[index] = label_values[name]
            section = self.sections["variances"]
            for cell, value in zip(self.cells[section], row_values[section], strict=True):
                if value is not None and (value < 0 or (value == 0 and not self.factors)):
                    raise InputError(f"the variance {cell} must be above 0, got {value}")


def get_endpoints(term: Term) -> tuple[str, str]:
    """Return the (source, target) of a term. A loading points from the factor to its indicator."""
    return (term.left, term.right) if term.operator == "=~" else (term.right, term.left)


def collect_modifiers(terms: list[Term]) -> dict[Term, list[tuple[Modifier, ...]]]:
    """Map each distinct term, without modifiers, to the modifiers of all its occurrences."""
    collected: dict[Term, list[tuple[Modifier, ...]]] = {}
    for left, operator, right, modifiers in terms:
        is_mirrored = operator == "~~" and (right, operator, left, ()) in collected
        key = Term(right, operator, left) if is_mirrored else Term(left, operator, right)
        stated = collected.setdefault(key, [])
        if modifiers:
            stated.append(modifiers)
    return collected


def resolve_modifiers(
    term: Term, stated: list[tuple[Modifier, ...]], group: int, group_count: int, default: float | None
) -> tuple[str | None, float | None]:
    """Return the label and the fixed value of `term` in one group. FREE or a value overrides `default`."""
    for modifiers in stated:
        if len(modifiers) not in (1, group_count):
            raise InputError(
                f"{term} has c() with {len(modifiers)} entries, but the number of groups is {group_count}"
            )
    selected = {modifiers[group % len(modifiers)] for modifiers in stated}
    labels = [modifier for modifier in selected if isinstance(modifier, str) and modifier != FREE]
    values = [modifier for modifier in selected if isinstance(modifier, float)]
    if len(labels) > 1 or len(values) > 1:
        raise InputError(f"{term} is stated twice, with different labels or values")
    return labels[0] if labels else None, values[0] if values else None if FREE in selected else default


def _sort_variables(names: list[str], edges: list[Term]) -> tuple[list[str], int | None]:
    """Return `names` in causal order and the length of the longest path, or (`names`, None) for a cycle."""
    if len(names) > MAX_VARIABLE_COUNT:
        raise InputError(f"the model has {len(names):,} variables. The limit is {MAX_VARIABLE_COUNT}")
    parents: dict[str, set[str]] = {name: set() for name in names}
    for edge in edges:
        source, target = get_endpoints(edge)
        if source == target:
            raise InputError(f"{edge} makes {source!r} its own cause")
        if source in parents[target]:
            raise InputError(f"the path from {source!r} to {target!r} is stated with both =~ and ~")
        parents[target].add(source)
    ordered: dict[str, None] = {}
    depth = -1
    while parents:
        layer = [name for name, sources in parents.items() if ordered.keys() >= sources]
        if not layer:
            return names, None
        for name in layer:
            del parents[name]
            ordered[name] = None
        depth += 1
    return list(ordered), depth
