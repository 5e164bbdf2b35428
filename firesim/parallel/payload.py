"""A function serialized for a local or remote worker, with the plug-ins that its trials may need."""

import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from analysis.errors import InputError
from firesim.parallel.interrupts import reraise_fatal_cause
from firesim.parallel.worker import serialize
from firesim.trial import compile_kernels, plugins
from firesim.version import get_simulator_version


def serialize_function(function: Callable[[Any], Any]) -> bytes:
    """Serialize `function` together with the registered plug-ins and the simulator's version."""
    # Nested, so that a worker compares versions before it unpickles classes that it may not have.
    return pickle.dumps((get_simulator_version(), serialize((function, plugins.get_registered_plugins()))))


@lru_cache(maxsize=1)
def load_function(payload: bytes) -> Callable[[Any], Any]:
    """Restore a function from `serialize_function`, and make this process ready to run its trials."""
    version, contents = pickle.loads(payload)
    if version != get_simulator_version():
        raise InputError(
            f"a worker has version {get_simulator_version()} of the simulator, but the job has {version}. "
            "Install the same firesim on every worker, and restart Python after editing its source"
        )
    try:
        function, registered_plugins = pickle.loads(contents)
    except ImportError as error:
        raise InputError(
            f"a worker cannot import what a plug-in needs ({error}). Install that module on every worker"
        ) from None
    plugins.install_plugins(registered_plugins)
    load_kernels()
    return function


@lru_cache(maxsize=1)
def load_kernels() -> None:
    """Compile the simulator's kernels, or load them from the cache."""
    # This runs a trial. A plug-in that raises in it is reported by the trials that were requested.
    try:
        compile_kernels()
    except Exception as error:
        reraise_fatal_cause(error)
