"""Tells which weights, and which channels of ratings, are the packed runs' alone."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._extension import extensions, stored_ratings
from ..._store.runs import catalog
from ..._store.snapshots import snapshot_files
from ..._support import disk

_UNIQUE = len("20270101-120000-0123456789")


def _read_snapshots(folders: Iterable[Path]) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Yields the run, number and metadata of each readable snapshot, thinned ones too."""
    for run in folders:
        for idx in snapshot_files.list_numbers(run, "json", "removed"):
            with suppress(TrackingError, OSError):
                yield run.name, idx, snapshot_files.read_metadata(run, idx, removed_too=True)


class PackedRuns:
    """The runs of one pack, among the others of a store."""

    def __init__(self, root: Path, folders: Sequence[Path]) -> None:
        self._root = root
        self._folders = {folder.name: folder for folder in folders}
        self._foreign: dict[str, str | None] = {}  # by channel

    @functools.cached_property
    def _others(self) -> list[Path]:
        places = (self._root / "runs", self._root / "trash")
        found = (place / name for place in places for name in disk.listdir(place))
        # The trash adds ~TOKEN to the name of an earlier copy of a run.
        return [path for path in found if path.name.partition("~")[0] not in self._folders]

    @functools.cached_property
    def _others_checksums(self) -> set[str]:
        return {metadata["_sha256"] for *_, metadata in _read_snapshots(self._others)}

    def _is_shared(self, checksum: str) -> bool:
        """Tells whether another run, even a deleted one, has these weights."""
        return checksum in self._others_checksums

    def _is_former_name(self, old: str, idx: int) -> bool:
        """Tells whether `old` was the name of a packed run that has a snapshot `idx`."""
        if any(path.name == old for path in self._others):
            return False
        for run, folder in self._folders.items():
            with suppress(TrackingError, OSError):  # such as for no snapshot of that number
                checksum = snapshot_files.read_metadata(folder, idx, removed_too=True)["_sha256"]
                # A name that eelo gives starts with the time of creation, and then a random part.
                stamp = f"{catalog.parse_created(catalog.read(folder)):%Y%m%d-%H%M%S}"
                unchanged = run.startswith(stamp) and run[:_UNIQUE] != old[:_UNIQUE]
                if old.startswith(stamp) and not unchanged and not self._is_shared(checksum):
                    return True
        return False

    def find_foreign_run(self, channel: str) -> str | None:
        """Returns the run outside the pack that a channel's name gives away, if there is one."""
        if stored_ratings.is_channel(channel) and channel not in self._foreign:
            anchor = extensions.require(f"A run has the ratings {channel}").find_anchor(channel)
            is_own = not anchor or anchor[0] in self._folders or self._is_former_name(*anchor)
            self._foreign[channel] = anchor[0] if anchor and not is_own else None
        return self._foreign.get(channel)

    def write_ledger(self, target: Path) -> list[str]:
        """Writes their part of the store's ledger, unless they have none, and returns any notes."""
        if not (extension := extensions.require_for(self._root)):
            return []
        return extension.pack(
            self._root / extensions.LEDGER,
            target,
            _read_snapshots(self._folders.values()),
            self._is_shared,
            lambda channel: bool(self.find_foreign_run(channel)),
        )
