"""The run browser, in a notebook or as a file: one page that needs no server and no network."""

from __future__ import annotations

import base64
import functools
import gzip
import json
import os
import re
from html import escape
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from tracking import _console as console
from tracking import files
from tracking._shared import Output, Selection, make_printable

from ..._errors import ArenaError, check_int
from ..data import x_axes
from ..data.curve_groups import DEPTH, WIDTH
from .contents import Contents, View, gather_contents

_SCRIPTS = ("data.js", "curves.js", "chart.js", "table.js", "details.js", "main.js")
_NOTES = 10
# A page with no seal, such as a notebook holds.
_PAGE = re.compile(
    rb'<!doctype html>\n.{,400}<link rel="icon" href="data:,">.*?data-tab="crosstable"', re.DOTALL
)


def _read_asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


@functools.cache
def _pack_library() -> str:
    """Returns plotly.js, which is three times smaller compressed. The page unpacks it."""
    source = resources.files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return base64.b64encode(gzip.compress(source, 4, mtime=0)).decode()


def _render_page(title: str, contents: Contents) -> str:
    """Returns the page. It asks for no other file, and its policy forbids any request."""
    notes = contents.notes[:_NOTES]
    notes += [f"And {len(contents.notes) - _NOTES:,} more warnings."] * (
        len(contents.notes) > _NOTES
    )
    # With no `<` in it, no text of a user's can end the element that holds the data.
    data = json.dumps(contents.data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    page = Template(_read_asset("page.html")).substitute(
        contents.tabs,
        title=escape(make_printable(title)),
        summary=escape(contents.summary),
        notes="".join(f"<li>{escape(note)}</li>" for note in notes),
        style=_read_asset("page.css"),
        data=data,
        library=_pack_library(),
        script="\n".join(map(_read_asset, _SCRIPTS)),
    )
    return page.encode(errors="backslashreplace").decode()  # a name may not be valid Unicode


def _prepare_page(path: str | os.PathLike[str]) -> Output:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ArenaError(f"A report is a web page, so end {path} in .html.")
    return Output(Path(path), ArenaError, _PAGE.match)


class Page:
    """The run browser, as `browse` returns it. Jupyter shows it, and `save` writes it to a file.

    Args:
        html: The whole HTML document.
        height: Its height in a notebook, in pixels.
    """

    def __init__(self, html: str, height: int) -> None:
        self._html, self._height = html, height

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the page to a file, which any browser opens.

        Args:
            path: The file, ending in `.html` or `.htm`.

        Returns:
            Its path.

        Raises:
            ArenaError: If it has another ending, or exists and is not a page as eelo wrote it.
        """
        return _prepare_page(path).write(self._html.encode())

    def __repr__(self) -> str:
        size = console.size(len(self._html))
        return f"<Run browser of {size}: show it in a trusted notebook, or call .save('runs.html')>"

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles, scripts and keys apart from the notebook's.
        source = self._html.replace("&", "&amp;").replace("'", "&#39;")
        return (
            f'<div style="height:{self._height}px;resize:vertical;overflow:hidden">'
            '<iframe title="Run browser" sandbox="allow-scripts allow-downloads" '
            f"style=\"width:100%;height:100%;border:0\" srcdoc='{source}'></iframe></div>"
        )


def browse(
    selection: Selection = "*",
    *,
    title: str = "Run browser",
    x: str = x_axes.USUAL,
    panel: str | None = "boardsize",
    color: str | None = WIDTH,
    style: str | None = DEPTH,
    band: str | None = "auto",
    smooth: float = 0.0,
    height: int = 860,
    **filters: Any,
) -> Page:
    """Returns an interactive page of some runs, which Jupyter shows. It needs no server.

    It has a table of the runs, curves of their eElo and every channel, each league's leaderboard,
    crosstable and games, and each run's params, log and files. The runs need no ratings. The page
    holds them as they are now, and the options from `x` to `smooth` say only how it opens.

    A page has up to 1,000 points a curve, 60 params and 60 channels in its table, the last 50,000
    characters of each log, and 3 MB of files. It opens with the newest 200 runs ticked. A league
    has up to 2,000 rows in its leaderboard, 20 players in its crosstable, and 12 games. `silent`
    channels are left out. The page's content security policy forbids every request.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        title: The page's title.
        x: What the curves are drawn against, as `grouped_curves` or `channel_curves` takes it.
        panel: The param whose values get a panel of curves each, or None.
        color: The param that picks a curve's colour, or None. By default it is one that differs.
        style: The param that picks a curve's dashes, or None.
        band: `relative`, `error`, `seeds`, `auto` or `none`, as `grouped_curves` takes it.
        smooth: From 0 to below 1, as `grouped_curves` and `channel_curves` take it.
        height: The page's height in a notebook, in pixels.
        **filters: Keep only some runs or ratings, by any param or column. Each is a value, a glob
            or a list of those. `channel` picks the zero point, as in `snapshot_data`, or else
            names another channel to open on.

    Returns:
        The page.

    Raises:
        ArenaError: If no run is selected, or a filter, a param, `x` or the channel is unknown.

    Example:
        ```python
        from arena import analysis
        from tracking import runs, stats

        for lr in (0.1, 0.01):
            with stats.to_run(runs.new_run(description="sweep", params={"lr": lr})):
                for step in range(100):
                    stats.mean("loss", (1 - lr) ** step, step=step)
        analysis.browse("sweep").save("sweep.html")  # in a notebook, leave out `.save`
        ```
    """
    height = check_int("height", height, minimum=100)
    view = View(x, panel, color, style, band, smooth)
    return Page(_render_page(title, gather_contents(selection, view, filters)), height)


def report(
    selection: Selection = "*",
    output: str | os.PathLike[str] | None = None,
    *,
    title: str = "eElo report",
    x: str = x_axes.USUAL,
    panel: str | None = "boardsize",
    color: str | None = WIDTH,
    style: str | None = DEPTH,
    band: str | None = "auto",
    smooth: float = 0.0,
    **filters: Any,
) -> Path:
    """Writes the page that `browse` shows to one file, which needs no other and no network.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        output: The file to write, ending in `.html` or `.htm`. None is `report.html` in the store.
        title: The page's title.
        x: What the curves are drawn against, as `browse` takes it.
        panel: The param whose values get a panel of curves each, or None.
        color: The param that picks a curve's colour, or None.
        style: The param that picks a curve's dashes, or None.
        band: `relative`, `error`, `seeds`, `auto` or `none`, as `grouped_curves` takes it.
        smooth: From 0 to below 1, as `browse` takes it.
        **filters: As `browse` takes them, such as `boardsize=7` or `channel="loss.value"`.

    Returns:
        The path of the page.

    Raises:
        ArenaError: If `browse` would raise, or `output` has another ending, or exists and is not
            a page as eelo wrote it.
    """
    page = _prepare_page(output or files.root() / "report.html")
    view = View(x, panel, color, style, band, smooth)
    return page.write(_render_page(title, gather_contents(selection, view, filters)).encode())
