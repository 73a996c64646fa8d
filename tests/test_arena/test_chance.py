"""Chance or hidden information that a game does not declare is refused."""

import dataclasses
import itertools
import random
import secrets
import uuid

import numpy as np
import pytest
import torch
from stocking import QUICK
from toys import Pile

import arena
from arena import ArenaError, common
from arena.worlds import CompiledGame, PythonGame, TensorWorld, Transition, check_world
from tracking import runs

TURNS, GENERATOR = itertools.count(), np.random.default_rng(0)
COINS = {
    "random": lambda: random.getrandbits(1),
    "numpy": lambda: int(np.random.randint(2)),
    "generator": lambda: int(GENERATOR.integers(2)),
    "torch": lambda: int(torch.randint(2, ())),
    "system": lambda: secrets.randbits(1),
    "in turn": lambda: next(TURNS) // 3 % 2,
}


@dataclasses.dataclass
class Guess(TensorWorld):
    """Four moves, the last of which wins if it matches a card that `obs` does not show."""

    moves: torch.Tensor
    card: torch.Tensor
    omits_history = True

    @classmethod
    def initial(cls, n, *_):
        return cls(torch.zeros(n, dtype=torch.int64), cls.deal(n))

    @staticmethod
    def deal(n):
        return torch.zeros(n, dtype=torch.int64)

    def next_card(self, actions, over):
        return self.card

    seats = property(lambda self: self.moves % 2)
    valid = property(lambda self: torch.ones(self.n_envs, 2, dtype=torch.bool))
    obs = property(lambda self: self.moves[:, None].float())

    def step(self, actions):
        over = self.moves == 3
        first = over * (1.0 - 2 * (actions == self.card))
        world = type(self)((self.moves + 1) % 4, self.next_card(actions, over))
        return world, Transition(over, torch.stack([first, -first], 1))


def variant(**members):
    return type("Variant", (Guess,), members)


def secret_move(self, actions, over):
    return torch.where(self.moves == 2, actions, 0)


@pytest.mark.parametrize(
    "members",
    [
        {"deal": lambda n: torch.tensor([secrets.randbits(1) for _ in range(n)])},
        {"deal": lambda n: torch.arange(n) % 2},
        {"deal": lambda n: torch.full((n,), random.getrandbits(1))},
        {"next_card": lambda self, actions, over: self.card ^ over},
        {"next_card": lambda self, *_: torch.randint(2, (self.n_envs,))},
        {"next_card": lambda self, *_: (torch.rand(self.n_envs) < 0.03).long()},
    ],
    ids=["deal", "by row", "by world", "in turn", "coin", "rare coin"],
)
def test_no_declaration_lets_a_hidden_coin_or_deal_through(members):
    with pytest.raises(AssertionError, match="chance"):
        check_world(variant(**members).initial, n_envs=8)


def test_a_worlds_random_start_is_named():
    with pytest.raises(AssertionError, match="random start"):
        check_world(lambda n: Pile(torch.randint(5, 10, (n,)), torch.zeros(n).long(), 9))


def test_what_obs_leaves_out_must_be_declared():
    check_world(variant(omits_history=False).initial)
    check_world(variant(next_card=secret_move).initial)
    with pytest.raises(AssertionError, match="omits_history=True"):
        check_world(variant(next_card=secret_move, omits_history=False).initial)


def test_a_world_may_restart_from_another_position():
    check_world(lambda n: Pile.initial(n).step(torch.zeros(n).long())[0])


def guess(start=lambda: (0, 0), **changes):
    """`Guess` in Python. A state starts with the moves so far and the card."""
    rules = {
        "legal": lambda state, seat: [1, 1],
        "play": lambda state, seat, action: (state[0] + 1, state[1], action),
        "result": lambda state, seat: None if state[0] < 4 else 2 * (state[1] == state[2]) - 1,
        "observe": lambda state, seat: [state[0]],
    }
    return PythonGame(start, **rules | changes)


@pytest.mark.parametrize("coin", COINS.values(), ids=COINS)
def test_a_random_start_is_refused_whatever_its_generator(coin):
    with pytest.raises(ArenaError, match="random start"):
        guess(lambda: (0, coin()), omits_history=True).initial(1)
    with pytest.raises(ArenaError, match="random start"):
        compiled(lambda: np.array([0, coin()]), omits_history=True).initial(1)


def test_a_deal_outside_the_state_is_refused_and_an_id_inside_it_is_not():
    table = {}

    def start():
        table["card"] = COINS["in turn"]()
        return 0, 0

    with pytest.raises(ArenaError, match="random start"):
        guess(start, play=lambda state, seat, a: (state[0] + 1, table["card"], a)).initial(1)
    check_world(guess(lambda: (0, 0, uuid.uuid4(), lambda: "unpicklable")).initial)


def compiled(start=lambda: np.array([0, 0]), play=None, **options):
    def legal(state, seat, mask):
        mask[:] = True

    def remember(state, seat, action):
        state[0] += 1
        if state[0] == 3:
            state[1] = action
        return 1 - seat

    def result(state, seat, action):
        return None if state[0] < 4 else 2 * (state[1] == action) - 1

    def observe(state, seat, obs):
        obs[0] = state[0]

    rules = start, legal, play or remember, result, observe
    return CompiledGame("guess", *rules, n_actions=2, obs_shape=1, **options)


def test_a_compiled_coin_is_named():
    def play(state, seat, action):
        state[0] += 1
        state[1] = np.random.randint(2)
        return 1 - seat

    with pytest.raises(ArenaError, match="two results.*has_chance=True"):
        compiled(play=play, omits_history=True).initial(1)


@pytest.mark.slow
def test_described_games_declare_history_too():
    def play(state, seat, action):
        return state[0] + 1, state[-1], action

    for make in (compiled, lambda **options: guess(play=play, **options)):
        check_world(make(omits_history=True).initial)
        with pytest.raises(AssertionError, match="omits_history=True"):
            check_world(make().initial)


def test_nothing_plays_or_trains_on_a_coin(registry):
    common.register_game("coin", variant(deal=lambda n: torch.randint(2, (n,))).initial)
    for call in (
        lambda: arena.train(game="coin", samples=64, progress=False),
        lambda: arena.ppo("coin", samples=64, progress=False),
        lambda: arena.match("random", "reference-4", game="coin", **QUICK),
        lambda: arena.play(engines=["random", "reference-4"], game="coin", **QUICK),
    ):
        with pytest.raises(ArenaError, match="Cannot rate games of coin.*chance"):
            call()
    assert runs.pandas().empty
