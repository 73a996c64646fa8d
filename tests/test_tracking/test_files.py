"""Files in a run: what is stored, how it shows, and what survives."""

import base64
import hashlib
import io
import json
import random
import shutil
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from tracking import DamageWarning, NotFoundError, TrackingError, files, maintenance, runs
from tracking._cli import commands
from tracking._support.console import Format

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), dtype=np.uint8)


@pytest.fixture
def run():
    return runs.new_run()


def test_a_large_file_is_copied_in_little_memory(run, tmp_path):
    data = random.Random(0).randbytes(2**10) * 2**14
    (source := tmp_path / "Games.TAR.GZ").write_bytes(data)
    tracemalloc.start()
    file = files.add(run, str(source), step=np.int64(3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) / 3
    assert (file.name, file.step, file.bytes) == ("Games.TAR.GZ", 3, len(data))
    assert file.path.name.endswith(".tar.gz") and Path(file).read_bytes() == data
    assert file.sha256 == hashlib.sha256(data).hexdigest()
    assert files.add(run, "games", source).path.name.endswith(".tar.gz")


def test_nothing_is_replaced_and_get_takes_the_latest(run):
    assert files.ls(run).empty
    before, calls = pd.Timestamp.now("UTC"), [(2**62 + 1, "a"), (0, "b"), (0, "c"), (None, "d")]
    added = [files.add(run, "x", text, step=step) for step, text in calls]
    table = files.ls(run)
    assert list(table) == ["name", "step", "bytes", "added", "path", "file"]
    assert table["file"].tolist() == added and table["step"].tolist() == [2**62 + 1, 0, 0, pd.NA]
    assert [path.read_text() for path in table["path"]] == list("abcd")
    assert table["added"].between(before, pd.Timestamp.now("UTC")).all()
    assert (files.get(run, "x"), files.get(run, "x", step=0)) == (added[3], added[2])
    with pytest.raises(NotFoundError, match=r"at step 5; its steps are \d+, 0, None"):
        files.get(run, "x", step=5)
    with pytest.raises(NotFoundError, match="it has 'x'"):
        files.get(run, "X")


def test_names_stay_text(run, tmp_path, capsys):
    names = ["../../up.txt", str(tmp_path / "out.txt"), "..", "a", "A", "é", "e\u0301", "file.json"]
    names += [
        "\0\n\x1b[2J",
        "\ud800",
        "x" * 5000 + ".csv",
        "<script>",
        ".tmp-x",
        "a.b/../c",
        "\u212a.\u212a",
    ]
    for i, name in enumerate(names):
        file = files.add(run, name, str(i))
        assert file.path.resolve().parent.parent == files.path(run, "files").resolve()
        assert "<script" not in file._repr_html_() and repr(file).isprintable()
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
    assert files.ls(run)["name"].tolist() == names
    assert [int(files.get(run, name).path.read_text()) for name in names] == list(range(len(names)))
    assert files.get(run, names[10]).path.suffix == ".csv"
    commands.show(run, Format.json)
    assert [row["name"] for row in json.loads(capsys.readouterr().out)["files"]] == names
    commands.show(run)
    assert r"\x00\n\x1b[2J" in capsys.readouterr().out


def test_images_keep_their_pixels(run):
    first, grey = torch.tensor(PIXELS).permute(2, 0, 1), PIXELS[..., 0]
    for content, expected in [
        (PIXELS, PIXELS),
        (PIXELS / 255, PIXELS),
        (first.numpy(), PIXELS),
        ((first / 255).requires_grad_(), PIXELS),
        (first[:, :, :3], PIXELS[:, :3]),
        (PIXELS[:3], PIXELS[:3]),
        (first[:1], grey),
        (grey > 99, (grey > 99) * 255),
        (torch.eye(2, dtype=torch.bfloat16), np.eye(2) * 255),
        (Image.fromarray(PIXELS), PIXELS),
    ]:
        with Image.open(files.add(run, "layer.0.weight", content).path) as image:
            assert image.format == "PNG" and np.array_equal(image, expected)


def test_the_extension_picks_a_pictures_format(run):
    figure = Figure((1, 1), facecolor="red")
    with Image.open(files.add(run, "plot", figure.add_axes((0, 0, 0.1, 0.1))).path) as image:
        assert image.getpixel((50, 50)) == (255, 0, 0, 255)
    assert b"<svg" in files.add(run, "plot.svg", figure).path.read_bytes()
    assert files.add(run, "a.JPG", PIXELS).path.read_bytes().startswith(b"\xff\xd8")


def test_mistakes_name_their_fix_and_store_nothing(run, tmp_path):
    for arguments, message in [
        (["absent.png"], "No file"),
        (["a\0"], "No file"),
        ([tmp_path], "not a plain file"),
        (["", "text"], "name is text"),
        ([PIXELS], "name is text"),
        (["a.png", "plots/a.png"], "pathlib.Path"),
        (["a", {}], "Cannot store a dict"),
        (["a.npy", PIXELS], "cannot be .npy"),
        (["a", PIXELS * 1.0], "scale it"),
        (["a", np.full((2, 2), np.nan)], "scale it"),
        (["a", np.zeros((5, 5, 5))], "reshape it"),
        (["a.jpg", np.zeros((5, 5, 4))], "convert the image"),
    ]:
        with pytest.raises(TrackingError, match=message) as caught:
            files.add(run, *arguments)
        assert "\n" not in str(caught.value)
    with pytest.raises(TrackingError, match="whole number"):
        files.add(run, "a", "a", step=0.5)
    assert not list(files.path(run).glob("files/*"))


def test_jupyter_shows_content_and_runs_none_of_it(run):
    def html(name, content):
        return files.add(run, name, content)._repr_html_()

    svg = "<svg><script>alert(1)</script></svg>"
    encoded = base64.b64encode(svg.encode()).decode()
    assert f'src="data:image/svg+xml;base64,{encoded}"' in html("a.svg", svg)
    assert "&lt;script&gt;" in html("a.html", svg) and "<script" not in html("a.html", svg)
    assert "café" in html("a.log", io.BytesIO("café".encode("utf-16")))
    assert "\nok</pre>" in html("a.log", "\x1b[32mok\x1b[0m")
    assert len(html("long", "x" * 50_000)) < 11_000
    assert "1,500 bytes" in (line := html("a.zip", b"zip" * 500)) and "zipzip" not in line
    assert "<img" in html("a.png", PIXELS) and "<img" not in html("a.png", bytes(10_000_001))


def test_merging_gives_the_files_of_both_copies(run, root, tmp_path, monkeypatch):
    files.add(run, "a.log", "both", step=1)
    other = shutil.copytree(root, tmp_path / "other")
    files.add(run, "a.log", "ours", step=2)
    with monkeypatch.context() as patch:
        patch.setenv("TRACKING_ROOT", str(other))
        files.add(run, "a.log", "theirs", step=2)
    merged = maintenance.merge(other)
    assert (merged.updated, merged.conflicts, merged.problems) == ([run], [], [])
    assert [path.read_text() for path in files.ls(run)["path"]] == ["both", "ours", "theirs"]
    assert not maintenance.merge(other).updated


def test_damage_is_named_and_the_rest_is_listed(run):
    sound, flipped, cut, gone, astray = (files.add(run, name, "text") for name in "abcde")
    files.path(run, "files/mine").mkdir()
    flipped.path.write_text("next")
    cut.path.write_text("te")
    gone.path.unlink()
    about = astray.path.with_name("file.json")
    about.write_text(json.dumps(json.loads(about.read_text()) | {"content": str(sound.path)}))
    found = {damage.path for damage in maintenance.check()}
    assert found == {flipped.path, cut.path, gone.path, about}
    with pytest.warns(DamageWarning) as caught:
        assert files.ls(run)["name"].tolist() == ["a", "b"]
    assert len(caught) == 3


# Each writer kills itself at a given event of its own: an open, a mkdir, a rename and so on.
KILLED = """
import itertools, os, signal, sys
from tracking import files

run, *points = sys.argv[1:]
files.add(run, "first", "first" * 9999)
for name in points:
    if os.fork() == 0:
        events = itertools.count()
        sys.addaudithook(
            lambda *_: next(events) == int(name) and os.kill(os.getpid(), signal.SIGKILL)
        )
        for step in itertools.count():
            files.add(run, name, name * 9999, step=step)
            os.write(1, f"{name}\\n".encode())
print(*(os.waitstatus_to_exitcode(os.wait()[1]) for _ in points), file=sys.stderr)
"""


@pytest.mark.slow
def test_writers_that_are_killed_at_once_leave_whole_files(run, python):
    points = [str(point) for point in random.Random(0).sample(range(50), 20)]
    done = python("-c", KILLED, run, *points)
    assert done.stderr.split() == [str(-signal.SIGKILL)] * len(points)
    table = files.ls(run)
    assert all(file.path.read_text() == file.name * 9999 for file in table["file"])
    for name in points:
        steps, returned = table["step"][table["name"] == name], done.stdout.split().count(name)
        assert steps.tolist() in (list(range(returned)), list(range(returned + 1)))
    assert maintenance.check() == [] and maintenance.clean()
    assert len(list(files.path(run, "files").iterdir())) == len(table) > len(points)
