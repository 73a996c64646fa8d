"""`sys.exit` in users' code is a failure that is named, unless a signal's handler called it."""

import functools
import multiprocessing
import signal
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pandas as pd
import pytest
from stocking import QUICK
from toys import Pile

import arena
from arena import AgentError, ArenaError, common
from arena.agents import FCModel, RandomAgent
from arena.worlds import PythonGame, check_world
from tracking import runs, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder", "registry")
HEX = {"game": "hex", "boardsize": 3, "progress": False, "device": "cpu"}
NAMED = r"test_exits.py, line \d+: it called sys.exit\(0\)"


def leave(*_, **__):
    sys.exit(0)


class LeavingPile(Pile):
    step = leave


class LeavingNetwork(FCModel):
    forward = leave


def run_with(sizes=((3, 3, 2), 9), **params):
    run = runs.new_run(params={"boardsize": 3, "width": 4, "depth": 1, "nodes": 2, **params})
    storage.save_snapshot(run, {"agent": FCModel(*sizes, 4, 1).state_dict()})
    return run


def evaluate(worldfunc, agent, **options):
    agents = {"x": agent, "y": RandomAgent(), "z": RandomAgent()}
    games = pd.DataFrame(0, list(agents), list(agents))
    steps = arena.evaluate(worldfunc, agents.get, games, n_envs_per=2, **options)
    return {result.names for results, _ in steps for result in results}


@pytest.fixture(params=["move", "factory", "constructor", "forward", "game", "step"])
def leaving_run(request):
    """A run with a part of the user's own that exits."""
    kind, factory = {
        "move": ("agent", lambda state, params, device: leave),
        "factory": ("agent", leave),
        "constructor": ("network", leave),
        "forward": ("network", LeavingNetwork),
        "game": ("game", leave),
        "step": ("game", LeavingPile.initial),
    }[request.param]
    getattr(common, f"register_{kind}")("leaver", factory)
    return run_with(((4,), 3), game="leaver") if kind == "game" else run_with(**{kind: "leaver"})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("call", ["match", "play", "watch", "probe"])
def test_an_exit_in_any_part_of_a_run_fails_whatever_plays_it(leaving_run, call, tmp_path):
    (solved := tmp_path / "solved.jsonl").write_text('{"moves": [], "winning": [2]}')
    with pytest.raises(ArenaError, match=NAMED):
        if call == "match":
            arena.match(leaving_run, "random", sprt=(0, 0.2), progress=False, device="cpu")
        elif call == "play":
            arena.play(leaving_run, anchor="random", **QUICK)
        elif call == "watch":
            arena.watch(leaving_run, games=1, anchor="random").once()
        else:
            arena.probe(leaving_run, solved, progress=False, device="cpu")


@pytest.mark.slow
def test_a_watcher_fails_if_the_weights_that_it_warned_of_were_the_last():
    common.register_agent("leaver", leave)
    run, logging, warned = run_with(agent="leaver"), threading.Event(), threading.Event()

    def train():
        with stats.to_run(run):
            logging.set()
            warned.wait(60)

    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *_: "Could not" in str(message) and warned.set()
        pool.submit(train), logging.wait(60)
        with pytest.raises(ArenaError, match=NAMED):
            list(arena.watch(run, games=1, anchor="random"))
    assert warned.is_set()


@pytest.fixture(params=["here", "threads", "processes", "dask"])
def where(request):
    if request.param == "processes":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield {"executor": pool}
    elif request.param == "dask":
        distributed = pytest.importorskip("distributed")
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
        with distributed.Client(n_workers=1, threads_per_worker=1, **options) as client:
            yield {"executor": client}
    else:
        yield {"devices": ["cpu", "cpu"]} if request.param == "threads" else {}


@pytest.mark.slow
def test_an_exit_is_blamed_on_the_agent_or_the_game_wherever_they_play(where):
    errors = []
    assert evaluate(Pile.initial, leave, on_error=errors.append, **where) == {
        ("y", "z"),
        ("z", "y"),
    }
    assert {error.name for error in errors} == {"x"} and "sys.exit(0)" in errors[0].reason
    for worldfunc in (leave, LeavingPile.initial):
        with pytest.raises(ArenaError, match=NAMED) as caught:
            evaluate(worldfunc, RandomAgent(), **where)
        assert not isinstance(caught.value, AgentError)


def test_an_exit_in_a_games_rules_is_named():
    rules = {"start": lambda: 0, "legal": lambda *_: [1], "observe": lambda *_: [0]}
    with pytest.raises(ArenaError, match=f"The game's play failed at .*{NAMED}"):
        PythonGame(**rules, play=leave, result=leave).initial(1)
    with pytest.raises(ArenaError, match=NAMED):
        check_world(LeavingPile.initial)
    with pytest.raises(ArenaError, match=NAMED):
        arena.ChunkEvaluator(LeavingPile.initial, {1: RandomAgent(), 2: RandomAgent()}).step()


@pytest.mark.slow
@pytest.mark.parametrize("train", [functools.partial(arena.train, nodes=2), arena.ppo])
def test_training_that_exits_has_failed_and_not_finished(train):
    class Tiring(FCModel):
        def forward(self, obs):
            if len(runs.pandas()):
                leave()
            return super().forward(obs)

    common.register_network("leaver", leave), common.register_network("tiring", Tiring)
    for network in ("leaver", "tiring"):
        with pytest.raises(ArenaError, match=NAMED):
            train(network=network, samples=2048, **HEX)
    assert runs.status(-1) == "failed"


def uninstall_and_leave(*given):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.exit(0)


def forget_and_leave(number, frame):
    del number, frame
    sys.exit(0)


@pytest.mark.parametrize(
    "handler", [functools.partial(leave), uninstall_and_leave, forget_and_leave]
)
def test_a_program_that_answers_sigterm_by_exiting_still_ends_with_nobody_blamed(handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(SystemExit) as caught:
            arena.match(lambda world: signal.raise_signal(signal.SIGTERM), "random", **HEX)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert caught.value.code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("move", "status"),
    [
        ("sys.exit()", 1),
        ("signal.raise_signal(signal.SIGTERM)", 130),
        ("(signal.signal(15, lambda *_: sys.exit()), signal.raise_signal(15))", 130),
    ],
)
def test_a_match_that_is_cut_short_promotes_nobody(python, tmp_path, move, status):
    (plugin := tmp_path / "mine.py").write_text(
        "import signal, sys\nfrom arena import common\n"
        f"common.register_agent('new', lambda *_: lambda world: {move})"
    )
    words = ["new", "random", "--game", "hex", "--boardsize", 3, "--sprt", "0,5elo", "--quiet"]
    told = python("-m", "arena", "match", *words, "--plugin", plugin, status=status).stderr
    assert ("Error: new failed: at " in told and "mine.py, line 3" in told) == (status == 1)
