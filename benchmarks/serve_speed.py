"""`arena report --serve` on 1,000 runs: its first chart beside TensorBoard's, and its refreshes.

Each run has 5 channels of 1,000 points, and TensorBoard reads `tracking export`'s copy of them.

- A first chart is timed in Chromium, from the command's start and again from opening its address.
- A point is timed from its logging until it is drawn, while ten runs log ten steps a second.
- A refresh is the server's CPU time and message, for a page that draws the newest 200 runs.

It exits with 1 if TensorBoard is sooner, a point takes over 3 s, or history makes a refresh dearer.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request

import numpy as np
from machine import processor
from playwright.sync_api import sync_playwright

from arena.analysis.browser import page
from arena.analysis.browser.feed import Feed
from arena.analysis.browser.live_store import LiveStore
from tracking import runs, stats

RUNS, LIVE, POINTS, REPEATS = 1_000, 10, 1_000, 3
CHANNELS = ["loss", "accuracy", "entropy", "grad_norm", "lr"]
NOISE = np.random.default_rng(0)
OUR_LINE = "#panels .js-line"
THEIR_BOX = "runs-data-table tb-data-table-content-row input[type=checkbox]"
THEIR_LINE = "scalar-card line-chart .series-view svg path[d]"
# Without WebGL, TensorBoard draws in SVG too, which is also its quicker way with no GPU.
FLAGS = ["--disable-gpu", "--disable-3d-apis"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
TRAINER = """
import itertools, random, sys, time
from tracking import runs, stats
with stats.to_run(sys.argv[1]):
    for step in itertools.count(1_000):
        stats.log({name: random.random() / 10 for name in sys.argv[2:]}, step=step)
        time.sleep(0.1)
"""


def log_steps(start, count):
    values = NOISE.normal(0, 0.02, count) + 100 / (100 + start + np.arange(count))
    for step, value in enumerate(values.tolist(), start):
        stats.log(dict.fromkeys(CHANNELS, value), step=step)


def fill_store():
    for i in range(RUNS):
        params = {"lr": 10 ** -(1 + i % 20 / 5), "batch": 2 ** (i // 20 % 10), "seed": i // 200}
        with stats.to_run(runs.new_run(description="sweep", params=params)):
            log_steps(0, POINTS)


@contextlib.contextmanager
def start_process(*command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *command], **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_address(process):
    return next(found[0] for line in process.stdout if (found := re.search(r"http://127\S+", line)))


def open_ours(tab, address):
    tab.goto(address)
    tab.wait_for_selector(OUR_LINE, state="attached")


def open_theirs(tab, address):
    """Opens TensorBoard as soon as it has any scalars. Of over 500 runs it ticks none by itself."""
    while True:
        with urllib.request.urlopen(f"{address}data/plugins_listing") as answer:
            if json.load(answer)["timeseries"]["enabled"]:
                break
        time.sleep(0.05)
    tab.goto(address)
    if not (box := tab.locator(THEIR_BOX).first).is_checked():
        box.click()
    tab.wait_for_selector(THEIR_LINE, state="attached")


def time_first_chart(browser, command, open_page):
    """Returns the seconds to a chart from the command's start, and from a later opening."""
    with browser.new_page() as tab, browser.new_page() as later:
        tab.set_default_timeout(300_000), later.set_default_timeout(300_000)
        began = time.perf_counter()
        with start_process(*command) as process:
            open_page(tab, address := read_address(process))
            cold = time.perf_counter() - began
            tab.close()
            time.sleep(10)  # in which either reads the rest of the runs
            began = time.perf_counter()
            open_page(later, address)
            return cold, time.perf_counter() - began


def time_points(browser, live):
    """Returns the seconds that each of 20 points took to be drawn, from the first chart on."""
    is_drawn = "x => document.querySelector('#panels > div').data.some((t) => t.x.at(-1) === x)"
    with contextlib.ExitStack() as stack, stats.to_run(live[0]):
        for run in live[1:]:
            stack.enter_context(start_process("-c", TRAINER, run, *CHANNELS))
        server = stack.enter_context(start_process("-m", "arena", "report", "--serve"))
        open_ours(tab := stack.enter_context(browser.new_page()), read_address(server))
        delays = []
        for step in range(5_000, 5_020):
            time.sleep(step % 7 / 10)
            began = time.perf_counter()
            log_steps(step, 1)
            tab.wait_for_function(f"() => ({is_drawn})({step})", polling=50)
            delays.append(time.perf_counter() - began)
        return delays


def time_refreshes(live, histories, counts):
    """Returns a refresh's mean ms and kB, by each live run's steps before it and its new steps."""
    store, found, reached = LiveStore("*", {}, page.collect_notes), {}, 10_000
    feed = Feed(store, "")

    def refresh(new):
        nonlocal reached
        for writer in writers:
            writer.stdin.write(f"{reached} {new}\n"), writer.stdin.flush()
        for writer in writers:
            writer.stdout.readline()
        reached, began = reached + new, time.process_time()
        store.refresh()
        size = len(page.encode_message(feed.read_message()))
        return 1e3 * (time.process_time() - began), size / 1e3

    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        writers = [subprocess.Popen([sys.executable, __file__, run], **pipes) for run in live]
        for writer in writers:
            stack.enter_context(writer)
        feed.take_request({"curves": [("loss", run, None) for run in runs.select("*")[-200:]]})
        for history in histories:
            refresh(history), time.sleep(1), refresh(0)
            for new in counts:
                found[history, new] = np.mean([refresh(new) for _ in range(10)], axis=0)
    return found


def write_on_demand(run):
    with stats.to_run(run):
        for line in sys.stdin:
            log_steps(*map(int, line.split()))
            print(flush=True)


def main(folder):
    os.environ["TRACKING_ROOT"] = f"{folder}/store"
    fill_store()
    export = ["export", "-o", f"{folder}/events", "--format", "tensorboard"]
    subprocess.run([sys.executable, "-m", "tracking", *export], check=True, capture_output=True)
    os.sync()
    theirs = ["-m", "tensorboard.main", "--logdir", f"{folder}/events", "--host", "127.0.0.1"]
    tools = {
        "eelo": (["-m", "arena", "report", "--serve"], open_ours),
        "TensorBoard": ([*theirs, "--port", "0"], open_theirs),
    }
    live = runs.select("*")[-LIVE:]
    print(f"{RUNS:,} runs of {len(CHANNELS)} channels and {POINTS:,} points, on {processor()}")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        rounds = [
            [time_first_chart(browser, *each) for each in tools.values()] for _ in range(REPEATS)
        ]
        ours, peers = np.median(rounds, axis=0)
        for start, a, b in zip(["starting", "opening the address"], ours, peers, strict=True):
            print(f"First chart from {start}: {a:.1f} s, and TensorBoard's {b:.1f} s: {b / a:.1f}x")
        delays = time_points(browser, live)
    print(f"A point is drawn in {np.median(delays):.1f} s, and at worst {max(delays):.1f} s")
    histories, counts = (1, 500_000), (0, 10, 1_000, 10_000)
    costs = time_refreshes(live, histories, counts)
    for (history, new), (ms, size) in costs.items():
        past, points = "short" if history == 1 else "long", new * LIVE * len(CHANNELS)
        print(f"Refresh of {LIVE} {past} runs, {points:,} new points: {ms:.1f} ms, {size:.1f} kB")
    growth = costs[histories[1], 10][0] / costs[histories[0], 10][0]
    return any(ours > peers) or max(delays) > 3 or growth > 1.5


if __name__ == "__main__" and sys.argv[1:]:
    write_on_demand(sys.argv[1])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(bool(main(scratch)))
