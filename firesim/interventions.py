"""Keyed random draws and interventions, which together make a trial a pure function of its arguments."""

import math
from collections.abc import Collection, Mapping
from hashlib import blake2b
from statistics import NormalDist
from typing import Any

from firesim.scenario.factors import FACTORS

# Each factor, decision and listed stage variable also has a mechanism of its own name.
MECHANISMS = {name: "the factor" for name, factor in FACTORS.items() if factor.is_required} | {
    "patchy_fuel": "how far the fuel differs from its map",
    "ignition": "when and where a fire is set",
    "gusts": "the steps of the wind's random walk",
    "haze": "the day's haze",
    "attention": "how soon a lookout notices smoke",
    "size_error": "a lookout's error in judging size",
    "smoke": "how much of the edge the smoke hides",
    "deliberation": "how long a plan takes to compute",
    "judgement": "how far ahead a line is drawn",
    "plan_choice": "which plan is drawn after the first",
    "recovery_order": "the order in which recoveries are tried",
    "ground": "the firmness of the ground",
    "driving": "the delay of the first drive",
    "crew_pace": "how fast the crews work",
}

# A stage's name, and the indices of its fire, plan and bulldozer.
type StageAddress = tuple[str, int, int, int]

# Copying this is faster than constructing a hasher.
_EMPTY_HASHER = blake2b(digest_size=8)
_compute_normal_quantile = NormalDist().inv_cdf


class KeyedRandom:
    """Draws that are hashes of an address: seed, mechanism, entity and occurrence.

    No draw depends on how many came before it, so an intervention leaves all other noise as it was.

    Parameters
    ----------
    seed
        The trial's seed.
    redrawn_seeds
        Replaces the seed for single mechanisms. The entry `later` replaces it for every address that is not
        among the first `later_from` draws, so that the trial is unchanged up to that point.
    separate_variables
        The stage variables whose draws are redrawn under their own name, and not under the mechanism's.
    """

    def __init__(
        self, seed: int, redrawn_seeds: Mapping[str, int], separate_variables: Collection[str] = ()
    ) -> None:
        # Replaces an entity in addresses, where its index depends on earlier events.
        self.entity_labels: dict[int | str, str] = {}
        self.seed, self._redrawn_seeds, self._separate_variables = seed, redrawn_seeds, separate_variables
        self.draw_count = 0
        self._early_addresses: set[tuple[str, int | str, int]] = set()

    def draw_uniform(
        self, mechanism: str, entity: int | str = 0, occurrence: int = 0, variable: str | None = None
    ) -> float:
        """Draw from the open interval (0, 1). `variable` is the stage variable that the draw is for."""
        seed = self.seed
        self.draw_count += 1
        if self.entity_labels:
            entity = self.entity_labels.get(entity, entity)
        if self._redrawn_seeds:
            is_separate = variable is not None and variable in self._separate_variables
            seed = self._redrawn_seeds.get(str(variable) if is_separate else mechanism, seed)
            if "later" in self._redrawn_seeds:
                if self.draw_count <= self._redrawn_seeds.get("later_from", 0):
                    self._early_addresses.add((mechanism, entity, occurrence))
                elif (mechanism, entity, occurrence) not in self._early_addresses:
                    seed = self._redrawn_seeds["later"]
        hasher = _EMPTY_HASHER.copy()
        hasher.update(f"{seed}/{mechanism}/{entity}/{occurrence}".encode())
        return ((int.from_bytes(hasher.digest()) >> 12) + 0.5) / 2**52

    def draw_symmetric_uniform(
        self, limit: float, mechanism: str, entity: int | str = 0, occurrence: int = 0
    ) -> float:
        """Draw from the interval (-limit, limit)."""
        return limit * (2 * self.draw_uniform(mechanism, entity, occurrence) - 1) if limit else 0.0

    def draw_lognormal(
        self,
        scatter: float,
        mechanism: str,
        entity: int | str = 0,
        occurrence: int = 0,
        variable: str | None = None,
    ) -> float:
        """Draw a multiplier whose logarithm has mean 0 and standard deviation `scatter`."""
        if not scatter:
            return 1.0
        quantile = self.draw_uniform(mechanism, entity, occurrence, variable)
        return math.exp(scatter * _compute_normal_quantile(quantile))


class StopTrial(Exception):
    """Raised when the last of the requested variables has been settled."""


class Interventions:
    """Every forceable variable is settled here, once, and only the returned value is used afterwards.

    Parameters
    ----------
    forced
        The forced value of each variable.
    stage_variables
        The name of the variable at each address that the scenario records.
    until
        If given, StopTrial is raised as soon as all these variables are settled.
    """

    def __init__(
        self,
        forced: Mapping[str, Any],
        stage_variables: Mapping[StageAddress, str],
        until: Collection[str] | None = None,
    ) -> None:
        self.forced, self._stage_variables = forced, stage_variables
        self._pending = set(until or ())
        # Both are in the order of settling.
        self.natural: dict[str, Any] = {}
        self.values: dict[str, Any] = {}

    def get_stage_variable(self, stage: str, fire: int = 0, plan: int = 0, bulldozer: int = 0) -> str | None:
        """Return the variable at this address, or None if the scenario has none or it is already settled."""
        variable = self._stage_variables.get((stage, fire, plan, bulldozer))
        return None if variable in self.values else variable

    def apply_intervention[Value](self, variable: str | None, natural_value: Value) -> Value:
        """Record `natural_value`, and return the forced value if there is one. None records nothing."""
        if variable is None:
            return natural_value
        self.natural[variable] = natural_value
        value = self.values[variable] = self.forced.get(variable, natural_value)
        if variable in self._pending:
            self._pending.remove(variable)
            if not self._pending:
                raise StopTrial
        return value
