"""The engines that are known by name, and how a description such as `stockfish:nodes=100` reads."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._errors import ArenaError


@dataclass(frozen=True)
class Preset:
    """How to run and talk to one kind of engine. `install` is advice for when it is missing."""

    dialect: str
    plays: str  # a pattern for a world's rules
    program: str = ""
    install: str = ""
    arguments: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)
    prefix: str = ""  # of the GTP command that sets an option
    on_crash: str = "check its install"
    leaves_dead_stones: bool = False  # whether it may pass in Go before it has captured them


_CHESS = r"openspiel/chess\(\)"
GO = r"openspiel/go\((?!.*handicap)"
# OpenSpiel scores every stone on the board as alive.
_GNUGO_RULES = ("--chinese-rules", "--capture-all-dead", "--never-resign", "--positional-superko")
PRESETS = {
    "stockfish": Preset(
        "uci", _CHESS, "stockfish", "apt install stockfish", defaults={"nodes": 1000}
    ),
    "sunfish": Preset("uci", _CHESS, "sunfish-uci", "pipx install sunfish", defaults={"depth": 2}),
    "gnugo": Preset(
        "gtp",
        GO,
        "gnugo",
        "apt install gnugo",
        ("--mode", "gtp", *_GNUGO_RULES),
        defaults={"level": 1},
    ),
    "mohex": Preset(
        "gtp",
        "hex-",
        "mohex",
        "build benzene-vanilla-cmake at commit f888938",
        ("--use-logfile=0", "--quiet"),
        ("param_game allow_swap 0",),
        # Otherwise it keeps its tree through `clear_board`, and one game affects another.
        {"max_games": 1000, "reuse_subtree": 0},
        "param_mohex ",
        "build benzene-vanilla-cmake at commit f888938, as later ones crash in decided positions",
    ),
    "uci": Preset("uci", _CHESS),
    "gtp": Preset("gtp", f"hex-|{GO}", leaves_dead_stones=True),
}


def _parse_value(text: str) -> Any:
    return int(text) if re.fullmatch(r"-?[0-9]+", text) else text


def parse_description(description: str) -> tuple[str, dict[str, Any]]:
    """Returns the kind and the options in a description such as `stockfish:nodes=100`."""
    kind, _, rest = str(description).partition(":")
    if (kind := kind.strip().lower()) not in PRESETS:
        raise ArenaError(
            f"No engine {kind!r}; use {', '.join(PRESETS)}, as in stockfish:nodes=100."
        )
    parts = [part.partition("=") for part in re.split(r",(?=[\w\s]+=)", rest) if part.strip()]
    if bare := [name for name, equals, _ in parts if not equals]:
        raise ArenaError(f"An engine's option is NAME=VALUE, not {bare[0]!r}.")
    return kind, {name.strip(): _parse_value(value.strip()) for name, _, value in parts}


def split_command(kind: str, command: str | os.PathLike[str] | Sequence[str] | None) -> list[str]:
    """Returns a command as a program and its arguments. With none, it is the kind's program."""
    if isinstance(command, os.PathLike) or (isinstance(command, str) and os.path.isfile(command)):
        command = [os.fspath(command)]
    try:
        found = shlex.split(command) if isinstance(command, str) else list(map(str, command or ()))
    except (ValueError, TypeError):
        raise ArenaError(f"Cannot read the command {command!r}; check its quotes.") from None
    if not found and not PRESETS[kind].program:
        raise ArenaError(f"Say what to run, as in {kind}:command=/path/to/engine.")
    return found or [PRESETS[kind].program]


def locate_program(kind: str, program: str) -> str:
    """Returns a program's path, or raises with advice on installing that kind of engine."""
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/games"])
    if found := shutil.which(os.path.expanduser(program), path=path):
        return found
    install = PRESETS[kind].install and f"{PRESETS[kind].install}, or "
    raise ArenaError(f"Cannot find the program {program}; {install}give {kind}:command=PATH.")
