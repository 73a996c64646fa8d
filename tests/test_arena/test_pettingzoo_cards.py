"""PettingZoo's games with cards, dice, simultaneous moves and scores, against its own loop."""

import functools
import mmap
import os

import numpy as np
import pandas as pd
import pytest
import torch
from toys import finish

import arena
from arena import ArenaError, _registry, analysis, common
from arena._errors import RulesError
from arena.agents import Decision, RandomAgent
from arena.evaluator import ChunkEvaluator, forking
from arena.evaluator.pool import choose_slots
from arena.worlds import PettingZoo, check_world
from arena.worlds.adapters.pettingzoo import pool
from arena.worlds.traits import get_traits
from tracking import migrations

pettingzoo = pytest.importorskip("pettingzoo")

import environments  # noqa: E402
from environments import Dice, declare  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")
LEDUC = "pettingzoo:leduc_holdem_v4"
POKER = ["leduc_holdem_v4", "texas_holdem_v4", "texas_holdem_no_limit_v6"]


@pytest.fixture(autouse=True)
def _forget_games(monkeypatch):
    monkeypatch.setattr("arena.worlds.adapters.pettingzoo.world._games", {})


def make(name, kind="aec", **options):
    return pettingzoo.make(kind, f"classic/{name}", **options)


def loop_plainly(env, seed, players):
    """Plays PettingZoo's usual loop. Returns the first mover's return, and what the movers saw."""
    env.reset(seed=seed % (2**31 - 1))
    first, total, seen = env.agent_selection, 0, []
    for agent in env.agent_iter():
        obs, reward, ended, cut, _ = env.last()
        total += reward * (agent == first)
        if not (ended or cut):
            seen.append((int(agent != first), obs))
        env.step(None if ended or cut else players[agent != first](obs))
    return total, seen


def evaluate(game, agents, games, **options):
    start = functools.partial(PettingZoo.initial, game=game)
    evaluator, results = ChunkEvaluator(start, agents, games, **options), []
    while not evaluator.finished():
        results += evaluator.step()
    return sorted(results, key=lambda result: result.names)


def take_one(world):
    return Decision(world.seats * 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*POKER, "rps_v2"])
def test_each_deal_is_pettingzoos_own_game(name):
    agents, env = dict.fromkeys("xy", RandomAgent()), make(name)
    results = evaluate(name, agents, 40, keep=40, slots=6)  # so that environments are used again
    for result in results:
        for sample, found in zip(result.samples, result.returns, strict=True):
            moves, seed = iter(sample.actions), sample.deal or 0
            total, seen = loop_plainly(env, seed, [lambda _: next(moves)] * 2)  # noqa: B023
            assert (found, len(seen)) == (total, len(sample.actions))
    world = PettingZoo.initial(1, name)
    for sample in results[0].samples if name in POKER else ():
        world, moves = world.deal(torch.tensor([sample.deal])), iter(sample.actions)
        seen = loop_plainly(env, sample.deal, [lambda _: next(moves)] * 2)[1]  # noqa: B023
        for (seat, obs), action in zip(seen, sample.actions, strict=True):
            assert world.seats == seat and np.array_equal(world.obs[0], obs["observation"])
            assert np.array_equal(world.valid[0], obs["action_mask"])
            world = world.step(torch.tensor([action]))[0]


@pytest.mark.extended
@pytest.mark.parametrize("name", ["leduc_holdem_v4", "rps_v2"])
def test_they_keep_the_contract(name):
    check_world(lambda n: PettingZoo.initial(n, name), n_envs=4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*were cut off")
def test_every_classic_game_plays_or_is_refused():
    specs = [spec for spec in pettingzoo.aec_registry.values() if spec.namespace == "classic"]
    found = {}
    for name in (f"{spec.name}_v{spec.version}" for spec in specs):
        params = {"game": f"pettingzoo:{name}"}
        try:
            found[name] = _registry.name_rules(params).removeprefix(f"pettingzoo/{name}")
        except RulesError as error:
            found[name] = str(error).split()[2]
        else:
            params |= {"max_moves": 10} if name in ("chess_v6", "go_v6") else {}
            played = arena.match({"x": RandomAgent()}, "random", games=1, progress=False, **params)
            assert played.games == 2
    plain = ["chess_v6", "go_v6", "connect_four_v3", "tictactoe_v3"]
    scored = dict.fromkeys([*POKER, "rps_v2"], "+scores")
    assert found == dict.fromkeys(plain, "") | scored | {"hanabi_v5": "cooperative,"}


@pytest.mark.slow
def test_a_classic_game_is_known_by_its_class_and_not_by_its_name():
    def find_kind(game):
        traits = get_traits(PettingZoo.initial(1, game))
        return traits.has_chance, traits.is_simultaneous, traits.has_scores

    wrap = pettingzoo.utils.BaseWrapper
    assert find_kind(lambda: wrap(make("leduc_holdem_v4"))) == (True, False, True)
    assert find_kind(lambda: make("rps_v2", "parallel")) == (False, True, True)
    assert find_kind(lambda: make("rps_v2", max_cycles=1)) == (False, True, False)
    assert find_kind(declare(environments.Stones, name="rps_v2")) == (False, False, False)
    assert find_kind(environments.Pennies) == (False, True, False)


@pytest.mark.slow
def test_sb3s_policies_earn_what_they_do_in_a_plain_loop(tmp_path):
    sb3 = pytest.importorskip("sb3_contrib")
    env, spaces = make("leduc_holdem_v4"), pytest.importorskip("gymnasium").Env()
    spaces.observation_space = env.observation_space("player_0")["observation"]
    spaces.action_space, spaces.action_masks = env.action_space("player_0"), None
    models = [sb3.MaskablePPO("MlpPolicy", spaces, seed=i, device="cpu") for i in range(2)]
    (tmp_path / "sb3").mkdir()
    for i, model in enumerate(models):
        model.num_timesteps, model.seed = i, 0
        model.save(tmp_path / "sb3" / f"model_{i}_steps.zip")
    migrations.folders(tmp_path / "sb3", params={"game": LEDUC, "greedy": True}, progress=False)

    def choose(model, obs):
        masks = obs["action_mask"]
        return int(model.predict(obs["observation"], action_masks=masks, deterministic=True)[0])

    results = evaluate(LEDUC, {i: common.agent(-1, i) for i in range(2)}, 40, keep=40)
    for result in results:
        players = [functools.partial(choose, models[i]) for i in result.names]
        totals = [loop_plainly(env, sample.deal, players)[0] for sample in result.samples]
        assert list(result.returns) == totals and len(set(totals)) > 1
    assert len({tuple(sample.deal for sample in result.samples) for result in results}) == 1
    table = arena.play(-1, games=8, progress=False)
    assert len(table) == 3 and np.isfinite(table.score).all()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cards"), [("leduc_holdem_v4", 1), ("texas_holdem_v4", 2)])
def test_a_kept_game_shows_its_cards_and_replays(name, cards, tmp_path, registry):
    def build(obs_shape, n_actions):
        return torch.nn.Sequential(torch.nn.Linear(*obs_shape, n_actions))

    common.register_network("linear", build, params=())
    params, env = {"game": f"pettingzoo:{name}", "network": "linear"}, make(name)
    weights = build((36 * cards,), 4).state_dict()
    (tmp_path / "run").mkdir()
    torch.save({key: value * 0 for key, value in weights.items()}, tmp_path / "run/step_1.pt")
    migrations.folders(tmp_path / "run", params=params, progress=False)
    arena.play(-1, games=16, keep=16, progress=False)
    games = analysis.games().game
    assert max(len(game.chance) for game in games) > 2
    for game in games:
        env.reset(seed=game.deal % (2**31 - 1))
        table, first = env.unwrapped.env.game, env.possible_agents.index(env.agent_selection)
        hands = [np.ravel(table.players[i].hand) for i in (first, 1 - first)]
        told = [" ".join(card.rank + card.suit.lower() for card in hand) for hand in hands]
        assert game.text().startswith("[{}] [{}] ".format(*told)) and len(hands[0]) == cards
        world = PettingZoo.initial(1, name).deal(torch.tensor([game.deal]))
        for move in game.moves:
            world, transition = world.step(world.parse_moves([move]))
        assert transition.terminal and transition.rewards[0, 0] == game.score


@pytest.mark.slow
def test_a_game_of_dice_is_the_same_in_any_batch_or_worker(monkeypatch):
    agents, env = dict.fromkeys("xy", RandomAgent()), Dice()
    alone = evaluate(Dice, agents, 48, keep=48, slots=5)
    firsts = set()
    for sample, found in zip(alone[0].samples, alone[0].returns, strict=True):
        env.reset(seed=sample.deal % (2**31 - 1))
        firsts.add(first := env.agent_selection)
        assert found == sum(env.step(a + 1) or env.rewards[first] for a in sample.actions)
    assert firsts == {"a", "b"}
    monkeypatch.setattr(pool, "_STARTING_SECONDS", 0)
    monkeypatch.setattr("arena._kernels.threads.n_threads", lambda: 2)
    assert evaluate(Dice, agents, 48, keep=48) == alone
    assert len(PettingZoo.initial(1, Dice)._game.load_pool()._workers) == 1


def test_forked_processes_play_the_same_hands(monkeypatch):
    worlds = functools.partial(PettingZoo.initial, game="leduc_holdem_v4")
    agents = {name: RandomAgent() for name in "abc"}
    expected = {r.names: r for r in finish(ChunkEvaluator(worlds, agents, 8, keep=2))}
    parent, forks, fork = os.getpid(), [], os.fork
    monkeypatch.setattr(forking, "_MOVES_PER_PROCESS", 1)
    monkeypatch.setattr(forking.threads, "n_threads", lambda: 1 + (os.getpid() == parent))
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    played = pd.DataFrame(0, list(agents), list(agents))
    steps = arena.evaluate(worlds, agents.get, played, n_envs_per=8, keep=2)
    assert {r.names: r for results, _ in steps for r in results} == expected and len(forks) == 2


def test_a_game_is_reset_once_and_the_one_after_it_only_if_it_is_looked_at(monkeypatch):
    monkeypatch.setattr("arena._environments.stepping._TWINS", 0)
    seeds = []
    noting = type("Noting", (Dice,), {"deal": lambda _, seed: seeds.append(seed) or 1})
    world = PettingZoo.initial(0, noting)
    seeds.clear()
    world, transition = world.deal(torch.tensor([7, 2**31])).step(torch.tensor([0, 0]))
    assert transition.terminal.all() and seeds == [7, 1]
    assert world.valid.any() and len(set(seeds)) == 4
    with pytest.raises(ArenaError, match="from 0 up"):
        world.deal(torch.tensor([-1]))


def test_a_long_evaluation_has_more_slots_if_they_fit(monkeypatch):
    def make_heavy():
        env = Dice()
        env.ballast = mmap.mmap(-1, 2**20)
        env.ballast.write(bytes(2**20))
        return env

    monkeypatch.setattr("arena._kernels.threads.n_threads", lambda: 2)
    monkeypatch.setattr("arena._kernels.host_memory.free_bytes", lambda: 2**30)
    light, heavy = (PettingZoo.initial(1, make) for make in (Dice, make_heavy))
    assert [choose_slots({}, light, games) for games in (100, 4000)] == [512, 1000]
    assert choose_slots({}, heavy, 10**6) == 512


def test_a_game_that_is_cut_off_keeps_its_rewards():
    endless = type("Endless", (Dice,), {"tell": lambda self: setattr(self, "left", 9)})
    endless.infos = {}
    start = functools.partial(PettingZoo.initial, game=endless, max_moves=3)
    evaluator = ChunkEvaluator(start, dict.fromkeys("xy", take_one), 6, keep=6)
    while not (results := evaluator.step()):
        pass
    assert results[0].cut_off == 6
    for sample, found in zip(results[0].samples, results[0].returns, strict=True):
        rng = np.random.RandomState(sample.deal % (2**31 - 1))
        rng.randint(2)
        assert found == rng.randint(1, 7) - rng.randint(1, 7) + rng.randint(1, 7)


def test_a_game_that_is_not_zero_sum_is_rated_by_the_difference(registry):
    common.register_game("dilemma", environments.Dilemma)
    rules = _registry.name_rules({"game": "dilemma", "boardsize": None})
    assert rules == "user/dilemma/pettingzoo+difference"
    agents = {"defects": lambda world: Decision(world.seats * 0 + 1), "trusts": take_one}
    returns = [list(result.returns) for result in evaluate(environments.Dilemma, agents, 1)]
    assert returns == [[15], [-15]]


@pytest.mark.parametrize(
    ("kind", "cause", "fix"),
    [
        (environments.RareScore, "has scores, with wins by 2 and by 10", "has_scores"),
        (environments.RareDie, "has chance", "has_chance"),
        (environments.RareCooperation, "is cooperative", None),
    ],
)
def test_what_the_trial_misses_is_refused_in_play(kind, cause, fix):
    agents = dict.fromkeys("xy", take_one)
    PettingZoo.initial(1, kind)
    with pytest.raises(RulesError, match=cause):
        evaluate(kind, agents, 16)
    if fix:
        assert evaluate(declare(kind, **{fix: True}), agents, 16)[0].games == 16
