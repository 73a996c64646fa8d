"""Reads YAML as training scripts dump it. A Python tag is described, and is never run."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import yaml

_PYTHON = "tag:yaml.org,2002:python/"


class _Loader(yaml.SafeLoader):
    """Differs from YAML 1.1 where that would misread: `1e-3` is a number; `1:30` and `007` text."""


def _number(loader: _Loader, node: yaml.ScalarNode) -> Any:
    if ":" in node.value or re.fullmatch(r"[+-]?0[\d_]+", node.value):
        return node.value
    whole = node.tag.endswith(":int")
    return loader.construct_yaml_int(node) if whole else loader.construct_yaml_float(node)


def _untagged(loader: _Loader, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value


def _fields(node: yaml.Node) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _numpy_scalar(arguments: list[Any]) -> Any:
    code, data = arguments
    return np.frombuffer(data, code)[0].item()


def _called(loader: _Loader, name: str, node: yaml.Node) -> Any:
    """Describes what a call would make, by the items, the attributes or the arguments it has."""
    fields = _fields(node)
    if contents := fields.get("dictitems") or fields.get("listitems"):
        return loader.construct_object(contents, deep=True)
    if "args" not in fields and isinstance(state := fields.get("state"), yaml.MappingNode):
        return _attributes(loader, name, state)
    given = node if isinstance(node, yaml.SequenceNode) else fields.get("args")
    arguments = _untagged(loader, given) if given else []
    if name.startswith("pathlib."):
        return re.sub("/+", "/", "/".join(map(str, arguments)))
    if name == "collections.OrderedDict":
        return dict(*arguments)
    if name == "numpy.dtype":
        return arguments[0]
    if name.endswith("multiarray.scalar"):
        return _numpy_scalar(arguments)
    if name.endswith("multiarray._reconstruct") or name.startswith("torch._utils."):
        return name
    return arguments[0] if len(arguments) == 1 else arguments or name


def _attributes(loader: _Loader, name: str, node: yaml.Node) -> Any:
    """Returns an object's public attributes. The others may hold a whole network, or a cycle."""
    fields = _fields(node)
    if name.startswith("omegaconf.") and (inner := fields.get("_content") or fields.get("_val")):
        return loader.construct_object(inner, deep=True)
    public = {key: value for key, value in fields.items() if not key.startswith("_")}
    return {key: loader.construct_object(value, deep=True) for key, value in public.items()} or name


def _tagged(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    form, _, name = tag.removeprefix(_PYTHON).partition(":")
    if form in ("name", "module"):
        return name
    if form == "object":
        return _attributes(loader, name, node)
    if form in ("object/apply", "object/new"):
        return _called(loader, name, node)
    return _untagged(loader, node)


_Loader.add_multi_constructor("", _tagged)
_Loader.add_constructor("tag:yaml.org,2002:int", _number)
_Loader.add_constructor("tag:yaml.org,2002:float", _number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _untagged)
_Loader.add_constructor("tag:yaml.org,2002:value", _untagged)  # a bare =
# Few digits, so that an id such as 1234e567 stays text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[+-]?(\d{1,3}|\d*\.\d+|\d+\.)[eE][+-]?\d\d?$"),
    list("+-.0123456789"),
)


def parse(text: str) -> Any:
    """Returns a document's value, or raises ValueError with the line at fault."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{where}") from None
    except (yaml.YAMLError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None
