"""Where one scale fits, a pair's residual is standard normal, and it has one value everywhere."""

import re

import leagues
import numpy as np
import pandas as pd
import pytest
from fields import Store
from matplotlib.figure import Figure
from scipy import special

from arena import analysis
from arena.analysis.browser.leagues import render_tabs
from arena.ratings.fitting import fit_without_warnings as fit


def play_ring(rng):
    truth, first, second = rng.uniform(0, 1, 6), np.arange(6), np.arange(1, 7) % 6
    return leagues.play(truth, np.r_[first, second], np.r_[second, first], 40, rng)


def play_for_scores(rng):
    """Some pairs' returns scatter more, and the games against `random` hardly count in the fit."""
    first, second = (np.repeat(seat, 30) for seat in np.nonzero(1 - np.eye(4)))
    truth, names = rng.normal(size=4), np.array(["random", *"abc"])
    returns = truth[first] - truth[second] + 0.5 + rng.normal(0, 1 + first + second)
    return pd.DataFrame({"player1": names[first], "player2": names[second], "return1": returns})


def play_at_tables(rng, column):
    players = rng.random((100, 5)).argsort(1)[:, :4]
    merit = rng.normal(0, 0.5, 5)[players] + rng.gumbel(size=players.shape)
    values = (-merit).argsort(1).argsort(1) if column == "place" else merit
    rows = {"game": np.arange(400) // 4, "player": players.ravel(), column: values.ravel()}
    return pd.DataFrame(rows)


FITS = {
    "ring": lambda rng: fit(play_ring(rng)),
    "draws": lambda rng: fit(leagues.drawish(rng)[1]),
    "openings": lambda rng: fit(leagues.paired_openings(rng)[1]),
    "first move": lambda rng: fit(leagues.first_move(rng)[1], first_move=True),
    "scores": lambda rng: fit(play_for_scores(rng)),
    "places": lambda rng: fit(play_at_tables(rng, "place")),
    "returns": lambda rng: fit(play_at_tables(rng, "return")),
}


@pytest.mark.parametrize("kind", FITS)
def test_residuals_are_standard_normal(kind):
    rng, trials = np.random.default_rng(0), 200 if kind == "ring" else 60
    found = np.concatenate([FITS[kind](rng).pairings().residual for _ in range(trials)])
    assert 0.88 < found.std() < 1.12 and 0.02 < np.mean(abs(found) > 1.96) < 0.09


def test_a_lone_rings_residual_is_the_sum_of_its_log_odds_over_their_error():
    wins = np.array([5400, 4900, 5100])
    rows = {"player1": [*"abc"], "player2": [*"bca"], "wins1": wins, "wins2": 10_000 - wins}
    found = fit(pd.DataFrame(rows)).pairings().set_index(["player", "opponent"]).residual
    exact = special.logit(wins / 10_000).sum() / np.sqrt((1 / wins + 1 / (10_000 - wins)).sum())
    assert [found["a", "b"], found["b", "c"], -found["a", "c"]] == pytest.approx([exact] * 3, 0.01)


def test_a_pair_that_nothing_could_contradict_has_none():
    assert not fit(leagues.chain(np.random.default_rng(0))[1]).pairings().residual.any()
    rows = {"player1": [*"aab"], "player2": [*"bcc"], "wins1": [9, 9, 9], "wins2": [0, 0, 0]}
    assert not fit(pd.DataFrame(rows)).pairings().residual.any()


@pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
def test_the_page_and_the_plot_give_the_fits_residuals(monkeypatch):
    store = Store(monkeypatch)
    run, names = store.run([0, 1, 2, 3]), list(store.snapshots)
    store.play(games=200), store.record([(names[1], names[3], 600, 0)])
    store.publish(names[0])
    ours = analysis.fit(run).pairings()
    assert analysis.crosstable(run, figure=Figure()).equals(ours) and ours.residual.max() > 9
    (league,) = render_tabs([run], {}, "step", {run: run})
    cells = re.findall(r">([-+][\d.]+)</td>", league.tabs["crosstable"].partition("Residual")[2])
    assert sorted(map(float, cells)) == pytest.approx(sorted(ours.residual), abs=0.051)
