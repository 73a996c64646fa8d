import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from arena import ArenaError, analysis

pytestmark = pytest.mark.usefixtures("short_ladder")
TRUTH = [2.9, -2.5, -17.0, -1.5, 1.0]


def law(size, x):
    return np.clip(TRUTH[0] * x + TRUTH[1] * size + TRUTH[2], TRUTH[3] * size + TRUTH[4], 0)


def sweep(rng, sizes=(3, 4, 5, 6, 7), noise=0.1):
    """Each run touches the frontier around one amount of compute, and falls short elsewhere."""
    rows = []
    for size in sizes:
        for best in np.arange(5, 13.5, 0.5):
            x = np.arange(best - 1.5, best + 1.6, 0.25)
            eelo = law(size, x) - np.maximum(abs(x - best) - 0.3, 0) + rng.normal(0, noise, len(x))
            run = {"run": f"{size}/{best}", "boardsize": size, "stderr": noise}
            rows.append(pd.DataFrame(run | {"flops": 10**x, "eelo": eelo}))
    return pd.concat(rows)


def test_the_frontier_fit_recovers_known_parameters():
    fit = analysis.scaling(sweep(np.random.default_rng(0)), resamples=40)
    assert fit.table.estimate.tolist() == pytest.approx(TRUTH, rel=0.03, abs=0.25)
    assert (fit.table.low < TRUTH).all() and (fit.table.high > TRUTH).all()
    assert fit.table.high.iloc[0] - fit.table.low.iloc[0] < 0.6
    assert fit.predict(5, [1e3, 1e9, 1e20]) == pytest.approx(law(5, np.array([3, 9, 20])), abs=0.2)
    assert f"{fit.table.estimate.iloc[0] * 173.72:.0f} Elo" in plt.gca().get_title()


def test_the_frontier_is_the_best_so_far_and_one_board_has_no_slope_in_size():
    data = sweep(np.random.default_rng(1), [5], noise=0)
    fit = analysis.fit_frontier(data, resamples=2)
    assert fit.table.estimate.isna().tolist() == [False, True, False, True, False]
    assert fit.table.estimate.iloc[0] == pytest.approx(2.9, abs=0.05)
    assert np.isnan(fit.predict([5, 6], 1e9)).tolist() == [False, True]
    for point in fit.frontier.itertuples():
        best = data.eelo[data.flops <= point.flops * 1.001].max()
        assert best - 0.01 <= point.eelo <= best + 0.75


def test_the_tradeoff_recovers_a_known_rate():
    x, nodes = (a.ravel() for a in np.meshgrid(np.arange(6, 12, 0.5), [4, 16, 64]))
    eelo = 2 * (x + np.log10(8) * np.log10(nodes)) - 25
    data = pd.DataFrame({"run": "a", "nodes": nodes, "flops": 10**x, "eelo": eelo})
    assert analysis.tradeoff(data).factor == pytest.approx(8)
    with pytest.raises(ArenaError, match="several counts of nodes"):
        analysis.tradeoff(data, nodes=4)


def test_a_flat_frontier_is_refused():
    data = pd.DataFrame({"run": "a", "boardsize": 3, "flops": [1, 10, 100], "eelo": 0.5})
    with pytest.raises(ArenaError, match="no slope"):
        analysis.fit_frontier(data)
    with pytest.raises(ArenaError, match="do not record their flops"):
        analysis.fit_frontier(data.drop(columns="flops"))
