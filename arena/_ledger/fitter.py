"""Fits ratings to the ledger's games."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ..ratings import Fit, fitting, quasi_variances
from .tables import Ledger


class Fitter:
    """Fits one league's results, and fits them again only once there are more.

    `anchor` is a player's id. `names` maps some ids to names to use in place of the ledger's own.
    """

    def __init__(self, ledger: Ledger, rules: str, anchor: str, names: Mapping[str, str]) -> None:
        self.ledger, self.rules, self.anchor, self.names = ledger, rules, anchor, names
        self._fitted: tuple[pd.DataFrame, Fit] | None = None

    def fit(self) -> Fit | None:
        """Returns the fit, by the players' names, or None if the anchor has no games."""
        results = self.ledger.details(self.rules)
        if self.anchor not in results.player1.cat.categories:
            return None
        if self._fitted is None or self._fitted[0] is not results:
            self._fitted = None  # so that the two are not in memory together
            named = self.ledger.details_by_name(self.rules, self.names)
            anchor = self.ledger.names(self.names)[self.anchor]
            self._fitted = results, fitting.fit_without_warnings(named, anchor)
        return self._fitted[1]

    def ratings(self) -> dict[str, dict[str, Any]]:
        """Returns eelo, stderr, games and bound, by id, for each player tied to the anchor."""
        if (fit := self.fit()) is None:
            return {}
        rows: Any = fit.table.dropna().to_dict("index")
        return {
            player: rows[name] | {"bound": fit.bounds.get(name, "")}
            for player, name in self.ledger.names(self.names).items()
            if name in rows
        }

    def split_errors(self, players: Iterable[str]) -> dict[str, list[float]]:
        """Returns the terms of `quasi_variances.split_covariance` for some rated players, by id."""
        ids, fit, names = sorted(players), self.fit(), self.ledger.names(self.names)
        if not ids or fit is None or len(fit.table) > quasi_variances.MOST_PLAYERS:
            return {}
        rows = [names[player] for player in ids]
        terms = quasi_variances.split_covariance(fit.covariance().loc[rows, rows].to_numpy())
        return dict(zip(ids, terms.round(5).tolist(), strict=True))

    def forget(self) -> None:
        """Frees the fit's memory, when more games are about to outdate it."""
        self._fitted = None
