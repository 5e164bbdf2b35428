"""The leaderboard as LaTeX tables."""

import unicodedata
from itertools import groupby

from analysis.text import format_count
from firesim.studies.benchmark.ranking import Row
from firesim.studies.benchmark.result import Benchmark
from firesim.studies.benchmark.run import OK

SIGNIFICANCE_LEVEL = 0.05
MISSING_CELL = "--"
SIGNIFICANCE_MARK = r"$^\dagger$"
# The position of each role's block of rows. Users' and built-in algorithms share the first.
_BLOCK_INDICES = {"baseline": 1, "oracle": 2}
_GREEK_LETTERS = "αβγδεζηθικμνξπρστυφχψω"
_GREEK_CAPITALS = "ΓΔΘΞΠΣΥΦΨΩ"
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
    # pdfLaTeX has no Greek in text mode.
    | {letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in _GREEK_LETTERS}
    | {letter: f"$\\{unicodedata.name(letter).split()[-1].title()}$" for letter in _GREEK_CAPITALS}
    # Unicode spells these two "lamda".
    | {"λ": r"$\lambda$", "Λ": r"$\Lambda$"}
)


def format_latex(result: Benchmark) -> str:
    """Return a table for each task, with algorithms as rows and sample sizes as columns."""
    tables = [_format_table(result, task) for task in result.task_classes]
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}.", *tables])


def _format_table(result: Benchmark, task: str) -> str:
    name, metric = result.task_classes[task].get_ranking_metric()
    sizes = result.settings["sizes"]
    columns = [{row["algorithm"]: row for row in result.boards[task, size].rows} for size in sizes]

    def get_block_index(algorithm: str) -> int:
        return _BLOCK_INDICES.get(columns[-1][algorithm]["role"], 0)

    lines = []
    for _, algorithms in groupby(sorted(columns[-1], key=get_block_index), get_block_index):
        lines.append(r"\midrule")
        for algorithm in algorithms:
            cells = [_format_cell(column[algorithm], name, metric.decimals) for column in columns]
            # The braces keep a leading bracket or asterisk from being read as an argument of `\\`.
            lines.append(" & ".join([f"{{{algorithm.translate(_ESCAPES)}}}", *cells]) + r" \\")
    rows = [row for column in columns for row in column.values()]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_format_caption(result, task, rows)}}}",
            rf"\label{{tab:firesim-{task}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l*{{{len(sizes)}}}{{r@{{}}l}}}}",
            r"\toprule",
            " & ".join(["Algorithm", *(rf"\multicolumn{{2}}{{c}}{{$n = {size}$}}" for size in sizes)])
            + r" \\",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def _format_caption(result: Benchmark, task: str, rows: list[Row]) -> str:
    task_class, repeats = result.task_classes[task], result.settings["repeats"]
    name, metric = task_class.get_ranking_metric()
    scenario_count = sum(task_name == task for task_name, _ in result.tasks)
    sentences = [
        f"{metric.label} ({'higher' if task_class.higher_is_better else 'lower'} is better) "
        f"in the task {task} of firesim {result.settings['version']}, on {result.format_source(task)}, "
        f"with {format_count(repeats, 'data set')} for each scenario and sample size."
    ]
    if any(row[f"{name}_interval"] for row in rows):
        unit = "scenarios" if scenario_count > 1 else "data sets"
        sentences.append(f"Means, with 95% confidence intervals across {unit}.")
    sentences.append("The best is in bold.")
    if any(row["status"] != OK for row in rows):
        sentences.append("A dash marks an algorithm that did not complete every data set.")
    caption = " ".join(sentences).translate(_ESCAPES)
    if any(map(_differs_from_best, rows)):
        caption += (
            f" {SIGNIFICANCE_MARK}Differs from the best in Wilcoxon's signed-rank test "
            f"($p < {SIGNIFICANCE_LEVEL}$ after Holm's correction)."
        )
    return caption


def _differs_from_best(row: Row) -> bool:
    return row["p_holm"] is not None and row["p_holm"] < SIGNIFICANCE_LEVEL


def _format_cell(row: Row, metric: str, decimals: int) -> str:
    """Format the mean and its interval as two columns, which aligns the decimal points."""
    if row["status"] != OK or row[metric] is None:
        return f"{MISSING_CELL} &"
    mean, *bounds = (f"{number:.{decimals}f}" for number in (row[metric], *(row[f"{metric}_interval"] or ())))
    mark = SIGNIFICANCE_MARK if _differs_from_best(row) else rf"\phantom{{{SIGNIFICANCE_MARK}}}"
    interval = rf" {mark}{{\scriptsize[{', '.join(bounds)}]}}" if bounds else ""
    return (rf"\textbf{{{mean}}}" if row["rank"] == 1 else mean) + f" &{interval}"
