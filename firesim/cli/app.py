"""The `firesim` command: its subcommands, and the mapping from exceptions to exit statuses."""

import atexit
import gc
import io
import os
import sys
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

import analysis.errors
from firesim.cli import (
    benchmark,
    dependencies,
    discover,
    explain,
    export,
    fit,
    report,
    run,
    scenarios,
    score,
    study,
    sweep,
    truth,
)
from firesim.cli.output import EXIT_INTERRUPTED, EXIT_INVALID_INPUT, print_message
from firesim.parallel.interrupts import redeliver_lost_interrupts, reraise_fatal_cause

app = typer.Typer(
    help="Simulate the Phoenix fire-fighting planner, recover causal models, and check them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    study.study,
    scenarios.scenarios,
    run.run,
    explain.explain,
    sweep.sweep,
    export.export,
    report.report,
    truth.truth,
    fit.fit,
    discover.discover,
    dependencies.dependencies,
    score.score,
    benchmark.suite,
    benchmark.task,
    benchmark.benchmark,
):
    app.command()(command)


@app.callback()
def load_plugins(
    plugin: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.py", help="Load the plug-ins of this Python file. Repeatable."),
    ] = None,
) -> None:
    if plugin:
        from firesim.trial.plugins import load_plugin

        for path in plugin:
            load_plugin(path)
    else:
        # This skips the collection at exit, which takes half a second once Numba is loaded. A plug-in may
        # rely on it to close a file.
        atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line with `arguments`, or with `sys.argv`."""
    _select_arrow_allocator()
    _configure_streams()
    try:
        with warnings.catch_warnings(), redeliver_lost_interrupts():
            warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")
            app(_move_plugin_options(sys.argv[1:] if arguments is None else arguments), prog_name="firesim")
    except analysis.errors.InputError as error:
        print_message(f"error: {error}")
        sys.exit(EXIT_INVALID_INPUT)
    except MemoryError:
        print_message("error: memory ran out. Try a smaller input, or fewer workers")
        sys.exit(EXIT_INVALID_INPUT)
    except SystemError as error:
        _exit_if_interrupted(error)
        raise
    except OSError as error:
        print_message(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(EXIT_INVALID_INPUT)
    except Exception as error:
        from firesim.trial.plugins import describe_plugin_error

        if not (description := describe_plugin_error(error)):
            raise
        print_message(f"error: {description}")
        sys.exit(EXIT_INVALID_INPUT)


def _move_plugin_options(arguments: list[str]) -> list[str]:
    """Move each `--plugin FILE` before the command's name, so that it is accepted in any position."""
    options: list[str] = []
    others: list[str] = []
    for previous, argument in pairwise(["", *arguments]):
        is_option = previous == "--plugin" or argument.partition("=")[0] == "--plugin"
        (options if is_option else others).append(argument)
    # Without its value, the option would take the command's name for one.
    return options if options[-1:] == ["--plugin"] else options + others


def _configure_streams() -> None:
    """Escape what the terminal cannot show. On Windows write UTF-8, where a pipe would get a code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding="utf-8" if sys.platform == "win32" else None, errors="backslashreplace"
            )


def _select_arrow_allocator() -> None:
    """Use the system allocator under `ulimit -v`, because Arrow's own reserves 1 GB of address space."""
    if sys.platform != "win32":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def _exit_if_interrupted(error: SystemError) -> None:
    try:
        reraise_fatal_cause(error)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
