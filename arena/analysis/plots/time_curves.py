"""eElo against time, for the runs of one game and board size."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tracking import stats
from tracking._support import ratings as copies
from tracking._support.arguments import Selection

from ... import _labels
from ..._errors import ArenaError, checked_int
from ..._params import DEFAULT_GAME, Default, DefaultInt, DefaultText
from ..data import bins, channel_data, rating_bands, rating_channels, tables, variants
from . import legends, panels, sheets
from .style import colours, dress, literal

_BOARDSIZE, _GAME = DefaultInt(9), DefaultText(DEFAULT_GAME)
_BRIDGED_BINS = 3
# With no more points than this to a run, as with one for each snapshot, every point is drawn.
_FEW_POINTS = 40
_BINS, _ALPHA = 240, 0.18
_RULES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_LEGEND_RUNS, _BANDED_RUNS = 10, 40


def _length(name: str, value: Any) -> pd.Timedelta:
    """Reads the argument called `name` as a length of time. A number is seconds."""
    try:
        return (
            pd.Timedelta(seconds=value) if isinstance(value, int | float) else pd.Timedelta(value)
        )
    except (ValueError, TypeError):
        raise ArenaError(f"{name} is a length of time, such as '10min', not {value!r}.") from None


def _rule(times: list[np.ndarray]) -> float | None:
    """Returns a bin that is short beside the longest run, but leaves no run mostly gaps."""
    dense = [t for t in times if len(t) > _FEW_POINTS]
    if not dense:
        return None
    spacing = max(float(np.median(np.diff(t))) for t in dense)
    wanted = max(max(t[-1] for t in times) / _BINS, spacing * 0.99)
    return next((rule for rule in _RULES if rule >= wanted), 3600 * np.ceil(wanted / 3600))


def _bridged(times: np.ndarray, values: np.ndarray, limit: float, places: np.ndarray) -> np.ndarray:
    """Fills each gap of at most `limit` rows between two values. A NaN that was logged stays."""
    known = np.flatnonzero(~np.isnan(values) | bins.find_records(times, places))
    if len(known) in (0, len(values)):
        return values
    filled = np.interp(times, times[known], values[known], np.nan, np.nan)
    gap = np.diff(known, prepend=known[0], append=known[-1]) - 1
    filled[gap[np.searchsorted(known, np.arange(len(values)))] > limit] = np.nan
    filled[known] = values[known]
    return filled


def _read_curves(
    shown: rating_channels.RatingChannel, raw: dict[str, Any], rule: Any, band: str, smooth: float
) -> tuple[list[pd.DataFrame], list[tuple[str, float]]]:
    """Returns the runs' ratings, lines and errors in bins, and each's `rating_bands.describe_band`.

    `raw` has each run's records.
    """
    channel, traced = str(shown.name), dict(shown.substitutes)
    errors = shown.compare_runs({run: (own["μ"], own["σ"]) for run, own in raw.items()})
    kinds = [rating_bands.describe_band(own, band) for own in errors.values()]
    with shown.reading():
        ratings = stats.compare(list(raw), channel, "μ", rule)
        for (run, own), (kind, _) in zip(raw.items(), kinds, strict=True):
            if smooth or kind == "relative":
                seconds, values = own.index.total_seconds().to_numpy(), own["μ"].to_numpy()
                line = rating_bands.trace_curve(seconds, values, errors[run], band, smooth)
                times = shown.runs.at[run, "_created"] + own.index
                rows = [(at, None, point) for at, *point in zip(times, *line, strict=True)]
                traced[run, channel] = copies.Substitute(rows, with_logged=False)
    with copies.substituting(traced):
        lines = stats.compare(list(raw), channel, "μ", rule) if smooth else ratings
        return [ratings, lines, stats.compare(list(raw), channel, "σ", rule)], kinds


def _draw(
    ax: Axes, seconds: np.ndarray, curves: list[np.ndarray], outlined: list[bool], faint: bool
) -> np.ndarray:
    """Draws ratings, lines and errors, each (runs, times), and returns the runs' colours.

    `outlined` says how each run's band looks, and is empty if there are none. `faint` draws the
    ratings as well as the lines.
    """
    ratings, eelo, error = curves
    unit, name = (3600, "hours") if seconds[-1] > 10800 else (60, "minutes")
    unit, name = (1, "seconds") if seconds[-1] <= 300 else (unit, name)
    xs, count = seconds / unit, len(eelo)
    shades = colours(count, ordered=False)
    lines = [np.column_stack([xs, ys]) for ys in eelo]
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=1.5 if count < 20 else 0.7))
    for ys, shade in zip(ratings, shades, strict=True) if faint else ():
        ax.plot(xs, ys, color=shade, **panels.UNSMOOTHED)
    present = np.pad(~np.isnan(eelo), ((0, 0), (1, 1)))
    run, place = (present[:, 1:-1] & ~present[:, :-2] & ~present[:, 2:]).nonzero()
    if len(run):  # a point with no neighbour makes no line
        if outlined:
            y, half = eelo[run, place], 2 * error[run, place]
            ax.vlines(xs[place], y - half, y + half, colors=shades[run], alpha=0.3, linewidth=3)
        ax.scatter(xs[place], eelo[run, place], c=shades[run], s=10, zorder=3)
    for ys, half, shade, edge in zip(eelo, 2 * error, shades, outlined, strict=False):
        ax.fill_between(xs, ys - half, ys + half, **panels.band_look(shade, _ALPHA, edge))
    ax.autoscale_view()
    ax.set_xlabel(f"time since the run began ({name})")
    return shades


def _keys(
    sheet: sheets.Sheet, table: pd.DataFrame, shades: np.ndarray, conditions: dict[Any, str]
) -> list[legends.Key]:
    """Returns the legend's entries for the runs. Many runs get a colour bar instead."""
    told = {run: f" ({label})" for run, label in conditions.items() if label != variants.OWN}
    labels = [label + told.get(run, "") for run, label in _labels.of_runs(table).items()]
    if len(table) > _LEGEND_RUNS:
        sheet.colour_scale("runs, oldest first", labels, shades)
        return []
    lines = [Line2D([], [], color=shade) for shade in shades]
    return list(zip(lines, labels, strict=True))


def _chosen(selection: Selection | None, boardsize: Any, game: str) -> pd.DataFrame:
    """Returns the runs to draw. A selection needs no board size or game, if its runs share them."""
    table = tables.selected("*", parent="") if selection is None else tables.selected(selection)
    if selection is None or not isinstance(boardsize, Default):
        table = table[table["boardsize"] == checked_int("boardsize", boardsize, minimum=1)]
    if selection is None or not isinstance(game, Default):
        table = table[table["game"] == game]
    return table


def _where(table: pd.DataFrame) -> str:
    """Returns the board or game that these runs play, or raises if they play several."""
    for column in ("game", "boardsize"):
        if len(values := sorted(set(map(_labels.text, table[column].dropna())))) > 1:
            raise ArenaError(
                f"These runs have {column} {', '.join(values)}, and their ratings do not compare; "
                f"pick one with {column}=."
            )
    if values:
        return f" on {values[0]}x{values[0]} boards"
    return "" if (game := table["game"].iloc[0]) == DEFAULT_GAME else f" of {game}"


def _since(table: pd.DataFrame, since: Any) -> pd.DataFrame:
    """Returns the runs that were created from `since` on."""
    if since is None:
        return table
    try:
        return table[table["_created"] >= pd.to_datetime(since, utc=True)]
    except (ValueError, TypeError):
        raise ArenaError(f"since is a time, such as '2021-03-01 12:00', not {since!r}.") from None


def board_runs(
    boardsize: int | Selection = _BOARDSIZE,
    *,
    selection: Selection | None = None,
    channel: str | None = None,
    since: Any = None,
    min_length: Any = 0,
    min_points: int = 1,
    skip: int = 0,
    head: int | None = None,
    rule: Any = "auto",
    band: str | None = "relative",
    smooth: float = 0.0,
    game: str = _GAME,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws eElo against time for a selection, or for every run on a board that has no parent.

    Up to 40 runs have bands. Gaps of up to three bins are bridged, and no run is extended past its
    last point.

    Args:
        boardsize: The side of the board. Text or a list here is taken as `selection`.
        selection: The runs to draw, forks too, as `tracking.runs.select` takes them. They must
            share a game and a board size, which then need not be given.
        channel: The eElo channel's full name. None is the one that most of the runs hold.
        since: Leave out runs created before this time, such as `"2021-03-01 12:00"`. It is in UTC
            unless it says otherwise. None leaves out none.
        min_length: Leave out runs whose last rating came sooner than this after their creation. It
            is a number of seconds, or text such as `"10min"`.
        min_points: Leave out runs that were rated fewer times than this.
        skip: How many of the first rows to drop.
        head: How many of the remaining rows to keep. None keeps them all.
        rule: The length of a bin, such as `"60s"`, or None to draw every point. `auto` suits the
            bin to the runs, and uses none if no run has over 40 points.
        band: `relative`, `error`, or `none` or None, as `grouped_curves` takes it.
        smooth: From 0 to below 1, as `grouped_curves` takes it. It comes before the bins.
        game: The runs' `game` param.
        ax: The axes to draw on, which keep their size. None makes a new pyplot figure.
        figure: A figure or subfigure to draw on in place of axes, which keeps its size.
        **filters: Keep only some runs, by any column of `tracking.runs.pandas`. Each is a value, a
            glob or a list of those. Conditions are picked as in `snapshot_data`.

    Returns:
        The eElos that were drawn, with a column for each run. The index is the time since a run's
        creation.

    Raises:
        ArenaError: If no run or no row is left to draw, the runs play several games or board
            sizes, or the channel does not hold ratings.
    """
    smooth = channel_data.checked_smoothing(smooth)
    if (band := band or "none") not in ("relative", "error", "none"):
        raise ArenaError(f"band is relative, error or none, not {band!r}.")
    if selection is None and (isinstance(boardsize, str) or np.iterable(boardsize)):
        selection, boardsize = boardsize, _BOARDSIZE
    table = _since(_chosen(selection, boardsize, game), since)
    shown = rating_channels.choose(table, channel, filters)
    table, channel = shown.runs, shown.name
    sought = f"runs{'' if since is None else f' since {since}'} with {channel or 'eElo'}"
    if selection is None:
        sought = f"{game} {sought} on {boardsize}x{boardsize} boards"
    else:
        sought = f"{sought} in {tables.described(selection)}"
    rated = [run for run in table.index if channel and stats.exists(run, channel)]
    if not rated or channel is None:
        raise tables.nothing_rated(sought, len(table))
    where = _where(table.loc[rated])
    with shown.reading():
        raw = {run: stats.pandas(run, channel, rule=None) for run in rated}
    if any("σ" not in getattr(frame, "columns", ()) for frame in raw.values()):
        raise ArenaError(f"{channel} is not an eElo channel; those are logged by stats.mean_std.")
    times = {run: frame.index.total_seconds().to_numpy() for run, frame in raw.items()}
    shortest, fewest = _length("min_length", min_length).total_seconds(), max(min_points, 1)
    kept = [
        run for run, t in times.items() if len(t) >= fewest and (not shortest or t[-1] >= shortest)
    ]
    if not kept:
        raise ArenaError(
            f"All {len(rated)} {sought} are too short or too seldom rated; "
            "lower min_length or min_points."
        )
    automatic = isinstance(rule, str) and rule == "auto"
    if automatic:
        rule = _rule([times[run] for run in kept])
    frames, bands = _read_curves(shown, {run: raw[run] for run in kept}, rule, band, smooth)
    index = frames[0].index
    seconds = index.total_seconds().to_numpy()
    sparse = [rule is None or (automatic and len(times[run]) <= _FEW_POINTS) for run in kept]
    limits = np.where(sparse, np.inf, _BRIDGED_BINS)
    first = checked_int("skip", skip, minimum=0)
    rows = slice(first, None if head is None else first + checked_int("head", head, minimum=1))

    def bridge(frame: pd.DataFrame) -> np.ndarray:
        each = zip(kept, frame.to_numpy().T, limits, strict=True)
        return np.array([_bridged(seconds, ys, limit, times[run])[rows] for run, ys, limit in each])

    eelo = bridge(frames[1])
    curves = [bridge(frames[0]) if smooth else eelo, eelo, bridge(frames[2])]
    if not len(seconds[rows]):
        raise ArenaError(f"skip={skip} leaves none of the {len(seconds)} rows; skip fewer.")

    sheet = sheets.Sheet(sheets.given(figure, ax), panel=(5.8, 4.4))
    (ax,) = sheet.axes
    bands = bands if band != "none" and len(kept) <= _BANDED_RUNS else []
    kinds, faint = (
        sorted({kind for kind, _ in bands}),
        smooth > 0 and len(kept) <= panels.FAINT_CURVES,
    )
    shades = _draw(ax, seconds[rows], curves, [kind != kinds[-1] for kind, _ in bands], faint)
    keys: list[legends.Key] = [
        (Patch(**panels.band_look("0.3", _ALPHA, kind != kinds[-1])), panels.BANDS[kind])
        for kind in kinds
    ]
    keys += panels.shade_zero(ax, max((zero for _, zero in bands), default=0))
    keys += [panels.key_unsmoothed()] * faint
    dress(ax, channel)
    title = f"{'all' if selection is None and not filters else 'selected'} runs{where}"
    shared = variants.name_shared(shown.label(table.loc[kept], kept))
    ax.set_title("\n".join(map(literal, filter(None, [title, shared]))))
    sheet.legend(_keys(sheet, table.loc[kept], shades, {} if shared else shown.labels) + keys)
    sheet.finish()
    return pd.DataFrame(eelo.T, index[rows], frames[0].columns)
