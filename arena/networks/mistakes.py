"""Finds the usual mistakes in the code that joins a network to a game.

Each is undone from outside, by rearranging the network's input or outputs. A network has the
mistake if it then scores far better in a quiz, and too well to be untrained.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .._errors import NetworkError
from .boards import has_planes_last, locate_cells
from .outputs import OUTCOMES, Network, Reading
from .quiz import Quiz

# By benchmarks/network_trial.py. A trained network's score is above both of the first two.
_LEAST_SCORE, _TIMES_LUCK = 0.45, 3.5
_LEAST_GAIN = 0.25  # from a network's score as it is to its score when mended
_SECOND_MISTAKE = 0.1  # what naming two mistakes must gain over naming one
_ROUNDS = ((48, 32), (160, 6), (512, 1))  # a shortened quiz's size, and the reshapings that pass it
_LIKELIEST = 3  # reshapings, which are listed first and need not pass those
_MOST_PLANES = 4  # whose every choice and order is tried
_BATCH = 256

UPSIDE_DOWN = "gets the board's rows upside down", "flip them"
RESHAPED = "gets its planes reshaped", "use permute in place of reshape or view"
NEGATED = "gives its value negated", "return it for the mover"
FIRST_PLAYER = "gives its value for the first player", "negate it when seat 1 is to move"
SECOND_PLAYER = "gives its value for the second player", "negate it when seat 0 is to move"
DRAW_LAST = "gives its outcomes as win, loss, draw", "return them as win, draw, loss"
Fault = tuple[str, str]  # what the network seems to do, and the fix


@dataclass(frozen=True)
class Mistake:
    """What seems wrong with a network, with its score in the quiz as it is and when mended."""

    faults: tuple[Fault, ...]
    score: float
    mended: float


@dataclass(frozen=True)
class _Layout:
    """A rearrangement, as the place that each entry is taken from."""

    faults: tuple[Fault, ...]
    inputs: torch.Tensor  # (2, entries): for each seat
    actions: torch.Tensor | slice = field(default_factory=lambda: slice(None))


def _move_entries(size: int, *pairs: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    """Returns `_Layout.inputs` from a pair of targets and sources, or from one for each seat."""
    inputs = torch.arange(size).repeat(2, 1)
    for seat, (targets, sources) in zip(range(2), itertools.cycle(pairs)):
        inputs[seat, targets.flatten()] = sources.flatten()
    return inputs


def _list_flips(cells: torch.Tensor, size: int, n_actions: int) -> Iterator[_Layout]:
    flipped, area = _move_entries(size, (cells, cells.flip(1))), cells[0].numel()
    yield _Layout((UPSIDE_DOWN,), flipped)
    if n_actions - area in (0, 1):  # the actions are cells, and may be upside down too
        actions = torch.arange(n_actions)
        actions[:area] = actions[:area].view(cells.shape[1:]).flip(0).flatten()
        yield _Layout((UPSIDE_DOWN,), flipped, actions)
        yield _Layout((UPSIDE_DOWN,), _move_entries(size), actions)


def _list_reshapings(
    cells: torch.Tensor, shape: tuple[int, ...], used: list[int]
) -> Iterator[_Layout]:
    """Yields what would undo a reshape, after any picking, ordering and flipping of the planes."""
    size, every = torch.Size(shape).numel(), tuple(range(len(cells)))
    last = len(shape) == 3 and has_planes_last(shape)

    def pair(planes: tuple[int, ...], flip: bool) -> tuple[torch.Tensor, torch.Tensor]:
        first = cells[list(planes)].flip(1) if flip else cells[list(planes)]
        return (first.permute(1, 2, 0), first) if last else (first, first.permute(1, 2, 0))

    # This one was permuted when it need not have been, and then flattened.
    yield _Layout((RESHAPED,), _move_entries(size, pair(every, False)[::-1]))
    orders = [tuple(used), every]
    if len(used) <= _MOST_PLANES:
        orders += (p for n in range(2, len(used) + 1) for p in itertools.permutations(used, n))
    for planes, flip in itertools.product(dict.fromkeys(filter(None, orders)), (False, True)):
        yield _Layout((RESHAPED,), _move_entries(size, pair(planes, flip)))
        if 1 < len(planes) < len(used):  # another plane may say which of two is the mover's
            swapped = pair((planes[1], planes[0], *planes[2:]), flip)
            yield _Layout((RESHAPED,), _move_entries(size, pair(planes, flip), swapped))


class _Trial:
    def __init__(self, heads: Network, reading: Reading) -> None:
        self._heads, self._reading = heads, reading

    def run(self, obs: torch.Tensor) -> list[torch.Tensor]:
        """Returns the heads, or nothing if it fails: it need not take what is no position."""
        try:
            parts = [self._heads(batch.clone()) for batch in obs.split(_BATCH)]
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception:
            return []
        heads = [torch.cat(part).cpu() for part in zip(*parts, strict=True)]
        return [] if heads[1].isnan().any() else heads

    def find_used_planes(self, obs: torch.Tensor, cells: torch.Tensor) -> list[int]:
        """Returns the planes that the network's answer depends on."""

        def answer(plane: torch.Tensor) -> list[Any]:
            mixed = obs.flatten(1).clone()
            mixed[:, plane] = mixed[:, plane].flip(0)
            return [head.tolist() for head in self.run(mixed.view_as(obs))]

        usual = answer(cells[:0].flatten())
        return [i for i, p in enumerate(cells) if answer(p.flatten()) != usual]

    def score(self, quiz: Quiz, layout: _Layout) -> dict[tuple[Fault, ...], float]:
        """Returns the quiz's score under a layout, alone and with each change of value."""
        places = layout.inputs[(quiz.signs < 0).long()]
        if not (heads := self.run(quiz.obs.flatten(1).gather(1, places).view_as(quiz.obs))):
            return {}
        policy, value = heads
        logits, values = self._reading.apply(policy[:, layout.actions], value)
        changes: dict[tuple[Fault, ...], torch.Tensor] = {
            (): values,
            (NEGATED,): -values,
            (FIRST_PLAYER,): values * quiz.signs,
            (SECOND_PLAYER,): -values * quiz.signs,
        }
        if value.shape[1] == OUTCOMES:
            changes[DRAW_LAST,] = self._reading.apply(policy, value[:, [0, 2, 1]])[1]
        return {layout.faults + more: quiz.score(logits, v) for more, v in changes.items()}


def _pick_reshapings(trial: _Trial, quiz: Quiz, cells: torch.Tensor) -> list[_Layout]:
    """Returns the few reshapings that do best in ever longer parts of the quiz."""
    used = trial.find_used_planes(quiz.shorten(8).obs, cells)
    layouts = list(_list_reshapings(cells, tuple(quiz.obs.shape[1:]), used))
    likeliest, layouts = layouts[:_LIKELIEST], layouts[_LIKELIEST:]
    for length, passing in _ROUNDS:
        if len(layouts) > passing:
            short = quiz.shorten(length)
            best = [trial.score(short, layout).get((RESHAPED,), -1.0) for layout in layouts]
            layouts = [layouts[i] for i in torch.tensor(best).topk(passing).indices]
    return likeliest + layouts


def find_mistake(heads: Network, reading: Reading, quiz: Quiz) -> Mistake | None:
    """Returns the mistake that a network seems to have, or None.

    Raises:
        NetworkError: If it gives NaN, or fails, on the quiz as it is.
    """
    trial, size = _Trial(heads, reading), quiz.obs[0].numel()
    if not (scores := trial.score(quiz, _Layout((), _move_entries(size)))):
        raise NetworkError(0)
    as_it_is, found = scores[()], list(scores.items())
    trained = max(_LEAST_SCORE, _TIMES_LUCK * quiz.luck)
    if (cells := locate_cells(tuple(quiz.obs.shape[1:]), quiz.n_actions)) is not None:
        layouts = list(_list_flips(cells, size, quiz.n_actions))
        if len(cells) > 1 and as_it_is < trained:  # no network does so well on scrambled planes
            layouts += _pick_reshapings(trial, quiz, cells)
        found += (entry for layout in layouts for entry in trial.score(quiz, layout).items())
    mistakes = [
        Mistake(faults, as_it_is, mended)
        for faults, mended in found
        if mended >= max(trained, as_it_is + _LEAST_GAIN)
    ]
    return max(mistakes, key=lambda m: m.mended - _SECOND_MISTAKE * len(m.faults), default=None)
