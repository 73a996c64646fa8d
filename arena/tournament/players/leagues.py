"""Sorts the selected runs' snapshots into leagues, one for each game and board size."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from tracking import DamageWarning, runs, storage
from tracking._shared import Selection, list_patterns

from ... import _loading, _registry
from ..._errors import ArenaError, UnwantedParamError
from ..._kernels import hardware
from ..._ledger import names
from ..._params import DEFAULT_NODES
from ...evaluator.simulating import Simulator
from ...search.settings import Settings
from ...worlds import World
from ...worlds.moves.replaying import WorldFunc
from ...worlds.traits import Traits
from .player import Player, choose_searches, make_snapshot_players


@dataclass(frozen=True)
class League:
    """The snapshots that play one game on one size of board."""

    rules: str
    params: dict[str, Any]  # enough to make its worlds
    snapshots: list[Player]
    label: str = ""  # of a user's game's behaviour, once `Recognizer.identify_game` has found it
    # The metadata of all the snapshots of its runs, where that has been read.
    saved: dict[str, dict[int, Any]] = field(default_factory=dict)

    @property
    def ledger_rules(self) -> str:
        return f"{self.rules}/{self.label}" if self.label else self.rules

    @property
    def traits(self) -> Traits:
        return _registry.find_traits(self.params)

    @property
    def simulator(self) -> Simulator | None:
        return _registry.find_simulator(self.params)

    def make_worldfunc(self, device: str | torch.device = "cpu") -> WorldFunc:
        """Returns a function that makes new games.

        It holds the game's factory and not its name, since a worker has registered no game.
        """
        factory = _registry.find_game_factory(self.params)
        return functools.partial(_make_world, factory, self.params["boardsize"], device)


def _make_world(factory: _registry.GameFactory, boardsize: Any, device: Any, n_envs: int) -> World:
    return factory(n_envs, boardsize, hardware.resolve(device))


def make_league(params: Mapping[str, Any]) -> League:
    return League(_registry.name_rules(params), dict(params), [])


def make_league_for_game(game: str | None, boardsize: int | None, max_moves: int | None) -> League:
    if game is None:
        raise ArenaError("Say which game they are to play, as in --game chess.")
    return make_league({"game": game, "boardsize": boardsize, "max_moves": max_moves})


def _spread_snapshots(snapshots: dict[int, Any], most: int | None) -> dict[int, Any]:
    """Returns at most so many snapshots, evenly spread, with the last and then the first."""
    numbers = list(snapshots)
    places = np.linspace(len(numbers) - 1, 0, min(most or len(numbers), len(numbers)))
    return {numbers[i]: snapshots[numbers[i]] for i in places.round().astype(int)[::-1]}


def group_runs(
    selection: Selection,
    searches: Sequence[Settings],
    failures: dict[str, str],
    most: int | None = None,
) -> list[League]:
    """Returns the selection's leagues, in which each snapshot plays at each count of nodes.

    A run that cannot take part is added to `failures`. A whole run has at `most` so many snapshots.
    """
    wanted = list_patterns(selection, ArenaError)
    found: dict[str, League] = {}
    single: list[Any] = list(filter(names.selects_snapshot, wanted))
    whole = runs.select(*(pattern for pattern in wanted if pattern not in single))
    chosen: list[tuple[str, Any, Any]] = [(run, None, None) for run in whole]
    chosen += map(names.find_snapshot, single)
    empty = []
    for run, idx, nodes in chosen:
        with warnings.catch_warnings(record=True, action="always", category=DamageWarning) as told:
            saved = storage.snapshots(run)
        if told:
            failures[run] = " ".join(str(warning.message) for warning in told)
        if not saved:
            empty.append(run)
            continue
        snapshots = _spread_snapshots(saved, most) if idx is None else {idx: saved[idx]}
        own = choose_searches(run, searches, nodes)
        try:
            params = _loading.read_params(run)
            rules = _registry.name_rules(params)
            entered = make_snapshot_players(run, params, snapshots, own)
        except ArenaError as error:
            failures[run] = str(error)
            if isinstance(error, UnwantedParamError) and "_imported" in runs.info(run):
                failures[run] += f" To remove it, import again with -p {error.param}=null."
            continue
        # One point at another count would be out of place on the run's published curve.
        if nodes not in (None, 0, params.get("nodes", DEFAULT_NODES)):
            entered = [replace(player, published=False) for player in entered]
        found.setdefault(rules, League(rules, params, [])).snapshots.extend(entered)
        found[rules].saved[run] = saved
    if not found and failures:
        raise ArenaError("{} cannot play: {}".format(*next(iter(failures.items()))))
    if not found:
        raise ArenaError(
            f"{' '.join(map(str, wanted))} selects {len(chosen)} runs, but none has a snapshot; "
            "`arena train` makes some."
        )
    if empty:
        message = f"Left out {len(empty)} runs with no snapshots, such as {empty[0]}."
        warnings.warn(message, stacklevel=3)
    return sorted(found.values(), key=lambda league: (len(league.rules), league.rules))
