import html
import logging
import math
import queue
import re
import time

import pytest
from browsing import Tab, wait_for

from arena import ArenaError, analysis
from tracking import logs, runs, stats
from tracking.stats import _records

NASTY = '</script><img src="x"> $a^$ \\(b\\)'


class Notebook:
    """A real kernel, and its cells' outputs as a front end keeps them."""

    def __init__(self, manager, client):
        self.manager, self.client = manager, client
        self.outputs, self.updates, self._cells, self._idle = {}, 0, {}, set()

    def _receive(self):
        try:
            message = self.client.get_iopub_msg(timeout=0.02)
        except queue.Empty:
            return
        kind, content = message["msg_type"], message["content"]
        request = message["parent_header"].get("msg_id")
        if kind in ("display_data", "execute_result"):
            self.outputs[self._cells[request]].append(content)
        elif kind == "update_display_data":
            self.updates += 1
            for output in sum(self.outputs.values(), []):
                if output.get("transient") == content["transient"]:
                    output["data"] = content["data"]
        elif kind == "error":
            assert content["ename"] == "KeyboardInterrupt", "\n".join(content["traceback"])
        elif content.get("execution_state") == "idle":
            self._idle.add(request)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.outputs
            self._receive()

    def run(self, cell, code, interrupt_when=None):
        content = {"code": code, "silent": False, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata={"cellId": cell})
        self.outputs[cell], self._cells[request["msg_id"]] = [], cell
        self.client.shell_channel.send(request)
        if interrupt_when:
            self.until(interrupt_when)
            self.manager.interrupt_kernel()
        self.until(lambda: request["msg_id"] in self._idle)
        return self.shown(cell)

    def shown(self, cell):
        return [output["data"]["text/plain"] for output in self.outputs[cell]]


@pytest.fixture(scope="module")
def kernel():
    manager, client = pytest.importorskip("jupyter_client.manager").start_new_kernel()
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def notebook(kernel, root):
    made = Notebook(*kernel)
    made.run("store", f"import os; os.environ['TRACKING_ROOT'] = {str(root)!r}")
    return made


def trained(values, *, steps=True, description="sweep", name="loss", **params):
    run = runs.new_run(description=description, params=params)
    with stats.to_run(run):
        for step, value in values.items():
            stats.mean(name, value, step=step if steps else None)
    return run


def show(tab, view, path):
    """Opens a view's two outputs as a notebook would show them, and returns what updates it."""
    outputs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("IPython.display.display", lambda bundle, raw: outputs.append(bundle))
        view._display_frame()
    frame, feed = outputs[0]["text/html"], view._bundle()["text/html"]
    path.write_text(f"<meta charset=utf-8>{frame}<div id=feed>{feed}</div>")
    tab.open(path, framed=True)
    swap = "html => feed.replaceChildren(document.createRange().createContextualFragment(html))"
    return lambda: tab.window.evaluate(swap, view._bundle()["text/html"])


@pytest.mark.slow
def test_the_slider_keeps_its_keys_from_the_page_around_it(chromium):
    game = analysis.Game("hex-3/v1", (NASTY, "b"), ("a1", "b1", "a2", "b2", "a3"), 0)
    page = chromium.new_page()
    # As JupyterLab does with the keys that it has commands for.
    greedy = "taken = []; onkeydown = event => { taken.push(event.key); event.preventDefault() }"
    page.set_content(f"<script>{greedy}</script>{game._repr_html_() * 2}")
    first, second = page.locator(".eelo-game").all()
    second.locator("svg").click()
    for key, stones in [("ArrowLeft", 4), ("ArrowDown", 3), ("Home", 0), ("ArrowRight", 1)]:
        page.keyboard.press(key)
        assert second.locator(".stone:visible").count() == stones
    page.keyboard.press("Enter")
    assert page.evaluate("taken") == ["Enter"] and first.locator(".stone:visible").count() == 5
    assert NASTY in first.inner_text() and not page.locator("img").count()


@pytest.mark.slow
def test_a_report_shows_in_the_cell_that_calls_it(notebook):
    notebook.run(
        "setup",
        "import threading, time, arena\n"
        "from arena.agents import RandomAgent\n"
        "from arena.worlds import Hex\n"
        "agents = {'a': RandomAgent(), 'b': RandomAgent()}\n"
        "e = arena.ChunkEvaluator(lambda n: Hex.initial(n, 3), agents, 4, slots=1)",
    )
    waiting = "e.report(); time.sleep(60)"
    (first,) = notebook.run("first", waiting, interrupt_when=lambda: notebook.shown("first"))
    assert "0/8 games" in first
    (second,) = notebook.run("second", "while e.progress.games < 3: e.step(); e.report()")
    assert "3/8 games" in second
    assert not notebook.run("thread", "t = threading.Thread(target=e.report); t.start(); t.join()")
    for cell in ("last", "again", "again"):
        (line,) = notebook.run(cell, "while not e.finished(): e.step(); e.report()\ne.report()")
        assert "8/8 games" in line
    assert notebook.shown("first") == [first] and "3/8 games" in notebook.shown("second")[0]


@pytest.mark.slow
def test_a_live_view_follows_a_run_that_its_notebook_trains(notebook):
    notebook.run(
        "view",
        "import logging; from tracking import *; from arena import analysis\n"
        "run = runs.new_run(); view = analysis.live(run, every=0.05); view",
    )
    notebook.run(
        "train",
        "with stats.to_run(run), logs.to_run(run):\n"
        "    stats.mean('<loss>', 0.125); logging.info('<i>half')\n"
        "view.stop()",
    )
    frame, shown = (output["data"] for output in notebook.outputs["view"])
    assert "<iframe" in frame["text/html"] and "&lt;i&gt;half" in shown["text/html"]
    assert "finished\n<loss>: 0.125" in shown["text/plain"]


@pytest.mark.slow
def test_a_live_view_follows_a_run_that_resumes(notebook):
    run = runs.new_run()
    with pytest.raises(KeyboardInterrupt), stats.to_run(run):
        stats.mean("loss", 4, step=1)
        raise KeyboardInterrupt
    start = "from arena import analysis; view = analysis.live(every=0.02); view"
    for _ in range(2):
        assert notebook.run("view", start)[1:] == [f"{run}: killed\nloss: 4\n"]
    count = "import threading; sum('_refresh' in t.name for t in threading.enumerate())"
    assert notebook.run("count", count) == ["1"]

    trained({2: 9}, description="newer")
    notebook.run("idle", "import time; time.sleep(0.2)")
    assert notebook.updates == 0
    assert notebook.run("copy", "view") == notebook.shown("view")
    with stats.to_run(run, resume_step=1):
        stats.mean("loss", 3, step=2)
        notebook.until(lambda: notebook.shown("view")[1:] == [f"{run}: running\nloss: 3\n"])
    notebook.until(lambda: notebook.shown("copy")[1:] == [f"{run}: finished\nloss: 3\n"])

    runs.delete(run)
    notebook.until(lambda: "is no longer in" in notebook.shown("view")[1])
    runs.restore(run)
    notebook.until(lambda: "loss: 3" in notebook.shown("view")[1])
    assert notebook.run("stop", f"view.stop(); {count}") == ["0"]


@pytest.mark.slow
def test_a_live_view_draws_every_channel_and_takes_updates(chromium, tmp_path):
    curves = [{0: 5, 20_000: 3, 50_000: 2.5}, {10_000: -1, 30_000: 4}]
    made = [trained(curve, lr=lr) for curve, lr in zip(curves, (0.1, 0.01), strict=True)]
    view, tab = analysis.live("sweep"), Tab(chromium.new_page())
    assert (view.run, view.runs) == (made[0], made)
    assert repr(view) == "lr=0.1: finished\nlr=0.01: finished\nloss: 2.5 (lr=0.1), 4 (lr=0.01)\n"
    update, titles = show(tab, view, tmp_path / "a.html"), "#panels .xtitle"
    lines = wait_for(tab.lines).values()
    assert [dict(zip(line["x"], line["y"], strict=True)) for line in lines] == curves
    assert len({line["line"]["color"] for line in lines}) == 2 and tab.text(titles) == "step"

    trained({0: 1}, steps=False, lr=1)
    with stats.to_run(made[0]):
        for step in range(1000):
            stats.mean(NASTY, math.nan if step == 501 else 1, step=step)
        stats.silent("hidden", 1)
    update()
    wait_for(lambda: "lr=1" in tab.lines())
    assert [text[:4] for text in tab.page.locator(titles).all_text_contents()] == ["time", "step"]
    assert tab.page.locator("#panels .gtitle").all_text_contents() == ["loss", NASTY]
    (cross,) = (trace for trace in tab.traces() if "yaxis" in trace)
    assert cross["x"] == [pytest.approx(501, abs=5)]

    show(tab, analysis.live(made[1], by="time"), tmp_path / "b.html")
    assert wait_for(tab.lines) and tab.text(titles).startswith("time")
    extremes = [0, math.inf, -1e308, 1e308, 1e-320, math.nan]
    show(tab, view := analysis.live(trained(dict(enumerate(extremes)))), tmp_path / "c.html")
    assert wait_for(tab.lines) and "loss: nan" in repr(view) and tab.faults == []


def test_a_live_view_takes_in_new_runs_and_reads_only_those_that_changed(monkeypatch):
    oldest = trained({0: 1}, lr=0)
    view = analysis.live("sweep")
    for lr in range(1, 12):
        trained({0: lr}, lr=lr)
    trained({0: 1}, description="other")
    assert "Showing 10 of 12 runs" in repr(view) and "lr=0:" not in repr(view)
    with stats.to_run(oldest):
        assert repr(view).startswith("lr=0: running\nlr=3: finished")
        read, real = [], _records.parse_rows
        monkeypatch.setattr(_records, "parse_rows", lambda *a: read.append(len(a[0])) or real(*a))
        for step in (1, 2):
            read.clear()
            stats.mean("loss", step / 4, step=step)
            assert f"{step / 4} (lr=0)" in repr(view)
        assert set(read) == {32}  # the bytes of one record
    with pytest.raises(ArenaError, match="by is 'time' or 'step'"):
        analysis.live(by="flops")


def test_a_live_view_keeps_text_as_text():
    made = [trained({0: 1}, name=NASTY, description=text) for text in (NASTY, "plain")]
    for run, text in [(made[1], "first"), (made[0], f"\x1b[31m{NASTY}\nmore"), (made[1], "last")]:
        with logs.to_run(run):
            logging.info(text)
    view = analysis.live(made, tail=2)
    page = view._bundle()["text/html"]
    assert "<img" not in page and page.count("</script") == 1 and "mathjax_ignore" in page
    log = re.sub(
        r"\S+ INFO root: ", "", html.unescape(re.search("(?s)<pre.*?>(.*)</pre>", page)[1])
    )
    assert log == f"[{NASTY}] {NASTY}\n\tmore\n[plain] last\n"
