"""Tells whether a folder's files go on with an imported run, or come from training again there."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from pathlib import Path

from ....stats._channel import NO_STEP
from ..._log_readers import EVALUATIONS, EVENTS
from ..._log_readers.metrics import Metrics
from . import names, series
from .finding import Group
from .snapshots import Candidate, Plan

_SECOND = 1_000_000  # microseconds
# Copying a folder jumbles its files' times, but by less than this.
_PAUSE, _PAUSE_WITH_CONFIG = 60 * _SECOND, _SECOND


def _list_numbered(candidates: Iterable[Candidate]) -> list[tuple[int, Candidate]]:
    """Returns the files that have steps, with those. A copy of the best may be of any step."""
    ordinary = (c for c in candidates if "best" not in names.split_words(c.source.label))
    return [(c.step, c) for c in ordinary if c.step is not None]


class Timeline:
    """When a folder's newest config and log were written, and how far its longest channel goes."""

    def __init__(self, configs: list[Path], group: Group, logged: int, found: Metrics) -> None:
        self.configured = max((series.stamp_file(path)[1] for path in configs), default=None)
        self.logged = logged
        name = max(found.points, key=lambda name: len(found.points[name]), default="")
        standing = [point for point in found.points.get(name, ()) if point.step != NO_STEP]
        self.steps = [point.step for point in standing]
        hidden = [point.step for point in found.superseded.get(name, ()) if standing]
        is_over = bool(hidden) and min(hidden) <= standing[0].step
        self.was_resumed = bool(hidden) and not is_over  # it went back only part of the way
        # When it went back to its first step. Other logs' times may be of another zone than files'.
        is_timed = group.kinds & set(names.LOGS) - {EVALUATIONS} == {EVENTS}
        self.restarted = standing[0].at if is_over and is_timed else None


def _find_overwriting(files: list[Candidate], configured: int | None) -> int | None:
    """Returns when a shorter training began, if it has overwritten the start of a longer one."""
    ordered = sorted((c for _, c in _list_numbered(files) if not c.is_copy()), key=Candidate.order)
    drops = [i for i, (a, b) in enumerate(itertools.pairwise(ordered), 1) if b.made < a.made]
    if not drops:
        return None
    begun, ended = ordered[0].made, max(candidate.made for candidate in ordered[drops[0] :])
    if configured is not None and ended < configured <= begun:
        return configured if begun - ended > _PAUSE_WITH_CONFIG else None
    return (begun + ended) // 2 if begun - ended > _PAUSE else None


def _find_restart(files: list[Candidate], timeline: Timeline) -> int | None:
    """Returns when the logs' training began, if checkpoints from before then cannot be its own."""
    begun, steps = timeline.restarted or timeline.configured, timeline.steps
    if not (begun and steps) or timeline.was_resumed or timeline.logged < begun:
        return None
    cut = begun - (0 if timeline.restarted else _PAUSE_WITH_CONFIG)
    before = [c.step for c in files if c.step and c.made < cut]
    after = [step for step, c in _list_numbered(files) if c.made >= cut and step]
    if not before or steps[0] > min(before):
        return None
    goes_back = any(step <= max(before) for step in after)
    if timeline.restarted:  # unless only the logs' counter was reset
        return begun if goes_back or not after else None
    reach = steps[-1] + 2 * max(b - a for a, b in itertools.pairwise([0, *steps]))
    counts_alike = all(step <= reach for step in after)
    return begun if counts_alike and (goes_back or max(before) > reach) else None


def find_leftovers(plan: Plan, timeline: Timeline) -> list[Candidate]:
    """Returns the checkpoints in a new run's folder that an earlier training left there."""
    files = sorted(plan.fresh, key=Candidate.order)
    begun = _find_overwriting(files, timeline.configured) or _find_restart(files, timeline)
    # A run's untrained weights are saved before it logs anything.
    return [c for c in files if begun and c.made < begun - (_PAUSE if c.step == 0 else 0)]


class Signs:
    """What says that a folder has been trained in again since a run was imported from it."""

    def __init__(
        self, plan: Plan, params: list[str], channels: list[str], strangers: list[Candidate]
    ) -> None:
        self.params = params  # those to which its config now gives other values
        self.channels = channels  # those whose logs start again
        self.strangers = strangers  # new checkpoints whose names or layers are unlike the run's
        saved = {(s.metadata.get("file"), s.step) for s in plan.stored if s.step is not None}
        steps = sorted(step for _, step in saved)
        newest = max((snapshot.made for snapshot in plan.stored), default=0)
        new = _list_numbered(c for c in plan.writes if c.idx is None and steps)
        overwritten = [c for step, c in new if (c.source.label, step) in saved]
        back = [*overwritten, *(c for step, c in new if step < steps[-1] and c.made > newest)]
        # With the same seed, the first checkpoint is rewritten with the weights that it had.
        from_start = bool(back) and any(step <= steps[0] for step, _ in _list_numbered(plan.fresh))
        replaced = from_start and any(not candidate.is_copy() for candidate in overwritten)
        self.checkpoints = back  # the new ones that go back among the run's steps
        # No resuming could leave these signs.
        self.are_certain = replaced or sum(map(bool, (params, channels, from_start))) > 1

    def __bool__(self) -> bool:
        return bool(self.params or self.channels or self.checkpoints or self.strangers)

    def __str__(self) -> str:
        told = [
            *(f"its config has another {name!r:.60}" for name in self.params[:1]),
            *(f"its log of {name!r:.60} starts again" for name in self.channels[:1]),
            *(f"{c.source.label} goes back to step {c.step:,}" for c in self.checkpoints[:1]),
            *(f"{c.source.label} is unlike its run's files" for c in self.strangers[:1]),
        ]
        return " and ".join(told)

    def find_tail(self, plan: Plan, timeline: Timeline) -> list[Candidate]:
        """Returns the checkpoints written after the last import, but before the restart."""
        last = max((s.step for s in plan.stored if s.step is not None), default=-1)
        if self.checkpoints:
            begun = min(candidate.made for candidate in self.checkpoints)
        elif self.params and self.channels and timeline.configured:
            begun, last = timeline.configured, max([last, *timeline.steps[-1:]])
        else:
            return []
        numbered = [c for step, c in _list_numbered(plan.writes) if step > last and c.made < begun]
        return numbered + [c for c in plan.fresh if c.is_copy() and c.made < begun and numbered]
