"""A scenario for tests of mechanisms: it has no noise, and is independent of the calibration."""

import numpy as np

import firesim
from firesim.trial.runner import simulate

_PLAN = {"assumed_spread": 1.1, "assumed_digging": 0.85, "margin_h": 6, "envelope_slack": 0.5}
NOISELESS_SETTINGS = {
    "factors.wind_speed": 3,
    "factors.realtime_knob": 5,
    "factors.first_plan": "mbia",
    "factors.base_distance": 5,
    "landscape": {"width_km": 40, "height_km": 40},
    "fires": [{"east_km": 20, "north_km": 20}],
    "fuel.patchiness": 0,
    **{f"watchtowers.{key}": 0 for key in ("notice_scatter", "size_error", "haze", "smoke_lag_min")},
    **{f"bulldozers.{key}": 0 for key in ("crew_pace", "driving_scatter", "ground_scatter")},
    "bulldozers.dig_m_per_h": 300,
    "bulldozers.drive_kph": 5,
    "fireboss.judgement_scatter": 0,
    "fireboss.segments": 12,
    "fireboss.shortest_segment_m": 400,
    "fireboss.review_every_min": 180,
    "fireboss.recoveries": [],
    "fireboss.thinking": {
        "regroup_min": 10,
        "plan_min": 90,
        "plan_min_per_km": 4,
        "plan_scatter": 0,
        "assign_min": 15,
        "assign_min_per_km": 1,
        "review_min": 15,
        "recover_min": 10,
    },
    "plans.shell": _PLAN | {"assumed_spread": 0.9, "assumed_digging": 1.1, "margin_h": 2},
    "plans.mbia": _PLAN,
    "plans.model": _PLAN | {"assumed_spread": 1.3, "assumed_digging": 0.7, "margin_h": 12},
}
TWO_FIRES = {"fires": [{"east_km": 20, "north_km": 20}, {"east_km": 12, "north_km": 28, "hour": 4}]}


def build_noiseless_scenario(*overrides):
    settings = dict(NOISELESS_SETTINGS)
    for override in overrides:
        settings |= override
    return firesim.load_scenario("phoenix", settings)


def run_noiseless_trial(*overrides, recoveries=(), seed=0, **do):
    return firesim.run_trial(
        build_noiseless_scenario(*overrides, {"fireboss.recoveries": list(recoveries)}), seed, do
    )


def simulate_noiseless_trial(*overrides, recoveries=(), seed=0, **do):
    return simulate(build_noiseless_scenario(*overrides, {"fireboss.recoveries": list(recoveries)}), seed, do)


def get_trace(trial, kinds=("failure", "recovery")):
    return [event.event for event in trial.event_rows if event.kind in kinds]


def write_fuel_map(directory, modify_codes):
    """Write a 30 km map of timber as `modify_codes` leaves it, and return the settings that use it."""
    codes = np.full((200, 200), 10)
    modify_codes(codes)
    path = directory / "fuel.asc"
    header = "ncols 200\nnrows 200\nxllcorner 0\nyllcorner 0\ncellsize 150\nNODATA_value -9999"
    np.savetxt(path, codes, fmt="%d", header=header, comments="")
    return {
        "landscape": {"kind": "files", "fuel_file": str(path)},
        "fires": [{"east_km": 15, "north_km": 15}],
    }
