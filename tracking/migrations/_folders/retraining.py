"""Tells whether a folder's files go on with an imported run, or come from training again there."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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
        return snapshots.digest_source(str(paths[0]), [series.stamp(path) for path in paths])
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
        if c.step is not None and "best" not in names.words(c.source.label)
    ]


def find_leftovers(plan: Plan, configured: int | None) -> list[Candidate]:
    """Returns a new run's last checkpoints, if they were all written before its first.

    A shorter training has then overwritten the start of a longer one. `configured` is the time of
    the run's config.
    """
    ordered = [c for _, c in _list_numbered(plan.writes) if not c.is_copy()]
    drops = [i for i, (a, b) in enumerate(itertools.pairwise(ordered), 1) if b.made < a.made]
    if not drops or ordered[-1].made >= ordered[0].made:
        return []
    old, begun = ordered[drops[0] :], ordered[0].made
    ended = max(candidate.made for candidate in old)
    is_reconfigured = configured is not None and ended < configured <= begun
    return old if begun - ended > (_PAUSE_WITH_CONFIG if is_reconfigured else _PAUSE) else []


@dataclass(frozen=True)
class Signs:
    """What says that a folder has been trained in again since a run was imported from it.

    Attributes:
        params: The names to which its config now gives other values.
        channels: The channels whose logs start again.
        checkpoints: The new checkpoints that go back among the run's steps.
        strangers: The new checkpoints, if they are named unlike any that the run has.
        are_certain: Whether no resuming could leave these signs.
    """

    params: list[str]
    channels: list[str]
    checkpoints: list[Candidate]
    strangers: list[Candidate]
    are_certain: bool

    @classmethod
    def gather(cls, plan: Plan, params: list[str], channels: list[str], is_renamed: bool) -> Signs:
        strangers = plan.writes if is_renamed else []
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
            *(f"{c.source.label} is named unlike its run's files" for c in self.strangers[:1]),
        ]
        return " and ".join(told)

    def find_tail(self, plan: Plan, configured: int | None, logged: int) -> list[Candidate]:
        """Returns the checkpoints that were written after the last import, but before the restart.

        `configured` is the time of the config, and `logged` the last step of the logs.
        """
        last = max((s.step for s in plan.stored if s.step is not None), default=-1)
        if self.checkpoints:
            begun = min(candidate.made for candidate in self.checkpoints)
        elif self.params and self.channels and configured:
            begun, last = configured, max(last, logged)
        else:
            return []
        numbered = [c for step, c in _list_numbered(plan.writes) if step > last and c.made < begun]
        return numbered + [c for c in plan.writes if c.is_copy() and c.made < begun and numbered]
