"""A registry of training runs, with their stats, snapshots and logs, in plain files.

Everything lives in one folder, the store, which `files.root` finds. `runs` creates and finds runs.
`stats`, `storage`, `logs` and `archive` write and read a run's channels, snapshots, log and source
code. docs/tracking.md is the guide.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import archive, files, logs, maintenance, migrations, runs, stats, storage
from ._errors import DamagedError, DamageWarning, NotFoundError, TrackingError

if TYPE_CHECKING:
    from . import cards, jobs

__all__ = [
    "DamageWarning",
    "DamagedError",
    "NotFoundError",
    "TrackingError",
    "archive",
    "cards",
    "files",
    "jobs",
    "logs",
    "maintenance",
    "migrations",
    "runs",
    "stats",
    "storage",
]


def __getattr__(name: str) -> Any:
    # These two are imported on first use, so that a process that only logs starts sooner.
    if name in ("cards", "jobs"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
