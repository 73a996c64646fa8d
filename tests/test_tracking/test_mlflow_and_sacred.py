"""`migrations.folders` reads what the real MLflow and Sacred write."""

import contextlib
import datetime
import json
import math
import shutil
import sqlite3
import time

import pytest
from importing import held, migrate
from repos import put
from trackers import SECRET, find_run, list_leaks, list_runs, read_curves, read_tree, run_script

from tracking import runs, stats

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Stored .redacted.")]

PARAMS = {
    "lr": 0.01,
    "tiny": 1e-05,
    "width": 64,
    "on": True,
    "none": None,
    "layers": [64, 64],
    "optim/betas": (0.9, 0.99),
    "model": {"depth": 2},
    "id": "007",
    "version": "3.10",
    "hash": "1234e567",
    "code": "__import__('os')",
    "who": "José",
    "config.json": "",
}
MLFLOW = f"""
import mlflow

for store in ("folder", "database"):
    os.makedirs(store)
    here = os.path.abspath(store)
    mlflow.set_tracking_uri(f"{{here}}/mlruns" if store == "folder" else f"sqlite:///{{here}}/mlflow.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment(
        "hex", None if store == "folder" else f"{{here}}/mlruns/1"
    ))
    with mlflow.start_run(run_name="sweep"):
        with mlflow.start_run(run_name="a", nested=True, description="first", tags={{"k": "v"}}):
            mlflow.log_params({PARAMS!r} | {{"api_key": SECRET}})
            mlflow.set_tag("token", SECRET)
            for i, (step, value) in enumerate([(1, 0.1), (3, 2), (3, 3), (2, 1e-300)]):
                mlflow.log_metric("train/loss", value, step, timestamp=2_000_000_000_000 + 500 * i)
            for step, value in enumerate(["nan", "inf", "-inf"]):
                mlflow.log_metric("model.pt", float(value), step)
            for value in (5, 6):
                mlflow.log_metric("unstepped", value)
            dataset = mlflow.entities.Dataset("set", "abc", "code", "{{}}")
            mlflow.log_metric("scored", 1, step=9, dataset=dataset)
            save("../step_5.safetensors", 5)
            mlflow.log_artifact("../step_5.safetensors", "checkpoints")
            for step in (20, 10):
                model = mlflow.initialize_logged_model("model", mlflow.active_run().info.run_id)
                output = mlflow.entities.LoggedModelOutput(model.model_id, step)
                mlflow.MlflowClient().log_outputs(mlflow.active_run().info.run_id, [output])
                save("../saved/data/model.safetensors", step)
                mlflow.MlflowClient().log_model_artifacts(model.model_id, "../saved")
    for status in ("FAILED", "KILLED", "RUNNING"):
        mlflow.start_run(run_name=status)
        mlflow.log_metric("loss", 1, 1)
        for step in range(5 * (status == "KILLED")):
            mlflow.log_metric("cost", step, step)
        mlflow.end_run(status)
    with mlflow.start_run(run_name="gone") as run:
        mlflow.log_metric("loss", 1, 1)
    mlflow.delete_run(run.info.run_id)
"""
GROW = """
import mlflow

for uri in ("folder/mlruns", "sqlite:///database/mlflow.db"):
    client = mlflow.MlflowClient(uri)
    experiment = client.get_experiment_by_name("hex").experiment_id
    (run,) = client.search_runs([experiment], "attributes.run_name = 'RUNNING'")
    client.log_metric(key := run.info.run_id, "loss", 0.5, step=2)
    client.log_param(key, "late", 1)
    (run,) = client.search_runs([experiment], "attributes.run_name = 'KILLED'")
    mlflow.set_tracking_uri(uri)
    with mlflow.start_run(run_id=run.info.run_id):
        for step in range(3, 7):
            mlflow.log_metric("cost", 100 + step, step)
    client.update_run(key, "FINISHED", "renamed")
"""
SACRED = """
import collections, pathlib
from trackers import import_sacred

sacred = import_sacred()
sacred.SETTINGS.CAPTURE_MODE = "sys"
sacred.SETTINGS.HOST_INFO.INCLUDE_GPU_INFO = sacred.SETTINGS.HOST_INFO.INCLUDE_CPU_INFO = False
sacred.SETTINGS.HOST_INFO.CAPTURED_ENV = ["HF_TOKEN"]
experiment = sacred.Experiment("hex", save_git_info=False)
experiment.observers.append(sacred.observers.FileStorageObserver("sacred"))

class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)

layers = [64, 64]
experiment.add_config(
    model={"layers": layers, "betas": (0.9, 0.99)}, again=layers, seed=1, api_key=SECRET, end=None,
    rate=np.float32(0.5), out=pathlib.Path("/a/b"), kind=collections.Counter, trap=Trap(),
)

@experiment.main
def main(_run, end):
    print(SECRET)
    for step, value in [(10, 0.1), (20, np.float32(2)), (30, float("inf"))]:
        _run.log_scalar("train.loss", value, step)
    _run.log_scalar("counted", 7)
    _run.log_scalar("counted", "text")
    same = np.float64(0.5)
    _run.info.update(won=[same, same, np.float64(1)], won_T=[100, 200, 300], best=np.int64(3))
    save("../step_30.safetensors", 30)
    _run.add_artifact("../step_30.safetensors")
    if end:
        raise {"error": ValueError, "interrupt": KeyboardInterrupt}[end]
    return 0.75

experiment.run(options={"--comment": "first"})
for end in ("error", "interrupt"):
    try:
        experiment.run(config_updates={"end": end})
    except BaseException:
        pass
experiment.observers[0].copy_sources = False
experiment.run(options={"--queue": True})
"""


@pytest.fixture(scope="module")
def stores(python, tmp_path_factory):
    run_script(python, folder := tmp_path_factory.mktemp("mlflow") / "old", MLFLOW)
    return folder


@pytest.fixture(scope="module")
def observed(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sacred") / "old"
    run_script(python, folder, SACRED, TZ="Asia/Tokyo", HF_TOKEN=SECRET)
    return folder, time.time()


def list_statuses():
    return {runs.info(run)["description"]: runs.status(run) for run in list_runs()}


@pytest.mark.parametrize("store", ["folder", "database"])
def test_mlflow_runs_come_back_equal(stores, store, root):
    before = read_tree(stores)
    report = migrate(stores / store)
    assert not report.problems and not report.failed
    assert ["deleted in MLflow" in reason for reason in report.skipped.values()] == [True]
    assert list_statuses() == {
        "hex/sweep": "finished",
        "hex/a": "finished",
        "hex/FAILED": "failed",
        "hex/KILLED": "killed",
        "hex/RUNNING": "killed",
    }
    info = runs.info(run := find_run("hex/a"))
    assert info["params"] == PARAMS | {"api_key": "[redacted]"}
    assert all(type(info["params"][name]) is type(value) for name, value in PARAMS.items())
    assert (info["group"], info["note"]) == ("sweep", "first")
    assert info["mlflow_tags"] == {"k": "v", "token": "[redacted]"}
    curves = read_curves(run)
    assert str([float(x) for _, x in curves.pop("model.pt")]) == "[nan, inf, -inf]"
    assert curves == {
        "train/loss": [(1, 0.1), (3, 2), (3, 3), (2, 1e-300)],
        "unstepped": [(0, 5), (1, 6)],
        "scored": [(9, 1)],
    }
    times = runs.pandas().loc[run, "_created"] + stats.records(run, "train/loss").index
    assert [at.timestamp() for at in times] == [2e9, 2e9 + 0.5, 2e9 + 1, 2e9 + 1.5]
    assert held(run) == [(5, 5), (10, 10), (20, 20)]
    assert migrate(stores / store).unchanged == report.changed
    assert not list_leaks(root) and read_tree(stores) == before


def test_mlflow_runs_are_followed(stores, python, tmp_path):
    old = shutil.copytree(stores, tmp_path / "old")
    assert len(migrate(old).changed) == 10
    run_script(python, old, GROW)
    report = migrate(old)
    assert len(report.changed) == 4 and len(report.unchanged) == 6
    reopened = [run for run in report.changed if stats.exists(run, "cost")]
    for run in reopened:
        assert list(stats.points(run, "cost", by="step")["value"]) == [0, 1, 2, 103, 104, 105, 106]
        assert len(stats.records(run, "cost", superseded=True)) == 9
    assert len(reopened) == 2
    for run in {*report.changed} - {*reopened}:
        info = runs.info(run)
        assert (info["description"], runs.status(run)) == ("hex/renamed", "finished")
        assert info["params"] == {"late": 1} and read_curves(run) == {"loss": [(1, 1), (2, 0.5)]}


def test_a_database_of_any_version_is_read_and_left_alone(stores, tmp_path):
    (old := tmp_path / "a?b#c%41").mkdir()
    path = shutil.copy(stores / "database/mlflow.db", old / "tracking.sqlite")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "UPDATE alembic_version SET version_num = 'other'; DROP TABLE logged_models;"
            "PRAGMA journal_mode = WAL"
        )
    put(old, {"other.db": "no database", "mlflow.db": "no database"})
    before, report = read_tree(old), migrate(old)
    assert len(report.changed) == 5 and read_tree(old) == before
    assert [problem.path.name for problem in report.problems] == ["mlflow.db", "artifacts"]
    with contextlib.closing(sqlite3.connect(path)) as database:  # which keeps it in the -wal file
        database.executescript("UPDATE runs SET status = 'FAILED'")
        migrate(old)
    assert set(list_statuses().values()) == {"failed"}


def test_a_half_written_metric_waits(tmp_path):
    run = f"mlruns/0/{'1' * 32}"
    texts = {"meta.yaml": "status: 1", "metrics/a": "1750000000000 2.0 11\n1750000000001 1.0 1"}
    put(tmp_path / "old", {f"{run}/{name}": text for name, text in texts.items()})
    report = migrate(tmp_path / "old")
    assert read_curves(*report.changed) == {"a": [(11, 2)]} and "line 2" in str(*report.problems)
    put(tmp_path / "old", {f"{run}/metrics/a": texts["metrics/a"] + "2\n"})
    assert read_curves(*migrate(tmp_path / "old").changed) == {"a": [(11, 2), (12, 1)]}


def write_mlflow(folder, curves, started="1750000000000"):
    run = f"mlruns/0/{'1' * 32}"
    put(folder, {f"{run}/meta.yaml": f"status: 3\nstart_time: {started}\nend_time: null"})
    for name, rows in curves.items():
        lines = (f"{1750000000000 + 1000 * at} {x} {step}\n" for at, step, x in rows)
        put(folder, {f"{run}/metrics/{name}": "".join(lines)})


def write_sacred(folder, curves, started="2025-06-15T15:06:40"):
    run = {"experiment": {"name": "e"}, "status": "COMPLETED", "start_time": started}
    metrics = {
        name: {
            "timestamps": [f"2025-06-15T15:07:{at:02}" for at, _, _ in rows],
            "steps": [step for _, step, _ in rows],
            "values": [x for _, _, x in rows],
        }
        for name, rows in curves.items()
    }
    parts = {"run.json": run, "config.json": {}, "metrics.json": metrics}
    put(folder, {f"1/{name}": json.dumps(part) for name, part in parts.items()})


def number_rows(steps):
    """A record's value is its place, and each `|` is a pause of ten seconds."""
    words = steps.split()
    times = [i + 10 * words[:i].count("|") for i, word in enumerate(words) if word != "|"]
    return list(zip(times, map(int, steps.replace("|", "").split()), range(99), strict=False))


@pytest.mark.parametrize("write", [write_mlflow, write_sacred])
@pytest.mark.parametrize(
    "curves",
    [
        {"0 1 2 3 4 | 2 3": [0, 1, 5, 6], "5 17 31 44 | 19 33": [0, 1, 4, 5]},
        {"0 1 2 3 | 0 1 2": [4, 5, 6], "1 2 3 4 5 | 4 5 | 2 3": [0, 7, 8]},
        {"0 1 2 3 | 3 4": [0, 1, 2, 4, 5], "0 1 2 3 | 1": [0, 2, 3, 4]},
        {"0 3 1 2": [0, 1, 2, 3], "0 | 1 1 | 2 | 3": [0, 1, 2, 3, 4], "1 | 1 2 2": [0, 1, 2, 3]},
    ],
)
def test_only_what_a_restart_abandoned_is_hidden(write, curves, tmp_path):
    rows = {f"m{i}": number_rows(steps) for i, steps in enumerate(curves)}
    for count in (4, 99):  # the second import finds that it has grown
        write(tmp_path / "old", {name: some[:count] for name, some in rows.items()})
        assert not migrate(tmp_path / "old").failed
    (run,) = list_runs()
    for (name, some), places in zip(rows.items(), curves.values(), strict=True):
        assert read_curves(run)[name] == [some[i][1:] for i in places]
        assert len(stats.records(run, name, superseded=True)) == len(some)


def test_a_value_with_no_step_after_an_mlflow_curve_is_its_summary(tmp_path):
    write_mlflow(tmp_path / "old", {"a": number_rows("0 1 2 0"), "b": number_rows("1 2 3 0 | 3 4")})
    (run,) = migrate(tmp_path / "old").changed
    assert read_curves(run) == {
        "a": [(0, 0), (1, 1), (2, 2)],
        "b": [(1, 0), (2, 1), (3, 4), (4, 5)],
    }
    assert runs.info(run)["summary"] == {"a": 3, "b": 3}


@pytest.mark.parametrize("write", [write_mlflow, write_sacred])
@pytest.mark.parametrize("place", ["start_time", "x"])
def test_a_time_that_is_no_date_is_named(write, place, tmp_path):
    if place == "x":
        write(tmp_path / "old", {"x": [(0, 1, 1), (10**30, 2, 2)]})
    else:
        write(tmp_path / "old", {"x": [(0, 1, 1), (1, 2, 2)]}, started="last Tuesday")
    report = migrate(tmp_path / "old")
    assert read_curves(*report.changed) == {"x": [(1, 1), (2, 2)]}
    assert [f"in {place!r} is not a date" in p.reason for p in report.problems] == [True]


def test_the_reference_store(data):
    (run,) = migrate(data / "more-cases/mlruns").changed
    assert runs.info(run)["params"] == {"lr": 0.01}
    assert read_curves(run) == {"loss": [(1, 2), (2, 1)]}


def test_sacred_runs_come_back_equal(observed, root, monkeypatch, tmp_path):
    old, ended = observed
    monkeypatch.chdir(tmp_path)
    before, report = read_tree(old), migrate(old)
    assert list_statuses() == {"hex/1": "finished", "hex/2": "failed", "hex/3": "killed"}
    assert list(report.skipped.values()) == ["it is only queued"]
    assert {problem.path.suffix for problem in report.problems} == {".txt", ".py"}
    info = runs.info(run := find_run("hex/1"))
    assert info["params"] == {
        "model": {"layers": [64, 64], "betas": [0.9, 0.99]},
        "again": [64, 64],
        "seed": 1,
        "api_key": "[redacted]",
        "end": None,
        "rate": 0.5,
        "out": "/a/b",
        "kind": "collections.Counter",
        "trap": "ran",
    }
    assert (info["note"], info["summary"]) == ("first", {"best": 3, "result": 0.75})
    assert read_curves(run) == {
        "train.loss": [(10, 0.1), (20, 2), (30, math.inf)],
        "counted": [(0, 7)],
        "won": [(100, 0.5), (300, 1)],  # the file does not say which value came again
    }
    created = datetime.datetime.fromisoformat(info["_created"]).timestamp()
    logged = created + stats.records(run, "train.loss").index[0].total_seconds()
    assert ended - 3000 < created < logged < ended
    assert held(run) == [(30, 30)] and "not numbers: 'counted' and 1 more" in report.notes[run]
    assert not list_leaks(root) and read_tree(old) == before and not (tmp_path / "ran").exists()


def test_sacred_numbers_that_are_used_again_are_other_runs(observed, tmp_path):
    folder = shutil.copytree(observed[0] / "sacred/1", tmp_path / "old/1")
    whole = (folder / "metrics.json").read_text()
    put(folder, {"metrics.json": whole[:50]})
    report = migrate(folder.parent)
    (first,) = report.changed
    assert list(read_curves(first)) == ["won"] and "metrics.json" in report.problems[-1].reason
    put(folder, {"metrics.json": whole})
    assert migrate(folder.parent).changed == [first] and len(read_curves(first)) == 3
    shutil.rmtree(folder)
    shutil.copytree(observed[0] / "sacred/2", folder)
    (second,) = migrate(folder.parent).changed
    assert [runs.info(run)["params"]["end"] for run in (first, second)] == [None, "error"]


def test_a_folder_of_several_kinds_keeps_them_apart(stores, observed, tmp_path):
    old = shutil.copytree(stores / "folder", tmp_path / "old")
    shutil.copytree(observed[0], old, dirs_exist_ok=True)
    shutil.copytree(stores / "database", old, dirs_exist_ok=True)
    put(old, {"own/metrics.jsonl": json.dumps({"step": 1, "x": 2}), "config.yaml": "gamma: 1"})
    report = migrate(old, description="old", params={"game": "hex"})
    assert len(report.changed) == len(runs.select("old")) == 14 and not report.failed
    assert [run for run in report.changed if "gamma" in runs.info(run)["params"]] == [
        run for run in report.changed if "x" in stats.channels(run)
    ]
    assert len(migrate(old).unchanged) == 14
    migrate(old, configs="config.yaml")
    assert all(runs.info(run)["params"]["gamma"] == 1 for run in report.changed)
