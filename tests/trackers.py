"""Runs scripts that use the real W&B, MLflow and Sacred, and reads back what was imported."""

import os
import sys
import types

from tracking import runs, stats

SECRET = "9f3b1c7e5a2d48f6b0c4e8a1d7f25b39c6e0a4d8"
QUIET = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "DO_NOT_TRACK": "1",
}
_SAVE = """
import os
import numpy as np
from safetensors.numpy import save_file
from trackers import SECRET

def save(path, x):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    save_file({"fc.weight": np.full((2, 2), x, "float32")}, path)
"""


def run_script(python, folder, code, **env):
    """Runs `code` in `folder`, with telemetry off. It may call `save(path, x)` for a checkpoint."""
    folder.mkdir(parents=True, exist_ok=True)
    home, script = folder.parent / ".home", folder.parent / "train.py"
    places = dict.fromkeys(["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], str(home))
    script.write_text(_SAVE + code)
    return python(script, cwd=folder, env=os.environ | QUIET | places | env, fresh=True).stdout


def import_sacred():
    """Sacred lists the installed packages with `pkg_resources`, which setuptools no longer has."""
    listed = type("WorkingSet", (list,), {"by_key": {}})()
    stub = types.SimpleNamespace(working_set=listed, resource_filename=lambda *_: os.devnull)
    sys.modules["pkg_resources"] = stub
    import sacred

    return sacred


def read_curves(run):
    tables = {name: stats.records(run, name) for name in stats.channels(run)}
    return {name: list(zip(t["step"], t["total"], strict=True)) for name, t in tables.items()}


def list_runs():
    return list(runs.pandas().index)


def find_run(description):
    (run,) = (run for run in list_runs() if runs.info(run)["description"] == description)
    return run


def read_tree(folder):
    """Returns everything under a folder, with each file's bytes and time."""
    paths = sorted(folder.rglob("*"))
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) if p.is_file() else None for p in paths}


def list_leaks(store):
    return [p for p, held in read_tree(store).items() if SECRET in f"{p}{held}"]
