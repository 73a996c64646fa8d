"""Opponents for self-play, and calls that are made inside a training loop."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import piles
import pytest
import torch
from scipy import special
from toys import Pile

import arena
from arena import ArenaError, Result, _opponents, common
from arena._ledger import Ledger
from arena.agents import Decision
from arena.evaluator import seeding
from arena.evaluator.seeding import preserve_global_state
from arena.ratings.fitting import fit_without_warnings
from tracking import logs, runs, stats, storage

pytestmark = pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
OPTIONS = piles.OPTIONS | {"ladder": "off", "games": 2}
MANY = 10**6


@pytest.fixture(autouse=True)
def plugins(registry):
    piles.register()


def rate_with(chances, count):
    """Returns a rated run in which, over very many games, each pair has these chances."""
    arena.play(run := piles.make_run(*np.arange(count) / 10), **OPTIONS)
    ids = (ledger := Ledger()).ids()
    players, results = [*(ids[f"{run}:{i}@1"] for i in range(count)), ids["random"]], []
    for (a, b), chance in chances.items():
        wins, pair = round(chance * MANY), (players[a], players[b])
        for side in (1, -1):
            results.append(Result(pair[::side], (wins, MANY - wins)[::side], 0, MANY))
    ledger.add(ledger.rules()[0], 99, results)
    return run


def assert_shares(selection, weights, **options):
    drawn = Counter(arena.opponents(selection, 10_000, **options))
    pool = [(run, i) for run in runs.select(selection) for i in storage.snapshots(run)]
    assert drawn.keys() <= set(pool)
    shares = [drawn[snapshot] / 10_000 for snapshot in pool]
    assert shares == pytest.approx(np.divide(weights, np.sum(weights)), abs=1e-3)


def test_nash_is_the_mixture_of_a_lopsided_rock_paper_scissors():
    ring, weak = {(0, 1): 0.6, (1, 2): 0.7, (2, 0): 0.9}, {(i, 3): 0.8 for i in range(3)}
    run = rate_with(ring | weak | {(i, -1): 0.1 for i in range(4)}, 4)  # the anchor beats them all
    piles.add_snapshot(run, 0.9)  # which is not rated
    assert_shares(run, [0.2, 0.4, 0.1, 0, 0], rule="nash")
    assert set(arena.opponents([f"{run}:1", f"{run}:2"], rule="nash")) == {(run, 1)}
    arena.play(piles.make_run(0.0), **OPTIONS)  # a copy of the first, which shares its weight
    assert_shares("main/*", [0.1, 0.4, 0.1, 0, 0, 0.1], rule="nash")


def test_pfsp_goes_by_the_learners_own_results_and_unrated_snapshots_by_their_neighbours():
    run = rate_with({(2, 0): 0.2, (2, 1): 0.9, (1, 0): 0.7}, 3)
    assert_shares(run, np.square([0.8, 0.1, 0.5]))
    for learner in (f"{run}:0", (run, 0)):
        assert_shares(run, np.square([0.5, 0.7, 0.2]), learner=learner)
    piles.add_snapshot(run, 0.9)
    assert_shares(run, np.square([0.8, 0.1, 0.5, 0.5]))
    other = piles.make_run(0.8)
    assert_shares("main/*", np.square([0.8, 0.1, 0.5, 0.5, 0.5]), learner=run)
    assert_shares(run, [1, 1, 1, 1], learner=other)


def test_a_pair_with_few_games_or_none_goes_by_its_ratings():
    rows = [("a", "b", 0.75 * MANY, 0.25 * MANY), ("b", "c", 0.75 * MANY, 0.25 * MANY)]
    rows += [("c", "d", MANY, MANY), ("a", "d", 0, 8)]
    fit = fit_without_warnings(pd.DataFrame(rows, columns=["player1", "player2", "wins1", "wins2"]))
    found = _opponents._estimate_results(fit, ["a"], list("abcd"))[0]
    assert found == pytest.approx([0.5, 0.75, 0.9, 0.45], abs=1e-3)


@pytest.mark.parametrize("unit", [1e-3, 100])
def test_scores_of_any_size_give_the_same_weights(unit):
    means = {("a", "b"): 0.1, ("b", "c"): 0.2, ("c", "a"): 0.4}
    rows = [
        (*pair[::side], unit * (side * mean + noise))
        for pair, mean in means.items()
        for side in (1, -1)
        for noise in (1, -1) * 2000
    ]
    fit = fit_without_warnings(pd.DataFrame(rows, columns=["player1", "player2", "return1"]))
    players = {("run", i): name for i, name in enumerate("abc")}
    nash = _opponents._weigh_by_nash(fit, players, list(players))
    assert nash == pytest.approx(np.array([2, 4, 1]) / 7, abs=2e-3)
    pfsp = _opponents._weigh_by_pfsp(fit, players, list(players), ("run", 0))
    assert pfsp == pytest.approx(special.expit([0, -0.2, 0.8]) ** 2, abs=0.01)


def test_at_tables_a_chance_is_that_of_finishing_above():
    rng, truth = np.random.default_rng(0), np.array([0, 0.5, 1, 2])
    places = (-truth - rng.gumbel(size=(5000, 4))).argsort().argsort() + 1
    rows = {"game": np.arange(5000).repeat(4), "player": list("abcd") * 5000}
    fit = fit_without_warnings(pd.DataFrame(rows | {"place": places.ravel()}))
    players = {("run", i): name for i, name in enumerate("abcd")}
    pfsp = _opponents._weigh_by_pfsp(fit, players, list(players), ("run", 2))
    assert np.sqrt(pfsp) == pytest.approx(special.expit(truth - 1), abs=0.03)
    assert _opponents._weigh_by_nash(fit, players, list(players)).tolist() == [0, 0, 0, 1]


def test_uniform_and_latest_need_no_games_and_the_others_say_how_to_get_some():
    first, second = piles.make_run(0.1, 0.2), piles.make_run(0.3)
    piles.add_snapshot(first, 0.4)
    assert_shares("main/*", [1, 1, 1, 1], rule="uniform")
    newest = [(first, 2), (second, 0), (first, 1), (first, 0), (first, 2)]
    assert arena.opponents("main/*", 5, rule="latest") == newest
    with pytest.raises(ArenaError, match=r"call arena\.play"):
        arena.opponents(first)
    assert not Ledger().path.exists()
    arena.play(first, nodes=2, **OPTIONS)
    with pytest.raises(ArenaError, match="own conditions"):
        arena.opponents(first, rule="nash")


def test_mistakes_are_named():
    run, other = piles.make_run(0.1, boardsize=3), piles.make_run(0.2, boardsize=5)
    for selection, options, message in [
        ("main/*", {"rule": "uniform"}, "pile of size 3, pile of size 5; select those of one"),
        (run, {"learner": other}, "one game"),
        (run, {"learner": (run, 3)}, "no snapshot 3"),
        (run, {"rule": "best"}, "uniform, latest, pfsp, nash"),
        (run, {"n": 0}, "n must"),
        (piles.make_run(), {}, "no snapshots"),
    ]:
        with pytest.raises(ArenaError, match=message):
            arena.opponents(selection, **options)


def test_draws_vary_and_repeat_and_need_no_torch(python):
    run = rate_with({(0, 1): 0.5, (1, 2): 0.5}, 3)
    calls = [arena.opponents(run, 30) for _ in range(2)]
    assert calls[0] != calls[1]
    seeded = [arena.opponents(run, 30, seed=seed) for seed in (1, 1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]
    code = f"""
import random, sys, arena, numpy as np
read = lambda: repr([random.getstate(), np.random.get_state()])
before = read()
print([arena.opponents({run!r}, 30) for _ in range(2)])
assert "torch" not in sys.modules and read() == before"""
    assert python("-c", code, fresh=True).stdout.strip() == repr(calls)


def read_state():
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    generators = random.getstate(), key.tolist(), rest, torch.get_rng_state().tolist()
    settings = torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()
    return generators, settings, list(torch.cuda._lazy_seed_tracker.get_calls())


def meddle():
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(7)
    random.random(), np.random.randn(), torch.rand(1)  # noqa: NPY002
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.set_default_dtype(torch.float32)


def draw_moves(world):
    scores = [[random.random() + np.random.rand() for _ in range(3)] for _ in world.seats]  # noqa: NPY002
    return Decision((torch.tensor(scores) * world.valid).argmax(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_calls_in_a_training_loop_leave_its_state_alone(dtype):
    common.register_game("pile", lambda n, *_: meddle() or Pile.initial(n, piles.SIZE))
    common.register_network("table", lambda: meddle() or piles.Table(), params=())
    common.register_agent("mine", lambda *_: meddle() or draw_moves)
    run, other = piles.make_run(0.1, 0.5), piles.make_run(0.2, agent="mine")
    calls = [
        lambda: arena.play("main/*", **OPTIONS),
        lambda: arena.opponents("main/*"),
        lambda: arena.match(run, other, games=2, progress=False, skip_trial=True),
        lambda: common.agent(run),
        lambda: common.agent(other),
        lambda: common.worlds(run, 2),
        lambda: pytest.raises(RuntimeError, common.worlds, run, -1),
    ]
    with preserve_global_state(), stats.to_run(run), logs.to_run(run):
        torch.set_num_threads(2)
        torch.set_default_dtype(dtype)
        for step, call in enumerate(calls):
            stats.mean("loss", np.random.randn(), step=step)  # noqa: NPY002
            before = read_state()
            call()
            assert read_state() == before, step
    assert len(stats.records(run, "loss")) == len(calls)
    assert len(stats.records(run, "elo-random")) == 2


def test_a_call_in_a_thread_does_not_rewind_a_running_loop():
    with ThreadPoolExecutor(1) as pool:
        guard = seeding.spare_training_loop()
        pool.submit(guard.__enter__).result()
        first = random.random()
        pool.submit(guard.__exit__, None, None, None).result()
    assert random.random() != first


def test_an_agent_that_draws_from_global_generators_follows_the_matchs_seed():
    def play(seed):
        return arena.match(draw_moves, "random", game="pile", games=200, seed=seed, progress=False)

    with preserve_global_state():
        first = play(0).eelo
        random.random(), np.random.rand()  # noqa: NPY002
        assert play(0).eelo == first and {play(1).eelo, play(2).eelo, play(3).eelo} != {first}


@pytest.mark.parametrize("starts", ["before", "inside"])
def test_a_gpus_generator_is_put_back_whenever_cuda_starts(starts):
    generator, tracker = torch.Generator(), type(torch.cuda._lazy_seed_tracker)()
    with (
        mock.patch.multiple(
            torch.cuda,
            default_generators=[generator],
            _lazy_seed_tracker=tracker,
            _queued_calls=[],
            _initialized=starts == "before",
        ),
        mock.patch("torch.cuda.random.device_count", lambda: 1),
    ):
        torch.cuda.manual_seed_all(5)
        with preserve_global_state():
            torch.cuda._initialized = True
            torch.cuda.manual_seed_all(6)
            torch.rand(3, generator=generator)
    assert generator.get_state().equal(torch.Generator().manual_seed(5).get_state())
