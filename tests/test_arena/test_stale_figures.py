"""A watcher's ratings and a probe's results hold only for the rules and params that gave them."""

import warnings

import pytest
import torch
from chancy import repay, tip
from high_card import HighCard
from matplotlib.figure import Figure
from matplotlib.text import Text
from torch import nn

import arena
from arena import analysis, common
from tracking import cards, maintenance, runs, stats, storage

pytestmark = pytest.mark.usefixtures("registry")
QUIET = {"progress": False, "device": "cpu", "games": 16}
TENFOLD = repay(HighCard, lambda world, rewards: rewards * 10)


def register(world=HighCard):
    def make_linear(obs_shape, n_actions):
        return nn.Linear(*obs_shape, n_actions)

    common.register_game("duel", world.initial)
    common.register_network("linear", make_linear, params=(), outputs="policy")


def make_run(seed, size=4, *, latest=False, **params):
    params = {"game": "duel", "network": "linear", "seed": seed, **params}
    run = runs.new_run(description="duel", params=params)
    torch.manual_seed(seed)
    state = {"agent": nn.Linear(size, 2).state_dict()}
    if latest:
        storage.save_latest(run, state)
    else:
        storage.save_snapshot(run, state, n_samples=8, n_flops=8.0, runtime=1.0)
    return run


def watch(run):
    return arena.watch(run, games=16, skip_trial=True).once()[0]


def read(run, channel="score-random"):
    return stats.records(run, channel)["μ"].tolist()


def update(run, **params):
    with runs.update(run) as info:
        info["params"].update(params)


def test_merged_watchers_ratings_of_unlike_rules_stay_apart_until_one_is_withdrawn(
    root, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "other"))
    register(TENFOLD)
    watch(theirs := make_run(1))
    maintenance.pack(theirs, pack := tmp_path / "theirs.tgz")
    monkeypatch.setenv("TRACKING_ROOT", str(root))
    register()
    score = watch(ours := make_run(2))
    maintenance.merge(pack)
    rows = analysis.grouped_curves().set_index("run")
    assert rows.conditions.nunique() == rows.rules.nunique() == 2 and set(rows.nodes) == {0}
    assert list(analysis.grouped_curves(rules=rows.rules[ours]).run) == [ours]
    assert analysis.channel_curves("score-random").conditions.nunique() == 2
    with pytest.warns(UserWarning, match=f"1 other runs, such as {theirs}"):
        arena.play(make_run(3), **QUIET)
    assert (read(ours), read(theirs)) == ([score], [])


@pytest.mark.parametrize("latest", [False, True])
def test_an_edited_game_withdraws_the_ratings_of_a_run_that_has_no_games(latest):
    register()
    score = watch(run := make_run(1, latest=latest))
    register(TENFOLD)
    with pytest.warns(UserWarning, match=f"1 other runs, such as {run}"):
        arena.play(make_run(2), **QUIET)
    assert read(run) == []
    register()
    with warnings.catch_warnings(action="ignore"):
        assert [watch(run)] == read(run) == pytest.approx([score])


def test_a_watched_policy_is_shown_as_a_played_one_is():
    register(repay(HighCard, tip, is_zero_sum=False))
    watch(run := make_run(1))
    assert "mean lead" in draw_label(run)
    arena.play(make_run(2), **QUIET)
    rows = analysis.grouped_curves()
    assert len(rows) == 2 and len(rows.drop_duplicates(["nodes", "rules", "conditions"])) == 1


def draw_label(run):
    analysis.grouped_curves(run, figure=(figure := Figure()))
    return " ".join(text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize("change", [{"greedy": True}, {"epsilon": 0.5}])
def test_a_new_way_of_playing_withdraws_scores_and_exploitability(change):
    pytest.importorskip("pyspiel")
    register()
    played, watched = (make_run(seed, size=11, game="kuhn_poker") for seed in (1, 2))
    score = watch(watched)
    arena.play(played, **QUIET)
    old = arena.probe(played, exploitability=True, progress=False).exploitability.tolist()
    update(played, greedy=False, epsilon=0, lr=1)  # none of which changes its play
    assert len(analysis.snapshot_data(played)) == 1 and read(played, "exploitability") == old
    for run in (played, watched):
        update(run, **change)
        with warnings.catch_warnings(action="ignore"):
            card = cards.render(run)
        assert "has not been rated" in card and "exploitability" not in card and read(run) == []
    arena.play(played, **QUIET)
    assert len(read(played)) == 1 and read(played, "exploitability") == []
    new = arena.probe(played, exploitability=True, progress=False).exploitability.tolist()
    assert read(played, "exploitability") == new != old
    assert [watch(watched)] == read(watched)
    update(watched, greedy=False, epsilon=0)
    assert [watch(watched)] == read(watched) == pytest.approx([score])
