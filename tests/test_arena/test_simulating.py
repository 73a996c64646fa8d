"""The worker processes that play a simulator's games."""

import ctypes
import functools
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from arena import ArenaError, common
from arena.evaluator import simulating
from arena.evaluator.simulating import Simulator, play_tables
from arena.evaluator.tables import Table
from arena.tournament.players.ladders import _make_python_player
from arena.tournament.players.simulated import digest_code


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setattr(simulating.threads, "n_threads", lambda: 1)
    simulating._working.clear()


def play(function, deals, loaders=None, time_limit=60, **options):
    tables = [deal if isinstance(deal, Table) else Table(("a", "a"), deal) for deal in deals]
    simulator = Simulator("toy", function, time_limit=time_limit)
    steps = play_tables(simulator, loaders or {"a": list}, tables, **options)
    results = [result for step in steps for result in step]
    assert len({result.table for result in results}) == len(results)
    return {result.table.deal: result for result in results}


def test_a_game_is_seeded_here_and_on_an_executor():
    def draw(players, seed):
        print("noise")
        return np.array([seed, random.random() + np.random.random() + torch.rand(()).item()])  # noqa: NPY002

    found = play(draw, [5, 2**62 + 7])
    with ThreadPoolExecutor(1) as executor:
        assert play(draw, [2**62 + 7, 5], executor=executor) == found
    for deal, seed in (5, 5), (2**62 + 7, 7):
        last = torch.rand((), generator=torch.Generator().manual_seed(seed)).item()
        drawn = random.Random(seed).random() + np.random.RandomState(seed).random() + last
        assert found[deal].returns == (seed, drawn)


def test_no_state_passes_between_seats_or_games():
    def remember(players, seed):
        players[0].append(seed)
        return map(len, players)

    found = play(remember, range(3), {"a": _make_python_player("a", 1, []).loader})
    assert {result.returns for result in found.values()} == {(1, 0)}


def test_errors_and_bad_returns_are_named():
    def misbehave(players, seed):
        answers = [[1, 0], [1], [1, np.nan], None, [1, None], {0: 1, 1: 0}, "10"]
        return sys.exit(3) if seed == 8 else answers[seed]

    found = play(misbehave, range(9))
    assert [deal for deal, result in found.items() if result.returns] == [0]
    assert all("a finite number for each of 2 seats" in found[i].failure for i in range(1, 7))
    assert "test_simulating.py, line" in found[7].failure
    assert "IndexError" in found[7].failure
    assert found[8].failure


@pytest.mark.extended
def test_crashes_and_hangs_lose_no_other_game():
    def misbehave(players, seed):
        if seed == 1:
            os.kill(os.getpid(), signal.SIGSEGV)
        if seed == 3:
            os._exit(0)
        if seed == 5:
            ctypes.PyDLL(None).sleep(1000)  # which holds Python's lock
        return 1, 0

    found = play(misbehave, range(7), time_limit=1)
    assert {deal: result.failure for deal, result in found.items() if not result.returns} == {
        1: "crashed with status -11",
        3: "crashed with status 0",
        5: "gave no answer in 1 seconds",
    }
    assert len(found) == 7


@pytest.mark.extended
def test_a_worker_that_dies_between_games_is_replaced():
    pid, _ = play(lambda players, seed: (os.getpid(), 0), [0])[0].returns
    os.kill(int(pid), signal.SIGKILL)
    assert play(lambda players, seed: (1, 0), [0])[0].returns == (1, 0)


@pytest.mark.extended
def test_a_dask_cluster_plays_games_and_survives_a_crash(start, tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", protocol="tcp"
    )
    with cluster, distributed.Client(cluster) as client:
        command = ["-m", "dask", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        options = ["--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
        start(*command, *options, "--local-directory", tmp_path)
        found = play(lambda _, seed: (seed or os._exit(1), 0), [1, 2, 0], executor=client)
    assert [found[deal].returns for deal in range(3)] == [None, (1, 0), (2, 0)]


def test_it_stops_early_if_every_game_fails():
    with pytest.raises(ArenaError, match=r"^\d\d? games of toy .* line \d+: ZeroDivisionError"):
        play(lambda players, seed: 1 / 0, range(1000))


def test_scores_that_should_cancel_must():
    simulator = Simulator("toy", lambda players, seed: (1, 1), has_scores=True, is_zero_sum=True)
    with pytest.raises(ArenaError, match="do not cancel"):
        list(play_tables(simulator, {"a": list}, [Table(("a", "a"), 0)]))


def test_one_bad_player_stops_nothing():
    loaders = {name: functools.partial(float, value) for name, value in zip("abc", "012")}  # noqa: B905
    loaders["unmade"], errors = functools.partial(float, "x"), []
    tables = [Table(("a", "b"), deal) for deal in range(20)]
    tables += [Table(("b", "unmade"), 20), Table(("unmade", "c"), 21), Table(("b", "c"), 22)]
    found = play(lambda ps, seed: [1 / p for p in ps], tables, loaders, on_error=errors.append)
    assert set(found) == {*range(20), 22}
    assert [deal for deal, result in found.items() if result.returns] == [22]
    assert [error.name for error in errors] == ["unmade"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.extended
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_workers_and_their_children_end_with_a_script(tmp_path, ending):
    pids = tmp_path / "pids"
    script = f"""
import os, pathlib, subprocess, time
from arena.evaluator.simulating import Simulator, Table, play_tables
def hang(players, seed):
    child = subprocess.Popen(["sleep", "100"])
    pathlib.Path({str(pids)!r}).write_text(f"{{os.getpid()}} {{child.pid}}")
    time.sleep(100)
list(play_tables(Simulator("toy", hang), {{0: list}}, [Table((0, 0), 0)]))
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as job:
        while job.poll() is None and not (pids.exists() and pids.read_text()):
            time.sleep(0.05)
        job.send_signal(ending)
        job.wait(30)
    deadline = time.monotonic() + 10
    while any(map(is_running, pids.read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seats": 1}, "seats"),
        ({"time_limit": 0}, "time_limit"),
        ({"function": lambda players: 0}, r"Expected <lambda>\(players, seed\)"),
    ],
)
def test_a_bad_registration_is_refused(options, words):
    with pytest.raises(ArenaError, match=words):
        common.register_simulator(**{"name": "toy", "function": lambda a, b: 0, **options})


SOURCE = """
STEP = {"size": 2}
class Car:
    def go(self, far=1):
        return far * STEP["size"] if far in {1, "a", "b"} else 0
def race(players, seed):
    speed = Car().go()
    return [speed for _ in players]
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("    speed =", '    """Races."""\n\n    # A comment.\n    speed =', True),
        ("speed", "pace", True),
        ('"size": 2', '"size": 3', False),
        ("far=1", "far=2", False),
        ("far * ", "far + ", False),
        ("[speed ", "[-speed ", False),
    ],
)
def test_a_digest_follows_the_code_that_a_function_reaches(old, new, is_same):
    def digest(source):
        exec(source, names := {"__name__": "mine"})
        return digest_code(names["race"])

    assert (digest(SOURCE) == digest(SOURCE.replace(old, new))) == is_same
