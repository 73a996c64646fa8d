"""Labels the run that a folder becomes, and lists the ones that earlier imports made of it."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from ...._store import layout
from ...._store.runs import catalog
from ...._support import disk
from ..._reports import Earlier, Importer
from . import names
from .finding import Group
from .series import Series

_MAX_LABEL = 80


def digest(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:10]


def make_label(group: Group, series: Series, root: Path) -> str:
    """Returns the start of a new run's name."""
    parts = [*group.home.relative_to(root.parent).parts]
    parts += [] if series.alone else [series.name or "checkpoint"]
    parts += [names.ONNX] * (series.kind == names.ONNX)
    return disk.slug("-".join(parts), 10_000)[-_MAX_LABEL:].lstrip("-") or "run"


def is_followed_here(run: Path) -> bool:
    """Tells whether this store has imported into a run. Another machine may have the same path."""
    return (run / layout.IMPORTED).exists()


def list_candidates(group: Group, series: Series, job: Importer) -> list[Earlier]:
    """Returns the runs made of this series, or of its logs before it had a file, likeliest first.

    A path alone does not say that one of them holds this training.
    """
    found = []
    for folder in group.folders:
        for run in job.list_earlier("folders", folder):
            origin = run.origin
            kind, name = origin.get("kind"), origin.get("series")
            same_kind = None in (kind, series.kind) or kind == series.kind
            is_held = series.earlier is not None and series.earlier.folder == run.folder
            is_named = name == series.name or (name is None and (kind is None or is_held))
            if same_kind and (series.alone or is_named):
                newest = (
                    -origin.get("training", 0),
                    run.is_deleted,
                    not is_followed_here(run.folder),
                )
                nearest = name != series.name, folder != group.home
                found.append((*newest, *nearest, -catalog.created(run.info).timestamp(), run))
    return [ranked[-1] for ranked in sorted(found, key=lambda ranked: ranked[:-1])]
