"""Finds the files in a store that would not read back as they were written."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import archive
from .._errors import DamagedError, TrackingError
from .._store import catalog, layout, snapshot_files
from .._support import disk, ratings, sqlite
from .._support.arguments import Selection
from ..stats import _channel

_Test = tuple[Path, Callable[[], object]]


@dataclass(frozen=True)
class Damage:
    """One damaged file.

    Attributes:
        path: The file, which may be missing.
        problem: What is wrong with it.
    """

    path: Path
    problem: str


def _records_file(path: Path, n_fields: int) -> None:
    """Raises DamagedError if a channel's file has any damaged records."""
    from ..stats import _records

    if damaged := _records.read_file(path, n_fields)[1]:
        raise DamagedError(f"{damaged} records are damaged; the rest can be read.")


def _latest(path: Path) -> None:
    """Raises DamagedError if the latest state is not a valid safetensors file."""
    import safetensors

    try:
        safetensors.deserialize(disk.read(path))
    except safetensors.SafetensorError as error:
        raise DamagedError(str(error)) from None


def _tests(run: Path) -> Iterator[_Test]:
    """Yields each file to check in a run, with a function that raises if the file is damaged."""
    from ..stats import _records

    yield run / layout.INFO, partial(catalog.read, run)
    for folder in _channel.folders(run):
        yield folder / "channel.json", partial(_channel.read, folder)
        try:
            n_fields = len(_channel.read(folder).fields)
        except (TrackingError, OSError):
            continue
        for path in sorted(folder.glob("[!.]*.bin")):
            yield path, partial(_records_file, path, n_fields)
    for path in sorted(run.glob("writers/*.resume")):
        yield path, partial(_records.read_rewind, path)
    for idx in snapshot_files.numbers(run, "json"):
        json_path, data = snapshot_files.paths(run, idx)
        yield json_path, partial(snapshot_files.read_metadata, run, idx)
        try:
            snapshot_files.read_metadata(run, idx)
        except (TrackingError, OSError):
            continue
        yield data, partial(snapshot_files.verified, run, idx)
    accounted = snapshot_files.numbers(run, "json", "removed", "pending")
    for idx in sorted(set(snapshot_files.numbers(run, "safetensors")) - set(accounted)):
        yield snapshot_files.paths(run, idx)[0], snapshot_files.paths(run, idx)[0].stat
    if (source := run / archive._FILE).exists():
        yield source, partial(archive._verify, source)
    if (latest := run / snapshot_files.LATEST).exists():
        yield latest, partial(_latest, latest)


def check(*runs: Selection) -> list[Damage]:
    """Reads runs' files to find the damaged ones. It changes nothing.

    Snapshots are verified by checksum. Stats and the latest state have none, so damage to their
    structure is found, but a changed value is not. What a kill leaves, a torn last record or an
    unfinished write, does not count as damage.

    Args:
        *runs: Selections, as `runs.select` takes them. With none, it checks every run, and the
            ledger and the job queue too.

    Returns:
        An entry for each damaged file, so an empty list if there are none.
    """
    root = layout.root()
    names = catalog.selected(root / "runs", runs) if runs else disk.listdir(root / "runs")
    folders = filter(catalog.looks_like_run, (root / "runs" / name for name in names))
    tests = [test for folder in folders for test in _tests(folder)]
    databases = () if runs else (root / ratings.LEDGER, root / layout.JOBS / layout.QUEUE)
    tests += [(path, partial(sqlite.verify, path)) for path in databases if path.exists()]
    found = []
    for path, test in tests:
        try:
            test()
        except TrackingError as error:
            found.append(Damage(path, str(error).replace(str(path), "it")))
        except OSError as error:
            found.append(Damage(path, error.strerror or str(error)))
    return found
