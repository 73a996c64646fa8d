"""GTP and UCI. Every request carries its whole game, so any process can answer it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from .process import Fault, Process

LIMITS = ("nodes", "depth", "movetime")
_COLUMNS = "abcdefghjklmnopqrstuvwxyz"
_OPTION = re.compile(r"option\s+name\s+(.*?)\s+type\s+(\w+)(.*)")


@dataclass(frozen=True)
class Position:
    """A request for a move: the game so far, its settings, and a seed for the engine."""

    moves: list[str]
    boardsize: int | None
    komi: float | None
    seed: int
    fen: str = ""  # the chess position that the moves start from, if it is not the usual one

    def __str__(self) -> str:
        board = f" on a board of size {self.boardsize}" if self.boardsize else ""
        if not self.moves:
            return f"in the position {self.fen}" if self.fen else f"at the first move{board}"
        return f"after {' '.join(self.moves)}{board}" + (self.fen and f" from {self.fen}")


def _spell_value(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _check_option(key: str, value: Any, kind: str, details: str) -> Any:
    """Returns a UCI option's value as the engine spells it. Engines ignore others in silence.

    `kind` is the option's declared type, and `details` the rest of its declaration.
    """
    if kind == "spin":
        low, high = (re.search(rf"\b{end}\s+(-?\d+)", details) for end in ("min", "max"))
        if type(value) is not int or (low and high and not int(low[1]) <= value <= int(high[1])):
            span = f"from {low[1]} to {high[1]}" if low and high else "that is a whole number"
            raise Fault(f"takes a {key} {span}, not {value!r}")
        return value
    listed = [word.strip() for word in re.split(r"\svar\s", details)[1:]]
    choices = {"check": ["true", "false"], "button": ["true"], "combo": listed}.get(kind)
    if not choices or _spell_value(value) in choices:
        return value
    for choice in choices:
        if choice.casefold() == str(value).casefold():
            return choice
    raise Fault(f"takes a {key} of {' or '.join(choices)}, not {value!r}")


class UCI:
    """A session with one chess engine's process. Making it does the handshake and sets options.

    `identity` has what the handshake adds to the engine's identity, or corrects in it.
    """

    def __init__(self, process: Process, options: Mapping[str, Any], setup: Sequence[str]) -> None:
        self.process, title, version, known = process, "", "", {}
        process.send("uci")
        while (line := process.read_line()) != "uciok":  # a banner is usual here
            if line.startswith("id name "):
                title, _, version = line.removeprefix("id name ").partition(" ")
            elif option := _OPTION.match(line):
                known[option[1].casefold().replace(" ", "_")] = option.groups()
        limits = {key: value for key, value in options.items() if key in LIMITS}
        self._go = " ".join(["go", *(f"{key} {value}" for key, value in limits.items())])
        settings = {}
        for key in (key for key in options if key not in limits):
            if key not in known:
                raise Fault(f"has no option {key!r}, only {', '.join([*LIMITS, *known])}")
            name, kind, details = known[key]
            settings[key] = _check_option(key, options[key], kind, details)
            value = "" if kind == "button" else f" value {_spell_value(settings[key])}"
            setup = [*setup, f"setoption name {name}{value}"]
        if "uci_elo" in settings and (switch := known.get("uci_limitstrength")):
            limited = settings.get("uci_limitstrength", "true" in switch[2].lower())
            if _spell_value(limited) != "true":
                raise Fault("ignores UCI_Elo unless it is also given UCI_LimitStrength=true")
        self.identity = {"name": title, "version": version, "options": dict(options) | settings}
        process.send(*setup, "isready")
        while process.read_line() != "readyok":
            continue

    def _read_until(self, word: str) -> list[str]:
        """Skips `info` lines, and returns the words of the first line that starts with `word`."""
        while (words := self.process.read_line().split())[:1] != [word]:
            if words and words[0] != "info":
                raise Fault(f"printed noise: {' '.join(words)[:60]!r}")
        return words

    def ask_move(self, position: Position) -> str:
        self.process.send("ucinewgame", "isready")  # so that no other game's search is remembered
        self._read_until("readyok")
        moves = ["moves", *position.moves] if position.moves else []
        start = f"fen {position.fen}" if position.fen else "startpos"
        self.process.send(" ".join(["position", start, *moves]), self._go)
        return "".join(self._read_until("bestmove")[1:2])


class GTP:
    """A session with one Go or Hex engine's process. Making it sends the setup and options.

    Our Go scores every stone as alive. So with `leaves_dead`, an engine that passes is asked
    to capture the dead ones first, or failing that to list them. `identity` is as in `UCI`.
    """

    def __init__(
        self, process: Process, options: Mapping[str, Any], setup: Sequence[str], leaves_dead: bool
    ) -> None:
        self.process = process
        commands = [f"{key} {_spell_value(value)}" for key, value in options.items()]
        name, version, *_ = self._ask("name", "version", *setup, *commands)
        self._seeded = self._knows_command("set_random_seed")
        self._cleans_up = leaves_dead and self._knows_command("kgs-genmove_cleanup")
        must_list = leaves_dead and not self._cleans_up
        self.lists_dead = must_list and self._knows_command("final_status_list")
        self.identity: dict[str, Any] = {"name": name, "version": version}
        if cleanup := self._cleans_up or (self.lists_dead and "final_status_list"):
            self.identity["cleanup"] = cleanup

    def _knows_command(self, command: str) -> bool:
        self.process.send(f"known_command {command}")
        return self._read_answer() == "= true"

    def _read_answer(self) -> str:
        """Reads one response, up to its blank line. It starts with `=`, or `?` for a refusal."""
        while not (line := self.process.read_line()):
            continue
        if line[0] not in "=?":
            raise Fault(f"printed noise: {line[:60]!r}")
        return " ".join([line, *iter(self.process.read_line, "")])

    def _ask(self, *commands: str) -> list[str]:
        """Sends commands, and returns the text of each answer. A refusal is a Fault."""
        self.process.send(*commands)
        answers = []
        for command in commands:
            if (answer := self._read_answer())[0] == "?":
                raise Fault(f"refused {command!r}: {answer[1:].strip()[:100]}")
            answers.append(answer[1:].strip())
        return answers

    def ask_move(self, position: Position) -> str:
        commands = [f"boardsize {position.boardsize}", "clear_board"]
        commands += [] if position.komi is None else [f"komi {position.komi}"]
        commands += [f"play {'bw'[i % 2]} {move}" for i, move in enumerate(position.moves)]
        commands += [f"set_random_seed {position.seed % (2**31 - 1) + 1}"] * self._seeded
        colour = "bw"[len(position.moves) % 2]
        move = self._ask(*commands, f"genmove {colour}")[-1].lower()
        if move == "pass" and self._cleans_up:
            return self._ask(*commands, f"kgs-genmove_cleanup {colour}")[-1].lower()
        return move

    def list_dead(self) -> list[str] | None:
        """Returns both sides' dead stones after the engine's last move, or None if it refuses."""
        self.process.send("final_status_list dead")
        status, *dead = self._read_answer().lower().split()
        return dead if status == "=" else None


def _read_planes(game: Any, seat: int) -> np.ndarray:
    """Returns (n_envs, 3, size, size) bool: the stones of `seat`, the other's, and empty points."""
    return game.obs.cpu().numpy()[:, [seat, 1 - seat, 2]] > 0


def choose_capture(game: Any, dead: Collection[str]) -> str:
    """Returns a move that takes a liberty from the opponent's dead stones, or else `pass`.

    `game` is a world of one game of Go, and `dead` has the points of both sides' dead stones. The
    best move captures the most stones, and then leaves the new stone the most liberties.
    """
    seat, size = int(game.seats), game.boardsize
    own, theirs, empty = _read_planes(game, seat)[0]
    names = [f"{column}{row + 1}" for row in range(size) for column in _COLUMNS[:size]]
    listed = np.isin(names, list(dead)).reshape(size, size)
    liberties = ndimage.binary_dilation(theirs & listed) & empty
    points = np.flatnonzero(liberties.ravel() & game.valid[0, :-1].cpu().numpy())
    if not len(points):
        return "pass"
    actions = torch.from_numpy(points).to(game.seats.device)
    after, transition = game[actions * 0].step(actions)
    # A position that repeats draws the game, and at the limit on moves it is scored.
    rewards, ended = transition.rewards[:, seat].tolist(), transition.terminal.tolist()
    merits = {}
    boards = _read_planes(after, seat)
    for point, (ours, left, free), reward, over in zip(points, boards, rewards, ended, strict=True):
        if over and reward > 0:
            return names[point]
        groups = ndimage.label(ours)[0]
        group = groups == groups.flat[point]
        breaths = int((ndimage.binary_dilation(group) & free).sum())
        # Stones may be thrown into an eye, but a living group is never put in atari.
        if not over and (breaths > 1 or not (group & own & ~listed).any()):
            merits[names[point]] = -int(left.sum()), breaths
    return max(merits, key=merits.__getitem__, default="pass")
