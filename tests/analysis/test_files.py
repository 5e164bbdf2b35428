import ntpath
import os
import sys

import pytest

from analysis.errors import InputError
from analysis.files import format_json, open_atomic, validate_output_paths, write_text


def test_failed_write_leaves_previous_file_intact(tmp_path):
    path = tmp_path / "result.txt"
    write_text(path, "previous")

    def write_then_fail():
        with open_atomic(path) as file:
            file.write(b"partial")
            raise RuntimeError

    with pytest.raises(RuntimeError):
        write_then_fail()
    assert [(item.name, item.read_text()) for item in tmp_path.iterdir()] == [("result.txt", "previous")]


def test_own_output_is_replaceable_until_it_is_edited(tmp_path):
    path = tmp_path / "new" / "result.csv"
    write_text(path, "a,b\n")
    validate_output_paths(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="--force"):
        validate_output_paths(path)
    validate_output_paths(path, force=True)


@pytest.mark.parametrize(
    "write", [lambda path: path.write_text("{}"), lambda path: write_text(path, "{}", replaceable=False)]
)
def test_foreign_and_protected_files_are_not_replaceable(tmp_path, write):
    write(tmp_path / "key.json")
    with pytest.raises(InputError, match=r"key\.json exists"):
        validate_output_paths(tmp_path / "key.json")


def test_input_is_recognized_under_another_name(tmp_path):
    write_text(tmp_path / "data.csv", "a\n")
    os.link(tmp_path / "data.csv", tmp_path / "link.csv")
    with pytest.raises(InputError, match="would overwrite an input"):
        validate_output_paths(tmp_path / "link.csv", inputs=[tmp_path / "data.csv"])


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["a.txt", "a.txt"], "two outputs"), (["a.png"], "must end in"), (["file.txt/a.txt"], "not a writable")],
)
def test_unusable_destination_is_refused(tmp_path, names, expected):
    (tmp_path / "file.txt").touch()
    with pytest.raises(InputError, match=expected):
        validate_output_paths(*(tmp_path / name for name in names), suffixes=[".txt"])


@pytest.mark.posix
def test_write_follows_symbolic_link_and_keeps_permissions(tmp_path):
    target, link = tmp_path / "target.txt", tmp_path / "link.txt"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_text(link, "text")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "text", 0o600)


@pytest.mark.parametrize("name", ["ab:c.csv", "what?.csv", "NUL"])
def test_a_name_that_windows_reserves_is_refused_there(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(os.path, "isreserved", ntpath.isreserved, raising=False)
    validate_output_paths(tmp_path / "plain.csv")
    with pytest.raises(InputError, match="Windows reserves"):
        validate_output_paths(tmp_path / name)


def test_json_has_no_nan():
    assert "".join(format_json({"a": (float("nan"), 1.5)}).split()) == '{"a":[null,1.5]}'
