"""Networks that play with no search, against plain loops in torch."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pretend_cuda
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from toys import Pile, finish, midgames, network

import arena
from arena import AgentError, ArenaError, ChunkEvaluator, analysis, common, evaluate, schedules
from arena._ledger import Ledger
from arena.agents import PolicyAgent, RandomAgent, SearchAgent
from arena.search.calls import Request
from arena.worlds import ConnectFour, Hex, Othello, TicTacToe
from tracking import runs, storage

pytestmark = pytest.mark.usefixtures("short_ladder")
QUICK = {"games": 8, "anchor": "random", "progress": False}


def make_mlp(world, seed=0, activation=nn.Tanh, widths=(24, 40), end=()):
    torch.manual_seed(seed)
    sizes = math.prod(world.obs_shape), *widths
    hidden = [m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair), activation())]
    module = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(sizes[-1], world.n_actions), *end)
    for parameter in module.parameters():
        parameter.data *= 4
    return module


class Hidden(nn.Module):
    """The same network, which no trace can follow."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, obs):
        return self.inner(obs).double().float()


class ActorCritic(nn.Module):
    def __init__(self, obs_shape, n_actions, squash=False):
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Linear(math.prod(obs_shape), 20), nn.BatchNorm1d(20), nn.ReLU()
        )
        self.heads, self.squash = nn.Linear(20, n_actions + 1), squash
        self.trunk[1].running_mean.normal_()

    def forward(self, obs):
        out = self.heads(self.trunk(obs.permute(0, 2, 3, 1).flatten(1)))
        return out[:, :-1], out[:, -1].tanh() if self.squash else 100 * out[:, -1]


class Lstm(nn.Module):
    def __init__(self, obs_shape, n_actions):
        super().__init__()
        self.lstm, self.head = nn.LSTM(math.prod(obs_shape), 8, 2), nn.Linear(8, n_actions)
        for parameter in self.parameters():
            parameter.data *= 5

    def initial_state(self, n_envs):
        return torch.full((2, n_envs, 8), 0.5), torch.zeros(2, n_envs, 8)

    def forward(self, obs, state):
        h, state = self.lstm(obs.flatten(1)[None], state)
        return self.head(h[0]), state


def find_chances(logits, world):
    return logits.detach().masked_fill(~world.valid, -torch.inf).softmax(1)


def name_backend(agent, world):
    return agent._choose_backend(world).backend.name


def play_all(worldfunc, agents, games=40, **options):
    return set(finish(ChunkEvaluator(worldfunc, agents, games, keep=games, **options)))


@pytest.mark.parametrize(
    ("activation", "end", "backend"),
    [
        (nn.Tanh, (), "policy-cpu-stacked"),
        (nn.ReLU, (nn.Softmax(1),), "policy-cpu-stacked"),
        (nn.SiLU, (nn.LogSoftmax(1),), "policy-cpu-stacked"),
        (nn.GELU, (), "policy-torch"),
        (nn.GELU, (nn.Softmax(1),), "policy-torch"),
    ],
)
def test_a_policy_plays_its_networks_chances(activation, end, backend):
    world = midgames(Othello.initial(64), 40)
    module = make_mlp(world, activation=activation, end=end)
    logits = module[: len(module) - len(end)](world.obs)
    assert name_backend(PolicyAgent(module), world) == backend
    chances, uniform = find_chances(logits, world), world.valid / world.valid.sum(1, keepdim=True)
    assert torch.allclose(PolicyAgent(module)(world).policy, chances, atol=2e-4)
    assert PolicyAgent(module, greedy=True)(world).actions.equal(chances.argmax(1))
    mixed = 0.75 * nn.functional.one_hot(chances.argmax(1), world.n_actions) + 0.25 * uniform
    assert torch.allclose(PolicyAgent(module, True, 0.25)(world).policy, mixed, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda module: module, Hidden])
def test_moves_are_drawn_by_those_chances(wrap):
    world = ConnectFour.initial(20_000)
    decision = PolicyAgent(wrap(make_mlp(world)), epsilon=0.3)(world, seeds=torch.arange(20_000))
    shares = torch.bincount(decision.actions, minlength=7) / 20_000
    assert (shares - decision.policy[0]).abs().max() < 5 * math.sqrt(0.25 / 20_000)


def test_a_critic_may_have_any_range_and_any_function_of_arrays_will_do():
    world = midgames(ConnectFour.initial(16), 20)
    module = ActorCritic(world.obs_shape, 7)
    assert name_backend(agent := PolicyAgent(module), world) == "policy-cpu-stacked"
    assert module.training and torch.allclose(
        agent(world).policy, find_chances(module.eval()(world.obs)[0], world), atol=1e-5
    )
    weights = np.random.default_rng(0).normal(size=(math.prod(world.obs_shape), 7))
    expected = find_chances(world.obs.flatten(1) @ torch.tensor(weights).float(), world)
    for function in (
        lambda obs: obs.reshape(obs.size // len(weights), -1) @ weights,
        lambda obs: obs.flatten(1) @ torch.tensor(weights).float(),
    ):
        assert torch.allclose(PolicyAgent(function)(world).policy, expected, atol=1e-4)
    searching = SearchAgent(lambda obs: (obs.flatten(1).numpy() @ weights, np.zeros(len(obs))), 1)
    assert torch.allclose(searching(world).policy, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PolicyAgent(nn.Linear), "a module or a function"),
        (lambda: PolicyAgent(len, epsilon=5), "from 0 to 1"),
        (lambda: PolicyAgent(len, "false"), "true or false"),
        (lambda: PolicyAgent(lambda obs: obs[:, 0, 0]), r"shape \(\d+, 9\).*returned the shape"),
        (lambda: PolicyAgent(lambda obs: obs.nothing), "fails on NumPy's arrays .* and on tensors"),
        (lambda: PolicyAgent(lambda obs: np.full((len(obs), 9), np.nan)), "NaN"),
        (lambda: PolicyAgent(Lstm((3, 3, 2), 9)), "needs its state"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ArenaError, match=message):
        make()(Hex.initial(2, 3))


def test_a_module_that_draws_its_own_noise_is_not_frozen_by_the_trace():
    class Noisy(Hidden):
        def forward(self, obs):
            return self.inner(obs) + torch.randn(9)

    world = Hex.initial(2, 3)
    assert name_backend(PolicyAgent(Noisy(make_mlp(world))), world) == "policy-torch"


@pytest.mark.parametrize(
    "worldfunc", [ConnectFour.initial, lambda n: Othello.initial(n, 6), lambda n: Hex.initial(n, 4)]
)
@pytest.mark.parametrize("openings", [None, [[], []]])
def test_whole_games_in_the_kernel_are_those_of_torch_move_by_move(worldfunc, openings):
    world = worldfunc(1)
    modules = [make_mlp(world, 0), make_mlp(world, 1, nn.ReLU, (70,)), network(world, seed=2)]
    options = [{"greedy": True}, {"greedy": True}, {"epsilon": 0.1}]

    def gather(wrap, **more):
        agents = {i: PolicyAgent(wrap(modules[i]), **options[i]) for i in range(3)}
        evaluator = ChunkEvaluator(worldfunc, agents, 30, keep=30, openings=openings, **more)
        steps = [evaluator.step() for _ in iter(evaluator.finished, True)]
        results = sorted(itertools.chain(*steps), key=lambda result: result.names)
        return len(steps), results, {(r.names, s) for r in results for s in r.samples}

    steps, results, games = gather(lambda module: module)
    assert steps <= 6 and gather(lambda module: module, slots=7)[1] == results
    more_steps, _, slow_games = gather(lambda module: lambda obs: module(obs.clone()))
    assert more_steps > 6 and len(games & slow_games) >= 178  # rounding may tip a move
    assert [r.random_openings for r in results] == [
        0 if openings else n for n in (30, 0, 30, 0, 0, 0)
    ]
    varied = len({sample.actions for sample in results[0].samples})
    assert varied == 1 if openings else varied > 20


def prefer(*logits):
    return lambda obs: np.tile(logits, (len(obs), 1)).astype(float)


def test_a_short_game_is_not_left_to_random_openings():
    agents = {
        "a": PolicyAgent(prefer(0, 0, 1), greedy=True),
        "b": PolicyAgent(prefer(1, 0, 0), greedy=True),
    }
    results = finish(ChunkEvaluator(lambda n: Pile.initial(n, 3), agents, 16))
    found = [(result.wins, result.draws, result.random_openings) for result in results]
    assert found == [((16, 0), 0, 0), ((0, 0), 16, 0)]


def test_a_confident_policys_equal_games_all_count():
    sharp = PolicyAgent(prefer(*range(0, 700, 100)))
    greedy = PolicyAgent(prefer(*range(7, 0, -1)), greedy=True)
    results = finish(ChunkEvaluator(ConnectFour.initial, {"a": sharp, "b": greedy}, 16))
    assert [result.wins for result in results] == [(16, 0)] * 2
    assert arena.ratings.fit(results).repeats == 0


def test_a_diverged_policy_is_blamed_and_the_others_play_on():
    world = ConnectFour.initial(1)
    agents = {name: PolicyAgent(make_mlp(world)) for name in "abc"}
    agents["b"].network[3].bias.data[0], errors = torch.nan, []
    steps = evaluate(
        ConnectFour.initial,
        agents.get,
        schedules.played(agents, []),
        None,
        9,
        on_error=errors.append,
    )
    assert {r.names for results, _ in steps for r in results} == {("a", "c"), ("c", "a")}
    assert [(type(e), e.name) for e in errors] == [(AgentError, "b")] and "NaN" in str(errors[0])


def test_a_plain_mlp_is_searched_with_in_fcmodels_kernel():
    world = midgames(ConnectFour.initial(32), 20)
    module, seeds = ActorCritic(world.obs_shape, 7, squash=True).eval(), torch.arange(32)
    quick, slow = SearchAgent(module, 16), SearchAgent(lambda obs: module(obs), 16)
    assert [name_backend(a, world) for a in (quick, slow)] == ["cpu-fused", "cpu-torch"]
    gaps = (quick(world, seeds=seeds).policy - slow(world, seeds=seeds).policy).abs().amax(1)
    assert (gaps < 1e-3).sum() >= 30


def test_a_recurrent_policy_has_a_state_for_each_game_and_seat():
    def worldfunc(n):
        return Othello.initial(n, 4)  # whose games differ in length

    torch.manual_seed(0)
    modules = [Lstm(worldfunc(1).obs_shape, worldfunc(1).n_actions) for _ in range(2)]
    agents = {i: PolicyAgent(modules[i], greedy=True) for i in range(2)} | {2: RandomAgent()}
    results = play_all(worldfunc, agents, 6, slots=5)
    checked = 0
    for result in results:
        for sample in result.samples:
            world, states = worldfunc(1), [module.initial_state(1) for module in modules]
            for ply, action in enumerate(sample.actions):
                if (mover := result.names[world.seats]) < 2:
                    logits, states[mover] = modules[mover](world.obs, states[mover])
                    if not result.random_openings or ply >= 4:
                        assert find_chances(logits, world)[0].argmax() == action
                        checked += 1
                world = world.step(torch.tensor([action]))[0]
    assert checked > 100
    with ThreadPoolExecutor(2) as pool:
        none = schedules.played(agents, [])
        steps = evaluate(worldfunc, agents.get, none, 1, 6, keep=6, executor=pool)
        assert {result for some, _ in steps for result in some} == results


class RefuseWaits(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        waits = {"item", "tolist", "nonzero", "cpu", "numpy", "bincount", "__bool__", "__int__"}
        assert getattr(function, "__name__", "") not in waits
        return function(*args, **(kwargs or {}))


@pytest.mark.device
def test_on_a_gpu_policies_run_in_one_pass_with_no_wait():
    def worldfunc(n, device="cuda"):
        return Pile.initial(n, 9, device)

    def make_agents(device):
        return {i: PolicyAgent(make_mlp(worldfunc(1, "cpu"), i).to(device)) for i in range(3)}

    expected = play_all(lambda n: worldfunc(n, "cpu"), make_agents("cpu"), 20)
    with pretend_cuda.pretending():
        agents, world = make_agents("cuda"), worldfunc(50)
        assert play_all(worldfunc, agents, 20) == expected
        searchers = [agent._choose_backend(world) for agent in agents.values()]
        choose = searchers[0].backend.build([searcher.network for searcher in searchers], world)
        which = (torch.arange(50, device="cuda") % 16).clamp(max=2)
        with RefuseWaits():
            outcome = choose(Request(world, which, searchers[0].settings, which))
        for game in (0, 1, 2, 49):
            alone = agents[int(which[game])](world).policy[game]
            assert torch.allclose(outcome.policy[game].cpu(), alone.cpu(), atol=1e-5)


def make_actor(obs_shape, n_actions):
    return make_mlp(TicTacToe.initial(1))


def save_run(name, build=None, **params):
    run = runs.new_run(description=name, params={"game": "tic_tac_toe", "network": name, **params})
    for seed in range(2):
        torch.manual_seed(seed)
        module = build() if build else make_mlp(TicTacToe.initial(1), seed)
        storage.save_snapshot(run, {"agent": module.state_dict()}, step=seed)
    return run


@pytest.mark.usefixtures("registry")
def test_a_runs_outputs_and_params_say_how_it_plays():
    shape = TicTacToe.initial(1).obs_shape
    common.register_network("actor", make_actor, params=())
    common.register_network("dqn", make_actor, params=(), outputs="q")
    common.register_network("critic", ActorCritic, params=(), outputs="policy")
    common.register_network("lstm", Lstm, params=())
    made = {
        save_run("actor"): (False, 0),
        save_run("actor", greedy=True, epsilon=0.1, nodes=8): (True, 0.1),
        save_run("dqn"): (True, 0),
        save_run("critic", lambda: ActorCritic(shape, 9)): (False, 0),
        save_run("lstm", lambda: Lstm(shape, 9)): (False, 0),
    }
    for run, expected in made.items():
        assert type(agent := common.agent(run)) is PolicyAgent
        assert (agent.greedy, agent.epsilon) == expected
    table = arena.play("*", **QUICK)
    assert table.nodes.dropna().tolist() == [0] * 10
    assert table.groupby("run").random_openings.max().to_dict() == {"": 0} | {
        run: 16 * (expected == (True, 0)) for run, expected in made.items()
    }
    assert arena.play("*", nodes=16, **QUICK).equals(table)
    data = analysis.snapshot_data("*", nodes=16)
    assert len(data) == 10 and set(analysis.snapshot_data("*").conditions) == {"own"}
    assert np.allclose(analysis.fit("*").table.eelo[table.index], table.eelo)
    found = arena.match(*table.index[table.random_openings > 0], games=8, progress=False)
    assert found.random_openings == found.games == 16


@pytest.mark.usefixtures("registry")
def test_a_change_in_how_a_run_plays_is_played_afresh():
    shape = TicTacToe.initial(1).obs_shape
    run = save_run("mine", lambda: ActorCritic(shape, 9, squash=True), squash=True, nodes=2)

    def play(**options):
        common.register_network("mine", ActorCritic, params=("squash",), **options)
        table = arena.play(run, **QUICK)
        published = analysis.snapshot_data(run, all_nodes=True)
        assert sorted(published.eelo) == pytest.approx(sorted(table.eelo[table.run == run]))
        return table.nodes.iloc[0], len(Ledger().specs())

    assert [play(), play(outputs="policy"), play()] == [(2, 3), (0, 5), (2, 5)]
    with runs.update(run) as info:
        info["params"]["epsilon"] = 0.5
    assert [play(), play(outputs="policy")] == [(2, 5), (0, 7)]
    with runs.update(run) as info:
        info["params"]["greedy"] = "no"
    with pytest.raises(ArenaError, match="greedy must be true or false"):
        play(outputs="policy")
    with pytest.raises(ArenaError, match="outputs is"):
        play(outputs="logits")
