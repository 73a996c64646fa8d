"""Shows a stored file as HTML that needs no other file, and in which nothing of the file's runs."""

from __future__ import annotations

import base64
import json
import re
from contextlib import suppress
from html import escape
from pathlib import Path

from ..._errors import TrackingError
from ..._support import decoding
from .. import secrets
from ..edits import secret_records
from ..secrets.tables import Columns
from ..secrets.text import hide_spans
from . import file_kinds

MAX_BYTES, MAX_CHARACTERS = 10_000_000, 10_000
_LEGIBLE = 256  # pixels
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")  # of a terminal
_IMAGES = {f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "bmp", "svg+xml")}
_OTHER_TEXT = {"application/json", "application/xml", "application/yaml"}


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type in _OTHER_TEXT


def _style_tiny_image(path: Path) -> str:
    """Returns the style that makes a tiny image, such as a board with a pixel a cell, legible."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            scale = _LEGIBLE // max(image.size)
            return f"width:{image.width * scale}px;image-rendering:pixelated" if scale > 1 else ""
    except (OSError, ValueError, Image.DecompressionBombError):  # such as an SVG
        return ""


def _hide_secrets(text: str, path: Path, known: list[str]) -> str:
    syntax = file_kinds.guess_syntax(path.name)
    if syntax is file_kinds.Syntax.TABLE:
        text = hide_spans(text, Columns(text).find_secrets(text))
    return secrets.hide_in_text(text, known, code=syntax is file_kinds.Syntax.CODE)


def _render_body(path: Path, name: str, media_type: str) -> str:
    if path.stat().st_size > MAX_BYTES or file_kinds.is_for_secrets(name):
        return ""
    known = secrets.find_known()
    with suppress(TrackingError, OSError):
        known = secret_records.find_secrets(path.parents[2], known)
    if media_type in _IMAGES:  # a browser runs no script of an SVG that is in an <img>
        data = path.read_bytes()
        if media_type == "image/svg+xml":
            drawing = _hide_secrets(data.decode(errors="surrogateescape"), path, known)
            data = drawing.encode(errors="surrogateescape")
        source = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
        return f'<img alt="" style="max-width:100%;{_style_tiny_image(path)}" src="{source}">'
    if not is_text(media_type):
        return ""
    with open(path, "rb") as file:
        text = _COLOURS.sub("", next(decoding.read_blocks(file), ""))
    if media_type == "application/json":
        with suppress(ValueError, RecursionError):
            known = secrets.find_named(json.loads(text), known)
    # More than is shown, so that a secret is not cut in two before it is found.
    text = _hide_secrets(text[: 4 * MAX_CHARACTERS], path, known)
    shown = text[:MAX_CHARACTERS] + "…" * (len(text) > MAX_CHARACTERS)
    style = "white-space:pre-wrap;max-width:100%"
    # A browser drops the first newline in a <pre>.
    return "" if "\0" in text else f'<pre style="{style}">\n{escape(shown)}</pre>'


def render_html(path: Path, name: str, media_type: str, caption: str) -> str:
    """Returns a caption, and below it the image or text, if the file is one and is not large.

    Secrets in it are hidden, since notebooks and reports are passed on.
    """
    try:
        body = _render_body(path, name, media_type)
    except OSError as error:
        body = f"<div>It cannot be read: {escape(error.strerror or '')}.</div>"
    return (
        '<div class="eelo-file tex2jax_ignore mathjax_ignore" style="overflow-wrap:anywhere">'
        f"<div>{escape(secrets.hide_in_value(caption))}</div>{body}</div>"
    )
