"""Finds the checkpoints, logs and configs under a folder, and decides which belong together.

It goes by names, and opens no file but a `.zip`. docs/folders.md gives the rules by example.
"""

from __future__ import annotations

import itertools
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..._store import layout
from .. import _keys
from .._running import Problem
from . import names
from .names import CONFIG, EVENTS, ONNX, TORCH

SB3_WEIGHTS = "policy.pth"  # in each .zip that Stable-Baselines3 saves
_NOT_SEARCHED = ("__pycache__", "node_modules", "site-packages")
_SPLITS = {"train", "training", "test", "eval", "evaluation", *_keys.VALIDATION}
# The folders that Lightning, torch's SummaryWriter and W&B make afresh at each start.
_ATTEMPT = re.compile(r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*|(offline-)?run-\d{8}_.*")


class File(NamedTuple):
    path: Path
    kind: str
    step_folder: Path | None = None  # such as `checkpoint-100`, if it is in one
    prefix: str = ""  # of its channels: the subfolder of a second writer, such as `val`


@dataclass
class Group:
    """The files of one training run.

    Attributes:
        home: The folder that the run is named after.
        folders: Every folder by which an earlier import may have known it, starting with `home`.
        inherited: The configs of the folders above it, outermost first.
    """

    home: Path
    files: list[File] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    inherited: list[File] = field(default_factory=list)

    def of(self, *kinds: str) -> list[File]:
        return [file for file in self.files if file.kind in kinds]

    def kinds(self) -> set[str]:
        """Returns its kinds of log, and TORCH if it has checkpoints of any kind."""
        found = {TORCH if file.kind == ONNX else file.kind for file in self.files}
        return found - {CONFIG, names.IGNORED}


def _is_sb3(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return SB3_WEIGHTS in archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return path.name.endswith("_steps.zip")  # so that a half-written one is reported


def _is_wanted(path: Path) -> bool:
    if not path.is_file():  # a broken link is wanted, to be reported
        return not path.exists()
    return path.suffix.lower() != ".zip" or _is_sb3(path)


def _is_stored(folder: Path) -> bool:
    """Tells whether a folder is part of a store. A script may save to `output/runs` as well."""
    if folder.name in ("trash", layout.JOBS):
        return os.path.exists(folder.parent / layout.MARKER)
    return os.path.exists(folder / layout.INFO) and os.path.exists(
        folder.parent.parent / layout.MARKER
    )


def _walk(root: Path, pattern: str, problems: list[Problem]) -> Iterator[tuple[Path, list[File]]]:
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
        paths = sorted((folder / name for name in entries if name[0] != "."), key=names.natural)
        kinds = ((path, names.kind(path, pattern)) for path in paths)
        yield folder, [File(path, kind) for path, kind in kinds if kind and _is_wanted(path)]


def _writers(files: list[File]) -> set[tuple[str, ...]]:
    """Returns the hosts and process ids in names such as `events.out.tfevents.TIME.HOST.PID.N`."""
    ends = (file.path.name.partition("tfevents.")[2].split(".")[1:] for file in files)
    return {tuple(end[:-1] if end[-1].isdecimal() else end) for end in ends if end}


def _main_writer(folder: Path, root: Path, tree: dict[Path, list[File]]) -> Path:
    """Returns the folder whose log an event-only subfolder is part of, or else `folder`.

    `add_scalars` and `add_hparams` make such subfolders, and Keras makes `train` and `validation`.
    """
    if folder == root or any(file.kind != EVENTS for file in tree[folder]):
        return folder
    for above in folder.parents[: len(folder.parts) - len(root.parts)]:
        if _writers(tree[above]) & _writers(tree[folder]):
            return _main_writer(above, root, tree)
    return folder.parent if folder.name.lower() in _SPLITS else folder


def _is_one_save(folder: Path, files: list[File]) -> bool:
    """Tells by all the files under a folder whether it is one checkpoint, or a run such as `0`."""
    if any(file.kind in names.LOGS and file.kind != names.TRAINER for file in files):
        return False
    saved = names.parse(file.path.name for file in files if file.kind in (TORCH, ONNX))
    numbers = {tuple(name.counters.values()) for name in saved.values()}
    return numbers <= {(), tuple(names.folder_counters(folder).values())}


def _by_home(root: Path, pattern: str, problems: list[Problem]) -> dict[Path, Group]:
    """Gives each file to its nearest folder that is not named for what it holds, as `logs` is."""
    tree, groups = dict(_walk(root, pattern, problems)), dict[Path, Group]()
    under = defaultdict[Path, list[File]](list)
    for folder, files in tree.items():
        for above in (folder, *folder.parents[: len(folder.parts) - len(root.parts)]):
            under[above] += files
    saves = {f for f in tree if names.folder_counters(f) and _is_one_save(f, under[f])}
    for folder, files in tree.items():
        if not files:
            continue
        home = main = _main_writer(folder, root, tree)
        prefix, step_folder = "/".join(folder.relative_to(main).parts), None
        while home != root:
            if home in saves:
                step_folder = step_folder or home
            elif names.own_words(home.name) or not names.words(home.name):
                break
            home = home.parent
        if home in saves and not step_folder:
            step_folder = root
        group = groups.setdefault(home, Group(home, folders=[home]))
        group.files += [file._replace(step_folder=step_folder, prefix=prefix) for file in files]
        group.folders += [folder, *folder.parents[: len(folder.parts) - len(home.parts)]]
    return groups


def _complement(groups: list[Group]) -> bool:
    """Tells whether no two groups have checkpoints, or the same kind of log."""
    kinds = [kind for group in groups for kind in group.kinds()]
    return len(kinds) == len(set(kinds))


def _join(members: list[Group], groups: dict[Path, Group]) -> None:
    """Makes one group of several. Its home is that of the checkpoints, or else of the logs."""
    main = min(members, key=lambda group: (TORCH not in group.kinds(), not group.kinds()))
    for other in members:
        if other is not main:
            main.files += other.files
            main.folders += other.folders
            del groups[other.home]


def _join_parallel(groups: dict[Path, Group]) -> None:
    """Joins `checkpoints/a` with `logs/a`, and `a_checkpoints` with `a_logs`."""
    alike = defaultdict(list)
    for home, group in groups.items():
        alike[tuple(filter(None, map(names.own_words, home.parts)))].append(group)
    for members in alike.values():
        if len(members) > 1 and _complement(members):
            _join(members, groups)


def _is_attempt(group: Group, above: Path) -> bool:
    parts = group.home.relative_to(above).parts
    return all(_ATTEMPT.fullmatch(part) or not names.own_words(part) for part in parts)


def _join_nested(groups: dict[Path, Group]) -> None:
    """Joins a folder with those under it, where they can only be parts of one run."""
    under = defaultdict(list)
    for home in groups:
        for above in home.parents:
            under[above].append(home)
    for home in sorted(groups, key=lambda home: -len(home.parts)):
        group, inner = groups[home], [groups[other] for other in under[home] if other in groups]
        if TORCH in group.kinds():
            if any(TORCH in other.kinds() for other in inner):
                continue
            attempts = [other for other in inner if _is_attempt(other, home)]
            _join([group, *attempts], groups)
            inner = [other for other in inner if other.home in groups]
        inner = [other for other in inner if other.kinds() or _is_attempt(other, home)]
        configured = sum(bool(other.of(CONFIG)) for other in inner if other.kinds())
        if configured < 2 and _complement([group, *inner]) and any(g.kinds() for g in inner):
            _join([group, *inner], groups)


def find(root: Path, pattern: str, problems: list[Problem]) -> list[Group]:
    """Returns the runs at or under `root`, in order. `pattern` is the glob of checkpoints."""
    groups = _by_home(root, pattern, problems)
    configs = {home: group.of(CONFIG) for home, group in groups.items()}
    _join_parallel(groups)
    _join_nested(groups)
    found = [group for group in groups.values() if group.kinds()]
    for group in found:
        above = itertools.chain(*(configs.get(home, ()) for home in reversed(group.home.parents)))
        group.inherited = [file for file in above if file not in group.files]
        group.folders = list(dict.fromkeys(group.folders))
    return sorted(found, key=lambda group: names.natural(group.home))
