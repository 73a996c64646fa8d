"""No command or call replaces a file that eelo did not write."""

import gzip
import io
import warnings
import xml.dom.minidom

import pytest
from matplotlib.figure import Figure
from PIL import Image
from typer.testing import CliRunner

import arena
from arena import ArenaError, analysis
from arena._cli import demo_run
from arena._cli.commands import app
from arena._ledger.notation import Game
from arena.tournament import exporting
from tracking import runs, stats

REFUSED = "exists, and is not as eelo writes it"
CHESS = "openspiel/chess()/max-400/v1"
THEIRS = '[Event "Club night"]\n[White "Ann"]\n[Black "Bo"]\n[Result "1-0"]\n\n1. e4 e5 1-0\n'


@pytest.fixture
def logged():
    with stats.to_run(runs.new_run(description="main/3")):
        for step in range(3):
            stats.mean("loss", 3 - step, step=step)


def plot(*options):
    command = ["plot", "--channel", "loss", *map(str, options)]
    CliRunner().invoke(app, command, catch_exceptions=False)


def draw_own(path, **options):
    Figure(figsize=(1, 1)).savefig(path, **options)
    return path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["games.pgn", "games.sgf"])
def test_an_export_is_refused_before_any_game_and_replaces_only_its_own(tmp_path, root, name):
    def play(games):
        options = {"game": "hex", "boardsize": 3, "device": "cpu", "progress": False}
        arena.play(players=["reference-16", "random"], games=games, export=path, **options)

    (path := tmp_path / name).write_text(THEIRS)
    with pytest.raises(ArenaError, match=REFUSED):
        play(1)
    assert path.read_text() == THEIRS and not (root / "ledger.sqlite").exists()
    path.unlink()
    with warnings.catch_warnings(action="ignore"):
        play(1)
        first = len(arena.ratings.read(path))
        play(2)
        assert len(arena.ratings.read(path)) == 2 * first
        path.write_text(joined := path.read_text() + "\n" + THEIRS)
        with pytest.raises(ArenaError, match=REFUSED):
            play(2)
    assert path.read_text() == joined


@pytest.mark.parametrize(
    "game",
    [
        Game(CHESS, ('a "b" [c]', "é\\"), ("e4", "e5") * 30, 0, "crashed (twice); {oh} " * 9, 2),
        Game(CHESS, ("a", "b"), ("Ra8#",), None, fen="6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1"),
        Game("hex-7/v1", ("a]\n", "b"), ("a1", "g7"), 1, "resigned"),
        Game("othello-6/v1", ("a", "b"), ("pass",), None),
        Game("user/nim/3fa9c1d2", ("a", "b"), (1, 2), 0),
        Game("openspiel/go(board_size=5,komi=0.5)/max-50/v1", ("a", "b"), ("a1", "pass"), 0),
    ],
)
def test_every_export_is_known_again_until_it_is_annotated(tmp_path, game):
    texts = {"a.pgn": (game.pgn(), "\n\n", "\n\n{My notes} ")}
    if game.rules.startswith(("hex", "openspiel/go")):
        texts["a.sgf"] = game.sgf(), ";W[", ";C[My notes]W["
    for name, (text, plain, annotated) in texts.items():
        (tmp_path / name).write_text(f"{text}\n{text}")
        exporting.prepare_output(tmp_path / name, [])
        (tmp_path / name).write_text(f"{text}\n{text.replace(plain, annotated, 1)}")
        with pytest.raises(ArenaError, match=REFUSED):
            exporting.prepare_output(tmp_path / name, [])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["png", "PDF", "svg", "svgz", "jpg"])
def test_a_plot_replaces_only_an_unedited_plot_and_is_a_sound_picture(tmp_path, logged, kind):
    own = draw_own(path := tmp_path / f"figure.{kind}", dpi=130)
    with pytest.raises(ArenaError, match=REFUSED):
        plot("-o", path)
    assert path.read_bytes() == own
    path.write_bytes(b"")  # as mktemp leaves it
    plot("-o", path)
    first = path.read_bytes()
    plot("-o", path, "--logy")
    assert (data := path.read_bytes()) != first
    if kind in ("png", "jpg"):
        Image.open(io.BytesIO(data)).verify()
    elif kind == "PDF":
        *_, offset, end = data.split()
        assert data[int(offset) :].startswith(b"xref") and end == b"%%EOF"
    else:
        xml.dom.minidom.parseString(gzip.decompress(data) if kind == "svgz" else data)
    path.write_bytes(data[:99] + b"edit" + data[99:])
    with pytest.raises(ArenaError, match=REFUSED):
        plot("-o", path)


@pytest.mark.slow
def test_a_picture_in_the_store_is_replaced_only_if_it_is_drawn_as_ours(root, logged):
    own = draw_own(root / "loss.png")
    with pytest.raises(ArenaError, match=REFUSED):
        plot()
    assert (root / "loss.png").read_bytes() == own
    unsealed = draw_own(root / "loss.png", dpi=130)
    plot()
    assert (root / "loss.png").read_bytes() != unsealed


@pytest.mark.slow
def test_a_report_replaces_only_a_report(tmp_path, logged):
    (path := tmp_path / "index.html").write_text(own := "<!doctype html>\n<title>Home</title>")
    page = analysis.browse()
    for write in (page.save, lambda path: analysis.report("no such runs", path)):
        with pytest.raises(ArenaError, match=REFUSED):
            write(path)
    assert path.read_text() == own
    path.write_text(page._html)  # with no seal
    analysis.report(output=path, title="First")
    analysis.report(output=path, title="Second")
    path.write_text(path.read_text().replace(">Second</h1>", ">Mine</h1>"))
    with pytest.raises(ArenaError, match=REFUSED):
        page.save(path)
    assert ">Mine</h1>" in path.read_text()


@pytest.mark.parametrize("name", ["demo.png", "demo-ratings.csv"])
def test_the_demo_is_refused_before_it_trains(root, name):
    root.mkdir()
    (root / name).write_text("mine\n")
    with pytest.raises(ArenaError, match=REFUSED):
        demo_run.run_demo(False, "cpu")
    assert runs.pandas().empty
