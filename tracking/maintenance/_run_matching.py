"""Finds this store's copy of each run of another store, by id, or a free name for it."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from .._store import catalog, run_ids
from .._support import disk
from ._run_merging import have_diverged, list_snapshots

_RANDOM_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{10}(-|$)")
_MAX_STEM = 200


def _contradict(theirs: Path, ours: Path) -> bool:
    """Tells whether each copy has weights that the other lacks, from one file at one step."""
    there, here = (list_snapshots(run, []) for run in (theirs, ours))

    def list_own(some: dict[Any, Any], others: dict[Any, Any]) -> set[tuple[Any, int]]:
        shared = {sha256 for sha256, _ in others}
        own = (about for (sha256, _), (_, about) in some.items() if sha256 not in shared)
        return {(str(m.get("file")), m["step"]) for m in own if type(m.get("step")) is int}

    return bool(list_own(there, here) & list_own(here, there))


def _is_copy(theirs: Path, there: dict[str, Any], ours: Path, here: dict[str, Any]) -> bool:
    """Tells whether two folders hold one run.

    The id is not quite enough: a copied folder has it too, and one that was derived may be shared.
    """
    is_namesake, has_id = theirs.name == ours.name, run_ids.KEY in there and run_ids.KEY in here
    if is_namesake and not has_id and _RANDOM_NAME.match(ours.name):
        return True
    if run_ids.read_id(there) != run_ids.read_id(here):
        return False
    if "_imported" in here and _contradict(theirs, ours):
        return False
    is_alike = has_id or ascii(there["params"]) == ascii(here["params"])
    return is_namesake or (is_alike and not have_diverged(theirs, ours))


def match_runs(source: Path, home: Path) -> dict[str, str]:
    """Returns the name that each readable run in `source` has in `home`, or is to have there."""
    theirs, ours = catalog.scan(source, warn=False), catalog.scan(home, warn=False)
    taken, by_id = set(disk.listdir(home)), defaultdict(list)
    names = {
        name: name
        for name, info in theirs.items()
        # If ours is damaged, merging it will say so.
        if name in taken
        and (name not in ours or _is_copy(source / name, info, home / name, ours[name]))
    }
    for name in sorted(ours.keys() - names.keys()):
        by_id[run_ids.read_id(ours[name])].append(name)
    for name, info in theirs.items():
        if name in names:
            continue
        alike = by_id[run_id := run_ids.read_id(info)]
        if copies := [n for n in alike if _is_copy(source / name, info, home / n, ours[n])]:
            alike.remove(copies[0])
            names[name] = copies[0]
        elif name not in taken:
            names[name] = name
        else:
            stem = f"{name[:_MAX_STEM]}-{run_id[:6]}"
            spellings = itertools.chain([stem], (f"{stem}-{i}" for i in itertools.count(2)))
            names[name] = next(n for n in spellings if n not in taken and n not in theirs)
        taken.add(names[name])
    return names
