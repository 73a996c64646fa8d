"""Games that are scheduled one by one: those with more than two seats, and simulators'."""

from __future__ import annotations

import concurrent.futures as futures
import functools
import hashlib
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from .._errors import AgentError, ArenaError, refuse_exits
from .._kernels.tensor_bits import mix
from ..agents import Agent
from ..ladder.random_play import draw_actions
from ..worlds.moves import limits, replaying
from ..worlds.moves.replaying import WorldFunc
from ..worlds.traits import get_traits, why_unplayable
from . import remote, worker
from .lineup import Lineup, blame_agent
from .matches import make_portable
from .pool import FEW_CUT_OFFS, choose_slots
from .random_openings import count_random_moves
from .roster import LoadedAgents
from .scoring import refuse_gaps, refuse_nan
from .seeding import seed_generators

_TASK_TABLES = 2048
_CPU = torch.device("cpu")


class Table(NamedTuple):
    """One game to play. The tables of one deal have the same players, in other seats."""

    players: tuple[Hashable, ...]  # by seat. A player may have several
    deal: int  # the seed of its chance, from 0 to 2**63 - 1. With the seats it seeds the moves too


class TableResult(NamedTuple):
    """How the game at a table ended."""

    table: Table
    returns: tuple[float, ...] | None  # by seat, or None if it failed and so is nobody's win
    failure: str | None = None  # why, in a few words
    moves: int = 0
    is_cut_off: bool = False
    actions: tuple[Any, ...] | None = None  # if the game is kept


class _Game(NamedTuple):
    """A table, with what a worker that knows its players only by number could not work out."""

    table: Table
    seed: int  # a move's is this plus the move's number
    is_kept: bool


_Load = Callable[[Any], Agent]
_Step = list[TableResult] | AgentError


def _hash_table(table: Table) -> int:
    """Returns a seed that depends on the deal and on who sits where, and is the same anywhere."""
    portable = map(make_portable, table.players)
    names = [[seat] if name is None else name for seat, name in enumerate(portable)]
    digest = hashlib.blake2b(repr((int(table.deal), names)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 2


class _Room:
    """Plays games in this process, among as many agents at a time as fit in memory."""

    @refuse_exits()
    def __init__(self, worldfunc: WorldFunc) -> None:
        self._worldfunc, self._roster = worldfunc, LoadedAgents()
        with seed_generators(0, _CPU):
            self.sample = worldfunc(1)
        self.device, self.traits = self.sample.seats.device, get_traits(self.sample)
        if fault := why_unplayable(self.traits):
            raise ArenaError(f"This game {fault}.")

    @refuse_exits()
    def _load(self, load: _Load, games: list[_Game]) -> tuple[dict[Hashable, Agent], Lineup]:
        """Loads the players of the first game, and of as many more as there is room for."""
        names = list(dict.fromkeys(name for game in games for name in game.table.players))
        first = names[: len(set(games[0].table.players))]
        agents = self._roster.load(names, load, self.sample, exactly=False)
        if len(agents) < len(first):
            agents = self._roster.load(first, load, self.sample, exactly=True)
        if len(agents) < len(first):
            raise ArenaError("Out of memory with one table's players to load; free some.")
        return agents, Lineup(agents, self.sample)

    @refuse_exits()
    @torch.no_grad()
    def _play_batch(
        self, games: list[_Game], agents: dict[Hashable, Agent], lineup: Lineup
    ) -> list[TableResult]:
        """Starts games together, and plays them all to their ends."""
        traits, n, tensor = (
            self.traits,
            len(games),
            functools.partial(torch.tensor, device=self.device),
        )
        number = {name: i for i, name in enumerate(agents)}
        seating = np.array([[number[name] for name in game.table.players] for game in games])
        players, seeds = tensor(seating), tensor([game.seed for game in games])
        deals, opening = tensor([game.table.deal for game in games]), None
        if not traits.is_listed:
            with seed_generators(0, self.device):
                opening = tensor(count_random_moves(agents.values(), seating, self._worldfunc))
        if traits.has_chance:
            world = replaying.deal_games(self.sample, deals)
        else:
            with seed_generators(games[0].seed, self.device):
                world = self._worldfunc(n)
        memory = torch.zeros((n, traits.n_seats, lineup.memory_size), device=self.device)
        earned = seeds.new_zeros((n, traits.n_seats), dtype=torch.float64)
        moves, is_cut = torch.zeros_like(seeds), torch.zeros_like(seeds, dtype=torch.bool)
        lines = {i: list[int]() for i, game in enumerate(games) if game.is_kept}
        live, is_kept = torch.arange(n, device=self.device), tensor([g.is_kept for g in games])
        while len(live):
            turns, ply = (live, world.seats), moves[live]
            movers, own = players[turns], memory[turns]
            actions, forfeits = lineup.actions(world, movers, seeds[live] + ply, own)
            for game, why in forfeits.items():
                reason = f"it gave a game up ({why}), which leaves the other seats with no result."
                raise AgentError(lineup.names[int(movers[game])], reason)
            memory[turns] = own
            if opening is not None and (is_random := ply < opening[live]).any():
                actions = draw_actions(world, mix(deals[live]) + ply).where(is_random, actions)
            kept = is_kept[live]
            for game, action in zip(live[kept].tolist(), actions[kept].tolist(), strict=True):
                lines[game].append(action)
            world, transition = world.step(actions)
            moves[live] = ply + 1
            transition = limits.cut_endless_games(transition, ply + 1, traits)
            if transition.rewards.shape != (len(live), traits.n_seats):
                raise ArenaError(
                    "The world must give each seat a reward; test it with check_world."
                )
            earned[live] += transition.rewards
            if (cut := getattr(transition, "truncated", None)) is not None:
                is_cut[live] = cut
            if transition.terminal.any():
                going = (~transition.terminal).nonzero()[:, 0]
                world, live = world[going] if len(going) else world, live[going]
        self._check_endings(earned, int(is_cut.sum()))
        endings = zip(games, earned.tolist(), moves.tolist(), is_cut.tolist(), strict=True)
        return [
            TableResult(
                game.table,
                tuple(returns),
                None,
                length,
                was_cut,
                tuple(lines[i]) if i in lines else None,
            )
            for i, (game, returns, length, was_cut) in enumerate(endings)
        ]

    def _check_endings(self, earned: torch.Tensor, cut_off: int) -> None:
        refuse_nan(earned)
        if self.traits.has_scores and self.traits.is_zero_sum:
            refuse_gaps(earned)
        if cut_off > FEW_CUT_OFFS:
            limits.refuse_cut_offs(self.sample, cut_off, len(earned))

    def play(self, load: _Load, games: list[_Game]) -> Iterator[_Step]:
        """Yields whole batches, so that short games are no likelier to count than long ones."""
        most = len(games)
        while games:
            ready, waiting, size = list[_Game](), games, 0
            try:
                agents, lineup = self._load(load, games)
                held, waiting = set(agents), []
                for game in games:
                    (ready if held.issuperset(game.table.players) else waiting).append(game)
                while ready:
                    size = min(most, len(ready), choose_slots(agents, self.sample, len(ready)))
                    yield self._play_batch(ready[:size], agents, lineup)
                    del ready[:size]
            except AgentError as error:
                left = len(ready) + len(waiting)
                ready, waiting = (
                    [],
                    [g for g in ready + waiting if error.name not in g.table.players],
                )
                if len(waiting) == left:  # it is none of these players
                    raise
                self._roster.drop(error.name)
                yield error
            except (torch.OutOfMemoryError, MemoryError):
                if not (most := size // 2):
                    raise ArenaError("Out of memory with one game at a time; free some.") from None
                warnings.warn(
                    f"Out of memory; going on with {most:,} games at a time.", stacklevel=2
                )
            games, agents, lineup = ready + waiting, {}, None  # type: ignore[assignment]


@refuse_exits()
def _play_task(expected: dict[str, int], packed: bytes) -> bytes:
    """On a worker, returns the pickled steps of some games, and last any error that ended them."""
    (worldfunc, agents, games), steps = worker.unpack_request(expected, packed), list[Any]()
    try:
        room = _Room(worldfunc)
        for step in room.play(lambda i: worker.unpack_agent(agents[i], room.device), games):
            steps.append(step)  # noqa: PERF402
    except Exception as error:
        error.add_note(f"On a worker:\n{traceback.format_exc()}")
        steps.append(error)
    return cloudpickle.dumps(steps)


class _Dispatcher:
    """Shares games among an executor's workers. Each task carries its agents, by number."""

    def __init__(
        self, worldfunc: WorldFunc, load: _Load, games: list[_Game], executor: Any
    ) -> None:
        self._worldfunc, self._load, self._workers = worldfunc, load, remote.Workers(executor)
        self._waiting, self._total, self._failed = deque(games), len(games), set[Hashable]()
        self._packed: dict[Hashable, bytes] = {}
        # Each task's request, its players' names, and the times that it has failed.
        self._pending: dict[futures.Future[bytes], tuple[Any, list[Hashable], int]] = {}

    def _submit(self, request: Any, names: list[Hashable], failures: int) -> None:
        try:
            sent = worker.get_versions(), cloudpickle.dumps(request)
            self._pending[self._workers.submit(_play_task, *sent)] = request, names, failures
        except (OSError, RuntimeError) as error:
            raise remote.explain_failure(error) from error

    def _send(self, width: int) -> Iterator[AgentError]:
        """Submits the next games as a task, and yields the errors of agents that do not load."""
        count = min(_TASK_TABLES, -(-self._total // (2 * width)))
        room = remote.measure_task_room(self._packed.values(), width)
        packed, numbers, games = dict[Hashable, bytes](), dict[Hashable, int](), list[_Game]()
        while self._waiting and len(games) < count and (room > 0 or not games):
            game = self._waiting.popleft()
            if not self._failed.isdisjoint(players := game.table.players):
                continue
            try:
                for name in (name for name in players if name not in packed):
                    with blame_agent(lambda _, name=name: name):  # type: ignore[misc]
                        packed[name] = self._packed.get(name) or cloudpickle.dumps(self._load(name))
                    numbers[name], room = len(numbers), room - len(packed[name])
            except AgentError as error:
                self._failed.add(error.name)
                yield error
                continue
            games.append(
                game._replace(table=Table(tuple(numbers[n] for n in players), game.table.deal))
            )
        self._packed = packed
        if games:
            self._submit((self._worldfunc, list(packed.values()), games), list(packed), 0)

    def _receive(self, future: futures.Future[bytes]) -> Iterator[_Step]:
        request, names, failures = self._pending.pop(future)
        try:
            steps = cloudpickle.loads(future.result())
        except Exception as error:
            if not remote.may_retry(error, failures):
                raise remote.explain_failure(error) from error
            self._submit(request, names, failures + 1)
            return
        for step in steps:
            if isinstance(step, AgentError):
                if (name := names[step.name]) not in self._failed:  # type: ignore[call-overload]
                    self._failed.add(name)
                    yield AgentError(name, step.reason)
            elif isinstance(step, Exception):
                raise step
            else:
                tables = (
                    Table(tuple(names[i] for i in r.table.players), r.table.deal) for r in step
                )
                yield [r._replace(table=table) for r, table in zip(step, tables, strict=True)]

    def play(self) -> Iterator[_Step]:
        try:
            while self._waiting or self._pending:
                width = self._workers.count()
                while self._waiting and len(self._pending) < 2 * width:
                    yield from self._send(width)
                for future in futures.wait(self._pending, 0.5, "FIRST_COMPLETED").done:
                    yield from self._receive(future)
        finally:
            for future in self._pending:
                future.cancel()


def play_tables(
    worldfunc: WorldFunc,
    load: _Load,
    tables: Sequence[Table],
    *,
    keep: Iterable[Table] = (),
    executor: Any = None,
    on_error: Callable[[AgentError], object] | None = None,
) -> Iterator[list[TableResult]]:
    """Plays a game at each table, and yields the results in batches, in any order.

    A game depends only on its table, if its agents take `seeds`. Greedy policies that would repeat
    one game start with a few random moves, which follow from the deal.

    Args:
        worldfunc: `worldfunc(n)` returns a world of `n` new games.
        load: `load(name)` returns a player's agent. It may be called again for the same name.
        tables: The games. Those that are near each other in this order are played together.
        keep: The tables whose actions are wanted.
        executor: A `concurrent.futures` executor or a Dask client. None plays in this process.
        on_error: Called once with the error of each agent that fails or forfeits, whose remaining
            tables are then left out. With None, the error is raised.
    """
    room, kept = _Room(worldfunc), set(keep)
    for table in tables:
        if len(table.players) != room.traits.n_seats:
            raise ArenaError(
                f"This game has {room.traits.n_seats} seats, so it cannot seat {table}."
            )
    games = [_Game(table, _hash_table(table), table in kept) for table in tables]
    remotely = executor is not None
    steps = (
        _Dispatcher(worldfunc, load, games, executor).play() if remotely else room.play(load, games)
    )
    for step in steps:
        if not isinstance(step, AgentError):
            yield step
        elif on_error is None:
            raise step
        else:
            on_error(step)
