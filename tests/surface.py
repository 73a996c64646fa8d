"""Lists the public surface: every name, signature and flag. Run it to print that as JSON.

At a release, the part that the docs show replaces the file in tests/surfaces, and test_surface.py
holds later code to it. A class that users do not make themselves has null for its parameters.
"""

import dataclasses
import importlib
import inspect
import json
import re

import typer.main

import arena
import tracking


def public_objects(module):
    """Yields the dotted name and the value of everything that `__all__` leads to."""
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value):
            yield from public_objects(value)


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] in ("arena", "tracking")


def public_members(cls):
    """Yields the name and value of each attribute that one of eelo's classes gives to `cls`."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        found |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    special = ("__call__", "__enter__", "__getitem__", "__iter__", "__setitem__")
    for name, value in found.items():
        if not name.startswith("_") or name in special:
            yield name, getattr(value, "__func__", value)


def parameters(function):
    """Returns each parameter as Python would write it, with no annotation."""
    try:
        found = list(inspect.signature(function).parameters.values())
    except ValueError:  # an exception that adds nothing to the built-in one
        return []
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in found])
    return re.split(r", (?=[*/]|[a-z_]\w*(?:=|,|$))", str(bare)[1:-1]) if found else []


def _described(name, value):
    if inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__[1:] if issubclass(base, BaseException)]
        frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen
        yield name, parameters(value)
        yield from ((f"{name} is {kind}", None) for kind in [*bases, *["frozen"] * frozen])
        for member, attribute in public_members(value):
            yield f"{name}.{member}", parameters(attribute) if callable(attribute) else None
    else:
        yield name, parameters(value) if callable(value) else None


def _flags(name, command):
    yield name, None
    places = [p for p in command.params if p.param_type_name == "argument"]
    for p in command.params:
        about = "several" if p.multiple or p.nargs == -1 else "one"
        about += " required" if p.required else f" = {getattr(p.default, 'value', p.default)!r}"
        spellings = [f"#{places.index(p) + 1}"] if p in places else [*p.opts, *p.secondary_opts]
        yield from ((f"{name} {spelling}", about) for spelling in spellings)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _flags(f"{name} {word}", inner)


def surface():
    """Returns parameters for what is called, a count and default for a flag, and else None."""
    found = {}
    for package in (arena, tracking):
        for name, value in public_objects(package):
            found.update(_described(name, value))
        app = importlib.import_module(f"{package.__name__}._cli").app
        found.update(_flags(f"$ {package.__name__}", typer.main.get_command(app)))
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(about)}" for name, about in surface().items())
    print("{", ",\n".join(lines), "}", sep="\n")
