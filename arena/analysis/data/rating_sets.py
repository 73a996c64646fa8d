"""All of some runs' ratings, in sets that share a zero point, a unit and their conditions."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from tracking import runs
from tracking._extension import stored_ratings
from tracking._extension.stored_ratings import CONDITIONS, RULES
from tracking._shared import Selection, list_rating_channels

from ... import _labels
from ..._errors import ArenaError
from ..._ledger import ratings
from ..._ledger.conditions import BOOK_MARK
from ..._params import FULL_PRECISION
from . import (
    league_players,
    rating_bands,
    rating_channels,
    run_tables,
    snapshot_tables,
    units,
    variants,
)
from .league_fits import LeagueFit

# The columns that tell one rating in a channel from another. The second lot are absent if usual.
_IDENTITY = ("run", "snapshot", "nodes", RULES)
_USUAL = {"greedy": False, "precision": FULL_PRECISION}


class _Set(NamedTuple):
    rows: pd.DataFrame  # as `snapshot_tables.gather_ratings` gives them
    variant: str  # the conditions that picked them, unless those are the usual ones


def _gather_sets(selection: Selection, filters: dict[str, Any], *, logged: bool) -> Iterator[_Set]:
    """Yields each channel's usual ratings and then its variants', as far as any pass `filters`."""
    if not any(map(list_rating_channels, runs.select(selection))):
        return
    request, filters = variants.split_filters(filters, table := run_tables.select_runs(selection))
    asked, narrowed = filters.pop("channel", None), run_tables.narrow_runs(table, filters)
    by_run = ratings.snapshots_of(narrowed.index)
    choices = rating_channels.list_choices(narrowed, by_run, asked, request, logged=logged)
    for channel, variant, choice in choices:
        rows = snapshot_tables.list_chosen_rows(table, by_run, channel, choice)
        with contextlib.suppress(ArenaError):  # the filters may suit another set
            found = snapshot_tables.tabulate_rows(
                rows, selection, channel, table, filters, choice.variants
            )
            yield _Set(found, variant)


def _split_unlike(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yields the parts of some ratings that each have one unit, and one curve for a run."""
    leagues = rows[RULES].fillna("") if RULES in rows else pd.Series("", rows.index)
    unit_of = {r: units.find_unit([r or None], rows.attrs["channel"]).axis for r in set(leagues)}
    for _, part in rows.groupby(leagues.map(unit_of).to_numpy(), sort=False):
        if CONDITIONS in part and part.groupby("run")[CONDITIONS].nunique().max() > 1:
            yield from (each for _, each in part.groupby(CONDITIONS, sort=False, dropna=False))
        else:
            yield part


def _name_conditions(rows: pd.DataFrame, variant: str) -> str:
    return variants.name_shared(rows) or variant


def _describe_zeros(sets: list[_Set], selection: Any) -> dict[str, str]:
    among = (
        selection["run"] if snapshot_tables.is_rated_table(selection) else runs.select(selection)
    )
    return _labels.describe_zeros((rows.attrs["channel"] for rows, _ in sets), among)


def gather_all_points(selection: Selection, filters: dict[str, Any]) -> list[pd.DataFrame]:
    """Returns a table of `rating_bands.add_errors` for each set of ratings that curves may share.

    The one that `grouped_curves` would draw is first. Each has a `channel` in its `attrs`, and a
    `label` for its axis that tells it from the others. Runs with no ratings give an empty list,
    unless `filters` ask for some. `channel` among those keeps only the sets of that zero point.
    """
    is_table = snapshot_tables.is_rated_table(selection)
    sets = [] if is_table else list(_gather_sets(selection, filters, logged=True))
    if not sets:
        if not (is_table or filters):
            return []
        filters = dict(filters)
        with warnings.catch_warnings(action="ignore"):  # of runs, it raises and says what they have
            points = snapshot_tables.gather_points(selection, filters.pop("channel", None), filters)
        sets = [_Set(points, "")]
    zeros, found = _describe_zeros(sets, selection), []
    for rows, variant in sets:
        for part in _split_unlike(rows.drop(columns=["_player", "_anchor"], errors="ignore")):
            found.append(points := rating_bands.add_errors(part.reset_index(drop=True)))
            axis = f"{units.find_table_unit(part).axis} ({zeros[rows.attrs['channel']]})"
            label = ", ".join(filter(None, [axis, _name_conditions(part, variant)]))
            points.attrs = rows.attrs | {"label": label}
    return found


def _list_identities(rows: pd.DataFrame, columns: list[str]) -> list[tuple[Any, ...]]:
    usual = {key: value for key, value in _USUAL.items() if key not in rows}
    cells = rows.assign(**usual)[[*columns, *_USUAL]].astype(object)
    return list(cells.where(cells.notna(), None).map(_labels.format_value).itertuples(False, None))


def _gather_listed_sets(table: pd.DataFrame, filters: dict[str, Any]) -> Iterator[_Set]:
    """Yields the stored ratings that a user's table of ratings has rows for."""
    channel = filters.get("channel") or table.attrs.get("channel")
    others = {key: value for key, value in filters.items() if key != "channel"}
    table = run_tables.filter_rows(table, others, "ratings")
    columns = [key for key in _IDENTITY if key in table]
    listed, known = set(_list_identities(table, columns)), set(runs.select("*"))
    names = [run for run in table["run"].unique() if run in known]
    for rows, variant in _gather_sets(names, {"channel": channel}, logged=False):
        yield _Set(rows[[key in listed for key in _list_identities(rows, columns)]], variant)


def _split_leagues(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    # Two players may have had the anchor's name: in other conditions, or before a merge.
    for (rules, _), own in rows.groupby([RULES, rows["_anchor"].fillna("")]):
        own = own.assign(**{CONDITIONS: own[CONDITIONS].str.removesuffix(f" in {rules}")})
        yield from _split_unlike(own)


def _find_distinct(leagues: list[LeagueFit]) -> list[int]:
    """Returns the places of the leagues whose ratings are not all in one other."""
    held = [
        {(x.rules, x.channel, name, x.ids.get(name)) for name in x.snapshots.index} for x in leagues
    ]
    return [
        i for i, own in enumerate(held) if own not in held[:i] and not any(own < x for x in held)
    ]


def list_all_leagues(selection: Selection, filters: dict[str, Any]) -> list[tuple[str, LeagueFit]]:
    """Returns a title and a league for each game, zero point and set of conditions."""
    if isinstance(selection, pd.DataFrame) and snapshot_tables.is_rated_table(selection):
        sets = list(_gather_listed_sets(selection, filters))
    else:
        sets = list(_gather_sets(selection, filters, logged=False))
    zeros, found = _describe_zeros(sets, selection) if sets else {}, []
    for rows, variant in sets:
        for part in _split_leagues(rows):
            league = league_players.make_rated_league(part)
            words = (
                f"{league.rules} ({zeros[rows.attrs['channel']]})",
                _name_conditions(part, variant),
            )
            found.append((", ".join(filter(None, words)), league))
    found = [found[i] for i in _find_distinct([league for _, league in found])]
    counts = Counter(title for title, _ in found)
    for i, (title, league) in enumerate(found):
        if counts[title] > 1:
            anchor = league.ids.get(stored_ratings.anchor_of(league.channel or ""), "")
            found[i] = f"{title}, anchor's version {anchor[:6] or 'unknown'}", league
    games = {title: league.rules.partition(BOOK_MARK)[0] for title, league in found}
    return sorted(found, key=lambda pair: (len(games[pair[0]]), games[pair[0]]))
