"""The runs behind a live view, which are read again only when their files change."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import time

import numpy as np
import pandas as pd

from tracking import NotFoundError, TrackingError, _shared, files, logs, runs, stats
from tracking._shared import Selection

from ..._errors import ArenaError
from ..data import bins

_BINS = 160
# An old run can come to meet a condition such as `tags=paper`, and nothing announces that.
_CONDITION_SECONDS = 20
_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FIELDS = {"mean_std": "μ", "histogram": "mean"}


def _stamp_files(run: str) -> list[tuple[str, int, int]]:
    """Returns the name, size and time of each file that holds a run's channels and log."""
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
        self.run, self.status, self._stamp = run, status, _stamp_files(run)
        self.log = _TERMINAL_COLOURS.sub("", logs.read(run, tail=tail)) if tail else ""
        self.kinds = {
            name: kind
            for name, kind in stats.channels(run).items()
            if kind not in ("silent", "line")
            and any(name == p or fnmatch.fnmatchcase(name, p) for p in patterns)
        }
        self._rules: dict[str, dict[str, float]] = {}
        self._curves: dict[tuple[str, str], pd.Series] = {}

    def is_current(self, status: str) -> bool:
        return status == self.status and _stamp_files(self.run) == self._stamp

    def choose_rules(self, name: str) -> dict[str, float]:
        """Returns a channel's bin by `time` if it has records, and by `step` if any has a step."""
        if name not in self._rules:
            places = bins.locate_records(self.run, name) if name in self.kinds else {}
            self._rules[name] = {
                by: bins.choose_width([xs], by, self.kinds[name], _BINS)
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
            shown = bins.find_records(labels, bins.locate_records(self.run, name)[by])
            if kind in ("std", "duty"):  # which have no value for a first or lone record
                shown &= curve.notna()
            broken = bins.find_records(labels, bins.locate_nans(self.run, name)[by])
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
        patterns = list(map(_pin_pattern, _shared.list_patterns(selection, ArenaError)))
        self.names = runs.select(patterns)
        self._patterns = [str(pattern) for pattern in patterns if pattern not in self.names]
        self._selected_at: tuple[int, float] | None = None

    def _admit_runs(self) -> None:
        """Adds the runs that now match, if the store has gained any or a condition is due."""
        conditional = any("=" in pattern for pattern in self._patterns)
        period = time.monotonic() // _CONDITION_SECONDS if conditional else 0
        now = (files.root() / "runs").stat().st_mtime_ns, period
        if now != self._selected_at:
            self._selected_at = now
            for pattern in self._patterns:
                with contextlib.suppress(TrackingError):  # it may match nothing by now
                    self.names = list(dict.fromkeys([*self.names, *runs.select(pattern)]))

    def read_statuses(self) -> dict[str, str]:
        """Returns the status of each run that is still in the store, in the order they joined."""
        self._admit_runs()
        found = {}
        for run in self.names:
            with contextlib.suppress(NotFoundError):
                found[run] = runs.status(run)
        return found
