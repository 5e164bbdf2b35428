"""Small processes whose causal structure is known by construction."""

from types import SimpleNamespace

import numpy as np

from firesim.truth import Process


class RecordingTrial:
    """The state of a `Process` trial. `record_variable` stores a natural value and applies `do`."""

    def __init__(self, seed, do):
        self.seed, self.do = seed, do
        self.measures, self.natural = {}, {}

    def record_variable(self, name, value):
        self.natural[name] = value
        self.measures[name] = self.do.get(name, value)
        return self.measures[name]

    def draw_noise(self, mechanism, count=None):
        seed = self.do.get(f"noise.{mechanism}", self.seed)
        return np.random.default_rng([seed, *mechanism.encode()]).standard_normal(count)


def build_process(equations, forceable, outcomes=(), **options):
    """Wrap `equations(trial)`, which settles the variables of a `RecordingTrial`."""

    def run_equations(seed, do):
        trial = RecordingTrial(seed, do)
        equations(trial)
        return trial

    return Process(run_equations, list(forceable), list(outcomes), **options)


def run_toy_trial(seed, do):
    """`a` shifts `y`. `b` only reseeds its noise. `late` is never reached when `a` is low."""
    noise = np.random.default_rng(seed).standard_normal(4)
    natural = {"a": noise[0], "b": noise[1], "fixed": 1.0}
    values = natural | {name: do[name] for name in natural if name in do}
    natural["rounded"] = (noise[2] + values["a"]) - values["a"] + 10
    natural["late"] = noise[3] if values["a"] > -1.5 else None
    values |= {name: natural[name] and do.get(name, natural[name]) for name in ("rounded", "late")}
    outcome_noise = np.random.default_rng([seed, hash(float(values["b"])) % 2**32]).standard_normal()
    values |= {"y": values["a"] + outcome_noise, "z": outcome_noise, "success": values["a"] > 0}
    return SimpleNamespace(measures=values, natural=natural)


TOY_PROCESS = Process(run_toy_trial, ["a", "b", "fixed", "rounded", "late"], ["y", "z"])


def get_pairs(entries):
    return {(entry["from"], entry["to"]) for entry in entries}
