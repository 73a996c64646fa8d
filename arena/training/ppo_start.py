"""Works out where PPO starts: from nothing, or from where a run stopped."""

from __future__ import annotations

import math
import secrets
from typing import Any

from .. import _loading
from .._errors import ArenaError, checked_int
from .._params import DEFAULT_GAME, DEFAULT_NETWORK, LANGUAGE
from . import limits, network_params, start
from .recording import counters_of

SHARED = {"gamma": 0.99, "lam": 0.95, "entropy": 0.01}
_NETWORK = {"lr": 1e-3, "n_envs": 128, "horizon": 16, "epochs": 4, "minibatch": 512}
_LANGUAGE = {"lr": 1e-5, "n_envs": 4, "horizon": 16, "epochs": 2, "minibatch": 16}
# The arguments of `ppo` that are a run's params, but for the network's own.
OPTIONS = (
    *("game", "boardsize", "max_moves", "network", "model", "free_text", "seed"),
    *SHARED,
    *_NETWORK,
)


def _checked(params: dict[str, Any]) -> dict[str, Any]:
    params["n_envs"] = checked_int("n_envs", params["n_envs"], minimum=1, maximum=limits.MAX_ENVS)
    for key in ("horizon", "epochs", "minibatch"):
        params[key] = checked_int(key, params[key], minimum=1)
    params["seed"] = checked_int("seed", params["seed"], minimum=0, maximum=2**62)
    for key, high in (("lr", math.inf), ("entropy", math.inf), ("gamma", 1), ("lam", 1)):
        if not (isinstance(params[key], int | float) and 0 <= params[key] <= high):
            raise ArenaError(f"{key} must be from 0 to {high}, not {params[key]!r}.")
    return params


def fresh(given: dict[str, Any], prompt: str | None, more: float | None) -> start.Start:
    """Starts a new run from the `given` params, to train for `more` samples or the default."""
    language, own = "model" in given, [key for key in given if key not in OPTIONS]
    foreign = ("network", *own) if language else ("prompt", "free_text")
    if clash := [key for key in foreign if (given | {"prompt": prompt}).get(key) is not None]:
        raise ArenaError(f"{clash[0]} is {'not' if language else 'only'} for a language model.")
    game = given.get("game", DEFAULT_GAME)
    params: dict[str, Any] = {"algorithm": "ppo", "game": game, "nodes": 1}
    params["boardsize"] = 7 if game == DEFAULT_GAME else None
    if language:
        params |= {"network": LANGUAGE, "free_text": False, **_LANGUAGE}
    else:
        params |= {"network": DEFAULT_NETWORK, **_NETWORK}
    params |= {**SHARED, "seed": secrets.randbelow(2**31), **given}
    params = _checked(params if language else network_params.completed(params, own))
    return start.Start(params, None, counters_of({}), more or (1024 if language else 500_000))


def resume(
    run: str | int, given: dict[str, Any], prompt: str | None, more: float | None
) -> start.Start:
    """Goes on with a run from its latest state or its newest snapshot, whichever is further on."""
    run = start.stopped(run)
    params = _loading.params_of(run)
    if params.get("algorithm") != "ppo" or not params.keys() >= {"opponent", *SHARED, *_NETWORK}:
        raise ArenaError(f"Run {run} was not trained by `arena ppo`; try `arena train --resume`.")
    begin = start.from_checkpoint(run, _checked(params), more)
    blueprint = (begin.state or {}).get(LANGUAGE, {})
    theirs = params | {"prompt": blueprint.get("prompt", prompt if "model" in params else None)}
    for key, value in (given | ({} if prompt is None else {"prompt": prompt})).items():
        if value != theirs.get(key):
            raise ArenaError(
                f"Run {run} has {key}={theirs.get(key)}, not {value}; leave that out to resume."
            )
    return begin
