"""A view of some runs' channels and logs that keeps itself up to date in a notebook."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import re
import secrets
import threading
import time
from collections.abc import Iterable
from html import escape
from typing import Any, Literal, Self

from tracking import TrackingError, files, logs
from tracking._shared import Cell, Selection, get_current_cell, in_notebook

from ..._errors import ArenaError, check_int
from . import page
from .feed import Feed
from .live_store import LiveStore

# A view rests for this many times as long as it has worked, so as not to slow training beside it.
_REST = 9
_refreshing: list[LiveView] = []
_RUNS, _HEIGHT = 10, 720
# Each refresh goes whole through the notebook, which keeps only an output's latest version.
_POINTS, _FEWEST_POINTS, _CURVE_POINTS = 12_000, 20, 300
_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_Bundle = dict[str, str]  # an output by MIME type, as IPython displays it


def _pick_runs(statuses: dict[str, str]) -> list[str]:
    """Returns as many runs as there are colours: the running, and then the newest."""
    ranked = sorted(statuses, key=lambda run: statuses[run] == "running")
    return list(filter(set(ranked[-_RUNS:]).__contains__, statuses))


def _format_last(value: float | str) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value := float(value)) < 1e6 else f"{value:.4g}"


def _render_text(text: str) -> str:
    style = "white-space:pre-wrap;margin:0"
    return f'<pre class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</pre>'


class LiveView:
    """A view of some runs' channels and logs. Make one with `live`.

    In a notebook it refreshes until `stop` is called, its `with` block ends, or its cell makes a
    new view. Anywhere else, printing it shows the runs as they are then.

    Args:
        run: A run, or a selection of several. The first one's full name is kept as `.run`.
        patterns: The names or globs of the channels to show.
        tail: How many of the logs' last lines to show.
        by: `step` or `time`, as `live` takes it.
    """

    def __init__(self, run: Selection, patterns: list[str], tail: int, *, by: str) -> None:

        def pick_channel(name: str, kind: str) -> bool:
            is_named = any(name == p or fnmatch.fnmatchcase(name, p) for p in patterns)
            return is_named and kind not in ("silent", "line")

        self._store = LiveStore(
            run,
            {"x": by, "panel": None, "color": "run", "style": None, "band": "error"},
            contextlib.nullcontext,  # since catching warnings is not safe in a thread
            pick_runs=_pick_runs,
            pick_channel=pick_channel,
            is_rated=False,
        )
        self._store.refresh()
        for problem in self._store.following.problems:
            raise problem
        if not self._store.following.names:
            raise ArenaError(f"{files.root()} holds no runs.")
        self.run, self._tail = self._store.following.names[0], tail
        self._feed, self._name = Feed(self._store, ""), f"eelo{secrets.token_hex(6)}"
        self._logs: dict[str, tuple[object, str]] = {}
        self._latest: tuple[object, _Bundle] = None, {}  # the runs' stamps, and their view
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._handle: Any = None
        self._cells: list[Cell] = []  # where it is shown

    @property
    def runs(self) -> list[str]:
        """The full names of the runs that it follows."""
        with self._lock:
            self._store.refresh()
            return list(self._store.following.names)

    def _merge_logs(self, labels: dict[str, str]) -> str:
        """Returns the logs' last records in order of time, each after its run's label."""
        records = []
        for run, label in labels.items():
            stamp = self._store.watch.stamps[run].logs
            if self._tail and self._logs.get(run, (None,))[0] != stamp:
                self._logs[run] = stamp, _TERMINAL_COLOURS.sub("", logs.read(run, tail=self._tail))
            log, label = self._logs.get(run, (None, ""))[1], f"[{label}] " * (len(labels) > 1)
            # A record starts with its time, and its further lines with a tab.
            records += [(record, label) for record in re.split(r"\n(?!\t)", log) if record]
        return "".join(f"{label}{record}\n" for record, label in sorted(records)[-self._tail :])

    def _read_message(self) -> dict[str, Any]:
        wanted = [(name, run, None) for run, own in self._store.lasts.items() for name in own]
        # A power of two, so that one more channel seldom has all the others read again.
        most = 2 ** (_POINTS // max(len(wanted), 1)).bit_length() // 2
        most = min(max(most, _FEWEST_POINTS), _CURVE_POINTS)
        self._feed.take_request({"curves": wanted, "most": most})
        self._feed.forget_sent()
        return self._feed.read_message()

    def _render_runs(self, labels: dict[str, str]) -> _Bundle:
        store, message = self._store, self._read_message()
        lines = [f"{label}: {store.watch.stamps[run].info[1]}" for run, label in labels.items()]
        told = f"Showing {len(labels)} of {len(store.following.names):,} runs: "
        cut = [f"{told}the running and the newest."] * (len(store.following.names) > len(labels))
        message["parts"]["summary"] = "".join(cut)
        lasts: dict[str, list[str]] = {}
        for run, label in labels.items():
            for name, last in store.lasts[run].items():
                if last is not None:
                    whose = f" ({label})" * (len(labels) > 1)
                    lasts.setdefault(name, []).append(_format_last(last) + whose)
        lines += [*cut, *(f"{name}: {', '.join(lasts[name])}" for name in sorted(lasts))]
        # The frame asks for the message when it loads, which may be before this runs or after.
        script = (
            f"window.{self._name} = (frame) => "
            f"frame.contentWindow.postMessage({json.dumps(page.encode_message(message))}, '*');"
            f"document.querySelectorAll('iframe.{self._name}').forEach(window.{self._name})"
        )
        log = self._merge_logs(labels)
        return {
            "text/plain": "\n".join([*lines, log]),
            "text/html": f"{_render_text(log)}<script>{script}</script>",
        }

    def _bundle(self) -> _Bundle:
        """Returns the output that follows the frame. Its script sends the frame the runs."""
        with self._lock:
            self._store.refresh()
            if not (overview := self._store.overview):
                raise ArenaError(f"{self.run} is no longer in {files.root()}.")
            if (stamps := dict(self._store.watch.stamps)) != self._latest[0]:
                labels = overview.labels
                self._latest = (
                    stamps,
                    self._render_runs(labels if len(labels) > 1 else {r: r for r in labels}),
                )
            return self._latest[1]

    def _refresh(self, shown: _Bundle, every: float) -> None:
        going, worked = True, 0.0
        while going:
            going = not self._stopping.wait(max(every, _REST * worked))
            began = time.thread_time()
            try:
                bundle = self._bundle()
            except (ArenaError, TrackingError, OSError) as error:  # which may pass
                text = f"Cannot refresh: {error}"
                bundle = {"text/plain": text, "text/html": _render_text(text)}
            if bundle != shown:
                self._handle.update(shown := bundle, raw=True)
            worked = time.thread_time() - began

    def _display_frame(self) -> None:
        from IPython.display import display

        attributes = f'class="{self._name}" onload="window.{self._name}?.(this)"'
        frame = page.frame_page(page.render_page("notebook", {"title": ""}), _HEIGHT, attributes)
        display({"text/html": frame, "text/plain": "<Charts, in a trusted notebook>"}, raw=True)

    def _start(self, every: float) -> None:
        from IPython.display import display

        cell, bundle = get_current_cell(), self._bundle()
        for view in _refreshing[:]:
            view._cells = [other for other in view._cells if not cell.replaces(other)]
            if not view._cells:
                view.stop()
        self._display_frame()
        self._handle, self._cells = display(bundle, raw=True, display_id=True), [cell]
        self._thread = threading.Thread(target=self._refresh, args=(bundle, every), daemon=True)
        self._thread.start()
        _refreshing.append(self)

    def stop(self) -> None:
        """Refreshes the view one last time, and stops refreshing it."""
        self._stopping.set()
        if self._thread:
            self._thread.join()
        if self in _refreshing:
            _refreshing.remove(self)

    def __enter__(self) -> Self:
        """Returns the view, which stops when the `with` block ends."""
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return self._bundle()["text/plain"]

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if self._thread is None:
            print(self)
        elif (cell := get_current_cell()) not in self._cells:
            self._cells.append(cell)
            self._display_frame()
            show = display if self._stopping.is_set() else self._handle.display
            show(self._bundle(), raw=True)


def live(
    run: Selection = -1,
    channels: str | Iterable[str] = "*",
    *,
    every: float = 2.0,
    tail: int = 8,
    by: Literal["step", "time"] = "step",
) -> LiveView:
    """Shows runs' channels and the end of their logs in a notebook, and keeps them up to date.

    It returns at once, so the notebook stays free, to train those very runs if you like. A run that
    has stopped is still followed, in case it resumes, and is read again only if its files change.
    Outside a notebook, print the result.

    Args:
        run: A run, or any selection, as `tracking.runs.select` takes it. The default is the newest
            run. Runs that are made later join the view if they match a glob, a description or a
            condition. Of over ten runs, it shows those that are running and then the newest.
        channels: The channels to show: a name, a glob or a list of those.
        every: The seconds between refreshes. They are further apart if reading would otherwise
            take over a tenth of the time.
        tail: How many of the logs' last lines to show.
        by: The x axis: `step`, or the `time` since each run's creation. A channel that some run
            logs without steps is always drawn by time.

    Returns:
        The view, which refreshes until its `stop` is called or its cell makes a new view.
    """
    if not (isinstance(every, int | float) and every > 0):
        raise ArenaError(f"every must be above 0 seconds, not {every!r}.")
    if by not in ("time", "step"):
        raise ArenaError(f"by is 'time' or 'step', not {by!r}.")
    patterns = [channels] if isinstance(channels, str) else list(channels)
    view = LiveView(run, patterns, check_int("tail", tail, minimum=0), by=by)
    if in_notebook():
        view._start(every)
    return view
