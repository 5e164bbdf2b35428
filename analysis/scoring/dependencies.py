"""The scores of a list of dependencies between events against an answer key."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from analysis.errors import InputError
from analysis.graph.io import read_document
from analysis.scoring.comparison import compute_precision_recall


class Claim(NamedTuple):
    """The statement that `target` is more, or less, likely after the events of `precursor`."""

    precursor: tuple[str, ...]
    target: str
    more_likely: bool

    def __str__(self) -> str:
        direction = "more" if self.more_likely else "less"
        return f"[{', '.join([*self.precursor, self.target])}] {direction} likely"


class ClaimSets(NamedTuple):
    """The answer's scored claims, the key's claims, and the answer's claims on which the key is silent."""

    found: set[Claim]
    expected: set[Claim]
    not_scored: set[Claim]

    def group_by_verdict(self) -> dict[str, list[Claim]]:
        """Return the sorted claims for each verdict."""
        return {
            "correct": sorted(self.found & self.expected),
            "missed": sorted(self.expected - self.found),
            "added": sorted(self.found - self.expected),
            "not_scored": sorted(self.not_scored),
        }


@dataclass(frozen=True)
class DependencyScore:
    """The claims of an answer against each of the key's lists: `causal` and `associated`, or `planted`."""

    lists: Mapping[str, ClaimSets]

    def to_dict(self) -> dict[str, Any]:
        """Return, for each list, the precision, the recall and the claims by verdict."""
        document = {}
        for name, sets in self.lists.items():
            precision, recall = compute_precision_recall(sets.found, sets.expected)
            document[name] = {"precision": precision, "recall": recall} | {
                verdict: [claim._asdict() | {"precursor": list(claim.precursor)} for claim in claims]
                for verdict, claims in sets.group_by_verdict().items()
            }
        return document

    def __str__(self) -> str:
        lines = []
        for name, sets in self.lists.items():
            precision, recall = compute_precision_recall(sets.found, sets.expected)
            lines.append(f"{name}: precision {precision:.2f}, recall {recall:.2f}")
            for verdict, claims in sets.group_by_verdict().items():
                lines += [
                    f"  {verdict.replace('_', ' '):<11}{claim}" for claim in claims if verdict != "correct"
                ]
        return "\n".join(lines)


def score_dependencies(found: Any, truth: Any) -> DependencyScore:
    """Score dependencies between events against an answer key.

    A claim is correct only if its direction is. Against the causal list, a precursor that ends in a recovery
    stands for that recovery, and a claim is false only where the key's verdict is `absent` or the opposite.

    Parameters
    ----------
    found
        The result of `find_dependencies`, its JSON, or the JSON file.
    truth
        The key of a scenario with recoveries, its file, or a planted log.
    """
    claims = _parse_claims(_get_dependencies(found, "the answer"), "the answer")
    key = _get_dependencies(truth, "the answer key")
    if not isinstance(key, Mapping):
        # A planted entry has a probability and no direction, so any claim on its pair finds it.
        planted = {claim[:2]: claim for claim in _parse_claims(key, "the answer key")}
        planted |= {claim[:2]: claim for claim in claims if claim[:2] in planted}
        # Probabilities sum to one, so a planted increase makes the other cells of its row and column rarer.
        margins = {end for pair in planted for end in pair}
        scored = {c for c in claims if c[:2] in planted or c.more_likely or margins.isdisjoint(c[:2])}
        return DependencyScore({"planted": ClaimSets(scored, set(planted.values()), claims - scored)})

    causal, associated, absent, undetermined = (
        _parse_claims(key.get(name, default), f'"{name}" in the answer key')
        for name, default in (("causal", None), ("associated", None), ("absent", ()), ("undetermined", ()))
    )
    recoveries = {*key.get("forced", ()), *(claim.precursor[-1] for claim in causal | absent | undetermined)}
    causal_claims = {c._replace(precursor=c.precursor[-1:]) for c in claims if c.precursor[-1] in recoveries}
    decided = {claim[:2] for claim in causal | absent}
    # A key of format 1 has no verdicts of absence, and asserts it for every recovery that it forced.
    scored = {claim for claim in causal_claims if claim[:2] in decided or "absent" not in key}
    return DependencyScore(
        {
            "causal": ClaimSets(scored, causal, causal_claims - scored),
            "associated": ClaimSets(claims, associated, set()),
        }
    )


def _get_dependencies(source: Any, description: str) -> Any:
    if isinstance(source, str | os.PathLike):
        source = read_document(source)
    for method_name in ("to_dict", "to_key_dict"):
        source = getattr(source, method_name)() if hasattr(source, method_name) else source
    if not isinstance(source, Mapping) or "dependencies" not in source:
        raise InputError(f'{description} has no field "dependencies"')
    return source["dependencies"]


def _parse_claims(entries: Any, description: str) -> set[Claim]:
    if not isinstance(entries, list | tuple):
        raise InputError(f"{description} must hold a list of dependencies, got {entries!r:.60}")
    claims = set()
    for number, entry in enumerate(entries, 1):
        try:
            (a, b), (c, d) = entry.get("table", [[1, 0], [0, 1]])
            if not isinstance(entry["precursor"], list | tuple) or not entry["precursor"]:
                raise TypeError
            more_likely = bool(entry.get("more_likely", a * d > b * c))
            claims.add(Claim(tuple(map(str, entry["precursor"])), str(entry["target"]), more_likely))
        except AttributeError, KeyError, TypeError, ValueError:
            raise InputError(
                f'dependency {number} of {description} needs a list "precursor", a "target" and a 2 × 2 '
                f'"table", got {entry!r:.80}'
            ) from None
    return claims
