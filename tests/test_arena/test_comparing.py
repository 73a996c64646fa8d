"""`analysis.compare`, against SciPy's t-tests, planted differences and simulations."""

import math

import fields
import numpy as np
import pytest
from scipy import stats

from arena import ArenaError, analysis
from arena.analysis.statistics import contrasts

SURE = 10**8  # so many games that the ratings have no noise
AT = {"flops": 10}


@pytest.fixture
def store(monkeypatch):
    return fields.Store(monkeypatch)


def compared(*args, notes=(), **options):
    """Returns `compare`'s table, once it has warned with each of these phrases and no other."""
    if not notes:
        return analysis.compare(*args, **options)
    with pytest.warns(UserWarning) as caught:
        table = analysis.compare(*args, **options)
    assert [str(warning.message) for warning in caught] == table.attrs["notes"]
    for phrase, note in zip(notes, table.attrs["notes"], strict=True):
        assert phrase in note
    return table


def seeded(store, strengths, **params):
    return [store.run([x], seed=seed, **params) for seed, x in enumerate(strengths)]


def test_with_sure_ratings_it_is_a_t_test(store):
    wide, narrow = [1.0, 1.3, 1.5], [0.1, 0.6, 0.4]
    seeded(store, wide, model={"width": 64}), seeded(store, narrow, model={"width": 8})
    store.play(games=SURE)
    row, peer = (
        compared("main/5", by="width", confidence=0.9).iloc[0],
        stats.ttest_ind(wide, narrow),
    )
    assert (row.a, row.b, row.better, row.seeds_a, row.flops) == (64, 8, 64, 3, 10)
    assert (row.low, row.high) == pytest.approx(peer.confidence_interval(0.9), abs=1e-3)
    assert (row.p, row.eelo / row.stderr) == pytest.approx((peer.pvalue, peer.statistic), rel=1e-2)


def test_ratings_are_interpolated_and_never_extrapolated(store):
    slow = [store.run([0, 1 + d], [1, 100], width=1) for d in (-0.1, 0.1)]
    for d in (-0.1, 0.1):
        store.run([2, 3 + d, 4], [1, 10, 10_000], width=2)
    short, late = store.run([9, 9], [1, 5], width=1), store.run([9], [50], width=1)
    idle = store.run([], width=2)
    store.play(games=SURE)
    table = compared(by="width", at=AT, notes=[f"{short} (ends at flops 5)"])
    assert table.eelo[0] == pytest.approx(2.5, abs=1e-4) and table.seeds_b[0] == 2
    assert table.attrs["left_out"] == {
        idle: "has no games",
        short: "ends at flops 5",
        late: "starts at flops 50",
    }
    assert np.diff([table.attrs["runs"][run] for run in slow]) == pytest.approx(0.1, abs=1e-4)
    by_step = compared(slow, by="run", at={"step": 25}, notes=["Each group has one seed"])
    assert abs(by_step.eelo[0]) == pytest.approx(0.05, abs=1e-4)
    chosen = compared([*slow, short], by="run", notes=["Each group has one seed"])
    assert set(chosen.flops) == {5}
    with pytest.raises(ArenaError, match=r"cover flops 500.*width 1 from 1 to 100, 2 from 1 to"):
        analysis.compare(by="width", at={"flops": 500})


def test_a_short_run_that_sets_the_point_is_named(store):
    short = store.run([0], width=1)
    store.run([0.1, 1], width=1), store.run([0, 1], width=2), store.run([0.1, 1], width=2)
    store.play()
    assert compared(by="width", notes=[f"where {short} ends"]).flops[0] == 10


def test_one_seed_borrows_a_scatter_or_gets_no_interval(store):
    (lone,), others = seeded(store, [2], lr=0.1), seeded(store, [0, 0.2, 0.5], lr=0.01)
    store.play(games=SURE)
    row = compared(by="lr", notes=["one seed for lr 0.1"]).iloc[0]
    assert row.p == pytest.approx(stats.ttest_ind([2], [0, 0.2, 0.5]).pvalue, rel=1e-2)
    row = compared([lone, others[0]], by="lr", notes=["Each group has one seed"]).iloc[0]
    assert row.better is None and row[["stderr", "low", "high", "p"]].isna().all()
    gap = analysis.fit().difference(f"{lone}:0@64", f"{others[0]}:0@64")
    assert (row.eelo, row.rating_stderr) == pytest.approx(gap)


def test_the_intervals_of_several_groups_hold_together(store):
    strengths = {"adam": [0, 0.2], "lion": [3, 3.2], "sgd": [0.3, 0.5]}
    for name, values in strengths.items():
        seeded(store, values, optimiser=name)
    store.play(games=SURE)
    table, peer = compared(by="optimiser"), stats.ttest_ind(strengths["lion"], strengths["adam"])
    assert table[["a", "b", "better"]].values.tolist() == [
        ["lion", "adam", "lion"],
        ["sgd", "adam", None],
        ["sgd", "lion", "lion"],
    ]
    assert table.p[0] == pytest.approx(3 * peer.pvalue, rel=1e-2)
    assert table.low[0] == pytest.approx(peer.confidence_interval(1 - 0.05 / 3).low, abs=1e-2)


def fork(store, parent, strength, **params):
    return store.run([strength], [100], origin={"parent": parent, "parent_snapshot": 0}, **params)


def test_forks_of_the_same_parents_are_paired(store):
    before, after = [0, 1, 2], [0.2, 1.25, 2.22]
    for old, new in zip(before, after, strict=True):
        fork(store, store.run([-1, old], lr=1), new, lr=2)
    store.play(games=SURE)
    row = compared(by="lr").iloc[0]
    assert row.better == 2 and row.p == pytest.approx(stats.ttest_rel(after, before).pvalue, 1e-2)


def test_forks_of_one_snapshot_are_seeds_only_among_themselves(store):
    parent = store.run([0], lr=0)
    forks = [fork(store, parent, x, lr=lr) for lr, x in ((1, 0), (1, 0.1), (2, 1), (2, 1.1))]
    others = [store.run([x], [100], weights=[-x], lr=3) for x in (2, 2, 2.5)]
    store.play(games=SURE)
    row = compared(forks, by="lr", notes=[f"stem from {parent}"]).iloc[0]
    assert (row.seeds_a, row.seeds_b) == (2, 2)
    notes = ["averaged with it as one seed", "one seed for lr 1"]
    row = compared(forks[:2] + others, by="lr", notes=notes).iloc[0]
    assert (row.seeds_a, row.seeds_b, row.eelo) == (2, 1, pytest.approx(2.2, abs=1e-3))


def test_a_seed_that_was_trained_twice_counts_once(store):
    seeded(store, [1.0, 1.3, 1.5], width=64), seeded(store, [0.1, 0.5, 0.3], width=8)
    again = store.run([1.2], width=64, seed=0)
    store.play(games=SURE)
    row = compared(by="width", notes=[f"as one seed: '{again}'"]).iloc[0]
    peer = stats.ttest_ind([1.1, 1.3, 1.5], [0.1, 0.5, 0.3])
    assert (row.seeds_a, row.seeds_b, row.p) == (3, 3, pytest.approx(peer.pvalue, rel=1e-2))


def test_one_seed_trained_twice_gives_no_interval_and_nor_do_forks_of_it(store):
    tries = [store.run([x], width=x // 2, seed=7) for x in (0, 0.1, 2, 2.1)]
    forks = [fork(store, run, i, width=i // 2, seed=i) for i, run in enumerate(tries)]
    store.play()
    for chosen in (tries, forks):
        row = compared(chosen, by="width", notes=["as one seed", "Each group has one"]).iloc[0]
        assert row.better is None and (row.seeds_a, row.seeds_b) == (1, 1)


def test_a_seed_is_repeated_only_with_the_same_params(store):
    for i, (width, depth) in enumerate([(1, 1), (1, 2), (2, 1), (2, 2)]):
        store.run([i], width=width, depth=depth, seed=0)
    store.play()
    assert compared(by="width", notes=["differ in depth"]).seeds_a[0] == 2


def test_a_crashed_try_does_not_set_the_point_if_its_seed_was_trained_again(store):
    crashed = store.run([0], width=1, seed=0)
    for width, seed in np.ndindex(2, 2):
        store.run([0, width + seed / 4], width=width + 1, seed=seed)
    store.play()
    assert compared(by="width", notes=[f"{crashed} (ends at"]).flops[0] == 100


def test_a_run_at_two_counts_of_nodes_is_paired_with_itself(store):
    few, many = [0, 1, 2], [0.5, 1.6, 2.55]
    for run, strength in zip(seeded(store, few), many, strict=True):
        store.snapshot(run, 0, strength, nodes=256)
    store.play(games=SURE)
    assert compared(by="nodes").p[0] == pytest.approx(stats.ttest_rel(many, few).pvalue, 1e-2)


def test_other_params_that_differ_are_named(store):
    for i, (width, depth) in enumerate([(1, 1), (1, 2), (2, 1), (2, 2)]):
        store.run([i / 4], width=width, depth=depth, lr=width / 10, out=f"folder-{i}", seed=i)
    store.play()
    compared(by="width", notes=["also differ in lr, so", "within a group differ in depth, which"])
    table = compared(by=["width", "lr"], depth=1, notes=["has one seed"])  # `out` is only a place
    assert (table.a[0], table.eelo[0]) == ((2, 0.2), pytest.approx(0.5, abs=0.01))


def test_bounds_and_runs_off_the_scale_are_named(store):
    players = [f"{run}:0@64" for run in seeded(store, [0, 0.1, 50], width=1)]
    players += [f"{run}:0@64" for run in seeded(store, [0, 0.2], width=2)]
    store.play(players)
    apart = store.run([0, 1], width=2)
    store.play([f"{apart}:0@64", f"{apart}:1@64"])
    compared(by="width", notes=[f"{apart} (no games tie it", f"only bounds: '{players[2]}'"])


def test_mistakes_say_what_to_do(store):
    seeded(store, [0], width=1), seeded(store, [1], width=2)
    store.play()
    for options, message in [
        ({"by": "wdith"}, "No param 'wdith'.*width"),
        ({"by": []}, "by must be a param"),
        ({"by": "boardsize"}, "have boardsize 5, so there is nothing to compare"),
        ({"at": 1e11}, "at must give one measure"),
        ({"at": {"flops": 1, "step": 1}}, "at must give one measure"),
        ({"at": {"flops": math.nan}}, "at must give one measure"),
        ({"at": {"epoch": 1}}, "do not record their epoch; at can name flops, step"),
        ({"confidence": 95}, "between 0 and 1"),
    ]:
        with pytest.raises(ArenaError, match=message):
            analysis.compare(**{"by": "width"} | options)


def test_rating_noise_is_counted_once():
    a, b, eelo = np.eye(4)[:2], np.eye(4)[2:], np.array([0.0, 1, 3, 4])
    own, shared = 0.2 * np.eye(4), 0.3 * np.kron(np.eye(2), np.ones((2, 2)))
    # Each group's sample variance is 0.5, and holds its runs' own noise already.
    assert contrasts.contrast_groups(a, b, eelo, own).stderr ** 2 == pytest.approx(0.5)
    assert contrasts.contrast_groups(a, b, eelo, own + shared).stderr ** 2 == pytest.approx(
        0.5 + 0.6
    )
    assert contrasts.contrast_groups(a, b, eelo, own + 9).stderr ** 2 == pytest.approx(0.5)
    alike = contrasts.contrast_groups(a, b, np.array([0.0, 0, 1, 1]), own)
    assert alike.find_margin(0.05) == pytest.approx(1.96 * math.sqrt(0.2), rel=1e-3)


def test_p_is_where_the_interval_reaches_zero_even_if_the_games_set_its_width():
    a, b, scores = np.eye(4)[:2], np.eye(4)[2:], np.array([0.0947, 0.0886, 0.0075, 0.0044])
    found = contrasts.contrast_groups(a, b, scores, 0.0106**2 * np.eye(4))
    assert found.find_margin(0.05) == pytest.approx(1.96 * found.stderr, rel=1e-3)
    assert 1e-3 < (p := found.find_p_value()) < 0.01  # though the gap is eight errors
    assert found.find_margin(p) == pytest.approx(found.gap)


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_equal_groups_differ_about_one_time_in_twenty_and_a_planted_gap_is_found(seeds):
    # Seeds differ by 0.3. Each rating has its own error of 0.07, and a group shares one of 0.05.
    rng, (a, b) = np.random.default_rng(0), np.split(np.eye(2 * seeds), 2)
    noise = 0.07**2 * np.eye(2 * seeds) + 0.05**2 * np.kron(np.eye(2), np.ones((seeds, seeds)))
    draws = rng.multivariate_normal(np.zeros(2 * seeds), noise + 0.3**2 * np.eye(2 * seeds), 500)
    found = [contrasts.contrast_groups(a, b, eelo, noise) for eelo in draws]
    assert 0.025 < np.mean([abs(each.gap) > each.find_margin(0.05) for each in found]) < 0.075
    assert fields.found(10, (seeds, seeds), (0.2, 0.2), games=50, gap=2, count=10 // seeds) >= 0.9
