"""Logs time series of numbers to a run, and reads them back as pandas objects.

A channel is one named series in a run, and its name is any text of 1 to 250 characters. Each call
such as `mean` or `rate` adds a record to a channel of the run that `runs.start` or a `to_run` block
has opened, and `log` takes a whole dict. The first call fixes the channel's kind, which decides how
`pandas` combines the records in a bin of time or steps. Logging with no open run, or to a channel
of another kind, raises `TrackingError`.

A value is a Python, NumPy or torch scalar, and is stored as a 64-bit float. docs/tracking.md
describes the kinds and their resampling.
"""

from ._dicts import log
from ._editing import delete, rename, restore
from ._kinds import (
    cumsum,
    duty,
    histogram,
    last,
    line,
    max,
    max_percent,
    maxrate,
    mean,
    mean_percent,
    mean_std,
    period,
    quantiles,
    rate,
    replace,
    silent,
    std,
    timeaverage,
)
from ._reading import channels, compare, exists, pandas, points, records
from ._writing import defer, to_run

__all__ = [
    "channels",
    "compare",
    "cumsum",
    "defer",
    "delete",
    "duty",
    "exists",
    "histogram",
    "last",
    "line",
    "log",
    "max",
    "max_percent",
    "maxrate",
    "mean",
    "mean_percent",
    "mean_std",
    "pandas",
    "period",
    "points",
    "quantiles",
    "rate",
    "records",
    "rename",
    "replace",
    "restore",
    "silent",
    "std",
    "timeaverage",
    "to_run",
]
