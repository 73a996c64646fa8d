"""When each key, param and tag of a run's info was last changed, so that a merge undoes no edit.

A *stamp* is the time of one change, in microseconds. Each place in the info keeps its last few,
under a digest, so that a removed tag leaves no text behind. A copy whose latest stamp is among the
other's is merely out of date. If each has one that the other lacks, both were edited.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator
from typing import Any

from ..._support.arguments import TAGS
from ..changes import ABSENT, is_same

KEY = "_changed"
_KEPT = 8
_BOOKKEEPING = ("_created", "_imported")  # which two imports of one training may differ in
Stamps = dict[str, list[int]]
_Place = tuple[Any, ...]


def is_valid(stamps: Any) -> bool:
    return isinstance(stamps, dict) and all(
        isinstance(some, list) and all(type(stamp) is int for stamp in some)
        for some in stamps.values()
    )


def _digest_place(place: _Place) -> str:
    return hashlib.sha256(ascii(place).encode()).hexdigest()[:12]


def has_stamp(stamps: Stamps, place: _Place) -> bool:
    return _digest_place(place) in stamps


def _list_parts(value: Any, place: _Place) -> dict[Any, Any] | None:
    """Returns the parts of a value that change one by one, or None if it changes as a whole."""
    if place != (TAGS,):
        return value if isinstance(value, dict) else None
    tags = [] if value is ABSENT else [value] if isinstance(value, str) else value
    if isinstance(tags, list | tuple | set) and all(isinstance(tag, str) for tag in tags):
        return dict.fromkeys(tags, True)
    return None


def _list_changes(before: Any, after: Any, place: _Place) -> Iterator[_Place]:
    if not is_same(before, after):
        yield place
        old, new = (_list_parts(value, place) or {} for value in (before, after))
        for key in old | new:
            yield from _list_changes(old.get(key, ABSENT), new.get(key, ABSENT), (*place, key))


def add_stamps(stamps: Stamps, before: dict[str, Any], after: dict[str, Any]) -> Stamps:
    """Returns the stamps after a change. Each is later than the last, whatever the clock says."""
    now, added = time.time_ns() // 1000, {}
    for digest in map(_digest_place, filter(None, _list_changes(before, after, ()))):
        earlier = stamps.get(digest, [])
        added[digest] = [*earlier, max(now, max(earlier, default=0) + 1)][-_KEPT:]
    return stamps | added


class InfoMerge:
    """Joins two copies of a run's info. Of two values the later edit's wins, or else ours.

    Attributes:
        info: The joined info.
        stamps: Its stamps.
        overruled: The copies, of `"ours"` and `"theirs"`, that lost a value which the other had
            never seen.
    """

    def __init__(self, ours: tuple[dict[str, Any], Stamps], theirs: tuple[dict[str, Any], Stamps]):
        self._ours, self._theirs, self.overruled = ours[1], theirs[1], set[str]()
        self.info: dict[str, Any] = self._join(ours[0], theirs[0], ())
        self.stamps = {
            digest: sorted({*ours[1].get(digest, ()), *theirs[1].get(digest, ())})[-_KEPT:]
            for digest in ours[1] | theirs[1]
        }

    def _join(self, ours: Any, theirs: Any, place: _Place) -> Any:
        if is_same(ours, theirs):
            return ours
        here, there = _list_parts(ours, place), _list_parts(theirs, place)
        if here is None or there is None:
            return self._choose(ours, theirs, place)
        joined = {
            key: self._join(here.get(key, ABSENT), there.get(key, ABSENT), (*place, key))
            for key in here | there
        }
        joined = {key: value for key, value in joined.items() if value is not ABSENT}
        if place != (TAGS,):
            return joined
        return ours if joined == here else list(joined) or ABSENT

    def _choose(self, ours: Any, theirs: Any, place: _Place) -> Any:
        if place == ("_id",):  # a run's never changes
            return theirs if ours is ABSENT else ours
        digest = _digest_place(place)
        here, there = self._ours.get(digest, []), self._theirs.get(digest, [])
        if here[-1:] == there[-1:]:  # neither was edited, so they differed from the start
            takes_theirs, was_seen = ours is ABSENT, False
        else:
            takes_theirs = there[-1:] > here[-1:]
            loser, winner = (here, there) if takes_theirs else (there, here)
            was_seen = not loser or loser[-1] in winner
        lost = ours if takes_theirs else theirs
        is_tag, is_bookkeeping = len(place) > 1 and place[0] == TAGS, place[0] in _BOOKKEEPING
        if not (was_seen or lost is ABSENT or is_tag or is_bookkeeping):
            self.overruled.add("ours" if takes_theirs else "theirs")
        return theirs if takes_theirs else ours
