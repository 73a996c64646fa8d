"""Chooses which of a run's files go in a pack, and says what is left out."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._extension import extensions, stored_ratings
from ..._store import layout
from ..._store.edits.secret_records import find_origin
from ..._store.files import archives
from ..._store.runs import catalog
from ..._store.snapshots import snapshot_files
from ..._support import disk
from .._run_files import CLEANED, encode_cleaned, list_files, read_cleaned
from .._screening import Screen, Screening
from . import container
from .container import Member

_CARD = "card.md"
# An imported pavlov run keeps the checkpoints that would not load as they were.
_WEIGHTS = re.compile(r"latest\.safetensors|snapshots/.*\.safetensors|pavlov/storage\..*")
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
    def _shared(self) -> set[str]:
        """The checksums of the weights that other runs have, even deleted ones."""
        return {metadata["_sha256"] for *_, metadata in _read_snapshots(self._others)}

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
                if old.startswith(stamp) and not unchanged and checksum not in self._shared:
                    return True
        return False

    def find_foreign_run(self, channel: str) -> str | None:
        """Returns the run outside the pack that a channel of ratings is named after, if any."""
        if channel not in self._foreign:
            anchor = extensions.require(f"A run has the ratings {channel}").find_anchor(channel)
            is_own = not anchor or anchor[0] in self._folders or self._is_former_name(*anchor)
            self._foreign[channel] = anchor[0] if anchor and not is_own else None
        return self._foreign.get(channel)

    def write_ledger(self, target: Path) -> list[str]:
        """Writes their part of the store's ledger, unless they have none, and returns any notes."""
        if not (extension := extensions.require_for(self._root)):
            return []
        ledger, held = self._root / extensions.LEDGER, _read_snapshots(self._folders.values())
        return extension.pack(
            ledger, target, held, lambda sha256: sha256 in self._shared, self.find_foreign_run
        )


@dataclass(frozen=True)
class Options:
    """The keywords of `pack`."""

    snapshots: bool
    source: bool
    remove: bool
    private: bool
    dry_run: bool


def _join_briefly(places: Sequence[str]) -> str:
    return ", ".join(places[:8]) + (f" and {len(places) - 8:,} more" if len(places) > 8 else "")


class Contents:
    """What a pack holds of one run.

    If the run is to be removed, it has even the weights that have lost their metadata. If the pack
    is private, it has those, and a card that names another run.
    """

    def __init__(self, folder: Path, packed: PackedRuns, options: Options) -> None:
        self.notes: list[str] = []  # on what was left out or hidden without being asked
        self._folder, self._packed, self._options = folder, packed, options
        self.files: dict[str, Member] = {}  # by path in the run
        self._foreign: set[str] = set()  # channels of ratings that count from other runs
        self._list_files()
        if layout.INFO not in self.files:
            raise TrackingError(f"{folder / layout.INFO} is a link; put the file in its place.")
        catalog.read(folder)
        for name in list(self.files):
            weights = _WEIGHTS.fullmatch(place := find_origin(name))
            code = place in (archives.FILE, archives.NOTES)
            if (weights and not options.snapshots) or (code and not options.source):
                del self.files[name]
        self._paths = {name: str(member.source) for name, member in self.files.items()}
        self._choose_snapshots()
        self._drop_foreign_channels()

    def clean(self, screen: Screen) -> None:
        """Swaps each file that holds what is not for others for a clean copy, or leaves it out."""
        paths = {name: path for name, path in self._paths.items() if name in self.files}
        found = screen.search(self._folder, paths)
        self._note_findings(found)
        checksums = {}
        for name, copy in found.copies.items():
            old = self.files.pop(name)
            if copy and isinstance(old.source, bytes):  # metadata that has lost some ratings
                data = screen.hide_in_record(old.source)
                self.files[name] = Member.from_bytes(old.name, data, old.mtime_ns)
            elif copy:
                os.utime(copy, ns=(old.mtime_ns, old.mtime_ns))
                stored = copy.stat()
                self.files[name] = Member(old.name, str(copy), stored.st_size, stored.st_mtime_ns)
                if name != layout.INFO and not name.startswith("snapshots/"):  # merged key by key
                    checksums[name] = disk.sha256(copy)
            elif old.sha256:
                self._mark_absent(name.removesuffix(".safetensors"))
        if checksums:
            data = encode_cleaned(read_cleaned(self._folder) | checksums)
            self.files[CLEANED] = Member.from_bytes(self._packed_name(CLEANED), data)

    def _note_findings(self, found: Screening) -> None:
        run, remove = self._folder.name, self._options.remove
        if found.secrets and remove:
            raise TrackingError(
                f"Run {run} has secrets that a pack would lose, in {', '.join(found.secrets[:3])}; "
                "pack it whole with --private, and keep that file to yourself."
            )
        if found.secrets:
            self.notes.append(f"Hid secrets of run {run}, in {_join_briefly(found.secrets)}")
        if found.notes:
            kept = f"Run {run} is packed with what a pack for sharing would leave out"
            what = kept if remove else f"Left out of run {run}, as it may be private"
            self.notes.append(f"{what}: {_join_briefly(found.notes)}")

    def _packed_name(self, name: str) -> str:
        return f"runs/{self._folder.name}/{name}"

    def _list_files(self) -> None:
        """Finds the run's files. A link to another of them counts as that file."""
        home = os.path.realpath(self._folder)
        for name in map(str, list_files(self._folder)):
            path = f"{home}/{name}"
            if os.path.islink(path):
                path = os.path.realpath(path)
                if not (path.startswith(f"{home}/") and os.path.isfile(path)):
                    link = self._folder / name
                    self.notes.append(f"Left out {link}, a link to no file of its run")
                    continue
            if not container.is_path(packed := self._packed_name(name)):
                raise TrackingError(f"The path {path} is too long for a pack; shorten it.")
            found = os.stat(path)
            self.files[name] = Member(packed, path, found.st_size, found.st_mtime_ns)

    def _choose_snapshots(self) -> None:
        """Keeps the snapshots that exist, and marks those whose state is not packed."""
        listed = {n: member for n, member in self.files.items() if n.startswith("snapshots/")}
        for name in listed:
            if name.endswith((".pending", ".safetensors", ".absent")):
                del self.files[name]
        for name in listed:
            stem, suffix = os.path.splitext(name)
            if not re.fullmatch(r"snapshots/\d+", stem):
                continue
            if suffix in (".json", ".removed"):
                self._drop_foreign_ratings(name)
            elif suffix == ".safetensors" and not any(
                f"{stem}.{end}" in listed for end in ("json", "removed", "pending")
            ):
                if self._options.remove or self._options.private:
                    self.files[name] = listed[name]
                else:
                    self.notes.append(f"Left out {self._folder / name}, which has no metadata")
            if suffix == ".json":
                self._choose_state(stem, listed.get(f"{stem}.safetensors"))

    def _choose_state(self, stem: str, state: Member | None) -> None:
        idx = int(stem.partition("/")[2])
        if state:
            checksum = snapshot_files.read_metadata(self._folder, idx)["_sha256"]
            self.files[f"{stem}.safetensors"] = replace(state, sha256=checksum)
            return
        lost = not os.path.lexists(snapshot_files.get_paths(self._folder, idx)[1])
        if lost and not snapshot_files.is_absent(self._folder, idx):
            self.notes.append(f"Snapshot {idx} of run {self._folder.name} has lost its weights")
        self._mark_absent(stem)

    def _mark_absent(self, stem: str) -> None:
        self.files[f"{stem}.absent"] = Member.from_bytes(self._packed_name(f"{stem}.absent"), b"")

    def _drop_foreign_ratings(self, name: str) -> None:
        """Drops the ratings that count from another run's snapshot, whose name they hold."""
        member, idx = self.files[name], int(Path(name).stem)
        metadata = snapshot_files.read_metadata(self._folder, idx, removed_too=True)
        channels = stored_ratings.read_stored(metadata)
        if foreign := set(filter(self._packed.find_foreign_run, channels)):
            self._foreign |= foreign
            for channel in foreign:
                del metadata[stored_ratings.KEY][channel]
            if not metadata[stored_ratings.KEY]:
                del metadata[stored_ratings.KEY]
            data = snapshot_files.encode(metadata, metadata)
            self.files[name] = Member.from_bytes(member.name, data, member.mtime_ns)

    def _drop_foreign_channels(self) -> None:
        """Drops the channels of such ratings, wherever they lie, and a card that shows them."""
        doomed = []
        for name, member in self.files.items():
            if name.endswith("/channel.json") and not find_origin(name).startswith("files/"):
                channel, folder = None, (self._folder / name).parent
                with suppress(ValueError, KeyError, TypeError, RecursionError):
                    channel = json.loads(member.read())["name"]
                rated = isinstance(channel, str) and stored_ratings.is_channel(channel, folder)
                if channel and rated and self._packed.find_foreign_run(channel):
                    self._foreign.add(channel)
                    doomed.append(name.removesuffix("channel.json"))
        others = {self._packed.find_foreign_run(channel) or "" for channel in self._foreign}
        for name, member in list(self.files.items()) if others else ():
            card = member.read().decode(errors="replace") if find_origin(name) == _CARD else ""
            # A card's Markdown has backslashes before some characters of a name.
            shows = not self._options.private and any(r in card.replace("\\", "") for r in others)
            if shows:
                self.notes.append(f"Left out {self._folder / name}, which names another run")
            if shows or name.startswith(tuple(doomed)):
                del self.files[name]
        self.notes += [
            f"Left out {channel} of run {self._folder.name}, whose anchor's run is not in the pack"
            for channel in sorted(self._foreign)
        ]
