"""Ratings by mean return: the fit, its errors, matches, the sequential test and files."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from commanding import read_refusal, run_command
from high_card import HighCard, find_exact_return, stake_from

import arena
from arena import ArenaError, common, ratings
from arena._cli.rate_tables import show_match
from arena.ratings import sequential
from arena.ratings.fitting import fit_without_warnings as fit
from arena.ratings.pairing import Planner
from tracking._console import Format

TITLES = ["player1", "player2", "return1"]


def draw_pots(rng, size):
    """Draws returns like Leduc poker's: mostly small, and now and then 13."""
    pots = rng.choice([1, 3, 5, 7, 9, 13], size, p=[0.45, 0.25, 0.15, 0.07, 0.05, 0.03])
    return pots * rng.choice([-1, 0, 1], size, p=[0.45, 0.1, 0.45])


def draw_lottery(rng, size):
    """Draws returns with mean 0, of which one in 50 is a large loss."""
    return np.where(rng.random(size) < 0.02, -49.0, 1.0)


def play(rng, values, deals, draw=draw_pots, seat=0.5):
    """Returns a round robin of paired deals. `values` is the scores, or each pair's mean return."""
    values = np.asarray(values)
    means = values if values.ndim == 2 else values[:, None] - values
    a, b = (np.repeat(side, deals) for side in np.triu_indices(len(means), 1))
    wildness, luck = np.linspace(0.6, 1.2, len(means)), draw_pots(rng, len(a))
    first, second, deal = np.r_[a, b], np.r_[b, a], np.arange(2 * len(a)) % deals
    noise = draw(rng, len(first)) * wildness[first] * wildness[second]
    returns = means[first, second] + seat + np.tile(luck, 2) + noise
    return pd.DataFrame({"player1": first, "player2": second, "return1": returns, "opening": deal})


def play_leduc(rng, deals):
    """The exact mean returns of perfect play, always raising and random play in Leduc poker."""
    means = np.array([[0, 0.344, 0.726], [0, 0, 1.899], [0, 0, 0]])
    names = dict(enumerate(["nash", "raise", "random"]))
    table = play(rng, means - means.T, deals)
    return table.assign(player1=table.player1.map(names), player2=table.player2.map(names))


def test_the_zero_point_does_not_put_an_exploiter_above_perfect_play():
    rng = np.random.default_rng(0)
    found = fit(play_leduc(rng, 20_000), "random")
    assert list(found.table.index) == ["nash", "raise", "random"]
    assert found.difference("nash", "raise")[0] == pytest.approx(0.344, abs=0.1)
    assert [caveat.kind for caveat in found.caveats] == ["misfit"]
    design, roots = np.array([[1, -1], [1, 0], [0, 1]]), np.sqrt([1, 0.02, 0.02])
    exact = np.linalg.lstsq(design * roots[:, None], roots * [0.344, 0.726, 1.899], rcond=None)[0]
    tables = [fit(play_leduc(rng, 256), "random").table.loc[["nash", "raise"]] for _ in range(200)]
    assert 0.9 < np.mean([abs(t.score - exact) < 1.96 * t.stderr for t in tables]) < 0.99


def test_two_long_matches_do_not_reorder_a_league():
    rng, values = np.random.default_rng(0), np.linspace(0, 2, 5)
    league = play(rng, values, 1024)
    # A player that takes as much from the best as from the worst.
    sides = [play(rng, [0.5, 0], 50_000).replace({"player1": {0: 9}, "player2": {0: 9}})]
    sides = [sides[0].replace({"player1": {1: k}, "player2": {1: k}}) for k in (0, 4)]
    found = fit(pd.concat([league, *sides], ignore_index=True), 0).table.score
    assert found[list(range(5))].is_monotonic_increasing and found[4] > 1.5


def test_scores_are_the_least_squares_ones_and_uneven_seats_bias_nothing():
    table = play(np.random.default_rng(0), [0, 1, 2, 3], 30, seat=5).sample(200, random_state=0)
    design = np.c_[(np.eye(4)[table.player1] - np.eye(4)[table.player2])[:, 1:], np.ones(200)]
    exact, found = np.linalg.lstsq(design, table.return1, rcond=None)[0], ratings.fit(table, 0)
    assert found.unit == "score" and list(found.table) == ["score", "stderr", "games"]
    assert [*found.table.score[[1, 2, 3]], found.first_move[0]] == pytest.approx(exact)
    spread = found.covariance()
    assert np.sqrt(np.diag(spread)) == pytest.approx(found.table.stderr.to_numpy())
    variance = spread.loc[1, 1] + spread.loc[3, 3] - 2 * spread.loc[1, 3]
    assert found.difference(3, 1) == pytest.approx((exact[2] - exact[0], variance**0.5))
    row = found.pairings().set_index(["player", "opponent"]).loc[3, 1]
    ours, theirs = (table.query(f"player1 == {a} and player2 == {4 - a}").return1 for a in (3, 1))
    assert row.score == pytest.approx((ours.sum() - theirs.sum()) / row.games)
    assert "Moving first" in found._repr_html_() and "score" in repr(found)
    with pytest.raises(ArenaError, match="no Elo"):
        found.elo()


def test_a_deal_is_one_sample_and_pairing_shrinks_the_error():
    table = play(np.random.default_rng(0), [0.3, 0], 4000)
    first, second = table.return1.to_numpy().reshape(2, -1)
    deals, (gap, error) = (first - second) / 2, fit(table).difference(0, 1)
    assert gap == pytest.approx(deals.mean())
    assert error == pytest.approx(deals.std(ddof=1) / 4000**0.5, rel=0.005)
    apart = fit(table.drop(columns="opening")).difference(0, 1)[1]
    assert apart == pytest.approx(((first.var() + second.var()) / 4 / 4000) ** 0.5, rel=0.005)
    assert apart > 1.5 * error


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_nothing_depends_on_the_units(factor):
    rng = np.random.default_rng(0)
    matchups = rng.normal(size=(6, 6))
    table = play(rng, matchups - matchups.T, 200).query("abs(player1 - player2) < 3")
    plain, scaled = fit(table, 0), fit(table.assign(return1=table.return1 * factor), 0)
    assert (scaled.table / [factor, factor, 1]).to_numpy() == pytest.approx(plain.table.to_numpy())
    assert scaled.misfit == pytest.approx(plain.misfit) and scaled.cycles == plain.cycles
    assert (scaled.nash() / [1, factor]).to_numpy() == pytest.approx(plain.nash(), abs=2e-3)
    # Matchups widen the errors of a schedule that is no round robin.
    assert plain.table.stderr[5] > 2 * plain._workings.estimate_chance_errors()[5]


def measure_coverage(players, deals, leagues, draw=draw_pots, keep=None):
    rng, truth, held, warned = np.random.default_rng(0), 0.2 * np.arange(players), [], 0
    for _ in range(leagues):
        table = play(rng, truth, deals, draw)
        found = fit(table.query(keep) if keep else table, 0)
        rows = found.table.sort_index()
        held.append((abs(rows.score - truth) < 1.96 * rows.stderr)[1:].mean())
        warned += bool(found.caveats)
    assert warned <= leagues / 100
    return np.mean(held)


@pytest.mark.parametrize("case", [(2, 128, 800), (10, 32, 300)])
def test_intervals_hold_the_truth(case):
    assert 0.93 <= measure_coverage(*case) <= 0.97


@pytest.mark.extended
@pytest.mark.parametrize(
    ("case", "most"),
    [
        ((2, 256, 800, draw_lottery), 0.97),
        ((6, 64, 400, draw_pots, "player1 < player2 or opening < 16"), 0.97),
        ((2, 4, 400), 1),
        ((6, 1, 200), 1),
    ],
)
def test_intervals_hold_with_skew_uneven_seats_and_few_games(case, most):
    assert 0.93 <= measure_coverage(*case) <= most


def test_results_that_never_varied_still_have_errors():
    same = pd.DataFrame([("a", "b", 2), ("b", "a", -2)] * 8, columns=TITLES)
    assert fit(same).difference("a", "b") == pytest.approx((2, 2 / 16), rel=0.1)
    table = play(np.random.default_rng(0), [0, 0, 0], 16).query("player1 + player2 != 3")
    table.loc[table.player1 + table.player2 == 1, "return1"] = 0
    errors = fit(table, 0).table.stderr
    assert errors[2] / 4 < errors[1] < errors[2]
    assert fit(same.assign(return1=0)).table[["score", "stderr"]].eq(0).all(axis=None)


def test_rock_paper_scissors_has_no_scale():
    names = ["rock", "scissors", "paper"]
    rows = [
        (a, b, (0, 1, -1)[(j - i) % 3])
        for (i, a), (j, b) in itertools.permutations(enumerate(names), 2)
    ]
    with pytest.warns(ratings.RatingWarning, match="go round in a cycle"):
        found = ratings.fit(pd.DataFrame(rows * 16, columns=TITLES))
    assert found.cycles == [names] and found.misfit > 10
    assert found.nash().weight.to_numpy() == pytest.approx(1 / 3, abs=1e-3)


def test_a_best_player_that_loses_to_another_is_named():
    # The first takes most from the weak, and loses to the sound one.
    means = np.array([[0, -0.5, 4, 4], [0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]])
    found = fit(play(np.random.default_rng(0), means - means.T, 1000))
    assert [caveat.kind for caveat in found.caveats] == ["misfit"]
    assert "a game against 0, which is rated" in found.warnings[0]
    assert found.nash().index[0] == 1


def test_groups_lone_seats_and_repeats_are_told():
    table = pd.DataFrame([("a", "b", 2), ("a", "b", 4), ("c", "d", 1)], columns=TITLES)
    found = fit(table, "b")
    assert [caveat.kind for caveat in found.caveats] == ["groups", "seats"]
    assert found.table.score["a"] == pytest.approx(3) and found.first_move is None
    assert fit(table, first_move=True).caveats[-1].kind == "first_move"
    repeated = fit(pd.concat([table, *[table[:1]] * 5]).assign(game=[0, 1, 2, *[0] * 5]), "b")
    assert repeated.repeats == 5
    assert repeated.difference("a", "b") == pytest.approx(found.difference("a", "b"))
    with pytest.raises(ArenaError, match="return1 is nan in row 1"):
        fit(table.assign(return1=[1, None, 2]))
    with pytest.raises(ArenaError, match="several games"):
        fit(table.assign(wins1=3, wins2=1))


def test_the_planner_gives_games_to_whoever_lacks_them_at_any_gap():
    table = play(np.random.default_rng(0), [0, 100, 200, 300], 64)
    planner = Planner(range(4), table.query("(player1 < 3 and player2 < 3) or opening < 2"))
    added = planner.shrink_errors(60, None, np.ones(4))
    assert added[3].sum() > 50 and added[3, :3].min() > 5


def test_wins_under_thousands_of_paired_deals_have_true_errors_and_no_caveats():
    rng, held = np.random.default_rng(0), []
    first, second = np.repeat([[0, 0, 1, 1, 2, 2], [1, 2, 2, 0, 0, 1]], 1000, axis=1)
    table = pd.DataFrame({"player1": first, "player2": second, "opening": np.arange(6000) % 1000})
    for _ in range(100):
        won = 0.3 * (first - second) + np.tile(rng.logistic(size=3000), 2) > 0
        found = fit(table.assign(wins1=1 * won, wins2=1 * ~won), 0)
        held.append((found.table.eelo[2] - 0.6) / found.table.stderr[2])
        assert not found.caveats
    assert 0.8 < np.std(held) < 1.2


@pytest.mark.extended
@pytest.mark.parametrize(("draw", "high"), [(draw_pots, 0.4), (draw_lottery, 1)])
def test_the_sequential_test_keeps_its_error_rates(draw, high):
    rng, verdicts = np.random.default_rng(0), {0: [], high: []}
    test = sequential.SequentialTest.from_options((0, high), 0.05, 0.05, "score")
    for truth in [0, high] * 150:
        table, deals, verdict = play(rng, [truth, 0], 4096, draw), 0, None
        while not verdict and deals < 4096:
            deals = test.next_look(deals)
            verdict = test.verdict(
                test.llr(sequential.count_outcomes(table[table.opening < deals], 0))
            )
        verdicts[truth].append(verdict)
    assert verdicts[0].count("H0") >= 138 and verdicts[high].count("H1") >= 138


def test_the_likelihood_ratio_is_the_normal_one_for_many_normal_returns():
    table = play(rng := np.random.default_rng(0), [0, 0], 20_000)
    table["return1"] = rng.normal(0.03 - 0.06 * table.player1)
    deals = np.subtract(*table.return1.to_numpy().reshape(2, -1)) / 2
    exact = len(deals) * 0.02 * (deals.mean() - 0.01) / deals.var()
    for unit in (1e-6, 1, 1e6):
        test = sequential.SequentialTest.from_options((0, 0.02 * unit), 0.05, 0.05, "score")
        counts = sequential.count_outcomes(table.assign(return1=table.return1 * unit), 0)
        assert test.llr(counts) == pytest.approx(exact, rel=0.02)


class Tipped(HighCard):
    is_zero_sum = False

    def pay(self, stakes):
        return super().pay(stakes) + 1


@pytest.fixture
def match():
    common.register_game("high", HighCard.initial)
    common.register_game("tipped", Tipped.initial)
    pair = {"high": stake_from(2)}, {"always": stake_from(0)}
    return lambda game="high", **more: arena.match(*pair, game=game, progress=False, **more)


def test_a_match_gives_the_mean_return(match, capsys):
    found, exact = match(games=1024), find_exact_return(2, 0)
    assert abs(found.score - exact) < 4 * found.score_stderr < 0.05
    assert found.eelo is found.stderr is None and found.superiority > 0.999
    assert (found.games, found.wins, found.is_difference) == (2048, found.losses, False)
    lead = match("tipped", games=1024)
    assert abs(lead.score - 2 * exact) < 4 * lead.score_stderr
    show_match(lead, Format.table)
    assert "a game\nThe game is not zero-sum" in capsys.readouterr().out
    show_match(found, Format.json)
    assert not {"eelo", "stderr"} & set(json.loads(capsys.readouterr().out)[0])

    wins = arena.match("reference-8", "random", game="hex", boardsize=3, games=4, progress=False)
    assert wins.score is wins.score_stderr is None
    done = run_command("arena", "rate", "--elo", "--format", "json")
    rows = {(row["rules"][:9], row["player"]): row for row in json.loads(done.stdout)}
    ours, theirs = rows["user/high", "high"], rows["user/high", "always"]
    assert ours["score"] - theirs["score"] == pytest.approx(found.score) and ours["elo"] is None
    assert "is not zero-sum" in done.stderr


def test_a_match_tests_bounds_in_the_games_units(match):
    assert find_exact_return(2, 0) == 0.25
    found = match(sprt=(0, 0.2))
    assert (found.verdict, found.sprt_unit, found.games) == ("H1", "score", 512)
    assert match(sprt="0.4,5").verdict == "H0"
    with pytest.raises(ArenaError, match="have scores, and no Elo"):
        match(sprt="0,5elo")
    assert "leave out --elo" in read_refusal("arena", "rate", "--elo")


@pytest.fixture
def write(tmp_path):
    def write(text, name="games.csv"):
        (tmp_path / name).write_text(text.replace(" ", "\n"))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("player1,player2,return a,b,3 b,a,-1.5 a,b,0", {}),
        ("player1,player2,score a,b,3 b,a,-1.5 a,b,0", {}),
        ("player1;player2;Payoff a;b;+3 b;a;−1,5 a;b;0", {}),
        ("agent_a,agent_b,reward_b,reward_a a,b,-3,3 b,a,1.5,-1.5 a,b,0,0", {}),
        ("player,opponent,seat,profit a,b,0,3 a,b,1,1.5 b,a,1,0", {}),
        ("player1,player2,wins1,wins2,draws,return1 a,b,1,0,0,3 b,a,0,1,0,-1.5 a,b,0,0,1,0", {}),
        ("player1,player2,winner,chips a,b,a,3 b,a,a,-1.5 a,b,tie,0", {"return1": "chips"}),
        (
            "player,opponent,return a,b,3 b,a,-3 a,b,0 b,a,0",
            {"rows_per_game": 2},
        ),
    ],
)
def test_tables_of_scores_are_read(write, text, options):
    rows = [("a", "b", 3), ("b", "a", -1.5), ("a", "b", 0)][:: options.get("rows_per_game", 1)]
    assert list(ratings.read(write(text), **options)[TITLES].itertuples(False, None)) == rows


@pytest.mark.parametrize(
    "text",
    [
        "player1,player2,score1,score2 a,b,3,-3 b,a,-1,1",
        "player1,player2,winner,return a,b,a,3 b,a,a,-1",
        "player1,player2,wins1,wins2,draws,return1 a,b,5,1,0,3",
    ],
)
def test_tables_of_results_stay_so_and_name_the_option_for_their_returns(write, text):
    with pytest.warns(ratings.RatingWarning) as told:
        assert "return1" not in ratings.read(write(text))
    assert "--return1" in str(told[0].message)
    assert "return1" not in ratings.read(write("player1,player2,reward a,b,1 b,a,-1 a,b,0"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("player1,player2,score a,b,3 b,a,1 a,b,0", "--return1"),
        ("player1,player2,score a,b,2 b,a,1 a,b,0", "--return1"),
        ("player1,player2,return0,return1 a,b,2,-2", "either player's"),
        ("black,white,return a,b,2", "either player's"),
        ("player1,player2,return,payoff a,b,2,1", "choose with --return1"),
        ("player1,player2,return,games a,b,2,10", "a row for each game"),
        ("player1,player2,return a,b,2 a,b,nan", "line 3: the return 'nan'"),
        ("player1,player2,return1,return2 a,b,2,", "must be a number"),
        ("player1;player2;return a;b;1.500", "may or may not be thousands"),
        ("player,opponent,return a,b,2 b,a,-2", "--rows-per-game"),
    ],
)
def test_doubtful_tables_of_scores_are_refused(write, text, cause):
    assert cause in read_refusal("arena", "rate", write(text))


def test_returns_that_do_not_cancel_are_rated_by_their_difference(write):
    path = write("home,away,home_points,away_points a,b,30,10 b,a,25,15")
    assert "return1" not in ratings.read(path)
    with pytest.warns(ratings.RatingWarning, match="the difference"):
        assert list(ratings.read(path, return1="home_points")["return1"]) == [20, 10]
    other = write("a,b,return x,y,2", "other.csv")
    assert "rate them apart" in read_refusal("arena", "rate", path, other)


def test_a_file_of_scores_is_rated_and_tested(tmp_path):
    table, path = play(np.random.default_rng(0), [0.6, 0], 800), tmp_path / "hands.csv"
    gap, error = fit(table).difference(0, 1)
    table.rename(columns={"opening": "deal", "return1": "return"}).to_csv(path, index=False)
    row = json.loads(run_command("arena", "rate", path, "--anchor", 1, "--format", "json").stdout)[
        0
    ]
    assert (row["score"], row["stderr"]) == pytest.approx((gap, error))
    shown = run_command("arena", "rate", path, "--anchor", 1, "--sprt", "0,0.5").stdout
    assert f"{gap:+.3f} ± {error:.3f} a game" in shown and "(H1): 0 against 0.5 a game" in shown
    run_command("arena", "rate", path, "--anchor", 0, "--sprt", "0,0.5", status=3)
    # The same games from one player's side, where only the deals show that seats were swapped.
    own = table.return1.where(table.player1 == 0, -table.return1)
    pd.DataFrame({"player": 0, "opponent": 1, "deal": table.opening, "return": own}).to_csv(path)
    assert run_command("arena", "rate", path, "--anchor", 1, "--sprt", "0,0.5").stdout == shown
