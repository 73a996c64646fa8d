"""Ratings and their errors."""

from __future__ import annotations

import html
import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from .._errors import ArenaError
from . import diagnostics, graph, misfit, opponent_errors, solver, standard_errors
from .results import FIXED, SEATLESS, NumberedResults, Pairs, Results

ELO_PER_EELO = 400 / math.log(10)
# The errors need a dense matrix, which at this size takes 7 GB.
_MAX_PLAYERS = 30_000
_NASH_PLAYERS, _NASH_SLACKS = 2000, (1e-2, 1e-4, 1e-6)


@dataclass(frozen=True)
class FitState:
    """What a fit was made from, by the players' positions in `pairs.players`."""

    pairs: Pairs
    played: Pairs  # before repeats were counted once
    group: np.ndarray
    origin: int | None
    parameters: np.ndarray
    covariance: standard_errors.Covariance

    def centre_values(self, values: np.ndarray) -> np.ndarray:
        """Counts values from the anchor, which is pinned at 0, or from each group's mean."""
        if self.origin is not None:
            return np.where(self.group == self.group[self.origin], values, np.nan)
        return values - (np.bincount(self.group, values) / np.bincount(self.group))[self.group]

    def estimate_chance_errors(self) -> pd.Series:
        """Returns the errors that more games of the same pairs would shrink, by player."""
        alone = replace(self, covariance=replace(self.covariance, extra=None))
        return pd.Series(np.sqrt(alone.compute_variances()[:-1]), self.pairs.players)

    def compute_variances(self) -> np.ndarray:
        """Returns the variance of each centred rating, and then of the first-move advantage."""
        variances, sizes = self.covariance.diagonal(), np.bincount(self.group)[self.group]
        if self.origin is not None:
            variances[:-1] = self.centre_values(variances[:-1])
        else:
            # Groups covary only through the advantage, so that part is taken out of `with_mean`.
            with_mean = self.covariance.multiply(np.append(1 / sizes, 0))[:-1]
            if variances[-1] and self.group.any():
                tie = self.covariance.multiply(np.eye(1, len(variances), len(sizes))[0])[:-1]
                means = np.bincount(self.group, tie / sizes)
                with_mean -= tie * (means.sum() - means[self.group]) / variances[-1]
            of_mean = np.bincount(self.group, with_mean / sizes)[self.group]
            variances[:-1] += of_mean - 2 * with_mean
        return np.maximum(variances, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Ratings in eElo, as `fit` returns them: a gap of d wins with probability 1 / (1 + e^-d).

    Attributes:
        table: A row for each player, best first, indexed by name. The columns are `eelo`, `stderr`
            and `games`. The rating is NaN for a player that no games connect to the anchor.
        anchor: The player at 0, or None if each group's ratings have mean 0.
        first_move: The first mover's advantage in eElo and its standard error, or None if it was
            not fitted.
        bounds: The players whose perfect scores make their rating only a bound, each with
            `"lower"` or `"upper"`.
        groups: The sets of players that games connect, largest first. Ratings compare only within
            one.
        cycles: Rings of players who each clearly beat the next.
        repeats: The number of games that repeated another move for move, and so did not count.
        warnings: The text of each `RatingWarning` that the fit brought.
        caveats: The same warnings as values, for a program to tell apart by their `kind`.
        misfit: The pairs' mean squared residual, over what chance alone would give. It is about 1
            where one scale fits, and NaN if the pairs that met form no ring to check that by.
    """

    table: pd.DataFrame
    anchor: Hashable | None
    first_move: tuple[float, float] | None
    bounds: dict[Hashable, str]
    groups: list[list[Hashable]]
    cycles: list[list[Hashable]]
    repeats: int
    warnings: list[str]
    _places: dict[Hashable, int] = field(repr=False)
    _workings: FitState = field(repr=False)
    caveats: list[diagnostics.Caveat]
    misfit: float

    def difference(self, a: Hashable, b: Hashable) -> tuple[float, float]:
        """Returns the gap between two players' ratings, with its error.

        Args:
            a: A player's name.
            b: Another player's name.

        Returns:
            The rating of `a` less that of `b`, and its standard error, in eElo. Neither depends on
            the anchor.

        Raises:
            ArenaError: If either player is unknown, or no games connect the two.
        """
        for player in (a, b):
            if player not in self._places:
                raise ArenaError(f"No player {player!r} in these ratings; see fit.table.index.")
        i, j, state = self._places[a], self._places[b], self._workings
        if state.group[i] != state.group[j]:
            raise ArenaError(f"No games connect {a!r} and {b!r}; play some between their groups.")
        gap = state.parameters[i] - state.parameters[j]
        return float(gap), math.sqrt(state.covariance.measure_gap_variance(i, j))

    def covariance(self) -> pd.DataFrame:
        """Returns the covariance of the ratings in `table`.

        Returns:
            A square table with the players as its index and columns, best first. It is NaN between
            groups.
        """
        state, order = self._workings, [self._places[player] for player in self.table.index]
        matrix = state.covariance.full()[:-1, :-1]
        for axis in (0, 1):
            matrix = np.apply_along_axis(state.centre_values, axis, matrix)
        matrix[state.group[:, None] != state.group] = np.nan
        return pd.DataFrame(matrix[np.ix_(order, order)], self.table.index, self.table.index)

    def elo(self, offset: float = 0.0) -> pd.DataFrame:
        """Returns `table` in conventional Elo, of which 173.7 make one eElo.

        Args:
            offset: The Elo of the anchor, or of the mean if there is no anchor.

        Returns:
            A row for each player, best first, with the columns `elo`, `stderr` and `games`.
        """
        elo, stderr = self.table.eelo * ELO_PER_EELO + offset, self.table.stderr * ELO_PER_EELO
        return pd.DataFrame({"elo": elo, "stderr": stderr, "games": self.table.games})

    def pairings(self) -> pd.DataFrame:
        """Returns each pair's score beside the one that the ratings expect.

        Returns:
            A row for each `player` and `opponent` that met, so two for each pair. `games` counts
            both seats. `score` is the player's share of the points, `expected` the share that the
            ratings give, and `residual` their signed deviance, which reads as so many standard
            deviations.
        """
        pairs, x = self._workings.pairs, self._workings.parameters
        chances = special.expit(x[pairs.low] - x[pairs.high] + np.array([[1], [-1]]) * x[-1])
        games, points, due = (a.sum(0) for a in (pairs.games, pairs.points, pairs.games * chances))
        divergence = special.kl_div(points, due) + special.kl_div(abs(games - points), games - due)
        residual = np.sign(points - due) * np.sqrt(np.maximum(2 * divergence, 0))
        return pd.DataFrame(
            {
                "player": pairs.players[np.r_[pairs.low, pairs.high]],
                "opponent": pairs.players[np.r_[pairs.high, pairs.low]],
                "games": _round_if_whole(np.tile(self._workings.played.met, 2)),
                "score": np.r_[points / games, 1 - points / games],
                "expected": np.r_[due / games, 1 - due / games],
                "residual": np.r_[residual, -residual],
            }
        )

    def nash(self) -> pd.DataFrame:
        """Returns a second ranking, for fields with cycles: Nash averaging (Balduzzi et al. 2018).

        Each player is judged against the mixture of players that no one beats, so adding copies of
        a player changes nothing. A pair's log-odds is its score's, with one more game as the
        ratings expect, so a pair that never met has the gap in its ratings.

        Returns:
            A row for each player of the anchor's group, or else of the largest, best first.
            `weight` is its share of that mixture. `average` is its mean log-odds against the
            mixture, in eElo: 0 for the mixture's members, and below 0 for the rest.

        Raises:
            ArenaError: If the group has over 2,000 players.
        """
        state = self._workings
        pairs, x = state.pairs, state.parameters[:-1]
        first = self._places[self.groups[0][0]] if state.origin is None else state.origin
        members = np.flatnonzero(state.group == state.group[first])
        if len(members) > _NASH_PLAYERS:
            raise ArenaError(f"Nash averaging takes up to {_NASH_PLAYERS:,} players; fit fewer.")
        place = np.full(len(x), -1)
        place[members] = np.arange(len(members))
        inside, gaps = place[pairs.low] >= 0, x[pairs.low] - x[pairs.high]
        points = pairs.points.sum(0)
        lost = np.maximum(pairs.met - points, 0)
        odds = np.log((points + special.expit(gaps)) / (lost + special.expit(-gaps)))[inside]
        low, high = place[pairs.low[inside]], place[pairs.high[inside]]
        payoffs = x[members, None] - x[members]
        payoffs[low, high], payoffs[high, low] = odds, -odds
        weights = _find_equilibrium(payoffs)
        columns = {"weight": weights, "average": payoffs @ weights}
        table = pd.DataFrame(columns, pairs.players[members])
        return table.round(4).add(0.0).sort_values(["average", "weight"], ascending=False)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        table = self.table.assign(bound=[self.bounds.get(p, "") for p in self.table.index])
        zero = "their mean" if self.anchor is None else repr(self.anchor)
        notes = [f"Ratings count from {zero}.", *self.warnings]
        if self.first_move:
            notes.insert(1, "Moving first is worth {:.2f} ± {:.2f}.".format(*self.first_move))
        shown = table if self.bounds else self.table
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            + shown.to_html(max_rows=60, float_format="{:z.2f}".format)
            + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
            + "</div>"
        )


def _find_equilibrium(payoffs: np.ndarray) -> np.ndarray:
    """Returns the mixture of players with the most entropy, of those that no player beats.

    `payoffs` is antisymmetric. The dual problem is solved: the mixture is a softmax of a weighted
    sum of the rows. A player may beat it by a slack, which keeps the weights finite, and shrinks.
    """
    weights, positive = np.zeros(len(payoffs)), optimize.Bounds(0, np.inf)

    def dual(weights: np.ndarray, slack: float) -> tuple[float, np.ndarray]:
        scores = -weights @ payoffs
        value = special.logsumexp(scores) + slack * weights.sum()
        return value, slack - payoffs @ special.softmax(scores)

    for slack in _NASH_SLACKS:
        options = {"ftol": 0, "gtol": slack / 10, "maxiter": 20_000, "maxfun": 50_000}
        weights = optimize.minimize(
            dual, weights, (slack,), "L-BFGS-B", jac=True, bounds=positive, options=options
        ).x
    mixture = special.softmax(-weights @ payoffs)
    if (payoffs @ mixture).max() > 1e-3:
        raise ArenaError("The Nash equilibrium did not settle; please report this.")
    return mixture


def _round_if_whole(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.int64) if (counts == counts.round()).all() else counts


def fit_without_warnings(
    results: Results, anchor: Hashable | None = None, first_move: bool = False
) -> Fit:
    """As `fit`, but it only lists its warnings in the result, and raises none."""
    checked, attrs = NumberedResults(results), getattr(results, "attrs", {})
    seatless = attrs.get(SEATLESS)
    if first_move and seatless:
        raise ArenaError(f"{seatless[0]} does not say who moved first, so that cannot be fitted.")
    if not len(checked):
        raise ArenaError("results holds no games between two players, so there is nothing to rate.")
    names, n = list(checked.players), len(checked.players)
    if n > _MAX_PLAYERS:
        raise ArenaError(f"{n:,} players are more than the {_MAX_PLAYERS:,} that can be rated.")
    places = {name: i for i, name in enumerate(names)}
    if anchor is not None and anchor not in places:
        listed = diagnostics.abridge_names(names)
        raise ArenaError(f"The anchor {anchor!r} is not among the players: {listed}.")
    origin = None if anchor is None else places[anchor]
    played, pairs = checked.pairs()
    found = graph.find_structure(pairs)
    pinned = np.unique(found.group, return_index=True)[1]
    if origin is not None:
        pinned[found.group[origin]] = origin
    extra = graph.share_virtual_draws(pairs, found)

    def solve(first_move: bool) -> tuple[solver.Solution, Any, misfit.Misfit]:
        solution = solver.solve(pairs, extra, pinned, first_move=first_move)
        rank = n - len(pinned) + first_move
        scales = standard_errors.estimate_dispersions(pairs, solution, extra > 0, rank)
        return solution, scales, misfit.measure_misfit(pairs, solution, scales[0], extra > 0)

    solution, scales, fault = solve(first_move)
    x = solution.parameters
    covariance = standard_errors.build_covariance(pairs, solution, *scales)
    fixed = pairs.players.isin(attrs.get(FIXED, ()))
    is_snapshot = ~fixed if 0 < fixed.sum() < n else None
    if n <= opponent_errors.DENSE_PLAYERS and (
        is_snapshot is not None
        or fault.matchup_variance
        or opponent_errors.is_bent(pairs, solution)
    ):
        added = opponent_errors.compare_with_round_robin(
            pairs, solution, fault.player_variances, found.group, pinned, is_snapshot
        )
        covariance = replace(covariance, extra=np.pad(added, (0, 1)))
    elif fault.matchup_variance:
        widened = scales[0] + fault.matchup_variance * solution.information.sum(0)
        covariance = standard_errors.build_covariance(pairs, solution, widened, scales[1])
    if fault.is_clear and not (first_move or seatless):
        # One scale does fit, if the first move's advantage is all that the ratings leave out.
        rest = solve(first_move=True)[2]
        fault = fault if rest.is_clear else rest
    state = FitState(pairs, played, found.group, origin, x, covariance)

    eelo, errors = state.centre_values(x[:-1]), np.sqrt(state.compute_variances())
    met = played.met
    games, stderr = played.by_player(met, met), errors[:-1]
    eelo[games == 0] = stderr[games == 0] = np.nan
    columns = {"eelo": eelo, "stderr": stderr, "games": _round_if_whole(games)}
    table = pd.DataFrame(columns, pairs.players)
    groups: list[list[Hashable]] = [[] for _ in pinned]
    for name, group in zip(names, found.group, strict=True):
        groups[group].append(name)
    repeats = met - pairs.met
    shifts = np.zeros(n)
    if not (first_move or seatless):
        shifts = np.abs(state.centre_values(diagnostics.estimate_seat_shifts(pairs, solution)))
    # An advantage of half an eElo is common. It would move these ratings by over a standard error.
    skewed = np.flatnonzero(shifts > np.clip(2 * stderr, 1e-9, 0.45))
    lopsided = [names[i] for i in skewed[np.argsort(-shifts[skewed], kind="stable")]]
    repeating = [(names[pairs.low[k]], names[pairs.high[k]]) for k in np.flatnonzero(repeats > 0.5)]
    findings: dict[str, Any] = {
        "first_move": (float(x[n]), float(errors[n])) if first_move else None,
        "bounds": {names[i]: side for i, side in graph.find_bounds(found, x[:-1], origin).items()},
        "groups": sorted(groups, key=len, reverse=True),
        "cycles": [[names[i] for i in ring] for ring in graph.find_cycles(played, x[:-1], x[n])],
        "repeats": round(repeats.sum()),
    }
    caveats = list(diagnostics.list_caveats(**findings, repeating=repeating, lopsided=lopsided))
    caveats += diagnostics.diagnose_misfit(pairs, fault, x, covariance)
    return Fit(
        table=table.sort_values("eelo", ascending=False, kind="stable"),
        anchor=anchor,
        **findings,
        warnings=list(map(str, caveats)),
        caveats=caveats,
        misfit=fault.ratio,
        _places=places,
        _workings=state,
    )


def fit(results: Results, anchor: Hashable | None = None, first_move: bool = False) -> Fit:
    """Rates players from their results, by maximum likelihood for the Bradley-Terry model.

    A draw is half a win. Each reason to doubt the ratings brings a `RatingWarning`.
    docs/ratings.md gives the method.

    Where one scale does not fit, the errors of results that are not from a store widen only if
    chance would give the misfit under 10% of the time, or the bend in the curve of score against
    gap is over four of its errors. Past 2,500 players only matchups are allowed for. Unbalanced
    seats bring a warning if an advantage of half an eElo would move a rating by a standard error,
    or by over 0.22.

    Args:
        results: A list of `arena.Result`, or a table such as `read` returns. That has the columns
            `player1` (who moves first), `player2`, `wins1` and `wins2`. It may also have `draws`;
            `opening`, where a pair's games that share a value are one sample; and `game`, where
            rows that share a value are one game, repeated.
        anchor: The player whose rating is 0. With None, the ratings have mean 0.
        first_move: Whether to fit an advantage for moving first too.

    Returns:
        The ratings, their standard errors, and any reasons to doubt them.

    Raises:
        ArenaError: If `results` lacks a column, has a bad count, holds no games or has over 30,000
            players; if the anchor is not among them; or if `first_move` is asked of results that
            do not say who moved first.

    Example:
        ```python
        import pandas as pd
        from arena import ratings

        results = pd.DataFrame(
            [("a", "b", 30, 10), ("b", "a", 15, 25), ("b", "c", 28, 12), ("c", "b", 20, 20)],
            columns=["player1", "player2", "wins1", "wins2"],
        )
        fit = ratings.fit(results, anchor="c")
        print(fit.table, fit.difference("a", "b"))
        ```
    """
    result = fit_without_warnings(results, anchor, first_move)
    for message in result.warnings:
        warnings.warn(message, diagnostics.RatingWarning, 2)
    return result
