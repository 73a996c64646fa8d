"""Plays two players against each other, for so many games or until a sequential test decides."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from tracking import files
from tracking._extension.extensions import LEDGER
from tracking._shared import Meter

from .. import _registry, schedules
from .._errors import ArenaError, check_int, refuse_exits
from .._kernels import hardware
from .._ledger import Ledger, ratings
from .._ledger.conditions import is_difference, is_scored
from .._params import FULL_PRECISION, LANGUAGE
from ..agents import Engine, ReferenceAgent, opponents
from ..evaluator.seeding import spare_training_loop
from ..ratings import RatingWarning, head_to_head, sequential
from ..ratings.head_to_head import Match
from ..ratings.sequential import SequentialTest
from ..search.settings import RUNS_OWN, Settings
from ..worlds.moves.replaying import Line
from . import standings
from .openings.books import Book, Openings
from .players import leagues
from .players.ladders import FixedPlayers
from .players.leagues import League
from .players.player import Player
from .players.recognition import Recognizer
from .rounds import RoundRunner, connect_executor
from .scheduling.roles import Roles
from .scheduling.schedule import Schedule
from .table_rounds import TableRounds

_GAMES = 128  # from each seat
_BUDGET_IN_FIXED_TESTS = 5
_RATE = 0.05  # of each kind of error
_MOST_GAMES = 2**40


def _is_nameless(given: Any) -> bool:
    given = given[0] if isinstance(given, tuple) and given else given
    return callable(given) and not isinstance(given, Engine | ReferenceAgent)


def _pair_with_name(given: Any, side: str) -> tuple[Any, Any]:
    """Returns a player's name, which may be None, and the player, as `FixedPlayers` takes them."""
    if not isinstance(given, Mapping):
        return side if _is_nameless(given) else None, given
    if len(given) != 1:
        raise ArenaError(f'{side} must be one player, such as {{"minimax": agent}}.')
    return next(iter(given.items()))


def _find_league(fixed: FixedPlayers, asked: dict[str, Any]) -> League:
    """Returns the players' league: a snapshot's own, which must agree with any game `asked` for."""
    for entrant in fixed.entrants:
        if params := entrant.params:
            own = {**params, "game": _registry.get_name(_registry.GAME, params)}
            own["boardsize"] = own["boardsize"] or asked["boardsize"]
            if any(value not in (None, own.get(key)) for key, value in asked.items()):
                name = entrant.player.name
                raise ArenaError(f"{name} plays {entrant.rules}; leave the game out.")
            return leagues.make_league(params)
    return leagues.make_league_for_game(**asked)


def _foresee_leagues(named: list[tuple[Any, Any]], asked: dict[str, Any]) -> list[League]:
    """Returns the league, if it is known before the players are made, as a simulator's must be."""
    texts = [str(given) for _, given in named if isinstance(given, str | int)]
    light = [t for t in texts if not (opponents.is_named(t) or t.startswith(f"{LANGUAGE}:"))]
    with contextlib.suppress(ArenaError), contextlib.ExitStack() as stack:  # it is raised later
        return [_find_league(FixedPlayers(None, [(None, t) for t in light], "off", stack), asked)]
    return []


class _HeadToHead:
    """Two players' games with each other in the ledger, and the playing of more."""

    def __init__(self, league: League, book: Book, pair: list[Player], runner: RoundRunner) -> None:
        self._league, self._book, self._runner = league, book, runner
        # Each batch would otherwise load the two again.
        cached = (dataclasses.replace(p, load=functools.cache(p.load)) for p in pair)
        self._players = {p.id: p for p in (pair if league.simulator else cached)}
        self._ids, self._names = list(self._players), [player.name for player in pair]
        runner.enter(book, pair)

    def _read_results(self) -> pd.DataFrame:
        return self._runner.ledger.details(self._book.rules, self._ids)

    def count_games(self) -> int:
        """Returns the most games that either seat has had."""
        return int(schedules.played(self._ids, self._read_results()).to_numpy().max())

    def count_pairs(self) -> float:
        """Returns the pairs of games that count, which repeats do not."""
        return float(sequential.count_pairs(self._read_results(), self._ids[0]).sum())

    def play(self, games: int) -> None:
        """Brings both seats up to `games`, or to as many as either has had."""
        totals = schedules.round_robin(self._ids, max(games, self.count_games()))
        before = schedules.played(self._ids, self._read_results())
        if (before < totals).any(axis=None):
            failed = self._runner.play(self._league, self._book, self._players, before, totals)
            for player, reason in failed.items():
                raise ArenaError(f"{self._players[player].name} failed: {reason}")
            after = schedules.played(self._ids, self._read_results())
            self._runner.check_recorded(self._book, before, after)

    def summarise(self, test: SequentialTest | None) -> Match:
        found = head_to_head.summarise_match(self._read_results(), self._ids[0], self._ids[1], test)
        a, b = self._names
        return dataclasses.replace(found, a=a, b=b, is_difference=is_difference(self._book.rules))

    def report_lost_games(self) -> None:
        """Warns of games that were cut off, repeated or forfeited."""
        self._runner.check_cut_offs(self._league, self._book, self._ids)
        games = schedules.played(self._ids, self._read_results()).to_numpy().sum()
        if repeats := games - round(2 * self.count_pairs()):
            message = f"{repeats:,} games repeat another move for move, and count only once"
            warnings.warn(f"{message}; give more openings to learn more.", RatingWarning, 3)
        names = dict(zip(self._ids, self._names, strict=True))
        standings.report_forfeits(self._runner.ledger, self._book.rules, names, among=True)

    def choose_budget(self, test: SequentialTest) -> int:
        """Returns the games from each seat at which a test gives up, unless it is told."""
        pairs = test.estimate_pairs(sequential.count_outcomes(self._read_results(), self._ids[0]))
        return min(_BUDGET_IN_FIXED_TESTS * max(pairs, test.next_look(0)), _MOST_GAMES)


class _TableMatch(_HeadToHead):
    """The same in a league that is played at tables, where the two share the seats."""

    def _make_rounds(self, failed: dict[str, str]) -> TableRounds:
        return TableRounds(self._league, self._players, self._runner, failed, among=True)

    def count_games(self) -> int:
        return (len(self._runner.ledger.seatings(self._book.rules, self._ids).deals) + 1) // 2

    def count_pairs(self) -> float:
        return self._read_results()["game"].nunique() / 2

    def play(self, games: int) -> None:
        """Plays whole deals, until there have been twice `games` in all."""
        failed: dict[str, str] = {}

        def assign_roles() -> Roles:
            for player, reason in failed.items():
                raise ArenaError(f"{self._players[player].name} failed: {reason}")
            return Roles(self._ids, [], [], self._ids[1], {}, {})

        schedule = Schedule("round-robin", games, None, None, "off")
        self._make_rounds(failed).play(schedule, assign_roles)
        if self._read_results().empty:
            self.report_lost_games()
            raise ArenaError("All of their games have failed; mend that, and give more games.")

    def report_lost_games(self) -> None:
        self._make_rounds({}).report_lost_games()


def _play_until_verdict(
    series: _HeadToHead, test: SequentialTest, budget: int | None, meter: Meter | None
) -> Match:
    """Plays batches until the test decides, a seat has had `budget` games, or games only repeat.

    A batch counts only once all of its games have ended, since the short ones end first.
    """
    games, counted = series.count_games() or min(test.next_look(0), budget or _MOST_GAMES), -1.0
    while True:
        series.play(games)
        found, games = series.summarise(test), series.count_games()
        repeating, counted = series.count_pairs() <= counted, series.count_pairs()
        most = budget or series.choose_budget(test)
        last = bool(found.verdict) or games >= most or repeating
        if meter and found.llr is not None:
            (low, high), gap = test.limits, head_to_head.describe_gap(found)
            text = f"{found.games:,} games, {gap}, LLR {found.llr:+.2f} ({low:.2f} to {high:.2f})"
            meter.show(1 if last else max(found.llr / low, found.llr / high), text, last=last)
        if last:
            return found
        games = min(test.next_look(games), most)


def match(
    a: Any,
    b: Any,
    *,
    games: int | None = None,
    sprt: tuple[float, float] | str | None = None,
    alpha: float = _RATE,
    beta: float = _RATE,
    budget: int | None = None,
    nodes: int | None = None,
    precision: str = FULL_PRECISION,
    greedy: bool = False,
    openings: str | os.PathLike[str] | Sequence[Line] | None = None,
    game: str | None = None,
    boardsize: int | None = None,
    max_moves: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    scheduler: Any = None,
    skip_trial: bool = False,
    progress: bool = True,
) -> Match:
    """Plays two players against each other from both seats, and tells how much better `a` is.

    All of their games with each other in the store's ledger count, and only those that it lacks are
    played. So it goes on after a kill, and more `games` top it up. docs/comparing.md has more.

    For normalised Elo from pairs of games, σ is √2 times the deviation of a pair's mean score.
    Bounds in it go up to ±200. Where an opening has several games from each seat, or there is no
    book, the test's counts are the mean over all ways to pair them. A repeated game counts once.

    A game with scores is judged by `a`'s mean return, and `sprt` is in the game's own units.

    With more than two seats, or a simulator, the two share the seats evenly over each deal. They
    play twice `games` in all, rounded up to whole deals. Over two seats, `sprt` needs scores.

    Args:
        a: The player that is in question: a snapshot such as `RUN:3` or `RUN:3@16`, a run for its
            newest snapshot, a rung, an engine, a registered agent's name, or any agent. A Python
            agent's games are kept only if it has a name, as in `{"minimax": agent}`.
        b: The player that it is measured against, given in the same way.
        games: The games from each seat, if there is no `sprt`. None is 128.
        sprt: Two gaps: `(0, 0.2)` in eElo, `"0,5elo"` in Elo, or `"0,2nelo"` in normalised Elo. It
            plays until a sequential test accepts that `a` leads by the lower one (H0) or by the
            higher one (H1). Gaps over 1 apart need a unit, as in `"0,2eelo"`. None plays `games`.
        alpha: The test's chance of accepting H1 when H0 is true.
        beta: Its chance of accepting H0 when H1 is true.
        budget: The test stops undecided at this many games in all. None is five times as many as a
            test of fixed size would need, which with scores goes by how much they have varied.
        nodes: The search nodes of a snapshot that gives none after `@`. None is its run's own.
        precision: `fp32` or `bf16`, for snapshots' networks.
        greedy: Whether snapshots play their search's likeliest move, and do not draw one.
        openings: A book, as `play` takes it. Each opening is played from both seats.
        game: What they play, such as `chess`. With a snapshot it is that one's own.
        boardsize: The side of that game's board. None is the game's own, but Hex needs one.
        max_moves: The length at which that game is drawn, as in `arena.train`.
        seed: The same seed plays the same games.
        device: `cpu`, `cuda:N`, `cuda` for every visible GPU, or `auto` for `cuda` if there is one.
        scheduler: A cluster or an executor to play on, as `play` takes it. None plays here.
        skip_trial: Whether to go on even if a snapshot's network seems to have a usual mistake.
        progress: Whether to show progress, with the test's running log-likelihood ratio.

    Returns:
        The gap of `a` over `b`, its error, the likelihood of superiority, and any verdict.

    Raises:
        ArenaError: If the options conflict, a player is unknown or fails, the two are one player,
            or they play different games.

    Example:
        ```python
        import arena

        found = arena.match("reference-16", "random", sprt=(0, 0.5), game="hex", boardsize=4)
        print(found.verdict, found.games, found.eelo)
        ```
    """
    if (budget if sprt is None else games) is not None:
        raise ArenaError("games is for a match of fixed size, and budget is for one with sprt.")
    if sprt is None and (alpha, beta) != (_RATE, _RATE):
        raise ArenaError("alpha and beta are a sequential test's; give sprt too.")
    most = None
    if games is not None:
        most = check_int("games", games, minimum=1, maximum=_MOST_GAMES)
    if budget is not None:
        most = check_int("budget", budget, minimum=2, maximum=_MOST_GAMES) // 2
    seed = check_int("seed", seed, minimum=0, maximum=2**63 - 1)
    search = Settings.from_options(nodes, precision=precision, greedy=greedy)
    if scheduler is None:
        hardware.list_devices(device)
    with refuse_exits(), spare_training_loop(), contextlib.ExitStack() as stack:
        named = [_pair_with_name(a, "a"), _pair_with_name(b, "b")]
        asked = {"game": game, "boardsize": boardsize, "max_moves": max_moves}
        fixed = FixedPlayers(None, named, "off", stack, [search], _foresee_leagues(named, asked))
        league = _find_league(fixed, asked)
        if sprt is not None and (traits := league.traits).n_seats > 2 and not traits.has_scores:
            raise ArenaError(sequential.NO_TEST_OF_PLACES)
        unit = "score" if is_scored(league.rules) else None
        test = None if sprt is None else SequentialTest.from_options(sprt, alpha, beta, unit)
        fixed.check([league], progress)
        pair = fixed.list_extras(league)
        if search != RUNS_OWN and not any(player.run for player in pair):
            raise ArenaError("nodes, precision and greedy are for snapshots; leave them out.")
        if pair[0].id == pair[1].id:
            raise ArenaError(f"{pair[0].name} and {pair[1].name} are the same player; give two.")
        kept = not any(map(_is_nameless, (a, b)))
        folder = files.root(create=True) if kept else stack.enter_context(TemporaryDirectory())
        ledger = Ledger(Path(folder) / LEDGER)
        executor, shown = stack.enter_context(connect_executor(scheduler)), progress and not test
        runner = RoundRunner(
            ledger, device, seed=seed, executor=executor, progress=shown, skip_trial=skip_trial
        )
        if kept:
            recognizer = Recognizer(ledger, runner.devices[0])
            pair = recognizer.identify_players(league := recognizer.identify_game(league), pair)
            recognizer.withdraw_outdated()
        else:
            _registry.check_game(league.params)
        book = Openings(openings).make_book(league)
        series = (_TableMatch if league.traits.has_tables else _HeadToHead)(
            league, book, pair, runner
        )
        if test:
            found = _play_until_verdict(series, test, most, Meter() if progress else None)
        else:
            series.play(most or _GAMES)
            found = series.summarise(None)
        series.report_lost_games()
        opened = standings.count_random_openings(ledger, book.rules, [p.id for p in pair])
        found = dataclasses.replace(found, random_openings=max(opened.values(), default=0))
    if kept:
        ratings.refresh(recognizer.versions)
    return found
