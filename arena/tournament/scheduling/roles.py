"""A league's players, by the part that they play in its schedule."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Roles:
    """Players are their ids."""

    selected: Sequence[str]
    opponents: Sequence[str]
    ladder: Sequence[str]
    anchor: str
    costs: Mapping[str, float]  # each player's `Player.cost`
    runs: Mapping[str, Hashable]  # each snapshot's curve: its run and its nodes

    @functools.cached_property
    def everyone(self) -> list[str]:
        """All the players, with each curve's snapshots together and in order."""
        listed = list(dict.fromkeys([*self.selected, *self.opponents, *self.ladder]))
        firsts: dict[Hashable, int] = {}
        places = {p: firsts.setdefault(self.runs.get(p, p), i) for i, p in enumerate(listed)}
        return sorted(listed, key=places.__getitem__)
