"""Runs and their rated snapshots, as DataFrames."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from tracking import DamageWarning, files, runs, stats
from tracking._store.secrets import hide_in_table
from tracking._support import ratings as copies
from tracking._support.arguments import TAGS, Selection, find_near_name, passes, patterns
from tracking._support.params import nested, paths_to

from ..._errors import ArenaError
from ..._ledger import ratings
from ..._params import DEFAULT_GAME, DEFAULT_NODES
from ...ratings.diagnostics import some
from . import rating_bands, variants

KEY = ("boardsize", "width", "depth")
COUNTERS = {"samples": "n_samples", "flops": "n_flops", "time": "runtime"}
RATING = ("eelo", "stderr", "games", "bound", "rules", copies.CONDITIONS, *rating_bands.COLUMNS)
TRAINED_NODES = "params.nodes"  # a run's own count, where ratings have another
IDS = ["_player", "_anchor", "_terms"]  # columns from the ledger, which users are not shown
# Goes before the name of a number in snapshots' metadata, if another column has that name.
METADATA = "metadata."
# Columns of the table of runs that eelo fills, and so are not among a user's own keys.
_OUR_KEYS = ("params", "status", "job", "providers", "target_samples", "parent_snapshot")


def described(selection: Selection) -> str:
    """Returns a selection as text, for a message."""
    words = list(map(str, patterns(selection, ArenaError)))
    return " ".join(words[:4]) + f" and {len(words) - 4:,} more" * (len(words) > 4)


def _encodable(value: Any) -> Any:
    """Spells out the undecodable bytes of a file name in a param, which pandas cannot hold."""
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def selected(selection: Selection, **filters: Any) -> pd.DataFrame:
    """Returns the selected rows of the table of runs, with every column that analysis relies on."""
    table = runs.pandas(**filters)
    if (wanted := patterns(selection, ArenaError)) != ["*"]:
        table = table[table.index.isin(runs.select(wanted))]
    table = hide_in_table(table).rename(columns=_encodable)  # figures and reports are passed on
    for name, column in table.select_dtypes([object, "string"]).items():
        if (cells := list(map(_encodable, column))) != list(column):
            table[name] = pd.Series(cells, table.index, column.dtype)
    table = table.reindex(columns=list(dict.fromkeys([*table.columns, *KEY, "nodes", "game"])))
    nodes = table["nodes"].astype(object).where(table["nodes"].notna(), DEFAULT_NODES)
    game = table["game"].astype(object).where(table["game"].notna(), DEFAULT_GAME)
    game = game.map(lambda name: str(name) if isinstance(name, dict | list | set) else name)
    return table.assign(nodes=nodes.infer_objects(), game=game)


def nothing_rated(sought: str, found: int) -> ArenaError:
    """Returns an error that says what was `sought`, what the store has, and how to make more.

    `found` is the number of runs that the selection matched.
    """
    table = runs.pandas()
    if table.empty:
        return ArenaError(f"No {sought}: {files.root()} holds no runs; `arena demo` makes some.")
    listed = ", ".join(map(repr, sorted(set(table.description))[:8]))
    sizes = (
        ", ".join(table["boardsize"].dropna().map(str).unique()[:8]) if "boardsize" in table else ""
    )
    channels = {name for run in table.index[-200:] for name in stats.channels(run)}
    anchors = ", ".join(sorted(filter(copies.is_channel, channels)))
    has = f"and it has the descriptions {listed}" + (sizes and f" and the board sizes {sizes}")
    if found:
        has = (
            f"but have no such ratings, though some runs have {anchors}"
            if anchors
            else "but have no ratings"
        )
    fix = "`arena play '*'` rates them" if found else "`arena train` makes more"
    if found and channels and not anchors:
        fix += ", and `arena plot --channel NAME` draws what they logged"
    return ArenaError(
        f"No {sought}: {found} of the {len(table)} runs in {files.root()} match, {has}; {fix}."
    )


def commonest_channel(channels: Iterable[Iterable[str]]) -> str | None:
    """Picks one zero point, and warns if that leaves runs or snapshots out.

    `channels` has each run's, oldest first, with a name for each rating where that is known. The
    one that most runs have wins, then the reference player's, then the fullest, then the newest.
    """
    by_run = [listed for names in channels if (listed := list(filter(copies.is_channel, names)))]
    holders = Counter(name for names in by_run for name in set(names))
    sizes, newest = Counter(n for names in by_run for n in names), Counter(n[-1] for n in by_run)
    usual = copies.channel_of(copies.REFERENCE)
    ranked = sorted(holders, key=lambda n: (-holders[n], n != usual, -sizes[n], -newest[n], n))
    if not ranked:
        return None
    best = ranked[0]
    if others := sorted({name for names in by_run if best not in names for name in names}):
        warnings.warn(
            f"Showing {best}. Runs that have only {', '.join(others)} count from another zero "
            "point, and are left out; choose with channel.",
            stacklevel=3,
        )
    elif sizes[fullest := max(ranked, key=sizes.__getitem__)] > sizes[best]:
        message = f"Showing {best}, but {fullest} has more snapshots; choose with channel."
        warnings.warn(message, stacklevel=3)
    return best


def run_data(selection: Selection = "*", **filters: Any) -> pd.DataFrame:
    """Returns a table of the selected runs and their main params.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        **filters: Keep only some runs, by any column of `tracking.runs.pandas`. Each is a value, a
            glob or a list of those.

    Returns:
        A row for each run, oldest first. The columns are `run`, `description`, `boardsize`,
        `width`, `depth` and `nodes`, which is 64 where a run does not give it.

    Raises:
        ArenaError: If a filter names no column, or leaves no run.
    """
    table = filtered(selected(selection).reset_index(), filters, "runs")
    return table[["run", "description", *KEY, "nodes"]]


def _param_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the runs' descriptions, parents and params.

    A param that has the name of another of `snapshot_data`'s columns becomes `params.NAME`.
    """
    names = (name for of_run in table.params for name in (*of_run, *nested(of_run)))
    params = list(dict.fromkeys(["game", *KEY, "nodes", *names]))
    columns = table[
        list(dict.fromkeys(["description", "parent", *(p for p in params if p in table)]))
    ]
    taken = ("run", "snapshot", *COUNTERS, *RATING)
    return columns.rename(columns={name: f"params.{name}" for name in taken})


def key_columns(table: pd.DataFrame) -> list[str]:
    """Returns the columns of the runs' tags, notes and other keys that users have stored."""
    params = {*_param_columns(table), *(name for of_run in table.params for name in of_run)}
    theirs = [key for key in table if key not in params and key not in _OUR_KEYS]
    return [key for key in theirs if not key.startswith("_") and table[key].notna().any()]


def keys_in(data: pd.DataFrame) -> tuple[str, ...]:
    """Returns the columns of `snapshot_data` that label runs, and do not say how they trained."""
    return data.attrs.get("keys", (TAGS, "note"))


def params_by_run(table: pd.DataFrame) -> dict[Any, dict[Any, Any]]:
    """Returns each run's description, parent and params, by their columns in `snapshot_data`."""
    return _param_columns(table).to_dict("index")


def counter(run: str, idx: int, metadata: dict[str, Any], key: str) -> Any:
    """Returns one of a snapshot's counters. One that is no number is None, with a warning."""
    try:
        value = metadata.get(key)
        return value if value is None or (number := float(value)) == value else number
    except (TypeError, ValueError, OverflowError):
        path = files.path(run, f"snapshots/{idx:06d}.json")
        warnings.warn(f"Left out {key} in {path}, which is not a number.", DamageWarning, 2)
        return None


def _numbers(metadata: dict[str, Any], taken: Collection[str]) -> dict[str, float]:
    """Returns the other numbers in a snapshot's metadata, such as `step`, by their columns."""
    return {
        METADATA * (key in taken) + key: value
        for key, value in metadata.items()
        if isinstance(key, str) and not key.startswith("_") and key not in COUNTERS.values()
        if type(value) is float or (type(value) is int and abs(value) < 2**63)
    }


def _progress(run: str, snapshots: dict[int, Any], created: Any) -> dict[int, dict[str, Any]]:
    """Returns each snapshot's counters. If a run keeps none, time counts from its creation."""
    found = {
        idx: {column: counter(run, idx, metadata, key) for column, key in COUNTERS.items()}
        for idx, metadata in snapshots.items()
    }
    if not any(key in metadata for metadata in snapshots.values() for key in COUNTERS.values()):
        for idx, metadata in snapshots.items():
            found[idx]["time"] = (pd.Timestamp(metadata["_created"]) - created).total_seconds()
    return found


def snapshot_rows(
    table: pd.DataFrame, by_run: dict[Any, dict[int, Any]], cells: dict[Any, dict[int, list[Any]]]
) -> list[dict[str, Any]]:
    """Returns a row for each dict in `cells`, with its snapshot's params and counters."""
    params, rows = params_by_run(table), []
    for run, own in cells.items():
        snapshots = {idx: by_run[run][idx] for idx in own if own[idx]}
        taken = {"run", "snapshot", *COUNTERS, *RATING, *params[run]}
        for idx, counters in _progress(run, snapshots, table.at[run, "_created"]).items():
            row = {"run": run, "snapshot": idx, **params[run], **counters}
            numbers = _numbers(snapshots[idx], taken)
            rows += [row | more | numbers for more in own[idx]]
    return rows


def _list_watched(run: str, snapshots: dict[int, Any], rated: Collection[str]) -> list[str]:
    """Returns a run's eElo channels, other than the `rated`, that a watcher has logged to."""
    played = any(metadata.get(copies.KEY) for metadata in snapshots.values())
    names = (name for name in stats.channels(run) if copies.is_channel(name) and name not in rated)
    return [name for name in names if not played or ratings.is_watched(run, name)]


def warn_of_withdrawn(by_run: copies.Snapshots) -> None:
    if withdrawn := [run for run, saved in by_run.items() if ratings.is_withdrawn(saved)]:
        message = f"Left out runs whose ratings were of code that has changed: {some(withdrawn)}"
        warnings.warn(f"{message}; `arena play` rates them again.", stacklevel=5)


def choose_ratings(
    table: pd.DataFrame,
    by_run: copies.Snapshots,
    channel: str | None,
    request: variants.Request,
    *,
    logged: bool = False,
) -> tuple[str | None, variants.Choice, list[Any]]:
    """Returns the channel that a view of these runs shows, and their ratings in it.

    With `logged`, it also returns the runs that have only a watcher's ratings to show.
    """
    own, rated, watched = variants.own_conditions(table), {}, {}
    for run in table.index:
        plain, varied = variants.list_channels(by_run[run], own[run], request)
        usable = logged and request.admits({}, own[run])
        watched[run] = _list_watched(run, by_run[run], plain) if usable else []
        rated[run] = [*watched[run], *plain] or varied
    channel = channel or commonest_channel(rated.values())
    everything = (
        c for of_run in by_run.values() for m in of_run.values() for c in copies.stored(m)
    )
    name = channel or next(everything, "")  # so that an error says what conditions there are
    stored = {
        run: {idx: copies.stored(about).get(name, []) for idx, about in by_run[run].items()}
        for run in table.index
    }
    unrated = [run for run in table.index if channel in watched[run]]
    warn_of_withdrawn({run: by_run[run] for run in table.index if run not in unrated})
    choice = variants.choose(stored, table, request, unrated)
    choice.warn()
    variants.warn_of_anchors(choice, name)
    return channel, choice, unrated


def metadata_columns(data: pd.DataFrame) -> list[str]:
    """Returns the columns of `snapshot_data` that come from snapshots' metadata.

    In a table that has lost its `attrs`, they are the other numbers that change within a run.
    """
    if "params" in data.attrs:
        known = {"run", "snapshot", *COUNTERS, *RATING, *data.attrs["params"], *keys_in(data)}
        return [c for c in data.select_dtypes("number") if isinstance(c, str) and c not in known]
    numbers = data.select_dtypes("number").groupby(data["run"]).nunique().max()
    known = {"snapshot", "nodes", *COUNTERS, *RATING}
    return [c for c, most in numbers.items() if isinstance(c, str) and most > 1 and c not in known]


def _passing(column: pd.Series, wanted: Any) -> pd.Series:
    """Returns a mask of the cells that pass a filter."""
    cells = column.astype(object).where(column.notna(), None)
    return cells.map(lambda value: passes(value, wanted, str(column.name))).astype(bool)


def full_channel(channel: str | None) -> str | None:
    """Returns an eElo channel's name, given that or its anchor's name."""
    return channel and copies.channel_of(copies.anchor_of(channel))


def narrowed(table: pd.DataFrame, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns the runs that the filters on params leave, or all if they leave none."""
    left = table
    for key in filters.keys() & set(table):
        left = left[_passing(left[key], filters[key])]
    return table if left.empty else left


def filtered(frame: pd.DataFrame, filters: dict[str, Any], sought: str) -> pd.DataFrame:
    """Returns the rows that pass every filter, or raises. `sought` names the rows in the error."""
    for key, wanted in filters.items():
        if key not in frame or frame[key].isna().all():
            held = [name for name in frame if name != key and frame[name].notna().any()]
            if wanted is not None and (paths := paths_to(key, held)):
                raise ArenaError(f"A filter needs a param's whole name: {' or '.join(paths)}.")
        if key not in frame:
            listed = ", ".join(name for name in frame if not name.startswith("_"))
            near = find_near_name(key, frame)
            fix = f"did you mean {near}? The" if near else "the"
            raise ArenaError(f"No option or column {key!r}; {fix} columns are {listed}.")
        if not (fits := _passing(frame[key], wanted)).any():
            seen = ", ".join(list(dict.fromkeys(map(str, frame[key])))[:8])
            raise ArenaError(f"No {sought} have {key}={wanted}; they have {seen}.")
        frame = frame[fits].reset_index(drop=True)
    return frame


def filtered_runs(table: pd.DataFrame, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns the rows of `selected` that pass every filter, still indexed by run, or raises."""
    return table[table.index.isin(filtered(table.reset_index(), filters, "runs")["run"])]


def rated_frame(
    rows: list[Any],
    selection: Selection,
    channel: str | None,
    table: pd.DataFrame,
    filters: dict[str, Any],
    choice: variants.Choice | None = None,
) -> pd.DataFrame:
    """Returns rows of ratings as a filtered table, or raises with advice if there are none.

    `table` holds the selected runs, and `choice` is where the ratings came from.
    """
    sought = f"snapshots with {channel or 'eElo'} in {described(selection)}"
    if not rows:
        raise nothing_rated(sought, len(table))
    frame = pd.DataFrame(rows).astype({"flops": float, "time": float, "snapshot": "Int64"})
    keys = [key for key in key_columns(table) if key not in frame]
    params, trained = tuple(_param_columns(table)), frame["run"].map(table["nodes"])
    if "nodes" in frame and (frame["nodes"] != trained).any():  # it still tells recipes apart
        frame[TRAINED_NODES], params = trained, (*params, TRAINED_NODES)
    frame = filtered(frame.join(table[keys], on="run"), filters, sought)
    frame.attrs["keys"] = tuple(keys)
    frame.attrs["channel"] = channel
    frame.attrs["params"] = params
    frame.attrs["variants"] = choice.variants if choice else {}
    return frame


def gather_ratings(
    selection: Selection,
    channel: str | None,
    filters: dict[str, Any],
    *,
    all_nodes: bool = False,
    read_logged: Callable[[str, str, dict[Any, Any]], list[dict[str, Any]]] | None = None,
) -> pd.DataFrame:
    """Returns `snapshot_data`, with the columns `IDS`.

    `read_logged` gives more rows for a run that was only watched, from its channel and params.
    """
    table = selected(selection)
    request, filters = variants.split_filters(filters, table)
    request, fitting = replace(request, all_nodes=all_nodes), narrowed(table, filters)
    snapshots = ratings.snapshots_of(table.index)
    channel, choice, watched = choose_ratings(
        fitting, snapshots, full_channel(channel), request, logged=bool(read_logged)
    )
    rows = snapshot_rows(table, snapshots, variants.as_cells(choice, table))
    about = params_by_run(table) if watched else {}
    for run in watched:
        assert read_logged and channel
        with copies.substituting({(run, channel): copies.Substitute([], with_logged=True)}):
            points = read_logged(run, channel, about[run])
        named = {"run": run, "snapshot": None, **about[run], copies.CONDITIONS: variants.OWN}
        rows += [named | point for point in points]
    return rated_frame(rows, selection, channel, table, filters, choice)


def snapshot_data(
    selection: Selection = "*",
    *,
    channel: str | None = None,
    all_nodes: bool = False,
    **filters: Any,
) -> pd.DataFrame:
    """Returns a table of the rated snapshots, with their params, compute and eElo.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        channel: The eElo channel, such as `elo-reference`, or its anchor's name. None is the one
            that most of the runs hold, with a warning if that leaves others out.
        all_nodes: Whether to give a row for every count of nodes that a snapshot was rated at,
            and not only for its run's own.
        **filters: Keep only some rows, by any column. Each is a value, a glob or a list of those.
            `nodes`, `greedy`, `precision` and `openings` pick the ratings that `arena.play` made
            with those options, and `openings` may also be True or False. Otherwise a run has the
            ratings of its own conditions, or with a warning those of a variant if it has no others.
            If one of these words also names a param that matches, write `rating.precision`.

    Returns:
        A row for each rated snapshot. `run`, `snapshot`, `description` and `parent` say which it
        is, and each of the run's params has a column, such as `width` or `model.width`. `samples`,
        `flops` and `time` (in seconds) are the training so far. `eelo`, `stderr`, `games` and
        `bound` are the rating, `nodes` the search that was rated (if any is not its run's own,
        `params.nodes` has those), and `rules` the game that it was
        earned in. `conditions` is `own`, or a label such as `128 nodes, greedy`. Each other number
        in the snapshots' metadata has a column too, such as `step`, or `metadata.step` if that name
        is taken. So do the runs' `tags` and other keys of your own.
        `attrs["channel"]` is the channel.

    Raises:
        ArenaError: If no selected snapshot is rated, or a filter names no column or leaves no row.

    Example:
        ```python
        import arena
        from arena import analysis

        arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        arena.play("main/3", games=2, progress=False)
        print(analysis.snapshot_data("main/3")[["snapshot", "samples", "eelo", "stderr"]])
        ```
    """
    return gather_ratings(selection, channel, filters, all_nodes=all_nodes).drop(columns=IDS)
