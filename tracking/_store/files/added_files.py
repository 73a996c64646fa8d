"""The files that users add to a run. Each has a folder of its own, which never changes."""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..._errors import MALFORMED, DamagedError, DamageWarning
from ..._support import disk
from .. import codec

FOLDER, ABOUT = "files", "file.json"
_PATTERNS = {
    "name": r"(?s).+",
    "content": r"content(\.[a-z0-9]{1,16}){0,2}",
    "media_type": r"[a-z]+/[A-Za-z0-9.+_-]+",
    "sha256": r"[0-9a-f]{64}",
}


@dataclasses.dataclass(frozen=True, repr=False)
class File:
    """A file in a run. Jupyter shows it, and `open` takes it as a path.

    Attributes:
        name: The name that it was added under.
        step: Its training step, or None.
        bytes: Its size.
        added: When it was added, in UTC.
        path: Where its content is. Read it, but do not change it.
        media_type: Its type, such as `image/png`.
        sha256: Its content's checksum, in hex.
    """

    name: str
    step: int | None
    bytes: int
    added: datetime.datetime
    path: Path
    media_type: str
    sha256: str

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<File {self._make_caption()}>"

    def _make_caption(self) -> str:
        name = self.name if len(self.name) <= 200 else f"{self.name[:200]}…"
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
        step = "" if self.step is None else f" at step {self.step}"
        return f"{shown}{step} ({self.media_type}, {self.bytes:,} bytes)"

    def _repr_html_(self) -> str:
        from . import file_display

        return file_display.render_html(self.path, self.name, self.media_type, self._make_caption())


def write(
    run: Path, name: str, step: int | None, blocks: Iterable[bytes], extension: str, media_type: str
) -> File:
    """Stores a file. Its folder is renamed into place, so it appears whole and needs no lock."""
    home, content, digest = run / FOLDER, f"content{extension}", hashlib.sha256()
    home.mkdir(exist_ok=True)
    with disk.scratch(home) as draft:
        draft.mkdir()
        with open(draft / content, "wb") as file:
            for block in blocks:
                digest.update(block)
                file.write(block)
            size = file.tell()
        disk.sync(draft / content)
        about = {
            "name": name,
            "step": step,
            "added": datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds"),
            "media_type": media_type,
            "content": content,
            "bytes": size,
            "sha256": digest.hexdigest(),
        }
        disk.write(draft / ABOUT, json.dumps(about).encode() + b"\n")
        folder = home / f"{disk.make_slug(name, 40) or 'file'}-{disk.draw_token()}"
        os.rename(draft, folder)
    return read_description(folder)


def read_description(folder: Path) -> File:
    """Returns the file that a folder's `file.json` describes, without looking at its content."""
    with suppress(FileNotFoundError, *MALFORMED):
        about = json.loads(disk.read(folder / ABOUT))
        step, size = about["step"], about["bytes"]
        if (
            all(re.fullmatch(pattern, about[key]) for key, pattern in _PATTERNS.items())
            and codec.is_time(about["added"])
            and type(size) is int
        ):
            return File(
                name=about["name"],
                step=None if step is None else codec.check_step(step),
                bytes=size,
                added=datetime.datetime.fromisoformat(about["added"]).astimezone(datetime.UTC),
                path=folder / about["content"],
                media_type=about["media_type"],
                sha256=about["sha256"],
            )
    raise DamagedError(f"{folder / ABOUT} is damaged or missing; restore it from a backup.")


def _verify(file: File, *, checksum: bool) -> None:
    if not file.path.is_file():
        raise DamagedError(f"{file.path} is missing; restore it from a backup.")
    resized = file.path.stat().st_size != file.bytes
    if resized or (checksum and disk.sha256(file.path) != file.sha256):
        raise DamagedError(f"{file.path} has changed since it was added; restore it from a backup.")


def _list_folders(run: Path) -> Iterator[Path]:
    """Yields the folders that `write` made. Users may keep things of their own beside them."""
    for name in disk.listdir(run / FOLDER):
        if re.fullmatch(r"[\w-]+-[0-9a-f]{12}", name) and (run / FOLDER / name).is_dir():
            yield run / FOLDER / name


def list_files(run: Path) -> list[File]:
    """Returns a run's files, oldest first. A damaged one is skipped with a warning."""
    found = []
    for folder in _list_folders(run):
        try:
            _verify(file := read_description(folder), checksum=False)
            found.append(file)
        except (DamagedError, PermissionError) as error:
            warnings.warn(f"Skipped a file: {error}", DamageWarning, 3)
    return sorted(found, key=lambda file: file.added)


def list_checks(run: Path) -> Iterator[tuple[Path, Callable[[], object]]]:
    """Yields each path for `maintenance.check`, with a function that raises if it is damaged."""
    for folder in _list_folders(run):
        try:
            file = read_description(folder)
        except (DamagedError, OSError):
            yield folder / ABOUT, partial(read_description, folder)
        else:
            yield file.path, partial(_verify, file, checksum=True)
