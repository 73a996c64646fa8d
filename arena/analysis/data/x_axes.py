"""What a curve can be drawn against: compute, samples, time, or a number in snapshots' metadata."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import pandas as pd

from ..._errors import ArenaError
from ..._params import Default, DefaultText
from . import table_columns

USUAL = DefaultText("flops")
FLOPS = "training compute (FLOPs)"
_LABELS = {"flops": FLOPS, "samples": "samples", "time": "training time (s)"}
_AGE = "time since the run began (s)"
CHANNEL_LABELS = {"step": "step", "time": _AGE, "flops": FLOPS, "samples": "samples"}
_PREFERRED = ("flops", "samples", "step", "time")


@dataclass(frozen=True)
class Axis:
    """An x axis: the table's column that holds it, its label, and whether its scale is log."""

    column: str
    label: str
    log: bool

    def holds(self, data: pd.DataFrame) -> pd.Series:
        """Returns a mask of the rows that have a place on the axis."""
        values = data[self.column].astype(float)
        return (values.abs() < float("inf")) & ((values > 0) | (not self.log))

    def order_ratings(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns the snapshots that have a rating and a place on the axis, in its order."""
        rows = rows[rows["eelo"].notna() & self.holds(rows)]
        return rows.sort_values([self.column, "snapshot"], kind="stable")


def _make_axis(data: pd.DataFrame, column: str) -> Axis:
    if column in _LABELS:
        return Axis(column, _LABELS[column], log=True)
    # Checkpoints that were saved ever further apart would crowd one end of a linear scale.
    values = data[column].astype(float)
    log = bool(values.min() > 0 and values.median() < values.max() / 10)
    return Axis(column, column.removeprefix(table_columns.METADATA), log)


def list_axes(data: pd.DataFrame) -> dict[str, Axis]:
    """Returns the axes that any of the rows have, by the name that `x` takes."""
    found: dict[str, Axis] = {}
    for column in (*_LABELS, *table_columns.list_metadata(data), "snapshot"):
        if column in data and (axis := _make_axis(data, column)).holds(data).any():
            name = column.removeprefix(table_columns.METADATA)
            found[column if name in found else name] = axis
    return found


def find_axis(data: pd.DataFrame, x: str, advice: str = "x can be") -> Axis:
    """Returns the axis that `x` names. `advice` leads the list of those that it could name.

    For `USUAL` it is the first of flops, samples, step and time that any of them has.
    """
    axes = list_axes(data)
    if isinstance(x, Default):
        x = next((name for name in (*_PREFERRED, *axes) if name in axes), x)
    if (x := x if x in axes else str(x).removeprefix(table_columns.METADATA)) not in axes:
        raise ArenaError(
            f"The rated runs, such as {data['run'].iloc[0]}, do not record their {x}; "
            f"{advice} {', '.join(axes) or 'nothing that they have'}."
        )
    return axes[x]


def warn_of_lacking(data: pd.DataFrame, axis: Axis) -> None:
    """Warns of the runs and snapshots that do not record their place on an axis."""
    x, lacking = axis.column.removeprefix(table_columns.METADATA), data[axis.column].isna()
    whole = lacking.groupby(data["run"]).all()
    examples = {"runs": list(whole.index[whole])}
    if "snapshot" in data:
        some = data[lacking & ~data["run"].map(whole) & data["snapshot"].notna()]
        examples["snapshots"] = list(some["run"].astype(str) + ":" + some["snapshot"].astype(str))
    for kind, names in examples.items():
        if names:
            told = f"Left out {len(names)} {kind} that do not record their {x}, such as {names[0]}"
            warnings.warn(f"{told}; x can be {', '.join(list_axes(data))}.", stacklevel=3)
