"""Picks which of each run's ratings a view shows: its own conditions', or a variant's."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking._extension import stored_ratings
from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import passes

from ... import _labels
from ..._errors import ArenaError
from ..._ledger import conditions
from ..._ledger.conditions import Conditions
from ..._ledger.ratings import TERMS, Rating
from ..._params import FULL_PRECISION
from ...ratings.diagnostics import abridge_names
from . import rating_bands, run_tables, table_columns

OWN = "own"  # the label of a run's own conditions
# The keyword that asks for each field of `Conditions`.
KEYWORDS = {"nodes": "nodes", "greedy": "greedy", "precision": "precision", "book": "openings"}
_PREFIX = "rating."  # before a keyword that is also the name of a param

Ratings = Mapping[Any, Mapping[int, list[Rating]]]  # in one channel, by run and snapshot


@dataclass(frozen=True)
class WantedConditions:
    """The conditions that a view was asked for."""

    wanted: Mapping[str, Any]  # by field of `Conditions`; in the others a run has its own if it can
    rules: Any = "*"
    all_nodes: bool = False  # whether any count of nodes will do, if none is wanted

    @functools.cached_property
    def _book(self) -> str:
        """The checksum of the openings, if they were given as `arena.play` takes them."""
        given = self.wanted["book"]
        if isinstance(given, str | os.PathLike) and not os.path.isfile(given):
            return ""
        return conditions.digest_book(given)

    def _has_book(self, rating: Rating) -> bool:
        given, name = self.wanted["book"], conditions.name_book(rating)
        if isinstance(given, bool):
            return given == bool(name)
        if self._book:
            return self._book == (rating.get("source") or {}).get("book")
        return bool(name) and passes(name, os.path.basename(given))

    def admits(self, rating: Rating, own: Conditions) -> bool:
        held = conditions.resolve_conditions(rating, own)._asdict()
        return (self.rules == "*" or passes(rating.get(stored_ratings.RULES), self.rules)) and all(
            self._has_book(rating) if field == "book" else passes(held[field], value)
            for field, value in self.wanted.items()
            if field != "nodes" or rating.get("nodes") != 0  # a policy is the same at any count
        )

    def describe_rest(self, rating: Rating, own: Conditions) -> str:
        """Returns how a rating differs from its run's own, in what was not asked for."""
        held = conditions.resolve_conditions(rating, own)
        settled = [*self.wanted, *["nodes"] * self.all_nodes]
        settled += ["book"] * ("book" in str(self.rules))
        held = held._replace(**{field: getattr(own, field) for field in settled})
        book = held.book and conditions.name_book(rating)
        return conditions.describe(held, book, nodes=held.nodes != own.nodes)


def split_filters(
    filters: Mapping[str, Any], runs: pd.DataFrame
) -> tuple[WantedConditions, dict[str, Any]]:
    """Returns the conditions that a view's keywords ask for, and its other filters."""
    wanted, others = {}, dict(filters)
    for field, keyword in KEYWORDS.items():
        given = others.get(keyword)
        held = runs[keyword].dropna() if keyword in runs and field != "nodes" else ()
        is_param = given is not None and any(passes(value, given) for value in held)
        value = others.pop(_PREFIX + keyword, None) if is_param else others.pop(keyword, None)
        if (value := others.pop(_PREFIX + keyword, value)) is not None:
            wanted[field] = value
    if not isinstance(book := wanted.get("book", True), bool | str | os.PathLike | list | tuple):
        raise ArenaError(f"openings is a book as `arena.play` takes it, or True, not {book!r:.60}.")
    return WantedConditions(wanted, filters.get("rules", "*")), others


def _describe_conditions(rating: Rating, own: Conditions, nodes: bool) -> str:
    held, nodes = conditions.resolve_conditions(rating, own), nodes and rating.get("nodes") != 0
    return conditions.describe(held, conditions.name_book(rating), nodes=nodes) or OWN


def list_own_conditions(runs: pd.DataFrame) -> dict[Any, Conditions]:
    return {run: Conditions(nodes) for run, nodes in runs["nodes"].items()}


def list_channels(
    snapshots: Mapping[int, Any], own: Conditions, request: WantedConditions
) -> tuple[list[str], list[str]]:
    """Returns the channel of each of a run's ratings that a view could show, with the newest last.

    Those of variants that were not asked for are in the second list, with the first played last.
    """
    found = [
        (channel, request.describe_rest(rating, own))
        for metadata in snapshots.values()
        for channel, ratings in stored_ratings.read_stored(metadata).items()
        for rating in ratings
        if request.admits(rating, own)
    ]
    return [channel for channel, rest in found if not rest], [c for c, rest in found[::-1] if rest]


@dataclass(frozen=True)
class ChosenRatings:
    """The ratings that a view shows."""

    ratings: dict[Any, dict[int, list[Rating]]]  # each has `conditions`, which is its label
    variants: dict[Any, str]  # the runs rated only in conditions neither theirs nor asked for
    # For the runs that have only a watcher's ratings: their label, and any `rules` and `nodes`.
    logged: dict[Any, Rating] = dataclasses.field(default_factory=dict)

    def list_ratings(self) -> list[tuple[Any, int, Rating]]:
        return [(run, i, r) for run, of in self.ratings.items() for i in of for r in of[i]]

    def warn_of_variants(self) -> None:
        if self.variants:
            kinds = " or ".join(list(dict.fromkeys(self.variants.values()))[:4])
            warnings.warn(
                f"Showing ratings with {kinds} for {abridge_names(list(self.variants))}, since no "
                "tournament has rated it in its own conditions.",
                stacklevel=4,
            )


def _label_conditions(choice: ChosenRatings, runs: pd.DataFrame) -> None:
    """Puts its label in each rating. Unlike ratings get unlike labels."""
    own, chosen = list_own_conditions(runs), choice.list_ratings()
    boards = {run: repr(board) for run, *board in runs[["game", "boardsize"]].itertuples()}
    nodes = any(r.get("nodes") not in (None, 0, own[run].nodes) for run, _, r in chosen)
    leagues: dict[tuple[str, str], set[Any]] = {}
    for run, _, rating in chosen:
        label = rating[CONDITIONS] = _describe_conditions(rating, own[run], nodes)
        if stored_ratings.has_value(rating):
            leagues.setdefault((boards[run], label), set()).add(rating.get(stored_ratings.RULES))
    for run, rating in choice.logged.items():
        leagues.setdefault((boards[run], OWN), set()).add(rating.get(stored_ratings.RULES))
    chosen += [(run, 0, r) for run, r in choice.logged.items() if stored_ratings.RULES in r]
    for run, _, rating in chosen:
        if len(leagues.get((boards[run], rating[CONDITIONS]), set()) - {None}) > 1:
            rating[CONDITIONS] += f" in {rating.get(stored_ratings.RULES)}"


def choose_conditions(
    ratings: Ratings,
    runs: pd.DataFrame,
    request: WantedConditions,
    watched: Mapping[Any, Rating] = {},
) -> ChosenRatings:
    """Returns each run's ratings in the conditions that were asked for, and otherwise in its own.

    A run that has none in its own has the variant that most runs have, or else the one that it
    played first. If it is among the `watched`, it has none. A player with games but no rating
    decides this only in a run that has no rating.
    """
    own, passing, played = list_own_conditions(runs), {}, {}
    for run, of_run in ratings.items():
        passing[run] = [
            (idx, rating, request.describe_rest(rating, own[run]))
            for idx, held in of_run.items()
            for rating in held
            if request.admits(rating, own[run])
        ]
        rated = [rest for _, rating, rest in passing[run] if stored_ratings.has_value(rating)]
        played[run] = list(dict.fromkeys(rated or (rest for *_, rest in passing[run])))
    votes = Counter(rest for rests in played.values() for rest in rests)
    chosen: dict[Any, dict[int, list[Rating]]] = {}
    variants: dict[Any, str] = {}
    for run, rests in played.items():
        plain = "" in rests or run in watched or not rests
        best = "" if plain else max(rests, key=votes.__getitem__)
        variants |= {run: best} if best else {}
        for idx, rating, rest in passing[run]:
            if rest == best:
                chosen.setdefault(run, {}).setdefault(idx, []).append(rating.copy())
    held = [(r, own[run]) for run, of_run in ratings.items() for rs in of_run.values() for r in rs]
    if held and request.wanted and not (chosen or watched) and request.rules == "*":
        asked = " and ".join(f"{KEYWORDS[field]}={v!s:.60}" for field, v in request.wanted.items())
        labels = list(dict.fromkeys(_describe_conditions(*pair, nodes=True) for pair in held))
        raise ArenaError(
            f"No ratings have {asked}; they have {'; '.join(labels[:8])}. "
            "`arena play` with the same options makes them."
        )
    logged = {run: basis | {CONDITIONS: OWN} for run, basis in watched.items()}
    _label_conditions(choice := ChosenRatings(chosen, variants, logged), runs)
    return choice


def list_variants(
    ratings: Ratings, runs: pd.DataFrame, request: WantedConditions, usual: ChosenRatings
) -> Iterator[tuple[str, ChosenRatings]]:
    """Yields the label and the ratings of each set of conditions that `usual` lacks some of.

    A count of nodes also has the runs whose own count it is, in the leagues that it was played in.
    """
    own = list_own_conditions(runs)
    every = [(run, i, r) for run, of in ratings.items() for i in of for r in of[i]]
    shown = {(run, i, request.describe_rest(r, own[run])) for run, i, r in usual.list_ratings()}
    others: dict[str, tuple[WantedConditions, str, set[Any]]] = {}
    for run, idx, rating in every:
        label = request.describe_rest(rating, own[run])
        if request.admits(rating, own[run]) and (run, idx, label) not in shown:
            nodes = conditions.resolve_conditions(rating, own[run]).nodes
            wanted = {"nodes": nodes} if nodes != own[run].nodes else {}
            asked = dataclasses.replace(request, wanted={**wanted, **request.wanted})
            entry = asked, asked.describe_rest(rating, own[run]), set[Any]()
            others.setdefault(label, entry)[2].add(rating.get(stored_ratings.RULES))
    for label, (asked, rest, leagues) in others.items():
        choice = ChosenRatings({}, {})
        for run, idx, rating in every:
            is_asked = rating.get(stored_ratings.RULES) in leagues and asked.admits(
                rating, own[run]
            )
            if is_asked and asked.describe_rest(rating, own[run]) == rest:
                choice.ratings.setdefault(run, {}).setdefault(idx, []).append(rating.copy())
        _label_conditions(choice, runs)
        yield label, choice


def warn_of_anchors(choice: ChosenRatings, channel: str) -> None:
    """Warns if ratings count from several players who had the anchor's name, as after a merge."""
    anchors: dict[Any, dict[Any, str]] = {}
    for run, _, rating in choice.list_ratings():
        if anchor := (rating.get("source") or {}).get("anchor"):
            league = tuple(map(rating.get, (stored_ratings.RULES, "greedy", "precision")))
            anchors.setdefault(league, {}).setdefault(anchor, run)
    for first, second, *_ in (list(one.values()) for one in anchors.values() if len(one) > 1):
        warnings.warn(
            f"Ratings in {first} and {second} count from different versions of "
            f"{stored_ratings.anchor_of(channel)}; play them again, to give them one zero point.",
            stacklevel=4,
        )


def make_cells(
    choice: ChosenRatings, runs: pd.DataFrame
) -> dict[Any, dict[int, list[dict[str, Any]]]]:
    """Returns the chosen ratings as cells of a table, with their players' and anchors' ids.

    A condition has a column if it is unusual in any of them, and no param has its name.
    """
    every = [rating for *_, rating in choice.list_ratings()]
    readers = {
        "greedy": (lambda rating: bool(rating.get("greedy")), False),
        "precision": (lambda rating: rating.get("precision", FULL_PRECISION), FULL_PRECISION),
        "openings": (conditions.name_book, ""),
    }
    columns = {
        name: read
        for name, (read, usual) in readers.items()
        if name not in runs and any(read(rating) != usual for rating in every)
    }

    def make_cell(rating: Rating) -> dict[str, Any]:
        hidden = ("source", "published", TERMS, *readers)
        kept = {"eelo" if k == "score" else k: v for k, v in rating.items() if k not in hidden}
        kept["_terms"] = rating_bands.read_terms(rating)
        ids = {f"_{role}": (rating.get("source") or {}).get(role) for role in ("player", "anchor")}
        unusual = {name: read(rating) for name, read in columns.items()}
        return {stored_ratings.RULES: None} | kept | unusual | ids

    return {
        run: {idx: list(map(make_cell, ratings)) for idx, ratings in of_run.items()}
        for run, of_run in choice.ratings.items()
    }


def _list_labels(rows: pd.DataFrame, *, nodes: bool) -> list[str]:
    """Returns the rows' distinct conditions. Those that are a run's own are empty."""
    labels = rows[CONDITIONS].dropna().unique() if CONDITIONS in rows else ()
    start = rf"^{OWN}" if nodes else rf"^({OWN}|\d+ nodes(, )?)"
    return list(dict.fromkeys(re.sub(start, "", str(label)).strip() for label in labels))


def name_shared(rows: pd.DataFrame, *, nodes: bool = True) -> str:
    """Returns the conditions that all rows share, unless those are the runs' own."""
    return labels[0] if len(labels := _list_labels(rows, nodes=nodes)) == 1 else ""


def label_runs(rows: pd.DataFrame) -> dict[str, str]:
    """Returns the label of each run that has any of these rows, and any unusual conditions."""
    labels = _labels.label_runs(table_columns.gather_runs(rows))
    if CONDITIONS in rows and (rows[CONDITIONS] != OWN).any():
        for run, of_run in rows.groupby("run"):
            if shared := name_shared(of_run, nodes=rows["nodes"].nunique() == 1):
                labels[str(run)] += f" ({shared})"
    return labels


def check_single(labels: Mapping[Any, Iterable[str]]) -> None:
    """Raises if any of these runs or players has several labels of conditions."""
    for held in (list(dict.fromkeys(of_one)) for of_one in labels.values()):
        if len(held) > 1:
            listed = " and ".join(map(repr, held[:4]))
            message = f"This shows a run in one set of conditions, not in {listed}; pick one."
            raise ArenaError(message)


def check_players(rows: pd.DataFrame) -> None:
    """Raises if rows, which are indexed by their players' names, have one in several conditions."""
    check_single({name: rows.loc[name, CONDITIONS] for name in rows.index[rows.index.duplicated()]})


def keep_alike(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows that may be pooled: those of the runs' own conditions, or of one variant."""
    known = rows.attrs.get("variants", {})
    variants = rows["run"].map(lambda run: known.get(run, ""))
    best = "" if (variants == "").any() else variants[~rows["run"].duplicated()].mode()[0]
    others = list(dict.fromkeys(rows["run"][variants != best]))
    what = "runs that were rated only in other conditions"
    run_tables.warn_of_left_out(what, others, "play them as the rest were played")
    rows = rows[variants == best]
    if len(labels := [label or OWN for label in _list_labels(rows, nodes=False)]) > 1:
        raise ArenaError(
            f"These ratings were earned in unlike conditions ({'; '.join(labels[:8])}), and cannot "
            "be pooled; pick one with greedy=, openings=, precision= or rules=."
        )
    return rows
