"""Packs every run's curves, params, log and files for the page's scripts, within fixed limits."""

from __future__ import annotations

import base64
import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tracking import DamageWarning, TrackingError, files, logs, stats
from tracking._extension.stored_ratings import anchor_of
from tracking._shared import TAGS, find_known, hide_in_text, list_rating_channels

from ... import _labels
from ..data import channel_data, groupings, table_columns, traces, units, variants, x_axes
from ..data.channel_data import Points
from ..data.rating_bands import OWN, RELATIVE, ZERO

PAGE_POINTS, CURVE_POINTS, _FEWEST_POINTS = 600_000, 1_000, 12
_ARRAYS = {"value": "eelo", "stderr": "stderr", "relative": RELATIVE, "own": OWN, "zero": ZERO}
# What a page holds of each, in characters. The runs get equal shares.
_LOGS, _ONE_LOG, _PARAMS, _PREVIEWS = 1_500_000, 50_000, 2_000_000, 3_000_000
_LISTED_FILES, _ONE_PREVIEW, _CELL, _COLUMNS = 10_000, 1_000_000, 200, 60


def _pack_floats(values: np.ndarray) -> bytes:
    """Returns an array's floats, after a byte with their size. That is 4 if no eye could tell."""
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    size = max(-low, high)
    if 1e-30 < size < 1e38 and high - low > 1e-3 * size:
        return b"\x04" + values.astype("<f4").tobytes()
    return b"\x08" + values.astype("<f8").tobytes()


class Charts:
    """Collects curves, by channel and run. Equal arrays, such as a run's steps, are kept once."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table
        self._places = {run: i for i, run in enumerate(table.index)}
        self._arrays: dict[bytes, int] = {}
        self._channels: dict[str, dict[str, Any]] = {}
        self._rated: str | None = None
        self._labels = dict(x_axes.CHANNEL_LABELS)  # of each x axis

    def _add_curve(self, name: str, run: str, xs: Points, ys: Points, last: float) -> None:
        """Adds a curve, with its points' places on each axis in `xs` and all else in `ys`."""

        def store_arrays(points: Points) -> dict[str, int]:
            arrays = self._arrays
            return {k: arrays.setdefault(_pack_floats(v), len(arrays)) for k, v in points.items()}

        xs = {axis: x for axis, x in xs.items() if x[-1] == x[-1] or not np.isnan(x).all()}
        channel = self._channels.setdefault(name, {"name": name, "label": name, "curves": []})
        curve = [self._places[run], encode_cell(last), store_arrays(xs), store_arrays(ys)]
        channel["curves"].append(curve)

    def add_ratings(self, rated: pd.DataFrame) -> None:
        """Adds the curves of ratings, from the rows of `rating_bands.add_errors`."""
        name = self._rated = rated.attrs["channel"]
        axes = {axis.column: axis for axis in x_axes.list_axes(rated).values()}
        for column, axis in axes.items():
            self._labels.setdefault(column, axis.label)
        xs = {column: rated[column].astype(float).to_numpy() for column in axes}
        ys = {key: rated[column].to_numpy(float) for key, column in _ARRAYS.items()}
        for run, rows in rated.groupby("run").indices.items():
            own = ({key: values[rows] for key, values in part.items()} for part in (xs, ys))
            self._add_curve(name, str(run), next(own), next(own), ys["value"][rows][-1])
        shared, unit = variants.name_shared(rated), units.find_table_unit(rated)
        self._channels[name] |= {
            "name": name if unit.is_score else unit.title,  # a run may log its own `score`
            "label": ", ".join(filter(None, [f"{unit.axis} ({anchor_of(name)} = 0)", shared])),
            "rating": True,
            "holdsRatings": True,
            "logs": [column for column, axis in axes.items() if axis.log],
            "axes": [(column, axis.label) for column, axis in axes.items()],
        }

    def add_channels(self, kinds: dict[str, dict[str, str]], always: str | None) -> list[str]:
        """Adds the runs' channels, of the silent ones only `always`. Returns a note on thinning."""
        wanted = {
            run: [n for n, kind in kinds[run].items() if kind != "silent" or n == always]
            for run in self._places
        }
        count = max(sum(map(len, wanted.values())), 1)
        most, thinned = min(max(PAGE_POINTS // count, _FEWEST_POINTS), CURVE_POINTS), 0
        for run, created, parent in self._table[["_created", "parent"]].itertuples():
            compute = channel_data.ComputeScale(run, created, bool(parent))
            rated = list_rating_channels(run)
            for name in (name for name in wanted[run] if name != self._rated):
                try:
                    points = stats.points(run, name, by="step")
                except TrackingError as error:
                    warnings.warn(f"Skipped {name} of {run}: {error}", DamageWarning, 2)
                    continue
                if len(values := points["value"]):
                    thinned += len(values) > most
                    points = traces.summarise_points(points, most)
                    xs = compute.locate(points) | {x: points.pop(x) for x in ("step", "time")}
                    self._add_curve(name, run, xs, points, values[-1])
                    self._channels[name] |= {"holdsRatings": True} if name in rated else {}
        note = (
            f"Thinned {thinned:,} curves to {most:,} points each, as a page holds "
            f"{PAGE_POINTS:,} points and a curve {CURVE_POINTS:,}. A point keeps the mean, lowest, "
            "highest and NaNs of the records that it stands for."
        )
        return [note] if thinned else []

    def list_axes(self) -> list[str]:
        """Returns the axes that some curve can be drawn against."""
        held = {x for each in self._channels.values() for *_, xs, _ in each["curves"] for x in xs}
        return [axis for axis in self._labels if axis in held]

    def pack_curves(self, opened: str | None) -> tuple[dict[str, Any], int]:
        """Returns the curves as the page's scripts read them, and the place of one channel or 0."""
        order = sorted(self._channels, key=lambda n: (n != self._rated, "loss" not in n.lower(), n))
        packed = {
            "axes": list(self._labels.items()),
            "channels": [self._channels[name] for name in order],
            "arrays": [base64.b64encode(array).decode() for array in self._arrays],
        }
        return packed, order.index(opened) if opened in order else 0


def _cut_text(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def encode_cell(value: Any) -> float | str | None:
    """Returns a value as a JSON number if JavaScript holds it exactly, and otherwise as text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value).replace("nan", "NaN")
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value) if abs(int(value)) < 2**53 else str(value)
    return None if value == groupings.NONE else _cut_text(str(value), _CELL)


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
    table: pd.DataFrame, rows: pd.DataFrame, labels: Mapping[str, str], groups: groupings.Groups
) -> dict[str, Any]:
    params, count = _labels.gather_params(table), len(table)
    keys = ["description", "parent", *table_columns.get_keys(rows)]
    cells = {key: groupings.normalise_cells(rows[key]) for key in keys}
    runs, assigned = [], groupings.assign_groups(rows, groups)
    seeds, recipes = pd.factorize(assigned["_original"])[0], assigned["_recipe"].tolist()
    for i, (run, created) in enumerate(zip(table.index, table["_created"], strict=True)):
        own = {key: column.iloc[i] for key, column in cells.items()}
        own = {key: value for key, value in own.items() if value not in ("", groupings.NONE)}
        own = {"created": f"{created:%Y-%m-%d %H:%M:%S} UTC", **own}
        about = {"name": run, "label": labels[run], "recipe": recipes[i], "seed": int(seeds[i])}
        about["facts"] = _list_facts(own, params[run], _PARAMS // count)
        about["log"] = _read_log_end(run, min(max(_LOGS // count, 100), _ONE_LOG))
        runs.append(about | _list_files(run, max(_LISTED_FILES // count, 1), _PREVIEWS // count))
    asked = [groups.panel, *groups.color, groups.style]
    return {"runs": runs, "columns": _list_columns(table, rows, asked)}
