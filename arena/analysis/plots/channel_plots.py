"""Any channel across runs, against steps, time or compute."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D

from tracking import DamagedError, DamageWarning, NotFoundError, stats
from tracking._support import ratings as copies
from tracking._support.arguments import Selection

from ..._errors import ArenaError
from ..._params import Default, DefaultText
from ...ratings.diagnostics import some
from ..data import channel_data, curve_groups, groupings, rating_bands, rating_channels, tables
from ..data.channel_data import AXES, COMPUTE, Points
from ..data.curve_groups import DEPTH, WIDTH
from ..data.rating_channels import RatingChannel
from . import legends, panels, sheets
from . import style as looks
from .panels import Curve

STEP = DefaultText("step")
_POINTS = 3_000
_BROKEN = "NaN or infinite"


def _read(
    table: pd.DataFrame, channel: str, field: str | None, x: str, skipped: dict[str, str]
) -> dict[str, Points]:
    """Returns each run's points. A run that has none goes in `skipped`, with the reason."""
    found = {}
    by: Literal["time", "step"] = "time" if x == "time" else "step"
    for run, created, parent in table[["_created", "parent"]].itertuples():
        try:
            points = stats.points(run, channel, field, by=by) if stats.exists(run, channel) else {}
        except DamagedError as error:
            warnings.warn(f"Skipped run {run}: {error}", DamageWarning, 3)
            points = {}
        except NotFoundError as error:  # of the field
            raise ArenaError(str(error)) from None
        if not len(points.get("value", ())):
            skipped[run] = f"no {channel}"
        elif x in COMPUTE:
            found[run] = points | channel_data.Compute(run, created, bool(parent)).at(points)
        else:
            found[run] = points
    return found


def _placed(points: Points, x: str, log: bool) -> Points:
    """Returns the points that have a place on the axis, in its order, with that as `x`."""
    xs = points.get(x, np.empty(0))
    order = np.flatnonzero(np.isfinite(xs) & ((xs > 0) | (not log)))
    order = order[np.argsort(xs[order], kind="stable")]
    found: Points = {key: points[key][order] for key in ("value", "stderr") if key in points}
    return found | {"x": xs[order]}


def _trace_runs(
    points: dict[str, Points], chosen: RatingChannel | None, band: str, smooth: float, log: bool
) -> None:
    """Gives each run's points their line, `smoothed`, and the places of those that are `kept`.

    The ratings of a `chosen` channel also get the errors of their bands.
    """
    rated = {run: (p["value"], p["stderr"]) for run, p in points.items() if "stderr" in p}
    errors = chosen.compare_runs(rated) if chosen and rated else {}
    for run, own in points.items():
        if run in errors:
            xs = np.log(own["x"]) if log else own["x"]
            traced = rating_bands.trace_curve(xs, own["value"], errors[run], band, smooth)
            own |= {key: errors[run][key] for key in (rating_bands.RELATIVE, rating_bands.ZERO)}
            own |= dict(zip(rating_bands.SMOOTHED, traced, strict=True))
        else:
            own["smoothed"] = channel_data.smoothed(own["value"], smooth)
        kept = (channel_data.extremes(own[key], _POINTS // 2) for key in ("value", "smoothed"))
        own["kept"] = np.union1d(*kept)


def _alone(row: pd.Series, run: Points, band: str, start: float = -np.inf) -> Curve:
    """Returns one run's curve. From a `start`, it is a seed that outlasts the others."""
    kept = run["kept"][run["x"][run["kept"]] >= start]
    errors = run.get("smoothed_stderr", run.get("stderr"))
    half = None if errors is None or band == "none" else 2 * errors[kept]
    kind, zero = rating_bands.describe_band(run, band)
    return Curve(row, run["x"][kept], run["smoothed"][kept], half, kind, start > -np.inf, zero)


def _end(run: Points) -> float:
    """Returns the x of a run's last finite value. A run that diverges has got only that far."""
    return float(run["x"][np.isfinite(run["value"])].max(initial=-np.inf))


def _curves(rows: pd.DataFrame, points: dict[str, Points], band: str) -> Iterator[Curve]:
    """Yields a curve for each run, or for each recipe if `band` is `seeds`."""
    keys = ["_recipe", "_color", "_style", *([] if band == "seeds" else ["run"])]
    for _, group in rows.groupby(keys, sort=False):
        row, runs = group.iloc[0], [points[run] for run in group["run"]]
        low, high = max(run["x"][0] for run in runs), min(map(_end, runs))
        if group["_original"].nunique() == 1 or low > high:
            yield from (_alone(row, run, band) for run in runs)
            continue
        # A mean of whichever seeds are left would jump, so past the shortest each is drawn alone.
        yield from (_alone(row, run, band, high) for run in runs if _end(run) > 1.05 * high)
        xs = np.unique(np.concatenate([run["x"][run["kept"]] for run in runs]))
        xs = xs[(xs >= low) & (xs <= high)]
        each = np.array([np.interp(xs, run["x"], run["smoothed"]) for run in runs])
        each = groupings.average_tries(each, list(group["_original"]))
        each = each[:, kept := channel_data.extremes(each.mean(0), _POINTS)]
        zero = max(rating_bands.describe_band(run, band)[1] for run in runs)
        yield Curve(row, xs[kept], each.mean(0), each.std(0, ddof=1), "seeds", zero=zero)


def _add_records(
    ax: Axes, rows: pd.DataFrame, drawn: panels.Drawn, points: dict[str, Points], faint: bool
) -> Iterator[legends.Key]:
    """Marks NaNs along the top, and draws the `faint` unsmoothed lines. Yields their keys."""
    shades = {curve.row["_color"]: shade for curve, shade in drawn}
    for run, color in zip(rows["run"], rows["_color"], strict=True):
        xs, ys = (points[run][key][points[run]["kept"]] for key in ("x", "value"))
        if faint:
            ax.plot(xs, ys, color=shades[color], **panels.UNSMOOTHED)
            yield panels.key_unsmoothed()
        if len(broken := xs[~np.isfinite(ys)]):
            top = {"transform": ax.get_xaxis_transform(), "color": shades[color], "ms": 4}
            ax.plot(broken, np.full(len(broken), 0.98), "x", **top)
            yield Line2D([], [], color="0.3", marker="x", linestyle="", ms=4), _BROKEN


def _table(rows: pd.DataFrame, points: dict[str, Points], x: str, by: list[Any]) -> pd.DataFrame:
    """Returns the points that were drawn, with the params that grouped them."""
    parts = [
        pd.DataFrame({"run": run} | {key: own[key][own["kept"]] for key in own if key != "kept"})
        for run, own in points.items()
    ]
    data = pd.concat(parts, ignore_index=True).rename(columns={"x": x})
    data = data[list(dict.fromkeys(["run", x, "value", "smoothed", *data]))]
    params = rows.set_index("run")[[key for key in dict.fromkeys(by) if key not in (None, "run")]]
    return data.join(params.rename(columns=lambda key: "params." * (key in data) + key), on="run")


def channel_curves(
    channel: str,
    selection: Selection = "*",
    *,
    x: str = STEP,
    field: str | None = None,
    smooth: float = 0.0,
    panel: str | None = "boardsize",
    color: str | None = WIDTH,
    style: str | None = DEPTH,
    band: str | None = "auto",
    logx: bool | None = None,
    logy: bool = False,
    figure: FigureBase | None = None,
    ax: sheets.SomeAxes | None = None,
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
            Up to 12 runs in a panel also have a faint line that is not smoothed. An eElo channel is
            smoothed as in `grouped_curves`.
        panel: The param whose values get a panel each, or None.
        color: The param that picks the colour, or None, as `grouped_curves` takes it.
        style: The param that picks the dashes, or None, as `grouped_curves` takes it.
        band: `seeds` averages the runs that differ only in their seed, and shows one standard
            deviation. `error` draws each run, with two standard errors if the channel is a
            `mean_std`. `relative` is the same, but for an eElo channel it is as in
            `grouped_curves`. `auto` is `seeds` if most runs have a twin, and otherwise `relative`.
            `none` or None shows no bands.
        logx: Whether the x axis has a log scale. None gives one only to `flops`.
        logy: Whether the y axis has a log scale.
        figure: The figure or subfigure to draw on, which keeps its size. None makes a new pyplot
            figure.
        ax: The axes to draw on in place of a figure, or a list with one for each panel.
        **filters: Keep only some runs, by any column of `tracking.runs.pandas`. Each is a value, a
            glob or a list of those. An eElo channel's conditions are picked as in `snapshot_data`.

    Returns:
        A row for each of the runs' points after thinning: `run`, `x` by its name, `value`,
        `smoothed`, `stderr` for a `mean_std`, and the params that group the curves. An eElo channel
        also has `relative_stderr`, `zero_stderr` and `smoothed_stderr`, as in `grouped_curves`.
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
    smooth, target = channel_data.checked_smoothing(smooth), sheets.given(figure, ax)
    if not isinstance(channel, str) or not channel:
        raise ArenaError(f"Give a channel's name first, such as 'loss.value', not {channel!r:.60}.")
    if x not in AXES:
        raise ArenaError(f"A channel's x is {', '.join(AXES)}, and not {x!r}.")
    if (table := tables.selected(selection)).empty:
        raise tables.nothing_rated(f"runs in {tables.described(selection)}", 0)
    chosen, rating = rating_channels.choose(table, channel, filters), copies.is_channel(channel)
    table, skipped = chosen.runs, dict[str, str]()
    with chosen.reading():
        if not (logged := _read(table, channel, field, x, skipped)):
            raise channel_data.no_channel(channel, table)
    if isinstance(x, Default):
        x = "time" if all(np.isnan(own["step"]).all() for own in logged.values()) else "step"
    log = x == "flops" if logx is None else logx
    points = {run: _placed(own, x, log) for run, own in logged.items()}
    skipped |= {run: f"no {x} for {channel}" for run, own in points.items() if not len(own["x"])}
    if not (points := {run: own for run, own in points.items() if run not in skipped}):
        raise ArenaError(f"No run records its {x} for {channel}; try x='time' or x='step'.")
    for reason in dict.fromkeys(skipped.values()):
        lacking = [run for run in skipped if skipped[run] == reason]
        warnings.warn(f"Left out the runs with {reason}: {some(lacking)}.", stacklevel=2)

    rows = channel_data.run_rows(table[table.index.isin(list(points))])
    rows = chosen.label(rows, rows["run"])
    groups, keys = curve_groups.choose(rows, panel, color, style, band), list[legends.Key]()
    _trace_runs(points, chosen if rating else None, groups.band, smooth, log)
    lined = all(np.isnan(own["time"]).all() for own in logged.values())  # of the kind `line`

    def dress(axes: Axes, part: pd.DataFrame, drawn: panels.Drawn) -> None:
        faint = smooth > 0 and len(part) <= panels.FAINT_CURVES
        for key in _add_records(axes, part, drawn, points, faint):
            keys.extend([key] * (key[1] not in [text for _, text in keys]))
        (looks.log_x if log else looks.linear_x)(axes, "x" if lined else AXES[x])
        axes.set_yscale("log" if logy else "linear")
        if rating and field is None:
            looks.dress(axes, channel)
        else:
            axes.set_ylabel(looks.literal(channel if field is None else f"{channel} ({field})"))
            looks.frame(axes)

    shown = curve_groups.assigned(rows, groups)
    panels.draw(target, shown, groups, lambda part: _curves(part, points, groups.band), dress, keys)
    data = _table(rows, points, x, [groups.panel, *groups.color, groups.style])
    data.attrs["skipped"] = skipped
    return data
