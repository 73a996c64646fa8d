"""Fields that one scale does not fit."""

from types import SimpleNamespace

import leagues
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from arena import ratings, schedules
from arena.ratings import fitting, misfit, opponent_errors
from arena.ratings.results import FIXED
from arena.tournament.scheduling.schedule import Roles, Schedule


def from_odds(odds, games, rng=None):
    """Returns results from a matrix of log-odds. With no `rng` they are just as expected."""
    games = np.broadcast_to(games, odds.shape) * (1 - np.eye(len(odds), dtype=int))
    first, second = np.nonzero(games)
    games, chances = games[first, second], special.expit(odds[first, second])
    wins = rng.binomial(games, chances) if rng else games * chances
    return pd.DataFrame({"player1": first, "player2": second, "wins1": wins, "wins2": games - wins})


def field(rng, n=12):
    """Returns the log-odds among players with matchups, and with steep or shallow curves."""
    x, noise, steep = (
        np.linspace(0, 4, n),
        np.triu(rng.normal(0, 0.3, (n, n)), 1),
        rng.normal(0, 0.3, n),
    )
    gaps = x[:, None] - x
    return gaps + noise - noise.T + (steep[:, None] + steep) * np.tanh(gaps / 2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
@pytest.mark.parametrize("league", [leagues.round_robin, leagues.drawish, leagues.first_move])
def test_where_one_scale_fits_the_misfit_is_about_1_and_seldom_warns(league):
    mean, warned = leagues.false_alarms(league, 150)
    assert 0.85 < mean < 1.15 and warned <= 0.05


def test_a_chain_has_no_misfit_to_measure_and_a_bad_matchup_is_measured():
    assert np.isnan(fitting.fit_without_warnings(leagues.chain(np.random.default_rng(0))[1]).misfit)
    odds = np.subtract.outer(np.arange(6), np.arange(6)) / 3
    assert ratings.fit(from_odds(odds, 100)).misfit == pytest.approx(0, abs=1e-6)
    odds[1, 4], odds[4, 1] = odds[1, 4] + 1, odds[4, 1] - 1
    fit = fitting.fit_without_warnings(from_odds(odds, 100))
    assert fit.misfit == pytest.approx(fit.pairings().residual.pow(2).mean(), rel=0.15)


@pytest.mark.parametrize("order", [1, -1])
def test_misfit_warns_only_if_the_ratings_are_wrong_about_who_beats_whom(order):
    def fit_with(upset, games):
        odds = order * np.subtract.outer(np.arange(8), np.arange(8)) / 3
        odds[weak, strong], odds[strong, weak] = upset, -upset
        return fitting.fit_without_warnings(from_odds(odds, games))

    weak, strong = (1, 6)[::order]
    for upset, games in (-0.1, 10_000), (-4, 10_000), (0.2, 100):  # the last may be chance
        assert (fit := fit_with(upset, games)).misfit > 2 and not fit.warnings
    (caveat,) = (c for c in fit_with(np.log(3), 100).caveats if c.kind == "misfit")
    assert f"whom: {weak} scores 75% against {strong}, which is rated" in caveat.problem


@pytest.mark.parametrize(("beaten", "warns"), [([20], False), ([29], True), (range(15, 27), True)])
def test_a_large_leagues_upsets_warn_only_if_widespread_or_of_the_best(beaten, warns):
    odds = np.subtract.outer(*[np.r_[:29, 32]] * 2) / 6
    for strong in beaten:
        odds[strong - 10, strong], odds[strong, strong - 10] = 2, -2
    fit = fitting.fit_without_warnings(from_odds(odds, 200))
    assert fit.misfit > 2 and any(caveat.kind == "misfit" for caveat in fit.caveats) == warns


def test_a_matchup_between_players_of_one_rating_is_no_reversal():
    odds = np.zeros((3, 3))
    odds[0, 1], odds[1, 2], odds[2, 0] = 1, 1, 1.05
    fit = fitting.fit_without_warnings(from_odds(odds - odds.T, 200))
    assert fit.misfit > 10 and [caveat.kind for caveat in fit.caveats] == ["cycles"]


@pytest.mark.parametrize("dense", [2000, 0])
def test_errors_cover_a_round_robins_ratings_whoever_the_opponents_were(dense, monkeypatch):
    monkeypatch.setattr(opponent_errors, "DENSE_PLAYERS", dense)
    rng, apart = np.random.default_rng(0), np.abs(np.subtract.outer(range(12), range(12)))
    hits = []
    for _ in range(40):
        truth = fitting.fit_without_warnings(from_odds(odds := field(rng), 1000), 0).table.eelo
        fit = fitting.fit_without_warnings(from_odds(odds, 200 * (apart <= 3), rng), 0)
        off = (fit.table.eelo - truth).abs().drop(0)
        errors = fit.table.stderr, fit._workings.estimate_chance_errors()
        hits.append([(off < 2 * error.drop(0).loc[off.index]).mean() for error in errors])
    covered, by_chance_alone = np.mean(hits, 0)
    assert 0.88 < covered < 0.995 and (by_chance_alone < 0.65 or not dense)
    variances = pd.Series(np.diag(covariance := fit.covariance()), covariance.index)
    assert variances.to_numpy() == pytest.approx(fit.table.stderr.to_numpy() ** 2)
    assert fit.difference(5, 0)[1] == pytest.approx(fit.table.stderr[5])


@pytest.mark.parametrize("bend", [1.5, -1])
def test_errors_grow_with_the_stretch_that_near_opponents_give_a_large_league(bend):
    gaps = np.subtract.outer(*[np.linspace(0, 8, 300)] * 2)
    odds = gaps + bend * np.tanh(gaps / 2)
    truth = fitting.fit_without_warnings(from_odds(odds, 1000), 0).table.eelo
    fit = fitting.fit_without_warnings(
        from_odds(odds, 200 * (abs(gaps) < 2.5), np.random.default_rng(0)), 0
    )
    off = abs(fit.table.eelo[299] - truth[299])
    assert off > 0.3 and 0.2 < fit.table.stderr[299] / off < 1.5


def test_a_bend_widens_the_errors_though_each_pair_has_played_only_twice():
    gaps, rng = np.subtract.outer(*[np.linspace(0, 8, 400)] * 2), np.random.default_rng(0)
    odds, met = gaps - np.tanh(gaps / 2), np.triu(rng.random(gaps.shape) < np.exp(-(gaps**2) / 4.5))
    truth = fitting.fit_without_warnings(from_odds(odds, 1000), 0).table.eelo[399]
    fit = fitting.fit_without_warnings(from_odds(odds, 1 * (met | met.T), rng), 0)
    gap, error = fit.difference(399, 0)
    assert fit.misfit < 1.05 and abs(gap - truth) < 3 * error
    assert error > 1.5 * fit._workings.estimate_chance_errors()[399]


def with_rungs(snapshots, steepness, games, rng=None):
    """Returns a round robin of seven rungs and some snapshots, who spread their own kind more."""
    x = np.r_[np.linspace(0, -6, 7), np.linspace(-6, -1, snapshots)]
    is_rung = np.arange(len(x)) < 7
    odds = np.subtract.outer(x, x) * (1 + steepness * (is_rung[:, None] == is_rung))
    results = from_odds(odds, games, rng)
    results.attrs[FIXED] = list(range(7))
    return fitting.fit_without_warnings(results, 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_leagues_errors_cover_where_more_runs_will_move_its_ratings(seed):
    few, many = with_rungs(4, 0.6, 256, np.random.default_rng(seed)), with_rungs(40, 0.6, 256)
    (gain, error), (true, _) = few.difference(10, 7), many.difference(46, 7)
    by_chance = few._workings.estimate_chance_errors()[[7, 10]].pow(2).sum() ** 0.5
    assert 2 * by_chance < abs(gain - true) < 3 * error < 6 * abs(gain - true)


@pytest.mark.parametrize(("snapshots", "steepness"), [(4, 0), (40, 0.6)])
def test_no_error_is_added_where_more_runs_would_move_nothing(snapshots, steepness):
    fit = with_rungs(snapshots, steepness, 256)
    alone = fit._workings.estimate_chance_errors().loc[fit.table.index]
    assert fit.table.stderr.to_numpy() == pytest.approx(alone, rel=0.2)


def test_one_players_odd_matchups_widen_its_own_error_most():
    rng, apart = np.random.default_rng(0), np.abs(np.subtract.outer(range(20), range(20)))
    odds = np.zeros((20, 20))
    odds[5] = (-1) ** np.arange(20)
    fit = fitting.fit_without_warnings(
        from_odds(odds - odds.T, 200 * (np.minimum(apart, 20 - apart) <= 4), rng)
    )
    assert fit.table.stderr[5] > 1.5 * fit.table.stderr[15]


def test_a_round_robin_has_no_error_from_its_choice_of_opponents():
    fit = fitting.fit_without_warnings(from_odds(field(np.random.default_rng(0)), 200))
    alone = fit._workings.estimate_chance_errors().loc[fit.table.index]
    assert fit.misfit > 3 and fit.table.stderr.to_numpy() == pytest.approx(alone, rel=1e-3)


def test_an_adaptive_schedule_spreads_its_games_where_matchups_matter():
    rng, gaps = np.random.default_rng(0), np.subtract.outer(*[np.linspace(0, 4, 12)] * 2)
    busiest = [
        schedules.adaptive(range(12), from_odds(odds, 50, rng), 20_000, anchor=11).max(axis=None)
        for odds in (gaps, field(rng))
    ]
    assert busiest[1] < 0.8 * busiest[0]


def test_nash_averages_ignore_copies_and_find_the_cycle():
    # Rock, paper and scissors, a copy of the last, and one who loses to them all.
    ring = np.array(
        [
            [0, 2, -2, -2, 1],
            [-2, 0, 2, 2, 1],
            [2, -2, 0, 0, 1],
            [2, -2, 0, 0, 1],
            [-1, -1, -1, -1, 0],
        ]
    )
    fit = fitting.fit_without_warnings(from_odds(ring, 10**6))
    assert fit.table.eelo[1] > fit.table.eelo[0] + 0.5
    table = fit.nash().sort_index()
    assert table.weight.tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 6, 1 / 6, 0], abs=1e-3)
    assert table.average.tolist() == pytest.approx([0, 0, 0, 0, -1], abs=1e-3)
    chain = fitting.fit_without_warnings(leagues.chain(np.random.default_rng(0), 60)[1])
    assert (chain.nash().average - chain.table.eelo + chain.table.eelo.max()).abs().max() < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_the_nash_mixture_is_a_linear_programs(seed):
    noise = np.triu(np.random.default_rng(seed).normal(size=(15, 15)), 1)
    odds = noise - noise.T
    solved = optimize.linprog(np.zeros(15), odds, np.zeros(15), np.ones((1, 15)), [1]).x
    table = fitting.fit_without_warnings(from_odds(odds, 10**7)).nash().sort_index()
    assert table.weight.to_numpy() == pytest.approx(solved, abs=2e-3)


def test_a_target_that_misfit_puts_out_of_reach_is_given_up():
    results = from_odds(
        field(np.random.default_rng(0)), 10**5 * (np.arange(12)[:, None] % 2 != np.arange(12) % 2)
    )
    fitter = SimpleNamespace(
        fit=lambda: fitting.fit_without_warnings(results, 0), names=dict(enumerate(range(12)))
    )
    roles, played = Roles([5, 6], [], [0], 0, {}, {}), schedules.played([5, 6, 0], results)
    with pytest.warns(ratings.RatingWarning, match="more games will not help"):
        totals = Schedule.from_options(None, 1, False, 0.05, 10**9, "near").totals(
            roles, fitter, played, 0
        )
    assert totals.equals(played)


def test_stray_games_by_other_players_leave_a_round_robins_errors_nearly_alone():
    odds, games = field(np.random.default_rng(0), 30), np.zeros((30, 30), int)
    games[::3, ::3] = 200
    before = fitting.fit_without_warnings(from_odds(odds, games), 0).table.stderr
    games[0] = games[:, 0] = np.maximum(games[0], 2)
    after = fitting.fit_without_warnings(from_odds(odds, games), 0).table.stderr
    assert (after / before).max() < 1.1


def test_an_advantage_for_moving_first_is_no_misfit():
    rng = np.random.default_rng(0)
    pairs = np.nonzero(~np.eye(12, dtype=bool))
    results = [leagues.play(np.linspace(0, 4, 12), *pairs, 1000, rng, 1.5) for _ in range(5)]
    assert not any(fitting.fit_without_warnings(some).warnings for some in results)


def test_a_sample_of_a_large_leagues_pairs_hides_no_misfit(monkeypatch):
    rng = np.random.default_rng(0)
    results = [from_odds(odds, 50, rng) for odds in (field(rng, 40), np.zeros((40, 40)))]
    whole = [fitting.fit_without_warnings(some) for some in results]
    monkeypatch.setattr(misfit, "_SAMPLED_PAIRS", 200)
    bad, good = (fitting.fit_without_warnings(some) for some in results)
    assert bad.misfit == whole[0].misfit > 2 and bad.table.equals(whole[0].table)
    assert good.misfit != whole[1].misfit and good.misfit == pytest.approx(1, abs=0.25)
