"""Reads MLflow's stores: the `mlruns` folder, and the SQLite database.

MLflow's client is not used. It writes to a store that it opens, refuses a database of another
version's schema, and by default refuses the folder. What is read here is the same in all.
"""

from __future__ import annotations

import ast
import functools
import math
import os
import re
import sqlite3
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..._support import decoding
from . import keys, restarts
from .metrics import Point
from .tracked import History, Listing, TrackedRun, parse_date

_RUN, _MODEL = re.compile(r"[0-9a-f]{32}"), re.compile(r"m-[0-9a-f]{32}")
_META = "meta.yaml"
_DATABASES = (".db", ".sqlite", ".sqlite3")
_STATUSES = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "killed"}
_STATUSES |= {"3": "finished", "4": "failed", "5": "killed"}  # as the folder has them
_Row = dict[str, Any]
_Value = tuple[str, Any, int, float]  # a metric's name, its time in milliseconds, step and value


def _parse_param(text: str) -> Any:
    """Returns the value whose `str` MLflow stored. Text such as `007` or `3.10` stays text."""
    if re.fullmatch(r"-?(\d(\.\d+)?e[-+]\d\d?|inf)", text.strip()):
        return float(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
        is_plain = isinstance(value, int | float | list | tuple | dict | None)
        if is_plain and "".join(str(value).split()) == "".join(text.split()):
            return value
    return text


def _split_unstepped(points: list[Point]) -> tuple[list[Point], list[Point]]:
    """Returns a metric's curve, and the values that were given no step once it had begun.

    Those are stored at 0, as is the first of a curve that goes on to start again.
    """
    begun = next((i for i, point in enumerate(points) if point.step), len(points))
    curve, unstepped, following = list[Point](), list[Point](), math.inf
    for point in reversed(points[begun:]):
        following = point.step or following
        (curve if point.step or following <= points[begun].step else unstepped).append(point)
    return points[:begun] + curve[::-1], unstepped[::-1]


def _build_history(
    run: _Row, params: dict[str, str], tags: dict[str, str], values: Iterable[_Value]
) -> History:
    history, points = History(), defaultdict[str, list[Point]](list)
    for number, (name, at, step, value) in enumerate(values):
        points[name].append(Point(number, history.read_date(at, name), step, value))
    unstepped = [name for name, some in points.items() if not any(point.step for point in some)]
    for name in unstepped:  # 0 is what `log_metric` stores when it is given no step
        points[name] = [point._replace(step=i) for i, point in enumerate(points[name])]
    if counted := [name for name in unstepped if len(points[name]) > 1]:
        history.remarks.append(f"steps by counting, as all are 0: {min(counted)!r:.60}")
    for name, some in points.items():
        history.found.points[name], history.found.superseded[name] = _split_unstepped(some)
    summary = {name: some[-1].value for name, some in history.found.superseded.items() if some}
    if summary:
        history.remarks.append(f"in the summary, as it was given no step: {min(summary)!r:.60}")
    restarts.set_aside_abandoned(history.found)
    history.found.params = {name: _parse_param(params[name]) for name in sorted(params)}
    history.status = _STATUSES.get(str(run.get("status")))
    times = (point.at for some in points.values() for point in some)
    dates = [history.read_date(run.get(key), key) for key in ("start_time", "end_time")]
    history.ended = max([*dates, *times])
    history.about = {
        "name": tags.get("mlflow.runName") or run["title"],
        "project": run["project"],
        "group": run["name_run"](tags.get("mlflow.parentRunId", "")),
        "note": tags.get("mlflow.note.content"),
        "summary": summary,
        "mlflow_tags": {key: tags[key] for key in sorted(tags) if not key.startswith("mlflow.")},
    }
    return history


def _describe_run(
    run: _Row, home: Path, parts: list[Path], place: Path, read: Callable[[_Row], History]
) -> TrackedRun:
    is_deleted = run.get("lifecycle_stage") == "deleted"
    return TrackedRun(
        home=home,
        ids=[f"mlflow/{home.name}"],
        parts=parts,
        place=place,
        started=parse_date(run.get("start_time")),
        read=lambda _: read(run),
        folders=[home],
        names=[home.name, run["title"]],
        skipped="it was deleted in MLflow; restore it there to import it" if is_deleted else None,
    )


def _name_models(run: TrackedRun, models: list[tuple[str, str, int]]) -> None:
    """Names each logged model, given its id, name and step. A step of 0 may mean none."""
    for key, name, step in models:
        has_steps = any(other[2] for other in models if other[1] == name)
        run.models[key] = f"{name}-step={step}" if has_steps else name


@contextmanager
def _open_database(path: Path) -> Iterator[Callable[..., Iterator[_Row]]]:
    """Yields a function that runs a query. Nothing is written, to the file or beside it."""
    with open(path, "rb") as file:
        is_wal = file.read(19)[18:] == b"\2"
    # Even to read a closed database in WAL mode, SQLite would make two files beside it.
    mode = "immutable=1" if is_wal and not Path(f"{path.resolve()}-wal").exists() else "mode=ro"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, timeout=30)) as database:
            database.row_factory = sqlite3.Row
            yield lambda query, *values: map(dict, database.execute(query, values))
    except sqlite3.Error as error:
        advice = "if its writer was killed, open it once with MLflow"
        raise ValueError(f"it cannot be read as a database ({error}); {advice}") from None


def _restore_value(row: _Row) -> float:
    """Undoes what MLflow does to the values that SQL cannot hold."""
    value: float = math.nan if row.get("is_nan") else row["value"]
    return value * math.inf if abs(value) == sys.float_info.max else value


def _read_from_database(path: Path, run: _Row) -> History:
    with _open_database(path) as query:
        params, tags, metrics = (
            query(f"SELECT * FROM {table} WHERE run_uuid = ? ORDER BY rowid", run["run_uuid"])
            for table in ("params", "tags", "metrics")
        )
        texts = [{row["key"]: row["value"] or "" for row in rows} for rows in (params, tags)]
        values = [(m["key"], m["timestamp"], m.get("step", 0), _restore_value(m)) for m in metrics]
    return _build_history(run, texts[0], texts[1], values)


def _note_artifacts(run: _Row, listing: Listing, reasons: dict[Path, str]) -> None:
    """Names a run's artifacts if they are on this machine, and outside what is being imported."""
    folder = Path(unquote(str(run.get("artifact_uri")).removeprefix("file://")))
    if folder.is_absolute() and folder not in listing and os.path.isdir(folder):
        is_here = folder.resolve() in listing or any(p.name == run["run_uuid"] for p in listing)
        if not is_here and any(folder.iterdir()):
            reasons[folder] = (
                "it holds a run's artifacts; import a folder that has it and the database"
            )


def _find_in_database(path: Path, listing: Listing, reasons: dict[Path, str]) -> list[TrackedRun]:
    with _open_database(path) as query:
        tables = {row["name"] for row in query("SELECT name FROM sqlite_master")}
        if not tables >= {"experiments", "runs", "params", "tags", "metrics", "alembic_version"}:
            return []
        projects = {row["experiment_id"]: row["name"] for row in query("SELECT * FROM experiments")}
        rows, models = list(query("SELECT * FROM runs")), defaultdict(list)
        titles = {row["run_uuid"]: row["name"] or row["run_uuid"] for row in rows}
        for tag in query("SELECT * FROM tags WHERE key = 'mlflow.runName'"):
            titles[tag["run_uuid"]] = tag["value"]
        if "logged_models" in tables:
            outputs = query("SELECT * FROM inputs WHERE destination_type = 'MODEL_OUTPUT'")
            steps = {row["destination_id"]: row["step"] for row in outputs}
            for m in query("SELECT * FROM logged_models"):
                key = m["model_id"]
                models[m["source_run_id"]].append((key, m["name"], steps.get(key, 0)))
    found, read = [], functools.partial(_read_from_database, path)
    parts = [path, *filter(Path.exists, [Path(f"{path.resolve()}-wal")])]
    for row in rows:
        key, project = row["run_uuid"], projects.get(row["experiment_id"])
        row |= {"title": titles[key], "project": project, "name_run": titles.get}
        found.append(run := _describe_run(row, path / key, parts, path.parent, read))
        _name_models(run, models[key])
        _note_artifacts(row, listing, reasons)
    return found


def _read_meta(folder: Path) -> _Row:
    """Returns a folder's `meta.yaml` with every value as text, since an id may look like 1e5."""
    from ruamel import yaml

    try:
        meta = yaml.YAML(typ="base", pure=True).load(decoding.read(folder / _META))
    except yaml.YAMLError:
        meta = None
    if not isinstance(meta, dict):
        raise ValueError("it is half written or damaged; a later import will try it again")
    return meta


def _read_from_folder(folder: Path, parts: list[Path], run: _Row) -> History:
    texts, values, problems = defaultdict[str, dict[str, str]](dict), list[_Value](), []
    for path in parts:
        kind, _, name = path.relative_to(folder).as_posix().partition("/")
        if kind in ("params", "tags", "metrics"):
            texts[kind][name] = decoding.decode(path.read_bytes(), "replace")
    for name, text in texts["metrics"].items():
        *lines, last = (text + "\n" * (run.get("status") in _STATUSES)).split("\n")
        faulty = [len(lines) + 1] if last.strip() else []  # a live run's 120 may be cut to 12
        for number, fields in enumerate(map(str.split, lines), 1):
            try:  # before MLflow 1.0 there was no step, and after it may come a data set
                if fields:
                    at, value, step, *_ = *fields, "0"
                    values.append((name, int(at), int(step), float(value)))
            except ValueError:
                faulty.append(number)
        if faulty:
            problems.append(
                f"line {min(faulty)} of metrics/{name} is half written or damaged, and was left "
                f"out ({len(faulty):,} such lines)"
            )
    history = _build_history(run, texts["params"], texts["tags"], values)
    history.found.problems = problems
    return history


def _take_own_files(listing: Listing) -> dict[Path, list[Path]]:
    """Takes out the files of MLflow's own, and returns those of each run and logged model."""
    owners, owned = dict[Path, Path](), defaultdict[Path, list[Path]](list)
    for folder, paths in listing.items():
        is_run = _RUN.fullmatch(folder.name) and folder.parent.name != "datasets"
        if folder.parent in owners and (folder.name != "artifacts" or folder.parent not in owned):
            owners[folder] = owners[folder.parent]
            owned[owners[folder]] += paths
            paths.clear()
        elif folder / _META in paths and (is_run or _MODEL.fullmatch(folder.name)):
            owners[folder], owned[folder] = folder, [folder / _META]
            paths.remove(folder / _META)
    stores = {folder.parent.parent for folder in owned if _RUN.fullmatch(folder.name)}
    for folder, paths in listing.items():  # those of experiments, data sets and the registry
        if folder / _META in paths and any(
            p in stores or p.name == "mlruns" for p in folder.parents
        ):
            paths.remove(folder / _META)
    return owned


def _find_in_folders(listing: Listing, reasons: dict[Path, str]) -> list[TrackedRun]:
    owned, metas = _take_own_files(listing), dict[Path, _Row]()
    homes = [folder for folder in owned if _RUN.fullmatch(folder.name)]
    outputs = (p.parent for home in homes for p in owned[home] if p.match(f"outputs/*/{_META}"))
    experiments = {home.parent for home in homes if (home.parent / _META).exists()}
    for folder in (*owned, *outputs, *experiments):
        try:
            metas[folder] = _read_meta(folder)
        except (ValueError, OSError) as error:
            reasons[folder / _META] = str(error)
    steps, models = (
        {m.get("destination_id"): m.get("step") for m in metas.values()},
        defaultdict(list),
    )
    for folder, meta in metas.items():
        if meta.get("source_run_id"):
            step = keys.parse_step(steps.get(folder.name)) or 0
            models[meta["source_run_id"]].append((folder.name, meta.get("name", "model"), step))
    titles = {
        home.name: metas[home].get("run_name") or metas[home].get("name") or home.name
        for home in homes
        if home in metas
    }
    found = []
    for home in (home for home in homes if home in metas):
        project = metas.get(home.parent, {}).get("name")
        row = metas[home] | {"title": titles[home.name], "project": project, "name_run": titles.get}
        read = functools.partial(_read_from_folder, home, owned[home])
        found.append(run := _describe_run(row, home, owned[home], home.parent.parent.parent, read))
        _name_models(run, models[home.name])
    return found


def find_runs(listing: Listing, reasons: dict[Path, str]) -> list[TrackedRun]:
    """Returns the runs of every store. One that was copied to a newer store is read from that."""
    found = _find_in_folders(listing, reasons)
    for path in (path for paths in listing.values() for path in paths if path.suffix in _DATABASES):
        try:
            found += _find_in_database(path, listing, reasons) if path.is_file() else []
        except (ValueError, OSError) as error:
            if "ml" in path.stem.lower():  # any other is seldom MLflow's
                reasons[path] = str(error)
    newest = dict[str, TrackedRun]()
    for run in found:
        if (rival := newest.setdefault(run.ids[0], run)) is not run:
            newest[run.ids[0]] = max(run, rival, key=lambda each: each.stamp()[1])
    return list(newest.values())
