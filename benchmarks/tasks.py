"""The CPU time of building a task, beside the time spent within its trials.

Run as `python -m benchmarks.tasks`.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.timing import print_table
from firesim.tasks.loader import build_task
from firesim.tasks.source import TaskSource
from firesim.truth import runner

SCENARIO = "suite/high-wind"
REQUESTS = {
    "effects": (100, {}),
    "root_cause": (1000, {"anomaly_count": 20}),
    "active": (2000, {}),
}


def measure_task(task: str, row_count: int, options: dict[str, Any]) -> list[str]:
    """Build a task with an empty cache, and time the simulator's own calls within that."""
    trial_times_s: list[float] = []
    run_block = runner._run_block

    def run_trial(run: Any, *arguments: Any, **keywords: Any) -> Any:
        start_s = time.process_time()
        trial = run(*arguments, **keywords)
        trial_times_s.append(time.process_time() - start_s)
        return trial

    def run_timed_block(process: Any, read: Any, jobs: Any) -> Any:
        return run_block(replace(process, run=partial(run_trial, process.run)), read, jobs)

    with tempfile.TemporaryDirectory() as directory:
        source = TaskSource(SCENARIO, workers=1, cache_directory=Path(directory))
        # Imports, kernels and the answer key are shared by all tasks, and are loaded beforehand.
        source.process.run(0, {})
        _ = source.key, source.process.identity
        runner._run_block = run_timed_block
        try:
            start_s = time.process_time()
            built = build_task(source, task, row_count, 1, options)
            if task == "active":
                for name in built.experiment.forceable[:8]:
                    built.sample(name, row_count // 8)
            total_s = time.process_time() - start_s
        finally:
            runner._run_block = run_block
    trials_s = sum(trial_times_s)
    return [
        task,
        f"{len(trial_times_s):,}",
        f"{total_s:.1f} s",
        f"{trials_s:.1f} s",
        f"{total_s / trials_s:.2f}x",
    ]


def main() -> None:
    rows = [measure_task(task, *request) for task, request in REQUESTS.items()]
    print_table(["Task", "Trials", "Building", "Its trials alone", "Ratio"], rows)


if __name__ == "__main__":
    main()
