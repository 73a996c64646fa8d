"""OpenSpiel's games that have chance, secrets, simultaneous moves or scores, against its own."""

import os
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from toys import finish

import arena
from arena import ArenaError, ChunkEvaluator
from arena._errors import AgentError
from arena.agents import FCModel, PolicyAgent, RandomAgent
from arena.evaluator import forking
from arena.evaluator.pool import Pool
from arena.worlds import OpenSpiel, check_world

pyspiel = pytest.importorskip("pyspiel")
GOOFSPIEL = "goofspiel(num_cards=3,imp_info=True,returns_type=point_difference)"
PIG = "pig(winscore=3,horizon=5,diceoutcomes=3)"
RANDOM = dict.fromkeys("ab", RandomAgent())


def maker(game, **options):
    return lambda n_envs: OpenSpiel.initial(n_envs, game, **options)


def make_network(game, seed):
    world = OpenSpiel.initial(1, game)
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Flatten(), nn.Linear(world.obs[0].numel(), world.n_actions))
    nn.init.normal_(network[1].weight)
    return network


@torch.no_grad()
def walk(state, networks):
    """Returns player 0's exact mean return, with only OpenSpiel's states and tensors."""
    if state.is_terminal():
        return state.returns()[0]
    if state.is_chance_node():
        return sum(p * walk(state.child(a), networks) for a, p in state.chance_outcomes())

    def choose(player):
        if state.get_game().get_type().provides_information_state_tensor:
            obs = state.information_state_tensor(player)
        else:
            obs = [*state.observation_tensor(player), player]
        legal = state.legal_actions(player)
        chances = networks[player](torch.tensor([obs]))[0, legal].softmax(0).tolist()
        return list(zip(legal, chances, strict=True))

    if not state.is_simultaneous_node():
        return sum(p * walk(state.child(a), networks) for a, p in choose(state.current_player()))
    total, seconds = 0, choose(1)
    for a, p in choose(0):
        for b, q in seconds:
            (child := state.clone()).apply_actions([a, b])
            total += p * q * walk(child, networks)
    return total


@pytest.mark.parametrize("game", ["kuhn_poker", "leduc_poker", PIG, GOOFSPIEL])
def test_mean_returns_are_those_of_the_tree_and_a_blank_network_ties_with_random(game):
    networks, world = [make_network(game, seed) for seed in (0, 1)], OpenSpiel.initial(1, game)
    agents = dict(enumerate(map(PolicyAgent, networks)))
    only = pd.DataFrame([[0, 6000], [0, 0]])
    (result,) = finish(ChunkEvaluator(maker(game), agents, only))
    exact = walk(pyspiel.load_game(game).new_initial_state(), networks)
    assert abs(np.mean(result.returns) - exact) < 4.5 * np.std(result.returns) / 6000**0.5

    blank = FCModel(world.obs_shape, world.n_actions)
    for parameter in blank.parameters():
        nn.init.zeros_(parameter)
    agents = {"blank": PolicyAgent(blank), "random": RandomAgent()}
    first, second = (np.array(r.returns) for r in finish(ChunkEvaluator(maker(game), agents, 1024)))
    assert abs((first - second).mean()) < 4.5 * (first - second).std() / 32


@pytest.mark.parametrize(
    ("game", "traits"),
    [
        ("kuhn_poker", "chance hidden scores"),
        ("liars_dice", "chance hidden"),
        (PIG, "chance"),
        ("dark_hex", "hidden"),
        ("matrix_rps", "hidden simultaneous"),
        ("matrix_pd", "hidden simultaneous scores general"),
        ("negotiation", "chance hidden scores general"),
        (GOOFSPIEL, "chance hidden simultaneous scores"),
    ],
)
def test_a_game_says_what_it_is_and_keeps_the_contract(game, traits):
    world = OpenSpiel.initial(4, game)
    flags = {
        "chance": world.has_chance,
        "hidden": world.hides_information,
        "simultaneous": world.is_simultaneous,
        "scores": world.has_scores,
        "general": not world.is_zero_sum,
    }
    assert " ".join(name for name in flags if flags[name]) == traits
    check_world(maker(game), n_envs=4)
    actions = RandomAgent()(world, seeds=torch.arange(4)).actions
    assert torch.equal(world.parse_moves(world.move_names(actions)), actions)
    stepped = world.step(actions)[0]
    for old in (world, stepped):
        copy = pickle.loads(pickle.dumps(old))
        assert torch.equal(copy.obs, old.obs) and copy.history() == old.history()


def test_only_more_than_a_win_a_loss_or_a_draw_is_a_score():
    halves = "battleship(board_width=2,board_height=2,ship_sizes=[1;1],ship_values=[0.5;0.5],num_shots=2)"  # noqa: E501
    scored = {halves: True, "maedn": False, "backgammon": False}
    scored |= {"backgammon(scoring_type=full_scoring)": True}
    scored |= {"dots_and_boxes(utility_margin=True)": False}  # which is searched, for its sign
    assert {game: OpenSpiel.initial(1, game).has_scores for game in scored} == scored


@pytest.mark.parametrize("game", ["matrix_rps", "oshi_zumo", "markov_soccer", GOOFSPIEL])
def test_the_second_seat_does_not_see_the_first_ones_choice(game):
    world = OpenSpiel.initial(1, game)[[0, 0]]
    world = world.step(world.valid[0].nonzero()[[0, -1], 0])[0]
    assert world.seats.tolist() == [1, 1]
    assert torch.equal(*world.obs) and torch.equal(*world.valid)


def test_seat_0_starts_whichever_side_the_dice_pick():
    world = OpenSpiel.initial(16, "backgammon")
    sides = [state.current_player() for state in world.states]
    assert set(sides) == {0, 1} and not world.seats.any() and world.obs[:, -1].tolist() == sides
    for ply in range(2000):
        before, actions = (
            world.seats,
            RandomAgent()(world, seeds=torch.arange(16) + 16 * ply).actions,
        )
        world, transition = world.step(actions)
        winners = transition.rewards.gather(1, before[:, None])[:, 0]  # a win is on one's own move
        assert torch.equal(winners, transition.terminal.float())
        if transition.terminal.any() and ply > 120:
            break


@pytest.mark.parametrize("game", ["leduc_poker", "negotiation", "backgammon"])
def test_chance_follows_from_the_seed(game):
    seeds = torch.tensor([5, 2**63 - 1, 5, 7])
    told = OpenSpiel.initial(1, game).deal(seeds).history()
    assert told[0] == told[2] != told[3] and told[0][0].startswith("[chance: ")
    whole, narrow = (finish(ChunkEvaluator(maker(game), RANDOM, 4, slots=n)) for n in (None, 3))
    assert {r.names: r for r in whole} == {r.names: r for r in narrow}
    with pytest.raises(ArenaError, match="whole numbers from 0 up"):
        OpenSpiel.initial(1, game).deal(torch.tensor([-1]))


def test_a_game_that_is_cut_off_keeps_its_rewards():
    world, earned = OpenSpiel.initial(32, "laser_tag", max_moves=200), 0
    for ply in range(200):
        before, actions = world, RandomAgent()(world, seeds=torch.arange(32) + 32 * ply).actions
        world, transition = world.step(actions)
        earned += transition.rewards
    assert transition.truncated.all() and earned.any()
    assert (earned - transition.rewards).tolist() == [state.returns() for state in before.states]


def test_a_constant_sum_is_shifted_to_zero(tmp_path):
    (path := tmp_path / "a.nfg").write_text('NFG 1 R "" { "a" "b" } { 2 2 }\n\n7 3 4 6 5 5 9 1\n')
    world = OpenSpiel.initial(2, f"nfg_game(filename={path})")
    transition = world.step(torch.tensor([0, 1]))[0].step(torch.tensor([0, 0]))[1]
    assert world.is_zero_sum and transition.rewards.tolist() == [[2, -2], [-1, 1]]


@pytest.mark.parametrize("trouble", [None, "a child dies", "a network fails"])
def test_forked_processes_play_the_same_games(monkeypatch, trouble):
    networks = [nn.Sequential(nn.Linear(30, 8), nn.Tanh(), nn.Linear(8, 3)) for _ in range(2)]
    agents = {"a": PolicyAgent(networks[0]), "b": PolicyAgent(networks[1]), "c": RandomAgent()}
    expected = finish(ChunkEvaluator(maker("leduc_poker"), agents, 16, keep=2))
    adopted, adopt, share = [], Pool.adopt_report, Pool.play_share

    def die(pool, start, stop):
        for step, report in enumerate(share(pool, start, stop)):
            if start and step == 3:
                os._exit(1)
            yield report

    monkeypatch.setattr(forking, "_MOVES_PER_PROCESS", 1)
    monkeypatch.setattr(
        forking.threads,
        "n_threads",
        lambda: min(torch.get_num_threads(), 1) + (os.getpid() == parent),
    )
    monkeypatch.setattr(Pool, "adopt_report", lambda *args: adopted.append(1) or adopt(*args))
    parent, played = os.getpid(), pd.DataFrame(0, list(agents), list(agents))
    if trouble == "a child dies":
        monkeypatch.setattr(Pool, "play_share", die)
    steps = arena.evaluate(maker("leduc_poker"), agents.get, played, n_envs_per=16, keep=2)
    if trouble == "a network fails":
        with torch.no_grad():
            networks[1][2].bias[0] = torch.nan
        with pytest.raises(AgentError, match="NaN"):
            list(steps)
        return
    results, progress = zip(*steps, strict=True)
    assert {r.names: r for some in results for r in some} == {r.names: r for r in expected}
    assert adopted and (progress[-1].games, progress[-1].fraction) == (96, 1)
    assert progress[-1].moves == sum(result.moves for result in expected)


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore")
def test_every_game_for_two_plays_or_is_refused_with_a_true_reason():
    counts, utility = Counter(), pyspiel.GameType.Utility
    for name in (kind.short_name for kind in pyspiel.registered_games() if kind.default_loadable):
        if (game := pyspiel.load_game(name)).num_players() != 2:
            continue
        kind = game.get_type()
        if not (kind.provides_observation_tensor or kind.provides_information_state_tensor):
            with pytest.raises(ArenaError, match="no observation tensor"):
                OpenSpiel.initial(1, name)
            counts["no observations"] += 1
        elif kind.utility == utility.IDENTICAL or name in ("lewis_signaling", "trade_comm"):
            with pytest.raises(ArenaError, match="is cooperative"):
                OpenSpiel.initial(1, name)
            counts["cooperative"] += 1
        else:
            world = OpenSpiel.initial(1, name)
            policy = PolicyAgent(FCModel(world.obs_shape, world.n_actions, 8, 1))
            options = {"max_moves": 12} if world._traits.is_searchable else {}  # as they are long
            text = f"{name}()"  # OpenSpiel's own, where eelo has a game of that name
            found = arena.match(policy, "random", game=text, games=2, progress=False, **options)
            for ply in range(12):
                actions = RandomAgent()(world, seeds=torch.tensor([ply])).actions
                assert world.parse_moves(world.move_names(actions)) == actions, name
                world = world.step(actions)[0]
            assert len(world.history()) == 1
            assert found.games == 4, name
            counts["played"] += 1
    assert counts == {"played": 73, "cooperative": 8, "no observations": 5}  # as the docs say
