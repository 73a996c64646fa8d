"""The options that say which files to read, and what earlier imports remember of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...._errors import TrackingError
from ...._store import layout
from ...._store.runs import catalog
from ..._reports import Earlier

LOGS, CONFIGS, STEP_COLUMNS = "logs", "configs", "step_columns"  # as a run's `_imported` has them


@dataclass
class Choice:
    """Which files one import reads.

    Attributes:
        checkpoints: The glob of checkpoints.
        given: This call's values of LOGS, CONFIGS and STEP_COLUMNS. `""` forgets old globs.
        one_run: Whether a folder's checkpoints are all one agent's, whatever they look like.
    """

    checkpoints: str
    given: dict[str, list[str]]
    one_run: bool
    _by_path: dict[Path, list[Earlier]] = field(default_factory=lambda: defaultdict(list))
    _by_named: dict[Path, list[Earlier]] = field(default_factory=lambda: defaultdict(list))

    def recall_imports(self, store: Path, deleted_too: bool) -> None:
        """Reads where the store's runs came from."""
        for shelf in [store / "runs"] + [store / layout.TRASH] * deleted_too:
            for name, info in catalog.scan(shelf, warn=False).items():
                if (run := Earlier(shelf / name, info)).origin.get("from") == "folders":
                    self._by_path[Path(str(run.origin.get("path")))].append(run)
                    for folder in run.origin.get("named_in", []):
                        self._by_named[Path(folder)].append(run)

    def find_runs(self, folders: Iterable[Path]) -> list[Earlier]:
        """Returns the runs that were made of any of some folders."""
        return [run for folder in folders for run in self._by_path.get(folder, [])]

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


def list_texts(argument: str, value: str | Sequence[str] | None) -> list[str]:
    """Returns an argument that is one string or several as a list."""
    texts = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise TrackingError(f"{argument} must be a string or a list of them, not {value!r:.60}.")
    return [str(text) for text in texts]


def is_matched(path: Path, globs: Iterable[str]) -> bool:
    """Tells whether any glob matches a file's name, or the end of its path."""
    return any(Path(glob).parts and path.match(glob) for glob in globs)
