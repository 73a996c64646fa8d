"""Finds what in a run must not leave the store, and makes copies of its files without that."""

from __future__ import annotations

import hashlib
import io
import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from .._errors import DamagedError
from .._store import layout
from .._store.edits import journal, secret_records
from .._store.files import added_files, archives, file_kinds, source_trees
from .._store.files.file_kinds import Syntax
from .._store.files.secret_files import Finding, hide_in_file, search_file, state_holds_secret
from .._store.runs import catalog
from .._store.secrets import find_known, hide_in_text, hide_in_value
from .._support import disk

_NOTE = "a document that git is not known to track"
_ADDED = re.compile(rf"({added_files.FOLDER}/[^/]+)/{re.escape(added_files.ABOUT)}")
_STATE = re.compile(r"latest\.safetensors|snapshots/.*\.safetensors")
# These hold only numbers, and the names of channels, hosts and files.
_PLAIN = re.compile(r"(?:stats|writers|edits/\d+-\d+)/.*|archive\.json|cleaned\.json")


@dataclass
class Screening:
    """What a run holds that is not for others. Files go by their paths in the run."""

    copies: dict[str, Path | None] = field(default_factory=dict)  # clean ones; None to leave it out
    secrets: list[str] = field(default_factory=list)  # where there are any, in words
    notes: list[str] = field(default_factory=list)  # what else is private, in words
    problems: list[str] = field(default_factory=list)  # when erasing, the secrets that must stay


class Screen:
    """Searches runs, and writes the clean copies to `drafts`, a folder that it makes if need be.

    Unless it `keeps_notes`, the copies also lack what is private without being a secret: untracked
    documents, and the text that was deleted since. If it is `erasing`, the copies are to replace
    the files, so it keeps those, and leaves out nothing but the files that are for secrets.
    """

    def __init__(self, drafts: Path, *, keeps_notes: bool = False, erasing: bool = False) -> None:
        self._drafts, self._erasing, self._known = drafts, erasing, find_known()
        self._drops_notes = not (keeps_notes or erasing)
        self._findings: dict[bytes, Finding | None] = {}  # runs share most of their source

    def _write_draft(self, blocks: Iterable[bytes] = ()) -> Path:
        self._drafts.mkdir(mode=0o700, exist_ok=True)
        with open(path := self._drafts / disk.draw_token(), "xb") as file:
            file.writelines(blocks)
        return path

    def search(self, run: Path, files: Mapping[str, str], more: Sequence[str] = ()) -> Screening:
        """Screens some of a run's files, given where each is. `more` are secrets to look for."""
        self._run, self._files, self._found = run, files, Screening()
        self._secrets = secret_records.find_secrets(run, [*more, *self._known])
        self._deleted = secret_records.find_deleted(run)
        folders = [found[1] for found in map(_ADDED.fullmatch, files) if found]
        added = {name for folder in folders for name in self._screen_added(folder)}
        for name in files:
            origin = secret_records.find_origin(name)
            if name in added or _PLAIN.fullmatch(origin):
                continue
            if secret_records.is_record(name):
                self._screen_record(name)
            elif origin == archives.FILE:
                self._screen_archive(name)
            elif _STATE.fullmatch(origin):
                with open(files[name], "rb") as file:
                    if state_holds_secret(file, self._secrets):
                        self._leave_out(name, "has a secret beside the weights")
            else:
                syntax = Syntax.LOG if origin.startswith("logs/") else file_kinds.guess_syntax(name)
                self._screen_file(name, origin, syntax)
        return self._found

    def _report_secret(self, what: str) -> None:
        self._found.secrets.append(hide_in_text(what, self._secrets, code=True))

    def _leave_out(self, name: str, why: str) -> None:
        if self._erasing and why != Finding.NAME.value:
            self._found.problems.append(f"{self._run / name} {why}; delete it, or keep it private.")
        else:
            self._found.copies[name] = None
            self._report_secret(f"{name} (left out, as it {why})")

    def _screen_file(self, name: str, shown: str, syntax: Syntax) -> None:
        """Screens the file `name`, which the user knows as `shown`."""
        with open(self._files[name], "rb") as file:
            finding = search_file(shown, file, self._secrets, syntax)
            if finding is Finding.TEXT:
                hidden = hide_in_file(shown, file, self._secrets, syntax)
                self._found.copies[name] = self._write_draft(hidden)
                self._report_secret(name if name.endswith(shown) else f"the added file {shown}")
            elif finding:
                self._leave_out(name, finding.value)

    def hide_in_record(self, data: bytes) -> bytes:
        """Hides the secrets of the run that was searched last, in one of its records."""
        return secret_records.hide_in_record(data, self._secrets)

    def _screen_record(self, name: str) -> None:
        data = disk.read(self._files[name])
        if (hidden := self.hide_in_record(data)) != data:
            self._report_secret(name)
        origin = secret_records.find_origin(name)
        if self._deleted and (origin == layout.INFO or origin.startswith(f"{journal.FOLDER}/")):
            bare = secret_records.hide_in_record(hidden, self._deleted)
            if bare != hidden:
                how = "a migration deleted" if name == origin else "was deleted"
                self._found.notes.append(f"text that {how}, in {name}")
                hidden = bare if self._drops_notes else hidden
        if hidden != data:
            self._found.copies[name] = self._write_draft([hidden])

    def _screen_added(self, folder: str) -> list[str]:
        """Screens an added file, keeps its description true, and returns the paths of the two."""
        try:
            file = added_files.read_description(self._run / folder)
        except DamagedError:
            return []
        about, content = f"{folder}/{added_files.ABOUT}", f"{folder}/{file.path.name}"
        if content not in self._files:
            return []
        self._screen_file(content, file.name, file_kinds.guess_syntax(content))
        if copy := self._found.copies.get(content):
            facts = json.loads(disk.read(self._files[about]))
            facts |= {"bytes": copy.stat().st_size, "sha256": disk.sha256(copy)}
            self._found.copies[about] = self._write_draft([json.dumps(facts).encode(), b"\n"])
        elif content in self._found.copies:
            self._found.copies[about] = None
        return [about, content]

    def _search_entry(self, entry: source_trees.Entry) -> Finding | None:
        data = entry.read() if entry.link is None else os.fsencode(entry.link)
        key = hashlib.sha256(ascii([entry.name, self._secrets]).encode() + data).digest()
        if key not in self._findings:
            syntax = file_kinds.guess_syntax(entry.name, in_source=True)
            self._findings[key] = search_file(entry.name, io.BytesIO(data), self._secrets, syntax)
        return self._findings[key]

    def _screen_archive(self, name: str) -> None:
        path, beside = Path(self._files[name]), name.replace(archives.FILE, archives.NOTES)
        about = {}
        with suppress(KeyError, ValueError, TypeError, RecursionError):
            about = dict(json.loads(disk.read(self._files[beside])))
        tracked = about.get(archives.TRACKED)
        tracked = set(map(str, tracked)) if isinstance(tracked, list) else set()
        of_a_tag = "_tag" in catalog.read(self._run)
        left_out, hidden = dict[str, str](), set[str]()
        try:
            for entry in archives.read_entries(path):
                note = file_kinds.is_document(entry.name) and entry.name not in tracked
                if note and not of_a_tag:
                    self._found.notes.append(f"{entry.name} in {name}")
                    if self._drops_notes:
                        left_out[entry.name] = _NOTE
                        continue
                if (finding := self._search_entry(entry)) is Finding.TEXT and entry.link is None:
                    hidden.add(entry.name)
                    self._report_secret(f"{entry.name} in {name}")
                elif finding:
                    left_out[entry.name] = finding.value
                    self._report_secret(f"{entry.name} in {name} (left out, as it {finding.value})")
        except DamagedError:
            self._leave_out(name, "is damaged, and cannot be searched")
            return
        if left_out or hidden:
            self._found.copies[name] = self._copy_archive(path, left_out, hidden)
        if left_out and isinstance(about.get("left_out"), dict):
            about["left_out"] |= {hide_in_value(k, self._secrets): v for k, v in left_out.items()}
            self._found.copies[beside] = self._write_draft([json.dumps(about, indent=1).encode()])

    def _copy_archive(self, path: Path, left_out: Iterable[str], hidden: Iterable[str]) -> Path:
        def hide_in_entry(entry: source_trees.Entry) -> source_trees.Entry:
            syntax = file_kinds.guess_syntax(entry.name, in_source=True)
            blocks = hide_in_file(entry.name, io.BytesIO(entry.read()), self._secrets, syntax)
            return replace(entry, read=partial(b"".join, blocks))

        kept = (entry for entry in archives.read_entries(path) if entry.name not in left_out)
        entries = (hide_in_entry(entry) if entry.name in hidden else entry for entry in kept)
        source_trees.pack(entries, copy := self._write_draft(), (), math.inf, math.inf)
        return copy
