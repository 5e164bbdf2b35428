"""Every `sh` and `python` block of the manual runs, page by page, in an empty directory.

A comment on the line above a block changes that: `<!-- file: NAME -->` saves the block under that name, and
`<!-- not run: REASON -->` leaves it out.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.examples import run_example

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^(?:<!-- (file|not run): ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def parse_examples(page):
    """Return the page's blocks as (action, text). Adjacent Python blocks share one interpreter."""
    examples = []
    for directive, name, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if directive == "file":
            examples.append((Path(name), text))
        elif not directive and language == "python" and examples and examples[-1][0] == "python":
            examples[-1] = ("python", examples[-1][1] + text)
        elif not directive and language in ("sh", "python"):
            examples.append((language, text))
    return examples


@pytest.mark.parametrize("page", [page for page in PAGES if parse_examples(page)], ids=lambda page: page.name)
@pytest.mark.posix
def test_the_examples_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    # Other tests cover workers, and starting them for every page would only cost time.
    environment["LOKY_MAX_CPU_COUNT"] = "1"
    for action, text in parse_examples(page):
        if isinstance(action, Path):
            (tmp_path / action).write_text(text, encoding="utf-8")
            continue
        for example in text.replace("\\\n", "").splitlines() if action == "sh" else [text]:
            status, errors = run_example(action, example, tmp_path, environment)
            assert status == 0, f"{example}\n{errors}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    from docs.write_reference import PAGE, format_reference

    assert PAGE.read_text(encoding="utf-8") == format_reference(), "run: python docs/write_reference.py"
