"""What both trainers do to start: gather the params, and find the checkpoint, budget and costs."""

from __future__ import annotations

import math
import secrets
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tracking import DamagedError, DamageWarning, NotFoundError, runs, storage

from .. import _loading, _registry
from .._errors import ArenaError, check_int
from .._kernels import hardware
from .._params import DEFAULT_GAME, DEFAULT_NETWORK, Default
from .._weights import load_weights
from ..networks.fc_model import FCModel, count_weight_bytes
from ..worlds import World

# The arguments that are a run's params in either trainer.
OPTIONS = ("game", "boardsize", "max_moves", "network", "n_envs", "lr", "seed")
MAX_ENVS = 2**24
_COPIES_OF_WEIGHTS = 4  # the weights, their gradients and Adam's two moments
_COUNTERS = ("n_samples", "n_flops", "runtime")


@dataclass(frozen=True)
class Start:
    """Where training starts from, and where it is to stop."""

    params: dict[str, Any]
    state: dict[str, Any] | None  # a checkpoint, or None for fresh weights
    counters: dict[str, Any]  # n_samples, n_flops and runtime so far
    target: float  # the n_samples at which to stop; infinite if only time is limited
    run: str = ""  # to go on with, if not a new one
    parent: str = ""
    parent_snapshot: int | None = None

    def restore_weights(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        """Loads the checkpoint's weights, and the optimizer's moments if it has them."""
        if self.state is not None:
            load_weights(network, self.state, f"The checkpoint of {self.run or self.parent}")
            if "moments" in self.state:
                groups = optimizer.state_dict()["param_groups"]
                optimizer.load_state_dict({"state": self.state["moments"], "param_groups": groups})


def gather_params(arguments: Mapping[str, Any], options: Collection[str]) -> dict[str, Any]:
    """Returns the params that a trainer's caller gave: its `options`, and the network's own."""
    values = {key: arguments.get(key) for key in (*options, "width", "depth")}
    given = {k: v for k, v in values.items() if v is not None and not isinstance(v, Default)}
    if not isinstance(own := {} if arguments["params"] is None else arguments["params"], Mapping):
        raise ArenaError(f'params must be a dict such as {{"channels": 64}}, not {own!r:.60}.')
    for key in own:
        if key in given or key in options:
            raise ArenaError(f"{key} has an option of its own; give it there alone.")
    return {**given, **own}


def add_defaults(given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Fills in the game, the network, a random seed and a trainer's own `defaults`."""
    game = given.get("game", DEFAULT_GAME)
    boardsize = 7 if game == DEFAULT_GAME else None
    shared = {"game": game, "boardsize": boardsize, "network": DEFAULT_NETWORK}
    return shared | defaults | {"seed": secrets.randbelow(2**31)} | given


def add_network_defaults(params: dict[str, Any], asked: Collection[str]) -> dict[str, Any]:
    """Returns params with their network's defaults. Those `asked` for must be the network's."""
    taken = _registry.list_network_params(params)
    if strangers := [key for key in asked if key not in taken]:
        raise ArenaError(
            f"The network {params['network']} takes no {strangers[0]}; "
            f"it takes {', '.join(taken) or 'no params'}."
        )
    return _registry.add_network_defaults(params)


def refuse_changes(run: str, theirs: dict[str, Any], given: dict[str, Any], fix: str) -> None:
    """Raises if a `given` param is not the run's. `fix` is the advice that ends that error."""
    for key, value in given.items():
        if value != theirs.get(key):
            raise ArenaError(f"Run {run} has {key}={theirs.get(key)}, not {value}; {fix}.")


def check_budget(samples: int | None, seconds: float | None) -> float | None:
    """Checks a trainer's limits, and returns the samples to add. None leaves that to the run."""
    if seconds is not None and not seconds > 0:
        raise ArenaError(f"seconds must be above 0, not {seconds!r}.")
    return seconds and math.inf if samples is None else check_int("samples", samples, minimum=1)


def read_counters(source: dict[str, Any]) -> dict[str, Any]:
    """Returns the counters in a checkpoint or in a snapshot's metadata. A missing one is 0."""
    counters = {key: source.get(key) or 0 for key in _COUNTERS}
    for key, value in counters.items():
        if not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise ArenaError(
                f"A checkpoint's {key} must be a count, not {value!r:.60}; "
                "correct it with storage.annotate."
            )
    return counters


def resolve_stopped_run(run: str | int) -> str:
    if runs.status(run := runs.resolve(run)) == "running":
        raise ArenaError(f"Run {run} is still running; stop it first.")
    return run


def resume_from_checkpoint(run: str, params: dict[str, Any], more: float | None) -> Start:
    """Goes on with a run from its latest state or its newest snapshot, whichever is further on."""
    held, state = storage.snapshots(run), None
    try:
        state = _loading.load_state(run, None)
    except NotFoundError:
        pass
    except DamagedError as error:
        warnings.warn(f"Resuming from the newest snapshot, since {error}", DamageWarning, 5)
    counters = read_counters(state or {})
    if held:
        newest = read_counters(held[max(held)])
        if state is None or newest["n_samples"] > counters["n_samples"]:
            state, counters = _loading.load_state(run, max(held)), newest
    if state is None and runs.info(run)["params"].get("seed") is None:
        raise ArenaError(f"Run {run} has no checkpoint to resume from; start a new run.")
    target = runs.info(run).get("target_samples") if more is None else counters["n_samples"] + more
    if target is None:
        raise ArenaError(f"Run {run} has no budget of samples to finish; give samples or seconds.")
    if target <= counters["n_samples"]:
        raise ArenaError(
            f"Run {run} has had all its {target:,} samples; give samples or seconds for more."
        )
    return Start(params, state, counters, target, run=run)


def check_memory(
    params: Mapping[str, Any], world: World, position_bytes: int, device: torch.device
) -> None:
    """Raises if the built-in network and the `position_bytes` that a learner keeps cannot fit."""
    network = 0
    if params["network"] == DEFAULT_NETWORK:
        sizes = world.obs_shape, world.n_actions, params["width"], params["depth"]
        network = _COPIES_OF_WEIGHTS * count_weight_bytes(*sizes)
    culprits = ["width", "depth"] if network > position_bytes else ["n_envs", "horizon"]
    culprits = [key for key in culprits if key in params]
    task = "Training with " + " and ".join(f"{key}={params[key]}" for key in culprits)
    fix = f"use a smaller {' or '.join(culprits)}"
    hardware.check_fits(task, network + position_bytes, device, fix)


def count_multiply_adds(network: nn.Module, world: World) -> int:
    """Returns the cost of one forward pass."""
    if type(network) is FCModel:
        return sum(p.numel() for p in network.parameters() if p.ndim)
    from torch.utils.flop_counter import FlopCounterMode

    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.eval()(world.obs[:1])
    return max(1, counter.get_total_flops() // 2)
