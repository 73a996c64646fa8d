"""Plays a league's missing games into the ledger."""

from __future__ import annotations

import functools
import logging
import re
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from tracking._shared import import_extra

from .._errors import ArenaError
from .._kernels import hardware
from .._ledger import Ledger, long_games
from ..evaluator import Progress, Result, chunked
from ..evaluator.matches import find_missing_matches
from ..evaluator.pool import PlayOptions
from ..evaluator.roster import LoadedAgents
from ..evaluator.runner import Evaluation
from ..worlds import World
from ..worlds.moves import limits, replaying
from ..worlds.traits import get_traits
from .openings.books import Book
from .players import trial
from .players.leagues import League
from .players.player import CHEAP, Player

# Within a chunk, results wait about this long for the ledger, whose commits wait for the disk.
COMMIT_SECONDS = 1.0
EVERY_GAME = 2**40  # as `keep`
_CPU = torch.device("cpu")
_Rosters = defaultdict[int, LoadedAgents]
_CONNECT_SECONDS = 10
_ADDRESS = re.compile(r"\S+:\d{1,5}/?")


@contextmanager
def connect_executor(scheduler: Any) -> Iterator[Any]:
    """Yields an executor for an address or a Dask cluster. An executor, or None, comes as it is."""
    if scheduler is None or hasattr(scheduler, "submit"):
        yield scheduler
        return
    if not (hasattr(scheduler, "scheduler_address") or _ADDRESS.fullmatch(str(scheduler))):
        # Given no address, Dask would start a cluster, and its dashboard on every interface.
        raise ArenaError(f"scheduler is an address such as tcp://HOST:8786, not {scheduler!r}.")
    distributed = import_extra("distributed", "dask", "Playing on a cluster", ArenaError)
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ArenaError(
            f"No Dask scheduler answers at {scheduler} ({str(error).splitlines()[0]}); "
            "give the address that `dask scheduler` prints."
        ) from None
    log = logging.getLogger("distributed.client")  # it would add tracebacks to our one line
    disabled, log.disabled = log.disabled, True
    try:
        with client:
            yield client
    finally:
        log.disabled = disabled


class _SideBySideMeter:
    """Adds up the progress of evaluations that run at the same time."""

    def __init__(self, games: list[int], show: Callable[[Progress], None]) -> None:
        self._parts = [Progress(0, total, 0, 0, 0, 0.0, 0.0) for total in games]
        self._first, self._show, self._lock = self._parts[0], show, threading.Lock()

    def report(self, index: int, progress: Progress) -> None:
        with self._lock:
            self._parts[index] = progress
            names = ("games", "total_games", "matches", "total_matches", "moves")
            sums: Any = {name: sum(getattr(p, name) for p in self._parts) for name in names}
            fraction = min(part.fraction for part in self._parts)  # the slower decides the end
            seconds = max(part.seconds for part in self._parts)
            self._show(replace(self._first, **sums, fraction=fraction, seconds=seconds))


def _add_counts(result: Result) -> Result:
    """Returns a result as the ledger takes it, with its other counts among its forfeits."""
    rows = [(0, long_games.CUT_OFF, result.cut_off)]
    rows += [(seat, long_games.RANDOM_OPENING, result.random_openings) for seat in (0, 1)]
    counted = [row for row in rows if row[2]]
    return replace(result, forfeits=(*result.forfeits, *counted)) if counted else result


@dataclass(frozen=True)
class RoundRunner:
    """Plays rounds of games into the ledger, with one device or executor and one seed."""

    ledger: Ledger
    device: str | torch.device
    chunksize: int | None = None
    seed: int = 0
    keep: int = 1
    executor: Any = None
    progress: bool = False
    skip_trial: bool = False
    _tried: set[str] = field(default_factory=set, init=False)
    # The agents that are still loaded from earlier rounds, by their game and `on_cpu`.
    _rosters: dict[tuple[str, bool], _Rosters] = field(default_factory=dict, init=False)

    def enter(self, book: Book, players: Sequence[Player]) -> None:
        """Puts players and their book in the ledger, before their first round."""
        self.ledger.enter(players)
        if book.moves:
            self.ledger.enter_book(book.rules, book.moves)
        long_games.adopt_short_games(self.ledger, book.rules)

    def check_recorded(self, book: Book, before: pd.DataFrame | None, now: pd.DataFrame) -> None:
        """Raises if a round has added no game, since it would then be played for ever."""
        if now.equals(before):
            raise ArenaError(
                f"{self.ledger.path} took none of a round's games in {book.rules}; "
                "run `tracking check`."
            )

    def _count_cut_offs(self, world: World, book: Book, ids: Sequence[str]) -> int:
        # Only games that can be searched are in ledgers that have no counts, and need an estimate.
        limit = limits.get_move_limit(world) if get_traits(world).is_searchable else None
        unset = limit if isinstance(limit, limits.DefaultLimit) else None
        return long_games.count_cut_offs(self.ledger, book.rules, ids, unset)

    def check_cut_offs(self, league: League, book: Book, ids: Sequence[str]) -> None:
        """Says how many of these players' stored games were cut off, or raises if too many were."""
        world = league.make_worldfunc()(1)
        if cut_off := self._count_cut_offs(world, book, ids):
            games = round(self.ledger.games(book.rules, ids).to_numpy().sum())
            limits.refuse_cut_offs(world, cut_off, games)
            scored = league.traits.has_scores
            warnings.warn(
                f"{cut_off:,} of {games:,} games were cut off at the limit on moves of "
                f"{book.rules}, and {'keep their scores' if scored else 'count as draws'}.",
                stacklevel=3,
            )

    def _record(
        self, league: League, book: Book, results: list[Result], totals: pd.DataFrame
    ) -> None:
        """Adds results to the ledger, with their kept games' moves by name.

        A match that a failure has cut short of `totals` lacks its longer games. It goes under the
        complement of the seed, so that no top-up takes it for the first games of a series.
        It raises, and adds none, if they would leave too many of `totals` cut off.
        """
        if cut_off := sum(result.cut_off for result in results):
            world, ids = league.make_worldfunc()(1), list(totals.index)
            cut_off += self._count_cut_offs(world, book, ids)
            limits.refuse_cut_offs(world, cut_off, round(totals.to_numpy().sum()))
        wanted, place = totals.to_numpy(), {player: i for i, player in enumerate(totals.index)}
        by_seed: dict[int, list[Result]] = {}
        for r in results:
            complete = r.start + r.games == wanted[place[r.names[0]], place[r.names[1]]]
            by_seed.setdefault(self.seed if complete else ~self.seed, []).append(_add_counts(r))
        for seed, some in by_seed.items():
            kept = [sample for result in some for sample in result.samples]
            deals = [sample.deal for sample in kept if sample.deal is not None]
            moves = replaying.name_lines(league.make_worldfunc(), [s.actions for s in kept], deals)
            self.ledger.record(book.rules, seed, some, moves)

    @property
    def devices(self) -> list[torch.device]:
        """Where this process plays. With an executor it only loads the agents, onto the CPU."""
        return hardware.list_devices(self.device) if self.executor is None else [_CPU]

    def play(
        self,
        league: League,
        book: Book,
        players: Mapping[str, Player],
        played: pd.DataFrame,
        totals: pd.DataFrame,
        show: Callable[[Progress], None] = Progress.report,
    ) -> dict[str, str]:
        """Brings each pair from `played` up to `totals`. Returns why any players failed, by id.

        Rungs and engines think on the CPU. So with a GPU, the games that would keep it waiting for
        them are played on the CPU, at the same time as the rest.
        """
        failed: dict[str, str] = {}
        devices, lacking = self.devices, (totals - played).clip(lower=0)
        home = torch.device("cuda") if len(devices) > 1 else devices[0]
        stopping = threading.Event()
        for other in [key for key in self._rosters if key[0] != book.rules]:
            del self._rosters[other]
        playing = lacking.index[lacking.any(axis=0) | lacking.any(axis=1)]
        for run in dict.fromkeys(players[player].run for player in playing):
            if run and run not in self._tried and not self.skip_trial:
                trial.try_network(run, devices[0])
                self._tried.add(run)

        def lane(games: Any, on_cpu: bool, report: Callable[[Progress], None]) -> None:
            ids = list(played.index)
            wanted = (played + games).loc[ids, ids]
            series_starts = functools.partial(self.ledger.series_starts, book.rules, self.seed)
            evaluation = Evaluation(
                league.make_worldfunc(_CPU if on_cpu else self.device if self.executor else home),
                lambda player: players[player].load(home),
                ids,
                PlayOptions.from_options(None, book.actions or None, self.keep),
                play_on=True,
                rosters=self._rosters.setdefault((book.rules, on_cpu), defaultdict(LoadedAgents)),
            )
            steps = chunked.play(
                evaluation,
                find_missing_matches(ids, played, wanted, self.seed, series_starts),
                self.chunksize,
                on_error=lambda error: failed.update({str(error.name): error.reason}),
                devices=devices if len(devices) > 1 and not on_cpu else None,
                executor=self.executor,
            )
            waiting: list[Result] = []
            chunks, committed = 0, time.monotonic()
            try:
                for results, progress in steps:
                    waiting += results
                    due = progress.chunks > chunks or time.monotonic() - committed > COMMIT_SECONDS
                    if waiting and due:
                        self._record(league, book, waiting, wanted)
                        waiting, chunks, committed = [], progress.chunks, time.monotonic()
                    if self.progress:
                        report(progress)
                    if stopping.is_set():
                        break
            except BaseException:
                stopping.set()
                raise
            finally:
                if waiting:
                    self._record(league, book, waiting, wanted)

        snapshots = np.array([bool(players[player].run) for player in totals.index])
        quick = snapshots | [players[player].cost <= CHEAP for player in totals.index]
        for_gpu = lacking * (np.outer(snapshots, quick) | np.outer(quick, snapshots))
        shares = [for_gpu, lacking - for_gpu]
        counts = [int(share.to_numpy().sum()) for share in shares]
        if home == _CPU or not all(counts):
            lane(lacking, False, show)
            return failed
        meter = _SideBySideMeter(counts, show)
        # The CPU's share stays in this thread, where Ctrl-C reaches an engine that is thinking.
        with ThreadPoolExecutor(1) as pool:
            background = pool.submit(lane, shares[0], False, functools.partial(meter.report, 0))
            try:
                lane(shares[1], True, functools.partial(meter.report, 1))
                background.result()
            finally:
                stopping.set()
        return failed
