"""Applies users' own migrations to runs, and undoes them."""

from __future__ import annotations

import copy
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import runs
from .._errors import NotFoundError, TrackingError
from .._extension import extensions
from .._store import codec, layout, planning, secrets
from .._store.changes import Change
from .._store.edits import journal, secret_records
from .._store.runs import catalog
from .._store.snapshots import snapshot_files
from .._support import decoding
from .._support.arguments import Selection
from .._support.escapes import make_printable
from .._support.exits import describe_error, get_user_errors
from ..stats import _editing
from ._reports import Report, raise_if_out_of_room, show_progress

Function = Callable[[str, dict[str, Any]], object]
_MAX_NAME, _SHOWN_RUNS = 250, 20
_MODULE = "__migration__"
_ERASED = "its secrets are erased from its records, and undo cannot restore them"
_NOT_RESTORED = f"secrets are not kept, so what was one comes back as {secrets.HIDDEN}"


@dataclass(repr=False)
class _Migrated(Report):
    """The report of a user's migration. It prints with the first runs' diffs and failures."""

    repeats: int = 0  # of the unchanged runs, those that had the migration before

    def _describe_counts(self) -> str:
        hint = f". {self.repeats} had it already; undo it first, or give it another name"
        return (
            f"Runs: {len(self.changed)} {'to change' if self.dry_run else 'changed'}, "
            f"{len(self.unchanged)} with nothing to do, {len(self.skipped)} skipped, "
            f"{len(self.failed)} failed{hint if self.repeats else ''}"
        )

    def __str__(self) -> str:
        told = [
            *(f"Error: {run}: {make_printable(why)}" for run, why in self.failed.items()),
            *(f"Skipped {run}: {why}" for run, why in self.skipped.items()),
            *(f"{run}: {note}" for run, note in self.notes.items()),
            *(f"{run}\n{diff}" for run, diff in self.diffs.items() if self.dry_run),
        ]
        more = [f"and {len(told) - _SHOWN_RUNS:,} more"] * (len(told) > _SHOWN_RUNS)
        return "\n".join([*told[:_SHOWN_RUNS], *more, self._describe_counts()])

    __repr__ = __str__

    def record(self, edit: journal.Edit, *, undo: bool = False, erased: bool = False) -> None:
        """Counts a run as changed by an edit, or as unchanged if the edit is empty."""
        run, lines = edit.run.name, edit.lines(undo=undo)
        if lines or erased:
            self.changed.append(run)
            self.diffs[run] = "\n".join(map(make_printable, lines))
        else:
            self.unchanged.append(run)
        if erased:
            self.notes[run] = _ERASED
        elif undo and any(line[0] == "+" and secrets.HIDDEN in line for line in lines):
            self.notes[run] = _NOT_RESTORED


def _describe_failure(error: BaseException, file: str | None) -> str:
    """Returns an error as text, with the line of the user's file at which it came."""
    known = isinstance(error, TrackingError | OSError)
    reason = str(error) if known else describe_error(error)
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    return f"{reason} (line {lines[-1]} of {Path(str(file)).name})" if lines else reason


@contextmanager
def _attempt(report: Report, run: str, function: Any = None) -> Iterator[None]:
    """Reports an error in the block as this run's, so that the other runs go on."""
    try:
        yield
    except journal.RunningError:
        report.skipped[run] = "it is running"
    except get_user_errors() as error:
        raise_if_out_of_room(error)
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        report.failed[run] = _describe_failure(error, file)


@contextmanager
def _open_journal(folder: Path, dry_run: bool) -> Iterator[list[journal.Edit]]:
    """Locks a run for editing. A dry run takes no lock, so it works in a read-only store."""
    if dry_run:
        journal.refuse_running(folder)
        yield journal.list_unfinished(folder)
    else:
        with journal.lock_for_editing(folder, info=True) as cut_short:
            yield cut_short


def _select_folders(name: str, selection: Selection | None) -> list[Path]:
    """Checks the arguments that `apply` and `undo` share, and returns the runs' folders."""
    planning.refuse_writing()
    if not isinstance(name, str) or not 0 < len(name.strip()) <= _MAX_NAME:
        raise TrackingError(
            f"Give the migration's name first, as up to {_MAX_NAME} characters, not {name!r:.60}."
        )
    home = layout.root() / "runs"
    return [home / run for run in runs.select("*" if selection is None else selection)]


def _plan_edit(
    folder: Path, name: str, function: Function, force: bool
) -> tuple[journal.Edit, list[str] | None]:
    """Calls the user's function, and returns the edit that it asks for. Nothing is written.

    An edit's record never holds a secret. If it would, the edit is of the run as it will be once
    its secrets are erased, and those are returned too.
    """
    before = catalog.read(folder)
    with planning.collect_plan(folder) as plan:
        returned = function(folder.name, info := copy.deepcopy(before))
    # Reading back what would be stored also checks it, and hides any secrets in it.
    after = codec.loads(catalog.encode(info, before))
    del after["_format"]
    copied = isinstance(returned, dict) and returned.keys() & {"params", *before["params"]}
    if copied and after == before and returned not in (info, info.get("params")):
        raise TrackingError("The function returned a new dict; change the one that it is given.")
    change = Change.between(before, after)
    if not force and any(change.lines()):
        with planning.collect_plan(folder):
            harm = extensions.why_unplayable(folder, before, after)
        if harm:
            raise TrackingError(f"{harm}; leave that as it is, or migrate with force (--force).")
    versions = [(before, after)]  # of the info, and then of each annotated snapshot's metadata
    for idx, more in plan.annotations.items():
        stored = snapshot_files.read_metadata(folder, idx)
        versions.append((stored, codec.loads(snapshot_files.encode(stored | more, stored))))
    known = secret_records.find_secrets(folder, secrets.find_known())
    changes = [Change.between(*pair) for pair in versions]
    hidden = [Change.between(*(secrets.hide_in_value(v, known) for v in pair)) for pair in versions]
    of_snapshots = dict(zip(plan.annotations, hidden[1:], strict=True))
    edit = journal.Edit(folder, name, hidden[0], of_snapshots, _editing.list_moves(plan))
    journal.encode(edit)  # so that a dry run fails where a real one would
    return edit, known if repr(hidden) != repr(changes) else None


def apply(
    name: str,
    function: Function,
    selection: Selection | None = None,
    dry_run: bool = False,
    *,
    force: bool = False,
    progress: bool = True,
) -> Report:
    """Runs a migration of your own on each selected run that has not had it yet.

    Nothing is written until the function returns, so a run is migrated whole or not at all. A run
    that fails, or is running, is left as it was, and the others go on. The call can be killed and
    made again, and `undo` takes it back. If it removes or moves a stored secret, the run's secrets
    are erased from its info and all its records, and `undo` brings back only `[redacted]`.

    To check that a network of your own could still play, import its plug-in first. A run from
    `arena.train` that loses `lr`, `c` or `n_envs` still plays, but cannot be resumed. Deleted text
    stays in the run's `edits/`, until `maintenance.redact` is given its param.

    Args:
        name: The migration's name. A run has a migration of one name only once.
        function: Called as `function(run, info)`, with a run's name and the dict that `runs.info`
            returns. It changes `info` in place, and may call `stats.rename`, `stats.delete` and
            `storage.annotate` on that run. It may read anything, but other writes are refused.
        selection: A selection, as `runs.select` takes it. None is every run.
        dry_run: Whether only to report what would change.
        force: Whether to go on even if the arena could then no longer play a run's snapshots, as
            when its `width` is renamed.
        progress: Whether to show progress.

    Returns:
        What became of each run, with each one's changes in `diffs`. A run that has had the
        migration, or that the function leaves as it is, is in `unchanged`.

    Example:
        ```python
        from tracking import migrations, runs

        def lr_to_rate(run, info):
            info["params"]["rate"] = info["params"].pop("lr")

        run = runs.new_run(params={"lr": 0.1})
        print(migrations.apply("lr-to-rate", lr_to_rate, dry_run=True, progress=False))
        migrations.apply("lr-to-rate", lr_to_rate, progress=False)
        assert runs.info(run)["params"] == {"rate": 0.1}
        ```
    """
    folders, report = _select_folders(name, selection), _Migrated(dry_run)
    _check_function(function)
    for folder in show_progress(folders, "Migrated", progress):
        with _attempt(report, folder.name, function), _open_journal(folder, dry_run) as cut_short:
            if ours := [e for e in cut_short if e.migration == name and not e.undoing]:
                report.record(ours[0])
            elif name in journal.list_migrations(folder):
                report.unchanged.append(folder.name)
                report.repeats += 1
            else:
                edit, to_erase = _plan_edit(folder, name, function, force)
                if not dry_run:
                    if to_erase is not None:
                        secret_records.erase_from_records(folder, to_erase)
                    journal.make_edit(edit)
                report.record(edit, erased=to_erase is not None)
    return report


def _check_function(function: Any) -> None:
    """Raises unless calling `function(run, info)` would run its body."""
    lazy = inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function)
    try:
        inspect.signature(function).bind("run", {})
    except (TypeError, ValueError):
        lazy = True
    if lazy:
        raise TrackingError(
            f"A migration is a plain function of (run, info), not {function!r:.80}."
        )


def _refuse_undoing(edit: journal.Edit, history: list[journal.Edit]) -> None:
    """Raises if a run has changed, since an edit, in a way that undoing the edit would spoil."""
    later = [e.migration for e in history if e.number > edit.number and e.migration and e.lines()]
    if later and edit.lines():
        raise TrackingError(f"it has had the migration {later[-1]!r} since; undo that one first.")
    if changed := journal.find_obstacles(edit):
        raise TrackingError(f"{', '.join(changed)} has changed since; put that back first.")


def undo(
    name: str, selection: Selection | None = None, dry_run: bool = False, *, progress: bool = True
) -> Report:
    """Takes back a migration that `apply` made, so that it can be applied again.

    Other changes that a run has had since, such as new tags or records, are kept. A run fails, and
    is left as it is, if one of those is to something that the migration changed, or if a later
    migration has changed the run. The call can be killed and made again.

    Args:
        name: The name that the migration was applied under.
        selection: A selection, as `runs.select` takes it. None is every run.
        dry_run: Whether only to report what would change.
        progress: Whether to show progress.

    Returns:
        What became of each run, with each one's changes in `diffs`. A run that has not had the
        migration is in `unchanged`.

    Raises:
        NotFoundError: None of the runs has had the migration.
    """
    folders, report = _select_folders(name, selection), _Migrated(dry_run)
    known: dict[str | None, None] = {}
    for folder in show_progress(folders, "Undone", progress):
        with _attempt(report, folder.name):
            known |= dict.fromkeys(migrations := journal.list_migrations(folder))
            if name not in migrations:
                report.unchanged.append(folder.name)
                continue
            with _open_journal(folder, dry_run) as cut_short:
                history = journal.read_edits(folder)
                undone = [edit for edit in cut_short if edit.undoing]
                edit = next(e for e in (*undone, *history) if e.migration == name)
                if edit.state == journal.DONE:
                    _refuse_undoing(edit, history)
                    if not dry_run:
                        journal.take_back(edit)
                report.record(edit, undo=True)
    if name not in known and not report.failed:
        had = ", ".join(map(repr, known)) or "none"
        raise NotFoundError(
            f"None of these runs has had a migration {name!r}; they have had {had}."
        )
    return report


def load_script(file: Path) -> Function:
    """Runs a file, with its folder on the import path, and returns its `migrate` function."""
    source, module = decoding.read(file), types.ModuleType(_MODULE)
    module.__file__ = str(file)
    sys.modules[_MODULE] = module  # dataclasses look their module up
    sys.path.append(str(file.absolute().parent))
    try:
        with planning.collect_plan(Path()):  # so that a dry run cannot write from the top level
            exec(compile(source, str(file), "exec"), vars(module))
    except get_user_errors() as error:
        raise TrackingError(f"Cannot run {file}: {_describe_failure(error, str(file))}") from None
    if not callable(function := getattr(module, "migrate", None)):
        raise TrackingError(f"{file} must define a function migrate(run, info).")
    return function
