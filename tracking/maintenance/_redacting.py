"""Takes the secrets out of runs that have stored them."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from .. import runs
from .._errors import NotFoundError, TrackingError
from .._store import layout, planning
from .._store.edits import journal, secret_records
from .._store.files import added_files
from .._store.runs import catalog, listing_cache
from .._store.secrets import names, values
from .._support import disk
from .._support.arguments import Selection
from .._support.params import flatten_params
from ._run_files import list_files
from ._screening import Screen


@dataclass
class Redacted:
    """What `redact` did, or in a dry run would do.

    Attributes:
        changed: Where there were secrets, by the name of each run that had any.
        problems: A message for each run or file that was left as it was, which says why.
    """

    changed: dict[str, list[str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def _list_values(run: Path, wanted: str) -> Iterator[str]:
    """Yields the text that a run has in one param or key, or had before a migration."""
    info = catalog.read(run)
    earlier = (side for edit in secret_records.read_history(run) for side in edit.info)
    for version in (info, {"params": info.get("_imported", {}).get("given")}, *earlier):
        params = version.get("params") or {}
        for name, value in (*version.items(), *params.items(), *flatten_params(params).items()):
            if name in (wanted, f"config_{wanted}") and not name.startswith("_"):
                yield from secret_records.list_texts(value)


def _replace_files(run: Path, copies: Mapping[str, Path | None]) -> None:
    """Puts the clean copies in place. The records go last, since they say what the secrets are."""
    for name in sorted(copies, key=lambda n: (n == layout.INFO, secret_records.is_record(n))):
        path = run / name
        if copy := copies[name]:
            with disk.replace_atomically(path) as draft:
                shutil.copyfile(copy, draft)
        elif name.startswith(f"{added_files.FOLDER}/") and path.name == added_files.ABOUT:
            shutil.rmtree(path.parent)
        else:
            path.unlink(missing_ok=True)
    (run.parent / listing_cache.FILE).unlink(missing_ok=True)  # it has a copy of the info


def _redact_run(run: Path, secrets: list[str], dry_run: bool, report: Redacted) -> None:
    with ExitStack() as stack:
        journal.refuse_running(run)
        if not dry_run:
            stack.enter_context(journal.lock_for_editing(run, info=True))
            stack.enter_context(disk.hold_lock(run, "snapshots"))
        screen = Screen(Path(stack.enter_context(tempfile.TemporaryDirectory())), erasing=True)
        paths = {str(n): str(run / n) for n in list_files(run) if not os.path.islink(run / n)}
        found = screen.search(run, paths, secrets)
        if found.copies and not dry_run:
            _replace_files(run, found.copies)
    if found.secrets:
        report.changed[run.name] = found.secrets
    report.problems += found.problems


def redact(selection: Selection, params: Iterable[str] = (), *, dry_run: bool = False) -> Redacted:
    """Takes out of some runs, for good, every secret that a pack of them would hide.

    Each becomes `[redacted]` in the info, the records of migrations, snapshots' metadata, logs,
    added files and the source. Files that are named like files of secrets are deleted. Weights and
    other files that are not text are never changed. It cannot be undone, so try a dry run first.

    A name such as `api_key` marks the text at any depth under it, in a pair, beside a `value`, in a
    list of arguments, or in a table's next cell or column. `pad_token` and `sort_key` are not such
    names. A decimal number, a special token such as `<|image_pad|>`, a reference such as
    `${oc.env:TOKEN}`, a `pwd` that is a directory, and a `type`, `method` or `path` are kept. Zips,
    tars, compressed files and pickled configs are searched inside. A generated key of 20 characters
    or more leaves a salted digest in the run, by which any process finds its copies; a password
    leaves none, since guesses could be checked against it.

    Args:
        selection: The runs, as `runs.select` takes them.
        params: The names of params or keys, such as `"notify.url"`, whose text is a secret though
            it does not look like one. That includes what they held before any migration.
        dry_run: Whether only to report what would change.

    Returns:
        Where the secrets were, and what could not be changed.

    Raises:
        NotFoundError: None of the runs has text of eight characters or more under one of `params`.

    Example:
        ```python
        from tracking import maintenance, runs

        run = runs.new_run(params={"notify": "k3xq81zzt0a7", "lr": 0.1})
        maintenance.redact(run, ["notify"])
        assert runs.info(run)["params"] == {"notify": "[redacted]", "lr": 0.1}
        ```
    """
    planning.refuse_writing()
    folders = [layout.root() / "runs" / run for run in runs.select(selection)]
    texts, report = set[str](), Redacted()
    for name in [params] if isinstance(params, str) else params:
        if not (found := {text for run in folders for text in _list_values(run, name)}):
            raise NotFoundError(
                f"None of these runs has text of {names.MIN_LENGTH} characters or more under "
                f"{name!r:.60}; `tracking show` lists a run's params."
            )
        texts |= found
    for run in folders:
        try:
            _redact_run(run, values.list_spellings(texts), dry_run, report)
        except (TrackingError, PermissionError) as error:
            report.problems.append(f"Run {run.name} was not redacted: {error}")
    return report
