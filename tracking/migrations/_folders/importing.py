"""Brings each run that `finding` finds into the store, or up to date."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import runs
from ..._errors import TrackingError
from ..._store import catalog, codec, layout, redaction
from ..._support import disk
from ..._support.params import simplified
from ...stats import _values
from .. import _jsonl
from .._running import Importer, Problem, Report, each, importing, source_folder
from . import configs, finding, identity, names, options, records, series, sharing, snapshots

_READ = options.READ


@dataclass(frozen=True)
class _Call:
    """The arguments of `folders` that each run needs."""

    root: Path
    description: str | None
    params: dict[str, Any]
    weights: str | None
    strip: str | None
    allow_pickle: bool
    choice: options.Choice


def _read_before(run: Path) -> dict[str, Any]:
    """Returns what `_READ` holds. Without it every file is read again, to the same result."""
    with suppress(OSError, ValueError, RecursionError):
        known = json.loads(disk.read(run / _READ))
        parts = ("checkpoints", "logs")
        if isinstance(known, dict) and all(isinstance(known.get(part), dict) for part in parts):
            return known
    return {"checkpoints": {}, "logs": {}}


def _fingerprint(name: str, value: Any, secrets: list[str]) -> tuple[str, str]:
    """Returns digests of a param's name and of its value. No secret goes into either."""
    ((name, value),) = redaction.scrubbed({name: value}, secrets).items()
    return identity.digest(ascii(name)), identity.digest(codec.dumps(value, name))


class _Run:
    """One run's files, read and compared with what the store has of them."""

    def __init__(
        self, name: str, group: finding.Group, saved: series.Series, call: _Call, job: Importer
    ) -> None:
        self.name, self.group, self.saved, self.call, self.job = name, group, saved, call, job
        place, self.problems = job.place(name), job.report.problems
        self.stored = catalog.read(place) if place.exists() else {}
        self.origin: dict[str, Any] = self.stored.get("_imported", {})
        self.known = _read_before(place)

        keys = filter(None, [call.weights, *self.origin.get("weights", [])])
        strip = self.origin.get("strip", "") if call.strip is None else call.strip
        self.how: dict[str, Any] = {"weights": list(dict.fromkeys(keys)), "strip": strip}
        done = self.known["checkpoints"] if self.known.get("how") == self.how else {}
        self.named = self._recall_named()
        how = snapshots.Options(
            **self.how, allow_pickle=call.allow_pickle, one_run=self.named["one_run"]
        )
        self.plan = snapshots.Plan(place, saved.checkpoints, how, done, self.problems)

        files, self.stamps = records.files_of(group), dict[str, Any]()
        for file in files:
            with suppress(OSError):  # reading it will report this
                self.stamps[str(file.path)] = series.stamp(file.path)
        step_keys = self.named[options.STEP_KEYS]
        rekeyed = self.known.get(options.STEP_KEYS) != step_keys
        grown = rekeyed or self.stamps != self.known["logs"] or len(self.stamps) < len(files)
        if not grown:  # but a log may hold params that this call's displace
            files = files if self._given() | call.params != self._given() else []
        self.logs = records.Logs(files, self.problems, step_keys)
        if rekeyed and self.known["logs"].keys() <= self.stamps.keys():
            self.logs.supersede_old_steps(place)
        for key in call.choice.given[options.STEP_KEYS] if self.logs.steps_from else ():
            if key and key not in self.logs.steps_from:
                self.problems.append(Problem(group.home, f"no log here has the step key {key!r}"))
        self.start = self._start()
        self.new_records = grown and records.keep_earlier(place, self.logs.found, self.start)
        self.config, self.config_files = configs.read(group, self.problems)

    def _recall_named(self) -> dict[str, Any]:
        """Returns what the run is to remember of the options that name its files and steps."""
        choice, keys = self.call.choice, (options.LOGS, options.CONFIGS, options.STEP_KEYS)
        named: dict[str, Any] = {key: choice.add_remembered(key, [self.origin]) for key in keys}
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
        forced = {"network": "onnx"} if kind == names.ONNX else {}
        params = configs.combined(self.logs.found.params | self.config, given | forced)
        seen, secrets = self.origin.get("configured", {}), redaction.known()
        marks = {name: _fingerprint(name, value, secrets) for name, value in params.items()}
        named = {*self.call.params, *(name.partition(".")[0] for name in self.call.params)}
        fresh = {k: v for k, v in params.items() if marks[k] not in seen.items() or k in named}
        removed = {name for name, value in self.call.params.items() if value is None}
        faulty = [str(path) for path in (*self.plan.faulty, *self.logs.faulty)]
        origin = {
            "from": "folders",
            "path": self.origin.get("path", str(self.group.home)),
            "kind": kind,
            "series": self.origin.get("series") if self.saved.name is None else self.saved.name,
            **self.how,
            **self.named,
            "given": given,
            "configured": seen | dict(marks.values()),
            "timed": self.logs.found.timed or self.origin.get("timed", False),
            "incomplete": faulty[:100],
        }
        description = self.call.description
        return info | {
            "_created": _jsonl._iso(self.start),
            "description": info["description"] if description is None else description,
            "params": {k: v for k, v in info["params"].items() if k not in removed} | fresh,
            "_imported": origin,
        }

    def _write(self, run: Path) -> None:
        """Stores the records and the snapshots, and last the note that they are stored."""
        if self.new_records:
            _jsonl._write(run, self.logs.found, self.start)
        self.plan.carry_out(run)
        logs = {path: s for path, s in self.stamps.items() if Path(path) not in self.logs.faulty}
        known = {"how": self.how, "checkpoints": self.plan.done, "logs": logs}
        known[options.STEP_KEYS] = self.named[options.STEP_KEYS]
        if known != self.known:
            disk.write(run / _READ, json.dumps(known).encode())

    def _note(self) -> None:
        remarks = self.plan.summary()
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

    def add(self) -> None:
        """Imports it as a new run, if anything could be read."""
        home, report = self.group.home, self.job.report
        if not (self.plan.writes or self.new_records):
            if self.plan.faulty or self.logs.faulty:
                raise TrackingError(f"no checkpoint or log of {home} could be read")
            report.skipped[self.name] = f"{home} has no weights or metrics yet"
            return

        def fill(run: Path) -> dict[str, Any]:
            if not report.dry_run:
                self._write(run)
            path = home.relative_to(self.call.root.parent).as_posix()
            path += "" if self.saved.alone else f"/{self.saved.name or 'checkpoint'}"
            return self._described({"_env": {}, "description": path, "parent": "", "params": {}})

        self.job.add(self.name, fill)
        self._note()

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


def _checked_params(params: Any) -> dict[str, Any]:
    if not isinstance(params := simplified(params) or {}, Mapping):
        raise TrackingError(f"params must be a dict, not a {type(params).__name__}.")
    if not all(isinstance(name, str) for name in params):
        raise TrackingError("The names of params must be strings.")
    return codec.loads(codec.dumps(params, "params", max_bytes=redaction.MAX_BYTES // 4))


def _once_each(problems: list[Problem]) -> list[Problem]:
    """Drops repeats: of a file that several runs share, and of the advice to install an extra."""
    firsts: dict[object, Problem] = {}
    for problem in problems:
        firsts.setdefault(problem.reason if "pip install" in problem.reason else problem, problem)
    return list(firsts.values())


def folders(
    source: str | os.PathLike[str],
    *,
    description: str | None = None,
    params: Any = None,
    checkpoints: str = "*",
    logs: str | Sequence[str] | None = None,
    step_key: str | Sequence[str] | None = None,
    configs: str | Sequence[str] | None = None,
    one_run: bool = False,
    weights: str | None = None,
    strip: str | None = None,
    allow_pickle: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> Report:
    """Imports each folder of checkpoints or logs, as one run.

    Checkpoints become snapshots in order of step, configs become params, and logs become `mean`
    channels. A later import adds only what is new, so it can follow a run that is still training.
    A run is known by its folder's absolute path, and remembers its `params`, `weights` and `strip`.
    It also remembers `logs`, `step_key`, `configs` and `one_run`.
    docs/folders.md lists the files and layouts that are read.

    Args:
        source: A run's folder, or a folder with runs at any depth. It is only read.
        description: Text to select the runs by, such as `"old"`. None gives a new run its path from
            `source`'s own name down, and leaves the others as they are.
        params: Params for every run, as `runs.new_run` takes them, such as its `game` and
            `network`. None removes a param. A config's value that is displaced or removed is kept
            as `config_NAME`.
        checkpoints: A glob that chooses the checkpoints by name, such as `"actor_*"` or `"*.onnx"`.
            One with another suffix, such as `"*.model"`, reads those files with torch.
        logs: Globs of further logs, in CSV or JSON Lines, such as `"training.csv"`. They are added
            to those that a run remembers, and `""` forgets those. In a folder of several agents, a
            log whose path names none of them goes to those that `checkpoints` chooses, provided
            that the glob matches in only one folder.
        step_key: The column or key of a log's step, or several for logs that differ. A log that has
            none of them is read by `step`, `iter` or the like. `""` says that it may have no step.
        configs: Globs of further configs, in JSON or YAML. They work as `logs` do. Of several in a
            folder above the runs, each run gets only the one that is named after it.
        one_run: Whether each folder's checkpoints are one agent's, even if their names or the
            shapes of their layers differ.
        weights: The key of the weights in a checkpoint that holds several state dicts, such as
            `"ema"` or `"agent.actor"`. A checkpoint that holds only one need not have it.
        strip: A prefix to take off the tensors' names, such as `"model."`. Tensors outside it are
            left out. `module.` and `_orig_mod.` always go. `""` forgets an earlier prefix.
        allow_pickle: Whether to read checkpoints that hold Python objects. That runs their code, so
            allow it only for files that you trust.
        dry_run: Whether only to report what would be done.
        progress: Whether to show progress.

    Returns:
        What became of each run. A file that cannot be read is in `problems`, with the option that
        settles it, and the rest are imported.

    Raises:
        TrackingError: `source` holds no checkpoints or logs, or a glob matches none.

    Example:
        ```python
        from pathlib import Path

        import torch
        from tracking import migrations, storage

        Path("old/a").mkdir(parents=True)
        for step in (9, 10):
            torch.save(torch.nn.Linear(2, 2).state_dict(), f"old/a/step_{step}.pt")
        report = migrations.folders("old", description="old", params={"game": "connect_four"})
        print([about["step"] for about in storage.snapshots(report.changed[0]).values()])  # [9, 10]
        ```
    """
    texts = {"description": description, "weights": weights, "strip": strip}
    for argument, text in texts.items():
        if not isinstance(text, str | None):
            raise TrackingError(f"{argument} must be a string, not {text!r:.60}.")
    if not isinstance(checkpoints, str) or not Path(checkpoints).parts:
        raise TrackingError(f"checkpoints must be a glob such as '*.pt', not {checkpoints!r:.60}.")
    root, problems = source_folder(source), list[Problem]()
    given = {
        options.LOGS: options.list_texts("logs", logs),
        options.CONFIGS: options.list_texts("configs", configs),
        options.STEP_KEYS: options.list_texts("step_key", step_key),
    }
    choice = options.Choice(checkpoints, given, bool(one_run))
    call = _Call(root, description, _checked_params(params), weights, strip, allow_pickle, choice)
    choice.recall_imports(layout.root())
    if not (found := sharing.find_runs(root, choice, problems)):
        unread = ", ".join(os.path.relpath(problem.path, root) for problem in problems[:10])
        raise TrackingError(
            f"There are no checkpoints or logs that eelo reads at or under {root}"
            + (f" (not read: {unread})" if unread else "")
            + "; it reads .pt, .pth, .ckpt, .safetensors, .onnx, TensorBoard's events, metrics.csv "
            "and metrics.jsonl; name others with --checkpoints '*.SUFFIX' or --logs NAME."
        )
    with importing(dry_run) as job:
        job.report.problems += problems
        register = identity.Register(job.root)
        for group, saved in each(found, "Imported", progress):
            name = None
            with job.attempt(str(group.home)):  # an earlier run's info may be damaged
                name = register.name(group, saved, root)
            if name and not job.was_deleted(name):
                with job.attempt(name):
                    run = _Run(name, group, saved, call, job)
                    if run.stored:
                        run.update()
                    else:
                        run.add()
    job.report.problems = _once_each(job.report.problems)
    return job.report
