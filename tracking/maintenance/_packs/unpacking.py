"""Checks that a pack's files would make a sound store, and unpacks them."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from ..._errors import DamagedError, TrackingError
from ..._extension import extensions
from ..._store import codec, layout
from ..._store.runs import catalog
from ..._store.snapshots import snapshot_files
from ..._support import disk
from .._cleaning import remove_dead_drafts
from .container import MAX_JSON, Entry, Pack, blame_pack

# The SHA-256 of each file of each run, by the run's name and the file's name in the pack.
Digests = dict[str, dict[str, str]]

_SNAPSHOT = re.compile(r"(runs/[^/]+/snapshots/\d+)\.(json|removed)")
_DISK_BLOCK = 4096


def _require_free(pack: Pack, folder: Path, needed: int, fix: str) -> None:
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise TrackingError(
            f"{pack.path} needs {needed:,} bytes in {folder}, which has {free:,} free; {fix}."
        )


def require_room(pack: Pack, folder: Path, max_bytes: int | None) -> None:
    """Raises unless a pack's files are within `max_bytes`, and fit on the disk of `folder`."""
    if max_bytes is not None and pack.size > max_bytes:
        raise TrackingError(
            f"{pack.path} would unpack to {pack.size:,} bytes, over the limit of {max_bytes:,}; "
            "raise the limit if you trust it."
        )
    remove_dead_drafts(folder)
    _require_free(pack, folder, pack.size + _DISK_BLOCK * pack.files, "make room there")


def _save(entry: Entry, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file:
        file.writelines(entry.blocks)
    os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))


def _check_ledger(pack: Pack, entry: Entry) -> None:
    """Checks the ledger in a temporary copy, since SQLite cannot read a stream."""
    extension = extensions.require(f"{pack.path} has a ledger of games")
    temporary = Path(tempfile.gettempdir())
    remove_dead_drafts(temporary)
    _require_free(pack, temporary, entry.size, "set TMPDIR to a folder with room")
    with disk.scratch(temporary) as folder:
        folder.mkdir(mode=0o700)
        _save(entry, copy := folder / extensions.LEDGER)
        try:
            extension.check(copy, packed=True)
        except DamagedError as error:
            raise blame_pack(pack.path, str(error).replace(str(copy), "its ledger")) from None
        except TrackingError as error:
            message = str(error).replace(str(copy), f"The ledger in {pack.path}")
            raise TrackingError(message) from None


def _check_record(pack: Pack, name: str, data: bytes) -> str | None:
    """Checks the store's marker, a run's info or a snapshot's metadata.

    For the last, it returns the checksum that the snapshot's state must have.
    """
    try:
        if _SNAPSHOT.fullmatch(name):
            return snapshot_files.decode(data)["_sha256"]
        record = codec.load_record(data)
    except ValueError as error:
        raise blame_pack(pack.path, f"{name}: {error}") from None
    version = record.pop("format" if name == layout.MARKER else "_format", None)
    layout.check_format(version, f"{name} in {pack.path}")
    if name != layout.MARKER and (problem := catalog.find_problem(record)):
        raise blame_pack(pack.path, f"{name}: {problem}")
    return None


def inspect(pack: Pack) -> Digests:
    """Reads all of a pack, and raises if it is damaged or any part of it has a newer format."""
    digests: Digests = {run: {} for run in pack.runs}
    expected: dict[str, str] = {}  # the checksums of snapshots' states, by name less the suffix
    for entry in pack.read_entries():
        parts, digest = entry.name.split("/"), hashlib.sha256()
        snapshot = _SNAPSHOT.fullmatch(entry.name)
        if entry.name == extensions.LEDGER:
            _check_ledger(pack, entry)
        elif snapshot or entry.name == layout.MARKER or parts[2:] == [layout.INFO]:
            if entry.size > MAX_JSON:
                raise blame_pack(pack.path, f"{entry.name} is too large")
            digest.update(data := b"".join(entry.blocks))
            checksum = _check_record(pack, entry.name, data)
            if checksum and snapshot and snapshot[2] == "json":
                expected[snapshot[1]] = checksum
        else:
            for block in entry.blocks:
                digest.update(block)
        if parts[0] == "runs":
            if parts[1] not in digests:
                raise blame_pack(pack.path, f"it does not list the run {parts[1]!r}")
            digests[parts[1]][entry.name] = digest.hexdigest()
    for run, files in digests.items():
        if f"runs/{run}/{layout.INFO}" not in files:
            raise blame_pack(pack.path, f"the run {run!r} has no {layout.INFO}")
    for stem, checksum in expected.items():
        files = digests[stem.split("/")[1]]
        found = files.get(f"{stem}.safetensors")
        if found != checksum and (found or f"{stem}.absent" not in files):
            raise DamagedError(
                f"{stem}.safetensors is missing or has the wrong checksum, so {pack.path} cannot "
                "hold it; run `tracking check` on the store that it is from."
            )
    return digests


def unpack(pack: Pack, folder: Path) -> None:
    """Writes the files of a pack that has passed `inspect` to a new folder, as a store."""
    folder.mkdir()
    for entry in pack.read_entries():
        _save(entry, folder / entry.name)
