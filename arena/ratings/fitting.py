"""Ratings and their errors."""

from __future__ import annotations

import html
import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from .._errors import ArenaError
from . import (
    diagnostics,
    graph,
    misfit,
    mixtures,
    opponent_errors,
    residuals,
    scores,
    solver,
    standard_errors,
    table_fit,
)
from .results import FIXED, SEATLESS, NumberedResults, Pairs, Results
from .seatings import Comparisons, Seatings, has_player_rows, pair_up_rows

ELO_PER_EELO = 400 / math.log(10)
# The errors need a dense matrix, which at this size takes 7 GB.
_MAX_PLAYERS = 30_000


@dataclass(frozen=True)
class FitState:
    """What a fit was made from, by the players' positions in `pairs.players`."""

    pairs: Pairs
    played: Pairs  # before repeats were counted once
    group: np.ndarray
    origin: int | None
    parameters: np.ndarray
    covariance: standard_errors.Covariance | standard_errors.DenseCovariance
    information: np.ndarray  # each pair's weight in the fit: (2, pairs) by seat, or (1, pairs)
    dispersion: np.ndarray  # each pair's variance over a coin's, or with scores over the league's
    # What stands for one eElo: with scores, half a game's standard deviation once deals are paired.
    # So n games of even players, or of any with scores, give a gap an error of 2·scale / √n.
    scale: float = 1.0
    due: np.ndarray | None = None  # at tables, what `low` was expected to take from each pair

    def estimate_pair_errors(self) -> np.ndarray:
        """Returns the standard error of each pair's mean return, in a game with scores."""
        return 2 * self.scale * np.sqrt(self.dispersion / self.pairs.met)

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
    """Ratings, as `fit` returns them: in eElo, or in a scored game's own units.

    A gap of d eElo wins with probability 1 / (1 + e^-d). A gap of d in score returns d a game.

    Attributes:
        table: A row for each player, best first, indexed by name. The columns are the `unit`,
            `stderr` and `games`. The rating is NaN if no games connect the player to the anchor.
        anchor: The player at 0, or None if each group's ratings have mean 0.
        first_move: The first mover's advantage and its standard error, or None if it was not
            fitted. With scores it is fitted unasked, wherever the seats allow. At tables it is the
            first seat's over the mean of the others, and is also fitted if the places show it.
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
        unit: `"eelo"`, or `"score"` if the results have returns. It names the ratings' column.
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
    unit: str = "eelo"

    def difference(self, a: Hashable, b: Hashable) -> tuple[float, float]:
        """Returns the gap between two players' ratings, with its error.

        Args:
            a: A player's name.
            b: Another player's name.

        Returns:
            The rating of `a` less that of `b`, and its standard error. Neither depends on the
            anchor.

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

        Raises:
            ArenaError: If the ratings are scores.
        """
        if self.unit != "eelo":
            raise ArenaError("These ratings are mean returns, which have no Elo; see fit.table.")
        elo, stderr = self.table.eelo * ELO_PER_EELO + offset, self.table.stderr * ELO_PER_EELO
        return pd.DataFrame({"elo": elo, "stderr": stderr, "games": self.table.games})

    def pairings(self) -> pd.DataFrame:
        """Returns each pair's score beside the one that the ratings expect.

        Returns:
            A row for each `player` and `opponent` that met, so two for each pair. `games` counts
            both seats. `score` is the player's share of the points, `expected` the share that the
            ratings give, and `residual` their difference in standard deviations, which is about
            standard normal where one scale fits. It allows for draws, shared openings and the
            pair's own pull on the ratings, and is 0 where no other games could contradict the pair.
            With scores, `score` and `expected` are the player's mean return a game.
            At tables a point is for finishing above the opponent, where the two did not tie for
            last; or with scores, `score` is the gap that their returns show.
        """
        state = self._workings
        pairs, x, games = state.pairs, state.parameters, state.pairs.met
        margins = x[pairs.low] - x[pairs.high] + np.array([[1], [-1]]) * x[-1]
        if pairs.deals is None:
            points, due = pairs.points.sum(0), (pairs.games * special.expit(margins)).sum(0)
            due = due if state.due is None else state.due
            deviance = special.kl_div(points, due) + special.kl_div(
                abs(games - points), games - due
            )
            deviance /= state.dispersion * (1 + 0.5 / games)  # a few games overstate it by this
            residual = np.sign(points - due) * np.sqrt(np.maximum(2 * deviance, 0))
            errors, both = None, 1
        else:
            points, due = pairs.returns.sum(0), (pairs.games * margins).sum(0)
            errors, both = state.estimate_pair_errors(), 0
            residual = (points - due) / games / errors
        residual = residuals.standardise_residuals(
            residual, pairs, state.information, state.covariance, errors
        )
        return pd.DataFrame(
            {
                "player": pairs.players[np.r_[pairs.low, pairs.high]],
                "opponent": pairs.players[np.r_[pairs.high, pairs.low]],
                "games": _round_if_whole(np.tile(self._workings.played.met, 2)),
                "score": np.r_[points / games, both - points / games],
                "expected": np.r_[due / games, both - due / games],
                "residual": np.r_[residual, -residual],
            }
        )

    def nash(self) -> pd.DataFrame:
        """Returns a second ranking, for fields with cycles: Nash averaging (Balduzzi et al. 2018).

        Each player is judged against the mixture of players that no one beats, so adding copies of
        a player changes nothing. A pair's log-odds is its score's, with one more game as the
        ratings expect, so a pair that never met has the gap in its ratings. With scores, mean
        returns take the place of log-odds.

        Returns:
            A row for each player of the anchor's group, or else of the largest, best first.
            `weight` is its share of that mixture. `average` is its mean log-odds against the
            mixture: 0 for the mixture's members, and below 0 for the rest.

        Raises:
            ArenaError: If the group has over 2,000 players.
        """
        state = self._workings
        pairs, x = state.pairs, state.parameters[:-1]
        first = self._places[self.groups[0][0]] if state.origin is None else state.origin
        members = np.flatnonzero(state.group == state.group[first])
        if len(members) > mixtures.MOST_PLAYERS:
            raise ArenaError(
                f"Nash averaging takes up to {mixtures.MOST_PLAYERS:,} players; fit fewer."
            )
        place = np.full(len(x), -1)
        place[members] = np.arange(len(members))
        inside, gaps = place[pairs.low] >= 0, x[pairs.low] - x[pairs.high]
        if pairs.deals is None:
            points = pairs.points.sum(0)
            lost = np.maximum(pairs.met - points, 0)
            odds = np.log((points + special.expit(gaps)) / (lost + special.expit(-gaps)))[inside]
        else:
            means = pairs.average_returns(state.parameters[-1])
            odds = ((means * pairs.met + gaps) / (pairs.met + 1))[inside]
        low, high = place[pairs.low[inside]], place[pairs.high[inside]]
        payoffs = x[members, None] - x[members]
        payoffs[low, high], payoffs[high, low] = odds, -odds
        size = 1 if pairs.deals is None else np.abs(payoffs).max() or 1
        weights = mixtures.find_equilibrium(payoffs := payoffs / size)
        columns = {"weight": weights, "average": payoffs @ weights}
        table = pd.DataFrame(columns, pairs.players[members]).round(4) * [1, size]
        return table.add(0.0).sort_values(["average", "weight"], ascending=False)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        table = self.table.assign(bound=[self.bounds.get(p, "") for p in self.table.index])
        zero = "their mean" if self.anchor is None else repr(self.anchor)
        notes = [f"Ratings count from {zero}.", *self.warnings]
        digits = 2 if self.unit == "eelo" else count_decimals(self.table.stderr)
        show = f"{{:z.{digits}f}}".format
        if self.first_move:
            notes.insert(1, "Moving first is worth {} ± {}.".format(*map(show, self.first_move)))
        shown = table if self.bounds else self.table
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            + shown.to_html(max_rows=60, float_format=show)
            + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
            + "</div>"
        )


def count_decimals(errors: Any) -> int:
    """Returns the decimals to show scores with: two digits of the least of their `errors`."""
    least = min((error for error in np.ravel(errors) if 0 < error < np.inf), default=0.1)
    return int(np.clip(1 - math.floor(math.log10(least)), 0, 12))


def _round_if_whole(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.int64) if (counts == counts.round()).all() else counts


def _fit_wins(
    state: partial[FitState],
    pairs: Pairs,
    found: graph.Structure,
    pinned: np.ndarray,
    first_move: bool | None,
    is_snapshot: np.ndarray | None,
) -> tuple[FitState, misfit.Misfit, np.ndarray]:
    """Returns the fit in eElo, its misfit, and how far an eElo for moving first would move each.

    `first_move` is None if the seats are known, but their advantage is not asked for.
    """
    n, extra = len(pairs.players), graph.share_virtual_draws(pairs, found)

    def solve(first_move: bool) -> tuple[solver.Solution, Any, misfit.Misfit]:
        solution = solver.solve(pairs, extra, pinned, first_move=first_move)
        rank = n - len(pinned) + first_move
        scales = standard_errors.estimate_dispersions(pairs, solution, extra > 0, rank)
        return solution, scales, misfit.measure_misfit(pairs, solution, scales[0], extra > 0)

    solution, scales, fault = solve(bool(first_move))
    covariance = standard_errors.build_covariance(pairs, solution, *scales)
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
    if fault.is_clear and first_move is None:
        # One scale does fit, if the first move's advantage is all that the ratings leave out.
        rest = solve(first_move=True)[2]
        fault = fault if rest.is_clear else rest
    shifts = (
        diagnostics.estimate_seat_shifts(pairs, solution) if first_move is None else np.zeros(n)
    )
    dispersion = misfit.floor_dispersions(scales[0], solution.information.sum(0))
    dispersion[extra > 0] = np.inf  # a perfect score is fitted exactly, but for the virtual draws
    return state(solution.parameters, covariance, solution.information, dispersion), fault, shifts


def _fit_scores(
    state: partial[FitState],
    pairs: Pairs,
    group: np.ndarray,
    pinned: np.ndarray,
    first_move: bool | None,
) -> tuple[FitState, misfit.Misfit, bool]:
    """Returns the fit in the game's units, its misfit, and whether the seats confound it."""
    solved = scores.solve(pairs, pinned, first_move)
    solution, fault, scale = solved.solution, solved.fault, solved.scale
    half, extra = solved.covariance.half, None
    if fault.matchup_variance and len(pairs.players) <= opponent_errors.DENSE_PLAYERS:
        added = opponent_errors.compare_with_round_robin(
            pairs, solution, fault.player_variances, group, pinned, None
        )
        extra = np.pad(added * scale**2, (0, 1))
    elif fault.matchup_variance:
        matchups = fault.matchup_variance * solution.information * solution.information.sum(0)
        half = half + solver.build_curvature(pairs, matchups)
    covariance = standard_errors.Covariance(solution.inverse, half * scale**2, extra)
    fitted = state(
        solution.parameters * scale, covariance, solution.information, solved.dispersion, scale
    )
    return fitted, fault, solved.is_confounded


def _check_results(results: Results) -> NumberedResults | Seatings:
    if len(checked := Seatings(results) if has_player_rows(results) else NumberedResults(results)):
        return checked
    raise ArenaError("results holds no games between two players, so there is nothing to rate.")


def fit_without_warnings(
    results: Results, anchor: Hashable | None = None, first_move: bool = False
) -> Fit:
    """As `fit`, but it only lists its warnings in the result, and raises none."""
    results = pair_up_rows(results)
    attrs, checked = getattr(results, "attrs", {}), _check_results(results)
    seatless, most = attrs.get(SEATLESS), _MAX_PLAYERS
    if isinstance(checked, Seatings):
        most = table_fit.MAX_PLAYERS
        seatless = checked.seat is None and (seatless or ["A table with no column `seat`"])
    if first_move and seatless:
        raise ArenaError(f"{seatless[0]} does not say who moved first, so that cannot be fitted.")
    names, n = list(checked.players), len(checked.players)
    if n > most:
        raise ArenaError(f"{n:,} players are more than the {most:,} that can be rated.")
    places = {name: i for i, name in enumerate(names)}
    if anchor is not None and anchor not in places:
        listed = diagnostics.abridge_names(names)
        raise ArenaError(f"The anchor {anchor!r} is not among the players: {listed}.")
    origin = None if anchor is None else places[anchor]
    if isinstance(checked, Seatings):
        pairs, games = (compared := Comparisons(checked)).pairs, checked.count_games()
        played, repeats = replace(pairs, games=compared.shared), np.zeros(0)
    else:
        played, pairs = checked.pairs()
        games, repeats = played.by_player(played.met, played.met), played.met - pairs.met
    found = graph.find_structure(pairs)
    pinned = np.unique(found.group, return_index=True)[1]
    if origin is not None:
        pinned[found.group[origin]] = origin
    begun = partial(FitState, pairs, played, found.group, origin)
    seats = True if first_move else False if seatless else None
    if isinstance(checked, Seatings):
        draws = graph.share_virtual_draws(pairs, found)
        solved = table_fit.solve(checked, compared, draws, pinned, first_move)
        pairs, x, fault, advantage = (
            solved.pairs,
            solved.parameters,
            solved.fault,
            solved.first_move,
        )
        spread = solved.covariance, solved.information, solved.dispersion, solved.scale, solved.due
        state = FitState(pairs, played, found.group, origin, x, *spread)
        unit, is_confounded = "score" if checked.is_scored else "eelo", solved.is_confounded
        shifts = np.abs([state.centre_values(column) for column in solved.shifts.T]).max(0)
        first_move, leads = advantage is not None, graph.measure_leads(pairs, 0)
        if checked.is_scored:
            leads = pairs.average_returns(0) / state.estimate_pair_errors()
        as_played = leads
    elif pairs.deals is None:
        fixed = pairs.players.isin(attrs.get(FIXED, ()))
        is_snapshot = ~fixed if 0 < fixed.sum() < n else None
        state, fault, shifts = _fit_wins(begun, pairs, found, pinned, seats, is_snapshot)
        x, unit, is_confounded = state.parameters, "eelo", False
        shifts = np.abs(state.centre_values(shifts))
        leads = graph.measure_leads(pairs, x[n])
        as_played = leads if played is pairs else graph.measure_leads(played, x[n])
    else:
        state, fault, is_confounded = _fit_scores(begun, pairs, found.group, pinned, seats)
        x, unit, shifts = state.parameters, "score", np.zeros(n)
        leads = as_played = pairs.average_returns(x[n]) / state.estimate_pair_errors()
        first_move = first_move or not (seatless or is_confounded)

    values, errors = state.centre_values(x[:-1]), np.sqrt(state.compute_variances())
    stderr = errors[:-1]
    if not isinstance(checked, Seatings):
        advantage = (float(x[n]), float(errors[n])) if first_move else None
        is_confounded |= unit == "eelo" and errors[n] ** 2 * solver.ADVANTAGE_PRECISION > 0.5
    values[games == 0] = stderr[games == 0] = np.nan
    columns = {unit: values, "stderr": stderr, "games": _round_if_whole(games)}
    table = pd.DataFrame(columns, pairs.players)
    groups: list[list[Hashable]] = [[] for _ in pinned]
    for name, group in zip(names, found.group, strict=True):
        groups[group].append(name)
    # An advantage of half an eElo is common. It would move these ratings by over a standard error.
    skewed = np.flatnonzero(shifts > np.clip(2 * stderr, 1e-9, 0.45))
    lopsided = [names[i] for i in skewed[np.argsort(-shifts[skewed], kind="stable")]]
    repeating = [(names[pairs.low[k]], names[pairs.high[k]]) for k in np.flatnonzero(repeats > 0.5)]
    findings: dict[str, Any] = {
        "bounds": {names[i]: side for i, side in graph.find_bounds(found, x[:-1], origin).items()},
        "groups": sorted(groups, key=len, reverse=True),
        "cycles": [
            [names[i] for i in ring] for ring in graph.find_cycles(played, x[:-1], as_played)
        ],
        "repeats": round(repeats.sum()),
    }
    doubts: dict[str, Any] = {"repeating": repeating, "lopsided": lopsided}
    caveats = list(
        diagnostics.list_caveats(**findings, **doubts, is_confounded=first_move and is_confounded)
    )
    caveats += [diagnostics.ONE_SEAT] if is_confounded and not first_move else []
    caveats += diagnostics.diagnose_misfit(pairs, fault, x, state.covariance, leads)
    if unit == "score" and not {"misfit", "cycles"} & {caveat.kind for caveat in caveats}:
        caveats += diagnostics.diagnose_scores(pairs, fault, x)
    return Fit(
        table=table.sort_values(unit, ascending=False, kind="stable"),
        first_move=advantage,
        unit=unit,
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

    A draw is half a win. Results with returns are rated by least squares instead, in the game's own
    units. Each reason to doubt the ratings brings a `RatingWarning`. docs/ratings.md has more.

    Where one scale does not fit, the errors of results that are not from a store widen only if
    chance would give the misfit under 10% of the time, or the bend in the curve of score against
    gap is over four of its errors. Past 2,500 players only matchups are allowed for. Unbalanced
    seats bring a warning if an advantage of half an eElo would move a rating by a standard error,
    or by over 0.22.

    Args:
        results: A list of `arena.Result`, or a table such as `read` returns. That has the columns
            `player1` (who moves first), `player2`, `wins1` and `wins2`. It may also have `draws`;
            `opening`, where a pair's games that share a value are one sample; and `game`, where
            rows that share a value are one game, repeated. A table of scores has a row for each
            game, with the first mover's return in `return1`, and needs no wins.
            Games of any size may have a row for each player: `game`, `player`, either `place` or
            `return`, and perhaps `seat` and `deal`. Places are fitted by Plackett-Luce. Unless
            every game's returns cancel, each is taken less the mean of the other seats'.
        anchor: The player whose rating is 0. With None, the ratings have mean 0.
        first_move: Whether to fit an advantage for moving first too.

    Returns:
        The ratings, their standard errors, and any reasons to doubt them.

    Raises:
        ArenaError: If `results` lacks a column, has a bad number, holds no games or has over
            30,000 players, or 10,000 at tables; if the anchor is not among them; or if
            `first_move` is asked of results that do not say who moved first.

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
