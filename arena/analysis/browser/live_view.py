"""A view of some runs' channels and logs that keeps itself up to date in a notebook."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import threading
import time
from collections.abc import Iterable
from html import escape
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from tracking import NotFoundError, TrackingError, files, logs, runs, stats
from tracking._shared import Cell, Selection, get_current_cell, in_notebook, list_patterns

from ... import _labels
from ..._errors import ArenaError, check_int
from ..data.channel_data import choose_width, find_records, locate_records
from . import live_charts
from .live_charts import COLOURS

# A view rests for this many times as long as it has worked, so as not to slow training beside it.
_REST = 9
_refreshing: list[LiveView] = []
_BINS = 160
# An old run can come to meet a condition such as `tags=paper`, and nothing announces that.
_CONDITION_SECONDS = 20
_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FIELDS = {"mean_std": "μ", "histogram": "mean"}


def _stamp_files(run: str) -> list[tuple[str, int, int]]:
    found, folder = [], files.path(run)
    for part in ("writers", "stats", "logs"):
        for parent, _, names in os.walk(folder / part):
            for path in (os.path.join(parent, name) for name in names):
                with contextlib.suppress(FileNotFoundError):
                    about = os.stat(path)
                    found.append((path, about.st_size, about.st_mtime_ns))
    return sorted(found)


class RunReading:
    """One run's status, log and channels at one moment. A curve is read when it is first used."""

    def __init__(self, run: str, status: str, patterns: list[str], tail: int) -> None:
        # Stamped first, so that what is written during the reading brings another.
        self.run, self.status, self.stamp = run, status, _stamp_files(run)
        self.log = _TERMINAL_COLOURS.sub("", logs.read(run, tail=tail)) if tail else ""
        self.kinds = {
            name: kind
            for name, kind in stats.channels(run).items()
            if kind not in ("silent", "line")
            and any(name == p or fnmatch.fnmatchcase(name, p) for p in patterns)
        }
        self._rules: dict[str, dict[str, float]] = {}
        self._curves: dict[tuple[str, str], pd.Series] = {}

    def choose_rules(self, name: str) -> dict[str, float]:
        """Returns a channel's bin by `time` if it has records, and by `step` if any has a step."""
        if name not in self._rules:
            places = locate_records(self.run, name) if name in self.kinds else {}
            self._rules[name] = {
                by: choose_width([xs], by, self.kinds[name], _BINS)
                for by, xs in places.items()
                if len(xs)
            }
        return self._rules[name]

    def read_curve(self, name: str, by: str) -> pd.Series:
        """Returns a channel in bins, by step or by seconds. Of quantiles it takes the middle."""
        if (name, by) not in self._curves:
            kind, rule = self.kinds[name], self.choose_rules(name)[by]
            curve = stats.pandas(self.run, name, _FIELDS.get(kind), rule, by=by)  # type: ignore[arg-type]
            curve = curve.iloc[:, curve.shape[1] // 2] if curve.ndim == 2 else curve
            if by == "time":
                curve = curve.set_axis(curve.index.total_seconds())
            labels = curve.index.to_numpy()
            # An empty bin may be NaN or infinite, but only a logged one is worth showing.
            shown = find_records(labels, locate_records(self.run, name)[by])
            if kind in ("std", "duty"):  # which have no value for a first or lone record
                shown &= curve.notna()
            broken = find_records(labels, locate_records(self.run, name, broken=True)[by])
            # A bin passes over a NaN that the run recovers from, which gets a row of its own.
            passed = curve[broken & curve.notna()] * np.nan
            curve = curve[np.isfinite(curve) | shown | broken]
            self._curves[name, by] = pd.concat([passed, curve]).sort_index(kind="stable")
        return self._curves[name, by]


def _pin_pattern(pattern: str | int) -> str | int:
    """Returns the name of the run that a position or a part of a name means now, or the pattern."""
    if not isinstance(pattern, str) or not re.search(r"[*?\[=]", pattern):
        with contextlib.suppress(TrackingError):
            if runs.info(run := runs.resolve(pattern))["description"] != pattern:
                return run
    return pattern


class FollowedRuns:
    """The runs of a selection, with those that come to match it later."""

    def __init__(self, selection: Selection) -> None:
        patterns = list(map(_pin_pattern, list_patterns(selection, ArenaError)))
        self.names = runs.select(patterns)
        self._patterns = [str(pattern) for pattern in patterns if pattern not in self.names]
        self._selected_at: tuple[int, float] | None = None

    def read_statuses(self) -> dict[str, str]:
        """Admits the runs that now match, and returns the status of each that is still stored."""
        conditional = any("=" in pattern for pattern in self._patterns)
        period = time.monotonic() // _CONDITION_SECONDS if conditional else 0
        now = (files.root() / "runs").stat().st_mtime_ns, period
        if now != self._selected_at:
            self._selected_at = now
            for pattern in self._patterns:
                with contextlib.suppress(TrackingError):  # it may match nothing by now
                    self.names = list(dict.fromkeys([*self.names, *runs.select(pattern)]))
        found = {}
        for run in self.names:
            with contextlib.suppress(NotFoundError):
                found[run] = runs.status(run)
        return found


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
        self._following = FollowedRuns(run)
        self.run, self._patterns, self._tail = self._following.names[0], patterns, tail
        self._by = by
        self._readings: dict[str, RunReading] = {}
        self._labels: dict[str, str] = {}
        self._latest: tuple[int, dict[str, str]] = (0, {})  # a count of runs, and their view
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._handle: Any = None
        self._cells: list[Cell] = []  # where it is shown

    @property
    def runs(self) -> list[str]:
        """The full names of the runs that it follows."""
        return list(self._following.read_statuses())

    def _read_runs(self, statuses: dict[str, str]) -> dict[str, RunReading]:
        """Returns the runs to draw: as many as there are colours, the running and newest first."""
        ranked = sorted(statuses, key=lambda run: statuses[run] == "running")
        readings = {}
        for run in filter(set(ranked[-len(COLOURS) :]).__contains__, statuses):
            reading, status = self._readings.get(run), statuses[run]
            if not (reading and reading.status == status and reading.stamp == _stamp_files(run)):
                reading = RunReading(run, status, self._patterns, self._tail)
            readings[run] = reading
        return readings

    def _gather_curves(
        self, readings: dict[str, RunReading], name: str
    ) -> tuple[str, dict[str, pd.Series]]:
        rules = {run: found for run in readings if (found := readings[run].choose_rules(name))}
        stepped = all("step" in found for found in rules.values())
        by = "step" if stepped and self._by == "step" else "time"
        curves = {run: readings[run].read_curve(name, by) for run in rules}
        return by, {run: curve for run, curve in curves.items() if len(curve)}

    def _merge_logs(self, readings: dict[str, RunReading]) -> str:
        """Returns the logs' last records in order of time, each after its run's label."""
        if len(readings) == 1:
            return next(iter(readings.values())).log
        records = []
        for run, reading in readings.items():
            # A record starts with its time, and its further lines with a tab.
            records += [(r, self._labels[run]) for r in re.split(r"\n(?!\t)", reading.log) if r]
        return "".join(f"[{label}] {record}\n" for record, label in sorted(records)[-self._tail :])

    def _render(self, readings: dict[str, RunReading], total: int) -> dict[str, str]:
        several, colours = len(readings) > 1, dict(zip(readings, COLOURS, strict=False))
        titles = {run: f"{self._labels[run]}: {each.status}" for run, each in readings.items()}
        key = [
            f'<span title="{escape(run)}">{live_charts.draw_swatch(colours[run]) * several} '
            f"<b>{escape(title)}</b></span>"
            for run, title in titles.items()
        ]
        lines, charts = list(titles.values()), []
        if total > len(readings):
            lines.append(f"Showing {len(readings)} of {total:,} runs: the running and the newest.")
            key.append(f"<span>{lines[-1]}</span>")
        for name in sorted({name for reading in readings.values() for name in reading.kinds}):
            by, curves = self._gather_curves(readings, name)
            if curves:
                lasts = (
                    live_charts.format_number(curve.iloc[-1]) + f" ({self._labels[run]})" * several
                    for run, curve in curves.items()
                )
                lines.append(f"{name}: {', '.join(lasts)}")
                coloured = {colours[run]: curve for run, curve in curves.items()}
                charts.append(live_charts.draw_chart(name, coloured, by, several=several))
        log = self._merge_logs(readings)
        row = "display:flex;flex-wrap:wrap;gap:4px 16px;margin:8px 0"
        return {
            "text/plain": "\n".join([*lines, log]),
            "text/html": (
                '<div class="eelo-live tex2jax_ignore mathjax_ignore">'
                f'<div style="{row}">{"".join(key)}</div>'
                f'<div style="{row}">{"".join(charts) or "No such channels yet."}</div>'
                f'<pre style="white-space:pre-wrap;margin:0">{escape(log)}</pre></div>'
            ),
        }

    def _bundle(self) -> dict[str, str]:
        """Returns the view as text and as HTML, by MIME type, for IPython to display."""
        with self._lock:
            if not (statuses := self._following.read_statuses()):
                raise ArenaError(f"{self.run} is no longer in {files.root()}.")
            readings = self._read_runs(statuses)
            if readings != self._readings or len(statuses) != self._latest[0]:
                if len(readings) == 1:
                    self._labels = {run: run for run in readings}
                elif readings.keys() != self._labels.keys():
                    labels = _labels.label_runs(runs.pandas(list(readings)))
                    self._labels = {run: labels.get(run, run) for run in readings}
                self._latest = len(statuses), self._render(readings, len(statuses))
                self._readings = readings
            return self._latest[1]

    def _refresh(self, shown: dict[str, str], every: float) -> None:
        going, worked = True, 0.0
        while going:
            going = not self._stopping.wait(max(every, _REST * worked))
            began = time.thread_time()
            try:
                bundle = self._bundle()
            except (ArenaError, TrackingError, OSError) as error:  # which may pass
                text = f"Cannot refresh: {error}"
                block = f'<pre class="tex2jax_ignore mathjax_ignore">{escape(text)}</pre>'
                bundle = {"text/plain": text, "text/html": block}
            if bundle != shown:
                self._handle.update(shown := bundle, raw=True)
            worked = time.thread_time() - began

    def _start(self, every: float) -> None:
        from IPython.display import display

        cell, bundle = get_current_cell(), self._bundle()
        for view in _refreshing[:]:
            view._cells = [other for other in view._cells if not cell.replaces(other)]
            if not view._cells:
                view.stop()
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
