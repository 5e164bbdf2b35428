"""All agents in the field, and the requests that the fireboss can make of them."""

import simpy

from firesim.agents.bulldozer import Fleet
from firesim.agents.observation import Observations, Watchtowers
from firesim.agents.vehicles import Airfield, FuelDepot, Vehicle
from firesim.agents.world_state import Box, WorldState


class FieldAgents:
    def __init__(self, world: WorldState) -> None:
        self._world = world
        self.observations = Observations(world)
        self.towers = Watchtowers(world, self.observations)
        self.airfield = Airfield(world, self.observations)
        self.depot = FuelDepot(world)
        dispatch = world.scenario.dispatch
        extra_count = dispatch.extra_bulldozers if dispatch and world.factors.get("reinforcement") else 0
        self.fleet = Fleet(world, world.factors["bulldozers"] + extra_count)
        self.bulldozers = self.fleet.bulldozers

    @property
    def vehicles(self) -> list[Vehicle]:
        return [*self.bulldozers, *self.depot.trucks, *self.airfield.helicopters]

    def start_processes(self) -> None:
        for process in (
            *(self.towers.run_fire_process(fire) for fire in range(len(self._world.ignition_cells))),
            *(bulldozer.run() for bulldozer in self.bulldozers),
            *(truck.run() for truck in self.depot.trucks),
            *(helicopter.run() for helicopter in self.airfield.helicopters),
            self.airfield.run_patrols(self.towers.can_see_fire),
        ):
            self._world.start_process(process)

    def request_report(self, fire: int) -> simpy.Event:
        """Have a tower, or else a helicopter, survey `fire` now. Return the event of the report's arrival."""
        if self.towers.can_see_fire(fire):
            return self._world.start_process(self.observations.survey_fire(fire))
        return self.airfield.request_sortie(fire) if self.airfield.helicopters else self._world.env.timeout(0)

    def inspect_line(self, fire: int, box: Box) -> list[int]:
        """Have the crew inspect the finished line inside `box`. Return the fires that it contains."""
        return self._world.check_containment(fire, box)
