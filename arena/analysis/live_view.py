"""A view of a run's channels and log that keeps itself up to date in a notebook."""

from __future__ import annotations

import fnmatch
import threading
from collections.abc import Iterable
from html import escape
from typing import Any, Self

import numpy as np
import pandas as pd

from tracking import TrackingError, logs, runs, stats
from tracking._support.progress import clock, in_notebook

from .._errors import ArenaError, checked_int

_BINS, _WIDTH, _HEIGHT = 80, 200, 48
_FIELDS = {"mean_std": "μ", "histogram": "mean"}


def _curve(run: str, name: str, kind: str) -> pd.Series:
    """Returns a channel as one series, in about `_BINS` bins. Of quantiles it takes the middle."""
    times = stats.records(run, name).index.total_seconds()
    rule = max(np.ptp(times.to_numpy()) / _BINS, 0.1) if len(times) else None
    curve = stats.pandas(run, name, _FIELDS.get(kind), rule)
    curve = curve.iloc[:, curve.shape[1] // 2] if curve.ndim == 2 else curve
    return curve if kind == "last" else curve.dropna()  # there a NaN was logged, and is no gap


def _chart(name: str, curve: pd.Series) -> str:
    """Returns a channel's last value and a small line chart of it, as HTML."""
    title = f"{escape(name)} <b>{curve.iloc[-1]:,.4g}</b>" if len(curve) else escape(name)
    curve, line, span = curve[np.isfinite(curve)], "", ""
    if len(curve):
        xs, ys = curve.index.total_seconds().to_numpy(), curve.to_numpy()
        span = f"{ys.min():,.4g} to {ys.max():,.4g}, up to {clock(max(xs[-1], 0))}"
        xs, ys = ((v - v.min()) / np.ptp(v) if np.ptp(v) else v * 0 + 0.5 for v in (xs, ys))
        spots = [
            f"{2 + x * (_WIDTH - 4):.0f},{2 + (1 - y) * (_HEIGHT - 4):.1f}"
            for x, y in zip(xs, ys, strict=True)
        ]
        line = (
            f'<polyline points="{" ".join([spots[0], *spots])}" fill="none" stroke="#2a788e" '
            'stroke-width="2" stroke-linecap="round" stroke-linejoin="round"/>'
        )
    return (
        f'<div style="width:{_WIDTH}px;overflow-wrap:anywhere">{title}<br>'
        f'<svg width="{_WIDTH}" height="{_HEIGHT}">{line}</svg><br><small>{span}</small></div>'
    )


class LiveView:
    """A view of a run's channels and log. Make one with `live`.

    In a notebook it refreshes until its run ends, `stop` is called, or its `with` block ends.
    Anywhere else, printing it shows the run as it is then.

    Args:
        run: The run's full name.
        patterns: The names or globs of the channels to show.
        tail: How many of the log's last lines to show.
    """

    def __init__(self, run: str, patterns: list[str], tail: int) -> None:
        self.run, self._patterns, self._tail = run, patterns, tail
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def _curves(self) -> dict[str, pd.Series]:
        """Returns the channels as they are now, binned as they are shown."""
        return {
            name: _curve(self.run, name, kind)
            for name, kind in sorted(stats.channels(self.run).items())
            if kind not in ("silent", "line")
            and any(name == p or fnmatch.fnmatchcase(name, p) for p in self._patterns)
        }

    def _bundle(self) -> dict[str, str]:
        """Returns the view as text and as HTML, by MIME type, for IPython to display."""
        title = f"{self.run}: {runs.status(self.run)}"
        curves, log = self._curves(), logs.read(self.run, tail=self._tail)
        charts = "".join(_chart(*item) for item in curves.items()) or "No such channels yet."
        values = [f"{name}: {curve.iloc[-1]:,.4g}" for name, curve in curves.items() if len(curve)]
        return {
            "text/plain": "\n".join([title, *values, log]),
            "text/html": (
                f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>'
                f'<div style="display:flex;flex-wrap:wrap;gap:16px;margin:8px 0">{charts}</div>'
                f'<pre style="white-space:pre-wrap">{escape(log)}</pre></div>'
            ),
        }

    def _refresh(self, handle: Any, every: float) -> None:
        try:
            going = True
            while going:
                going = not self._stopping.wait(every) and runs.status(self.run) in (
                    "new",
                    "running",
                )
                handle.update(self._bundle(), raw=True)
        except (TrackingError, OSError) as error:
            handle.update({"text/plain": f"Stopped: {error}"}, raw=True)

    def _start(self, every: float) -> None:
        from IPython.display import display

        handle = display(self._bundle(), raw=True, display_id=True)
        self._thread = threading.Thread(target=self._refresh, args=(handle, every), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Refreshes the view one last time, and stops refreshing it."""
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def __enter__(self) -> Self:
        """Returns the view, which stops when the `with` block ends."""
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return self._bundle()["text/plain"]

    def _ipython_display_(self) -> None:
        if self._thread is None:  # otherwise `_start` has displayed it already
            print(self)


def live(
    run: str | int = -1, channels: str | Iterable[str] = "*", *, every: float = 2.0, tail: int = 8
) -> LiveView:
    """Shows a run's channels and the end of its log in a notebook, and keeps them up to date.

    It returns at once, so the notebook stays free, to train that very run if you like. Outside a
    notebook, print the result.

    Args:
        run: A run's name, a unique part of one, or a position. The default is the newest run.
        channels: The channels to show: a name, a glob or a list of those.
        every: The seconds between refreshes.
        tail: How many of the log's last lines to show.

    Returns:
        The view, which refreshes until the run ends or its `stop` is called.
    """
    if not (isinstance(every, int | float) and every > 0):
        raise ArenaError(f"every must be above 0 seconds, not {every!r}.")
    patterns = [channels] if isinstance(channels, str) else list(channels)
    view = LiveView(runs.resolve(run), patterns, checked_int("tail", tail, minimum=0))
    if in_notebook():
        view._start(every)
    return view
