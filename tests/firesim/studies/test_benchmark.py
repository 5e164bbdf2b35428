import json
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis.errors import InputError
from analysis.graph import Graph
from analysis.scoring import BASELINES
from analysis.synthetic import Equation, Model, random_model
from firesim.studies.benchmark import benchmark
from firesim.studies.benchmark.ranking import compute_signed_rank_p_value
from tests.browser import find_page_faults

pytestmark = pytest.mark.xdist_group("benchmark")

SPECIAL_NAMES = ("<b>x</b>", 'a"b', "$x_1", "=1+1", "größe")


def build_chain(names):
    equations = [
        Equation(name, dict.fromkeys(names[:index][-1:], 0.8), {name: 1.0})
        for index, name in enumerate(names)
    ]
    return Model(tuple(equations), dict.fromkeys(names, "normal"), names)


def get_rows(result):
    return {row["algorithm"]: row for row in result.leaderboard}


@pytest.fixture(scope="module")
def faulty_benchmark(tmp_path_factory):
    def search(table, behaviour):
        assert set(table.columns) == {f"v{number}" for number in range(1, 6)}
        assert np.allclose(table.mean(), 0)
        assert np.allclose(table.std(), 1)
        if behaviour == "raise":
            raise ZeroDivisionError
        if behaviour == "exit":
            os._exit(3)
        if behaviour == "unknown_name":
            return [("v1", "<script>")]
        return list(zip(table.columns[:-1], table.columns[1:], strict=True))

    out = tmp_path_factory.mktemp("benchmark")
    options = {"=a_b": {"behaviour": ["column_order", "raise", "unknown_name", "exit"]}}
    algorithms = {"=a_b": search, "exact": "exact"}
    source = build_chain(SPECIAL_NAMES)
    return benchmark(source, algorithms, sizes=[2000], repeats=2, out=out, options=options, workers=1), out


def test_failing_algorithm_is_reported_and_the_others_are_ranked(faulty_benchmark):
    rows = get_rows(faulty_benchmark[0])
    assert {name: row["status"] for name, row in rows.items() if row["status"] != "ok"} == {
        "=a_b [behaviour=raise]": "crashed",
        "=a_b [behaviour=exit]": "crashed",
        "=a_b [behaviour=unknown_name]": "invalid",
    }
    assert "ZeroDivisionError" in rows["=a_b [behaviour=raise]"]["message"]
    assert "(function search, line" in rows["=a_b [behaviour=raise]"]["message"]
    assert "<script>" in rows["=a_b [behaviour=unknown_name]"]["message"]
    assert (rows["exact"]["rank"], rows["exact"]["shd_equivalence"], rows["exact"]["shd"]) == (1, 0, 4)
    assert rows["empty"]["shd_equivalence_interval"] == [4, 4]


def test_oracle_scores_zero_and_has_no_rank(faulty_benchmark):
    rows = get_rows(faulty_benchmark[0])
    assert (rows["oracle"]["rank"], rows["oracle"]["shd"], rows["oracle"]["shd_equivalence"]) == (None, 0, 0)
    assert {"sort_kurtosis", "sort_skewness"} <= rows.keys()


def test_column_order_reveals_nothing(faulty_benchmark):
    assert get_rows(faulty_benchmark[0])["=a_b [behaviour=column_order]"]["shd"] > 2


def test_output_files_hold_every_run_and_keep_names_as_text(faulty_benchmark):
    result, out = faulty_benchmark
    runs = pd.read_csv(out / "runs.csv")
    assert len(runs) == len(result.runs) == 2 * (4 + 1 + len(BASELINES) + 1)
    assert "'=a_b [behaviour=raise]" in set(runs["algorithm"])
    tidy = pd.read_csv(out / "leaderboard.csv").set_index(["algorithm", "metric"])
    assert tidy.loc[("empty", "shd"), "mean"] == 4
    assert len(json.loads((out / "graphs.json").read_text())["graphs"]) == (runs["status"] == "ok").sum()
    assert (out / "curves-observational.pdf").read_bytes().startswith(b"%PDF")
    page = (out / "leaderboard.html").read_text(encoding="utf-8")
    for markup in (page, result._repr_html_()):
        assert "<script>" not in markup
        assert "<b>x" not in markup
    assert "größe" in page
    assert find_page_faults(out / "leaderboard.html") == []


@pytest.fixture(scope="module")
def result():
    scenarios = [f"synthetic:linear:{count}:{count}" for count in (4, 5, 6, 7, 8, 9, 10, 11, 30)]
    algorithms = {"Ours_1 & 5% {λ=α} ~^\\ größe ΔΛΩ <" + "long " * 12: "order", "exact": "exact"}
    return benchmark(scenarios, algorithms, sizes=[500], repeats=2, workers=1)


def test_intervals_and_paired_tests_are_across_scenarios(result):
    rows = get_rows(result)
    means = result.to_frame().groupby(["algorithm", "scenario"])["shd_equivalence"].mean().astype(float)
    best = means[result.leaderboard[0]["algorithm"]]
    low, high = stats.ttest_1samp(means["complete"], 0).confidence_interval()
    assert rows["complete"]["shd_equivalence_interval"] == pytest.approx([max(low, 0), high])
    assert rows["empty"]["difference"] == pytest.approx((means["empty"] - best).mean())
    assert rows["empty"]["p_value"] == pytest.approx(2 / 2**9)
    assert (rows["exact"]["status"], rows["exact"]["rank"]) == ("too_large", None)
    assert (rows["exact"]["scenario_count"], rows["exact"]["failed"]) == (8, 2)


def test_time_is_labelled_as_a_median_in_every_output(result):
    expected = result.to_frame().query("algorithm == 'empty'")["seconds"].median()
    assert get_rows(result)["empty"]["seconds"] == pytest.approx(expected)
    tidy = result.to_leaderboard_frame().set_index(["algorithm", "metric"])
    assert tidy.loc[("empty", "seconds"), "mean"] == pytest.approx(expected)
    assert "median seconds" in str(result)
    assert "Median seconds" in result._repr_html_()


def test_comparisons_cover_every_pair_and_apply_holms_correction(result):
    comparisons = result.to_comparison_frame()
    means = result.to_frame().groupby(["algorithm", "scenario"])["shd_equivalence"].mean().astype(float)
    ranked_count = 1 + len(BASELINES)
    assert len(comparisons) == ranked_count * (ranked_count - 1)
    family = comparisons[comparisons["reference"] == "random"].sort_values("p_value")
    for row in family.itertuples():
        differences = means[row.algorithm] - means["random"]
        assert (row.better, row.worse) == ((differences < 0).sum(), (differences > 0).sum())
        assert row.difference == pytest.approx(differences.mean())
        assert row.p_value == pytest.approx(stats.wilcoxon(differences).pvalue)
    expected = np.maximum.accumulate(family["p_value"].to_numpy(float) * np.arange(len(family), 0, -1))
    assert family["p_holm"].tolist() == pytest.approx(expected.clip(max=1))


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=10))
def test_signed_rank_test_matches_the_enumeration_of_all_signs(differences):
    values = np.array([value for value in differences if value])
    ranks = stats.rankdata(abs(values))
    sums = np.array([ranks @ signs for signs in product((-1, 1), repeat=len(values))])
    expected = np.mean(abs(sums) >= abs(ranks @ np.sign(values)))
    assert compute_signed_rank_p_value(differences) == pytest.approx(expected)


def test_latex_table_marks_the_best_the_significant_and_the_failed(result):
    lines = {line.partition("} & ")[0]: line for line in result.to_latex().splitlines()}
    rows = get_rows(result)
    (best_line,) = (line for line in lines.values() if r"\textbf" in line)
    assert best_line.startswith(r"{Ours\_1 \& 5\% \{$\lambda$=$\alpha$\} \textasciitilde{}")
    assert rf"\textbf{{{result.leaderboard[0]['shd_equivalence']:.1f}}}" in best_line
    low, high = rows["empty"]["shd_equivalence_interval"]
    assert lines["{empty"].endswith(rf"& $^\dagger${{\scriptsize[{low:.1f}, {high:.1f}]}} \\")
    assert lines["{exact"] == r"{exact} & -- & \\"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_table_compiles_within_the_text_width(result, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{result.to_latex()}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=batchmode", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode == 0
    assert b"Overfull" not in (tmp_path / "paper.log").read_bytes()


def test_provenance_repeats_a_benchmark_with_labels_and_options(cli, tmp_path):
    command = (
        "benchmark synthetic:linear:5 --algorithm Ours=order --option Ours.penalty=1,8 --hide x2 --seed 3"
    )
    document = cli(
        *command.split(), "--sizes", 60, "--repeats", 2, "--workers", 1, "--out", tmp_path, "--json"
    ).json
    provenance = json.loads((tmp_path / "provenance.json").read_text())
    assert provenance["packages"]["numpy"] == np.__version__
    repeated = benchmark(**provenance["arguments"], workers=1)
    assert repeated.runs[0].algorithm == "Ours [penalty=1]"
    assert [run.metrics["shd"] for run in repeated.runs] == [run["shd"] for run in document["runs"]]


def test_provenance_keeps_a_tuple_as_one_value_of_an_option():
    algorithms, options = {"mine": lambda table, pair: [pair]}, {"mine": {"pair": ("v1", "v2")}}
    result = benchmark(random_model(3), algorithms, sizes=[30], repeats=1, options=options, workers=1)
    assert result.provenance["arguments"]["options"] == {"mine": {"pair": [["v1", "v2"]]}}


def test_final_graph_of_an_active_algorithm_is_kept_and_drawn(tmp_path):
    algorithms = {"mine": lambda experiment: [("v1", "v2")], "oracle": "oracle"}
    result = benchmark(
        random_model(3), algorithms, task="active", sizes=[40], repeats=1, workers=1, out=tmp_path
    )
    assert "mine on 40 rows" in (tmp_path / "leaderboard.html").read_text(encoding="utf-8")
    graphs = {run.algorithm: Graph.from_dict(run.graph) for run in result.runs}
    assert set(graphs["oracle"].pairs()) == set(random_model(3).graph.pairs())


def test_timeout_skips_larger_data_sets():
    algorithms = {"slow": lambda table: time.sleep(600), "empty": "empty"}
    result = benchmark(random_model(3), algorithms, sizes=[30, 60], repeats=1, timeout_s=1, workers=1)
    assert [run.status for run in result.runs if run.algorithm == "slow"] == ["timed_out", "skipped"]


def test_second_run_repeats_only_what_changed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.txt").write_text("v1 v2")
    Path("mine.py").write_text(
        "def search(table):\n"
        "    print('an algorithm may print')\n"
        "    open('calls.log', 'a').write('x')\n"
        "    return [tuple(open('edges.txt').read().split())]\n"
    )

    def run_benchmark(sizes):
        command = (
            "benchmark synthetic:linear:4 --algorithm mine:search --algorithm empty --repeats 1 --out board"
        )
        document = cli(*command.split(), "--sizes", sizes, "--workers", 1, "--json").json
        times = {run["algorithm"]: run["seconds"] for run in document["runs"] if run["rows"] == 50}
        return len(Path("calls.log").read_text()), times["complete"]

    first_count, first_seconds = run_benchmark("50")
    assert first_count == 1
    assert run_benchmark("50") == (1, first_seconds)
    Path("edges.txt").write_text("v2  v3")
    assert run_benchmark("50") == (2, first_seconds)


def test_algorithm_that_grows_in_memory_is_ranked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # loky restarts a worker that has grown by 300 MB, which it checks once a second.
    Path("large_memory.py").write_text(
        "import time\nimport numpy\narrays = []\n"
        "def search(table):\n"
        "    arrays.append(numpy.ones(45_000_000 if len(arrays) == 1 else 1))\n"
        "    time.sleep(1.1 if len(arrays) == 2 else 0)\n"
        "    return []\n"
    )
    result = benchmark(
        "synthetic:linear", ["large_memory:search", "empty"], sizes=[100], repeats=4, workers=1
    )
    assert get_rows(result)["large_memory:search"]["failed"] == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_workers_exit_when_the_command_is_killed(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\ndef search(table):\n    open('started', 'w')\n    time.sleep(600)\n"
    )
    command = (
        "-m firesim benchmark synthetic:linear:3 --algorithm slow:search --algorithm empty --sizes 30 --out b"
    )
    with subprocess.Popen([sys.executable, *command.split(), "--workers", "1"], cwd=tmp_path) as process:
        deadline = time.monotonic() + 120
        while not (tmp_path / "started").exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
    assert workers
    deadline = time.monotonic() + 20
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_alive, workers))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"algorithms": ["exatc"]}, "Did you mean 'exact'"),
        ({"algorithms": ["no_such_module:search"]}, "no module no_such_module"),
        ({"sizes": [3]}, "from 30"),
        ({"repeats": 0}, "repeats"),
        ({"view": "failures"}, "view"),
        ({"task": "observationl"}, "task must be one of"),
        ({"task_options": {"hid": "x1"}}, "Did you mean 'hide'"),
        ({"algorithms": ["exact"], "options": {"pc": {"alpha": 0.1}}}, "no algorithm in this benchmark 'pc'"),
        ({"algorithms": ["order"], "options": {"order": {"penalti": 1}}}, "order has no option 'penalti'"),
        ({"algorithms": ["order"], "options": {"order": {"penalty": [1, -1]}}}, "penalty must be"),
        ({"options": {"order": {"penalty": []}}}, "combinations of the options of order"),
        ({"algorithms": {"f": lambda table, alpha=1: []}, "options": {"f": {"alfa": 1}}}, "no option 'alfa'"),
        ({"sizes": [10**6], "repeats": 100}, "at most 50,000,000"),
    ],
)
def test_invalid_request_is_refused(options, expected):
    with pytest.raises(InputError, match=expected):
        benchmark(random_model(4), **options)


def test_sizes_must_be_integers(cli, tmp_path):
    assert (
        "--sizes must be integers"
        in cli("benchmark", "synthetic:paper", "--sizes", "many", "--out", tmp_path).err
    )


def test_answer_key_of_another_scenario_is_refused(cli, tmp_path):
    assert cli("truth", "synthetic:linear:4", "--out", tmp_path / "key.json").status == 0
    result = cli(
        "benchmark", "synthetic:linear:4:1", "--truth", tmp_path / "key.json", "--out", tmp_path / "board"
    )
    assert (result.status, "key.json" in result.err) == (2, True)
