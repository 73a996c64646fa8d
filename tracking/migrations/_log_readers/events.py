"""Reads the scalars in TensorBoard's event files, with TensorBoard's own reader."""

from __future__ import annotations

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from ..._support import extras
from ...stats import _channel
from . import keys, metrics
from .metrics import Point

_FRAME_BYTES = 16  # around each record: its length, and two checksums


class Scalars(NamedTuple):
    """One file's scalars, by their tags.

    Attributes:
        restarts: The steps that the writer was told to purge from, each with its record's number.
        hparams: What `add_hparams` and the like were last given, or None.
        unread: How many bytes are left after the last record that is whole.
    """

    points: dict[str, list[Point]]
    restarts: list[tuple[int, int]]
    hparams: dict[str, Any] | None
    unread: int


def _import_tensorboard(name: str) -> Any:
    extras.import_extra("tensorboard", "tensorboard", "Reading TensorBoard's event files")
    return extras.import_extra(
        f"tensorboard.{name}", "tensorboard", "Reading TensorBoard's event files"
    )


def name_channel(prefix: str, tag: str) -> str:
    """Names a second writer's channel: `loss/val` from `add_scalars`, or Keras's `val/loss`."""
    for stem in (f"{tag.replace('/', '_')}_", f"{tag}/"):  # torch's folders, and tensorboardX's
        if prefix.startswith(stem):
            return f"{tag}/{prefix.removeprefix(stem)}"
    kinds = (keys.parse_word(part) for part in prefix.split("/"))
    return metrics.name_channel(tuple(kind for kind in kinds if kind not in ("", "train")), tag)


def _read_hparams(content: bytes) -> dict[str, Any]:
    """Reads the start of a session. All its numbers are floats, so whole ones become ints again."""
    data = _import_tensorboard("plugins.hparams.plugin_data_pb2").HParamsPluginData.FromString(
        content
    )
    given = sorted(data.session_start_info.hparams.items())
    values = {key: getattr(value, value.WhichOneof("kind") or "", None) for key, value in given}
    return {
        key: int(value) if type(value) is float and value.is_integer() else value
        for key, value in values.items()
        if isinstance(value, float | str | bool)
    }


def read(path: Path) -> Scalars:
    """Reads a file as far as it is whole. Images, histograms and the like are passed over."""
    loader = _import_tensorboard("backend.event_processing.event_file_loader")
    protos, tensors = (
        _import_tensorboard("compat.proto.event_pb2"),
        _import_tensorboard("util.tensor_util"),
    )
    unread, plugins = path.stat().st_size, dict[str, str]()
    tags, restarts, hparams = defaultdict[str, list[Point]](list), [], None
    for number, record in zip(itertools.count(1), loader.RawEventFileLoader(str(path)).Load()):
        unread -= len(record) + _FRAME_BYTES
        event = protos.Event.FromString(record)
        if event.session_log.status == protos.SessionLog.START:
            restarts.append((number, event.step))
        at = round(event.wall_time * 1e6) if 0 < event.wall_time * 1e6 < _channel.LATEST else 0
        for value in event.summary.value:
            # Only a tag's first value need say which plug-in shows it.
            plugin = plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
            if value.tag == "_hparams_/session_start_info":
                hparams = _read_hparams(value.metadata.plugin_data.content)
            elif value.HasField("simple_value"):
                tags[value.tag].append(Point(number, at, event.step, value.simple_value))
            elif plugin == "scalars" and (array := tensors.make_ndarray(value.tensor)).size == 1:
                tags[value.tag].append(Point(number, at, event.step, float(array.item())))
    return Scalars(dict(tags), restarts, hparams, max(unread, 0))
