from itertools import combinations
from pathlib import Path

from analysis.graph import ARROWS, Edge, Graph
from analysis.scoring import AnswerKey, read_key

KIND_BY_ARROW = {arrow: kind for kind, arrow in ARROWS.items()}
MEASURED_KEY = read_key(Path(__file__).with_name("benchmark_key.json"))


def parse_graph(text, nodes=None):
    edges = [
        Edge(a, b, KIND_BY_ARROW[arrow]) for a, arrow, b in map(str.split, filter(None, text.split(",")))
    ]
    return Graph(nodes or sorted({name for edge in edges for name in (edge.source, edge.target)}), edges)


def parse_key(text, nodes, forceable=None, **lists):
    """Build a key from its edges and from lists of one-letter pairs, such as `negligible="ab bc"`."""
    entries = {name: [{"from": a, "to": b} for a, b in pairs.split()] for name, pairs in lists.items()}
    names = {"order": list(nodes), "forceable": list(forceable or nodes), "format_version": 2}
    return AnswerKey.from_dict(parse_graph(text, list(nodes)).to_dict() | entries | names)


def draw_key(random):
    """Draw a key of 8 variables that may have every verdict, hidden causes and several outcomes."""
    order = random.sample("abcdefgh", 8)
    forceable = order[: 8 - random.choice([0, 0, 1, 3])]
    weights = {"edges": 3, "absent": 5} | {
        name: random.choice([0, weight])
        for name, weight in (("negligible", 2), ("undetermined", 0.5), ("feedback", 0.4))
    }
    strong_rate, weak_rate = (random.choice([0, 0.1]) for _ in range(2))
    lists = {name: [] for name in (*weights, "weak_common_causes", "total_effects")}
    for source, target in combinations(order, 2):
        entry = {"from": source, "to": target}
        verdict = (
            random.choices(list(weights), weights.values())[0] if source in forceable else "undetermined"
        )
        lists["negligible" if verdict == "feedback" and target not in forceable else verdict].append(entry)
        if random.random() < strong_rate:
            lists["edges"].append(entry | {"kind": "bidirected"})
        elif random.random() < weak_rate:
            lists["weak_common_causes"].append(entry)
        lists["total_effects"].append(entry | {"standardised": random.uniform(-1, 1)})
    return AnswerKey(order, forceable, **lists)
