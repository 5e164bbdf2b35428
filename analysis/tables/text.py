"""Decoding of text files. This module imports neither pandas nor Arrow."""

import codecs
import warnings
from pathlib import Path

from analysis.errors import InputError

# A few column names are too little text to tell legacy code pages apart, so only the commonest is detected.
DETECTED_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def resolve_encoding(content: bytes, encoding: str | None = None) -> str:
    """Return the codec name of `encoding` or, if that is None, of the encoding detected in `content`."""
    if encoding is None:
        import chardet

        detected = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=DETECTED_ENCODINGS)
        if detected["encoding"] is None:
            raise InputError("this is not a text file")
        if codecs.lookup(detected["encoding"]).name == "cp1252":
            warnings.warn(
                "a file that is not Unicode is read as Windows-1252. If its names look wrong, save it as "
                "UTF-8 or, for a table, pass --encoding NAME",
                stacklevel=2,
            )
        # What follows an ASCII start is most likely UTF-8, which is a superset.
        encoding = "utf-8" if detected["encoding"] == "ascii" else detected["encoding"]
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"encoding must name a text encoding, such as cp1250, got {encoding!r}") from None
    return codecs.lookup(encoding).name


def read_text(path: str | Path, max_bytes: int | None = None, *, encoding: str | None = None) -> str:
    """Read a small text file.

    Parameters
    ----------
    path
        The file.
    max_bytes
        The size above which the file is refused.
    encoding
        The text encoding. By default UTF-8, UTF-16, UTF-32 or Windows-1252 is detected.
    """
    with Path(path).open("rb") as file:
        content = file.read(-1 if max_bytes is None else max_bytes + 1)
    if max_bytes is not None and len(content) > max_bytes:
        raise InputError(f"the file is larger than the limit of {max_bytes / 1e6:g} MB")
    return content.decode(resolve_encoding(content, encoding), errors="replace").removeprefix("\ufeff")
