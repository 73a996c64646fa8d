import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import Pile, finish, network, pile_values

import arena
from arena import ArenaError, ChunkEvaluator, common, ratings
from arena.agents import RandomAgent
from arena.training import selfplay_learner
from arena.worlds import Hex
from tracking import DamageWarning, archive, files, runs, stats, storage

TINY = {"boardsize": 3, "width": 8, "depth": 1, "nodes": 4, "n_envs": 16}
QUIET = {"progress": False, "device": "cpu"}


@pytest.fixture(autouse=True)
def no_source(monkeypatch, tmp_path):
    """Works in an empty folder, or each new run would archive this project."""
    monkeypatch.chdir(tmp_path)


def test_a_run_records_its_params_stats_and_log_spaced_snapshots():
    Path("train.py").write_text("import arena")
    run = arena.train(**TINY, **QUIET, samples=16 * 20)
    row = runs.pandas().loc[run]
    assert (row.description, row.status, row.width, row.nodes) == ("main/3", "finished", 8, 4)
    held = list(storage.snapshots(run).values())
    assert [about["n_samples"] // 16 for about in held] == [1, 2, 4, 8, 16, 20]
    weights = 19 * 8 + 9 * 8 + 9 * 9 + 9
    assert all(about["n_flops"] == about["n_samples"] * 4 * weights for about in held)
    assert (np.diff([about["runtime"] for about in held]) > 0).all()
    losses = stats.pandas(run, "loss.policy", rule=None, by="step")
    assert losses.index.tolist() == list(range(16, 321, 16)) and (losses > 0).all()
    assert "train.py" in archive.ls(run)
    assert stats.pandas(run, "rate.samples").iloc[0] > 0


def test_a_seed_repeats_a_run():
    hashes = [
        storage.snapshots(arena.train(**TINY, **QUIET, samples=64, seed=seed))[2]["_sha256"]
        for seed in (1, 1, 2)
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_many_games_at_once_take_as_many_gradient_steps_and_start_at_every_stage():
    for n_envs in (256, 2048):
        run = arena.train(**TINY | {"n_envs": n_envs}, **QUIET, samples=4096)
        assert storage.load_latest(run)["moments"][0]["step"] == 16
    world = selfplay_learner.make_first_positions(lambda n: Hex.initial(n, 5), 2048)
    assert torch.bincount(world.board.count_nonzero((1, 2)))[:12].min() > 100
    buffer = vars(selfplay_learner._Buffer(world)).values()
    assert selfplay_learner.count_buffer_bytes(world, 2048) == sum(
        x.nbytes for x in buffer if torch.is_tensor(x)
    )


@pytest.mark.parametrize(
    ("first", "then", "expected"),
    [
        ({}, {}, [5, 5, 5, 10 / 3, 2.5, 2, 5 / 3, 10 / 7]),
        ({"lr": 4e-3}, {}, [4] * 8),
        ({"lr": 4e-3, "final_lr": 2e-3}, {}, [4, 4, 4, 8 / 3, 2, 2, 2, 2]),
        ({}, {"lr": 3e-3}, [5, 5, 5, 10 / 3, 3, 3, 3, 3]),
    ],
)
def test_the_learning_rate_falls_unless_it_is_given(first, then, expected, monkeypatch):
    step, rates = selfplay_learner.SelfPlayLearner.step, []

    def noted(self):
        rates.append(1000 * self.optimizer.param_groups[0]["lr"])
        return step(self)

    monkeypatch.setattr(selfplay_learner.SelfPlayLearner, "step", noted)
    monkeypatch.setattr(selfplay_learner, "_SAMPLES_AT_FULL_RATE", 32)
    run = arena.train(**TINY, **QUIET, **first, samples=64)
    arena.train(**{"parent" if then else "resume": run}, **QUIET, **then, samples=64)
    assert rates == pytest.approx(expected)


def test_a_game_with_no_board_size_resumes():
    common.register_game("sizeless", lambda n, size, device: Pile.initial(n, 5 + (size or 0)))
    run = arena.train(**TINY | {"boardsize": None}, **QUIET, game="sizeless", samples=16)
    assert arena.train(resume=run, samples=16, **QUIET) == run
    assert runs.info(arena.train(parent=run, samples=16, **QUIET))["params"]["boardsize"] is None
    for way in ("resume", "parent"):  # 7 is only Hex's default
        with pytest.raises(ArenaError, match="has boardsize=None, not 7"):
            arena.train(7, **{way: run}, samples=16, **QUIET)


def test_an_interrupted_run_resumes_to_its_budget(monkeypatch):
    step, calls = selfplay_learner.SelfPlayLearner.step, itertools.count()

    def interrupted(self):
        if next(calls) == 6:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(selfplay_learner.SelfPlayLearner, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        arena.train(**TINY, **QUIET, samples=160)
    assert runs.status(-1) == "killed"
    run = arena.train(resume=-1, **QUIET)
    assert stats.pandas(run, "loss.value", rule=None, by="step").index.tolist() == [
        *range(16, 161, 16)
    ]
    assert storage.load_snapshot(run)["moments"][0]["step"] == 10
    with pytest.raises(ArenaError, match="has had all its 160 samples"):
        arena.train(resume=run, **QUIET)
    arena.train(resume=run, samples=32, **QUIET)
    assert storage.load_latest(run)["n_samples"] == 192 and len(runs.pandas()) == 1


def test_a_fork_starts_from_its_parents_snapshot():
    parent = arena.train(**TINY, **QUIET, samples=160)
    child = arena.train(parent=parent, snapshot=2, samples=16, lr=1e-9, **QUIET)
    assert runs.lineage(child) == [parent, child] and runs.info(child)["parent_snapshot"] == 2
    assert storage.snapshots(child)[0]["n_samples"] == 64 + 16
    theirs, ours = storage.load_snapshot(parent, 2)["agent"], storage.load_snapshot(child)["agent"]
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)
    with pytest.raises(ArenaError, match="has width=8, not 9"):
        arena.train(parent=parent, width=9, **QUIET)


@pytest.mark.parametrize(
    "bad", [{"width": 0}, {"boardsize": 20}, {"nodes": 0}, {"lr": -1}, {"game": "x"}]
)
def test_bad_params_leave_no_run_behind(bad):
    with pytest.raises(ArenaError, match=next(iter(bad))):
        arena.train(**TINY | bad, **QUIET)
    assert runs.pandas().empty


@pytest.mark.parametrize("learn", [arena.train, arena.ppo])
@pytest.mark.parametrize(
    ("huge", "complaint"),
    [
        ({"width": 10**6}, r"width=1000000 and depth=2 would take at least 32,0\d\d GB"),
        ({"depth": 10**8}, "depth must be a whole number from 0 to 10000"),
        ({"n_envs": 10**10}, "n_envs must be a whole number from 1 to 16777216"),
        ({"n_envs": 2**24, "game": "go", "boardsize": 19}, "GB; use a smaller n_envs"),
    ],
)
def test_sizes_that_cannot_fit_are_refused(learn, huge, complaint):
    with pytest.raises(ArenaError, match=complaint):
        learn(**huge, **QUIET)
    assert runs.pandas().empty


def test_a_run_that_names_a_huge_network_is_refused_when_it_is_loaded():
    run = runs.new_run(params=TINY | {"width": 10**7})
    storage.save_snapshot(run, {"agent": {}})
    with pytest.raises(ArenaError, match="width 10000000 and depth 1 would take at least"):
        common.agent(run)


@pytest.mark.slow
def test_training_beats_random_play_and_more_nodes_rate_higher():
    run = arena.train(5, 64, 2, samples=80_000, seed=0, **QUIET)
    agents = {nodes: common.agent(run, nodes=nodes) for nodes in (1, 4, 16, 64)}
    agents["random"] = RandomAgent()
    results = finish(ChunkEvaluator(lambda n: common.worlds(run, n), agents, 768))
    fit = ratings.fit(results)
    for weak, strong in itertools.pairwise(["random", 1, 4, 16, 64]):
        gain, error = fit.difference(strong, weak)
        assert gain > 2 * error, (weak, strong)
    assert sum(r.wins[r.names.index(64)] for r in results if set(r.names) == {64, "random"}) > 1460


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* repeat another move for move")  # a pile has few games
def test_a_users_game_and_network_are_trained_and_rated(monkeypatch):
    class Lookup(torch.nn.Module):
        def __init__(self, obs_shape, n_actions, width, depth):
            super().__init__()
            self.table = torch.nn.Linear(obs_shape[0], n_actions + 1)

        def forward(self, obs):
            out = self.table(obs)
            return out[:, :-1], out[:, -1].tanh()

    monkeypatch.setattr("arena.agents.baselines.RUNGS", (0, 4))
    common.register_game("pile", Pile.initial)
    common.register_network("lookup", Lookup)
    options = {"n_envs": 32, "nodes": 16, "lr": 0.05, "seed": 0, "snapshot_ratio": 1000}
    run = arena.train(game="pile", network="lookup", samples=3200, **options, **QUIET)
    world = Pile(torch.arange(1, 10), torch.zeros(9, dtype=torch.long), 9)
    best = common.agent(run, nodes=1)(world).policy.argmax(1).tolist()
    assert all(pile_values(n)[a] == max(pile_values(n)) for n, a in enumerate(best, 1))
    table = arena.play("main/pile", games=4, anchor="reference-4", **QUIET)
    assert table.rules.str.fullmatch(r"user/pile/\w{8}").all() and (table.run == run).sum() == 2


def test_a_limit_of_time_is_not_inherited_as_no_limit():
    run = arena.train(**TINY, **QUIET, seconds=0.05, description="timed")
    with pytest.raises(ArenaError, match="no budget of samples"):
        arena.train(resume=run, **QUIET)
    before = storage.load_latest(run)["n_samples"]
    arena.train(resume=run, seconds=0.05, **QUIET)
    assert storage.load_latest(run)["n_samples"] > before
    assert runs.info(arena.train(parent=run, samples=1, **QUIET))["description"] == "timed"


def test_resuming_falls_back_on_a_snapshot():
    run = arena.train(**TINY, **QUIET, samples=32)
    files.path(run, "latest.safetensors").write_bytes(b"torn")
    with pytest.warns(DamageWarning, match="newest snapshot"):
        arena.train(resume=run, samples=16, **QUIET)
    assert storage.load_latest(run)["n_samples"] == 48


def test_a_snapshot_knows_its_kind_of_block():
    run, world = runs.new_run(params=TINY), Hex.initial(1, 3)
    model = network(world, 8, 1, relu_first=False)
    storage.save_snapshot(run, {"agent": model.state_dict()})
    assert torch.equal(common.agent(run).network(world.obs)[0], model(world.obs)[0])
