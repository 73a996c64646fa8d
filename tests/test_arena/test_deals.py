"""The evaluator and the ledger on games that have chance, hidden information or scores."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from high_card import HighCard, find_exact_return, stake_from

from arena import ArenaError, ChunkEvaluator
from arena._ledger import Identity, Ledger, checking
from arena._ledger.notation import load_kept_games
from arena.agents import Decision, ReferenceAgent, SearchAgent
from arena.ratings.results import tabulate_results
from arena.worlds import Transition

AGENTS = {"high": stake_from(2), "always": stake_from(0)}
RULES = "user/high+scores"


def play(agents=AGENTS, world=HighCard, games=64, **options):
    evaluator, results = ChunkEvaluator(world.initial, agents, n_envs_per=games, **options), []
    while not evaluator.finished():
        results += evaluator.step()
    return {result.names: result for result in results}


def test_mean_returns_are_the_exact_ones():
    found = play(games=4096)
    first, second = (np.array(found[n].returns) for n in (("high", "always"), ("always", "high")))
    paired = (first - second) / 2
    assert abs(paired.mean() - find_exact_return(2, 0)) < 5 * paired.std() / 64
    assert paired.var() < first.var() / 10  # since each deal is played from both seats
    assert (np.sign(first) == np.sign(second)).all()


def test_a_game_is_the_same_in_any_pool_and_any_top_up():
    agents = {"random": ReferenceAgent(0), "high": stake_from(2)}
    whole = play(agents)
    assert play(agents, slots=3) == whole != play(agents, seed=1)
    before = pd.DataFrame(24, list(agents), list(agents))
    evaluator, rest = ChunkEvaluator(HighCard.initial, agents, games=before, n_envs_per=64), []
    while not evaluator.finished():
        rest += evaluator.step()
    assert {r.names: r.returns for r in rest} == {n: r.returns[24:] for n, r in whole.items()}


def test_equal_moves_under_different_deals_are_no_repeat():
    table = tabulate_results(play({"never": stake_from(9), "always": stake_from(0)}).values())
    assert len(table) == 128 and table["game"].isna().all()
    assert (table.groupby("opening").size() == 2).all()


@pytest.mark.parametrize("secret", ["cards", "seeds", "step", "deal"])
def test_an_agent_is_given_only_what_its_seat_sees(secret):
    with pytest.raises(ArenaError, match=f"world.{secret} could show what is hidden"):
        play({**AGENTS, "cheat": lambda world: getattr(world[world.seats >= 0], secret)})


def test_nothing_searches_a_game_with_secrets():
    for agent in (ReferenceAgent(4), SearchAgent(lambda obs: (obs[:, :2], obs[:, 0]))):
        with pytest.raises(ArenaError, match="would see what is hidden"):
            play({**AGENTS, "search": agent})


class Tipped(HighCard):
    """The mover is also paid 1 for each move, and the second seat 2 more."""

    is_zero_sum = False

    def step(self, actions):
        world, transition = super().step(actions)
        tips = torch.eye(2)[self.seats] * torch.tensor([1, 3])
        return world, replace(transition, rewards=transition.rewards + tips)


def test_rewards_are_summed_and_a_game_that_is_not_zero_sum_gives_the_difference():
    plain, tipped = (play(world=w, slots=5)["high", "always"].returns for w in (HighCard, Tipped))
    assert list(tipped) == [2 * x - 2 for x in plain]


def test_returns_that_are_wrong_are_refused():
    with pytest.raises(ArenaError, match="do not cancel"):
        play(world=type("Undeclared", (Tipped,), {"is_zero_sum": True}))

    class Broken(HighCard):
        def step(self, actions):
            world, transition = super().step(actions)
            return world, Transition(transition.terminal, transition.rewards / self.seats[:, None])

    with pytest.raises(ArenaError, match="NaN"):
        play(world=Broken)


def test_books_and_forfeits_are_refused():
    with pytest.raises(ArenaError, match="Openings are not for a game with chance"):
        play(openings=[[0]])
    with pytest.raises(ArenaError, match="gave a game up"):
        play({**AGENTS, "quits": lambda w: Decision(w.seats * 0, forfeits={0: "resigned"})})


def test_the_ledger_keeps_every_return_and_a_kept_game_replays(tmp_path):
    class Thirds(HighCard):
        def pay(self, stakes):
            return super().pay(stakes) / 3

    players = {name: Identity(name, f'{{"name": "{name}"}}') for name in AGENTS}
    ledger = Ledger(tmp_path / "ledger.sqlite")
    ledger.enter(list(players.values()))
    ledger.details(RULES)
    results = play({players[name].id: AGENTS[name] for name in AGENTS}, Thirds, keep=8).values()
    lines = [sample.actions for result in results for sample in result.samples]
    ledger.record(RULES, 0, list(results), lines)
    checking.check(ledger.path, packed=False)
    stored = Ledger(ledger.path).details(RULES)
    pd.testing.assert_frame_equal(stored, ledger.details(RULES))
    assert sorted(stored["return1"]) == sorted(x for result in results for x in result.returns)
    assert len(games := load_kept_games(ledger, RULES)) == 16
    for game in games:
        world = Thirds.deal(torch.tensor([game.deal]))
        for move in game.moves:
            world, transition = world.step(torch.tensor([move]))
        assert transition.rewards[0, 0] == pytest.approx(game.score)
