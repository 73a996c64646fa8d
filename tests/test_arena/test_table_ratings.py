"""Ratings of games with more than two seats."""

import itertools

import choix
import numpy as np
import pandas as pd
import pytest

from arena import ArenaError, ratings
from arena.ratings import head_to_head, sequential
from arena.ratings.fitting import fit_without_warnings


def tabulate(players, column, values, **more):
    games, seats = np.indices(np.shape(players))
    columns = {"game": games, "seat": seats, "player": players, column: values, **more}
    return pd.DataFrame({name: np.ravel(cells) for name, cells in columns.items()})


def simulate(rng, truth, deals, column, advantage=0.0, rotate=True, players=None):
    """Plays tables of four. A deal's luck stays with its seats."""
    if players is None:
        players = rng.random((deals, len(truth))).argsort(1)[:, :4]
    turns = 4 if rotate else 1
    players = np.stack([np.roll(players, turn, 1) for turn in range(turns)], 1).reshape(-1, 4)
    deal = np.arange(len(players)) // turns
    strengths = truth[players] + [advantage, 0, 0, 0]
    # The greater of two Gumbel variables is another, so the model holds for each game.
    luck = np.maximum(rng.gumbel(size=(deals, 4))[deal] + 1, rng.gumbel(size=players.shape))
    merit = strengths + luck
    if column == "place":
        values = (-merit).argsort(1).argsort(1) + 1
    else:
        values = (merit - merit.mean(1, keepdims=True)) * 4 / 3
    return tabulate(players, column, values, deal=deal.repeat(4))


def list_orders(orders):
    rows = [(g, p, place) for g, order in enumerate(orders) for place, p in enumerate(order)]
    return pd.DataFrame(rows, columns=["game", "player", "place"])


def test_orders_of_any_size_equal_choix():
    rng = np.random.default_rng(0)
    truth, orders = rng.normal(size=12), []
    for size in rng.integers(2, 8, 300):
        table = rng.choice(12, size)  # so a player may have several seats
        orders.append(table[np.argsort(-truth[table] - rng.gumbel(size=size))].tolist())
    fit = ratings.fit(list_orders(orders).sample(frac=1, random_state=0))
    theirs = choix.mm_rankings(12, orders, tol=1e-10)
    assert np.abs(fit.table.eelo.sort_index() - theirs).max() < 1e-4
    games = [sum(p in order and len(set(order)) > 1 for order in orders) for p in range(12)]
    assert fit.table.games.sort_index().tolist() == games
    assert np.allclose(np.diag(fit.covariance()) ** 0.5, fit.table.stderr)
    assert fit.nash().weight.sum() == pytest.approx(1, abs=1e-3)
    row = fit.pairings().set_index(["player", "opponent"]).loc[0, 1]
    assert row.games == sum(0 in order and 1 in order for order in orders)


@pytest.mark.parametrize("places", [(1, 1, 1, 4), (1, 1, 3, 4), (1, 2, 2, 4), (1, 1, 3, 3)])
def test_ties_are_orders_that_are_not_known(places):
    """Each result comes as often as Plackett-Luce gives it, so the fit must be the truth."""
    truth, rows = np.array([0.0, 0.4, 1.0, 2.0]), []
    for order in itertools.permutations(range(4)):
        odds = np.exp(truth[list(order)])
        chance = (odds / odds[::-1].cumsum()[::-1]).prod()
        rows += [order] * round(20_000 * chance)
    table = pd.DataFrame({"player": np.ravel(rows), "place": np.tile(places, len(rows))})
    found = ratings.fit(table.assign(game=table.index // 4), anchor=0).table.sort_index()
    assert found.eelo.to_numpy() == pytest.approx(truth, abs=0.005)


def test_errors_hold_where_only_the_loser_is_known():
    rng, truth, held = np.random.default_rng(0), np.array([0.0, 0.4, 1.0, 1.5]), []
    for _ in range(100):
        times = truth + rng.gumbel(size=(300, 4))
        table = pd.DataFrame({"place": 1 + (times == times.min(1, keepdims=True)).ravel()})
        table = table.assign(game=table.index // 4, player=table.index % 4)
        found = fit_without_warnings(table, 0).table.sort_index()[1:]
        held.append(abs(found.eelo - truth[1:]) < 1.96 * found.stderr)
    assert 0.88 < np.mean(held) < 0.995


def test_never_being_the_loser_is_a_bound():
    table = pd.DataFrame({"player": list("aabb") * 50, "place": [1, 1, 1, 2] * 50})
    found = fit_without_warnings(table.assign(game=table.index // 4), "b")
    assert found.bounds["a"] == "lower" and found.table.eelo["a"] > 2


def test_a_winner_and_tied_losers_are_one_choice():
    results = simulate(np.random.default_rng(0), np.linspace(0, 2, 6), 200, "place", rotate=False)
    orders = results.sort_values(["game", "place"]).player.to_numpy().reshape(-1, 4).tolist()
    theirs = choix.ilsr_top1(6, [(order[0], order[1:]) for order in orders])
    fit = ratings.fit(results.assign(place=results.place.clip(upper=2)))
    assert np.abs(fit.table.eelo.sort_index() - theirs).max() < 1e-4


def test_a_tie_of_two_is_half_a_win_each_among_larger_games():
    duels = tabulate([["a", "b"]] * 5, "place", [[1, 2]] * 2 + [[1, 1]] * 2 + [[2, 1]])
    apart = tabulate([["x", "y", "z"]], "place", [[1, 1, 1]]).assign(game=9)
    fit = fit_without_warnings(pd.concat([duels, apart]))
    assert fit.difference("a", "b")[0] == pytest.approx(np.log(3 / 2), abs=1e-5)
    assert fit.groups == [["x", "y", "z"], ["a", "b"]]


@pytest.mark.parametrize("column", ["place", "return"])
def test_games_of_two_are_rated_as_pairs_are(column):
    rng = np.random.default_rng(0)
    players = np.repeat(rng.random((50, 4)).argsort(1)[:, :2], 2, 0)
    players[::2] = players[::2, ::-1]
    x, deal = rng.integers(-2, 3, 100), np.arange(100) // 2
    values = np.c_[x, -x] * (1 if column == "return" else -1)
    rows = tabulate(players, column, values, deal=deal.repeat(2)).sample(frac=1, random_state=0)
    pairs = pd.DataFrame({"player1": players[:, 0], "player2": players[:, 1], "opening": deal})
    outcome = {"wins1": 1 * (x > 0), "wins2": 1 * (x < 0), "draws": 1 * (x == 0)}
    pairs = pairs.assign(**({"return1": x} if column == "return" else outcome))
    pd.testing.assert_frame_equal(ratings.fit(rows, 0).table, ratings.fit(pairs, 0).table)


def test_perfect_records_are_bounds():
    fit = fit_without_warnings(list_orders(["tabcz", "tcbaz", "tbacz"] * 3), "a")
    assert fit.bounds == {"t": "lower", "z": "upper"}
    assert fit.table.index[[0, -1]].tolist() == ["t", "z"]
    assert (fit.table.stderr[["t", "z"]] > 1).all()
    assert np.isfinite(fit.table).all(axis=None)


def test_returns_are_the_least_squares_of_a_plain_design():
    rng = np.random.default_rng(0)
    players, returns = rng.integers(5, size=(60, 3)), rng.normal(size=(60, 3))
    players[:, 0] = (players[:, 1] + 1 + rng.integers(4, size=60)) % 5
    lead = 1.5 * np.eye(3) - 0.5  # a seat's own, less the mean of the others'
    design = np.c_[(lead @ np.eye(5)[players]).reshape(-1, 5), np.tile(np.eye(3), (60, 1))]
    x = np.linalg.lstsq(design, (returns @ lead).ravel())[0]
    fit = fit_without_warnings(tabulate(players, "return", returns), 0)
    assert fit.unit == "score"
    assert np.allclose(fit.table.score.sort_index(), x[:5] - x[0])
    assert fit.first_move[0] == pytest.approx(x[5])


def test_exploiting_random_play_does_not_reorder_the_others():
    players = [
        ["good", "good", "greedy"],
        ["good", "random", "random"],
        ["greedy", *["random"] * 2],
    ]
    returns = [[0.1, 0.1, -0.2], [1, -0.5, -0.5], [3, -1.5, -1.5]]
    fit = fit_without_warnings(tabulate(players * 9, "return", returns * 9).drop(columns="seat"))
    assert fit.table.index.tolist() == ["good", "greedy", "random"]


@pytest.mark.parametrize("column", ["place", "return"])
def test_seats_that_never_change_are_named(column):
    players = np.tile(np.arange(4), (50, 1))
    results = simulate(np.random.default_rng(0), np.zeros(4), 50, column, 1, False, players)
    assert [caveat.kind for caveat in fit_without_warnings(results).caveats] == ["seats"]


def measure_coverage(column, rotate, deals, leagues, seed=0):
    rng, held = np.random.default_rng(seed), []
    for _ in range(leagues):
        truth = rng.normal(0, 0.7, 16)
        table = fit_without_warnings(simulate(rng, truth, deals, column, 1.0, rotate)).table
        misses = table.iloc[:, 0].sort_index() - truth + truth.mean()
        held.append(misses.abs() < 1.96 * table.stderr.sort_index())
    return np.mean(held)


@pytest.mark.parametrize("column", ["place", "return"])
@pytest.mark.parametrize("rotate", [True, False])
def test_intervals_hold_the_truth_though_a_seat_has_an_advantage(column, rotate):
    assert 0.93 < measure_coverage(column, rotate, 200, 120) < 0.97


@pytest.mark.parametrize("column", ["place", "return"])
def test_two_players_who_share_the_seats_have_a_match(column):
    players = np.tile([0, 0, 1, 1], (400, 1))
    results = simulate(np.random.default_rng(0), np.array([0.5, 0]), 400, column, 1, True, players)
    found = head_to_head.summarise_match(results, 0, 1, None)
    gap, error = (
        (found.eelo, found.stderr) if column == "place" else (found.score, found.score_stderr)
    )
    assert abs(gap - 0.5) < 4 * error < 0.2
    means = results.pivot_table(column, "game", "player") * (1 if column == "return" else -1)
    assert (found.games, found.wins) == (1600, (means[0] > means[1]).sum())
    if column == "place":
        with pytest.raises(ArenaError, match="cannot test places"):
            sequential.count_outcomes(results, 0)
        return
    for bounds, verdict in (("0,0.5", "H1"), ("0.5,1", "H0")):
        test = sequential.SequentialTest.from_options(bounds, 0.05, 0.05, "score")
        assert head_to_head.summarise_match(results, 0, 1, test).verdict == verdict


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"return": 1}, "either place or return"),
        ({"place": [1, 2, None]}, "place is nan in row 2"),
        ({"seat": [0, 1, 1]}, "has seat 1 twice"),
        ({"game": [0, 0, 1]}, "Game 1 has only one row"),
        ({"deal": [0, 0, 1]}, "Game 0 has two deals"),
        ({"player": ["a", None, "c"]}, "Row 1 of results has no player"),
        ({"player": "a"}, "nothing to rate"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ArenaError, match=message):
        ratings.fit(list_orders(["abc"]).assign(**change))


def test_a_large_league_with_bounds_equals_choix_among_the_rest():
    rng = np.random.default_rng(0)
    results = simulate(rng, rng.normal(0, 0.5, 300), 3000, "place", rotate=False)
    orders = results.sort_values(["game", "place"]).player.to_numpy().reshape(-1, 4).tolist()
    theirs = choix.ilsr_rankings(300, orders)
    fit = fit_without_warnings(list_orders([*orders, [300, 0]]), 0)
    assert fit.bounds == {300: "lower"}
    assert np.abs(fit.table.eelo.sort_index()[:300] - theirs + theirs[0]).max() < 1e-4
