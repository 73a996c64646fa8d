"""Sets up a file's won positions in each league's game, with a mask of their winning actions."""

from __future__ import annotations

import hashlib
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tracking import runs
from tracking._shared import find_near_name

from ... import _registry
from ..._errors import ArenaError, IllegalMoveError
from ..._params import DEFAULT_GAME
from ...worlds import World
from ...worlds.games import built_in
from ...worlds.moves import replaying
from ..players.leagues import League
from .probe_files import SolvedPosition

_BLOCK = 512  # positions that are set up and searched at once


@dataclass(frozen=True)
class PositionBatch:
    world: World
    winning: torch.Tensor  # (n_envs, n_actions) bool
    seeds: torch.Tensor  # (n_envs,) int64


def _get_board(league: League) -> tuple[str, int | None]:
    """Returns a league's game, with none of OpenSpiel's settings, and the side of its board."""
    game, size = str(_registry.get_name(_registry.GAME, league.params)), league.params["boardsize"]
    return game.partition("(")[0], size or getattr(league.make_worldfunc()(1), "boardsize", None)


def _describe_board(game: str | None, size: int | None) -> str:
    return " ".join(filter(None, [game, f"size {size}" if size else None])) or "any game"


def _simplify_name(game: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", game).casefold())


def _resolve_games(
    name: str, solved: list[SolvedPosition], played: set[str]
) -> dict[str | None, Any]:
    """Returns the game that each name in a file means, whatever its case and punctuation.

    A name that is nearly one of those `played` is refused, unless it is another game's.
    """
    meant: dict[str | None, Any] = {None: None}
    stored = runs.pandas().reindex(columns=[_registry.GAME])[_registry.GAME].dropna().map(str)
    known = [*sorted(played), DEFAULT_GAME, "chess", *built_in.GAMES]
    known += [game.partition("(")[0] for game in stored]
    by_simple_name = {_simplify_name(game): game for game in reversed(known)}
    for one in solved:
        if one.game is None or one.game in meant:
            continue
        simple = _simplify_name(one.game)
        meant[one.game] = one.game if one.game in known else by_simple_name.get(simple, one.game)
        if meant[one.game] in known:
            continue
        place = f'{name}, line {one.number}: no run plays the "game" {one.game!r:.60}'
        longer = (game for game in sorted(played) if simple.startswith(_simplify_name(game)))
        if near := find_near_name(one.game, played) or next(longer, None):
            raise ArenaError(
                f'{place}; write "{near}", with its board in "size", or move another game\'s '
                "positions to their own file."
            )
        warnings.warn(f"{place}, so its positions are left out.", stacklevel=4)
    return meant


def group_by_league(
    name: str, solved: list[SolvedPosition], leagues: list[League]
) -> dict[str, list[SolvedPosition]]:
    """Returns the positions of each league that has a won one, by its rules."""
    boards = {league.rules: _get_board(league) for league in leagues}
    found: dict[str, list[SolvedPosition]] = {rules: [] for rules in boards}
    games = _resolve_games(name, solved, {game for game, _ in boards.values()})
    for one in solved:
        suited = [
            rules
            for rules, (game, size) in boards.items()
            if games[one.game] in (None, game) and one.size in (None, size)
        ]
        # The same moves are often legal in another game, where other moves win.
        if len(apart := {boards[rules]: rules for rules in suited}) > 1:
            raise ArenaError(
                f"{name}, line {one.number}: this could be for {' or '.join(apart.values())}; "
                'select runs of one game and board, or give each line its "game" and "size".'
            )
        for rules in suited:
            found[rules].append(one)
    won = {rules: some for rules, some in found.items() if any(one.winning != () for one in some)}
    if lacking := ", ".join(_describe_board(*boards[rules]) for rules in found if rules not in won):
        held = dict.fromkeys(_describe_board(p.game, p.size) for p in solved if p.winning != ())
        has = f"it has them for {', '.join(list(held)[:8])}" if held else "all of them are lost"
        message = f"{name} has no won positions for {lacking}; {has}"
        if not won:
            raise ArenaError(f"{message}, so select other runs or another file.")
        warnings.warn(f"Left out some runs, since {message}.", stacklevel=3)
    return won


def _mask_moves(world: World, moves: list[tuple[Any, ...]]) -> torch.Tensor:
    """Returns a mask of each game's listed moves. `OpeningError` says which is illegal."""
    mask = torch.zeros_like(world.valid)
    if not (listed := [(row, move) for row, some in enumerate(moves) for move in some]):
        return mask
    rows = torch.tensor([row for row, _ in listed], device=mask.device)
    try:
        mask[rows, replaying.find_actions(world[rows], [move for _, move in listed])] = True
    except IllegalMoveError:
        for i, (row, move) in enumerate(listed):  # one at a time, to find the move at fault
            try:
                replaying.find_actions(world[rows[i : i + 1]], [move])
            except IllegalMoveError as error:
                raise replaying.OpeningError(row, str(error)) from None
        raise
    return mask


def _split_batches(solved: list[SolvedPosition]) -> Iterator[tuple[SolvedPosition, ...]]:
    """Splits positions into batches. Names and numbers go apart, as "4" need not be action 4."""
    for numbered in (False, True):
        alike = (one for one in solved if one.numbered == numbered)
        while batch := tuple(itertools.islice(alike, _BLOCK)):
            yield batch


def _hash_parts(*parts: Any) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 2


def set_up_positions(
    name: str, solved: list[SolvedPosition], league: League, device: torch.device, seed: int
) -> list[PositionBatch]:
    """Checks a league's positions, lost ones too, and returns those that are won, once each."""
    if league.traits.has_chance:
        raise ArenaError(
            f"{league.rules} has chance, so moves alone do not give a position; select other "
            "runs, or probe them with --exploitability and no file."
        )
    found, repeats = [], 0
    answers: dict[tuple[Any, ...], tuple[list[int], int]] = {}  # by line: winning actions, number
    seen: set[int] = set()
    for batch in _split_batches(solved):
        try:
            lines = [one.moves for one in batch]
            world, played = replaying.play_lines(league.make_worldfunc(device), lines)
            winning = _mask_moves(world, [one.winning or () for one in batch])
            losing = _mask_moves(world, [one.losing for one in batch])
        except replaying.OpeningError as error:
            place = f"{name}, line {batch[error.index].number}"
            raise ArenaError(f"{place}: in {league.rules}, {error.reason}") from None
        valid, obs, seats, kept = world.valid, world.obs.cpu().numpy(), world.seats.tolist(), []
        for row, one in enumerate(batch):
            if one.winning is None:
                winning[row] = valid[row] & ~losing[row]
            if (winning[row] & losing[row]).any():
                raise ArenaError(f"{name}, line {one.number}: a move is in bm and am; keep one.")
            actions = winning[row].nonzero()[:, 0].tolist()
            before, number = answers.setdefault(tuple(played[row]), (actions, one.number))
            if before != actions:
                raise ArenaError(
                    f"{name}, line {one.number}: line {number} has this position with other "
                    "winning moves; list them all on one line."
                )
            # Moves in another order may reach the same position, which would shrink the error.
            key = _hash_parts(hashlib.sha256(obs[row].tobytes()).digest(), seats[row], actions)
            repeats += bool(actions) and key in seen
            kept += [row] * (bool(actions) and key not in seen)
            seen.add(key)
        if kept:
            # A position's seed is its own, so that the file's order and length change nothing.
            rows = torch.tensor(kept, device=winning.device)
            seeds = rows.new_tensor([_hash_parts(seed, played[row]) for row in kept])
            found.append(PositionBatch(world[rows], winning[rows], seeds))
    if not found:
        raise ArenaError(f"{name} leaves no winning move in {league.rules}; add some with bm.")
    if repeats:
        message = f"Left out {repeats} of the positions in {name}, which repeat another."
        warnings.warn(message, stacklevel=3)
    return found
