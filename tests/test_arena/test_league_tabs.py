"""The page has every league and every set of ratings, each under a title of its own."""

import re
import warnings

import pytest
from fields import RULES, Store
from matplotlib.figure import Figure

import arena
from arena import ArenaError, analysis, common
from arena.analysis.browser import leagues
from arena.analysis.data import rating_sets, x_axes
from arena.evaluator import simulating
from tracking import runs, stats, storage

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def store(monkeypatch):
    return Store(monkeypatch)


def rate(store, run, strengths, rules=RULES, anchor="reference", **spec):
    """Rates a run against a player of strength 0, or with no `anchor` its own first snapshot."""
    names = [store.snapshot(run, i, strength, **spec) for i, strength in enumerate(strengths)]
    store.play(names + [store.player(anchor, 0)] if anchor else names, rules=rules)
    store.publish(anchor or names[0], names, rules)


def add_run(store, strengths, rules=RULES, anchor="reference", **params):
    rate(store, run := store.run(strengths, **params), strengths, rules, anchor)
    return run


def render(selection="*", **filters):
    names = runs.select("*")
    labels = dict(zip(names, names, strict=True))
    found = leagues.render_tabs(selection, filters, x_axes.USUAL, labels)
    assert len({league.title for league in found}) == len(found)
    return {league.title: league for league in found}


def read_ratings(league):
    ranking = league.tabs["leaderboard"].partition("</table>")[0].partition("<tbody>")[2]
    rows = [re.findall(r"<td.*?>(.*?)</td>", row) for row in ranking.split("</tr>")[:-1]]
    return [float(row[2]) for row in rows]


def read_boards(selection="*", **filters):
    return {title: read_ratings(found) for title, found in render(selection, **filters).items()}


def read_points(selection="*", **filters):
    found = rating_sets.gather_all_points(selection, filters)
    assert all(len(t) == t[["snapshot", "relative_stderr"]].count().min() for t in found)
    return [(table.attrs["label"], table["eelo"].round(2).tolist()) for table in found]


def test_games_and_experiments_with_their_own_anchors_each_have_a_league(store):
    first, second = add_run(store, [-2, -1], lr=1), add_run(store, [-4, -3], lr=2)
    large = add_run(store, [-6, -5], "hex-11/v1", boardsize=11, lr=1)
    other = add_run(store, [1, 2], "othello-6/v1", "random", game="othello", boardsize=6, lr=1)
    apart = add_run(store, [5, 5.5], anchor=None, lr=3)
    store.run([0, 1], lr=4)
    expected = {
        "hex-5/v1 (reference = 0)": ([first, second], [-1, -2, -3, -4]),
        "hex-5/v1 (from boardsize=5 lr=3 #0)": ([apart], [0.5, 0]),
        "hex-11/v1 (reference = 0)": ([large], [-5, -6]),
        "othello-6/v1 (random = 0)": ([other], [2, 1]),
    }
    found = render()
    assert [(t, (x.runs, read_ratings(x))) for t, x in found.items()] == list(expected.items())
    for league in found.values():
        assert (
            "Take care" not in league.tabs["leaderboard"] and "cross" in league.tabs["crosstable"]
        )
    with warnings.catch_warnings(action="ignore"):
        page = analysis.browse()._html
    assert all(title in page for title in expected)
    assert read_points() == [
        ("eElo (reference = 0)", [-2, -1, -4, -3, -6, -5]),
        ("eElo (from boardsize=5 lr=3 #0)", [0, 0.5]),
        ("eElo (random = 0)", [1, 2]),
    ]
    assert read_boards(channel="random") == {"othello-6/v1 (random = 0)": [2, 1]}
    assert read_points(channel="random") == [("eElo (random = 0)", [1, 2])]
    assert read_boards(lr=2, snapshot=1) == {"hex-5/v1 (reference = 0)": [-3]}
    with pytest.raises(ArenaError, match="No option or column 'rl'"):
        read_points(rl=2)


def test_each_set_of_conditions_is_ranked_and_drawn_apart(store):
    run, deep = add_run(store, [-2, -1]), store.run([1, 2], nodes=128)
    rate(store, deep, [1, 2], nodes=128)
    rate(store, run, [-1, 0.5], nodes=128)
    rate(store, run, [-3, -2.5], greedy=True)
    rate(store, run, [-5, -4], f"{RULES}/book-abc")
    points = {
        "": [-2, -1, 1, 2],
        ", 128 nodes": [-1, 0.5, 1, 2],  # the second run's own count
        ", greedy": [-3, -2.5],
        ", openings book-abc": [-5, -4],
    }
    assert read_points() == [(f"eElo (reference = 0){how}", x) for how, x in points.items()]
    boards = {
        f"{RULES}{'/book-abc' * ('book' in how)} (reference = 0){how}": sorted(x)[::-1]
        for how, x in points.items()
    }
    assert read_boards() == boards
    for how, asked in {"128 nodes": {"nodes": 128}, "greedy": {"greedy": True}}.items():
        only = {(title := f"{RULES} (reference = 0), {how}"): boards[title]}
        assert read_boards(**asked) == read_boards(analysis.snapshot_data(**asked)) == only
    assert list(read_boards([run], nodes=[64, 128], greedy=False, openings=False).values()) == [
        [-1, -2],
        [0.5, -1],
    ]
    table = analysis.snapshot_data().query("snapshot == 1").assign(mine=[1, 2])
    assert read_boards(table) == {f"{RULES} (reference = 0)": [2, -1]}
    assert read_boards(table, mine=1) == {f"{RULES} (reference = 0)": [-1]}
    assert read_points(table) == [("eElo (reference = 0)", [-1, 2])]


def test_two_versions_of_a_game_or_of_an_anchor_are_ranked_apart(store):
    add_run(store, [-2, -1]), add_run(store, [-4, -3], "hex-5/v2")
    expected = {"hex-5/v1 (reference = 0)": [-1, -2], "hex-5/v2 (reference = 0)": [-3, -4]}
    assert read_boards() == expected
    first, second = (store.run([1, 2], game="go") for _ in range(2))
    for greedy, run in [(False, first), (True, first), (True, second)]:
        names = [
            store.snapshot(run, i, i + 1, **{"greedy": True} if greedy else {}) for i in (0, 1)
        ]
        store.play([*names, store.player("boss", greedy / 2, greedy=greedy)], rules="go/v1")
        store.publish("boss", names, "go/v1")
    with pytest.warns(UserWarning, match="Showing ratings with greedy"):
        assert read_boards([first, second]) == {
            "go/v1 (boss = 0)": [2, 1],
            "go/v1 (boss = 0), greedy": [1.5, 1.5, 0.5, 0.5],
        }


def test_runs_with_no_ratings_are_not_read_and_watched_ones_have_only_curves(store, monkeypatch):
    run = store.run([0, 1])
    with monkeypatch.context() as patch:
        patch.delattr(storage, "snapshots"), patch.delattr(runs, "pandas")
        assert leagues.render_tabs([run], {}, "step", {}) == []
        assert rating_sets.gather_all_points([run], {}) == []
    with stats.to_run(run):
        stats.mean_std("elo-random", 1.5, 0.1, step=1)
    add_run(store, [-2, -1])
    assert list(render()) == [f"{RULES} (reference = 0)"]
    assert [t["eelo"].round(2).tolist() for t in rating_sets.gather_all_points("*", {})] == [
        [-2, -1],
        [1.5],
    ]


@pytest.mark.usefixtures("registry", "store")
def test_simulators_scores_and_tables_have_leagues_and_readable_axes(monkeypatch):
    monkeypatch.setattr(simulating.threads, "n_threads", lambda: 1)
    monkeypatch.setattr(simulating, "begin_job", simulating._working.clear)  # to share a worker
    common.register_agent("runner", lambda state, params, device: state["skill"])
    common.register_simulator("pay", lambda players, seed: players, has_scores=True)
    common.register_simulator(
        "race", lambda players, seed: [x + (seed >> 2 * i) % 4 for i, x in enumerate(players)], 3
    )
    for game, lrs in {"pay": (1, 2), "race": (3,)}.items():
        for lr in lrs:
            run = runs.new_run(description=game, params={"game": game, "agent": "runner", "lr": lr})
            for skill in range(3):
                storage.save_snapshot(run, {"skill": lr + skill * (1 + lr / 8)}, step=skill)
        arena.play(game, games=16, progress=False)
    (paid, pay), (raced, race) = sorted(render().items())
    assert re.fullmatch(r"\S*pay\S* \(from lr=1 #0\)", paid)
    assert re.fullmatch(r"\S*race\S* \(from lr=3 #0\)", raced)
    assert read_ratings(pay) == pytest.approx([3.5, 2.25, 2.25, 1.125, 1, 0], abs=0.01)
    assert ">score<" in pay.tabs["leaderboard"] and ">eElo<" in race.tabs["leaderboard"]
    assert "finished above" in race.tabs["crosstable"] and "No moves" in pay.tabs["games"]
    labels = [label for label, _ in read_points()]
    assert labels == ["score: mean lead (from lr=1 #0)", "eElo (from lr=3 #0)"]
    analysis.grouped_curves("pay", figure=(figure := Figure()))
    assert figure.axes[0].get_ylabel() == labels[0]
