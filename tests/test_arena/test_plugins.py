"""Users' games, networks and agents: how they are registered, found, and refused."""

import importlib
import os
import re
import sys

import cloudpickle
import pytest
import torch
from stocking import QUICK
from toys import Fixed, Pile

import arena
from arena import ArenaError, TournamentError, _registry, common
from arena._ledger import Ledger
from arena._registry import plugins
from arena.agents import FCModel, ResNet
from arena.worlds import Hex
from tracking import migrations, runs, storage

pytestmark = pytest.mark.usefixtures("short_ladder", "registry")
TINY = {"nodes": 2, "samples": 32, "n_envs": 16, "progress": False, "device": "cpu"}
NO_LADDER = QUICK | {"ladder": "off"}
GLUE = """
from arena import common
from toys import Pile
common.register_game({!r}, lambda n, size, device: Pile.initial(n, {}, device))
"""


class Net(torch.nn.Module):
    def __init__(self, obs_shape, n_actions, channels, gain=1.0):
        super().__init__()
        self.body = torch.nn.Linear(torch.Size(obs_shape).numel(), channels)
        self.head, self.gain = torch.nn.Linear(channels, n_actions + 1), gain

    def forward(self, obs):
        out = self.head(self.body(obs.flatten(1))) * self.gain
        return out[:, :-1], out[:, -1].tanh()


def saved(weights, **params):
    run = runs.new_run(params={"boardsize": 3, "network": "mine", "nodes": 2} | params)
    for state in weights if isinstance(weights, list) else [weights]:
        storage.save_snapshot(run, {"agent": state})
    return run


def net(channels=5):
    return Net((3, 3, 2), 9, channels).state_dict()


def size_of(game):
    return _registry.make_world({"game": game}, 1, "cpu").size


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder. What is imported from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize("source", ["glue.py", "./glue.py", "glue", "pack.glue", "a b/é-1.py"])
def test_a_plugin_is_a_file_or_a_module_and_runs_once(here, source):
    path = here / (source if source.endswith(".py") else source.replace(".", "/") + ".py")
    path.parent.mkdir(exist_ok=True)
    counting = "import toys; toys.loads = getattr(toys, 'loads', 0) + 1"
    path.write_text(GLUE.format("pile", 5) + counting)
    before = getattr(sys.modules["toys"], "loads", 0)
    plugins.load([source, source, str(path)] if source != "pack.glue" else [source, source])
    assert size_of("pile") == 5 and sys.modules["toys"].loads == before + 1


def test_plugins_of_one_name_or_a_librarys_name_hide_nothing(here):
    for size, name in enumerate(["a/glue.py", "b/glue.py", "a/random.py", "a/wave.py"], 3):
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text(GLUE.format(name, size))
        plugins.load([name])
        assert size_of(name) == size
    assert importlib.import_module("random").Random and importlib.import_module("wave").Wave_read


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("\n\nimport no_such_thing", "bad.py, line 3: ModuleNotFoundError: No module named 'no_s"),
        ("x = 1\ndef f(:", "bad.py, line 2: SyntaxError: invalid syntax"),
        ("import helper", "helper.py, line 2: ZeroDivisionError: division by zero"),
        ("import json\njson.loads('{')", "bad.py, line 2: JSONDecodeError: Expecting"),
        ("raise SystemExit('usage')", "bad.py, line 1: it called sys.exit"),
        ("import arena\narena.common.register_game('hex', max)", "line 2: 'hex' is built in"),
    ],
)
def test_a_plugin_that_fails_shows_its_own_error_and_line(here, code, told):
    (here / "bad.py").write_text(code), (here / "helper.py").write_text("\n1 / 0")
    for source in ("bad.py", "bad", "bad.py"):
        with pytest.raises(ArenaError, match=f"The plug-in {source} failed at .*{re.escape(told)}"):
            plugins.load([source])


@pytest.mark.parametrize("source", ["gone.py", "gone", "gone.glue", "folder", "x/y", "", "a.txt"])
def test_a_plugin_that_is_not_there_is_named(here, source):
    (here / "folder").mkdir()
    with pytest.raises(ArenaError, match=f"No plug-in '{source}'; give a .py file's path"):
        plugins.load([source])


def test_the_environment_and_entry_points_give_way_to_the_program(here, monkeypatch):
    (here / "one.py").write_text(GLUE.format("a", 3) + GLUE.format("b", 3))
    (here / "two.py").write_text(GLUE.format("c", 4))
    (site := here / "site/kit-1.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: kit\nVersion: 1\n")
    (site / "entry_points.txt").write_text("[eelo.plugins]\nx = gone\ny = kit:setup\n")
    lines = GLUE.format("c", 5) + GLUE.format("d", 5)
    (site.parent / "kit.py").write_text("def setup():" + lines.replace("\n", "\n    "))
    sys.path.append(str(site.parent))
    monkeypatch.setenv("ARENA_PLUGINS", f"one.py{os.pathsep} two,")
    common.register_game("a", lambda n, size, device: Pile.initial(n, 7))
    with pytest.warns(UserWarning, match="No plug-in 'gone' of the entry point x"):
        assert [size_of(name) for name in "abcd"] == [7, 3, 4, 5]
    monkeypatch.setenv("ARENA_PLUGINS", "gone.py")
    for _ in range(2):
        with pytest.raises(ArenaError, match=r"No plug-in 'gone\.py' in ARENA_PLUGINS"):
            arena.play("*")


def test_a_plugins_neighbours_travel_with_it_and_libraries_do_not(here):
    (here / "code/models").mkdir(parents=True)
    (here / "code/models/late.py").write_text("import torch\nclass Late(torch.nn.Linear): pass")
    (here / "code/glue.py").write_text(
        "from arena import common\n"
        "def make():\n    from models.late import Late\n    return Late(1, 1)\n"
        "common.register_network('mine', make, params=())"
    )
    plugins.load(["code/glue.py"])
    packed = cloudpickle.dumps(_registry.make_network({"network": "mine"}, Hex.initial(1, 3)))
    sys.path.remove(str(here / "code"))
    del sys.modules["models.late"], sys.modules["models"]
    assert isinstance(cloudpickle.loads(packed), torch.nn.Linear) and len(packed) < 5000


def test_a_run_remembers_whose_game_it_played_and_imports_nothing(here, registry):
    pytest.importorskip("pyspiel")
    theirs = arena.train(game="nim", width=4, **TINY)
    (here / "my glue.py").write_text(GLUE.format("nim", 5))
    plugins.load(["my glue.py"])
    ours, unrecorded = arena.train(game="nim", width=4, **TINY), runs.new_run()
    fork = arena.train(parent=theirs, **TINY)
    kinds = [type(common.worlds(run, 1)).__name__ for run in (theirs, fork, ours)]
    assert kinds == ["OpenSpiel", "OpenSpiel", "Pile"]
    assert runs.info(fork)["params"].keys() == runs.info(theirs)["params"].keys()
    with runs.update(unrecorded) as about:
        about["params"] = runs.info(ours)["params"]
    for idx in (0, -1):
        storage.save_snapshot(unrecorded, storage.load_snapshot(ours, idx))

    entries = dict(registry)
    registry.clear()
    advice = "No game 'nim' is registered; pass --plugin 'my glue.py'"
    for call in (arena.play, common.agent, arena.watch, lambda run: arena.train(parent=run)):
        with pytest.raises(ArenaError, match=advice):
            call(ours)
    with pytest.raises(ArenaError, match="size mismatch.*OpenSpiel's nim; .* pass --plugin"):
        common.agent(unrecorded)
    registry.update(entries)
    arena.play(unrecorded, **NO_LADDER)
    registry.clear()
    with pytest.raises(ArenaError, match=advice):
        common.agent(unrecorded)
    with runs.update(unrecorded) as about:
        about["params"]["game"] = "tic_tac_toe"
    assert common.worlds(unrecorded, 1).n_actions == 9


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (lambda obs_shape, n_actions, a, b=0: locals(), {"obs_shape": (3, 3, 2), "n_actions": 9}),
        (lambda shape, moves, *, a, b=0: locals(), {"shape": (3, 3, 2), "moves": 9}),
        (lambda a, b, n_actions=0: locals(), {"n_actions": 9}),
        (lambda planes=4, hidden=8, a=0, b=0: locals(), {"planes": 4, "hidden": 8}),
        (lambda b, a: locals(), {}),
        (lambda *args, **more: {"args": args, **more}, {"args": ((3, 3, 2), 9)}),
    ],
)
def test_a_constructor_gets_its_params_and_the_sizes_that_it_takes(factory, expected):
    calls = []

    def spy(*args, **kwargs):
        return calls.append(factory(*args, **kwargs)) or Net((3, 3, 2), 9, 5)

    spy.__wrapped__ = factory
    common.register_network("mine", spy, params=("a", "net.b"))
    common.agent(saved(net(), model={"a": 1}, net={"b": 2}, other={"b": 3}))
    assert calls and all(call == expected | {"a": 1, "b": 2} for call in calls)


def test_a_factory_that_does_not_fit_is_told_the_signature():
    def three(planes: int, channels, blocks): ...

    for factory, options, told in [
        (three, {}, r"three\(obs_shape, n_actions, width, depth\), but it is three\(planes, chan"),
        (three, {}, r"params=\('planes', 'channels', 'blocks'\)"),
        (Net, {"params": ["width"]}, r"Expected Net\(obs_shape, n_actions, width=…\)"),
        (Net((1,), 1, 1), {}, "Register the class Net"),
        (Net, {"params": {1: 2}}, "params holds names"),
        ("Net", {}, "needs a class or a function"),
    ]:
        with pytest.raises(ArenaError, match=told):
            common.register_network("mine", factory, **options)
    with pytest.raises(ArenaError, match=r"Expected Fixed\(state, params, device\)"):
        common.register_agent("mine", Fixed)


def test_params_and_weights_that_do_not_fit_are_named():
    with pytest.raises(ArenaError, match="No network 'mine' is registered; pass --plugin FILE"):
        arena.play(saved(net()), **QUICK)
    with pytest.raises(ArenaError, match="fc needs a width and a depth.*-p network=NAME"):
        common.agent(saved(net(), network="fc"))
    common.register_network("mine", Net)
    with pytest.raises(ArenaError, match=r"Net\(\(3, 3, 2\), 9, None, None\) failed at .*'gain'"):
        common.agent(saved(net()))
    common.register_network("mine", Net, params="channels")
    renamed = {key.replace("head.b", "top.b"): value for key, value in net().items()}
    wrapped = {f"{p}.{key}": value for p in ("ema", "net") for key, value in net().items()}
    for weights, params, told in [
        (net(), {}, "needs the param channels, but the run has only boardsize, network, nodes;"),
        (net(), {"a": {"channels": 5}, "b": {"channels": 6}}, "a.channels or b.channels"),
        (renamed, {"channels": 5}, "missing keys head.bias; unexpected keys top.bias."),
        (net(), {"channels": 6}, r"mismatch in body.weight \(\(5, 18\), not \(6, 18\)\)"),
        (wrapped, {"channels": 5}, "after the prefix ema. or net., .* --strip ema."),
    ]:
        with pytest.raises(ArenaError, match=told):
            common.agent(saved(weights, **params))
    weights = net()
    agent = common.agent(saved({f"model.{k}": v for k, v in weights.items()}, channels=5))
    assert torch.equal(agent.network.head.weight, weights["head.weight"])


def test_an_imported_param_that_blocks_play_can_be_removed_as_the_error_says(tmp_path):
    (folder := tmp_path / "old").mkdir()
    (folder / "config.json").write_text('{"boardsize": 3, "width": 4, "depth": 0, "nodes": 2}')
    torch.save(FCModel((4, 3, 3), 9, 4, 0).state_dict(), folder / "1.pt")
    migrations.folders(folder, params={"game": "tic_tac_toe"}, progress=False)
    with pytest.raises(ArenaError, match="import again with -p boardsize=null"):
        arena.play(-1, anchor="random", **QUICK)
    migrations.folders(folder, params={"boardsize": None}, progress=False)
    assert len(arena.play(-1, anchor="random", **QUICK)) == 2


def test_one_set_of_weights_under_other_params_is_another_player():
    common.register_network("mine", Net, params=("channels", "gain"))
    weights = net()
    chosen = [saved(weights, channels=5, gain=g, lr=lr) for g, lr in [(1, 0), (1, 1), (9, 0)]]
    assert arena.play(chosen, **NO_LADDER).games.tolist() == [4, 4, 4]
    assert len(arena._ledger.Ledger().specs()) == 2


@pytest.mark.parametrize("trainer", ["train", "ppo"])
def test_trainers_take_a_networks_own_params_and_record_them(trainer):
    common.register_network("mine", Net, params=("channels", "gain"))
    options = {key: value for key, value in TINY.items() if key != "nodes" or trainer == "train"}

    def train(**more):
        return getattr(arena, trainer)(boardsize=3, network="mine", **options, **more)

    for wrong, told in [
        ({}, "needs the param channels"),
        ({"params": {"chanels": 4}}, "takes no chanels; it takes channels, gain"),
        ({"params": {"channels": 4}, "width": 8}, "takes no width"),
        ({"params": {"lr": 4}}, "lr has an option of its own"),
        ({"params": ["channels"]}, "params must be a dict"),
    ]:
        with pytest.raises(ArenaError, match=told):
            train(**wrong)
    assert runs.pandas().empty
    run = train(params={"channels": 4})
    params = runs.info(run)["params"]
    assert (params["channels"], params["gain"], params.keys() & {"width", "depth"}) == (4, 1, set())
    assert train(resume=run, params={"channels": 4}) == run
    assert common.agent(run).network.body.out_features == 4
    with pytest.raises(ArenaError, match="has channels=4, not 5"):
        train(resume=run, params={"channels": 5})


def test_a_fork_of_another_trainers_run_keeps_its_nested_params():
    common.register_network("mine", Net, params=("channels", "gain"))
    fork = arena.train(parent=saved(net(), model={"channels": 5, "gain": 3}), **TINY)
    assert common.agent(fork).network.gain == 3


@pytest.mark.parametrize(
    ("shape", "planes"),
    [((5, 5, 2), 2), ((4, 6, 7), 4), ((21, 8, 8), 21), ((6, 7, 2), 2), ((6, 7), 1), ((11,), 11)],
)
def test_the_resnet_finds_the_planes(shape, planes):
    network = ResNet(shape, 7, 6, 3)
    assert network.intake[0].weight.shape == (6, planes, 3, 3) and len(network.blocks) == 3
    assert [tuple(x.shape) for x in network(torch.rand(2, *shape))] == [(2, 7), (2,)]


@pytest.mark.slow
def test_the_resnet_learns_and_a_user_may_take_its_name():
    # Few games at once give many gradient steps, so any seed gains about 2.5 ± 0.25 eElo.
    options = TINY | {"nodes": 16, "samples": 12_000, "n_envs": 64, "seed": 0}
    run = arena.train(3, 8, 1, network="resnet", snapshot_ratio=1000, **options)
    common.register_network("resnet", FCModel)
    assert type(common.agent(run).network) is ResNet
    table = arena.play(run, nodes=1, **NO_LADDER | {"games": 256})
    assert table.eelo.iloc[0] > max(1, 3 * table.stderr.iloc[0]) and table.snapshot.iloc[0] > 0
    assert type(common.agent(arena.train(3, network="resnet", **TINY)).network) is FCModel


def test_a_registered_agent_plays_a_runs_snapshots(registry):
    calls = []

    def factory(state, params, device):
        calls.append((state["last"], params, device))
        return Fixed(state["last"]) if params["nodes"] < 9 else 1 / 0

    run = runs.new_run(params=(params := {"boardsize": 3, "agent": "mine", "cpuct": 2}))
    storage.save_snapshot(run, {"last": False}), storage.save_snapshot(run, {"last": True})
    with pytest.raises(ArenaError, match="No agent 'mine' is registered; pass --plugin"):
        arena.play(run, **NO_LADDER)

    def games(version):
        common.register_agent("mine", factory, version=version)
        before = len(Ledger().results("hex-3/v1"))
        played = arena.play(run, nodes=3, **NO_LADDER).games.tolist()
        return played, len(Ledger().results("hex-3/v1")) > before

    assert games(1) == ([4, 4], True)
    assert (True, params | {"nodes": 3}, torch.device("cpu")) in calls
    assert [games(1), games(2)] == [([4, 4], False), ([4, 4], True)]
    with runs.update(run) as about:
        about["params"]["cpuct"] = 1
    assert games(2) == ([4, 4], True)
    with pytest.raises(
        TournamentError, match=r"factory failed at .*test_plugins.py, line \d+: Zero"
    ):
        arena.play(run, nodes=9, **NO_LADDER)


def test_a_run_whose_agent_is_not_registered_is_refused_until_the_param_goes(tmp_path):
    (folder := tmp_path / "old").mkdir()
    config = '{"boardsize": 3, "width": 4, "depth": 0, "nodes": 2, "agent": "alphazero"}'
    (folder / "config.json").write_text(config)
    torch.save(FCModel((3, 3, 2), 9, 4, 0).state_dict(), folder / "1.pt")
    migrations.folders(folder, progress=False)
    for call in (arena.play, common.agent, lambda run: arena.watch(run).once()):
        with pytest.raises(ArenaError, match=r"register_agent\('alphazero'.* -p agent=null"):
            call(-1)
    migrations.folders(folder, params={"agent": None}, progress=False)
    assert len(arena.play(-1, anchor="random", **QUICK)) == 2
