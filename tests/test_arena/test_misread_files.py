"""Files of results, openings and positions that have two readings get the right one, or none."""

import math
import random
import warnings

import pytest
from stocking import make_run

import arena
from arena import ArenaError, ratings
from arena.tournament.openings import book_files
from arena.tournament.probes import probe_files

pytestmark = pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
WON = [True] * 26 + [False] * 14
random.Random(0).shuffle(WON)
MATE = "6k1/5ppp/8/8/8/8/8/R3K3 w - -"


@pytest.fixture
def write(tmp_path):
    def run(*lines, name="games.csv"):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return str(tmp_path / name)

    return run


def list_views(ids=True, won=WON):
    """Returns the rows that `new` would write of its games, and those that `old` would."""
    return [
        [f"{i}," * ids + f"{names},{('loss', 'win')[w == wins]}" for i, w in enumerate(won)]
        for names, wins in (("new,old", True), ("old,new", False))
    ]


def count(path, **options):
    return ratings.read(path, **options)[["wins1", "wins2", "draws"]].to_numpy().sum()


def assert_forty_games(results):
    new = ratings.fit(results, "old").table.loc["new"]
    expected = 40, math.log(26 / 14), math.sqrt(1 / 26 + 1 / 14)
    assert (new.games, new.eelo, new.stderr) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("titles", "named", "options"),
    [
        ("player1,player2,player3,result", "player3", {}),
        ("Player 1,Player 2,Player 0,result", "Player 0", {}),
        ("agent_a,agent_b,agent_c,result", "agent_c", {}),
        ("p1_name,p2_name,p4_name,result", "p4_name", {}),
        ("first,second,third,result", "third", {}),
        ("player,opponent,opponent2,result", "opponent2", {}),
        ("seat0,seat1,seat2,result", "seat2", {"player1": "seat0", "player2": "seat1"}),
    ],
)
def test_a_third_player_is_refused_and_an_empty_seat_is_not(write, titles, named, options):
    assert count(write(titles, "a,b,,1-0", "b,c,NaN,0-1"), **options) == 2
    with pytest.raises(ArenaError, match=f"line 3: '{named}' holds a third player"):
        ratings.read(write(titles, "a,b,,1-0", "a,b,c,1-0"), **options)


def test_a_row_for_each_player_needs_its_game(write):
    with pytest.raises(ArenaError, match="a row for each 'player' in a game"):
        ratings.read(write("heat,player,score", "1,a,3", "1,b,5", "1,c,2"))


@pytest.mark.parametrize("titles", ["game_id,player,opponent", "Game,agent_a,agent_b"])
@pytest.mark.parametrize("missing", [0, 5])
def test_a_game_that_is_listed_from_both_sides_counts_once(write, titles, missing):
    new, old = list_views()
    path = write(f"{titles},result", *new[missing:], *old, "99,new,old,*", "99,old,new,*")
    with pytest.warns(ratings.RatingWarning) as caught:
        assert_forty_games(results := ratings.read(path))
    assert f"leaves 40 of {80 - missing}" in str(caught[0].message)
    with pytest.raises(ArenaError, match="who moved first"):
        ratings.fit(results, first_move=True)
    assert count(path, rows_per_game=1) == 80 - missing


def test_sides_with_no_shared_id_are_refused_until_the_user_says(write):
    new, old = list_views(ids=False)
    title = "player,opponent,result"
    for paths in (
        [write(title, *new, *sorted(old), name="one.csv")],
        [write(title, *new, name="new.csv"), write(title, *old, name="old.csv")],
        [write("a,b,result", *(row for two in zip(new, old, strict=True) for row in two))],
        [write("player,opponent,wins,losses", "new,old,26,14", "old,new,14,26", name="totals.csv")],
    ):
        with pytest.raises(ArenaError, match="from both sides; give --rows-per-game 2"):
            ratings.read(paths)
        assert_forty_games(ratings.read(paths, rows_per_game=2))
        assert count(paths, rows_per_game=1) == 80
    with pytest.raises(ArenaError, match="not there from the other side"):
        ratings.read(write(title, *new, *old[1:]), rows_per_game=2)


def test_games_from_each_seat_are_not_taken_for_sides(write):
    new, old = list_views()
    assert count(write("game_id,white,black,result", *new, *old)) == 80
    assert count(write("game_id,player1,player2,result", *new, *list_views(won=WON[::-1])[1])) == 80
    assert count(write("game,player1,player2,result", "1,a,b,1-0", "1,b,a,0-1")) == 2
    with pytest.raises(ArenaError, match="--rows-per-game"):
        ratings.read(write("game_id,player1,player2,result", "1,a,b,1-0", "1,b,a,0-1"))
    with pytest.raises(ArenaError, match="'game_id' is '7' disagree"):
        ratings.read(write("game_id,player,opponent,result", "7,a,b,win", "7,b,a,win"))


def test_a_game_that_is_listed_twice_alike_counts_once(write):
    assert_forty_games(ratings.read(write("game_id,white,black,result", *list_views()[0] * 2)))


@pytest.mark.parametrize(
    ("separator", "scores", "winners"),
    [
        (";", ["1.000 950"], None),
        (";", ["1,000 950"], None),
        ("\t", ["-950 -1.000"], None),
        (";", ["1.000 0.000", "1.200 1.100"], [1, 1]),
        (";", ["1.000 950", "12,5 13"], [1, 0]),
        (";", ["1.000 950", "1.000.000 2.000,5"], [1, 1]),
        (";", ["1.000 2", "0.5 0.25"], [0, 1]),
        (";", ["1'000 950"], [1]),
        (",", ['"1,000" 950', "1.000 2"], [1, 0]),
    ],
)
def test_a_score_is_thousands_only_if_the_file_shows_it(write, separator, scores, winners):
    rows = ["player1 player2 score1 score2", *(f"a b {two}" for two in scores)]
    path = write(*(row.replace(" ", separator) for row in rows))
    if winners:
        assert ratings.read(path).wins1.tolist() == winners
    else:
        with pytest.raises(ArenaError, match="line 2: the score .* may or may not be thousands"):
            ratings.read(path)


def test_thousands_in_a_result_or_a_count_are_not_guessed(write):
    for rows in (["a;b;result", "x;y;1.000:950"], ["a;b;wins;losses", "x;y;1.000;950"]):
        with pytest.raises(ArenaError, match="may or may not be thousands"):
            ratings.read(write(*rows))
    assert ratings.read(write("a;b;result", "x;y;1.000", "x;y;0.500")).wins1.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("operations", "best", "worst"),
    [
        ("; bm Ra8; id one\0", ("Ra8",), ()),
        ("bm Ra8 + ! Ra7 ; am Kd1 ? ; c1 diff=7", ("Ra8", "Ra7"), ("Kd1",)),
        ("0 1 bm a1a8 dm 1", ("a1a8",), ()),
        ('bm e8 = Q + c1 id "am x"', ("e8=Q", "c1"), ()),
        ("bm Ra8; c0 a note that says am Ra7", ("Ra8",), ()),
    ],
)
def test_epd_is_read_as_suites_write_it(write, operations, best, worst):
    path = write(*[f"{MATE} {operations}"] * 2, name="suite.epd")
    found = [(one.moves, one.winning, one.losing) for one in probe_files.read_positions(path)]
    assert found == [((f"{MATE} 0 1",), best, worst)] * 2
    assert (
        arena.worlds.moves.replaying.parse_openings(book_files.read_openings(path)[1])
        == ((f"{MATE} 0 1",),) * 2
    )


def test_numbered_wins_are_not_matched_to_colours_in_the_other_order(write):
    path = write("wins2,wins1,black,white", "1,9,b,w")
    with pytest.raises(ArenaError, match="'wins1' could be black's or white's"):
        ratings.read(path)
    results = ratings.read(path, player1="white", player2="black")
    assert results.iloc[0, :4].tolist() == ["w", "b", 9, 1]


def test_colour_codes_do_not_make_another_player(write):
    results = ratings.read(write("a,b,result", "\x1b[32mx\x1b[0m,y,1-0", "x,y,0-1"))
    assert results.player1.tolist() == ["x", "x"]


def test_the_nuls_that_a_crash_leaves_are_named(write):
    with pytest.raises(ArenaError, match="line 3 has a NUL"):
        ratings.read(write("a,b,result", "x,y,1-0", "\0" * 40, "x,y,0-1"))


@pytest.mark.slow
def test_a_probes_game_is_known_in_any_spelling_and_a_slip_is_refused(write):
    def count_positions(game):
        second = f'{{"game": "{game}", "moves": ["a1"], "winning": ["b2"]}}'
        path = write('{"game": "hex", "moves": [], "winning": ["b2"]}', second, name="p.jsonl")
        return arena.probe(run, path, device="cpu", progress=False).positions[0]

    run = make_run()
    with warnings.catch_warnings(action="error"):
        assert [count_positions(game) for game in ("Hex", " HEX", "Tic-Tac-Toe")] == [2, 2, 1]
    for slip in ("hexx", "Hex 3x3", "hex(board_size=3)"):
        with pytest.raises(ArenaError, match='line 2: .* write "hex"'):
            count_positions(slip)
    with pytest.warns(UserWarning, match="line 2: .*'nim', so its positions are left out"):
        assert count_positions("nim") == 1
