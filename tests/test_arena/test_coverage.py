import leagues
import numpy as np
import pytest

from arena import ratings

pytestmark = pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")


@pytest.mark.slow
@pytest.mark.parametrize("league", leagues.LEAGUES)
def test_95_percent_intervals_hold_the_truth_that_often(league):
    assert 0.93 <= leagues.coverage(league, 400) <= 0.97


def test_lopsided_openings_taken_for_single_games_overstate_the_errors():
    results = leagues.paired_openings(np.random.default_rng(0), 200)[1]
    paired, single = (
        ratings.fit(r).table.stderr for r in (results, results.drop(columns="opening"))
    )
    assert (paired / single).max() < 0.85


def test_fifty_equal_agents_in_a_chain_show_no_trend():
    rng = np.random.default_rng(0)
    ends = [ratings.fit(leagues.chain(rng, 50, 0.0)[1]).difference(49, 0) for _ in range(200)]
    scores = np.array([gap / error for gap, error in ends])
    assert abs(scores.mean()) < 3 / 200**0.5 and 0.85 < scores.std() < 1.15
