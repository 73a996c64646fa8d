"""A side experiment leaves the study alone, and each view can be asked for it."""

import warnings

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from fields import RULES, Store

import arena
from arena import ArenaError, analysis
from arena._cli import rate_tables
from tracking import cards, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder")
STRENGTHS = {(8, 0): [-3, -2], (8, 1): [-3.2, -2.2], (32, 0): [-2, -1], (32, 1): [-2.2, -1.2]}
SIDES = {
    "128 nodes": {"nodes": 128},
    "greedy": {"greedy": True},
    "bf16": {"precision": "bf16"},
}


@pytest.fixture
def store(monkeypatch):
    return Store(monkeypatch)


def rate(store, run, strengths, rules=RULES, **spec):
    names = [store.snapshot(run, i, strength, **spec) for i, strength in enumerate(strengths)]
    store.play([*names, store.player("reference", 0)], rules=rules)
    store.publish("reference", names, rules)


@pytest.fixture
def study(store):
    found = {(w, s): store.run(x, width=w, depth=1, seed=s) for (w, s), x in STRENGTHS.items()}
    for key, run in found.items():
        rate(store, run, STRENGTHS[key])
    return found


def read_views(selection, **conditions):
    """Returns the last rating of the selection's runs, or their mean, as each view has it."""
    data = analysis.snapshot_data(selection, **conditions)
    names = [f"{r}:1@{n}" for r, n in zip(data.run[1::2], data.nodes[1::2], strict=True)]
    field = analysis.load_field("elo-reference", selection=selection, by="step", **conditions)
    curves = analysis.channel_curves("elo-reference", selection, **conditions)
    found = [
        data.eelo[1::2],
        analysis.grouped_curves(selection, **conditions).eelo[1::2],
        analysis.board_runs(selection, **conditions).ffill().iloc[-1],
        curves.value[curves.step == 100],
        field.iloc[-1],
        analysis.fit(selection, **conditions).table.eelo[names],
        analysis.best_snapshots(selection, **conditions).eelo,
        analysis.leaderboard(selection, snapshots="last", **conditions).table.eelo,
        analysis.leaderboard(selection, others="reference", **conditions).table.eelo[names],
    ]
    plt.close("all")
    return [values.mean() for values in found]


@pytest.mark.parametrize("label", [*SIDES, "openings book-abc"])
def test_every_view_has_the_study_and_can_be_asked_for_the_variant(store, study, label):
    narrow, spec = [study[8, 0], study[8, 1]], SIDES.get(label, {})
    slope = analysis.fit_frontier(resamples=2).table.estimate
    gap = analysis.compare(by="width").eelo[0]
    rate(store, narrow[0], [-1, -0.5], RULES if spec else f"{RULES}/book-abc", **spec)
    assert read_views(narrow) == pytest.approx([-2.1] * 9, abs=0.01)
    assert read_views(narrow, **spec or {"openings": True}) == pytest.approx([-0.5] * 9, abs=0.01)
    assert stats.records(narrow[0], "elo-reference")["μ"].tolist() == pytest.approx(
        [-3, -2], abs=0.01
    )
    pd.testing.assert_series_equal(
        analysis.fit_frontier(resamples=2).table.estimate, slope, atol=0.01
    )
    assert analysis.compare(by="width").eelo[0] == pytest.approx(gap, abs=0.01)

    asked = spec or {"openings": "book-abc"}
    assert set(analysis.grouped_curves(**asked).conditions) == {label}
    assert plt.gcf().axes[0].get_title() == f"5x5 Hex\n{label}"
    assert label in str(analysis.leaderboard(**asked)) and label in analysis.browse(**asked)._html
    assert label in analysis.load_field("elo-reference", **asked).columns[0]


def test_a_run_with_only_a_variant_is_shown_apart_and_never_pooled(store, study):
    lone = store.run([0, 0], width=8, depth=1, seed=2)
    rate(store, lone, [1, 2], greedy=True)
    rate(store, lone, [3, 4], nodes=128)
    with pytest.warns(UserWarning, match=f"Showing ratings with greedy for '{lone}'") as caught:
        assert read_views(lone) == pytest.approx([2] * 9, abs=0.01)
    assert len(caught) == 9
    warnings.filterwarnings("ignore", "Showing ratings with greedy")
    analysis.grouped_curves(band="seeds")
    figure = plt.gcf()
    ends = sorted(line.get_ydata()[-1] for line in figure.axes[0].lines)
    assert ends == pytest.approx([-2.1, -1.1, 0, 2], abs=0.01)
    assert {"greedy", "own conditions"} <= {t.get_text() for t in figure.legends[0].get_texts()}
    field = analysis.load_field("elo-reference", by="step").iloc[-1]
    assert field[5, 8, 1].to_dict() == pytest.approx({"own": -2.1, "greedy": 2}, abs=0.01)
    with pytest.warns(UserWarning, match="rated only in other conditions"):
        assert analysis.fit_frontier(resamples=2).frontier.eelo.max() == pytest.approx(-1, abs=0.01)
        assert analysis.compare(by="width").eelo[0] == pytest.approx(1, abs=0.01)
    both = pd.concat([analysis.snapshot_data(greedy=g, nodes=64) for g in (True, False)])
    with pytest.raises(ArenaError, match="unlike conditions"):
        analysis.fit_frontier(both)
    with pytest.warns(UserWarning, match="The store lacks"):
        assert "these conditions (greedy) are not" in cards.render(lone)


def test_a_snapshot_that_has_only_a_variant_stays_off_its_runs_curve(store):
    run = store.run([0, 0, 0])
    rate(store, run, [-3, -2])
    rate(store, run, [1, 2, 3], greedy=True)
    assert analysis.snapshot_data().snapshot.tolist() == [0, 1]
    assert len(stats.records(run, "elo-reference")) == 2
    data = analysis.grouped_curves(greedy=[True, False])
    assert data.groupby("conditions").size().to_dict() == {"own": 2, "greedy": 3}
    with pytest.raises(ArenaError, match="one set of conditions"):
        analysis.board_runs(run, greedy=[True, False])
    with pytest.raises(
        ArenaError, match="No ratings have nodes=5; they have 64 nodes; 64 nodes, gr"
    ):
        analysis.snapshot_data(nodes=5)
    table = rate_tables.rate_ledger(None, rate_tables.RateOptions()).eelo
    assert table[[f"{run}:1@64", f"{run}:1@64#greedy"]].tolist() == pytest.approx([-2, 2], abs=0.01)


def test_runs_that_trained_with_other_nodes_stay_apart_at_one_search(store):
    for seed, (nodes, last) in enumerate([(8, -2), (8, -2.2), (32, -1), (32, -1.2)]):
        run = store.run([0, 0], width=8, depth=1, seed=seed, nodes=nodes)
        rate(store, run, [-3, last], nodes=nodes)
        rate(store, run, [-2, last / 2], nodes=128)
    data = analysis.grouped_curves(nodes=128, band="seeds")
    ends = sorted(line.get_ydata()[-1] for line in plt.gcf().axes[0].lines)
    assert ends == pytest.approx([-1.05, -0.55, 0], abs=0.01)
    assert set(data["params.nodes"]) == {8, 32}
    assert analysis.compare(by="nodes").eelo[0] == pytest.approx(1, abs=0.01)


def test_a_watchers_curve_is_not_replaced_by_a_variant(store):
    run = store.run([0, 0])
    with stats.to_run(run):
        for about in storage.snapshots(run).values():
            stats.mean_std("elo-reference", -5, 0.1, at=about["_created"], step=about["step"])
    rate(store, run, [1, 2], greedy=True)
    assert analysis.grouped_curves().eelo.tolist() == [-5, -5]
    assert stats.records(run, "elo-reference")["μ"].tolist() == [-5, -5]
    assert analysis.board_runs(run, greedy=True)[run].tolist() == pytest.approx([1, 2], abs=0.01)


def test_a_param_of_the_same_name_still_filters(store):
    mixed, full = (store.run([0], precision=p) for p in ("bf16", "32-true"))
    for run in (mixed, full):
        rate(store, run, [-1])
    rate(store, full, [2], precision="bf16")
    assert analysis.snapshot_data(precision="bf16").run.tolist() == [mixed]
    for data in (
        analysis.snapshot_data(full, precision="bf16"),
        analysis.snapshot_data(**{"rating.precision": "bf16"}),
    ):
        assert data[["run", "precision", "conditions"]].values.tolist() == [
            [full, "32-true", "bf16"]
        ]


@pytest.mark.slow
def test_a_book_is_asked_for_as_it_was_played(tmp_path, python):
    run = arena.train(boardsize=3, nodes=2, samples=512, progress=False)
    book, options = tmp_path / "book.txt", {"games": 4, "anchor": "random", "progress": False}
    book.write_text("a1\nb2\n")
    tables = [arena.play(run, openings=o, **options) for o in (None, book, ["c3", "a2 b1"])]
    for table, given in zip(tables, (None, str(book), ["a2 b1", "c3"]), strict=True):
        data = analysis.snapshot_data(openings=given)
        assert set(data.rules) == set(table.rules)
    assert set(analysis.snapshot_data(openings="book.txt").conditions) == {"openings book.txt"}
    python("-m", "arena", "plot", "--openings", book, "--nodes", 2, "-o", tmp_path / "book.svg")
    assert "openings book.txt" in (tmp_path / "book.svg").read_text()
    book.write_text("a1\nb3\n")
    with pytest.raises(ArenaError, match="No ratings have openings="):
        analysis.snapshot_data(openings=book)
    rules = set(arena.play(run, openings=book, **options).rules)
    assert set(analysis.snapshot_data(openings="book.txt").rules) == rules != set(tables[1].rules)
