"""Rates a run's newest weights against the ladder while it trains."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

import cloudpickle
import pandas as pd
import torch

from tracking import TrackingError, files, runs, storage
from tracking._extension.stored_ratings import channel_of

from .. import _loading, _registry
from .._errors import ArenaError, check_int, refuse_exits
from .._kernels import hardware
from .._ledger import Ledger, ratings, watched
from .._ledger.refitting import find_unit
from .._params import Default, DefaultInt
from ..evaluator.seeding import spare_training_loop
from .players import leagues, trial
from .players.ladders import FixedPlayers, Opponent, Players, pair_with_names
from .players.player import Player, make_snapshot_players
from .players.recognition import Recognizer
from .quick_ratings import Rater
from .scheduling import scored_games
from .scheduling.schedule import check_ladder

_POLL_SECONDS = 0.5
_GAMES = DefaultInt(32)


def _find_newest_weights(run: str) -> tuple[pd.Timestamp, int | None] | None:
    """Returns when the run's newest weights were saved, and their snapshot, or None for latest."""
    found: list[tuple[pd.Timestamp, int | None]] = [
        (pd.Timestamp(about["_created"]), idx) for idx, about in storage.snapshots(run).items()
    ]
    if saved := storage.latest_saved(run):
        found.append((pd.Timestamp(saved), None))
    return max(reversed(found), key=lambda entry: entry[0], default=None)


class Watcher:
    """Rates a run's newest weights against the ladder while it trains.

    `watch` is this class, which does nothing until it is used. `with watch(run):` rates in the
    background, `for eelo, error in watch(run):` follows a run that trains elsewhere, and
    `watch(run).once()` rates it now.

    The weights are those of the newest snapshot or of `tracking.storage.save_latest`, whichever is
    later. Each rating goes to the anchor's channel, such as `elo-reference` or `score-random`, at
    the time that they were saved.

    The weights play two games from each seat against every rung and up to six earlier snapshots,
    before the nearest are chosen. In a game with scores they meet every rung, and up to six
    snapshots from all along the run, alike. It rates in the run's own conditions. The background
    process never outlives yours, and rates the last weights when the block ends.

    Args:
        run: A run's name, a unique part of one, or a position such as -1 for the newest.
        games: The games from each seat against each of the five nearest rungs, and of the two
            nearest earlier snapshots. With scores it is against each opponent, and the default is
            that of `arena.play`.
        every: The fewest seconds between the starts of two ratings.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.
        anchor: The player at 0, as `arena.play` takes it. The reference player is slow on a game
            whose rules are not compiled, so there give a lower rung or a snapshot.
        ladder: With `off` there are no rungs but the anchor, which by default is then the run's
            first snapshot. `full` adds the reference ladder to an anchor that has none.
        players: Extra opponents, as `arena.play` takes them. They serve as rungs do.
        skip_trial: Whether to go on even if a network seems to have a usual mistake.

    Attributes:
        run: The run's full name.
        unit: What its ratings are in: `eelo`, or `score` if its game has scores.

    Example:
        ```python
        import arena

        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        eelo, error = arena.watch(run, games=2).once()
        print(f"{eelo:.1f} ± {error:.1f}")
        ```
    """

    @spare_training_loop()
    def __init__(
        self,
        run: str | int,
        games: int = _GAMES,
        every: float = 5.0,
        device: str | torch.device = "cpu",
        *,
        anchor: Opponent | None = None,
        ladder: str = "near",
        players: Players | None = None,
        skip_trial: bool = False,
    ):
        if not (isinstance(every, int | float) and every >= 0):
            raise ArenaError(f"every must be 0 seconds or more, not {every!r}.")
        self.run, self._every = runs.resolve(run), every
        self._games = check_int("games", games, minimum=1)
        self._has_default_games = isinstance(games, Default)
        self._device = hardware.resolve(device)
        self._league = leagues.make_league(_loading.read_params(self.run))
        if self._league.traits.has_tables:
            raise ArenaError(
                f"The watcher rates worlds of two seats, and not {self._league.rules}; save "
                "snapshots and run `arena play`, which plays only the games that new ones need."
            )
        self.unit = find_unit(self._league.rules)
        self._anchor, self._ladder = anchor, check_ladder(ladder)
        self._extras = pair_with_names(players)
        with contextlib.ExitStack() as stack:
            fixed = FixedPlayers(anchor, self._extras, ladder, stack)
            fixed.check([self._league], progress=True)
        if fixed.anchor and fixed.anchor.params and fixed.anchor not in fixed.extras:
            self._anchor = fixed.anchor.player.name  # RUN:-1 must not move as snapshots are added
        self._others_params = [e.params or {"agent": e.registered} for e in fixed.entrants]
        self._skip_trial = skip_trial
        self._tried: pd.Timestamp | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe: Connection | None = None

    def _first_snapshot(self) -> Player:
        """Returns the run's first snapshot, which is the anchor if the ladder is off."""
        saved = dict(itertools.islice(storage.snapshots(self.run).items(), 1))
        if not saved:
            raise ArenaError(f"Run {self.run} has no snapshot yet to count from; give an anchor.")
        return make_snapshot_players(self.run, self._league.params, saved)[0]

    def _start_opponents(self, stack: contextlib.ExitStack) -> list[Player]:
        """Returns the opponents, anchor last. Their engines end with `stack`."""
        fixed = FixedPlayers(self._anchor, self._extras, self._ladder, stack)
        *rungs, anchor = fixed.list_rungs(self._league, self._first_snapshot)
        everyone = {player.id: player for player in (*rungs, *fixed.list_extras(self._league))}
        return [*(player for player in everyone.values() if player.id != anchor.id), anchor]

    def _list_earlier(self, idx: int | None, step: Any) -> list[Player]:
        """Returns the run's snapshots in order, but for any that hold the weights to be rated."""
        saved = {
            i: about
            for i, about in storage.snapshots(self.run).items()
            if i != idx and (step is None or ratings.step_of(about) != step)
        }
        return make_snapshot_players(self.run, self._league.params, saved)

    @refuse_exits()
    @spare_training_loop()
    def once(self) -> tuple[float, float]:
        """Rates the run's newest weights now, unless its channel already holds their rating.

        Returns:
            Their eElo or score, and its standard error.

        Raises:
            ArenaError: If the run has saved no weights, or they cannot be played.
        """
        self._league = leagues.make_league(_loading.read_params(self.run))  # they may have changed
        with contextlib.ExitStack() as stack:
            opponents = self._start_opponents(stack)
            run, anchor = self.run, opponents[-1]
            channel = channel_of(anchor.anchor_name, self.unit)
            while True:
                if (newest := _find_newest_weights(run)) is None:
                    raise ArenaError(
                        f"Run {run} has no weights yet; save some with "
                        'storage.save_latest(run, {"agent": network.state_dict()}).'
                    )
                self._tried, idx = newest
                state = _loading.load_state(run, idx)
                if idx is not None or _find_newest_weights(run) == newest:
                    break  # or else the latest state was replaced meanwhile
            about = {"_sha256": f"{run} at {self._tried}"}
            about = about if idx is None else storage.snapshots(run)[idx]
            step = ratings.step_of(state if idx is None else about)
            where = _loading.name_checkpoint(run, idx)
            params = self._league.params
            load = functools.partial(_loading.build_agent, params, state, where)
            (subject,) = make_snapshot_players(run, params, {idx: about})
            subject = dataclasses.replace(subject, load=load)
            everyone = [*opponents, *self._list_earlier(idx, step), subject]
            recognizer = Recognizer(Ledger(), self._device)
            league = recognizer.identify_game(self._league)
            latest = subject if idx is None else None
            *known, _ = recognizer.identify_players(league, everyone, latest)
            recognizer.withdraw_outdated()
            opponents, earlier = known[: len(opponents)], known[len(opponents) :]
            if rating := watched.find_rating(run, channel, idx, self._tried, step):
                return rating
            agent = load(self._device)
            for each in () if self._skip_trial else {run, *(p.run for p in opponents if p.run)}:
                trial.try_network(each, self._device, agent if each == run else None)
            if anchor.name == subject.name:
                rating = 0.0, 0.0
            else:
                seed = zlib.crc32(str(self._tried).encode())
                games = self._games
                if self._has_default_games and self.unit == "score":
                    games = scored_games.choose_games(league.make_worldfunc())
                rating = Rater(league, games, self._device).rate(agent, opponents, earlier, seed)
        basis = watched.make_basis(league.ledger_rules, json.loads(subject.spec), params)
        watched.log_rating(run, channel, (self._tried, step, rating), basis)
        return rating

    def _follow(self, going: Callable[[], bool]) -> Iterator[tuple[float, float]]:
        """Yields a rating for each new set of weights while `going()`, and then for the last."""
        due, failed = 0.0, False
        while True:
            last = not going()
            newest = _find_newest_weights(self.run)
            unrated = newest and (newest[0] != self._tried or (last and failed))
            if unrated and (last or time.monotonic() >= due):
                due, failed = time.monotonic() + self._every, False
                try:
                    yield self.once()
                except (ArenaError, TrackingError) as error:
                    if last or isinstance(error, trial.MistakeError):
                        raise
                    failed = True
                    warnings.warn(f"Could not rate the newest weights: {error}", stacklevel=2)
            if last:
                return
            time.sleep(_POLL_SECONDS)

    def __iter__(self) -> Iterator[tuple[float, float]]:
        """Follows the run until it has ended and its last weights are rated.

        A failure to rate any weights but the last is only a warning, unless they fail their trial.

        Yields:
            The rating and standard error of each newly rated set of weights.
        """
        yield from self._follow(lambda: runs.status(self.run) in ("new", "running"))
        if self._tried is None:
            self.once()

    def __enter__(self) -> Self:
        """Starts rating in another process, on one core, until the `with` block ends.

        If the block ends without an error, it waits for the last weights' rating. The process never
        outlives this one, and its failure is only a warning.

        Returns:
            This watcher.

        Raises:
            ArenaError: If this watcher is already in a `with` block.
        """
        if self._process is not None:
            raise ArenaError(f"This watcher is already watching {self.run}.")
        if not _loading.find_users_agent(self._league.params):
            _registry.get_network(self._league.params)  # so that an unknown one is an error here
        registered = _registry.collect_entries(self._league.params, *self._others_params)
        payload = cloudpickle.dumps((registered, self))
        code = (
            "import sys; from multiprocessing.connection import Connection; "
            "parent = Connection(0, writable=False); sys.path[:] = parent.recv(); "
            f"from {__name__} import serve; serve(parent)"
        )
        theirs, self._pipe = Pipe(duplex=False)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=theirs.fileno(),
                env={**os.environ, "TRACKING_ROOT": str(files.root()), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is the parent's to deal with
            )
        with contextlib.suppress(BrokenPipeError):  # the block's end tells of its failure
            self._pipe.send(sys.path)
            self._pipe.send_bytes(payload)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for the last weights' rating, unless the block failed."""
        process, pipe, self._process, self._pipe = self._process, self._pipe, None, None
        assert process and pipe
        with pipe, process:
            try:
                if kind is None:
                    with contextlib.suppress(BrokenPipeError):
                        pipe.send_bytes(b"finish")
                    process.wait()
            finally:
                process.kill()
        if kind is None and process.returncode:
            warnings.warn(f"The watcher failed; `arena watch {self.run}` tells why.", stacklevel=2)


watch = Watcher


def serve(parent: Connection) -> None:
    """Runs in the watcher's own process, and receives the watcher from `parent`.

    After that, a message means "rate the last weights and finish", and the pipe's closing means
    "stop now".
    """
    registered, watcher = parent.recv()
    _registry.adopt(registered)
    finishing = threading.Event()

    def listen() -> None:
        with contextlib.suppress(EOFError):
            while parent.recv_bytes():
                finishing.set()
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    try:
        for _ in watcher._follow(lambda: not finishing.is_set()):
            pass
    except (ArenaError, TrackingError) as error:
        sys.exit(f"Could not rate the last weights of {watcher.run}: {error}")
