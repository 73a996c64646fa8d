"""Reads the folders of Sacred's `FileStorageObserver`. No value in them is unpickled."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path
from typing import Any

from ..._support import decoding
from . import keys, restarts
from .metrics import Point
from .tracked import History, Listing, TrackedRun, flatten, parse_date

_RUN, _CONFIG, _METRICS, _INFO = _PARTS = "run.json", "config.json", "metrics.json", "info.json"
_STATUSES = {"COMPLETED": "finished", "FAILED": "failed", "RUNNING": None}  # any other: killed
# jsonpickle numbers objects in the order in which it met them, which Sacred loses by sorting keys.
_REPEATED = "py/id"
_TORN = "is half written or damaged"


def _describe_value(value: Any) -> Any:
    """Returns what jsonpickle wrote as plain values. A class, or an opaque object, is its name."""
    if isinstance(value, list):
        return [_describe_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    for tag in ("py/tuple", "py/set", "py/seq", "py/type", "py/function"):
        if tag in value:
            return _describe_value(value[tag])
    if "py/reduce" in value:
        reduced: list[Any] = [*_describe_value(value["py/reduce"]), *[None] * 4]
        name, arguments, _, items, pairs = reduced[:5]
        if str(name).startswith("pathlib."):
            return re.sub("/+", "/", "/".join(arguments))
        if pairs:
            return {str(key): item for key, item in pairs}
        is_plain = arguments and len(arguments) == 1 and not str(name).startswith("torch.")
        return items or (arguments[0] if is_plain else name)
    if str(value.get("py/object")).startswith("numpy."):
        found = value.get("value", value.get("values"))
        return value["py/object"] if found is None or "byteorder" in value else found
    if "py/object" in value and isinstance(value.get("py/state"), dict):
        value = value | value["py/state"]
    fields = {
        key.removeprefix("json://"): _describe_value(item)
        for key, item in value.items()
        if not key.startswith(("py/", "_") if "py/object" in value else "py/")
    }
    return _REPEATED if "py/id" in value else fields or value.get("py/object", {})


def _load(path: Path) -> dict[str, Any]:
    try:
        found = _describe_value(json.loads(decoding.read(path)))
    except (ValueError, TypeError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise ValueError(_TORN)
    return found


def _list_series(parts: dict[str, dict[str, Any]]) -> dict[str, tuple[Any, Any, Any]]:
    """Returns the values, steps and times of each metric, and of each list in the run's `info`.

    PyMARL and its forks keep the steps of a list `x` in `x_T`.
    """
    info = dict(flatten(parts[_INFO]))
    lists = {name: value for name, value in info.items() if isinstance(value, list)}
    series: dict[str, tuple[Any, Any, Any]] = {
        name: (values, lists.get(f"{name}_T", range(len(values))), ())
        for name, values in lists.items()
        if not (name.endswith("_T") and name[:-2] in lists)
    }
    logged = {name: each for name, each in parts[_METRICS].items() if isinstance(each, dict)}
    fields = ("values", "steps", "timestamps")
    return series | {name: tuple(each.get(f, ()) for f in fields) for name, each in logged.items()}


def _read_history(folder: Path, offsets: dict[str, int]) -> History:
    history, parts, left_out = History(), dict[str, dict[str, Any]](), set[str]()
    found = history.found
    for name in _PARTS:
        try:
            parts[name] = _load(folder / name) if (folder / name).exists() else {}
        except ValueError as error:
            if name == _RUN:
                raise ValueError(f"its {name} {error}; a later import will try it again") from None
            parts[name] = {}
            found.problems.append(f"its {name} {error}, and was left out")
    for name, (values, steps, times) in _list_series(parts).items():
        for i, (value, given) in enumerate(zip(values, steps, strict=False)):
            if isinstance(value, int | float) and (step := keys.parse_step(given)) is not None:
                at = history.read_date(times[i], name) if i < len(times) else 0
                found.points.setdefault(name, []).append(Point(i, at, step, float(value)))
            else:
                left_out.add(name)
    restarts.set_aside_abandoned(found)
    run, found.params = parts[_RUN], parts[_CONFIG]
    if repeated := [name for name, value in flatten(found.params) if _REPEATED in repr(value)]:
        found.problems.append(f"its param {repeated[0]!r:.60} refers to another, and not by name")
    history.status = _STATUSES.get(run["status"], "killed")
    dates = [history.read_date(run.get(k), k) for k in ("start_time", "heartbeat", "stop_time")]
    history.ended = max(dates)
    outcome = dict(flatten({**parts[_INFO], "result": run.get("result")}))
    summary = {name: value for name, value in outcome.items() if isinstance(value, int | float)}
    meta = run.get("meta") or {}
    history.about = {
        "name": folder.name,
        "project": run["experiment"].get("name"),
        "note": meta.get("comment"),
        "summary": summary,
    }
    others = {name for name, value in outcome.items() if not isinstance(value, int | float | list)}
    history.note_left_out(left_out | others)
    return history


def find_runs(listing: Listing, reasons: dict[Path, str]) -> list[TrackedRun]:
    """Returns a run for each folder that has Sacred's `run.json` and `config.json`."""
    found = []
    for folder, paths in listing.items():
        if folder / _RUN not in paths or folder / _CONFIG not in paths:
            continue
        try:
            run = _load(folder / _RUN)
        except (ValueError, OSError):
            if folder / "cout.txt" in paths:
                reasons[folder / _RUN] = f"it {_TORN}; a later import will try it again"
            continue
        if not (isinstance(run.get("experiment"), dict) and isinstance(run.get("status"), str)):
            continue
        parts = [path for path in paths if path.name in _PARTS]
        paths[:] = [path for path in paths if path not in parts]
        found.append(
            TrackedRun(
                home=folder,
                ids=[f"sacred/{folder.name}/{run.get('start_time')}"],
                parts=parts,
                place=folder.parent.parent,
                started=parse_date(run.get("start_time")),
                read=functools.partial(_read_history, folder),
                folders=[folder],
                skipped="it is only queued" if run["status"] == "QUEUED" else None,
            )
        )
    return found
