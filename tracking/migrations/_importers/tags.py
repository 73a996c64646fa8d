"""Turns runs' git tags into archives."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from ... import runs
from ..._errors import TrackingError
from ..._store import layout
from ..._store.files import archives, source_trees
from ..._store.runs import catalog
from ..._store.secrets import find_known
from .._reports import Problem, Report, show_progress


def _build_archive(folder: Path, tag: Any, report: Report, run: str) -> None:
    """Archives a git tag's tree in `folder`, and checks that the archive reads back."""
    try:
        entries = source_trees.list_commit(tag.commit)
        made = archives.store_entries(folder, entries, find_known(), float("inf"), float("inf"))
    except ValueError as error:  # GitPython's word for a missing object, or a tag of no commit
        raise TrackingError(f"git cannot read the tag {tag.name!r}: {error}") from None
    if archives.verify(made.path) != made.files:
        made.path.unlink()
        raise TrackingError("its archive did not read back as it was written")
    report.problems += [
        Problem(Path(name), f"left out of {run}: {why}") for name, why in made.left_out.items()
    ]


def tags(
    repo: str | os.PathLike[str] = ".",
    *,
    prefix: str = "pavlov_",
    dry_run: bool = False,
    progress: bool = True,
) -> Report:
    """Replaces each run's `tag` key with a source archive of the git tag that it stands for.

    A run that has an archive already keeps it. The key is dropped only once the archive has been
    read back, and the git tag's name is then stored as `_tag`.

    Args:
        repo: Any folder in the git repository that has the tags. The repository is only read.
        prefix: What comes before a run's `tag` in the name of the git tag.
        dry_run: Whether only to report what would be done.
        progress: Whether to show progress.

    Returns:
        What became of each run. One whose git tag is missing is in `failed`, and keeps its key.

    Raises:
        TrackingError: `repo` is not in a git repository.
    """
    repository = source_trees.find_repository(Path(repo).expanduser().absolute())
    if repository is None:
        raise TrackingError(f"{repo} is not in a git repository; name the one that has the tags.")
    report, home = Report(dry_run), layout.root() / "runs"
    found = catalog.scan(home)
    report.unchanged = [run for run, info in found.items() if "_tag" in info and "tag" not in info]
    with repository:
        known = {tag.name: tag for tag in repository.tags}
        for run in show_progress([r for r in found if found[r].get("tag")], "Archived", progress):
            name, folder = f"{prefix}{found[run]['tag']}", home / run
            try:
                if name not in known:
                    raise TrackingError(f"there is no git tag {name!r}; try `git fetch --tags`")
                if (folder / archives.FILE).exists():
                    archives.verify(folder / archives.FILE)
                elif dry_run:
                    with tempfile.TemporaryDirectory() as elsewhere:
                        _build_archive(Path(elsewhere), known[name], report, run)
                else:
                    _build_archive(folder, known[name], report, run)
            except TrackingError as error:
                report.failed[run] = str(error)
                continue
            if not dry_run:
                with runs.update(run) as info:
                    info.pop("tag", None)
                    info["_tag"] = name
            report.changed.append(run)
    return report
