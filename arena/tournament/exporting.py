"""Writes a tournament's kept games as PGN or SGF."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from tracking._support import disk

from .._errors import ArenaError
from .._ledger import Ledger
from .._ledger.notation import Game, kept


def _text(game: Game, path: Path) -> str:
    return game.pgn() if path.suffix.lower() == ".pgn" else game.sgf()


def checked(given: str | os.PathLike[str], rules: Iterable[str]) -> Path:
    """Returns the path to export to. It raises now, before any game, if the export would fail."""
    if (path := Path(given)).suffix.lower() not in (".pgn", ".sgf"):
        raise ArenaError(f"Cannot tell what {path} should be; end it in .pgn or .sgf.")
    if path.is_dir():
        raise ArenaError(f"{path} is a folder; name a file to export to.")
    for name in rules:
        _text(Game(name, ("", ""), (), None), path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write(path: Path, ledger: Ledger, rules: Sequence[str]) -> None:
    """Writes these leagues' kept games, and warns of any games whose moves were not kept."""
    games = [game for name in rules for game in kept(ledger, name)]
    disk.write(path, "\n".join(_text(game, path) for game in games).encode(errors="replace"))
    if lacking := sum(ledger.results(name).games.sum() for name in rules) - len(games):
        message = f"{path} lacks {lacking:,} earlier games, whose moves were not kept."
        warnings.warn(message, stacklevel=3)
