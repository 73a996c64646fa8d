"""Python values as strict JSON that reads back with the same types, and runs no code to do so.

A value that JSON lacks becomes an object with one key that starts with `$`.
"""

from __future__ import annotations

import base64
import codecs
import datetime
import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from .._errors import TrackingError
from .._support import params

MAX_DEPTH = 32
NO_STEP = -(2**63)  # stored for a record that has none
_TOO_DEEP = f"it is nested over {MAX_DEPTH} deep"
# The forms that Python and pandas read alike. Python alone takes any character in place of the T.
_TIME = re.compile(
    r"\d{4}-?\d\d-?\d\d[T ]\d\d(?::?\d\d){0,2}(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?[0-5]\d)?)"
)

_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$set": set,
    "$dict": dict,
    "$bytes": base64.b64decode,
    "$path": Path,
    "$datetime": datetime.datetime.fromisoformat,
    "$date": datetime.date.fromisoformat,
}


def _is_hashable(encoded: Any) -> bool:
    """Tells whether an encoded value would read back as one that a key or a set can hold."""
    if not isinstance(encoded, dict):
        return not isinstance(encoded, list)
    if "$tuple" in encoded:
        return all(map(_is_hashable, encoded["$tuple"]))
    if "$fields" in encoded:
        return all(map(_is_hashable, encoded["$fields"][0]))
    return any(tag.startswith("$") and tag not in ("$set", "$dict", "$array") for tag in encoded)


@dataclass
class _Encoder:
    """Turns a value into what `json` can write, within limits on its size and depth."""

    array: Callable[[Any], Any] | None
    max_bytes: float
    what: str
    fields: bool
    spent: int = 0

    def spend(self, size: int) -> None:
        # Counted on the way, so that a huge or self-repeating value is refused early.
        self.spent += size
        if self.spent > self.max_bytes:
            raise TrackingError(
                f"{self.what} would take over {self.max_bytes:,.0f} bytes; "
                "keep large values in a snapshot or a file."
            )

    def encode_key(self, value: Any, where: str, depth: int) -> Any:
        if not _is_hashable(encoded := self.encode(value, where, depth)):
            raise TrackingError(
                f"Cannot store a {type(value).__name__} as a key or a set's member, in {where}; "
                "use text, a number or a tuple."
            )
        return encoded

    def encode(self, value: Any, where: str, depth: int) -> Any:
        """Encodes one value. `where` is its place, such as `state['agent']`, for errors."""
        if depth > MAX_DEPTH:
            raise TrackingError(
                f"{where:.60}... is nested over {MAX_DEPTH} deep, or contains itself; flatten it."
            )
        if not self.array:  # a state must load with the types that it was saved with
            value = params.simplify_value(value)
        self.spend(len(value) + 2 if isinstance(value, str | bytes) else 2)
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {"$float": str(float(value))}
        if isinstance(value, Mapping):
            pairs = [
                (self.encode_key(k, where, depth + 1), self.encode(v, f"{where}[{k!r}]", depth + 1))
                for k, v in value.items()
            ]
            if all(isinstance(k, str) and not k.startswith("$") for k, _ in pairs):
                return dict(pairs)
            return {"$dict": pairs}
        if isinstance(value, set):
            return {"$set": sorted((self.encode_key(v, where, depth + 1) for v in value), key=repr)}
        if isinstance(value, list | tuple):
            items = [self.encode(v, f"{where}[{i}]", depth + 1) for i, v in enumerate(value)]
            if self.fields and hasattr(value, "_fields"):
                return {"$fields": [items, list(map(str, value._fields))]}
            return items if isinstance(value, list) else {"$tuple": items}
        if isinstance(value, bytes):
            return {"$bytes": base64.b64encode(value).decode()}
        if isinstance(value, PurePath):
            return {"$path": str(value)}
        if isinstance(value, datetime.date):
            tag = "$datetime" if isinstance(value, datetime.datetime) else "$date"
            return {tag: value.isoformat()}
        if self.array and (stored := self.array(value)) is not NotImplemented:
            return stored
        if isinstance(getattr(value, "shape", None), tuple):
            self.spend(math.prod(value.shape))
        if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's and torch's
            return self.encode(value.tolist(), where, depth + 1)
        raise TrackingError(
            f"Cannot store {where}, a {type(value).__name__}, without pickling it; "
            "pass its name, state_dict(), str() or fields instead."
        )


def dumps(
    value: Any,
    what: str,
    *,
    array: Callable[[Any], Any] | None = None,
    max_bytes: float = math.inf,
    indent: int | None = None,
    fields: bool = False,
) -> str:
    """Returns `value` as JSON text. `what` names the value in errors.

    `array` is offered each value of a type that has no encoding here. It returns the JSON to store
    in that value's place, or NotImplemented to decline. Without it, configs, enums, classes and
    the like are stored as `params.simplify_value` gives them. With `fields`, a named tuple is
    written as `{"$fields": [items, names]}`, which no stored file may hold.
    """
    encoded = _Encoder(array, max_bytes, what, fields).encode(value, what, 0)
    return json.dumps(encoded, indent=indent, allow_nan=False)


def loads(data: str | bytes, extra: Mapping[str, Callable[[Any], Any]] | None = None) -> Any:
    """Decodes what `dumps` wrote, or raises ValueError. `extra` has decoders for more `$` tags."""

    def untag(obj: dict[str, Any]) -> Any:
        if len(obj) == 1 and (tag := next(iter(obj))) in decoders:
            return decoders[tag](obj[tag])
        return obj

    text = data if isinstance(data, str) else data.removeprefix(codecs.BOM_UTF8).decode()
    decoders = {**_DECODERS, **extra} if extra else _DECODERS
    try:
        return json.loads(text, object_hook=untag if '"$' in text else None)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except (TypeError, KeyError, OverflowError) as error:
        raise ValueError(repr(error)) from None


def load_record(data: bytes) -> dict[str, Any]:
    """Decodes a run's info or a snapshot's metadata, or raises ValueError with what is wrong."""
    record = loads(data)
    if not isinstance(record, dict) or not all(isinstance(key, str) for key in record):
        raise ValueError("it is not an object")
    brackets = data.count(b"[") + data.count(b"{")  # most records have too few to need the walk
    if brackets > MAX_DEPTH and params.is_too_deep(record, MAX_DEPTH + 1):
        raise ValueError(_TOO_DEEP)
    return record


def is_time(value: Any) -> bool:
    """Tells whether a value is ISO text for a time with a zone, in the years that stats take."""
    try:
        year = datetime.datetime.fromisoformat(value).year
    except (TypeError, ValueError):
        return False
    return 1900 <= year <= 2200 and bool(_TIME.fullmatch(value))


def check_step(value: Any) -> int:
    """Returns a training step, which is a Python, NumPy or torch whole number, as an int."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    try:
        count = int(plain) if type(plain) is float and plain.is_integer() else operator.index(plain)
        if NO_STEP < count < 2**63:
            return count
    except TypeError:
        pass
    raise TrackingError(f"A step is a whole number that fits 64 bits, not {value!r:.60}.")
