"""Compiles a game's rules, and lends them to kernels."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import warnings
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types

from ..._kernels.compiling import digest_sources
from . import calls
from .chance import ADVICE, RNG_TYPE, Rng
from .freezing import Freezer
from .plain_rules import TrialRules

# By digest. They are never dropped, since a kernel may hold one's address.
_compiled: dict[str, Any] = {}
_lock = threading.Lock()


def _blame_function(plain: TrialRules, copies: dict[str, Any], error: Exception) -> None:
    """Compiles the functions one by one, and raises the error of the first that fails."""
    state = numba.typeof(plain.start)
    obs = types.Array(types.float32, len(plain.obs_shape), "C")
    lasts = {"legal": types.boolean[::1], "observe": obs}
    for role, copy in copies.items():
        given: Any = state, types.int64, lasts.get(role, types.int64)
        given = (types.int64,) * (plain.size is not None) if role == "start" else given
        try:
            copy.compile(given + (RNG_TYPE,) * (role in plain.drawing))
        except Exception as own:
            plain.explain_compile_error(role, own)
    # Each compiles alone, so one returns something unusable on a path that the trial did not take.
    following = copies["play"].nopython_signatures[0].return_type
    plain.explain_compile_error("result" if isinstance(following, types.Number) else "play", error)


def _compile(plain: TrialRules, words: int) -> Any:
    """Returns the C function of a game's rules, from the cache on disk if they have not changed."""
    freezer = Freezer(limited=not plain.trusted)
    copies = {}
    for role, function in plain.functions.items():
        copies[role] = freezer.copy(function)
        if freezer.found_generator:
            plain.fail(role, f"uses random numbers that the game's seed does not set; {ADVICE}")
    sizes = {
        "STATE_SHAPE": plain.start.shape,
        "STATE_DTYPE": plain.start.dtype,
        "OBS_SHAPE": plain.obs_shape,
        "WORDS": words,
        "N_ACTIONS": plain.n_actions,
        "MASK_SIZE": calls.count_mask_bytes(plain.n_actions),
        "OBS_SIZE": math.prod(plain.obs_shape),
        "MAX_MOVES": int(plain.max_moves),
        "BOARDSIZE": plain.size if "start" in plain.drawing and plain.size else 0,
        "START_DRAWS": "start" in plain.drawing,
        "PLAY_DRAWS": "play" in plain.drawing,
        "HAS_SCORES": plain.traits.has_scores,
        "HAS_TABLES": plain.traits.has_tables,
        "N_SEATS": plain.traits.n_seats,
        "PAYMENTS": calls.find_payments(plain.traits.n_seats),
        "HAS_REWARD": "reward" in plain.functions,
    }
    freezer.note(sizes, digest_sources())
    if (digest := freezer.seal()) in _compiled:
        return _compiled[digest]
    function = FunctionType(calls.entry.__code__, vars(calls) | copies | sizes)
    function.__qualname__ += f"_{digest}"
    position, obs = types.CPointer(types.int64), types.CPointer(types.float32)
    pointers = position, position, types.voidptr, types.voidptr, obs
    signature = types.int64(types.int64, types.int64, *pointers)
    try:
        with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
            try:
                _compiled[digest] = numba.cfunc(signature, cache=True)(function)
            except RuntimeError:  # there is no folder that the cache can be written to
                _compiled[digest] = numba.cfunc(signature)(function)
    except Exception as error:
        _blame_function(plain, copies, error)
    return _compiled[digest]


class CompiledRules:
    """One game's rules on one size of board, for kernels to call."""

    def __init__(self, plain: TrialRules) -> None:
        self.plain = plain
        traits = plain.traits
        tail = calls.TAIL + traits.n_seats if traits.has_tables else calls.TAIL * traits.is_listed
        self.words = calls.STATE + -(-plain.start.nbytes // 8) + tail
        with _lock:
            self._function = _compile(plain, self.words)

    def states(self, positions: np.ndarray) -> np.ndarray:
        """Returns the games' own states in rows of positions, as a view that can be written to."""
        start = self.plain.start
        flat = positions[:, calls.STATE :].view(start.dtype)[:, : start.size]
        return flat.reshape(len(positions), *start.shape)

    @functools.cached_property
    def start(self) -> np.ndarray:
        """The position that every game starts in, but for its seed and its deal."""
        position = np.zeros((1, self.words), np.int64)
        self.states(position)[:] = self.plain.start
        return position[0]

    @contextlib.contextmanager
    def handle(self) -> Iterator[calls.Handle]:
        """Yields what a kernel needs, and turns a fault in the rules into a RulesError."""
        fault = np.zeros(calls.POSITION + self.words, np.int64)
        try:
            yield calls.Handle(self._function.address, self.words, self.plain.n_actions, fault)
        except calls.FaultError:
            position = fault[None, calls.POSITION :]
            seat, action = int(position[0, calls.SEAT]), int(fault[calls.ACTION])
            has_seed = self.plain.traits.has_chance
            rng = Rng(*position[0, calls.SEED : calls.PAID].tolist()) if has_seed else Rng(0)
            self.plain.explain_fault(self.states(position)[0], seat, action, rng)
