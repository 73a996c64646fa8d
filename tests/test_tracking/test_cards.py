import base64
import http.server
import json
import os
import threading

import pytest
import safetensors.torch
import torch
from commanding import read_refusal, run_command
from stocking import share_a_time

from tracking import TrackingError, cards, runs, stats, storage

hub = pytest.importorskip("huggingface_hub")
markdown = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
pytestmark = pytest.mark.filterwarnings("ignore:The store lacks commit")

RATED = {
    "elo-reference": [{"eelo": -1.234, "stderr": 0.25, "games": 1200, "nodes": 8, "bound": ""}]
}


def make(description="main/5", **keys):
    run = runs.new_run(description=description, params={"width": 3, "lr": 0.01}, **keys)
    with stats.to_run(run):
        for step in (100, 200):
            stats.mean("loss", 1 / step, step=step)
            stats.mean("accuracy", step / 1000, step=step - 10)
            state = {"agent": {"w": torch.full((2, 3), float(step))}, "moments": torch.ones(9)}
            storage.save_snapshot(run, state, n_samples=step, n_flops=5e6, runtime=2)
        stats.mean("loss", 77, step=300)
    storage.annotate(run, 1, rated=RATED)
    return run


def test_every_figure_is_the_snapshots_or_has_its_own_step():
    run = make(license="mit", acknowledgments={"Open data": "Openings"})
    path = cards.save(run)
    card = hub.ModelCard.load(path)
    assert (card.data.license, card.data.library_name) == ("mit", "eelo")
    for row in (
        "| reference | -1.23 ± 0.25 | this snapshot | 1,200 games",
        "| loss | 0.005 | this snapshot |",
        "| accuracy | 0.2 | step 190 |",
        "| Weights | 6 |",
        "| Open data | Openings |",
    ):
        assert row in card.text
    with stats.to_run(run, helper=True):
        stats.mean_std("elo-mohex", -3, 0.5, step=40)
    with pytest.warns(cards.CardWarning, match="Snapshot 0 has no eElo"):
        earlier = cards.render(run, 0)
    assert "| mohex | -3.00 ± 0.50 | step 40 |" in earlier and "-1.23" not in earlier
    assert "| loss | 0.01 | this snapshot |" in earlier


def test_a_snapshot_gets_no_figure_of_another_that_shares_its_time():
    run = runs.new_run()
    storage.save_snapshot(run, {}), storage.save_snapshot(run, {})
    rows = [(share_a_time(run), None, (-1.23, 0.25))]
    stats.replace(run, "elo-reference", "mean_std", rows, source="tournament")
    with pytest.warns(cards.CardWarning, match="Snapshot 0 has no eElo|The store lacks"):
        assert "-1.23" not in cards.render(run, 0)


def test_a_metric_logged_later_by_another_kind_of_step_is_left_out():
    run = runs.new_run()
    with stats.to_run(run):
        stats.mean("loss", 0.5, step=2)
        storage.save_snapshot(
            run, {"w": torch.ones(1), "n": 1}, n_samples=3000, n_flops=1, runtime=1, rated=RATED
        )
        stats.mean("loss", 0.1, step=99)
    assert "| loss | 0.5 | step 2 |" in cards.render(run)


def test_what_is_missing_is_never_shown_as_zero(tmp_path):
    run = runs.new_run()
    with pytest.raises(TrackingError, match="no snapshots"):
        cards.render(run)
    storage.save_snapshot(run, {}, n_flops=None, rated=RATED)
    with pytest.warns(cards.CardWarning, match="n_parameters, n_samples, n_flops, runtime"):
        assert "| FLOPs | not recorded |" in cards.render(run)
    (tmp_path / "t.md").write_text("{{ params.a | round(2) }}, {{ 'v' ~ params.b | upper }}")
    with pytest.warns(cards.CardWarning, match="lacks a, b"):
        assert cards.render(run, template=tmp_path / "t.md").startswith("not recorded, vNOT")
    (tmp_path / "t.md").write_text("{{ snapshot.n_flops | float }}")
    with pytest.raises(TrackingError, match="t.md: .*n_flops"):
        cards.render(run, template=tmp_path / "t.md")


@pytest.mark.parametrize(
    "text",
    ["<b>x</b> | *y* [a](b) `c` $d$ _e_ &amp; ~~f~~ \\", "1. one", "- two", "=1+1 #", "{{ 7*7 }}"],
)
def test_users_text_stays_text(text):
    run = make(text, acknowledgments={text: text}, license=f"{text}\n---\nx: y")
    card = hub.ModelCard(cards.render(run))
    assert card.data.license == f"{text}\n---\nx: y"
    inline = [token.children for token in markdown.parse(card.text) if token.type == "inline"]
    assert {part.type for parts in inline for part in parts} == {"text"}
    assert [parts[0].content for parts in inline if parts].count(text) == 3


def test_check_sees_a_stale_card_and_edits_are_not_lost(tmp_path):
    run, template = make(), tmp_path / "mine.md"
    template.write_bytes("{{ ratings[0].eelo | figure('.1f') }} für\r\n".encode("utf-8-sig"))
    assert cards.stale(run, template=template)
    path = cards.save(run, template=template)
    assert path.read_text().startswith("-1.2 für\n")
    run_command("tracking", "card", "-1", "--check", "--template", template)
    storage.annotate(run, 1, rated={"elo-reference": [{"eelo": 0.5}]})
    assert "stale" in read_refusal("tracking", "card", run, "--check", "--template", template)
    path.write_text("Thanks! " + cards.save(run, template=template).read_text())
    with pytest.raises(TrackingError, match="edited by hand"):
        cards.save(run, template=template)
    assert cards.save(run, template=template, force=True).read_text().startswith("0.5")


class StandInHub(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen[self.path.partition("?")[0]] = body
        base, reply = f"http://127.0.0.1:{self.server.server_port}", {}
        if self.path.endswith("/validate-yaml"):
            if hub.ModelCard(json.loads(body)["content"]).data.license not in (None, "mit"):
                reply = {"errors": [{"message": '"license" must be one of [mit]'}]}
        elif self.path.endswith("/repos/create"):
            reply = {"url": f"{base}/me/hex"}
        elif "/revision/" in self.path:  # which older clients ask for
            reply = {"id": "me/hex"}
        elif "/preupload/" in self.path:
            paths = [file["path"] for file in json.loads(body)["files"]]
            modes = {path: "regular" if path == "README.md" else "lfs" for path in paths}
            reply = {
                "files": [
                    {"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()
                ]
            }
        elif self.path.endswith("/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{base}/blob"}}}
            reply = {"objects": [blob | upload for blob in json.loads(body)["objects"]]}
        elif "/commit/" in self.path:
            reply = {"commitUrl": f"{base}/me/hex/commit/{'a' * 40}", "commitOid": "a" * 40}
        data = json.dumps(reply).encode()
        self.send_response(400 if "errors" in reply else 200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = answer


@pytest.mark.slow
def test_only_push_uploads_and_a_bad_licence_makes_no_repository(python, tmp_path):
    run = make(license="MIT licence")
    with http.server.HTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.seen = {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        env = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_TOKEN": "dummy",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        python("-m", "tracking", "card", run, env=env)
        assert not server.seen
        push = ["-m", "tracking", "card", run, "--push", "me/hex"]
        error = python(*push, env=env, status=1).stderr.splitlines()[-1]
        assert '"license" must be one of' in error and "runs.update" in error
        assert [path for path in server.seen if "/repos/" in path or "me/hex" in path] == []
        with runs.update(run) as info:
            info["license"] = "mit"
        done = python(*push, env=env)
        server.shutdown()
    made = json.loads(server.seen["/api/repos/create"])
    assert "/me/hex/commit/" in done.stdout
    assert made.get("private") is True or made.get("visibility") == "private"
    lines = map(json.loads, server.seen["/api/models/me/hex/commit/main"].splitlines())
    (card,) = (line["value"]["content"] for line in lines if line["key"] == "file")
    assert base64.b64decode(card).decode() == cards.render(run)
    assert safetensors.torch.load(server.seen["/blob"])["w"].tolist() == [[200] * 3] * 2
