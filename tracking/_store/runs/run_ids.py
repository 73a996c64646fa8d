"""A run's id, which stays the same when it is renamed, packed or merged into another store."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

KEY = "_id"
_DIGITS = 20


def is_id(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(f"[0-9a-f]{{{_DIGITS}}}", value))


def draw_id() -> str:
    return os.urandom(_DIGITS // 2).hex()


def derive_id(*facts: object) -> str:
    """Returns the id of a run that has these facts, so that two stores which import it agree."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:_DIGITS]


def read_id(info: Mapping[str, Any]) -> str:
    """Returns a run's id. For one that was stored without, it follows from how the run began."""
    if KEY in info:
        return str(info[KEY])
    origin = info.get("_imported", {})
    path = origin.get("path")
    place = os.path.basename(str(path)) if origin.get("from") == "pavlov" else path
    return derive_id(info["_created"], place, origin.get("series"), origin.get("kind"))
