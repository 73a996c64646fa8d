"""Asks each game's mover for its move, in as few calls as the agents allow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tracking._shared import get_user_errors

from .._errors import (
    AgentError,
    ArenaError,
    IllegalMoveError,
    NetworkError,
    RulesError,
    describe_failure,
)
from ..agents import Agent, Decision, PolicyAgent, SearchAgent
from ..agents.policy import RecurrentMover, is_recurrent
from ..agents.protocol import takes_seeds
from ..agents.searching import AgentStack, prepare_for_stack
from ..search.cpu import policies
from ..search.cpu.compiled import has_compiled_rules
from ..search.cpu.policies import Games
from ..worlds import Transition, World
from ..worlds.seat_view import hide_secrets
from ..worlds.traits import get_traits
from .seeding import seed_generators

_Group = Callable[[World, torch.Tensor, torch.Tensor], Decision]
Moves = tuple[torch.Tensor, dict[int, str]]


def _ask_alone(agent: Any) -> _Group | RecurrentMover:
    """Wraps one agent as a group. If it may draw from global generators, those are seeded first."""
    if isinstance(agent, PolicyAgent) and is_recurrent(agent.network):
        return RecurrentMover(agent)
    seedable = takes_seeds(agent)

    def ask(world: World, _: torch.Tensor, seeds: torch.Tensor) -> Decision:
        if seedable and not (isinstance(agent, SearchAgent) and agent.noise):
            return agent(world, seeds=seeds)
        with seed_generators(int(seeds.sum()), seeds.device):
            return agent(world, seeds=seeds) if seedable else agent(world)

    return ask


@contextmanager
def blame_agent(name: Callable[[int], Hashable]) -> Iterator[None]:
    """Turns an error into an AgentError. `name` gives the agent of a game in the batch."""
    try:
        yield
    except (AgentError, RulesError, torch.OutOfMemoryError, MemoryError):
        raise
    except get_user_errors() as error:
        game = error.env if isinstance(error, NetworkError) else 0
        plain = isinstance(error, ArenaError) or type(error).__module__.startswith("tracking")
        reason = str(error) if plain else f"{type(error).__name__}: {error}"
        if isinstance(error, SystemExit):  # so that it has its line, as a traceback would
            reason = describe_failure(error).lstrip(": ") + "."
        raise AgentError(name(game), reason) from error


def validate_actions(decision: Any, world: World) -> torch.Tensor:
    """Returns a decision's actions once they are known to be legal, with a filler for a forfeit."""
    if not hasattr(decision, "actions"):
        raise ArenaError(f"it returned a {type(decision).__name__}, not a Decision.")
    actions, valid = torch.as_tensor(decision.actions, device=world.seats.device), world.valid
    if actions.shape != (world.n_envs,) or actions.is_floating_point():
        raise ArenaError(
            f"it must give {world.n_envs} integer actions, one per game, "
            f"but gave {actions.dtype} of shape {tuple(actions.shape)}."
        )
    actions = actions.long().clone()
    if lost := list(getattr(decision, "forfeits", ())):
        actions[lost] = valid[lost].byte().argmax(1)
    within = actions.clamp(0, world.n_actions - 1)
    illegal = actions[~valid.gather(1, within[:, None])[:, 0] | (within != actions)]
    if len(illegal):
        raise IllegalMoveError(f"it played the illegal move {illegal[0]}; pick from world.valid.")
    return actions


def apply_forfeits(
    transition: Transition, movers: torch.Tensor, forfeits: Mapping[int, str]
) -> Transition:
    """Ends each forfeited game as a loss for the seat that was to move."""
    if not forfeits:
        return transition
    terminal, rewards = transition.terminal.clone(), transition.rewards.clone()
    lost = list(forfeits)
    terminal[lost], first = True, 2.0 * movers[lost] - 1
    rewards[lost] = torch.stack([first, -first], 1)
    return Transition(terminal, rewards)


class Lineup:
    """The agents of a pool, in groups that are each asked for their moves in one call.

    Networks that can be stacked form one group, and any other agent is a group of its own.
    A stack copies weights, so give `stacked=False` for agents that may be trained meanwhile.
    """

    def __init__(self, agents: Mapping[Any, Agent], world: World, *, stacked: bool = True) -> None:
        self.names, self._traits = list(agents), get_traits(world)
        players: list[Any] = list(agents.values())
        members: dict[Hashable, list[int]] = {}
        for i, agent in enumerate(agents.values()):
            with blame_agent(lambda _, i=i: self.names[i]):  # type: ignore[misc]
                if not callable(agent):
                    raise ArenaError(f"it is a {type(agent).__name__}, which cannot be called.")
                searcher = prepare_for_stack(agent, world) if stacked else None
                if key := searcher and searcher.batch_key(world):
                    players[i] = searcher
            members.setdefault(key or i, []).append(i)

        self._groups: list[Any] = []
        places = torch.zeros((2, len(players)), dtype=torch.int64)
        for number, (key, indices) in enumerate(members.items()):
            group = [players[i] for i in indices]
            with blame_agent(lambda _, i=indices[0]: self.names[i]):  # type: ignore[misc]
                alone = isinstance(key, int)
                self._groups.append(_ask_alone(group[0]) if alone else AgentStack(group, world))
            places[0, indices], places[1, indices] = number, torch.arange(len(indices))
        self._group, self._rank = places.to(world.seats.device)
        sizes = (group.size for group in self._groups if isinstance(group, RecurrentMover))
        self.memory_size = max(sizes, default=0)
        """The floats that recurrent policies need for each game and seat."""
        in_kernel = has_compiled_rules(world) and world.seats.is_cpu
        sides = [in_kernel and bool(getattr(group, "side", None)) for group in self._groups]
        self.plays_whole_games = np.array(sides, bool)[places[0].numpy()]
        """For each agent, whether `play_games` can take its games against another such."""

    @property
    def is_one_batch(self) -> bool:
        """Whether these agents, and any others of their shape, are searched together."""
        return len(self._groups) == 1 and isinstance(self._groups[0], AgentStack)

    def _ask(
        self,
        group: Any,
        world: World,
        movers: torch.Tensor,
        seeds: torch.Tensor,
        memory: torch.Tensor,
    ) -> Moves:
        """Returns one group's actions and forfeits, and blames any error on the agent at fault."""
        with blame_agent(lambda game: self.names[int(movers[game])]):
            if isinstance(group, AgentStack):  # eelo's own code, which reads only `obs` here
                return group(world, self._rank[movers], seeds).actions.to(movers), {}
            seen = hide_secrets(world) if self._traits.has_secrets else world
            if isinstance(group, RecurrentMover):
                decision = group(seen, seeds, memory)
            else:
                decision = group(seen, self._rank[movers], seeds)
            forfeits = {int(i): str(why) for i, why in getattr(decision, "forfeits", {}).items()}
            for why in forfeits.values() if self._traits.has_scores else ():
                raise ArenaError(f"it gave a game up ({why}), and that has no score in this game.")
            return validate_actions(decision, world), forfeits

    def actions(
        self,
        world: World,
        movers: torch.Tensor,
        seeds: torch.Tensor,
        memory: torch.Tensor | None = None,
    ) -> Moves:
        """Returns the legal action that agent `movers[game]` picks in each game, and forfeits.

        `memory` is (games, memory_size), for the movers, and is updated. With none, they have none.
        """
        if memory is None:
            memory = torch.zeros((len(movers), self.memory_size), device=movers.device)
        if self.is_one_batch:
            return self._ask(self._groups[0], world, movers, seeds, memory)
        groups = self._group[movers]
        sizes = torch.bincount(groups, minlength=len(self._groups)).tolist()
        actions, forfeits = torch.empty_like(movers), dict[int, str]()
        batches = groups.argsort(stable=True).split(sizes)
        for group, games in zip(self._groups, batches, strict=True):
            if len(games):
                own = memory[games]
                moves = self._ask(group, world[games], movers[games], seeds[games], own)
                actions[games], memory[games] = moves[0], own
                forfeits |= {int(games[i]): why for i, why in moves[1].items()}
        return actions, forfeits

    def find_kinds(self, players: np.ndarray) -> np.ndarray:
        """Returns a number for each pair of agents, which `play_games` needs to be the same."""
        groups = self._group.cpu().numpy()[players]
        return groups[:, 0] * len(self._groups) + groups[:, 1]

    def play_games(
        self, world: World, players: torch.Tensor, seeds: torch.Tensor, opening: int
    ) -> Games:
        """Plays games to their end between the agents `players[game]`, all of one kind."""
        sides = [self._groups[group].side for group in self._group[players[0]].tolist()]
        with blame_agent(lambda index: self.names[int(players.flatten()[index])]):
            return policies.play_games(world, sides, self._rank[players], seeds, opening)
