"""Reads W&B's `.wandb` files: its protobuf records, framed as in a LevelDB log."""

from __future__ import annotations

import functools
import itertools
import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..._support import extras
from . import keys, restarts
from .metrics import Point
from .tracked import History, Listing, TrackedRun, flatten

_MAGIC = b":W&B\xe1\xbe\x00"  # which ends in the format's version
_BLOCK_BYTES = 32_768
_FRAME = struct.Struct("<IHB")  # a chunk's checksum, length and kind
_WHOLE, _FIRST, _LAST = 1, 2, 4
_INTERRUPTED = 255  # the exit code that W&B gives to Ctrl-C
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_Row = dict[str, Any]
_Axis = tuple[list[Any], int]  # a key's last value at each row, and the row that first gave it


class _Records:
    """A file's records. After a damaged one, it goes on with the next block."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_whole = path, True

    def _read_chunks(self) -> Iterator[tuple[int, bytes] | None]:
        """Yields each chunk's kind and bytes, or None where some are lost."""
        with open(self.path, "rb") as file:
            block, at = file.read(_BLOCK_BYTES), len(_MAGIC)
            if not _MAGIC.startswith(block[:at]):
                raise ValueError("it was not read, as it does not start as W&B's files do")
            while block:
                while at < len(block) and at + _FRAME.size <= _BLOCK_BYTES:
                    checksum, size, kind = _FRAME.unpack(block[at : at + 7].ljust(7, b"\0"))
                    at += _FRAME.size + size
                    data = block[at - size : at]
                    if zlib.crc32(data, zlib.crc32(bytes([kind]))) != checksum:
                        yield None
                        break
                    yield kind, data
                # A short block is the last, even if its writer has added to it since.
                block, at = file.read(_BLOCK_BYTES) if len(block) == _BLOCK_BYTES else b"", 0

    def __iter__(self) -> Iterator[Any]:
        module = "wandb.proto.wandb_internal_pb2"
        parse = extras.import_extra(module, "wandb", "Reading W&B's files").Record.FromString
        begun = list[bytes]()
        for chunk in self._read_chunks():
            if not chunk:
                self.is_whole, begun = False, []
                continue
            kind, data = chunk
            begun = [data] if kind in (_WHOLE, _FIRST) else [*begun, data] if begun else []
            if begun and kind in (_WHOLE, _LAST):
                yield parse(b"".join(begun))
                begun = []
        self.is_whole &= not begun


def _set_items(values: dict[str, Any], items: Iterable[Any], remove: bool = False) -> _Row:
    """Applies the items of a config, a summary or a row of history to `values`."""
    for item in items:
        *outer, key = item.nested_key or [item.key]
        holder = values
        for name in outer:
            if not isinstance(holder.get(name), dict):
                holder[name] = {}
            holder = holder[name]
        if remove:
            holder.pop(key, None)
        else:
            holder[key] = json.loads(item.value_json or "null")
    return values


def _parse_number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) or value in _NOT_FINITE else None


def _find_first_given(rows: list[_Row], axis: str) -> int:
    """Returns the row in which a script first logged a `step_metric`.

    W&B fills in 0 until then, and does not mark it. The row is known by having the same keys as
    the first in which the value is another.
    """
    names = ({name for name in row if name[:1] != "_"} for row in rows)
    moved = next((row for row in rows if row.get(axis)), [axis])
    wanted = {name for name in moved if name[:1] != "_"}
    return next((i for i, some in enumerate(names) if some == wanted), 0)


class _Start(NamedTuple):
    """One start of a run, which has a file of its own."""

    path: Path
    run: Any  # its first `RunRecord`

    @property
    def id(self) -> str:
        return f"wandb/{self.run.run_id}/{self.run.start_time.ToMicroseconds()}/{self.title}"

    @property
    def title(self) -> str:
        """Its folder's name, which has the time: a resumed run may keep its first `start_time`."""
        return self.path.parent.name if self.has_folder else ""

    @property
    def has_folder(self) -> bool:
        return bool(re.match(r"(offline-)?run-\d{8}_", self.path.parent.name))

    def continues(self, earlier: _Start) -> bool:
        """Tells whether it resumed a start with its id. Offline, older versions do not say so."""
        # Each version of W&B has only some of these fields.
        if any(getattr(self.run, key, None) for key in ("resumed", "resume", "starting_step")):
            return True
        ours, theirs = (
            _set_items({}, s.run.config.update) | {"_wandb": 0} for s in (self, earlier)
        )
        return self.path.parent.parent == earlier.path.parent.parent and ours == theirs


class _Reader:
    """Gathers a run's starts, in order, into `history`."""

    def __init__(self, early: set[str]) -> None:
        self.history = History()
        self.early = early  # the channels that their `step_metric` cannot place, as it came late
        self.axes = dict[str, str]()  # what `define_metric` gave as the step, by a name or a glob
        self.summary: _Row = {}
        self.left_out = set[str]()
        self.artifacts = set[str]()
        self.step_keys = set[str]()
        self.next_step = 0

    def _read_rows(self, path: Path) -> tuple[list[_Row], bool]:
        """Returns a file's history, and whether its script gave the steps. It notes the rest."""
        history, rows, has_steps = self.history, list[_Row](), False
        params, history.status = history.found.params, None
        for record in (records := _Records(path)):
            kind = record.WhichOneof("record_type")
            body: Any = getattr(record, kind) if kind else None
            if kind == "history":
                row = dict(flatten(_set_items({}, body.item)))
                rows.append({"_step": body.step.num or len(rows)} | row)
            elif kind in ("config", "summary"):
                values = params if kind == "config" else self.summary
                _set_items(_set_items(values, body.update), body.remove, remove=True)
            elif kind == "run":
                _set_items(params, body.config.update)
                given = {
                    "name": body.display_name or history.about.get("name") or body.run_id,
                    "project": body.project,
                    "group": body.run_group,
                    "job_type": body.job_type,
                    "sweep": body.sweep_id,
                    "tags": list(body.tags),
                    "note": body.notes,
                }
                history.about |= {key: value for key, value in given.items() if value}
            elif kind == "metric" and body.step_metric:
                self.axes[body.name or body.glob_name] = body.step_metric
            elif kind == "telemetry":
                has_steps |= body.feature.set_step_log
            elif kind == "stats":
                history.ended = max(history.ended, body.timestamp.ToMicroseconds())
            elif kind == "artifact":
                self.artifacts.add(body.name)
            elif kind == "exit":
                history.status = {0: "finished", _INTERRUPTED: "killed"}.get(
                    body.exit_code, "failed"
                )
        if not records.is_whole:
            history.found.problems.append(
                f"part of {path.name} is half written or damaged; the rest was read"
            )
        return rows, has_steps

    def _choose_steps(
        self, name: str, rows: list[_Row], where: list[int], carry: Callable[[str], _Axis]
    ) -> list[int]:
        """Returns a channel's steps, by the first key that has a whole number for all of them."""
        globs = [glob for glob in self.axes if glob[-1:] == "*" and name.startswith(glob[:-1])]
        defined = self.axes.get(name) or self.axes.get(max(globs, key=len, default=""))
        # TensorBoard's step, which has its writer's folder before it if there are several.
        folders = itertools.accumulate(f"{part}/" for part in name.split("/")[:-1])
        synced = [f"{folder}global_step" for folder in ["", *folders]]
        carried, given = carry(defined) if defined else ([], 0)
        # The 0 that W&B filled in would share a true 0's step, or hide all of an earlier start.
        if name != defined and where[0] < given and not carried[where[0]]:
            is_shared = any(i > given and not carried[i] for i in where)
            if is_shared or name in self.history.found.points:
                self.early.add(name)
        for key in ["_step"] if name in self.early else filter(None, [defined, *synced, "_step"]):
            column = carried if key == defined else None
            steps = [keys.parse_step(column[i] if column else rows[i].get(key)) for i in where]
            if None not in steps:
                self.step_keys.add(key)
                return [step or 0 for step in steps]
        raise ValueError(f"the `_step` of {name!r:.60} is not a whole number")

    def add_start(self, start: _Start, offsets: dict[str, int]) -> None:
        rows, has_steps = self._read_rows(start.path)
        # Offline, W&B's own count starts again at 0.
        is_counted = not has_steps and all(row["_step"] == i for i, row in enumerate(rows))
        offset = offsets.get(start.id) or self.next_step
        offsets[start.id] = offset = offset if is_counted else 0
        places, times = defaultdict[str, list[int]](list), []
        for i, row in enumerate(rows):
            row["_step"] += offset
            self.next_step = row["_step"] + 1
            times.append(self.history.read_date(row.get("_timestamp"), "_timestamp"))
            for name, value in row.items():
                if name[:1] != "_" and _parse_number(value) is None:
                    self.left_out.add(name)
                elif name[:1] != "_":
                    places[name].append(i)

        @functools.cache
        def carry(key: str) -> _Axis:
            if not any(key in row for row in rows):
                return [], 0
            values = itertools.accumulate(rows, lambda last, row: row.get(key, last), initial=0)
            return list(values)[1:], _find_first_given(rows, key)

        found = self.history.found
        for name, where in places.items():
            steps, before = self._choose_steps(name, rows, where, carry), found.points.get(name, [])
            found.superseded.setdefault(name, []).extend(p for p in before if p.step >= steps[0])
            found.points[name] = [point for point in before if point.step < steps[0]] + [
                Point(i, times[i], step, float(rows[i][name]))
                for i, step in zip(where, steps, strict=True)
            ]
        self.history.ended = max([self.history.ended, *times])


def _read_starts(starts: list[_Start], offsets: dict[str, int], early: set[str]) -> _Reader:
    reader = _Reader(set(early))
    for start in starts:
        reader.add_start(start, offsets)
    is_mixed = len(starts) > 1 and reader.early != early  # a channel's starts need the same axis
    return _read_starts(starts, offsets, reader.early) if is_mixed else reader


def _read_history(starts: list[_Start], offsets: dict[str, int]) -> History:
    reader = _read_starts(starts, offsets, set())
    history = reader.history
    history.found.params.pop("_wandb", None)
    numbers = ((name, _parse_number(value)) for name, value in flatten(reader.summary))
    last = {name: points[-1].value.hex() for name, points in history.found.points.items()}
    history.about["summary"] = {
        name: value
        for name, value in numbers
        if value is not None and name[:1] != "_" and value.hex() != last.get(name)
    }
    restarts.set_aside_abandoned(history.found)  # by going back within one start
    if reader.early:
        more = f" and {len(reader.early) - 1:,} more" if len(reader.early) > 1 else ""
        history.remarks.append(
            f"by '_step', as logged before its step_metric: {min(reader.early)!r:.60}{more}"
        )
    if given := sorted(reader.step_keys - {"_step"}):
        history.about["step_metric"] = ", ".join(given)
    if reader.step_keys:
        used = " and ".join(f"{key!r:.40}" for key in sorted(reader.step_keys)[:3])
        history.remarks.append(f"steps from {used}")
    history.remarks += [f"starts: {len(starts):,}"] * (len(starts) > 1)
    history.note_left_out(reader.left_out)
    if reader.artifacts:
        history.remarks.append(f"left out: artifacts, such as {min(reader.artifacts)!r:.60}")
    return history


def find_runs(listing: Listing, reasons: dict[Path, str]) -> list[TrackedRun]:
    """Returns the runs of the `.wandb` files. One that was resumed has several."""
    starts = []
    for path in (path for paths in listing.values() for path in paths if path.suffix == ".wandb"):
        try:
            starts.append(_Start(path, next(r.run for r in _Records(path) if r.HasField("run"))))
        except StopIteration:
            reasons[path] = "it holds no run yet; a later import will try it again"
        except Exception as error:  # protobuf has kinds of its own
            reasons[path] = str(error)
    runs = defaultdict[tuple[str, str], list[list[_Start]]](list)
    for start in sorted(starts, key=lambda s: (s.run.start_time.ToMicroseconds(), s.title)):
        namesakes = runs[start.run.project, start.run.run_id]
        if not (namesakes and start.continues(namesakes[-1][-1])):
            namesakes.append([])
        if all(start.id != other.id for other in namesakes[-1]):  # or else it is a copy
            namesakes[-1].append(start)
        listing[start.path.parent].remove(start.path)
        if (files := start.path.parent / "files") in listing:  # which repeats the records' config
            listing[files] = [path for path in listing[files] if path.name != "config.yaml"]
    return [
        TrackedRun(
            home=some[0].path.parent if some[0].has_folder else some[0].path,
            ids=[start.id for start in some],
            parts=[start.path for start in some],
            place=some[0].path.parent.parent.parent if some[0].has_folder else some[0].path.parent,
            started=some[0].run.start_time.ToMicroseconds() or None,
            read=functools.partial(_read_history, some),
            folders=[start.path.parent for start in some if start.has_folder],
            names=[some[0].run.run_id, some[0].run.display_name],
        )
        for some in itertools.chain(*runs.values())
    ]
