import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from firesim import load_scenario
from firesim.world.landscape import ROAD, WATER, Landscape
from firesim.world.routing import GOAL_BIAS, Router

SIDE = 16
BULLDOZERS = load_scenario("phoenix", {"bulldozers.cooling_min": 60}).bulldozers


def build_router(cover, arrival_min=None):
    landscape = Landscape(np.where(cover == 0, 10, 0).astype(np.uint8), cover.astype(np.uint8), 100)
    arrival_min = np.full(cover.size, np.inf) if arrival_min is None else arrival_min.ravel()
    return Router(landscape, arrival_min, BULLDOZERS)


@given(st.integers(0, 10**6))
def test_a_route_exists_where_dijkstra_finds_one_and_is_nearly_as_short(seed):
    water = np.random.default_rng(seed).random((SIDE, SIDE)) < 0.3
    water[0, 0] = water[-1, -1] = False
    graph = nx.Graph()
    graph.add_nodes_from([(0, 0), (SIDE - 1, SIDE - 1)])
    for r, c in np.argwhere(~water):
        for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
            to = (r + down, c + across)
            if (
                min(to) >= 0
                and max(to) < SIDE
                and not water[to]
                and not (water[r, to[1]] and water[to[0], c])
            ):
                graph.add_edge((r, c), to, weight=100 * np.hypot(down, across))
    shortest_m = nx.single_source_dijkstra_path_length(graph, (0, 0)).get((SIDE - 1, SIDE - 1))

    route = build_router(water * WATER).find_route(0, 0, SIDE * SIDE - 1)
    assert (route is None) == (shortest_m is None)
    if route:
        assert nx.is_path(graph, [divmod(cell, SIDE) for cell in route.cells])
        assert 0.999 * shortest_m <= route.effort_m <= GOAL_BIAS * shortest_m


def test_a_route_detours_onto_a_road():
    cover = np.zeros((SIDE, 60))
    cover[3] = ROAD
    assert build_router(cover).find_route(0, 4 * 60, 4 * 60 + 59).effort_m < 5900 / 3


def test_burned_ground_blocks_routes_until_it_has_cooled():
    arrival_min = np.full((SIDE, SIDE), np.inf)
    arrival_min[:, 7:9] = 0
    router = build_router(np.zeros((SIDE, SIDE)), arrival_min)
    assert router.find_route(30, 0, SIDE - 1) is None
    assert router.find_route(90, 0, SIDE - 1).effort_m == 1500
    cells = np.arange(5, 10, dtype=np.int32)
    assert [router.is_open(cells, minute, minute + 5) for minute in (-9, -4, 59, 60)] == [
        True,
        False,
        False,
        True,
    ]
    assert router.compute_clearance_m(30, 5, 1000) == 200
    assert router.find_escape_route(30, 5, 400).cells.tolist() == [5, 4, 3]
