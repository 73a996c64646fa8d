"""The forecast. A pretend clock moves only by what the players cost."""

import time

import numpy as np
import pandas as pd
import pytest
from toys import network

from arena import evaluate, schedules
from arena.agents import RandomAgent, SearchAgent
from arena.evaluator.lineup import Lineup
from arena.tournament.players.player import Player
from arena.tournament.scheduling.forecast import Forecast
from arena.worlds import Hex


def hex4(n_envs):
    return Hex.initial(n_envs, 4)


@pytest.fixture
def now(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    return clock


def forecast_over_actual(players, games, now):
    players, began = {player.id: player for player in players}, now[0]
    games = schedules.round_robin(players, games) if np.isscalar(games) else games
    told = Forecast(hex4, players, "cpu").estimate_seconds(games)
    spent, began = now[0] - began, now[0]
    list(evaluate(hex4, lambda name: players[name].load("cpu"), games * 0, n_envs_per=games))
    assert spent < max(3, (now[0] - began) / 10)
    return told / (now[0] - began)


COSTS = {
    "each move": lambda cost, world: cost * 0.05 * world.n_envs,
    "each call": lambda cost, world: cost * 0.1,
    "both": lambda cost, world: cost * (0.02 + 1e-4 * world.n_envs),
    "a call costs the same at any strength": lambda cost, world: 1e-3 + cost * 1e-8 * world.n_envs,
    "the opening is dearest": lambda cost, world: (
        cost * 1e-4 * (world.valid.float().mean(1) ** 4).sum().item()
    ),
}


@pytest.mark.parametrize("kind", COSTS)
def test_the_forecast_is_near_the_time_that_the_games_take(now, kind):
    def player(cost):
        def agent(world, seeds):
            now[0] += COSTS[kind](cost, world)
            return RandomAgent()(world, seeds=seeds)

        return Player(str(cost), str(cost), lambda _: agent, cost, family="all")

    assert 0.7 < forecast_over_actual(map(player, (1, 2, 100)), 1000, now) < 1.4


def test_sparse_games_among_many_snapshots_take_the_time_to_load_them(now):
    def load(_):
        now[0] += 0.1
        return RandomAgent()

    players = [Player(str(i), str(i), load, 32, "run", "run") for i in range(40)]
    ids = [player.id for player in players]
    apart = np.abs(np.subtract.outer(range(40), range(40)))
    games = pd.DataFrame(np.isin(apart, (1, 5, 9)).astype(int), ids, ids)
    assert 0.7 < forecast_over_actual(players, games, now) < 1.4


@pytest.mark.slow
@pytest.mark.parametrize("games", [4, 1024])
def test_remembered_evaluations_are_allowed_for(now, monkeypatch, games):
    actions, known = Lineup.actions, set()

    def charge(lineup, world, movers, *more):
        for mover, obs in zip(movers.tolist(), world.obs.numpy(), strict=True):
            key = lineup, mover, obs.tobytes()
            now[0] += 1e-4 if key in known else 1e-3
            known.add(key)
        return actions(lineup, world, movers, *more)

    def player(seed):
        def load(_):
            return SearchAgent(network(hex4(1), 8, 1, seed), 8, c=0.1)

        return Player(str(seed), str(seed), load, 4, "run", "run")

    monkeypatch.setattr(Lineup, "actions", charge)
    assert 0.8 < forecast_over_actual(map(player, range(3)), games, now) < 1.25
