"""Tells which of the ledger's players, and which channels of ratings, belong to the packed runs.

The ledger knows a snapshot by its weights, and by the names that it had when it played. Neither is
enough alone: another run may hold the same weights, and a run's folder may have been renamed.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._store.runs import catalog
from ..._store.snapshots import snapshot_files
from ..._support import disk, ratings

_PLAYER = re.compile(r"(?P<run>.+):(?P<idx>\d{1,9})@\d+", re.DOTALL)
# A rating that was stored without its source is of a player with none of these settings.
_UNUSUAL = {"precision", "agent", "greedy"}
_UNIQUE = len("20270101-120000-0123456789")


def _snapshots(run: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the numbers and metadata of a run's readable snapshots, thinned ones too."""
    for idx in snapshot_files.numbers(run, "json", "removed"):
        with suppress(TrackingError, OSError):
            yield idx, snapshot_files.read_metadata(run, idx, removed_too=True)


def run_of(channel: str) -> str | None:
    """Returns the run whose snapshot a channel's ratings count from, if they count from one."""
    found = ratings.is_channel(channel) and _PLAYER.fullmatch(ratings.anchor_of(channel))
    return found["run"] if found else None


class Owners:
    """The runs of one pack, among the others of a store."""

    def __init__(self, root: Path, folders: Sequence[Path]) -> None:
        self._root = root
        self._folders = {folder.name: folder for folder in folders}
        self._holders: dict[str, list[tuple[str, int]]] = {}  # runs and numbers, by checksum
        self._rated_players: set[str] = set()
        self._unsourced: set[tuple[str, Any]] = set()  # checksums and nodes
        self._by_channel: dict[str, set[tuple[Any, ...]]] = {}
        self._former: dict[str, bool] = {}
        for folder in folders:
            for idx, metadata in _snapshots(folder):
                self._holders.setdefault(metadata["_sha256"], []).append((folder.name, idx))
                for channel, some in ratings.stored(metadata).items():
                    for rating in some:
                        self._note(channel, rating, metadata["_sha256"])

    def _note(self, channel: str, rating: Mapping[str, Any], checksum: str) -> None:
        if source := rating.get("source") or {}:
            self._rated_players.add(source["player"])
        else:
            self._unsourced.add((checksum, rating.get("nodes")))
        league = rating.get(ratings.RULES), source.get("anchor")
        self._by_channel.setdefault(channel, set()).add(league)

    @functools.cached_property
    def _others(self) -> list[Path]:
        places = (self._root / "runs", self._root / "trash")
        found = (place / name for place in places for name in disk.listdir(place))
        # The trash adds ~TOKEN to the name of an earlier copy of a run.
        return [path for path in found if path.name.partition("~")[0] not in self._folders]

    @functools.cached_property
    def _shared(self) -> set[str]:
        """The checksums of the packed snapshots that another run, even a deleted one, has too."""
        checksums = (about["_sha256"] for run in self._others for _, about in _snapshots(run))
        return set(filter(self._holders.__contains__, checksums))

    def _is_former_name(self, old: str, idx: int) -> bool:
        """Tells whether `old` was the name of a packed run that has a snapshot `idx`."""
        if any(path.name == old for path in self._others):
            return False
        for checksum, holders in self._holders.items():
            for run in (run for run, number in holders if number == idx):
                # A name that eelo gives starts with the time of creation, and then a random part.
                stamp = f"{catalog.created(catalog.read(self._folders[run])):%Y%m%d-%H%M%S}"
                unchanged = run.startswith(stamp) and run[:_UNIQUE] != old[:_UNIQUE]
                if old.startswith(stamp) and not unchanged and checksum not in self._shared:
                    return True
        return False

    def may_name(self, channel: str) -> bool:
        """Tells whether a channel's name gives away no other run's."""
        if (run := run_of(channel)) is None or run in self._folders:
            return True
        if channel not in self._former:
            idx = channel.rpartition(":")[2].partition("@")[0]
            self._former[channel] = self._is_former_name(run, int(idx))
        return self._former[channel]

    def anchors(self) -> set[tuple[Any, Any, str]]:
        """Returns the rules, anchor's id and anchor's name of each rating that is packed."""
        return {
            (rules, anchor, ratings.anchor_of(channel))
            for channel, leagues in self._by_channel.items()
            for rules, anchor in leagues
            if self.may_name(channel)
        }

    def names(self, player: str, spec: Mapping[str, Any], known: Sequence[str]) -> list[str]:
        """Returns a snapshot player's names in the pack, or none if it is another run's.

        `known` are its names in the ledger.
        """
        checksum, nodes = spec["sha256"], spec["nodes"]
        today = [f"{run}:{idx}@{nodes}" for run, idx in self._holders.get(checksum, ())]
        if not today:
            return []
        if own := [n for n in known if (m := _PLAYER.fullmatch(n)) and m["run"] in self._folders]:
            return own
        usual = (checksum, nodes) in self._unsourced and not spec.keys() & _UNUSUAL
        ours = player in self._rated_players or usual or checksum not in self._shared
        return today if ours else []
