"""Keeps images, figures, text and other files in a run, and finds the store and paths in it.

docs/tracking.md is the guide.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

from ._errors import NotFoundError, TrackingError
from ._store import codec, layout
from ._store.files import added_files
from ._store.files.added_files import File
from ._store.runs import catalog

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["File", "add", "get", "ls", "path", "root"]


def root(*, create: bool = False) -> Path:
    """Returns the store's folder.

    That is `$TRACKING_ROOT` if it is set. Otherwise it is the nearest store at or above the working
    directory, where each folder's `output` is tried too, and failing that `./output`.

    Args:
        create: Whether to make the store if it does not exist.

    Returns:
        An absolute path.

    Raises:
        TrackingError: The path is a file, or the store's format is newer than this eelo reads.
    """
    return layout.root(create=create)


def path(run: str | int, name: str | os.PathLike[str] = "") -> Path:
    """Returns the path of a file in a run, whether or not the file exists.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The file's path relative to the run's folder. The default gives the folder itself.

    Returns:
        An absolute path.

    Raises:
        TrackingError: `name` is absolute, or has `..` in it.
    """
    folder = catalog.find_folder(run)
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in str(relative):
        raise TrackingError(f"{str(name)!r} is not inside the run; give a relative name.")
    return folder / relative


def add(
    run: str | int,
    name: str | os.PathLike[str],
    content: Any = None,
    *,
    step: SupportsIndex | None = None,
) -> File:
    """Stores a file, a figure, an image, text or bytes in a run. It needs no `to_run` block.

    Nothing is replaced: adding a name and step again keeps both files, and `get` returns the later.
    The content is stored as it is. Secrets in it are hidden when it is shown, packed or exported.

    A string is never taken for a path. A figure may be PNG, JPEG, WebP, TIFF, SVG or PDF, and an
    image any of the first four, GIF or BMP. If an image's channels could be first or last, a
    tensor's are first and an array's last. Jupyter shows images and text of up to 10 MB.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: Any text, whose extension picks a picture's format. With no `content`, it is the path
            of the file to copy, and its last part becomes the name.
        content: Text, bytes, the `pathlib.Path` of a file to copy, a matplotlib figure, a PIL
            image, or an image as an array or tensor. That has the shape (height, width), or 1, 3 or
            4 channels first or last, and holds floats from 0 to 1 or integers from 0 to 255.
        step: The training step, a whole number. None stores the file without one.

    Returns:
        The stored file, which Jupyter shows.

    Raises:
        NotFoundError: There is no file to copy.
        TrackingError: The content is of another type, or does not suit the name's extension.

    Example:
        ```python
        from tracking import files, runs

        run = runs.new_run()
        files.add(run, "sample.txt", "Once upon a time", step=100)
        print(files.get(run, "sample.txt").path.read_text())
        ```
    """
    from ._store.files import file_contents

    text = os.fspath(name) if isinstance(name, os.PathLike) else name
    if not isinstance(text, str) or not text:
        given = "empty" if isinstance(text, str) else f"a {type(name).__name__}"
        raise TrackingError(f"A file's name is text, not {given}; give one such as 'board.png'.")
    if content is None:
        text, content = Path(text).name, Path(text)
    folder, number = catalog.find_writable(run), None if step is None else codec.check_step(step)
    return added_files.write(folder, text, number, *file_contents.encode_content(text, content))


def get(run: str | int, name: str, *, step: SupportsIndex | None = None) -> File:
    """Returns the file that was last added to a run under a name. Jupyter shows it.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The file's name, as `ls` gives it.
        step: The step that the file must have. None takes any.

    Returns:
        The file, whose `path` has its content.

    Raises:
        NotFoundError: The run has no such file.
    """
    folder, number = catalog.find_folder(run), None if step is None else codec.check_step(step)
    found = added_files.list_files(folder)
    named = [file for file in found if file.name == name]
    if wanted := [file for file in named if number in (None, file.step)]:
        return wanted[-1]
    others = list(dict.fromkeys(file.step if named else file.name for file in named or found))
    shown = ", ".join(f"{other!r:.60}" for other in others[-10:]) + " and more" * (len(others) > 10)
    fault = f" at step {number}; its steps are" if named else "; it has"
    raise NotFoundError(f"Run {folder.name} has no file {name!r:.200}{fault} {shown or 'none'}.")


def ls(run: str | int) -> pd.DataFrame:
    """Lists the files that were added to a run. A damaged one is left out, with a `DamageWarning`.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        A row per file, oldest first. The columns are `name`, `step` (NA if none was given),
        `bytes`, `added` (UTC), `path`, and `file`, a `File` that Jupyter shows.
    """
    import pandas as pd

    found = added_files.list_files(catalog.find_folder(run))
    # pandas' own type for text refuses a name that is not valid Unicode.
    dtypes = {"name": object, "step": "Int64", "bytes": "int64", "added": "datetime64[us, UTC]"}
    columns = {
        key: pd.Series([getattr(file, key) for file in found], dtype=dtype)
        for key, dtype in (dtypes | {"path": object}).items()
    }
    return pd.DataFrame(columns | {"file": pd.Series(found, dtype=object)})
