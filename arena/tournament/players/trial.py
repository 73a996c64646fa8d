"""Tries a run's network for the usual mistakes, before it is rated."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tracking import storage

from ... import _loading, _registry
from ..._errors import ArenaError, NetworkError
from ...networks.mistakes import find_mistake
from ...networks.models import use_eval_mode
from ...networks.quiz import Quiz, make_quiz

_CPU = torch.device("cpu")
_quizzes: dict[Any, Quiz] = {}  # by game


class MistakeError(ArenaError):
    """A run's network seems to be joined wrongly to its game."""


def try_network(run: str, device: torch.device = _CPU, agent: Any = None) -> None:
    """Raises MistakeError if a run's network predicts far better with a usual mistake undone.

    It tries `agent`, or else the newest snapshot that can play. Whatever else is wrong with a
    snapshot is left for its games to report. Policies and eelo's own networks are not tried.
    """
    params = _loading.read_params(run)
    if not _loading.has_foreign_network(params) or _loading.choose_policy(params):
        return
    world = _registry.make_world(params, 1, _CPU)
    if (game := _loading.identify_game(params)) not in _quizzes:
        _registry.check_game(params)
        _quizzes[game] = make_quiz(world)
    for idx in [None] if agent else reversed(storage.snapshots(run)):
        try:
            model = (agent or _loading.load_agent(run, idx, device))._model(world)
        except Exception:  # a user's code may raise anything
            continue
        heads = functools.partial(model.run_heads, n_actions=world.n_actions)
        try:
            with use_eval_mode([model]):
                mistake = find_mistake(heads, model.reading, _quizzes[game])
        except (NetworkError, torch.OutOfMemoryError, MemoryError):
            continue
        if not mistake:
            return
        faults, fixes = (" and ".join(words) for words in zip(*mistake.faults, strict=True))
        raise MistakeError(
            f"It seems that the network of {run} {faults}: with that undone, its score for "
            f"predicting short games goes from {mistake.score:.2f} to {mistake.mended:.2f}. In its "
            f"forward, {fixes}; or to rate it as it is, pass --skip-trial (skip_trial=True)."
        )
