"""Makes an agent that needs no training from its name."""

from __future__ import annotations

import re

from .._errors import ArenaError
from .baselines import PLAYOUTS, ReferenceAgent
from .engines import Engine
from .engines.presets import PRESETS


def named(name: str) -> ReferenceAgent | Engine:
    """Returns the agent for `random`, `reference`, a rung's name, or an engine's description."""
    if found := re.fullmatch(r"random|reference(?:-(\d+))?", name):
        return ReferenceAgent(0 if name == "random" else int(found[1] or PLAYOUTS))
    if name.partition(":")[0].strip().lower() not in PRESETS:
        raise ArenaError(
            f"No player {name!r}; use random, reference, a rung such as reference-16, "
            f"or an engine: {', '.join(PRESETS)}."
        )
    return Engine(name)
