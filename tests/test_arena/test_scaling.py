from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from lettered import no_layout  # noqa: F401

from arena import ArenaError, analysis

pytestmark = pytest.mark.usefixtures("short_ladder", "no_layout")
TRUTH = [2.9, -2.5, -17.0, -1.5, 1.0]
LIMITS = {3: (-1.3, 0.0), 4: (-5.0, -0.8), 5: (-8.0, 0.8), 6: (-9.5, 2.0)}


def law(size, x):
    return np.clip(TRUTH[0] * x + TRUTH[1] * size + TRUTH[2], TRUTH[3] * size + TRUTH[4], 0)


def own_law(size, x):
    """The floors are not linear in size, and two tops are above the anchor."""
    return np.clip(2.5 * x - 2.2 * size - 14, *LIMITS[size])


def sweep(rng, sizes=(3, 4, 5, 6, 7), noise=0.1, law=law):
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
    assert f"{fit.table.estimate.iloc[0]:.2f} eElo" in plt.gca().get_title()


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


def test_each_board_gets_its_own_floor_and_top():
    data = sweep(np.random.default_rng(0), LIMITS, noise=0.02, law=own_law)
    data = data[data.flops > 5e4]  # below this, no run touches the frontier
    fit = analysis.scaling(data, per_board=True, resamples=10)
    slope, low, high = fit.table.loc["incline.flops"]
    assert slope == pytest.approx(2.5, abs=0.03) and low < 2.5 < high
    for size, limits in LIMITS.items():
        found = fit.table.estimate[[f"floor.{size}", f"top.{size}"]]
        assert found.tolist() == pytest.approx(limits, abs=0.1)
        x = np.array([2, 8.6, 20])
        assert fit.predict(size, 10**x) == pytest.approx(own_law(size, x), abs=0.1)
    assert np.isnan(fit.predict([2, 4.5, 7], 1e9)).all()
    assert (fit.frontier.fitted - fit.frontier.eelo).abs().mean() < 0.06
    usual = analysis.fit_frontier(data, resamples=2).frontier
    assert usual.fitted.max() == 0 and (usual.fitted - usual.eelo).abs().mean() > 0.3
    with pytest.raises(ArenaError, match="True or False"):
        analysis.fit_frontier(data, per_board="no")


def test_a_top_that_is_not_reached_is_not_made_up():
    data = sweep(np.random.default_rng(0), [5, 6], noise=0, law=own_law)
    data = data[data.flops <= 10**11.25]
    data.loc[data.flops == data.flops.max(), "eelo"] -= 0.1  # a wobble, and no plateau
    fit = analysis.fit_frontier(data, per_board=True, resamples=2)
    assert fit.table.index[fit.table.estimate.isna()].tolist() == ["top.6"]
    assert fit.predict(6, 1e13) == pytest.approx(2.5 * 13 - 2.2 * 6 - 14, abs=0.15)


def test_a_top_that_rests_on_one_run_has_no_upper_bound():
    x = np.arange(6, 10.1, 0.5)
    rising = [pd.DataFrame({"run": run, "flops": 10**x, "eelo": x - 11}) for run in "ab"]
    level = pd.DataFrame({"run": "c", "flops": [1e10, 1e12], "eelo": -1.0})
    data = pd.concat([*rising, level]).assign(boardsize=5)
    top = analysis.fit_frontier(data, per_board=True, resamples=12).table.loc["top.5"]
    assert top.tolist() == pytest.approx([-1, -1, np.inf], abs=0.01)


def test_own_limits_do_not_depend_on_the_zero_and_a_flat_board_stays_flat():
    data = sweep(np.random.default_rng(0), [5], noise=0, law=own_law)
    flat = data.assign(boardsize=3, eelo=-0.5, run="flat " + data.run)
    data = pd.concat([data, flat]).assign(eelo=lambda rows: rows.eelo + 20)
    fit = analysis.fit_frontier(data, per_board=True, resamples=2)
    assert np.isnan(fit.table.estimate["incline.boardsize"])
    assert fit.predict(3, [1e3, 1e20]) == pytest.approx(19.5)
    assert fit.predict(5, 1e9) == pytest.approx(own_law(5, 9) + 20, abs=0.05)
    with pytest.raises(ArenaError, match="per_board=True"):
        analysis.fit_frontier(data)
    with pytest.raises(ArenaError, match="no slope"):
        analysis.fit_frontier(flat, per_board=True)


def searched(rng, runs=1, noise=0.25, spread=0.0):
    """Ten times the nodes saves 3 times the training, give or take `spread` in each run's log10."""
    x, nodes = (a.ravel() for a in np.meshgrid(np.arange(7, 12, 0.4), [4, 64]))
    parts = []
    for run in range(runs):
        eelo = 2 * (x + rng.normal(np.log10(3), spread) * np.log10(nodes / 16)) - 24
        rated = {"eelo": rng.normal(eelo, noise), "stderr": noise}
        parts.append(pd.DataFrame({"run": run, "nodes": nodes, "flops": 10**x, **rated}))
    return pd.concat(parts)


@pytest.mark.slow
def test_the_tradeoffs_interval_covers_and_is_no_wider_than_it_must_be():
    rng = np.random.default_rng(0)
    with mock.patch(
        "arena.analysis.plots.scaling_laws._draw_costs"
    ):  # which would take most of the time
        found = [analysis.tradeoff(searched(rng), resamples=20) for _ in range(40)]
    assert np.mean([one.low < 3 < one.high for one in found]) >= 0.875
    errors = [np.log(one.high / one.factor) / 1.96 for one in found]
    assert 0.8 < np.mean(errors) / np.std([np.log(one.factor) for one in found]) < 1.3


def test_the_tradeoffs_interval_allows_for_runs_and_needs_some_source_of_error():
    rng, ax = np.random.default_rng(0), plt.gca()
    assert np.isnan(analysis.tradeoff(searched(rng, 2, noise=0), ax=ax).low)
    data = searched(rng, 4, noise=0, spread=0.1).assign(seed=7)
    found = analysis.tradeoff(data, resamples=30, ax=ax, seed=7)  # `seed` is still a filter
    assert found.low * 1.05 < found.factor < found.high / 1.05
    assert f"{found.low:.1f} to {found.high:.1f}" in ax.get_title()
