"""The answer key of `benchmark`: its counts, its cost, and its stability between two seeds.

Run `python -m benchmarks.truth [TRIALS]`. The default takes about a minute on two cores.
"""

import sys
import time
from collections.abc import Callable, Sequence

from analysis.scoring import AnswerKey
from benchmarks.timing import print_table
from firesim.truth import measure_key

DEFAULT_TRIALS = 10_000
SEEDS = (0, 1)


def get_verdicts(key: AnswerKey) -> dict[tuple[str, str, str], str]:
    """Return the verdict on every directed pair, and on the hidden common causes that are scored."""
    verdicts = {(edge["from"], edge["to"], edge["kind"]): "present" for edge in key.edges}
    for verdict in ("absent", "negligible", "undetermined", "feedback"):
        verdicts |= {(entry["from"], entry["to"], "directed"): verdict for entry in getattr(key, verdict)}
    return verdicts


def print_stability(keys: Sequence[AnswerKey]) -> None:
    """Print the counts of two keys, and how their verdicts differ."""
    first, second = map(get_verdicts, keys)
    pairs = first.keys() | second.keys()
    changes = [{first.get(pair), second.get(pair)} for pair in pairs if first.get(pair) != second.get(pair)]

    def format_counts(count: Callable[[AnswerKey], int]) -> str:
        return " and ".join(f"{count(key):,}" for key in keys)

    print_table(
        ["The answer key of `benchmark`, seeds 0 and 1", "Measured", "Target"],
        [
            ["Directed edges", format_counts(lambda key: len(key.graph.pairs())), "20 or more"],
            ["Bidirected edges", format_counts(lambda key: len(key.graph.pairs("bidirected"))), "1 or more"],
            ["Absent pairs", format_counts(lambda key: len(key.absent)), "20 or more"],
            ["Negligible pairs", format_counts(lambda key: len(key.negligible)), ""],
            [
                "Minimum twins of an absent pair",
                format_counts(lambda k: min(e["twins"] for e in k.absent)),
                "",
            ],
            [
                "Trials",
                format_counts(lambda key: key.notes["trials"]),
                f"{keys[0].notes['budget']:,} at most",
            ],
            ["Changes between present and absent", changes.count({"present", "absent"}), "0"],
            ["Changes between negligible and absent", changes.count({"negligible", "absent"}), ""],
            ["All changes", f"{len(changes)} of {len(pairs)}, {len(changes) / len(pairs):.1%}", "under 5%"],
        ],
    )


def main() -> None:
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_TRIALS
    start_s = time.perf_counter()
    keys = [measure_key("benchmark", trials=trials, seed=seed) for seed in SEEDS]
    elapsed_s = time.perf_counter() - start_s
    print_stability(keys)
    print(f"\nOne key took {elapsed_s / len(SEEDS):.0f} s.")


if __name__ == "__main__":
    main()
