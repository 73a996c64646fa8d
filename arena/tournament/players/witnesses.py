"""Finds which label some code has now, by asking the subjects that run it."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from tracking import TrackingError

from ..._errors import AgentError
from ...evaluator.lineup import blame_agent
from . import behaviours
from .behaviours import Behaviour, Sample

# By subject, the oldest first. A run's own agent has a subject for each count of nodes, after an @.
Observers = Mapping[str, Callable[[], Behaviour]]


def make_label(subject: str, sample: Mapping[str, Any]) -> str:
    """Returns a label for a new behaviour. Other stores are likely to choose the same."""
    rough = {
        key: behaviours.round_numbers(value, 2) if key in behaviours.ROUNDED else value
        for key, value in sample.items()
    }
    return hashlib.sha256(json.dumps([subject, rough]).encode()).hexdigest()[:8]


class Witnesses:
    """The subjects that share some code, such as a run's snapshots, and the ledger's records."""

    def __init__(self, observers: Observers, records: dict[str, dict[str, str]]) -> None:
        self._observers, self._records = observers, records
        self._seen: dict[str, Behaviour | None] = {}
        self.faults: dict[str, str] = {}
        """Why the code failed, by subject. A file that cannot be read is no fault of the code."""

    def _ask(self, subject: str, question: Callable[[Behaviour], Any]) -> Any:
        """Returns the answer to a question about a subject's behaviour, or None if that fails."""
        try:
            with blame_agent(lambda _: subject):
                if subject not in self._seen:
                    self._seen = {subject: None}  # only one is kept, since it holds its weights
                    self._seen[subject] = self._observers[subject]()
                return question(seen) if (seen := self._seen[subject]) else None
        except AgentError as error:
            self._seen[subject] = None
            if not isinstance(error.__cause__, TrackingError | OSError):
                self.faults[subject] = error.reason
            return None

    def take_sample(self, subject: str) -> Sample | None:
        return self._ask(subject, lambda seen: seen.sample)

    def sample_newest(self) -> tuple[str, Sample] | None:
        """Returns the newest subject that works, and its sample."""
        samples = ((s, self.take_sample(s)) for s in reversed(list(self._observers)))
        return next(((subject, sample) for subject, sample in samples if sample), None)

    def was_misread(self, subject: str) -> bool:
        return bool(self._ask(subject, lambda seen: getattr(seen, "was_misread", False)))

    def list_labels(self) -> list[str]:
        """Returns the labels that these subjects have had, the commonest first."""
        counts = Counter(label for s in self._observers for label in self._records.get(s, ()))
        return sorted(counts, key=lambda label: (-counts[label], label))

    def _compare(self, subject: str, recorded: Sample) -> bool | None:
        return self._ask(subject, lambda seen: seen.matches(recorded))

    def _compare_newest(self, subjects: list[str], label: str) -> bool | None:
        dull = []  # a network whose values are all alike may have died, and would hide an edit
        for subject in reversed(subjects):
            recorded = json.loads(self._records[subject][label])
            if len(set(recorded.get("values", ()))) == 1:
                dull.append((subject, recorded))
            elif (same := self._compare(subject, recorded)) is not None:
                return same
        return next((same for pair in dull if (same := self._compare(*pair)) is not None), None)

    def confirm(self, label: str) -> bool | None:
        """Tells whether the code still behaves as it did under a label. None is no answer."""
        by_nodes: dict[str, list[str]] = {}
        for subject in (s for s in self._observers if label in self._records.get(s, ())):
            by_nodes.setdefault(subject.partition("@")[2], []).append(subject)
        answers = {self._compare_newest(subjects, label) for subjects in by_nodes.values()}
        return min(answers - {None}, default=None)  # type: ignore[type-var]
