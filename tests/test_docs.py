"""Runs the docs' examples, and compares what they print with what the docs show.

A `text` block is the exact output of the `python` block before it. In a `text varies` block, and in
a `console` block, only the words with digits in them may differ. `...` stands for any lines.
"""

import doctest
import inspect
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from surface import public_objects

import arena
import tracking

PROJECT = Path(__file__).parent.parent
PAGES = [
    "tracking",
    "tags",
    "own-migrations",
    "export",
    "files",
    "packs",
    "secrets",
    "ratings",
    "playing",
    "extending",
    "archives",
    "jobs",
    "games",
    "ppo",
    "kit",
    "tutorial",
    "matches",
    "probes",
    "figures",
]
END = "<end of block>"


def shows(expected, printed, varies):
    if varies:
        number = r"(?<!\S)\S*\d\S*"
        expected, printed = (re.sub(number, "#", text) for text in (expected, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(expected, printed, flags)


def test_a_wrong_output_is_noticed():
    assert shows("a 1.5\n...\n", "a   -2.5\nb\n", varies=True)
    assert not shows("a 1.5\n", "a 2.5\n", varies=False) and not shows("a 1\n", "b 1\n", True)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_print_what_the_page_shows(page, python, tmp_path):
    text = (PROJECT / f"docs/{page}.md").read_text()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {k: v for k, v in os.environ.items() if k != "TRACKING_ROOT"} | {"PATH": path}
    for session in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n)*)", session, re.MULTILINE):
            options = {"cwd": tmp_path, "env": env, "text": True}
            printed = subprocess.check_output(command, shell=True, **options)
            assert shows(expected, printed, varies=True), f"{command}\n{printed}"
    blocks = re.findall(r"```python\n(.*?)```(?:\n\n```text( varies)?\n(.*?)```)?", text, re.DOTALL)
    (tmp_path / "example.py").write_text("".join(f"{b[0]}print({END!r})\n" for b in blocks))
    outputs = python("example.py", cwd=tmp_path, env=env).stdout.split(f"{END}\n")[:-1]
    assert any(outputs)
    for (_, varies, expected), printed in zip(blocks, outputs, strict=True):
        assert shows(expected, printed, varies), printed


@pytest.mark.slow
def test_the_docstrings_examples_run(python, tmp_path):
    texts = (inspect.getdoc(v) or "" for p in (arena, tracking) for _, v in public_objects(p))
    examples = [code for text in texts for code in re.findall(r"```python\n(.*?)```", text, re.S)]
    assert len(examples) >= 10
    in_a_new_store = (
        "import os; os.environ['TRACKING_ROOT'] = 'store-{}'\n"
        "exec({!r}, {{'__name__': '__main__'}})\n"
    )
    lines = (in_a_new_store.format(i, textwrap.dedent(code)) for i, code in enumerate(examples))
    (tmp_path / "examples.py").write_text("".join(lines))
    assert python("examples.py", cwd=tmp_path).stdout


@pytest.mark.slow
def test_the_reference_has_every_public_name(python, tmp_path):
    assert not python(PROJECT / "scripts/write_reference.py", tmp_path).stderr
    assert "Plays a tournament" in (tmp_path / "arena.html").read_text()
    for name, value in (*public_objects(arena), *public_objects(tracking)):
        module, _, member = name.rpartition(".")
        page = (tmp_path / f"{module.replace('.', '/')}.html").read_text()
        assert inspect.ismodule(value) or f'id="{member}"' in page, name


def test_every_link_leads_somewhere():
    for page in [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_every_file_that_the_maps_name_exists():
    text = (PROJECT / "CONTRIBUTING.md").read_text() + (
        PROJECT / "docs/architecture.md"
    ).read_text()
    paths = re.findall(r"`((?:arena|tracking|tests)/[\w/.]*)`", text)
    assert len(paths) > 15 and [path for path in paths if not (PROJECT / path).exists()] == []
