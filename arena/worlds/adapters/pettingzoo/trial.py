"""Finds out what kind of game an environment is, by playing it, since it declares nothing."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...._environments import SEED, Environment, Source, Views, blame_errors, open_environment
from ...._errors import RulesError
from ...moves.limits import DefaultLimit

LIMIT = DefaultLimit(2000)  # the usual 400 would cut off most random games of go_v6
# The trial ends with the game that reaches so many moves, or after so many games. If its returns
# may be scores, it goes on to the fewest games that can show it.
_MOVES, _GAMES, _FEWEST_SCORED = 300, 64, 8


class Findings(NamedTuple):
    start: Views
    sample: list[Any]  # of its behaviour, which a worker's environments must share
    seconds: float  # that a game takes


@contextlib.contextmanager
def _borrow_environment(source: Source) -> Iterator[Environment]:
    with contextlib.closing((made := open_environment(source)).env):
        yield made


def _trace_game(source: Source, seed: int, number: int) -> list[tuple[Any, ...]]:
    with _borrow_environment(source) as env:
        return list(itertools.islice(env.trace_game(seed, number), LIMIT))


def _play_twice(source: Source) -> list[tuple[float, float]]:
    """Plays random games under two seeds each, and returns their seats' summed rewards."""
    returns, moves = list[tuple[float, float]](), 0
    for number in range(_GAMES):
        trace = _trace_game(source, SEED, number)
        if trace != _trace_game(source, SEED + 1 + number, number):
            source.refuse(
                "has chance or a random start, since the same moves gave different games; cards "
                "and dice are not played yet"
            )
        returns.append(trace[-1][-2:])
        moves += len(trace)
        is_plain = {*itertools.chain(*returns)} <= {1, 0, -1}
        if moves >= _MOVES and (is_plain or len(returns) >= _FEWEST_SCORED):
            break
    return returns


def _refuse_scores(source: Source, returns: list[tuple[float, float]]) -> None:
    margins = sorted({abs(round(first - second, 6)) for first, second in returns} - {0})
    if len(margins) > 1:
        source.refuse(
            f"has scores, with wins by {margins[0]:g} and by {margins[-1]:g}; eelo does not rate "
            "those yet, so reward only a win, a loss or a draw"
        )
    if not margins and len({round(first, 6) for first, _ in returns}) > 1:
        source.refuse(
            "is cooperative, since both agents get the same reward; eelo rates games that one "
            "wins and the other loses"
        )


def _refuse_kept_state(source: Source, used: Environment, sample: list[Any]) -> None:
    """Plays the sample again in an environment that has been used, in step with another."""
    with _borrow_environment(source) as other:
        try:
            both = zip(used.sample_games(), other.sample_games(), strict=True)
            with blame_errors(source.title):
                is_alike = list(both) == list(zip(sample, sample, strict=True))
        except RulesError:  # each played these games well when it was alone
            is_alike = False
    if not is_alike:
        source.refuse(
            "plays differently when it is used again, or beside another; make a new environment "
            "on each call, and have its reset set up all of its state"
        )


def try_environment(source: Source) -> Findings:
    """Raises if eelo cannot play an environment, with the reason."""
    with blame_errors(source.title), _borrow_environment(source) as env:
        env.reset(SEED)
        start, began = env.make_view(), time.perf_counter()
        returns = _play_twice(source)
        seconds = (time.perf_counter() - began) / (2 * len(returns))
        _refuse_scores(source, returns)
        sample = list(env.sample_games())
        _refuse_kept_state(source, env, sample)
    return Findings(start, sample, seconds)
