"""Warns when ratings that are shown together were not earned alike."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from tracking._support import ratings as copies


def _published(by_run: copies.Snapshots, channel: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for run, snapshots in by_run.items():
        for metadata in snapshots.values():
            if rating := copies.published(metadata).get(channel):
                yield run, rating


def warn_of_anchors(by_run: copies.Snapshots, channel: str) -> None:
    """Warns if one league's ratings count from several players who have had the anchor's name."""
    anchors: dict[Any, dict[Any, str]] = {}
    for run, rating in _published(by_run, channel):
        if anchor := rating.get("source", {}).get("anchor"):
            anchors.setdefault(rating.get(copies.RULES), {}).setdefault(anchor, run)
    for first, second, *_ in (list(one.values()) for one in anchors.values() if len(one) > 1):
        warnings.warn(
            f"Ratings in {first} and {second} count from different versions of "
            f"{copies.anchor_of(channel)}; play them again, to give them one zero point.",
            stacklevel=4,
        )


def warn_of_greedy(by_run: copies.Snapshots, channel: str) -> None:
    """Warns if only some of the ratings are of greedy play, which is usually far stronger."""
    runs = {bool(rating.get("greedy")): run for run, rating in _published(by_run, channel)}
    if len(runs) > 1:
        warnings.warn(
            f"Some ratings are of greedy play, as in {runs[True]}, and others are not, as in "
            f"{runs[False]}; play them all again, with or without --greedy.",
            stacklevel=4,
        )
