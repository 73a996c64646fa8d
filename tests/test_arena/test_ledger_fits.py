"""`analysis.results` and `analysis.fit`, on made-up stores whose true ratings are known."""

import math

import pytest
from fields import RULES, Store

from arena import ArenaError, analysis, ratings


@pytest.fixture
def store(monkeypatch):
    return Store(monkeypatch)


def named(run, *numbers, nodes=64):
    return [f"{run}:{idx}@{nodes}" for idx in numbers]


@pytest.mark.parametrize("anchor", ["minimax-v2", "a snapshot"])
def test_the_fit_is_the_published_one_whatever_the_anchor(store, anchor):
    run, other = store.run([0, 1]), store.run([0.5])
    store.player("reference", 3)
    anchor = named(other, 0)[0] if anchor == "a snapshot" else store.player(anchor, 2)
    store.play(games=50)
    store.publish(anchor)
    fit, table = analysis.fit(run), analysis.snapshot_data(run)
    assert fit.anchor == anchor
    for column in ("eelo", "stderr", "games"):
        assert list(fit.table[column][named(run, 0, 1)]) == pytest.approx(list(table[column]))
    games = analysis.results(run)
    again = ratings.fit(games, games.attrs["anchor"]).table
    assert games.attrs["rules"] == RULES and again.eelo.to_dict() == fit.table.eelo.to_dict()


def test_a_gap_is_known_better_than_the_published_errors_say(store):
    run = store.run([0, 0])
    a, b = named(run, 0, 1)
    far = store.player("reference", 0)
    store.record([(a, b, 120, 80), (b, a, 80, 120), (b, far, 2, 2), (far, b, 2, 2)])
    store.publish(far)
    gap, error = analysis.fit(run).difference(a, b)
    assert gap == pytest.approx(math.log(1.5))
    assert error == pytest.approx(1 / math.sqrt(400 * 0.6 * 0.4), rel=0.03)
    assert analysis.snapshot_data(run).stderr.min() > 6 * error


def test_games_with_unselected_players_come_unless_others_is_off(store):
    run, other = store.run([0, 1]), store.run([2], width=8)
    store.player("reference", 3)
    store.play(games=100)
    store.publish("reference")
    assert len(analysis.results(run)) == 12
    own = analysis.results(run, others=False)
    assert sorted(own[["player1", "wins1", "wins2"]].itertuples(index=False, name=None)) == [
        (f"{run}:0@64", 27, 73),
        (f"{run}:1@64", 73, 27),
    ]
    half = math.log(73 / 27) / 2
    assert list(analysis.fit(run, others=False).table.eelo) == pytest.approx([half, -half])
    assert set(analysis.results(others=False, snapshot=0).player1) == {
        *named(run, 0),
        *named(other, 0),
    }
    with pytest.raises(ArenaError, match="have not played each other"):
        analysis.fit(width=8, others=False)


def test_identical_snapshots_each_have_their_name(store):
    first, second = store.run([0, 1], weights=[7, 8]), store.run([0, 2], weights=[7, 9])
    store.play()
    (a, b), (twin, c) = named(first, 0, 1), named(second, 0, 1)
    store.publish(b)
    fit = analysis.fit()
    assert fit.difference(a, twin) == (0, 0)
    assert fit.difference(c, twin)[0] == pytest.approx(2, abs=0.01)
    assert fit.table.eelo[twin] == pytest.approx(-1, abs=0.01) and twin in fit.groups[0]
    assert fit.covariance().at[a, twin] == pytest.approx(fit.table.stderr[a] ** 2)
    assert analysis.results().attrs["aliases"] == {twin: a}
    assert twin in set(analysis.results(second).player1)
    assert analysis.fit(channel=f"{second}:0").table.eelo[c] == pytest.approx(2, abs=0.01)


def test_snapshots_need_games_but_no_published_rating(store, root):
    run, apart = store.run([0, 1]), store.run([0, 2])
    with pytest.raises(ArenaError, match=r"no games of the snapshots.*arena play"):
        analysis.fit()
    store.play(named(run, 0, 1))
    assert list(analysis.fit().table.eelo) == pytest.approx([0.5, -0.5], abs=0.01)
    store.play([*named(apart, 0, 1), store.player("reference", 3)])
    (root / "runs" / apart).rename(root / "runs" / (renamed := f"{apart}-renamed"))
    with pytest.warns(ratings.RatingWarning, match="No games connect"):
        tied, untied = analysis.fit(renamed), analysis.fit(run)
    assert tied.table.eelo[f"{renamed}:1@64"] == pytest.approx(-1, abs=0.01)
    assert untied.anchor is None and untied.table.eelo[f"{run}:1@64"] > 0.49


def test_a_name_means_the_published_player_and_not_another_with_its_weights(store):
    run = store.run([1])
    store.player("reference", 0)
    store.play()
    store.publish("reference")
    store.play([store.snapshot(run, 0, -1, search=2), "reference"], games=20_000)
    table = analysis.fit(run).table.eelo
    assert table[f"{run}:0@64"] == pytest.approx(1, abs=0.01)
    assert table.index[-1].startswith(f"{run}:0@64#")


def test_weights_that_play_by_other_params_are_another_player(store):
    played, idle = store.run([1], weights=[1]), store.run([1], weights=[1])
    store.play([store.snapshot(played, 0, 1, params="digest"), store.player("reference", 0)])
    assert f"{played}:0@64" in analysis.fit().table.index
    with pytest.raises(ArenaError, match="no games"):
        analysis.fit(idle)


def test_several_leagues_must_be_told_apart(store):
    small, large = store.run([0, 1]), store.run([0, 2], boardsize=7)
    for run, rules, anchor in ((small, RULES, "reference"), (large, "hex-7/v1", "mohex")):
        store.play([*named(run, 0, 1), store.player(anchor, 0)], rules=rules)
        store.publish(anchor, named(run, 0, 1), rules)
    for call in (analysis.results, analysis.fit):
        with pytest.raises(ArenaError, match="play hex-5/v1, hex-7/v1; pick one with boardsize="):
            call()
    assert analysis.fit(boardsize=7).anchor == analysis.fit(rules="hex-7/v1").anchor == "mohex"
    store.play(named(small, 0, 1), rules=(book := f"{RULES}/book-1"))
    assert analysis.results(small).attrs["rules"] == RULES
    assert len(analysis.results(small, rules=book)) == 2
    with pytest.raises(ArenaError, match="mohex has none of these games in hex-5/v1"):
        analysis.fit(small, channel="elo-mohex")


def test_the_first_move_can_be_fitted(store):
    a, b = named(store.run([0, 0]), 0, 1)
    store.record([(a, b, 750, 250), (b, a, 750, 250)])
    assert analysis.fit(first_move=True).first_move[0] == pytest.approx(math.log(3), abs=0.01)
