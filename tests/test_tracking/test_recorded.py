import logging
import os
import re
import sys
import threading
from pathlib import Path

import pytest
from repos import commit, git

from tracking import logs, runs
from tracking._store.secrets import redaction


@pytest.mark.slow
def test_provenance_is_recorded_and_no_secret_is(python, tmp_path, root):
    repo = tmp_path / "repo"
    repo.mkdir()
    (repo / "train.py").write_text("""
import logging, os, sys
from tracking import logs, runs, storage
params = {"argv": sys.argv, "nested": {"auth": os.environ["FAKE_API_TOKEN"]}}
params |= {"pad_token": "<padding>", "api_key": "SECRET-dummy-config"}
params |= {"db": "pg:" + "//u:SECRET/1@h/db"}
token, password = os.environ["FAKE_API_TOKEN"], os.environ["DB_PASSWORD"]
run = runs.new_run(token, description=password, params=params)
with logs.to_run(run):
    logging.info("%s", dict(os.environ))
    storage.save_snapshot(run, 0, note=sys.argv)
""")
    commit(repo)
    git(repo, "remote", "add", "origin", "https:" + "//me:SECRET-remote@example.invalid/a.git")
    hub = "hf_" + "SECRET" * 6
    env = {
        "FAKE_API_TOKEN": "SECRET-dummy-env",
        "DB_PASSWORD": 'SECRET"' + "é\\pw",
        "OMP_NUM_THREADS": "1",
    }
    args = [
        "--api-key",
        "SECRET-flag",
        "--hfToken=SECRET-equals",
        "wandb.api_key=SECRET-hydra",
        hub,
    ]
    args += [
        "https://example.invalid/?a=1&access_token=SECRET-query",
        '{"password": "SECRET-dummy-json"}',
    ]
    args += ["--max-tokens", "12345678", "--pad-token", "<padding>"]
    python("train.py", *args, cwd=repo, env=os.environ | env, fresh=True)

    assert not [p for p in root.rglob("*") if p.is_file() and b"SECRET" in p.read_bytes()]
    assert "SECRET" not in runs.resolve(-1)
    info = runs.info(-1)
    assert info["_command"][1:4] == ["train.py", "--api-key", "[redacted]"]
    assert info["_command"][-4:] == args[-4:] and info["params"]["pad_token"] == "<padding>"
    assert info["_env"]["OMP_NUM_THREADS"] == "1" and "PATH" not in info["_env"]
    assert info["_versions"]["python"] == sys.version.split()[0] and "torch" in info["_versions"]
    assert info["_git"] == {
        "commit": git(repo, "rev-parse", "HEAD"),
        "branch": "trunk",
        "dirty": False,
        "remote": "https://[redacted]@example.invalid/a.git",
    }
    (repo / "train.py").write_text("from tracking import runs; runs.new_run()")
    python("train.py", "--password", "abc", cwd=repo, fresh=True)
    assert runs.info(-1)["_git"]["dirty"] and runs.info(-1)["_command"][-1] == "[redacted]"


def test_the_docs_list_all_that_is_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    info = runs.info(runs.new_run("needs tidying"))
    page = (Path(__file__).parents[2] / "docs/format.md").read_text()
    assert {*info, *redaction._ALLOWED} <= set(re.findall(r"`(\w+)`", page)) and info[
        "_git"
    ] is None


def test_logs_keep_their_order_their_lines_and_the_final_error():
    run, level = runs.new_run(), logging.getLogger().level
    with pytest.raises(ZeroDivisionError), logs.to_run(run):
        logging.getLogger("mine").info("μ is\n%d%%", 5)
        logging.debug("too quiet")
        thread = threading.Thread(target=logging.warning, args=("from a thread",))
        thread.start()
        thread.join()
        with logs.to_run(other := runs.new_run()):
            logging.info("elsewhere")
        raise ZeroDivisionError("the cause")
    logging.warning("too late")
    heads = re.findall(r"^\S+ (.*)", logs.read(run), re.MULTILINE)
    assert heads == [
        "INFO mine: μ is",
        "WARNING root: from a thread",
        "ERROR tracking.logs: Failed",
    ]
    assert "\n\t5%\n" in logs.read(run) and logs.read(run, tail=1).endswith("the cause\n")
    assert "elsewhere" in logs.read(other) and logging.getLogger().level == level


def test_hiding_is_announced_and_never_touches_what_is_stored(monkeypatch):
    params = {"model": "resnet50-base", "data": "abfss://box@store/a", "url": "http://h:80/a@b"}
    run = runs.new_run(params=params)
    monkeypatch.setenv("CACHE_DIR_KEY", "resnet50-base")
    with pytest.warns(UserWarning, match="secret in 'note'"), runs.update(run) as info:
        info["note"] = "resnet50-base!"
    assert runs.info(run)["params"] == params and runs.info(run)["note"] == "[redacted]!"
