"""Tests of the Triton kernels. They run on a GPU if there is one, and else in the interpreter.

Triton picks its mode when it is imported, so test_arena/test_gpu.py runs this file on its own.
The cases that are likeliest to fail on a real GPU come first.
"""

import dataclasses
import os
import sys
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import pretend_cuda
import pytest
import torch
import triton
import triton.language as tl
from toys import Fixed, Pile, assert_agree, conv_net, finish, midgames, network, positions
from triton.runtime import interpreter

import arena
from arena import ArenaError, ChunkEvaluator, IllegalMoveError, evaluate, ratings
from arena._kernels import gpu_guard
from arena.agents import RandomAgent, ReferenceAgent, SearchAgent
from arena.agents.searching import AgentStack
from arena.networks.fc_model import extract_weights
from arena.search import reference
from arena.search.calls import Request
from arena.search.gpu import forest, graphs, hex, selfcheck
from arena.search.settings import Settings
from arena.worlds import ConnectFour, Gomoku, Hex, Othello, TicTacToe, check_world
from arena.worlds.games.hex import gpu
from tracking import storage

REAL = os.environ.get("TRITON_INTERPRET") != "1"
DEVICE = torch.device("cuda", 0) if REAL else torch.device("cpu")
assert torch.cuda.is_available() or not REAL, "These tests need a GPU, or TRITON_INTERPRET=1."
# The interpreter works out both sides of a `where` in NumPy, which warns of the unused side.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


@pytest.fixture
def kernels(monkeypatch):
    """Sends this device's work to the Triton kernels, and counts their searches."""
    searches, grow = [], forest.Forest.grow
    monkeypatch.setattr(gpu_guard, "has_kernels", lambda device: device == DEVICE)
    monkeypatch.setattr(forest.Forest, "grow", lambda *a, **k: searches.append(1) or grow(*a, **k))
    yield searches
    assert not gpu_guard._failed


@pytest.fixture(scope="module", autouse=True)
def quick_interpreter():
    """Spares the interpreter two jobs that take most of its time, and change no result.

    It would set up its language again at each call of a function, and work out checks for overflow
    that it then ignores.
    """
    patch_language, modules = interpreter._patch_lang, set()

    def patch_once(function):
        if function.__module__ not in modules:
            modules.add(function.__module__)
            patch_language(function)
        return SimpleNamespace(restore=lambda: None)

    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    with (
        mock.patch.object(interpreter, "_patch_lang", patch_once),
        mock.patch.object(builder, "options", options),
    ):
        yield


@pytest.fixture(autouse=True)
def wide_programs(monkeypatch):
    if not REAL:  # the interpreter's time goes by the number of programs
        monkeypatch.setattr(forest, "_LANES", 2048)
        monkeypatch.setattr(selfcheck, "NODES", 8)
        monkeypatch.setattr(selfcheck, "GAMES", 32)


def moved(world):
    return Hex(world._groups.to(DEVICE), world.seats.to(DEVICE), world.boardsize)


def stacked(world, models, settings, half=False, noise=None):
    seeds = torch.arange(world.n_envs, device=DEVICE) * 7 - 20
    search = hex.FusedSearch([extract_weights(model) for model in models], DEVICE, half)
    return search(Request(moved(world), seeds % len(models), settings, seeds, noise))


def search_together(agents, world, seeds):
    searchers = [agent._choose_backend(world) for agent in agents]
    assert searchers[0].batch_key(world) == searchers[1].batch_key(world) is not None
    return AgentStack(searchers, world)(world, seeds % 2, seeds)


@pytest.mark.gpu
def test_devices_share_out_the_chunks(kernels):
    models = [network(Hex.initial(1, 7), 64, seed=i) for i in range(6)]

    def play(devices):
        steps = evaluate(
            lambda n: Hex.initial(n, 7, "cuda"),
            lambda i: SearchAgent(models[i]),
            pd.DataFrame(0, range(6), range(6)),
            chunksize=2,
            devices=devices,
        )
        return {result for results, _ in steps for result in results}

    assert play([f"cuda:{i % torch.cuda.device_count()}" for i in range(2)]) == play(None)


@pytest.mark.gpu
def test_really_running_out_of_memory_changes_nothing(kernels):
    def play():
        agents = {i: SearchAgent(network(Hex.initial(1, 7, DEVICE), 64, seed=i)) for i in range(2)}
        return set(finish(ChunkEvaluator(lambda n: Hex.initial(n, 7, DEVICE), agents, 20_000)))

    expected = play()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4e8 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.warns(UserWarning, match="Out of memory"):
            assert play() == expected
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [9, 13, 19, 7])
def test_a_full_pool_gives_the_same_moves_twice(size, kernels):
    """Tens of millions of solves, so that threads that seldom disagree would show."""
    world = Hex.initial(1, size, DEVICE)
    agents = {i: SearchAgent(network(world, 64, seed=i)) for i in range(2)}

    def boards_after_a_few_moves():
        evaluator = ChunkEvaluator(lambda n: Hex.initial(n, size, DEVICE), agents, 2**17)
        for _ in range(4):
            evaluator.step()
        return evaluator._pool._live.world.board.cpu()

    first, second = boards_after_a_few_moves(), boards_after_a_few_moves()
    n = min(len(first), len(second))  # the pool is sized from free memory
    assert torch.equal(first[:n], second[:n]) and (first.count_nonzero((1, 2)) == 4).all()


@pytest.mark.gpu
@pytest.mark.parametrize("size", [9, 11, 13, 16, 19, 2, 5, 6, 8])
def test_every_layout_of_the_kernels_agrees_with_the_cpu(size):
    world, seeds = positions(200, size), torch.arange(200) * 7 - 20
    model = network(world, 64)
    expected = SearchAgent(model, 130, c=0.5)(world, seeds=seeds)
    outcome = stacked(world, [model], Settings(130, 0.5))
    assert ((outcome.policy.cpu() - expected.policy).abs().amax(1) < 2e-3).sum() >= 190


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_a_search_never_waits_for_the_device():
    world, seeds = Hex.initial(1000, 7, DEVICE), torch.arange(1000, device=DEVICE)
    search = hex.FusedSearch(
        [extract_weights(network(world, 64, seed=i)) for i in range(3)], DEVICE
    )
    first = search(Request(world, seeds % 3, Settings(), seeds))
    torch.cuda.set_sync_debug_mode("error")
    try:
        again, _ = search.start(Request(world, seeds % 3, Settings(), seeds))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(first.policy, again.policy)
    rows = seeds[::7]
    apart = search(Request(world[rows], rows % 3, Settings(), rows))
    assert torch.equal(apart.policy, first.policy[rows])


@pytest.mark.parametrize("size", [2, 7, 19] if REAL else [2, 5])
def test_the_rules_agree_with_the_cpus(size):
    world = positions(2000 if REAL else 40, size)
    for _ in range(size**2):
        actions = RandomAgent()(world).actions
        _, expected = world._play(actions, False)
        illegal, outputs = moved(world)._play(actions.to(DEVICE), True)
        assert illegal == -1 and all(map(torch.equal, (x.cpu() for x in outputs), expected))
        world = Hex(*expected[:2], size)


@triton.jit
def _rows_of_cells(out, size):
    cells = tl.arange(0, 1024)
    tl.store(out + cells, gpu.find_row(cells, size))


def test_division_by_the_boards_size_is_exact():
    out = torch.empty(1024, dtype=torch.int32, device=DEVICE)
    for size in range(2, 20):
        _rows_of_cells[(1,)](out, size)
        assert out.tolist() == [cell // size for cell in range(1024)]


def test_illegal_moves_are_caught(kernels):
    world = Hex.from_moves("b1", 3, DEVICE)[torch.tensor([0, 0, 0])]
    for action, complaint in [(3, "b1, which is taken"), (9, "not from 0"), (-1, "not from 0")]:
        with pytest.raises(IllegalMoveError, match=f"game 1: .*{complaint}"):
            world.step(torch.tensor([0, action, action]))


@pytest.mark.parametrize(
    ("size", "width", "depth", "nodes", "c", "relu_first"),
    [(3, 24, 0, 1, 0.5, True), (6, 70, 3, 8, 0.05, False), (4, 24, 2, 34, 1.0, True)]
    + REAL * [(7, 64, 2, 64, 0.05, True), (8, 256, 4, 300, 0.5, True), (19, 130, 1, 40, 0.1, True)],
)
def test_the_search_agrees_with_the_reference(size, width, depth, nodes, c, relu_first):
    world, settings = positions(12, size), Settings(nodes, c, 0.25)
    models = [network(world, width, depth, seed, relu_first=relu_first) for seed in range(2)]
    seeds, noise = torch.arange(12) * 7 - 20, world.valid / world.valid.sum(1, keepdim=True)
    outcome = stacked(world, models, settings, noise=noise.to(DEVICE))
    for i, model in enumerate(models):
        rows = seeds % 2 == i
        expected = reference.search(world[rows], model, settings, seeds[rows], noise[rows])
        assert_agree(outcome, expected, rows)


def test_any_network_takes_the_general_path(kernels):
    world, seeds = moved(positions(9, 4)), torch.arange(9)
    model = network(world)
    expected = reference.search(world, model, Settings(nodes := 20 if REAL else 8), seeds)
    del kernels[:]
    assert_agree(SearchAgent(lambda obs: model(obs), nodes)(world, seeds=seeds), expected)
    assert kernels


def pile(device):
    return Pile(torch.arange(1, 10, device=device), torch.arange(9, device=device) % 2, 9)


WORLDS = {
    "pile": pile,
    "hex": lambda device: positions(9, 3, device),
    "tic-tac-toe": lambda device: midgames(TicTacToe.initial(9, None, device), 8),
    "connect four": lambda device: midgames(ConnectFour.initial(9, None, device), 30),
    "othello": lambda device: midgames(Othello.initial(9, 4, device), 12),
    "gomoku": lambda device: midgames(Gomoku.initial(9, 6, device), 30),
}


@pytest.mark.parametrize("game", WORLDS)
def test_any_world_of_tensors_keeps_its_trees_on_the_device(game, kernels):
    world, seeds = WORLDS[game](DEVICE), torch.arange(9, device=DEVICE)
    nodes, make = (
        70 if REAL else 18 if game == "pile" else 10,
        network if game in ("pile", "gomoku") else conv_net,
    )
    models = [make(world, seed=seed) for seed in range(2)]
    agents = [SearchAgent(model, nodes, c=0.5) for model in models]
    agents[0]._choose_backend(world)  # the self-check
    del kernels[:]
    with torch.backends.cudnn.flags(allow_tf32=False):
        outcome = search_together(agents, world, seeds)
        for i, model in enumerate(models):
            rows = seeds % 2 == i
            expected = reference.search(world[rows], model, Settings(nodes, 0.5), seeds[rows])
            assert_agree(outcome, expected, rows.cpu())
    assert len(kernels) == 1


def test_nan_in_any_world_names_a_game_of_the_network_that_gave_it(kernels):
    world, seeds = pile(DEVICE), torch.arange(9, device=DEVICE)
    agents = [SearchAgent(network(world, seed=seed), 3) for seed in range(2)]
    agents[1].network.value.bias.data[:] = torch.nan
    with pytest.raises(ArenaError, match="NaN") as caught:
        search_together(agents, world, seeds)
    assert caught.value.env % 2 == 1


@pytest.mark.parametrize("game", ["hex", "connect four", "othello", "gomoku"])
def test_a_simulation_is_captured_unless_the_network_asks_the_host(game, kernels, monkeypatch):
    world, captured, repeat = WORLDS[game](DEVICE), [], graphs.repeat
    model = network(world)
    SearchAgent(lambda obs: model(obs), 1)(world)  # the self-check
    monkeypatch.setattr(graphs, "repeat", lambda *a, **k: captured.append(1) or repeat(*a, **k))

    class Asking(torch.nn.Sequential):
        def forward(self, obs):
            return super().forward(obs / max(1, obs.max().item()))

    seeds = torch.arange(9)
    stepped = SearchAgent(Asking(model), 5)(world, seeds=seeds)
    assert not captured
    assert_agree(SearchAgent(torch.nn.Sequential(model), 5)(world, seeds=seeds), stepped)
    assert captured


@pytest.mark.skipif(REAL, reason="the real device shows this")
@pytest.mark.parametrize("game", ["pile", "hex", "tic-tac-toe", "othello"])
def test_the_general_search_mixes_up_no_devices(game, monkeypatch):
    def decide(device):
        world, seeds = WORLDS[game](device), torch.arange(9, device=device)
        agents = [SearchAgent(torch.nn.Sequential(network(world, seed=i)), 3) for i in range(2)]
        return search_together(agents, world, seeds)

    expected, grown, grow = decide("cpu"), [], forest.Forest.grow
    monkeypatch.setattr(forest.Forest, "grow", lambda *a: grown.append(1) or grow(*a))
    with pretend_cuda.pretending(kernels=True):
        decision = decide("cuda")
        assert decision.actions.is_cuda and grown and not gpu_guard._failed
        assert_agree(decision, expected)


def test_half_precision_is_close_and_gives_way_when_it_overflows():
    world = positions(70, 5)
    model = network(world, 128)
    full, half = (stacked(world, [model], Settings(1), half) for half in (False, True))
    assert 0 < (full.policy - half.policy).abs().max() < 0.01
    model.intake.weight.data *= 1e6
    full, half = (stacked(world, [model], Settings(1), half) for half in (False, True))
    assert torch.equal(full.policy, half.policy)


@pytest.mark.parametrize("layer", ["policy", "value", "intake"])
def test_nan_names_a_game_of_the_network_that_gave_it(layer):
    world = positions(6, 3)
    models = [network(world), network(world)]
    getattr(models[1], layer).bias.data[:] = torch.nan
    with pytest.raises(ArenaError, match="NaN") as caught:
        stacked(world, models, Settings(3), half=True)
    assert caught.value.env % 2 == 1


def test_a_tournament_plays_the_games_that_the_cpu_does(request):
    def play(device):
        world = Hex.initial(1, 3, device)
        agents = {i: SearchAgent(network(world, seed=i), 3) for i in range(3)} | {3: Fixed()}
        results = finish(ChunkEvaluator(lambda n: Hex.initial(n, 3, device), agents, 2, slots=16))
        return {(r.names, r.wins, r.moves) for r in results}

    expected = play("cpu")
    searches = request.getfixturevalue("kernels")
    assert len(play(DEVICE) & expected) >= 11 and len(searches) > 10


def test_training_takes_the_same_path(kernels):
    run = arena.train(3, 8, 1, 3, n_envs=8, samples=24, device=DEVICE, progress=False)
    assert len(kernels) >= 3 and storage.load_latest(run)["n_samples"] == 24


@pytest.mark.parametrize("fault", ["search", "rules", "missing"])
def test_a_failed_self_check_warns_once_and_play_goes_on(fault, monkeypatch):
    selfcheck.check_hex(DEVICE, 4)
    world, seeds = positions(5, 4), torch.arange(5)
    expected = SearchAgent(network(world), 8)(world, seeds=seeds)
    monkeypatch.setattr(gpu_guard, "has_kernels", lambda device: device == DEVICE)
    monkeypatch.setattr(gpu_guard, "_passed", set())
    monkeypatch.setattr(gpu_guard, "_failed", set())
    if fault == "search":
        monkeypatch.setattr(graphs, "repeat", lambda step, times, device: step())
    elif fault == "rules":
        monkeypatch.setattr(gpu, "step", lambda *_: 0)
    else:
        monkeypatch.delattr("arena.worlds.games.hex.gpu")
        monkeypatch.setitem(sys.modules, "triton", None)
        monkeypatch.delitem(sys.modules, "arena.worlds.games.hex.gpu")
    world = moved(world)
    with pytest.warns(UserWarning, match="triton" if fault == "missing" else "disagree") as caught:
        for _ in range(2):
            world.step(RandomAgent()(world).actions)
            decision = SearchAgent(network(world), 8)(world, seeds=seeds)
    assert sum(w.category is UserWarning for w in caught) == 1
    assert torch.equal(decision.policy.cpu(), expected.policy)


@pytest.mark.gpu
def test_hex_keeps_the_contract(kernels):
    check_world(lambda n: Hex.initial(n, 5, "auto"))
    assert Hex.initial(1, 5, "auto").device == DEVICE


@pytest.mark.gpu
def test_a_network_trained_here_is_as_strong_on_both_devices(kernels):
    run = arena.train(7, 64, 2, samples=4_000_000, seed=0, progress=False)
    agent = arena.common.agent(run, device=DEVICE)

    def on_cpu(world, seeds):
        return agent(Hex(world._groups.cpu(), world.seats.cpu(), 7), seeds=seeds.cpu())

    def match(rival, games):
        evaluator = ChunkEvaluator(lambda n: Hex.initial(n, 7, DEVICE), {0: agent, 1: rival}, games)
        return ratings.fit(finish(evaluator)).difference(0, 1)

    gap, error = match(on_cpu, 10_000)
    print(f"GPU less CPU: {gap:.3f} ± {error:.3f} eElo")
    assert abs(gap) < 3 * error
    assert match(ReferenceAgent(64), 500)[0] > 0


@pytest.mark.gpu
def test_the_device_still_searches_and_draws_after_a_capture_fails(kernels, monkeypatch):
    """It comes last, since torch never gets back what such a capture took."""
    monkeypatch.setattr(graphs, "_given_up", set())
    world, seeds = moved(positions(9, 4)), torch.arange(9)
    model = network(world)
    expected = SearchAgent(torch.nn.Sequential(model), 20)(world, seeds=seeds)

    class Waiting(torch.nn.Sequential):
        def forward(self, obs):
            if obs.is_cuda:
                torch.cuda.current_stream().synchronize()  # which the trial cannot see
            return super().forward(obs)

    with pytest.warns(UserWarning, match="no CUDA graphs"):
        assert_agree(SearchAgent(Waiting(model), 20)(world, seeds=seeds), expected)
    assert DEVICE not in graphs._last and torch.rand(99, device=DEVICE).std() > 0.1


@pytest.mark.skipif(REAL, reason="the real device shows this")
@pytest.mark.parametrize("wrap", [lambda model: model, torch.nn.Sequential])
def test_a_search_whose_capture_fails_makes_the_same_moves(wrap, monkeypatch):
    def decide(device):
        world = positions(9, 3, device)
        return SearchAgent(wrap(network(world)), 8)(world, seeds=torch.arange(9))

    expected, repeat = decide("cpu"), graphs.repeat
    monkeypatch.setattr(gpu_guard, "_passed", set())
    with (
        pretend_cuda.pretending(kernels=True),
        pretend_cuda.fake_graphs({"begin": RuntimeError}),
        mock.patch.object(graphs, "repeat", repeat),
        pytest.warns(UserWarning, match="no CUDA graphs"),
    ):
        assert_agree(decide("cuda"), expected)
    assert not gpu_guard._failed
