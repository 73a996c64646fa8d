"""Finds the files in a store that would not read back as they were written."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import archive, logs, stats
from .._errors import DamagedError, DamageWarning, TrackingError
from .._extension import extensions
from .._store import codec, layout
from .._store.edits import journal
from .._store.files import added_files, archives
from .._store.runs import catalog, liveness
from .._store.snapshots import snapshot_files, tensor_headers
from .._support import disk, locks
from .._support.arguments import Selection
from ..stats import _channel

# A file, with a function that raises or warns if it is damaged. For a folder, the function reads
# several files, and its message names the one at fault.
_Test = tuple[Path, Callable[[], object]]


@dataclass(frozen=True)
class Damage:
    """One damaged file.

    Attributes:
        path: The file, which may be missing, or a folder that cannot be read.
        problem: What is wrong with it.
    """

    path: Path
    problem: str


def _check_records(path: Path, n_fields: int) -> None:
    """Raises DamagedError if a channel's file has any damaged records."""
    from ..stats import _records

    if damaged := _records.read_file(path, n_fields)[1]:
        raise DamagedError(f"{damaged} records are damaged; the rest can be read.")


def _check_latest(path: Path) -> None:
    """Raises DamagedError if the latest state would not load. It needs no torch."""
    try:
        with open(path, "rb") as file:
            structure, entries = tensor_headers.read(file)
        codec.loads(structure, dict.fromkeys(("$tensor", "$array"), entries.__getitem__))
    except ValueError as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup.") from None


def _list_channel_tests(run: Path, readable: bool) -> Iterator[_Test]:
    """Yields the tests of a run's stats. `readable` is whether the run's info can be read."""
    from ..stats import _records

    for path in sorted(run.glob("writers/*.resume")):
        yield path, partial(_records.read_rewind, path)
    for folder in _channel.list_folders(run):
        yield folder / "channel.json", (header := partial(_channel.read, folder))
        if _run_test(header):
            continue
        channel = _channel.read(folder)
        for path in sorted(folder.glob("[!.]*.bin")):
            yield path, partial(_check_records, path, len(channel.fields))
        if readable:
            yield folder, partial(stats.records, run.name, channel.name)


def _list_snapshot_tests(run: Path) -> Iterator[_Test]:
    for idx in snapshot_files.list_numbers(run, "json"):
        json_path, data = snapshot_files.get_paths(run, idx)
        yield json_path, (metadata := partial(snapshot_files.read_metadata, run, idx))
        if not _run_test(metadata) and not snapshot_files.is_absent(run, idx):
            yield data, partial(snapshot_files.verify, run, idx)
    for idx in snapshot_files.list_numbers(run, "removed"):
        path = snapshot_files.get_paths(run, idx)[0].with_suffix(".removed")
        yield path, partial(snapshot_files.read_metadata, run, idx, removed_too=True)
    accounted = snapshot_files.list_numbers(run, "json", "removed", "pending")
    for idx in sorted(set(snapshot_files.list_numbers(run, "safetensors")) - set(accounted)):
        yield snapshot_files.get_paths(run, idx)[0], snapshot_files.get_paths(run, idx)[0].stat
    if (latest := run / snapshot_files.LATEST).exists():
        yield latest, partial(_check_latest, latest)


def _list_run_tests(run: Path) -> Iterator[_Test]:
    """Yields the tests of a run's files."""
    yield run / layout.INFO, (info := partial(catalog.read, run))
    yield run / "writers", partial(liveness.status, run)
    yield from _list_channel_tests(run, not _run_test(info))
    yield from _list_snapshot_tests(run)
    yield from added_files.list_checks(run)
    yield from journal.list_checks(run)
    if (source := run / archives.FILE).exists():
        yield source, partial(archives.verify, source)
    if (run / layout.INFO).exists():
        yield run / archives.NOTES, partial(archive.left_out, run.name)
        yield run / "logs", partial(logs.read, run.name)


def _run_test(test: Callable[[], object]) -> list[str]:
    """Runs a test, and returns the text of its warnings of damage and of any error."""
    failure = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DamageWarning)
        try:
            test()
        except (locks.NoLocksError, MemoryError):  # the file may be sound
            raise
        except (TrackingError, OSError) as error:
            failure = [str(error)]
        except Exception as error:  # whatever stops a reader here would stop a command
            failure = [f"It cannot be read ({error!r:.200}); restore it from a backup."]
    return [str(w.message) for w in caught if issubclass(w.category, DamageWarning)] + failure


def _find_damage(home: Path, tests: Iterable[_Test]) -> list[Damage]:
    """Runs the tests of the files in a folder, and returns the first problem of each file."""
    found: dict[Path, Damage] = {}

    def run_one(path: Path, test: Callable[[], object]) -> None:
        for problem in _run_test(test):
            inside = home.rglob("*") if os.path.isdir(path) else ()
            named = max((p for p in inside if str(p) in problem), key=str, default=path)
            found.setdefault(named, Damage(named, problem.replace(str(named), "it")))

    # Listing the tests is one too, since a folder may be unreadable.
    run_one(home, lambda: list(itertools.starmap(run_one, tests)))
    return list(found.values())


def check(*runs: Selection) -> list[Damage]:
    """Reads runs' files to find the damaged ones. It changes nothing.

    Files go through the readers that commands use. Snapshots are verified by checksum. Stats and
    the latest state have none, so damage to their structure is found, but a changed value is not.
    What a kill leaves does not count as damage: a torn last record, a database's journal, or an
    unfinished write, which `clean` removes.

    Args:
        *runs: Selections, as `runs.select` takes them. With none, it checks every run, the
            rows of the ledger, the job queue, the jobs' files, and the info of deleted runs.

    Returns:
        An entry for each damaged file, so an empty list if there are none.
    """
    root = layout.root()
    names = catalog.select_runs(root / "runs", runs) if runs else disk.listdir(root / "runs")
    found = []
    for folder in filter(catalog.looks_like_run, (root / "runs" / name for name in names)):
        found += _find_damage(folder, _list_run_tests(folder))
    if not runs:
        from ..jobs import _checking as queue_checks

        for folder in filter(catalog.looks_like_run, sorted(root.glob("trash/*"))):
            found += _find_damage(folder, [(folder / layout.INFO, partial(catalog.read, folder))])
        if extension := extensions.require_for(root):
            ledger = root / extensions.LEDGER
            found += _find_damage(root, [(ledger, partial(extension.check, ledger))])
        found += _find_damage(root / layout.JOBS, queue_checks.list_checks(root / layout.JOBS))
    return found
