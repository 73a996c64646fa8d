"""Turns a run's files into checkpoints, and keeps those of different networks apart."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..._reports import Problem
from ..job import Earlier
from . import names, sb3
from .finding import File, Group
from .names import ONNX, TORCH
from .options import Call


@dataclass(frozen=True)
class Checkpoint:
    """One saved network."""

    paths: tuple[Path, ...]  # its file, or its shards
    label: str  # the file's name, with its folder's if that gives the step
    name: names.Name

    def stamp(self) -> list[list[int]]:
        return [stamp_file(path) for path in self.paths]

    @functools.cached_property
    def training(self) -> sb3.Training | None:
        """What it says of its training, if it is a whole .zip of Stable-Baselines3's."""
        return sb3.read(self.paths[0])


@dataclass(frozen=True)
class Series:
    """The checkpoints that become one run's snapshots."""

    kind: str | None  # TORCH or ONNX, or None if there are no checkpoints
    name: str | None  # what their names share, or None if that does not show yet
    alone: bool  # whether the folder has no other series of this kind
    checkpoints: list[Checkpoint]
    data: Sequence[Checkpoint] = ()  # the files left out, as their series holds no weights
    words: tuple[str, ...] = ()  # what its logs may be named after, whatever was imported before
    is_numbered: bool = False  # whether any of its names, chosen or not, gives a step
    is_nameless: bool = False  # whether it has only files such as `best.pt`, which may be anyone's
    earlier: Earlier | None = None  # the run that has some of these files already
    design: str | None = None  # a digest of the algorithm and the architecture in its zips


NO_CHECKPOINTS = Series(None, None, True, [])
_Members = dict[str, list[Checkpoint]]


def stamp_file(path: Path) -> list[int]:
    """Returns a file's size and the time of its last change, in microseconds."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns // 1000]


def _gather_checkpoints(files: list[File], chosen: Container[Path]) -> list[Checkpoint]:
    """Gathers the `chosen` files' shards. The other files' names help to find the steps."""
    parsed, shards = names.parse({file.name for file in files}), defaultdict(list)
    for file in (file for file in files if file.path in chosen):
        whole = names.RANK.sub("", names.SHARD.sub(r"-of-\2", file.path.name))
        shards[file.path.parent, whole].append(file)
    found = []
    for first, *rest in shards.values():
        name, label = parsed[first.name], first.name
        if folder := first.step_folder:
            counters = names.parse_folder_counters(folder) | name.counters
            name = dataclasses.replace(name, counters=counters)
            label = first.path.relative_to(folder.parent).as_posix()
        found.append(Checkpoint(tuple(file.path for file in (first, *rest)), label, name))
    return found


def _is_numbered(checkpoints: list[Checkpoint]) -> bool:
    return any(c.name.counters and not c.name.copy for c in checkpoints)


def _are_copies(checkpoints: list[Checkpoint]) -> bool:
    return all(c.name.copy for c in checkpoints)


def _sort_by_agent(checkpoints: list[Checkpoint], home: Path) -> _Members:
    """Sorts checkpoints by what their names say of their agent.

    A name that has several steps, or the step of another, stands as it is. Any other loses its
    score, as `acc0.93_epoch3` does. What follows the step counts where it alone tells two apart.
    """
    tails = defaultdict(set)
    for c in checkpoints:
        if _is_numbered([c]):
            tails[c.name.series, tuple(c.name.counters.values())].add(c.name.tail)
    sizes, steps = Counter(series for series, _ in tails), Counter(step for _, step in tails)
    firm = {series for series, step in tails if sizes[series] > 1 or steps[step] > 1}
    tailed = {series for (series, _), some in tails.items() if len(some) > 1}
    members = defaultdict(list)
    for c in checkpoints:
        name = c.name.series if c.name.series in firm else c.name.identify_agent(home)
        tail = c.name.tail if c.name.series in tailed else ""
        members["-".join(filter(None, [name, tail]))].append(c)
    return dict(members)


def _join_trainings(members: _Members) -> _Members:
    """Moves a zip such as `final_model.zip` to the series that the same call of `learn` saved."""
    owners, joined = dict[int | None, str](), defaultdict(list)
    for name in sorted(members, key=lambda name: (len(members[name]), name)):
        numbered = (c.training for c in members[name] if _is_numbered([c]))
        owners |= {each.started: name for each in numbered if each and each.started}
    for name, some in members.items():
        for c in some:
            is_loose = len(some) == 1 or not _is_numbered([c])
            started = c.training.started if c.training and is_loose else None
            joined[owners.get(started, name)].append(c)
    return dict(joined)


def _sort_by_design(checkpoints: list[Checkpoint]) -> list[list[Checkpoint]]:
    """Sorts zips by algorithm and architecture. Any other file goes with those of its name."""
    designs = {c.name.series: c.training.design for c in checkpoints if c.training}
    parts = defaultdict(list)
    for c in checkpoints:
        likeliest = designs.get(c.name.series, min(designs.values(), default=""))
        parts[c.training.design if c.training else likeliest].append(c)
    return list(parts.values())


def _name_designs(found: list[tuple[Series, sb3.Training | None]]) -> list[Series]:
    """Names a folder's series after their designs, where their files' names do not differ."""
    named = []
    for saved, training in found:
        name, words = saved.name, saved.words
        rivals = [other.design for other, _ in found if other.words == words]
        if training and (not words or len(set(rivals)) > 1):
            own = training.list_words()
            others = [t.list_words() for _, t in found if t and t.design != training.design]
            n = next(n for n in range(1, 5) if all(own[:n] != other[:n] for other in others))
            shared = sum(other.design == saved.design for other, _ in found) > 1
            words = (*(words if shared else ()), *own[:n])
            name = "-".join(words)
        if saved.earlier and saved.earlier.origin.get("series") is not None:
            name = saved.earlier.origin["series"]
        is_nameless = saved.is_nameless and not words
        named.append(
            dataclasses.replace(saved, name=name, words=words, alone=False, is_nameless=is_nameless)
        )
    return named


def _holds_any(run: Earlier, checkpoints: list[Checkpoint]) -> bool:
    """Tells whether a run has any of some files. By now `final_model.zip` may be another's."""
    if sb3.KEY in run.origin and any(name.counters for name in names.parse(run.labels).values()):
        checkpoints = [c for c in checkpoints if c.name.counters] or checkpoints
    return any(c.label in run.labels for c in checkpoints)


def _find_holders(members: _Members, earlier: list[Earlier]) -> dict[Earlier, list[str]]:
    """Returns the series whose files each earlier run has.

    A run that has several names of one form, such as `x0.1_5` and `x0.2_6`, gets the next too.
    """
    held = defaultdict(list)
    forms = {name: re.sub(r"[\w.]*\d[\w.]*", "#", name) for name in members}
    for name, some in members.items():
        if runs := [run for run in earlier if _holds_any(run, some)]:
            held[min(runs, key=lambda run: run.origin.get("series") != name)].append(name)
    new = set(members).difference(*held.values())
    for some_names in held.values():
        if len(some_names) == 2 and "" in some_names and _are_copies(members[""]):
            some_names.remove("")  # by now it may be another's `best.pt`
        counts = Counter(forms[name] for name in some_names)
        some_names += [name for name in sorted(new) if counts[forms[name]] > 1]
        new -= set(some_names)
    return held


def _is_data(checkpoints: list[Checkpoint]) -> bool:
    """Tells by its first files whether a series holds no weights, as self-play games do not."""
    from . import loading

    read = False
    for checkpoint in checkpoints[:2]:
        with suppress(Exception):  # importing it will report this
            if loading.has_weights(loading.load(checkpoint.paths, allow_pickle=False)[0]):
                return False
            read = True
    return read


def _name_series(members: _Members, kind: str, earlier: list[Earlier]) -> list[Series]:
    """Returns the series, in order. What an earlier run has stays its own."""
    found = list[Series]()
    held = [*_find_holders(members, earlier).items()]
    parts: list[tuple[Earlier | None, list[str]]] = [*held]
    parts += [(None, [name]) for name in sorted(members) if all(name not in s for _, s in held)]
    for run, some in parts:
        checkpoints = [c for name in some for c in members[name]]
        words = tuple(names.split_words(some[0])) if len(some) == 1 else ()
        name = some[0] if words or (len(some) == 1 and _is_numbered(checkpoints)) else None
        if len(parts) > 1 and run and (len(some) > 1 or run.origin.get("series") is not None):
            name = run.origin.get("series")
        elif len(parts) > 1 and not name:
            name = "checkpoint" if any(saved.name == "" for saved in found) else ""
        flags = _is_numbered(checkpoints), not words and _are_copies(checkpoints)
        found.append(Series(kind, name, len(parts) == 1, checkpoints, (), words, *flags, run))
    # A run that has no name yet goes to the first series that asks.
    unnamed = [run for run, _ in held if run.origin.get("series") is None]
    return sorted(found, key=lambda saved: (saved.earlier not in unnamed, saved.name or ""))


def _warn_of_mixture(saved: Series, members: _Members, problems: list[Problem]) -> None:
    """Names a run that an earlier import made of what seem to be several agents."""
    labels = {c.label for c in saved.checkpoints}
    firsts = [some[0] for some in members.values() if some[0].label in labels]
    if len(firsts) > 1 and saved.earlier and sb3.KEY not in saved.earlier.origin:
        reason = (
            f"an earlier import put it and {firsts[1].label} in one run; if they are one agent's, "
            f"add --one-run, or else remove {saved.earlier.folder.name} and add --afresh"
        )
        problems.append(Problem(firsts[0].paths[0], reason))


def _warn_of_scores(found: list[Series], problems: list[Problem]) -> None:
    """Names new runs of one checkpoint each, whose names may differ only in an unknown score."""
    alike = defaultdict(list)
    for saved in found:
        if saved.is_numbered and len(saved.checkpoints) == 1:
            alike[re.sub(r"\d+\.\d+", "#", "-".join(saved.words))].append(saved)
    for some in alike.values():
        steps = {tuple(saved.checkpoints[0].name.counters.values()) for saved in some}
        if 1 < len(steps) == len(some) and not all(saved.earlier for saved in some):
            first, second = (saved.checkpoints[0] for saved in some[:2])
            reason = (
                f"it and {second.label} are taken for two agents; if their names differ only in a "
                "score, remove all but one of their runs, and add --one-run"
            )
            problems.append(Problem(first.paths[0], reason))


def _set_data_aside(members: _Members, chosen: Container[Path]) -> list[Checkpoint]:
    """Takes the series that hold no weights out of several, and returns their chosen files."""
    if sum(bool(name) or _is_numbered(some) for name, some in members.items()) < 2:
        return []
    bare = [name for name, some in members.items() if _is_data(some)]
    if not any(c.paths[0] in chosen for name in members.keys() - bare for c in members[name]):
        return []
    return [c for name in bare for c in members.pop(name) if c.paths[0] in chosen]


def _bequeath_copies(members: _Members) -> None:
    """Gives files such as `best.pt` to the only series, or to the only one that has steps."""
    if "" in members and not _is_numbered(members[""]):
        numbered = [name for name in members if _is_numbered(members[name])]
        named = [name for name in members if name and _are_copies(members[""])]
        if len(heirs := numbered or named) == 1:
            members[heirs[0]] += members.pop("")


def find_first_training(saved: Series) -> sb3.Training | None:
    """Returns what a series' first zip says. A callback may have changed the later ones' values."""

    def order(c: Checkpoint) -> tuple[object, ...]:
        return not _is_numbered([c]), *c.name.counters.values()

    return next((c.training for c in sorted(saved.checkpoints, key=order) if c.training), None)


def split(group: Group, call: Call, problems: list[Problem]) -> list[Series]:
    """Returns a series for each agent of a group. One has no checkpoints if none is chosen."""
    if not (files := group.list_files(TORCH, ONNX)):
        return [NO_CHECKPOINTS]
    chosen = {f.path: f.kind for f in files if f.path.match(call.checkpoints)}
    kind = TORCH if TORCH in (chosen.values() or [f.kind for f in group.files]) else ONNX
    if exported := [path for path in chosen if chosen[path] != kind]:
        reason = (
            f"it and the folder's other .onnx files ({len(exported)} in all) were left out, as "
            "there are torch checkpoints too; --checkpoints '*.onnx' makes a run of them"
        )
        problems.append(Problem(exported[0], reason))
    every = _gather_checkpoints(group.list_files(kind), {file.path for file in group.files})
    wanted = _gather_checkpoints(group.list_files(kind), chosen)
    earlier = [run for run in call.find_runs(group.folders) if run.origin.get("kind") == kind]
    is_one = call.one_run or any(run.origin.get("one_run") for run in earlier)
    # Zips that a run holds as bare weights were sorted by their names alone, and stay so.
    zips = {c.label for c in every if c.training}
    by_name = is_one or any(sb3.KEY not in r.origin and zips & r.labels for r in earlier if zips)
    parts, found = [every] if by_name else _sort_by_design(every), []
    for part in parts:
        members = _sort_by_agent(part, group.home)
        members = members if by_name else _join_trainings(members)
        data = _set_data_aside(members, chosen) if kind == TORCH and chosen else []
        _bequeath_copies(members)
        if is_one:
            members = {"": [c for some in members.values() for c in some]}
        designs = {None, *(c.training.design for c in part if c.training)}
        runs = [run for run in earlier if len(parts) == 1 or run.origin.get(sb3.KEY) in designs]
        for saved in _name_series(members, kind, runs):
            _warn_of_mixture(saved, members, problems)
            paths = {path for c in saved.checkpoints for path in c.paths}
            some, first = [c for c in wanted if c.paths[0] in paths], find_first_training(saved)
            design = first.design if first else None
            found.append(
                (dataclasses.replace(saved, checkpoints=some, data=data, design=design), first)
            )
    named = _name_designs(found) if len(parts) > 1 else [saved for saved, _ in found]
    _warn_of_scores(named, problems)
    return named
