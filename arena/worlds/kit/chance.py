"""The `rng` that a game's rules draw from, in plain Python and compiled.

Each draw takes the next number of the stream of the game's seed, and picks an outcome by the
inverse of its distribution. So the k-th draw depends on the seed and k alone. OpenSpiel's adapter
draws in the same way, so a game that both have is dealt alike, and can share its ledger.
"""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import extending, types

from ..._kernels.compiling import inlined
from ..._kernels.random_bits import GOLDEN, MIX_1, MIX_2, draw_bits, mix
from ..moves.names import name_chance

ADVICE = (
    "for chance, give the game has_chance=True, and draw only from a last argument of start or "
    "play that is named rng"
)
_BITS = 2**64 - 1


def takes_rng(function: Any) -> bool:
    """Tells whether a rule must be given `rng`."""
    try:
        parameter = inspect.signature(getattr(function, "py_func", function)).parameters.get("rng")
    except (TypeError, ValueError):  # a built-in, such as `dict`
        return False
    return parameter is not None and parameter.default is parameter.empty


def _mix_plainly(x: int) -> int:
    x = (x ^ x >> 30) * MIX_1 & _BITS
    x = (x ^ x >> 27) * MIX_2 & _BITS
    return x ^ x >> 31


@extending.register_jitable(forceinline=True, _nrt=False)
def _pick_below(point: float, count: int) -> int:
    if count < 1:
        raise ValueError("rng has nothing to draw from")
    return int(point * count)


@extending.register_jitable(forceinline=True, _nrt=False)
def _pick_by_weight(point: float, count: int, weights: Any) -> int:
    total, is_sound = 0.0, len(weights) == count
    for i in range(len(weights)):
        total += float(weights[i] * 1.0)
        is_sound &= weights[i] >= 0
    if not (is_sound and 0 < total < np.inf):
        raise ValueError("p must have a weight for each choice, none negative and not all 0")
    passed, picked = 0.0, 0
    for i in range(count - 1):  # with no branch, which the processor could not predict
        passed += float(weights[i] * 1.0)
        picked += (passed <= point * total) & (passed < total)
    return picked


class Rng:
    """A game's chance, with these few methods of NumPy's `Generator`. It notes each outcome."""

    def __init__(self, seed: int, draws: int = 0) -> None:
        self.seed, self.draws, self.outcomes = seed, draws, list[Any]()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"rng has integers, choice, random, shuffle and permutation, but no {name}"
        )

    def copy(self) -> Rng:
        """Returns one that will draw the same, and has noted nothing."""
        return Rng(self.seed, self.draws)

    def start_next_game(self) -> Rng:
        return Rng(_mix_plainly(~self.seed & _BITS) & _BITS >> 1)

    def _draw(self) -> float:
        self.draws += 1
        return (_mix_plainly(_mix_plainly(self.seed) + self.draws * GOLDEN & _BITS) >> 11) / 2**53

    def _note(self, outcome: Any) -> Any:
        self.outcomes.append([outcome])
        return outcome

    def random(self) -> float:
        """Returns a number from 0 up to 1."""
        return self._note(self._draw())

    def integers(self, low: int, high: int | None = None) -> int:
        """Returns a whole number from `low` up to `high`, or from 0 up to `low`."""
        low, high = (0, int(low)) if high is None else (int(low), int(high))
        return self._note(low + _pick_below(self._draw(), high - low))

    def choice(self, a: Any, *, p: Any = None) -> Any:
        """Returns one of a sequence, or of `range(a)`. The weights `p` need not add up to 1."""
        items, point = range(a) if isinstance(a, numbers.Integral) else a, self._draw()
        n = len(items)
        return self._note(
            items[_pick_below(point, n) if p is None else _pick_by_weight(point, n, p)]
        )

    def shuffle(self, x: Any) -> None:
        """Shuffles a list or a row of numbers in place."""
        if getattr(x, "ndim", 1) != 1:
            raise ValueError("rng shuffles only arrays of one dimension")
        for i in range(len(x) - 1):
            j = i + _pick_below(self._draw(), len(x) - i)
            x[i], x[j] = x[j], x[i]
        self.outcomes.append(list(x))

    def permutation(self, x: Any) -> np.ndarray:
        """Returns a shuffled copy of an array, or of `range(x)`."""
        self.shuffle(items := np.arange(int(x)) if isinstance(x, numbers.Integral) else np.array(x))
        return items


def tell_game(moves: list[str], drawn: Sequence[Rng], names: Sequence[str]) -> list[str]:
    """Returns a game's history, from its moves and what it drew at its start and in each of them.

    `names` stand for the numbers from 0 up.
    """

    def name(item: Any) -> str:
        is_named = isinstance(item, numbers.Integral) and 0 <= int(item) < len(names)
        return names[item] if is_named else f"{item:.4g}" if type(item) is float else str(item)

    told = list(moves)
    for place, rng in reversed(list(enumerate(drawn))):
        told[place:place] = (name_chance(" ".join(map(name, items))) for items in rng.outcomes)
    return told


class CompiledRng(NamedTuple):
    """What compiled rules get in place of an `Rng`. Its methods are below, and draw the same."""

    words: Any  # points at a position's seed, which its count of draws follows


RNG_TYPE = types.NamedUniTuple(types.CPointer(types.int64), 1, CompiledRng)


@inlined
def find_next_seed(seed: int) -> Any:
    """Returns the seed of the game that follows one, as `Rng.start_next_game` does."""
    return np.int64(mix(~seed) & np.uint64(_BITS >> 1))


@inlined
def _draw(rng: CompiledRng) -> float:
    rng.words[1] += 1
    return np.int64(draw_bits(mix(rng.words[0]), rng.words[1]) >> np.uint64(11)) / 2.0**53


def _add_method(name: str) -> Any:
    options: Any = {"jit_options": {"forceinline": True}}
    return extending.overload_method(types.NamedUniTuple, name, **options)


def _is_absent(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


# Numba wants an overload's signature, annotations and all, to be that of the function it returns.
@_add_method("random")
def _compile_random(rng):  # type: ignore[no-untyped-def]
    return (lambda rng: _draw(rng)) if rng == RNG_TYPE else None


@_add_method("integers")
def _compile_integers(rng, low, high=None):  # type: ignore[no-untyped-def]
    if rng != RNG_TYPE:
        return None
    if _is_absent(high):
        return lambda rng, low, high=None: _pick_below(_draw(rng), np.int64(low))
    return lambda rng, low, high=None: (
        np.int64(low) + _pick_below(_draw(rng), np.int64(high) - np.int64(low))
    )


@_add_method("choice")
def _compile_choice(rng, a, p=None):  # type: ignore[no-untyped-def]
    if rng != RNG_TYPE:
        return None
    if not isinstance(a, types.Integer):
        return lambda rng, a, p=None: a[rng.choice(len(a), p)]
    if _is_absent(p):
        return lambda rng, a, p=None: rng.integers(a)
    return lambda rng, a, p=None: _pick_by_weight(_draw(rng), a, p)


@_add_method("shuffle")
def _compile_shuffle(rng, x):  # type: ignore[no-untyped-def]
    def shuffle(rng, x):  # type: ignore[no-untyped-def]
        for i in range(len(x) - 1):
            j = rng.integers(i, len(x))
            x[i], x[j] = x[j], x[i]

    return shuffle if rng == RNG_TYPE and getattr(x, "ndim", 1) == 1 else None


@_add_method("permutation")
def _compile_permutation(rng, x):  # type: ignore[no-untyped-def]
    def permute(rng, x):  # type: ignore[no-untyped-def]
        items = np.asarray(x).copy()
        rng.shuffle(items)
        return items

    if rng != RNG_TYPE:
        return None
    return (
        (lambda rng, x: rng.permutation(np.arange(x))) if isinstance(x, types.Integer) else permute
    )
