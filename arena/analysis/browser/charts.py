"""Packs every run's curves for the page, within a fixed number of points."""

from __future__ import annotations

import base64
import warnings
from typing import Any

import numpy as np
import pandas as pd

from tracking import DamageWarning, TrackingError, stats
from tracking._extension.stored_ratings import anchor_of

from ..data import channel_data, rating_bands, traces, variants, x_axes
from ..data.channel_data import Points
from . import run_details

PAGE_POINTS, CURVE_POINTS, _FEWEST_POINTS = 600_000, 1_000, 12
_RATING_ARRAYS = {
    "value": "eelo",
    "stderr": "stderr",
    "relative": rating_bands.RELATIVE,
    "own": rating_bands.OWN,
    "zero": rating_bands.ZERO,
}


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
        self._thinned, self._most = 0, CURVE_POINTS
        self.axes = dict(x_axes.CHANNEL_LABELS)
        """The label of each x axis."""

    def _add_curve(self, name: str, run: str, xs: Points, ys: Points, last: float) -> None:
        """Adds a curve, with its points' places on each axis in `xs` and all else in `ys`."""

        def store_arrays(points: Points) -> dict[str, int]:
            arrays = self._arrays
            return {k: arrays.setdefault(_pack_floats(v), len(arrays)) for k, v in points.items()}

        xs = {axis: x for axis, x in xs.items() if x[-1] == x[-1] or not np.isnan(x).all()}
        channel = self._channels.setdefault(name, {"name": name, "label": name, "curves": []})
        channel["curves"].append(
            [self._places[run], run_details.encode_cell(last), store_arrays(xs), store_arrays(ys)]
        )

    def add_ratings(self, rated: pd.DataFrame) -> None:
        """Adds the eElo curves, from the rows of `rating_bands.add_errors`."""
        name = self._rated = rated.attrs["channel"]
        axes = {axis.column: axis for axis in x_axes.list_axes(rated).values()}
        for column, axis in axes.items():
            self.axes.setdefault(column, axis.label)
        xs = {column: rated[column].astype(float).to_numpy() for column in axes}
        ys = {key: rated[column].to_numpy(float) for key, column in _RATING_ARRAYS.items()}
        for run, rows in rated.groupby("run").indices.items():
            own = ({key: values[rows] for key, values in part.items()} for part in (xs, ys))
            self._add_curve(name, str(run), next(own), next(own), ys["value"][rows][-1])
        shared = variants.name_shared(rated)
        self._channels[name] |= {
            "name": "eElo",
            "label": ", ".join(filter(None, [f"eElo ({anchor_of(name)} = 0)", shared])),
            "rating": True,
            "logs": [column for column, axis in axes.items() if axis.log],
            "axes": [(column, axis.label) for column, axis in axes.items()],
        }

    def add_channels(self, kinds: dict[str, dict[str, str]], always: str | None) -> None:
        """Adds the runs' channels, given their kinds by run. Of silent ones it adds `always`."""
        wanted = {
            run: [n for n, kind in kinds[run].items() if kind != "silent" or n == always]
            for run in self._places
        }
        count = max(sum(map(len, wanted.values())), 1)
        self._most = min(max(PAGE_POINTS // count, _FEWEST_POINTS), CURVE_POINTS)
        for run, created, parent in self._table[["_created", "parent"]].itertuples():
            compute = channel_data.ComputeScale(run, created, bool(parent))
            for name in (name for name in wanted[run] if name != self._rated):
                try:
                    points = stats.points(run, name, by="step")
                except TrackingError as error:
                    warnings.warn(f"Skipped {name} of {run}: {error}", DamageWarning, 2)
                    continue
                if len(values := points["value"]):
                    self._thinned += len(values) > self._most
                    points = traces.summarise_points(points, self._most)
                    xs = compute.locate(points) | {x: points.pop(x) for x in ("step", "time")}
                    self._add_curve(name, run, xs, points, values[-1])

    def _order_channels(self) -> list[str]:
        """Returns the channels in the page's order: the ratings, the losses, and then the rest."""
        return sorted(self._channels, key=lambda n: (n != self._rated, "loss" not in n.lower(), n))

    def list_axes(self) -> list[str]:
        """Returns the axes that some curve can be drawn against."""
        held = {x for each in self._channels.values() for *_, xs, _ in each["curves"] for x in xs}
        return [axis for axis in self.axes if axis in held]

    def find_place(self, name: str | None) -> int:
        """Returns a channel's place on the page, or 0 for one that has no curves."""
        return self._order_channels().index(name) if name in self._channels else 0

    def pack_curves(self) -> dict[str, Any]:
        """Returns the curves as the page's scripts read them."""
        return {
            "axes": list(self.axes.items()),
            "channels": [self._channels[name] for name in self._order_channels()],
            "arrays": [base64.b64encode(array).decode() for array in self._arrays],
        }

    def write_notes(self) -> list[str]:
        if not self._thinned:
            return []
        return [
            f"Thinned {self._thinned:,} curves to {self._most:,} points each, as a page holds "
            f"{PAGE_POINTS:,} points and a curve {CURVE_POINTS:,}. A point keeps the mean, lowest, "
            "highest and NaNs of the records that it stands for."
        ]
