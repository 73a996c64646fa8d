"""Decides whether a folder's files go to a run that was imported before, or to a new one."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...._errors import TrackingError
from ...._store.runs import catalog
from ..._reports import Importer, Problem
from . import finding, identity, retraining, series, snapshots
from .updates import NAMING, Call, RunUpdate

# Options, which a later training in the folder inherits.
_REMEMBERED = ("given", "weights", "strip", "one_run", *NAMING)


def _add(
    group: finding.Group,
    saved: series.Series,
    call: Call,
    job: Importer,
    origin: dict[str, Any],
    old: Sequence[snapshots.Candidate] = (),
    *remarks: str,
) -> None:
    """Imports a folder as a new run, without the `old` files or others of an earlier training."""

    def read_without(files: Sequence[snapshots.Candidate]) -> RunUpdate:
        left = [*origin.get("left", ()), *(file.source_digest for file in files)]
        return RunUpdate(None, group, saved, call, job, origin | ({"left": left} if left else {}))

    run = read_without(old)
    if not call.resumed and (more := retraining.find_leftovers(run.plan, run.timeline)):
        run = read_without(old := [*old, *more])
    if old:
        reason = (
            f"it is from an earlier training in this folder, and was left out ({len(old):,} such "
            "files); import them from a folder of their own. If they are this run's, `tracking rm` "
            "it, and import it with --afresh --resumed"
        )
        run.problems.append(Problem(old[0].source.paths[0], reason))
    run.add(identity.make_label(group, saved, call.root), *remarks)


def _add_successor(run: RunUpdate, group: finding.Group, saved: series.Series) -> None:
    """Imports a later training in a run's folder as a new run, with the same options."""
    assert run.earlier
    call, left = run.call, [*run.origin.get("left", ()), *run.list_known_files()]
    origin = {key: run.origin[key] for key in _REMEMBERED if key in run.origin}
    origin |= {"training": run.origin.get("training", 0) + 1, "left": left}
    if call.description is None and not run.earlier.is_deleted:
        call = dataclasses.replace(call, description=run.stored["description"])
    old = run.signs.find_tail(run.plan, run.timeline)
    remark = f"a new run, as {run.name}'s folder was trained in again"
    _add(group, saved, call, run.job, origin, old, remark)


def _choose_run(compared: Iterator[RunUpdate]) -> RunUpdate | None:
    """Returns the likeliest of the runs that came from a folder.

    If that one's training seems to be over, a merge may have brought the run of the next.
    """
    ours = filter(RunUpdate.is_of_folder, compared)
    if (first := next(ours, None)) and first.signs:
        created = catalog.created(first.stored)
        later = (run for run in ours if catalog.created(run.stored) > created and not run.signs)
        return next(later, first)
    return first


def import_series(
    group: finding.Group, saved: series.Series, call: Call, job: Importer, claimed: set[Path]
) -> None:
    """Brings one series of a folder into the run that holds its training, or into a new one."""
    candidates = (c for c in identity.list_candidates(group, saved, job) if c.folder not in claimed)
    compared = (RunUpdate(candidate, group, saved, call, job) for candidate in candidates)
    if not ((run := _choose_run(compared)) and run.earlier):
        return _add(group, saved, call, job, {})
    claimed.add(run.earlier.folder)
    is_deleted, is_doubtful = run.earlier.is_deleted, bool(run.signs) and not call.resumed
    is_settled = call.resumed is False or is_deleted or run.signs.are_certain
    if run.has_news and is_doubtful and is_settled:
        return _add_successor(run, group, saved)
    if is_deleted and call.afresh:
        left = [] if call.resumed else run.origin.get("left", [])
        origin = {"training": run.origin.get("training", 0) + 1, "left": left}
        return _add(group, saved, call, job, origin)
    if is_deleted:
        return job.skip_deleted(run.name)
    with job.attempt(run.name):
        if is_doubtful and run.has_news:
            raise TrackingError(
                f"{group.home} may have been trained in again: {run.signs}. Add --retrained to "
                "make a new run of the new files, or --resumed to add them to this one"
            )
        if is_doubtful:
            reason = f"{run.signs}, but nothing new was trained; --resumed gives the run that value"
            run.problems.append(Problem(group.home, reason))
        run.update()
    return None
