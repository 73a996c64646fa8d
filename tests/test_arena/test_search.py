import json

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from toys import Pile, assert_agree, network, pile_values, positions

from arena import ArenaError
from arena.agents import RandomAgent, ReferenceAgent, SearchAgent
from arena.search import reference
from arena.search.settings import Settings
from arena.worlds import Hex


def general(model):
    """Hides a network's type, so that it takes the general path."""
    return lambda obs: model(obs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "width", "depth", "nodes", "c", "relu_first"),
    [
        (2, 8, 0, 16, 0.5, True),
        (3, 24, 1, 1, 0.5, True),
        (4, 70, 2, 2, 0.1, True),
        (5, 24, 2, 100, 2.0, False),
        (7, 64, 2, 64, 0.125, True),
        (8, 144, 3, 30, 0.02, True),
        (19, 16, 1, 4, 0.5, True),
    ],
)
def test_kernels_agree_with_the_reference(size, width, depth, nodes, c, relu_first):
    n = 13 if size * nodes < 50 else 7  # the reference is slow
    world, seeds = positions(n, size), torch.arange(n) * 7 - 20
    model = network(world, width, depth, relu_first=relu_first)
    expected = reference.search(world, model, Settings(nodes, c), seeds)
    assert_agree(SearchAgent(model, nodes, c=c)(world, seeds=seeds), expected)
    assert_agree(SearchAgent(general(model), nodes, c=c)(world, seeds=seeds), expected)


def test_kernels_agree_with_the_reference_on_draws_and_repeated_turns():
    world = Pile(torch.arange(1, 10), torch.arange(9) % 2, 9)
    model, seeds = network(world), torch.arange(9)
    expected = reference.search(world, model, Settings(40), seeds)
    assert_agree(SearchAgent(model, 40)(world, seeds=seeds), expected)


@pytest.mark.slow
def test_the_first_backend_that_fits_is_chosen():
    class Variant(Hex):
        """A subclass, which may have other rules."""

    def choose(world, wrap=lambda model: model, **settings):
        return SearchAgent(wrap(network(world)), **settings)._choose_backend(world).backend.name

    world = Hex.initial(1, 3)
    assert choose(world) == "cpu-fused"
    assert choose(Pile.initial(1)) == choose(Variant.initial(1, 3)) == "cpu-stacked"
    assert choose(world, torch.nn.Sequential) == "cpu-exported"
    assert choose(world, general) == choose(world, precision="bf16") == "cpu-torch"


def test_settings_that_are_changed_later_take_effect():
    world, seeds = positions(20, 4), torch.arange(20)
    agent = SearchAgent(model := network(world), 1)
    agent(world)
    agent.nodes, agent.c, agent.greedy = 9, 2, True
    decision = agent(world, seeds=seeds)
    assert torch.equal(decision.policy, SearchAgent(model, 9, c=2)(world, seeds=seeds).policy)
    assert torch.equal(decision.actions, decision.policy.argmax(1))


def test_the_policy_maximises_the_regularised_objective():
    world, prior, c = Hex.initial(1, 2), np.array([0.4, 0.3, 0.2, 0.1]), 0.7
    node = reference.Node(world, 1.0, dict(enumerate(prior)), visits=10)
    node.children = {0: reference.Node(world, -3.0, {}, 6), 2: reference.Node(world, 1.5, {}, 3)}
    q, lam = np.array([0.25, 0.55, 0.75, 0.55]), c * 9**0.5 / (9 + 4)

    def loss(logits):
        p = np.exp(logits) / np.exp(logits).sum()
        return lam * (prior * np.log(prior / p)).sum() - p @ q

    best = np.exp(optimize.minimize(loss, np.zeros(4), tol=1e-10).x)
    assert list(reference.solve_policy(node, c).values()) == pytest.approx(
        best / best.sum(), abs=1e-5
    )


@pytest.mark.parametrize("agent", ["search", "reference"])
def test_a_long_search_plays_a_small_game_perfectly(agent):
    world = Pile(torch.arange(1, 10), torch.arange(9) % 2, 9)

    def blank(obs):
        return torch.zeros(len(obs), 3), torch.zeros(len(obs))

    player = SearchAgent(blank, 600, c=1, greedy=True) if agent == "search" else ReferenceAgent(400)
    actions = player(world, seeds=torch.arange(9)).actions.tolist()
    for left, action in enumerate(actions, 1):
        assert pile_values(left)[action] == max(pile_values(left))


def test_one_game_never_affects_another():
    world, seeds = positions(101, 6), torch.arange(101)
    agent = SearchAgent(network(world, 80), 48)
    together = agent(world, seeds=seeds)
    for rows in (torch.tensor([50]), torch.arange(100, 0, -3)):
        apart = agent(world[rows], seeds=seeds[rows])
        assert torch.equal(apart.policy, together.policy[rows])
        assert torch.equal(apart.actions, together.actions[rows])


def test_batch_statistics_and_dropout_are_off_during_a_search():
    class Noisy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            layers = torch.nn.Linear(32, 17), torch.nn.BatchNorm1d(17), torch.nn.Dropout(0.5)
            self.body = torch.nn.Sequential(torch.nn.Flatten(), *layers)

        def forward(self, obs):
            out = self.body(obs)
            return out[:, :16], out[:, 16:].tanh()

    world, model = positions(8, 4), Noisy()
    together = SearchAgent(model, 1)(world).policy
    assert torch.allclose(SearchAgent(model, 1)(world[3]).policy, together[3], atol=1e-6)
    assert model.training and model.body[3].training


@pytest.mark.parametrize("wrap", [lambda model: model, general])
def test_there_is_no_noise_unless_asked_for(wrap):
    world = positions(6, 4)
    model = network(world)
    prior = model(world.obs)[0].masked_fill(~world.valid, -torch.inf).softmax(1)
    assert torch.allclose(SearchAgent(wrap(model), 1)(world).policy, prior, atol=1e-5)
    noise = (SearchAgent(wrap(model), 1, noise=0.25)(world).policy - 0.75 * prior) / 0.25
    assert (noise > -1e-4).all() and (noise[~world.valid] == 0).all()
    assert torch.allclose(noise.sum(1), torch.ones(6), atol=1e-4)
    assert (noise - prior).abs().max() > 0.1


def test_moves_are_drawn_from_the_policy():
    world = Hex.from_moves("b2 a1", 3)[torch.zeros(20_000, dtype=torch.long)]
    seeds, free = torch.arange(20_000), world.valid[0]
    decision = SearchAgent(network(world), 8, c=2)(world, seeds=seeds)
    expected = decision.policy.double().mean(0)[free]
    counts = decision.actions.bincount(minlength=9)[free]
    assert stats.chisquare(counts, expected / expected.sum() * 20_000).pvalue > 1e-3
    counts = RandomAgent()(world, seeds=seeds).actions.bincount(minlength=9)
    assert counts[~free].sum() == 0 and stats.chisquare(counts[free]).pvalue > 1e-3


def test_a_changed_network_is_not_bypassed():
    world = Hex.initial(1, 3)
    agent = SearchAgent(model := network(world), 1)
    agent(world)
    model.policy.bias.data[4] = 50
    assert agent(world).actions.item() == 4
    model.policy.register_forward_hook(lambda _, __, logits: logits.roll(1, 1))
    assert agent(world).actions.item() == 5


@pytest.mark.parametrize("wrap", [lambda model: model, general])
@pytest.mark.parametrize("layer", ["policy", "value", "intake"])
def test_nan_from_a_network_is_an_error(wrap, layer):
    world = Hex.initial(3, 4)
    model = network(world)
    getattr(model, layer).bias.data[0] = torch.nan
    with pytest.raises(ArenaError, match="NaN"):
        SearchAgent(wrap(model))(world)


@pytest.mark.parametrize("size", [3, 4, 5])
def test_the_reference_player_opens_with_a_winning_move(size, data):
    winning = json.loads((data / "hex" / "winning-openings.json").read_text())[str(size)]
    world = Hex.initial(100, size)
    assert set(world.move_names(ReferenceAgent()(world, seeds=torch.arange(100)).actions)) <= set(
        winning
    )


def test_the_reference_player_opens_4x4_on_the_short_diagonal():
    world = Hex.initial(30, 4)
    moves = world.move_names(ReferenceAgent()(world, seeds=torch.arange(30)).actions)
    assert set(moves) <= {"d1", "c2", "b3", "a4"}


def test_the_reference_ladder_has_not_changed():
    # If this fails, the zero point of every rating has moved: raise baselines.VERSION.
    world, seeds = positions(4, 7), torch.arange(4)
    moves = [rung(world, seeds=seeds).actions.tolist() for rung in ReferenceAgent.ladder().values()]
    assert moves == [
        [47, 34, 18, 22],
        [0, 24, 9, 10],
        [0, 24, 13, 10],
        [4, 1, 13, 10],
        [4, 1, 10, 39],
        [4, 24, 10, 39],
        [42, 36, 10, 39],
        [29, 36, 13, 39],
        [29, 24, 13, 39],
        [29, 24, 6, 39],
        [25, 24, 7, 39],
        [17, 24, 7, 39],
    ]


def test_the_ladder_of_a_world_in_python_has_not_changed():
    # It plays on the network search's trees, so tuning those may move this zero point.
    world, seeds = Pile(torch.arange(4, 24), torch.arange(20) % 2, 24), torch.arange(20)
    for playouts, moves in {
        1: "12001102100120000012",
        2: "12001201101120000012",
        8: "11000201101100122120",
        64: "11112221111100220212",
    }.items():
        assert ReferenceAgent(playouts)(world, seeds=seeds).actions.tolist() == [*map(int, moves)]


@pytest.mark.slow
@pytest.mark.parametrize("before", ["import arena.agents; play()", "torch.ones(10**6).exp()"])
def test_a_forked_child_can_search(python, before):
    code = f"""
import multiprocessing, torch
def play():
    from arena import agents, worlds
    world = worlds.Hex.initial(64, 3)
    agents.SearchAgent(agents.FCModel(world.obs_shape, 9, 8, 1))(world)
    if "arena" in {before!r}:
        torch.ones(10**6).exp()
{before}
child = multiprocessing.get_context("fork").Process(target=play, daemon=True)
child.start(), child.join(60), print(child.exitcode)
"""
    assert python("-c", code).stdout == "0\n"
