"""The tables of an export as Parquet or CSV."""

from __future__ import annotations

import csv
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ... import runs
from ..._extension import extensions, stored_ratings
from ..._store import layout
from ..._store.edits import secret_records
from ..._store.runs import catalog, portable
from ..._store.secrets import find_known, hide_in_table, hide_in_value
from ..._support import console, disk
from ...stats import _channel, _histograms, _records, _resampling, _values
from .output import ExportFolder, read_hidden, safe_name, screen_files

Snapshots = dict[int, dict[str, Any]]

_LOGGED = ("total", "count", "duration")  # the values behind a mean or a rate
_RECORD = "at:time seconds:float64 step:int64"
# Each table's columns, with the types of those that are not strings.
_TABLES = {
    "stats": f"run channel kind {_RECORD} field value:float64 x:float64 total:float64 "
    "count:float64 duration:float64",
    "histograms": f"run channel {_RECORD} low:float64 high:float64 count:int64",
    "files": "run name at:time step:int64 bytes:int64 media_type sha256 path",
    "snapshots": "run snapshot:int64 at:time step:int64 metadata",
    "ratings": "run snapshot:int64 player anchor published:bool greedy:bool precision openings "
    "rules nodes:int64 eelo:float64 stderr:float64 games:float64 bound score:float64",
}
COLUMNS = {
    table: {name: kind or "string" for name, kind in re.findall(r"(\w+):?(\w*)", columns)}
    for table, columns in _TABLES.items()
}
# A part is some rows, by column: an array or a list, or one value for all of its rows. None is
# missing, as is a column that is left out or a masked value. Times are microseconds since 1970.
Part = Mapping[str, Any]
Row = tuple[Any, ...]  # in the order of its table's columns
Append = Callable[[Part], None]
# Each column's type: "string", "int64", "float64", "bool" or "time".
Columns = Mapping[str, str]

ROWS = 50_000  # in memory at once, and in one of Parquet's row groups


def _is_column(value: Any) -> bool:
    return isinstance(value, list | np.ndarray)


def _split_part(part: Part, columns: Columns, convert: Callable[..., Any]) -> Iterator[list[Any]]:
    """Yields the columns of each stretch of up to ROWS rows, as `convert(values, type, length)`."""
    length = max(len(value) for value in part.values() if _is_column(value))
    typed: list[Any] = [(part.get(name), kind) for name, kind in columns.items()]
    for start in range(0, length, ROWS):
        rows, count = slice(start, start + ROWS), min(ROWS, length - start)
        yield [convert(v[rows] if _is_column(v) else v, kind, count) for v, kind in typed]


def _csv_cells(values: Any, kind: str, length: int) -> list[Any]:
    if not _is_column(values):
        return [None] * length if values is None else _csv_cells([values], kind, 1) * length
    if kind == "time":
        return np.datetime_as_string(np.asarray(values, "M8[us]"), timezone="UTC").tolist()
    if kind == "string":
        return [console.to_csv_cell(text) for text in values]
    return values if isinstance(values, list) else values.tolist()


@contextmanager
def _csv_writer(path: Path) -> Iterator[Any]:
    with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        yield csv.writer(file)


@contextmanager
def _to_csv(path: Path, columns: Columns) -> Iterator[Append]:
    def append(part: Part) -> None:
        for cells in _split_part(part, columns, _csv_cells):
            writer.writerows(zip(*cells, strict=True))

    with _csv_writer(path) as writer:
        writer.writerow(columns)
        yield append


@contextmanager
def _to_parquet(path: Path, columns: Columns) -> Iterator[Append]:
    import pyarrow as pa
    import pyarrow.parquet

    def make_array(values: Any, kind: str, length: int) -> Any:
        if not _is_column(values):
            return pa.repeat(make_array([values], kind, 1)[0], length)
        if kind == "string":
            values = [text and portable.escape_surrogates(text) for text in values]
        return pa.array(values, time if kind == "time" else kind)

    def flush() -> None:
        if held:
            writer.write_table(pa.Table.from_batches(held))
            held.clear()

    def append(part: Part) -> None:
        for arrays in _split_part(part, columns, make_array):
            held.append(pa.record_batch(arrays, schema=schema))
            if len(held) >= 1000 or sum(map(len, held)) >= ROWS:
                flush()

    time = pa.timestamp("us", "UTC")
    schema = pa.schema({name: time if kind == "time" else kind for name, kind in columns.items()})
    held: list[Any] = []
    # An open file, since pyarrow would take some paths for URLs, and cannot encode others.
    with open(path, "wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        yield append
        flush()


def _tabulate_bins(shared: Part, values: np.ndarray) -> Iterator[Part]:
    """Yields the bins that hold anything, of a histogram's records. `shared` describes those."""
    size = max(ROWS // _channel.BINS, 1)
    for start in range(0, len(values), size):
        some = values[start : start + size]
        edges, counts = _histograms.compute_edges(some), _histograms.get_counts(some)
        record, place = np.nonzero(counts > 0)
        yield {
            **shared,
            **{name: shared[name][start + record] for name in ("at", "seconds", "step")},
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


def _copy_files(output: ExportFolder, run: str, secrets: list[str]) -> Iterator[Row]:
    """Copies a run's files into the export, and yields their rows."""
    for file, has_secret in screen_files(catalog.find_folder(run), secrets):
        path = f"files/{safe_name(run)}/{safe_name(file.path.parent.name)}{file.path.suffix}"
        copy, size, checksum = output.add_draft(path), file.bytes, file.sha256
        if has_secret:
            with open(copy, "wb") as stream:
                stream.writelines(read_hidden(file, secrets))
            size, checksum = copy.stat().st_size, disk.sha256(copy)
        else:
            shutil.copyfile(file.path, copy)
        at = _values.to_microseconds(file.added)
        yield run, file.name, at, file.step, size, file.media_type, checksum, path


def _tabulate_snapshots(run: str, snapshots: Snapshots) -> Iterator[Row]:
    for idx, metadata in snapshots.items():
        steps = (metadata.get(key) for key in ("n_samples", "step"))  # as in its channel of ratings
        step = next((step for step in steps if type(step) is int and abs(step) < 2**63), None)
        at, own = _values.to_microseconds(metadata["_created"]), dict(metadata)
        if stored_ratings.read_stored(metadata):
            del own[stored_ratings.KEY]
        yield run, idx, at, step, portable.as_json(own)


def _tabulate_ratings(run: str, snapshots: Snapshots) -> Iterator[Row]:
    for idx, metadata in snapshots.items():
        for channel, some in stored_ratings.read_stored(metadata).items():
            extension = extensions.require(f"Run {run} has ratings")
            place = {"run": run, "snapshot": idx, "anchor": stored_ratings.anchor_of(channel)}
            for rating in some:
                row = rating | place | extension.describe_rating(run, idx, rating)
                row["published"] = rating is some[0] and rating.get("published", True)
                yield tuple(map(row.get, COLUMNS["ratings"]))


def _write_runs(path: Path, format: str, names: list[str]) -> None:
    frame = portable.make_portable(hide_in_table(runs.pandas(names)), index_as="run")
    if format == "parquet":
        with open(path, "wb") as file:
            frame.to_parquet(file, engine="pyarrow", index=False)
        return
    with _csv_writer(path) as writer:
        writer.writerow(map(console.to_csv_cell, frame.columns))
        for row in frame.itertuples(index=False, name=None):
            writer.writerow(console.to_csv_cell(console.to_json_value(cell)) for cell in row)


def write(output: ExportFolder, names: list[str], rated: Iterable[tuple[str, Snapshots]]) -> None:
    """Writes every table of these runs. `rated` yields each of them with its snapshots."""
    known, open_table = find_known(), _to_csv if output.format == "csv" else _to_parquet
    _write_runs(output.add_draft(f"runs.{output.format}"), output.format, names)
    with ExitStack() as stack:
        append = {}
        for name, kinds in COLUMNS.items():
            path = output.add_draft(f"{name}.{output.format}")
            append[name] = stack.enter_context(open_table(path, kinds))
        for run, snapshots in rated:
            for name, part in _tabulate_stats(run):
                append[name](part)
            secrets = secret_records.find_secrets(catalog.find_folder(run), known)
            for name, rows in (
                ("files", list(_copy_files(output, run, secrets))),
                ("snapshots", list(_tabulate_snapshots(run, hide_in_value(snapshots, secrets)))),
                ("ratings", list(_tabulate_ratings(run, snapshots))),
            ):
                append[name]({key: [row[i] for row in rows] for i, key in enumerate(COLUMNS[name])})
    taken, extension = set(), extensions.require_for(layout.root())
    for title, columns, values in extension.export(names) if extension else ():
        name = disk.make_slug(title, 100).lower()
        name = safe_name(f"{title}/", 100) if name in taken or not name else name
        taken.add(name)
        with open_table(output.add_draft(f"results/{name}.{output.format}"), columns) as add:
            add(values)
