"""Folders and git repositories for tests."""

import json
import subprocess


def git(folder, *args):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *author, "-c", "advice.addEmbeddedRepo=false", *args]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def put(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "-qb", "trunk")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Change")


def contents(folder):
    """Returns every file's bytes, but for the locks of a store."""
    paths = (p for p in folder.rglob("*") if p.is_file() and not p.match(".*.lock"))
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def unstamped(folder):
    """As `contents`, but with each run's info parsed, and without the times of its edits."""
    found = contents(folder)
    for path in (path for path in found if path.name == "run.json" and ".tmp-" not in str(path)):
        found[path] = json.loads(found[path]) | {"_changed": None}
    return found
