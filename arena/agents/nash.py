"""An equilibrium of a small game, as a table that is looked up by what the mover sees."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from .._errors import ArenaError
from .._kernels.tensor_bits import mix
from ..search.calls import Request
from ..search.policies import choose_actions
from ..search.settings import Settings
from ..worlds import World
from ..worlds.adapters.openspiel.tree import GameTree, UnsolvableError
from .protocol import Decision, resolve_seeds

# Raise this when a table would be found, stored or played differently.
VERSION = 1
_TOLERATED = 0.0025  # exploitability, as a share of the range of returns
_DRAWN = Settings(1, searches=False)


def _hash_views(world: World) -> torch.Tensor:
    """Returns an int64 for each game, which stands for its mover's seat, `obs` and `valid`."""
    bits = (world.obs.flatten(1) + 0.0).view(torch.int32)  # -0.0 becomes 0.0
    parts = torch.cat([bits ^ bits >> 16, world.valid, world.seats[:, None]], 1)
    return (parts * (mix(torch.arange(parts.shape[1], device=parts.device) + 1) | 1)).sum(1)


def _find_cache_file(rules: str) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    name = hashlib.sha256(rules.encode()).hexdigest()[:24]
    return folder / "eelo" / f"nash-v{VERSION}-{name}.npz"


@dataclass(frozen=True, eq=False)
class NashAgent:
    """Draws each move from a table, whose `keys` are the sorted hashes of what a mover may see."""

    keys: np.ndarray
    chances: np.ndarray  # (keys, n_actions) float32
    exploitability: float  # of this very table: half of its NashConv

    @classmethod
    def solve(cls, tree: GameTree) -> Self:
        """Solves a game. Raises UnsolvableError if the table is far from an equilibrium."""
        policy = tree.solve()
        keys, rows = np.unique(_hash_views(tree.world).numpy(), return_inverse=True)
        # States that look alike share a row, in proportion to how often the policy comes to them.
        merged = np.zeros((len(keys), policy.shape[1]))
        np.add.at(merged, rows, policy * (tree.measure_reach(policy)[:, None] + 1e-30))
        chances = (merged / merged.sum(1, keepdims=True)).astype(np.float32)
        exploitability = tree.measure_exploitability(chances[rows])
        if exploitability > _TOLERATED * tree.span:
            how = "by its observations alone" if len(keys) < len(rows) else "in about a minute"
            raise UnsolvableError(f"cannot be solved {how} (exploitability {exploitability:.2g})")
        return cls(keys, chances, exploitability)

    @classmethod
    def load(cls, rules: str) -> Self | None:
        """Returns a game's cached equilibrium, or None if there is none or it is damaged."""
        try:
            with _find_cache_file(rules).open("rb") as file, np.load(file) as saved:
                return cls(saved["keys"], saved["chances"], float(saved["exploitability"]))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def save(self, rules: str) -> None:
        """Caches it, if it can. The file appears whole, and two jobs would write the same table."""
        path = _find_cache_file(rules)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                np.savez(draft := Path(folder) / path.name, **vars(self))
                draft.replace(path)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.keys.tobytes() + self.chances.tobytes()).hexdigest()[:16]

    def __call__(self, world: World, *, seeds: torch.Tensor | None = None) -> Decision:
        seeds, seen = resolve_seeds(world, seeds), _hash_views(world).cpu().numpy()
        rows = self.keys.searchsorted(seen).clip(max=len(self.keys) - 1)
        if (self.keys[rows] != seen).any():
            raise ArenaError("it met a position that is not in the game that it solved.")
        logits = torch.from_numpy(self.chances[rows]).log()
        outcome = choose_actions(logits, Request(world, seeds, _DRAWN, seeds))
        return Decision(outcome.actions, outcome.policy)
