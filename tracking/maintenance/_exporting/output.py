"""The folder that an export goes to, and the list of the files in it that are the export's own."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from ..._errors import TrackingError
from ..._store import layout
from ..._support import disk

_DRAFTS = ".eelo-export-drafts"


def safe_name(text: str, length: int = 160) -> str:
    """Returns a file name for `text`. If that is not the text itself, it ends in a digest of it."""
    if (slug := disk.slug(text, length)) == text:
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{slug}-{digest}".lstrip("-")


def _is_inside(name: object) -> bool:
    return isinstance(name, str) and not {"", ".", ".."} & set(name.split("/")) and "\0" not in name


def _read_list(path: Path) -> set[str]:
    if not path.exists():
        return set()
    with suppress(ValueError, RecursionError):
        names = json.loads(disk.read(path))
        if isinstance(names, list) and all(map(_is_inside, names)):
            return set(names)
    raise TrackingError(f"{path} is damaged; export to a new folder.")


class Output:
    """An export's files. They are drafts until all are written, and then replace the last export.

    A file is listed before it is moved into place, and until after it is removed. So wherever an
    export is killed, the next one can tell every exported file from the user's own.
    """

    def __init__(self, folder: Path, format: str) -> None:
        self.folder, self.format = folder, format
        self._list = folder / f".eelo-export-{format}.json"
        self._drafts: dict[str, Path] = {}
        self._earlier = _read_list(self._list)
        # Parquet and CSV both export the runs' own files, to the same places.
        others = (path for path in folder.glob(".eelo-export-*.json") if path != self._list)
        self._shared = {name for path in others for name in _read_list(path)}

    def _write_list(self, names: Iterable[str]) -> None:
        draft = self.folder / _DRAFTS / "list"
        disk.write(draft, json.dumps(sorted(names), indent=1).encode() + b"\n")
        os.replace(draft, self._list)

    def draft(self, name: str) -> Path:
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
        # A number for a name, so that a TensorBoard that watches the folder loads no draft.
        return self._drafts.setdefault(name, self.folder / _DRAFTS / str(len(self._drafts)))

    def commit(self) -> None:
        """Removes the last export's files, and moves the drafts into place."""
        self._write_list({*self._earlier, *self._drafts})
        for name in self._earlier - set(self._drafts) - self._shared:
            if not (self.folder / name).is_dir():
                with suppress(FileNotFoundError, NotADirectoryError):
                    (self.folder / name).unlink()
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):  # it holds other files
                    (self.folder / parent).rmdir()
        for name, draft in self._drafts.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(draft, self.folder / name)
        self._write_list(self._drafts)

    def paths(self) -> list[Path]:
        return [self.folder / name for name in sorted(self._drafts)]


@contextmanager
def replacing(folder: Path, format: str) -> Iterator[Output]:
    """Yields an export to fill, which replaces the folder's earlier one if the block succeeds."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise TrackingError(f"{folder} is a file; give a folder to export to.")
    for part in ("runs", "trash", "jobs"):
        if folder.resolve().is_relative_to((layout.root() / part).resolve()):
            raise TrackingError(f"{folder} is in the store's {part}/; export to another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with disk.locked(folder, "eelo-export"):
        output = Output(folder, format)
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
