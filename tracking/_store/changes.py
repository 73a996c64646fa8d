"""A change to a run's info or a snapshot's metadata, which can be shown, made and taken back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._support.arguments import TAGS
from . import codec

ABSENT: Any = object()


def is_same(first: Any, second: Any) -> bool:
    """Compares values as they are stored, so NaN equals itself, and 1 differs from 1.0 and True."""
    if first is ABSENT or second is ABSENT:
        return first is second
    return codec.dumps(first, "info") == codec.dumps(second, "info")


def _are_dicts(*values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)


def _blank_shared(ours: Any, theirs: Any) -> Any:
    """Returns a record with None in place of each value that the other record shares."""
    if not _are_dicts(ours, theirs):
        return ours
    pairs = ((key, value, theirs.get(key, ABSENT)) for key, value in ours.items())
    return {key: None if is_same(a, b) else _blank_shared(a, b) for key, a, b in pairs}


class Change(NamedTuple):
    """Two versions of a record. What they share is None in both, and only keeps its key's place."""

    before: dict[Any, Any]
    after: dict[Any, Any]

    @classmethod
    def between(cls, before: dict[Any, Any], after: dict[Any, Any]) -> Change:
        return cls(_blank_shared(before, after), _blank_shared(after, before))

    def invert(self) -> Change:
        return Change(self.after, self.before)

    def lines(self, path: str = "") -> Iterator[str]:
        """Yields the change as the lines of a diff, such as `- params.lr: 0.1`."""
        for key in self.before | self.after:
            old, new = self.before.get(key, ABSENT), self.after.get(key, ABSENT)
            if _are_dicts(old, new):
                yield from Change(old, new).lines(f"{path}{key}.")
            elif not is_same(old, new):
                sides = (("-", old), ("+", new))
                yield from (f"{sign} {path}{key}: {v!r}" for sign, v in sides if v is not ABSENT)

    def apply_to(self, record: dict[Any, Any], path: str = "") -> tuple[dict[Any, Any], list[str]]:
        """Returns a record with this change made, and the keys where it could not be.

        Those are the keys that have been changed in another way since, and they keep their values.
        Making a change twice is the same as making it once.
        """
        result, clashes = {}, []
        for key in self.after | record | self.before:
            value, old, new = (each.get(key, ABSENT) for each in (record, *self))
            if is_same(old, new):
                pass
            elif _are_dicts(value, old, new):
                value, more = Change(old, new).apply_to(value, f"{path}{key}.")
                clashes += more
            elif is_same(value, old) or is_same(value, new):
                value = new
            elif f"{path}{key}" == TAGS and (tags := _merge_tags(value, old, new)) is not None:
                value = tags or ABSENT
            else:
                clashes.append(f"{path}{key}")
            if value is not ABSENT:
                result[key] = value
        return result, clashes


def _merge_tags(*versions: Any) -> list[Any] | None:
    """Returns the first list of tags, changed as the second was to the third. None if not lists."""
    lists: list[Any] = [[] if tags is ABSENT else tags for tags in versions]
    if not all(isinstance(tags, list) for tags in lists):
        return None
    current, old, new = lists
    kept = [tag for tag in current if tag in new or tag not in old]
    return kept + [tag for tag in new if tag not in old and tag not in kept]
