"""Logs a dict of values of any type, each to a channel or as a file."""

from __future__ import annotations

import functools
import math
import os
import re
import sys
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from numbers import Integral, Number
from time import time_ns
from typing import Any, SupportsIndex

from .._errors import DamagedError, TrackingError
from .._store import codec
from .._store.runs import catalog, liveness
from .._support import disk
from .._support.params import is_instance
from . import _channel, _counting, _values, _writing
from ._writing import MEAN_BYTES, Writer, pack_mean

_PLAIN = frozenset({float, int, bool})
_CHANNELS = frozenset({1, 3, 4})  # of an image
Faults = list[tuple[str, Exception]]


def log(
    values: Mapping[Any, Any], step: SupportsIndex | None = None, *, commit: bool | None = None
) -> None:
    """Logs a dict of numbers, tensors, text, images and figures to the open run.

    A value's type and shape decide how it is stored:

    - A number or a bool, or an array or tensor of one, is logged as by `mean`.
    - A list of numbers, or an array or tensor of one dimension, is logged as by `histogram`.
    - Text, bytes, a `pathlib.Path`, a matplotlib figure, a PIL image, or an array or tensor with 1,
      3 or 4 channels first or last, is stored as by `files.add`. Text is stored when it changes.
    - A dict, a named tuple or any other list has its values logged under `NAME/KEY`.
    - None and an empty list are passed over.

    A call's GPU tensors are fetched together, or inside `defer` at the block's end.

    Args:
        values: The values, by name.
        step: The training step, a whole number. Values of one name at one step show as their mean.
            None takes the current step, which starts at 0, or after a resumed run's last, and rises
            to any step that is given. If one of the names is already there, it takes the next. The
            ranks of a `torchrun` may count differently, so rank N > 0 then logs under `rankN/`.
            A run that was imported by a key such as `global_step` needs a step.
        commit: Whether the current step goes up by one after this call. None means that it does
            unless `step` is given, as in W&B.

    Raises:
        TrackingError: No run is open, or some values cannot be logged, such as a matrix, which
            could be an image or a histogram. It names them, and all the others have been logged.

    Example:
        ```python
        from tracking import runs, stats

        with runs.start() as run:
            stats.log({"loss": 0.5, "val": {"acc": 0.9}, "lengths": [9, 11, 25]}, step=100)
        print(stats.channels(run))  # {'lengths': 'histogram', 'loss': 'mean', 'val/acc': 'mean'}
        ```
    """
    write_values(_writing.get_writer(), values, step, commit)


def write_values(writer: Writer, values: Mapping[Any, Any], step: Any, commit: bool | None) -> None:
    if type(values) is not dict and not isinstance(values, Mapping):
        raise TrackingError(
            f"stats.log takes a dict, not a {type(values).__name__}; call stats.log({{name: x}})."
        )
    flat: dict[str, Any] = {}
    faults: Faults = []
    _flatten_values(values, writer.own_prefix if step is None else "", flat, faults, ())
    step = _take_step(writer, step, flat, step is None if commit is None else commit)
    when, means, others = time_ns() // 1000, writer.means, {}
    for name, value in flat.items():
        if (stream := means.get(name)) is None:
            others[name] = value
            continue
        try:
            number = value if type(value) is float else _read_plainly(name, value)
        except (TrackingError, OverflowError):
            number = None
        if number is None:
            others[name] = value
        elif os.write(stream.fd, pack_mean(when, step, number, 1.0)) != MEAN_BYTES:
            writer.abandon(name, stream)
    if others:
        on_gpu = any(_values.is_tensor(value) and not value.is_cpu for value in others.values())
        with _writing.defer() if on_gpu and not _writing.is_deferring() else nullcontext():
            for name, value in others.items():
                try:
                    _write_value(writer, name, value, when, step)
                except OSError:
                    raise
                except Exception as error:  # as from a figure that cannot be drawn
                    faults.append((name, error))
    if faults:
        (name, first), more = faults[0], ", ".join(f"{name!r:.60}" for name, _ in faults[1:])
        cause = " ".join(str(first).split())
        raise TrackingError(
            f"Logged all but {name!r:.60}{more and f' (and {more:.200})'}: {cause}"
        ) from (None if isinstance(first, TrackingError) else first)


def _read_plainly(name: str, value: Any) -> float | None:
    """Returns a number as a float, or None if it is not one that can be read with no waiting."""
    if type(value) in _PLAIN:
        return float(value)
    if _values.is_tensor(value) and (not value.is_cpu or _writing.is_deferring()):
        return None
    return _values.check_number(name, value) if _is_number(value) else None


def _check_countable(writer: Writer) -> None:
    """Raises if the run was imported with steps that came from one of its metrics."""
    with suppress(DamagedError, OSError):  # damaged info must not stop a run from logging
        info = catalog.read(writer.folder) if writer.folder else {}
        if "_imported" in info and (key := info.get("step_metric")):
            raise TrackingError(
                f"This run's steps were imported from {key!r:.60}, and a count of calls would not "
                "follow on from them; give that value as `step=`."
            )
    writer.may_count = True


def _take_step(writer: Writer, step: Any, flat: dict[str, Any], commit: bool) -> int:
    """Returns a call's step, and counts it."""
    if step is None and not writer.may_count:
        _check_countable(writer)
    if step is None and writer.first_step is None:
        writer.first_step = _find_last_step(writer) + 1
    number = None if step is None else codec.check_step(step)
    # No call is made from here on, so no other thread can take the same step.
    current, names = writer.step, writer.names_at_step
    if number is None:
        number = current
        if not names or names & {*flat}:
            first: int = writer.first_step  # type: ignore[assignment]
            number += 1 if names else 0
            number = number if number > first else first
    if number >= current or writer.may_go_back:
        writer.may_go_back = False
        if commit:
            writer.step, writer.names_at_step = number + 1, None
        elif names and number == current:
            names |= {*flat}
        else:
            writer.step, writer.names_at_step = number, {*flat}
    return number


def _find_last_step(writer: Writer) -> int:
    """Returns the highest step that earlier attempts have left standing, or -1.

    A rank goes by its own channels, since the other ranks' counts are not its own.
    """
    steps, own = [-1], f"{writer.attempt:04d}-"
    channels = list(_channel.list_channels(writer.folder)) if writer.folder else []
    if liveness.find_rank() is not None:
        shared = [c for c in channels if not re.match(r"rank\d+/", c.name)]
        prefix = writer.own_prefix
        channels = [c for c in channels if prefix and c.name.startswith(prefix)] or shared
    for channel in channels:
        if any(n.endswith(".bin") and not n.startswith(own) for n in disk.listdir(channel.folder)):
            from . import _records  # and so NumPy, which a first attempt does without

            steps.append(_records.find_last_step(channel, writer.attempt))
    return max(steps)


def _is_number(value: Any) -> bool:
    shape = getattr(value, "shape", None)
    return isinstance(value, Number) if shape is None else math.prod(shape) == 1


@functools.lru_cache(256)  # since asking an abstract class costs a third of a write
def _is_container(kind: type) -> bool:
    return issubclass(kind, Mapping | list | tuple)


def _list_parts(value: Any) -> Mapping[Any, Any] | None:
    """Returns the values inside a container by their keys, or None if it is logged as a whole."""
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    numeric = any(_is_number(item) or type(item) in (list, tuple) for item in value)
    return None if numeric else dict(enumerate(value))


def _flatten_values(
    values: Mapping[Any, Any],
    prefix: str,
    flat: dict[str, Any],
    faults: Faults,
    outer: tuple[int, ...],
) -> None:
    """Adds values to `flat` by their full names. `outer` has the ids of the containers above."""
    for key, value in values.items():
        name = f"{prefix}{key}"
        kind: Any = type(value)
        if type(key) is not str and not isinstance(key, str | Integral):
            fault = f"A key is text or a whole number, not a {type(key).__name__}; format it."
        elif value is None:
            continue
        elif _is_container(kind) and (parts := _list_parts(value)) is not None:
            if id(value) not in outer and len(outer) < codec.MAX_DEPTH:
                _flatten_values(parts, f"{name}/", flat, faults, (*outer, id(value)))
                continue
            fault = f"It contains itself, or is nested over {codec.MAX_DEPTH} deep; flatten it."
        elif name in flat:
            fault = "Two values have that name, and only the first was logged; rename one."
        else:
            flat[name] = value
            continue
        faults.append((name, TrackingError(fault)))


def _write_value(writer: Writer, name: str, value: Any, when: int, step: int) -> None:
    shape = getattr(value, "shape", None)
    if isinstance(value, str | bytes):
        _write_file(writer, name, value, step)
    elif _is_number(value) and not _is_histogram(writer, name):
        _writing.write_record(writer, "mean", name, when, step, (value, 1.0))
    elif isinstance(value, list | tuple) and any(type(item) in (list, tuple) for item in value):
        raise TrackingError(
            "It is a list of lists; flatten it for a histogram, or give it as text."
        )
    elif _is_number(value) or isinstance(value, list | tuple) or len(shape or ()) == 1:
        counts = _counting.count_values(name, value)
        _writing.write_record(writer, "histogram", name, when, step, counts)
    elif shape is None or (len(shape) == 3 and _CHANNELS & {shape[0], shape[2]}):
        _write_file(writer, name, value, step)
    else:
        grey = "x[None]" if _values.is_tensor(value) else "x[..., None]"
        raise TrackingError(
            f"Its shape {tuple(shape)} does not say what it is; give x.flatten() for a histogram, "
            f"{grey} for a grey image, or list(x) for a batch of images."
        )


def _is_histogram(writer: Writer, name: str) -> bool:
    """Tells whether a name has had histograms, since an array's length may fall to one."""
    return (stream := writer.streams.get(name)) is not None and stream.kind == "histogram"


def _write_file(writer: Writer, name: str, content: Any, step: int) -> None:
    from .._store.files import added_files, file_contents

    _channel.check_name(name)
    if (pyplot := sys.modules.get("matplotlib.pyplot")) and content is pyplot:
        content = pyplot.gcf()
    picture = is_instance(content, "matplotlib.artist", "Artist") or hasattr(content, "shape")
    picture = picture or is_instance(content, "PIL.Image", "Image")
    if not picture and not isinstance(content, str | bytes | os.PathLike):
        raise TrackingError(
            f"Its type, {type(content).__name__}, cannot be logged; give a number, an array, a "
            "tensor, text, a path, a PIL image or a matplotlib figure."
        )
    text = content if isinstance(content, str) else None
    if writer.folder and (text is None or writer.texts.get(name) != text):
        # A key such as `layer.c` has no extension, so the content alone picks the format.
        added_files.write(writer.folder, name, step, *file_contents.encode_content("", content))
    writer.texts[name] = text
    writer.n_files += 1
