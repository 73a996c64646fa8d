"""Chance, hidden information and scores on the kit, against OpenSpiel and plain loops."""

import functools
import pickle
import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from toys import finish

from arena import ArenaError, ChunkEvaluator
from arena.agents import PolicyAgent, RandomAgent
from arena.worlds import (
    CompiledGame,
    KuhnPoker,
    LeducPoker,
    OpenSpiel,
    Pig,
    PythonGame,
    check_world,
)
from arena.worlds.kit.chance import Rng

pytestmark = pytest.mark.slow
COMPILED = functools.partial(CompiledGame, "dice")
EITHER = pytest.mark.parametrize("kind", [COMPILED, PythonGame], ids=["compiled", "plain"])
BUILT_IN = {  # with the names of chance's outcomes, in OpenSpiel's order, and games to compare
    "kuhn_poker": (KuhnPoker, list("JQK"), 200),
    "leduc_poker": (LeducPoker, ["Js", "Jh", "Qs", "Qh", "Ks", "Kh"], 1500),
    "pig": (Pig, list("123456"), 12),
}


def draw_actions(world, ply):
    return RandomAgent()(world, seeds=torch.arange(world.n_envs) * 9999 + ply).actions


def follow_history(game, outcomes, history):
    """Returns OpenSpiel's state after one of our histories."""
    state = game.new_initial_state()
    for item in history:
        assert state.is_chance_node() == item.startswith("[chance: ")
        action = (
            outcomes.index(item[9:-1]) if state.is_chance_node() else state.string_to_action(item)
        )
        assert action in state.legal_actions()
        state.apply_action(action)
    return state


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_position_is_openspiels(name):
    theirs, (ours, outcomes, games) = pytest.importorskip("pyspiel").load_game(name), BUILT_IN[name]
    world, ply, ended = ours.initial(games), 0, 0
    while world.n_envs:
        actions, ply = draw_actions(world, ply), ply + 1
        following, transition = world.step(actions)
        shown = (
            world.seats,
            world.valid,
            world.obs,
            actions,
            transition.terminal,
            transition.rewards,
        )
        for history, *row in zip(world.history(), *(x.tolist() for x in shown), strict=True):
            seat, valid, obs, action, is_over, rewards = row
            state = follow_history(theirs, outcomes, history)
            assert (seat, valid) == (state.current_player(), state.legal_actions_mask())
            seen = state.observation_tensor if ours is Pig else state.information_state_tensor
            assert obs == seen() + [seat] * (ours is Pig)
            state.apply_action(action)
            assert (is_over, rewards) == (state.is_terminal(), state.returns())
            ended += is_over
        world = following[~transition.terminal]
    assert ended == games


@pytest.mark.parametrize("name", BUILT_IN)
def test_it_is_dealt_as_openspiels_is_and_so_may_share_its_ledger(name):
    pytest.importorskip("pyspiel")
    ours, theirs = BUILT_IN[name][0].initial(16), OpenSpiel.initial(16, name)
    for attribute in ("rules", "has_chance", "hides_information", "has_scores", "is_zero_sum"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    for ply in range(40):
        actions = draw_actions(ours, ply)
        assert ours.obs.equal(theirs.obs) and ours.move_names(actions) == theirs.move_names(actions)
        (ours, got), (theirs, expected) = ours.step(actions), theirs.step(actions)
        assert got.rewards.equal(expected.rewards)


def test_pig_is_drawn_at_openspiels_horizon():
    world, ends = Pig.initial(1), []
    for _ in range(1000):
        world, transition = world.step(torch.tensor([1]))
        ends.append(transition.terminal.item())
    assert ends == [False] * 999 + [True] and not transition.rewards.any()


def test_every_deal_is_as_likely_and_follows_from_its_seed_alone():
    seeds = torch.cat([torch.arange(6000), 2**63 - 1 - torch.arange(6000)])
    world, call = LeducPoker.initial(0).deal(seeds), torch.ones(12000, dtype=torch.int64)
    checked, raised = world.step(call)[0].step(call)[0], world.step(2 * call)[0].step(call)[0]
    assert np.array_equal(checked.states[:, 6:9], raised.states[:, 6:9])
    counts = np.array(list(Counter(map(bytes, checked.states[:, 6:9])).values()))
    assert len(counts) == 120 and ((counts - 100) ** 2 / 100).sum() < 172  # χ², 119 degrees, 0.1%
    assert LeducPoker.initial(9).history() == world[:9].history()
    copy = pickle.loads(pickle.dumps(checked[-3:]))
    assert [len(x) for x in copy.history()] == [5] * 3 and copy.history() == checked[-3:].history()
    for bad in ([-1], [0.5], [[1]]):
        with pytest.raises(ArenaError, match="whole numbers from 0"):
            world.deal(torch.tensor(bad))


# A game that uses every kind of draw. A state is a deck of five, the turn, and what it last won.
def start(size, rng):
    state = np.zeros(7)
    state[:5] = rng.permutation(size)[:5]
    return state


def legal(state, seat, mask):
    mask[:] = True


def play(state, seat, action, rng):
    state[5] += 1
    if action == 0:
        rng.shuffle(state[:5])
        state[6] = rng.choice(state[:5]) + rng.choice((1, 2)) + rng.choice(3)
    else:
        state[6] = rng.integers(-2, 3) * rng.random() + rng.choice(5, p=state[:5]) - rng.integers(3)
    return seat if state[6] > 4 else 1 - seat


def result(state, seat, action):
    return None if state[5] < 3 or action else (state[0], 2)


def reward(state, seat, action):
    return (state[6], 0.0) if seat == 0 else (0.0, state[6])


def observe(state, seat, obs):
    obs[0], obs[1], obs[2] = state[seat], state[5], seat


def dice(kind=COMPILED, **changes):
    rules = {"start": start, "legal": legal, "play": play, "result": result, "observe": observe}
    rules |= {"reward": reward, "n_actions": 2, "obs_shape": 3, "boardsize": 6, "max_moves": 5}
    traits = {"has_chance": True, "hides_information": True, "is_zero_sum": False}
    return kind(**rules | traits | changes)


def test_compiled_and_plain_rules_play_the_same_games_as_a_plain_loop():
    seeds = torch.tensor([0, 1, 2**63 - 1, *range(77, 97)])
    worlds = [
        dice(kind, chance_names="abc").initial(1).deal(seeds) for kind in (COMPILED, PythonGame)
    ]
    assert all(w.has_scores and w.has_chance and not w.is_zero_sum for w in worlds)
    state, seat, moves, cut_off = start(6, rng := Rng(0)), 0, 0, 0
    for ply in range(24):
        ours, plain = worlds
        assert ours.history() == plain.history() and torch.allclose(ours.obs, plain.obs)
        actions = draw_actions(ours, ply)
        worlds, (got, expected) = zip(*(world.step(actions) for world in worlds), strict=True)
        assert all(map(torch.allclose, vars(got).values(), vars(expected).values()))
        cut_off += got.truncated.sum()
        move, moves = (state, seat, int(actions[0])), moves + 1
        seat, ending = play(*move, rng), result(*move)
        assert np.allclose(got.rewards[0], np.add(reward(*move), ending or 0))
        assert got.terminal[0] == (bool(ending) or moves == 5)
        if got.terminal[0]:
            state, seat, moves = start(6, rng := rng.start_next_game()), 0, 0
    assert cut_off and sorted(ours.deal(seeds).history()[0][0][9:-1].split()) == list("345abc")


@pytest.mark.parametrize(
    "game", [KuhnPoker, LeducPoker, dice(), dice(PythonGame)], ids=["kuhn", "leduc", "kit", "plain"]
)
def test_it_keeps_the_contract(game):
    check_world(game.initial, n_envs=4)


def test_each_kind_of_draw_has_its_distribution():
    def count(draw):
        return Counter(draw(Rng(seed)) for seed in range(1200))

    for counts, expected in (
        (count(lambda rng: rng.integers(-1, 2)), {-1: 400, 0: 400, 1: 400}),
        (count(lambda rng: rng.choice("abcd", p=[0, 1, 3, 0])), {"b": 300, "c": 900}),
        (count(lambda rng: rng.random() < 0.25), {True: 300, False: 900}),
        (
            count(lambda rng: "".join(rng.permutation(list("aab")))),
            {"aab": 400, "aba": 400, "baa": 400},
        ),
    ):
        assert counts == pytest.approx(expected, abs=55)


@pytest.mark.parametrize("game", [KuhnPoker, LeducPoker, Pig, dice()], ids=repr)
def test_whole_games_in_the_kernel_are_those_played_move_by_move(game, monkeypatch):
    sample, agents = game.initial(1), {}
    for i in range(3):
        torch.manual_seed(i)
        layers = nn.Linear(sample.obs_shape[0], 16), nn.Tanh(), nn.Linear(16, sample.n_actions)
        agents[i] = PolicyAgent(nn.Sequential(*layers), epsilon=0.1 * (i == 2))

    def play_all(**options):
        games = 6 if game is Pig else 100
        return set(finish(ChunkEvaluator(game.initial, agents, games, keep=4, **options)))

    with monkeypatch.context() as patch:
        patch.setattr(type(sample), "step", None)
        whole = play_all()
        assert play_all(slots=17) == whole
    monkeypatch.setattr("arena.evaluator.lineup.has_compiled_rules", lambda world: False)
    assert play_all() == whole and all(len(set(r.returns)) > 1 for r in whole if r.has_scores)


def rolls_its_own(state, seat, action, rng):
    state[5] += 1
    state[6] = np.random.random() + rng.random()
    return 1 - seat


def with_play(draw):
    def play(state, seat, action, rng):
        state[5] += 1
        draw(rng)
        return 1 - seat

    return {"play": play}


@EITHER
@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"has_chance": False}, "does not declare chance.*has_chance=True"),
        ({"start": lambda size: np.ones(7), "play": lambda s, seat, a: 0}, "no rule takes rng"),
        ({"result": lambda state, seat, action, rng: None}, "result.* can draw.*start or play"),
        ({"play": rolls_its_own}, "draw only from .* rng"),
        ({"start": lambda size, rng: np.random.rand(7)}, "random start.*draw only from .* rng"),
        ({"is_zero_sum": True}, "rewards along the way; give it has_scores=True"),
        ({"is_zero_sum": True, "has_scores": True}, "For a pair .* is_zero_sum=False"),
        ({"is_zero_sum": True, "reward": None, "result": lambda *_: 2}, "has_scores=True"),
        ({"reward": lambda state, seat, action: 1.0}, "reward returned 1.0.* a pair"),
        ({"reward": lambda state, seat, action: (0, np.nan)}, r"returned \(0, nan\).* finite"),
        (with_play(lambda rng: rng.randint(6)), "rng has integers.* but no randint"),
        (with_play(lambda rng: rng.integers(0)), "nothing to draw from"),
        (with_play(lambda rng: rng.choice(2, p=[0, 0])), "not all 0"),
        ({"chance_names": 3}, "chance_names must be a list"),
    ],
)
def test_a_mistake_is_named_in_a_line(kind, changes, complaint):
    with pytest.raises(ArenaError, match=complaint) as caught:
        dice(kind, **changes).initial(1)
    assert "\n" not in str(caught.value)


def test_a_compiled_rules_own_generator_is_found_on_a_path_that_no_trial_takes():
    def rarely(state, seat, obs):
        obs[0] = random.random() if state[5] > 99 else 1

    def seldom(state, seat, obs):
        obs[0] = np.random.randint(6) if state[5] > 99 else 1

    for observe in (rarely, seldom):
        with pytest.raises(ArenaError, match=r"observe \(\w+\) uses random numbers that"):
            dice(observe=observe).initial(1)


def test_a_mistake_that_only_a_rare_deal_meets_is_named():
    def start(rng):
        state = np.zeros(3, np.int64)
        state[0] = rng.integers(1000)
        state[1 + 9 * (state[0] == 7)] = 1
        return state

    def play(state, seat, action):
        state[2] += 1
        return 1 - seat

    def result(state, seat, action):
        return None if state[2] < 2 else np.inf if state[0] == 8 else 0.5

    def observe(state, seat, obs):
        obs[0] = 1

    rules = start, legal, play, result, observe
    game = COMPILED(*rules, n_actions=1, obs_shape=1, has_chance=True, has_scores=True)
    seeds = {Rng(seed).integers(1000): seed for seed in range(9000)}
    with pytest.raises(ArenaError, match="start raised IndexError"):
        game.initial(1).deal(torch.tensor([seeds[7]]))
    world, _ = game.initial(1).deal(torch.tensor([seeds[8], seeds[9]])).step([0, 0])
    assert world[1].step([0])[1].rewards.tolist() == [[-0.5, 0.5]]
    with pytest.raises(ArenaError, match="result returned inf"):
        world.step([0, 0])


def test_rules_that_return_their_answers_deal_anything_and_choose_at_once():
    def start(rng):
        rng.shuffle(prizes := ["gold", "tin"])
        return prizes

    game = PythonGame(
        start,
        legal=lambda state, seat: [1, 1],
        play=lambda state, seat, action: [*state, action],
        result=lambda state, seat: len(state[0]) * (state[2] - state[3]) if state[3:] else None,
        observe=lambda state, seat: [seat, len(state[0])],
        has_chance=True,
        is_simultaneous=True,
        has_scores=True,
    )
    world = game.initial(8).step([1] * 8)[0]
    told = {"[chance: gold tin]": 4, "[chance: tin gold]": 3}
    assert world.hides_information and {first for first, _ in world.history()} == set(told)
    expected = [[-told[first], told[first]] for first, _ in world.history()]
    assert world.step([0] * 8)[1].rewards.tolist() == expected
