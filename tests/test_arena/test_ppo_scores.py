"""PPO, and the other code that steps a world by itself, on games of chance and scores."""

import json
from dataclasses import replace

import pytest
import torch
from chancy import Pennies, Race, repay, tip, vary
from high_card import HighCard, find_exact_return, stake_from
from stocking import QUICK
from torch import nn

import arena
from arena import ArenaError, ChunkEvaluator, PolicySwitch, common
from arena._kernels.tensor_bits import mix
from arena._ledger import Ledger
from arena.agents import Decision, PolicyAgent, RandomAgent
from arena.tournament.players import behaviours
from arena.worlds import Transition
from arena.worlds.moves import limits
from arena.worlds.seat_view import hide_secrets
from tracking import runs, stats, storage

SMALL = {"width": 16, "depth": 1, "n_envs": 64, "horizon": 4, "seed": 0, "progress": False}
TIPPED = repay(HighCard, tip, is_zero_sum=False)


def scale(factor):
    return repay(HighCard, lambda world, rewards: rewards * factor)


def load_weights(run):
    return torch.cat([x.flatten() for x in storage.load_latest(run)["agent"].values()])


def test_the_switch_deals_from_its_seed_and_returns_the_exact_mean():
    def play(seed):
        switch = PolicySwitch(HighCard.initial, stake_from(0), 4096, seed=seed)
        rewards = [switch.step(stake_from(2)(switch.world))[0] for _ in range(4)]
        assert sorted(switch.returns.tolist()) == sorted(rewards[-1].tolist())
        return torch.cat(rewards)

    assert torch.equal(rewards := play(0), play(0)) and not torch.equal(rewards, play(1))
    assert abs(rewards.mean() - find_exact_return(2, 0)) < 5 * rewards.std() / 128


def test_the_switch_pays_the_difference_and_counts_what_came_before_the_learners_move():
    plain, tipped = (PolicySwitch(w.initial, stake_from(0), 8, seat=1) for w in (HighCard, TIPPED))
    ours, theirs = (switch.step([0] * 8)[0] for switch in (plain, tipped))
    assert torch.equal(theirs, 2 * ours + 3) and torch.equal(tipped.returns, 2 * ours + 2)


def test_the_switch_shows_neither_side_the_cards():
    with pytest.raises(ArenaError, match="world.cards could show"):
        PolicySwitch(HighCard.initial, lambda world: world.cards, 2)
    switch = PolicySwitch(HighCard.initial, RandomAgent(), 2)
    assert not hasattr(switch.world, "cards")
    with pytest.raises(ArenaError, match="gave a game up"):
        switch.step(Decision(torch.zeros(2).long(), forfeits={0: "resigned"}))


def test_players_who_stall_in_a_world_with_no_limit_are_cut_off(monkeypatch):
    def step(self, actions):
        paid = torch.stack([1.0 - self.seats, self.seats - 1.0], 1)
        return replace(self, seats=(1 - self.seats) * actions), Transition(actions == 0, paid)

    def stall(world):
        return Decision(world.seats * 0 + 1)

    monkeypatch.setattr(limits, "_ENDLESS", 6)
    world = vary(Pennies, step=step, has_scores=True)
    evaluator, results = ChunkEvaluator(world.initial, {"a": stall, "b": stall}, n_envs_per=9), []
    while not evaluator.finished():
        results += evaluator.step()
    assert [(r.cut_off, r.moves, set(r.returns)) for r in results] == [(9, 54, {3})] * 2
    switch = PolicySwitch(world.initial, stall, 1, seat=0)
    assert [bool(switch.step([1])[1]) for _ in range(6)] == [False, False, True] * 2


def test_ppo_learns_alike_at_any_scale_and_resumes_repeatably(registry):
    trained = {}
    for name, factor in {"tiny": 2**-20, "huge": 2**20}.items():
        common.register_game(name, scale(factor).initial)
        trained[name] = run = arena.ppo(name, samples=4096, lr=0.01, **SMALL)
        arena.ppo(resume=run, samples=512, progress=False)
        assert storage.load_latest(run)["return_scale"] == 4 * factor
        assert stats.pandas(run, "score").abs().max().max() / factor == pytest.approx(0.6, abs=0.59)
    assert torch.equal(load_weights(trained["tiny"]), load_weights(trained["huge"]))
    agent = common.agent(trained["huge"])
    stakes = agent(HighCard.initial(4)).policy[:, 1]
    assert isinstance(agent, PolicyAgent) and stakes[0] < 0.3 and stakes[3] > 0.7


class Critic(nn.Module):
    def __init__(self, obs_shape, n_actions, width, depth):
        super().__init__()
        self.heads = nn.Linear(obs_shape[0], n_actions + 1)

    def forward(self, obs):
        heads = self.heads(obs).sin()
        return heads[:, 1:], heads[:, 0] + 5


def test_a_policys_critic_may_have_any_values(registry):
    common.register_game("high", HighCard.initial)
    common.register_network("critic", Critic)
    run = arena.ppo("high", network="critic", samples=1, **SMALL)
    arena.ppo("high", common.agent(run), samples=1, **SMALL)  # which is tried on a seat's view


def test_what_would_see_the_cards_is_refused_before_a_run_is_made(registry):
    common.register_game("high", HighCard.initial)
    for call, told in {
        lambda: arena.train(game="high"): "is hidden; train a policy with `arena ppo --game high`",
        lambda: arena.ppo("high", "reference-4"): "reference-4 cannot be the opponent",
        lambda: arena.ppo("high", model="unread"): "would see what this one hides",
    }.items():
        with pytest.raises(ArenaError, match=told):
            call()
    assert runs.pandas().empty


@pytest.mark.parametrize(
    ("outputs", "valid", "are_logits"),
    [
        ([0.1, 0.895], [True, True], True),
        ([0.1, 0.9], [True, True], False),
        (torch.tensor([0.1, 0.9]).bfloat16(), [True, True], False),
        ([0.1, 0.6, -0.2], [True, True, False], True),
        ([0.1, 0.6, 0.0], [True, True, False], False),
    ],
)
def test_logits_are_told_from_probabilities_with_one_observation(outputs, valid, are_logits):
    def step(self, actions):
        return Pennies.step(self, actions % 2)

    mask = property(lambda self: torch.tensor(valid).expand(self.n_envs, -1))
    world, outputs = vary(Pennies, valid=mask, step=step).initial(1), torch.as_tensor(outputs)
    policy = PolicyAgent(lambda obs: outputs.expand(len(obs), -1))(hide_secrets(world)).policy
    odds = outputs.float().exp() if are_logits else outputs.float()
    assert torch.isclose(policy[0, 1] / policy[0, 0], odds[1] / odds[0], rtol=1e-3)


def pay_a_rare_deal(world, rewards):
    return rewards * (1 + 0.5 * (world.seeds % 256 == 3))[:, None]


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        (HighCard, vary(HighCard, initial=lambda n: HighCard.deal(torch.randperm(n))), True),
        (HighCard, scale(1 - 1e-7), True),
        (HighCard, scale(1.01), False),
        (scale(1e-9), scale(2e-9), False),
        (scale(256), scale(512), False),
        (HighCard, repay(HighCard, pay_a_rare_deal), False),
        (HighCard, vary(HighCard, cards=property(lambda w: HighCard.cards.fget(w) % 3)), False),
        (Race, vary(Race, roll=lambda w: (mix(w.seeds) % 7 + 1).clamp(max=6)), False),
    ],
    ids=["initial", "rounding", "payoff", "tiny", "huge", "rare payoff", "deck", "die"],
)
def test_an_edit_to_a_payoff_a_deck_or_a_die_is_noticed(before, after, is_same):
    recorded = json.loads(json.dumps(behaviours.GameBehaviour(before.initial).sample))
    assert behaviours.GameBehaviour(after.initial).matches(recorded) == is_same


def test_an_agent_is_sampled_on_what_its_seat_sees():
    def observe(agent):
        return behaviours.AgentBehaviour(lambda: agent, positions)

    positions = behaviours.choose_positions(HighCard.initial)
    recorded = observe(stake_from(2)).sample
    assert observe(stake_from(2)).matches(recorded) and not observe(stake_from(3)).matches(recorded)
    with pytest.raises(ArenaError, match="world.cards could show"):
        observe(lambda world: world.cards)


def test_a_tournament_plays_afresh_only_after_an_edit(registry):
    def play(world):
        common.register_game("high", world.initial)
        return arena.play(run, **QUICK | {"games": 16})["score"].tolist()

    common.register_game("high", HighCard.initial)
    common.register_network("critic", Critic)
    run = arena.ppo("high", network="critic", samples=1, **SMALL)
    scores, players = play(HighCard), Ledger().specs()
    with pytest.warns(UserWarning, match="the game high has changed"):
        assert play(scale(2)) == pytest.approx([2 * score for score in scores])
    assert play(vary(HighCard)) == scores and Ledger().specs() == players


@pytest.mark.filterwarnings("error")
def test_a_draw_on_a_games_last_possible_move_is_no_cut_off():
    pytest.importorskip("pyspiel")
    run = arena.ppo("matrix_rps", samples=1, **SMALL)
    assert len(arena.play(run, **QUICK | {"games": 16})) == 3
