"""Turns a run's files into checkpoints, and keeps those of different networks apart."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .._running import Problem
from . import names
from .finding import File, Group
from .names import ONNX, TORCH


@dataclass(frozen=True)
class Checkpoint:
    """One saved network.

    Attributes:
        paths: Its file, or its shards.
        label: The file's name, with its folder's if that gives the step.
    """

    paths: tuple[Path, ...]
    label: str
    name: names.Name

    def stamp(self) -> list[list[int]]:
        return [stamp(path) for path in self.paths]


@dataclass(frozen=True)
class Series:
    """The checkpoints that become one run's snapshots.

    Attributes:
        kind: TORCH or ONNX, or None if there are no checkpoints.
        name: What their names share, or None if that does not show yet.
        alone: Whether the folder has no other series of this kind.
        data: The files that were left out, as their series holds no weights.
    """

    kind: str | None
    name: str | None
    alone: bool
    checkpoints: list[Checkpoint]
    data: Sequence[Checkpoint] = ()


def stamp(path: Path) -> list[int]:
    """Returns a file's size and the time of its last change, in microseconds."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns // 1000]


def _checkpoints(files: list[File], chosen: Container[Path]) -> list[Checkpoint]:
    """Gathers the `chosen` files' shards. The other files' names help to find the steps."""
    parsed, shards = names.parse({file.path.name for file in files}), defaultdict(list)
    for file in (file for file in files if file.path in chosen):
        whole = names.RANK.sub("", names.SHARD.sub(r"-of-\2", file.path.name))
        shards[file.path.parent, whole].append(file)
    found = []
    for first, *rest in shards.values():
        name, label = parsed[first.path.name], first.path.name
        if folder := first.step_folder:
            name = dataclasses.replace(name, counters=names.folder_counters(folder) | name.counters)
            label = first.path.relative_to(folder.parent).as_posix()
        found.append(Checkpoint(tuple(file.path for file in (first, *rest)), label, name))
    return found


def _series_names(checkpoints: list[Checkpoint]) -> list[str]:
    """Returns the series that have several checkpoints, or one at the same step as another's.

    Any other name may hold a score that differs from file to file, as `acc0.93_epoch3` does.
    """
    saves = {
        (c.name.series, tuple(c.name.counters.values()))
        for c in checkpoints
        if c.name.counters and not c.name.copy
    }
    sizes, steps = Counter(series for series, _ in saves), Counter(step for _, step in saves)
    found = {series for series, step in saves if sizes[series] > 1 or steps[step] > 1}
    return sorted(found or (sizes if len(sizes) == 1 else ()))


def _is_data(checkpoints: list[Checkpoint]) -> bool:
    """Tells by its first files whether a series holds no weights, as self-play games do not."""
    from . import loading, weights

    read = False
    for checkpoint in checkpoints[:2]:
        with suppress(Exception):  # importing it will report this
            if weights.are_in(loading.load(checkpoint.paths, allow_pickle=False)[0]):
                return False
            read = True
    return read


def is_chosen(file: File, pattern: str) -> bool:
    """Tells whether a file is a checkpoint whose name, or the end of whose path, matches a glob."""
    return file.kind in (TORCH, ONNX) and file.path.match(pattern)


def split(group: Group, pattern: str, problems: list[Problem]) -> list[Series]:
    """Returns a series for each run that a group becomes. `pattern` chooses the checkpoints."""
    chosen = {file.path: file.kind for file in group.files if is_chosen(file, pattern)}
    if not chosen:
        return [] if group.of(TORCH, ONNX) else [Series(None, None, True, [])]
    kind = TORCH if TORCH in chosen.values() else ONNX
    if exported := [path for path in chosen if chosen[path] != kind]:
        reason = (
            f"it and the folder's other .onnx files ({len(exported)} in all) were left out, as "
            "there are torch checkpoints too; --checkpoints '*.onnx' makes a run of them"
        )
        problems.append(Problem(exported[0], reason))
    every = _checkpoints(group.of(kind), {file.path for file in group.files})
    known, wanted, data = _series_names(every), _checkpoints(group.of(kind), chosen), []
    if len(known) > 1 and kind == TORCH:
        bare = {name for name in known if _is_data([c for c in every if c.name.series == name])}
        if kept := [c for c in wanted if c.name.series not in bare]:
            data = [c for c in wanted if c.name.series in bare]
            known, wanted = [name for name in known if name not in bare], kept
    if len(known) < 2:
        return [Series(kind, known[0] if known else None, True, wanted, data)]
    members = defaultdict(list)
    for checkpoint in wanted:
        members[checkpoint.name.series].append(checkpoint)
    return [Series(kind, name, False, some, data) for name, some in sorted(members.items())]
