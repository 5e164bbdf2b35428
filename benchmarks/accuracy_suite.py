"""Errors of `auto` and its rivals on the suite: `python -m benchmarks.accuracy_suite [TASK] [SCENARIO ...]`.

`auto` was developed on every second scenario in alphabetical order, starting with the first, so the other
half is reported separately. The task `interventional` simulates its rows on first use, which takes minutes.
"""

import sys
from collections import defaultdict

import analysis
import firesim
from analysis.discovery import ALGORITHMS
from benchmarks.timing import print_table

ROW_COUNT = 1000
DEVELOPMENT_SCENARIOS = {
    *("after-rain", "busy-district", "danger-rating", "dry-lightning", "fire-cluster", "fire-weather"),
    *("heat-wave", "high-wind", "mountain-complex", "operators", "smoke-haze", "two-fires"),
}
# The other adapters take minutes on the largest scenarios. `firesim benchmark suite` ranks them too.
RIVALS = ("flop", "gies", "gfci", "boss_mixed")


def count_errors(task: object, algorithm: str, ranks: bool) -> int:
    """Return `shd` if the task has interventions, and otherwise `shd_equivalence`."""
    is_interventional = "target" in task.data
    uses_targets = is_interventional and ALGORITHMS[algorithm].supports_targets
    found = analysis.discover(
        task.data, algorithm, task.variables, target_column="target" if uses_targets else None, ranks=ranks
    )
    score = task.score(found)
    return score.shd if is_interventional else score.shd_equivalence


def main() -> None:
    task_name, *selected = sys.argv[1:] or ["observational"]
    catalog = firesim.list_suite()
    names = sorted(catalog["name"][[task_name in tasks for tasks in catalog["tasks"]]])
    methods = [("auto", False), *[("pag", False)] * (task_name == "latent")]
    methods += [(name, ranks) for ranks in (False, True) for name in RIVALS if ALGORITHMS[name].installed]
    errors = defaultdict(lambda: ([], []))
    for name in names:
        if not selected or name in selected:
            task = firesim.load_task(name, task_name, row_count=ROW_COUNT, seed=0)
            for method in methods:
                errors[method][name.removeprefix("suite/") not in DEVELOPMENT_SCENARIOS].append(
                    count_errors(task, *method)
                )
    counts = [len(half) for half in errors[methods[0]]]
    print(f"Total errors in the task `{task_name}`, at {ROW_COUNT:,} rows\n")
    print_table(
        ["Algorithm", f"Development half ({counts[0]} scenarios)", f"Held-out half ({counts[1]} scenarios)"],
        ([name + "+ranks" * ranks, *map(sum, halves)] for (name, ranks), halves in errors.items()),
    )


if __name__ == "__main__":
    main()
