import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import analysis
from firesim.world import jit

CALLER = """
from firesim.world.callee import get_value
from firesim.world.jit import Kernel

@Kernel
def add_value(number: int) -> int:
    return number + get_value()
"""
CALLEE = """
from firesim.world.jit import compile_inline

@compile_inline
def get_value():
    return {}
"""


def create_project(directory, value):
    """Write a package with the real `jit` module, and a kernel that calls one in another file."""
    package = directory / "firesim" / "world"
    package.mkdir(parents=True, exist_ok=True)
    (package.parent / "__init__.py").touch()
    shutil.copy(jit.__file__, package)
    (package / "callee.py").write_text(CALLEE.format(value))
    # Numba's own check of the caller's file must not be what invalidates the cache.
    if not (package / "caller.py").exists():
        (package / "caller.py").write_text(CALLER)
    return package


def run_kernel(directory, **variables):
    """Call the kernel in a new process, and return its result and its count of cache hits."""
    code = (
        "from firesim.world.caller import add_value\n"
        "print(add_value.call(1), len(add_value._dispatcher.stats.cache_hits))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(Path(analysis.__file__).parents[1]), **variables}
    output = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=directory, env=environment)
    return tuple(map(int, output.split()))


def test_editing_a_called_kernel_invalidates_the_cached_caller(tmp_path):
    create_project(tmp_path, 10)
    assert [run_kernel(tmp_path), run_kernel(tmp_path)] == [(11, 0), (11, 1)]
    create_project(tmp_path, 20)
    assert run_kernel(tmp_path) == (21, 0)


def test_a_kernel_runs_without_a_writable_cache_directory(tmp_path):
    # A regular file in place of a directory also stops the superuser, unlike permissions.
    blocker = create_project(tmp_path, 10) / "__pycache__"
    blocker.touch()
    assert run_kernel(tmp_path, HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) == (11, 0)
    assert not list(tmp_path.rglob("*.nbi"))


@jit.Kernel
def scale_first(values: jit.Float64Array, factor: float) -> float:
    return values[0] * factor


def test_the_annotations_and_not_the_first_call_decide_the_types():
    values = np.array([3.0])
    assert [scale_first.call(values, factor) for factor in (2, 0.5, np.float32(4))] == [6, 1.5, 12]
