"""Stable-Baselines3's zips, from a real training to ratings, against PettingZoo's own loop."""

import shlex
import sys

import numpy as np
import pytest
import torch
from queueing import wait_for

import arena
from arena import analysis, common
from arena.agents import PolicyAgent
from tracking import files, jobs, migrations, runs, storage

pytest.importorskip("sb3_contrib")
from sb3_training import ALGORITHMS, make_game, train  # noqa: E402

pytestmark = pytest.mark.slow
GAME = "pettingzoo:connect_four_v3"


def find_chances(model, obs, masks, state):
    """Returns the library's own chance of each legal move, and any new state."""
    policy, obs, masks = model.policy, torch.as_tensor(obs), torch.as_tensor(masks).bool()
    policy.set_training_mode(False)
    if hasattr(policy, "q_net"):
        best = policy.q_net(obs).masked_fill(~masks, -torch.inf).argmax(1)
        return torch.eye(7)[best], None
    if hasattr(policy, "lstm_actor"):
        state = state or (torch.zeros(1, len(obs), policy.lstm_output_dim),) * 2
        distribution, state = policy.get_distribution(obs, state, torch.zeros(len(obs)))
    else:
        distribution = policy.get_distribution(obs)
    chances = distribution.distribution.probs * masks
    return chances / chances.sum(1, keepdim=True), state


def play_plainly(model, seat, games, agent, world):
    """Returns a model's rewards against random play, and checks eelo's agent on each position."""
    envs, rng, rewards = [make_game() for _ in range(games)], np.random.default_rng(seat), {}
    for env in envs:
        env.reset()
    state, ours = None, getattr(agent.network, "initial_state", lambda _: None)(games)
    for ply in range(42):
        seen = [env.observe(f"player_{ply % 2}") for env in envs]
        going = [i for i in range(games) if i not in rewards]
        masks = np.stack([one["action_mask"] | (i in rewards) for i, one in enumerate(seen)])
        chances = masks / masks.sum(1, keepdims=True)
        if ply % 2 == seat:
            obs = np.stack([one["observation"] for one in seen])
            theirs, state = find_chances(model, obs, masks, state)
            ours = (decision := agent(world, state=ours)).state
            assert ((decision.policy - theirs).abs().amax(1)[going] > 1e-4).sum() <= 1
            chances = theirs.double().numpy()
        actions = world.valid.byte().argmax(1)
        for i in going:
            actions[i] = action = rng.choice(7, p=chances[i] / chances[i].sum())
            envs[i].step(action)
            if envs[i].terminations["player_0"]:
                rewards[i] = envs[i].rewards[f"player_{seat}"]
        world = world.step(actions)[0]
    return list(rewards.values())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_match_agrees_with_a_plain_loop(algorithm, tmp_path):
    model = train(algorithm, tmp_path / "sb3", 64)
    with torch.no_grad():  # as sure of its moves as a long training would make it
        getattr(model.policy, "action_net", torch.nn.Linear(1, 1)).weight.mul_(300)
        model.num_timesteps += 1
        model.save(tmp_path / "sb3/final_model.zip")
        migrations.folders(tmp_path / "sb3", params={"game": GAME}, progress=False)
        agent, world = common.agent(-1), common.worlds(-1, 100)
        rewards = np.concatenate([play_plainly(model, seat, 100, agent, world) for seat in (0, 1)])
    found = arena.match(-1, "random", games=2000, progress=False)
    error = np.hypot(rewards.std() / np.sqrt(len(rewards)), np.sqrt(1 / found.games))
    assert abs((found.wins - found.losses) / found.games - rewards.mean()) < 4.5 * error


def test_the_commands_work_as_a_job_on_two_workers(tmp_path, monkeypatch, python, start, root):
    distributed = pytest.importorskip("distributed")
    monkeypatch.chdir(tmp_path)
    for algorithm in ("MaskablePPO", "DQN", "RecurrentPPO"):
        train(algorithm, tmp_path / "sb3" / algorithm, 64, checkpoints=1)
    cluster = distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", protocol="tcp"
    )
    with cluster:
        command = ["-m", "dask", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        options = ["--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
        for _ in range(2):
            start(*command, *options, "--local-directory", tmp_path)
        python("-m", *f"tracking migrate folders sb3/ --description ppo -p game={GAME}".split())
        wait_for(lambda: len(cluster.scheduler.workers) == 2)
        play = (
            f"-m arena play ppo --games 4 --anchor random --scheduler {cluster.scheduler_address}"
        )
        job = jobs.submit(f"{shlex.quote(sys.executable)} {play}")
        jobs.Supervisor().work()
        assert jobs.job(job).status == "succeeded", jobs.log(job)
    python("-m", "arena", "plot", "ppo")
    assert (root / "eelo.png").stat().st_size > 10_000
    remote = analysis.snapshot_data("ppo").set_index(["run", "snapshot"]).eelo
    (root / "ledger.sqlite").unlink()
    table = arena.play("ppo", games=4, anchor="random", progress=False).query("run != ''")
    assert np.allclose(table.set_index(["run", "snapshot"]).eelo[remote.index], remote, atol=0.1)
    assert set(table.step) == {64} and table.label.str.contains("algorithm=DQN").any()


@pytest.mark.usefixtures("registry")
def test_a_stored_configs_epsilon_does_not_change_play_until_it_is_set(tmp_path):
    def make(obs_shape, n_actions):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(84, n_actions))

    (folder := tmp_path / "old").mkdir()
    (folder / "config.json").write_text('{"epsilon": 0.2}')
    torch.save(make(None, 7).state_dict(), folder / "step_1.pt")
    migrations.folders(folder, params={"game": GAME, "network": "mine"}, progress=False)
    common.register_network("mine", make, params=())
    path = files.path(run := runs.resolve(-1), "run.json")
    path.write_text(path.read_text().replace("config_epsilon", "epsilon"))  # as format 1 may hold
    assert type(common.agent(run)) is PolicyAgent and common.agent(run).epsilon == 0
    with runs.update(run) as info:
        info["params"]["epsilon"] = 0.1
    assert common.agent(run).epsilon == 0.1 and len(storage.snapshots(run)) == 1
