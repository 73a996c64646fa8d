import datetime
import hashlib
import json
import math
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from importing import run_command
from repos import commit, contents, git, put, unstamped

from tracking import TrackingError, archive, files, logs, migrations, runs, stats, storage

QUIET = {"progress": False}
KILLED = Path(__file__).parent / "killed_migration.py"


@pytest.fixture
def repo(tmp_path):
    """A dirty repository with two tags, and three runs, of which the last has no tag in it."""
    folder = tmp_path / "repo"
    for version in "12":
        put(folder, {"src/a.py": version, ".gitattributes": "src export-ignore\n", ".env": "K=1"})
        commit(folder)
        git(folder, "tag", *(["-am", "Annotated"] if version == "2" else []), f"pavlov_v{version}")
    put(folder, {"src/a.py": "staged"})
    git(folder, "add", ".")
    put(folder, {"src/a.py": "edited", "untracked": ""})
    for tag in ("v1", "v2", "--missing"):
        runs.new_run(tag=tag)
    return folder


def test_tags_become_archives_and_the_repository_is_untouched(repo, root):
    before, stored, made = contents(repo), contents(root), runs.select("*")
    assert migrations.tags(repo, dry_run=True, **QUIET).changed == made[:2]
    assert contents(root) == stored
    report = migrations.tags(repo, **QUIET)
    assert [archive.show(run, "src/a.py") for run in made[:2]] == ["1", "2"]
    assert "no git tag 'pavlov_--missing'" in report.failed[made[2]] and report.problems[
        0
    ].path == Path(".env")
    assert [runs.info(run).get("tag") for run in made] == [None, None, "--missing"]
    assert contents(repo) == before
    stored = contents(root)
    assert migrations.tags(repo, **QUIET).unchanged == made[:2] and contents(root) == stored


def test_a_tag_stays_if_the_archive_does_not_read_back(repo):
    files.path(0, "archive.tar.gz").write_bytes(b"torn")
    assert "damaged" in migrations.tags(repo, **QUIET).failed[runs.resolve(0)]
    assert runs.info(0)["tag"] == "v1"
    shutil.copy(files.path(1, "archive.tar.gz"), files.path(2))
    assert runs.resolve(2) in migrations.tags(repo, **QUIET).failed and "tag" in runs.info(2)


def npr(fields, rows):
    header = repr({"descr": [("_time", "<M8[us]"), *fields], "shape": (0,)}).encode() + b"\n"
    records = np.array(rows, [("_time", "<M8[us]"), *fields])
    return b"\x93NUMPY\x03\x00" + struct.pack("<I", len(header)) + header + records.tobytes()


@pytest.fixture
def pavlov_root(tmp_path):
    for day in (1, 2):
        folder, time = (
            tmp_path / f"pavlov/2021-01-0{day} 23-59-50 a-b my run",
            f"2021-01-0{day} 23:59:5",
        )
        manifest = {
            f"stats.{name}.0.npr": {"kind": "mean"} for name in ("a.b", "torn", "gone", "bad")
        }
        manifest["storage.snapshot.3.pkl"] = {"_created": f"{time}5"}
        env = {"A_TOKEN": "hush-hush-hush", "JITTENS_PARAMS": "{'boardsize': 5, 'lr': 0.5}"}
        info = {"_created": f"{time}0+00:00", "_files": manifest, "_env": env, "boardsize": 9}
        series = npr([("count", "<i8"), ("total", "<f4")], [(f"{time}1", 2, 3), (f"{time}2", 2, 5)])
        put(
            folder,
            {
                "_info.json": json.dumps(info | {"note": "is hush-hush-hush"}),
                "stats.a.b.0.npr": series,
                "stats.torn.0.npr": series[:-3],
                "stats.bad.0.npr": series[:20],
                "logs.0.txt": b"18:59:52 INFO a: hush-hush-hush \xb1\nmore\n"
                b"00:00:01 INFO a: next\n",
                "arena.json": '[{"black_name": "a", "white_name": "b", "black_wins": 1}]',
                "storage.named.model.pkl": "never opened",
                "x.tmp": "",
            },
        )
        torch.save(
            {"agent": {"w": torch.ones(2)}, "n_samples": 7}, folder / "storage.snapshot.3.pkl"
        )
        torch.save(datetime.date(2021, 1, 1), folder / "storage.latest.pkl")
        put(tmp_path / "code", {"a.py": "a", "conf.py": "hush-hush-hush"})
        shutil.make_archive(str(folder / "archive"), "gztar", tmp_path / "code")
    put(tmp_path / "pavlov", {"unborn/_lock": "", "broken/_info.json": "{"})
    return tmp_path / "pavlov"


def test_pavlov_imports_what_it_can_and_names_the_rest(pavlov_root, root):
    source = contents(pavlov_root)
    dry = migrations.pavlov(pavlov_root, before="2021-01-02", dry_run=True, **QUIET)
    assert not root.exists()
    report = migrations.pavlov(pavlov_root, before="2021-01-02", **QUIET)
    assert (dry.changed, dry.problems) == (report.changed, report.problems)
    assert str(report) == "Runs: 1 done, 0 done before, 1 skipped, 1 failed. Problems with files: 6"
    for name in ("torn.0", "gone.0", "bad.0", "latest.pkl", "conf.py", "unborn"):
        assert sum(name in str(problem) for problem in report.problems) == 1
    (run,) = report.changed
    row = runs.pandas().loc[run]
    assert (
        run == "2021-01-01 23-59-50 a-b my run" and str(row._created) == "2021-01-01 23:59:50+00:00"
    )
    assert (row.description, row.boardsize, row.params) == ("my run", 9, {"lr": 0.5})
    assert stats.pandas(run, "a.b").tolist() == [2] and stats.pandas(run, "torn").tolist() == [1.5]
    assert storage.snapshots(run)[3]["_created"] == "2021-01-01T23:59:55.000000+00:00"
    assert storage.snapshots(run)[3]["n_samples"] == storage.load_snapshot(run, 3)["n_samples"] == 7
    assert logs.read(run).splitlines() == [
        "2021-01-01T23:59:52.000000Z INFO a: [redacted] ±",
        "\tmore",
        "2021-01-02T05:00:01.000000Z INFO a: next",
    ]
    assert (
        archive.ls(run) == ["a.py"] and b"black_wins" in files.path(run, "arena.json").read_bytes()
    )
    assert not any(b"hush" in data for data in contents(root).values())
    stored = contents(root)
    assert migrations.pavlov(pavlov_root, min_snapshots=2, **QUIET).unchanged == [run]
    assert contents(root) == stored and contents(pavlov_root) == source
    runs.delete(run)
    assert migrations.pavlov(pavlov_root, since="2021-01-03", **QUIET).changed == []


def test_pavlov_takes_a_file_that_has_turned_up_since(pavlov_root):
    folder = min(pavlov_root.iterdir())
    put(folder, {"plots/a.txt": "kept", "stats.line.npz": "PK\x03\x04torn"})
    assert migrations.pavlov(pavlov_root, **QUIET).changed[0] == folder.name
    assert files.path(folder.name, "pavlov/plots/a.txt").read_text() == "kept"
    assert migrations.prune(before="2030-01-01", **QUIET).changed == []
    shutil.copy(folder / "stats.a.b.0.npr", folder / "stats.gone.0.npr")
    assert [migrations.pavlov(pavlov_root, **QUIET).changed for _ in range(2)] == [
        [folder.name],
        [],
    ]
    assert stats.pandas(folder.name, "gone").tolist() == [2]


LINES = [
    '{"type": "config", "timestamp": "2024-05-01T10:00:00", "config": {"lr": 0.1, "name": "é"}}',
    '{"type": "train", "step": 1, "timestamp": "2024-05-01T10:00:30", "loss": 2.0, "acc": null}',
    '{"type": "val", "step": 1, "timestamp": 1714557690000, "loss": 3, "val_acc": 0.5, "val/f": 1}',
    '{"step": 2, "timestamp": "2024-05-01T12:02:00+02:00", "loss": NaN, "grad": {"norm": 4}}',
]
CURVES = {"loss": [2, math.nan], "val/loss": [3], "val_acc": [0.5], "val/f": [1], "grad/norm": [4]}


def curves(run):
    return {name: stats.pandas(run, name, rule=None).tolist() for name in stats.channels(run)}


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(LINES).encode(),
        ("\r\n\r\n".join(LINES) + "\r\n").encode("utf-8-sig"),
        "\n".join(LINES).encode("utf-16"),
        "\n".join(LINES).encode("cp1252"),
    ],
    ids=["clean", "bom-crlf-blank", "utf-16", "windows-1252"],
)
def test_jsonl_reads_as_a_clean_file_does(tmp_path, data):
    put(tmp_path / "logs", {"a/b/metrics.jsonl": data})
    report = migrations.jsonl(tmp_path / "logs", **QUIET)
    (run,) = report.changed
    np.testing.assert_equal(curves(run), CURVES)
    info = runs.info(run)
    assert (info["params"], info["description"]) == ({"lr": 0.1, "name": "é"}, "logs/a/b")
    assert stats.records(run, "loss").index.total_seconds().tolist() == [30, 120]
    assert stats.records(run, "val/loss").index.total_seconds().tolist() == [90]
    assert stats.records(run, "loss").step.tolist() == [1, 2] and not report.problems


def test_jsonl_picks_up_a_half_written_line_and_keeps_a_rewritten_file_apart(tmp_path, root):
    text, folder = "\n".join(LINES), tmp_path / "logs"
    put(folder, {"metrics.jsonl": text[:-20]})
    assert "half written" in migrations.jsonl(folder, **QUIET).problems[0].reason
    assert curves(-1)["loss"] == [2]
    put(folder, {"metrics.jsonl": text + '\n[1]\n{"step": 0.5}\n{"note": "hello"}\n'})
    stored = contents(root)
    assert migrations.jsonl(folder, dry_run=True, **QUIET).changed and contents(root) == stored
    assert len(migrations.jsonl(folder, **QUIET).problems) == 3
    np.testing.assert_equal(curves(-1), CURVES)
    stored = contents(root)
    assert migrations.jsonl(folder, **QUIET).unchanged == [runs.resolve(-1)]
    put(folder, {"metrics.jsonl": LINES[1].replace("2.0", "7.0")})
    assert "--retrained" in migrations.jsonl(folder, afresh=True, **QUIET).failed.popitem()[1]
    (note,) = migrations.jsonl(folder, resumed=False, **QUIET).notes.values()
    assert "a new run" in note and len(runs.select("*")) == 2
    assert contents(root).items() > stored.items()


def test_jsonl_with_odd_times_steps_and_bytes(tmp_path):
    texts = {
        "a": b'{"timestamp": 0.5, "step": NaN, "\xc3\xa9": 1}\n{"\xc3\n'
        b'{"timestamp": 12.5, "\xc3\xa9": 2}',
        "b": '{"type": "test", "timestamp": "", "val_loss": 9}',
        "c": '{"timestamp": "01/05/2024", "loss": 1}',
    }
    put(tmp_path / "logs", {f"{name}/metrics.jsonl": text for name, text in texts.items()})
    report = migrations.jsonl(tmp_path / "logs", **QUIET)
    elapsed, timeless = report.changed
    assert stats.records(elapsed, "é").index.total_seconds().tolist() == [0.5, 12.5]
    assert runs.info(elapsed)["_created"] > "2020" and curves(timeless) == {"test/val_loss": [9]}
    assert "'01/05/2024' on line 1" in report.failed.popitem()[1]
    assert migrations.prune(shorter_than="1min", **QUIET).changed == [elapsed]


def test_jsonl_takes_a_timezone(tmp_path):
    put(tmp_path / "logs", {"metrics.jsonl": LINES[1]})
    migrations.jsonl(tmp_path / "logs", timezone="Asia/Tokyo", **QUIET)
    assert runs.info(-1)["_created"].startswith("2024-05-01T01:00:30")


def write_lines(folder, lines):
    put(folder, {"metrics.jsonl": "".join(f"{json.dumps(line)}\n" for line in lines)})
    return folder


def by_step(run):
    return {name: stats.pandas(run, name, by="step").to_dict() for name in stats.channels(run)}


def rows(keys, *values):
    return [
        {key: x for key, x in zip(keys.split(), row, strict=True) if x is not None}
        for row in values
    ]


@pytest.mark.parametrize(
    ("lines", "expected", "said"),
    [
        *(
            (rows(f"{key} x", (1, 5), (2, 6)), {"x": {1: 5, 2: 6}}, f"steps from '{key}'")
            for key in ("iter", "update", "episode", "Epoch")
        ),
        *(
            (
                rows(f"step {key} x", (1, "train", 5), (1, "Val", 7), (2, None, 6)),
                {"x": {1: 5, 2: 6}, "val/x": {1: 7}},
                f"types from '{key}'",
            )
            for key in ("split", "phase", "mode")
        ),
        (
            rows("step type split x", (1, "log", "train", 5), (1, "log", "test", 7)),
            {"log/x": {1: 5}, "log/test/x": {1: 7}},
            "types from 'type' and 'split'",
        ),
        (
            rows("step mode phase x", (1, "fp16", 1, 5), (2, "fp16", 2, 6)),
            {"x": {1: 5, 2: 6}, "phase": {1: 1, 2: 2}},
            "steps from 'step'",
        ),
        (
            rows("epoch time", (0.5, 9), (1, 8)),
            {"epoch": {1: 0.5, 2: 1}, "time": {1: 9, 2: 8}},
            "steps by counting lines; no times",
        ),
        (rows("iter time x", (3, 1.7e9, 5)), {"x": {3: 5}}, "times from 'time'"),
        (
            rows("epoch step x", (1, 0, 8), (1, 1, 6), (2, 0, 4), (2, 1, 2)),
            {"x": {1: 7, 2: 3}, "step": {1: 0.5, 2: 0.5}},
            "steps from 'epoch'",
        ),
        (
            rows("epoch step x", (0, 0, 8), (0.5, 1, 6), (1, 0, 4)),
            {"x": {1: 8, 2: 6, 3: 4}, "step": {1: 0, 2: 1, 3: 0}, "epoch": {1: 0, 2: 0.5, 3: 1}},
            "steps by counting lines",
        ),
        (
            rows("iter x v", (None, None, 9), (100, 3, None), (None, None, 8), (200, 2, None)),
            {"x": {100: 3, 200: 2}, "v": {0: 9, 100: 8}},
            "steps from 'iter'",
        ),
        (  # evaluations that come late, and out of order, are no resume
            rows("step x e", (1, 1, None), (2, 2, None), (2, None, 8), (3, 3, None), (1, None, 9)),
            {"x": {1: 1, 2: 2, 3: 3}, "e": {1: 9, 2: 8}},
            "steps from 'step'",
        ),
        (  # a resume reaches no further back than its own phase
            rows("step phase x", (9, "pre", 1), (1, "", 2), (3, "", 3), (2, "", 4)),
            {"pre/x": {9: 1}, "x": {1: 2, 2: 4}},
            "resumed on line 4; superseded values: 1",
        ),
    ],
)
def test_jsonl_finds_steps_times_and_types_and_says_which(tmp_path, lines, expected, said):
    report = migrations.jsonl(write_lines(tmp_path / "logs", lines), **QUIET)
    assert by_step(-1) == expected and said in report.notes[runs.resolve(-1)]


def test_jsonl_that_resumed_reads_as_a_live_run_that_did(tmp_path):
    attempts = [
        [(1, "x"), (2, "x"), (2, "val/x"), (3, "x"), (4, "x"), (4, "val/x"), (5, "x")],
        [(2, "val/x"), (3, "x"), (4, "x"), (5, "x"), (6, "x"), (6, "val/x")],
        [(5, "x")],
    ]
    live, lines = runs.new_run(), []
    for attempt, resume_step in zip(attempts, [None, 2, 4], strict=True):
        with stats.to_run(live, resume_step=resume_step):
            for step, name in attempt:
                stats.mean(name, len(lines), step=step)
                lines.append({"step": step, name: len(lines)})
        report = migrations.jsonl(write_lines(tmp_path / "logs", lines), **QUIET)
        assert by_step(run := report.changed[0]) == by_step(live)
    assert len(stats.records(run, "x", superseded=True)) == 10
    with stats.to_run(run):
        stats.mean("x", -1, step=6)
    assert by_step(run)["x"] == by_step(live)["x"] | {6: -1}


def test_jsonl_warns_when_resuming_hides_most_and_can_hide_nothing(tmp_path):
    lines, folder = rows("step x", (1, 4), (2, 3), (3, 2), (0, 9)), tmp_path / "logs"
    report = migrations.jsonl(write_lines(folder, lines), **QUIET)
    (run,), (problem,) = report.changed, report.problems
    assert "hides 3 of the 4 values of 'x'" in problem.reason and by_step(run) == {"x": {0: 9}}
    assert "add --afresh" in migrations.jsonl(folder, resumes=False, **QUIET).failed[run]
    assert migrations.jsonl(folder, resumes=False, afresh=True, **QUIET).problems == []
    migrations.jsonl(write_lines(folder, [*lines, {"step": 4, "x": 1}]), **QUIET)
    assert by_step(run) == {"x": {0: 9, 1: 4, 2: 3, 3: 2, 4: 1}}


def test_jsonl_takes_named_keys_and_remembers_them(tmp_path):
    lines = rows("n step t fold x", (1, 7, 5, 0, 1), (2, 7, 9, 0, 2), (3, 7, 12, 0, 3))
    folder, keys = tmp_path / "logs", {"step_key": "n", "time_key": "t", "type_key": "fold"}
    failed = migrations.jsonl(write_lines(folder, lines), step_key="m", **QUIET).failed
    assert "no line has the step key 'm'; give --step-key one of 'n'," in failed.popitem()[1]
    (run,) = migrations.jsonl(folder, **keys, **QUIET).changed
    lines += rows("n t fold x", (2, 1, 0, 4), (3, 3, 0, 5))  # its clock starts again too
    assert migrations.jsonl(write_lines(folder, lines), **QUIET).changed == [run]
    assert by_step(run)["0/x"] == {1: 1, 2: 4, 3: 5}
    assert stats.records(run, "0/x").index.total_seconds().tolist() == [5, 12, 14]
    assert "add --afresh" in migrations.jsonl(folder, type_key="", **QUIET).failed[run]
    with pytest.raises(TrackingError, match="different names"):
        migrations.jsonl(folder, step_key="n", time_key="n")


def imported_before_keys_were_chosen(folder):
    """Returns a run as the first release imported it, from a file that has since grown."""
    lines = rows("iter split x", (1, "train", 5), (1, "val", 7))
    (run,) = migrations.jsonl(write_lines(folder, lines), **QUIET).changed
    shutil.rmtree(files.path(run, "stats"))
    files.path(run, "imported.json").unlink()
    for name, values in {"iter": [1, 1], "x": [5, 7]}.items():
        old = [(runs.info(run)["_created"], None, (value, 1)) for value in values]
        stats.replace(run, name, "mean", old, source="jsonl")
    with runs.update(run) as info:
        info["note"] = "mine"
        info["_imported"] = {
            "from": "jsonl",
            "path": str(folder / "metrics.jsonl"),
            "timezone": "UTC",
            "timed": False,
            "lines": 2,
            "sha256": hashlib.sha256("\n".join(map(json.dumps, lines)).encode()).hexdigest(),
        }
    return run, lines


def test_jsonl_leaves_an_earlier_import_as_it_was_until_asked(tmp_path, root):
    run, lines = imported_before_keys_were_chosen(folder := tmp_path / "logs")
    with stats.to_run(run, helper=True):
        stats.mean("mine", 1, step=0)
    records = contents(files.path(run, "stats"))
    report = migrations.jsonl(folder, **QUIET)
    assert report.unchanged == [run] and "--afresh" in report.notes[run]
    assert contents(files.path(run, "stats")) == records
    stored = contents(root)
    assert "--afresh" in migrations.jsonl(folder, step_key="iter", **QUIET).failed[run]
    assert migrations.jsonl(folder, afresh=True, dry_run=True, **QUIET).changed == [run]
    assert contents(root) == stored
    migrations.jsonl(write_lines(folder, [*lines, {"iter": 2, "x": 6}]), **QUIET)
    assert curves(run) == {"iter": [1, 1, 2], "x": [5, 7, 6], "mine": [1]}
    assert migrations.jsonl(folder, afresh=True, **QUIET).changed == [run]
    assert by_step(run) == {"x": {1: 5, 2: 6}, "val/x": {1: 7}, "mine": {0: 1}}
    assert runs.info(run)["note"] == "mine"
    assert migrations.jsonl(folder, afresh=True, **QUIET).unchanged == [run]


BOTH = [migrations.jsonl, migrations.folders]


def test_a_file_gives_one_run_by_either_command(tmp_path, root):
    put(tmp_path / "old", {"a/logs/metrics.jsonl": "\n".join(LINES), "a/config.json": '{"w": 8}'})
    stores = []
    for first, second in (BOTH, BOTH[::-1]):
        (run,) = first(tmp_path / "old", **QUIET).changed
        assert second(tmp_path / "old", **QUIET).unchanged == [run]
        stores.append(unstamped(root))
        assert migrations.jsonl(tmp_path / "old/a/logs/metrics.jsonl", **QUIET).unchanged == [run]
        assert runs.info(run)["params"] == {"lr": 0.1, "name": "é", "w": 8}
        shutil.rmtree(root)
    assert stores[0] == stores[1]


def test_folders_adds_the_checkpoints_and_reads_by_the_keys_that_jsonl_was_given(tmp_path):
    write_lines(folder := tmp_path / "a", rows("n x", (1, 5)))
    torch.save({"fc.weight": torch.ones(2, 2)}, folder / "step_1.pt")
    (run,) = migrations.jsonl(folder, step_key="n", **QUIET).changed
    assert not storage.snapshots(run)
    write_lines(folder, rows("n x", (1, 5), (7, 6)))
    assert migrations.folders(folder, **QUIET).changed == [run] == runs.select("*")
    assert by_step(run) == {"x": {1: 5, 7: 6}} and len(storage.snapshots(run)) == 1
    assert [importer(folder, **QUIET).unchanged for importer in BOTH] == [[run]] * 2


def store_as_one_file(folder, lines):
    """Returns a run whose `_imported` names its metrics.jsonl, as in stores of format 1."""
    (run,) = migrations.jsonl(write_lines(folder, lines), **QUIET).changed
    files.path(run, "imported.json").unlink()
    info = json.loads((path := files.path(run, "run.json")).read_text())
    kept = {key: info["_imported"][key] for key in ("lines", "sha256", "options", "timezone")}
    info["_imported"] = kept | {"from": "jsonl", "path": str(folder / "metrics.jsonl")}
    path.write_text(json.dumps({key: value for key, value in info.items() if key != "_id"}))
    return run


@pytest.mark.parametrize("importer", BOTH)
def test_runs_that_are_stored_as_one_file_each_are_topped_up(tmp_path, importer):
    def list_lines(first, count):
        config = {"type": "config", "lr": 1, "nodes": 2}
        return [config, *({"step": step, "x": first + step} for step in range(count))]

    firsts = {tmp_path / "old/a": 10, tmp_path / "old/a/logs": 20}
    made = [store_as_one_file(folder, list_lines(firsts[folder], 2)) for folder in [*firsts][1:]]
    (hidden := tmp_path / "old/a/logs").rename(aside := tmp_path / "aside")
    made.insert(0, store_as_one_file(tmp_path / "old/a", list_lines(10, 2)))
    aside.rename(hidden)
    with runs.update(made[0]) as info:
        info["params"]["lr"] = "mine"
    params = [runs.info(run)["params"] for run in made]
    for folder, first in firsts.items():
        write_lines(folder, list_lines(first, 3))
    assert sorted(importer(tmp_path / "old", **QUIET).changed) == sorted(made)
    assert [curves(run) for run in made] == [{"x": [10, 11, 12]}, {"x": [20, 21, 22]}]
    assert [runs.info(run)["params"] for run in made] == params
    assert not any(again(tmp_path / "old", **QUIET).changed for again in BOTH)


def test_afresh_keeps_the_records_of_a_log_that_has_gone(tmp_path):
    put(
        write_lines(folder := tmp_path / "a", rows("step x", (1, 5))),
        {"metrics.csv": "step,y\n1,2"},
    )
    (run,) = migrations.folders(folder, **QUIET).changed
    (folder / "metrics.csv").unlink()
    for _ in range(2):
        migrations.jsonl(folder, afresh=True, **QUIET)
    assert curves(run) == {"x": [5], "y": [2]}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('{"step": 1, "x": 2}\n'.encode("utf-16-le"), "no byte-order mark"),
        ('{"é": 1}\n'.encode() + '{"ü": 2}\n'.encode("cp1252"), "line 2 is not UTF-8"),
    ],
)
def test_jsonl_names_an_encoding_that_it_cannot_read(tmp_path, data, cause):
    put(tmp_path / "logs", {"metrics.jsonl": data})
    assert cause in migrations.jsonl(tmp_path / "logs", **QUIET).problems[0].reason


def test_jsonl_names_what_is_past_its_limits(tmp_path):
    def nested(depth):
        return '{"metrics": ' * depth + "1" + "}" * depth

    lines = [
        nested(100_000),
        nested(900),
        '{"x": "' + "y" * 10_000_000 + '"}',
        '{"type": "config", "lr": 2, "deep": ' + nested(40) + "}",
        '{"step": 1, "x": 3}',
        *["garbage"] * 50,
        "[" * 100_000,
    ]
    wide = json.dumps({f"c{i}": 1 for i in range(10_001)})
    texts = {"a": "\n".join(lines), "b": wide, "c": ""}
    put(tmp_path / "logs", {f"{name}/metrics.jsonl": text for name, text in texts.items()})
    with open(tmp_path / "logs/c/metrics.jsonl", "wb") as sparse:
        sparse.truncate(4 * 10**9)
    report = migrations.jsonl(tmp_path / "logs", **QUIET)
    reasons = [problem.reason for problem in report.problems]
    assert reasons[:3] == [
        "line 1 is nested over 128 deep, and was left out",
        "line 2 is nested over 128 deep, and was left out",
        "line 3 is over 10,000,000 characters long, and was left out",
    ]
    assert (
        "'deep'" in reasons[3] and "34 more" in reasons[-2] and "line 56 is nested" in reasons[-1]
    )
    assert by_step(-1) == {"x": {1: 3}} and runs.info(-1)["params"] == {"lr": 2}
    channels, size = report.failed.values()
    assert "over 10,000 channels" in channels and "the limit is 1,000,000,000" in size


def test_pavlov_names_files_that_are_nested_too_deeply(tmp_path):
    deep, signs = "[" * 100_000, "-" * 100_000 + "1"
    files_of_b = {"stats.x.0.npr": {"kind": "mean"}}
    info = {"_created": "2021-01-01", "_env": {"JITTENS_PARAMS": signs}, "_files": files_of_b}
    texts = {
        "a/_info.json": deep,
        "b/_info.json": json.dumps(info),
        "b/arena.json": deep,
        "b/stats.x.0.npr": b"\x93NUMPY\x03\x00" + struct.pack("<I", len(signs)) + signs.encode(),
    }
    put(tmp_path / "pavlov", texts)
    report = migrations.pavlov(tmp_path / "pavlov", **QUIET)
    assert report.changed == ["b"] and "_info.json is damaged" in report.failed["a"]
    assert [problem.reason for problem in report.problems] == [
        "it is nested too deeply",
        "its header is damaged",
        "its JITTENS_PARAMS cannot be read",
    ]


def family():
    def run(day, seconds, parent="", **params):
        created = datetime.datetime(2021, 1, day, tzinfo=datetime.UTC)
        name = runs.new_run(_created=created.isoformat(), parent=parent, params=params)
        with stats.to_run(name):
            stats.last("x", 1, at=created + datetime.timedelta(seconds=seconds))
        return name

    line = [run(1, 5, width=8)]
    line += [run(2, 5, line[0])]
    return [*line, run(3, 900, line[1], width=64), run(4, 5, width=8), run(5, 5, width=16)]


def test_prune_shows_first_and_spares_running_runs_and_ancestors():
    made = family()
    storage.save_snapshot(made[4], 0)
    for conditions, doomed in [
        ({"before": "2021-01-05"}, made[:4]),
        ({"before": datetime.date(2021, 1, 3)}, []),
        ({"fewer_snapshots_than": 1}, made[:4]),
        ({"query": "width < 20", "fewer_snapshots_than": 1}, [made[3]]),
        ({"query": "width not in [8, 64]"}, [made[4]]),
        ({"query": "800 < seconds < 1000"}, [made[2]]),
    ]:
        assert migrations.prune(**conditions, **QUIET).changed == doomed
    with stats.to_run(made[3]):
        assert migrations.prune(shorter_than="1min", yes=True, **QUIET).changed == []
    report = migrations.prune(shorter_than="1min", yes=True, **QUIET)
    assert report.changed == [made[3]] and list(report.skipped) == [made[1], made[0]]
    assert runs.select("*") == [*made[:3], made[4]] and runs.restore(made[3])
    for bad in ({}, {"query": "width"}, {"query": "depth > 1"}, {"before": "soon"}):
        with pytest.raises(TrackingError):
            migrations.prune(**bad, yes=True, **QUIET)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pavlov", "jsonl", "afresh", "tags", "prune"])
def test_killed_at_random_and_run_again_it_ends_as_an_unbroken_one(
    kind, request, python, root, tmp_path
):
    source = tmp_path / "logs"
    if kind == "jsonl":  # one folder is new, and the other has grown
        put(source, {"a/metrics.jsonl": "\n".join(LINES[:2])})
        migrations.jsonl(source, **QUIET)
        put(source, {f"{name}/metrics.jsonl": "\n".join(LINES) for name in "ab"})
    elif kind == "afresh":
        lines = imported_before_keys_were_chosen(source)[1]
        write_lines(source, lines + rows("iter x", (3, 1), (2, 2)))
    elif kind == "prune":
        family()
    else:
        source = request.getfixturevalue({"pavlov": "pavlov_root", "tags": "repo"}[kind])
    files.root(create=True)
    is_light = kind not in ("pavlov", "prune")  # a process with no torch in it forks more quickly
    python(KILLED, kind, source, root, tmp_path / "ends", fresh=is_light)

    def visible(folder):
        """Leaves out drafts, and the time at which a run went to the trash."""
        found = unstamped(folder).items()
        return {k: v for k, v in found if ".tmp-" not in str(k) and k.name != ".deleted"}

    unbroken, *broken = sorted((tmp_path / "ends").iterdir())
    assert visible(unbroken) != visible(root) and len(broken) >= 4
    assert all(visible(store) == visible(unbroken) for store in broken)


@pytest.mark.slow
def test_the_commands(python, refused, pavlov_root, repo, tmp_path):
    done = python(
        "-m", "tracking", "migrate", "tags", "--repo", repo, "--prefix", "pavlov_", status=1
    )
    assert "2 done," in done.stdout and "pavlov_--missing" in done.stderr and "100%" in done.stderr
    shutil.rmtree(pavlov_root / "broken")
    assert (
        "Would import 2021-01-02"
        in run_command("migrate", "pavlov", pavlov_root, "--dry-run").stdout
    )
    assert "no metrics.jsonl" in refused("tracking", "migrate", "jsonl", repo)
    folder = write_lines(tmp_path / "logs", [{"n": 1, "x": 2}])
    assert "steps from 'n'" in run_command("migrate", "jsonl", folder, "--step-key", "n").stdout
    assert "no pavlov runs" in refused("tracking", "migrate", "pavlov", repo)
    assert "add --yes" in run_command("prune", "--query", "tag.notnull()").stderr
    assert "1 done," in run_command("prune", "--query", "tag.notnull()", "--yes").stdout
