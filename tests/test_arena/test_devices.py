"""Every feature with its tensors on a GPU: a pretend one, and a real one if there is one."""

import threading

import matplotlib.pyplot as plt
import pretend_cuda
import pytest
import torch
from stocking import FULL, make_run
from toys import Fixed, Pile, finish, network

import arena
from arena import ChunkEvaluator, common, evaluate, schedules
from arena._ledger import Ledger
from arena.agents import (
    Decision,
    Engine,
    LanguageAgent,
    RandomAgent,
    RandomMix,
    ReferenceAgent,
    SearchAgent,
)
from arena.evaluator import roster
from arena.training import selfplay_training
from arena.worlds import Hex, OpenSpiel, check_world
from tracking import runs, stats, storage

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("short_ladder")]
KINDS = ["pretend", *["real"] * torch.cuda.is_available()]
TINY = {"boardsize": 3, "width": 8, "depth": 1, "nodes": 4, "n_envs": 16, "progress": False}
ON_GPU = {"games": 2, "progress": False, "device": "cuda"}


@pytest.fixture(params=KINDS)
def gpu(request):
    """Gives the test a `cuda`, and tells whether it is the pretend one."""
    if request.param == "real":
        yield False
    else:
        with pretend_cuda.pretending():
            yield True


def hex3(device):
    return lambda n: Hex.initial(n, 3, device)


def on_the_cpu(world):
    """An agent that answers on the CPU, wherever the world is."""
    return Decision(Fixed()(world).actions.cpu())


def gives_up(world):
    early = (world.valid.sum(1) == 6).nonzero()[:, 0].tolist()
    return Decision(Fixed()(world).actions, forfeits=dict.fromkeys(early, "gave up"))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(3),
        lambda there: there.numpy(),
        lambda there: torch.ones(3)[there.long()],
        lambda there: torch.cat([there, torch.ones(3)]),
        lambda there: there.__setitem__(torch.arange(3), torch.ones(3)),
        lambda there: torch.nn.Linear(3, 1)(there),
        lambda there: torch.multinomial(there, 1, generator=torch.Generator()),
    ],
)
def test_a_mix_up_is_an_error(gpu, mistake):
    mistake(torch.ones(3))
    with pytest.raises((RuntimeError, TypeError), match="device|cuda"):
        mistake(torch.ones(3, device="cuda"))


@pytest.mark.slow
@pytest.mark.parametrize("openings", [None, ["a1", "b2 c1", "c3"]])
def test_the_evaluator_plays_the_games_that_the_cpu_does(gpu, openings):
    def play(device):
        agents = {
            "random": RandomAgent(),
            "rung": ReferenceAgent(4),
            "mixed": RandomMix(on_the_cpu, 0.5),
            "gives up": RandomMix(gives_up, 0.2),
        }
        if gpu:  # a real one rounds differently
            model = network(hex3(device)(1))
            agents |= {"fused": SearchAgent(model, 4), "any": SearchAgent(lambda x: model(x), 4)}
        evaluator = ChunkEvaluator(hex3(device), agents, 4, slots=50, openings=openings, keep=2)
        return set(finish(evaluator))

    results = play("cuda")
    assert results == play("cpu")
    assert any(r.forfeits for r in results) and all(len(r.samples) == 2 for r in results)


def test_a_users_game_is_searched_and_rolled_out(gpu):
    world = Pile.initial(1, 5, "cuda")
    agents = {"net": SearchAgent(network(world), 4, noise=0.25), "rung": ReferenceAgent(2)}
    results = finish(ChunkEvaluator(lambda n: Pile.initial(n, 5, "cuda"), agents, 3))
    assert [result.games for result in results] == [3, 3]
    check_world(hex3("cuda"))


@pytest.mark.slow
def test_two_gpus_share_a_tournament(monkeypatch):
    run = make_run(snapshots=5)
    arena.play(run, chunksize=2, **FULL)
    expected = Ledger().results("hex-3/v1")
    Ledger().path.unlink()
    with pretend_cuda.pretending(2):
        arena.play(run, chunksize=2, **FULL | {"device": "cuda"})
        homes = set()

        def load(i):
            homes.add(torch.cuda.current_device())
            return SearchAgent(network(hex3("cuda")(1), seed=i), 4)

        def pack_together(*args, pack_agent=roster.pack_agent):
            together.wait(60)
            return pack_agent(*args)

        monkeypatch.setattr(roster, "pack_agent", pack_together)
        together, none = threading.Barrier(2), schedules.played(range(2), [])
        steps = evaluate(hex3("cuda"), load, none, n_envs_per=2, devices=["cuda:0", "cuda:1"])
        assert sum(result.games for results, _ in steps for result in results) == 4
    assert homes == {0, 1} and Ledger().results("hex-3/v1").equals(expected)


def test_slow_rungs_play_on_the_cpu_while_the_gpu_plays_the_rest(gpu, monkeypatch, capsys):
    run, call, seen = make_run(), ReferenceAgent.__call__, set()
    together = threading.Barrier(2)

    def watched(agent, world, *, seeds=None):
        if world.device not in {device for _, device in seen}:
            together.wait(60)  # each side's first move waits for the other's
        seen.add((agent.playouts, world.device))
        return call(agent, world, seeds=seeds)

    monkeypatch.setattr(ReferenceAgent, "__call__", watched)
    monkeypatch.setattr(
        "arena.tournament.scheduling.forecast.Forecast.estimate_seconds", lambda *_: 0
    )
    arena.play(run, **FULL | {"device": "cuda:0", "progress": True})
    assert {device.type for playouts, device in seen if playouts == 4096} == {"cpu"}
    assert Ledger().results("hex-3/v1").games.tolist() == [2] * 20
    assert capsys.readouterr().err.splitlines()[-1].startswith("100% 40/40 games")


@pytest.mark.slow
def test_training_resumes_and_forks_across_devices(gpu):
    run = arena.train(**TINY, samples=48, device="cuda")
    arena.train(resume=run, samples=16, device="cpu", progress=False)
    arena.train(resume=run, samples=16, device="cuda", progress=False)
    child = arena.train(parent=run, samples=16, device="cuda", progress=False)
    assert storage.load_latest(child)["moments"][0]["step"] == 6
    assert stats.records(run, "loss.value").step.tolist() == [16, 32, 48, 64, 80]
    assert next(common.agent(child, device="cuda").network.parameters()).is_cuda


@pytest.mark.slow
def test_the_default_number_of_games_suits_the_game_and_the_memory(monkeypatch):
    pytest.importorskip("pyspiel")

    def n_envs(**given):
        with pretend_cuda.pretending():
            return selfplay_training.start_run(given, None, torch.device("cuda", 0)).params["n_envs"]

    assert [n_envs(boardsize=size) for size in (3, 5, 7, 19)] == [8192, 4096, 2048, 256]
    assert n_envs(game="chess") <= 256
    assert n_envs(game="chess", n_envs=4096) == 4096
    monkeypatch.setattr(pretend_cuda, "FREE_BYTES", 2**28)
    assert 256 <= n_envs(boardsize=5) <= 2048 and n_envs(game="chess") <= 32


def test_the_watcher_rates_a_snapshot(gpu):
    ratings = [arena.watch(make_run(), games=2, device=d).once() for d in ("cuda", "cpu")]
    assert all(eelo < 0 < error for eelo, error in ratings)


@pytest.mark.filterwarnings("ignore:The opponent gave up")
def test_ppo_trains_and_is_rated(gpu):
    options = {"boardsize": 3, "width": 8, "n_envs": 4, "horizon": 4, "samples": 32}
    run = arena.ppo("hex", RandomMix(gives_up, 0.5), **options, device="cuda", progress=False)
    assert (arena.play(run, **ON_GPU).run == run).sum() == 3


def test_openspiels_games_train_and_play_from_a_book(gpu):
    pytest.importorskip("pyspiel")
    check_world(lambda n: OpenSpiel.initial(n, "tic_tac_toe", "cuda"))
    run = arena.train(**TINY | {"boardsize": None}, game="tic_tac_toe", samples=16, device="cuda")
    table = arena.play(run, anchor="reference-16", openings=["a1", "b2"], **ON_GPU)
    assert list(table.run).count(run) == 1 and table.eelo["reference-16"] == 0


@pytest.mark.slow
def test_an_engine_anchors_a_tournament_and_forfeits(gpu, fake):
    with Engine(fake("resign", 3), processes=1) as engine:
        agents = {"engine": engine, "random": RandomAgent()}
        assert any(r.forfeits for r in finish(ChunkEvaluator(hex3("cuda"), agents, 2)))
    table = arena.play(make_run(), anchor=fake(), **ON_GPU)
    assert table.eelo["mohex"] == 0 and len(table) == 11


@pytest.mark.slow
@pytest.mark.parametrize("free_text", [False, True])
@pytest.mark.filterwarnings("ignore:Games were forfeited")
def test_a_language_model_plays_learns_and_is_rated(gpu, tiny, free_text):
    agent = LanguageAgent(tiny, free_text=free_text, device="cuda")
    results = finish(ChunkEvaluator(hex3("cuda"), {"lm": agent, "random": RandomAgent()}, 1))
    assert [result.games for result in results] == [1, 1]
    options = {"boardsize": 2, "n_envs": 2, "horizon": 2, "samples": 4, "free_text": free_text}
    run = arena.ppo(model=tiny, **options, device="cuda", progress=False)
    assert (arena.play(run, **ON_GPU | {"games": 1}).run == run).sum() == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_commands_run_to_a_picture(kind, python, root):
    command = ["-m", "pretend_cuda" if kind == "pretend" else "arena"]
    python(*command, "train", "--boardsize", 3, "--width", 8, "--nodes", 2, "--samples", 8192)
    assert runs.info(-1)["params"]["n_envs"] == 8192
    played = python(*command, "play", "main/*", "--games", 2, "--device", "cuda")
    assert "second" in played.stderr.splitlines()[0] and "reference-64" in played.stdout
    python(*command, "plot")
    assert plt.imread(root / "eelo.png").std() > 0.01
