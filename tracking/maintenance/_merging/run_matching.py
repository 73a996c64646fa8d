"""Finds this store's copy of each run of another store, by id, or a free name for it."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..._store import layout
from ..._store.runs import catalog, run_ids
from ..._support import disk
from ...stats import _channel
from .run_merging import have_diverged, list_snapshots

_RANDOM_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{10}(-|$)")
_MAX_STEM = 200
_CONVINCING_VALUES = 3


def _contradict(theirs: Path, ours: Path) -> bool:
    """Tells whether each copy has weights that the other lacks, from one file at one step."""
    there, here = (list_snapshots(run, []) for run in (theirs, ours))

    def list_own(some: dict[Any, Any], others: dict[Any, Any]) -> set[tuple[Any, int]]:
        shared = {sha256 for sha256, _ in others}
        own = (about for (sha256, _), (_, about) in some.items() if sha256 not in shared)
        return {(str(m.get("file")), m["step"]) for m in own if type(m.get("step")) is int}

    return bool(list_own(there, here) & list_own(here, there))


def _read_imported(run: Path) -> dict[str, list[bytes]]:
    """Returns each imported record by channel, without its time, which may be a store's own."""
    size, found = _channel.make_layout(2).size, {}
    for path in run.glob(f"stats/*/{layout.IMPORTED_RECORDS}"):
        data = disk.read(path)
        found[path.parent.name] = [data[i + 8 : i + size] for i in range(0, len(data), size)]
    return found


def _locate_origin(info: dict[str, Any]) -> str | None:
    origin = info.get("_imported", {})
    return ascii([origin.get("from"), origin["path"]]) if "path" in origin else None


def _share_training(theirs: Path, there: dict[str, Any], ours: Path, here: dict[str, Any]) -> bool:
    """Tells whether two imports of one path saw one training, though at different stages.

    They must agree wherever they overlap, and share a file or a stretch of varying records.
    """
    origins = there["_imported"], here["_imported"]
    if any(len({origin.get(key) for origin in origins} - {None}) > 1 for key in ("series", "kind")):
        return False
    marks = [origin.get("configured", {}) for origin in origins]
    if any(marks[1].get(name, mark) != mark for name, mark in marks[0].items()):
        return False
    logs, varies = [_read_imported(run) for run in (theirs, ours)], False
    for name in logs[0].keys() & logs[1].keys():
        shorter, longer = sorted((log[name] for log in logs), key=len)
        if longer[: len(shorter)] != shorter:
            return False
        varies |= len({record[8:] for record in shorter}) >= _CONVINCING_VALUES
    sources = [
        {about.get("_source") for _, about in list_snapshots(run, []).values()} - {None}
        for run in (theirs, ours)
    ]
    return varies or bool(sources[0] & sources[1])


def _is_copy(theirs: Path, there: dict[str, Any], ours: Path, here: dict[str, Any]) -> bool:
    """Tells whether two folders hold one run.

    The id is not quite enough: a copied folder has it too, and one that was derived may be shared.
    """
    is_namesake, has_id = theirs.name == ours.name, run_ids.KEY in there and run_ids.KEY in here
    if is_namesake and not has_id and _RANDOM_NAME.match(ours.name):
        return True
    if "_imported" in here and _contradict(theirs, ours):
        return False
    if run_ids.read_id(there) != run_ids.read_id(here):
        is_of_one_path = _locate_origin(there) and _locate_origin(there) == _locate_origin(here)
        return bool(is_of_one_path) and _share_training(theirs, there, ours, here)
    is_alike = has_id or ascii(there["params"]) == ascii(here["params"])
    return is_namesake or (is_alike and not have_diverged(theirs, ours))


def match_runs(source: Path, home: Path) -> dict[str, str]:
    """Returns the name that each readable run in `source` has in `home`, or is to have there."""
    theirs, ours = catalog.scan(source, warn=False), catalog.scan(home, warn=False)
    taken = set(disk.listdir(home))
    names = {name: name for name in theirs.keys() & taken - ours.keys()}  # merging names the damage
    # Two runs that may be copies share one of these. The surest goes first.
    for find_key in (
        lambda n, _: n,
        lambda _, i: run_ids.read_id(i),
        lambda _, i: _locate_origin(i),
    ):
        free = defaultdict(list)
        for name in sorted(ours.keys() - set(names.values())):
            free[find_key(name, ours[name])].append(name)
        for name, info in theirs.items():
            alike = free[key] if name not in names and (key := find_key(name, info)) else []
            if copies := [n for n in alike if _is_copy(source / name, info, home / n, ours[n])]:
                alike.remove(copies[0])
                names[name] = copies[0]
    for name in (name for name in theirs if name not in names):
        stem = f"{name[:_MAX_STEM]}-{run_ids.read_id(theirs[name])[:6]}"
        spellings = itertools.chain([stem], (f"{stem}-{i}" for i in itertools.count(2)))
        longer = (spelling for spelling in spellings if spelling not in theirs)
        names[name] = next(n for n in itertools.chain([name], longer) if n not in taken)
        taken.add(names[name])
    return names
