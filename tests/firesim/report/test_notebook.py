"""Output in a real Jupyter kernel."""

import base64
import html
import re
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

pytestmark = pytest.mark.xdist_group("notebook")

CELLS = {
    "setup": f"""
import sys, time
sys.path.insert(0, {str(Path(__file__).parents[3])!r})
import analysis, firesim, firesim.progress
trial = firesim.run_trial("benchmark", seed=1)
data = firesim.sweep("three-fires", trials=6, workers=1, progress=lambda done, total: None)
""",
    "progress": """
firesim.progress.DISPLAY_DELAY_S = 0
with firesim.progress.show_progress("<Counting>") as update:
    time.sleep(0.3)
    for done in range(1000, 3000):
        update(done, 3000)
""",
    "map": 'firesim.save_replay(trial, "map.png")',
    "parent": 'firesim.save_replay(trial, "map.png").parent',
    "report": 'firesim.write_report(data, out="report.html", outcomes=["area_burned"])',
    "diagram": 'analysis.path_diagram([("a", "b")])',
    "dependencies": "analysis.find_dependencies(data)",
    "printed": "print(analysis.analyse_log(data.events))",
    "completion": """
from IPython.core.completer import provisionalcompleter
with provisionalcompleter():
    print([completion.text for completion in get_ipython().Completer.completions("data.tria", 9)])
""",
    "discovery": 'analysis.discover(data, "exact", ["area_burned", "fireline_built"])',
}


class RecordingClient(nbclient.NotebookClient):
    """Keeps the HTML of each update to a display, which the notebook itself overwrites."""

    def process_message(self, message, cell, cell_index):
        if message["msg_type"] == "update_display_data":
            self.updates.append(message["content"]["data"]["text/html"])
        return super().process_message(message, cell, cell_index)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    directory = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    client = RecordingClient(notebook, resources={"metadata": {"path": str(directory)}})
    client.updates = []
    client.execute()
    outputs = {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}
    return directory, outputs, client.updates


def test_progress_is_one_throttled_output_that_ends_empty(session):
    _, outputs, updates = session
    (output,) = outputs["progress"]
    assert not any(output.data.values())
    counting = [update for update in updates if update.startswith("&lt;Counting&gt;")]
    assert '<progress value="1000" max="3000">' in counting[0]
    assert len(counting) < 10


def test_a_saved_map_displays_its_image(session):
    directory, outputs, _ = session
    encoded = re.search(r'base64,([^"]*)', outputs["map"][-1].data["text/html"])[1]
    assert base64.b64decode(encoded) == (directory / "map.png").read_bytes()
    assert list(outputs["parent"][-1].data) == ["text/plain"]


def test_a_report_displays_its_page_in_a_frame(session):
    directory, outputs, _ = session
    page = html.unescape(re.search(r'srcdoc="([^"]*)"', outputs["report"][-1].data["text/html"])[1])
    assert (
        page.partition("<body>")[2] == (directory / "report.html").read_text("utf-8").partition("<body>")[2]
    )


def test_results_display_as_diagrams_with_their_printed_text(session):
    _, outputs, _ = session
    assert outputs["diagram"][-1].data["image/svg+xml"].startswith("<svg")
    printed = "".join(output.text for output in outputs["printed"])
    assert outputs["dependencies"][-1].data["text/plain"] == printed.rstrip()
    assert re.search(r"<svg.*font-family:monospace.*6 rows", outputs["discovery"][-1].data["text/html"], re.S)


def test_the_attributes_of_a_data_set_complete(session):
    _, outputs, _ = session
    assert "'trials'" in outputs["completion"][0].text
