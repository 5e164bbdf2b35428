"""The summary of a fit or a comparison, as text or as HTML. It is ASCII, apart from the variables' names."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

from analysis.base import GraphResult
from analysis.graph.syntax import format_lavaan_name
from analysis.plots.svg import escape
from analysis.text import format_omission_note, format_table

MAX_LISTED_COUNT = 10
# The usual threshold above which a residual correlation indicates local misfit.
LARGE_RESIDUAL = 0.1


class Table(NamedTuple):
    """A table whose first column names the rows. It is omitted if it has none."""

    header: list[str]
    rows: list[list[Any]]
    max_rows: int | None = None

    def __bool__(self) -> bool:
        return bool(self.rows)

    def __str__(self) -> str:
        rows = [[f"  {name}", *cells] for name, *cells in self.rows]
        return format_table(
            rows, self.header, right_aligned=range(1, len(self.header)), max_rows=self.max_rows
        )

    def to_html(self) -> str:
        """Return the table with inline styles, which survive pasting into a word processor."""

        def format_row(cells: list[Any], tag: str, style: str = "") -> str:
            return "".join(
                f'<{tag} style="padding:2px 10px;text-align:{"right" if index else "left"};{style}">'
                f"{escape(str(cell))}</{tag}>"
                for index, cell in enumerate(cells)
            )

        rows = [format_row(self.header, "th", "border-bottom:1px solid")]
        rows += [format_row(row, "td") for row in self.rows[: self.max_rows]]
        if omitted_count := len(self.rows) - len(self.rows[: self.max_rows]):
            rows.append(f'<td colspan="{len(self.header)}">{format_omission_note(omitted_count)}</td>')
        style = "border-collapse:collapse;border-top:1px solid;border-bottom:1px solid;margin:1.2em 0"
        return f'<table style="{style}"><tr>{"</tr><tr>".join(rows)}</tr></table>'


type Record = dict[str, Any]
type Block = Table | str


class SummarizedResult(GraphResult):
    """A result whose text and HTML show the same paragraphs and tables."""

    def build_summary(self) -> list[Block]:
        """Return the paragraphs and tables of the summary."""
        raise NotImplementedError

    def format_html_summary(self) -> str:
        """Return the summary with HTML tables."""
        return "\n".join(
            block.to_html()
            if isinstance(block, Table)
            else f'<p style="white-space:pre-wrap">{escape(block)}</p>'
            for block in filter(None, self.build_summary())
        )

    def __str__(self) -> str:
        return "\n\n".join(map(str, filter(None, self.build_summary())))


def summarize_fit(fit: Record, tracings: Sequence[Any]) -> list[Block]:
    """Summarize the `to_dict` of a fit. `tracings` has an entry, or None, for each group."""
    blocks: list[Block] = [*(f"Warning: {message}." for message in fit["warnings"]), _format_header(fit)]
    if omitted := fit["omitted_covariances"]:
        terms = "; ".join(" ~~ ".join(map(format_lavaan_name, pair)) for pair in omitted[:MAX_LISTED_COUNT])
        blocks.append(
            f"Residuals covary only where the model says so. lavaan's sem() would add: {terms}"
            + "; ..." * (len(omitted) > MAX_LISTED_COUNT)
        )
    # A bootstrap cannot give a smaller p-value.
    min_pvalue = 2 / (fit["bootstrap"]["draws"] - fit["bootstrap"]["failed"] + 1) if fit["bootstrap"] else 0
    for group, tracing in zip(fit.get("groups", [fit]), tracings, strict=True):
        if group is not fit:
            title = f"== {fit['group_column']} = {group['group']}"
            blocks.append(f"{title}: n = {group['n']:,}, chi-square = {group['chisq']:.3f}")
        blocks += [*_summarize_group(group, min_pvalue), tracing.to_table() if tracing else ""]
    defined = []
    for index, record in enumerate(fit["defined"]):
        # Groups that share a parameter standardize it differently.
        by_group = {group["group"]: group["defined"][index] for group in fit.get("groups", [])}
        if len({entry["std"] for entry in by_group.values()}) > 1:
            defined += [
                entry | {"label": f"{fit['group_column']} = {value}"} for value, entry in by_group.items()
            ]
        else:
            defined.append(record)
    blocks.append(_tabulate_estimates("Defined", "{name}", defined, min_pvalue))
    if lines := [_format_constraint(item, len(tracings)) for item in fit["equality_constraints"]]:
        blocks.append("\n  ".join(["Equality constraints", *lines]))
    return blocks + summarize_score_tests(fit)


def summarize_score_tests(fit: Record) -> list[Block]:
    """Summarize the modification indices and the tests of equality constraints, if `fit` has them."""
    if "modification_indices" not in fit:
        return []
    indices = [
        [_format_term(row), f"{row['mi']:.3f}", _format_number(row["epc"])]
        for row in fit["modification_indices"]
    ]
    tests = [
        [_format_term(row), f"{row['chisq']:.3f}", _format_pvalue(row["pvalue"])]
        for row in fit["equality_tests"]
    ]
    return [
        Table(["Modification indices", "mi", "epc"], indices, MAX_LISTED_COUNT)
        or "Modification indices: no further parameter is identified",
        Table(["Score tests of equality constraints", "chi-square", "p"], tests, MAX_LISTED_COUNT),
    ]


def summarize_comparison(rows: list[Record], tests: list[Record]) -> list[Block]:
    """Summarize the fit measures of several models, and the tests between them."""
    suffix = "_scaled" if all(row.get("cfi_scaled") is not None for row in rows) else ""
    names = (*(name + suffix for name in ("chisq", "cfi", "tli", "rmsea")), "srmr", "delta_aic", "delta_bic")
    cells = [
        [f"{row['model']} {row.get('name', '')}".strip(), row["df"], *(f"{row[name]:.3f}" for name in names)]
        for row in rows
    ]
    header = ["Model", "df", "chi-square", "CFI", "TLI", "RMSEA", "SRMR", "AIC - best", "BIC - best"]
    lines = ["Chi-square, CFI, TLI and RMSEA are scaled."] if suffix else []
    for test in tests:
        if test["chisq"] is not None:
            name = "scaled likelihood-ratio test" if test["scaled"] else "likelihood-ratio test"
            restricted, general = rows[test["restricted"] - 1], rows[test["general"] - 1]
            cfi, rmsea = (restricted[index + suffix] - general[index + suffix] for index in ("cfi", "rmsea"))
            outcome = f"{name}, {_format_test(test['chisq'], test['df'], test['pvalue'])}"
            outcome += f"; CFI {cfi:+z.3f}, RMSEA {rmsea:+z.3f}"
        elif not test["nested"]:
            outcome = "not nested, so there is no likelihood-ratio test. Compare AIC or BIC"
        else:
            outcome = "the scaled difference is undefined" if test["df"] else "equivalent models"
        lines.append(f"Model {test['restricted']} against model {test['general']}: {outcome}")
    return [Table(header, cells), "\n".join(lines)]


def format_sample_size(n: int, rows_dropped: int) -> str:
    """Format the number of rows used and dropped."""
    return f"n = {n:,}" + (f" ({rows_dropped:,} dropped for missing values)" if rows_dropped else "")


def _format_header(fit: Record) -> str:
    lines = [
        format_sample_size(fit["n"], fit["rows_dropped"])
        + (", full-information maximum likelihood" if fit["missing"] == "fiml" else ""),
        _format_test(fit["chisq"], fit["df"], fit["pvalue"]),
    ]
    if fit["scaling_factor"]:
        test = _format_test(fit["chisq_scaled"], fit["df"], fit["pvalue_scaled"])
        lines.append(f"scaled {test} (Yuan-Bentler factor {fit['scaling_factor']:.3f})")
    lines += [
        "CFI {cfi:.3f}  TLI {tli:.3f}  RMSEA {rmsea:.3f} (90 % interval {rmsea_low:.3f} to {rmsea_high:.3f})"
        "  SRMR {srmr:.3f}".format_map(fit),
        *(
            f"{kind} CFI {fit[f'cfi_{kind}']:.3f}  TLI {fit[f'tli_{kind}']:.3f}  "
            f"RMSEA {fit[f'rmsea_{kind}']:.3f}"
            for kind in ("scaled", "robust")
            if fit[f"cfi_{kind}"] is not None
        ),
        "log-likelihood {logl:.3f} with {npar} parameters  AIC {aic:.3f}  BIC {bic:.3f}".format_map(fit),
        f"Standard errors, p and {100 * fit['level']:g} % intervals: {fit['intervals']}",
    ]
    if bootstrap := fit["bootstrap"]:
        lines[-1] += " ({draws:,} draws, {failed:,} failed, seed {seed})".format_map(bootstrap)
    return "\n".join(lines)


def _summarize_group(group: Record, min_pvalue: float) -> list[Block]:
    # The effects on indicators would far outnumber the others, so only the JSON output lists them.
    indicators = {row["to"] for row in group["loadings"]} - {row["from"] for row in group["loadings"]}
    mediated = {
        (row["from"], row["to"])
        for row in group["effects"]
        if row["kind"] == "indirect" and (row["se"] or row["estimate"]) and row["to"] not in indicators
    }
    effects = [
        row for row in group["effects"] if row["kind"] != "direct" and (row["from"], row["to"]) in mediated
    ]
    tests = [
        [
            f"{test['from']} -> {test['to']}",
            f"{test['chisq']:.3f}",
            test["df"],
            _format_pvalue(test["pvalue"]),
        ]
        for test in group["joint_tests"]
    ]
    matrix = group["residual_correlation"]
    pairs = sorted(combinations(matrix, 2), key=lambda pair: -abs(matrix[pair[0]][pair[1]]))
    residuals = [
        [f"{a} <-> {b}", f"{matrix[a][b]:.3f}"] for a, b in pairs if abs(matrix[a][b]) > LARGE_RESIDUAL
    ]
    tabulate = partial(_tabulate_estimates, min_pvalue=min_pvalue)
    return [
        tabulate("Loadings", "{from} -> {to}", group["loadings"]),
        tabulate("Paths", "{from} -> {to}", group["paths"]),
        Table(["Joint tests of categories", "chi-square", "df", "p"], tests),
        tabulate("Covariances", "{a} <-> {b}", group["covariances"]),
        tabulate("Variances", "{variable}", group["variances"]),
        tabulate("Intercepts", "{variable}", group["intercepts"]),
        tabulate("Effects through other variables", "{from} -> {to}, {kind}", effects),
        Table(["Explained", "R-squared"], [[name, f"{r2:.3f}"] for name, r2 in group["r2"].items()]),
        Table([f"Residual correlations beyond {LARGE_RESIDUAL}", ""], residuals, MAX_LISTED_COUNT),
    ]


def _tabulate_estimates(title: str, pattern: str, records: list[Record], min_pvalue: float) -> Table:
    rows = []
    for record in records:
        name = pattern.format_map(record) + (f" ({record['label']})" if record.get("label") else "")
        estimate, se, low, high = (
            _format_number(record[field]) for field in ("estimate", "se", "low", "high")
        )
        z, pvalue = "" if record["z"] is None else f"{record['z']:.2f}", _format_pvalue(record["pvalue"])
        if 0.001 <= min_pvalue == record["pvalue"]:
            pvalue = f"< {math.floor(1000 * min_pvalue + 1) / 1000:.3f}"
        spread = ["fixed", "", "", "", ""] if record.get("fixed") else [se, z, pvalue, low, high]
        rows.append([name, estimate, *spread, "" if record["std"] is None else f"{record['std']:.3f}"])
    return Table([title, "estimate", "se", "z", "p", "low", "high", "std"], rows)


def _format_constraint(constraint: Record, group_count: int) -> str:
    parameters = constraint["parameters"]
    terms = {_format_term({key: item[key] for key in ("lhs", "op", "rhs")}) for item in parameters}
    if len(terms) == 1 and len(parameters) == group_count:
        return f"{constraint['label']}: {terms.pop()} in all groups"
    return f"{constraint['label']}: {' = '.join(map(_format_term, parameters))}"


def _format_term(record: Record) -> str:
    term = f"{record['lhs']} ~ 1" if record["op"] == "~1" else "{lhs} {op} {rhs}".format_map(record)
    return f"{term} (group {record['group']})" if "group" in record else term


def _format_test(chisq: float, df: int, pvalue: float | None) -> str:
    outcome = "saturated" if pvalue is None else f"p {_format_pvalue(pvalue, '= ')}"
    return f"chi-square = {chisq:.3f} on {df} df, {outcome}"


def _format_number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.4g}"


def _format_pvalue(pvalue: float | None, prefix: str = "") -> str:
    return "" if pvalue is None else "< 0.001" if pvalue < 0.001 else f"{prefix}{pvalue:.3f}"
