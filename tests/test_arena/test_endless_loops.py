"""A loop in a user's compiled rules that never ends."""

import signal

import numba
import numpy as np
import pytest

from arena import ArenaError
from arena.worlds import CompiledGame
from arena.worlds.kit import loops

pytestmark = pytest.mark.slow


def pile(observe):
    def legal(state, seat, mask):
        mask[0] = True

    def play(state, seat, action):
        state[0] -= 1
        return 1 - seat

    def result(state, seat, action):
        return 1 if state[0] == 0 else None

    rules = lambda: np.array([9]), legal, play, result, observe
    return CompiledGame("pile", *rules, n_actions=1, obs_shape=10)


def total(count):
    return sum([i % 3 for i in range(count)])  # noqa: C419


def spins(state, seat, obs):
    while state[0] > 0:
        obs[0] = total(500)


@numba.njit
def orbit(x):
    while x != 1:
        x = (x + 2) % 10
    return x


def calls_numba(state, seat, obs):
    obs[0] = orbit(2 * state[0])


def grows(state, seat, obs):
    todo = [1]
    for item in todo:
        obs[0] = total(500)
        todo.append(item)


@pytest.mark.parametrize(
    ("observe", "line"),
    [
        (spins, r"while state|obs\[0\] = total"),
        (grows, r"for item|obs\[0\] = total|todo.append"),
        (calls_numba, r"obs\[0\] = orbit"),
    ],
)
def test_the_trial_names_the_loop_and_not_a_helper_that_it_calls(observe, line, monkeypatch):
    monkeypatch.setattr(loops, "LIMIT_SECONDS", 0.25)
    told = rf"observe .* still running .*loops.py, line \d+: `({line}).*never ends.*was \[9\]"
    with pytest.raises(ArenaError, match=told):
        pile(observe=observe).initial(1)


def long_range(x):
    for turn in range(2**62):
        x = (x + 2) % 10
        if x == 1:
            return turn
    return -1


def nested(x):
    turns = 0
    for step in (2, 4):
        for _ in range(3):
            while True:
                x, turns = (x + step) % 10, turns + 1
                if x == 1:
                    break
    return turns


def queue(x):
    todo = [x]
    for item in todo:
        if item != 1:
            todo.append((item + 2) % 10)
            todo[0] = int(np.arange(1000).sum())
    return len(todo)


@pytest.mark.parametrize("function", [long_range, nested, queue])
def test_each_kind_of_compiled_loop_is_stopped_only_if_it_never_ends(function, monkeypatch):
    monkeypatch.setattr(loops, "LIMIT_SECONDS", 0.05)
    compiled = numba.njit(pipeline_class=loops.LimitingCompiler)(function)
    assert compiled(3) == function(3)
    with pytest.raises(loops.EndlessError):
        compiled(2)


def is_slow(state, seat, obs):
    obs[state[0]] = orbit(np.int64(3)) + total(10_000) // 9_999


def test_long_loops_and_a_helper_that_takes_time_to_compile_are_let_be():
    assert pile(observe=is_slow).initial(1).obs[0, 9] == 2


@numba.njit("uint8(int64)")
def narrow(x):
    return 100 * x


def converts(state, seat, obs):
    obs[0] = narrow(state[0])


def test_a_helpers_signature_still_holds_in_the_trial():
    with pytest.raises(ArenaError, match="another answer when it is compiled"):
        pile(observe=converts).initial(1)


GAME = """
import os, threading, numpy as np, torch, typer
from arena import ArenaError
from arena.agents import FCModel, ReferenceAgent, SearchAgent
from arena.worlds import CompiledGame, kit
from tracking._support import console

def legal(state, seat, mask): mask[:] = True
def play(state, seat, action):
    while state[0] == 150: state[1] ^= 1
    state[0] += 1
    return 1 - seat
def result(state, seat, action): return None
def observe(state, seat, obs): obs[0] = 1
def start(): return np.zeros(2, np.int64)

app = typer.Typer()
@app.command()
def main(how: str, sent: int):
    kit.loops.LIMIT_SECONDS = 0.5
    torch.set_num_threads(2)
    rules = start, legal, play, result, observe
    # The limit keeps the trial short of the loop.
    game = CompiledGame("g", *rules, n_actions=2, obs_shape=1, max_moves=100)
    world, zeros = game.initial(8), torch.zeros(8, dtype=torch.int64)
    agents = {"rung": ReferenceAgent(8), "search": SearchAgent(FCModel((1,), 2), 4)}
    move = agents.get(how, lambda world: world.step(zeros))
    move(world)  # compiles
    world._board.rules.states(world._positions.numpy())[:, 0] = 150
    print("stuck", flush=True)
    if sent:
        threading.Timer(0.1, os.kill, (os.getpid(), sent)).start()
    move(world)
console.main(app, "game", ArenaError)
"""


@pytest.mark.parametrize(
    ("how", "sent"), [("step", signal.SIGINT), ("rung", signal.SIGTERM), ("search", 0)]
)
def test_a_compiled_loop_ends_in_a_signal_or_in_one_line(python, tmp_path, how, sent):
    (tmp_path / "game.py").write_text(GAME)
    done = python(tmp_path / "game.py", how, int(sent), status=130 if sent else 1)
    told = (
        "Error: In the rules of g, play was still running after 0.5 seconds, at game.py, line 10: "
        "`while state[0] == 150: state[1] ^= 1`; look there for a loop that never ends. "
        "The state was [150, 0]."
    )
    assert (done.stdout, done.stderr.strip()) == ("stuck\n", "" if sent else told)
    assert str(loops.EndlessError()) == "was still running after 2 seconds"
