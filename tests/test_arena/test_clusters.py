"""Real coordinators and real Dask workers, on loopback, killed at random."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from queueing import wait_for
from stocking import FULL, QUICK, make_run
from toys import Fixed, network

import arena
from arena import AgentError, ArenaError, evaluate, schedules
from arena._ledger import Ledger
from arena.agents import RandomAgent, SearchAgent
from arena.worlds import Hex

pytestmark = pytest.mark.usefixtures("short_ladder")
RULES, GAMES, SNAPSHOTS = "hex-5/v1", 24, 13
PAIRS = (SNAPSHOTS + 3) * (SNAPSHOTS + 2)  # with the three rungs, in both seats
TOURNAMENT = FULL | {"games": GAMES, "anchor": "reference-1024"}
# Forks its jobs, so that each starts at once. Every line that it reads starts one.
JOBS = f"""
import os, sys, traceback, arena.tournament, arena.agents.baselines as baselines
baselines.RUNGS = (0, 16, 4096)
for line in sys.stdin:
    if not (pid := os.fork()):
        print(os.getpid(), flush=True)
        try:
            arena.play("*", **{TOURNAMENT}, chunksize=2)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
"""


def hex4(n_envs):
    return Hex.initial(n_envs, 4)


def searcher(i):
    return SearchAgent(network(hex4(1), seed=i), nodes=4)


def gathered(agentfunc, names, **options):
    steps = list(evaluate(hex4, agentfunc, schedules.played(names, []), 2, 6, keep=1, **options))
    assert steps[-1][1].fraction == 1
    return {result for results, _ in steps for result in results}


def recorded():
    return Ledger().results(RULES).games.sum()


def test_an_executor_plays_the_same_games(monkeypatch):
    monkeypatch.setattr("arena.evaluator.remote._FIRST_GAMES", 20)
    load = [searcher(i) for i in range(7)].__getitem__
    with ThreadPoolExecutor(2) as pool:
        assert gathered(load, range(7), executor=pool) == gathered(load, range(7))


def test_loading_shares_no_random_draws_with_a_worker_thread(monkeypatch):
    monkeypatch.setattr("arena.evaluator.remote._FIRST_GAMES", 2)
    draws = []

    def dawdle(world):
        time.sleep(0.002)
        return RandomAgent()(world)

    def load(i):
        torch.manual_seed(i)
        time.sleep(0.05)
        draws.append((i, torch.rand(1).item()))
        return dawdle

    with ThreadPoolExecutor(2) as pool:
        gathered(load, range(5), executor=pool)
    alone = {i: torch.rand(1, generator=torch.Generator().manual_seed(i)).item() for i in range(5)}
    assert set(draws) == set(alone.items())


def test_failures_on_a_worker_come_back_by_name():
    agents = {"a": RandomAgent(), "b": Fixed(), "raises": lambda world: 1 / 0}
    errors = []
    with ThreadPoolExecutor(2) as pool:
        results = gathered(
            agents.__getitem__, [*agents, "lost"], executor=pool, on_error=errors.append
        )
        with pytest.raises(AgentError, match="'raises' failed: ZeroDivisionError"):
            gathered(agents.__getitem__, agents, executor=pool)
    assert {error.name for error in errors} == {"raises", "lost"}
    assert {result.names for result in results} == {("a", "b"), ("b", "a")}
    with pytest.raises(ArenaError, match="The workers failed .*shutdown"):
        gathered(searcher, range(2), executor=pool)


@pytest.mark.slow
def test_killed_coordinators_and_two_at_once_leave_exactly_the_games_asked_for(start, root):
    run, rng = make_run(5, snapshots=SNAPSHOTS), random.Random(0)
    jobs = start("-c", JOBS, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def launch():
        jobs.stdin.write(b"\n")
        return int(jobs.stdout.readline())

    for _ in range(5):
        before, pid = recorded(), launch()
        wait_for(lambda before=before: recorded() > before)
        time.sleep(rng.random() * 0.03)
        os.kill(pid, 9)
    assert recorded() < PAIRS * GAMES
    launch(), launch()
    jobs.stdin.close()
    assert jobs.stdout.read() == b""  # it ends when both jobs have
    survived = Ledger().results(RULES)
    assert survived.games.tolist() == [GAMES] * PAIRS

    (root / "ledger.sqlite").unlink()
    arena.play(run, **TOURNAMENT)
    assert Ledger().results(RULES).equals(survived)


@pytest.mark.slow
def test_a_chunk_is_in_the_ledger_before_the_next_is_loaded(monkeypatch):
    seen, load = [], arena._loading.load_agent
    monkeypatch.setattr(
        "arena._loading.load_agent", lambda *a, **k: seen.append(recorded()) or load(*a, **k)
    )
    arena.play(make_run(5, snapshots=6), chunksize=2, **FULL)
    assert seen[:6] == [0] * 4 + [(4 * 3 - 2) * 2] * 2  # the second chunk's own pair comes later


@pytest.mark.slow
def test_a_killed_worker_loses_no_games(start, root, tmp_path):
    distributed = pytest.importorskip("distributed")
    run, loopback = make_run(5, snapshots=SNAPSHOTS), ["--dashboard-address", "127.0.0.1:0"]
    cluster = distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", protocol="tcp"
    )
    with cluster, ThreadPoolExecutor(1) as pool:
        command = ["-m", "dask", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        blind = {**os.environ, "TRACKING_ROOT": str(tmp_path / "none"), "OMP_NUM_THREADS": "1"}
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", tmp_path, *loopback]
        workers = [start(*command, *options, env=blind) for _ in range(2)]
        wait_for(lambda: len(cluster.scheduler.workers) == 2)
        options = TOURNAMENT | {"chunksize": 2, "scheduler": cluster.scheduler_address}
        job = pool.submit(arena.play, run, **options)
        wait_for(lambda: recorded() > 1000 or job.done())
        workers[0].kill()
        assert recorded() < PAIRS * GAMES
        job.result(120)
    survived = Ledger().results(RULES)
    assert survived.games.tolist() == [GAMES] * PAIRS and not (tmp_path / "none").exists()

    (root / "ledger.sqlite").unlink()
    arena.play(run, **TOURNAMENT)
    assert Ledger().results(RULES).equals(survived)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ArenaError, match="pip install distributed"):
        arena.play(make_run(), scheduler="tcp://127.0.0.1:1", **QUICK)
