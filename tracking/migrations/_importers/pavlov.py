"""Imports the runs of pavlov, boardlaw's tracker."""

from __future__ import annotations

import ast
import datetime
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from ... import runs
from ..._errors import TrackingError
from ..._store import layout
from ..._store.runs import catalog
from ..._store.secrets import find_known, redaction
from ..._store.snapshots import snapshot_files
from ..._support import disk
from .._reports import Problem, Report, parse_moment, raise_if_out_of_room, show_progress
from .job import Importer, resolve_folder, start_import

_INFO = "_info.json"
_SNAPSHOT = re.compile(r"storage\.snapshot\.(\d+)\.pkl")
_THEIRS = ("_created", "_host", "_env", "_files")
_COUNTERS = ("n_samples", "n_flops", "runtime")


def _read_info(folder: Path) -> tuple[dict[str, Any], datetime.datetime]:
    try:
        theirs = json.loads(disk.read(folder / _INFO))
        created = parse_moment("_created", theirs["_created"])
        parts = [theirs.get(key) or {} for key in ("_files", "_env", "params")]
        if created and all(isinstance(part, dict) for part in (*parts, *parts[0].values())):
            return theirs, created
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise TrackingError(f"{folder / _INFO} is damaged")


class _Run:
    """One pavlov run, as it is being imported. In its methods, `run` is the folder to write to."""

    def __init__(self, folder: Path, report: Report) -> None:
        self.folder, self.problems = folder, report.problems
        self.theirs, self.created = _read_info(folder)
        self.files: dict[str, dict[str, Any]] = self.theirs.get("_files") or {}
        self.env = {str(k): str(v) for k, v in (self.theirs.get("_env") or {}).items()}
        self.secrets = find_known(self.env)
        self.shapes: dict[str, int] = {}
        self.faulty: dict[str, int | None] = {}  # the size that each faulty file had

    def _import_checkpoint(self, path: Path, made: datetime.datetime, run: Path) -> None:
        """Imports a snapshot or the latest state. One that will not load is only copied."""
        from ..._store.snapshots import tensor_files
        from . import pavlov_files, torch_files

        try:
            state = torch_files.load_safely(path)
        except ValueError as error:
            pavlov_files.copy_file(path, run / "pavlov" / path.name, self.secrets)
            raise ValueError(f"{error}, so it was only copied to the run's pavlov/") from None
        self.shapes = self.shapes or pavlov_files.infer_params(state)
        if not (numbered := _SNAPSHOT.fullmatch(path.name)):
            with disk.replace_atomically(run / snapshot_files.LATEST) as draft:
                tensor_files.save(draft, state)
            return
        counters = {k: state[k] for k in _COUNTERS if isinstance(state, dict) and k in state}
        snapshot_files.save(run, state, counters, made, int(numbered[1]))

    def _convert(self, name: str, run: Path) -> str | None:
        """Imports one file, by the form of its name. Returns what was lost, if a part was."""
        from . import pavlov_files

        path, entry = self.folder / name, self.files.get(name, {})
        made = parse_moment("its _created", entry.get("_created")) or self.created
        if series := re.fullmatch(r"stats\.(.+)\.(\d+)\.npr", name):
            if "kind" not in entry:
                raise ValueError(f"{_INFO} does not give its kind")
            return pavlov_files.convert_stats(path, run, series[1], entry["kind"], series[2])
        if name == "archive.tar.gz":
            return pavlov_files.copy_archive(path, run, self.secrets)
        if drawn := re.fullmatch(r"stats\.(.+)\.npz", name):
            pavlov_files.convert_line(path, run, drawn[1])
        elif re.fullmatch(r"logs\.\d+\.txt", name):
            pavlov_files.convert_log(path, run, made, self.secrets)
        elif _SNAPSHOT.fullmatch(name) or name == "storage.latest.pkl":
            self._import_checkpoint(path, made, run)
        elif name == "arena.json":
            json.loads(path.read_bytes())
            pavlov_files.copy_file(path, run / name, self.secrets)
        else:
            pavlov_files.copy_file(path, run / "pavlov" / name, self.secrets)
        return None

    def fill(self, run: Path) -> dict[str, Any]:
        """Imports every file, and returns the run's info in eelo's form, without secrets."""
        self.import_files(run)
        keys = {key: value for key, value in self.theirs.items() if key not in _THEIRS}
        try:
            # jittens, boardlaw's job queue, put the params in the run's environment.
            given = ast.literal_eval(self.env.get("JITTENS_PARAMS", "{}"))
            launched = {str(key): value for key, value in given.items()}
        except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
            launched = {}
            self.problems.append(Problem(self.folder / _INFO, "its JITTENS_PARAMS cannot be read"))
        suffix = "".join(self.folder.name.split(" ", 3)[3:])
        description = keys.pop("description", None) or launched.get("desc") or suffix
        guessed = {k: v for k, v in (self.shapes | launched).items() if k not in (*keys, "desc")}
        params = keys.pop("params", None) or {}
        params |= {key: value for key, value in guessed.items() if key not in params}
        parents = keys.pop("parent", None), params.pop("parent", None)
        info = {
            "_created": self.created.isoformat(timespec="microseconds"),
            "description": str(description),
            "parent": str(parents[0] or parents[1] or ""),
            "params": params,
            "_host": self.theirs.get("_host"),
            "_env": redaction.filter_environment(self.env),
            "_imported": {"from": "pavlov", "path": str(self.folder), "incomplete": self.faulty},
        }
        for key, value in keys.items():
            info[f"pavlov_{key.lstrip('_')}" if key == "status" or key[:1] == "_" else key] = value
        return redaction.hide_foreign_secrets(info, self.secrets)

    def import_files(self, run: Path, only: list[str] | None = None) -> None:
        """Imports the run's files, or `only` those named, and notes any faults."""
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        present = {path.relative_to(self.folder).as_posix() for path in paths}
        for name in only or sorted({*self.files, *present} - {_INFO, "_lock"}):
            if name.endswith((".tmp", ".tmp.npz", ".lock")):
                continue
            size = _get_size(self.folder / name) if name in present else None
            try:
                if size is None:
                    raise ValueError("it is listed, but missing")
                if not size and name.startswith(("stats.", "storage.")):
                    raise ValueError("it is empty")
                fault: object = self._convert(name, run)
            except Exception as error:  # a damaged file can make NumPy or zlib raise anything
                raise_if_out_of_room(error)
                fault = "it is nested too deeply" if isinstance(error, RecursionError) else error
            if fault:
                self.problems.append(Problem(self.folder / name, str(fault)))
                self.faulty[name] = size


def _get_size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _retry_faulty_files(folder: Path, name: str, job: Importer) -> None:
    """Tries again those files of an imported run that were faulty, and have changed since."""
    faulty = catalog.read(job.root / "runs" / name).get("_imported", {}).get("incomplete", {})
    if not (mended := [file for file, size in faulty.items() if _get_size(folder / file) != size]):
        job.report.unchanged.append(name)
        return
    run = _Run(folder, job.report)
    with tempfile.TemporaryDirectory() as stand_in:
        run.import_files(Path(stand_in) if job.report.dry_run else job.root / "runs" / name, mended)
    if not job.report.dry_run:
        with runs.update(name) as info:
            rest = {file: size for file, size in faulty.items() if file not in mended}
            info["_imported"]["incomplete"] = rest | run.faulty
    job.report.changed.append(name)


def _import_run(folder: Path, job: Importer, since: Any, before: Any, min_snapshots: int) -> None:
    """Imports, completes or skips one folder of the pavlov root, and reports which."""
    name, report = folder.name, job.report
    if not (job.root / "runs" / name).exists():  # it may have been renamed
        name = next((run.folder.name for run in job.list_earlier("pavlov", folder)), name)
    if not (folder / _INFO).exists():
        report.problems.append(Problem(folder, f"it has no {_INFO}, so it is no run"))
    elif (job.root / "runs" / name).exists():
        _retry_faulty_files(folder, name, job)
    elif (job.root / layout.TRASH / name).exists():
        way = "to import it again, remove it with `tracking empty-trash`"
        report.skipped[name] = f"it is in the trash; {way}"
    else:
        run = _Run(folder, report)
        count = sum(bool(_SNAPSHOT.fullmatch(n)) and (folder / n).exists() for n in run.files)
        if (since and run.created < since) or (before and run.created >= before):
            report.skipped[name] = f"it was created on {run.created:%Y-%m-%d}"
        elif count < min_snapshots:
            report.skipped[name] = f"it has {count} snapshots"
        else:
            job.add(name, run.fill)


def pavlov(
    source: str | os.PathLike[str],
    *,
    since: Any = None,
    before: Any = None,
    min_snapshots: int = 0,
    dry_run: bool = False,
    progress: bool = True,
) -> Report:
    """Imports the runs of pavlov, boardlaw's tracker, under their own names.

    Each run comes with its stats, logs, snapshots and source archive. A later import adds new runs,
    and tries again any faulty file whose size has changed. A run that is in this store's trash is
    skipped.

    Both of pavlov's layouts are read. Its `status` and `_note` become `pavlov_status` and
    `pavlov_note`. A missing description or param comes from `JITTENS_PARAMS`, and then from the
    run's name or its snapshots' shapes. Secrets are left out of the info, logs and archive. Runs
    from before 2021-02-04 get boardlaw's older residual block. Unlike in pavlov, a NaN total adds
    no count to a `mean`, a NaN shows in a `last`, and a channel never takes the kind of another
    whose name it begins.

    Args:
        source: The pavlov root, which holds a folder for each run. It is only read.
        since: Leave out runs created before this time: a date, a datetime, ISO text or Unix
            seconds, in UTC if it has no zone. None sets no limit.
        before: Leave out runs created at or after this time, given in the same way. None sets no
            limit.
        min_snapshots: Leave out runs with fewer snapshots than this.
        dry_run: Whether only to report what would be done.
        progress: Whether to show progress.

    Returns:
        What became of each run. One that cannot be imported is in `failed`, and the rest go on.

    Raises:
        TrackingError: `source` holds no pavlov runs, or the store is inside it.
    """
    root = resolve_folder(source)
    limits = parse_moment("since", since), parse_moment("before", before)
    if layout.root().resolve().is_relative_to(root):
        raise TrackingError(
            f"The store is inside {root}; set TRACKING_ROOT to a folder outside it."
        )
    names = [name for name in disk.listdir(root) if (root / name).is_dir()]
    if not any((root / name / _INFO).exists() for name in names):
        raise TrackingError(f"{root} holds no pavlov runs; give the folder above each {_INFO}'s.")
    with start_import(dry_run) as job:
        for name in show_progress(names, "Imported", progress):
            with job.attempt(name):
                _import_run(root / name, job, *limits, min_snapshots)
    return job.report
