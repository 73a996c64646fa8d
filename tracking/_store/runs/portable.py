"""Turns a table of runs into one whose every column has a single type that any format can hold."""

from __future__ import annotations

import datetime
import json
from collections.abc import Container
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from .. import codec

_NULLABLE = {bool: "boolean", int: "Int64"}
_TEXT = (str, PurePath, datetime.date)
_GAPS = (float, type(pd.NA), type(pd.NaT))  # the types of missing values


def narrow_dtype(values: list[Any]) -> Any:
    """Gives values the narrowest dtype that changes none of them. None is missing."""
    kinds = set(map(type, values))
    gaps = type(None) in kinds
    kinds.discard(type(None))
    ints = [v for v in values if type(v) is int] if int in kinds else []
    largest = max(map(abs, ints), default=0)
    if kinds == {str}:
        return values
    if kinds in ({bool}, {int}) and largest < 2**63:
        return pd.array(values, dtype=_NULLABLE[kinds.pop()]) if gaps else np.array(values)
    if kinds in ({float}, {int, float}) and largest <= 2**53:
        return np.array(values, dtype=float)
    return np.fromiter(values, dtype=object, count=len(values))


def escape_surrogates(text: str) -> str:
    """Spells out the lone surrogates that stand for a file name's undecodable bytes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def as_json(value: Any) -> str:
    """Returns a value as the store's JSON, with letters such as μ left readable."""
    text = json.dumps(json.loads(codec.dumps(value, "A value")), ensure_ascii=False)
    return escape_surrogates(text)  # which spells one as JSON does, so it reads back


def as_text(value: Any) -> str:
    """Returns text, a path or a date as plain text, and any other value as JSON."""
    if isinstance(value, datetime.date):
        return value.isoformat()
    return escape_surrogates(str(value)) if isinstance(value, _TEXT) else as_json(value)


def make_unique(name: str, taken: Container[Any]) -> str:
    """Returns a name, made encodable, with as many underscores after it as make it a new one."""
    name = escape_surrogates(name)
    while name in taken:
        name += "_"
    return name


def _convert_column(column: pd.Series) -> Any:
    if column.dtype != object and not isinstance(column.dtype, pd.StringDtype):
        return column.array
    values = [None if isinstance(v, _GAPS) and pd.isna(v) else v for v in column]
    present = [value for value in values if value is not None]
    if not present:
        return column.array
    if not isinstance(typed := narrow_dtype(values), list) and typed.dtype.kind != "O":
        return typed
    if all(isinstance(v, list | tuple) and all(isinstance(x, str) for x in v) for v in present):
        return narrow_dtype([v if v is None else list(map(escape_surrogates, v)) for v in values])
    convert = as_text if all(isinstance(value, _TEXT) for value in present) else as_json
    return narrow_dtype([None if value is None else convert(value) for value in values])


def make_portable(frame: pd.DataFrame, index_as: str) -> pd.DataFrame:
    """Returns a table of runs in which dicts, and columns of mixed types, have become JSON text.

    The index becomes the first column, under the name `index_as`.
    """
    columns = {index_as: _convert_column(frame.index.to_series())}
    for name, column in frame.items():
        columns[make_unique(name, columns)] = _convert_column(column)
    return pd.DataFrame(columns)
