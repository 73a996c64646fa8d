"""The evidence of an edit to a simulator or its players: their code, and a few games.

Games are dear, and two of them show little. So code that is as it was keeps its games, and edited
code loses them only if games that used to repeat now reliably end otherwise.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import json
import sys
import types
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tracking import TrackingError, storage

from ... import _loading, _registry
from ..._errors import LIBRARIES, OUR_PACKAGES, ArenaError
from ..._ledger.schema import subject_of
from ...evaluator.simulating import Simulator, play_outcomes
from ...evaluator.tables import Table
from .behaviours import Sample, round_numbers
from .player import Player, make_snapshot_players

_SEEDS = (1, 2)
_CONFIRMATIONS = 4  # a simulator that does not repeat itself may have seemed to, by luck
_DEEPEST = 40
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic)


def _is_users(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    top = (module or "").partition(".")[0]
    return top not in (*OUR_PACKAGES, *sys.stdlib_module_names) and not file.startswith(LIBRARIES)


def _list_steps(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Yields what code does, without its lines, its docstring or its variables' names."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _list_steps(step.argval)
        elif step.opcode in (*dis.hasconst, *dis.hasname):
            yield step.opname, step.argval
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            yield step.opname, step.arg


def _list_parts(thing: Any) -> list[Any]:
    """Returns what a thing is made of, as far as that is the user's own."""
    if isinstance(thing, types.FunctionType):
        steps = list(_list_steps(thing.__code__))
        names = [name for _, name in steps if isinstance(name, str)]
        used = [thing.__globals__.get(name) for op, name in steps if op == "LOAD_GLOBAL"]
        used += [cell.cell_contents for cell in thing.__closure__ or () if cell != types.CellType()]
        for module in used:  # which grows, as packages lead to their modules
            if isinstance(module, types.ModuleType) and _is_users(module.__name__):
                found = (vars(module).get(name) for name in names)
                used += [part for part in found if all(part is not old for old in used)]
        return [steps, used, thing.__defaults__, thing.__kwdefaults__]
    if isinstance(thing, type):
        own = {k: v for k, v in vars(thing).items() if callable(v) or not k.startswith("__")}
        return [thing.__bases__, own]
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, set | frozenset):
        return sorted(map(digest_code, thing))
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    wrapped = (getattr(thing, name, None) for name in ("__wrapped__", "fget", "py_func"))
    if _is_users(type(thing).__module__) or isinstance(thing, torch.nn.Module):
        return [type(thing), getattr(thing, "__dict__", None)]
    return [type(thing), *filter(None, wrapped)] if not isinstance(thing, types.ModuleType) else []


def digest_code(root: Any, with_arrays: bool = False) -> str:
    """Returns a checksum of the user's code and plain values that a function or object reaches."""
    digest, seen = hashlib.sha256(), dict[int, Any]()

    def add(thing: Any, depth: int) -> None:
        is_code = isinstance(thing, type | types.FunctionType)
        if isinstance(thing, _PLAIN):
            digest.update(f"{thing!r},".encode(errors="replace"))
        elif isinstance(thing, np.ndarray | torch.Tensor):
            if with_arrays:
                digest.update(repr(thing.tolist()).encode())
        elif is_code and depth and not _is_users(thing.__module__):
            digest.update(thing.__qualname__.encode())
        elif id(thing) not in seen and depth < _DEEPEST:
            if not isinstance(thing, tuple | frozenset):  # which Python shares as it likes
                seen[id(thing)] = thing
            digest.update(b"(")
            for part in _list_parts(thing):
                add(part, depth + 1)
            digest.update(b")")

    add(root, 0)
    return digest.hexdigest()[:16]


def name_maker(player: Player) -> str:
    """Returns the subject of a simulator's player. All the snapshots of one factory share it."""
    spec = json.loads(player.spec)
    return spec["agent"] if player.run else subject_of(spec)


def digest_maker(player: Player) -> str:
    """Returns the `digest_code` of a player's factory, or of the object that was given."""
    if player.run:
        maker = _loading.find_users_agent(_loading.read_params(player.run))
    else:
        maker = player.load.args[0]  # type: ignore[attr-defined]
    if isinstance(maker, _registry.Entry):
        return digest_code(maker.factory)
    return digest_code(maker, with_arrays=True)


def _play_alone(simulator: Simulator, player: Player, seeds: Sequence[int]) -> list[Any]:
    """Returns how a game with this player in every seat ends for each seed. None is a failure."""
    tables = deque(Table((0,) * simulator.seats, seed) for seed in seeds)
    ended = [end for some in play_outcomes(simulator, {0: player.loader}, tables) for end in some]
    ended.sort(key=lambda end: end[0].deal)
    return [end.returns and round_numbers([*end.returns, end.draws], 5) for _, end in ended]


def take_sample(simulator: Simulator, player: Player) -> Sample:
    """Returns a player's games against itself, or no games if they do not repeat."""
    games = _play_alone(simulator, player, _SEEDS)
    repeats = not any(games) or _play_alone(simulator, player, _SEEDS) == games
    return {"run": player.run, "idx": player.idx, "games": games * repeats}


def find_player(sample: Sample) -> Player | None:
    """Returns the snapshot that played a sample's games, if one did and it can still play."""
    if not (run := sample.get("run")):
        return None
    try:
        saved = {sample["idx"]: storage.snapshots(run)[sample["idx"]]}
        return make_snapshot_players(run, _loading.read_params(run), saved)[0]
    except (KeyError, TrackingError, ArenaError):
        return None


def plays_otherwise(
    simulator: Simulator, sample: Sample, extra: Player | None = None, is_edited: bool = True
) -> bool:
    """Tells whether a sample's games now end another way, time after time.

    They are played by the sample's snapshot, or else by `extra`. A failure shows nothing. Code that
    is not edited replays only one game, and none that failed.
    """
    player = find_player(sample) if sample["run"] else extra
    for seed, then in zip(_SEEDS if is_edited else _SEEDS[:1], sample["games"], strict=False):
        if player and (then or is_edited):
            [now] = _play_alone(simulator, player, [seed])
            if now and now != then:
                again = _play_alone(simulator, player, [seed] * _CONFIRMATIONS)
                return then is None or again == [now] * _CONFIRMATIONS
    return False
