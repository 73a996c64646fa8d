"""Who scored what against whom, and where the ratings miss."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tracking._support.arguments import Selection

from .._errors import ArenaError, checked_int
from ..ratings import Fit
from . import leaderboards
from .style import figure_or_new, literal

_NUMBERED_PLAYERS = 12


def _evenly_spaced(ranked: list[Hashable], count: int) -> list[Hashable]:
    """Returns up to `count` players, spread evenly from the best to the worst."""
    places = np.linspace(0, len(ranked) - 1, min(count, len(ranked))).round().astype(int)
    return [ranked[i] for i in places]


def draw(
    fit: Fit, shown: list[Hashable], labels: Mapping[Hashable, str], figure: Figure
) -> pd.DataFrame:
    """Draws the scores and residuals among the `shown` players, and returns those pairings."""
    places, rows = {player: i for i, player in enumerate(shown)}, fit.pairings()
    at = np.array([[places.get(p, -1) for p in rows[side]] for side in ("player", "opponent")])
    among = (at >= 0).all(0)
    rows, n = rows[among].reset_index(drop=True), len(shown)
    names = [literal(labels.get(player, player), 32) for player in shown]
    side = np.clip(0.3 * n, 2.8, 9)
    figure.set_size_inches(
        2 * side + 2.6 + max(map(len, names)) / 16, side + 0.9 + max(map(len, names)) / 16
    )
    panels = (
        ("score", "viridis", 0, 1, "The row's score against the column", "{:.2f}"),
        (
            "residual",
            "RdBu",
            -4,
            4,
            "Residual (observed − expected score),\nin standard deviations",
            "{:+z.1f}",
        ),
    )
    for ax, (column, scale, low, high, title, layout) in zip(
        figure.subplots(1, 2, sharey=True), panels, strict=True
    ):
        matrix = np.full((n, n), np.nan)
        matrix[*at[:, among]] = rows[column]
        colours = mpl.colormaps[scale].with_extremes(bad="0.85")
        image = ax.imshow(matrix, colours, vmin=low, vmax=high, interpolation="nearest")
        figure.colorbar(image, ax=ax, shrink=0.7, extend="both" if low else "neither")
        ax.set_xticks(range(n), names, rotation=90, fontsize="small")
        ax.set_yticks(range(n), names, fontsize="small")
        ax.set_title(title, fontsize="medium")
        for i, j in at[:, among].T if n <= _NUMBERED_PLAYERS else ():
            dark = sum(image.to_rgba(matrix[i, j])[:3]) < 1.4
            style: dict[str, Any] = {"ha": "center", "va": "center", "color": "w" if dark else "k"}
            ax.text(j, i, layout.format(matrix[i, j]), fontsize=7, **style)
    return rows


def of_leaderboard(leaderboard: leaderboards.Leaderboard, count: int) -> list[Hashable]:
    """Picks up to `count` players to show: the anchor, and snapshots from all over the ranking."""
    ranked = list(leaderboard.fit.table.index)
    chosen = {
        leaderboard.anchor,
        *_evenly_spaced([p for p in ranked if p in leaderboard.snapshots.index], count - 1),
    }
    return [player for player in ranked if player in chosen]


def crosstable(
    selection: Selection | Fit = "*",
    *,
    players: int | Sequence[Hashable] = 20,
    figure: Figure | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws each pair's score, and how far that is from what the ratings expect.

    The best player comes first, and pairs that never met are grey. A residual beyond about ±3 is a
    result that the ratings do not explain.

    Args:
        selection: An `arena.ratings.Fit`, or a selection, as `tracking.runs.select` takes it. The
            selected runs must play in one league, once `filters` are applied.
        players: A list of the players to show, by name or by their labels in the plot. Or how many
            to show, spread evenly through the ranking; for a selection, the anchor is one of them.
        figure: The figure to draw on, which is resized. None makes a new pyplot figure.
        **filters: As `snapshot_data` takes them, such as `boardsize=7`. A fit takes none.

    Returns:
        The rows of `arena.ratings.Fit.pairings` between the players shown, with the columns
        `player`, `opponent`, `games`, `score`, `expected` and `residual`.

    Raises:
        ArenaError: If the runs are not rated or play in several leagues, or `players` has an
            unknown name or fewer than two.
    """
    if isinstance(selection, Fit):
        if filters:
            raise ArenaError(f"{next(iter(filters))} picks runs, and does not apply to a fit.")
        fit, leaderboard = selection, None
    else:
        fit = (leaderboard := leaderboards.one(selection, filters)).fit
    ranked, labels = list(fit.table.index), leaderboard.labels() if leaderboard else {}
    if isinstance(players, str) or not hasattr(players, "__iter__"):
        count = checked_int("players", players, minimum=2)
        shown = of_leaderboard(leaderboard, count) if leaderboard else _evenly_spaced(ranked, count)
    else:
        meant: dict[Hashable, Hashable] = {label: player for player, label in labels.items()}
        wanted = {meant.get(player, player) for player in players}
        if strangers := wanted - set(ranked):
            example = next(iter(meant), ranked[0])
            raise ArenaError(f"No player {strangers.pop()!r}; they have names such as {example!r}.")
        if len(shown := [player for player in ranked if player in wanted]) < 2:
            raise ArenaError("A crosstable needs at least two players.")
    return draw(fit, shown, labels, figure_or_new(figure))
