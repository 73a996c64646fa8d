"""`analysis.best_snapshots` and `analysis.forgetting`, on made-up stores."""

import io
import itertools
import math

import fields
import numpy as np
import pytest
from matplotlib.figure import Figure

from arena import ArenaError, analysis
from arena.analysis.statistics.peaks import score_predecessors
from arena.ratings.results import NumberedResults


@pytest.fixture
def store(monkeypatch):
    return fields.Store(monkeypatch)


@pytest.mark.slow
def test_each_run_has_its_best_snapshot_and_its_trend(store):
    flops = [1, 50, 80, 100]
    rising, falling = store.run([0, 1, 1.5, 2], flops), store.run([0, 3, 2, 1], flops)
    flat, single = store.run([0, 1, 1.02, 1.01], flops), store.run([0.5])
    store.snapshot(rising, 3, 4, nodes=512)
    store.player("reference", 0)
    store.play(games=400)
    store.publish("reference")
    table = analysis.best_snapshots().set_index("run")
    assert list(table.index) == [falling, rising, flat, single]
    assert list(table.best) == [1, 3, 2, 0] and list(table.rivals) == [0, 0, 2, 0]
    assert list(table.trend) == ["falling", "gaining", "unclear", "unclear"]
    assert list(table.eelo) == pytest.approx([3, 2, 1.02, 0.5], abs=0.02)
    assert list(table.gain) == pytest.approx([-2, 1, 0.01, math.nan], abs=0.02, nan_ok=True)
    starts = [analysis.best_snapshots(rising, stretch=s).since[0] for s in (0.1, 0.5, 1)]
    assert starts == [2, 1, 0] and analysis.best_snapshots(rising, x="step").since[0] == 1
    assert list(analysis.best_snapshots(rising, nodes=[64, 512]).nodes) == [512, 64]
    with pytest.raises(ArenaError, match="stretch must be a share"):
        analysis.best_snapshots(stretch=50)


def test_a_gains_error_is_that_of_the_gap_and_unrated_runs_are_named(store):
    run, idle = store.run([0, 0, 0]), store.run([0])
    (lost, a, b), far = (f"{run}:{i}@64" for i in range(3)), store.player("reference", 0)
    store.record([(a, b, 80, 120), (b, a, 120, 80), (a, far, 2, 2), (far, a, 2, 2)])
    store.play([lost, store.player("stranger", 0)])
    with pytest.warns(UserWarning) as caught:
        row = analysis.best_snapshots().iloc[0]
    assert lost in str(caught[0].message) and idle in str(caught[1].message)
    assert row.gain_stderr == pytest.approx(1 / math.sqrt(400 * 0.6 * 0.4), rel=0.03)
    assert row.trend == "gaining" and row.stderr > row.gain


@pytest.mark.slow
def test_the_report_has_each_runs_best_snapshot(store):
    store.run([2], weights=[-1]), store.run([0, 2, 1], weights=[-2, -1, -3])
    store.player("reference", 0)
    store.play()
    store.publish("reference")
    page = analysis.report().read_text().partition("Best of each run")[2]
    assert "<td>2.00</td>" in page and '<td>-1.00 ± 0.01</td><td class="text">falling</td>' in page


def test_forgetting_marks_a_loss_and_a_fall_in_score(store, root):
    run, alone = store.run([0] * 5), store.run([0])
    name = [f"{run}:{i}@64" for i in range(5)]
    scores = {(1, 0): 90, (2, 0): 88, (2, 1): 70, (3, 0): 65, (3, 2): 30}
    rows = [(name[i], name[j], n, 100 - n) for (i, j), n in scores.items()]
    rows += [(b, a, lost, won) for a, b, won, lost in rows]
    # Whoever moves first wins these, so uneven seats must not make them look like losses.
    rows += [(name[4], name[3], 10, 0), (name[3], name[4], 200, 0), (name[2], name[4], 200, 0)]
    store.record(rows)
    (root / "runs" / run).rename(root / "runs" / f"{run}-$x^$")
    with pytest.warns(UserWarning, match=f"have not met each other: '{alone}'"):
        table = analysis.forgetting(figure=(figure := Figure(layout="constrained")))
    table = table.set_index(["snapshot", "predecessor"])
    expected = {pair: n / 100 for pair, n in scores.items()} | {(4, 2): 0, (4, 3): 0.5}
    assert table.score.to_dict() == pytest.approx(expected)
    assert table[table.forgot].earlier.to_dict() == {(3, 0): 1, (3, 2): 2}
    assert list(table[table.forgot]["drop"]) == pytest.approx([0.25, 0.2])
    assert table.stderr[3, 2] == pytest.approx(math.sqrt(0.3 * 0.7 / 200))
    ax = figure.axes[0]
    assert ax.images[1].get_array()[2].round(2).tolist() == [0.65, None, 0.3, None]
    assert [patch.get_xy() for patch in ax.patches] == [(-0.5, 1.5), (1.5, 1.5)]
    figure.savefig(io.BytesIO(), dpi=30)  # which fails if the run's name is read as maths


def test_forgetting_needs_games_within_a_run(store):
    store.run([0]), store.run([1])
    store.play()
    with pytest.raises(ArenaError, match="another of its own run; `arena play RUN`"):
        analysis.forgetting()


def test_chance_seldom_marks_a_run_that_stands_still():
    rng, players, marked = np.random.default_rng(0), list(range(6)), 0
    first, second = np.array(list(itertools.permutations(players, 2))).T
    for _ in range(60):
        pairs = NumberedResults(fields.leagues.play(np.zeros(6), first, second, 16, rng)).pairs()[1]
        marked += score_predecessors(pairs, players, players).forgot.any()
    assert marked <= 5
