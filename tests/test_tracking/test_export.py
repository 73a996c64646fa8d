"""`tracking export`, read back by other programs, and the table of runs as Parquet."""

import csv
import datetime
import json
import math
import os
import pickle
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from commanding import run_command
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from arena import ratings
from arena._cli import rate_tables
from arena._ledger import Ledger
from tracking import NotFoundError, TrackingError, files, maintenance, runs, stats, storage

FROZEN = Path(__file__).parent.parent / "stores" / "1"
T0 = 1_800_000_000
ODD = "caf\udce9"  # a file name in Latin-1
TABLES = pytest.mark.parametrize("format", ["parquet", "csv"])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def read(folder, name, format):
    path = folder / f"{name}.{format}"
    return pd.read_parquet(path) if format == "parquet" else pd.read_csv(path)


def contents(folder):
    found = (path for path in folder.rglob("*") if path.name != ".eelo-export.lock")
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in found}


def logged(description="main/7", **params):
    run = runs.new_run(description=description, params=params)
    with stats.to_run(run):
        for step in (10, 20, 30):
            stats.mean("loss", step, count=4, step=step, at=T0 + step + 0.25)
    return run


def odd_runs():
    first = {"mixed": 1, "huge": 2**70, "blob": b"\xff", "model": {"width": 8, "opts": {}}}
    first |= {"lr": math.nan, ODD: ODD, "path": Path("/data"), "sizes": [1, "a"], "=key": -0.1}
    second = {"mixed": "1", "huge": 1, "lr": 0.1 + 0.2, "model": 3, "cmd": "=1+1", "cr": "a\r=b"}
    return [
        runs.new_run(description=ODD, params=first, day=datetime.date(2026, 1, 2), run="own"),
        runs.new_run(description="@sum", params=second, labels=["a", ODD]),
        runs.new_run(),
    ]


@TABLES
def test_tables_hold_every_kind_of_stat(out, format, monkeypatch):
    monkeypatch.setattr("tracking.maintenance._export.tables.ROWS", 2)
    run = runs.new_run()
    single = [
        "last",
        "silent",
        "max",
        "max_percent",
        "std",
        "timeaverage",
        "duty",
        "rate",
        "period",
    ]
    values = [0.1 + 0.2, -math.inf, math.nan, -1e-300, 3.0]
    with stats.to_run(run):
        stats.last("last", 99, step=2**62)  # the next attempt hides it
    with stats.to_run(run, resume_step=0):
        for i, x in enumerate(values):
            when = {"step": 2**53 + 1 if i == 4 else None, "at": T0 + i}
            for kind in single:
                getattr(stats, kind)(kind, x, **when)
            stats.cumsum("cumsum", i, **when)
        stats.mean("=mean", 3, count=4, step=1)
        stats.mean_percent(ODD, 1, count=4)
        stats.maxrate("maxrate", 2, count=10)
        stats.mean_std("band", 1, 0.25)
        stats.quantiles("spread", [3, 1, 2])
        stats.line("line", [1, 2], [5, 6])
    maintenance.export(run, out, format)
    table = read(out, "stats", format)
    of = dict(list(table.groupby("channel")))
    for kind in single:
        np.testing.assert_allclose(of[kind].value, values, rtol=1e-15)
        assert set(of[kind].kind) == {kind} and of[kind].step.isna().sum() == 4
    assert [at.timestamp() for at in pd.to_datetime(of["last"]["at"])] == [*range(T0, T0 + 5)]
    assert of["cumsum"].value.tolist() == [0, 1, 3, 6, 10]
    mean = of["'=mean" if format == "csv" else "=mean"]
    assert mean[["step", "value", "total", "count"]].to_numpy().tolist() == [[1, 0.75, 3, 4]]
    assert of["caf\\udce9"].value.item() == 0.25 and of["maxrate"].value.item() == 5
    fields = {name: dict(zip(of[name].field, of[name].value, strict=True)) for name in of}
    assert fields["band"] == {"μ": 1, "σ": 0.25, "μ-": 0.5, "μ+": 1.5}
    assert fields["spread"] == {"0": 1, "50": 2, "100": 3}
    assert of["line"][["x", "value"]].to_numpy().tolist() == [[1, 5], [2, 6]]
    if format == "csv":
        assert f",{2**53 + 1},value,3.0," in (text := (out / "stats.csv").read_text())
        assert ",0.30000000000000004," in text
    else:
        assert 2**53 + 1 in pq.read_table(out / "stats.parquet")["step"].to_pylist()
    assert read(out, "ratings", format).empty and not (out / "results").exists()


@TABLES
def test_histograms_and_files_are_exported(out, format):
    run, values = runs.new_run(), np.random.default_rng(0).normal(size=200)
    with stats.to_run(run):
        stats.histogram("w", [math.nan])
        stats.histogram("w", values, step=3)
    files.add(run, f"../{ODD}.txt", "one", step=4)
    files.add(run, "board.bin", b"two")
    maintenance.export(run, out, format)
    bins, (counts, edges) = read(out, "histograms", format), np.histogram(values, 64)
    assert bins["count"].tolist() == counts[counts > 0].tolist() and set(bins.step) == {3}
    np.testing.assert_allclose(bins.high, edges[1:][counts > 0])
    summary = read(out, "stats", format).dropna(subset="step").set_index("field").value
    assert summary["std"] == pytest.approx(values.std())
    listed = read(out, "files", format)
    assert [(out / path).read_text() for path in listed.path] == ["one", "two"]
    assert listed.name[0] == "../caf\\udce9.txt" and listed.step.dropna().tolist() == [4]


@TABLES
def test_any_params_are_exported(out, format):
    names = odd_runs()
    maintenance.export("*", out, format)
    if format == "csv":
        with open(out / "runs.csv", encoding="utf-8", newline="") as file:
            a, b, c = csv.DictReader(file)
        assert (b["cmd"], b["description"], a["'=key"]) == ("'=1+1", "'@sum", "-0.1")
        assert b["lr"] == "0.30000000000000004" and json.loads(b["labels"])[0] == "a"
    else:
        a, b, c = pq.read_table(out / "runs.parquet").to_pylist()
        assert (b["cmd"], b["lr"], b["labels"]) == ("=1+1", 0.1 + 0.2, ["a", "caf\\udce9"])
    assert [row["run"] for row in (a, b, c)] == names and a["run_"] == "own"
    assert (a["mixed"], b["mixed"], a["huge"]) == ("1", '"1"', str(2**70)) and not c["mixed"]
    assert (a["path"], a["day"], b["cr"]) == ("/data", "2026-01-02", "a\r=b")
    assert a["description"] == a["caf\\udce9"] == "caf\\udce9" and int(a["model.width"]) == 8
    params = json.loads(a["params"])
    assert (params[ODD], params["blob"]) == (ODD, {"$bytes": "/w=="})
    assert params["lr"] == {"$float": "nan"} and params["sizes"] == [1, "a"]


def test_the_table_of_runs_is_a_plain_dataframe():
    names, table = odd_runs(), runs.pandas()
    assert table["params"].iloc[1]["model"] == 3 and type(table["_env"].iloc[0]) is dict
    assert table[["description", "status"]].iloc[0].tolist() == [ODD, "new"]
    loaded = pickle.loads(pickle.dumps(table := runs.pandas(names[1:])))
    assert type(loaded) is pd.DataFrame
    pd.testing.assert_frame_equal(loaded, table)
    pd.testing.assert_frame_equal(table, loaded)


@pytest.mark.slow
def test_commands_list_runs_with_undecodable_text(python):
    odd_runs()
    assert "caf\\udce9" in python("-m", "tracking", "ls").stdout


@TABLES
@pytest.mark.filterwarnings("ignore::arena.ratings.RatingWarning")
def test_results_give_the_ledgers_ratings(root, out, format):
    shutil.copytree(FROZEN, root)
    with closing(sqlite3.connect(root / "ledger.sqlite")) as db, db:
        # A longer series of the same games, which outdates the stored rating.
        db.execute(
            """INSERT INTO results SELECT rules, player1, player2, seed, start, games + 5,
            wins1 + 5, wins2, draws, moves, NULL FROM results WHERE rules = 'hex-2/v1'
            AND player1 IN (SELECT player FROM names WHERE name LIKE '%frozen%')"""
        )
    maintenance.export("*", out, format)
    ledger = rate_tables.rate_ledger("reference", rate_tables.RateOptions())
    paths = sorted((out / "results").iterdir())
    assert len(paths) == ledger.rules.nunique() == 2
    repeats = 0
    for path in paths:
        games = read(path.parent, path.stem, format)
        fit = ratings.fit(ratings.read(path) if format == "csv" else games, "reference").table
        expected = ledger[ledger.rules == games.rules[0]]
        assert set(fit.index) == set(expected.index)
        np.testing.assert_allclose(fit.eelo[expected.index], expected.eelo, atol=1e-6)
        stored = Ledger().details_by_name(games.rules[0])
        stored.attrs.clear()  # a file does not say which players are snapshots
        errors = ratings.fit(stored, "reference").table.stderr
        np.testing.assert_allclose(sorted(fit.stderr), sorted(errors), atol=1e-6)
        repeats += (games.times - 1).sum()
    assert repeats == 2
    (rating,) = read(out, "ratings", format).itertuples()
    eelo = ledger[ledger.rules == rating.rules].eelo[rating.player]
    assert rating.eelo == pytest.approx(eelo) and eelo > -2  # it was stored as -2.63
    curve = read(out, "stats", format).query("channel == 'elo-reference' and field == 'μ'")
    assert curve.value.iloc[0] == pytest.approx(eelo)
    assert json.loads(read(out, "snapshots", format).metadata[0])["n_flops"] == 10


def test_a_users_own_rating_is_exported_with_no_player(out):
    storage.save_snapshot(runs.new_run(), {}, rated={"elo-mohex": [{"eelo": 0.5}]})
    maintenance.export("*", out, "csv")
    (rating,) = read(out, "ratings", "csv").itertuples()
    assert (rating.anchor, rating.eelo) == ("mohex", 0.5) and pd.isna(rating.player)


def test_a_selection_leaves_out_other_runs_games(root, out):
    shutil.copytree(FROZEN, root)
    (frozen,), other = runs.select("*"), logged()
    with closing(sqlite3.connect(root / "ledger.sqlite")) as db, db:
        db.execute("INSERT INTO names VALUES ('x', ?)", (f"{other}:0@2",))
        db.execute(
            """INSERT INTO results SELECT 'hex-2/v1', 'x', player, 0, 0, 3, 2, 1, 0, 9, NULL
            FROM names WHERE name = 'random'"""
        )
    for run, absent, leagues in ((frozen, other, 2), (other, frozen, 1)):
        maintenance.export(run, out, "csv")
        texts = [path.read_text() for path in (out / "results").iterdir()]
        assert len(texts) == leagues
        assert all(run in t and "reference,random" in t and absent not in t for t in texts)


def test_curves_have_one_point_for_each_step(out):
    run = runs.new_run("a", description="../..")
    start = runs.pandas()["_created"].iloc[0].timestamp()
    with stats.to_run(run):
        for i, (step, x) in enumerate([(5, 1), (5, 3), (2, 7), (None, 8), (None, 9)]):
            stats.mean("loss", x, step=step, at=T0 + i)
        for seconds in (2, 6):
            stats.rate("games", 8, at=start + seconds)
        stats.mean_std("elo", 1, 2, step=3)
        stats.last("elo/σ", 1e300, step=3)
    (path,) = maintenance.export(run, out, "tensorboard")
    assert path.parent == out / run
    events = EventAccumulator(str(path)).Reload()
    points = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
    assert [point.wall_time for point in points["loss"]] == [T0 + 2, T0 + 1]
    assert {tag: [(p.step, p.value) for p in some] for tag, some in points.items()} == {
        "loss": [(2, 7), (5, 2)],
        "loss (no step)": [(0, 8), (1, 9)],
        "games": [(0, 4), (1, 2)],
        "elo": [(3, 1)],
        "elo/σ": [(3, 2)],
        "elo/σ_": [(3, math.inf)],
    }


@pytest.mark.parametrize("format", ["csv", "tensorboard"])
def test_exporting_again_replaces_only_the_last_export(out, tmp_path, format):
    kept, dropped = logged("a"), logged("b")
    maintenance.export("*", out, format)
    mine = {"notes.csv": b"1", f"a/{kept}/notes.txt": b"2"}
    for name, data in mine.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(data)
    maintenance.export(kept, out, format)
    maintenance.export(kept, tmp_path / "fresh", format)
    folders = {"a": False, f"a/{kept}": False}
    assert contents(out) == contents(tmp_path / "fresh") | mine | folders
    assert dropped not in repr(contents(out))


KILLED = """
import itertools, os, signal, sys
from tracking import maintenance
from tracking.maintenance._export import events

def mortal(call):
    def counted(*args, **options):
        if next(calls) == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*args, **options)
    return counted

for last in itertools.count():
    folder, calls = f"{sys.argv[1]}/{last}", itertools.count()
    maintenance.export("a", folder, "tensorboard")
    if not (child := os.fork()):
        os.replace, os.unlink, os.rmdir = map(mortal, (os.replace, os.unlink, os.rmdir))
        maintenance.export("b", folder, "tensorboard")
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(status, "torch" in sys.modules)
    if status != -signal.SIGKILL:
        break
"""


@pytest.mark.slow
def test_a_killed_export_is_mended_by_the_next(python, out, tmp_path):
    for description in "abbc":
        logged(description)
    *killed, last = python("-c", KILLED, out, fresh=True).stdout.splitlines()
    assert len(killed) > 8 and set(killed) == {f"{-signal.SIGKILL} False"} and last == "0 False"
    maintenance.export("c", tmp_path / "fresh", "tensorboard")
    for folder in out.iterdir():
        maintenance.export("c", folder, "tensorboard")
        assert contents(folder) == contents(tmp_path / "fresh")


def test_mistakes_are_refused_before_anything_changes(root, out, monkeypatch):
    run = logged()
    out.mkdir()
    (out / "stats.csv").write_text("mine")
    (damaged := out / "damaged").mkdir()
    (damaged / ".eelo-export-tensorboard.json").write_text('["../../store/eelo-store.json"]')
    before = contents(out)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pyarrow", None)
        with pytest.raises(TrackingError, match=re.escape("pip install pyarrow")):
            maintenance.export(run, out)
    for folder, format, message in [
        (out, "csv", "stats.csv is in the way"),
        (damaged, "tensorboard", "is damaged"),
        (out, "xlsx", "the formats are parquet"),
        (out / "stats.csv", "csv", "is a file"),
        (root / "runs" / "out", "csv", "in the store's runs/"),
        ("", "csv", "give a folder"),
    ]:
        with pytest.raises(TrackingError, match=message):
            maintenance.export(run, folder, format)
    for selection in ("nothing/*", []):
        with pytest.raises(NotFoundError):
            maintenance.export(selection, out, "csv")
    assert contents(out) == before and os.listdir(root / "runs") == [run]


@pytest.mark.slow
def test_a_real_tensorboard_loads_the_export(out, tmp_path):
    run, other = logged(width=64, model={"act": "relu"}), odd_runs()[0]
    with runs.update(run) as info:
        info["note"] = "<b>*best*</b>"
    with stats.to_run(run, helper=True):
        stats.histogram("weights", [0, 0, 64], step=7, at=T0)
        for values in ([0, 1], [math.nan], [64, 64]):
            stats.histogram("weights", values, step=8, at=T0 + 1)
    pictures = [files.add(run, "board.png", np.eye(3) / step, step=step) for step in (2, 1)]
    files.add(run, "moves.txt", "a1\n# b2")
    files.add(run, "weights.bin", b"\xff")
    run_command("tracking", "export", "--output", out, "--format", "tensorboard")
    name = f"main-7/{run}"

    def get(route, **query):
        url = f"{address}data/{route}?{urllib.parse.urlencode(query)}"
        with opener.open(url, timeout=60) as reply:
            return json.load(reply) if "json" in reply.headers["Content-Type"] else reply.read()

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", out, "--host", "127.0.0.1"]
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "text": True}
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, **options) as server:
        try:
            lines = (re.search(r"http://127.0.0.1:\d+/", line) for line in server.stderr)
            address = next(filter(None, lines))[0]
            for _ in range(600):
                texts = get("plugin/text/tags")  # the last thing in a run's file
                if "run/note" in texts.get(name, ()) and len(texts) == 3:
                    break
                time.sleep(0.1)
            assert name in get("runs")
            loss = get("plugin/scalars/scalars", run=name, tag="loss")
            assert loss == [[T0 + step + 0.25, step, step / 4] for step in (10, 20, 30)]
            (note,) = get("plugin/text/text", run=name, tag="run/note")
            assert "&lt;b&gt;*best*&lt;/b&gt;" in note["text"]
            (moves,) = get("plugin/text/text", run=name, tag="moves.txt")
            assert "a1\n# b2" in moves["text"]
            shown = get("plugin/histograms/histograms", run=name, tag="weights")
            assert [(at, step, [b for b in bins if b[2]]) for at, step, bins in shown] == [
                (T0, 7, [[0, 1, 2], [63, 64, 1]]),
                (T0 + 1, 8, [[0, 1, 2], [63, 64, 2]]),
            ]
            images = get("plugin/images/images", run=name, tag="board.png")
            assert [image["step"] for image in images] == [1, 2]
            query = dict(urllib.parse.parse_qsl(images[1]["query"]))
            assert get("plugin/images/individualImage", **query) == pictures[0].path.read_bytes()
            statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS"]
            asked = {"experimentName": "", "allowedStatuses": statuses, "sliceSize": 9}
            groups = get("plugin/hparams/session_groups", request=json.dumps(asked))[
                "sessionGroups"
            ]
            hparams = {group["name"]: group.get("hparams") for group in groups}
            assert hparams[run] == {"width": 64, "model.act": "relu"}
            assert (hparams[other]["huge"], hparams[other]["lr"]) == (str(2**70), "nan")
        finally:
            server.terminate()
