"""Each league's leaderboard, crosstable and games, as HTML."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd

from tracking._shared import Selection

from ... import _labels
from ..._errors import ArenaError
from ..._ledger.conditions import count_table_seats
from ..data import markup, rating_sets, table_columns, x_axes
from ..data.leaderboards import format_ratings
from ..data.league_fits import LeagueFit
from ..plots import crosstables
from ..statistics import peaks

_RANKED, _LEADERS, _PLAYERS, _GAMES = 2_000, 12, 20, 12
_TEXT = ("player", "description", "run", "trend")


class League(NamedTuple):
    """The ratings of one game that share a zero point and their conditions, for the page."""

    runs: list[str]
    title: str  # plain text, which tells it from the page's other leagues
    tabs: dict[str, str]  # the HTML of its `leaderboard`, `crosstable` and `games`


def _render_table(columns: Mapping[str, Any]) -> str:
    rows = pd.DataFrame(columns)
    texts = rows[:_RANKED].astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell))
    kinds = [' class="text"' if name in _TEXT else "" for name in columns]
    table = markup.render_table(columns, texts.to_numpy(), kinds)
    cut = f"<p>These are the best {_RANKED:,} of {len(rows):,}.</p>" * (len(rows) > _RANKED)
    return f'<div class="scroll ranking">{table}</div>{cut}'


def _render_ranking(league: LeagueFit) -> str:
    rows = league.snapshots.sort_values("eelo", ascending=False, kind="stable")
    decimals = league.unit.count_decimals(rows["stderr"])
    training = {"FLOPs": rows["flops"].map("{:.1e}".format, na_action="ignore")}
    if rows["flops"].isna().all() and "step" in table_columns.list_metadata(rows):
        training = {"step": rows["step"].map("{:,.0f}".format, na_action="ignore")}
    columns = {
        "rank": range(1, len(rows) + 1),
        "player": rows.index.map(league.labels),
        league.unit.title: format_ratings(rows, decimals),
        "error": rows["stderr"].map(f"{{:.{decimals}f}}".format),
        "games": rows["games"].map("{:,}".format),
    }
    return _render_table({**columns, **training, **rows[["description", "run"]]})


def _render_peaks(league: LeagueFit, x: str, labels: Mapping[str, str]) -> Iterator[str]:
    try:
        fit, axis = league.fit, x_axes.find_axis(rows := league.snapshots, x)
    except ArenaError:
        return
    if (rows := rows[league.ratings["eelo"].reindex(rows.index).notna()]).empty:
        return
    found = peaks.tabulate_peaks(rows, fit, axis, stretch=0.5)
    decimals = league.unit.count_decimals(rows["stderr"])
    gains = found["gain"].map(f"{{:+z.{decimals}f}} ± ".format)
    gains += found["gain_stderr"].map(f"{{:.{decimals}f}}".format)
    table = {
        "run": found["run"].map(labels),
        "nodes": found["nodes"],
        "best": found["best"],
        league.unit.title: format_ratings(found, decimals),
        "rivals": found["rivals"],
        "last half's gain": gains.where(found["gain"].notna()),
        "trend": found["trend"],
    }
    yield f"<h3>Best of each run</h3>{_render_table(table)}"
    yield (
        "<p>Rivals are the run's snapshots that the games cannot tell from its best. The more "
        "there are, the more the best one's rating is biased up.</p>"
    )


def _render_crosstables(league: LeagueFit) -> Iterator[str]:
    rows, labels = league.fit.pairings(), league.labels
    shown = crosstables.pick_best_players(league, rows, _PLAYERS)
    rows = rows[rows["player"].isin(shown) & rows["opponent"].isin(shown)]
    met = set(rows["player"])
    shown = [player for player in shown if player in met]
    pairs: dict[Any, Any] = {(row.player, row.opponent): row for row in rows.itertuples()}
    names = {player: str(labels.get(player, player)) for player in shown}
    head = "".join(f'<th title="{escape(names[p])}">{i}</th>' for i, p in enumerate(shown, 1))
    for matrix in crosstables.list_matrices(rows, league.fit, league.rules):
        body = ""
        for i, player in enumerate(shown, 1):
            body += f'<tr><th class="text">{i}. {escape(names[player])}</th>'
            for opponent in shown:
                if (pair := pairs.get((player, opponent))) is None:
                    body += '<td class="unmet"></td>'
                    continue
                hint = f"{names[player]} against {names[opponent]}: {pair.games:g} games"
                value = getattr(pair, matrix.column)
                ink = "#fff" if matrix.is_dark(value) else "#000"
                style = f"background:{mpl.colors.to_hex(matrix.pick_colour(value))};color:{ink}"
                text = matrix.layout.format(value)
                body += f'<td style="{style}" title="{escape(hint)}">{text}</td>'
            body += "</tr>"
        table = f'<table class="cross"><tr><th></th>{head}</tr>{body}</table>'
        yield f'<h3>{escape(matrix.title)}</h3><div class="scroll">{table}</div>'
    yield "<p>Grey pairs have not met. A residual beyond about ±3 is one that the ratings miss.</p>"


def _render_games(league: LeagueFit) -> Iterator[str]:
    if count_table_seats(league.rules):
        yield "<p>No moves are kept of a simulator's games, or of those with over two seats.</p>"
        return
    eelo, labels, leaders = league.ratings["eelo"], league.labels, _LEADERS
    # A large tournament has kept millions, so only the leaders' are read.
    while len(kept := league.read_kept_games(eelo.index[:leaders])) < _GAMES:
        if leaders >= len(eelo):
            break
        leaders *= 2
    if kept.empty:
        yield "<p>The ledger holds no moves for these snapshots.</p>"
        return
    weaker = pd.concat([kept.player1.map(eelo), kept.player2.map(eelo)], axis=1).min(axis=1)
    chess = league.rules.startswith("openspiel/chess(")
    role = "is White" if chess else "moves first, and on a board is black"
    if any(game.chance for game in kept.game):
        role = "moves first, and what chance did is in brackets"
    yield f"<p>Games between the strongest players. The first player named {role}.</p>"
    yield '<div class="games">'
    for game in kept.game[weaker.nlargest(_GAMES).index]:
        first, second = (labels.get(player, player) for player in game.players)
        yield dataclasses.replace(game, players=(first, second))._repr_html_()
    yield "</div>"


def _render_league(league: LeagueFit, x: str, labels: Mapping[str, str]) -> dict[str, str]:
    board = [f"<p>Ratings are {league.unit.meaning}.</p>"] * league.unit.is_score
    board.append(_render_ranking(league))
    try:
        fit, games = league.fit, list(_render_games(league))
    except ArenaError as error:
        crosstable = games = [f"<p>{escape(str(error))}</p>"]
    else:
        # The fit is of the whole ledger, in which other experiments may have been played apart.
        is_whole = league.ratings["eelo"].reindex(league.snapshots.index).notna().all()
        for caveat in fit.caveats:
            if caveat.kind != "groups" or not is_whole:
                caution = escape(_labels.relabel_message(str(caveat), league.labels))
                board.append(f"<p><b>Take care.</b> {caution}</p>")
        board += _render_peaks(league, x, labels)
        crosstable = list(_render_crosstables(league))
    parts = {"leaderboard": board, "crosstable": crosstable, "games": games}
    return {name: "\n".join(tab) for name, tab in parts.items()}


def render_tabs(
    selection: Selection, filters: dict[str, Any], x: str, labels: Mapping[str, str]
) -> list[League]:
    """Returns every league that has rated snapshots among some runs, or in a table of ratings.

    `x` is what trends are measured against, and `labels` has the runs'.
    """
    return [
        League(league.runs, title, _render_league(league, x, labels))
        for title, league in rating_sets.list_all_leagues(selection, filters)
    ]
