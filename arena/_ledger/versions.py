"""Which version of each game and player is the current one, and so which ratings still hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tracking._support.ledger_schema import CONDITIONS, LABEL, subject_of
from tracking._support.ratings import BOOK_MARK

Spec = Mapping[str, Any]


def version_of(spec: Spec) -> dict[str, Any]:
    """Returns a spec but for its weights and conditions, so that a run's snapshots share it."""
    return {key: value for key, value in spec.items() if key not in ("sha256", *CONDITIONS)}


@dataclass
class Versions:
    """What a command has found users' code to be now. Rules here have no book."""

    runs: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)
    """The rules that each run plays, and the `version_of` its snapshots."""
    labels: dict[tuple[str, str], str] = field(default_factory=dict)
    """The label of each subject's behaviour, by rules and subject."""
    anchors: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """The `version_of` each anchor, by rules and channel."""

    def __bool__(self) -> bool:
        return bool(self.runs or self.labels or self.anchors)

    def outdate(self, run: str, channel: str, rules: str, player: Spec, anchor: Spec) -> bool:
        """Tells whether a rating is of, or counts from, a version that is not the current one."""
        rules, label = rules.partition(BOOK_MARK)[0], anchor.get(LABEL, "")
        ours, zero = (rules, version_of(player)), version_of(anchor)
        return (
            self.runs.get(run, ours) != ours
            or self.anchors.get((rules, channel), zero) != zero
            or (bool(self.labels) and self.labels.get((rules, subject_of(anchor)), label) != label)
        )
