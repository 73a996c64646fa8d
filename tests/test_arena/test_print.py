"""Figures keep the size that they are given, read well in one column, and embed real fonts."""

import io
import itertools
import pickle
import re
import shutil
import subprocess

import fields
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from lettered import drawn_texts, faults, no_layout  # noqa: F401
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from typer.testing import CliRunner

from arena import ArenaError, analysis
from arena._cli import app
from tracking import runs, stats

pytestmark = pytest.mark.slow
COLUMN = (3.3, 2.5)
NASTY = r"_<b>$x^$ \bad{ 5% #1 & a_b"


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


@pytest.fixture
def store(monkeypatch):
    return fields.Store(monkeypatch)


def sweep(store, rates=(0.001, 0.003, 0.01), snapshots=7):
    strengths = np.linspace(-4, -1, snapshots)
    made = [store.run(list(strengths + i / 7), lr=lr) for i, lr in enumerate(rates)]
    store.player("reference", 0)
    store.play(games=50)
    store.publish("reference")
    return made


def ratings(points=5, **grid):
    """Returns a table of ratings, with a run for each combination of the params' values."""
    settings = [dict(zip(grid, v, strict=True)) for v in itertools.product(*grid.values())]
    rows = [
        {"run": f"r{i}", "game": "hex", **params, "flops": 10.0 ** (8 + k), "eelo": k + i / 9 - 7}
        for i, params in enumerate(settings)
        for k in range(points)
    ]
    return pd.DataFrame(rows).assign(stderr=0.1)


def legend_of(figure):
    (legend,) = figure.legends
    return [text.get_text() for text in legend.get_texts()]


def searched():
    table = ratings(nodes=[4, 16, 64]).assign(run="a")
    return table.assign(eelo=np.log10(table.flops) + np.log10(table.nodes) - 14)


PLOTS = {
    "curves": lambda **on: analysis.grouped_curves(
        ratings(boardsize=[5], lr=[1e-4, 1e-3, 1e-2], optimiser=["adam", "sgd"], seed=[0, 1]), **on
    ),
    "colour bar": lambda **on: analysis.grouped_curves(ratings(lr=np.geomspace(1e-5, 1, 45)), **on),
    "scaling": lambda **on: analysis.scaling(ratings(boardsize=[3, 5, 7]), resamples=2, **on),
    "tradeoff": lambda **on: analysis.tradeoff(searched(), resamples=2, **on),
    "board_runs": lambda **on: analysis.board_runs("main/5", **on),
    "crosstable": lambda **on: analysis.crosstable(**on),
    "forgetting": lambda **on: analysis.forgetting(lr=0.01, **on),
}


@pytest.mark.parametrize("name", PLOTS)
def test_every_plot_fits_a_column_that_keeps_its_size(store, name):
    if name in ("board_runs", "crosstable", "forgetting"):
        sweep(store)
    PLOTS[name](figure=(figure := Figure(COLUMN, layout="constrained")))
    assert tuple(figure.get_size_inches()) == COLUMN and faults(figure) == []

    page = Figure((2 * COLUMN[0], COLUMN[1]))
    left, right = page.subfigures(1, 2)
    (theirs := left.add_subplot()).axis("off")
    before = theirs.bbox.bounds, right.bbox.bounds
    PLOTS[name](figure=right)
    assert (theirs.bbox.bounds, right.bbox.bounds) == before and page.get_layout_engine() is None
    page.set_dpi(150)
    assert faults(page, within=right) == []

    PLOTS[name](ax=(ax := Figure(COLUMN).add_subplot()))
    assert tuple(ax.figure.get_size_inches()) == COLUMN and faults(ax.figure) == []


def test_a_new_figure_suits_its_plot(store):
    sweep(store)
    for name in ("curves", "crosstable"):
        PLOTS[name]()
        assert plt.gcf().get_figwidth() > 6 and faults(plt.gcf()) == []


def test_axes_with_room_stay_where_they_are_and_their_legend_hides_nothing():
    figure = Figure((8, 4))
    for ax in (figure.add_subplot(1, 2, 1), figure.add_axes((0.65, 0.2, 0.3, 0.4))):
        before = ax.get_position().bounds
        zigzag = ratings(20, lr=[1, 2, 3]).assign(eelo=lambda rows: rows.index % 2)
        analysis.grouped_curves(zigzag, ax=ax)
        drawn_texts(figure)
        assert ax.get_position().bounds == before
        assert ax.get_legend().get_window_extent().y1 < ax.transData.transform((1e9, -0.2))[1]


def test_several_panels_take_a_figure_or_as_many_axes():
    table = ratings(boardsize=[3, 5, 7, 9], width=[8, 16])
    analysis.grouped_curves(table, figure=(figure := Figure((3.3, 3.3), layout="tight")))
    assert faults(figure) == []
    analysis.grouped_curves(table, ax=(axes := Figure().subplots(2, 2)))
    assert [ax.get_title() for ax in axes.flat] == [f"{n}x{n} Hex" for n in (3, 5, 7, 9)]
    for options, message in [
        ({"ax": axes[0, 0]}, "has 4 panels, but ax has 1"),
        ({"ax": axes, "figure": figure}, "not both"),
        ({"figure": "plot.png"}, "matplotlib figure, subfigure or axes, not 'plot.png'"),
    ]:
        with pytest.raises(ArenaError, match=message):
            analysis.grouped_curves(table, **options)


@pytest.mark.parametrize("flops", [(1.01e9, 1.02e9), (2e9, 9e10), (1, 1e30)])
def test_long_words_and_any_range_fit_a_column(flops):
    table = ratings(2, note=[NASTY, "W" * 200, "a long note " * 9], boardsize=[5])
    table = table.assign(flops=list(flops) * 3, game=NASTY * 3)
    table.attrs["channel"] = "elo-" + "an-engine-with-a-long-name" * 2
    analysis.grouped_curves(table, color="note", figure=(figure := Figure(COLUMN)))
    assert faults(figure) == [] and figure.axes[0].bbox.height > 0.7 * figure.dpi
    assert len({label.get_text() for label in figure.axes[0].get_xticklabels()}) > 1


def test_a_sweeps_channel_fits_a_column_whatever_its_names():
    name = r"_<b>$x^$ \bad{/loss"
    for lr, seed in np.ndindex(3, 2):
        with stats.to_run(runs.new_run(params={"lr": 10.0**-lr, "seed": seed})):
            for step, loss in enumerate([100 / (1 + lr + seed), np.nan, 0.5, 0.1]):
                stats.mean(name, loss, step=step)
    analysis.channel_curves(name, smooth=0.5, logy=True, figure=(figure := Figure(COLUMN)))
    assert faults(figure) == [] and figure.axes[0].get_yscale() == "log"


def test_users_text_is_drawn_as_it_was_written():
    analysis.grouped_curves(ratings(note=[NASTY, "b"]), color="note", figure=(figure := Figure()))
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture := io.StringIO(), format="svg")
    assert r">note _&lt;b&gt;$x^$ \bad{ 5%" in picture.getvalue()


@pytest.mark.skipif(not (shutil.which("latex") and shutil.which("dvipng")), reason="needs LaTeX")
def test_users_text_is_escaped_for_usetex():
    # The legend is then in 10 points, the one size that a minimal cm-super has.
    with mpl.rc_context({"text.usetex": True, "font.size": 11}):
        table = ratings(2, note=[NASTY, "b"])
        analysis.grouped_curves(table, color="note", figure=(figure := Figure()))
        assert faults(figure) == [] and r"\textbackslash{}bad\{ 5\%" in legend_of(figure)[0]


def font_kinds(pdf):
    return set(re.findall(rb"/Subtype /(Type3|CIDFontType2)", pdf))


@pytest.mark.usefixtures("no_layout")
def test_pdfs_embed_truetype_and_the_users_settings_stay(store, tmp_path):
    sweep(store, snapshots=2)
    assert CliRunner().invoke(app, ["plot", "-o", str(tmp_path / "a.pdf")]).exit_code == 0
    analysis.board_runs(5)
    plt.savefig(tmp_path / "b.pdf")
    analysis.forgetting(figure=(figure := Figure()).subfigures(1, 2)[0])
    pickle.loads(pickle.dumps(figure)).savefig(tmp_path / "c.pdf")
    for name in "abc":
        assert font_kinds((tmp_path / f"{name}.pdf").read_bytes()) == {b"CIDFontType2"}
    assert mpl.rcParams["pdf.fonttype"] == 3


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler")
def test_a_reader_finds_the_text_in_a_pdf_of_one_page_or_many(tmp_path):
    analysis.grouped_curves(ratings(lr=[1, 2]), figure=(figure := Figure()))
    figure.savefig(tmp_path / "one.pdf")
    with PdfPages(tmp_path / "many.pdf") as pages:  # which embeds its fonts only when it closes
        pages.savefig(figure)
    for name in ("one.pdf", "many.pdf"):
        text = subprocess.check_output(["pdftotext", tmp_path / name, "-"], text=True)
        assert "training compute (FLOPs)" in text


@pytest.mark.usefixtures("no_layout")
def test_a_lone_seed_beside_averaged_ones_shows_its_error_and_both_bands_are_named():
    table = ratings(lr=[1, 2], seed=[0, 1, 2]).query("lr == 1 or seed == 0")
    analysis.grouped_curves(table, figure=(figure := Figure()))
    averaged, lone = figure.axes[0].collections
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in (averaged, lone)]
    last = table[table.flops == table.flops.max()].groupby("lr").eelo
    assert tops == pytest.approx([last.mean()[1] + last.std()[1], last.mean()[2] + 0.2])
    assert averaged.get_linewidth()[0] == 0 < lone.get_linewidth()[0]
    assert legend_of(figure) == ["lr 1", "lr 2", "± 2 standard errors", "± 1 s.d. over seeds"]


@pytest.mark.usefixtures("no_layout")
def test_rates_are_drawn_apart_and_what_is_drawn_alike_is_named():
    table = ratings(lr=[0.001, 0.0010001, 0.01], width=[8])
    analysis.grouped_curves(table, band=None, figure=(figure := Figure()))
    assert len({tuple(line.get_color()) for line in figure.axes[0].lines[:3]}) == 3
    assert legend_of(figure) == ["lr 0.001", "lr 0.0010001", "lr 0.01"]
    assert figure.axes[0].get_title() == ""  # these have no board
    options = {"color": "width", "style": None, "band": None}
    analysis.grouped_curves(table, figure=(figure := Figure()), **options)
    assert legend_of(figure) == ["width 8", "curves also differ in lr"]
    analysis.grouped_curves(table, color="run", style=None, band=None, figure=(figure := Figure()))
    assert legend_of(figure) == ["lr=0.001", "lr=0.0010001", "lr=0.01"]


@pytest.mark.usefixtures("no_layout")
def test_a_point_between_gaps_is_marked():
    table = ratings(53, lr=[1]).assign(eelo=np.r_[np.ones(50), np.nan, 2, np.nan])
    analysis.grouped_curves(table, color=None, figure=(figure := Figure()))
    assert figure.axes[0].lines[0].get_markevery() == [51]
    assert legend_of(figure) == ["± 2 standard errors", "NaN or infinite"]


@pytest.mark.usefixtures("no_layout")
def test_the_default_crosstable_keeps_the_best_players(store):
    made = sweep(store, snapshots=8)
    best = sorted(store.truth, key=store.truth.get, reverse=True)
    assert set(analysis.crosstable().player) == set(best[:20])
    assert plt.gcf().axes[0].get_yticklabels()[1].get_text() == "lr=0.01 #7  2"
    assert set(analysis.crosstable(analysis.fit(), players=3).player) == set(best[:3])
    assert plt.gcf().axes[0].get_yticklabels()[2].get_text() == "lr=0.003 #7  3"
    assert set(analysis.crosstable(made[0], players=2).player) == {"reference", f"{made[0]}:7@64"}
    with pytest.warns(UserWarning, match="no room to name 25 players"):
        analysis.crosstable(players=25, figure=Figure((3.3, 2)))


def test_a_crosstable_fits_two_axes_in_a_column_and_names_each_player_apart(store):
    for width, depth in itertools.product((16, 64), (1, 4)):
        store.run([0, width / 64 + depth / 9], width=width, depth=depth)
    store.player("reference", 0)
    store.play()
    store.publish("reference")
    analysis.crosstable(ax=(axes := Figure(COLUMN).subplots(1, 2)), players=6)
    names = {label.get_text().rpartition("  ")[0] for label in axes[0].get_yticklabels()}
    assert faults(axes[0].figure) == [] and len(names) == 6


@pytest.mark.usefixtures("no_layout")
def test_an_anchor_that_met_none_of_the_best_gets_no_empty_row(store):
    run = store.run([0, 1, 2, 3])
    store.play()
    store.play([store.player("reference", 0), f"{run}:0@64"])
    store.publish("reference")
    assert set(analysis.crosstable(players=3).player) == {f"{run}:{i}@64" for i in (1, 2, 3)}
    assert "reference" in set(analysis.crosstable().player)


@pytest.mark.usefixtures("no_layout")
def test_a_crosstable_takes_players_by_their_labels_or_names(store):
    small, large = (store.run([0, 1], width=width, depth=2) for width in (8, 32))
    store.player("reference", 0)
    store.play()
    store.publish("reference")
    cells = analysis.crosstable(players=["width=32 #1", "width=8 #0", f"{large}:0@64"])
    assert set(cells.player) == {f"{large}:1@64", f"{small}:0@64", f"{large}:0@64"}


@pytest.mark.usefixtures("no_layout")
def test_board_runs_takes_a_selection():
    def logged(description, parent=None, **params):
        run = runs.new_run(description=description, params=params, parent=parent)
        with stats.to_run(run):
            stats.mean_std("elo-reference", -1, 0.1)
        return run

    slow, other = logged("a", boardsize=5, lr=0.1), logged("b", boardsize=7)
    fork, go = logged("a", slow, boardsize=5, lr=0.5), logged("c", game="go")
    assert list(analysis.board_runs("a")) == [slow, fork]
    assert legend_of(plt.gcf()) == ["lr=0.1", "lr=0.5", "± 2 standard errors"]
    assert list(analysis.board_runs(7, selection=[slow, other])) == [other]
    assert list(analysis.board_runs("*", lr=0.5)) == [fork]
    assert list(analysis.board_runs(selection="c")) == [go]
    assert plt.gca().get_title() == "go"
    analysis.board_runs(["a", "b"])
    assert [ax.get_title() for ax in plt.gcf().axes] == ["5x5 Hex", "7x7 Hex"]
    with pytest.raises(ArenaError, match="No runs in a with eElo: 0 of"):
        analysis.board_runs(9, selection="a")
