"""Keeps a probe's results in a run's channel, and tells which snapshot each record is of.

A record has its snapshot's time and step. Imported snapshots may share both, and the record of such
a snapshot is later by its number plus one, in microseconds.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from tracking import stats

from ._errors import ArenaError
from ._ledger import ratings

Scores = dict[int, tuple[float, float]]  # each snapshot's value, and its standard error
_Place = tuple[pd.Timestamp, int | None]  # a time and a step
_SOURCE = "probe"  # of the records, as `stats.replace` takes it


def _group_by_place(snapshots: Mapping[int, Any]) -> dict[_Place, list[int]]:
    numbers = defaultdict(list)
    for idx, about in snapshots.items():
        numbers[pd.Timestamp(about["_created"]), ratings.step_of(about)].append(idx)
    return numbers


def _offset_time(at: pd.Timestamp, idx: int) -> pd.Timestamp:
    return at + pd.Timedelta(microseconds=idx + 1)


def read_scores(run: str, channel: str, snapshots: Mapping[int, Any]) -> Scores:
    """Returns the scores of those of a run's snapshots that have one. It warns of unclear ones."""
    records = stats.records(run, channel)
    if not {"μ", "σ"} <= set(records):
        raise ArenaError(f"{channel} of {run} was not made by `arena probe`; pick another channel.")
    held, scores, unclear = defaultdict(list), Scores(), False
    for at, step, *score in records[["at", "step", "μ", "σ"]].itertuples(index=False):
        held[at, None if pd.isna(step) else step].append(tuple(score))
    places = _group_by_place(snapshots)
    for (at, step), numbers in places.items():
        # Records at the place itself are in the snapshots' order, which is clear if each has one.
        if len(held[at, step]) == len(numbers):
            scores.update(zip(numbers, held[at, step], strict=True))
        elif held[at, step]:
            unclear = True
        for idx in numbers:
            if (own := (_offset_time(at, idx), step)) not in places and held[own]:
                scores[idx] = held[own][0]
    if unclear:
        message = f"Left out snapshots of {run} that {channel} cannot tell apart; probe it again."
        warnings.warn(message, stacklevel=4)
    return scores


def write_scores(run: str, channel: str, snapshots: Mapping[int, Any], scores: Scores) -> None:
    """Replaces a channel's records with the scores of those of a run's snapshots that have one."""
    rows = [
        (_offset_time(at, idx) if len(numbers) > 1 else at, step, scores[idx])
        for (at, step), numbers in _group_by_place(snapshots).items()
        for idx in numbers
        if idx in scores
    ]
    stats.replace(run, channel, "mean_std", rows, source=_SOURCE)
