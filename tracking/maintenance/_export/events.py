"""An export as TensorBoard's event files. Importing this needs the `tensorboard` extra."""

from __future__ import annotations

import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.histogram_pb2 import HistogramProto
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from ..._store.edits import secret_records
from ..._store.runs import catalog, portable
from ..._store.secrets import find_known, hide_in_value
from ..._support import disk, params
from ...stats import _channel, _histograms, _records, _resampling, _values
from .output import ExportFolder, read_hidden, safe_name, screen_files

# The same name each time, so that a new export replaces the file and never adds a second one.
_FILE = "events.out.tfevents.0.eelo"
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/bmp", "image/webp")
_TEXTS = ("application/json", "application/yaml")
_MAX_BYTES = 10_000_000  # TensorBoard holds what it shows in memory
# A record of these kinds has a value only beside the ones before it.
_RELATIVE = ("rate", "period", "duty", "cumsum")


def _split_by_step(name: str, steps: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Splits records into those with steps and those without, whose steps then count from 0.

    Yields each part's tag, its records' positions, and their steps.
    """
    stepped = steps != _channel.NO_STEP
    if stepped.any():
        yield name, np.flatnonzero(stepped), steps[stepped]
    if len(rest := np.flatnonzero(~stepped)):
        yield f"{name} (no step)" if stepped.any() else name, rest, np.arange(len(rest))


def _pool_histograms(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the edges and counts of some records as one. A bin's values are at its middle."""
    edges, counts = _histograms.compute_edges(values), _histograms.get_counts(values)
    if len(edges) == 1:
        return edges[0], counts[0]
    share = np.linspace(0, 1, _channel.BINS + 1)
    wide = np.maximum.accumulate(edges.min() * (1 - share) + edges.max() * share)
    places = np.searchsorted(wide[1:-1], edges[:, :-1] / 2 + edges[:, 1:] / 2, "right")
    return wide, np.bincount(places.ravel(), counts.ravel(), _channel.BINS)


class _Events:
    """One run's event file."""

    def __init__(self, file: BinaryIO, created: int) -> None:
        # TensorBoard's EventFileWriter would put the clock and the host in the name and the file.
        self._writer = RecordWriter(file)
        self._tags: set[str] = set()
        self.created = created
        first = Event(wall_time=created / 1e6, file_version="brain.Event:2")
        self._writer.write(first.SerializeToString())

    def new_tag(self, name: str) -> str:
        """Returns a tag that nothing else in the run has, since a tag holds one kind of data."""
        self._tags.add(tag := portable.make_unique(name, self._tags))
        return tag

    def add(self, summary: Any, at: int, step: int = 0) -> None:
        """Adds a summary. `at` is in microseconds since 1970."""
        event = Event(wall_time=at / 1e6, step=step, summary=summary)
        self._writer.write(event.SerializeToString(deterministic=True))


def _summarize_text(tag: str, text: str) -> Any:
    """Returns a summary of text as a code block, which TensorBoard does not read as Markdown."""
    lines = "\n".join(portable.escape_surrogates(text).splitlines())
    return text_pb(tag, textwrap.indent(lines, "    "))


def _convert_hparam(value: Any) -> Any:
    """Returns a value as a bool, a number that JSON and a float can hold, or else text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, int) and abs(value) <= 2**53 else portable.as_text(value)


def _add_hparams(events: _Events, run: str, info: dict[str, Any]) -> None:
    flat: dict[str, Any] = {}
    for key, value in info["params"].items():
        for name, leaf in (params.flatten_params({key: value}) or {key: value}).items():
            flat[portable.make_unique(name, flat)] = _convert_hparam(leaf)
    summary = hparams_pb(flat, portable.escape_surrogates(run), events.created / 1e6)
    events.add(summary, events.created)
    events.new_tag(summary.value[0].tag)


def _add_scalars(events: _Events, channel: _channel.Channel) -> None:
    """Adds a channel as curves, which hold one point for each step, in rising order."""
    records = _records.load(channel)
    for name, places, steps in _split_by_step(channel.name, records.steps):
        part = records.take(places)
        bins = _resampling.bin_by_step(part.times - events.created, steps, 1)
        if len(bins.labels) < len(steps) or channel.kind in _RELATIVE:
            fields = _resampling.resample(channel.kind, part.values, bins)
        else:
            fields = _resampling.evaluate_records(channel.kind, part.values[bins.last])
        if channel.kind == "mean_std":
            fields = {_resampling.VALUE: fields["μ"], "σ": fields["σ"]}
        times, labels = part.stamps[bins.last].tolist(), bins.labels.tolist()
        for field, values in fields.items():
            tag = events.new_tag(name if field == _resampling.VALUE else f"{name}/{field}")
            summary = Summary(value=[Summary.Value(tag=tag)])
            for at, step, value in zip(times, labels, values.tolist(), strict=True):
                summary.value[0].simple_value = value
                events.add(summary, at, step)


def _add_histograms(events: _Events, channel: _channel.Channel) -> None:
    records = _records.load(channel)
    for name, places, steps in _split_by_step(channel.name, records.steps):
        tag, part = events.new_tag(name), records.take(places)
        order = np.argsort(steps, kind="stable")
        order = order[_histograms.get_counts(part.values).sum(axis=1)[order] > 0]
        for alike in filter(len, np.split(order, np.flatnonzero(np.diff(steps[order])) + 1)):
            edges, counts = _pool_histograms(part.values[alike])
            histogram = HistogramProto(
                min=edges[0], max=edges[-1], num=counts.sum(), bucket_limit=edges[1:], bucket=counts
            )
            summary = Summary(value=[Summary.Value(tag=tag, histo=histogram)])
            events.add(summary, int(part.stamps[alike[-1]]), int(steps[alike[0]]))


def _add_files(events: _Events, run: Path, secrets: list[str]) -> None:
    """Adds the images and texts among a run's files."""
    has_secret, shown = dict(screen_files(run, secrets)), defaultdict(list)
    for file in has_secret:
        image = file.media_type in _IMAGES
        if not (image or file.media_type.startswith("text/") or file.media_type in _TEXTS):
            continue
        if file.bytes > _MAX_BYTES:
            message = f"Left out {file.name!r} of run {run.name}, which is over 10 MB."
            warnings.warn(message, stacklevel=2)
        else:
            shown[file.name, image].append(file)
    for (name, image), some in shown.items():
        given = np.array([_channel.NO_STEP if file.step is None else file.step for file in some])
        for part, places, steps in _split_by_step(name, given):
            tag, latest = events.new_tag(part), dict(zip(steps.tolist(), places, strict=True))
            for step in sorted(latest):
                file = some[latest[step]]
                hidden = has_secret[file] and b"".join(read_hidden(file, secrets))
                data = hidden or disk.read(file.path)
                if image:
                    picture = Summary.Image(encoded_image_string=data)
                    summary = Summary(value=[Summary.Value(tag=tag, image=picture)])
                else:
                    summary = _summarize_text(tag, data.decode(errors="replace"))
                events.add(summary, _values.to_microseconds(file.added), step)


def _add_line(events: _Events, channel: _channel.Channel) -> None:
    """Adds a `line` as a table, since TensorBoard's curves all have steps for their x."""
    records = _records.load(channel)
    if len(records.steps):
        rows = (f"{x!r} | {y!r}" for x, y in records.values.tolist())
        summary = text_pb(events.new_tag(channel.name), "\n".join(["x | y", "--- | ---", *rows]))
        step = int(records.steps[-1])
        events.add(summary, int(records.stamps[-1]), 0 if step == _channel.NO_STEP else step)


def write(output: ExportFolder, rated: Iterable[tuple[str, Any]]) -> None:
    """Writes a folder for each run, which `rated` yields once its ratings are current."""
    known = find_known()
    for run, _ in rated:
        secrets = secret_records.find_secrets(folder := catalog.find_folder(run), known)
        info = hide_in_value(catalog.read(folder), secrets)
        parts = [disk.make_slug(info["description"], 60), safe_name(run), _FILE]
        with open(output.add_draft("/".join(filter(None, parts))), "wb") as file:
            events = _Events(file, _values.to_microseconds(catalog.parse_created(info)))
            _add_hparams(events, folder.name, info)
            for channel in _channel.list_channels(folder):
                special = {"line": _add_line, "histogram": _add_histograms}
                special.get(channel.kind, _add_scalars)(events, channel)
            _add_files(events, folder, secrets)
            for key, value in info.items():  # its description, tags, note and so on
                if not key.startswith("_") and value not in ("", {}, []):
                    tag = events.new_tag(f"run/{key}")
                    events.add(_summarize_text(tag, portable.as_text(value)), events.created)
