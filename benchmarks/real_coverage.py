"""How often each schedule's ratings lie within two errors of a large round robin's, on real fields.

Usage: real_coverage.py [SEEDS [FIELD ...]]

Each field is trained and plays its round robin once, and both stay in the store. The schedules then
run as they do in a tournament, but each game is drawn from its ordered pair's measured win rates.
"""

import copy
import dataclasses
import itertools
import sys
import warnings

import numpy as np
import pandas as pd
from real_fields import FIELDS, DrawnLeague, Field, play_field

from arena.tournament import quick_ratings
from arena.tournament.scheduling.roles import Roles
from arena.tournament.scheduling.schedule import LARGEST_ROUND_ROBIN, Schedule

WATCHER_GAMES, PARTS = 32, 16


def play(league, selected, against=(), *, games=64, target=None, budget=None, precise=False):
    """Returns the ratings of a tournament, which goes round by round as `arena.play`'s does."""
    field = league.field
    schedule = Schedule.from_options(None, games, bool(against), target, budget, "near")
    if precise:
        schedule = dataclasses.replace(schedule, kind="adaptive", to_precision=True)
    roles = Roles(selected, against, field.rungs, field.rungs[-1], field.costs, field.runs)
    league.play(field.shipped)
    while True:
        played = league.count_games(roles.everyone)
        if not ((totals := schedule.totals(roles, league, played, 0)) > played).any(axis=None):
            fit = league.fit()
            warned = any(caveat.kind == "misfit" for caveat in fit.caveats)
            return fit.table.loc[selected].assign(warned=warned)
        league.play(totals)


def watch(league, curve, first=0):
    """Returns the watcher's ratings of a run's snapshots from `first` on, as each is saved."""
    rungs, placed, rated = league.field.rungs, [], {}
    league.play(league.field.shipped)
    league.play(quick_ratings.link_rungs(rungs, WATCHER_GAMES))
    for i, subject in list(enumerate(curve))[first:]:
        placed = placed[-quick_ratings._MOST_SNAPSHOTS :]
        for earlier in curve[:i][-quick_ratings._NEAREST_SNAPSHOTS :]:
            if earlier not in placed:
                quick_ratings.place_player(earlier, rungs, placed, WATCHER_GAMES, league.play)
                placed.append(earlier)
        unstored = copy.copy(league)  # the newest weights' own games stay out of the ledger
        unstored.counts = league.counts.copy()
        rating = quick_ratings.place_player(subject, rungs, placed, WATCHER_GAMES, unstored.play)
        rated[subject] = rating
    return pd.DataFrame(rated, ["eelo", "stderr"]).T


def list_trials(field, seed):
    """Yields each schedule's name, and a function that rates by it in an empty league."""
    everyone = list(itertools.chain(*field.curves))
    # A lone long run is dealt out into short ones.
    curves = field.curves if len(field.curves) > 1 else [everyone[i::PARTS] for i in range(PARTS)]
    one = curves[seed % len(curves)]
    other = curves[(seed + 1 + seed // len(curves) % (len(curves) - 1)) % len(curves)]
    stride = -(-len(everyone) // LARGEST_ROUND_ROBIN)
    yield "Round robin, near ladder", lambda x: play(x, everyone[seed % stride :: stride])
    yield "The same, 16 games", lambda x: play(x, everyone[seed % stride :: stride], games=16)
    yield "One run", lambda x: play(x, one)
    yield "Gauntlet", lambda x: play(x, one, other)
    yield "Adaptive, the default", lambda x: play(x, everyone, precise=True)
    for each in (40, 320):
        name = f"Adaptive, {each} games a snapshot"
        yield name, lambda x, each=each: play(x, everyone, budget=each * len(everyone))
    yield "Adaptive, to an error of 0.2", lambda x: play(x, everyone, target=0.2)
    yield "Watcher", lambda x: watch(x, one)
    yield "Watcher, once on a finished run", lambda x: watch(x, one, len(one) - 1)


def measure(field, seeds):
    """Returns a row for each rating of each schedule and seed, with the round robin's."""
    tables = [
        rate(DrawnLeague(field, np.random.default_rng([seed, i]))).assign(schedule=name, seed=seed)
        for seed in seeds
        for i, (name, rate) in enumerate(list_trials(field, seed))
    ]
    rows = pd.concat(tables)
    return rows.assign(truth=field.truth[rows.index].to_numpy())


def report(rows):
    print(
        "| Schedule | Ratings | Within two errors | Mean offset | RMS offset | Mean error", end=""
    )
    print(" | Slope | Warned |")
    for name, some in rows.groupby("schedule", sort=False):
        offset, trials = some.eelo - some.truth, [trial for _, trial in some.groupby("seed")]
        slopes = [np.polyfit(t.truth, t.eelo, 1)[0] for t in trials if len(t) > 1]
        cells = [
            f"{len(some):,}",
            f"{(offset.abs() < 2 * some.stderr).mean():.1%}",
            f"{offset.mean():+.2f} | {(offset**2).mean() ** 0.5:.2f} | {some.stderr.mean():.2f}",
            f"{np.mean(slopes):.2f}" if slopes else "",
            f"{some.warned.mean():.0%}" if some.warned.notna().any() else "",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main(seeds="20", *names):
    warnings.simplefilter("ignore")
    for name in names or FIELDS:
        field = Field(play_field(name))
        print(f"{name}: {len(field.runs)} snapshots, {field.games:,.0f} games")
        report(measure(field, range(int(seeds))))


if __name__ == "__main__":
    main(*sys.argv[1:])
