"""Plays the games that the ledger lacks, and publishes the ratings."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from tracking import files
from tracking._extension.extensions import LEDGER
from tracking._shared import Selection, flatten_selection

from .. import _registry
from .._errors import ArenaError, TournamentError, check_int, refuse_exits
from .._kernels import hardware
from .._ledger import Ledger
from .._params import FULL_PRECISION, DefaultInt
from ..evaluator.seeding import spare_training_loop
from ..search.settings import Settings
from ..worlds.moves.replaying import Line
from . import exporting, standings
from .league_tournament import LeagueTournament
from .openings.books import Openings
from .players import leagues
from .players.ladders import FixedPlayers, Opponent, Players, as_list, pair_with_names
from .players.recognition import Recognizer
from .rounds import EVERY_GAME, RoundRunner, connect_executor
from .scheduling.schedule import Schedule

_GAMES = DefaultInt(64)


@refuse_exits()
@spare_training_loop()
def play(
    selection: Selection | None = None,
    *,
    games: int = _GAMES,
    snapshots: int | None = None,
    nodes: int | Sequence[int] | None = None,
    precision: str = FULL_PRECISION,
    greedy: bool = False,
    schedule: str | None = None,
    against: Selection | None = None,
    target_error: float | None = None,
    budget: int | None = None,
    ladder: str = "near",
    openings: str | os.PathLike[str] | Sequence[Line] | None = None,
    anchor: Opponent | None = None,
    engines: Opponent | Sequence[Opponent] | None = None,
    players: Players | None = None,
    game: str | None = None,
    boardsize: int | None = None,
    max_moves: int | None = None,
    keep: int = 1,
    export: str | os.PathLike[str] | None = None,
    chunksize: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    scheduler: Any = None,
    skip_trial: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Plays a tournament among the selected runs' snapshots, and publishes their ratings.

    Each game and board size is its own league, with a ladder that ties it to the anchor. Only the
    games that the store's ledger lacks are played, so it can be run again after a kill or after
    more training. A user's game, network, agent or engine whose behaviour has changed plays afresh.
    The ratings go to each run's eElo channel, which is `elo-reference` unless there is another
    anchor. Those with other `nodes`, `precision`, `greedy` or `openings` than the run's own are
    kept beside them, and `arena.analysis` takes the same keywords. docs/playing.md has more.

    A game with scores is rated by mean return, in its own units, and its channel is `score-random`
    or `score-ANCHOR`. If it is not zero-sum, a return counts less the opponent's. All its rungs
    play in full, and a pair that a kill left with more games from one seat is evened up.

    A game of more than two seats, or a simulator, is played at tables. Each pair shares twice
    `games` games, and each deal is played in every rotation of the seats. No moves are kept. By
    default a simulator plays until each error is 0.25 eElo, or an eighth of the returns' deviation,
    or its player has had 256 games. Its anchor is as with the ladder off.

    In a book of over 100 openings each pair takes long strides, and the order of the lines does not
    matter. A PGN book's variations are left out, and of EPD's operations only `hmvc` and `fmvn` are
    read. A position may be followed by moves, as in `FEN moves e2e4`. The rungs' games that come
    with eelo are not used with `openings` or `export`. The near ladder's aim for the errors falls
    with more `games`, to 0.1 at 256. For an OpenSpiel game with a limit above 400 moves, games
    under that limit count for each pair that cannot have reached it.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, which may also hold snapshots
            such as `RUN:3@16`. It may be None only if there are `engines` or `players`, which then
            play `game` among themselves.
        games: The games for each ordered pair. If neither this nor another option says how many to
            play, a league of over 50 snapshots plays an adaptive schedule instead, until
            neighbours' gaps are known to ±0.25 eElo, which is two standard errors. With scores the
            default is up to 1,024, as many as make 8,192 moves of random play, and in such a large
            league each player has the games of 16 opponents, spread over up to 256.
        snapshots: The most snapshots of each run to play, evenly spread, with its first and its
            last. With 1 it is the last, and with None all.
        nodes: The counts of search nodes to enter each selected snapshot at. None is its run's
            own.
        precision: `fp32` or `bf16`, for the snapshots' networks.
        greedy: Whether snapshots play their search's likeliest move, and do not draw one.
            Language models and registered agents ignore this and `precision`.
        schedule: In a `round-robin` every ordered pair plays. In a `gauntlet` the selection meets
            only the ladder, `against` and the extra players. An `adaptive` one picks the pairs that
            shrink the errors most. None is `adaptive` if there is a `target_error` or a `budget`,
            or else `gauntlet` if there is `against`, or else as `games` says.
        against: A selection of runs whose snapshots are opponents. Their ratings are not published.
        target_error: An adaptive schedule stops when no selected snapshot's standard error is
            above this, in eElo or in a scored game's units. With None it spends its budget.
        budget: An adaptive schedule stops when the selected snapshots have had this many games in
            a league, counting those already in the ledger. None is as many as in a round robin.
        ladder: `near` plays only the games against rungs that the errors need, and takes those
            between rungs from the package where it has them. With `full`, rungs play as any
            player does. With `off` there are no rungs but the anchor.
        openings: A list such as `["c3 b4", "a2"]`, a file with such an opening on each line, or a
            PGN or EPD file. In chess an opening may start with a FEN. Each pair takes them in turn,
            from both seats. A book's games are rated apart from all others. With None, games begin
            at their start.
        anchor: The player at 0: a rung such as `reference-64`, an engine's description, a snapshot
            such as `RUN:3`, `nash` for an equilibrium of a small game of OpenSpiel's,
            one of `players`, or a `ReferenceAgent` or `Engine`. It has its own
            channel, such as `elo-mohex`. A rung or an engine brings a ladder, and any other anchor
            has one only if `ladder` is `full`. None is `reference`. With the ladder off it is the
            oldest run's first snapshot, of `against` if that is given, and with no selection it is
            the first extra player.
        engines: One or more extra players: rungs, engines' descriptions or `Engine`s.
        players: More extra players. A dict gives each a name, and holds any agent, or a pair of an
            agent and its version. It is known by its name, its version and its moves, so raise the
            version for a change that a hundred positions may not show. A lone agent's version is
            its `version` attribute, or 1. A list holds snapshots such as `RUN:3@16`, names from
            `arena.common.register_agent`, `lm:MODEL` for a language model, or engines.
        game: What the extra players play when there is no selection, such as `chess`.
        boardsize: The side of that game's board. None is the game's own, but Hex needs one.
        max_moves: The length at which that game is drawn, as in `arena.train`.
        keep: How many of each ordered pair's first games have their moves kept in the ledger.
        export: A `.pgn` or `.sgf` file to write these leagues' kept games to. With it, every new
            game is kept. None writes no file. One that exists must be an unedited export.
        chunksize: Load two chunks of this many players at a time, whatever their size. None loads
            as many as fit in half of the free memory.
        seed: The same seed plays the same games.
        device: `cpu`, `cuda:N`, `cuda` for every visible GPU, or `auto` for `cuda` if there is one.
        scheduler: A Dask scheduler's address, a Dask cluster or client, or any
            `concurrent.futures` executor, whose workers play the games. None plays them here.
        skip_trial: Whether to go on even if a user's network or an ONNX model seems to have one of
            the usual mistakes, such as a negated value. docs/checkpoints.md lists them.
        progress: Whether to say how long the games will take, and to show their progress.

    Returns:
        A row for each player that games connect to the anchor, indexed by name. Snapshots and extra
        players come first, and then the ladder's rungs; both go by league, best first. `rules`
        names the league. `run`, `snapshot` and `nodes` are blank for other players. `eelo`,
        `stderr` and `games` are the rating, and `bound` is `lower` or `upper` if that is only a
        bound. A game with scores has `score` in place of `eelo`, and a table of both kinds has both
        columns. `forfeits` counts games forfeited, but not resigned. `step` is there if any
        snapshot has one. If greedy policies have met, `random_openings` counts the games that began
        with random moves. At tables, `failed` and `cut_off` count such games, if any. `label`
        is a short name such as `lr=0.01 #3`, made of what differs among this table's runs.

    Raises:
        TournamentError: If some players failed. It is raised after the rest have been rated, and
            its `table` holds their ratings.
        ArenaError: If the options conflict, no selected run can play, an opening is illegal, an
            engine cannot start or cannot play the game, or a network fails its trial.

    Example:
        ```python
        import arena

        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        table = arena.play(run, games=2, progress=False)
        print(table.set_index("label")[["eelo", "stderr", "games"]])
        ```
    """
    rivals = [] if against is None else flatten_selection(against)
    plan = Schedule.from_options(schedule, games, bool(rivals), target_error, budget, ladder)
    chunksize = None if chunksize is None else check_int("chunksize", chunksize, minimum=1)
    seed = check_int("seed", seed, minimum=0, maximum=2**63 - 1)
    keep = EVERY_GAME if export else check_int("keep", keep, minimum=0, maximum=EVERY_GAME)
    if scheduler is None:
        hardware.list_devices(device)
    usual = Settings.from_options(precision=precision, greedy=greedy)
    searches = list(map(usual.with_nodes, as_list(nodes))) or [usual]
    snapshots = None if snapshots is None else check_int("snapshots", snapshots, minimum=1)
    failures: dict[str, str] = {}
    _registry.plugins.load_ambient()
    extras = [*pair_with_names(engines), *pair_with_names(players)]
    if selection is None and extras:
        found = [leagues.make_league_for_game(game, boardsize, max_moves)]
    elif (game, boardsize, max_moves) != (None, None, None):
        raise ArenaError("Runs play the game that they trained on; game is for engines alone.")
    else:
        selection = [] if selection is None else selection
        found = leagues.group_runs(selection, searches, failures, snapshots)
    opposing = leagues.group_runs(rivals, [usual], failures, snapshots) if rivals else []
    opponents = defaultdict(list, {league.rules: league.snapshots for league in opposing})
    if rivals and not any(league.rules in opponents for league in found):
        raise ArenaError(
            f"The selection plays {found[0].rules}, and its opponents {opposing[0].rules}; "
            "pick runs of one game and board size."
        )
    ledger = Ledger(files.root(create=True) / LEDGER)
    recognizer = Recognizer(ledger, hardware.list_devices("cpu" if scheduler else device)[0])
    found = list(map(recognizer.identify_game, found))
    plans = list(map(plan.adapt_to_league, found))
    for league, suited in zip(found, plans, strict=True):
        if progress and (shortcut := suited.describe_shortcut()):
            size = f"{league.rules}: {len(league.snapshots):,} snapshots"
            print(f"{size}, so playing {shortcut}; --games gives a round robin.", file=sys.stderr)
    books = list(map(Openings(openings).make_book, found))  # a bad one is refused before any game
    rules = [book.rules for book in books]
    output = None if export is None else exporting.prepare_output(export, rules)
    with contextlib.ExitStack() as stack:
        ladder = ladder if found[0].snapshots else "off"
        fixed = FixedPlayers(anchor, extras, ladder, stack, searches, found)
        fixed.check(found, progress)
        executor = stack.enter_context(connect_executor(scheduler))
        runner = RoundRunner(ledger, device, chunksize, seed, keep, executor, progress, skip_trial)
        tournaments = [
            LeagueTournament(league, book, opponents[league.rules], fixed, plan, runner, recognizer)
            for league, book, plan in zip(found, books, plans, strict=True)
        ]
        recognizer.withdraw_outdated()
        table = standings.join_leagues([(each.run(failures), each.ladder) for each in tournaments])
    if output:
        exporting.write_games(output, runner.ledger, rules)
    if failures:
        raise TournamentError(failures, table)
    return table
