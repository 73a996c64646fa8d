"""Hides secrets in a run's records: its info, its snapshots' metadata and its edits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._support import disk
from .. import codec, layout
from ..runs import catalog, listing_cache, run_ids
from ..secrets import HIDDEN, find_named, hide_in_text, hide_in_value, names, redaction, values
from . import journal

CONFLICTS = "conflicts"
_RECORD = re.compile(rf"run\.json|snapshots/\d+\.(?:json|removed)|{journal.FOLDER}/\d+\.[a-z-]+")


def find_origin(name: str) -> str:
    """Returns a file's path in its run, or the one that it had before a merge set it aside."""
    while name.startswith(f"{CONFLICTS}/") and name.count("/") > 1:
        name = name.split("/", 2)[2]
    return name


def is_record(name: str) -> bool:
    return bool(_RECORD.fullmatch(find_origin(name)))


def list_texts(value: Any) -> Iterator[str]:
    """Yields the text in a value that is long enough to be a secret."""
    if isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            yield from list_texts(item)
    elif isinstance(value, str) and names.may_be_secret(value):
        yield value


def read_history(run: Path) -> list[journal.Edit]:
    """Returns a run's edits, or none if a record is damaged, which `check` reports."""
    with suppress(TrackingError):
        return journal.read_edits(run)
    return []


def find_secrets(run: Path, known: Sequence[str]) -> list[str]:
    """Returns the `known` secrets, and those that a run's info has, or had, under their names."""
    info = catalog.read(run)
    known = [*redaction.remembered.get(run.name, ()), *known, *redaction.list_digests(info)]
    known.sort(key=len, reverse=True)
    return find_named([info, [edit.info for edit in read_history(run)]], known)


def _list_deleted(before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            yield from _list_deleted(value, after.get(key))
    elif not after or after == HIDDEN:
        yield from list_texts(before)


def find_deleted(run: Path) -> list[str]:
    """Returns the text that is gone from a run's info, but that `edits/` or `conflicts/` has."""
    changes: list[tuple[Any, Any]] = [edit.info for edit in read_history(run)]
    overruled = []
    for path in (run / CONFLICTS).glob(f"**/{layout.INFO}"):
        with suppress(ValueError, OSError):
            record = codec.load_record(disk.read(path))
            overruled.append({key: v for key, v in record.items() if not key.startswith("_")})
    changes += [(earlier, catalog.read(run)) for earlier in overruled]
    if not (gone := {text for change in changes for text in _list_deleted(*change)}):
        return []
    info = catalog.read(run)
    origin = {key: value for key, value in info.get("_imported", {}).items() if key != "given"}
    current = [origin, *(value for key, value in info.items() if not key.startswith("_"))]
    kept = "\n".join(list_texts(current))
    return values.list_spellings(text for text in gone if text not in kept)


def hide_in_record(data: bytes, secrets: Sequence[str]) -> bytes:
    """Returns a record's file with its secrets hidden. If it has none, those are the same bytes."""
    try:
        record = codec.load_record(data)
    except ValueError:  # damage does not make it safe
        text = hide_in_text(data.decode(errors="surrogateescape"), secrets)
        return text.encode(errors="surrogateescape")
    hidden = hide_in_value(record, secrets)
    if {"migration", "channels"} <= record.keys():  # an edit finds its channels by these names
        hidden = hidden | {key: record[key] for key in ("migration", "channels")}
    if repr(hidden) == repr(record):
        return data
    if isinstance(record.get("_imported"), dict) and "_created" in record:
        run_id = run_ids.read_id(record)  # which may follow from a path that is now hidden
        hidden |= {run_ids.KEY: run_id} if run_ids.read_id(hidden) != run_id else {}
    return codec.dumps(hidden, "A record", indent=1).encode() + b"\n"


def erase_from_records(run: Path, secrets: Sequence[str]) -> None:
    """Hides the secrets in all of a run's records, for good. The caller holds the info's lock."""
    places = ("snapshots/*", f"{journal.FOLDER}/*", f"{CONFLICTS}/**/*")
    # The info goes last, so that after a kill it still says what is to be erased.
    for path in [*(path for place in places for path in run.glob(place)), run / layout.INFO]:
        if is_record(path.relative_to(run).as_posix()):
            with disk.hold_lock(run, "snapshots"), suppress(FileNotFoundError):
                if (hidden := hide_in_record(data := disk.read(path), secrets)) != data:
                    disk.write(path, hidden)
    (run.parent / listing_cache.FILE).unlink(missing_ok=True)  # which has a copy of the info
