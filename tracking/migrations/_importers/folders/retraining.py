"""Tells whether a folder's files go on with an imported run, or come from training again there."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ....stats._channel import NO_STEP
from ..._log_readers import EVENTS
from ..._log_readers.metrics import Metrics
from . import names, series, snapshots
from .finding import Group
from .series import Series
from .snapshots import Candidate, Plan

_SECOND = 1_000_000  # microseconds
# Copying a folder jumbles its files' times, but by less than this.
_PAUSE, _PAUSE_WITH_CONFIG = 60 * _SECOND, _SECOND


def digest_files(paths: Sequence[Path]) -> str | None:
    """Returns what tells this version of a log or checkpoint from others. None if it is gone."""
    with suppress(OSError):
        return snapshots.digest_source(str(paths[0]), [series.stamp_file(path) for path in paths])
    return None


def drop_files(group: Group, saved: Series, digests: Collection[str]) -> tuple[Group, Series]:
    """Returns a run's files without those that an earlier training left in its folder."""
    if not digests:
        return group, saved
    files = [
        f for f in group.files if f.kind not in names.LOGS or digest_files([f.path]) not in digests
    ]
    kept = [c for c in saved.checkpoints if digest_files(c.paths) not in digests]
    return dataclasses.replace(group, files=files), dataclasses.replace(saved, checkpoints=kept)


def _list_numbered(candidates: Iterable[Candidate]) -> list[tuple[int, Candidate]]:
    """Returns the files that have steps, with those. A copy of the best may be of any step."""
    return [
        (c.step, c)
        for c in candidates
        if c.step is not None and "best" not in names.split_words(c.source.label)
    ]


@dataclass(frozen=True)
class Timeline:
    """When a folder's config and logs were written, and how far its longest channel goes.

    Attributes:
        configured: The time of its newest config.
        logged: The time of its newest log.
        steps: The steps that stand in that channel.
        restarted: The time at which TensorBoard's events went back to their first step.
        was_resumed: Whether the channel went back only part of the way.
    """

    configured: int | None
    logged: int
    steps: list[int]
    restarted: int | None
    was_resumed: bool

    @classmethod
    def gather(cls, configs: list[Path], group: Group, logged: int, found: Metrics) -> Timeline:
        configured = max((series.stamp_file(path)[1] for path in configs), default=None)
        name = max(found.points, key=lambda name: len(found.points[name]), default="")
        standing = [point for point in found.points.get(name, ()) if point.step != NO_STEP]
        hidden = [point.step for point in found.superseded.get(name, ()) if standing]
        is_over = bool(hidden) and min(hidden) <= standing[0].step
        # Other logs' times may be of another zone than the files'.
        is_timed = group.kinds & set(names.LOGS) == {EVENTS}
        restarted = standing[0].at if is_over and is_timed else None
        steps = [point.step for point in standing]
        return cls(configured, logged, steps, restarted, bool(hidden) and not is_over)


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
    return [
        c for c in files if begun and c.made < begun and (c.step != 0 or c.made < begun - _PAUSE)
    ]


@dataclass(frozen=True)
class Signs:
    """What says that a folder has been trained in again since a run was imported from it.

    Attributes:
        params: The names to which its config now gives other values.
        channels: The channels whose logs start again.
        checkpoints: The new checkpoints that go back among the run's steps.
        strangers: The new checkpoints whose names or layers are unlike those of the run's.
        are_certain: Whether no resuming could leave these signs.
    """

    params: list[str]
    channels: list[str]
    checkpoints: list[Candidate]
    strangers: list[Candidate]
    are_certain: bool

    @classmethod
    def gather(
        cls, plan: Plan, params: list[str], channels: list[str], strangers: list[Candidate]
    ) -> Signs:
        saved = {(s.metadata.get("file"), s.step) for s in plan.stored if s.step is not None}
        if not (steps := sorted(step for _, step in saved if step is not None)):
            return cls(params, channels, [], strangers, bool(params and channels))
        newest = max(snapshot.made for snapshot in plan.stored)
        new = _list_numbered(c for c in plan.writes if c.idx is None)
        overwritten = [c for step, c in new if (c.source.label, step) in saved]
        back = [*overwritten, *(c for step, c in new if step < steps[-1] and c.made > newest)]
        # With the same seed, the first checkpoint is rewritten with the weights that it had.
        from_start = bool(back) and any(step <= steps[0] for step, _ in _list_numbered(plan.fresh))
        replaced = any(not candidate.is_copy() for candidate in overwritten)
        is_certain = sum(map(bool, (params, channels, from_start))) > 1 or (from_start and replaced)
        return cls(params, channels, back, strangers, is_certain)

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
