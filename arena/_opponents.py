"""Draws snapshots for self-play, by their results in the ledger."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from tracking import runs, storage
from tracking._extension import stored_ratings
from tracking._shared import Selection, list_patterns

from ._errors import ArenaError, check_int
from ._ledger import Ledger, ratings
from ._ledger.names import find_snapshot, selects_snapshot
from ._ledger.refitting import Fitter
from ._params import DEFAULT_GAME
from .ratings import Fit
from .ratings.mixtures import MOST_PLAYERS, find_equilibrium

Snapshot = tuple[str, int]

_RULES = ("uniform", "latest", "pfsp", "nash")
_PRIOR_GAMES = 8  # what the ratings expect of a pair counts for so many of its games
_LEAST_WEIGHT = 1e-9  # so that a learner that beats everyone still has opponents
_calls = Counter[Hashable]()  # those with no seed, by pool


def _list_pool(selection: Any) -> dict[Snapshot, str]:
    """Returns the checksum of each selected snapshot, oldest first."""
    patterns = list_patterns(selection, ArenaError)
    named = {find_snapshot(str(p))[:2] for p in patterns if selects_snapshot(p)}
    whole = runs.select(*(p for p in patterns if not selects_snapshot(p)))
    found = []
    for run in dict.fromkeys([*whole, *sorted(run for run, _ in named)]):
        saved = storage.snapshots(run)
        # Imported files' times need not rise with their numbers.
        times = itertools.accumulate((pd.Timestamp(s["_created"]) for s in saved.values()), max)
        for (idx, about), at in zip(saved.items(), times, strict=True):
            if run in whole or (run, idx) in named:
                found.append((at, (run, idx), about["_sha256"]))
    if not found:
        raise ArenaError(f"{selection!s:.60} has no snapshots; storage.save_snapshot saves one.")
    return {snapshot: checksum for _, snapshot, checksum in sorted(found)}


def _name_games(names: Sequence[str]) -> set[str]:
    """Returns the games that the runs' params name. A run with no size may be of any."""
    every = [{"boardsize": x.get("boardsize"), **x["params"]} for x in map(runs.info, names)]
    games = {(str(params.get("game") or DEFAULT_GAME), params["boardsize"]) for params in every}
    sized = {game for game, size in games if size}
    return {f"{g} of size {size}" if size else g for g, size in games if size or g not in sized}


def _require_one_game(games: set[str]) -> None:
    if len(games) > 1:
        raise ArenaError(
            f"These runs play {', '.join(sorted(games))}; select those of one game, as in "
            '"main/* & boardsize=7".'
        )


def _fit_league(names: Sequence[str]) -> tuple[Fit | None, dict[Snapshot, Hashable]]:
    """Returns the runs' fit, and its name for each snapshot that is rated in its own conditions."""
    rated = {
        (run, idx): (rating[stored_ratings.RULES], rating["source"])
        for run, snapshots in ratings.readable_snapshots_of(names).items()
        for idx, metadata in snapshots.items()
        for rating in itertools.chain(*stored_ratings.read_stored(metadata).values())
        if rating.get("source") and stored_ratings.CONDITIONS not in rating
    }
    _require_one_game({rules for rules, _ in rated.values()})
    zeros = Counter((rules, source["anchor"]) for rules, source in rated.values())
    if not zeros or not (fit := Fitter(ledger := Ledger(), *zeros.most_common()[0][0], {}).fit()):
        return None, {}
    by_id, tied = ledger.names(), set(fit.table.dropna().index)
    players = {snapshot: by_id.get(source["player"]) for snapshot, (_, source) in rated.items()}
    return fit, {snapshot: player for snapshot, player in players.items() if player in tied}


def _estimate_results(
    fit: Fit, players: Sequence[Hashable], rivals: Sequence[Hashable]
) -> np.ndarray:
    """Returns each player's share of the points against each rival, or its mean return.

    That is what the ratings expect, moved towards the pair's own games as those add up.
    """
    values, pairs = fit.table[fit.unit], fit.pairings().set_index(["player", "opponent"])
    gaps = values[list(players)].to_numpy()[:, None] - values[list(rivals)].to_numpy()
    surprise = (pairs["score"] - pairs["expected"]) / (1 + _PRIOR_GAMES / pairs["games"])
    every = pd.MultiIndex.from_product([players, rivals])
    shifts = surprise.reindex(every).fillna(0).to_numpy().reshape(gaps.shape)
    return gaps + shifts if fit.unit == "score" else np.clip(special.expit(gaps) + shifts, 0, 1)


def _weigh_by_pfsp(
    fit: Fit, players: Mapping[Snapshot, Hashable], pool: Sequence[Snapshot], learner: Snapshot
) -> np.ndarray:
    def find_stand_in(run: str, idx: int) -> Hashable:
        """Returns the player of the run's nearest rated snapshot, or None."""
        if (run, idx) in players:
            return players[run, idx]
        near = [(abs(i - idx), -i, player) for (r, i), player in players.items() if r == run]
        return min(near)[2] if near else None

    ours, rivals = find_stand_in(*learner), [find_stand_in(*snapshot) for snapshot in pool]
    chances: dict[Hashable, float] = {}
    if ours is not None:
        known = list(dict.fromkeys(players.values()))
        results = _estimate_results(fit, [ours], known)[0]
        if fit.unit == "score":
            results = special.expit(results / fit._workings.scale)
        chances = dict(zip(known, results, strict=True))
    return np.square([1 - chances.get(rival, 0.5) for rival in rivals]) + _LEAST_WEIGHT


def _weigh_by_nash(
    fit: Fit, players: Mapping[Snapshot, Hashable], pool: Sequence[Snapshot]
) -> np.ndarray:
    copies = Counter(players[snapshot] for snapshot in pool if snapshot in players)
    if len(copies) > MOST_PLAYERS:
        raise ArenaError(f"A Nash mixture takes up to {MOST_PLAYERS:,} snapshots; select fewer.")
    results = _estimate_results(fit, list(copies), list(copies))
    payoffs = results - results.T
    mixture = find_equilibrium(payoffs / (np.abs(payoffs).max() or 1)).round(4)
    shares = dict(zip(copies, mixture / list(copies.values()), strict=True))
    return np.array([shares.get(players.get(snapshot), 0) for snapshot in pool])


def _draw_evenly(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Returns `n` indices in random order, each as often as its share, rounded up or down."""
    order = rng.permutation(np.flatnonzero(weights))
    edges = np.cumsum(weights[order])[:-1] / weights.sum()
    return rng.permutation(order[np.searchsorted(edges, (np.arange(n) + rng.random()) / n)])


def opponents(
    selection: Selection,
    n: int = 8,
    *,
    rule: str = "pfsp",
    learner: str | int | Snapshot | None = None,
    seed: int | None = None,
) -> list[Snapshot]:
    """Draws snapshots to train against. It plays no games, and needs no torch.

    `pfsp` and `nash` go by the games that `arena.play` has rated in the runs' own conditions, so
    not by those with other nodes, a book or `greedy`. A pair's result is the mean of its games and
    of eight more that go as the ratings expect. With scores, the chance of a win is taken to be
    1 / (1 + e^(-2m/σ)), for a mean return m and a game's standard deviation σ.

    `pfsp` takes an unrated snapshot to play as its run's nearest rated one, or if there is none, to
    be an even match. `nash` leaves it out.

    Args:
        selection: Runs of one game, as `tracking.runs.select` takes them, or snapshots such as
            `RUN:3`. Only these are drawn, and never a rung or an engine.
        n: How many to draw. Each snapshot comes as often as its share, rounded up or down.
        rule: `uniform` gives all the same share. `latest` gives the `n` newest, newest first, and
            goes round again if there are fewer. `pfsp` is prioritised fictitious self-play (Vinyals
            et al. 2019): a share of (1 - p)², where p is the learner's chance against the snapshot.
            `nash` is the mixture that none of them beats, with the most entropy.
        learner: Whom `pfsp` picks for: `RUN:3`, a pair such as this returns, or a run for its
            newest snapshot. It need not be selected. None is the selection's newest snapshot.
        seed: With a seed, the draw is the same until there are new snapshots or games. With None
            each call draws afresh, and a program that is run again draws as it did before.

    Returns:
        `n` pairs of a run's name and a snapshot's number, as `arena.common.agent` takes them.

    Raises:
        ArenaError: If the runs have no snapshots or play several games, or if the rule needs
            ratings and they have none.

    Example:
        ```python
        import arena
        from arena import common

        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        arena.play(run, games=2, progress=False)
        print([common.agent(*pair) for pair in arena.opponents(run, n=2, rule="pfsp")])
        ```
    """
    if rule not in _RULES:
        raise ArenaError(f"rule is one of {', '.join(_RULES)}, not {rule!r:.60}.")
    n = check_int("n", n, minimum=1)
    seed = None if seed is None else check_int("seed", seed, minimum=0)
    pool = list(checksums := _list_pool(selection))
    if isinstance(learner, tuple):
        learner = ":".join(map(str, learner))
    newest = pool[-1] if learner is None else list(_list_pool(learner))[-1]
    names = list(dict.fromkeys(run for run, _ in [*pool, newest]))
    _require_one_game(_name_games(names))
    if rule == "latest":
        return [pool[-1 - i % len(pool)] for i in range(n)]
    weights = np.ones(len(pool))
    if rule != "uniform":
        fit, players = _fit_league(names)
        if fit is None or players.keys().isdisjoint(pool):
            raise ArenaError(
                f"{rule} goes by results, and these snapshots have none in their runs' own "
                "conditions; call arena.play on them first, with no nodes, openings, greedy or "
                'precision, or use rule="uniform".'
            )
        if rule == "nash":
            weights = _weigh_by_nash(fit, players, pool)
        else:
            weights = _weigh_by_pfsp(fit, players, pool, newest)
    entropy = [len(pool), seed or 0]
    if seed is None:  # the weights tell apart trainings that differ only in their own seeds
        _calls[key := (pool[-1], len(pool))] += 1
        entropy += [_calls[key], int(checksums[pool[-1]], 16)]
    return [pool[i] for i in _draw_evenly(weights, n, np.random.default_rng(entropy))]
