"""The games whose moves a tournament kept, as a table."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import pandas as pd

from tracking._support.arguments import Selection

from ..._errors import ArenaError
from ..._ledger import Ledger, notation
from . import leaderboards


def kept(leaderboard: leaderboards.Leaderboard, among: Iterable[Hashable] = ()) -> pd.DataFrame:
    """Returns the snapshots' kept games: all, or those between the players named in `among`."""
    ledger, ours, names = Ledger(), set(leaderboard.snapshots.index), set(among)
    ids = [player for player, name in ledger.names(leaderboard.names).items() if name in names]
    everything = notation.kept(ledger, leaderboard.rules, leaderboard.names, ids)
    found = [game for game in everything if ours.intersection(game.players)]
    rows = [
        (*game.players, "" if game.winner is None else game.players[game.winner], len(game.moves))
        for game in found
    ]
    frame = pd.DataFrame(rows, columns=["player1", "player2", "winner", "length"])
    return frame.assign(game=pd.Series(found, dtype=object))


def games(selection: Selection = "*", **filters: object) -> pd.DataFrame:
    """Returns the games of the selected runs' snapshots whose moves a tournament kept.

    Args:
        selection: A selection, as `tracking.runs.select` takes it. The selected runs must play in
            one league, once `filters` are applied.
        **filters: As `snapshot_data` takes them, such as `boardsize=7`.

    Returns:
        A row for each game. The columns are `player1` (who moved first, or in chess was White),
        `player2`, the `winner`'s name (empty for a draw), the `length` in moves, and the `Game`
        itself in `game`.

    Raises:
        ArenaError: If the runs are not rated or play in several leagues, or no moves were kept.
    """
    frame = kept(leaderboard := leaderboards.one(selection, filters))
    if frame.empty:
        raise ArenaError(
            f"The ledger holds no moves for these snapshots in {leaderboard.rules}; "
            "`arena play` keeps those of each new pair's first game."
        )
    return frame
