"""Finds text that overlaps or is cut off, from what a renderer is asked to draw."""

import itertools
from unittest import mock

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from arena.analysis.plots.drawing import canvases


@pytest.fixture
def no_layout(monkeypatch):
    """Skips fitting the text, which is most of a plot's time, for tests that read only numbers."""
    monkeypatch.setattr(canvases.Canvas, "finish", lambda canvas: None)


def drawn_texts(figure):
    """Renders a figure, and returns each text that was drawn, with its box in pixels."""
    found, draw = {}, Text.draw

    def noting(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            found[text] = text.get_window_extent(renderer)

    with mock.patch.object(Text, "draw", noting):
        FigureCanvasAgg(figure).draw()
    return found


def faults(figure, within=None):
    """Returns what is wrong with a figure's text, which must lie `within` a subfigure if given."""
    boxes = {text: box.padded(-0.5) for text, box in drawn_texts(figure).items()}
    page, found = (within or figure).bbox, []
    for text, box in boxes.items():
        if not (page.contains(*box.p0) and page.contains(*box.p1)):
            found.append(f"{text.get_text()!r} is cut off")
        if text.get_fontsize() < 5:
            found.append(f"{text.get_text()!r} is too small")
        for ax in figure.axes:
            own = [*ax.texts, *(ax.get_legend().texts if ax.get_legend() else ())]
            if text not in own and box.overlaps(ax.bbox):
                found.append(f"{text.get_text()!r} is over a panel")
    for (a, first), (b, second) in itertools.combinations(boxes.items(), 2):
        if first.overlaps(second):
            found.append(f"{a.get_text()!r} overlaps {b.get_text()!r}")
    return found
