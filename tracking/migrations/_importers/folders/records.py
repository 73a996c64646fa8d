"""Compares a run's logs with the records that an earlier import stored, and stores them."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ...._store import layout
from ...._store.edits import journal
from ...._support import disk
from ....stats import _channel
from ....stats._channel import NO_STEP
from ..._log_readers.metrics import ELAPSED, Metrics, Point
from ..._reports import Problem, Report

_RECORD = _channel.make_layout(2)
# Superseded points are attempt 0, which the import, as attempt 1, hides whole.
_STANDING, _SUPERSEDED, _REWIND = layout.IMPORTED_RECORDS, "0000-jsonl.bin", "writers/0001.resume"


def _pack_points(points: list[Point], start: int) -> bytes:
    """Returns points as the packed records of a `mean`.

    Elapsed times count from `start`, in microseconds since 1970. Points that come before any
    timestamp are at `start`.
    """
    rows = ((start + at if at < ELAPSED else at, step, x, 1) for _, at, step, x in points)
    return b"".join(_RECORD.pack(*row) for row in rows)


def locate_channels(run: Path, names: Iterable[str] = ()) -> dict[str, Path | None]:
    """Returns the folder of each channel that a run has or these name, by its name in the logs.

    Records follow a channel that was renamed or deleted. A name that was given to another channel
    has None.
    """
    history = journal.read_edits(run)
    former = (move.old.channel for edit in history for move in edit.moves)
    everything = (*names, *(channel.name for channel in _channel.list_channels(run)), *former)
    folders = {name: _channel.get_folder(run, name).name for name in everything}
    return {name: journal.find_destination(run, folders[name], history) for name in folders}


def write(run: Path, found: Metrics, start: int, report: Report) -> None:
    """Replaces the run's imported records with those in `found`. Any others stay."""
    if any(found.superseded.values()):
        disk.write(run / _REWIND, json.dumps({"step": _channel.NO_STEP, "until": None}).encode())
    written, homes = set(), locate_channels(run, found.points)
    for name in found.points:
        if not (folder := homes[name]):
            reason = f"its logs' {name!r} was left out, as another channel was renamed to that"
            report.problems.append(Problem(run, reason))
            continue
        if folder == _channel.get_folder(run, name) or not folder.exists():
            folder = _channel.declare(run, name, "mean", 2).folder
        for file, points in ((_SUPERSEDED, found.superseded), (_STANDING, found.points)):
            if points.get(name):
                disk.write(folder / file, _pack_points(points[name], start))
                written.add(folder / file)
    for folder in set(filter(None, homes.values())):
        files = {folder / name for name in disk.listdir(folder) if name.endswith(".bin")}
        stale = (files - written) & {folder / _STANDING, folder / _SUPERSEDED}
        if stale and stale == files:
            with disk.scratch(folder.parent) as gone:
                os.rename(folder, gone)
        else:
            for path in stale:
                path.unlink()


def _read_stored(folder: Path | None) -> list[list[Point]]:
    """Returns a channel's imported points: those that stand, and those that are superseded."""
    found = []
    for file in (_STANDING, _SUPERSEDED):
        data = disk.read(folder / file) if folder and (folder / file).exists() else b""
        rows = _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size])
        found.append([Point(0, at, step, value) for at, step, value, _ in rows])
    return found


def _list_lost(earlier: list[Point], now: Counter[tuple[int, str]]) -> list[Point]:
    """Returns the earlier points that `now` does not count, and takes the others out of it."""
    lost = []
    for point in earlier:
        now[key := (point.step, point.value.hex())] -= 1
        lost += [point] * (now[key] < 0)
    return lost


def _count_values(points: list[Point]) -> Counter[tuple[int, str]]:
    return Counter((point.step, point.value.hex()) for point in points)


def _starts_again(old: list[Point], old_hidden: list[Point], name: str, found: Metrics) -> bool:
    """Tells whether a channel's first records have been logged anew.

    With the same seed the very first may be equal. The last may have been half written.
    """
    new, head = found.points[name], old[: max(2, len(old) // 20)][: max(len(old) - 1, 1)]
    (first,) = _count_values(old[:1])
    if _count_values(found.superseded.get(name, []))[first] > _count_values(old_hidden)[first]:
        return True
    resumed = found.superseded.get(name, []) if found.extent else []  # as JSON Lines may have
    return bool(_count_values(head) - _count_values([*new, *resumed]))


def compare_starts(run: Path, found: Metrics) -> tuple[list[str], list[str]]:
    """Returns the channels whose logs still start as a run's do, and those that start again.

    Only the longest can start again, since a short one may be an evaluation that was repeated.
    """
    homes = {name: home for name, home in locate_channels(run).items() if found.points.get(name)}
    stored = {name: _read_stored(folder) for name, folder in homes.items()}
    longest, same, again = max((len(old) for old, _ in stored.values()), default=0), [], []
    for name, (old, hidden) in stored.items():
        if old and found.points[name][0].step <= old[0].step:
            if not _starts_again(old, hidden, name, found):
                same.append(name)
            elif old[0].step != NO_STEP and 2 * len(old) > longest:
                again.append(name)
    return same, again


def find_moved(run: Path, found: Metrics) -> dict[str, set[Point]]:
    """Returns what `run` has of these very values at other steps, by another key."""
    moved = {}
    for name, folder in locate_channels(run).items():
        now = [*found.points.get(name, []), *found.superseded.get(name, [])]
        stored, _ = _read_stored(folder)
        values = [Counter(point.value.hex() for point in some) for some in (stored, now)]
        if (old := _list_lost(stored, _count_values(now))) and values[0] <= values[1]:
            moved[name] = set(old)
    return moved


def keep_earlier(
    run: Path, found: Metrics, start: int, moved: dict[str, set[Point]], replace: bool
) -> bool:
    """Adds to `found` what `run` has from files since removed or rewritten. Tells if they differ.

    Such a point stands if it comes before the logs' first step, or after their last time. Those
    that have `moved` are not added, and with `replace` none is.
    """
    homes, differ = locate_channels(run, found.points), False
    unmatched = {name for name in found.points if homes[name]}
    for name, folder in homes.items():
        standing, hidden = _read_stored(folder)
        if not (standing or hidden):
            continue
        unmatched.discard(name)
        new, gone = found.points.get(name, []), found.superseded.get(name, [])
        now = _count_values([*new, *gone])
        first = min((point.step for point in new), default=math.inf)
        last = max((p.at if p.at >= ELAPSED else math.inf for p in new), default=0)
        if replace:
            lost, extra = list[Point](), list[Point]()
        else:
            lost = [p for p in _list_lost(standing, now) if p not in moved.get(name, ())]
            twice = set(lost)  # a killed import may have left a point in both files
            extra = [point for point in _list_lost(hidden, now) if point not in twice]
        later = [point for point in lost if point.step >= first and point.at > last]
        replaced = [point for point in lost if point.step >= first and point.at <= last]
        kept = [p for p in new if p.step < later[0].step] if later else new
        found.points[name] = [point for point in lost if point.step < first] + kept + later
        superseded = [*extra, *replaced, *gone, *new[len(kept) :]]
        found.superseded[name] = sorted(superseded, key=lambda point: (point.at, point.step))
        for before, after in ((standing, found.points), (hidden, found.superseded)):
            differ |= _pack_points(before, start) != _pack_points(after[name], start)
    return differ or bool(unmatched)
