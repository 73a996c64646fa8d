"""Renames, deletes and restores channels."""

from __future__ import annotations

import os

from .._errors import NotFoundError, TrackingError
from .._extension import stored_ratings
from .._store import planning
from .._store.changes import Change
from .._store.edits import journal
from .._store.runs import catalog
from . import _channel, _reading


def list_moves(plan: planning.Plan) -> list[journal.ChannelMove]:

    def locate(name: str) -> journal.ChannelName:
        return journal.ChannelName(name, _channel.get_folder(plan.folder, name).name)

    moves = ((old, new) for old, new in plan.moves.items() if old != new)
    return [journal.ChannelMove(locate(old), locate(new) if new else None) for old, new in moves]


def _plan_move(plan: planning.Plan, name: str, new: str | None) -> None:
    """Adds one renaming or deletion to a plan, after checking that it can be done."""
    run, folder = plan.folder.name, _reading.find_channel_folder(plan.folder, name)
    stored = str(plan.find_stored_name(name))
    if _channel.get_published_file(plan.folder, stored, stored_ratings.SOURCE).exists():
        raise TrackingError(
            f"{name!r} is a copy of the ledger's ratings of {run}, and would be written again; "
            "leave it as it is."
        )
    if new is not None:
        _channel.read(folder)  # a damaged channel can be deleted, but not renamed
        if new != name and _reading.exists(run, new):
            raise TrackingError(f"Run {run} has a channel {new!r}; rename or delete that first.")
    plan.moves[stored] = new


def _move_channel(run: str | int, name: str, new: str | None) -> None:
    if plan := planning.get_plan(catalog.find_folder(run)):
        _plan_move(plan, name, new)
        return
    folder = catalog.find_writable(run)
    with journal.lock_for_editing(folder) as finished, planning.collect_plan(folder) as plan:
        asked = list_moves(planning.Plan(folder, {name: new}))
        if not any(edit.moves == asked for edit in finished):  # by a call that was killed
            _plan_move(plan, name, new)
        if moves := list_moves(plan):
            journal.make_edit(journal.Edit(folder, None, Change({}, {}), {}, moves))


def rename(run: str | int, name: str, new_name: str) -> None:
    """Gives a channel another name. It keeps its kind and all its records.

    Inside a function that `migrations.apply` runs, it becomes part of that migration.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The channel's name.
        new_name: The name to give it, which no other channel of the run may have.

    Raises:
        NotFoundError: The run has no such channel.
        TrackingError: The new name is taken, the run is running, or the channel holds a
            tournament's ratings.

    Example:
        ```python
        from tracking import runs, stats

        run = runs.new_run()
        with stats.to_run(run):
            stats.mean("loss", 0.5, step=0)
        stats.rename(run, "loss", "loss/train")
        print(stats.channels(run))  # {'loss/train': 'mean'}
        ```
    """
    _channel.check_name(new_name)
    _move_channel(run, name, new_name)


def delete(run: str | int, name: str) -> None:
    """Removes a channel from a run. Its files are kept, so `restore` can bring it back.

    Inside a function that `migrations.apply` runs, it becomes part of that migration.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The channel's name.

    Raises:
        NotFoundError: The run has no such channel.
        TrackingError: The run is running, or the channel holds a tournament's ratings.
    """
    _move_channel(run, name, None)


def restore(run: str | int, name: str) -> None:
    """Brings back a channel that `delete` removed. Of several with one name, it is the latest.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The name that the channel had.

    Raises:
        NotFoundError: No channel of that name was deleted. The message lists those that were.
        TrackingError: The run is running, or has gained another channel of that name.
    """
    folder = catalog.find_writable(run)
    with journal.lock_for_editing(folder):
        target, deleted = _channel.get_folder(folder, name), journal.find_deleted_channels(folder)
        if name not in deleted:
            listed = ", ".join(map(repr, deleted)) or "none"
            raise NotFoundError(
                f"Run {folder.name} has no deleted channel {name!r}; it has {listed}."
            )
        if target.exists():
            raise TrackingError(f"Run {folder.name} has a new channel {name!r}; rename that first.")
        os.rename(deleted[name], target)
