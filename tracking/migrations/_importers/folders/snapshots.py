"""Decides which of a run's checkpoints are new, and stores them as snapshots in order."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._extension import stored_ratings
from ...._store.snapshots import snapshot_files
from ...._support import disk
from ....stats import _values
from ..._log_readers.keys import parse_step
from ..._reports import Problem, parse_micros, raise_if_out_of_room
from . import names, sb3
from .series import Checkpoint

_STEPS = ("global_step", "step", "steps", "total_steps", "num_steps", "n_steps", "num_timesteps")
_ITERATIONS = ("iteration", "iter", "iter_num", "iterations", "update", "generation")
# Where a step may come from, the finest first. `name:` marks a counter in the file's name.
_NAMED = ("name:step", "name:iteration", "name:number", "name:epoch")
_CHOICES = (*_STEPS[:2], _NAMED[0], *_STEPS[2:], *_ITERATIONS, *_NAMED[1:])
_Read = tuple[Any, dict[str, Any], list[str]]  # a state (None for data), metadata and remarks
_MAX_NUMBERS = 100
_MAX_NAME = 100
_SOURCE = "_source"  # in metadata: a digest of the file's path, size and time
_SHAPES = "_shapes"  # in metadata: a digest of the shapes of its layers
_UPDATES = "_updates"  # in metadata: how many updates Stable-Baselines3 had made
_COUNTERS = "_counters"  # in metadata: the file's `_CHOICES`, to compare with those of later files


@dataclass
class _Snapshot:
    """A snapshot that is stored, or a file that may become one. A new one has no `idx`."""

    metadata: dict[str, Any]
    sha256: str
    made: int  # microseconds since 1970
    idx: int | None

    @property
    def step(self) -> int | None:
        return parse_step(self.metadata.get("step"))

    @property
    def source_digest(self) -> str | None:
        return self.metadata.get(_SOURCE)

    @property
    def shapes(self) -> str | None:
        return self.metadata.get(_SHAPES)

    @property
    def counters(self) -> dict[str, int]:
        return self.metadata.get(_COUNTERS, {})


@dataclass
class Candidate(_Snapshot):
    source: Checkpoint
    stamp: list[list[int]]

    def is_copy(self) -> bool:
        return self.source.name.copy or not self.source.name.counters

    def order(self) -> tuple[Any, ...]:
        """Sorts by step, and then those with none by the date in their names, or else by time."""
        counters = self.source.name.counters.values()
        name = names.make_sort_key(self.source.paths[0])
        when = not self.source.name.date, self.source.name.date, self.made
        updates = self.metadata.get(_UPDATES) or 0
        return self.step is None, self.step, updates, not counters, tuple(counters), when, name


def digest_source(path: str, stamp: list[list[int]]) -> str:
    """Returns what tells one version of a file from all others, without reading it."""
    return hashlib.sha256(json.dumps([path, stamp]).encode()).hexdigest()[:16]


def _is_setting(key: str, snapshots: Sequence[_Snapshot]) -> bool:
    """Tells whether a counter stands still while the names count on, as a planned total does.

    A total may be raised when training resumes, so one repeat is enough. `step` may well repeat
    in a sound run, so it must never change.
    """
    holders, seen = [s for s in snapshots if key in s.counters], defaultdict(set)
    for snapshot in holders:
        named = {k: snapshot.counters[k] for k in _NAMED if k in snapshot.counters}
        copy = names.is_copy(str(snapshot.metadata.get("file")))
        seen[snapshot.counters[key], copy, *named].add(tuple(named.values()))
    trusted = key in (*_STEPS[:2], *_NAMED) and len({s.counters[key] for s in holders}) > 1
    return not trusted and any(len(some) > 1 for some in seen.values())


def _is_restarted(key: str, snapshots: Sequence[_Snapshot]) -> bool:
    """Tells whether a counter goes back as updates go on, as after each of SB3's `learn` calls.

    A file that was written again may be of another training, which `retraining` judges.
    """
    files = [name for s in snapshots if not names.is_copy(name := str(s.metadata.get("file")))]
    holders = (s for s in snapshots if key in s.counters and s.metadata.get(_UPDATES) is not None)
    counts = [n for _, n in sorted((s.metadata[_UPDATES], s.counters[key]) for s in holders)]
    return counts != sorted(counts) and len(set(files)) == len(files)


def _make_metadata(checkpoint: Checkpoint, numbers: dict[str, Any]) -> dict[str, Any]:
    """Returns a snapshot's numbers and file. `Plan` chooses its step among the counters."""
    named = checkpoint.name.counters
    both = numbers | {f"name:{key}": value for key, value in named.items()}
    counters = {key: step for key in _CHOICES if (step := parse_step(both.get(key))) is not None}
    taken = ("step", "number", "file", *snapshot_files.SPARING)
    others = [
        (key, value)
        for key, value in (named | numbers).items()
        if key not in taken and not key.startswith("_") and len(key) <= _MAX_NAME
    ]
    return {**dict(others[:_MAX_NUMBERS]), "file": checkpoint.label, _COUNTERS: counters}


def _read_trainer_epoch(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns the counters that Hugging Face's Trainer saves beside a checkpoint."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # the logs' reader reports these
        state = json.loads((checkpoint.paths[0].parent / "trainer_state.json").read_bytes())
        if state["global_step"] in checkpoint.name.counters.values():
            return {"epoch": state["epoch"]}
    return {}


def read(checkpoint: Checkpoint, how: dict[str, Any], allow_pickle: bool) -> _Read:
    """Reads a file. `how["weights"]` are the keys that the user has named, the latest first."""
    from . import loading

    contents, beside = loading.load(checkpoint.paths, allow_pickle)
    numbers = loading.find_numbers(_read_trainer_epoch(checkpoint) | beside, {})
    if checkpoint.paths[0].suffix.lower() == ".onnx":
        return {"onnx": contents}, _make_metadata(checkpoint, numbers), []
    if not (chosen := loading.choose_weights(contents, how["weights"])):
        return None, {}, []
    key, state = chosen
    numbers |= loading.find_numbers(contents, state)
    state, remark = loading.strip_names(state, how["strip"])
    remarks = ["" if key == loading.TOP else f"weights from {key!r:.60}", remark]
    shapes = sorted(tuple(x.shape) for x in state.values() if getattr(x, "ndim", 0) > 1)
    digest = hashlib.sha256(str(shapes).encode()).hexdigest()[:8]
    metadata = _make_metadata(checkpoint, numbers) | {_SHAPES: digest}
    if training := sb3.read(checkpoint.paths[0]):
        metadata[_UPDATES] = training.updates
    if sb3.KEY not in how:
        return {"agent": state}, metadata, remarks
    if not training:
        raise ValueError(
            "it was left out, as its run is made of Stable-Baselines3's zips, and it does not "
            "describe its policy as they do; give it a name or a folder of its own"
        )
    return {"agent": state, sb3.KEY: training.policy}, metadata, remarks


class Plan:
    """What one import does to a run's snapshots. Making it reads new files, and writes nothing."""

    def __init__(
        self,
        run: Path,
        checkpoints: list[Checkpoint],
        read_file: Callable[[Checkpoint], _Read],
        any_shapes: bool,  # whether to take networks whose layers are unlike the run's
        done: dict[str, Any],
        problems: list[Problem],
    ) -> None:
        self._read_file, self.problems = read_file, problems
        self.done = dict[str, Any]()  # the stamps of files that need no reading until they change
        self.faulty, self._remarks = list[Path](), list[str]()
        self.writes = list[Candidate]()  # the snapshots to store, in order
        self.labels = dict[int, dict[str, Any]]()  # for stored ones whose step is only now known
        self._empty = list[str]()  # the files that hold no weights
        self._thinned = set(snapshot_files.list_numbers(run, "removed"))
        self.stored, self._by_weights = list[_Snapshot](), defaultdict[str, list[_Snapshot]](list)
        for idx in snapshot_files.list_numbers(run, "json", "removed"):  # so none comes back
            about = snapshot_files.read_metadata(run, idx, removed_too=True)
            made = _values.to_microseconds(about["_created"])
            self.stored.append(snapshot := _Snapshot(about, about["_sha256"], made, idx))
            self._by_weights[snapshot.sha256].append(snapshot)
        self._by_source = {snapshot.source_digest: snapshot for snapshot in self.stored}
        read = [c for checkpoint in checkpoints if (c := self._survey(checkpoint, done))]
        # The files that are new or rewritten, even if a snapshot has their weights.
        self.fresh = [c for c in read if c.source_digest not in self._by_source]
        self._choose_steps(read)
        self._step_by_epoch(read)
        # Originals go first, so that their copies are seen to be copies.
        new = [candidate for candidate in read if not self._plan_replacement(candidate)]
        new.sort(key=lambda c: (c.is_copy(), c.order()))
        for candidate in new if any_shapes else self._drop_misshapen(new, read):
            self._add(candidate)
        self.writes.sort(key=Candidate.order)
        self._warn_of_repeated_steps()

    def _add_fault(self, checkpoint: Checkpoint, error: Exception) -> None:
        raise_if_out_of_room(error)
        reason = error.strerror if isinstance(error, OSError) else str(error)
        known = isinstance(error, OSError | ValueError) and reason
        self.problems.append(Problem(checkpoint.paths[0], known or f"{error!r:.200}"))
        self.faulty.append(checkpoint.paths[0])
        self.done.pop(str(checkpoint.paths[0]), None)

    def _survey(self, checkpoint: Checkpoint, done: dict[str, Any]) -> Candidate | None:
        """Reads a file that is new or has changed. Its tensors are not kept, to save memory."""
        key = str(checkpoint.paths[0])
        try:
            self.done[key] = stamp = checkpoint.stamp()
            if done.get(key) == stamp:
                return None
            from ...._store.snapshots import tensor_files

            state, metadata, remarks = self._read_file(checkpoint)
            if state is None:
                self._empty.append(checkpoint.label)
                return None
            sha256 = tensor_files.compute_checksum(state)
        except Exception as error:  # an unpickled object can make anything go wrong
            self._add_fault(checkpoint, error)
            return None
        self._remarks += [remark for remark in remarks if remark not in ("", *self._remarks)]
        metadata[_SOURCE] = digest_source(key, stamp)
        return Candidate(metadata, sha256, max(made for _, made in stamp), None, checkpoint, stamp)

    def _choose_steps(self, read: list[Candidate]) -> None:
        """Makes each file's finest counter its step, and corrects those that took a setting."""
        every = [*self.stored, *read]
        distinct = [*self.stored, *self.fresh]
        keys = [k for k in _CHOICES if not (_is_setting(k, every) or _is_restarted(k, distinct))]
        for snapshot in (*self.stored, *read) if read else ():
            step = next((snapshot.counters[key] for key in keys if key in snapshot.counters), None)
            ours = snapshot.idx is None or snapshot.step in snapshot.counters.values()
            if ours and step != snapshot.step:  # a step that the user set stays
                snapshot.metadata = {"step": step} | snapshot.metadata | {"step": step}
                if snapshot.idx is not None and snapshot.idx not in self._thinned:
                    self.labels[snapshot.idx] = {"step": step}

    def _step_by_epoch(self, read: list[Candidate]) -> None:
        """Lets an epoch stand for a missing step, unless the run's steps count something finer."""
        pairs = [(s.step, parse_step(s.metadata.get("epoch"))) for s in (*self.stored, *read)]
        if all(not step or (e is not None and abs(step - e) <= 1) for step, e in pairs):
            for candidate in read:
                if (epoch := parse_step(candidate.metadata.get("epoch"))) is not None:
                    candidate.metadata = {"step": epoch} | candidate.metadata

    def _plan_replacement(self, candidate: Candidate) -> bool:
        """Tells whether this very file is a snapshot, and if options change it, plans that."""
        if (earlier := self._by_source.get(candidate.metadata[_SOURCE])) is None:
            return False
        if earlier.sha256 != candidate.sha256 and earlier.idx not in self._thinned:
            if earlier.metadata.get(stored_ratings.KEY):
                reason = (
                    f"snapshot {earlier.idx} is rated, so it keeps the weights that it has; to "
                    "read the file in another way, copy its folder and import the copy"
                )
                self.problems.append(Problem(candidate.source.paths[0], reason))
            else:
                candidate.idx = earlier.idx
                candidate.metadata |= {k: v for k, v in earlier.metadata.items() if k[:1] != "_"}
                self.writes.append(candidate)
        self._by_weights[candidate.sha256].append(earlier)
        return True

    def _drop_misshapen(self, new: list[Candidate], read: list[Candidate]) -> list[Candidate]:
        """Returns the new files that have the run's shapes, and names the others.

        A new run has those of its newest. Steps that go back are for `retraining` to judge.
        """
        last = max((s.step for s in self.stored if s.step is not None), default=-1)
        if not new or any(c.step is not None and c.step <= last and not c.is_copy() for c in new):
            return new
        again = [c for c in read if c.source_digest in self._by_source]
        known = [s for s in (*self.stored, *again) if _SHAPES in s.metadata]
        model = known[-1] if known else max(new, key=lambda c: (not c.is_copy(), c.made))
        for candidate in new:
            if candidate.shapes != model.shapes:
                reason = (
                    "it was left out, as its layers have other shapes than those of "
                    f"{model.metadata.get('file')}; give another agent a name or a folder of its "
                    "own, or add --retrained or --one-run"
                )
                self._add_fault(candidate.source, ValueError(reason))
        return [c for c in new if c.shapes == model.shapes]

    def _add(self, candidate: Candidate) -> None:
        """Plans a new snapshot, unless it is a copy. Equal weights at two steps are not copies."""
        twins, step = self._by_weights[candidate.sha256], candidate.step
        if any(candidate.source.name.copy or step in (None, twin.step) for twin in twins):
            return
        for twin in twins:
            if twin.step is None and twin.idx is not None:  # its copy was imported before it
                twin.metadata |= candidate.metadata
                if twin.idx not in self._thinned:
                    self.labels[twin.idx] = candidate.metadata
                return
        twins.append(candidate)
        self.writes.append(candidate)

    def _warn_of_repeated_steps(self) -> None:
        """Stable-Baselines3 updates once more after its last callback, which is no repeat."""
        files = {(s.step, s.metadata.get(_UPDATES)): s.metadata.get("file") for s in self.stored}
        for candidate in self.writes:
            moment = candidate.step, candidate.metadata.get(_UPDATES)
            if candidate.idx is None and candidate.step is not None and moment in files:
                reason = (
                    f"an earlier snapshot, from {files[moment]}, has other weights at "
                    f"step {candidate.step}; the run has both"
                )
                self.problems.append(Problem(candidate.source.paths[0], reason))
            files[moment] = candidate.metadata["file"]

    def list_remarks(self) -> list[str]:
        """Returns remarks on what is new, and on how it was read."""
        new = [candidate for candidate in self.writes if candidate.idx is None]
        steps = sorted({candidate.step for candidate in new if candidate.step is not None})
        counts = {
            "new snapshots": len(new),
            "with no step": sum(candidate.step is None for candidate in new),
            "snapshots replaced": len(self.writes) - len(new),
            "steps corrected": len(self.labels),
        }
        counted = [f"{what}: {count:,}" for what, count in counts.items() if count]
        if steps:
            counted.insert(1, f"steps: {steps[0]:,}" + f" to {steps[-1]:,}" * (len(steps) > 1))
        empty = [f"files with no weights: {len(self._empty):,}, such as {x}" for x in self._empty]
        return [*counted, *self._remarks, *empty[:1]] if counted else empty[:1]

    def carry_out(self, run: Path) -> None:
        """Writes the snapshots. After a kill, a new plan finds those that are left."""
        if self.stored or snapshot_files.list_numbers(run, "pending"):
            self._mend(run)
        for candidate in self.writes:
            try:
                state = self._read_file(candidate.source)[0]
                if candidate.source.stamp() != candidate.stamp:
                    raise ValueError("it is being written; a later import will try it again")
            except Exception as error:  # it may have been changed or removed since it was read
                self._add_fault(candidate.source, error)
                continue
            made = parse_micros(candidate.made)
            snapshot_files.save(run, state, candidate.metadata, made, candidate.idx)

    def _mend(self, run: Path) -> None:
        """Frees the number of a snapshot whose saving was killed, and stores `labels`."""
        with disk.hold_lock(run, "snapshots"):
            for idx in snapshot_files.list_numbers(run, "pending"):
                about, state = snapshot_files.get_paths(run, idx)
                if not about.exists():
                    state.unlink(missing_ok=True)
                    about.with_suffix(".pending").unlink()
            for idx, label in self.labels.items():
                stored = snapshot_files.read_metadata(run, idx)
                mended = {k: v for k, v in (stored | label).items() if (k, v) != ("step", None)}
                encoded = snapshot_files.encode(mended, stored)
                disk.write(snapshot_files.get_paths(run, idx)[0], encoded)
