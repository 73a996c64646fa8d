import contextlib
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from forking import Forker
from hypothesis import HealthCheck, settings

PROJECT = Path(__file__).parent.parent

os.environ["MPLBACKEND"] = "Agg"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads spin, and the other worker wants that core
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(PROJECT), str(PROJECT / "tests"), os.environ.get("PYTHONPATH")])
)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """Gives each test an empty store."""
    monkeypatch.setenv("TRACKING_ROOT", str(tmp_path / "store"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "store"


@pytest.fixture
def short_ladder(monkeypatch):
    """For quick tournaments, whose boards are so small that games repeat."""
    monkeypatch.setattr("arena.agents.baselines.RUNGS", (0, 16, 4096))
    warnings.filterwarnings("ignore", ".* repeat another move for move")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def data():
    """Files that other programs wrote, with their answers. They are not part of the project."""
    folder = PROJECT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside the checkout")
    return folder


@pytest.fixture(scope="session", autouse=True)
def forker():
    with contextlib.closing(Forker(dict(os.environ))) as made:
        yield made


@pytest.fixture(scope="session")
def python(forker):
    """Runs Python in a new process, and returns what it printed.

    The process starts with torch and pandas imported, unless it is `fresh` or has other options.
    """

    def run(*args, status=0, fresh=False, env=None, cwd=".", **options):
        args, env = list(map(str, args)), os.environ if env is None else env
        if fresh or options or not forker.can_run(args, env):
            options |= {"capture_output": True, "text": True, "timeout": 500}
            done = subprocess.run([sys.executable, *args], env=env, cwd=cwd, **options)
        else:
            done = forker.run(args, env, cwd, timeout=500)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def refused(python):
    """Runs a command that must end in one line and a non-zero status, and returns the line."""

    def run(*args, status=1):
        error = python("-m", *args, status=status).stderr
        assert error.startswith("Error: ") and error.count("\n") == 1, error
        return error

    return run


@pytest.fixture
def start():
    """Starts Python in the background, and kills it when the test ends."""
    started = []

    def run(*args, **options):
        started.append(subprocess.Popen([sys.executable, *args], **options))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()
