"""`arena report --serve`: whom it answers, and what it sends a page as the store changes."""

import asyncio
import base64
import http.client
import json
import logging
import math
import signal
import socket
import subprocess
import sys
import urllib.parse

import numpy as np
import pytest
from browsing import logged, serving, wait_for
from lettered import no_layout  # noqa: F401
from stocking import FULL, make_run
from tornado import httpclient, websocket
from typer.testing import CliRunner

import arena
from arena import ArenaError, analysis
from arena._cli import app
from arena.analysis.browser import curves, page
from arena.analysis.browser.feed import Feed
from arena.analysis.browser.live_store import LiveStore
from tracking import DamageWarning, files, logs, runs, stats, storage
from tracking.stats import _records


class Viewer:
    """Puts a feed's messages together, as the page's scripts do."""

    def __init__(self, selection="*", **options):
        self.store = LiveStore(selection, options, page.collect_notes)
        self.feed, self.curves, self.lasts, self.parts = Feed(self.store, "t"), {}, {}, {}
        self.ask()

    def ask(self, *wanted, **more):
        self.feed.take_request({"curves": wanted, **more})
        return self.poll()

    def poll(self):
        self.store._cost = 0  # so that it need not rest
        self.store.refresh()
        message = json.loads(page.encode_message(self.feed.read_message()))
        if "overview" in message:
            self.overview = message["overview"] or {"runs": []}
            self.runs = [run["name"] for run in self.overview["runs"]]
        self.lasts |= {self.runs[place]: own for place, own in message.get("lasts", [])}
        self.parts |= message.get("parts", {})
        batch = message.get("curves", {"channels": [], "arrays": []})
        packed = map(base64.b64decode, batch["arrays"])
        arrays = [np.frombuffer(data[1:], f"<f{data[0]}") for data in packed]
        for name, rows in batch["channels"]:
            for place, kept, xs, ys in rows:
                old = self.curves.get((name, self.runs[place]))
                self.curves[name, self.runs[place]] = {
                    key: np.append(old[key][:kept] if kept else [], arrays[i])
                    for key, i in (xs | ys).items()
                }
        return message

    def read(self, column):
        (values,) = (each["values"] for each in self.overview["columns"] if each["name"] == column)
        return values


def list_files(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.usefixtures("short_ladder", "no_layout")
def test_it_answers_only_its_token_at_its_own_host_and_changes_nothing(root):
    run = make_run()
    arena.play(run, **FULL)
    (root.parent / "outside.txt").write_text("private")
    before = list_files(root)

    async def exchange(url, request, **headers):
        link = await websocket.websocket_connect(httpclient.HTTPRequest(url, headers=headers))
        link.write_message(json.dumps(request | {"number": 1}))
        messages = [await link.read_message()]
        while '"answered":1' not in messages[-1]:
            messages.append(await link.read_message())
        link.close()
        await link.read_message()
        return "".join(messages)

    with serving() as address:
        parts = urllib.parse.urlsplit(address)
        token, feed = parts.query, address.replace("http", "ws").replace("/?", "/feed?")

        def fetch(path, method="GET", **headers):
            link = http.client.HTTPConnection(parts.hostname, parts.port)
            link.request(method, path, headers=headers)
            with link.getresponse() as response:
                status, body = response.status, response.read()
            link.close()
            assert (b"<html" in body and b"plotly" in body.lower()) == (status == 200)
            return status

        assert parts.hostname == "127.0.0.1" and fetch(f"/?{token}") == 200
        assert fetch(f"/?{token}", Host="localhost:9999") == 200  # as through a tunnel
        for query in ("", "token=", f"{token}0", token[:-1], "token=%ff"):
            assert fetch(f"/?{query}") == fetch(f"/feed?{query}") == 403
        for host in ("example.invalid", f"127.0.0.1.example.invalid:{parts.port}"):
            assert fetch(f"/?{token}", Host=host) == fetch(f"/feed?{token}", Host=host) == 403
        for path in ("/../outside.txt", "/%2e%2e/outside.txt", f"/{root}/ledger.sqlite", "/runs"):
            assert fetch(f"{path}?{token}") == 404
        assert {fetch(f"/?{token}", method) for method in ("POST", "PUT", "DELETE")} == {405}

        request = {"curves": [], "leagues": True, "details": run}
        assert "Best of each run" in asyncio.run(exchange(feed, request))
        request = {"curves": [["../../..", run, None], ["x", "../..", None]], "details": "../.."}
        answer = asyncio.run(exchange(feed, request))
        assert '"details"' not in answer and "private" not in answer
        with pytest.raises(httpclient.HTTPClientError, match="403"):
            asyncio.run(exchange(feed, request, Origin="http://127.0.0.1:1"))
    assert list_files(root) == before


def test_mistakes_are_named_before_it_listens():
    logged({"loss": [1]}, lr=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, message in [
            (f"--serve --port {taken.getsockname()[1]}", "already in use; give another"),
            ("--serve --color rl", "No param 'rl'"),
            ("--serve --channel los", "they have loss"),
            ("--serve --x flop", "x can be step, time"),
            ("--serve -o a.html", "writes no file"),
            ("--port 1234", "add --serve"),
        ]:
            with pytest.raises(ArenaError, match=message):
                CliRunner().invoke(app, ["report", *words.split()], catch_exceptions=False)


def test_a_refresh_reads_and_sends_only_the_new_points(monkeypatch):
    idle = [logged({"loss": [1, 2]}, lr=lr) for lr in range(20)]
    values, run = np.random.default_rng(0).normal(size=9_000), runs.new_run(description="sweep")
    values[[1234, 7000, 8123]] = 50, math.nan, -50
    with stats.to_run(run):
        for step in range(5_000):
            stats.mean("loss", values[step], step=step)
        viewer = Viewer()
        viewer.ask(*(("loss", each, None) for each in [*idle, run]))
        assert viewer.poll() == {}
        read, real, sent = [], _records.parse_rows, []
        monkeypatch.setattr(_records, "parse_rows", lambda *a: read.append(len(a[0])) or real(*a))
        for step in range(5_000, 9_000):
            stats.mean("loss", values[step], step=step)
            if step % 100 == 99:
                message = viewer.poll()
                assert message.keys() == {"lasts", "curves"}
                ((_, ((_, kept, _, _),)),) = message["curves"]["channels"]
                sent.append(len((curve := viewer.curves["loss", run])["value"]) - kept)
                assert viewer.lasts[run] == {"loss": values[step]} and curve["step"][-1] == step
    assert set(read) == {100 * 32} and np.median(sent) == 100 and sum(sent) < 3 * 4_000
    assert len(curve["value"]) <= 2_016 and curve["count"].sum() == 8_999
    assert (np.nanmin(curve["low"]), np.nanmax(curve["high"])) == (-50, 50)
    assert np.nansum(curve["value"] * curve["count"]) == pytest.approx(np.nansum(values), 1e-4)
    assert list(curve["step"][curve["broken"] > 0]) == [pytest.approx(7000, abs=20)]


@pytest.mark.parametrize("seed", range(10))
def test_buckets_that_are_merged_again_and_again_stand_for_their_records(seed):
    rng, merged, values = np.random.default_rng(seed), None, np.zeros(0)
    for _ in range(30):
        new = rng.normal(size=rng.integers(1, 2_000))
        new[rng.random(len(new)) < 0.01] = rng.choice([np.nan, np.inf])
        buckets = curves.make_buckets({"value": new, "step": len(values) + np.arange(len(new))})
        values = np.append(values, np.where(np.isfinite(new), new, np.nan))
        joined = (
            {key: np.append(merged[key], buckets[key]) for key in buckets} if merged else buckets
        )
        merged = curves.merge_buckets(joined, 50)
    ends = np.cumsum(sizes := merged["count"] + merged["broken"])
    assert len(ends) <= 50 and ends[-1] == len(values) and sizes.max() < len(values) / 10
    for i, own in enumerate(np.split(values, ends[:-1])):
        assert ends[i] - len(own) <= merged["step"][i] < ends[i]
        if len(own := own[np.isfinite(own)]):
            found = [merged[key][i] for key in ("value", "low", "high", "count")]
            assert found == pytest.approx([own.mean(), own.min(), own.max(), len(own)])


def test_edits_removals_and_newcomers_reach_the_page():
    first, other = logged({"loss": [1, 2]}, lr=1), logged({"loss": [3]}, "other", lr=2)
    viewer = Viewer(["sweep", "tags=paper"])
    assert viewer.runs == [first] and "Waiting for runs" in viewer.parts["notes"]
    runs.tag(other, add=["paper"])
    viewer.ask(("loss", first, None), ("cost", first, None), details=first)
    assert viewer.runs == [first, other] and viewer.parts["notes"] == ""

    stats.rename(first, "loss", "cost")
    viewer.poll()
    assert viewer.lasts[first] == {"cost": 2}
    stats.replace(first, "cost", "mean", [(None, 5, (7, 1))], source="later")
    for step, flops in [(1, 10), (5, 50)]:
        storage.save_snapshot(first, np.zeros(1), step=step, n_flops=flops)
    with logs.to_run(first):
        logging.warning("a new line")
    ((_, details),) = viewer.poll()["details"]
    curve = viewer.curves["cost", first]
    assert (list(curve["value"]), list(curve["flops"])) == ([1, 2, 7], [0, 10, 50])
    assert "a new line" in details["log"]

    stats.delete(first, "cost")
    with stats.to_run(first):
        stats.last("cost", 9, step=0)
        viewer.poll()
    assert viewer.lasts[first] == {"cost": 9} and list(viewer.curves["cost", first]["value"]) == [9]

    for run in (first, other):
        runs.delete(run)
    viewer.poll()
    assert viewer.runs == [] and viewer.parts["summary"] == "No runs yet."
    runs.restore(first)
    viewer.poll()
    assert viewer.runs == [first] and viewer.lasts[first] == {"cost": 9}


def test_the_last_value_is_of_the_attempt_that_is_going_on():
    run, viewer = logged({"loss": [1] * 80 + [math.nan] * 20}), Viewer()
    with stats.to_run(run):
        for step in (50, 51):
            stats.mean("loss", 1 / step, step=step)
            viewer.poll()
            assert viewer.lasts[run] == {"loss": 1 / step}
    for steps in (range(40), range(3, 6)):
        with stats.to_run(run):
            for step in steps:
                stats.cumsum("games", 10, step=step)
        viewer.poll()
        assert viewer.lasts[run]["games"] == 400
    assert list(stats.points(run, "games", by="step")["value"]) == list(range(10, 401, 10))


def test_damage_is_a_note_and_the_other_runs_go_on():
    hurt, whole = (logged({"loss": [1, 2]}, lr=lr) for lr in (1, 2))
    viewer = Viewer()
    (path,) = files.path(hurt, "stats").glob("*/*.bin")
    path.write_bytes(path.read_bytes() + bytes(32))
    with pytest.warns(DamageWarning):
        viewer.ask(("loss", hurt, None), ("loss", whole, None))
    assert "1 damaged records" in viewer.parts["notes"] and len(viewer.curves) == 2
    files.path(hurt, "run.json").write_text("{")
    with pytest.warns(DamageWarning):
        viewer.poll()
    assert viewer.runs == [whole] and "run.json is damaged" in viewer.parts["notes"]


@pytest.mark.slow
def test_a_killed_writer_and_an_idle_run_among_many_are_noticed():
    made = [logged({"loss": [1]}, lr=lr) for lr in range(70)]
    code = "from tracking import runs; runs.start(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as writer:
        writer.stdout.readline()
        viewer = Viewer()
        assert viewer.read("status")[-1] == "running"
        writer.send_signal(signal.SIGKILL)
    viewer.poll()
    assert viewer.read("status")[-1] == "killed"
    with stats.to_run(made[3]):  # which starts and ends between two polls
        stats.mean("loss", 2, step=1)
    viewer.poll()
    assert viewer.lasts[made[3]] == {"loss": 2}
    stats.replace(made[40], "new", "last", [(None, 0, (3,))], source="later")
    wait_for(lambda: viewer.poll() and viewer.lasts[made[40]] == {"loss": 1, "new": 3})


@pytest.mark.slow
@pytest.mark.usefixtures("short_ladder", "no_layout")
def test_ratings_follow_the_tournament():
    run, viewer = make_run(), Viewer("main/*")
    for games in (2, 6):
        if games == 6:  # games against a run that the page does not show
            make_run(width=16, group="other")
        arena.play("*", **FULL | {"games": games})
        viewer.ask(leagues=True)
        ((_, last, _),) = viewer.overview["ratings"][0]["members"]
        assert last == analysis.snapshot_data(run).eelo.iloc[-1] and viewer.lasts[run] == {}
        assert f"{last:.2f}</td>" in viewer.parts["leaderboard"]
