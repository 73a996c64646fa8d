"""The commands that a user lets the MCP server launch."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from .._support import decoding
from .._support.arguments import check_int
from . import _commands, _suggesting


@dataclass(frozen=True)
class Template:
    """One table of the templates file: a command, and the values that its params may take."""

    command: str | list[str]
    description: str
    space: dict[str, Any] = field(default_factory=dict)
    maximize: str | list[str] = field(default_factory=list)
    minimize: str | list[str] = field(default_factory=list)
    cpus: int = 1
    gpus: int = 0
    archive: bool = False

    def __post_init__(self) -> None:
        used = _commands.list_placeholders(*_commands.parse_command(self.command), self.description)
        if free := [name for name in used if name not in (*self.space, *_commands.BUILT_IN)]:
            raise TrackingError(f"Its space must say what {{{free[0]}}} may be.")
        if self.space:
            _suggesting.parse_space(self.space)
        check_int("cpus", self.cpus, minimum=1), check_int("gpus", self.gpus, minimum=0)

    @property
    def pattern(self) -> str:
        """A glob that matches the descriptions of this template's jobs."""
        return _commands.fill_placeholders(self.description, dict.fromkeys(self.space, "*"))

    def check_point(self, params: dict[str, Any]) -> dict[str, Any]:
        """Returns `params`, which must lie in the space. One with a single choice is filled in."""
        if strangers := params.keys() - self.space.keys():
            raise TrackingError(f"No param {strangers.pop()!r}; there are {list(self.space)}.")
        point = {}
        for name, axis in (_suggesting.parse_space(self.space) if self.space else {}).items():
            only = axis.choices[0] if axis.choices and len(axis.choices) == 1 else None
            if (place := axis.locate_value(params.get(name, only))) is None:
                allowed = self.space[name]
                raise TrackingError(f"{name} must be in {allowed}, not {params.get(name)!r}.")
            point[name] = axis.get_value(place)
        return point


def load_templates(path: Path) -> dict[str, Template]:
    """Reads a TOML file of templates, and returns them by name."""
    try:
        tables = tomllib.loads(decoding.read(path))
    except TrackingError:
        raise
    except ValueError as error:  # a number that is too long is no TOMLDecodeError
        raise TrackingError(f"{path} is not TOML: {error}.") from None
    except RecursionError:
        raise _commands.make_depth_error(str(path)) from None
    _commands.refuse_deep(tables, str(path))
    if not tables:
        raise TrackingError(f"{path} has no templates; docs/jobs.md has an example.")
    templates = {}
    for name, table in tables.items():
        try:
            templates[name] = Template(**{"description": name, **table})
        except (TypeError, TrackingError) as error:
            cause = str(error).removeprefix("Template.__init__() ").rstrip(".")
            raise TrackingError(f"{path}, template {name!r}: {cause}.") from None
    if len({template.pattern for template in templates.values()}) < len(templates):
        raise TrackingError(f"Two templates in {path} share a description; give each its own.")
    return templates
