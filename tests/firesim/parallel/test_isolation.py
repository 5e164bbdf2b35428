import os
import runpy
import time
from functools import partial

import pytest

from analysis.errors import InputError
from firesim.parallel.isolation import Call, IsolatedRunner

ALGORITHMS = """\
import ctypes, json, os, sys, time
WEIGHTS = []
def raise_in_library(): json.loads("{")
def trigger_segfault(): ctypes.string_at(0)
def exit_python(): sys.exit(3)
def exit_process(): os._exit(7)
def sleep_past_timeout(): time.sleep(600)
def return_generator(): return (x for x in "ab")
def add_numbers(a, b): return a + b
def retain_360_megabytes():
    if not WEIGHTS:
        WEIGHTS.append(b"x" * 360_000_000)
        time.sleep(1.1)
    return os.getpid()
"""


@pytest.fixture
def create_call(tmp_path):
    path = tmp_path / "algorithms.py"
    path.write_text(ALGORITHMS)
    return lambda name, *arguments: Call(name, lambda: runpy.run_path(str(path))[name], arguments)


@pytest.mark.posix
def test_each_failure_is_reported_and_later_calls_still_run(create_call):
    names = ["raise_in_library", "trigger_segfault", "exit_python", "exit_process", "return_generator"]
    calls = [
        *((name, create_call(name)) for name in names),
        ("add_numbers", create_call("add_numbers", 1, 2)),
    ]
    with IsolatedRunner(timeout_s=60, workers=2) as runner:
        results = dict(runner.run_calls(calls))
    assert (results["add_numbers"].status, results["add_numbers"].value) == ("ok", 3)
    assert {results[name].status for name in names} == {"crashed"}
    assert results["raise_in_library"].message.startswith("JSONDecodeError: ")
    assert results["trigger_segfault"].message == "its process died with signal SIGSEGV"
    assert results["exit_python"].message == "SystemExit: 3"
    assert results["exit_process"].message == "its process died with exit status 7"
    for line, name in enumerate(names[:3], 3):
        frame = results[name].find_user_frame()
        assert (os.path.basename(frame.path), frame.line, frame.function) == ("algorithms.py", line, name)


def test_a_timeout_excludes_loading_and_lets_the_caller_skip_later_calls(create_call):
    results = {}

    def generate_calls():
        for index in range(3):
            if not results:
                yield index, create_call("sleep_past_timeout")
        yield "slow_load", Call("slow_load", lambda: time.sleep(1.2) or int)

    with IsolatedRunner(timeout_s=1) as runner:
        for tag, result in runner.run_calls(generate_calls()):
            results[tag] = result.status
    assert results == {0: "timed_out", "slow_load": "ok"}


def test_a_function_that_keeps_much_memory_stays_loaded(create_call):
    with IsolatedRunner(timeout_s=60) as runner:
        results = [runner.run_call(create_call("retain_360_megabytes")) for _ in range(4)]
    assert [result.status for result in results] == ["ok"] * 4
    assert len({result.value for result in results}) == 1


def test_a_failure_to_load_is_located_and_an_input_error_is_raised(tmp_path):
    def raise_input_error():
        raise InputError("there is no such function")

    path = tmp_path / "broken.py"
    path.write_text("x = 1\ndef search(:\n")
    with IsolatedRunner(timeout_s=60) as runner:
        result = runner.run_call(Call("broken", partial(runpy.run_path, str(path))))
        with pytest.raises(InputError, match="no such function"):
            runner.load_function(Call("absent", raise_input_error))
    assert result.message.startswith("on loading: SyntaxError")
    assert result.find_user_frame()[:2] == (str(path), 2)
