"""The run browser, driven in Chromium as a user would drive it."""

import datetime
import logging
import math
import shlex

import numpy as np
import pandas as pd
import pytest
from browsing import Tab, logged
from fields import Store
from lettered import no_layout  # noqa: F401
from matplotlib.figure import Figure
from stocking import FULL, make_run
from typer.testing import CliRunner

import arena
from arena import ArenaError, analysis
from arena._cli import app
from arena.analysis.browser import reporting
from tracking import files, logs, runs, stats

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_ladder", "no_layout")]
NASTY = "</script><img src=x onerror=alert(1)><b>$x^$ %{y} ${a} &amp; \\bad{'\""


@pytest.fixture(scope="module")
def shared_tab(chromium):
    """One tab for all the tests, so that Chromium compiles plotly.js once."""
    return Tab(chromium.new_page())


@pytest.fixture
def opened(shared_tab):
    """Opens pages, none of which may show an error, run a user's script or ask for anything."""
    shared_tab.faults.clear()
    yield shared_tab.open
    assert shared_tab.faults == []


def test_a_user_sorts_filters_ticks_and_changes_the_channel(opened):
    logged({"loss": [9, 5], "accuracy": [0.1, 0.3]}, lr=0.01, same=1)
    second = logged({"loss": [9, 10], "accuracy": [0.1, 0.2]}, lr=0.1, same=1)
    logged({"loss": [9, 7]}, lr=0.002, same=1)
    runs.tag(second, add=["paper", "slow"])
    tab = opened(analysis.report())
    assert tab.listed() == list(tab.lines()) == ["lr=0.01", "lr=0.1", "lr=0.002"]
    assert len({line["line"]["color"] for line in tab.lines().values()}) == 3
    heads = tab.page.locator("#table th").all_text_contents()
    assert heads == ["run", "status", "tags", "lr", "loss", "accuracy"]

    tab.sort("lr")
    assert tab.listed() == ["lr=0.002", "lr=0.01", "lr=0.1"]
    tab.sort("loss")
    assert tab.listed() == ["lr=0.01", "lr=0.002", "lr=0.1"]  # 10 is after 7, as it is not in text
    tab.sort("accuracy"), tab.sort("accuracy")
    assert tab.listed() == ["lr=0.01", "lr=0.1", "lr=0.002"]

    for words, kept in [
        ("lr > 0.005", {"lr=0.01", "lr=0.1"}),
        ("lr>0.005 loss<=5", {"lr=0.01"}),
        ("tags=paper", {"lr=0.1"}),
        ("SLOW", {"lr=0.1"}),
        ("", {"lr=0.01", "lr=0.1", "lr=0.002"}),
    ]:
        tab.page.fill("#filter", words)
        assert set(tab.listed()) == set(tab.lines()) == kept, words

    tab.page.get_by_label("Draw lr=0.01").uncheck()
    assert {k: line["y"] for k, line in tab.lines().items()} == {
        "lr=0.1": [9, 10],
        "lr=0.002": [9, 7],
    }
    assert tab.text("#count") == "3 of 3 runs, 2 ticked"
    tab.page.select_option("#channel", label="accuracy")
    assert [line["y"] for line in tab.lines().values()] == [pytest.approx([0.1, 0.2])]
    assert tab.text("#remarks") == "No accuracy: lr=0.002."

    tab.page.check("#tick-all"), tab.page.check("#log-y"), tab.page.select_option("#color", "none")
    assert tab.text("#remarks").endswith("Curves also differ in lr.")
    tab.page.select_option("#panel", label="lr")
    assert len(tab.lines()) == 2
    assert tab.page.locator("#panels .gtitle").all_text_contents() == ["lr=0.01", "lr=0.1"]
    assert tab.page.evaluate("document.querySelector('#panels > div').layout.yaxis.type") == "log"
    tab.page.click("[data-tab=games]")
    assert "no rated snapshots" in tab.page.inner_text("body")


def test_a_filter_finds_the_column_that_is_meant_or_says_why_not(opened):
    for k, mine, theirs in [(1, 1, 9), (2, 9, 1)]:
        channels = {"eval.gain": [theirs], "gain": [mine], "loss": [k], "a/top": [k], "b/top": [0]}
        logged(channels, k=k, loss=f"l{k}", flag=True, opt={"decay": 0.5})
    tab, both = opened(analysis.report()), ["k=1", "k=2"]
    for words, kept, hint in [
        ("gain>5", ["k=2"], ""),
        ("loss<1.5", ["k=1"], ""),
        ("loss=l2", ["k=2"], ""),
        ("top=2", ["k=2"], "top is taken as the channel a/top, and not the channel b/top"),
        (
            "decay<1 flag=true description=sweep tags!=paper status=Finished",
            both,
            "no run has tags=paper",
        ),
        ("kk>0", [], "no column is called kk"),
    ]:
        tab.page.fill("#filter", words)
        assert (tab.listed(), tab.text("#hints")) == (kept, hint), words


def test_smoothing_seeds_hover_and_zoom(opened):
    values = np.random.default_rng(0).normal(size=(2, 30))
    for seed, own in enumerate(values):
        logged({"loss": own}, seed=seed)
    tab = opened(analysis.report(smooth=0.8))
    smoothed = pd.DataFrame(values.T).ewm(alpha=0.2).mean()
    mean = tab.lines()["mean of 2 seeds, such as seed=0"]
    assert mean["y"] == pytest.approx(list(smoothed.mean(axis=1)), abs=1e-6)
    (band,) = (trace for trace in tab.traces() if "fill" in trace)
    tops = smoothed.mean(axis=1) + smoothed.std(axis=1)
    assert band["y"][:30] == pytest.approx(list(tops), abs=1e-6)
    assert "± 1 s.d. over seeds" in tab.text("#legend")

    tab.page.select_option("#band", "none"), tab.page.fill("#smooth", "0")
    assert tab.lines()["seed=1"]["y"] == pytest.approx(list(values[1]), abs=1e-6)
    dot = tab.page.locator("#panels .trace").last.locator(".point").nth(9).bounding_box()
    tab.page.mouse.move(x := dot["x"] + dot["width"] / 2, y := dot["y"] + dot["height"] / 2)
    assert tab.page.text_content(".hovertext") == f"seed=1step 9: {values[1, 9]:.6g}".replace(
        "-", "−"
    )
    tab.page.mouse.down(), tab.page.mouse.move(x + 200, y, steps=4), tab.page.mouse.up()
    tab.page.fill("#smooth", "0.5"), tab.traces()  # which must keep the zoom
    low, high = tab.page.evaluate("document.querySelector('#panels > div').layout.xaxis.range")
    assert low == pytest.approx(9, abs=0.2) and high < 20


def test_a_mean_counts_each_seed_once_and_breaks_where_one_is_nan(opened):
    logged({"loss": [1] * 5}, seed=0), logged({"loss": [3] * 5}, seed=0)
    logged({"loss": [8, 8, math.nan, 8, 8]}, seed=1)
    tab = opened(analysis.report(smooth=0))
    (mean,) = (line for label, line in tab.lines().items() if label.startswith("mean of 2 seeds"))
    assert mean["y"] == pytest.approx([5, 5, math.nan, 5, 5], nan_ok=True)
    (band,) = (trace for trace in tab.traces() if "fill" in trace)
    assert band["x"] == [0, 1, 1, 0, None, 3, 4, 4, 3]
    assert band["y"][0] == pytest.approx(5 + np.std([2, 8], ddof=1))


def test_eelo_has_the_bands_and_smoothing_of_the_figures(opened, monkeypatch):
    store = Store(monkeypatch)
    store.run([-3, -2, -2.5, -1, -1.2], flops=[1, 3, 50, 70, 900])
    store.play(games=40)
    store.play([store.player("reference", 0), list(store.snapshots)[-1]], games=8)
    store.publish("reference")
    tab = opened(analysis.report())
    for band, smooth in [("relative", 0), ("relative", 0.7), ("error", 0.7), ("error", 0)]:
        tab.page.select_option("#band", band), tab.page.fill("#smooth", str(smooth))
        data = analysis.grouped_curves(band=band, smooth=smooth or 1e-12, figure=Figure())
        (drawn,) = (trace for trace in tab.traces() if "fill" in trace)
        tops = data.smoothed + 2 * data.smoothed_stderr
        assert drawn["y"][:5] == pytest.approx(list(tops), abs=1e-4)
        strips = tab.page.evaluate("document.querySelector('#panels > div').layout.shapes ?? []")
        expected = [2 * data.zero_stderr[0]] * (band == "relative")
        assert [strip["y1"] for strip in strips] == pytest.approx(expected, abs=1e-4)


def test_ratings_the_crosstable_and_a_game(opened):
    made = [make_run(width=width) for width in (8, 16)]
    arena.play("*", **FULL)
    data, tab = analysis.snapshot_data(), opened(analysis.report())
    for run, label in zip(made, ["width=8", "width=16"], strict=True):
        line, rows = tab.lines()[label], data[data.run == run]
        assert line["x"] == [10, 100] and line["y"] == pytest.approx(list(rows.eelo), abs=1e-5)
    assert "± 2 s.e. between snapshots" in tab.text("#legend")

    tab.page.click("[data-tab=leaderboard]")
    best = data.loc[data.eelo.idxmax()]
    assert f"width={best.width} #{best.snapshot}" in tab.page.inner_text("#leaderboard tbody tr")
    tab.page.click("[data-tab=crosstable]")
    assert tab.page.locator("#crosstable table").first.locator("th.text").count() == 5

    tab.page.click("[data-tab=games]")
    game = tab.page.locator(".eelo-game").first
    slider, stones = game.get_by_role("slider"), game.locator("circle[r='12']:visible")
    assert (moves := int(slider.input_value())) == stones.count() >= 5
    game.locator("svg").click()
    for key, count in [("ArrowLeft", moves - 1), ("Home", 0), ("ArrowRight", 1)]:
        tab.page.keyboard.press(key)
        assert stones.count() == count


def test_users_text_stays_text_in_a_notebooks_frame(opened, tmp_path):
    run = logged({NASTY: [1, 2]}, NASTY, **{NASTY: 1, "note": NASTY})
    logged({NASTY: [2, 3]}, "other", **{NASTY: 2, "note": "\udcff"})
    runs.tag(run, add=["<i>$x$"])
    with logs.to_run(run):
        logging.warning(NASTY)
    files.add(run, "<b>.txt", NASTY, step=7)
    page = analysis.browse(title=NASTY, panel="note")
    (path := tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{page._repr_html_()}")
    tab = opened(path, framed=True)
    assert tab.listed() == [f"{NASTY}=1", f"{NASTY}=2"]
    assert tab.text("h1") == tab.text("#channel") == NASTY and "<i>$x$" in tab.text("#table")
    assert NASTY.startswith(tab.text("#panels .ytitle").removesuffix("…"))
    undecoded, nasty = tab.page.locator("#panels .gtitle").all_text_contents()
    assert undecoded == r"note=\udcff" and f"note={NASTY}".startswith(nasty.removesuffix("…"))
    tab.page.click("#table td button")
    assert NASTY in tab.page.inner_text("#log") and NASTY in tab.page.inner_text("#about table")
    assert tab.page.inner_text("#about summary").startswith("<b>.txt at step 7")
    assert tab.page.inner_text("#about details pre") == NASTY
    assert tab.page.locator("body img, body b, body i").count() == 0


def test_a_large_page_is_thinned_and_says_so_but_keeps_spikes_and_nans(opened, monkeypatch):
    monkeypatch.setattr(reporting, "PAGE_POINTS", 100)
    values = np.ones(3000)
    values[[1234, 1700, 2345]] = 50, math.nan, -7
    logged({"loss": values, "other": values})
    tab = opened(analysis.report())
    (line,), (cross,) = tab.lines().values(), [t for t in tab.traces() if "yaxis" in t]
    assert len(set(line["x"])) <= 50 and (min(line["y"]), max(line["y"])) == (-7, 50)
    assert cross["x"] == [pytest.approx(1700, abs=50)]
    assert tab.text("#notes").startswith("Thinned 2 of the curves to 50 points")


def test_runs_with_nothing_logged_and_steps_too_large_for_single_floats(opened):
    runs.new_run(description="bare")
    assert opened(analysis.report()).text("#remarks") == "These runs have logged no channels."
    with stats.to_run(runs.new_run(description="late")):
        for i in range(3):
            at = datetime.datetime.now(datetime.UTC)
            stats.mean("loss", 1e6 + i / 1000, step=10**12 + i, at=at)
    line = opened(analysis.report()).lines()["late"]
    assert line["x"] == [10**12 + i for i in range(3)] and line["y"][1] == 1e6 + 0.001


def test_the_command_opens_on_a_channel_and_a_grouping(opened, root):
    for channels, blocks in [(8, 1), (16, 2)]:
        logged({"loss": [1], "reward": [blocks]}, model={"channels": channels, "blocks": blocks})
    words = shlex.split("report sweep --channel reward --x time --color blocks --style channels")
    assert CliRunner().invoke(app, words, catch_exceptions=False).stdout == f"{root}/report.html\n"
    tab = opened(root / "report.html")
    assert [line["y"] for line in tab.lines().values()] == [[1], [2]]
    assert tab.page.locator("#legend > span").all_text_contents() == [
        *(f"model.blocks={n}" for n in (1, 2)),
        *(f"model.channels={n}" for n in (8, 16)),
    ]
    assert tab.page.input_value("#x") == "time"


def test_filters_pick_runs_and_mistakes_are_named(tmp_path):
    kept, dropped = logged({"loss": [1]}, lr=1), logged({"loss": [1]}, lr=2)
    page = analysis.browse(lr=1).save(tmp_path / "new/page.html").read_text()
    assert kept in page and dropped not in page
    for options, message in [
        ({"lr": 3}, "lr"),
        ({"rl": 1}, "No option or column 'rl'"),
        ({"channel": "los"}, "has a channel 'los'; they have loss"),
        ({"color": "rl"}, "No param 'rl'"),
        ({"x": "flops"}, r"x can be step, time\."),
        ({"smooth": 1}, "from 0 to below 1"),
        ({"output": "page.pdf"}, "end page.pdf in .html"),
    ]:
        with pytest.raises(ArenaError, match=message):
            analysis.report(**options)


def test_a_mean_of_many_values_counts_for_more_when_thinned_or_smoothed(opened):
    with stats.to_run(runs.new_run(description="wins")):
        for step in range(6_000):
            stats.mean("win", 9 * (step % 2), count=9 if step % 2 else 1, step=step)
    line = opened(analysis.report(smooth=0.99)).lines()["wins"]
    data = analysis.channel_curves("win", smooth=0.99, figure=Figure())
    assert line["y"][-300:] == pytest.approx([0.9] * 300, abs=0.01)
    assert list(data.smoothed[-300:]) == pytest.approx([0.9] * 300, abs=0.01)


def test_a_crashed_try_does_not_cut_short_the_mean_of_its_retried_seed(opened):
    logged({"loss": [9, 9]}, seed=0)
    for seed in range(3):
        logged({"loss": [seed + 1] * 30}, seed=seed)
    tab, figure = opened(analysis.report()), Figure()
    (mean,) = (line for label, line in tab.lines().items() if label.startswith("mean of 3"))
    analysis.channel_curves("loss", figure=figure)
    assert mean["y"] == [2] * 30 and tab.text("#remarks") == ""
    assert [2] * 30 in [list(line.get_ydata()) for line in figure.axes[0].lines]
