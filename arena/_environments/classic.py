"""What is known of PettingZoo's classic environments, which declare nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from .turns import Environment

_CARDS = ("has_chance", "hides_information")
# Scores are left for the trial to confirm: one round of rps, or a wrapper, may give only wins.
_POKER = (*_CARDS, "may_have_scores")
# By module, since a user's environment often keeps the name of the one that it was copied from.
_TRAITS: dict[str, tuple[str, ...]] = {
    "chess.chess": (),
    "connect_four.connect_four": (),
    "go.go": (),
    "tictactoe.tictactoe": (),
    "rps.rps": ("is_simultaneous", "may_have_scores"),
    "hanabi.hanabi": (*_CARDS, "is_cooperative"),
    "rlcard_envs.leduc_holdem": _POKER,
    "rlcard_envs.texas_holdem": _POKER,
    "rlcard_envs.texas_holdem_no_limit": _POKER,
}
_POKER_VERSIONS = {"leduc_holdem_v4", "texas_holdem_v4", "texas_holdem_no_limit_v6"}


def find_traits(env: Any) -> dict[str, bool] | None:
    """Returns a classic environment's traits, and None for a wrapper, a subclass or any other."""
    names = _TRAITS.get(type(env).__module__.partition("pettingzoo.classic.")[2])
    return None if names is None else dict.fromkeys(names, True)


def shrink_screen(env: Any) -> None:
    """Spares rps_v2 the megabyte picture that each reset makes, if nothing is to be drawn on it."""
    if find_traits(env) and env.metadata.get("name") == "rps_v2" and env.render_mode is None:
        env.screen_height = 1


def is_poker(env: Any) -> bool:
    """Tells whether `PokerEnvironment` plays the very game that this environment does."""
    is_known = find_traits(env) and env.metadata.get("name") in _POKER_VERSIONS
    return bool(is_known) and env.render_mode is None


class PokerEnvironment(Environment):
    """Plays the RLCard game inside one of PettingZoo's poker environments.

    Their `reset(seed)` builds a new game and reads a file, which takes as long as several hands,
    and their `step` makes two observations that nothing reads.
    """

    def _start(self, seed: int) -> Any:
        from rlcard.utils.seeding import hash_seed

        table = self._table = self.env.env
        high, low = divmod(hash_seed(seed), 2**32)
        table.np_random.seed([low, high] if high else [low])  # as a new game's generator is
        table.game.dealer_id = None  # or no-limit keeps its last dealer
        table.action_recorder.clear()
        player = table.game.init_game()[1]
        self._state = table.get_state(player)  # init_game's own has the last hand's raises
        return self._agents[player]

    def play(self, action: int) -> None:
        self._state, player = self._table.step(action)
        self.mover = self._agents[player]
        if self._table.is_over():
            self.mover = None
            self._add_rewards(dict(zip(self._agents, self._table.get_payoffs(), strict=True)))

    def observe(self) -> tuple[Any, Any]:
        mask = np.zeros(self.n_actions, bool)
        for action in self._state["legal_actions"]:
            mask[action] = True
        return self._state["obs"], {"action_mask": mask}

    def name_actions(self) -> list[str]:
        return [getattr(action, "name", action).lower() for action in self.env.env.actions]

    def list_cards(self) -> tuple[list[str], ...]:
        """Returns each seat's cards and then those on the table, by names such as `Ks`."""
        told = self._table.get_perfect_information()
        hands = dict(zip(self._agents, told["hand_cards"], strict=True))
        piles = *(hands[agent] for agent in self._seats), told["public_card"] or []
        return tuple([rank + suit.lower() for suit, rank in np.ravel(pile)] for pile in piles)
