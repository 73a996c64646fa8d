import dataclasses

import numpy as np
import pytest
import torch
from toys import Pile

from arena import ArenaError, IllegalMoveError
from arena.worlds import Hex, Transition, World, check_world
from arena.worlds.traits import Traits, get_traits


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 3, 7, 19])
def test_hex_keeps_the_contract(size):
    check_world(lambda n: Hex.initial(n, size), n_envs=4)
    assert isinstance(Hex.initial(1, size), World)


def test_a_world_with_draws_and_repeated_turns_keeps_the_contract():
    check_world(Pile.initial)
    world, _ = Pile.initial(2).step(torch.tensor([0, 1]))
    assert world.seats.tolist() == [1, 0]


class Mutating(Pile):
    def step(self, actions):
        result = super().step(actions)
        self.seats.copy_(1 - self.seats)
        return result


class Generous(Pile):
    def step(self, actions):
        world, transition = super().step(actions)
        return world, Transition(transition.terminal, transition.rewards.abs())


class Nosy(Pile):
    @property
    def obs(self):
        return super().obs + self.left.sum()


class Endless(Pile):
    def step(self, actions):
        n = self.n_envs
        return dataclasses.replace(self), Transition(torch.zeros(n).bool(), torch.zeros(n, 2))


class Forgetful(Pile):
    def __setitem__(self, index, other):
        self.left[index] = other.left


class Narrow(Pile):
    @property
    def valid(self):
        return super().valid.int()


class Dicey(Pile):
    _traits = Traits(has_chance=True)


def test_a_world_that_declares_nothing_has_the_usual_traits():
    world = Pile.initial(1)
    assert get_traits(world) == Traits()
    world.omits_history = True
    assert get_traits(world) == Traits(omits_history=True)


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (Mutating, "leave the old world"),
        (Generous, "cooperative"),
        (Nosy, "pick those games"),
        (Endless, "must end within"),
        (Forgetful, "whole state"),
        (Narrow, "valid must be a torch.bool"),
        (Dicey, "it needs deal"),
    ],
)
def test_the_contract_names_the_broken_rule(broken, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_world(broken.initial, max_moves=30)


@pytest.mark.slow
@pytest.mark.parametrize("size", range(2, 20))
def test_hex_agrees_with_openspiel(size):
    pyspiel = pytest.importorskip("pyspiel")
    n = 200 if size < 10 else 24
    game = pyspiel.load_game("hex", {"board_size": size})
    states, world = [game.new_initial_state() for _ in range(n)], Hex.initial(n, size)
    rng, transposed = np.random.default_rng(size), np.arange(size**2).reshape(size, size).T.ravel()
    while states:
        white = world.seats.numpy()[:, None] == 1
        free = np.where(white, world.valid.numpy()[:, transposed], world.valid.numpy())
        assert [state.current_player() for state in states] == world.seats.tolist()
        assert (np.array([state.legal_actions_mask() for state in states]) == free).all()
        cells = (rng.random(free.shape) + free).argmax(1)
        for state, cell in zip(states, cells.tolist(), strict=True):
            state.apply_action(cell)
        world, step = world.step(torch.from_numpy(np.where(white[:, 0], transposed[cells], cells)))
        assert [state.is_terminal() for state in states] == step.terminal.tolist()
        assert [state.returns() for state in states] == step.rewards.tolist()
        states, world = (
            [state for state in states if not state.is_terminal()],
            world[~step.terminal],
        )


def test_white_sees_the_board_transposed():
    world = Hex.from_moves("b1 a3 c1", 3)
    assert world.board[0].tolist() == [[0, 1, 1], [0, 0, 0], [-1, 0, 0]]
    assert world.obs[0, :, :, 0].nonzero().tolist() == [[0, 2]]
    assert world.obs[0, :, :, 1].nonzero().tolist() == [[1, 0], [2, 0]]
    assert world.move_names([1]) == ["a2"]
    assert world.parse_moves(["A2"]).tolist() == [1]


@pytest.mark.parametrize(
    ("actions", "complaint"),
    [
        ([3], "b1, which is taken"),
        ([9], "not from 0 to 8"),
        ([-1], "not from 0 to 8"),
        ([0.0], "integer"),
        ([0, 1], "one per game"),
    ],
)
def test_illegal_moves_are_named(actions, complaint):
    with pytest.raises(IllegalMoveError, match=complaint):
        Hex.from_moves("b1", 3).step(torch.tensor(actions))


@pytest.mark.parametrize("size", [1, 20, 7.5, "7"])
def test_bad_sizes_are_refused(size):
    with pytest.raises(ArenaError, match="boardsize must be a whole number from 2 to 19"):
        Hex.initial(1, size)
