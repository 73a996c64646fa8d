"""The folder that an export goes to, its list of its own files, and the runs' files to copy."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from ..._errors import TrackingError
from ..._store import layout
from ..._store.files import added_files, file_kinds
from ..._store.files.secret_files import Finding, hide_in_file, search_file
from ..._store.secrets import hide_in_text
from ..._support import disk

_DRAFTS = ".eelo-export-drafts"


def safe_name(text: str, length: int = 160) -> str:
    """Returns a file name for `text`. If that is not the text itself, it ends in a digest of it."""
    if (slug := disk.make_slug(text, length)) == text:
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{slug}-{digest}".lstrip("-")


def _is_inside(name: object) -> bool:
    return isinstance(name, str) and not {"", ".", ".."} & set(name.split("/")) and "\0" not in name


def _read_list(path: Path) -> dict[str, list[str]]:
    """Returns an export's files, each with the checksums that it may have if it is unedited."""
    if not path.exists():
        return {}
    with suppress(ValueError, RecursionError):
        files = json.loads(disk.read(path))
        if isinstance(files, list | dict) and all(map(_is_inside, files)):
            if isinstance(files, list):  # it was written last, so a newer file has been edited
                written, found = path.stat().st_mtime_ns, {n: path.parent / n for n in files}
                return {
                    n: [disk.sha256(p)] if p.is_file() and p.stat().st_mtime_ns <= written else []
                    for n, p in found.items()
                }
            if all(isinstance(checksums, list) for checksums in files.values()):
                return files
    raise TrackingError(f"{path} is damaged; export to a new folder.")


class ExportFolder:
    """An export's files. They are drafts until all are written, and then replace the last export.

    A file is listed before it is moved into place, and until after it is removed. So wherever an
    export is killed, the next one can tell every exported file from the user's own, and
    by its checksum from one that the user has edited.
    """

    def __init__(self, folder: Path, format: str) -> None:
        self.folder, self.format = folder, format
        self._list = folder / f".eelo-export-{format}.json"
        self.drafts: dict[str, Path] = {}
        earlier = _read_list(self._list)
        # Parquet and CSV both export the runs' own files, to the same places.
        self._shared: dict[str, list[str]] = {}
        for path in set(folder.glob(".eelo-export-*.json")) - {self._list}:
            for name, checksums in _read_list(path).items():
                self._shared.setdefault(name, []).extend(checksums)
        self._earlier = {name: self._verify(name, earlier[name]) for name in sorted(earlier)}

    def _verify(self, name: str, checksums: list[str]) -> list[str]:
        """Returns the checksum of an exported file, if it is there. Raises if it was edited."""
        if not (path := self.folder / name).is_file():
            return []
        if (checksum := disk.sha256(path)) not in checksums + self._shared.get(name, []):
            raise TrackingError(
                f"{path} has changed since it was exported; move or delete it, or export to "
                "another folder."
            )
        return [checksum]

    def _write_list(self, files: Mapping[str, list[str]]) -> None:
        draft = self.folder / _DRAFTS / "list"
        disk.write(draft, json.dumps(files, indent=1, sort_keys=True).encode() + b"\n")
        os.replace(draft, self._list)

    def add_draft(self, name: str) -> Path:
        """Returns where to write the file that will have this path in the folder."""
        target = self.folder / name
        parents = (self.folder / parent for parent in PurePosixPath(name).parents[:-1])
        in_the_way = [path for path in parents if os.path.lexists(path) and not path.is_dir()]
        if target.is_dir() or (
            os.path.lexists(target) and name not in self._earlier and name not in self._shared
        ):
            in_the_way.append(target)
        if in_the_way:
            raise TrackingError(
                f"{in_the_way[0]} is in the way, and no export wrote it; "
                "move it, or export to another folder."
            )
        if name not in self._earlier:
            self._verify(name, [])
        # A number for a name, so that a TensorBoard that watches the folder loads no draft.
        return self.drafts.setdefault(name, self.folder / _DRAFTS / str(len(self.drafts)))

    def commit(self) -> None:
        """Removes the last export's files, and moves the drafts into place."""
        new = {name: [disk.sha256(draft)] for name, draft in self.drafts.items()}
        self._write_list(new | {n: old + new.get(n, []) for n, old in self._earlier.items()})
        for name in self._earlier.keys() - new.keys() - self._shared.keys():
            if not (self.folder / name).is_dir():
                with suppress(FileNotFoundError, NotADirectoryError):
                    (self.folder / name).unlink()
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):  # it holds other files
                    (self.folder / parent).rmdir()
        for name, draft in self.drafts.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(draft, self.folder / name)
        self._write_list(new)


@contextmanager
def open_export(folder: Path, format: str) -> Iterator[ExportFolder]:
    """Yields an export to fill, which replaces the folder's earlier one if the block succeeds."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise TrackingError(f"{folder} is a file; give a folder to export to.")
    for part in ("runs", "trash", "jobs"):
        if folder.resolve().is_relative_to((layout.root() / part).resolve()):
            raise TrackingError(f"{folder} is in the store's {part}/; export to another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with disk.hold_lock(folder, "eelo-export"):
        output = ExportFolder(folder, format)
        shutil.rmtree(folder / _DRAFTS, ignore_errors=True)  # of an export that was killed
        (folder / _DRAFTS).mkdir()
        try:
            yield output
            output.commit()
        except OSError as error:
            if error.errno in disk.NO_ROOM and not error.filename:  # a failed write names no file
                error.filename = str(folder)
            raise
        finally:
            shutil.rmtree(folder / _DRAFTS, ignore_errors=True)


def screen_files(run: Path, secrets: Sequence[str]) -> Iterator[tuple[added_files.File, bool]]:
    """Yields a run's added files that may be exported, and whether each has a secret to hide."""
    for file in added_files.list_files(run):
        with open(file.path, "rb") as stream:
            found = search_file(file.name, stream, secrets, file_kinds.guess_syntax(file.path.name))
        if found:
            which = f"{hide_in_text(file.name, secrets)!r} of run {run.name}"
            done = f"Hid a secret in {which}"
            done = done if found is Finding.TEXT else f"Left out {which}, which {found.value}"
            warnings.warn(f"{done}.", stacklevel=2)
        if found in (None, Finding.TEXT):
            yield file, bool(found)


def read_hidden(file: added_files.File, secrets: Sequence[str]) -> Iterator[bytes]:
    """Yields the bytes of a text file, with its secrets hidden."""
    with open(file.path, "rb") as stream:
        yield from hide_in_file(file.name, stream, secrets, file_kinds.guess_syntax(file.path.name))
