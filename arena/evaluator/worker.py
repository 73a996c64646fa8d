"""What runs on an executor's worker. It reads and writes no files."""

from __future__ import annotations

import time
import traceback
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from .._errors import AgentError, ArenaError
from ..agents import Agent, baselines
from ..search import settings
from ..worlds import hex
from .fixtures import Fixtures
from .pool import Terms, WorldFunc
from .results import Counts
from .runner import Event, Runner

# Raise this when an Order or a Report changes.
_PROTOCOL = 1


@dataclass(frozen=True)
class Order:
    worldfunc: WorldFunc
    agents: dict[int, bytes]  # pickled one by one, so that a failure is pinned on the right one
    fixtures: Fixtures
    terms: Terms
    play_on: bool


@dataclass
class Report:
    """Agents are named by their numbers in the order."""

    counts: Counts
    results: list[Any] = field(default_factory=list)
    failures: dict[Any, str] = field(default_factory=dict)
    error: Exception | None = None
    seconds: float = 0.0


def versions() -> dict[str, int]:
    """Returns those that decide how games go, and so must be the same on every machine."""
    played = {"search": settings.VERSION, "reference": baselines.VERSION, "hex": hex.VERSION}
    return {"protocol": _PROTOCOL, **played}


def _fulfil(order: Order, report: Report) -> None:
    device = order.worldfunc(1).seats.device

    def load(i: int) -> Agent:
        agent = cloudpickle.loads(order.agents[i])
        return agent.to(device) if hasattr(agent, "to") else agent

    event = Event(order.worldfunc, load, range(max(order.agents) + 1), order.terms, order.play_on)
    for step in Runner(event, report.counts).play([order.fixtures]):
        if isinstance(step, AgentError):
            report.failures[step.name] = step.reason
        else:
            report.results += step


def play(expected: dict[str, int], packed: bytes) -> bytes:
    if expected != versions():
        raise ArenaError(
            f"A worker's eelo has the versions {versions()}, and this one {expected}; "
            "install the same release everywhere."
        )
    try:
        order = cloudpickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise ArenaError(f"A worker cannot load the game: {error}; install it there.") from None
    began, report = time.perf_counter(), Report(Counts(0, 0))
    try:
        _fulfil(order, report)
    except AgentError:
        pass  # it is among the failures
    except Exception as error:
        error.add_note(f"On a worker:\n{traceback.format_exc()}")
        report.error = error
    report.seconds = time.perf_counter() - began
    return cloudpickle.dumps(report)
