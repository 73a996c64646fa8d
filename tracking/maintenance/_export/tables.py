"""The tables of an export as Parquet or CSV."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from ... import runs
from ..._extension import extensions, stored_ratings
from ..._store import layout
from ..._store.edits import secret_records
from ..._store.runs import catalog, portable
from ..._store.secrets import find_known, hide_in_table, hide_in_value
from ..._support import disk
from ...stats import _channel, _histograms, _records, _resampling, _values
from . import screening, table_files
from .output import ExportFolder, safe_name
from .table_files import Part

Snapshots = dict[int, dict[str, Any]]

_LOGGED = ("total", "count", "duration")  # the values behind a mean or a rate
_RATING = {
    "rules": "string",
    "nodes": "int64",
    "eelo": "float64",
    "stderr": "float64",
    "games": "float64",
    "bound": "string",
}
_RECORD = {"at": "time", "seconds": "float64", "step": "int64"}
COLUMNS = {
    "stats": {
        **dict.fromkeys(("run", "channel", "kind"), "string"),
        **_RECORD,
        "field": "string",
        **dict.fromkeys(("value", "x", *_LOGGED), "float64"),
    },
    "histograms": {
        **dict.fromkeys(("run", "channel"), "string"),
        **_RECORD,
        **dict.fromkeys(("low", "high"), "float64"),
        "count": "int64",
    },
    "files": {
        **dict.fromkeys(("run", "name"), "string"),
        "at": "time",
        **dict.fromkeys(("step", "bytes"), "int64"),
        **dict.fromkeys(("media_type", "sha256", "path"), "string"),
    },
    "snapshots": {
        "run": "string",
        "snapshot": "int64",
        "at": "time",
        "step": "int64",
        "metadata": "string",
    },
    "ratings": {
        "run": "string",
        "snapshot": "int64",
        "player": "string",
        "anchor": "string",
        "published": "bool",
        "greedy": "bool",
        "precision": "string",
        "openings": "string",
        **_RATING,
    },
}


def _tabulate_bins(shared: Part, values: np.ndarray) -> Iterator[Part]:
    """Yields the bins that hold anything, of a histogram's records. `shared` describes those."""
    size = max(table_files.ROWS // _channel.BINS, 1)
    for start in range(0, len(values), size):
        some = values[start : start + size]
        edges, counts = _histograms.compute_edges(some), _histograms.get_counts(some)
        record, place = np.nonzero(counts > 0)
        yield {
            **shared,
            **{name: shared[name][start + record] for name in _RECORD},
            "low": edges[record, place],
            "high": edges[record, place + 1],
            "count": counts[record, place].astype(np.int64),
        }


def _tabulate_stats(run: str) -> Iterator[tuple[str, Part]]:
    """Yields a table's name and some rows of it, for each field of each of a run's channels."""
    folder = catalog.find_folder(run)
    created = _values.to_microseconds(catalog.parse_created(catalog.read(folder)))
    for channel in _channel.list_channels(folder):
        records = _records.load(channel)
        logged = dict(zip(channel.fields, records.values.T, strict=True))
        shared = {
            "run": run,
            "channel": channel.name,
            "kind": channel.kind,
            "at": records.stamps,
            "seconds": (records.times - created) / 1e6,
            "step": np.ma.masked_equal(records.steps, _channel.NO_STEP),
            **{name: logged[name] for name in _LOGGED if name in logged},
        }
        if channel.kind == "line":
            points = {"field": _resampling.VALUE, "value": logged["y"], "x": logged["x"]}
            yield "stats", shared | points
            continue
        for field, values in _resampling.evaluate_records(channel.kind, records.values).items():
            yield "stats", shared | {"field": field, "value": values}
        if channel.kind == "histogram":
            yield from (("histograms", part) for part in _tabulate_bins(shared, records.values))


def _copy_files(output: ExportFolder, run: str, secrets: list[str]) -> Part:
    """Copies a run's files into the export, and returns their rows."""
    rows = []
    for file, has_secret in screening.list_files(catalog.find_folder(run), secrets):
        path = f"files/{safe_name(run)}/{safe_name(file.path.parent.name)}{file.path.suffix}"
        copy, size, checksum = output.add_draft(path), file.bytes, file.sha256
        if has_secret:
            with open(copy, "wb") as stream:
                stream.writelines(screening.read_hidden(file, secrets))
            size, checksum = copy.stat().st_size, disk.sha256(copy)
        else:
            shutil.copyfile(file.path, copy)
        at = _values.to_microseconds(file.added)
        rows.append((run, file.name, at, file.step, size, file.media_type, checksum, path))
    return {name: [row[i] for row in rows] for i, name in enumerate(COLUMNS["files"])}


def _find_step(metadata: dict[str, Any]) -> int | None:
    """Returns the step at which a snapshot's rating is in its eElo channel."""
    steps = (metadata.get(key) for key in ("n_samples", "step"))
    return next((step for step in steps if type(step) is int and abs(step) < 2**63), None)


def _tabulate_snapshots(run: str, snapshots: Snapshots) -> Part:
    own = (
        {
            key: v
            for key, v in metadata.items()
            if key != stored_ratings.KEY or not stored_ratings.read_stored(metadata)
        }
        for metadata in snapshots.values()
    )
    return {
        "run": run,
        "snapshot": list(snapshots),
        "at": [_values.to_microseconds(metadata["_created"]) for metadata in snapshots.values()],
        "step": list(map(_find_step, snapshots.values())),
        "metadata": list(map(portable.as_json, own)),
    }


def _tabulate_ratings(run: str, snapshots: Snapshots) -> Part:
    rows = [
        {
            **rating,
            "run": run,
            "snapshot": idx,
            "anchor": stored_ratings.anchor_of(channel),
            "published": place == 0 and rating.get("published", True),
            **extensions.require(f"Run {run} has ratings").describe_rating(run, idx, rating),
        }
        for idx, metadata in snapshots.items()
        for channel, some in stored_ratings.read_stored(metadata).items()
        for place, rating in enumerate(some)
    ]
    return {name: [row.get(name) for row in rows] for name in COLUMNS["ratings"]}


def _write_results(output: ExportFolder, names: list[str]) -> None:
    taken, extension = set(), extensions.require_for(layout.root())
    for title, columns, values in extension.export(names) if extension else ():
        name = disk.make_slug(title, 100).lower()
        name = safe_name(f"{title}/", 100) if name in taken or not name else name
        taken.add(name)
        with table_files.open_table(output, f"results/{name}", columns) as append:
            append(values)


def write(output: ExportFolder, names: list[str], rated: Iterable[tuple[str, Snapshots]]) -> None:
    """Writes every table of these runs. `rated` yields each of them with its snapshots."""
    known, table = find_known(), hide_in_table(runs.pandas(names))
    table_files.write_frame(output, "runs", portable.make_portable(table, index_as="run"))
    with ExitStack() as stack:
        append = {
            name: stack.enter_context(table_files.open_table(output, name, columns))
            for name, columns in COLUMNS.items()
        }
        for run, snapshots in rated:
            for name, part in _tabulate_stats(run):
                append[name](part)
            secrets = secret_records.find_secrets(catalog.find_folder(run), known)
            append["files"](_copy_files(output, run, secrets))
            append["snapshots"](_tabulate_snapshots(run, hide_in_value(snapshots, secrets)))
            append["ratings"](_tabulate_ratings(run, snapshots))
    _write_results(output, names)
