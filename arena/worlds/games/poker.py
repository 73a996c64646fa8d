"""Kuhn poker and Leduc poker. Rules, actions and move names are OpenSpiel's.

An observation is its information state: the seat, the cards that it has seen, and every bet so far.
A state starts with a flag for each card that is still in the deck.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .built_in import BuiltInGame

_TRAITS: Any = {"has_chance": True, "hides_information": True, "has_scores": True}
# Places in a state: the seats' cards and the public one, the chips that each seat has put in, the
# next place in the record of the betting, and that record, which holds 1 + each action.
_CARDS, _PUBLIC, _CHIPS, _TURN, _BETS = 6, 8, 9, 11, 12
_ROUND = 4  # the most turns in a round of Leduc poker
_FOLD, _CALL, _RAISE = range(3)


def _deal_card(state: Any, rng: Any) -> int:
    card = rng.choice(_CARDS, p=state[:_CARDS])
    state[card] = 0
    return card


def _deal_hands(n_cards: int, rng: Any) -> np.ndarray:
    state = np.zeros(_BETS + 2 * _ROUND, np.int8)
    for card in range(n_cards):
        state[card] = 1
    for seat in range(2):
        state[_CARDS + seat], state[_CHIPS + seat] = _deal_card(state, rng), 1
    return state


def _mark_legal_in_kuhn(state: Any, seat: int, mask: Any) -> None:
    mask[0] = mask[1] = True


def _play_kuhn(state: Any, seat: int, action: int) -> int:
    state[_BETS + state[_TURN]] = 1 + action
    state[_CHIPS + seat] += action
    state[_TURN] += 1
    return 1 - seat


def _score_kuhn(state: Any, seat: int, action: int) -> int | None:
    mine, theirs = state[_CHIPS + seat], state[_CHIPS + 1 - seat]
    if state[_TURN] == 1 or mine > theirs:
        return None
    return mine if mine == theirs and state[_CARDS + seat] > state[_CARDS + 1 - seat] else -mine


def _observe_kuhn(state: Any, seat: int, obs: Any) -> None:
    obs[seat] = obs[2 + state[_CARDS + seat]] = 1
    for turn in range(state[_TURN]):
        obs[4 + 2 * turn + state[_BETS + turn]] = 1


def _mark_legal_in_leduc(state: Any, seat: int, mask: Any) -> None:
    first, raises = _BETS + state[_TURN] // _ROUND * _ROUND, 0
    for turn in range(_ROUND):
        raises += state[first + turn] == 1 + _RAISE
    mask[_FOLD], mask[_CALL], mask[_RAISE] = raises > 0, True, raises < 2


def _play_leduc(state: Any, seat: int, action: int, rng: Any) -> int:
    turn = state[_TURN]
    state[_BETS + turn], state[_TURN] = 1 + action, turn + 1
    if action != _FOLD:
        rise = (2 if turn < _ROUND else 4) * (action == _RAISE)
        state[_CHIPS + seat] = state[_CHIPS + 1 - seat] + rise
    if action != _CALL or turn % _ROUND == 0:
        return 1 - seat
    state[_TURN] = (turn // _ROUND + 1) * _ROUND  # a call ends the round, unless it opens it
    if turn < _ROUND:
        state[_PUBLIC] = _deal_card(state, rng)
    return 0


def _rank_hand(state: Any, seat: int) -> int:
    rank = state[_CARDS + seat] // 2
    return 3 if rank == state[_PUBLIC] // 2 else rank


def _score_leduc(state: Any, seat: int, action: int) -> int | None:
    if action == _FOLD:
        return -state[_CHIPS + seat]
    if state[_TURN] < 2 * _ROUND:
        return None
    return state[_CHIPS + seat] * np.sign(_rank_hand(state, seat) - _rank_hand(state, 1 - seat))


def _observe_leduc(state: Any, seat: int, obs: Any) -> None:
    obs[seat] = obs[2 + state[_CARDS + seat]] = 1
    obs[8 + state[_PUBLIC]] = state[_TURN] >= _ROUND
    for turn in range(2 * _ROUND):
        obs[14 + 2 * turn] = state[_BETS + turn] == 1 + _CALL
        obs[15 + 2 * turn] = state[_BETS + turn] == 1 + _RAISE


KuhnPoker = BuiltInGame(
    "kuhn_poker",
    lambda rng: _deal_hands(3, rng),
    _mark_legal_in_kuhn,
    _play_kuhn,
    _score_kuhn,
    _observe_kuhn,
    n_actions=2,
    obs_shape=(11,),
    move_names=["Pass", "Bet"],
    chance_names="JQK",
    longest=lambda _: 3,
    ledger_name=lambda _: "openspiel/kuhn_poker()/max-3/v1",
    **_TRAITS,
)
"""Kuhn poker, as a `CompiledGame` that is scored in chips. A move is `Pass` or `Bet`."""

LeducPoker = BuiltInGame(
    "leduc_poker",
    lambda rng: _deal_hands(6, rng),
    _mark_legal_in_leduc,
    _play_leduc,
    _score_leduc,
    _observe_leduc,
    n_actions=3,
    obs_shape=(30,),
    move_names=["Fold", "Call", "Raise"],
    chance_names=[rank + suit for rank in "JQK" for suit in "sh"],
    longest=lambda _: 2 * _ROUND,
    ledger_name=lambda _: "openspiel/leduc_poker()/max-8/v1",
    **_TRAITS,
)
"""Leduc poker, as a `CompiledGame` that is scored in chips. A move is `Fold`, `Call` or `Raise`."""
