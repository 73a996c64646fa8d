import numpy as np
import pytest
import torch
from toys import Pile

from arena import ArenaError, IllegalMoveError
from arena.worlds import PythonGame, TicTacToe, check_world
from arena.worlds.moves import replaying

LINES = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]


def noughts(**changes):
    def play(cells, seat, action):
        cells[action] = seat

    def result(cells, seat):
        won = any(all(cells[i] == seat for i in line) for line in LINES)
        return 1 if won else None if None in cells else 0

    rules = {"start": lambda: [None] * 9, "play": play, "result": result}
    rules["legal"] = lambda cells, seat: [cell is None for cell in cells]
    rules["observe"] = lambda cells, seat: [[c == s for c in cells] for s in (seat, 1 - seat)]
    return PythonGame(**rules | changes)


PILE = PythonGame(
    start=lambda size: (size, 0, 0),
    legal=lambda state, seat: np.arange(3) < state[0],
    play=lambda state, seat, a: (state[0] - a - 1, seat if a == 1 else 1 - seat, a),
    result=lambda state, seat: None if state[0] else int(state[2] > 0),
    observe=lambda state, seat: torch.tensor([state[0]]),
    mover=lambda state: state[1],
    boardsize=9,
)


@pytest.mark.parametrize(("game", "peer"), [(noughts(), TicTacToe), (PILE, Pile)])
def test_it_plays_as_the_same_game_does_when_written_another_way(game, peer):
    check_world(game.initial, n_envs=4)
    ours, theirs, rng = game.initial(16), peer.initial(16), torch.Generator().manual_seed(0)
    for _ in range(40):
        assert torch.equal(ours.valid, theirs.valid) and torch.equal(ours.seats, theirs.seats)
        actions = torch.multinomial(ours.valid.float(), 1, generator=rng)[:, 0]
        (ours, a), (theirs, b) = ours.step(actions), theirs.step(actions)
        assert torch.equal(a.terminal, b.terminal) and torch.equal(a.rewards, b.rewards)


def test_states_are_copies_and_a_long_game_is_drawn():
    world = noughts(max_moves=2).initial(1).step(torch.tensor([4]))[0]
    world.states[0].clear()
    assert world.states == [[None] * 4 + [0] + [None] * 4] and world.rules == "max-2/v1"
    with pytest.raises(IllegalMoveError):
        world.step(torch.tensor([4]))
    end = world.step(torch.tensor([0]))[1]
    assert end.terminal.all() and not end.rewards.any()
    assert PILE.initial(1, 5).states == [(5, 0, 0)]
    with pytest.raises(ArenaError, match="has one size"):
        noughts().initial(1, 3)


def test_moves_stay_numbers_unless_they_are_given_names():
    assert replaying.name_lines(noughts().initial, [[4, 0]]) == [[4, 0]]
    game = noughts(move_names="abcdefghi")
    assert replaying.name_lines(game.initial, [[4, 0]]) == [["e", "a"]]
    assert replaying.play_lines(game.initial, [["E", "a"]])[0].history() == [["e", "a"]]


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"legal": lambda cells, seat: list(range(9))}, "a 1 or a 0 for every action"),
        (
            {"legal": lambda cells, seat: [1] * cells.count(None)},
            r"of shape \(9,\) as at the start",
        ),
        ({"result": lambda cells, seat: 0}, "result ends every game at once"),
        ({"result": lambda cells, seat: False}, "result returned False"),
        ({"result": lambda cells, seat: 1e-4}, "must return None .* 1, 0 or -1"),
        ({"observe": lambda cells, seat: "x"}, "observe gave 'x'"),
        ({"mover": lambda cells: -1}, "mover gave -1"),
        ({"play": lambda cells, seat, a: 1 / 0}, r"play failed at .*games.py, line \d+: ZeroDiv"),
        ({"observe": lambda cells, seat: [np.nan]}, "observe gave NaN"),
        ({"legal": lambda cells, seat, mask: None}, "a third argument if the game is given n_act"),
        ({"n_actions": 9}, "both n_actions and obs_shape"),
        ({"n_actions": 9, "obs_shape": 18, "mover": len}, "and no mover"),
        ({"move_names": "abc"}, "9 different names"),
        ({"start": [0]}, "start must be a function"),
    ],
)
def test_a_mistake_in_the_rules_is_named(changes, told):
    with pytest.raises(ArenaError, match=told):
        check_world(noughts(**changes).initial)
