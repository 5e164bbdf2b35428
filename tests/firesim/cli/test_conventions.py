"""Conventions of every command: inputs are never overwritten, and errors print no traceback."""

import errno
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from analysis.synthetic import null_log


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    null_log().to_csv("log.csv", index=False)
    return tmp_path


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_ends_the_command_quietly(options):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [sys.executable, "-m", "firesim", "scenarios", *options],
        stdout=writer,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": ""},
    )
    os.close(writer)
    assert result.stderr == b""


def test_a_closed_pipe_as_windows_reports_it_ends_the_command_quietly(cli, monkeypatch):
    class ClosedPipe(io.StringIO):
        def write(self, text):
            raise OSError(errno.EINVAL, "Invalid argument")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", ClosedPipe())
        patch.setattr(sys, "stderr", sys.stderr)
        result = cli("scenarios")
    assert (result.status, result.err) == (1, "")


def test_memory_error_is_reported(cli, working_directory, monkeypatch):
    monkeypatch.setattr("analysis.dependencies.event_log.read_events", lambda *_, **__: bytearray(2**62))
    result = cli("dependencies", "log.csv")
    assert result.status == 2
    assert "memory ran out" in result.err


@pytest.mark.parametrize("command", [["fit", "--model", "seed ~ trial"], ["discover"], ["dependencies"]])
def test_a_result_never_replaces_the_manifest_of_the_data_set_it_came_from(cli, working_directory, command):
    manifest = working_directory / "runs" / "manifest.json"
    manifest.parent.mkdir()
    manifest.write_text("{}")
    result = cli(*command, "runs", "--out", manifest)
    assert (result.status, manifest.read_text()) == (2, "{}")
    assert "would overwrite an input" in result.err


def test_an_input_is_known_under_another_name(cli, working_directory):
    before = Path("log.csv").read_bytes()
    os.link("log.csv", "link.txt")
    assert cli("dependencies", "log.csv", "--out", "link.txt").status == 2
    assert Path("log.csv").read_bytes() == before


def test_two_outputs_cannot_share_a_file(cli, working_directory):
    assert "two outputs" in cli("truth", "synthetic:paper", "--out", "t.csv", "--data", "t.csv").err


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        pytest.param("s.toml", "a" + ".a" * 5000 + " = 1", "nesting", id="key"),
        pytest.param("s.toml", "a = " + "[" * 5000, "nesting", id="list"),
        pytest.param("s.json", "[" * 100_000, "nesting", id="json"),
        pytest.param("s.json", " " * 1_000_001, "limit of 1 MB", id="size"),
    ],
)
def test_oversized_structure_file_is_refused(cli, working_directory, name, text, cause):
    Path(name).write_text(text)
    result = cli("dependencies", "log.csv", "--structure", name)
    assert result.status == 2
    assert f"{name}: " in result.err
    assert cause in result.err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_sweep_runs_under_an_address_space_limit(working_directory):
    Path("conditions.csv").write_text("wind_speed,bulldozers\n3,4\n")
    sweep = '"$0" -m firesim sweep phoenix --table conditions.csv --out runs --workers 1'
    result = subprocess.run(
        ["sh", "-c", f"ulimit -v 1800000; {sweep}", sys.executable],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert result.returncode == 0, result.stderr


def test_ctrl_c_in_a_finalizer_still_ends_the_command(cli, working_directory, monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def read_slowly(*_, **__):
        Interrupted()
        for _ in range(500):
            time.sleep(0.01)

    monkeypatch.setattr("analysis.dependencies.event_log.read_events", read_slowly)
    result = cli("dependencies", "log.csv")
    assert (result.status, result.err.strip()) == (130, "")


CTRL_C_IN_LLVM = """
import signal
from llvmlite.binding import ExecutionEngine
from firesim.cli.app import main

def interrupt_once(*arguments, original=ExecutionEngine._find_module_ptr):
    ExecutionEngine._find_module_ptr = original
    signal.raise_signal(signal.SIGINT)
    return original(*arguments)

signal.signal(signal.SIGINT, signal.default_int_handler)
ExecutionEngine._find_module_ptr = interrupt_once
main(["run", "phoenix"])
"""


def test_ctrl_c_while_a_kernel_loads_ends_the_command():
    result = subprocess.run([sys.executable, "-c", CTRL_C_IN_LLVM], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (130, "")
    assert "Traceback" not in result.stderr
