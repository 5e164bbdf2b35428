"""Failure Recovery Analysis: the planner state that a dependency's precursor and target have in common."""

import json
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from analysis.dependencies.result import Dependency, format_dependency
from analysis.errors import InputError
from analysis.files import PathLike, to_json_value
from analysis.intervals import Estimate
from analysis.tables import read_text
from analysis.text import format_count

STATE_KEYS = {"recoveries": "changes", "failures": "checks"}
SECTIONS_BY_KIND = {"recovery": ["recoveries"], "failure": ["failures"], "event": ["recoveries", "failures"]}
MAX_STRUCTURE_BYTES = 1_000_000
# The TOML parser needs time and memory that grow with the square of a dotted key's length.
MAX_DOTS_IN_LINE = 200

type Structure = Mapping[str, Mapping[str, Mapping[str, Any]]]


class TwinTest(NamedTuple):
    """A test of an explanation on counterfactual twins in which a recovery's changes were undone.

    `undone` names the restored state, and is empty if the recovery had no effect at all. `effect` is the
    probability that the target is the next failure in the factual trials, less that in the twins.
    """

    undone: tuple[str, ...]
    twins: int
    effect: Estimate
    verdict: str

    def __str__(self) -> str:
        subject = f"Through {', '.join(self.undone)}" if self.undone else "The whole recovery"
        value, low, high = self.effect
        interval = "" if math.isnan(low) else f" ({low:+.2f} to {high:+.2f})"
        effect = "" if math.isnan(value) else f", probability {value:+.2f}{interval}"
        return f"{subject}: {self.verdict}{effect}, on {format_count(self.twins, 'twin')}"


@dataclass(frozen=True)
class RecoveryAnalysis:
    """The state that may explain a dependency, what to examine in the planner, and any tests on twins."""

    precursor: tuple[str, ...]
    target: str
    shared: tuple[str, ...]
    explanation: str
    examine: tuple[str, ...]
    tests: tuple[TwinTest, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        tests = [test._asdict() | {"effect": test.effect.to_dict()} for test in self.tests]
        return to_json_value(vars(self) | {"tests": tests})

    def __str__(self) -> str:
        details = [*map(str, self.tests), *(f"Examine {text}" for text in self.examine)]
        return "\n  ".join(
            [f"{format_dependency(self.precursor, self.target)}: {self.explanation}", *details]
        )

    __repr__ = __str__


def analyse_recovery(dependency: Dependency, structure: Structure) -> RecoveryAnalysis:
    """Name the state that the precursor changes or checks and that the target checks too.

    Shared state is a hypothesis about the cause, not evidence for it.

    Parameters
    ----------
    dependency
        One result of `find_dependencies`.
    structure
        `{"recoveries": {name: {"changes": [state, ...]}}, "failures": {name: {"checks": [state, ...]}}}`,
        where each state is a string. Each entry may also have a text `"examine"`.
    """
    _validate_structure(structure)
    target = dependency.target
    target_entry = structure["failures"].get(target)
    undeclared = [] if target_entry else [target]
    shared, sentences, examine = [], [], []
    for name, kind in dict.fromkeys(zip(dependency.precursor, dependency.kinds, strict=True)):
        section = next((section for section in SECTIONS_BY_KIND[kind] if name in structure[section]), None)
        if section is None:
            undeclared.append(name)
            continue
        entry = structure[section][name]
        if state_names := [
            state_name
            for state_name in entry[STATE_KEYS[section]]
            if target_entry and state_name in target_entry["checks"]
        ]:
            shared += state_names
            listing = " and ".join(filter(None, [", ".join(state_names[:-1]), state_names[-1]]))
            sentences.append(_describe_shared_state(name, section == "recoveries", listing, dependency))
            examine.append((name, entry.get("examine")))
    if target_entry and shared:
        examine.append((target, target_entry.get("examine")))
    if undeclared:
        sentences.append(f"The structure has no entry for {' or '.join(dict.fromkeys(undeclared))}.")
    explanation = " ".join(sentences) or "The two ends share no known state; look for a common cause."
    advice = tuple(f"{name}: {text}" for name, text in dict.fromkeys(examine) if text)
    return RecoveryAnalysis(dependency.precursor, target, tuple(dict.fromkeys(shared)), explanation, advice)


def _describe_shared_state(name: str, is_recovery: bool, listing: str, dependency: Dependency) -> str:
    target = dependency.target
    if is_recovery:
        outcome = "fail" if dependency.more_likely else "pass"
        return f"{name} changes {listing}, which {target} checks. That change may make the check {outcome}."
    subject = (
        f"{name} checks {listing} each time"
        if name == target
        else f"{name} and {target} both check {listing}"
    )
    if dependency.more_likely:
        return f"{subject}. The cause of {name} may persist after its recovery, and then trigger {target}."
    return f"{subject}. The recovery from {name} may also remove the cause of the next {target}."


def read_structure(path: PathLike) -> Structure:
    """Read the `structure` for `analyse_recovery` from the TOML or JSON file `path`."""
    try:
        text, is_json = read_text(Path(path), MAX_STRUCTURE_BYTES), Path(path).suffix.lower() == ".json"
        if not is_json and any(line.count(".") > MAX_DOTS_IN_LINE for line in text.split("\n")):
            raise InputError(f"a line has more than {MAX_DOTS_IN_LINE} dots, so the nesting is too deep")
        structure = json.loads(text) if is_json else tomllib.loads(text)
        _validate_structure(structure)
    except RecursionError:
        raise InputError(f"{path}: the nesting is too deep; a structure needs four levels") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return structure


def _validate_structure(structure: Any) -> None:
    for section, key in STATE_KEYS.items():
        if not isinstance(structure, Mapping) or not isinstance(structure.get(section), Mapping):
            raise InputError(
                f"the planner's structure needs a table {section!r}, with an entry for each name"
            )
        for name, entry in structure[section].items():
            state_names = entry.get(key) if isinstance(entry, Mapping) else None
            if not isinstance(state_names, list | tuple) or not all(
                isinstance(state_name, str) for state_name in state_names
            ):
                raise InputError(f'{section}.{name} needs a list of what it {key}, such as {key} = ["crew"]')
            if unknown := sorted(set(entry) - {key, "examine"}):
                raise InputError(f"{section}.{name} takes {key!r} and 'examine', not {unknown[0]!r}")
