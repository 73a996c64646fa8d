"""A run's tags, which are a list of text in its info."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._errors import TrackingError
from ..._support.arguments import TAGS

MAX_LENGTH = 250


def _check_tags(given: Any) -> list[str]:
    """Returns a tag, or several, as a list with each once."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    tags = list(given) if several else [] if given is None else [given]
    for tag in tags:
        if not isinstance(tag, str) or not tag.strip() or len(tag) > MAX_LENGTH:
            raise TrackingError(f"A tag is text of 1 to {MAX_LENGTH} characters, not {tag!r:.60}.")
    return list(dict.fromkeys(map(str, tags)))


def read_tags(run: str, info: Mapping[str, Any]) -> list[str]:
    """Returns a run's tags. Users may have stored one tag alone, or several as a tuple or a set."""
    stored = info.get(TAGS)
    if stored is None or isinstance(stored, str):
        return [stored] if stored else []
    if isinstance(stored, list | tuple | set) and all(isinstance(tag, str) for tag in stored):
        return sorted(stored) if isinstance(stored, set) else list(stored)
    raise TrackingError(
        f"Run {run} holds {stored!r:.60} under {TAGS!r}, which is not a list of text; "
        "move it to another key with runs.update or migrations.apply."
    )


def plan_change(add: Any, remove: Any, rename: Any) -> Callable[[list[str]], list[str]]:
    """Checks `runs.tag`'s arguments, and returns what gives a run's new tags from its old ones."""
    if not isinstance(rename, Mapping | None):
        raise TrackingError(f"rename is a dict such as {{'old': 'new'}}, not {rename!r:.60}.")
    add, remove, renamed = _check_tags(add), _check_tags(remove), dict(rename or {})
    # Otherwise the order would matter, and a second call would not end as the first did.
    jobs = Counter([*{*add, *_check_tags(renamed.values())}, *remove, *_check_tags(renamed)])
    if twice := [tag for tag, count in jobs.items() if count > 1]:
        raise TrackingError(f"The tag {twice[0]!r} is given two jobs; do one at a time.")
    if not jobs:
        raise TrackingError("Say which tags to add, remove or rename.")
    return lambda old: [*dict.fromkeys([renamed.get(t, t) for t in old if t not in remove] + add)]
