"""A started run's params, as its program reads and changes them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from .._store import planning
from .._store.runs import catalog
from .._support import disk
from .._support.params import simplify_value


def _unpack_dataclasses(value: Any) -> Any:
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    return {name: _unpack_dataclasses(inner) for name, inner in simplify_value(value).items()}


def _list_params(params: Any) -> dict[str, Any]:
    if not isinstance(params := simplify_value(params), Mapping):
        raise TrackingError(f"A config is updated from a dict, not a {type(params).__name__}.")
    return {name: _unpack_dataclasses(value) for name, value in params.items()}


class Config(MutableMapping[str, Any]):
    """Params by key or by attribute. A change is stored in the run.

    The values are the program's own, so a class can be called and a secret used, whatever was
    stored for them. Of a launch's ranks, only the one that `leads` replaces a stored value.
    """

    _folder: Path
    _values: dict[str, Any]
    _leads: bool

    def __init__(self, folder: Path, params: Any, *, leads: bool) -> None:
        values = {} if params is None else _list_params(params)
        self.__dict__.update(_folder=folder, _values=values, _leads=leads)

    def _store(self, changed: dict[str, Any], removed: str | None = None) -> None:
        planning.refuse_writing()
        with disk.hold_lock(self._folder, "info"):
            info = catalog.read(self._folder)
            stored = info["params"]
            stored |= {k: v for k, v in changed.items() if self._leads or k not in stored}
            stored.pop(removed, None)
            catalog.change(self._folder, info)

    def update(self, params: Any = None, /, **more: Any) -> None:
        """Adds or replaces params, given in any form that `runs.start` takes."""
        more.pop("allow_val_change", None)  # W&B's option, which must not become a param
        changed = ({} if params is None else _list_params(params)) | more
        self._store(changed)
        self._values.update(changed)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    __setattr__ = __setitem__

    def __delitem__(self, name: str) -> None:
        del self._values[name]
        self._store({}, name)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["_values"][name]  # which is missing while it is being unpickled
        except KeyError:
            raise AttributeError(f"The run has no param {name!r}.") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)
