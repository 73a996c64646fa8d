"""Runs tests in order, with a time limit on each, and prints each failure as it happens.

Usage: run_gpu_cases.py [--seconds LIMIT] PYTEST_ARGUMENTS

A fault in a kernel spoils CUDA for the rest of its process, and a kernel that hangs cannot be
interrupted. So after each failure the remaining tests go on in a new process. This file is also
the pytest plug-in that those processes load.
"""

import argparse
import faulthandler
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


def _log():
    return Path(os.environ["GPU_CASES_LOG"])


def _outcomes(log):
    """Returns the last word on each test that has started. One that never ended has failed."""
    return dict(line.rsplit(" ", 1) for line in log.read_text().splitlines())


def _note(test, outcome):
    with _log().open("a") as file:
        print(test, outcome, file=file)


def pytest_collection_modifyitems(items):
    done = _outcomes(_log())
    items[:] = [item for item in items if item.nodeid not in done]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    _note(item.nodeid, "failed")
    faulthandler.dump_traceback_later(float(os.environ["GPU_CASES_SECONDS"]), exit=True)
    try:
        return (yield)
    finally:
        faulthandler.cancel_dump_traceback_later()


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        _note(report.nodeid, report.outcome)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", default="120")
    options, arguments = parser.parse_known_args()
    command = [sys.executable, "-u", "-m", "pytest", "-xvs", "--tb=short", "-p", "run_gpu_cases"]
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    with tempfile.NamedTemporaryFile() as log:
        env = {"GPU_CASES_LOG": log.name, "GPU_CASES_SECONDS": options.seconds, "PYTHONPATH": path}
        outcomes = {}
        while True:
            before = len(outcomes)
            status = subprocess.run([*command, *arguments], env=os.environ | env).returncode
            outcomes = _outcomes(Path(log.name))
            if status == 0 or len(outcomes) == before:
                break
    failed = [test for test, outcome in outcomes.items() if outcome == "failed"]
    print("".join(f"FAILED {test}\n" for test in failed), end="")
    print(f"{list(outcomes.values()).count('passed')} passed, {len(failed)} failed")
    sys.exit(1 if failed else status)


if __name__ == "__main__":
    main()
