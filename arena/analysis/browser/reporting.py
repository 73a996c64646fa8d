"""The run browser, in a notebook or as a file: one page that needs no server and no network."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from tracking import _console as console
from tracking import files, stats
from tracking._shared import Output, Selection

from ..._errors import ArenaError, check_int
from ..data import x_axes
from ..data.groupings import DEPTH, WIDTH
from . import curves, page, run_details
from .live_store import skip_unreadable
from .overview import Overview

PAGE_POINTS, _CURVE_POINTS, _FEWEST_POINTS = 600_000, 1_000, 12
# A page with no seal, such as a notebook holds.
_PAGE = re.compile(
    rb'<!doctype html>\n.{,400}<link rel="icon" href="data:,">.*?data-tab="crosstable"', re.DOTALL
)


def _pack_channels(overview: Overview, notes: list[str]) -> dict[str, Any]:
    """Returns every run's curves and their last values. It adds a note if any are thinned."""
    wanted = {run: overview.pick_channels(run, overview.kinds[run]) for run in overview.places}
    count = max(sum(map(len, wanted.values())), 1)
    most = min(max(PAGE_POINTS // count, _FEWEST_POINTS), _CURVE_POINTS)
    batch, lasts, axes, thinned = curves.Batch(), [], set[str](), 0
    for run, place in overview.places.items():
        scale, own = overview.make_scale(run), {}
        for name in wanted[run]:
            with skip_unreadable(run, name):
                points = stats.points(run, name, by="step")
                if (last := curves.find_last_value(points)) is not None:
                    points = curves.thin_curve(points, most, scale)
                    batch.add_curve(name, place, points)
                    own[name] = run_details.encode_cell(last)
                    axes, thinned = axes.union(points), thinned + ("count" in points)
        lasts.append([place, own])
    overview.check_axis(axes)
    if thinned:
        notes.append(
            f"Thinned {thinned:,} of the curves to {most:,} points, as a page holds "
            f"{PAGE_POINTS:,} points and a curve {_CURVE_POINTS:,}. A point keeps the mean, "
            "lowest, highest and NaNs of the records that it stands for. `arena report --serve` "
            "zooms to every record."
        )
    return {"curves": batch.pack(), "lasts": lasts}


def _render_file(selection: Selection, title: str, options: dict[str, Any]) -> str:
    """Returns the page, which makes no request. Whatever is warned of is a note on it too."""
    with page.collect_notes(notes := list[str]()):
        overview = Overview(selection, options, stats.channels)
        message = {"overview": overview.packed} | _pack_channels(overview, notes)
        message["details"] = [
            [place, describe(run, len(overview.places))]
            for describe in (run_details.describe_log, run_details.describe_files)
            for run, place in overview.places.items()
        ]
        parts = overview.render_leagues()
    parts["title"] = page.render_title(title, overview.is_scored)
    parts |= {"summary": overview.render_summary(), "notes": page.render_notes(notes)}
    return page.render_page("file", parts, message)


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
        return page.frame_page(self._html, self._height)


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

    It has a table of the runs, curves of their ratings and channels, each league's leaderboard,
    crosstable and games, and each run's params, log and files. The runs need no ratings. The page
    holds them as they are now, and the options from `x` to `smooth` say only how it opens.

    A page has up to 1,000 points a curve, the last 50,000 characters of each log, and 3 MB of
    files. Its table shows up to 60 params and 60 channels of the listed runs, of which the newest
    200 are ticked. A league has up to 2,000 rows in its leaderboard, 20 players in its crosstable,
    and 12 games. `silent` channels are left out. The page's content security policy forbids every
    request.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        title: The page's title.
        x: What the curves are drawn against, as `grouped_curves` or `channel_curves` takes it.
        panel: As `grouped_curves` takes it.
        color: As `grouped_curves` takes it.
        style: As `grouped_curves` takes it.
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
    view = {"x": x, "panel": panel, "color": color, "style": style, "band": band, "smooth": smooth}
    return Page(_render_file(selection, title, view | filters), height)


def report(
    selection: Selection = "*",
    output: str | os.PathLike[str] | None = None,
    *,
    title: str = page.TITLE,
    **options: Any,
) -> Path:
    """Writes the page that `browse` shows to one file, which needs no other and no network.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        output: The file to write, ending in `.html` or `.htm`. None is `report.html` in the store.
        title: The page's title. If it is not given, a page of scores is a `Score report`.
        **options: `browse`'s options from `x` to `smooth`, and its filters, such as `boardsize=7`.

    Returns:
        The path of the page.

    Raises:
        ArenaError: If `browse` would raise, or `output` has another ending, or exists and is not
            a page as eelo wrote it.
    """
    file = _prepare_page(output or files.root() / "report.html")
    return file.write(_render_file(selection, title, options).encode())
