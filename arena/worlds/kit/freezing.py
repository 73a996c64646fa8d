"""Copies a user's functions for Numba, with all the helpers and constants that they use.

Numba compiles only functions that are marked for it, and its cache overlooks a change to a helper
or a constant. So the copies are marked, and are named by a digest of everything that they reach.
"""

from __future__ import annotations

import dis
import enum
import hashlib
import numbers
import random
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numba
import numpy as np

from .loops import LimitingCompiler

# Numba has its own versions of what these hold.
_LIBRARIES = {"numpy", "numba", "scipy", "torch", *sys.stdlib_module_names}
_GENERATORS = random.Random, np.random.RandomState, np.random.Generator


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yields a function's code, and that of each function and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _copy_code(function: FunctionType, scope: dict[str, Any]) -> FunctionType:
    """Returns a function with the same code, these globals, and an empty closure."""
    cells = tuple(CellType() for _ in function.__code__.co_freevars)
    copy = FunctionType(function.__code__, scope, function.__name__, None, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _copy_references(function: FunctionType, copy: FunctionType, convert: Any) -> None:
    """Gives `copy` the globals and closure that `function` uses, as `convert(value, names)`."""
    parts = _walk_code(function.__code__)
    names = tuple(dict.fromkeys(name for part in parts for name in part.co_names))
    for name in (name for name in names if name in function.__globals__):
        copy.__globals__[name] = convert(function.__globals__[name], names)
    for cell, original in zip(copy.__closure__ or (), function.__closure__ or (), strict=True):
        cell.cell_contents = convert(original.cell_contents, names)


def _uses_generator(function: FunctionType) -> bool:
    """Tells whether a function, on any path, draws from NumPy's or Python's own random numbers.

    One that seeds them itself may well repeat, and is left to the trial.
    """
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
    steps = [step for part in _walk_code(function.__code__) for step in dis.get_instructions(part)]
    value, used = None, []
    for step in steps:
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            value = scope.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            value = getattr(value, step.argval, None)
        else:
            value = None
        is_method = isinstance(value, BuiltinFunctionType | MethodType)
        if isinstance(value.__self__ if is_method else value, _GENERATORS):  # type: ignore[union-attr]
            used.append(step.argval)
    return bool(used) and "seed" not in used


class Freezer:
    """Makes the copies for one game. Call `copy` on each function, and then `seal`.

    If they are `limited`, a loop that never ends raises an error.
    """

    def __init__(self, *, limited: bool) -> None:
        self._options: Any = {"pipeline_class": LimitingCompiler} if limited else {}
        self._hash = hashlib.sha256()
        self._copies: dict[FunctionType, Any] = {}
        self.found_generator = False  # in any function that was copied
        self.note(limited)

    def note(self, *facts: object) -> None:
        """Adds facts to the digest, by their `repr`."""
        self._hash.update(repr(facts).encode())

    def copy(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """Returns a value as compiled code can use it. Of a module, only `names` are needed."""
        value = getattr(value, "py_func", value) if numba.extending.is_jitted(value) else value
        if isinstance(value, FunctionType) and not _is_library(value.__module__):
            return self._copy_function(value)
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            module = ModuleType(value.__name__)
            for name in (name for name in names if name in vars(value)):
                others = tuple(other for other in names if other != name)  # modules form cycles
                setattr(module, name, self.copy(vars(value)[name], others))
            return module
        # Numba takes no constant lists. A list of numbers indexes as an array does.
        if isinstance(value, list) and all(isinstance(item, numbers.Real) for item in value):
            value = np.array(value, None if value else np.int64)
        if isinstance(value, list | tuple):
            self.note(type(value).__name__, getattr(value, "_fields", ()), len(value))
            items = [self.copy(item, names) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if isinstance(value, np.ndarray):
            self.note(value.dtype, value.shape, value.tobytes())
            return value.copy()
        if isinstance(value, enum.EnumMeta):
            self.note(list(value))
        elif isinstance(value, FunctionType):  # whose `repr` has an address in it
            self.note(value.__module__, value.__qualname__)
        else:
            self.note(value)
        return value

    def _copy_function(self, function: FunctionType) -> Any:
        if function in self._copies:
            self.note("function", list(self._copies).index(function))
            return self._copies[function]
        code, scope = function.__code__, {"__name__": __name__, "__builtins__": __builtins__}
        copy = _copy_code(function, scope)
        self.found_generator |= _uses_generator(function)
        options = self._options | {"boundscheck": True, "forceinline": True}
        options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        self._copies[function] = numba.njit(**options)(copy)
        for part in _walk_code(code):
            constants = [c for c in part.co_consts if not isinstance(c, CodeType)]
            self.note(part.co_code, part.co_names, part.co_varnames, constants)
        _copy_references(function, copy, self.copy)
        copy.__defaults__ = self.copy(function.__defaults__)
        self.note(function.__kwdefaults__)
        return self._copies[function]

    def seal(self) -> str:
        """Returns the digest of all that was copied, and names the copies by it."""
        digest = self._hash.hexdigest()[:16]
        # Compiled functions are told apart by name, across processes too.
        for number, copy in enumerate(self._copies.values()):
            copy.py_func.__qualname__ = f"{copy.py_func.__name__}_{number}_{digest}"
        return digest


def limit_helpers(function: Any) -> Any:
    """Returns a function for Python to call, in which helpers that Numba compiles have a limit.

    That is the function itself, unless it reaches such a helper. Nothing else could stop one.
    """
    copies: dict[Any, Any] = {}

    def replace(value: Any, names: tuple[str, ...]) -> Any:
        """Returns a copy of a function or a module. It leaves every other value as it is."""
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            module = ModuleType(value.__name__)
            vars(module).update(vars(value))
            for name in (name for name in names if name in vars(value)):
                others = tuple(other for other in names if other != name)  # modules form cycles
                setattr(module, name, replace(vars(value)[name], others))
            return module
        is_jitted = numba.extending.is_jitted(value)
        plain = value.py_func if is_jitted else value
        if not isinstance(plain, FunctionType) or _is_library(plain.__module__):
            return value
        if value not in copies:
            copy = _copy_code(plain, dict(plain.__globals__))
            copy.__defaults__, copy.__qualname__ = plain.__defaults__, f"{plain.__name__}_limited"
            jit = numba.njit(pipeline_class=LimitingCompiler, boundscheck=True)
            copies[value] = jit(copy) if is_jitted else copy
            _copy_references(plain, copy, replace)
            if is_jitted and not value._can_compile:  # it was given signatures, which may convert
                for signature in value.nopython_signatures:
                    copies[value].compile(signature)
                copies[value].disable_compile()
        return copies[value]

    copy = replace(function, ())
    return copy if any(map(numba.extending.is_jitted, copies)) else function
