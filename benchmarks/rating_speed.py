"""Times ratings with errors against choix's ratings alone, and a large sparse fit."""

import resource
import subprocess
import sys
import time
import warnings
from functools import partial

import choix
import numpy as np
import pandas as pd
from machine import processor
from scipy.special import expit

from arena import ratings

REPEATS = 15


def play(truth, first, second, games, rng):
    wins = rng.binomial(games, expit(truth[first] - truth[second]))
    return pd.DataFrame({"player1": first, "player2": second, "wins1": wins, "wins2": games - wins})


def race(calls, repeats=REPEATS):
    """Returns each call's median seconds, and its answer."""
    seconds, answers = [[] for _ in calls], [None] * len(calls)
    for _ in range(repeats):
        for i, call in enumerate(calls):
            began = time.perf_counter()
            answers[i] = call()
            seconds[i].append(time.perf_counter() - began)
    return np.median(seconds, 1), answers


def round_robin(span, named=False, games=8, n=1000):
    rng = np.random.default_rng(0)
    truth = rng.uniform(0, span, n)
    results = play(truth, *np.nonzero(~np.eye(n, dtype=bool)), games, rng)
    matrix = np.zeros((n, n))
    matrix[results.player1, results.player2] += results.wins1
    matrix[results.player2, results.player1] += results.wins2
    if named:
        results[["player1", "player2"]] = "agent-" + results[["player1", "player2"]].map(
            "{:04}".format
        )
    calls = (lambda: ratings.fit(results), lambda: choix.ilsr_pairwise_dense(matrix))
    (ours, theirs), answers = race(calls)
    gap = np.abs(answers[0].table.eelo.sort_index() - answers[1]).max()
    print(
        f"{n:,} {'named' if named else 'numbered'} agents spanning {span:>2} eElo: "
        f"eelo {ours:.3f} s, choix {theirs:.3f} s, "
        f"{theirs / ours:.2f}x; ratings differ by at most {gap:.0e}"
    )


def tables(n=1000, games=100_000, repeats=5):
    """Games of four. choix's quickest method is one pass, which only nears the best fit."""
    rng = np.random.default_rng(0)
    players = (rng.integers(n, size=(games, 1)) + rng.integers(1, n // 4, (games, 4)).cumsum(1)) % n
    orders = np.argsort(-rng.normal(size=n)[players] - rng.gumbel(size=players.shape))
    game, seat = np.indices(players.shape)
    columns = {"game": game, "seat": seat, "player": players, "place": orders.argsort() + 1}
    results = pd.DataFrame({name: cells.ravel() for name, cells in columns.items()})
    ranked = np.take_along_axis(players, orders, 1).tolist()
    calls = [partial(method, n, ranked) for method in (choix.lsr_rankings, choix.ilsr_rankings)]
    (ours, once, iterated), answers = race([partial(ratings.fit, results), *calls], repeats)
    gap = np.abs(answers[0].table.eelo.sort_index() - answers[2]).max()
    print(
        f"{n:,} agents in {games:,} games of four: eelo {ours:.3f} s, choix {once:.3f} s for one "
        f"pass, {once / ours:.2f}x, and {iterated:.3f} s to converge, {iterated / ours:.2f}x; "
        f"ratings differ by at most {gap:.0e}"
    )


def sparse(shape, n=10_000):
    rng = np.random.default_rng(0)
    if shape == "chain":
        truth = np.cumsum(rng.normal(0.05, 0.2, n))
        first = np.concatenate([np.arange(n - k) for k in (1, 2)])
        second = first + np.repeat([1, 2], [n - 1, n - 2])
    else:
        truth = rng.normal(0, 1.5, n)
        first, second = rng.integers(n, size=(2, 10 * n))
    results = play(truth, np.r_[first, second], np.r_[second, first], 8, rng)
    began = time.perf_counter()
    fit = ratings.fit(results)
    seconds = time.perf_counter() - began
    assert fit.table.stderr.gt(0).all()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{n:,} agents, {shape}: {seconds:.1f} s, {peak:.2f} GB at peak")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ratings.RatingWarning)
    if sys.argv[1:]:
        sparse(sys.argv[1])
    else:
        print(processor())
        for span in (2, 5, 10, 20):
            round_robin(span)
        round_robin(10, named=True)
        tables()
        for shape in ("chain", "random"):  # each in a process of its own, for its peak memory
            subprocess.run([sys.executable, __file__, shape], check=True)
