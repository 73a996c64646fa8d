"""The sequential test's units, and the files of totals and of repeats that `arena rate` tests."""

import json
import math

import leagues
import numpy as np
import pytest
from typer.testing import CliRunner

from arena import ArenaError
from arena._cli import app
from arena.ratings import RatingWarning
from arena.ratings.sequential import SequentialTest


def checked(bounds, usual_unit=None):
    return SequentialTest.from_options(bounds, 0.05, 0.05, usual_unit)


def rate(bounds, *words):
    words = ["rate", "--anchor", "old", "--sprt", bounds, *words]
    return CliRunner().invoke(app, list(map(str, words)))


def llr(bounds, *words):
    return json.loads(rate(bounds, *words, "--format", "json").stdout)[0]["llr"]


@pytest.fixture
def file(tmp_path):
    def write(*lines, name="results.csv"):
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


# The answers are from LLR_normalized and LLR_logistic in fishtest's LLRcalc.py, at b8eecff2.
@pytest.mark.parametrize(
    ("counts", "bounds", "nelo", "elo"),
    [
        ([40, 900, 2100, 1010, 50], "0,2", 1.286513, 2.213398),
        ([40, 900, 2100, 1010, 50], "-1.75,0.25", 1.524089, 3.069663),
        ([0, 0, 3, 9, 0], "0,100", 2.117946, 2.962197),
        ([2300, 5200, 2500], "0,5", 3.119059, 3.839832),
        ([60, 0, 40], "-20,30", -3.081471, -3.084999),
    ],
)
def test_the_ratio_is_fishtests_for_pairs_and_for_single_games(counts, bounds, nelo, elo):
    found = [checked(bounds + unit).llr(np.array(counts)) for unit in ("nelo", "elo")]
    assert found == pytest.approx([nelo, elo], abs=1e-5)


@pytest.mark.slow
def test_both_error_rates_hold_in_normalised_elo():
    test, trials = checked("0,60nelo"), 150
    for nelo, right in ((0, 0), (60, 1)):
        gap = leagues.gap_of_nelo(nelo, 0.7, 4)
        accepted = leagues.sequential_trials(test, gap, 0.7, 4, trials)[0]
        assert abs(accepted - right) < 0.05 + 3 * math.sqrt(0.05 * 0.95 / trials)


@pytest.mark.parametrize(
    ("bounds", "usual_unit", "read"),
    [
        ("0,5elo", None, (0, 5, "Elo")),
        ("[-1.75, 0.25] nElo", "Elo", (-1.75, 0.25, "nElo")),
        (("0elo", "5 Elo"), None, (0, 5, "Elo")),
        ("0,5eelo", "Elo", (0, 5, "eElo")),
        ("0,200", "Elo", (0, 200, "Elo")),
        ("(0,1e-2)", None, (0, 0.01, "eElo")),
        (np.array([-0.5, 0.5]), None, (-0.5, 0.5, "eElo")),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bounds_keep_the_unit_that_they_were_given_in(bounds, usual_unit, read):
    test = checked(bounds, usual_unit)
    assert (test.low, test.high, test.unit) == read


@pytest.mark.parametrize(
    ("bounds", "told"),
    [
        ("0,5", "write 0,5elo, or 0,5nelo .* or 0,5eelo"),
        ((-1.75, 0.25), "write -1.75,0.25elo"),
        ("0elo,2nelo", "one unit"),
        ("0elo,2", "one unit"),
        ("0,5bayeselo", "one unit"),
        ("0,nan", "two gaps"),
        ("0,1,2elo", "two gaps"),
        ("5,0elo", "a lower gap and then a higher"),
        ("0,300nelo", "within ±200 nElo"),
    ],
)
def test_bounds_that_could_mean_two_things_or_nothing_are_refused(bounds, told):
    with pytest.raises(ArenaError, match=told):
        checked(bounds)


def test_a_row_of_totals_is_tested_game_by_game(file):
    path = file("player1,player2,wins,losses,draws", "new,old,2500,2300,5200")
    done = rate("0,5nelo", path)
    assert done.exit_code == 0 and "(+6.9 ± 2.4 Elo)" in done.stdout
    assert "0 against 5 nElo has a log-likelihood ratio of 3.119" in done.stdout
    (row,) = json.loads(rate("0,5", path, "--elo", "--format", "json").stdout)
    assert (row["sprt_low"], row["sprt_high"], row["sprt_unit"]) == (0, 5, "Elo")
    assert row["llr"] == pytest.approx(3.839832)
    sittings = file("a,b,a_wins,b_wins,ties", "old,new,2000,2100,5000", "old,new,300,400,200")
    assert llr("0,5elo", sittings) == pytest.approx(3.839832)


def test_totals_are_not_taken_for_games_from_one_seat(file):
    path = str(file("player,opponent,wins,losses", "a,b,600,400", "b,c,600,400", "a,c,700,300"))
    assert CliRunner().invoke(app, ["rate", path]).stderr == ""
    refused = CliRunner().invoke(app, ["rate", path, "--first-move"]).exception
    assert "totals does not say who moved first" in str(refused)


def test_totals_count_whole_beside_other_files_and_so_do_games_with_no_seats(file):
    totals = file("player,opponent,wins,losses", "new,old,38,60")
    games = file("white,black,result", "new,old,1-0", "old,new,0-1", name="games.csv")
    assert llr("-20,30nelo", totals, games) == pytest.approx(-3.081471)
    seatless = file("winner,loser", *["new,old"] * 40, *["old,new"] * 60)
    assert llr("-20,30nelo", seatless) == pytest.approx(-3.081471)


def test_a_row_for_each_seat_is_still_paired(file):
    rows = "new,old,90,10", "old,new,80,20"
    paired = checked("0,20elo").llr(np.array([8, 0, 74, 0, 18]))
    assert llr("0,20elo", file("player1,player2,wins,losses", *rows)) == pytest.approx(paired)


@pytest.mark.parametrize(
    "lines",
    [
        ("white,black,wins,losses", "new,old,60,40"),
        ("player1,player2,wins1,wins2", "new,old,60,40"),
        ("player1,player2,wins,losses", "new,old,1,0", "new,old,0,1"),
        ("player1,player2,result", "new,old,1-0", "new,old,1-0"),
    ],
)
def test_games_from_one_seat_are_not_taken_for_totals(file, lines):
    assert "all from one; for totals" in str(rate("0,5elo", file(*lines)).exception)


def test_repeats_count_once_with_a_warning(file):
    games = [
        f'[White "{white}"]\n[Black "{black}"]\n\n1. {opening} {{book}} e5 2. h3 {result}\n'
        for opening in ("a3", "b3", "c3")
        for white, black, result in (("new", "old", "1-0"), ("old", "new", "1/2-1/2"))
    ]
    with pytest.warns(RatingWarning, match="18 games repeat another"):
        found = llr("0,50elo", file(*games * 4, name="games.pgn"))
    assert found == pytest.approx(checked("0,50elo").llr(np.array([0, 0, 0, 3, 0])))


def test_other_tools_files_get_their_known_ratios(data):
    with pytest.warns(RatingWarning, match="48 games repeat"):
        repeats = llr("0,50", data / "more-cases/repeats.pgn", "--elo")
    pooled = llr("0,10", data / "more-cases/pooled.csv", "--elo")
    assert (repeats, pooled) == pytest.approx((0.801, 3.339), abs=5e-4)
