import numpy as np
import pandas as pd
import pytest

from analysis import InputError
from analysis.dependencies import (
    model_interval,
    orient_edge,
    select_snapshots,
)
from analysis.graph import Edge, Graph
from analysis.synthetic import null_log, planted_log

EVENT_OF = {"fires": "e0", "bulldozers": "e1"}


@pytest.fixture(scope="module")
def snapshots():
    random = np.random.default_rng(0)
    fires, wind, noise, other = random.normal(size=(4, 2000))
    event = random.choice(["rm", "rp"], 2000)
    censored = random.random(2000) < 0.2
    interval = np.where(censored, 1000 * wind, np.where(event == "rm", -fires, wind) + noise / 2)
    columns = {"fires": fires, "bulldozers": other - fires, "wind": wind, "crews": 4, "interval": interval}
    labels = {"event": event, "failure": random.choice(["ip", "ner"], 2000), "censored": censored}
    return pd.DataFrame({"trial": np.arange(2000), **labels, **columns})


@pytest.mark.parametrize("algorithm", ["fbd", "pa"])
def test_the_interval_is_modelled_on_the_precursors_complete_snapshots(snapshots, algorithm):
    model = model_interval(snapshots, "rm", algorithm)
    strong = [
        edge.source for edge in model.graph.edges if edge.target == "interval" and abs(edge.weight) > 0.1
    ]
    assert strong == ["fires"]
    assert model.to_dict()["censored"] == (snapshots.censored & (snapshots.event == "rm")).sum()
    assert model.discovery.n == (~snapshots.censored & (snapshots.event == "rm")).sum()
    assert f"{model.censored} censored" in str(model)
    assert set(model.graph.nodes) == {"fires", "bulldozers", "wind", "interval"}


def test_snapshots_are_chosen_by_failure_recovery_or_both(snapshots):
    assert select_snapshots(snapshots, "ip").equals(snapshots.query("failure == 'ip'"))
    assert select_snapshots(snapshots, ["ip", "rm"]).equals(
        snapshots.query("failure == 'ip' and event == 'rm'")
    )
    with pytest.raises(InputError, match=r"no snapshot was taken at \[sa\]"):
        select_snapshots(snapshots, "sa")


def test_intervals_are_never_assumed_complete(snapshots):
    with pytest.raises(InputError, match="no column 'censored'"):
        model_interval(snapshots.drop(columns="censored"), "rm")
    with pytest.raises(InputError, match="are censored"):
        model_interval(snapshots.assign(censored="TRUE"), "rm")


def test_events_orient_an_edge_only_when_one_way_is_significant():
    one_way = planted_log([(["e0"], "e1", 0.4)]).events
    both_ways = planted_log([(["e0"], "e1", 0.4), (["e1"], "e0", 0.4)]).events
    orientation = orient_edge(one_way, dict(reversed(EVENT_OF.items())))
    wrong = Graph(EVENT_OF, [Edge("bulldozers", "fires", weight=0.5)])
    assert orientation.apply(wrong).edges == (Edge("fires", "bulldozers"),)
    assert orient_edge(both_ways, EVENT_OF).apply(wrong) == wrong
    noise = [orient_edge(null_log("different_rates", seed=seed), EVENT_OF).edge for seed in range(50)]
    assert sum(edge is not None for edge in noise) <= 4


def test_an_effect_that_always_comes_one_event_later_still_orients():
    events = planted_log([(["e0"], "e2", 1), (["e0", "e2"], "e1", 0.6)]).events
    assert orient_edge(events, EVENT_OF).edge == Edge("fires", "bulldozers")
    assert orient_edge(events, EVENT_OF, within=1).evidence[0].p == 1


def test_reversing_an_edge_refits_it_and_never_closes_a_cycle(snapshots):
    model = model_interval(snapshots, "rm")
    (edge,) = [edge for edge in model.graph.edges if {edge.source, edge.target} == set(EVENT_OF)]
    opposite = orient_edge(planted_log([(["e0"], "e1", 0.4)]).events, {edge.target: "e0", edge.source: "e1"})
    (reversed_edge,) = [
        edge for edge in model.apply_orientation(opposite).graph.edges if opposite.is_same_pair(edge)
    ]
    assert (reversed_edge.source, reversed_edge.target) == (edge.target, edge.source)
    assert reversed_edge.weight == pytest.approx(
        model.complete.fires.corr(model.complete.bulldozers), abs=0.01
    )
    indirect_graph = Graph([*EVENT_OF, "wind"], [edge, Edge(edge.source, "wind"), Edge("wind", edge.target)])
    with pytest.raises(InputError, match="cycle"):
        opposite.apply(indirect_graph)


def test_the_variables_to_orient_are_matched_like_any_column(snapshots):
    events = planted_log([(["e0"], "e1", 0.4)]).events
    model = model_interval(snapshots, "rm").apply_orientation(
        orient_edge(events, {"Bulldozers": "e0", "FIRES": "e1"})
    )
    assert ("bulldozers", "fires") in model.graph.pairs()
    model = model.apply_orientation(orient_edge(events, {"Fires": "e0", "Bulldozers": "e1"}))
    assert ("fires", "bulldozers") in model.graph.pairs()
