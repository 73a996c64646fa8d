"""The run browser, in a notebook or as a file: one page that needs no server and no network."""

from __future__ import annotations

import base64
import functools
import gzip
import json
import os
import re
import warnings
from html import escape
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from tracking import _console as console
from tracking import files, stats
from tracking._extension import stored_ratings
from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import Output, Selection, list_rating_channels, make_printable

from ... import _labels
from ..._errors import ArenaError, check_int
from ..._params import Default, DefaultText
from ..data import (
    groupings,
    rating_bands,
    rating_channels,
    run_tables,
    snapshot_tables,
    table_columns,
    traces,
    units,
    variants,
    x_axes,
)
from ..data.groupings import DEPTH, WIDTH
from . import charts, leagues

_SCRIPTS = ("data.js", "curves.js", "chart.js", "table.js", "details.js", "main.js")
_GROUPING = {"panel": "boardsize", "color": WIDTH, "style": DEPTH, "band": "auto"}
_VIEW: dict[str, Any] = {"x": x_axes.USUAL, "smooth": 0.0, **_GROUPING}  # `browse`'s defaults
_NOTES = 10
_SUMMARY = "Ratings are {}, and count from {}. Errors are standard errors."
_TITLE = DefaultText("eElo report")
# A page with no seal, such as a notebook holds.
_PAGE = re.compile(
    rb'<!doctype html>\n.{,400}<link rel="icon" href="data:,">.*?data-tab="crosstable"', re.DOTALL
)


def _gather_contents(
    selection: Selection, filters: dict[str, Any], x: str, smooth: float, **grouping: Any
) -> tuple[dict[str, Any], dict[str, str], list[str]]:
    """Returns what the page's scripts read, the HTML of its other parts by name, and its notes."""
    channel, table = filters.pop("channel", None), run_tables.require_runs(selection)
    columns = {"run", *table} - set(table_columns.COUNTERS)
    of_runs = {k: v for k, v in variants.split_filters(filters, table)[1].items() if k in columns}
    of_ratings = {k: v for k, v in filters.items() if k not in of_runs}
    table = run_tables.filter_runs(table, of_runs)
    kinds = {run: stats.channels(run) for run in table.index}
    names = {name for own in kinds.values() for name in own}
    rating_names = {name for run in table.index for name in list_rating_channels(run)}
    has_ratings = channel and not rating_names.isdisjoint(rating_channels.list_meanings(channel))
    anchor = channel if has_ratings or channel not in names else None
    if not snapshot_tables.is_rated_table(selection):
        selection, filters = list(table.index), of_ratings
    try:
        rated = rating_bands.add_errors(snapshot_tables.gather_points(selection, anchor, filters))
    except ArenaError:
        if anchor and not stored_ratings.is_channel(anchor) and not has_ratings:
            raise run_tables.explain_no_channel(anchor, table) from None
        if of_ratings and not rating_names:
            run_tables.filter_runs(table, filters)  # names the unknown filter
        if of_ratings or anchor:
            raise
        rated = None
    if of_ratings and rated is not None:
        table = table[table.index.isin(rated["run"])]

    drawn = charts.Charts(table)
    opened = None if anchor else channel
    summary, unit = "None has ratings.", units.EELO
    trend_x = x_axes.USUAL if opened else x
    if rated is not None:
        unit = units.find_table_unit(rated)
        summary = _SUMMARY.format(unit.meaning, stored_ratings.anchor_of(rated.attrs["channel"]))
        drawn.add_ratings(rated)
        if not opened:
            x_axes.warn_of_lacking(rated, axis := x_axes.find_axis(rated, x))
            x = axis.column
    notes = drawn.add_channels(kinds, always=opened)
    if not isinstance(x, Default) and x not in (axes := drawn.list_axes() or ["step", "time"]):
        raise ArenaError(f"These runs do not record their {x}; x can be {', '.join(axes)}.")

    rows, labels = table_columns.flatten_runs(table), _labels.label_runs(table)
    if rated is not None and CONDITIONS in rated and (rated[CONDITIONS] != variants.OWN).any():
        variants.check_single(dict(list(by_run := rated.groupby("run")[CONDITIONS])))
        rows[CONDITIONS] = rows["run"].map(by_run.first()).fillna(variants.OWN)
        rows.attrs["params"] += (CONDITIONS,)
    groups = groupings.choose_groups(rows, **grouping)
    data, place = drawn.pack_curves(opened)
    data = charts.describe_runs(table, rows, labels, groups) | data
    data["view"] = {"channel": place, "x": None if isinstance(x, Default) else x}
    data["view"] |= {key: getattr(groups, key) for key in grouping}
    data["view"]["smooth"] = traces.check_smoothing(smooth)
    chosen = {"channel": anchor} if anchor else {}
    boards = leagues.render_tabs(selection, filters | chosen, trend_x, labels)
    nothing = "<p>These runs have no rated snapshots. <code>arena play</code> rates them.</p>"
    parts = {
        tab: "\n".join(f"<h2>{escape(b.title)}</h2>{b.tabs[tab]}" for b in boards) or nothing
        for tab in ("leaderboard", "crosstable", "games")
    }
    parts["summary"] = escape(f"{len(table):,} run{'s' * (len(table) != 1)}. {summary}")
    parts["title"] = "Score report" if unit.is_score else _TITLE
    return data, parts, notes


def _read_asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


@functools.cache
def _pack_library() -> str:
    """Returns plotly.js, which is three times smaller compressed. The page unpacks it."""
    source = resources.files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return base64.b64encode(gzip.compress(source, 4, mtime=0)).decode()


def _render_page(selection: Selection, title: str, options: dict[str, Any]) -> str:
    """Returns the page, which makes no request. Whatever is warned of is a note on it too."""
    view = {key: options.pop(key, usual) for key, usual in _VIEW.items()}
    with warnings.catch_warnings(record=True, action="always") as caught:
        data, parts, notes = _gather_contents(selection, options, **view)
    for text, category in {str(each.message): each.category for each in caught}.items():
        warnings.warn(text, category, stacklevel=3)
        if issubclass(category, UserWarning):
            notes.append(text)
    if len(notes) > _NOTES:
        notes = [*notes[:_NOTES], f"And {len(notes) - _NOTES:,} more warnings."]
    # With no `<` in it, no text of a user's can end the element that holds the data.
    packed = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    page = Template(_read_asset("page.html")).substitute(
        parts,
        title=parts["title"] if isinstance(title, Default) else escape(make_printable(title)),
        notes="".join(f"<li>{escape(note)}</li>" for note in notes),
        style=_read_asset("page.css"),
        data=packed,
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

    It has a table of the runs, curves of their ratings and channels, each league's leaderboard,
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
    return Page(_render_page(selection, title, view | filters), height)


def report(
    selection: Selection = "*",
    output: str | os.PathLike[str] | None = None,
    *,
    title: str = _TITLE,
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
    page = _prepare_page(output or files.root() / "report.html")
    return page.write(_render_page(selection, title, options).encode())
