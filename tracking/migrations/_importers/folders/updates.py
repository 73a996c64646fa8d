"""Compares a folder's files with one run, and stores what that run lacks."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .... import runs
from ...._errors import TrackingError
from ...._store import codec, layout
from ...._store.changes import ABSENT, is_same
from ...._store.runs import catalog, run_ids
from ...._store.secrets import fill_hidden, redaction
from ...._support import disk
from ....stats import _values
from ... import _jsonl
from ..._reports import Earlier, Importer, Problem, read_known_files
from . import configs, finding, identity, names, options, records, retraining, series, snapshots

NAMING = (options.LOGS, options.CONFIGS, options.STEP_COLUMNS)
_RESUMING = re.compile(r"resume|restore|^(?:ckpt|load)_path$", re.IGNORECASE)


@dataclass(frozen=True)
class Call:
    """The arguments of `folders` that each run needs."""

    root: Path
    description: str | None
    params: dict[str, Any]
    weights: str | None
    strip: str | None
    allow_pickle: bool
    resumed: bool | None
    afresh: bool
    choice: options.Choice


def _fingerprint(name: str, value: Any, secrets: list[str]) -> tuple[str, str]:
    """Returns digests of a param's name and of its value. No secret goes into either."""
    ((name, value),) = redaction.scrubbed({name: value}, secrets).items()
    return identity.digest(ascii(name)), identity.digest(codec.dumps(value, name))


def _drop_resuming(value: Any) -> Any:
    """Returns params without those that only say where to resume from."""
    if not isinstance(value, dict):
        return value
    return {k: _drop_resuming(v) for k, v in value.items() if not _RESUMING.search(str(k))}


class RunUpdate:
    """A folder's files, read and compared with what an `earlier` run has of them.

    With None they are for a new run, whose `_imported` starts as `origin`.
    """

    def __init__(
        self,
        earlier: Earlier | None,
        group: finding.Group,
        saved: series.Series,
        call: Call,
        job: Importer,
        origin: dict[str, Any] | None = None,
    ) -> None:
        place = earlier.folder if earlier else job.place(".new")
        self.earlier, self.name, self.call, self.job = earlier, place.name, call, job
        self.stored, self.problems = catalog.read(place) if earlier else {}, list[Problem]()
        self.origin: dict[str, Any] = self.stored.get("_imported", origin or {})
        group, saved = retraining.drop_files(group, saved, set(self.origin.get("left", ())))
        self.group, self.saved, self.known = group, saved, read_known_files(place)

        keys = filter(None, [call.weights, *self.origin.get("weights", [])])
        strip = self.origin.get("strip", "") if call.strip is None else call.strip
        self.how: dict[str, Any] = {"weights": list(dict.fromkeys(keys)), "strip": strip}
        done = self.known["checkpoints"] if self.known.get("how") == self.how else {}
        self.named = self._recall_named()
        any_shapes = self.named["one_run"] or bool(earlier and call.resumed is False)
        how = snapshots.Options(**self.how, allow_pickle=call.allow_pickle, any_shapes=any_shapes)
        self.plan = snapshots.Plan(place, saved.checkpoints, how, done, self.problems)

        files, self.stamps = records.files_of(group), dict[str, Any]()
        for file in files:
            with suppress(OSError):  # reading it will report this
                self.stamps[str(file.path)] = series.stamp(file.path)
        step_columns = self.named[options.STEP_COLUMNS]
        rekeyed = self.known.get(options.STEP_COLUMNS) != step_columns
        grown = rekeyed or self.stamps != self.known["logs"] or len(self.stamps) < len(files)
        if not grown:  # but a log may hold params that this call's displace
            files = files if self._given() | call.params != self._given() else []
        self.logs = records.Logs(files, self.problems, step_columns)
        are_all_here = self.known["logs"].keys() <= self.stamps.keys()
        moved = self.logs.match_old_steps(place) if rekeyed and are_all_here else {}
        for key in call.choice.given[options.STEP_COLUMNS] if self.logs.steps_from else ():
            if key and key not in self.logs.steps_from:
                self.problems.append(Problem(group.home, f"no log here has the column {key!r}"))
        self.start = self._start()
        self.config, self.config_files = configs.read(group, self.problems)
        logged = max((changed for _, changed in self.stamps.values()), default=0)
        self.timeline = retraining.Timeline.gather(
            self.config_files, group, logged, self.logs.found
        )
        self._same_logs, restarted = records.compare_starts(place, self.logs.found)
        self.new_records = grown and records.keep_earlier(place, self.logs.found, self.start)
        self.logs.forget(moved)
        restarted = [name for name in restarted if name not in moved]
        changed, strangers = self._list_changed_params(), self._list_strangers()
        self.signs = retraining.Signs.gather(self.plan, changed, restarted, strangers)

    @property
    def has_news(self) -> bool:
        return self.new_records or any(write.idx is None for write in self.plan.writes)

    def _list_strangers(self) -> list[snapshots.Candidate]:
        """Returns the new checkpoints whose names or layers say that they are another agent's."""
        if self.named["one_run"]:
            return []
        titles = {self.saved.name, self.origin.get("series")} - {None}
        is_renamed = len(titles) > 1 and not self.saved.earlier
        shapes = {snapshot.shapes for snapshot in self.plan.stored} - {None}
        new = (file for file in self.plan.writes if file.idx is None)
        return [file for file in new if is_renamed or (shapes and file.shapes not in shapes)]

    def list_known_files(self) -> list[str]:
        """Returns the digests of the folder's files that the earlier run has as they are now."""
        sources = {snapshot.source_digest for snapshot in self.plan.stored}
        weights = {snapshot.sha256 for snapshot in self.plan.stored}
        sources |= {c.source_digest for c in self.plan.fresh if c.is_copy() and c.sha256 in weights}
        done, logs = self.known["checkpoints"], self.known["logs"]
        sources |= {snapshots.digest_source(path, stamp) for path, stamp in done.items()}
        sources |= {snapshots.digest_source(path, [stamp]) for path, stamp in logs.items()}
        paths = (*(c.paths for c in self.saved.checkpoints), *([Path(p)] for p in self.stamps))
        return [
            found for found in map(retraining.digest_files, paths) if found and found in sources
        ]

    def is_of_folder(self) -> bool:
        """Tells whether the earlier run came from this folder, and not another with its path."""
        assert self.earlier
        if identity.is_followed_here(self.earlier.folder) or self.list_known_files():
            return True
        weights = {snapshot.sha256 for snapshot in self.plan.stored}
        shares = self._same_logs or any(file.sha256 in weights for file in self.plan.fresh)
        return bool(shares) and (not self.signs or bool(self.call.resumed))

    def _combine_params(self, given: dict[str, Any]) -> dict[str, Any]:
        is_onnx = (self.saved.kind or self.origin.get("kind")) == names.ONNX
        forced = {"network": "onnx"} if is_onnx else {}
        return configs.combined(self.logs.found.params | self.config, given | forced)

    def _list_changed_params(self) -> list[str]:
        """Returns the params whose values in the files are not what they were, nor the run's.

        If there are any, those that the files have gained follow.
        """
        seen, secrets = self.origin.get("configured", {}), redaction.known()
        changed, added = list[str](), list[str]()
        ours = redaction.scrubbed(self.stored.get("params", {}), secrets)
        for name, value in self._combine_params(self._given()).items() if seen else ():
            key, mark = _fingerprint(name, value, secrets)
            if seen.get(key) == mark:
                continue
            theirs = redaction.scrubbed({name: value}, secrets)
            stored = {name: ours.get(name)}  # an earlier import may have hidden more, or less
            both = fill_hidden(theirs, stored), fill_hidden(stored, theirs)
            if not is_same(*map(_drop_resuming, both)):
                (changed if key in seen else added).append(name)
        return changed and changed + added

    def _recall_named(self) -> dict[str, Any]:
        """Returns what the run is to remember of the options that name its files and steps."""
        choice = self.call.choice
        named: dict[str, Any] = {key: choice.add_remembered(key, [self.origin]) for key in NAMING}
        globs = [*named[options.LOGS], *named[options.CONFIGS]]
        paths = (file.path for file in (*self.group.files, *self.group.inherited))
        folders = {self.group.home, *(p.parent for p in paths if options.is_matched(p, globs))}
        named["named_in"] = sorted(map(str, folders)) if globs else []
        return named | {"one_run": choice.one_run or self.origin.get("one_run", False)}

    def _given(self) -> dict[str, Any]:
        return self.origin.get("given", {})

    def _start(self) -> int:
        """Returns the time of the first record or snapshot. An undated log has its file's time."""
        times = [*self.plan.times(), *filter(None, [self.logs.found.first])]
        times += [_values.microseconds(self.stored["_created"])] if self.stored else []
        return min(times or [changed for _, changed in self.stamps.values()], default=0)

    def _described(self, info: dict[str, Any]) -> dict[str, Any]:
        """Returns `info` brought up to date. A param that the user has since changed stays so."""
        given, kind = self._given() | self.call.params, self.saved.kind or self.origin.get("kind")
        # An option that is only repeated leaves alone what the user has since edited.
        before, description = self._given() if self.stored else {}, self.call.description
        told = {k: v for k, v in self.call.params.items() if not is_same(before.get(k, ABSENT), v)}
        named = {*told, *(name.partition(".")[0] for name in told)}
        described = self.origin.get("described")
        if description is not None:
            earlier, described = described, identity.digest(ascii(description))
            if self.stored and described == earlier:
                description = None
        doubtful = set() if self.call.resumed else set(self.signs.params) - set(self.call.params)
        params = {k: v for k, v in self._combine_params(given).items() if k not in doubtful}
        seen, secrets = self.origin.get("configured", {}), redaction.known()
        marks = {name: _fingerprint(name, value, secrets) for name, value in params.items()}
        fresh = {k: v for k, v in params.items() if marks[k] not in seen.items() or k in named}
        removed = {name for name, value in told.items() if value is None}
        stale = {f"config_{name}" for name in given}  # kept once, but it may be a secret
        if _fingerprint("nodes", info["params"].get("nodes"), secrets) in seen.items():
            stale.add("nodes")  # a config's, which is now `config_nodes`
        removed |= stale - self._combine_params(given).keys()
        faulty = [str(path) for path in (*self.plan.faulty, *self.logs.faulty)]
        origin: dict[str, Any] = {
            "from": "folders",
            "path": self.origin.get("path", str(self.group.home)),
            "kind": kind,
            "series": self.origin.get("series") if self.saved.name is None else self.saved.name,
            **self.how,
            **self.named,
            "given": given,
            "described": described,
            "configured": seen | dict(marks.values()),
            "timed": self.logs.found.timed or self.origin.get("timed", False),
            "incomplete": faulty[:100],
            **{key: self.origin[key] for key in ("training", "left") if key in self.origin},
        }
        return info | {
            "_created": _jsonl._iso(self.start),
            "description": info["description"] if description is None else description,
            "params": {k: v for k, v in info["params"].items() if k not in removed} | fresh,
            "_imported": origin,
        }

    def _write(self, run: Path) -> None:
        """Stores the records and the snapshots, and last the note that they are stored."""
        if self.new_records:
            _jsonl._write(run, self.logs.found, self.start, self.job.report)
        self.plan.carry_out(run)
        logs = {path: s for path, s in self.stamps.items() if Path(path) not in self.logs.faulty}
        known = {"how": self.how, "checkpoints": self.plan.done, "logs": logs}
        known[options.STEP_COLUMNS] = self.named[options.STEP_COLUMNS]
        if known != self.known:
            disk.write(run / layout.IMPORTED, json.dumps(known).encode())

    def _note(self, *first: str) -> None:
        self.job.report.problems += self.problems
        remarks = [*first, *self.plan.summary()]
        if self.new_records:
            remarks += [f"channels: {len(self.logs.found.points):,}", *self.logs.remarks]
        if (ignored := self.group.of(names.IGNORED)) and not self.stored:
            remarks.append(f"ignored by name: {len(ignored):,}, such as {ignored[0].path.name}")
        if (data := self.saved.data) and not self.stored:
            remarks.append(f"files with no weights: {len(data):,}, such as {data[0].label}")
        if self.config_files and not self.stored:
            paths = (os.path.relpath(path, self.group.home) for path in self.config_files)
            remarks.append(f"params from {', '.join(paths)}")
        if self.saved.kind == names.ONNX and self.call.params.get("network", "onnx") != "onnx":
            remarks.append("its network is 'onnx', as the files hold their own")
        if remarks:
            self.job.report.notes[self.name] = "; ".join(remarks)

    def add(self, label: str, *remarks: str) -> None:
        """Imports it as a new run, if anything could be read."""
        home, report = self.group.home, self.job.report
        if not (self.plan.writes or self.new_records):
            report.problems += self.problems
            if self.plan.faulty or self.logs.faulty:
                raise TrackingError(f"no checkpoint or log of {home} could be read")
            report.skipped[label] = f"{home} has no weights or metrics yet"
            return
        first = [write.sha256 for write in self.plan.writes[:1]]
        config = redaction.scrubbed(self.config, redaction.known())
        facts = str(home), self.saved.name, self.start, first, codec.dumps(config, "params")
        self.name, run_id = self.job.name_run(label, *facts)

        def fill(run: Path) -> dict[str, Any]:
            if not report.dry_run:
                self._write(run)
            path = home.relative_to(self.call.root.parent).as_posix()
            path += "" if self.saved.alone else f"/{self.saved.name or 'checkpoint'}"
            blank = {"_env": {}, "description": path, "parent": "", "params": {}}
            return self._described({run_ids.KEY: run_id, **blank})

        self.job.add(self.name, fill)
        self._note(*remarks)

    def update(self) -> None:
        """Adds what is new to the run that an earlier import made."""
        report, secrets = self.job.report, redaction.known()
        before = redaction.scrubbed(self.stored, secrets)
        info = redaction.scrubbed(self._described(self.stored), secrets)
        differs = [k for k in info if codec.dumps(info[k], k) != codec.dumps(before.get(k), k)]
        if not report.dry_run:
            if differs:  # first, so that any later import finishes a killed one in the same way
                with runs.update(self.name) as stored:
                    stored |= self._described(stored)
            self._write(self.job.place(self.name))
        gained = self.plan.writes or self.plan.labels or self.new_records
        changed = gained or any(key != "_imported" for key in differs)
        (report.changed if changed else report.unchanged).append(self.name)
        self._note()
