"""Checks the training step that a record or a file is given."""

from __future__ import annotations

import operator
from typing import Any

from .._errors import TrackingError

NO_STEP = -(2**63)


def checked(value: Any) -> int:
    """Returns a Python, NumPy or torch whole number as an int."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    try:
        count = int(plain) if type(plain) is float and plain.is_integer() else operator.index(plain)
        if NO_STEP < count < 2**63:
            return count
    except TypeError:
        pass
    raise TrackingError(f"A step is a whole number that fits 64 bits, not {value!r:.60}.")
