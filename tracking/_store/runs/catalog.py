"""Reads and writes `run.json`, and finds runs by it."""

from __future__ import annotations

import functools
import gc
import operator
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..._errors import DamagedError, DamageWarning, NotFoundError, TrackingError
from ..._support import disk, params
from ..._support.arguments import TAGS, Selection, list_patterns, list_some, matches, passes
from .. import codec, layout, planning
from ..secrets import redaction
from . import listing_cache, liveness, run_ids, stamps
from .blocks import Block, make_row
from .blocks import Scan as Scan
from .blocks import parse_created as parse_created

_TYPES = {"description": str, "parent": str, "params": dict, "_env": dict}


def find_problem(info: Any) -> str | None:
    if not isinstance(info, dict):
        return "it is not an object"
    for key, kind in _TYPES.items():
        if not isinstance(info.get(key), kind):
            return f"{key!r} must be a {kind.__name__}"
    try:
        "".join([*info, *info["params"]])
    except TypeError:
        return "the names of keys and params must be strings"
    if not isinstance(info.get("_imported", {}), dict):
        return "'_imported' must be a dict"
    if run_ids.KEY in info and not run_ids.is_id(info[run_ids.KEY]):
        return f"{run_ids.KEY!r} must stay as eelo made it"
    if not stamps.is_valid(info.get(stamps.KEY, {})):
        return f"{stamps.KEY!r} must stay as eelo made it"
    if not codec.is_time(info.get("_created")):
        return "'_created' must be an ISO time with a zone, in the years 1900 to 2200"
    return None


def read(folder: str | Path) -> dict[str, Any]:
    return read_with_stamps(folder)[0]


def read_with_stamps(folder: str | Path) -> tuple[dict[str, Any], stamps.Stamps]:
    path = f"{folder}/{layout.INFO}"
    try:
        info = codec.load_record(disk.read(path))
    except (ValueError, IsADirectoryError) as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup.") from None
    layout.check_format(info.pop("_format", None), path)
    if problem := find_problem(info):
        raise DamagedError(f"{path} is damaged ({problem}); mend it or restore it from a backup.")
    return info, info.pop(stamps.KEY, {})


def was_edited(run: str | int, *place: str) -> bool:
    """Tells whether a key of a run's info, or a key within one, has changed since it was made."""
    return stamps.has_stamp(read_with_stamps(find_folder(run))[1], place)


def find_writable(run: str | int) -> Path:
    """Returns a run's folder for writing. It raises if the run has a newer format than ours."""
    planning.refuse_writing()
    folder = find_folder(run)
    with suppress(DamagedError):  # damaged info must not stop a run from saving its work
        read(folder)
    return folder


def encode(info: dict[str, Any], stored: dict[str, Any]) -> bytes:
    """Returns the contents of `run.json`. Secrets are hidden in whatever differs from `stored`."""
    if "params" in info:
        info = info | {"params": params.simplify_value(info["params"])}
    if problem := find_problem(info):
        raise TrackingError(f"Cannot store this run's info: {problem}.")
    if taken := {"status", "_format", stamps.KEY} & set(info):
        raise TrackingError(f"{taken.pop()!r} is worked out by eelo; use another key.")
    if stored and run_ids.read_id(info) != (run_id := run_ids.read_id(stored)):
        if run_ids.KEY in info:
            raise TrackingError(f"A run's {run_ids.KEY!r} never changes; leave that key alone.")
        info = info | {run_ids.KEY: run_id}
    return redaction.dumps({"_format": layout.FORMAT, **info}, "info", stored)


def write(folder: Path, info: dict[str, Any], stamped: stamps.Stamps) -> None:
    """Stores info as it is, with these stamps. The caller holds the run's lock on its info."""
    record = {"_format": layout.FORMAT, **info} | ({stamps.KEY: stamped} if stamped else {})
    disk.write(folder / layout.INFO, redaction.dumps(record, "info", record))


def change(folder: Path, info: dict[str, Any], *, is_clean: bool = False) -> None:
    """Stores a run's edited info, and stamps what changed. Secrets are hidden unless `is_clean`."""
    stored, earlier = read_with_stamps(folder)
    if not is_clean:
        info = redaction.remember_secrets(folder.name, info, stored)
    info = codec.loads(encode(info, info if is_clean else stored))
    del info["_format"]
    write(folder, info, stamps.add_stamps(earlier, stored, info))


@contextmanager
def pause_gc() -> Iterator[None]:
    """Pauses the garbage collector, whose passes would make a big listing slower than linear."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_blocks(folder: Path, *, warn: bool = True) -> list[Block]:
    """Reads every run's row, oldest first. One that cannot be read is skipped."""
    found, cache = {}, listing_cache.ListingCache(str(folder), disk.listdir(folder))
    for name in cache.unknown:
        path = f"{folder}/{name}"
        try:
            found[name] = read(path) | {"status": liveness.status(path)}
        except (FileNotFoundError, NotADirectoryError):
            if warn and looks_like_run(path):
                warnings.warn(f"Skipped run {name}: it has no run.json.", DamageWarning, 5)
        except (TrackingError, OSError) as error:
            if warn:
                warnings.warn(f"Skipped run {name}: {error}", DamageWarning, 5)
    return cache.update(found)


@pause_gc()
def scan(folder: Path, *, warn: bool = True) -> Scan:
    """Reads every run's info and status, oldest first. One that cannot be read is skipped."""
    found: Scan = {}
    for block in read_blocks(folder, warn=warn):
        found |= block.list_infos()
    return found


def looks_like_run(path: str | Path) -> bool:
    """Tells whether a folder has any part of a run, even if its `run.json` is missing."""
    parts = (layout.INFO, "stats", "snapshots", "writers", "logs")
    return any(os.path.exists(f"{path}/{part}") for part in parts)


def find(folder: Path, run: str | int) -> str:
    """Returns the one run that a position, a glob or a part of a name stands for."""
    if isinstance(run, str):
        names = [n for n in disk.listdir(folder) if os.path.exists(folder / n / layout.INFO)]
        hits = [n for n in names if matches(n, run)] or [n for n in names if run and run in n]
        if not hits:
            raise NotFoundError(f"No run {run!r} in {folder.parent}; `tracking ls` lists the runs.")
        if len(hits) > 1:
            raise TrackingError(
                f"{run!r} matches {len(hits)} runs, such as {hits[0]} and {hits[1]}; "
                "give more of the name."
            )
        return hits[0]
    try:
        position = operator.index(run)
    except TypeError:
        raise TrackingError(f"A run is a name or a position such as -1, not {run!r}.") from None
    return pick_position(list(scan(folder)), position, folder.parent)


def pick_position(names: list[str], position: int, place: Path) -> str:
    if not -len(names) <= position < len(names):
        raise NotFoundError(f"No run at position {position}: {place} holds {len(names)} runs.")
    return names[position]


def _is_run(folder: Path, name: object) -> bool:
    return layout.is_name(name) and os.path.exists(f"{folder}/{name}/{layout.INFO}")


def find_folder(run: str | int, folder: Path | None = None) -> Path:
    """Returns the folder of a run, given anything that `runs.resolve` takes."""
    folder = folder or layout.root() / "runs"
    if _is_run(folder, run):
        return folder / str(run)
    found = scan(folder, warn=False) if run and isinstance(run, str) else {}
    described = [name for name, info in found.items() if info["description"] == run]
    # A description such as `a` or `3` may be in a run's date or id by chance: only a suffix wins.
    if not described or any(str(run) in "".join(name.split("-", 3)[3:]) for name in found):
        return folder / find(folder, run)
    if len(described) > 1:
        raise TrackingError(
            f"{len(described)} runs have the description {run!r}; give one's name, such as "
            f"{described[-1]}."
        )
    return folder / described[0]


def _filter_by_condition(condition: str, found: Scan) -> list[str]:
    """Returns the runs that meet a condition such as `tags=paper`, given each run's info.

    The value may be meant as text, or as the number or list that it spells.
    """
    column, equals, text = (part.strip() for part in condition.partition("="))
    rows = {name: make_row(info) for name, info in found.items()} if equals else {}
    if not any(column in row for row in rows.values()):
        return []
    from ..._support import assignments  # which imports Typer

    readings = assignments.list_readings(text)
    cells = {name: row.get(column) for name, row in rows.items()}
    return [name for name, cell in cells.items() if any(passes(cell, r, column) for r in readings)]


def _match_pattern(folder: Path, pattern: str | int, found: Scan) -> list[str]:
    if pattern == "":
        raise TrackingError("The selection is empty; give a run or a description, or * for all.")
    if isinstance(pattern, bool):
        raise TrackingError("True and False select nothing; give the rows: table[mask].")
    if not isinstance(pattern, str):
        with suppress(NotFoundError):
            return [find(folder, pattern)]
        raise _describe_no_match(folder, pattern, found)
    hits = [n for n in found if matches(n, pattern) or matches(found[n]["description"], pattern)]
    with suppress(NotFoundError):
        return hits or [find(folder, pattern)]
    if hits := _filter_by_condition(pattern, found):
        return hits
    if " & " not in pattern:
        raise _describe_no_match(folder, pattern, found)
    first, *others = (_match_pattern(folder, part.strip(), found) for part in pattern.split(" & "))
    if not (common := set(first).intersection(*others)):
        raise NotFoundError(f"Each part of {pattern!r} matches runs, but none matches all.")
    return [name for name in first if name in common]


def _describe_no_match(folder: Path, pattern: str | int, found: Scan) -> NotFoundError:
    """Returns the error for a pattern that matches nothing, which says what there is."""
    in_trash = folder.name == layout.TRASH
    place, command = (folder, "tracking ls --trash") if in_trash else (folder.parent, "tracking ls")
    column, equals, _ = map(str.strip, str(pattern).partition("="))
    known, kind = sorted({info["description"] for info in found.values()}), "descriptions"
    fault = f"No run's name or description matches {pattern!r}"
    cells = [make_row(info).get(column) for info in found.values() if equals]
    if column == TAGS:
        cells = [tag for cell in cells for tag in (cell if isinstance(cell, list) else [cell])]
    if values := {repr(cell): cell for cell in cells if cell is not None}:
        known, kind, fault = list(values.values()), column, f"No run has {pattern}"
    elif equals:
        fault += f", and no run has a param or key {column!r}"
    held = f"the {kind} {list_some(map(repr, known), 8)}" if known else "no runs"
    return NotFoundError(f"{fault}. {place} holds {held}; `{command}` lists them.")


def select_runs(folder: Path, selection: Selection, found: Scan | None = None) -> list[str]:
    """Returns the runs that a selection means, in the order that it gives them.

    `found` is the folder's `scan`, if the caller has it. Otherwise the folder is scanned only if a
    pattern is not a run's full name.
    """
    everything = functools.cache(lambda: scan(folder) if found is None else found)
    chosen: list[str] = []
    for pattern in list_patterns(selection):
        exact = _is_run(folder, pattern)
        chosen += [str(pattern)] if exact else _match_pattern(folder, pattern, everything())
    return list(dict.fromkeys(chosen))
