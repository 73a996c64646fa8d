"""Runs a game's rules as plain Python, to say which function is wrong and how."""

from __future__ import annotations

import functools
import linecache
import numbers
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

_TRIAL_GAMES, _TRIAL_MOVES = 20, 100  # the trial ends with the game that reaches either
_SHOWN_ITEMS = 100  # a larger state is left out of a message


def _place(path: str, line: int) -> str:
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


@dataclass(frozen=True)
class PlainRules:
    """A game on one size of board, as its author wrote it. Each method checks what it is given."""

    name: str
    start: np.ndarray
    functions: dict[str, Callable[..., Any]]  # legal, play, result and observe
    n_actions: int
    obs_shape: tuple[int, ...]
    max_moves: int
    omits_history: bool
    trusted: bool  # whether it is one of our own games, which need no trial and no limit on loops
    _stuck: list[FrameType] = field(default_factory=list, init=False)

    @functools.cached_property
    def _callables(self) -> dict[str, Callable[..., Any]]:
        plain = {role: getattr(f, "py_func", f) for role, f in self.functions.items()}
        return plain if self.trusted else {role: limit_helpers(f) for role, f in plain.items()}

    def fail(self, role: str, problem: str, state: np.ndarray | None = None) -> NoReturn:
        """Raises the error for the function that has this role."""
        own = getattr(self.functions[role], "__name__", role)
        called = "" if own in (role, "<lambda>") else f" ({own})"
        shown = state is not None and state.size <= _SHOWN_ITEMS
        where = f" The state was {state.tolist()}." if state is not None and shown else ""
        raise RulesError(f"In the rules of {self.name}, {role}{called} {problem}.{where}") from None

    def _call(self, role: str, state: np.ndarray, seat: int, last: Any) -> Any:
        function, before = self._callables[role], state.copy()
        try:
            with np.errstate(all="ignore"):
                returned = function(state, seat, last)
        except loops.EndlessError as error:
            calls = list(traceback.walk_tb(error.__traceback__))
            # The innermost frame may be a sound helper's, which the loop had just called.
            frame, line = ([call for call in calls if call[0] in self._stuck] or calls)[-1]
            where = _place(frame.f_code.co_filename, line)
            self.fail(role, f"{error}, at {where}; look there for a loop that never ends", before)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            ours = [f for f in frames if f.filename == frames[0].filename]
            where = f", at {_place(ours[-1].filename, ours[-1].lineno or 0)}" if ours else ""
            self.fail(role, f"raised {type(error).__name__}: {error}{where}", before)
        if role != "play" and not np.array_equal(state, before):
            self.fail(role, "changed the state, which only play may do", before)
        return returned

    def _filled(self, role: str, state: np.ndarray, seat: int, out: np.ndarray) -> np.ndarray:
        returned = self._call(role, state, seat, out)
        if returned is not None and returned is not out:
            self.fail(role, "returned a value; it must fill in its last argument instead")
        return out

    def look(self, state: np.ndarray, seat: int) -> tuple[np.ndarray, np.ndarray]:
        """Calls `legal` and `observe`, and returns the mask and the observation."""
        mask = self._filled("legal", state, seat, np.zeros(self.n_actions, bool))
        if not mask.any():
            advice = "write into the mask, as in mask[:] = …, and make a pass an action too"
            self.fail("legal", f"found no action for seat {seat}; {advice}", state)
        obs = self._filled("observe", state, seat, np.zeros(self.obs_shape, np.float32))
        if not np.isfinite(obs).all():
            self.fail("observe", "gave NaN or infinity", state)
        return mask, obs

    def move(self, state: np.ndarray, seat: int, action: int) -> tuple[int | None, int]:
        """Calls `play` and `result`. Returns the next seat or None, and the mover's reward."""
        following = self._call("play", state, seat, action)
        score = self._call("result", state, seat, action)
        is_number = isinstance(score, numbers.Real) and not isinstance(score, bool)
        if score is not None and not (is_number and score in (1, 0, -1)):
            wanted = "None while the game goes on, and then 1, 0 or -1 for the seat that moved"
            self.fail("result", f"returned {score!r:.40}; it must return {wanted}", state)
        is_whole = isinstance(following, numbers.Integral)
        if not is_whole or (score is None and following not in (0, 1)):
            got = "an array" if isinstance(following, np.ndarray) else f"{following!r:.40}"
            wanted = "change the state in place, and return the seat that moves next, 0 or 1"
            self.fail("play", f"returned {got}; it must {wanted}")
        return (int(following), 0) if score is None else (None, int(score))

    def _repeats(self, before: np.ndarray, seat: int, action: int, first: tuple[Any, ...]) -> bool:
        """Plays a turn again, and tells whether it gives what it did at first."""
        state = before.copy()
        again = *self.look(state, seat), state, *self.move(state, seat, action)
        return all(np.array_equal(a, np.asarray(b)) for a, b in zip(first, again, strict=True))

    def try_out(self) -> list[Turn]:
        """Plays a few random games, and raises at the first mistake."""
        with loops.limit_calls(self._call.__code__, self._stuck):
            return self._play_games()

    def _play_games(self) -> list[Turn]:
        rng, turns = random.Random(0), list[Turn]()
        for _ in range(_TRIAL_GAMES):
            state, seat = self.start.copy(), 0
            for number in range(1, self.max_moves + 1):
                before, (mask, obs) = state.copy(), self.look(state, seat)
                action = rng.choice(np.flatnonzero(mask).tolist())
                following, reward = self.move(state, seat, action)
                if not self._repeats(before, seat, action, (mask, obs, state, following, reward)):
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
                self.fail("result", "ends every game at once; it must return None until the end")
            if all(np.array_equal(turn.state, self.start) for turn in turns):
                self.fail("play", "never changes the state; write into it, as in state[i] = …")
            if not any(turn.obs.any() for turn in turns):
                self.fail("observe", "leaves obs as zeros; write into it, as in obs[:] = …")
        return turns

    def compare(self, turns: list[Turn], world: Any) -> None:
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
            following = seat if action < 0 else self.move(state, seat, action)[0]
            if following is not None:
                self.look(state, following)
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
        where = f" at {_place(own[0][0], int(own[0][1]))}" if own else ""
        self.fail(
            role,
            f"cannot be compiled{where}. Numba says: {cause.rstrip('.:'):.200}. Keep to numbers, "
            "tuples, loops, NumPy arrays and other plain functions",
        )
