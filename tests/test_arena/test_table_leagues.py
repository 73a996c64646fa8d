"""Leagues that are played at tables, from `arena.play` to the ledger, the views and the exports."""

import itertools
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest
import torch
from four_seats import Rolls, ScoredRolls, add
from torch import nn

import arena
from arena import analysis, common, ratings
from arena._ledger import Identity, Ledger, checking, packing
from arena.evaluator.tables import Table, TableResult
from arena.ratings import RatingWarning
from arena.tournament.scheduling.roles import Roles
from arena.tournament.scheduling.schedule import Schedule
from arena.tournament.scheduling.seating import TablePlanner
from tracking import DamagedError, maintenance, runs, storage

QUIET = {"progress": False, "device": "cpu"}
pytestmark = pytest.mark.usefixtures("registry")


class Sums(Rolls):
    """With no die, so that the actions alone rank the seats."""

    has_chance = False

    @classmethod
    def initial(cls, n_envs, boardsize=None, device="cpu"):
        return cls.deal(torch.zeros(n_envs, dtype=torch.long))

    def step(self, actions):
        world, transition = super().step(actions)
        return replace(world, seeds=self.seeds), transition


def race(players, seed):
    if any(skill is None for skill in players) or seed % 7 == 0:
        raise ValueError("off the track")
    return [skill + random.gauss(0, 1) for skill in players]


def make_policy(obs_shape, n_actions):
    return nn.Sequential(nn.Linear(8, 3))


def save_policy(run, lean):
    state = {"0.weight": torch.zeros(3, 8), "0.bias": torch.tensor([-lean, 0, lean])}
    storage.save_snapshot(run, {"agent": state}, step=len(storage.snapshots(run)))


def make_run(world, leans=(-2.0, 0.3, 2.0)):
    common.register_game("rolls", world.initial)
    common.register_network("leaning", make_policy, params=(), outputs="policy")
    run = runs.new_run(description="rolls", params={"game": "rolls", "network": "leaning"})
    for lean in leans:
        save_policy(run, lean)
    return run


def make_racers(skills):
    common.register_simulator("race", race, seats=3)
    common.register_agent("racer", lambda state, params, device: state["skill"])
    run = runs.new_run(description="race", params={"game": "race", "agent": "racer"})
    for i, skill in enumerate(skills):
        storage.save_snapshot(run, {"skill": skill, "number": i})
    return run


def query(statement):
    with closing(sqlite3.connect(Ledger().path)) as db, db:
        return db.execute(statement).fetchall()


def list_games():
    return set(query("SELECT deal, players, returns FROM seatings"))


def plan(ledger, seats, roles, kind="round-robin", games=12):
    """Plays a schedule in which every game is a tie, and returns its tables."""
    rules, schedule = f"x+seats{seats}", Schedule(kind, games, None, None, "off")
    tables = TablePlanner(schedule, roles, ledger.seatings(rules), 0).plan(None)
    ledger.record_tables(rules, [TableResult(table, (0.0,) * seats) for table in tables])
    return tables


def enter(names, opponents=()):
    return Roles(list(names), list(opponents), [], names[0], {}, {})


@pytest.mark.parametrize(("seats", "n"), [(2, 5), (3, 2), (4, 2), (5, 3), (4, 9), (3, 12), (8, 20)])
def test_players_meet_evenly_and_take_every_seat_alike(tmp_path, seats, n):
    ledger, names = Ledger(tmp_path / "ledger"), [f"p{i}" for i in range(n)]
    tables = plan(ledger, seats, enter(names), games=60)
    assert len(set(tables)) == len(tables)
    met = Counter(p for t in tables for p in itertools.combinations(sorted(set(t.players)), 2))
    assert len(met) == n * (n - 1) / 2
    assert 120 <= min(met.values()) <= sum(met.values()) / len(met) <= 1.2 * 120
    sat = pd.DataFrame([table.players for table in tables]).apply(pd.Series.value_counts)
    assert (sat.nunique(axis=1) == 1).all()
    assert sat[0].max() <= sat[0].min() * (1 if n == 2 else 1.15)
    assert not plan(ledger, seats, enter(names), games=60)


def test_a_newcomer_plays_only_its_own_games_and_a_gauntlet_only_its_opponents(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    plan(ledger, 4, enter("abcdef"))
    tables = plan(ledger, 4, enter("abcdefg"))
    assert all("g" in table.players for table in tables)
    assert len(tables) == 6 * 24 / 3
    tables = plan(ledger, 4, enter("xy", "abcd"), "gauntlet")
    assert {len({"x", "y"} & {*table.players}) for table in tables} == {1}
    assert len(tables) == 2 * 4 * 24 / 3


def test_scores_are_the_exact_ones_and_a_killed_job_is_completed():
    common.register_game("rolls", ScoredRolls.initial)
    players = {f"add{bonus}": add(bonus) for bonus in range(3)}
    options = {"game": "rolls", "players": players, "games": 100, **QUIET}
    table = arena.play(**options)
    assert table.score.sort_index().tolist() == pytest.approx([0, 1, 2], abs=1e-4)
    games = list_games()
    query("DELETE FROM seatings WHERE deal % 3 = 0 AND players < '8'")
    query("DELETE FROM seatings WHERE deal % 5 = 0")
    left = list_games()
    arena.play(**options)
    again = list_games()
    assert left < games
    assert {game for game in games if game[0] in {deal for deal, *_ in left}} <= again
    assert len(again) == len(games)
    arena.play(**options)
    assert list_games() == again


@pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
@pytest.mark.parametrize("world", [Rolls, ScoredRolls])
def test_a_run_gets_its_curve_and_every_view(world, tmp_path, monkeypatch):
    run, unit = make_run(world), "score" if world is ScoredRolls else "eelo"
    table = arena.play(run, games=64, **QUIET)
    assert table.loc["random", unit] == 0
    curve = analysis.snapshot_data(run)[unit]
    assert curve.is_monotonic_increasing
    assert analysis.fit(run).table[unit].to_dict() == pytest.approx(table[unit].to_dict())
    assert analysis.results(run).game.nunique() == table.games.max() == 128
    assert "rolls" in str(analysis.leaderboard(run))
    assert len(analysis.crosstable(run)) == 12
    assert len(analysis.forgetting(run)) == 3
    assert len(analysis.best_snapshots(run)) == 1
    analysis.report(run, tmp_path / "report.html")
    assert 'class="cross"' in (tmp_path / "report.html").read_text()
    for refused in (
        lambda: analysis.games(run),
        lambda: arena.watch(run),
        lambda: arena.play(run, openings=["0"], **QUIET),
        lambda: arena.play(run, export=tmp_path / "games.pgn", **QUIET),
    ):
        with pytest.raises(arena.ArenaError, match=r"\+seats4"):
            refused()

    maintenance.export(run, tmp_path / "out", "csv")
    (results,) = (tmp_path / "out/results").iterdir()
    read = ratings.fit(pd.read_csv(results), anchor="random").table
    assert read[unit].to_dict() == pytest.approx(table[unit].to_dict())
    games = list_games()
    maintenance.pack(run, tmp_path / "pack.zip")
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "other"))
    maintenance.merge(tmp_path / "pack.zip")
    assert not maintenance.check()
    assert list_games() == games
    assert list(analysis.snapshot_data()[unit]) == pytest.approx(list(curve))


def test_targets_and_budgets_are_kept_to():
    run = make_run(Rolls, (-1.0, -0.5, 0.3, 0.6, 1.0))
    arena.play(run, budget=50, **QUIET)
    assert len(list_games()) == 48
    with pytest.warns(RatingWarning, match="budget of 60 games is spent"):
        arena.play(run, target_error=0.01, budget=60, **QUIET)
    table = arena.play(run, target_error=0.1, budget=10_000, **QUIET)
    assert 0.07 < table.stderr.max() <= 0.1
    games = list_games()
    arena.play(run, target_error=0.1, budget=10_000, **QUIET)
    assert list_games() == games


@pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
def test_repeats_are_no_evidence():
    common.register_game("sums", Sums.initial)
    players = {f"add{bonus}": add(bonus) for bonus in range(2)}
    with pytest.warns(RatingWarning, match="repeat another move for move"):
        table = arena.play(game="sums", players=players, games=50, **QUIET)
    assert table.games.tolist() == [6, 6]  # the ways to give two of four seats to each


def test_a_match_shares_the_seats():
    common.register_game("rolls", ScoredRolls.initial)
    found = arena.match({"two": add(2)}, {"none": add(0)}, game="rolls", games=16, **QUIET)
    assert found.score > 0
    assert 32 <= found.games < 36
    assert {tuple(Counter(row[1].split(",")).values()) for row in list_games()} == {(2, 2)}
    tested = arena.match({"two": add(2)}, {"one": add(1)}, game="rolls", sprt=(0, 0.5), **QUIET)
    assert tested.verdict == "H1"


@pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
@pytest.mark.extended
def test_a_simulators_failures_are_counted_and_not_played_again(capsys):
    run = make_racers([0.0, 0.5, 1.0, 1.5])
    with pytest.warns(UserWarning, match="failed, and are nobody's win.*off the track"):
        table = arena.play(run, device="cpu")
    assert "4 players, up to " in capsys.readouterr().err
    assert table.stderr.max() <= 0.25
    assert table.eelo[f"{run}:0@64"] == 0 < table.eelo[f"{run}:3@64"]
    assert table.failed.sum() == 3 * sum(returns is None for *_, returns in list_games())
    games = list_games()
    storage.save_snapshot(run, {"skill": None})
    with pytest.warns(UserWarning, match="failed"), pytest.raises(arena.TournamentError) as caught:
        arena.play(run, **QUIET)
    assert list(caught.value.failures) == [f"{run}:4@64"]
    assert len(caught.value.table) == 4
    assert games <= list_games()
    assert all(returns is None for *_, returns in list_games() - games)


@pytest.mark.extended
def test_a_match_of_a_simulator_takes_any_object():
    run = make_racers([0.0])
    with pytest.warns(UserWarning, match="failed"):
        assert arena.match({"quick": 3.0}, f"{run}:0", games=120, **QUIET).eelo > 0
    seated = Counter(player for _, players, _ in list_games() for player in players.split(","))
    assert list(seated.values()) == [360, 360]


def test_ledgers_merge_to_their_union_and_damage_is_named(tmp_path):
    ours, theirs = Ledger(tmp_path / "ours"), Ledger(tmp_path / "theirs")
    players, rules = [Identity(name, f'{{"name": "{name}"}}') for name in "abc"], "x+seats3"
    ids = tuple(player.id for player in players)
    games = [TableResult(Table(ids, deal), (2.0, 2.0, 0.0)) for deal in range(3)]
    games += [TableResult(Table(ids, 3), None, "hung")]
    games += [TableResult(Table(ids, 4), (1.0, 0.0, 0.0), is_cut_off=True)]
    for ledger, some in ((ours, games[:2]), (theirs, games[1:])):
        ledger.enter(players)
        ledger.record_tables(rules, some * 2)
    before = ours.fingerprint(rules)
    assert packing.merge(theirs.path, ours.path, packed=False) == (3, [])
    assert ours.fingerprint(rules) != before
    assert (ours.rules(), ours.has_league(rules)) == ([rules], True)
    assert ours.details_by_name(rules).place.tolist() == [1, 1, 3] * 3 + [1, 1, 1]
    checking.check(ours.path, packed=False)
    for damage in ("returns = '[1]'", "returns = NULL", "players = 'a,b,c'", "cut_off = 2"):
        shutil.copy(ours.path, theirs.path)
        with closing(sqlite3.connect(theirs.path)) as db, db:
            db.execute(f"UPDATE seatings SET {damage} WHERE deal = 0")
        with pytest.raises(DamagedError, match="1 damaged row: in `seatings`"):
            checking.check(theirs.path, packed=False)
