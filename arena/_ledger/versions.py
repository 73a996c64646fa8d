"""Which version of each game and player is the current one, and so which ratings still hold."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .conditions import BOOK_MARK
from .schema import CONDITIONS, GAME, LABEL, code_of

Spec = Mapping[str, Any]
# Of the table `sightings`: code, time, label, and whether that was a change.
Row = tuple[str, int, str, int]


def version_of(spec: Spec) -> dict[str, Any]:
    """Returns a spec but for its weights and conditions, so that a run's snapshots share it."""
    return {key: value for key, value in spec.items() if key not in ("sha256", *CONDITIONS)}


def list_deciding_params(spec: Spec) -> list[str]:
    """Returns the params, other than `nodes`, with which a run may set how a snapshot moves."""
    return ["greedy", "epsilon"] if spec.keys() & {"policy", "agent"} else []


def split_label(rules: str) -> tuple[str, str]:
    """Returns a league's game, and the label of its behaviour, which may be empty."""
    rules = rules.partition(BOOK_MARK)[0]
    game, label = re.fullmatch(r"(.*?)(?:/([0-9a-f]{8}))?", rules, re.DOTALL).groups("")  # type: ignore[union-attr]
    return game, label


class Sightings:
    """When each piece of users' code last changed, and when each of its labels was last seen."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._changed: dict[str, int] = {}
        self._seen: dict[tuple[str, str], int] = {}
        for code, at, label, is_change in sorted(rows):
            self._seen[code, label] = at
            self._changed |= {code: at} if is_change else {}

    def holds(self, code: str, label: str) -> bool:
        """Tells whether a label has been seen since its code last changed, if that ever did."""
        return self._seen.get((code, label), 0) >= self._changed.get(code, 0)

    def holds_player(self, spec: Spec) -> bool:
        return not self._changed or self.holds(code_of(spec), spec.get(LABEL, ""))

    def holds_game(self, rules: str) -> bool:
        game, label = split_label(rules)
        return self.holds(f"{GAME} {game}", label)

    def list_news(self, seen: Iterable[tuple[str, str]], changed: set[str]) -> list[Row]:
        """Returns the rows to add for pairs of code and label that were just seen."""
        now = max(time.time_ns() // 1000, max(self._seen.values(), default=0) + 1)
        return [
            (code, now, label, code in changed)
            for code, label in seen
            if code in changed
            or not self.holds(code, label)
            or (label and (code, label) not in self._seen)
        ]


@dataclass
class Versions:
    """What a command has found its runs, anchors and books to be now. Rules here have no book."""

    runs: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)
    """The rules that each run plays, and the `version_of` its snapshots."""
    anchors: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """The `version_of` each anchor, by rules and channel."""
    books: dict[tuple[str, Any], str] = field(default_factory=dict)
    """The hash of each file of openings, by rules and name."""

    def outdate(self, run: str, channel: str, rules: str, player: Spec, anchor: Spec) -> bool:
        """Tells whether a rating is of, or counts from, a version that is not the current one."""
        rules = rules.partition(BOOK_MARK)[0]
        ours, zero = (rules, version_of(player)), version_of(anchor)
        return self.runs.get(run, ours) != ours or self.anchors.get((rules, channel), zero) != zero
