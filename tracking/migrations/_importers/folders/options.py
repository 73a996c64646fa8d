"""An import's options, and what the runs of earlier imports remember of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...._errors import TrackingError
from ..._log_readers.keys import Options
from ..job import Earlier

LOGS, CONFIGS, STEP_COLUMNS = "logs", "configs", "step_columns"  # as a run's `_imported` has them
NAMING = (LOGS, CONFIGS, STEP_COLUMNS)


@dataclass
class Call:
    """The arguments of `folders` or `jsonl`, and the runs that earlier imports made."""

    root: Path
    resumed: bool | None
    afresh: bool
    description: str | None = None
    checkpoints: str = "*"
    given: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by NAMING
    one_run: bool = False
    params: dict[str, Any] = field(default_factory=dict)
    weights: str | None = None
    strip: str | None = None
    allow_pickle: bool = False
    jsonl: Options | None = None  # the keys that `jsonl` was given; None from `folders`
    _by_path: dict[Path, list[Earlier]] = field(default_factory=lambda: defaultdict(list))
    _by_named: dict[Path, list[Earlier]] = field(default_factory=lambda: defaultdict(list))

    def recall_imports(self, earlier: Iterable[Earlier]) -> None:
        for run in earlier:
            if run.is_of_jsonl or run.origin.get("from") == "folders":
                self._by_path[run.home].append(run)
                for folder in run.origin.get("named_in", []):
                    self._by_named[Path(folder)].append(run)

    def find_runs(self, folders: Iterable[Path]) -> list[Earlier]:
        """Returns the runs that were made of any of some folders."""
        return [run for folder in folders for run in self._by_path.get(folder, [])]

    def list_runs(self) -> list[Earlier]:
        return [run for runs in self._by_path.values() for run in runs]

    def add_remembered(self, option: str, origins: Iterable[dict[str, Any]]) -> list[str]:
        """Returns this call's values of an option, and then those that some runs remember."""
        given = self.given[option]
        forgets = "" in given and option != STEP_COLUMNS
        earlier = (value for origin in origins for value in origin.get(option, []))
        return [v for v in given if v] if forgets else list(dict.fromkeys([*given, *earlier]))

    def find_globs(self, option: str, folder: Path) -> list[str]:
        """Returns the globs of LOGS or CONFIGS that hold in a folder."""
        runs = (run for above in (folder, *folder.parents) for run in self._by_named.get(above, []))
        return self.add_remembered(option, (run.origin for run in runs))


def recall_keys(origin: dict[str, Any]) -> dict[str, Any]:
    """Returns how a run's metrics.jsonl is read, as its `_imported` has that."""
    named = origin.get("options", None if origin.get("from") == "jsonl" else {})
    return {"options": named, "timezone": origin.get("timezone", "UTC")}


def refuse_other_keys(origin: dict[str, Any], asked: Options) -> None:
    """Raises if a call asks for another reading of a metrics.jsonl than its run has had."""
    named, zone = recall_keys(origin).values()
    if zone != asked.timezone:
        raise TrackingError(f"it was imported with the timezone {zone}; give that, or add --afresh")
    for role, key in (asked.named or {}).items():
        if (named or {}).get(role) != key:
            flag = "--no-resumes" if role == "resumes" else f"--{role}-key {key!r}"
            raise TrackingError(f"it was imported without {flag}; add --afresh to read it that way")


def is_matched(path: Path, globs: Iterable[str]) -> bool:
    """Tells whether any glob matches a file's name, or the end of its path."""
    return any(Path(glob).parts and path.match(glob) for glob in globs)
