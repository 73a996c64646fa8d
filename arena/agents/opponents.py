"""Makes an agent that needs no training from its name."""

from __future__ import annotations

import re

from .._errors import ArenaError
from .baselines import PLAYOUTS, ReferenceAgent
from .engines.engine import PRESETS, Engine

_RUNG = re.compile(r"random|reference(?:-(\d+))?")


def is_rung(name: str) -> bool:
    return bool(_RUNG.fullmatch(name))


def is_named(name: str) -> bool:
    """Tells whether this is a rung's name or an engine's description."""
    return is_rung(name) or name.partition(":")[0].strip().lower() in PRESETS


def make_unknown_error(name: str, others: str = "") -> ArenaError:
    """Returns the error for a name that is no player's. `others` are more kinds that would do."""
    return ArenaError(
        f"No player {name!r}; use random, reference, a rung such as reference-16, "
        f"{others and f'{others}, '}or an engine: {', '.join(PRESETS)}."
    )


def make_opponent(name: str) -> ReferenceAgent | Engine:
    """Returns the agent for `random`, `reference`, a rung's name, or an engine's description."""
    if found := _RUNG.fullmatch(name):
        return ReferenceAgent(0 if name == "random" else int(found[1] or PLAYOUTS))
    if not is_named(name):
        raise make_unknown_error(name)
    return Engine(name)
