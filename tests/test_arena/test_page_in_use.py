"""The file and the served page, in Chromium and Firefox, over a sweep and other experiments."""

import contextlib
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from browsing import Tab, logged, serving, wait_for
from lettered import no_layout  # noqa: F401
from PIL import Image
from stocking import FULL, make_run

import arena
from arena import analysis
from tracking import runs, stats

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_ladder", "no_layout")]
RATES = [0.01, 0.0001, 0.1, 0.001, 1e-05]


@pytest.fixture(
    scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.extended)]
)
def shared_tab(request):
    window = request.getfixturevalue(request.param).new_page()
    window.set_viewport_size({"width": 1280, "height": 1000})
    yield Tab(window)
    window.close()


@pytest.fixture(params=["file", "served"])
def opened(request, shared_tab):
    """Opens the store's page, which may show no error and ask for nothing else."""
    shared_tab.faults.clear()
    with contextlib.ExitStack() as stack:
        is_served = request.param == "served"
        yield lambda: shared_tab.open(
            stack.enter_context(serving()) if is_served else analysis.report()
        )
        shared_tab.window.goto("about:blank")
    assert shared_tab.faults == []


@pytest.fixture
def filed(shared_tab):
    shared_tab.faults.clear()
    yield lambda **options: shared_tab.open(analysis.report(**options))
    assert shared_tab.faults == []


def sweep(seeds=(0,)):
    for lr, optimiser, seed in itertools.product(RATES, ("adam", "sgd"), seeds):
        loss = 0.2 + 4 * np.exp(-np.arange(50) * lr**0.3) + seed / 10 + (optimiser == "sgd") / 5
        own = {"momentum": 0.9} if optimiser == "sgd" and len(seeds) > 1 else {}
        logged({"loss": loss, "accuracy": 1 / loss}, lr=lr, optimiser=optimiser, seed=seed, **own)


def is_chromium(tab):
    return tab.window.context.browser.browser_type.name == "chromium"


def describe(tab):
    """Returns all that a user sees of the view."""
    lines = {label: (line["line"], line["y"]) for label, line in tab.lines().items()}
    ranges = [(kind, np.round(ends, 6).tolist()) for kind, ends in map(tab.axis, "xy")]
    ticks = [box.is_checked() for box in tab.page.locator("#table td input").all()]
    return tab.controls(), tab.listed(), ticks, lines, ranges


def test_a_view_outlasts_changes_back_forward_a_reload_and_a_pasted_link(opened):
    sweep()
    tab = opened()
    page, views = tab.page, [describe(tab)]
    tab.zoom((10, 3.5), (30, 1))
    (_, xs), (_, ys) = map(tab.axis, "xy")
    assert xs == pytest.approx([10, 30], abs=0.2) and ys == pytest.approx([1, 3.5], abs=0.05)
    views.append(describe(tab))
    for change in [
        lambda: page.uncheck("#tick-all"),
        lambda: page.get_by_label("Draw lr=0.01 optimiser=sgd").check(),
        lambda: page.locator("#filter").press_sequentially("sgd"),
        lambda: page.check("#log-y"),
        lambda: page.fill("#smooth", "0.5"),
        lambda: page.select_option("#color", label="run"),
        lambda: tab.sort("lr"),
    ]:
        change()
        assert [tab.axis("x")[1], tab.axis("y")[1]] == [pytest.approx(xs), pytest.approx(ys)]
        views.append(describe(tab))
        assert views[-1] != views[-2]
    assert list(tab.lines()) == ["lr=0.01 optimiser=sgd"] and tab.axis("y")[0] == "log"

    for view in views[-2::-1]:
        tab.travel(-1)
        assert describe(tab) == view
    tab.travel(len(views) - 1)
    assert describe(tab) == views[-1]
    page.reload()
    assert describe(tab) == views[-1]
    address = page.evaluate("location.href")
    if is_chromium(tab):  # Playwright loses a page that Firefox brings back from its memory
        page.goto("about:blank"), page.go_back()
        assert describe(tab) == views[-1]
    assert describe(tab.open(address)) == views[-1]

    page.click("#unzoom")
    assert tab.axis("x")[1][1] == pytest.approx(49)
    page.click("#table td button"), page.reload(), tab.settle()
    assert "statusfinished" in tab.text("#facts") and "lr1e-05" in tab.text("#facts")
    assert page.is_visible("#facts")
    nonsense = "#tab=x&zoom=1_a_x&smooth=7&color=no&channel=no&band=constructor&sort=no&move=_&on="
    assert describe(tab.open(tab.address + nonsense)) == views[0]


def test_games_and_experiments_each_come_up_as_they_would_alone(opened):
    for boardsize, width in itertools.product((3, 4), (8, 16)):
        make_run(boardsize=boardsize, width=width, group="hex")
    arena.play("hex/3", **FULL), arena.play("hex/4", **FULL)
    sweep(seeds=(0, 1))
    tab, data = opened(), analysis.snapshot_data("hex/3")
    page = tab.page
    assert tab.controls()["channel"] == "eElo"
    best = data.loc[data.eelo.idxmax()]
    name, value, snapshot = tab.hover(best.flops, best.eelo)
    assert f"width={best.width}" in name and snapshot == f"snapshot {best.snapshot}"
    eelo, error = map(float, value.partition(": ")[2].replace("−", "-").split(" ± "))
    assert (eelo, error) == (pytest.approx(best.eelo, 1e-5), pytest.approx(best.stderr, 0.05))

    page.fill("#filter", "sweep")
    shown = tab.controls()
    expected = {"channel": "loss", "color": "lr", "style": "optimiser", "band": "mean of seeds"}
    assert shown == shown | expected and "none" not in tab.text("#legend")
    heads = ["run", "status", "lr", "optimiser", "seed", "momentum", "loss", "accuracy"]
    assert page.locator("#table th").all_text_contents() == heads
    page.fill("#filter", "sweep optimiser=sgd")
    assert {line["line"]["dash"] for label, line in tab.lines().items() if "mean" in label} == {
        "dash"
    }
    page.fill("#filter", "hex/4")
    assert tab.controls()["color"] == "width" and len(tab.lines()) == 2

    page.click("[data-tab=leaderboard]"), tab.settle()
    assert [h[:5] for h in page.locator("#leaderboard h2:visible").all_text_contents()] == ["hex-4"]
    page.fill("#filter", ""), tab.settle()
    assert page.locator("#leaderboard h2:visible").count() == 2

    page.click("[data-tab=games]")
    game = page.locator(".eelo-game").first
    slider, stones = game.get_by_role("slider"), game.locator("circle[r='12']:visible")
    moves = int(slider.input_value())
    slider.fill("2")
    for act, count in [
        (page.reload, 2),
        (lambda: tab.travel(-1), moves),
        (lambda: tab.travel(1), 2),
    ]:
        act(), tab.settle()
        assert int(slider.input_value()) == stones.count() == count


def test_filters_as_they_are_typed(filed):
    sweep()
    tab = filed()
    page, looks = tab.page, {label: line["line"] for label, line in tab.lines().items()}
    places = [page.locator(part).bounding_box() for part in ("#filter", "#panels", "#table-box")]
    for words, count, hint in [
        ("lr==0.01", 2, ""),
        ("optimiser='adam'", 5, ""),
        ("optimiser = “SGD” and lr => 1e-2", 2, ""),
        ("lr=0.01,0.1", 4, ""),
        ("lr=0.01, 0.1, optimiser!=sgd", 2, ""),
        ("lr=0.01,0.2", 2, "no run has lr=0.2"),
        ("optimiser=s*", 5, ""),
        ("sw*p lr=[0.01, 0.1]", 4, ""),
        ("LR=", 10, ""),
        ("optimiser=sgd", 5, ""),
        ("lr>abc", 0, "> takes a number, not abc"),
        ("lr=0,01", 0, "no run has lr=0,01; they have 1e-5, 0.0001, 0.001, 0.01, 0.1"),
        ("optimiser=sg", 0, "no run has optimiser=sg; they have adam, sgd"),
        ("adam sgd", 0, "no run passes all of these"),
        (
            "adam or sgd",
            0,
            "a run must pass every word; for either of two values, write lr=0.01,0.1",
        ),
        ("(", 0, "no run has the text ("),
    ]:
        before = tab.lines()
        page.fill("#filter", words)
        assert (len(tab.listed()), tab.text("#hints")) == (count, hint), words
        assert set(tab.lines()) == set(tab.listed() or before)
        assert all(line["line"] == looks[label] for label, line in tab.lines().items())
        assert [
            page.locator(p).bounding_box() for p in ("#filter", "#panels", "#table-box")
        ] == places
    assert {line["line"]["dash"] for line in tab.lines().values()} == {"dash"}
    assert "optimiser=sgd" in tab.text("#legend")


def test_sorting_by_keyboard_labels_of_a_log_axis_and_a_saved_picture(filed, tmp_path):
    sweep()
    tab = filed()
    page, ordered = tab.page, [f"lr={lr}" for lr in sorted(RATES)]
    page.locator("#table th button").first.focus()
    for expected in (ordered, ordered[::-1]):
        page.keyboard.press("Enter")
        assert [label.split()[0] for label in tab.listed()[::2]] == expected

    page.check("#log-y"), tab.settle()
    for label in page.locator("#panels .ytick text").all():
        box, value = label.bounding_box(), float(label.text_content())
        assert box["y"] + box["height"] / 2 == pytest.approx(tab.locate(0, value)[1], abs=3)
    assert "0.5" in page.locator("#panels .ytick text").all_text_contents()

    if not is_chromium(tab):  # Playwright hears of no download in Firefox
        return
    page.fill("#filter", "lr=0.1"), page.uncheck("#log-y"), tab.settle()
    page.hover("#panels > div")
    with page.expect_download() as saving:
        page.click("[data-title='Save as a picture']")
    assert saving.value.suggested_filename == "loss-by-step.png"
    saving.value.save_as(path := tmp_path / "saved.png")
    pixels = np.asarray(Image.open(path).convert("RGB"))
    colour = tuple(bytes.fromhex(next(iter(tab.lines().values()))["line"]["color"][1:]))
    # The curves have fallen by the right-hand edge, so only a legend has their colour at its top.
    assert (pixels[:200, 1600:] == colour).all(axis=2).any()


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ([], "seed=2 ends at step 40"),
        ([math.nan] * 259, "seed=2 turns NaN or infinite after step 40"),
    ],
)
def test_a_seed_that_stops_is_named_and_the_others_go_on_smoothed_and_dashed(filed, ending, cause):
    values = np.random.default_rng(0).normal(size=(3, 300))
    for optimiser, seed in itertools.product(("adam", "sgd"), range(3)):
        own = [*values[2, :41], *ending] if (optimiser, seed) == ("sgd", 2) else values[seed]
        logged({"loss": own}, optimiser=optimiser, seed=seed)
    tab = filed(smooth=0.8, style="optimiser")
    assert tab.text("#remarks").endswith(f"drawn alone: optimiser=sgd {cause}.")
    assert tab.lines()["mean of 3 seeds, such as optimiser=sgd seed=0"]["x"][-1] == 40
    for seed in (0, 1):
        line = tab.lines()[f"optimiser=sgd seed={seed}"]
        smoothed = pd.Series(values[seed]).ewm(alpha=0.2).mean()
        assert line["y"][40:] == pytest.approx(list(smoothed[40:]), abs=1e-6)
        assert line["line"]["dash"] == "dash" and np.isnan(line["y"][:40]).all()


@pytest.mark.parametrize("step", [1_001_235, 900_001_235])
def test_hovering_gives_the_step_to_its_last_digit(filed, step):
    with stats.to_run(runs.new_run(description="long")):
        for at, value in [(0, 3), (step, 2), (2 * step, 1)]:
            stats.mean("loss", value, step=at)
    assert filed().hover(step, 2) == ["long", f"step {step:,}: 2"]


def test_a_served_page_follows_runs_and_zooms_to_every_record(shared_tab):
    shared_tab.faults.clear()
    values = np.random.default_rng(0).normal(size=20_000)
    with serving("sweep") as address:
        tab = shared_tab.open(address)
        page = tab.page
        assert tab.text("#summary") == "No runs yet." and "Waiting for runs" in tab.text("#notes")
        old = logged({"loss": values}, lr=1)
        logged({"loss": [1]}, "other")
        line = wait_for(lambda: tab.lines().get("sweep"))
        assert len(line["x"]) < 2_100 and max(line["y"]) == pytest.approx(values.max())
        with stats.to_run(old):  # whose name would put it first on a new page
            stats.mean("a loss", 1, step=0)
        wait_for(lambda: "a loss" in tab.text("#channel"))
        assert tab.controls()["channel"] == "loss"
        stats.delete(old, "a loss")
        tab.zoom((12_000, 3), (12_600, -3))
        line = tab.lines()["sweep"]
        start = line["x"].index(12_050)
        assert line["y"][start : start + 500] == list(values[12_050:12_550])
        page.click("#unzoom")

        page.locator("#table th button").first.focus()
        with stats.to_run(runs.new_run(description="sweep", params={"lr": 2})):
            for step in range(3):
                stats.mean("loss", step, step=step)
                wait_for(lambda: tab.lines().get("lr=2", {}).get("y") == [*range(step + 1)])  # noqa: B023
            stats.last("accuracy", 0.5)
            wait_for(lambda: "lr=2running220.5" in tab.text("#table"))
            page.select_option("#channel", label="all channels"), tab.settle()
            assert page.locator("#panels .xtitle").all_text_contents()[1].startswith("time")
            page.select_option("#channel", label="loss")
        with stats.to_run(old, resume_step=1):
            stats.mean("loss", 7, step=2)
        wait_for(lambda: tab.lines()["lr=1"]["y"] == pytest.approx([*values[:2], 7]))
        assert page.evaluate("document.activeElement.textContent") in (
            "run",
            page.text_content("#channel"),
        )
        colours = {label: line["line"]["color"] for label, line in tab.lines().items()}
        newest = logged({"loss": [1]}, lr=0.5)
        lines = wait_for(lambda: "lr=0.5" in tab.lines() and tab.lines())
        assert all(lines[label]["line"]["color"] == colours[label] for label in colours)
        runs.delete(old), runs.delete(newest)
        wait_for(lambda: tab.listed() == ["sweep"])
        assert shared_tab.faults == []
    wait_for(lambda: tab.text("#connection").startswith("Out of date"))
    assert tab.listed() == ["sweep"]
    tab.window.goto("about:blank")
