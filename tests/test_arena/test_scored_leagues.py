"""Tournaments and watchers on games with chance and scores, against exact values."""

import itertools
import json
import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from high_card import HighCard
from torch import nn

import arena
from arena import ChunkEvaluator, common, schedules
from arena._cli import tournament_commands
from arena._ledger import Identity, Ledger, ratings
from arena.agents import Decision, RandomAgent
from arena.ratings import RatingWarning, fitting
from arena.tournament.quick_ratings import estimate_score
from arena.tournament.scheduling import scored_games
from arena.tournament.scheduling.roles import Roles
from tracking import runs, stats, storage
from tracking._console import Format

QUIET = {"progress": False, "device": "cpu"}
SKILLS = (-2.0, 0.5, 3.0)
LEANS = torch.tensor([-3.0, -1.0, 1.0, 3.0])  # by card: the hands that it beats, less the others


def pay_in(unit):
    return type("Paid", (HighCard,), {"pay": lambda w, stakes: HighCard.pay(w, stakes) * unit})


class Tipped(HighCard):
    """Both seats are also paid 1 at each move."""

    is_zero_sum = False

    def step(self, actions):
        world, transition = super().step(actions)
        return world, replace(transition, rewards=transition.rewards + 1)


class Unscored(HighCard):
    """The higher sum of card and stake wins."""

    has_scores = False

    def pay(self, stakes):
        lead = self.cards[:, 0] - self.cards[:, 1] + 2 * self.stake - stakes
        return torch.stack([lead, -lead], 1).sign().float()


def make_table(obs_shape, n_actions):
    return nn.Sequential(nn.Linear(4, 2, bias=False))


def register(world=HighCard, name="high"):
    common.register_game(name, world.initial)
    common.register_network("table", make_table, params=())


@pytest.fixture(autouse=True)
def _registered(registry):
    register()


def make_state(skill):
    return {"agent": {"0.weight": torch.stack([LEANS * 0, LEANS * skill])}}


def make_run(*skills, game="high"):
    run = runs.new_run(description=game, params={"game": game, "network": "table"})
    for step, skill in enumerate(skills):
        storage.save_snapshot(run, make_state(skill), step=step)
    return run


def find_score(skill):
    """Returns the exact mean return against random play. One scale fits this game exactly."""
    return float((LEANS * skill).sigmoid() @ LEANS) / 16


def assert_exact(table, skills=SKILLS, unit=1.0):
    own = table[table.run != ""].sort_values("snapshot")
    exact = np.array([find_score(skill) * unit for skill in skills])
    assert (abs(own.score - exact) < 4.5 * own.stderr).all() and len(own) == len(skills)


def count_games():
    results = Ledger().results(Ledger().rules()[-1])
    return results.pivot(index="player1", columns="player2", values="games").fillna(0)


def read_channel(run, channel="score-random"):
    return stats.records(run, channel)[["μ", "σ"]].to_numpy()


def test_scores_are_exact_and_are_stored_and_refitted():
    table = arena.play(run := make_run(*SKILLS), **QUIET)
    assert_exact(table)
    assert "eelo" not in table and table.score["random"] == 0 and table.stderr.max() < 0.02
    assert (table.games == 6 * 1024).all()
    own = table[table.run == run].sort_values("snapshot")
    assert read_channel(run) == pytest.approx(own[["score", "stderr"]].to_numpy())
    (rating,) = storage.snapshots(run)[2]["rated"]["score-random"]
    assert rating["score"] == own.score.iloc[2] and "eelo" not in rating
    assert arena.play(run, **QUIET).equals(table)

    arena.play([f"{run}:0", make_run(1.0)], **QUIET)
    (refitted,) = ratings.snapshots_of([run])[run][2]["rated"]["score-random"]
    assert refitted["games"] == rating["games"] and refitted["score"] != rating["score"]
    assert read_channel(run)[2, 0] == pytest.approx(refitted["score"])


def test_leagues_of_both_kinds_play_in_one_call(capsys):
    register(Unscored, "wins")
    register(Tipped, "tipped")
    scored, tipped, won = (make_run(*SKILLS, game=game) for game in ("high", "tipped", "wins"))
    table = arena.play("*", device="cpu")
    assert list(table)[4:7] == ["eelo", "score", "stderr"]
    assert (table.eelo.notna() == (table.rules.str.count(r"\+") == 0)).all()
    assert (table.score.notna() != table.eelo.notna()).all()
    assert_exact(table[table.run == scored])
    assert_exact(table[table.run == tipped], unit=2)
    assert table.games[table.run == won].max() <= 6 * 64
    assert "elo-random" in stats.channels(won) and "elo-random" not in stats.channels(scored)
    (said,) = (line for line in capsys.readouterr().err.splitlines() if "zero-sum" in line)
    assert "tipped" in said and "less its opponent's" in said
    tournament_commands._show_ratings(table[table.run == scored].drop(columns="eelo"), Format.table)
    assert capsys.readouterr().out.split()[:4] == ["player", "score", "stderr", "games"]


class Throws(HighCard):
    """Rock, paper and scissors, for a stake that the cards decide."""

    valid = property(lambda self: self.seats.new_ones((self.n_envs, 3), dtype=torch.bool))

    def pay(self, stakes):
        first = ((2 * self.stake - stakes + 1) % 3 - 1) * (1 + self.cards[:, 0])
        return torch.stack([first, -first], 1).float()


def test_players_that_beat_each_other_in_a_ring_are_reported():
    register(Throws)
    players = {
        name: lambda world, throw=throw: Decision(world.seats * 0 + throw)
        for throw, name in enumerate(("rock", "paper", "scissors"))
    }
    with pytest.warns(RatingWarning, match="cycle.*'paper' beats 'rock'"):
        table = arena.play(players=players, game="high", **QUIET)
    assert table.score.abs().max() < 0.2

    two = {name: players[name] for name in ("rock", "paper")}
    options = {"game": "high", "target_error": 0.03, "budget": 10**6} | QUIET
    with pytest.warns(RatingWarning) as told:
        arena.play(players=two, **options)
    assert "select all its players" in str(told[0].message)
    assert count_games().to_numpy().sum() < 10**5
    with pytest.warns(RatingWarning, match="cycle|misfit"):
        assert arena.play(players=players, **options).stderr.max() <= 0.03


@pytest.mark.parametrize("unit", [1e-4, 500.0])
def test_a_target_is_in_the_games_units_and_takes_few_rounds(unit):
    register(pay_in(unit))
    options = {"target_error": 0.006 * unit, "budget": 10**6} | QUIET
    table = arena.play(run := make_run(*SKILLS), **options)
    assert_exact(table, unit=unit)
    assert 0.004 < table.stderr.max() / unit <= 0.006
    assert (games := count_games()).equals(games.T.rename_axis(index="player1", columns="player2"))
    with closing(sqlite3.connect(Ledger().path)) as db:
        stored = sum(
            len(json.loads(p)["returns"]) for (p,) in db.execute("SELECT parts FROM results")
        )
    assert stored < 2.5 * games.to_numpy().sum()
    assert arena.play(run, **options).equals(table)
    (rating,) = storage.snapshots(run)[0]["rated"]["score-random"]
    assert np.linalg.norm(rating["error_terms"]) == pytest.approx(rating["stderr"], rel=1e-3)


def test_a_budget_is_spent_evenly_and_a_missed_target_is_said():
    run = make_run(*SKILLS)
    with pytest.warns(RatingWarning, match="budget of 1,000 games is spent"):
        arena.play(run, target_error=1e-3, budget=1000, **QUIET)
    arena.play(make_run(1.0, 2.0), games=4, **QUIET)
    arena.play("*", budget=6006, **QUIET)
    assert (games := count_games().to_numpy()).sum() == 6006 and (games == games.T).all()
    assert set(games.ravel()) == {0, 200, 201}


def test_a_gauntlet_meets_its_opponents_and_the_anchor():
    old, new = make_run(0.2, 1.0), make_run(*SKILLS)
    table = arena.play(new, against=old, games=256, **QUIET)
    assert_exact(table[table.run == new])
    assert (table.games[table.run == new] == 3 * 512).all() and not stats.channels(old)


def test_schedules_take_results_with_scores():
    agents = {"random": RandomAgent(), "other": RandomAgent()}
    evaluator, results = ChunkEvaluator(HighCard.initial, agents, 32), []
    while not evaluator.finished():
        results += evaluator.step()
    totals = schedules.adaptive([*agents, "new"], results, more=200)
    assert totals.to_numpy().sum() == 264 and totals.equals(totals.T)
    assert totals["new"].sum() > 60


def test_a_large_league_gives_each_snapshot_a_count_of_games(monkeypatch, capsys):
    monkeypatch.setattr("arena.tournament.scheduling.schedule.LARGEST_ROUND_ROBIN", 8)
    monkeypatch.setattr(scored_games, "_MOST_GAMES", 64)
    table = arena.play(run := make_run(*(skills := np.linspace(-1, 1, 12))), device="cpu")
    assert "12 snapshots, so playing about 2,048 games for each" in capsys.readouterr().err
    assert_exact(table, skills)
    assert table.games.between(2048, 2100).all()
    before = count_games()
    storage.save_snapshot(run, make_state(2.0), step=12)
    arena.play(run, **QUIET)
    assert count_games().loc[before.index, before.columns].equals(before)


def test_in_a_huge_league_each_meets_a_sample_that_new_players_leave_alone():
    ids = [Identity("", str(i)).id for i in range(700)]
    small, large = (
        scored_games.thin_round_robin(Roles(ids[:n], [], ids[:1], ids[0], {}, {}), 1024).to_numpy()
        for n in (600, 700)
    )
    assert (large == large.T).all() and (large[:600, :600] <= small).all() and large[0, 1:].all()
    assert np.allclose(2 * large[1:].sum(1), 32768, rtol=0.3)


@pytest.mark.parametrize("length, games", [(2, 1024), (24, 256), (100, 64), (900, 64)])
def test_only_short_games_play_more(monkeypatch, length, games):
    monkeypatch.setattr(scored_games.replaying, "measure_mean_length", lambda *_: length)
    assert scored_games.choose_games(HighCard.initial) == games


def test_top_ups_and_a_kill_end_in_the_same_table(monkeypatch, tmp_path, root):
    run, record = make_run(*SKILLS), Ledger.record
    arena.play(run, games=5, **QUIET)

    def record_some(ledger, rules, seed, results, moves):
        record(ledger, rules, seed, results[:3], moves)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Ledger, "record", record_some)
        arena.play(run, games=100, **QUIET)
    assert (games := count_games().to_numpy()).max() == 100 and (games != games.T).any()
    arena.play(run, games=20, **QUIET)
    assert ((games := count_games().to_numpy()) == games.T).all()
    in_steps = arena.play(run, games=128, **QUIET)
    Ledger().path.unlink()
    pd.testing.assert_frame_equal(arena.play(run, games=128, **QUIET), in_steps)


@pytest.mark.slow
def test_a_pool_of_processes_plays_the_same_games():
    here = arena.play(run := make_run(*SKILLS), games=64, **QUIET)
    Ledger().path.unlink()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = arena.play(run, games=64, scheduler=pool, chunksize=2, **QUIET)
    pd.testing.assert_frame_equal(there, here)


@pytest.mark.filterwarnings("ignore:1 other runs")
def test_an_edit_to_the_payoffs_withdraws_the_scores_until_it_is_undone():
    run, other = make_run(*SKILLS), make_run(1.0, 2.0)
    before = arena.play(run, games=256, **QUIET)
    arena.watch(other, games=64).once()
    register(pay_in(3))
    with pytest.warns(UserWarning, match="the game high has changed.* 1 other runs"):
        assert_exact(table := arena.play(run, games=256, **QUIET), unit=3)
    assert read_channel(run)[:, 0] == pytest.approx(table.score[table.run == run].sort_values())
    assert not stats.exists(other, "score-random") or not len(read_channel(other))
    register()
    again = arena.play(run, games=256, **QUIET)
    assert again.score.to_numpy() == pytest.approx(before.score.to_numpy(), abs=0.02)


def test_the_watcher_rates_as_a_tournament_does(monkeypatch):
    monkeypatch.setattr(scored_games, "_MOST_GAMES", 256)
    run = make_run(*np.linspace(-1, 1, 9))
    storage.save_latest(run, make_state(3.0))
    score, error = (watcher := arena.watch(run)).once()
    assert watcher.unit == "score" and abs(score - find_score(3.0)) < 4.5 * error < 0.15
    assert len(count_games()) == 6 and watcher.once() == pytest.approx((score, error))
    assert read_channel(run).tolist() == [pytest.approx([score, error])]
    table = arena.play(run, **QUIET)
    assert len(read_channel(run)) == 10 and table.games.nunique() == 1


def test_the_watchers_error_allows_for_the_snapshots_that_it_did_not_meet():
    rng, names, misses = np.random.default_rng(0), ["random", *map(str, range(30)), "new"], []
    field = [0, 1, 7, 13, 19, 25, 31]
    first, second = np.repeat(list(itertools.permutations(field, 2)), 20, 0).T
    seats = pd.DataFrame({"player1": np.take(names, first), "player2": np.take(names, second)})
    for _ in range(60):
        means = (styles := rng.normal(size=(32, 32))) - styles.T
        results = seats.assign(return1=rng.normal(means[first, second], 0.5))
        fit = fitting.fit_without_warnings(results, "random")
        score, error = estimate_score(fit, "new", [names[i] for i in field[1:-1]], 30)
        misses.append((score - (means[-1] - means[0]).mean()) / error)
    assert 0.6 < np.median(np.abs(misses)) / 0.674 < 1.8  # it is over 10 by the fit's error alone


def test_the_watcher_rates_a_game_of_chance_in_eelo():
    register(Unscored)
    run = make_run(*SKILLS)
    eelo, error = arena.watch(run).once()
    assert read_channel(run, "elo-random").tolist() == [pytest.approx([eelo, error])]
    assert abs(eelo - arena.play(run, games=512, **QUIET).eelo[f"{run}:2@0"]) < 4.5 * error
