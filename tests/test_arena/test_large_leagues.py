"""A league of many snapshots plays to a precision, and not a round robin."""

import numpy as np
import pytest
from piles import OPTIONS, count_games, make_run, register

import arena
from arena import ArenaError, analysis

pytestmark = pytest.mark.usefixtures("short_ladder", "registry")
DEFAULT = {key: value for key, value in OPTIONS.items() if key != "games"}


@pytest.mark.slow
def test_over_fifty_snapshots_play_until_their_gaps_are_known(capsys):
    register()
    run = make_run(*np.linspace(0, 1.5, 51))
    table = arena.play(run, **DEFAULT | {"progress": True, "anchor": "reference-16"})
    said = capsys.readouterr().err.splitlines()
    assert "51 snapshots, so playing an adaptive schedule" in said[0] and "±0.25" in said[0]
    forecast = int(said[1].split("about ")[1].split()[0].replace(",", ""))
    assert 0.6 < (games := count_games()) / forecast < 1.5 and games < 51 * 50 * 64 / 5
    fit = analysis.fit(run)
    errors = [fit.difference(f"{run}:{i}@1", f"{run}:{i + 1}@1")[1] for i in range(50)]
    assert 0.08 < max(errors) <= 0.125 and table.stderr.max() < 0.25
    assert arena.play(run, **DEFAULT | {"anchor": "reference-16"}).equals(table)
    assert count_games() == games

    arena.play(run, games=1, seed=1, ladder="off", **DEFAULT | {"anchor": None})
    assert len(analysis.results(run, others=False).groupby(["player1", "player2"])) == 51 * 50


@pytest.mark.slow
def test_a_large_league_is_tied_to_an_anchor_that_has_no_ladder():
    register()
    table = arena.play(run := make_run(*np.linspace(0, 1.5, 51)), **DEFAULT)
    assert table.stderr[table.run == run].max() < 0.15


def test_snapshots_picks_a_few_of_each_run(capsys):
    register()
    long, short = make_run(*np.linspace(0, 1, 53)), make_run(0.11, 0.22)
    table = arena.play("*", snapshots=5, **DEFAULT | {"progress": True})
    assert sorted(table.snapshot[table.run == long]) == [0, 13, 26, 39, 52]
    assert sorted(table.snapshot[table.run == short]) == [0, 1]
    assert "adaptive" not in capsys.readouterr().err and table.games.min() >= 6 * 128
    assert arena.play(long, snapshots=1, **DEFAULT).snapshot.dropna().tolist() == [52]
    with pytest.raises(ArenaError, match="snapshots must be a whole number"):
        arena.play(long, snapshots=0)
