"""What runs on an executor's worker. It reads and writes no files."""

from __future__ import annotations

import time
import traceback
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import torch

from .._errors import AgentError, ArenaError, refuse_exits
from ..agents import Agent, baselines
from ..search import settings
from ..worlds.games.hex import world
from .matches import Matches
from .pool import PlayOptions, WorldFunc
from .results import Counts
from .runner import Evaluation, Runner

# Raise this when a Request or a Reply changes.
_PROTOCOL = 3


@dataclass(frozen=True)
class Request:
    """One task for a worker: some matches, and all that it takes to play them."""

    worldfunc: WorldFunc
    agents: dict[int, bytes]  # pickled one by one, so that a failure is pinned on the right one
    matches: Matches
    options: PlayOptions
    play_on: bool


@dataclass
class Reply:
    """What a worker sends back. Agents are named by their numbers in the request."""

    counts: Counts
    results: list[Any] = field(default_factory=list)
    failures: dict[Any, str] = field(default_factory=dict)
    error: Exception | None = None
    seconds: float = 0.0


def get_versions() -> dict[str, int]:
    """Returns the versions of the rules and the search, which every worker must share."""
    played = {"search": settings.VERSION, "reference": baselines.VERSION, "hex": world.VERSION}
    return {"protocol": _PROTOCOL, **played}


def unpack_request(expected: dict[str, int], packed: bytes) -> Any:
    """Unpickles a task, if this worker has the `expected` versions."""
    if expected != get_versions():
        raise ArenaError(
            f"A worker's eelo has the versions {get_versions()}, and this one {expected}; "
            "install the same release everywhere."
        )
    try:
        return cloudpickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise ArenaError(f"A worker cannot load the game: {error}; install it there.") from None


def unpack_agent(packed: bytes, device: torch.device) -> Agent:
    agent = cloudpickle.loads(packed)
    return agent.to(device) if hasattr(agent, "to") else agent


@refuse_exits()
def play(expected: dict[str, int], packed: bytes) -> bytes:
    """Plays a pickled `Request`, and returns a pickled `Reply`. The versions must be `expected`."""
    request = unpack_request(expected, packed)

    def load(i: int) -> Agent:
        return unpack_agent(request.agents[i], device)

    began, reply = time.perf_counter(), Reply(Counts(0, 0))
    try:
        device, names = request.worldfunc(1).seats.device, range(max(request.agents) + 1)
        evaluation = Evaluation(request.worldfunc, load, names, request.options, request.play_on)
        for step in Runner(evaluation, reply.counts).play([request.matches]):
            if isinstance(step, AgentError):
                reply.failures[step.name] = step.reason
            else:
                reply.results += step
    except AgentError:
        pass  # it is among the failures
    except Exception as error:
        error.add_note(f"On a worker:\n{traceback.format_exc()}")
        reply.error = error
    reply.seconds = time.perf_counter() - began
    return cloudpickle.dumps(reply)
