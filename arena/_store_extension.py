"""The arena's part in checking, merging, packing and exporting a store, which `tracking` calls.

Importing `arena` imports this, so each method imports what it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tracking._extension import extensions
from tracking._extension.extensions import Record, Snapshots, Table


class _Arena:
    """See `extensions.Extension` for each method's contract."""

    def check(self, ledger: Path, *, packed: bool = False) -> None:
        from ._ledger import checking

        (checking.check_packed if packed else checking.check)(ledger)

    def merge(self, theirs: Path, ours: Path, *, packed: bool) -> tuple[int, list[str]]:
        from ._ledger import merging

        return merging.merge(theirs, ours, packed=packed)

    def join_ratings(self, ours: Record, theirs: Record) -> dict[str, Any]:
        from ._ledger import merging

        return merging.join_ratings(ours, theirs)

    def pack(
        self,
        ledger: Path,
        target: Path,
        snapshots: Iterable[tuple[str, int, Record]],
        is_shared: Callable[[str], bool],
        is_left_out: Callable[[str], bool],
    ) -> list[str]:
        from ._ledger import packing

        players = packing.PackedPlayers(snapshots, is_shared, is_left_out)
        return packing.write_ledger(ledger, target, players)

    def find_anchor(self, channel: str) -> tuple[str, int] | None:
        from ._ledger import packing

        return packing.find_anchor(channel)

    def export(self, runs: Sequence[str]) -> Iterator[Table]:
        from ._ledger import exporting

        return exporting.tabulate_results(runs)

    def describe_rating(self, run: str, idx: int, rating: Record) -> dict[str, Any]:
        from ._ledger import exporting

        return exporting.describe_rating(run, idx, rating)

    def refit(self, snapshots: Snapshots) -> Snapshots:
        from ._ledger import ratings

        return ratings.refit_snapshots(snapshots)

    def refresh(self) -> None:
        from ._ledger import ratings

        ratings.refresh()

    def why_unplayable(self, run: str, before: Record, after: Record) -> str | None:
        from . import _playability

        return _playability.why_unplayable(run, before, after)


EXTENSION: extensions.Extension = _Arena()
extensions.register(EXTENSION)  # a checkout that is only on the path has no entry point
