"""A channel on disk: a folder with `channel.json`, and files of packed records."""

from __future__ import annotations

import hashlib
import json
import os
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._errors import MALFORMED, DamagedError, DamageWarning, TrackingError
from .._store import codec
from .._support import disk

MAX_NAME = 250
MAX_FIELDS = 1001
MEANS = ("mean", "mean_percent")
NEED_BINS = ("rate", "period", "std", "timeaverage")  # kinds with no value for one record
# Kinds whose last value is left out of cards and job results: `silent` by design, and the others
# because they are not one number, or have a value only over a stretch of records.
NO_LAST_VALUE = ("silent", "line", "quantiles", "histogram", *NEED_BINS)
NO_STEP = codec.NO_STEP
# Microseconds since 1970, from 1900 to 2200. A time outside this range is a sign of damage.
EARLIEST, LATEST = -2_208_988_800_000_000, 7_258_118_400_000_000
# A histogram's record is this summary, then the counts in BINS equal bins from `min` to `max`.
SUMMARY, BINS = ("min", "max", "mean", "std", "nonfinite"), 64

FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("last", "silent", "max", "max_percent", "std", "timeaverage"), ("x",)),
    **dict.fromkeys(MEANS, ("total", "count")),
    **dict.fromkeys(("rate", "period"), ("count",)),
    "cumsum": ("total",),
    "duty": ("duration",),
    "maxrate": ("duration", "count"),
    "mean_std": ("μ", "σ"),
    "line": ("x", "y"),
    "histogram": (*SUMMARY, *(f"counts.{i}" for i in range(BINS))),
}


class Channel(NamedTuple):
    name: str
    kind: str
    fields: tuple[str, ...]
    folder: Path


def name_fields(kind: str, count: int) -> tuple[str, ...]:
    """Returns the names of a kind's values, after checking that a record may have `count`."""
    if kind == "quantiles":
        if not 2 <= count <= MAX_FIELDS:
            raise TrackingError(f"quantiles takes 2 to {MAX_FIELDS} values, not {count}.")
        return tuple(f"qs.{i}" for i in range(count))
    if kind not in FIELDS:
        raise TrackingError(f"No kind {kind!r}; the kinds are {', '.join(FIELDS)} and quantiles.")
    if count != len(FIELDS[kind]):
        raise TrackingError(f"A {kind} record has the values {FIELDS[kind]}, but got {count}.")
    return FIELDS[kind]


def make_layout(n_fields: int) -> struct.Struct:
    """Returns a record's layout: time in microseconds, step, then the fields."""
    return struct.Struct(f"<qq{n_fields}d")


def check_name(name: str) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
        raise TrackingError(
            f"A channel's name is a string of 1 to {MAX_NAME} characters, not {name!r:.60}."
        )


def _name_folder(name: str) -> str:
    check_name(name)
    # The digest keeps `Loss` from `loss` on any file system; the slug is only for people.
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{disk.make_slug(name, 40) or 'channel'}-{digest}"


def get_folder(run: Path, name: str) -> Path:
    return run / "stats" / _name_folder(name)


def get_published_file(run: Path, name: str, source: str) -> Path:
    """Returns the file of the records that `stats.replace` stores for one source."""
    return get_folder(run, name) / f"published-{source}.bin"


def read(folder: Path) -> Channel:
    path = folder / "channel.json"
    with suppress(FileNotFoundError, NotADirectoryError, *MALFORMED):
        header = json.loads(disk.read(path))
        name, kind, listed = header["name"], header["kind"], header["fields"]
        if isinstance(listed, list) and _name_folder(name) == folder.name:
            return Channel(name, kind, name_fields(kind, len(listed)), folder)
    raise DamagedError(f"{path} is damaged or missing; restore it from a backup.")


def list_folders(run: Path) -> list[Path]:
    found = (run / "stats" / name for name in disk.listdir(run / "stats"))
    return [folder for folder in found if folder.is_dir()]


def list_channels(run: Path) -> list[Channel]:
    """Returns a run's channels in order of name. A damaged one is skipped with a warning."""
    found = []
    for folder in list_folders(run):
        try:
            found.append(read(folder))
        except DamagedError as error:
            warnings.warn(f"Skipped a channel: {error}", DamageWarning, 3)
    return sorted(found)


def declare(run: Path, name: str, kind: str, count: int) -> Channel:
    """Returns a channel, making it if need be. If two writers race, the first sets its kind."""
    folder = get_folder(run, name)
    fields = name_fields(kind, count)
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with disk.scratch(folder.parent) as draft:
            draft.mkdir()
            header = {"name": name, "kind": kind, "fields": fields}
            disk.write(draft / "channel.json", json.dumps(header).encode() + b"\n")
            try:
                os.rename(draft, folder)
            except OSError:
                if not folder.exists():
                    raise
    channel = read(folder)
    if channel.kind != kind:
        raise TrackingError(
            f"Channel {name!r} is a {channel.kind}, so it cannot take a {kind}; use another name."
        )
    if channel.fields != fields:
        raise TrackingError(f"Channel {name!r} has {len(channel.fields)} quantiles, not {count}.")
    return channel
