"""Refuses to write a pack over an earlier one that holds anything which the new one would not."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._extension.extensions import LEDGER
from ..._store import codec, layout
from ..._store.changes import is_same
from ..._store.runs import run_ids, stamps
from .. import _cleaned_copies
from .._run_files import is_growing
from . import container
from .container import Entry, Member
from .unpacking import Digests


def refuse_cleaned_copies(path: Path, folders: list[Path], earlier: Digests) -> None:
    """Raises if the earlier pack has a run whole, and this store has only a cleaned copy."""
    for folder in (folder for folder in folders if folder.name in earlier):
        was_whole = f"runs/{folder.name}/{_cleaned_copies.FILE}" not in earlier[folder.name]
        if was_whole and _cleaned_copies.read(folder):
            raise TrackingError(
                f"{path} holds run {folder.name} whole, and this store has a cleaned copy; "
                "merge that pack first, or give another name."
            )


def _read_info(data: bytes) -> tuple[dict[str, Any], stamps.Stamps]:
    info = codec.load_record(data)
    return info, info.pop(stamps.KEY, {})


def _is_kept(entry: Entry, digest: str, member: Member) -> bool:
    """Tells whether a file of the new pack has all that its namesake in the earlier one has."""
    name = Path(*entry.name.split("/")[2:])
    if name == Path(layout.INFO):
        old, new = _read_info(b"".join(entry.blocks)), _read_info(member.read())
        is_one_run = run_ids.read_id(old[0]) == run_ids.read_id(new[0])
        return is_one_run and is_same(stamps.InfoMerge(new, old).info, new[0])
    if member.sha256:
        return member.sha256 == digest
    return not is_growing(name) or member.digest(entry.size) == digest


def refuse_losses(path: Path, earlier: Digests, members: Sequence[Member]) -> None:
    """Raises unless the new `members` hold the earlier pack's runs, edits, records and games."""
    if not earlier:
        return
    new = {member.name: member for member in members}
    with container.open_pack(path) as pack:
        for entry in pack.read_entries():
            if entry.name == layout.MARKER or entry.name.endswith(".absent"):
                continue
            if entry.name not in new:
                held = "games, and" if entry.name == LEDGER else f"{entry.name}, which"
                raise TrackingError(
                    f"{path} holds {held} the new pack would not; give another name."
                )
            if entry.name != LEDGER:
                digest = earlier[entry.name.split("/")[1]][entry.name]
                if not _is_kept(entry, digest, new[entry.name]):
                    raise TrackingError(
                        f"{path} holds another {entry.name}, which the new pack would lose; "
                        "merge that pack first, or give another name."
                    )
