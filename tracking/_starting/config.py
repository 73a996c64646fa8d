"""A started run's params, as its program reads and changes them."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from .._errors import TrackingError
from .._store import codec, planning
from .._store.runs import catalog
from .._support import disk
from .._support.params import simplify_value
from . import launches


def _copy_value(value: Any) -> Any:
    """Returns a value in plain containers of its own, so that a sweep may reuse the original."""
    if isinstance(plain := simplify_value(value), Mapping):
        return {key: _copy_value(inner) for key, inner in plain.items()}
    if type(plain) in (list, tuple, set):
        return type(plain)(map(_copy_value, plain))
    return copy.copy(value) if hasattr(value, "tolist") else value


def _store_removals(remove: Any) -> Any:
    def remove_params(config: Config, *arguments: Any) -> Any:
        before = dict(config)
        result = remove(config, *arguments)
        try:
            if config._link:
                config._link.store({}, before.keys() - config.keys())
        except TrackingError:
            dict.update(config, before)
            raise
        return result

    return remove_params


class Config(dict[str, Any]):
    """Params by key or by attribute. A change to a run's own is stored, and one to a copy is not.

    The values are the program's, so a class can be called and a secret used, whatever was stored.
    """

    __slots__ = ("_link",)
    _link: Link | None

    def __init__(self, params: Any = None, link: Link | None = None) -> None:
        super().__init__(_copy_value(params) or {})
        object.__setattr__(self, "_link", link)

    def update(self, params: Any = None, /, **more: Any) -> None:
        """Adds or replaces params, given in any form that `runs.start` takes."""
        if not isinstance(params := simplify_value(params), Mapping | None):
            raise TrackingError(f"A config is updated from a dict, not a {type(params).__name__}.")
        more.pop("allow_val_change", None)  # W&B's option, which must not become a param
        changed = {**(params or {}), **more}
        if self._link:
            self._link.store(changed)
        super().update(_copy_value(changed))

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __ior__(self, params: Any) -> Self:  # type: ignore[override, misc]
        self.update(params)
        return self

    def setdefault(self, name: str, value: Any = None) -> Any:
        if name not in self:
            self[name] = value
        return self[name]

    __setattr__ = __setitem__
    __delitem__ = __delattr__ = _store_removals(dict.__delitem__)
    pop, popitem, clear = map(_store_removals, (dict.pop, dict.popitem, dict.clear))

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"The run has no param {name!r}; dict(run.config) gives them all.")

    @property
    def __dict__(self) -> Self:  # type: ignore[override]
        return self

    def copy(self) -> Config:
        return Config(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (dict(self),)


class Link:
    """Keeps a run's stored params equal to its config.

    Of a launch's ranks only the lowest replaces a stored value, and a forked worker never does.
    """

    def __init__(
        self, folder: Path, params: Any, rank: int | None, check_open: Callable[[], None]
    ) -> None:
        self.config = Config(params, self)
        self._folder, self._rank, self._pid = folder, rank, os.getpid()
        self._check_open = check_open
        self._stored = {name: codec.dumps(value, name) for name, value in self.config.items()}

    def store(self, changed: Mapping[str, Any], removed: Iterable[str] = ()) -> None:
        self._check_open()
        planning.refuse_writing()
        with disk.hold_lock(self._folder, "info"):
            info = catalog.read(self._folder)
            leads = os.getpid() == self._pid and launches.is_leader(self._folder, self._rank)
            stored = info["params"]
            stored |= {k: v for k, v in changed.items() if leads or k not in stored}
            for name in removed if leads else ():
                stored.pop(name, None)
            catalog.change(self._folder, info)
            self._stored |= {name: codec.dumps(value, name) for name, value in changed.items()}

    def store_inner_changes(self) -> None:
        """Stores what has changed inside params, which cannot say so: they are plain containers.

        Containers that could would be refused by `torch.load` and `yaml.safe_dump`.
        """
        for name, value in list(self.config.items()):
            try:
                is_fixed = isinstance(value, str | int | float | None)
                if not is_fixed and codec.dumps(value, name) != self._stored.get(name):
                    self.store({name: value})
            except (TrackingError, OSError) as error:
                warnings.warn(f"The change to the param {name!r} is not stored: {error}", None, 2)
