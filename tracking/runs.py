"""Creates, finds, lists, changes and deletes runs.

A run is one folder in the store. Its info is a dict of its description, params, parent and any
other keys, with a record of the process that made it. docs/format.md lists the keys.
"""

from __future__ import annotations

import datetime
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from . import storage
from ._errors import TrackingError
from ._extension import stored_ratings
from ._store import codec, layout, planning
from ._store.runs import catalog, liveness, provenance, run_ids, tagging, trash
from ._store.secrets import find_known, hide_in_text, redaction
from ._store.snapshots import snapshot_files
from ._support import disk
from ._support.arguments import TAGS, Selection
from ._support.params import simplify_value

if TYPE_CHECKING:
    import pandas as pd

    from ._starting.open_runs import Run

__all__ = [
    "delete",
    "info",
    "lineage",
    "new_run",
    "pandas",
    "resolve",
    "restore",
    "select",
    "start",
    "status",
    "tag",
    "update",
]

_MAX_SUFFIX = 100
_updating: set[tuple[int, int, str]] = set()


def new_run(
    suffix: str = "", *, description: str = "", params: Any = None, parent: str = "", **keys: Any
) -> str:
    """Creates a run, and the store too if there is none yet.

    The run also records the host, command line, git commit and package versions. A value that looks
    like a secret is stored as `[redacted]`, with a warning.

    An OmegaConf config's interpolations are resolved, and a missing value stays `???`. An enum that
    is also text or a number is stored as that value.

    Args:
        suffix: Up to 100 characters for the end of the run's name. In the name, anything but ASCII
            letters, digits, `_` and `-` is replaced by `-`.
        description: Text to select the run by, such as `"main/7"`. Runs may share one.
        params: The run's hyperparameters, by name: a dict, an OmegaConf config, a dataclass or an
            `argparse.Namespace`. Any of those is stored as a dict, at any depth. NumPy and torch
            values become Python's, and enums, devices, dtypes, classes and functions become their
            names. None means that it has none.
        parent: The run that this one was forked from, as `resolve` takes it. The default is none.
        **keys: Anything else to store with the run. `tags=["paper"]` tags it, `note` is for free
            text, and `parent_snapshot=3` names the parent's snapshot that it was forked from.

    Returns:
        The run's name: the UTC time, the start of its random id, and `suffix`.

    Raises:
        NotFoundError: The parent, or its snapshot, does not exist.
        TrackingError: A key is reserved (`status`, or one that starts with `_`), a value would need
            pickling, a config cannot be resolved, or the info is over 1 MB or nested over 32 deep.

    Example:
        ```python
        from tracking import runs

        run = runs.new_run("first", description="main/7", params={"width": 64, "lr": 1e-3})
        print(runs.info(run)["params"])  # {'width': 64, 'lr': 0.001}
        ```
    """
    name, run_info = _draft_run(suffix, description, params, parent, keys)
    _create_run(name, catalog.encode(redaction.remember_secrets(name, run_info, {}), {}))
    return name


def _draft_run(
    suffix: str, description: str, params: Any, parent: str, keys: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Returns a new run's name and info, and writes nothing."""
    planning.refuse_writing()
    if not isinstance(suffix, str) or len(suffix) > _MAX_SUFFIX:
        raise TrackingError(f"A run's suffix is a string of at most {_MAX_SUFFIX} characters.")
    if not isinstance(params := simplify_value(params), Mapping | None):
        raise TrackingError(
            "params must be a dict, an OmegaConf config, a dataclass or an argparse.Namespace, "
            f"not a {type(params).__name__}; try vars()."
        )
    if reserved := [key for key in keys if key.startswith("_") and key != "_created"]:
        raise TrackingError(f"Keys that start with _ are eelo's; rename {reserved[0]!r}.")
    parent = resolve(parent) if parent not in ("", None) else ""
    if parent and keys.get("parent_snapshot") is not None:
        keys["parent_snapshot"] = snapshot_files.find_number(parent, keys["parent_snapshot"])
    now = datetime.datetime.now(datetime.UTC)
    safe = disk.make_slug(hide_in_text(suffix, find_known()), _MAX_SUFFIX)
    run_info = {
        run_ids.KEY: (run_id := run_ids.draw_id()),
        "_created": now.isoformat(timespec="microseconds"),
        "description": description,
        "parent": parent,
        "params": dict(params or {}),
        "job": os.environ.get("TRACKING_JOB", ""),
        **({"_suffix": suffix} if safe != suffix else {}),
        **provenance.collect(),
        **keys,
    }
    return f"{now:%Y%m%d-%H%M%S}-{run_id[:10]}-{safe}".removesuffix("-"), run_info


def _create_run(name: str, data: bytes) -> None:
    """Makes a run's folder appear whole, unless another rank has done so first."""
    folder = layout.root(create=True) / "runs" / name
    with disk.scratch(folder.parent) as draft:
        draft.mkdir(parents=True)
        disk.write(draft / layout.INFO, data)
        try:
            os.rename(draft, folder)
        except OSError:
            if not folder.exists():
                raise
    layout.mark_run_for_job(folder)


def start(
    suffix: str = "", *, description: str = "", params: Any = None, parent: str = "", **keys: Any
) -> Run:
    """Creates a run as `new_run` does, and opens it for stats and logs until the program ends.

    The run is then `finished`; or `failed` after an uncaught error, whose traceback goes in its
    log, or an exit status other than 0; or `killed` by Ctrl-C or a signal that the program does not
    handle. Only with glibc, as on most Linux systems, is the status of a `sys.exit` seen. In
    IPython, the last cell that logged to the run decides, and a step that a later cell logs again
    shows only its new value.

    Starting another run in the same thread ends this one. A thread that has started none logs to
    the main thread's, and forked workers inherit it. The run's log gets the `logging` records of
    level INFO and above that reach the root logger, whose level it leaves alone.

    Under `torchrun`, each rank's nth call with a description opens the same run, which has the
    lowest rank's params, and no rank waits for another. When `torchrun` restarts its ranks, or
    Slurm requeues a job, a call continues its earlier run as a new attempt, if that is unfinished
    and is the launch's only run with that description and those params.

    Args:
        suffix: As for `new_run`.
        description: As for `new_run`.
        params: As for `new_run`.
        parent: As for `new_run`.
        **keys: As for `new_run`.

    Returns:
        The run's name, as a string that has a little more. `log` is `stats.log` for this run, and
        `name` is the plain string. `finish(exit_code=None)` or `close()` ends the run at once, as
        does the end of a `with` block on it; while an error is being handled, that error gives the
        status. `flush()` does nothing, since nothing is buffered.

        `config` is a dict of the params as they were given, which are also its attributes. A change
        to it is stored at once. One inside a param, as by `config.layers.append(8)`, is stored at
        a channel's first record, at the end of a cell or the run, or else within 15 seconds. A copy
        or a pickle of it stores nothing.

    Example:
        ```python
        from tracking import runs, stats

        run = runs.start(description="main/7", params={"steps": 100})
        for step in range(run.config.steps):
            stats.log({"loss": 1 / (step + 1)}, step=step)
        run.finish()  # or leave that to the end of the program
        print(runs.status(run))  # finished
        ```
    """
    from ._starting import launches, open_runs

    if "config" in keys and params is None:
        raise TrackingError("runs.start takes the hyperparameters as params=; rename config=.")
    name, given = _draft_run(suffix, description, params, parent, keys)
    own = codec.loads(catalog.encode(redaction.remember_secrets(name, given, {}), {}))
    open_runs.end_earlier_runs()
    home, rank = layout.root(create=True) / "runs", liveness.find_rank()
    plan = launches.plan_run(home, name, own, rank)
    folder, own = home / plan.name, own | plan.identity
    if name in redaction.remembered:
        redaction.remembered[plan.name] = redaction.remembered.pop(name)
    if plan.identity:
        _create_run(plan.name, redaction.dumps(own, "info", own))
    launches.leave_marks(folder, own, rank)
    if plan.identity and rank is not None:
        launches.store_leaders_info(folder, own, rank)
    return open_runs.open_run(folder, plan.attempt, params, rank)


def resolve(run: str | int) -> str:
    """Returns a run's full name.

    Args:
        run: A run's name, a unique part or glob of one, or a position in order of creation: 0 is
            the oldest run, and -1 the newest. A description that only one run has will do too,
            unless it is in a run's suffix. Every call that takes one run takes these.

    Returns:
        The name, which is also that of the run's folder.

    Raises:
        NotFoundError: No run matches.
        TrackingError: Several runs match.
    """
    return catalog.find_folder(run).name


def info(run: str | int) -> dict[str, Any]:
    """Returns all that is recorded about a run.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        A dict with `description`, `params`, `parent`, `_created` and the other keys that
        docs/format.md lists. It is a copy: use `update` to change what is stored.

    Raises:
        DamagedError: The run's `run.json` cannot be read.
    """
    return catalog.read(catalog.find_folder(run))


def status(run: str | int) -> str:
    """Returns a run's status, which depends on how its `stats.to_run` blocks, or `start`, ended.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        `"new"` if no block has been opened, and `"running"` while one is open in a live process.
        Otherwise the latest attempt decides: `"finished"` if its blocks ended normally, `"failed"`
        if one ended in an error, and `"killed"` if one was interrupted or its process died.
    """
    return liveness.status(catalog.find_folder(run))


@contextmanager
def update(run: str | int) -> Iterator[dict[str, Any]]:
    """Opens a `with` block in which to change a run's info.

    The block holds a lock against other updates. The changes are stored only if it ends without an
    error.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Yields:
        The dict that `info` returns, to be changed in place.

    Raises:
        TrackingError: This thread is already updating the run, or the changed info cannot be
            stored.

    Example:
        ```python
        from tracking import runs

        run = runs.new_run()
        with runs.update(run) as info:
            info["description"] = "baseline"
        ```
    """
    planning.refuse_writing()
    folder = catalog.find_folder(run)
    holder = (os.getpid(), threading.get_ident(), str(folder))
    if holder in _updating:
        raise TrackingError(f"Already inside runs.update({folder.name!r}); change that dict.")
    with disk.hold_lock(folder, "info"):
        _updating.add(holder)
        try:
            run_info = catalog.read(folder)
            yield run_info
            catalog.change(folder, run_info)
        finally:
            _updating.discard(holder)


def tag(
    selection: Selection,
    add: str | Iterable[str] = (),
    remove: str | Iterable[str] = (),
    *,
    rename: Mapping[str, str] | None = None,
    dry_run: bool = False,
) -> dict[str, list[str]]:
    """Adds, removes and renames the tags of some runs. Doing it again changes nothing.

    A run's tags are a list under the key `tags` of its info. A tag is any text of up to 250
    characters. Running runs can be tagged.

    Args:
        selection: A selection, as `select` takes it.
        add: A tag, or several, to give to each run.
        remove: A tag, or several, to take from each run that has it.
        rename: The new name of each tag that is to have one, by its old name.
        dry_run: Whether only to say what would change.

    Returns:
        The new tags of each run that changed, or would, by the run's name.

    Raises:
        TrackingError: A tag is not text or is given two jobs, or a run keeps something other than
            tags under `tags`. No run is then changed.

    Example:
        ```python
        from tracking import runs

        run = runs.new_run(description="main/7", tags=["draft"])
        runs.tag("main/*", add=["paper"], remove=["draft"])
        assert runs.select("tags=paper") == list(runs.pandas(tags="paper").index) == [run]
        ```
    """
    change = tagging.plan_change(add, remove, rename)
    folder, changed = layout.root() / "runs", {}
    for run in select(selection):
        old = tagging.read_tags(run, catalog.read(folder / run))
        if (new := change(old)) != old:
            changed[run] = new
    for run in () if dry_run else changed:
        with update(run) as stored:  # read again, as another process may have tagged it since
            stored[TAGS] = changed[run] = change(tagging.read_tags(run, stored))
            if not stored[TAGS]:
                del stored[TAGS]
    return changed


def select(*patterns: Selection) -> list[str]:
    """Returns the names of the runs in a selection.

    Args:
        *patterns: Any number of selections. Each is a run's name or a unique part of one, a glob of
            names or descriptions, a position such as -1, a condition on a column of `pandas` such
            as `"tags=paper"` or `"width=64"`, some rows of that table, or a list of any of those.
            `"main/* & tags=paper"` means the runs that match both. With no arguments, nothing is
            selected.

    Returns:
        The full names, oldest first, each once.

    Raises:
        NotFoundError: One of the patterns matches nothing.
        TrackingError: A part of a name is in several runs' names.

    Example:
        ```python
        from tracking import runs

        small = runs.new_run(description="main/5")
        large = runs.new_run(description="main/7")
        assert runs.select("main/*") == [small, large]
        assert runs.select(-1) == [large]
        ```
    """
    folder = layout.root() / "runs"
    found = catalog.scan(folder)
    chosen = set(catalog.select_runs(folder, patterns, found) if patterns else ())
    return [name for name in found if name in chosen]


def pandas(name: Selection = "*", /, **filters: Any) -> pd.DataFrame:
    """Returns a table of runs, with their info and params.

    A param that holds over 1,000 values gets no columns for them. A store of 64 runs or more caches
    this table, and on NFS it can lag as long as the client caches attributes; `info` and `status`
    always read the files.

    Args:
        name: A selection, as `select` takes it. The default is every run, which may be none.
        **filters: What a column must hold for a run to be listed: a value, a glob, or a list of
            those to pick from. A nested param is given as `**{"model.width": 64}`. For `tags`, it
            is enough that one of a run's tags passes.

    Returns:
        A row per run, oldest first, indexed by `run`. The columns are `_created` (UTC), `_env`,
        `description`, `parent`, `params`, `status` and `job`, and then one for each other key and
        each param. A param inside another has a column such as `model.width`. A param that is
        named like one of the run's keys is in `params.NAME`. A damaged run is left out, with a
        `DamageWarning`.

    Raises:
        NotFoundError: The selection matches no run. A filter that none passes gives an empty table.
        TrackingError: A filter names a column that no run in the store has, and the selection and
            the other filters leave some run. A filter of None, which asks for the runs that lack
            the column, is refused only if its name is near another's.

    Example:
        ```python
        from tracking import runs

        for width in (16, 32, 64):
            runs.new_run(description="main/7", params={"width": width})
        table = runs.pandas(description="main/*", width=[16, 64])
        print(table[["status", "width"]])
        ```
    """
    from ._store.runs import run_table

    return run_table.build_table(layout.root() / "runs", name, filters)


def lineage(run: str | int) -> list[str]:
    """Returns the runs that a run descends from, by following each one's `parent`.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        The names of its ancestors and of the run itself, oldest first. If an ancestor is no longer
        in the store, the list starts with that ancestor.
    """
    folder = catalog.find_folder(run)
    line = [folder.name]
    while layout.is_name(line[0]) and (folder.parent / line[0] / layout.INFO).exists():
        parent = catalog.read(folder.parent / line[0])["parent"]
        if not parent or parent in line:
            break
        line.insert(0, parent)
    return line


def delete(run: str | int) -> None:
    """Moves a run to the store's trash, from where `restore` brings it back.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Raises:
        TrackingError: The run is running.
    """
    planning.refuse_writing()
    trash.move_to_trash(catalog.find_folder(run))


def restore(run: str | int) -> str:
    """Brings a run back from the trash.

    A run that is deleted twice leaves its earlier copy in the trash as `RUN~TOKEN`, which only that
    full name restores.

    Args:
        run: A deleted run's name, a unique part or glob of one, or a position among the deleted
            runs in order of creation. A description or a condition will do if only one has it.

    Returns:
        The run's full name.

    Raises:
        NotFoundError: No run in the trash matches.
        TrackingError: Several do, or the store already holds a run of that name.
    """
    planning.refuse_writing()
    root = layout.root()
    trash.restore_run(root, name := trash.find(root, run))
    # Games may have been played meanwhile.
    stored_ratings.refit_snapshots(root, {name: storage.snapshots(name)})
    return name
