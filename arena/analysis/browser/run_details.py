"""The page's row for each run, and its params, log and files."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

import pandas as pd

from tracking import files, logs
from tracking._shared import TAGS, find_known, hide_in_text

from ... import _labels
from ..data import curve_groups, groupings, table_columns

# What a page holds of each, in characters. The runs get equal shares.
_LOGS, _ONE_LOG, _PARAMS, _PREVIEWS = 1_500_000, 50_000, 2_000_000, 3_000_000
_LISTED_FILES, _ONE_PREVIEW, _CELL, _COLUMNS = 10_000, 1_000_000, 200, 60


def _cut_text(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def encode_cell(value: Any) -> float | str | None:
    """Returns a value as a JSON number if JavaScript holds it exactly, and otherwise as text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value).replace("nan", "NaN")
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value) if abs(int(value)) < 2**53 else str(value)
    return None if value == curve_groups.NONE else _cut_text(str(value), _CELL)


def _list_columns(
    table: pd.DataFrame, rows: pd.DataFrame, asked: list[Any]
) -> list[dict[str, Any]]:
    """Returns the columns to show and group by: what differs among the runs, and their tags."""
    names = [*rows.attrs["params"], *rows.attrs["keys"]]
    names = [name for name in names if not any(isinstance(value, dict) for value in rows[name])]
    values = {name: groupings.normalise_cells(rows[name]) for name in names}
    varied = [name for name in names if values[name].nunique() > 1 and name != "parent"]
    shown = [*[TAGS] * (TAGS in values), *varied[:_COLUMNS]]
    values["status"] = table["status"]
    values |= {k: groupings.normalise_cells(rows[k]) for k in asked if k and k not in values}
    return [
        {
            "name": str(name),
            "shown": name in ("status", *shown),
            "values": list(map(encode_cell, values[name])),
        }
        for name in dict.fromkeys(["status", *shown, *asked, "game"])
        if name not in (None, "run")
    ]


def _read_log_end(run: str, most: int) -> str:
    """Returns the end of a run's log, and says if that is not all of it."""
    if len(log := logs.read(run)) <= most:
        return log
    end = log[-most:]
    end = end.partition("\n")[2] or end
    return f"[The first {len(log) - len(end):,} characters are left out.]\n{end}"


def _list_files(run: str, most: int, room: int) -> dict[str, Any]:
    """Returns a list of a run's newest files, and previews of them in up to `room` characters."""
    found = list(files.ls(run)["file"]) if files.path(run, "files").is_dir() else []
    listed, known = [], find_known() if found else []
    for file in found[: -most - 1 : -1]:
        fits = file.bytes * 4 / 3 < min(room, _ONE_PREVIEW) or file.media_type.startswith("text/")
        preview = file._repr_html_() if fits and room > 0 else ""
        preview = preview if len(preview) <= room else ""
        room -= len(preview)
        name = _cut_text(hide_in_text(file.name, known), _CELL)
        listed.append([name, file.step, file.media_type, file.bytes, preview])
    return {"files": listed, "fileCount": len(found)}


def _list_facts(row: Mapping[Any, Any], params: Mapping[str, Any], most: int) -> list[list[Any]]:
    """Returns a run's params and own keys as pairs of text, in about `most` characters."""
    pairs = [[str(key), _labels.format_value(value)] for key, value in {**row, **params}.items()]
    for i, pair in enumerate(pairs):
        pair[1] = _cut_text(pair[1], max(most // 2, _CELL))
        if (most := most - len(pair[0]) - len(pair[1])) < 0 and (left := len(pairs) - i - 1):
            return [*pairs[: i + 1], ["…", f"{left:,} more, which `tracking show` lists"]]
    return pairs


def describe_runs(
    table: pd.DataFrame, rows: pd.DataFrame, labels: Mapping[str, str], groups: curve_groups.Groups
) -> dict[str, Any]:
    """Returns the runs and the table's columns, as the page's scripts read them."""
    params, count = _labels.gather_params(table), len(table)
    keys = ["description", "parent", *table_columns.get_keys(rows)]
    cells = {key: groupings.normalise_cells(rows[key]) for key in keys}
    runs, assigned = [], curve_groups.assign_groups(rows, groups)
    seeds, recipes = pd.factorize(assigned["_original"])[0], assigned["_recipe"].tolist()
    for i, (run, created) in enumerate(zip(table.index, table["_created"], strict=True)):
        own = {key: column.iloc[i] for key, column in cells.items()}
        own = {key: value for key, value in own.items() if value not in ("", curve_groups.NONE)}
        own = {"created": f"{created:%Y-%m-%d %H:%M:%S} UTC", **own}
        about = {"name": run, "label": labels[run], "recipe": recipes[i], "seed": int(seeds[i])}
        about["facts"] = _list_facts(own, params[run], _PARAMS // count)
        about["log"] = _read_log_end(run, min(max(_LOGS // count, 100), _ONE_LOG))
        runs.append(about | _list_files(run, max(_LISTED_FILES // count, 1), _PREVIEWS // count))
    asked = [groups.panel, *groups.color, groups.style]
    return {"runs": runs, "columns": _list_columns(table, rows, asked)}
