"""Numba compilation with an on-disk cache that cannot go stale."""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

_IMPORT = re.compile(rb"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` on first use with `numba.njit(**options)`, and cache it on disk if possible.

    Numba invalidates its cache only when the function's own file changes, although kernels and constants
    from other files are compiled in. The cache entry is therefore named after a checksum of that file and of
    every project module that it imports at top level, transitively.
    """
    root = Path(function.__code__.co_filename).parents[function.__module__.count(".")]
    function.__qualname__ += f"_{_compute_checksum(root, function.__module__):08x}"
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:
        # Numba found no writable cache directory.
        return njit(**options)(function)


@cache
def _compute_checksum(root: Path, module: str) -> int:
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        path = root.joinpath(*name.split(".")).with_suffix(".py")
        if name in sources or name.partition(".")[0] != module.partition(".")[0] or not path.is_file():
            continue
        sources[name] = path.read_bytes()
        for parent, members in _IMPORT.findall(sources[name]):
            pending += [
                parent.decode(),
                *(f"{parent.decode()}.{m}" for m in re.findall(r"\w+", members.decode())),
            ]
    return zlib.crc32(b"".join(sources[name] for name in sorted(sources)))
