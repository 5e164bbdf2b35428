"""Finished runs on disk, so that a benchmark resumes and repeats only what has changed."""

import importlib.util
import json
import os
import stat
import sys
import sysconfig
from contextlib import suppress
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from analysis.files import to_json_value, write_text
from firesim.parallel.worker import serialize
from firesim.studies.benchmark.algorithms import USER_ROLE, AlgorithmSpec
from firesim.studies.benchmark.run import OK, TIMED_OUT, Run

# The size and modification time of each file, by absolute path.
type FileSignatures = dict[str, list[int] | None]

_PACKAGES = [Path(__file__).parents[3] / name for name in ("firesim", "analysis")]


class RunCache:
    """Runs by algorithm and data set. With no `directory`, nothing is kept.

    A run is reused if the data, the options, firesim's source, the installed packages and every file that a
    user's algorithm read are unchanged. Crashes are not kept, since their cause may have passed.
    """

    def __init__(self, directory: Path | None, timeout_s: float) -> None:
        self._directory = directory
        self._timeout_s = timeout_s
        self._algorithm_digests: dict[int, str] = {}

    def load_run(self, spec: AlgorithmSpec, data_fingerprint: str) -> Run | None:
        """Return the stored run, if it still holds."""
        if self._directory is None:
            return None
        try:
            record = json.loads(self._get_path(self._directory, spec, data_fingerprint).read_bytes())
            run = Run(**record["run"])
        except OSError, ValueError, KeyError, TypeError:
            return None
        if any(_get_signature(path) != signature for path, signature in record["input_files"].items()):
            return None
        if run.status == TIMED_OUT:
            return run if self._timeout_s <= record["timeout_s"] else None
        return run if (run.seconds or 0) <= self._timeout_s else None

    def save_run(
        self, spec: AlgorithmSpec, data_fingerprint: str, run: Run, input_files: FileSignatures | None
    ) -> None:
        """Store a run that succeeded, or in which a built-in method timed out."""
        # A worker that was stopped could not report which of the user's files it had read.
        if self._directory and (run.status == OK or (run.status == TIMED_OUT and spec.role != USER_ROLE)):
            record = {"run": vars(run), "input_files": input_files or {}, "timeout_s": self._timeout_s}
            path = self._get_path(self._directory, spec, data_fingerprint)
            write_text(path, json.dumps(record, default=to_json_value), replaceable=False)

    def _get_path(self, directory: Path, spec: AlgorithmSpec, data_fingerprint: str) -> Path:
        if id(spec) not in self._algorithm_digests:
            # A function from a script or notebook is pickled by value, with its code and the globals it uses.
            content = serialize((spec.reference, dict(spec.options)))
            location = os.getcwd() if spec.role == USER_ROLE else ""
            self._algorithm_digests[id(spec)] = sha256(content + os.fsencode(location)).hexdigest()
        text = f"{self._environment_digest} {self._algorithm_digests[id(spec)]} {data_fingerprint}"
        return directory / f"{sha256(text.encode()).hexdigest()[:32]}.json"

    @cached_property
    def _environment_digest(self) -> str:
        digest = sha256(sys.version.encode())
        for path in sorted(path for package in _PACKAGES for path in package.rglob("*.py")):
            digest.update(path.read_bytes())
        for path in sorted(Path(sysconfig.get_path("purelib")).glob("*.dist-info")):
            digest.update(f"{path.name} {path.stat().st_mtime_ns}".encode())
        return digest.hexdigest()


@cache
def track_input_files() -> FileSignatures:
    """Return a mapping that gains each of the user's modules and files as this process reads it."""
    signatures: FileSignatures = {}
    excluded = (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *map(str, _PACKAGES),
    )
    prefixes = tuple(directory + os.sep for directory in (*excluded, "/proc", "/sys"))

    def add_file(name: Any) -> None:
        path = os.path.abspath(os.fsdecode(name))
        if path.endswith(".pyc"):
            with suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        if not path.startswith(prefixes) and path not in signatures:
            signatures[path] = _get_signature(path)

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if (
            event == "open"
            and not isinstance(arguments[0], int)
            and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            add_file(arguments[0])

    # A function that was pickled by reference has been imported already.
    for module in list(sys.modules.values()):
        if isinstance(name := getattr(module, "__dict__", {}).get("__file__"), str):
            add_file(name)
    sys.addaudithook(handle_event)
    return signatures


def _get_signature(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else None
