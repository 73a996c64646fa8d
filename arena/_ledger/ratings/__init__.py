"""The one reader and writer of snapshots' ratings, which also names their players.

A rating is the current fit of the ledger. A run holds two copies, in its snapshots' metadata and in
a channel. Each copy in the metadata has a `source`: the ids of its player and anchor, and the
ledger's fingerprint when it was fitted. A reader that finds another fingerprint fits it again.

A snapshot has a rating for each anchor and set of conditions. The channel holds those in the run's
own conditions, or if there are none, those of the variant that was played first.
"""

from .naming import current_names
from .refitting import TERMS, Rating
from .storing import (
    as_record,
    is_watched,
    is_withdrawn,
    list_logged,
    list_runs,
    publish,
    readable_snapshots_of,
    refit_snapshots,
    refresh,
    snapshots_of,
    step_of,
)

__all__ = [
    "TERMS",
    "Rating",
    "as_record",
    "current_names",
    "is_watched",
    "is_withdrawn",
    "list_logged",
    "list_runs",
    "publish",
    "readable_snapshots_of",
    "refit_snapshots",
    "refresh",
    "snapshots_of",
    "step_of",
]
