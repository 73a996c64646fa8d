"""Is A better than B: matches, the sequential test, and the names that players go by."""

import json
import math

import leagues
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from stocking import QUICK, make_run
from toys import Fixed
from typer.testing import CliRunner

import arena
from arena import ArenaError, analysis, common
from arena._cli import app
from arena._ledger import Ledger
from arena.agents import RandomAgent, ReferenceAgent
from arena.ratings import RatingWarning
from arena.ratings.sequential import SequentialTest, count_pairs
from arena.tournament import rounds
from tracking import stats

pytestmark = pytest.mark.usefixtures("short_ladder", "registry")
CALM = {"progress": False, "device": "cpu"}
HEX = CALM | {"game": "hex", "boardsize": 4}
PUBLISHED = np.array([13, 37, 50, 25, 3])


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def in_ledger():
    return Ledger().results("hex-4/v1").games.tolist()


def test_the_likelihood_ratio_is_the_published_one_and_a_general_solvers():
    test = SequentialTest.from_options("0,2.716elo", 0.05, 0.05)
    assert test.llr(PUBLISHED) == pytest.approx(-0.538, abs=5e-4)
    assert test.limits == pytest.approx((-2.944, 2.944), abs=1e-3)

    def best(counts, gap):
        mean = 1 / (1 + math.exp(-gap))
        fixed = optimize.LinearConstraint([np.ones(5), np.linspace(0, 1, 5)], [1, mean], [1, mean])
        options = {"bounds": [(1e-9, 1)] * 5, "constraints": fixed, "tol": 1e-12}
        return -optimize.minimize(lambda p: -counts @ np.log(p), np.full(5, 0.2), **options).fun

    for counts in (PUBLISHED, np.array([0, 0, 30, 0, 0]), np.array([0, 0, 0, 1, 7])):
        expected = best(counts, 0.5) - best(counts, -0.1)
        assert SequentialTest(-0.1, 0.5, 0.05, 0.05).llr(counts) == pytest.approx(
            expected, abs=0.02
        )


@pytest.mark.slow
@pytest.mark.parametrize(("draws", "lopsided"), [(0, 0), (0.7, 4)])
def test_both_error_rates_hold_with_fewer_games_than_a_fixed_test(draws, lopsided):
    test, trials = SequentialTest(0, 0.2, 0.05, 0.05), 150
    for gap, right in ((0, 0), (0.2, 1)):
        accepted, length = leagues.sequential_trials(test, gap, draws, lopsided, trials)
        assert abs(accepted - right) < 0.05 + 2 * math.sqrt(0.05 * 0.95 / trials)
        assert length < 0.7


def test_games_are_paired_by_opening_and_a_pair_under_way_waits():
    def counts(*rows):
        columns = ["player1", "player2", "wins1", "wins2", "draws", "opening"]
        return count_pairs(pd.DataFrame(rows, columns=columns), "a").tolist()

    win, loss, draw = (1, 0, 0), (0, 1, 0), (0, 0, 1)
    first = [("a", "b", *win, "x"), ("a", "b", *loss, "y"), ("a", "b", *draw, "z")]
    second = [("b", "a", *loss, "y"), ("b", "a", *win, "x"), ("b", "a", *loss, "z")]
    assert counts(*first, *second) == [0, 0, 2, 1, 0]
    assert counts(*first, *second, ("a", "b", *win, "u"), ("b", "a", *loss, "v")) == [0, 0, 2, 1, 0]
    assert counts(("a", "b", *win, "u"), ("b", "a", *loss, "v")) == [0, 0, 0, 0, 1]
    assert counts(("a", "b", 3, 1, 0, None), ("b", "a", 2, 2, 0, None)) == [0.5, 0, 2, 0, 1.5]


def test_a_match_is_topped_up_from_the_ledger_and_gives_the_log_odds(root):
    first = arena.match("reference-2", ReferenceAgent(0), games=50, **HEX)
    found = arena.match("reference-2", "random", games=200, **HEX)
    assert (first.games, found.games, in_ledger()) == (100, 400, [200, 200])
    assert found.eelo == pytest.approx(math.log(found.wins / found.losses))
    assert found.stderr == pytest.approx((1 / found.wins + 1 / found.losses) ** 0.5, rel=0.1)
    back = arena.match("random", "reference-2", games=1, **HEX)
    assert (back.eelo, back.wins) == (pytest.approx(-found.eelo), found.losses)
    assert back.superiority == pytest.approx(special.ndtr(back.eelo / back.stderr))
    assert (found.a, found.b, found.verdict, found.llr) == ("reference-2", "random", None, None)


def test_an_interrupted_test_ends_as_an_unbroken_one_does(monkeypatch, tmp_path, capsys):
    def test(**more):
        return arena.match({"x": RandomAgent()}, "random", sprt=(0, 0.4), seed=1, **HEX | more)

    whole = test(progress=True)
    assert whole.verdict == "H0" and whole.llr < -2.944 and whole.games > 48
    assert f"LLR {whole.llr:+.2f} (-2.94 to 2.94)" in capsys.readouterr().err
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "other"))
    record, calls = rounds.RoundRunner._record, []

    def one_seat_then_stop(self, league, book, results, totals):
        calls.append(results)
        if sum(in_ledger()) < 32:
            return record(self, league, book, results, totals)
        if len(set(in_ledger())) == 1:
            record(self, league, book, results[:1], totals)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rounds.RoundRunner, "_record", one_seat_then_stop)
        test()
    assert len(set(in_ledger())) == 2
    assert test() == test() == whole


def test_the_exit_status_tells_the_verdicts_and_errors_apart():
    def status(*words):
        return command("match", *words, "--game", "hex", "--boardsize", 4, "--quiet")

    accepted = status("reference-16", "random", "--sprt", "0,0.5", "--format", "json")
    assert (accepted.exit_code, json.loads(accepted.stdout)[0]["verdict"]) == (0, "H1")
    rejected = status("random", "reference-16", "--sprt=-0.1,0.5")
    assert rejected.exit_code == 3 and "Rejected (H0)" in rejected.stdout
    undecided = status("reference-2", "reference-4", "--sprt", "0,0.01", "--budget", 21)
    assert undecided.exit_code == 4 and "20 games" in undecided.stdout
    assert status("random", "reference-16", "--games", 1).exit_code == 0
    assert status("random", "nobody", "--sprt", "0,1").exit_code == 1


def test_players_who_only_repeat_themselves_decide_nothing_without_a_book(root):
    with pytest.warns(RatingWarning, match="30 games repeat"):
        found = arena.match(Fixed(), Fixed(last=True), sprt=(0, 0.5), **HEX)
    assert (found.verdict, found.a, found.games) == (None, "a", 32) and not root.exists()
    book = [f"{c}{r}" for c in "abcd" for r in range(1, 5)]
    found = arena.match({"x": Fixed()}, {"y": Fixed(last=True)}, games=16, openings=book, **HEX)
    assert found.games == 32 and "/book-" in Ledger().rules()[0]


@pytest.mark.filterwarnings("ignore:Perfect scores", "ignore:No games connect")
def test_a_match_and_a_tournament_share_their_games_and_their_names():
    run, other = make_run(4), make_run(4, group="new")
    table = arena.play([f"{run}:0@2", "new/4:1"], against=f"{run}:1", ladder="off", **QUICK)
    assert set(table.index) == {f"{run}:0@2", f"{other}:1@4", f"{run}:1@4"}
    assert not stats.channels(run) and arena.match(f"{run}@3", "random", games=1).a == f"{run}:1@3"
    found = arena.match(-1, run, games=1, **HEX)
    assert (found.a, found.b, found.games) == (f"{other}:1@4", f"{run}:1@4", 4)
    found = arena.match(found.a, found.b, games=40, **CALM)
    gap = analysis.fit([found.a, found.b]).difference(found.a, found.b)
    assert gap == pytest.approx((found.eelo, found.stderr), rel=0.05)
    (rated,) = analysis.snapshot_data(other).itertuples()
    assert (rated.eelo, rated.games) == (pytest.approx(found.eelo, abs=1e-3), 80)


def test_greedy_snapshots_are_other_players_who_play_their_likeliest_move():
    run = make_run(4)
    with pytest.warns(RatingWarning, match="14 games repeat"):
        arena.match(f"{run}:0", f"{run}:1", games=8, nodes=1, greedy=True, **CALM)
    arena.play(run, nodes=1, ladder="off", **QUICK)
    assert sorted(in_ledger()) == [2, 2, 8, 8]
    arena.play(other := make_run(4), anchor=f"{run}:0@1", greedy=True, **QUICK)
    assert analysis.snapshot_data(other, greedy=True).greedy.all()
    with pytest.warns(UserWarning, match="Showing ratings with"):
        analysis.snapshot_data()
    decision = common.agent(run, greedy=True)(common.worlds(run, 8))
    assert decision.actions.tolist() == decision.policy.argmax(1).tolist()


def test_an_engines_rung_is_a_player_by_the_name_in_the_table(fake):
    found = arena.match(f"{fake()}+random-0.45", "random", games=1, **HEX)
    assert found.a.endswith("+random-0.45")
    assert any(json.loads(spec).get("random") == 0.45 for spec in Ledger().specs().values())


@pytest.mark.parametrize(
    ("players", "options", "told"),
    [
        (("random", "random"), HEX, "are the same player"),
        (("random", "reference"), {}, "Say which game"),
        (("main/3", "main/4"), {}, "cannot meet"),
        (("main/3", "random"), HEX, "plays hex-3/v1; leave the game out"),
        (("main/*", "random"), {}, "selects 2 runs"),
        (({}, "random"), HEX, "a must be one player"),
        (("main/3", "random"), {"sprt": (0.2, 0)}, "a lower gap and then a higher"),
        (("main/3", "random"), {"sprt": "0,35"}, "needs a unit.* write 0,35elo"),
        (("main/3", "random"), {"sprt": 0.2}, "sprt is two gaps"),
        (("main/3", "random"), {"sprt": (0, 1), "beta": 5}, "beta must be above 0"),
        (("main/3", "random"), {"sprt": (0, 1), "games": 5}, "games is for a match of fixed"),
        (("main/3", "random"), {"alpha": 0.1}, "give sprt too"),
        (("random", "reference"), HEX | {"nodes": 3}, "are for snapshots"),
        ((lambda world: 1 / 0, "main/3"), CALM, "a failed: ZeroDivisionError"),
    ],
)
def test_a_match_that_cannot_be_played_says_why(players, options, told):
    make_run(3, snapshots=1), make_run(4, snapshots=1)
    with pytest.raises(ArenaError, match=told):
        arena.match(*players, **options)


def test_a_pgn_gets_the_published_ratio_in_whatever_order_its_games_ended(tmp_path):
    outcomes = [
        ("0-1", "1-0"),
        ("1/2-1/2", "1-0"),
        ("1-0", "1-0"),
        ("1-0", "1/2-1/2"),
        ("1-0", "0-1"),
    ]
    pairs = [pair for pair, count in zip(outcomes, PUBLISHED, strict=True) for _ in range(count)]
    games = [
        f'[Round "{number}"]\n[White "{white}"]\n[Black "{black}"]\n\n{result}\n'
        for number, pair in enumerate([*pairs, ("1-0",)])
        for (white, black), result in zip([("new", "old"), ("old", "new")], pair, strict=False)
    ]
    (path := tmp_path / "games.pgn").write_text(
        "\n".join(np.random.default_rng(0).permutation(games))
    )
    done = command(
        "rate", path, "--sprt", "0,2.716", "--elo", "--anchor", "old", "--format", "json"
    )
    (row,) = json.loads(done.stdout)
    assert (done.exit_code, row["a"], row["games"]) == (4, "new", 257)
    assert row["llr"] == pytest.approx(-0.538, abs=0.005) and -45 < row["elo"] < -40
    assert command("rate", path, "--sprt", "0,0.2", "--anchor", "new").exit_code == 0
    assert "which is the baseline" in str(command("rate", path, "--sprt", "0,1").exception)


def test_a_match_takes_its_bounds_in_any_unit():
    def test(bounds):
        return arena.match("reference-16", "random", sprt=bounds, **HEX)

    plain, elo, nelo = test((0, 0.5)), test(f"0,{200 / math.log(10)}elo"), test("0,80nelo")
    assert (elo.games, elo.llr) == (plain.games, pytest.approx(plain.llr))
    assert (nelo.verdict, nelo.sprt, nelo.sprt_unit) == ("H1", (0, 80), "nElo")
    done = command("match", nelo.a, nelo.b, "--game", "hex", "--boardsize", 4, "--sprt", "0,80nelo")
    assert f"0 against 80 nElo has a log-likelihood ratio of {nelo.llr:.3f}" in done.stdout
