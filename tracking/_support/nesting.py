"""Measures how deeply containers are nested, without recursion."""

from __future__ import annotations

from typing import Any


def too_deep(value: Any, limit: int) -> bool:
    """Tells whether over `limit` containers lie one inside another, as in one that holds itself."""
    level = [value]
    for _ in range(limit + 1):
        found = {id(item): item for item in level if isinstance(item, dict | list | tuple | set)}
        if not found:
            return False
        level = [item for each in found.values() for item in each]
        level += [
            item for each in found.values() if isinstance(each, dict) for item in each.values()
        ]
    return True
