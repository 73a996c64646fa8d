"""Who scored what against whom, and where the ratings miss."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase
from matplotlib.patches import Patch

from tracking._shared import Selection

from ... import _labels
from ..._errors import ArenaError, check_int
from ..._params import Default, DefaultInt
from ...ratings import Fit
from ..data import league_players
from ..data.league_fits import LeagueFit
from .drawing import canvases, lettering
from .drawing.style import escape_label

_PLAYERS = DefaultInt(20)
_NUMBERED_PLAYERS = 12
_UNMET = "0.85"
_LINE = 1.25  # the height of a row, over the size of its label


@dataclass(frozen=True)
class Matrix:
    """How a crosstable shows one column of the pairings, in a figure or in the run browser."""

    column: str
    colormap: str
    low: float
    high: float
    layout: str
    title: str
    short_title: str

    def pick_colour(self, value: float) -> tuple[float, float, float, float]:
        return mpl.colormaps[self.colormap]((value - self.low) / (self.high - self.low))

    def is_dark(self, value: float) -> bool:
        """Tells whether a value's cell needs white text."""
        return sum(self.pick_colour(value)[:3]) < 1.4


MATRICES = (
    Matrix("score", "viridis", 0, 1, "{:.2f}", "The row's score against the column", "Row's score"),
    Matrix(
        "residual",
        "RdBu",
        -4,
        4,
        "{:+z.1f}",
        "Residual (observed − expected score), in standard deviations",
        "Residual (s.d.)",
    ),
)


def _make_canvas(target: canvases.Target, players: int, longest: int) -> canvases.Canvas:
    """Returns a panel for the scores and one for the residuals. Lone axes get only the scores."""
    side = float(np.clip(0.3 * players, 3, 9))
    count = 1 if len(canvases.list_axes(target)) == 1 else 2
    return canvases.Canvas(target, count, (side, side), margin=(2.2 + longest / 14, 0.9))


def _count_nameable(target: canvases.Target) -> int:
    """Returns about how many players the caller's figure or axes has room to name."""
    if (size := canvases.measure_target(target)) is None:
        return _PLAYERS
    width, height = size
    if not canvases.list_axes(target):  # less the titles, ticks, colour bars and legend
        height = (height - 0.2) / 2 - 0.45 if height > width else height - 0.95
    return int(np.clip(72 * height / (_LINE * lettering.SMALLEST), 2, _PLAYERS))


def _name_rows(canvas: canvases.Canvas, names: list[str]) -> None:
    """Labels each row with its player and its number, in type that the rows have room for."""
    canvas.arrange()
    row = 72 * canvas.axes[0].bbox.height / canvas.root.dpi / len(names)
    # The names may take about a third of the figure, and a letter is about 0.6 of its size wide.
    ems = (
        np.inf if canvas.grows else 72 * canvas.width * (0.36 if canvas.columns > 1 else 0.45) / 0.6
    )
    size = max(min(canvas.font - 1.5, row / _LINE, ems / max(map(len, names))), lettering.SMALLEST)
    if row < 1.1 * size:
        message = f"The figure has no room to name {len(names)} players; give fewer as players."
        warnings.warn(message, stacklevel=4)
    longest = int(np.clip(ems / size + 0.5, 12, 60))
    while len({escape_label(name, longest) for name in names}) < len(set(names)) and longest < 60:
        longest += 1
    numbers = [str(i + 1) for i in range(len(names))]
    named = [f"{escape_label(name, longest)}  {i}" for i, name in zip(numbers, names, strict=True)]
    for i, ax in enumerate(canvas.axes):
        beside = i > 0 and (canvas.borrowed or canvas.columns > 1)
        ax.set_yticks(range(len(names)), numbers if beside else named)
        ax.set_xticks(range(len(names)), numbers)
        ax.tick_params(labelsize=size, length=0)


def _draw_matrices(
    rows: pd.DataFrame,
    shown: list[Hashable],
    labels: Mapping[Hashable, str],
    target: canvases.Target,
) -> pd.DataFrame:
    """Draws the pairings in `rows` that are among the `shown` players, and returns those."""
    places = {player: i for i, player in enumerate(shown)}
    at = np.array([[places.get(p, -1) for p in rows[side]] for side in ("player", "opponent")])
    among = (at >= 0).all(0)
    rows, n = rows[among].reset_index(drop=True), len(shown)
    names = [str(labels.get(player, player)) for player in shown]
    canvas = _make_canvas(target, n, min(max(map(len, names)), 60))
    panels = list(zip(canvas.axes, MATRICES, strict=False))
    under = len(canvas.axes) > 1 if canvas.borrowed else canvas.cramped and canvas.columns > 1
    for ax, matrix in panels:
        values = np.full((n, n), np.nan)
        values[*at[:, among]] = rows[matrix.column]
        colours = mpl.colormaps[matrix.colormap].with_extremes(bad=_UNMET)
        image = ax.imshow(
            values,
            colours,
            vmin=matrix.low,
            vmax=matrix.high,
            interpolation="nearest",
            aspect="auto",
        )
        canvas.add_colour_bar(image, [ax], under, extend="both" if matrix.low else "neither")
        title = matrix.short_title if canvas.cramped else matrix.title
        ax.set_title(escape_label(title), fontsize="medium")
    unmet = len(rows) < n * (n - 1)
    canvas.add_legend([(Patch(color=_UNMET), "no games")] * unmet, under=True)
    _name_rows(canvas, names)
    canvas.finish()
    if n <= _NUMBERED_PLAYERS:
        for ax, matrix in panels:
            size = min(7, lettering.measure_cell(ax, n))
            lettering.write_cells(ax, ax.images[0], matrix.layout, size, matrix.is_dark)
    return rows


def _rank_players(fit: Fit, pairings: pd.DataFrame) -> list[Hashable]:
    """Returns a fit's players, best first. Identical snapshots are one, as in its `pairings`."""
    return list(fit.table.index[fit.table.index.isin(pairings["player"])])


def pick_best_players(league: LeagueFit, pairings: pd.DataFrame, count: int) -> list[Hashable]:
    """Picks up to `count` players, best first: the best snapshots, and the anchor if it met one."""
    ranked, anchor = _rank_players(league.fit, pairings), league.anchor
    chosen = [player for player in ranked if player in league.snapshots.index][:count]
    met = pairings["opponent"][pairings["player"] == anchor].isin(chosen[: count - 1]).any()
    if anchor in ranked and anchor not in chosen and (met or len(chosen) == 1):
        chosen = [anchor, *chosen[: count - 1]]
    return [player for player in ranked if player in chosen]


def _find_players(
    players: Iterable[Hashable], ranked: list[Hashable], labels: Mapping[Hashable, str]
) -> list[Hashable]:
    """Returns the players that a list names, best first. It may use their `labels`."""
    meant: dict[Hashable, Hashable] = {label: player for player, label in labels.items()}
    known = set(ranked)
    wanted = {player if player in known else meant.get(player, player) for player in players}
    if strangers := wanted - known:
        example = labels.get(ranked[0], ranked[0])
        raise ArenaError(f"No player {strangers.pop()!r}; they have names such as {example!r}.")
    if len(wanted) < 2:
        raise ArenaError("A crosstable needs at least two players.")
    return [player for player in ranked if player in wanted]


def crosstable(
    selection: Selection | Fit = "*",
    *,
    players: int | Sequence[Hashable] = _PLAYERS,
    figure: FigureBase | None = None,
    ax: canvases.SomeAxes | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws each pair's score, and how far that is from what the ratings expect.

    The best player comes first, and a column has the number of its player's row. Pairs that never
    met are grey. A residual beyond about ±3 is a result that the ratings do not explain.

    Args:
        selection: An `arena.ratings.Fit`, or a selection, as `tracking.runs.select` takes it. The
            selected runs must play in one league, once `filters` are applied.
        players: A list of the players to show, by name or by their labels in the plot. Or how many
            of the best to show; for a selection, the anchor is one if it has met another. If it is
            not given, a small figure shows only as many as it has room to name.
        figure: The figure or subfigure to draw on, which keeps its size. None makes a new pyplot
            figure.
        ax: The axes to draw the scores on in place of a figure, or two for the residuals too.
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
        fit, league = selection, None
    else:
        fit = (league := league_players.find_rated_league(selection, filters)).fit
    ranked, target = (
        _rank_players(fit, pairings := fit.pairings()),
        canvases.choose_target(figure, ax),
    )
    labels = league.labels if league else _labels.label_players(ranked)
    if isinstance(players, str) or not isinstance(players, Iterable):
        count = check_int("players", players, minimum=2)
        count = _count_nameable(target) if isinstance(players, Default) else count
        shown = pick_best_players(league, pairings, count) if league else ranked[:count]
    else:
        shown = _find_players(players, ranked, labels)
    if league:
        labels = league.label_with(shown)  # such as an anchor from another run
    return _draw_matrices(pairings, shown, labels, target)
