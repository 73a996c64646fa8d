"""Imports plug-ins: the modules in which users register their games, networks and agents."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys
import threading
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from tracking._shared import get_user_errors

from .._errors import LIBRARIES, OUR_PACKAGES, ArenaError, describe_failure

VARIABLE = "ARENA_PLUGINS"
GROUP = "eelo.plugins"


@dataclass(frozen=True)
class Origin:
    """The plug-in that is being imported."""

    name: str = ""  # as the user gave it, or empty if the program itself is registering
    ambient: bool = False  # if it is from the environment, and so gives way to the program's own


_lock = threading.RLock()
_origins = [Origin()]
_ambient_loaded: set[str] = set()  # the variable's values, and GROUP
_folders: set[Path] = set()  # those that were put on sys.path for plug-ins


def get_origin() -> Origin:
    return _origins[-1]


@contextlib.contextmanager
def _add_to_path(folder: Path) -> Iterator[None]:
    """Lets a plug-in import its neighbours, as a script can. Afterwards they hide no library."""
    before = list(sys.path)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        added = [path for path in sys.path if path not in before]
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))
        sys.path += [] if str(folder) in sys.path else [str(folder)]
        listed = filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))
        shared = {Path(path).resolve() for path in listed}
        _folders.update({folder, *(Path(path).resolve() for path in added)} - shared)


def _run_file(path: Path) -> None:
    """Imports a file under its own name, or another if that is taken, unless it has been run."""
    spare = f"plugin_{zlib.crc32(os.fsencode(path)):08x}"
    for name in ("__main__", path.stem, spare):
        if Path(getattr(sys.modules.get(name), "__file__", None) or "").resolve() == path:
            return
    taken = not path.stem.isidentifier() or path.stem in {*sys.modules, *sys.stdlib_module_names}
    spec = importlib.util.spec_from_file_location(spare if taken else path.stem, path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise


def _import(source: str) -> None:
    path = Path(source).expanduser().resolve()
    if source.endswith(".py") and path.is_file():
        with _add_to_path(path.parent):
            return _run_file(path)
    if source.endswith(".py") or not all(map(str.isidentifier, source.split("."))):
        raise ModuleNotFoundError(name=source)
    with _add_to_path(Path.cwd().resolve()):
        if not getattr(importlib.import_module(source), "__file__", None):
            raise ModuleNotFoundError(name=source)  # a folder with no __init__.py runs nothing


def _load(plugin: Origin, run: Callable[[], Any], about: str = "") -> None:
    """Runs a plug-in's import, and turns its failure into one line."""
    arguments, sys.argv = sys.argv, [plugin.name]  # a script may parse them as it is imported
    _origins.append(plugin)
    try:
        run()
    except get_user_errors() as error:
        name = plugin.name
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ArenaError(
                f"No plug-in {name!r}{about}; give a .py file's path, or the name of a module "
                f"that is installed or in {Path.cwd()}."
            ) from None
        raise ArenaError(f"The plug-in {name}{about} failed{describe_failure(error)}") from error
    finally:
        sys.argv = arguments
        _origins.pop()
    send_by_value()


def load(sources: Iterable[str]) -> None:
    """Imports plug-ins, each a file's path or a module's name, and then the environment's."""
    with _lock:
        for source in sources:
            _load(Origin(source), lambda: _import(source))  # noqa: B023
        load_ambient()


def _run_entry_point(point: importlib.metadata.EntryPoint) -> None:
    if callable(found := point.load()):
        found()


def load_ambient() -> None:
    """Imports, once, the plug-ins in the environment variable and those of installed packages."""
    with _lock:
        if len(_origins) > 1:  # a plug-in is using the registry as it is imported
            return
        if (listed := os.environ.get(VARIABLE, "")) not in _ambient_loaded:
            for source in filter(None, map(str.strip, re.split(f"[,{os.pathsep}]", listed))):
                _load(Origin(source, ambient=True), lambda: _import(source), f" in {VARIABLE}")  # noqa: B023
            _ambient_loaded.add(listed)
        if GROUP in _ambient_loaded:
            return
        _ambient_loaded.add(GROUP)
        for point in importlib.metadata.entry_points(group=GROUP):
            run = functools.partial(_run_entry_point, point)
            try:
                _load(Origin(point.module, ambient=True), run, f" of the entry point {point.name}")
            except ArenaError as error:  # a broken package must not stop all other work
                warnings.warn(str(error), stacklevel=1)


def send_by_value() -> None:
    """Has the modules beside plug-ins pickled whole, since a worker could not import them."""
    if _folders:
        _register_modules(frozenset(_folders), tuple(map(id, list(sys.modules.values()))))


@functools.lru_cache(maxsize=1)  # every network that is built asks, and few import anything
def _register_modules(folders: frozenset[Path], _imported: tuple[int, ...]) -> None:
    for name, module in list(sys.modules.items()):
        file, top = getattr(module, "__dict__", {}).get("__file__") or "", name.partition(".")[0]
        ours = top in (*OUR_PACKAGES, "__main__", "__mp_main__")
        if ours or not file.endswith(".py") or file.startswith(LIBRARIES):
            continue
        root = file
        for _ in range(name.count(".") + 1 + file.endswith(f"{os.sep}__init__.py")):
            root = os.path.dirname(root)
        if Path(root).resolve() in folders:
            cloudpickle.register_pickle_by_value(module)
