"""Ratings, a probe's results or any channel, against compute, steps or time, grouped by params."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from tracking._shared import Selection

from ..._errors import ArenaError, check_int
from ..._params import DEFAULT_GAME, Default, DefaultInt, DefaultText
from ..data import (
    channel_data,
    groupings,
    rating_bands,
    rating_channels,
    run_tables,
    snapshot_tables,
    traces,
    units,
    x_axes,
)
from ..data.channel_data import Points
from ..data.groupings import DEPTH, WIDTH
from ..data.rating_bands import OWN, RELATIVE, SMOOTHED, ZERO
from ..data.rating_channels import RatingChannel
from ..data.table_columns import METADATA, flatten_runs
from ..data.x_axes import CHANNEL_LABELS, Axis
from .drawing import canvases, panels
from .drawing.style import escape_label, style_frame, style_rating_axes, style_share_axes

_PANEL = DefaultText("boardsize")
_STEP, _BOARDSIZE, _GAME = DefaultText("step"), DefaultInt(9), DefaultText(DEFAULT_GAME)


def grouped_curves(
    selection: Selection = "*",
    *,
    x: str = x_axes.USUAL,
    panel: str | None = _PANEL,
    color: str | None = WIDTH,
    style: str | None = DEPTH,
    band: str | None = "auto",
    smooth: float = 0.0,
    channel: str | None = None,
    figure: FigureBase | None = None,
    ax: canvases.SomeAxes | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws each run's ratings against its compute, steps or time, grouped by params.

    A run with no rated snapshot, such as one that was only watched, is drawn from its channel of
    ratings. Its compute at each point is interpolated from its snapshots.

    Runs are also seeds of one recipe if they differ only in text that names the seed, as in
    `resnet-0`, or with `band="seeds"` in descriptions that are each their own. A run whose seed is
    missing or negative is a seed of its own. A panel of over 40 curves has no bands, and a league
    of over 10,000 players has only whole errors.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or rows of `snapshot_data`.
        x: `flops`, `samples`, `time`, `snapshot`, or any number in the snapshots' metadata, such as
            `step`. If it is not given, it is the first of `flops`, `samples`, `step` and `time`
            that the runs have. Compute, samples and time have a log scale. The others have one
            only if most of their values are under a tenth of the largest.
        panel: The param whose values get a panel each, or None. Each game has its own panels.
            Here and in the next two, `channels` also finds a param such as `model.channels`.
        color: The param that picks the colour, or None. Over ten values get a colour bar. If it
            is not given and no run has a width, it is a param that differs, or else `run`.
        style: The param that picks the dashes, or None. Over six values are not told apart. If
            it is not given and the runs have neither width nor depth, it is another that differs.
        band: `relative` shows two standard errors against the other snapshots that are drawn, and
            the zero point's error once. `error` shows two of `stderr`, which includes the zero
            point's; so does `relative` for a rating that is not from the ledger, or is the only one
            drawn from its league. `seeds` averages the runs that differ only in their seed, and
            shows one standard deviation; a run with no such twin is as in `relative`. `auto` is
            `seeds` if most runs have a twin, and otherwise `relative`. `none` or None shows none.
        smooth: From 0 to below 1. Each point moves to a straight line that is fitted to its run, in
            which a rating k snapshots away has the weight `smooth ** k`. The band is that line's
            error. Up to 12 runs in a panel also have a faint line that is not smoothed.
        channel: The channel of ratings, or its anchor's name. None is the one that most runs hold.
            A channel from `arena.probe`, such as `probe-solved`, draws its accuracy instead.
        figure: The figure or subfigure to draw on, which keeps its size. None makes a new pyplot
            figure.
        ax: The axes to draw on instead, which keep their size, or a list with one for each panel.
        **filters: As `snapshot_data` takes them. The figure names any unusual conditions.

    Returns:
        A row for each rating, with the columns of `snapshot_data`. `relative_stderr` is its error
        against the others, and `zero_stderr` the zero point's; both are NaN where the band is the
        whole error. With `smooth`, `smoothed` and `smoothed_stderr` are the run's line and its
        band's error. Rows that come from a channel have no `snapshot`. For a probe's channel,
        `accuracy` and `stderr` replace the rating.

    Raises:
        ArenaError: If no rating is left to draw, `x` or a param is unknown, or `panel` has over 24
            values.

    Example:
        ```python
        import arena
        from arena import analysis

        for width in (8, 32):
            arena.train(boardsize=3, width=width, nodes=8, samples=1024, progress=False)
        arena.play("main/3", games=2, progress=False)
        data = analysis.grouped_curves("main/3", x="samples", style=None)
        print(data[["width", "samples", "eelo"]])
        ```
    """
    smooth, target = traces.check_smoothing(smooth), canvases.choose_target(figure, ax)
    if probed := snapshot_tables.is_probe(channel):
        data = snapshot_tables.gather_probes(selection, str(channel), filters).assign(_terms=None)
    else:
        data = snapshot_tables.gather_points(selection, channel, filters)
    x_axes.warn_of_lacking(data, axis := x_axes.find_axis(data, x))
    data = rating_bands.add_errors(data, held := axis.holds(data).to_numpy())
    shown = data.reset_index(drop=True)[held]
    groups = groupings.choose_groups(shown, panel, color, style, band)
    shown = groupings.assign_groups(shown, groups).sort_values(axis.column, kind="stable")
    names = {"x": axis.column, "value": "eelo"} | {k: k for k in ("stderr", RELATIVE, ZERO, OWN)}
    columns = {key: shown[name].to_numpy(float) for key, name in names.items()}
    places = shown.groupby("_trace").indices
    points = {k: {key: column[at] for key, column in columns.items()} for k, at in places.items()}

    def style_y(ax: Axes, part: pd.DataFrame) -> None:
        name = data.attrs["channel"]
        if probed:
            style_share_axes(ax, name)
        else:
            style_rating_axes(ax, name, units.find_unit(part.get("rules", ()), name), shown["run"])

    traced = panels.draw_curves(target, shown, points, groups, axis, smooth, style_y)
    for key in SMOOTHED if smooth else ():
        column = np.full(len(data), np.nan)
        for trace, at in places.items():
            column[shown.index[at]] = traced[trace][key]
        data[key] = column
    if not probed:
        return units.find_table_unit(data).name_column(data.drop(columns=OWN))
    theirs = "params.accuracy" if "accuracy" in data.attrs["params"] else f"{METADATA}accuracy"
    data = data.drop(columns=[OWN, RELATIVE, ZERO])
    return data.rename(columns={"accuracy": theirs, "eelo": "accuracy"})


def _place_points(points: Points, x: str, log: bool) -> Points:
    """Returns the points that have a place on the axis, in its order, with that as `x`."""
    xs = points.get(x, np.empty(0))
    order = np.flatnonzero(np.isfinite(xs) & ((xs > 0) | (not log)))
    order = order[np.argsort(xs[order], kind="stable")]
    found: Points = {
        key: points[key][order] for key in ("value", "stderr", "weight") if key in points
    }
    return found | {"x": xs[order]}


def _draw_channel(
    target: canvases.Target,
    shown: RatingChannel,
    points: dict[str, Points],
    axis: Axis,
    smooth: float,
    *,
    field: str | None = None,
    logy: bool = False,
    **grouping: Any,
) -> tuple[dict[str, Points], pd.DataFrame]:
    """Draws runs' points. Returns them as they were traced, and the params that grouped them."""
    rows = flatten_runs(shown.runs.loc[list(points)])
    rows, channel = shown.add_conditions(rows, points), str(shown.name)
    groups = groupings.choose_groups(rows, **grouping)
    rating = shown.has_ratings

    def style_y(ax: Axes, part: pd.DataFrame) -> None:
        ax.set_yscale("log" if logy else "linear")
        if rating and field is None:
            style_rating_axes(ax, channel, shown.find_unit(part["run"]), points)
        else:
            ax.set_ylabel(escape_label(channel if field is None else f"{channel} ({field})"))
            style_frame(ax)

    points = shown.add_errors(points) if rating else points
    assigned = groupings.assign_groups(rows, groups).assign(_trace=rows["run"])
    traced = panels.draw_curves(target, assigned, points, groups, axis, smooth, style_y)
    used = dict.fromkeys([groups.panel, *groups.color, groups.style])
    return traced, rows.set_index("run")[[key for key in used if key not in (None, "run")]]


def _tabulate_traces(traced: dict[str, Points], params: pd.DataFrame, x: str) -> pd.DataFrame:
    hidden = ("kept", "weight", OWN)
    parts = []
    for run, own in traced.items():
        kept = {key: column[own["kept"]] for key, column in own.items() if key not in hidden}
        parts.append(pd.DataFrame({"run": run} | kept))
    data = pd.concat(parts, ignore_index=True).rename(columns={"x": x})
    data = data[list(dict.fromkeys(["run", x, "value", "smoothed", *data]))]
    return data.join(params.rename(columns=lambda key: "params." * (key in data) + key), on="run")


def channel_curves(
    channel: str,
    selection: Selection = "*",
    *,
    x: str = _STEP,
    field: str | None = None,
    smooth: float = 0.0,
    panel: str | None = "boardsize",
    color: str | None = WIDTH,
    style: str | None = DEPTH,
    band: str | None = "auto",
    logx: bool | None = None,
    logy: bool = False,
    figure: FigureBase | None = None,
    ax: canvases.SomeAxes | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws a channel of every selected run, such as a loss, grouped by params.

    Runs that lack the channel or `x` are named in a warning. A long curve is thinned to 3,000
    points that keep its spikes. A NaN or an infinity is a gap in the line, and a cross above it.
    Records that share a step are one point, unless `x` is `time`.

    Args:
        channel: The channel's name, such as `loss.value`.
        selection: A selection, as `tracking.runs.select` takes it.
        x: `step`, `time` (in seconds since the run's creation), `flops` or `samples`. The last two
            are interpolated from the run's snapshots. If it is not given, it is `step`, or `time`
            for a channel that has no steps.
        field: The field of a channel that has several, as `tracking.stats.points` takes it.
        smooth: The weight of a moving average over records, from 0 to below 1, as in TensorBoard.
            Up to 12 runs in a panel also have a faint line that is not smoothed. Ratings are
            smoothed as in `grouped_curves`.
        panel: As `grouped_curves` takes it.
        color: As `grouped_curves` takes it.
        style: As `grouped_curves` takes it.
        band: As `grouped_curves` takes it. Of the channels that are not ratings only a `mean_std`
            has errors, and `relative` is the same as `error`.
        logx: Whether the x axis has a log scale. None gives one only to `flops`.
        logy: Whether the y axis has a log scale.
        figure: As `grouped_curves` takes it.
        ax: As `grouped_curves` takes it.
        **filters: As `run_data` takes them. Ratings' conditions are as in `snapshot_data`.

    Returns:
        A row for each of the runs' points after thinning: `run`, `x` by its name, `value`,
        `smoothed`, `stderr` for a `mean_std`, and the params that group the curves. Ratings
        also have `relative_stderr`, `zero_stderr` and `smoothed_stderr`, as in `grouped_curves`.
        `attrs["skipped"]` gives the reason for each run that was left out.

    Raises:
        ArenaError: If no run is left to draw, or `x`, `field` or a param is unknown.

    Example:
        ```python
        from arena import analysis
        from tracking import runs, stats

        for lr in (0.1, 0.01):
            with stats.to_run(runs.new_run(description="sweep", params={"lr": lr})):
                for step in range(100):
                    stats.mean("loss", (1 - lr) ** step, step=step)
        print(analysis.channel_curves("loss", "sweep", smooth=0.6, logy=True).tail(2))
        ```
    """
    smooth, target = traces.check_smoothing(smooth), canvases.choose_target(figure, ax)
    if not isinstance(channel, str) or not channel:
        raise ArenaError(f"Give a channel's name first, such as 'loss.value', not {channel!r:.60}.")
    if x not in CHANNEL_LABELS:
        raise ArenaError(f"A channel's x is {', '.join(CHANNEL_LABELS)}, and not {x!r}.")
    shown = rating_channels.open_channel(run_tables.require_runs(selection), channel, filters)
    with shown.substitute():
        logged, skipped = channel_data.read_points(shown.runs, channel, field, x)
    if not logged:
        raise run_tables.explain_no_channel(channel, shown.runs)
    if isinstance(x, Default):
        x = "time" if all(np.isnan(own["step"]).all() for own in logged.values()) else "step"
    lined = all(np.isnan(own["time"]).all() for own in logged.values())  # of the kind `line`
    axis = Axis(x, "x" if lined else CHANNEL_LABELS[x], x == "flops" if logx is None else logx)
    points = {run: _place_points(own, x, axis.log) for run, own in logged.items()}
    skipped |= {run: f"no {x} for {channel}" for run, own in points.items() if not len(own["x"])}
    if not (points := {run: own for run, own in points.items() if run not in skipped}):
        raise ArenaError(f"No run records its {x} for {channel}; try x='time' or x='step'.")
    channel_data.warn_of_skipped(skipped)
    grouping: dict[str, Any] = {"panel": panel, "color": color, "style": style, "band": band}
    drawn = _draw_channel(target, shown, points, axis, smooth, field=field, logy=logy, **grouping)
    data = _tabulate_traces(*drawn, x)
    data.attrs["skipped"] = skipped
    return data


def _select_board(
    selection: Selection | None, boardsize: Any, game: str, since: Any
) -> tuple[pd.DataFrame, str]:
    """Returns the runs that `board_runs` is asked for, and the request in words."""
    if selection is None:
        table = run_tables.select_runs("*", parent="")
        sought = f"{game} runs on {boardsize}x{boardsize} boards"
    else:
        table = run_tables.select_runs(selection)
        sought = f"runs in {run_tables.describe_selection(selection)}"
    if selection is None or not isinstance(boardsize, Default):
        table = table[table["boardsize"] == check_int("boardsize", boardsize, minimum=1)]
    if selection is None or not isinstance(game, Default):
        table = table[table["game"] == game]
    if since is None:
        return table, sought
    try:
        recent = table["_created"] >= pd.to_datetime(since, utc=True)
    except (ValueError, TypeError):
        raise ArenaError(f"since is a time, such as '2021-03-01 12:00', not {since!r}.") from None
    return table[recent], f"{sought} since {since}"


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
    """Draws ratings against time for a selection, or every run on a board that has no parent.

    It draws as `channel_curves` does, with a colour for each run. Up to 40 runs have bands. A run
    is interpolated between its ratings, but not across a logged NaN, and is never extended.

    Args:
        boardsize: The side of the board. Text or a list here is taken as `selection`.
        selection: The runs to draw, forks too, as `tracking.runs.select` takes them. Each game
            and board size among them has its own panel.
        channel: The channel's full name. None is the one that most of the runs hold.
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
        smooth: From 0 to below 1, as `grouped_curves` takes it. It smooths only the lines.
        game: The runs' `game` param.
        ax: As `grouped_curves` takes it.
        figure: As `grouped_curves` takes it.
        **filters: As `channel_curves` takes them.

    Returns:
        The ratings that were drawn, with a column for each run. The index is the time since a
        run's creation.

    Raises:
        ArenaError: If no run or no row is left to draw, or the channel does not hold ratings.
    """
    smooth, target = traces.check_smoothing(smooth), canvases.choose_target(figure, ax)
    try:
        if not isinstance(shortest := min_length, int | float):
            shortest = pd.Timedelta(min_length).total_seconds()
    except (ValueError, TypeError):
        message = f"min_length is a length of time, such as '10min', not {min_length!r}."
        raise ArenaError(message) from None
    first, shortest = check_int("skip", skip, minimum=0), shortest or -np.inf
    rows = slice(first, None if head is None else first + check_int("head", head, minimum=1))
    if selection is None and (isinstance(boardsize, str) or np.iterable(boardsize)):
        selection, boardsize = boardsize, _BOARDSIZE
    table, sought = _select_board(selection, boardsize, game, since)
    shown = rating_channels.open_channel(table, channel, filters)
    name = shown.name or ""
    with shown.substitute():
        logged = channel_data.read_points(shown.runs, name, None, "time")[0] if name else {}
        if not logged:
            raise run_tables.explain_no_ratings(f"{sought} with {name or 'eElo'}", len(shown.runs))
        if any("stderr" not in own for own in logged.values()):
            raise ArenaError(f"{name} is not an eElo channel; draw it with channel_curves.")
        times = {run: own["time"] for run, own in logged.items()}
        times = {run: t for run, t in times.items() if len(t) >= min_points and t[-1] >= shortest}
        if not times:
            raise ArenaError(
                f"The {sought} are too short or too seldom rated; lower min_length or min_points."
            )
        if isinstance(rule, str) and rule == "auto":
            dense = max(map(len, times.values())) > channel_data.FEW_RECORDS
            rule = channel_data.choose_width(times.values(), "time") if dense else None
        eelo, recorded = channel_data.tabulate_bins(times, name, "μ", rule, "time")
        stderr = eelo * np.nan
        if len(times) <= panels.BANDED_CURVES:
            stderr = channel_data.tabulate_bins(times, name, "σ", rule, "time")[0]
    values, errors, held = (np.array(part)[rows] for part in (eelo, stderr, recorded))
    for end in (slice(1), slice(-1, None)):  # so that a line goes on to where it is cut
        held[end] |= ~np.isnan(values[end])
    seconds = eelo.index[rows].total_seconds().to_numpy()
    points = {
        run: {"x": seconds[own], "value": values[own, i], "stderr": errors[own, i]}
        for i, (run, own) in enumerate(zip(times, held.T, strict=True))
        if own.any()
    }
    if not points:
        raise ArenaError(f"skip and head leave no ratings of the {len(eelo)} rows; keep more.")
    axis = Axis("time", CHANNEL_LABELS["time"], log=False)
    _draw_channel(
        target, shown, points, axis, smooth, panel="boardsize", color="run", style=None, band=band
    )
    return eelo.iloc[rows]
