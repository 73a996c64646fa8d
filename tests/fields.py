"""Made-up runs and games whose true strengths are known, in a store or without one."""

import functools
import itertools
import json
from types import SimpleNamespace

import leagues
import numpy as np
from scipy import special

from arena._ledger import Fitter, Identity, Ledger
from arena._ledger import ratings as published
from arena.analysis.statistics import contrasts
from arena.ratings import fitting
from tracking import runs, storage
from tracking._store.runs import provenance
from tracking._store.secrets import redaction

RULES = "hex-5/v1"
_PROVENANCE = functools.cache(provenance.collect)


class Store:
    """Fills the store with runs, and its ledger with the scores that their strengths imply."""

    def __init__(self, monkeypatch):
        # Asking git, seeking secrets and waiting for the disk would take most of the tests' time.
        monkeypatch.setattr(provenance, "collect", _PROVENANCE)
        monkeypatch.setattr(redaction, "find_known", lambda environ=None: [])
        monkeypatch.setattr("os.fsync", lambda descriptor: None)
        self.players, self.truth, self.snapshots = {}, {}, {}
        self._serial = itertools.count()

    def player(self, name, strength, **spec):
        self.players[name] = Identity(name, json.dumps(spec or {"name": name}, sort_keys=True))
        self.truth[name] = strength
        return name

    def snapshot(self, run, idx, strength, nodes=64, **spec):
        sha = storage.snapshots(run)[idx]["_sha256"]
        name = self.player(f"{run}:{idx}@{nodes}", strength, sha256=sha, nodes=nodes, **spec)
        self.snapshots[name] = run, idx, nodes
        return name

    def run(self, strengths, flops=None, weights=None, origin=None, **params):
        """Makes a run with a snapshot of each strength, at 10, 100 and so on FLOPs by default."""
        run = runs.new_run(description="main/5", params={"boardsize": 5} | params, **origin or {})
        for i, strength in enumerate(strengths):
            state = {"w": np.array([weights[i] if weights else next(self._serial)], float)}
            counters = {"n_flops": flops[i] if flops else 10 ** (i + 1), "step": 100 * i}
            self.snapshot(run, storage.save_snapshot(run, state, **counters), strength)
        return run

    def record(self, rows, rules=RULES):
        """Adds rows of the first mover, the second, and each one's wins."""
        Ledger().enter([self.players[name] for name in {n for row in rows for n in row[:2]}])
        results = [
            SimpleNamespace(
                names=(self.players[a].id, self.players[b].id),
                games=sum(wins),
                wins=wins,
                draws=0,
                moves=1,
            )
            for a, b, *wins in rows
            if self.players[a].id != self.players[b].id
        ]
        Ledger().add(rules, 0, results)

    def play(self, names=None, games=10_000, rules=RULES):
        """Plays a round robin, in which each pair scores as expected, to the nearest game."""
        pairs = list(itertools.permutations(names or self.players, 2))
        wins = [round(games * special.expit(self.truth[a] - self.truth[b])) for a, b in pairs]
        self.record([(*pair, n, games - n) for pair, n in zip(pairs, wins, strict=True)], rules)

    def publish(self, anchor, names=None, rules=RULES):
        entries = {}
        for name in names or self.snapshots:
            run, idx, _ = self.snapshots[name]
            entries.setdefault(run, {}).setdefault(idx, []).append(self.players[name].id)
        published.publish(Fitter(Ledger(), rules, self.players[anchor].id, {}), anchor, entries)


def comparisons(rng, seeds, spreads, *, games=4, gap=0.0, bridge=0, count=10):
    """Yields `count` contrasts between the first two of some groups, all from one simulated league.

    Group g has `seeds[g]` runs, whose strengths have the standard deviation `spreads[g]`. The first
    group is `gap` stronger. Each two runs play `games` from each seat. With a `bridge`, only runs
    of one group do, and each group's first plays that many against a hub, so a group shares noise.
    """
    sizes = np.tile(seeds, count)
    group = np.repeat(np.arange(len(sizes)), sizes)
    truth = rng.normal(0, np.tile(spreads, count)[group]) + gap * (group % len(seeds) == 0)
    totals = games * ~np.eye(len(group), dtype=bool)
    if bridge:
        totals = np.pad(totals * (group[:, None] == group), (0, 1))
        firsts = np.cumsum(sizes) - sizes
        totals[-1, firsts] = totals[firsts, -1] = bridge
        truth = np.append(truth, 0)
    first, second = np.nonzero(totals)
    fit = fitting.fit_without_warnings(
        leagues.play(truth, first, second, totals[first, second], rng)
    )
    order = np.arange(len(group))
    eelo, covariance = fit.table.eelo[order].to_numpy(), fit.covariance().loc[order, order].values
    for i in range(0, len(sizes), len(seeds)):
        rows = [np.eye(len(group))[group == i + g] for g in range(len(seeds))]
        yield contrasts.contrast_groups(*rows[:2], eelo, covariance)


def found(trials, *args, **options):
    """Returns the share of `comparisons` whose 95% interval leaves out 0."""
    rng, hits = np.random.default_rng(0), []
    while len(hits) < trials:
        hits += [abs(c.gap) > c.find_margin(0.05) for c in comparisons(rng, *args, **options)]
    return np.mean(hits)
