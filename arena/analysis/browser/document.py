"""Puts a page's contents, scripts and plotting library into one HTML document."""

from __future__ import annotations

import base64
import functools
import gzip
import json
from html import escape
from importlib import resources
from string import Template

from tracking._support import escapes

from .contents import Contents

_SCRIPTS = ("data.js", "curves.js", "chart.js", "table.js", "details.js", "main.js")
_NOTES = 10


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


@functools.cache
def _library() -> str:
    """Returns plotly.js, which is three times smaller compressed. The page unpacks it."""
    source = resources.files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return base64.b64encode(gzip.compress(source, 4, mtime=0)).decode()


def html(title: str, contents: Contents) -> str:
    """Returns the page. It asks for no other file, and its policy forbids any request."""
    notes = contents.notes[:_NOTES]
    notes += [f"And {len(contents.notes) - _NOTES:,} more warnings."] * (
        len(contents.notes) > _NOTES
    )
    # With no `<` in it, no text of a user's can end the element that holds the data.
    data = json.dumps(contents.data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    page = Template(_asset("page.html")).substitute(
        contents.tabs,
        title=escape(escapes.printable(title)),
        summary=escape(contents.summary),
        notes="".join(f"<li>{escape(note)}</li>" for note in notes),
        style=_asset("page.css"),
        data=data,
        library=_library(),
        script="\n".join(map(_asset, _SCRIPTS)),
    )
    return page.encode(errors="backslashreplace").decode()  # a name may not be valid Unicode
