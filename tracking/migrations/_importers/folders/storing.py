"""Stores what a run lacks of its folder's files, and reports that."""

from __future__ import annotations

import datetime
import json
import os
from pathlib import Path
from typing import Any

from .... import runs
from ...._errors import TrackingError
from ...._store import codec, layout
from ...._store.runs import run_ids
from ...._store.secrets import find_known, redaction
from ...._support import disk
from ....stats import _values
from ..._reports import Report
from ..job import Importer
from . import names, options, params, records
from .comparing import Comparison

_KEPT = ("from", "path", "training", "left", "jsonl", "lines", "sha256")  # in `_imported`
_UNKEYED = "read by `step`, `timestamp` and `type` alone; `migrate jsonl --afresh` looks for others"


def _update_info(run: Comparison, info: dict[str, Any]) -> dict[str, Any]:
    """Returns `info` brought up to date. What the user has since changed stays so."""
    call, origin = run.call, run.origin
    description, described = info["description"], origin.get("described")
    if call.description is not None:
        earlier, described = described, params.digest(ascii(call.description))
        description = description if run.stored and described == earlier else call.description
    doubtful = () if call.resumed else run.signs.params
    merged, marks = run.params.merge_into(info["params"], call.params, doubtful, not run.stored)
    imported = {
        "from": "folders",
        "path": str(run.group.home),
        "kind": run.kind,
        "series": origin.get("series") if run.saved.name is None else run.saved.name,
        **run.how,
        **run.named,
        **marks,
        "described": described,
        "timed": run.logs.found.timed or (not run.replaces and origin.get("timed", False)),
        "incomplete": [str(path) for path in (*run.plan.faulty, *run.logs.faulty)][:100],
        **{key: origin[key] for key in _KEPT if key in origin},
        **run.logs.found.extent,
    }
    if "jsonl" in imported:
        imported |= {key: value for key, value in run.keys.items() if value is not None}
    created = _values.EPOCH + datetime.timedelta(microseconds=run.start)
    new = info | {
        "_created": created.isoformat(timespec="microseconds"),
        "description": description,
        "params": merged,
        "_imported": imported,
    }
    run_id = run_ids.read_id(info)  # that of a run with no `_id` follows from keys that may change
    return new if run_ids.read_id(new) == run_id else new | {run_ids.KEY: run_id}


def _write_files(run: Comparison, folder: Path, report: Report) -> None:
    """Stores the records and the snapshots, and last the note that they are stored."""
    if run.new_records:
        records.write(folder, run.logs.found, run.start, report)
    run.plan.carry_out(folder)
    logs = {path: s for path, s in run.stamps.items() if Path(path) not in run.logs.faulty}
    known = {"how": run.how, "checkpoints": run.plan.done, "logs": logs, "keys": run.keys}
    known[options.STEP_COLUMNS] = run.named[options.STEP_COLUMNS]
    known["mirrors_logs"] = run.mirrors_logs
    if known != run.known:
        disk.write(folder / layout.IMPORTED, json.dumps(known).encode())


def _add_notes(run: Comparison, name: str, report: Report, *first: str) -> None:
    report.problems += run.problems
    remarks = [*first, *run.plan.list_remarks()]
    if run.new_records:
        remarks += [f"channels: {len(run.logs.found.points):,}", *run.logs.remarks]
    if (ignored := run.group.list_files(names.IGNORED)) and not run.stored:
        remarks.append(f"ignored by name: {len(ignored):,}, such as {ignored[0].path.name}")
    if (data := run.saved.data) and not run.stored:
        remarks.append(f"files with no weights: {len(data):,}, such as {data[0].label}")
    if run.config_files and not run.stored:
        paths = (os.path.relpath(path, run.group.home) for path in run.config_files)
        remarks.append(f"params from {', '.join(paths)}")
    if run.saved.kind == names.ONNX and run.call.params.get("network", "onnx") != "onnx":
        remarks.append("its network is 'onnx', as the files hold their own")
    if run.keys["options"] is None:
        remarks.append(_UNKEYED)
    if remarks:
        report.notes[name] = "; ".join(remarks)


def add_run(run: Comparison, job: Importer, label: str, *remarks: str) -> None:
    """Imports the files as a new run, if anything could be read."""
    home, report = run.group.home, job.report
    if not (run.plan.writes or run.new_records):
        report.problems += run.problems
        if run.plan.faulty or run.logs.faulty:
            raise TrackingError(f"no checkpoint or log of {home} could be read")
        report.skipped[label] = f"{home} has no weights or metrics yet"
        return
    first = [write.sha256 for write in run.plan.writes[:1]]
    config = redaction.hide_foreign_secrets(run.config, find_known())
    facts = str(home), run.saved.name, run.start, first, codec.dumps(config, "params")
    name, run_id = job.name_run(label, *facts)

    def fill(folder: Path) -> dict[str, Any]:
        if not report.dry_run:
            _write_files(run, folder, report)
        path = home.relative_to(run.call.root.parent).as_posix()
        path += "" if run.saved.alone else f"/{run.saved.name or 'checkpoint'}"
        blank = {"_env": {}, "description": path, "parent": "", "params": {}}
        return _update_info(run, {run_ids.KEY: run_id, **blank})

    job.add(name, fill)
    _add_notes(run, name, report, *remarks)


def update_run(run: Comparison, report: Report) -> None:
    """Adds what is new to the run that an earlier import made."""
    name, secrets = run.place.name, find_known()
    before = redaction.hide_foreign_secrets(run.stored, secrets)
    info = redaction.hide_foreign_secrets(_update_info(run, run.stored), secrets)
    differs = [k for k in info if codec.dumps(info[k], k) != codec.dumps(before.get(k), k)]
    if not report.dry_run:
        if differs:  # first, so that any later import finishes a killed one in the same way
            with runs.update(name) as stored:
                stored |= _update_info(run, stored)
        _write_files(run, run.place, report)
    gained = run.plan.writes or run.plan.labels or run.new_records
    changed = gained or any(key != "_imported" for key in differs)
    (report.changed if changed else report.unchanged).append(name)
    _add_notes(run, name, report)
