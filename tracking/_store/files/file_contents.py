"""Turns what is given to `files.add` into bytes, with an extension and a media type."""

from __future__ import annotations

import functools
import io
import mimetypes
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..._errors import NotFoundError, TrackingError
from ..._support.params import is_instance
from .file_display import is_text

_BLOCK_BYTES = 2**20
_BINARY = "application/octet-stream"
# Types that Python's own table lacks, in some version.
_TYPES = {
    **dict.fromkeys((".log", ".jsonl", ".toml", ".ini", ".cfg", ".sgf", ".pgn"), "text/plain"),
    **dict.fromkeys((".npy", ".npz", ".pt", ".pth", ".pkl", ".safetensors"), _BINARY),
    **dict.fromkeys((".yaml", ".yml"), "application/yaml"),
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".gz": "application/gzip",
}
_RASTER = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")


@functools.cache
def _load_media_types() -> dict[str, str]:
    """Returns media types by extension. The system's own are left out, since machines differ."""
    return mimetypes.MimeTypes().types_map[True] | _TYPES


def _find_extension(name: str) -> str:
    """Returns a name's extension in lower case, or "" if it has none, as `lr=0.1` has not."""
    found = re.search(r"(\.tar)?\.(?=\d*[a-z])[a-z0-9]{1,16}\Z", name[-32:], re.I | re.ASCII)
    return found[0].lower() if found else ""


def _read_blocks(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
            yield block


def _open_file(name: str, source: os.PathLike[str]) -> tuple[Iterable[bytes], str]:
    path, shown = Path(os.path.expanduser(source)), f"{os.fspath(source)!r:.200}"
    if not os.path.exists(path):
        raise NotFoundError(f"No file {shown}; give a file's path, or a name and its content.")
    if not path.is_file():
        raise TrackingError(f"{shown} is not a plain file; add a folder's files one at a time.")
    if not os.access(path, os.R_OK):
        raise TrackingError(f"{shown} cannot be read; change its permissions.")
    # A known extension wins over one such as that of `board.png.part`.
    own, named = _find_extension(path.name), _find_extension(name)
    known = (extension for extension in (own, named) if extension in _load_media_types())
    return _read_blocks(path), next(known, own or named)


def _choose_picture_extension(name: str, allowed: tuple[str, ...]) -> str:
    """Returns the extension to save a picture with: the name's if that is a known one, else PNG."""
    if (extension := _find_extension(name)) in allowed:
        return extension
    if extension in _load_media_types():
        raise TrackingError(
            f"That is stored as a picture, so it cannot be {extension}; end the name in "
            f"{', '.join(allowed)}, or save it to a file and add that."
        )
    return ".png"


def _make_image(values: Any) -> Any:
    import numpy as np
    from PIL import Image

    if tensor := is_instance(values, "torch", "Tensor"):
        values = values.detach().cpu().to_dense()
        values = values.float() if values.is_floating_point() else values
    array = np.asarray(values.numpy() if tensor else values)
    shape = array.shape
    if array.ndim == 3 and shape[0] in (1, 3, 4) and (tensor or shape[2] not in (1, 3, 4)):
        array = array.transpose(1, 2, 0)
    if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise TrackingError(
            "An image's shape is (height, width), or has 1, 3 or 4 channels first or last, "
            f"not {shape}; reshape it."
        )
    if array.dtype.kind not in "biuf":
        raise TrackingError(f"An image holds real numbers, not {array.dtype}; convert it.")
    scale = 1 if array.dtype.kind in "iu" else 255
    low, high = float(array.min()), float(array.max())
    if not (low * scale > -0.5 and high * scale < 255.5):  # rounding may overshoot a little
        raise TrackingError(
            "An image's floats go from 0 to 1 and its integers from 0 to 255, but this "
            f"{array.dtype} goes from {low:.4g} to {high:.4g}; scale it."
        )
    pixels = np.rint(array.astype(np.float32) * scale).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _encode_picture(name: str, content: Any) -> tuple[Iterable[bytes], str]:
    data = io.BytesIO()
    if is_instance(content, "matplotlib.artist", "Artist") and content.figure is not None:
        extension = _choose_picture_extension(name, (*_RASTER, ".svg", ".pdf"))
        content.figure.figure.savefig(data, format=extension[1:])  # the whole of a subfigure
        return [data.getvalue()], extension
    if is_instance(content, "numpy", "ndarray") or is_instance(content, "torch", "Tensor"):
        content = _make_image(content)
    if not is_instance(content, "PIL.Image", "Image"):
        raise TrackingError(
            f"Cannot store a {type(content).__name__}; give a pathlib.Path, text, bytes, a "
            "matplotlib figure, a PIL image, or an image's array or tensor."
        )
    from PIL import Image

    extension = _choose_picture_extension(name, (*_RASTER, ".gif", ".bmp"))
    try:
        content.save(data, Image.registered_extensions()[extension])
    except (OSError, ValueError) as error:
        raise TrackingError(
            f"Cannot store that image as {extension} ({error}); give the name another extension, "
            "or convert the image to RGB."
        ) from None
    return [data.getvalue()], extension


def encode_content(name: str, content: Any) -> tuple[Iterable[bytes], str, str]:
    """Returns the blocks to store for some content, with their extension and media type."""
    if isinstance(content, os.PathLike):
        blocks, extension = _open_file(name, content)
    elif isinstance(content, str):
        blocks = [content.encode(errors="backslashreplace")]
        extension = _find_extension(name) or ".txt"
    elif isinstance(content, bytes | bytearray | memoryview | io.BytesIO):
        blocks = [content.getvalue() if isinstance(content, io.BytesIO) else bytes(content)]
        extension = _find_extension(name)
    else:
        blocks, extension = _encode_picture(name, content)
    media_type = _load_media_types().get(f".{extension.rpartition('.')[2]}", _BINARY)
    if isinstance(content, str) and not is_text(media_type) and extension != ".svg":
        if re.match(r"image/|audio/|video/|application/pdf", media_type):
            raise TrackingError(
                f"Text cannot be stored as {extension}; to copy a file, give its pathlib.Path."
            )
        media_type = "text/plain"
    return blocks, extension, media_type
