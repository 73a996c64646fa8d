"""Converts the files of a pavlov run. Each function raises ValueError for one it cannot read."""

from __future__ import annotations

import ast
import datetime
import functools
import math
import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._store.files import archives, source_trees
from ..._store.secrets import hide_in_text
from ..._support import decoding, disk
from ...stats import _channel

_MAGIC = b"\x93NUMPY\x03\x00"
_CLOCK = re.compile(r"([01]\d|2[0-3]):([0-5]\d):([0-5]\d) (?=[A-Z]+ )")
_DAY = 86_400
_MAX_LINE_BYTES = 250_000_000


def _store_records(
    run: Path, name: str, kind: str, times: np.ndarray, values: Sequence[np.ndarray], file: str
) -> int:
    """Writes a file of records, and returns how many had no usable time."""
    micros = times.astype("M8[us]").astype(np.int64)
    valid = (micros >= _channel.EARLIEST) & (micros <= _channel.LATEST)
    rows = np.empty((len(times), 2 + len(values)), "<i8")
    rows[:, 0], rows[:, 1] = micros, _channel.NO_STEP
    rows.view("<f8")[:, 2:] = np.column_stack(values)
    folder = _channel.declare(run, name, kind, len(values)).folder
    disk.write(folder / file, rows[valid].tobytes())
    return int((~valid).sum())


def convert_stats(path: Path, run: Path, name: str, kind: str, writer: str) -> str | None:
    """Converts an .npr file. Returns what was wrong with it, if only a part was lost."""
    data = path.read_bytes()
    start = 12 + int.from_bytes(data[8:12], "little")
    try:
        if not data.startswith(_MAGIC) or len(data) < start:
            raise ValueError
        dtype = np.dtype(ast.literal_eval(data[12:start].decode())["descr"])
        count, left = divmod(len(data) - start, dtype.itemsize)
        records, present = np.frombuffer(data, dtype, count, start), dtype.names or ()
    except (ValueError, SyntaxError, KeyError, TypeError, ZeroDivisionError, MemoryError):
        # Python's parser raises MemoryError for text that is nested too deeply.
        raise ValueError("its header is damaged") from None
    fields = _channel.name_fields(kind, len(_channel.FIELDS.get(kind, present[1:])))
    if missing := [f for f in ("_time", *fields) if f not in present and f != "count"]:
        raise ValueError(f"it has no field {missing[0]}")
    values = [records[field] if field in present else np.ones(count) for field in fields]
    timeless = _store_records(run, name, kind, records["_time"], values, f"0001-pavlov{writer}.bin")
    if timeless:
        return f"{timeless} of its {count} records are damaged; the rest were imported"
    return f"it ends in a torn record; the {count} before it were imported" if left else None


def convert_line(path: Path, run: Path, name: str) -> None:
    """Converts the .npz file of a `line` channel."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
            if sum(part.file_size for part in arrays.zip.infolist()) > _MAX_LINE_BYTES:
                raise ValueError(f"it expands to over {_MAX_LINE_BYTES:,} bytes")
            xs, ys, time = arrays["xs"], arrays["ys"], arrays["_time"]
    except (zipfile.BadZipFile, KeyError, EOFError, TypeError) as error:
        raise ValueError(f"it is damaged ({error})") from None
    _store_records(run, name, "line", np.full(len(xs), time), [xs, ys], "published-line.bin")


def convert_log(path: Path, run: Path, began: datetime.datetime, secrets: Sequence[str]) -> None:
    """Converts a log, giving a UTC date and time to records that have only a local time of day.

    The first record is taken to be within minutes of `began`, when the file was made, which gives
    the writer's time zone.
    """
    text = decoding.decode(path.read_bytes(), "backslashreplace")
    lines: list[str] = []
    midnight, last = None, 0
    for entry in hide_in_text(text, secrets).removesuffix("\n").split("\n") if text else ():
        if not (clock := _CLOCK.match(entry)):
            lines.append(f"\t{entry}" if lines else f"{began:%Y-%m-%dT%H:%M:%S.%fZ} {entry}")
            continue
        seconds = 3600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
        if midnight is None:
            midnight = 900 * round((began.timestamp() - seconds) / 900)
        elif seconds < last - 3600:  # more than the clocks going back
            midnight += _DAY
        last, when = seconds, datetime.datetime.fromtimestamp(midnight + seconds, datetime.UTC)
        lines.append(f"{when:%Y-%m-%dT%H:%M:%S.%fZ} {entry[clock.end() :]}")
    (run / "logs").mkdir(exist_ok=True)
    target = run / "logs" / f"pavlov-{disk.make_slug(path.stem, 40)}.log"
    disk.write(target, "".join(f"{entry}\n" for entry in lines).encode())


def infer_params(state: Any) -> dict[str, int]:
    """Returns the params that a boardlaw checkpoint shows by its shapes."""
    raw = state.get("agent") if isinstance(state, dict) else None
    agent = {str(k).partition(".")[2]: x for k, x in raw.items()} if isinstance(raw, dict) else {}
    if getattr(agent.get("body.0.weight"), "ndim", 0) != 2:
        return {}
    (width, inputs), depth = agent["body.0.weight"].shape, sum(key.endswith(".α") for key in agent)
    found = {"boardsize": math.isqrt(inputs // 2), "width": width, "depth": depth}
    return found | ({"nodes": agent["n_nodes"]} if "n_nodes" in agent else {})


def copy_archive(path: Path, run: Path, secrets: Sequence[str]) -> str | None:
    """Copies a source archive byte for byte, or if it holds secrets, says what was left out."""
    entries = functools.partial(archives.read_entries, path)
    if not any(source_trees.why_secret(entry.name, entry.read(), secrets) for entry in entries()):
        shutil.copyfile(path, run / archives.FILE)
        return None
    made = archives.store_entries(run, entries(), list(secrets), math.inf, math.inf)
    return f"left out {archives.describe_left_out(made.left_out)}"


def copy_file(path: Path, target: Path, secrets: Sequence[str]) -> None:
    """Copies a file without parsing it. One that holds a secret is refused."""
    if reason := source_trees.why_secret(path.name, data := path.read_bytes(), secrets):
        raise ValueError(f"left out: {reason}")
    target.parent.mkdir(parents=True, exist_ok=True)
    disk.write(target, data)
