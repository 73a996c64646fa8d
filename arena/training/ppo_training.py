"""Trains against a fixed opponent with PPO, and records it as a run."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import warnings
import zlib
from collections.abc import Mapping
from typing import Any

import torch

from tracking import stats

from .. import _loading, _registry
from .._errors import ArenaError, check_int, refuse_exits
from .._kernels import hardware
from .._params import DEFAULT_GAME, LANGUAGE, Default, DefaultNumber, DefaultText
from ..agents import Agent, Engine, LanguageAgent, ReferenceAgent, opponents
from ..agents.language.agent import PROMPT, check_game
from ..agents.protocol import RESIGNED
from ..evaluator.seeding import preserve_global_state
from ..worlds import World
from ..worlds.traits import get_traits, why_unsearchable
from . import recording, starting
from .ppo_learner import LanguagePolicy, NetworkPolicy, Policy, PPOLearner
from .recording import Recorder
from .starting import Start
from .switch import PolicySwitch

_SHARED = {"gamma": 0.99, "lam": 0.95, "entropy": 0.01}
_NETWORK = {"lr": 1e-3, "n_envs": 128, "horizon": 16, "epochs": 4, "minibatch": 512}
_LANGUAGE = {"lr": 1e-5, "n_envs": 4, "horizon": 16, "epochs": 2, "minibatch": 16}
# The params of a run of PPO, but for the network's own.
_OPTIONS = (*starting.OPTIONS, "model", "free_text", "opponent", "nodes", *_SHARED, *_NETWORK)
_SCALE = "return_scale"  # in the checkpoints of a game that has scores
_HEX, _RANDOM = DefaultText(DEFAULT_GAME), DefaultText("random")
_GAMMA, _LAM, _ENTROPY = map(DefaultNumber, _SHARED.values())


def _check_params(params: dict[str, Any]) -> dict[str, Any]:
    params["n_envs"] = check_int("n_envs", params["n_envs"], minimum=1, maximum=starting.MAX_ENVS)
    for key in ("horizon", "epochs", "minibatch"):
        params[key] = check_int(key, params[key], minimum=1)
    params["seed"] = check_int("seed", params["seed"], minimum=0, maximum=2**62)
    for key, high in (("lr", math.inf), ("entropy", math.inf), ("gamma", 1), ("lam", 1)):
        if not (isinstance(params[key], int | float) and 0 <= params[key] <= high):
            raise ArenaError(f"{key} must be from 0 to {high}, not {params[key]!r}.")
    return params


def _start_run(given: dict[str, Any], prompt: str | None, more: float | None) -> Start:
    language, own = "model" in given, [key for key in given if key not in _OPTIONS]
    foreign = ("network", *own) if language else ("prompt", "free_text")
    if clash := [key for key in foreign if (given | {"prompt": prompt}).get(key) is not None]:
        raise ArenaError(f"{clash[0]} is {'not' if language else 'only'} for a language model.")
    defaults = {"network": LANGUAGE, "free_text": False, **_LANGUAGE} if language else _NETWORK
    params = starting.add_defaults(given, {"algorithm": "ppo", "nodes": 1, **defaults, **_SHARED})
    params = _check_params(params if language else starting.add_network_defaults(params, own))
    return Start(params, None, starting.read_counters({}), more or (1024 if language else 500_000))


def _resume_run(
    run: str | int, given: dict[str, Any], prompt: str | None, more: float | None
) -> Start:
    run = starting.resolve_stopped_run(run)
    params = _loading.read_params(run)
    if params.get("algorithm") != "ppo" or not params.keys() >= {"opponent", *_SHARED, *_NETWORK}:
        raise ArenaError(f"Run {run} was not trained by `arena ppo`; try `arena train --resume`.")
    begin = starting.resume_from_checkpoint(run, _check_params(params), more)
    blueprint = (begin.state or {}).get(LANGUAGE, {})
    theirs = params | {"prompt": blueprint.get("prompt", prompt if "model" in params else None)}
    asked = given if prompt is None else given | {"prompt": prompt}
    starting.refuse_changes(run, theirs, asked, "leave that out to resume")
    return begin


def _update_policy(learner: PPOLearner, recorder: Recorder) -> str:
    """Makes and logs one update, and returns its score for the progress line."""
    rollout = learner.collect()
    figures, games = learner.learn(rollout), len(rollout.outcomes)
    step = recorder.count_step(len(rollout.turns), rollout.flops)
    for name, value in figures.items():
        stats.mean(name, value, step=step)
    scores = rollout.outcomes if learner.has_scores else (rollout.outcomes + 1) / 2
    if learner.has_scores:
        recorder.extras[_SCALE] = learner.scale
    if games:
        stats.mean("score", scores.sum(), count=games, step=step)
        stats.mean_percent("forfeits", rollout.forfeits, count=games, step=step)
    for reason, lost in learner.switch.forfeits.items():
        stats.cumsum("count.opponent-forfeits", lost, step=step)
        if reason != RESIGNED:
            warnings.warn(f"The opponent {reason}, and so lost a game.", stacklevel=2)
    learner.switch.forfeits.clear()
    stats.cumsum("count.games", games, step=step)
    return f"score {scores.mean():{'.3g' if learner.has_scores else '.2f'}}, " if games else ""


def _make_opponent(given: str | Agent, begin: Start, world: World) -> tuple[Agent, str]:
    """Returns the opponent and its name. A resumed run's must be the one that it had."""
    had = begin.params["opponent"] if begin.run else None
    if had is not None and isinstance(given, Default):
        if not opponents.is_rung(had):  # what a run names is never started
            raise ArenaError(f"Run {begin.run} played against {had}; give that opponent again.")
        given = had
    agent = opponents.make_opponent(str(given)) if isinstance(given, str) else given
    name = str(getattr(agent, "name", type(agent).__name__))
    searches = isinstance(agent, ReferenceAgent) and agent.playouts
    if searches and (reason := why_unsearchable(get_traits(world))):
        raise ArenaError(f"{name} cannot be the opponent. {reason}; use random.")
    if had not in (None, name):
        raise ArenaError(f"Run {begin.run} played against {had}, not {name}; give that opponent.")
    return agent, name


def _make_policy(
    begin: Start, prompt: str | None, world: World, device: torch.device
) -> tuple[Policy, dict[str, Any]]:
    """Returns the learner before any checkpoint is loaded, and what else its snapshots hold."""
    params = begin.params
    if params["network"] != LANGUAGE:
        network = _registry.make_network(params, world, begin.state)
        searches = not _loading.choose_policy(params)
        return NetworkPolicy(network.to(device), world, searches=searches), {}
    check_game(get_traits(world), params["free_text"])
    if begin.state is not None:
        agent = LanguageAgent._rebuild(begin.state[LANGUAGE]).to(device)
        return LanguagePolicy(agent), {LANGUAGE: begin.state[LANGUAGE]}
    options = {"free_text": params["free_text"], "prompt": prompt or PROMPT, "device": device}
    agent = LanguageAgent(params["model"], **options)
    return LanguagePolicy(agent), {LANGUAGE: agent._make_blueprint()}


@refuse_exits()
@preserve_global_state()
def ppo(
    game: str = _HEX,
    opponent: str | Agent = _RANDOM,
    *,
    model: str | os.PathLike[str] | None = None,
    free_text: bool = False,
    prompt: str | None = None,
    network: str | None = None,
    width: int | None = None,
    depth: int | None = None,
    params: Mapping[str, Any] | None = None,
    boardsize: int | None = None,
    max_moves: int | None = None,
    samples: int | None = None,
    seconds: float | None = None,
    lr: float | None = None,
    n_envs: int | None = None,
    horizon: int | None = None,
    epochs: int | None = None,
    minibatch: int | None = None,
    gamma: float = _GAMMA,
    lam: float = _LAM,
    entropy: float = _ENTROPY,
    seed: int | None = None,
    description: str | None = None,
    resume: str | int | None = None,
    device: str | torch.device = "auto",
    progress: bool = True,
) -> str:
    """Trains a network or a language model against a fixed opponent with PPO, as a run.

    Each update plays `horizon` moves in `n_envs` games, and then learns from them for `epochs`. The
    run gets a snapshot before the first update, at each doubling of samples, and at the end or at
    Ctrl-C. It also keeps its latest state, to resume from. docs/training.md has more.

    The latest state is three times a snapshot's size, so it is saved rarely enough to take at most
    a tenth of the time. A run with none resumes from its newest snapshot, with a new optimiser.

    Args:
        game: The game, as in `train`. It may also have chance, hidden information, scores or more
            than two seats, and then the opponent takes all but the learner's.
        opponent: An agent, or a name such as `random`, `reference-16` or `sunfish:depth=1`.
        model: A language model's name on the Hugging Face hub, or folder. None trains a network.
        free_text: Whether the language model writes its move, and forfeits if that is not legal.
        prompt: The language model's prompt, as in `arena.agents.LanguageAgent`, or its default.
        network: `fc`, `resnet` or a registered network's name. None is `fc`.
        width: The network's width. None is 64.
        depth: The network's number of residual blocks. None is 2.
        params: The network's own params, as in `train`.
        boardsize: The side of the board. None is 7 for Hex, and for another game its own.
        max_moves: The length at which an OpenSpiel game is drawn, as in `train`.
        samples: The learner's moves to train for, as in `train`, rounded up to a whole update. A
            new run's default is 500,000, or 1,024 for a language model.
        seconds: Stop after this long, if `samples` is not reached first. None sets no limit.
        lr: Adam's learning rate. None is 0.001, or 0.00001 for a language model.
        n_envs: The games played at once. None is 128, or 4 for a language model.
        horizon: The learner's moves in each game between updates. None is 16.
        epochs: The passes over each update's moves. None is 4, or 2 for a language model.
        minibatch: The moves in a gradient step. None is 512, or 16 for a language model.
        gamma: The discount, from 0 to 1.
        lam: The λ of the generalised advantage estimates, from 0 to 1.
        entropy: The weight of the entropy bonus. It has no effect with `free_text`.
        seed: Makes the run repeatable, deals and all. None picks one, which the run records.
        description: What selections match. None is `ppo/GAME`.
        resume: A run to go on with, from its furthest checkpoint, as in `train`. It keeps its
            params. An opponent that is not a rung of the ladder must be given again.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.
        progress: Whether to show a progress line.

    Returns:
        The run's name.

    Raises:
        ArenaError: If `network`, `width` or `depth` is given with a `model`, or `prompt` or
            `free_text` without one; if a value is out of range or conflicts with the run in
            `resume`; or if training diverges.
        AgentError: If the opponent fails. A last snapshot is saved first.

    Example:
        ```python
        import arena

        run = arena.ppo("hex", "random", boardsize=3, samples=4096, progress=False)
        arena.ppo(resume=run, samples=2048, progress=False)
        print(run)
        ```
    """
    # The opponent is recorded by its name once it has been made.
    spelt = {"model": model and os.fspath(model), "free_text": free_text or None, "opponent": None}
    given = starting.gather_params(locals() | spelt, _OPTIONS)
    device, more = hardware.resolve(device), starting.check_budget(samples, seconds)
    if resume is None:
        begin = _start_run(given, prompt, more)
    elif description is None:
        begin = _resume_run(resume, given, prompt, more)
    else:
        raise ArenaError("resume goes on with a run as it is, so it takes no description.")
    settings, done = begin.params, begin.counters["n_samples"]
    _registry.check_training_game(settings)
    worldfunc = functools.partial(_registry.make_world, settings, device=device)
    world = worldfunc(1)
    rollout_bytes = settings["n_envs"] * settings["horizon"] * 4 * math.prod(world.obs_shape)
    starting.check_memory(settings, world, rollout_bytes, device)

    with contextlib.ExitStack() as stack:
        # A resumed run must not play its first games again.
        seed = zlib.crc32(f"{settings['seed']} {done}".encode()) if done else int(settings["seed"])
        torch.manual_seed(seed)
        rival, name = _make_opponent(opponent, begin, world)
        command = ["ppo"]
        if isinstance(rival, Engine):
            stack.enter_context(rival)
            rival(world)  # so that one that cannot play leaves no run behind
            command += ["--opponent", opponent] if isinstance(opponent, str) else []
        policy, blueprint = _make_policy(begin, prompt, world, device)
        switch = PolicySwitch(worldfunc, rival, settings["n_envs"], seed=seed)
        learner = PPOLearner(policy, switch, settings)
        learner.scale = float((begin.state or {}).get(_SCALE, 0.0))
        begin.restore_weights(policy.network, learner.optimizer)

        description = f"ppo/{settings['game']}" if description is None else description
        suffix = f"ppo-{settings['game']}"[:100]
        run = recording.prepare_run(begin, suffix, description, opponent=name)
        with recording.open_run(run, begin, device), refuse_exits():
            recorder = Recorder(run, begin, policy.network, learner.optimizer, command, blueprint)
            if begin.state is None:  # so that what it learns has something to be measured from
                recorder.save_snapshot()
            recorder.train(lambda: _update_policy(learner, recorder), seconds, progress=progress)
    return run
