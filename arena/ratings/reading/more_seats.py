"""Finds the signs that a table's games have more than two players, which cannot be rated."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

# Ways to number seats, each with the numbers that a game of two does not use.
_NUMBERINGS = (
    (r"\d+", r"\d+"),
    ("[ab]", "c"),
    ("one|two", "zero|three"),
    ("first|second", "third"),
)


def find_other_players(keys: Sequence[str], first: str, second: str) -> list[int]:
    """Returns the columns that carry on from the two players', as `player0` and `player3` do.

    All three arguments are titles as `columns.key` spells them.
    """
    start = os.path.commonprefix([first, second])
    end = os.path.commonprefix([first[len(start) :][::-1], second[len(start) :][::-1]])[::-1]
    before, after = re.escape(start), re.escape(end)
    for usual, further in _NUMBERINGS:
        if all(re.fullmatch(f"{before}(?:{usual}){after}", own) for own in (first, second)):
            pattern = re.compile(f"{before}(?:{further}){after}")
            return [
                i for i, k in enumerate(keys) if k not in (first, second) and pattern.fullmatch(k)
            ]
    # Such as `player,opponent,opponent2`, or `white,black,player3`.
    pattern = re.compile(f"(?:{re.escape(second)}|opponent)[2-9]|(?:player|agent|bot|team)[3-9]")
    return [i for i, k in enumerate(keys) if k not in (first, second) and pattern.fullmatch(k)]
