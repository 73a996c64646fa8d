"""Keeps track of the files that a pack cleaned, so that a merge always prefers the whole ones."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .._store.edits import journal
from .._support import disk

FILE = "cleaned.json"  # the SHA-256 of each cleaned file, by its path in the run


def encode(checksums: Mapping[str, str]) -> bytes:
    return json.dumps(checksums, indent=1, sort_keys=True).encode() + b"\n"


def _keep_true(run: Path, checksums: Mapping[str, str]) -> dict[str, str]:
    """Drops the files that are no longer the cleaned copies, and any that is not in the run."""
    paths = {name: run / name for name in checksums if ".." not in name and name[:1] != "/"}
    return {
        n: checksums[n] for n, p in paths.items() if p.is_file() and disk.sha256(p) == checksums[n]
    }


def read(run: Path) -> dict[str, str]:
    """Returns the checksums of a run's files that are still as some pack cleaned them."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return _keep_true(run, dict(json.loads(disk.read(run / FILE))))
    return {}


class CleanedFiles:
    """The cleaned files of two copies of a run, of which `ours` is being merged into."""

    def __init__(self, theirs: Path, ours: Path) -> None:
        self._runs, self._theirs, self._ours = (theirs, ours), read(theirs), read(ours)

    def choose_whole(self, name: Path) -> tuple[Path, bool] | None:
        """Returns the run with the whole file, if both have it and just one has it cleaned.

        It also tells whether the cleaned copy is of a later version, and so may hold more.
        """
        if (str(name) in self._theirs) == (str(name) in self._ours):
            return None
        cleaned, whole = self._runs if str(name) in self._theirs else self._runs[::-1]
        if not ((cleaned / name).is_file() and (whole / name).is_file()):
            return None
        gap = (cleaned / name).stat().st_mtime_ns - (whole / name).stat().st_mtime_ns
        if (
            name.parts[0] == journal.FOLDER
        ):  # another copy may have given that number to another edit
            return None if gap else (whole, False)
        return whole, gap > 0

    def record(self) -> None:
        """Notes which of our files are cleaned ones, once the merge is done."""
        if self._theirs or self._ours:
            run = self._runs[1]
            checksums = _keep_true(run, self._ours) | _keep_true(run, self._theirs)
            if not checksums:
                (run / FILE).unlink(missing_ok=True)
            elif checksums != self._ours:
                disk.write(run / FILE, encode(checksums))
