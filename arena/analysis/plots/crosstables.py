"""Who scored what against whom: where the ratings miss, and where a run has forgotten."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle

from tracking._shared import Selection

from ... import _labels
from ..._errors import ArenaError, check_int
from ..._ledger.conditions import count_table_seats, is_difference
from ..._params import Default, DefaultInt
from ...ratings import Fit
from ...ratings.fitting import count_decimals
from ..data import league_players, run_tables, variants
from ..data.league_fits import LeagueFit
from ..statistics.peaks import average_returns, score_predecessors
from .drawing import canvases, lettering
from .drawing.style import BlankFigure, escape_label

_PLAYERS = DefaultInt(20)
_NUMBERED_PLAYERS = 12
_UNMET = "0.85"
_LINE = 1.25  # the height of a row, over the size of its label
_MOST_PANELS, _IN_A_ROW, _NUMBERED, _TICKS = 24, 4, 10, 12
_UNMET_EARLIER = "0.7"  # darker, since an even score is white
_CELLS: dict[str, Any] = {"interpolation": "nearest", "aspect": "auto"}
_MARK: dict[str, Any] = {"fill": False, "edgecolor": "k", "linewidth": 2}


class Matrix(NamedTuple):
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


_RESIDUAL = "Residual (observed − expected score), in standard deviations"
_RESIDUALS = Matrix("residual", "RdBu", -4, 4, "{:+z.1f}", _RESIDUAL, "Residual (s.d.)")
_SHARES = Matrix(
    "score", "viridis", 0, 1, "{:.2f}", "The row's score against the column", "Row's score"
)
_AGAINST = "The snapshot's score against its predecessor"
_PAST_SHARES = Matrix("score", "RdBu", 0, 1, "{:.2f}", _AGAINST, "score")


def _fit_to_returns(matrix: Matrix, returns: pd.Series, rules: str) -> Matrix:
    """Returns a matrix of shares, changed to show mean returns in their own range about 0."""
    most = float(returns.abs().max()) if returns.any() else 1.0
    measure = "mean lead in return" if is_difference(rules) else "mean return"
    title, layout = matrix.title.replace("score", measure), f"{{:z.{count_decimals(most / 5)}f}}"
    return matrix._replace(colormap="RdBu", low=-most, high=most, layout=layout, title=title)


def list_matrices(pairings: pd.DataFrame, fit: Fit, rules: str) -> tuple[Matrix, Matrix]:
    """Returns how to show these rows of a fit's pairings: their scores, and their residuals."""
    scored, shares = fit.unit == "score", _SHARES
    if (count_table_seats(rules) or 2) > 2:
        above = "How often the row finished above the column"
        shares = shares._replace(title="The row's lead over the column" if scored else above)
    return _fit_to_returns(shares, pairings["score"], rules) if scored else shares, _RESIDUALS


def _count_nameable(target: canvases.Target) -> int:
    if target is None or isinstance(target, BlankFigure):
        return _PLAYERS
    given: Any = axes[0] if (axes := canvases.list_axes(target)) else target
    width, height = given.bbox.size / given.figure.dpi
    if not axes:  # less the titles, ticks, colour bars and legend
        height = (height - 0.2) / 2 - 0.45 if height > width else height - 0.95
    return int(np.clip(72 * height / (_LINE * lettering.SMALLEST), 2, _PLAYERS))


def _name_rows(canvas: canvases.Canvas, names: list[str]) -> None:
    """Labels each row with its player and its number, in type that the rows have room for."""
    canvas.arrange()
    row = 72 * canvas.axes[0].bbox.height / canvas.root.dpi / len(names)
    # The names may take about a third of the figure, and a letter is about 0.6 of its size wide.
    share = 0.36 if canvas.columns > 1 else 0.45
    ems = np.inf if canvas.grows else 72 * canvas.width * share / 0.6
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


def _write_cells(ax: Axes, layout: str, most: float, n: int, dark: Callable[[float], bool]) -> None:
    """Writes an n by n matrix's values in type of up to `most` points, if that can be read."""
    width, height = (72 * side / ax.figure.dpi / n for side in ax.bbox.size)
    matrix: np.ndarray = np.ma.asarray(ax.images[-1].get_array())
    letters = max([4, *(len(layout.format(value)) for value in np.ma.compressed(matrix))])
    size = min(most, width / (0.725 * letters), height / 1.3)  # in which the longest fits a cell
    for y, x in np.argwhere(~np.ma.getmaskarray(matrix)) if size >= lettering.SMALLEST else ():
        text, shade = layout.format(matrix[y, x]), "w" if dark(matrix[y, x]) else "k"
        ax.text(x, y, text, fontsize=size, ha="center", va="center", color=shade)


def _draw_matrices(
    rows: pd.DataFrame,
    shown: list[Hashable],
    labels: Mapping[Hashable, str],
    target: canvases.Target,
    fit: Fit,
    rules: str,
) -> pd.DataFrame:
    places = {player: i for i, player in enumerate(shown)}
    at = np.array([[places.get(p, -1) for p in rows[side]] for side in ("player", "opponent")])
    among = (at >= 0).all(0)
    rows, n = rows[among].reset_index(drop=True), len(shown)
    names = [str(labels.get(player, player)) for player in shown]
    side, longest = float(np.clip(0.3 * n, 3, 9)), min(max(map(len, names)), 60)
    count = 1 if len(canvases.list_axes(target)) == 1 else 2  # lone axes get only the scores
    canvas = canvases.Canvas(target, count, (side, side), margin=(2.2 + longest / 14, 0.9))
    panels = list(zip(canvas.axes, list_matrices(rows, fit, rules), strict=False))
    under = len(canvas.axes) > 1 if canvas.borrowed else canvas.cramped and canvas.columns > 1
    for ax, matrix in panels:
        values = np.full((n, n), np.nan)
        values[*at[:, among]] = rows[matrix.column]
        colours = mpl.colormaps[matrix.colormap].with_extremes(bad=_UNMET)
        image = ax.imshow(values, colours, vmin=matrix.low, vmax=matrix.high, **_CELLS)
        canvas.add_colour_bar(
            image, [ax], under, extend="both" if matrix is _RESIDUALS else "neither"
        )
        title = matrix.short_title if canvas.cramped else matrix.title
        ax.set_title(escape_label(title), fontsize="medium")
    unmet = len(rows) < n * (n - 1)
    canvas.add_legend([(Patch(color=_UNMET), "no games")] * unmet, under=True)
    _name_rows(canvas, names)
    canvas.finish()
    if n <= _NUMBERED_PLAYERS:
        for ax, matrix in panels:
            _write_cells(ax, matrix.layout, 7, n, matrix.is_dark)
    return rows


def _rank_players(fit: Fit, pairings: pd.DataFrame) -> list[Hashable]:
    return list(fit.table.index[fit.table.index.isin(pairings["player"].unique())])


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
        selection: An `arena.ratings.Fit`, or a selection, as `leaderboard` takes it.
        players: A list of the players to show, by name or by their labels in the plot. Or how many
            of the best to show; for a selection, the anchor is one if it has met another. If it is
            not given, a small figure shows only as many as it has room to name.
        figure: As `grouped_curves` takes it.
        ax: The axes to draw the scores on in place of a figure, or two for the residuals too.
        **filters: As `snapshot_data` takes them, such as `boardsize=7`. A fit takes none.

    Returns:
        The rows of `arena.ratings.Fit.pairings` between the players shown, with the columns
        `player`, `opponent`, `games`, `score`, `expected` and `residual`. A score is a share of the
        points, or in a game that is rated by score a mean return.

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
    target = canvases.choose_target(figure, ax)
    ranked = _rank_players(fit, pairings := fit.pairings())
    labels = league.labels if league else _labels.label_players(ranked)
    if isinstance(players, str) or not isinstance(players, Iterable):
        count = check_int("players", players, minimum=2)
        count = _count_nameable(target) if isinstance(players, Default) else count
        shown = pick_best_players(league, pairings, count) if league else ranked[:count]
    else:
        shown = _find_players(players, ranked, labels)
    if league:
        labels = league.label_with(shown)  # such as an anchor from another run
    return _draw_matrices(pairings, shown, labels, target, fit, league.rules if league else "")


def _draw_triangle(
    ax: Axes, rows: pd.DataFrame, numbers: list[int], title: str, look: Matrix
) -> AxesImage:
    """Draws a run's triangle: a row for each snapshot but the first, against each before it."""
    n = len(numbers) - 1
    ys, xs = np.searchsorted(numbers, rows.snapshot) - 1, np.searchsorted(numbers, rows.predecessor)
    matrix = np.full((n, n), np.nan)
    matrix[ys, xs] = rows["score"]
    unmet = np.where(np.tri(n, dtype=bool), 0, np.nan)
    ax.imshow(unmet, mpl.colors.ListedColormap([_UNMET_EARLIER]), **_CELLS)
    image = ax.imshow(matrix, look.colormap, vmin=look.low, vmax=look.high, **_CELLS)
    for x, y, forgot in zip(xs, ys, rows["forgot"], strict=True):
        if forgot:
            mark: dict[str, Any] = _MARK | {"linewidth": min(2, 30 / n)}
            ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, clip_on=False, **mark))
    ticks = range(0, n, math.ceil(n / _TICKS))
    ax.set_xticks(ticks, [str(numbers[i]) for i in ticks])
    ax.set_yticks(ticks, [str(numbers[i + 1]) for i in ticks])
    ax.set(xlabel="predecessor", ylabel="snapshot")
    ax.tick_params(labelsize="small")
    ax.set_title(escape_label(title), fontsize="medium")
    ax.spines[:].set_visible(False)
    return image


def _draw_triangles(
    target: canvases.Target, panels: list[tuple[pd.DataFrame, list[int], str]], look: Matrix
) -> None:
    side = 4.6 if len(panels) == 1 else 3.3
    canvas = canvases.Canvas(target, len(panels), (side, side), _IN_A_ROW, margin=(1.2, 0.6))
    images = [
        _draw_triangle(ax, *panel, look) for ax, panel in zip(canvas.axes, panels, strict=True)
    ]
    label, even = look.short_title if canvas.cramped else look.title, (look.low + look.high) / 2
    canvas.add_colour_bar(images[0], canvas.axes, label=label)
    forgot = any(rows["forgot"].any() for rows, *_ in panels)
    unmet = any(len(rows) < math.comb(len(numbers), 2) for rows, numbers, _ in panels)
    keys = [(Patch(**_MARK), f"forgot: clearly below {even:g} or an earlier score")] * forgot
    keys += [(Patch(color=_UNMET_EARLIER), "no games")] * unmet
    canvas.add_legend(keys, under=True)
    canvas.finish()
    far = 0.3 * (look.high - look.low)
    for ax, (_, numbers, _) in zip(canvas.axes, panels, strict=True):
        if len(numbers) - 1 <= _NUMBERED:
            _write_cells(ax, look.layout, 8, len(numbers), lambda x: abs(x - even) > far)


def forgetting(
    selection: Selection = "*",
    *,
    figure: FigureBase | None = None,
    ax: canvases.SomeAxes | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws each snapshot's score against its run's earlier snapshots, with a panel for each run.

    In a run that only improves, scores rise down each column. A snapshot is marked as having
    forgotten if it clearly loses to a predecessor, or scores clearly less against it than an
    earlier snapshot did. Chance alone marks at most about 5% of runs.

    Args:
        selection: A selection of up to 24 runs, as `leaderboard` takes it.
        figure: As `grouped_curves` takes it.
        ax: The axes to draw on in place of a figure, or a list with one for each run.
        **filters: As `fit` takes them, such as `width=64`.

    Returns:
        A row for each `run`, `nodes`, `snapshot` and `predecessor` that met. `games` counts a
        repeated game once. `score` is the snapshot's share of the points, with the seats weighted
        equally, and `stderr` its error, which is NaN if they met in one seating only. `drop` is how
        far the score is below that of the snapshot `earlier`, which it falls short of most
        clearly; that may be the predecessor itself, at 0.5. `forgot` is if that is beyond chance.
        In a game that is rated by score, `score` is the mean return, and even play has 0.

    Raises:
        ArenaError: If the runs are too many or play in several leagues, or no snapshot has played
            another of its own run.
    """
    league = league_players.find_played_league(selection, filters)
    curves = (snapshots := league.snapshots).groupby(["run", "nodes"], sort=False)
    if len(curves) > _MOST_PANELS:
        raise ArenaError(f"{len(curves)} runs are too many to draw; select up to {_MOST_PANELS}.")
    if scored := league.unit.is_score:
        score_run = functools.partial(average_returns, league.fit)
    else:
        score_run = functools.partial(score_predecessors, league.pairs)
    panels = []
    labels, searches = variants.label_runs(snapshots), snapshots["nodes"].nunique()
    for (run, nodes), of_run in curves:
        players, numbers = [league.aliases.get(p, p) for p in of_run.index], list(of_run.snapshot)
        if len(rows := score_run(players, numbers)):
            rows.insert(0, "run", run)
            rows.insert(1, "nodes", nodes)
            title = labels[str(run)]
            title += f", {nodes} nodes" * (searches > 1 and f"nodes={nodes}" not in title.split())
            panels.append((rows, numbers, title))
    if not panels:
        raise ArenaError(
            "No snapshot has played another of its own run; `arena play RUN` plays them all."
        )
    table = pd.concat([rows for rows, *_ in panels], ignore_index=True)
    unmet = [run for run in league.runs if run not in set(table["run"])]
    what = "runs whose snapshots have not met each other"
    run_tables.warn_of_left_out(what, unmet, "`arena play RUN` plays them", 3)
    look = _fit_to_returns(_PAST_SHARES, table["score"], league.rules) if scored else _PAST_SHARES
    _draw_triangles(canvases.choose_target(figure, ax), panels, look)
    return table
