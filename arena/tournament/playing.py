"""Plays the games that the ledger lacks, and publishes the ratings."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
import torch

from tracking import files
from tracking._support.arguments import Selection, flattened

from .._errors import ArenaError, checked_int
from .._kernels import hardware
from .._ledger import Ledger
from ..worlds.lines import Line
from . import cluster, exporting, leagues
from .books import Openings
from .ladders import FixedPlayers, Opponent
from .league_tournament import LeagueTournament
from .rounds import EVERY_GAME, RoundRunner
from .scheduling import Schedule


class TournamentError(ArenaError):
    """Some players failed. The others played on, and `table` holds their ratings."""

    def __init__(self, failures: dict[str, str], table: pd.DataFrame) -> None:
        super().__init__(failures, table)
        self.failures = failures
        self.table = table

    def __str__(self) -> str:
        name, reason = next(iter(self.failures.items()))
        others = f" So did {len(self.failures) - 1} more." if len(self.failures) > 1 else ""
        rest = "The rest were played and rated." if len(self.table) else "Nothing could be rated."
        return f"{name} failed: {reason}{others} {rest}"


def _as_list(value: Any) -> list[Any]:
    alone = isinstance(value, str) or not isinstance(value, Iterable)
    return [] if value is None else [value] if alone else list(value)


def play(
    selection: Selection | None = None,
    *,
    games: int = 64,
    nodes: int | Sequence[int] | None = None,
    schedule: str | None = None,
    against: Selection | None = None,
    target_error: float | None = None,
    budget: int | None = None,
    ladder: str = "near",
    openings: str | os.PathLike[str] | Sequence[Line] | None = None,
    anchor: Opponent | None = None,
    engines: Opponent | Sequence[Opponent] | None = None,
    game: str | None = None,
    boardsize: int | None = None,
    max_moves: int | None = None,
    keep: int = 1,
    export: str | os.PathLike[str] | None = None,
    chunksize: int = 64,
    seed: int = 0,
    device: str | torch.device = "auto",
    scheduler: Any = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Rates the snapshots of the runs whose names or descriptions match `selection`.

    Each board size is its own tournament, with the reference ladder in it, and only games that the
    store's ledger lacks are played. Each snapshot enters at each count of `nodes` (default: its
    run's), and its rating at its run's count, or else at the first, replaces the one in its run's
    `elo-reference` channel. Returns every player's rating.

    A "round-robin" `schedule` has `games` games for each ordered pair. In a "gauntlet" the
    selection meets only the ladder and the runs in `against`. An "adaptive" one picks its pairs,
    until no error is above `target_error` or the players have had `budget` games.

    The "near" `ladder` plays only the games against rungs that the errors need, and takes those
    between rungs from the package where it has them. With "full", rungs play as any player does.

    An engine as `anchor` brings its own ladder and channel, such as `elo-mohex`. `engines` enter
    too; with no selection they play `game` among themselves. `export` is a .pgn or .sgf file.

    `openings` is a file or a list. `scheduler` is a Dask scheduler's address, a Dask cluster or
    client, or any executor. docs/playing.md has the rest.
    """
    rivals = [] if against is None else flattened(against)
    plan = Schedule.checked(schedule, games, bool(rivals), target_error, budget, ladder)
    chunksize = checked_int("chunksize", chunksize, minimum=1)
    seed = checked_int("seed", seed, minimum=0, maximum=2**63 - 1)
    keep = EVERY_GAME if export else checked_int("keep", keep, minimum=0, maximum=EVERY_GAME)
    if scheduler is None:
        hardware.every(device)
    failures: dict[str, str] = {}
    if selection is None and engines:
        if game is None:
            raise ArenaError("Say which game the engines are to play, such as game chess.")
        found = [leagues.without_snapshots(game, boardsize, max_moves)]
    elif (game, boardsize, max_moves) != (None, None, None):
        raise ArenaError("Runs play the game that they trained on; game is for engines alone.")
    else:
        found = leagues.of_runs([] if selection is None else selection, _as_list(nodes), failures)
    opposing = leagues.of_runs(rivals, [], failures) if rivals else []
    opponents = {league.rules: league.snapshots for league in opposing}
    if rivals and not any(league.rules in opponents for league in found):
        raise ArenaError(
            f"The selection plays {found[0].rules}, and its opponents {opposing[0].rules}; "
            "pick runs of one game and board size."
        )
    books = list(map(Openings(openings).on, found))  # so that a bad one is refused before any game
    path = None if export is None else exporting.checked(export, (book.rules for book in books))
    with contextlib.ExitStack() as stack:
        fixed = FixedPlayers(anchor, _as_list(engines), stack)
        for league in found:
            fixed.check(league)
        runner = RoundRunner(
            ledger=Ledger(),
            device=device,
            chunksize=chunksize,
            seed=seed,
            keep=keep,
            executor=stack.enter_context(cluster.connected(scheduler)),
            progress=progress,
        )
        files.root(create=True)
        tournaments = [
            LeagueTournament(league, book, opponents.get(league.rules, []), fixed, plan, runner)
            for league, book in zip(found, books, strict=True)
        ]
        table = pd.concat(tournament.run(failures) for tournament in tournaments)
    if path:
        exporting.write(path, runner.ledger, [book.rules for book in books])
    if failures:
        raise TournamentError(failures, table)
    return table
