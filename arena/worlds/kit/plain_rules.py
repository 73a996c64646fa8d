"""Calls a game's functions in plain Python, to play them, or to say which is wrong and how."""

from __future__ import annotations

import copy
import functools
import linecache
import numbers
import operator
import os
import random
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracking._shared import get_user_errors

from ..._errors import RulesError, describe_failure
from ..traits import Traits
from . import calls, loops
from .chance import ADVICE, Rng, takes_rng
from .freezing import limit_helpers

_TRIAL_GAMES, _TRIAL_MOVES = 20, 100  # a trial ends with the game that reaches either
_SHOWN_ITEMS = 100  # a larger state is left out of a message
_FORMS = (
    "; legal, result and observe take a third argument if the game is given n_actions and "
    "obs_shape, and not otherwise"
)
Rewards = tuple[float, ...]  # by seat
_LARGEST = float(np.finfo(np.float32).max) / 2  # so that two amounts add up to a float32
ENDS_AT_ONCE = "ends every game at once; it must return None until the end"
SHOWS_NOTHING = "leaves obs as zeros; write into it, as in obs[:] = …"


def name_function(game: str, role: str, function: Any) -> str:
    """Returns how a message about one of a game's functions begins. A game may have no name."""
    if not game:
        return f"The game's {role}"
    own = getattr(function, "__name__", role)
    return f"In the rules of {game}, {role}" + ("" if own in (role, "<lambda>") else f" ({own})")


def _is_amount(value: Any) -> bool:
    is_number = isinstance(value, numbers.Number) and not isinstance(value, bool | complex)
    return is_number and abs(value) < _LARGEST


@dataclass
class PlainRules:
    """A game on one size of board, whose functions write into the state, `mask` and `obs`."""

    name: str
    functions: dict[str, Callable[..., Any]]  # by role. `start` is among them only if it draws
    shapes: dict[str, tuple[int, ...]]  # of the arrays of legal and observe
    traits: Traits
    size: int | None
    start: Any  # a new game's state: that of seed 0, if it is dealt

    @functools.cached_property
    def drawing(self) -> set[str]:
        """The roles of the functions that take `rng`."""
        return {role for role, function in self.functions.items() if takes_rng(function)}

    @property
    def n_actions(self) -> int:
        return self.shapes["legal"][0]

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return self.shapes["observe"]

    def fail(self, role: str, problem: str, state: Any = None) -> NoReturn:
        is_shown = isinstance(state, np.ndarray) and state.size <= _SHOWN_ITEMS
        where = f" The state was {state.tolist()}." if is_shown else ""
        subject = name_function(self.name, role, self.functions[role])
        raise RulesError(f"{subject} {problem}.{where}") from None

    def _call(self, role: str, state: Any, *rest: Any) -> Any:
        try:
            return self.functions[role](state, *rest)
        except get_user_errors() as error:
            never_began = error.__traceback__ and not error.__traceback__.tb_next
            advice = _FORMS if isinstance(error, TypeError) and never_began else ""
            subject = name_function(self.name, role, self.functions[role])
            raise RulesError(f"{subject} failed{describe_failure(error)}{advice}") from error

    def _make_array(self, role: str, state: Any, seat: int) -> np.ndarray:
        """Returns the mask of `legal`, or the observation of `observe`."""
        array = np.zeros(self.shapes[role], bool if role == "legal" else np.float32)
        returned = self._call(role, state, seat, array)
        if returned is not None and returned is not array:
            self.fail(role, "returned a value; it must fill in its last argument instead")
        return array

    def _read_amount(self, role: str, state: Any, seat: int, *rest: int) -> Rewards | None:
        """Returns what `result` or `reward` gives each seat, or None if it returns that."""
        if role not in self.functions or (given := self._call(role, state, seat, *rest)) is None:
            return None
        parts = given.tolist() if hasattr(given, "tolist") else given
        if (n := self.traits.n_seats) > 2 or not self.traits.is_zero_sum:
            wanted = "a pair of finite amounts, seat 0's and seat 1's"
            wanted = wanted if n == 2 else f"{n} finite numbers, one for each seat"
            if isinstance(parts, tuple | list) and len(parts) == n and all(map(_is_amount, parts)):
                return tuple(map(float, parts))
        elif _is_amount(parts) and (self.traits.has_scores or parts in (1, 0, -1)):
            return float(parts) * (1 - 2 * seat), float(parts) * (2 * seat - 1)
        else:
            wanted = "a finite amount" if self.traits.has_scores else "1, 0 or -1"
            wanted += " for the seat that moved"
            if isinstance(parts, tuple | list) and len(parts) > 2:
                wanted += f". For more seats, give the game n_seats={len(parts)}"
            elif isinstance(parts, tuple | list):
                wanted += ". For a pair of amounts, give the game is_zero_sum=False"
            elif _is_amount(parts):
                wanted += ". For other amounts, give the game has_scores=True"
        before = "None while the game goes on, and then " if role == "result" else ""
        self.fail(role, f"returned {given!r:.40}; it must return {before}{wanted}", state)

    def _settle_move(self, state: Any, *move: int) -> tuple[bool, Rewards]:
        """Returns whether the move that was just played ends the game, and what it pays."""
        ending, on_the_way = (self._read_amount(r, state, *move) for r in ("result", "reward"))
        zeros = (0.0,) * self.traits.n_seats
        return ending is not None, tuple(map(operator.add, ending or zeros, on_the_way or zeros))

    def _name_seats(self) -> str:
        return "0 or 1" if (n := self.traits.n_seats) == 2 else f"from 0 to {n - 1}"

    def _call_play(self, state: Any, seat: int, action: int, rng: Rng) -> Any:
        return self._call("play", state, seat, action, *[rng][: "play" in self.drawing])

    def deal_state(self, rng: Rng) -> Any:
        """Returns the state of a new game, which must not be changed."""
        if "start" not in self.drawing:
            return self.start
        return copy.deepcopy(self._call("start", *[self.size][: self.size is not None], rng))

    def find_legal(self, state: Any, seat: int) -> np.ndarray:
        mask = self._make_array("legal", state, seat)
        if not mask.any():
            advice = "write into the mask, as in mask[:] = …, and make a pass an action too"
            self.fail("legal", f"found no action for seat {seat}; {advice}", state)
        return mask

    def observe(self, state: Any, seat: int) -> np.ndarray:
        return self._make_array("observe", state, seat)

    def validate_obs(self, obs: np.ndarray, state: Any = None) -> np.ndarray:
        """Returns one observation or a batch of them, if every number is finite."""
        if not np.isfinite(obs).all():
            self.fail("observe", "gave NaN or infinity", state)
        return obs

    def play_move(
        self, state: Any, seat: int, action: int, rng: Rng
    ) -> tuple[Any, int | None, Rewards]:
        """Returns the next state, the next seat or None at the end, and the rewards.

        It may change `state` and `rng`.
        """
        following = self._call_play(state, seat, action, rng)
        is_over, rewards = self._settle_move(state, seat, action)
        is_whole = isinstance(following, numbers.Integral)
        if not is_whole or (not is_over and following not in range(self.traits.n_seats)):
            got = "an array" if isinstance(following, np.ndarray) else f"{following!r:.40}"
            wanted = "change the state in place, and return the seat that moves next"
            self.fail("play", f"returned {got}; it must {wanted}, {self._name_seats()}")
        return state, None if is_over else int(following), rewards


class ReturningRules(PlainRules):
    """Rules whose functions return their answers. The first answers settle the `shapes`."""

    def _make_array(self, role: str, state: Any, seat: int) -> np.ndarray:
        answer = self._call(role, state, seat)
        try:
            array = np.asarray(answer).astype(np.float32)
        except (TypeError, ValueError):
            array = np.zeros((), np.float32)
        if not array.ndim or array.shape != self.shapes.setdefault(role, array.shape):
            shape = f", of shape {self.shapes[role]} as at the start" if role in self.shapes else ""
            self.fail(role, f"gave {answer!r:.60}; it must give an array{shape}")
        return array

    def find_legal(self, state: Any, seat: int) -> np.ndarray:
        mask = self._make_array("legal", state, seat)
        if mask.ndim > 1 or not mask.any() or (mask != mask.astype(bool)).any():
            wanted = "a 1 or a 0 for every action, with at least one 1"
            self.fail("legal", f"gave {mask.tolist()!r:.60}; it must give {wanted}")
        return mask.astype(bool)

    def play_move(
        self, state: Any, seat: int, action: int, rng: Rng
    ) -> tuple[Any, int | None, Rewards]:
        if (played := self._call_play(state, seat, action, rng)) is not None:
            state = played
        is_over, rewards = self._settle_move(state, seat)
        if is_over:
            return state, None, rewards
        n = self.traits.n_seats
        following = self._call("mover", state) if "mover" in self.functions else (seat + 1) % n
        if following not in range(n):
            wanted = f"the seat, {self._name_seats()}"
            self.fail("mover", f"gave {following!r:.60}; it must give {wanted}")
        return state, int(following), rewards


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
    rewards: Rewards
    last: bool


@dataclass
class TrialRules(PlainRules):
    """Rules that are to be compiled. An endless loop is stopped, and only `play` may write."""

    trusted: bool
    _stuck: list[FrameType] = field(default_factory=list, init=False)

    @property
    def max_moves(self) -> int:
        assert self.traits.max_moves
        return self.traits.max_moves

    @functools.cached_property
    def _callables(self) -> dict[str, Callable[..., Any]]:
        plain = {role: getattr(f, "py_func", f) for role, f in self.functions.items()}
        return plain if self.trusted else {role: limit_helpers(f) for role, f in plain.items()}

    def _call(self, role: str, state: Any, *rest: Any) -> Any:
        function, before = self._callables[role], copy.copy(state)
        try:
            with np.errstate(all="ignore"):
                returned = function(state, *rest)
        except loops.EndlessError as error:
            stack = list(traceback.walk_tb(error.__traceback__))
            # The innermost frame may be a sound helper's, which the loop had just called.
            frame, line = ([call for call in stack if call[0] in self._stuck] or stack)[-1]
            where = _quote_line(frame.f_code.co_filename, line)
            self.fail(role, f"{error}, at {where}; look there for a loop that never ends", before)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            ours = [f for f in frames if f.filename == frames[0].filename]
            where = f", at {_quote_line(ours[-1].filename, ours[-1].lineno or 0)}" if ours else ""
            self.fail(role, f"raised {type(error).__name__}: {error}{where}", before)
        if role not in ("start", "play") and not np.array_equal(state, before):
            self.fail(role, "changed the state, which only play may do", before)
        return returned

    def deal_state(self, rng: Rng) -> np.ndarray:
        state, like = super().deal_state(rng), self.start
        if not (
            isinstance(state, np.ndarray) and (state.shape, state.dtype) == (like.shape, like.dtype)
        ):
            wanted = f"an array of {like.dtype} of shape {like.shape} whatever it draws"
            self.fail("start", f"returned {state!r:.40}; it must return {wanted}")
        return state.copy()

    def replay_chance(self, seed: int, actions: list[int]) -> list[Rng]:
        """Returns what a game drew at its start, and then in each of its moves."""
        state, seat, drawn = self.deal_state(rng := Rng(seed)), 0, [rng]
        for action in actions:
            drawn.append(drawn[-1].copy())
            seat = int(self._call_play(state, seat, action, drawn[-1]))
        return drawn

    def _play_turn(self, before: np.ndarray, seat: int, action: int, rng: Rng) -> tuple[Any, ...]:
        """Returns the mask and the observation, and then what `play_move` does."""
        state = before.copy()
        seen = self.find_legal(state, seat), self.validate_obs(self.observe(state, seat), state)
        return *seen, *self.play_move(state, seat, action, rng)

    def try_out(self) -> list[Turn]:
        """Plays a few random games, and raises at the first mistake."""
        with loops.limit_calls(self._call.__code__, self._stuck):
            return self._play_games()

    def _play_games(self) -> list[Turn]:
        chooser, rng, turns = random.Random(0), Rng(0), list[Turn]()
        for _ in range(_TRIAL_GAMES):
            state, seat = self.deal_state(rng), 0
            for number in range(1, self.max_moves + 1):
                legal = np.flatnonzero(self.find_legal(state, seat)).tolist()
                before, action = state, chooser.choice(legal)
                first, again = (self._play_turn(before, seat, action, r) for r in (rng.copy(), rng))
                mask, obs, state, following, rewards = first
                if not all(map(np.array_equal, first, again)):
                    raise RulesError(
                        f"In the rules of {self.name}, one move from one state gave two results; "
                        f"{ADVICE}."
                    )
                last = following is None or number == self.max_moves
                turns.append(Turn(before, seat, mask, obs, action, rewards, last))
                if following is None:
                    break
                seat = following
            if len(turns) >= _TRIAL_MOVES:
                break
            rng = rng.start_next_game()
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
        dealer = "start" if "start" in self.drawing else "play"
        for i, turn in enumerate(turns):
            alike = {
                dealer if turns[i - 1].last else "play": world.seats.item() == turn.seat
                and np.allclose(world.states[0], turn.state),
                "legal": np.array_equal(world.valid[0], turn.mask),
                "observe": np.allclose(world.obs[0].numpy(), turn.obs, atol=1e-6),
            }
            if all(alike.values()):
                world, ending = world.step([turn.action])
                is_paid_alike = np.allclose(ending.rewards[0].numpy(), turn.rewards, atol=1e-6)
                alike["result"] = ending.terminal.item() == turn.last
                alike["reward" if "reward" in self.functions and not turn.last else "result"] = (
                    alike["result"] and is_paid_alike
                )
            for role in (role for role, same in alike.items() if not same):
                cause = "look for a number that overflows or is random, or a list used as an array"
                self.fail(role, f"gives another answer when it is compiled; {cause}", turn.state)

    def explain_fault(self, state: np.ndarray, seat: int, action: int, rng: Rng) -> NoReturn:
        """Repeats a call that failed when it was compiled, from the record in `Handle.fault`."""
        before = state.copy()
        with loops.limit_calls(self._call.__code__, self._stuck):
            state = self.deal_state(rng) if action == calls.DEALT else state
            following = seat if action < 0 else self.play_move(state, seat, action, rng)[1]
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
