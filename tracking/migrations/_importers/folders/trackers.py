"""Makes a group of each run of W&B, MLflow or Sacred, and gives it the files that are its own.

A tracker says where one run ends and the next begins, so no two of its runs are ever joined.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..._log_readers import EVENTS, TRACKED, TRACKERS
from ..._log_readers.tracked import TrackedRun, flatten
from ..._reports import Problem
from ..job import read_known_files
from . import finding, names, options, series
from .finding import File, Group
from .names import CONFIG, IGNORED, ONNX, TORCH
from .options import Call

_MIN_ID = 8  # characters, in a name that no folder has by chance
# For how many microseconds after its last record a run may save: if it has ended, and if not.
_AFTER_END, _AFTER_SILENCE = 60_000_000, 3_600_000_000
_BEFORE_START = 3_600_000_000  # a script may save before it starts its tracker


def _name_checkpoint(file: File, top: Path, run: TrackedRun) -> File:
    """Names a file in a run's folder `top`. MLflow calls every model's `data/model.pth`."""
    inner = [folder for folder in file.path.parents if top in folder.parents]
    if file.kind not in (TORCH, ONNX):
        return file._replace(step_folder=file.step_folder if file.step_folder in inner else None)
    packaged = (folder.name for folder in inner if (folder / "MLmodel").exists())
    if model := run.models.get(top.name) or next(packaged, None):
        is_main = file.path.stem in ("model", "state_dict")
        alias = model + file.path.suffix if is_main else f"{model}-{file.path.name}"
        return file._replace(alias=alias, step_folder=None)
    return file._replace(step_folder=next(filter(names.parse_folder_counters, inner), None))


def _identify_file(file: File) -> object:
    """Returns what a file shares with W&B's link to it. An event file's name is its own."""
    is_unique = file.kind == EVENTS and "tfevents." in file.path.name
    return file.path.name if is_unique else file.path.resolve()


def _take_inner_files(groups: dict[Path, Group], tracked: dict[TrackedRun, Group]) -> None:
    """Gives each run the files in its folders, and in those that are named by its id."""
    owners = defaultdict[object, list[TrackedRun]](list)
    for run in tracked:
        ids = [name for name in run.names[:1] if len(name) >= _MIN_ID]
        for key in (*run.folders, *ids, *run.models):
            owners[key].append(run)
    for home, group in list(groups.items()):
        for file in list(group.files):
            keys = ((top, key) for top in file.path.parents for key in (top, top.name))
            for top, (run,) in ((top, owners[k]) for top, k in keys if len(owners.get(k, ())) == 1):
                group.files.remove(file)
                tracked[run].folders += [f for f in group.folders if f.is_relative_to(top)]
                tracked[run].files.append(_name_checkpoint(file, top, run))
                break
        if not group.files:
            del groups[home]


def _drop_stale_links(tracked: dict[TrackedRun, Group]) -> None:
    """Leaves a file that several runs link to with the last, which has overwritten the others'."""
    last = dict[Path, TrackedRun]()
    for run in sorted(tracked, key=lambda run: run.started or 0, reverse=True):
        for file in [file for file in tracked[run].files if file.path.is_symlink()]:
            if not file.tracked and last.setdefault(file.path.resolve(), run) is not run:
                tracked[run].files.remove(file)


class _Outline(NamedTuple):
    ended: int  # when a run was last heard of, in microseconds
    saved_until: int
    words: set[str]  # its params' texts, and the parts of those that are paths


def _outline_run(run: TrackedRun) -> _Outline:
    with suppress(Exception):  # importing it will report this
        history = run.read({})
        ended = max(history.ended, run.started or 0)
        texts = (text for _, text in flatten(history.found.params) if isinstance(text, str))
        words = {word for text in texts for word in re.split(r"[/\\]", text)}
        return _Outline(ended, ended + (_AFTER_END if history.status else _AFTER_SILENCE), words)
    return _Outline(0, 0, set())


def _is_older(file: File, run: TrackedRun) -> bool:
    """Tells whether a file is too old to be a run's. Copying can only make it seem newer."""
    with suppress(OSError):
        return series.stamp_file(file.path)[1] < (run.started or 0) - _BEFORE_START
    return False


class _Neighbours:
    """Decides which tracked run, if any, wrote the files that lie outside all of them."""

    def __init__(self, tracked: dict[TrackedRun, Group], call: Call) -> None:
        self._tracked, self._call = tracked, call
        self._by_place = defaultdict[Path, list[TrackedRun]](list)
        self._by_sign = defaultdict[object, set[TrackedRun]](set)
        for run, group in tracked.items():
            place = run.place
            while call.root in place.parents and not names.list_own_words(place.name):
                place = place.parent
            self._by_place[place].append(run)
            for sign in (*run.names, *map(_identify_file, group.files)):
                self._by_sign[sign].add(run)
        self._by_id = {key: run for run in tracked for key in run.ids}
        self._outline = functools.cache(_outline_run)
        self._imported = {key for r in call.list_runs() for key in r.origin.get(TRACKED, ())}

    @functools.cached_property
    def _held(self) -> dict[tuple[str, str], list[str]]:
        """The ids of the stored run that has each version of a file, which may be none."""
        held = dict[tuple[str, str], list[str]]()
        for earlier in self._call.list_runs():
            known, ids = read_known_files(earlier.folder), list(earlier.origin.get(TRACKED, ()))
            held |= {(path, repr(stamp)): ids for path, stamp in known["logs"].items()}
            held |= {(path, repr(s[0])): ids for path, s in known["checkpoints"].items() if s}
        return held

    def _find_holder(self, file: File) -> list[str] | None:
        with suppress(OSError):
            return self._held.get((str(file.path), repr(series.stamp_file(file.path))))
        return None

    def _find_writer(self, file: File, runs: Iterable[TrackedRun]) -> TrackedRun | None:
        """Returns the only run that was going when a file was last written."""
        with suppress(OSError):
            _, at = series.stamp_file(file.path)
            begun = [run for run in runs if 0 < (run.started or 0) <= at]
            last = sorted(begun, key=lambda run: run.started or 0)[-1:]
            going = {run for run in begun if at <= self._outline(run).ended}
            going = going or {run for run in last if at <= self._outline(run).saved_until}
            return going.pop() if len(going) == 1 else None
        return None

    def _list_nearest(self, group: Group) -> list[TrackedRun]:
        places = (place for place in (group.home, *group.home.parents) if place in self._by_place)
        return next((self._by_place[place] for place in places), [])

    def find_owner(self, group: Group) -> TrackedRun | None:
        """Returns the run that a whole group belongs to: by a link, a name, or its place."""
        files = [file for file in group.files if file.kind not in (CONFIG, IGNORED)]
        linked = {run for file in files for run in self._by_sign.get(_identify_file(file), ())}
        nearest, holders = self._list_nearest(group), list(map(self._find_holder, files))
        named = self._by_sign.get(group.home.name, set()) if nearest else set()
        held = {self._by_id.get(ids[0]) for ids in holders if ids}
        owners: set[TrackedRun | None] = {*(linked or named)}
        if group.home in self._by_place:
            owners = {None} if any(_is_older(f, nearest[0]) for f in files) else {*nearest}
        elif not owners and all(ids is None for ids in holders):
            # A param alone may name an opponent's folder, and the time alone another script's.
            likely = [run for run in nearest if group.home.name in self._outline(run).words]
            owners = {self._find_writer(file, likely) for file in files}
        if len(owners := owners | held) != 1 or not (run := owners.pop()):
            return None
        stored = self._call.find_runs(group.folders)
        is_apart = any(TRACKED not in earlier.origin for earlier in stored)
        return None if is_apart and not self._imported.isdisjoint(run.ids) else run

    def share_files(self, group: Group, reasons: dict[Path, str]) -> None:
        """Gives away single files, as when each training saves to the same `checkpoints`."""
        for file in [file for file in group.files if file.kind not in (CONFIG, IGNORED)]:
            ids, run = self._find_holder(file), None
            if ids:
                run = next(filter(None, map(self._by_id.get, ids)), None)
            elif len(linked := self._by_sign.get(_identify_file(file), set())) == 1:
                (run,) = linked
            elif ids is None and group.home in self._by_place:
                run = self._find_writer(file, self._by_place[group.home])
            if run:
                self._tracked[run].files.append(file)
            elif ids:
                reasons[file.path] = "it was imported before, with a tracker's run that is not here"
            if run or ids:
                group.files.remove(file)


def _take_outer_files(
    groups: list[Group], tracked: dict[TrackedRun, Group], call: Call, reasons: dict[Path, str]
) -> None:
    neighbours, claims = _Neighbours(tracked, call), defaultdict(list)
    for group in groups:
        if group.kinds:
            claims[neighbours.find_owner(group)].append(group)
    for run, some in claims.items():
        is_whole = run and finding.are_complements(some)
        for group in some:
            if run and is_whole:
                tracked[run].files += group.files
                tracked[run].folders += group.folders
                tracked[run].inherited = [*tracked[run].inherited, *group.inherited]
                group.files = []
            else:
                neighbours.share_files(group, reasons)


def _drop_doubles(group: Group) -> None:
    """Keeps one of a file and the links to it: the last, which is the one outside W&B's folder."""
    group.files = list({_identify_file(file): file for file in group.files}.values())
    group.folders = list(dict.fromkeys(group.folders))


def find_groups(call: Call, reasons: dict[Path, str], problems: list[Problem]) -> list[Group]:
    """Returns the groups at or under the root, in order. One that has no `kinds` is no run.

    `reasons` gains each file that looks as if it might have been read.
    """
    listing = dict(finding.walk(call.root, problems))
    tracked = {
        run: Group(run.home, [File(run.home, TRACKED, tracked=run)], [run.home, *run.folders])
        for find_runs in TRACKERS
        for run in find_runs(listing, reasons)
    }
    by_home = finding.sort_files(listing, call, reasons)
    if not tracked and not any(TRACKED in run.origin for run in call.list_runs()):
        return finding.join_groups(by_home, call)
    _take_inner_files(by_home, tracked)
    _drop_stale_links(tracked)
    homes = {file: home for home, group in by_home.items() for file in group.list_files(CONFIG)}
    groups = finding.join_groups(by_home, call)
    _take_outer_files(groups, tracked, call, reasons)
    for group in tracked.values():
        _drop_doubles(group)
        # A config above a run may have been edited since, so it counts only if the user names it.
        globs = call.find_globs(options.CONFIGS, group.home)
        above = (file for file in homes if homes[file] in group.home.parents) if globs else ()
        named = (f for f in above if options.is_matched(f.path, globs) and f not in group.files)
        group.inherited = list(dict.fromkeys([*group.inherited, *named]))
    kept = [group for group in groups if group.files] + list(tracked.values())
    return sorted(kept, key=lambda group: names.make_sort_key(group.home))
