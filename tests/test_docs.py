"""Runs every page's examples in order, in an empty folder, and compares what they print.

A block's fence says what it is:

    console            Commands after `$ `, each followed by its output.
    python             Code. Blocks share their names, until a command comes between them.
    text               The exact output of the code just before it, or else only a display.
    text varies        The same, but words with digits in them may differ, as they may in `console`.
    ANY title="NAME"   A file that later examples use. So is code that starts with `# NAME.py`.
    ANY not-run        An example that needs what the tests lack, such as a cluster or a hub.

In an output, `...` stands for any lines.
"""

import doctest
import inspect
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from surface import public_objects

import arena
import tracking

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(.*?)\n(.*?)^```(?:\n\n```text( varies)?\n(.*?)^```)?", re.M | re.S)
END = "<end of block>"


def shows(expected, printed, varies):
    if varies:
        number = r"(?<!\S)\S*\d\S*"
        expected, printed = (re.sub(number, "#", text) for text in (expected, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(expected, printed, flags)


def read_examples(text, folder):
    """Writes a page's files, and returns its examples as (kind, source, output, varies)."""
    examples = []
    for fence, body, varies, output in BLOCK.findall(text):
        if named := re.search(r'title="(.+)"', fence) or re.match(r"# (\w+\.py)\n", body):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(body)
        elif fence == "python":
            examples.append(("code", body, output, bool(varies)))
        elif fence == "console":
            commands = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", body, re.M)
            examples += [("command", command, shown, True) for command, shown in commands]
        else:
            assert fence in ("", "text") or fence.endswith(" not-run"), f"Nothing runs ```{fence}"
    return examples


def run_examples(examples, python, folder):
    """Yields what each example prints."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {k: v for k, v in os.environ.items() if k != "TRACKING_ROOT"} | {"PATH": path}
    for kind, group in itertools.groupby(examples, key=lambda example: example[0]):
        sources = [example[1] for example in group]
        if kind == "code":
            (folder / "example.py").write_text("".join(f"{s}print({END!r})\n" for s in sources))
            yield from python("example.py", cwd=folder, env=env).stdout.split(f"{END}\n")[:-1]
            continue
        for command in sources:
            program, *words = shlex.split(command.replace("\\\n", ""))
            if program in ("arena", "tracking", "python"):
                start = [] if program == "python" else ["-m", program]
                yield python(*start, *words, cwd=folder, env=env).stdout
            else:
                yield subprocess.check_output(command, shell=True, cwd=folder, env=env, text=True)


def test_a_wrong_output_is_noticed():
    assert shows("a 1.5\n...\n", "a   -2.5\nb\n", varies=True)
    assert not shows("a 1.5\n", "a 2.5\n", varies=False) and not shows("a 1\n", "b 1\n", True)


def test_no_example_is_passed_over_in_silence(tmp_path):
    page = "```console\n$ a\n1\n$ b\n```\n\n```python\nc\n```\n\n```text\n2\n```\n"
    found = [example[1:3] for example in read_examples(page, tmp_path)]
    assert found == [("a", "1\n"), ("b", ""), ("c\n", "2\n")]
    with pytest.raises(AssertionError, match="Nothing runs ```sh"):
        read_examples("```sh\narena play\n```\n", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_print_what_the_page_shows(page, python, tmp_path):
    examples = read_examples(page.read_text(), tmp_path)
    installed = shutil.which("stockfish") or shutil.which("/usr/games/stockfish")
    if not installed and any("stockfish" in example[1] for example in examples):
        pytest.skip("it needs stockfish")
    outputs = run_examples(examples, python, tmp_path)
    for (_, source, expected, varies), printed in zip(examples, outputs, strict=True):
        assert shows(expected, printed, varies), f"{source}\n{printed}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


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
