"""Output of commands: one result on standard output, and messages on standard error."""

import errno
import json
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from analysis.files import to_json_value

EXIT_TRIALS_RAISED = 1
EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

ForceFlag = Annotated[bool, typer.Option("--force", help="Replace an output file, whatever it holds.")]


def print_result(document: Any, text: str | Callable[[], str], as_json: bool) -> None:
    """Print a result, as JSON or as text. Flushed here, where Typer ends quietly if the pipe is closed."""
    if as_json:
        output = json.dumps(to_json_value(document), indent=2, allow_nan=False)
    else:
        output = text if isinstance(text, str) else text()
    try:
        print(output, flush=True)
    except OSError as error:
        # Windows reports a closed pipe as EINVAL.
        if error.errno == errno.EINVAL:
            raise BrokenPipeError(errno.EPIPE, error.strerror) from None
        raise


def print_message(message: str) -> None:
    """Print a warning, an error or a status message to standard error."""
    print(message, file=sys.stderr)


def announce_compilation() -> None:
    """Print one message when the first kernel is compiled. Imports Numba."""
    from numba.core import event

    class CompilationListener(event.Listener):
        has_announced = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_announced:
                self.has_announced = True
                print_message("Compiling kernels for this job. They are cached, so each is compiled once.")

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", CompilationListener())
