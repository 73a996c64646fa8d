"""`sys.exit` in a user's migration or checkpoint, or under any command, is a failure."""

import signal
import sys

import pytest

from tracking import migrations, runs
from tracking._support import console


def test_a_migration_that_exits_fails_that_run_and_the_others_go_on():
    first, second = runs.new_run(), runs.new_run()

    def migrate(run, info):
        info["params"]["seen"] = True
        if run == first:
            sys.exit(0)

    report = migrations.apply("see", migrate, progress=False)
    assert report.changed == [second] and runs.info(first)["params"] == {}
    assert "sys.exit(0)" in report.failed[first] and "test_exiting_code.py" in report.failed[first]


@pytest.mark.slow
@pytest.mark.parametrize("code", ["exit()", "def migrate(run, info): raise SystemExit(0)"])
def test_a_script_that_exits_ends_with_status_1(python, tmp_path, code):
    runs.new_run()
    (script := tmp_path / "leave.py").write_text(code)
    told = python("-m", "tracking", "migrate", "script", script, status=1).stderr
    assert "it called sys.exit(" in told and "line 1 of leave.py" in told


@pytest.mark.slow
def test_a_checkpoint_whose_module_exits_is_a_problem_with_that_file(tmp_path):
    import torch

    class Leaver:
        def __reduce__(self):
            return exec, ("raise SystemExit(0)",)

    (folder := tmp_path / "run").mkdir()
    torch.save({"w": torch.ones(1)}, folder / "model_1.pt")
    torch.save(Leaver(), folder / "model_2.pt")
    report = migrations.folders(folder, allow_pickle=True, progress=False)
    assert len(report.changed) == 1 and "SystemExit(0)" in str(report.problems)


def test_any_other_exit_under_a_command_is_named(capsys, monkeypatch):
    app = console.make_app("Leaves.")
    app.command("leave")(lambda: sys.exit(0))
    monkeypatch.setattr(sys, "argv", ["tool", "leave"])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="1"):
        console.main(app, "tool")
    assert "test_exiting_code.py failed at line" in capsys.readouterr().err
