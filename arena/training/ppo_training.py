"""Trains against a fixed opponent with PPO, and records it as a run."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
import secrets
import warnings
from typing import Any

import torch

from tracking import logs, runs, stats

from .. import _registry
from .._errors import ArenaError, checked_int
from .._kernels import hardware
from .._params import DEFAULT_GAME, DEFAULT_NETWORK, LANGUAGE
from ..agents import Agent, Engine, LanguageAgent, opponents
from ..agents.language.agent import PROMPT
from ..agents.protocol import RESIGNED
from . import limits
from .policies import LanguagePolicy, NetworkPolicy, Policy
from .ppo_learner import PPOLearner, Rollout
from .recording import Recorder, archive_source
from .switch import PolicySwitch

_NETWORK = {"lr": 1e-3, "n_envs": 128, "horizon": 16, "epochs": 4, "minibatch": 512}
_LANGUAGE = {"lr": 1e-5, "n_envs": 4, "horizon": 16, "epochs": 2, "minibatch": 16}
_log = logging.getLogger(__name__)


def _checked(params: dict[str, Any]) -> dict[str, Any]:
    params["n_envs"] = checked_int("n_envs", params["n_envs"], minimum=1, maximum=limits.MAX_ENVS)
    for key in ("horizon", "epochs", "minibatch"):
        params[key] = checked_int(key, params[key], minimum=1)
    params["seed"] = checked_int("seed", params["seed"], minimum=0, maximum=2**62)
    for key, high in (("lr", math.inf), ("entropy", math.inf), ("gamma", 1), ("lam", 1)):
        if not (isinstance(params[key], int | float) and 0 <= params[key] <= high):
            raise ArenaError(f"{key} must be from 0 to {high}, not {params[key]!r}.")
    return params


def _log_update(
    learner: PPOLearner, rollout: Rollout, figures: dict[str, float], step: int
) -> None:
    """Logs one update's losses, score and forfeits to the run's channels."""
    games = len(rollout.outcomes)
    for name, value in figures.items():
        stats.mean(name, value, step=step)
    if games:
        stats.mean("score", (rollout.outcomes + 1).sum() / 2, games, step=step)
        stats.mean_percent("forfeits", rollout.forfeits, games, step=step)
    for reason, lost in learner.switch.forfeits.items():
        stats.cumsum("count.opponent-forfeits", lost, step=step)
        if reason != RESIGNED:
            warnings.warn(f"The opponent {reason}, and so lost a game.", stacklevel=2)
    learner.switch.forfeits.clear()
    stats.cumsum("count.games", games, step=step)


def _learn(learner: PPOLearner, recorder: Recorder) -> str:
    """Makes one update, and returns its score for the progress line."""
    rollout = learner.collect()
    figures = learner.learn(rollout)
    _log_update(learner, rollout, figures, recorder.count(len(rollout.turns), rollout.flops))
    outcomes = rollout.outcomes
    return f"score {(outcomes.mean().item() + 1) / 2:.2f}, " if len(outcomes) else ""


def ppo(
    game: str = DEFAULT_GAME,
    opponent: str | Agent = "random",
    *,
    model: str | os.PathLike[str] | None = None,
    free_text: bool = False,
    prompt: str | None = None,
    network: str | None = None,
    width: int | None = None,
    depth: int | None = None,
    boardsize: int | None = None,
    max_moves: int | None = None,
    samples: int | None = None,
    seconds: float | None = None,
    lr: float | None = None,
    n_envs: int | None = None,
    horizon: int | None = None,
    epochs: int | None = None,
    minibatch: int | None = None,
    gamma: float = 0.99,
    lam: float = 0.95,
    entropy: float = 0.01,
    seed: int | None = None,
    description: str | None = None,
    device: str | torch.device = "auto",
    progress: bool = True,
) -> str:
    """Trains a network or a language model against a fixed opponent with PPO, as a new run.

    Each update plays `horizon` moves in `n_envs` games, and then learns from them for `epochs`. The
    run gets a snapshot before the first update, at each doubling of samples, and at the end or at
    Ctrl-C. It cannot be resumed. docs/ppo.md has more.

    Args:
        game: A built-in game such as `hex`, one of OpenSpiel's, or a registered game.
        opponent: An agent, or a name such as `random`, `reference-16` or `sunfish:depth=1`.
        model: A language model's name on the Hugging Face hub, or its folder. With None, a
            network is trained.
        free_text: Whether the language model writes its move, and forfeits if that is not legal.
        prompt: The language model's prompt, as `arena.agents.LanguageAgent` takes it. None is that
            class's default.
        network: A registered network's name. None is `fc`, which is `arena.agents.FCModel`.
        width: The network's width. None is 64.
        depth: The network's number of residual blocks. None is 2.
        boardsize: The side of the board. None is 7 for Hex, and for another game its own.
        max_moves: The length at which an OpenSpiel game is drawn, as in `train`.
        samples: The learner's moves to train for, rounded up to a whole update. None is 500,000,
            or 1,024 for a language model, or no limit if `seconds` is given.
        seconds: Stop after this long, if `samples` is not reached first. None sets no limit.
        lr: Adam's learning rate. None is 0.001, or 0.00001 for a language model.
        n_envs: The games played at once. None is 128, or 4 for a language model.
        horizon: The learner's moves in each game between updates. None is 16.
        epochs: The passes over each update's moves. None is 4, or 2 for a language model.
        minibatch: The moves in a gradient step. None is 512, or 16 for a language model.
        gamma: The discount, from 0 to 1.
        lam: The λ of the generalised advantage estimates, from 0 to 1.
        entropy: The weight of the entropy bonus. It has no effect with `free_text`.
        seed: Makes the run repeatable. None picks one at random, which the run records.
        description: What selections match. None is `ppo/GAME`.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.
        progress: Whether to show a progress line.

    Returns:
        The run's name.

    Raises:
        ArenaError: If `network`, `width` or `depth` is given with a `model`, or `prompt` or
            `free_text` without one; if a value is out of range; or if training diverges.
        AgentError: If the opponent fails. A last snapshot is saved first.

    Example:
        ```python
        import arena

        run = arena.ppo("hex", "random", boardsize=3, samples=4096, progress=False)
        print(run)
        ```
    """
    given = {key: value for key, value in locals().items() if value is not None}
    device, language = hardware.resolve(device), model is not None
    foreign = ("network", "width", "depth") if language else ("prompt", "free_text")
    if clash := [key for key in foreign if given.get(key, False) is not False]:
        raise ArenaError(f"{clash[0]} is {'not' if language else 'only'} for a language model.")
    if seconds is not None and not seconds > 0:
        raise ArenaError(f"seconds must be above 0, not {seconds!r}.")
    usual = math.inf if seconds else 1024 if language else 500_000
    target = usual if samples is None else checked_int("samples", samples, minimum=1)
    params: dict[str, Any] = {"algorithm": "ppo", "game": game, "nodes": 1}
    params["boardsize"] = 7 if boardsize is None and game == DEFAULT_GAME else boardsize
    defaults = {"network": LANGUAGE, "model": "", "free_text": False, **_LANGUAGE}
    defaults = (
        defaults if language else {"network": DEFAULT_NETWORK, "width": 64, "depth": 2, **_NETWORK}
    )
    defaults |= {"gamma": gamma, "lam": lam, "entropy": entropy, "seed": secrets.randbelow(2**31)}
    params |= {key: given.get(key, value) for key, value in defaults.items()}
    params |= {"model": os.fspath(model)} if model is not None else {}
    params |= {} if max_moves is None else {"max_moves": max_moves}
    worldfunc = functools.partial(_registry.make_world, _checked(params), device=device)
    world = worldfunc(1)
    rollout_bytes = params["n_envs"] * params["horizon"] * 4 * math.prod(world.obs_shape)
    limits.check_memory(params, world, rollout_bytes, device)

    with contextlib.ExitStack() as stack:
        stack.enter_context(
            torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
        )
        torch.manual_seed(params["seed"])
        rival = opponents.named(opponent) if isinstance(opponent, str) else opponent
        if isinstance(rival, Engine):
            stack.enter_context(rival)
            rival(world)  # so that one that cannot play leaves no run behind
        params["opponent"] = str(getattr(rival, "name", type(rival).__name__))
        policy: Policy
        if model is not None:
            agent = LanguageAgent(
                model, free_text=free_text, prompt=prompt or PROMPT, device=device
            )
            policy, extras = LanguagePolicy(agent), {LANGUAGE: agent._blueprint()}
        else:
            policy, extras = (
                NetworkPolicy(_registry.make_network(params, world).to(device), world),
                {},
            )
        switch = PolicySwitch(worldfunc, rival, params["n_envs"], seed=params["seed"])
        description = f"ppo/{game}" if description is None else description
        budget = None if math.isinf(target) else target
        run = runs.new_run(
            f"ppo-{game}"[:100], description=description, params=params, target_samples=budget
        )
        with stats.to_run(run), logs.to_run(run):
            _log.info("Training on %s with %s", device, params)
            archive_source(run)
            recorder = Recorder(
                run, lambda: {"agent": policy.network.state_dict(), **extras}, target=target
            )
            recorder.save_snapshot()  # so that what it learns has something to be measured from
            learn = functools.partial(_learn, PPOLearner(policy, switch, params), recorder)
            recorder.train(learn, seconds, progress=progress)
    return run
