"""GTP and UCI. Every request carries its whole game, so any process can answer it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .process import Fault, Process

LIMITS = ("nodes", "depth", "movetime")


@dataclass(frozen=True)
class Position:
    """A request for a move: the game so far, its settings, and a seed for the engine."""

    moves: list[str]
    boardsize: int | None
    komi: float | None
    seed: int


def _spelt(value: Any) -> str:
    """Returns an option's value as engines write it, with booleans in lower case."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class UCI:
    """A session with one chess engine's process. Making it does the handshake and sets options."""

    def __init__(self, process: Process, options: Mapping[str, Any], setup: list[str]) -> None:
        self.process, self.name, self.version, known = process, "", "", {}
        process.send("uci")
        while (line := process.line()) != "uciok":  # a banner is usual here
            if line.startswith("id name "):
                self.name, _, self.version = line.removeprefix("id name ").partition(" ")
            elif option := re.match(
                r"option name (.*?) type (?:.* min (-?\d+) max (-?\d+))?", line
            ):
                known[option[1].casefold().replace(" ", "_")] = option.groups()
        limits = {key: value for key, value in options.items() if key in LIMITS}
        self._go = " ".join(["go", *(f"{key} {value}" for key, value in limits.items())])
        for key in options.keys() - limits.keys():
            if key not in known:
                raise Fault(f"has no option {key!r}, only {', '.join([*LIMITS, *known])}")
            name, low, high = known[key]
            if low and not (type(options[key]) is int and int(low) <= options[key] <= int(high)):
                raise Fault(f"takes a {key} from {low} to {high}, not {options[key]!r}")
            setup = [*setup, f"setoption name {name} value {_spelt(options[key])}"]
        process.send(*setup, "isready")
        while process.line() != "readyok":
            continue

    def _until(self, word: str) -> list[str]:
        """Skips `info` lines, and returns the words of the first line that starts with `word`."""
        while (words := self.process.line().split())[:1] != [word]:
            if words and words[0] != "info":
                raise Fault(f"printed noise: {' '.join(words)[:60]!r}")
        return words

    def move(self, position: Position) -> str:
        self.process.send("ucinewgame", "isready")  # so that no other game's search is remembered
        self._until("readyok")
        moves = ["moves", *position.moves] if position.moves else []
        self.process.send(" ".join(["position startpos", *moves]), self._go)
        return "".join(self._until("bestmove")[1:2])


class GTP:
    """A session with one Go or Hex engine's process. Making it sends the setup and options."""

    def __init__(self, process: Process, options: Mapping[str, Any], setup: list[str]) -> None:
        self.process = process
        commands = [f"{key} {_spelt(value)}" for key, value in options.items()]
        self.name, self.version, *_ = self._ask("name", "version", *setup, *commands)
        process.send("known_command set_random_seed")
        self._seeded = self._answer() == "= true"

    def _answer(self) -> str:
        """Reads one response, up to its blank line. It starts with `=`, or `?` for a refusal."""
        while not (line := self.process.line()):
            continue
        if line[0] not in "=?":
            raise Fault(f"printed noise: {line[:60]!r}")
        return " ".join([line, *iter(self.process.line, "")])

    def _ask(self, *commands: str) -> list[str]:
        """Sends commands, and returns the text of each answer. A refusal is a Fault."""
        self.process.send(*commands)
        answers = []
        for command in commands:
            if (answer := self._answer())[0] == "?":
                raise Fault(f"refused {command!r}: {answer[1:].strip()[:100]}")
            answers.append(answer[1:].strip())
        return answers

    def move(self, position: Position) -> str:
        commands = [f"boardsize {position.boardsize}", "clear_board"]
        commands += [] if position.komi is None else [f"komi {position.komi}"]
        commands += [f"play {'bw'[i % 2]} {move}" for i, move in enumerate(position.moves)]
        commands += [f"set_random_seed {position.seed % (2**31 - 1) + 1}"] * self._seeded
        return self._ask(*commands, f"genmove {'bw'[len(position.moves) % 2]}")[-1].lower()
