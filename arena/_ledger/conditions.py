"""The conditions that a rating was earned in: its nodes, greediness, precision and openings."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tracking._extension.stored_ratings import RULES

from .._params import DIFFERENCE_MARK, FULL_PRECISION, SCORES_MARK, SEATS_MARK

OPENINGS = "openings"  # in a rating: its book's file name, if the book was a file
# Games from an opening book are stored under the game's rules, then this, then the book's hash.
BOOK_MARK = "/book-"
_LABEL = re.compile(r"/[0-9a-f]{8}$")  # of a user's game's behaviour


def is_scored(rules: str) -> bool:
    """Tells whether a league is rated by mean return, and not in eElo."""
    return _LABEL.sub("", rules).endswith((SCORES_MARK, DIFFERENCE_MARK))


def is_difference(rules: str) -> bool:
    """Tells whether a league's game is not zero-sum, so that a score is a lead in returns."""
    return _LABEL.sub("", rules).endswith(DIFFERENCE_MARK)


def count_table_seats(rules: str) -> int | None:
    """Returns the seats of a league that is played at tables, or None if it is played in pairs."""
    marks = _LABEL.sub("", rules).removesuffix(SCORES_MARK).removesuffix(DIFFERENCE_MARK)
    _, is_marked, seats = marks.rpartition(SEATS_MARK)
    return int(seats) if is_marked and seats.isdecimal() else None


class Conditions(NamedTuple):
    """How a snapshot played for a rating. `book` is the hash of its openings, or empty."""

    nodes: Any
    greedy: bool = False
    precision: str = FULL_PRECISION
    book: str = ""


def conditions_of(rating: Mapping[str, Any]) -> Conditions:
    return Conditions(
        rating.get("nodes"),
        bool(rating.get("greedy")),
        rating.get("precision", FULL_PRECISION),
        (rating.get(RULES) or "").partition(BOOK_MARK)[2],
    )


def resolve_conditions(rating: Mapping[str, Any], own: Conditions) -> Conditions:
    """Returns a rating's conditions. A policy's, or one with no nodes, has its run's nodes."""
    found = conditions_of(rating)
    return found if found.nodes else found._replace(nodes=own.nodes)


def name_book(rating: Mapping[str, Any]) -> str:
    """Returns the name of a rating's book of openings, which is empty if it has none."""
    book = conditions_of(rating).book
    given = (rating.get("source") or {}).get("book")  # which is the same on every size of board
    return book and (rating.get(OPENINGS) or f"book-{(given or book)[:6]}")


def digest_book(given: str | os.PathLike[str] | Iterable[Any]) -> str:
    """Returns a checksum of a file or a list of openings as it was given, which needs no game."""
    if isinstance(given, str | os.PathLike):
        data = Path(given).read_bytes()
    else:
        lines = (line.split() if isinstance(line, str) else line for line in given)
        words = ([str(getattr(move, "item", lambda m=move: m)()) for move in x] for x in lines)
        data = repr(sorted(words)).encode()
    return hashlib.sha256(data).hexdigest()[:12]


def describe(conditions: Conditions, book: str, *, nodes: bool) -> str:
    """Returns conditions in words, such as `128 nodes, greedy`. `book` is their book's name."""
    words = [
        f"{conditions.nodes} node{'s' * (conditions.nodes != 1)}" * nodes,
        "greedy" * conditions.greedy,
        conditions.precision * (conditions.precision != FULL_PRECISION),
        book and f"openings {book}",
    ]
    return ", ".join(filter(None, words))
