"""Puts the page together from its template, its scripts and Plotly."""

from __future__ import annotations

import base64
import contextlib
import functools
import gzip
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from importlib import resources
from string import Template
from typing import Any, Literal

from tracking._shared import make_printable

from ..._params import Default, DefaultText

TITLE = DefaultText("eElo report")
_SCRIPTS = "data view address filter table smoothing traces chart details feed main"
_PARTS = ("summary", "notes", "leaderboard", "crosstable", "games")
_NOTES = 10


@contextlib.contextmanager
def collect_notes(notes: list[str]) -> Iterator[None]:
    """Opens a block whose warnings to users are added to `notes`. Each is still given, once."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    for text, category in {str(each.message): each.category for each in caught}.items():
        if text not in notes:
            warnings.warn(text, category, stacklevel=6)
            notes += [text] * issubclass(category, UserWarning)


def render_notes(notes: Iterable[str]) -> str:
    if len(notes := list(dict.fromkeys(notes))) > _NOTES:
        notes = [*notes[:_NOTES], f"And {len(notes) - _NOTES:,} more warnings."]
    return "".join(f"<li>{escape(note)}</li>" for note in notes)


def render_title(title: str, is_scored: bool) -> str:
    is_usual = isinstance(title, Default)
    return "Score report" if is_usual and is_scored else escape(make_printable(title))


def encode_message(message: Any) -> str:
    """Returns JSON with no `<` in it, so that no user's text can end an element that has it."""
    return json.dumps(message, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _read_asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text("utf-8")


@functools.cache
def _pack_library() -> str:
    """Returns plotly.js, which is three times smaller compressed. The page unpacks it."""
    source = resources.files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return base64.b64encode(gzip.compress(source, 4, mtime=0)).decode()


def render_page(
    source: Literal["file", "server", "notebook"], parts: Mapping[str, str], message: Any = None
) -> str:
    """Returns the page. Only one whose `source` is a server may make a request, and only to that.

    `parts` has HTML by its element's id. A file's scripts read all else from one `message`, and
    the others' get a series of those, as `Feed` makes them.
    """
    page = Template(_read_asset("page.html")).substitute(
        dict.fromkeys(_PARTS, "") | dict(parts),
        source=source,
        connect="'self'" if source == "server" else "'none'",
        style=_read_asset("page.css"),
        data=encode_message(message),
        library=_pack_library(),
        script="\n".join(_read_asset(f"{name}.js") for name in _SCRIPTS.split()),
    )
    return page.encode(errors="backslashreplace").decode()  # a name may not be valid Unicode


def frame_page(page: str, height: int, attributes: str = "") -> str:
    """Returns a page in a frame, which keeps its styles, scripts and keys from a notebook's."""
    source = page.replace("&", "&amp;").replace("'", "&#39;")
    return (
        f'<div style="height:{height}px;resize:vertical;overflow:hidden">'
        f'<iframe title="Run browser" sandbox="allow-scripts allow-downloads" {attributes} '
        f"style=\"width:100%;height:100%;border:0\" srcdoc='{source}'></iframe></div>"
    )
