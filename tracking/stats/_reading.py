"""The reading calls. NumPy and pandas are imported on first use, since logging needs neither."""

from __future__ import annotations

import datetime
import warnings
from typing import TYPE_CHECKING, Any, Literal

from .._errors import DamagedError, DamageWarning, NotFoundError
from .._store import catalog, layout
from .._support.arguments import Selection
from . import _channel

if TYPE_CHECKING:
    import pandas as pd

Rule = str | float | datetime.timedelta | None


def _find(run: str | int, name: str) -> _channel.Channel:
    folder = catalog.run_folder(run)
    place = _channel.folder_of(folder, name)
    if not place.exists():
        held = [channel.name for channel in _channel.listing(folder)]
        raise NotFoundError(
            f"Run {folder.name} has no channel {name!r}; it has "
            f"{', '.join(map(repr, held[:20])) or 'none'}{' and more' if len(held) > 20 else ''}."
        )
    return _channel.read(place)


def exists(run: str | int, name: str) -> bool:
    """Tells whether a run has a channel."""
    return _channel.folder_of(catalog.run_folder(run), name).exists()


def channels(run: str | int) -> dict[str, str]:
    """Returns the kind of each of a run's channels, by name."""
    return {channel.name: channel.kind for channel in _channel.listing(catalog.run_folder(run))}


def pandas(
    run: str | int,
    name: str,
    field: str | None = None,
    rule: Rule = "60s",
    *,
    by: Literal["time", "step"] = "time",
) -> Any:
    """Returns a channel in bins of `rule`, or with `rule=None` a row per record.

    It is a Series, or for `mean_std` and `quantiles` a DataFrame, unless `field` picks a column.
    The index is the time since the run's creation. With `by="step"` it is the step, and `rule`
    is a number of steps, by default 1.
    """
    from . import _frames

    return _frames.curve(_find(run, name), field, rule, by)


def records(run: str | int, name: str, *, superseded: bool = False) -> pd.DataFrame:
    """Returns a channel as it was logged: `at`, `step` and the kind's own fields.

    `superseded=True` includes the records that resuming the run has hidden.
    """
    from . import _frames

    return _frames.table(_find(run, name), superseded)


def compare(
    runs: Selection,
    name: str,
    field: str | None = None,
    rule: Rule = "60s",
    *,
    by: Literal["time", "step"] = "time",
) -> pd.DataFrame:
    """Returns one channel with a column per run; otherwise as `pandas`.

    `runs` is a selection, as `runs.select` takes it. A run that lacks the channel is
    left out, with a warning. A `mean_std` channel shows μ unless `field` says otherwise.
    """
    from . import _frames

    curves, lacking = {}, []
    home = layout.root() / "runs"
    for folder in (home / run for run in catalog.selected(home, runs)):
        place = _channel.folder_of(folder, name)
        if not place.exists():
            lacking.append(folder.name)
            continue
        try:
            curves[folder.name] = _frames.column(_channel.read(place), field, rule, by)
        except DamagedError as error:
            warnings.warn(f"Skipped run {folder.name}: {error}", DamageWarning, 2)
    if not curves:
        raise NotFoundError(f"None of the {len(lacking)} runs given has a channel {name!r}.")
    if lacking:
        shown = ", ".join(lacking[:5]) + (" and more" if len(lacking) > 5 else "")
        warnings.warn(f"Left out {len(lacking)} runs with no {name!r}: {shown}.", stacklevel=2)
    return _frames.side_by_side(curves)
