"""The kinds of engine, and a pool of one engine's processes as an agent."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import re
import shlex
import shutil
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import torch

from ..._errors import ArenaError, IllegalMoveError, check_int
from ...worlds import World
from ...worlds.moves import replaying
from ...worlds.traits import get_traits
from ..protocol import RESIGNED, Decision, resolve_seeds, split_outcomes
from .dialects import GTP, LIMITS, UCI, Position, choose_capture
from .process import Fault, Process

# An engine is broken after _IN_A_ROW faults in a row. It is also broken once it has _IN_ALL faults,
# if that is at least one for every _MOVES_PER_FAULT moves.
_IN_A_ROW, _IN_ALL, _MOVES_PER_FAULT = 3, 5, 100
# Options that name a file which the engine writes, and which so differs after every game.
_WRITTEN = re.compile(r"log|output|trace|cache|hash|^-o$", re.IGNORECASE)
_DEAD_STONES = (
    "so it would lose won games of Go by leaving dead stones on the board; set it to capture them, "
    "as under Tromp-Taylor rules, and say so with the option captures_dead=true."
)


@dataclasses.dataclass(frozen=True)
class Preset:
    """How to run and talk to one kind of engine. `install` is advice for when it is missing."""

    dialect: str
    plays: str  # a pattern for a world's rules
    program: str = ""
    install: str = ""
    arguments: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    prefix: str = ""  # of the GTP command that sets an option
    on_crash: str = "check its install"
    leaves_dead_stones: bool = False  # whether it may pass in Go before it has captured them


_CHESS = r"openspiel/chess\(\)"
_GO = r"openspiel/go\((?!.*handicap)"
# OpenSpiel scores every stone on the board as alive.
_GNUGO_RULES = ("--chinese-rules", "--capture-all-dead", "--never-resign", "--positional-superko")
_GNUGO_FLAGS = ("--mode", "gtp", *_GNUGO_RULES)
PRESETS = {
    "stockfish": Preset(
        "uci", _CHESS, "stockfish", "apt install stockfish", defaults={"nodes": 1000}
    ),
    "sunfish": Preset("uci", _CHESS, "sunfish-uci", "pipx install sunfish", defaults={"depth": 2}),
    "gnugo": Preset("gtp", _GO, "gnugo", "apt install gnugo", _GNUGO_FLAGS, defaults={"level": 1}),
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
    "gtp": Preset("gtp", f"hex-|{_GO}", leaves_dead_stones=True),
}


def _parse_description(description: str) -> tuple[str, dict[str, Any]]:
    kind, _, rest = str(description).partition(":")
    if (kind := kind.strip().lower()) not in PRESETS:
        raise ArenaError(f"No engine {kind!r}; use {', '.join(PRESETS)}, as in gnugo:level=1.")
    parts = [part.partition("=") for part in re.split(r",(?=[\w\s]+=)", rest) if part.strip()]
    if bare := [name for name, equals, _ in parts if not equals]:
        raise ArenaError(f"An engine's option is NAME=VALUE, not {bare[0]!r}.")
    texts = {name.strip(): value.strip() for name, _, value in parts}
    return kind, {k: int(v) if re.fullmatch(r"-?[0-9]+", v) else v for k, v in texts.items()}


def _split_command(kind: str, command: str | os.PathLike[str] | Sequence[str] | None) -> list[str]:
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


class Engine:
    """A GTP or UCI program as an agent, such as `Engine("stockfish", nodes=100)`.

    Processes start when they are first needed. If one hangs, crashes, breaks its protocol or plays
    an illegal move, that game is forfeited and the process is replaced. `close`, or the end of a
    `with` block or of the program, ends them all. docs/engines.md lists each kind's options.

    In Go, a `gtp` engine that passes is asked again with `kgs-genmove_cleanup`. If it knows only
    `final_status_list`, the stones that it lists as dead are captured for it. In exported PGN, a
    hang is a `time forfeit`, a crash is `abandoned`, and any other forfeit but a resignation is a
    `rules infraction`.

    Args:
        description: The kind of engine, with any options after a colon: `"stockfish:nodes=100"`.
            The kinds are `stockfish`, `sunfish`, `gnugo` and `mohex`, or `uci` and `gtp` with a
            `command`.
        **options: More options, which override the description's. `command` is the program to
            run; by default the kind's own is looked for on the PATH and in /usr/games.
            `processes` is the most copies that think at once, by default torch's number of
            threads. `timeout` is the most seconds for a move, by default 60. `name` tells two
            builds apart. `captures_dead=True` says that a `gtp` engine captures dead stones before
            it passes in Go. Every other option goes to the engine, and a UCI engine's are checked
            against the types that it declares.

    Raises:
        ArenaError: If the kind is unknown, the program cannot be found, or a `uci` engine has none
            of the limits `nodes`, `depth` and `movetime`.
    """

    def __init__(self, description: str, /, **options: Any) -> None:
        self._kind, given = _parse_description(description)
        self._preset, given = PRESETS[self._kind], given | options
        self._command = _split_command(self._kind, given.pop("command", None))
        self._label = str(given.pop("name", ""))
        if (captures := str(given.pop("captures_dead", False)).lower()) not in ("true", "false"):
            raise ArenaError(f"An engine's captures_dead is true or false, not {captures!r}.")
        self._leaves_dead = self._preset.leaves_dead_stones and captures == "false"
        processes = given.pop("processes", torch.get_num_threads())
        self._processes = check_int("processes", processes, minimum=1)
        try:
            self._timeout = float(given.pop("timeout", 60))
        except (TypeError, ValueError):
            self._timeout = 0
        if not 0 < self._timeout <= 1e6:
            raise ArenaError("An engine's timeout must be a number of seconds from 0 to a million.")
        if any(re.search(r"[\x00-\x1f]", f"{key}{value}") for key, value in given.items()):
            raise ArenaError("An engine's option cannot hold a line break; remove it.")
        if self._preset.dialect == "uci":
            given = {key.casefold().replace(" ", "_"): value for key, value in given.items()}
        limits = [check_int(key, given[key], minimum=1) for key in LIMITS if key in given]
        self._options = dict(sorted((({} if limits else self._preset.defaults) | given).items()))
        if self._preset.dialect == "uci" and not self._options.keys() & set(LIMITS):
            raise ArenaError(f"A UCI engine needs a limit; give it {' or '.join(LIMITS)}.")
        locate_program(self._kind, self._command[0])
        self._learnt: dict[str, Any] = {}  # what the handshake adds to `_identity`
        self._read: dict[str, int] = {}  # as `_stamp_files`, but for those that starting writes to
        self._forget_processes()

    def _forget_processes(self) -> None:
        """Forgets every process and fault, as a new, unpickled or forked engine must."""
        self._idle: list[UCI | GTP] = []
        self._live: weakref.WeakSet[Process] = weakref.WeakSet()
        self._stopping = False
        self._moves = self._faults = self._streak = 0
        self._last_fault, self._lock, self._owner = "", threading.Lock(), os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_idle", "_live", "_lock"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_processes()

    def _start_session(self) -> UCI | GTP:
        """Starts a process, and checks that it is the same version as any before it."""
        preset, (program, *rest) = self._preset, self._command
        options = {preset.prefix + key: value for key, value in self._options.items()}
        process, before = None, self._stamp_files()
        try:
            command = [locate_program(self._kind, program), *rest, *preset.arguments]
            self._live.add(process := Process(command, self._timeout, preset.on_crash))
            session = (
                UCI(process, options, preset.setup)
                if preset.dialect == "uci"
                else GTP(process, options, preset.setup, self._leaves_dead)
            )
            after = self._stamp_files()
            self._read = {name: stamp for name, stamp in before.items() if after.get(name) == stamp}
            found, had = session.identity, self._learnt or session.identity
            if (found["name"], found["version"]) != (had["name"], had["version"]):
                raise Fault(f"is version {found['version']} here, and was {had['version']}")
            self._learnt = found
        except Fault as fault:
            if process:
                process.close()
            who = f"{self._label or self._kind} ({program})"
            raise ArenaError(f"{who} {fault}; check its install and options.") from None
        return session

    @functools.cached_property
    def _identity(self) -> dict[str, Any]:
        """All that decides how it plays: the name and version that it gives, and its options."""
        if not self._learnt:
            self._idle.append(self._start_session())
        arguments = [*self._command[1:], *self._preset.arguments]
        known = {"arguments": arguments, "options": self._options}
        return known | self._learnt | ({"label": self._label} if self._label else {})

    @property
    def name(self) -> str:
        """Its name as a player, such as `stockfish:nodes=100`, or else the `name` option.

        Options at their defaults are left out. A `uci` or `gtp` engine is started to ask its name.
        """
        if self._label:
            return self._label
        kind = self._kind
        if not self._preset.program:
            kind = " ".join([self._identity["name"].lower() or kind, *self._command[1:]])
        defaults = self._preset.defaults
        changed = (f"{k}={v}" for k, v in self._options.items() if defaults.get(k) != v)
        return f"{kind}:{','.join(changed)}".removesuffix(":")

    def _stamp_files(self) -> dict[str, int]:
        """Returns when its program was written, and each file that an argument or option names."""
        named = [(key, str(value)) for key, value in self._options.items()]
        for before, word in itertools.pairwise(self._command):
            flag, _, text = word.rpartition("=")
            named.append((flag or before * before.startswith("-"), text))
        given = (os.path.expanduser(text) for key, text in named if not _WRITTEN.search(key))
        files = (locate_program(self._kind, self._command[0]), *given)
        return {name: os.stat(name).st_mtime_ns for name in files if os.path.isfile(name)}

    def _find_files(self) -> list[Path]:
        """Returns its program and the files that it reads. Older processes are ended."""
        now = self._stamp_files()
        if not self._read or any(now.get(name) != stamp for name, stamp in self._read.items()):
            self.close()
            self._idle.append(self._start_session())
        return list(map(Path, self._read))

    def _can_play(self, world: World) -> bool:
        """Tells whether this kind of engine plays a game. Raises if it would be scored wrongly."""
        rules = getattr(world, "rules", "").removeprefix("user/")
        if self._leaves_dead and re.match(_GO, rules) and "cleanup" not in self._identity:
            commands = "kgs-genmove_cleanup nor final_status_list"
            raise ArenaError(f"{self.name} knows neither {commands}, {_DEAD_STONES}")
        return bool(re.match(self._preset.plays, rules)) and not get_traits(world).has_secrets

    def _refuse_if_broken(self) -> None:
        often = self._faults >= max(_IN_ALL, self._moves / _MOVES_PER_FAULT)
        if often or self._streak >= _IN_A_ROW:
            share = f"{self._faults} of {self._moves} moves"
            raise ArenaError(f"{self.name} failed on {share}, and last {self._last_fault}.")

    def _try_first_move(self, start: Position) -> None:
        """Raises unless a new process can make a game's first move.

        An engine that has never moved is probably set up wrongly, and should not just forfeit.
        """
        session = self._start_session()
        try:
            if len(move := session.ask_move(start)) > 8 or not move:
                raise Fault(f"answered {move[:20]!r}")
        except Fault as fault:
            session.process.close()
            why = f"it {fault}; {fault.advice}"
            raise ArenaError(f"{self.name} cannot make a first move: {why}.") from None
        self._idle.append(session)

    def _play_move(self, game: Any, position: Position) -> int | str:
        """Asks for one game's move. Returns its action, or the reason for a forfeit."""
        with self._lock:
            self._refuse_if_broken()
            session = self._idle.pop() if self._idle else None
        session = session or self._start_session()
        try:
            text = session.ask_move(position)
            passed = text == "pass" and position.komi is not None
            if passed and isinstance(session, GTP) and session.lists_dead:
                if (dead := session.list_dead()) is None:
                    session.process.close()
                    refusal = f"refused final_status_list {position}"
                    raise ArenaError(f"{self.name} {refusal}, {_DEAD_STONES}")
                text = choose_capture(game, dead)
            try:
                outcome: int | str = RESIGNED if text == "resign" else int(game.parse_moves([text]))
            except IllegalMoveError:
                outcome = -1
            if isinstance(outcome, int) and (outcome < 0 or not game.valid[0, outcome]):
                raise Fault(f"played the illegal move {text[:20]!r}")
        except Fault as fault:
            session.process.close()
            if self._stopping:
                return ""
            if self._moves == self._faults:
                self._try_first_move(dataclasses.replace(position, moves=[], fen=""))
            with self._lock:
                self._moves += 1
                self._faults += 1
                self._streak += 1
                self._last_fault = f"{fault}, {position}; {fault.advice}"
                self._refuse_if_broken()
            return str(fault)
        with self._lock:
            self._moves, self._streak = self._moves + 1, 0
            self._idle.append(session)
        return outcome

    def __call__(self, world: Any, *, seeds: torch.Tensor | None = None) -> Decision:
        """Asks the engine for a move in each game.

        Args:
            world: Games that this kind of engine plays: Hex, or OpenSpiel's chess or Go.
            seeds: (n_envs,) int64, one for each game. None draws them from torch's generator. Only
                a GTP engine that knows `set_random_seed` uses them.

        Returns:
            A decision that holds `actions`, and `forfeits` for the games where the engine resigned
            or failed.

        Raises:
            ArenaError: If the engine cannot play this game, cannot start or make a first move, or
                has failed three times running, or five times and on 1% of its moves.
        """
        if not self._can_play(world):
            raise ArenaError(f"{self.name} cannot play {getattr(world, 'rules', 'this game')}.")
        if self._owner != os.getpid():  # a forked child must not share its parent's pipes
            self._forget_processes()
        device, board = world.seats.device, (world.boardsize, getattr(world, "komi", None))
        games = [world[torch.tensor([i], device=device)] for i in range(world.n_envs)]
        histories = map(replaying.split_position, world.history(coordinates=True))
        asked = zip(histories, resolve_seeds(world, seeds).tolist(), strict=True)
        positions = [Position(list(moves), *board, seed, fen) for (fen, moves), seed in asked]
        pool = ThreadPoolExecutor(self._processes)
        try:
            outcomes = list(pool.map(self._play_move, games, positions))
        except BaseException:  # such as Ctrl-C, which must not wait for a move or a timeout
            self._stopping = True
            pool.shutdown(wait=False, cancel_futures=True)
            for process in list(self._live):
                process.kill()
            raise
        finally:
            pool.shutdown()
            if self._stopping:
                self.close()
                self._stopping = False
        actions, forfeits = split_outcomes(outcomes, device)
        return Decision(actions, forfeits=forfeits)

    def close(self) -> None:
        """Ends the engine's processes. It starts more if it is asked to move again."""
        while self._idle:
            self._idle.pop().process.close()

    def __enter__(self) -> Self:
        """Returns the engine, whose processes are ended when the `with` block ends."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Engine({self.name!r})"
