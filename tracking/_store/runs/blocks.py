"""Runs as rows of the table of runs, and several rows as columns, which load far more quickly."""

from __future__ import annotations

import datetime
import itertools
import json
from collections.abc import Collection
from typing import Any, NamedTuple

from ..._support import params
from .. import codec

Scan = dict[str, dict[str, Any]]  # each run's info and status, by its name


def parse_created(info: dict[str, Any]) -> datetime.datetime:
    return datetime.datetime.fromisoformat(info["_created"])


def make_row(info: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's row in the table of runs: its info as it is, and then its params."""
    row = dict(info)
    row.setdefault("job", "")
    for key, value in info["params"].items():
        while key in row or key == "run":
            key = f"params.{key}"
        row[key] = value
    for key, value in params.flatten_params(info["params"]).items():
        row.setdefault(f"params.{key}" if key in row else key, value)
    return row


def _gather_columns(rows: Collection[dict[str, Any]]) -> dict[str, list[Any]]:
    return {key: [row.get(key) for row in rows] for key in dict.fromkeys(itertools.chain(*rows))}


def _shorten_column(column: list[Any]) -> list[Any]:
    """Returns only the first cell, if each of the others is as a shallow copy of it would be."""
    cell = column[0]
    parts = cell.values() if isinstance(cell, dict) else cell if isinstance(cell, list) else [cell]
    is_flat = not any(isinstance(part, dict | list | tuple | set) for part in parts)
    # 1, 1.0 and True are equal, and so are dicts in different orders.
    is_same = is_flat and column.count(cell) == len(column) and len(set(map(repr, column))) == 1
    return column[:1] if is_same else column


def _restore_column(cells: list[Any], length: int) -> list[Any]:
    if len(cells) == length:
        return cells
    (kind,) = map(type, cells)
    return list(map(kind.copy, cells * length)) if kind in (dict, list) else cells * length


class Block(NamedTuple):
    """The rows of some runs, by column. A cell that a run lacks is None."""

    names: list[str]
    created: list[int]  # in microseconds since 1970
    shapes: list[tuple[str, ...]]  # each order of keys that some run's info has
    shape_numbers: list[int]  # which of those each run's has
    columns: dict[str, list[Any]]

    def list_infos(self) -> Scan:
        """Returns what `make_block` was given."""
        shapes = [[(key, self.columns[key]) for key in keys] for keys in self.shapes]
        return {
            name: {key: column[i] for key, column in shapes[self.shape_numbers[i]]}
            for i, name in enumerate(self.names)
        }


def make_block(found: Scan) -> Block:
    shapes: dict[tuple[str, ...], int] = {}
    numbers = [shapes.setdefault(tuple(info), len(shapes)) for info in found.values()]
    created = [round(parse_created(info).timestamp() * 1e6) for info in found.values()]
    columns = _gather_columns(list(map(make_row, found.values())))
    return Block(list(found), created, list(shapes), numbers, columns)


def encode_block(block: Block) -> str:
    """Returns a block as a line of JSON."""
    head = json.dumps([*block[:-1], list(block.columns)])
    columns = (codec.dumps(_shorten_column(column), "info") for column in block.columns.values())
    return f"[{head},{','.join(columns)}]"


def decode_block(line: bytes) -> Block:
    (names, created, shapes, numbers, keys), *cells = codec.loads(line)
    columns = (_restore_column(some, len(names)) for some in cells)
    return Block(names, created, shapes, numbers, dict(zip(keys, columns, strict=True)))
