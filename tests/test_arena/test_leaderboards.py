"""`analysis.leaderboard`, and its exports."""

import html
import re
import shutil
import subprocess

import fields
import pytest
from markdown_it import MarkdownIt

from arena import ArenaError, analysis

NASTY = [r"[a]*$x_1$|`b`\c", "<i>5%&amp;#~^{--}", "α'\"_e_\nf"]


@pytest.fixture
def store(monkeypatch):
    return fields.Store(monkeypatch)


def rate(store, anchor="reference"):
    store.player("reference", 0)
    store.play(games=100_000)
    store.publish(anchor)


def test_snapshots_are_ranked_under_what_differs_among_their_runs(store):
    slow, fast = store.run([-2, -1], lr=0.001, width=8), store.run([0.5, -1.5], lr=0.01, width=8)
    rate(store)
    table = analysis.leaderboard().table
    assert list(table.player) == ["lr=0.01 #0", "lr=0.001 #1", "lr=0.01 #1", "lr=0.001 #0"]
    assert list(table.eelo) == pytest.approx([0.5, -1, -1.5, -2], abs=0.01)
    assert list(table["rank"]) == [1, 2, 3, 4] and list(table.flops) == [10, 100, 100, 10]
    best, last = (analysis.leaderboard(snapshots=which).table for which in ("best", "last"))
    assert list(best.index) == [f"{fast}:0@64", f"{slow}:1@64"]
    assert list(last.index) == [f"{slow}:1@64", f"{fast}:1@64"]
    board = analysis.leaderboard(snapshots="best", others="reference", top=2)
    assert board.to_markdown() == (
        "| Rank | Player     | eElo | Std. error |   Games |   FLOPs |\n"
        "| ---: | :--------- | ---: | ---------: | ------: | ------: |\n"
        "|    1 | lr=0.01 #0 | 0.50 |       0.00 | 800,000 | 1.0e+01 |\n"
        "|    2 | reference  | 0.00 |       0.00 | 800,000 |         |\n"
    )
    assert r"1 & lr=0.01 \#0 & $0.50$ &       0.00 & 800,000 & $1.0 \times 10^{1}$ \\" in (
        board.to_latex()
    )
    assert repr(board).endswith("Ratings in hex-5/v1 count from reference.")
    narrow = board.to_latex(columns=["Player", "eElo"])
    assert r"{tabular}{lr}" in narrow and r"lr=0.01 \#0 & $0.50$ \\" in narrow
    with pytest.raises(ArenaError, match=r"some of .*'Std\. error'.*not \['elo'\]"):
        board.to_markdown(columns=["elo"])
    for options, message in [
        ({"snapshots": "first"}, "all, best or last"),
        ({"top": 0}, "top"),
        ({"others": ["mohex"]}, "No player 'mohex' in hex-5/v1; the others are reference"),
    ]:
        with pytest.raises(ArenaError, match=message):
            analysis.leaderboard(**options)


def test_a_bound_is_marked_and_an_anchor_from_another_run_has_a_label(store):
    run, other = store.run([40], lr=1), store.run([0], lr=2)
    rate(store, f"{other}:0@64")
    board = analysis.leaderboard(run)
    assert (board.anchor, *board.table.player) == ("lr=2 #0", "lr=1 #0")
    assert "| ≥ " in board.to_markdown() and r"& $\geq " in board.to_latex()
    assert "only a bound" in board._repr_html_()


@pytest.fixture
def nasty(store):
    for i, text in enumerate(NASTY):
        store.run([-i], n=text)
    rate(store)
    return analysis.leaderboard()


def players_in(page):
    cells = re.findall(r'<td style="text-align:left">(.*?)</td>', page)
    assert not any("<" in cell for cell in cells)
    return list(map(html.unescape, cells))


def test_users_text_stays_text_in_markdown_and_html(nasty):
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(nasty.to_markdown())
    assert players_in(rendered) == [f"n={text} #0".replace("\n", " ") for text in NASTY]
    assert players_in(nasty._repr_html_())[:2] == [f"n={text} #0" for text in NASTY[:2]]
    assert "$" not in nasty.to_markdown()


def test_users_text_is_escaped_in_latex(nasty):
    rows = nasty.to_latex().splitlines()[4:7]
    assert [row.split(" & ")[1].strip() for row in rows[:2]] == [
        r"n={[}a{]}{*}\$x\_1\$\textbar{}\textasciigrave{}b\textasciigrave{}\textbackslash{}c \#0",
        r"n=\ensuremath{<}i\ensuremath{>}5\%\&amp;\#"
        r"\textasciitilde{}\textasciicircum{}\{-{}-\} \#0",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no LaTeX")
def test_the_latex_compiles_to_the_text_that_was_written(nasty, tmp_path):
    table = nasty.to_latex(label="tab:a")
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}"
    (tmp_path / "a.tex").write_text(source + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True, input=b"")
    text = subprocess.check_output(["pdftotext", "-layout", "a.pdf", "-"], cwd=tmp_path, text=True)
    for part in (
        "n=[a]*$x",
        r"\c #0",
        "n=<i>5%&amp;#",
        "{--}",
        "|`b`",
        "n=α'\"",
        "Table 1: Ratings in hex-5/v1",
    ):
        assert part in text
