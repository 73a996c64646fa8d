"""A thin MCP server over the queue. The SDK reads these annotations, so they are not postponed."""

import dataclasses
import functools
import json
import threading
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from .._store.secrets import hide_in_value
from .._support import console, decoding
from .._support.arguments import check_int
from .._support.extras import import_extra
from . import _commands, _control, _results, _submitting, _suggesting
from ._supervisor import Supervisor

_ROWS = 100


@dataclasses.dataclass(frozen=True)
class Template:
    """One table of the templates file: a command, and the values that its params may take."""

    command: str | list[str]
    description: str
    space: dict[str, Any] = dataclasses.field(default_factory=dict)
    maximize: str | list[str] = dataclasses.field(default_factory=list)
    minimize: str | list[str] = dataclasses.field(default_factory=list)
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
    text = decoding.read(path)
    try:
        tables = tomllib.loads(text)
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


def _parse_params(given: dict[str, Any] | str | None) -> dict[str, Any]:
    """Returns a tool's `params` as a dict. A client may send an object or a JSON string."""
    try:
        value = json.loads(given or "{}") if isinstance(given, str) else given or {}
    except ValueError as error:
        raise TrackingError(f"params is not JSON: {error}.") from None
    except RecursionError:
        raise _commands.make_depth_error("A param") from None
    _commands.refuse_deep(value, "A param")
    if not isinstance(value, dict):
        raise TrackingError('params must be an object, such as {"width": 32}.')
    return value


class _Tools:
    """The server's tools. Their docstrings are the descriptions that the client sees."""

    def __init__(self, templates: dict[str, Template]) -> None:
        self._templates = templates

    def _get_template(self, name: str) -> Template:
        if name not in self._templates:
            known = ", ".join(self._templates) or "none; the user gives them with --templates"
            raise TrackingError(f"No template {name!r}; there are {known}.")
        return self._templates[name]

    def status(self) -> dict[str, Any]:
        """Gives the templates that can be launched, counts of jobs, and the unfinished ones."""
        jobs = _control.jobs().values()
        shown = ("name", "status", "description", "params", "seconds", "warnings")
        open_jobs = [job for state in ("active", "fresh") for job in jobs if job.status == state]
        return {
            "templates": {name: vars(template) for name, template in self._templates.items()},
            "counts": Counter(job.status for job in jobs),
            "jobs": [{key: getattr(job, key) for key in shown} for job in open_jobs[:_ROWS]],
        }

    def launch(self, template: str, params: dict[str, Any] | str | None = None) -> dict[str, Any]:
        """Queues one job from a template, with params in its space, or retries a failed one."""
        chosen = self._get_template(template)
        point = chosen.check_point(_parse_params(params))
        options: dict[str, Any] = {key: getattr(chosen, key) for key in ("cpus", "gpus", "archive")}
        for name in _submitting.sweep(chosen.command, [point], chosen.description, **options):
            return {"job": name, "params": point}
        for job in _control.jobs(None, chosen.pattern).values():
            failed = job.params == point and job.status in ("failed", "lost")
            if failed and _control.retry(job.name):
                return {"job": job.name, "params": point, "retried": job.reason}
        raise TrackingError(f"{point} is queued or has been run already; see status or results.")

    def kill(self, job: str) -> dict[str, Any]:
        """Cancels one job. An active one stays active until its processes have gone."""
        found = _control.job(job)
        if not _control.cancel(found.name):
            raise TrackingError(f"Job {found.name} has ended already: it {found.reason}.")
        return {"job": found.name, "status": _control.job(found.name).status}

    def results(self, template: str) -> dict[str, Any]:
        """Gives a template's newest finished jobs, its Pareto front, and three points to try."""
        chosen = self._get_template(template)
        table = _results.results(chosen.pattern)
        rows = table.tail(_ROWS).reset_index().to_dict("records")
        reply = {"results": console.to_json_value(rows)}
        goals: dict[str, Any] = {"maximize": chosen.maximize, "minimize": chosen.minimize}
        try:
            found = _suggesting.suggest(chosen.space, chosen.pattern, **goals)
            reply["suggestions"] = list(map(dataclasses.asdict, found))
            ranked = any(goals.values()) and (table["status"] == "succeeded").any()
            reply["front"] = list(_results.pareto(table, **goals).index) if ranked else []
        except TrackingError as error:
            reply["problem"] = str(error)
        return reply

    def events(self, after: int = 0, job: str | None = None) -> dict[str, Any]:
        """Gives up to 100 events, warnings and notes too. Pass its cursor as `after` for more."""
        found = _control.events(after, job, limit=_ROWS)
        return {"events": list(map(vars, found)), "cursor": found[-1].id if found else after}

    def log(self, job: str, tail: int = 50) -> dict[str, Any]:
        """Gives the last lines that a job printed."""
        return {"log": _control.log(job, tail=tail)[-50_000:]}

    def notes(self, add: str | None = None, job: str | None = None) -> dict[str, Any]:
        """Gives the notes, about everything or one job, after adding one if `add` is given."""
        if add is not None:
            _control.note(add, job)
        return {"notes": [vars(e) for e in _control.events(0, job) if e.kind == "note"][-_ROWS:]}


def _run_queue(supervisor: Supervisor) -> None:
    """Runs the queue for ever, and starts again after an error in the store."""
    while True:
        try:
            supervisor.work(forever=True)
        except (TrackingError, OSError) as error:
            console.say(f"Warning: {error}")
            time.sleep(10)


def serve(templates: dict[str, Template], supervisor: Supervisor | None) -> None:
    """Serves the tools on standard input and output. A supervisor, if given, runs in a thread."""
    sdk = import_extra("mcp.server.mcpserver", "sweeps", "The MCP server")

    def with_readable_errors(tool: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(tool)
        def call(**arguments: Any) -> Any:
            if arguments.get("job"):
                arguments["job"] = console.parse_run(arguments["job"])
            try:
                return hide_in_value(tool(**arguments))
            except (TrackingError, OSError) as error:  # the SDK hides the text of any other kind
                raise sdk.exceptions.ToolError(hide_in_value(str(error))) from None

        return call

    server, tools = sdk.MCPServer("eelo", log_level="WARNING"), _Tools(templates)
    for name in ("status", "launch", "kill", "results", "events", "log", "notes"):
        server.add_tool(with_readable_errors(getattr(tools, name)))
    if supervisor:
        threading.Thread(target=_run_queue, args=(supervisor,), daemon=True).start()
    server.run("stdio")
