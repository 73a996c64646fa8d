"""Moves unwanted runs to the trash."""

from __future__ import annotations

import re
import warnings
from typing import TYPE_CHECKING, Any

from .. import runs, storage
from .._errors import DamageWarning, TrackingError
from .._store.runs import catalog
from .._support.arguments import Selection, flatten_selection
from ..stats import _channel, _values
from ._reports import Report, parse_moment, show_progress

if TYPE_CHECKING:
    import pandas as pd

_COLUMN = re.compile(r"(?:`([^`]*)`|(\w+))(\.(?:is|not)(?:na|null)\()?")


def _measure_run(run: str, created: Any) -> tuple[float, int]:
    """Returns a run's length in seconds, to its last record or snapshot, and its snapshot count."""
    from ..stats import _records

    saved = storage.snapshots(run)
    moments = (created, *(about["_created"] for about in saved.values()))
    times = list(map(_values.to_microseconds, moments))
    for channel in _channel.list_channels(catalog.find_folder(run)):
        times += _records.load(channel, superseded=True).times[-1:].tolist()
    return (max(times) - times[0]) / 1e6, len(saved)


def _run_query(table: pd.DataFrame, query: str) -> pd.Series:
    """Returns whether each run meets a query. A run that lacks a column in the query does not."""
    try:
        result = table.eval(query, local_dict={}, global_dict={})
    except Exception as error:  # pandas raises many kinds
        raise TrackingError(
            f"Cannot run the query {query!r} ({error}); the columns are {', '.join(table)}."
        ) from None
    if getattr(getattr(result, "dtype", None), "kind", "") != "b":
        raise TrackingError(
            f"The query {query!r} must be true or false of each run, as width > 8 is."
        )
    # Whether `lr != 0.1` holds of a run with no lr would depend on the column's dtype.
    code = re.sub(r"\"[^\"]*\"|'[^']*'", "", query)
    for quoted, bare, tested in _COLUMN.findall(code):
        if (quoted or bare) in table and not tested:
            result = result & table[quoted or bare].notna()
    return result.fillna(False).astype(bool)


def prune(
    selection: Selection = "*",
    *,
    before: Any = None,
    shorter_than: Any = None,
    fewer_snapshots_than: int | None = None,
    query: str | None = None,
    yes: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> Report:
    """Finds the runs that meet every condition given, and with `yes` moves them to the trash.

    A condition that is None is not applied, and at least one must be given. Running runs, damaged
    runs and the ancestors of runs that stay are spared. `runs.restore` brings a run back.

    A run that was imported with no times has no known length, and one that was imported with faulty
    files counts as damaged.

    Args:
        selection: The runs to consider: a selection, as `runs.select` takes it. The default is all.
        before: Pick runs created before this time: a date, a datetime, ISO text or Unix seconds, in
            UTC if it has no zone.
        shorter_than: Pick runs whose last record or snapshot came sooner than this after their
            creation: text such as `"10min"`, a timedelta or a number of seconds.
        fewer_snapshots_than: Pick runs with fewer snapshots than this.
        query: Pick runs by a pandas query on `runs.pandas()`, with the columns `seconds` (the run's
            length) and `snapshots` (their count) added. It never picks a run that lacks a column it
            uses, unless it asks for that, as `lr.isna()` does.
        yes: Whether to move the runs. Without it, they are only reported.
        dry_run: Whether only to report them, even with `yes`.
        progress: Whether to show progress.

    Returns:
        A report with the runs that were moved, or would be, in `changed`, and the spared ones in
        `skipped`.

    Raises:
        TrackingError: No condition is given, or the query cannot be run.
    """
    from ..stats import _frames

    if all(given is None for given in (before, shorter_than, fewer_snapshots_than, query)):
        raise TrackingError("Say what to prune: by date, length, number of snapshots or a query.")
    yes = yes and not dry_run
    limit = None if shorter_than is None else _frames.parse_time_rule(shorter_than) / 1e6
    cutoff = parse_moment("before", before)
    everyone, report = runs.pandas(), Report(dry_run=not yes)
    wanted = flatten_selection(selection)
    table = everyone if wanted == ["*"] else everyone.loc[runs.select(*wanted)]
    if cutoff:
        table = table[table["_created"] < cutoff]
    if table.empty:
        return report
    sizes, damaged = [], set()
    for run in show_progress(list(table.index), "Measured", progress):
        with warnings.catch_warnings(record=True, action="always", category=DamageWarning) as seen:
            sizes.append(_measure_run(run, table.at[run, "_created"]))
        origin = runs.info(run).get("_imported", {})
        if origin.get("timed") is False:
            sizes[-1] = (float("nan"), sizes[-1][1])
        if seen or origin.get("incomplete"):
            damaged.add(run)
    seconds, snapshots = zip(*sizes, strict=True)
    table = table.rename(columns={key: f"params.{key}" for key in ("seconds", "snapshots")})
    table = table.assign(seconds=seconds, snapshots=snapshots)
    if query is not None:
        table = table[_run_query(table, query)]
    if limit is not None:
        table = table[table["seconds"] < limit]
    if fewer_snapshots_than is not None:
        table = table[table["snapshots"] < fewer_snapshots_than]

    for run, status in table["status"].items():
        if status == "running" or run in damaged:
            report.skipped[run] = "it is running" if status == "running" else "it is damaged"
    doomed, parents = set(table.index) - set(report.skipped), everyone["parent"].to_dict()

    def spare_ancestors(run: str) -> None:
        while parents[run] in doomed:
            child, run = run, parents[run]
            doomed.remove(run)
            report.skipped[run] = f"it is the parent of {child}"

    for run in [run for run in parents if run not in doomed]:
        spare_ancestors(run)
    for run in reversed(table.index):  # children first, so that a kill leaves no orphan
        try:
            if yes and run in doomed:
                runs.delete(run)
        except TrackingError as error:  # it has started since
            report.failed[run] = str(error)
            doomed.remove(run)
            spare_ancestors(run)
    report.changed = [run for run in table.index if run in doomed]
    return report
