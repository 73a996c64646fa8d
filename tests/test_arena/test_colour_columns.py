import pytest

from arena import ArenaError, ratings

A_FIRST_WINS, A_SECOND_WINS = ("A", "B", 1, 0, 0), ("B", "A", 0, 1, 0)
A_SECOND_LOSES = ("B", "A", 1, 0, 0)


@pytest.fixture
def read(tmp_path):
    def run(*lines, **options):
        (tmp_path / "a.csv").write_text("\n".join(lines))
        return ratings.read(tmp_path / "a.csv", **options)

    return run


def list_rows(table):
    return [row[:5] for row in table.itertuples(index=False)]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("player,opponent,color,result", "A,B,white,1-0", A_FIRST_WINS),
        ("player,opponent,color,result", "A,B,black,0-1", A_SECOND_WINS),
        ("player,opponent,color,result", "A,B,Black,1-0", A_SECOND_LOSES),
        ("player,opponent,color,result", "A,B,black,1/2-1/2", ("B", "A", 0, 0, 1)),
        ("player,opponent,colour,result", "A,B,b,win", A_SECOND_WINS),
        ("player,opponent,colour,result", "A,B,b,W", A_SECOND_WINS),
        ("player,opponent,color,result", "A,B,B,B+R", A_FIRST_WINS),
        ("player,opponent,color,result", "A,B,W,B+3.5", A_SECOND_LOSES),
        ("player,opponent,side,winner", "A,B,black,white", A_SECOND_LOSES),
        ("player,opponent,seat,winner", "A,B,second,A", A_SECOND_WINS),
        ("player,opponent,is_white,result", "A,B,False,0-1", A_SECOND_WINS),
        ("player,opponent,opponent_color,result", "A,B,white,0-1", A_SECOND_WINS),
        ("player1,player2,player1_color,result", "A,B,black,0-1", A_SECOND_WINS),
        ("agent,opponent,color,reward", "A,B,black,-1", A_SECOND_LOSES),
        ("agent,opponent,color,wins,losses", "A,B,black,7,3", ("B", "A", 3, 7, 0)),
        ("agent,opponent,result", "A,B,win", A_FIRST_WINS),
        ("agent,player,opponent,result", "ppo,A,B,win", A_FIRST_WINS),
    ],
)
def test_the_colour_gives_the_seats(read, header, row, expected):
    assert list_rows(read(header, row)) == [expected]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("player,opponent,color,result", "A,B,black,1"),
        ("player,opponent,color,result", "A,B,black,3-1"),
        ("player,opponent,color,result", "A,B,red,1-0"),
        ("player,opponent,seat,result", "A,B,second,1-0"),
        ("player1,player2,color,result", "A,B,black,1-0"),
    ],
)
def test_a_result_that_may_be_the_players_or_a_seats_is_refused(read, header, row):
    with pytest.raises(ArenaError, match="line 2: .* of a seat.*--outcomes"):
        read(header, row)
    table = read(header, row, outcomes={row.split(",")[-1]: "win"})
    assert list_rows(table) in ([A_FIRST_WINS], [A_SECOND_WINS])


def test_a_game_from_both_sides_counts_once_and_keeps_its_seats(read):
    lines = ["player,opponent,color,result", "A,B,black,0-1", "B,A,white,0-1"]
    with pytest.raises(ArenaError, match="--rows-per-game"):
        read(*lines)
    assert list_rows(read(*lines, rows_per_game=2)) == [A_SECOND_WINS]
    with pytest.warns(ratings.RatingWarning, match="count once"):
        table = read("game_id," + lines[0], *("7," + line for line in lines[1:]))
    assert list_rows(table) == [A_SECOND_WINS]


def test_seats_that_are_not_understood_cannot_fit_the_first_move(read):
    table = read("player,opponent,side,result", "A,B,X,win", "A,B,O,loss")
    with pytest.raises(ArenaError, match="who moved first"):
        ratings.fit(table, first_move=True)
