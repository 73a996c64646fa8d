"""Reads what kind of game an environment says that it is, and tests that by playing it."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tracking._shared import get_user_errors

from ...._environments.opening import open_environment
from ...._environments.turns import SEED, AecEnvironment, Environment, Source, Views, blame_errors
from ...._errors import RulesError
from ...moves.limits import DefaultLimit
from ...traits import DECLARED, Traits, why_unplayable
from .payoffs import Payoffs, find_margins

LIMIT = DefaultLimit(2000)  # the usual 400 would cut off most random games of go_v6
# The trial ends with the game that reaches so many moves, or after so many games. If its returns
# may be scores, it goes on to the fewest games that can show it.
_MOVES, _GAMES, _FEWEST_SCORED = 300, 64, 8
_SEED_STRIDE = 33_554_393  # spreads the games' seeds over all that an environment is given
_COMPARED_MOVES = 16  # of a simultaneous game, each of which is tried with another choice

Trace = list[tuple[Any, ...]]
_RETURNS = slice(3, None)  # of a position in a trace


class Findings(NamedTuple):
    traits: Traits
    start: Views
    sample: Trace  # of its behaviour, which a worker's environments must share
    seconds: float  # that a game takes
    payoffs: Payoffs
    move_names: list[str] | None


@contextlib.contextmanager
def borrow_environment(source: Source) -> Iterator[Any]:
    with blame_errors(source.title), contextlib.closing((made := open_environment(source)).env):
        yield made


def _read_traits(source: Source, env: Environment) -> Traits:
    names = {*DECLARED, "is_cooperative"} & set(env.declared)
    declared: Any = {name: bool(env.declared[name]) for name in names}
    traits = Traits(**declared | {"omits_history": True, "is_copyable": False}, n_seats=env.n_seats)
    if fault := why_unplayable(traits):
        source.refuse(fault)
    return traits


def _trace_game(source: Source, seed: int, number: int) -> Trace:
    with borrow_environment(source) as env:
        return list(itertools.islice(env.trace_game(seed, number), LIMIT))


def _play_twice(source: Source, has_chance: bool) -> list[Trace]:
    """Plays random games twice each: from one seed if they have chance, and otherwise from two."""
    traces: list[Trace] = []
    for number in range(_GAMES):
        seed = number * _SEED_STRIDE if has_chance else SEED
        traces.append(_trace_game(source, seed, number))
        if traces[-1] != _trace_game(source, seed if has_chance else SEED + 1 + number, number):
            source.refuse_chance(has_chance)
        is_plain = {paid for trace in traces for paid in trace[-1][_RETURNS]} <= {1, 0, -1}
        if sum(map(len, traces)) >= _MOVES and (is_plain or len(traces) >= _FEWEST_SCORED):
            break
    return traces


def _refuse_one_deal(source: Source, traces: list[Trace]) -> None:
    """Raises if every seed gives one game, unless the seed is used and chance is merely rare."""
    if any(_trace_game(source, 1 + number, number) != trace for number, trace in enumerate(traces)):
        return
    with borrow_environment(source) as env:
        try:
            env.env.reset(seed=object())  # no generator takes this
        except get_user_errors():
            return
    source.refuse(
        "ignores its seed, since every seed gave the same games; make its generator in reset, "
        'from that seed, or take "has_chance" out of its metadata'
    )


def _refuse_open_choices(source: Source, env: Environment) -> None:
    """Raises if what a seat is shown depends on a choice that an earlier one has just made."""

    def show(line: list[int]) -> Views:
        env.reset(SEED)
        for action in line:
            env.observe()
            env.play(action)
        return env.make_view()

    line: list[int] = []
    while len(line) < _COMPARED_MOVES and (seat := (view := show(line)).seats[0]) >= 0:
        legal = np.flatnonzero(view.valid).tolist()
        action, other = (legal[(len(line) // 2 + i) % len(legal)] for i in (0, 1))
        replies: list[int] = []
        while seat < env.n_seats - 1:
            a, b = show([*line, action, *replies]), show([*line, other, *replies])
            if not seat < a.seats[0] == b.seats[0]:
                break
            if (a.obs != b.obs).any() or (a.valid != b.valid).any():
                source.refuse(
                    "is declared simultaneous, but a second agent sees the first's choice; hide "
                    'that until all have chosen, or declare only "hides_information"'
                )
            seat = a.seats[0]
            replies.append(int(a.valid.argmax()))
        line.append(action)


def _refuse_unclear_rewards(source: Source, env: AecEnvironment) -> None:
    """Raises if a loop over `last()` would give other scores than `rewards` add up to."""
    for number in range(_FEWEST_SCORED):
        told = dict.fromkeys(env.env.possible_agents, 0.0)
        for _ in itertools.islice(env.trace_game(number, number), _MOVES // _FEWEST_SCORED * 2):
            for agent in env.env.agents if env.mover is None else [env.mover]:
                told[agent] += getattr(env.env, "_cumulative_rewards", {}).get(agent, 0)
        if env.mover is not None or not any(told.values()):  # unfinished, or last() is not kept
            continue
        for agent in env.env.agents:
            if not math.isclose(told[agent], env.returns[agent], rel_tol=1e-4, abs_tol=1e-4):
                source.refuse(
                    f"paid {agent} {env.returns[agent]:g} by its rewards, but {told[agent]:g} by "
                    "last(); have each step clear rewards and the mover's _cumulative_rewards, and "
                    "end with _accumulate_rewards()"
                )


def _refuse_kept_state(source: Source, used: Environment, sample: Trace) -> None:
    """Plays the sample again in an environment that has been used, in step with another."""
    with borrow_environment(source) as other:
        try:
            both = zip(used.sample_games(), other.sample_games(), strict=True)
            with blame_errors(source.title):
                is_alike = list(both) == list(zip(sample, sample, strict=True))
        except RulesError:  # each played these games well when it was alone
            is_alike = False
    if not is_alike:
        source.refuse(
            "plays differently when it is used again, or beside another; make a new environment "
            "on each call, and have its reset set up all of its state, with any generator"
        )


def try_environment(source: Source) -> Findings:
    """Raises if eelo cannot play an environment, with the reason."""
    with borrow_environment(source) as env:
        traits = _read_traits(source, env)
        env.reset(SEED)
        start, began = env.make_view(), time.perf_counter()
        traces = _play_twice(source, traits.has_chance)
        seconds = (time.perf_counter() - began) / (2 * len(traces))
        if traits.has_chance:
            _refuse_one_deal(source, traces)
        returns = np.array([trace[-1][_RETURNS] for trace in traces])
        if env.declared.get("may_have_scores") and len(find_margins(returns)) > 1:
            traits = replace(traits, has_scores=True)
        (payoffs := Payoffs(source, traits)).check_returns(returns)
        sample = list(env.sample_games())
        _refuse_kept_state(source, env, sample)
        if isinstance(env, AecEnvironment) and traits.is_simultaneous:
            _refuse_open_choices(source, env)
        if isinstance(env, AecEnvironment) and (traits.has_scores or traits.has_tables):
            _refuse_unclear_rewards(source, env)
        names = env.name_actions() if hasattr(env, "name_actions") else None
    return Findings(traits, start, sample, seconds, payoffs, names)
