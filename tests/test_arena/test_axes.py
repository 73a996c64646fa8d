"""Curves by the user's own terms: any number for x, and any param for a group."""

import datetime

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from lettered import no_layout  # noqa: F401
from typer.testing import CliRunner

from arena import ArenaError, analysis
from arena._cli import app
from tracking import runs, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder", "no_layout")
START = datetime.datetime(2024, 5, 1, tzinfo=datetime.UTC)


def rated(eelos, params=None, **numbers):
    params = {"game": "connect_four"} | (params or {})
    run = runs.new_run(description="old", params=params, _created=START.isoformat())
    for i, eelo in enumerate(eelos):
        rating = {"eelo": eelo, "stderr": 0.1, "games": 9, "nodes": 64, "bound": ""}
        metadata = {key: values[i] for key, values in numbers.items()}
        storage.save_snapshot(run, None, rated={"elo-reference": [rating]}, **metadata)
    return run


def seconds(run):
    times = (about["_created"] for about in storage.snapshots(run).values())
    return [pytest.approx((pd.Timestamp(at) - START).total_seconds(), abs=1e-5) for at in times]


def drawn(selection="*", **options):
    """Returns the x axis's label and scale, and each curve's points."""
    analysis.grouped_curves(selection, **options)
    (ax,) = plt.gcf().axes
    return ax.get_xlabel(), ax.get_xscale(), [line.get_xydata().tolist() for line in ax.lines[:-1]]


def test_x_is_any_number_and_by_default_one_that_the_runs_have():
    numbers = {"games": [1, 30, 4000], "$\\x$": [0.5, -1, np.inf], "file": "abc", "ok": [True] * 3}
    run = rated([-3, -1, -2], {"step": "yes"}, step=[0, 200, 100], **numbers)
    assert drawn() == drawn(x="step") == ("step", "linear", [[[0, -3], [100, -2], [200, -1]]])
    assert drawn(x="games") == ("games", "log", [[[1, -3], [30, -1], [4000, -2]]])
    assert drawn(x="$\\x$")[2] == [[[-1, -1], [0.5, -3]]] and plt.gcf().canvas.draw() is None
    assert [x for x, _ in drawn(x="time")[2][0]] == seconds(run)
    data = analysis.snapshot_data()
    assert (set(data.step), set(data.games)) == ({"yes"}, {9})
    data.attrs.clear()
    assert drawn(data, x="games") == drawn(x="games")
    for x in ("flops", "file", "ok"):
        with pytest.raises(
            ArenaError, match=f"their {x}; x can be time, step, games, .*, snapshot"
        ):
            drawn(x=x)


def test_a_number_in_the_metadata_does_not_replace_a_ratings_conditions():
    rating = {"eelo": 1, "stderr": 0.1, "games": 9, "nodes": 64, "bound": "", "precision": "bf16"}
    storage.save_snapshot(runs.new_run(), None, precision=0.9, rated={"elo-reference": [rating]})
    row = analysis.snapshot_data(precision="bf16").iloc[0]
    assert (row["precision"], row["metadata.precision"]) == ("bf16", 0.9)


def test_runs_and_snapshots_that_lack_the_axis_are_named():
    theirs = rated([3, 4, 5], step=[1, 2, None])
    with pytest.warns(UserWarning, match=f"Left out 1 snapshots .* step, such as {theirs}:2"):
        assert drawn()[2] == [[[1, 3], [2, 4]]]
    rated([1, 2], n_flops=[10, 100], n_samples=[1, 10], runtime=[1, 2])
    with pytest.warns(UserWarning, match=f"Left out 1 runs .* flops, such as {theirs}; x can be"):
        assert drawn()[::2] == ("training compute (FLOPs)", [[[10, 1], [100, 2]]])
    assert len(drawn(x="time")[2]) == 2


def test_runs_with_no_width_are_told_apart_by_what_differs():
    def keys(selection, **options):
        drawn(selection, band=None, **options)
        return [text.get_text().split()[0] for old in plt.gcf().legends for text in old.get_texts()]

    sweep = [{"dir": f"/{n}", "model": {"n": n, "k": 1}, "lr": n / 8} for n in (1, 2)]
    chosen = [rated([0], params, step=[1]) for params in sweep]
    assert set(keys(chosen)) == {"lr"}
    assert keys(chosen, color="width", style=None) == ["curves"]  # "also differ in lr"
    assert len(set(keys([rated([0], step=[1]), rated([1], step=[1])]))) == 2


def test_seeds_are_averaged_by_step_whatever_else_their_snapshots_hold():
    rated([0, 2, 4], {"seed": 1}, step=[0, 50, 100], loss=[3, 2, 1], host=[1] * 3)
    rated([2, 10], {"seed": 2}, step=[0, 100], loss=[5, 4], host=[2] * 2)
    assert drawn()[2] == [[[0, 1], [50, 4], [100, 7]]]


def test_a_run_that_was_only_watched_is_drawn_by_its_steps():
    with stats.to_run(runs.new_run(params={"game": "go"})):
        for step in (5, 9):
            stats.mean_std("elo-random", step / 2, 0.1, step=step)
    assert drawn() == ("step", "linear", [[[5, 2.5], [9, 4.5]]])


def test_plot_groups_by_nested_params(root, monkeypatch):
    for channels, blocks in [(8, 1), (16, 2)]:
        model = {"channels": channels, "blocks": blocks, "size": 1}
        rated([0, 1], {"model": model, "head": {"size": channels}}, step=[0, 1])
    with pytest.raises(ArenaError, match=r"size could be (model|head)\.size or"):
        drawn(color="size")
    with pytest.raises(ArenaError, match=r"No param 'chanels' .* model\.channels"):
        drawn(color="chanels")
    legends, save = [], plt.Figure.savefig

    def noting(figure, *args, **options):
        legends.append([text.get_text() for text in figure.legends[0].get_texts()])
        save(figure, *args, **options)

    monkeypatch.setattr(plt.Figure, "savefig", noting)
    words = ["plot", "old", "--color", "channels", "--style", "blocks", "--band", "none"]
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert legends == [["channels 8", "channels 16", "blocks 1", "blocks 2"]]
    error = CliRunner().invoke(app, ["plot", "--x", "flops"]).exception
    assert "x can be time, step" in str(error)


def test_a_param_that_is_not_valid_unicode_is_spelt_out():
    for name in ("caf\udce9", "tea"):  # as Python reads a Latin-1 path
        rated([0, 1], {"data": name, "model": {"from": name}, "caf\udce9": 1}, step=[0, 1])
    data = analysis.grouped_curves(color="data", style=None, band=None)
    assert set(data["data"]) == set(data["model.from"]) == {r"caf\udce9", "tea"}
    assert r"caf\udce9" in data and plt.gcf().canvas.draw() is None
    assert plt.gcf().legends[0].get_texts()[0].get_text() == r"data caf\udce9"
