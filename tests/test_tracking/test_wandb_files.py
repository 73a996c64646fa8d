"""`migrations.folders` reads what the real W&B writes offline."""

import math
import os
import shutil
import sys

import pytest
from importing import held, migrate, run_command
from repos import put
from trackers import (
    QUIET,
    SECRET,
    find_run,
    list_leaks,
    list_runs,
    read_curves,
    read_tree,
    run_script,
)

from tracking import TrackingError, migrations, runs, stats

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Stored .redacted.")]

SCRIPT = """
import time
import wandb

config = {"model": {"width": 3}, "lr": 0.1, "api_key": SECRET, "long": "é" * 40_000}
about = {"group": "g", "job_type": "train", "tags": ["a"], "notes": f"with {SECRET}"}
run = wandb.init(project="hex", name="first", id="aaaaaaaa", config=config, **about)
run.config.update({"lr": 0.2, "clip": float("inf")}, allow_val_change=True)
run.define_metric("val/*", step_metric="epoch")
run.define_metric("part", step_metric="fraction")
print(time.time())
run.log({"loss": 0.1, "a": {"b": {"c": 2}}, "odd": float("nan"), "won": True, "text": "hi"})
run.log({"odd": -float("inf"), "epoch": 7, "h": wandb.Histogram([1, 2, 3]), "list": [1, 2]})
run.log({"val/x": 2, "part": 1, "fraction": 0.5})
run.log({"reward": 5, "global_step": 1000})
run.log({"loss": 1e-300}, step=10)
run.summary["best"] = 4
run.tags += ("b",)
save(f"{run.dir}/step_5.safetensors", 5)
run.finish(exit_code=1)

for steps in (range(1000), range(1000, 1002)):
    run = wandb.init(project="hex", name="long", id="bbbbbbbb", resume="allow", config={"n": 1})
    for i in steps:
        run.log({"loss": i / 7})
    if steps[0]:
        run.config.update({"n": 2}, allow_val_change=True)
    save(f"hex/bbbbbbbb/checkpoints/step_{steps[-1]}.safetensors", steps[-1])
    run.finish()
    time.sleep(1)  # a folder is named by the second

for name, steps in [("back", (10, 20, 30)), ("back", (20, 25))]:
    run = wandb.init(project="hex", name=name, id="cccccccc", resume="allow")
    for step in steps:
        run.log({"loss": len(steps)}, step=step)
    run.finish()
    time.sleep(1)

for i, name in enumerate(["x", "y"]):
    run = wandb.init(dir="shared", project="go", name=name, config={"out": f"out/{name}-run"})
    save(f"shared/checkpoints/step_{i}.safetensors", i)
    save(f"shared/out/{name}-run/step_{10 + i}.safetensors", 10 + i)
    save("shared/best.safetensors", 20 + i)
    run.save("shared/best.safetensors", base_path="shared")
    run.log({"loss": i})
    run.finish()
"""
LONG = [(i, i / 7) for i in range(1002)]


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def written(python, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("wandb") / "old").joinpath("shared").mkdir(parents=True)
    return folder, float(run_script(python, folder, SCRIPT, HF_TOKEN=SECRET))


def copy_starts(written, target, run_id):
    sources = sorted(written[0].glob(f"wandb/*-{run_id}"))
    return [shutil.copytree(s, target / "wandb" / s.name, symlinks=True) for s in sources]


def test_a_run_comes_back_equal(written, root):
    old, began = written
    before, dry = read_tree(old), migrate(old, dry_run=True)
    assert not root.exists()
    report = migrate(old)
    assert report.changed == dry.changed and len(report.changed) == 5 and not report.failed
    info = runs.info(run := find_run("hex/first"))
    assert info["params"] == {
        "model": {"width": 3},
        "lr": 0.2,
        "clip": math.inf,
        "api_key": "[redacted]",
        "long": "é" * 40_000,
    }
    about = [info[key] for key in ("tags", "group", "job_type", "note", "summary")]
    assert runs.status(run) == "failed"
    assert about == [["a", "b"], "g", "train", "with [redacted]", {"best": 4}]
    curves = read_curves(run)
    assert str([(int(s), float(x)) for s, x in curves.pop("odd")]) == "[(0, nan), (1, -inf)]"
    assert curves == {
        "loss": [(0, 0.1), (10, 1e-300)],
        "a/b/c": [(0, 2)],
        "won": [(0, 1)],
        "epoch": curves["epoch"],  # which some versions log again beside `val/x`
        "val/x": [(7, 2)],
        "part": [(2, 1)],
        "fraction": [(2, 0.5)],
        "reward": [(1000, 5)],
        "global_step": [(1000, 1000)],
    }
    at = runs.pandas().loc[run, "_created"] + stats.records(run, "loss").index[0]
    assert at.timestamp() == pytest.approx(began, abs=30)
    assert held(run) == [(5, 5)] and "not numbers: 'h' and 2 more" in report.notes[run]
    assert not list_leaks(root) and read_tree(old) == before
    assert migrate(old).unchanged == report.changed


def test_a_late_step_metric_a_set_summary_and_an_odd_time(python, tmp_path):
    code = """
import time
import wandb

for epochs in ([0, 1, 2], [3, 4]):
    with wandb.init(project="hex", id="dddddddd", resume="allow") as run:
        run.define_metric("val*", step_metric="epoch")
        run.define_metric("top", summary="max")
        for e in epochs:
            run.log({"val": e})
            run.log({"val2": e})
            run.log({"epoch": e})
            run.log({"val_after": e})
            run.log({"val_after": e + 1})
        for x in (0.5, 0.9, 0.7):
            run.log({"acc": x, "top": x, "same": x, "nan": float("nan")})
        run.summary.update({"acc": 0.9, "same": 0.7})
        run.log({"odd": 1, "_timestamp": "noon"})
        for i, step in enumerate([1, 2, 3, 4, 2, 3] if epochs[0] else []):
            run.log({"back": i, "global_step": step})
    time.sleep(1)
"""
    run_script(python, tmp_path / "old", code)
    report = migrate(tmp_path / "old")
    curves = read_curves(run := report.changed[0])
    assert curves["val"] == [(0, 0), (5, 1), (10, 2), (19, 3), (24, 4)]
    assert curves["val2"] == [(step + 1, x) for step, x in curves["val"]]
    assert curves["back"] == [(1, 0), (2, 4), (3, 5)]
    assert curves["val_after"] == [(e, e + i) for e in range(5) for i in (0, 1)]
    assert "before its step_metric: 'val' and 1 more" in report.notes[run]
    assert runs.info(run)["summary"] == {"acc": 0.9, "top/max": 0.9}
    assert any("'noon' in '_timestamp'" in problem.reason for problem in report.problems)


def test_a_count_of_calls_does_not_continue_steps_of_another_kind(python, tmp_path):
    code = """
import wandb

for name in ("global_step", "frames"):
    with wandb.init(name=name, project="p"):
        for i in range(2):
            wandb.log({"loss": i, name: 1000 * i})
"""
    run_script(python, tmp_path / "old", code)
    migrate(tmp_path / "old")
    with stats.to_run("p/frames"):
        stats.log({"loss": 2, "frames": 2000})
    for options in ({}, {"resume_step": 1000}):
        with stats.to_run("p/global_step", **options):
            with pytest.raises(TrackingError, match=r"from 'global_step'.*step="):
                stats.log({"loss": 2, "global_step": 2000})
            stats.log({"loss": 2}, step=2000)
    assert read_curves("p/frames")["loss"] == [(0, 0), (1, 1), (2, 2)]
    assert read_curves("p/global_step")["loss"] == [(0, 0), (1000, 1), (2000, 2)]


def test_a_resumed_run_is_one_run(written):
    migrate(written[0])
    long, back = find_run("hex/long"), find_run("hex/back")
    assert read_curves(long) == {"loss": LONG} and runs.info(long)["params"] == {"n": 2}
    assert held(long) == [(999, 999), (1001, 1001)] and runs.status(long) == "finished"
    assert read_curves(back) == {"loss": [(10, 3), (20, 2), (25, 2)]}


def test_runs_that_share_a_folder_get_the_checkpoints_that_they_wrote(written):
    migrate(written[0] / "shared")
    assert held(find_run("go/x")) == [(0, 0), (10, 10)]
    assert held(find_run("go/y")) == [(1, 1), (11, 11), (None, 21)]
    assert len(list_runs()) == 2


def test_a_second_training_beside_the_first_is_a_second_run(written, tmp_path):
    old = shutil.copytree(written[0] / "shared", tmp_path / "old", symlinks=True)
    for path in [*old.rglob("best.safetensors"), old / "wandb/latest-run"]:
        path.unlink()
    shutil.rmtree(old / "out")
    (second,) = (p.parent for p in old.glob("wandb/*/*.wandb") if b"y-run" in p.read_bytes())
    later = {second: tmp_path / "a", old / "checkpoints/step_1.safetensors": tmp_path / "b"}
    for path, aside in later.items():
        path.rename(aside)
    put(old, {"config.yaml": "out: edited\ngamma: 1"})
    (first,) = migrate(old).changed
    for path, aside in later.items():
        aside.rename(path)
    report = migrate(old)
    assert report.unchanged == [first] and report.changed == [find_run("go/y")]
    assert held(first) == [(0, 0)] and held(find_run("go/y")) == [(1, 1)]
    assert runs.info(first)["params"] == {"out": "out/x-run", "gamma": 1}


def test_a_run_is_followed_as_it_grows_moves_and_loses_files(written, tmp_path):
    first, second = copy_starts(written, old := tmp_path / "old", "bbbbbbbb")
    second.rename(tmp_path / "aside")
    whole = (path := first / "run-bbbbbbbb.wandb").read_bytes()
    path.write_bytes(b"")
    with pytest.raises(TrackingError, match=r"run-bbbbbbbb\.wandb"):
        migrate(old)
    counts = []
    for size in (32_768, 32_771, 70_001):
        path.write_bytes(whole[:size])
        assert not migrate(old).failed
        (run,) = list_runs()
        counts.append(len(curve := read_curves(run)["loss"]))
        assert curve == LONG[: len(curve)] and runs.status(run) == "killed"
    assert 0 < counts[0] == counts[1] < counts[2] < 1000
    with runs.update(run) as info:
        info["description"] = "mine"
    migrations.apply("rename", lambda run, info: stats.rename(run, "loss", "cost"))
    path.write_bytes(whole)
    (tmp_path / "aside").rename(second)
    assert migrate(old, dry_run=True).changed == [run] and runs.status(run) == "killed"
    assert migrate(old).changed == [run] and read_curves(run) == {"cost": LONG}
    info = runs.info(run)
    assert (runs.status(run), info["description"], info["params"]) == ("finished", "mine", {"n": 2})
    shutil.rmtree(first)
    moved = old.rename(tmp_path / "moved")
    assert migrate(moved).unchanged == [run] and read_curves(run) == {"cost": LONG}
    migrations.undo("rename")
    assert read_curves(run) == {"loss": LONG}
    run_command("rm", run)
    assert "trash" in migrate(moved).skipped[run] and migrate(moved, afresh=True).changed


def test_a_checkpoint_from_long_before_a_run_is_not_its_own(written, tmp_path):
    (start,) = copy_starts(written, old := tmp_path / "old", "aaaaaaaa")
    os.rename(start / "files/step_5.safetensors", saved := old / "step_5.safetensors")
    os.utime(saved, (written[1] - 86_400,) * 2)
    migrate(old)
    assert held(find_run("hex/first")) == [] and held(find_run("old")) == [(5, 5)]


def test_a_damaged_block_loses_only_its_own_records(written, tmp_path):
    first, _ = copy_starts(written, tmp_path / "old", "bbbbbbbb")
    data = bytearray((path := first / "run-bbbbbbbb.wandb").read_bytes())
    data[40_000] ^= 1
    path.write_bytes(data)
    report = migrate(tmp_path / "old")
    curve = read_curves(*report.changed)["loss"]
    assert set(curve) < set(LONG) and len(curve) > 600 and curve[-3:] == LONG[-3:]
    assert any("damaged" in problem.reason for problem in report.problems)


def test_checkpoints_imported_without_wandb_gain_its_history(written, tmp_path, monkeypatch):
    (start,) = copy_starts(written, old := tmp_path / "old", "aaaaaaaa")
    os.rename(start / "files/step_5.safetensors", aside := tmp_path / "step_5.safetensors")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "wandb.proto.wandb_internal_pb2", None)
        with pytest.raises(TrackingError, match="run: pip install wandb$"):
            migrate(old)
        aside.rename(old / aside.name)
        report = migrate(old)
    assert sum("pip install wandb" in problem.reason for problem in report.problems) == 1
    assert migrate(old).changed == report.changed == list_runs()
    assert held(*report.changed) == [(5, 5)] and read_curves(*report.changed)["reward"]


def test_reading_opens_no_connection(written, python):
    code = (
        "import sys\nfrom tracking import migrations\nseen = []\n"
        "def watch(event, args):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.sendto'):\n"
        "        seen.append(event)\n"
        "        raise OSError(event)\n"
        "sys.addaudithook(watch)\n"
        f"print(len(migrations.folders({str(written[0])!r}).changed), seen)"
    )
    assert python("-c", code).stdout == "5 []\n"


@pytest.mark.extended
def test_what_was_synced_from_tensorboard_counts_once(python, tmp_path):
    code = """
import wandb
from torch.utils.tensorboard import SummaryWriter

run = wandb.init(project="hex", name="synced", sync_tensorboard=True, config={"lr": 1})
with SummaryWriter("runs/any") as writer:
    writer.add_scalar("charts/return", 0.5, 100)
    writer.add_scalar("charts/return", 0.25, 200)
save("runs/any/step_200.safetensors", 2)
run.finish()
"""
    run_script(python, old := tmp_path / "old", code)
    report = migrate(old)
    (run,) = report.changed
    assert read_curves(run)["charts/return"] == [(100, 0.5), (200, 0.25)] and held(run) == [
        (200, 2)
    ]
    assert [problem for problem in report.problems if problem.path.name != "output.log"] == []
    run_command("rm", run)
    for path in [*old.rglob("*tfevents*"), *old.rglob("*.safetensors")]:
        path.unlink()
    (run,) = migrate(old, afresh=True).changed
    assert read_curves(run)["charts/return"] == [(100, 0.5), (200, 0.25)]
