"""Streams games through a bounded pool of slots. Boards and tallies stay on the world's device."""

from __future__ import annotations

import gc
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .._errors import ArenaError, check_int
from .._kernels import hardware
from ..agents import Agent, SearchAgent
from ..ladder.random_play import draw_actions
from ..search.cpu.policies import LINE_FACTOR
from ..search.gpu.footprint import estimate_search_bytes
from ..worlds import World
from ..worlds.moves import limits, replaying
from ..worlds.moves.replaying import WorldFunc
from ..worlds.traits import get_traits, why_unplayable
from .lineup import Lineup, apply_forfeits
from .matches import GAME_SHIFT, Matches
from .random_openings import count_random_moves, find_drawn_pairs
from .results import Counts, Result
from .scoring import measure_returns, refuse_nan
from .seeding import seed_generators
from .tally import Tally

_CPU_SLOTS = 4096
_WHOLE_GAME_SLOTS = 32768  # a step of whole games then takes about a tenth of a second
_SLOTS_PER_AGENT = 32  # so that each of very many networks still gets a batch
_GPU_SLOTS = 2**18  # more than fills any GPU, and a step still takes a fraction of a second
FEW_CUT_OFFS = 4  # so many may be bad luck in a small pool, which is only a part of the games

# One step's results by pair, with agents by number, and what it added to the counts.
Report = tuple[dict[int, Result], dict[str, int]]


def choose_slots(agents: Mapping[Any, Agent], sample: World, games: int = 0) -> int:
    """Returns how many games to play at once: enough to fill a CPU, or what fits on a GPU."""
    device, each = sample.seats.device, 16 * sample.obs.numel()
    if choose := getattr(sample, "_choose_slots", None):  # each slot holds an environment
        return choose(games)
    if device.type != "cuda":
        affordable = hardware.free_bytes(device) // 4 // each
        return max(_CPU_SLOTS, min(_SLOTS_PER_AGENT * len(agents), affordable))
    searches = (
        estimate_search_bytes(sample, agent.nodes, getattr(agent.network, "width", 0))
        for agent in agents.values()
        if isinstance(agent, SearchAgent)
    )
    each += max(searches, default=0)
    return max(1, min(_GPU_SLOTS, int(0.8 * hardware.free_bytes(device)) // each))


@dataclass(frozen=True)
class PlayOptions:
    """How an evaluation's games are played."""

    slots: int | None
    openings: tuple[tuple[Any, ...], ...]
    keep: int
    sorted_book: bool = False  # whether the openings came as a `SortedBook`

    @classmethod
    def from_options(
        cls, slots: int | None, openings: Sequence[replaying.Line] | None, keep: int
    ) -> PlayOptions:
        slots = None if slots is None else check_int("slots", slots, minimum=1)
        keep = check_int("keep", keep, minimum=0, maximum=2**40)
        is_sorted = isinstance(openings, replaying.SortedBook)
        return cls(slots, replaying.parse_openings(openings), keep, is_sorted)


@dataclass(frozen=True)
class _Live:
    """The games under way. A game's id is its place in the queue of all the matches' games."""

    world: World
    rows: torch.Tensor  # (games, 4): id, pair, moves so far, and their hash
    memory: torch.Tensor  # (games, seats, size): the states of recurrent policies
    earned: torch.Tensor  # (games, seats) float64: the rewards so far, if the game has scores


class Pool:
    """Plays some matches, with at most `slots` games under way at once.

    When a game ends, the next in the queue takes its slot. A pair is *open* until its result has
    been returned.
    """

    def __init__(
        self,
        worldfunc: WorldFunc,
        agents: Mapping[Any, Agent],
        matches: Matches,
        counts: Counts,
        options: PlayOptions,
    ) -> None:
        self._worldfunc, self._matches, self._counts = worldfunc, matches, counts
        self._seed = int(matches.seeds[0]) if len(matches) else 0
        with seed_generators(self._seed, torch.device("cpu")):
            self._sample = sample = worldfunc(1)
        self._device, self._sizes = sample.seats.device, (tuple(sample.obs_shape), sample.n_actions)
        self._traits = get_traits(sample)
        if fault := why_unplayable(self._traits):
            raise ArenaError(f"This game {fault}.")
        if self._traits.has_tables:
            raise ArenaError(
                f"This game has {self._traits.n_seats} seats, and the evaluator plays pairs; "
                "use arena.play or arena.match."
            )
        self._open_book(options)
        self._lineup = Lineup(agents, sample)
        is_whole = self._lineup.plays_whole_games[matches.players].all(1)
        games = int(matches.wanted.sum())
        usual = _WHOLE_GAME_SLOTS if is_whole.all() else choose_slots(agents, sample, games)
        self.slots = options.slots or usual
        random_moves = np.zeros(len(matches), np.int64)
        if not (options.openings or self._traits.is_listed):
            with seed_generators(self._seed, self._device):
                random_moves = count_random_moves(agents.values(), matches.players, worldfunc)
        self._opening = int(random_moves.max(initial=0))
        self._is_opened = torch.from_numpy(random_moves > 0).to(self._device)
        is_drawn = find_drawn_pairs(agents.values(), matches.players)
        self._is_drawn = torch.from_numpy(is_drawn).to(self._device)
        # Pairs of one kind play whole games in one call. The others have -1, and go move by move.
        kinds = 2 * self._lineup.find_kinds(matches.players) + (random_moves > 0)
        self._kinds = torch.from_numpy(np.where(is_whole, kinds, -1)) if is_whole.any() else None

        self._players, self._wanted, self._seeds = (
            torch.from_numpy(array).to(self._device)
            for array in (matches.players, matches.wanted, matches.seeds)
        )
        self._ends = self._wanted.cumsum(0)
        self._first_ids = self._ends - self._wanted
        self._total, self._next = int(matches.wanted.sum()), 0
        self._size = self._total  # the games that it is to play
        self._open = torch.ones(len(matches), dtype=torch.bool, device=self._device)
        self._live: _Live | None = None
        self._idle = self._ends.new_empty(0)  # the slots of `_live` whose games have ended
        self._unreported = len(matches)
        # What `counts` holds of the open pairs, which is taken back if they have to start again.
        self._pending = Counter[str]()
        self._thinking = False  # the agents are choosing moves, and nothing here is half changed
        self._torn = False  # an interrupt came at any other time in a step

    def _open_book(self, options: PlayOptions) -> None:
        """Makes the tally, and sets up a position in `_book` for each opening in `_set_up`."""
        self._book: World | None = None
        book: Sequence[Sequence[Any]] = options.openings
        if book:
            replaying.refuse_openings(self._traits)
        with seed_generators(self._seed, torch.device("cpu")):
            if book and not options.sorted_book:  # all are played, to check them
                self._book, book = replaying.play_lines(self._worldfunc, book)
            about = options.keep, self._device, self._traits
            self._tally = Tally(self._matches, book, *about, is_sorted=options.sorted_book)
            indices = list(range(len(book)))
            if options.sorted_book and (indices := self._tally.list_needed_openings().tolist()):
                self._book = replaying.play_lines(self._worldfunc, [book[i] for i in indices])[0]
        self._set_up = torch.tensor(indices, dtype=torch.int64, device=self._device)

    def is_finished(self) -> bool:
        return self._unreported == 0

    def _number_games(self, rows: torch.Tensor) -> torch.Tensor:
        """Returns each game's number within its match, from 0."""
        return rows[:, 0] - self._first_ids.index_select(0, rows[:, 1])

    def _start_games(self, count: int) -> _Live | None:
        """Starts up to `count` games."""
        while count > 0 and self._next < self._total:
            stop = min(self._next + count, self._total)
            ids, self._next = torch.arange(self._next, stop, device=self._device), stop
            pairs = torch.searchsorted(self._ends, ids, right=True)
            rows = torch.stack([ids, pairs, ids * 0, ids * 0]).T  # each column is contiguous
            if not self._open[pairs[0] : pairs[-1] + 1].all():
                rows = rows[self._open[pairs]]
            if not len(rows):
                continue
            if self._book is not None:
                openings = self._tally.find_openings(rows[:, 1], self._number_games(rows))
                world = self._book[torch.searchsorted(self._set_up, openings)]
            elif self._traits.has_chance:
                deals = self._tally.find_deals(rows[:, 1], self._number_games(rows))
                world = replaying.deal_games(self._sample, deals)
            else:
                with seed_generators(self._seed, self._device):
                    world = self._worldfunc(len(rows))
            if (world.n_envs, tuple(world.obs_shape), world.n_actions) != (len(rows), *self._sizes):
                raise ArenaError(
                    f"worldfunc({len(rows)}) must give that many games, with observations of "
                    f"shape {self._sizes[0]}, but gave {world.n_envs} of {tuple(world.obs_shape)}; "
                    "play each board size on its own."
                )
            shape = len(rows), 2, self._lineup.memory_size
            earned = rows.new_zeros((len(rows), 2), dtype=torch.float64)
            return _Live(world, rows, torch.zeros(shape, device=self._device), earned)
        return None

    def _refill(self) -> None:
        """Starts new games in the idle slots, and drops any slots that are left over."""
        live, idle = self._live, self._idle
        if live is None or len(idle) == len(live.rows):
            live = self._start_games(self.slots)
        elif len(idle):
            if fresh := self._start_games(len(idle)):
                taken, idle = idle[: len(fresh.rows)], idle[len(fresh.rows) :]
                live.world[taken], live.rows[taken] = fresh.world, fresh.rows
                live.memory[taken], live.earned[taken] = 0, 0
            if len(idle):
                busy = torch.ones(len(live.rows), dtype=torch.bool, device=self._device)
                kept = busy.index_fill_(0, idle, False).nonzero()[:, 0]
                live = _Live(
                    live.world[kept], live.rows[kept], live.memory[kept], live.earned[kept]
                )
        self._live, self._idle = live, idle[:0]

    def _count(self, **changes: int) -> None:
        """Adds to the running totals, and notes the change so that `_restart` can take it back."""
        self._pending.update(changes)
        for name, change in changes.items():
            setattr(self._counts, name, getattr(self._counts, name) + change)

    def _restart(self) -> None:
        """Starts the open pairs again, after a step that ended halfway.

        Their games so far cannot be kept. They are replayed just as they were, since they come from
        their seeds.
        """
        self._live, self._next = None, 0
        self._tally.clear()
        self._count(**{name: -count for name, count in self._pending.items()})
        self._torn = False

    def _shrink(self) -> None:
        """Halves the pool after memory has run out, and starts the open pairs again."""
        if (size := min(self.slots, self._total)) <= 1:
            raise ArenaError("Out of memory with one game at a time; use a smaller chunksize.")
        self.slots = size // 2
        warnings.warn(f"Out of memory; going on with {self.slots:,} games at a time.", stacklevel=4)
        self._restart()
        gc.collect()
        if self._device.type == "cuda":  # or a small tensor would pin a large block that is free
            torch.cuda.empty_cache()

    def step(self) -> list[Result]:
        """Makes one move in every game under way, and returns the matches that are now complete.

        If a kernel can play some of those games to their end, it does that instead.
        """
        if self._torn:
            self._restart()
        while not self.is_finished():
            self._seed, self._thinking = self._seed + 1, False
            try:
                with torch.no_grad():
                    return self._step()
            except KeyboardInterrupt:
                self._torn = not self._thinking
                raise
            except (torch.OutOfMemoryError, MemoryError):
                pass  # dealt with below, once the traceback has let go of its tensors
            self._shrink()
        return []

    def _step(self) -> list[Result]:
        self._refill()
        if self._live is None:  # `wind_down` was called, and the last game has ended
            return self.abandon(everyone=True)
        _, pairs, moves, moves_hash = self._live.rows.T
        world, numbers = self._live.world, self._number_games(self._live.rows)
        seeds = self._seeds.index_select(0, pairs) + (numbers + 1 << GAME_SHIFT) + moves
        if self._kinds is not None and (kinds := self._kinds.index_select(0, pairs)).max() >= 0:
            return self._play_whole_games((kinds == kinds.max()).nonzero()[:, 0], numbers, seeds)
        movers = self._players[pairs, seats := world.seats]
        turns = torch.arange(len(seats), device=self._device), seats
        memory, self._thinking = self._live.memory[turns], True
        actions, forfeits = self._lineup.actions(world, movers, seeds, memory)
        self._thinking, self._live.memory[turns] = False, memory
        if self._opening:  # the players were asked all the same, so that recurrent ones see it
            is_random = self._is_opened[pairs] & (moves < self._opening)
            actions = draw_actions(world, seeds).where(is_random, actions)
        self._tally.trace(pairs, numbers, moves, actions)
        world, transition = world.step(actions)
        moves += 1
        transition = limits.cut_endless_games(transition, moves, self._traits)
        moves_hash.mul_(LINE_FACTOR).add_(actions + 1)
        self._live = replace(self._live, world=world)
        self._count(moves=len(moves) - len(forfeits))
        for game, reason in forfeits.items():
            moves[game] -= 1
            self._tally.forfeits[int(pairs[game])][int(numbers[game])] = int(seats[game]), reason
        cut = getattr(transition, "truncated", None)
        transition = apply_forfeits(transition, seats, forfeits)
        ended = transition.terminal.nonzero()[:, 0]
        earned = transition.rewards
        if self._traits.has_scores:
            earned = self._live.earned.add_(earned)
        returns = measure_returns(earned[ended], self._traits)
        return self._score(ended, returns, None if cut is None else cut[ended])

    def _play_whole_games(
        self, slots: torch.Tensor, numbers: torch.Tensor, seeds: torch.Tensor
    ) -> list[Result]:
        """Plays some slots' games, which are new and of one kind, to their end."""
        assert self._live is not None
        world, rows = self._live.world, self._live.rows
        is_all = len(slots) == len(rows)  # as it usually is, and then nothing need be gathered
        own = slice(None) if is_all else slots
        world, pairs = world if is_all else world[slots], rows[own, 1]
        opening, self._thinking = self._opening if self._is_opened[pairs[0]] else 0, True
        games = self._lineup.play_games(
            world, self._players.index_select(0, pairs), seeds[own], opening
        )
        self._thinking = False
        self._tally.trace_games(pairs, numbers[own], games.moves, games.actions)
        rows[own, 2], rows[own, 3] = games.moves, games.lines
        self._count(moves=int(games.moves.sum()))
        return self._score(slots, games.rewards, games.cut_off)

    def _score(
        self, ended: torch.Tensor, returns: torch.Tensor, truncated: torch.Tensor | None
    ) -> list[Result]:
        """Tallies games that have just ended, and returns the matches that they complete."""
        assert self._live is not None
        self._idle = ended
        if not len(ended):
            return []
        rows = self._live.rows if len(ended) == len(self._live.rows) else self._live.rows[ended]
        _, pairs, moves, moves_hash = rows.T
        refuse_nan(returns)
        drawn, numbers = returns == 0, self._number_games(rows)
        # A forfeit on the last move is no cut-off.
        cut = (drawn | self._traits.has_scores) & (False if truncated is None else truncated)
        scores = torch.stack([returns > 0, returns < 0, drawn, moves, cut], 1)
        seeds = self._seeds.index_select(0, pairs) + (numbers << GAME_SHIFT)
        is_drawn = self._is_drawn.index_select(0, pairs)
        moves_hash = seeds.where(is_drawn, moves_hash)  # alike, but fair samples
        self._tally.add(pairs, numbers, scores, moves_hash)
        self._tally.list_returns(pairs, numbers, returns)
        self._count(games=len(ended), finished_moves=int(moves.sum()))
        cut_off = int(self._tally.totals[:, 4].sum()) if truncated is not None and cut.any() else 0
        if cut_off > FEW_CUT_OFFS:
            try:
                limits.refuse_cut_offs(self._sample, cut_off, self._size)
            except ArenaError:
                self._restart()  # so that none of the open pairs' games counts
                raise
        pairs = pairs.unique_consecutive()
        complete = self._tally.totals[pairs, :3].sum(1) == self._wanted[pairs]
        results = self._close(pairs[complete].unique())
        self._counts.matches += len(results)
        return results

    def _close(self, pairs: torch.Tensor) -> list[Result]:
        """Marks pairs as no longer open, and returns their results."""
        if not len(pairs):
            return []
        results = list(self._tally.make_results(pairs, self._lineup.names))
        if self._opening:
            players = self._players[pairs[self._is_opened[pairs]]].tolist()
            opened = {(self._lineup.names[i], self._lineup.names[j]) for i, j in players}
            results = [replace(r, random_openings=r.games * (r.names in opened)) for r in results]
        self._forget(pairs, results)
        return results

    def _forget(self, pairs: Any, results: list[Result]) -> None:
        self._open[pairs] = False
        self._unreported -= len(pairs)
        games, moves = sum(r.games for r in results), sum(r.moves for r in results)
        self._pending.subtract({"games": games, "moves": moves, "finished_moves": moves})

    def play_share(self, start: int, stop: int) -> Iterator[Report]:
        """In a forked copy of a new pool, plays only these pairs, and reports on each step."""
        self._open[:start] = self._open[stop:] = False
        self._next, self._total = int(self._first_ids[start]), int(self._ends[stop - 1])
        self._unreported, self._size = stop - start, self._total - self._next
        self.slots = min(self.slots, choose_slots({}, self._sample))  # no worker is to be kept busy
        self._lineup.names = list(range(len(self._lineup.names)))  # a name may not pickle
        players = map(tuple, self._matches.players[start:stop].tolist())
        pairs = dict(zip(players, range(start, stop), strict=True))
        while not self.is_finished():
            counted = vars(self._counts).copy()
            results = {pairs[result.names]: result for result in self.step()}
            names = "games", "moves", "finished_moves"
            yield results, {name: getattr(self._counts, name) - counted[name] for name in names}

    def adopt_report(self, report: Report) -> list[Result]:
        """Counts a step of a forked copy, and returns its results. `step` plays what none does."""
        found, changes = report
        self._count(**changes)
        names: Any = self._lineup.names
        results = list(found.values())
        self._forget(list(found), results)
        self._counts.matches += len(results)
        self._torn = True
        return [replace(r, names=(names[r.names[0]], names[r.names[1]])) for r in results]

    def wind_down(self) -> None:
        """Starts no more games, but lets those under way end, or only short ones would count."""
        self._total = self._next

    def abandon(self, name: Hashable = None, *, everyone: bool = False) -> list[Result]:
        """Gives up one agent's matches, or all, and returns the games in them that had ended."""
        doomed = self._open.clone()
        if not everyone:
            doomed &= (self._players == self._lineup.names.index(name)).any(1)
        pairs = doomed.nonzero()[:, 0]
        ended = self._tally.totals[pairs, :3].sum()
        self._counts.total_games -= int(self._wanted[pairs].sum() - ended)
        self._counts.total_matches -= len(pairs)
        if self._live:
            idle = doomed[self._live.rows[:, 1]].index_fill_(0, self._idle, True)
            self._idle = idle.nonzero()[:, 0]
        # What a broken agent forfeited says nothing of its strength.
        return [result for result in self._close(pairs) if everyone or not result.forfeits]
