"""One line of progress: tqdm's in a terminal, IPython's in a notebook, and now and then in a log.

tqdm's own bar for notebooks needs ipywidgets, and stays in the cell that made it.
"""

from __future__ import annotations

import datetime
import html
import sys
import threading
import time
from typing import Any, NamedTuple

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 30.0


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Cell(NamedTuple):
    """One execution of a notebook's cell."""

    execution: object
    id: str | None  # the same each time that the cell is run, if the front end gives one
    deleted: tuple[str, ...]  # the ids of the cells that were deleted since the last execution

    def replaces(self, other: Cell) -> bool:
        """Tells whether the output of an earlier execution is gone, now that this one has begun."""
        return other.id is not None and other != self and other.id in (self.id, *self.deleted)


def get_current_cell() -> Cell:
    """Returns the execution that output now goes to. Call it only in a notebook."""
    shell = sys.modules["IPython"].get_ipython()
    request = getattr(shell, "parent_header", None) or {}
    about = request.get("metadata") or {}
    execution = request.get("header", {}).get("msg_id", shell.execution_count)
    return Cell(execution, about.get("cellId"), tuple(about.get("deletedCells") or ()))


def clock(seconds: float) -> str:
    """Formats seconds as H:MM:SS, after the days if there are any."""
    return str(datetime.timedelta(seconds=round(min(seconds, 1e13))))  # a timedelta's limit


def _round_percent(fraction: float) -> int:
    """Rounds down, so that only the end is 100%."""
    return int(round(100 * fraction, 9))


class Meter:
    """A progress bar that limits how often it is redrawn.

    In a notebook, each cell that shows it has its own line, which ends at that cell's last value.
    """

    def __init__(self) -> None:
        self._shown = -float("inf")
        self._handle: Any = None
        self._closed = False
        self._cell: Cell | None = None
        self._skipped: tuple[float, str] | None = None  # what came too soon to draw in a notebook

    def show(self, fraction: float, text: str, *, last: bool = False) -> None:
        """Redraws the bar, unless it is too soon. A call with `last` always draws, and ends it."""
        notebook, terminal = in_notebook(), sys.stderr.isatty()
        pause = _REDRAW_SECONDS if notebook or terminal else _LOG_SECONDS
        if notebook:
            self._follow_cell()
        if self._closed:
            return
        if not last and time.monotonic() - self._shown < pause:
            self._skipped = fraction, text
            return
        self._shown, self._closed = time.monotonic(), last
        if notebook:
            self._display(fraction, text)
        elif terminal:
            self._draw(fraction, text)
        else:
            print(f"{_round_percent(fraction):3}% {text}", file=sys.stderr, flush=True)

    def _follow_cell(self) -> None:
        """Starts a new line if this cell has none."""
        # A thread that works on in the background keeps its line, and stays out of later cells.
        if self._cell and threading.current_thread() is not threading.main_thread():
            return
        if (cell := get_current_cell()) != self._cell:
            self._cell, self._handle, self._closed, self._shown = cell, None, False, -float("inf")
            sys.modules["IPython"].get_ipython().events.register("post_run_cell", self._catch_up)

    def _catch_up(self, _result: object = None) -> None:
        """Draws the last value of a cell that has ended or was interrupted."""
        sys.modules["IPython"].get_ipython().events.unregister("post_run_cell", self._catch_up)
        if skipped := self._skipped:
            self._display(*skipped)

    def _display(self, fraction: float, text: str) -> None:
        from IPython.display import DisplayHandle

        self._skipped = None
        bundle = {
            "text/plain": f"{_round_percent(fraction)}% {text}",
            "text/html": (
                f'<progress value="{fraction:.4f}"></progress> '
                f'<span class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</span>'
            ),
        }
        if self._handle is None:
            self._handle = DisplayHandle()
            self._handle.display(bundle, raw=True)
        else:
            self._handle.update(bundle, raw=True)

    def _draw(self, fraction: float, text: str) -> None:
        from tqdm import tqdm

        if self._handle is None:
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._handle = tqdm(total=100, bar_format=layout, dynamic_ncols=True)
            if (self._handle.nrows or 0) < 0:  # tqdm hides its bar on a terminal that has no size
                self._handle.dynamic_ncols = self._handle.ncols = self._handle.nrows = None
        self._handle.n = _round_percent(fraction)
        self._handle.set_description_str(text)
        if self._closed:
            self._handle.close()
