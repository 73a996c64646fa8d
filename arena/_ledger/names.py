"""The names of snapshots as players: `RUN:SNAPSHOT@NODES`."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from tracking import TrackingError, runs, storage
from tracking import _console as console

from .._errors import ArenaError

_SNAPSHOT = re.compile(r"(?P<run>.+):(?P<idx>-?\d{1,9})(?:@(?P<nodes>\d{1,9}))?", re.DOTALL)


class Snapshot(NamedTuple):
    """A snapshot that exists, and the nodes that it was asked to play with, if any."""

    run: str
    idx: int
    nodes: int | None


def snapshot_name(run: str, idx: int | None, nodes: int) -> str:
    """Returns the name of a snapshot that plays with so many nodes."""
    return f"{run}:{idx}@{nodes}"


def is_snapshot(text: object) -> bool:
    """Tells whether text has the form `RUN:SNAPSHOT`, with or without `@NODES`."""
    return isinstance(text, str) and bool(_SNAPSHOT.fullmatch(text))


def split_name(name: object) -> tuple[str, int, int] | None:
    """Returns the run, snapshot and nodes in a player's name, or None if it has another form."""
    found = _SNAPSHOT.fullmatch(name) if isinstance(name, str) else None
    return (found[1], int(found["idx"]), int(found["nodes"])) if found and found["nodes"] else None


def selects_snapshot(pattern: Any) -> bool:
    """Tells whether part of a selection names a snapshot. A description such as lr:3 does not."""
    try:
        return is_snapshot(pattern) and not runs.select(pattern)
    except TrackingError:
        return True


def find_snapshot(text: str) -> Snapshot:
    """Returns the snapshot that such text names. `RUN` is any selection of one run."""
    found = _SNAPSHOT.fullmatch(text)
    assert found
    if len(chosen := runs.select(console.parse_run(found["run"]))) != 1:
        raise ArenaError(
            f"{found['run']} selects {len(chosen)} runs, so {text} is no one snapshot; "
            f"name one, as in {chosen[0]}:{found['idx']}."
        )
    run, idx = chosen[0], int(found["idx"])
    saved = list(storage.snapshots(run))
    idx = saved[idx] if -len(saved) <= idx < 0 else idx
    if idx not in saved:
        has = f"they go from {saved[0]} to {saved[-1]}" if saved else "it has none"
        raise ArenaError(f"Run {run} has no snapshot {idx}; {has}.")
    return Snapshot(run, idx, int(found["nodes"]) if found["nodes"] else None)


def find_player(text: str, players: list[str]) -> str | None:
    """Returns the one of these players that text names, or None. A snapshot may be abbreviated."""
    if text in players or not is_snapshot(text):
        return text if text in players else None
    run, idx, nodes = find_snapshot(text)
    stem = f"{run}:{idx}@"
    found = [p for p in players if p.startswith(stem) and p[len(stem) :].isdecimal()]
    found = [p for p in found if nodes is None or p == f"{stem}{nodes}"]
    if len(found) > 1:
        raise ArenaError(f"{text} has played as {' and '.join(found)}; give one of those.")
    return found[0] if found else None
