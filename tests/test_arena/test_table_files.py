"""Files of games with more than two players."""

import json

import choix
import numpy as np
import pytest

from arena import ArenaError, ratings

SEATED = ["abcd", "badc", "cdab", "dcba", "acbd", "bdca"]
PLACES = [[2, 1, 3, 4], [4, 1, 2, 3], [1, 3, 2, 4], [1, 2, 4, 3], [1, 4, 3, 2], [3, 4, 2, 1]]


@pytest.fixture
def write(tmp_path):
    def write(*lines, name="games.csv"):
        (path := tmp_path / name).write_text("\n".join(lines))
        return path

    return write


def list_wide(player, outcome, spell, labels="1234"):
    yield ",".join(f"{player.format(label)},{outcome.format(label)}" for label in labels)
    for players, places in zip(SEATED, PLACES, strict=True):
        yield ",".join(f"{p},{spell(place)}" for p, place in zip(players, places, strict=True))


def list_long(titles, spell):
    rows = [(g, s, SEATED[g][s], spell(PLACES[g][s])) for s in range(4) for g in range(6)]
    return [titles, *(",".join(map(str, row)) for row in rows)]


def assert_right(results, top1=False):
    seated = zip(SEATED, np.argsort(PLACES), strict=True)
    orders = [["abcd".index(players[seat]) for seat in order] for players, order in seated]
    right = choix.ilsr_rankings(4, orders)
    if top1:
        right = choix.ilsr_top1(4, [(order[0], order[1:]) for order in orders], alpha=1e-9)
    assert np.allclose(ratings.fit(results).table.eelo.sort_index(), right, atol=1e-4)


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (list_wide("player{}", "score{}", lambda p: 100 - 7.5 * p), {}),
        (list_wide("P{} Name", "P{} Rank", str, "0123"), {}),
        (list_wide("agent_{}", "place_{}", lambda p: f"{p}th", "abcd"), {}),
        (list_wide("{}", "{}_points", lambda p: -p, ["east", "south", "west", "north"]), {}),
        (list_wide("car{}", "time{}", lambda p: 60 + p), {"player1": "car1", "places": "time1"}),
        (list_wide("player{}", "score{}", lambda p: 5 - p), {"points": "score"}),
        (["Results of May", *list_long("game,seat,player,place", str)], {}),
        (list_long("match_id,turn order,bot,VP", lambda p: 20 - p), {}),
        (
            list_long("heat,lane,who,position", str),
            {"game_id": "heat", "player1": "who", "places": "position"},
        ),
    ],
)
def test_both_shapes_give_the_orders_ratings(write, lines, options):
    assert_right(ratings.read(write(*lines), **options))


def test_json_and_several_files(write):
    titles, *rows = (line.split(",") for line in list_long("game,seat,player,place", str))
    early = [dict(zip(titles, row, strict=True)) for row in rows if row[0] < "3"]
    header, *games = list_wide("player{}", "place{}", str)
    assert_right(ratings.read([write(json.dumps(early), name="a.json"), write(header, *games[3:])]))


@pytest.mark.parametrize("by", ["name", "seat", "flag"])
def test_a_winner_alone_leaves_the_rest_tied(write, by):
    lines = ["player1,player2,player3,player4,winner"]
    for players, seat in zip(SEATED, np.argmin(PLACES, 1), strict=True):
        lines.append(",".join([*players, players[seat] if by == "name" else str(seat + 1)]))
    lines = list_long("game,seat,player,won", lambda p: p == 1) if by == "flag" else lines
    assert_right(ratings.read(write(*lines)), top1=True)


def test_empty_seats_ties_and_unfinished_games(write):
    path = write("p1,p2,p3,score1,score2,score3", "a,b,c,10,30,10", "a,NA,,5,7,", "a,b,c,,,")
    with pytest.warns(ratings.RatingWarning, match="1 unfinished"):
        results = ratings.read(path)
    assert results.player.tolist() == ["a", "b", "c", "a", "NA"]
    assert results.place.tolist() == [2, 1, 2, 2, 1]


def test_returns_that_do_not_cancel_are_leads(write):
    with pytest.warns(ratings.RatingWarning, match="do not cancel"):
        results = ratings.read(write("game,player,payoff", "1,a,6", "1,b,2", "1,c,0"))
    assert results["return"].tolist() == [5, -1, -4]


def test_games_of_two_are_read_as_pairs(write):
    results = ratings.read(write("game,seat,player,score", "1,1,a,6", "1,0,b,20"))
    assert results.loc[0, ["player1", "player2", "wins1"]].tolist() == ["b", "a", 1]


def test_an_id_that_starts_again_needs_its_event(write):
    path = write("event,game,player,place", "x,1,a,1", "x,1,b,2", "x,1,c,3", "y,1,d,1", "y,1,e,2")
    with pytest.raises(ArenaError, match="--game-id 'event,game'"):
        ratings.read(path)
    assert ratings.read(path, game_id="event,game").game.nunique() == 2


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (list_wide("player{}", "score{}", str), "--places 'score1' if the lowest wins"),
        (list_long("game,seat,player,position", str), "could be places or points"),
        (list_long("game,seat,player,rank", lambda p: 1500 - p), "could be places or points"),
        (["game,player,place", "1,a,1", "1,b,DNF"], "line 3: the place 'DNF' must be a number"),
        (["game,player,place", "1,a,1", "2,b,1"], "line 2: this game has fewer than two"),
        (["game,seat,player,place", "1,0,a,1", "1,0,b,2"], "a seat twice"),
        (["p1,p2,p3,rank1,rank2,rank3,rank4", "a,b,c,1,2,4,3"], "'rank4' has no column for its"),
        (["p1,p2,p3,winner", "a,b,c,0"], "the winner '0' is none of"),
        (["p1,p2,p3,score1,score2,score3", "a,b,c,5,6,7", "a,b,,5,6,7"], "no player's name"),
    ],
)
def test_what_is_unclear_is_refused(write, lines, message):
    with pytest.raises(ArenaError, match=message):
        ratings.read(write(*lines))
