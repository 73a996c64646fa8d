import numpy as np
import pandas as pd
import pytest

from arena import ArenaError, ratings


def table(*rows):
    return pd.DataFrame(
        rows, columns=["player1", "player2", "wins1", "wins2", "draws"][: len(rows[0])]
    )


def simulate(truth, games, rng, advantage=0.0):
    first, second = np.nonzero(~np.eye(len(truth), dtype=bool))
    wins = rng.binomial(games, 1 / (1 + np.exp(truth[second] - truth[first] - advantage)))
    return pd.DataFrame({"player1": first, "player2": second, "wins1": wins, "wins2": games - wins})


def test_two_players_have_the_textbook_answer():
    fit = ratings.fit(table(("a", "b", 300, 100), ("b", "a", 100, 300)), anchor="b")
    assert fit.difference("a", "b") == pytest.approx((np.log(3), (800 * 3 / 16) ** -0.5), rel=5e-3)
    assert fit.table.loc["b"].tolist() == [0, 0, 800]
    assert list(fit.table.columns) == ["eelo", "stderr", "games"]


@pytest.mark.parametrize("n", [15, 200])
def test_ratings_match_choix(n):
    choix = pytest.importorskip("choix")
    results = simulate(np.linspace(-3, 3, n), 6, np.random.default_rng(0))
    wins = np.zeros((n, n))
    wins[results.player1, results.player2] += results.wins1
    wins[results.player2, results.player1] += results.wins2
    fitted = ratings.fit(results).table.eelo.sort_index()
    assert fitted.to_numpy() == pytest.approx(choix.ilsr_pairwise_dense(wins), abs=1e-6)


def test_differences_do_not_depend_on_the_anchor():
    results = simulate(np.linspace(0, 2, 5), 20, np.random.default_rng(0))
    anchored = ratings.fit(results, anchor=4)
    assert ratings.fit(results).difference(1, 3) == pytest.approx(anchored.difference(1, 3))
    assert tuple(anchored.table.loc[1])[:2] == pytest.approx(ratings.fit(results).difference(1, 4))


def test_the_first_move_is_recovered():
    results = simulate(np.linspace(0, 3, 8), 200, np.random.default_rng(0), advantage=0.8)
    advantage, error = ratings.fit(results, first_move=True).first_move
    assert abs(advantage - 0.8) < 3 * error < 0.1


def test_perfect_scores_are_finite_bounds_and_leave_the_rest_alone():
    middle = [("b", "c", 30, 10), ("c", "b", 10, 30)]
    perfect = [("a", "b", 10, 0), ("b", "a", 0, 10), ("d", "c", 0, 10), ("c", "d", 10, 0)]
    with pytest.warns(ratings.RatingWarning, match="only bounds"):
        fit = ratings.fit(table(*middle, *perfect))
    assert fit.bounds == {"a": "lower", "d": "upper"}
    assert fit.difference("a", "b")[0] == pytest.approx(np.log(20.5 / 0.5))
    assert fit.difference("b", "c")[0] == pytest.approx(np.log(3))


def test_groups_that_never_met_are_not_compared():
    results = table(("a", "b", 3, 1), ("b", "a", 1, 3), ("x", "y", 2, 2), ("y", "x", 2, 2))
    with pytest.warns(ratings.RatingWarning, match="'a', 'b'; 'x', 'y'"):
        fit = ratings.fit(results, anchor="a")
    assert fit.table.loc[["x", "y"], "eelo"].isna().all()
    with pytest.raises(ArenaError, match="No games connect"):
        fit.difference("a", "x")


def test_names_are_any_hashable_and_a_draw_is_half_a_win():
    fit = ratings.fit(table((("run", 1), "b", 10, 0, 10), ("b", ("run", 1), 0, 10, 10)))
    assert fit.difference(("run", 1), "b")[0] == pytest.approx(np.log(3))


@pytest.mark.parametrize(
    ("results", "complaint"),
    [
        (table(("a", "b", -1, 2)), "wins1 is -1 in row 0"),
        (table(("a", "b", 1, np.nan)), "wins2 is nan"),
        (table(("a", None, 1, 2)), "no player's name"),
        (table(("a", "b", 0, 0)), "nothing to rate"),
        (table(("a", "b", 1)), "no wins2"),
    ],
)
def test_bad_results_are_refused(results, complaint):
    with pytest.raises(ArenaError, match=complaint):
        ratings.fit(results)


def test_the_covariance_gives_every_difference():
    fit = ratings.fit(simulate(np.linspace(0, 2, 5), 20, np.random.default_rng(0)))
    matrix = fit.covariance()
    assert np.sqrt(np.diag(matrix)) == pytest.approx(fit.table.stderr)
    variance = matrix.loc[1, 1] + matrix.loc[3, 3] - 2 * matrix.loc[1, 3]
    assert variance**0.5 == pytest.approx(fit.difference(1, 3)[1])


def test_conventional_elo_gives_ten_to_one_for_400_points():
    fit = ratings.fit(table(("a", "b", 100, 10), ("b", "a", 10, 100)), anchor="b")
    assert fit.elo(1500).elo.tolist() == pytest.approx([1900, 1500])
    assert fit.pairings().set_index("player").expected["a"] == pytest.approx(10 / 11)


def test_a_cycle_is_named_and_noise_is_not():
    ring = [("rock", "scissors"), ("scissors", "paper"), ("paper", "rock")]
    rows = [row for a, b in ring for row in ((a, b, 18, 2), (b, a, 2, 18))]
    with pytest.warns(ratings.RatingWarning, match="cycle|One scale"):
        fit = ratings.fit(table(*rows))
    assert "'rock' beats 'scissors' beats 'paper' beats" in fit.warnings[0]
    assert not ratings.fit(simulate(np.zeros(40), 10, np.random.default_rng(0))).cycles


def test_unbalanced_seats_bring_a_warning_unless_the_first_move_is_fitted():
    results = table(("a", "b", 150, 50), ("b", "a", 15, 5))
    with pytest.warns(ratings.RatingWarning, match="seats are unbalanced"):
        ratings.fit(results)
    assert ratings.fit(results, first_move=True).difference("a", "b")[0] == pytest.approx(
        0, abs=0.01
    )


def test_repeats_of_a_game_do_not_shrink_the_errors():
    once = table(("a", "b", 1, 0), ("b", "a", 1, 0)).assign(game=["x", "y"])
    with pytest.warns(ratings.RatingWarning, match="198 games repeat"):
        often = ratings.fit(pd.concat([once] * 100))
    assert often.difference("a", "b") == pytest.approx(ratings.fit(once).difference("a", "b"))


def test_the_iterative_solver_agrees_with_the_direct_one(monkeypatch):
    results = simulate(np.linspace(0, 4, 30), 6, np.random.default_rng(0), advantage=0.3)
    direct = ratings.fit(results, first_move=True).table
    monkeypatch.setattr("arena.ratings.solver._DIRECT_PLAYERS", 0)
    pd.testing.assert_frame_equal(ratings.fit(results, first_move=True).table, direct, atol=1e-5)
