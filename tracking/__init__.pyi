from . import archive, cards, files, jobs, logs, maintenance, migrations, runs, stats, storage
from ._errors import DamagedError, DamageWarning, NotFoundError, TrackingError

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
