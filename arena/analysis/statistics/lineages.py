"""Which runs are independent tries, once forks are allowed for."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tracking import runs


def _descent(run: str, stored: set[str]) -> list[tuple[str, float]]:
    """Returns a run's ancestors and then itself, each with the snapshot where the line left it."""
    line = [(run, math.inf)]
    while run in stored:
        info = runs.info(run)
        run, idx = info.get("parent") or "", info.get("parent_snapshot")
        if not run or run in dict(line):
            break
        line.insert(0, (run, idx if isinstance(idx, int) else -1))
    return line


def founders(names: Iterable[str]) -> tuple[dict[str, str], str | None]:
    """Returns the founder of each run's family, and the ancestor that all share, if there is one.

    Runs are one family if they share any training that the others lack. So forks of one snapshot
    are one family beside unrelated runs, but each is its own where no run is unrelated.
    """
    stored, shared = set(runs.pandas().index), None
    lines = {run: _descent(run, stored) for run in names}
    while len(heads := {line[0][0] for line in lines.values()}) == 1:
        if (first := min(line[0][1] for line in lines.values())) == math.inf:
            break
        shared = heads.pop()
        lines = {run: line[line[0][1] == first :] for run, line in lines.items()}
    return {run: line[0][0] for run, line in lines.items()}, shared
