"""Importing a folder that has been trained in again, or whose run was edited or deleted."""

import json
import os
import shutil

import pytest
from importing import migrate, run_command
from trainings import Training, expect_values, read_store, read_values, touch

from tracking import TrackingError, files, maintenance, migrations, runs, stats


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "exp"


def follow(folder, **options):
    report = migrate(folder, **options)
    assert not report.failed
    return report


@pytest.mark.parametrize("log", ["w", "a"])
@pytest.mark.parametrize("steps", [2, 4, 6])
@pytest.mark.parametrize("unseen", [0, 3])
def test_training_again_makes_another_run(folder, log, steps, unseen):
    first = Training(folder, 1, log=log).train(4)
    (old,) = follow(folder, description="mine", params={"game": "hex"}).changed
    first.train(unseen)
    second = Training(folder, 2, log=log).train(steps)
    planned = follow(folder, dry_run=True).changed
    assert (report := follow(folder)).changed == planned
    named = [p.path.name for p in report.problems if "earlier training" in p.reason]
    assert named == [f"step_{max(4, steps) + 1}.safetensors"] * bool(unseen)
    second.train(1)
    assert follow(folder).changed == [new := planned[-1]] and not follow(folder).changed
    assert read_values(old) == expect_values(1, 4)
    assert read_values(new) == expect_values(2, steps + 1)
    assert runs.select("mine") == runs.select("game=hex") == [old, new]


def test_an_import_at_any_moment_of_a_second_training_relabels_nothing(folder):
    first = Training(folder, 1).train(2)
    (old,) = follow(folder).changed
    first.train(2)
    follow(folder)
    second = Training(folder, 2)
    assert any("another 'lr'" in problem.reason for problem in follow(folder).problems)
    assert read_values(old) == expect_values(1, 4)
    second.train(1, save=False)
    follow(folder)
    second.train(1)
    follow(folder)
    assert read_store() == [expect_values(1, 4), (2, [2002], [2001, 2002])]


def test_checkpoints_alone_show_a_restart(folder):
    for number in (1, 2):
        Training(folder, number, config=False, log=None).train(4 - number)
        follow(folder)
    assert [saved for _, saved, _ in read_store()] == [[1001, 1002, 1003], [2001, 2002]]


@pytest.mark.parametrize("answer", ["--resumed", "--retrained"])
@pytest.mark.parametrize("sign", ["config", "steps"])
def test_what_may_be_a_resume_is_refused_until_an_option_says(folder, answer, sign):
    training = Training(folder, 1, log=None).train(3)
    (run,) = follow(folder).changed
    if sign == "config":
        training.configure(lr=2)
    training.number, training.step = 2, 3 if sign == "config" else 1
    added = [2000 + training.train(1).step]
    reason = migrations.folders(folder).failed[run]
    assert "--retrained" in reason and "--resumed" in reason
    assert read_store() == [(1, [1001, 1002, 1003], [])]
    run_command("migrate", "folders", folder, answer)
    lr, before = 2 if sign == "config" else 1, [1001, 1002, 1003]
    expected = (
        [(lr, before + added, [])] if answer == "--resumed" else [(1, before, []), (lr, added, [])]
    )
    assert read_store() == expected and not follow(folder).changed


def test_a_cold_pack_outlives_training_again_in_its_folder(folder, tmp_path):
    Training(folder, 1).train(4)
    follow(folder, description="old")
    maintenance.pack("old", cold := tmp_path / "cold.tgz", remove=True)
    maintenance.empty_trash("0")
    Training(folder, 2).train(2)
    (problem,) = follow(folder, description="old").problems
    assert problem.path.name == "step_3.safetensors" and "earlier training" in problem.reason
    with pytest.raises(TrackingError, match="another name"):
        maintenance.pack("old", cold)
    maintenance.merge(cold)
    assert not follow(folder).changed
    assert read_store() == [expect_values(1, 4), expect_values(2, 2)]


def test_a_copied_folders_jumbled_times_leave_nothing_out(folder):
    Training(folder, 1).train(4)
    for i, name in enumerate(["step_3", "step_4", "config", "step_1", "step_2"]):
        os.utime(next(folder.glob(f"{name}.*")), (1e9 + i / 10,) * 2)
    assert not follow(folder).problems and read_store() == [expect_values(1, 4)]


def test_a_deleted_runs_folder_can_be_imported_and_trained_in_again(folder):
    Training(folder, 1).train(3)
    runs.delete(bad := follow(folder, params={"game": "typo"}).changed[0])
    assert "--afresh" in follow(folder).skipped[bad]
    (again,) = follow(folder, afresh=True).changed
    assert runs.info(again)["params"] == {"lr": 1} and not follow(folder, afresh=True).changed
    runs.delete(again)
    Training(folder, 2).train(2)
    follow(folder)
    assert read_store() == [expect_values(2, 2)]
    assert runs.info(runs.restore(bad))["_id"] != runs.info(runs.restore(again))["_id"]


@pytest.mark.parametrize("moved", ["renamed", "merged"])
def test_a_run_is_followed_under_another_name_or_in_another_store(folder, root, moved):
    training = Training(folder, 1).train(2)
    (run,) = follow(folder).changed
    if moved == "renamed":
        files.path(run).rename(root / "runs" / (run := "best"))
    else:
        maintenance.merge(root.rename(root.with_name("before")))
    training.train(1)
    assert follow(folder).changed == [run] and read_store() == [expect_values(1, 3)]


def test_another_machines_run_of_the_same_path_is_not_followed(folder, root):
    Training(folder, 1, config=False).train(2)
    follow(folder)
    maintenance.merge(root.rename(root.with_name("theirs")))
    shutil.rmtree(folder)
    ours = Training(folder, 2, config=False)
    ours.step = 5
    ours.train(1)
    follow(folder)
    assert read_store() == [(None, *expect_values(1, 2)[1:]), (None, [2006], [2006])]


@pytest.mark.parametrize("importer", [migrations.folders, migrations.jsonl])
def test_an_import_follows_channels_that_were_renamed_or_deleted(folder, importer):
    def log(step):
        folder.mkdir(exist_ok=True)
        with (folder / "metrics.jsonl").open("a") as file:
            print(json.dumps({"step": step, "a": step, "b": 10 * step, "c": -step}), file=file)
        assert not (report := importer(folder)).failed and not importer(folder).changed
        return report.changed[0]

    def tidy(run, info):
        stats.delete(run, "b")
        stats.rename(run, "a", "b")
        stats.rename(run, "c", "d")

    def read():
        return {name: stats.records(run, name)["total"].tolist() for name in stats.channels(run)}

    run = log(1)
    assert migrations.apply("tidy", tidy).changed == [run] == [log(2)]
    assert read() == {"b": [1, 2], "d": [-1, -2]}
    assert migrations.undo("tidy").changed == [run]
    assert read() == {"a": [1, 2], "b": [10, 20], "c": [-1, -2]}


def test_a_jsonl_that_starts_again_with_other_params_is_never_the_same_run(folder):
    def log(lr, mode):
        lines = [{"type": "config", "lr": lr}, *({"step": i, "loss": lr} for i in range(3))]
        with (folder / "metrics.jsonl").open(mode) as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)
        return migrations.jsonl(folder)

    folder.mkdir()
    (first,), (second,) = log(1, "w").changed, log(2, "w").changed
    (third,) = log(3, "a").changed
    assert list(map(read_values, (first, second, third))) == [(n, [], [n] * 3) for n in (1, 2, 3)]


@pytest.mark.parametrize("first", [migrations.folders, migrations.jsonl])
def test_a_training_that_jsonl_saw_first_gets_none_of_the_last_ones_checkpoints(folder, first):
    def train(number, steps):
        training = Training(folder, number, log=None).train(steps)
        lines = ({"step": i + 1, "loss": 1000 * number + i + 1} for i in range(training.step))
        (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
        touch(folder / "metrics.jsonl")

    train(1, 4)
    first(folder)
    train(2, 2)
    (run,) = migrations.jsonl(folder).changed
    assert follow(folder).changed == [run] and read_values(run) == expect_values(2, 2)


def test_another_agent_in_an_emptied_folder_does_not_go_on_with_the_run(folder):
    for number, name in enumerate(["ppo", "dqn"], 1):
        shutil.rmtree(folder, ignore_errors=True)
        training = Training(folder, number, config=False, log=None)
        training.step = 10 * number
        for path in list(training.train(2).folder.iterdir()):
            path.rename(folder / f"{name}_{path.name}")
        failed = migrate(folder).failed
    assert "dqn_step_21.safetensors is unlike" in failed.popitem()[1]
    follow(folder, resumed=False)
    assert [saved for _, saved, _ in read_store()] == [[1011, 1012], [2021, 2022]]


def test_a_step_key_on_the_command_line_is_remembered_and_no_secret(folder):
    folder.mkdir()
    (folder / "metrics.jsonl").write_text('{"training_steps": 7, "loss": 2}\n')
    run_command("migrate", "jsonl", folder, "--step-key", "training_steps")
    assert runs.info(-1)["_imported"]["options"] == {"step": "training_steps"}


@pytest.mark.parametrize("mode", ["w", "a"])
def test_the_same_seed_gives_the_same_first_loss_and_is_still_seen_to_restart(folder, mode):
    def log(*losses):
        with (folder / "metrics.csv").open(mode) as file:
            file.write("step,loss\n" * (not file.tell()))
            file.writelines(f"{step},{loss}\n" for step, loss in enumerate(losses))

    folder.mkdir()
    log(9, 8, 7, 6)
    (run,) = follow(folder).changed
    log(9, 5, 4, 3, 2)
    assert "starts again" in migrate(folder).failed[run]
    for _ in range(2):
        follow(folder, resumed=False)
    assert [logged for _, _, logged in read_store()] == [[2, 3, 4, 5, 9], [6, 7, 8, 9]]


def test_following_with_retrained_splits_only_once(folder):
    Training(folder, 1).train(2)
    follow(folder)
    second = Training(folder, 2)
    for _ in range(3):
        follow(second.train(1).folder, resumed=False)
    assert read_store() == [expect_values(1, 2), expect_values(2, 3)]


@pytest.mark.parametrize("saves", [[], [4], [4, 8]])
def test_a_first_import_leaves_out_what_is_older_than_its_training(folder, saves):
    first = Training(folder, 1)
    for _ in range(3):
        first.train(2, save=False).train(1)
    touch(shutil.copy(folder / "step_9.safetensors", folder / "final.safetensors"))
    second = Training(folder, 2).train(1, save=False)
    for step in saves:
        second.train(step - second.step - 1, save=False).train(1)
    assert any("earlier training" in problem.reason for problem in follow(folder).problems)
    assert [found[:2] for found in read_store()] == [(2, [2000 + step for step in saves])]


@pytest.mark.parametrize("back", [0, 2])
def test_a_first_import_keeps_all_of_a_run_that_was_resumed(folder, back):
    training = Training(folder, 1).train(6)
    training.configure(lr=1, resume="last.pt")
    training.step -= back
    training.train(3)
    assert not follow(folder).problems and read_store() == [expect_values(1, 9 - back)]


def test_resuming_and_evaluating_again_are_followed_with_no_option(folder):
    def evaluate(score):
        (folder / "val.csv").write_text(f"step,score\n1,{score}\n5,{score}\n")

    training = Training(folder, 1)
    training.configure(lr=1, trainer={"resume": None})
    evaluate(1)
    follow(training.train(5).folder, logs="val.csv")
    training.configure(lr=1, trainer={"resume": "last.pt"})
    evaluate(2)
    follow(training.train(1).folder)
    assert read_store() == [expect_values(1, 6)] and read_values(-1, "score")[2] == [2, 2]


def test_a_repeated_option_undoes_no_edit(folder):
    options = {"description": "old", "params": {"game": "hex"}}
    (run,) = follow(Training(folder, 1).train(1).folder, **options).changed
    with runs.update(run) as info:
        info["description"], info["params"]["game"] = "paper", "go"
    assert not follow(folder, **options).changed and runs.select("paper & game=go") == [run]
    follow(folder, description="new", params={"game": "nim"})
    assert runs.select("new & game=nim") == [run]


def test_a_run_that_was_merged_in_keeps_its_best_file_from_the_next_training(folder, root):
    Training(folder, 1).train(3)
    touch(shutil.copy(folder / "step_2.safetensors", folder / "best.safetensors"))
    follow(folder)
    maintenance.merge(root.rename(root.with_name("before")))
    follow(Training(folder, 2).train(4).folder)
    assert read_store() == [expect_values(1, 3), expect_values(2, 4)]


@pytest.mark.parametrize("log", ["w", None])
def test_two_stores_that_saw_different_stages_of_a_training_merge_as_one(folder, root, log):
    training = Training(folder, 1, log=log).train(3)
    follow(folder)
    theirs = root.rename(root.with_name("theirs"))
    (folder / "step_1.safetensors").unlink()
    (run,) = follow(training.train(1).folder).changed
    report = maintenance.merge(theirs)
    assert (report.added, report.updated) == ([], [run])
    assert read_store() == [(*expect_values(1, 4)[:2], expect_values(1, 4 * bool(log))[2])]
    assert maintenance.merge(theirs) == maintenance.Merged()


def test_a_run_that_was_imported_with_no_id_is_followed_until_it_is_trained_again(folder, root):
    training = Training(folder, 1).train(2)
    run = files.path(follow(folder).changed[0]).rename(root / "runs" / "exp-0123456789")
    info = json.loads((run / "run.json").read_text())
    kept = [
        "from",
        "path",
        "kind",
        "series",
        "weights",
        "strip",
        "given",
        "configured",
        "timed",
        "incomplete",
    ]
    info["_imported"] = {key: info["_imported"][key] for key in kept}
    (run / "run.json").write_text(json.dumps({k: v for k, v in info.items() if k != "_id"}))
    assert follow(folder).unchanged == [run.name] == follow(training.train(1).folder).changed
    follow(Training(folder, 2).train(2).folder)
    assert read_store() == [expect_values(1, 3), expect_values(2, 2)]
