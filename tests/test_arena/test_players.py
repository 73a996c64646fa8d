"""Any agent in the ledger, and any zero point."""

import io
import math
import shutil

import numpy as np
import pytest
import torch
from stocking import QUICK, add_snapshot, make_run
from toys import Fixed, conv_net, midgames

import arena
from arena import ArenaError, TournamentError, analysis, common
from arena._cli import rate_tables
from arena._ledger import Ledger
from arena.agents import RandomAgent, ReferenceAgent, SearchAgent
from arena.worlds import ConnectFour
from tracking import runs, stats, storage

pytestmark = pytest.mark.usefixtures("short_ladder", "registry")
OFF = QUICK | {"ladder": "off"}
ALONE = QUICK | {"game": "hex", "boardsize": 3}


def test_a_python_agent_is_known_by_its_name_and_version():
    run = make_run()

    def plays(name="mine", version=None, attribute=1):
        agent, before = RandomAgent(), len(Ledger().results("hex-3/v1"))
        agent.version = attribute
        table = arena.play(run, players={name: (agent, version) if version else agent}, **OFF)
        assert table.games[name] == 8 and table.run[name] == ""
        return len(Ledger().results("hex-3/v1")) > before

    assert [plays(), plays(), plays(version=1)] == [True, False, False]
    assert [plays("other"), plays(version="b"), plays(version="b")] == [True, True, False]
    assert not plays(attribute="b")
    assert any("other" in game.players for game in analysis.games(run).game)


def test_agents_play_among_themselves_and_the_gap_is_the_log_odds():
    common.register_agent("first", lambda state, params, device: seen.append(params) or Fixed())
    seen, options = [], ALONE | {"games": 200}
    table = arena.play(players=["random", "first", "reference-16"], anchor="first", **options)
    assert seen[0] == {"game": "hex", "boardsize": 3, "max_moves": None}
    assert table.eelo["first"] == 0 and set(table.games) == {800}
    players = {"weak": RandomAgent(), "strong": ReferenceAgent(2)}
    table = arena.play(players=players, **options | {"boardsize": 4})
    results = Ledger().details_by_name("hex-4/v1", {})
    wins = np.where(results.player1 == "strong", results.wins1, results.wins2).sum()
    assert table.eelo["strong"] == pytest.approx(math.log(wins / (400 - wins)), abs=0.15)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"players": [Fixed()]}, 'needs a name; give it as players={"NAME": agent}'),
        ({"anchor": Fixed()}, "needs a name"),
        ({"players": {"random": Fixed()}}, "random is a rung of the ladder"),
        ({"players": {"x": Fixed}}, "x must be an agent or a name"),
        ({"players": {3: Fixed()}}, "name must be text"),
        ({"players": {"x": (Fixed(), [1])}}, "version of x must be"),
        ({"players": {"x": Fixed()}, "engines": {"x": "random"}}, "Two players are called x"),
        ({"players": {"reference": "main/3:0"}}, "reference is a rung of the ladder"),
        ({"players": "minimax"}, "No player 'minimax'; .* RUN:3, .* --plugin"),
        ({"anchor": "main/3:2"}, "has no snapshot 2; they go from 0 to 1"),
        ({"anchor": "main/*:0"}, "selects 2 runs"),
        ({"anchor": "main/4:0"}, "plays hex-4/v1, and so cannot meet the players of hex-3/v1"),
        ({"players": ["main/4:0"]}, "plays hex-4/v1"),
        ({"anchor": "main/3:0@0"}, "nodes must be"),
        ({"ladder": "none"}, "off for none"),
    ],
)
def test_a_player_that_cannot_enter_is_refused_before_any_game(options, told):
    make_run(3), make_run(4, snapshots=1)
    with pytest.raises(ArenaError, match=told):
        arena.play("main/3", **QUICK | options)
    assert not Ledger().path.exists()


def test_a_snapshot_is_a_zero_point_that_shifts_every_rating_alike():
    old, new = make_run(group="old"), make_run()
    first = arena.play("*", **OFF | {"games": 16})
    assert len(first) == 4 and first.eelo[f"{old}:0@4"] == 0
    total = Ledger().results("hex-3/v1").games.sum()
    for spelling in (f"{new}:1", "main/3:-1", "-1:1@4"):
        second = arena.play("*", anchor=spelling, **QUICK | {"games": 16})
        shifted = first.eelo - first.eelo[f"{new}:1@4"]
        assert second.eelo.to_dict() == pytest.approx(shifted.to_dict(), abs=1e-3)
    assert Ledger().results("hex-3/v1").games.sum() == total == 12 * 16
    data = analysis.snapshot_data(old, channel=f"{new}:1@4")
    assert data.eelo.tolist() == pytest.approx([shifted[f"{old}:{i}@4"] for i in (0, 1)], abs=1e-3)
    assert set(stats.channels(old)) == {f"elo-{old}:0@4", f"elo-{new}:1@4"}
    assert "#0" in analysis.report(old).read_text()


def test_plots_keep_their_zero_point_through_side_experiments():
    def shown():
        return [
            call(run).attrs["channel"] for call in (analysis.snapshot_data, analysis.grouped_curves)
        ]

    run = make_run()
    for nodes in (3, 2, 3):
        assert len(arena.play(run, nodes=nodes, anchor=f"{run}:0", **QUICK)) == 2
        with pytest.warns(UserWarning, match="Showing ratings with 3 nodes"):
            assert shown() == [f"elo-{run}:0@3"] * 2
    assert analysis.snapshot_data(run, nodes=2).attrs["channel"] == f"elo-{run}:0@2"
    with pytest.warns(UserWarning, match="2 groups|Perfect scores"):
        assert rate_tables.rate_ledger("-1:1@2", rate_tables.RateOptions()).eelo[f"{run}:1@2"] == 0
    with pytest.raises(ArenaError, match=r"has played as .*@\d and .*@\d"):
        rate_tables.rate_ledger("main/3:0", rate_tables.RateOptions())
    arena.play(run, players={"base": "reference"}, anchor="base", **OFF)
    assert shown() == ["elo-reference"] * 2
    add_snapshot(run)
    arena.play(run, **OFF)
    with pytest.warns(UserWarning, match=f"Showing elo-reference, but elo-{run}:0@4 has more"):
        shown()
    other = make_run()
    arena.play(other, anchor=f"{run}:0", precision="bf16", **QUICK)
    with pytest.warns(UserWarning, match=f"Showing ratings with bf16 for '{other}'"):
        data = analysis.snapshot_data()
    assert data.groupby("run").conditions.first().to_dict() == {run: "own", other: "bf16"}


@pytest.mark.filterwarnings("ignore:The largest error")
def test_the_ladder_follows_the_anchor():
    old, new = make_run(group="old", snapshots=1), make_run(snapshots=1)

    def others(**options):
        return set(arena.play(new, **QUICK | options).index) - {f"{new}:0@4"}

    rungs = {"random", "reference-16", "reference"}
    assert others(anchor="reference-16", ladder="off") == {"reference-16"}
    assert others(against=old, ladder="off") == others(anchor=f"{old}:0") == {f"{old}:0@4"}
    assert others(anchor=f"{old}:0@2", ladder="full") == {f"{old}:0@2", *rungs}
    assert others(players={"x": (Fixed(), 2)}, anchor="x") == {"x"}
    assert "elo-x-v2" in stats.channels(new) and not stats.channels(old)
    assert others(anchor=f"{old}:0", target_error=0.6, budget=400) == {f"{old}:0@4"}
    with pytest.raises(ArenaError, match="at least two"):
        others(ladder="off")


def test_a_watcher_counts_from_any_anchor_as_a_tournament_does():
    run = make_run(snapshots=1)
    pinned, own = arena.watch(run, anchor="-1:-1", games=200), arena.watch(run, ladder="off")
    assert own.once() == (0, 0)
    add_snapshot(run)
    eelo, error = pinned.once()
    assert own.once() == (eelo, error)
    played = arena.play(run, **OFF | {"games": 200}).loc[f"{run}:1@4"]
    assert abs(eelo - played.eelo) < 3 * math.hypot(error, played.stderr) < 0.6
    arena.watch(run, games=2, anchor="x", players={"x": Fixed(), "y": "random"}).once()
    arena.watch(run, games=2, anchor="reference-16").once()
    assert set(stats.channels(run)) == {f"elo-{run}:0@4", "elo-x", "elo-reference-16"}
    with pytest.raises(ArenaError, match="cannot meet"):
        arena.watch(make_run(4), anchor=f"{run}:0")
    with pytest.raises(ArenaError, match="give watch too"):
        arena.train(3, anchor="random")


def test_a_stock_language_model_is_known_by_its_weights(tiny, tmp_path):
    copy = shutil.copytree(tiny, tmp_path / "copy")
    for folder in (tiny, copy):
        table = arena.play(players=["random", f"lm:{folder}"], **ALONE)
        assert table.games[f"lm:{folder}"] == 4
    assert len(Ledger().specs()) == 2 and runs.pandas().empty


class Exported(torch.nn.Module):
    def __init__(self, network, inputs, outputs):
        super().__init__()
        self.network, self.inputs, self.outputs = network, inputs, outputs

    def forward(self, obs):
        return self.outputs(*self.network(self.inputs(obs)))


def onnx_run(model, example, rows="n", **params):
    file, axes = io.BytesIO(), {"obs": {0: rows}} if rows else None
    torch.onnx.export(model, (example,), file, input_names=["obs"], dynamic_axes=axes, dynamo=False)
    run = runs.new_run(params={"game": "connect_four", "network": "onnx", "nodes": 8} | params)
    storage.save_snapshot(run, {"onnx": np.frombuffer(file.getvalue(), np.uint8)})
    return run


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("example", "rows", "outputs"),
    [
        (torch.zeros(2, 4, 6, 7), "n", lambda p, v: (p, v)),
        (torch.zeros(1, 4, 6, 7), None, lambda p, v: (v[:, 0], p.softmax(1))),
        (torch.zeros(5, 168, dtype=torch.int8), None, lambda p, v: (p[:, :3], p.log_softmax(1), v)),
    ],
)
def test_an_onnx_checkpoint_plays_as_its_module_does(example, rows, outputs):
    world = midgames(ConnectFour.initial(12), 12)
    network = conv_net(world)
    model = Exported(network, lambda obs: obs.float().view(-1, 4, 6, 7), outputs).eval()
    run, seeds = onnx_run(model, example, rows), torch.arange(12)
    ours, theirs = (a(world, seeds=seeds) for a in (common.agent(run), SearchAgent(network, 8)))
    assert torch.allclose(ours.policy, theirs.policy, atol=2e-3)
    assert torch.allclose(
        common.agent(run).network(world.obs)[1], network(world.obs)[1][:, 0], atol=1e-5
    )
    assert len(arena.play(run, anchor="random", **QUICK)) == 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_model_for_another_game_or_job_is_named():
    network, board = conv_net(ConnectFour.initial(1)), torch.zeros(2, 4, 6, 7)
    last = Exported(network, lambda obs: obs.permute(0, 3, 1, 2), lambda p, v: (p, v))
    broken = onnx_run(network, board)
    storage.save_snapshot(broken, {"onnx": np.zeros(9, np.uint8)})
    for run, told in [
        (onnx_run(last.eval(), torch.zeros(2, 6, 7, 4)), r"shape \('n', 6, 7, 4\), but the game's"),
        (onnx_run(network, board, game="othello"), "taken to be eelo's othello"),
        (onnx_run(Exported(network, abs, lambda p, v: p).eval(), board), "outputs have 7 numbers"),
        (broken, "ONNX Runtime says"),
    ]:
        with pytest.raises(TournamentError, match=told):
            arena.play(run, anchor="random", **QUICK)
    with pytest.raises(ArenaError, match="onnx cannot be trained"):
        arena.train(parent=broken)
