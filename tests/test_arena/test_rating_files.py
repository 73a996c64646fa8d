import csv
import gzip
import io
import json
import math
import random
import tracemalloc
import warnings

import pandas as pd
import pytest

from arena import ArenaError, ratings
from arena._ledger.notation import Game
from arena.ratings.reading import text as loading
from tracking._support import decoding

pytestmark = pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
LEELA = {"header": "black,white,speed,games,black_wins"}
CLEAN = "player1,player2,result\nNA,007,1-0\n007,NA,1/2-1/2\n1e3,José,0-1\nJosé,NA,1-0\n"
COUNTS = [
    ["NA", "007", 1, 0, 0],
    ["007", "NA", 0, 0, 1],
    ["1e3", "José", 0, 1, 0],
    ["José", "NA", 1, 0, 0],
]
GAME = '[White "{}"]\n[Black "{}"]\n[Result "{}"]\n\n{}\n\n'


@pytest.fixture
def read(tmp_path):
    def run(content, name="games.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ratings.read(tmp_path / name, **options)

    return run


@pytest.fixture
def heard(read):
    """Returns a file's rows as text, such as `a b 100` for a win of a's, and its warnings."""

    def run(*args, **options):
        with warnings.catch_warnings(record=True, action="always") as caught:
            rows = read(*args, **options).iloc[:, :5].values.tolist()
        said = " ".join(str(warning.message) for warning in caught)
        return ", ".join("{} {} {:g}{:g}{:g}".format(*row) for row in rows), said

    return run


@pytest.mark.parametrize(
    ("name", "options"),
    [("tcec-s1-div1.pgn", {}), ("cutechess-paired.pgn", {}), ("leela-zero-eval.csv", LEELA)],
)
def test_real_results_match_choix(data, name, options):
    path = data / "results" / name
    theirs = pd.read_csv(path.with_suffix(".choix.csv"), dtype={"player": str}, index_col=0).nats
    ours = ratings.fit(ratings.read(path, **options)).table.eelo
    assert ours.to_dict() == pytest.approx(theirs.to_dict(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "answer"),
    [("tcec-s1-div1", "ordo"), ("cutechess-paired", "ordo"), ("tcec-s1-div1", "ordo-W-D")],
)
def test_real_results_match_ordo(data, name, answer):
    theirs = pd.read_csv(data / f"results/{name}.{answer}.csv", index_col="PLAYER").RATING
    fit = ratings.fit(ratings.read(data / f"results/{name}.pgn"), first_move=answer != "ordo")
    assert fit.elo().elo.to_dict() == pytest.approx(theirs.to_dict(), abs=0.05)


def test_paired_games_and_boardlaws_json_are_recognised(data):
    paired = ratings.read(data / "results/cutechess-paired.pgn")
    pairs = [frozenset(pair) for pair in zip(paired.player1, paired.player2, strict=True)]
    assert (
        paired.groupby([pd.factorize(pd.Series(pairs))[0], "opening"]).size().tolist() == [2] * 12
    )
    path = data / "results/mohex-ladder-7x7.json"
    theirs = [list(row.values())[:4] for row in json.loads(path.read_text())]
    assert ratings.read(path).iloc[:, :4].values.tolist() == theirs


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        "Club results, 2024\n\n" + CLEAN.replace("\n", "\n,,\n"),
        CLEAN.replace(",", " , ").replace("player", "PLAYER "),
        gzip.compress(CLEAN.encode()),
        "white,black,winner\nNA,007,NA\n007,NA,draw\n1e3,José,black\nJosé,NA,José\n",
        "a,b,score\nNA,007,1\n007,NA,0.5\n1e3,José,0\nJosé,NA,1\n",
        "home,away,home score,away score\nNA,007,3,1\n007,NA,0,0\n1e3,José,1,2\nJosé,NA,1,0\n",
        "player1,player2,wins1,wins2,draws\n" + "\n".join(",".join(map(str, r)) for r in COUNTS),
    ],
    ids=range(12),
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read(content).iloc[:, :5].values.tolist() == COUNTS


def test_names_that_look_alike_are_pointed_out(read):
    with pytest.warns(ratings.RatingWarning, match="'JOSÉ' and 'José' are rated as two"):
        read(CLEAN + "JOSÉ,NA,1-0\n")


def test_options_name_the_columns(read):
    body = CLEAN.partition("\n")[2]
    assert read(body, header="player1,player2,result").equals(read(CLEAN))
    assert read("x,y,z\n" + body, player1="x", player2="y", result="z").equals(read(CLEAN))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("a,b,wins1,wins2\nx,y,1,2\n\nx,y,-1,2\n", "games.csv, line 4: wins1 is '-1'"),
        (CLEAN + "x,y,adjourned\n", "games.csv, line 6: the result 'adjourned'"),
        ("white,black,result,winner\nx,y,1-0,x\n", "line 1: .*'result' and 'winner'"),
        ("white,black,player1,player2,result\nx,y,y,x,1-0\n", "line 1: .*could each give a player"),
        ("x,y,1-0\ny,x,1-0\n", "line 1: .*--header"),
        (CLEAN + ",y,1-0\n", "line 6: 'player1' holds no player's name"),
        ("winner,loser,games\na,b,30\n", "give --games .games. if"),
        ("white,black,result,count\na,b,1-0,30\n", "several games"),
        ("a,b,wins,drawn games,games\nx,y,30,60,100\n", "may count draws"),
        ('a,b,result,note\nx,y,1-0,"oops\ny,x,1-0,ok\n', "line 2: a quote is never closed"),
        ('a,b,result,note\nx,y,1-0,"oops\ny,x,1-0,"ok"\n', "line 2: a quote is never closed"),
        ("a,b,winner\nx,y,remis\n", r"--outcomes 'remis=win\|draw\|loss'"),
        ("a,b,winner\nx,y,\n", r"--outcomes '=win\|draw\|loss'"),
        (b"PK\x03\x04", "not a text file"),
        (CLEAN.encode("utf-16-le"), "no byte-order mark"),
        (CLEAN.encode() + "é,y,1-0".encode("cp1252"), "games.csv .* line 6 is not UTF-8"),
        ("\n", "is empty"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(read, content, complaint):
    with pytest.raises(ArenaError, match=complaint):
        read(content)


def test_pgn_counts_unfinished_and_repeated_games(read):
    games = [
        ("a", "b", "1-0", "1. e4 {best} e5 (1... c5) 2. Qh5 1-0"),
        ("a", "b", "1-0", "1.e4 e5 $1 2.Qh5! 1-0"),
        ("b", "a", "1/2-1/2", "1. d4 d5 1/2-1/2"),
        ("b", "a", "*", "1. d4 *"),
    ]
    text = "".join(GAME.format(*game) for game in games)
    with pytest.warns(ratings.RatingWarning, match="1 unfinished game"):
        fit = ratings.fit(read(text, "games.pgn"))
    assert fit.repeats == 1 and fit.table.games.tolist() == [3, 3]
    with pytest.raises(ArenaError, match="line 7: the result '2-0'"):
        read(GAME.format(*games[0]) + GAME.format("a", "b", "2-0", ""), "games.pgn")


@pytest.mark.slow
def test_the_command_rates_files(python, refused, tmp_path):
    (tmp_path / "a.csv").write_text("p1,p2,wins1,wins2\n=x,007,100,10\n007,=x,10,100\n")
    command = ["-m", "arena", "rate", tmp_path / "a.csv", "--anchor", "007", "--elo"]
    done = python("-X", "importtime", *command, "--format", "csv")
    table = pd.read_csv(io.StringIO(done.stdout), dtype={"player": str})
    assert table.player.tolist() == ["'=x", "007"] and table.elo.tolist() == pytest.approx([400, 0])
    assert "torch" not in done.stderr
    assert "holds no games" in refused("arena", "rate")


def test_a_sparse_first_row_is_not_taken_for_a_title(read):
    content = "Results\nx,y,1-0,,\ny,x,0-1,e4,adjudicated\n"
    assert len(read(content, header="white,black,result,opening,note")) == 2


def test_winners_and_losers_have_draws_and_no_seats(read):
    results = read("winner,loser,result\nb,a,1-0\nb,a,1/2-1/2\na,b,*\n")
    assert results.iloc[:, :5].values.tolist() == [["a", "b", 0, 1, 0], ["a", "b", 0, 0, 1]]
    with pytest.raises(ArenaError, match="does not say who moved first"):
        ratings.fit(results, first_move=True)


@pytest.mark.parametrize(
    ("name", "gap", "games"),
    [
        ("tie-column.csv", 0.336, 24),
        ("zero-is-a-draw.csv", 0.405, 10),
        ("long-cell.csv", 0.693, 3),
        ("placeholder.pgn", 1.099, 2),
        ("both-bad.jsonl", 0.511, 4),
        ("home-away.csv", 0.511, 4),
        ("left-right.csv", 0.511, 4),
        ("match.sgfs", 0.693, 3),
        ("match.dat", 0.693, 3),
    ],
)
def test_the_reference_cases(data, name, gap, games):
    table = ratings.fit(ratings.read(data / "cases" / name)).table
    assert table.eelo.iloc[0] - table.eelo.iloc[1] == pytest.approx(gap, abs=1e-3)
    assert table.games.tolist() == [games] * 2 and table.index[0] in ("ash", "Ash", "deep")


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("a,b,wins1,wins2,Tie\nx,y,3,1,8", {}, "x y 318"),
        ("a,b,wins1,wins2,seed,elo\nx,y,3,1,8,190.8", {}, "x y 310"),
        ("winner,loser,tie\nx,y,0\nx,y,1", {}, "x y 100, x y 001"),
        (
            "a,b,result,even\nx,y,1,no\nx,y,0,yes\nx,y,0,",
            {"draws": "even"},
            "x y 100, x y 001, x y 010",
        ),
        ("home,away,FTR\nA,B,A\nA,B,H\nB,D,D", {}, "A B 010, A B 100, B D 001"),
        ("away,home,x\np,q,H\np,q,A", {"winner": "x"}, "q p 100, q p 010"),
        ("left,right,winner\nx,y,right\nx,y,both_bad", {}, "x y 010, x y 001"),
        ("left,right,winner,loser\n5,6,x,y", {}, "x y 100"),
        ("left,right,white,black,result\n5,6,x,y,1-0", {}, "x y 100"),
        ("a,b,result\nx,y,1\nx,y,0.0", {"outcomes": "0=draw"}, "x y 100, x y 001"),
        ("a,b,result\nx,y,1\nx,y,0", {"outcomes": {0: "loss"}}, "x y 100, x y 010"),
        ("a,b,result\nx,y,2\nx,y,1", {"outcomes": "2=win, 1=Draw"}, "x y 100, x y 001"),
        ("a,b,winner\nx,y,\nx,y,Time Out", {"outcomes": "=draw,timeout=loss"}, "x y 001, x y 010"),
        ("a,b,result,freq\nx,y,1-0,3\nx,y,draw,2", {"games": "freq"}, "x y 300, x y 002"),
        ("winner,loser,count\nx,y,3\ny,x,2", {"games": "count"}, "x y 300, x y 020"),
        ("winner,loser,result\nx,y,remis", {"outcomes": "remis=draw"}, "x y 001"),
    ],
)
def test_words_and_columns_are_read_with_no_warning(heard, content, options, rows):
    assert heard(content, **options) == (rows, "")


@pytest.mark.parametrize(
    ("content", "rows", "warning"),
    [
        ("a,b,wins1,wins2,remis\nx,y,3,1,8", "x y 310", "'remis' were not used; if"),
        ("a,b,wins,losses,draws,crashes\nx,y,3,1,0,2", "x y 310", "'crashes' were not used"),
        ("a,b,result,n\nx,y,1-0,30", "x y 100", "'n' were not used"),
        ("a,b,winner,tie\nx,y,x,true", "x y 100", "'tie' were not used"),
        ("a,b,wins1,wins2\nx,y,1,0\nx,y,0,0", "x y 100, x y 000", "no games (line 3)"),
        ("a,b,result\nx,y,1\nx,y,0", "x y 100, x y 010", "--outcomes 0=draw"),
        ("a,b,result\nx,y,1-0\n,,?\nx,y,", "x y 100", "2 unfinished games"),
        ("a,b,score1,score2\nx,y,2,0\ny,x,,", "x y 100", "1 unfinished game"),
        ("a,b,result\nx,x,1-0", "x x 100", "itself do not count: 'x'"),
        ("y,x,1-0\na,b,result\nx,y,1-0", "x y 100", "above the header (line 1)"),
    ],
)
def test_what_is_not_counted_is_named(heard, content, rows, warning):
    found, said = heard(content)
    assert found == rows and warning in said


def test_a_match_score_is_not_repeated_as_one_game(heard):
    with pytest.raises(ArenaError, match="'6-4' may be a match's score"):
        heard("a,b,result,n\nx,y,6-4,10", games="n")


@pytest.mark.parametrize("outcomes", ["draw", "0=even", "0=win,0.0=loss", {"x": 1}, 5])
def test_bad_outcomes_are_refused(read, outcomes):
    with pytest.raises(ArenaError, match="--outcomes"):
        read(CLEAN, outcomes=outcomes)


def test_a_long_cell_is_only_text(heard):
    answer = 'See:\n| a | b | winner | opening |\n| p | q | p | "e4" |\n' + "word, word\n" * 20_000
    table, limit = io.StringIO(), csv.field_size_limit()
    csv.writer(table).writerows([["a", "b", "text", "winner"], ["x", "y", answer, "y"]])
    assert heard(table.getvalue()) == ("x y 010", "") and csv.field_size_limit() == limit


def test_pgn_leaves_out_placeholders_and_names_games_with_no_tags(heard, read):
    played = GAME.format("a", "b", "1-0", "1. e4 e5 1-0")
    rows, said = heard(GAME.format("?", "?", "?", "") + played + "1. d4 d5 0-1\n", "games.pgn")
    assert rows == "a b 100" and "1 unfinished" in said and "no tags" in said
    with pytest.raises(ArenaError, match="line 7: .* its Black player"):
        read(played + GAME.format("a", "?", "1-0", ""), "games.pgn")
    forfeit = GAME.format("a", "b", "-/+", "")
    assert heard(forfeit, "games.pgn", outcomes="-/+=loss") == ("a b 010", "")


@pytest.mark.parametrize("size", [12, 40, 150, 2**19])
def test_pgn_reads_the_same_through_any_clutter_and_in_any_blocks(read, monkeypatch, size):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", size)
    clutter = ["", "\n", "$14", "{0-1 ; (\n\n[%clk 0:01] {book\n}", '; { [Black "z"]\n', "\n% (\n"]
    clutter += ["(1... h5 {book} (1... a5 $2) 1-0)"]
    rng, bare, cluttered = random.Random(size), "", ""
    for _ in range(12):
        moves = rng.choices(["e4", "Nf3", "O-O"], k=4)
        bare += GAME.format("a{", "b;", "1-0", "{} {} {{book}} {} {} 1-0".format(*moves))
        words = [f"1.{moves[0]}!", f"1... {moves[1]}", "{\nbook\n}", f"2. {moves[2]}+", moves[3]]
        line = " ".join(f"{word} {rng.choice(clutter)}" for word in words)
        cluttered += GAME.format("a{", "b;", "1-0", f"{line} 1-0")
    results = read(cluttered, "games.pgn")
    assert results.equals(read(bare, "games.pgn")) and len(results) == 12
    assert results.opening.iloc[-1] == " ".join(moves[:2])
    lines = cluttered.count("\n")
    with pytest.raises(ArenaError, match=f"line {lines + 1}: the result '2-0'"):
        read(cluttered + GAME.format("a", "b", "2-0", ""), "games.pgn")
    with pytest.raises(ArenaError, match=f"line {lines + 7}: a comment above"):
        read(cluttered + GAME.format("a", "b", "1-0", "1. e4 {oops") + bare, "games.pgn")


def test_pgn_comments_take_no_memory(read, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 2**15)
    read(GAME.format("a", "b", "1-0", "e4 {" + ("x" * 999 + "\n") * 4000 + "} e5"), "games.pgn")
    tracemalloc.start()
    try:
        assert len(ratings.read(tmp_path / "games.pgn")) == 1
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_one_position_for_every_game_is_not_one_sample(read):
    results = ["1-0", "0-1", *["1/2-1/2"] * 8] * 10
    games = [
        GAME.format(*"ab"[:: (-1) ** (i // 10)], result, "") for i, result in enumerate(results)
    ]
    odds = '[FEN "4k3/8/8/8/8/8/4P3/4K3 w - - 0 1"]\n'
    fit = ratings.fit(read("".join(odds + game for game in games), "games.pgn"))
    # A game's score has the variance 0.05, and at even odds a rating moves 4 times as far.
    assert fit.difference("a", "b")[1] == pytest.approx(4 * math.sqrt(0.05 / 100), rel=0.05)
    assert fit.table.equals(ratings.fit(read("".join(games), "games.pgn")).table)


def test_our_own_exports_read_back(heard):
    players = ("run]:3@64\\", '(;Zoë "[x')
    games = [
        Game("hex-3/v1", players, ("a1", "b2"), 0),
        Game("hex-3/v1", players[::-1], ("a1",), 1, "played [z9]"),
        Game("openspiel/go(board_size=9,komi=7.0)", players, ("c3", "pass"), None),
    ]
    expected = "{0} {1} 100, {1} {0} 010, {0} {1} 001".format(*players), ""
    assert heard("".join(game.sgf() for game in games), "games.sgf") == expected
    assert heard("".join(game.pgn() for game in games), "games.pgn") == expected


SGF = r"""Saved by a viewer (version 2)
(;FF[4]C[not PB[z\] nor RE[W+R\] :) \\]
  PB [a] PW[b\
] RE[B+0.5]AB[aa]
[bb](;B[cc]C[(;](;W[dd])(;W[ee]))(;B[ff];W[gg]))
(;FF[4]PB[a]PW[b]RE[B+R]AB[aa][bb];B[cc]C[0.51 0.49 v=600];W[dd]C[result=B+R])(;GM[1];PlayerBlack[b]
PlayerWhite[a]REsult[Draw])
(;PB[b]PW[a]RE[Void])
(;SZ[9])
(;PB[b]PW[a]HA[2]RE[W+T];W[cc])
"""


@pytest.mark.parametrize("name", ["games.sgf", "games.sgfs", "games.txt"])
def test_sgf_collections(heard, read, name):
    rows, said = heard(SGF, name)
    assert rows == "a b 100, a b 100, b a 001, b a 010"
    assert "2 unfinished" in said and "even one (line 10)" in said
    assert ratings.fit(read(SGF, name)).repeats == 1


@pytest.mark.parametrize(
    ("game", "complaint"),
    [
        ("(;PB[a]PW[b]RE[B+];B[c", "line 11: this game is cut short"),
        ("(;PB[a]PW[b]RE[B+];B[cc]\n(;PB[b]PW[a]RE[B+])", "from line 11 has a second PB"),
        ("(;(;PB[a]PW[b]RE[B+])(;PB[a]PW[b]RE[B+]))", "has a second PB"),
        ("(;C[a [1k]: hi]PB[a]PW[b]RE[B+])", "line 11: .* has a ]"),
        ("PB[a]PW[b]RE[B+])", "line 11: this game does not start"),
        ("(;PB[a]RE[B+])", "line 11: .* both its players"),
        ("(;PB[a]PW[b]RE[Both lose])", "line 11: the result 'Both lose'"),
    ],
)
def test_bad_sgf_is_refused_with_its_line(read, game, complaint):
    with pytest.raises(ArenaError, match=complaint):
        read(SGF + game, "games.sgf")


TWOGTP = """# Black: GNU Go
# BlackLabel: new
# White: GNU Go
# WhiteLabel: old
#
#GAME RES_B RES_W RES_R ALT DUP LEN ERR ERR_MSG
0 B+R B+R B+R 0 - 50 0
1 B+2.5 B+4.5 ? 1 - 50 0
2 B+1.5 B+1.5 W+0.5 0 0? 50 0
3 B+1.5 W+1.5 ? 1 - 50 0
4 ? ? ? 0 - 9 1 died
5 ? 0 ? 1 - 50 0
6 B+R B+R B+R 0 0 50 0
"""


def test_twogtp_results_name_programs_and_not_colours(heard, read):
    top, rows = TWOGTP.split("#\n")
    table = top + rows.replace(" ", "\t")
    rows, said = heard(table, "match.dat")
    assert rows == "new old 100, old new 010, new old 010, old new 001, new old 100"
    assert "no referee (line 9)" in said and "1 unfinished" in said
    assert ratings.fit(read(table, "match.dat")).repeats == 1
    assert (
        heard(table + TWOGTP.replace("new", "x"), "m.dat")[0]
        == f"{rows}, {rows.replace('new', 'x')}"
    )
    assert "starts with # (line 8)" in heard(table.replace("\n2\t", "\n#2\t"), "match.dat")[1]
    with pytest.raises(ArenaError, match="line 13: this row needs"):
        read(table + "7\tB+R\tB", "match.dat")


def test_limits_are_stated_in_one_line(read, monkeypatch):
    nested = '{{"a": "x", "b": "y", "result": "1-0", "more": {}{}}}'.format
    assert len(read(nested("[" * 499, "]" * 499), "games.json")) == 1
    with pytest.raises(ArenaError, match="nested too deeply"):
        read(nested("[" * 10**6, "]" * 10**6), "games.json")
    with pytest.raises(ArenaError, match="expands to over 100 MB"):
        read(gzip.compress(b"x,y,1-0\n" * 10**6) * 500, "games.csv.gz")
    monkeypatch.setattr(loading, "_WHOLE_CHARACTERS", 20)
    with pytest.raises(ArenaError, match="split it"):
        read(CLEAN)


@pytest.mark.slow
def test_the_command_maps_outcomes_from_a_gzipped_pipe(python):
    packed = gzip.compress(b"a,b,result\nx,y,1\nx,y,0\n").decode("latin-1")
    options = ["--outcomes", "0=draw", "--anchor", "y", "--format", "json"]
    done = python("-m", "arena", "rate", "-", *options, input=packed, encoding="latin-1")
    assert json.loads(done.stdout)[0]["eelo"] == pytest.approx(math.log(3), abs=1e-4)
