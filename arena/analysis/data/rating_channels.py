"""Picks the channel of ratings that a view shows, with the ratings of the conditions asked for."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from tracking import stats
from tracking._extension import stored_ratings
from tracking._extension.stored_ratings import CONDITIONS, RULES, Substitute
from tracking._shared import list_rating_channels, read_basis

from ..._errors import ArenaError
from ..._ledger import conditions, ratings
from . import rating_bands, run_tables, units, variants
from .rating_bands import Columns


def list_meanings(name: str) -> list[str]:
    """Returns the channels of ratings that a name may mean. It is a channel's or an anchor's."""
    if stored_ratings.is_channel(name):
        return [name]
    whole = [name] * (stored_ratings.unit_of(name) == "score")
    return [stored_ratings.channel_of(name), *whole, stored_ratings.channel_of(name, "score")]


def complete_channel(name: str | None, by_run: stored_ratings.Snapshots) -> str | None:
    """Returns the channel of these runs' ratings that a name means, whether or not they have it."""
    if not name or len(meanings := list_meanings(name)) == 1:
        return name
    held = [
        {*list_rating_channels(run)}.union(*map(stored_ratings.read_stored, saved.values()))
        for run, saved in by_run.items()
    ]
    scored = {stored_ratings.unit_of(channel) for own in held for channel in own} == {"score"}
    return pick_channel(sorted(own.intersection(meanings)) for own in held) or meanings[scored]


def _rank_channels(channels: Iterable[list[str]]) -> list[str]:
    """Returns zero points, with the one to show first.

    `channels` has each run's, oldest first, with a name for each rating where that is known. The
    one that most runs have wins, then the reference player's, then the fullest, then the newest.
    """
    by_run = list(filter(None, channels))
    holders = Counter(name for names in by_run for name in set(names))
    sizes, newest = Counter(n for names in by_run for n in names), Counter(n[-1] for n in by_run)
    usual = stored_ratings.channel_of(stored_ratings.REFERENCE)
    return sorted(holders, key=lambda n: (-holders[n], n != usual, -sizes[n], -newest[n], n))


def pick_channel(channels: Iterable[Iterable[str]]) -> str | None:
    """Picks the first of `_rank_channels`, and warns if that leaves runs or snapshots out."""
    if not (ranked := _rank_channels(by_run := list(map(list, channels)))):
        return None
    best, sizes = ranked[0], Counter(name for names in by_run for name in names)
    if others := sorted({name for names in by_run if best not in names for name in names}):
        alike = len(set(map(stored_ratings.unit_of, [best, *others]))) == 1
        why = "count from another zero point" if alike else "are on another scale"
        warnings.warn(
            f"Showing {best}. Runs that have only {', '.join(others)} {why}, and are left out; "
            "choose with channel.",
            stacklevel=3,
        )
    elif sizes[fullest := max(ranked, key=sizes.__getitem__)] > sizes[best]:
        message = f"Showing {best}, but {fullest} has more snapshots; choose with channel."
        warnings.warn(message, stacklevel=3)
    return best


def warn_of_withdrawn(by_run: stored_ratings.Snapshots) -> None:
    names = [run for run, saved in by_run.items() if ratings.is_withdrawn(saved)]
    what = "runs whose ratings were of code that has changed, or of other params"
    run_tables.warn_of_left_out(what, names, "`arena play` rates them again", 6)


def _describe_watched(run: str, channel: str) -> dict[str, Any]:
    """Returns the `rules` and `nodes` of a watcher's ratings, if they are on record."""
    basis = read_basis(run, channel)
    if isinstance(basis.get(RULES), str) and ratings.is_watched(run, channel):
        return {key: basis[key] for key in (RULES, "nodes") if key in basis}
    return {}


def _survey_ratings(
    table: pd.DataFrame,
    by_run: stored_ratings.Snapshots,
    request: variants.WantedConditions,
    logged: bool,
) -> tuple[list[list[str]], dict[str, Any], dict[str, Any]]:
    """Returns each run's channels as `pick_channel` takes them, and two dicts by channel and run.

    One has the stored ratings by snapshot. The other has the basis of ratings that only a watcher
    has made, and is empty unless `logged`.
    """
    own, offered = variants.list_own_conditions(table), []
    stored, watched = dict[str, Any](), dict[str, Any]()
    for run in table.index:
        plain, varied = variants.list_channels(by_run[run], own[run], request)
        names = [n for n in (list_rating_channels(run) if logged else ()) if n not in plain]
        bases = {name: _describe_watched(run, name) for name in names}
        names = [name for name in names if request.admits(bases[name], own[run])]
        if any(metadata.get(stored_ratings.KEY) for metadata in by_run[run].values()):
            names = [name for name in names if ratings.is_watched(run, name)]
        offered.append([*names, *plain] or varied)
        for name in names:
            watched.setdefault(name, {})[run] = bases[name]
        for idx, metadata in by_run[run].items():
            for name, held in stored_ratings.read_stored(metadata).items():
                stored.setdefault(name, {}).setdefault(run, {})[idx] = held
    return offered, stored, watched


def choose_ratings(
    table: pd.DataFrame,
    by_run: stored_ratings.Snapshots,
    channel: str | None,
    request: variants.WantedConditions,
    *,
    logged: bool = False,
) -> tuple[str | None, variants.ChosenRatings]:
    """Returns the channel that a view of these runs shows, and their ratings in it.

    With `logged`, the runs that have only a watcher's ratings are among those chosen.
    """
    offered, stored, watched = _survey_ratings(table, by_run, request, logged)
    channel = channel or pick_channel(offered)
    name = channel or next(iter(stored), "")  # so that an error says what conditions there are
    unrated = watched.get(name, {})
    warn_of_withdrawn({run: by_run[run] for run in table.index if run not in unrated})
    choice = variants.choose_conditions(stored.get(name, {}), table, request, unrated)
    choice.warn_of_variants()
    variants.warn_of_anchors(choice, name)
    return channel, choice


def list_choices(
    table: pd.DataFrame,
    by_run: stored_ratings.Snapshots,
    channel: str | None,
    request: variants.WantedConditions,
    *,
    logged: bool,
) -> Iterator[tuple[str, str, variants.ChosenRatings]]:
    """Yields what `choose_ratings` picks, and then each other channel and set of conditions.

    Each has its channel, the label of its conditions unless they are the usual, and its ratings.
    With `channel`, there are only those that the name may mean.
    """
    offered, stored, watched = _survey_ratings(table, by_run, request, logged)
    names = list(dict.fromkeys([*_rank_channels(offered), *stored]))
    names = [name for name in names if not channel or name in list_meanings(channel)]
    unrated = {run for name in names for run in watched.get(name, {})}
    warn_of_withdrawn({run: by_run[run] for run in table.index if run not in unrated})
    for name in names:
        held = stored.get(name, {})
        try:
            usual = variants.choose_conditions(held, table, request, watched.get(name, {}))
        except ArenaError:  # it has none in the conditions that were asked for
            continue
        if name == names[0]:
            usual.warn_of_variants()
        for label, choice in [("", usual), *variants.list_variants(held, table, request, usual)]:
            variants.warn_of_anchors(choice, name)
            yield name, label, choice


@dataclass(frozen=True)
class RatingChannel:
    """The runs that a view of a channel shows, and what it finds there within `substitute`."""

    runs: pd.DataFrame
    name: str | None
    labels: dict[Any, str] = field(default_factory=dict)  # runs' conditions, if any are unusual
    substitutes: dict[tuple[str, str], Substitute] = field(default_factory=dict)
    snapshots: stored_ratings.Snapshots = field(default_factory=dict)
    has_ratings: bool = False
    logged: dict[Any, dict[str, Any]] = field(default_factory=dict)  # as `ChosenRatings` has it

    def find_unit(self, runs: Iterable[str]) -> units.Unit:
        runs = list(runs)
        logged = (self.logged.get(run, {}) for run in runs)
        saved = (about for run in runs for about in self.snapshots.get(run, {}).values())
        held = (r for m in saved for r in stored_ratings.read_stored(m).get(self.name or "", ()))
        return units.find_unit((rating.get(RULES) for rating in (*held, *logged)), self.name)

    def substitute(self) -> contextlib.AbstractContextManager[None]:
        return stored_ratings.substitute_ratings(self.substitutes)

    def add_errors(self, points: Mapping[str, Columns]) -> dict[str, Columns]:
        """Adds `rating_bands.compare_points` to the points of each run that has `stderr`."""
        terms = {
            run: rating_bands.match_terms(self.snapshots.get(run, {}), own["value"], own["stderr"])
            for run, own in points.items()
            if "stderr" in own
        }
        errors = rating_bands.compare_points([term for own in terms.values() for term in own])
        found, end = dict(points), 0
        for run, own in terms.items():
            start, end = end, end + len(own)
            found[run] = found[run] | {key: column[start:end] for key, column in errors.items()}
        return found

    def add_conditions(self, rows: pd.DataFrame, runs: Any) -> pd.DataFrame:
        """Adds the column `conditions` to a row for each of `runs`, unless all have their own."""
        labels = [self.labels.get(run, variants.OWN) for run in runs]
        return rows.assign(**{CONDITIONS: labels}) if self.labels else rows


def open_channel(
    table: pd.DataFrame, channel: str | None, filters: dict[str, Any]
) -> RatingChannel:
    """Applies a view's filters to the rows of `select_runs`. Any channel may be named."""
    if channel and not stored_ratings.is_channel(channel):
        # Scores are never drawn or averaged with what other runs logged under the same name.
        narrowed = run_tables.narrow_runs(table, filters)
        named = narrowed.index if stored_ratings.unit_of(channel) == "score" else ()
        if not (rated := [run for run in named if channel in list_rating_channels(run)]):
            return RatingChannel(run_tables.filter_runs(table, filters), channel)
        others = [run for run in named if run not in rated and stats.exists(run, channel)]
        run_tables.warn_of_left_out(f"the runs whose {channel} is not ratings", others)
        table = table.drop(others)
    request, filters = variants.split_filters(filters, table)
    table = run_tables.filter_runs(table, filters) if len(table) else table
    snapshots = ratings.readable_snapshots_of(table.index)
    channel, choice = choose_ratings(table, snapshots, channel, request, logged=True)
    own, substitutes = variants.list_own_conditions(table), {}
    labels = {run: basis[CONDITIONS] for run, basis in choice.logged.items()}
    for run, saved in snapshots.items():
        chosen = [(idx, r) for idx, rs in choice.ratings.get(run, {}).items() for r in rs]
        if held := [rating[CONDITIONS] for _, rating in chosen]:
            variants.check_single({run: held})
            labels[run] = held[0]
        if channel and any(channel in stored_ratings.read_stored(m) for m in saved.values()):
            rows = [ratings.as_record(saved[idx], rating) for idx, rating in chosen]
            plain = own[run] in (conditions.resolve_conditions(r, own[run]) for _, r in chosen)
            substitutes[run, channel] = Substitute(rows, with_logged=plain or run in choice.logged)
    unlabelled = () if request.wanted else snapshots
    shown = [*labels, *(run for run in unlabelled if not ratings.is_withdrawn(snapshots[run]))]
    table = table[table.index.isin(shown)]
    usual = set(labels.values()) <= {variants.OWN}
    return RatingChannel(
        table, channel, {} if usual else labels, substitutes, snapshots, True, choice.logged
    )
