"""Whether one group of runs beats another, after equal training."""

from __future__ import annotations

import itertools
import math
import numbers
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracking import runs
from tracking._shared import Selection

from ..._errors import ArenaError
from ...ratings.diagnostics import abridge_names
from ..data import groupings, league_players, table_columns, variants, x_axes
from . import contrasts

_CLOSE = 1e-9  # a snapshot that misses the point by this share of it is at the point
_Seeds = dict[str, np.ndarray]  # a group's seeds by founder, each as weights on the players


class _Curve(NamedTuple):
    """One run's rated snapshots at one count of nodes, in the axis's order."""

    name: str
    run: str
    group: Hashable
    players: list[str]
    xs: np.ndarray

    def covers(self, point: float) -> bool:
        slack = _CLOSE * abs(point)
        return bool(self.xs[0] - slack <= point <= self.xs[-1] + slack)

    def weigh_players(self, point: float, log: bool) -> dict[str, float]:
        """Returns the weights of the one or two players that give the rating at a point."""
        if len(exact := np.flatnonzero(abs(self.xs - point) <= _CLOSE * abs(point))):
            return {self.players[exact[-1]]: 1.0}
        after = int(np.searchsorted(self.xs, point))
        low, at, high = (np.log if log else np.array)([self.xs[after - 1], point, self.xs[after]])
        share = (at - low) / (high - low)
        return {self.players[after - 1]: 1 - share, self.players[after]: share}


def _parse_at(at: Mapping[str, float | None] | None) -> tuple[str, float | None]:
    """Returns the axis that `at` names, and the point on it if it gives one."""
    if at is None:
        return x_axes.USUAL, None
    if isinstance(at, Mapping) and len(at) == 1:
        ((name, point),) = at.items()
        if point is None:
            return name, None
        if isinstance(point, numbers.Real) and not isinstance(point, bool) and math.isfinite(point):
            return name, float(point)
    raise ArenaError(f'at must give one measure of training, as {{"flops": 1e11}}, not {at!r:.60}.')


def _list_curves(
    groups: dict[Hashable, pd.DataFrame], axis: x_axes.Axis, several: bool, left_out: dict[str, str]
) -> Iterator[_Curve]:
    """Yields the groups' curves, named with their nodes if a run has `several`."""
    for group, rows in groups.items():
        for (run, nodes), of_run in rows.groupby(["run", "nodes"], sort=False):
            name = f"{run}@{nodes}" if several else run
            if len(points := axis.order_ratings(of_run)):
                xs = points[axis.column].to_numpy(float)
                yield _Curve(name, run, group, list(points.index), xs)
            elif of_run["eelo"].isna().all():
                left_out[name] = "no games tie it to the others"
            else:
                left_out[name] = f"does not record its {axis.column}"


def _trace_descent(run: str, stored: set[str]) -> list[tuple[str, float]]:
    """Returns a run's ancestors and then itself, each with the snapshot where the line left it."""
    line = [(run, math.inf)]
    while run in stored:
        info = runs.info(run)
        run, idx = info.get("parent") or "", info.get("parent_snapshot")
        if not run or run in dict(line):
            break
        line.insert(0, (run, idx if isinstance(idx, int) else -1))
    return line


def _find_founders(names: Iterable[str]) -> tuple[dict[str, str], str | None]:
    """Returns the founder of each run's family, and the ancestor that all share, if there is one.

    Runs are one family if they share any training that the others lack. So forks of one snapshot
    are one family beside unrelated runs, but each is its own where no run is unrelated.
    """
    stored, shared = set(runs.pandas().index), None
    lines = {run: _trace_descent(run, stored) for run in names}
    while len(heads := {line[0][0] for line in lines.values()}) == 1:
        if (first := min(line[0][1] for line in lines.values())) == math.inf:
            break
        shared = heads.pop()
        lines = {run: line[line[0][1] == first :] for run, line in lines.items()}
    return {run: line[0][0] for run, line in lines.items()}, shared


def _find_originals(curves: list[_Curve], founders: dict[str, str]) -> dict[str, str]:
    """Returns each curve's founder, or an earlier one in its group that had the same seed."""
    settings, found = groupings.tabulate_settings(runs.pandas()), dict[str, str]()
    for group in {curve.group for curve in curves}:
        own = {curve.name: founders[curve.run] for curve in curves if curve.group == group}
        originals = groupings.find_originals(settings[settings.index.isin(list(own.values()))])
        found |= {name: originals.get(founder, founder) for name, founder in own.items()}
    return found


def _find_furthest(curves: list[_Curve]) -> float:
    """Returns the furthest of the points that the most groups cover, and then the most seeds."""
    originals = _find_originals(curves, {curve.run: curve.run for curve in curves})

    def rank_point(point: float) -> tuple[int, int, float]:
        seeds = {(c.group, originals[c.name]) for c in curves if c.covers(point)}
        return len({group for group, _ in seeds}), len(seeds), point

    return max((float(curve.xs[-1]) for curve in curves), key=rank_point)


def _group_seeds(
    curves: list[_Curve], weights: np.ndarray, by: str, notes: list[str]
) -> dict[Hashable, _Seeds]:
    """Returns each group's independent seeds, given a row of `weights` for each curve."""
    founders, shared = _find_founders(curve.run for curve in curves)
    if shared:
        notes.append(f"All these runs stem from {shared}, so the result holds for that start only.")
    families: dict[Hashable, dict[str, list[np.ndarray]]] = {}
    copies: dict[tuple[Hashable, bytes], str] = {}
    originals, merged = _find_originals(curves, founders), []
    for curve, row in zip(curves, weights, strict=True):
        # A run that repeats another bit for bit is the same players, and so no new seed.
        founder = copies.setdefault((curve.group, (row != 0).tobytes()), originals[curve.name])
        family = families.setdefault(curve.group, {}).setdefault(founder, [])
        merged += [curve.name] * bool(family)
        family.append(row)
    if merged:
        notes.append(
            "These runs are forks or copies of another in their group, or repeat its params and "
            f"seed, and are averaged with it as one seed: {abridge_names(merged)}."
        )
    if len(lone := [g for g, found in families.items() if len(found) == 1]) == len(families):
        notes.append(
            "Each group has one seed, so nothing shows how much seeds differ, and there is no "
            "interval; rating_stderr is for these runs alone. Train more seeds."
        )
    elif lone:
        notes.append(
            f"There is one seed for {by} {abridge_names(lone)}, so its scatter is taken to be that "
            "of the other groups; train more seeds."
        )
    return {
        group: {founder: np.mean(found[founder], 0) for founder in sorted(found)}
        for group, found in families.items()
    }


def _compare_pairs(
    seeds: dict[Hashable, _Seeds], eelo: np.ndarray, covariance: np.ndarray, confidence: float
) -> pd.DataFrame:
    stacked = {group: np.array(list(found.values())) for group, found in seeds.items()}
    pairs, rows, verdicts = list(itertools.combinations(seeds, 2)), [], []
    for b, a in pairs:
        paired, spare = seeds[a].keys() == seeds[b].keys(), list(stacked.values())
        found = contrasts.contrast_groups(
            stacked[a], stacked[b], eelo, covariance, paired=paired, spare=spare
        )
        gap, margin = found.gap, found.find_margin((1 - confidence) / len(pairs))
        verdicts.append(None if not abs(gap) > margin else a if gap > 0 else b)
        row = {"a": a, "b": b, "eelo": gap, "stderr": found.stderr}
        row |= {"low": gap - margin, "high": gap + margin}
        row |= {"p": np.minimum(found.find_p_value() * len(pairs), 1), "better": None}
        row |= {"seeds_a": len(seeds[a]), "seeds_b": len(seeds[b])}
        rows.append(row | {"rating_stderr": math.sqrt(found.rating)})
    return pd.DataFrame(rows).assign(better=pd.Series(verdicts, dtype=object))


def compare(
    selection: Selection = "*",
    by: str | Sequence[str] = "description",
    at: Mapping[str, float | None] | None = None,
    *,
    confidence: float = 0.95,
    **filters: Any,
) -> pd.DataFrame:
    """Tells whether one group of runs beats another after equal training.

    Each run's rating at `at` is interpolated between its snapshots, and never extrapolated. The
    interval allows for the scatter between seeds and for the ratings' covariance. Anything that
    limits the answer brings a warning. docs/comparing.md gives the method.

    Args:
        selection: As `leaderboard` takes it, but the runs need games and no ratings.
        by: The param whose values are the groups, or a list of params. `description`, `run` and
            `nodes` serve too.
        at: Where to compare, such as `{"flops": 1e11}`. The key is `flops`, `samples`, `time`,
            `snapshot`, or a number in the snapshots' metadata, such as `step`. A value of None is
            the furthest point that all the seeds cover, or else most. None is that point on the
            first of `flops`, `samples`, `step` and `time` that the runs have.
        confidence: The chance that all of the table's intervals hold their true gaps.
        **filters: As `fit` takes them, such as `depth=4`.

    Returns:
        A row for each two groups, `a` and `b`. `eelo`, or `score` in a game that is rated by it, is
        the gap of `a` over `b`, with its `stderr` and the interval from `low` to `high`. `p` is the
        p-value, times the number of rows. `better` is the group that wins, or None if the interval
        holds 0. `seeds_a` and `seeds_b` count independent runs, so a seed that was trained twice
        counts once. `rating_stderr` is the error that the games alone leave, and is the only one
        that is not NaN if every group has one seed. The last column is `at`'s point.
        `attrs["runs"]` has each run's rating there, `attrs["left_out"]` why each other run has
        none, and `attrs["notes"]` the warnings.

    Raises:
        ArenaError: If the runs have no games or play in several leagues, `by` or `at` names
            nothing that they have, or fewer than two groups reach `at`.

    Example:
        ```python
        import arena
        from arena import analysis

        for width in (4, 16):
            for seed in (0, 1):
                arena.train(boardsize=3, width=width, seed=seed, nodes=8, samples=512)
        arena.play("main/3", games=2, progress=False)
        print(analysis.compare("main/3", by="width", at={"samples": 512}))
        ```
    """
    name, asked = _parse_at(at)
    if not (isinstance(confidence, float) and 0 < confidence < 1):
        raise ArenaError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}.")
    league = league_players.find_played_league(selection, filters)
    keys = groupings.find_columns(league.snapshots, by)
    # Runs that trained with several counts of nodes are compared at those, whatever else played.
    searches = "nodes" in keys and league.snapshots["nodes"].nunique() == 1
    rows = league.add_ratings(league.searches if searches else league.snapshots)
    rows = variants.keep_alike(rows)
    if rows["nodes"].equals(rows.get(table_columns.TRAINED_NODES)):
        rows = rows.drop(columns=table_columns.TRAINED_NODES)
    groups, axis = groupings.split_rows(rows, keys), x_axes.find_axis(rows, name, "at can name")
    if len(groups) < 2:
        raise ArenaError(
            f"All the runs with games have {' and '.join(keys)} {next(iter(groups))}, so there is "
            "nothing to compare; give by a param that differs, or select more runs."
        )
    played = set(rows["run"])
    why = dict.fromkeys(league.snapshots["run"], "was rated only in other conditions")
    left_out = {run: why.get(run, "has no games") for run in league.runs if run not in played}
    several = bool(rows.groupby("run")["nodes"].nunique().max() > 1)
    if not (everyone := list(_list_curves(groups, axis, several, left_out))):
        raise ArenaError(f"No rated snapshot records its {axis.column}; choose another at.")
    point = _find_furthest(everyone) if asked is None else asked
    for curve in everyone:
        if not curve.covers(point):
            edge, x = ("ends", curve.xs[-1]) if curve.xs[-1] < point else ("starts", curve.xs[0])
            left_out[curve.name] = f"{edge} at {axis.column} {x:.6g}"
    curves = [curve for curve in everyone if curve.name not in left_out]
    if len({curve.group for curve in curves}) < 2:
        where = f"the same {axis.column}" if asked is None else f"{axis.column} {point:.6g}"
        spans: dict[Hashable, list[float]] = {}
        for curve in everyone:
            spans.setdefault(curve.group, []).extend(curve.xs[[0, -1]])
        listed = ", ".join(f"{g} from {min(xs):.3g} to {max(xs):.3g}" for g, xs in spans.items())
        raise ArenaError(
            f"Fewer than two groups have rated runs that cover {where}, and none is extrapolated: "
            f"{' and '.join(keys)} {listed:.300}; choose another at, or train and play more."
        )

    notes, short = [], min(curves, key=lambda curve: curve.xs[-1])
    if asked is None and 0 < 2 * point < max(c.xs[-1] for c in curves if c.group == short.group):
        where = f"{axis.column} {point:.3g}, where {short.name} ends"
        notes.append(f"Comparing at {where}; give at to go further.")
    if left_out:
        shown = "; ".join(f"{run} ({why})" for run, why in list(left_out.items())[:5])
        more = '; attrs["left_out"] has the rest' * (len(left_out) > 5)
        notes.append(f"Left out {len(left_out)} runs: {shown}{more}.")
    used = [curve.weigh_players(point, axis.log) for curve in curves]
    if bounded := [player for row in used for player in row if player in league.fit.bounds]:
        listed = abridge_names(bounded)
        notes.append(f"Perfect scores make these ratings only bounds: {listed}; play more.")
    notes += groupings.describe_confounders(rows.loc[[curve.players[0] for curve in curves]], keys)
    weights = pd.DataFrame(used).fillna(0).T.groupby(lambda p: league.aliases.get(p, p)).sum().T
    players = weights.columns
    eelo = league.ratings["eelo"][players].to_numpy()
    covariance = league.fit.covariance().loc[players, players].to_numpy()
    seeds = _group_seeds(curves, weights.to_numpy(), " and ".join(keys), notes)

    table = league.unit.name_column(_compare_pairs(seeds, eelo, covariance, confidence))
    table[table_columns.METADATA * (axis.column in table) + axis.column] = point
    by_run = {curve.name: float(x) for curve, x in zip(curves, weights @ eelo, strict=True)}
    table.attrs.update(runs=by_run, left_out=left_out, notes=notes)
    table.attrs["conditions"] = variants.name_shared(rows) or variants.OWN
    league.warn_of_caveats()
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return table
