"""The whole tree of a small zero-sum game, on which OpenSpiel finds equilibria and best replies."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...._errors import ArenaError
from ..batch import make_objects
from .loading import get_bounds, import_pyspiel, is_sampled
from .world import OpenSpiel

# Work is counted in visits to a history, and never by the clock, so that every machine finds the
# same equilibrium. So many take about a minute.
_VISITS, _FEWEST_ROUNDS, _MOST_ROUNDS = 80_000_000, 256, 2**16
_MOST_HISTORIES = _VISITS // _FEWEST_ROUNDS
_TARGET = 1e-5  # the exploitability at which solving stops, as a share of the range of returns
_DIVES, _MARGIN = 16, 1000


class UnsolvableError(ArenaError):
    """A game's tree cannot be worked through. The text follows the game's name."""


def _is_vast(game: Any) -> bool:
    """Tells whether a few random games show far too many histories, by Knuth's estimate (1975)."""
    rng = random.Random(0)
    for _ in range(_DIVES):
        state, width = game.new_initial_state(), 1
        while actions := state.legal_actions():
            if (width := width * len(actions)) > _DIVES * _MARGIN * _MOST_HISTORIES:
                return True
            state.apply_action(actions[int(rng.random() * len(actions))])
    return False


@dataclass
class _Choice:
    """An information state."""

    row: int
    actions: list[int]
    parent: tuple[int, int] | None  # the row and the action of its player's last move
    first: list[int]  # the first and the last histories in it
    last: list[int]


class GameTree:
    """A game's information states. A *policy* is (states, n_actions): the chance of each action.

    `world` has a game in each state.

    Raises:
        UnsolvableError: If the game is too large, or of another kind.
    """

    def __init__(self, sample: OpenSpiel) -> None:
        rules, traits = sample._rules, sample._traits
        self._game, (least, most) = rules.game, get_bounds(rules.game)
        self.span = most - least
        if traits.has_tables:
            raise UnsolvableError("has more than two seats")
        if not traits.is_zero_sum:
            raise UnsolvableError("is not zero-sum")
        if is_sampled(self._game):
            raise UnsolvableError("does not list what its chance can do")
        if traits.is_simultaneous:
            self._game = import_pyspiel().convert_to_turn_based(self._game)
        too_large = UnsolvableError(f"is too large, with over {_MOST_HISTORIES:,} histories")
        if _is_vast(self._game):
            raise too_large
        is_forgetful = rules.kind.endswith("_ir")  # OpenSpiel's mark of imperfect recall
        if not rules.game.get_type().provides_information_state_string or is_forgetful:
            raise UnsolvableError("has no information states that recall the whole game")
        self._choices: dict[str, _Choice] = {}
        self._size = self._walk(traits.max_moves or 0)
        if self._size > _MOST_HISTORIES:
            raise too_large
        lines = [(choice.first, choice.last) for choice in self._choices.values()]
        self.world, others = (
            OpenSpiel(rules, make_objects(map(rules.replay_line, some), len(some)), sample.device)
            for some in zip(*lines, strict=True)
        )
        if not torch.equal(self.world.obs, others.obs):
            raise UnsolvableError("shows more in its tensors than in its information states")

    def _walk(self, max_moves: int) -> int:
        """Finds the information states, and counts the histories until there are too many."""
        waiting: list[tuple[Any, int, Any]] = [(self._game.new_initial_state(), 0, (None, None))]
        size = 1
        while waiting and size <= _MOST_HISTORIES:
            state, moves, parents = waiting.pop()
            actions, player = state.legal_actions(), state.current_player()
            size += len(actions)
            if player < 0:
                waiting += [(state.child(action), moves, parents) for action in actions]
                continue
            if moves >= max_moves:
                raise UnsolvableError("is cut short by max_moves")
            line, name = state.history(), state.information_state_string()
            new = _Choice(len(self._choices), actions, parents[player], line, line)
            (choice := self._choices.setdefault(name, new)).last = line
            for action in actions:
                own = choice.row, action
                after = (parents[0], own) if player else (own, parents[1])
                waiting.append((state.child(action), moves + 1, after))
        return size

    def measure_exploitability(self, policy: np.ndarray) -> float:
        """Returns what a best reply wins from a policy, as a mean over both seats: NashConv / 2."""
        rows = (policy / policy.sum(1, keepdims=True, dtype=float)).tolist()
        table = {
            name: [(action, rows[choice.row][action]) for action in choice.actions]
            for name, choice in self._choices.items()
        }
        return max(import_pyspiel().nash_conv(self._game, table) / 2, 0.0)

    def measure_reach(self, policy: np.ndarray) -> np.ndarray:
        """Returns the chance that a policy makes its own moves on the way to each state."""
        reach = np.ones(len(policy))
        for choice in self._choices.values():
            if choice.parent:
                reach[choice.row] = reach[choice.parent[0]] * policy[choice.parent]
        return reach

    def solve(self) -> np.ndarray:
        """Returns the average policy of OpenSpiel's CFR+ (Tammelin 2014)."""
        solver, done = import_pyspiel().CFRPlusSolver(self._game), 0
        most, policy = min(_VISITS // self._size, _MOST_ROUNDS), np.zeros(self.world.valid.shape)
        while True:
            rounds = min(max(done, _FEWEST_ROUNDS), most - done)
            for _ in range(rounds):
                solver.evaluate_and_update_policy()
            for name, chances in solver.tabular_average_policy().policy_table().items():
                for action, chance in chances:
                    policy[self._choices[name].row, action] = chance
            done += rounds
            if most - done < _FEWEST_ROUNDS:
                return policy
            if self.measure_exploitability(policy) <= _TARGET * self.span:
                return policy
