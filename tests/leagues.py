"""Simulated tournaments whose true ratings are known."""

import numpy as np
import pandas as pd
from scipy import optimize, special

from arena import ratings, schedules
from arena.ratings import fitting


def _frame(first, second, games, wins, draws=0, **more):
    counts = {"wins1": wins, "wins2": games - wins - draws, "draws": draws}
    return pd.DataFrame({"player1": first, "player2": second, **counts, **more})


def _everyone(n):
    return np.nonzero(~np.eye(n, dtype=bool))


def play(truth, first, second, games, rng, advantage=0.0):
    chances = special.expit(truth[first] - truth[second] + advantage)
    return _frame(first, second, games, rng.binomial(games, chances))


def round_robin(rng):
    truth = rng.uniform(0, 3, 10)
    return truth, play(truth, *_everyone(10), 16, rng), False


def first_move(rng):
    truth, (first, second) = rng.uniform(0, 3, 8), _everyone(8)
    return truth, play(truth, first, second, np.where(first < second, 30, 6), rng, 1.0), True


def chain(rng, n=30, step=0.3):
    truth, links = np.arange(n) * step, np.arange(n - 1)
    return truth, play(truth, np.r_[links, links + 1], np.r_[links + 1, links], 24, rng), False


def drawish(rng):
    truth, (first, second) = rng.uniform(0, 2, 8), _everyone(8)
    score = special.expit(truth[first] - truth[second])
    draw = 1.4 * np.minimum(score, 1 - score)
    wins, draws, _ = rng.multinomial(20, np.c_[score - draw / 2, draw, 1 - score - draw / 2]).T
    return truth, _frame(first, second, 20, wins, draws), False


_BIASES = np.linspace(-4, 4, 81)


def _margin(gap):
    """Returns the margin that, averaged over the openings, wins as often as this gap says."""
    return optimize.brentq(
        lambda x: special.expit(x + _BIASES).mean() - special.expit(gap), -30, 30
    )


def paired_openings(rng, openings=30):
    """Each opening favours one seat by up to 4 eElo, and is played from both."""
    truth = rng.uniform(0, 1.5, 5)
    low, high = np.triu_indices(5, 1)
    margins = np.repeat([_margin(gap) for gap in truth[low] - truth[high]], openings)
    low, high, bias = (
        np.repeat(low, openings),
        np.repeat(high, openings),
        rng.choice(_BIASES, len(margins)),
    )
    wins = rng.binomial(1, special.expit(np.r_[bias + margins, bias - margins]))
    opening = np.tile(np.arange(len(margins)), 2)
    return truth, _frame(np.r_[low, high], np.r_[high, low], 1, wins, opening=opening), False


LEAGUES = (round_robin, chain, paired_openings, drawish, first_move)


def coverage(league, trials, seed=0):
    """Returns how often the 95% interval of the gap between two random players holds the truth."""
    rng, hits = np.random.default_rng(seed), []
    for _ in range(trials):
        truth, results, seats = league(rng)
        fit = ratings.fit(results, first_move=seats)
        for a, b in rng.permutation(len(truth))[: len(truth) // 2 * 2].reshape(-1, 2):
            gap, error = fit.difference(a, b)
            hits.append(abs(gap - truth[a] + truth[b]) < 1.96 * error)
    return np.mean(hits)


def false_alarms(league, trials, seed=0):
    """Returns the mean misfit, and how often it brings a warning."""
    rng = np.random.default_rng(seed)
    fits = [
        ratings.fit(r, first_move=seats) for _, r, seats in (league(rng) for _ in range(trials))
    ]
    warned = [any(caveat.kind == "misfit" for caveat in fit.caveats) for fit in fits]
    return np.mean([fit.misfit for fit in fits]), np.mean(warned)


def pair_chances(gap, draws, lopsided):
    """Returns the chances of 0 to 2 points in a pair of games, by opening, for this true gap.

    `draws` is the share of games drawn between equals, and an opening favours one seat by up to
    `lopsided` eElo.
    """
    biases = np.linspace(-lopsided, lopsided, 21)
    target = special.expit(gap)
    margin = optimize.brentq(lambda x: special.expit(x + biases).mean() - target, -30, 30)

    def outcomes(score):
        drawn = 2 * draws * min(score, 1 - score)
        return [1 - score - drawn / 2, drawn, score - drawn / 2]

    seats = special.expit([margin + biases, margin - biases]).T
    return np.mean([np.convolve(outcomes(first), outcomes(second)) for first, second in seats], 0)


def gap_of_nelo(nelo, draws, lopsided):
    """Returns the true gap, in eElo, at which `pair_chances` has this normalised Elo."""

    def excess(gap):
        chances, scores = pair_chances(gap, draws, lopsided), np.linspace(0, 1, 5)
        deviation = np.sqrt(2 * chances @ (scores - chances @ scores) ** 2)
        return (chances @ scores - 0.5) / deviation * 800 / np.log(10) - nelo

    return optimize.brentq(excess, -2, 2)


def sequential_trials(test, gap, draws, lopsided, trials, seed=0):
    """Returns how often a test accepts H1, and its mean games over those of a test of fixed size.

    That one has the same error rates, and knows the pairs' true variance.
    """
    rng, chances, scores = (
        np.random.default_rng(seed),
        pair_chances(gap, draws, lopsided),
        np.linspace(0, 1, 5),
    )
    accepted, pairs = 0, 0
    for _ in range(trials):
        counts, verdict = np.zeros(5), None
        while verdict is None:
            done = int(counts.sum())
            counts += rng.multinomial(test.next_look(done) - done, chances)
            verdict = test.verdict(test.llr(counts))
        accepted, pairs = accepted + (verdict == "H1"), pairs + counts.sum()
    spread = np.sqrt(chances @ scores**2 - (chances @ scores) ** 2)
    gaps = [test.low, test.high]
    if test.unit == "nElo":
        gaps = [gap_of_nelo(nelo, draws, lopsided) for nelo in gaps]
    apart = special.expit(gaps[1]) - special.expit(gaps[0])
    fixed = (special.ndtri([test.alpha, test.beta]).sum() * spread / apart) ** 2
    return accepted / trials, pairs / trials / fixed


def pair_nearest(truth, rounds, rng):
    """Returns games between players who were next to each other in the ratings of the time."""
    order, results = np.arange(len(truth)), []
    for _ in range(rounds):
        ends = np.r_[order[:-1], order[:-2]], np.r_[order[1:], order[2:]]
        results.append(play(truth, np.concatenate(ends), np.concatenate(ends[::-1]), 1, rng))
        order = fitting.fit_without_warnings(pd.concat(results)).table.index.to_numpy()
    return pd.concat(results)


def adapt(truth, budget, rng, results=()):
    """Returns the fit after an adaptive tournament has added `budget` games to the results."""
    names, spent = range(len(truth)), 0
    while spent < budget - 1:
        more = int(min(budget - spent, max(4 * len(truth), 0.3 * spent)))
        added = (schedules.adaptive(names, results, more) - schedules.played(names, results)).values
        new = play(truth, *added.nonzero(), added[added.nonzero()], rng)
        results, spent = pd.concat([results, new]) if len(results) else new, spent + added.sum()
    return fitting.fit_without_warnings(results)


def measure_stretch(truth, fit):
    """Returns the slope of fitted on true, the long gaps' coverage, and the RMS error."""
    found, order = fit.table.eelo.sort_index().to_numpy(), truth.argsort()
    ends = list(zip(order[::-1][:20], order, strict=False))
    gaps = [(*fit.difference(a, b), truth[a] - truth[b]) for a, b in ends]
    held = np.mean([abs(gap - true) < 1.96 * error for gap, error, true in gaps])
    return np.polyfit(truth, found, 1)[0], held, np.std(found - truth)
