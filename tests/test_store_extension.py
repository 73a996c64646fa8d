"""`tracking` reaches the ledger only through an extension, and never goes on without one."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest
from packing import fill, members, store
from repos import contents

from tracking import maintenance

pytestmark = pytest.mark.slow
PROJECT = Path(__file__).parent.parent
FROZEN, PACK = PROJECT / "tests/stores/1", PROJECT / "tests/stores/2652a13.tgz"
# Runs each argument as a command, and prints its status.
COMMANDS = """
import sys
from tracking._cli import main
for command in sys.argv[1:]:
    sys.argv = ["tracking", *command.split("|")]
    try:
        main()
    except SystemExit as stop:
        print("status", stop.code)
"""


@pytest.fixture(scope="module")
def uninstalled(tmp_path_factory):
    """A folder with eelo's two packages and its dependencies, but not its entry points."""
    folder = tmp_path_factory.mktemp("uninstalled")
    others = Path(sysconfig.get_path("purelib")).iterdir()
    linked = {path.name: path for path in others if not path.name.startswith("eelo")}
    for name, path in (linked | {name: PROJECT / name for name in ("arena", "tracking")}).items():
        (folder / name).symlink_to(path)
    return folder


@pytest.fixture
def run_uninstalled(python, uninstalled, tmp_path):
    def run(*commands, first=""):
        env = os.environ | {"PYTHONPATH": str(uninstalled)}
        done = python("-S", "-c", first + COMMANDS, *commands, env=env, cwd=tmp_path)
        statuses = [line for line in done.stdout.splitlines() if line.startswith("status")]
        return [int(line.split()[1]) for line in statuses], done.stderr.splitlines()

    return run


def test_a_store_with_a_ledger_is_refused(root, tmp_path, run_uninstalled):
    with store(tmp_path / "other"):
        fill()
    shutil.copytree(FROZEN, root)
    before = contents(tmp_path)
    commands = ["check", "pack|*|p.tgz|--remove", "export|-o|out|--format|csv", "merge|other"]
    statuses, errors = run_uninstalled(*commands)
    assert statuses == [1] * 4 and len(errors) == 4 and contents(tmp_path) == before
    for error in errors:
        assert error.startswith(f"Error: {root} has a ledger") and "pip install -e ." in error


def test_only_what_has_no_ledger_is_merged_or_replaced(root, tmp_path, run_uninstalled):
    with store(tmp_path / "other"):
        fill("other")
    fill(), shutil.copy(PACK, tmp_path / "old.tgz")
    before = contents(tmp_path)
    statuses, errors = run_uninstalled(f"merge|{FROZEN}", "merge|old.tgz", "pack|*|old.tgz")
    assert statuses == [1] * 3 and len(errors) == 3 and contents(tmp_path) == before
    assert all("has a ledger" in error and "pip install -e ." in error for error in errors)
    commands = ["merge|other", "check", "pack|*|p.tgz", "merge|p.tgz", "export|-o|out|--format|csv"]
    assert run_uninstalled(*commands)[0] == [0] * 5


def test_importing_arena_supplies_it(root, tmp_path, run_uninstalled):
    commands = [f"merge|{FROZEN}", "check", "pack|*|p.tgz"]
    assert run_uninstalled(*commands, first="import arena")[0] == [0] * 3
    assert "ledger.sqlite" in members(tmp_path / "p.tgz") and maintenance.check() == []


def test_the_entry_point_is_looked_up_only_for_a_ledger(python, tmp_path):
    code = f"""
import shutil, sys
from tracking import files, maintenance, runs
runs.new_run()
for _ in range(2):
    assert maintenance.check() == [] and maintenance.pack("*", "p.tgz")
    print("arena" in sys.modules, "pandas" in sys.modules)
    shutil.copy({str(FROZEN / "ledger.sqlite")!r}, files.root())
"""
    assert python("-c", code, fresh=True, cwd=tmp_path).stdout == "False False\nTrue False\n"
