"""Dependency detection: speed beside a plain implementation, growth, false reports and power.

Run as `python -m benchmarks.dependencies [speed] [files] [growth] [errors]`.
"""

import sys
import tempfile
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd
from scipy.stats import chi2_contingency

from analysis.dependencies import UNCLEAR, UNTESTED, analyse_log, compare_dependencies, find_dependencies
from analysis.synthetic import NULL_LOGS, null_log, planted_log
from benchmarks.timing import compare_timings, measure_median_s, print_table

LOG_COUNT = 300
ROUND_COUNT = 3
MILLION_EVENT_TRACES = 33_334


def run_counter_and_scipy(events: pd.DataFrame) -> dict[tuple[str, ...], float]:
    """The peer: uncorrected G-tests on precursors of one and two events, for a log already in order."""
    trials, names = events["trial"].tolist(), events["event"].tolist()
    if "kind" in events:
        families = [Counter(), Counter(), Counter()]
        current = failure = recovery = None
        for trial, kind, name in zip(trials, events["kind"].tolist(), names, strict=True):
            if kind == "recovery":
                recovery = name
            elif kind == "failure":
                if trial == current:
                    families[0][failure, name] += 1
                    if recovery:
                        families[1][recovery, name] += 1
                        families[2][failure, recovery, name] += 1
                current, failure, recovery = trial, name, None
    else:
        pairs = zip(trials, trials[1:], names, names[1:], strict=False)
        whole = zip(trials, trials[2:], names, names[1:], names[2:], strict=False)
        families = [
            Counter((a, target) for first, last, a, target in pairs if first == last),
            Counter((a, b, target) for first, last, a, b, target in whole if first == last),
        ]
    p_values = {}
    for counts in families:
        precursors, targets, total = Counter(), Counter(), counts.total()
        for key, count in counts.items():
            precursors[key[:-1]] += count
            targets[key[-1]] += count
        for key, a in counts.items():
            b, c = precursors[key[:-1]] - a, targets[key[-1]] - a
            table = [[a, b], [c, total - a - b - c]]
            p_values[key] = chi2_contingency(table, correction=False, lambda_="log-likelihood").pvalue
    return p_values


def measure_speed() -> None:
    traces = MILLION_EVENT_TRACES
    logs = {
        "a planted dependency, 8 symbols": lambda: planted_log(traces=traces).events,
        "the same, 20 symbols": lambda: planted_log(traces=traces, symbols=20).events,
        "the same, 8 symbols, 1,000 long traces": lambda: planted_log(traces=1000, length=1000).events,
        "failures and recoveries": lambda: planted_log(traces=traces // 2, with_kind=True).events,
        "no dependency": lambda: null_log(traces=traces),
        "traces with different rates": lambda: null_log("different_rates", traces=traces),
    }

    def build_row(name: str) -> list[str]:
        events = logs[name]()
        ours, peer, ratio = compare_timings(
            lambda: measure_median_s(partial(find_dependencies, events), 3),
            lambda: measure_median_s(partial(run_counter_and_scipy, events), 1),
            ROUND_COUNT,
        )
        return [name, f"{ours * 1000:.0f} ms", f"{peer * 1000:.0f} ms", ratio]

    print_table(["A million events", "find_dependencies", "Counter and SciPy", "Ratio"], map(build_row, logs))


def measure_files() -> None:
    events = planted_log(traces=MILLION_EVENT_TRACES).events
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(events.index * 97, unit="s")
    logs = {
        "a million events, numeric times": events,
        "a million events, ISO 8601": events.assign(time=times),
        "200,000 events, AM/PM": events[:200_000].assign(
            time=times[:200_000].strftime("%m/%d/%Y %I:%M:%S %p")
        ),
    }
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        for name, log in logs.items():
            log.to_csv(path, index=False)
            total_s, read_s = (
                measure_median_s(partial(function, path), 3) for function in (analyse_log, pd.read_csv)
            )
            rows.append(
                [name, f"{total_s * 1000:.0f} ms", f"{read_s * 1000:.0f} ms", f"{total_s / read_s:.1f}x"]
            )
    print_table(["CSV file", "analyse_log", "pandas.read_csv", "Ratio"], rows)


def measure_growth() -> None:
    rows, before = [], None
    for traces in (MILLION_EVENT_TRACES // 10, MILLION_EVENT_TRACES, MILLION_EVENT_TRACES * 10):
        job = partial(find_dependencies, planted_log(traces=traces).events)
        time = measure_median_s(job, 3)
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        ratios = f"{time / before[0]:.1f}x, {peak / before[1]:.1f}x" if before else ""
        rows.append([f"{traces * 30:,}", f"{time * 1000:.0f} ms", f"{peak / 1e6:.0f} MB", ratios])
        before = time, peak
    print_table(["Events", "Time", "Peak array memory", "Growth in time, memory"], rows)


def measure_error_rates() -> None:
    def build_row(name: str, hit) -> list[str]:
        shares = (sum(hit(seed, kind) for seed in range(LOG_COUNT)) / LOG_COUNT for kind in (False, True))
        return [name, *(f"{share:.1%}" for share in shares)]

    def has_false_report(shape: str, seed: int, with_kind: bool) -> bool:
        return bool(find_dependencies(null_log(shape, with_kind=with_kind, seed=seed)))

    def has_planted_dependency(seed: int, with_kind: bool) -> bool:
        return bool(find_dependencies(planted_log(with_kind=with_kind, seed=seed).events).get("e0", "e1"))

    def has_change(before: float, after: float, seed: int, with_kind: bool) -> bool:
        logs = (
            planted_log([(["e0"], "e1", chance)], with_kind=with_kind, seed=2 * seed + side).events
            for side, chance in enumerate((before, after))
        )
        changes = compare_dependencies(*map(find_dependencies, logs))
        return any(item.change not in (UNCLEAR, UNTESTED) for item in changes)

    rows = [
        build_row(f"anything reported, null log `{shape}`", partial(has_false_report, shape))
        for shape in NULL_LOGS
    ]
    rows.append(build_row("a doubled chance found", has_planted_dependency))
    rows += [
        build_row(
            f"a change found between two logs, chances {before} and {after}",
            partial(has_change, before, after),
        )
        for before, after in ((0.22, 0.22), (0.25, 0.125), (0.3, 0.125))
    ]
    print_table([f"Of {LOG_COUNT:,} data sets", "Plain sequence", "With `kind`"], rows)


def main(parts: list[str] | None = None) -> None:
    benchmarks = {
        "speed": measure_speed,
        "files": measure_files,
        "growth": measure_growth,
        "errors": measure_error_rates,
    }
    for name, run_benchmark in benchmarks.items():
        if not parts or name in parts:
            run_benchmark()
            print()


if __name__ == "__main__":
    main(sys.argv[1:])
