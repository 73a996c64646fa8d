"""One line of progress, redrawn in a terminal or a notebook, and printed now and then to a log."""

from __future__ import annotations

import html
import sys
import time
from typing import Any

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 30.0


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def clock(seconds: float) -> str:
    """Formats seconds as H:MM:SS."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


class Meter:
    """A progress bar that limits how often it is redrawn."""

    def __init__(self) -> None:
        self._shown = -float("inf")
        self._handle: Any = None
        self._closed = False

    def show(self, fraction: float, text: str, *, last: bool = False) -> None:
        """Redraws the bar, unless it is too soon. A call with `last` always draws, and ends it."""
        notebook, terminal = in_notebook(), sys.stderr.isatty()
        pause = _REDRAW_SECONDS if notebook or terminal else _LOG_SECONDS
        if self._closed or (not last and time.monotonic() - self._shown < pause):
            return
        self._shown, self._closed = time.monotonic(), last
        if notebook:
            self._display(fraction, text)
        elif terminal:
            self._draw(fraction, text)
        else:
            print(f"{fraction:4.0%} {text}", file=sys.stderr, flush=True)

    def _display(self, fraction: float, text: str) -> None:
        from IPython.display import DisplayHandle

        bundle = {
            "text/plain": f"{fraction:.0%} {text}",
            "text/html": f'<progress value="{fraction:.4f}"></progress> {html.escape(text)}',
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
            self._handle = tqdm(total=1, bar_format=layout, dynamic_ncols=True)
        self._handle.n = fraction
        self._handle.set_description_str(text)
        if self._closed:
            self._handle.close()
