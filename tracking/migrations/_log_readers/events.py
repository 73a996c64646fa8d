"""Reads the scalars in TensorBoard's event files, with TensorBoard's own reader."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from ..._support import extras
from ...stats import _channel
from . import keys, metrics
from .metrics import Point

_FRAME_BYTES = 16  # around each record: its length, and two checksums


class Scalars(NamedTuple):
    """What one event file holds."""

    points: dict[str, list[Point]]  # by their tags
    restarts: list[tuple[int, int]]  # each record that purges: its number, and the step it is from
    hparams: dict[str, Any] | None  # what `add_hparams` and the like were last given
    unread: int  # the bytes after the last record that is whole
    undated: float | None  # a time that is no date, whose points have `at` 0


def name_channel(prefix: str, tag: str) -> str:
    """Names a second writer's channel: `loss/val` from `add_scalars`, or Keras's `val/loss`."""
    for stem in (f"{tag.replace('/', '_')}_", f"{tag}/"):  # torch's folders, and tensorboardX's
        if prefix.startswith(stem):
            return f"{tag}/{prefix.removeprefix(stem)}"
    kinds = (keys.parse_word(part) for part in prefix.split("/"))
    return metrics.name_channel(tuple(kind for kind in kinds if kind not in ("", "train")), tag)


def _read_hparams(content: bytes) -> dict[str, Any]:
    """Reads the start of a session. All its numbers are floats, so whole ones become ints again."""
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    data = HParamsPluginData.FromString(content)
    given = sorted(data.session_start_info.hparams.items())
    values = {key: getattr(value, value.WhichOneof("kind") or "", None) for key, value in given}
    return {
        key: int(value) if type(value) is float and value.is_integer() else value
        for key, value in values.items()
        if isinstance(value, float | str | bool)
    }


def read(path: Path) -> Scalars:
    """Reads a file as far as it is whole. Images, histograms and the like are passed over."""
    extras.import_extra("tensorboard", "tensorboard", "Reading TensorBoard's event files")
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.util.tensor_util import make_ndarray

    unread, plugins = path.stat().st_size, dict[str, str]()
    tags, restarts, hparams = defaultdict[str, list[Point]](list), [], None
    undated = None
    for number, record in enumerate(RawEventFileLoader(str(path)).Load(), 1):
        unread -= len(record) + _FRAME_BYTES
        event = Event.FromString(record)
        if event.session_log.status == SessionLog.START:
            restarts.append((number, event.step))
        at = round(event.wall_time * 1e6) if 0 < event.wall_time * 1e6 < _channel.LATEST else 0
        if not at and event.wall_time:
            undated = event.wall_time
        for value in event.summary.value:
            # Only a tag's first value need say which plug-in shows it.
            plugin = plugins.setdefault(value.tag, value.metadata.plugin_data.plugin_name)
            if value.tag == "_hparams_/session_start_info":
                hparams = _read_hparams(value.metadata.plugin_data.content)
            elif value.HasField("simple_value"):
                tags[value.tag].append(Point(number, at, event.step, value.simple_value))
            elif plugin == "scalars" and (array := make_ndarray(value.tensor)).size == 1:
                tags[value.tag].append(Point(number, at, event.step, float(array.item())))
    return Scalars(dict(tags), restarts, hparams, max(unread, 0), undated)
