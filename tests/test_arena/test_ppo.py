import math

import pytest
import torch
from stocking import QUICK
from toys import Fixed, Pile, finish
from typer.testing import CliRunner

import arena
from arena import ArenaError, ChunkEvaluator, PolicySwitch, common
from arena._cli import commands
from arena.agents import Decision, FCModel, LanguageAgent, RandomAgent
from arena.agents.language.agent import PROMPT
from arena.training import ppo_learner
from arena.worlds import Hex, OpenSpiel
from tracking import runs, stats, storage

pytest.importorskip("pyspiel")
pytestmark = pytest.mark.usefixtures("short_ladder")
SHORT = "{moves} ? {legal}"
CALM = {"progress": False, "device": "cpu", "seed": 0}


@pytest.fixture(autouse=True)
def no_source(monkeypatch, tmp_path):
    """Works in an empty folder, or each new run would archive this project."""
    monkeypatch.chdir(tmp_path)


def chess(n_envs, **options):
    return OpenSpiel.initial(n_envs, "chess", **options)


def noughts(n_envs):
    return OpenSpiel.initial(n_envs, "tic_tac_toe")


def fool(world):
    line = ["f3", "e5", "g4", "Qh4"]
    return Decision(world.parse_moves([line[len(moves)] for moves in world.history()]))


def test_fools_mate_rewards_each_seat_from_its_own_side():
    switch = PolicySwitch(chess, fool, 2)
    assert switch.world.history() == [[], ["f3"]] and switch.seats.tolist() == [0, 1]
    steps = [[x.tolist() for x in switch.step(fool(switch.world))] for _ in range(2)]
    assert steps == [[[0, 0], [False, False]], [[-1, 1], [True, True]]]
    assert switch.world.history() == [["f3"], []]
    drawn = PolicySwitch(lambda n: chess(n, max_moves=2), fool, 2)
    assert [x.tolist() for x in drawn.step(fool(drawn.world))] == [[0, 0], [True, True]]


def test_the_switch_goes_by_whose_turn_it_is():
    switch, seeds = PolicySwitch(Pile.initial, RandomAgent(), 32), torch.arange(32)
    for step in range(30):
        assert torch.equal(switch.world.seats, switch.seats)
        switch.step(RandomAgent()(switch.world, seeds=seeds + 99 * step))
    again = PolicySwitch(Pile.initial, Fixed(), 1, seat=0)
    again.step([1])  # taking two earns another turn
    assert again.world.left.item() == 7
    rewards, ended = again.step(Decision(torch.tensor([9]), forfeits={0: "gave up"}))
    assert (rewards.item(), ended.item(), again.world.left.item()) == (-1, True, 9)


def test_advantages_are_the_textbooks():
    rewards, ended = torch.tensor([[0.0], [0], [-1], [0]]), torch.tensor([[0], [0], [1], [0]]) > 0
    found = ppo_learner.estimate_advantages(
        rewards, rewards * 0, ended, torch.tensor([0.5]), 0.99, 0.95
    )
    assert found[:, 0].tolist() == pytest.approx([-0.8845, -0.9405, -1, 0.495], abs=5e-5)


@pytest.mark.parametrize("kind", ["network", "legal", "free"])
def test_the_ratio_is_one_before_the_first_update_and_only_the_learner_is_scored(kind, request):
    if kind == "network":
        policy = ppo_learner.NetworkPolicy(FCModel((4, 3, 3), 9, 8, 1), noughts(1))
    else:
        policy = ppo_learner.LanguagePolicy(
            LanguageAgent(request.getfixturevalue("tiny"), free_text=kind == "free")
        )
    params = {
        "lr": 0.01,
        "horizon": 4,
        "gamma": 1,
        "lam": 1,
        "epochs": 1,
        "minibatch": 99,
        "entropy": 0,
    }
    learner = ppo_learner.PPOLearner(policy, PolicySwitch(noughts, RandomAgent(), 3), params)
    rollout = learner.collect()
    assert len(rollout.turns) == 12 and not rollout.advantages.requires_grad
    assert (policy.score(rollout.turns)[0] - rollout.logs).abs().max() < 1e-4
    assert learner.learn(rollout)["kl"] < 1e-6


def test_a_move_scores_as_a_plain_pass_does_alone_and_in_a_padded_batch(tiny):
    agent, world = LanguageAgent(tiny), chess(3)
    for i, move in enumerate(["Nf3", "e4"], 1):
        world[[i]] = world[[i]].step(world[[i]].parse_moves([move]))[0]
    together, model = agent(world).policy, agent.network
    for i, prompt in enumerate(agent.prompts(world)):
        assert torch.allclose(agent(world[[i]]).policy[0], together[i], atol=1e-5)
        scores = []
        for action in world.valid[i].nonzero():
            answer = [*model.encode(world[[i]].move_names(action)[0]), model.end]
            tokens = torch.tensor(model.encode(prompt + "\n") + answer)
            logs = model.model(tokens[None, :-1]).logits[0].log_softmax(1)
            scores.append(logs[range(len(logs)), tokens[1:]][-len(answer) :].sum())
        assert torch.allclose(
            torch.stack(scores).softmax(0), together[i][world.valid[i]], atol=1e-5
        )


def test_the_prompt_has_the_game_so_far_and_no_example(tiny):
    (prompt,) = LanguageAgent(tiny).prompts(Hex.from_moves("a1", 2))
    assert "playing hex, and you move second" in prompt
    assert "so far: a1\nLegal moves: a2 b1 b2\n" in prompt and not any(map(str.isdigit, PROMPT))
    with pytest.raises(ArenaError, match="Cannot load the model"):
        LanguageAgent(tiny / "missing")


def test_free_text_forfeits_once_and_is_counted(tiny):
    agent = LanguageAgent(tiny, free_text=True)
    results = finish(ChunkEvaluator(chess, {"model": agent, "random": RandomAgent()}, 3))
    assert sum(agent.forfeits.values()) == sum(n for r in results for *_, n in r.forfeits) == 6
    assert {result.names[result.wins.index(3)] for result in results} == {"random"}
    world = chess(1)
    (legal,) = agent._list_moves(world)
    answers = ["**Nf3**, since", "1. e4", "e2e4", "B3", "e5", "I resign", ""]
    read = [agent._parse_answer(agent.network.encode(text), world, legal) for text in answers]
    assert read[:3] == [legal["Nf3"], legal["e4"], legal["e4"]]
    assert read[3:] == ["named an illegal move"] * 2 + ["gave an unreadable answer"] * 2


def gain(run, worldfunc, games):
    """Returns the score against random play of the first and last snapshots, and its error."""
    scores = []
    for idx in (0, -1):
        results = finish(
            ChunkEvaluator(worldfunc, {0: common.agent(run, idx), 1: RandomAgent()}, games)
        )
        scores.append(sum(r.wins[r.names.index(0)] + r.draws / 2 for r in results) / (2 * games))
    return scores[1] - scores[0], math.sqrt(2 * 0.25 / (2 * games))


@pytest.mark.slow
def test_a_network_learns_and_the_arena_rates_it():
    run = arena.ppo("hex", boardsize=3, width=32, depth=1, samples=30_000, lr=3e-3, **CALM)
    better, error = gain(run, lambda n: Hex.initial(n, 3), 500)
    assert better > 6 * error
    score = stats.pandas(run, "score", by="step")
    assert score.iloc[-1] > score.iloc[0] + 0.15 and runs.status(run) == "finished"
    assert len(arena.play(run, **QUICK).query("run != ''")) == len(storage.snapshots(run))
    with pytest.raises(ArenaError, match="trained by PPO"):
        arena.train(resume=run, samples=1)


@pytest.mark.slow
def test_a_tiny_language_model_learns_and_its_snapshots_stand_alone(tiny, tmp_path):
    (tmp_path / "model").symlink_to(tiny)
    sizes = {"n_envs": 16, "horizon": 4, "epochs": 2, "minibatch": 32, "samples": 768}
    run = arena.ppo(boardsize=2, model=tmp_path / "model", prompt=SHORT, lr=3e-3, **sizes, **CALM)
    (tmp_path / "model").unlink()
    better, error = gain(run, lambda n: Hex.initial(n, 2), 200)
    assert better > 0.15 > 4 * error  # any seed gains about 0.35 ± 0.03
    table = arena.play(run, schedule="gauntlet", **QUICK | {"games": 1})
    assert len(table.query("nodes == 1")) == 6


def test_the_command_trains_and_refuses_nonsense():
    command = "ppo --game tic_tac_toe --opponent reference-2 --samples 1 --n-envs 2"
    run = CliRunner().invoke(commands.app, command, catch_exceptions=False).stdout.strip()
    assert runs.info(run)["params"]["opponent"] == "reference-2"
    for options, complaint in [
        ({"opponent": "deep blue"}, "No player"),
        ({"free_text": True}, "only for"),
    ]:
        with pytest.raises(ArenaError, match=complaint):
            arena.ppo(**options)
    assert len(runs.pandas()) == 1
