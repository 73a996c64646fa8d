"""Which columns the tables of runs and of snapshots have, and what each kind is for."""

from __future__ import annotations

from typing import Any

import pandas as pd

from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import TAGS, flatten_params

from . import rating_bands

KEY = ("boardsize", "width", "depth")
COUNTERS = {"samples": "n_samples", "flops": "n_flops", "time": "runtime"}
RATING = ("eelo", "stderr", "games", "bound", "rules", CONDITIONS, *rating_bands.COLUMNS)
RESERVED = ("run", "snapshot", *COUNTERS, *RATING)
TRAINED_NODES = "params.nodes"  # a run's own count, where ratings have another
IDS = ["_player", "_anchor", "_terms"]  # columns from the ledger, which users are not shown
# Goes before the name of a number in snapshots' metadata, if another column has that name.
METADATA = "metadata."
# Columns that a plot adds, to say which curve a row is on.
_GROUPS = ("_panel", "_color", "_style", "_recipe", "_original", "_trace")
# Columns of the table of runs that eelo fills, and so are not among a user's own keys.
_OUR_KEYS = ("params", "status", "job", "providers", "target_samples", "parent_snapshot")


def tabulate_params(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the runs' descriptions, parents and params.

    A param that has the name of another of `snapshot_data`'s columns becomes `params.NAME`.
    """
    names = (name for of_run in table.params for name in (*of_run, *flatten_params(of_run)))
    params = [name for name in ("game", *KEY, "nodes", *names) if name in table]
    columns = table[list(dict.fromkeys(["description", "parent", *params]))]
    return columns.rename(columns={name: f"params.{name}" for name in RESERVED})


def list_keys(table: pd.DataFrame) -> list[str]:
    """Returns the columns of the runs' tags, notes and other keys that users have stored."""
    params = {*tabulate_params(table), *(name for of_run in table.params for name in of_run)}
    theirs = [key for key in table if key not in params and key not in _OUR_KEYS]
    return [key for key in theirs if not key.startswith("_") and table[key].notna().any()]


def get_keys(data: pd.DataFrame) -> tuple[str, ...]:
    """Returns the columns of `snapshot_data` that label runs, and do not say how they trained."""
    return data.attrs.get("keys", (TAGS, "note"))


def list_metadata(data: pd.DataFrame) -> list[str]:
    """Returns the columns of `snapshot_data` that come from snapshots' metadata.

    In a table that has lost its `attrs`, they are the other numbers that change within a run.
    """
    if "params" in data.attrs:
        known = {*RESERVED, *data.attrs["params"], *get_keys(data)}
        return [c for c in data.select_dtypes("number") if isinstance(c, str) and c not in known]
    numbers = data.select_dtypes("number").groupby(data["run"]).nunique().max()
    known = {"nodes", *RESERVED}
    return [c for c, most in numbers.items() if isinstance(c, str) and most > 1 and c not in known]


def list_settings(data: pd.DataFrame) -> list[str]:
    """Returns the columns that say how a run trained, and so are the same in all of its rows."""
    others = {*RESERVED, *_GROUPS, *list_metadata(data), *get_keys(data)}
    others |= {"greedy", "precision", "openings"} - set(data.attrs.get("params", data))
    return [column for column in data if column not in others]


def flatten_runs(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each run of `select_runs`, with the columns that curves are grouped by.

    A run that names neither a game nor a board size has "" as its game.
    """
    params = tabulate_params(table).infer_objects()
    keys = [key for key in list_keys(table) if key not in params and key != "run"]
    playing = [bool({"game", "boardsize"} & set(own)) for own in table["params"]]
    rows = params.join(table[keys]).assign(game=table["game"].where(playing, "")).reset_index()
    searching = [bool({"game", "boardsize", "nodes"} & set(own)) for own in table["params"]]
    rows["nodes"] = rows["nodes"].astype(object).where(searching, None)
    rows.attrs = {"params": tuple(params), "keys": tuple(keys)}
    return rows


def gather_runs(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the `params`, `description` and `parent` of each run that has any of these rows."""
    firsts = rows.drop_duplicates("run").set_index("run")[list_settings(rows)].astype(object)
    found: dict[Any, Any] = {}
    for run, params in firsts.where(firsts.notna(), None).to_dict("index").items():
        found[run] = params.pop("description", "") or "", params.pop("parent", None), params
    return pd.DataFrame(list(found.values()), list(found), ["description", "parent", "params"])
