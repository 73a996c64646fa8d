"""Writes a table to a Parquet or a CSV file, a part at a time."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._store.runs.portable import escape_surrogates
from ..._support import console
from .output import ExportFolder

# A part is some rows, by column: an array or a list, or one value for all of its rows. None is
# missing, as is a column that is left out or a masked value. Times are microseconds since 1970.
Part = Mapping[str, Any]
Append = Callable[[Part], None]
# Each column's type: "string", "int64", "float64", "bool" or "time".
Columns = Mapping[str, str]

ROWS = 50_000  # in memory at once, and in one of Parquet's row groups


def _is_column(value: Any) -> bool:
    return isinstance(value, list | np.ndarray)


def _split_part(part: Part, columns: Columns) -> Iterator[tuple[int, list[Any]]]:
    """Yields the length and the columns of each stretch of up to ROWS rows."""
    length = max(len(value) for value in part.values() if _is_column(value))
    values: list[Any] = [part.get(name) for name in columns]
    for start in range(0, length, ROWS):
        piece = [v[start : start + ROWS] if _is_column(v) else v for v in values]
        yield min(ROWS, length - start), piece


def _csv_cells(values: Any, kind: str, length: int) -> list[Any]:
    if not _is_column(values):
        return [None] * length if values is None else _csv_cells([values], kind, 1) * length
    if kind == "time":
        return np.datetime_as_string(np.asarray(values, "M8[us]"), timezone="UTC").tolist()
    if kind == "string":
        return [console.to_csv_cell(text) for text in values]
    return values if isinstance(values, list) else values.tolist()


@contextmanager
def _csv_writer(path: Path) -> Iterator[Any]:
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        yield csv.writer(file)


@contextmanager
def _to_csv(path: Path, columns: Columns) -> Iterator[Append]:
    def append(part: Part) -> None:
        for length, piece in _split_part(part, columns):
            typed = zip(piece, columns.values(), strict=True)
            cells = [_csv_cells(values, kind, length) for values, kind in typed]
            writer.writerows(zip(*cells, strict=True))

    with _csv_writer(path) as writer:
        writer.writerow(columns)
        yield append


@contextmanager
def _to_parquet(path: Path, columns: Columns) -> Iterator[Append]:
    import pyarrow as pa
    import pyarrow.parquet

    def make_array(values: Any, kind: Any, length: int) -> Any:
        if not _is_column(values):
            return pa.repeat(make_array([values], kind, 1)[0], length)
        if kind == pa.string():
            values = [text and escape_surrogates(text) for text in values]
        return pa.array(values, kind)

    def flush() -> None:
        if held:
            writer.write_table(pa.Table.from_batches(held))
            held.clear()

    def append(part: Part) -> None:
        for length, piece in _split_part(part, columns):
            typed = zip(piece, schema.types, strict=True)
            arrays = [make_array(values, kind, length) for values, kind in typed]
            held.append(pa.record_batch(arrays, schema=schema))
            if len(held) >= 1000 or sum(map(len, held)) >= ROWS:
                flush()

    time = pa.timestamp("us", "UTC")
    schema = pa.schema({name: time if kind == "time" else kind for name, kind in columns.items()})
    held: list[Any] = []
    # An open file, since pyarrow would take some paths for URLs, and cannot encode others.
    with open(path, "wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        yield append
        flush()


@contextmanager
def open_table(output: ExportFolder, name: str, columns: Columns) -> Iterator[Append]:
    """Starts one of an export's tables, and yields the function that adds rows to it."""
    start = _to_csv if output.format == "csv" else _to_parquet
    with start(output.add_draft(f"{name}.{output.format}"), columns) as append:
        yield append


def write_frame(output: ExportFolder, name: str, frame: pd.DataFrame) -> None:
    """Writes a whole table, which `portable.make_portable` has returned."""
    path = output.add_draft(f"{name}.{output.format}")
    if output.format == "parquet":
        with open(path, "wb") as file:
            frame.to_parquet(file, engine="pyarrow", index=False)
        return
    with _csv_writer(path) as writer:
        writer.writerow(map(console.to_csv_cell, frame.columns))
        for row in frame.itertuples(index=False, name=None):
            writer.writerow(console.to_csv_cell(console.to_json_value(cell)) for cell in row)
