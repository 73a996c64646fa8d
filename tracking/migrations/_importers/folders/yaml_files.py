"""Reads YAML as training scripts dump it. A Python tag is described, and is never run."""

from __future__ import annotations

import re
import warnings
from typing import Any

import numpy as np
from ruamel import yaml
from ruamel.yaml.constructor import SafeConstructor

_TAG = "tag:yaml.org,2002:"
_ID = re.compile(r"[+-]?0[\d_]+|\d{4,}[eE]\d+|\d+[eE]\d{3,}")  # such as 007, or a commit 1234e567
_SWITCHES = re.compile(r"([Yy]es|YES|[Oo]n|ON)|[Nn]o|NO|[Oo]ff|OFF")


class _Loader(SafeConstructor):
    """Reads YAML 1.2, but for what scripts' own readers, of YAML 1.1, mean otherwise."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and not node.style:
            if _ID.fullmatch(node.value) or node.tag in (f"{_TAG}timestamp", f"{_TAG}value"):
                return node.value
            if switch := _SWITCHES.fullmatch(node.value):
                return bool(switch[1])
        return super().construct_object(node, deep)

    def check_mapping_key(self, *_: Any) -> bool:
        return True  # a key may come twice, and the last wins


def _ignore_tag(loader: _Loader, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value


def _list_fields(node: yaml.Node) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _describe_call(loader: _Loader, name: str, node: yaml.Node) -> Any:
    """Describes what a call would make, by the items, the attributes or the arguments it has."""
    fields = _list_fields(node)
    if contents := fields.get("dictitems") or fields.get("listitems"):
        return loader.construct_object(contents, deep=True)
    if "args" not in fields and isinstance(state := fields.get("state"), yaml.MappingNode):
        return _describe_object(loader, name, state)
    given = node if isinstance(node, yaml.SequenceNode) else fields.get("args")
    arguments = _ignore_tag(loader, given) if given else []
    if name.startswith("pathlib."):
        return re.sub("/+", "/", "/".join(map(str, arguments)))
    if name == "collections.OrderedDict":
        return dict(*arguments)
    if name == "numpy.dtype":
        return arguments[0]
    if name.endswith("multiarray.scalar"):
        code, data = arguments
        return np.frombuffer(data, code)[0].item()
    if name.endswith("multiarray._reconstruct") or name.startswith("torch._utils."):
        return name
    return arguments[0] if len(arguments) == 1 else arguments or name


def _describe_object(loader: _Loader, name: str, node: yaml.Node) -> Any:
    """Returns an object's public attributes. The others may hold a whole network, or a cycle."""
    fields = _list_fields(node)
    if name.startswith("omegaconf.") and (inner := fields.get("_content") or fields.get("_val")):
        return loader.construct_object(inner, deep=True)
    public = {key: value for key, value in fields.items() if not key.startswith("_")}
    return {key: loader.construct_object(value, deep=True) for key, value in public.items()} or name


def _describe_tag(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    form, _, name = tag.removeprefix(f"{_TAG}python/").partition(":")
    if form in ("name", "module"):
        return name
    if form == "object":
        return _describe_object(loader, name, node)
    if form in ("object/apply", "object/new"):
        return _describe_call(loader, name, node)
    return _ignore_tag(loader, node)


_Loader.add_multi_constructor("", _describe_tag)


def parse(text: str) -> Any:
    """Returns a document's value, or raises ValueError with the line at fault."""
    reader = yaml.YAML(typ="safe", pure=True)
    reader.Constructor = _Loader
    try:
        with warnings.catch_warnings(action="ignore"):  # of an anchor that is used twice
            return reader.load(text)
    except yaml.error.MarkedYAMLError as error:
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{where}") from None
    except (yaml.YAMLError, TypeError, LookupError, AttributeError, AssertionError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None
