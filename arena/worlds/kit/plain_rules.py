"""Calls a game's functions in plain Python, and checks what they give."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tracking._shared import get_user_errors

from ..._errors import RulesError, describe_failure

_SHOWN_ITEMS = 100  # a larger state is left out of a message
_FORMS = (
    "; legal, result and observe take a third argument if the game is given n_actions and "
    "obs_shape, and not otherwise"
)
ENDS_AT_ONCE = "ends every game at once; it must return None until the end"
SHOWS_NOTHING = "leaves obs as zeros; write into it, as in obs[:] = …"


def name_function(game: str, role: str, function: Any) -> str:
    """Returns how a message about one of a game's functions begins. A game may have no name."""
    if not game:
        return f"The game's {role}"
    own = getattr(function, "__name__", role)
    return f"In the rules of {game}, {role}" + ("" if own in (role, "<lambda>") else f" ({own})")


@dataclass
class PlainRules:
    """A game on one size of board, whose functions write into the state, `mask` and `obs`."""

    name: str
    functions: dict[str, Callable[..., Any]]  # by role: legal, play, result and observe
    shapes: dict[str, tuple[int, ...]]  # of the arrays of legal and observe

    @property
    def n_actions(self) -> int:
        return self.shapes["legal"][0]

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return self.shapes["observe"]

    def fail(self, role: str, problem: str, state: Any = None) -> NoReturn:
        """Raises the error for the function that has this role."""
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

    def _read_result(self, state: Any, *rest: int) -> int | None:
        score = self._call("result", state, *rest)
        is_number = not (isinstance(score, bool | np.bool_) or getattr(score, "shape", None))
        if score is not None and not (is_number and score in (1, 0, -1)):
            wanted = "None while the game goes on, and then 1, 0 or -1 for the seat that moved"
            self.fail("result", f"returned {score!r:.40}; it must return {wanted}", state)
        return None if score is None else int(score)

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

    def play_move(self, state: Any, seat: int, action: int) -> tuple[Any, int | None, int]:
        """Returns the next state, the next seat or None at the end, and the mover's reward.

        It may change `state`.
        """
        following = self._call("play", state, seat, action)
        score = self._read_result(state, seat, action)
        is_whole = isinstance(following, numbers.Integral)
        if not is_whole or (score is None and following not in (0, 1)):
            got = "an array" if isinstance(following, np.ndarray) else f"{following!r:.40}"
            wanted = "change the state in place, and return the seat that moves next, 0 or 1"
            self.fail("play", f"returned {got}; it must {wanted}")
        return (state, int(following), 0) if score is None else (state, None, score)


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

    def play_move(self, state: Any, seat: int, action: int) -> tuple[Any, int | None, int]:
        if (played := self._call("play", state, seat, action)) is not None:
            state = played
        if (score := self._read_result(state, seat)) is not None:
            return state, None, score
        following = self._call("mover", state) if "mover" in self.functions else 1 - seat
        if following not in (0, 1):
            self.fail("mover", f"gave {following!r:.60}; it must give the seat, 0 or 1")
        return state, int(following), 0
