"""Streams games through a bounded pool of slots. Boards and tallies stay on the world's device."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._errors import ArenaError, whole
from ..agents import Agent, SearchAgent
from ..worlds import World
from .fixtures import GAME_SHIFT, Fixtures
from .lineup import Lineup
from .results import Counts, Result
from .seeding import seeded

WorldFunc = Callable[[int], World]

_CPU_SLOTS = 4096
_GPU_SLOTS = 2**18  # more than fills any GPU, and a step still takes a fraction of a second


def _default_slots(agents: Mapping[Any, Agent], sample: World) -> int:
    device = sample.seats.device
    if device.type != "cuda":
        return _CPU_SLOTS
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    searches = [a._gpu_bytes(sample) for a in agents.values() if isinstance(a, SearchAgent)]
    each = 16 * sample.obs.numel() + max(searches, default=0)
    return max(1, min(_GPU_SLOTS, int(0.8 * free) // each))


@dataclass(frozen=True)
class _Live:
    """The games under way. A game's id is its place in the queue of all the fixtures' games."""

    world: World
    rows: torch.Tensor  # (games, 3): id, pair and moves so far

    def __getitem__(self, index: torch.Tensor) -> _Live:
        return _Live(self.world[index], self.rows[index])


class Pool:
    def __init__(
        self,
        worldfunc: WorldFunc,
        agents: Mapping[Any, Agent],
        fixtures: Fixtures,
        counts: Counts,
        slots: int | None,
    ) -> None:
        self._worldfunc, self._fixtures, self._counts = worldfunc, fixtures, counts
        self._seed = int(fixtures.seeds[0]) if len(fixtures) else 0
        with seeded(self._seed, torch.device("cpu")):
            sample = worldfunc(1)
        self._device, self._sizes = sample.seats.device, (tuple(sample.obs_shape), sample.n_actions)
        self._lineup = Lineup(agents, sample)
        self.slots = _default_slots(agents, sample) if slots is None else whole("slots", slots, 1)

        self._players, self._wanted, self._seeds = (
            torch.from_numpy(array).to(self._device)
            for array in (fixtures.players, fixtures.wanted, fixtures.seeds)
        )
        self._ends = self._wanted.cumsum(0)
        self._total, self._next = int(fixtures.wanted.sum()), 0
        self._returned = self._ends.new_empty(0)  # ids that were started, and must start again
        self._tally = self._ends.new_zeros((len(fixtures), 4))  # wins by seat, draws and moves
        self._open = torch.ones(len(fixtures), dtype=torch.bool, device=self._device)
        self._live: _Live | None = None
        self._idle = self._ends.new_empty(0)  # the slots of `_live` whose games have ended
        self._unreported = len(fixtures)

    def finished(self) -> bool:
        return self._unreported == 0

    def _fresh(self, count: int) -> _Live | None:
        """Starts up to `count` games."""
        while count > 0 and (len(self._returned) or self._next < self._total):
            ids, returned = self._returned[:count], self._returned[count:]
            stop = min(self._next + count - len(ids), self._total)
            ids = torch.cat([ids, torch.arange(self._next, stop, device=self._device)])
            pairs = torch.searchsorted(self._ends, ids, right=True)
            rows = torch.stack([ids, pairs, torch.zeros_like(ids)], 1)[self._open[pairs]]
            with seeded(self._seed, self._device):
                world = self._worldfunc(len(rows)) if len(rows) else None
            self._returned, self._next = returned, stop
            if world is None:
                continue
            if (world.n_envs, tuple(world.obs_shape), world.n_actions) != (len(rows), *self._sizes):
                raise ArenaError(
                    f"worldfunc({len(rows)}) must give that many games, with observations of "
                    f"shape {self._sizes[0]}, but gave {world.n_envs} of {tuple(world.obs_shape)}; "
                    "play each board size on its own."
                )
            return _Live(world, rows)
        return None

    def _refill(self) -> None:
        live, idle = self._live, self._idle
        if live is None or len(idle) == len(live.rows):
            live = self._fresh(self.slots)
        elif len(idle):
            if fresh := self._fresh(len(idle)):
                taken, idle = idle[: len(fresh.rows)], idle[len(fresh.rows) :]
                live.world[taken], live.rows[taken] = fresh.world, fresh.rows
            if len(idle):
                busy = torch.ones(len(live.rows), dtype=torch.bool, device=self._device)
                live = live[busy.index_fill_(0, idle, False).nonzero()[:, 0]]
        self._live, self._idle = live, idle[:0]

    def _shrink(self) -> None:
        """Halves the pool. The games put back start again from their seeds, so none is biased."""
        size = len(self._live.rows) if self._live else self.slots
        if size == 1:
            raise ArenaError("Out of memory with one game at a time; use a smaller chunksize.")
        self.slots = size // 2
        warnings.warn(f"Out of memory; going on with {self.slots:,} games at a time.", stacklevel=4)
        if self._live:
            busy = torch.ones(size, dtype=torch.bool, device=self._device)
            slots = busy.index_fill_(0, self._idle, False).nonzero()[:, 0]
            ids, _, moves = self._live.rows[slots[self.slots :]].T
            self._returned = torch.cat([ids, self._returned])
            self._counts.moves -= int(moves.sum())
            self._live = self._live[slots[: self.slots]] if len(slots) else None
            self._idle = self._idle[:0]

    def step(self) -> list[Result]:
        while not self.finished():
            self._seed += 1
            try:
                with torch.no_grad():
                    self._refill()
                    if self._live is None:  # it has wound down
                        return self.abandon(everyone=True)
                    ids, pairs, moves = self._live.rows.T
                    world = self._live.world
                    number = self._ends[pairs] - ids
                    seeds = self._seeds[pairs] + (number << GAME_SHIFT) + moves
                    movers = self._players[pairs, world.seats]
                    world, transition = world.step(self._lineup.actions(world, movers, seeds))
            except (torch.OutOfMemoryError, MemoryError):
                pass  # dealt with below, once the traceback has let go of its tensors
            else:
                moves += 1
                self._live = _Live(world, self._live.rows)
                self._counts.moves += len(moves)
                return self._score(transition.terminal.nonzero()[:, 0], transition.rewards)
            self._shrink()
        return []

    def _score(self, ended: torch.Tensor, rewards: torch.Tensor) -> list[Result]:
        assert self._live is not None
        self._idle = ended
        if not len(ended):
            return []
        _, pairs, moves = self._live.rows[ended].T
        first, second = rewards[ended].T
        if (first + second).isnan().any():
            raise ArenaError("The world gave a reward of NaN; test it with check_world.")
        scores = torch.stack([first > second, first < second, first == second, moves], 1)
        self._tally.index_add_(0, pairs, scores)
        self._counts.games += len(ended)
        self._counts.finished_moves += int(moves.sum())
        complete = self._tally[pairs, :3].sum(1) == self._wanted[pairs]
        results = self._close(pairs[complete].unique())
        self._counts.matches += len(results)
        return results

    def _close(self, pairs: torch.Tensor) -> list[Result]:
        if not len(pairs):
            return []
        names, which = self._lineup.names, pairs.cpu().numpy()
        rows = zip(
            self._fixtures.players[which].tolist(),
            self._tally[pairs].tolist(),
            self._fixtures.start[which].tolist(),
            strict=True,
        )
        results = [
            Result((names[i], names[j]), (won, lost), draws, moves, start)
            for (i, j), (won, lost, draws, moves), start in rows
            if won or lost or draws
        ]
        self._open[pairs] = False
        self._unreported -= len(pairs)
        return results

    def wind_down(self) -> None:
        """Starts no more games. Stopping those under way instead would keep only the short ones."""
        self._total = self._next

    def abandon(self, name: Hashable = None, *, everyone: bool = False) -> list[Result]:
        """Gives up one agent's matches, or all, and returns those of their games that had ended."""
        doomed = self._open.clone()
        if not everyone:
            doomed &= (self._players == self._lineup.names.index(name)).any(1)
        pairs = doomed.nonzero()[:, 0]
        self._counts.total_games -= int(self._wanted[pairs].sum() - self._tally[pairs, :3].sum())
        self._counts.total_matches -= len(pairs)
        if self._live:
            idle = doomed[self._live.rows[:, 1]].index_fill_(0, self._idle, True)
            self._idle = idle.nonzero()[:, 0]
        return self._close(pairs)
