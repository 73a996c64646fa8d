"""The API reference is made from docstrings, so every public name and argument needs one."""

import dataclasses
import inspect
import re

import pytest
from surface import is_ours, public_members, public_objects

import arena
import tracking


def documented():
    """Yields the name and value of each public module, class, function, method and property."""
    for name, value in (*public_objects(arena), *public_objects(tracking)):
        if inspect.ismodule(value) or is_ours(value):
            yield name, value
        if inspect.isclass(value):
            for member, attribute in public_members(value):
                if inspect.isfunction(attribute) or isinstance(attribute, property):
                    yield f"{name}.{member}", attribute


def undocumented(value):
    """Returns the arguments that are not listed under Args, or a dataclass's under Attributes."""
    if not (text := inspect.getdoc(value)) or text.startswith(
        f"{getattr(value, '__name__', None)}("
    ):
        return ["a docstring"]  # a dataclass that has none is given its signature
    if inspect.isclass(value) and not (dataclasses.is_dataclass(value) or is_ours(value.__init__)):
        return []
    names = inspect.signature(value).parameters if callable(value) else ()
    listed = re.findall(r"^ {4}\**(\w+):", text, re.MULTILINE)
    return [name for name in names if name not in (*listed, "self", "cls") and name[0] != "_"]


def test_every_public_name_and_argument_is_documented():
    lacking = {name: undocumented(value) for name, value in documented()}
    assert len(lacking) > 200
    assert {name: what for name, what in lacking.items() if what} == {}


@pytest.mark.parametrize(
    ("text", "lacking"),
    [(None, ["a docstring"]), ("Adds b.\n\nArgs:\n    a: One.\n    **more: Others.", ["b"])],
)
def test_what_is_missing_is_named(text, lacking):
    def function(a, b, **more):
        pass

    function.__doc__ = text
    assert undocumented(function) == lacking
