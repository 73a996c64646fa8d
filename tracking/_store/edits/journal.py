"""Changes a run in several files at once, in a way that survives a kill and can be taken back.

An edit is one user's migration of one run, or one renaming or deletion of a channel. Its record is
written first, as `edits/NUMBER.STATE`, and is renamed as the work goes on. Each stage can be done
twice, so whoever next edits or writes to the run finishes an edit that was cut short.

A channel that moves is first taken to `edits/NUMBER-PLACE/`, and then put under its new name. So
two channels can swap names, and a deleted one is simply never put back.
"""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..._errors import MALFORMED, DamagedError, TrackingError
from ..._support import disk
from .. import codec, layout
from ..changes import Change
from ..runs import catalog, liveness
from ..snapshots import snapshot_files

FOLDER, DONE = "edits", "done"
_RECORD = re.compile(r"(\d+)\.(done|(?:undo-)?(?:taking|putting))")


class RunningError(TrackingError):
    """The run has a live writer, so it cannot be edited."""


class ChannelName(NamedTuple):
    """A channel's name, and the name of its folder in `stats/`."""

    channel: str
    folder: str


class ChannelMove(NamedTuple):
    """A channel's name before and after an edit. With no name afterwards, it is deleted."""

    old: ChannelName
    new: ChannelName | None


@dataclass(frozen=True)
class Edit:
    """All that one edit changes. `migration` is None for a lone renaming or deletion."""

    run: Path
    migration: str | None
    info: Change
    snapshots: dict[int, Change]
    moves: list[ChannelMove]
    number: int = 0
    state: str = "taking"

    @property
    def path(self) -> Path:
        return self.run / FOLDER / f"{self.number:04d}.{self.state}"

    @property
    def undoing(self) -> bool:
        return self.state.startswith("undo-")

    def get_holding_folder(self, place: int) -> Path:
        """Returns the folder that holds the channel of one of the moves, while it has no name."""
        return self.run / FOLDER / f"{self.number:04d}-{place}"

    def lines(self, *, undo: bool = False) -> list[str]:
        """Returns the edit, or its undoing, as the lines of a diff."""
        lines = list((self.info.invert() if undo else self.info).lines())
        for idx, change in self.snapshots.items():
            lines += (change.invert() if undo else change).lines(f"snapshot {idx} ")
        for move in self.moves:
            sides = zip("-+", move[::-1] if undo else move, strict=True)
            lines += [f"{sign} channel {name.channel!r}" for sign, name in sides if name]
        return lines


def _read_edit(run: Path, number: int, state: str, path: Path) -> Edit:
    with suppress(*MALFORMED):
        record = codec.loads(disk.read(path))
        info = Change(*record["info"])
        snapshots = {int(idx): Change(*pair) for idx, pair in record["snapshots"].items()}
        moves = [
            ChannelMove(ChannelName(*old), ChannelName(*new) if new else None)
            for old, new in record["channels"]
        ]
        names = [name for move in moves for name in move if name]
        if (
            isinstance(record["migration"], str | None)
            and all(isinstance(side, dict) for pair in (info, *snapshots.values()) for side in pair)
            and all(isinstance(name.channel, str) and layout.is_name(name.folder) for name in names)
        ):
            return Edit(run, record["migration"], info, snapshots, moves, number, state)
    raise DamagedError(f"{path} is damaged; restore it from a backup.")


def _list_records(run: Path) -> list[tuple[int, str, Path]]:
    found = filter(None, map(_RECORD.fullmatch, disk.listdir(run / FOLDER)))
    return sorted((int(m[1]), m[2], run / FOLDER / m[0]) for m in found)


def read_edits(run: Path) -> list[Edit]:
    """Returns a run's edits, oldest first."""
    return [_read_edit(run, *record) for record in _list_records(run)]


def list_unfinished(run: Path) -> list[Edit]:
    """Returns the edits that are under way, or that a kill cut short."""
    return [_read_edit(run, *record) for record in _list_records(run) if record[1] != DONE]


def _verify(run: Path, number: int, state: str, path: Path) -> None:
    edit = _read_edit(run, number, state, path)
    if state != DONE:
        what = "A channel's renaming" if edit.migration is None else repr(edit.migration)
        raise DamagedError(f"{what} is under way, or was cut short; run that command again.")


def list_checks(run: Path) -> Iterator[tuple[Path, Callable[[], object]]]:
    """Yields each record for `maintenance.check`, with a function that raises if it is unsound."""
    for record in _list_records(run):
        yield record[2], partial(_verify, run, *record)


def list_migrations(run: Path) -> list[str]:
    return [edit.migration for edit in read_edits(run) if edit.migration is not None]


def _advance_edit(edit: Edit, state: str) -> Edit:
    os.rename(edit.path, (later := replace(edit, state=state)).path)
    return later


def _do_taking(edit: Edit) -> None:
    """Changes the run's info and its snapshots' metadata, and takes the moving channels away."""
    undo = edit.undoing
    if any(edit.info.lines()):
        info, _ = (edit.info.invert() if undo else edit.info).apply_to(catalog.read(edit.run))
        catalog.change(edit.run, info, is_clean=True)
    for idx, change in edit.snapshots.items():
        with disk.hold_lock(edit.run, "snapshots"):
            if (path := snapshot_files.get_paths(edit.run, idx)[0]).exists():  # or it was thinned
                stored = snapshot_files.read_metadata(edit.run, idx)
                metadata, _ = (change.invert() if undo else change).apply_to(stored)
                disk.write(path, snapshot_files.encode(metadata, metadata))
    for place, move in enumerate(edit.moves):
        name, held = move.new if undo else move.old, edit.get_holding_folder(place)
        if name and not held.exists() and (source := edit.run / "stats" / name.folder).exists():
            os.rename(source, held)


def _finish_edit(edit: Edit) -> None:
    if edit.state.endswith("taking"):
        _do_taking(edit)
        edit = _advance_edit(edit, edit.state.replace("taking", "putting"))
    for place, move in enumerate(edit.moves):
        name, held = move.old if edit.undoing else move.new, edit.get_holding_folder(place)
        if not name or not held.exists():
            continue
        if (target := edit.run / "stats" / name.folder).exists():
            told = f"{edit.run.name} has gained a channel {name.channel!r}; the other is in {held}."
            warnings.warn(told, stacklevel=2)
            continue
        if move.new:
            header = json.loads(disk.read(held / "channel.json")) | {"name": name.channel}
            disk.write(held / "channel.json", json.dumps(header).encode() + b"\n")
        os.rename(held, target)
    if edit.undoing:
        edit.path.unlink()
    else:
        _advance_edit(edit, DONE)


def refuse_running(run: Path) -> None:
    if liveness.status(run) == "running":
        raise RunningError(f"Run {run.name} is running; stop it, or wait for it to end.")


@contextmanager
def lock_for_editing(run: Path, *, info: bool = False) -> Iterator[list[Edit]]:
    """Keeps writers out of a run, and with `info` keeps others from changing its info.

    It first finishes any edits that were cut short, and yields those.
    """
    with disk.hold_lock(run, "writers"), ExitStack() as stack:
        refuse_running(run)
        if (cut_short := list_unfinished(run)) or info:
            stack.enter_context(disk.hold_lock(run, "info"))
        for edit in cut_short:
            _finish_edit(edit)
        yield cut_short


def finish_interrupted(run: Path) -> None:
    """Finishes any edit that was cut short, so that a new writer finds its channels in place."""
    with suppress(DamagedError):  # damage must not stop a run from saving its work
        if list_unfinished(run) and liveness.status(run) != "running":
            with disk.hold_lock(run, "writers"), disk.hold_lock(run, "info"):
                for edit in list_unfinished(run):
                    _finish_edit(edit)


def encode(edit: Edit) -> bytes:
    """Returns an edit's record, or raises if a value in it cannot be stored."""
    record = {
        "migration": edit.migration,
        "info": list(edit.info),
        "snapshots": {str(idx): list(change) for idx, change in edit.snapshots.items()},
        "channels": [[list(old), new and list(new)] for old, new in edit.moves],
    }
    return codec.dumps(record, "migration").encode() + b"\n"


def make_edit(edit: Edit) -> None:
    """Records an edit and carries it out. The caller is inside `lock_for_editing`."""
    (edit.run / FOLDER).mkdir(exist_ok=True)
    stems = (re.split("[.-]", name)[0] for name in disk.listdir(edit.run / FOLDER))
    edit = replace(edit, number=max(map(int, filter(str.isdecimal, stems)), default=0) + 1)
    disk.write(edit.path, encode(edit))
    _finish_edit(edit)


def find_obstacles(edit: Edit) -> list[str]:
    """Returns what has changed since an edit, in ways that stop it from being taken back."""
    found = edit.info.invert().apply_to(catalog.read(edit.run))[1]
    for idx, change in edit.snapshots.items():
        if snapshot_files.get_paths(edit.run, idx)[0].exists():
            metadata = snapshot_files.read_metadata(edit.run, idx)
            found += change.invert().apply_to(metadata, f"snapshot {idx} ")[1]
    live, leaving = set(disk.listdir(edit.run / "stats")), {move.new for move in edit.moves}
    for place, (old, new) in enumerate(edit.moves):
        held = edit.get_holding_folder(place).exists()
        if new and not held and new.folder not in live:
            found.append(f"the channel {new.channel!r}")
        elif (new or held) and old.folder in live and old not in leaving:
            found.append(f"the channel {old.channel!r}")
    return found


def take_back(edit: Edit) -> None:
    """Undoes an edit, and removes its record. The caller is inside `lock_for_editing`."""
    _finish_edit(_advance_edit(edit, "undo-taking"))


def find_deleted_channels(run: Path) -> dict[str, Path]:
    """Returns the folder of each deleted channel, by name. Of two with one name, the later's."""
    return {
        move.old.channel: edit.get_holding_folder(place)
        for edit in read_edits(run)
        for place, move in enumerate(edit.moves)
        if move.new is None and edit.get_holding_folder(place).exists()
    }


def _trace_origin(folder: str, history: list[Edit]) -> str | None:
    """Returns a channel's folder before some edits, or None if it took a name that they freed."""
    for edit in reversed(history):
        if came := [old for old, new in edit.moves if new and new.folder == folder]:
            folder = came[0].folder
        elif any(
            old.folder == folder and (new or edit.get_holding_folder(place).exists())
            for place, (old, new) in enumerate(edit.moves)
        ):
            return None
    return folder


def find_destination(run: Path, folder: str, history: list[Edit]) -> Path | None:
    """Returns where some edits took a channel, or None if they gave its name to another."""
    for edit in history:
        places = [place for place, move in enumerate(edit.moves) if move.old.folder == folder]
        if not places:
            if any(new and new.folder == folder for _, new in edit.moves):
                return None
        elif edit.get_holding_folder(places[0]).exists():
            return edit.get_holding_folder(places[0])
        elif new := edit.moves[places[0]].new:
            folder = new.folder
    return run / "stats" / folder


def find_counterpart(run: Path, other: Path, folder: str) -> Path | None:
    """Returns where `run` keeps the channel that its `other` copy has in `stats/FOLDER`.

    Either copy may have renamed or deleted channels. The result is None if `run` lacks the channel,
    and has a different one under its name.
    """
    ours, theirs = [], read_edits(other)  # each ends with only the edits that the other lacks
    for edit in read_edits(run):
        if twin := next((each for each in theirs if each.moves == edit.moves), None):
            theirs.remove(twin)
        else:
            ours.append(edit)
    origin = _trace_origin(folder, theirs)
    home = origin and find_destination(run, origin, ours)
    if home and home.exists():
        return home
    return None if (same := run / "stats" / folder).exists() else same
