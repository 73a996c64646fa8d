"""Users' own networks in the search: in our kernel or exported if they can be, or in torch."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from stocking import FULL, make_run
from toys import ConvNet, Pile, assert_agree, conv_net, finish, midgames, network, positions

import arena
from arena import AgentError, ArenaError, ChunkEvaluator, PolicySwitch, analysis
from arena._ledger import Ledger
from arena.agents import SearchAgent
from arena.networks.batching import Networks
from arena.networks.models import Model
from arena.search import reference
from arena.search.cpu import evaluations, exported
from arena.search.settings import Settings
from arena.worlds import ConnectFour, OpenSpiel, TicTacToe

WORLDS = {
    "hex": lambda: positions(9, 4),
    "kit": lambda: midgames(ConnectFour.initial(9), 20),
    "tensors": lambda: Pile(torch.arange(1, 10), torch.arange(9) % 2, 9),
    "openspiel": lambda: midgames(OpenSpiel.initial(9, "go", boardsize=3), 8),
}


@pytest.fixture
def exports(monkeypatch):
    """Forgets every export, and counts the new ones."""
    made, export = [], exported._export
    monkeypatch.setattr(exported, "_graphs", {})
    monkeypatch.setattr(exported, "_export", lambda *a, **k: made.append(1) or export(*a, **k))
    return made


@pytest.fixture(params=["kernel", "exported"])
def is_exported(request, monkeypatch):
    """Runs a test with our kernel for convolutions, and then without."""
    if request.param == "exported":
        monkeypatch.setattr(exported, "trace_program", lambda *_: None)
    return request.param == "exported"


def assert_searches_as_torch_does(model, world, nodes=20):
    seeds = torch.arange(world.n_envs)
    outcome = SearchAgent(model, nodes, c=0.5)(world, seeds=seeds)
    assert_agree(outcome, reference.search(world, model.eval(), Settings(nodes, 0.5), seeds))


@pytest.mark.slow
@pytest.mark.parametrize("kind", WORLDS)
def test_a_users_network_and_the_built_in_one_search_any_world(kind, exports, is_exported):
    if kind == "openspiel":
        pytest.importorskip("pyspiel")
    world = WORLDS[kind]()
    assert_searches_as_torch_does(network(world), world)
    assert not exports
    model = torch.nn.Sequential(network(world)) if kind == "tensors" else conv_net(world)
    assert_searches_as_torch_does(model.train(), world)
    assert len(exports) == (is_exported or kind in ("tensors", "hex"))


@pytest.mark.slow
def test_an_architecture_is_exported_once_and_games_are_the_same_in_any_batch(exports, is_exported):
    models = [conv_net(ConnectFour.initial(1), seed) for seed in range(4)]
    models[3].gain = 1  # so this is another architecture

    def play(wrap, slots):
        agents = {i: wrap(SearchAgent(model, 8)) for i, model in enumerate(models)}
        return set(finish(ChunkEvaluator(ConnectFour.initial, agents, 2, slots=slots, keep=2)))

    together = play(lambda agent: agent, None)
    assert together == play(lambda agent: agent, 5)
    assert together == play(lambda agent: lambda world, seeds: agent(world, seeds=seeds), None)
    assert len(exports) == 2 * is_exported


@pytest.mark.slow
def test_a_change_to_the_network_is_never_missed(monkeypatch, is_exported):
    class Scaled(ConvNet):
        def forward(self, obs):
            logits, values = super().forward(obs * SCALE)
            full = obs[:, 2, -1] == 0 if is_exported else None
            return logits if full is None else logits.masked_fill(full, -1e9), values.squeeze()

    world = WORLDS["kit"]()
    model = conv_net(world, kind=Scaled)
    assert_searches_as_torch_does(model, world, 1)
    for change in (
        lambda: model.heads.bias.data[3].add_(0.2),
        lambda: model.block[1].running_mean.add_(1),
        lambda: setattr(model, "gain", np.float32(1)),
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: model.heads.register_forward_hook(lambda _, __, out: -out),
    ):
        before = SearchAgent(model, 1)(world).policy
        change()
        assert_searches_as_torch_does(model, world, 1)
        assert (SearchAgent(model, 1)(world).policy - before).abs().max() > 0.01


SCALE = 1


class Branching(ConvNet):
    def forward(self, obs):
        """Doubles the rows whose first column is full, but looks for them only if there are any."""
        full = obs[:, 2, -1, 0] == 0
        if not torch.equal(full, torch.zeros_like(full)):
            obs = obs * (1 + full.view(-1, 1, 1, 1))
        return super().forward(obs)


class Late(ConvNet):
    def forward(self, obs):
        stones = obs[:, :2].sum((1, 2, 3), keepdim=True)
        return super().forward(obs * (1 + (stones > 41)) if stones.numpy().max() > 41 else obs)


class Scripted(ConvNet):
    def forward(self, obs):
        unit = torch.jit.CompilationUnit("def is_large(x):\n  return bool(x.max() > 99)\n")
        return super().forward(obs * 2 if unit.is_large(obs) else obs)


class Counting(ConvNet):
    calls = 0

    def forward(self, obs):
        self.calls += 1
        return super().forward(obs)


class Exotic(ConvNet):
    def forward(self, obs):
        return super().forward(torch.special.i0(obs))


class TwoFaced(ConvNet):
    def forward(self, obs):
        return super().forward(obs.abs() * (2 if torch.jit.is_tracing() else 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Branching, "reads tensors"),
        (Late, "reads tensors"),
        (Scripted, "reads tensors"),
        (Counting, "changes its attributes"),
        (Exotic, "will not export"),
        (TwoFaced, "other outputs"),
    ],
)
def test_a_network_that_will_not_export_or_differs_runs_in_torch_with_one_notice(
    kind, reason, exports, capfd
):
    world = WORLDS["kit"]()
    with pytest.warns(UserWarning, match=f"{kind.__name__} runs in torch.*{reason}") as caught:
        for seed in (0, 0, 1):
            assert_searches_as_torch_does(conv_net(world, seed, kind), world, 8)
    assert len(caught) == 1 and capfd.readouterr().out == ""


@pytest.mark.slow
def test_attention_and_torchscript_are_exported_in_silence(capfd):
    class Attending(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.TransformerEncoderLayer(42, 2, 16, batch_first=True)

        def forward(self, obs):
            out = self.layer(obs.flatten(2)).mean(1)
            return out[:, :7], out[:, 7].tanh()

    world = WORLDS["kit"]()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        traced = [torch.jit.trace(conv_net(world, seed), world.obs) for seed in range(2)]
    for model in (Attending(), *traced):
        assert_searches_as_torch_does(model, world, 8)
    assert capfd.readouterr().out == ""


@pytest.mark.slow
def test_a_network_that_counts_its_rows_or_writes_in_place_is_exported_too():
    class Viewing(ConvNet):
        def forward(self, obs):
            assert obs.shape[1] == 4
            planes = torch.zeros(len(obs), *obs.shape[1:])
            planes[:, :2] = obs[:, :2] * torch.tensor([1.0, -1.0]).view(2, 1, 1)
            logits, values = super().forward(planes)
            logits[obs[:, 2, -1] == 0] = -1e9
            return logits, values

    world = WORLDS["kit"]()
    assert_searches_as_torch_does(conv_net(world, kind=Viewing), world)


@pytest.mark.slow
def test_a_kernel_that_gives_other_outputs_is_not_used(exports):
    class Noticing(ConvNet):
        def forward(self, obs):
            return super().forward(obs * (1 + torch.overrides.has_torch_function((obs,))))

    world = WORLDS["kit"]()
    assert_searches_as_torch_does(conv_net(world, kind=Noticing), world)
    assert len(exports) == 1


@pytest.mark.parametrize("fault", ["nan", "shape"])
def test_the_agent_that_fails_is_named(fault):
    models = [conv_net(TicTacToe.initial(1), seed) for seed in range(3)]
    if fault == "nan":
        models[1].stem.bias.data[0] = torch.nan
    else:
        models[1] = conv_net(ConnectFour.initial(1))
    agents = {i: SearchAgent(model, 4) for i, model in enumerate(models)}
    with pytest.raises(AgentError, match="Agent 1 failed"):
        finish(ChunkEvaluator(TicTacToe.initial, agents, 2))


def test_a_position_is_evaluated_once_and_threads_never_get_a_wrong_answer(monkeypatch):
    seen = []

    def plain(obs):
        seen.extend(obs[:, 0])
        return obs * 2, obs[:, 0] + 1

    obs = np.repeat(np.arange(6, dtype=np.float32) % 3, 500).reshape(6, 500)
    first, second = (evaluations.CachedNetwork(plain, 500) for _ in range(2))
    assert first(obs)[1].tolist() == first(obs)[1].tolist() == [1, 2, 3, 1, 2, 3] and seen == [
        0,
        1,
        2,
    ]
    assert second(obs[:1])[1] == 1 and len(seen) == 4

    def hammer(seed):
        for rows in np.random.default_rng(seed).integers(6, size=(2000, 4)):
            assert np.array_equal(first(obs[rows])[0], obs[rows] * 2)

    one_row = np.zeros((1, 503), np.uint32)
    monkeypatch.setattr(evaluations, "_get_table", lambda n_actions: one_row)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(hammer, range(2)))


def test_a_switchs_opponent_plays_with_its_newest_weights():
    model = conv_net(ConnectFour.initial(1))
    games = PolicySwitch(ConnectFour.initial, SearchAgent(model, 1), 1, seat=0)
    for column, boost in ((2, 50), (5, 100)):
        model.heads.bias.data[column] = boost
        games.step(torch.tensor([0]))
    assert games.world.history() == [["a", "c", "a", "f"]]


@pytest.mark.usefixtures("short_ladder")
@pytest.mark.slow
def test_a_lower_precision_is_another_player():
    world = positions(9, 4)
    full, half = (
        SearchAgent(network(world), 1, precision=p)(world).policy for p in ("fp32", "bf16")
    )
    assert 1e-5 < (full - half).abs().max() < 0.05
    run = make_run()
    tables = [arena.play(run, precision=p, **FULL) for p in ("fp32", "bf16", "fp32")]
    specs = [spec for spec in Ledger().specs().values() if "snapshot" in spec]
    assert sorted("bf16" in spec for spec in specs) == [False, False, True, True]
    assert analysis.snapshot_data(run).eelo.tolist() == pytest.approx(
        tables[2].query("run != ''").sort_values("snapshot").eelo.tolist()
    )
    with pytest.raises(ArenaError, match="fp32 or bf16"):
        arena.play(run, precision="int4")


@pytest.mark.parametrize(("kind", "passes"), [(ConvNet, 1), (Branching, 3)])
def test_a_gpu_runs_one_architectures_networks_in_one_pass_if_they_allow(kind, passes, monkeypatch):
    world, which = WORLDS["kit"](), torch.tensor([3, 0, 0, 2, 0, 3, 0, 0, 2])
    models = [conv_net(world, seed, kind) for seed in range(4)]
    expected = [models[i](obs[None]) for i, obs in zip(which, world.obs, strict=True)]
    call = Networks([Model(model, None) for model in models], world).assign_games(which)
    calls, forward = [], ConvNet.forward
    monkeypatch.setattr(ConvNet, "forward", lambda *args: calls.append(1) or forward(*args))
    for got, parts in zip(call(world.obs), zip(*expected, strict=True), strict=True):
        assert torch.allclose(got, torch.cat(parts).view_as(got), atol=1e-4)
    assert len(calls) == passes
