"""The game kit, as a user meets it. test_games.py has the games that are built on it."""

import functools
import pickle
import re
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from stocking import QUICK
from toys import Pile, assert_agree, finish, midgames, network, pile_values

import arena
from arena import ArenaError, ChunkEvaluator, IllegalMoveError, analysis, common
from arena._ledger import Ledger
from arena.agents import RandomAgent, ReferenceAgent, SearchAgent
from arena.search import reference
from arena.search.settings import Settings
from arena.worlds import CompiledGame, PythonGame, check_world
from arena.worlds.moves import replaying

TAKES = [1, 2, 3]


def start(size=9):
    return np.array([size], np.int16)


def legal(state, seat, mask):
    for action, take in enumerate(TAKES):
        mask[action] = take <= state[0]


def play(state, seat, action):
    state[0] -= TAKES[action]
    return seat if action == 1 else 1 - seat


def result(state, seat, action):
    if state[0] == 0:
        return 1 if action else 0


def observe(state, seat, obs):
    obs[state[0]] = 1


COMPILED = functools.partial(CompiledGame, "pile")
EITHER = pytest.mark.parametrize("kind", [COMPILED, PythonGame], ids=["compiled", "plain"])


def pile(kind=COMPILED, **changes):
    """`toys.Pile` on the kit, which has draws and extra turns."""
    rules = {"start": start, "legal": legal, "play": play, "result": result, "observe": observe}
    return kind(**rules | {"n_actions": 3, "obs_shape": (10,)} | changes)


@EITHER
@pytest.mark.slow
def test_it_is_the_same_world_as_one_written_in_tensors(kind):
    game, named = pile(kind), "kit/pile/" if kind is COMPILED else ""
    check_world(game.initial)
    ours, theirs = game.initial(50), Pile.initial(50)
    for ply in range(30):
        for name in ("seats", "valid", "obs"):
            assert torch.equal(getattr(ours, name), getattr(theirs, name))
        actions = RandomAgent()(ours, seeds=torch.arange(50) * 99 + ply).actions
        (ours, got), (theirs, expected) = ours.step(actions), theirs.step(actions)
        assert torch.equal(got.terminal, expected.terminal) and torch.equal(
            got.rewards, expected.rewards
        )
    assert np.array(ours.states)[:, 0].tolist() == theirs.left.tolist()
    assert torch.equal(replaying.play_lines(game.initial, ours.history())[0].obs, ours.obs)
    for copy in (pickle.loads(pickle.dumps(ours)), cloudpickle.loads(cloudpickle.dumps(ours))):
        assert torch.equal(copy.obs, ours.obs) and copy.rules == f"{named}max-400/v1"
    empty = game.initial(0)
    assert empty.obs.shape == (0, 10) and empty.step(torch.empty(0))[0].history() == []


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda obs: model(obs)])
@pytest.mark.slow
def test_the_fast_search_agrees_with_the_plain_one(wrap):
    world, seeds = midgames(pile().initial(12), 4), torch.arange(12)
    expected = reference.search(world, model := network(world), Settings(40), seeds)
    assert_agree(SearchAgent(wrap(model), 40)(world, seeds=seeds), expected)


@pytest.mark.slow
def test_its_reference_player_plays_a_small_game_perfectly():
    world = midgames(pile().initial(40), 4)
    actions = ReferenceAgent()(world, seeds=torch.arange(40)).actions.tolist()
    for (left,), action in zip(world.states.tolist(), actions, strict=True):
        assert pile_values(left)[action] == max(pile_values(left))


@EITHER
@pytest.mark.slow
def test_a_game_has_sizes_names_and_a_limit(kind):
    game = pile(
        kind,
        boardsize=9,
        obs_shape=lambda size: size + 1,
        move_names=["one", "two", "three"],
        max_moves=2,
    )
    world = game.initial(1, 20)
    named, mover = ("kit/pile-20/", "\nSeat 1 to move") if kind is COMPILED else ("", "")
    assert (world.obs_shape, world.boardsize, world.rules) == ((21,), 20, f"{named}max-2/v1")
    world, first = world.step(world.parse_moves([" Three"]))
    assert world.history() == [["three"]] and repr(world).endswith(f"[17]{mover}")
    world, second = world.step(torch.tensor([0]))
    assert (first.terminal.item(), second.terminal.item()) == (False, True)
    assert second.truncated.item()
    assert second.rewards.tolist() == [[0, 0]] and world.history() == [[]]
    with pytest.raises(IllegalMoveError, match="those include one, two, three"):
        world.parse_moves(["four"])
    for action in (-1, 3):
        with pytest.raises(IllegalMoveError, match=f"game 0: action {action}"):
            world.step(torch.tensor([action]))
        with pytest.raises(IllegalMoveError, match=f"game 0: action {action}"):
            world.move_names([action])


@dataclass
class Helper:
    take: int = 1


def uses_a_class(state, seat, action):
    state[0] -= Helper().take
    return 1 - seat


def returns_the_state(state, seat, action):
    return state - 1


def scribbles(state, seat, obs):
    state[0] -= 1


def overruns(state, seat, mask):
    mask[state[0]] = True


def overflows(state, seat, obs):
    obs[0] = state[0] * np.int16(30_000)


def calls_what_numba_lacks(state, seat, obs):
    obs[:] = np.pad(state, (0, 9))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        (
            {"legal": overruns},
            r"legal \(overruns\) raised IndexError.*`mask\[state\[0\]\] = True`.*\[9\]",
        ),
        ({"legal": lambda state, seat: None}, "legal raised TypeError.*takes 2 positional"),
        ({"legal": lambda state, seat, mask: None}, "legal found no action for seat 0"),
        ({"legal": lambda state, seat, mask: state > 0}, "legal returned a value; it must fill"),
        ({"play": returns_the_state}, "returned an array; it must change the state in place"),
        (
            {"play": uses_a_class},
            r"play \(uses_a_class\) cannot be compiled at test_kit.py.*Helper",
        ),
        (
            {"result": lambda state, seat, action: state[0] == 0},
            "result returned .*False.*None while",
        ),
        (
            {"result": lambda state, seat, action: int(state[0] == 0)},
            "result ends every game at once",
        ),
        ({"observe": scribbles}, r"observe \(scribbles\) changed the state"),
        ({"observe": calls_what_numba_lacks}, r"observe .* cannot be compiled at .*np\.pad"),
        ({"observe": lambda state, seat, obs: None}, r"observe leaves obs as zeros.*obs\[:\] ="),
        ({"play": lambda state, seat, action: 1 - seat}, "play never changes the state"),
        ({"observe": overflows}, "overflows. gives another answer when it is compiled"),
        ({"observe": print}, "observe must be a plain function"),
        ({"start": lambda: [9]}, r"start returned \[9\]; it must return a NumPy array"),
        ({"start": lambda: 1 / 0}, "start failed at .*ZeroDivisionError"),
        ({"move_names": ["a", "a", "b"]}, "3 different names"),
        ({"n_actions": lambda size: size}, "give the usual one as boardsize"),
    ],
)
def test_a_mistake_is_named_in_a_line(changes, complaint):
    with pytest.raises(ArenaError, match=complaint) as caught:
        pile(**changes).initial(1)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"legal": overruns}, r"legal failed at .*test_kit.py, line \d+: IndexError"),
        ({"legal": lambda state, seat: [1, 1, 1]}, "a third argument if the game is given"),
        ({"legal": lambda state, seat, mask: None}, "legal found no action for seat 0"),
        ({"legal": lambda state, seat, mask: state > 0}, "legal returned a value; it must fill"),
        ({"play": returns_the_state}, "returned an array; it must change the state in place"),
        ({"result": lambda state, seat, action: 0}, "result ends every game at once"),
        ({"observe": lambda state, seat, obs: None}, "observe leaves obs as zeros"),
        ({"obs_shape": (0,)}, "Each side of obs_shape"),
    ],
)
def test_a_mistake_is_named_without_compiling_too(changes, complaint):
    with pytest.raises(ArenaError, match=complaint):
        pile(PythonGame, **changes).initial(1)


ORDER, RAGGED = [[0, 1], [1, 0]], [[1], [2, 3]]


def uses_lists(state, seat, obs):
    obs[0], obs[1] = np.array([state[0], 1])[ORDER[seat]]
    for place in RAGGED[seat]:
        obs[2 + place] = 1


@pytest.mark.slow
def test_constant_lists_index_as_they_do_in_python():
    world = pile(observe=uses_lists).initial(1).step(torch.tensor([0]))[0]
    assert world.obs[0, :6].tolist() == [1, 8, 0, 0, 1, 1]


def fails_late(state, seat, obs):
    obs[1 + (state[0] == 50) * 200] = 1


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda obs: model(obs)])
def test_a_mistake_deep_in_a_search_is_named_and_no_agent_is_blamed(wrap):
    game = pile(start=lambda: start(500), observe=fails_late)
    agents = {i: SearchAgent(wrap(network(game.initial(1))), 16) for i in range(2)}
    with pytest.raises(ArenaError, match=r"^In the rules of pile, observe .*IndexError.*\[50\]"):
        finish(ChunkEvaluator(game.initial, agents, 8))


MAIN = """
import sys
sys.dont_write_bytecode = True
import numpy as np, helpers
from arena.worlds import CompiledGame
def legal(state, seat, mask): mask[0] = True
def play(state, seat, action): state[0] += 1; return 1 - seat
def result(state, seat, action): return None
def observe(state, seat, obs): obs[0] = helpers.shown(2)
def start(): return np.zeros(1)
game = CompiledGame("g", start, legal, play, result, observe, n_actions=1, obs_shape=1)
world = game.initial(1)
print(world.obs.item(), world._board.rules._function.cache_hits)
"""


@pytest.mark.slow
def test_the_cache_follows_a_helper_and_a_constant_in_another_file(python, tmp_path):
    (tmp_path / "main.py").write_text(MAIN)
    fresh = tmp_path.stat().st_mtime_ns  # so that no earlier run has cached these rules

    def run(table, formula):
        helpers = f"T = [{table}, {fresh}]\ndef shown(x): return {formula}\n"
        (tmp_path / "helpers.py").write_text(helpers)
        return python("main.py", cwd=tmp_path).stdout.split()

    assert run(5, "T[0] + x") == ["7.0", "0"]
    assert run(6, "T[0] + x") == ["8.0", "0"]
    assert run(6, "T[0] * x") == ["12.0", "0"]
    assert run(5, "T[0] + x") == ["7.0", "1"]


@pytest.mark.slow
def test_a_game_that_is_made_again_in_a_notebook_has_the_new_rules(monkeypatch):
    def left():
        return pile().initial(1).step(torch.tensor([2]))[0].states.item()

    assert left() == 6
    monkeypatch.setitem(globals(), "TAKES", [1, 2, 4])
    assert left() == 5


@pytest.mark.slow
def test_the_docs_kalah_is_openspiels():
    pyspiel = pytest.importorskip("pyspiel")
    page, scope = (Path(__file__).parents[2] / "docs/games.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    for game in range(50):
        world, state = scope["kalah"].initial(1), pyspiel.load_game("mancala").new_initial_state()
        while not state.is_terminal():
            first = 1 + 7 * state.current_player()
            assert (world.valid[0].nonzero()[:, 0] + first).tolist() == sorted(
                state.legal_actions()
            )
            actions = RandomAgent()(
                world, seeds=torch.tensor([game * 999 + state.move_number()])
            ).actions
            state.apply_action(first + actions.item())
            world, transition = world.step(actions)
        assert transition.terminal and transition.rewards[0].tolist() == state.returns()


@pytest.mark.slow
@pytest.mark.usefixtures("short_ladder")
def test_it_is_trained_rated_and_watched_by_name():
    common.register_game("kit-pile", pile(move_names="xyz", boardsize=9))
    run = arena.train(game="kit-pile", nodes=8, samples=2048, snapshot_ratio=8, progress=False)
    arena.train(game="kit-pile", boardsize=9, nodes=8, samples=1, progress=False)
    (rules,) = set(arena.play("*", **QUICK).rules)
    assert rules.rpartition("/")[0] == "user/kit-pile/kit/pile-9/max-400/v1"
    assert set(analysis.games().game[0].moves) <= set("xyz")
    assert arena.watch(run, games=2).once()[1] > 0


class Generous(Pile):
    def step(self, actions):
        world, transition = super().step(actions)
        return world, type(transition)(transition.terminal, transition.rewards.abs())


def test_a_world_that_breaks_the_contract_is_not_rated():
    common.register_game("generous", Pile.initial)
    run = arena.train(game="generous", nodes=2, samples=1, progress=False)
    common.register_game("generous", Generous.initial)
    for rate in (lambda: arena.play(run, **QUICK), arena.watch(run).once):
        with pytest.raises(ArenaError, match=r"Cannot rate games of generous.*is cooperative"):
            rate()
    assert not Ledger().path.exists()
