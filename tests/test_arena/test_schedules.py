import leagues
import numpy as np
import pandas as pd
import pytest

from arena import ArenaError, ratings, schedules
from arena.ratings import fitting


def test_a_gauntlet_pairs_each_side_with_the_other_alone():
    table = schedules.gauntlet([("run", 1), ("run", 2)], ["x", "y"], 3)
    assert table.values.tolist() == [[0, 0, 3, 3], [0, 0, 3, 3], [3, 3, 0, 0], [3, 3, 0, 0]]
    assert schedules.gauntlet(["a", "b"], ["a", "b"], 3).equals(
        schedules.round_robin(["a", "b"], 3)
    )


def test_adaptive_games_go_to_close_pairs_and_shrink_the_errors_more():
    rng, names, truth = np.random.default_rng(0), range(12), np.linspace(0, 16, 12)

    def after(added):
        first, second = np.nonzero(added.values)
        return leagues.play(truth, first, second, added.values[first, second], rng)

    start = after(schedules.round_robin(names, 10))
    added = schedules.adaptive(names, start, 132 * 40) - schedules.played(names, start)
    assert added.equals(added.T) and added.values.sum() == 132 * 40
    assert np.triu(added, 4).sum() < 0.05 * np.triu(added).sum()
    planned, even = (
        ratings.fit(pd.concat([start, after(more)])).table.stderr.pow(2).mean()
        for more in (added, schedules.round_robin(names, 40))
    )
    assert planned < even / 1.6


def test_weights_send_the_games_to_those_who_matter():
    start = leagues.play(np.zeros(4), *np.nonzero(1 - np.eye(4)), 20, np.random.default_rng(0))
    totals = schedules.adaptive(range(4), start, 200, anchor=0, weights={3: 1})
    assert totals.loc[0, 3] > 110 and totals.loc[1, 2] == 20


def test_a_pair_that_only_repeats_itself_gets_no_more():
    results = pd.DataFrame(
        [("a", "b", 9, 0, "x"), ("b", "a", 9, 0, "y")],
        columns=["player1", "player2", "wins1", "wins2", "game"],
    )
    assert schedules.adaptive(["a", "b"], results, 100).values.sum() == 18
    assert schedules.adaptive(["a", "b"], [], 100).values.sum() == 100


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"anchor": "z"}, "anchor 'z'"), ({"weights": {"z": 1}}, "above 0"), ({"more": -1}, "more")],
)
def test_bad_plans_are_refused(options, complaint):
    with pytest.raises(ArenaError, match=complaint):
        schedules.adaptive(["a", "b"], [], **{"more": 10} | options)


@pytest.mark.slow
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_adaptive_schedule_does_not_stretch_the_scale(shuffled):
    found = []
    for rng in map(np.random.default_rng, range(3)):
        truth = 3 * np.sqrt(np.linspace(0, 1, 100)) + rng.normal(0, 0.1, 100)
        truth = rng.permutation(truth) if shuffled else truth
        found.append(leagues.measure_stretch(truth, leagues.adapt(truth, 4000, rng)))
    slope, held, rms = np.mean(found, 0)
    assert 0.9 < slope < 1.13 and held > 0.8 and rms < 0.3


@pytest.mark.slow
def test_playing_on_mends_a_league_that_was_stretched():
    truth, rng = 3 * np.sqrt(np.linspace(0, 1, 100)), np.random.default_rng(0)
    old = leagues.pair_nearest(truth, 10, rng)
    assert leagues.measure_stretch(truth, fitting.fit_without_warnings(old))[2] > 0.3
    slope, _, rms = leagues.measure_stretch(truth, leagues.adapt(truth, 16_000, rng, old))
    assert 0.93 < slope < 1.1 and rms < 0.17


@pytest.mark.slow
def test_a_snapshot_that_collapses_shows_in_full():
    truth = 8 * np.sqrt(np.linspace(0, 1, 100))
    truth[80] = 1
    fit = leagues.adapt(truth, 8000, np.random.default_rng(0))
    gap, error = fit.difference(79, 80)
    assert not fit.bounds and error < 0.6 and gap == pytest.approx(truth[79] - 1, abs=3.5 * error)
