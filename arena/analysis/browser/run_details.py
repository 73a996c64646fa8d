"""One run's params, log and files, as the page shows them, within fixed limits."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

import pandas as pd

from tracking import files, logs
from tracking._shared import find_known, hide_in_text

from ... import _labels
from ..data import groupings, table_columns

# What a page holds of each, in characters. The runs get equal shares.
_LOGS, _ONE_LOG, _PREVIEWS, _ONE_PREVIEW = 1_500_000, 50_000, 3_000_000, 1_000_000
_LISTED_FILES, _CELL = 10_000, 200


def _cut_text(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def encode_cell(value: Any) -> float | str | None:
    """Returns a value as a JSON number if JavaScript holds it exactly, and otherwise as text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value).replace("nan", "NaN")
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value) if abs(int(value)) < 2**53 else str(value)
    return None if value == groupings.NONE else _cut_text(str(value), _CELL)


def describe_log(run: str, among: int = 1) -> dict[str, Any]:
    """Returns the end of a run's log, for a page that holds `among` runs'."""
    if len(log := logs.read(run)) <= (most := min(max(_LOGS // among, 100), _ONE_LOG)):
        return {"log": log}
    end = log[-most:]
    end = end.partition("\n")[2] or end
    return {"log": f"[The first {len(log) - len(end):,} characters are left out.]\n{end}"}


def describe_files(run: str, among: int = 1) -> dict[str, Any]:
    """Returns a run's newest files and their previews, for a page that holds `among` runs'."""
    most, room = max(_LISTED_FILES // among, 1), _PREVIEWS // among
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


def gather_facts(table: pd.DataFrame, rows: pd.DataFrame) -> dict[str, dict[Any, Any]]:
    """Returns each run's own keys and its params. `rows` is the table as `flatten_runs` has it."""
    params, keys = _labels.gather_params(table), ["description", "parent"]
    keys += table_columns.get_keys(rows)
    cells = {key: groupings.normalise_cells(rows[key]).tolist() for key in keys}
    found = {}
    for i, (run, created, status) in enumerate(table[["_created", "status"]].itertuples()):
        own = {key: of[i] for key, of in cells.items() if of[i] not in ("", groupings.NONE)}
        own = {"status": status, "created": f"{created:%Y-%m-%d %H:%M:%S} UTC", **own}
        found[run] = own | {f"params.{k}" if k in own else k: v for k, v in params[run].items()}
    return found


def list_facts(facts: Mapping[Any, Any], most: int) -> list[list[Any]]:
    """Returns a run's facts as pairs of text, in about `most` characters."""
    pairs = [[str(key), _labels.format_value(value)] for key, value in facts.items()]
    for i, pair in enumerate(pairs):
        pair[1] = _cut_text(pair[1], max(most // 2, _CELL))
        if (most := most - len(pair[0]) - len(pair[1])) < 0 and (left := len(pairs) - i - 1):
            return [*pairs[: i + 1], ["…", f"{left:,} more, which `tracking show` lists"]]
    return pairs
