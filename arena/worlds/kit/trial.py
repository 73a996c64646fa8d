"""Runs rules that are to be compiled in plain Python, to say which function is wrong and how."""

from __future__ import annotations

import functools
import linecache
import os
import random
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..._errors import RulesError
from . import loops
from .freezing import limit_helpers
from .plain_rules import ENDS_AT_ONCE, SHOWS_NOTHING, PlainRules

_TRIAL_GAMES, _TRIAL_MOVES = 20, 100  # the trial ends with the game that reaches either


def _quote_line(path: str, line: int) -> str:
    source = linecache.getline(path, line).strip()
    return f"{os.path.basename(path)}, line {line}" + (source and f": `{source}`")


class Turn(NamedTuple):
    """One move of a trial game, and the position that it was made in."""

    state: np.ndarray
    seat: int
    mask: np.ndarray
    obs: np.ndarray
    action: int
    reward: int  # the mover's
    last: bool


@dataclass
class TrialRules(PlainRules):
    """Rules on an array, in which a loop that never ends is stopped, and only `play` may write."""

    start: np.ndarray
    max_moves: int
    trusted: bool
    _stuck: list[FrameType] = field(default_factory=list, init=False)

    @functools.cached_property
    def _callables(self) -> dict[str, Callable[..., Any]]:
        plain = {role: getattr(f, "py_func", f) for role, f in self.functions.items()}
        return plain if self.trusted else {role: limit_helpers(f) for role, f in plain.items()}

    def _call(self, role: str, state: Any, *rest: Any) -> Any:
        function, before = self._callables[role], state.copy()
        try:
            with np.errstate(all="ignore"):
                returned = function(state, *rest)
        except loops.EndlessError as error:
            calls = list(traceback.walk_tb(error.__traceback__))
            # The innermost frame may be a sound helper's, which the loop had just called.
            frame, line = ([call for call in calls if call[0] in self._stuck] or calls)[-1]
            where = _quote_line(frame.f_code.co_filename, line)
            self.fail(role, f"{error}, at {where}; look there for a loop that never ends", before)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            ours = [f for f in frames if f.filename == frames[0].filename]
            where = f", at {_quote_line(ours[-1].filename, ours[-1].lineno or 0)}" if ours else ""
            self.fail(role, f"raised {type(error).__name__}: {error}{where}", before)
        if role != "play" and not np.array_equal(state, before):
            self.fail(role, "changed the state, which only play may do", before)
        return returned

    def _play_turn(self, before: np.ndarray, seat: int, action: int) -> tuple[Any, ...]:
        """Returns the mask and the observation, and then what `play_move` does."""
        state = before.copy()
        seen = self.find_legal(state, seat), self.validate_obs(self.observe(state, seat), state)
        return *seen, *self.play_move(state, seat, action)

    def try_out(self) -> list[Turn]:
        """Plays a few random games, and raises at the first mistake."""
        with loops.limit_calls(self._call.__code__, self._stuck):
            return self._play_games()

    def _play_games(self) -> list[Turn]:
        rng, turns = random.Random(0), list[Turn]()
        for _ in range(_TRIAL_GAMES):
            state, seat = self.start.copy(), 0
            for number in range(1, self.max_moves + 1):
                legal = np.flatnonzero(self.find_legal(state, seat)).tolist()
                before, action = state, rng.choice(legal)
                first, again = (self._play_turn(before, seat, action) for _ in range(2))
                mask, obs, state, following, reward = first
                if not all(map(np.array_equal, first, again)):
                    raise RulesError(
                        f"In the rules of {self.name}, one move from one state gave two results; "
                        "take out any random numbers, since eelo cannot rate chance."
                    )
                last = following is None or number == self.max_moves
                turns.append(Turn(before, seat, mask, obs, action, reward, last))
                if following is None:
                    break
                seat = following
            if len(turns) >= _TRIAL_MOVES:
                break
        if self.max_moves > 1:
            if all(turn.last for turn in turns):
                self.fail("result", ENDS_AT_ONCE)
            if all(np.array_equal(turn.state, self.start) for turn in turns):
                self.fail("play", "never changes the state; write into it, as in state[i] = …")
            if not any(turn.obs.any() for turn in turns):
                self.fail("observe", SHOWS_NOTHING)
        return turns

    def compare_compiled(self, turns: list[Turn], world: Any) -> None:
        """Plays the trial's games again in a compiled world, and raises if they differ."""
        for turn in turns:
            alike = {
                "play": world.seats.item() == turn.seat
                and np.allclose(world.states[0], turn.state),
                "legal": np.array_equal(world.valid[0], turn.mask),
                "observe": np.allclose(world.obs[0].numpy(), turn.obs, atol=1e-6),
            }
            if all(alike.values()):
                world, ending = world.step([turn.action])
                got = ending.terminal.item(), ending.rewards[0, turn.seat].item()
                alike["result"] = got == (turn.last, turn.reward)
            for role in (role for role, same in alike.items() if not same):
                cause = "look for a number that overflows or is random, or a list used as an array"
                self.fail(role, f"gives another answer when it is compiled; {cause}", turn.state)

    def explain_fault(self, state: np.ndarray, seat: int, action: int) -> NoReturn:
        """Repeats a call that failed when it was compiled. `action` is -1 if it made no move."""
        before = state.copy()
        with loops.limit_calls(self._call.__code__, self._stuck):
            following = seat if action < 0 else self.play_move(state, seat, action)[1]
            if following is not None:
                self.find_legal(state, following)
                self.validate_obs(self.observe(state, following), state)
        raise RulesError(
            f"The rules of {self.name} failed or never returned when compiled, but not in Python, "
            f"for seat {seat} and action {action} in the state {before.tolist()}; compiled whole "
            "numbers have 64 bits, so look for one that overflows in only one of the two."
        ) from None

    def explain_compile_error(self, role: str, error: Exception) -> NoReturn:
        """Boils one of Numba's errors down to its innermost cause and place."""
        text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
        lines = (line.strip() for line in text.splitlines())
        useful = [line for line in lines if line and not line.startswith("Failed in ")]
        cause = useful[0] if useful else type(error).__name__
        if "yield" in cause:
            cause = "it has no generator expressions"
        if "Resolution failure" in cause:
            cause = "it has no such method for these arguments"
        if "No implementation of function" in cause and len(useful) > 1:
            cause = f"it has no {useful[1].removeprefix('>>> ')}"
        places = re.findall(r'File "([^"]+)", line (\d+)', text)
        own = [place for place in places if not re.search(r"/numba/|worlds/kit/", place[0])]
        where = f" at {_quote_line(own[0][0], int(own[0][1]))}" if own else ""
        self.fail(
            role,
            f"cannot be compiled{where}. Numba says: {cause.rstrip('.:'):.200}. Keep to numbers, "
            "tuples, loops, NumPy arrays and other plain functions",
        )
