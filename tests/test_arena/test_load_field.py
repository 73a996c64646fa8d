import numpy as np
import pandas as pd
import pytest

from arena import ArenaError, analysis
from tracking import runs, stats

OURS = {"boardsize": 5, "width": 8, "depth": 1}


def logged(xs, ys, *, kind=stats.mean, stepped=True, description="main/5", **params):
    """Makes a run whose channel has each y at x seconds, and at step x."""
    run = runs.new_run(description=description, params=params)
    start = pd.Timestamp(runs.info(run)["_created"])
    with stats.to_run(run):
        for x, y in zip(xs, ys, strict=True):
            kind("y", y, step=int(x) if stepped else None, at=start + pd.Timedelta(seconds=x))
    return run


@pytest.mark.parametrize("length", [5, 600, 200_000])
def test_the_bins_suit_the_runs_unless_a_rule_is_given(length):
    xs = np.linspace(0, length, 500)
    run = logged(xs, xs / length, **OURS)
    curve = analysis.load_field("y")[5, 8, 1]
    assert 50 <= len(curve) <= 241
    assert curve.to_numpy() == pytest.approx(curve.index.total_seconds() / length, abs=0.02)
    given = analysis.load_field("y", rule="60s")[5, 8, 1]
    assert len(given) == length // 60 + 1
    np.testing.assert_array_equal(given, stats.pandas(run, "y"))


def test_a_seldom_logged_rate_is_not_cut_into_spikes():
    logged(range(10, 310, 10), [50] * 30, kind=stats.rate, **OURS)
    assert analysis.load_field("y").iloc[1:-1, 0].tolist() == pytest.approx([5] * 4)


@pytest.mark.parametrize("options", [{"by": "step"}, {"by": "step", "rule": None}, {}])
def test_runs_that_log_at_different_steps_are_both_in_every_mean(options):
    low, high = np.arange(0, 121, 20), np.array([0, 7, 50, 120, 150])
    logged(low, low, seed=0, **OURS)
    logged(high, high + 1000, seed=1, **OURS)
    curve = analysis.load_field("y", **options)[5, 8, 1]
    xs = curve.index if options else curve.index.total_seconds()
    assert curve.to_numpy() == pytest.approx(np.where(xs <= 120, xs + 500, np.nan), nan_ok=True)
    assert not options or (xs.name, xs.tolist()) == ("step", sorted({*low, *high}))


def test_long_runs_are_binned_by_step():
    for gap in (70, 110):
        xs = np.arange(10**6, 10**6 + 77_001, gap)
        logged(xs, xs + gap * 100, **OURS)
    curve = analysis.load_field("y", by="step")[5, 8, 1]
    assert set(np.diff(curve.index)) == {500}
    assert curve.to_numpy()[:-1] == pytest.approx(curve.index[:-1] + 250 + 9000, abs=55)
    assert len(analysis.load_field("y", by="step", rule=10_000)) == 8


def test_a_logged_nan_is_not_bridged():
    logged([0, 2, 4], [0, np.nan, 4], lr=1)
    logged([0, 1, 4], [0, 1, 4], lr=2)
    means = analysis.load_field("y", by="step")
    np.testing.assert_array_equal(means.T, [[0, np.nan, np.nan, 4], [0, 1, 2, 4]])


def test_the_default_key_of_other_runs_is_what_differs_among_them():
    logged([0], [1], opt={"lr": 0.1}, seed=0)
    logged([0], [3], opt={"lr": 0.1}, seed=1)
    assert analysis.load_field("y").to_dict("list") == {("main/5",): [2]}
    logged([0], [5], opt={"lr": 0.01}, layers=[8, 8])
    runs.new_run(description="main/5", params={"other": 1})
    with pytest.warns(UserWarning, match=r"Left out the runs with no y: '\S+'\.$"):
        means = analysis.load_field("y")
    assert means.columns.names == ["opt.lr", "layers"]
    assert means.to_dict("list") == {(0.1, "none"): [2], (0.01, "[8, 8]"): [5]}
    with pytest.raises(ArenaError, match="1 with no y, 3 with no boardsize"):
        analysis.load_field("y", key=("boardsize", "width", "depth"))
    with pytest.raises(ArenaError, match="4 with no z"):
        analysis.load_field("z")


def test_runs_without_steps_are_named():
    stepless = logged([0], [1], stepped=False, **OURS)
    with pytest.raises(ArenaError, match=r"1 with no steps\); read it by time"):
        analysis.load_field("y", by="step")
    logged([3], [5], **OURS)
    with pytest.warns(UserWarning, match=stepless):
        means = analysis.load_field("y", by="step")
    assert means[5, 8, 1].to_dict() == {3: 5} and means.attrs["skipped"] == {stepless: "no steps"}
    with pytest.raises(ArenaError, match="by is 'time' or 'step'"):
        analysis.load_field("y", by="flops")


EVERY_WAY = [{"by": "step"}, {"by": "step", "rule": None}, {"rule": "1s"}, {"rule": None}]


@pytest.mark.parametrize("options", EVERY_WAY)
@pytest.mark.parametrize("rest", [[], [np.nan, np.nan]], ids=["ended", "diverged"])
def test_a_seed_that_ends_or_diverges_ends_the_mean(rest, options):
    logged(range(4), [1, 1, 0.5, 0.4], seed=0, **OURS)
    logged(range(2 + len(rest)), [3, 11, *rest], seed=1, **OURS)
    logged(range(4), [4, 3, 2, 1], seed=0, **OURS | {"width": 4})
    means = analysis.load_field("y", **options)
    np.testing.assert_array_equal(means.T, [[4, 3, 2, 1], [2, 6, np.nan, np.nan]])


@pytest.mark.parametrize("rule", ["1s", None])
def test_rising_seeds_never_show_a_fall_whatever_the_rule(rule):
    logged([0, 2, 4, 6], [0, 2, 4, 6], seed=0, **OURS)
    logged([1, 3, 7], [101, 103, 107], seed=1, **OURS)
    curve = analysis.load_field("y", rule=rule)[5, 8, 1].dropna()
    assert curve.index.seconds.tolist() == [1, 2, 3, 4, 6]
    assert curve.tolist() == [51, 52, 53, 54, 56]


def test_a_run_that_takes_most_of_a_mean_away_is_named():
    logged(range(9), range(9), seed=0, **OURS)
    crashed = logged([0], [2], seed=1, **OURS)
    with pytest.warns(UserWarning, match=f"mean for 5, 8, 1 is mostly NaN.*{crashed} ended"):
        assert analysis.load_field("y", by="step")[5, 8, 1].dropna().tolist() == [1]


@pytest.mark.parametrize(
    ("seeds", "mean"), [([0, 0, 1], 5), ([0, 2, 1], 4), ([None, None, 1], 4), ([-1, -1, 1], 4)]
)
def test_a_seed_that_was_trained_twice_counts_once(seeds, mean):
    for seed, y in zip(seeds, [1, 3, 8], strict=True):
        logged([0], [y], seed=seed, out_dir=f"/out/{y}", **OURS)
    assert analysis.load_field("y", by="step")[5, 8, 1].tolist() == [mean]


def test_a_mean_of_no_values_is_a_gap_and_not_a_divergence():
    logged(range(3), [0, 0, 0], seed=0, **OURS)
    with stats.to_run(runs.new_run(description="main/5", params=OURS)):
        for step, (total, count) in enumerate([(2, 1), (0, 0), (12, 2)]):
            stats.mean("y", total, count=count, step=step)
    assert analysis.load_field("y", by="step")[5, 8, 1].tolist() == [1, 2, 3]


def test_records_that_share_a_step_keep_their_nan():
    logged([0, 0, 1, 1], [1, 3, 5, np.nan], **OURS)
    means = analysis.load_field("y", by="step", rule=None)
    np.testing.assert_array_equal(means[5, 8, 1], [2, np.nan])


def test_lines_with_different_xs_are_both_in_every_mean():
    for xs, ys in [([0, 1], [0, 1]), ([0, 0.5, 1], [10, 12.5, 11])]:
        with stats.to_run(runs.new_run(description="main/5", params=OURS)):
            stats.line("y", xs, ys)
    assert analysis.load_field("y")[5, 8, 1].to_dict() == {0: 5, 0.5: 6.5, 1: 6}
