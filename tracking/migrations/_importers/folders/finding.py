"""Finds the checkpoints, logs and configs under a folder, and decides which belong together.

It goes by names, and opens no file but a `.zip`. docs/checkpoints.md gives the rules by example.
"""

from __future__ import annotations

import itertools
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...._errors import TrackingError
from ...._store import layout
from ..._log_readers import EVALUATIONS, EVENTS, NAMED, TRAINER, keys
from ..._log_readers.tracked import Listing, TrackedRun
from ..._reports import Problem
from . import names, options, sb3, unread
from .names import CONFIG, ONNX, TORCH
from .options import Call

_NOT_SEARCHED = ("__pycache__", "node_modules", "site-packages")
_SPLITS = {"train", "training", "test", "eval", "evaluation", *keys.VALIDATION}
# The folders that Lightning, torch's SummaryWriter and W&B make afresh at each start.
ATTEMPT = re.compile(r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*|(offline-)?run-\d{8}_.*")
_BAD_ZIP = "it was not read, as it is half written, or is no .zip that Stable-Baselines3 saved"
_CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".txt")


class File(NamedTuple):
    path: Path
    kind: str
    step_folder: Path | None = None  # such as `checkpoint-100`, if it is in one
    prefix: str = ""  # of its channels: the subfolder of a second writer, such as `val`
    alias: str = ""  # a checkpoint's name, if its tracker knows a better one than the file's
    tracked: TrackedRun | None = None  # the run that it stands for, whose `home` is its path

    @property
    def name(self) -> str:
        return self.alias or self.path.name


@dataclass
class Group:
    """The files of one training run."""

    home: Path  # the folder that the run is named after
    files: list[File]
    folders: list[Path]  # all by which an earlier import may have known it, starting with `home`
    inherited: Sequence[File] = ()  # the configs above it, outermost first, but for another run's

    def list_files(self, *kinds: str) -> list[File]:
        return [file for file in self.files if file.kind in kinds]

    @property
    def tracked(self) -> TrackedRun | None:
        return next((file.tracked for file in self.files if file.tracked), None)

    @property
    def kinds(self) -> set[str]:
        """Its kinds of log, and TORCH if it has checkpoints of any kind."""
        found = {TORCH if file.kind == ONNX else file.kind for file in self.files}
        return found - {CONFIG, names.IGNORED}


def _classify_files(paths: list[Path], call: Call, reasons: dict[Path, str]) -> Iterator[File]:
    """Yields the files of one folder that can be read, and notes why any lookalike cannot."""
    logs, configs = (call.find_globs(o, paths[0].parent) for o in (options.LOGS, options.CONFIGS))
    for path in paths:
        if path.exists() and not path.is_file():  # a broken link goes on, to be reported
            continue
        kind, reason = names.classify_file(path, call.checkpoints), None
        if kind and path.suffix.lower() == ".zip" and path.exists():
            try:
                with zipfile.ZipFile(path) as archive:
                    inside = archive.namelist()
            except (zipfile.BadZipFile, OSError):  # so that a half-written checkpoint is reported
                inside = [sb3.WEIGHTS] if path.name.endswith("_steps.zip") else ["data"]
            if sb3.WEIGHTS not in inside:
                saved = any(Path(name).name in ("data", "data.pkl") for name in inside)
                kind, reason = None, _BAD_ZIP if saved else None
        elif not kind:
            reason = unread.explain_file(path)
            is_config = path.suffix.lower() in _CONFIG_SUFFIXES
            if is_config and options.is_matched(path, configs):
                kind = CONFIG
            elif reason != unread.LOG and options.is_matched(path, logs):
                kind = NAMED
        if kind:
            yield File(path, kind)
        elif reason and (reason != unread.CHECKPOINT or call.checkpoints == "*"):
            reasons.setdefault(path, reason)


def _is_stored(folder: Path) -> bool:
    """Tells whether a folder is part of a store. A script may save to `output/runs` as well."""
    if folder.name in ("trash", layout.JOBS):
        return os.path.exists(folder.parent / layout.MARKER)
    return all(map(os.path.exists, [folder / layout.INFO, folder.parent.parent / layout.MARKER]))


def walk(root: Path, problems: list[Problem]) -> Iterator[tuple[Path, list[Path]]]:
    """Yields each folder with its files, parents first. Links are followed out of `root`, once."""

    def unreadable(error: OSError) -> None:
        problems.append(Problem(Path(error.filename), f"it cannot be listed ({error.strerror})"))

    seen = set[Path]()

    def is_searched(folder: Path) -> bool:
        real = folder.resolve()
        hidden = folder.name.startswith(".") and folder.name != ".hydra"
        loops = folder.is_symlink() and (real.is_relative_to(root) or root.is_relative_to(real))
        if hidden or loops or real in seen or folder.name in _NOT_SEARCHED:
            return False
        seen.add(real)
        return not (_is_stored(real) or os.path.exists(folder / "pyvenv.cfg"))

    for top, subfolders, entries in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(top)
        subfolders[:] = [name for name in sorted(subfolders) if is_searched(folder / name)]
        yield folder, sorted((folder / n for n in entries if n[0] != "."), key=names.make_sort_key)


def _list_writers(files: list[File]) -> set[tuple[str, ...]]:
    """Returns the hosts and process ids in names such as `events.out.tfevents.TIME.HOST.PID.N`."""
    ends = (file.path.name.partition("tfevents.")[2].split(".")[1:] for file in files)
    return {tuple(end[:-1] if end[-1].isdecimal() else end) for end in ends if end}


def _find_main_writer(folder: Path, root: Path, tree: dict[Path, list[File]]) -> Path:
    """Returns the folder whose log an event-only subfolder is part of, or else `folder`.

    `add_scalars` and `add_hparams` make such subfolders, and Keras makes `train` and `validation`.
    """
    if folder == root or {file.kind for file in tree[folder]} - {NAMED} != {EVENTS}:
        return folder
    for above in folder.parents[: len(folder.parts) - len(root.parts)]:
        if _list_writers(tree[above]) & _list_writers(tree[folder]):
            return _find_main_writer(above, root, tree)
    return folder.parent if folder.name.lower() in _SPLITS else folder


def _is_one_save(folder: Path, files: list[File]) -> bool:
    """Tells by all the files under a folder whether it is one checkpoint, or a run such as `0`."""
    if any(file.kind in {*names.LOGS} - {TRAINER, NAMED} for file in files):
        return False
    saved = names.parse(file.path.name for file in files if file.kind in (TORCH, ONNX))
    numbers = {tuple(name.counters.values()) for name in saved.values()}
    return numbers <= {(), tuple(names.parse_folder_counters(folder).values())}


def _is_evaluation(folder: Path, files: list[File], call: Call) -> bool:
    """Tells whether a folder such as `eval` is where Stable-Baselines3's `EvalCallback` saves."""
    is_named = re.fullmatch(r"eval(uation)?s?", " ".join(names.list_own_words(folder.name)))
    saved = (file.kind == EVALUATIONS or file.path.name == "best_model.zip" for file in files)
    return bool(is_named) and all(saved) and not call.find_runs([folder])


def _group_by_home(call: Call, tree: dict[Path, list[File]]) -> dict[Path, Group]:
    """Gives each file to its nearest folder that is not named for what it holds, as `logs` is."""
    root, groups, under = call.root, dict[Path, Group](), defaultdict[Path, list[File]](list)
    for folder, files in tree.items():
        for above in (folder, *folder.parents[: len(folder.parts) - len(root.parts)]):
            under[above] += files
    saves = {f for f in tree if names.parse_folder_counters(f) and _is_one_save(f, under[f])}
    for folder, files in tree.items():
        if not files:
            continue
        home = main = _find_main_writer(folder, root, tree)
        prefix, step_folder = "/".join(folder.relative_to(main).parts), None
        while home != root:
            if home in saves:
                step_folder = step_folder or home
            elif _is_evaluation(home, under[home], call):
                pass
            elif names.list_own_words(home.name) or not names.split_words(home.name):
                break
            home = home.parent
        if home in saves and not step_folder:
            step_folder = root
        group = groups.setdefault(home, Group(home, [], [home]))
        group.files += [file._replace(step_folder=step_folder, prefix=prefix) for file in files]
        group.folders += [folder, *folder.parents[: len(folder.parts) - len(home.parts)]]
    return groups


def are_complements(groups: list[Group]) -> bool:
    """Tells whether no two groups have checkpoints, or the same kind of log.

    A log that the user named counts only in a group that has nothing else, so that naming it does
    not take a run apart.
    """
    kinds = [kind for group in groups for kind in group.kinds - {NAMED} or group.kinds]
    return len(kinds) == len(set(kinds))


def list_names(folder: Path, attempts: bool = True) -> list[tuple[str, ...]]:
    """Returns the words of each part of a path that may tell one run from another."""
    parts = (part for part in folder.parts if attempts or not ATTEMPT.fullmatch(part))
    return list(filter(None, map(names.list_own_words, parts)))


def _join(members: list[Group], groups: dict[Path, Group]) -> None:
    """Makes one group of several. Its home is that of the checkpoints, or else of the logs."""
    main = min(members, key=lambda group: (TORCH not in group.kinds, not group.kinds))
    for other in members:
        if other is not main:
            main.files += other.files
            main.folders += other.folders
            del groups[other.home]


def _is_attempt(group: Group, above: Path) -> bool:
    parts = group.home.relative_to(above).parts
    return all(ATTEMPT.fullmatch(part) or not names.list_own_words(part) for part in parts)


def _is_config_of(inner: Group, group: Group, call: Call) -> bool:
    """Tells whether a folder of configs is named by the user, or after the run, as RL Zoo's is."""
    globs, name = call.find_globs(options.CONFIGS, inner.home), inner.home.name
    alike = name in {f.path.stem for f in group.files} or group.home.name.startswith(f"{name}_")
    return alike or any(options.is_matched(file.path, globs) for file in inner.files)


def _are_rivals(groups: list[Group], call: Call) -> bool:
    """Tells `checkpoints/a` and `logs/b`, which are two runs unless an import has joined them."""
    listed = [g for g in groups if g.kinds and not names.list_own_words(g.home.parent.name)]
    for saved, logged in itertools.permutations(listed, 2):
        ours, theirs = (names.list_own_words(group.home.name) for group in (saved, logged))
        alike = ours == theirs[: len(ours)] or ATTEMPT.fullmatch(logged.home.name)
        if TORCH in saved.kinds and not alike:
            runs = call.find_runs([saved.home, logged.home])
            joined = (run for run in runs if run.origin.get("kind"))
            if not any(run.has_read(file.path) for run in joined for file in logged.files):
                return True
    return False


def _join_nested(groups: dict[Path, Group], call: Call) -> None:
    """Joins a folder with those under it, where they can only be parts of one run."""
    under = defaultdict(list)
    for home in groups:
        for above in home.parents:
            under[above].append(home)
    for home in sorted(groups, key=lambda home: -len(home.parts)):
        group, inner = groups[home], [groups[other] for other in under[home] if other in groups]
        if TORCH in group.kinds:
            if any(TORCH in other.kinds for other in inner):
                continue
            attempts = [other for other in inner if _is_attempt(other, home)]
            _join([group, *attempts], groups)
            inner = [other for other in inner if other.home in groups]
        has_runs = any(other.kinds for other in inner)
        if group.kinds and (TORCH in group.kinds or not has_runs):
            runs = [other.home for other in inner if other.kinds]
            outside = [o for o in inner if not (o.kinds or any(map(o.home.is_relative_to, runs)))]
            _join([group, *(o for o in outside if _is_config_of(o, group, call))], groups)
            inner = [other for other in inner if other.home in groups]
        inner = [other for other in inner if other.kinds or _is_attempt(other, home)]
        configured = sum(bool(other.list_files(CONFIG)) for other in inner if other.kinds)
        fit = configured < 2 and has_runs and are_complements([group, *inner])
        if fit and not _are_rivals([other for other in inner if other.home.parent != home], call):
            _join([group, *inner], groups)


def _check_globs(root: Path, files: list[File], call: Call) -> None:
    """Raises if a glob that this call was given matches no file that it could be meant for."""
    wanted: list[tuple[str, str, tuple[str, ...]]] = [
        ("checkpoint", call.checkpoints if call.checkpoints != "*" else "", (TORCH, ONNX)),
        *(("log", glob, names.LOGS) for glob in call.given[options.LOGS]),
        *(("JSON or YAML file", glob, (CONFIG,)) for glob in call.given[options.CONFIGS]),
    ]
    for what, glob, kinds in wanted:
        if glob and not any(f.kind in kinds and options.is_matched(f.path, [glob]) for f in files):
            raise TrackingError(
                f"No {what} under {root} matches {glob!r}; give its name, or the end of its path."
            )


def sort_files(listing: Listing, call: Call, reasons: dict[Path, str]) -> dict[Path, Group]:
    """Returns the files that can be read, by the folder that each belongs to."""
    tree = {
        folder: list(_classify_files(paths, call, reasons)) if paths else []
        for folder, paths in listing.items()
    }
    _check_globs(call.root, [file for files in tree.values() for file in files], call)
    return _group_by_home(call, tree)


def join_groups(groups: dict[Path, Group], call: Call) -> list[Group]:
    """Joins the folders that are parts of one run, and returns all the groups in order."""
    configs = {home: group.list_files(CONFIG) for home, group in groups.items()}
    alike = defaultdict(list)  # as `checkpoints/a` is like `logs/a`, and `a_ckpt` like `a_logs`
    for home, group in groups.items():
        alike[tuple(list_names(home))].append(group)
    for members in filter(are_complements, alike.values()):
        _join(members, groups)
    _join_nested(groups, call)
    owned = {file for group in groups.values() if TORCH in group.kinds for file in group.files}
    for group in groups.values():
        globs = call.find_globs(options.CONFIGS, group.home)
        above = itertools.chain(*(configs.get(home, ()) for home in reversed(group.home.parents)))
        shared = (f for f in above if f not in owned or options.is_matched(f.path, globs))
        group.inherited = [file for file in shared if file not in group.files]
        group.folders = list(dict.fromkeys(group.folders))
    return sorted(groups.values(), key=lambda group: names.make_sort_key(group.home))
