"""`analysis.channel_curves`, and `arena plot --channel`."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
from lettered import no_layout  # noqa: F401
from matplotlib.figure import Figure
from stocking import share_a_time
from typer.testing import CliRunner

from arena import ArenaError, analysis
from arena._cli import app
from arena.analysis.data import traces
from tracking import runs, stats, storage

pytestmark = pytest.mark.usefixtures("no_layout")


def logged(values, steps=None, name="loss", **params):
    with stats.to_run(run := runs.new_run(description="sweep", params=params)):
        for step, value in zip(steps or range(len(values)), values, strict=True):
            stats.mean(name, value, step=step)
    return run


def drawn(channel="loss", **options):
    data = analysis.channel_curves(channel, figure=(figure := Figure()), **options)
    return data, figure.axes[0], [text.get_text() for old in figure.legends for text in old.texts]


def test_smoothing_is_tensorboards_and_passes_over_nans():
    values, expected, total, count = [3, 1, math.nan, 4, math.inf, 9], [], 0, 0
    for value in values:
        if math.isfinite(value):
            total, count = 0.6 * total + 0.4 * value, count + 1
        expected.append(total / (1 - 0.6**count) if math.isfinite(value) else math.nan)
    logged(values)
    data, ax, keys = drawn(smooth=0.6)
    assert list(data.smoothed) == pytest.approx(expected, nan_ok=True)
    assert list(ax.lines[0].get_ydata()) == pytest.approx(expected, nan_ok=True)
    assert list(ax.lines[-1].get_xdata()) == [2, 4] and keys == ["unsmoothed", "NaN or infinite"]


@pytest.mark.parametrize("seed", range(20))
def test_thinning_keeps_the_ends_every_lone_spike_and_a_nan(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count := rng.integers(301, 50_000)))
    up, down, gap = places = rng.choice(count, 3, replace=False)
    values[places] = 99, -99, rng.choice([np.nan, np.inf])
    kept = traces.find_extremes(values, 300)
    assert len(kept) <= 300 and {0, count - 1, up, down, gap} <= set(kept)


def test_a_long_channel_is_drawn_thinned_with_its_spike():
    values = np.random.default_rng(0).random(8000)
    values[4321] = 50
    logged(values)
    data, ax, _ = drawn()
    assert len(data) <= 3000 and [4321, 50] in ax.lines[0].get_xydata().tolist()


def test_seeds_are_averaged_as_far_as_all_have_got():
    logged([0, 2, 4, 6], [0, 10, 20, 30], lr=1, seed=0)
    logged([2, 10], [0, 20], lr=1, seed=1)
    _, ax, keys = drawn()
    longest, mean = (line.get_xydata().tolist() for line in ax.lines)
    assert mean == [[0, 1], [10, 4], [20, 7]] and longest == [[20, 4], [30, 6]]
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(7 + np.std([4, 10], ddof=1)) and "± 1 s.d. over seeds" in keys


@pytest.mark.parametrize(
    ("params", "curves"),
    [
        ([{"arch": "resnet"}, {"arch": "vit"}, {"arch": "mlp"}], [1, 2, 3]),
        ([{"arch": "resnet18"}, {"arch": "resnet34"}, {"arch": "resnet50"}], [1, 2, 3]),
        ([{"data": "/sets/a"}, {"data": "/sets/b"}, {"data": "/sets/c"}], [1, 2, 3]),
        ([{"env": {"id": game}} for game in ("pong", "go", "hex")], [1, 2, 3]),
        ([{"out_dir": "/out/a"}, {"out_dir": "/out/b"}, {"out_dir": "/out/c"}], [2]),
        ([{"title": "lr0.1-0"}, {"title": "lr0.1-1"}, {"title": "lr0.1-2"}], [2]),
        ([{"job_id": 71}, {"job_id": 72}, {"job_id": 75}], [2]),
    ],
)
def test_curves_and_load_field_agree_on_which_runs_are_seeds(params, curves):
    for seed, own in enumerate(params):
        logged([seed + 1], random_seed=seed, **own)
    assert sorted(line.get_ydata()[0] for line in drawn()[1].lines) == curves
    assert sorted(analysis.load_field("loss", selection="*", by="step").iloc[0]) == curves


def test_experiments_that_differ_only_in_description_are_not_seeds_of_one():
    for seed, (description, loss) in enumerate([("old", 1), ("old", 3), ("new", 7), ("new", 9)]):
        with stats.to_run(runs.new_run(description=description, params={"seed": seed})):
            stats.mean("loss", loss, step=0)
    _, ax, keys = drawn()
    assert [line.get_ydata()[0] for line in ax.lines] == [2, 8]
    assert keys[:2] == ["description new", "description old"]


def test_runs_with_a_description_each_are_averaged_only_when_asked():
    for seed, description in enumerate(["first try", "again"]):
        with stats.to_run(runs.new_run(description=description, params={"seed": seed})):
            stats.mean("loss", 2 * seed, step=0)
    assert len(drawn()[1].lines) == 2
    assert [line.get_ydata()[0] for line in drawn(band="seeds")[1].lines] == [1]


def test_a_seed_that_diverges_hides_no_other():
    logged([4, 3, 2, 1], seed=0), logged([6, 5, math.nan, math.nan], seed=1)
    healthy, mean, crosses = (line.get_xydata().tolist() for line in drawn()[1].lines)
    assert healthy == [[1, 3], [2, 2], [3, 1]] and mean == [[0, 5], [1, 4]] and len(crosses) == 2


def test_a_seed_that_was_trained_twice_counts_once():
    logged([1], seed=0), logged([3], seed=0)
    assert [line.get_ydata()[0] for line in drawn(band="seeds")[1].lines] == [1, 3]
    logged([8], seed=1)
    assert [line.get_ydata()[0] for line in drawn()[1].lines] == [5]


def test_snapshots_that_share_a_time_do_not_place_a_channel():
    with stats.to_run(run := runs.new_run()):
        stats.mean("loss", 1)
    for flops in (10, 20):
        storage.save_snapshot(run, None, n_flops=flops)
    share_a_time(run)
    with pytest.raises(ArenaError, match="No run records its flops"):
        drawn(x="flops")


def test_records_of_one_step_are_one_point_except_by_time():
    with stats.to_run(runs.new_run()):
        for total, count, step in [(10, 10, 0), (4, 1, 1), (12, 1, 0), (math.nan, 1, 1), (3, 1, 2)]:
            stats.mean("loss", total, count=count, step=step)
    assert list(drawn()[0].value) == pytest.approx([2, math.nan, 3], nan_ok=True)
    assert len(drawn(x="time")[0]) == 5


def test_runs_that_lack_the_channel_or_the_axis_are_named():
    counted, plain, other = logged([3, 2, 1], [0, 50, 150]), logged([5]), logged([1], name="gain")
    storage.save_snapshot(counted, None, step=100, n_flops=1000, n_samples=10)
    with pytest.warns(UserWarning, match="Left out the runs with no") as caught:
        data, ax, _ = drawn(x="flops")
    assert data.attrs["skipped"] == {other: "no loss", plain: "no flops for loss"}
    assert other in str(caught[0].message) and plain in str(caught[1].message)
    assert ax.lines[0].get_xydata().tolist() == [[500, 2], [1500, 1]] and ax.get_xscale() == "log"


def test_a_channel_with_no_steps_goes_by_time_and_a_mean_std_has_a_band():
    with stats.to_run(run := runs.new_run()):
        stats.mean_std("score", 1, 0.25), stats.mean_std("score", 2, 0.5)
    data, ax, keys = drawn("score")
    seconds = stats.records(run, "score").index.total_seconds()
    assert list(data.time) == pytest.approx(list(seconds)) and keys == ["± 2 standard errors"]
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == (0.5, 3)
    assert list(drawn("score", field="sigma")[0].value) == [0.25, 0.5]


def test_mistakes_are_named():
    logged([1], lr=1, model={"blocks": 2})
    for options, message in [
        ({"channel": "los"}, "has a channel 'los'; they have loss"),
        ({"channel": ["loss"]}, "Give a channel's name first"),
        ({"x": "epoch"}, "step, time, flops, samples, and not 'epoch'"),
        ({"x": "flops"}, "No run records its flops"),
        ({"field": "σ"}, "σ"),
        ({"smooth": 10}, "from 0 to below 1"),
        ({"color": "rl"}, "No param 'rl'"),
        ({"lr": 2}, "lr"),
        ({"blocks": 2}, "whole name: model.blocks"),
        ({"color": ["lr", "seed"]}, "each take one param"),
    ]:
        with pytest.raises(ArenaError, match=message):
            drawn(**options)


@pytest.mark.slow
def test_the_command_draws_a_channel_into_a_file_of_the_store(root):
    logged([3, 2, 1], name="../train/loss")
    result = CliRunner().invoke(app, ["plot", "--channel", "../train/loss"], catch_exceptions=False)
    (picture,) = root.glob("*loss.png")
    assert result.stdout == f"{picture}\n" and plt.imread(picture).std() > 0.01
    assert "add --channel" in str(CliRunner().invoke(app, ["plot", "--logy"]).exception)
