"""The version of the simulator, which stored work records and every worker process must share."""

from functools import cache
from hashlib import sha256
from pathlib import Path

import firesim

_SOURCE_PATTERNS = (
    "interventions.py",
    "event_log.py",
    *(f"{package}/**/*.py" for package in ("scenario", "world", "agents", "fireboss", "trial")),
)


@cache
def get_simulator_version() -> str:
    """Return the release number and a digest of the source, which changes when a clone is edited."""
    root = Path(firesim.__file__).parent
    digest = sha256()
    for pattern in _SOURCE_PATTERNS:
        for path in sorted(root.glob(pattern), key=Path.as_posix):
            # Text mode, so that a checkout with Windows line endings has the same version.
            digest.update(path.read_text(encoding="utf-8").encode())
    return f"{firesim.__version__}+{digest.hexdigest()[:12]}"
