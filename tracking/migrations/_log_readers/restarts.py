"""Finds the records that restarts abandoned, for trackers that do not mark a restart.

Their steps may also repeat or come late for other reasons, so going back is not enough.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator

from .metrics import Metrics, Point


def _split_stretches(points: list[Point]) -> list[list[Point]]:
    """Splits a channel where it goes back, or repeats a step after a pause though it seldom does.

    Other repeats are several values of one step, such as episodes that ended together.
    """
    pairs, stretches = list(itertools.pairwise(points)), [points[:1]]
    is_seldom = 0 < 4 * sum(a.step == b.step for a, b in pairs) <= len(points)
    pause = statistics.median(b.at - a.at for a, b in pairs) if is_seldom else math.inf
    for a, b in pairs:
        if b.step < a.step or (b.step == a.step and b.at - a.at > pause):
            stretches.append([])
        stretches[-1].append(b)
    return stretches


def _list_retraced(stretches: list[list[Point]]) -> Iterator[set[int]]:
    """Yields the steps by which each stretch climbs back to where the last ended, if several."""
    yield set()
    for before, stretch in itertools.pairwise(stretches):
        steps = {point.step for point in stretch if point.step <= before[-1].step}
        yield steps if len(steps) > 1 else set()


def _has_restarted(stretches: list[list[Point]]) -> bool:
    seen = set[int]()
    for stretch, retraced in zip(stretches, _list_retraced(stretches), strict=True):
        if retraced & seen:
            return True
        seen.update(point.step for point in stretch)
    return False


def set_aside_abandoned(found: Metrics) -> None:
    """Moves to `found.superseded` each point whose step was logged again, or abandoned.

    A run has restarted if any channel retraces steps that it had logged. Then each channel that
    retraces abandons all from there on, even if its steps are irregular and so never the same.
    """
    split = {name: _split_stretches(points) for name, points in found.points.items()}
    has_restarted = any(map(_has_restarted, split.values()))
    for name, stretches in split.items():
        standing, hidden, floor, redone = list[Point](), list[Point](), math.inf, set[int]()
        for stretch, retraced in [*zip(stretches, _list_retraced(stretches), strict=True)][::-1]:
            for point in reversed(stretch):
                (hidden if point.step >= floor or point.step in redone else standing).append(point)
            redone.update(point.step for point in stretch)
            floor = min([floor, *retraced]) if has_restarted else floor
        found.points[name] = standing[::-1]
        found.superseded[name] = found.superseded.get(name, []) + hidden[::-1]
