"""Worlds with more than two seats, against OpenSpiel's trees and PettingZoo's own loops."""

import itertools
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import arena
from arena import ArenaError
from arena.agents import PolicyAgent, RandomAgent
from arena.evaluator.tables import Table, play_tables
from arena.tournament.players.behaviours import GameBehaviour
from arena.worlds import OpenSpiel, PettingZoo, TensorWorld, Transition, check_world
from arena.worlds.adapters.openspiel.tree import GameTree, UnsolvableError
from arena.worlds.moves import replaying
from arena.worlds.traits import get_traits

pyspiel, pettingzoo = pytest.importorskip("pyspiel"), pytest.importorskip("pettingzoo")

from gymnasium import spaces  # noqa: E402

KUHN = "kuhn_poker(players=3)"


def vary(kind, **members):
    return type(kind.__name__, (kind,), members)


def play_randomly(worldfunc, count):
    """Returns the results of so many kept games."""
    tables = [Table(("random",) * get_traits(worldfunc(1)).n_seats, deal) for deal in range(count)]
    steps = play_tables(worldfunc, lambda _: RandomAgent(), tables, keep=tables)
    return list(itertools.chain.from_iterable(steps))


@dataclass
class Bids(TensorWorld):
    """Three seats bid 0, 1 or 2 at once, and each is paid a quarter of its bid."""

    seats: torch.Tensor
    bids: torch.Tensor
    n_seats, is_simultaneous, rate = 3, True, 0.25

    @classmethod
    def initial(cls, n):
        return cls(torch.zeros(n, dtype=torch.int64), torch.zeros(n, 3))

    @property
    def valid(self):
        return torch.ones_like(self.bids, dtype=torch.bool)

    @property
    def obs(self):
        return self.seats[:, None].float()

    def pay(self, bids):
        return bids * self.rate

    def step(self, actions):
        bids = self.bids.scatter(1, self.seats[:, None], actions[:, None].float())
        over = self.seats == 2
        world = replace(self, seats=(self.seats + 1) % 3, bids=bids * ~over[:, None])
        return world, Transition(over, self.pay(bids) * over[:, None])


def test_a_users_world_passes_if_it_is_as_it_declares():
    check_world(Bids.initial, n_envs=8)
    check_world(vary(Bids, is_zero_sum=False).initial, n_envs=8)


@pytest.mark.parametrize(
    ("members", "told"),
    [
        ({"n_seats": 2}, r"shape \(8, 2\)"),
        ({"n_seats": "3"}, "n_seats must be"),
        ({"has_scores": True}, "do not cancel"),
        ({"pay": lambda _, bids: bids[:, :1].repeat(1, 3)}, "cooperative"),
        ({"obs": property(lambda w: w.bids[:, :1] * (w.seats[:, None] == 2))}, "can tell"),
    ],
)
def test_any_other_is_refused(members, told):
    with pytest.raises((AssertionError, ArenaError), match=told):
        check_world(vary(Bids, **members).initial, n_envs=8)


def test_an_edit_to_the_last_seats_small_reward_is_noticed():
    sample = GameBehaviour(Bids.initial).sample
    edited = vary(Bids, rate=torch.tensor([0.25, 0.25, 0.3]))
    assert GameBehaviour(Bids.initial).matches(sample)
    assert not GameBehaviour(edited.initial).matches(sample)


@pytest.mark.parametrize(("members", "gain"), [({}, 1), ({"is_zero_sum": False}, 0.375)])
def test_a_learner_takes_each_seat_in_turn_and_is_paid_against_the_others(members, gain):
    opponent = PolicyAgent(lambda obs: torch.eye(3)[(obs[:, 0] == 1).long()], greedy=True)
    switch = arena.PolicySwitch(vary(Bids, **members).initial, opponent, 3)
    rewards, ended = switch.step([2, 2, 2])  # the opponent bids 1 from seat 1, and otherwise 0
    assert ended.all() and switch.seats.tolist() == [1, 2, 0]
    assert rewards.tolist() == [gain, 0.5 if members else 1, gain]
    assert sorted(switch.returns.tolist()) == sorted(rewards.tolist())


def test_ppo_trains_at_a_table_and_what_needs_two_seats_refuses():
    assert arena.ppo(KUHN, samples=64, n_envs=8, horizon=8, width=8, progress=False)
    with pytest.raises(ArenaError, match="arena ppo"):
        arena.train(game=KUHN, progress=False)
    with pytest.raises(ArenaError, match=r"3 seats.*arena\.play or arena\.match"):
        arena.ChunkEvaluator(Bids.initial, {"a": RandomAgent(), "b": RandomAgent()})
    with pytest.raises(UnsolvableError, match="more than two seats"):
        GameTree(OpenSpiel.initial(1, KUHN))


def test_kuhn_pokers_mean_returns_are_those_of_openspiels_tree():
    def bet_high(obs):  # its card is at 3 to 6
        return obs[:, 3:7] @ torch.tensor([[2.0, 0], [1, 0], [0, 1], [0, 3]])

    networks = {"high": bet_high, "low": lambda obs: -bet_high(obs), "any": lambda o: o[:, :2] * 0}

    def walk(state, players):
        if state.is_terminal():
            return np.array(state.returns())
        if state.is_chance_node():
            chances = state.chance_outcomes()
        else:
            obs = torch.tensor([state.information_state_tensor()])
            logits = networks[players[state.current_player()]](obs)
            chances = enumerate(logits[0].softmax(0).tolist())
        return sum(chance * walk(state.child(action), players) for action, chance in chances)

    for players in (("high", "low", "any"), ("any", "high", "high")):
        tables = [Table(players, deal) for deal in range(4000)]
        steps = play_tables(
            lambda n: OpenSpiel.initial(n, KUHN), lambda name: PolicyAgent(networks[name]), tables
        )
        returns = np.array([result.returns for step in steps for result in step])
        exact = walk(pyspiel.load_game(KUHN).new_initial_state(), players)
        assert (abs(returns.mean(0) - exact) < 4.5 * returns.std(0) / len(returns) ** 0.5).all()


@pytest.mark.parametrize(
    ("game", "has_scores"),
    [
        (KUHN, True),
        ("euchre", True),  # for teams, and chance picks who starts
        ("oh_hell(num_tricks_fixed=2)", True),
        ("goofspiel(players=4,num_cards=3)", False),
        ("pig(players=3,winscore=6)", False),
        ("matching_pennies_3p", True),
    ],
)
def test_openspiels_games_pay_each_seat_what_its_player_gets(game, has_scores):
    def worldfunc(n):
        return OpenSpiel.initial(n, game)

    n_seats, results = worldfunc(1).n_seats, play_randomly(worldfunc, 6)
    assert worldfunc(1).has_scores == has_scores
    for result in results:
        world = worldfunc(1).deal(torch.tensor([result.table.deal]))
        first = max(world.states[0].current_player(), 0)
        for action in result.actions[:-1]:
            state = world.states[0]
            assert state.current_player() in (-2, (first + int(world.seats)) % n_seats)
            world = world.step(torch.tensor([action]))[0]
        state = pickle.loads(pickle.dumps(world)).states[0]  # which replays it
        if state.is_simultaneous_node():
            state.apply_actions(list(result.actions[-n_seats:]))
        else:
            state.apply_action(result.actions[-1])
        assert state.is_terminal()
        assert result.returns == pytest.approx(np.roll(state.returns(), -first), abs=1e-6)
    lines, deals = zip(*((r.actions, r.table.deal) for r in results), strict=True)
    for line, names in zip(lines, replaying.name_lines(worldfunc, lines, deals), strict=True):
        assert len([name for name in names if not name.startswith("[chance")]) == len(line)


@pytest.mark.parametrize("game", [KUHN, "blotto(players=3,coins=3)"])
def test_openspiels_games_keep_the_contract(game):
    check_world(lambda n: OpenSpiel.initial(n, game), n_envs=4)


@pytest.mark.parametrize(
    ("game", "told"), [("hanabi(players=3)", "cooperative"), ("quoridor(players=4)", "wrong one")]
)
def test_openspiels_unratable_games_are_refused(game, told):
    with pytest.raises(ArenaError, match=told):
        OpenSpiel.initial(1, game)


class Guessing:
    """Whoever guesses a die is out, and the others earn 0.1, until one is left."""

    metadata = {"has_chance": True}  # noqa: RUF012
    possible_agents = list("abcde")  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(8)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return self.possible_agents.index(agent)


class InTurn(Guessing, pettingzoo.AECEnv):
    """Chance picks who starts, and a loser takes the next agent out too."""

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.agents[self.rng.integers(5)]

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        order = np.roll(self.agents, -self.agents.index(mover)).tolist()
        out = order[:2] if action == self.rng.integers(3) else []
        left = [agent for agent in order[1:] + order[:1] if agent not in out]
        self.rewards = {agent: 0.1 * (agent in left) for agent in order}
        self.terminations = {agent: agent in out or len(left) < 2 for agent in order}
        self._cumulative_rewards[mover], self.agent_selection = 0, left[0]
        self._accumulate_rewards()
        self._deads_step_first()
        return None


class AtOnce(Guessing, pettingzoo.ParallelEnv):
    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        die = self.rng.integers(3)
        left = [agent for agent in actions if actions[agent] != die]
        self.agents = left if len(left) > 1 else []
        ended = {agent: agent not in self.agents for agent in actions}
        rewards = {agent: 0.1 * (agent in left) for agent in actions}
        return (
            {a: self.observe(a) for a in actions},
            rewards,
            ended,
            dict.fromkeys(ended, False),
            {},
        )


def loop_in_turn(env, seed, actions):
    """Returns the first mover and the agents' returns."""
    env.reset(seed=seed)
    first, returns = env.agent_selection, dict.fromkeys(env.possible_agents, 0.0)
    for agent in env.agent_iter():
        _, reward, ended, cut, _ = env.last()
        returns[agent] += reward
        env.step(None if ended or cut else next(actions))
    return first, returns


def loop_at_once(env, seed, actions):
    env.reset(seed=seed)
    returns = dict.fromkeys(env.possible_agents, 0.0)
    while env.agents:
        for agent, reward in env.step({agent: next(actions) for agent in env.agents})[1].items():
            returns[agent] += reward
    return env.possible_agents[0], returns


def make_poker():
    pytest.importorskip("rlcard")
    from pettingzoo.classic.rlcard_envs import texas_holdem

    return texas_holdem.env(num_players=3)


@pytest.mark.parametrize(
    ("make", "loop", "has_scores"),
    [
        (InTurn, loop_in_turn, False),
        (AtOnce, loop_at_once, False),
        (vary(AtOnce, metadata={"has_chance": True, "is_zero_sum": False}), loop_at_once, True),
        (make_poker, loop_in_turn, True),
    ],
)
def test_pettingzoos_games_end_as_in_its_own_loop(make, loop, has_scores):
    def worldfunc(n):
        return PettingZoo.initial(n, make)

    env, results = make(), play_randomly(worldfunc, 24)
    assert worldfunc(1).has_scores == has_scores
    for result in results:
        first, returns = loop(env, result.table.deal, actions := iter(result.actions))
        by_seat = np.roll(list(returns.values()), -env.possible_agents.index(first))
        assert result.returns == pytest.approx(by_seat, abs=1e-6) and not list(actions)
    if make is make_poker:
        names = replaying.name_lines(worldfunc, [result.actions], [result.table.deal])[0]
        assert [name.startswith("[chance") for name in names[:4]] == [True, True, True, False]


@pytest.mark.extended
@pytest.mark.parametrize("make", [InTurn, AtOnce])
def test_environments_with_knock_outs_keep_the_contract(make):
    check_world(lambda n: PettingZoo.initial(n, make), n_envs=4)
