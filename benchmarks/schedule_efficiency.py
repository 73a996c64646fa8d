"""How many games a round robin needs for the mean squared error of the adaptive schedule."""

import warnings

import numpy as np
import pandas as pd
from rating_speed import play

from arena import ratings, schedules

AGENTS, GAMES, TRIALS = 100, 4, 40
NAMES = range(AGENTS)
BUDGET = GAMES * AGENTS * (AGENTS - 1)


def played(truth, counts, rng):
    first, second = np.nonzero(counts.to_numpy())
    return play(truth, first, second, counts.to_numpy()[first, second], rng)


def squared_error(results, truth):
    eelo = ratings.fit(results).table.eelo.sort_index()
    return np.mean((eelo - truth + truth.mean()) ** 2)


def adaptive(truth, rng):
    """Starts from nothing, and grows as `arena play` does."""
    results, spent = [], 0
    while spent < BUDGET:
        more = min(max(int(0.15 * spent) * 2, 8 * AGENTS), BUDGET - spent)
        added = schedules.adaptive(NAMES, results, more) - schedules.played(NAMES, results)
        results = pd.concat([*([results] if spent else []), played(truth, added, rng)])
        spent += more
    assert results[["wins1", "wins2"]].to_numpy().sum() == BUDGET
    return squared_error(results, truth)


def round_robin(truth, games, rng):
    table = schedules.round_robin(NAMES, games)
    return np.mean([squared_error(played(truth, table, rng), truth) for _ in range(5 * TRIALS)])


if __name__ == "__main__":
    warnings.simplefilter("ignore", ratings.RatingWarning)
    for span in (10, 20):
        rng, truth = np.random.default_rng(span), np.linspace(0, span, AGENTS)
        ours = np.array([adaptive(rng.permutation(truth), rng) for _ in range(TRIALS)])
        sizes = GAMES * np.array([4, 3, 2, 1.5, 1])
        errors = [round_robin(truth, int(size), rng) for size in sizes]
        ratio = np.exp(np.interp(np.log(ours.mean()), np.log(errors), np.log(sizes))) / GAMES
        doubt = ratio * ours.std() / ours.mean() / TRIALS**0.5
        print(
            f"Span {span}: {BUDGET:,} adaptive games have a mean squared error of "
            f"{ours.mean():.4f}; a round robin needs {ratio:.2f} ± {doubt:.2f} times as many"
        )
