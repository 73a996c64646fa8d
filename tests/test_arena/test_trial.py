"""A network is tried on real positions: how it is read, whether it is refused, and its mistakes."""

import io
import pickle

import numpy as np
import pytest
import torch
from stocking import QUICK
from toys import assert_agree, conv_net, midgames

import arena
from arena import ArenaError, TournamentError, _loading, common
from arena._ledger import Ledger
from arena.agents import FCModel, SearchAgent
from arena.networks import mistakes
from arena.networks.batching import Networks
from arena.networks.outputs import Reading, split_heads
from arena.networks.quiz import make_quiz
from arena.search import reference
from arena.search.cpu import exported
from arena.search.settings import Settings
from arena.tournament.players import trial
from arena.worlds import ConnectFour, Hex, TicTacToe
from tracking import runs, storage

pytestmark = [
    pytest.mark.usefixtures("registry"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]
ALONE = QUICK | {"anchor": "random"}


class Glue(torch.nn.Module):
    """A user's wrapper. `change` takes the inner network and the observations."""

    def __init__(self, network, change):
        super().__init__()
        self.network, self.change = network, change

    def forward(self, obs):
        return self.change(self.network, obs)


def save_run(network, change, kind, game="tic_tac_toe"):
    run = runs.new_run(params={"game": game, "network": kind, "nodes": 4})
    glue = Glue(network, change).eval()
    if kind == "onnx":
        file, example = io.BytesIO(), (common.worlds(run, 2).obs,)
        names = {"input_names": ["obs"], "dynamic_axes": {"obs": {0: "n"}}}
        torch.onnx.export(glue, example, file, dynamo=False, **names)
        storage.save_snapshot(run, {"onnx": np.frombuffer(file.getvalue(), np.uint8)})
    else:
        common.register_network(kind, lambda: glue, params=())
        storage.save_snapshot(run, {"agent": glue.state_dict()})
    return run


def change_heads(change):
    """Returns a `Glue.change` from a function of logits, values and tic-tac-toe's legal actions."""
    return lambda network, obs: change(*network(obs), obs[:, 0].flatten(1))


def to_outcomes(value):
    """Returns chances of a win, a draw and a loss whose expected result is 0.8 of the value."""
    return torch.cat([0.4 + 0.4 * value, 0.2 + 0 * value, 0.4 - 0.4 * value], 1)


# Each gives the same policy and value, and says whether the last release misread it in each form.
FORMS = {
    "logits": (lambda p, v, legal: (p, 0.8 * v), ""),
    "logs": (lambda p, v, legal: (p.log_softmax(1), 0.8 * v), ""),
    "probabilities": (lambda p, v, legal: (p.softmax(1), 0.8 * v), "mine"),
    "masked first": (lambda p, v, legal: ((p - 1e4 * (1 - legal)).softmax(1), 0.8 * v), "mine"),
    "masked last": (lambda p, v, legal: (p.softmax(1) * legal, 0.8 * v), "mine onnx"),
    "outcomes": (lambda p, v, legal: (p.softmax(1), to_outcomes(v)), "mine onnx"),
    "outcomes' logits": (lambda p, v, legal: (p, to_outcomes(v).log() + 3), None),
}


@pytest.mark.parametrize("kind", ["mine", "onnx"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_heads_plays_as_logits_and_a_value_do(form, kind):
    world, seeds = midgames(TicTacToe.initial(9), 7), torch.arange(9)
    network, (change, misread) = conv_net(world), FORMS[form]
    plain = Glue(network, change_heads(FORMS["logits"][0]))
    expected = reference.search(world, plain, Settings(8), seeds)
    agent = common.agent(save_run(network, change_heads(change), kind), nodes=8)
    assert_agree(agent(world, seeds=seeds), expected)
    assert exported.make_evaluator(model := agent._model(world), world)
    assert torch.allclose(model(world.obs, 9)[1], plain(world.obs)[1][:, 0], atol=1e-5)
    assert misread is None or _loading.was_misread(agent) == (kind in misread)
    bare = SearchAgent(lambda obs: change_heads(change)(network, obs), 8)
    assert_agree(bare(world, seeds=seeds), expected)
    if kind == "onnx":
        assert_agree(pickle.loads(pickle.dumps(agent))(world, seeds=seeds), expected)


def test_networks_that_a_gpu_runs_together_are_read_too():
    world, which = midgames(TicTacToe.initial(6), 5), torch.arange(6) % 2
    networks, change = [conv_net(world, s) for s in range(2)], change_heads(FORMS["outcomes"][0])
    together = Networks([SearchAgent(Glue(n, change))._model(world) for n in networks], world)
    logits, values = together.assign_games(which)(world.obs)
    assert together._tensors is not None
    for i, network in enumerate(networks):
        p, v = network(world.obs[which == i])
        assert torch.allclose(logits[which == i], p.log_softmax(1), atol=1e-4)
        assert torch.allclose(values[which == i], 0.8 * v[:, 0], atol=1e-4)


def test_an_agent_reads_a_new_network_afresh():
    world = midgames(TicTacToe.initial(4), 4)
    agent = SearchAgent(network := conv_net(world), 1)
    before = agent(world).policy
    agent.network = lambda obs: change_heads(FORMS["probabilities"][0])(network, obs)
    assert torch.allclose(agent(world).policy, before, atol=1e-4)


FAULTS = {
    "points": (change_heads(lambda p, v, legal: (p, 9 * v)), "beyond -1 to 1"),
    "late points": (change_heads(lambda p, v, ok: (p, v[:, 0] * (9 - ok.sum(1)))), "beyond -1"),
    "statistics": (lambda net, obs: net(obs - obs.mean(0)), "other rows of its batch"),
    "softmax": (change_heads(lambda p, v, legal: (p.softmax(0), v)), "other rows of its batch"),
    "first row": (lambda net, obs: net(obs * (1 + obs[0, 3, 0, 0])), "other rows of its batch"),
}


@pytest.mark.parametrize("kind", ["mine", "onnx"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_network_that_cannot_be_searched_with_is_refused(fault, kind):
    world, (change, told) = TicTacToe.initial(2), FAULTS[fault]
    run = save_run(conv_net(world), change, kind)
    with pytest.raises(ArenaError, match=f"Snapshot 0 of {run} cannot play.*{told}"):
        common.agent(run, 0)
    with pytest.raises(ArenaError, match=told):
        SearchAgent(Glue(conv_net(world), change))(world)


@pytest.mark.slow
def test_a_branch_on_the_whole_batch_is_refused_though_it_is_rare():
    def change(network, obs):
        in_corner = torch.equal(obs[:, 2].flatten(1).argmax(1), torch.full((len(obs),), 8))
        return network(-obs if in_corner else obs)

    run = save_run(conv_net(TicTacToe.initial(1)), change, "mine")
    with pytest.raises(TournamentError, match="other rows of its batch"):
        arena.play(run, **ALONE)


def test_noise_is_not_taken_for_rows_that_affect_each_other_and_does_not_hide_them():
    network = conv_net(world := TicTacToe.initial(2))

    def shake(obs):
        return network(obs + 0.2 * torch.randn_like(obs))

    assert world.valid[0, SearchAgent(shake, 2)(world).actions].all()
    with pytest.raises(ArenaError, match="other rows"):
        SearchAgent(lambda obs: shake(obs - obs.mean(0)), 2)(world)


def test_a_model_that_was_exported_in_training_mode_is_refused(data):
    model = np.fromfile(data / "more-cases/batch-norm/run/step_1.onnx", np.uint8)
    run = runs.new_run(params={"game": "tic_tac_toe", "network": "onnx"})
    storage.save_snapshot(run, {"onnx": model})
    with pytest.raises(TournamentError, match="export it in eval mode"):
        arena.probe(run, data / "more-cases/batch-norm/alone.jsonl", nodes=1, progress=False)


def make_lines():
    """Returns (69, 42): the cells of each line of four."""
    lines = [
        [7 * (row + i * up) + column + i * across for i in range(4)]
        for up, across in ((0, 1), (1, 0), (1, 1), (1, -1))
        for row in range(6 - 3 * up)
        for column in range(7)
        if 0 <= column + 3 * across < 7
    ]
    return torch.zeros(len(lines), 42).scatter(1, torch.tensor(lines), 1)


class Tactician(torch.nn.Module):
    """Plays Connect Four by its open lines, as a trained network might.

    It takes (n, 6, 7, 3) with the top row first: seat 0's stones, seat 1's, and the mover's seat.
    """

    def __init__(self):
        super().__init__()
        self.register_buffer("lines", make_lines())

    def forward(self, board):
        first, second, seat = board.flip(1).flatten(1, 2).unbind(2)
        own, other = first + seat * (second - first), second + seat * (first - second)
        taken = own + other
        playable = (1 - taken) * torch.cat([1 + 0 * taken[:, :7], taken[:, :-7]], 1)
        a, b = own @ self.lines.T, other @ self.lines.T
        mine, theirs = ((x**3 * (y == 0)) @ self.lines * playable for x, y in ((a, b), (b, a)))
        logits = (mine + theirs / 2).view(-1, 6, 7).sum(1) / 8
        return logits, ((mine.amax(1) - theirs.amax(1) / 2 - 4) / 20).tanh()[:, None]


def join_tactician(*wrong):
    def change(network, obs):
        x = obs[:, [0, 1, 3]] if "rows" in wrong else obs[:, [0, 1, 3]].flip(2)
        p, v = network(x.reshape(-1, 6, 7, 3) if "planes" in wrong else x.permute(0, 2, 3, 1))
        v = v * (1 - 2 * obs[:, 3, 0, :1]) if "first" in wrong else v
        v = -v if "negated" in wrong else v
        return p, v

    return change


@pytest.mark.parametrize(
    ("kind", "wrong", "told"),
    [
        ("mine", ["rows"], "rows upside down:"),
        ("onnx", ["planes"], "planes reshaped:"),
        ("onnx", ["negated"], "value negated:"),
        ("mine", ["first"], "value for the first player:"),
        ("onnx", ["rows", "negated"], "upside down and gives its value negated:"),
    ],
)
def test_a_usual_mistake_is_named(wrong, told, kind):
    run = save_run(Tactician(), join_tactician(*wrong), kind, "connect_four")
    with pytest.raises(ArenaError, match=f"network of {run} g[^:]*{told}"):
        trial.try_network(run)


def test_a_head_whose_draw_comes_last_is_named():
    def change(network, obs):
        logits, value = join_tactician()(network, obs)
        draw = (obs[:, :2].sum((1, 2, 3))[:, None] * 2.3).sin().abs() * 0.9
        win = (1 - draw) * (1 + value) / 2
        return logits, torch.cat([win, 1 - draw - win, draw], 1)

    with pytest.raises(ArenaError, match="as win, loss, draw:"):
        trial.try_network(save_run(Tactician(), change, "mine", "connect_four"))


@pytest.mark.slow
def test_a_mistake_stops_every_rating_until_it_is_mended_or_the_trial_is_skipped(refused):
    run = save_run(Tactician(), join_tactician("negated"), "onnx", "connect_four")
    storage.save_snapshot(run, {"onnx": np.zeros(9, np.uint8)})  # the newest cannot be tried
    calls = [
        lambda **options: arena.play(f"{run}:0", **ALONE, **options),
        lambda **options: arena.match(f"{run}:0", "random", games=3, progress=False, **options),
    ]
    for call in calls * 2:
        with pytest.raises(ArenaError, match="negated.*--skip-trial"):
            call()
    assert "value negated" in refused("arena", "play", run, "--quiet")
    assert Ledger().details(ConnectFour.initial(1).rules).empty
    assert len(calls[0](skip_trial=True)) == 2 and calls[1](skip_trial=True).games == 6

    run = save_run(Tactician(), join_tactician("first"), "mine", "connect_four")
    with pytest.raises(ArenaError, match="first player"):
        next(iter(arena.watch(run, games=2, anchor="random")))
    assert arena.watch(run, games=2, anchor="random", skip_trial=True).once()[1] > 0
    run = save_run(Tactician(), join_tactician(), "mine", "connect_four")
    with pytest.warns(UserWarning, match="has changed"):
        assert len(arena.play(run, **ALONE)) == 2


def find_mistake(network, quiz):
    with torch.no_grad():
        return mistakes.find_mistake(
            lambda obs: split_heads(network(obs), len(obs), quiz.n_actions), Reading(), quiz
        )


@pytest.mark.slow
def test_a_network_that_was_trained_here_passes_and_its_mistakes_do_not():
    run = arena.train(4, 32, 1, 16, samples=60_000, seed=0, progress=False, device="cpu")
    quiz, network = make_quiz(Hex.initial(1, 4)), common.agent(run).network
    for idx in storage.snapshots(run):
        assert not find_mistake(common.agent(run, idx).network, quiz)

    def scale_value(factor):
        return lambda obs: (network(obs)[0], network(obs)[1] * factor(obs))

    for fault, wrong in {
        mistakes.UPSIDE_DOWN: lambda obs: network(obs.flip(1)),
        mistakes.RESHAPED: lambda obs: network(obs.reshape(-1, 2, 4, 4).permute(0, 2, 3, 1)),
        mistakes.NEGATED: scale_value(lambda obs: -1),
        mistakes.FIRST_PLAYER: scale_value(lambda obs: 1 - 2 * (obs.sum((1, 2, 3)) % 2)),
    }.items():
        assert find_mistake(wrong, quiz).faults == (fault,)


@pytest.mark.slow
@pytest.mark.parametrize("world", [Hex.initial(1, 3), ConnectFour.initial(1)], ids=["hex", "four"])
def test_untrained_networks_raise_no_alarm(world):
    quiz = make_quiz(world)
    for seed in range(4):
        torch.manual_seed(seed)
        network = FCModel(world.obs_shape, world.n_actions, 16, 1)
        for head in (network.policy, network.value):
            torch.nn.init.normal_(head.weight, std=seed / 3 + 0.01)
        assert not find_mistake(network, quiz)
