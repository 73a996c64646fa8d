"""Which of PettingZoo's own environments a name means. Nothing that a name says is imported."""

from __future__ import annotations

import re
from typing import Any

from tracking._shared import find_near_name, import_extra

from ...._errors import ArenaError

PREFIX = "pettingzoo:"
_ID = re.compile(rf"(?:{PREFIX})?(?:(\w+)/)?(\w+)[-_](v\d+)")


def is_name(text: str) -> bool:
    """Tells whether a game's name is in one of PettingZoo's forms, be it known or not."""
    return text.startswith(PREFIX) or bool(_ID.fullmatch(text))


def split_name(text: str) -> tuple[str | None, str]:
    """Returns a name's family, if it gives one, and the rest, as in `connect_four_v3`."""
    found = _ID.fullmatch(text)
    return (found[1], f"{found[2]}_{found[3]}") if found else (None, text.removeprefix(PREFIX))


def find_spec(text: str) -> Any:
    """Returns the spec in PettingZoo's registry, among those that come with PettingZoo."""
    yours = f"if {text!r} is a game of yours, pass --plugin FILE"
    try:
        module = "pettingzoo.env_registry.registration"
        registry = import_extra(module, "pettingzoo", "A PettingZoo game", ArenaError).aec_registry
    except ArenaError as error:
        raise ArenaError(
            str(error) if text.startswith(PREFIX) else f"{error}, or {yours}."
        ) from None
    known = {
        f"{spec.name}_v{spec.version}": spec
        for spec in registry.values()
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("pettingzoo.")
    }
    family, name = split_name(text)
    if name not in known or family not in (None, known[name].namespace):
        near = PREFIX + (find_near_name(name, known) or "connect_four_v3")
        raise ArenaError(f"No game {text!r}; use one of PettingZoo's, such as {near}, or {yours}.")
    return known[name]
