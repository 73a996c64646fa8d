"""A league's results, their fit and its kept games, as users ask for them."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any

import pandas as pd

from tracking._shared import Selection, list_patterns

from ..._errors import ArenaError
from ..._ledger import names
from ...ratings import Fit, RatingWarning
from . import league_players
from .league_fits import LeagueFit


def _find_league(selection: Selection, filters: dict[str, Any], **options: Any) -> LeagueFit:
    """Returns the league of a selection in which a snapshot's name stands for its run."""
    runs = [
        names.find_snapshot(str(pattern)).run if names.selects_snapshot(pattern) else pattern
        for pattern in list_patterns(selection, ArenaError)
    ]
    return dataclasses.replace(league_players.find_played_league(runs, filters), **options)


def results(selection: Selection = "*", *, others: bool = True, **filters: Any) -> pd.DataFrame:
    """Returns the ledger's games in the selected runs' league, as `arena.ratings.fit` takes them.

    Args:
        selection: A selection, as `tracking.runs.select` takes it. The selected runs must play in
            one league, once `filters` are applied. They need games, but no published ratings.
            A snapshot's name selects its run.
        others: Whether to give all of the league's games, which the published ratings rest on.
            False keeps only those between two selected snapshots.
        **filters: Select only some snapshots, as `fit` does. `channel` is as there too.

    Returns:
        Rows of `player1` (who moved first), `player2`, `wins1`, `wins2`, `draws`, `opening` and
        `game`. A snapshot is named `RUN:SNAPSHOT@NODES`. Identical snapshots are one player, named
        after the first, and `attrs["aliases"]` gives that name for each of the others.
        `attrs["rules"]` is the league, and `attrs["anchor"]` the player that `fit` counts from.

    Raises:
        ArenaError: If the snapshots have no games or play in several leagues, or a filter names no
            column or leaves no snapshot.
    """
    league = _find_league(selection, filters, others=others)
    found = league.games.copy()
    found.attrs.update(rules=league.rules, anchor=league.anchor, aliases=league.aliases)
    return found


def fit(
    selection: Selection = "*",
    *,
    channel: str | None = None,
    others: bool = True,
    first_move: bool = False,
    **filters: Any,
) -> Fit:
    """Returns the fit behind the selected runs' ratings, whose `difference` gives a gap's error.

    With the defaults it agrees with the published ratings. Each reason to doubt it brings a
    `RatingWarning`.

    A snapshot that has also played in other conditions, or with other code, has a second name there
    that ends as in `#greedy`.

    Args:
        selection: A selection, as `tracking.runs.select` takes it. The selected runs must play in
            one league, once `filters` are applied. They need games, but no published ratings.
            A snapshot's name selects its run.
        channel: The zero point: an eElo channel, or the name of any player. None is the channel
            that most of the runs hold. If they hold none it is the reference player, and if no
            games lead to that, the ratings have mean 0.
        others: Whether to fit all of the league's games. False keeps only those between two
            selected snapshots, and their ratings have mean 0 unless one is the anchor.
        first_move: Whether to fit an advantage for moving first, which published ratings lack.
        **filters: Select only some snapshots, by a param, a counter, `snapshot` or `rules`. Each
            is a value, a glob or a list of those. Conditions are picked as in `snapshot_data`.

    Returns:
        The fit, in which a snapshot is named `RUN:SNAPSHOT@NODES`. Identical snapshots each have a
        row in its `table` and `covariance`, and a gap of 0 ± 0; `pairings` has only the first.

    Raises:
        ArenaError: If the snapshots have no games or play in several leagues, `channel` names no
            player, or a filter names no column or leaves no snapshot.

    Example:
        ```python
        import arena
        from arena import analysis

        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        arena.play(run, games=2, progress=False)
        print(analysis.fit(run).difference(f"{run}:1@8", f"{run}:0@8"))
        ```
    """
    filters["channel"] = channel
    found = _find_league(selection, filters, others=others, first_move=first_move).fit
    for message in found.warnings:
        warnings.warn(message, RatingWarning, 2)
    return found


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
    league = league_players.find_rated_league(selection, filters)
    if (frame := league.read_kept_games()).empty:
        raise ArenaError(
            f"The ledger holds no moves for these snapshots in {league.rules}; "
            "`arena play` keeps those of each new pair's first game."
        )
    return frame
