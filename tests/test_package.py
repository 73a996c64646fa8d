import configparser
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tracking._support import extras

PROJECT = Path(__file__).parent.parent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "spared"),
    [
        (
            "from tracking import runs, stats\n"
            "with stats.to_run(runs.new_run()): stats.mean('x', 1)",
            ["torch", "pandas", "matplotlib", "numpy", "typer", "tracking.jobs"],
        ),
        (
            "from tracking import runs, stats\n"
            "runs.start(params={'f': max}); stats.log({'a': {'b': 1}, 'c': [1, 2], 'd': 'text'})",
            ["torch", "pandas", "matplotlib", "numpy", "PIL", "typer", "tracking.jobs"],
        ),
        ("from tracking import runs; runs.new_run(); runs.pandas()", ["torch", "matplotlib"]),
        ("from arena import ratings, analysis", ["torch", "numba"]),
        ("import arena._cli, tracking._cli", ["torch", "pandas", "numba"]),
        ("from arena import ChunkEvaluator", ["pandas", "matplotlib"]),
    ],
)
def test_light_jobs_skip_heavy_imports(python, code, spared):
    loaded = python("-c", f"{code}\nimport sys; print(*sys.modules)", fresh=True).stdout.split()
    assert "tracking" in loaded or "arena" in loaded
    assert not set(spared) & set(loaded)


@pytest.mark.slow
def test_the_built_wheel_runs_the_demo_twice(python, tmp_path, monkeypatch):
    source, env = tmp_path / "source", tmp_path / "env"
    skipped = shutil.ignore_patterns(".*", "__pycache__", "output", "*.egg-info", "build")
    shutil.copytree(PROJECT, source, ignore=skipped)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    python("-m", "venv", "--without-pip", env)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.delenv("TRACKING_ROOT")
    (wheel,) = tmp_path.glob("eelo-*.whl")
    python("-m", "pip", "--python", env / "bin/python", "install", "--no-deps", "--no-index", wheel)
    # Lends this environment's dependencies. Its .pth files are not read, so the checkout stays out.
    site = env / f"lib/python3.{sys.version_info.minor}/site-packages"
    (site / "lent.pth").write_text(sysconfig.get_path("purelib"))
    assert (site / "arena/py.typed").exists() and (site / "tracking/py.typed").exists()

    launch = ["-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"]
    first, second = (
        python(*launch, env / "bin/arena", "demo", "--quick", cwd=tmp_path).stdout for _ in range(2)
    )
    assert first == second and list(site.glob("arena/search/**/*.nbi"))
    assert (tmp_path / "output/quick-demo.png").stat().st_size > 10_000
    python(*launch, env / "bin/arena", "report", cwd=tmp_path)  # which needs the page's own files
    assert "function drawPanels" in (tmp_path / "output/report.html").read_text()
    assert python(*launch, env / "bin/tracking", "ls", cwd=tmp_path).stdout.count("finished") == 8


def test_a_missing_extra_is_named_by_its_packages():
    config = configparser.ConfigParser()
    config.read(PROJECT / "setup.cfg")
    listed = dict(config["options.extras_require"])
    del listed["dev"]
    advised = {extra: text.replace("'", "") for extra, text in extras.PACKAGES.items()}
    names = re.compile(r"(?:^|\s)(\w+)")
    assert {e: names.findall(t) for e, t in advised.items()} == {
        e: names.findall(t) for e, t in listed.items()
    }
