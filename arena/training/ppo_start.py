"""Works out where PPO starts: from nothing, or from where a run stopped."""

from __future__ import annotations

import math
from typing import Any

from .. import _loading
from .._errors import ArenaError, check_int
from .._params import LANGUAGE
from . import starting
from .costs import MAX_ENVS
from .starting import Start

SHARED = {"gamma": 0.99, "lam": 0.95, "entropy": 0.01}
_NETWORK = {"lr": 1e-3, "n_envs": 128, "horizon": 16, "epochs": 4, "minibatch": 512}
_LANGUAGE = {"lr": 1e-5, "n_envs": 4, "horizon": 16, "epochs": 2, "minibatch": 16}
# The params of a run of PPO, but for the network's own.
OPTIONS = (*starting.OPTIONS, "model", "free_text", "opponent", "nodes", *SHARED, *_NETWORK)


def _check_params(params: dict[str, Any]) -> dict[str, Any]:
    params["n_envs"] = check_int("n_envs", params["n_envs"], minimum=1, maximum=MAX_ENVS)
    for key in ("horizon", "epochs", "minibatch"):
        params[key] = check_int(key, params[key], minimum=1)
    params["seed"] = check_int("seed", params["seed"], minimum=0, maximum=2**62)
    for key, high in (("lr", math.inf), ("entropy", math.inf), ("gamma", 1), ("lam", 1)):
        if not (isinstance(params[key], int | float) and 0 <= params[key] <= high):
            raise ArenaError(f"{key} must be from 0 to {high}, not {params[key]!r}.")
    return params


def start_run(given: dict[str, Any], prompt: str | None, more: float | None) -> Start:
    """Starts a new run from the `given` params, to train for `more` samples or the default."""
    language, own = "model" in given, [key for key in given if key not in OPTIONS]
    foreign = ("network", *own) if language else ("prompt", "free_text")
    if clash := [key for key in foreign if (given | {"prompt": prompt}).get(key) is not None]:
        raise ArenaError(f"{clash[0]} is {'not' if language else 'only'} for a language model.")
    defaults = {"network": LANGUAGE, "free_text": False, **_LANGUAGE} if language else _NETWORK
    params = starting.add_defaults(given, {"algorithm": "ppo", "nodes": 1, **defaults, **SHARED})
    params = _check_params(params if language else starting.add_network_defaults(params, own))
    return Start(params, None, starting.read_counters({}), more or (1024 if language else 500_000))


def resume_run(
    run: str | int, given: dict[str, Any], prompt: str | None, more: float | None
) -> Start:
    """Goes on with a run of PPO."""
    run = starting.resolve_stopped_run(run)
    params = _loading.read_params(run)
    if params.get("algorithm") != "ppo" or not params.keys() >= {"opponent", *SHARED, *_NETWORK}:
        raise ArenaError(f"Run {run} was not trained by `arena ppo`; try `arena train --resume`.")
    begin = starting.resume_from_checkpoint(run, _check_params(params), more)
    blueprint = (begin.state or {}).get(LANGUAGE, {})
    theirs = params | {"prompt": blueprint.get("prompt", prompt if "model" in params else None)}
    asked = given if prompt is None else given | {"prompt": prompt}
    starting.refuse_changes(run, theirs, asked, "leave that out to resume")
    return begin
