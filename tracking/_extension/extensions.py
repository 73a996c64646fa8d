"""What the tracker asks of the package that keeps a store's ledger, which it cannot read itself.

That package supplies an `Extension` by an entry point, or by `register`. Without one, whatever
would need it is refused, so that no run is merged, packed or exported without its games.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from .._errors import TrackingError

LEDGER = "ledger.sqlite"  # the extension's file, in a store and in a pack
_GROUP = "tracking.extensions"

Record = Mapping[str, Any]  # a run's info, a snapshot's metadata, or one rating in that
Snapshots = dict[str, dict[int, dict[str, Any]]]  # metadata, by run and number
PackedSnapshots = Iterable[tuple[str, int, Record]]  # each one's run, number and metadata
Predicate = Callable[[str], object]  # which answers yes or no by its result's truth
# A table's name, the type of each of its columns, and their values, as an export writes them.
Table = tuple[str, Mapping[str, str], Mapping[str, Any]]


class Extension(Protocol):
    """The owner of a store's ledger, and of what the ratings in its runs mean."""

    def check(self, ledger: Path, *, packed: bool = False) -> None:
        """Raises DamagedError if a ledger is damaged. A `packed` one may hold nothing foreign."""

    def merge(self, theirs: Path, ours: Path, *, packed: bool) -> tuple[int, list[str]]:
        """Adds what our ledger lacks, and returns the count of new results, and any problems.

        A `packed` ledger has passed `check`.
        """

    def join_ratings(self, ours: Record, theirs: Record) -> dict[str, Any]:
        """Returns the union of two copies' ratings of a snapshot, by channel. Ours win."""

    def pack(
        self, ledger: Path, target: Path, held: PackedSnapshots, shared: Predicate, lacks: Predicate
    ) -> list[str]:
        """Writes some snapshots' part of a ledger, unless they have none, and returns any notes.

        `shared` tells by a checksum whether another run has those weights too, and `lacks` whether
        the pack leaves out a channel of ratings.
        """

    def find_anchor(self, channel: str) -> tuple[str, int] | None:
        """Returns the run and number of the snapshot that a channel's ratings count from."""

    def export(self, runs: Sequence[str]) -> Iterator[Table]:
        """Yields tables of these runs' results."""

    def describe_rating(self, run: str, idx: int, rating: Record) -> dict[str, Any]:
        """Returns the columns of an export that say who earned a rating, and how."""

    def refit(self, snapshots: Snapshots) -> Snapshots:
        """Returns the snapshots with their current ratings, which it stores if it can."""

    def refresh(self) -> None:
        """Brings every run's copies of its ratings up to date."""

    def why_unplayable(self, run: str, before: Record, after: Record) -> str | None:
        """Returns its objection to a change in a run's info, or None if it approves."""


class NoExtensionError(TrackingError):
    """A ledger or a rating was met, and nothing supplies the `Extension` that understands it."""


_registered: Extension | None = None


def register(extension: Extension) -> None:
    """Supplies the extension in a process that may have no entry point for it."""
    global _registered
    _registered = extension


def find() -> Extension | None:
    if _registered is None:
        from importlib.metadata import entry_points  # which is slow to import

        for point in entry_points(group=_GROUP):
            register(point.load())
    return _registered


def require(cause: str) -> Extension:
    """Returns the extension. `cause` says what needs it, for the error if there is none."""
    if extension := find():
        return extension
    raise NoExtensionError(
        f"{cause}, and no installed package has the entry point {_GROUP} to read that; "
        "install eelo again, as with `pip install -e .` in its checkout."
    )


def require_for(root: Path) -> Extension | None:
    """Returns the extension if a store has a ledger, and otherwise does not look for it."""
    return require(f"{root} has a ledger of games") if (root / LEDGER).exists() else None


def why_unplayable(folder: Path, before: Record, after: Record) -> str | None:
    """Returns the extension's objection to a change in the info of the run in a folder, if any."""
    extension = require_for(folder.parent.parent) or find()
    return extension.why_unplayable(folder.name, before, after) if extension else None
