"""Gives each series of checkpoints its own logs and configs, and never those of another."""

from __future__ import annotations

import dataclasses
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from ..._log_readers import JSONL
from ..._reports import Problem
from . import finding, names, options, sb3, series, trackers, unread
from .finding import File, Group
from .names import CONFIG, TORCH
from .options import Call
from .series import Series

# Networks that one training saves side by side, and that therefore share its logs.
_PARTS = (
    "actor critic policy value pi v vf q qf q1 q2 qf1 qf2 target online ema swa encoder decoder "
    "generator discriminator representation dynamics prediction reward black white"
)
_FILE_WORDS = "progress monitor history train training cfg params hparams hyperparameters args"
_Words = tuple[str, ...]
Run = tuple[Group, Series]  # the files of one


def _name_training(saved: Series) -> _Words:
    """Returns the words that tell a series' training from another: `a` of `a_actor_100.pt`."""
    words = re.sub(r"\bplayer ?\d\b", "", " ".join(saved.words)).split()
    return tuple(word for word in words if word not in _PARTS.split())


def _find_owner(path: Path, home: Path, owners: set[_Words]) -> _Words | None:
    """Returns the owner that a path names where it leaves `home`: `ppo` for `logs/ppo_1/x.csv`."""
    *folders, name = path.relative_to(os.path.commonpath([home, path])).parts
    stem = tuple(w for w in names.list_own_words(Path(name).stem) if w not in _FILE_WORDS.split())
    forms = [stem]
    for folder in reversed(folders):
        words = names.list_own_words(folder)
        if finding.ATTEMPT.fullmatch(folder):  # a writer's `comment` ends its name
            forms += [words[i:] for i in range(4, len(words))]
        elif words:
            forms += [words, words[:-1]] if words[-1].isdecimal() else [words]
    return next((form for form in forms if form and form in owners), None)


def _join_namesakes(groups: list[Group], found: dict[Path, list[Series]], call: Call) -> None:
    """Joins `logs/a/` to the folder of `models/a.zip`, unless each is a run already."""
    groups = [group for group in groups if not group.tracked]
    owners = {
        (*finding.list_names(group.home), _name_training(saved)): (group, saved)
        for group in groups
        for saved in found[group.home]
        if _name_training(saved)
    }
    claims = defaultdict(list)
    for group in groups:
        *above, last = finding.list_names(group.home, attempts=False) or [()]
        keys = [(*above, last), (*above, last[:-1] if last and last[-1].isdecimal() else last)]
        if TORCH not in group.kinds and (key := next((k for k in keys if k in owners), None)):
            claims[key].append(group)
    for key, parts in claims.items():
        group, saved = owners[key]
        earlier = call.find_runs(folder for part in parts for folder in part.folders)
        apart = saved.earlier and any(run.origin.get("kind") is None for run in earlier)
        if not apart and finding.are_complements([group, *parts] if saved.alone else parts):
            for part in parts:
                group.files += part.files
                group.folders += part.folders
                part.files = []


def _find_named(files: list[File], saved: Series, call: Call) -> list[File]:
    """Returns the files that the user gave to a series. A glob gives those of only one folder."""
    origins, found = [saved.earlier.origin] if saved.earlier else [], []
    for option in (options.LOGS, options.CONFIGS):
        some = [file for file in files if (file.kind == CONFIG) == (option == options.CONFIGS)]
        for glob in call.add_remembered(option, origins):
            matched = [file for file in some if options.is_matched(file.path, [glob])]
            found += matched if len({file.path.parent for file in matched}) == 1 else []
    return found


def _divide_group(group: Group, found: list[Series], call: Call) -> list[Run]:
    """Returns each series with a group that has only its logs and configs."""
    trainings = {_name_training(saved) for saved in found if not saved.is_nameless}
    if len(trainings) < 2 or group.tracked:
        return [(group, saved) for saved in found]
    shared = group.list_files(CONFIG, *names.LOGS)
    owners = {file: _find_owner(file.path, group.home, trainings) for file in shared}
    loose = [file for file, owner in owners.items() if not owner]
    numbered = {_name_training(saved) for saved in found if saved.is_numbered}
    common = {folder for file in group.files if file not in owners for folder in file.path.parents}
    divided = []
    for saved in found:
        training = _name_training(saved)
        # `step_100.pt` keeps its folder's logs when an `opponent.pt` is put beside it.
        is_main = not (training or saved.is_nameless or any(numbered))
        own = set(loose) & set(loose if is_main else _find_named(shared, saved, call))
        own |= {file for file, owner in owners.items() if owner == training}
        files = [file for file in group.files if file in own or file not in owners]
        reached = {group.home, *common, *(folder for file in own for folder in file.path.parents)}
        folders = [folder for folder in group.folders if folder in reached]
        divided.append((dataclasses.replace(group, files=files, folders=folders), saved))
    left = set(loose).difference(*(part.files for part, _ in divided))
    for run in call.find_runs(group.folders[1:]):  # made of logs, before any checkpoint came
        home = run.home
        files = [file for file in loose if file in left and file.path.is_relative_to(home)]
        if files and run.origin.get("kind") is None:
            divided.append((Group(home, files, [home], group.inherited), series.NO_CHECKPOINTS))
            left -= set(files)
    return divided


def _sift_inherited(runs: list[Run]) -> list[Run]:
    """Takes from each run the configs above it that are another's, as `configs/b.yaml` is `b`'s."""
    titles = [{_name_training(saved), names.list_own_words(g.home.name)} for g, saved in runs]
    every, sifted = set[_Words]().union(*titles), []
    for (group, saved), own in zip(runs, titles, strict=True):
        named = [file for file in group.inherited if not names.is_config(file.path)]
        kept = []
        for file in group.inherited:
            owner = _find_owner(file.path, file.path.parent, every) if file in named else None
            rivals = file in named and sum(f.path.parent == file.path.parent for f in named) > 1
            kept += [file] if (owner in own if owner else not rivals) else []
        sifted.append((dataclasses.replace(group, inherited=kept), saved))
    return sifted


def _part_stored_files(groups: list[Group], call: Call) -> list[Run]:
    """Takes out of a group with several metrics.jsonl each one that is stored as its own run."""
    parted = []
    for group in groups:
        for file in group.list_files(JSONL):
            folder = file.path.parent
            is_stored = any(run.is_of_jsonl for run in call.find_runs([folder]))
            if is_stored and len(group.list_files(JSONL)) > 1:
                group.files.remove(file)
                parted.append((Group(folder, [file], [folder]), series.NO_CHECKPOINTS))
    return parted


def _keep_jsonl(runs: list[Run], groups: list[Group]) -> list[Run]:
    """Returns one run for each metrics.jsonl, with no checkpoints, even if it is no one agent's."""
    kept, taken = [], set[File]()
    holders = Counter(file for group, _ in runs for file in group.list_files(JSONL))
    for group, saved in runs:
        if files := [file for file in group.list_files(JSONL) if file not in taken]:
            is_own = not saved.alone and (saved.earlier or holders[files[0]] == 1)
            bare = dataclasses.replace(saved, checkpoints=[]) if is_own else series.NO_CHECKPOINTS
            kept.append((group, bare))
            taken.update(files)
    for group in groups:
        if files := [file for file in group.list_files(JSONL) if file not in taken]:
            home = files[0].path.parent
            kept.append((Group(home, files, [home], group.inherited), series.NO_CHECKPOINTS))
    return kept


def find_runs(call: Call, problems: list[Problem]) -> list[Run]:
    """Returns the files of each run at or under the root, and names those that no run has."""
    reasons = dict[Path, str]()
    groups = trackers.find_groups(call, reasons, problems)
    parted = _part_stored_files(groups, call)
    found = {group.home: series.split(group, call, problems) for group in groups}
    _join_namesakes(groups, found, call)
    runs = [run for g in groups if g.kinds for run in _divide_group(g, found[g.home], call)]
    runs = _sift_inherited(runs) + parted
    if call.jsonl:
        return _keep_jsonl(runs, groups)
    used = {file for group, _ in runs for file in (*group.files, *group.inherited)}
    for group in groups:
        for file in (file for file in group.files if file not in used):
            reasons[file.path] = unread.explain_unused(file.path, file.kind, bool(group.kinds))
    if any(saved.design for _, saved in runs):
        reasons = {
            path: why for path, why in reasons.items() if not sb3.SIDE_FILE.fullmatch(path.name)
        }
    problems += unread.list_problems(reasons)
    return [(group, saved) for group, saved in runs if saved.checkpoints or not saved.kind]
