"""The strength of direct effects and of hidden common causes, and the verdict on each pair of variables."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, pairwise, permutations
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from analysis.intervals import estimate_mean
from analysis.scoring.entries import Entry
from analysis.synthetic.structural_models import NOISE_PREFIX
from firesim.truth.runner import FactualSample, TrialRunner, draw_seeds
from firesim.truth.structure import Structure, Twin

# The indices of two variables, and the kind of edge: "directed" or "bidirected".
type Pair = tuple[int, int, str]

# A scored edge shifts its effect by more than this many standard deviations of ranks: Cohen's "small".
SHIFT_THRESHOLD = 0.2
# The two-sided level of its t-test. A key tests hundreds of pairs, and an unscored pair harms no algorithm.
SIGNIFICANCE_LEVEL = 0.005
LEVEL_QUANTILES = (0.1, 0.5, 0.9)

MIN_TWINS = 4
MAX_SCREENING_TWINS = 100
# Fractions of the remaining budget. The adaptive rounds receive the rest, and group tests what they leave.
SCREENING_FRACTION = 0.2
GROUP_TEST_FRACTION = 0.5
ADAPTIVE_ROUNDS = 6
ALLOCATION_STEP = 4
MAX_GROWTH_PER_ROUND = 3
MIN_UNCERTAINTY = 0.02

_NORMAL = NormalDist()


@dataclass(eq=False)
class Arm:
    """One change of the input `name`, applied to a prefix of the factual trials. `levels` has its values."""

    name: str
    levels: Sequence[Any]
    twins: list[Twin] = field(default_factory=list)
    # For each twin, the effects that it was run for. Others that it happened to reach are a biased sample.
    requested_masks: list[np.ndarray] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.twins)


@dataclass(frozen=True, eq=False)
class Contrast:
    """Two levels of the variable `cause`, or a redrawn mechanism (one arm) against the factual trials."""

    arms: tuple[Arm, ...]
    cause: int | None = None

    def __len__(self) -> int:
        return min(map(len, self.arms))


class Evidence(NamedTuple):
    """What one contrast shows about one pair. Changes are in standard deviations of ranks."""

    contrast: Contrast
    # The change in each twin, or NaN where the twin does not count.
    changes: np.ndarray
    twin_count: int
    shift: float
    sum_of_squares: float

    def compute_standard_error(self, unseen_change: float = 0) -> float:
        """Compute the standard error of `shift`, as if one more twin had changed by `unseen_change`."""
        if self.twin_count < 2:
            return math.inf
        return math.sqrt((self.sum_of_squares + unseen_change**2) / (self.twin_count * (self.twin_count - 1)))

    def compute_lower_bound(self) -> float:
        """Compute the lower confidence bound of the absolute shift, at SIGNIFICANCE_LEVEL."""
        from scipy.special import stdtrit

        if self.twin_count < MIN_TWINS:
            return -math.inf
        critical_value = float(stdtrit(self.twin_count - 1, 1 - SIGNIFICANCE_LEVEL / 2))
        return abs(self.shift) - critical_value * self.compute_standard_error()

    def compute_margin(self, unseen_change: float) -> float:
        """Compute by how many standard errors the pair is a scored edge, or (if negative) falls short."""
        distance = abs(self.shift) - SHIFT_THRESHOLD
        if distance > 0:
            distance = min(distance, max(self.compute_lower_bound(), 0))
        return distance / self.compute_standard_error(unseen_change)

    def is_strong(self) -> bool:
        """Return whether this evidence makes the pair a scored edge."""
        return abs(self.shift) > SHIFT_THRESHOLD and self.compute_lower_bound() > 0


def measure_direct_effects(
    runner: TrialRunner, factual: FactualSample, rng: np.random.Generator
) -> dict[str, list[Entry]]:
    """Spend at most the runner's remaining budget, and return the answer key's lists of pairs by name."""
    structure = Structure(runner, factual)
    structure.validate_purity()
    contrasts = [
        contrast
        for cause in range(structure.forceable_count)
        for contrast in _build_contrasts(factual, cause)
    ]
    noise_seeds = draw_seeds(rng, len(factual))
    contrasts += [Contrast((Arm(NOISE_PREFIX + name, noise_seeds),)) for name in factual.process.mechanisms]
    _screen_contrasts(structure, contrasts)
    structure.run_group_tests(int(GROUP_TEST_FRACTION * runner.remaining_trials), rng)
    for remaining_rounds in range(ADAPTIVE_ROUNDS, 0, -1):
        uncertainties, effects_by_input = _compute_uncertainties(
            factual, _collect_evidence(structure, contrasts)
        )
        sizes = _allocate_twins(uncertainties, runner.remaining_trials // remaining_rounds, len(factual))
        if not sizes:
            break
        _extend_arms(structure, sizes, effects_by_input)
    # A tenth is reserved for bisection.
    structure.run_group_tests(runner.remaining_trials * 9 // 10, rng)
    return _build_entries(structure, _collect_evidence(structure, contrasts))


def _build_contrasts(factual: FactualSample, cause: int) -> list[Contrast]:
    """Build a contrast for every two levels of `cause`: its categories, or else three quantiles."""
    if not factual.is_varying[cause]:
        return []
    name = factual.process.order[cause]
    quantiles = (
        np.linspace(0, 1, len(factual)).tolist() if name in factual.process.levels else LEVEL_QUANTILES
    )
    levels = factual.find_quantile_values(cause, quantiles)
    if len(levels) < 2:
        levels = factual.find_quantile_values(cause, (0, 1))
    arms = [Arm(name, [level] * len(factual)) for level in levels]
    return [Contrast(pair, cause) for pair in combinations(arms, 2)]


def _screen_contrasts(structure: Structure, contrasts: Sequence[Contrast]) -> None:
    """Run a few complete twins of every arm."""
    arms = list(dict.fromkeys(arm for contrast in contrasts for arm in contrast.arms))
    trials_per_arm = structure.runner.remaining_trials / max(len(arms), 1)
    size = min(max(int(SCREENING_FRACTION * trials_per_arm), MIN_TWINS), MAX_SCREENING_TWINS)
    _extend_arms(structure, dict.fromkeys(arms, min(size, int(trials_per_arm), len(structure.factual))), {})


def _extend_arms(structure: Structure, sizes: dict[Arm, int], effects_by_input: dict[str, set[int]]) -> None:
    """Run each arm up to its size, for the effects listed for its input or else for all variables."""
    all_effects = range(len(structure.process.order))
    additions = [(arm, row) for arm, size in sizes.items() for row in range(len(arm), size)]
    effects = {arm: sorted(effects_by_input.get(arm.name, all_effects)) for arm in sizes}
    masks = {arm: np.isin(all_effects, effects[arm]) for arm in sizes}
    twins = structure.run_twins([(row, {arm.name: arm.levels[row]}, effects[arm]) for arm, row in additions])
    for (arm, _), twin in zip(additions, twins, strict=True):
        arm.twins.append(twin)
        arm.requested_masks.append(masks[arm])
        structure.record_twin(twin, masks[arm])


def _get_compared_values(factual: FactualSample, contrast: Contrast) -> list[np.ndarray]:
    """Return the values on the two sides of `contrast`, with NaN for those that do not count."""
    count, width = len(contrast), len(factual.process.order)
    sides = [
        np.where(arm.requested_masks[:count], [twin.values for twin in arm.twins[:count]], np.nan).reshape(
            count, width
        )
        for arm in contrast.arms
    ]
    if contrast.cause is None:
        return [factual.values[:count], *sides]
    sides[1][np.isnan(sides[1][:, contrast.cause] - sides[0][:, contrast.cause])] = np.nan
    return sides


def _collect_evidence(structure: Structure, contrasts: Sequence[Contrast]) -> dict[Pair, list[Evidence]]:
    """Evaluate every contrast on each pair that the structure contains."""
    evidence_by_pair = defaultdict(list)
    for contrast in contrasts:
        for pair, evidence in _evaluate_contrast(structure, contrast):
            evidence_by_pair[pair].append(evidence)
    return dict(evidence_by_pair)


def _evaluate_contrast(structure: Structure, contrast: Contrast) -> Iterator[tuple[Pair, Evidence]]:
    factual = structure.factual
    effects = np.flatnonzero(structure.has_changed[structure.input_indices[contrast.arms[0].name]]).tolist()
    if len(effects) < (2 if contrast.cause is None else 1):
        return
    first, second = _get_compared_values(factual, contrast)
    changes = (factual.to_ranks(second) - factual.to_ranks(first)) * structure.find_changes(first, second)
    if contrast.cause is not None:
        pairs = [(contrast.cause, effect, "directed") for effect in effects]
        yield from zip(pairs, _summarize_changes(contrast, changes[:, effects]), strict=True)
        return
    pairs = [(a, b, "bidirected") for a, b in combinations(effects, 2) if a < structure.forceable_count]
    ends = [changes[:, [pair[side] for pair in pairs]] for side in (0, 1)]
    # A redraw may change two variables independently. Only the change that follows the other's sign counts.
    summaries = (_summarize_changes(contrast, np.sign(other) * own) for own, other in (ends, ends[::-1]))
    for pair, *both_ends in zip(pairs, *summaries, strict=True):
        yield pair, min(both_ends, key=lambda evidence: abs(evidence.shift))


def _summarize_changes(contrast: Contrast, changes: np.ndarray) -> list[Evidence]:
    counts = np.count_nonzero(~np.isnan(changes), axis=0)
    shifts = np.nansum(changes, axis=0) / np.maximum(counts, 1)
    sums_of_squares = np.nansum((changes - shifts) ** 2, axis=0)
    columns = zip(changes.T, counts.tolist(), shifts.tolist(), sums_of_squares.tolist(), strict=True)
    return [Evidence(contrast, *column) for column in columns]


def _compute_uncertainties(
    factual: FactualSample, evidence_by_pair: dict[Pair, list[Evidence]]
) -> tuple[dict[Contrast, float], dict[str, set[int]]]:
    """Estimate how many verdicts more twins of each contrast could reverse, and list their variables."""
    # A small sample may have missed a rare large change, so allow for one across half the range of ranks.
    ranks = np.ma.masked_invalid(factual.to_ranks(factual.values))
    unseen_changes = np.maximum(ranks.ptp(axis=0).filled(0) / 2, 1).tolist()
    uncertainties: dict[Contrast, float] = defaultdict(float)
    effects_by_input: dict[str, set[int]] = defaultdict(set)
    for (source, target, _), candidates in evidence_by_pair.items():
        margins = [evidence.compute_margin(unseen_changes[target]) for evidence in candidates]
        weak_probabilities = [_NORMAL.cdf(-margin) for margin in margins]
        for index, evidence in enumerate(candidates):
            # A contrast matters only if no other contrast makes the edge strong.
            relevance = math.prod(weak_probabilities[:index] + weak_probabilities[index + 1 :])
            uncertainty = _NORMAL.pdf(margins[index]) * relevance
            if uncertainty > MIN_UNCERTAINTY:
                uncertainties[evidence.contrast] += uncertainty
                effects_by_input[evidence.contrast.arms[0].name] |= {source, target}
    return dict(uncertainties), dict(effects_by_input)


def _allocate_twins(uncertainties: dict[Contrast, float], budget: int, max_size: int) -> dict[Arm, int]:
    """Assign twins step by step to the contrast where one trial removes the most uncertainty."""
    contrasts = list(uncertainties)
    sizes = {arm: len(arm) for contrast in contrasts for arm in contrast.arms}

    def build_item(index: int, size: int) -> tuple[float, int, int]:
        contrast = contrasts[index]
        return -uncertainties[contrast] / max(size, 1) / len(contrast.arms), index, size + ALLOCATION_STEP

    queue = sorted(build_item(index, len(contrast)) for index, contrast in enumerate(contrasts))
    while queue:
        _, index, size = heapq.heappop(queue)
        contrast = contrasts[index]
        cost = sum(max(size - sizes[arm], 0) for arm in contrast.arms)
        if cost <= budget and size <= min(max_size, MAX_GROWTH_PER_ROUND * max(len(contrast), MIN_TWINS)):
            sizes |= {arm: max(size, sizes[arm]) for arm in contrast.arms}
            budget -= cost
            heapq.heappush(queue, build_item(index, size))
    return sizes


def _build_entries(
    structure: Structure, evidence_by_pair: dict[Pair, list[Evidence]]
) -> dict[str, list[Entry]]:
    order = structure.process.order
    list_names = ("edges", "absent", "negligible", "undetermined", "feedback", "weak_common_causes")
    lists: dict[str, list[Entry]] = {name: [] for name in list_names}
    verdicts = {
        (cause, effect): _judge_direct_effect(structure, cause, effect, evidence_by_pair)
        for cause, effect in permutations(range(len(order)), 2)
        if cause < max(effect, structure.forceable_count)
    }
    _mark_feedback(verdicts)
    for (cause, effect), (list_name, entry) in verdicts.items():
        # Against the usual order only an effect is listed: that halves the file and loses no verdict.
        if cause < effect or list_name in ("edges", "negligible", "feedback"):
            if list_name == "edges":
                entry = {"kind": "directed", "verdict": "present", **entry}
            lists[list_name].append({"from": order[cause], "to": order[effect], **entry})
    for (first, second, kind), candidates in sorted(evidence_by_pair.items()):
        if kind == "bidirected":
            list_name, entry = _judge_common_cause(structure.factual, first, second, candidates)
            lists[list_name].append({"from": order[first], "to": order[second], **entry})
    return lists


def _judge_direct_effect(
    structure: Structure, cause: int, effect: int, evidence_by_pair: dict[Pair, list[Evidence]]
) -> tuple[str, Entry]:
    """Return the name of the list to which the ordered pair belongs, and its entry."""
    if cause >= structure.forceable_count:
        return "undetermined", {"reason": "outcomes accumulate together"}
    if not structure.factual.is_varying[cause]:
        return "undetermined", {"reason": "the cause never varies"}
    if not structure.has_changed[cause, effect]:
        counts = {
            "twins": int(structure.twin_counts[cause, effect]),
            "left_out": int(structure.left_out_counts[cause, effect]),
        }
        if structure.is_unresolved[cause, effect]:
            return "undetermined", {"reason": "the budget ended before a change was attributed", **counts}
        if counts["twins"] < MIN_TWINS:
            return "undetermined", {"reason": "too few twins reach both", **counts}
        return "absent", counts

    evidence = _select_strongest(evidence_by_pair[cause, effect, "directed"])
    first, second = (side[:, effect] for side in _get_compared_values(structure.factual, evidence.contrast))
    estimate = estimate_mean(second - first)
    # The most typical twins among those that changed in the direction of the shift.
    distances = np.where(
        evidence.changes * evidence.shift > 0, abs(evidence.changes - evidence.shift), np.inf
    )
    twins = structure.examples[cause, effect]
    if np.isfinite(distances).any():
        low_arm, high_arm = evidence.contrast.arms
        twins = low_arm.twins[distances.argmin()], high_arm.twins[distances.argmin()]
    entry = {
        "effect": estimate.value if evidence.twin_count else None,
        "interval": [estimate.low, estimate.high] if evidence.twin_count > 1 else None,
        "shift": evidence.shift,
        "levels": [arm.levels[0] for arm in evidence.contrast.arms],
        **_count_twins(evidence, effect),
        "witness": structure.build_witness(cause, effect, twins),
    }
    return "edges" if evidence.is_strong() else "negligible", entry


def _judge_common_cause(
    factual: FactualSample, first: int, second: int, candidates: list[Evidence]
) -> tuple[str, Entry]:
    evidence = _select_strongest(candidates)
    before, after = map(factual.to_ranks, _get_compared_values(factual, evidence.contrast))
    products = (after - before)[:, [first, second]].prod(axis=1)
    entry = {
        "mechanism": evidence.contrast.arms[0].name.removeprefix(NOISE_PREFIX),
        # The differences between two independent draws have twice the covariance due to the mechanism.
        "effect": float(np.nansum(products)) / max(evidence.twin_count, 1) / 2,
        "shift": abs(evidence.shift),
        **_count_twins(evidence, second),
    }
    if evidence.is_strong():
        return "edges", {"kind": "bidirected", "verdict": "present", **entry}
    return "weak_common_causes", entry


def _mark_feedback(verdicts: dict[tuple[int, int], tuple[str, Entry]]) -> None:
    """Move to `feedback` each pair that acts in both directions, and each cycle of scored edges."""
    changed_pairs = {pair for pair, (name, _) in verdicts.items() if name in ("edges", "negligible")}
    for cause, effect in changed_pairs:
        if cause < effect and (effect, cause) in changed_pairs:
            _, reverse_entry = verdicts.pop((effect, cause))
            verdicts[cause, effect] = "feedback", verdicts[cause, effect][1] | {"reverse": reverse_entry}
    while True:
        parents = defaultdict(list)
        for (cause, effect), (name, _) in verdicts.items():
            if name == "edges":
                parents[effect].append(cause)
        try:
            return TopologicalSorter(parents).prepare()
        except CycleError as error:
            for pair in pairwise(error.args[1]):
                verdicts[pair] = "feedback", verdicts[pair][1]


def _select_strongest(candidates: list[Evidence]) -> Evidence:
    return max(
        candidates,
        key=lambda evidence: (evidence.is_strong(), evidence.shift != 0, evidence.compute_lower_bound()),
    )


def _count_twins(evidence: Evidence, effect: int) -> Entry:
    masks = zip(*(arm.requested_masks for arm in evidence.contrast.arms), strict=False)
    requested_count = sum(all(mask[effect] for mask in row_masks) for row_masks in masks)
    return {"twins": evidence.twin_count, "left_out": requested_count - evidence.twin_count}
