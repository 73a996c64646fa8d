"""Ratings from games at tables: Plackett-Luce for places, and least squares for returns.

A row's strength is its player's rating plus its seat's advantage. In both models a game's curvature
is a sum over its links, so one solver and one sandwich estimate of the errors serve the two.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from .._errors import ArenaError
from . import misfit, scores, solver, ties
from .results import Pairs
from .seatings import Comparisons, Seatings
from .standard_errors import DenseCovariance

MAX_PLAYERS = 10_000  # several dense matrices are held at once
_MAX_STEPS, _TOLERANCE, _LONGEST_STEP = 200, 1e-6, 4.0
_GUESSED_PLAYERS, _GUESSES = 300, 5  # with fewer, a step of Newton's costs no more than a guess
_FALSE_SEATS = 0.001  # the chance of fitting advantages to places, where the seats are all alike
# A few deals say little about a variance. So their scatter is shrunk towards the model's, times the
# league's dispersion, and with places that is shrunk towards 1. These are the weights, in deals.
_PLAYER_PRIOR, _POOL_PRIOR = 30.0, 4.0


class _Places:
    """The winner is chosen in proportion to e^strength, then the best of the rest, and so on.

    Those who tie came in some order that is not known. If all tie, they share one choice.
    """

    def __init__(self, seatings: Seatings) -> None:
        self.blocks, self.choices, self.ties, shares = seatings.blocks, [], [], []
        for size, rows in self.blocks:
            merit = seatings.merit[rows].reshape(size, -1)
            begins = np.diff(merit, axis=0, prepend=np.inf) < 0
            alone = begins & np.r_[begins[1:], 0 * begins[:1]].astype(bool)
            drawn = merit[0] == merit[-1]
            self.choices.append(1.0 * (alone | begins & drawn))
            shares.append((alone + drawn / size).ravel())
            self.ties.append(list(ties.find_ties(begins)))
        self.shares = np.concatenate(shares)

    def evaluate(self, strengths: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Returns the loss, each row's surprise, and each link's information."""
        loss, expected, links = -float((self.shares * strengths).sum()), [], []
        for (size, rows), choices, tied in zip(self.blocks, self.choices, self.ties, strict=True):
            own = strengths[rows].reshape(size, -1)
            odds = np.exp(np.maximum(own - (best := own.max(0)), -300))
            left = _accumulate_rows(odds[::-1])[::-1]
            loss += (choices * (np.log(left) + best)).sum()
            due = odds * _accumulate_rows(rates := choices / left)
            upper = odds * _accumulate_rows(rates / left)
            below = [upper[i] * odds[i + 1 :] for i in range(size - 1)]
            for start, count, games in tied:
                gain, slope, curvature = ties.evaluate_tie(odds[start:, games], count)
                loss -= gain
                due[start:, games] -= slope
                for i in range(start, size - 1):
                    below[i][:, games] += curvature[i - start, i - start + 1 :]
            expected.append(due.ravel())
            links += [part.ravel() for part in below]
        return loss, self.shares - np.concatenate(expected), np.concatenate(links)


def _accumulate_rows(matrix: np.ndarray) -> np.ndarray:
    """As `cumsum(0)`, which is several times slower for a few long rows."""
    sums = matrix.copy()
    for i in range(1, len(sums)):
        sums[i] += sums[i - 1]
    return sums


class _Returns:
    """Each link's gap in returns is the gap in strength. It weighs as its two players do."""

    def __init__(self, seatings: Seatings, weights: np.ndarray) -> None:
        self.upper, self.lower = upper, lower = seatings.upper, seatings.lower
        self.unit = float(np.abs(seatings.merit).max()) or 1.0  # so that no square overflows
        self.gaps = seatings.measure_gaps(seatings.merit / self.unit)
        own, game, size = weights[seatings.player], seatings.game[upper], seatings.size[upper]
        self.links = own[upper] * own[lower] / (size - 1)
        total, squares = (np.bincount(seatings.game, own**power)[game] for power in (1, 2))
        # The links of the surprises' covariance, if all seats' returns scatter alike.
        self.noise = self.links * (total * (own[upper] + own[lower]) - squares) / size
        # A link's weight in its own gap's fit, with the other links that its two returns are in.
        self.sway = self.links * total / 2

    def evaluate(self, strengths: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        misses = self.gaps - strengths[self.upper] + strengths[self.lower]
        pulls, rows = self.links * misses, len(strengths)
        surprise = np.bincount(self.upper, pulls, rows) - np.bincount(self.lower, pulls, rows)
        return float((pulls * misses).sum() / 2), surprise, self.links


class _Curvature(NamedTuple):
    """A curvature in blocks, with the players' factored and then taken out of the seats'."""

    factor: np.ndarray
    shifts: np.ndarray  # (players, seats): how far each advantage, if left out, moves each rating
    seats: np.ndarray  # the Schur complement


class _Problem:
    """The parameters are the players' ratings, and then the seats' advantages."""

    def __init__(self, seatings: Seatings, pairs: Pairs, draws: np.ndarray, pinned: np.ndarray):
        self.seatings, self.pinned, self.n = seatings, pinned, len(seatings.players)
        self.model: Any = None
        if seatings.is_scored:
            self.model = _Returns(seatings, scores.weigh_players(pairs))
        else:
            self.model = _Places(seatings)
        self.drawn = pairs.low[draws > 0], pairs.high[draws > 0], draws[draws > 0]
        self.cells = seatings.ends[0] * self.n + seatings.ends[1]
        self.n_seats = 0 if seatings.seat is None else len(seatings.seat_sizes)

    def compute_strengths(self, x: np.ndarray) -> np.ndarray:
        strengths = x[self.seatings.player]
        return strengths + x[self.n :][self.seatings.seat] if x[self.n :].any() else strengths

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """Returns the loss, its downward slope, the rows' surprises and the links' information."""
        loss, surprise, links = self.model.evaluate(self.compute_strengths(x))
        slope, (low, high, draws) = np.bincount(self.seatings.player, surprise, len(x)), self.drawn
        loss += draws @ np.logaddexp(half := (x[low] - x[high]) / 2, -half)
        pulls = draws * np.tanh(half) / 2
        slope += np.bincount(high, pulls, len(x)) - np.bincount(low, pulls, len(x))
        if self.seatings.seat is not None:
            prior = solver.ADVANTAGE_PRECISION * (not self.seatings.is_scored) * x[self.n :]
            slope[self.n :] = np.bincount(self.seatings.seat, surprise) - prior
            loss += prior @ x[self.n :] / 2
        slope[self.pinned] = 0
        return loss, slope, surprise, links

    def sum_players(self, links: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Returns the players' block of the matrix that the links and virtual draws add up to."""
        matrix, (low, high, draws) = np.bincount(self.cells, -links, self.n**2), self.drawn
        matrix[low * self.n + high] -= draws / (2 + 2 * np.cosh(x[low] - x[high]))
        matrix = matrix.reshape(self.n, -1)
        matrix = matrix + matrix.T
        np.fill_diagonal(matrix, 0)
        np.fill_diagonal(matrix, -matrix.sum(1))
        return matrix

    def sum_seats(self, links: np.ndarray) -> np.ndarray:
        """Returns the seats' columns of that matrix."""
        rows, m, size = self.seatings, self.n_seats, (self.n + self.n_seats) * self.n_seats
        assert rows.seat is not None
        seats, total = (rows.seat[rows.upper], rows.seat[rows.lower]), np.zeros(size)
        for side, sign in enumerate((1, -1)):
            for cells in (rows.ends[side] * m, (seats[side] + self.n) * m):
                total += sign * np.bincount(cells + seats[0], links, size)
                total -= sign * np.bincount(cells + seats[1], links, size)
        return total.reshape(-1, m)

    def factor_curvature(self, links: np.ndarray, x: np.ndarray, seats: bool) -> _Curvature:
        factor = solver.factor_matrix(self.sum_players(links, x).T, self.pinned)
        return self.add_seats(factor, links) if seats else _Curvature(factor, x[:0], x[:0])

    def add_seats(self, factor: np.ndarray, links: np.ndarray) -> _Curvature:
        mixed, own = np.split(self.sum_seats(links), [self.n])
        mixed[self.pinned] = 0
        shifts = linalg.lapack.dpotrs(factor, mixed, lower=True)[0]
        sizes, axes = np.linalg.eigh(own - mixed.T @ shifts)
        return _Curvature(factor, shifts, axes * (sizes * (sizes > 1e-9 * own.trace())) @ axes.T)

    def invert_seats(self, seats: np.ndarray) -> np.ndarray:
        """With returns, an advantage that the games cannot tell from the scores is left at 0."""
        if self.seatings.is_scored:
            return np.linalg.pinv(seats, 1e-11, hermitian=True)
        return np.linalg.inv(seats + solver.ADVANTAGE_PRECISION * np.eye(len(seats)))

    def guess_parameters(self) -> np.ndarray:
        """Steps by the curvature's diagonal alone, which in a well-mixed league gets very near."""
        x = best = np.zeros(self.n + self.n_seats)
        if self.seatings.is_scored or self.n < _GUESSED_PLAYERS or len(self.pinned) > 1:
            return x
        least, n = np.inf, self.n
        for _ in range(_GUESSES):
            loss, slope, _, links = self.evaluate(x)
            if loss > least:
                return best
            slope[self.pinned] = -slope[:n].sum()
            own = sum(np.bincount(end, links, n) for end in self.seatings.ends)
            best, least, x = x, loss, x.copy()
            x[:n] += np.clip(slope[:n] / np.maximum(own, 0.25), -2, 2)
            x[:n] -= x[self.pinned]
        return x

    def minimise(self, x: np.ndarray, seats: bool) -> tuple[np.ndarray, _Curvature]:
        """Returns the best parameters, by Newton's method from `x`, and the curvature there."""
        n, (loss, slope, _, links) = self.n, self.evaluate(x)
        for _ in range(_MAX_STEPS):
            curvature, step = self.factor_curvature(links, x, seats), np.zeros(len(x))
            step[:n] = linalg.lapack.dpotrs(curvature.factor, slope[:n], lower=True)[0]
            if seats:
                rest = slope[n:] - slope[:n] @ curvature.shifts
                step[n:] = self.invert_seats(curvature.seats) @ rest
                step[:n] -= curvature.shifts @ step[n:]
            if self.seatings.is_scored or slope @ step / 2 < _TOLERANCE * max(1, n / 10):
                return x + step, curvature
            # A long step can land where the loss is flat, and its curvature is lost to rounding.
            first, second = self.seatings.ends
            if np.ptp(step) > _LONGEST_STEP:
                step /= max(np.abs(step[first] - step[second]).max() / _LONGEST_STEP, 1)
            while (trial := self.evaluate(x + step))[0] > loss + 1e-12 * abs(loss):
                step /= 2
            x, (loss, slope, _, links) = x + step, trial
        raise ArenaError(f"The ratings did not settle in {_MAX_STEPS} steps; please report this.")


def _estimate_scatter(
    problem: _Problem, x: np.ndarray, surprise: np.ndarray, noise: np.ndarray, seats: bool
) -> tuple[np.ndarray, float, np.ndarray]:
    """Returns the slope's covariance, the league's dispersion, and each player's over that.

    A deal is one sample. `noise` is the links of the covariance that the model expects.
    """
    rows, n, shape = problem.seatings, problem.n, (problem.seatings.deal.max() + 1, problem.n)
    samples = sparse.csr_array((surprise, (rows.deal, rows.player)), shape)
    starts, sizes, players = samples.indptr[:-1], np.diff(samples.indptr), samples.indices
    across = noise * (rows.ends[0] != rows.ends[1])
    due = np.bincount(rows.ends[0], across, n) + np.bincount(rows.ends[1], across, n)
    squares, deals = np.square(samples.data), np.bincount(players, minlength=n)
    freedom = (count := (sizes - 1).sum()) - (n - len(problem.pinned))
    are_single = shape[0] == round((1 / rows.size).sum())  # whether each deal has one game
    if seats and are_single:  # or else a deal's games cancel the advantages
        freedom -= problem.n_seats - len(set(rows.seat_sizes))
    free, evidence = max(freedom, 0) / count, deals
    if rows.is_scored:
        sums = np.add.reduceat(squares, starts), 2 * np.bincount(rows.deal[rows.upper], across)
        usual = float(np.square(rows.merit / problem.model.unit).mean())
        seen, expected = (np.repeat(total / (sizes - 1), sizes - 1) for total in sums)
        pooled = scores.pool_variance(seen, expected, freedom, usual)
        widening = pooled * due.sum() / squares.sum() if free and squares.any() else 0.0
        free *= widening < 1e6  # or nothing varied
    else:
        evidence = np.minimum(deals, 4 * due)
        weight, widening = free * evidence.sum() / 2, 1 / (free or 1)
        seen = widening * squares.sum() / due.sum()
        pooled = (weight * seen + _POOL_PRIOR) / (weight + _POOL_PRIOR)
    trust = free * evidence / (free * evidence + _PLAYER_PRIOR)
    seen = widening * np.bincount(players, squares, n) / np.maximum(pooled * due, 1e-300)
    own = np.minimum.reduceat(trust[players], starts)  # a deal's is its least known player's
    modelled, scaling = pooled * noise * (1 - own)[rows.deal[rows.upper]], np.sqrt(own * widening)
    samples.data *= np.repeat(scaling, sizes)
    if are_single:  # a game's surprises sum to 0, so their products are links, which add up sooner
        scaled = surprise * scaling[rows.deal]
        scatter = problem.sum_players(modelled - scaled[rows.upper] * scaled[rows.lower], x)
    else:
        scatter = problem.sum_players(modelled, x) + (samples.T @ samples).toarray()
    if seats:
        m, columns = problem.n_seats, problem.sum_seats(modelled)
        by_seat = np.bincount(rows.deal * m + rows.seat, surprise, shape[0] * m).reshape(-1, m)
        scaled = by_seat * scaling[:, None]
        columns += np.r_[samples.T @ scaled, scaled.T @ scaled]
        # The luck of a deal cancels among its players, but adds up in its seats.
        more = max(np.square(by_seat).sum() / (columns[n:].trace() or np.inf), 1)
        columns[n:] = more * columns[n:] + (
            not rows.is_scored
        ) * solver.ADVANTAGE_PRECISION * np.eye(m)
        scatter = np.block([[scatter, columns[:n]], [columns.T]])
    return scatter, float(pooled), trust * seen + 1 - trust


@dataclass(frozen=True)
class TableSolution:
    """A fit of games at tables. The seats' advantages are taken out of all but `first_move`."""

    pairs: Pairs
    parameters: np.ndarray  # with 0 where a fit of pairs has its advantage
    covariance: DenseCovariance
    information: np.ndarray  # (1, pairs): each pair's weight in the fit
    dispersion: np.ndarray
    scale: float
    due: np.ndarray  # what `low` was expected to take from each pair
    fault: misfit.Misfit
    first_move: tuple[float, float] | None  # over the other seats' mean, in the commonest size
    shifts: np.ndarray  # (players, seats): what an eElo for a seat, left unfitted, adds to a rating
    is_confounded: bool  # whether the advantages cannot be told apart from the ratings


def _fit_parameters(problem: _Problem, first_move: bool) -> tuple[Any, ...]:
    """Returns the parameters, their curvature, and whether the seats' advantages were fitted."""
    n, has_seats = problem.n, problem.n_seats > 0
    seats = has_seats and (first_move or problem.seatings.is_scored)
    x, curvature = problem.minimise(problem.guess_parameters(), seats)
    if has_seats and not seats:  # Rao's score test
        _, slope, _, links = problem.evaluate(x)
        curvature = problem.add_seats(curvature.factor, links)
        freedom = problem.n_seats - len(set(problem.seatings.seat_sizes))
        statistic = slope[n:] @ problem.invert_seats(curvature.seats) @ slope[n:]
        if seats := bool(special.chdtrc(freedom, statistic) < _FALSE_SEATS):
            x, curvature = problem.minimise(x, seats)
    return x, curvature, seats


def solve(
    seatings: Seatings, compared: Comparisons, draws: np.ndarray, pinned: Any, first_move: bool
) -> TableSolution:
    """Fits games at tables, with `pinned` players at 0 and virtual `draws` for each pair.

    The seats' advantages are fitted to returns, and to places if asked or if they are clear.
    """
    pairs, n, is_scored = compared.pairs, len(seatings.players), seatings.is_scored
    problem = _Problem(seatings, pairs, draws, pinned)
    x, curvature, seats = _fit_parameters(problem, first_move)
    surprise, links = problem.evaluate(x)[2:]
    noise, unit = (problem.model.noise, problem.model.unit) if is_scored else (links, 1.0)
    scatter, pooled, by_player = _estimate_scatter(problem, x, surprise, noise, seats)

    # The rows of the inverse curvature for the ratings, and then for the first seat's advantage.
    inverse = np.zeros((n + 1, len(scatter)))
    inverse[:n, :n] = solver.invert_factor(curvature.factor, pinned)
    advantage, is_confounded = 0.0, False
    if seats:
        among, shifts = problem.invert_seats(curvature.seats), curvature.shifts
        rest = among @ np.c_[-shifts.T, np.eye(len(among))]
        own = np.flatnonzero(seatings.seat_sizes == np.bincount(seatings.size).argmax())
        inverse[:n] -= shifts @ rest
        inverse[n] = rest[own[0]] - rest[own[1:]].mean(0)
        advantage = unit * (x[n + own[0]] - x[n + own[1:]].mean())
        least = 1e-9 * links.sum() if is_scored else solver.ADVANTAGE_PRECISION
        known = (np.linalg.eigvalsh(curvature.seats) > least).sum()
        is_confounded = known < len(among) - len(set(seatings.seat_sizes))
    covariance = DenseCovariance(inverse, linalg.blas.dgemm(unit**2, scatter.T, inverse.T).T)
    error = float(np.sqrt(max(inverse[n] @ covariance.halfway[n], 0)))
    inverse[n] = covariance.halfway[n] = 0

    # The pairs' own results, as `misfit` takes them: a game between equals tells a quarter.
    ratings, strengths = np.append(x[:n], 0), problem.compute_strengths(x)
    margins, scale = strengths[seatings.upper] - strengths[seatings.lower], 1.0
    dispersion = (by_player[pairs.low] + by_player[pairs.high]) / 2
    if is_scored:
        due = unit * pairs.met * (ratings[pairs.low] - ratings[pairs.high])
        taken = due + unit * compared.sum_for_low(problem.model.gaps - margins)
        assert pairs.deals is not None
        pairs = replace(pairs, deals=replace(pairs.deals, returns=np.stack([taken, 0 * taken])))
        scale = unit * np.sqrt(pooled * (1 - 1 / seatings.size).mean() / 2) or 1.0
        points = replace(pairs, wins=pairs.returns / scale / 4, draws=np.zeros((2, 1)))
        chances, information, spread = due / pairs.met / scale / 4, pairs.met / 4, 1.0
        weights = compared.sum_by_pair(problem.model.sway)
    else:
        due = (pairs.met + compared.sum_for_low(np.tanh(margins / 2))) / 2
        points, chances, spread = pairs, due / pairs.met, pooled
        weights = information = due * (1 - chances)
    doubts = covariance.full() / scale**2 if is_scored else inverse
    solution = solver.Solution(ratings, chances[None], information[None], doubts)
    fault = misfit.measure_misfit(points, solution, spread * dispersion, draws > 0)
    if not is_scored:  # a deal's luck cancels in the ratings, but hardly in who beats whom
        dispersion = np.where(draws > 0, np.inf, np.maximum(spread * dispersion, 1))
    return TableSolution(
        pairs,
        ratings * unit,
        covariance,
        weights[None],
        dispersion,
        float(scale),
        due,
        fault,
        (float(advantage), error) if seats and not (is_scored and is_confounded) else None,
        curvature.shifts if problem.n_seats and not seats else np.zeros((n, 1)),
        bool(is_confounded),
    )
