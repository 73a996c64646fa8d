import html
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from lettered import no_layout  # noqa: F401
from stocking import FULL, QUICK, make_run, share_a_time

import arena
from arena import ArenaError, analysis, ratings
from arena.worlds import Hex
from tracking import migrations, runs, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder", "no_layout")
NASTY = '_<script>alert("$x^$")</script> ]\\ =1'


def logged(seconds, values, channel="elo-reference", **options):
    run = runs.new_run(params={"boardsize": 9}, **options)
    start = pd.Timestamp(runs.info(run)["_created"])
    with stats.to_run(run):
        for second, value in zip(seconds, values, strict=True):
            stats.mean_std(channel, value, 0.1, at=start + pd.Timedelta(seconds=second))
    return run


def rated(eelos, **params):
    run = runs.new_run(
        description="main/5", params={"boardsize": 5, "width": 8, "depth": 1} | params
    )
    for i, eelo in enumerate(eelos):
        rating = {"eelo": eelo, "stderr": 0.1, "games": 9, "nodes": 64, "bound": ""}
        storage.save_snapshot(run, None, n_flops=10**i, rated={"elo-reference": [rating]})
    return run


@pytest.mark.slow
def test_board_runs_interpolates_and_extends_nothing():
    gappy = logged([0, 4, 9, 10], [0, 4, 9, 10])
    short, fork = logged([0, 1], [5, 6]), logged([0, 1], [0, 0], parent=gappy)
    other = logged([0, 1], [0, 0], "elo-mohex")
    with pytest.warns(UserWarning, match="only elo-mohex count from another zero"):
        curves = analysis.board_runs(9, rule="1s")
    assert list(curves) == [gappy, short] and not {fork, other} & set(curves)
    np.testing.assert_array_equal(curves[gappy], range(11))
    assert plt.gca().lines[0].get_xydata().tolist() == [[0, 0], [4, 4], [9, 9], [10, 10]]
    assert curves[short].dropna().tolist() == [5, 6]
    options = {"channel": "elo-reference", "rule": "1s"}
    assert analysis.board_runs(9, min_length="5s", skip=1, head=2, **options).values.tolist() == [
        [1],
        [2],
    ]
    assert plt.gca().lines[0].get_xydata().tolist() == [[1, 1], [2, 2]]
    assert list(analysis.board_runs(since=runs.info(short)["_created"], **options)) == [short]
    with stats.to_run(gappy):
        stats.mean("loss", 1)
    for wrong, message in [
        ({"channel": "loss"}, "loss is not an eElo channel"),
        ({"boardsize": 7}, "7x7 boards with elo-reference: 0 of the 4 runs .*`arena train`"),
        ({"min_points": 5}, "lower min_length or min_points"),
        ({"min_length": "long"}, "min_length is a length of time"),
        ({"since": "lunch"}, "since is a time"),
        ({"skip": 11}, "leave no ratings of the 11 rows"),
    ]:
        with pytest.raises(ArenaError, match=message):
            analysis.board_runs(**options | wrong)


@pytest.mark.parametrize("length", [10, 36_000])
def test_board_runs_suits_short_and_long_runs(length):
    logged(np.linspace(0, length, 900), np.linspace(-5, 0, 900))
    curve = analysis.board_runs(9).squeeze()
    assert 100 <= len(curve) <= 300 and curve.is_monotonic_increasing


def test_runs_that_differ_only_in_seed_share_a_curve_and_a_band():
    rated([-4, -2], seed=0), rated([-2, 0], seed=1), rated([-9, -8], seed=0, lr=1)
    analysis.grouped_curves()
    ax, (legend,) = plt.gcf().axes[0], plt.gcf().legends
    assert [line.get_ydata().tolist() for line in ax.lines[:2]] == [[-3, -1], [-9, -8]]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(-1 + 2**0.5)
    assert "seeds" in legend.get_texts()[-1].get_text()
    analysis.grouped_curves(band="error")
    assert len(plt.gcf().axes[0].collections) == 3


def test_only_true_seeds_are_averaged_and_only_as_far_as_all_have_got():
    rated([-5, -4]), rated([-1, 0])
    analysis.grouped_curves()
    assert len(plt.gcf().axes[0].collections) == 2
    long = rated([-6, -5, -4, -3], seed=0, lr=1)
    analysis.grouped_curves([long, rated([-2, -1], seed=1, lr=1)])
    drawn = [line.get_ydata().tolist() for line in plt.gcf().axes[0].lines[:2]]
    assert drawn == [[-5, -4, -3], [-4, -3]]
    some = analysis.snapshot_data(long, flops=np.array([1, 10]))
    assert len(analysis.grouped_curves(some)) == 2


def test_runs_with_the_same_params_are_labelled_by_their_names():
    made = [rated([0]), rated([1])]
    analysis.grouped_curves(band=None, color="run", style=None)
    labels = [text.get_text() for text in plt.gcf().legends[0].texts]
    assert all(label in run for label, run in zip(labels, made, strict=True))


def test_a_seed_that_was_trained_twice_counts_once():
    rated([-4], seed=0), rated([-2], seed=0), rated([1], seed=1)
    analysis.grouped_curves()
    ax = plt.gcf().axes[0]
    assert ax.lines[0].get_ydata().tolist() == [-1]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(-1 + 8**0.5)


def watched(eelos, **params):
    with stats.to_run(run := rated([], **params)):
        for step, eelo in enumerate(eelos, 1):
            stats.mean_std("elo-reference", eelo, 0.1, step=step)
    return run


def test_a_watched_seed_that_diverges_hides_no_other():
    watched([1, 2, 3, 4], seed=0), watched([3, 4, np.nan, np.nan], seed=1)
    analysis.grouped_curves()
    drawn = [line.get_ydata().tolist() for line in plt.gcf().axes[0].lines[:2]]
    assert drawn == [[2, 3, 4], [2, 3]]


def test_a_long_watched_curve_keeps_its_nan_and_its_end():
    watched([0, np.nan, *range(2, 300)])
    eelo = analysis.grouped_curves().eelo
    assert len(eelo) < 200 and eelo.isna().sum() == 1 and eelo.iloc[-1] == 299


def test_snapshots_that_share_a_time_place_watched_ratings_by_step():
    run = rated([])
    for step in (1, 2, 3):
        storage.save_snapshot(run, None, step=step, n_flops=10**step)
    at = share_a_time(run)
    with stats.to_run(run):
        for step in (1, 2, 3):
            stats.mean_std("elo-reference", step, 0.1, step=step, at=at)
    assert analysis.grouped_curves().flops.tolist() == [10, 100, 1000]


@pytest.mark.parametrize("rule", ["auto", "1s"])
def test_board_runs_does_not_bridge_a_logged_nan(rule):
    broken, _ = logged([0, 1, 2], [0, np.nan, 2]), logged([0, 2], [0, 2])
    curves = analysis.board_runs(9, rule=rule)
    assert curves.pop(broken).isna().tolist() == [False, True, False]
    assert curves.squeeze().tolist() == [0, 1, 2]


def test_any_param_is_a_group_and_its_text_stays_text():
    rated([-4, -2], **{NASTY: "$a^$", "time": "noon"}), rated([-4, -2], **{NASTY: [1]})
    data = analysis.grouped_curves(color=NASTY, panel=None, style="params.time")
    plt.gcf().canvas.draw()
    assert len(plt.gcf().legends[0].get_texts()) == 5 and data.time.isna().all()


def test_imported_runs_answer_the_usual_questions(data):
    migrations.pavlov(data / "boardlaw/pavlov", progress=False)
    table = runs.pandas()
    assert len(table.query('_created > "2020-12-23 09:52Z" & boardsize == 9 & parent == ""')) == 1
    assert len(table.query("tag.notnull()")) == 1
    assert table.params.apply(pd.Series).width.dropna().tolist() == [32, 16, 8]
    assert stats.pandas("fancy-bat", "elo-mohex").μ.notna().any()
    assert analysis.run_data().nodes.tolist() == [64, 64, 32, 32, 32]
    curves = analysis.grouped_curves(x="time")
    assert curves.eelo.tolist() == stats.records("fancy-bat", "elo-mohex").μ.tolist()
    assert "loss.policy" in analysis.live(-1, "loss.*")._bundle()["text/html"]
    with pytest.warns(UserWarning, match="Left out the runs with no"):
        assert len(analysis.load_field("loss.value", selection="*").columns) == 3


def test_a_run_that_was_only_watched_has_a_curve_against_compute():
    run = rated([])
    storage.save_snapshot(run, None, n_samples=10, n_flops=500)
    with stats.to_run(run):
        stats.mean_std("elo-reference", -1, 0.1, step=30)
    assert analysis.grouped_curves()[["samples", "flops", "eelo"]].values.tolist() == [
        [30, 1500, -1]
    ]


def test_a_crosstable_shows_what_the_ratings_miss():
    ring = [("a", "$b^$"), ("$b^$", "c"), ("c", "a")]
    rows = [row for a, b in ring for row in ((a, b, 40, 10), (b, a, 10, 40))]
    with pytest.warns(ratings.RatingWarning):
        fit = ratings.fit(pd.DataFrame(rows, columns=["player1", "player2", "wins1", "wins2"]))
    cells = analysis.crosstable(fit).set_index(["player", "opponent"])
    *shown, residual = cells.loc[("c", "a")]
    assert shown == pytest.approx([100, 0.8, 0.5])
    # A pair in a ring of three keeps a third of its variance, which here is 0.64 of a fair coin's.
    deviance = 160 * np.log(1.6) + 40 * np.log(0.4)
    assert residual == pytest.approx((deviance * 3 / 0.64) ** 0.5, rel=0.02)
    plt.gcf().canvas.draw()
    scores, residuals = (ax.images[0].get_array() for ax in plt.gcf().axes[:2])
    assert sorted(scores.compressed()) == pytest.approx([0.2] * 3 + [0.8] * 3)
    assert (np.sign(scores - 0.5) == np.sign(residuals)).all()
    assert "go round in a cycle" in fit._repr_html_()


@pytest.mark.slow
def test_kept_games_replay_to_their_results():
    run = make_run(4)
    make_run(3)
    arena.play("*", **FULL)
    with pytest.raises(ArenaError, match="hex-3/v1, hex-4/v1; pick one"):
        analysis.games()
    kept = analysis.games(run)
    assert len(kept) == 5 * 4 - 3 * 2
    for game in kept.game:
        world = Hex.from_moves(game.moves[:-1], 4)
        assert world.step(world.parse_moves(game.moves[-1:]))[1].rewards[0, game.winner] == 1
        spots = (
            re.findall(r'<circle cx="(.*?)" cy="(.*?)" r="12" fill="(.*?)"', picture)
            for picture in (game.svg(len(game.moves) - 1), world._repr_html_())
        )
        assert sorted(next(spots)) == sorted(next(spots))
    assert set(analysis.crosstable(boardsize=4).player) == {f"{run}:0@4", f"{run}:1@4", "reference"}


def test_sgf_keeps_names_as_text():
    game = analysis.Game("hex-2/v1", ("a]\\", "b"), ("a1", "b1", "a2"), 0)
    assert game.sgf() == "(;FF[4]GM[11]SZ[2]CA[UTF-8]PB[a\\]\\\\]PW[b]RE[B+]\n;B[a1];W[b1];B[a2])\n"
    with pytest.raises(ArenaError, match="Cannot draw a game of user/nim"):
        analysis.Game("user/nim", ("a", "b"), (1, 2), None).svg()


@pytest.mark.slow
def test_a_report_keeps_text_as_text_in_its_leaderboard_and_games(python, root):
    make_run(group=NASTY)
    arena.play("*", **QUICK)
    assert python("-m", "arena", "report", "--title", NASTY).stdout == f"{root}/report.html\n"
    page = (root / "report.html").read_text()
    assert "<script>alert" not in page and f">{html.escape(NASTY)}</h1>" in page
    for tab in ("leaderboard", "crosstable", "games"):
        assert html.escape(NASTY) in page.partition(f'<section id="{tab}"')[2].split("</section")[0]


@pytest.mark.slow
def test_nested_params_are_columns_to_filter_and_plot_by():
    others = {"game": {"id": 1}, "seed": [1, 2]}
    made = [rated([0, 1], model={"width": w, "act": "relu"}, **others) for w in (8, 16, 32)]
    data = analysis.grouped_curves(color="model.width", **{"model.width": [8, 32]})
    assert data["model.width"].tolist() == [8, 8, 32, 32] and set(data["model.act"]) == {"relu"}
    labels = [text.get_text() for text in plt.gcf().legends[0].get_texts()]
    assert labels[:2] == ["model.width 8", "model.width 32"]
    assert analysis.run_data(**{"model.width": 16}).run.tolist() == [made[1]]


def test_a_counter_that_is_no_number_is_named():
    storage.annotate(rated([0, 1]), 1, n_flops=["many"])
    with pytest.warns(UserWarning, match="n_flops in .*000001.json"):
        np.testing.assert_array_equal(analysis.snapshot_data().flops, [1, np.nan])
