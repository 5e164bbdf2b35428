"""Time every feature on fresh inputs of three sizes, through Python and through the command line.

Each feature is timed beside its lower bound: reading its input with pandas, or running its own trials.
"""

import argparse
import json
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

import analysis
import firesim
from analysis.synthetic import planted_log, random_model
from benchmarks.timing import MB_PER_RSS_UNIT, measure_median_s, measure_process, print_table

SIZE_NAMES = ("small", "usual", "tenfold")
VARIABLE_COUNT = 12
EVENTS_PER_TRACE = 60
MIN_TOTAL_S = 0.3
MAX_REPEATS = 5
STARTUP_ROUNDS = 5


@dataclass(frozen=True)
class Inputs:
    """The input files for one size. Each is generated from `seed` on first use."""

    directory: Path
    seed: int
    size: int

    @property
    def out(self) -> Path:
        """An empty directory, so that nothing is resumed."""
        return Path(tempfile.mkdtemp(dir=self.directory))

    @property
    def table(self) -> Path:
        return self._create_table(VARIABLE_COUNT, self.size)

    @property
    def wide_table(self) -> Path:
        return self._create_table(self.size, 2000)

    @property
    def model(self) -> Path:
        syntax = random_model(VARIABLE_COUNT, seed=self.seed).graph.to_lavaan()
        return self._create_file("model.lav", lambda path: path.write_text(syntax))

    @property
    def key(self) -> Path:
        return self._create_graph(self.seed)

    @property
    def answer(self) -> Path:
        return self._create_graph(self.seed + 1)

    @property
    def log(self) -> Path:
        def write_log(path: Path) -> None:
            log = planted_log(
                traces=self.size // EVENTS_PER_TRACE, symbols=11, with_kind=True, seed=self.seed
            )
            log.events.to_csv(path, index=False)

        return self._create_file(f"log-{self.size}.csv", write_log)

    @property
    def dataset(self) -> Path:
        return self._create_file(
            f"sweep-{self.size}", lambda path: firesim.sweep("phoenix", self.size, self.seed, 1, path)
        )

    def _create_file(self, name: str, write: Callable[[Path], object]) -> Path:
        path = self.directory / name
        if not path.exists():
            write(path)
        return path

    def _create_table(self, variable_count: int, row_count: int) -> Path:
        model = random_model(variable_count, seed=self.seed)
        return self._create_file(
            f"table-{variable_count}-{row_count}.csv",
            lambda path: model.sample(row_count, self.seed).to_csv(path, index=False),
        )

    def _create_graph(self, seed: int) -> Path:
        return self._create_file(
            f"graph-{self.size}-{seed}.json",
            lambda path: path.write_text(random_model(self.size, seed=seed).graph.to_json()),
        )


class Feature(NamedTuple):
    """`command` is formatted with the inputs as `i`. With no `lower_bound`, its trials are timed."""

    unit: str
    small_size: int
    usual_size: int
    run: Callable[[Inputs], object]
    command: str | None
    lower_bound: Callable[[Inputs], object] | None = None

    def get_size(self, name: str) -> int:
        return (self.small_size, self.usual_size, 10 * self.usual_size)[SIZE_NAMES.index(name)]


def burn_random_landscape(inputs: Inputs) -> np.ndarray:
    side, rng = round(inputs.size**0.5), np.random.default_rng(inputs.seed)
    return firesim.burn(
        rng.choice([1, 2, 5, 8, 10], (side, side)),
        30,
        rng.normal(0, 0.2, (side, side)).cumsum(axis=0),
        moisture_pct=(6, 7, 8, 60, 90),
        wind_kph=9,
        ignitions=[(side // 2, side // 2)],
        minutes=1e6,
    )


def simulate_until_limit(inputs: Inputs) -> Any:
    """One bulldozer seldom contains the fire, so the trial usually lasts until its time limit."""
    scenario = firesim.load_scenario("phoenix", {"time_limit_h": inputs.size, "factors.bulldozers": 1})
    return firesim.simulate(scenario, inputs.seed)


def define_table_feature(run: Callable[[Inputs], object], command: str | None) -> Feature:
    return Feature("rows", 200, 20_000, run, command, lambda i: pd.read_csv(i.table))


def define_dataset_feature(run: Callable[[Inputs], object], command: str) -> Feature:
    return Feature("trials", 20, 200, run, command, lambda i: pd.read_parquet(i.dataset / "trials"))


def define_task_feature(task: str) -> Feature:
    return Feature(
        "rows",
        30,
        100,
        # A fresh seed for each call keeps the cache out of the timing.
        lambda i: firesim.load_task(
            get_task_scenario(task), task, i.size, random.randrange(10**9), workers=1
        ),
        None,
    )


def get_task_scenario(task: str) -> str:
    return next(row.name for row in firesim.list_suite().itertuples() if task in row.tasks)


RUN_COMMAND = "run phoenix --seed {i.seed} --set time_limit_h={i.size} --set factors.bulldozers=1"
COMMON_OPTIONS = "--seed {i.seed} --workers 1 --out {i.out}"
FEATURES = {
    "burn": Feature("cells", 2500, 100_000, burn_random_landscape, None),
    "trial": Feature("hours", 2, 12, simulate_until_limit, RUN_COMMAND),
    "replay": Feature(
        "hours",
        2,
        12,
        lambda i: firesim.save_replay(simulate_until_limit(i), i.out / "replay.html"),
        RUN_COMMAND + " --animate {i.out}/replay.html",
    ),
    "sweep": Feature(
        "trials",
        10,
        63,
        lambda i: firesim.sweep("phoenix", i.size, i.seed, workers=1, out=i.out),
        "sweep phoenix --trials {i.size} " + COMMON_OPTIONS,
    ),
    **{
        f"export-{suffix}": define_dataset_feature(
            lambda i, name=f"trials.{suffix}": firesim.export(i.dataset, i.out / name),
            "export {i.dataset} --out {i.out}/trials." + suffix,
        )
        for suffix in ("csv", "xlsx")
    },
    "report": define_dataset_feature(
        lambda i: firesim.write_report(i.dataset, out=i.out / "report.html"),
        "report {i.dataset} --out {i.out}/report.html",
    ),
    "truth": Feature(
        "trials",
        800,
        800,
        lambda i: firesim.measure_key("phoenix", trials=i.size, seed=i.seed, workers=1),
        None,
    ),
    # The cost of these two does not follow the row count. `benchmarks.tasks` times them.
    **{
        f"task-{task}": define_task_feature(task)
        for task in firesim.tasks.TASKS
        if task not in ("active", "root_cause")
    },
    "score": Feature(
        "variables",
        6,
        20,
        lambda i: analysis.score(i.answer, i.key).to_dict(),
        "score {i.answer} --truth {i.key}",
        lambda i: [json.loads(path.read_text()) for path in (i.answer, i.key)],
    ),
    "benchmark": Feature(
        "rows",
        200,
        2000,
        lambda i: firesim.benchmark(
            "synthetic:paper", ["exact", "fbd"], sizes=[i.size], seed=i.seed, out=i.out, workers=1
        ),
        "benchmark synthetic:paper --algorithm exact,fbd --sizes {i.size} " + COMMON_OPTIONS,
    ),
    "read_table": define_table_feature(lambda i: analysis.read_table(i.table), None),
    **{
        name: define_table_feature(
            lambda i, draws=draws: analysis.fit(i.model, i.table, draws).to_dict(),
            f"fit {{i.table}} --model {{i.model}} --bootstrap {draws}",
        )
        for name, draws in (("fit", 0), ("bootstrap", 1000))
    },
    **{
        f"discover-{algorithm}": define_table_feature(
            lambda i, algorithm=algorithm: analysis.discover(i.table, algorithm).to_dict(),
            f"discover {{i.table}} --algorithm {algorithm}",
        )
        for algorithm in ("auto", "exact", "order", "pag")
    },
    "discover-wide": Feature(
        "variables",
        5,
        20,
        lambda i: analysis.discover(i.wide_table).to_dict(),
        "discover {i.wide_table}",
        lambda i: pd.read_csv(i.wide_table),
    ),
    "dependencies": Feature(
        "events",
        3000,
        100_000,
        lambda i: analysis.find_dependencies(analysis.read_events(i.log)).to_dict(),
        "dependencies {i.log}",
        lambda i: pd.read_csv(i.log),
    ),
}
# Each command is compared with importing the libraries that it cannot do without.
STARTUP_COMMANDS = {
    "--help": "pandas",
    "fit {i.table} --model {i.model}": "pandas, scipy.stats",
    "run phoenix": "pandas, numba",
}


def time_feature(feature: Feature, inputs: Inputs) -> tuple[float, float]:
    """Return the wall time of one call, and the part of it that was spent in trials."""
    trial_s = 0.0

    def run_simulation(simulation: Any) -> Any:
        nonlocal trial_s
        start_s = time.perf_counter()
        try:
            return original(simulation)
        finally:
            trial_s += time.perf_counter() - start_s

    if feature.lower_bound is None:
        from firesim.trial.runner import _Simulation

        original = _Simulation.run
    with nullcontext() if feature.lower_bound else patch.object(_Simulation, "run", run_simulation):
        start_s = time.perf_counter()
        feature.run(inputs)
        return time.perf_counter() - start_s, trial_s


def measure_in_this_process(name: str, directory: Path, seed: int, sizes: list[int]) -> None:
    """Write the times and peak memory of one feature at rising sizes to NAME.json."""
    feature, results = FEATURES[name], {}
    # The first call pays for imports and for loading kernels, which the command line's figures include.
    feature.run(Inputs(directory, seed, feature.small_size))
    for size in sizes:
        runs: list[tuple[float, float]] = []
        while len(runs) < MAX_REPEATS and sum(time_s for time_s, _ in runs) < MIN_TOTAL_S:
            runs.append(time_feature(feature, Inputs(directory, seed, size)))
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MB_PER_RSS_UNIT
        results[size] = [*statistics.median_low(runs), peak_mb]
    (directory / f"{name}.json").write_text(json.dumps(results))


def build_command(template: str, inputs: Inputs) -> list[str]:
    return ["-m", "firesim", *(word.format(i=inputs) for word in template.split())]


def format_duration(time_s: float) -> str:
    return f"{time_s:.2f} s" if time_s >= 0.9995 else f"{time_s * 1000:.3g} ms"


def generate_feature_rows(
    name: str, size_names: list[str], directory: Path, seed: int
) -> Iterator[list[str]]:
    feature = FEATURES[name]
    inputs = {size: Inputs(directory, seed, size) for size in sorted(set(map(feature.get_size, size_names)))}
    # Timing the lower bounds also writes the inputs, which keeps that work out of the feature's peak memory.
    bounds_s = {
        size: measure_median_s(partial(feature.lower_bound, item), 1, time.perf_counter)
        if feature.lower_bound
        else 0
        for size, item in inputs.items()
    }
    measure_process("-m", "benchmarks.features", name, "--seed", seed, "--measure", directory, *inputs)
    results = json.loads((directory / f"{name}.json").read_text())
    for size, item in inputs.items():
        time_s, trial_s, peak_mb = results[str(size)]
        bound_s = bounds_s[size] or trial_s
        previous = results.get(str(size // 10))
        yield [
            name,
            f"{size:,} {feature.unit}",
            format_duration(time_s),
            f"{time_s / bound_s:.1f}x" if bound_s else "",
            f"{peak_mb:.0f} MB",
            format_duration(measure_process(*build_command(feature.command, item)).wall_s)
            if feature.command
            else "",
            f"{time_s / previous[0]:.1f}x, {peak_mb / previous[2]:.1f}x" if previous else "",
        ]


def generate_startup_rows(inputs: Inputs) -> Iterator[list[str]]:
    for template, modules in STARTUP_COMMANDS.items():
        jobs = build_command(template, inputs), ["-c", f"import {modules}"]
        rounds = [[measure_process(*job).wall_s for job in jobs] for _ in range(STARTUP_ROUNDS)]
        command_s, import_s = map(statistics.median, zip(*rounds, strict=True))
        command = template.partition(" {")[0]
        yield [
            f"`firesim {command}`",
            format_duration(command_s),
            f"`import {modules}`",
            format_duration(import_s),
        ]


def main() -> None:
    all_names = [*FEATURES, "startup"]
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"these names, or prefixes of them: {', '.join(all_names)}")
    parser.add_argument("--sizes", nargs="+", choices=SIZE_NAMES, default=list(SIZE_NAMES))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        directory, *sizes = options.measure
        measure_in_this_process(options.names[0], Path(directory), options.seed, list(map(int, sizes)))
        return
    names = [name for name in all_names if name.startswith(tuple(options.names) or "")]
    if not names:
        parser.error(f"no feature is called {', '.join(options.names)}")

    with tempfile.TemporaryDirectory() as directory:
        print(f"Seed {options.seed}, wall time, one worker. Peak memory is that of the whole process.\n")
        header = ["Feature", "Size", "Python", "Over lower bound", "Peak", "Command", "Growth in time, peak"]
        groups = (
            generate_feature_rows(name, options.sizes, Path(directory), options.seed)
            for name in names
            if name in FEATURES
        )
        print_table(header, (row for group in groups for row in group))
        if "startup" in names:
            print()
            rows = generate_startup_rows(Inputs(Path(directory), options.seed, 200))
            print_table(["Start-up", "Wall time", "Beside", "Wall time"], rows)


if __name__ == "__main__":
    main()
