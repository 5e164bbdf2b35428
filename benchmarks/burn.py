"""`firesim.burn` beside pyretechnics, on the jobs in ../shared/peers.

    python -m benchmarks.burn --peer-python VENV/bin/python

The peer needs an environment of its own, which ../shared/peers/README.md describes. The variable
PYRETECHNICS_PYTHON can name its Python instead.
Our time includes all set-up; the peer's is its spread call alone.
"""

import argparse
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import firesim
from benchmarks.timing import measure_median_s, print_table

PEERS = Path(__file__).resolve().parents[2] / "shared" / "peers"


def build_burn_call(job: dict) -> partial[np.ndarray]:
    if "landscape" in job:
        with np.load(PEERS / job["landscape"]) as arrays:
            fuel, elevation = arrays["fuel_model"], arrays["elevation_m"]
    else:
        fuel, elevation = np.full(job["shape"], job["fuel_model"], np.int16), None
    return partial(
        firesim.burn,
        fuel,
        job["cell_size_m"],
        elevation,
        moisture_pct=tuple(job["moisture_pct"].values()),
        wind_kph=job["midflame_wind_kph"],
        wind_from_deg=job["wind_from_deg"],
        ignitions=[(job["ignition_row"], job["ignition_col"])],
        minutes=job["duration_min"],
    )


def run_peer(python: str, name: str) -> tuple[np.ndarray, float]:
    """Return the cells that the peer burns, and its CPU seconds."""
    with tempfile.TemporaryDirectory() as directory:
        arrival = Path(directory) / "arrival.npy"
        report = subprocess.check_output([python, str(PEERS / "pyretechnics_burn.py"), name, str(arrival)])
        return np.isfinite(np.load(arrival)), json.loads(report)["cpu_seconds"]


def format_shape_error(job: dict, burned: np.ndarray) -> str:
    """Format the symmetric difference from the exact ellipse, over its area."""
    if "ellipse" not in job:
        return "-"
    south, east = np.indices(burned.shape) - np.reshape((job["ignition_row"], job["ignition_col"]), (2, 1, 1))
    upwind = np.radians(job["wind_from_deg"])
    eccentricity = np.sqrt(1 - job["ellipse"]["length_to_width"] ** -2)
    head = job["ellipse"]["head_spread_m_per_min"] * job["duration_min"] / job["cell_size_m"]
    downwind = south * np.cos(upwind) - east * np.sin(upwind)
    exact = np.hypot(south, east) - eccentricity * downwind <= (1 - eccentricity) * head
    return f"{(exact != burned).sum() / exact.sum():.2%}"


def compare_job(python: str, name: str, job: dict) -> list[str]:
    burn = build_burn_call(job)
    burned, (peer_burned, peer_seconds) = np.isfinite(burn()), run_peer(python, name)
    rate, peer_rate = burned.sum() / measure_median_s(burn, repeats=9), peer_burned.sum() / peer_seconds
    return [
        f"`{name}`",
        f"{burned.sum():,}",
        f"{rate:,.0f}",
        f"{peer_rate:,.0f}",
        f"{rate / peer_rate:.0f}x",
        f"{(burned & peer_burned).sum() / (burned | peer_burned).sum():.3f}",
        format_shape_error(job, burned),
        format_shape_error(job, peer_burned),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer-python", default=os.environ.get("PYRETECHNICS_PYTHON"))
    python = parser.parse_args().peer_python
    if not python or not PEERS.is_dir():
        parser.error("this needs ../shared/peers, and --peer-python or PYRETECHNICS_PYTHON")
    jobs = json.loads((PEERS / "burn_jobs.json").read_text())
    print_table(
        [
            "Job",
            "Cells burned",
            "Cells per CPU second",
            "pyretechnics",
            "Ratio",
            "Overlap",
            "Shape error",
            "pyretechnics' shape error",
        ],
        (compare_job(python, name, job) for name, job in jobs.items()),
    )


if __name__ == "__main__":
    main()
