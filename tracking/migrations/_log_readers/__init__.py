"""Reads the logs that training scripts write. It knows nothing of runs or of the store.

A new format is a module here, with a function from a path and its `Options` to `Metrics`, and a row
in `FORMATS`. `migrate folders` then finds its files, follows them as they grow, and joins them to a
run's other logs. A reader raises ValueError, with the cause and the fix, for a file it cannot read.
A tracker, whose files say which runs there are, has a `find_runs` in `TRACKERS` instead.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from . import csv_logs, evaluations, json_logs, mlflow_stores, sacred_folders, wandb_files
from .keys import Options
from .metrics import Metrics

EVENTS, WANDB, JSONL, CSV, TRAINER = "events", "wandb", "jsonl", "csv", "trainer"
EVALUATIONS = "evaluations"
NAMED = "named"  # a table of any other name, which the user has said is a log
TRACKED = "tracked"  # a whole run of one of these
TRACKERS = (wandb_files.find_runs, mlflow_stores.find_runs, sacred_folders.find_runs)


class Format(NamedTuple):
    pattern: str  # of a file's name, in lower case
    read: Callable[[Path, Options], Metrics] | None


def _read_named(path: Path, options: Options) -> Metrics:
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    found = (json_logs.read_jsonl if is_json else csv_logs.read)(path, options)
    if found.problems and not found.points:
        raise ValueError("it was not read, as it is neither CSV nor JSON Lines with any numbers")
    return found


# Where two formats have one channel, the later adds only earlier steps.
FORMATS = {
    # A restart in one event file purges the others, so `events.read` gives more than `Metrics`.
    EVENTS: Format(r".*tfevents.*(?<!\.profile-empty)(?<!\.gz)", None),
    WANDB: Format(r"wandb-history\.jsonl", json_logs.read_wandb_history),
    JSONL: Format(r"metrics\.jsonl", json_logs.read_jsonl),
    CSV: Format(r"(metrics|progress)\.csv", csv_logs.read),
    TRAINER: Format(r"trainer_state\.json", json_logs.read_trainer_state),
    EVALUATIONS: Format(r"evaluations\.npz", evaluations.read),
    TRACKED: Format("", None),
    NAMED: Format("", _read_named),
}
