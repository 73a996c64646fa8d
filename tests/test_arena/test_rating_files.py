import gzip
import io
import json

import pandas as pd
import pytest

from arena import ArenaError, ratings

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
        ("winner,loser,games\na,b,30\n", "is one game"),
        ("white,black,result,count\na,b,1-0,30\n", "several games"),
        ("a,b,wins,drawn games,games\nx,y,30,60,100\n", "may count draws"),
        (b"PK\x03\x04", "not a text file"),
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
