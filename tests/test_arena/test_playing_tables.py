"""The evaluator's games at tables of more than two seats."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from chancy import repay
from four_seats import Rolls, ScoredRolls, add, list_totals
from torch import nn

from arena._errors import AgentError, ArenaError
from arena.agents import Decision, PolicyAgent, RandomAgent
from arena.evaluator import roster, tables
from arena.evaluator.tables import Table, play_tables


def play(world, load, wanted, **options):
    results = list(itertools.chain(*play_tables(world.initial, load, wanted, **options)))
    found = {result.table: result for result in results}
    assert len(found) == len(results)
    return found


def draw_tables(names, count):
    rng = np.random.default_rng(0)
    seatings = (rng.integers(len(names), size=4) for _ in range(count))
    return [Table(tuple(names[i] for i in s), 2**63 - 1 - k) for k, s in enumerate(seatings)]


def test_returns_are_the_exact_ones():
    wanted, bonuses = [Table((2, 0, 1, 0), deal) for deal in range(3000)], np.array([2, 0, 1, 0])
    ranked, scored = (play(world, add, wanted) for world in (Rolls, ScoredRolls))
    totals, returns = (np.array([found[t].returns for t in wanted]) for found in (ranked, scored))
    firsts = ((x == x.max(1, keepdims=True)).mean(0) for x in (totals, list_totals(bonuses)))
    np.testing.assert_allclose(*firsts, atol=0.04)
    np.testing.assert_allclose(returns, (4 * totals - totals.sum(1)[:, None]) / 3, atol=1e-5)
    assert {(r.moves, r.is_cut_off, r.actions) for r in ranked.values()} == {(4, False, None)}


def test_a_game_is_the_same_in_any_batch_or_worker_and_can_be_replayed(monkeypatch):
    agents = {("net", i): PolicyAgent(nn.Linear(8, 3)) for i in range(3)}
    agents |= {f"random {i}": RandomAgent() for i in range(5)}
    wanted = draw_tables(list(agents), 40)
    found = play(Rolls, agents.get, wanted, keep=wanted[:30])
    assert set(found) == set(wanted) and len({r.actions for r in found.values()}) > 15
    for table in wanted[:5]:
        world = Rolls.deal(torch.tensor([table.deal]))
        for action in found[table].actions:
            world, transition = world.step(torch.tensor([action]))
        assert tuple(transition.rewards[0].tolist()) == found[table].returns
    with ThreadPoolExecutor(2) as executor:
        assert play(Rolls, agents.get, wanted, keep=wanted[:30], executor=executor) == found
    held, lineup = [], tables.Lineup
    monkeypatch.setattr(tables, "Lineup", lambda a, w: held.append(len(a)) or lineup(a, w))
    monkeypatch.setattr(tables, "choose_slots", lambda *_: 3)
    monkeypatch.setattr(roster, "_MOST_OPAQUE", 2)
    assert play(Rolls, agents.get, wanted[::-1], keep=wanted[:30]) == found
    assert max(held) < len(agents)


def give_up(world):
    return Decision(world.seats * 0, forfeits={0: "no time"})


@pytest.mark.parametrize("is_remote", [False, True])
def test_failing_agents_are_named_once_and_the_others_play_on(is_remote):
    agents = {"a": add(0), "b": add(1), "c": add(2), "illegal": add(3), "quitter": give_up}
    wanted, errors = draw_tables([*agents, "missing"], 200), []
    with ThreadPoolExecutor(2) as threads:
        executor = threads if is_remote else None
        found = play(Rolls, agents.__getitem__, wanted, on_error=errors.append, executor=executor)
        with pytest.raises(AgentError, match=r"'quitter'.*no time"):
            play(Rolls, agents.get, [Table(("a", "b", "quitter", "a"), 0)], executor=executor)
    assert sorted(error.name for error in errors) == ["illegal", "missing", "quitter"]
    assert set(found) == {table for table in wanted if set(table.players) <= set("abc")}


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (repay(Rolls, lambda _, rewards: rewards / 0), "NaN"),
        (repay(ScoredRolls, lambda _, rewards: rewards + 1), "do not cancel"),
        (repay(Rolls, lambda _, rewards: rewards[:, :2]), "each seat a reward"),
    ],
)
def test_unsound_rewards_are_refused(world, message):
    with ThreadPoolExecutor(1) as threads:
        for executor in (None, threads):
            with pytest.raises(ArenaError, match=message):
                play(world, add, [Table((0, 1, 2, 0), 0)], executor=executor)
