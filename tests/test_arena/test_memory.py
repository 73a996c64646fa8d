"""Chunks that are sized by bytes."""

import gc
import itertools
import subprocess
import sys
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from stocking import make_run

import arena
from arena import ArenaError, ChunkEvaluator, evaluate
from arena._kernels import host_memory
from arena.agents import FCModel, RandomAgent, ResNet, SearchAgent
from arena.evaluator import remote, roster
from arena.evaluator.pool import choose_slots
from arena.tournament.scheduling import memory_use
from arena.worlds import Hex

GB = 2**30


def hex3(n):
    return Hex.initial(n, 3)


def searcher(i, kind=FCModel, width=16):
    torch.manual_seed(i)
    return SearchAgent(kind((3, 3, 2), 9, width, 1), 4)


def play(load, n, totals=2, **options):
    steps = evaluate(hex3, load, pd.DataFrame(0, range(n), range(n)), n_envs_per=totals, **options)
    results = [result for some, _ in steps for result in some]
    assert len({r.names for r in results}) == len(results)
    return {r.names: (r.wins, r.moves) for r in results}


@pytest.fixture
def room(monkeypatch):
    """Sets the bytes that agents may take."""
    monkeypatch.setattr(host_memory, "resident_bytes", lambda: 0)
    return lambda size: monkeypatch.setattr(roster, "measure_room", lambda *_: size)


def weigh(agent):
    return sum(4 * tensor.numel() for tensor in agent.network.parameters())


@pytest.mark.parametrize("fits", [0, 3, 5, 100])
@pytest.mark.parametrize("density", [0.15, 1])
def test_the_games_are_the_same_whatever_fits(room, monkeypatch, fits, density):
    room(fits * weigh(searcher(0)))
    totals = pd.DataFrame(2 * (np.random.default_rng(fits).random((9, 9)) < density))
    held, add = [], roster.LoadedAgents._add

    def counted(self, *args):
        held.append(len(self._entries) + 1)
        return add(self, *args)

    monkeypatch.setattr(roster.LoadedAgents, "_add", counted)
    whole, expected = ChunkEvaluator(hex3, {i: searcher(i) for i in range(9)}, totals), {}
    while not whole.finished():
        expected |= {r.names: (r.wins, r.moves) for r in whole.step()}
    assert play(searcher, 9, totals) == expected
    assert max(held) == min(max(fits, 2), len({i for pair in expected for i in pair}))
    assert len(held) <= 9 * max(1, 9 / max(fits, 2)) + 2


def test_networks_of_unlike_sizes_all_meet(room):
    def load(i):
        return searcher(i, width=64 if i % 3 == 0 else 16)

    expected = play(load, 8)
    room(2 * weigh(load(0)))
    assert play(load, 8) == expected and len(expected) == 56


@pytest.mark.parametrize("kind", [FCModel, pytest.param(ResNet, marks=pytest.mark.slow)])
def test_no_module_is_kept_beside_the_weights_that_play(kind):
    modules = []

    def load(i):
        modules.append(weakref.ref((agent := searcher(i, kind)).network))
        return agent

    steps = evaluate(hex3, load, pd.DataFrame(0, range(3), range(3)), n_envs_per=64, slots=64)
    next(steps)
    gc.collect()
    assert [module() for module in modules] == [None] * 3


@pytest.mark.slow
def test_a_resnet_is_weighed_with_its_transformed_filters(room):
    def load(i):
        return searcher(i, ResNet, 64)

    room(7 * weigh(load(0)))  # a 3×3 board takes 25 weights for each 9
    assert len(roster.LoadedAgents().load(range(7), load, hex3(1), exactly=False)) == 2


@pytest.mark.slow
def test_the_forecast_gives_the_memory_and_how_many_are_loaded(monkeypatch, capsys):
    run = make_run()
    arena.play(run, games=1, ladder="off", progress=True)
    assert "memory" not in capsys.readouterr().err
    monkeypatch.setattr(memory_use, "_WORTH_TELLING", 1)
    monkeypatch.setattr(host_memory, "resident_bytes", lambda: 7 * 10**8)
    arena.play(run, games=2, ladder="off", progress=True)
    assert "about 0.7 GB of memory, with all 2 snapshots" in capsys.readouterr().err


def test_agents_of_unknown_size_are_limited_by_number(monkeypatch):
    monkeypatch.setattr(roster, "_MOST_OPAQUE", 4)
    alive, most = weakref.WeakSet(), []

    def load(_):
        alive.add(agent := RandomAgent())
        most.append(len(alive))
        return agent

    assert len(play(load, 7)) == 42 and max(most) == 4


def test_a_load_that_runs_out_of_memory_is_not_the_agents_fault():
    alive = weakref.WeakSet()

    def load(_, most=3):
        if len(alive) == most:
            torch.empty(2**60, dtype=torch.uint8)
        alive.add(agent := RandomAgent())
        return agent

    assert len(play(load, 6)) == 30
    gc.collect()
    with pytest.raises(ArenaError, match="Out of memory with only two"):
        play(lambda i: load(i, 1), 6)


def test_a_roster_serves_a_later_round_without_loading():
    loads, agents = Counter(), roster.LoadedAgents()

    def load(i):
        loads[i] += 1
        return searcher(i)

    for names in ([0, 1, 2], [3, 1], [2, 0, 3]):
        assert list(agents.load(names, load, hex3(1), exactly=False)) == names
    assert loads == Counter(range(4))


def test_a_workers_task_is_cut_by_its_bytes(monkeypatch):
    monkeypatch.setattr(remote, "_TASK_BYTES", 2 * len(cloudpickle.dumps(searcher(0))))
    sent, submit = [], remote.Workers.submit
    monkeypatch.setattr(
        remote.Workers,
        "submit",
        lambda *a: sent.append(len(cloudpickle.loads(a[-1]).agents)) or submit(*a),
    )
    monkeypatch.setattr(remote, "_FIRST_GAMES", 10**6)
    with ThreadPoolExecutor(1) as executor:
        assert play(searcher, 7, executor=executor) == play(searcher, 7)
    assert max(sent) <= 4


def test_each_of_many_networks_gets_a_batch():
    assert choose_slots(dict.fromkeys(range(2000)), hex3(1)) >= 16 * 2000


@pytest.mark.parametrize(
    ("line", "mount", "limit", "usage", "prefix", "unlimited"),
    [
        ("0::", "", "memory.max", "memory.current", "", "max"),
        ("4:memory:", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", 2**63),
    ],
)
def test_a_cgroups_limit_counts_at_any_level(
    tmp_path, monkeypatch, line, mount, limit, usage, prefix, unlimited
):
    monkeypatch.setattr(host_memory, "_PROC", tmp_path)
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path / "cgroup")
    (tmp_path / "self").mkdir()
    (tmp_path / "self/cgroup").write_text(f"2:cpu:/\n{line}/job/step\n")
    (tmp_path / "meminfo").write_text(f"MemFree: 1 kB\nMemAvailable: {64 * GB // 1024} kB\n")
    levels = [tmp_path / "cgroup" / mount / name for name in ("", "job", "job/step")]
    for limited in [None, *levels]:
        for level in levels:
            level.mkdir(parents=True, exist_ok=True)
            (level / limit).write_text(f"{GB if level == limited else unlimited}\n")
            (level / usage).write_text("5000\n")
            (level / "memory.stat").write_text(
                f"{prefix}inactive_file 300\n{prefix}active_file 20\n"
            )
        assert host_memory.free_bytes() == (GB - 4680 if limited else 64 * GB)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(("kind", "share"), list(itertools.product(["AS", "DATA"], [0.9, 1.1])))
def test_what_is_said_to_be_free_under_ulimit_can_be_taken(kind, share):
    code = (
        f"import mmap, resource, runpy; resource.setrlimit(resource.RLIMIT_{kind}, (2**28, 2**28));"
        f"held = bytearray(2**27); free = runpy.run_path({host_memory.__file__!r})['free_bytes']();"
        f"mmap.mmap(-1, int({share} * free), mmap.MAP_PRIVATE)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ("Cannot allocate" in done.stderr, done.returncode) == (share > 1, int(share > 1))
