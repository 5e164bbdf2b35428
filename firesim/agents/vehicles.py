"""The base class of all vehicles, and the helicopters and fuel trucks that support the bulldozers."""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import simpy

from firesim.agents.clock import InterruptibleTimer, SimulationProcess, quantize
from firesim.agents.observation import Observations
from firesim.agents.world_state import WorldState
from firesim.world.routing import Route, compute_travel_min

MIN_LEG_MIN = 15.0
# A bulldozer keeps working while a truck approaches, so they count as having met within this distance.
MEETING_DISTANCE_M = 600.0


# Its start and end in minutes, its activity and its cells. A named tuple would cost twice as much to create.
type Move = tuple[float, float, str, Sequence[int]]


class Vehicle:
    """A position, a log of moves, and a timer on which the vehicle waits for orders."""

    kind = "vehicle"

    def __init__(self, world: WorldState, index: int) -> None:
        self.world, self.env, self.index = world, world.env, index
        self.name = f"{self.kind}_{index}"
        self.cell = world.base
        self.moves: list[Move] = []
        self.timer = InterruptibleTimer(world.env)
        self.alive = self.is_home = True

    def refuel(self) -> None:
        """Fill the tank. Only bulldozers consume fuel."""

    def start_move(self, activity: str, cells: Sequence[int], duration_min: float) -> simpy.Event:
        """Log a move, and return the event of its end. The caller updates `cell`."""
        env = self.env
        self.moves.append((env.now, env.now + quantize(duration_min), activity, cells))
        return env.timeout(duration_min)

    def follow_route(self, route: Route, duration_min: float, activity: str) -> SimulationProcess:
        """Drive along `route`, but stop early if the fire crosses it.

        A route anticipates the fire by one cell, so it is checked again whenever the fire could cross one.
        """
        world, wildfire, route_cells = self.world, self.world.wildfire, route.cells
        step_count, leg_count, duration_min = len(route_cells) - 1, 1, quantize(duration_min)
        if duration_min > MIN_LEG_MIN:
            head_m_per_min = wildfire.compute_head_rate_m_per_min(route_cells[-1])
            crossing_count = duration_min * head_m_per_min / world.landscape.cell_m
            leg_count = max(min(math.ceil(min(crossing_count, duration_min / MIN_LEG_MIN)), step_count), 1)
        for leg in range(leg_count):
            first, last = step_count * leg // leg_count, step_count * (leg + 1) // leg_count
            cells, start_min = route_cells[first : last + 1], self.env.now
            leg_min = quantize(duration_min * (last - first) / step_count) if step_count else duration_min
            if first and not world.router.is_open(cells[1:], start_min, start_min + leg_min):
                return
            yield self.start_move(activity, cells, leg_min)
            now = self.env.now
            wildfire.advance(now)
            # The driver stops short of the cells that ignited during the leg.
            reached = last
            while reached > first and start_min < world.arrival_min[route_cells[reached]] <= now:
                reached -= 1
            self.cell = route_cells[reached]
            if reached != last:
                return


class FuelTruck(Vehicle):
    """Refuels the bulldozers in the shared queue, and then returns to the base."""

    kind = "fuel_truck"

    def __init__(self, world: WorldState, index: int, refuel_queue: deque[Vehicle]) -> None:
        super().__init__(world, index)
        self.section = world.scenario.fuel_trucks
        self._refuel_queue = refuel_queue

    def run(self) -> SimulationProcess:
        while True:
            if self._refuel_queue:
                yield from self._refuel_bulldozer(self._refuel_queue.popleft())
            elif self.cell == self.world.base:
                yield self.timer.sleep()
            elif not (yield from self._drive_towards(self.world.base)):
                yield self.timer.sleep(self.world.scenario.fireboss.wait_min)

    def _refuel_bulldozer(self, bulldozer: Vehicle) -> SimulationProcess:
        world = self.world
        while bulldozer.alive and not bulldozer.is_home:
            if quantize(world.landscape.compute_distance_m(self.cell, bulldozer.cell)) <= MEETING_DISTANCE_M:
                yield self.env.timeout(self.section.refuel_min)
                if bulldozer.alive:
                    world.event_log.log_world_event(self.env.now, "refuelled", bulldozer.name)
                    bulldozer.refuel()
                return
            if not (yield from self._drive_towards(bulldozer.cell)):
                # Other requests go first while there is no route.
                yield self.env.timeout(world.scenario.fireboss.wait_min)
                self._refuel_queue.append(bulldozer)
                return

    def _drive_towards(self, cell: int) -> Generator[simpy.Event, Any, bool]:
        """Return False if there is no route to `cell`."""
        route = self.world.find_route(self.cell, cell)
        if route is not None:
            yield from self.follow_route(
                route, compute_travel_min(route.effort_m, self.section.drive_kph), "drive"
            )
        return route is not None


class FuelDepot:
    """The fuel trucks and their queue of requests."""

    def __init__(self, world: WorldState) -> None:
        self._refuel_queue: deque[Vehicle] = deque()
        self.trucks = [
            FuelTruck(world, index, self._refuel_queue) for index in range(world.scenario.fuel_trucks.count)
        ]

    def request_fuel(self, bulldozer: Vehicle) -> None:
        self._refuel_queue.append(bulldozer)
        for truck in self.trucks:
            truck.timer.wake()


class Sortie(NamedTuple):
    fire: int
    reported: simpy.Event


class Helicopter(Vehicle):
    """Flies the sorties in the shared queue: it circles a fire, reports, and returns to the base."""

    kind = "helicopter"

    def __init__(
        self, world: WorldState, index: int, observations: Observations, sorties: deque[Sortie]
    ) -> None:
        super().__init__(world, index)
        self.section = world.scenario.helicopters
        self._observations, self._sorties = observations, sorties

    def run(self) -> SimulationProcess:
        while True:
            if self._sorties:
                yield from self._fly_sortie(*self._sorties.popleft())
            else:
                yield self.timer.sleep()

    def _fly_sortie(self, fire: int, reported: simpy.Event) -> SimulationProcess:
        yield self.env.timeout(self.section.take_off_min)
        yield from self._fly_to(self.world.ignition_cells[fire])
        self._observations.report_first_sighting(fire, self.name)
        circuit_m = 2 * math.pi * self._observations.measure_radius_m(fire)
        yield self.start_move("scout", (self.cell,), compute_travel_min(circuit_m, self.section.speed_kph))
        yield from self._observations.survey_fire(fire)
        reported.succeed()
        yield from self._fly_to(self.world.base)

    def _fly_to(self, cell: int) -> SimulationProcess:
        distance_m = self.world.landscape.compute_distance_m(self.cell, cell)
        yield self.start_move(
            "fly", (self.cell, cell), compute_travel_min(distance_m, self.section.speed_kph)
        )
        self.cell = cell


class Airfield:
    """The helicopters and their queue of sorties."""

    def __init__(self, world: WorldState, observations: Observations) -> None:
        self.world, self.section = world, world.scenario.helicopters
        self._sorties: deque[Sortie] = deque()
        self.helicopters = [
            Helicopter(world, index, observations, self._sorties) for index in range(self.section.count)
        ]

    def request_sortie(self, fire: int) -> simpy.Event:
        """Queue a sortie to `fire` unless one is queued, and return the event of its report."""
        for sortie in self._sorties:
            if sortie.fire == fire:
                return sortie.reported
        sortie = Sortie(fire, self.world.env.event())
        self._sorties.append(sortie)
        for helicopter in self.helicopters:
            helicopter.timer.wake()
        return sortie.reported

    def run_patrols(self, is_visible_from_tower: Callable[[int], bool]) -> SimulationProcess:
        world = self.world
        while self.helicopters:
            yield world.env.timeout(self.section.patrol_every_min)
            for fire in world.ignition_min:
                if fire not in world.contained_min and not is_visible_from_tower(fire):
                    self.request_sortie(fire)
