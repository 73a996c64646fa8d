"""Names the run that a folder becomes, and finds the one that an earlier import made of it."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections import defaultdict
from pathlib import Path

from ..._store import catalog, layout
from ..._support import disk
from . import names
from .finding import Group
from .series import Series

_MAX_LABEL = 80


def digest(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:10]


class Register:
    """The store's runs, deleted ones included, by the digest of a folder that ends their names."""

    def __init__(self, store: Path) -> None:
        self._runs = defaultdict[str, list[Path]](list)
        self._taken, self._claimed = set[str](), set[str]()
        for shelf in (store / "runs", store / "trash"):
            for name in disk.listdir(shelf):
                self._taken.add(name)
                if (shelf / name / layout.INFO).exists():
                    self._runs[name.rpartition("-")[2]].append(shelf / name)

    def _earlier(self, group: Group, series: Series) -> str | None:
        """Returns the run that was made of this series, or of its logs before it had a file."""
        own = self._runs.get(digest(group.home), [])
        parts = [run for folder in group.folders[1:] for run in self._runs.get(digest(folder), [])]
        matches = []
        for run in (run for run in (*own, *parts) if run.name not in self._claimed):
            origin = catalog.read(run).get("_imported", {})
            kind, name = origin.get("kind"), origin.get("series")
            same_kind = None in (kind, series.kind) or kind == series.kind
            if same_kind and (series.alone or name in (None, series.name)):
                deleted = run.parent.name == "trash"
                matches.append((name != series.name, run not in own, deleted, run.name))
        return min(matches)[-1] if matches else None

    def name(self, group: Group, series: Series, root: Path) -> str:
        """Returns the name of the run that a series has in the store, or is to have."""
        if not (name := self._earlier(group, series)):
            parts = [*group.home.relative_to(root.parent).parts]
            parts += [] if series.alone else [series.name or "checkpoint"]
            parts += [names.ONNX] * (series.kind == names.ONNX)
            label = disk.slug("-".join(parts), 10_000)[-_MAX_LABEL:].lstrip("-") or "run"
            labels = itertools.chain([label], (f"{label}-{i}" for i in itertools.count(2)))
            spellings = (f"{each}-{digest(group.home)}" for each in labels)
            name = next(each for each in spellings if each not in self._taken)
        self._taken.add(name)
        self._claimed.add(name)
        return name
