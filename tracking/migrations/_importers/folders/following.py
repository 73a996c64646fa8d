"""Picks the earlier run that a folder's files go to, or a new one, and stores what it lacks."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .... import runs
from ...._errors import TrackingError
from ...._store import codec, layout
from ...._store.runs import catalog, run_ids, tagging
from ...._store.secrets import find_known, redaction
from ...._support import disk
from ..._log_readers import JSONL, TRACKED
from ..._reports import Problem, Report, parse_micros
from ..job import Earlier, Importer, set_status
from . import configs, names, options, records, retraining, sb3, snapshots
from .comparing import Comparison
from .finding import Group
from .options import Call
from .series import Series

_MAX_LABEL = 80
# Options, which a later training in the folder inherits.
_REMEMBERED = ("given", "weights", "strip", "one_run", "options", "timezone", *options.NAMING)
_KEPT = ("from", "path", "training", "left", "jsonl", "lines", "sha256")  # in `_imported`
_UNKEYED = "read by `step`, `timestamp` and `type` alone; `migrate jsonl --afresh` looks for others"


def _describe_tracked(run: Comparison) -> dict[str, Any]:
    """Returns the keys of a run's info that its tracker gives, if it was read, less secrets."""
    if not (history := run.logs.history):
        return {}
    emptied = {"summary"} & {*run.origin.get("about", ())}
    about = {key: value for key, value in history.about.items() if value or key in emptied}
    about["description"] = "/".join(filter(None, [about.get("project"), about.pop("name")]))
    if not run.saved.alone:
        about["description"] += f"/{run.saved.name or 'checkpoint'}"
    hidden = redaction.hide_foreign_secrets(about | {"params": history.found.params}, find_known())
    return {key: hidden[key] for key in about}


def _merge_tracked(run: Comparison, info: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns what has changed at a run's tracker, and what the run is to remember of that."""
    about, seen = _describe_tracked(run), run.origin.get("about", {})
    marks = {key: configs.digest(codec.dumps(value, key)) for key, value in about.items()}
    fresh = {key: about[key] for key in about if marks[key] != seen.get(key)}
    if "tags" in fresh:
        fresh["tags"] = [*dict.fromkeys(tagging.read_tags(run.place.name, info) + fresh["tags"])]
    if run.stored:  # what the user has written wins
        mine = {
            k for k in fresh if k in info and configs.digest(codec.dumps(info[k], k)) != seen.get(k)
        }
        fresh = {key: fresh[key] for key in fresh if key == "tags" or key not in mine}
    ids = dict.fromkeys(run.tracked.ids if run.tracked else (), 0) | run.logs.offsets
    return fresh, {TRACKED: ids, "about": seen | marks} if ids else {}


def _set_status(run: Comparison, folder: Path, dry_run: bool = False) -> bool:
    """A run that has not ended at its tracker counts as killed, until an import finds its end."""
    history = run.logs.history
    return history is not None and set_status(folder, history.status or "killed", dry_run)


def _update_info(run: Comparison, info: dict[str, Any]) -> dict[str, Any]:
    """Returns `info` brought up to date. What the user has since changed stays so."""
    call, origin = run.call, run.origin
    fresh, tracked = _merge_tracked(run, info)
    description, described = info["description"], origin.get("described")
    if described is None:
        description = fresh.get("description", description)
    if call.description is not None:
        earlier, described = described, configs.digest(ascii(call.description))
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
        **tracked,
    }
    if "jsonl" in imported:
        imported |= {key: value for key, value in run.keys.items() if value is not None}
    new = (
        info
        | fresh
        | {
            "_created": parse_micros(run.start).isoformat(timespec="microseconds"),
            "description": description,
            "params": merged,
            "_imported": imported,
        }
    )
    run_id = run_ids.read_id(info)  # that of a run with no `_id` follows from keys that may change
    return new if run_ids.read_id(new) == run_id else new | {run_ids.KEY: run_id}


def _write_files(run: Comparison, folder: Path, report: Report) -> None:
    """Stores the records and the snapshots, and last the note that they are stored."""
    if run.new_records:
        records.write(folder, run.logs.found, run.start, report)
    run.plan.carry_out(folder)
    _set_status(run, folder)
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
    elif run.logs.history and not run.stored:
        remarks += run.logs.remarks
    if run.logs.history and not run.logs.history.status:
        remarks.append("it has not ended, so it counts as killed for now")
    if (ignored := run.group.list_files(names.IGNORED)) and not run.stored:
        remarks.append(f"ignored by name: {len(ignored):,}, such as {ignored[0].path.name}")
    if (data := run.saved.data) and not run.stored:
        remarks.append(f"files with no weights: {len(data):,}, such as {data[0].label}")
    if run.config_files and not run.stored:
        paths = (os.path.relpath(path, run.group.home) for path in run.config_files)
        remarks.append(f"params from {', '.join(paths)}")
    if run.saved.kind == names.ONNX and run.call.params.get("network", "onnx") != "onnx":
        remarks.append("its network is 'onnx', as the files hold their own")
    is_bare = run.training and sb3.KEY not in run.how
    if is_bare and not {"network", "agent"} & {*run.stored["params"], *run.call.params}:
        remarks.append("with -p network=sb3, its zips would play as they are")
    if run.keys["options"] is None:
        remarks.append(_UNKEYED)
    if remarks:
        report.notes[name] = "; ".join(remarks)


def _add_new_run(run: Comparison, job: Importer, *remarks: str) -> None:
    """Imports the files as a new run, if anything could be read."""
    _refuse_faulty_jsonl(run)
    home, report = run.group.home, job.report
    label = make_label(run.group, run.saved, run.call.root)
    if not (run.plan.writes or run.new_records or run.logs.history):
        report.problems += run.problems
        if run.plan.faulty or run.logs.faulty:
            raise TrackingError(f"no checkpoint or log of {home} could be read")
        report.skipped[label] = f"{home} has no weights or metrics yet"
        return
    first = [write.sha256 for write in run.plan.writes[:1]]
    config = redaction.hide_foreign_secrets(run.config, find_known())
    facts = str(home), run.saved.name, run.start, first, codec.dumps(config, "params")
    if title := _describe_tracked(run).get("description"):
        label = _shorten_label(title)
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


def _update_run(run: Comparison, report: Report) -> None:
    """Adds what is new to the run that an earlier import made."""
    name, secrets = run.place.name, find_known()
    before = redaction.hide_foreign_secrets(run.stored, secrets)
    info = redaction.hide_foreign_secrets(_update_info(run, run.stored), secrets)
    differs = [k for k in info if codec.dumps(info[k], k) != codec.dumps(before.get(k), k)]
    has_ended = _set_status(run, run.place, dry_run=True)
    if not report.dry_run:
        if differs:  # first, so that any later import finishes a killed one in the same way
            with runs.update(name) as stored:
                stored |= _update_info(run, stored)
        _write_files(run, run.place, report)
    gained = run.plan.writes or run.plan.labels or run.new_records or has_ended
    changed = gained or any(key != "_imported" for key in differs)
    (report.changed if changed else report.unchanged).append(name)
    _add_notes(run, name, report)


def _shorten_label(text: str) -> str:
    return disk.make_slug(text, 10_000)[-_MAX_LABEL:].lstrip("-") or "run"


def make_label(group: Group, series: Series, root: Path) -> str:
    parts = [*group.home.relative_to(root.parent).parts]
    parts += [] if series.alone else [series.name or "checkpoint"]
    parts += [names.ONNX] * (series.kind == names.ONNX)
    return _shorten_label("-".join(parts))


def _list_candidates(group: Group, series: Series, call: Call, job: Importer) -> list[Earlier]:
    """Returns the runs made of this series, or of its logs before it had a file, likeliest first.

    A path alone does not say that one of them holds this training.
    """

    def could_hold(run: Earlier) -> bool:
        kind, name = run.origin.get("kind"), run.origin.get("series")
        is_held = series.earlier is not None and series.earlier.folder == run.folder
        is_named = name == series.name or (name is None and (kind is None or is_held))
        is_named &= run.origin.get(sb3.KEY) in (None, series.design) or not series.design
        return (None in (kind, series.kind) or kind == series.kind) and (series.alone or is_named)

    def rank(run: Earlier) -> tuple[Any, ...]:
        return (
            bool(group.tracked) and TRACKED not in run.origin,
            bool(series.design) and run.origin.get(sb3.KEY) not in (None, series.design),
            -run.origin.get("training", 0),
            run.is_deleted,
            # A store may hold a run of the folder and one of its file. Each command keeps its own.
            run.is_of_jsonl != bool(call.jsonl),
            not (run.folder / layout.IMPORTED).exists(),  # another machine may have the same path
            run.origin.get("series") != series.name,
            run.home != group.home,
            -catalog.parse_created(run.info).timestamp(),
        )

    found = [run for folder in group.folders for run in job.list_earlier("folders", folder)]
    by_file = (run for f in group.list_files(JSONL) for run in job.list_earlier("jsonl", f.path))
    # A run of `a` is also found from `a/logs`, and one of `a/logs` from `a`.
    found += [run for run in by_file if run.is_of_jsonl or not run.home.is_relative_to(call.root)]
    if group.tracked:  # its ids find it wherever it now is, and tell it from others at this path
        by_id = (run for key in group.tracked.ids for run in job.list_earlier(TRACKED, key))
        found = [*dict.fromkeys(by_id), *(run for run in found if TRACKED not in run.origin)]
    return sorted(filter(could_hold, found), key=rank)


def _refuse_faulty_jsonl(run: Comparison) -> None:
    """Fails a run of `migrate jsonl` whose metrics.jsonl cannot be read by the keys it is given."""
    wanted = {file.path for file in run.group.list_files(JSONL) if run.call.jsonl}
    for problem in run.problems:
        if problem.path in wanted and problem.path in run.logs.faulty:
            raise TrackingError(str(problem))


def _compare_without(
    earlier: Earlier | None,
    group: Group,
    saved: Series,
    call: Call,
    origin: dict[str, Any],
    old: Sequence[snapshots.Candidate] = (),
) -> Comparison:
    """Reads a run's first checkpoints, less the `old` files and others of an earlier training."""

    def compare(files: Sequence[snapshots.Candidate]) -> Comparison:
        left = [*origin.get("left", ()), *(file.source_digest for file in files)]
        return Comparison(earlier, group, saved, call, origin | ({"left": left} if left else {}))

    run = compare(old)
    if not call.resumed and (more := retraining.find_leftovers(run.plan, run.timeline)):
        run = compare(old := [*old, *more])
    if old:
        reason = (
            f"it is from an earlier training in this folder, and was left out ({len(old):,} such "
            "files); import them from a folder of their own. If they are this run's, `tracking rm` "
            "it, and import it with --afresh --resumed"
        )
        run.problems.append(Problem(old[0].source.paths[0], reason))
    return run


def _add_successor(run: Comparison, group: Group, saved: Series, job: Importer) -> None:
    """Imports a later training in a run's folder as a new run, with the same options."""
    assert run.earlier
    call, left = run.call, [*run.origin.get("left", ()), *run.list_known_files()]
    if call.jsonl:  # it has looked at no checkpoint, so any that the run has may still be there
        left += [snapshots.digest_source(*file) for file in run.known["checkpoints"].items()]
    origin = {key: run.origin[key] for key in _REMEMBERED if key in run.origin}
    origin |= {"training": run.origin.get("training", 0) + 1, "left": left}
    if call.description is None and not run.earlier.is_deleted:
        call = dataclasses.replace(call, description=run.stored["description"])
    old = run.signs.find_tail(run.plan, run.timeline)
    remark = f"a new run, as {run.place.name}'s folder was trained in again"
    _add_new_run(_compare_without(None, group, saved, call, origin, old), job, remark)


def _choose_run(compared: Iterator[Comparison]) -> Comparison | None:
    """Returns the likeliest of the runs that came from a folder.

    If that one's training seems to be over, a merge may have brought the run of the next.
    """
    ours = filter(Comparison.is_of_folder, compared)
    if (first := next(ours, None)) and first.signs:
        created = catalog.parse_created(first.stored)
        later = (r for r in ours if catalog.parse_created(r.stored) > created and not r.signs)
        return next(later, first)
    return first


def _follow_run(run: Comparison, group: Group, saved: Series, job: Importer) -> None:
    """Adds to an earlier run, unless it is deleted or its folder has been trained in again."""
    assert run.earlier
    call, is_deleted = run.call, run.earlier.is_deleted
    if call.jsonl and not is_deleted:
        _refuse_faulty_jsonl(run)
        if not call.afresh:
            options.refuse_other_keys(run.origin, call.jsonl)
    is_doubtful = bool(run.signs) and not call.resumed
    is_settled = call.resumed is False or is_deleted or run.signs.are_certain
    if run.has_news and is_doubtful and is_settled:
        _add_successor(run, group, saved, job)
    elif is_deleted and call.afresh:
        left = [] if call.resumed else run.origin.get("left", [])
        origin = {"training": run.origin.get("training", 0) + 1, "left": left}
        _add_new_run(_compare_without(None, group, saved, call, origin), job)
    elif is_deleted:
        job.report.skipped[run.place.name] = "it is in the trash; --afresh imports it again"
    elif run.has_news and is_doubtful:
        raise TrackingError(
            f"{group.home} may have been trained in again: {run.signs}. Add --retrained to make "
            "a new run of the new files, or --resumed to add them to this one"
        )
    else:
        if not run.plan.stored and retraining.find_leftovers(run.plan, run.timeline):
            run = _compare_without(run.earlier, group, saved, call, run.origin)
        if is_doubtful:
            reason = f"{run.signs}, but nothing new was trained; --resumed gives the run that value"
            run.problems.append(Problem(group.home, reason))
        _update_run(run, job.report)


def import_series(
    group: Group, saved: Series, call: Call, job: Importer, claimed: set[Path]
) -> None:
    """Brings one series of a folder into the run that holds its training, or into a new one."""
    if group.tracked and group.tracked.skipped:
        job.report.skipped[make_label(group, saved, call.root)] = group.tracked.skipped
        return
    candidates = (c for c in _list_candidates(group, saved, call, job) if c.folder not in claimed)
    if run := _choose_run(Comparison(candidate, group, saved, call) for candidate in candidates):
        claimed.add(run.place)
        with job.attempt(run.place.name):
            _follow_run(run, group, saved, job)
    else:
        _add_new_run(_compare_without(None, group, saved, call, {}), job)
