"""Keeps what a page shows of some runs up to date, reading only what has changed."""

from __future__ import annotations

import contextlib
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from tracking import DamageWarning, NotFoundError, TrackingError, files, runs, stats
from tracking._shared import Selection, Watch, follow_points, list_patterns

from ..._errors import ArenaError
from ..data import x_axes
from ..data.channel_data import ComputeScale
from .curves import find_last_value
from .overview import Overview
from .run_details import encode_cell

# Ratings can take long to read, so after reading them it waits this many times as long.
_RATINGS_REST = 4


@contextlib.contextmanager
def skip_unreadable(run: str, name: str) -> Iterator[None]:
    """Opens a block that reads a part of a run. It warns of damage, and passes over a removal."""
    try:
        yield
    except (NotFoundError, FileNotFoundError):
        pass
    except (TrackingError, OSError) as error:
        warnings.warn(f"Skipped {name} of {run}: {error}", DamageWarning, 4)


def _pin_pattern(pattern: str | int) -> str | int:
    """Returns the name of the run that a position or a part of a name means now, or the pattern."""
    if not isinstance(pattern, str) or not re.search(r"[*?\[=]", pattern):
        with contextlib.suppress(TrackingError):
            if runs.info(run := runs.resolve(pattern))["description"] != pattern:
                return run
    return pattern


class FollowedRuns:
    """The runs of a selection, with those that come to match it later. One that has matched stays.

    Attributes:
        names: Those that are still in the store.
        problems: Why each pattern that has never matched does not.
    """

    def __init__(self, selection: Selection) -> None:
        self._patterns = list(map(_pin_pattern, list_patterns(selection, ArenaError)))
        self._admitted: dict[str, None] = {}
        self._matched: set[str | int] = set()
        self.names: list[str] = []
        self.problems: list[TrackingError] = []

    def select_runs(self) -> None:
        self.problems = []
        for pattern in self._patterns:
            try:
                if pattern not in self._admitted and not (
                    isinstance(pattern, int) and pattern in self._matched
                ):
                    self._admitted |= dict.fromkeys(runs.select(pattern))
                    self._matched.add(pattern)
            except TrackingError as error:
                self.problems += [error] * (pattern not in self._matched)
        home = files.root() / "runs"
        self.names = [run for run in self._admitted if (home / run).exists()]


class LiveStore:
    """What all the pages that follow one selection share. A part is replaced only when it changes.

    Args:
        selection: As `tracking.runs.select` takes it.
        options: As `Overview` takes them.
        collect_notes: Makes a block that adds its warnings to a list.
        pick_runs: Gives the runs to show, from each one's status.
        pick_channel: Tells whether to show a channel, from its name and kind.
        is_rated: As `Overview` takes it.

    Attributes:
        overview: None while no run matches.
        lasts: By run and channel, the last value, or None if it has none or that is yet to be read.
    """

    def __init__(
        self,
        selection: Selection,
        options: Mapping[str, Any],
        collect_notes: Callable[[list[str]], AbstractContextManager[Any]],
        *,
        pick_runs: Callable[[dict[str, str]], list[str]] = list,
        pick_channel: Callable[[str, str], bool] = lambda name, kind: True,
        is_rated: bool = True,
    ) -> None:
        self.following, self.watch = FollowedRuns(selection), Watch()
        self.overview: Overview | None = None
        self.lasts: dict[str, dict[str, Any]] = {}
        self._options, self._is_rated, self._collect_notes = options, is_rated, collect_notes
        self._pick_runs, self._pick_channel = pick_runs, pick_channel
        self._notes: dict[str, list[str]] = {"overview": [], "leagues": [], "reading": []}
        self._kinds: dict[str, tuple[Any, dict[str, str]]] = {}
        self._scales: dict[str, tuple[Any, ComputeScale]] = {}
        self._leagues: dict[str, str] | None = None
        self._followers: dict[str, dict[str, Any]] = {}  # of the busy runs' channels
        self._unread: dict[tuple[str, str], None] = {}  # the last is read first
        self._seen: dict[str, Any] = {}  # the stamps that the overview is from
        self._ledger: object = None
        self._stale, self._built_at, self._cost = set[str](), 0.0, 0.0

    @property
    def notes(self) -> list[str]:
        waiting = [f"Waiting for runs. {problem}" for problem in self.following.problems]
        return [*waiting, *(note for some in self._notes.values() for note in some)]

    @property
    def count_unread(self) -> int:
        return len(self._unread)

    def note_reading(self) -> AbstractContextManager[Any]:
        return self._collect_notes(self._notes["reading"])

    def _list_kinds(self, run: str) -> dict[str, str]:
        stamp = self.watch.stamps[run]
        folders = stamp.info, list(stamp.channels)
        if run not in self._kinds or self._kinds[run][0] != folders:
            self._kinds[run] = folders, {}
            with skip_unreadable(run, "the channels"):
                kinds = stats.channels(run).items()
                self._kinds[run] = folders, {n: k for n, k in kinds if self._pick_channel(n, k)}
        return self._kinds[run][1]

    def get_scale(self, run: str) -> ComputeScale:
        assert self.overview
        stamp = self.watch.stamps[run].snapshots
        if run not in self._scales or self._scales[run][0] != stamp:
            self._scales[run] = stamp, self.overview.make_scale(run)
        return self._scales[run][1]

    def read_leagues(self) -> dict[str, str]:
        if self._leagues is None and self.overview:
            self._leagues, self._notes["leagues"] = {}, []
            try:
                with self._collect_notes(self._notes["leagues"]):
                    self._leagues = self.overview.render_leagues()
            except (ArenaError, TrackingError, OSError) as error:
                self._notes["leagues"].append(f"Cannot read the leagues: {error}")
        return self._leagues or {}

    def _note_changes(self, changed: list[str]) -> None:
        for run in changed:
            before, stamp = self._seen.get(run), self.watch.stamps.get(run)
            if not (before and stamp) or before.info != stamp.info:
                self._stale.add("runs")
            elif self._is_rated and (
                before.ratings != stamp.ratings
                or (stamp.ratings and before.snapshots != stamp.snapshots)
            ):
                self._stale.add("ratings")
            self._seen[run] = stamp
        if self._is_rated:  # a game of other runs moves these runs' ratings too
            stored = (path.stat() for path in sorted(files.root().glob("ledger.sqlite")))
            if (ledger := [(each.st_size, each.st_mtime_ns) for each in stored]) != self._ledger:
                self._ledger = ledger
                self._stale.add("ratings")

    def _rebuild_overview(self) -> None:
        began, stamps = time.monotonic(), self.watch.stamps
        statuses = {run: stamps[run].info[1] for run in self.following.names if run in stamps}
        self._stale, notes, overview = set(), list[str](), None
        try:
            if names := self._pick_runs(statuses):
                with self._collect_notes(notes):
                    overview = Overview(
                        names, self._options, self._list_kinds, is_rated=self._is_rated
                    )
                overview.check_axis(set(x_axes.CHANNEL_LABELS))
        except (ArenaError, TrackingError, OSError) as error:
            self._notes["overview"] = [f"Cannot refresh: {error}"]
            self._stale.add("ratings")  # so that it is tried again, after a rest
            raise
        finally:
            self._built_at, self._cost = time.monotonic(), time.monotonic() - began
        self.overview, self._notes["overview"], self._leagues = overview, notes, None
        for held in (self.lasts, self._kinds, self._scales):
            for run in held.keys() - set(overview.places if overview else ()):
                del held[run]

    def _queue_channels(self, run: str, has_changed: bool) -> None:
        """Lists a run's channels, and queues those whose last value may be out of date."""
        assert self.overview
        names, held = self.overview.pick_channels(run, self._list_kinds(run)), self.lasts.get(run)
        if held is None or list(held) != names:
            self.lasts[run] = {name: (held or {}).get(name) for name in names}
        for name in names:
            if has_changed or name not in (held or ()):
                self._unread.pop((run, name), None)
                self._unread[run, name] = None

    def refresh(self) -> None:
        """Looks for changes. If the overview cannot be made it raises, and the last one stands."""
        with self.note_reading():
            if self.watch.sweep_store():
                self.following.select_runs()
            changed = self.watch.restamp_runs(self.following.names)
        self._note_changes(changed)
        rest = self._cost * (1 if "runs" in self._stale else _RATINGS_REST)
        before = self.overview
        try:
            if self._stale and (not self._is_rated or time.monotonic() >= self._built_at + rest):
                self._rebuild_overview()
        finally:
            places, is_changed = self.overview.places if self.overview else {}, set(changed)
            with self.note_reading():
                for run in is_changed & places.keys() if self.overview is before else places:
                    if run in self.watch.stamps:
                        self._queue_channels(run, run in is_changed)
            self._followers = {r: f for r, f in self._followers.items() if r in self.watch.busy}

    def read_lasts(self, deadline: float) -> None:
        """Reads last values until a time by `time.monotonic`, the most lately changed first."""
        while self._unread and time.monotonic() < deadline:
            (run, name), _ = self._unread.popitem()
            if name not in self.lasts.get(run, ()):
                continue
            followers = self._followers.setdefault(run, {}) if run in self.watch.busy else {}
            with skip_unreadable(run, name):
                if name not in followers:
                    followers[name] = follow_points(run, name)
                if growth := followers[name].read():
                    value = find_last_value(growth.settled, growth.open)
                    last = None if value is None else encode_cell(value)
                    self.lasts[run] = self.lasts[run] | {name: last}
