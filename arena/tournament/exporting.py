"""Writes a tournament's kept games as PGN or SGF."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from tracking._shared import Output

from .._errors import ArenaError
from .._ledger import Ledger
from .._ledger.conditions import count_table_seats
from .._ledger.notation import Game, load_kept_games

# A game just as `Game` writes it. Any other tag, comment or variation is a user's work.
_PGN_GAME = rb"""
    \[Event\ "(?:user/|openspiel/|pettingzoo/|[\w-]+/v\d).*"\]\n
    \[Site\ "\?"\]\n\[Date\ "\?{4}\.\?\?\.\?\?"\]\n
    \[Round\ "-"\]\n
    (?:\[(?:White|Black|Result|Variant|SetUp|FEN|Deal|Score|Termination)\ ".*"\]\n)++\n
    (?:[^(){}\[\];]++|\{book\}|\{(?:the\sloser|chance:)\s[^{}]*+\})++"""
_SGF_GAME = rb"""
    \(;FF\[4\](?:GM\[11\]SZ\[\d+\]|GM\[1\]SZ\[\d+\]KM\[[^\]]+\])CA\[UTF-8\]
    (?:(?:PB|PW|RE|GC)\[(?:[^\\\]]|\\.)*+\])++\n(?:;[BW]\[\w*\])*+\)\n++"""
_EXPORT = re.compile(b"(?:%b|%b)++" % (_PGN_GAME, _SGF_GAME), re.VERBOSE)


def _format_game(game: Game, path: Path) -> str:
    return game.pgn() if path.suffix.lower() == ".pgn" else game.sgf()


def prepare_output(given: str | os.PathLike[str], rules: Iterable[str]) -> Output:
    """Returns the file to export to. It raises now, before any game, if the export would fail."""
    if (path := Path(given)).suffix.lower() not in (".pgn", ".sgf"):
        raise ArenaError(f"Cannot tell what {path} should be; end it in .pgn or .sgf.")
    output = Output(path, ArenaError, _EXPORT.fullmatch, sealed=False)
    for name in rules:
        if count_table_seats(name):
            raise ArenaError(f"No moves of {name} are kept; `tracking export` writes its results.")
        _format_game(Game(name, ("", ""), (), None), path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return output


def write_games(output: Output, ledger: Ledger, rules: Sequence[str]) -> None:
    """Writes these leagues' kept games, and warns of any games whose moves were not kept."""
    games = [_format_game(g, output.path) for name in rules for g in load_kept_games(ledger, name)]
    output.write("\n".join(games).encode(errors="replace"))
    if lacking := sum(ledger.results(name).games.sum() for name in rules) - len(games):
        message = f"{output.path} lacks {lacking:,} earlier games, whose moves were not kept."
        warnings.warn(message, stacklevel=3)
