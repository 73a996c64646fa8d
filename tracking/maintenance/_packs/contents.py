"""Chooses which of a run's files go in a pack, and says what is left out."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..._errors import TrackingError
from ..._extension import stored_ratings
from ..._store import layout
from ..._store.edits.secret_records import find_origin
from ..._store.files import archives
from ..._store.runs import catalog
from ..._store.snapshots import snapshot_files
from ..._support import disk
from .. import _cleaned_copies
from .._run_files import list_files
from .._screening import Screen, Screening
from . import container
from .container import Member
from .packed_runs import PackedRuns

_CARD = "card.md"
# An imported pavlov run keeps the checkpoints that would not load as they were.
_WEIGHTS = re.compile(r"latest\.safetensors|snapshots/.*\.safetensors|pavlov/storage\..*")


class Contents:
    """What a pack holds of one run.

    If it is the `last_copy`, it has even the weights that have lost their metadata. If it is
    `private`, it has those, and a card that names another run.

    Attributes:
        notes: A message for each thing that was left out without being asked.
    """

    def __init__(
        self,
        folder: Path,
        packed: PackedRuns,
        *,
        snapshots: bool = True,
        source: bool = True,
        last_copy: bool = False,
        private: bool = False,
    ) -> None:
        self.notes: list[str] = []
        self._folder, self._packed, self._private = folder, packed, private
        self._keeps_strays = last_copy or private
        self._files: dict[str, Member] = {}  # by path in the run
        self._foreign: set[str] = set()  # channels of ratings that count from other runs
        self._list_files()
        if layout.INFO not in self._files:
            raise TrackingError(f"{folder / layout.INFO} is a link; put the file in its place.")
        catalog.read(folder)
        for name in list(self._files):
            weights = _WEIGHTS.fullmatch(place := find_origin(name))
            code = place in (archives.FILE, archives.NOTES)
            if (weights and not snapshots) or (code and not source):
                del self._files[name]
        self._paths = {name: str(member.source) for name, member in self._files.items()}
        self._choose_snapshots()
        self._drop_foreign_channels()

    def clean(self, screen: Screen) -> Screening:
        """Swaps each file that holds what is not for others for a clean copy, or leaves it out."""
        paths = {name: path for name, path in self._paths.items() if name in self._files}
        found = screen.search(self._folder, paths)
        checksums = {}
        for name, copy in found.copies.items():
            old = self._files.pop(name)
            if copy and isinstance(old.source, bytes):  # metadata that has lost some ratings
                data = screen.hide_in_record(old.source)
                self._files[name] = Member.from_bytes(old.name, data, old.mtime_ns)
            elif copy:
                os.utime(copy, ns=(old.mtime_ns, old.mtime_ns))
                stored = copy.stat()
                self._files[name] = Member(old.name, str(copy), stored.st_size, stored.st_mtime_ns)
                if name != layout.INFO and not name.startswith("snapshots/"):  # merged key by key
                    checksums[name] = disk.sha256(copy)
            elif old.sha256:
                self._mark_absent(name.removesuffix(".safetensors"))
        if checksums:
            data = _cleaned_copies.encode(_cleaned_copies.read(self._folder) | checksums)
            name = _cleaned_copies.FILE
            self._files[name] = Member.from_bytes(self._packed_name(name), data)
        return found

    def list_members(self) -> list[Member]:
        return list(self._files.values())

    def digest_files(self) -> dict[str, str]:
        """Returns the SHA-256 that each file must have in a pack, by its name there."""
        return {m.name: m.sha256 or m.digest(m.size) for m in self._files.values()}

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
            self._files[name] = Member(packed, path, found.st_size, found.st_mtime_ns)

    def _choose_snapshots(self) -> None:
        """Keeps the snapshots that exist, and marks those whose state is not packed."""
        listed = {n: member for n, member in self._files.items() if n.startswith("snapshots/")}
        for name in listed:
            if name.endswith((".pending", ".safetensors", ".absent")):
                del self._files[name]
        for name in listed:
            stem, suffix = os.path.splitext(name)
            if not re.fullmatch(r"snapshots/\d+", stem):
                continue
            if suffix in (".json", ".removed"):
                self._drop_foreign_ratings(name)
            elif suffix == ".safetensors" and not any(
                f"{stem}.{end}" in listed for end in ("json", "removed", "pending")
            ):
                if self._keeps_strays:
                    self._files[name] = listed[name]
                else:
                    self.notes.append(f"Left out {self._folder / name}, which has no metadata")
            if suffix == ".json":
                self._choose_state(stem, listed.get(f"{stem}.safetensors"))

    def _choose_state(self, stem: str, state: Member | None) -> None:
        idx = int(stem.partition("/")[2])
        if state:
            checksum = snapshot_files.read_metadata(self._folder, idx)["_sha256"]
            self._files[f"{stem}.safetensors"] = replace(state, sha256=checksum)
            return
        lost = not os.path.lexists(snapshot_files.get_paths(self._folder, idx)[1])
        if lost and not snapshot_files.is_absent(self._folder, idx):
            self.notes.append(f"Snapshot {idx} of run {self._folder.name} has lost its weights")
        self._mark_absent(stem)

    def _mark_absent(self, stem: str) -> None:
        self._files[f"{stem}.absent"] = Member.from_bytes(self._packed_name(f"{stem}.absent"), b"")

    def _drop_foreign_ratings(self, name: str) -> None:
        """Drops the ratings that count from another run's snapshot, whose name they hold."""
        member, idx = self._files[name], int(Path(name).stem)
        metadata = snapshot_files.read_metadata(self._folder, idx, removed_too=True)
        foreign = {
            c for c in stored_ratings.read_stored(metadata) if self._packed.find_foreign_run(c)
        }
        if foreign:
            self._foreign |= foreign
            rated = {
                c: some for c, some in metadata[stored_ratings.KEY].items() if c not in foreign
            }
            metadata[stored_ratings.KEY] = rated
            if not rated:
                del metadata[stored_ratings.KEY]
            data = snapshot_files.encode(metadata, metadata)
            self._files[name] = Member.from_bytes(member.name, data, member.mtime_ns)

    def _drop_foreign_channels(self) -> None:
        """Drops the channels of such ratings, wherever they lie, and a card that shows them."""
        doomed = []
        for name, member in self._files.items():
            if name.endswith("/channel.json") and not find_origin(name).startswith("files/"):
                channel = None
                with suppress(ValueError, KeyError, TypeError, RecursionError):
                    channel = json.loads(member.read())["name"]
                if isinstance(channel, str) and self._packed.find_foreign_run(channel):
                    self._foreign.add(channel)
                    doomed.append(name.removesuffix("channel.json"))
        others = {self._packed.find_foreign_run(channel) or "" for channel in self._foreign}
        for name, member in list(self._files.items()) if others else ():
            card = member.read().decode(errors="replace") if find_origin(name) == _CARD else ""
            # A card's Markdown has backslashes before some characters of a name.
            if shows := not self._private and any(run in card.replace("\\", "") for run in others):
                self.notes.append(f"Left out {self._folder / name}, which names another run")
            if shows or name.startswith(tuple(doomed)):
                del self._files[name]
        self.notes += [
            f"Left out {channel} of run {self._folder.name}, whose anchor's run is not in the pack"
            for channel in sorted(self._foreign)
        ]
