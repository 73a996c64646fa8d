"""Reads a folder's files, and compares them with what one run has of them. It writes nothing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...._store import layout
from ...._store.runs import catalog
from ....stats import _values
from ..._log_readers import JSONL, TRACKED, json_logs, metrics
from ..._log_readers.keys import Options
from ..._reports import Problem
from ..job import Earlier, read_known_files
from . import configs, logs, names, options, records, retraining, sb3, series, snapshots
from .finding import File, Group
from .options import STEP_COLUMNS, Call
from .series import Series


def _digest_files(paths: Sequence[Path]) -> str | None:
    """Returns what tells this version of a checkpoint from others. None if it is gone."""
    with suppress(OSError):
        return snapshots.digest_source(str(paths[0]), [series.stamp_file(path) for path in paths])
    return None


def _digest_log(file: File) -> str | None:
    with suppress(OSError):
        return snapshots.digest_source(str(file.path), [logs.stamp_log(file)])
    return None


class Comparison:
    """A folder's files, beside what an `earlier` run has of them.

    With None they are for a new run. `origin` is laid over the run's `_imported`. The run is to
    remember `how` its checkpoints are read, which files are `named`, and a metrics.jsonl's `keys`.
    """

    def __init__(
        self,
        earlier: Earlier | None,
        group: Group,
        saved: Series,
        call: Call,
        origin: dict[str, Any] | None = None,
    ) -> None:
        self.earlier, self.call, self.problems = earlier, call, list[Problem]()
        self.place = earlier.folder if earlier else layout.root() / "runs" / ".new"
        self.stored = catalog.read(self.place) if earlier else {}
        self.origin: dict[str, Any] = self.stored.get("_imported", {}) | (origin or {})
        self._is_of_jsonl = bool(earlier and earlier.is_of_jsonl)
        self.tracked = group.tracked
        ids = self.tracked.ids if self.tracked else ()
        # Its tracker says that this is the same training, whatever its params and logs now are.
        self.is_same_run = any(key in self.origin.get(TRACKED, ()) for key in ids)
        left = set(self.origin.get("left", ()))
        if left:  # the files that an earlier training left in the folder
            old = [f for f in group.list_files(*names.LOGS) if _digest_log(f) in left]
            group = replace(group, files=[file for file in group.files if file not in old])
            kept = [c for c in saved.checkpoints if _digest_files(c.paths) not in left]
            saved = replace(saved, checkpoints=kept)
        self.group, self.saved, self.training = group, saved, series.find_first_training(saved)
        self.known = read_known_files(self.place)  # those that this store has read into the run
        self.named = self._recall_named()
        self.keys = options.recall_keys(self.origin)
        if (asked := call.jsonl) and (call.afresh or not earlier):
            named = {} if call.afresh else self.keys["options"] or {}
            self.keys = {"options": named | dict(asked.named or {}), "timezone": asked.timezone}
        self._plan_snapshots()
        restarted = self._compare_logs()
        changed = self._compare_params()
        if self.is_same_run:
            restarted, changed = [], []
        logged = max((time for _, time in self.stamps.values()), default=0)
        self.timeline = retraining.Timeline(self.config_files, self.group, logged, self.logs.found)
        self.signs = retraining.Signs(self.plan, changed, restarted, self._list_strangers())

    @property
    def has_news(self) -> bool:
        return self.new_records or any(write.idx is None for write in self.plan.writes)

    @property
    def kind(self) -> str | None:
        return self.saved.kind or self.origin.get("kind")

    def _recall_named(self) -> dict[str, Any]:
        """Returns what the run is to remember of the options that name its files and steps."""
        named: dict[str, Any] = {
            key: self.call.add_remembered(key, [self.origin]) for key in options.NAMING
        }
        has_read = any(str(f.path) in self.known["logs"] for f in self.group.list_files(JSONL))
        if STEP_COLUMNS not in self.origin and (has_read or self.origin.get("from") == "jsonl"):
            named[STEP_COLUMNS].append("")  # a file that is stored with no step goes on with none
        globs = [*named[options.LOGS], *named[options.CONFIGS]]
        paths = (file.path for file in (*self.group.files, *self.group.inherited))
        folders = {self.group.home, *(p.parent for p in paths if options.is_matched(p, globs))}
        named["named_in"] = sorted(map(str, folders)) if globs else []
        return named | {"one_run": self.call.one_run or self.origin.get("one_run", False)}

    def _plan_snapshots(self) -> None:
        call, origin = self.call, self.origin
        keys = filter(None, [call.weights, *origin.get("weights", [])])
        strip = origin.get("strip", "") if call.strip is None else call.strip
        self.how: dict[str, Any] = {"weights": list(dict.fromkeys(keys)), "strip": strip}
        # A run that holds its zips as bare weights goes on so, or each would seem a new snapshot.
        is_bare = self.earlier and self.earlier.labels and call.params.get("network") != sb3.KEY
        if sb3.KEY in origin:
            self.how[sb3.KEY] = origin[sb3.KEY]
        elif self.training and not is_bare:
            self.how[sb3.KEY] = self.training.design
        done = self.known["checkpoints"] if self.known.get("how") == self.how else {}
        any_shapes = self.named["one_run"] or bool(self.earlier and call.resumed is False)
        read = functools.partial(snapshots.read, how=self.how, allow_pickle=call.allow_pickle)
        files = self.saved.checkpoints
        self.plan = snapshots.Plan(self.place, files, read, any_shapes, done, self.problems)
        self.plan.done |= done if call.jsonl else {}  # which looks at no checkpoint

    def _read_logs(self, files: list[File]) -> None:
        how = Options(self.named[STEP_COLUMNS], self.keys["options"], self.keys["timezone"])
        kinds = list(names.LOGS)
        if self._is_of_jsonl:  # so that no other log displaces its values
            kinds.sort(key=lambda kind: kind != JSONL)
        self.logs = logs.Logs(files, self.problems, how, kinds, self.origin.get(TRACKED, {}))
        for key in self.call.given[STEP_COLUMNS] if self.logs.steps_from else ():
            if key and key not in self.logs.steps_from:
                reason = f"no log here has the column {key!r}"
                self.problems.append(Problem(self.group.home, reason))

    def _compare_logs(self) -> list[str]:
        """Reads the logs if they are new or have changed. Returns the channels that start again."""
        files, known, self.stamps = logs.list_files(self.group), self.known, dict[str, Any]()
        for file in files:
            with suppress(OSError):  # reading it will report this
                self.stamps[str(file.path)] = logs.stamp_log(file)
        has_new_steps = known.get(STEP_COLUMNS) != self.named[STEP_COLUMNS]
        usual = options.recall_keys({} if "how" in known else self.origin)
        has_new_keys = known.get("keys", usual) != self.keys
        is_reread = has_new_keys or bool(self.call.jsonl and self.call.afresh)
        has_grown = self.stamps != known["logs"] or len(self.stamps) < len(files)
        is_stale = has_grown or has_new_steps or is_reread
        given = self.origin.get("given", {})
        has_new_params = given | self.call.params != given  # a log may hold params too
        # A tracker's params win over a config's, so neither is read without the other.
        has_both = self.tracked and (self.group.inherited or self.group.list_files(names.CONFIG))
        self._read_logs(files if is_stale or has_new_params or has_both else [])
        are_all_here = known["logs"].keys() <= self.stamps.keys() and not self.logs.faulty
        # Whether the run is known to have no imported record that its logs lack.
        self.mirrors_logs = known.get("mirrors_logs", self._is_of_jsonl or not self.earlier)
        # Stored records may be replaced only if all that they were read from is still here.
        is_intact = are_all_here and (not has_grown or self._has_only_grown())
        may_replace = self.mirrors_logs and is_intact
        self.replaces = may_replace and (is_reread or (self._is_of_jsonl and "how" not in known))
        if self.earlier and is_reread and not may_replace and self.call.jsonl:
            reason = "its run keeps the records that it has, as not all of them are in these logs"
            self.problems.append(Problem(self.group.home, reason))
        found, self.start = self.logs.found, self._find_start()
        count = found.count_points()
        # What a tracker's steps are taken from may change with the values that it has gained.
        is_rekeyed = (has_new_steps or has_new_keys or self.is_same_run) and are_all_here
        moved = records.find_moved(self.place, found) if is_rekeyed else {}
        self._same_logs, restarted = records.compare_starts(self.place, found)
        self.new_records = is_stale and records.keep_earlier(
            self.place, found, self.start, moved, self.replaces
        )
        self.mirrors_logs &= found.count_points() == count
        return [] if self.replaces else [name for name in restarted if name not in moved]

    def _find_start(self) -> int:
        """Returns the time of the first record or snapshot. An undated log has its file's time."""
        times = [snapshot.made for snapshot in (*self.plan.stored, *self.plan.writes)]
        times += filter(
            None, [self.logs.found.first, self.tracked.started if self.tracked else None]
        )
        if not self.stored or (self.replaces and self.logs.dates):
            times += self.logs.dates
        else:
            times.append(_values.to_microseconds(self.stored["_created"]))
        return min(times or [changed for _, changed in self.stamps.values()], default=0)

    @functools.cached_property
    def _continued(self) -> json_logs.Lines | None:
        """The run's metrics.jsonl, if it still starts with the lines that were imported."""
        path = self.origin.get("jsonl", self.origin.get("path"))
        if "sha256" in self.origin and path in self.stamps:
            with suppress(ValueError, OSError):  # its reader has reported this
                lines = json_logs.Lines(Path(path))
                if lines.digest(self.origin["lines"]) == self.origin["sha256"]:
                    return lines
        return None

    def _has_only_grown(self) -> bool:
        """Tells whether the logs that were read are as they were, but for new lines of JSON."""
        before = self.known["logs"]
        changed = {path for path in before if before[path] != self.stamps[path]}
        return changed <= {self.origin.get("jsonl")} and self._continued is not None

    def _compare_params(self) -> list[str]:
        """Reads the configs. Returns the params to which the files now give other values."""
        self.config, self.config_files = configs.read(self.group, self.problems)
        in_files = self.logs.found.params | self.config
        in_files |= self.logs.history.found.params if self.logs.history else {}
        if (is_sb3 := sb3.KEY in self.how) and self.training:
            in_files = self.training.architecture | self.training.hyperparameters | in_files
        self.params = configs.Params(in_files, self.origin, self.kind == names.ONNX, is_sb3)
        if "configured" not in self.origin and (lines := self._continued):
            types = ((self.origin.get("options") or {}).get("type", "type"),)
            logged = metrics.read_params(lines.parse(self.origin["lines"]), types)
            self.params.mark_imported({k: self.config.get(k, v) for k, v in logged.items()})
        return self.params.list_changed(self.stored.get("params", {}))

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
        digests = [_digest_files(checkpoint.paths) for checkpoint in self.saved.checkpoints]
        digests += [snapshots.digest_source(path, [stamp]) for path, stamp in self.stamps.items()]
        return [found for found in digests if found and found in sources]

    def is_of_folder(self) -> bool:
        """Tells whether the earlier run came from this folder, and not another with its path."""
        if self.is_same_run or (self.place / layout.IMPORTED).exists() or self.list_known_files():
            return True
        if self._is_of_jsonl and self._continued:
            return True
        weights = {snapshot.sha256 for snapshot in self.plan.stored}
        shares = self._same_logs or any(file.sha256 in weights for file in self.plan.fresh)
        return bool(shares) and (not self.signs or bool(self.call.resumed))
