"""Users edit their code and play again. A player is known by what it does."""

import random
import shlex
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from piles import (
    OPTIONS,
    SIZE,
    Backwards,
    Inverted,
    Refactored,
    Table,
    add_snapshot,
    count_games,
    make_run,
    perfect,
    register,
)
from toys import Fixed, Pile

import arena
from arena import ArenaError, analysis, common, ratings
from arena.agents import Decision, Engine, RandomAgent, SearchAgent
from arena.tournament.players import behaviours
from arena.worlds import Hex
from tracking import maintenance, runs, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder", "registry")
CHANGED = "behaviour of the {} has changed"
LEFT_OUT = "Left out runs whose ratings were of code that has changed, or of other params"


def curve(run, **conditions):
    return analysis.snapshot_data(run, **conditions).eelo.tolist()


def test_a_mended_network_plays_afresh_and_undoing_costs_nothing():
    register(Backwards)
    run = make_run(1, 2)
    arena.play(run, **OPTIONS)
    wrong = curve(run)
    register(Table)
    add_snapshot(run, 3)
    with pytest.warns(UserWarning, match=CHANGED.format("network table")) as caught:
        table = arena.play(run, **OPTIONS)
    assert len(caught) == 1 and max(wrong) < 0 < min(right := curve(run))
    assert analysis.fit(run).table.eelo[table.index].tolist() == pytest.approx(table.eelo.tolist())
    assert stats.records(run, "elo-random")["μ"].tolist() == pytest.approx(right)

    games = count_games()
    register(Backwards)
    arena.play([f"{run}:0", f"{run}:1"], **OPTIONS)
    assert curve(run) == pytest.approx(wrong, abs=1e-3)  # and the third has none of this code
    for network in (Table, Refactored):
        register(network)
        arena.play(run, **OPTIONS)
        assert curve(run) == pytest.approx(right, abs=1e-3)
    assert count_games() == games


def test_ratings_of_the_old_code_are_withdrawn_everywhere():
    register(Backwards)
    old, watched = make_run(1, 2), make_run(1.5, 2.5)
    arena.play(old, **OPTIONS)
    arena.play(old, nodes=4, **OPTIONS)
    watcher = arena.watch(watched, games=8, anchor="random", skip_trial=True)
    assert watcher.once()[0] < 0
    register(Table)
    with pytest.warns(UserWarning, match="2 other runs, such as .* have no ratings until"):
        arena.play(new := make_run(3), **OPTIONS)
    with pytest.warns(UserWarning, match=LEFT_OUT):
        assert set(analysis.grouped_curves().run) == {new} == set(analysis.board_runs("*"))
    warnings.filterwarnings("ignore", LEFT_OUT)
    assert set(analysis.best_snapshots(new).run) == {new}
    for call in (analysis.fit, analysis.snapshot_data, lambda run: curve(run, nodes=4)):
        with pytest.raises(ArenaError, match="no games|no such ratings"):
            call(old)
    assert stats.records(old, "elo-random").empty and stats.records(watched, "elo-random").empty
    assert len(stats.records(watched, "elo-random", superseded=True)) == 1
    assert watcher.once()[0] > 0
    assert storage.thin(old, 1) == []  # the weights are spared, to be rated again


def test_code_that_fails_changes_no_rating():
    class Typo(Table):
        def forward(self, obs):
            return self.row

    register()
    arena.play(run := make_run(1, 2), **OPTIONS)
    before, games = curve(run), count_games()
    register(Typo)
    with pytest.raises(arena.TournamentError, match="has no attribute 'row'"):
        arena.play(run, **OPTIONS)
    assert (curve(run), count_games()) == (before, games)


def test_labels_outlast_pruning_and_packs(root, tmp_path, monkeypatch):
    register()
    arena.play(run := make_run(1, 2, 3), **OPTIONS)
    for name, weights in (("whole", True), ("bare", False)):
        monkeypatch.setenv("TRACKING_ROOT", str(root))
        maintenance.pack(run, pack := tmp_path / f"{name}.tgz", snapshots=weights)
        monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / name))
        maintenance.merge(pack)
        games = count_games()
        assert len(arena.play(run, **OPTIONS)) == 4 and count_games() == games
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "whole"))
    for path in (tmp_path / "whole/runs" / run / "snapshots").glob("000002.*"):
        path.unlink()
    register(Backwards)
    with pytest.warns(UserWarning, match=CHANGED.format("network table")):
        assert arena.play(run, **OPTIONS).eelo.max() == 0


def test_two_stores_with_other_code_never_share_games(root, tmp_path, monkeypatch):
    register(Backwards)
    run = make_run(1, 2)
    shutil.copytree(root, other := tmp_path / "other")
    arena.play(run, **OPTIONS)
    monkeypatch.setenv("TRACKING_ROOT", str(other))
    register(Table)
    arena.play(run, **OPTIONS)
    right = curve(run)
    maintenance.merge(root)
    assert curve(run) == pytest.approx(right, abs=1e-3)
    games = count_games()
    register(Backwards)
    assert arena.play(run, **OPTIONS).eelo.max() == 0 and count_games() == games


def play_match(a="mine"):
    options = {"games": 32, "game": "pile", "progress": False}
    return arena.match(a, "reference-1", **options)


def test_a_replaced_agent_and_an_inverted_game_are_new():
    register()
    weak = play_match()
    register(agent=perfect)
    with pytest.warns(UserWarning, match=CHANGED.format("agent mine")):
        strong = play_match()
    register(game=Inverted, agent=perfect)
    with pytest.warns(UserWarning, match=CHANGED.format("game pile")):
        inverted = play_match()
    assert strong.eelo > weak.eelo + 1 and inverted.eelo < 0 and count_games() == 3 * 64
    register()
    assert play_match() == weak and count_games() == 3 * 64


def test_an_edited_anchor_leaves_no_rating_that_counts_from_the_old_one():
    register()
    first, second = make_run(1), make_run(2)
    arena.play([first, second], **OPTIONS | {"anchor": "mine"})
    register(agent=Fixed())
    with pytest.warns(UserWarning, match=CHANGED.format("agent mine")):
        arena.play(first, **OPTIONS | {"anchor": "mine"})
    with pytest.warns(UserWarning, match=f"{LEFT_OUT}.*{second}"):
        assert set(analysis.snapshot_data().run) == {first}


def test_an_edited_anchor_leaves_none_in_a_watched_run_or_on_another_board():
    register()
    options, played, watched = OPTIONS | {"anchor": "mine"}, make_run(1), make_run(2)
    common.register_game("other", lambda n_envs, size, device: Pile.initial(n_envs, SIZE, device))
    arena.play([played, elsewhere := make_run(3, game="other")], **options)
    arena.watch(watched, games=8, anchor="mine", skip_trial=True).once()
    register(agent=Fixed())
    with pytest.warns(UserWarning, match=CHANGED.format("agent mine")):
        arena.play(played, **options)
    held = [len(stats.records(run, "elo-mine")) for run in (played, watched, elsewhere)]
    assert held == [1, 0, 0]


def test_exported_games_keep_edited_code_apart():
    register(Backwards)
    arena.play(run := make_run(2), **OPTIONS)
    register(Table)
    with pytest.warns(UserWarning, match=CHANGED.format("network table")):
        table = arena.play(run, **OPTIONS)
    for results in (analysis.results(), analysis.results(run)):
        fitted = ratings.fit(results, anchor="random").table.eelo
        assert fitted[f"{run}:0@1"] == pytest.approx(table.eelo[f"{run}:0@1"], abs=0.3)


def test_an_agent_that_is_edited_only_for_many_nodes_is_new():
    def register_hybrid(deep):
        common.register_agent(
            "hybrid", lambda _, params, __: deep if params["nodes"] > 8 else Fixed()
        )

    register()
    register_hybrid(RandomAgent())
    arena.play(run := make_run(1, agent="hybrid"), nodes=[1, 16], **OPTIONS)
    weak = curve(run, nodes=16)
    register_hybrid(perfect)
    with pytest.warns(UserWarning, match=CHANGED.format("agent hybrid")):
        arena.play(run, nodes=16, **OPTIONS)
    assert curve(run, nodes=16)[0] > weak[0] + 1


@pytest.mark.parametrize("way", ["merge", "restore"])
def test_ratings_from_before_an_edit_do_not_come_back(way, tmp_path):
    register(Backwards)
    arena.play([old := make_run(1, 2), kept := make_run(3)], **OPTIONS)
    maintenance.pack(old, pack := tmp_path / "old.tgz")
    runs.delete(old)
    register(Table)
    with pytest.warns(UserWarning, match=CHANGED.format("network table")):
        arena.play(kept, **OPTIONS)
    maintenance.merge(pack) if way == "merge" else runs.restore(old)
    with pytest.warns(UserWarning, match=f"{LEFT_OUT}.*{old}"):
        assert set(analysis.snapshot_data().run) == {kept}
    assert stats.records(old, "elo-random").empty


def test_a_runs_own_agent_is_known_by_its_moves():
    def register_search(greedy):
        def factory(state, params, device):
            (network := Table()).load_state_dict(state["agent"])
            return SearchAgent(network, params["nodes"], greedy=greedy)

        common.register_agent("search", factory)

    register()
    register_search(False)
    arena.play(run := make_run(0.2, 0.4, agent="search"), **OPTIONS)
    before, games = curve(run), count_games()
    register_search(False)
    arena.play(run, **OPTIONS)
    assert count_games() == games
    register_search(True)
    with pytest.warns(UserWarning, match=CHANGED.format("agent search")):
        arena.play(run, **OPTIONS)
    assert min(curve(run)) > max(before) + 1


def careless(share, rng):
    """Returns an agent that plays a `share` of its moves at random, which no seed holds still."""

    def agent(world):
        scores = torch.from_numpy(rng.random(world.valid.shape)) + 1
        first = torch.from_numpy(rng.random(world.n_envs) >= share)
        return Decision(
            torch.where(first, Fixed()(world).actions, (scores * world.valid).argmax(1))
        )

    return agent


@pytest.mark.parametrize("share", [0.002, 0.02, 0.3, 1])
def test_an_agent_that_cannot_repeat_itself_is_told_by_its_odds(share):
    positions, rng = (
        behaviours.choose_positions(lambda n: Hex.initial(n, 5)),
        np.random.default_rng(0),
    )

    def observe(share):
        return behaviours.AgentBehaviour(lambda: careless(share, rng), positions)

    records = [observe(share).sample for _ in range(8)]
    assert sum(observe(share).matches(record) for record in records * 3) >= 24 - (share < 0.01)
    assert not any(observe(share + 0.3 if share < 1 else 0.6).matches(record) for record in records)


def test_observing_an_agent_leaves_the_callers_generators_alone():
    def agent(world):
        scores = torch.rand(world.valid.shape) + random.random() + np.random.rand()  # noqa: NPY002
        return Decision((scores * world.valid).argmax(1))

    def draw():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before, positions = draw(), behaviours.choose_positions(lambda n: Hex.initial(n, 3))
    assert behaviours.AgentBehaviour(lambda: agent, positions).sample["repeats"]
    assert draw() == before


def test_an_engine_is_known_by_its_files(tmp_path):
    script = Path(shutil.copy(Path(__file__).parent.parent / "fake_engine.py", tmp_path))
    command = shlex.join([sys.executable, "-S", str(script), "none", "-1", str(tmp_path / "pids")])
    options = {"games": 8, "game": "hex", "boardsize": 3, "progress": False}
    with Engine("mohex", command=command, processes=1) as engine:
        before = arena.match(engine, "random", **options)
        script.write_text(text := script.read_text())
        assert arena.match(engine, "random", **options) == before and before.wins > 0
        script.write_text(text.replace("answer = next(", "answer = 'resign' or next("))
        with pytest.warns(UserWarning, match=CHANGED.format("engine mohex")):
            assert arena.match(engine, "random", **options).wins == 0
    script.write_text(text)
    assert arena.match(f"mohex:command={command}", "random", **options) == before
    assert count_games() == 32


def read_views():
    """Returns each default view's ratings and errors, by a run's param and a snapshot's step."""
    data = analysis.snapshot_data().set_index(["arm", "step"]).sort_index()
    names = data.run + ":" + data.snapshot.astype(str) + "@1"
    field = analysis.load_field("elo-random", key="arm", selection="*", by="step")
    board = analysis.board_runs("*")
    views = {
        "snapshot_data": data.eelo,
        "grouped_curves": analysis.grouped_curves().set_index(["arm", "step"]).sort_index().eelo,
        "channel_curves": analysis.channel_curves("elo-random").sort_values(["arm", "step"]).value,
        "load_field": [field.loc[step, (arm,)] for arm, step in data.index],
        "fit": analysis.fit().table.eelo[names],
        "leaderboard": analysis.leaderboard().table.eelo[names],
        "channel": np.concatenate([stats.records(r, "elo-random")["μ"] for r in data.run.unique()]),
    }
    lasts = [board[run].dropna().iloc[-1] for run in data.run.unique()]
    assert lasts == pytest.approx(data.eelo.groupby("arm").last().tolist())
    assert set(data.conditions) == {"own"}
    return {name: np.asarray(values, float) for name, values in views.items()}, data.stderr.values


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_history_ends_as_a_fresh_store_would(seed, tmp_path, monkeypatch):
    rng, code, options = random.Random(seed), {}, OPTIONS | {"games": 100}
    edits = [{"network": n} for n in (Table, Backwards, Refactored)]
    edits += [{"game": Pile}, {"game": Inverted}, {"agent": None}, {"agent": perfect}]
    sides = [{"nodes": 8}, {"greedy": True}, {"openings": [[0], [2]]}, {"precision": "bf16"}]
    skills = [[0.3], [0.6]]
    warnings.filterwarnings("ignore", ".*(has changed|other code|Perfect scores)")
    register()
    names = [make_run(*some, arm=arm) for arm, some in enumerate(skills)]

    def experiment():
        conditions = {
            key: v for side in rng.sample(sides, rng.randint(1, 2)) for key, v in side.items()
        }
        arena.play(rng.sample(names, rng.randint(1, 2)), **options | conditions)

    for _ in range(12):
        step, arm = rng.choice(["edit", "edit", "play", "play", "side", "train"]), rng.randrange(2)
        if step == "edit":
            register(**(code := code | rng.choice(edits)))
        elif step == "play":
            arena.play(rng.choice([names[arm], f"{names[arm]}:0", "*"]), players="mine", **options)
        elif step == "side":
            experiment()
        else:
            skills[arm].append(skills[arm][-1] + 0.5)
            add_snapshot(names[arm], skills[arm][-1])
    for run in names:
        arena.play(run, **options)
        experiment()
    views, errors = read_views()

    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "fresh"))
    arena.play([make_run(*some, arm=arm) for arm, some in enumerate(skills)], **options, seed=1)
    fresh, fresh_errors = read_views()
    for name, values in views.items():
        assert values == pytest.approx(views["snapshot_data"], abs=1e-3), name
        assert (abs(values - fresh[name]) < 4.5 * np.hypot(errors, fresh_errors)).all(), name
