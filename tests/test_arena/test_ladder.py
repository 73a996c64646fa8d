"""The near ladder, the games that ship with it, and what is said before a tournament."""

import functools
import re

import leagues
import numpy as np
import pandas as pd
import pytest
from stocking import FULL, QUICK, add_snapshot, make_run

import arena
from arena import ArenaError, evaluate, ratings, schedules
from arena._ledger import Ledger
from arena.agents import baselines
from arena.ratings import fitting
from arena.tournament.players import ladders, shipped_games
from arena.tournament.scheduling import forecast
from arena.tournament.scheduling.near_ladder import NearLadder
from arena.tournament.scheduling.paces import Pace
from arena.worlds import Hex

pytestmark = pytest.mark.filterwarnings("ignore:.* repeat another move for move")
# About as on 7x7, from random up to the reference player.
RUNGS = np.array([-14, -13.9, -13, -12, -9.8, -7.9, -6.2, -4.9, -3.9, -3.1, -1.5, 0])


@pytest.mark.slow
@pytest.mark.parametrize("size", range(3, 12))
def test_a_sample_of_the_shipped_games_replays_exactly(size):
    ladder = {rung.id: rung for rung in ladders.make_ladder()}
    table = shipped_games.read_shipped_games(f"hex-{size}/v1", list(ladder.values()))
    # Every rung is in the sample on the smallest board, and the quick ones on all.
    limit = {3: 4096, 4: 1024, 5: 256}.get(size, 16)
    quick = [r for r in table if max(ladder[player].cost for player in r.names) <= limit]
    quick.sort(key=lambda result: sum(ladder[player].cost for player in result.names))
    sample = {quick[-1], quick[np.random.default_rng(size).integers(len(quick) // 2)]}
    totals = schedules.played(ladder, sample)
    steps = evaluate(
        functools.partial(Hex.initial, boardsize=size),
        lambda player: ladder[player].load("cpu"),
        totals * 0,
        n_envs_per=totals,
        seed=shipped_games.SEED,
    )
    assert {result for results, _ in steps for result in results} == sample
    fit = ratings.fitting.fit_without_warnings(table, list(ladder)[-1])
    assert len(fit.table) == 12 and not fit.bounds and fit.table.stderr.max() < 0.5


def simulated(truth, games, rng):
    """Plays a near ladder to its end. Returns its fit, its games, the full ladder's, and rounds."""
    n = len(truth)
    truth, costs = np.r_[truth, RUNGS], np.r_[np.full(n, 32), baselines.RUNGS]
    full = schedules.round_robin(range(n + 12), games)
    near = NearLadder(full.index, full.values, games, np.arange(n, n + 12), np.arange(n), costs)
    played, parts = full.values * 0, []
    totals = near.first_round(played)
    while (new := np.maximum(totals - played, 0)).any():
        parts.append(leagues.play(truth, *np.nonzero(new), new[new > 0], rng))
        played = played + new
        fit = fitting.fit_without_warnings(pd.concat(parts), n + 11)
        totals = near.next_round(played, fit)
    assert (played <= full.values).all() and (played == played.T).all()
    assert (near.first_round(played) <= played).all()
    time_of = np.add.outer(costs, costs)[:, n:]
    share = (played[:, n:] * time_of).sum() / (full.values[:, n:] * time_of).sum()
    return fit, share, len(parts)


def test_a_crowd_of_weak_snapshots_leaves_time_for_those_that_lead_to_the_anchor():
    truth = np.r_[np.full(16, -11), -9, -7, -5, -4]
    met = np.zeros(20)
    for rng in map(np.random.default_rng, range(4)):
        with_rungs = simulated(truth, 64, rng)[0].pairings().query("player < 20 <= opponent")
        met += np.bincount(with_rungs.player, with_rungs.games == 128) / 4
    assert met[17:].mean() > met[:16].mean() + 0.8


@pytest.mark.parametrize(
    "truth",
    [
        np.linspace(-14, -5, 22),
        np.linspace(-2, 1, 22),
        np.linspace(3, 9, 6),
        np.r_[np.linspace(-14, -12, 10), 1],
        np.array([-4.0]),
    ],
    ids=["weak", "level with the top", "above the top", "one far ahead", "alone"],
)
def test_errors_are_small_and_true_for_a_fraction_of_the_ladders_time(truth):
    rng, n, misses = np.random.default_rng(0), len(truth), []
    everyone = np.nonzero(1 - np.eye(n + 12))
    for _ in range(12):
        fit, share, rounds = simulated(truth, 64, rng)
        table = fit.table.loc[range(n)]
        full = fitting.fit_without_warnings(
            leagues.play(np.r_[truth, RUNGS], *everyone, 64, rng), n + 11
        )
        assert share < 0.35 and rounds <= 8 and not fit.bounds
        assert table.stderr.max() < max(0.21, 1.7 * full.table.stderr.max())
        misses.append((table.eelo - truth) / table.stderr)
    assert 0.5 < np.sqrt(np.mean(np.square(misses))) < 1.5


@pytest.mark.slow
def test_a_real_tournament_agrees_with_the_full_ladder_and_is_played_once():
    run, options = make_run(4, snapshots=2), QUICK | {"games": 8}
    full = arena.play(run, **FULL | {"games": 8})
    before = Ledger().path.read_bytes()
    assert arena.play(run, **options).equals(full) and Ledger().path.read_bytes() == before

    Ledger().path.unlink()
    near = arena.play(run, **options)
    ours, theirs = near[near.run == run], full.loc[near.index[near.run == run]]
    assert set(near.index) == set(full.index) and (ours.games < theirs.games).all()
    assert ((ours.eelo - theirs.eelo).abs() < 2.5 * np.hypot(ours.stderr, theirs.stderr)).all()
    games = schedules.played(near.index, Ledger().details_by_name("hex-4/v1"))
    assert (games.loc[ours.index, ours.index] == 8 * (1 - np.eye(2))).all(axis=None)
    assert not games.loc[ours.index, "reference"].any()
    assert games.loc["reference", "reference-1024"] == 256
    before = Ledger().path.read_bytes()
    assert arena.play(run, **options).equals(near) and Ledger().path.read_bytes() == before


def test_a_rung_that_is_asked_for_plays_every_snapshot():
    run = make_run()
    table = arena.play(run, engines="reference-256", **QUICK)
    games = schedules.played(table.index, Ledger().details_by_name("hex-3/v1"))
    assert games.loc["reference-256", table.index[table.run == run]].tolist() == [2, 2]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.* lacks .* earlier games")
def test_an_export_holds_every_game_that_the_ratings_rest_on(tmp_path):
    table = arena.play(make_run(4), export=tmp_path / "all.pgn", **QUICK | {"games": 4})
    again = fitting.fit_without_warnings(ratings.read(tmp_path / "all.pgn"), "reference").table
    assert again.games.sort_index().tolist() == table.games.sort_index().tolist()


@pytest.mark.usefixtures("short_ladder")
def test_a_round_that_gets_nowhere_is_an_error():
    run = make_run()
    arena.play(run, **FULL)
    with Ledger()._open(write=True) as db:
        db.execute("UPDATE results SET wins1 = 0, wins2 = 1")
    with pytest.raises(ArenaError, match="do not add up to its games"):
        arena.play(run, **FULL)


@pytest.mark.usefixtures("short_ladder")
def test_the_games_and_their_time_are_told_first(capsys, monkeypatch):
    run = make_run()

    def told(**options):
        arena.play(run, **FULL | {"progress": True} | options)
        return capsys.readouterr().err.splitlines()

    assert re.fullmatch(r"hex-3/v1: 5 players, 40 games, in about \w+ seconds?", told()[0])
    assert told() == ["hex-3/v1: 5 players, no games to play"]
    add_snapshot(run)
    monkeypatch.setattr(
        forecast.Forecast, "estimate_seconds", lambda _, games: 900.0 * games.values.sum()
    )
    first, advice, *_ = told()
    assert first == "hex-3/v1: 6 players, 20 games, in about 5 hours"
    assert all(way in advice for way in ("--ladder near", "--target-error", "--against", "--games"))
    assert told(budget=148)[:2] == [
        "hex-3/v1: 6 players, up to 100 games, in about a day",
        "For a shorter tournament, use --ladder near, a lower zero point (--anchor reference-64) "
        "or a smaller --budget.",
    ]
    Ledger().path.unlink()
    first = told(ladder="near", games=16)[0]
    assert "6 players, 102 games and then about 190 with the ladder, in about 3 days" in first


@pytest.mark.parametrize(("pace", "told"), [(0.2, True), (0.001, False)])
def test_a_ladder_that_takes_over_a_minute_a_game_is_told_first(capsys, monkeypatch, pace, told):
    def measure(self, games):
        self._paces = {"reference": {1: Pace(call=pace, move=0, length=1)}}

    monkeypatch.setattr(forecast.Forecast, "_measure", measure)
    arena.play(make_run(), **FULL | {"progress": True})
    said = capsys.readouterr().err.partition("%")[0]
    assert ("A game with reference will take about 7 minutes" in said) == told
    assert ("--anchor reference-32" in said and "CompiledGame" in said) == told


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.1, "a second"), (47.3, "47 seconds"), (3000, "50 minutes"), (1.1e7, "4 months")],
)
def test_durations_are_round(seconds, text):
    assert forecast.format_duration(seconds) == text
