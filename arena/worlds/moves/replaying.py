"""Plays games from their start: openings, games that were kept, and samples of their length.

A *line* is a sequence of moves from the start of a game, as names or as actions. In chess its first
item may be a FEN, and the moves then go on from that position.
"""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._errors import ArenaError, IllegalMoveError
from ..._kernels.tensor_bits import mix
from ..protocol import World
from ..traits import Traits
from . import chess_notation

WorldFunc = Callable[[int], World]
Lines = Sequence[Sequence[Any]]
Line = str | Sequence[str] | Sequence[int]
_MOVE, _NUMBER = re.compile(r"[^\s,;]+"), re.compile(r"(?<!\S)\d+\.+")  # as in 1. e4 e5
_SAMPLE_GAMES, _LONGEST_GAME = 16, 1000


class OpeningError(ArenaError):
    """The opening at `index` in a list cannot be played, for this `reason`."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index, self.reason = index, reason

    def __str__(self) -> str:
        return f"Cannot play openings[{self.index}]: {self.reason}"


class SortedBook(list[list[Any]]):
    """Lines of actions that are sorted, and known to be legal.

    The evaluator sets up only those that it needs, and does not take neighbours in turn if there
    are many, since those are nearly alike.
    """


def refuse_openings(traits: Traits) -> None:
    """Raises if a game of this kind cannot start from a book."""
    if traits.has_tables:
        raise ArenaError("Openings are only for a world with two seats. Leave them out.")
    if traits.is_listed:
        why = (
            "chance: its deals vary the games" if traits.has_chance else "scores: they add to them"
        )
        raise ArenaError(f"Openings are not for a game with {why}. Leave them out.")


def deal_games(world: Any, seeds: torch.Tensor) -> Any:
    """Returns new games of a world that has chance, one for each seed."""
    if not callable(getattr(world, "deal", None)):
        raise ArenaError("A world that has chance needs deal(seeds), which starts seeded games.")
    return world.deal(seeds.to(world.seats.device))


def deal_samples(world: World, count: int, batch: int = 0) -> World:
    """Returns new games of a world that has chance, which are the same on every call."""
    return deal_games(world, mix(~torch.arange(batch * count, (batch + 1) * count)) & 2**63 - 1)


def split_position(line: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Returns a line's FEN, which is empty if it has none, and its moves."""
    return (line[0], line[1:]) if line and chess_notation.is_position(line[0]) else ("", line)


def _split_items(text: str) -> list[str]:
    fen, moves = chess_notation.split_position(text)
    return ([fen] if fen else []) + _MOVE.findall(_NUMBER.sub(" ", moves))


def parse_openings(openings: Any) -> tuple[tuple[Any, ...], ...]:
    """Returns each opening as a tuple of moves. None is no openings."""
    if openings is None:
        return ()
    try:
        lines = [] if isinstance(openings, str) else list(openings)
        moves = (_split_items(x) if isinstance(x, str) else x for x in lines)
        result = tuple(tuple(x.tolist() if hasattr(x, "tolist") else x) for x in moves)
    except TypeError:
        result = ()
    if not result:
        raise ArenaError(f'openings is a list such as ["c3 b4", "a2"], not {openings!r:.60}.')
    return result


def find_actions(world: Any, moves: list[Any]) -> torch.Tensor:
    """Returns the legal action for each game's move, which is a name or an action's number."""
    if hasattr(world, "parse_moves") and all(isinstance(move, str) for move in moves):
        actions = world.parse_moves(moves)
    elif all(isinstance(m, numbers.Integral) or str(m).isdecimal() for m in moves):
        within = [min(max(int(move), -1), world.n_actions) for move in moves]
        actions = torch.tensor(within, device=world.seats.device)
    elif len(moves) > 1:
        alone = [find_actions(world[_make_rows([i], world)], [m]) for i, m in enumerate(moves)]
        actions = torch.cat(alone)
    else:
        raise IllegalMoveError(f"{moves[0]!r} is not an action's number.")
    inside = actions.clamp(0, world.n_actions - 1)
    if not (world.valid.gather(1, inside[:, None])[:, 0] & (inside == actions)).all():
        raise IllegalMoveError(f"{moves[0]!r} is not legal there.")
    return actions


def _make_rows(indices: list[int], world: World) -> torch.Tensor:
    return torch.tensor(indices, device=world.seats.device)


def _start_lines(worldfunc: WorldFunc, lines: Lines) -> tuple[Any, list[list[Any]], Lines]:
    """Returns the position that each line starts from, its FEN in a list, and its moves.

    A FEN comes back in one standard spelling, and is left out if it is the game's usual start.
    """
    world: Any = worldfunc(len(lines))
    fens, moves = zip(*map(split_position, lines), strict=True)
    if not any(fens):
        return world, [[] for _ in lines], moves
    if not hasattr(world, "_set_up"):
        raise IllegalMoveError("only chess can start from a position; give moves.")
    world = world._set_up(fens)
    return world, world.history(), moves


def _play_batch(worldfunc: WorldFunc, lines: Lines) -> tuple[World, list[list[Any]]]:
    """As `play_lines`, but an illegal move raises without saying which line it is in."""
    world, played, lines = _start_lines(worldfunc, lines)
    for ply in range(max(map(len, lines))):
        going = [i for i, line in enumerate(lines) if len(line) > ply]
        part = world[_make_rows(going, world)]
        actions = find_actions(part, [lines[i][ply] for i in going])
        world[_make_rows(going, world)], transition = part.step(actions)
        if transition.terminal.any():
            raise IllegalMoveError(f"{lines[going[0]][ply]!r} ends the game.")
        for i, action in zip(going, actions.tolist(), strict=True):
            played[i].append(action)
    return world, played


def play_lines(worldfunc: WorldFunc, lines: Lines) -> tuple[World, list[list[Any]]]:
    """Returns the position after each line of names or actions, and each line as actions."""
    try:
        return _play_batch(worldfunc, lines)
    except IllegalMoveError:
        for i, line in enumerate(lines):  # one at a time, to find the line at fault
            try:
                _play_batch(worldfunc, [line])
            except IllegalMoveError as error:
                raise OpeningError(i, str(error)) from None
        raise


def measure_mean_length(
    worldfunc: WorldFunc, choose: Callable[[World, int], torch.Tensor]
) -> float:
    """Returns the mean length of a few games whose actions are `choose(world, ply)`."""
    world, moves = worldfunc(_SAMPLE_GAMES), 0
    for ply in range(_LONGEST_GAME):
        moves += world.n_envs
        world, transition = world.step(choose(world, ply))
        if transition.terminal.all():
            break
        world = world[~transition.terminal]
    return moves / _SAMPLE_GAMES


def name_lines(worldfunc: WorldFunc, lines: Lines, deals: Sequence[int] = ()) -> list[list[Any]]:
    """Returns lines of actions by the moves' names, if the world has `move_names`.

    With a seed in `deals` for each line, they also hold what chance did before their last move.
    """
    if not lines:
        return []
    world, names, lines = _start_lines(worldfunc, lines)
    world = deal_games(world, torch.tensor(deals)) if deals else world
    if not hasattr(world, "move_names"):
        return [list(line) for line in lines]
    going = list(range(len(lines)))
    for ply in range(max(map(len, lines))):
        left = [row for row, i in enumerate(going) if len(lines[i]) > ply]
        world, going = world[_make_rows(left, world)], [going[row] for row in left]
        actions = _make_rows([lines[i][ply] for i in going], world)
        ending = [row for row, i in enumerate(going) if len(lines[i]) == ply + 1]
        if deals and ending and hasattr(world, "history"):
            for row, told in zip(ending, world[_make_rows(ending, world)].history(), strict=True):
                names[going[row]] = list(told)
        for i, name in zip(going, world.move_names(actions), strict=True):
            names[i].append(name)
        world = world.step(actions)[0]
    return names
