"""One HTML page that needs no other file and no network."""

from __future__ import annotations

import base64
import dataclasses
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tracking import files, runs
from tracking._support import disk
from tracking._support.arguments import Selection
from tracking._support.ratings import anchor_of

from .._errors import ArenaError
from . import crosstables, curve_data, curves, kept_games, leaderboards, peaks, tables, x_axes
from .style import blank_figure

_LEADERS, _PLAYERS, _GAMES, _DPI = 12, 20, 3, 160
_SIGNS = {"lower": "≥ ", "upper": "≤ ", "": ""}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222 }
body { max-width: 1100px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc }
img { max-width: 100%; height: auto }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .7em; text-align: right; white-space: nowrap }
.text { text-align: left; white-space: normal; min-width: 8em }
tbody tr:nth-child(odd) { background: #f4f4f4 }
summary { cursor: pointer; margin: .5em 0 }
.games { display: flex; flex-wrap: wrap; gap: 2em }
.eelo-game { max-width: 100%; overflow-wrap: anywhere }
pre { white-space: pre-wrap; max-width: 22em }
"""


def _image(figure: Figure, about: str) -> str:
    figure.savefig(data := io.BytesIO(), format="png", dpi=_DPI)
    source = f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"
    return f'<img alt="{about}" width="{figure.get_figwidth() * 96:.0f}" src="{source}">'


def _table(rows: pd.DataFrame) -> str:
    kinds = [' class="text"' * (name in ("player", "description", "run", "file")) for name in rows]

    def line(tag: str, cells: Any) -> str:
        texts = ("" if pd.isna(cell) else escape(str(cell)) for cell in cells)
        return "".join(f"<{tag}{k}>{text}</{tag}>" for k, text in zip(kinds, texts, strict=True))

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows.itertuples(index=False))
    head = f"<thead><tr>{line('th', rows)}</tr></thead>"
    return f'<div class="wide"><table>{head}<tbody>{body}</tbody></table></div>'


def _folded(rows: pd.DataFrame) -> str:
    """Returns the HTML of a table, with all but the leaders folded away."""
    leaders, rest = _table(rows[:_LEADERS]), rows[_LEADERS:]
    if rest.empty:
        return leaders
    return f"{leaders}\n<details><summary>{len(rest)} more</summary>{_table(rest)}</details>"


def _training(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns the column that says how far each snapshot has trained."""
    if rows["flops"].isna().all() and "step" in tables.metadata_columns(rows):
        return {"step": rows["step"].map("{:,.0f}".format, na_action="ignore")}
    return {"FLOPs": rows["flops"].map("{:.1e}".format, na_action="ignore")}


def _ranking(leaderboard: leaderboards.Leaderboard) -> Iterator[str]:
    """Yields the HTML of a league's leaderboard."""
    rows = leaderboard.snapshots.sort_values("eelo", ascending=False, kind="stable")
    table = pd.DataFrame(
        {
            "rank": range(1, len(rows) + 1),
            "player": rows.index.map(leaderboard.labels()),
            "eElo": rows["bound"].map(_SIGNS) + rows["eelo"].map("{:z.2f}".format),
            "error": rows["stderr"].map("{:.2f}".format),
            "games": rows["games"].map("{:,}".format),
            **_training(rows),
            "description": rows["description"],
            "run": rows["run"],
        }
    )
    yield f"<h3>Leaderboard</h3>{_folded(table)}"


def _best(leaderboard: leaderboards.Leaderboard, x: str) -> Iterator[str]:
    """Yields the HTML of each run's best snapshot and its last gain, if the ledger has them."""
    try:
        fit, rows = leaderboard.named_fit(), leaderboard.snapshots
        with warnings.catch_warnings(action="ignore"):  # the curves have warned already
            axis = x_axes.chosen(rows, x)
    except ArenaError:
        return
    if (rows := rows[fit.table["eelo"].reindex(rows.index).notna()]).empty:
        return
    found = peaks.of_runs(rows, fit, axis, stretch=0.5)
    gains = found["gain"].map("{:+z.2f} ± ".format) + found["gain_stderr"].map("{:.2f}".format)
    table = pd.DataFrame(
        {
            "run": found["run"],
            "nodes": found["nodes"],
            "best": found["best"],
            "eElo": found["bound"].map(_SIGNS) + found["eelo"].map("{:z.2f}".format),
            "rivals": found["rivals"],
            "last half's gain": gains.where(found["gain"].notna()),
            "trend": found["trend"],
        }
    )
    yield f"<h3>Best of each run</h3>{_folded(table)}"
    yield (
        "<p>Rivals are the run's snapshots that the games cannot tell from its best. The more "
        "there are, the more the best one's rating is biased up.</p>"
    )


def _samples(leaderboard: leaderboards.Leaderboard) -> Iterator[str]:
    """Yields the HTML of a few kept games between the strongest players."""
    eelo, labels, leaders = leaderboard.fit.table["eelo"], leaderboard.labels(), _LEADERS
    # A large tournament has kept millions, so only the leaders' are read.
    kept = kept_games.kept(leaderboard, eelo.index[:leaders])
    while len(kept) < _GAMES and leaders < len(eelo):
        leaders *= 2
        kept = kept_games.kept(leaderboard, eelo.index[:leaders])
    if kept.empty:
        return
    weaker = pd.concat([kept.player1.map(eelo), kept.player2.map(eelo)], axis=1).min(axis=1)
    chess = leaderboard.rules.startswith("openspiel/chess(")
    role = "is White" if chess else "moves first, and on a board is black"
    yield f"<h3>Games</h3><p>The first player named {role}.</p>"
    yield '<div class="games">'
    for game in kept.game[weaker.nlargest(_GAMES).index]:
        first, second = (labels.get(player, player) for player in game.players)
        yield dataclasses.replace(game, players=(first, second))._repr_html_()
    yield "</div>"


def _section(leaderboard: leaderboards.Leaderboard, x: str) -> Iterator[str]:
    """Yields the HTML for one league: its leaderboard, best snapshots, crosstable and games."""
    yield f"<h2>{escape(leaderboard.rules)}</h2>"
    yield from _ranking(leaderboard)
    try:
        fit = leaderboard.fit
    except ArenaError as error:
        yield f"<p>{escape(str(error))}</p>"
        return
    yield from _best(leaderboard, x)
    figure = blank_figure()
    crosstables.draw(
        fit, crosstables.of_leaderboard(leaderboard, _PLAYERS), leaderboard.labels(), figure
    )
    yield f"<h3>Crosstable</h3>{_image(figure, 'Scores and residuals by pair')}"
    yield "<p>Grey pairs have not met.</p>"
    yield from (f"<p><b>Take care.</b> {escape(message)}</p>" for message in fit.warnings)
    yield from _samples(leaderboard)


def _files(names: Iterable[str]) -> Iterator[str]:
    """Yields the HTML of a table of the files that were added to some runs, if there are any."""
    rows = [
        (run, file.name, file.step, file.media_type, f"{file.bytes:,}")
        for run in names
        for file in files.ls(run)["file"]
    ]
    if rows:
        table = pd.DataFrame(rows, columns=["run", "file", "step", "type", "bytes"], dtype=object)
        yield f"<h2>Files</h2>{_folded(table)}"


def report(
    selection: Selection = "*",
    output: str | os.PathLike[str] | None = None,
    *,
    title: str = "eElo report",
    x: str = x_axes.USUAL,
    panel: str | None = "boardsize",
    color: str | None = curves.WIDTH,
    style: str | None = curves.DEPTH,
    band: str | None = "auto",
    **filters: Any,
) -> Path:
    """Writes one HTML page of results, which needs no other file and no network.

    It has the curves, and for each league a leaderboard, each run's best snapshot, a crosstable and
    a few games between the strongest players. It ends with a list of the runs' files.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        output: The file to write, ending in `.html` or `.htm`. None is `report.html` in the store.
        title: The page's title.
        x: What the curves are drawn against, as `grouped_curves` takes it.
        panel: The param whose values get a panel of curves each, or None.
        color: The param that picks a curve's colour, or None.
        style: The param that picks a curve's dashes, or None.
        band: `error`, `seeds`, `auto` or `none`, as `grouped_curves` takes it.
        **filters: Keep only some ratings, by any param or column. Each is a value, a glob or a
            list of those. `channel` picks the zero point, as in `snapshot_data`.

    Returns:
        The path of the page.

    Raises:
        ArenaError: If no selected run is rated, or `output` has another ending.
    """
    path, figure = Path(output or files.root() / "report.html"), blank_figure()
    if path.suffix.lower() not in (".html", ".htm"):
        raise ArenaError(f"A report is a web page, so end {path} in .html.")
    if curve_data.is_probe(filters.get("channel")):
        raise ArenaError("A report is of ratings; draw a probe's channel with `arena plot`.")
    data = curves.grouped_curves(
        selection, x=x, panel=panel, color=color, style=style, band=band, figure=figure, **filters
    )
    channel, played = data.attrs["channel"], data["snapshot"].notna().any()
    leagues = leaderboards.of_selection(selection, filters | {"channel": channel}) if played else []
    narrowed = filters.keys() - {"channel"}
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_CSS}</style></head><body><h1>{escape(title)}</h1>",
        f"<p>{data['run'].nunique()} runs. Ratings are in eElo, of which one is 173.7 Elo, and "
        f"count from {escape(anchor_of(channel))}. Errors are standard errors.</p>",
        _image(figure, "eElo curves"),
        *(part for leaderboard in leagues for part in _section(leaderboard, x)),
        *_files(data["run"].unique() if narrowed else runs.select(selection)),
        "</body></html>\n",
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    disk.write(path, "\n".join(parts).encode(errors="replace"))
    return path
