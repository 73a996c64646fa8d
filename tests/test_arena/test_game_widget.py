"""A game's slider agrees with its board, and Othello has its counts of discs."""

import re

import pytest

from arena import analysis
from arena.worlds import Othello
from arena.worlds.moves import replaying

# One of the shortest games of Othello.
MOVES = ("e6", "f4", "e3", "f6", "g5", "d6", "e7", "f5", "c5")
GAME = analysis.Game("openspiel/othello()/max-128/v1", ("a", "b"), MOVES, 0)
_READ = """game => [+game.querySelector('input').value, +game.querySelector('span').textContent,
    [...game.querySelectorAll('.stone')].filter(stone => stone.style.display != 'none').length]"""
_SET = "(slider, move) => { slider.value = move; slider.dispatchEvent(new Event('input')) }"
# The text that is uppermost where each count is drawn.
_COUNTS = """svg => [...svg.querySelectorAll(':scope > rect[height="20"]')].map(strip => {
    const {x, y, width, height} = strip.getBoundingClientRect();
    return document.elementFromPoint(x + width / 2, y + height / 2).textContent })"""


def count_openspiels_discs():
    state = pytest.importorskip("pyspiel").load_game("othello").new_initial_state()
    for move in (*MOVES, None):
        board = "".join(re.findall(r"^\d (.*) \d", str(state), re.MULTILINE))
        yield board.count("x"), board.count("o")
        if move:
            state.apply_action(state.string_to_action(move))


def test_othello_is_printed_with_its_counts():
    assert repr(GAME) == "a beat b in 9 moves, with discs 13 to 0"
    world = replaying.play_lines(Othello.initial, [list(MOVES[:1])])[0]
    assert repr(world).endswith("\nDiscs: X 4, O 1\nSeat 1 to move")
    for picture in (world._repr_html_(), GAME.svg(1)):
        assert re.findall(r">((?:Black|White) \d+)<", picture)[-2:] == ["Black 4", "White 1"]
    other = analysis.Game("hex-3/v1", ("a", "b"), ("a1",), None)
    assert "disc" not in repr(other) and "Black" not in other.svg()


@pytest.mark.slow
def test_a_page_can_insert_the_widget_and_set_its_move(chromium):
    page = chromium.new_page()
    page.evaluate("html => { document.body.innerHTML = html }", GAME._repr_html_())
    for move, (black, white) in enumerate(count_openspiels_discs()):
        page.get_by_role("slider").evaluate(_SET, move)
        assert page.locator(".eelo-game").evaluate(_READ) == [move] * 3
        assert page.locator("svg").evaluate(_COUNTS) == [f"Black {black}", f"White {white}"]


@pytest.mark.slow
def test_the_slider_agrees_with_the_board_after_back_and_a_reload(chromium, tmp_path):
    (path := tmp_path / "game.html").write_text(GAME._repr_html_())
    page = chromium.new_page()
    page.goto(path.as_uri())
    for leave in (page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        page.get_by_role("slider").press("Home")
        assert page.locator(".eelo-game").evaluate(_READ) == [0] * 3
        leave()
        page.evaluate("new Promise(requestAnimationFrame)")  # by when controls have been restored
        assert len(set(page.locator(".eelo-game").evaluate(_READ))) == 1
