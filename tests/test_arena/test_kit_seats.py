"""The kit's games and `PythonGame`s with more than two seats."""

import functools
import itertools

import numpy as np
import pytest
import torch
from four_seats import add, list_totals
from torch import nn

import arena
from arena._errors import ArenaError, RulesError
from arena.agents import PolicyAgent, RandomAgent, ReferenceAgent
from arena.evaluator.tables import Table, play_tables
from arena.worlds import CompiledGame, PythonGame, check_world


def start():
    return np.zeros(4, np.int8)


def legal(state, seat, mask):
    mask[:] = True


def roll(state, seat, action, rng):
    state[seat] = rng.integers(1, 7) + action
    return (seat + 1) % 4


def rank(state, seat, action):
    return state if seat == 3 else None


def observe(state, seat, obs):
    obs[:4], obs[4 + seat] = state, 1


def take(state, seat, action):
    state[seat] += action
    return (seat + 2) % 3


def settle(state, seat, action):
    return (0, -0.5, 0.5) if state.sum() >= 5 else None


def charge(state, seat, action):
    paid = np.full(3, -1.0 * action)
    paid[seat] += 3 * action
    return paid


def make_game(kind, play=roll, result=rank, **options):
    options = {"n_seats": 4, "has_chance": play is roll, "n_actions": 3, "obs_shape": 8} | options
    make = functools.partial(CompiledGame, "seats") if kind == "kit" else PythonGame
    return make(start, legal, play, result, observe, **options)


def play_all(game, load, seating, count, **options):
    tables = [Table(seating, deal) for deal in range(count)]
    return list(itertools.chain(*play_tables(game.initial, load, tables, keep=tables, **options)))


def test_both_kinds_deal_alike_and_rank_as_the_dice_say():
    kit, plain = make_game("kit"), make_game("python")
    check_world(kit.initial)
    found = play_all(kit, add, (2, 0, 1, 0), 3000)
    assert found[:50] == play_all(plain, add, (2, 0, 1, 0), 50)
    totals = np.array([result.returns for result in found]), list_totals([2, 0, 1, 0])
    np.testing.assert_allclose(*((x == x.max(1)[:, None]).mean(0) for x in totals), atol=0.04)


@pytest.mark.parametrize("kind", ["kit", "python"])
def test_rewards_are_summed_in_any_order_of_turns_and_kept_at_a_cut_off(kind):
    game = make_game(kind, take, settle, n_seats=3, reward=charge, has_scores=True, max_moves=5)
    agents = {"net": PolicyAgent(nn.Linear(8, 3)), "random": RandomAgent(), "idle": add(0)}
    found = play_all(game, agents.get, ("random", "net", "idle"), 100)
    for result in found:
        taken = np.bincount([0, 2, 1, 0, 2][: result.moves], result.actions, 3)
        assert result.is_cut_off == (taken.sum() < 5)
        ending = np.array([0, -0.5, 0.5]) * (not result.is_cut_off)
        assert list(result.returns) == list(3 * taken - taken.sum() + ending)
    assert {result.is_cut_off for result in found} == {False, True}


def make_pile(stones, **options):
    return PythonGame(
        lambda: stones,
        lambda left, seat: [1, 1, 1],
        lambda left, seat, action: left - action,
        lambda left, seat: None if left > 0 else np.eye(3)[seat],
        lambda left, seat: [left / stones],
        **{"n_seats": 3} | options,
    )


def test_seats_go_in_turn_and_greedy_policies_do_not_repeat_one_game():
    assert play_all(make_pile(7), add, (2, 1, 1), 1)[0].returns == (0, 1, 0)
    greedy = PolicyAgent(lambda obs: obs * 0 + torch.arange(3), greedy=True)
    assert len({r.actions for r in play_all(make_pile(20), lambda _: greedy, (0, 1, 2), 40)}) > 10


def test_a_default_limit_may_not_cut_many_games_off():
    with pytest.raises(RulesError, match="cut off at 400 moves"):
        play_all(make_pile(7), add, (0, 0, 0), 5)


@pytest.mark.parametrize("kind", ["kit", "python"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_seats": 5}, "5 finite numbers, one for each seat"),
        ({"n_seats": 3}, "seat that moves next, from 0 to 2"),
        ({"n_seats": 1}, "n_seats"),
    ],
)
def test_mistakes_are_named(kind, options, message):
    with pytest.raises(ArenaError, match=message):
        make_game(kind, **options).initial(1)


def test_what_takes_two_seats_refuses_more():
    with pytest.raises(RulesError, match="n_seats=3"):
        make_pile(7, n_seats=2).initial(1)
    with pytest.raises(ArenaError, match="more than two seats"):
        ReferenceAgent(4)(make_pile(7).initial(1))
    with pytest.raises(ArenaError, match="plays pairs"):
        arena.ChunkEvaluator(make_pile(7).initial, {"a": add(1), "b": add(2)})


class Counting(nn.Module):
    """Takes 0, 1 and 2 stones on its own first turns, and so on round."""

    def initial_state(self, n_envs):
        return torch.zeros(n_envs, 1)

    def forward(self, obs, turns):
        return 100.0 * (turns % 3 == torch.arange(3)), turns + 1


def test_a_recurrent_policy_has_a_state_for_each_game_and_seat():
    agents = {"net": PolicyAgent(Counting()), "random": RandomAgent()}
    found = play_all(make_pile(12), agents.get, ("net", "random", "net"), 20)
    assert len({result.moves for result in found}) > 1
    for result, seat in itertools.product(found, (0, 2)):
        own = result.actions[seat::3]
        assert own == tuple(turn % 3 for turn in range(len(own)))
