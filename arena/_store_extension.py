"""The arena's part in checking, merging, packing and exporting a store, which `tracking` calls.

Importing `arena` imports this, so `_ledger` imports each module only once it is used.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tracking import TrackingError
from tracking._extension import extensions
from tracking._extension.extensions import PackedSnapshots, Predicate, Record, Snapshots, Table

from . import _ledger
from ._errors import ArenaError


class _Arena:
    """See `extensions.Extension` for each method's contract."""

    def check(self, ledger: Path, *, packed: bool = False) -> None:
        _ledger.checking.check(ledger, packed=packed)

    def merge(self, theirs: Path, ours: Path, *, packed: bool) -> tuple[int, list[str]]:
        return _ledger.packing.merge(theirs, ours, packed=packed)

    def join_ratings(self, ours: Record, theirs: Record) -> dict[str, Any]:
        return _ledger.packing.join_ratings(ours, theirs)

    def pack(
        self, ledger: Path, target: Path, held: PackedSnapshots, shared: Predicate, lacks: Predicate
    ) -> list[str]:
        return _ledger.packing.write_ledger(ledger, target, held, shared, lacks)

    def find_anchor(self, channel: str) -> tuple[str, int] | None:
        return _ledger.packing.find_anchor(channel)

    def export(self, runs: Sequence[str]) -> Iterator[Table]:
        try:
            yield from _ledger.exporting.tabulate_results(runs)
        except ArenaError as error:  # `tracking export` knows only its own errors
            raise TrackingError(str(error)) from None

    def describe_rating(self, run: str, idx: int, rating: Record) -> dict[str, Any]:
        return _ledger.exporting.describe_rating(run, idx, rating)

    def refit(self, snapshots: Snapshots) -> Snapshots:
        return _ledger.ratings.refit_snapshots(snapshots)

    def refresh(self) -> None:
        _ledger.ratings.refresh()

    def why_unplayable(self, run: str, before: Record, after: Record) -> str | None:
        from . import _playability

        return _playability.why_unplayable(run, before, after)


EXTENSION: extensions.Extension = _Arena()
extensions.register(EXTENSION)  # a checkout that is only on the path has no entry point
