"""Brings the runs and match results of a pack or another store into this one.

Throughout, `ours` belongs to this store, and `theirs` to the other.
"""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._extension import extensions, stored_ratings
from ..._store import layout
from ..._store.runs import catalog, run_ids
from ..._support import disk
from ..._support.arguments import check_int
from ...stats import _channel
from .._packs import container, unpacking
from .run_merging import RunMerge, have_diverged, list_snapshots, read_translated

# Unlike a full disk, these say nothing of the next run.
_ONE_RUNS_FAULTS = (
    TrackingError,
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
_RANDOM_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{10}(-|$)")
_MAX_STEM = 200
_CONVINCING_VALUES = 3


@dataclass
class Merged:
    """What a merge did.

    Attributes:
        added: The names of the runs that were new to this store.
        updated: The names of the runs that both stores had, and that gained something.
        results: How many rows of match results the ledger gained.
        conflicts: A message for each thing that had changed in both stores, which says where each
            version now is.
        problems: A message for each thing that could not be merged, which says why.
    """

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    results: int = 0
    conflicts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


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


def _match_runs(source: Path, theirs: Mapping[str, Any], home: Path) -> dict[str, str]:
    """Returns the name that each run has in `home`, or is to have. `theirs` has their infos."""
    ours, taken = catalog.scan(home, warn=False), set(disk.listdir(home))
    names = {name: name for name in theirs.keys() & taken - ours.keys()}  # merging names the damage
    # Two runs that may be copies share one of these. The surest goes first.
    keys = (lambda n, _: n, lambda _, i: run_ids.read_id(i), lambda _, i: _locate_origin(i))
    for find_key in keys:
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


def _merge_run(
    theirs: Path, home: Path, names: Mapping[str, str], report: Merged, *, unpacked: bool
) -> None:
    """Merges one of their runs. A run that is new to this store appears atomically."""
    info, ours = read_translated(theirs, home, names), home / names.get(theirs.name, theirs.name)
    if ours.exists():
        both = RunMerge(theirs, info, ours, unpacked)
        both.merge()
        report.updated += [ours.name] * both.changed
    else:
        with disk.scratch(home) as draft:
            draft.mkdir(parents=True)
            catalog.write(draft, *info)
            both = RunMerge(theirs, info, draft, unpacked)
            both.merge(new=True)
            os.rename(draft, ours)
        report.added.append(ours.name)
        if ours.name != theirs.name:
            told = f"This store has another run {theirs.name}; the other's is now {ours.name}"
            report.conflicts.append(told)
    report.conflicts += both.conflicts
    report.problems += both.problems


def _merge_folder(source: Path, root: Path, pack: Path | None = None) -> Merged:
    """Merges the runs and then the ledger of a store, or of the folder that a `pack` is now in."""
    report, unpacked = Merged(), pack is not None
    with disk.hold_lock(root, "import"):  # an import plans its snapshots before it stores them
        infos = catalog.scan(folder := source / "runs", warn=False)
        names = _match_runs(folder, infos, root / "runs")
        found = (n for n in disk.listdir(folder) if catalog.looks_like_run(folder / n))
        for name in dict.fromkeys([*infos, *found]):  # oldest first, so parents before children
            try:
                _merge_run(folder / name, root / "runs", names, report, unpacked=unpacked)
            except _ONE_RUNS_FAULTS as error:
                report.problems.append(f"Run {name} was not merged: {error}")
    if extension := extensions.require_for(source):
        theirs, ours = source / extensions.LEDGER, root / extensions.LEDGER
        try:
            report.results, left_out = extension.merge(theirs, ours, packed=unpacked)
            report.problems += left_out
        except (TrackingError, PermissionError) as error:
            games = f"The games in {pack} were" if pack else f"{theirs} was"
            report.problems.append(f"{games} not merged: {error}")
    return report


def merge(other: str | os.PathLike[str], *, max_bytes: int | None = None) -> Merged:
    """Adds the runs and match results of a pack or another store. Doing it again changes nothing.

    Runs are matched by id, whatever their names. One that both hold gets the union of their stats,
    logs and snapshots, and the later edit of each key, param and tag. If both used one number for
    different snapshots, the other's gets a new number. Nothing is lost: of a file that both have
    changed, one version goes to the run's `conflicts/` folder.

    The runs' ratings are then fitted again from the merged ledger. Damaged rows of another store's
    ledger are left out, and named among the problems. The job queue is not merged. A pack is read
    to its end and checked before anything is written to the store.

    A different run of the same name comes in under a longer one, and a run that is only in this
    store's trash comes back. Two channels that have had one name are never mixed. A merge that is
    killed can be run again.

    Args:
        other: A file that `pack` wrote, or another store's folder. It is only read.
        max_bytes: The most that a pack's files may add up to. With None, the only limit is the free
            space on the store's disk. It does not apply to a folder.

    Returns:
        What was added, what conflicted, and what could not be merged.

    Raises:
        DamagedError: The pack is cut short or altered.
        TrackingError: `other` is neither a pack nor a store, is this store, has a newer format than
            this eelo reads, or would unpack to too much.
    """
    source = Path(other).expanduser()
    limit = None if max_bytes is None else check_int("max_bytes", max_bytes, minimum=0)
    extensions.require_for(root := layout.root())
    if source.is_file():
        with container.open_pack(source) as pack:
            unpacking.require_room(pack, root / "runs", limit)
            unpacking.inspect(pack)
            (layout.root(create=True) / "runs").mkdir(exist_ok=True)
            with disk.scratch(root / "runs") as folder:
                unpacking.unpack(pack, folder)
                report = _merge_folder(folder, root, source)
    elif (source / layout.MARKER).exists() or (source / "runs").is_dir():
        layout.open_store(source)
        extensions.require_for(source)
        if source.samefile(layout.root(create=True)):
            fix = "set TRACKING_ROOT to the one to merge into"
            raise TrackingError(f"{source} is this store; {fix}.")
        report = _merge_folder(source, root)
    else:
        raise TrackingError(
            f"{source} is not a store or a pack; give the folder that holds {layout.MARKER}, "
            "or a file that `tracking pack` wrote."
        )
    stored_ratings.refresh(root)
    return report
