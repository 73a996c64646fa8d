"""Decides whether a folder's files go to a run that was imported before, or to a new one."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...._errors import TrackingError
from ...._store import layout
from ...._store.runs import catalog
from ...._support import disk
from ..._log_readers import JSONL
from ..._reports import Problem
from ..job import Earlier, Importer
from . import names, options, retraining, snapshots, storing
from .comparing import Comparison
from .finding import Group
from .options import Call
from .series import Series

_MAX_LABEL = 80
# Options, which a later training in the folder inherits.
_REMEMBERED = ("given", "weights", "strip", "one_run", "options", "timezone", *options.NAMING)


def make_label(group: Group, series: Series, root: Path) -> str:
    """Returns the start of a new run's name."""
    parts = [*group.home.relative_to(root.parent).parts]
    parts += [] if series.alone else [series.name or "checkpoint"]
    parts += [names.ONNX] * (series.kind == names.ONNX)
    return disk.make_slug("-".join(parts), 10_000)[-_MAX_LABEL:].lstrip("-") or "run"


def _list_candidates(group: Group, series: Series, call: Call, job: Importer) -> list[Earlier]:
    """Returns the runs made of this series, or of its logs before it had a file, likeliest first.

    A path alone does not say that one of them holds this training.
    """

    def could_hold(run: Earlier) -> bool:
        kind, name = run.origin.get("kind"), run.origin.get("series")
        is_held = series.earlier is not None and series.earlier.folder == run.folder
        is_named = name == series.name or (name is None and (kind is None or is_held))
        return (None in (kind, series.kind) or kind == series.kind) and (series.alone or is_named)

    def rank(run: Earlier) -> tuple[Any, ...]:
        return (
            -run.origin.get("training", 0),
            run.is_deleted,
            # A store may hold a run of the folder and one of its file. Each command keeps its own.
            run.is_of_jsonl != bool(call.jsonl),
            not (run.folder / layout.IMPORTED).exists(),  # another machine may have the same path
            run.origin.get("series") != series.name,
            run.home != group.home,
            -catalog.parse_created(run.info).timestamp(),
        )

    found = [run for folder in group.folders for run in job.list_earlier("folders", folder)]
    by_file = (
        run for file in group.list_files(JSONL) for run in job.list_earlier("jsonl", file.path)
    )
    # A run of `a` is also found from `a/logs`, and one of `a/logs` from `a`.
    found += [run for run in by_file if run.is_of_jsonl or not run.home.is_relative_to(call.root)]
    return sorted(filter(could_hold, found), key=rank)


def _refuse_faulty_jsonl(run: Comparison) -> None:
    """Fails a run of `migrate jsonl` whose metrics.jsonl cannot be read by the keys it is given."""
    faulty = {file.path for file in run.group.list_files(JSONL) if run.call.jsonl} & set(
        run.logs.faulty
    )
    for problem in run.problems:
        if problem.path in faulty:
            raise TrackingError(str(problem))


def _compare_without(
    earlier: Earlier | None,
    group: Group,
    saved: Series,
    call: Call,
    origin: dict[str, Any],
    old: Sequence[snapshots.Candidate] = (),
) -> Comparison:
    """Reads a run's first checkpoints, less the `old` files and others of an earlier training."""

    def compare(files: Sequence[snapshots.Candidate]) -> Comparison:
        left = [*origin.get("left", ()), *(file.source_digest for file in files)]
        return Comparison(earlier, group, saved, call, origin | ({"left": left} if left else {}))

    run = compare(old)
    if not call.resumed and (more := retraining.find_leftovers(run.plan, run.timeline)):
        run = compare(old := [*old, *more])
    if old:
        reason = (
            f"it is from an earlier training in this folder, and was left out ({len(old):,} such "
            "files); import them from a folder of their own. If they are this run's, `tracking rm` "
            "it, and import it with --afresh --resumed"
        )
        run.problems.append(Problem(old[0].source.paths[0], reason))
    return run


def _add_new_run(run: Comparison, job: Importer, *remarks: str) -> None:
    _refuse_faulty_jsonl(run)
    storing.add_run(run, job, make_label(run.group, run.saved, run.call.root), *remarks)


def _add_successor(run: Comparison, group: Group, saved: Series, job: Importer) -> None:
    """Imports a later training in a run's folder as a new run, with the same options."""
    assert run.earlier
    call, left = run.call, [*run.origin.get("left", ()), *run.list_known_files()]
    if call.jsonl:  # it has looked at no checkpoint, so any that the run has may still be there
        left += [snapshots.digest_source(*file) for file in run.known["checkpoints"].items()]
    origin = {key: run.origin[key] for key in _REMEMBERED if key in run.origin}
    origin |= {"training": run.origin.get("training", 0) + 1, "left": left}
    if call.description is None and not run.earlier.is_deleted:
        call = dataclasses.replace(call, description=run.stored["description"])
    old = run.signs.find_tail(run.plan, run.timeline)
    remark = f"a new run, as {run.place.name}'s folder was trained in again"
    _add_new_run(_compare_without(None, group, saved, call, origin, old), job, remark)


def _choose_run(compared: Iterator[Comparison]) -> Comparison | None:
    """Returns the likeliest of the runs that came from a folder.

    If that one's training seems to be over, a merge may have brought the run of the next.
    """
    ours = filter(Comparison.is_of_folder, compared)
    if (first := next(ours, None)) and first.signs:
        created = catalog.parse_created(first.stored)
        later = (
            run for run in ours if catalog.parse_created(run.stored) > created and not run.signs
        )
        return next(later, first)
    return first


def _follow_run(run: Comparison, group: Group, saved: Series, job: Importer) -> None:
    """Adds to an earlier run, unless it is deleted or its folder has been trained in again."""
    assert run.earlier
    call, is_deleted = run.call, run.earlier.is_deleted
    if call.jsonl and not is_deleted:
        _refuse_faulty_jsonl(run)
        if not call.afresh:
            options.refuse_other_keys(run.origin, call.jsonl)
    is_doubtful = bool(run.signs) and not call.resumed
    is_settled = call.resumed is False or is_deleted or run.signs.are_certain
    if run.has_news and is_doubtful and is_settled:
        _add_successor(run, group, saved, job)
    elif is_deleted and call.afresh:
        left = [] if call.resumed else run.origin.get("left", [])
        origin = {"training": run.origin.get("training", 0) + 1, "left": left}
        _add_new_run(_compare_without(None, group, saved, call, origin), job)
    elif is_deleted:
        job.skip_deleted(run.place.name)
    elif run.has_news and is_doubtful:
        raise TrackingError(
            f"{group.home} may have been trained in again: {run.signs}. Add --retrained to make "
            "a new run of the new files, or --resumed to add them to this one"
        )
    else:
        if not run.plan.stored and retraining.find_leftovers(run.plan, run.timeline):
            run = _compare_without(run.earlier, group, saved, call, run.origin)
        if is_doubtful:
            reason = f"{run.signs}, but nothing new was trained; --resumed gives the run that value"
            run.problems.append(Problem(group.home, reason))
        storing.update_run(run, job.report)


def import_series(
    group: Group, saved: Series, call: Call, job: Importer, claimed: set[Path]
) -> None:
    """Brings one series of a folder into the run that holds its training, or into a new one."""
    candidates = (c for c in _list_candidates(group, saved, call, job) if c.folder not in claimed)
    if run := _choose_run(Comparison(candidate, group, saved, call) for candidate in candidates):
        claimed.add(run.place)
        with job.attempt(run.place.name):
            _follow_run(run, group, saved, job)
    else:
        _add_new_run(_compare_without(None, group, saved, call, {}), job)
