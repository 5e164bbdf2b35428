"""Calibrate `phoenix` and `three-fires` to the papers, or check them on seeds that no fit uses.

    python -m benchmarks.calibration fit phoenix      # about 4 minutes of CPU; rewrites the scenario
    python -m benchmarks.calibration check phoenix    # five sweeps of 5,000 trials

`fit` is deterministic, and starts from the initial values below, whatever the scenario holds. It estimates
the Jacobian of the figures in a two-level fractional factorial design. Each iteration then measures the
figures, and moves to the settings at which a check most probably meets every target.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomlkit
from scipy.linalg import hadamard
from scipy.optimize import minimize
from scipy.special import log_ndtr

import analysis
import firesim
from analysis.files import write_text
from benchmarks.timing import print_table
from firesim.parallel.dispatch import map_chunks
from firesim.scenario.builtin import get_builtin_path
from firesim.studies.base import Target
from firesim.studies.dependencies import targets as paper2
from firesim.studies.dependencies.samples import Sample
from firesim.studies.path_analysis import experiment as paper1

# Lower sweep seeds are reserved for checks and for users.
FIRST_FITTING_SEED = 1_000_000
# The distance from the design's centre to each level, as a fraction of a setting's logarithmic range.
DESIGN_RADIUS = 0.15
BOOTSTRAP_COUNT = 60
CHECK_COUNT = 5


class Setting(NamedTuple):
    initial: float
    low: float
    high: float
    rationale: str


# A setting whose range is one value is not fitted. These and the initial values are from screening.
PHOENIX_SETTINGS = {
    "factors.base_distance": Setting(4, 3, 30, "the papers do not locate the base"),
    "fireboss.thinking.plan_min": Setting(210, 60, 300, "a plan takes a fraction of a shift"),
    "fireboss.thinking.regroup_min": Setting(220, 10, 300, "reassessing a failed plan takes at most as long"),
    "fireboss.thinking.assign_min": Setting(46, 10, 60, "minutes to find a route and brief a driver"),
    "fireboss.judgement_scatter": Setting(0.3, 0.05, 0.4, "one horizon may be a third longer than another"),
    "plans.model.assumed_spread": Setting(1, 1, 1.5, "model does not underestimate the spread"),
    "plans.model.margin_h": Setting(18, 4, 24, "a safety margin of up to a day's spread"),
    "fuel.patchiness": Setting(0.05, 0.05, 0.05, "the fuel of this scenario is uniform"),
    "bulldozers.crew_pace": Setting(0.4, 0.4, 0.4, "published rates of one class span a factor of two"),
    "fireboss.segments": Setting(9, 9, 9, "about two for each bulldozer"),
    "fireboss.shortest_segment_m": Setting(2400, 2400, 2400, "half a shift of digging"),
    "fireboss.thinking.plan_scatter": Setting(0.45, 0.45, 0.45, "one plan may take twice as long as another"),
    "plans.shell.margin_h": Setting(0.5, 0.5, 0.5, "shell leaves almost no margin"),
    "plans.mbia.assumed_spread": Setting(0.85, 0.85, 0.85, "between shell and model"),
    "plans.mbia.margin_h": Setting(2, 2, 2, "between shell and model"),
}

THREE_FIRES_SETTINGS = {
    "fireboss.target_h": Setting(10, 6, 36, "a crew is sized for half a shift to three shifts"),
    "fireboss.longest_line_km": Setting(35, 20, 80, "the longest line that a planner would attempt"),
    "plans.shell.envelope_slack": Setting(0.9, 0.1, 4, "from a lag of a tenth to almost no replanning"),
    "plans.mbia.envelope_slack": Setting(1.2, 0.1, 4, "from a lag of a tenth to almost no replanning"),
    "bulldozers.crew_pace": Setting(0.15, 0.05, 0.4, "published rates of one class span a factor of two"),
    "bulldozers.ground_scatter": Setting(0.15, 0.05, 0.35, "rock and soil that the map does not show"),
    "fireboss.idle_limit_min": Setting(200, 120, 900, "how long a bulldozer may be idle"),
    "fireboss.stale_after_min": Setting(250, 120, 600, "the maximum age of a report"),
    "bulldozers.tank_h": Setting(16, 8, 36, "a tank lasts one to three shifts"),
    "bulldozers.reserve_h": Setting(3, 1, 7, "how early a driver requests fuel"),
    "bulldozers.outruns_m_per_min": Setting(2.5, 2, 12, "the fastest front that a surprised driver escapes"),
    "plans.model.envelope_slack": Setting(1.5, 0.1, 4, "as for shell"),
    "plans.model.strongest_wind_kph": Setting(10.7, 10.1, 10.9, "no plan applies in the strongest winds"),
    "factors.initial_radius": Setting(700, 400, 1000, "paper 2 does not give the size of its fires"),
    "bulldozers.detour_km": Setting(4, 1, 20, "the longest detour that a driver accepts"),
}


class Calibration(NamedTuple):
    settings: dict[str, Setting]
    targets: dict[str, Target]
    measure_figures: Callable[[Sample], dict[str, float]]
    # Trials at each of the 2 * design_size design points, in each iteration, and in each sweep of a check.
    design_trial_count: int
    iteration_trial_counts: tuple[int, ...]
    check_trial_count: int
    # The order of the Hadamard matrix. Its columns that no setting uses estimate the error of the slopes.
    design_size: int = 64


def measure_paper1_figures(sample: Sample) -> dict[str, float]:
    """Add the two differences of which `old fire fall` is the minimum, since a minimum is not linear."""
    figures = paper1.measure_figures(sample.trials)
    return figures | {
        f"old fire fall {low}": figures[f"old fire {low}"] - figures[f"old fire {low + 3}"] for low in (3, 6)
    }


def measure_paper2_figures(sample: Sample) -> dict[str, float]:
    """Add the detection rate of [rm, ner], which needs several samples of the paper's size."""
    groups = sample.events.groupby(sample.events["trial"] // paper2.PAPER_TRACE_COUNT)
    detections = [
        any(
            dependency.name == "[rm, ner]"
            for dependency in analysis.find_dependencies(events, published=True)
        )
        for _, events in groups
    ]
    changed_share = sample.trials["changed_replans"].sum() / sample.trials["replans"].sum()
    return paper2.measure_figures(sample) | {"found": float(np.mean(detections)), "changed": changed_share}


CALIBRATIONS = {
    "phoenix": Calibration(
        PHOENIX_SETTINGS,
        {key: target for key, target in paper1.TARGETS.items() if key != "old fire fall"}
        | {
            f"old fire fall {low}": Target(f"That chance's fall from {low} to {low + 3} km/h", None, low=0)
            for low in (3, 6)
        },
        measure_paper1_figures,
        design_trial_count=250,
        design_size=16,
        iteration_trial_counts=(10_000, 10_000),
        check_trial_count=5000,
    ),
    "three-fires": Calibration(
        THREE_FIRES_SETTINGS,
        paper2.TARGETS
        | {
            "found": Target(
                "Share of samples of 102 in which the published method finds [rm, ner]", None, 0.8
            ),
            "changed": Target("Share of rm's choices that the paper's repair changes", None, 0.2),
        },
        measure_paper2_figures,
        design_trial_count=34,
        iteration_trial_counts=(2040,),
        check_trial_count=2040,
        design_size=32,
    ),
}


def run_sample(name: str, job: tuple[dict[str, float], int, int]) -> Sample:
    """Sweep the scenario `name` for a `job` of settings, trial count and seed."""
    settings, trial_count, seed = job
    firesim.register_measure("replans", lambda end: len(end.boss.journal.replans))
    firesim.register_measure("changed_replans", lambda end: sum(a != b for a, b in end.boss.journal.replans))
    dataset = firesim.sweep(firesim.load_scenario(name, settings), trial_count, seed, workers=1)
    return Sample(dataset.trials, dataset.events, dataset.snapshots)


def run_samples(name: str, jobs: Sequence[tuple[dict[str, float], int, int]], workers: int) -> list[Sample]:
    results = dict(map_chunks(partial(run_sample, name), jobs, workers))
    return [results[index] for index in range(len(jobs))]


def concatenate_samples(samples: Sequence[Sample]) -> Sample:
    offsets = np.cumsum([0, *(len(sample.trials) for sample in samples[:-1])])
    return Sample._make(
        pd.concat(
            [
                table.assign(trial=table["trial"] + offset)
                for table, offset in zip(tables, offsets, strict=True)
            ],
            ignore_index=True,
        )
        for tables in zip(*samples, strict=True)
    )


class Fitter:
    """Works on points of the unit cube, whose axes are the settings on logarithmic scales."""

    def __init__(self, name: str, workers: int) -> None:
        self.name, self.workers, self.calibration = name, workers, CALIBRATIONS[name]
        settings = self.calibration.settings
        self.fitted_keys = [key for key, setting in settings.items() if setting.low < setting.high]
        initial, self.lows, self.highs = np.array([settings[key][:3] for key in self.fitted_keys]).T
        self.initial_point = np.log(initial / self.lows) / np.log(self.highs / self.lows)

    def to_settings(self, point: np.ndarray) -> dict[str, float]:
        values = self.lows * (self.highs / self.lows) ** point
        settings = {key: float(setting.initial) for key, setting in self.calibration.settings.items()}
        return settings | {key: float(f"{x:.3g}") for key, x in zip(self.fitted_keys, values, strict=True)}

    def measure_figures(self, samples: Sequence[Sample]) -> np.ndarray:
        figures = self.calibration.measure_figures(concatenate_samples(samples))
        return np.array([figures[key] for key in self.calibration.targets])

    def estimate_jacobian(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope of each figure (column) in each setting (row), and its standard error."""
        setting_count = len(self.initial_point)
        # Each design point shares its seeds with its mirror image, which cancels two-way interactions too.
        signs = np.vstack([hadamard(self.calibration.design_size), -hadamard(self.calibration.design_size)])[
            :, 1:
        ]
        points = np.clip(self.initial_point + DESIGN_RADIUS * signs[:, :setting_count], 0, 1)
        jobs = [
            (
                self.to_settings(point),
                self.calibration.design_trial_count,
                FIRST_FITTING_SEED + row % self.calibration.design_size,
            )
            for row, point in enumerate(points)
        ]
        samples = run_samples(self.name, jobs, self.workers)
        contrasts = np.array(
            [
                self.measure_figures([samples[row] for row in np.flatnonzero(column > 0)])
                - self.measure_figures([samples[row] for row in np.flatnonzero(column < 0)])
                for column in signs.T
            ]
        )
        effects, noise_variance = contrasts[:setting_count], (contrasts[setting_count:] ** 2).mean(axis=0)
        # Shrink effects that are within the noise, or the optimizer would exploit them.
        reliability = effects**2 / (effects**2 + noise_variance + 1e-18)
        widths = np.ptp(points, axis=0)[:, None]
        return reliability * effects / widths, np.sqrt(noise_variance) / widths

    def estimate_figures(self, point: np.ndarray, iteration: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the figures at `point`, and their variances times the number of trials."""
        trial_count = self.calibration.iteration_trial_counts[iteration]
        first_seed, block_count = FIRST_FITTING_SEED + 1000 * (iteration + 1), 20
        jobs = [
            (self.to_settings(point), trial_count // block_count, first_seed + n) for n in range(block_count)
        ]
        samples = run_samples(self.name, jobs, self.workers)
        resamples = np.random.default_rng(first_seed).integers(
            block_count, size=(BOOTSTRAP_COUNT, block_count)
        )
        replicates = [self.measure_figures([samples[index] for index in indices]) for indices in resamples]
        return self.measure_figures(samples), np.var(replicates, axis=0) * trial_count

    def fit_settings(self) -> dict[str, float]:
        calibration, point = self.calibration, self.initial_point
        slopes, slope_errors = self.estimate_jacobian()
        lows, highs = np.array([(target.low, target.high) for target in calibration.targets.values()]).T
        bounds = [(max(x - 2 * DESIGN_RADIUS, 0), min(x + 2 * DESIGN_RADIUS, 1)) for x in point]
        measurements = []

        def predict_figures(candidate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return the precision-weighted extrapolation, and the standard error of a check."""
            means = [figures + (candidate - origin) @ slopes for origin, figures, _ in measurements]
            precisions = [
                1 / (variance + (candidate - origin) ** 2 @ slope_errors**2 + 1e-12)
                for origin, _, variance in measurements
            ]
            variance = 1 / np.sum(precisions, axis=0) + unit_variance / calibration.check_trial_count
            return np.average(means, axis=0, weights=precisions), np.sqrt(variance)

        def compute_loss(candidate: np.ndarray) -> float:
            means, errors = predict_figures(candidate)
            return -(log_ndtr((means - lows) / errors) + log_ndtr((highs - means) / errors)).sum()

        for iteration, trial_count in enumerate(calibration.iteration_trial_counts):
            figures, unit_variance = self.estimate_figures(point, iteration)
            measurements.append((point, figures, unit_variance / trial_count))
            point = minimize(compute_loss, point, bounds=bounds).x
            print(f"\nIteration {iteration + 1}: P(a check passes) = {np.exp(-compute_loss(point)):.2f}\n")
            print_table(
                ("Figure", "Must be", "Measured", "Predicted next", "Standard error"),
                (
                    (key, target.format_bounds(), *(f"{value:.3f}" for value in values))
                    for (key, target), *values in zip(
                        calibration.targets.items(), figures, *predict_figures(point), strict=True
                    )
                ),
            )
        return self.to_settings(point)


def write_settings(name: str, settings: dict[str, float]) -> None:
    path = get_builtin_path(name)
    document = tomlkit.parse(path.read_text(encoding="utf-8"))
    for key, value in settings.items():
        *table_names, leaf = key.split(".")
        table = document
        for table_name in table_names:
            table = table.setdefault(table_name, {})
        table[leaf] = int(value) if value.is_integer() else value
    write_text(path, tomlkit.dumps(document), replaceable=False)


def check_targets(name: str, first_seed: int, workers: int) -> None:
    calibration, seeds = CALIBRATIONS[name], range(first_seed, first_seed + CHECK_COUNT)
    samples = run_samples(name, [({}, calibration.check_trial_count, seed) for seed in seeds], workers)
    sweeps = [calibration.measure_figures(sample) for sample in samples]
    print(
        f"{name}: {CHECK_COUNT} sweeps of {calibration.check_trial_count:,} trials, from seed {first_seed}\n"
    )
    print_table(
        ("Figure", "Published", "Must be", "Ours", "Sweeps that meet it"),
        (
            (
                target.label,
                "" if target.published is None else f"{target.published:.3g}",
                target.format_bounds(),
                " to ".join(f"{select(figures[key] for figures in sweeps):.3g}" for select in (min, max)),
                sum(target.is_met(figures[key]) for figures in sweeps),
            )
            for key, target in calibration.targets.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=("fit", "check"))
    parser.add_argument("scenario", choices=list(CALIBRATIONS))
    parser.add_argument("--seed", type=int, default=1, help="the first sweep seed of a check")
    parser.add_argument("--workers", type=int, default=os.process_cpu_count())
    options = parser.parse_args()
    if options.action == "fit":
        write_settings(options.scenario, Fitter(options.scenario, options.workers).fit_settings())
    else:
        check_targets(options.scenario, options.seed, options.workers)


if __name__ == "__main__":
    main()
