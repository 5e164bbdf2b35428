import json

import numpy as np
import pandas as pd
import pytest

from tests.analysis.paths.fixtures import DATA_DIRECTORY


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, m, y = np.random.default_rng(0).standard_normal((3, 120)).cumsum(axis=0)
    table = pd.DataFrame({"x": x, "m": m, "y": y, "success": y < 1, "site": ["a", "b"] * 60})
    table.to_csv("t.csv", index=False)
    return table


def approximate_slope(rows):
    return pytest.approx(np.polyfit(rows.x, rows.y, 1)[0])


def test_model_accepts_text_a_file_or_a_graph(cli, table, tmp_path):
    (tmp_path / "model.txt").write_text("# größe\r\ny ~ x\r\n", encoding="utf-16")
    (tmp_path / "graph.json").write_text(json.dumps({"edges": [{"from": "x", "to": "y"}]}))
    for model in ("y ~ x", "model.txt", "graph.json"):
        assert cli("fit", "t.csv", "--model", model, "--json").json["paths"][0][
            "estimate"
        ] == approximate_slope(table)


def test_view_selects_the_successes(cli, table):
    result = cli("fit", "t.csv", "--model", "y ~ x", "--view", "successes", "--json").json
    assert (result["n"], result["paths"][0]["estimate"]) == (
        table.success.sum(),
        approximate_slope(table[table.success]),
    )


def test_groups_with_a_bootstrap_and_tracing(cli, table):
    arguments = [
        "fit",
        "t.csv",
        "--model",
        "y ~ x",
        "--group",
        "site",
        "--bootstrap",
        50,
        "--wright",
        "x",
        "y",
    ]
    result = cli(*arguments, "--seed", 3, "--json").json
    assert result["bootstrap"] == {"draws": 50, "failed": 0, "seed": 3}
    for group, (_, rows) in zip(result["groups"], table.groupby("site"), strict=True):
        assert group["paths"][0]["estimate"] == approximate_slope(rows)
        assert group["tracing"]["correlation"] == pytest.approx(rows.x.corr(rows.y))
    assert cli(*arguments).out.count("Paths between x and y") == 2


def test_a_matrix_needs_its_n(cli, table):
    table[["x", "m", "y"]].cov().to_csv("cov.csv")
    result = cli("fit", "cov.csv", "--model", "y ~ x", "--n", 120, "--json").json
    assert (result["paths"][0]["estimate"], result["intervals"]) == (
        approximate_slope(table),
        "normal theory",
    )
    assert "needs its n" in cli("fit", "cov.csv", "--model", "y ~ x").err


def test_out_saves_each_format(cli, table, tmp_path):
    outputs = [part for name in ("f.svg", "f.dot", "f.json") for part in ("--out", name)]
    printed = cli("fit", "t.csv", "--model", "y ~ m; m ~ x", *outputs, "--json").json
    assert json.loads((tmp_path / "f.json").read_text()) == printed
    assert '"m" -> "y"' in (tmp_path / "f.dot").read_text()
    assert f"R² {printed['r2']['y']:.2f}" in (tmp_path / "f.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["t.csv", "--model", "y ~ x; x ~ y"], "not identified"),
        (["t.csv", "--model", "y ~ x", "--model", "y ~ m", "--out", "f.lav"], "must end in one of"),
        (["t.csv", "--model", "y ~ sucess"], "did you mean 'success'"),
        (["t.csv", "--model", "modle.txt"], "'modle.txt' is neither a file nor a formula"),
        (["t.csv", "--model", "y ~ x", "--out", "t.csv"], "would overwrite an input"),
        (["u.csv", "--model", "y ~ x"], "u.csv: No such file"),
    ],
)
def test_invalid_input_exits_with_2_and_its_cause(cli, table, arguments, message):
    status, out, err = cli("fit", *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_a_sweep_and_its_exports_give_one_fit(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("sweep", "phoenix", "--out", "runs", "--trials", "16", "--workers", "1")
    trials = pd.read_parquet("runs/trials")
    trials["first_plan"] = trials.first_plan.map({"shell": 0, "mbia": 1, "model": 2}).astype(int)
    files = ["runs.csv", "runs.xlsx", "runs.parquet"]
    for file in files:
        cli("export", "runs", "--out", file)
    for view, rows, causes in [
        ("all", trials, ["first_plan", "success"]),
        ("successes", trials[trials.success], ["first_plan"]),
    ]:
        expected = np.linalg.lstsq(rows[causes].assign(one=1).astype(float), rows.area_burned)[0][:-1]
        for data in ["runs", *files]:
            result = cli(
                "fit", data, "--model", f"area_burned ~ {'+'.join(causes)}", "--view", view, "--json"
            )
            assert [path["estimate"] for path in result.json["paths"]] == pytest.approx(expected)


def test_a_list_of_edges_is_a_model(cli, table):
    with open("edges.csv", "w") as file:
        file.write("from,to\nx,y\n")
    from_edges = cli("fit", "t.csv", "--model", "edges.csv")
    assert (from_edges.status, from_edges.out) == (0, cli("fit", "t.csv", "--model", "y ~ x").out)


def test_scalar_and_vector_labels_give_one_result_with_its_constraints(cli):
    arguments = ["fit", DATA_DIRECTORY / "cases" / "paths" / "groups.csv", "--group", "g", "--model"]
    models = ["m ~ a*x; y ~ b*m; ab := a*b", "m ~ c(a,a)*x; y ~ c(b,b)*m; ab := a*b"]
    scalar, vector = (cli(*arguments, model, "--json").json for model in models)
    assert scalar == vector
    for group in scalar["groups"]:
        assert group["defined"][0]["std"] == pytest.approx(
            group["paths"][0]["std"] * group["paths"][1]["std"]
        )
    assert "a: m ~ x in all groups" in cli(*arguments, models[0]).out


def test_diagram_of_groups_shows_each_coefficient(cli, table, tmp_path):
    result = cli("fit", "t.csv", "--model", "y ~ x", "--group", "site", "--out", "f.svg", "--json").json
    for group in result["groups"]:
        assert f"{group['group']}: {group['paths'][0]['std']:.2f}" in (tmp_path / "f.svg").read_text("utf-8")


def test_latent_fit_saves_as_csv_png_and_pdf(cli, table, tmp_path):
    outputs = [part for name in ("f.csv", "f.png", "f.pdf", "f.svg") for part in ("--out", name)]
    options = ["--missing", "fiml", "--estimator", "MLR", "--modification-indices", "--json"]
    result = cli("fit", "t.csv", "--model", "f =~ x + m + y", *outputs, *options).json
    saved = pd.read_csv("f.csv")
    assert saved.estimate[:3].tolist() == pytest.approx([row["estimate"] for row in result["loadings"]])
    assert [(row["from"], row["to"]) for row in result["loadings"]] == [("f", name) for name in "xmy"]
    assert (result["chisq_scaled"], result["modification_indices"]) == (0, [])
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "f.svg").read_text("utf-8").count("<ellipse") == 1


def test_two_models_are_compared(cli, table, tmp_path):
    arguments = ["fit", "t.csv", "--model", "y ~ m; m ~ x", "--model", "y ~ m + x; m ~ x"]
    result = cli(*arguments, "--out", "c.svg", "--out", "c.csv", "--json").json
    assert result["tests"][0]["chisq"] == pytest.approx(result["fits"][0]["chisq"])
    assert pd.read_csv("c.csv").df.tolist() == [1, 0]
    assert "model 2: " in (tmp_path / "c.svg").read_text("utf-8")
    assert "Model 1 against model 2: likelihood-ratio test" in cli(*arguments).out


def test_force_replaces_a_file_of_the_user(cli, table, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    arguments = ["fit", "t.csv", "--model", "y ~ x", "--out", "notes.txt"]
    assert (cli(*arguments).status, (tmp_path / "notes.txt").read_text()) == (2, "notes")
    assert cli(*arguments, "--force").out == (tmp_path / "notes.txt").read_text()


@pytest.mark.filterwarnings("ignore:a file that is not Unicode")
@pytest.mark.parametrize(
    ("name", "encoding", "options"),
    [("Größe", "cp1252", []), ("šířka", "cp1250", ["--encoding", "cp1250", "--model-encoding", "cp1250"])],
)
def test_legacy_encodings_and_missing_codes_are_read(cli, table, tmp_path, name, encoding, options):
    coded = table.assign(x=table.x.mask(table.index < 3, -999)).rename(columns={"y": name})
    coded.to_csv("legacy.csv", index=False, encoding=encoding)
    (tmp_path / "model.txt").write_text(f"{name} ~ x\n", encoding)
    result = cli("fit", "legacy.csv", "--model", "model.txt", "--na-values=-999", *options, "--json").json
    assert (result["paths"][0]["to"], result["paths"][0]["estimate"]) == (name, approximate_slope(table[3:]))


def test_invariance_adds_the_named_classes_and_saves_the_comparison(cli, tmp_path):
    arguments = ["fit", DATA_DIRECTORY / "cases" / "paths" / "groups.csv", "--invariance", "--model", "m ~ x"]
    assert "--group " in cli(*arguments).err
    assert "--group-equal regressions" in cli(*arguments, "--group", "g").err
    options = ["--group", "g", "--group-equal", "regressions,residuals", "--out", tmp_path / "t.html"]
    rows = cli(*arguments, *options, "--json").json["comparison"]
    assert [(row["name"], row["df"]) for row in rows] == [
        ("configural", 0),
        ("+ equal regressions", 1),
        ("+ equal residuals", 2),
    ]
    assert ">3 + equal residuals</td>" in (tmp_path / "t.html").read_text()
