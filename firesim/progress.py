"""A progress bar for slow work, on a terminal or in a notebook."""

import html
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from analysis.progress import Progress

DISPLAY_DELAY_S = 1.0
NOTEBOOK_REFRESH_INTERVAL_S = 0.2


class _TerminalBar:
    def __init__(self, label: str) -> None:
        import rich.console
        import rich.markup
        import rich.progress

        console = rich.console.Console(stderr=True, force_terminal=True)
        self._bar = rich.progress.Progress(console=console, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task(rich.markup.escape(label), total=None)

    def start(self) -> None:
        self._bar.start()

    def update(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


class _NotebookBar:
    """An output that is replaced on each update and emptied at the end, so a saved notebook keeps none."""

    def __init__(self, label: str) -> None:
        self._label, self._counts = html.escape(label), (0, 0)
        self._handle: Any = None
        self._refresh_time_s = 0.0

    def start(self) -> None:
        from IPython.display import display

        self._handle = display(self._build_bundle(), raw=True, display_id=True)

    def update(self, done: int, total: int) -> None:
        self._counts = done, total
        if self._handle and time.monotonic() >= self._refresh_time_s:
            self._refresh_time_s = time.monotonic() + NOTEBOOK_REFRESH_INTERVAL_S
            self._handle.update(self._build_bundle(), raw=True)

    def stop(self) -> None:
        if self._handle:
            self._handle.update({"text/html": "", "text/plain": ""}, raw=True)

    def _build_bundle(self) -> dict[str, str]:
        done, total = self._counts
        bar = f'<progress value="{done}" max="{total}"></progress> {done:,} of {total:,}'
        return {"text/html": f"{self._label} {bar if total else '<progress></progress>'}"}


@contextmanager
def show_progress(label: str, callback: Progress | None = None) -> Iterator[Progress]:
    """Yield `update(done, total)`, which is `callback` if one is given and otherwise drives a bar.

    The bar appears after DISPLAY_DELAY_S, and only in a notebook or if standard error is a terminal.
    """
    is_notebook = "ipykernel.zmqshell" in sys.modules
    if callback or not (is_notebook or sys.stderr.isatty()):
        yield callback or (lambda done, total: None)
        return

    bar = _NotebookBar(label) if is_notebook else _TerminalBar(label)
    timer = threading.Timer(DISPLAY_DELAY_S, bar.start)
    timer.start()
    try:
        yield bar.update
    finally:
        timer.cancel()
        timer.join()
        bar.stop()
