"""The reading calls. NumPy and pandas are imported on first use, since logging needs neither."""

from __future__ import annotations

import datetime
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from .._errors import DamagedError, DamageWarning, NotFoundError
from .._store import layout, planning
from .._store.runs import catalog
from .._support.arguments import Selection, list_some
from . import _channel

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from ._points import Follower

Rule = str | float | datetime.timedelta | None


def _locate_channel(run: Path, name: str) -> Path | None:
    """Returns a channel's folder, or None. Within a migration, its renamings count as made."""
    stored = plan.find_stored_name(name) if (plan := planning.get_plan(run)) else name
    _channel.check_name(name)
    folder = None if stored is None else _channel.get_folder(run, stored)
    return folder if folder and folder.exists() else None


def find_channel_folder(run: Path, name: str) -> Path:
    if not (folder := _locate_channel(run, name)):
        names = list_some(map(repr, channels(run.name)), 20)
        raise NotFoundError(f"Run {run.name} has no channel {name!r}; it has {names}.")
    return folder


def _read_channel(run: str | int, name: str) -> _channel.Channel:
    return _channel.read(find_channel_folder(catalog.find_folder(run), name))._replace(name=name)


def exists(run: str | int, name: str) -> bool:
    """Tells whether a run has a channel.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The channel's name.

    Returns:
        True if the run has a channel of exactly that name.
    """
    return _locate_channel(catalog.find_folder(run), name) is not None


def channels(run: str | int) -> dict[str, str]:
    """Lists a run's channels.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        Each channel's kind, such as `"mean"`, by its name, in order of name. A damaged channel is
        left out, with a `DamageWarning`.
    """
    folder = catalog.find_folder(run)
    kinds = {channel.name: channel.kind for channel in _channel.list_channels(folder)}
    if plan := planning.get_plan(folder):
        moved = ((plan.moves.get(name, name), kind) for name, kind in kinds.items())
        return dict(sorted((name, kind) for name, kind in moved if name is not None))
    return kinds


def pandas(
    run: str | int,
    name: str,
    field: str | None = None,
    rule: Rule = "60s",
    *,
    by: Literal["time", "step"] = "time",
) -> Any:
    """Returns a channel's values, in bins of time or of steps.

    The channel's kind decides what a bin shows. It is NaN if the bin has only NaNs, or a NaN that
    no number follows, so a run that diverged ends in NaN. Other NaNs are left out, except by `last`
    and `silent`. A `line` has no bins, and comes back as its ys, indexed by `x`.

    An empty bin of time repeats the one before in `last`, `silent` and `cumsum`. It is 0 in `rate`
    and `duty`, infinite in `period`, and otherwise NaN. Bins count from the run's creation. The
    last is only partly over, so rates take its length from the last record of the bin before, or
    from its own start if that one is empty, to the channel's last record. If the clock steps back,
    records keep the order that they were logged in.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The channel's name.
        field: One column of a `mean_std` channel (`"μ"`, `"σ"`, `"μ-"` or `"μ+"`, also spelt with
            `mu` and `sigma`), of a `quantiles` channel (such as `"50"`) or of a `histogram` (such
            as `"max"`). None gives them all.
        rule: The width of a bin. By time, it is text such as `"5min"`, a timedelta or a number of
            seconds. By step, it is a number of steps, and the default then means 1. None gives a
            row per record.
        by: `"time"` or `"step"`. By step, records that have no step are left out, and so are empty
            bins.

    Returns:
        A Series, or a DataFrame for `mean_std`, `quantiles` and `histogram` unless `field` picks a
        column. The index is `time`, a timedelta since the run's creation, or else `step`. A bin is
        labelled by its start.

    Raises:
        NotFoundError: The run has no such channel, or the channel has no such field.
        TrackingError: `rule` is invalid or makes over 10 million bins, or a channel that was logged
            without steps is read by step.

    Example:
        ```python
        from tracking import runs, stats

        run = runs.new_run()
        with stats.to_run(run):
            for step in range(100):
                stats.mean("loss", 1 / (step + 1), step=step)
        print(stats.pandas(run, "loss", rule="10s"))
        print(stats.pandas(run, "loss", rule=25, by="step"))  # steps 0, 25, 50 and 75
        ```
    """
    from . import _frames

    return _frames.read_curve(_read_channel(run, name), field, rule, by)


def points(
    run: str | int, name: str, field: str | None = None, *, by: Literal["time", "step"] = "time"
) -> dict[str, np.ndarray]:
    """Returns a channel of any kind as one curve, with the time and the step of each point.

    A point is a record, other than a `mean` of no values. A kind that has no value for one record,
    such as a rate, gives a point for each of up to 200 stretches of records. A `line` gives its xs
    as steps, and has no times.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The channel's name.
        field: The field to take, as for `pandas`. None takes `μ` from a `mean_std`, `mean` from a
            `histogram`, and the middle one of `quantiles`.
        by: With `step`, records that share a step are one point, as `pandas` bins them, at the
            time of the last. The point is NaN if any of them is.

    Returns:
        Arrays of floats: `time` in seconds since the run's creation, `step` (NaN where none was
        given) and `value`. They are in order of time, or of step if any were joined.
        The `μ` of a `mean_std` comes with its `σ`, as `stderr`. A `mean` has its count as
        `weight`, and a `maxrate` its duration: an average of points must be weighted by that.

    Raises:
        NotFoundError: The run has no such channel, or the channel has no such field.
    """
    from . import _points

    return _points.read_points(_read_channel(run, name), field, by)


def follow_points(run: str, name: str) -> Follower:
    """Returns a reader of `points(run, name, by="step")` that reads only what is new each time."""
    from . import _points

    return _points.Follower(find_channel_folder(catalog.find_folder(run), name))


def find_last_point(times: np.ndarray) -> int:
    """Returns the place of the point that was logged last. A `line`'s is its end."""
    return len(times) - 1 - int(times[::-1].argmax())


def read_last_value(run: str, name: str) -> float | None:
    """Returns a channel's last value as one number, or None if it has no records or no such number.

    A mean gives its last point, which joins the records of a step. A kind that has no value for one
    record, such as a rate, gives its value over the whole run.
    """
    from . import _frames, _points

    if (channel := _read_channel(run, name)).kind in ("line", "quantiles"):
        return None
    whole = datetime.timedelta(days=365 * 200) if channel.kind in _channel.NEED_BINS else None
    if channel.kind in _channel.MEANS:
        points = _points.read_points(channel, None, "step")
        times, values = points["time"], points["value"]
        return float(values[find_last_point(times)]) if len(times) else None
    _, values = _frames.read_column(channel, None, whole, "time")
    return float(values[-1]) if len(values) else None


def records(run: str | int, name: str, *, superseded: bool = False) -> pd.DataFrame:
    """Returns a channel's records as they were logged.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The channel's name.
        superseded: Whether to include hidden records: those that resuming the run has hidden, and
            ratings from training that a tournament has since replaced.

    Returns:
        A row per record in order of time, indexed by `time` since the run's creation. The columns
        are `at` (UTC), `step` (NA if none was given) and the kind's own values, such as `total` and
        `count` for a mean, or `μ` and `σ` for a `mean_std`. A histogram has `min`, `max`, `mean`,
        `std` and `nonfinite`, and the arrays `counts` and `edges`, as `numpy.histogram` gives them.

    Raises:
        NotFoundError: The run has no such channel.
    """
    from . import _frames

    return _frames.read_records(_read_channel(run, name), superseded)


def compare(
    runs: Selection,
    name: str,
    field: str | None = None,
    rule: Rule = "60s",
    *,
    by: Literal["time", "step"] = "time",
) -> pd.DataFrame:
    """Returns one channel of several runs, side by side.

    A run that lacks the channel, or whose channel is damaged, is left out with a warning.

    Args:
        runs: A selection, as `runs.select` takes it.
        name: The channel's name.
        field: The field to show, as for `pandas`. None shows `μ` for a `mean_std` channel, and
            `mean` for a `histogram`. A `quantiles` channel needs one.
        rule: The width of a bin, as for `pandas`. None gives a row per record.
        by: `"time"` or `"step"`. Each run's time counts from its own creation.

    Returns:
        A column per run, named by the run, in the selection's order. The index is as for `pandas`,
        and a run is NaN in any row that it lacks.

    Raises:
        NotFoundError: The selection matches no run, or none of its runs has the channel.

    Example:
        ```python
        from tracking import runs, stats

        for lr in (0.1, 0.01):
            with stats.to_run(runs.new_run(description="lr-sweep", params={"lr": lr})):
                for step in range(10):
                    stats.mean("loss", (1 - lr) ** step, step=step)
        print(stats.compare("lr-sweep", "loss", by="step"))
        ```
    """
    from . import _frames

    curves, lacking = {}, []
    home = layout.root() / "runs"
    for folder in (home / run for run in catalog.select_runs(home, runs)):
        if not (place := _locate_channel(folder, name)):
            lacking.append(folder.name)
            continue
        try:
            curves[folder.name] = _frames.read_column(_channel.read(place), field, rule, by)
        except DamagedError as error:
            warnings.warn(f"Skipped run {folder.name}: {error}", DamageWarning, 2)
    if not curves:
        raise NotFoundError(f"None of the {len(lacking)} runs given has a channel {name!r}.")
    if lacking:
        shown = list_some(lacking, 5)
        warnings.warn(f"Left out {len(lacking)} runs with no {name!r}: {shown}.", stacklevel=2)
    return _frames.join_curves(curves)
