"""The errors and warnings that the registry raises."""


class TrackingError(ValueError):
    """A request that the store cannot meet. The message names the cause and the fix."""


class NotFoundError(TrackingError, LookupError):
    """A run, channel, snapshot, job or file that was asked for does not exist."""


class DamagedError(TrackingError):
    """A file in the store that cannot be read back as it was written."""


class DamageWarning(UserWarning):
    """Something damaged was left out, so that the rest could be read. The message names it."""


# What reading a small JSON file and picking values from it raises, if the file is damaged.
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError, IsADirectoryError)
